"""The Numba kernels that turn images into patch vectors.

They follow the conventions of `fastrep.features.numba_kernels`. The module is imported on first
use, because importing Numba is slow.

The histogram features are uniform local binary patterns (LBP) of a Gaussian-smoothed channel and a
difference-of-Gaussians channel. Labels are binned into cells with bilinear weights. A patch is the
concatenation of the square roots of its cells' histograms (the Hellinger map), scaled to unit norm.
"""

import functools

import numpy as np

from fastrep.classifiers.lgr.kernel_tables import AxisBinning, PatchLayout, TextureDescriptor
from fastrep.features.numba_kernels import (
    BLOCK_PIXELS,
    Array,
    kernel,
    label_image,
    pad_image,
    unsigned,
)


@kernel
def _get_tap(taps: Array, index: int, step: int) -> tuple[np.uint64, np.uint64, np.float32]:
    """Return the offsets of a tap's two inputs, and its weight, which is 0 past the last tap."""
    radius = len(taps) - 1
    weight = taps[index] if index <= radius else np.float32(0)
    distance = min(index, radius)
    return unsigned((radius - distance) * step), unsigned((radius + distance) * step), weight


@kernel
def _convolve_symmetric(source: Array, step: int, taps: Array, out: Array) -> None:
    """Apply a symmetric filter, given from its center outward, to entries `step` apart."""
    center = unsigned((len(taps) - 1) * step)
    center_weight = taps[0]
    size = unsigned(len(out))
    for i in range(size):
        out[i] = center_weight * source[center + i]
    # The loop is unrolled to three taps for each pass over `out`.
    for index in range(1, len(taps), 3):
        before_0, after_0, weight_0 = _get_tap(taps, index, step)
        before_1, after_1, weight_1 = _get_tap(taps, index + 1, step)
        before_2, after_2, weight_2 = _get_tap(taps, index + 2, step)
        for i in range(size):
            total = weight_0 * (source[before_0 + i] + source[after_0 + i])
            total += weight_1 * (source[before_1 + i] + source[after_1 + i])
            total += weight_2 * (source[before_2 + i] + source[after_2 + i])
            out[i] += total


