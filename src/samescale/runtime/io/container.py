"""The zip of `manifest.json` and `.npy` arrays that a .signature or .scale file is (docs/reference/file-format.md)."""

import hashlib
import io
import math
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from tokenize import TokenError
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from samescale.errors import FormatError
from samescale.runtime.io.compression import translate_read_errors
from samescale.runtime.io.limits import MAX_MANIFEST_BYTES, MAX_SIGNATURE_BYTES, MAX_SIGNATURE_MEMBERS, check_limit

MAJOR_VERSION, MINOR_VERSION = 3, 0
MANIFEST_FILE_NAME = "manifest.json"
CHECKSUM_PLACEHOLDER = b"0" * 64
_MAX_MAGNITUDE = 1e100

type SerializedParts = tuple[dict[str, object], dict[str, NDArray[Any]]]  # Sections of the manifest, and arrays.


class _Version(msgspec.Struct):
    major: int
    minor: int


@dataclass(frozen=True, eq=False)
class Container:
    """A file whose checksums are verified. The type and shape of each part are validated when it is read."""

    name: str
    content: bytes
    sections: Mapping[str, msgspec.Raw]
    members: Mapping[str, bytes]

    @property
    def major_version(self) -> int:
        return self.read_section("version", _Version).major

    def with_parts(self, sections: Mapping[str, object], arrays: Mapping[str, NDArray[Any]]) -> Container:
        """Return a copy with `sections` and `arrays` added or replaced, for a migration. `content` is unchanged."""
        encoded = {key: msgspec.Raw(msgspec.json.encode(value)) for key, value in sections.items()}
        members = {**self.members, **_serialize_arrays(arrays)}
        return replace(self, sections={**self.sections, **encoded}, members=members)

    def is_null(self, key: str) -> bool:
        return key in self.sections and bytes(self.sections[key]) == b"null"

    def read_section[SectionT](self, key: str, schema: type[SectionT]) -> SectionT:
        self.require(key in self.sections, f"its manifest lacks `{key}`")
        try:
            return msgspec.json.decode(self.sections[key], type=schema)
        except (ValueError, RecursionError) as error:
            raise self.build_corruption_error(f"`{key}` in its manifest is not valid ({error})") from error

    def read_array(self, name: str, dtype: str, *shape: int | None) -> NDArray[Any]:
        """Return a finite array of `dtype` and `shape`, in which None matches any length."""
        member = f"{name}.npy"
        self.require(member in self.members, f"it lacks {member}")
        stream = io.BytesIO(self.members[member])
        try:
            np.lib.format.read_magic(stream)
            header_shape, is_fortran_order, header_dtype = np.lib.format.read_array_header_1_0(stream)
            values = np.frombuffer(self.members[member], dtype, offset=stream.tell())
        except (ValueError, TypeError, SyntaxError, TokenError) as error:
            raise self.build_corruption_error(f"{member} is not an array") from error
        error_reason = f"{member} has the wrong type or shape"
        self.require(header_dtype == dtype and not is_fortran_order and len(header_shape) == len(shape), error_reason)
        has_shape = all(expected in (actual, None) for actual, expected in zip(header_shape, shape, strict=True))
        self.require(has_shape and min(header_shape) >= 0 and math.prod(header_shape) == len(values), error_reason)
        is_bounded = not len(values) or (float(values.min()) > -_MAX_MAGNITUDE and float(values.max()) < _MAX_MAGNITUDE)
        self.require(is_bounded, f"{member} holds values that are not finite or exceed {_MAX_MAGNITUDE:g} in magnitude")
        return values.reshape(header_shape)

    def read_indices(self, name: str, length: int | None, valid_range: range) -> NDArray[np.int32]:
        """Return a non-empty vector of indices within `valid_range`.

        Keep it int32 or convert it to `np.intp`: on 32-bit WebAssembly, `take`, `repeat` and `reduceat` reject int64.
        """
        values = self.read_array(name, "<i4", length)
        is_in_range = len(values) > 0 and values.min() >= valid_range.start and values.max() < valid_range.stop
        self.require(bool(is_in_range), f"{name}.npy is empty or holds an index that is out of range")
        return values

    def require(self, condition: bool, reason: str) -> None:
        if not condition:
            raise self.build_corruption_error(reason)

    def build_corruption_error(self, reason: str) -> FormatError:
        return _build_corruption_error(self.name, reason)


