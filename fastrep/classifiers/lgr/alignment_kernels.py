"""The Numba kernels of `fastrep.classifiers.lgr.alignment`, which defines their terms.

They follow the conventions of `fastrep.features.numba_kernels`. Each image is processed on its own,
so that its result does not depend on the batch.
"""

import functools
import math

import numpy as np

from fastrep.classifiers.lgr.kernels import blur_image
from fastrep.features.numba_kernels import Array, Scalar, kernel, unsigned

# A gradient well below this, in log intensity for each half cell, is noise and has little weight.
GRADIENT_NOISE_LEVEL = 0.05
# The weight of a gradient's direction against its doubled angle. Lighting can reverse a gradient,
# which changes only the former.
DIRECTION_WEIGHT = 0.7
N_REFINEMENT_STEPS = 3
# A larger Gauss-Newton step is beyond the range of the linearization, and is not taken.
MAX_STEP = 0.25
# Sharpness compares second differences at distances of 1 pixel and of this many.
COARSE_DISTANCE = 3
# Keeps the ratios of sums finite for a constant image.
TINY = 1e-12


@functools.partial(kernel, fastmath={"reassoc"})
def _compute_inner_product(first: Array, second: Array) -> float:
    total = np.float32(0)
    for i in range(unsigned(len(first))):
        total += first[i] * second[i]
    return float(total)


@functools.partial(kernel, fastmath={"reassoc"})
def _sum_second_differences(values: Array, step: int) -> float:
    """Return the sum of the absolute second differences between entries `step` apart."""
    total = np.float32(0)
    center = unsigned(step)
    for i in range(unsigned(max(len(values) - 2 * step, 0))):
        middle = values[i + center]
        total += abs(values[i] + values[i + center + center] - middle - middle)
    return float(total)


@functools.partial(kernel, inline="always")
def _reflect_coordinate(coordinate: Scalar, last: Scalar) -> Scalar:
    """Reflect a coordinate at 0 and at `last`. What is still outside, and NaN, becomes 0."""
    reflected = last - abs(last - abs(coordinate))
    return reflected if reflected > 0 else np.float32(0)


@kernel
def _warp_channels(
    source: Array, factor: complex, offset: complex, out: Array, coverage: Array
) -> None:
    """Sample each channel of `source` under a transform, bilinearly and with mirrored borders.

    `coverage` receives 1 for each sample inside `source`, falling to 0 one pixel outside it.
    """
    n_channels, height, width = source.shape
    _, n_rows, n_columns = out.shape
    last_x = np.float32(width - 1)
    last_y = np.float32(height - 1)
    # An axis of one pixel has no neighbor to interpolate with.
    right = unsigned(min(width - 1, 1))
    below = unsigned(min(height - 1, 1) * width)
    max_left = np.float32(max(width - 2, 0))
    max_top = np.float32(max(height - 2, 0))
    x_step = np.float32(factor.real * width / n_columns)
    y_step = np.float32(factor.imag * height / n_columns)
    indices = np.empty(n_rows * n_columns, np.uint32)
    x_fractions = np.empty(n_rows * n_columns, np.float32)
    y_fractions = np.empty(n_rows * n_columns, np.float32)
    for row in range(n_rows):
        start = factor * complex(0.5 / n_columns - 0.5, (row + 0.5) / n_rows - 0.5) + offset
        start_x = np.float32((start.real + 0.5) * width - 0.5)
        start_y = np.float32((start.imag + 0.5) * height - 0.5)
        for column in range(unsigned(n_columns)):
            i = unsigned(row * n_columns) + column
            x = start_x + np.float32(np.int32(column)) * x_step
            y = start_y + np.float32(np.int32(column)) * y_step
            border_distance = min(x, last_x - x, y, last_y - y, np.float32(0))
            coverage[i] = max(np.float32(1) + border_distance, np.float32(0))
            x = _reflect_coordinate(x, last_x)
            y = _reflect_coordinate(y, last_y)
            left = min(np.floor(x), max_left)
            top = min(np.floor(y), max_top)
            x_fractions[i] = x - left
            y_fractions[i] = y - top
            indices[i] = np.int32(top * np.float32(width) + left)
    for channel in range(n_channels):
        pixels = source[channel].reshape(-1)
        samples = out[channel].reshape(-1)
        for i in range(unsigned(len(samples))):
            upper_index = unsigned(indices[i])
            lower_index = upper_index + below
            upper = pixels[upper_index]
            lower = pixels[lower_index]
            upper += x_fractions[i] * (pixels[upper_index + right] - upper)
            lower += x_fractions[i] * (pixels[lower_index + right] - lower)
            samples[i] = upper + y_fractions[i] * (lower - upper)


