"""The l1 solvers that the papers used or compared with. `Lasso` is faster and exact.

They keep the papers' stopping rules, which do not bound the error. So each measures the gap of its
final codes, and flags those that are far from optimal for a `ConvergenceWarning`.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from typing_extensions import override

from fastrep._core.parallel import check_cancelled, limit_blas_threads
from fastrep._core.typing import Floats, Indices
from fastrep._core.validation import check_number
from fastrep.coding.base import Coder
from fastrep.coding.dictionary import Dictionary, check_gram_size
from fastrep.coding.lasso import merge_duplicate_atoms
from fastrep.coding.queries import ConvergenceCriterion, Queries

# FISTA's continuation: the initial l1 weight relative to max|xD'|, its factor per iteration, and
# its minimum relative to the initial weight.
INITIAL_PENALTY_RATIO = 0.99
PENALTY_DECAY = 0.6
MIN_PENALTY_RATIO = 1e-4
# The factor by which backtracking increases FISTA's estimate of the Lipschitz constant.
BACKTRACKING_FACTOR = 1.5
# In the homotopy's ratio tests, rates of change up to these values count as zero.
MIN_ENTRY_RATE = 1e-8
MIN_EXIT_RATE = 1e-200
# The l1 weight of PALM's inner problem, relative to max|xD'|.
PALM_PENALTY_RATIO = 0.03
# The largest relative gap of a final code that counts as converged.
GAP_TOLERANCE = 1e-3

_FISTA_CRITERION = ConvergenceCriterion(
    "FISTA's relative duality gap",
    GAP_TOLERANCE,
    "Use the exact coder 'lasso', or decrease FISTA's tol and increase its max_iter.",
)
_HOMOTOPY_CRITERION = ConvergenceCriterion(
    "Homotopy's relative duality gap", GAP_TOLERANCE, "Increase its max_iter or alpha."
)
_PALM_CRITERION = ConvergenceCriterion(
    "PALM's relative duality gap or constraint violation",
    GAP_TOLERANCE,
    "Use the exact coder 'lasso', or increase PALM's max_iter and inner_iter.",
)


def apply_soft_threshold(values: Floats, threshold: Floats | float) -> Floats:
    """Shrink `values` toward zero by `threshold`: the proximal operator of the l1 norm."""
    return values - np.clip(values, -threshold, threshold)


def update_momentum(momentum: Floats | float) -> Floats:
    """Return the next term of Nesterov's sequence t."""
    return (1 + np.sqrt(1 + 4 * momentum * momentum)) / 2


def compute_row_dots(left: Floats, right: Floats) -> Floats:
    """Return the dot product of each pair of rows, with shape (n_rows, 1)."""
    return np.einsum("ij,ij->i", left, right)[:, None]


def _divide_or_zero(numerators: Floats, denominators: Floats) -> Floats:
    """Divide elementwise, with a result of 0 where the denominator is 0."""
    return numerators / np.where(denominators == 0, np.inf, denominators)


def _compute_lasso_gaps(queries: Queries, codes: Floats, penalties: Floats | float) -> Floats:
    """Return the duality gap of each code, relative to `0.5|x - aD|^2 + penalty |a|_1`."""
    correlations = queries.products - queries.dictionary.multiply_gram(codes)
    residual_dot_query = queries.energies - np.vecdot(codes, queries.products)
    squared_residuals = residual_dot_query - np.vecdot(codes, correlations)
    primal = squared_residuals / 2 + penalties * np.abs(codes).sum(axis=1)
    # The dual point is the residual, scaled so that no correlation exceeds the penalty.
    max_correlations = np.maximum(np.abs(correlations).max(axis=1), penalties)
    scales = 1 - _divide_or_zero(max_correlations - penalties, max_correlations)
    dual = scales * residual_dot_query - scales**2 * squared_residuals / 2
    return _divide_or_zero(primal - dual, primal)


class _IterativeCoder(Coder[Floats]):
    """Base class of the solvers that iterate on the Gram matrix and return dense codes."""

    max_iter: int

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
        check_number("max_iter", self.max_iter, 1, integer=True)
        self._gram = dictionary.gram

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
        max_rank = min(n_atoms, self.dictionary.n_features)
        return 100 * n_atoms, 500 * n_atoms * (max_rank + 500)


