"""The header, field reader and errors that the three CEL formats share."""

import re
import struct
from dataclasses import dataclass, replace
from datetime import datetime
from typing import IO, Any

from samescale.errors import FormatError
from samescale.runtime.io.limits import MAX_CELLS, MAX_HEADER_BYTES, check_limit


@dataclass(frozen=True)
class CelHeader:
    """A scan's description. The scanner's sample name is not read: it may identify a patient."""

    format: str  # "text", "XDA" or "Command Console"
    chip_type: str | None
    columns: int
    rows: int
    scan_date: datetime | None  # As the scanner wrote it, without a time zone.

    @classmethod
    def from_lines(cls, name: str, format: str, text: bytes) -> CelHeader:
        """Parse the `key=value` lines that the text and XDA formats share."""
        pairs = (line.partition("=") for line in text.decode("latin-1").split("\n"))
        values = {key.strip().lower(): value.strip() for key, _, value in pairs}
        try:
            columns, rows = int(values["cols"]), int(values["rows"])
        except KeyError, ValueError:
            raise build_corruption_error(name, "its header does not give Cols and Rows") from None
        return cls(format, None, columns, rows, None).finalize(name, values.get("datheader", ""))

    @property
    def cell_count(self) -> int:
        return self.columns * self.rows

    def finalize(self, name: str, dat_header: str) -> CelHeader:
        """Validate the size, and take a missing `chip_type` or `scan_date` from the scanner's `dat_header` line."""
        if self.columns < 1 or self.rows < 1:
            raise build_corruption_error(name, f"its header gives a size of {self.columns} x {self.rows} cells")
        check_limit(name, self.cell_count, MAX_CELLS, "cells")
        words = dat_header.replace("\x14", " ").split()
        chip_type = self.chip_type or next((word[:-4] for word in reversed(words) if word.lower().endswith(".1sq")), "")
        return replace(self, chip_type=chip_type or None, scan_date=self.scan_date or _parse_scan_date(dat_header))


def build_truncation_error(name: str) -> FormatError:
    return FormatError(f"{name} is truncated: it ends before its data does. Copy or download it again.")


def build_corruption_error(name: str, reason: str) -> FormatError:
    return FormatError(f"{name} is corrupt: {reason}. Copy or download it again.")


class BinaryFieldReader:
    """Reads the binary fields of a header, up to `MAX_HEADER_BYTES` in total."""

    def __init__(self, stream: IO[bytes], name: str, byte_order: str) -> None:
        self.stream = stream
        self.name = name
        self._byte_order = byte_order
        self._bytes_read = 0

    def read_bytes(self, size: int) -> bytes:
        if size < 0:
            raise build_corruption_error(self.name, "a field has a negative length")
        self._bytes_read += size
        check_limit(self.name, self._bytes_read, MAX_HEADER_BYTES, "bytes of header")
        data = self.stream.read(size)
        if len(data) < size:
            raise build_truncation_error(self.name)
        return data

    def read_numbers(self, format_codes: str) -> tuple[Any, ...]:
        struct_format = self._byte_order + format_codes
        return struct.unpack(struct_format, self.read_bytes(struct.calcsize(struct_format)))

    def read_count(self) -> int:
        return int.from_bytes(self.read_bytes(4), "big" if self._byte_order == ">" else "little", signed=True)

    def read_string(self, bytes_per_character: int = 1) -> bytes:
        """Read a character count, and then `bytes_per_character` bytes for each character."""
        return self.read_bytes(bytes_per_character * self.read_count())


def _parse_scan_date(dat_header: str) -> datetime | None:
    """Avoid `strptime`, whose first call takes 2% of the time of a diagnosis."""
    match = re.search(r"(\d\d)/(\d\d)/(\d\d) +(\d\d):(\d\d):(\d\d)", dat_header.rpartition("CLS=")[2])
    if not match:
        return None
    month, day, year, hour, minute, second = map(int, match.groups())
    try:
        return datetime(year + (1900 if year >= 69 else 2000), month, day, hour, minute, second)
    except ValueError:
        return None
