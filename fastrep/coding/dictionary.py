"""Dictionaries: atoms grouped by class, with the cached quantities that all queries use."""

from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy.sparse import csr_array
from typing_extensions import override

from fastrep._core.parallel import map_chunks
from fastrep._core.typing import Booleans, Floats, Indices, SampleInput, SampleMatrix
from fastrep._core.validation import NUMERIC_KINDS, is_sparse
from fastrep.coding.duplicates import find_first_duplicates, find_matching_rows
from fastrep.coding.linalg import BlockDiagonal, check_square_size
from fastrep.coding.matrices import (
    FloatMatrix,
    IntegerMatrix,
    SparseMatrix,
    flatten_rows,
    load_atoms,
)

# With fewer features, integer products and their rotation are slower than float32 products.
MIN_INTEGER_FEATURES = 512


def check_gram_size(n_atoms: int) -> None:
    """Reject a Gram matrix of `n_atoms` rows if it exceeds the size limit."""
    check_square_size(
        n_atoms, "samples", "Use fewer samples, or SRC, CRC, LRC or NRC with their default coders."
    )


def _validate_classes(classes: ArrayLike, n_atoms: int) -> Indices:
    """Return sorted class indices. They are checked before the cast, which would truncate 0.5."""
    values = np.asarray(classes)
    if values.dtype == object:
        values = np.array(values.tolist())
    if values.shape == (n_atoms,) and values.dtype.kind in NUMERIC_KINDS:
        class_indices = np.zeros(n_atoms, np.intp)
        (values[1:] != values[:-1]).cumsum(out=class_indices[1:])
        if (values == class_indices).all():
            return class_indices
    raise ValueError(
        f"classes must hold a class index for each of the {n_atoms} atoms: "
        "integers, sorted, from 0, without gaps."
    )


