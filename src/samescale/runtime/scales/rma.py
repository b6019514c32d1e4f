"""The RMA add-on: quantile normalisation to the study's target, then each probeset's median after probe effects."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from samescale.runtime.arrays import FloatArray
from samescale.runtime.io.container import Container
from samescale.runtime.samples.design import Chip, Design, ProbeSelection
from samescale.runtime.samples.sample import Sample
from samescale.runtime.scales.base import Profile, Scale
from samescale.runtime.scales.summarization import map_ranks_to_quantiles, summarize_probesets


@dataclass(frozen=True, eq=False, repr=False)
class RmaScale(Scale):
    method = "rma"
    title = "RMA"
    design_types = (Chip,)

    quantiles: FloatArray  # (probes,): the background-corrected target distribution, linear, ascending
    probe_effects: FloatArray  # (probes,): the median polish's row effects, log2

    @classmethod
    def read(cls, file: Container, design: Design, sample_count: int, parameters: dict[str, float]) -> Self:
        quantiles = file.read_array("scale/quantiles", "<f8", design.n_probes)
        file.require(bool(quantiles.min() > 0), "its quantiles are not all positive")
        return cls(design, sample_count, quantiles, file.read_array("scale/probe_effects", "<f8", design.n_probes))

    def synthesize_raw_values(self, expression: FloatArray) -> FloatArray:
        return super().synthesize_raw_values(expression) * np.exp2(self.probe_effects)

    def _transform(self, sample: Sample, selection: ProbeSelection) -> Profile:
        # Background correction preserves ranks, so a new array needs none.
        lookup_table = normalize_unique_values(self.quantiles, sample)
        return Profile(summarize_probesets(lookup_table, sample, self.probe_effects, selection))


def normalize_unique_values(quantiles: FloatArray, sample: Sample) -> FloatArray:
    """Return the log2 target quantile for each of `sample.unique_values`."""
    return np.log2(map_ranks_to_quantiles(quantiles, sample))
