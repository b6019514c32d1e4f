"""The names of a chip's layout files. Chip types must match in full, because one can be a prefix of another."""

import re

from samescale.errors import LayoutError
from samescale.messages import Option
from samescale.runtime.samples.design import get_chip_aliases

_PACKAGE_SUFFIX_PATTERN = r"(_[0-9][0-9.-]*)?\.(tar\.gz|tgz|zip)"
_BRAINARRAY_PATTERN = r"([a-z]{2}|mmu|mamu)(entrezg|ens[egt]|refseq|ug|vega[egt]|gencode[egt]|tair[gt]|mirbase[fg])"


def validate_chip_type(chip_type: str | None) -> str:
    """Return the canonical name of `chip_type`, after checking that it is safe in file names and URLs."""
    hint = t"Give its layout file with {Option('chip')}."
    if not chip_type:
        raise LayoutError("The CEL files do not name their chip.", hint)
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.+ -]{0,99}", chip_type):
        name = chip_type[:100]
        raise LayoutError(f"The CEL files name their chip {name!r}, by which no layout can be looked up.", hint)
    return get_chip_aliases(chip_type)[0]


def is_whole_transcript(chip: str) -> bool:
    """Gene ST, Exon ST, HTA and Clariom chips have library files and pd packages instead of CDFs."""
    return bool(re.search(r"[-_]st([-_]|$)|^[hmr]ta[-_]|^clariom", chip.lower()))


def get_package_names(chip: str) -> list[str]:
    """Return the possible Bioconductor package names of `chip`, in order of preference."""
    names = [f"{_normalize_name(chip)}cdf", "pd." + re.sub(r"[_ -]", ".", chip.lower())]
    return names[::-1] if is_whole_transcript(chip) else names


def is_standard_layout_name(file_name: str, chip: str) -> bool:
    """Return whether `file_name` names the vendor CDF, probe table, library zip or Bioconductor package of `chip`."""
    packages = "|".join(map(re.escape, get_package_names(chip)))
    names = "|".join(map(re.escape, get_chip_aliases(chip)))
    files = r"((\.r\d+)?\.cdf|(\.[a-z]+\d+)?[._]probe[._]tab(\.txt|\.tsv|\.csv)?)(\.gz|\.zip)?"
    libraries = r"(_libraryfile|(\.r\d+)?\.analysis-lib-files)\.zip"
    pattern = rf"({packages}){_PACKAGE_SUFFIX_PATTERN}|({names})({files}|{libraries})"
    return bool(re.fullmatch(pattern, file_name, re.IGNORECASE))


def is_brainarray_name(file_name: str, chip: str) -> bool:
    """Return whether `file_name` names a Brainarray package or CDF, which regroups the probes of `chip`."""
    stem = re.escape(_normalize_name(chip))
    stem = re.sub(r"st(v\d)$", r"st(\1)?", stem)  # Brainarray calls HuGene-1_0-st-v1 hugene10st.
    is_package = re.fullmatch(rf"{stem}{_BRAINARRAY_PATTERN}cdf{_PACKAGE_SUFFIX_PATTERN}", file_name.lower())
    return bool(is_package or re.fullmatch(rf"{stem}{_BRAINARRAY_PATTERN}\.cdf(\.gz)?", _normalize_name(file_name)))


def _normalize_name(name: str) -> str:
    return re.sub(r"[_ -]", "", name.lower())
