"""Train/test splits of a data set's rows, computed from its labels."""

import copy
import zlib
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Any, NamedTuple, Protocol

import numpy as np
from natsort import index_natsorted, ns
from numpy.typing import ArrayLike, NDArray

from fastrep._core.caller_warnings import warn_at_caller
from fastrep._core.typing import Indices, Labels
from fastrep._core.validation import check_choice, check_number
from fastrep.evaluation.groups import find_rows_in_groups, select_train_groups, shuffle_groups
from fastrep.exceptions import OptionError

PROTOCOLS = ("first", "random", "single", "strangers", "split", "blocks")
#: The protocols that enroll only some classes, with the default fraction that they enroll.
ENROLLED_FRACTIONS = {"single": 0.8, "strangers": 0.6}

_DEFAULT_REPEATS = {"random": 10, "blocks": 10, "strangers": 3}
_MAX_DEFAULT_TRAIN_SIZE = 5
# The number of positions by which each repeat rotates the list of classes.
_MAX_ROTATION_STEP = 13
# Rounds a half up even if floating-point error puts it just below 0.5.
_ROUNDING_OFFSET = 0.500001
_MAX_DESCRIPTION_LENGTH = 200
_NO_INDICES = np.empty(0, np.intp)


class CrossValidator(Protocol):
    """A scikit-learn splitter, such as `StratifiedKFold`. Any groups are a third argument."""

    def split(self, X: NDArray[Any], y: Labels, /) -> Iterable[tuple[Indices, Indices]]: ...


#: A number of samples per class, or a fraction of each class.
TrainSize = int | float
#: Indices, a boolean mask or a slice.
RowSelector = ArrayLike | slice
#: The `split` of `evaluate`.
ExplicitSplit = int | str | CrossValidator | Iterable[RowSelector] | Iterable[Sequence[RowSelector]]
_IndexPair = tuple[Indices, Indices]


class Split(NamedTuple):
    """The row indices of a data set, by role. `train_size` is the records' ``train``."""

    train_size: TrainSize
    repeat: int
    train_indices: Indices
    test_indices: Indices
    generic_indices: Indices = _NO_INDICES
    impostor_indices: Indices = _NO_INDICES


def make_splits(
    y: Labels,
    protocol: str,
    *,
    train: Sequence[TrainSize] | None = None,
    repeats: int | None = None,
    people: int | None = None,
    split: ExplicitSplit | None = None,
    n_test: int = 0,
    group_ids: Indices | None = None,
    seed: int = 0,
    make_block_splits: Callable[[list[TrainSize], int], list[Split]] | None = None,
) -> list[Split]:
    """Return the splits of a protocol, ordered by training size and then by repeat.

    `evaluate` documents `protocol`, `train`, `repeats`, `people` and `split`. The last `n_test`
    rows are a fixed test set. No split separates rows with equal `group_ids`. `make_block_splits`
    implements the protocol "blocks", given the training sizes and the number of repeats.
    """
    check_choice("protocol", protocol, PROTOCOLS)
    n_repeats = _DEFAULT_REPEATS.get(protocol, 1) if repeats is None else repeats
    check_number("repeats", n_repeats, 1, integer=True)
    _check_protocol_options(protocol, train, people, split, has_test_set=n_test > 0)
    n_train = len(y) - n_test
    indices_by_class = group_indices_by_class(y[:n_train])
    if len(indices_by_class) < 2:
        raise ValueError(f"An evaluation needs at least two classes, but every label is '{y[0]}'.")

    if protocol == "split" or (n_test and protocol not in ENROLLED_FRACTIONS):
        index_pairs = _resolve_explicit_split(
            n_train if split is None else split, y, group_ids, seed
        )
        if group_ids is not None:
            _check_disjoint_groups(index_pairs, group_ids)
        _check_test_classes(index_pairs, y, has_test_set=n_test > 0)
        if protocol == "split":
            return _repeat_index_pairs(index_pairs, n_repeats)

    train_sizes = _resolve_train_sizes(train, protocol, indices_by_class)
    if protocol == "blocks" and make_block_splits is not None:
        return make_block_splits(train_sizes, n_repeats)
    n_enrolled = _resolve_enrolled_count(people, protocol, len(indices_by_class))
    orderings = _make_orderings(indices_by_class, protocol, n_repeats, seed)
    splits = []
    for train_size, (repeat, ordering) in product(train_sizes, enumerate(orderings)):
        enrolled_classes = ordering[:n_enrolled]
        train_counts = compute_train_counts(enrolled_classes, train_size, y, needs_query=not n_test)
        train_indices, test_indices = _partition_classes(enrolled_classes, train_counts)
        unenrolled_indices = np.concatenate([_NO_INDICES, *ordering[n_enrolled:]])
        generic_indices = unenrolled_indices if protocol == "single" else _NO_INDICES
        impostor_indices = unenrolled_indices if protocol == "strangers" else _NO_INDICES
        class_split = Split(
            train_size, repeat, train_indices, test_indices, generic_indices, impostor_indices
        )
        if group_ids is not None:
            group_ranks = group_ids
            if protocol == "random":
                group_ranks = shuffle_groups(group_ids, np.random.default_rng([seed, repeat, 2]))
            class_split = _split_by_group(class_split, enrolled_classes, train_counts, group_ranks)
        splits.append(class_split)
    if group_ids is not None:
        _warn_about_untested_classes(splits, y)
    if n_test:
        return [_assign_test_set(class_split, y, n_train, protocol) for class_split in splits]
    return splits


