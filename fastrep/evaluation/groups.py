"""Groups of dependent samples, such as replicates, which a split must not separate."""

import numpy as np
from numpy.typing import ArrayLike

from fastrep._core.labels import check_labels
from fastrep._core.typing import Booleans, Indices
from fastrep.exceptions import OptionError


def check_groups_apply(*, has_test_set: bool) -> None:
    if has_test_set:
        raise OptionError("groups= does not apply to data that has a test set.", "groups")


def encode_groups(groups: ArrayLike, input_shape: tuple[int, ...]) -> Indices:
    """Validate one identifier for each sample or pixel, and number them by first occurrence."""
    if np.shape(groups) not in (input_shape, (*input_shape, 1)):
        raise OptionError(
            f"groups= must have the shape of the labels, {input_shape}, not {np.shape(groups)}.",
            "groups",
        )
    identifiers = groups if len(input_shape) == 1 else np.ravel(groups)
    if np.asarray(identifiers).dtype.kind == "f":
        # Unlike labels, identifiers such as times may be fractional.
        identifiers = np.asarray(identifiers).astype(object)
    try:
        validated = check_labels(identifiers)
    except ValueError:
        raise OptionError(
            "groups= must hold only numbers or only strings, without missing values.", "groups"
        ) from None
    _, first_indices, sorted_ids = np.unique(validated, return_index=True, return_inverse=True)
    group_ids = np.argsort(np.argsort(first_indices))[sorted_ids]
    return group_ids.reshape(input_shape)


def select_train_groups(
    group_ranks: Indices, indices_by_class: list[Indices], train_counts: list[int]
) -> Booleans:
    """Return a mask of the samples in those first groups that hold `train_counts` of each class.

    `group_ranks` gives each sample's group as its position in the order of selection. Groups are
    added for the smallest class first, and may contain several classes.
    """
    is_selected_rank = np.zeros(group_ranks.max() + 1, bool)
    requirements = zip(indices_by_class, train_counts, strict=True)
    for indices, train_count in sorted(requirements, key=lambda pair: len(pair[0])):
        class_ranks = group_ranks[indices]
        is_selected = is_selected_rank[class_ranks]
        n_missing = train_count - is_selected.sum()
        if n_missing > 0:
            added_ranks = np.sort(class_ranks[~is_selected])[:n_missing]
            is_selected_rank[added_ranks] = True
    return is_selected_rank[group_ranks]


def shuffle_groups(group_ids: Indices, generator: np.random.Generator) -> Indices:
    """Return the position of each sample's group in a random order of the groups."""
    return generator.permutation(group_ids.max() + 1)[group_ids]


def find_rows_in_groups(indices: Indices, other_indices: Indices, group_ids: Indices) -> Booleans:
    """Test for each of the row `indices` whether its group contains one of `other_indices`."""
    return np.isin(group_ids[indices], group_ids[other_indices])
