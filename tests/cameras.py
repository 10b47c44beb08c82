"""Real data sets in a fixed order, and simulated cameras for 8-bit images."""

import io
from functools import cache, partial

import numpy as np
from PIL import Image
from scipy.ndimage import affine_transform, gaussian_filter, rotate

from fastrep import load_dataset
from fastrep.datasets import resize_pictures


@cache
def load_sorted_dataset(path, size=(80, 80)):
    """Return the samples sorted by class, their class indices, and their indices within the class.

    Classes are numbered in order of first appearance.
    """
    dataset = load_dataset(path, size=size)
    _, first_rows, label_indices = np.unique(dataset.target, return_index=True, return_inverse=True)
    appearance_ranks = first_rows.argsort().argsort()
    appearance_indices = appearance_ranks[label_indices]
    order = appearance_indices.argsort(kind="stable")
    class_indices = appearance_indices[order]
    class_offsets = class_indices.searchsorted(class_indices)
    return dataset.data[order], class_indices, np.arange(len(order)) - class_offsets


def _compress_jpeg(image):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=15)
    return np.asarray(Image.open(buffer))


def _add_margin(images):
    padded = np.pad(images, ((0, 0), (10, 10), (10, 10)), constant_values=230)
    return resize_pictures(padded, (80, 80))


def warp_images(images, degrees=0, zoom=1, shift=(0, 0)):
    """Tilt and zoom about the center, and shift by (dy, dx) pixels, repeating the edges."""
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    matrix = np.array([[cosine, sine], [-sine, cosine]]) / zoom
    center = (np.array(images.shape[1:]) - 1) / 2
    offset = center - matrix @ (center + shift)
    return np.array(
        [affine_transform(1.0 * image, matrix, offset, mode="nearest") for image in images]
    )


def _warp_in_turn(images):
    warped = np.empty(images.shape)
    for index, options in enumerate(_WARP_OPTIONS.values()):
        rows = slice(index, None, len(_WARP_OPTIONS))
        warped[rows] = warp_images(images[rows], **options)
    return warped


def _apply_distortion(distort, images):
    return np.rint(distort(images)).clip(0, 255).astype(np.uint8)


_WARP_OPTIONS = {
    "tilt": {"degrees": 15},
    "zoom-out": {"zoom": 0.85},
    "zoom-in": {"zoom": 1.15},
    "down": {"shift": (10, 0)},
}
_DISTORTIONS = {
    "clean": lambda X: X,
    "haze": lambda X: 0.5 * X + 80,
    "washed": lambda X: 0.35 * X + 120,
    "bright": lambda X: 255 * (X / 255) ** 0.5,
    "dark": lambda X: 255 * (X / 255) ** 2,
    "blur": lambda X: gaussian_filter(1.0 * X, (0, 1.5, 1.5)),
    "noise": lambda X: np.random.default_rng(0).normal(X, 10),
    "low": lambda X: np.pad(X, ((0, 0), (5, 0), (0, 0)), "edge")[:, :80],
    "loose": _add_margin,
    "warped": _warp_in_turn,
    # No default of the features was tuned on these three.
    "jpeg": lambda X: np.array([_compress_jpeg(image) for image in X]),
    "sidelit": lambda X: X * np.linspace(0.3, 1.6, 80),
    "tilted": lambda X: rotate(1.0 * X, 8, (1, 2), reshape=False, order=1),
}
CAMERAS = {name: partial(_apply_distortion, distort) for name, distort in _DISTORTIONS.items()}
# The camera "warped" applies these in turn, one to each image.
WARPS = {
    name: partial(_apply_distortion, partial(warp_images, **options))
    for name, options in _WARP_OPTIONS.items()
}
