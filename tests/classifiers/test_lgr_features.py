"""LGR's patch features, against the reference implementation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import naive_images as naive
from fastrep import LGR
from fastrep.classifiers.lgr.features import UNIT
from fastrep.classifiers.lgr.parameters import create_extractor, resolve_settings


def make_extractor(**options):
    """Return the extractor and the settings of `LGR(**options)`, without alignment."""
    if "features" not in options:
        options["slide"] = 0
    settings = resolve_settings(LGR(**options).get_params())
    return create_extractor(settings), settings


def extract_float_patches(extractor, image):
    """Return the copies of one image in the layout of the reference implementation."""
    return extractor.extract_copies(image[None], None)[:, 0].swapaxes(0, 1) / UNIT


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"levels": "fixed"},
        {"size": (37, 50), "grid": (5, 4), "patch": (3, 2), "step": (1, 1), "shift": 3},
        {"size": (70, 90), "grid": (1, 2), "patch": (1, 2), "sigmas": (0, 1.3), "shift": 0},
        {"features": "pixels"},
        {"features": "ulbp-labels", "shift": 3},
    ],
)
def test_patches_match_the_oracle(options):
    extractor, settings = make_extractor(**options)
    images, _ = naive.make_face_images(1, 1, settings["size"])
    actual = extract_float_patches(extractor, images[0])
    # In float32, a neighbor that nearly ties with the center pixel may give another label.
    mismatches = np.abs(actual - naive.extract_patches(images[0], settings)) > 0.6 / UNIT
    assert mismatches.mean() < 0.002
    first_copies = extractor.extract_copies(images, None)[:, :, 0]
    assert_array_equal(extractor.extract_patches(images), first_copies)


@given(st.data())
def test_any_geometry_matches_the_oracle(data):
    size = data.draw(st.tuples(st.integers(2, 20), st.integers(2, 20)))
    grid = [data.draw(st.integers(1, min(side, 4))) for side in size]
    extractor, settings = make_extractor(
        size=size,
        grid=grid,
        patch=[data.draw(st.integers(1, n_cells)) for n_cells in grid],
        step=(1, 1),
        shift=data.draw(st.integers(0, min(size) - 1)),
        radii=(data.draw(st.sampled_from([0.5, 1, 25])), 2),
    )
    image = np.random.default_rng(0).integers(0, 256, size, np.uint8)
    actual = extract_float_patches(extractor, image)
    assert_allclose(actual, naive.extract_patches(image, settings), atol=1e-4)


@pytest.mark.parametrize(("width", "n_cells"), [(16, 3), (48, 3), (80, 5), (112, 7)])
def test_rounding_ties_in_cell_weights_match_the_oracle(width, n_cells):
    extractor, settings = make_extractor(
        size=(2, width), grid=(1, n_cells), patch=(1, 1), step=(1, 1), shift=0
    )
    image = np.random.default_rng(0).integers(0, 256, (2, width), np.uint8)
    actual = extract_float_patches(extractor, image)
    assert_allclose(actual, naive.extract_patches(image, settings), atol=1e-4)


def test_a_large_cell_with_a_single_label_does_not_overflow():
    extractor, settings = make_extractor(size=(128, 128), grid=(2, 1), patch=(2, 1), shift=0)
    constant_image = np.full((128, 128), 7, np.uint8)
    actual = extract_float_patches(extractor, constant_image)
    assert_allclose(actual, naive.extract_patches(constant_image, settings), atol=1e-4)


def test_patches_are_invariant_to_the_intensity_scale():
    extractor, _ = make_extractor()
    images, _ = naive.make_face_images(2, 1, (80, 80))
    expected = extractor.extract_patches(images)
    for scaled_images in (images / 255, images.astype(np.uint16) * 257, images * 1e-20):
        actual = extractor.extract_patches(scaled_images)
        assert (actual != expected).mean() < 0.05
        assert_allclose(actual, expected, atol=0.01 * UNIT)


def test_patches_are_robust_to_haze_and_a_dead_pixel():
    extractor, _ = make_extractor()
    images, _ = naive.make_face_images(2, 1, (80, 80))
    expected = extractor.extract_patches(images)
    hazy_images = 0.3 * images + 150
    assert_allclose(extractor.extract_patches(hazy_images), expected, atol=0.01 * UNIT)
    hazy_images[:, 40, 40] = 0
    cosines = np.vecdot(extractor.extract_patches(hazy_images) / UNIT, expected / UNIT)
    assert cosines.mean() > 0.99


def test_equal_settings_share_one_extractor():
    extractor, settings = make_extractor()
    assert create_extractor(dict(settings)) is extractor
    assert create_extractor(settings | {"mirror": 0.0}) is not extractor


def test_patch_boxes_are_in_pixels():
    histogram_extractor, _ = make_extractor()
    assert_allclose(histogram_extractor.boxes[3], [80 / 3, 40, 80 / 3, 40])
    pixel_extractor, _ = make_extractor(features="pixels")
    assert pixel_extractor.boxes.shape == (49, 4)
    assert_array_equal(pixel_extractor.boxes[-2], [60, 50, 20, 20])
