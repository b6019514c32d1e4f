"""Runs the doctests of every source module that has any."""

import doctest
import gzip
import importlib
from pathlib import Path

import pytest

import samescale

PACKAGE_DIRECTORY = Path(samescale.__file__).parent
MODULE_NAMES = sorted(
    ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in PACKAGE_DIRECTORY.rglob("*.py")
    if ">>>" in path.read_text(encoding="utf-8")
)
SALMON_HEADER = "Name\tLength\tEffectiveLength\tTPM\tNumReads\n"
EXAMPLE_FILES = {
    "GPL96.annot.gz": "ID\tGene symbol\n201746_at\tTP53\n204531_s_at\tBRCA1\n",
    "Homo_sapiens.gene_info.gz": (
        "#tax_id\tGeneID\tSymbol\tLocusTag\tSynonyms\tdbXrefs\n"
        "9606\t672\tBRCA1\t-\t-\tEnsembl:ENSG00000012048\n"
        "9606\t7157\tTP53\t-\t-\tEnsembl:ENSG00000141510\n"
    ),
    "salmon/P1/quant.sf": SALMON_HEADER + "ENST01\t900\t750\t400000\t40\nENST02\t900\t750\t600000\t60\n",
    "salmon/P2/quant.sf": SALMON_HEADER + "ENST01\t900\t750\t700000\t70\nENST02\t900\t750\t300000\t30\n",
    "samples.csv": "sample,class\nP1,healthy\nP2,tumour\n",
    "tx2gene.tsv": "transcript_id\tgene_id\nENST01\tENSG00000012048\nENST02\tENSG00000141510\n",
}


@pytest.fixture
def example_directory(tmp_path, monkeypatch):
    """Change to a temporary directory with the files that the examples open."""
    for name, text in EXAMPLE_FILES.items():
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    monkeypatch.chdir(tmp_path)


def test_doctest_discovery():
    assert MODULE_NAMES, f"No module under {PACKAGE_DIRECTORY} contains a doctest."


@pytest.mark.usefixtures("example_directory")
@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_module_doctests(module_name):
    results = doctest.testmod(importlib.import_module(module_name), verbose=False)
    assert results.failed == 0
    assert results.attempted > 0, f"{module_name} contains '>>>', but doctest collected no example."
