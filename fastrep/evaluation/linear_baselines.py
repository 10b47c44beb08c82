"""The usual linear classifiers for few samples, at a cost that is linear in the feature count."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import islice
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse, special
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Tags
from sklearn.utils.extmath import row_norms
from sklearn.utils.validation import check_is_fitted, validate_data
from typing_extensions import override

from fastrep._core.estimator import BaseEstimator, ClassifierMixin
from fastrep._core.labels import check_labels
from fastrep._core.typing import Floats, Indices, Labels, SampleInput, SampleMatrix
from fastrep._core.validation import check_number, is_sparse
from fastrep.evaluation.baselines import should_standardize

# Eigenvalues and variances below this fraction of the largest one are rounding error.
_RANK_TOLERANCE = 1e-13
# Keeps the covariance invertible where the Ledoit-Wolf estimate is 0.
_MIN_SHRINKAGE = 1e-6
_N_PLS_FOLDS = 5
# Separating k classes takes k - 1 components. Cross-validation tries up to this many more.
_MAX_EXTRA_PLS_COMPONENTS = 30


class _LinearClassifier(ClassifierMixin, BaseEstimator, ABC):
    """Base class of classifiers whose class scores are ``X @ coef_.T + intercept_``."""

    coef_: Floats
    intercept_: Floats

    @abstractmethod
    def _fit_coefficients(self, X: Any, class_indices: Indices) -> tuple[Floats, Floats]:
        """Return coefficients of shape (n_classes, n_features), and the intercepts."""

    def fit(self, X: SampleInput, y: ArrayLike) -> Self:
        """Fit the classifier to vectors of at least two classes."""
        samples = self._validate_samples(X, reset=True)
        labels = check_labels(y, samples.shape[0])
        self.classes_, class_indices = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(
                f"{type(self).__name__} needs at least two classes, but y has 1 class."
            )
        self.coef_, self.intercept_ = self._fit_coefficients(samples, class_indices)
        return self

    def decision_function(self, X: SampleInput) -> Floats:
        """Compute the class scores or, for two classes, the second's margin over the first."""
        scores = self._compute_scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: SampleInput) -> Labels:
        """Predict the class with the highest score."""
        best_classes = self._compute_scores(X).argmax(axis=1)
        return self.classes_[best_classes]

    def _compute_scores(self, X: SampleInput) -> Floats:
        check_is_fitted(self)
        return self._validate_samples(X) @ self.coef_.T + self.intercept_

    def _validate_samples(self, X: SampleInput, *, reset: bool = False) -> SampleMatrix:
        accept_sparse = "csr" if self.__sklearn_tags__().input_tags.sparse else False
        return validate_data(self, X, reset=reset, accept_sparse=accept_sparse, dtype=np.float64)


class _SoftmaxClassifier(_LinearClassifier):
    """A linear classifier whose scores are log probabilities, up to a constant for each query."""

    def predict_proba(self, X: SampleInput) -> Floats:
        """Estimate the probability of each class, in the order of `classes_`."""
        return special.softmax(self._compute_scores(X), axis=1)


