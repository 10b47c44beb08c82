"""Whitening by the pooled within-class covariance, with Ledoit-Wolf shrinkage.

A sample x becomes `(x - mean) (I + S / ridge)^(-1/2)`, where S is the within-class scatter matrix,
and gains a constant feature. Directions in which the classes vary shrink, and the others remain.
"""

from typing import NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.blas import dtrsm
from scipy.linalg.lapack import dpotrf

from fastrep._core.typing import Booleans, Floats, Indices

ScalarT = TypeVar("ScalarT", bound=np.generic)

# The constant feature, over the samples' median distance from their mean. It dominates the norm, so
# that codes sum to about 1 and residuals compare positions rather than directions.
RELATIVE_OFFSET = 3.0
# A sample that is more offsets than this from the mean is moved to that distance. Otherwise it
# would be almost orthogonal to every atom, and its lasso code would be zero.
MAX_RELATIVE_RADIUS = 5.0
# The median needs no more rows than this.
MAX_OFFSET_ROWS = 32
MIN_SHRINKAGE = 1e-6
# A direction whose scatter is below this fraction of the ridge would not shrink.
NEGLIGIBLE_EIGENVALUE = 1e-9
# A variance below this fraction of the samples' squared norm is rounding error.
VARIANCE_TOLERANCE = 1e-14


class Whitener(NamedTuple):
    """The transform in low-rank form. The field names are keys in model files."""

    #: Shape (n_features,).
    mean: Floats
    #: Shape (rank, n_features). For these rows U, the whitening matrix is `I - U'U`.
    components: Floats
    #: The value of the constant feature.
    offset: float

    @classmethod
    def from_samples(cls, rows: Floats, classes: Indices) -> Self:
        """Fit the transform to rows and their class indices."""
        deviations = _subtract_class_means(rows, classes)
        is_wide = len(rows) < rows.shape[1]
        scatter = deviations @ deviations.T if is_wide else deviations.T @ deviations
        ridge = _estimate_ridge(rows, deviations, scatter, rows.shape[1])
        eigenvalues, eigenvectors = np.linalg.eigh(scatter)
        # One component always remains, since a model file cannot hold an empty array.
        rank = max(int(np.count_nonzero(eigenvalues > NEGLIGIBLE_EIGENVALUE * ridge)), 1)
        eigenvalues = eigenvalues[-rank:].clip(min=0)
        directions = eigenvectors[:, -rank:].T
        roots = np.sqrt(1 + eigenvalues / ridge)
        # This is `(1 - 1 / roots) / eigenvalues`, without the division by zero.
        weights = 1 / (ridge * roots * (roots + 1))
        if is_wide:
            components = (np.sqrt(weights)[:, None] * directions) @ deviations
        else:
            components = np.sqrt(weights * eigenvalues)[:, None] * directions
        mean = rows.mean(axis=0)
        centered = _subsample_rows(rows) - mean
        whitened = centered - centered @ components.T @ components
        return cls(mean, components, _estimate_offset(_subsample_rows(rows), whitened))

    def transform(self, rows: Floats) -> Floats:
        """Return the whitened rows, with one more feature. All-zero rows remain zero."""
        whitened = rows - self.mean
        whitened -= whitened @ self.components.T @ self.components
        return _append_offset(rows, whitened, self.offset)

    def check_shape(self, n_features: int) -> None:
        """Reject values from a model file that do not form a transform of `n_features`."""
        arrays = (self.mean, self.components)
        is_valid = (
            all(isinstance(array, np.ndarray) and np.isfinite(array).all() for array in arrays)
            and self.mean.shape == self.components.shape[1:] == (n_features,)
            and isinstance(self.offset, float)
            and 0 < self.offset < np.inf
        )
        if not is_valid:
            raise ValueError(f"its whitener is not a finite transform of {n_features} features")


def whiten_coordinates(
    coordinates: Floats, classes: Indices, is_training: Booleans, n_features: int
) -> Floats:
    """Whiten all rows as a `Whitener` of the training rows would, up to a rotation.

    The rows are coordinates in an orthonormal basis of a subspace of `n_features` dimensions.
    There, a Cholesky factor replaces the eigendecomposition at a fraction of its cost.
    """
    rows = coordinates[is_training]
    deviations = _subtract_class_means(rows, classes[is_training])
    scatter = deviations.T @ deviations
    scatter /= _estimate_ridge(rows, deviations, scatter, n_features)
    scatter.flat[:: len(scatter) + 1] += 1
    centered = coordinates - rows.mean(axis=0)
    factor, _ = dpotrf(scatter.T, lower=True, clean=False, overwrite_a=True)
    whitened = dtrsm(1.0, factor, centered.T, lower=True, overwrite_b=True).T
    offset_rows = _subsample_rows(np.flatnonzero(is_training))
    offset = _estimate_offset(coordinates[offset_rows], whitened[offset_rows])
    return _append_offset(coordinates, whitened, offset)


def _subsample_rows(rows: NDArray[ScalarT]) -> NDArray[ScalarT]:
    return rows[:: -(-len(rows) // MAX_OFFSET_ROWS)]


def _subtract_class_means(rows: Floats, classes: Indices) -> Floats:
    class_sizes = np.bincount(classes)
    weights = (classes == np.arange(len(class_sizes))[:, None]) / class_sizes[:, None]
    deviations = (weights @ rows)[classes]
    return np.subtract(rows, deviations, out=deviations)


def _compute_squared_norms(rows: Floats) -> Floats:
    return np.einsum("ij,ij->i", rows, rows)


def _estimate_ridge(rows: Floats, deviations: Floats, scatter: Floats, n_features: int) -> float:
    """Return the multiple of the identity that Ledoit-Wolf shrinkage adds to the scatter matrix.

    `scatter` is the product of `deviations` with their transpose, in either order.
    """
    squared_norms = _compute_squared_norms(deviations)
    trace = squared_norms.sum()
    total_squared_norm = _compute_squared_norms(rows).sum()
    if trace <= VARIANCE_TOLERANCE * total_squared_norm:
        return float(total_squared_norm) or 1.0
    # These three are squared Frobenius norms, relative to the squared trace.
    scatter_norm = np.square(scatter / trace).sum()
    distance_from_identity = scatter_norm - 1 / n_features
    sampling_error = np.square(squared_norms / trace).sum() - scatter_norm / len(rows)
    shrinkage = sampling_error / max(distance_from_identity, MIN_SHRINKAGE)
    shrinkage = min(max(shrinkage, MIN_SHRINKAGE), 1 - MIN_SHRINKAGE)
    return float(shrinkage / (1 - shrinkage) * trace / n_features)


def _estimate_offset(rows: Floats, whitened: Floats) -> float:
    """Return the constant feature for these training rows, before and after whitening."""
    squared_radius = np.sort(_compute_squared_norms(whitened))[len(whitened) // 2]
    max_squared_norm = _compute_squared_norms(rows).max()
    if squared_radius <= VARIANCE_TOLERANCE * max_squared_norm:
        squared_radius = max_squared_norm or 1.0
    return RELATIVE_OFFSET * float(np.sqrt(squared_radius))


def _append_offset(rows: Floats, whitened: Floats, offset: float) -> Floats:
    max_radius = MAX_RELATIVE_RADIUS * offset
    radii = np.sqrt(_compute_squared_norms(whitened))
    is_nonzero = rows.any(axis=1)
    factors = is_nonzero * max_radius / radii.clip(min=max_radius)
    result = np.empty((len(rows), whitened.shape[1] + 1))
    np.multiply(whitened, factors[:, None], out=result[:, :-1])
    result[:, -1] = offset * is_nonzero
    return result
