"""Alignment of images to a gallery, in pose and in sharpness, at a cost independent of its size.

An image is described by its *orientation field*: the directions of its log intensity's gradients
on a coarse grid. The *template* is the mean field of at most `MAX_ANCHORS` gallery images, the
*anchors*. A search over a grid of similarity transforms finds the best correlation with the
template, and Gauss-Newton steps refine it.

A transform is a pair of complex numbers (factor, offset). It maps a point `x + iy` of the
template's frame to `factor * (x + iy) + offset` in the image. Both span -0.5 to 0.5 on each axis.
"""

import math
import zlib
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastrep._core.typing import Booleans, Floats, Indices
from fastrep.classifiers.lgr.kernel_tables import compute_gaussian_taps

#: Log intensities, of shape (n_images, height, width).
LogImages = NDArray[np.float32]
#: Orientation fields, with the last three axes (channel, row, column). The channels are the real
#: and imaginary parts of the gradient's direction, and of that direction with its angle doubled.
Fields = NDArray[np.float32]
#: One (factor, offset) in each row.
Transforms = NDArray[np.complex128]

#: An image as given, and aligned.
N_VERSIONS = 2
# An added image changes the template, and so every aligned copy in the gallery, with a probability
# of this over the gallery's size.
MAX_ANCHORS = 32
FIELD_SHAPE = (4, 20, 20)
# A field is band-pass filtered with these two deviations, in cells. What varies slowly is lighting.
FIELD_TAPS = (compute_gaussian_taps(0.5), compute_gaussian_taps(3))

# The grid of the search. Its shifts are fractions of a side.
SEARCH_ANGLES = (0, -math.radians(12), math.radians(12))
SEARCH_LOG_SCALES = (0, -0.13, 0.13)
MAX_SHIFT_STEP = 1 / 16
MAX_SHIFT = 1 / 4
# The search discounts a correlation by `exp(-SHIFT_PENALTY * shift)`, since lighting from one side
# resembles a shift.
SHIFT_PENALTY = 1.6

# Below this correlation with the template, tilt and scale would be fitted to noise, and an image
# is only translated. They would also remove what distinguishes textures.
MIN_CORRELATION = 0.35
# An aligned version whose field has this correlation with the template competes on equal terms
# with the image as given. Below it, as for dark images or textures, the transform is often wrong.
RELIABLE_CORRELATION = 0.5
# The margin in mean log distance for each unit of correlation below that.
MARGIN_SLOPE = 0.4

# An image that is less sharp than this quantile of the anchors counts as blurred. The gain on its
# detail is the ratio of the two.
SHARPNESS_QUANTILE = 0.1
MAX_DETAIL_GAIN = 5


class Alignment(NamedTuple):
    """The result of aligning some images.

    Attributes
    ----------
    images : ndarray of shape (n_images, height, width)
        The aligned log intensities.
    detail_gains : ndarray of shape (n_images,)
        The factor on each image's detail that compensates for blur. It is 1 for a sharp image.
    margins : ndarray of shape (n_images,)
        How much closer to a class the aligned image must be than the given one, to be selected.
    """

    images: LogImages
    detail_gains: NDArray[np.float32]
    margins: Floats


def select_anchors(images: NDArray[Any]) -> Indices:
    """Return the rows of a pseudorandom sample of `images`, which depends only on their content.

    These are the images with the `MAX_ANCHORS` lowest hashes (bottom-k sampling). The hash covers
    only which of two adjacent pixels is brighter, so it is the same on any gray scale.
    """
    hashes = [zlib.crc32(np.packbits(image[1:] > image[:-1]).data) for image in images]
    max_hash = np.unique(hashes)[:MAX_ANCHORS][-1]
    return np.flatnonzero(hashes <= max_hash)


