import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats
from sklearn.covariance import ledoit_wolf
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import euclidean_distances
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastrep import evaluate
from fastrep.evaluation import make_method
from fastrep.evaluation.baselines import should_standardize

BASELINE_NAMES = ["logreg", "centroid", "plsda", "shrinkage_lda"]
for_each_baseline = pytest.mark.parametrize("name", BASELINE_NAMES)
for_tall_and_wide_data = pytest.mark.parametrize("n_features", [6, 50])


def make_samples(n_features, class_sizes=(5, 7, 9)):
    """Return correlated training samples in different units, their labels, and queries."""
    generator = np.random.default_rng(0)
    y = np.repeat(np.arange(len(class_sizes)), class_sizes)
    means = generator.normal(size=(len(class_sizes), n_features))
    noise = generator.normal(size=(2, len(y), n_features)) + generator.normal(size=(2, len(y), 1))
    X, queries = (means[y] + noise + 3) * np.geomspace(1, 30, n_features)
    return X, y, queries


@for_tall_and_wide_data
@pytest.mark.parametrize("class_sizes", [(5, 7), (5, 7, 9)])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_logreg_matches_the_scaled_pipeline(n_features, class_sizes, convert):
    X, y, queries = make_samples(n_features, class_sizes)
    scaler = StandardScaler(with_mean=convert is np.asarray)
    reference = make_pipeline(scaler, LogisticRegression(C=2, max_iter=5000)).fit(convert(X), y)
    model = make_method("logreg", C=2).fit(convert(X), y)
    assert_allclose(model.predict_proba(queries), reference.predict_proba(queries), atol=2e-3)
    expected_scores = reference.decision_function(queries)
    assert_allclose(model.decision_function(queries), expected_scores, atol=0.02)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_centroid_is_a_spherical_gaussian_classifier(convert):
    X, y, queries = make_samples(6)
    means = np.array([X[y == label].mean(axis=0) for label in range(3)])
    variance = ((X - means[y]) ** 2).sum() / (len(X) - 3) / 6
    distances = euclidean_distances(queries, means)
    model = make_method("centroid").fit(convert(X), y)
    expected = special.softmax(-(distances**2) / (2 * variance), axis=1)
    assert_allclose(model.predict_proba(convert(queries)), expected)
    assert_allclose(model.score_samples(convert(queries)), -distances.min(axis=1))


@for_tall_and_wide_data
def test_shrinkage_lda_matches_the_dense_ledoit_wolf_estimate(n_features):
    X, y, queries = make_samples(n_features)
    means = np.array([X[y == label].mean(axis=0) for label in range(3)])
    scales = (X - means[y]).std(axis=0)
    covariance, shrinkage = ledoit_wolf((X - means[y]) / scales)
    log_likelihoods = np.transpose(
        [stats.multivariate_normal.logpdf(queries / scales, m / scales, covariance) for m in means]
    )
    expected = special.softmax(log_likelihoods + np.log(np.bincount(y)), axis=1)
    model = make_method("shrinkage_lda").fit(X, y)
    assert model.shrinkage_ == pytest.approx(shrinkage)
    assert_allclose(model.predict_proba(queries), expected, atol=1e-9)


@for_tall_and_wide_data
@pytest.mark.parametrize("n_components", [1, 4])
def test_plsda_matches_nipals(n_features, n_components):
    X, y, queries = make_samples(n_features)
    reference = make_pipeline(
        StandardScaler(with_std=should_standardize(X, y)),
        PLSRegression(n_components, scale=False, tol=1e-20, max_iter=5000),
    ).fit(X, np.eye(3)[y])
    model = make_method("plsda", n_components=n_components).fit(X, y)
    assert_allclose(model.decision_function(queries), reference.predict(queries), atol=1e-6)


def test_plsda_selects_enough_components_to_remove_interference():
    generator = np.random.default_rng(0)
    y = np.arange(200) % 2
    spectra = generator.normal(size=(6, 300))
    concentrations = np.column_stack([y, 30 * generator.normal(size=(200, 5))])
    X = concentrations @ spectra + 0.1 * generator.normal(size=(200, 300))
    methods = {"auto": "plsda", "two": make_method("plsda", n_components=2)}
    selected, fixed = evaluate(methods, X, y, train=10)
    assert selected["fitted"]["n_components_"][0] >= 6
    assert selected["accuracy"] == 1
    assert fixed["accuracy"] < 0.7


@for_each_baseline
@pytest.mark.parametrize("class_sizes", [(1, 1), (1, 1, 1), (1, 1, 2), (2, 2)])
def test_baseline_fits_tiny_classes_of_many_features_in_little_memory(name, class_sizes):
    X, y, queries = make_samples(5000, class_sizes)
    X[:, 0] = 0.1
    labels = np.array(["b", "a", "c"])[y]
    model = make_method(name)
    tracemalloc.start()
    model.fit(X, labels)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 30 * X.nbytes
    assert_array_equal(model.predict(X + 0.1 * (queries - X)), labels)
    if name != "plsda":
        assert_array_equal(model.classes_[model.predict_proba(X).argmax(axis=1)], labels)


@for_each_baseline
def test_baseline_has_finite_scores_for_identical_samples(name):
    model = make_method(name).fit(np.ones((4, 9)), [0, 0, 1, 1])
    assert_allclose(model.decision_function(np.eye(9)), 0, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "parameters"), [("plsda", {"n_components": 0}), ("shrinkage_lda", {"shrinkage": 2})]
)
def test_invalid_parameter_is_named(name, parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        make_method(name, **parameters).fit(np.eye(2), [0, 1])
