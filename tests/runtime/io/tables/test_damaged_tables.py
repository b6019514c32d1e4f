"""Fuzz test: a corrupt table gives a result or a SamescaleError. SAMESCALE_FUZZ_ROUNDS sets the round count."""

import os
import random

import pytest

from samescale.errors import SamescaleError
from samescale.runtime.annotation.annotation import Annotation
from samescale.runtime.inputs.matrices.reader import open_matrix
from samescale.runtime.inputs.study import open_study
from samescale.runtime.metadata.join import join_sheet
from samescale.runtime.metadata.labels import read_groups, read_labels
from samescale.runtime.metadata.sheet import read_sheet

ROUND_COUNT = int(os.environ.get("SAMESCALE_FUZZ_ROUNDS", "20"))
FILES = {
    "sheet.csv": 'Title\n\nid,state,age\nGSM1.CEL,"ill",1.5\nGSM2,well,NA\nGSM3,well,3\n',
    "matrix.tsv": "gene\tabout\tGSM1\tGSM2\nb_at\tx\t1,5\t2\nc_at\ty\t3\t4,25\n",
    "sideways.csv": "sample,b_at,c_at,state\nGSM1,1.5,2,ill\nGSM2,3,4,well\n",
    "matrix.gct": "#1.3\n2\t2\t1\t1\nid\tabout\tGSM1\tGSM2\nstate\tna\till\twell\nb_at\tx\t1\t2\nc_at\ty\t3\t4\n",
    "matrix.json": '[{"id": "GSM1", "state": "ill", "b_at": 1.5}, {"id": "GSM2", "state": null, "b_at": 2}]',
    "series.txt": None,
    "star.tab": "N_unmapped\t7\t7\t7\nb_at\t5\t1\t4\nc_at\t9\t0\t9\n",
    "a.RCC": "<Header>\n<Code_Summary>\nCodeClass,Name,Accession,Count\nEndogenous,b_at,x,3\n</Code_Summary>\n",
    "lanes.csv": "Sample ID,,GSM1,GSM2\nCode Class,Name,,\nEndogenous,b_at,1,2\nPositive,c_at,3,4\n",
    "two headers.txt": "Scan REF\tGSM1\tGSM1\nid\tsignal\tcall\nb_at\t1.5\tP\nc_at\t2\tA\n",
    "long.csv": "gene,sample,Ct\nb_at,GSM1,21\nc_at,GSM1,Undetermined\nb_at,GSM2,22\n",
    "a.cls": "3 2 1\n# ill well\n0 1 1\n",
}
FRAGMENTS = [*"\t\n\r,;\"' #!.-0e²−\0\x1f{}[]:", "", "NA", "9" * 30, "\\ud800", "\ufeff", "sample", "gene", "sep="]


def mutate_bytes(data, rng):
    for _ in range(rng.randint(1, 4)):
        offset = rng.randint(0, len(data))
        fragment = rng.choice([rng.choice(FRAGMENTS).encode()] * 4 + [rng.randbytes(1), data[offset // 2 : offset]])
        data = data[:offset] + fragment + data[offset + rng.choice([0, 0, 1, 1, 3, 12, len(data)]) :]
    return data


def read_as_sheet(path):
    sheet = join_sheet(read_sheet(path), ["GSM1", "GSM2", "GSM3"])
    assert len(read_labels(sheet, "state").samples) <= len(sheet.samples)
    assert len(read_groups(sheet, "state", sheet.samples)) == len(sheet.samples)
    assert len(sheet.parse_numeric_column("age")) == len(sheet.samples)


def read_as_matrix(path, **options):
    matrix = open_matrix(path, scratch=path.parent, **options)
    assert matrix.values.shape == (len(matrix.samples), len(matrix.get_feature_ids()))


def read_as_matrix_and_sheet(path):
    read_as_matrix(path, sheet=read_sheet(path), features=["b_at"])


def read_as_study(path):
    for inputs in (path, [path, path.with_name("other.txt")]):
        path.with_name("other.txt").write_text("b_at\t1\nc_at\t2\n")
        study = open_study(inputs)
        design = study.source.find_design(study.samples, None, mismatches=False)
        assert study.source.default_method
        assert all(len(read().values) == len(design.features) for read in study.create_readers(design))


def read_as_annotation(path):
    assert set(Annotation.open(path).get_symbols(["b_at"])) <= {"b_at"}


@pytest.mark.parametrize("name", FILES)
def test_corrupt_table_raises_only_samescale_errors(save, series, name):
    rng = random.Random(name)
    for _ in range(ROUND_COUNT):
        data = mutate_bytes((FILES[name] or series).encode(), rng)
        path = save(data, name)
        for read in (read_as_sheet, read_as_matrix, read_as_matrix_and_sheet, read_as_study, read_as_annotation):
            try:
                read(path)
            except SamescaleError:
                continue
            except Exception as error:
                error.add_note(repr(data))
                raise
