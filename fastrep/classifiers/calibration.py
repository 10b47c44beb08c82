"""Class probabilities `softmax(-scale * residuals)`, and the estimation of that scale.

This is temperature scaling, which never changes the order of the classes. A *gap* is the difference
between a query's two lowest residuals. The scale comes from the first source that is available:

1. Held-out samples of enrolled classes: the scale with the highest posterior probability.
2. Held-out classes, if each consists of one sample or of near-duplicates. The residuals of wrong
   classes have an exponential tail, whose scale is the mean gap. The likelihood ratio grows at the
   inverse of that scale.
3. The training samples themselves, if there are only two such classes.

Held-out samples cannot reveal errors on classes of one sample. If those are common, the scale moves
toward that of the next source, in proportion to their number.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

from fastrep._core.parallel import map_chunks
from fastrep._core.typing import Booleans, Floats, Indices, SampleMatrix
from fastrep._core.validation import is_sparse
from fastrep.classifiers.folds import (
    Fold,
    find_near_duplicates,
    make_class_folds,
    make_folds,
    sort_samples,
)
from fastrep.classifiers.offset import append_offset, estimate_offset
from fastrep.coding.dictionary import Dictionary

# The prior of the scale is log-normal. At its median, a typical gap has these log odds. It keeps
# the scale finite if every held-out sample is classified correctly.
PRIOR_LOG_ODDS = 3.0
PRIOR_LOG_DEVIATION = 1.0
# The search interval, in prior deviations.
MAX_DEVIATIONS = 6
# A gap counts as at most this many median gaps. The rule "ratio" gives huge ones for zero codes.
MAX_GAP_RATIO = 100
MIN_LOG_ODDS = 1e-14
# Fewer classes of one sample would change the scale too little to justify five more fits.
MIN_SINGLETON_FRACTION = 0.1

#: Maps a fold to its queries' residuals, of shape (n_queries, n_classes).
FoldScorer = Callable[[Fold], Floats]


def compute_probabilities(residuals: Floats, scale: float) -> Floats:
    """Convert residuals of shape (n_queries, n_classes) to probabilities."""
    probabilities = residuals.min(axis=1, keepdims=True) - residuals
    is_worse = probabilities < 0
    probabilities *= scale
    # Rounding must not make a worse class as probable as the best one.
    np.minimum(probabilities, -MIN_LOG_ODDS, out=probabilities, where=is_worse)
    np.exp(probabilities, out=probabilities)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    return probabilities


def estimate_scale(
    samples: SampleMatrix, classes: Indices, score_fold: FoldScorer, n_jobs: int | None
) -> float:
    """Return the scale for a classifier with these training samples and class indices."""
    if not classes.any():
        return 1.0
    order = sort_samples(samples, classes)
    query_rows = order.select_queries()
    folds = make_folds(query_rows, _flag_duplicates(samples, classes, query_rows, n_jobs), classes)
    if not folds:
        return _estimate_scale_without_mates(query_rows, classes, score_fold)
    residuals = np.concatenate([score_fold(fold) for fold in folds])
    scale = fit_scale(residuals, np.concatenate([classes[fold.query_rows] for fold in folds]))
    singleton_fraction = float(np.mean(np.bincount(classes) == 1))
    if singleton_fraction < MIN_SINGLETON_FRACTION:
        return scale
    class_rows = order.select_evenly(np.ones_like(order.class_sizes)).select_queries()
    ratio = _estimate_scale_without_mates(class_rows, classes, score_fold) / scale
    return scale * min(ratio, 1) ** singleton_fraction


def _estimate_scale_without_mates(
    query_rows: Indices, classes: Indices, score_fold: FoldScorer
) -> float:
    impostor_gaps = [
        _compute_mean_gap(score_fold(fold)[:, np.unique(classes[~fold.is_left_out])])
        for fold in make_class_folds(query_rows, classes)
    ]
    if any(impostor_gaps):
        return 1 / float(np.mean(impostor_gaps))
    self_gap = _compute_mean_gap(score_fold(Fold(query_rows, np.zeros(len(classes), bool))))
    return PRIOR_LOG_ODDS / (self_gap or 1.0)


def fit_scale(residuals: Floats, true_classes: Indices) -> float:
    """Return the maximum a posteriori scale, given the residuals of held-out samples."""
    prior_scale = PRIOR_LOG_ODDS / (_compute_mean_gap(residuals) or 1.0)
    true_residuals = residuals[np.arange(len(residuals)), true_classes]
    # Each class has the same total weight, and all count as the effective number of samples.
    weights = 1 / np.bincount(true_classes)[true_classes]
    weights *= weights.sum() / np.square(weights).sum()
    prior_logits = prior_scale * (true_residuals[:, None] - residuals)

    def compute_negative_log_posterior(deviations: float) -> float:
        logits = np.exp(PRIOR_LOG_DEVIATION * deviations) * prior_logits
        return float(weights @ logsumexp(logits, axis=1) + deviations**2 / 2)

    bounds = (-MAX_DEVIATIONS, MAX_DEVIATIONS)
    optimum = minimize_scalar(compute_negative_log_posterior, bounds=bounds, method="bounded")
    return float(prior_scale * np.exp(PRIOR_LOG_DEVIATION * optimum.x))


def _compute_mean_gap(residuals: Floats) -> float:
    lowest = np.partition(residuals, 1, axis=1)
    gaps = lowest[:, 1] - lowest[:, 0]
    if not gaps.any():
        return 0.0
    return float(gaps.clip(max=MAX_GAP_RATIO * np.median(gaps[gaps > 0])).mean())


def _flag_duplicates(
    samples: SampleMatrix, classes: Indices, query_rows: Indices, n_jobs: int | None
) -> Booleans:
    """Apply `find_near_duplicates` to the entire training set, in chunks of queries."""
    rows = samples if is_sparse(samples) else samples.reshape(len(samples), -1)
    matrix = Dictionary(append_offset(rows, estimate_offset(rows, classes)), normalize=True).matrix

    def flag_chunk(chunk: slice) -> Booleans:
        inner_products = matrix.compute_inner_products(matrix[query_rows[chunk]])
        return find_near_duplicates(
            query_rows[chunk], inner_products, matrix.squared_norms, classes
        )

    chunks = map_chunks(
        flag_chunk,
        len(query_rows),
        row_bytes=32 * len(classes),
        row_flops=2 * len(classes) * matrix.effective_n_features,
        n_jobs=n_jobs,
    )
    return np.concatenate(chunks)
