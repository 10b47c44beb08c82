"""LGR's alignment of images to the gallery."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter, map_coordinates, rotate

import naive_images as naive
from cameras import WARPS, warp_images
from fastrep import LGR
from fastrep.classifiers.lgr import alignment_kernels
from fastrep.classifiers.lgr.alignment import MAX_ANCHORS, Aligner, describe_images, select_anchors


def make_blobs(n_images, sigma, seed=0):
    """Return images of 80x80 pixels with structure at the scale `sigma`, of zero mean."""
    noise = np.random.default_rng(seed).normal(size=(n_images, 80, 80))
    blobs = gaussian_filter(noise, (0, sigma, sigma))
    return blobs / blobs.std(axis=(1, 2), keepdims=True)


def make_subjects(n_subjects, seed):
    """Return one image of each subject. They share a layout, and `seed` selects their noise."""
    layout = 30 * make_blobs(1, 5)
    identities = 10 * make_blobs(n_subjects, 1.5, seed=1)
    return (128 + layout + identities + make_blobs(n_subjects, 0.5, seed)).clip(0, 255)


@given(
    st.tuples(st.integers(1, 12), st.integers(1, 12)),
    st.floats(0.8, 1.2),
    st.floats(-0.4, 0.4),
    st.complex_numbers(max_magnitude=0.2),
)
def test_warp_matches_scipy(shape, scale, angle, offset):
    source = np.random.default_rng(0).random((2, *shape), np.float32)
    factor = scale * np.exp(1j * angle)
    y, x = (
        (indices + 0.5) / side - 0.5 for indices, side in zip(np.indices(shape), shape, strict=True)
    )
    points = factor * (x + 1j * y) + offset + 0.5 + 0.5j
    coordinates = np.array([points.imag * shape[0] - 0.5, points.real * shape[1] - 0.5])
    warped = np.empty_like(source)
    coverage = np.empty(source[0].size, np.float32)
    alignment_kernels._warp_channels(source, factor, offset, warped, coverage)

    last = np.reshape(shape, (2, 1, 1)) - 1
    excess = np.maximum(-coordinates, coordinates - last).clip(0)
    assert_allclose(coverage.reshape(shape), (1 - excess.max(axis=0)).clip(0), atol=1e-5)
    is_reflected_once = (excess <= last).all(axis=0)
    for channel, actual in zip(source, warped, strict=True):
        expected = map_coordinates(channel, coordinates, order=1, mode="mirror")
        assert_allclose(actual[is_reflected_once], expected[is_reflected_once], atol=1e-5)


def test_descriptors_match_the_oracle():
    images = make_blobs(2, 2).astype(np.float32)
    reduced = images.reshape(2, 40, 2, 40, 2).mean(axis=(2, 4))
    padded = np.pad(reduced, ((0, 0), (1, 1), (1, 1)), "edge")
    y_gradients, x_gradients = np.gradient(padded, axis=(1, 2))
    gradients = (x_gradients + 1j * y_gradients)[:, 1:-1, 1:-1]
    directions = gradients / np.hypot(abs(gradients), alignment_kernels.GRADIENT_NOISE_LEVEL)
    signed, doubled = alignment_kernels.DIRECTION_WEIGHT * directions, directions**2
    channels = np.stack([signed.real, signed.imag, doubled.real, doubled.imag], axis=1)
    cell_means = channels.reshape(2, 4, 20, 2, 20, 2).mean(axis=(3, 5))
    fine = gaussian_filter(cell_means, (0, 0, 0.5, 0.5), mode="nearest", truncate=3)
    coarse = gaussian_filter(fine, (0, 0, 3, 3), mode="nearest", truncate=3)
    fine_detail, coarse_detail = (
        abs(images[:, 2 * step :] + images[:, : -2 * step] - 2 * images[:, step:-step]).sum((1, 2))
        for step in (1, 3)
    )
    fields, sharpness = describe_images(images)
    assert_allclose(fields, fine - coarse, atol=1e-5)
    assert_allclose(sharpness, fine_detail / coarse_detail, rtol=1e-5)


@given(st.floats(-15, 15), st.floats(0.85, 1.15), st.tuples(*2 * [st.floats(-10, 10)]))
def test_alignment_undoes_a_similarity_transform(degrees, zoom, shift):
    image = make_blobs(1, 5).astype(np.float32)
    warped = warp_images(image, degrees, zoom, shift).astype(np.float32)
    alignment = Aligner.from_images(image, slide=5).align_images(warped)
    # A shift of one pixel alone would give a larger error.
    errors = (alignment.images - image)[:, 20:60, 20:60]
    assert errors.std() < np.diff(image).std()
    assert alignment.margins < 0


@pytest.mark.parametrize("warp", WARPS)
def test_warped_queries_are_identified_and_score_higher_with_the_search(warp):
    gallery, labels = make_subjects(20, seed=2), np.arange(20)
    queries = WARPS[warp](make_subjects(20, seed=3))
    model = LGR().fit(gallery, labels)
    assert model.score(queries, labels) == 1
    unaligned_scores = LGR(slide=0).fit(gallery, labels).score_samples(queries)
    assert np.median(model.score_samples(queries) - unaligned_scores) > 0


@pytest.mark.parametrize("warp", WARPS)
def test_a_single_image_suffices_as_the_template(warp):
    model = LGR().fit(make_subjects(10, seed=2)[:1], ["enrolled"])
    probes = make_subjects(10, seed=3)
    [mated_score] = model.score_samples(WARPS[warp](probes[:1]))
    assert mated_score > model.score_samples(probes[1:]).max()


def test_warped_gallery_images_are_aligned_to_each_other():
    gallery, labels = make_subjects(20, seed=2), np.arange(20)
    for row, warp in enumerate(WARPS.values()):
        gallery[row] = warp(gallery[[row]])[0]
    assert LGR().fit(gallery, labels).score(make_subjects(20, seed=3), labels) == 1


def test_only_blurred_images_get_a_detail_gain():
    gallery = make_subjects(10, seed=2)
    model = LGR().fit(gallery, np.arange(10))
    blurred = gaussian_filter(gallery, (0, 1.5, 1.5))
    noisy = np.random.default_rng(0).normal(gallery, 10)
    blurred_gains, noisy_gains = (
        model._aligner.align_images(model._extractor._compute_log_images(images)).detail_gains
        for images in (blurred, noisy)
    )
    assert (blurred_gains > 1.3).all()
    assert (noisy_gains == 1).all()


def test_textures_are_only_translated_and_so_keep_their_orientation():
    labels = np.arange(8).repeat(5)
    noise = np.random.default_rng(0).normal(size=(40, 120, 120))
    stripes = 128 + 300 * gaussian_filter(noise, (0, 1, 4))
    images = np.array(
        [
            rotate(image, 15 * k, reshape=False, order=1)
            for image, k in zip(stripes, labels, strict=True)
        ]
    )[:, 20:100, 20:100]
    model = LGR(mirror=0).fit(images[::5], labels[::5])
    queries = np.delete(images, np.s_[::5], axis=0)
    assert model.score(queries, labels[::5].repeat(4)) > 0.9
    log_images = model._extractor._compute_log_images(queries)
    aligned_images = model._aligner.align_images(log_images).images
    for log_image, aligned in zip(log_images, aligned_images, strict=True):
        windows = sliding_window_view(log_image, (60, 60))[::5, ::5]
        assert np.abs(windows - aligned[10:70, 10:70]).max(axis=(2, 3)).min() < 1e-3


def test_slide_0_restores_the_shifted_copies():
    assert LGR().resolve_parameters()["shift"] == 0
    assert LGR(slide=0).resolve_parameters()["shift"] == 10
    assert LGR(slide=0, shift=3).resolve_parameters()["shift"] == 3


def test_anchors_are_independent_of_row_order_and_gray_scale():
    images, _ = naive.make_face_images(30, 3, (16, 16))
    anchor_rows = select_anchors(images)
    assert len(anchor_rows) == MAX_ANCHORS
    order = np.random.default_rng(0).permutation(90)
    assert_array_equal(np.sort(order[select_anchors(images[order] / 255)]), anchor_rows)
    assert_array_equal(select_anchors(images[anchor_rows]), np.arange(MAX_ANCHORS))


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (5, 1), (3, 200), (41, 79)])
@pytest.mark.parametrize("slide", [1, 512])
def test_any_size_gives_finite_residuals(size, slide):
    images = np.random.default_rng(0).integers(0, 256, (4, 30, 30))
    images[0] = 7
    model = LGR(size=size, grid=(1, 1), patch=(1, 1), slide=slide).fit(images, [0, 1, 2, 2])
    assert np.isfinite(model.rank(images, warn_uninformative=False).residuals).all()
    assert np.isfinite(model.held_out_scores(np.arange(4), model.labels_)[1]).all()
