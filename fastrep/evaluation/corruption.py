"""Pixel noise and block occlusion, for robustness experiments."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrep._core.typing import Floats
from fastrep._core.validation import check_choice, check_finite, check_number, check_samples
from fastrep.datasets import resize_pictures

#: The default `amount` of each kind of corruption.
DEFAULT_AMOUNTS = {
    "gaussian": 0.01,
    "salt-pepper": 0.1,
    "uniform": 0.3,
    "block": 0.3,
    "black-block": 0.3,
    "picture-block": 0.3,
}


class _IntensityRange(NamedTuple):
    """The pixel values that represent black and white."""

    black: float
    white: float

    def normalize_pixels(self, pixels: NDArray[Any]) -> Floats:
        """Map pixel values to intensities from 0 to 1."""
        return (pixels - self.black) / (self.white - self.black)

    def convert_to_pixels(self, intensities: Floats, dtype: np.dtype[Any]) -> Floats:
        """Map intensities, clipped to [0, 1], to pixel values. Round unless `dtype` is a float."""
        pixels = self.black + (self.white - self.black) * intensities.clip(0, 1)
        return pixels if dtype.kind == "f" else pixels.round()


def corrupt(
    X: ArrayLike,
    kind: str,
    amount: float | None = None,
    *,
    occluder: ArrayLike | None = None,
    random_state: int | Sequence[int] | np.random.Generator | None = 0,
) -> NDArray[Any]:
    """Add noise to the samples, or occlude each by a block at a random position.

    Parameters
    ----------
    X : array-like of shape (n_samples, height, width) or (n_samples, n_features)
        Images or, for noise only, vectors. Black and white are 0 and 255 for uint8, and 0 and 1
        if all values lie in that range. Otherwise they are the minimum (or 0, if that is lower)
        and the maximum.
    kind : {"gaussian", "salt-pepper", "uniform", "block", "black-block", "picture-block"}
        The type of corruption. "uniform" replaces random pixels of each sample by uniform noise
        from black to white, as in Wright et al. (2009). The three blocks are squares of uniform
        noise, of black, and of an unrelated image.
    amount : float, optional
        From 0 to 1: the variance of Gaussian noise on an intensity scale of 0 to 1 (default 0.01),
        the fraction of pixels set to black or white (default 0.1), the fraction of pixels replaced
        by uniform noise (default 0.3), or the occluded fraction of the area (default 0.3).
    occluder : array-like of shape (occluder_height, occluder_width), optional
        The unrelated image for "picture-block", which is resized to the block. By default, the
        temple in scikit-learn's sample image ``china.jpg``.
    random_state : int, sequence of int, numpy.random.Generator or None, default=0
        The seed of the noise and of the block positions.

    Returns
    -------
    corrupted : ndarray
        A copy with the shape, dtype and intensity range of `X`.

    Raises
    ------
    ValueError
        If `X` is not finite, if a block is requested for vectors, or if `occluder` is given with
        another `kind` than "picture-block".

    Examples
    --------
    >>> import numpy as np
    >>> from fastrep.evaluation import corrupt
    >>> images = np.full((3, 10, 10), 128, np.uint8)
    >>> occluded = corrupt(images, "black-block", 0.25)
    >>> (occluded == 0).sum(axis=(1, 2)).tolist()
    [25, 25, 25]
    """
    samples = check_samples(X)
    amount = check_corruption(samples, kind, amount, occluder)
    check_finite(samples)
    generator = np.random.default_rng(random_state)
    corrupted = samples.copy()
    if amount == 0:
        return corrupted
    if kind == "gaussian":
        _add_gaussian_noise(corrupted, amount, generator)
    elif kind == "salt-pepper":
        _add_salt_and_pepper_noise(corrupted, amount, generator)
    elif kind == "uniform":
        _add_uniform_noise(corrupted, amount, generator)
    else:
        _add_occlusion(corrupted, kind, amount, occluder, generator)
    return corrupted


def check_corruption(
    X: NDArray[Any], kind: str, amount: float | None, occluder: ArrayLike | None
) -> float:
    """Validate the arguments of `corrupt`, and return `amount` or its default."""
    check_choice("The corruption", kind, DEFAULT_AMOUNTS)
    if amount is None:
        amount = DEFAULT_AMOUNTS[kind]
    check_number("amount", amount, 0, 1)
    if kind.endswith("block") and X.ndim != 3:
        raise ValueError(
            f"The corruption {kind!r} needs images, but the samples are vectors of {X.shape[1]} "
            "features. If they are flattened images, load them with their image_shape."
        )
    if occluder is not None and kind != "picture-block":
        raise ValueError(f"occluder applies only to the corruption 'picture-block', not {kind!r}.")
    return float(amount)


def _add_gaussian_noise(X: NDArray[Any], variance: float, generator: np.random.Generator) -> None:
    """Add noise in place. `variance` refers to an intensity scale of 0 to 1."""
    intensity_range = _infer_intensity_range(X)
    for index, sample in enumerate(X):
        noise = generator.normal(0, math.sqrt(variance), sample.shape)
        intensities = intensity_range.normalize_pixels(sample) + noise
        X[index] = intensity_range.convert_to_pixels(intensities, X.dtype)


def _add_salt_and_pepper_noise(
    X: NDArray[Any], fraction: float, generator: np.random.Generator
) -> None:
    """Set each pixel, with probability `fraction`, to black or white in place."""
    intensity_range = _infer_intensity_range(X)
    for sample in X:
        draws = generator.random(sample.shape)
        sample[draws < fraction] = intensity_range.white
        sample[draws < fraction / 2] = intensity_range.black


def _add_uniform_noise(X: NDArray[Any], fraction: float, generator: np.random.Generator) -> None:
    """Replace `fraction` of each sample's pixels in place. A larger fraction adds to them."""
    intensity_range = _infer_intensity_range(X)
    for sample in X:
        pixel_ranks = generator.permutation(sample.size).reshape(sample.shape)
        is_replaced = pixel_ranks < round(fraction * sample.size)
        intensities = generator.random(sample.shape)[is_replaced]
        sample[is_replaced] = intensity_range.convert_to_pixels(intensities, X.dtype)