class ScaledLogisticRegression(_SoftmaxClassifier):
    """scikit-learn's `StandardScaler` and `LogisticRegression`. Sparse samples are not centered."""

    def __init__(self, C: float = 1.0, max_iter: int = 5000) -> None:
        self.C = C
        self.max_iter = max_iter

    @override
    def _fit_coefficients(self, X: SampleMatrix, class_indices: Indices) -> tuple[Floats, Floats]:
        scaler = StandardScaler(with_mean=not is_sparse(X)).set_output(transform="default")
        scaled = scaler.fit_transform(X)
        regression = LogisticRegression(C=self.C, max_iter=self.max_iter)
        if is_sparse(X) or X.shape[0] >= X.shape[1]:
            coefficients = regression.fit(scaled, class_indices).coef_
        else:
            # The l2 penalty confines the coefficients to the span of the samples.
            coordinates, basis = _project_onto_row_space(scaled)
            coefficients = regression.fit(coordinates, class_indices).coef_ @ basis
        self.n_iter_ = regression.n_iter_
        coefficients = coefficients / scaler.scale_
        intercepts = regression.intercept_
        if scaler.with_mean:
            intercepts = intercepts - coefficients @ scaler.mean_
        if len(coefficients) == 1:  # A binary model has only the second class's log odds.
            return np.vstack([0 * coefficients, coefficients]), np.append(0, intercepts)
        return coefficients, intercepts

    @override
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class NearestCentroid(_SoftmaxClassifier):
    """Predicts the class with the nearest mean, by Euclidean distance.

    The probabilities are those of equally likely, spherical Gaussians with the pooled within-class
    variance. With one sample per class, the total variance replaces that.
    """

    @override
    def _fit_coefficients(self, X: SampleMatrix, class_indices: Indices) -> tuple[Floats, Floats]:
        self.centroids_ = _compute_class_means(X, class_indices)
        n_samples, n_features = X.shape
        squared_norm_sum = row_norms(X, squared=True).sum()
        centroid_norms = row_norms(self.centroids_, squared=True)
        within_scatter = squared_norm_sum - centroid_norms[class_indices].sum()
        if within_scatter > _RANK_TOLERANCE * squared_norm_sum:
            variance = within_scatter / (n_samples - len(self.centroids_)) / n_features
        else:
            variance = self.centroids_.var(axis=0, ddof=1).mean() or 1.0
        offsets = self.centroids_ - self.centroids_.mean(axis=0)
        return _make_gaussian_discriminants(self.centroids_, offsets / variance)

    def score_samples(self, X: SampleInput) -> Floats:
        """Compute the negated distance to the nearest centroid, for `OpenSet`."""
        check_is_fitted(self)
        _, distances = pairwise_distances_argmin_min(self._validate_samples(X), self.centroids_)
        return -distances

    @override
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class ShrinkageLDA(_SoftmaxClassifier):
    """Linear discriminant analysis with a shrunk within-class covariance.

    The pooled covariance is shrunk toward its diagonal, so the units of the features do not matter.
    `shrinkage` is from 0 to 1, or "auto" for the estimate of Ledoit and Wolf (2004). With one
    sample per class, this is the nearest centroid of the standardized samples. No matrix is larger
    than the samples, unlike in scikit-learn's `LinearDiscriminantAnalysis`.
    """

    def __init__(self, shrinkage: float | str = "auto") -> None:
        self.shrinkage = shrinkage

    @override
    def _fit_coefficients(self, X: Floats, class_indices: Indices) -> tuple[Floats, Floats]:
        if self.shrinkage != "auto":
            check_number("shrinkage, unless 'auto',", self.shrinkage, 0, 1)
        means = _compute_class_means(X, class_indices)
        residuals = X - means[class_indices]
        total_scales = StandardScaler().fit(X).scale_
        within_scales = np.sqrt((residuals**2).mean(axis=0))
        is_varying = within_scales**2 > _RANK_TOLERANCE * total_scales**2
        scales = np.where(is_varying, within_scales, total_scales)
        # The within-class correlation matrix is `factor.T @ factor`.
        factor = residuals * (is_varying / scales / np.sqrt(len(X)))
        is_wide = len(X) < X.shape[1]
        gram = factor @ factor.T if is_wide else factor.T @ factor
        if isinstance(self.shrinkage, str):
            self.shrinkage_ = _estimate_shrinkage(factor, gram, int(is_varying.sum()))
        else:
            self.shrinkage_ = float(self.shrinkage)
        ridge = max(self.shrinkage_, _MIN_SHRINKAGE)
        system = (1 - ridge) * gram + ridge * np.eye(len(gram))
        offsets = (means - means.mean(axis=0)) / scales
        if is_wide:  # The Woodbury identity.
            dual_coefficients = np.linalg.solve(system, factor @ offsets.T).T
            solutions = (offsets - (1 - ridge) * dual_coefficients @ factor) / ridge
        else:
            solutions = np.linalg.solve(system, offsets.T).T
        coefficients, intercepts = _make_gaussian_discriminants(means, solutions / scales)
        return coefficients, intercepts + np.log(np.bincount(class_indices) / len(X))


def _estimate_shrinkage(factor: Floats, gram: Floats, n_varying_features: int) -> float:
    """Return the Ledoit-Wolf weight of the identity, from either Gram matrix of `factor`."""
    squared_norm = (gram**2).sum()
    squared_distance_to_identity = squared_norm - n_varying_features
    if squared_distance_to_identity <= _RANK_TOLERANCE * squared_norm:
        return 1.0
    sampling_variance = (row_norms(factor, squared=True) ** 2).sum() - squared_norm / len(factor)
    return float(np.clip(sampling_variance / squared_distance_to_identity, 0, 1))


