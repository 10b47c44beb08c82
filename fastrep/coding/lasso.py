"""The lasso and the elastic net, solved by an active-set method."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array
from typing_extensions import override

from fastrep._core.parallel import check_cancelled, limit_blas_threads
from fastrep._core.typing import Booleans, Floats
from fastrep._core.validation import check_flag, check_number
from fastrep.coding import cpu_dispatch
from fastrep.coding.base import Coder
from fastrep.coding.dictionary import Dictionary
from fastrep.coding.error_bounds import bound_product_error
from fastrep.coding.matrices import SparseMatrix
from fastrep.coding.queries import ConvergenceCriterion, Queries

if TYPE_CHECKING:
    from fastrep.coding._baseline.sparse_coding import (
        ActiveSetSolver,
        Codes,
        SparseAtoms,
        WorkingSetSubproblem,
    )

# Above this many atoms, batched products with the atoms replace the Gram matrix (512 MB).
MAX_GRAM_ATOMS = 8000
# The limit on the support of the elastic net, which can exceed the number of features.
MAX_ELASTIC_SUPPORT = 8000
# Without a Gram matrix, sparse atoms cache the support's rows of it: at most 2 GB per thread.
MAX_CACHED_GRAM_ENTRIES = 2**28
# The number of queries that amortizes a float32 copy of the atoms.
MIN_FLOAT32_QUERIES = 4


@dataclass
class Lasso(Coder[csr_array]):
    """Lasso and elastic net coder, based on a primal active-set method.

    For each query x and the dictionary D, it minimizes
    `0.5|x - aD|^2 + alpha|a|_1 + 0.5 l2|a|^2` over the code a.

    Parameters
    ----------
    alpha : float, default=0.01
        Weight of the l1 penalty. To match `l1_ls`, use half of its lambda.
    l2 : float, default=0.0
        Weight of the squared l2 penalty.
    positive : bool, default=False
        Whether to constrain the codes to be non-negative.
    tol : float, default=1e-6
        The solver stops when the duality gap is at most `tol` times the objective. With `alpha=0`,
        it stops when no KKT violation exceeds `tol` times the largest absolute entry of `xD'`.
    max_iter : int or None, default=None
        Maximum number of times that an atom enters the support of one query. None means 1000 plus
        50 times the maximum support size.

    Attributes
    ----------
    dictionary : Dictionary
        The dictionary of a coder that `prepare` returned.

    See Also
    --------
    lasso_encode : The same solver as a function on arrays.

    Notes
    -----
    Coordinate descent converges slowly on coherent atoms such as faces, so the solver is a primal
    active-set method, related to [1]_ and [2]_. Each outer iteration computes the full gradient and
    selects the atoms with the largest KKT violations as a working set. These enter the support one
    at a time, along a direction that keeps the code optimal on the support. A Newton step on the
    support corrects rounding error and warm starts. In both kinds of step, a ratio test removes
    the atoms whose coefficients reach zero. The inverse Cholesky factor of the support's Gram
    matrix is updated or downdated at each change, and the duality gap certifies the result. Tied,
    duplicate and linearly dependent atoms are supported.

    Up to 8000 atoms, gradients come from a precomputed Gram matrix. Above that, one float32 matrix
    product scores all atoms for a batch of queries, and the solver runs in float64 on a working-set
    subproblem for each query: its support and its largest violators. For sparse atoms, rows of the
    Gram matrix are computed on demand instead.

    References
    ----------
    .. [1] C. L. Lawson and R. J. Hanson, "Solving Least Squares Problems", 1974.
    .. [2] M. R. Osborne, B. Presnell and B. A. Turlach, "A new approach to variable selection in
       least squares problems", IMA Journal of Numerical Analysis, 2000.

    Examples
    --------
    Over orthonormal atoms, the lasso is soft thresholding.

    >>> import numpy as np
    >>> from fastrep.coding import Dictionary, Lasso, Queries
    >>> dictionary = Dictionary(np.eye(3))
    >>> coder = Lasso(alpha=0.1).prepare(dictionary)
    >>> coder.encode(Queries(dictionary, [[0.8, -0.6, 0.0]])).toarray()
    array([[ 0.7, -0.5,  0. ]])
    """

    alpha: float = 0.01
    l2: float = 0.0
    positive: bool = False
    tol: float = 1e-6
    max_iter: int | None = None

    def prepare_without_gram(self, dictionary: Dictionary) -> "Lasso":
        """Prepare the coder like `prepare`, but without computing the Gram matrix.

        Use this with feature weights, or with too few queries to amortize the Gram matrix.

        Parameters
        ----------
        dictionary : Dictionary
            The atoms to code over.

        Returns
        -------
        coder : Lasso
            A copy that is bound to `dictionary`.
        """
        prepared = replace(self)
        prepared._initialize_solver(dictionary, allow_gram=False)
        return prepared

    @override
    def _initialize_solver(self, dictionary: Dictionary, allow_gram: bool = True) -> None:
        self._validate_parameters()
        self.dictionary = dictionary
        self._max_atom_norm = float(dictionary.energies.max() ** 0.5)
        support_limit = max(dictionary.n_features + 1, MAX_ELASTIC_SUPPORT if self.l2 else 0)
        self._max_support_size = min(dictionary.n_atoms, support_limit)
        use_gram = allow_gram and dictionary.n_atoms <= MAX_GRAM_ATOMS
        self._gram = dictionary.gram if use_gram else None
        self._sparse_matrix = None
        if not use_gram and isinstance(dictionary.matrix, SparseMatrix):
            self._sparse_matrix = dictionary.matrix
            max_cached_rows = max(MAX_CACHED_GRAM_ENTRIES // dictionary.n_atoms, 1)
            self._max_support_size = min(self._max_support_size, max_cached_rows)

    def _validate_parameters(self) -> None:
        check_number("alpha", self.alpha)
        check_number("l2", self.l2)
        check_flag("positive", self.positive)
        check_number("tol", self.tol, exclude_minimum=True)
        if self.max_iter is not None:
            check_number("max_iter", self.max_iter, 1, 2**62, integer=True)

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
        # An empirical estimate from face images, whose supports grow fastest as alpha decreases.
        support_size = 3 * (self._max_atom_norm**2 / self.alpha) ** 0.6 if self.alpha else np.inf
        support_size = min(support_size, self._max_support_size, 100 if self.positive else 500)
        solver_flops = 5 * support_size**3 + 2e5
        if self._gram is None:
            product_flops = 8 * n_atoms * n_features + 20 * support_size**2 * n_features
        else:
            product_flops = n_atoms * (2 * n_features + 100 * support_size)
        return row_bytes, product_flops + solver_flops

    @override
    def _compute_codes(self, queries: Queries) -> csr_array:
        return self._finalize_codes(queries, self.compute_solution(queries))

    def encode_subset(self, queries: Queries, allowed: Booleans) -> csr_array:
        """Encode each query over its own subset of the atoms.

        Parameters
        ----------
        queries : Queries
            Queries for the coder's dictionary.
        allowed : ndarray of bool of shape (n_queries, n_atoms)
            True where the query may use the atom.

        Returns
        -------
        codes : scipy.sparse.csr_array of shape (n_queries, n_atoms)
            The codes, which are zero wherever `allowed` is False.
        """
        self._check_queries(queries, allowed)
        return self.encode_weighted(queries, np.where(allowed, 1, np.inf))

    def encode_weighted(self, queries: Queries, weights: Floats) -> csr_array:
        """Encode each query with the weighted l1 penalty `alpha|w a|_1`.

        Parameters
        ----------
        queries : Queries
            Queries for the coder's dictionary.
        weights : ndarray of shape (n_queries, n_atoms)
            The non-negative weights w. An atom of weight 0 is unpenalized, and an atom of infinite
            weight is excluded.

        Returns
        -------
        codes : scipy.sparse.csr_array of shape (n_queries, n_atoms)
            The codes.
        """
        solution = self.compute_solution(queries, weights)
        return self._finalize_codes(queries, solution, np.asarray(weights))

    def _finalize_codes(
        self, queries: Queries, solution: "Codes", weights: Floats | None = None
    ) -> csr_array:
        """Convert `solution` to CSR, and flag the unconverged and the all-zero codes."""
        codes = convert_to_csr(solution, self.dictionary)
        queries.record_gaps(solution.gaps, make_lasso_criterion(self))
        queries.uninformative |= np.diff(codes.indptr) == 0
        return codes if self.l2 else merge_duplicate_atoms(codes, self.dictionary, weights)

    def compute_solution(
        self, queries: Queries, weights: Floats | None = None, mask: Floats | None = None
    ) -> "Codes":
        """Solve the lasso, and return the codes with their convergence diagnostics.

        Parameters
        ----------
        queries : Queries
            Queries for the coder's dictionary.
        weights : ndarray of shape (n_queries, n_atoms), default=None
            Weights of the l1 penalty, as in `encode_weighted`.
        mask : ndarray of float64 of shape (n_queries, n_features), default=None
            1 for an observed feature and 0 for a missing one, where the query must also be 0.

        Returns
        -------
        solution : Codes
            The codes in the kernel's format, with the arrays `gaps` and `n_iter`.
        """
        self._check_queries(queries, None)
        weights = None if weights is None else self._validate_weights(queries, weights)
        has_gram_rows = self._gram is not None or self._sparse_matrix is not None
        if mask is not None or not has_gram_rows:
            solution = self.create_zero_codes(len(queries))
            rows = queries.rows
            self.refine_solution(solution, rows, rows.copy(), weights=mask, atom_weights=weights)
            return solution
        sparse_atoms = None if self._sparse_matrix is None else self._sparse_matrix.kernel
        solver = self._create_solver(self.dictionary.n_atoms, sparse_atoms)
        return solver.encode_queries(self._gram, queries.products, queries.energies, weights)

    def create_zero_codes(self, n_queries: int) -> "Codes":
        """Create all-zero codes, the starting point for `refine_solution`.

        Parameters
        ----------
        n_queries : int
            Number of codes.

        Returns
        -------
        solution : Codes
            The codes in the kernel's format.
        """
        return cpu_dispatch.sparse_coding.Codes(n_queries, self._max_support_size)

    @limit_blas_threads()
    def refine_solution(
        self,
        solution: "Codes",
        rows: Floats,
        residuals: Floats,
        *,
        weights: Floats | None = None,
        atom_weights: Floats | None = None,
        active_mask: Booleans | bool = True,
    ) -> None:
        """Optimize codes in place from a warm start, without a Gram matrix.

        Parameters
        ----------
        solution : Codes
            The initial codes, from `create_zero_codes` or an earlier call. Updated in place.
        rows : ndarray of float64 of shape (n_queries, n_features)
            The queries.
        residuals : ndarray of float64 of shape (n_queries, n_features)
            The residuals of the initial codes, multiplied by `weights`. Updated in place.
        weights : ndarray of float64 of shape (n_queries, n_features), default=None
            Weights of the features' squared errors.
        atom_weights : ndarray of float64 of shape (n_queries, n_atoms), default=None
            Weights of the l1 penalty, as in `encode_weighted`.
        active_mask : ndarray of bool of shape (n_queries,) or bool, default=True
            The queries to optimize. The others get a gap of 0.
        """
        subproblem = self._create_subproblem()
        product_error = bound_product_error(self.dictionary.matrix.lossless_dense.shape[1])
        gaps = solution.gaps
        gaps[...] = np.where(active_mask, np.inf, 0)
        for dtype in self._choose_score_dtypes(len(rows)):
            active_indices = np.flatnonzero(gaps > self.tol)
            gaps[active_indices] = np.inf
            error_bound = self._max_atom_norm * product_error * (dtype == np.float32)
            while len(active_indices):
                check_cancelled()
                scores, residual_norms = self._score_atoms(residuals[active_indices], dtype)
                changed = subproblem.refine_codes(
                    solution,
                    active_indices,
                    scores,
                    residual_norms,
                    error_bound,
                    rows,
                    weights,
                    residuals,
                    atom_weights,
                )
                active_indices = active_indices[changed]

    def _choose_score_dtypes(self, n_queries: int) -> list[DTypeLike]:
        """Return the dtype in which each pass of `refine_solution` scores the atoms.

        Float32 identifies the support. Float64 is needed only for the queries on which the
        rounding error of float32 could hide a KKT violation.
        """
        # A small dictionary without a Gram matrix is used once, so a copy needs several queries.
        is_amortized = n_queries >= MIN_FLOAT32_QUERIES or self.dictionary.n_atoms > MAX_GRAM_ATOMS
        is_float32 = self.dictionary.matrix.lossless_dense.dtype == np.float32
        is_in_range = 1e-15 < self._max_atom_norm < 1e15
        if (is_amortized or is_float32) and is_in_range:
            return [np.float32, np.float64]
        return [np.float64]

    def _score_atoms(self, residuals: Floats, dtype: DTypeLike) -> tuple[Floats, Floats]:
        """Normalize `residuals` in place. Return their products with the atoms, and their norms."""
        norms = np.sqrt(np.einsum("ij,ij->i", residuals, residuals))
        residuals /= np.where(norms > 0, norms, 1)[:, None]
        scores = np.asarray(residuals, dtype) @ self.dictionary.matrix.get_dense(dtype).T
        return scores, norms

    def _create_subproblem(self) -> "WorkingSetSubproblem":
        atoms = self.dictionary.matrix.lossless_dense
        # At this size, the subproblem's Gram matrix costs about as much as scoring all atoms.
        candidate_count = 16 + int(len(atoms) ** 0.5)
        max_size = min(len(atoms), 3 * self._max_support_size // 2 + candidate_count) + 1
        solver = self._create_solver(max_size)
        return cpu_dispatch.sparse_coding.WorkingSetSubproblem(solver, atoms, candidate_count)

    def _create_solver(
        self, max_atoms: int, sparse_atoms: "SparseAtoms | None" = None
    ) -> "ActiveSetSolver":
        max_iter = self.max_iter or 1000 + 50 * self._max_support_size
        return cpu_dispatch.sparse_coding.ActiveSetSolver(
            max_atoms,
            self._max_support_size,
            self.alpha,
            self.l2,
            self.positive,
            self.tol,
            max_iter,
            self._max_atom_norm,
            sparse_atoms,
        )


def make_lasso_criterion(coder: Lasso) -> ConvergenceCriterion:
    """Describe the convergence test to which the `gaps` of the coder's solutions refer."""
    quantity = "duality gap" if coder.alpha else "KKT violation"
    remedy = "Increase tol, max_iter or alpha."
    return ConvergenceCriterion(f"The lasso's relative {quantity}", coder.tol, remedy)


