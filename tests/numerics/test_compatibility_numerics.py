"""The compatibility check, against a naive reference implementation of docs/methods/compatibility.md.

The reference refits the ranges for each held-out sample. Its matrices are (samples, features).
"""

import io
import json
import math
import zipfile
from dataclasses import dataclass, replace

import numpy as np
import pytest
from naive_training import assert_close, make_frame, make_study, read_arrays

import samescale as ss
from samescale.runtime.compatibility.fitting import fit_compatibility, with_likelihood_limit


def compute_interquartile_mean(values):
    trim_count = max(0, min(len(values) // 4, (len(values) - 3) // 2))
    return np.mean(sorted(values)[trim_count : len(values) - trim_count])


def compute_upper_bound(values):
    return np.mean(values) + 1.645 * np.std(values, ddof=1) * (1 + 2 / len(values))


def compute_overall_std(values):
    return math.sqrt(np.nanmean(values, 0).var() + np.nanvar(values, 0).mean())


def compute_ranges(values, overall_std, padding):
    step = 2.0 ** round(math.log2(overall_std / 8))
    means, half_widths = np.nanmean(values, 0), 2 * np.nanstd(values, 0, ddof=1) + padding
    return step * np.rint(means / step), step * np.maximum(np.rint(half_widths / step), 1)


def standardize_sample(sample, means, overall_std):
    return (sample - np.nanmean(sample)) / np.nanstd(sample) * overall_std + means[~np.isnan(sample)].mean()


def compute_metrics(sample, means, half_widths, overall_std, modules):
    """Return the RMS deviation outside the ranges, and the correlation with the profile or the module means."""
    observed = ~np.isnan(sample)
    sample, means, half_widths = sample[observed], means[observed], half_widths[observed]
    deviation = math.sqrt(np.mean(np.clip((np.abs(sample - means) - half_widths) / overall_std, 0, 2) ** 2))
    if modules is None:
        return deviation, np.corrcoef(sample, means)[0, 1]
    residuals, labels = (sample - means) / half_widths, np.abs(modules[observed])
    signed = (residuals - residuals.mean()) * np.sign(modules[observed])
    fitted = np.zeros(len(signed))
    for label in set(labels):
        fitted[labels == label] = signed[labels == label].mean()
    return deviation, math.sqrt(np.sum(fitted**2) / np.sum(signed**2))


def quantize_vector(vector):
    return np.rint(16 * np.clip(vector / (math.sqrt(np.mean(vector**2)) or 1), -3, 3))


def cluster_features(values):
    """Return signed, 1-based labels from 10 iterations of k-means on the absolute inner product."""
    features = np.array([quantize_vector(column) for column in np.nan_to_num(values - np.nanmean(values, 0)).T])
    count = min(8, len(values) // 2)
    centroids = [features[index * len(features) // count] for index in range(count)]
    for _ in range(10):
        products = features @ np.transpose(centroids)
        labels = np.abs(products).argmax(1)
        signs = np.array([-1 if row[label] < 0 else 1 for row, label in zip(products, labels, strict=True)])
        centroids = [quantize_vector(signs[labels == index] @ features[labels == index]) for index in range(count)]
    return signs * (labels + 1)


def compute_limit_terms(deviations, classes, feature_count, inflation=1.0):
    return {
        "floor": inflation * math.sqrt(0.2**2 + 1.5 / feature_count),
        "interquartile_mean": 3.5 / inflation * compute_interquartile_mean(deviations),
        "largest_three": 1.4 * np.mean(sorted(deviations)[-3:]),
        "furthest_class": 1.5 * max(compute_interquartile_mean(deviations[classes == k]) for k in set(classes)),
        "upper_bound": 1.5 * compute_upper_bound(np.sqrt(deviations)) ** 2,
    }


@dataclass
class ReferenceCheck:
    """The expected fit to `values`, given which samples are inliers and which correlation is used."""

    values: np.ndarray
    classes: np.ndarray
    inliers: np.ndarray
    correlation_reference: str | None = "profile"  # Or "modules".
    standardize: bool = False
    padding: np.ndarray | float = 0.0

    def __post_init__(self):
        sample_count, feature_count = self.values.shape
        training, is_adapted = self.values[self.inliers], np.any(self.padding)
        self.overall_std = compute_overall_std(training)
        self.means, self.half_widths = compute_ranges(training, self.overall_std, self.padding)
        self.modules = cluster_features(training) if self.correlation_reference == "modules" else None
        all_deviations, all_correlations = self.compute_held_out_metrics()
        deviations, correlations = all_deviations[self.inliers], all_correlations[self.inliers]
        by_class = [all_correlations[self.classes == k] for k in set(self.classes) if np.ptp(self.classes)]
        central_correlation = min(map(compute_interquartile_mean, [correlations, *by_class]))
        inflation = math.sqrt(1 + 8 / sample_count) if is_adapted else 1.0
        term_inflation = inflation if self.correlation_reference == "profile" else 1.0
        terms = compute_limit_terms(deviations, self.classes[self.inliers], feature_count, term_inflation)
        self.largest_term = max(terms, key=terms.get)
        self.incompatible = max(terms.values()) * inflation / term_inflation
        noise = (math.sqrt(8) + 2.5 if self.correlation_reference == "modules" else 3) / math.sqrt(feature_count)
        minimum_correlation = max((0.2 if is_adapted else 0.4) * central_correlation, noise)
        self.weight = self.incompatible / (1 - minimum_correlation) if self.correlation_reference else 0.0
        distances = np.maximum(deviations, self.weight * (1 - correlations))
        self.unusual = min(compute_upper_bound(np.sqrt(distances)) ** 2, 0.95 * self.incompatible)

    def compute_held_out_metrics(self):
        indices, fold_modules, metrics = np.arange(len(self.values)), [None] * 5, []
        if self.correlation_reference == "modules":
            fold_modules = [cluster_features(self.values[self.inliers & (indices % 5 != fold)]) for fold in range(5)]
        for index in indices:
            ranges = compute_ranges(self.values[self.inliers & (indices != index)], self.overall_std, self.padding)
            sample = self.values[index]
            if self.standardize:
                sample = standardize_sample(sample, np.nanmean(self.values[self.inliers], 0), self.overall_std)
            metrics.append(compute_metrics(sample, *ranges, self.overall_std, fold_modules[index % 5]))
        return np.transpose(metrics)

    def compute_distance(self, sample):
        if self.standardize:
            sample = standardize_sample(sample, self.means, self.overall_std)
        deviation, correlation = compute_metrics(sample, self.means, self.half_widths, self.overall_std, self.modules)
        return max(deviation, self.weight * (1 - correlation))


def simulate_samples(noise_deviations, feature_count, profile_deviation=2.0, seed=0):
    """Return one sample for each noise standard deviation."""
    profile = np.random.RandomState(1000).normal(8, profile_deviation, feature_count)
    noise = np.random.RandomState(seed).normal(size=(len(noise_deviations), feature_count))
    return profile + np.array(noise_deviations)[:, None] * noise


def simulate_centered_samples(sample_count, feature_count=400):
    random = np.random.RandomState(0)
    loadings = np.eye(4)[:, random.randint(4, size=feature_count)] * random.choice([-1, 1], feature_count)
    values = random.choice([-1, 1], (sample_count, 4)) @ loadings + random.normal(0, 0.7, (sample_count, feature_count))
    return values - values.mean(0)


def train_and_compare(values, classes=None, *, outliers=(), correlation_reference="profile"):
    """Assert that the saved check equals the reference, and return the signature and the reference."""
    classes = np.arange(len(values)) % 2 if classes is None else classes
    signature = ss.train(make_study(values.T, label=classes), "label", method="none", threshold=0)
    inliers = ~np.isin(np.arange(len(values)), outliers)
    expected = ReferenceCheck(values, classes, inliers, correlation_reference, standardize=values.shape[1] >= 100)
    with zipfile.ZipFile(io.BytesIO(signature.to_bytes())) as archive:
        limits = json.loads(archive.read("manifest.json"))["limits"]
    arrays = read_arrays(signature)
    assert limits["outliers"] == len(outliers)
    assert_close([limits["unit"], limits["pattern_weight"]], [expected.overall_std, expected.weight])
    assert_close([signature.limits.unusual, signature.limits.incompatible], [expected.unusual, expected.incompatible])
    assert_close(arrays["limits/means"], expected.means)
    assert_close(arrays["limits/reach"], expected.half_widths)
    np.testing.assert_array_equal(arrays.get("limits/modules"), expected.modules)
    return signature, expected


@pytest.mark.parametrize(
    ("largest_term", "noise_deviations", "feature_count"),
    [
        ("floor", [0.4] * 12, 40),
        ("floor", [0.4] * 12, 300),
        ("interquartile_mean", [1.5] * 10, 300),
        ("largest_three", [0.3] * 36 + [0.7, 0.8, 0.9, 1.0], 300),
        ("upper_bound", [0.3] * 22 + [1.6] * 8, 300),
    ],
)
def test_limit_terms(largest_term, noise_deviations, feature_count):
    _, expected = train_and_compare(simulate_samples(noise_deviations, feature_count))
    assert expected.largest_term == largest_term


def test_limit_with_distant_small_class():
    values, classes = simulate_samples([0.3] * 44, 300), np.repeat([0, 1], [40, 4])
    values[40:] += np.tile([2.0, -2.0], 150)
    _, expected = train_and_compare(values, classes)
    assert expected.largest_term == "furthest_class"


def test_limits_exclude_outliers():
    """Samples 3 and 4 mask each other, 9 has reversed features, and 12 is far from its class but within the limit."""
    values = simulate_samples([0.3] * 12 + [0.55] + [0.3] * 17, 300)
    values[3:5] += np.tile([1.2, -1.2], 150)
    values[9] = values[9, ::-1]
    train_and_compare(values, outliers=(3, 4, 9))


def test_unusual_limit_cap_with_weak_profile():
    _, expected = train_and_compare(simulate_samples([1.0] * 14, 150, profile_deviation=0.5, seed=4))
    assert expected.unusual == 0.95 * expected.incompatible


def test_limits_without_correlation_test():
    values = simulate_samples([1.0] * 12, 60, profile_deviation=0)
    train_and_compare(values, correlation_reference=None)


@pytest.mark.parametrize("feature_count", [80, 300])
def test_profile_distance_and_status(feature_count):
    values = simulate_samples([0.4] * 14, feature_count)
    values[2, 5] = values[7, 5] = values[3, 11] = np.nan
    signature, expected = train_and_compare(values)
    samples = simulate_samples([0.2, 0.4, 0.4, 0.6, 0.8, 1.0, 1.4, 0.4], feature_count, seed=1)
    samples[1, :6] = np.nan
    samples[2, 0] += 8  # Above the cap of two overall standard deviations on one feature.
    samples[7] = samples[7, ::-1]
    distances = [expected.compute_distance(sample) for sample in samples]
    statuses = [
        "incompatible" if distance > expected.incompatible else "unusual" if distance > expected.unusual else "ok"
        for distance in distances
    ]
    # The class distance and a lack of evidence, which make a compatible sample indeterminate, have their own tests.
    results = replace(signature, class_profiles=None, withholding_reason="").diagnose(make_frame(samples.T, "test"))
    assert_close([result.distance for result in results], distances)
    assert [result.status for result in results] == statuses
    assert set(statuses) == {"ok", "unusual", "incompatible"}


def test_module_limits_and_distance():
    values = simulate_centered_samples(24)
    values[1, 4] = np.nan
    signature, expected = train_and_compare(values, correlation_reference="modules")
    samples = values[:4] + np.random.RandomState(1).normal(0, 0.3, (4, 400))
    samples[3] = samples[3, ::-1]
    results = signature.diagnose(make_frame(samples.T, "test"))
    assert_close([result.distance for result in results], [expected.compute_distance(sample) for sample in samples])


def fit_padded_check(values, padding):
    names = [f"s{index:03}" for index in range(len(values))]
    return fit_compatibility(values.T, np.ones(values.shape[1], bool), names, range_padding=padding)[0]


@pytest.mark.parametrize(
    ("correlation_reference", "largest_term", "values"),
    [
        ("profile", "floor", simulate_samples([0.4] * 8, 300)),
        ("profile", "interquartile_mean", simulate_samples([1.6] * 5, 300)),
        (None, "floor", simulate_samples([0.4] * 8, 60)),
        ("modules", "interquartile_mean", simulate_centered_samples(20)),
    ],
)
def test_limits_with_range_padding(correlation_reference, largest_term, values):
    """Adapted signatures pad the ranges. The fit is called directly, so that `padding` is known."""
    sample_count, feature_count = values.shape
    padding = np.where(np.arange(feature_count) < 20, 0.8, 0)
    check = fit_padded_check(values, padding)
    expected = ReferenceCheck(
        values, np.zeros(sample_count), np.ones(sample_count, bool), correlation_reference, padding=padding
    )
    assert expected.largest_term == largest_term
    assert_close(check.half_widths, expected.half_widths)
    assert_close(check.correlation_weight, expected.weight)
    assert_close([check.limits.unusual, check.limits.incompatible], [expected.unusual, expected.incompatible])


def test_likelihood_limit_excludes_outliers():
    values, likelihoods = simulate_samples([0.4] * 6, 60), [1.2, 0.9, 7.0, 1.4, 1.0, 1.1]
    check = with_likelihood_limit(fit_padded_check(values, None), likelihoods, np.arange(6) == 2)
    limit = compute_upper_bound(np.delete(likelihoods, 2))
    assert_close(check.limits.neg_log_likelihood, limit)
    assert [check.check_sample(values[0], limit + offset).likelihood_ok for offset in (-1e-6, 1e-6)] == [True, False]
