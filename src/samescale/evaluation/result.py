"""The base class of results that can be serialized to JSON."""

from abc import abstractmethod
from pathlib import Path
from typing import Any

import msgspec

from samescale.runtime.io.atomic import write_file_atomically
from samescale.runtime.io.tables.writer import Tabular
from samescale.runtime.settings import PathLike


class SerializableResult(Tabular):
    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The whole result in JSON's types."""

    def save(self, path: PathLike) -> None:
        """Write the whole result as .json, or its table in another format."""
        if Path(path).suffix.lower() == ".json":
            write_file_atomically(Path(path), msgspec.json.format(msgspec.json.encode(self.to_dict())) + b"\n")
        else:
            self.save_table(path)