@dataclass
class FISTA(_IterativeCoder):
    """FISTA with backtracking, continuation and early stopping, as in Zeng and Yang's WASCRC.

    The l1 weight starts at 0.99 times the largest absolute entry of `xD'`, and is multiplied by 0.6
    in each iteration, down to 1e-4 times its initial value. The codes are dense.

    At the default `tol`, it stops far from the optimum on coherent atoms such as faces. A
    classifier issues a `ConvergenceWarning` if a code's relative duality gap at the final l1 weight
    exceeds 0.001, or if `max_iter` is reached before a positive `tol`.

    Parameters
    ----------
    max_iter : int, default=1000
        Maximum number of iterations.
    tol : float, default=1e-3
        A query stops when the norm of its subgradient is at most `tol * L * max(1, |a|)`, where L
        is the estimated Lipschitz constant and a is the code.

    Attributes
    ----------
    dictionary : Dictionary
        The dictionary of a coder that `prepare` returned.
    """

    max_iter: int = 1000
    tol: float = 1e-3

    @override
    def _initialize_solver(self, dictionary: Dictionary) -> None:
        check_number("tol", self.tol)
        super()._initialize_solver(dictionary)

    @override
    def _compute_codes(self, queries: Queries) -> Floats:
        initial_penalty = INITIAL_PENALTY_RATIO * np.abs(queries.products).max(axis=1)
        codes, subgradient_norms = self._run_iterations(queries.products, initial_penalty[:, None])
        gaps = _compute_lasso_gaps(queries, codes, MIN_PENALTY_RATIO * initial_penalty)
        queries.record_gaps(gaps, _FISTA_CRITERION)
        if self.tol:
            stopping_criterion = ConvergenceCriterion(
                "FISTA's relative subgradient norm", self.tol, "Increase its max_iter."
            )
            queries.record_gaps(subgradient_norms, stopping_criterion)
        return codes

    def _run_iterations(
        self, inner_products: Floats, initial_penalty: Floats
    ) -> tuple[Floats, Floats]:
        """Return the codes, and the final values that the stopping rule compares with `tol`."""
        codes = np.zeros_like(inner_products)
        subgradient_norms = np.zeros(len(codes))
        active_indices = np.arange(len(codes))
        # An iterate stacks the codes and their product with the Gram matrix.
        iterate: Floats = np.zeros((2, *codes.shape))
        previous_iterate = iterate
        lipschitz = np.ones((len(codes), 1))
        momentum = 1.0
        previous_momentum = 1.0
        for iteration in range(self.max_iter):
            check_cancelled()
            extrapolation_weight = (previous_momentum - 1) / momentum
            extrapolated = iterate + extrapolation_weight * (iterate - previous_iterate)
            penalty = max(PENALTY_DECAY**iteration, MIN_PENALTY_RATIO) * initial_penalty
            previous_iterate = iterate
            iterate = self._take_proximal_step(extrapolated, inner_products, penalty, lipschitz)
            previous_momentum = momentum
            momentum = float(update_momentum(momentum))
            codes[active_indices] = iterate[0]

            subgradient = iterate[1] - extrapolated[1] - lipschitz * (iterate[0] - extrapolated[0])
            squared_code_norms = compute_row_dots(iterate[0], iterate[0])
            squared_norms = compute_row_dots(subgradient, subgradient)
            relative_norms = np.sqrt(squared_norms / squared_code_norms.clip(min=1)) / lipschitz
            subgradient_norms[active_indices] = relative_norms.ravel()
            unconverged = relative_norms.ravel() > self.tol
            if not unconverged.any():
                break
            if not unconverged.all():
                active_indices = active_indices[unconverged]
                inner_products = inner_products[unconverged]
                iterate = iterate[:, unconverged]
                previous_iterate = previous_iterate[:, unconverged]
                lipschitz = lipschitz[unconverged]
                initial_penalty = initial_penalty[unconverged]
        return codes, subgradient_norms

    def _take_proximal_step(
        self, extrapolated: Floats, inner_products: Floats, penalty: Floats, lipschitz: Floats
    ) -> Floats:
        """Return the next iterate. Backtracking increases `lipschitz` in place."""
        iterate = np.empty_like(extrapolated)
        pending: slice | Indices = slice(None)
        while True:
            pending_lipschitz = lipschitz[pending]
            point, point_times_gram = extrapolated[:, pending]
            gradient_step = (point_times_gram - inner_products[pending]) / pending_lipschitz
            code = apply_soft_threshold(point - gradient_step, penalty[pending] / pending_lipschitz)
            step = code - point
            step_times_gram = self.dictionary.multiply_gram(step)
            iterate[:, pending] = (code, point_times_gram + step_times_gram)

            # A first step along one unit atom meets this bound exactly. The margin keeps rounding
            # error from deciding that tie.
            bound = (1 - 1e-12) * pending_lipschitz * compute_row_dots(step, step)
            is_rejected = compute_row_dots(step, step_times_gram) > bound
            pending = np.arange(len(lipschitz))[pending][is_rejected.ravel()]
            if not len(pending):
                return iterate
            lipschitz[pending] *= BACKTRACKING_FACTOR


