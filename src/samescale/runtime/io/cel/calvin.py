"""Command Console ("Calvin") CEL files: a big-endian container of headers and data sets."""

from datetime import datetime
from typing import IO

import numpy as np

from samescale.errors import FormatError
from samescale.runtime.arrays import FloatArray
from samescale.runtime.io.cel.header import BinaryFieldReader, CelHeader, build_corruption_error, build_truncation_error

MAGIC = b"\x3b\x01"
INTENSITY_DATA_TYPE = b"affymetrix-calvin-intensity"
FLOAT_COLUMN_TYPE = 6
_MAX_DATA_SETS = 100

_Parameters = dict[bytes, tuple[bytes, bytes]]  # Name -> value and type, all still encoded.


def read_header(stream: IO[bytes], name: str) -> CelHeader:
    fields = BinaryFieldReader(stream, name, ">")
    fields.read_bytes(10)
    parameters: _Parameters = {}
    is_root, remaining_header_count = True, 1
    while remaining_header_count:  # Parents nest depth first, and the first occurrence of a name takes precedence.
        data_type = fields.read_string().rstrip(b"\0")
        if is_root and data_type != INTENSITY_DATA_TYPE:
            raise _build_data_type_error(name, data_type)
        fields.read_string()  # The file's id,
        fields.read_string(2)  # creation time
        fields.read_string(2)  # and locale.
        parameters = _read_parameters(fields) | parameters
        is_root, remaining_header_count = False, remaining_header_count - 1 + max(0, fields.read_count())

    try:
        scan_date = datetime.fromisoformat(_get_text(parameters, "scan-date")).replace(tzinfo=None)
    except ValueError:
        scan_date = None
    columns, rows = _get_integer(parameters, "cel-cols"), _get_integer(parameters, "cel-rows")
    dat_header = _get_text(parameters, "dat-header") or _get_text(parameters, "partial-dat-header")
    header = CelHeader("Command Console", _get_text(parameters, "array-type"), columns, rows, scan_date)
    return header.finalize(name, dat_header)


def read_intensities(data: bytes, stream: IO[bytes], header: CelHeader, name: str) -> FloatArray:
    fields = BinaryFieldReader(stream, name, ">")
    stream.seek(int.from_bytes(data[6:10], "big"))
    _, position, data_set_count = fields.read_numbers("IIi")
    intensities_offset = None
    for _ in range(min(data_set_count, _MAX_DATA_SETS)):  # All are visited, to detect truncation.
        stream.seek(position)
        rows_offset, position = fields.read_numbers("II")
        data_set_name = fields.read_string(2).decode("utf-16-be", "replace").rstrip("\0")
        _read_parameters(fields)
        columns = []
        for _ in range(fields.read_count()):
            fields.read_string(2)
            columns.append(fields.read_numbers("Bi"))
        [row_count] = fields.read_numbers("I")
        if row_count and rows_offset + row_count * sum(size for _, size in columns) > len(data):
            raise build_truncation_error(name)
        if data_set_name == "Intensity" and columns == [(FLOAT_COLUMN_TYPE, 4)] and row_count == header.cell_count:
            intensities_offset = rows_offset
    if intensities_offset is None:
        reason = f"it does not hold the {header.cell_count:,} intensities that its header declares"
        raise build_corruption_error(name, reason)
    return np.frombuffer(data, ">f4", header.cell_count, intensities_offset).astype(np.float32)


def _read_parameters(fields: BinaryFieldReader) -> _Parameters:
    return {fields.read_string(2): (fields.read_string(), fields.read_string(2)) for _ in range(fields.read_count())}


def _get_parameter(parameters: _Parameters, key: str) -> tuple[bytes, str]:
    value, mime_type = parameters.get(f"affymetrix-{key}".encode("utf-16-be"), (b"", b""))
    return value, mime_type.decode("utf-16-be", "replace")


def _get_text(parameters: _Parameters, key: str) -> str:
    value, mime_type = _get_parameter(parameters, key)
    text = value.decode("latin-1" if mime_type == "text/ascii" else "utf-16-be", "ignore")
    return text.partition("\0")[0].strip()


def _get_integer(parameters: _Parameters, key: str) -> int:
    return int.from_bytes(_get_parameter(parameters, key)[0][:4], "big", signed=True)


def _build_data_type_error(name: str, data_type: bytes) -> FormatError:
    if data_type == b"affymetrix-calvin-multi-intensity":
        return FormatError(
            f"{name} is a multi-channel CEL file (multi-intensity), as genotyping arrays give. "
            "samescale reads single-channel expression arrays: omit this file."
        )
    description = "a CHP file of results" if b"analysis" in data_type or b"type" in data_type else "not a CEL file"
    type_name = data_type[:60].decode("latin-1")
    return FormatError(f"{name} is {description} (Command Console type {type_name!r}). Give the raw CEL file.")
