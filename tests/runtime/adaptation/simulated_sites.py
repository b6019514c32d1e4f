"""Seeded studies, sites and parent signatures for the numerical regression tests of adaptation.

The files in `expected/` depend on every random draw here. No value passes through BLAS, so all CPUs get the same data.
"""

import io
import json
import zipfile
from functools import cache

import numpy as np
import pandas as pd

import samescale as ss

GENE_COUNT, MAX_GENE_COUNT = 240, 1600
MARKER_COUNT = 30  # The first genes. Each is differentially expressed in one of three classes.
PROBES = [f"{200000 + index}_s_at" for index in range(MAX_GENE_COUNT)]

_random = np.random.default_rng(0)
MEANS = _random.uniform(5, 12, MAX_GENE_COUNT)
DEVIATIONS = _random.lognormal(-0.9, 0.3, MAX_GENE_COUNT)
OFFSETS = _random.uniform(-1, 1, MAX_GENE_COUNT)  # A platform effect, independent of MEANS.
OTHER_DEVIATIONS = _random.permutation(DEVIATIONS)
LOADINGS = _random.normal(size=MAX_GENE_COUNT)
EFFECTS = np.zeros((MAX_GENE_COUNT, 3))  # (genes, classes), log2
EFFECTS[np.arange(MARKER_COUNT), np.arange(MARKER_COUNT) % 3] = np.resize([1, -1], 30) * _random.uniform(0.7, 1.3, 30)
WEIGHTS = EFFECTS[:, 1] - EFFECTS[:, 0] + 0.5 * EFFECTS[:, 2]


def simulate_cohort(
    class_sizes, seed=2, *, gene_count=GENE_COUNT, means=MEANS, deviations=DEVIATIONS, effect=1.0, factor_scale=0.1
):
    """Return log2 values (genes, samples) and a sample sheet. `factor_scale` scales a latent factor of all genes."""
    random = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(class_sizes)), class_sizes)
    factor = factor_scale * LOADINGS[:, None] * random.normal(size=len(labels))
    noise = deviations[:, None] * random.normal(size=(MAX_GENE_COUNT, len(labels)))
    values = (means[:, None] + effect * EFFECTS[:, labels] + factor + noise)[:gene_count]
    names = [f"s{seed}x{index:03}" for index in range(len(labels))]
    sheet = pd.DataFrame({"sample": names, "class": [f"c{label}" for label in labels]})
    return pd.DataFrame(values.round(4), pd.Index(PROBES[:gene_count], name="gene"), names), sheet


def simulate_site(class_sizes, seed=2, **options):
    """Return a cohort with a platform effect on the mean and the standard deviation of each gene."""
    defaults = {"means": 1.2 * MEANS + OFFSETS, "deviations": 0.8 * DEVIATIONS + 0.6 * OTHER_DEVIATIONS}
    return simulate_cohort(class_sizes, seed, **defaults | options)


@cache
def train_centroids(class_sizes=(16, 12), *, gene_count=GENE_COUNT, effect=1.0, threshold=2.0, priors=None):
    study = ss.open_study(*simulate_cohort(class_sizes, 1, gene_count=gene_count, effect=effect))
    return ss.train(study, "class", method="none", threshold=threshold, priors=priors, workers=1)


@cache
def train_risk():
    table, sheet = simulate_cohort((25, 25), 1)
    random = np.random.default_rng(3)
    sheet["months"] = (random.exponential(np.repeat([60, 10], 25)) + 1).round(2)
    sheet["died"] = (random.random(50) < 0.8).astype(int)
    return ss.train(ss.open_study(table, sheet), time="months", event="died", method="none", max_genes=14, workers=1)


def simulate_reference():
    return simulate_cohort((8, 8, 8), 1)[0]


@cache
def freeze_weights(gene_count=MARKER_COUNT):
    weights = dict(zip(PROBES[:gene_count], WEIGHTS.tolist(), strict=False))
    return ss.freeze(weights, simulate_reference(), method="none", workers=1)


@cache
def freeze_correlation(correlation="pearson"):
    centroids = pd.DataFrame(EFFECTS[:MARKER_COUNT], PROBES[:MARKER_COUNT], ["c0", "c1", "c2"])
    return ss.freeze(centroids, simulate_reference(), method="none", correlation=correlation, mix="study", workers=1)


def adapt_to_table(parent, table, sheet=None, **options):
    """Adapt without normalization by default, and with labels if `sheet` is given."""
    label = None if sheet is None else "class"
    return ss.adapt(parent, ss.open_study(table, sheet), label, **{"method": "none", "workers": 1} | options)


def read_saved_signature(signature):
    """Return the manifest and the arrays, by member name without `.npy`, of the file of `signature`."""
    with zipfile.ZipFile(io.BytesIO(signature.to_bytes())) as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        arrays = {name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name))) for name in names}
        return json.loads(archive.read("manifest.json")), arrays
