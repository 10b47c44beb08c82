"""Model selection by class-balanced cross-validation on a subsample of the training set.

The criterion is a smoothed error rate. A held-out sample's loss is the normal tail probability of
its margin, in standard deviations of all margins. Unlike a count of errors, it separates candidates
on a few samples. A default stands unless another candidate gains more than the standard error of
their paired difference. If the samples are too easy to show a gain, a clearly wider mean margin
wins, because queries may be harder.
"""

from collections.abc import Callable, Iterable
from copy import copy
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs, dpstrf
from scipy.special import ndtr

from fastrep._core.typing import Booleans, Floats, Indices, SampleMatrix
from fastrep.classifiers.folds import (
    DISTANCE_TOLERANCE,
    Fold,
    SampleOrder,
    find_near_duplicates,
    make_folds,
)
from fastrep.classifiers.whitening import whiten_coordinates
from fastrep.coding.dictionary import Dictionary
from fastrep.coding.queries import Queries

MAX_VALIDATION_ATOMS = 500
MIN_CLASS_SIZE = 10
# The spread, over the squared norm, that is assumed if all samples are equal.
FALLBACK_RELATIVE_SPREAD = 0.03
# A smaller gain does not justify leaving the default. Subsampled classes overstate a gain, so this
# is multiplied by the subsampling factor.
MIN_GAIN = 0.002
# Samples are easy below this loss, which normal margins reach at an error rate of 1 %.
MAX_EASY_LOSS = 0.05
# A smaller difference between mean margins is a tie.
MARGIN_TOLERANCE = 0.04
# Smaller margins are rounding errors, which vary between machines.
MIN_MARGIN_DEVIATION = 1e-9


class Candidate(NamedTuple):
    """Parameter values by name, with the margin of each held-out sample under them."""

    values: dict[str, Any]
    margins: Floats


class HeldOutBatch:
    """The queries of some folds, to be coded over one dictionary without each fold's atoms.

    Attributes
    ----------
    dictionary : Dictionary
        All validation samples, including those that are left out.
    folds : list of Fold
        The folds, whose queries are concatenated.
    query_rows : ndarray of shape (n_queries,)
        Each query's index in `dictionary`.
    """

    def __init__(self, dictionary: Dictionary, folds: list[Fold]) -> None:
        self.dictionary = dictionary
        self.folds = folds
        self.query_rows = np.concatenate([fold.query_rows for fold in folds])
        self._fold_sizes = [len(fold.query_rows) for fold in folds]

    @cached_property
    def queries(self) -> Queries:
        """All queries of the batch."""
        return self.build_queries(slice(None))

    @cached_property
    def is_left_out(self) -> Booleans:
        """The atoms that each query must not use, of shape (n_queries, n_atoms)."""
        return np.repeat([fold.is_left_out for fold in self.folds], self._fold_sizes, axis=0)

    def build_queries(self, subset: slice) -> Queries:
        """Return some of the queries, with inner products from the Gram matrix."""
        rows = self.query_rows[subset]
        queries = Queries(self.dictionary, self.dictionary.atoms[rows], normalize=False)
        return queries.switch_dictionary(self.dictionary, self.dictionary.gram[rows])

    @cached_property
    def _fold_systems(self) -> list[tuple[slice, Indices, Floats]]:
        """For each fold: its queries, its training atoms and their Gram matrix."""
        systems = []
        query_ranges = pairwise(accumulate(self._fold_sizes, initial=0))
        for fold, query_range in zip(self.folds, query_ranges, strict=True):
            atoms = np.flatnonzero(~fold.is_left_out)
            gram = self.dictionary.gram.take(atoms, axis=0).take(atoms, axis=1)
            systems.append((slice(*query_range), atoms, gram))
        return systems

    def create_ridge_solver(self, alpha: float) -> Callable[[Floats], Floats]:
        """Return a solver of `(G + alpha I) a = b`, for each query over its training atoms."""
        factors = []
        for _, atoms, gram in self._fold_systems:
            system = gram.copy()
            system.flat[:: len(atoms) + 1] += alpha
            factors.append(dpotrf(system.T, lower=True, clean=False, overwrite_a=True)[0])

        def solve_folds(right_hand_sides: Floats) -> Floats:
            codes = np.zeros_like(right_hand_sides)
            for (subset, atoms, _), factor in zip(self._fold_systems, factors, strict=True):
                fold_sides = right_hand_sides[subset].take(atoms, axis=1)
                codes[subset, atoms] = dpotrs(factor, fold_sides.T, lower=True)[0].T
            return codes

        return solve_folds


