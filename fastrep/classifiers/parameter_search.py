"""The candidates for the ridge, lasso and per-class ridge coders.

Each search yields its default first, and evaluates further candidates only as they are requested.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from fastrep._core.parallel import map_chunks
from fastrep._core.typing import Floats
from fastrep.classifiers.folds import Fold
from fastrep.classifiers.model_selection import Candidate, HeldOutBatch, ValidationSet
from fastrep.coding.dictionary import Dictionary
from fastrep.coding.lasso import Lasso, convert_to_csr
from fastrep.coding.queries import Queries
from fastrep.coding.residuals import class_residuals

# Penalties below this fraction of `noise_scale` all give about the same codes.
MIN_PENALTY_OVER_NOISE = 0.05
# A penalty below this fraction of `norm_scale` is lost in the rounding of the Gram matrix.
MIN_PENALTY_OVER_NORM = 1e-11
# Ridge penalties over `spread`. The first is the default, and the grid continues in decades.
RELATIVE_RIDGE_ALPHAS = (1, 0.3, 0.1, 0.03, *(10.0**-exponent for exponent in range(2, 12)))
# The same ratio if no sample can be held out. Without normalization, both fallbacks are the lower
# end of the grid instead, since a penalty favors the samples with the largest norms.
FALLBACK_RIDGE_ALPHA = 0.3
# Lasso penalties at unit norm, and otherwise over `spread`. The first is the default. The grid's
# lower end follows.
RELATIVE_LASSO_ALPHAS = (0.1, 0.01, 0.001)
# The same ratio if no sample can be held out.
FALLBACK_LASSO_ALPHA = 0.01
# Below this fraction of `norm_scale`, rounding keeps the duality gap above its tolerance.
MIN_LASSO_ALPHA = 1e-8
# With more distinct samples, small lasso penalties are slow, and the search stops at the first that
# gains nothing. So does any search on whitened samples, where the loss has no plateau to cross.
MAX_EXHAUSTIVE_SAMPLES = 100
RANKS = (None, 30, 20, 12, 8, 5, 3, 2, 1)
# This relative duality gap determines the best class; for spectra, 0.01 does not.
SEARCH_TOLERANCE = 1e-4

#: Maps queries and their codes to class residuals.
ResidualRule = Callable[[Queries, Floats], Floats]


def compute_min_penalty(validation_set: ValidationSet) -> float:
    """Return the lower end of the grids of penalties."""
    return max(
        MIN_PENALTY_OVER_NOISE * validation_set.noise_scale,
        MIN_PENALTY_OVER_NORM * validation_set.norm_scale,
    )


def iter_ridge_alphas(
    validation_set: ValidationSet,
    alpha: float | str = "auto",
    ratios: Sequence[float] = RELATIVE_RIDGE_ALPHAS,
) -> Iterator[tuple[float, float]]:
    """Yield each candidate penalty, with its equivalent on the subsampled classes.

    A numeric `alpha` is the only candidate, and "auto" stands for `ratios` times the spread.
    """
    min_alpha = MIN_PENALTY_OVER_NORM * validation_set.norm_scale
    if not isinstance(alpha, str):
        yield alpha, max(alpha / validation_set.subsampling_factor, min_alpha)
        return
    if not validation_set.folds:
        value = FALLBACK_RIDGE_ALPHA * validation_set.spread
        if not validation_set.normalize:
            value = compute_min_penalty(validation_set)
        yield validation_set.rescale_ridge_penalty(value), value
        return
    for index, ratio in enumerate(ratios):
        value = max(ratio * validation_set.spread, min_alpha)
        if index and value <= compute_min_penalty(validation_set):
            return
        yield validation_set.rescale_ridge_penalty(value), value


def search_ridge(
    validation_set: ValidationSet,
    alpha: float | str = "auto",
    rules: Mapping[str, ResidualRule] | None = None,
    ratios: Sequence[float] = RELATIVE_RIDGE_ALPHAS,
) -> Iterator[Candidate]:
    """Yield a candidate for each "alpha" and each "rule", which is a key of `rules`."""
    rules = rules or {"residual": class_residuals}

    def compute_residuals(batch: HeldOutBatch, subsample_alpha: float) -> Floats:
        codes = batch.create_ridge_solver(subsample_alpha)(batch.queries.products)
        return np.stack([rule(batch.queries, codes) for rule in rules.values()])

    previous_loss = np.inf
    for value, subsample_alpha in iter_ridge_alphas(validation_set, alpha, ratios):
        evaluate = partial(compute_residuals, subsample_alpha=subsample_alpha)
        margins = validation_set.evaluate(evaluate).reshape(len(rules), -1)
        for name, rule_margins in zip(rules, margins, strict=True):
            yield Candidate({"alpha": value, "rule": name}, rule_margins)
        if validation_set.is_whitened:
            loss = validation_set.compute_mean_loss(margins).min()
            if loss >= previous_loss:
                return
            previous_loss = loss


def search_lasso_path(
    validation_set: ValidationSet, compute_residuals: Callable[[HeldOutBatch, Lasso], Floats]
) -> Iterator[Candidate]:
    """Yield candidates for "alpha" in decreasing order, for any method that uses a lasso coder."""

    def evaluate_alpha(alpha: float) -> Candidate:
        coder = Lasso(float(f"{alpha:.2g}"), tol=SEARCH_TOLERANCE)
        margins = validation_set.evaluate(lambda batch: compute_residuals(batch, coder))
        return Candidate({"alpha": coder.alpha}, margins)

    def compute_min_alpha() -> float:
        return max(compute_min_penalty(validation_set), MIN_LASSO_ALPHA * validation_set.norm_scale)

    if not validation_set.folds:
        alpha = FALLBACK_LASSO_ALPHA if validation_set.normalize else compute_min_alpha()
        yield evaluate_alpha(alpha)
        return
    scale = 1.0 if validation_set.normalize else validation_set.spread
    default_alpha, *other_alphas = (scale * ratio for ratio in RELATIVE_LASSO_ALPHAS)
    previous = evaluate_alpha(default_alpha)
    yield previous
    min_alpha = compute_min_alpha()
    is_small = validation_set.n_distinct_samples <= MAX_EXHAUSTIVE_SAMPLES
    is_exhaustive = is_small and not validation_set.is_whitened
    for alpha in other_alphas:
        if alpha < min_alpha:
            return
        candidate = evaluate_alpha(alpha)
        if not is_exhaustive and validation_set.select_best([previous, candidate]) is previous:
            return
        yield candidate
        previous = candidate
    # At the lower end, codes are dense. That is affordable only with few samples.
    if is_small and min_alpha < other_alphas[-1] / 10 and validation_set.can_improve(previous):
        candidate = evaluate_alpha(min_alpha)
        if validation_set.is_clear_gain(previous, candidate):
            yield candidate


def search_lasso(
    validation_set: ValidationSet,
    n_jobs: int | None,
    compute_weights: Callable[[Queries], Floats] | None = None,
) -> Iterator[Candidate]:
    """Yield candidates for SRC's "alpha". `compute_weights` gives those of a weighted lasso."""

    def compute_residuals(batch: HeldOutBatch, coder: Lasso) -> Floats:
        coder = coder.prepare(batch.dictionary)
        n_queries = len(batch.query_rows)

        def compute_chunk_residuals(chunk: slice) -> Floats:
            is_whole_batch = chunk.stop - chunk.start == n_queries
            queries = batch.queries if is_whole_batch else batch.build_queries(chunk)
            weights = 1.0 if compute_weights is None else compute_weights(queries)
            # An infinite weight excludes an atom.
            weights = np.where(batch.is_left_out[chunk], np.inf, weights)
            codes = convert_to_csr(coder.compute_solution(queries, weights), batch.dictionary)
            return class_residuals(queries, codes)

        row_bytes, row_flops = coder.estimate_row_cost()
        chunk_residuals = map_chunks(
            compute_chunk_residuals,
            n_queries,
            row_bytes=row_bytes,
            row_flops=row_flops,
            n_jobs=n_jobs,
        )
        return np.concatenate(chunk_residuals)

    return search_lasso_path(validation_set, compute_residuals)


