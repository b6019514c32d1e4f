"""Writers for the text and Command Console forms of a CEL file, which samescale only reads. R accepts both."""

import struct
from dataclasses import replace

import numpy as np
import polars as pl

from samescale.dataset.simulation import PIXELS_PER_CELL, format_dat_header, format_header_lines, serialize_cel
from samescale.runtime.io.cel import calvin, parse_cel, xda


def encode_cel(header, intensities, deviations):
    """Return a CEL file in `header.format`, from each cell's mean and standard deviation."""
    writer = {"text": _encode_text, "XDA": serialize_cel, "Command Console": _encode_calvin}[header.format]
    return writer(header, intensities, deviations)


def convert_cel(content, format):
    """Convert an XDA file that samescale wrote to `format`."""
    if format == "XDA":
        return content
    header, intensities = parse_cel(content, "the simulated array")
    cells = np.frombuffer(content[-header.cell_count * xda.CELL_DTYPE.itemsize :], xda.CELL_DTYPE)
    return encode_cel(replace(header, format=format), intensities, cells["deviation"].astype(float))


def _encode_text(header, intensities, deviations):
    y, x = np.divmod(np.arange(header.cell_count), header.columns)
    cells = pl.DataFrame({"x": x, "y": y, "mean": intensities, "deviation": deviations, "pixels": PIXELS_PER_CELL})
    padded = cells.with_columns(pl.col("x", "y", "pixels").cast(pl.String).str.pad_start(3))
    lines = ["[CEL]", "Version=3", "", "[HEADER]", *format_header_lines(header), "", "[INTENSITY]"]
    lines += [f"NumberCells={header.cell_count}", "CellHeader=X\tY\tMEAN\tSTDV\tNPIXELS"]
    lines.append(padded.write_csv(include_header=False, separator="\t", line_terminator="\r\n", float_precision=1))
    for section, extra_columns in (("MASKS", ""), ("OUTLIERS", ""), ("MODIFIED", "\tORIGMEAN")):
        lines += [f"[{section}]", "NumberCells=0", f"CellHeader=X\tY{extra_columns}", ""]
    return "\r\n".join(lines).encode("latin-1")


def _encode_bytes(data):
    return struct.pack(">i", len(data)) + data


def _encode_wide_string(text):
    return struct.pack(">i", len(text)) + text.encode("utf-16-be")


def _encode_data_header(data_type, parameters, parents):
    parts = [
        _encode_bytes(data_type),
        _encode_bytes(b"0"),
        _encode_wide_string(""),
        _encode_wide_string("en-US"),
        struct.pack(">i", len(parameters)),
    ]
    for key, value in parameters.items():
        if isinstance(value, str):
            encoded, mime = value.encode("utf-16-be"), "text/plain"
        elif isinstance(value, int):
            encoded, mime = struct.pack(">i12x", value), "text/x-calvin-integer-32"
        else:
            encoded, mime = struct.pack(">f12x", value), "text/x-calvin-float"
        parts += [_encode_wide_string(f"affymetrix-{key}"), _encode_bytes(encoded), _encode_wide_string(mime)]
    return b"".join([*parts, struct.pack(">i", len(parents)), *parents])


def _encode_calvin(header, intensities, deviations):
    algorithm = {
        **{f"Grid{corner}{axis}": 0.0 for corner in ("UL", "UR", "LR", "LL") for axis in "XY"},
        **{"OutlierHigh": 1.5, "OutlierLow": 1.004, "CellMargin": 2, "Percentile": "75"},
    }
    parameters = {
        "array-type": header.chip_type or "",
        "cel-rows": header.rows,
        "cel-cols": header.columns,
        "algorithm-name": "Percentile",
        **{f"algorithm-param-{key}": value for key, value in algorithm.items()},
    }
    scan_date = f"{header.scan_date:%Y-%m-%dT%H:%M:%SZ}" if header.scan_date else ""
    scan = _encode_data_header(
        b"affymetrix-calvin-scan-acquisition", {"scan-date": scan_date, "dat-header": format_dat_header(header)}, []
    )
    root_header = _encode_data_header(calvin.INTENSITY_DATA_TYPE, parameters, [scan])
    title = _encode_wide_string("Default Group")
    group_offset = 10 + len(root_header)
    content = bytearray(calvin.MAGIC + struct.pack(">iI", 1, group_offset) + root_header)
    content += struct.pack(">IIi", 0, group_offset + 12 + len(title), 5) + title

    short_type, float_type = struct.pack(">Bi", 2, 2), struct.pack(">Bi", calvin.FLOAT_COLUMN_TYPE, 4)
    for name, columns, values in (
        ("Intensity", {"Intensity": float_type}, intensities.astype(">f4")),
        ("StdDev", {"StdDev": float_type}, deviations.astype(">f4")),
        ("Pixel", {"Pixel": short_type}, np.full(header.cell_count, PIXELS_PER_CELL, ">i2")),
        ("Outlier", {"X": short_type, "Y": short_type}, np.empty(0)),
        ("Mask", {"X": short_type, "Y": short_type}, np.empty(0)),
    ):
        description = _encode_wide_string(name) + struct.pack(">iI", 0, len(columns))
        description += b"".join(_encode_wide_string(column) + column_type for column, column_type in columns.items())
        description += struct.pack(">I", len(values))
        start = len(content) + 8 + len(description)
        content += struct.pack(">II", start, start + values.nbytes) + description + values.tobytes()
    return bytes(content)