@dataclass
class Homotopy(_IterativeCoder):
    """The homotopy method (LARS with the lasso modification).

    It follows the piecewise linear regularization path from the largest absolute entry of `xD'`
    down to `alpha`. In each iteration, one atom enters or leaves the support.

    Parameters
    ----------
    alpha : float, default=0.01
        Weight of the l1 penalty at the end of the path.
    max_iter : int, default=1000
        Maximum number of path segments. If it ends a path at a relative duality gap above 0.001, a
        classifier issues a `ConvergenceWarning`.

    Attributes
    ----------
    dictionary : Dictionary
        The dictionary of a coder that `prepare` returned.
    """

    alpha: float = 0.01
    max_iter: int = 1000

    @override
    def _initialize_solver(self, dictionary: Dictionary) -> None:
        check_number("alpha", self.alpha)
        super()._initialize_solver(dictionary)

    @override
    @limit_blas_threads()
    def _compute_codes(self, queries: Queries) -> Floats:
        paths = [self._solve_path(inner_products) for inner_products in queries.products]
        codes = np.array([code for code, _ in paths])
        is_truncated = np.array([is_path_truncated for _, is_path_truncated in paths])
        if is_truncated.any():
            gaps = _compute_lasso_gaps(queries, codes, self.alpha)
            queries.record_gaps(np.where(is_truncated, gaps, 0), _HOMOTOPY_CRITERION)
        queries.uninformative |= ~codes.any(axis=1)
        return merge_duplicate_atoms(csr_array(codes), self.dictionary).toarray()

    def _solve_path(self, inner_products: Floats) -> tuple[Floats, bool]:
        """Return one query's code, and whether `max_iter` ended its path before `alpha`."""
        code = np.zeros_like(inner_products)
        correlations = inner_products.copy()
        support = [int(np.abs(inner_products).argmax())]
        penalty = np.abs(inner_products).max()
        for _ in range(self.max_iter):
            check_cancelled()
            if penalty <= self.alpha:
                return code, False
            gram_rows = self._gram[support]
            signs = np.sign(correlations[support])
            direction = np.linalg.solve(gram_rows[:, support], signs)
            correlation_rates = direction @ gram_rows
            # The decrease in the penalty at which each atom enters or leaves the support.
            breakpoints = _compute_entry_steps(correlations, correlation_rates, penalty)
            breakpoints[support] = _compute_exit_steps(code[support], -signs * direction)
            atom = int(breakpoints.argmin())
            step = min(breakpoints[atom], penalty - self.alpha)
            code[support] += step * direction
            correlations -= step * correlation_rates
            penalty -= step
            if step < breakpoints[atom]:
                return code, False
            if atom in support:
                support.remove(atom)
                code[atom] = 0
            else:
                support.append(atom)
        return code, bool(penalty > self.alpha)


