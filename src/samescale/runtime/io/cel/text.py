"""CEL version 3: text, with one line for each cell."""

import io
import re
from typing import IO

import numpy as np

from samescale.runtime.arrays import FloatArray, IntArray
from samescale.runtime.extensions import import_optional
from samescale.runtime.io.cel.header import CelHeader, build_corruption_error, build_truncation_error
from samescale.runtime.io.limits import MAX_HEADER_BYTES, check_limit

MAGIC = b"[CEL]"
_CHUNK_BYTES = 2**23  # Parsing in chunks keeps the copies small.
_CELL_DTYPE = np.dtype([("x", np.int32), ("y", np.int32), ("mean", np.float64)])
# NumPy takes these bytes for white space and polars does not. Replacing them makes both reject the field.
_MASK_CONTROL_CHARACTERS = bytes.maketrans(b"\r\v\f\x1c\x1d\x1e\x1f\x85\xa0", b"?" * 9)

type _CellColumns = tuple[IntArray, IntArray, FloatArray]  # x, y and mean intensity


def read_header(stream: IO[bytes], name: str) -> CelHeader:
    text = bytearray()
    while not (line := stream.readline(MAX_HEADER_BYTES)).startswith(b"CellHeader"):
        if not line:
            raise build_truncation_error(name)
        text += line
        check_limit(name, len(text), MAX_HEADER_BYTES, "bytes of header")
    return CelHeader.from_lines(name, "text", bytes(text))


def read_intensities(data: bytes, stream: IO[bytes], header: CelHeader, name: str) -> FloatArray:
    start, end = stream.tell(), data.find(b"[", stream.tell())
    # Without a later section, only a field after the last intensity shows that the number is complete.
    if end < 0 and len(data[-4096:].rstrip().rpartition(b"\n")[2].split()) < 4:
        raise build_truncation_error(name)
    end = len(data) if end < 0 else end
    if end - start < 5 * header.cell_count:
        raise build_truncation_error(name)
    intensities = np.full(header.cell_count, -np.inf)
    while start < end:
        stop = data.find(b"\n", start + _CHUNK_BYTES, end) + 1 or end
        # Blank lines end the section. A view of the lines before them avoids two copies.
        tail = data[max(start, stop - 4096) : stop]
        if chunk := memoryview(data)[start : stop - len(tail) + len(tail.rstrip())]:
            _fill_intensities(intensities, chunk, header, name)
        start = stop
    if intensities.min() == -np.inf:
        raise build_truncation_error(name)
    return intensities


def _fill_intensities(intensities: FloatArray, chunk: memoryview, header: CelHeader, name: str) -> None:
    cells = _parse_cells(chunk) or _parse_cells(re.sub(rb"[ \t]+", b"\t", re.sub(rb"(?m)^\s+", b"", chunk)))
    if cells is None:
        raise build_corruption_error(name, "a line of its INTENSITY section is not X, Y and a number")
    x, y, means = cells
    if not len(means):
        return
    if min(x.min(), y.min()) < 0 or x.max() >= header.columns or y.max() >= header.rows:
        raise build_corruption_error(name, f"it lists a cell outside its {header.columns} x {header.rows} cells")
    intensities[x + header.columns * y.astype(np.intp)] = means


def _parse_cells(chunk: bytes | memoryview) -> _CellColumns | None:
    """Parse tab-separated cell lines, or return None if one is invalid.

    NumPy accepts every line that polars accepts, and both round correctly. NumPy also decides on every chunk that
    polars rejects, so installing polars changes only the speed.
    """
    return _parse_cells_with_polars(chunk) or _parse_cells_with_numpy(chunk)


def _parse_cells_with_polars(chunk: bytes | memoryview) -> _CellColumns | None:
    if (polars := import_optional("polars")) is None:
        return None
    try:
        frame = polars.read_csv(
            b"x\ty\tmean\n" + chunk,
            separator="\t",
            quote_char=None,
            schema_overrides=[polars.Int32, polars.Int32, polars.Float64],
            infer_schema=False,
            truncate_ragged_lines=True,
        )
    except polars.exceptions.PolarsError:
        return None
    if any(frame.null_count().row(0)):
        return None
    return frame["x"].to_numpy(), frame["y"].to_numpy(), frame["mean"].to_numpy()


def _parse_cells_with_numpy(chunk: bytes | memoryview) -> _CellColumns | None:
    # Like polars, ignore one carriage return at the end of a field.
    text = (bytes(chunk) + b"\n").replace(b"\r\n", b"\n").replace(b"\r\t", b"\t").translate(_MASK_CONTROL_CHARACTERS)
    cells, stream = np.empty(0, _CELL_DTYPE), io.BytesIO(text)
    try:
        if not text.isspace():  # NumPy warns of empty input.
            cells = np.loadtxt(
                stream, _CELL_DTYPE, comments=None, delimiter="\t", usecols=(0, 1, 2), ndmin=1, encoding="latin-1"
            )
    except ValueError:
        return None
    return cells["x"], cells["y"], cells["mean"]
