"""The deformed images that stand in for impostors."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastrep.features.deformation import N_DEFORMATIONS, WAVE_AMPLITUDE, deform_images


def test_displacements_are_bounded_distinct_and_not_affine():
    coordinates = np.moveaxis(np.indices((80, 60)), 0, -1)
    displacements = (deform_images(coordinates[np.newaxis]) - coordinates) / (80, 60)
    assert np.abs(displacements).max() <= WAVE_AMPLITUDE + 0.5 / 60
    assert len(np.unique(displacements, axis=0)) == N_DEFORMATIONS
    regressors = np.column_stack([coordinates.reshape(-1, 2), np.ones(80 * 60)])
    for displacement in displacements.reshape(N_DEFORMATIONS, -1, 2):
        squared_errors = np.linalg.lstsq(regressors, displacement)[1]
        assert squared_errors.sum() > 0.3 * (displacement**2).sum()


@pytest.mark.parametrize("shape", [(1, 1), (2, 7), (20, 16)])
def test_every_image_gets_the_same_deformations(shape):
    images = np.random.default_rng(0).integers(0, 256, (3, *shape), np.uint8)
    assert_array_equal(deform_images(images)[1::3], deform_images(images[1:2]), strict=True)
