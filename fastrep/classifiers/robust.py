"""Robust coding by iteratively reweighted regression, which down-weights corrupted features."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit
from typing_extensions import override

from fastrep._core.state import run_on_snapshot
from fastrep._core.typing import Booleans, Floats, SampleInput
from fastrep._core.validation import check_choice, check_number
from fastrep.classifiers.base import ChunkScores, WarmStart, parameters
from fastrep.classifiers.dictionary_classifier import DictionaryClassifier
from fastrep.classifiers.similarity import compute_signed_similarity
from fastrep.coding.base import Coder
from fastrep.coding.lasso import MAX_GRAM_ATOMS, Lasso, convert_to_csr, make_lasso_criterion
from fastrep.coding.linalg import check_square_size, compute_gram, solve_weighted_ridge
from fastrep.coding.queries import Queries

LOGISTIC_STEEPNESS = 8
# Features with a lower weight are dropped, which shrinks the systems at a negligible error.
MIN_FEATURE_WEIGHT = 1e-9


@parameters
class RRC(DictionaryClassifier):
    """Regularized robust coding (Yang, Zhang, Yang and Zhang, 2013).

    Alternates weighted coding with an update of the feature weights to
    ``1 / (1 + exp(8 (e^2 / delta - 1)))``, where delta is the `tau`-quantile of the squared errors
    e^2. The initial errors are relative to the mean training sample. Predicts the class with the
    lowest weighted residual.

    Parameters
    ----------
    normalize : bool, default=True
        Whether to scale samples and queries to unit Euclidean norm.
    image_shape : (int, int), default=None
        The height and width of images that are passed as flat vectors.
    n_jobs : int or None, default=-1
        The number of threads. -1 uses all CPUs that are available to the process.
    penalty : {"l1", "l2"}, default="l1"
        Whether to code by the weighted lasso or by weighted ridge regression.
    alpha : float, default=0.0001
        The weight of the penalty, above 0.
    tau : float, default=0.6
        The fraction of features that are treated as inliers. The paper uses 0.8 for clean images.
    n_rounds : int, default=15
        The maximum number of reweighting iterations per query.
    tol : float, default=0.05
        A query's iterations stop when the relative change of its weights is at most this.
    foreground_tau : float, default=0.5
        The minimum fraction of a query's foreground features that are treated as inliers, or `tau`
        if that is lower. They are the features that differ from its most frequent value. 0 gives
        the paper's weights.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels. `DictionaryClassifier` and `RepresentationClassifier` list the
        other inherited attributes.

    Notes
    -----
    An exact solve always lowers the objective, so no line search is needed. The authors' alpha of
    0.001 is several times as fast, but is a strong penalty for samples of unit norm.

    A constant background, such as the zeros of digits or of word counts, is fitted exactly by a
    code that ignores the content. If it fills the `tau`-quantile, the paper's weights discard all
    other features. So delta is at least the `foreground_tau`-quantile of the foreground's squared
    errors. At the defaults, that has no effect on a query with less than about 20 % background.

    References
    ----------
    Yang, Zhang, Yang, Zhang. Regularized robust coding for face recognition. 2013.
    """

    penalty: str = "l1"
    alpha: float = 0.0001
    tau: float = 0.6
    n_rounds: int = 15
    tol: float = 0.05
    foreground_tau: float = 0.5

    @run_on_snapshot
    def feature_weights(self, X: SampleInput) -> Floats:
        """Compute the final weight of each feature of each query.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features) or (n_queries, height, width)
            Query samples.

        Returns
        -------
        weights : ndarray of the same shape as `X`
            From 0 for an outlier, such as an occluded pixel, to 1 for an inlier.
        """
        weights = self._map_values(X, lambda queries: self._solve_reweighted(queries)[1])
        return weights.reshape(np.shape(X))

    @override
    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        check_choice("penalty", self.penalty, ("l1", "l2"))
        check_number("alpha", self.alpha, exclude_minimum=True)
        check_number("tau", self.tau, 0, 1, exclude_minimum=True)
        check_number("n_rounds", self.n_rounds, 1, 1000, integer=True)
        check_number("tol", self.tol)
        check_number("foreground_tau", self.foreground_tau, 0, 1)
        if self.penalty == "l2":
            size = min(self.samples_.shape)
            check_square_size(size, "samples, and features,", "Use penalty='l1'.")

    @override
    def _coders(self) -> list[Coder[Any]]:
        return []

    @override
    def _build_model(self, warm_start: WarmStart) -> None:
        super()._build_model(warm_start)
        atoms = self.dictionary_.atoms
        self._mean_atom = atoms.mean(axis=0)
        if self.penalty == "l1":
            self._lasso = Lasso(self.alpha).prepare_without_gram(self.dictionary_)
            return
        n_atoms, n_features = atoms.shape
        self._transposed_atoms = np.ascontiguousarray(atoms.T)
        self._feature_gram: Floats | None = None
        if n_features <= min(MAX_GRAM_ATOMS, 2 * n_atoms / self.tau):
            self._feature_gram = compute_gram(self._transposed_atoms, self.n_jobs)

    @override
    def _estimate_row_cost(self) -> tuple[float, float]:
        n_atoms, n_features = self.dictionary_.atoms.shape
        round_flops = n_features * (min(n_atoms, n_features, 400) ** 2 + 10 * n_atoms)
        return 80 * n_features + 24 * n_atoms, self.n_rounds * round_flops

    def _compute_weights(self, errors: Floats, is_foreground: Booleans) -> Floats:
        squared_errors = errors**2
        delta = np.quantile(squared_errors, self.tau, axis=1, keepdims=True)
        if self.foreground_tau:
            foreground_tau = min(self.foreground_tau, self.tau)
            min_delta = _compute_masked_quantiles(squared_errors, is_foreground, foreground_tau)
            delta = np.maximum(delta, min_delta)
        # Without this floor, rounding errors would determine the weights of an exact fit.
        delta = np.maximum(delta, 1e-20 * self.dictionary_.energies.max() + 1e-300)
        relative_errors = np.minimum(squared_errors, 100 * delta) / delta
        weights = expit(LOGISTIC_STEEPNESS * (1 - relative_errors))
        return np.where(weights > MIN_FEATURE_WEIGHT, weights, 0)

    def _solve_reweighted(self, queries: Queries) -> tuple[Floats | csr_array, Floats]:
        """Return the codes, and the feature weights under which they were computed."""
        rows = queries.rows
        atoms = self.dictionary_.atoms
        is_foreground = rows != _find_row_modes(rows)
        weights = self._compute_weights(rows - self._mean_atom, is_foreground)
        errors = rows.copy()
        is_active = np.ones(len(rows), dtype=bool)
        solution = self._lasso.create_zero_codes(len(rows)) if self.penalty == "l1" else None
        codes: Floats | csr_array = np.zeros((len(rows), len(atoms)))
        for iteration in range(1, self.n_rounds + 1):
            if solution is not None:
                self._lasso.refine_solution(
                    solution, rows, weights * errors, weights=weights, active_mask=is_active
                )
                queries.record_gaps(solution.gaps, make_lasso_criterion(self._lasso))
                codes = convert_to_csr(solution, self.dictionary_, merge_duplicates=True)
            else:
                codes[is_active] = self._encode_ridge(rows[is_active], weights[is_active])
            errors[is_active] = rows[is_active] - codes[np.flatnonzero(is_active)] @ atoms
            previous_weights = weights[is_active]
            new_weights = self._compute_weights(errors[is_active], is_foreground[is_active])
            changes = np.linalg.norm(new_weights - previous_weights, axis=1)
            has_changed = changes > self.tol * np.linalg.norm(previous_weights, axis=1)
            is_active[is_active] = has_changed
            if iteration == self.n_rounds or not is_active.any():
                break
            weights[is_active] = new_weights[has_changed]
        queries.uninformative |= abs(codes).sum(axis=1) == 0
        return codes, weights

    def _encode_ridge(self, rows: Floats, weights: Floats) -> Floats:
        """Solve the weighted ridge regression in its dual form."""
        dual_coefficients = solve_weighted_ridge(
            self._transposed_atoms, self._feature_gram, weights, rows, self.alpha
        )
        return dual_coefficients @ self._transposed_atoms

    @override
    def _encode_chunk(self, queries: Queries) -> Floats | csr_array:
        return self._solve_reweighted(queries)[0]

    @override
    def _score_chunk(self, queries: Queries) -> ChunkScores:
        codes, weights = self._solve_reweighted(queries)
        atoms = self.dictionary_.atoms
        squared_distances = []
        for class_slice in self.dictionary_.get_class_slices():
            errors = queries.rows - codes[:, class_slice] @ atoms[class_slice]
            squared_distances.append(np.einsum("ij,ij,ij->i", weights, errors, errors))
        distances = np.sqrt(np.stack(squared_distances, axis=1))
        # The similarity score compares weighted distances with the weighted norm of the query.
        squared_norms = np.einsum("ij,ij,ij->i", weights, queries.rows, queries.rows)
        return ChunkScores(
            distances, lambda: compute_signed_similarity(queries, distances, squared_norms)
        )


def _find_row_modes(rows: Floats) -> Floats:
    """Return each row's most frequent value, the lowest in a tie, with shape (n_rows, 1)."""
    sorted_rows = np.sort(rows, axis=1)
    column_indices = np.arange(rows.shape[1])
    is_run_start = np.diff(sorted_rows, axis=1, prepend=-np.inf) > 0
    run_starts = np.maximum.accumulate(is_run_start * column_indices, axis=1)
    longest_run_ends = (column_indices - run_starts).argmax(axis=1, keepdims=True)
    return np.take_along_axis(sorted_rows, longest_run_ends, axis=1)


def _compute_masked_quantiles(values: Floats, mask: Booleans, quantile: float) -> Floats:
    """Return each row's lower quantile of the `values` in `mask`, or 0 if the mask is empty."""
    counts = mask.sum(axis=1, keepdims=True)
    sorted_values = np.sort(np.where(mask, values, np.inf), axis=1)
    ranks = (quantile * (counts - 1)).astype(np.intp)
    return np.where(counts > 0, np.take_along_axis(sorted_values, ranks, axis=1), 0)
