"""Binary (XDA) CDF files, versions 1 to 3."""

import struct
from typing import Any

import numpy as np

from samescale.errors import FormatError
from samescale.layouts.formats.layout import Layout, LayoutSource, Probes, build_corruption_error, is_perfect_match
from samescale.runtime.io.compression import read_decompressed_file
from samescale.runtime.io.limits import MAX_LAYOUT_BYTES, MAX_PROBES

# Counts and offsets are read as unsigned, so that a negative one points past the end.
_HEADER = struct.Struct("<4xIHHIII")  # version, columns, rows, units, QC units, reference length
_UNIT = struct.Struct("<H5xI9x")  # type, blocks
_BLOCK = struct.Struct("<4xI10x64s")  # cells, name
_NAME_BYTES = 64
_RECORD_SIZES_BY_VERSION = {1: (82, 14), 2: (86, 18), 3: (88, 18)}  # version: bytes of a block's header and of a cell
_EXPRESSION_UNIT_TYPES = (1, 7)  # Expression and expression control.
_CELL_FIELDS = {
    "names": ["atom", "x", "y", "probe", "target"],
    "formats": ["<i4", "<u2", "<u2", "u1", "u1"],
    "offsets": [0, 4, 6, 12, 13],
}


def read_binary_cdf(source: LayoutSource) -> Layout:
    data = read_decompressed_file(source.path, MAX_LAYOUT_BYTES)
    try:
        return _parse_binary_cdf(source, data)
    except struct.error as error:
        raise build_corruption_error(source.path, "it ends before its last unit") from error


def _parse_binary_cdf(source: LayoutSource, data: bytes) -> Layout:
    version, columns, rows, unit_count, qc_unit_count, reference_length = _HEADER.unpack_from(data)
    if version not in _RECORD_SIZES_BY_VERSION:
        raise FormatError(
            f"{source.path} is a binary CDF of version {version}; samescale reads versions 1 to 3. "
            "Use the chip's text CDF, its PGF and CLF, or its Bioconductor package."
        )
    source.check_declared_shape((columns, rows))
    block_bytes, cell_bytes = _RECORD_SIZES_BY_VERSION[version]
    names_offset = _HEADER.size + reference_length
    index_offset = names_offset + _NAME_BYTES * unit_count + 4 * qc_unit_count
    unit_offsets = struct.unpack_from(f"<{unit_count}I", data, index_offset)

    names, cell_counts, cell_buffers = [], [], []
    expression_unit_count = 0
    unread_bytes = len(data)  # Units that overlap could otherwise make a small file yield any number of cells.
    for index, offset in enumerate(unit_offsets):
        unit_type, block_count = _UNIT.unpack_from(data, offset)
        if unit_type not in _EXPRESSION_UNIT_TYPES:
            continue
        expression_unit_count += 1
        offset += _UNIT.size
        for _ in range(block_count):
            cell_count, name = _BLOCK.unpack_from(data, offset)
            end = offset + block_bytes + cell_count * cell_bytes
            unread_bytes -= end - offset
            if end > len(data) or unread_bytes < 0:
                raise build_corruption_error(source.path, f"unit {index + 1:,} has more cells than the file holds")
            if name.startswith(b"\0"):  # Some writers name only the unit.
                name_offset = names_offset + _NAME_BYTES * index
                name = data[name_offset : name_offset + _NAME_BYTES]
            names.append(name.partition(b"\0")[0].decode("latin-1").strip())
            cell_counts.append(cell_count)
            cell_buffers.append(data[offset + block_bytes : end])
            offset = end

    exclusions = source.check_unit_types(unit_count, expression_unit_count)
    source.check_limit(sum(cell_counts), 2 * MAX_PROBES, "PM and MM probes")
    cell_dtype: Any = {**_CELL_FIELDS, "itemsize": cell_bytes}
    cells = np.frombuffer(b"".join(cell_buffers), cell_dtype)
    cell_indices = source.compute_cell_indices(cells["x"], cells["y"], (columns, rows))
    block_indices = np.repeat(np.arange(len(names)), np.array(cell_counts, np.int64))
    is_pm = is_perfect_match(cells["probe"], cells["target"])
    probes = Probes.from_cells(block_indices, cells["atom"], cell_indices, is_pm, ~is_pm)
    return source.assemble_layout((columns, rows), names, probes, exclusions)