class Dictionary:
    """A dictionary of atoms, one a row, in which the atoms of each class are contiguous.

    Derived quantities, such as the Gram matrix, are computed on first use and cached. The values
    of the atoms are validated on first use too. If atoms and queries both hold integers of up to
    16 bits, they are multiplied exactly, in integer arithmetic. Sparse atoms with at most 15 %
    nonzeros stay sparse unless `atoms` is read.

    Parameters
    ----------
    atoms : array-like of shape (n_atoms, n_features) or (n_atoms, height, width)
        The atoms. A 2-D sparse matrix is accepted too. They are not copied, and must not be
        modified afterwards.
    classes : array-like of int of shape (n_atoms,), default=None
        Class index of each atom: sorted, and numbered from 0 without gaps. By default, all atoms
        are in class 0.
    normalize : bool, default=False
        Whether to scale each atom to unit l2 norm.
    n_jobs : int or None, default=-1
        Number of threads for the Gram matrix and for factorizations. -1 uses all CPUs.
    name : str, default="X"
        The name of the atoms in error messages.

    Attributes
    ----------
    n_atoms, n_features, n_classes : int
        Number of atoms, of features and of classes.
    classes : ndarray of shape (n_atoms,)
        Class index of each atom.
    bounds : ndarray of shape (n_classes + 1,)
        Class offsets: the atoms of class k are `atoms[bounds[k]:bounds[k + 1]]`.

    Raises
    ------
    ValueError
        If `atoms` is empty or has an unsupported shape, or if `classes` is invalid.

    Examples
    --------
    >>> from fastrep.coding import Dictionary
    >>> dictionary = Dictionary([[3, 4], [0, 2], [1, 0]], classes=[0, 0, 1], normalize=True)
    >>> dictionary.bounds
    array([0, 2, 3])
    >>> dictionary.gram
    array([[1. , 0.8, 0.6],
           [0.8, 1. , 0. ],
           [0.6, 0. , 1. ]])
    """

    def __init__(
        self,
        atoms: SampleInput,
        classes: ArrayLike | None = None,
        *,
        normalize: bool = False,
        n_jobs: int | None = -1,
        name: str = "X",
    ) -> None:
        samples = csr_array(atoms) if is_sparse(atoms) else np.asarray(atoms)
        if samples.ndim == 3 and samples.size:
            samples = samples.reshape(len(samples), -1)
        if samples.ndim != 2 or 0 in samples.shape:
            raise ValueError(f"atoms must be a non-empty 2-D array, not of shape {samples.shape}.")
        self._samples: SampleMatrix | None = samples
        self._normalize = normalize
        self._name = name
        self.n_jobs = n_jobs
        self._set_layout(samples.shape[0], samples.shape[1], classes)

    def _set_layout(self, n_atoms: int, n_features: int, classes: ArrayLike | None) -> None:
        """Validate `classes`, and set the dimensions and the class offsets."""
        self.n_atoms = int(n_atoms)
        self.n_features = n_features
        if classes is None:
            classes = np.zeros(self.n_atoms, np.intp)
        self.classes = _validate_classes(classes, self.n_atoms)
        self.n_classes = int(self.classes[-1]) + 1
        self.bounds: Indices = self.classes.searchsorted(np.arange(self.n_classes + 1))

    @cached_property
    def matrix(self) -> FloatMatrix:
        """The atoms in their fastest storage format, built lazily so that size checks run first."""
        assert self._samples is not None
        return load_atoms(self._samples, normalize=self._normalize, name=self._name)

    @property
    def atoms(self) -> Floats:
        """The atoms as a dense float64 array of shape (n_atoms, n_features)."""
        return self.matrix.dense

    @property
    def energies(self) -> Floats:
        """The squared l2 norms of the atoms, of shape (n_atoms,)."""
        return self.matrix.squared_norms

    @property
    def effective_n_features(self) -> float:
        """For cost estimates: `n_features`, or about the mean nonzero count of sparse atoms."""
        return self.matrix.effective_n_features

    @cached_property
    def gram(self) -> Floats:
        """The Gram matrix `atoms @ atoms.T`. Raises ValueError above 20,000 atoms."""
        check_gram_size(self.n_atoms)
        return self.matrix.compute_gram(self.n_jobs)

    @property
    def has_gram(self) -> bool:
        """Whether `gram` has been computed."""
        return "gram" in vars(self)

    @cached_property
    def scatter_matrices(self) -> Floats:
        """Each class's uncentered scatter `D_k' D_k`, shape (n_classes, n_features, n_features)."""
        class_atoms = (self.atoms[atom_slice] for atom_slice in self.get_class_slices())
        return np.stack([atoms.T @ atoms for atoms in class_atoms])

    @cached_property
    def orthogonal(self) -> "OrthogonalDictionary":
        """The dictionary rotated so that the atoms within each class are orthogonal.

        Ridge coders give the same class residuals over it, at a lower cost.
        """
        return OrthogonalDictionary(self)

    @cached_property
    def first_duplicate_indices(self) -> Indices | None:
        """For each atom, the first atom equal to it up to float32 rounding; None if all differ."""
        return find_first_duplicates(self.matrix, self.n_features)

    def get_class_slices(self) -> list[slice]:
        """Return the range of atoms of each class.

        Returns
        -------
        slices : list of slice
            `atoms[slices[k]]` are the atoms of class k.
        """
        return [slice(start, stop) for start, stop in pairwise(self.bounds.tolist())]

    def sum_by_class(self, values: Floats) -> Floats:
        """Sum per-atom values within each class.

        Parameters
        ----------
        values : ndarray of shape (..., n_atoms)
            One value for each atom along the last axis.

        Returns
        -------
        sums : ndarray of shape (..., n_classes)
            The sum over the atoms of each class.
        """
        return np.add.reduceat(values, self.bounds[:-1], axis=-1)

    def compute_gram_block(self, atom_slice: slice) -> Floats:
        """Compute a diagonal block of the Gram matrix, without forming the full matrix.

        Parameters
        ----------
        atom_slice : slice
            The range of atoms.

        Returns
        -------
        block : ndarray of shape (n_block_atoms, n_block_atoms)
            The Gram matrix of those atoms. It is a view of `gram` if that is cached.
        """
        if self.has_gram:
            return self.gram[atom_slice, atom_slice]
        submatrix = self.matrix[atom_slice]
        check_gram_size(len(submatrix.squared_norms))
        return submatrix.compute_inner_products(submatrix)

    def multiply_gram(self, codes: Floats) -> Floats:
        """Multiply codes by the Gram matrix, or by its two factors if that is cheaper.

        Parameters
        ----------
        codes : ndarray of shape (n_queries, n_atoms)
            Dense codes.

        Returns
        -------
        products : ndarray of shape (n_queries, n_atoms)
            `codes @ gram`: the inner products of the reconstructions with the atoms.
        """
        if self.has_gram and self.n_atoms <= 2 * self.n_features:
            return codes @ self.gram
        return self.matrix.multiply_gram(codes)

    def reuse_gram(self, previous: "Dictionary") -> None:
        """Build `gram` incrementally, from the entries for atoms that another dictionary has too.

        This has no effect unless `previous` has a cached Gram matrix and this dictionary has none,
        both are dense and have equal `n_features` and `normalize`, and most atoms are in both.

        Parameters
        ----------
        previous : Dictionary
            A dictionary with mostly the same atoms, in any order.
        """
        if self.has_gram or not previous.has_gram:
            return
        if self.n_features != previous.n_features or self._normalize != previous._normalize:
            return
        if not isinstance(self._samples, np.ndarray):
            return
        if not isinstance(previous._samples, np.ndarray):
            return
        previous_indices = find_matching_rows(
            flatten_rows(self._samples), flatten_rows(previous._samples)
        )
        new_indices = np.flatnonzero(previous_indices < 0)
        is_cheaper = 4 * len(new_indices) < self.n_atoms < 2 * previous.n_atoms
        if not is_cheaper:
            return
        check_square_size(self.n_atoms, "samples", "Fit a new model on all samples instead.")
        gram = previous.gram.take(previous_indices, axis=0).take(previous_indices, axis=1)
        if len(new_indices):
            gram[new_indices] = self.matrix.compute_inner_products(self.matrix[new_indices])
            gram[:, new_indices] = gram[new_indices].T
        self.gram = gram


