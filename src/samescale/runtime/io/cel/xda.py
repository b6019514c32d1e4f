"""CEL version 4, "XDA": little-endian binary."""

from typing import IO

import numpy as np

from samescale.runtime.arrays import FloatArray
from samescale.runtime.io.cel.header import BinaryFieldReader, CelHeader, build_corruption_error, build_truncation_error

MAGIC = b"\x40\0\0\0\x04\0\0\0"
CELL_DTYPE = np.dtype([("mean", "<f4"), ("deviation", "<f4"), ("pixels", "<i2")])


def read_header(stream: IO[bytes], name: str) -> CelHeader:
    fields = BinaryFieldReader(stream, name, "<")
    _, _, *dimensions, cell_count = fields.read_numbers("5i")
    header = CelHeader.from_lines(name, "XDA", fields.read_string())
    # Writers disagree on whether rows or columns come first, so the text header takes precedence.
    if sorted(dimensions) != sorted((header.columns, header.rows)) or cell_count != header.cell_count:
        raise build_corruption_error(name, "its header gives two different sizes")
    return header


def read_intensities(data: bytes, stream: IO[bytes], header: CelHeader, name: str) -> FloatArray:
    fields = BinaryFieldReader(stream, name, "<")
    fields.read_string()  # The algorithm,
    fields.read_string()  # and its parameters.
    _, outlier_count, masked_count, _ = fields.read_numbers("iIIi")
    if len(data) < stream.tell() + CELL_DTYPE.itemsize * header.cell_count + 4 * (outlier_count + masked_count):
        raise build_truncation_error(name)
    return np.frombuffer(data, CELL_DTYPE, header.cell_count, stream.tell())["mean"].astype(np.float32)
