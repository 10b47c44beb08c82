"""Scores of a gallery's own samples, each with itself or its entire subject left out."""

from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeGuard

import numpy as np
from numpy.typing import NDArray

from fastrep._core.samples import copy_rows, take_rows
from fastrep._core.typing import Booleans, Floats, Indices, Labels, SampleTable
from fastrep.classifiers.meta_estimators import get_final_estimator
from fastrep.features.deformation import deform_images
from fastrep.recognition.enrolled_set import EnrolledSet, SupportsRank
from fastrep.recognition.folds import compute_sort_keys, make_calibration_folds, make_group_folds
from fastrep.recognition.validation import find_constant_samples

MAX_SELF_MATCH_ROWS = 10


class GalleryTooSmallError(ValueError):
    """The gallery's own samples cannot provide impostor scores."""


class SupportsHeldOutScores(Protocol):
    """A classifier that computes leave-group-out labels and scores without being refitted."""

    def held_out_scores(self, rows: Indices, groups: Indices, /) -> tuple[Labels, Floats]: ...


def _has_held_out_scores(estimator: object) -> TypeGuard[SupportsHeldOutScores]:
    # A third-party wrapper may provide the method through `__getattr__` or `available_if`, which
    # a runtime-checkable protocol does not evaluate from Python 3.12 on.
    return hasattr(estimator, "held_out_scores")


class CalibrationScores(NamedTuple):
    """The held-out scores from which a threshold is estimated."""

    #: For each row that is scored without its subject: the rank-1 subject index, and the score.
    matched_subjects: Indices
    impostor_scores: Floats
    #: For each sample that is scored against its mates: its subject index, and the score.
    mated_subjects: Indices
    mated_scores: Floats


