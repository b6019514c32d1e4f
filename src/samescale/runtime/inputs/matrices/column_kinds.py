"""Detecting columns that hold another quantity than the samples, such as a length, a score or a p-value.

A sample may differ from the others in any one way: it may be rounded, shallow, or of another tissue. A column is
therefore refused only if it differs from the most typical column in two ways, or if it is a summary of other
columns, such as their mean.
"""

import re
from collections.abc import Sequence
from itertools import compress

import numpy as np
from msgspec import Struct

from samescale.errors import FormatError
from samescale.messages import Option, format_list
from samescale.runtime.arrays import FloatArray, subsample_evenly
from samescale.runtime.inputs.matrices.matrix import ExpressionMatrix
from samescale.runtime.inputs.matrices.summary_columns import find_summary_columns
from samescale.runtime.samples.design import FEATURE_COUNT_THRESHOLDS
from samescale.runtime.samples.sample import Sample, encode_values

_STATISTIC_WORD = re.compile(
    r"length|peptides|sequences|psm|probability|coverage|score|weight|variance|percent"
    r"|\b(n|num|number|len|size|bp|kda|mw|gc|prob|[pq]|pval|conf|ci|cv|sd|std|se|var|mean|avg|sum|max|min|lod|counts?"
    r"|tpm|cpm|[fr]pkm|pos|start|end|ratio|rank|index)\b"
)


class ColumnKindParameters(Struct, frozen=True):
    """The statistical constants of `check_column_kinds`."""

    outer_column_count: int = 50  # At each end of the table, where programs write their statistics.
    max_row_count: int = 1000
    min_value_count: int = 8
    min_fractional_share: float = 0.8  # Of the non-zero values. Estimated counts have a smaller share.
    min_negative_share: float = 0.1
    max_spread_ratio: float = 10  # Between two columns' ranges from the 5th to the 95th percentile.
    min_sample_correlation: float = 0.7  # The typical column's median Spearman correlation with the others.
    max_unrelated_correlation: float = 0.3


PARAMETERS = ColumnKindParameters()


def check_column_kinds(matrix: ExpressionMatrix, samples: Sequence[str]) -> None:
    """Raise FormatError if some of the columns `samples` clearly hold another quantity than the rest."""
    selected_names, outer_count = set(samples), PARAMETERS.outer_column_count
    indices = [index for index, name in enumerate(matrix.samples) if name in selected_names]
    row_indices = subsample_evenly(np.arange(matrix.values.shape[1]), PARAMETERS.max_row_count)
    outer_indices = [*dict.fromkeys([*indices[:outer_count], *indices[-outer_count:]])]
    # A summary of all samples needs the inner columns too. Those of a large table are read only if a name suggests one.
    are_numbered = all(re.search("[0-9]", matrix.samples[index]) for index in outer_indices)
    indices = outer_indices if are_numbered else indices
    names = [matrix.samples[index] for index in indices]
    table = np.array([matrix.values.read_compact(index)[row_indices] for index in indices], np.float64)
    columns = {
        name: values
        for index, name, values in zip(indices, names, table, strict=True)
        if index in outer_indices and np.isfinite(values).sum() >= PARAMETERS.min_value_count and np.nansum(abs(values))
    }
    if len(columns) < 2:
        return
    ranks = np.array(list(map(standardize_ranks, columns.values())))
    correlations = np.einsum("ik,jk->ij", ranks, ranks)
    np.fill_diagonal(correlations, np.nan)
    median_correlations = np.nanmedian(correlations, axis=1)
    typical_index = max(range(len(columns)), key=lambda i: (median_correlations[i], i))
    typical_name = list(columns)[typical_index]
    are_correlated = median_correlations[typical_index] > PARAMETERS.min_sample_correlation
    typical_traits = _ColumnTraits.measure(typical_name, columns[typical_name])
    findings = []
    for (name, values), correlation in zip(columns.items(), correlations[typical_index], strict=True):
        traits = _ColumnTraits.measure(name, values)
        kinds, levels = (
            traits.describe_kind_differences(typical_traits),
            traits.describe_level_differences(typical_traits),
        )
        if are_correlated and correlation < PARAMETERS.max_unrelated_correlation:
            levels.append("no correlation with it")
        # On a panel of markers, a sample of another class can differ in all of `levels`.
        if len(kinds + levels) > 1 and (kinds or matrix.values.shape[1] >= FEATURE_COUNT_THRESHOLDS.panel):
            findings.append(f'"{name}" ({"; ".join(kinds + levels)})')
    if findings:
        message = f'has columns of different quantities. These differ from "{typical_name}"'
    elif findings := find_summary_columns(names, table, outer_count, PARAMETERS.min_value_count):
        message = "has columns that summarise others"
    else:
        return
    raise FormatError(
        f"{matrix.name} {message}: {format_list(findings, 10)}.",
        "Remove the columns that are not samples.",
        t"Alternatively, list the samples in a sheet, and give it with {Option('samples')}.",
    )