def pack_container(container_type: str, sections: Mapping[str, object], arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """Serialize a container. The bytes depend only on the arguments, not on the platform."""
    members = _serialize_arrays(arrays)
    manifest = {
        "format": "samescale",
        "version": _Version(MAJOR_VERSION, MINOR_VERSION),
        "kind": container_type,
        "checksum": CHECKSUM_PLACEHOLDER.decode(),
        "members": {name: hashlib.sha256(data).hexdigest() for name, data in members.items()},
        **sections,
    }
    text = msgspec.json.format(msgspec.json.encode(manifest), indent=1) + b"\n"
    manifest_bytes = text.replace(CHECKSUM_PLACEHOLDER, hashlib.sha256(text).hexdigest().encode(), 1)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in {MANIFEST_FILE_NAME: manifest_bytes, **members}.items():
            entry = zipfile.ZipInfo(name)  # Dated 1980, and not compressed: zlib's bytes vary by version.
            entry.create_system, entry.external_attr = 3, 0o100644 << 16
            archive.writestr(entry, data)
    return buffer.getvalue()


def read_container(path: Path) -> Container:
    name = str(path)
    with translate_read_errors(name):
        check_limit(name, path.stat().st_size, MAX_SIGNATURE_BYTES, "bytes")
        content = path.read_bytes()
    members = _read_zip_members(content, name)
    if (text := members.pop(MANIFEST_FILE_NAME, None)) is None:
        raise _build_corruption_error(name, f"it lacks {MANIFEST_FILE_NAME}")
    check_limit(name, len(text), MAX_MANIFEST_BYTES, "bytes of manifest")
    try:
        container = Container(name, content, msgspec.json.decode(text, type=dict[str, msgspec.Raw]), members)
    except (ValueError, RecursionError) as error:
        raise _build_corruption_error(name, "its manifest is not a JSON object") from error

    container.require(container.read_section("format", str) == "samescale", "it is of another format")
    version = container.read_section("version", _Version)
    if version.major > MAJOR_VERSION:
        raise FormatError(
            f"{name} was written by a newer samescale (format {version.major}.{version.minor}; this one "
            f"reads up to {MAJOR_VERSION}.x). Upgrade samescale."
        )
    container.require(version.major >= 1, f"there is no format version {version.major}")
    checksum = container.read_section("checksum", str).encode()
    digest = hashlib.sha256(text.replace(checksum, CHECKSUM_PLACEHOLDER, 1)).hexdigest().encode()
    container.require(digest == checksum, "its manifest fails its checksum")
    member_checksums = container.read_section("members", dict[str, str])
    for member, expected in member_checksums.items():
        container.require(member in members, f"it lacks {member}")
        container.require(hashlib.sha256(members[member]).hexdigest() == expected, f"{member} fails its checksum")
    return Container(name, content, container.sections, {member: members[member] for member in member_checksums})


def is_container(path: Path) -> bool:
    """Return whether `path` has the extension or the first bytes of a container, even a corrupt one."""
    with translate_read_errors(str(path)), path.open("rb") as stream:
        return path.suffix.lower() in (".signature", ".scale") or MANIFEST_FILE_NAME.encode() in stream.read(64)


def _build_corruption_error(name: str, reason: str) -> FormatError:
    return FormatError(f"{name} is corrupt: {reason}. Get a new copy from its author.")


def _read_zip_members(content: bytes, name: str) -> dict[str, bytes]:
    if not content.startswith(b"PK"):
        raise FormatError(f"{name} is not a signature or scale file. Give one that samescale wrote, before any input.")
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            entries = archive.infolist()
            check_limit(name, len(entries), MAX_SIGNATURE_MEMBERS, "members")
            check_limit(name, sum(entry.file_size for entry in entries), MAX_SIGNATURE_BYTES, "decompressed bytes")
            if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in entries):
                raise _build_corruption_error(name, "it uses an unsupported compression method")
            # One byte more than declared, so that the CRC is checked and nothing larger is decompressed.
            return {entry.filename: archive.open(entry).read(entry.file_size + 1) for entry in entries}
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OverflowError) as error:
        raise _build_corruption_error(name, "it is truncated or corrupt") from error


def _serialize_arrays(arrays: Mapping[str, NDArray[Any]]) -> dict[str, bytes]:
    """Return .npy members. A dtype depends only on the array's kind, so that `np.intp` is int32 on every platform."""
    buffers = {name: io.BytesIO() for name in arrays}
    for name, array in arrays.items():
        dtype = {"f": "<f8", "i": "<i4", "b": "|u1", "u": "|u1"}[array.dtype.kind]
        np.lib.format.write_array(buffers[name], np.ascontiguousarray(array, dtype), (1, 0), allow_pickle=False)
    return {f"{name}.npy": buffer.getvalue() for name, buffer in buffers.items()}
