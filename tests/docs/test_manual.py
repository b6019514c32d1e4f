"""The manual's examples run, and its references are complete."""

import re
import shlex
import shutil
from annotationlib import Format, get_annotations
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from layout_writers import build_cdf_package, build_tar
from loopback import run_loopback_server
from studies import SIMULATOR, make_matrix, make_survival_matrix, run_cli

import samescale as ss
from samescale.cli import main
from samescale.layouts.lookup import load_layout

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])}
GEO_PAGE_NAMES = "tutorial.md", "fetch.md"


def read_page(page):
    return PAGES[page].read_text("utf-8")


def find_code_blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", read_page(page), re.MULTILINE | re.DOTALL)


def run_examples(page):
    """Run a page's examples in order. Each line of its text blocks must occur in the commands' output."""
    output, namespace = "", {}
    for language, code in find_code_blocks(page):
        if language == "python":
            compiled = compile(code, page, "exec")
            if "to_anndata" in code:
                pytest.importorskip("anndata")
            if "SLURMCluster" not in code:
                exec(compiled, namespace)
        elif language == "text":
            for line in code.splitlines():
                assert " ".join(line.split()) in " ".join(output.split())
        elif language == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                arguments = shlex.split(line, comments=True)
                if arguments[:1] != ["samescale"]:
                    continue
                # These have tests of their own, so they are only parsed.
                if {"serve", "--cluster"} & {*arguments} or re.match(r"samescale publish .*\.html", line):
                    main.commands[arguments[1]].make_context(arguments[1], arguments[2:])
                else:
                    exit_code = 3 if line.endswith("# exit status 3") else 0
                    output += run_cli(*arguments[1:], expected_exit_code=exit_code).stdout


def make_example_matrix(sizes=(10, 10), first=0):
    """Add 80 markers to `make_matrix`, since a transferred sample gets no call from its 20."""
    values, sheet = make_matrix(sizes, first=first)
    values.iloc[100:180] *= np.exp2(np.outer(np.tile([1.5, -1.5], 40), sheet["class"] == "c1"))
    return values, sheet


