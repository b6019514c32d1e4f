"""Finding a chip's layout by chip type: beside the arrays, in the cache, or at Bioconductor."""

import hashlib
import logging
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from samescale.errors import DownloadError, FormatError, LayoutError
from samescale.layouts import names
from samescale.layouts.cache import get_layout_directory, load_layout
from samescale.layouts.formats import Layout, read_layout
from samescale.layouts.formats.layout import LIBRARY_NAME_PATTERN
from samescale.messages import Option, format_list
from samescale.runtime.io.atomic import replace_atomically
from samescale.runtime.io.scratch import ScratchDirectory
from samescale.runtime.samples.design import get_chip_aliases, get_chip_key
from samescale.runtime.settings import get_bioconductor_url, is_offline
from samescale.runtime.warning_log import NOTICE, warn

__all__ = ["find_layout", "load_layout"]

logger = logging.getLogger("samescale")


def find_layout(chip_type: str | None, shape: tuple[int, int], search_directories: Sequence[Path]) -> Layout:
    """Return the layout of `chip_type`, whose arrays have `shape` (columns, rows).

    Search `search_directories` and their parents, then the cache, then Bioconductor.
    """
    chip = names.validate_chip_type(chip_type)
    directories = [Path(os.path.abspath(directory)) for directory in search_directories]  # noqa: PTH100 (links are not followed)
    nearby_paths = _list_directories([*directories, *(directory.parent for directory in directories)])
    # A custom layout changes every value, so it is used only if it is beside the arrays.
    candidates = (
        _select_standard_layouts(nearby_paths, chip)
        or [path for path in nearby_paths if names.is_brainarray_name(path.name, chip)]
        or _select_standard_layouts(_list_directories([get_layout_directory()]), chip)
    )
    if not candidates:
        return _download_layout(chip, shape)
    path, layout = _select_layout(chip, {path: load_layout(path, shape) for path in candidates})
    custom_note = " It is a custom layout, from Brainarray." if names.is_brainarray_name(path.name, chip) else ""
    logger.info("Using %s as the layout of %s.%s", path, chip, custom_note)
    return layout


def _list_directories(directories: Iterable[Path]) -> list[Path]:
    files: list[Path] = []
    for directory in dict.fromkeys(directories):
        with suppress(OSError):
            files += sorted(directory.iterdir())
    return files


def _select_standard_layouts(files: Sequence[Path], chip: str) -> list[Path]:
    candidates = [path for path in files if names.is_standard_layout_name(path.name, chip) or _is_pgf_of(path, chip)]
    return [path for path in candidates if path.is_file()]


def _is_pgf_of(path: Path, chip: str) -> bool:
    """Match `chip` against the PGF's `chip_type` headers, because its file name often differs from them."""
    if not LIBRARY_NAME_PATTERN.fullmatch(path.name) or ".pgf" not in path.name.lower():
        return False
    from samescale.layouts.formats.library import read_library_header

    has_matching_name = path.name.lower().startswith(tuple(f"{name.lower()}." for name in get_chip_aliases(chip)))
    try:
        chip_types = read_library_header(path).get_header_values("chip_type")
    except FormatError:
        return has_matching_name  # Reading it as a layout then reports the corruption.
    declared_keys = {get_chip_key(name.strip()) for name in chip_types}
    return get_chip_key(chip) in declared_keys if declared_keys else has_matching_name


def _select_layout(chip: str, layouts: dict[Path, Layout]) -> tuple[Path, Layout]:
    """Select one of `layouts`, which must be equal except that some may lack the MM cells."""
    path, selected = max(layouts.items(), key=lambda item: item[1].mm is not None)
    for other in layouts.values():
        has_equal_probesets = other.probesets == selected.probesets and np.array_equal(other.starts, selected.starts)
        has_equal_mm = other.mm is None or selected.mm is None or np.array_equal(other.mm, selected.mm)
        if not (has_equal_probesets and np.array_equal(other.pm, selected.pm) and has_equal_mm):
            hint = t"Choose one with {Option('chip')}."
            raise LayoutError(f"Several layouts fit the chip {chip}, and they differ: {format_list(layouts)}.", hint)
    return path, selected


def _download_layout(chip: str, shape: tuple[int, int]) -> Layout:
    directory = get_layout_directory()
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
    if not os.access(directory, os.W_OK):
        warn(f"{directory} cannot be written, so a layout cannot be cached. Set SAMESCALE_CACHE.")
        with ScratchDirectory() as scratch:
            return read_layout(_fetch_package(chip, scratch.path), shape)
    path = _fetch_package(chip, directory)
    try:
        layout = load_layout(path, shape)
    except FormatError:
        path.unlink(missing_ok=True)  # Otherwise every later run would find it and fail.
        raise
    logger.info("Using %s as the layout of %s.", path, chip)
    return layout


def _fetch_package(chip: str, output_directory: Path) -> Path:
    """Download the package of `chip` to `output_directory`, or raise a `LayoutError` with manual instructions."""
    packages, url, cause = names.get_package_names(chip), get_bioconductor_url(), None
    advice = f"{packages[0]}_<version>.tar.gz, the source package at {url}/packages/{packages[0]}, or "
    reason = "SAMESCALE_OFFLINE forbids downloading one."
    if not is_offline():
        try:
            if path := _download_package(packages, output_directory):
                return path
            reason, advice = f"Bioconductor has no package {' or '.join(packages)}.", ""
        except DownloadError as error:
            reason, cause = str(error), error
    vendor_files = f"PGF, CLF and MPS files for {chip}" if names.is_whole_transcript(chip) else f"{chip}.cdf"
    raise LayoutError(
        f"No layout for the chip {chip} is beside the inputs or in the cache. {reason}\n"
        f"Get {advice}the vendor's {vendor_files}. Put it beside the CEL files or in {get_layout_directory()}.",
        t"You can also give its path with {Option('chip')}.",
    ) from cause


def _download_package(packages: Sequence[str], output_directory: Path) -> Path | None:
    """Download the first of the annotation `packages` that Bioconductor has. Return None if it has none."""
    from samescale.download.download import download_file, download_page  # It imports requests, which is slow.

    repository = f"{get_bioconductor_url()}/packages/release/data/annotation/src/contrib"
    records = _parse_package_index(download_page(f"{repository}/PACKAGES"))
    record = next((records[name] for name in packages if name in records), None)
    if record is None:
        return None
    path = output_directory / f"{record['Package']}_{record['Version']}.tar.gz"
    logger.log(NOTICE, "Downloading the layout %s from Bioconductor.", path.name)
    with replace_atomically(path) as temporary_path:
        download_file(f"{repository}/{path.name}", temporary_path, partial(_verify_package, md5=record.get("MD5sum")))
    return path


def _parse_package_index(index: str) -> dict[str, dict[str, str]]:
    """Return the records of a PACKAGES file by package name, without those whose version is unsafe in a file name."""
    records = (dict(re.findall(r"(?m)^(\w+):[ \t]*(\S+)", text)) for text in re.split(r"\n\s*\n", index))
    valid_records = (record for record in records if re.fullmatch(r"[0-9][0-9.-]{0,30}", record.get("Version", "")))
    if record_by_package := {record["Package"]: record for record in valid_records if "Package" in record}:
        return record_by_package
    raise DownloadError(f"{get_bioconductor_url()} sent no list of packages. Check SAMESCALE_BIOC_URL.")


def _verify_package(path: Path, md5: str | None) -> None:
    from samescale.download.download import verify_gzip

    verify_gzip(path)
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    if md5 and digest != md5.lower():
        raise FormatError(f"{path} does not have the checksum that the repository lists. Download it again.")
