"""Archives that hold a layout: Bioconductor's `*cdf` and `pd.*` packages, and the vendor's downloads."""

import filecmp
import re
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from samescale.errors import FormatError, LayoutError
from samescale.layouts.formats.layout import LIBRARY_NAME_PATTERN, Layout, LayoutSource
from samescale.messages import format_list
from samescale.runtime.io.archives import replace_unprintable, stream_archive_members
from samescale.runtime.io.atomic import translate_write_errors
from samescale.runtime.io.limits import MAX_LAYOUT_BYTES, check_limit
from samescale.runtime.io.scratch import ScratchDirectory

_R_DATA_PATTERN = re.compile(r"(\./)?(?P<package>[^/]+)/data/((?P=package)|[^/.][^/]*cdf)\.(rda|rdata)", re.IGNORECASE)
_DATABASE_PATTERN = re.compile(r"(\./)?[^/]+/(inst/)?extdata/[^/.][^/]*\.sqlite")
_CDF_PATTERN = re.compile(r".*\.cdf(\.gz)?", re.IGNORECASE)
_PROBE_TABLE_PATTERN = re.compile(r".*probe[._]tab(\.txt|\.tsv|\.csv)?(\.gz)?", re.IGNORECASE)
_SAFE_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.+ ()-]{0,150}")
_MAX_LAYOUT_FILES = 100
_MAX_TAR_BYTES = 4 * MAX_LAYOUT_BYTES  # A pd package also holds its probes' sequences and annotation.


def read_layout_archive(source: LayoutSource, parse_file: Callable[[LayoutSource], Layout]) -> Layout:
    """Read the only layout in an archive. `parse_file` reads an extracted file in one of the vendor's formats."""
    path = source.path
    with ScratchDirectory() as scratch:  # SQLite reads only from disk, and a library set is matched within a directory.
        extracted_paths = _extract_layout_files(path, scratch.path)
        name = _select_member(path, list(extracted_paths))
        if _DATABASE_PATTERN.fullmatch(name):
            from samescale.layouts.formats.packages.platform_design import read_platform_design

            return read_platform_design(source, extracted_paths[name])
        if _R_DATA_PATTERN.fullmatch(name):
            from samescale.layouts.formats.packages.r_environment import parse_r_environment

            return parse_r_environment(source, extracted_paths[name].read_bytes())
        try:
            return parse_file(LayoutSource(extracted_paths[name], source.array_shape))
        except (FormatError, LayoutError) as error:
            raise type(error)(str(error).replace(str(scratch.path), str(path))) from error


def _select_member(path: Path, names: list[str]) -> str:
    """Return the member to read, preferring package data, then a PGF, then a CDF, then a probe table."""
    for candidates in (
        [name for name in names if _is_package_data(name)],
        [name for name in names if name.lower().endswith((".pgf", ".pgf.gz"))],
        [name for name in names if _CDF_PATTERN.fullmatch(name)],
        [name for name in names if _PROBE_TABLE_PATTERN.fullmatch(name)],
    ):
        if len(candidates) > 1:
            raise _build_several_layouts_error(path, candidates)
        if candidates:
            return candidates[0]
    raise FormatError(
        f"{path} is an archive, but holds no Bioconductor cdf or pd package, CDF, PGF or probe table. "
        "Give the chip's library files."
    )


def _build_several_layouts_error(path: Path, names: list[str]) -> FormatError:
    listing = format_list(map(replace_unprintable, names))
    return FormatError(f"{path} holds several layouts: {listing}. Extract it and give the one you mean.")


def _extract_layout_files(path: Path, directory: Path) -> dict[str, Path]:
    """Extract the members that may be part of a layout to `directory`, and return their paths by member name."""
    extracted_paths: dict[str, Path] = {}
    temporary_path = directory / "member"
    total_size = 0
    with closing(stream_archive_members(path, _MAX_TAR_BYTES)) as members:
        layout_members = ((name, size, chunks) for name, size, chunks in members if _is_layout_member(name))
        for file_count, (name, size, chunks) in enumerate(layout_members, 1):
            total_size += size
            check_limit(str(path), file_count, _MAX_LAYOUT_FILES, "layout files")
            check_limit(str(path), total_size, 2 * MAX_LAYOUT_BYTES, "decompressed bytes")
            check_limit(str(path), size, MAX_LAYOUT_BYTES, "decompressed bytes")
            # Only a base name that matches `_SAFE_NAME_PATTERN` is used in a path.
            target = directory / (str(file_count) if _is_package_data(name) else _get_base_name(name))
            with translate_write_errors(directory):
                with temporary_path.open("wb") as file:
                    file.writelines(chunks)
                if not target.exists():
                    extracted_paths[name] = temporary_path.rename(target)
                # A library may hold an identical copy for each of the vendor's programs.
                elif not filecmp.cmp(temporary_path, target, shallow=False):
                    raise _build_several_layouts_error(path, [*extracted_paths, name])
    return extracted_paths


def _is_package_data(name: str) -> bool:
    return bool(_R_DATA_PATTERN.fullmatch(name) or _DATABASE_PATTERN.fullmatch(name))


def _get_base_name(member: str) -> str:
    return re.split(r"[/\\]", member)[-1]


def _is_layout_member(member: str) -> bool:
    name = _get_base_name(member)
    patterns = (_CDF_PATTERN, LIBRARY_NAME_PATTERN, _PROBE_TABLE_PATTERN)
    is_vendor_file = any(pattern.fullmatch(name) for pattern in patterns)
    return _is_package_data(member) or (is_vendor_file and bool(_SAFE_NAME_PATTERN.fullmatch(name)))
