"""Extraction of unit-norm patch vectors from images, in 16-bit fixed point.

Integers halve the memory of a dictionary and make its inner products exact, so that they do not
depend on the batch, the thread count or the order of enrollment.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from fastrep._core.typing import Floats
from fastrep.classifiers.lgr.alignment import N_VERSIONS, Aligner, LogImages
from fastrep.classifiers.lgr.kernel_tables import (
    PatchLayout,
    TextureDescriptor,
    compute_gaussian_taps,
    create_binning,
)
from fastrep.coding.patch_coding import QueryVersions
from fastrep.coding.patch_products import Patches
from fastrep.features.lbp_sampling import make_ring
from fastrep.features.local_binary_patterns import (
    compute_mirror_permutation,
    get_label_table,
    write_labels,
)

#: A (height, width) or (rows, columns) pair.
Shape = tuple[int, int]
#: Grayscale images of any numeric dtype, with shape (n_images, height, width).
ImageStack = NDArray[Any]

#: The fixed-point value that represents 1. The difference of two patches still fits in 16 bits.
UNIT = 2**14 - 1
#: The time of feature extraction for each pixel, in floating-point operations of a matrix product.
FLOPS_PER_PIXEL = 500
N_LBP_POINTS = 8
# The black level and the contrast are estimated from block means, in which noise averages out.
BLOCKS_PER_SIDE = 20
# The median difference in log intensity between adjacent blocks of a well-exposed face image.
REFERENCE_CONTRAST = 0.1
MIN_CONTRAST = REFERENCE_CONTRAST / 4


class PatchExtractor(ABC):
    """Cuts images of one `size` into patches of `patch` cells of a `grid`, `step` cells apart.

    Attributes
    ----------
    boxes : ndarray of shape (n_patches, 4)
        Each patch's top, left, height and width, in pixels.
    n_features : int
        The dimension of a patch vector.
    n_copies : int
        The number of copies of a gallery image, of which the first is the image as given.
    n_versions : int
        The number of versions of a query, of which the first is the query as given.
    """

    n_features: int
    n_copies: int
    n_versions = 1

    def __init__(self, size: Shape, grid: Shape, patch: Shape, step: Shape) -> None:
        self.size = size
        self.grid = grid
        tops = np.arange(0, grid[0] - patch[0] + 1, step[0])
        lefts = np.arange(0, grid[1] - patch[1] + 1, step[1])
        self.corners = np.column_stack([np.repeat(tops, len(lefts)), np.tile(lefts, len(tops))])
        cell_size = np.divide(size, grid)
        patch_sizes = np.tile(patch * cell_size, (len(self.corners), 1))
        self.boxes = np.hstack([self.corners * cell_size, patch_sizes])

    @abstractmethod
    def extract_patches(self, images: ImageStack) -> Patches:
        """Return the patches of the images as given, shaped (n_patches, n_images, n_features)."""

    @abstractmethod
    def extract_copies(self, images: ImageStack, aligner: Aligner | None) -> Patches:
        """Return gallery atoms, of shape (n_patches, n_images, n_copies, n_features)."""

    def extract_versions(self, images: ImageStack, aligner: Aligner | None) -> QueryVersions:
        """Return the patches of each version of the queries."""
        return QueryVersions(self.extract_patches(images)[:, :, np.newaxis], np.zeros(len(images)))

    def fit_aligner(self, anchor_images: ImageStack) -> Aligner | None:
        """Return the `aligner` for a gallery with these anchors, or None if there is no search."""
        return None

    def _allocate_patches(self, n_images: int, n_shifts: int) -> Patches:
        return np.empty((len(self.boxes), n_images, n_shifts, self.n_features), np.int16)


class PixelExtractor(PatchExtractor):
    """Patches of gray levels or, given a `radius`, of uniform LBP labels.

    The shifted copies are the eight neighboring patches, `shift` pixels away.
    """

    def __init__(
        self, size: Shape, grid: Shape, patch: Shape, step: Shape, shift: int, radius: float | None
    ) -> None:
        super().__init__(size, grid, patch, step)
        self.radius = radius
        height = patch[0] * size[0] // grid[0]
        width = patch[1] * size[1] // grid[1]
        self.layout = PatchLayout(self.corners * size // grid, height, width, float(UNIT))
        offsets = (0, -shift, shift) if shift else (0,)
        self.shifts = np.array([(dy, dx) for dy in offsets for dx in offsets])
        self.n_features = height * width
        self.n_copies = len(self.shifts)

    @override
    def extract_patches(self, images: ImageStack) -> Patches:
        return self._extract_shifted_patches(images, 1)[:, :, 0]

    @override
    def extract_copies(self, images: ImageStack, aligner: Aligner | None) -> Patches:
        return self._extract_shifted_patches(images, self.n_copies)

    def _extract_shifted_patches(self, images: ImageStack, n_shifts: int) -> Patches:
        from fastrep.classifiers.lgr.kernels import write_pixel_patches

        if self.radius is not None:
            labels = np.empty(images.shape, np.uint8)
            write_labels(images, N_LBP_POINTS, self.radius, "u2", labels)
            images = labels
        values = np.array(images, np.float32, order="C")
        patches = self._allocate_patches(len(images), n_shifts)
        write_pixel_patches(values, self.shifts[:n_shifts], self.layout, patches)
        return patches


class HistogramExtractor(PatchExtractor):
    """Patches of uniform LBP histograms, in two channels. `LGR` describes the parameters.

    A gallery image's copies are the image as given, two whose cells are shifted horizontally by
    `shift` pixels unless that is 0, and the aligned image unless `slide` is 0.
    """

    def __init__(
        self,
        size: Shape,
        grid: Shape,
        patch: Shape,
        step: Shape,
        shift: int,
        *,
        radii: tuple[float, float],
        margins: tuple[float, float],
        sigmas: tuple[float, float],
        log_offset: float,
        mirror: float,
        levels: str,
        slide: int,
    ) -> None:
        super().__init__(size, grid, patch, step)
        self.log_offset = log_offset
        self.adaptive = levels == "adaptive"
        self.layout = PatchLayout(self.corners, *patch, float(UNIT))
        self.slide = slide
        self.row_binning = create_binning(size[0], grid[0], 0, lane_bits=32)
        # There are three even if `shift` is 0, so that Numba compiles a single signature.
        self.column_binnings = tuple(
            create_binning(size[1], grid[1], offset, lane_bits=16) for offset in (0, -shift, shift)
        )
        first_channel_bins = compute_mirror_permutation(N_LBP_POINTS)
        second_channel_bins = first_channel_bins + np.uint8(len(first_channel_bins))
        self.descriptor = TextureDescriptor(
            fine_taps=compute_gaussian_taps(sigmas[0]),
            coarse_taps=compute_gaussian_taps(sigmas[1]),
            neighborhoods=tuple(make_ring(N_LBP_POINTS, radius, size[1]) for radius in radii),
            margins=np.array(margins, np.float32),
            pattern_labels=get_label_table(N_LBP_POINTS, "u2"),
            mirror_weight=np.float32(mirror),
            mirror_bins=np.append(first_channel_bins, second_channel_bins),
        )
        self.n_features = patch[0] * patch[1] * len(self.descriptor.mirror_bins)
        self.n_shifts = 3 if shift else 1
        self.n_versions = N_VERSIONS if slide else 1
        self.n_copies = self.n_shifts + self.n_versions - 1

    @override
    def extract_patches(self, images: ImageStack) -> Patches:
        return self._extract_histograms(self._compute_log_images(images))[:, :, 0]

    @override
    def extract_copies(self, images: ImageStack, aligner: Aligner | None) -> Patches:
        log_images = self._compute_log_images(images)
        if aligner is None:
            return self._extract_histograms(log_images, n_shifts=self.n_shifts)
        aligned_images, gains, _ = aligner.align_images(log_images)
        given_copies = self._extract_histograms(log_images, gains, self.n_shifts)
        aligned_copies = self._extract_histograms(aligned_images, gains)
        return np.concatenate([given_copies, aligned_copies], axis=2)

    @override
    def extract_versions(self, images: ImageStack, aligner: Aligner | None) -> QueryVersions:
        if aligner is None:
            return super().extract_versions(images, aligner)
        log_images = self._compute_log_images(images)
        aligned_images, gains, margins = aligner.align_images(log_images)
        versions = np.concatenate([log_images, aligned_images], axis=1).reshape(-1, *self.size)
        patches = self._extract_histograms(versions, gains.repeat(N_VERSIONS))
        return QueryVersions(patches.reshape(len(patches), len(images), N_VERSIONS, -1), margins)

    @override
    def fit_aligner(self, anchor_images: ImageStack) -> Aligner | None:
        if not self.slide:
            return None
        return Aligner.from_images(self._compute_log_images(anchor_images), self.slide)

    def _compute_log_images(self, images: ImageStack) -> LogImages:
        return _normalize_illumination(images, self.log_offset, adaptive=self.adaptive)

    def _extract_histograms(
        self, log_images: LogImages, detail_gains: Floats | None = None, n_shifts: int = 1
    ) -> Patches:
        from fastrep.classifiers.lgr.kernels import write_histogram_patches

        if detail_gains is None:
            detail_gains = np.ones(len(log_images), np.float32)
        patches = self._allocate_patches(len(log_images), n_shifts)
        write_histogram_patches(
            log_images,
            detail_gains,
            self.descriptor,
            self.row_binning,
            self.column_binnings,
            self.layout,
            patches,
        )
        return patches


def _normalize_illumination(images: ImageStack, log_offset: float, *, adaptive: bool) -> LogImages:
    """Return log intensities relative to each image's mean, which are invariant to gain.

    If `adaptive`, the mean of the darkest block is subtracted first, which removes haze and
    brightness offsets. Gamma then scales the logarithms. So does harsh lighting, where some
    differences must stay above the LBP margins. The contrast is therefore corrected only by the
    square root of its ratio to `REFERENCE_CONTRAST`.
    """
    from fastrep.classifiers.lgr.kernels import compute_block_differences, subtract_black_level

    intensities = np.array(images, np.float32, order="C")
    _, height, width = intensities.shape
    block_shape = (max(height // BLOCKS_PER_SIDE, 1), max(width // BLOCKS_PER_SIDE, 1))
    if adaptive:
        subtract_black_level(intensities, block_shape)
    elif images.dtype.kind in "if":
        intensities -= np.minimum(intensities.min(axis=(1, 2), keepdims=True), 0)
    means = intensities.mean(axis=(1, 2), keepdims=True)
    intensities /= np.where(means > 0, means, np.float32(1))
    intensities += np.float32(log_offset)
    log_images = np.log(intensities, out=intensities)
    if adaptive and height > 1:
        differences = compute_block_differences(log_images, block_shape)
        median_index = differences.shape[1] // 2
        differences.partition(median_index)
        contrasts = np.maximum(differences[:, median_index], MIN_CONTRAST)
        log_images *= np.sqrt(REFERENCE_CONTRAST / contrasts)[:, np.newaxis, np.newaxis]
    return log_images
