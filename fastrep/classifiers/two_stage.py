"""Classifiers that rank individual samples by their contributions `a_j d_j` to a ridge code."""

from collections.abc import Iterator
from dataclasses import field
from typing import Any, ClassVar

import numpy as np
from typing_extensions import override

from fastrep._core.typing import Booleans, Floats
from fastrep._core.validation import check_number
from fastrep.classifiers.adaptive_classifier import (
    AUTO_ALPHA,
    AUTO_POSITIVE_ALPHA,
    AdaptiveClassifier,
    AutoParameters,
)
from fastrep.classifiers.base import ChunkScores, WarmStart, parameters
from fastrep.classifiers.model_selection import Candidate, ValidationSet
from fastrep.classifiers.parameter_search import (
    RELATIVE_RIDGE_ALPHAS,
    search_ridge,
)
from fastrep.classifiers.ranking import check_count_or_fraction, mask_lowest, resolve_count
from fastrep.classifiers.similarity import compute_signed_similarity
from fastrep.coding.base import Coder
from fastrep.coding.dictionary import Dictionary
from fastrep.coding.lasso import MAX_GRAM_ATOMS
from fastrep.coding.queries import Queries
from fastrep.coding.residuals import atom_residuals, class_residuals
from fastrep.coding.ridge import Ridge


def precompute_gram_for_subsets(dictionary: Dictionary, subset_size: float) -> None:
    """Cache the Gram matrix, if copying its submatrices is faster than computing each one."""
    if dictionary.n_atoms <= MAX_GRAM_ATOMS and subset_size <= 2 * dictionary.n_features:
        dictionary.gram  # noqa: B018


def _compute_min_atom_residuals(queries: Queries, codes: Floats) -> Floats:
    """Return each class's lowest `|x - a_j d_j|`."""
    return _reduce_min_by_class(queries.dictionary, atom_residuals(queries, codes))


def _reduce_min_by_class(dictionary: Dictionary, atom_values: Floats) -> Floats:
    return np.minimum.reduceat(atom_values, dictionary.bounds[:-1], axis=1)


@parameters
class INNC(AdaptiveClassifier):
    """Improved nearest neighbor classification (Xu and others, 2013).

    Codes the query by ridge regression, and predicts the label of the training sample d_j with the
    lowest ``|x - a_j d_j|``.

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
    Xu, Zhu, Chen, Pan. An improvement to the nearest neighbor classifier and face recognition
    experiments. IJICIC, 2013.
    """

    alpha: float | str = "auto"

    alpha_: float = field(init=False)

    _auto_parameters: ClassVar[AutoParameters] = {"alpha": AUTO_ALPHA}

    @override
    def _iter_candidates(self, validation_set: ValidationSet) -> Iterator[Candidate]:
        # The default is a large penalty, under which this is almost the nearest neighbor rule.
        ratios = (10, *RELATIVE_RIDGE_ALPHAS)
        return search_ridge(validation_set, "auto", {"atom": _compute_min_atom_residuals}, ratios)

    @override
    def _coders(self) -> list[Coder[Any]]:
        return [Ridge(self.alpha_)]

    @override
    def _residuals(self, queries: Queries) -> Floats:
        return _compute_min_atom_residuals(queries, self._encode_chunk(queries))


@parameters
class TPTSR(AdaptiveClassifier):
    """Two-phase test sample representation (Xu, Zhang, Yang and Yang, 2011).

    The first phase codes the query by ridge regression, and selects the training samples with the
    lowest ``|x - a_j d_j|``. The second codes it over those candidates, and predicts the class with
    the lowest ``|x - b_k D_k|``.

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
        The ridge penalty, above 0. "auto" selects it by cross-validation.
    n_candidates : int or float, default=0.25
        The number of candidates: a count, or a fraction of the training samples.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels. `DictionaryClassifier` and `RepresentationClassifier` list the
        other inherited attributes.
    offset_ : float
        The offset in use.
    alpha_ : float
        The penalty in use.
    n_candidates_ : int
        The number of candidate samples.

    References
    ----------
    Xu, Zhang, Yang, Yang. A two-phase test sample sparse representation method for use with face
    recognition. IEEE TCSVT, 2011.
    """

    alpha: float | str = "auto"
    n_candidates: int | float = 0.25

    alpha_: float = field(init=False)
    n_candidates_: int = field(init=False)

    _auto_parameters: ClassVar[AutoParameters] = {"alpha": AUTO_POSITIVE_ALPHA}
    _residuals_are_distances = True
    _scratch_factor = 3

    @override
    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        check_count_or_fraction("n_candidates", self.n_candidates)

    @override
    def _iter_candidates(self, validation_set: ValidationSet) -> Iterator[Candidate]:
        return search_ridge(validation_set)

    @override
    def _coders(self) -> list[Coder[Any]]:
        return [Ridge(self.alpha_)]

    @override
    def _build_model(self, warm_start: WarmStart) -> None:
        super()._build_model(warm_start)
        self.n_candidates_ = resolve_count(self.n_candidates, len(self.labels_))
        precompute_gram_for_subsets(self.dictionary_, self.n_candidates_)

    def _select_candidates(self, queries: Queries) -> Booleans:
        distances = atom_residuals(queries, self.coders_[0].encode(queries))
        return mask_lowest(distances, self.n_candidates_)

    @override
    def _encode_chunk(self, queries: Queries) -> Floats:
        return self.coders_[0].encode_subset(queries, self._select_candidates(queries))


@parameters
class CFKNNC(TPTSR):
    """Coarse-to-fine k-nearest-neighbor classification (Xu and others, 2013).

    After the two phases of `TPTSR`, the candidates with the lowest ``|x - b_j d_j|`` vote. A
    class's residual is the number of votes for other classes, plus a tie-breaking fraction that
    grows with the distance of its nearest candidate.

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
        The ridge penalty, above 0. "auto" selects it by cross-validation.
    n_candidates : int or float, default=0.25
        The number of candidates: a count, or a fraction of the training samples.
    n_neighbors : int, default=3
        The number of candidates that vote.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels. `DictionaryClassifier` and `RepresentationClassifier` list the
        other inherited attributes.
    offset_ : float
        The offset in use.
    alpha_ : float
        The penalty in use.
    n_candidates_ : int
        The number of candidate samples.

    Notes
    -----
    The default number of neighbors is not from the paper.

    References
    ----------
    Xu et al. Coarse to fine K nearest neighbor classifier. Pattern Recognition Letters, 2013.
    """

    n_neighbors: int = 3

    @override
    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        check_number("n_neighbors", self.n_neighbors, 1, integer=True)

    @override
    def _score_chunk(self, queries: Queries) -> ChunkScores:
        is_candidate = self._select_candidates(queries)
        codes = self.coders_[0].encode_subset(queries, is_candidate)
        distances = atom_residuals(queries, codes)
        query_norms = np.sqrt(queries.energies + (queries.energies == 0))[:, None]
        # Distances mapped to [0, 1), so that they never outweigh a vote.
        bounded_distances = np.where(is_candidate, distances / (query_norms + distances), 1)
        n_voters = min(self.n_neighbors, self.n_candidates_)
        is_voter = mask_lowest(bounded_distances, n_voters)
        votes = self.dictionary_.sum_by_class(is_voter.astype(float))
        return ChunkScores(
            n_voters - votes + _reduce_min_by_class(self.dictionary_, bounded_distances),
            lambda: compute_signed_similarity(queries, class_residuals(queries, codes)),
        )
