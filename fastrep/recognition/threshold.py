"""Estimation of the decision threshold from a gallery's held-out scores and from given impostors.

`tail_model` states the statistical model, and this module supplies its observations:

- Impostor scores come from enrolled samples with their own subject left out. Pairs of labels that
  seem to share a subject are excluded. A single subject's altered images take their place.
- Mated scores, which give the spread within subjects, come from samples that are left out while
  their mates remain. They are not computed where the kind of sample is known: for images, which the
  model's prior describes, and for an embedder with a known impostor distribution.

That distribution replaces the prior scale. It also bounds the threshold, since relatives resemble
each other more than impostors do.
"""

import math
from typing import NamedTuple

import numpy as np

from fastrep._core.caller_warnings import warn_at_caller
from fastrep._core.typing import Floats, Indices, Labels, SampleTable
from fastrep._core.validation import check_number
from fastrep.exceptions import LookAlikeWarning, OptionError
from fastrep.recognition.enrolled_set import EnrolledSet
from fastrep.recognition.impostor_prior import ImpostorPrior
from fastrep.recognition.leave_one_out import (
    CalibrationScores,
    GalleryTooSmallError,
    LeaveOneOutScorer,
)
from fastrep.recognition.log_distance import (
    MAX_MEDIAN_TO_DISTANCE_RATIO,
    SINE_TRANSFORM,
    LogDistanceTransform,
    fit_distance_transform,
)
from fastrep.recognition.mated_pairs import OUTLIER_DEVIATION, find_non_mated_rows
from fastrep.recognition.tail_model import ImpostorTail, MatedSpread, compute_tail_deviations

# A flipped image is further from its original than most impostors, by about this log distance,
# which includes a margin for the sampling error of a single subject.
FLIPPED_IMAGE_MARGIN = 0.53

# These limit the time of an estimate. The mated rows count toward the first.
MAX_CALIBRATION_ROWS = 300
MAX_MATED_ROWS = 100
MAX_MATED_SUBJECTS = 20
# From this many samples on, a few more hardly change the threshold.
MIN_SAMPLES_FOR_THRESHOLD_REUSE = 400


class ThresholdParameters(NamedTuple):
    """The parameters of `OpenSet` that determine its threshold."""

    false_accept_rate: float
    threshold: float | None
    fallback_threshold: float | None
    impostor_cosine: tuple[float, float] | None

    @property
    def prior(self) -> ImpostorPrior | None:
        if self.impostor_cosine is None:
            return None
        return ImpostorPrior.from_parameter(self.impostor_cosine)

    def check_values(self) -> None:
        check_number("false_accept_rate", self.false_accept_rate, 0, 1, exclude_minimum=True)
        if self.false_accept_rate == 1:
            raise ValueError("false_accept_rate must be below 1; it is a fraction, such as 0.01.")
        if self.threshold is not None:
            check_number("threshold", self.threshold, -np.inf)
        if self.fallback_threshold is not None:
            check_number("fallback_threshold", self.fallback_threshold, -np.inf)
        if self.impostor_cosine is not None:
            ImpostorPrior.from_parameter(self.impostor_cosine)


def compute_threshold(
    enrolled_set: EnrolledSet, impostor_samples: SampleTable | None, parameters: ThresholdParameters
) -> float:
    """Return a fixed threshold, or else the higher of the gallery's and the impostors' estimate."""
    if parameters.threshold is not None:
        return parameters.threshold
    scorer = LeaveOneOutScorer(enrolled_set)
    rate = parameters.false_accept_rate
    prior = parameters.prior
    if prior is not None and not scorer.has_sine_scores:
        raise ValueError("impostor_cosine needs a fastrep classifier, such as LRC.")
    thresholds = []
    try:
        thresholds.append(_estimate_gallery_threshold(scorer, rate, prior))
    except GalleryTooSmallError as error:
        if parameters.fallback_threshold is not None:
            thresholds.append(parameters.fallback_threshold)
        if prior is not None:
            thresholds.append(compute_threshold_bound(prior, len(scorer.subject_labels), rate))
        if not thresholds and impostor_samples is None:
            raise OptionError(
                f"The gallery is too small to estimate a threshold: {error}. Enroll more subjects, "
                "or pass strangers= (samples of subjects who are not enrolled) or threshold=",
                "strangers",
                "threshold",
            ) from error
    if impostor_samples is not None:
        thresholds.append(_estimate_impostor_threshold(scorer, impostor_samples, rate))
    return max(thresholds)


def compute_threshold_bound(
    prior: ImpostorPrior, n_subjects: int, false_accept_rate: float
) -> float:
    """Return the score that `false_accept_rate` of the prior's impostors exceed."""
    return SINE_TRANSFORM.to_score(prior.compute_log_distance(n_subjects, false_accept_rate))


def is_negligible_growth(labels: Labels, n_calibrated: int) -> bool:
    """Test whether a threshold from the first `n_calibrated` samples still suits all `labels`.

    It does if they were many, and the rest adds at most 1 % to them and 10 % to their subjects.
    """
    added_labels = labels[n_calibrated:]
    calibrated_subjects = np.unique(labels[:n_calibrated])
    return (
        n_calibrated >= MIN_SAMPLES_FOR_THRESHOLD_REUSE
        and len(added_labels) <= n_calibrated / 100
        and len(np.setdiff1d(added_labels, calibrated_subjects)) <= len(calibrated_subjects) / 10
    )


