"""Non-negative representation-based classification."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import numpy as np
from typing_extensions import override

from fastrep._core.typing import Floats
from fastrep._core.validation import check_choice, check_number
from fastrep.classifiers.adaptive_classifier import (
    AdaptiveClassifier,
    AutoParameter,
    AutoParameters,
)
from fastrep.classifiers.base import parameters
from fastrep.classifiers.model_selection import Candidate, HeldOutBatch, ValidationSet
from fastrep.classifiers.parameter_search import iter_ridge_alphas
from fastrep.coding.base import Coder
from fastrep.coding.dictionary import Dictionary
from fastrep.coding.lasso import Lasso
from fastrep.coding.linalg import check_square_size, compute_gram, invert_symmetric
from fastrep.coding.queries import Queries
from fastrep.coding.residuals import class_residuals


def run_nonnegative_admm(
    solve_system: Callable[[Floats], Floats], inner_products: Floats, rho: float, n_iter: int
) -> Floats:
    """Run scaled-form ADMM for non-negative least squares.

    `solve_system` applies the inverse of `G + rho/2 I` to each row.
    """
    codes = np.zeros(inner_products.shape)
    scaled_duals = np.zeros(inner_products.shape)
    for _ in range(n_iter):
        unconstrained_codes = solve_system(inner_products + rho / 2 * (codes + scaled_duals))
        codes = np.maximum(unconstrained_codes - scaled_duals, 0)
        scaled_duals += codes - unconstrained_codes
    return codes


@dataclass
class NonNegativeADMM(Coder[Floats]):
    """`run_nonnegative_admm`, with one inverse in the smaller of the dictionary's dimensions."""

    rho: float
    n_iter: int

    @override
    def check_size(self, n_atoms: int, n_features: int) -> None:
        check_square_size(min(n_atoms, n_features), "samples, and features,", "Use solver='exact'.")

    @override
    def estimate_row_cost(self) -> tuple[float, float]:
        row_bytes, row_flops = super().estimate_row_cost()
        return 3 * row_bytes, self.n_iter * row_flops

    @override
    def _initialize_solver(self, dictionary: Dictionary) -> None:
        self._is_undercomplete = dictionary.n_atoms <= dictionary.n_features
        if self._is_undercomplete:
            system = dictionary.gram.copy()
        else:
            system = compute_gram(dictionary.atoms.T, dictionary.n_jobs)
        system.flat[:: len(system) + 1] += self.rho / 2
        self._inverse = invert_symmetric(system, dictionary.n_jobs)

    def _solve_system(self, right_hand_sides: Floats) -> Floats:
        if self._is_undercomplete:
            return right_hand_sides @ self._inverse
        # The Woodbury identity.
        atoms = self.dictionary.atoms
        projections = right_hand_sides @ atoms @ self._inverse @ atoms.T
        return (right_hand_sides - projections) * (2 / self.rho)

    @override
    def _compute_codes(self, queries: Queries) -> Floats:
        codes = run_nonnegative_admm(self._solve_system, queries.products, self.rho, self.n_iter)
        queries.uninformative |= ~codes.any(axis=1)
        return codes


@parameters
class NRC(AdaptiveClassifier):
    """Non-negative representation-based classification (Xu, An, Zhang and Zhang, 2019).

    Codes a query by non-negative least squares, and predicts the class with the lowest
    ``|x - a_k D_k|``.

    Parameters
    ----------
    normalize : bool, default=True
        Whether to scale samples and queries to unit Euclidean norm.
    image_shape : (int, int), default=None
        The height and width of images that are passed as flat vectors.
    n_jobs : int or None, default=-1
        The number of threads. -1 uses all CPUs that are available to the process.
    offset : float or "auto", default="auto"
        A constant feature that is appended unless it is 0, so that linear codes can distinguish x
        from -x. "auto" is the median sample norm if the classes surround the origin, as after
        `StandardScaler` or `PCA`, and otherwise 0.
    solver : {"admm", "exact"}, default="admm"
        The authors stop the alternating direction method of multipliers (ADMM) early, which
        regularizes the code. The exact solution is sparse.
    rho : float or "auto", default="auto"
        The penalty parameter of ADMM, above 0. "auto" selects it by cross-validation.
    n_iter : int, default=5
        The number of ADMM iterations.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels. `DictionaryClassifier` and `RepresentationClassifier` list the
        other inherited attributes.
    offset_ : float
        The offset in use.
    rho_ : float
        The penalty parameter in use.

    References
    ----------
    Xu, An, Zhang, Zhang. Sparse, collaborative, or nonnegative representation: which helps pattern
    classification? Pattern Recognition, 2019.
    """

    solver: str = "admm"
    rho: float | str = "auto"
    n_iter: int = 5

    rho_: float = field(init=False)

    _auto_parameters: ClassVar[AutoParameters] = {
        "rho": AutoParameter(0.1, partial(check_number, exclude_minimum=True))
    }
    _residuals_are_distances = True

    @override
    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        check_choice("solver", self.solver, ("admm", "exact"))
        check_number("n_iter", self.n_iter, 1, 10_000, integer=True)

    @override
    def _is_searched(self, name: str) -> bool:
        return super()._is_searched(name) and self.solver == "admm"

    @override
    def _iter_candidates(self, validation_set: ValidationSet) -> Iterator[Candidate]:
        def compute_residuals(batch: HeldOutBatch, rho: float) -> Floats:
            solve_system = batch.create_ridge_solver(rho / 2)
            codes = run_nonnegative_admm(solve_system, batch.queries.products, rho, self.n_iter)
            return class_residuals(batch.queries, codes)

        for rho, subsample_rho in iter_ridge_alphas(validation_set):
            margins = validation_set.evaluate(partial(compute_residuals, rho=subsample_rho))
            yield Candidate({"rho": rho}, margins)

    @override
    def _coders(self) -> list[Coder[Any]]:
        if self.solver == "exact":
            return [Lasso(alpha=0.0, positive=True, tol=1e-10)]
        return [NonNegativeADMM(self.rho_, self.n_iter)]