def convert_to_csr(
    solution: "Codes", dictionary: Dictionary, *, merge_duplicates: bool = False
) -> csr_array:
    """Convert a kernel's codes to a CSR array of shape (n_queries, n_atoms)."""
    shape = (len(solution.gaps), dictionary.n_atoms)
    codes = csr_array(solution.to_csr_arrays(), shape=shape)
    return merge_duplicate_atoms(codes, dictionary) if merge_duplicates else codes


def merge_duplicate_atoms(
    codes: csr_array, dictionary: Dictionary, weights: Floats | None = None
) -> csr_array:
    """Move each coefficient, in place, to the first duplicate of its atom.

    Rounding error determines which duplicate a solver selects, and must not determine the predicted
    label. A coefficient does not move to a duplicate with a larger l1 weight in `weights`.
    """
    if dictionary.n_classes > 1 and dictionary.first_duplicate_indices is not None:
        target_indices = dictionary.first_duplicate_indices[codes.indices]
        if weights is not None:
            query_indices = np.repeat(np.arange(len(weights)), np.diff(codes.indptr))
            current_weights = weights[query_indices, codes.indices]
            target_weights = weights[query_indices, target_indices]
            has_larger_weight = target_weights > 1.0001 * current_weights + 1e-6
            target_indices[has_larger_weight] = codes.indices[has_larger_weight]
        codes.indices[:] = target_indices
        codes.sum_duplicates()
    return codes
