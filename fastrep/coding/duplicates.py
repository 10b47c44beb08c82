"""Detection of duplicate rows by random projection: exact ones, or equal up to rounding."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.sparse import csr_array

from fastrep._core.typing import Floats, Indices, SampleMatrix
from fastrep._core.validation import is_sparse
from fastrep.coding.matrices import FloatMatrix, SparseMatrix

# Atoms within this distance, relative to their norm, differ by no more than float32 rounding.
DUPLICATE_TOLERANCE = 3e-7
N_PROJECTIONS = 12
# The search window, in atoms sorted by their first projection.
MAX_NEIGHBORS = 200
# Integers drawn uniformly from -110 to 110 have a standard deviation of 64.
MAX_DIRECTION_ENTRY = 110
DIRECTION_ENTRY_STD = 64


def compute_fingerprints(rows: SampleMatrix, min_dtype: DTypeLike = np.float32) -> Floats:
    """Hash each row to a float. Equal rows have equal hashes, and collisions are rare."""
    direction = _get_hash_direction(rows.shape[1], np.result_type(rows.dtype, min_dtype))
    if is_sparse(rows):
        return rows @ direction
    # einsum avoids BLAS, whose rounding depends on the position of a row.
    return np.einsum("ij,j->i", rows, direction)


@lru_cache(maxsize=8)
def _get_hash_direction(n_features: int, dtype: np.dtype[Any]) -> Floats:
    return np.random.default_rng(0).uniform(1, 2, n_features).astype(dtype)


def find_matching_rows(rows: NDArray[Any], reference_rows: NDArray[Any]) -> Indices:
    """Find for each row the index of the first equal row in `reference_rows`, or -1."""
    fingerprints, first_indices = np.unique(compute_fingerprints(reference_rows), return_index=True)
    positions = np.searchsorted(fingerprints, compute_fingerprints(rows))
    candidates = first_indices[positions.clip(max=len(fingerprints) - 1)]
    is_equal = (rows == reference_rows[candidates]).all(axis=1)
    return np.where(is_equal, candidates, -1)


def find_first_duplicates(atoms: FloatMatrix, n_features: int) -> Indices | None:
    """Find for each atom the first one that equals it up to rounding; return None if all differ."""
    projections = _compute_random_projections(atoms, n_features)
    order = np.argsort(projections[0])
    tolerances = DUPLICATE_TOLERANCE * np.sqrt(atoms.squared_norms[order])
    roots = _group_sorted_neighbors(projections.T[order], tolerances)
    min_index_by_root = order.copy()
    np.minimum.at(min_index_by_root, roots, order)
    first_indices = np.empty_like(order)
    first_indices[order] = min_index_by_root[roots]
    has_duplicates = (first_indices[order] != order).any()
    return first_indices if has_duplicates else None


def _group_sorted_neighbors(points: Floats, tolerances: Floats) -> Indices:
    """Group points that are within their tolerances, and return the root of each point's group.

    `points` is sorted by its first column. Each point is linked to the last preceding point whose
    root-mean-square difference from it is within its tolerance.
    """
    parents = np.arange(len(points))
    pending = np.arange(len(points))
    for lag in range(1, MAX_NEIGHBORS):
        pending = pending[pending >= lag]
        gaps = points[pending, 0] - points[pending - lag, 0]
        pending = pending[gaps <= 4 * tolerances[pending]]
        if not len(pending):
            break
        mean_squares = ((points[pending] - points[pending - lag]) ** 2).mean(axis=1)
        is_duplicate = mean_squares <= tolerances[pending] ** 2
        parents[pending[is_duplicate]] -= lag
        pending = pending[~is_duplicate]
    # Pointer jumping replaces each parent by the root.
    while (parents != parents[parents]).any():
        parents = parents[parents]
    return parents


def _compute_random_projections(atoms: FloatMatrix, n_features: int) -> Floats:
    """Project onto random directions, which approximately preserves distances.

    The result has shape (N_PROJECTIONS, n_atoms).
    """
    rng = np.random.default_rng(0)
    if isinstance(atoms, SparseMatrix):
        # Only the columns that have nonzeros need random numbers.
        used_columns, compact_indices = np.unique(atoms.csr.indices, return_inverse=True)
        n_columns = len(used_columns) + 1
        compact = csr_array(
            (atoms.csr.data, compact_indices, atoms.csr.indptr), (atoms.csr.shape[0], n_columns)
        )
        return (compact @ rng.standard_normal((n_columns, N_PROJECTIONS))).T
    # With integer directions, integer atoms need no floating-point copy.
    directions = rng.integers(
        -MAX_DIRECTION_ENTRY, MAX_DIRECTION_ENTRY + 1, (N_PROJECTIONS, n_features), np.int8
    )
    direction_matrix = atoms.load_queries(directions, normalize=False)
    return atoms.compute_inner_products(direction_matrix) / DIRECTION_ENTRY_STD
