"""The vendor's library files (PGF, CLF and MPS): parsing their headers, and matching the files of one set."""

import re
from dataclasses import dataclass
from pathlib import Path

from samescale.errors import LayoutError
from samescale.layouts.formats.layout import LIBRARY_NAME_PATTERN, build_corruption_error, list_library_paths
from samescale.messages import format_list
from samescale.runtime.io.compression import open_decompressed, translate_read_errors

_HEAD_BYTES = 2**16


@dataclass(frozen=True)
class LibraryFile:
    path: Path
    format: str | None  # "PGF", "CLF" or "MPS", by content
    headers: tuple[tuple[str, str], ...]

    def get_header_values(self, key: str) -> list[str]:
        return [value for name, value in self.headers if name == key]

    def get_header_value(self, key: str) -> str:
        return next(iter(self.get_header_values(key)), "")

    @property
    def stem(self) -> str:
        match = LIBRARY_NAME_PATTERN.fullmatch(self.path.name)
        return (match["stem"] if match else self.path.stem).lower()

    @property
    def library_release(self) -> str:
        return f"{self.get_header_value('lib_set_name')} {self.get_header_value('lib_set_version')}".strip()


def read_file_head(path: Path) -> bytes:
    """Return the first `_HEAD_BYTES` of the decompressed content, without a byte order mark."""
    with translate_read_errors(str(path)), path.open("rb") as file:
        return open_decompressed(file).read(_HEAD_BYTES).removeprefix(b"\xef\xbb\xbf")


def read_library_header(path: Path) -> LibraryFile:
    """Detect the format of any file, text or not, from the ASCII keys at its start."""
    lines = [line.decode("latin-1") for line in read_file_head(path).splitlines()]
    pairs = (line[2:].partition("=") for line in lines if line.startswith("#%"))
    headers = tuple((key.strip(), value.rstrip()) for key, _, value in pairs)
    header_values = dict(headers)
    first_record = next((line for line in lines if line and not line.startswith("#")), "")
    if "header2" in header_values:
        return LibraryFile(path, "PGF", headers)
    if "probe_id" in header_values.get("header0", "").split("\t"):
        return LibraryFile(path, "CLF", headers)
    return LibraryFile(path, "MPS" if "probeset_list" in first_record.split("\t") else None, headers)


def find_library_set(path: Path) -> tuple[LibraryFile, LibraryFile, LibraryFile | None]:
    """Return the PGF, CLF and MPS of the set that has the file `path`, or of the only set in the directory `path`."""
    directory = path if path.is_dir() else path.parent
    with translate_read_errors(str(directory)):
        files = [read_library_header(member) for member in list_library_paths(directory)]
    pgf_files = [file for file in files if file.format == "PGF"]
    input_file = _require_single_file(path, "PGF", pgf_files) if path.is_dir() else read_library_header(path)
    pgf = _require_single_file(path, "PGF", _find_companions(input_file, "PGF", files))
    for file in files:
        # Skipping a corrupt MPS would silently change the summarization level.
        if file.format is None and _is_same_library(pgf, file):
            raise build_corruption_error(file.path, "it lacks the column names of a PGF, CLF or MPS")
    clf_files = [input_file] if input_file.format == "CLF" else _find_companions(pgf, "CLF", files)
    clf = _require_single_file(path, "CLF", clf_files)
    mps_files = [input_file] if input_file.format == "MPS" else _find_companions(pgf, "MPS", files)
    return pgf, clf, _require_single_file(path, "MPS", mps_files) if mps_files else None


def _find_companions(file: LibraryFile, format: str, files: list[LibraryFile]) -> list[LibraryFile]:
    """Return the preferred `files` of `format` that are in the same library as `file`."""
    if file.format == format:
        return [file]
    candidates = [other for other in files if other.format == format]
    compatible_files = [other for other in candidates if _is_same_library(file, other)]
    if not compatible_files and (same_stem_files := [other for other in candidates if _has_common_stem(file, other)]):
        raise LayoutError(
            f"{file.path} is of the library {file.library_release}, but {same_stem_files[0].path} is of "
            f"{same_stem_files[0].library_release}. Use the files of one release together."
        )
    core_files = [other for other in compatible_files if format == "MPS" and "core" in re.split(r"[._-]", other.stem)]
    preferred_files = core_files or [other for other in compatible_files if other.stem == file.stem] or compatible_files
    gzipped_names = {f"{other.path.name}.gz" for other in preferred_files}  # A file and its gzipped copy count once.
    return [other for other in preferred_files if other.path.name not in gzipped_names]


def _is_same_library(file: LibraryFile, other: LibraryFile) -> bool:
    for key in ("lib_set_name", "lib_set_version"):
        value, other_value = file.get_header_value(key), other.get_header_value(key)
        if value and other_value and value != other_value:
            return False
    have_set_names = all(item.get_header_value("lib_set_name") for item in (file, other))
    return have_set_names or _has_common_stem(file, other)


def _has_common_stem(file: LibraryFile, other: LibraryFile) -> bool:
    return f"{file.stem}.".startswith(f"{other.stem}.") or f"{other.stem}.".startswith(f"{file.stem}.")


def _require_single_file(path: Path, format: str, files: list[LibraryFile]) -> LibraryFile:
    if len(files) > 1:
        raise LayoutError(
            f"{path} matches several {format} files: {format_list(file.path.name for file in files)}. "
            "Give the one you mean as the layout, or put one set in a separate directory."
        )
    if files:
        return files[0]
    if path.is_dir():
        advice = "Name a layout file, or the directory of a PGF set."
        raise LayoutError(f"{path} is a directory without a {format} file. {advice}")
    raise LayoutError(
        f"{path} is one of a set of library files, and no {format} file of that set is beside it. "
        f"Put the chip's {format} file in the same directory."
    )