def _compute_entry_steps(correlations: Floats, correlation_rates: Floats, penalty: float) -> Floats:
    """Return the decrease in `penalty` at which each absolute correlation reaches the penalty."""
    rates = np.array([1 - correlation_rates, 1 + correlation_rates])
    distances = np.array([penalty - correlations, penalty + correlations]).clip(min=0)
    steps = np.where(rates > MIN_ENTRY_RATE, distances / rates.clip(min=MIN_ENTRY_RATE), np.inf)
    return steps.min(axis=0)


def _compute_exit_steps(coefficients: Floats, shrinkage_rates: Floats) -> Floats:
    """Return the decrease in the penalty at which each active coefficient reaches zero."""
    rates = shrinkage_rates.clip(min=MIN_EXIT_RATE)
    return np.where(rates > MIN_EXIT_RATE, np.abs(coefficients) / rates, np.inf)


@dataclass
class PALM(_IterativeCoder):
    """The primal augmented Lagrangian method for basis pursuit.

    It minimizes `|a|_1` subject to `aD = x`. If no code satisfies the constraint, it converges to
    a least-squares code. The number of iterations is fixed. A classifier issues a
    `ConvergenceWarning` if a code's relative duality gap exceeds 0.001, or if an entry of
    `(x - aD)D'` exceeds 0.001 times the largest absolute entry of `xD'`.

    Parameters
    ----------
    max_iter : int, default=20
        Number of updates of the Lagrange multiplier.
    inner_iter : int, default=50
        Number of FISTA iterations before each update.

    Attributes
    ----------
    dictionary : Dictionary
        The dictionary of a coder that `prepare` returned.
    """

    max_iter: int = 20
    inner_iter: int = 50

    @override
    def _initialize_solver(self, dictionary: Dictionary) -> None:
        check_number("inner_iter", self.inner_iter, 1, integer=True)
        super()._initialize_solver(dictionary)
        # Both norms bound the largest eigenvalue of the Gram matrix, tightly for coherent atoms.
        frobenius_norm = np.linalg.norm(self._gram)
        infinity_norm = np.abs(self._gram).sum(axis=1).max()
        lipschitz = min(frobenius_norm, infinity_norm)
        self._step_size = 1 / lipschitz if lipschitz else 0.0

    @override
    def _compute_codes(self, queries: Queries) -> Floats:
        codes = np.zeros_like(queries.products)
        # The inner products of the atoms with the query plus the scaled multiplier.
        target_products = queries.products.copy()
        max_products = np.abs(target_products).max(axis=1, keepdims=True)
        threshold = PALM_PENALTY_RATIO * self._step_size * max_products
        for _ in range(self.max_iter):
            codes = self._minimize_lagrangian(codes, target_products, threshold)
            # The multiplier update adds the residual.
            correlations = queries.products - self.dictionary.multiply_gram(codes)
            target_products += correlations
        violations = _divide_or_zero(np.abs(correlations).max(axis=1), max_products.ravel())
        gaps = _compute_basis_pursuit_gaps(codes, target_products - queries.products)
        queries.record_gaps(np.maximum(gaps, violations), _PALM_CRITERION)
        return codes

    def _minimize_lagrangian(
        self, codes: Floats, target_products: Floats, threshold: Floats
    ) -> Floats:
        """Run `inner_iter` iterations of FISTA with a fixed step size, starting from `codes`."""
        extrapolated = codes
        momentum = 1.0
        for _ in range(self.inner_iter):
            check_cancelled()
            correlations = target_products - self.dictionary.multiply_gram(extrapolated)
            previous_codes = codes
            codes = apply_soft_threshold(extrapolated + self._step_size * correlations, threshold)
            previous_momentum = momentum
            momentum = float(update_momentum(momentum))
            extrapolated = codes + (previous_momentum - 1) / momentum * (codes - previous_codes)
        return codes


def _compute_basis_pursuit_gaps(codes: Floats, multiplier_products: Floats) -> Floats:
    """Return each code's duality gap among the codes of equal reconstruction, relative to `|a|_1`.

    `multiplier_products` are the inner products of the Lagrange multiplier with the atoms. Scaled
    to a largest absolute value of 1, they are those of a feasible dual point.
    """
    primal = np.abs(codes).sum(axis=1) * np.abs(multiplier_products).max(axis=1)
    dual = np.vecdot(codes, multiplier_products)
    return _divide_or_zero(primal - dual, primal)
