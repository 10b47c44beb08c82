"""The statistical model of the threshold: the predictive distribution of an impostor's distance.

All quantities are log distances to the best-matching subject, so the unit of the scores is
irrelevant. The observations are those of enrolled samples with their own subject left out.

1. Below the start of the tail (the median, or a lower quantile for many subjects), the excesses are
   half-normal with an unknown scale (peaks over threshold).
2. The scale has a conjugate prior: `PRIOR_TAIL_SCALE`, which counts as `PRIOR_WEIGHT` subjects.
   It describes face identities, which vary in many dimensions, so that the distances of one subject
   are nearly equal. Where they spread widely, few dimensions matter, and the next subject can be
   anywhere. The weight therefore falls as ``exp(-(spread / PRIOR_SPREAD)**4)``.
3. The excess of a new subject is then Student's t. Its degrees of freedom are the prior's weight
   plus the number of subjects minus 1, up to `MAX_DEGREES_OF_FREEDOM`. Its scale also includes a
   part of the spread, which vanishes as the weight grows. Few subjects with a wide spread thus give
   a wide and heavy tail, and so a strict threshold.

The spread is that of the mated distances, from a held-out sample to its own subject. The threshold
is the impostor quantile at the false accept rate. Distances beyond the mated ones identify hardly
any more probes, so it is tightened toward their `MATED_COVERAGE` quantile. Enrolled samples may be
replicates, and so more alike than probes are. The rate therefore falls by at most a factor that is
large for two or three subjects, whose impostor distances say little, and tends to 1 for many.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri, stdtrit

from fastrep._core.typing import Floats, Indices

# The mean excess that is typical of face images and embeddings, and its weight in subjects.
PRIOR_TAIL_SCALE = 0.095
PRIOR_WEIGHT = 16
# The standard deviation of log distances within a subject at which that weight falls to 1 / e.
PRIOR_SPREAD = 0.29
# A few subjects can be equally far apart by chance. The variation between subjects that they do not
# show is this fraction of the spread within subjects.
SUBJECT_SPREAD_RATIO = 0.5
# Real tails are heavier than a normal one, even if their scale is known.
MAX_DEGREES_OF_FREEDOM = 7
# The tail covers the closer half of the subjects, but no more than this many.
MAX_TAIL_SUBJECTS = 25

MATED_COVERAGE = 0.95
MAX_RATE_REDUCTION = 1000
# With this many subjects, the largest reduction is tenfold. Its logarithm falls as 1 / (n - 1)**2.
TENFOLD_REDUCTION_SUBJECTS = 5
# A sample that is this many times closer to a mate than to the other subjects is a replicate, and
# tells nothing of the spread of new probes.
REPLICATE_DISTANCE_RATIO = 10

# The ratio of a half-normal distribution's scale parameter to its mean.
_HALF_NORMAL_FACTOR = math.sqrt(math.pi / 2)


class MatedSpread(NamedTuple):
    """The log distances of held-out samples to their own subjects."""

    #: The pooled standard deviation within subjects.
    standard_deviation: float
    #: The `MATED_COVERAGE` quantile, and at least the mean of each subject.
    upper_bound: float

    @classmethod
    def fit(cls, log_distances: Floats, subjects: Indices, impostor_median: float) -> Self | None:
        """Return the spread without replicates, or None if no subject has two other distances."""
        is_distinct = log_distances > impostor_median - math.log(REPLICATE_DISTANCE_RATIO)
        log_distances = log_distances[is_distinct]
        _, indices, counts = np.unique(
            subjects[is_distinct], return_inverse=True, return_counts=True
        )
        degrees_of_freedom = len(log_distances) - len(counts)
        if not degrees_of_freedom:
            return None
        subject_means = np.bincount(indices, log_distances) / counts
        sum_of_squares = np.square(log_distances - subject_means[indices]).sum()

        # The upper half alone gives the bound, since similar samples lengthen the lower tail.
        median = np.median(log_distances)
        mean_excess = 2 * np.maximum(log_distances - median, 0).mean()
        quantile = median + ndtri(MATED_COVERAGE) * _HALF_NORMAL_FACTOR * mean_excess
        upper_bound = max(quantile, subject_means.max())
        return cls(math.sqrt(sum_of_squares / degrees_of_freedom), float(upper_bound))


class ImpostorTail(NamedTuple):
    """The predictive distribution of the log distance of a subject that is not enrolled."""

    #: The observed log distances, and the fraction of them that is in the tail.
    log_distances: Floats
    tail_fraction: float
    #: The parameters of Student's t distribution of the excess.
    scale: float
    degrees_of_freedom: float
    n_subjects: int

    @classmethod
    def fit(
        cls,
        log_distances: Floats,
        n_subjects: int,
        spread: float | None = None,
        prior_scale: float = PRIOR_TAIL_SCALE,
    ) -> Self:
        """Fit the log distances of `n_subjects`, with the given `spread` within subjects."""
        tail_fraction = min(MAX_TAIL_SUBJECTS / n_subjects, 0.5)
        tail_start = np.quantile(log_distances, tail_fraction)
        mean_excess = np.maximum(tail_start - log_distances, 0).mean() / tail_fraction
        tail_scale, weight = _compute_predictive_scale(mean_excess, n_subjects, spread, prior_scale)
        scale = _HALF_NORMAL_FACTOR * tail_scale
        degrees_of_freedom = min(weight, MAX_DEGREES_OF_FREEDOM)
        return cls(log_distances, tail_fraction, scale, degrees_of_freedom, n_subjects)

    def compute_quantile(self, rate: float) -> float:
        """Return the log distance within which `rate` of the impostors fall."""
        if rate >= self.tail_fraction:
            return float(np.quantile(self.log_distances, rate))
        tail_start = np.quantile(self.log_distances, self.tail_fraction)
        excess = -stdtrit(self.degrees_of_freedom, rate / self.tail_fraction / 2)
        return float(tail_start - self.scale * excess)

    def compute_threshold(self, rate: float, mated_bound: float) -> float:
        """Return the `rate` quantile, tightened toward the upper bound of the mated distances."""
        exponent = ((TENFOLD_REDUCTION_SUBJECTS - 1) / max(self.n_subjects - 1, 1)) ** 2
        strictest_quantile = self.compute_quantile(rate / min(10**exponent, MAX_RATE_REDUCTION))
        return min(self.compute_quantile(rate), max(mated_bound, strictest_quantile))


def compute_tail_deviations(log_distances: Floats, n_subjects: int) -> Floats:
    """Return how far each log distance is below the median, in robustly estimated tail scales."""
    lower_quartile, median = np.quantile(log_distances, [0.25, 0.5])
    # The mean excess of an exponential tail, which halves over log(2) times that.
    mean_excess = (median - lower_quartile) / math.log(2)
    tail_scale, _ = _compute_predictive_scale(mean_excess, n_subjects, None, PRIOR_TAIL_SCALE)
    return (median - log_distances) / tail_scale


def _compute_predictive_scale(
    mean_excess: float, n_subjects: int, spread: float | None, prior_scale: float
) -> tuple[float, float]:
    """Return the mean excess to expect of a new subject, and its weight in subjects.

    If the `spread` within subjects is not known, `mean_excess` takes its place.
    """
    # One subject gives no distance between subjects.
    data_weight = n_subjects - 1
    if not data_weight:
        return prior_scale, PRIOR_WEIGHT
    relative_spread = (mean_excess if spread is None else spread) / PRIOR_SPREAD
    prior_weight = PRIOR_WEIGHT * math.exp(-(relative_spread**4))
    weight = prior_weight + data_weight
    mean_square = (prior_weight * prior_scale**2 + data_weight * mean_excess**2) / weight
    # The start of the tail has a sampling error too.
    mean_square *= 1 + 1 / data_weight
    if spread is not None:
        mean_square += data_weight * (SUBJECT_SPREAD_RATIO * spread / weight) ** 2
    return math.sqrt(mean_square), weight
