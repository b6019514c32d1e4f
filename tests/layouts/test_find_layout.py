from dataclasses import replace

import layout_writers as write
import pytest
from layout_writers import get_probeset_cells, make_layout, write_files
from studies import SIMULATOR, open_study_directory, write_study

import samescale as ss
from samescale.dataset.simulation import serialize_cel
from samescale.errors import FormatError, LayoutError
from samescale.layouts.lookup import find_layout, load_layout
from samescale.layouts.names import get_package_names, is_brainarray_name, is_standard_layout_name
from samescale.runtime.io.cel import parse_cel

pytestmark = pytest.mark.usefixtures("site")

TOY, OTHER = make_layout(), make_layout(seed=1)
SHAPE = (23, 17)
BRAINARRAY_FILE_NAME = "toy1hsentrezgcdf_25.0.0.tar.gz"


@pytest.fixture
def cel_directory(tmp_path):
    (tmp_path / "study/cel").mkdir(parents=True)
    return tmp_path / "study/cel"


@pytest.mark.parametrize("relative_directory", [".", ".."])
@pytest.mark.parametrize(
    "files",
    [
        {"TOY-1.CDF.gz": write.compress_gzip(write.build_binary_cdf(TOY))},
        {"toy1cdf_2.18.0.tar.gz": write.build_cdf_package(TOY)},
        {"pd.toy.1_3.14.1.tar.gz": write.build_pd_package(TOY)},
        {"Toy-1_probe_tab": write.build_probe_table(TOY)},
        {"library.r1.pgf": write.build_pgf(TOY), "library.r1.clf": write.build_clf(TOY)},
        {BRAINARRAY_FILE_NAME: write.build_cdf_package(TOY)},
        {"Toy-1.cdf": write.build_binary_cdf(TOY), BRAINARRAY_FILE_NAME: write.build_cdf_package(OTHER)},
        {"Toy-1_probe_tab": write.build_probe_table(TOY), "Toy-1.cdf": write.build_binary_cdf(TOY)},
    ],
    ids="+".join,
)
def test_layout_beside_inputs_is_found_and_logged(site, cel_directory, caplog, files, relative_directory):
    caplog.set_level("INFO", "samescale")
    write_files(cel_directory / relative_directory, files | {"Toy-10.cdf": write.build_binary_cdf(OTHER)})
    layout = find_layout("Toy-1", SHAPE, [cel_directory])
    assert layout.pm.tolist() == TOY.pm.tolist()
    assert layout.name == ("Toy-1.cdf" if "Toy-1.cdf" in files else next(iter(files)))
    assert f"{layout.name} as the layout of Toy-1" in caplog.text
    assert site.requests == []


def test_conflicting_layouts_are_listed(cel_directory):
    write_files(
        cel_directory, {"Toy-1.cdf": write.build_binary_cdf(TOY), "toy1cdf_1.0.tar.gz": write.build_cdf_package(OTHER)}
    )
    with pytest.raises(LayoutError, match=r"Toy-1\.cdf, .*toy1cdf_1\.0\.tar\.gz.*`chip`"):
        find_layout("Toy-1", SHAPE, [cel_directory])


def test_package_is_downloaded_once(site, cel_directory, monkeypatch):
    site.add_package("pd.toy.1", "3.0", write.build_pd_package(OTHER))
    path = site.add_package("toy1cdf", "2.18.0", write.build_cdf_package(TOY))
    site.injected_failures[path] = [503, "truncated", "truncated unsized"]
    assert get_probeset_cells(find_layout("Toy-1", SHAPE, [cel_directory])) == get_probeset_cells(TOY)
    monkeypatch.setenv("SAMESCALE_OFFLINE", "1")
    assert find_layout("Toy-1", SHAPE, [cel_directory]).name == "toy1cdf_2.18.0.tar.gz"


def test_gene_st_chip_prefers_pd_package(site, cel_directory):
    site.add_package("toy10stv1cdf", "2.18.0", write.build_cdf_package(OTHER))
    site.add_package("pd.toy.1.0.st.v1", "3.14.1", write.build_pd_package(TOY))
    assert get_probeset_cells(find_layout("Toy-1_0-st-v1", SHAPE, [cel_directory])) == get_probeset_cells(TOY)


def test_download_works_with_unwritable_cache(site, cel_directory, tmp_path):
    (tmp_path / "cache").write_text("a file where the directory should be")
    site.add_package("toy1cdf", "2.18.0", write.build_cdf_package(TOY))
    assert get_probeset_cells(find_layout("Toy-1", SHAPE, [cel_directory])) == get_probeset_cells(TOY)


def test_invalid_package_is_not_cached(site, cel_directory, tmp_path):
    path = site.add_package("toy1cdf", "2.18.0", write.compress_gzip(b"no package"))
    with pytest.raises(FormatError):
        find_layout("Toy-1", SHAPE, [cel_directory])
    site.files[path] = write.build_cdf_package(TOY)  # Valid, but not the file whose checksum is listed.
    with pytest.raises(LayoutError, match="corrupt"):
        find_layout("Toy-1", SHAPE, [cel_directory])
    assert list((tmp_path / "cache/layouts").iterdir()) == []


