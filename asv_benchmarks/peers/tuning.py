"""The built-in tuning of `fit`, against a 5-fold grid search over the same values."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from sklearn.model_selection import GridSearchCV

from fastrep import CRC, LRC, SRC
from fastrep.classifiers import parameter_search
from fastrep.coding import unit_rows

from ..benchmarks.data import Array, make_split
from .case import N_THREADS, Case

N_FOLDS = 5


def make_grids(samples: Array, class_size: int) -> dict[type, dict[str, Sequence[object]]]:
    """Return the first candidates of each built-in search, which also tries whitening."""
    variance = unit_rows(samples).var(axis=0).sum()
    ridge_alphas = [ratio * variance for ratio in parameter_search.RELATIVE_RIDGE_ALPHAS[:6]]
    ranks = [rank for rank in parameter_search.RANKS if rank is None or rank < class_size - 1]
    return {
        SRC: {"alpha": parameter_search.RELATIVE_LASSO_ALPHAS},
        CRC: {"alpha": ridge_alphas, "rule": ["residual", "ratio"]},
        LRC: {"alpha": ridge_alphas, "max_rank": ranks},
    }


def subsample_classes(y: Array, class_size: int) -> Array:
    """Return up to `class_size` random rows of each class that has a sample for every fold."""
    rng = np.random.default_rng(0)
    rows_by_class = [np.flatnonzero(y == label) for label in np.unique(y)]
    return np.concatenate(
        [rng.permutation(rows)[:class_size] for rows in rows_by_class if len(rows) >= N_FOLDS]
    )


def iter_cases() -> Iterator[Case]:
    for dataset_name, class_size in (("ORL", 5), ("Yale B", 10), ("Indian Pines", 15)):
        D, y, _, _ = make_split(dataset_name)
        rows = subsample_classes(y, class_size)
        for cls, grid in make_grids(D[rows], class_size).items():
            model = cls(n_jobs=N_THREADS)
            yield Case(
                f"`{cls.__name__}.fit` with tuning, {dataset_name}, {class_size} per class",
                partial(model.fit, D[rows], y[rows]),
                "GridSearchCV",
                partial(GridSearchCV(model, grid, cv=N_FOLDS).fit, D[rows], y[rows]),
            )
