"""The map between similarity scores and log distances, on which the threshold is modeled."""

import math
from typing import NamedTuple

import numpy as np

from fastrep._core.typing import Floats
from fastrep.recognition.leave_one_out import LeaveOneOutScorer

# Distances are floored, so that a duplicate of an enrolled sample has a finite logarithm.
MAX_MEDIAN_TO_DISTANCE_RATIO = 100
MIN_DISTANCE = 1e-12
# A threshold is rounded up to this many mantissa bits. The others depend on the BLAS, and on which
# subjects were enrolled and then removed.
THRESHOLD_BITS = 30


class LogDistanceTransform(NamedTuple):
    """The map between scores and the logarithm of their distance from `max_score`.

    If `orthogonal_distance` is given, it is the distance of a probe at a right angle to the
    gallery, and distances are proportional to the sine of the angle. The sine saturates near a
    right angle, so the tangent of half the angle replaces it.
    """

    max_score: float
    orthogonal_distance: float | None

    def to_log_distances(
        self, scores: Floats, max_ratio: float = MAX_MEDIAN_TO_DISTANCE_RATIO
    ) -> Floats:
        """Convert scores, and raise distances to at least their median over `max_ratio`."""
        distances = np.maximum(self.max_score - scores, 0)
        if self.orthogonal_distance:
            sines = np.minimum(distances / self.orthogonal_distance, 1)
            distances = sines / (1 + np.sqrt(1 - sines**2))
        min_distance = max(np.median(distances) / max_ratio, MIN_DISTANCE)
        return np.log(np.maximum(distances, min_distance))

    def to_score(self, log_distance: float) -> float:
        """Invert `to_log_distances`, and round up to `THRESHOLD_BITS`."""
        distance = math.exp(log_distance)
        if self.orthogonal_distance:
            distance *= 2 * self.orthogonal_distance / (1 + distance**2)
        mantissa, exponent = math.frexp(self.max_score - distance)
        return math.ldexp(math.ceil(mantissa * 2**THRESHOLD_BITS), exponent - THRESHOLD_BITS)


#: The transform of scores that are minus the sine of an angle.
SINE_TRANSFORM = LogDistanceTransform(max_score=0.0, orthogonal_distance=1.0)


def fit_distance_transform(scorer: LeaveOneOutScorer, scores: Floats) -> LogDistanceTransform:
    """Return the transform under which a self-match, or a higher one of `scores`, is at 0."""
    max_score = max(scorer.self_match_score, scores.max())
    # An orthogonal probe has a residual of 1, and so a score of -1.
    is_sine = scorer.has_sine_scores and -1 < max_score <= 0
    return LogDistanceTransform(max_score, 1 + max_score if is_sine else None)