class OrthogonalDictionary(Dictionary):
    """A dictionary whose atoms are rotated, class by class, to be orthogonal within each class.

    The rotation of class k consists of the eigenvectors of its Gram block, which it diagonalizes.
    Ridge codes rotate with the atoms, so reconstructions and code norms are unchanged. A class is
    reduced to at most `n_features` atoms.

    Attributes
    ----------
    rotation : BlockDiagonal
        `rotation.multiply` maps codes or inner products for the source's atoms to these atoms.
    """

    def __init__(self, source: Dictionary) -> None:
        class_sizes = np.diff(source.bounds)
        ranks = np.minimum(class_sizes, source.n_features)
        check_square_size(
            ranks.max(), "samples in one class, and features,", "Reduce the number of features."
        )
        classes = np.repeat(np.arange(source.n_classes), ranks)
        self._set_layout(ranks.sum(), source.n_features, classes)
        self.n_jobs = source.n_jobs
        self._normalize = False
        self._samples = None
        if not _should_rotate_products(source):
            self._samples = np.empty((self.n_atoms, self.n_features))
        self.rotation, squared_norms = self._orthogonalize_classes(source, self._samples)
        if self._samples is None:
            self.matrix = RotatedMatrix(source.matrix, self.rotation, squared_norms)
        else:
            self.matrix = FloatMatrix(self._samples, squared_norms)

    @property
    @override
    def orthogonal(self) -> "OrthogonalDictionary":
        return self

    def _orthogonalize_classes(
        self, source: Dictionary, out_atoms: Floats | None
    ) -> tuple[BlockDiagonal, Floats]:
        """Return the rotation and the rotated atoms' squared norms; fill `out_atoms` if given."""
        class_sizes = np.diff(source.bounds)
        ranks = np.diff(self.bounds)
        block_sizes = class_sizes * ranks
        block_offsets = np.append(0, np.cumsum(block_sizes))
        packed_blocks = np.empty(block_offsets[-1])
        squared_norms = np.empty(self.n_atoms)

        def rotate_classes(chunk: slice) -> None:
            # Classes of equal size are decomposed in one batched call.
            for class_size in np.unique(class_sizes[chunk]):
                batch = chunk.start + np.flatnonzero(class_sizes[chunk] == class_size)
                atom_indices = self.bounds[batch, None] + np.arange(ranks[batch[0]])
                if out_atoms is None:
                    rotations, squared_norms[atom_indices] = _decompose_gram_blocks(source, batch)
                else:
                    class_atoms = source.atoms[source.bounds[batch, None] + np.arange(class_size)]
                    rotations = _compute_left_singular_vectors(class_atoms)
                    rotated = rotations.mT @ class_atoms
                    out_atoms[atom_indices] = rotated
                    squared_norms[atom_indices] = np.einsum("ijk,ijk->ij", rotated, rotated)
                packed_indices = block_offsets[batch, None] + np.arange(rotations[0].size)
                packed_blocks[packed_indices] = rotations.reshape(packed_indices.shape)

        map_chunks(
            rotate_classes,
            self.n_classes,
            row_bytes=24 * class_sizes.mean() * source.effective_n_features,
            row_flops=20 * block_sizes.mean() * max(source.effective_n_features, ranks.max()),
            n_jobs=source.n_jobs,
        )
        return BlockDiagonal(packed_blocks, source.bounds, self.bounds), squared_norms


