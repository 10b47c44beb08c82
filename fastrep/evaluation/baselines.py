"""Baseline classifiers that are competitive on any type of samples."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import euclidean_distances
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.metaestimators import available_if

from fastrep._core.typing import Floats, Labels, SampleInput
from fastrep._core.validation import is_sparse

# Choosing the scaling takes the pairwise distances between at most this many samples.
_MAX_SUBSAMPLE_SIZE = 1000


class ScaledSVC(SVC):
    """scikit-learn's `SVC` on centered features, which are standardized unless that is harmful.

    Without centering, the differences between the bands of spectra make the kernel far too wide.
    Standardization is needed for features in different units, but amplifies the noise in nearly
    constant pixels. It is skipped if it lowers the leave-one-out nearest-neighbor accuracy on the
    training samples. Sparse samples are neither centered nor standardized.
    """

    def fit(self, X: SampleInput, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Choose and fit the scaler, then fit the SVM to the scaled samples."""
        if is_sparse(X):
            scaler = StandardScaler(with_mean=False, with_std=False)
        else:
            scaler = StandardScaler(with_std=should_standardize(X, y))
        self.scaler_ = scaler.set_output(transform="default")
        return super().fit(self.scaler_.fit_transform(X), y, sample_weight)

    def predict(self, X: SampleInput) -> Labels:
        """Predict the class of each sample."""
        if self.break_ties and len(self.classes_) > 2:
            # SVC breaks ties by calling `decision_function`, which applies the scaler.
            return super().predict(X)
        return super().predict(self.scaler_.transform(X))

    def decision_function(self, X: SampleInput) -> Floats:
        """Evaluate the decision function on the scaled samples."""
        return super().decision_function(self.scaler_.transform(X))

    @available_if(lambda self: hasattr(super(), "predict_proba"))
    def predict_proba(self, X: SampleInput) -> Floats:
        """Estimate the class probabilities of the scaled samples."""
        return super().predict_proba(self.scaler_.transform(X))


def should_standardize(X: ArrayLike, y: ArrayLike) -> bool:
    """Compare the nearest-neighbor accuracy of a subsample with and without standardization."""
    samples = np.asarray(X, np.float64)
    stride = math.ceil(len(samples) / _MAX_SUBSAMPLE_SIZE)
    subsample = samples[::stride]
    labels = np.ravel(y)[::stride]
    standardized = StandardScaler().fit_transform(subsample)
    n_correct_standardized = _count_same_class_neighbors(standardized, labels)
    n_correct_unscaled = _count_same_class_neighbors(subsample, labels)
    return n_correct_standardized >= n_correct_unscaled


def _count_same_class_neighbors(X: Floats, y: Labels) -> int:
    """Count the samples whose nearest other sample has the same label."""
    squared_distances = euclidean_distances(X, squared=True)
    np.fill_diagonal(squared_distances, np.inf)
    neighbor_labels = y[squared_distances.argmin(axis=1)]
    return int((neighbor_labels == y).sum())
