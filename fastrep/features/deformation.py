"""Smooth deformations of images, which stand in for other subjects from the same camera."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

N_DEFORMATIONS = 6
# Each component of a displacement is a plane wave, with the image's side as its wavelength. At this
# amplitude, a fraction of that side, a face scores about as a similar subject does.
WAVE_AMPLITUDE = 0.087
# Multiples of this angle are spread evenly over the circle.
GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


def deform_images(images: NDArray[Any]) -> NDArray[Any]:
    """Return `N_DEFORMATIONS` fixed deformations of each image of a stack (n_images, h, w, ...).

    They keep the lighting, the sharpness and the rough layout of an image, but change its shape in
    a way that no tilt, scale or shift undoes.
    """
    shape = images.shape[1:3]
    deformed = []
    for deformation in range(N_DEFORMATIONS):
        rows = _displace_indices(shape, axis=0, wave_index=2 * deformation)
        columns = _displace_indices(shape, axis=1, wave_index=2 * deformation + 1)
        deformed.append(images[:, rows, columns])
    return np.concatenate(deformed)


def _displace_indices(shape: tuple[int, ...], axis: int, wave_index: int) -> NDArray[np.intp]:
    """Return each pixel's source index along `axis`, with mirrored borders."""
    y, x = ((np.arange(side) + 0.5) / side for side in shape)
    direction = wave_index * GOLDEN_ANGLE
    distances = math.sin(direction) * y[:, np.newaxis] + math.cos(direction) * x
    displacements = WAVE_AMPLITUDE * np.sin(2 * math.pi * distances + wave_index)
    coordinates = displacements + (y[:, np.newaxis] if axis == 0 else x)
    mirrored = 1 - np.abs(1 - np.abs(coordinates))
    return np.minimum(mirrored * shape[axis], shape[axis] - 1).astype(np.intp)