def _add_occlusion(
    images: NDArray[Any],
    kind: str,
    area_fraction: float,
    occluder: ArrayLike | None,
    generator: np.random.Generator,
) -> None:
    """Overwrite a block of each image in place."""
    intensity_range = _infer_intensity_range(images)
    block_shape = _compute_block_shape(images.shape[1], images.shape[2], area_fraction)
    block_height, block_width = block_shape
    if kind == "picture-block":
        intensities = _prepare_occluder(occluder, block_shape)
    else:
        intensities = np.zeros(block_shape)
    n_offsets = np.subtract(images.shape[1:], block_shape) + 1
    corners = generator.integers(n_offsets, size=(len(images), 2))
    for image, (top, left) in zip(images, corners, strict=True):
        if kind == "block":
            intensities = generator.random(block_shape)
        pixels = intensity_range.convert_to_pixels(intensities, images.dtype)
        image[top : top + block_height, left : left + block_width] = pixels


def _infer_intensity_range(pixels: NDArray[Any]) -> _IntensityRange:
    if pixels.dtype == np.uint8:
        return _IntensityRange(0.0, 255.0)
    minimum = float(pixels.min())
    maximum = float(pixels.max())
    if minimum >= 0:
        return _IntensityRange(0.0, max(maximum, 1.0))
    return _IntensityRange(minimum, max(maximum, 0.0))


def _compute_block_shape(height: int, width: int, area_fraction: float) -> tuple[int, int]:
    """Return a square that covers `area_fraction`, or a rectangle if no such square fits."""
    area = area_fraction * height * width
    unclipped_height = round(max(math.sqrt(area), area / width))
    block_height = int(np.clip(unclipped_height, 1, height))
    block_width = int(np.clip(round(area / block_height), 1, width))
    return block_height, block_width


def _prepare_occluder(occluder: ArrayLike | None, block_shape: tuple[int, int]) -> Floats:
    """Return the intensities of the occluding image, resized to `block_shape`."""
    image = _load_default_occluder() if occluder is None else np.asarray(occluder)
    resized = resize_pictures([image], block_shape)[0]
    return _infer_intensity_range(image).normalize_pixels(resized)


def _load_default_occluder() -> NDArray[np.uint8]:
    """Return a square grayscale crop of the temple in scikit-learn's sample image."""
    from sklearn.datasets import load_sample_image

    image = load_sample_image("china.jpg")
    height = len(image)
    return image[:, :height].mean(axis=2).astype(np.uint8)