@kernel
def _warp_field(
    field: Array, factor: complex, offset: complex, out: Array, coverage: Array
) -> None:
    """Warp a field, turn its directions accordingly, and fade it to 0 outside its borders."""
    _warp_channels(field, factor, offset, out, coverage)
    channels = out.reshape(len(out), -1)
    angle = math.atan2(factor.imag, factor.real)
    for pair in range(2):
        cosine = np.float32(math.cos((pair + 1) * angle))
        sine = np.float32(math.sin((pair + 1) * angle))
        real_parts = channels[2 * pair]
        imaginary_parts = channels[2 * pair + 1]
        for i in range(unsigned(len(coverage))):
            real = coverage[i] * real_parts[i]
            imaginary = coverage[i] * imaginary_parts[i]
            real_parts[i] = cosine * real + sine * imaginary
            imaginary_parts[i] = cosine * imaginary - sine * real


@kernel
def _resize_channels(channels: Array, side: int) -> Array:
    """Resize each channel to a square, by the means of the boxes of pixels nearest to its cells."""
    n_channels, height, width = channels.shape
    resized = np.empty((n_channels, side, side), np.float32)
    column_sums = np.empty(width, np.float32)
    # A box has at least one pixel.
    lefts = np.empty(side, np.uint32)
    rights = np.empty(side, np.uint32)
    for column in range(side):
        lefts[column] = column * width // side
        rights[column] = max((column + 1) * width // side, column * width // side + 1)
    for channel in range(n_channels):
        for row in range(side):
            top = row * height // side
            bottom = max((row + 1) * height // side, top + 1)
            weight = np.float32(1 / (bottom - top))
            column_sums[:] = 0
            for y in range(top, bottom):
                for x in range(unsigned(width)):
                    column_sums[x] += weight * channels[channel, y, x]
            for column in range(side):
                total = np.float32(0)
                for x in range(lefts[column], rights[column]):
                    total += column_sums[x]
                resized[channel, row, column] = total / np.float32(rights[column] - lefts[column])
    return resized


@functools.partial(kernel, inline="always")
def _write_orientations(image: Array, out: Array) -> None:
    """Write the four channels of a square image's gradients, with saturating magnitudes."""
    side = len(image)
    x_gradients = np.empty(side * side, np.float32)
    y_gradients = np.empty(side * side, np.float32)
    for y in range(side):
        above = image[max(y - 1, 0)]
        below = image[min(y + 1, side - 1)]
        row = image[y]
        for x in range(side):
            i = unsigned(y * side + x)
            x_gradients[i] = row[unsigned(min(x + 1, side - 1))] - row[unsigned(max(x - 1, 0))]
            y_gradients[i] = below[x] - above[x]
    channels = out.reshape(len(out), -1)
    # The differences span two pixels.
    noise_variance = np.float32((2 * GRADIENT_NOISE_LEVEL) ** 2)
    for i in range(unsigned(side * side)):
        squared_norm = x_gradients[i] * x_gradients[i] + y_gradients[i] * y_gradients[i]
        scale = np.sqrt(squared_norm + noise_variance)
        cosine = x_gradients[i] / scale
        sine = y_gradients[i] / scale
        channels[0, i] = np.float32(DIRECTION_WEIGHT) * cosine
        channels[1, i] = np.float32(DIRECTION_WEIGHT) * sine
        channels[2, i] = cosine * cosine - sine * sine
        channels[3, i] = np.float32(2) * cosine * sine


@kernel
def write_descriptors(
    images: Array, fine_taps: Array, coarse_taps: Array, fields: Array, sharpness: Array
) -> None:
    """Write each image's orientation field, and its ratio of fine to coarse vertical detail."""
    n_images, _, width = images.shape
    _, n_channels, n_cells, _ = fields.shape
    side = 2 * n_cells
    orientations = np.empty((n_channels, side, side), np.float32)
    for i in range(n_images):
        pixels = images[i].reshape(-1)
        fine_detail = _sum_second_differences(pixels, width)
        coarse_detail = _sum_second_differences(pixels, COARSE_DISTANCE * width)
        sharpness[i] = (fine_detail + TINY) / (coarse_detail + TINY)

        _write_orientations(_resize_channels(images[i : i + 1], side)[0], orientations)
        cell_means = _resize_channels(orientations, n_cells)
        for channel in range(n_channels):
            fine = blur_image(cell_means[channel], fine_taps)
            coarse = blur_image(fine, coarse_taps)
            for y in range(n_cells):
                for x in range(n_cells):
                    fields[i, channel, y, x] = fine[y, x] - coarse[y, x]


@kernel
def write_search_bank(template: Array, transforms: Array, bank: Array) -> None:
    """Write the half-resolution template under the inverse of each transform, at unit norm."""
    reduced = _resize_channels(template, template.shape[1] // 2)
    warped = np.empty_like(reduced)
    entries = warped.reshape(-1)
    coverage = np.empty(reduced[0].size, np.float32)
    for i in range(len(transforms)):
        inverse_factor = 1 / transforms[i, 0]
        _warp_field(reduced, inverse_factor, -inverse_factor * transforms[i, 1], warped, coverage)
        norm = np.float32(np.sqrt(_compute_inner_product(entries, entries) + TINY))
        for k in range(len(entries)):
            bank[i, k] = entries[k] / norm


@functools.partial(kernel, inline="always")
def _search_bank(field: Array, bank: Array, transforms: Array) -> tuple[int, int]:
    """Return the first row of `bank` nearest to `field`, among all and among the translations."""
    entries = _resize_channels(field, field.shape[1] // 2).reshape(-1)
    best_row = best_translation_row = 0
    best_product = best_translation_product = -np.inf
    for row in range(len(bank)):
        inner_product = _compute_inner_product(bank[row], entries)
        if inner_product > best_product:
            best_row = row
            best_product = inner_product
        if transforms[row, 0] == 1 and inner_product > best_translation_product:
            best_translation_row = row
            best_translation_product = inner_product
    return best_row, best_translation_row


@functools.partial(kernel, inline="always")
def _refine_transform(
    field: Array, template: Array, step_matrix: Array, factor: complex, offset: complex
) -> tuple[complex, complex, float]:
    """Take inverse compositional Gauss-Newton steps (Lucas-Kanade), from a given transform.

    Return the new transform, and the correlation with `template` before the last step.
    """
    warped = np.empty_like(field)
    warped_entries = warped.reshape(-1)
    template_entries = template.reshape(-1)
    visible_entries = np.empty_like(template_entries)
    coverage = np.empty(field[0].size, np.float32)
    step = np.empty(len(step_matrix))
    template_squared_norm = _compute_inner_product(template_entries, template_entries)
    correlation = 0.0
    for _ in range(N_REFINEMENT_STEPS):
        _warp_field(field, factor, offset, warped, coverage)
        inner_product = _compute_inner_product(warped_entries, template_entries)
        warped_squared_norm = _compute_inner_product(warped_entries, warped_entries)
        correlation = inner_product / np.sqrt(template_squared_norm * warped_squared_norm + TINY)
        if not inner_product > 0:
            break
        for start in range(0, len(template_entries), len(coverage)):
            for i in range(unsigned(len(coverage))):
                k = unsigned(start) + i
                visible_entries[k] = coverage[i] * template_entries[k]
        gain = inner_product / (_compute_inner_product(visible_entries, template_entries) + TINY)
        for row in range(len(step_matrix)):
            step[row] = _compute_inner_product(step_matrix[row], warped_entries) / gain
            step[row] -= _compute_inner_product(step_matrix[row], visible_entries)
        factor_step = complex(step[0], step[1])
        offset_step = complex(step[2], step[3])
        if not abs(factor_step) + abs(offset_step) < MAX_STEP:
            break
        factor /= 1 + factor_step
        offset -= factor * offset_step
    return factor, offset, correlation


@kernel
def align_images(
    images: Array,
    fields: Array,
    template: Array,
    bank: Array,
    bank_transforms: Array,
    step_matrix: Array,
    min_correlation: float,
    aligned_images: Array,
    correlations: Array,
) -> None:
    """Write each image aligned to `template`, and the correlation of its field with that.

    Below `min_correlation`, the image gets the best of the bank's translations.
    """
    coverage = np.empty(images[0].size, np.float32)
    for i in range(len(images)):
        best_row, translation_row = _search_bank(fields[i], bank, bank_transforms)
        factor, offset = bank_transforms[best_row]
        factor, offset, correlations[i] = _refine_transform(
            fields[i], template, step_matrix, factor, offset
        )
        if correlations[i] < min_correlation:
            factor, offset = bank_transforms[translation_row]
        _warp_channels(images[i : i + 1], factor, offset, aligned_images[i : i + 1], coverage)
