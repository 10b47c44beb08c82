"""Pipelines with scikit-learn's scalers, `Normalizer` and `PCA` in model files."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    RobustScaler,
    StandardScaler,
)

from fastrep import CRC, LassoCoder, OpenSet, load, save
from fastrep.persistence import register, registry
from fastrep.persistence.container import read_container, write_container

Y = np.arange(30) % 6
X, QUERIES = np.eye(6, 12)[Y] * 5 + np.random.default_rng(0).normal(size=(2, 30, 12))
COLUMNS = list("abcdefghijkl")
TRANSFORMERS = [
    StandardScaler(),
    StandardScaler(with_mean=False, with_std=False),
    MinMaxScaler((-1, 1), clip=True),
    MaxAbsScaler(),
    RobustScaler(with_centering=False, quantile_range=(10, 90)),
    Normalizer("l1"),
    PCA(0.9, whiten=True),
    PCA(5, svd_solver="randomized", n_oversamples=3, random_state=0),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.fastrep"


def save_and_load(model, path):
    save(model, path)
    return load(path)


def load_edited(path, edit):
    """Load the file after `edit(model_node, tensors)`, with a valid checksum."""
    _, content_json, tensors = read_container(path)
    content = json.loads(content_json)
    edit(content["model"], tensors)
    write_container(path, content, tensors)
    return load(path)


@pytest.mark.parametrize("transformer", TRANSFORMERS, ids=repr)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_pipeline_keeps_its_results_and_documented_attributes(transformer, dtype, path):
    model = make_pipeline(clone(transformer), CRC(alpha=0.1)).fit(X.astype(dtype), Y)
    loaded = save_and_load(model, path)
    assert_array_equal(loaded.decision_function(QUERIES), model.decision_function(QUERIES))
    assert loaded[0].get_params() == transformer.get_params()
    for name, value in vars(model[0]).items():
        if name.endswith("_"):
            assert_array_equal(getattr(loaded[0], name), value, err_msg=name)


@pytest.mark.parametrize("transformer", [StandardScaler(), MinMaxScaler(), MaxAbsScaler()])
def test_loaded_scaler_continues_partial_fit(transformer, path):
    loaded = save_and_load(transformer.fit(X), path)
    expected = transformer.partial_fit(QUERIES).transform(X)
    assert_array_equal(loaded.partial_fit(QUERIES).transform(X), expected)


def test_scaler_of_sparse_samples_round_trips(path):
    samples = sparse.csr_array(X.clip(0))
    model = make_pipeline(StandardScaler(with_mean=False), CRC()).fit(samples, Y)
    loaded = save_and_load(model, path)
    assert_array_equal(loaded.decision_function(samples), model.decision_function(samples))


@pytest.mark.parametrize("container", ["default", "pandas", "polars"])
def test_open_set_keeps_feature_names_and_output_container(container, path):
    pipeline = make_pipeline(StandardScaler(), PCA(8), LassoCoder(np.eye(8)), CRC(alpha=0.1))
    frame = pd.DataFrame(X, columns=COLUMNS)
    queries = pd.DataFrame(QUERIES, columns=COLUMNS)
    model = OpenSet(pipeline.set_output(transform=container), threshold=-0.9).fit(frame, Y)
    loaded = save_and_load(model, path)
    assert_array_equal(loaded.residuals(queries), model.residuals(queries))
    with pytest.raises(ValueError, match="feature names should match"):
        loaded.predict(queries[COLUMNS[::-1]])
    expected_type = type(model.estimator_[:-1].transform(queries))
    assert type(loaded.estimator_[:-1].transform(queries)) is expected_type
    assert type(loaded.forget(0).estimator_[:-1].transform(queries)) is expected_type
    assert_allclose(loaded.residuals(queries), model.forget(0).residuals(queries))


def test_saved_keys_are_explicit(path):
    save(PCA(3).fit(X), path)
    node = json.loads(read_container(path)[1])["model"]
    assert node["type"] == "sklearn.PCA"
    assert set(node["parameters"]) == {
        "copy",
        "n_components",
        "whiten",
        "svd_solver",
        "random_state",
    }
    assert set(node["fitted"]) == {
        *("n_features_in", "n_components", "n_samples", "feature_names", "fortran_order"),
        *("components", "mean", "singular_values", "noise_variance"),
        *("explained_variance", "explained_variance_ratio"),
    }


@pytest.mark.parametrize(
    ("section", "key", "value", "message"),
    [
        ("fitted", "n_features_in", 10**12, "mean_ must be .* of shape"),
        ("fitted", "n_features_in", "12", "n_features_in_ must be an integer"),
        ("fitted", "scale", None, "scale_ must be"),
        ("fitted", "mean", [0.0] * 12, "mean_ must be"),
        ("fitted", "n_samples_seen", -1, "n_samples_seen_ must be"),
        ("fitted", "feature_names", ["a"], "must be 12 strings"),
        ("parameters", "with_mean", "yes", "with_mean must be"),
        ("parameters", "transform", 1, "unexpected keyword"),
        (None, "output", "os", "output must be one of"),
        (None, "type", "sklearn.FunctionTransformer", "neither a class"),
        ("tensors", "model.fitted.scale", np.zeros(12), "scale_ must be a number above 0"),
        ("tensors", "model.fitted.mean", np.full(12, np.nan), "mean_ must be a number"),
        ("tensors", "model.fitted.mean", np.zeros((12, 1)), "mean_ must be .* of shape"),
    ],
)
def test_invalid_content_is_rejected(section, key, value, message, path):
    def set_value(node, tensors):
        {None: node, "tensors": tensors, **node}[section][key] = value

    save(StandardScaler().fit(X), path)
    with pytest.raises(ValueError, match=f"not a valid model: .*{message}"):
        load_edited(path, set_value)


def test_file_cannot_set_other_attributes(path):
    scaler = StandardScaler().fit(X)
    save(scaler, path)
    loaded = load_edited(path, lambda node, _: node["fitted"].update(transform=1, extra=2))
    assert vars(loaded).keys() == vars(scaler).keys()


def test_state_that_would_not_load_is_not_saved(path):
    scaler = StandardScaler(with_std=False).fit(X).set_params(with_std=True)
    with pytest.raises(ValueError, match="Cannot save this StandardScaler: var_"):
        save(scaler, path)
    assert not path.exists()


def test_registered_class_may_share_a_name_with_a_transformer(path, monkeypatch):
    monkeypatch.setattr(registry, "_registered_classes", {})
    custom_class = register(type("Normalizer", (CRC,), {"__module__": "custom"}))
    loaded = save_and_load(make_pipeline(Normalizer(), custom_class()).fit(X, Y), path)
    assert [type(step) for step in loaded] == [Normalizer, custom_class]