def _estimate_impostor_threshold(
    scorer: LeaveOneOutScorer, impostor_samples: SampleTable, false_accept_rate: float
) -> float:
    """Estimate the threshold from real impostors. Each sample counts as one subject."""
    scores = scorer.score_probes(impostor_samples)
    n_samples = len(scores)
    transform = fit_distance_transform(scorer, scores)
    log_distances = transform.to_log_distances(scores)
    deviations = compute_tail_deviations(log_distances, n_samples)
    # The maximum of n exponential variables grows as log(n).
    n_outliers = (deviations > OUTLIER_DEVIATION + math.log(n_samples)).sum()
    if n_outliers:
        warn_at_caller(
            f"{n_outliers} of the strangers' samples score far above the rest, which raises the "
            "threshold. Remove them if they belong to enrolled subjects.",
            LookAlikeWarning,
        )
    tail = ImpostorTail.fit(log_distances, n_samples)
    return transform.to_score(tail.compute_quantile(false_accept_rate))


def _estimate_gallery_threshold(
    scorer: LeaveOneOutScorer, false_accept_rate: float, prior: ImpostorPrior | None
) -> float:
    """Estimate the threshold from the gallery's held-out scores."""
    mated_rows = np.empty(0, np.intp)
    if prior is None and scorer.image_shape is None:
        mated_rows = scorer.select_mated_rows(MAX_MATED_ROWS, MAX_MATED_SUBJECTS)
    rows = scorer.select_rows(MAX_CALIBRATION_ROWS - len(mated_rows))
    n_scored = len(np.unique(scorer.subject_indices[rows]))
    if n_scored < 2:
        return _estimate_single_subject_threshold(scorer, rows, false_accept_rate)

    held_out = scorer.score_for_calibration(rows, mated_rows)
    scores = held_out.impostor_scores
    transform = fit_distance_transform(scorer, scores)
    scores = scores[find_non_mated_rows(scorer, rows, held_out.matched_subjects, scores)]
    if prior is not None:
        n_enrolled = len(scorer.subject_labels)
        return _estimate_bounded_threshold(scores, n_scored, n_enrolled, false_accept_rate, prior)

    log_distances = transform.to_log_distances(scores)
    median = float(np.median(log_distances))
    spread, mated_bound = _measure_mated_spread(scorer, held_out, transform, median)
    tail = ImpostorTail.fit(log_distances, n_scored, spread)
    log_threshold = tail.compute_threshold(false_accept_rate, mated_bound)
    # However heavy the tail, a duplicate of an enrolled sample is identified. That allowance ends
    # at half the distance of the closest impostor.
    closest_impostor = transform.to_log_distances(scores, MAX_MEDIAN_TO_DISTANCE_RATIO**3).min()
    allowance = min(median - math.log(MAX_MEDIAN_TO_DISTANCE_RATIO), closest_impostor - math.log(2))
    return transform.to_score(max(log_threshold, allowance))


def _measure_mated_spread(
    scorer: LeaveOneOutScorer,
    held_out: CalibrationScores,
    transform: LogDistanceTransform,
    impostor_median: float,
) -> tuple[float | None, float]:
    """Return the standard deviation and the upper bound of the mated log distances, if known."""
    if not len(held_out.mated_scores):
        return None, math.inf
    log_distances = transform.to_log_distances(held_out.mated_scores)
    spread = MatedSpread.fit(log_distances, held_out.mated_subjects, impostor_median)
    if spread is None:
        return None, math.inf
    # A probe is further from a subject's only sample than from several, by an unknown amount.
    return spread.standard_deviation, spread.upper_bound if scorer.has_mate.all() else math.inf


def _estimate_bounded_threshold(
    scores: Floats, n_scored: int, n_enrolled: int, false_accept_rate: float, prior: ImpostorPrior
) -> float:
    """Estimate the threshold from the scores of `n_scored` subjects, up to the prior's bound."""
    log_distances = SINE_TRANSFORM.to_log_distances(scores)
    prior_scale = prior.compute_tail_scale(n_enrolled)
    tail = ImpostorTail.fit(log_distances, n_scored, prior_scale=prior_scale)
    estimate = tail.compute_quantile(false_accept_rate)
    bound = prior.compute_log_distance(n_enrolled, false_accept_rate)
    # A few subjects may be dissimilar by chance, so the prior counts as one of the subjects.
    shrunk_estimate = estimate + (bound - estimate) / n_scored
    return SINE_TRANSFORM.to_score(max(shrunk_estimate, bound))


def _estimate_single_subject_threshold(
    scorer: LeaveOneOutScorer, rows: Indices, false_accept_rate: float
) -> float:
    """Return the higher of the thresholds with flipped and with deformed images as impostors.

    Flipped images alone are too distant for tight crops, and deformed ones for images that share a
    frame or a background.
    """
    thresholds = []
    for scores, margin in (
        (scorer.score_flipped_images(rows), FLIPPED_IMAGE_MARGIN),
        (scorer.score_deformed_images(rows), 0),
    ):
        transform = fit_distance_transform(scorer, scores)
        log_distances = transform.to_log_distances(scores)
        log_threshold = ImpostorTail.fit(log_distances, 1).compute_quantile(false_accept_rate)
        thresholds.append(transform.to_score(log_threshold - margin))
    return max(thresholds)
