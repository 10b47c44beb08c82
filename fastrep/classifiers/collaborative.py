"""Classifiers on ridge codes, which are linear functions of the query."""

from collections.abc import Iterator
from dataclasses import field
from functools import partial
from typing import Any, ClassVar

from typing_extensions import override

from fastrep._core.typing import Floats
from fastrep._core.validation import check_choice, check_number
from fastrep.classifiers.adaptive_classifier import (
    AUTO_ALPHA,
    AdaptiveClassifier,
    AutoParameter,
    AutoParameters,
    is_auto,
)
from fastrep.classifiers.base import parameters
from fastrep.classifiers.mixed_precision import RidgeScorer, create_ridge_scorer
from fastrep.classifiers.model_selection import Candidate, ValidationSet
from fastrep.classifiers.parameter_search import (
    search_class_ridge,
    search_ridge,
)
from fastrep.classifiers.whitening_classifier import AUTO_WHITEN, WhiteningClassifier
from fastrep.coding.base import Coder
from fastrep.coding.queries import Queries
from fastrep.coding.residuals import RESIDUAL_RULES, class_residuals
from fastrep.coding.ridge import ClassPenaltyRidge, ClassRidge, Ridge


@parameters
class CRC(WhiteningClassifier):
    """Collaborative representation-based classification (Zhang, Yang and Feng, 2011).

    Codes a query x over all training samples D by ridge regression, minimizing
    ``|x - aD|^2 + alpha|a|^2``, and predicts the class with the lowest residual.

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
        The ridge penalty. "auto" selects it by cross-validation.
    whiten : bool or "auto", default="auto"
        Whether to center the samples and whiten them by their within-class covariance, with
        Ledoit-Wolf shrinkage. "auto" does so for a clear gain in cross-validation, and only if
        `alpha` is "auto" too.
    rule : {"auto", "residual", "ratio", "reconstruction"}, default="auto"
        The residual of class k: ``|x - a_k D_k|``, the original paper's ``|x - a_k D_k| / |a_k|``,
        or ``|aD - a_k D_k|``. "auto" selects one of the first two.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels. `DictionaryClassifier` and `RepresentationClassifier` list the
        other inherited attributes.
    offset_ : float
        The offset in use.
    alpha_ : float
        The penalty in use.
    whiten_ : bool
        Whether the samples are whitened.
    rule_ : str
        The rule in use.

    Notes
    -----
    The fusion papers use the rule "residual".

    References
    ----------
    Zhang, Yang, Feng. Sparse representation or collaborative representation: which helps face
    recognition? ICCV, 2011.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from fastrep import CRC
    >>> X, y = load_digits(return_X_y=True)
    >>> model = CRC().fit(X[:100], y[:100])
    >>> model.predict(X[100:105])
    array([4, 0, 5, 3, 6])
    """

    rule: str = "auto"

    rule_: str = field(init=False)

    _auto_parameters: ClassVar[AutoParameters] = {
        "alpha": AUTO_ALPHA,
        "whiten": AUTO_WHITEN,
        "rule": AutoParameter("residual", partial(check_choice, choices=RESIDUAL_RULES)),
    }
    _orthogonalizes_classes = True

    @override
    def _iter_candidates(self, validation_set: ValidationSet) -> Iterator[Candidate]:
        rule_names = ["residual", "ratio"] if is_auto(self.rule) else [self.rule]
        rules = {name: partial(class_residuals, rule=name) for name in rule_names}
        return search_ridge(validation_set, self.alpha, rules)

    @override
    def _coders(self) -> list[Coder[Any]]:
        return [Ridge(self.alpha_)]

    @override
    def _residuals(self, queries: Queries) -> Floats:
        return class_residuals(queries, self._encode_chunk(queries), self.rule_)

    @override
    def _compute_class_distances(self, queries: Queries, residuals: Floats) -> Floats:
        if self.rule_ == "residual":
            return residuals
        return super()._compute_class_distances(queries, residuals)

    @override
    def _create_approximate_scorer(self) -> RidgeScorer | None:
        return create_ridge_scorer(self.coders_[0], self.normalize, self.rule_)


def _check_max_rank(name: str, max_rank: object) -> None:
    if max_rank is not None:
        check_number(name, max_rank, 1, integer=True)


