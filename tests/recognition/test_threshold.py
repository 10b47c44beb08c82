"""The tail extrapolation and the score transform, on synthetic distributions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fastrep.recognition.log_distance import LogDistanceTransform
from fastrep.recognition.tail_model import ImpostorTail, MatedSpread

TRANSFORMS = [
    LogDistanceTransform(max_score=0, orthogonal_distance=1),
    LogDistanceTransform(max_score=-0.1, orthogonal_distance=0.9),
    LogDistanceTransform(max_score=5, orthogonal_distance=None),
]


def estimate_log_threshold(log_distances, n_subjects, rate):
    return ImpostorTail.fit(log_distances, n_subjects).compute_quantile(rate)


@pytest.mark.parametrize("n_subjects", [10, 100, 1000])
@pytest.mark.parametrize("requested_rate", [0.01, 0.05])
@pytest.mark.parametrize(("distribution", "min_ratio"), [("laplace", 0.6), ("normal", 0.02)])
def test_false_accept_rate_is_near_or_below_the_requested_rate(
    n_subjects, requested_rate, distribution, min_ratio
):
    draw_log_distances = getattr(np.random.default_rng(0), distribution)
    log_thresholds = [
        estimate_log_threshold(log_distances, n_subjects, requested_rate)
        for log_distances in draw_log_distances(0, 0.1, (200, n_subjects))
    ]
    measured_rate = (draw_log_distances(0, 0.1, (20_000, 1)) < log_thresholds).mean()
    assert min_ratio * requested_rate < measured_rate < 1.3 * requested_rate


@given(
    values=st.lists(st.floats(-9, 1), min_size=1, max_size=80),
    rate=st.floats(1e-4, 0.6),
    offset=st.floats(-9, 9),
)
def test_log_threshold_is_monotonic_in_the_rate_and_shift_equivariant(values, rate, offset):
    log_distances = np.array(values)
    n_subjects = len(log_distances)
    log_threshold = estimate_log_threshold(log_distances, n_subjects, rate)
    assert log_threshold <= estimate_log_threshold(log_distances, n_subjects, 1.5 * rate) + 1e-12
    shifted_threshold = estimate_log_threshold(log_distances + offset, n_subjects, rate)
    assert shifted_threshold == pytest.approx(log_threshold + offset, abs=1e-9)


@given(score=st.floats(-0.99, -0.11), transform=st.sampled_from(TRANSFORMS))
def test_log_distance_transform_round_trips(score, transform):
    [log_distance] = transform.to_log_distances(np.array([score]))
    assert transform.to_score(log_distance) == pytest.approx(score)


@pytest.mark.parametrize("n_subjects", [2, 3, 5])
def test_a_wide_spread_gives_the_prediction_bound_of_students_t(n_subjects):
    log_distances = np.array([-3.0, -2, -1, 0, 1])
    mean_excess = 2 * (2 + 1) / 5
    scale = mean_excess * np.sqrt(np.pi / 2 * n_subjects / (n_subjects - 1))
    unobserved_scale = 0.5 * 2 * np.sqrt(np.pi / 2 / (n_subjects - 1))
    expected = stats.t(n_subjects - 1, loc=-1, scale=np.hypot(scale, unobserved_scale)).ppf(0.01)
    tail = ImpostorTail.fit(log_distances, n_subjects, spread=2)
    assert tail.compute_quantile(0.01) == pytest.approx(expected)


def test_threshold_tightens_with_fewer_subjects_and_with_a_wider_spread():
    log_distances = np.linspace(-0.4, 0.4, 30)
    quantiles = [
        [
            ImpostorTail.fit(log_distances, n_subjects, spread).compute_quantile(0.01)
            for spread in (0.35, 0.4, 0.5)
        ]
        for n_subjects in (2, 3, 5, 10)
    ]
    assert (np.diff(quantiles, axis=0) > 0).all()
    assert (np.diff(quantiles, axis=1) < 0).all()


@given(
    values=st.lists(st.floats(-9, 1), min_size=2, max_size=80),
    spread=st.floats(0, 3),
    mated_bound=st.floats(-12, 1),
    rate=st.floats(1e-9, 0.6),
)
def test_mated_bound_only_tightens_and_preserves_monotonicity(values, spread, mated_bound, rate):
    tail = ImpostorTail.fit(np.array(values), len(values), spread)
    threshold = tail.compute_threshold(rate, mated_bound)
    assert tail.compute_quantile(rate / 1000) - 1e-9 <= threshold <= tail.compute_quantile(rate)
    assert threshold <= tail.compute_threshold(1.5 * rate, mated_bound) + 1e-9


def test_mated_spread_recovers_normal_parameters_and_skips_replicates():
    rng = np.random.default_rng(0)
    log_distances = np.append(rng.normal(-1, 0.2, 5000), rng.normal(-6, 1, 5000))
    subjects = np.arange(10_000) % 10
    spread = MatedSpread.fit(log_distances, subjects, impostor_median=0)
    assert spread == pytest.approx((0.2, stats.norm(-1, 0.2).ppf(0.95)), abs=0.01)
    assert MatedSpread.fit(log_distances - 3, subjects, impostor_median=0) is None
