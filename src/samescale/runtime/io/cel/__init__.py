"""CEL files, recognised by content: text (version 3), XDA (version 4) and Command Console."""

import io
from codecs import BOM_UTF8
from types import ModuleType
from typing import IO

from samescale.errors import FormatError
from samescale.messages import Option
from samescale.runtime.arrays import FloatArray
from samescale.runtime.io import magic
from samescale.runtime.io.cel import calvin, text, xda
from samescale.runtime.io.cel.header import CelHeader, build_corruption_error
from samescale.runtime.io.compression import decompress_bytes, open_decompressed, translate_read_errors
from samescale.runtime.io.limits import MAX_CEL_BYTES

__all__ = ["CelHeader", "is_vendor_file", "parse_cel", "read_cel_header"]

MAX_INTENSITY = 1e9  # Scanners stop at 65,535. The limit admits rescaled data, but not random bytes.

_CDF_MAGICS = b"[CDF]", b"\x43\0\0\0"
_OTHER_FORMATS = {
    b"BCEL": "a transcriptome CEL file (BCEL). Convert it with the vendor's apt-cel-convert",
    b"CCEL": "a compact CEL file (CCEL). Convert it with the vendor's apt-cel-convert",
    b"Affymetrix GeneChip Exp": "an EXP file of experiment notes. Give the CEL file",
    b"GeneChip Sequence File": "a CHP file of results. Give the raw CEL file",
    b"\x16\0\0\0GeneChip Seq": "a CHP file of results. Give the raw CEL file",
    b"\x41\0\0\0": "a CHP file of results. Give the raw CEL file",
    **dict.fromkeys(_CDF_MAGICS, "a CDF layout, not a CEL file"),
    magic.GZIP: "gzipped twice. Decompress it once",
}


def is_vendor_file(head: bytes) -> bool:
    """Return whether the decompressed `head` starts a CEL file, or a format that is often mistaken for one."""
    return head.removeprefix(BOM_UTF8).startswith((xda.MAGIC, calvin.MAGIC, text.MAGIC, *_OTHER_FORMATS))


def read_cel_header(stream: IO[bytes], name: str) -> CelHeader:
    """Read the header of the CEL file, gzipped or not, that starts at the position of `stream`."""
    with translate_read_errors(name):
        content = open_decompressed(stream)
        return _select_reader(content, name).read_header(content, name)


def parse_cel(data: bytes, name: str) -> tuple[CelHeader, FloatArray]:
    """Return the header and raw intensities of a CEL file, gzipped or not. The x coordinate varies fastest."""
    data = decompress_bytes(data, name, MAX_CEL_BYTES)
    stream = io.BytesIO(data)
    reader = _select_reader(stream, name)
    header = reader.read_header(stream, name)
    intensities = reader.read_intensities(data, stream, header, name)
    if not (intensities.min() >= 0 and intensities.max() <= MAX_INTENSITY):
        raise build_corruption_error(name, f"some intensities are negative, NaN or above {MAX_INTENSITY:,.0f}")
    return header, intensities


def _select_reader(stream: IO[bytes], name: str) -> ModuleType:
    position = stream.tell()
    head = stream.read(32)
    stream.seek(position)
    for reader in (xda, calvin, text):
        if head.removeprefix(BOM_UTF8).startswith(reader.MAGIC):
            return reader
    for prefix, description in _OTHER_FORMATS.items():
        if head.startswith(prefix):
            hints = [t"Give it with {Option('chip')}."] if prefix in _CDF_MAGICS else []
            raise FormatError(f"{name} is {description}.", *hints)
    description = "is not a CEL file" if head else "is empty"
    raise FormatError(f"{name} {description}. Check the file, or copy it again.")
