"""A corrupt file gives a valid layout or a `SamescaleError`. SAMESCALE_FUZZ_ROUNDS sets the iteration count."""

import os
import random
import re

import layout_writers as write
import numpy as np
import pytest
from layout_writers import LAYOUT_WRITERS, make_layout, write_files

from samescale.errors import SamescaleError
from samescale.layouts.formats import read_layout

ROUNDS = int(os.environ.get("SAMESCALE_FUZZ_ROUNDS", 25))
TOY = make_layout(9, 8, 4)
GROUPS = {"900": ["70000", "70001"], "901": ["70003"]}
LIBRARY_FILES = {"toy.pgf": write.build_pgf(TOY), "toy.clf": write.build_clf(TOY), "toy.mps": write.build_mps(GROUPS)}
FILES = {format_name: writer(TOY) for format_name, writer in LAYOUT_WRITERS.items()} | {
    "probe table": write.build_probe_table(TOY),
    "core sqlite": write.build_pd_database(TOY, GROUPS),
}
TOKENS = [b"\xff\xff\xff\x7f", b"\x7f\xff\xff\xff", b"\xff" * 4, bytes(4), b"\t", b"\n", b'"', b"=", b"["]
NUMBERS = [b"", b"0", b"-1", b"2147483647", b"4294967296", b"9" * 30, b"1e9", b"\xb2"]


def corrupt_bytes(content, rng):
    offset = rng.randrange(rng.choice([len(content), min(len(content), 600)]) + 1)
    match rng.randrange(6):
        case 0:
            return content[:offset]
        case 1:
            return content[:offset] + rng.randbytes(1) + content[offset + 1 :]
        case 2:
            token = rng.choice(TOKENS)
            return content[:offset] + token + content[offset + len(token) :]
        case 3:
            return content[:offset] + re.sub(rb"\d+", rng.choice(NUMBERS), content[offset:], count=1)
        case 4:
            return content[:offset] + content[offset + rng.randrange(200) :]
        case _:
            return content[:offset] + content[max(offset - rng.randrange(200), 0) :]


@pytest.mark.parametrize("name", [*FILES, *LIBRARY_FILES])
def test_corruption_raises_only_samescale_errors(tmp_path, name):
    rng = random.Random(name)
    write_files(tmp_path, LIBRARY_FILES)
    messages = []
    for _ in range(ROUNDS):
        content = (FILES | LIBRARY_FILES)[name]
        for _ in range(rng.choice([1, 1, 3])):
            content = corrupt_bytes(content, rng)
        try:
            layout = read_layout(write_files(tmp_path, {name: content}), rng.choice([None, (9, 8)]))
        except SamescaleError as error:
            messages.append(str(error))
            continue
        assert list(layout.probesets) == sorted(set(layout.probesets))
        assert len(layout.starts) == len(layout.probesets) + 1
        assert (np.diff(layout.starts) > 0).all()
        assert 0 <= layout.pm.min() <= layout.pm.max() < layout.columns * layout.rows
    assert messages
    assert all(str(tmp_path) in message for message in messages)