class ValidationSet:
    """A stratified subsample of the training set, divided into folds.

    Attributes
    ----------
    dictionary : Dictionary
        The subsample. Its classes are numbered in the order of `SampleOrder`.
    subsampling_factor : float
        The ratio of the class sizes in the training set to those here.
    folds : list of Fold
        Empty unless two classes have two samples each that are not near-duplicates.
    n_distinct_samples : float
        An estimate for the training set, in which near-duplicates count as one sample.
    normalize : bool
        Whether the samples were scaled to unit norm.
    is_whitened : bool
        Whether this is the result of `whiten`.
    """

    def __init__(
        self,
        samples: SampleMatrix,
        class_sizes: Indices,
        subsampling_factor: float,
        normalize: bool,
    ) -> None:
        classes = np.repeat(np.arange(len(class_sizes)), class_sizes)
        self.dictionary = dictionary = Dictionary(samples, classes, normalize=normalize, n_jobs=1)
        self.subsampling_factor = subsampling_factor
        self.is_whitened = False
        self.normalize = normalize
        rows = SampleOrder(np.arange(len(classes)), class_sizes).select_queries()
        products = dictionary.gram[rows]
        is_duplicate = find_near_duplicates(rows, products, dictionary.energies, classes)
        self.folds = make_folds(rows, is_duplicate, classes)
        distinct_fraction = float((1 / is_duplicate.sum(axis=1)).mean())
        self.n_distinct_samples = distinct_fraction * subsampling_factor * len(classes)
        query_rows = np.concatenate([rows[:0], *(fold.query_rows for fold in self.folds)])
        self._query_classes = classes[query_rows]
        query_counts = np.bincount(self._query_classes)
        n_query_classes = np.count_nonzero(query_counts)
        self._query_weights = 1 / (query_counts[self._query_classes] * n_query_classes)
        if n_query_classes < 2:
            self.folds = []

    @cached_property
    def norm_scale(self) -> float:
        """The median squared norm of the nonzero samples."""
        squared_norms = np.sort(self.dictionary.energies[self.dictionary.energies > 0])
        return float(squared_norms[len(squared_norms) // 2]) if len(squared_norms) else 1.0

    @cached_property
    def spread(self) -> float:
        """The total variance of the samples, to which ridge penalties are relative."""
        n_samples = self.dictionary.n_atoms
        variance = float(self.dictionary.energies.mean() - self.dictionary.gram.mean())
        if variance <= DISTANCE_TOLERANCE * self.norm_scale:
            return FALLBACK_RELATIVE_SPREAD * self.norm_scale
        return variance * n_samples / (n_samples - 1)

    @cached_property
    def noise_scale(self) -> float:
        """The scale of the finest detail: a low quantile of the Gram matrix's Cholesky pivots.

        A pivot is the squared distance of a sample from the span of those before it.
        """
        squared_pivots = np.square(self._cholesky_factor[0].diagonal())
        return float(squared_pivots[3 * len(squared_pivots) // 4]) if len(squared_pivots) else 1.0

    @cached_property
    def _cholesky_factor(self) -> tuple[Floats, Indices]:
        """The Gram matrix's pivoted factor, of shape (n_samples, rank), and its order of rows."""
        factor, pivots, rank, _ = dpstrf(self.dictionary.gram, lower=True)
        return np.tril(factor[:, :rank]), pivots - 1

    @cached_property
    def _coordinates(self) -> Floats:
        """The samples in an orthonormal basis of their span, which has few dimensions."""
        factor, row_order = self._cholesky_factor
        return factor[np.argsort(row_order)]

    @cached_property
    def batches(self) -> list[HeldOutBatch]:
        """The queries of all folds, in order."""
        dictionary = Dictionary(self._coordinates, self.dictionary.classes, n_jobs=1)
        dictionary.gram = self.dictionary.gram
        return [HeldOutBatch(dictionary, self.folds)]

    def whiten(self) -> Self:
        """Return the set in which each fold is whitened by its own training samples."""
        classes = self.dictionary.classes
        n_features = self.dictionary.n_features

        def build_dictionary(is_training: Booleans) -> Dictionary:
            rows = whiten_coordinates(self._coordinates, classes, is_training, n_features)
            return Dictionary(rows, classes, normalize=self.normalize, n_jobs=1)

        whitened = copy(self)
        whitened.is_whitened = True
        for name in ("norm_scale", "spread", "noise_scale", "_cholesky_factor", "_coordinates"):
            vars(whitened).pop(name, None)
        whitened.batches = [
            HeldOutBatch(build_dictionary(~fold.is_left_out), [fold]) for fold in self.folds
        ]
        # The scales of the penalties come from this dictionary.
        if self.folds:
            whitened.dictionary = whitened.batches[0].dictionary
        else:
            whitened.dictionary = build_dictionary(np.ones(len(classes), bool))
        return whitened

    def rescale_ridge_penalty(self, alpha: float) -> float:
        """Return the equivalent squared penalty for the full training set, to two digits."""
        return float(f"{alpha * self.subsampling_factor:.2g}")

    def evaluate(self, compute_residuals: Callable[[HeldOutBatch], Floats]) -> Floats:
        """Return the held-out samples' margins, from a function that gives class residuals."""
        if not self.folds:
            return np.empty(0)
        residuals = np.concatenate([compute_residuals(batch) for batch in self.batches], axis=-2)
        return compute_margins(residuals, self._query_classes)

    def compute_mean_loss(self, margins: Floats) -> Floats:
        """Return the class-balanced mean along the last axis, rounded to be portable."""
        return (compute_losses(margins) @ self._query_weights).round(6)

    def can_improve(self, candidate: Candidate) -> bool:
        """Test whether the candidate's loss leaves room for a clear gain."""
        return bool(self.compute_mean_loss(candidate.margins) > MIN_GAIN * self.subsampling_factor)

    def is_clear_gain(self, incumbent: Candidate, challenger: Candidate) -> bool:
        """Test whether the challenger's mean loss is lower by more than its uncertainty."""
        gains = compute_losses(incumbent.margins) - compute_losses(challenger.margins)
        mean_gain = self._query_weights @ gains
        standard_error = np.linalg.norm(self._query_weights * (gains - mean_gain))
        return bool(mean_gain > standard_error + MIN_GAIN * self.subsampling_factor)

    def select_best(self, search: Iterable[Candidate]) -> Candidate:
        """Return the first candidate, which is the default, unless another is clearly better."""
        if not self.folds:
            return next(iter(search))
        candidates = list(search)
        margins = np.array([candidate.margins for candidate in candidates])
        mean_losses = self.compute_mean_loss(margins)
        best = int(mean_losses.argmin())
        if not self.is_clear_gain(candidates[0], candidates[best]):
            best = 0
        if mean_losses[best] < MAX_EASY_LOSS and not self.is_whitened:
            # Margins under different residual rules are not comparable.
            rules = np.array([candidate.values.get("rule") for candidate in candidates])
            is_tied = (mean_losses <= mean_losses[best] + MIN_GAIN) & (rules == rules[best])
            mean_margins = np.where(is_tied, margins @ self._query_weights, -np.inf)
            is_wide = mean_margins > mean_margins.max() - MARGIN_TOLERANCE
            if not is_wide[best]:
                best = int(is_wide.argmax())
        return candidates[best]


def compute_margins(residuals: Floats, true_classes: Indices) -> Floats:
    """Return the true class's relative margin, from -1 to 1, for (..., n_queries, n_classes)."""
    is_true_class = true_classes[:, None] == np.arange(residuals.shape[-1])
    true_residuals = residuals[..., is_true_class]
    best_other_residuals = np.where(is_true_class, np.inf, residuals).min(axis=-1)
    residual_sums = (best_other_residuals + true_residuals).clip(min=1e-300)
    return (best_other_residuals - true_residuals) / residual_sums


def compute_losses(margins: Floats) -> Floats:
    """Return the smoothed errors, from 0 to 1, for margins of shape (..., n_queries)."""
    return ndtr(-margins / margins.std(axis=-1, keepdims=True).clip(min=MIN_MARGIN_DEVIATION))
