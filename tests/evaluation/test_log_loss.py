import numpy as np
import pytest
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import log_loss
from sklearn.naive_bayes import MultinomialNB

from fastrep import evaluate
from fastrep.evaluation import trial

METHODS = {"bayes": MultinomialNB(), "ridge": RidgeClassifier(), "logreg": "logreg"}


@pytest.fixture(scope="module")
def results(digits):
    return evaluate(METHODS, *digits, train=[2, 5], log_loss=True)


def test_log_loss_matches_scikit_learn(results, split_digits):
    X_train, y_train, X_test, y_test = split_digits(2)
    probabilities = MultinomialNB().fit(X_train, y_train).predict_proba(X_test)
    assert results[0]["log_loss"] == pytest.approx(log_loss(y_test, probabilities))
    assert results[1]["log_loss"] is None


def test_class_without_training_samples_has_the_maximum_loss():
    split = ([0, 1], [2, 3])
    with pytest.warns(UserWarning, match="without training samples"):
        (record,) = evaluate("nn", [[0], [5], [1], [6]], list("abac"), split=split, log_loss=True)
    assert record["log_loss"] == pytest.approx(-np.log(np.finfo(float).eps) / 2)


def test_probabilities_are_computed_only_on_request_and_are_not_timed(digits, monkeypatch):
    calls = []

    class CountingNB(MultinomialNB):
        def predict_proba(self, X):
            calls.append(len(X))
            return super().predict_proba(X)

    monkeypatch.setattr(trial, "perf_counter", lambda: len(calls))
    default_results = evaluate(CountingNB(), *digits)
    assert "log_loss" not in default_results[0]
    assert calls == []
    (record,) = evaluate(CountingNB(), *digits, log_loss=True)
    assert calls == [150]
    assert record["predict_time"] == 0
    with pytest.raises(ValueError, match="log_loss=True"):
        default_results.pivot(metric="log_loss")


def test_tables_mark_the_lowest_loss(results):
    bayes_row, ridge_row, logreg_row = results.pivot("markdown", "log_loss").splitlines()[2:5]
    assert "**" not in bayes_row
    assert ridge_row.count("n/a") == 2
    assert f"**{results[2]['log_loss']:.3f}**" in logreg_row
    assert "log loss" in results.format()
    assert "Log loss" in results.per_class()


def test_plots_have_no_upper_limit_of_one(results):
    losses = [record["log_loss"] or 0 for record in results]
    assert results.plot(metric="log_loss").axes[0].get_ylim()[1] > max(losses) > 1
    bar_chart = type(results)(results[:3]).plot(metric="log_loss")
    assert bar_chart.axes[0].get_xlim()[1] > losses[0] > 1


def test_open_set_protocol_rejects_log_loss(digits):
    with pytest.raises(ValueError, match="log_loss does not apply"):
        evaluate("nn", *digits, protocol="strangers", log_loss=True)
