"""Whitening by the within-class covariance."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.covariance import ledoit_wolf

import naive
from fastrep import CRC, LRC, SRC, load, save
from fastrep.classifiers import whitening
from fastrep.classifiers.whitening import Whitener
from fastrep.coding import Lasso
from fastrep.exceptions import UninformativeQueryWarning
from synthetic import make_face_dataset, make_nuisance_dataset

D, Y, X, TRUTH = make_nuisance_dataset()
for_each_classifier = pytest.mark.parametrize("cls", [SRC, CRC, LRC])


def whiten_naively(samples, labels, queries):
    """Return the whitened queries without the constant feature, up to a common factor."""
    means = np.array([samples[labels == k].mean(axis=0) for k in range(labels.max() + 1)])
    covariance, _ = ledoit_wolf(samples - means[labels], assume_centered=True)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    return (queries - samples.mean(axis=0)) @ (eigenvectors / eigenvalues**0.5) @ eigenvectors.T


@given(st.integers(3, 7), st.integers(8, 120), st.integers(0, 99))
def test_low_rank_form_equals_ledoit_wolf_whitening(per_class, n_features, seed):
    samples, labels, _, _ = make_nuisance_dataset(per_class, 0.2, n_features, seed)
    whitened = Whitener.from_samples(samples, labels).transform(samples)[:, :-1]
    expected = whiten_naively(samples, labels, samples)
    assert_allclose(whitened / whitened.std(), expected / expected.std(), atol=1e-6)


@pytest.mark.parametrize(
    ("cls", "options", "oracle"),
    [
        (SRC, {}, naive.score_src),
        (CRC, {"rule": "residual"}, naive.score_crc),
        (LRC, {"max_rank": None}, naive.score_lrc),
    ],
)
def test_residuals_are_those_of_the_method_on_whitened_samples(cls, options, oracle):
    samples, labels, queries, _ = make_nuisance_dataset(per_class=3, noise=0.2)
    rows = naive.normalize_rows(np.vstack([samples, queries[::10]]))
    whitened = whiten_naively(rows[:30], labels, rows)
    offset = whitening.RELATIVE_OFFSET * np.sort(np.linalg.norm(whitened[:30], axis=1))[15]
    whitened = np.column_stack([whitened, np.full(len(rows), offset)])
    model = cls(alpha=0.01, whiten=True, **options).fit(samples, labels)
    expected = oracle(whitened[:30], labels, whitened[30:])
    assert_allclose(model.residuals(queries[::10]), expected, atol=1e-5)


@pytest.mark.parametrize(("cls", "min_accuracy"), [(SRC, 0.95), (LRC, 0.6)])
def test_auto_whitens_shared_variation(cls, min_accuracy):
    model = cls().fit(D, Y)
    assert model.whiten_ is True
    assert model.score(X, TRUTH) > min_accuracy
    assert_array_equal(model.predict(X), model.residuals(X).argmin(axis=1))


@for_each_classifier
def test_auto_does_not_whiten_without_a_gain(cls):
    samples, labels, _, _ = make_face_dataset(per_class=5)
    assert cls().fit(samples, labels).whiten_ is False


@pytest.mark.parametrize(
    "model",
    [SRC(alpha=0.1), LRC(alpha=0.1), SRC(coder=Lasso(0.1)), SRC(coder="omp"), SRC(occlusion=True)],
    ids=repr,
)
def test_a_textbook_setting_does_not_whiten(model):
    assert model.fit(D, Y).whiten_ is False


def test_values_and_not_the_storage_format_decide():
    assert SRC().fit(csr_array(D), Y).whiten_
    padded = np.column_stack([D, np.zeros((len(D), 300))])
    assert not SRC().fit(padded, Y).whiten_
    assert not SRC().fit(csr_array(padded), Y).whiten_


def test_occlusion_rejects_whitening():
    with pytest.raises(ValueError, match="occlusion=True cannot be combined with whiten=True"):
        SRC(occlusion=True, whiten=True).fit(D, Y)


@for_each_classifier
@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("rows", [[0], [0, 0], [0, 1, 2], [0, 1, 1, 0]], ids=str)
def test_samples_without_variation_can_be_whitened(cls, normalize, rows):
    model = cls(whiten=True, normalize=normalize).fit(D[rows], rows)
    assert_array_equal(model.predict(D[rows]), rows)
    assert np.isfinite(model.residuals(X)).all()


def test_a_distant_query_has_a_code_and_a_low_score():
    model = SRC(alpha=0.1, whiten=True).fit(D, Y)
    outliers = X + 50 * np.random.default_rng(0).normal(size=X.shape)
    assert np.diff(model.encode(outliers).indptr).all()
    assert np.quantile(model.score_samples(outliers), 0.9) < model.score_samples(X).min()


@for_each_classifier
def test_a_negated_query_is_less_similar_than_any_impostor(cls):
    samples, labels, queries, _ = make_face_dataset(per_class=5, noise=45)
    model = cls(whiten=True).fit(samples, labels)
    impostor_scores = model.score_samples(make_face_dataset(seed=1)[2])
    assert model.score_samples(-1.0 * queries).max() < impostor_scores.min()


def test_zero_and_non_finite_queries_are_reported():
    model = SRC(whiten=True).fit(D, Y)
    with pytest.warns(UninformativeQueryWarning, match="1 of 2"):
        model.predict([X[0], 0 * X[0]])
    with pytest.raises(ValueError, match="NaN or infinity in row 1"):
        model.predict([X[0], np.nan * X[0]])


@for_each_classifier
def test_an_update_equals_a_fresh_fit(cls):
    model = cls(whiten=True).fit(D[:30], Y[:30]).partial_fit(D[30:], Y[30:]).forget(3)
    expected = cls(whiten=True).fit(D[Y != 3], Y[Y != 3]).residuals(X)
    assert_allclose(model.residuals(X), expected, atol=1e-6)


@for_each_classifier
def test_the_transform_is_saved_and_not_fitted_again(cls, tmp_path, monkeypatch):
    model = cls(whiten=True).fit(D - D.mean(axis=0), Y)
    save(model, tmp_path / "model")
    monkeypatch.delattr(Whitener, "from_samples")
    assert_array_equal(load(tmp_path / "model").residuals(X), model.residuals(X))


@pytest.mark.parametrize(
    "damage", [{"mean": np.zeros(3)}, {"components": np.full((1, 30), np.nan)}, {"offset": -1.0}]
)
def test_a_damaged_transform_is_rejected(damage):
    state = SRC(whiten=True).fit(D, Y).export_state()
    state["whitener"] |= damage
    with pytest.raises(ValueError, match="not a finite transform of 30 features"):
        SRC(whiten=True).restore_state(state)