class RotatedMatrix(FloatMatrix):
    """The implicit product `rotation.T @ source`, for an integer or sparse `source`.

    Rotated atoms are neither integer nor sparse, so this class rotates the inner products instead.
    """

    def __init__(self, source: FloatMatrix, rotation: BlockDiagonal, squared_norms: Floats) -> None:
        self.source = source
        self.rotation = rotation
        self.squared_norms = squared_norms
        self.effective_n_features = source.effective_n_features

    @override
    def load_queries(
        self,
        samples: SampleMatrix,
        *,
        normalize: bool,
        first_row: int = 0,
        dtype: DTypeLike = np.float64,
    ) -> FloatMatrix:
        return self.source.load_queries(
            samples, normalize=normalize, first_row=first_row, dtype=dtype
        )

    @override
    def compute_inner_products(self, queries: FloatMatrix) -> Floats:
        if isinstance(queries, type(self.source)) or isinstance(self.source, SparseMatrix):
            return self.rotation.multiply(self.source.compute_inner_products(queries))
        return super().compute_inner_products(queries)

    @override
    def compute_gram(self, n_jobs: int | None) -> Floats:
        return self.rotation.rotate_rows(self.rotation.multiply(self.source.compute_gram(n_jobs)))

    @override
    def _convert_to_dense(self, dtype: DTypeLike) -> Floats:
        if dtype == np.float32:
            return self.dense.astype(dtype)
        # The slice is a temporary object, so the source does not cache the dense copy.
        return self.rotation.rotate_rows(self.source[:].dense)


def _should_rotate_products(source: Dictionary) -> bool:
    """Test whether rotating each query's inner products is cheaper than using rotated atoms."""
    class_sizes = np.diff(source.bounds)
    if class_sizes.max() > source.n_features:
        return False
    if isinstance(source.matrix, IntegerMatrix):
        rotation_cost_per_atom = 8 * (class_sizes**2).sum() / source.n_atoms
        return source.n_features >= max(MIN_INTEGER_FEATURES, rotation_cost_per_atom)
    return isinstance(source.matrix, SparseMatrix)


def _decompose_gram_blocks(source: Dictionary, class_indices: Indices) -> tuple[Floats, Floats]:
    """Return the eigenvectors and eigenvalues of the Gram blocks of classes of equal size."""
    atom_slices = [slice(source.bounds[k], source.bounds[k + 1]) for k in class_indices]
    gram_blocks = [source.compute_gram_block(atom_slice) for atom_slice in atom_slices]
    eigenvalues, eigenvectors = np.linalg.eigh(gram_blocks)
    is_nonzero = _is_numerically_nonzero(eigenvalues)
    return eigenvectors * is_nonzero[:, None, :], eigenvalues * is_nonzero


def _compute_left_singular_vectors(class_atoms: Floats) -> Floats:
    """For each matrix D in a stack, compute the U for which the rows of `U' D` are orthogonal."""
    _, class_size, n_features = class_atoms.shape
    if class_size <= n_features:
        eigenvalues, vectors = np.linalg.eigh(class_atoms @ class_atoms.mT)
    else:
        vectors, singular_values, _ = np.linalg.svd(class_atoms, full_matrices=False)
        eigenvalues = singular_values**2
    return vectors * _is_numerically_nonzero(eigenvalues)[:, None, :]


def _is_numerically_nonzero(eigenvalues: Floats) -> Booleans:
    """Test which eigenvalues in each row exceed the rounding error of the decomposition.

    The other directions are set to zero, because with alpha=0 they would get huge coefficients.
    """
    relative_tolerance = 8 * eigenvalues.shape[1] * np.finfo(float).eps
    return eigenvalues > relative_tolerance * eigenvalues.max(axis=1)[:, None]
