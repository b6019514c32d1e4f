"""Telling from their names which numeric columns are statistics, or other quantities of one sample."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from samescale.errors import FormatError
from samescale.messages import Option, format_quoted_list
from samescale.runtime.io.tables.cells import is_value_column_name, normalize_column_name
from samescale.runtime.io.tables.known_formats import detect_quantity

# The first four patterns match the result of `normalize_column_name`.
GC_NAME = re.compile("gc(content|percent)?")  # With samples in rows, GC is a gene.
_SUMMARY_NAME = re.compile(f"{GC_NAME.pattern}|total|sum|mean|median|average|stdev|unnamed[0-9]+|.*pval(ue)?[0-9]*")
_TEST_RESULT_NAME = re.compile(".*(log2?fc|foldchange|padj|adjpval(ue)?|fdr|qval(ue)?).*|p(val|value)|basemean|aveexpr")
_STATISTIC_NAME = re.compile("lr|fc|se|sd|cil|cir|lfcse|(test)?stat|logcpm|.*(mean|avg).*|gi|value[12]|dispersion")
_NORMALIZATION = "(tpm|[fr]pkm|cpm|raw|norm|normali[sz]ed|log2?|vst|rlog|scaled|z.?score)"
_NORMALIZATION_AFFIX = re.compile(rf"(?i)^{_NORMALIZATION}[ ._]|[ ._]{_NORMALIZATION}$")


def check_one_column_per_sample(table_name: str, column_names: Sequence[str]) -> None:
    """Raise FormatError if several names recur with the word for a normalisation, as "P1" does in "P1_TPM"."""
    names_by_stem = defaultdict(list)
    for name in dict.fromkeys(column_names):
        names_by_stem[_NORMALIZATION_AFFIX.sub("", name)].append(name)
    if len(groups := [names for names in names_by_stem.values() if len(names) > 1]) > 1:
        raise FormatError(
            f"{table_name} seems to have several quantities for each sample, such as {format_quoted_list(groups[0])}.",
            t"Keep the columns of one quantity, or list them in a sheet, and give it with {Option('samples')}.",
        )


def select_single_measure(table_name: str, samples: dict[int, str], quantity: str) -> dict[int, str]:
    """Treat columns such as "count" and "TPM" as measures of one sample, and keep `quantity` or else the counts."""
    measures = {i: name for i, name in samples.items() if is_value_column_name(name)}
    if len(measures) < max(2, len(samples) / 2):
        return samples
    if len(indices := find_quantity_indices(measures, quantity)) != 1:
        names = format_quoted_list(samples.values())
        raise FormatError(f"{table_name} has several measures of one sample: {names}. Keep one of them.")
    return {indices[0]: samples[indices[0]]}


def find_quantity_indices(column_names: Mapping[int, str], quantity: str) -> list[int]:
    """Return the indices of the columns of `quantity`, or else of counts."""
    quantities = {i: detect_quantity([name]) for i, name in column_names.items()}
    selected = quantity if quantity and quantity in quantities.values() else "counts"
    return [i for i in quantities if quantities[i] == selected]


def find_statistic_columns(name: str, column_names: dict[int, str], listed_names: Collection[str]) -> set[int]:
    """Return the indices of summary and test result columns. Raise FormatError if there are no others."""
    keys = {i: normalize_column_name(column_name) for i, column_name in column_names.items()}
    result_indices = {i for i, column_name in keys.items() if _TEST_RESULT_NAME.fullmatch(column_name)}
    if result_indices:
        result_indices |= {i for i, key in keys.items() if _STATISTIC_NAME.fullmatch(key)}
    if {"aveexpr", "adjpval", "logcpm"}.intersection(keys.values()):  # Outside limma and edgeR, these are samples.
        result_indices |= {i for i, column_name in column_names.items() if column_name in ("t", "B", "F")}
    non_sample_indices = result_indices | {i for i, column_name in keys.items() if _SUMMARY_NAME.fullmatch(column_name)}
    if result_indices and len(non_sample_indices) == len(column_names) and not listed_names:
        raise FormatError(
            f"{name} is a table of test results ({format_quoted_list(column_names.values())}), and holds no samples. "
            "Give the table of expression values or counts that was tested."
        )
    return non_sample_indices
