"""Checks of the estimator, the unknown label and the samples that `OpenSet` receives."""

from numbers import Real
from typing import Any, Protocol

import numpy as np
from sklearn.base import clone

from fastrep._core.typing import Booleans, Classifier, Estimator, Floats, Labels, SampleInput
from fastrep._core.validation import NUMERIC_KINDS, is_sparse
from fastrep.classifiers.adaptive_classifier import is_auto
from fastrep.classifiers.meta_estimators import get_final_estimator
from fastrep.classifiers.whitening_classifier import WhiteningClassifier

# In a shorter vector, all features can be equal by chance.
MIN_CONSTANT_VECTOR_LENGTH = 16


class ScoringClassifier(Classifier, Protocol):
    """A classifier with similarity scores, to which a threshold can apply."""

    def score_samples(self, X: SampleInput, /) -> Floats: ...


def clone_scoring_classifier(estimator: Estimator) -> ScoringClassifier:
    """Check that `OpenSet` can wrap `estimator`, and return an unfitted clone of it."""
    classifier = get_final_estimator(estimator)
    if getattr(classifier, "transductive", False):
        raise ValueError(
            f"{type(classifier).__name__} is transductive: a query's score depends on the other "
            "queries in its batch, so OpenSet cannot set a threshold for it."
        )
    # A Pipeline has `score_samples` only if its final step does, so this tests the instance.
    if not hasattr(estimator, "score_samples"):
        raise ValueError(
            "estimator must be a classifier with score_samples, such as LGR() or CRC(), "
            f"or a Pipeline that ends in one, not {estimator!r}."
        )
    unfitted_estimator = clone(estimator)
    if get_final_estimator(unfitted_estimator) is classifier:
        raise ValueError("estimator cannot be or end in a FrozenEstimator, since OpenSet fits it.")
    return unfitted_estimator


def disable_auto_whitening(estimator: ScoringClassifier) -> ScoringClassifier:
    """Replace ``whiten="auto"`` by False, in place.

    Whitening changes the scale of the scores. If an update could switch it on, a fixed threshold
    would then accept every impostor.
    """
    classifier = get_final_estimator(estimator)
    if isinstance(classifier, WhiteningClassifier) and is_auto(classifier.whiten):
        classifier.set_params(whiten=False)
    return estimator


def resolve_unknown_label(unknown_label: Any, classes: Labels) -> tuple[Any, np.dtype[Any]]:
    """Return the label of rejected probes, and a dtype that holds it and `classes` losslessly."""
    class_values = classes.tolist()
    if isinstance(unknown_label, str) and unknown_label == "auto":
        unknown_label = _get_default_unknown_label(class_values[0])
    if np.ndim(unknown_label):
        raise ValueError(f"unknown_label must be a single label, not {unknown_label!r}.")
    if unknown_label in class_values:
        raise ValueError(
            f"{unknown_label!r} is both a class and the label of rejected queries. "
            "Rename the class, or set unknown_label."
        )
    label_dtype = np.asarray(unknown_label).dtype
    dtype_kinds = {label_dtype.kind, classes.dtype.kind}
    if len(dtype_kinds) == 1 or dtype_kinds <= set(NUMERIC_KINDS):
        common_dtype = np.promote_types(label_dtype, classes.dtype)
        if classes.astype(common_dtype).tolist() == class_values:
            return unknown_label, common_dtype
    return unknown_label, np.dtype(object)


def _get_default_unknown_label(class_label: object) -> int | str | bytes:
    if isinstance(class_label, Real):
        return -1
    return b"unknown" if isinstance(class_label, bytes) else "unknown"


def find_constant_samples(X: SampleInput) -> Booleans:
    """Return a mask of the constant samples. A short or sparse vector counts only if it is zero."""
    if is_sparse(X):
        return np.ravel(abs(X).sum(axis=1)) == 0
    if isinstance(X, list | tuple) and np.ndim(X[0]) > 1:
        # Images in a list may differ in shape.
        return np.concatenate([find_constant_samples(np.asarray(image)[np.newaxis]) for image in X])
    samples = np.asarray(X)
    allows_nonzero = samples.ndim > 2 or samples[0].size >= MIN_CONSTANT_VECTOR_LENGTH
    vectors = samples.reshape(len(samples), -1)
    # Comparing the last feature alone rules out nearly every sample.
    expected_values = vectors[:, 0] if allows_nonzero else 0
    is_constant = np.asarray(vectors[:, -1] == expected_values, bool)
    if is_constant.any():
        candidates = vectors[is_constant]
        is_constant[is_constant] = (candidates == candidates[:, -1:]).all(axis=1)
    return is_constant
