"""LGR's similarity score, which decides whether a query belongs to an enrolled class."""

import numpy as np

from fastrep._core.typing import Floats, Indices
from fastrep.coding.patch_coding import MIN_COSINE_DISTANCE, PatchCodes

# With this many competing classes, the cosine distance and the coding error have equal weight.
EQUAL_WEIGHT_COMPETITORS = 20


def compute_similarity_scores(
    codes: PatchCodes, mean_errors: Floats, best_classes: Indices
) -> Floats:
    """Return minus a weighted geometric mean of the best class's cosine distance and mean error.

    An impostor's code is spread over the classes, which makes the error more discriminative than
    any single distance, but only if there are many classes.

    Any class codes a noise image well, since its histograms are close to the average. For the same
    reason its patches are closer to each other than to the best class, which is penalized.
    """
    n_competitors = mean_errors.shape[1] - 1
    error_weight = n_competitors**2 / (n_competitors**2 + EQUAL_WEIGHT_COMPETITORS**2)
    distances = codes.compute_cosine_distances(best_classes)
    errors = mean_errors[np.arange(len(best_classes)), best_classes]
    geometric_means = distances ** (1 - error_weight) * errors**error_weight
    noise_penalties = np.maximum(distances / _compute_patch_dispersion(codes), 1) ** 2
    return -geometric_means * noise_penalties


def _compute_patch_dispersion(codes: PatchCodes) -> Floats:
    """Return the mean pairwise cosine distance between the patches of each query."""
    patches = codes.matches.patches
    n_patches, n_queries, _ = patches.shape
    if n_patches == 1:
        return np.ones(n_queries)
    patch_sums = patches.sum(axis=0, dtype=np.int32) / codes.dictionary.unit
    cosine_sums = np.vecdot(patch_sums, patch_sums) - codes.squared_patch_norms.sum(axis=1)
    mean_cosines = cosine_sums / (n_patches * (n_patches - 1))
    return np.maximum(1 - mean_cosines, MIN_COSINE_DISTANCE)
