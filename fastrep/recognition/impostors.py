"""Samples of subjects who are not enrolled, kept disjoint from the gallery as it changes."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fastrep._core.labels import check_labels
from fastrep._core.samples import count_rows, take_rows
from fastrep._core.typing import Booleans, Indices, Labels, SampleInput, SampleTable
from fastrep._core.validation import NUMERIC_KINDS, check_samples, is_sparse
from fastrep.recognition.enrolled_set import EnrolledSet
from fastrep.recognition.leave_one_out import LeaveOneOutScorer
from fastrep.recognition.log_distance import fit_distance_transform
from fastrep.recognition.mated_pairs import OUTLIER_DEVIATION, SUSPECT_DEVIATION
from fastrep.recognition.tail_model import compute_tail_deviations
from fastrep.recognition.validation import find_constant_samples

#: The minimum number of non-constant samples in `strangers`.
MIN_STRANGERS = 5


class ImpostorSet(NamedTuple):
    """Impostor samples, or None if there are none, and their labels, or None if not known."""

    samples: SampleTable | None = None
    labels: Labels | None = None

    @classmethod
    def from_input(cls, X: SampleInput, y: ArrayLike | None, enrolled_set: EnrolledSet) -> Self:
        """Validate a caller's `strangers`, and skip the constant ones. `X` may be empty."""
        if not count_rows(X):
            return cls()
        samples = enrolled_set.convert_samples(X)
        labels = None if y is None else check_labels(y, count_rows(samples))
        is_usable = ~find_constant_samples(samples)
        if is_usable.sum() < MIN_STRANGERS:
            raise ValueError(
                f"strangers has {is_usable.sum()} samples that are not constant (blank), but a "
                f"threshold needs at least {MIN_STRANGERS}, and a few hundred to be accurate."
            )
        return cls(samples, labels).select_rows(is_usable)

    @classmethod
    def from_state(
        cls, samples: SampleTable | None, labels: ArrayLike | None, enrolled_set: EnrolledSet
    ) -> Self:
        """Validate the impostors from a model file."""
        if samples is None:
            return cls()
        sample_shape = check_samples(samples, "strangers", sparse=True).shape[1:]
        enrolled_shape = enrolled_set.samples.shape[1:]
        if sample_shape != enrolled_shape:
            raise ValueError(
                f"strangers have shape {sample_shape}, but samples have shape {enrolled_shape}"
            )
        return cls(samples, None if labels is None else check_labels(labels, count_rows(samples)))

    def match_labels(self, labels: ArrayLike) -> Booleans:
        """Return a mask of the samples that have one of the `labels`."""
        if self.labels is None:
            return np.zeros(0 if self.samples is None else count_rows(self.samples), bool)
        requested_labels = set(np.ravel(labels).tolist())
        return np.array([label in requested_labels for label in self.labels.tolist()])

    def exclude_subjects(
        self, enrolled_set: EnrolledSet, forgotten_labels: Sequence[Any] = ()
    ) -> Self:
        """Remove the enrolled subjects, found by label or by duplicate sample, and the forgotten.

        With a duplicate go the samples that have its label or, if that is missing or empty, those
        that match its enrolled subject. Forgotten subjects are found by label, and by score.
        """
        if self.samples is None:
            return self
        enrolled_rows = _find_duplicate_rows(self.samples, enrolled_set.samples)
        is_duplicate = enrolled_rows >= 0
        is_excluded = (
            is_duplicate
            | self.match_labels(enrolled_set.labels)
            | self.match_labels(forgotten_labels)
        )
        is_unlabeled = self.match_labels([""]) | (self.labels is None)
        duplicated_rows = enrolled_rows[is_duplicate & is_unlabeled]
        duplicated_labels = set(enrolled_set.labels[duplicated_rows].tolist())
        if self.labels is not None:
            is_excluded |= self.match_labels(self.labels[is_excluded & ~is_unlabeled])

        remaining = self.select_rows(~is_excluded)
        if remaining.samples is None or not (duplicated_labels or forgotten_labels):
            return remaining
        is_mated = _find_mated_samples(
            remaining.samples, enrolled_set, duplicated_labels, set(forgotten_labels)
        )
        if remaining.labels is not None:
            majority_labels = _find_majority_labels(remaining.labels, is_mated)
            is_mated |= remaining.match_labels(majority_labels) & ~is_unlabeled[~is_excluded]
        return remaining.select_rows(~is_mated)

    def select_rows(self, is_selected: Booleans) -> Self:
        """Return a subset. If all rows are selected, `samples` remains the same object."""
        if is_selected.all():
            return self
        if self.samples is None or not is_selected.any():
            return type(self)()
        labels = None if self.labels is None else self.labels[is_selected]
        return type(self)(take_rows(self.samples, np.flatnonzero(is_selected)), labels)


def _find_majority_labels(labels: Labels, is_selected: Booleans) -> Labels:
    """Return the labels of which at least half of the samples are selected."""
    distinct_labels, indices, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return distinct_labels[2 * np.bincount(indices, weights=is_selected) >= counts]


def _find_mated_samples(
    samples: SampleTable,
    enrolled_set: EnrolledSet,
    confirmed_labels: set[Any],
    candidate_labels: set[Any],
) -> Booleans:
    """Return a mask of the samples that score suspiciously high on certain enrolled subjects.

    Those are `confirmed_labels`, known to occur among the samples, and each of `candidate_labels`
    for which some sample's score is an outlier.
    """
    scorer = LeaveOneOutScorer(enrolled_set)
    matched_labels, scores = scorer.enrolled_set.find_best_matches(samples)
    log_distances = fit_distance_transform(scorer, scores).to_log_distances(scores)
    deviations = compute_tail_deviations(log_distances, len(scores))
    outlier_labels = set(matched_labels[deviations > OUTLIER_DEVIATION].tolist())
    present_labels = confirmed_labels | (candidate_labels & outlier_labels)
    matches_present_label = np.array([label in present_labels for label in matched_labels.tolist()])
    return (deviations > SUSPECT_DEVIATION) & matches_present_label


def _find_duplicate_rows(samples: SampleTable, enrolled_samples: SampleTable) -> Indices:
    """Return, for each of `samples`, a row of `enrolled_samples` with equal values, or -1."""
    row_by_hash = {row_hash: row for row, row_hash in enumerate(_hash_rows(enrolled_samples))}
    return np.array([row_by_hash.get(row_hash, -1) for row_hash in _hash_rows(samples)], np.intp)


def _hash_rows(samples: SampleTable) -> Iterator[int]:
    """Hash each sample's values. Numbers are compared as float32, whatever their dtype."""
    for row in samples if is_sparse(samples) else np.asarray(samples):
        values = row.toarray() if is_sparse(row) else np.asarray(row)
        if values.dtype.kind in NUMERIC_KINDS:
            yield hash(values.astype(np.float32).tobytes())
        else:
            yield hash(repr(values.tolist()))
