"""The protocol for each type of data: its defaults, and spatially disjoint splits of a scene."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastrep._core.typing import Booleans, Estimator, Indices, Labels
from fastrep._core.validation import check_number
from fastrep.evaluation.adapters import scatter_to_map
from fastrep.evaluation.data_views import Dataset
from fastrep.evaluation.groups import select_train_groups, shuffle_groups
from fastrep.evaluation.splits import (
    ENROLLED_FRACTIONS,
    ExplicitSplit,
    Split,
    TrainSize,
    compute_train_counts,
    describe_explicit_split,
    group_indices_by_class,
    make_splits,
)
from fastrep.exceptions import OptionError

_DEFAULT_SCENE_TRAIN_FRACTION = 0.1
_DEFAULT_BLOCK_SIZE = 10
_MIN_DEFAULT_GAP = 10


@dataclass(frozen=True)
class SplitOptions:
    """The options of `evaluate` that determine the splits. None selects the default."""

    protocol: str | None
    train: list[TrainSize] | None
    repeats: int | None
    people: int | None
    split: ExplicitSplit | None
    block: int | None
    gap: int | None

    @property
    def has_block_options(self) -> bool:
        return self.block is not None or self.gap is not None

    def resolve_protocol(self, dataset: Dataset) -> str:
        """Return `protocol`, or the default for this data set and the other options."""
        if self.protocol:
            return self.protocol
        if self.split is not None or (dataset.n_test and self.train is None):
            return "split"
        if self.has_block_options:
            return "blocks"
        return "random" if dataset.data_type == "scene" else "first"


def split_dataset(
    dataset: Dataset, options: SplitOptions, models: Sequence[Estimator], seed: int
) -> tuple[list[Split], dict[str, int | str | None]]:
    """Return the splits, and the entries of the records' ``settings`` that describe them."""
    protocol = options.resolve_protocol(dataset)
    train_sizes = options.train
    if dataset.data_type == "scene":
        if protocol in ("single", "strangers"):
            raise ValueError(f"The protocol {protocol!r} is for subjects, not for a scene.")
        if train_sizes is None and protocol != "split":
            train_sizes = [_DEFAULT_SCENE_TRAIN_FRACTION]
    block_settings = _resolve_block_settings(options, protocol, models)

    def split_into_blocks(sizes: list[TrainSize], n_repeats: int) -> list[Split]:
        return make_block_splits(dataset, sizes, n_repeats, seed=seed, **block_settings)

    splits = make_splits(
        dataset.y,
        protocol,
        train=train_sizes,
        repeats=options.repeats,
        people=options.people,
        split=options.split,
        n_test=dataset.n_test,
        group_ids=dataset.group_ids,
        seed=seed,
        make_block_splits=split_into_blocks,
    )

    settings: dict[str, int | str | None] = {"protocol": protocol}
    if protocol in ENROLLED_FRACTIONS:
        settings["people"] = len(np.unique(dataset.y[splits[0].train_indices]))
    if options.split is not None:
        settings["split"] = describe_explicit_split(options.split, splits)
    if dataset.n_test:
        settings["test rows"] = dataset.n_test
    if dataset.group_ids is not None:
        settings["groups"] = len(np.unique(dataset.group_ids))
    if block_settings:
        settings |= block_settings
        settings["classes tested"] = _describe_tested_classes(dataset.y, splits)
    settings["repeats"] = splits[-1].repeat + 1
    return splits, settings


def _resolve_block_settings(
    options: SplitOptions, protocol: str, models: Sequence[Estimator]
) -> dict[str, int]:
    """Return `block` and `gap` or their defaults for "blocks", and nothing for other protocols."""
    if protocol != "blocks":
        if options.has_block_options:
            raise ValueError(
                f"block and gap apply only to the protocol 'blocks', not {protocol!r}."
            )
        return {}
    max_radius = max(getattr(model, "reach", 0) for model in models)
    return {
        "block": _DEFAULT_BLOCK_SIZE if options.block is None else options.block,
        "gap": max(max_radius, _MIN_DEFAULT_GAP) if options.gap is None else options.gap,
    }


