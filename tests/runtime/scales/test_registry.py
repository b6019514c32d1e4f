"""The registry of scale types imports each one on demand."""

import sys

import pytest
from studies import open_study_directory, run_process

import samescale as ss
from samescale.runtime.scales.file import SCALE_TYPES

DIAGNOSE_SCRIPT = """
import sys, samescale
[result] = samescale.load_signature(sys.argv[1]).diagnose(sys.argv[2])
assert result.call
print(*sys.modules)
"""


def test_keys_equal_method_names():
    assert [scale_type.method for scale_type in SCALE_TYPES.values()] == list(SCALE_TYPES)
    assert "unknown" not in SCALE_TYPES


@pytest.mark.parametrize("method", ["rma", "mas5"])
def test_diagnose_imports_one_scale_type(method, simulated, tmp_path):
    ss.train(open_study_directory(simulated), "class", method=method, threshold=3).save(tmp_path / "x.signature")
    arguments = "-c", DIAGNOSE_SCRIPT, tmp_path / "x.signature", simulated / "S001.CEL"
    module_names = run_process(*arguments, command=[sys.executable]).stdout.split()
    assert [name for name, scale_type in SCALE_TYPES.items() if scale_type.__module__ in module_names] == [method]
