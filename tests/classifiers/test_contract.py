"""The contract that every classifier fulfills."""

import inspect
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_matrix
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import check_estimator

import fastrep
from fastrep import classifiers
from fastrep.exceptions import UninformativeQueryWarning
from synthetic import make_face_dataset

CLASSIFIERS = [
    cls
    for cls in map(classifiers.__getattr__, classifiers.__all__)
    if inspect.isclass(cls)
    and issubclass(cls, classifiers.RepresentationClassifier)
    and not inspect.isabstract(cls)
]
D, Y, X, TRUTH = make_face_dataset(shape=(16, 13), noise=5)
NAMES = np.array(["amber", "blue", "crème", "drab", "ecru-2", "fawn"])


@pytest.fixture(params=CLASSIFIERS, ids=lambda cls: cls.__name__)
def model(request):
    return request.param()


def assert_same_residuals(first, second, queries=X):
    assert_array_equal(first.classes_, second.classes_)
    assert_allclose(first.residuals(queries), second.residuals(queries), atol=1e-6)


def test_every_method_is_covered():
    assert len(CLASSIFIERS) == 22


class ColumnImageMixin:
    """scikit-learn's checks pass vectors of many lengths. These count as images of width 1."""

    @property
    def image_shape_(self):
        return self.n_features_in_, 1


class ColumnGroupedSRC(ColumnImageMixin, classifiers.GroupedSRC):
    pass


class ColumnVirtualFaceRC(ColumnImageMixin, classifiers.VirtualFaceRC):
    pass


# LGR takes the checks in its own tests.
IMAGE_CLASSIFIERS = {classifiers.GroupedSRC, classifiers.LGR, classifiers.VirtualFaceRC}
# The checks fit hundreds of times, and do not depend on the number of iterations.
FEW_ITERATIONS = {classifiers.BDLRR: {"tol": 0.1}, classifiers.MetaFace: {"n_rounds": 1}}
VECTOR_ESTIMATORS = [
    *(cls(**FEW_ITERATIONS.get(cls, {})) for cls in CLASSIFIERS if cls not in IMAGE_CLASSIFIERS),
    classifiers.VirtualFaceRC(kind="intensity"),
    ColumnGroupedSRC(),
    ColumnVirtualFaceRC(),
]