@parameters
class LRC(WhiteningClassifier):
    """Linear regression classification (Naseem, Togneri and Bennamoun, 2010).

    Regresses the query on each class's samples separately, and predicts the class with the lowest
    residual. This is the nearest-subspace classifier.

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
        The ridge penalty. The paper uses 0, which fails once a class spans the feature space.
        "auto" selects it by cross-validation.
    whiten : bool or "auto", default="auto"
        Whether to center the samples and whiten them by their within-class covariance, with
        Ledoit-Wolf shrinkage. "auto" does so for a clear gain in cross-validation, and only if
        `alpha` is "auto" too.
    max_rank : int, None or "auto", default="auto"
        The maximum number of principal components per class; None keeps all. A subspace of higher
        dimension is nearer to every query, so without a limit large classes attract the queries of
        small ones.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels. `DictionaryClassifier` and `RepresentationClassifier` list the
        other inherited attributes.
    offset_ : float
        The offset in use.
    alpha_ : float
        The penalty in use.
    whiten_ : bool
        Whether the samples are whitened.
    max_rank_ : int or None
        The rank limit in use.

    References
    ----------
    Naseem, Togneri, Bennamoun. Linear regression for face recognition. IEEE TPAMI, 2010.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from fastrep import LRC
    >>> X, y = load_digits(return_X_y=True)
    >>> model = LRC().fit(X[:100], y[:100])
    >>> model.predict(X[100:105])
    array([4, 0, 5, 3, 6])
    """

    max_rank: int | str | None = "auto"

    max_rank_: int | None = field(init=False)

    _auto_parameters: ClassVar[AutoParameters] = {
        "alpha": AUTO_ALPHA,
        "whiten": AUTO_WHITEN,
        "max_rank": AutoParameter(None, _check_max_rank),
    }
    _orthogonalizes_classes = True
    _residuals_are_distances = True

    @override
    def _iter_candidates(self, validation_set: ValidationSet) -> Iterator[Candidate]:
        return search_class_ridge(validation_set, self.alpha, self.max_rank)

    @override
    def _coders(self) -> list[Coder[Any]]:
        return [ClassRidge(self.alpha_, self.max_rank_)]

    @override
    def _create_approximate_scorer(self) -> RidgeScorer | None:
        return create_ridge_scorer(self.coders_[0], self.normalize)


@parameters
class DSRM(AdaptiveClassifier):
    """Discriminative sparse representation method (Xu, Zhong, Yang, You and Zhang, 2017).

    Solves ``((1 + 2 gamma) G + 2 gamma C M) a = xD'`` for C classes, where G is the Gram matrix and
    M its within-class blocks. Predicts the class with the lowest ``|x - a_k D_k|``.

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
    gamma : float, default=0.001
        The weight of the term that decorrelates the reconstructions of different classes.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels. `DictionaryClassifier` and `RepresentationClassifier` list the
        other inherited attributes.
    offset_ : float
        The offset in use.

    Notes
    -----
    Linearly dependent samples make the system singular, so it is solved within each class's span.

    References
    ----------
    Xu, Zhong, Yang, You, Zhang. A new discriminative sparse representation method for robust face
    recognition via l2 regularization. IEEE TNNLS, 2017.
    """

    gamma: float = 0.001

    _orthogonalizes_classes = True
    _residuals_are_distances = True

    @override
    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        check_number("gamma", self.gamma)

    @override
    def _coders(self) -> list[Coder[Any]]:
        n_classes = len(self._enrolled_class_indices)
        gram_weight = 1 + 2 * self.gamma
        class_weight = 2 * self.gamma * n_classes
        return [ClassPenaltyRidge(0.0, gram_weight, class_weight)]

    @override
    def _create_approximate_scorer(self) -> RidgeScorer | None:
        return create_ridge_scorer(self.coders_[0], self.normalize)


@parameters
class ProCRC(AdaptiveClassifier):
    """Probabilistic collaborative representation-based classification (Cai and others, 2016).

    Solves ``((1 + gamma (C - 2)) G + gamma M + alpha I) a = xD'`` for C classes, where G is the
    Gram matrix and M its within-class blocks. Predicts the class with the lowest
    ``|aD - a_k D_k|``.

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
        The ridge penalty. "auto" selects it by cross-validation.
    gamma : float, default=0.001
        The weight of the term that draws each class's reconstruction toward the joint one.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels. `DictionaryClassifier` and `RepresentationClassifier` list the
        other inherited attributes.
    offset_ : float
        The offset in use.
    alpha_ : float
        The penalty in use.

    References
    ----------
    Cai et al. A probabilistic collaborative representation based approach for pattern
    classification. CVPR, 2016.
    """

    alpha: float | str = "auto"
    gamma: float = 0.001

    alpha_: float = field(init=False)

    _auto_parameters: ClassVar[AutoParameters] = {"alpha": AUTO_ALPHA}
    _orthogonalizes_classes = True

    @override
    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        check_number("gamma", self.gamma)

    @override
    def _iter_candidates(self, validation_set: ValidationSet) -> Iterator[Candidate]:
        rule = partial(class_residuals, rule="reconstruction")
        return search_ridge(validation_set, rules={"reconstruction": rule})

    @override
    def _coders(self) -> list[Coder[Any]]:
        n_classes = len(self._enrolled_class_indices)
        # With one class, M equals G and gamma cancels.
        class_weight = self.gamma if n_classes > 1 else 0.0
        gram_weight = 1 + class_weight * (n_classes - 2)
        return [ClassPenaltyRidge(self.alpha_, gram_weight, class_weight)]

    @override
    def _residuals(self, queries: Queries) -> Floats:
        return class_residuals(queries, self._encode_chunk(queries), "reconstruction")