def search_class_ridge(
    validation_set: ValidationSet, alpha: float | str, max_rank: int | str | None
) -> Iterator[Candidate]:
    """Yield candidates for "alpha" and "max_rank" of a separate ridge regression on each class."""
    alphas, subsample_alphas = zip(*iter_ridge_alphas(validation_set, alpha), strict=True)
    if isinstance(max_rank, str):
        max_class_size = np.diff(validation_set.dictionary.bounds).max()
        ranks = [rank for rank in RANKS if rank is None or rank < max_class_size - 1]
    else:
        ranks = [max_rank]

    def compute_residuals(batch: HeldOutBatch) -> Floats:
        fold_residuals = [
            compute_class_ridge_residuals(batch.dictionary, fold, np.array(subsample_alphas), ranks)
            for fold in batch.folds
        ]
        return np.concatenate(fold_residuals, axis=-2)

    margins = validation_set.evaluate(compute_residuals).reshape(len(ranks), len(alphas), -1)
    for rank, rank_margins in zip(ranks, margins, strict=True):
        for value, alpha_margins in zip(alphas, rank_margins, strict=True):
            yield Candidate({"alpha": value, "max_rank": rank}, alpha_margins)


def compute_class_ridge_residuals(
    dictionary: Dictionary, fold: Fold, alphas: Floats, ranks: Sequence[int | None]
) -> Floats:
    """Return a fold's residuals, of shape (n_ranks, n_alphas, n_queries, n_classes)."""
    is_training = ~fold.is_left_out
    training_classes = dictionary.classes[is_training]
    components = Dictionary(dictionary.atoms[is_training], training_classes, n_jobs=1).orthogonal
    queries = Queries(components, dictionary.atoms[fold.query_rows], normalize=False)
    # Each class's principal components, in order of decreasing eigenvalue.
    order = np.lexsort((-components.energies, components.classes))
    eigenvalues = components.energies[order]
    penalties = alphas[:, None, None]
    # A component lowers the squared residual by its squared inner product times this factor.
    reduction_factors = (eigenvalues + 2 * penalties) / (eigenvalues + penalties) ** 2
    reductions = queries.products[:, order] ** 2 * reduction_factors
    cumulative = np.zeros((len(alphas), len(queries), components.n_atoms + 1))
    np.cumsum(reductions, axis=2, out=cumulative[..., 1:])
    class_starts = components.bounds[:-1]
    class_ends = components.bounds[1:]
    max_ranks = [components.n_atoms if rank is None else rank for rank in ranks]
    explained = np.stack(
        [cumulative[..., np.minimum(class_starts + rank, class_ends)] for rank in max_ranks]
    )
    explained -= cumulative[..., class_starts]
    return np.sqrt((queries.energies[:, None] - explained).clip(min=0))
