"""A damaged, foreign or edited file raises a clear error, or loads as a working model."""

import json
import pickle
import sys
import tracemalloc
import warnings
from contextlib import suppress

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline

from fastrep import CRC, LGR, SRC, GenericSet, LBPHistograms, OpenSet, load, save
from fastrep.classifiers import MetaFace
from fastrep.persistence.container import compute_checksum, read_container, write_container

X, QUERIES = np.random.default_rng(0).integers(0, 256, (2, 6, 12, 12), np.uint8)
Y = list("abcdef")
LGR_GEOMETRY = {"size": (12, 12), "grid": (2, 2), "patch": (1, 2), "step": (1, 2), "shift": 1}
MODELS = {
    "lgr": OpenSet(LGR(generic=GenericSet(QUERIES, [0, 0, 0, 1, 1, 1]), **LGR_GEOMETRY)),
    "src": OpenSet(SRC()),
    "pipeline": OpenSet(make_pipeline(LBPHistograms(grid=(1, 1)), CRC())),
    "metaface": OpenSet(MetaFace()),
}


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    for name, model in MODELS.items():
        save(model.fit(X, Y, strangers=QUERIES), directory / name)
    return directory


def load_bytes(directory, file_bytes):
    (directory / "modified").write_bytes(file_bytes)
    return load(directory / "modified")


def load_edited(directory, name, edit):
    """Load a model after `edit(content, tensors)`, with a valid checksum."""
    _, content_json, tensors = read_container(directory / name)
    content = json.loads(content_json)
    edit(content, tensors)
    write_container(directory / "edited", content, tensors)
    return load(directory / "edited")


def get_estimator_node(content):
    """Return the node of the saved `OpenSet`'s fitted estimator."""
    return content["model"]["fitted"]["estimator"]


@settings(max_examples=100)
@given(st.data())
def test_truncation_at_any_offset_is_detected(model_directory, data):
    file_bytes = (model_directory / "lgr").read_bytes()
    length = data.draw(st.integers(0, 12) | st.integers(0, len(file_bytes) - 1))
    with pytest.raises(ValueError, match="modified is truncated"):
        load_bytes(model_directory, file_bytes[:length])


@settings(max_examples=400)
@given(st.data())
def test_modified_bytes_are_detected_or_have_no_effect(model_directory, data):
    file_bytes = bytearray((model_directory / "lgr").read_bytes())
    header_end = 8 + int.from_bytes(file_bytes[:8], "little")
    start = data.draw(st.integers(0, header_end) | st.integers(0, len(file_bytes) - 1))
    json_characters = st.sampled_from([b"0", b"9", b'"', b"-", b",", b"]"])
    replacement = data.draw(st.binary(min_size=1, max_size=3) | json_characters)
    n_replaced = data.draw(st.sampled_from([len(replacement), len(replacement), 0, 9]))
    file_bytes[start : start + n_replaced] = replacement
    error_message = None
    try:
        residuals = load_bytes(model_directory, file_bytes).residuals(QUERIES)
    except ValueError as error:
        error_message = str(error)
    if error_message is None:
        assert_array_equal(residuals, MODELS["lgr"].residuals(QUERIES))
    else:
        assert error_message.startswith(str(model_directory / "modified"))


def iter_entries(node):
    """Yield each (container, key) pair of a JSON tree."""
    if isinstance(node, dict | list):
        keys = list(node) if isinstance(node, dict) else range(len(node))
        for key in keys:
            yield node, key
            yield from iter_entries(node[key])


REPLACEMENT_VALUES = st.sampled_from(
    [
        *(None, True, 0, -1, 1, 2, 10**9, 10**400, 0.5, 1e300),
        *("", "x", "LGR", "object", "U9999999"),
        *([], [[]], [1, 1], {}),
        {"type": "float", "value": "nan"},
        {"type": "tuple", "value": [10**9, 10**9]},
    ]
)
TENSOR_MUTATIONS = st.sampled_from(
    [
        lambda tensor: tensor[:0],
        lambda tensor: tensor[1:],
        lambda tensor: tensor.ravel(),
        lambda tensor: tensor[None],
        lambda tensor: tensor.T,
        lambda tensor: tensor + 7,
        lambda tensor: tensor * np.nan,
        lambda tensor: tensor * -1e30,
        lambda tensor: tensor > 0,
        lambda tensor: np.array(tensor.flat[0]),
    ]
)


