"""Finding CEL files and deriving their sample names."""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from samescale.errors import FormatError, StudyError
from samescale.messages import format_list
from samescale.runtime.arrays import FloatArray
from samescale.runtime.io.archives import StoredFile
from samescale.runtime.io.cel import CelHeader, parse_cel, read_cel_header
from samescale.runtime.io.compression import COMPRESSION_SUFFIX
from samescale.runtime.io.discovery import find_files, index_files_by_name
from samescale.runtime.io.limits import MAX_CEL_BYTES

_CEL_SUFFIX_PATTERN = re.compile(rf"\.cel({COMPRESSION_SUFFIX})?$", re.IGNORECASE)


class CelSource(Struct, frozen=True, eq=False):
    """One array's file. Its sample is named after it, without `.CEL` and `.gz`."""

    name: str
    file: StoredFile

    @classmethod
    def from_file(cls, file: StoredFile) -> CelSource:
        return cls(re.sub(rf"(?i)(?<=.)(\.cel)?({COMPRESSION_SUFFIX})?$", "", file.file_name, count=1), file)

    def read_header(self) -> CelHeader:
        with self.file.open() as stream:
            return read_cel_header(stream, self.file.label)

    def read(self) -> tuple[CelHeader, FloatArray]:
        return parse_cel(self.file.read(MAX_CEL_BYTES), self.file.label)


def find_cel_files(inputs: Sequence[Path]) -> list[CelSource]:
    """Return the CEL files in the files, directories and archives `inputs`."""
    cels = deduplicate_cel_files([file for files in find_files(inputs) for file in files if is_cel_file(file)])
    if not cels:
        raise StudyError(f"{format_list(inputs)} holds no CEL files. Check the path.")
    return cels


def has_cel_name(file: StoredFile) -> bool:
    return bool(_CEL_SUFFIX_PATTERN.search(file.file_name))


def is_cel_file(file: StoredFile) -> bool:
    """Decide by extension or by header. The extension suffices, so that a corrupt file is reported and not skipped."""
    return has_cel_name(file) or try_read_header(CelSource.from_file(file)) is not None


def deduplicate_cel_files(files: Sequence[StoredFile]) -> list[CelSource]:
    """Return one source for each sample name, in the order of `files`."""
    file_by_name = index_files_by_name([CelSource.from_file(file).name for file in files], files)
    return [CelSource(name, file) for name, file in file_by_name.items()]


def try_read_header(cel: CelSource) -> CelHeader | None:
    """Return None for a corrupt file. Its error is reported with the others when the intensities are read."""
    try:
        return cel.read_header()
    except FormatError:
        return None
