"""Open-set identification: a classifier that rejects the queries of unknown subjects."""

from collections.abc import Mapping
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import NotFittedError
from sklearn.utils import Bunch, Tags, get_tags
from typing_extensions import override

from fastrep._core.estimator import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from fastrep._core.state import (
    State,
    check_parameters_unchanged,
    delete_fitted_attributes,
    run_as_transaction,
    run_on_snapshot,
)
from fastrep._core.typing import Booleans, Estimator, Floats, Labels, SampleInput, SampleTable
from fastrep._core.validation import check_number, convert_to_pandas
from fastrep.classifiers import RepresentationClassifier
from fastrep.classifiers.meta_estimators import get_final_estimator, transform_for_final_estimator
from fastrep.recognition.enrolled_set import EnrolledSet, EnrolledSetState, SampleNotes
from fastrep.recognition.impostors import ImpostorSet
from fastrep.recognition.leave_one_out import LeaveOneOutScorer
from fastrep.recognition.review import review_gallery
from fastrep.recognition.threshold import (
    ThresholdParameters,
    compute_threshold,
    is_negligible_growth,
)
from fastrep.recognition.validation import (
    ScoringClassifier,
    clone_scoring_classifier,
    disable_auto_whitening,
    find_constant_samples,
    resolve_unknown_label,
)


class OpenSetState(EnrolledSetState):
    """The saved form of an `OpenSet`. The keys are part of the model file format."""

    #: None, which only a migration writes, requests that the threshold be recomputed.
    threshold: float | None
    strangers: SampleTable | None
    stranger_labels: Labels | None
    notes: dict[str, Any]
    #: The number of samples that were enrolled after the threshold was estimated.
    unseen: int


