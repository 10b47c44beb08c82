"""Classifiers that penalize each coefficient by the distance of its sample from the query."""

from collections.abc import Iterator
from dataclasses import field
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy.sparse import csr_array
from typing_extensions import override

from fastrep._core.typing import Floats
from fastrep._core.validation import check_number
from fastrep.classifiers.adaptive_classifier import (
    AUTO_ALPHA,
    AUTO_POSITIVE_ALPHA,
    AdaptiveClassifier,
    AutoParameters,
)
from fastrep.classifiers.base import parameters
from fastrep.classifiers.model_selection import Candidate, HeldOutBatch, ValidationSet
from fastrep.classifiers.parameter_search import (
    search_lasso,
)
from fastrep.classifiers.similarity import compute_atom_distances
from fastrep.coding.base import Coder
from fastrep.coding.lasso import Lasso
from fastrep.coding.queries import Queries
from fastrep.coding.residuals import CANCELLATION_TOLERANCE, class_residuals
from fastrep.coding.ridge import ClassRidge

# The penalty is multiplied by squared distances, so it follows the data's scale by itself.
# The first is the default.
NRS_ALPHAS = (1, 10, 3, 0.3, 0.1, 0.01)


@parameters
class WSRC(AdaptiveClassifier):
    """Weighted sparse representation-based classification (Lu, Min, Gui, Zhu and Lei, 2013).

    Minimizes ``0.5|x - aD|^2 + alpha sum_j w_j|a_j|``. The weight w_j is the distance
    ``|x - d_j|``, divided by its mean over all samples and raised to `power`. Predicts the class
    with the lowest ``|x - a_k D_k|``.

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
    alpha : float or "auto", default="auto"
        The l1 penalty. "auto" selects it by cross-validation.
    power : float, default=1.5
        The exponent of the weights. 0 gives `SRC`, and higher values favor nearer samples.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels. `DictionaryClassifier` and `RepresentationClassifier` list the
        other inherited attributes.
    offset_ : float
        The offset in use.
    alpha_ : float
        The penalty in use.

    Notes
    -----
    This formulation was not checked against the paper's text.

    References
    ----------
    Lu, Min, Gui, Zhu, Lei. Face recognition via weighted sparse representation. 2013.
    """

    alpha: float | str = "auto"
    power: float = 1.5

    alpha_: float = field(init=False)

    _auto_parameters: ClassVar[AutoParameters] = {"alpha": AUTO_ALPHA}
    _residuals_are_distances = True
    _scratch_factor = 3

    @override
    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        check_number("power", self.power, 0, 20)

    @override
    def _iter_candidates(self, validation_set: ValidationSet) -> Iterator[Candidate]:
        return search_lasso(validation_set, self.n_jobs, self._compute_weights)

    @override
    def _coders(self) -> list[Coder[Any]]:
        return [Lasso(self.alpha_)]

    def _compute_weights(self, queries: Queries) -> Floats:
        distances = compute_atom_distances(queries, CANCELLATION_TOLERANCE) + 1e-300
        return (distances / distances.mean(axis=1, keepdims=True)) ** self.power

    @override
    def _encode_chunk(self, queries: Queries) -> csr_array:
        return self.coders_[0].encode_weighted(queries, self._compute_weights(queries))


@parameters
class NRS(AdaptiveClassifier):
    """Nearest regularized subspace classification (Li, Tramel, Prasad and Fowler, 2014).

    Regresses the query on each class separately with distance-weighted Tikhonov regularization,
    minimizing ``|x - a D_k|^2 + alpha sum_j |x - d_j|^2 a_j^2``. Predicts the class with the lowest
    residual.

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
    alpha : float or "auto", default="auto"
        The penalty, above 0. "auto" selects it by cross-validation.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels. `DictionaryClassifier` and `RepresentationClassifier` list the
        other inherited attributes.
    offset_ : float
        The offset in use.
    alpha_ : float
        The penalty in use.

    Notes
    -----
    This formulation was not checked against the paper's text.

    References
    ----------
    Li, Tramel, Prasad, Fowler. Nearest regularized subspace for hyperspectral classification. 2014.
    """

    alpha: float | str = "auto"

    alpha_: float = field(init=False)

    _auto_parameters: ClassVar[AutoParameters] = {"alpha": AUTO_POSITIVE_ALPHA}
    _residuals_are_distances = True
    _scratch_factor = 3

    @override
    def _iter_candidates(self, validation_set: ValidationSet) -> Iterator[Candidate]:
        def compute_residuals(batch: HeldOutBatch, alpha: float) -> Floats:
            distances = compute_atom_distances(batch.queries, CANCELLATION_TOLERANCE)
            weights = np.where(batch.is_left_out, np.inf, distances)
            coder = ClassRidge(alpha).prepare(batch.dictionary)
            return class_residuals(batch.queries, coder.encode_weighted(batch.queries, weights))

        for alpha in NRS_ALPHAS:
            margins = validation_set.evaluate(partial(compute_residuals, alpha=alpha))
            yield Candidate({"alpha": validation_set.rescale_ridge_penalty(alpha)}, margins)

    @override
    def _coders(self) -> list[Coder[Any]]:
        return [ClassRidge(self.alpha_)]

    @override
    def _encode_chunk(self, queries: Queries) -> Floats:
        weights = compute_atom_distances(queries, CANCELLATION_TOLERANCE)
        return self.coders_[0].encode_weighted(queries, weights)

    @override
    def _estimate_row_cost(self) -> tuple[float, float]:
        row_bytes, row_flops = super()._estimate_row_cost()
        class_sizes = np.diff(self.dictionary_.bounds)
        solve_flops = class_sizes * np.minimum(class_sizes, self.n_features_in_) ** 2.0
        return row_bytes, row_flops + float(solve_flops.sum())
