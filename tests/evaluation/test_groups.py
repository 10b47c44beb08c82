import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import GroupKFold, LeaveOneGroupOut, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from fastrep import evaluate
from fastrep.evaluation.splits import make_splits
from fastrep.exceptions import OptionError

# Three replicates of each of 24 specimens, whose features say nothing about the class.
SPECIMENS = np.tile(np.arange(24), 3)
Y = SPECIMENS % 4
X = np.random.default_rng(0).normal(size=(24, 10))[SPECIMENS]


@pytest.mark.parametrize("splitter", [GroupKFold(3), LeaveOneGroupOut()], ids=repr)
def test_group_splitter_matches_cross_val_score(splitter):
    (record,) = evaluate("nn", X, Y, split=splitter, groups=SPECIMENS)
    expected = cross_val_score(KNeighborsClassifier(1), X, Y, groups=SPECIMENS, cv=splitter)
    assert record["runs"] == pytest.approx(expected)
    assert record["settings"]["groups"] == 24


@pytest.mark.parametrize("protocol", ["first", "random"])
@pytest.mark.parametrize("groups", [SPECIMENS / 2, [f"s{index}" for index in SPECIMENS]])
def test_replicates_do_not_leak(protocol, groups):
    (leaking,) = evaluate("nn", X, Y, protocol=protocol, train=9)
    (grouped,) = evaluate("nn", X, Y, protocol=protocol, train=9, groups=groups)
    assert leaking["accuracy"] > 0.8
    assert grouped["accuracy"] < 0.5
    assert grouped["queries"] == 36


@settings(max_examples=60, derandomize=True)
@given(
    st.sampled_from(["first", "random", "single", "strangers"]),
    st.lists(st.integers(0, 15), min_size=36, max_size=36),
)
def test_no_group_is_on_both_sides(protocol, groups):
    y = np.arange(36) % 4
    group_ids = np.array(groups)
    train_size = 1 if protocol == "single" else 2
    with warnings.catch_warnings(action="ignore"):
        try:
            splits = make_splits(y, protocol, train=[train_size], group_ids=group_ids)
        except OptionError:
            return
    for split in splits:
        train_groups = group_ids[np.append(split.train_indices, split.generic_indices)]
        test_groups = group_ids[np.append(split.test_indices, split.impostor_indices)]
        assert set(train_groups).isdisjoint(test_groups)
        assert set(np.unique(y[split.train_indices], return_counts=True)[1]) == {train_size}
        assert len(split.test_indices)


def test_first_sessions_train_and_later_ones_test():
    y = np.arange(12) % 2
    (split,) = make_splits(y, "first", train=[1], group_ids=np.arange(12) // 4)
    assert split.train_indices.tolist() == [0, 1]
    assert sorted(split.test_indices) == list(range(4, 12))


def test_scene_groups_are_a_map():
    fields = np.arange(8).repeat(3) * np.ones((5, 1), int)
    cube = np.random.default_rng(0).normal(size=(8, 6))[fields]
    label_map = fields % 2 + 1
    label_map[0] = 0
    (record,) = evaluate("nn", cube, label_map, groups=fields, train=3)
    assert record["queries"] == 6 * 12


def test_class_within_the_training_groups_gives_a_warning():
    with pytest.warns(UserWarning, match="1 of 4 classes have no queries.*'2'"):
        (record,) = evaluate("nn", X, Y, groups=np.where(Y == 2, -1, SPECIMENS))
    assert list(record["class_accuracy"]) == ["0", "1", "3"]


def test_paired_test_counts_a_group_once():
    methods = ["nn", "centroid"]
    _, single = evaluate(methods, X[:24], Y[:24], train=2, baseline="nn")
    _, replicated = evaluate(methods, X, Y, train=6, baseline="nn", groups=SPECIMENS)
    assert single["p_value"] < 1
    assert replicated["p_value"] == pytest.approx(single["p_value"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": SPECIMENS[1:]}, r"shape of the labels, \(72,\), not \(71,\)"),
        ({"groups": [None, *SPECIMENS[1:]]}, "missing values"),
        ({"groups": [np.nan, *SPECIMENS[1:]]}, "missing values"),
        ({"groups": SPECIMENS, "split": 30}, "group of row 30 in both"),
        ({"groups": SPECIMENS, "test": (X, Y)}, "has a test set"),
        ({"groups": Y}, "No query lies outside"),
    ],
)
def test_invalid_groups_are_rejected(options, message):
    with pytest.raises(OptionError, match=message):
        evaluate("nn", X, Y, **options)
