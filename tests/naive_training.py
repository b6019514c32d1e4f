"""Naive reference implementations of docs/methods/rules.md, and the data on which they are compared with the library.

Matrices are (features, samples), log2, with NaN for missing values. Only the public API is used.
"""

import io
import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

import samescale as ss

# Both sides compute in float64 and differ only in summation order, which gives errors under 1e-12 on any CPU.
TOLERANCE = 1e-9


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=TOLERANCE, atol=TOLERANCE)


def simulate_classes(class_sizes, feature_count=60, *, effect=0.5, seed=0):
    """Return values and class indices. NumPy guarantees the stream of `RandomState` across releases."""
    parameter_rng, rng = np.random.RandomState(1000), np.random.RandomState(seed)
    classes = np.repeat(np.arange(len(class_sizes)), class_sizes)
    profile = parameter_rng.normal(8, 2, (feature_count, 1))
    deviations = parameter_rng.uniform(0.3, 0.9, (feature_count, 1))
    effects = parameter_rng.normal(size=(feature_count, len(class_sizes))) * effect
    return profile + effects[:, classes] + deviations * rng.normal(size=(feature_count, len(classes))), classes


def simulate_survival(sample_count, feature_count=60, *, seed=0):
    """Return values, times with ties, and event indicators. The first 10 features follow the log hazard."""
    values, _ = simulate_classes([sample_count], feature_count, seed=seed)
    rng = np.random.RandomState(seed + 500)
    log_hazards = rng.normal(size=sample_count)
    values[:10] += 0.5 * np.outer([1, -1] * 5, log_hazards)
    times = np.ceil(rng.exponential(12 * np.exp(-log_hazards)))
    return values, times, rng.random_sample(sample_count) < 0.75


def make_frame(values, prefix="s"):
    features = [f"g{index:04}" for index in range(len(values))]
    return pd.DataFrame(values, features, [f"{prefix}{index:03}" for index in range(values.shape[1])])


def make_study(values, prefix="s", **columns):
    frame = make_frame(values, prefix)
    if "label" in columns:
        columns["label"] = [f"c{index}" for index in columns["label"]]
    return ss.open_study(frame, pd.DataFrame({"sample": frame.columns, **columns}))


def read_arrays(signature):
    """Return the arrays of the signature's file, by the keys of docs/reference/file-format.md."""
    with np.load(io.BytesIO(signature.to_bytes())) as archive:
        return {key: archive[key] for key in archive.files if key != "manifest.json"}


def compute_class_means(values, classes):
    return np.array([np.nanmean(values[:, classes == index], 1) for index in np.unique(classes)]).T


def compute_pooled_deviations(values, classes):
    residuals = values - compute_class_means(values, classes)[:, np.unique(classes, return_inverse=True)[1]]
    return np.sqrt(np.nansum(residuals**2, 1) / (np.isfinite(values).sum(1) - len(set(classes))))


def apply_soft_threshold(statistics, threshold):
    return np.sign(statistics) * np.maximum(np.abs(statistics) - threshold, 0)


def find_threshold(magnitudes, gene_count):
    """Return the smallest threshold that at most `gene_count` magnitudes exceed."""
    return sorted(magnitudes, reverse=True)[gene_count] if gene_count < len(magnitudes) else 0.0


@dataclass
class CentroidModel:
    center: np.ndarray  # (features,)
    scale_factors: np.ndarray  # (features,): s + s0
    standard_errors: np.ndarray  # (classes,): m
    statistics: np.ndarray  # (features, classes): d

    def find_threshold(self, gene_count):
        return find_threshold(np.abs(self.statistics).max(1), gene_count)

    def select_genes(self, threshold):
        return np.flatnonzero(np.abs(self.statistics).max(1) > threshold)

    def compute_offsets(self, threshold):
        return self.standard_errors * apply_soft_threshold(self.statistics, threshold)

    def compute_scores(self, values, threshold):
        """Return (samples, classes), without the log priors."""
        offsets = self.compute_offsets(threshold)
        z_scores = (values.T - self.center) / self.scale_factors
        return np.array([np.nansum(offsets * (z[:, None] - offsets / 2), 0) for z in z_scores])


