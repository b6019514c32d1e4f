"""Matches the features of two platforms by id or by gene."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import compress, count

from samescale.messages import Hint, format_list
from samescale.runtime.annotation.ids import (
    is_control,
    normalize_feature_id,
    normalize_feature_ids,
    normalize_platform_ids,
    split_symbols,
)

# The normalized symbol of one feature, or a set if it has several. Most have one, and a string is much faster.
type GeneSet = str | frozenset[str]
type GeneMap = Mapping[str, GeneSet]  # By feature.

_DATE = re.compile(r"[0-9]{1,2}-[A-Z]{3}|(MAR|SEP)-[0-9]{2}|[0-9]{4}(-[0-9]{2}){2}|([0-9]{1,2}[/.]){2}20[0-9]{2}")


def parse_gene_sets(symbols: Mapping[str, str], get_symbol: Callable[[str], str] | None) -> dict[str, GeneSet]:
    """Parse each feature's symbols, such as "A /// B". `get_symbol` returns the current symbol for a previous one."""
    genes: dict[str, GeneSet] = dict(zip(symbols, normalize_feature_ids(symbols.values()), strict=True))
    for feature, text in symbols.items():
        if get_symbol or not text.isalnum():
            names = split_symbols(text)
            if keys := set(normalize_feature_ids(map(get_symbol, names) if get_symbol else names)):
                genes[feature] = keys.pop() if len(keys) == 1 else frozenset(keys)
            else:
                del genes[feature]
    return genes


def get_members(genes: GeneSet) -> Collection[str]:
    return (genes,) if isinstance(genes, str) else genes


def are_symbols_consistent(first: GeneMap, second: GeneMap) -> bool | None:
    """Return whether at least half of the shared ids have a gene in common; None if no id is shared."""
    if not (first and second):
        return None
    genes_by_key = dict(zip(normalize_feature_ids(second), second.values(), strict=True))
    keyed_genes = zip(normalize_feature_ids(first), first.values(), strict=True)
    pairs = ((genes, genes_by_key[key]) for key, genes in keyed_genes if key in genes_by_key)
    agreements = [
        genes == other or not set(get_members(genes)).isdisjoint(get_members(other)) for genes, other in pairs
    ]
    return 2 * sum(agreements) >= len(agreements) if agreements else None


def match_features(
    source_ids: Sequence[str], source_genes: GeneMap, target_ids: Sequence[str], target_genes: GeneMap, *, by_id: bool
) -> tuple[tuple[int, ...], ...]:
    """For each source feature, return the indices of the target features under the first rule that matches any.

    1. They have the same id, verbatim or else after `normalize_feature_id`. Only if `by_id`.
    2. They measure exactly the same genes.
    3. They measure just one of its genes, or have one of its symbols as their id.
    4. Their symbol is its id.
    5. They measure one of its genes among others.

    A control, such as Affymetrix's for GAPDH, matches only by id, and never by gene.
    """
    source_keys, target_keys = normalize_platform_ids(tuple(source_ids)), normalize_platform_ids(tuple(target_ids))
    by_key = _group_indices(target_keys, range(len(target_keys)))
    indices = list(compress(count(), map(target_genes.__contains__, target_ids))) if target_genes else []
    indices = list(compress(indices, (~is_control([target_ids[index] for index in indices])).tolist()))
    gene_sets = [target_genes[target_ids[index]] for index in indices]
    by_gene_set, by_member_gene = _group_indices(gene_sets, indices), defaultdict[str, list[int]](list)
    for index, genes in zip(indices, gene_sets, strict=True):
        if not isinstance(genes, str):
            for gene in genes:
                by_member_gene[gene].append(index)

    def find_matches(feature: str, key: str) -> tuple[int, ...]:
        if by_id and (same_key := by_key.get(key)):
            return tuple(index for index in same_key if target_ids[index] == feature) or same_key
        genes = source_genes.get(feature)
        if genes and (same_genes := by_gene_set.get(genes) or by_key.get(genes)):
            return same_genes
        members = get_members(genes) if genes else ()
        matches = (
            [index for gene in members for index in by_gene_set.get(gene) or by_key.get(gene, ())]
            or by_gene_set.get(key)
            or [index for gene in members or [key] for index in by_member_gene.get(gene, ())]
        )
        return tuple(sorted(set(matches))) if matches else ()

    # A feature with one match by id needs no call, which would take most of the time.
    id_matches = map(by_key.get, source_keys) if by_id else [None] * len(source_keys)
    rows = zip(id_matches, source_ids, source_keys, strict=True)
    return tuple([match if match and len(match) == 1 else find_matches(feature, key) for match, feature, key in rows])


def build_date_hint(unmatched_ids: Sequence[str], target_ids: Sequence[str]) -> Hint:
    """Name the ids that a spreadsheet converted to dates, and that `normalize_feature_id` cannot restore."""
    may_match_date = any(name.upper().startswith(("MARC", "MTARC", "SEP")) for name in unmatched_ids)
    features = [*unmatched_ids, *(target_ids if may_match_date else ())]
    dates = format_list(dict.fromkeys(name for name in features if _DATE.fullmatch(normalize_feature_id(name))), 5)
    return Hint(dates and f"Restore the symbols that a spreadsheet converted to ambiguous dates: {dates}.")


def _group_indices(keys: Sequence[GeneSet], indices: Sequence[int]) -> dict[GeneSet, tuple[int, ...]]:
    """Return the `indices` of each key, in ascending order. Only a duplicate key needs a list."""
    groups: dict[GeneSet, tuple[int, ...]] = dict(zip(keys, zip(indices), strict=True))
    if len(groups) < len(keys):
        earlier_indices = defaultdict(list)
        for key, index in zip(keys, indices, strict=True):
            if groups[key][0] != index:
                earlier_indices[key].append(index)
        groups |= {key: (*earlier, *groups[key]) for key, earlier in earlier_indices.items()}
    return groups
