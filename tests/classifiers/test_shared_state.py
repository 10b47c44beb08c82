"""Threads can share a model without locking, and its state survives updates and wrappers."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

import naive
from fastrep import CRC, LGR, SRC, LassoCoder, OpenSet, load, save
from fastrep.classifiers import DictionaryClassifier, parameters
from fastrep.coding import FISTA, OMP, Lasso
from synthetic import make_face_dataset

D, Y, X, TRUTH = make_face_dataset(n_classes=12, shape=(16, 13), noise=5)
ROWS = D.reshape(len(D), -1)
QUERIES = X.reshape(len(X), -1)
for_each_model = pytest.mark.parametrize("model", [CRC(), SRC(), LGR(), OpenSet(CRC())], ids=repr)


@pytest.fixture
def _frequent_thread_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def run_concurrently(*calls):
    barrier = threading.Barrier(len(calls))

    def wait_and_call(call):
        barrier.wait()
        return call()

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(wait_and_call, calls))


@for_each_model
@pytest.mark.usefixtures("_frequent_thread_switches")
def test_every_concurrent_update_takes_effect(model):
    model = clone(model).fit(D[Y < 8], Y[Y < 8])
    enrollments = [lambda k=k: model.partial_fit(D[k == Y], Y[k == Y]) for k in range(8, 12)]
    run_concurrently(*enrollments, lambda: model.forget(3))
    assert sorted(model.labels_) == sorted(Y[Y != 3])
    assert_array_equal(model.predict(X[TRUTH != 3]), TRUTH[TRUTH != 3])


@for_each_model
@pytest.mark.usefixtures("_frequent_thread_switches")
def test_a_query_sees_the_state_before_or_after_an_update(model):
    model = clone(model).fit(D, Y)
    valid_predictions = [
        model.predict(X).tolist(),
        clone(model).fit(D[Y > 0], Y[Y > 0]).predict(X).tolist(),
    ]
    done = threading.Event()

    def update_model():
        try:
            for _ in range(6):
                model.forget(0).partial_fit(D[Y == 0], Y[Y == 0])
        finally:
            done.set()

    def query_model():
        while not done.is_set():
            assert model.predict(X).tolist() in valid_predictions

    run_concurrently(update_model, query_model, query_model)


def test_a_subclass_receives_unrotated_atoms():
    @parameters
    class Nearest(DictionaryClassifier):
        def _coders(self):
            return []

        def _residuals(self, queries):
            return 1 - np.maximum.reduceat(queries.products, self.dictionary_.bounds[:-1], axis=1)

    model = Nearest().fit(D, Y)
    queries = np.random.default_rng(0).random(QUERIES.shape)
    expected = (
        KNeighborsClassifier(1)
        .fit(naive.normalize_rows(ROWS), Y)
        .predict(naive.normalize_rows(queries))
    )
    assert_array_equal(model.predict(queries), expected)
    assert model.score_samples(X).min() > model.score_samples(queries).max()


def test_an_alpha_that_a_coder_object_would_ignore_is_rejected():
    search = GridSearchCV(SRC(coder=Lasso()), {"alpha": [0.1, 0.5]}, cv=2, error_score="raise")
    with pytest.raises(ValueError, match="coder__alpha"):
        search.fit(D, Y)


@pytest.mark.parametrize("coder", [Lasso(0.05), OMP(5), FISTA()], ids=repr)
@pytest.mark.filterwarnings("ignore:The solver did not converge.*FISTA")
def test_fixed_parameters_are_valid_beside_a_coder_object(coder):
    model = SRC(coder=coder).fit(D, Y)
    refitted = clone(model).set_params(**model.fixed_parameters()).fit(D, Y)
    assert_array_equal(refitted.residuals(X), model.residuals(X))
    assert_array_equal(OpenSet(model).fit(D, Y).predict(X), TRUTH)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    "model",
    [CRC(), LGR(image_shape=(16, 13)), OpenSet(CRC()), OpenSet(make_pipeline(Normalizer(), CRC()))],
    ids=repr,
)
def test_reordered_columns_are_rejected(model, frame):
    train, test = (frame({f"p{i}": c for i, c in enumerate(rows.T)}) for rows in (ROWS, QUERIES))
    model = clone(model).fit(train, Y)
    assert_array_equal(model.predict(test), TRUTH)
    with pytest.raises(ValueError, match="same order"):
        model.predict(test[list(test.columns)[::-1]])


def test_sparse_codes_can_feed_a_classifier():
    coder = LassoCoder(naive.normalize_rows(ROWS), alpha=1)
    assert make_pipeline(coder, CRC()).fit(ROWS, Y).score(QUERIES, TRUTH) == 1


def test_a_frozen_classifier_is_rejected():
    with pytest.raises(ValueError, match="FrozenEstimator"):
        OpenSet(FrozenEstimator(CRC().fit(D, Y))).fit(D, Y)


@pytest.mark.parametrize("unknown", [None, np.nan, "impostor"])
def test_any_unknown_label_can_be_scored(unknown):
    model = OpenSet(CRC(), unknown_label=unknown).fit(D, Y)
    queries = np.concatenate([X[:3], 0 * X[:1]])
    assert model.score(queries, [*TRUTH[:3], unknown]) == 1
    assert model.score(queries, [unknown, *TRUTH[1:4]], sample_weight=[1, 1, 1, 5]) == 0.25


@pytest.mark.parametrize("estimator", [CRC(), LGR(), make_pipeline(CRC())], ids=repr)
def test_notes_follow_their_samples_through_changes_and_files(estimator, tmp_path):
    names = np.array([f"subject {k}" for k in Y])
    notes = {"row": list(range(40)), "crop": [image.tobytes() for image in D[:40]]}
    model = OpenSet(estimator).fit(D[:40], names[:40], sample_notes=notes).set_notes({"a": ["b"]})
    model.partial_fit(D[40:], names[40:], sample_notes={"row": list(range(40, 48))})
    save(
        model.forget("subject 2").remove([0]).rename("subject 1", "a much longer name"),
        tmp_path / "m",
    )
    loaded = load(tmp_path / "m")
    rows = np.flatnonzero(Y != 2)[1:]
    assert loaded.notes_ == {"a": ["b"]}
    assert loaded.sample_notes_["row"] == rows.tolist()
    assert loaded.sample_notes_["crop"] == [D[row].tobytes() * int(row < 40) for row in rows]
    assert loaded.labels_.tolist() == [
        n.replace("subject 1", "a much longer name") if n == "subject 1" else n for n in names[rows]
    ]
    assert set(loaded.predict(X[TRUTH == 1])) == {"a much longer name"}
    assert all(image.tobytes() not in (tmp_path / "m").read_bytes() for image in D[Y == 2])