def fit_centroids(values, classes, standard_errors=None):
    if standard_errors is None:
        standard_errors = np.sqrt(1 / np.bincount(classes) - 1 / len(classes))
    center, deviations = np.nanmean(values, 1), compute_pooled_deviations(values, classes)
    scale_factors = deviations + np.median(deviations)
    differences = compute_class_means(values, classes) - center[:, None]
    return CentroidModel(center, scale_factors, standard_errors, differences / np.outer(scale_factors, standard_errors))


def minimize_log_loss(scores, classes, priors, steps_per_doubling):
    """Return the minimum log-loss of (samples, classes) scores over the temperature grid, and its temperature."""
    sample_count, class_count = scores.shape
    margins = scores - scores.max(1, keepdims=True)
    targets = (sample_count * np.eye(class_count)[classes] + 1) / (sample_count + class_count)
    candidates = []
    for step in range(-10 * steps_per_doubling, 6 * steps_per_doubling):
        temperature = -margins.mean() * 2 ** (step / steps_per_doubling)
        logits = margins / temperature
        losses = -(targets * (logits - np.logaddexp.reduce(logits, 1, keepdims=True))).sum(1)
        loss = sum(prior * losses[classes == index].mean() for index, prior in enumerate(priors))
        candidates.append((loss, temperature))
    return min(candidates)


def fit_risk_weights(values, times, events, gene_count):
    """Return the coefficient on z of every feature, which is 0 for those outside the rule."""
    center, deviations = np.nanmean(values, 1, keepdims=True), np.nanstd(values, 1, ddof=1, keepdims=True)
    centered = np.nan_to_num(values - center)
    scores, variances = np.zeros((2, len(values)))
    for patient in np.flatnonzero(events):
        risk_set = centered[:, times >= times[patient]]
        scores += centered[:, patient] - risk_set.mean(1)
        variances += risk_set.var(1)
    statistics = scores / (np.sqrt(variances) + np.median(np.sqrt(variances)))
    weights = apply_soft_threshold(statistics, find_threshold(np.abs(statistics), gene_count))
    return weights / np.std(weights @ (centered / deviations))


def center_cohorts(cohorts, *, shared_scale):
    """Return the concatenated values and classes of (values, classes) pairs, without their cohort effects."""
    matrices = [values for values, _ in cohorts]
    if not shared_scale:
        scale_factors = [compute_pooled_deviations(*cohort) for cohort in cohorts]
        scale_factors = [deviations + np.median(deviations) for deviations in scale_factors]
        matrices = [
            values * (scale_factors[0] / factors)[:, None]
            for values, factors in zip(matrices, scale_factors, strict=True)
        ]
    all_classes = np.concatenate([classes for _, classes in cohorts])
    cohort_count, class_count = len(cohorts), all_classes.max() + 1
    # Least squares for class mean = cohort location + class effect. The first row makes the effects sum to 0.
    design, responses = [[0] * cohort_count + [1] * class_count], [np.zeros(len(matrices[0]))]
    for cohort_index, (values, (_, classes)) in enumerate(zip(matrices, cohorts, strict=True)):
        for class_index in np.unique(classes):
            design.append([*np.eye(cohort_count)[cohort_index], *np.eye(class_count)[class_index]])
            responses.append(np.nanmean(values[:, classes == class_index], 1))
    locations = np.linalg.lstsq(np.array(design), np.array(responses))[0][:cohort_count]
    sizes = [len(classes) for _, classes in cohorts]
    target = np.average(locations, 0, sizes) if shared_scale else locations[0]
    centered = [values + (target - location)[:, None] for values, location in zip(matrices, locations, strict=True)]
    return np.hstack(centered), all_classes


def select_candidate(log_losses, prediction_count):
    """Return the index nearest to the likelihood-weighted mean index."""
    likelihoods = [math.exp(-prediction_count * (loss - min(log_losses))) for loss in log_losses]
    return round(np.average(range(len(log_losses)), weights=likelihoods))