class OpenSet(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Identify queries that score above a threshold, and give `unknown_label` to the rest.

    The threshold applies to the estimator's `score_samples`, and is estimated again whenever the
    gallery changes. Each enrolled subject is left out in turn to give impostor scores, and the
    threshold is the `false_accept_rate` quantile of their predictive distribution. That is stricter
    for few subjects and, with vectors, for a wide spread within each subject. With one subject, its
    flipped and deformed images serve as impostors; its vectors need `strangers` or a threshold.
    `strangers` can raise the threshold, but never lower it. A constant query is always rejected.

    Parameters
    ----------
    estimator : classifier
        A fastrep classifier, or a Pipeline that ends in one. Any other classifier with
        `score_samples` works too, but cannot rank candidates. Its ``whiten="auto"`` means False.
    false_accept_rate : float, default=0.01
        The fraction of impostor queries that may be accepted, if they resemble the enrolled
        subjects (or `strangers`) as much as those resemble each other. Above 0 and below 1.
    threshold : float, optional
        A fixed threshold, which replaces the estimate from the gallery and `strangers`.
    fallback_threshold : float, optional
        The threshold to use while the gallery gives no estimate, as with one subject's vectors.
    unknown_label : label or "auto", default="auto"
        The label of rejected queries, which must not be a class. "auto" is -1 for numeric labels
        and "unknown" for strings.
    impostor_cosine : (float, float), optional
        The mean and standard deviation of the cosine between unrelated subjects, if the embedder
        is known. The estimate from the gallery is then at most the threshold that this normal
        distribution needs, so that similar subjects, such as relatives, are still identified. One
        subject needs no fallback. The scores must be minus a sine, as for `vector_classifier`.

    Attributes
    ----------
    estimator_ : classifier
        The fitted clone of `estimator`.
    threshold_ : float
        A query is accepted if its score is above this.
    unknown_label_ : label
        The label of rejected queries.
    samples_ : ndarray of shape (n_samples, n_features) or (n_samples, height, width)
        The enrolled samples.
    labels_ : ndarray of shape (n_samples,)
        Their labels.
    strangers_ : ndarray or None
        The most recently passed impostor samples. A subject that is enrolled or forgotten is
        removed from them: by label, by a duplicate sample or by similarity score.
    stranger_labels_ : ndarray or None
        Their labels, if those were passed.
    sample_notes_ : dict of str to list
        The caller's metadata, with one value for each sample, preserved by every change and by
        `save`. A sample without a value has the empty value of its list's type.
    notes_ : dict
        The caller's metadata for the whole model; see `set_notes`.

    Notes
    -----
    A gallery of 400 samples or more keeps its threshold until it has grown by 1 % in samples or by
    10 % in subjects. Every removal estimates it again. A loaded model keeps its saved threshold.

    Subjects are left out by refitting, up to ten times. An estimator avoids that by providing
    ``held_out_scores(rows, groups)``, as `LGR` does.

    Examples
    --------
    >>> import numpy as np
    >>> from fastrep import CRC, OpenSet
    >>> rng = np.random.default_rng(0)
    >>> subjects = rng.normal(size=(12, 64))
    >>> y = np.repeat(np.arange(10), 3)  # subjects 10 and 11 are not enrolled
    >>> X = subjects[y] + rng.normal(scale=0.3, size=(30, 64))
    >>> model = OpenSet(CRC(), false_accept_rate=0.01).fit(X, y)
    >>> model.predict(subjects[8:]).tolist()
    [8, 9, -1, -1]
    >>> model.partial_fit(subjects[[10]], [10]).forget(8).predict(subjects[8:]).tolist()
    [-1, 9, 10, -1]
    """

    # This has the class of `estimator`, with whatever attributes that class defines.
    estimator_: Any
    threshold_: float
    unknown_label_: Any
    samples_: SampleTable
    labels_: Labels
    strangers_: SampleTable | None
    stranger_labels_: Labels | None
    sample_notes_: dict[str, list[Any]]
    notes_: dict[str, Any]
    _enrolled_set: EnrolledSet
    _n_uncalibrated_samples: int

    def __init__(
        self,
        estimator: Estimator,
        *,
        false_accept_rate: float = 0.01,
        threshold: float | None = None,
        fallback_threshold: float | None = None,
        unknown_label: object = "auto",
        impostor_cosine: tuple[float, float] | None = None,
    ) -> None:
        self.estimator = estimator
        self.false_accept_rate = false_accept_rate
        self.threshold = threshold
        self.fallback_threshold = fallback_threshold
        self.unknown_label = unknown_label
        self.impostor_cosine = impostor_cosine

    @run_as_transaction
    def fit(
        self,
        X: SampleInput,
        y: ArrayLike,
        strangers: SampleInput | None = None,
        *,
        stranger_labels: ArrayLike | None = None,
        sample_notes: SampleNotes | None = None,
    ) -> Self:
        """Enroll a new gallery, and estimate its threshold.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or (n_samples, height, width)
            The samples to enroll.
        y : array-like of shape (n_samples,)
            Their labels.
        strangers : array-like, optional
            Impostor samples, of subjects who are not enrolled, in the form of `X`. At least
            `MIN_STRANGERS` must be non-constant.
        stranger_labels : array-like of shape (n_strangers,), optional
            The labels of `strangers`.
        sample_notes : mapping of str to sequence, optional
            Metadata, with one value for each sample.

        Returns
        -------
        self : object
            The fitted model.

        Raises
        ------
        OptionError
            If the gallery is too small to estimate a threshold, and no other source is given.
        """
        delete_fitted_attributes(self)
        enrolled_set = self._create_empty_set().add_samples(X, y, None, sample_notes or {})
        impostors = self._resolve_impostors(strangers, stranger_labels, enrolled_set)
        return self._update_gallery(enrolled_set, impostors)

    @run_as_transaction
    def partial_fit(
        self,
        X: SampleInput,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        strangers: SampleInput | None = None,
        *,
        stranger_labels: ArrayLike | None = None,
        sample_notes: SampleNotes | None = None,
    ) -> Self:
        """Enroll more samples, of enrolled or new subjects.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or (n_samples, height, width)
            The samples to enroll.
        y : array-like of shape (n_samples,)
            Their labels.
        classes : array-like, optional
            Labels that a fastrep classifier adds to `classes_` before they have samples.
        strangers : array-like, optional
            Impostor samples, which replace `strangers_`.
        stranger_labels : array-like of shape (n_strangers,), optional
            The labels of `strangers`.
        sample_notes : mapping of str to sequence, optional
            Metadata, with one value for each sample in `X`.

        Returns
        -------
        self : object
            The updated model.
        """
        is_fitted = self.__sklearn_is_fitted__()
        enrolled_set = self._copy_enrolled_set() if is_fitted else self._create_empty_set()
        enrolled_set = enrolled_set.add_samples(X, y, classes, sample_notes or {})
        impostors = self._resolve_impostors(strangers, stranger_labels, enrolled_set)
        return self._update_gallery(enrolled_set, impostors, is_extension=is_fitted)

    @run_as_transaction
    def forget(
        self,
        labels: ArrayLike,
        strangers: SampleInput | None = None,
        *,
        stranger_labels: ArrayLike | None = None,
    ) -> Self:
        """Remove subjects from the gallery and from `strangers_`.

        Parameters
        ----------
        labels : label or collection of labels
            The subjects to remove. Each must be in `classes_` or `stranger_labels_`.
        strangers : array-like, optional
            Impostor samples, which replace `strangers_`, even if there are none.
        stranger_labels : array-like of shape (n_strangers,), optional
            The labels of `strangers`.

        Returns
        -------
        self : object
            The updated model.
        """
        enrolled_set = self._copy_enrolled_set()
        label_sequence = list(labels) if isinstance(labels, set | frozenset) else labels
        forgotten_labels = np.ravel(np.asarray(label_sequence, dtype=object)).tolist()
        classes = set(self.classes_.tolist())
        # A label that is neither a class nor an impostor's is included, and raises an error.
        gallery_labels = [
            label
            for label in forgotten_labels
            if label in classes or not self._get_impostors().match_labels([label]).any()
        ]
        impostors = self._resolve_impostors(strangers, stranger_labels, enrolled_set)
        enrolled_set = enrolled_set.remove_subjects(gallery_labels)
        # Matching impostors by score needs the previous gallery, which has the forgotten subjects.
        impostors = impostors.exclude_subjects(self._enrolled_set, forgotten_labels)
        return self._update_gallery(enrolled_set, impostors)

    @run_as_transaction
    def remove(self, rows: ArrayLike) -> Self:
        """Remove samples, and the subjects that then have none.

        Parameters
        ----------
        rows : array-like of int or bool
            Indices into `samples_`, or a mask.

        Returns
        -------
        self : object
            The updated model.
        """
        enrolled_set = self._copy_enrolled_set().remove_rows(rows)
        return self._update_gallery(enrolled_set, self._get_impostors())

    @run_as_transaction
    def rename(self, old: object, new: object) -> Self:
        """Change a subject's label.

        Parameters
        ----------
        old : label
            The current label.
        new : label
            The new label. If it is in use, the two subjects are merged.

        Returns
        -------
        self : object
            The updated model.
        """
        enrolled_set = self._copy_enrolled_set().rename_subject(old, new)
        return self._update_gallery(enrolled_set, self._get_impostors())

    @run_as_transaction
    def recalibrate(
        self, strangers: SampleInput | None = None, *, stranger_labels: ArrayLike | None = None
    ) -> Self:
        """Estimate the threshold again, after `set_params` or with other impostors.

        Parameters
        ----------
        strangers : array-like, optional
            Impostor samples, which replace `strangers_`, even if there are none.
        stranger_labels : array-like of shape (n_strangers,), optional
            The labels of `strangers`.

        Returns
        -------
        self : object
            The updated model.
        """
        # Removing no subject rebuilds the classifier with its current parameters.
        enrolled_set = self._copy_enrolled_set().remove_subjects([])
        impostors = self._resolve_impostors(strangers, stranger_labels, enrolled_set)
        return self._update_gallery(enrolled_set, impostors)

    @run_as_transaction
    def set_notes(self, notes: Mapping[str, Any]) -> Self:
        """Replace `notes_`, the caller's metadata, which is saved with the model.

        Parameters
        ----------
        notes : mapping of str to plain values
            The new metadata. `fit` discards it.

        Returns
        -------
        self : object
            The modified model.
        """
        self.notes_ = dict(notes)
        return self

    @run_on_snapshot
    def predict(self, X: SampleInput) -> Labels:
        """Identify or reject each query.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features) or (n_queries, height, width)
            Query samples.

        Returns
        -------
        labels : ndarray of shape (n_queries,)
            The best-matching class of an accepted query, and `unknown_label_` otherwise.
        """
        estimator = self._get_fitted_estimator()
        if isinstance(get_final_estimator(estimator), RepresentationClassifier):
            return self.identify(X, 1).names
        return self._mask_rejected(estimator.predict(convert_to_pandas(X)), self.accepts(X))

    @override
    def score(self, X: SampleInput, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Compute the accuracy of `predict`.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features) or (n_queries, height, width)
            Query samples.
        y : array-like of shape (n_queries,)
            The true labels. An impostor's is `unknown_label_`, which may be of any type.
        sample_weight : array-like of shape (n_queries,), optional
            The weight of each query.

        Returns
        -------
        accuracy : float
            The weighted fraction of correct predictions.
        """
        predicted = self.predict(X).astype(object)
        expected = np.ravel(np.asarray(y, dtype=object))
        if len(predicted) != len(expected):
            raise ValueError(f"X has {len(predicted)} samples but y has {len(expected)} labels.")
        are_both_nan = (predicted != predicted) & (expected != expected)
        weights = None if sample_weight is None else np.ravel(sample_weight)
        return float(np.average((predicted == expected) | are_both_nan, weights=weights))

    @run_on_snapshot
    def accepts(self, X: SampleInput) -> Booleans:
        """Decide whether each query belongs to an enrolled subject.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features) or (n_queries, height, width)
            Query samples.

        Returns
        -------
        accepted : ndarray of shape (n_queries,)
            True if the query scores above `threshold_` and is not constant.
        """
        return self._apply_threshold(X, self.score_samples(X))

    def score_samples(self, X: SampleInput) -> Floats:
        """Compute the similarity scores to which `threshold_` applies.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features) or (n_queries, height, width)
            Query samples.

        Returns
        -------
        scores : ndarray of shape (n_queries,)
            Higher is more similar.
        """
        return self._get_fitted_estimator().score_samples(convert_to_pandas(X))

    @run_on_snapshot
    def identify(self, X: SampleInput, k: int = 5) -> Bunch:
        """Compute decisions, scores and candidate lists in one pass over the queries.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features) or (n_queries, height, width)
            Query samples.
        k : int, default=5
            The maximum number of candidates for each query.

        Returns
        -------
        result : Bunch
            `names`, `accepted` and `scores` are the results of `predict`, `accepts` and
            `score_samples`. `candidates` and `residuals` have shape (n_queries, k), best first,
            and cover rejected queries too.

        Raises
        ------
        ValueError
            If the estimator is not a fastrep classifier, or a Pipeline that ends in one.
        """
        estimator = self._get_fitted_estimator()
        classifier = get_final_estimator(estimator)
        if not isinstance(classifier, RepresentationClassifier):
            raise ValueError(f"{type(classifier).__name__} cannot rank candidates; use predict.")
        features = transform_for_final_estimator(estimator, convert_to_pandas(X))
        ranking = classifier.rank(features, k, warn_uninformative=False)
        is_accepted = self._apply_threshold(X, ranking.scores)
        labels = self._mask_rejected(ranking.candidates[:, 0], is_accepted)
        return Bunch(names=labels, accepted=is_accepted, **ranking)

    @run_on_snapshot
    def predict_top(self, X: SampleInput, k: int = 5) -> tuple[Labels, Floats]:
        """Find the best `k` classes of each query.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features) or (n_queries, height, width)
            Query samples.
        k : int, default=5
            The maximum number of classes for each query.

        Returns
        -------
        labels : ndarray of shape (n_queries, k)
            The labels, best first. All those of a rejected query are `unknown_label_`.
        residuals : ndarray of shape (n_queries, k)
            The residuals of those classes.
        """
        result = self.identify(X, k)
        return self._mask_rejected(result.candidates, result.accepted), result.residuals

    @run_on_snapshot
    def residuals(self, X: SampleInput) -> Floats:
        """Compute the classifier's class residuals, which do not depend on the threshold.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features) or (n_queries, height, width)
            Query samples.

        Returns
        -------
        residuals : ndarray of shape (n_queries, n_classes)
            The residuals in the order of `classes_`. Lower is better.
        """
        estimator = self._get_fitted_estimator()
        classifier: Any = get_final_estimator(estimator)
        return classifier.residuals(transform_for_final_estimator(estimator, convert_to_pandas(X)))

    @run_on_snapshot
    def review(self, rows: ArrayLike | None = None) -> Bunch:
        """Check the gallery by leave-one-out identification of its own samples.

        Parameters
        ----------
        rows : array-like of int, optional
            The rows of `samples_` to check. By default, up to 1000, spread over the subjects.

        Returns
        -------
        result : Bunch
            `tested` lists the rows whose subject has another sample, `ranked_first` whether that
            subject is each one's best candidate, and `named` whether it is also accepted.
            `misfiled` lists the rows that match another subject, and `looks_like` that subject's
            label. `names_nobody` is true if the threshold rejects even the enrolled samples.
        """
        self._get_fitted_estimator()
        row_indices = None
        if rows is not None:
            # Indexing checks the bounds, and resolves negative indices.
            row_indices = np.arange(len(self.labels_))[np.asarray(rows, np.intp)]
        return review_gallery(LeaveOneOutScorer(self._enrolled_set), self.threshold_, row_indices)

    @property
    def classes_(self) -> Labels:
        """The sorted labels of the enrolled subjects."""
        return self._get_fitted_estimator().classes_

    @property
    def n_features_in_(self) -> int:
        """The number of features in a sample."""
        self._get_fitted_estimator()
        return self._enrolled_set.n_features

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The column names, if the enrolled samples were a data frame."""
        self._get_fitted_estimator()
        return self._enrolled_set.feature_names

    @run_on_snapshot
    def export_state(self) -> State:
        """Export the fitted state for a model file.

        Returns
        -------
        state : dict
            The fitted estimator, arrays and plain values. Empty before `fit`.
        """
        if not self.__sklearn_is_fitted__():
            return {}
        check_parameters_unchanged(self, self._fitted_parameters)
        state: OpenSetState = {
            **self._enrolled_set.export_state(),
            "threshold": self.threshold_,
            "strangers": self.strangers_,
            "stranger_labels": self.stranger_labels_,
            "notes": self.notes_,
            "unseen": self._n_uncalibrated_samples,
        }
        return dict(state)

    @run_as_transaction
    def restore_state(self, state: State) -> Self:
        """Validate and restore the fitted state from a model file.

        Parameters
        ----------
        state : dict
            The result of `export_state`, with all its keys. A ``threshold`` of None is recomputed.

        Returns
        -------
        self : object
            The fitted model.
        """
        saved = cast(OpenSetState, state)
        self._validate_parameters()
        enrolled_set = EnrolledSet.from_state(saved)
        threshold = saved["threshold"]
        if threshold is not None and (type(threshold) not in (int, float) or np.isnan(threshold)):
            raise ValueError(f"threshold must be a number, not {threshold!r}")
        impostors = ImpostorSet.from_state(
            saved["strangers"], saved["stranger_labels"], enrolled_set
        )
        check_number("unseen", saved["unseen"], 0, len(enrolled_set.labels), integer=True)
        self._n_uncalibrated_samples = saved["unseen"]
        self.notes_ = dict(saved["notes"])
        if threshold is None:
            threshold = self._compute_threshold(enrolled_set, impostors)
        return self._set_fitted_attributes(enrolled_set, impostors, threshold)

    def _validate_parameters(self) -> ScoringClassifier:
        """Check the parameters, and return an unfitted clone of `estimator`."""
        self._get_threshold_parameters().check_values()
        return disable_auto_whitening(clone_scoring_classifier(self.estimator))

    def _get_threshold_parameters(self) -> ThresholdParameters:
        return ThresholdParameters(
            self.false_accept_rate, self.threshold, self.fallback_threshold, self.impostor_cosine
        )

    def _get_fitted_estimator(self) -> ScoringClassifier:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("This OpenSet is not fitted yet. Call fit first.")
        return self.estimator_

    def _create_empty_set(self) -> EnrolledSet:
        return EnrolledSet(self._validate_parameters())

    def _copy_enrolled_set(self) -> EnrolledSet:
        """Return a copy of the gallery that is safe to change, with the current parameters."""
        self._get_fitted_estimator()
        return self._enrolled_set.copy_with_parameters(self._validate_parameters())

    def _get_impostors(self) -> ImpostorSet:
        if not self.__sklearn_is_fitted__():
            return ImpostorSet()
        return ImpostorSet(self.strangers_, self.stranger_labels_)

    def _resolve_impostors(
        self, samples: SampleInput | None, labels: ArrayLike | None, enrolled_set: EnrolledSet
    ) -> ImpostorSet:
        """Return the impostors that the caller passed, or else the stored ones."""
        if samples is None and labels is not None:
            raise ValueError("stranger_labels was passed without strangers, the labeled samples.")
        if samples is None:
            return self._get_impostors()
        return ImpostorSet.from_input(samples, labels, enrolled_set)

    def _update_gallery(
        self, enrolled_set: EnrolledSet, impostors: ImpostorSet, *, is_extension: bool = False
    ) -> Self:
        """Store a changed gallery and its threshold. An extension only appends samples."""
        # This rejects a class that equals the unknown label, before the costly calibration.
        resolve_unknown_label(self.unknown_label, enrolled_set.estimator.classes_)
        impostors = impostors.exclude_subjects(enrolled_set)
        if is_extension and self._can_reuse_threshold(enrolled_set, impostors):
            self._n_uncalibrated_samples += len(enrolled_set.labels) - len(self.labels_)
            threshold = self.threshold_
        else:
            self._n_uncalibrated_samples = 0
            threshold = self._compute_threshold(enrolled_set, impostors)
        return self._set_fitted_attributes(enrolled_set, impostors, threshold)

    def _can_reuse_threshold(self, extended_set: EnrolledSet, impostors: ImpostorSet) -> bool:
        n_calibrated = len(self.labels_) - self._n_uncalibrated_samples
        return (
            impostors.samples is self.strangers_
            and is_negligible_growth(extended_set.labels, n_calibrated)
            and self._get_threshold_parameters()._asdict() == self._fitted_parameters
            and extended_set.has_same_parameters(self._enrolled_set)
        )

    def _compute_threshold(self, enrolled_set: EnrolledSet, impostors: ImpostorSet) -> float:
        return compute_threshold(enrolled_set, impostors.samples, self._get_threshold_parameters())

    def _set_fitted_attributes(
        self, enrolled_set: EnrolledSet, impostors: ImpostorSet, threshold: float
    ) -> Self:
        self._enrolled_set = enrolled_set
        self.estimator_ = enrolled_set.estimator
        self.samples_ = enrolled_set.samples
        self.labels_ = enrolled_set.labels
        self.sample_notes_ = enrolled_set.sample_notes
        self.strangers_ = impostors.samples
        self.stranger_labels_ = impostors.labels
        self.threshold_ = float(threshold)
        self.unknown_label_, self._output_dtype = resolve_unknown_label(
            self.unknown_label, self.classes_
        )
        self.notes_ = getattr(self, "notes_", {})
        self._fitted_parameters = self._get_threshold_parameters()._asdict()
        return self

    def _apply_threshold(self, X: SampleInput, scores: Floats) -> Booleans:
        return (scores > self.threshold_) & ~find_constant_samples(X)

    def _mask_rejected(self, labels: Labels, is_accepted: Booleans) -> Labels:
        masked_labels = labels.astype(self._output_dtype)
        masked_labels[~is_accepted] = self.unknown_label_
        return masked_labels

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "threshold_")

    @override
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        tags.classifier_tags.poor_score = True
        return tags
