"""A series' archive of raw files, which may hold a hundred gigabytes without any CEL file."""

import re
from dataclasses import dataclass
from pathlib import Path

from samescale.download.download import PROXY_ADVICE, NotFoundError, check_download_space, download_page
from samescale.download.fetched_series import ValueCounts, count_values
from samescale.download.matrices import build_geo_url, fetch_file, is_already_downloaded
from samescale.errors import DownloadError, FormatError, StudyError
from samescale.runtime.io.archives import list_archive_members
from samescale.runtime.io.cel.files import CelSource, find_cel_files
from samescale.runtime.warning_log import warn
from samescale.storage.output_directory import OutputDirectory


@dataclass(frozen=True)
class RawFiles:
    archive: Path | None = None
    chip_counts: ValueCounts = ()  # Of the CEL files in it.
    skipped_file_types: ValueCounts = ()  # The file types in an archive that was not downloaded.


def fetch_raw_files(accession: str, directory: OutputDirectory, *, force_download: bool) -> RawFiles:
    """Download the archive, unless GEO's file list shows no CEL file and `force_download` is false."""
    base_url, name = f"{build_geo_url(accession)}/suppl", f"{accession}_RAW.tar"
    archive: Path | None = directory.path / name
    if not is_already_downloaded(directory, name):
        files = _download_file_list(f"{base_url}/filelist.txt")
        members = [file for file in files if file["#Archive/File"] == "File"]
        if members and not (force_download or any(map(_is_cel_entry, members))):
            return RawFiles(skipped_file_types=count_values([file.get("Type") or "unknown" for file in members]))
        for file in files:
            if file["Name"] == name and re.fullmatch("[0-9]{1,18}", file.get("Size", "")):
                check_download_space(name, directory.path, int(file["Size"]))
        archive = fetch_file(f"{base_url}/{name}", name, directory, list_archive_members)
        if members and not archive:
            raise DownloadError(f"{base_url}/{name} is listed, but the server lacks it. Try again later.")
    return RawFiles(archive, _count_chip_types(archive) if archive else ())


def _download_file_list(url: str) -> list[dict[str, str]]:
    """Return the rows of filelist.txt (#Archive/File, Name, Time, Size, Type), or none if the series lacks it."""
    try:
        rows = [line.split("\t") for line in download_page(url).splitlines()]
    except NotFoundError:
        return []
    if rows and rows[0][:2] != ["#Archive/File", "Name"]:
        raise DownloadError(f"What the server sent for {url} is not a file list. {PROXY_ADVICE}")
    return [dict(zip(rows[0], row, strict=False)) for row in rows[1:] if len(row) > 1]


def _is_cel_entry(file: dict[str, str]) -> bool:
    return file.get("Type", "").upper() == "CEL" or file["Name"].lower().endswith((".cel", ".cel.gz"))


def _count_chip_types(archive: Path) -> ValueCounts:
    try:
        return count_values([_read_chip_type(source) for source in find_cel_files([archive])])
    except StudyError as error:
        warn(error.message)
        return ()


def _read_chip_type(source: CelSource) -> str:
    try:
        return source.read_header().chip_type or "unnamed chip"
    except FormatError:
        return "unreadable"
