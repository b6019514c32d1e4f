"""Recognising a sample that is named like a feature's metadata, such as the visit "Start" or the initials "ID"."""

import math
from collections.abc import Collection, Sequence

import numpy as np
from msgspec import Struct

from samescale.runtime.arrays import FloatArray
from samescale.runtime.inputs.matrices.column_kinds import standardize_ranks
from samescale.runtime.io.tables.numbers import NumberParser


class MisnamedSampleParameters(Struct, frozen=True):
    """Positions, lengths and ids are at most weakly correlated with expression, and mostly have another magnitude."""

    min_row_count: int = 20  # With fewer, ids could correlate by chance.
    min_correlation: float = 0.7  # Spearman's.
    max_magnitude_ratio: float = 10
    max_compared_count: int = 10  # Of the columns that are certainly samples.


PARAMETERS = MisnamedSampleParameters()


def find_misnamed_samples(
    rows: Sequence[Sequence[str]], candidate_indices: Collection[int], sample_indices: Sequence[int]
) -> frozenset[int]:
    """Return the `candidate_indices` whose column of the preview `rows` resembles one of `sample_indices`."""
    if len(rows) < PARAMETERS.min_row_count:
        return frozenset()
    samples = [_parse_magnitudes(rows, index) for index in sample_indices[: PARAMETERS.max_compared_count]]
    candidates = {index: _parse_magnitudes(rows, index) for index in candidate_indices}
    return frozenset(
        index for index, values in candidates.items() if any(_are_similar(values, sample) for sample in samples)
    )


def _parse_magnitudes(rows: Sequence[Sequence[str]], index: int) -> FloatArray:
    """Return the column's signed logarithms. A cell that is no finite number gives 0."""
    cells = [row[index].replace(",", ".") for row in rows]
    parser = NumberParser("")
    parser.decimal_mark = "."
    return np.arcsinh(np.nan_to_num(parser.parse_cells(cells)[0], posinf=0, neginf=0))


def _are_similar(first: FloatArray, second: FloatArray) -> bool:
    has_same_magnitude = abs(first.mean() - second.mean()) < math.log(PARAMETERS.max_magnitude_ratio)
    correlation = (standardize_ranks(first) * standardize_ranks(second)).sum()
    return bool(has_same_magnitude and correlation > PARAMETERS.min_correlation)