def _check_protocol_options(
    protocol: str,
    train: Sequence[TrainSize] | None,
    people: int | None,
    split: ExplicitSplit | None,
    *,
    has_test_set: bool,
) -> None:
    """Reject options that do not apply to `protocol`."""
    if people is not None and protocol not in ENROLLED_FRACTIONS:
        raise ValueError(
            f"people applies only to the protocols 'single' and 'strangers', not {protocol!r}."
        )
    if has_test_set and split is not None:
        raise OptionError("split= does not apply to data that has a test set.", "split")
    if protocol != "split":
        if split is not None:
            raise ValueError(f"split applies only to the protocol 'split', not {protocol!r}.")
    elif train is not None or (split is None and not has_test_set):
        raise ValueError("The protocol 'split' needs split or test, and does not accept train.")


def group_indices_by_class(y: Labels) -> list[Indices]:
    """List each class's row indices, with the classes in natural order."""
    classes = np.unique(y)
    class_indices = np.searchsorted(classes, y)
    sorted_row_indices = np.argsort(class_indices, kind="stable")
    class_ends = np.cumsum(np.bincount(class_indices))
    indices_by_class = np.split(sorted_row_indices, class_ends[:-1])
    return [indices_by_class[class_index] for class_index in compute_natural_order(classes)]


def compute_natural_order(labels: Labels) -> list[int]:
    """Return the indices that sort `labels` naturally, ignoring case: s2 precedes s10."""
    return index_natsorted(labels.tolist(), alg=ns.IGNORECASE)


