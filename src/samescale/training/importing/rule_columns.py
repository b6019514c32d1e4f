"""The role of each column in a published rule's table, and the selection of one model's rows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, combinations, compress, groupby
from typing import Any, Self

import numpy as np

from samescale.errors import FormatError
from samescale.messages import Option, Text, format_list, format_quoted_list
from samescale.runtime.arrays import FloatArray
from samescale.runtime.io.tables.cells import (
    TextTable,
    format_cell_value,
    is_id_column_name,
    is_missing,
    is_row_number_column,
    normalize_column_name,
    normalize_text,
)
from samescale.runtime.metadata.sheet import SampleSheet, find_column_index
from samescale.training.importing.gene_sets import is_direction_name, parse_direction
from samescale.training.importing.published_rule import CENTROID_TYPES, LINEAR_TYPES, RANK_TYPES, PublishedRule

type Selection = Mapping[str, Any] | None  # For each column, a value or a list of values.

# These match normalized column names: R's exp(coef) is "expcoef", and its Pr(>|z|) is "prz".
_WEIGHT = re.compile(
    r"(parameter)?estimates?|\w*(weights?|coeff?s?|coefficients?|betas?|β)|lambda(min|1se)|"
    r"(unstandardi[sz]ed|coefficient)\w*b"
)
_ALTERNATIVE_WEIGHTS = (  # The name, and another column of the same program unless the name is the only numeric one.
    ("b", r"expb|wald|sig|se|stderror"),  # SPSS. limma's B is no weight.
    (r"s\d+|x?1", ""),  # glmnet
)
_STATISTIC = re.compile(
    r"[npqrzt]|se|ci|(adj|adjusted|a)?(hr|or)|rr|fc|fdr|auc|rho|cor|sig|wald|df|pr[zt]|(exp|s?e)(coef|beta|b|β)|"
    r"abs(olute)?(coef|weight|beta)\w*|"
    r"\w*([pqzt]value|pval|padj|stderr|standarderror|statistic|(hazard|odds|risk)ratio|relativerisk|foldchange|"
    r"log2?fc|95|correlation|molecular|variation|importance|rank)\w*"
)
_NON_CLASS = re.compile(r"\w*(mean|average|median|score|expr|effect|coef|weight|cohort|train|valid|tcga|gse\d)\w*")
_SIGNED_STATISTIC = re.compile(r"[tz](value|score)?|statistic|log2?(fc|foldchange)|correlation")
_RATIO = re.compile(r"(adj|adjusted)?([ho]r|(hazard|odds)ratio)(95\w*)?")
_CUT_OFF = re.compile(r"\w*(cutoff|cutpoint|threshold)\w*")
# Words around the name of a gene's moment, as in "Mean expression" or "Training SD".
_QUALIFIER = "(gene|train(ing)?|ref(erence)?|discovery|cohort|set|overall|pooled|expr(ession)?|log2?|values?|of|in|x)*"
_DEVIATION = re.compile(
    rf"{_QUALIFIER}(sd|std|st(an)?d?(ard)?dev(iation)?|sigma|σ|var(iance)?|iqr|mad|range|m(in|ax)(imum)?"
    rf"|scal(e|ing)(factor)?)s?{_QUALIFIER}"
)
_LOCATION = re.compile(rf"{_QUALIFIER}(cent(er|re|ering|ring)|mean|median|average|avg|mu|μ|shift)s?{_QUALIFIER}")
_CENTER, _SCALE = "(scaled)?cent(er|re)", "(scaled)?scale"  # As R's scale() names them.
_ANNOTATION = re.compile(r"chr|\w*(chromosome|cytoband|location|strand|description|title|function|biotype|alias)\w*")
_MODEL = re.compile(r"(signature|model|module|(gene)?set|tissue|organ|subtype|class|outcome|endpoint)(name|id)?")
_GENE = re.compile(r"\w*(gene|symbol|probe|entrez|ensembl|hugo|hgnc)\w*")
_PAIR_SUFFIXES = (("1", "2"), ("a", "b"), ("i", "j"))
# These match cells.
_NUMBER = re.compile(r"(?:[<>≤≥] ?)?[-+]? ?\d*[.,]?\d[\d.,]*([eE][-+]?\d+| ?[×x] ?10\S+)?")
_NUMBER_SUFFIX = re.compile(r"(?<=\d)[ *∗†‡]*( ?[(\[].*[)\]]| ?± ?[\d.,]+)?[ *∗†‡]*$")  # Stars or an interval.
_MINUS_SIGN = re.compile("[-−–—‐‑‒﹣－] ?")
_DIRECTION = re.compile(r"(up|down)([- ]?regulated)?( genes)?|[↑↓]", re.IGNORECASE)
_INTERCEPT = re.compile(r"\w*intercept\w*|constant(term)?|const?|bias|offset|(a|b|beta|β)0")
_REFERENCE_GENE = re.compile(r"(reference|housekeeping|housekeeper|control|normali[sz]ation)(genes?)?")
_MIN_MODEL_ROW_COUNT = 3  # On average, for the blocks of a column whose name does not declare models.
_ALL_ROWS = "all"


@dataclass(frozen=True)
class RuleTable:
    name: str
    columns: Mapping[str, tuple[str, ...]]
    weights_option: str | None = None

    @classmethod
    def from_text_table(cls, table: TextTable, weights: str | None) -> Self:
        columns = [(name, table.get_column(index)) for index, name in enumerate(table.header)]
        # A table of pairs repeats its descriptive columns for the second gene.
        columns = [column for column in columns if table.header.count(column[0]) == 1 or not _is_description(*column)]
        names = [name for name, _ in columns]
        if len(set(names)) < len(names) or any(re.fullmatch(r"[-+]?\d*[.,]\d+(e-?\d+)?", _clean(n)) for n in names):
            raise FormatError(
                f"{table.name} needs a first row that names each column once, but it starts with "
                f'{format_quoted_list(names[:4])}. Add one, such as "gene" and "weight".'
            )
        if not table.rows:
            raise FormatError(f"{table.name} has no rows below its header.")
        result = cls(table.name, dict(columns))
        return replace(result, weights_option=None if weights is None else result.find_column(weights))

    def find_column(self, name: str) -> str:
        if (index := find_column_index(name, names := list(self.columns))) is None:
            raise FormatError(f'{self.name} has no column "{name}". Choose one of {format_quoted_list(names)}.')
        return names[index]

    @cached_property
    def direction_name(self) -> str | None:
        for name, cells in self.columns.items():
            if name != self.weights_option and (is_direction_name(name) or all(map(_DIRECTION.fullmatch, cells))):
                return name
        return None

    @cached_property
    def numeric_names(self) -> list[str]:
        """The columns of numbers, other than ids, directions and row numbers."""
        names = [
            name
            for name, cells in self.columns.items()
            if name == self.weights_option
            or (_matches(_WEIGHT, name) and name != self.direction_name)
            or (_is_numeric(cells) and not is_id_column_name(name) and name != self.direction_name)
        ]
        if len(names) == len(self.columns):  # The first column has numeric ids.
            names = names[1:]
        declared_names = [name for name in names if any(_matches(key, name) for key in (_WEIGHT, _CENTER, _SCALE))]
        return [name for name in names if name in declared_names or not is_row_number_column(self.columns[name])]

    @cached_property
    def id_names(self) -> list[str]:
        """The columns that may identify genes: first those whose names say so."""
        names = [
            name
            for name, cells in self.columns.items()
            if name not in (*self.numeric_names, self.direction_name)
            and not (_matches(_MODEL, name) or _matches(_ANNOTATION, name) or is_row_number_column(cells))
            and (is_gene_column_name(name) or 2 * len(set(cells)) > len(cells))
        ]
        if not names:
            raise FormatError(f'{self.name} has no column of genes. Name one "gene".')
        return sorted(names, key=lambda name: not is_gene_column_name(name))

    @cached_property
    def weight_names(self) -> list[str]:
        if self.weights_option is not None:
            return [self.weights_option]
        names = self.value_names
        return [name for name in names if _matches(_WEIGHT, name) and not _matches(_STATISTIC, name)] or [
            name
            for pattern, companion in _ALTERNATIVE_WEIGHTS
            for name in names
            if _matches(pattern, name) and (len(names) == 1 or any(_matches(companion, other) for other in names))
        ]

    @property
    def pair_names(self) -> tuple[str, str] | None:
        """Two id columns such as "Gene 1" and "Gene 2"."""
        for names in combinations(self.id_names, 2):
            first, second = map(normalize_column_name, names)
            if any(second in (a.join(first.split(a)[:-1]) + b, first.replace(a, b)) for a, b in _PAIR_SUFFIXES):
                return names
        return None

    def check_weights_are_linear(self, weights: FloatArray) -> None:
        """Reject a table whose other columns show that its (rows, 1) `weights` do not multiply the expression."""
        [weight_name] = self.weight_names
        # broom names its column "estimate" even if it is exponentiated.
        may_be_ratios = len(weights) > 2 and 0 < weights.min() < 1 < weights.max()
        if may_be_ratios and self.weights_option is None and _matches("estimates?", weight_name):
            raise FormatError(
                f'The values in "{weight_name}" of {self.name} are positive and lie around 1, so they may be ratios.',
                t"If they are, take their logarithms. Otherwise add {Option('weights', weight_name)}.",
            )
        for name in self.numeric_names if (weights > 0).all() else ():
            cells = self.columns[name]
            has_ratio_below_one = _matches(_RATIO, name) and any(re.match(r"0?[.,]\d", cell) for cell in cells)
            if has_ratio_below_one or (_matches(_SIGNED_STATISTIC, name) and _has_negative(cells)):
                raise FormatError(
                    f'{self.name} has no negative weight, although "{name}" gives some genes the other direction.',
                    'If the weights are ratios, take their logarithms. If they lack signs, add a column "direction". '
                    "Otherwise remove that column.",
                )

    @cached_property
    def standardization_names(self) -> list[str]:
        """The columns "center" and "scale", the first alone, or neither. A lone "scale" may be a multiplier."""
        centers, scales = ([name for name in self.numeric_names if _matches(key, name)] for key in (_CENTER, _SCALE))
        return centers[:1] + scales[:1] if centers else []

    def check_unused_values(self, rule: PublishedRule, has_cut_offs: bool) -> None:
        """Reject a row or a column that `rule` does not use, but that may be part of the authors' formula."""
        cut_off_hint = t"If it is the score's cut-off, remove it, and give its value with {Option('cut_offs')}."
        if row_name := next((name for name in self.row_names if _matches(_CUT_OFF, name)), None):
            raise FormatError(f'{self.name} has "{row_name}" among its genes.', cut_off_hint)
        for name, cells in self.columns.items():
            if _matches("transform(ation)?", name) and len(set(cells)) > 1:
                raise FormatError(f'{self.name} transforms its genes differently in "{name}", which no rule type does.')
        is_linear = rule.rule_type in LINEAR_TYPES
        # A constant shift changes no call at the study's median.
        uses_location = (has_cut_offs and rule.rule_type not in RANK_TYPES) or rule.is_classifier
        uses_location |= is_linear and bool(rule.intercepts.any())
        uses_deviation = uses_location or is_linear or rule.rule_type in CENTROID_TYPES
        used_names = *self.weight_names, *rule.classes, *(self.standardization_names if is_linear else ())
        for name in (name for name in self.numeric_names if name not in used_names):
            hint: Text
            if _matches(_CUT_OFF, name):
                meaning, hint = "be for each gene's side of a cut-off, which no rule type computes", cut_off_hint
            elif _matches(_INTERCEPT, name):
                meaning, hint = "have an intercept", 'Give it in a row "(Intercept)" instead.'
            elif (
                name in self.standardization_names
                or (uses_deviation and _matches(_DEVIATION, name))
                or (uses_location and _matches(_LOCATION, name))
            ):
                meaning, hint = "be for centred or standardised values", "If it is not, remove that column."
                if is_linear:
                    hint += ' If each weight multiplies (x − center) / scale, name the columns "center" and "scale".'
            else:
                continue
            raise FormatError(f'{self.name} has the column "{name}", so the rule may {meaning}.', hint)

    @property
    def value_names(self) -> list[str]:
        """The numeric columns that may hold weights or classes."""
        return [name for name in self.numeric_names if name not in self.standardization_names]

    @property
    def non_class_names(self) -> list[str]:
        """The numeric columns whose names are those of a statistic or an annotation."""
        patterns = _STATISTIC, _NON_CLASS, _DEVIATION, _LOCATION, _ANNOTATION
        return [name for name in self.value_names if any(_matches(pattern, name) for pattern in patterns)]

    @property
    def row_names(self) -> list[str]:
        """The first id of each row."""
        rows = zip(*(self.columns[name] for name in self.id_names), strict=True)
        return [next((cell for cell in row if not is_missing(cell)), "") for row in rows]

    def find_intercept_rows(self) -> list[bool]:
        return [_matches(_INTERCEPT, name) for name in self.row_names]

    def find_direction_heading(self) -> str | None:
        return next(filter(_DIRECTION.fullmatch, self.row_names), None)

    def parse_numbers(self, names: Sequence[str]) -> FloatArray:
        """Return a (rows, `names`) array without missing values."""
        cleaned = {name: tuple(map(_clean, self.columns[name])) for name in names}
        sheet = SampleSheet(self.name, tuple(self.row_names), cleaned)
        values = np.stack([sheet.parse_numeric_column(name) for name in names], 1)
        if incomplete := list(compress(sheet.samples, np.isnan(values).any(1))):
            raise FormatError(
                f"{self.name} has no number for {format_list(incomplete)}. Fill it in, or remove the row."
            )
        if np.abs(values).max() > 1e30:
            raise FormatError(f"{self.name} has the number {np.abs(values).max():g}, which is too large for a rule.")
        return values

    def parse_signs(self) -> FloatArray:
        """Return 1 for up, -1 for down, and 0 for a row without a direction. If no row has one, all are up."""
        cells = () if self.direction_name is None else self.columns[self.direction_name]
        signs = np.array([parse_direction(self.name, *row) for row in zip(self.row_names, cells, strict=False)], float)
        return signs if signs.any() else np.ones(len(self.row_names))

    def filter_rows(self, mask: Sequence[bool]) -> Self:
        return replace(self, columns={name: tuple(compress(cells, mask)) for name, cells in self.columns.items()})

    def drop_reference_genes(self) -> Self:
        """Drop the rows that have no weight and are marked as reference genes."""
        if len(self.weight_names) != 1:
            return self
        rows = zip(self.columns[self.weight_names[0]], *self.columns.values(), strict=True)
        mask = [not (is_missing(row[0]) and any(_matches(_REFERENCE_GENE, cell) for cell in row)) for row in rows]
        return self.filter_rows(mask) if any(mask) else self

    def select_model(self, select: Selection) -> Self:
        """Keep the rows that `select` names, without its columns. Raise FormatError if several models remain."""
        conditions = {self.find_column(key): condition for key, condition in (select or {}).items()}
        table = replace(self, columns={**self.columns, **{name: _fill_down(self.columns[name]) for name in conditions}})
        table = table.drop_reference_genes()
        for name, condition in conditions.items():
            cells = table.columns[name]
            values = condition if isinstance(condition, list | tuple | set) else [condition]
            keys, cell_keys = {normalize_text(format_cell_value(v)) for v in values}, list(map(normalize_text, cells))
            if unknown := keys.difference(cell_keys, [_ALL_ROWS]):
                raise FormatError(
                    f'No row of {self.name} has {format_quoted_list(sorted(unknown))} in the column "{name}". '
                    f"Choose among {format_quoted_list(dict.fromkeys(cells))}."
                )
            if any(mask := [cell in keys for cell in cell_keys]):
                table = table.filter_rows(mask)
        dropped_names = conditions.keys() - {self.direction_name}
        table = replace(table, columns={key: cells for key, cells in table.columns.items() if key not in dropped_names})
        for name in filter(table._has_several_models, table.columns):
            models = list(dict.fromkeys(_fill_down(table.columns[name])))
            raise FormatError(
                f'{self.name} seems to hold {len(models)} models, one for each value in the column "{name}": '
                f"{format_list(models, 10)}.",
                t"Choose one with {Option('select', {name: models[0]})}. If all rows form one score, use "
                t"{Option('select', {name: _ALL_ROWS})}.",
                'If it holds directions, name it "direction", and write "up" or "down".' if len(models) == 2 else "",
            )
        return table

    def _has_several_models(self, name: str) -> bool:
        cells = _fill_down(self.columns[name])
        model_count = len(set(cells))
        if model_count < 2 or name in (self.direction_name, *self.weight_names):
            return False
        if _matches(_MODEL, name):
            return True
        if is_id_column_name(name) or _matches(_STATISTIC, name) or _matches(_ANNOTATION, name) or not cells[0]:
            return False
        if name in self.numeric_names and (len(self.numeric_names) == 1 or not all(map(str.isdigit, cells))):
            return False
        # Where nothing else gives signs, a column of two values may code directions, in any order.
        weights = [cell for weight_name in self.weight_names for cell in self.columns[weight_name]]
        is_unsigned = bool(weights or not self.numeric_names) and not _has_negative(weights)
        if model_count == 2 < len(cells) and is_unsigned and self.direction_name is None:
            return True
        return len(list(groupby(cells))) == model_count and len(cells) >= _MIN_MODEL_ROW_COUNT * model_count


def is_gene_column_name(name: str) -> bool:
    return is_id_column_name(name) or _matches(_GENE, name)


def _matches(pattern: str | re.Pattern[str], text: str) -> bool:
    return bool(pattern and re.fullmatch(pattern, normalize_column_name(text)))


def _clean(cell: str) -> str:
    """Return a typeset number as plain text. glmnet prints 0 as a dot."""
    return "0" if cell == "." else _NUMBER_SUFFIX.sub("", _MINUS_SIGN.sub("-", cell))


def _has_negative(cells: Sequence[str]) -> bool:
    return any(_clean(cell).startswith("-") for cell in cells)


def _is_description(name: str, cells: Sequence[str]) -> bool:
    return bool(name) and not (is_id_column_name(name) or is_direction_name(name) or _is_numeric([name, *cells]))


def _is_numeric(cells: Sequence[str]) -> bool:
    cells = [cell for cell in cells if not is_missing(cell)]
    return 2 * sum(bool(_NUMBER.fullmatch(_clean(cell))) for cell in cells) > len(cells)


def _fill_down(cells: Sequence[str]) -> tuple[str, ...]:
    """Fill empty cells from above: papers name a model only in its first row."""
    return tuple(accumulate(cells, lambda previous, cell: cell or previous))