def split_words(name: str) -> str:
    """Return "gene length" for "Gene_Length" or "geneLength"."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).lower()


class _ColumnTraits(Struct, frozen=True):
    statistic_words: frozenset[str]  # In the column's name.
    fractional_share: float
    negative_share: float
    is_in_unit_interval: bool
    low: float  # The 5th percentile.
    high: float  # The 95th percentile.

    @classmethod
    def measure(cls, name: str, values: FloatArray) -> _ColumnTraits:
        values = values[np.isfinite(values)]
        statistic_words = frozenset(
            () if re.search(r"[0-9]", name) else (m[0] for m in _STATISTIC_WORD.finditer(split_words(name)))
        )
        fractional_share = np.count_nonzero(values != np.rint(values)) / np.count_nonzero(values)
        # Zeros and ones alone may be the counts of a shallow library.
        is_in_unit_interval = bool(values.min() >= 0 and values.max() <= 1 and (fractional_share or values.all()))
        low, high = np.percentile(values, [5, 95]).tolist()
        return cls(statistic_words, float(fractional_share), float(np.mean(values < 0)), is_in_unit_interval, low, high)

    def describe_kind_differences(self, other: _ColumnTraits) -> list[str]:
        fractional_shares = sorted([self.fractional_share, other.fractional_share])
        differences = {
            "the name of a statistic": self.statistic_words != other.statistic_words,
            "fractions" if self.fractional_share else "only integers": (
                fractional_shares[0] == 0 and fractional_shares[1] >= PARAMETERS.min_fractional_share
            ),
            "only values from 0 to 1" if self.is_in_unit_interval else "values beyond 0 to 1": (
                self.is_in_unit_interval != other.is_in_unit_interval
            ),
        }
        return list(compress(differences, differences.values()))

    def describe_level_differences(self, other: _ColumnTraits) -> list[str]:
        negative_shares = sorted([self.negative_share, other.negative_share])
        small_spread, large_spread = sorted([self.high - self.low, other.high - other.low])
        are_disjoint = self.low > other.high or self.high < other.low
        differences = {
            "negative values" if self.negative_share else "no negative values": (
                negative_shares[0] == 0 and negative_shares[1] >= PARAMETERS.min_negative_share
            ),
            f"mostly {self.low:.3g} to {self.high:.3g}, not {other.low:.3g} to {other.high:.3g}": (
                are_disjoint or large_spread > PARAMETERS.max_spread_ratio * small_spread
            ),
        }
        return list(compress(differences, differences.values()))


def standardize_ranks(values: FloatArray) -> FloatArray:
    """Return centred ranks of norm 1, or zeros for a constant column. A missing value has the middle rank."""
    sample = Sample("", *encode_values(values))
    middle_rank = (np.isfinite(values).sum() + 1) / 2
    ranks = np.append(sample.compute_ranks() - middle_rank, 0).take(sample.inverse_indices)
    return ranks / (np.sqrt(np.square(ranks).sum()) or 1)