@pytest.mark.parametrize("cause", ["SAMESCALE_OFFLINE", "404", "503", "no package toy1cdf or pd.toy.1"])
def test_missing_layout_error_gives_valid_instructions(site, cel_directory, tmp_path, monkeypatch, cause):
    path = site.add_package("toy1cdf" if cause.isdigit() else "toy10cdf", "1.0", write.build_cdf_package(TOY))
    site.injected_failures[path] = [int(cause)] * 4 if cause.isdigit() else []
    monkeypatch.setenv("SAMESCALE_OFFLINE", str(cause == "SAMESCALE_OFFLINE"))
    with pytest.raises(LayoutError, match=cause) as error_info:
        find_layout("Toy-1", SHAPE, [cel_directory])
    assert all(str(part) in str(error_info.value) for part in ("toy1cdf", "Toy-1.cdf", tmp_path / "cache/layouts"))
    write_files(tmp_path / "cache/layouts", {"Toy-1.cdf": write.build_binary_cdf(TOY)})
    assert get_probeset_cells(find_layout("Toy-1", SHAPE, [cel_directory])) == get_probeset_cells(TOY)


def test_custom_layout_is_not_loaded_from_cache(site, cel_directory, tmp_path):
    load_layout(write_files(tmp_path / "cache/layouts", {BRAINARRAY_FILE_NAME: write.build_cdf_package(OTHER)}), SHAPE)
    site.add_package("toy1cdf", "2.18.0", write.build_cdf_package(TOY))
    assert get_probeset_cells(find_layout("Toy-1", SHAPE, [cel_directory])) == get_probeset_cells(TOY)


@pytest.mark.parametrize("chip", [None, "", "../Toy-1", "a/b", "a\\b", "a?b", "a\n", "x" * 200])
def test_missing_or_unsafe_chip_type_requires_layout(site, cel_directory, chip):
    with pytest.raises(LayoutError, match="`chip`"):
        find_layout(chip, SHAPE, [cel_directory])
    assert site.requests == []


def test_package_names():
    assert get_package_names("HG-U133_Plus_2") == ["hgu133plus2cdf", "pd.hg.u133.plus.2"]
    assert get_package_names("Clariom_S_Human")[0] == "pd.clariom.s.human"
    assert get_package_names("HTA-2_0")[0] == "pd.hta.2.0"


@pytest.mark.parametrize(
    ("chip", "name", "is_match"),
    [
        ("HG-U133A", "hgu133ahsentrezgcdf_18.0.0.tar.gz", True),
        ("HG-U133A", "HGU133A_Hs_ENSG.cdf", True),
        ("HuGene-1_0-st-v1", "hugene10sthsentrezgcdf_25.0.0.zip", True),
        ("Clariom_S_Human", "Clariom_S_Human.probe_tab.gz", True),
        ("HG-U133A", "hgu133a2hsentrezgcdf_18.0.0.tar.gz", False),
        ("HG-U133A", "HG-U133A_2.cdf", False),
        ("HG_U95A", "hgu95av2cdf_2.18.0.tar.gz", False),
        ("Clariom_S_Human", "clariomshumanhthsentrezgcdf_25.0.0.tar.gz", False),
        ("Clariom_S_Human", "pd.clariom.s.human.ht_3.14.1.tar.gz", False),
        ("Clariom_S_Human_HT", "Clariom_S_Human.probe_tab.gz", False),
    ],
)
def test_chip_types_must_match_in_full(chip, name, is_match):
    assert (is_standard_layout_name(name, chip) or is_brainarray_name(name, chip)) == is_match


@pytest.mark.parametrize(
    ("header", "package"),
    [
        ("HuEx-1_0-st-v1", "pd.huex.1.0.st.v2"),
        ("HuEx-1_0-st-ta1", "pd.huex.1.0.st.v2"),
        ("MoEx-1_0-st", "pd.moex.1.0.st.v1"),
        ("HuGene-1_0-st-v1", "pd.hugene.1.0.st.v1"),
        ("HuGene-2_0-st", "pd.hugene.2.0.st"),
    ],
)
def test_chip_aliases_resolve_to_package(site, cel_directory, header, package):
    site.add_package(package, "3.0", write.build_pd_package(TOY))
    assert get_probeset_cells(find_layout(header, SHAPE, [cel_directory])) == get_probeset_cells(TOY)


def test_exon_array_versions_are_one_chip(tmp_path):
    directory = write_study(tmp_path, {"a": 2, "b": 2})
    (directory / SIMULATOR.layout.name).rename(directory / "HuEx-1_0-st-v2.cdf")
    for number, path in enumerate(sorted(directory.glob("*.CEL*"))):
        header, intensities = parse_cel(path.read_bytes(), path.name)
        header = replace(header, chip_type=f"HuEx-1_0-st-v{1 + number % 2}")
        path.write_bytes(serialize_cel(header, intensities, intensities))
    assert len(ss.preprocess(open_study_directory(directory)).samples) == 4
