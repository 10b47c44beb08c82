import numpy as np
import pytest

from fastrep.evaluation import corrupt

GRAY_IMAGES = np.full((40, 30, 20), 128, np.uint8)
CORRUPTION_KINDS = ["gaussian", "salt-pepper", "uniform", "block", "black-block", "picture-block"]


@pytest.mark.parametrize(("X", "white"), [(GRAY_IMAGES, 255), (GRAY_IMAGES / 255, 1)])
def test_noise_amount_refers_to_unit_intensity_range(X, white):
    noise = (corrupt(X, "gaussian", 0.01) - X.astype(float)) / white
    assert noise.var() == pytest.approx(0.01, rel=0.05)
    assert noise.mean() == pytest.approx(0, abs=0.003)
    corrupted = corrupt(X, "salt-pepper", 0.1)
    extreme_fractions = [(corrupted == value).mean() for value in (0, white)]
    assert extreme_fractions == pytest.approx([0.05] * 2, abs=0.005)


@pytest.mark.parametrize("area_fraction", [0.1, 0.4, 0.9, 1])
def test_block_is_a_rectangle_of_the_requested_area(area_fraction):
    for is_occluded in corrupt(GRAY_IMAGES, "black-block", area_fraction) == 0:
        block_width = is_occluded.any(axis=0).sum()
        block_height = is_occluded.any(axis=1).sum()
        assert is_occluded.mean() == pytest.approx(area_fraction, abs=0.02)
        assert is_occluded.sum() == block_width * block_height


@pytest.mark.parametrize("shape", [(40, 30, 20), (40, 600)])
def test_uniform_noise_replaces_an_exact_fraction_of_each_sample(shape):
    X = np.full(shape, 0.5)
    corrupted = corrupt(X, "uniform", 0.7)
    is_replaced = (corrupted != 0.5).reshape(40, -1)
    assert is_replaced.sum(axis=1).tolist() == [420] * 40
    assert is_replaced.any(axis=0).all()
    deciles = np.linspace(0, 1, 11)
    assert np.quantile(corrupted[corrupted != 0.5], deciles) == pytest.approx(deciles, abs=0.015)
    less_corrupted = corrupt(X, "uniform", 0.2)
    assert ((less_corrupted == 0.5) | (less_corrupted == corrupted)).all()
    assert corrupt(GRAY_IMAGES, "uniform", 1).std() == pytest.approx(255 / 12**0.5, rel=0.02)


def test_block_position_varies():
    corner_indices = {image.argmin() for image in corrupt(GRAY_IMAGES, "black-block")}
    assert len(corner_indices) > 20


def test_block_contains_uniform_noise_or_the_occluder():
    assert corrupt(GRAY_IMAGES, "block", 1).std() == pytest.approx(255 / 12**0.5, rel=0.02)
    occluder = np.arange(600).reshape(30, 20).astype(np.uint8)
    occluded = corrupt(GRAY_IMAGES, "picture-block", 1, occluder=occluder)
    np.testing.assert_array_equal(occluded[0], occluder)
    assert corrupt(GRAY_IMAGES[:1], "picture-block", 1).std() > 40


@pytest.mark.parametrize("kind", CORRUPTION_KINDS)
def test_corruption_is_seeded_and_does_not_modify_its_input(kind):
    corrupted = corrupt(GRAY_IMAGES, kind, random_state=1)
    same_seed = corrupt(GRAY_IMAGES, kind, random_state=1)
    other_seed = corrupt(GRAY_IMAGES, kind, random_state=2)
    np.testing.assert_array_equal(corrupted, same_seed, strict=True)
    assert (corrupted != other_seed).any()
    np.testing.assert_array_equal(corrupt(GRAY_IMAGES, kind, 0), GRAY_IMAGES, strict=True)
    assert (GRAY_IMAGES == 128).all()


def test_vectors_accept_noise_but_not_blocks():
    vectors = np.random.default_rng(0).normal(size=(50, 8))
    assert corrupt(vectors, "gaussian").min() < -1
    with pytest.raises(ValueError, match="The corruption 'block' needs images"):
        corrupt(vectors, "block")
    with pytest.raises(ValueError, match="amount must be"):
        corrupt(vectors, "gaussian", 30)
