"""The scale methods that the runtime cannot fit."""

from samescale.preprocessing.rma import RmaMethod
from samescale.preprocessing.vsn_fitting import VsnMethod
from samescale.runtime.fitting.base import PerSampleMethod
from samescale.runtime.runner import Runner
from samescale.runtime.samples.store import SampleStore
from samescale.runtime.scales.mas5 import MAS5, Mas5Scale, require_mismatch_probes


class Mas5Method(PerSampleMethod):
    scale_type = Mas5Scale

    def check_study(self, store: SampleStore, runner: Runner) -> None:
        require_mismatch_probes(store.design)

    def fit_parameters(self, store: SampleStore, runner: Runner) -> Mas5Scale:
        return Mas5Scale(store.design, len(store), MAS5.target_signal)


PREPROCESSING_METHODS = {method.name: method for method in (RmaMethod(), VsnMethod(), Mas5Method())}