class LeaveOneOutScorer:
    """Scores the enrolled samples as probes.

    Attributes
    ----------
    enrolled_set : EnrolledSet
        A copy of the gallery, with its tuned parameters fixed.
    subject_labels : ndarray of shape (n_subjects,)
        The sorted, distinct labels.
    subject_indices : ndarray of shape (n_samples,)
        Each sample's index in `subject_labels`.
    has_mate : ndarray of shape (n_samples,)
        Whether each sample's subject has another sample.
    has_sine_scores : bool
        Whether the classifier ranks by residual. Its score is then minus the residual of a
        unit-norm probe, which is the sine of an angle.
    """

    def __init__(self, enrolled_set: EnrolledSet) -> None:
        self.enrolled_set = enrolled_set.copy_for_calibration()
        self.subject_labels, self.subject_indices, sample_counts = np.unique(
            enrolled_set.labels, return_inverse=True, return_counts=True
        )
        self.has_mate: Booleans = sample_counts[self.subject_indices] > 1
        self.has_sine_scores = isinstance(get_final_estimator(enrolled_set.estimator), SupportsRank)

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """The shape of a sample, if the samples are images."""
        declared_shape = getattr(self.enrolled_set.estimator, "image_shape_", None)
        sample_shape = declared_shape or self.enrolled_set.samples.shape[1:]
        return sample_shape if len(sample_shape) >= 2 else None

    @cached_property
    def self_match_score(self) -> float:
        """The score of a probe that equals an enrolled sample: the highest among a few rows."""
        rows = self.select_rows(MAX_SELF_MATCH_ROWS)
        if not len(rows):
            rows = np.zeros(1, np.intp)
        return float(self.score_probes(take_rows(self.enrolled_set.samples, rows)).max())

    @cached_property
    def _usable_rows(self) -> Indices:
        """The non-constant rows, in order of subject."""
        return self._sort_by_subject(
            np.flatnonzero(~find_constant_samples(self.enrolled_set.samples))
        )

    def select_rows(self, max_rows: int) -> Indices:
        """Return up to `max_rows` non-constant rows, evenly spaced in order of subject."""
        rows = self._usable_rows
        return self._select_by_content(rows, _select_evenly(len(rows), max_rows))

    def select_mated_rows(self, max_rows: int, max_subjects: int) -> Indices:
        """Return up to `max_rows` non-constant rows, several for each of a few subjects."""
        rows = self._usable_rows
        sample_counts = np.bincount(self.subject_indices[rows])
        subject_offsets = np.cumsum(sample_counts) - sample_counts
        subjects = np.flatnonzero(sample_counts > 1)
        subjects = subjects[_select_evenly(len(subjects), max_subjects)]
        if not len(subjects):
            return rows[:0]
        rows_per_subject = max_rows // len(subjects)
        indices = [
            subject_offsets[subject] + _select_evenly(sample_counts[subject], rows_per_subject)
            for subject in subjects
        ]
        return self._select_by_content(rows, np.concatenate(indices))

    def score_probes(self, probes: SampleTable) -> Floats:
        """Score probes against the entire gallery."""
        return self.enrolled_set.estimator.score_samples(copy_rows(probes))

    def score_flipped_images(self, rows: Indices) -> Floats:
        """Score enrolled images upside down: non-mated probes from the gallery's own camera."""
        return self.score_probes(np.flip(self._take_images(rows), axis=1))

    def score_deformed_images(self, rows: Indices) -> Floats:
        """Score deformations of enrolled images, which keep their layout as an impostor does."""
        return self.score_probes(deform_images(self._take_images(rows)))

    def _take_images(self, rows: Indices) -> NDArray[Any]:
        samples = take_rows(self.enrolled_set.samples, rows)
        if not len(rows):
            raise GalleryTooSmallError("all its samples are constant")
        if self.image_shape is None or not isinstance(samples, np.ndarray):
            raise GalleryTooSmallError("the vectors of a single subject give no impostor scores")
        return samples.reshape(-1, *self.image_shape)

    def score_without_sample(self, rows: Indices) -> tuple[Indices, Floats]:
        """Return each row's rank-1 subject index and score, with that row left out."""
        return self.score_without_group(rows, np.arange(len(self.subject_indices)))

    def score_without_group(self, rows: Indices, groups: Indices) -> tuple[Indices, Floats]:
        """Return each row's rank-1 subject index and score, with the row's group left out.

        `groups` holds a group number for every enrolled sample.
        """
        estimator = self.enrolled_set.estimator
        if _has_held_out_scores(estimator):
            labels, scores = estimator.held_out_scores(rows, groups)
            return np.searchsorted(self.subject_labels, labels), scores
        matched_subjects = np.empty(len(rows), np.intp)
        scores = np.empty(len(rows))
        sorted_rows = self._sort_by_subject(rows)
        for is_held_out in make_group_folds(sorted_rows, groups, self.subject_indices):
            is_in_fold = is_held_out[rows]
            fold_subjects, fold_scores = self._score_fold(is_held_out, rows[is_in_fold])
            matched_subjects[is_in_fold] = fold_subjects
            scores[is_in_fold] = fold_scores
        return matched_subjects, scores

    def score_for_calibration(self, rows: Indices, mated_rows: Indices) -> CalibrationScores:
        """Score `rows` without their subjects, and most `mated_rows` against their mates.

        Both are in order of subject. If the classifier cannot be fitted without `mated_rows`, as
        one that needs two samples of each class, the result has no mated scores.
        """
        if not _has_held_out_scores(self.enrolled_set.estimator):
            if len(mated_rows):
                with suppress(GalleryTooSmallError):
                    return self._calibrate_by_refitting(rows, mated_rows)
            return self._calibrate_by_refitting(rows, mated_rows[:0])
        matched_subjects, impostor_scores = self.score_without_group(rows, self.subject_indices)
        mated_scores = self.score_without_sample(mated_rows)[1] if len(mated_rows) else np.empty(0)
        mated_subjects = self.subject_indices[mated_rows]
        return CalibrationScores(matched_subjects, impostor_scores, mated_subjects, mated_scores)

    def _calibrate_by_refitting(self, rows: Indices, mated_rows: Indices) -> CalibrationScores:
        matched_subjects = np.empty(len(rows), np.intp)
        impostor_scores = np.empty(len(rows))
        mated_subjects = []
        mated_scores = []
        samples = self.enrolled_set.samples
        for fold in make_calibration_folds(samples, self.subject_indices, rows, mated_rows):
            is_held_out = fold.is_impostor.copy()
            is_held_out[fold.mated_rows] = True
            is_in_fold = fold.is_impostor[rows]
            probe_rows = np.concatenate([rows[is_in_fold], fold.mated_rows])
            subjects, scores = self._score_fold(is_held_out, probe_rows)
            n_impostors = is_in_fold.sum()
            matched_subjects[is_in_fold] = subjects[:n_impostors]
            impostor_scores[is_in_fold] = scores[:n_impostors]
            mated_subjects.append(self.subject_indices[fold.mated_rows])
            mated_scores.append(scores[n_impostors:])
        return CalibrationScores(
            matched_subjects,
            impostor_scores,
            np.concatenate(mated_subjects),
            np.concatenate(mated_scores),
        )

    def _score_fold(self, is_held_out: Booleans, rows: Indices) -> tuple[Indices, Floats]:
        """Return each row's rank-1 subject index and score, without the held-out samples."""
        probes = take_rows(self.enrolled_set.samples, rows)
        labels, scores = self._fit_fold(is_held_out).find_best_matches(probes)
        remaining_subjects = self.subject_indices[~is_held_out]
        if np.ptp(remaining_subjects):
            return np.searchsorted(self.subject_labels, labels), scores
        # `_fit_fold` may have given the only subject two arbitrary labels.
        return np.full(len(rows), remaining_subjects[0]), scores

    def _fit_fold(self, is_held_out: Booleans) -> EnrolledSet:
        """Return the gallery without the held-out samples."""
        if self.enrolled_set.is_native:
            return self.enrolled_set.copy_for_calibration().remove_rows(is_held_out)
        try:
            return self.enrolled_set.remove_rows(is_held_out)
        except ValueError as error:
            rows = np.flatnonzero(~is_held_out)
            if len(np.unique(self.subject_indices[rows])) == 1:
                # Many classifiers require two classes, so enroll the subject under two labels.
                with suppress(ValueError):
                    samples = take_rows(self.enrolled_set.samples, np.tile(rows, 2))
                    labels = self.subject_labels[:2].repeat(len(rows))
                    return self.enrolled_set.refit_estimator(samples, labels)
            raise GalleryTooSmallError(
                f"with a subject left out, fitting fails ({error})"
            ) from error

    def _select_by_content(self, rows: Indices, indices: Indices) -> Indices:
        """Index `rows`, which are in order of subject, after sorting each subject's by content.

        The selected samples then do not depend on the order of enrollment.
        """
        subjects = self.subject_indices[rows]
        is_selected_subject = np.isin(subjects, subjects[indices])
        candidates = rows[is_selected_subject]
        if not len(candidates):
            return candidates
        sort_keys = compute_sort_keys(take_rows(self.enrolled_set.samples, candidates))
        order = np.lexsort((sort_keys, subjects[is_selected_subject]))
        sorted_rows = rows.copy()
        sorted_rows[is_selected_subject] = candidates[order]
        return sorted_rows[indices]

    def _sort_by_subject(self, rows: Indices) -> Indices:
        return rows[np.argsort(self.subject_indices[rows], kind="stable")]


def _select_evenly(n_items: int, max_selected: int) -> Indices:
    """Return up to `max_selected` evenly spaced indices below `n_items`."""
    n_selected = min(n_items, max_selected)
    return np.arange(n_selected) * n_items // max(n_selected, 1)