def _resolve_train_sizes(
    train: Sequence[TrainSize] | None, protocol: str, indices_by_class: list[Indices]
) -> list[TrainSize]:
    """Validate `train`, or return its default."""
    if train is None:
        if protocol == "single":
            return [1]
        min_class_size = min(map(len, indices_by_class))
        return [int(np.clip(min_class_size // 2, 1, _MAX_DEFAULT_TRAIN_SIZE))]
    for size in train:
        is_count = type(size) is int and size > 0
        is_fraction = type(size) is float and 0 < size < 1
        if not (is_count or is_fraction):
            raise ValueError(
                f"train must be an integer above 0, or a fraction between 0 and 1, not {size!r}."
            )
    if protocol == "single" and list(train) != [1]:
        raise ValueError("The protocol 'single' enrolls one sample per subject. Omit train.")
    return list(train)


def _resolve_enrolled_count(people: int | None, protocol: str, n_classes: int) -> int:
    """Validate `people`, or return the protocol's default number of classes to train on."""
    if protocol not in ENROLLED_FRACTIONS:
        return n_classes
    if people is None:
        multiple = 5 if n_classes >= 20 else 1
        n_enrolled = multiple * round(ENROLLED_FRACTIONS[protocol] * n_classes / multiple)
        return min(n_enrolled, n_classes - 1)
    # The generic set may be empty, but the set of impostors may not.
    max_enrolled = n_classes - 1 if protocol == "strangers" else n_classes
    check_number("people", people, 1, max_enrolled, integer=True)
    return people


def _make_orderings(
    indices_by_class: list[Indices], protocol: str, n_repeats: int, seed: int
) -> list[list[Indices]]:
    """Order the classes, and the rows of each, for every repeat. Those that come first train."""
    if protocol == "random":
        generators = [np.random.default_rng([seed, repeat]) for repeat in range(n_repeats)]
        return [
            [generator.permutation(indices) for indices in indices_by_class]
            for generator in generators
        ]
    if protocol in ENROLLED_FRACTIONS:
        n_classes = len(indices_by_class)
        n_rotations = min(n_repeats, n_classes)
        step = min(_MAX_ROTATION_STEP, n_classes // n_rotations)
        offsets = [step * rotation for rotation in range(n_rotations)]
        return [indices_by_class[offset:] + indices_by_class[:offset] for offset in offsets]
    return [indices_by_class] * n_repeats


def compute_train_counts(
    indices_by_class: list[Indices], train_size: TrainSize, y: Labels, *, needs_query: bool = True
) -> list[int]:
    """Return the number of training samples of each class.

    With `needs_query`, at least one sample of each class is reserved for testing.
    """
    n_reserved = int(needs_query)
    if isinstance(train_size, int):
        _check_class_sizes(indices_by_class, train_size, n_reserved, y)
        return [train_size] * len(indices_by_class)
    _check_class_sizes(indices_by_class, 1, n_reserved, y)
    train_counts = []
    for indices in indices_by_class:
        rounded_count = int(train_size * len(indices) + _ROUNDING_OFFSET)
        max_count = len(indices) - n_reserved
        train_counts.append(min(max(rounded_count, 1), max_count))
    return train_counts


def _check_class_sizes(
    indices_by_class: list[Indices], n_train: int, n_reserved: int, y: Labels
) -> None:
    """Require `n_train` + `n_reserved` samples in each class."""
    small_classes = [indices for indices in indices_by_class if len(indices) < n_train + n_reserved]
    if not small_classes:
        return
    smallest_class = min(small_classes, key=len)
    label = y[smallest_class[0]]
    class_size = len(smallest_class)
    noun = "sample" if class_size == 1 else "samples"
    problem = f"Class '{label}' has {class_size} {noun}, too few to train on {n_train}"
    if n_reserved:
        problem += " and test on the rest"
    if len(small_classes) > 1:
        problem += f" ({len(small_classes)} classes are too small)"
    max_train = class_size - n_reserved
    remedy = (
        f"Lower train to {max_train} or less, make it a fraction" if max_train else "Add samples"
    )
    raise ValueError(f"{problem}. {remedy}, or exclude that class.")


def _partition_classes(indices_by_class: list[Indices], train_counts: list[int]) -> _IndexPair:
    """Return the first `train_counts` row indices of the classes, and the remaining ones."""
    train_parts = []
    test_parts = []
    for indices, train_count in zip(indices_by_class, train_counts, strict=True):
        train_parts.append(indices[:train_count])
        test_parts.append(indices[train_count:])
    return np.concatenate(train_parts), np.concatenate(test_parts)


def _split_by_group(
    split: Split, indices_by_class: list[Indices], train_counts: list[int], group_ranks: Indices
) -> Split:
    """Take the split's training rows from as few groups as possible, and its queries from others.

    The surplus rows of the training groups are not used. The generic set is on the training side,
    and the impostors are on the side of the queries.
    """
    in_train_group = select_train_groups(group_ranks, indices_by_class, train_counts)
    candidates_by_class = [indices[in_train_group[indices]] for indices in indices_by_class]
    train_indices, _ = _partition_classes(candidates_by_class, train_counts)
    enrolled_indices = np.concatenate(indices_by_class)
    test_indices = enrolled_indices[~in_train_group[enrolled_indices]]
    impostor_indices = split.impostor_indices[~in_train_group[split.impostor_indices]]
    if not len(test_indices) or (len(split.impostor_indices) and not len(impostor_indices)):
        raise OptionError(
            f"No {'impostor' if len(test_indices) else 'query'} lies outside the groups that hold "
            "the training samples. Lower train=, or pass groups= that divide each class.",
            "train",
            "groups",
        )
    in_test_group = find_rows_in_groups(split.generic_indices, test_indices, group_ranks)
    return split._replace(
        train_indices=train_indices,
        test_indices=test_indices,
        generic_indices=split.generic_indices[~in_test_group],
        impostor_indices=impostor_indices,
    )


def _warn_about_untested_classes(splits: Sequence[Split], y: Labels) -> None:
    """Warn about the first split in which the training groups contain an entire class."""
    for split in splits:
        untested_labels = np.setdiff1d(y[split.train_indices], y[split.test_indices])
        if len(untested_labels):
            n_classes = len(np.unique(y[split.train_indices]))
            warn_at_caller(
                f"With train {split.train_size}, {len(untested_labels)} of {n_classes} classes "
                "have no queries, because all their samples are in training groups. The first is "
                f"'{untested_labels[0]!s:.80}'."
            )
            return


def _check_disjoint_groups(index_pairs: list[_IndexPair], group_ids: Indices) -> None:
    for train_indices, test_indices in index_pairs:
        in_train_group = find_rows_in_groups(test_indices, train_indices, group_ids)
        if in_train_group.any():
            raise OptionError(
                f"split= puts the group of row {test_indices[in_train_group][0]} in both the "
                "training set and the test set. Omit it, or use a split that follows groups=, "
                "such as GroupKFold.",
                "split",
                "groups",
            )


def _assign_test_set(split: Split, y: Labels, n_train: int, protocol: str) -> Split:
    """Take the split's queries and impostors from the rows after the first `n_train`."""
    test_indices = np.arange(n_train, len(y))
    if protocol not in ENROLLED_FRACTIONS:
        return split._replace(test_indices=test_indices)
    is_enrolled = np.isin(y[test_indices], y[split.train_indices])
    if not is_enrolled.any():
        raise ValueError("The test set has no sample of an enrolled subject.")
    if protocol == "strangers" and is_enrolled.all():
        raise ValueError("The test set has no impostor, which the protocol 'strangers' needs.")
    impostor_indices = test_indices[~is_enrolled] if protocol == "strangers" else _NO_INDICES
    return split._replace(test_indices=test_indices[is_enrolled], impostor_indices=impostor_indices)


def _resolve_explicit_split(
    split: ExplicitSplit, y: Labels, group_ids: Indices | None, seed: int
) -> list[_IndexPair]:
    """Convert the `split` of `evaluate` to pairs of training indices and test indices."""
    selector_pairs: list[Any]
    if isinstance(split, int | np.integer):
        check_number("split", split, 1, len(y) - 1, integer=True)
        selector_pairs = [(slice(split), slice(split, None))]
    elif isinstance(split, str):
        check_choice("split", split, ("even", "odd"))
        even_rows = slice(0, None, 2)
        odd_rows = slice(1, None, 2)
        selector_pairs = [(even_rows, odd_rows) if split == "even" else (odd_rows, even_rows)]
    elif hasattr(split, "split"):
        splitter = copy.copy(split)
        if hasattr(splitter, "random_state") and splitter.random_state is None:
            splitter.random_state = seed
        placeholder_samples = np.zeros((len(y), 1))
        group_arguments = [] if group_ids is None else [group_ids]
        selector_pairs = list(splitter.split(placeholder_samples, y, *group_arguments))
    else:
        items: list[Any] = list(split) if isinstance(split, Iterable) else []
        is_list_of_pairs = len(items) > 0 and all(map(_is_selector_pair, items))
        selector_pairs = items if is_list_of_pairs else [items]
    return [_select_indices(selector_pair, len(y)) for selector_pair in selector_pairs]


def _is_selector_pair(item: object) -> bool:
    """Distinguish a pair of row selectors from a list of two row indices."""
    return isinstance(item, tuple | list) and len(item) == 2 and not np.isscalar(item[0])


def _select_indices(selector_pair: Iterable[Any], n_rows: int) -> _IndexPair:
    """Convert two unvalidated row selectors to disjoint, non-empty arrays of indices."""
    try:
        train_indices, test_indices = (np.arange(n_rows)[selector] for selector in selector_pair)
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(f"split must be a pair (training rows, test rows): {error}.") from None
    for indices in (train_indices, test_indices):
        if indices.ndim != 1 or len(indices) == 0:
            raise ValueError("split must select at least one training row and one test row.")
    overlap = np.intersect1d(train_indices, test_indices)
    if len(overlap):
        raise ValueError(f"split puts row {overlap[0]} in both the training set and the test set.")
    return train_indices, test_indices


def _check_test_classes(index_pairs: list[_IndexPair], y: Labels, *, has_test_set: bool) -> None:
    """Warn if some queries belong to classes without training samples, and raise if all do.

    Files are often sorted by class, so that a split by position separates the classes.
    """
    is_known = np.concatenate([np.isin(y[test], y[train]) for train, test in index_pairs])
    source = "The test set" if has_test_set else "split"
    problem = (
        f"{source} leaves {(~is_known).sum()} of {len(is_known)} queries in classes without "
        "training samples"
    )
    if not is_known.any():
        if has_test_set:
            raise ValueError(f"{problem}. Check that the labels of both sets match.")
        raise ValueError(f"{problem}. If the rows are sorted by class, use the protocol 'first'.")
    if not is_known.all():
        warn_at_caller(f"{problem}. They count as errors.")


def _repeat_index_pairs(index_pairs: list[_IndexPair], n_repeats: int) -> list[Split]:
    """Make each pair a repeat of one training size: the first pair's number of training rows."""
    first_train_indices, _ = index_pairs[0]
    return [
        Split(len(first_train_indices), repeat, train_indices, test_indices)
        for repeat, (train_indices, test_indices) in enumerate(index_pairs * n_repeats)
    ]


def describe_explicit_split(split: ExplicitSplit, splits: Sequence[Split]) -> str:
    """Describe `split` for the records. Row indices are too many to list, so they are hashed."""
    is_slices = isinstance(split, Sequence) and all(isinstance(item, slice) for item in split)
    if np.isscalar(split) or hasattr(split, "split") or is_slices:
        return " ".join(str(split).split())[:_MAX_DESCRIPTION_LENGTH]
    index_lists = [[item.train_indices.tolist(), item.test_indices.tolist()] for item in splits]
    checksum = zlib.crc32(str(index_lists).encode())
    return f"given rows, CRC-32 {checksum:08x}"
