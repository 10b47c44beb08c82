"""The leave-one-out check of a gallery: which samples are identified, and which are mislabeled."""

import numpy as np
from sklearn.utils import Bunch

from fastrep._core.typing import Indices
from fastrep.recognition.leave_one_out import LeaveOneOutScorer

MAX_REVIEWED_ROWS = 1000
# A match with another subject is reported up to this multiple of the threshold's distance.
MISLABELING_DISTANCE_FACTOR = 1.2


def review_gallery(scorer: LeaveOneOutScorer, threshold: float, rows: Indices | None) -> Bunch:
    """Compute the result of `OpenSet.review`."""
    if rows is None:
        rows = np.sort(scorer.select_rows(MAX_REVIEWED_ROWS))
    tested_rows = rows[scorer.has_mate[rows]]
    if len(tested_rows):
        matched_subjects, scores = scorer.score_without_sample(tested_rows)
    else:
        matched_subjects = np.empty(0, np.intp)
        scores = np.empty(0)
    is_correct = matched_subjects == scorer.subject_indices[tested_rows]

    distances = scorer.self_match_score - scores
    max_distance = MISLABELING_DISTANCE_FACTOR * (scorer.self_match_score - threshold)
    is_suspect = ~is_correct & (distances < max_distance)
    mislabeled_rows, true_subjects = _confirm_mislabeled_rows(
        scorer, tested_rows[is_suspect], matched_subjects[is_suspect]
    )
    return Bunch(
        tested=tested_rows,
        ranked_first=is_correct,
        named=(scores > threshold) & is_correct,
        misfiled=mislabeled_rows,
        looks_like=scorer.subject_labels[true_subjects],
        names_nobody=scorer.self_match_score <= threshold,
    )


def _confirm_mislabeled_rows(
    scorer: LeaveOneOutScorer, rows: Indices, matched_subjects: Indices
) -> tuple[Indices, Indices]:
    """Return the suspect rows, and their matches, that persist with all suspects left out.

    A mislabeled sample also attracts the correctly labeled samples of its true subject. Those
    match their own subject once it is left out.
    """
    labeled_subjects = scorer.subject_indices[rows]
    if not np.isin(matched_subjects, labeled_subjects).any():
        return rows, matched_subjects
    groups = _group_rows(scorer.subject_indices, rows)
    rematched_subjects, _ = scorer.score_without_group(rows, groups)
    is_confirmed = (rematched_subjects != labeled_subjects) & (
        rematched_subjects == matched_subjects
    )
    return rows[is_confirmed], matched_subjects[is_confirmed]


def _group_rows(subject_indices: Indices, rows: Indices) -> Indices:
    """Put `rows` in group -1 and every other sample in a group of its own.

    A subject that would have no sample outside group -1 keeps its first one outside.
    """
    groups = np.arange(len(subject_indices))
    groups[rows] = -1
    subjects, first_rows = np.unique(subject_indices, return_index=True)
    retained_rows = first_rows[~np.isin(subjects, subject_indices[groups >= 0])]
    groups[retained_rows] = retained_rows
    return groups