class Aligner:
    """Aligns images to anchors that have these orientation `fields` and values of `sharpness`.

    The search starts from each of `search_transforms`.
    """

    def __init__(self, fields: Fields, sharpness: Floats, search_transforms: Transforms) -> None:
        self.fields = fields
        self.sharpness = sharpness
        self.search_transforms = search_transforms
        # Sorting makes the rounding of the mean independent of the anchors' order.
        self.template: Fields = np.sort(fields, axis=0).mean(axis=0)
        self.search_bank = _create_search_bank(self.template, search_transforms)
        self.step_matrix = _compute_step_matrix(self.template)
        self.min_sharpness = np.quantile(sharpness, SHARPNESS_QUANTILE)

    @classmethod
    def from_images(cls, anchors: LogImages, slide: int) -> Self:
        """Create an aligner whose search covers shifts of twice `slide` pixels."""
        return cls(*describe_images(anchors), _list_search_transforms(anchors.shape[1:], slide))

    def exclude_anchors(self, is_excluded: Booleans) -> "Aligner":
        """Return an aligner without some anchors.

        If none would remain, all are kept. That can only raise the score of an excluded image, and
        so a threshold.
        """
        if is_excluded.all() or not is_excluded.any():
            return self
        is_kept = ~is_excluded
        return Aligner(self.fields[is_kept], self.sharpness[is_kept], self.search_transforms)

    def align_images(self, images: LogImages) -> Alignment:
        """Warp each image to the template, and compare its sharpness with the anchors'."""
        from fastrep.classifiers.lgr.alignment_kernels import align_images

        fields, sharpness = describe_images(images)
        aligned_images = np.empty_like(images)
        correlations = np.empty(len(images))
        align_images(
            images,
            fields,
            self.template,
            self.search_bank,
            self.search_transforms,
            self.step_matrix,
            MIN_CORRELATION,
            aligned_images,
            correlations,
        )
        gains = np.minimum(np.maximum(self.min_sharpness / sharpness, 1), MAX_DETAIL_GAIN)
        margins = MARGIN_SLOPE * (RELIABLE_CORRELATION - correlations)
        return Alignment(aligned_images, gains.astype(np.float32), margins)


def describe_images(images: LogImages) -> tuple[Fields, Floats]:
    """Return the orientation field and the sharpness of each image."""
    from fastrep.classifiers.lgr.alignment_kernels import write_descriptors

    fields = np.empty((len(images), *FIELD_SHAPE), np.float32)
    sharpness = np.empty(len(images))
    write_descriptors(images, *FIELD_TAPS, fields, sharpness)
    return fields, sharpness


def _list_search_transforms(size: tuple[int, ...], slide: int) -> Transforms:
    """Return the grid of the search. The identity is first, so that it wins a tie."""
    y_shifts, x_shifts = (_list_shifts(2 * slide / side) for side in size)
    combinations = product(SEARCH_LOG_SCALES, SEARCH_ANGLES, y_shifts, x_shifts)
    log_scales, angles, y, x = np.array(list(combinations)).T
    return np.column_stack([np.exp(log_scales + 1j * angles), x + 1j * y])


def _list_shifts(requested_shift: float) -> list[float]:
    max_shift = min(requested_shift, MAX_SHIFT)
    n_steps = math.ceil(max_shift / MAX_SHIFT_STEP)
    steps = sorted(range(-n_steps, n_steps + 1), key=abs)
    return [max_shift * step / n_steps for step in steps]


def _create_search_bank(template: Fields, transforms: Transforms) -> NDArray[np.float32]:
    """Return the template as each transform would show it, at half resolution and discounted."""
    from fastrep.classifiers.lgr.alignment_kernels import write_search_bank

    bank = np.empty((len(transforms), template.size // 4), np.float32)
    write_search_bank(template, transforms, bank)
    shifts = np.abs(transforms[:, 1].real) + np.abs(transforms[:, 1].imag)
    bank *= np.exp(-SHIFT_PENALTY * shifts)[:, np.newaxis]
    return bank


def _compute_step_matrix(template: Fields) -> NDArray[np.float32]:
    """Return the map from a field's difference from `template` to its Gauss-Newton step.

    The four rows give the real and imaginary parts of the changes in the factor and the offset.
    """
    n_cells = template.shape[1]
    x = (np.arange(n_cells) + 0.5) / n_cells - 0.5
    y = x[:, np.newaxis]
    y_gradients, x_gradients = np.gradient(template.astype(np.float64), 1 / n_cells, axis=(1, 2))
    scaling = x * x_gradients + y * y_gradients
    # A rotation moves the cells, and also turns the directions in them.
    turning = np.array([template[1], -template[0], 2 * template[3], -2 * template[2]])
    rotation = x * y_gradients - y * x_gradients + turning
    # The template itself is a regressor, so that a difference in contrast causes no step.
    jacobian = np.reshape([scaling, rotation, x_gradients, y_gradients, template], (5, -1))
    inverse_hessian = np.linalg.pinv(jacobian @ jacobian.T, hermitian=True)
    return (inverse_hessian[:4] @ jacobian).astype(np.float32)
