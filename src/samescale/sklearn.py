"""The scales and the classifier as scikit-learn estimators. Samples are rows, as in scikit-learn."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from samescale.errors import SamescaleError, import_extra
from samescale.runtime.arrays import FloatArray
from samescale.runtime.block_matrix import MemoryMatrix
from samescale.runtime.fitting.base import fit_scale
from samescale.runtime.fitting.methods import ReferenceGenes, resolve_method
from samescale.runtime.inputs.loading import load_store
from samescale.runtime.inputs.matrices.alignment import IdColumn
from samescale.runtime.inputs.matrices.matrix import ExpressionMatrix, StoredValues
from samescale.runtime.inputs.sources.tables import TableSource
from samescale.runtime.inputs.study import Study, parse_units
from samescale.runtime.io.scratch import ScratchDirectory
from samescale.runtime.rules.decision_rules import softmax
from samescale.runtime.samples.sample import Sample, encode_values
from samescale.runtime.samples.workspace import open_workspace
from samescale.training.centroid_trainer import CentroidTrainer
from samescale.training.folds import create_rng
from samescale.training.outcomes import Outcomes, Priors, resolve_class_priors
from samescale.training.trainer import TrainingData

import_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, OneToOneFeatureMixin, TransformerMixin  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = ["ScaleTransformer", "ShrunkenCentroids"]


class ScaleTransformer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Learns a scale (quantile, vsn, counts, reference or none), then puts each sample on it alone.

    Attributes:
        scale_: the fitted `samescale.Scale`.
    """

    def __init__(
        self, method: str = "quantile", reference_genes: ReferenceGenes = None, units: str | None = None
    ) -> None:
        self.method = method
        self.reference_genes = reference_genes
        self.units = units

    def fit(self, X: Any, y: Any = None) -> Self:
        values = validate_data(self, X, dtype=np.float64, ensure_all_finite="allow-nan")
        samples = tuple(f"row {row}" for row in range(len(values)))
        ids = IdColumn("", tuple(self.get_feature_names_out()))
        with _translate_errors(), ScratchDirectory() as scratch, open_workspace() as workspace:
            stored = StoredValues.write(scratch.path, [values])
            source = TableSource(ExpressionMatrix("X", samples, stored, scratch, None, (ids,)))
            study = Study(samples, None, source, units=parse_units(self.units))
            method = resolve_method(self.method, study, self.reference_genes)
            self.scale_ = fit_scale(method, load_store(study, workspace), workspace)[0]
        return self

    def transform(self, X: Any) -> FloatArray:
        check_is_fitted(self)
        values = validate_data(self, X, dtype=np.float64, ensure_all_finite="allow-nan", reset=False)
        values = -values if self.scale_.design.units == "delta-ct" else values
        samples = (Sample(f"row {row}", *encode_values(row_values)) for row, row_values in enumerate(values))
        with _translate_errors():
            return np.array([self.scale_.apply(sample).values for sample in samples])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class ShrunkenCentroids(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Nearest shrunken centroids by pamr's rule, which is not that of scikit-learn's NearestCentroid.

    Args:
        threshold: by default chosen by stratified cross-validation.
        priors: "equal" (the default), "study" for the class proportions, or a weight for each class.
        random_state: the seed for assigning the folds.

    Attributes:
        classes_, threshold_: the class labels, and the fitted threshold.
        genes_: the columns that are used.
    """

    def __init__(self, threshold: float | None = None, priors: Priors = None, random_state: int = 0) -> None:
        self.threshold = threshold
        self.priors = priors
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        values, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        self.classes_, classes = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("A classifier needs at least two classes, but y has only 1 class.")
        if self.threshold is not None and not self.threshold >= 0:
            raise ValueError(f"`threshold` must be at least 0, but is {self.threshold}.")
        with _translate_errors(), open_workspace() as workspace:
            priors = resolve_class_priors(self.priors, self.classes_.tolist(), classes)
            outcomes = Outcomes((), tuple(map(str, self.classes_)), classes, np.arange(len(classes)))
            usable_mask, rng = np.ones(values.shape[1], bool), create_rng(self.random_state or 0)
            data = TrainingData(MemoryMatrix.from_columns(values), outcomes, usable_mask, usable_mask)
            rule = CentroidTrainer(priors, self.threshold).fit_rule(data, rng, workspace.runner).rule
        self.centroids_, self.threshold_, self.genes_ = rule, rule.threshold, rule.genes
        return self

    def decision_function(self, X: Any) -> FloatArray:
        scores = self._compute_scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> Any:
        class_indices = self._compute_scores(X).argmax(1)
        return self.classes_[class_indices]

    def predict_proba(self, X: Any) -> FloatArray:
        """Return pamr's posteriors, which are overconfident. `samescale.train` calibrates its own."""
        return softmax(self._compute_scores(X))

    def _compute_scores(self, X: Any) -> FloatArray:
        check_is_fitted(self)
        values = validate_data(self, X, dtype=np.float64, reset=False)[:, self.genes_]
        return np.array([self.centroids_.compute_scores(sample) for sample in values])


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Raise ValueError instead of SamescaleError, as scikit-learn expects."""
    try:
        yield
    except SamescaleError as error:
        raise ValueError(str(error)) from error
