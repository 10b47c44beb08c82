"""Detection of two labels that share a subject, whose scores are mated and not impostor scores."""

from collections import Counter
from itertools import chain
from typing import NamedTuple

import numpy as np

from fastrep._core.caller_warnings import warn_at_caller
from fastrep._core.typing import Booleans, Floats, Indices, Labels
from fastrep.exceptions import LookAlikeWarning
from fastrep.recognition.leave_one_out import LeaveOneOutScorer
from fastrep.recognition.log_distance import fit_distance_transform
from fastrep.recognition.tail_model import compute_tail_deviations

#: An unordered pair of subject indices.
SubjectPair = frozenset[int]

# Cutoffs for `compute_tail_deviations`: a typical impostor score, one that is examined for a
# labeling error, and one that is very unlikely by chance.
INLIER_DEVIATION = 2
SUSPECT_DEVIATION = 3
OUTLIER_DEVIATION = 6
MAX_MISLABELING_CANDIDATES = 20


def find_non_mated_rows(
    scorer: LeaveOneOutScorer, rows: Indices, matched_subjects: Indices, scores: Floats
) -> Booleans:
    """Return a mask of the `rows` whose match among the other subjects is a real impostor match.

    This warns if an excluded match is an outlier.
    """
    subjects = scorer.subject_indices[rows]
    log_distances = fit_distance_transform(scorer, scores).to_log_distances(scores)
    deviations = compute_tail_deviations(log_distances, len(np.unique(subjects)))
    comparisons = _ImpostorComparisons(rows, subjects, matched_subjects, scores, deviations)
    mated_pairs = _find_duplicate_identities(comparisons)
    mated_pairs |= _find_mislabeled_pairs(scorer, comparisons)
    is_mated = np.array([pair in mated_pairs for pair in comparisons.get_subject_pairs()])
    is_outlier = is_mated & (deviations > OUTLIER_DEVIATION)
    if is_outlier.any():
        _warn_about_mated_pairs(mated_pairs, scorer.subject_labels)
    # If the pairs gave most of the scores, the rest would describe only the most distant subjects.
    return ~is_outlier if 2 * is_mated.sum() > len(rows) else ~is_mated


class _ImpostorComparisons(NamedTuple):
    """Parallel arrays that describe each scored row's best match among the other subjects."""

    rows: Indices
    subjects: Indices
    matched_subjects: Indices
    scores: Floats
    deviations: Floats

    def get_subject_pairs(self, selection: Booleans | slice = slice(None)) -> list[SubjectPair]:
        subjects = self.subjects[selection].tolist()
        matched_subjects = self.matched_subjects[selection].tolist()
        return [frozenset(pair) for pair in zip(subjects, matched_subjects, strict=True)]


def _find_duplicate_identities(comparisons: _ImpostorComparisons) -> set[SubjectPair]:
    """Return the pairs of subjects that are far closer to each other than to any other subject.

    A larger cluster is not returned, since impostors may belong to it too.
    """
    suspect_pairs = set(comparisons.get_subject_pairs(comparisons.deviations > SUSPECT_DEVIATION))
    outlier_pairs = set(comparisons.get_subject_pairs(comparisons.deviations > OUTLIER_DEVIATION))
    pair_counts = Counter(chain.from_iterable(suspect_pairs))
    return {pair for pair in outlier_pairs if all(pair_counts[subject] == 1 for subject in pair)}


def _find_mislabeled_pairs(
    scorer: LeaveOneOutScorer, comparisons: _ImpostorComparisons
) -> set[SubjectPair]:
    """Return the pairs in which a sample matches the other subject, and is an impostor to its own.

    Classes that merely overlap are not returned, since their scores are valid impostor scores.
    """
    rows, subjects, matched_subjects, scores, deviations = comparisons
    suspects = np.flatnonzero((deviations > SUSPECT_DEVIATION) & scorer.has_mate[rows])
    if not len(suspects):
        return set()
    predicted_subjects, _ = scorer.score_without_sample(rows[suspects])
    candidates = suspects[predicted_subjects != subjects[suspects]]
    candidates = candidates[np.argsort(-deviations[candidates])]
    max_inlier_score = scores[deviations <= INLIER_DEVIATION].max()

    mislabeled_pairs: set[SubjectPair] = set()
    for index in candidates[:MAX_MISLABELING_CANDIDATES]:
        pair = frozenset((subjects[index], matched_subjects[index]))
        if pair in mislabeled_pairs:
            continue
        # Without the matched subject, a correctly labeled sample still scores high on its mates.
        is_held_out = scorer.subject_indices == matched_subjects[index]
        is_held_out[rows[index]] = True
        _, [remaining_score] = scorer.score_without_group(
            rows[[index]], is_held_out.astype(np.intp)
        )
        if remaining_score <= max_inlier_score:
            mislabeled_pairs.add(pair)
    return mislabeled_pairs


def _warn_about_mated_pairs(pairs: set[SubjectPair], subject_labels: Labels) -> None:
    descriptions = [
        " and ".join(map(repr, subject_labels[pair].tolist()))
        for pair in sorted(map(sorted, pairs))
    ]
    warn_at_caller(
        f"{', '.join(descriptions)} are far more similar than other subjects, so the threshold was "
        "estimated without their scores against each other. Check for a mislabeled sample, or for "
        "one subject under two labels.",
        LookAlikeWarning,
    )
