"""`predict_proba` and its scale. test_contract.py has the properties that every method shares."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.ensemble import VotingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV

from episodes import sample_episode
from fastrep import CRC, LRC, SRC
from fastrep.classifiers import base
from fastrep.classifiers.calibration import compute_probabilities, fit_scale

DIGITS = load_digits(return_X_y=True)
D, Y, X, TRUTH = sample_episode(*DIGITS, 5, seed=0)


def compute_overconfidence(model):
    return model.predict_proba(X).max(axis=1).mean() - model.score(X, TRUTH)


def test_the_scale_that_generated_the_labels_is_recovered():
    rng = np.random.default_rng(0)
    residuals = rng.random((5000, 4))
    labels = (softmax(-7 * residuals, axis=1).cumsum(axis=1) < rng.random((5000, 1))).sum(axis=1)
    assert fit_scale(residuals, labels) == pytest.approx(7, rel=0.05)


def test_the_best_class_is_the_most_probable_at_any_scale():
    assert compute_probabilities(np.array([[2.0, 1, 1]]), 1e-30).argmax() == 1


def test_one_huge_residual_does_not_flatten_the_probabilities():
    residuals = 1 - np.eye(2)[np.arange(20) % 2]
    residuals[0, 1] = 1e30
    assert fit_scale(residuals, np.arange(20) % 2) > 1


def test_a_few_correct_samples_do_not_give_certainty():
    scale = fit_scale(1 - np.eye(2)[[0, 0, 1, 1]], np.array([0, 0, 1, 1]))
    assert 0.9 < softmax([0, -scale])[0] < 0.999


@pytest.mark.parametrize("cls", [SRC, CRC, LRC])
@pytest.mark.parametrize(("per_class", "tolerance"), [(1, 0.2), (3, 0.1), (5, 0.1), (80, 0.03)])
def test_confidence_matches_accuracy(cls, per_class, tolerance):
    differences = []
    for seed in range(2):
        samples, labels, queries, truth = sample_episode(*DIGITS, per_class, seed)
        probabilities = cls().fit(samples, labels).predict_proba(queries)
        assert log_loss(truth, probabilities) < 0.7 * np.log(10)
        differences.append(probabilities.max(axis=1) - (probabilities.argmax(axis=1) == truth))
    assert abs(np.mean(differences)) < tolerance


def test_replicates_do_not_make_the_model_overconfident():
    replicates = D.repeat(3, axis=0) + np.random.default_rng(0).normal(0, 0.2, (150, 64))
    assert compute_overconfidence(SRC().fit(replicates, Y.repeat(3))) < 0.05


def test_random_labels_give_almost_uniform_probabilities():
    labels = np.random.default_rng(0).integers(0, 4, 200)
    assert SRC().fit(X[:200], labels).predict_proba(X[200:]).max(axis=1).mean() < 0.4


def test_two_classes_of_one_sample():
    probabilities = LRC().fit(D[:2], [0, 1]).predict_proba([D[0], D[0] + D[1], D[1]])[:, 1]
    assert probabilities[0] < 0.1 < 0.3 < probabilities[1] < 0.7 < 0.9 < probabilities[2]


def test_the_scale_is_estimated_once_for_each_state_and_only_on_demand(monkeypatch):
    sample_counts = []
    monkeypatch.setattr(base, "estimate_scale", lambda X, *_: sample_counts.append(len(X)) or 1.0)
    model = SRC().fit(D, Y)
    model.predict(X)
    assert not sample_counts
    model.predict_proba(X)
    model.predict_proba(X)
    model.forget(0).predict_proba(X)
    assert sample_counts == [50, 45]


def test_row_order_does_not_change_the_probabilities():
    expected = SRC().fit(D, Y).predict_proba(X)
    assert_allclose(SRC().fit(D[::-1], Y[::-1]).predict_proba(X), expected, atol=1e-4)


@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc_ovr"])
def test_a_search_on_probabilities_finds_the_better_candidate(scoring):
    search = GridSearchCV(SRC(), {"alpha": [1e-6, 0.1]}, scoring=scoring, cv=2, error_score="raise")
    assert search.fit(X[:120], TRUTH[:120]).best_params_ == {"alpha": 0.1}


def test_soft_voting_averages_the_probabilities():
    ensemble = VotingClassifier([("src", SRC()), ("lrc", LRC())], voting="soft").fit(D, Y)
    total = SRC().fit(D, Y).predict_proba(X) + LRC().fit(D, Y).predict_proba(X)
    assert_array_equal(ensemble.predict(X), total.argmax(axis=1))


def test_classes_of_one_sample_beside_a_large_one_do_not_make_the_model_overconfident():
    samples, labels, queries, truth = sample_episode(*DIGITS, [20] + [1] * 9, seed=0)
    model = SRC().fit(samples, labels)
    assert model.predict_proba(queries).max(axis=1).mean() - model.score(queries, truth) < 0.15


def test_the_scale_is_that_of_the_fitted_parameters():
    model = SRC(alpha=0.1).fit(D, Y).set_params(coder="ridge")
    assert_allclose(model.predict_proba(X), SRC(alpha=0.1).fit(D, Y).predict_proba(X))
