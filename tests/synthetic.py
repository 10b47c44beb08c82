"""Small synthetic data sets."""

import numpy as np


def make_face_dataset(n_classes=6, per_class=4, n_queries=12, shape=(8, 7), seed=0, noise=12):
    """Return (samples, labels, queries, true labels): coherent uint8 images in shuffled order."""
    rng = np.random.default_rng(seed)
    prototypes = 120 + 25 * rng.normal(size=shape) + 25 * rng.normal(size=(n_classes, *shape))
    labels = rng.permutation(np.repeat(np.arange(n_classes), per_class))
    truth = np.arange(n_queries) % n_classes

    def draw_images(classes):
        pixels = prototypes[classes] + noise * rng.normal(size=(len(classes), *shape))
        return pixels.clip(0, 255).astype(np.uint8)

    return draw_images(labels), labels, draw_images(truth), truth


def make_coherent_rows(n_rows, n_features, seed=0, spread=0.3):
    """Return unit rows with a high mutual coherence, as face images have."""
    rows = 1 + spread * np.random.default_rng(seed).normal(size=(n_rows, n_features))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def make_nuisance_dataset(per_class=5, noise=0.02, n_features=30, seed=0):
    """Ten classes that differ little beside six strong directions of variation that all share."""
    rng = np.random.default_rng(seed)
    centers = 4 + 0.15 * rng.normal(size=(10, n_features))
    directions = rng.normal(size=(6, n_features))

    def draw_samples(labels):
        variations = 0.6 * rng.normal(size=(len(labels), 6)) @ directions
        return centers[labels] + variations + noise * rng.normal(size=variations.shape)

    labels = rng.permutation(np.arange(10).repeat(per_class))
    truth = np.arange(10).repeat(10)
    return draw_samples(labels), labels, draw_samples(truth), truth
