"""Checks a layout against the arrays, by the agreement of the probes within each probeset."""

from collections.abc import Sequence

import numpy as np

from samescale.errors import LayoutError
from samescale.messages import Option, format_list
from samescale.runtime.samples.design import Chip, ProbeSelection, describe_chip
from samescale.runtime.samples.sample import Sample
from samescale.runtime.warning_log import warn

MIN_COHERENCE = 0.1  # Real arrays give 0.27 to 0.51 under the right layout, and under 0.05 otherwise.
_COHERENCE_PROBESET_COUNT = 4000


def select_coherence_probes(chip: Chip) -> ProbeSelection:
    """Select evenly spaced probesets, enough to estimate coherence within 0.01."""
    return chip.select(np.arange(0, len(chip.features), max(1, len(chip.features) // _COHERENCE_PROBESET_COUNT)))


def compute_coherence(sample: Sample, selection: ProbeSelection) -> float:
    """Return the fraction of probe rank variance that is between probesets (adjusted R²); NaN if undefined."""
    ranks = sample.compute_ranks().take(sample.inverse_indices.take(selection.probes))
    ranks -= ranks.mean()
    total_squares = np.square(ranks).sum()
    within_df = len(ranks) - len(selection.features)
    if within_df == 0 or total_squares == 0 or len(selection.features) == 1:
        return np.nan
    between_squares = (np.add.reduceat(ranks, selection.starts[:-1]) ** 2 / np.diff(selection.starts)).sum()
    return float(1 - ((total_squares - between_squares) / within_df) / (total_squares / (len(ranks) - 1)))


def check_layout(chip: Chip, names: Sequence[str], coherences: Sequence[float]) -> None:
    """Reject a layout with low median coherence: a wrong one of the right size groups unrelated probes."""
    defined_values = [value for value in coherences if not np.isnan(value)]
    if defined_values and (median := np.median(defined_values)) < MIN_COHERENCE:
        raise LayoutError(
            f"The layout {chip.layout} does not fit {format_list(names, 3)}: the size is right, but a probeset's "
            f"probes agree no better than random ones (coherence {median:.2f}; the right layout gives over "
            f"{MIN_COHERENCE}).",
            t"Specify the layout of {describe_chip(chip)} with {Option('chip')}.",
        )
    if incoherent := [name for name, value in zip(names, coherences, strict=True) if value < MIN_COHERENCE]:
        message = f"Arrays with a probe coherence below {MIN_COHERENCE}, like noise: {format_list(incoherent)}."
        warn(message, "Consider excluding them.")