@kernel
def blur_image(image: Array, taps: Array) -> Array:
    """Apply a separable filter vertically and then horizontally, replicating the edge pixels."""
    height, width = image.shape
    border = len(taps) - 1
    stride = width + 2 * border
    padded = np.empty((height + 2 * border) * stride, np.float32)
    pad_image(image, border, padded)
    max_rows = max(BLOCK_PIXELS // stride, 1)
    vertical_pass = np.empty(max_rows * stride, np.float32)
    horizontal_pass = np.empty(max_rows * stride, np.float32)
    blurred = np.empty((height, width), np.float32)
    for top in range(0, height, max_rows):
        n_rows = min(max_rows, height - top)
        size = n_rows * stride
        _convolve_symmetric(padded[top * stride :], stride, taps, vertical_pass[:size])
        # A literal step would compile a second signature.
        _convolve_symmetric(vertical_pass, np.int64(1), taps, horizontal_pass[: size - 2 * border])
        for y in range(n_rows):
            row = unsigned(top + y)
            start = unsigned(y * stride)
            for x in range(unsigned(width)):
                blurred[row, x] = horizontal_pass[start + x]
    return blurred


@kernel
def _accumulate_histograms(
    labels: Array, row_binning: AxisBinning, column_binning: AxisBinning, out: Array
) -> None:
    """Bin two channels of labels into `out[row, column]`, with bilinear weights over four cells.

    The four integer weights of a pixel are packed into the 16-bit lanes of one word, so a single
    addition updates all four cells. A tile is small enough that no lane overflows.
    """
    n_labels = out.shape[2] // 2
    tile_counts = np.zeros(2 * n_labels, np.uint64)
    second_channel_counts = tile_counts[n_labels:]
    out[:] = 0
    for tile_row in range(len(row_binning.cell_indices)):
        top = unsigned(row_binning.edges[tile_row])
        bottom = unsigned(row_binning.edges[tile_row + 1])
        for tile_column in range(len(column_binning.cell_indices)):
            left = unsigned(column_binning.edges[tile_column])
            right = unsigned(column_binning.edges[tile_column + 1])
            for y in range(top, bottom):
                for x in range(left, right):
                    weights = row_binning.packed_weights[y] * column_binning.packed_weights[x]
                    tile_counts[labels[0, y, x]] += weights
                    second_channel_counts[labels[1, y, x]] += weights
            for lane in range(4):
                row = row_binning.cell_indices[tile_row, lane // 2]
                column = column_binning.cell_indices[tile_column, lane % 2]
                histogram = out[row, column]
                bit_offset = unsigned(16 * lane)
                for k in range(len(tile_counts)):
                    histogram[k] += np.uint32(tile_counts[k] >> bit_offset) & np.uint32(0xFFFF)
            tile_counts[:] = 0


@functools.partial(kernel, fastmath={"reassoc"})
def _compute_squared_norm(vector: Array) -> float:
    total = 0.0
    for i in range(len(vector)):
        total += np.float64(vector[i]) ** 2
    return total


@kernel
def _quantize_vector(vector: Array, norm: float, out: Array) -> None:
    """Scale `vector` to `norm` and round it into `out`. A zero vector stays zero."""
    squared_norm = _compute_squared_norm(vector)
    scale = np.float32(norm / np.sqrt(squared_norm)) if squared_norm > 0 else np.float32(0)
    for i in range(len(vector)):
        out[i] = np.int32(np.rint(vector[i] * scale))


@kernel
def _compute_cell_features(
    histograms: Array, mirror_weight: np.float32, mirror_bins: Array
) -> Array:
    """Return the square roots of the histograms, plus a multiple of the mirror image's."""
    n_rows, n_columns, n_bins = histograms.shape
    roots = np.empty(histograms.shape, np.float32)
    flat_histograms = histograms.reshape(-1)
    flat_roots = roots.reshape(-1)
    for i in range(len(flat_roots)):
        flat_roots[i] = np.sqrt(np.float32(flat_histograms[i]))
    cell_features = np.empty(histograms.shape, np.float32)
    for row in range(n_rows):
        for column in range(n_columns):
            cell_roots = roots[row, column]
            opposite_roots = roots[row, n_columns - 1 - column]
            target = cell_features[row, column]
            for k in range(n_bins):
                target[k] = cell_roots[k] + mirror_weight * opposite_roots[mirror_bins[k]]
    return cell_features


@kernel
def _assemble_patches(cell_features: Array, layout: PatchLayout, out: Array) -> None:
    """Concatenate the cells of each patch, and write the normalized vector to `out[patch]`."""
    _, n_columns, n_bins = cell_features.shape
    flat_features = cell_features.reshape(-1)
    row_size = layout.width * n_bins
    vector = np.empty(out.shape[1], np.float32)
    for patch in range(len(layout.corners)):
        top, left = layout.corners[patch]
        for row in range(layout.height):
            source = flat_features[((top + row) * n_columns + left) * n_bins :]
            target = vector[row * row_size :]
            for k in range(row_size):
                target[k] = source[k]
        _quantize_vector(vector, layout.norm, out[patch])


@kernel
def _compute_block_means(image: Array, block_shape: tuple[int, int]) -> Array:
    """Return the mean of each complete block of pixels, in row-major order."""
    height, width = block_shape
    n_rows = image.shape[0] // height
    n_columns = image.shape[1] // width
    means = np.empty(n_rows * n_columns, np.float32)
    column_sums = np.empty(image.shape[1], np.float32)
    for row in range(n_rows):
        column_sums[:] = 0
        for y in range(row * height, (row + 1) * height):
            pixels = image[y]
            for x in range(len(column_sums)):
                column_sums[x] += pixels[x]
        for column in range(n_columns):
            total = np.float32(0)
            for x in range(unsigned(column * width), unsigned((column + 1) * width)):
                total += column_sums[x]
            means[row * n_columns + column] = total / np.float32(height * width)
    return means


@kernel
def subtract_black_level(images: Array, block_shape: tuple[int, int]) -> None:
    """Subtract the mean of each image's darkest block in place, and clip at 0."""
    for i in range(len(images)):
        black_level = np.float32(np.inf)
        for mean in _compute_block_means(images[i], block_shape):
            black_level = min(black_level, mean)
        pixels = images[i].reshape(-1)
        for k in range(len(pixels)):
            pixels[k] = max(pixels[k] - black_level, np.float32(0))


@kernel
def compute_block_differences(images: Array, block_shape: tuple[int, int]) -> Array:
    """Return the absolute differences between the means of vertically adjacent blocks."""
    n_rows = images.shape[1] // block_shape[0]
    n_columns = images.shape[2] // block_shape[1]
    differences = np.empty((len(images), (n_rows - 1) * n_columns), np.float32)
    for i in range(len(images)):
        means = _compute_block_means(images[i], block_shape)
        for k in range(differences.shape[1]):
            differences[i, k] = abs(means[k + n_columns] - means[k])
    return differences


@functools.partial(kernel, inline="always")
def _label_channels(
    log_image: Array, detail_gain: np.float32, descriptor: TextureDescriptor, out: Array
) -> None:
    """Write the LBP labels of the smooth channel to `out[0]`, and of the detail to `out[1]`.

    The detail is multiplied by `detail_gain` in both channels, which is an unsharp mask.
    """
    smooth = blur_image(log_image, descriptor.fine_taps)
    detail = blur_image(log_image, descriptor.coarse_taps)
    flat_smooth = smooth.reshape(-1)
    flat_detail = detail.reshape(-1)
    for k in range(len(flat_detail)):
        difference = flat_smooth[k] - flat_detail[k]
        flat_smooth[k] += (detail_gain - np.float32(1)) * difference
        flat_detail[k] = detail_gain * difference
    neighborhoods = descriptor.neighborhoods
    margins = descriptor.margins
    label_image(smooth, neighborhoods[0], margins[0], descriptor.pattern_labels, out[0])
    label_image(detail, neighborhoods[1], margins[1], descriptor.pattern_labels, out[1])


@kernel
def write_histogram_patches(
    log_images: Array,
    detail_gains: Array,
    descriptor: TextureDescriptor,
    row_binning: AxisBinning,
    column_binnings: tuple[AxisBinning, ...],
    layout: PatchLayout,
    out: Array,
) -> None:
    """Write `out[patch, image, shift]`, with the columns binned by `column_binnings[shift]`."""
    n_patches, _, n_shifts, n_features = out.shape
    n_images, height, width = log_images.shape
    n_rows = row_binning.n_cells
    n_columns = column_binnings[0].n_cells
    labels = np.empty((2, height, width), np.uint8)
    histograms = np.empty((n_rows, n_columns, len(descriptor.mirror_bins)), np.int32)
    patches = np.empty((n_patches, n_features), np.int16)
    for i in range(n_images):
        _label_channels(log_images[i], detail_gains[i], descriptor, labels)
        for shift in range(n_shifts):
            _accumulate_histograms(labels, row_binning, column_binnings[shift], histograms)
            cell_features = _compute_cell_features(
                histograms, descriptor.mirror_weight, descriptor.mirror_bins
            )
            _assemble_patches(cell_features, layout, patches)
            for patch in range(n_patches):
                source = patches[patch]
                target = out[patch, i, shift]
                for k in range(len(source)):
                    target[k] = source[k]


@kernel
def write_pixel_patches(images: Array, shifts: Array, layout: PatchLayout, out: Array) -> None:
    """Write `out[patch, image, shift]`, displaced by the (dy, dx) pixels of `shifts[shift]`."""
    border = np.abs(shifts).max()
    stride = images.shape[2] + 2 * border
    padded = np.empty((images.shape[1] + 2 * border) * stride, np.float32)
    vector = np.empty(out.shape[3], np.float32)
    for i in range(len(images)):
        pad_image(images[i], border, padded)
        for patch in range(len(layout.corners)):
            for shift in range(len(shifts)):
                top = layout.corners[patch, 0] + shifts[shift, 0] + border
                left = layout.corners[patch, 1] + shifts[shift, 1] + border
                for y in range(layout.height):
                    source = padded[(top + y) * stride + left :]
                    target = vector[y * layout.width :]
                    for x in range(layout.width):
                        target[x] = source[x]
                _quantize_vector(vector, layout.norm, out[patch, i, shift])
