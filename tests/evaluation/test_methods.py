import json

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

from fastrep import CRC, evaluate
from fastrep.evaluation import make_method
from fastrep.evaluation.methods import CommaSeparatedValues, make_methods


def test_sweep_matches_separate_evaluations(digits):
    sweep = {"alpha": np.array([0.001, 1]), "crc.rule": ["residual", "ratio"]}
    results = evaluate(["crc", "lrc", "nn"], *digits, train=3, sweep=sweep)
    assert [record["method"] for record in results] == ["crc"] * 4 + ["lrc"] * 2 + ["nn"]
    for record in results:
        parameters = {key: record[key] for key in ("alpha", "rule") if key in record}
        (expected,) = evaluate(make_method(record["method"], **parameters), *digits, train=3)
        assert record["confusion"] == expected["confusion"]
        assert record["settings"]["parameters"] == expected["settings"]["parameters"]
    assert len({record["accuracy"] for record in results}) > 3
    assert json.loads(results.format("json")) == results


def test_sweep_sets_parameters_of_pipeline_steps(digits):
    model = make_pipeline(Normalizer(), CRC())
    results = evaluate(model, *digits, sweep={"crc__alpha": [0.001, 10]})
    assert [record["settings"]["parameters"]["crc__alpha"] for record in results] == [0.001, 10]


def test_baseline_is_compared_at_the_same_swept_value(digits):
    identical_methods = {"a": CRC(), "b": CRC()}
    results = evaluate(identical_methods, *digits, sweep={"alpha": [1e-6, 100]}, baseline="a")
    assert [record["p_value"] for record in results] == [None, None, 1, 1]


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"alfa": [1]}, "alfa matches none of the methods crc"),
        ({"crc.alfa": [1]}, "crc has no parameter 'alfa'"),
        ({"alpha": 0.1}, "needs a list of values"),
        ({"rule": "ratio"}, "needs a list of values"),
        ({"alpha": []}, "needs a list of values"),
    ],
)
def test_invalid_sweep_is_rejected(digits, sweep, message):
    with pytest.raises(ValueError, match=message):
        evaluate("crc", *digits, sweep=sweep)


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("lgr", "size"),
        ("lgr", "radii"),
        ("crc", "image_shape"),
        ("lda", "priors"),
        ("sklearn.neural_network:MLPClassifier", "hidden_layer_sizes"),
    ],
)
def test_comma_separated_numbers_are_a_tuple_for_a_sequence_parameter(name, key):
    models, sweep = make_methods({"m": (name, {})}, {key: CommaSeparatedValues([2, 3])})
    assert models["m"].get_params()[key] == (2, 3)
    assert sweep == {}


@pytest.mark.parametrize(
    ("name", "key", "values"),
    [("crc", "alpha", [2, 3]), ("nn", "n_neighbors", [2, 3]), ("lgr", "size", [(8, 8), (9, 9)])],
)
def test_other_comma_separated_values_are_a_sweep(name, key, values):
    _, sweep = make_methods({"m": (name, {})}, {key: CommaSeparatedValues(values)})
    assert sweep == {f"m.{key}": values}


def test_records_contain_the_best_parameters_of_a_search(digits):
    search = GridSearchCV(make_method("nn"), {"n_neighbors": [1, 25]}, cv=2)
    results = evaluate([search, "nn"], *digits, protocol="random", train=6, repeats=2)
    assert results[0]["fitted"] == {"n_neighbors_": [1, 1]}
    assert "fitted" not in results[1]
    assert "n_neighbors=1" in str(results).splitlines()[2]


def test_records_contain_automatically_tuned_parameters(digits):
    X, y = digits
    methods = {
        "tuned": make_pipeline(Normalizer(), CRC()),
        "fixed": CRC(alpha=1, rule="ratio", offset=0, whiten=False),
    }
    tuned, fixed = evaluate(methods, X, y, split="even")
    model = CRC().fit(X[::2], y[::2])
    assert tuned["fitted"]["alpha_"] == [model.alpha_]
    assert tuned["fitted"]["rule_"] == [model.rule_]
    assert "fitted" not in fixed
