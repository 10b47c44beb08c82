"""The folds that approximate leave-out scores, for classifiers that must be refitted."""

import math
import zlib
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from fastrep._core.samples import take_rows
from fastrep._core.typing import Booleans, Floats, Indices, SampleMatrix, SampleTable
from fastrep._core.validation import NUMERIC_KINDS, is_sparse
from fastrep.coding.duplicates import compute_fingerprints

# A fold leaves out about a tenth of the gallery. Even if few rows are scored, each subject must be
# present in most folds, since one subject that all impostors resemble sets the false accept rate.
MAX_FOLDS = 10
MIN_FOLDS = 3
# Fewer folds of subjects suffice, since each subject's nearest one stays in the gallery.
MAX_SUBJECT_FOLDS = 6


class CalibrationFold(NamedTuple):
    """The samples that one refit leaves out."""

    #: A mask of the samples of the subjects that are left out entirely.
    is_impostor: Booleans
    #: Rows that are left out while some of their mates remain.
    mated_rows: Indices


def make_group_folds(rows: Indices, groups: Indices, subject_indices: Indices) -> list[Booleans]:
    """Return a mask of the held-out samples for each fold. `rows` are in order of subject.

    The groups of `rows` are assigned round-robin, so that each fold holds out few groups of any one
    subject.
    """
    _, first_indices = np.unique(groups[rows], return_index=True)
    first_rows = rows[np.sort(first_indices)]
    scored_groups = groups[first_rows]
    max_groups_per_subject = np.bincount(subject_indices[first_rows]).max()
    n_folds = max(_count_folds(groups, scored_groups), min(max_groups_per_subject, MAX_FOLDS))
    return [np.isin(groups, scored_groups[fold::n_folds]) for fold in range(n_folds)]


def make_calibration_folds(
    samples: SampleTable, subject_indices: Indices, rows: Indices, mated_rows: Indices
) -> list[CalibrationFold]:
    """Return the folds that leave out the subjects of `rows`, and `mated_rows`.

    `mated_rows`, which are in order of subject, are divided into `MIN_FOLDS` parts. A part joins a
    fold of subjects if it is too small to change their scores, and otherwise has its own fold.
    """
    subjects, row_subjects = np.unique(subject_indices[rows], return_inverse=True)
    parts = [mated_rows[part::MIN_FOLDS] for part in range(min(len(mated_rows), MIN_FOLDS))]
    are_parts_small = all(len(part) * MAX_FOLDS <= len(subject_indices) for part in parts)
    shares_folds = are_parts_small and len(subjects) >= MIN_FOLDS
    n_folds = min(_count_folds(subject_indices, subjects), MAX_SUBJECT_FOLDS)

    fold_indices = _assign_subjects(take_rows(samples, rows), row_subjects, n_folds)
    masks = [np.isin(subject_indices, subjects[fold_indices == fold]) for fold in range(n_folds)]
    if not shares_folds:
        masks = len(parts) * [np.zeros(len(subject_indices), bool)] + masks
    parts += (len(masks) - len(parts)) * [mated_rows[:0]]
    return [
        CalibrationFold(mask, part[~mask[part]]) for mask, part in zip(masks, parts, strict=True)
    ]


def compute_sort_keys(samples: SampleTable) -> Floats:
    """Return a number for each sample that depends only on its values."""
    vectors = _convert_to_vectors(samples)
    if vectors is not None:
        return compute_fingerprints(vectors)
    return np.array(
        [zlib.crc32(ascii(row).encode()) for row in np.asarray(samples).tolist()], float
    )


def _count_folds(groups: Indices, scored_groups: Indices) -> int:
    held_out_fraction = np.isin(groups, scored_groups).mean()
    return min(max(math.ceil(MAX_FOLDS * held_out_fraction), MIN_FOLDS), len(scored_groups))


def _assign_subjects(samples: SampleTable, subjects: Indices, n_folds: int) -> Indices:
    """Return each subject's fold: the smallest that does not hold its nearest subject.

    Subjects in one fold are never compared, which would hide a duplicate identity.
    """
    n_subjects = subjects.max() + 1
    if n_subjects == n_folds:
        return np.arange(n_subjects)
    neighbors = _find_nearest_subjects(samples, subjects)
    fold_by_subject: dict[int, int] = {}
    fold_sizes = [0] * n_folds
    for subject in range(n_subjects):
        excluded_folds = {fold_by_subject.get(neighbor) for neighbor in neighbors[subject]}
        allowed_folds = [fold for fold in range(n_folds) if fold not in excluded_folds]
        fold = min(allowed_folds or range(n_folds), key=fold_sizes.__getitem__)
        fold_by_subject[subject] = fold
        fold_sizes[fold] += 1
    return np.array(list(fold_by_subject.values()))


def _find_nearest_subjects(samples: SampleTable, subjects: Indices) -> dict[int, set[int]]:
    """Link each subject with the one that has the nearest sample by cosine, in both directions."""
    neighbors = defaultdict[int, set[int]](set)
    vectors = _convert_to_vectors(samples)
    if vectors is None:
        return neighbors
    vectors = vectors.astype(np.float64)
    # A Pipeline may accept NaN. Such samples get an arbitrary neighbor.
    with np.errstate(all="ignore"):
        gram = vectors @ vectors.T
        gram = gram.toarray() if is_sparse(gram) else gram
        norms = np.sqrt(gram.diagonal())
        cosines = gram / np.outer(norms, norms)
    cosines[(subjects[:, None] == subjects) | np.isnan(cosines)] = -np.inf
    nearest_rows = cosines.argmax(axis=1)
    order = np.lexsort((-cosines.max(axis=1), subjects))
    _, first_indices = np.unique(subjects[order], return_index=True)
    for subject, neighbor in enumerate(subjects[nearest_rows[order[first_indices]]].tolist()):
        neighbors[subject].add(neighbor)
        neighbors[neighbor].add(subject)
    return neighbors


def _convert_to_vectors(samples: SampleTable) -> SampleMatrix | None:
    """Return one row of numbers for each sample, or None if a Pipeline takes other values."""
    if is_sparse(samples):
        return samples
    array = np.asarray(samples)
    if array.dtype.kind not in NUMERIC_KINDS:
        return None
    return np.ascontiguousarray(array.reshape(len(array), -1))
