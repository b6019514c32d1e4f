"""A submitted form. Its files are stored under their sanitized relative paths."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from samescale.errors import StudyError
from samescale.runtime.io.archives import replace_unprintable

MAX_UPLOAD_BYTES = 2**30
MAX_UPLOAD_FILES = 20_000  # Salmon writes about 15 files for each sample.
UPLOAD_LIMIT_ERROR = (
    f"The upload is too large: the limit is {MAX_UPLOAD_BYTES / 2**30:g} GiB and {MAX_UPLOAD_FILES:,} files. "
    "Send the files in several parts, or compress them."
)

# The subdirectory of each file field. A single file with a program's default name, such as quant.sf, takes its sample
# name from this directory.
FILE_FIELD_DIRECTORIES = {
    "files": "unnamed",
    "samples": "sheet",
    "annotation": "genes",
    "chip": "layout",
    "signature": "signature",
}
_MAX_NAME_BYTES = 255
_MAX_DEPTH = 30
_INVALID_ON_WINDOWS = re.compile(r'(?i)[<>:"|?*]|[. ]$|^(?=(con|prn|aux|nul|com.|lpt.|conin\$|conout\$) *(\.|$))')


@dataclass(frozen=True)
class UploadedForm:
    directory: Path  # Contains a subdirectory for each file field.
    text_fields: dict[str, str]

    def list_paths(self, field: str) -> list[Path]:
        """Return the top-level files and directories uploaded in `field`."""
        return sorted((self.directory / FILE_FIELD_DIRECTORIES[field]).glob("*"))

    def get_path(self, field: str) -> Path | None:
        """Return the only file of `field`, or its directory if there are several, such as a PGF and a CLF."""
        paths = self.list_paths(field)
        return paths[0].parent if len(paths) > 1 else next(iter(paths), None)


def create_upload_file(directory: Path, field: str, name: str) -> IO[bytes]:
    """Create the file `name` of `field` in the form's `directory`."""
    relative_path = sanitize_upload_path(name)
    path = directory / FILE_FIELD_DIRECTORIES[field] / relative_path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.open("xb")
    except (FileExistsError, NotADirectoryError) as error:
        raise StudyError(f"Two uploads have the name {relative_path}. Rename one, or send them separately.") from error


def sanitize_upload_path(name: str) -> Path:
    """Return `name` as a relative path that is valid on this platform and cannot escape its parent directory."""
    parts = [replace_unprintable(part) for part in re.split(r"[/\\]", name) if part.strip(". ")] or ["unnamed"]
    if os.name == "nt":
        parts = [_INVALID_ON_WINDOWS.sub("_", part) for part in parts]
    return Path(*map(_truncate_name, parts[-_MAX_DEPTH:]))


def _truncate_name(name: str) -> str:
    """Truncate in the middle, because the extension identifies the format."""
    encoded, half = name.encode(), _MAX_NAME_BYTES // 2
    truncated = encoded[:half] + b"~" + encoded[-half:]
    return name if len(encoded) <= _MAX_NAME_BYTES else truncated.decode(errors="ignore")