@settings(max_examples=600)
@given(st.sampled_from(list(MODELS)), st.data())
def test_mutated_content_is_rejected_or_usable(model_directory, name, data):
    def apply_mutation(content, tensors):
        entries = list(iter_entries(content))
        node, key = data.draw(st.sampled_from(entries))
        source_node, source_key = data.draw(st.sampled_from(entries))
        match data.draw(st.sampled_from(["replace", "replace", "delete", "copy", "tensor"])):
            case "replace":
                node[key] = data.draw(REPLACEMENT_VALUES)
            case "delete":
                del node[key]
            case "copy":
                node[key] = json.loads(json.dumps(source_node[source_key]))
            case "tensor":
                tensor_name = data.draw(st.sampled_from(sorted(tensors)))
                mutate_tensor = data.draw(TENSOR_MUTATIONS)
                tensors[tensor_name] = mutate_tensor(tensors[tensor_name]).copy(order="C")

    # Unusual but valid parameters may not converge, or may not suit these queries.
    with warnings.catch_warnings(action="ignore"), suppress(ValueError):
        model = load_edited(model_directory, name, apply_mutation)
        assert len(model.predict(QUERIES)) == len(QUERIES)
        assert not np.isnan(model.residuals(QUERIES)).any()


@pytest.mark.parametrize(
    "key",
    [
        *("estimator", "sample_notes", "samples", "labels", "threshold"),
        *("strangers", "stranger_labels", "notes", "unseen"),
    ],
)
def test_every_open_set_key_is_required(model_directory, key):
    def delete_key(content, _):
        del content["model"]["fitted"][key]

    with pytest.raises(ValueError, match=f"the key '{key}' is missing"):
        load_edited(model_directory, "pipeline", delete_key)


@pytest.mark.parametrize(
    "type_name",
    [
        *("os.system", "wave.open", "eval", "__import__", "parameters", "fuse_fixed"),
        *("__getattr__", "base", "DictionaryClassifier", "save", "PCA", "fastrep.classifiers.CRC"),
    ],
)
def test_a_type_outside_the_allow_list_is_rejected(model_directory, type_name):
    def set_type(content, _):
        get_estimator_node(content)["type"] = type_name

    load(model_directory / "src")
    initial_modules = set(sys.modules)
    with pytest.raises(ValueError, match="neither a class of this fastrep release"):
        load_edited(model_directory, "src", set_type)
    assert all(module.startswith("fastrep.") for module in set(sys.modules) - initial_modules)


@pytest.mark.parametrize(
    ("name", "parameter"), [("src", "_build"), ("src", "__class__"), ("pipeline", "memory")]
)
def test_a_file_cannot_set_other_attributes(model_directory, name, parameter):
    def add_parameter(content, _):
        get_estimator_node(content)["parameters"][parameter] = "x"

    with pytest.raises(ValueError, match=parameter):
        load_edited(model_directory, name, add_parameter)


def test_a_short_form_cannot_set_the_memory_of_a_pipeline(model_directory):
    def add_short_form(content, _):
        get_estimator_node(content)["given"] = {"memory": "x"}

    assert load_edited(model_directory, "pipeline", add_short_form).estimator_.memory is None


def request_huge_label_array(content, tensors):
    labels = get_estimator_node(content)["fitted"]["labels"]
    labels["classes"][0] = "a" * 100_000
    tensors[labels["positions"]["value"]] = np.zeros(100_000, np.int8)


def request_upsampling_of_samples(content, tensors):
    estimator = get_estimator_node(content)
    estimator["parameters"]["size"] = [512, 512]
    tensors[estimator["fitted"]["samples"]["value"]] = np.zeros((50_000, 2, 2), np.uint8)


def request_upsampling_of_generic_set(content, tensors):
    estimator = get_estimator_node(content)
    geometry = {"size": [512, 512], "grid": [1, 1], "patch": [1, 1], "step": [1, 1]}
    estimator["parameters"] |= geometry
    del estimator["given"]
    tensors[estimator["fitted"]["samples"]["value"]] = np.zeros((6, 512, 512), np.uint8)
    generic = estimator["parameters"]["generic"]["parameters"]
    tensors[generic["images"]["value"]] = np.zeros((100_000, 1, 1), np.uint8)
    tensors[generic["labels"]["value"]] = np.zeros(100_000, np.int8)


