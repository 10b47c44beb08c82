"""LGR models in files of format version 3, whose queries were not aligned."""

import json

import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import naive_images as naive
from fastrep import LGR, OpenSet
from fastrep.persistence.migrations import migrate_content
from fastrep.persistence.serialization import Deserializer, Serializer

X, y = naive.make_face_images(6, 2, (24, 24))
SMALL = {"size": (24, 24), "grid": (4, 4), "patch": (2, 2), "step": (2, 2)}


def load_as_version_3(model, short_forms):
    """Save a model as if its LGR had these short forms of its parameters, and load it."""
    serializer = Serializer()

    def restore_short_forms(node):
        if node.get("type") == "LGR":
            node["given"] |= short_forms
        return node

    content_json = json.dumps({"model": serializer.serialize_object(model, "model")})
    content = json.loads(content_json, object_hook=restore_short_forms)
    content = migrate_content(content, serializer.tensors, 3)
    return Deserializer(serializer.tensors).deserialize_object(content["model"])


@pytest.mark.parametrize("wrap", [clone, make_pipeline])
def test_an_estimated_threshold_is_recomputed_for_the_new_defaults(wrap):
    saved = OpenSet(wrap(LGR(shift=10, **SMALL))).fit(X, y)
    saved.set_notes({"parameters": 1, "fitted": 2})
    model = load_as_version_3(saved, {"shift": None})
    expected = OpenSet(wrap(LGR(**SMALL))).fit(X, y)
    assert model.threshold_ == expected.threshold_ != saved.threshold_
    assert_array_equal(model.residuals(X), expected.residuals(X))
    assert model.notes_ == saved.notes_


@pytest.mark.parametrize("name", ["threshold", "fallback_threshold"])
def test_a_given_threshold_turns_the_search_off(name):
    saved = OpenSet(LGR(shift=10, **SMALL), **{name: -0.1}).fit(X, y)
    model = load_as_version_3(saved, {"shift": None})
    expected = OpenSet(LGR(slide=0, **SMALL), **{name: -0.1}).fit(X, y)
    assert model.estimator.get_params() == expected.estimator.get_params()
    assert model.threshold_ == expected.threshold_
    assert_array_equal(model.residuals(X), expected.residuals(X))


@pytest.mark.parametrize(
    ("options", "short_forms"),
    [({"slide": 0}, {}), ({"features": "pixels", "weighting": "paper"}, {"weighting": "auto"})],
)
def test_models_without_a_search_keep_their_results(options, short_forms):
    saved = OpenSet(LGR(**options, **SMALL)).fit(X, y)
    saved.threshold_ = -0.25
    model = load_as_version_3(saved, short_forms)
    assert model.threshold_ == -0.25
    assert model.estimator_.get_params() == saved.estimator_.get_params()
    assert_array_equal(model.residuals(X), saved.residuals(X))
