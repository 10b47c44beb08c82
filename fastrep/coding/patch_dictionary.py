"""One dictionary for each patch position, eigendecomposed so that any ridge penalty is cheap.

The atoms A are stored in 16-bit fixed point, one in each row.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastrep._core.parallel import map_chunks, map_slices
from fastrep._core.typing import Floats, Indices
from fastrep.coding.patch_products import (
    Float64Matrix,
    Int16Eigenbasis,
    Patches,
    RowMultiplier,
    compute_scatter,
    compute_squared_norms,
    multiply_patches,
    round_matrix,
)

T = TypeVar("T")
#: The arrays of a saved eigendecomposition, by key.
CacheArrays = Mapping[str, NDArray[Any]]

# The keys of `CacheArrays`. Model files contain these strings, so they must not change.
EIGENVALUES_KEY = "eigenvalues"
EIGENVECTORS_KEY = "eigenvectors"
APPENDED_INDICES_KEY = "recent"

# From this rank on, the products with the eigenvectors dominate the time of a query.
MIN_INT16_RANK = 600
# A larger class stores no Gram block, so that memory stays linear in the size of the gallery.
MAX_BLOCK_ATOMS = 256
# An eigenvalue up to this fraction of the largest one is zero but for rounding error.
RANK_TOLERANCE = 1e-13
# The most atoms that are handled by a low-rank update. A query's cost is quadratic in their number.
MAX_APPENDED_ATOMS = 24
# From this size of the atoms on, reading them takes longer than waking the worker threads.
MIN_THREADED_BYTES = 40 << 20
# Bounds the entries of a saved unit eigenvector, with a margin for rounding error.
MAX_EIGENVECTOR_ENTRY = 1.001


class DictionaryUpdate(NamedTuple):
    """The previous dictionary, and each new atom's index in it, or -1 for an added atom."""

    previous: "PatchDictionary"
    previous_indices: Indices


def estimate_dictionary_bytes(
    n_patches: int, n_atoms: int, n_features: int, max_class_atoms: int
) -> int:
    """Return an upper bound on the memory that a `PatchDictionary` retains."""
    bytes_per_atom = 2 * n_features + 8 * min(max_class_atoms, MAX_BLOCK_ATOMS)
    # The float32 eigenvectors and their rounded copies in float32 and float64 take 16 bytes an
    # entry. A scatter matrix adds 8, and the two copies of a Gram matrix 12.
    bytes_per_entry = 24 if n_atoms > n_features else 28
    square_matrix_bytes = bytes_per_entry * min(n_atoms, n_features) ** 2
    return n_patches * (n_atoms * bytes_per_atom + square_matrix_bytes)


