"""RRC on samples with a constant background."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastrep.classifiers import RRC
from fastrep.exceptions import UninformativeQueryWarning
from synthetic import make_face_dataset


def make_strokes(n_samples, seed):
    """Return samples that are zero outside 12 of 100 features, which depend on the class."""
    generator = np.random.default_rng(seed)
    y = np.arange(n_samples) % 4
    is_stroke = np.arange(100) // 12 == y[:, None]
    return is_stroke * generator.uniform(0.5, 1, (n_samples, 100)), y


@pytest.mark.parametrize("penalty", ["l1", "l2"])
@pytest.mark.parametrize("background", [0, -1, 2])
def test_constant_background_leaves_the_content_weighted(penalty, background):
    X, y = make_strokes(20, seed=0)
    queries, expected = make_strokes(12, seed=1)
    model = RRC(penalty=penalty).fit(X + background, y)
    assert_array_equal(model.predict(queries + background), expected)
    assert model.feature_weights(queries + background)[queries > 0].mean() > 0.4


@pytest.mark.parametrize("method_name", ["predict", "rank"])
def test_foreground_tau_of_zero_gives_the_zero_codes_of_the_paper(method_name):
    X, y = make_strokes(20, seed=0)
    queries, _ = make_strokes(12, seed=1)
    with pytest.warns(UninformativeQueryWarning, match="12 of 12"):
        getattr(RRC(foreground_tau=0).fit(X, y), method_name)(queries)


@pytest.mark.parametrize("occluder_value", [0, 255])
def test_constant_occluder_has_the_residuals_of_the_paper(occluder_value):
    images, y, queries, _ = make_face_dataset(shape=(12, 12), noise=4)
    queries[:, :4] = occluder_value
    expected = RRC(foreground_tau=0).fit(images, y).residuals(queries)
    assert_array_equal(RRC().fit(images, y).residuals(queries), expected)


def test_usps_digits_have_usable_codes(data_directory):
    with np.load(data_directory / "usps.npz") as file:
        X = file["X"]
        y = file["y"]
    # An all-zero code would give a warning, which is an error here.
    accuracy = RRC().fit(X[:200], y[:200]).score(X[-80:], y[-80:])
    with pytest.warns(UninformativeQueryWarning):
        paper_accuracy = RRC(foreground_tau=0).fit(X[:200], y[:200]).score(X[-80:], y[-80:])
    assert accuracy > paper_accuracy + 0.1
