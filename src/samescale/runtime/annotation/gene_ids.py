"""The Entrez ids, Ensembl ids and previous symbols that a signature stores for its genes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from samescale.errors import FormatError
from samescale.runtime.annotation.ids import (
    ENSEMBL_GENE_ID,
    SYMBOL_SEPARATOR,
    are_numeric_ids,
    is_symbol_like,
    normalize_feature_id,
    normalize_feature_ids,
    normalize_platform_ids,
)
from samescale.runtime.annotation.numeric_ids import NumericOverlap

_MIN_SYMBOL_OVERLAP = 0.1  # Ids of another type, such as P1 to P5000, equal a few previous symbols by chance.


class GeneRecord(NamedTuple):
    """One row of an annotation table. Its ids are normalized."""

    symbols: Sequence[str]  # Several for a probeset such as "DDR1 /// MIR4640", in another order than their ids.
    entrez_ids: Sequence[str] = ()
    ensembl_ids: Sequence[str] = ()
    previous_symbols: Sequence[str] = ()


def build_gene_record(symbols: Sequence[str], ids: Iterable[str], previous_symbols: Sequence[str] = ()) -> GeneRecord:
    """Split `ids` into Entrez ids and Ensembl gene ids, and drop the others."""
    keys = list(map(normalize_feature_id, ids))
    ensembl_ids = list(filter(ENSEMBL_GENE_ID.fullmatch, keys))
    return GeneRecord(symbols, [key for key in keys if key.isdecimal() and key != "0"], ensembl_ids, previous_symbols)


def encode_gene_ids(records: Iterable[GeneRecord], genes: Collection[str], get_symbol: Callable[[str], str]) -> bytes:
    """Return the `gene_ids` text (docs/reference/file-format.md) of the symbols `genes`. `get_symbol` updates a symbol.

    `records` should cover other genes too, since those determine which previous symbols are ambiguous.
    """
    entrez_ids, ensembl_ids, keys_by_previous = (defaultdict[str, set[str]](set) for _ in range(3))
    symbols_by_key = {normalize_feature_id(gene): gene for gene in sorted(genes)}
    current_keys, multi_gene_records = set(symbols_by_key), []
    for record in records:
        keys = {normalize_feature_id(get_symbol(symbol)) for symbol in record.symbols}
        current_keys |= keys
        for symbol in record.previous_symbols:
            keys_by_previous[normalize_feature_id(symbol)] |= keys
        if len(keys) > 1:
            multi_gene_records.append((keys, record))
        elif keys:
            entrez_ids[key := keys.pop()].update(record.entrez_ids)
            ensembl_ids[key].update(record.ensembl_ids)
    _assign_remaining_ids(entrez_ids, [(keys, record.entrez_ids) for keys, record in multi_gene_records])
    _assign_remaining_ids(ensembl_ids, [(keys, record.ensembl_ids) for keys, record in multi_gene_records])
    previous_symbols = defaultdict[str, set[str]](set)
    for symbol, keys in keys_by_previous.items():
        if len(keys) == 1 and symbol not in current_keys and is_symbol_like(symbol.replace(".", "")):
            previous_symbols[keys.pop()].add(symbol)
    lines = []
    for key, symbol in sorted(symbols_by_key.items()):
        fields = [" ".join(sorted(ids.get(key, ()))) for ids in (entrez_ids, ensembl_ids, previous_symbols)]
        if any(fields) and symbol.isprintable():
            lines.append("\t".join([symbol, *fields]) + "\n")
    return "".join(lines).encode()


def _assign_remaining_ids(ids_by_gene: dict[str, set[str]], rows: Sequence[tuple[set[str], Sequence[str]]]) -> None:
    """In each multi-gene row, assign the ids that no single-gene row has to the genes that have no id."""
    resolved_genes = {gene for gene, ids in ids_by_gene.items() if ids}
    resolved_ids = {gene_id for ids in ids_by_gene.values() for gene_id in ids}
    for genes, ids in rows:
        for gene in genes - resolved_genes:
            ids_by_gene[gene].update(set(ids) - resolved_ids)


class GeneIds:
    """A parsed `gene_ids` text. Each column is indexed only if a lookup needs it."""

    def __init__(self, content: bytes) -> None:
        text = content.decode(errors="replace")
        cells = text.replace("\n", "\t").split("\t")[:-1]
        if len(cells) != 4 * text.count("\n"):
            raise FormatError("The signature's gene_ids must have 4 fields in each line.", "Get a new copy of it.")
        self._symbols, self._entrez_ids, self._ensembl_ids, self._previous_symbols = (cells[i::4] for i in range(4))

    def list_id_types(self) -> list[str]:
        columns = self._previous_symbols, self._entrez_ids, self._ensembl_ids
        names = "previous symbols", "Entrez ids", "Ensembl gene ids"
        return [name for name, column in zip(names, columns, strict=True) if any(column)]

    def iter_records(self) -> Iterator[GeneRecord]:
        columns = self._symbols, self._entrez_ids, self._ensembl_ids, self._previous_symbols
        return (GeneRecord([symbol], *map(str.split, cells)) for symbol, *cells in zip(*columns, strict=True))

    def find_current_symbols(self, features: tuple[str, ...]) -> dict[str, str]:
        """Return the symbol of each feature whose id is a stored symbol."""
        symbols = dict(zip(normalize_feature_ids(self._symbols), self._symbols, strict=True))
        keyed_features = zip(features, normalize_platform_ids(features), strict=True)
        return {feature: symbols[key] for feature, key in keyed_features if key in symbols}

    def has_entrez_features(self, genes: Mapping[str, object]) -> bool:
        """Return whether most features of `genes` are the Entrez id of their normalized symbol."""
        symbols = self._index_column(self._entrez_ids)
        entrez_count = sum(
            normalize_feature_id(symbols.get(normalize_feature_id(feature).removesuffix("_AT"), "")) == genes[feature]
            for feature in genes
        )
        return 2 * entrez_count > len(genes)

    def update_symbols(
        self, features: tuple[str, ...], symbols: dict[str, str], compound_ids: Mapping[str, tuple[str, str]]
    ) -> dict[str, str]:
        """Return a platform's joined `symbols` by feature, completed from the stored ids, and without previous ones.

        `compound_ids` is the result of `split_compound_ids`. In those, a stored id takes precedence over the symbol.
        """
        keys = normalize_platform_ids(features)
        symbols_by_id = self._lookup_ids(features, keys)
        if not symbols and (2 * len(symbols_by_id) > len(self._symbols) or are_numeric_ids(keys)):
            return symbols_by_id  # The ids are not symbols.
        symbols = symbols_by_id | symbols | self._lookup_ids(compound_ids, [key for _, key in compound_ids.values()])
        names = {*keys, *normalize_feature_ids(SYMBOL_SEPARATOR.join(symbols.values()).split(SYMBOL_SEPARATOR))}
        if not (renamed := self._lookup_previous_symbols(names)):
            return symbols
        for feature, text in symbols.items():
            if SYMBOL_SEPARATOR in text or normalize_feature_id(text) in renamed:
                parts = [renamed.get(normalize_feature_id(part), part) for part in text.split(SYMBOL_SEPARATOR)]
                symbols[feature] = SYMBOL_SEPARATOR.join(parts)
        return {feature: renamed[key] for feature, key in zip(features, keys, strict=True) if key in renamed} | symbols

    def _lookup_ids(self, features: Iterable[str], keys: Sequence[str]) -> dict[str, str]:
        """Return the symbols of the features whose `keys` are Ensembl ids or, on conclusive evidence, Entrez ids."""
        text = "\n".join(keys)
        if are_numeric_ids(keys):
            symbols = self._index_column(self._entrez_ids)
            if not NumericOverlap.compute(keys, symbols).is_conclusive:
                return {}
        elif ENSEMBL_GENE_ID.search(text):
            symbols = self._index_column(self._ensembl_ids)
        else:
            return {}
        if "_AT" in text:  # Brainarray's probeset ids are gene ids plus "_at".
            keys = [key.removesuffix("_AT") for key in keys]
        return {feature: symbols[key] for feature, key in zip(features, keys, strict=True) if key in symbols}

    def _lookup_previous_symbols(self, names: set[str]) -> dict[str, str]:
        """Map the previous symbols among a platform's normalized `names` to current ones.

        Two names of one gene are different genes on that platform, so then no previous symbol is mapped to it.
        """
        symbols, current_count = {}, 0
        genes = zip(self._symbols, normalize_feature_ids(self._symbols), self._previous_symbols, strict=True)
        for symbol, key, cell in genes:
            if key in names:
                current_count += 1
            elif len(previous_names := names.intersection(cell.split())) == 1:
                symbols[previous_names.pop()] = symbol
        min_count = _MIN_SYMBOL_OVERLAP * min(len(names), len(self._symbols))
        return symbols if len(symbols) + current_count >= min_count else {}

    def _index_column(self, column: Sequence[str]) -> dict[str, str]:
        """Return the joined symbols of each id in `column`."""
        symbols: dict[str, str] = {}
        for symbol, cell in zip(self._symbols, column, strict=True):
            for key in cell.split():
                symbols[key] = symbols[key] + SYMBOL_SEPARATOR + symbol if key in symbols else symbol
        return symbols