def _describe_tested_classes(y: Labels, splits: Sequence[Split]) -> str:
    """Return the range of the number of classes with queries, such as "12 to 14 of 16"."""
    class_counts = [len(np.unique(y[split.test_indices])) for split in splits]
    min_count = min(class_counts)
    max_count = max(class_counts)
    count_range = str(min_count) if min_count == max_count else f"{min_count} to {max_count}"
    return f"{count_range} of {len(np.unique(y))}"


def make_block_splits(
    dataset: Dataset,
    train_sizes: Sequence[TrainSize],
    n_repeats: int,
    *,
    block: int,
    gap: int,
    seed: int,
) -> list[Split]:
    """Return spatially disjoint splits of a scene.

    As many pixels train as under the protocol "random", but they are drawn from few squares of
    side `block`. The queries lie outside those squares, and more than `gap` pixels from every
    training pixel.
    """
    positions = dataset.positions
    if positions is None or dataset.n_test:
        raise ValueError("The protocol 'blocks' needs a scene, and does not accept a test set.")
    if dataset.group_ids is not None:
        raise OptionError("The protocol 'blocks' forms its own groups. Omit groups=.", "groups")
    check_number("block", block, 1, integer=True)
    check_number("gap", gap, integer=True)
    indices_by_class = group_indices_by_class(dataset.y)
    splits = []
    for train_size in train_sizes:
        train_counts = compute_train_counts(indices_by_class, train_size, dataset.y)
        for repeat in range(n_repeats):
            generator = np.random.default_rng([seed, repeat])
            block_ids = _assign_blocks(positions, block, generator)
            block_ranks = shuffle_groups(block_ids, generator)
            in_train_block = select_train_groups(block_ranks, indices_by_class, train_counts)
            train_indices = _sample_pixels(
                in_train_block, indices_by_class, train_counts, generator
            )
            distances = _compute_chebyshev_distances(positions, train_indices, dataset.shape)
            test_indices = np.flatnonzero(~in_train_block & (distances > gap))
            if len(test_indices) == 0:
                raise OptionError(
                    f"No labeled pixel lies outside the training blocks and more than {gap} pixels "
                    "from the training pixels. Lower train= or gap=, or change block=.",
                    "train",
                    "gap",
                    "block",
                )
            splits.append(Split(train_size, repeat, train_indices, test_indices))
    return splits


def _assign_blocks(positions: Indices, block_size: int, generator: np.random.Generator) -> Indices:
    """Return the index of each pixel's block, in a grid with a random offset."""
    grid_offset = generator.integers(block_size, size=2)
    block_coordinates = (positions + grid_offset) // block_size
    grid_shape = block_coordinates.max(axis=0) + 1
    return np.ravel_multi_index(tuple(block_coordinates.T), grid_shape)


def _sample_pixels(
    is_candidate: Booleans,
    indices_by_class: list[Indices],
    train_counts: list[int],
    generator: np.random.Generator,
) -> Indices:
    """Draw `train_counts` candidate pixels of each class, without replacement."""
    sampled_indices = []
    for indices, train_count in zip(indices_by_class, train_counts, strict=True):
        shuffled_candidates = generator.permutation(indices[is_candidate[indices]])
        sampled_indices.append(shuffled_candidates[:train_count])
    return np.concatenate(sampled_indices)


def _compute_chebyshev_distances(
    positions: Indices, train_indices: Indices, cube_shape: tuple[int, ...]
) -> Indices:
    """Return the distance from each of the `positions` to the nearest training pixel."""
    from scipy.ndimage import distance_transform_cdt

    train_mask = scatter_to_map(positions[train_indices], True, cube_shape)
    distance_map = distance_transform_cdt(~train_mask, "chessboard")
    return distance_map[tuple(positions.T)]