@pytest.mark.filterwarnings("ignore::fastrep.exceptions.UninformativeQueryWarning")
@pytest.mark.parametrize("estimator", VECTOR_ESTIMATORS, ids=repr)
def test_scikit_learn_checks(estimator):
    expected_failures = {}
    if estimator.transductive:
        expected_failures["check_methods_subset_invariance"] = "results depend on the batch"
    results = check_estimator(estimator, expected_failed_checks=expected_failures, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 45


@pytest.mark.parametrize("cls", CLASSIFIERS, ids=lambda cls: cls.__name__)
def test_the_class_hierarchy_is_flat(cls):
    ancestors = [base for base in cls.__mro__[1:] if base.__module__.startswith("fastrep.")]
    assert len(ancestors) <= 4


def test_the_methods_agree_with_each_other(model):
    residuals = model.fit(D, NAMES[Y]).residuals(X)
    assert residuals.shape == (len(X), 6)
    assert_array_equal(model.predict(X), NAMES[TRUTH])
    assert_array_equal(residuals.argmin(axis=1), TRUTH)
    assert_array_equal(model.decision_function(X), -residuals)
    labels, best = model.predict_top(X, 3)
    assert_array_equal(labels[:, 0], NAMES[TRUTH])
    assert_array_equal(best, np.sort(residuals, axis=1)[:, :3])
    assert model.predict_top(X, 99)[0].shape == (len(X), 6)


@pytest.mark.parametrize("per_class", [1, 4])
def test_probabilities_follow_the_residuals(model, per_class):
    rows = np.argsort(Y, kind="stable").reshape(6, 4)[:, :per_class].ravel()
    probabilities = model.partial_fit(D[rows], Y[rows], classes=[6]).predict_proba(X)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(probabilities.argmax(axis=1), model.predict(X))
    assert probabilities.max(axis=1).mean() > 1.5 / 6
    assert not probabilities[:, 6].any()
    ranked = np.take_along_axis(probabilities, model.residuals(X).argsort(axis=1), axis=1)
    assert (np.diff(ranked) <= 0).all()


def test_impostors_and_zero_queries_have_lower_similarity(model):
    impostors = make_face_dataset(shape=(16, 13), seed=1)[2]
    impostors[0] = 0
    scores = model.fit(D, Y).score_samples(np.concatenate([X, impostors]))
    assert scores[: len(X)].min() > scores[len(X) :].max()


def test_partial_fit_and_forget_equal_a_fresh_fit(model):
    order = np.argsort(Y == 2, kind="stable")
    samples = D[order]
    labels = NAMES[Y[order]]
    for part in np.split(np.arange(len(D)), [9, 20]):
        model.partial_fit(samples[part], labels[part])
    assert_same_residuals(model, clone(model).fit(samples, labels))
    kept = ~np.isin(labels, ["blue", "fawn", "amber"])
    model.forget("blue").forget(["fawn", "amber"])
    assert_same_residuals(model, clone(model).fit(samples[kept], labels[kept]))
    assert b"fawn" not in pickle.dumps(model).replace(b"\0", b"")


def test_a_class_without_samples_is_never_predicted(model):
    model.partial_fit(D[Y > 1], Y[Y > 1], classes=np.arange(7))
    residuals = model.residuals(X)
    assert np.isfinite(residuals).all()
    assert (residuals[:, [0, 1, 6]].min(axis=1) > residuals[:, 2:6].max(axis=1)).all()
    assert set(model.predict_top(X, 7)[0].ravel()) == {2, 3, 4, 5}


def test_duplicate_samples(model):
    model.fit(np.concatenate([D, D]), np.tile(Y, 2))
    assert np.isfinite(model.residuals(X)).all()
    assert_array_equal(model.predict(X), TRUTH)


@pytest.mark.parametrize("duplicate_label", [-1, 9])
def test_identical_classes_resolve_to_the_first_label(model, duplicate_label):
    model.fit(np.concatenate([D[Y == 0], D]), np.append([duplicate_label] * 4, Y))
    assert_array_equal(model.predict(X), np.where(TRUTH == 0, min(duplicate_label, 0), TRUTH))
    assert_array_equal(model.classes_[model.predict_proba(X).argmax(axis=1)], model.predict(X))
    if not model.transductive:
        assert_array_equal(model.predict(X), [model.predict(x[None])[0] for x in X])


@pytest.mark.parametrize("n_samples", [1, 4])
def test_one_class(model, n_samples):
    model.fit(D[Y == 0][:n_samples], ["only"] * n_samples)
    assert set(model.predict(X)) == {"only"}
    assert (model.predict_proba(X) == 1).all()
    assert np.isfinite(model.residuals(X)).all()
    assert np.isfinite(model.score_samples(X)).all()


def test_two_classes(model):
    residuals = model.fit(D[Y < 2], Y[Y < 2]).residuals(X)
    assert_array_equal(model.decision_function(X), residuals[:, 0] - residuals[:, 1])
    assert_array_equal(model.predict(X[TRUTH < 2]), TRUTH[TRUTH < 2])


def test_float32(model):
    assert_same_residuals(
        clone(model).fit(D.astype(np.float32), Y), model.fit(D, Y), X.astype(np.float32)
    )


def test_sparse_matrices(model):
    if type(model).__name__ == "LGR":
        pytest.skip("LGR takes only dense images")
    samples, queries = (np.where(rows > 120, rows, 0).reshape(len(rows), -1) for rows in (D, X))
    model.set_params(image_shape=D.shape[1:])
    expected = clone(model).fit(samples, Y).residuals(queries)
    model.fit(csr_matrix(samples[:20]), Y[:20]).partial_fit(csr_matrix(samples[20:]), Y[20:])
    assert_allclose(model.residuals(csr_matrix(queries)), expected, atol=1e-5)


def test_a_sample_enrolled_again_as_float32_has_one_label_in_any_batch(model):
    samples = D / 255
    model.fit(np.concatenate([samples, samples[Y == 0].astype(np.float32)]), np.append(Y, [9] * 4))
    if not model.transductive:
        assert_array_equal(model.predict(X), [model.predict(x[None])[0] for x in X])


def test_copies_give_the_same_residuals(model, tmp_path):
    model.fit(D, NAMES[Y])
    fastrep.save(model, tmp_path / "model")
    assert_same_residuals(model, fastrep.load(tmp_path / "model"))
    assert_same_residuals(model, pickle.loads(pickle.dumps(model)))
    assert_same_residuals(model, clone(model).fit(D, NAMES[Y]))


def test_chunks_and_threads_do_not_change_results(model, monkeypatch):
    if model.transductive:
        pytest.skip("transductive: a query's result depends on its batch")
    expected = model.set_params(n_jobs=1).fit(D, Y).residuals(X)
    monkeypatch.setattr("fastrep._core.parallel.SMALL_CALL_FLOPS", 0)
    monkeypatch.setattr("fastrep._core.parallel.MAX_CHUNK_BYTES", 1)
    monkeypatch.setattr("fastrep._core.parallel.CHUNK_BYTES", 1)
    model.set_params(n_jobs=-1).fit(D, Y)
    assert_allclose(model.residuals(X), expected, atol=1e-6)
    assert_array_equal(model.predict(X), expected.argmin(axis=1))


def test_a_zero_query_is_finite_and_reported(model):
    queries = X.copy()
    queries[3] = 0
    model.fit(D, Y)
    with pytest.warns(UninformativeQueryWarning, match="1 of 12"):
        assert np.isfinite(model.residuals(queries)).all()


def test_a_failed_call_leaves_the_model_unchanged(model):
    with pytest.raises(NotFittedError):
        model.predict(X)
    before = pickle.loads(pickle.dumps(model.fit(D, Y)))
    invalid_samples = D.astype(float)
    invalid_samples[5, 0, 0] = np.nan
    for call in (model.fit, model.partial_fit):
        with pytest.raises(ValueError, match=r"NaN or infinity in \w+ 5"):
            call(invalid_samples, Y)
    with pytest.raises(ValueError, match="mix text and numbers"):
        model.partial_fit(D, NAMES[Y])
    with pytest.raises(ValueError, match="no such class"):
        model.forget([1, 77])
    with pytest.raises(ValueError, match="every class"):
        model.forget(range(6))
    assert_same_residuals(model, before)


def test_fit_discards_the_previous_state_and_copies_its_input(model):
    other, labels, queries, _ = make_face_dataset(n_classes=3, shape=(14, 14), seed=2)
    refitted = clone(model).fit(other, labels)
    model.fit(D, NAMES[Y]).fit(other, labels)
    other[:], labels[:] = 0, 0
    assert_same_residuals(model, refitted, queries)
    assert_array_equal(model.samples_, refitted.samples_)


def test_every_parameter_is_checked(model):
    for name in model.get_params(deep=False):
        with pytest.raises(ValueError, match=name):
            clone(model).set_params(**{name: "nonsense"}).fit(D, Y)
