"""Reading a published rule from a table or a GMT file. A table with two readings is refused."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from samescale.errors import FormatError
from samescale.messages import Option, format_count, format_list, format_quoted_list
from samescale.runtime.arrays import BoolArray, FloatArray
from samescale.runtime.io.tables.cells import TextTable, build_text_table, format_cell_value, is_instance_by_name
from samescale.runtime.io.tables.frames import convert_frame_to_table
from samescale.runtime.io.tables.reader import read_table
from samescale.runtime.rules.gene_set_scores import GENE_SET_METHODS
from samescale.training.importing import gene_sets
from samescale.training.importing.published_rule import CENTROID_TYPES, PublishedRule, RuleType
from samescale.training.importing.rule_columns import RuleTable, Selection, is_gene_column_name

_MIN_CENTRED_FRACTION = 0.5  # Of genes whose centroids lie on both sides of 0.
_MIN_TWO_CLASS_CENTRED_FRACTION = 0.85  # Without `mix`. Two unrelated columns reach 0.5 by chance.
_MIN_UNCENTRED_CORRELATION = 0.7  # The median between centroids, which share the genes' abundance.
_MAX_INFERRED_CLASS_COUNT = 20
_PAIR_COLUMN = re.compile(r"pairs?$", re.IGNORECASE)
_PAIR_CELL = re.compile(r"([^|>]+?) ?[|>] ?([^|>]+)")


def read_rule_table(
    source: object,
    rule_type: RuleType | None,
    weights: str | None,
    select: Selection,
    classes: Sequence[str],
    *,
    has_mix: bool,
    has_cut_offs: bool,
) -> PublishedRule:
    """The arguments are those of `freeze`. Here `classes` only chooses columns; `freeze` applies the names."""
    name, text_table = _load_table(source)
    table = RuleTable.from_text_table(text_table, weights).select_model(select)
    for column_name, condition in (select or {}).items():
        name += f", {column_name} {format_list(np.ravel(condition))}"
    if heading := table.find_direction_heading():
        raise FormatError(f'{table.name} has "{heading}" among its genes.', 'Give directions in a column "direction".')
    if not any(table.row_names):
        raise FormatError(f"{table.name} has no genes in {format_quoted_list(table.id_names)}.")
    names_columns = len(classes) > 1 and set(classes) <= set(table.numeric_names)
    class_names = list(classes) if names_columns else table.value_names
    rule_type = rule_type or _infer_rule_type(table, class_names, bool(classes), has_mix)
    has_class_columns = len(class_names) > 1 and weights is None and (names_columns or len(table.weight_names) != 1)
    if rule_type in GENE_SET_METHODS:
        rule = _parse_gene_set(name, table, rule_type)
    elif rule_type == "pairs":
        rule = _parse_pairs(name, table)
    elif rule_type in CENTROID_TYPES or (rule_type == "logistic" and has_class_columns):
        rule = _parse_class_columns(name, table, rule_type, class_names, names_columns)
    else:
        rule = _parse_linear_rule(name, table, rule_type)
    table.check_unused_values(rule, has_cut_offs)
    return _apply_standardization(table, rule) if table.standardization_names else rule


def _parse_linear_rule(name: str, table: RuleTable, rule_type: RuleType) -> PublishedRule:
    values, is_gene, description = _parse_weights(table)
    description = f"{table.name} as the rule type {rule_type}, with {description}"
    id_columns, intercepts = _get_id_columns(table, is_gene), values[~is_gene].sum(0)
    is_classifier = rule_type == "logistic"
    if is_classifier and is_gene.all():
        raise FormatError(f"{table.name} has no intercept, which a logistic model needs.", 'Add a row "(Intercept)".')
    return PublishedRule(
        name, rule_type, description, id_columns, values[is_gene], intercepts, is_classifier=is_classifier
    )


def _apply_standardization(table: RuleTable, rule: PublishedRule) -> PublishedRule:
    """Return the linear `rule` as one whose weights multiply (x − center) / scale."""
    names, gene_rows = table.standardization_names, table.filter_rows([not row for row in table.find_intercept_rows()])
    values = gene_rows.parse_numbers(names)
    if (values[:, 1:] <= 0).any():
        raise FormatError(f'{table.name} has {values[:, 1].min():g} in "{names[1]}", but a scale must be positive.')
    formula = f"(x − {names[0]})" + "".join(f" / {name}" for name in names[1:])
    return replace(
        rule,
        description=f"{rule.description}. Each weight multiplies {formula}",
        coefficients=rule.coefficients / values[:, 1:].prod(1, keepdims=True),
        centers=values[:, 0],
    )


def _load_table(source: object) -> tuple[str, TextTable]:
    name = "frozen rule"
    if isinstance(source, str | os.PathLike):
        name = Path(source).name.partition(".")[0]
        if gene_sets.is_gmt_file(source):
            return name, _tabulate_gene_sets(str(source), gene_sets.read_gene_sets(source))
        table = read_table(Path(source))
    elif is_instance_by_name(source, "pandas", "DataFrame"):
        table = convert_frame_to_table("the rule", source).to_text_table()
    elif hasattr(source, "items"):  # A mapping or a pandas Series.
        rows = ([format_cell_value(gene), format_cell_value(weight)] for gene, weight in source.items())
        table = build_text_table("the rule", ["gene", "weight"], rows)
    else:
        raise FormatError(f"A rule is a table or a fitted linear model, not a {type(source).__name__}.")
    if gene_sets.has_gene_directions(table) and RuleTable.from_text_table(table, None).direction_name is None:
        table = _tabulate_gene_sets(table.name, gene_sets.parse_gene_set_table(table, name))  # An up and a down list.
    return name, table


def _tabulate_gene_sets(name: str, sets: Sequence[gene_sets.GeneSet]) -> TextTable:
    rows = [(item.name, gene, "up") for item in sets for gene in item.up_genes]
    rows += [(item.name, gene, "down") for item in sets for gene in item.down_genes]
    return TextTable(name, ("signature", "symbol", "direction"), tuple(rows))


def _infer_rule_type(table: RuleTable, class_names: Sequence[str], has_classes: bool, has_mix: bool) -> RuleType:
    has_intercept = any(table.find_intercept_rows())
    if table.pair_names or _PAIR_COLUMN.search(table.id_names[0]):
        return "pairs"
    if has_intercept and not table.weight_names and len(class_names) > 1:
        raise FormatError(
            f"{table.name} has an intercept, so its columns {format_quoted_list(class_names)} are not centroids.",
            t"For a multinomial model, add {Option('rule_type', 'logistic')}. For one score, name its column with "
            t"{Option('weights')}.",
        )
    if has_intercept and has_classes:
        raise FormatError(
            f"{table.name} has an intercept and classes, so it is not clear whether the intercept decides the call.",
            t"If it does, add {Option('rule_type', 'logistic')}. Otherwise add {Option('rule_type', 'weights')}.",
        )
    if not table.numeric_names:
        return "singscore"
    if table.weight_names or len(class_names) < 2 or set(class_names) & set(table.non_class_names):
        return "weights"  # `_parse_weights` explains a table without them.
    values = table.parse_numbers(class_names)
    if len(class_names) <= _MAX_INFERRED_CLASS_COUNT:
        if 2 < len(class_names) < len(values) and (values % 1).any() and np.ptp(values, axis=0).all():
            correlations = np.asarray(np.corrcoef(values.T))[np.triu_indices(len(class_names), 1)]
            if np.median(correlations) >= _MIN_UNCENTRED_CORRELATION:
                return "uncentred-centroids"
        min_fraction = _MIN_CENTRED_FRACTION if len(class_names) > 2 or has_mix else _MIN_TWO_CLASS_CENTRED_FRACTION
        if _compute_centred_fraction(values) >= min_fraction:
            return "centroids"
    return "weights"


def _parse_weights(table: RuleTable) -> tuple[FloatArray, BoolArray, str]:
    """Return the (rows, 1) weights, the mask of the rows that are no intercept, and a description."""
    if len(table.weight_names) != 1:
        names = table.weight_names or table.numeric_names
        finding = (
            f"has the numeric columns {format_quoted_list(names)}, and it is not clear which, if any, holds weights"
        )
        raise FormatError(
            f"{table.name} {finding if names else 'has no column of numbers beside its genes'}.",
            t"Name the column of weights with {Option('weights')}. Hazard ratios and odds ratios need a logarithm "
            t"first, and codes or p-values are no weights.",
            t"For one centroid in each column, or for a gene set, give {Option('rule_type')}.",
            "If the table holds samples, give the rule first and the study second.",
        )
    values, is_gene = table.parse_numbers(table.weight_names), ~np.array(table.find_intercept_rows())
    if np.sum(~is_gene) > 1:
        raise FormatError(f"{table.name} has several intercepts.", t"Choose one model with {Option('select')}.")
    description = f"the weights in {format_quoted_list(table.weight_names)}"
    used_names = [*table.weight_names]
    if table.direction_name is not None and (values[is_gene] >= 0).all():  # Signed weights need no directions.
        signs = np.where(is_gene, table.parse_signs(), 1)
        if not signs.all():
            raise FormatError(f"{table.name} has no direction for {table.row_names[np.abs(signs).argmin()]}.")
        values, description = values * signs[:, None], f'{description}, the signs in "{table.direction_name}"'
        used_names.append(table.direction_name)
    table.check_weights_are_linear(values)
    description += "".join(f", the intercept {value:g}" for value in values[~is_gene, 0])
    return values, is_gene, description + _describe_columns(table, used_names)


def _parse_class_columns(
    name: str, table: RuleTable, rule_type: RuleType, class_names: Sequence[str], are_chosen: bool
) -> PublishedRule:
    if len(class_names) < 2 or (not are_chosen and table.non_class_names):
        raise FormatError(
            f"The rule type {rule_type} needs one column for each class, but {table.name} has the numeric columns "
            f"{format_quoted_list(table.numeric_names) or 'none'}, which may be statistics.",
            t"Name the columns of two or more classes with {Option('classes')}.",
        )
    values, is_gene = table.parse_numbers(class_names), ~np.array(table.find_intercept_rows())
    is_classifier = rule_type == "logistic"
    if np.sum(~is_gene) != is_classifier:
        raise FormatError(f"{table.name} needs {'one' if is_classifier else 'no'} intercept row for {rule_type}.")
    if rule_type == "centroids" and (fraction := _compute_centred_fraction(values)) < _MIN_CENTRED_FRACTION:
        raise FormatError(
            f"The centroids of {table.name} are not centred: {1 - fraction:.0%} of its genes lie on one side of 0.",
            t"To correlate each sample's own values with them, use {Option('rule_type', 'uncentred-centroids')}.",
        )
    description = f"{table.name} as the rule type {rule_type}, with one column for each class"
    description += _describe_columns(table, class_names)
    parts = _get_id_columns(table, is_gene), values[is_gene], values[~is_gene].sum(0), tuple(class_names)
    return PublishedRule(name, rule_type, description, *parts, is_classifier=is_classifier)


def _parse_gene_set(name: str, table: RuleTable, rule_type: RuleType) -> PublishedRule:
    if not (is_gene_column_name(table.id_names[0]) or table.direction_name or table.numeric_names):
        raise FormatError(
            f'{table.name} has neither a column of numbers nor one named "gene" or "symbol". Add a header.'
        )
    used_names = table.weight_names[:1] or ([] if table.direction_name is None else [table.direction_name])
    if table.numeric_names and not used_names:
        raise FormatError(
            f"{table.name} has no directions, but {format_quoted_list(table.numeric_names)} may imply them.",
            t'If down genes are negative there, name it with {Option("weights")}. Otherwise add a column "direction".',
        )
    if table.weight_names:
        values, is_gene, _ = _parse_weights(table)
        signs = np.sign(values[:, 0]) * is_gene
    else:
        signs = table.parse_signs()
    row_names = np.array(table.row_names)
    if len(conflicts := np.intersect1d(row_names[signs > 0], row_names[signs < 0])):
        raise FormatError(f"{table.name} gives {format_list(conflicts)} both directions. Keep one of them.")
    counts = f"{np.sum(signs > 0):,} up and {format_count(int(np.sum(signs < 0)), 'down gene')}"
    counts += "" if signs.all() else f" ({format_count(int(np.sum(signs == 0)), 'row')} without a direction left out)"
    description = f"{table.name} as the rule type {rule_type}, with {counts}{_describe_columns(table, used_names)}"
    id_columns = tuple(table.columns[column] for column in table.id_names)
    return PublishedRule(name, rule_type, description, id_columns, signs[:, None], np.zeros(1))


def _parse_pairs(name: str, table: RuleTable) -> PublishedRule:
    unit_weights = np.ones((len(table.row_names), 1)), np.ones(len(table.row_names), bool), "weights of 1"
    values, is_pair, description = _parse_weights(table) if table.numeric_names else unit_weights
    id_names = table.pair_names or table.id_names
    if any("<" in cells for cells in table.columns.values()) or (table.direction_name and not table.numeric_names):
        raise FormatError(
            f"{table.name} gives its pairs a direction, but a pair counts if its first gene is above its second.",
            "Order the genes of each pair that way, and remove the column of directions.",
        )
    rows = [row for row, keep in zip(zip(*map(table.columns.get, id_names), strict=True), is_pair, strict=True) if keep]
    if len(id_names) == 1:
        rows = [match.groups() if (match := _PAIR_CELL.fullmatch(cell)) else () for [cell] in rows]
    if not rows or any(len(row) != 2 or not all(row) or row[0] == row[1] for row in rows):
        raise FormatError(f"{table.name} needs two genes in each row.", 'Name their columns "gene 1" and "gene 2".')
    _check_unique_rows(table, rows)
    genes, indices = np.unique(rows, return_inverse=True)
    description = f"{table.name} as pairs that count if the first gene is above the second, with {description}"
    parts = (tuple(genes.tolist()),), values[is_pair], values[~is_pair].sum(0)
    return PublishedRule(name, "pairs", description, *parts, pairs=indices.reshape(-1, 2))


def _get_id_columns(table: RuleTable, is_gene: BoolArray) -> tuple[tuple[str, ...], ...]:
    id_columns = tuple(tuple(np.array(table.columns[name], object)[is_gene]) for name in table.id_names)
    _check_unique_rows(table, list(zip(*id_columns, strict=True)))
    return id_columns


def _check_unique_rows(table: RuleTable, rows: Sequence[tuple[str, ...]]) -> None:
    if repeated := [row[0] for row, count in Counter(rows).items() if count > 1]:
        raise FormatError(
            f"{table.name} lists {format_list(repeated)} more than once. Keep one row for each gene.",
            t"If it holds several models, choose one with {Option('select')}.",
        )


def _describe_columns(table: RuleTable, used_names: Sequence[str]) -> str:
    varying_names = (name for name, cells in table.columns.items() if len(set(cells)) > 1)
    ignored_names = [name for name in varying_names if name not in (*used_names, *table.id_names)]
    ignored_names = [name for name in ignored_names if name not in table.standardization_names]
    suffix = f"; ignoring {format_quoted_list(ignored_names)}" if ignored_names else ""
    id_names = format_list(f'"{name}"' if name else "the first column" for name in table.id_names)
    return f", and the genes in {id_names}{suffix}"


def _compute_centred_fraction(centroids: FloatArray) -> float:
    return float(((centroids.min(1) <= 0) & (centroids.max(1) >= 0)).mean())