def request_huge_gram_matrix(content, tensors):
    estimator = get_estimator_node(content)
    estimator |= {"type": "KernelCRC", "parameters": {}, "given": {}}
    state = estimator["fitted"]
    state["input_shape"] = [1]
    tensors[state["samples"]["value"]] = np.ones((100_000, 1), np.uint8)
    tensors[state["labels"]["positions"]["value"]] = np.zeros(100_000, np.int8)


def request_many_pipeline_steps(content, _):
    get_estimator_node(content)["parameters"]["steps"] *= 200


def request_many_iterations(content, _):
    get_estimator_node(content)["parameters"]["n_rounds"] = 10**12


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("src", request_huge_label_array, "limit"),
        ("src", request_huge_gram_matrix, "limit"),
        ("lgr", request_upsampling_of_samples, "not of the size"),
        ("lgr", request_upsampling_of_generic_set, "limit"),
        ("pipeline", request_many_pipeline_steps, "at most 100"),
        ("metaface", request_many_iterations, "n_rounds"),
    ],
)
def test_a_small_file_cannot_exhaust_memory_or_time(model_directory, name, edit, message):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            load_edited(model_directory, name, edit)
        _, peak_bytes = tracemalloc.get_traced_memory()
        assert peak_bytes < 50e6
    finally:
        tracemalloc.stop()


def delete_cache(content, _):
    del get_estimator_node(content)["fitted"]["cache"]


def set_unknown_cache_layout(content, _):
    get_estimator_node(content)["fitted"]["cache"]["value"] = {"layout": -1, "anything": []}


def make_cache_edit(mutate_tensor):
    def mutate_cache(content, tensors):
        cache = get_estimator_node(content)["fitted"]["cache"]["value"]
        for array_node in cache["arrays"]["value"].values():
            tensor_name = array_node["value"]
            tensors[tensor_name] = mutate_tensor(tensors[tensor_name]).copy()

    return mutate_cache


@pytest.mark.parametrize(
    "edit",
    [
        delete_cache,
        set_unknown_cache_layout,
        make_cache_edit(lambda tensor: tensor[:, 1:]),
        make_cache_edit(lambda tensor: tensor * np.nan),
        make_cache_edit(lambda tensor: 3 * tensor),
    ],
)
def test_an_invalid_cache_is_rebuilt(model_directory, edit):
    loaded = load_edited(model_directory, "lgr", edit)
    assert_array_equal(loaded.residuals(QUERIES), MODELS["lgr"].residuals(QUERIES))


def make_file_bytes(content_json, version="2"):
    """Return a container without tensors, with a valid checksum."""
    metadata = {
        "format": "fastrep",
        "version": version,
        "content": content_json,
        "sha256": compute_checksum(content_json, {}),
    }
    return safetensors.numpy.save({}, metadata)


@pytest.mark.parametrize(
    ("file_bytes", "message"),
    [
        (b"", "it has 0 bytes"),
        (pickle.dumps(MODELS["src"]), "a pickle"),
        (b"PK\x03\x04" + bytes(99), "zip or .npz"),
        (b"\xff\xd8\xff\xe0" + bytes(99), "an image"),
        (b"name,a,b\nann,1,2\n", "not a fastrep model file"),
        (b"\xff" * 8 + b"{}", "not a fastrep model file"),
        (safetensors.numpy.save({"weight": np.ones(3)}), "another program's"),
        (make_file_bytes("{}", "5"), "format version 5, from a newer fastrep"),
        (make_file_bytes("{}", "one"), "no valid format version"),
        (make_file_bytes("{}") + b"more", "damaged"),
        (make_file_bytes("{}"), "the key 'model' is missing"),
        (make_file_bytes("[" * 100_000), "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_error_names_the_cause(model_directory, file_bytes, message):
    with pytest.raises(ValueError, match=message):
        load_bytes(model_directory, file_bytes)


def test_one_flipped_bit_fails_the_checksum(model_directory):
    file_bytes = bytearray((model_directory / "src").read_bytes())
    file_bytes[-1] ^= 1
    with pytest.raises(ValueError, match="checksum"):
        load_bytes(model_directory, file_bytes)


def test_load_rejects_a_directory_and_a_missing_file(model_directory):
    with pytest.raises(ValueError, match="it is a directory"):
        load(model_directory)
    with pytest.raises(FileNotFoundError):
        load(model_directory / "missing")
