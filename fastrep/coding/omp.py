"""Orthogonal matching pursuit, for single queries and for groups that share a support."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from typing_extensions import override

from fastrep._core.parallel import map_chunks
from fastrep._core.typing import Floats, Indices
from fastrep._core.validation import check_number
from fastrep.coding import cpu_dispatch
from fastrep.coding.base import Coder
from fastrep.coding.dictionary import Dictionary, check_gram_size
from fastrep.coding.lasso import convert_to_csr
from fastrep.coding.matrices import unit_rows
from fastrep.coding.queries import ConvergenceCriterion, Queries

DEFAULT_N_NONZERO = 30


@dataclass
class OMP(Coder[csr_array]):
    """Orthogonal matching pursuit.

    Each iteration adds the atom most correlated with the residual to the support, and updates the
    least-squares fit on the support.

    Parameters
    ----------
    n_nonzero : int or None, default=None
        Maximum number of atoms in a code. None means 30 if `tol` is 0, and no limit otherwise.
    tol : float, default=0.0
        The pursuit stops when the norm of the residual is at most `tol` times that of the query.
        Queries that do not reach a positive `tol` are counted in one `ConvergenceWarning`.

    Attributes
    ----------
    dictionary : Dictionary
        The dictionary of a coder that `prepare` returned.

    See Also
    --------
    omp_encode : The same solver as a function on arrays.

    Notes
    -----
    The algorithm of [1]_ runs on the Gram matrix, and updates the inverse Cholesky factor of the
    support's Gram matrix. Correlations are divided by the atoms' norms. They are computed in
    float32, and those within rounding error of the maximum are recomputed in float64.

    References
    ----------
    .. [1] Y. C. Pati, R. Rezaiifar and P. S. Krishnaprasad, "Orthogonal matching pursuit: recursive
       function approximation with applications to wavelet decomposition", Asilomar, 1993.

    Examples
    --------
    >>> import numpy as np
    >>> from fastrep.coding import OMP, Dictionary, Queries
    >>> dictionary = Dictionary(np.eye(3))
    >>> queries = Queries(dictionary, [[3.0, 1.0, -2.0]], normalize=False)
    >>> OMP(n_nonzero=2).prepare(dictionary).encode(queries).toarray()
    array([[ 3.,  0., -2.]])
    """

    n_nonzero: int | None = None
    tol: float = 0.0

    @override
    def check_size(self, n_atoms: int, n_features: int) -> None:
        """Check that the dictionary is small enough for a Gram matrix.

        Parameters
        ----------
        n_atoms : int
            Number of atoms.
        n_features : int
            Number of features, which is not limited.

        Raises
        ------
        ValueError
            If `n_atoms` exceeds the limit.
        """
        check_gram_size(n_atoms)

    @override
    def _initialize_solver(self, dictionary: Dictionary) -> None:
        check_number("tol", self.tol)
        n_nonzero = self.n_nonzero
        if n_nonzero is None:
            n_nonzero = dictionary.n_atoms if self.tol else DEFAULT_N_NONZERO
        check_number("n_nonzero", n_nonzero, 1, integer=True)
        self._gram = dictionary.gram
        self._max_support_size = min(n_nonzero, dictionary.n_atoms, dictionary.n_features)

    @override
    def estimate_row_cost(self) -> tuple[float, float]:
        """Estimate the cost of encoding one query.

        Returns
        -------
        row_bytes : float
            Scratch memory in bytes.
        row_flops : float
            Floating-point operations.
        """
        n_atoms = self.dictionary.n_atoms
        n_features = self.dictionary.effective_n_features
        row_bytes = 8 * n_atoms + 12 * self._max_support_size
        row_flops = n_atoms * (2 * n_features + 4 * self._max_support_size**2) + 1e5
        return row_bytes, row_flops

    @override
    def _compute_codes(self, queries: Queries) -> csr_array:
        solver = cpu_dispatch.sparse_coding.OMPSolver(self._gram, self._max_support_size)
        solution = solver.encode_queries(queries.products, queries.energies, self.tol)
        codes = convert_to_csr(solution, self.dictionary, merge_duplicates=True)
        if self.tol:
            remedy = "Increase tol or n_nonzero."
            criterion = ConvergenceCriterion("OMP's relative residual", self.tol, remedy)
            queries.record_gaps(solution.gaps, criterion)
        queries.uninformative |= np.diff(codes.indptr) == 0
        return codes


def compute_joint_residuals(
    dictionary: Dictionary,
    samples: ArrayLike,
    groups: Indices,
    *,
    n_nonzero: int,
    use_ols: bool,
    n_jobs: int | None,
) -> Floats:
    """Code each group of samples over a common support, and compute its class residuals.

    Parameters
    ----------
    dictionary : Dictionary
        Atoms of unit norm.
    samples : array-like of shape (n_samples, n_features)
        Each sample is normalized and multiplied by the atoms once, even if groups overlap.
    groups : ndarray of shape (n_groups, group_size)
        Row indices into `samples`, padded with -1.
    n_nonzero : int
        Maximum size of a group's support.
    use_ols : bool
        If True, select the atom that most reduces the residual (orthogonal least squares).
        If False, select the atom most correlated with the residuals (simultaneous OMP).
    n_jobs : int or None
        Number of threads.

    Returns
    -------
    residuals : ndarray of shape (n_groups, n_classes)
        The Frobenius norm of each group's residual when only one class's atoms are used.
    """
    rows = unit_rows(samples)
    gram = dictionary.gram
    n_atoms = dictionary.n_atoms
    if groups.max(initial=-1) >= len(rows):
        raise ValueError(
            f"groups contains the index {groups.max()}, but samples has only {len(rows)} rows."
        )
    inner_products = cpu_dispatch.simultaneous_omp.allocate_aligned_zeros(len(rows), n_atoms)
    np.matmul(rows, dictionary.atoms.T, out=inner_products[:, :n_atoms])
    max_support_size = min(n_nonzero, n_atoms, dictionary.n_features)
    group_size = groups.shape[1]
    residuals = np.empty((len(groups), dictionary.n_classes))

    def process_chunk(chunk: slice) -> None:
        solver = cpu_dispatch.simultaneous_omp.SimultaneousOMPSolver(
            gram, dictionary.classes, max_support_size, group_size, use_ols
        )
        solver.compute_residuals(inner_products, groups[chunk], residuals[chunk])

    row_flops = 4 * n_atoms * max_support_size * (group_size + max_support_size)
    map_chunks(process_chunk, len(groups), row_bytes=0, row_flops=row_flops, n_jobs=n_jobs)
    return residuals
