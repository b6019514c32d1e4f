"""Tables of gene symbols for a series: its platforms' annotation, and NCBI's table of the species' genes."""

import gzip
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from samescale.download.download import NotFoundError, download_file, verify_gzip
from samescale.download.matrices import SeriesMatrix, build_geo_url, fetch_file, is_already_downloaded
from samescale.errors import DownloadError, FormatError
from samescale.messages import Hint, Message, Option, format_list
from samescale.runtime.io.atomic import translate_write_errors
from samescale.runtime.io.scratch import ScratchDirectory
from samescale.runtime.settings import get_geo_download_url, get_geo_site_url
from samescale.runtime.warning_log import NOTICE, log, warn
from samescale.storage.output_directory import OutputDirectory

_GENE_INFO_PATHS = {  # By taxonomy id.
    "9606": "Mammalia/Homo_sapiens",
    "10090": "Mammalia/Mus_musculus",
    "10116": "Mammalia/Rattus_norvegicus",
    "9823": "Mammalia/Sus_scrofa",
    "9913": "Mammalia/Bos_taurus",
    "9615": "Mammalia/Canis_familiaris",
    "9031": "Non-mammalian_vertebrates/Gallus_gallus",
    "7955": "Non-mammalian_vertebrates/Danio_rerio",
    "7227": "Invertebrates/Drosophila_melanogaster",
    "6239": "Invertebrates/Caenorhabditis_elegans",
    "3702": "Plants/Arabidopsis_thaliana",
}
_TAXONOMY_IDS = {"human": "9606", "mouse": "10090", "rat": "10116"}


def fetch_species_gene_info(species: str, directory: OutputDirectory) -> None:
    """Download NCBI's gene_info table of `species`, a key of `_TAXONOMY_IDS`."""
    if not (taxonomy_id := _TAXONOMY_IDS.get(str(species).strip().lower())):
        raise DownloadError(t"{Option('gene_info')} must be one of {format_list(_TAXONOMY_IDS)}, but is {species!r}.")
    if not (path := _fetch_gene_info(_GENE_INFO_PATHS[taxonomy_id], directory)):
        raise NotFoundError(f"{get_geo_download_url()} has no gene_info table for {species}. Try again later.")
    log.log(NOTICE, "NCBI's table of %s genes is %s.", species, path)


def fetch_gene_tables(matrices: Sequence[SeriesMatrix], directory: OutputDirectory) -> list[Path]:
    """Download the gene tables of `matrices`. A study is usable without symbols, so a failure is only a warning."""
    platforms = {name for matrix in matrices if not matrix.is_sequencing for name in matrix.platforms}
    species = {taxonomy_id for matrix in matrices for taxonomy_id in matrix.taxonomy_ids}
    names = [name for name in sorted(platforms) if re.fullmatch("GPL[0-9]{1,9}", name)]
    names += [name for taxonomy_id, name in _GENE_INFO_PATHS.items() if taxonomy_id in species]
    tables = []
    for name in names:
        fetch_table = _fetch_platform_table if name.startswith("GPL") else _fetch_gene_info
        try:
            if table := fetch_table(name, directory):
                tables.append(table)
            else:
                hint = Hint(t"Give one with {Option('annotation')}.")
                warn(Message(f"NCBI has no table of genes for {name.rpartition('/')[2]}.", hint))
        except DownloadError as error:
            warn(f"A table of gene symbols is missing; fetch the series again to get it. {error}")
    return tables


def _fetch_gene_info(name: str, directory: OutputDirectory) -> Path | None:
    url = f"{get_geo_download_url()}/gene/DATA/GENE_INFO/{name}.gene_info.gz"
    return fetch_file(url, url.rpartition("/")[2], directory, verify_gzip)


def _fetch_platform_table(platform: str, directory: OutputDirectory) -> Path | None:
    """Download GEO's curated annotation, which only older platforms have, or else the submitter's table."""
    curated_name, soft_name = f"{platform}.annot.gz", f"{platform}.soft.gz"
    if is_already_downloaded(directory, soft_name):
        return directory.path / soft_name
    if table := fetch_file(f"{build_geo_url(platform)}/annot/{curated_name}", curated_name, directory, verify_gzip):
        return table
    url = f"{get_geo_site_url()}/geo/query/acc.cgi?targ=self&acc={platform}&form=text&view=full"
    with ScratchDirectory() as scratch, translate_write_errors(scratch.path):
        record = scratch.path / "platform"
        try:
            download_file(url, record, _has_table)
        except NotFoundError:
            return None
        if not _has_table(record):
            return None
        with directory.replace_file(soft_name) as path, record.open("rb") as file, gzip.open(path, "wb", 1) as gz:
            shutil.copyfileobj(file, gz)
    return directory.path / soft_name


def _has_table(path: Path) -> bool:
    """Return whether the platform record at `path` has a table. Raise a `FormatError` if it is invalid or truncated."""
    with path.open("rb") as file:
        is_record = file.read(9) == b"^PLATFORM"
        markers = [line.strip() for line in file if line.startswith(b"!platform_table_")]
    if not is_record or markers[-1:] == [b"!platform_table_begin"]:
        raise FormatError(f"{path} is not a complete platform record.")
    return bool(markers)