@pytest.fixture
def example_directory(simulated, later, signature_file, tmp_path, monkeypatch):
    """Change to a directory with the files that the examples use."""
    monkeypatch.chdir(tmp_path)
    for source, directory, name in ((simulated, "cels", "samples.csv"), (later, "later", "later.csv")):
        shutil.copytree(source, directory)
        sheet = pd.read_csv(source / "samples.csv").rename(columns={"class": "subtype"})
        rows = sheet.index.to_series()
        site = rows.mod(4).map(lambda remainder: "north" if remainder else "south")
        sheet.assign(patient=rows // 2, site=site, months=rows + 3, died=rows % 3 // 2).to_csv(name, index=False)
    shutil.copy(later / "S101.CEL", "patient.CEL.gz")
    shutil.copy(simulated / SIMULATOR.layout.name, "custom.cdf")
    shutil.copy(signature_file, "subtype.signature")
    Path("symbols.csv").write_text("".join(f"{name},G{name[:6]}\n" for name in SIMULATOR.layout.probesets))
    values, sheet = make_example_matrix()
    values.round().to_csv("counts.tsv", sep="\t")
    sheet.rename(columns={"class": "subtype"}).to_csv("counts.csv", index=False)
    patient = make_example_matrix((1, 0), first=101)[0]
    patient.round().to_csv("patient.tsv", sep="\t")
    np.log2(patient).to_csv("other_platform.tsv", sep="\t")
    site_values, sheet = make_example_matrix((6, 6), first=200)
    site_values.round().to_csv("site.tsv", sep="\t")
    sheet.rename(columns={"class": "subtype"}).to_csv("site.csv", index=False)
    for name, first in (("tumours", 0), ("others", 500)):
        survival_values, sheet = make_survival_matrix(60, first=first)
        survival_values.to_csv(f"{name}.tsv", sep="\t")
        sheet.assign(stage=["I", "II", "III"] * 20, age=sheet.index % 17 + 50).to_csv(f"{name}.csv", index=False)
    values[:40].rename({"g37": "ACTB", "g38": "GAPDH", "g39": "B2M"}).to_csv("panel.csv")
    np.log2(values).to_csv("reference.tsv", sep="\t")
    np.log2(patient).to_csv("biopsy.tsv", sep="\t")
    centroids = pd.DataFrame({"A": np.repeat([1.0, -1.0], 10), "B": np.repeat([-1.0, 1.0], 10)}, values.index[:20])
    centroids.to_csv("pam50.csv")
    Path("published.gmt").write_text("A_UP\tna\tg10\tg11\nA_DN\tna\tg1\nB\tna\tg50\tg51\n")
    (centroids["A"].rename("weight") / 5).to_csv("weights.csv")


@pytest.mark.parametrize("page", [page for page in PAGES if page not in GEO_PAGE_NAMES and find_code_blocks(page)])
def test_examples_run_on_simulated_files(page, example_directory):
    if page in {"compare.md", "other-platform.md"}:  # These use the signature that train.md makes.
        ss.train(ss.open_study("counts.tsv", "counts.csv"), "subtype").save("counts.signature")
    run_examples(page)


@pytest.mark.parametrize("page", GEO_PAGE_NAMES)
def test_examples_run_on_mock_geo_server(page, shared, tmp_path, monkeypatch):
    data = shared / "data"
    monkeypatch.chdir(tmp_path)
    with run_loopback_server(monkeypatch, tmp_path / "cache") as site:
        layout = load_layout(data / "hela/hgu133ahsentrezgcdf_18.0.0.tar.gz", None)
        site.add_package("hgu133acdf", "2.18.0", build_cdf_package(layout))
        raw = build_tar({path.name: path.read_bytes() for path in (data / "hela/cel").iterdir()})
        site.add_series_file("GSE1nnn", "GSE1417", "GSE1417_RAW.tar", raw)
        for path in data.glob("*/GSE*_series_matrix.txt.gz"):
            accession = path.name.partition("_")[0]
            site.add_series_file(f"{accession[:-3]}nnn", accession, path.name, path.read_bytes())
        run_examples(page)


def test_command_reference_matches_flags():
    options = {name for command in main.commands.values() for option in command.params for name in option.opts}
    documented_flags = set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", read_page("commands.md"))) - {"--help"}
    assert documented_flags == {name for name in options if name.startswith("--")}
    assert all(f"`samescale {name} " in read_page("commands.md") for name in main.commands)


def test_api_reference_lists_public_names():
    documented_names = set(re.findall(r"^::: samescale\.(\w+)$", read_page("api.md"), re.MULTILINE)) - {"errors"}
    assert documented_names == set(ss.__all__) - {"SamescaleError", "__version__"}  # The first is under `errors`.


def test_api_reference_members_exist():
    """mkdocstrings silently skips a listed member that does not exist."""
    member_lists = re.findall(r"^::: (.+)\n +options:\n +members: \[([^]]+)\]", read_page("api.md"), re.MULTILINE)
    assert member_lists
    for path, members in member_lists:
        module_name, _, class_name = path.rpartition(".")
        documented_class = getattr(import_module(module_name), class_name)
        fields = [name for base in documented_class.__mro__ for name in get_annotations(base, format=Format.STRING)]
        assert set(re.findall(r"\w+", members)) - {*dir(documented_class), *fields} == set(), path


def test_navigation_lists_every_page():
    listed_pages = re.findall(r'"([\w/-]+\.md)"', (ROOT / "zensical.toml").read_text("utf-8"))
    assert sorted(ROOT / "docs" / page for page in listed_pages) == sorted((ROOT / "docs").rglob("*.md"))
    assert len({Path(page).name for page in listed_pages}) == len(listed_pages)  # PAGES is keyed by file name.


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    """The site's build checks its own links. This also covers the root's pages, and anchors as GitHub spells them."""
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_page(page)):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists()
        if anchor:
            section_titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in section_titles]