class PLSDA(_LinearClassifier):
    """Partial least squares discriminant analysis: PLS2 regression on one-hot labels.

    Features are centered, and standardized unless that is harmful, as for `ScaledSVC`. With
    `n_components="auto"`, stratified cross-validation selects the fewest errors, and among those
    the lowest squared error. With one sample per class, all components are used.
    """

    def __init__(self, n_components: int | str = "auto") -> None:
        self.n_components = n_components

    @override
    def _fit_coefficients(self, X: Floats, class_indices: Indices) -> tuple[Floats, Floats]:
        if self.n_components != "auto":
            check_number("n_components, unless 'auto',", self.n_components, 1, integer=True)
        scaler = StandardScaler(with_std=should_standardize(X, class_indices))
        scaled = scaler.set_output(transform="default").fit_transform(X)
        coordinates, basis = _project_onto_row_space(scaled)
        targets = np.eye(len(self.classes_))[class_indices]
        if isinstance(self.n_components, str):
            max_components = _select_component_count(coordinates, targets)
        else:
            max_components = self.n_components
        components = list(islice(_iter_pls_components(coordinates, targets), max_components))
        self.n_components_ = len(components)
        rotations = np.reshape([rotation for rotation, _ in components], (-1, len(basis)))
        loadings = np.reshape([loading for _, loading in components], (-1, len(self.classes_)))
        coefficients = loadings.T @ rotations @ basis
        if scaler.with_std:
            coefficients /= scaler.scale_
        return coefficients, targets.mean(axis=0) - coefficients @ scaler.mean_


def _iter_pls_components(X: Floats, targets: Floats) -> Iterator[tuple[Floats, Floats]]:
    """Yield each component's x rotation and y loading, for centered `X`, until none is left.

    This is the kernel algorithm of Dayal and MacGregor (1997). It gives the components of NIPALS,
    but deflates only the cross-covariance.
    """
    cross_covariance = X.T @ targets
    min_eigenvalue = _RANK_TOLERANCE**2 * (X**2).sum() * len(X)
    last_index = targets.shape[1] - 1
    rotations = np.empty((0, X.shape[1]))
    x_loadings = np.empty((0, X.shape[1]))
    for _ in range(min(len(X) - 1, X.shape[1])):
        [eigenvalue], eigenvector = linalg.eigh(
            cross_covariance.T @ cross_covariance, subset_by_index=(last_index, last_index)
        )
        if eigenvalue <= min_eigenvalue:
            return
        weights = cross_covariance @ eigenvector[:, 0]
        rotation = weights - (x_loadings @ weights) @ rotations
        rotation /= np.linalg.norm(X @ rotation)
        x_loading = (X @ rotation) @ X
        y_loading = rotation @ cross_covariance
        cross_covariance -= np.outer(x_loading, y_loading)
        rotations = np.vstack([rotations, rotation])
        x_loadings = np.vstack([x_loadings, x_loading])
        yield rotation, y_loading


def _select_component_count(X: Floats, targets: Floats) -> int:
    """Cross-validate the number of PLS components. A class's only sample is never held out."""
    class_indices = targets.argmax(axis=1)
    max_components = targets.shape[1] - 1 + _MAX_EXTRA_PLS_COMPONENTS
    sorted_indices = np.argsort(class_indices, kind="stable")
    candidates = sorted_indices[np.bincount(class_indices)[class_indices[sorted_indices]] > 1]
    if not len(candidates):
        return max_components
    error_counts = np.zeros(max_components)
    squared_errors = np.zeros(max_components)
    for fold_index in range(min(_N_PLS_FOLDS, len(candidates))):
        test_indices = candidates[fold_index::_N_PLS_FOLDS]
        X_train = np.delete(X, test_indices, axis=0)
        train_targets = np.delete(targets, test_indices, axis=0)
        mean = X_train.mean(axis=0)
        X_test = X[test_indices] - mean
        predictions = np.tile(train_targets.mean(axis=0), (len(X_test), 1))
        components = _iter_pls_components(X_train - mean, train_targets)
        for index in range(max_components):
            component = next(components, None)
            if component is not None:
                rotation, y_loading = component
                predictions += np.outer(X_test @ rotation, y_loading)
            error_counts[index] += (predictions.argmax(axis=1) != class_indices[test_indices]).sum()
            squared_errors[index] += ((predictions - targets[test_indices]) ** 2).sum()
    return int(np.lexsort((squared_errors, error_counts))[0]) + 1


def _project_onto_row_space(X: Floats) -> tuple[Floats, Floats]:
    """Return the rows' coordinates in an orthonormal basis that spans them, and its vectors."""
    basis, triangular = linalg.qr(X.T, mode="economic", check_finite=False)
    return np.ascontiguousarray(triangular.T), basis.T


def _compute_class_means(X: SampleMatrix, class_indices: Indices) -> Floats:
    sample_weights = 1 / np.bincount(class_indices)[class_indices]
    averaging = sparse.csr_array((sample_weights, (class_indices, np.arange(len(class_indices)))))
    means = averaging @ X
    return means.toarray() if is_sparse(means) else means


def _make_gaussian_discriminants(means: Floats, coefficients: Floats) -> tuple[Floats, Floats]:
    """Add intercepts to `coefficients`: the centered class means times the precision matrix."""
    midpoints = (means + means.mean(axis=0)) / 2
    return coefficients, -np.vecdot(coefficients, midpoints)
