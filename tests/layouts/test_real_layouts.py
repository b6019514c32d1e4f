import numpy as np
import pytest
from layout_writers import get_probeset_cells

from samescale.errors import SamescaleError
from samescale.layouts.formats import read_layout


def test_hu6800_text_cdf(shared):
    layout = read_layout(shared / "data/hu6800/Hu6800.CDF.gz", (536, 536))
    assert len(layout.probesets) == 7129
    assert len(np.unique(layout.pm)) == len(np.unique(layout.mm)) == len(layout.pm) == 140983
    assert get_probeset_cells(layout)["AFFX-BioB-5_at"][:3] == [(5897, 6433), (5898, 6434), (5899, 6435)]


def test_test3_text_and_binary_cdf_agree(shared):
    text, binary = (read_layout(shared / f"data/test3/{form}/Test3.CDF") for form in ("text", "xda"))
    assert len(text.probesets) == 345
    assert get_probeset_cells(text) == get_probeset_cells(binary)


def test_brainarray_package_keeps_shared_cells(shared):
    layout = read_layout(shared / "data/hela/hgu133ahsentrezgcdf_18.0.0.tar.gz", (712, 712))
    assert (len(layout.probesets), len(layout.pm), len(np.unique(layout.pm))) == (12135, 174022, 173939)


@pytest.mark.parametrize(
    ("name", "shape", "probeset_count", "probe_count"),
    [
        ("covid/Clariom_S_Human.probe_tab.gz", None, 27189, 280809),
        ("layouts/HG-U95Av2_probe_tab.gz", (640, 640), 12453, 199084),
        ("layouts/huex_cut", (32, 32), 93, 371),
        ("layouts/test.seq.CLF", (1612, 1612), 3, 12),
    ],
)
def test_probeset_and_probe_counts(shared, name, shape, probeset_count, probe_count):
    layout = read_layout(shared / "data" / name, shape)
    assert (len(layout.probesets), len(layout.pm)) == (probeset_count, probe_count)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("layouts/test.PGF", "several CLF files"),
        ("layouts/test.nonseq.CLF", "gives no cell"),
        ("layouts/HuGene-1_0-st-v1.r4.10_probesets.pgf", "no CLF file"),
        ("odd/test.bcel.CEL", "BCEL"),
        ("odd/Test3-1-121502.CHP", "CHP"),
        ("odd/Test3-1-121502.EXP", "EXP"),
        ("hela/GSE1417_series_matrix.txt.gz", "series matrix"),
    ],
)
def test_invalid_layout_is_rejected(shared, name, message):
    with pytest.raises(SamescaleError, match=message):
        read_layout(shared / "data" / name)