class PatchDictionary:
    """Gallery atoms, sorted by class, followed by variation atoms that all classes share.

    Parameters
    ----------
    atoms : int16 ndarray of shape (n_patches, n_atoms, n_features)
        The atoms of each position, in fixed point.
    class_offsets : ndarray of shape (n_classes + 1,)
        Class k has the atoms from `class_offsets[k]` to `class_offsets[k + 1]`.
    unit : int
        The fixed-point value that represents 1.
    use_float32 : bool
        Round the eigenvectors to float32, which halves the size of a model file, and apply them in
        fixed point. The rounding error is negligible unless the penalty is very small.
    cache : dict, optional
        The result of `export_cache`. It is ignored unless it is consistent with `atoms`.
    update : DictionaryUpdate, optional
        Lets a dual dictionary reuse the previous eigendecomposition or scatter matrices.
    n_jobs : int, optional
        The number of threads.

    Attributes
    ----------
    is_dual : bool
        Whether atoms outnumber features. If so, the scatter matrix A'A is decomposed, and otherwise
        the Gram matrix AA'.
    eigenvalues : ndarray of shape (n_patches, rank)
        The eigenvalues of each position, in ascending order.
    eigenvectors : ndarray of shape (n_patches, rank, rank)
        The eigenvectors of each position, one in each column.
    eigenbases : dict of int to RowMultiplier
        By position, the eigenvectors in the precision in which they are applied to queries.
    appended_indices : ndarray of int
        The atoms that were added after A'A was decomposed. Removing any atom causes a new
        decomposition, so that no factor retains information about that atom.
    appended_projections : ndarray of shape (n_patches, len(appended_indices), rank)
        Those atoms in the eigenbasis.
    gallery_grams : dict of int to RowMultiplier
        The gallery's Gram matrix by position, if the dictionary is primal and has variations.
    gram_blocks : dict of int to ndarray
        By position, the concatenated Gram matrices of the classes not in `large_classes`.
    large_classes : ndarray of int
        The classes with more than `MAX_BLOCK_ATOMS` atoms.
    """

    def __init__(
        self,
        atoms: Patches,
        class_offsets: Indices,
        unit: int,
        *,
        use_float32: bool,
        cache: CacheArrays | None = None,
        update: DictionaryUpdate | None = None,
        n_jobs: int | None = None,
    ) -> None:
        n_patches, n_atoms, n_features = atoms.shape
        rank = min(n_atoms, n_features)
        self.atoms = atoms
        self.class_offsets = class_offsets
        self.unit = unit
        self.use_float32 = use_float32
        self.n_gallery_atoms = int(class_offsets[-1])
        self.has_variations = n_atoms > self.n_gallery_atoms
        self.is_dual = n_atoms > n_features
        self.large_classes = np.flatnonzero(np.diff(class_offsets) > MAX_BLOCK_ATOMS)

        dtype = np.float32 if use_float32 else np.float64
        self.eigenvalues = np.empty((n_patches, rank))
        self.eigenvectors: Floats = np.empty((n_patches, rank, rank), dtype)
        self.eigenbases: dict[int, RowMultiplier] = {}
        self._scatter_matrices: dict[int, Floats] = {}
        self.gallery_grams: dict[int, RowMultiplier] = {}
        self.gram_blocks: dict[int, Floats] = {}
        self.appended_indices: Indices = np.arange(0)

        is_decomposed = cache is not None and self._try_restore_cache(cache)
        if not is_decomposed and update is not None:
            is_decomposed = self._try_reuse_decomposition(update)
        self.appended_projections = np.empty((n_patches, len(self.appended_indices), rank))

        def prepare_positions(positions: slice) -> None:
            for position in range(positions.start, positions.stop):
                if not is_decomposed:
                    self._decompose_position(position, update)
                if position not in self.eigenbases:
                    self.eigenbases[position] = self._create_eigenbasis(position)
                self._compute_gram_matrices(position)
                if len(self.appended_indices):
                    appended_atoms = atoms[position, self.appended_indices] / unit
                    eigenvectors = self.eigenvectors[position]
                    self.appended_projections[position] = appended_atoms @ eigenvectors

        row_flops = rank * (n_atoms * n_features + 30 * rank**2)
        map_chunks(
            prepare_positions, n_patches, row_bytes=32 * rank**2, row_flops=row_flops, n_jobs=n_jobs
        )

    def map_positions(
        self, function: Callable[[int], T], n_threads: int, *, reverse: bool = False
    ) -> Sequence[T]:
        """Return `function(position)` for each position, in ascending order.

        With `reverse`, the calls start at the last position, which is still in the CPU cache.
        """
        step = -1 if reverse else 1
        positions = range(len(self.atoms))[::step]
        if n_threads == 1 or self.atoms.nbytes < MIN_THREADED_BYTES:
            results = list(map(function, positions))
        else:
            chunks = [slice(position, position + 1) for position in positions]
            results = map_slices(lambda chunk: function(chunk.start), chunks, n_threads)
        return results[::step]

    def export_cache(self) -> CacheArrays:
        """Return the eigendecomposition, in the form that the parameter `cache` accepts."""
        cache: dict[str, NDArray[Any]] = {
            EIGENVALUES_KEY: self.eigenvalues,
            EIGENVECTORS_KEY: self.eigenvectors,
        }
        if len(self.appended_indices):
            cache[APPENDED_INDICES_KEY] = self.appended_indices
        return cache

    def project_atoms(self, position: int, atom_indices: Indices) -> Floats:
        """Project atoms on the dual eigenbasis, in the precision of the eigenvectors for speed."""
        eigenvectors = self.eigenvectors[position]
        atoms = self.atoms[position, atom_indices].astype(eigenvectors.dtype)
        return (atoms @ eigenvectors) / np.float64(self.unit)

    def _can_append_atoms(self, n_appended: int) -> bool:
        """Test whether this many atoms can be left to the solver's Woodbury identity.

        Its Cholesky factorization cannot fail at the penalties that allow float32: the capacitance
        matrix then has eigenvalues from 1 to about `MAX_APPENDED_ATOMS / penalty`. At the very
        small penalties that need float64, rounding error could make that matrix indefinite.
        """
        max_appended = MAX_APPENDED_ATOMS if self.is_dual and self.use_float32 else 0
        return n_appended <= max_appended

    def _try_restore_cache(self, cache: CacheArrays) -> bool:
        """Load a saved decomposition if its shapes, ranges and traces are valid."""
        eigenvalues = cache.get(EIGENVALUES_KEY)
        eigenvectors = cache.get(EIGENVECTORS_KEY)
        if eigenvalues is None or eigenvectors is None:
            return False
        if {eigenvalues.dtype.kind, eigenvectors.dtype.kind} != {"f"}:
            return False
        if eigenvalues.shape != self.eigenvalues.shape:
            return False
        if eigenvectors.shape != self.eigenvectors.shape:
            return False
        is_appended = np.isin(np.arange(self.atoms.shape[1]), cache.get(APPENDED_INDICES_KEY, []))
        appended_indices = np.flatnonzero(is_appended)
        if not self._can_append_atoms(len(appended_indices)):
            return False
        squared_norms = compute_squared_norms(self.atoms, self.unit)
        traces = np.delete(squared_norms, appended_indices, axis=1).sum(axis=1)
        is_valid = (
            eigenvectors.min() >= -MAX_EIGENVECTOR_ENTRY
            and eigenvectors.max() <= MAX_EIGENVECTOR_ENTRY
            and eigenvalues.min() >= 0
            and eigenvalues.max() <= 2 * traces.max()
            and np.allclose(eigenvalues.sum(axis=1), traces, rtol=1e-9, atol=0)
        )
        if not is_valid:
            return False
        self.eigenvalues[:] = eigenvalues
        self.eigenvectors[:] = eigenvectors
        self.appended_indices = appended_indices
        return True

    def _try_reuse_decomposition(self, update: DictionaryUpdate) -> bool:
        """Share the previous decomposition if few atoms were added and none was removed."""
        previous, previous_indices = update
        is_appended = (previous_indices < 0) | np.isin(previous_indices, previous.appended_indices)
        appended_indices = np.flatnonzero(is_appended)
        retains_all_atoms = (previous_indices >= 0).sum() == previous.atoms.shape[1]
        if not (previous.is_dual and retains_all_atoms):
            return False
        if not self._can_append_atoms(len(appended_indices)):
            return False
        self.eigenvalues = previous.eigenvalues
        self.eigenvectors = previous.eigenvectors
        self.eigenbases = previous.eigenbases
        self._scatter_matrices = previous._scatter_matrices
        self.appended_indices = appended_indices
        return True

    def _decompose_position(self, position: int, update: DictionaryUpdate | None) -> None:
        atoms = self.atoms[position]
        if self.is_dual:
            self._scatter_matrices[position] = self._update_scatter(position, update)
            matrix: Floats = self._scatter_matrices[position] / self.unit**2
        else:
            matrix = multiply_patches(atoms, atoms, self.unit**-2)
        eigenvalues, eigenvectors = np.linalg.eigh(matrix)
        in_null_space = eigenvalues <= RANK_TOLERANCE * eigenvalues[-1]
        eigenvalues[in_null_space] = 0
        if not self.is_dual:
            # A code has no component in the null space, but rounding error divided by a very small
            # penalty would add one.
            eigenvectors[:, in_null_space] = 0
        self.eigenvalues[position] = eigenvalues
        self.eigenvectors[position] = eigenvectors

    def _create_eigenbasis(self, position: int) -> RowMultiplier:
        eigenvectors = self.eigenvectors[position]
        if not self.use_float32:
            return Float64Matrix(eigenvectors)
        # With variations, residuals depend on a small difference of squared code norms, for which
        # int16 is too coarse.
        if self.has_variations or len(eigenvectors) < MIN_INT16_RANK:
            return round_matrix(eigenvectors)
        return Int16Eigenbasis(eigenvectors)

    def _update_scatter(self, position: int, update: DictionaryUpdate | None) -> Floats:
        """Return A'A, from the previous scatter matrix if there is one.

        Integers below 2**53 add exactly in float64, so an update equals a full recomputation.
        """
        atoms = self.atoms[position]
        if update is None or position not in update.previous._scatter_matrices:
            return compute_scatter(atoms)
        previous, previous_indices = update
        summed_indices = np.delete(np.arange(previous.atoms.shape[1]), previous.appended_indices)
        removed_atoms = previous.atoms[position, np.setdiff1d(summed_indices, previous_indices)]
        added_atoms = atoms[~np.isin(previous_indices, summed_indices)]
        scatter = previous._scatter_matrices[position] - compute_scatter(removed_atoms)
        scatter += compute_scatter(added_atoms)
        return scatter

    def _compute_gram_matrices(self, position: int) -> None:
        """Fill `gallery_grams` and `gram_blocks` at one position."""
        gallery = self.atoms[position, : self.n_gallery_atoms]
        scale = self.unit**-2
        if self.has_variations and not self.is_dual:
            gram = multiply_patches(gallery, gallery, scale)
            max_norm = math.sqrt(len(gram))
            multiplier = round_matrix(gram, max_norm) if self.use_float32 else Float64Matrix(gram)
            self.gallery_grams[position] = multiplier
        atoms_by_class = (gallery[start:stop] for start, stop in pairwise(self.class_offsets))
        blocks = [
            multiply_patches(class_atoms, class_atoms, scale).ravel()
            for class_atoms in atoms_by_class
            if len(class_atoms) <= MAX_BLOCK_ATOMS
        ]
        # The padding gives the kernel a valid address even if no class has a block.
        self.gram_blocks[position] = np.concatenate([*blocks, [0.0]])
