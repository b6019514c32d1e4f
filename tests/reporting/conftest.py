"""Small results of every type. The matrix study's names contain HTML, mathtext, Jinja syntax and CJK characters."""

import warnings

import numpy as np
import pandas as pd
import pytest
from studies import make_matrix, make_survival_matrix

import samescale as ss
from samescale.dataset.simulation import Simulator
from samescale.reporting.html import render_report

CLASS_NAMES = "<script>", "$x$", "_a", "{{x}} 肺癌"


def _create_matrix_study(sample_count, seed):
    rng, class_indices = np.random.default_rng(seed), np.arange(sample_count) % len(CLASS_NAMES)
    values = np.linspace(3, 13, 120)[:, None] + rng.normal(0, 0.3, (120, sample_count))
    values[:40] += np.arange(40)[:, None] % len(CLASS_NAMES) == class_indices
    samples = ["=1+1", '<img src="x">', "long" * 40, *(f"S{index}" for index in range(3, sample_count))]
    sheet = {
        "sample": samples,
        "<u>kind": np.array(CLASS_NAMES)[class_indices],
        "$\\months$": rng.exponential(10 * (class_indices + 1)),
        "died": np.arange(sample_count) % 3 > 0,
        "site": np.where(np.arange(sample_count) < sample_count // 2, "_here", "<u>there"),
    }
    genes = [f"<u>$\\gene{index}$" for index in range(120)]
    return ss.open_study(pd.DataFrame(values, genes, samples), pd.DataFrame(sheet).astype({"died": int}))


@pytest.fixture(scope="package", autouse=True)
def fixed_date():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SOURCE_DATE_EPOCH", "1700000000")
        yield


@pytest.fixture
def chromium(get_browser):
    return get_browser("chromium")


@pytest.fixture
def show_report(chromium):
    """Return a function that displays the report of a result in Chromium, and returns its visible text."""
    return lambda result: chromium.show_html(render_report(result))


@pytest.fixture(scope="package")
def cohort():
    return _create_matrix_study(16, 1)


@pytest.fixture(scope="package")
def results(cohort):
    study = _create_matrix_study(24, 0)
    signature = ss.train(study, "<u>kind")
    return {
        "training": signature,
        "diagnosis": signature.diagnose(cohort),
        "validation": ss.validate(signature, cohort, "<u>kind", time="$\\months$", event="died", cohort="site"),
        "evaluation": ss.evaluate(study, "<u>kind", method=["quantile", "none"], rounds=6, core=12),
        "quality": ss.qc(cohort),
    }


@pytest.fixture(scope="package")
def html_reports(results):
    with warnings.catch_warnings(action="error", category=UserWarning):  # Such as for a missing glyph.
        return {kind: render_report(result) for kind, result in results.items()}


@pytest.fixture(scope="package")
def signatures(results):
    """Map each type of signature to an instance and a study that it can diagnose."""

    def create_shifted_matrix(first_sample, shift=0):
        values, sheet = make_matrix((8, 8), 120, first=first_sample)
        return values * np.exp2(np.random.default_rng(first_sample).normal(0, shift, (120, 1))), sheet

    study, survival_study = ss.open_study(*create_shifted_matrix(0)), ss.open_study(*make_survival_matrix(60, 120))
    values, sheet = create_shifted_matrix(100, shift=0.4)
    site_study = ss.open_study(values.drop(["g0", "g11"]), sheet)
    coefficients = np.random.default_rng(0).normal(size=(12, 3))
    published_rule = pd.DataFrame(coefficients, columns=["one", "two", "three"]).assign(
        gene=[f"g{n}" for n in range(12)]
    )
    classes, risk = ss.train(study, "class", positive="c1"), ss.train(survival_study, time="months", event="died")
    weights = ss.freeze(published_rule[["gene", "one"]].rename(columns={"one": "weight"}), study)
    return {
        "classes": (classes, study),
        "risk": (risk, survival_study),
        "pooled": (
            ss.train(
                [ss.open_study(*create_shifted_matrix(first_sample, 0.3)) for first_sample in (0, 20, 40)], "class"
            ),
            study,
        ),
        "weights": (weights, study),
        "correlation": (ss.freeze(published_rule[["gene", "one", "two", "three"]], study, mix="study"), study),
        "adapted": (ss.adapt(classes, site_study, "class"), site_study),
        "adapted risk": (ss.adapt(risk, survival_study, mix="study"), survival_study),
        "adapted weights": (ss.adapt(weights, site_study, mix="study"), site_study),
    }


@pytest.fixture(scope="package")
def arrays(tmp_path_factory):
    """Return a function that opens simulated arrays with the given class sizes, plus optional extra files."""
    simulator = Simulator(probeset_count=150, effect_size=2)

    def open_arrays(sizes, first=1, create_extra_files=lambda simulator: {}):
        directory = tmp_path_factory.mktemp("arrays")
        files = (
            simulator.build_study_files(sizes, first=first)
            | {"chip.cdf": simulator.build_cdf()}
            | create_extra_files(simulator)
        )
        for name, content in files.items():
            (directory / name).write_bytes(content)
        return ss.open_study(directory, directory / "samples.csv" if sizes else None, chip=directory / "chip.cdf")

    return open_arrays


@pytest.fixture(scope="package")
def vsn_signature(arrays):
    return ss.train(arrays({"A": 4, "B": 4}), "class", method="vsn")
