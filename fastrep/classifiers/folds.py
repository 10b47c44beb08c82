"""Stratified folds that keep near-duplicates together, and do not depend on the order of rows."""

from typing import NamedTuple

import numpy as np

from fastrep._core.typing import Booleans, Floats, Indices, SampleMatrix
from fastrep._core.validation import is_sparse
from fastrep.coding.duplicates import compute_fingerprints

MIN_FOLDS = 3
MAX_FOLDS = 5
MAX_HELD_OUT_SAMPLES = 200
# Two samples of one class are near-duplicates if their distance is at most this fraction of the
# distance to the nearest other class. Either one then gives away the class of the other.
DUPLICATE_DISTANCE_RATIO = 1 / 3
# A squared distance below this fraction of the squared norm is rounding error.
DISTANCE_TOLERANCE = 1e-12


class Fold(NamedTuple):
    """The samples that serve as queries together, and those that the model must not see."""

    query_rows: Indices
    #: One flag for each sample: True for the queries and their near-duplicates.
    is_left_out: Booleans


class SampleOrder(NamedTuple):
    """An order of the samples that depends on their values, not on row order or label names."""

    #: Row indices. The rows of each class are contiguous.
    rows: Indices
    #: The number of rows of each class, in that order.
    class_sizes: Indices

    def select_evenly(self, counts: Indices) -> "SampleOrder":
        """Keep `counts[k]` evenly spaced rows of each class k."""
        classes = np.repeat(np.arange(len(counts)), counts)
        ranks_in_class = np.arange(len(classes)) - (counts.cumsum() - counts)[classes]
        class_offsets = self.class_sizes.cumsum() - self.class_sizes
        sizes = self.class_sizes[classes]
        # The start varies by class, since the order within a class follows the samples' sums.
        steps = (ranks_in_class * sizes + classes % sizes) // counts[classes]
        return SampleOrder(self.rows[class_offsets[classes] + steps], counts[counts > 0])

    def subsample(self, max_rows: int, min_class_size: int) -> tuple["SampleOrder", float]:
        """Keep about `max_rows` rows. Also return the factor by which the kept classes shrank.

        Classes shrink in proportion, down to `min_class_size`. Then entire classes are dropped.
        """
        sizes = self.class_sizes
        proportional_counts = np.ceil(sizes * max_rows / len(self.rows)).astype(np.intp)
        counts = np.minimum(sizes, np.maximum(proportional_counts, min_class_size))
        class_stride = max(round(counts.sum() / max_rows), 1)
        counts[np.arange(len(counts)) % class_stride > 0] = 0
        return self.select_evenly(counts), float(sizes[counts > 0].sum() / counts.sum())

    def select_queries(self) -> Indices:
        """Return about `MAX_HELD_OUT_SAMPLES` rows, equally many of each class where possible.

        Classes of one sample take part only if there is no larger one.
        """
        is_eligible = self.class_sizes >= min(self.class_sizes.max(), 2)
        n_eligible = np.count_nonzero(is_eligible)
        class_stride = -(-n_eligible // MAX_HELD_OUT_SAMPLES)
        is_eligible[np.arange(len(is_eligible)) % class_stride > 0] = False
        max_per_class = -(-MAX_HELD_OUT_SAMPLES // n_eligible)
        return self.select_evenly(np.minimum(self.class_sizes, max_per_class) * is_eligible).rows


def sort_samples(samples: SampleMatrix, classes: Indices) -> SampleOrder:
    """Sort the classes by decreasing size, and break all ties by a hash of the samples' values."""
    rows = samples if is_sparse(samples) else samples.reshape(len(samples), -1)
    by_hash = np.argsort(compute_fingerprints(rows, np.float64), kind="stable")
    _, first_positions, class_sizes = np.unique(
        classes[by_hash], return_index=True, return_counts=True
    )
    class_order = np.lexsort((first_positions, -class_sizes))
    class_ranks = np.argsort(class_order)
    by_class = np.argsort(class_ranks[classes[by_hash]], kind="stable")
    return SampleOrder(by_hash[by_class], class_sizes[class_order])


def find_near_duplicates(
    query_rows: Indices, inner_products: Floats, squared_norms: Floats, classes: Indices
) -> Booleans:
    """Flag each query's near-duplicates, itself included, in an (n_queries, n_samples) array."""
    query_norms = squared_norms[query_rows, None]
    squared_distances = query_norms + squared_norms - 2 * inner_products
    is_same_class = classes[query_rows, None] == classes
    other_distances = np.where(is_same_class, np.inf, squared_distances).min(axis=1, keepdims=True)
    limits = DUPLICATE_DISTANCE_RATIO**2 * other_distances + DISTANCE_TOLERANCE * query_norms
    is_duplicate = is_same_class & (squared_distances <= limits)
    is_duplicate[np.arange(len(query_rows)), query_rows] = True
    return is_duplicate


def make_folds(query_rows: Indices, is_duplicate: Booleans, classes: Indices) -> list[Fold]:
    """Distribute the queries, which are grouped by class, over at most `MAX_FOLDS` folds.

    `is_duplicate` is the result of `find_near_duplicates`. No fold leaves out an entire class, so
    a class of one sample, or of its replicates, supplies no query.
    """
    class_sizes = np.bincount(classes)
    has_mate = is_duplicate.sum(axis=1) < class_sizes[classes[query_rows]]
    if not has_mate.any():
        return []
    query_rows = query_rows[has_mate]
    is_duplicate = is_duplicate[has_mate]
    first_duplicates = is_duplicate[:, query_rows].argmax(axis=1)
    groups = np.unique(first_duplicates, return_inverse=True)[1]
    query_counts = np.bincount(classes[query_rows], minlength=len(class_sizes))
    n_folds = _count_folds(query_counts, class_sizes)
    folds = []
    for fold_index in range(n_folds):
        is_in_fold = groups % n_folds == fold_index
        is_left_out = is_duplicate[is_in_fold].any(axis=0)
        is_emptied = np.bincount(classes[~is_left_out], minlength=len(class_sizes)) == 0
        is_left_out[is_emptied[classes]] = False
        fold_rows = query_rows[is_in_fold & is_left_out[query_rows]]
        if len(fold_rows):
            folds.append(Fold(fold_rows, is_left_out))
    return folds


def _count_folds(query_counts: Indices, class_sizes: Indices) -> int:
    """Return the count at which a fold holds out a fifth of the average class, and a third of any.

    Of a class of under five samples, a fold holds out one.
    """
    has_queries = query_counts > 0
    query_fractions = query_counts[has_queries] / class_sizes[has_queries]
    fold_counts = query_fractions * class_sizes[has_queries].clip(MIN_FOLDS, MAX_FOLDS)
    return max(round(fold_counts.mean()), round(MIN_FOLDS * query_fractions.max()), 1)


def make_class_folds(query_rows: Indices, classes: Indices) -> list[Fold]:
    """Return folds that leave out the entire class of each query, and keep at least two classes."""
    n_classes = classes.max() + 1
    if n_classes < 3:
        return []
    query_classes = classes[query_rows]
    class_ranks = np.append(0, np.cumsum(query_classes[1:] != query_classes[:-1]))
    n_query_classes = class_ranks[-1] + 1
    n_folds = min(-(-MAX_FOLDS * n_query_classes // n_classes), n_query_classes)
    fold_masks = [class_ranks % n_folds == fold_index for fold_index in range(n_folds)]
    return [Fold(query_rows[mask], np.isin(classes, query_classes[mask])) for mask in fold_masks]
