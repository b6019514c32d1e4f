"""Downloading files from GEO, and reading the metadata of a series' matrices."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from samescale.download.download import PROXY_ADVICE, NotFoundError, download_file, download_page, verify_gzip
from samescale.errors import DownloadError
from samescale.runtime.io.discovery import get_natural_sort_key
from samescale.runtime.io.tables.cells import TextTable
from samescale.runtime.io.tables.delimited import open_lines
from samescale.runtime.io.tables.series_matrix import read_series_samples
from samescale.runtime.settings import get_geo_download_url
from samescale.runtime.warning_log import NOTICE
from samescale.storage.output_directory import OutputDirectory

logger = logging.getLogger("samescale")


_METADATA_PATTERN = re.compile(
    r"!(Series_(?:supplementary_file|sample_taxid)|Sample_(?:taxid_ch1|type|library_strategy))\t(.*)"
)


def build_geo_url(accession: str) -> str:
    """GEO groups series and platforms by the thousand: GSE66499 is under GSE66nnn, and GPL97 under GPLnnn."""
    category = "platforms" if accession.startswith("GPL") else "series"
    return f"{get_geo_download_url()}/geo/{category}/{accession[:3]}{accession[3:-3]}nnn/{accession}"


def is_already_downloaded(directory: OutputDirectory, name: str) -> bool:
    if exists := os.path.lexists(directory.path / name):
        logger.log(NOTICE, "%s already exists: using it unchanged.", directory.path / name)
    return exists


def fetch_file(url: str, name: str, directory: OutputDirectory, verify: Callable[[Path], object]) -> Path | None:
    """Download `url` as `name` unless that file exists. Return None if the server reports it as not found."""
    if not is_already_downloaded(directory, name):
        try:
            with directory.replace_file(name) as temporary_path:
                download_file(url, temporary_path, verify)
        except NotFoundError:
            return None
    return directory.path / name


@dataclass(frozen=True)
class SeriesMatrix:
    """One platform's part of a series."""

    path: Path
    samples: TextTable
    has_values: bool  # The matrix of a sequencing series has none.
    is_sequencing: bool
    taxonomy_ids: frozenset[str]
    supplementary_urls: tuple[str, ...]  # The submitter's own files.

    @classmethod
    def read(cls, path: Path) -> Self:
        samples = read_series_samples(path)
        metadata: dict[str, list[str]] = defaultdict(list)
        with open_lines(path) as lines:
            for line in lines:
                if line.startswith("!series_matrix_table_begin"):
                    break
                if match := _METADATA_PATTERN.match(line):
                    metadata[match[1]] += [cell.strip('" ') for cell in match[2].split("\t")]
            _header, first_row = next(lines, ""), next(lines, "")
        has_values = bool(first_row.strip()) and not first_row.startswith("!")
        is_sequencing = "SRA" in metadata["Sample_type"] or bool(metadata["Sample_library_strategy"])
        taxonomy_ids = frozenset([*metadata["Series_sample_taxid"], *metadata["Sample_taxid_ch1"]])
        return cls(path, samples, has_values, is_sequencing, taxonomy_ids, tuple(metadata["Series_supplementary_file"]))

    @property
    def platforms(self) -> tuple[str, ...]:
        """One for each sample."""
        return self.samples.get_column(self.samples.header.index("platform"))


def fetch_series_matrices(accession: str, directory: OutputDirectory) -> list[SeriesMatrix]:
    names = _find_matrix_names(accession, " ".join(path.name for path in directory.path.glob("GSE*")))
    # The archive is downloaded after the matrices, so if it exists they are complete.
    if not (names and directory.has_recorded_checksum(f"{accession}_RAW.tar")):
        names = _download_matrices(accession, directory)
    return [SeriesMatrix.read(directory.path / name) for name in names]


def _download_matrices(accession: str, directory: OutputDirectory) -> list[str]:
    base_url, default_name = f"{build_geo_url(accession)}/matrix", f"{accession}_series_matrix.txt.gz"
    if fetch_file(f"{base_url}/{default_name}", default_name, directory, verify_gzip):
        return [default_name]
    try:
        page = download_page(f"{base_url}/")
    except NotFoundError:
        return []
    names = _find_matrix_names(accession, page)
    if not names and "Index of" not in page:
        raise DownloadError(f"What the server sent for {base_url}/ is not a file list. {PROXY_ADVICE}")
    for name in names:
        if not fetch_file(f"{base_url}/{name}", name, directory, verify_gzip):
            raise DownloadError(f"{base_url}/{name} is listed, but the server lacks it. Try again later.")
    return names


def _find_matrix_names(accession: str, text: str) -> list[str]:
    """Return the matrix file names of `accession` in `text`. No other part of `text` is used as a file name."""
    names = re.findall(rf"\b{accession}(?:-GPL[0-9]{{1,9}})?_series_matrix(?:-[0-9]{{1,3}})?\.txt\.gz(?![\w.])", text)
    return sorted(set(names), key=get_natural_sort_key)
