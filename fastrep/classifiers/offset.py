"""The constant feature with which linear codes distinguish x from -x."""

import numpy as np

from fastrep._core.typing import Indices, SampleMatrix
from fastrep._core.validation import is_sparse
from fastrep.classifiers.folds import sort_samples
from fastrep.coding.matrices import flatten_rows, unit_rows

# Data count as centered if the mean cosine between classes is below this.
MAX_CENTERED_COSINE = 0.05
MAX_OFFSET_SAMPLES = 5000


def estimate_offset(samples: SampleMatrix, classes: Indices) -> float:
    """Return the samples' median norm if the classes surround the origin, and otherwise 0."""
    if is_sparse(samples) or samples.dtype.kind in "bu" or samples.min() >= 0:
        return 0.0
    (rows, class_sizes), _ = sort_samples(samples, classes).subsample(MAX_OFFSET_SAMPLES, 1)
    class_offsets = class_sizes.cumsum() - class_sizes
    directions = unit_rows(samples[rows])
    class_means = np.add.reduceat(directions, class_offsets) / class_sizes[:, None]
    n_classes = len(class_means)
    # The sum of the inner products over all ordered pairs of different class means.
    cosine_sum = np.square(class_means.sum(axis=0)).sum() - np.square(class_means).sum()
    if n_classes < 2 or cosine_sum >= MAX_CENTERED_COSINE * n_classes * (n_classes - 1):
        return 0.0
    # Unlike the root of a sum of squares, this form of the norm cannot overflow.
    norms = (directions * samples[rows]).sum(axis=1)
    return float(np.median(norms))


def append_offset(samples: SampleMatrix, offset: float) -> SampleMatrix:
    """Append the constant feature `offset`, unless it is 0. All-zero samples remain zero."""
    if not offset:
        return samples
    rows = flatten_rows(samples)
    return np.column_stack([rows, offset * rows.any(axis=1)])
