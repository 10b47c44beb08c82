"""Files of format version 2 load with equal results, and every saved key keeps its spelling."""

import json
import logging
import re
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from photographs import needs_models
from safetensors import safe_open
from sklearn.base import clone

from fastrep import Gallery, load, save
from fastrep.faces.portrait_files import read_marked_portrait

FIXTURE_DIRECTORY = Path(__file__).resolve().with_name("version_2")
cases = SimpleNamespace(**runpy.run_path(FIXTURE_DIRECTORY / "cases.py"))
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())
# What later versions add, which their own fixtures cover.
LATER_KEY = re.compile(
    r"parameters/(foreground_tau|impostor_cosine|whiten)|fitted[/.](input_schema|whitener)"
    r"|chosen/value/whiten"
)
# These slid their queries, and are migrated to alignment.
ALIGNING_LGR_NAMES = [
    "LGR",
    "LGR-generic",
    "LGR-updated",
    "OpenSet-LGR",
    "gallery-cropped",
    "gallery-photographs-lgr",
]
# Alignment changes scores, and the order of the classes that a probe does not belong to.
ALIGNMENT_RESULT_KEY = re.compile(
    r"/(residual|score|threshold_|settings_/shift)|/candidates/(\d+/)?1|/identify/3/candidates"
)
# What the migration of LGR changes in a file.
LGR_MIGRATION_KEY = re.compile(r"parameters/shift|given/weighting|fitted[/.](threshold|cache)")
PHOTOGRAPH_GALLERIES = [name for name in cases.GALLERY_FACTORIES if "photographs" in name]
OTHER_GALLERIES = [name for name in cases.GALLERY_FACTORIES if "photographs" not in name]

# The cases are a few synthetic samples, some of which resemble each other.
pytestmark = pytest.mark.filterwarnings("ignore::fastrep.exceptions.LookAlikeWarning")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(cases.PHOTOGRAPH_DIRECTORY, cases.PHOTOGRAPH_DIRECTORY.name)


def get_fixture_path(name):
    return FIXTURE_DIRECTORY / f"{name}.fastrep"


def copy_fixture(name):
    return shutil.copyfile(get_fixture_path(name), "copy.fastrep")


def flatten_tree(node, key_path=""):
    """Return the scalars and empty containers of a JSON tree by key path."""
    if not isinstance(node, dict | list) or not node:
        return {key_path: node}
    leaves = {}
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        leaves |= flatten_tree(child, f"{key_path}/{key}")
    return leaves


def read_model_file(path):
    """Return a file's flattened content and its tensors, without using fastrep's reader."""
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
        tensor_names = file.keys()
        tensors = {name: file.get_tensor(name) for name in tensor_names}
    is_fixture = Path(path).parent == FIXTURE_DIRECTORY
    assert (metadata["format"], metadata["version"]) == ("fastrep", "2" if is_fixture else "4")
    content = flatten_tree(json.loads(metadata["content"]))
    return drop_later_keys(content), drop_later_keys(tensors)


def drop_later_keys(values_by_key):
    is_esrc = values_by_key.get("/model/type") == "ESRC"
    return {
        key: value
        for key, value in values_by_key.items()
        if not (LATER_KEY.search(key) or (is_esrc and key.endswith("chosen/value/alpha")))
    }


def drop_matching_keys(values_by_key, pattern):
    return {key: value for key, value in values_by_key.items() if not pattern.search(key)}


def read_schema(path):
    """Return a file's key paths, type tags and tensor dtypes."""
    content, tensors = read_model_file(path)
    schema = {key: value if key.endswith("/type") else None for key, value in content.items()}
    return schema | {name: tensor.dtype.name for name, tensor in tensors.items()}


def drop_key(values_by_key, dropped_key):
    return {key: value for key, value in values_by_key.items() if key != dropped_key}


def assert_results_match(results, name):
    # A threshold that is estimated after loading depends on the release, and not on the file.
    expected = flatten_tree(drop_key(EXPECTED[name], "threshold_after_partial_fit"))
    for key_path, value in expected.items():
        if isinstance(value, float):
            # The tolerance covers other BLAS builds and kernels, and LGR's float32 factors.
            expected[key_path] = pytest.approx(value, rel=1e-3, abs=1e-6)
    actual = flatten_tree(results)
    if name in ALIGNING_LGR_NAMES:
        assert actual.keys() == expected.keys()
        actual = drop_matching_keys(actual, ALIGNMENT_RESULT_KEY)
        expected = drop_matching_keys(expected, ALIGNMENT_RESULT_KEY)
    if name == "LGR":
        # The last probe's subject is not enrolled, so its label is arbitrary.
        del actual["/predict/3"], expected["/predict/3"]
    assert actual == expected


def test_every_fixture_has_a_factory_and_expected_results():
    names = {path.stem for path in FIXTURE_DIRECTORY.glob("*.fastrep")}
    assert names == set(EXPECTED) == {*cases.MODEL_FACTORIES, *cases.GALLERY_FACTORIES}


@pytest.mark.parametrize("name", cases.MODEL_FACTORIES)
@pytest.mark.filterwarnings("ignore:The solver did not converge.*(FISTA|PALM)")
def test_loaded_model_gives_the_recorded_results(name):
    _, probes = cases.MODEL_FACTORIES[name]()
    model = load(get_fixture_path(name))
    results = cases.compute_model_results(name, model, probes)
    if name in ("OpenSet-frame", "OpenSet-pipeline-frame"):
        # The release that recorded the results lacked this attribute.
        assert results.pop("feature_names_in_") == list(cases.COLUMN_NAMES)
    if name.startswith("ESRC"):
        assert results.pop("alpha_") == model.alpha
    if name == "OpenSet-deferred-calibration":
        threshold = results.pop("threshold_after_partial_fit")
        assert threshold != results["threshold_"]
        assert threshold == pytest.approx(model.recalibrate().threshold_)
    assert_results_match(results, name)


def test_loaded_rrc_keeps_the_weights_of_the_paper():
    assert load(get_fixture_path("RRC")).foreground_tau == 0


@pytest.mark.parametrize("name", cases.GALLERY_FACTORIES)
def test_loaded_gallery_gives_the_recorded_results(name):
    assert_results_match(cases.compute_gallery_results(name, copy_fixture(name)), name)


@pytest.mark.parametrize("name", ALIGNING_LGR_NAMES)
def test_migrated_lgr_equals_a_new_fit(name):
    model = load(get_fixture_path(name))
    refitted = clone(model).fit(model.samples_, model.labels_)
    probes = np.roll(model.samples_, 2, axis=1)
    assert_array_equal(model.residuals(probes), refitted.residuals(probes))
    if hasattr(model, "threshold_"):
        assert model.threshold_ == refitted.recalibrate(model.strangers_).threshold_


@pytest.mark.parametrize("name", EXPECTED)
def test_saving_a_loaded_model_writes_the_same_content(name):
    save(load(get_fixture_path(name)), "saved.fastrep")
    content, tensors = read_model_file("saved.fastrep")
    expected_content, expected_tensors = read_model_file(get_fixture_path(name))
    if name in [*ALIGNING_LGR_NAMES, "LGR-pixels"]:
        content, tensors, expected_content, expected_tensors = (
            drop_matching_keys(values, LGR_MIGRATION_KEY)
            for values in (content, tensors, expected_content, expected_tensors)
        )
    assert content == expected_content
    assert tensors.keys() == expected_tensors.keys()
    for tensor_name, expected in expected_tensors.items():
        assert_array_equal(tensors[tensor_name], expected, err_msg=tensor_name, strict=True)


@pytest.mark.parametrize("name", cases.MODEL_FACTORIES)
def test_newly_fitted_model_saves_the_same_keys(name):
    model, _ = cases.MODEL_FACTORIES[name]()
    save(model, "saved.fastrep")
    assert read_schema("saved.fastrep") == read_schema(get_fixture_path(name))


@pytest.mark.parametrize(
    "name",
    [*OTHER_GALLERIES, *(pytest.param(name, marks=needs_models) for name in PHOTOGRAPH_GALLERIES)],
)
def test_new_gallery_saves_the_same_keys(name):
    cases.GALLERY_FACTORIES[name]("new.fastrep")
    assert read_schema("new.fastrep") == read_schema(get_fixture_path(name))


@pytest.mark.parametrize("name", cases.GALLERY_FACTORIES)
def test_rename_and_forget_preserve_the_rest_of_a_gallery(name):
    path = copy_fixture(name)
    Gallery(path).rename("subject-1", "renamed")
    Gallery(path).forget(["subject-2"])

    new_names = {"subject-0": "subject-0", "subject-1": "renamed"}
    expected_samples = [
        sample | {"name": new_names[sample["name"]]}
        for sample in EXPECTED[name]["samples"]
        if sample["name"] in new_names
    ]
    assert Gallery(path).samples() == expected_samples
    model, original = load(path), load(get_fixture_path(name))
    assert model.export_state()["notes"] == EXPECTED[name]["notes"]
    assert model.sample_notes_.keys() == original.sample_notes_.keys()
    assert_array_equal(model.samples_, original.samples_[original.labels_ != "subject-2"])
    assert_array_equal(model.strangers_, original.strangers_)


@pytest.mark.parametrize("name", OTHER_GALLERIES)
def test_gallery_enrolls_and_identifies_a_new_subject(name):
    path = copy_fixture(name)
    inputs = cases.make_gallery_inputs(name, [7])
    records = Gallery(path).enroll(inputs, "subject-7")
    assert records == [{"name": "subject-7", "added": 1, "samples": 1}]
    assert Gallery(path).samples()[:-1] == EXPECTED[name]["samples"]
    assert Gallery(path).identify(inputs)[0]["name"] == "subject-7"


def test_forgetting_removes_saved_impostors_and_generic_subjects():
    path = copy_fixture("gallery-cropped")
    Gallery(path).forget(["subject-3", "subject-10"])
    model = load(path)
    assert set(model.estimator_.generic.labels) == {"subject-4"}
    assert set(model.stranger_labels_) == {f"subject-{index}" for index in range(11, 16)}


@pytest.mark.parametrize(
    ("name", "n_warnings"), [("gallery-cropped", 1), ("gallery-cropped-crc", 0)]
)
def test_large_images_warn_only_if_the_input_type_was_inferred(name, n_warnings, caplog):
    large_image = np.kron(cases.make_image(0, 0), np.ones((25, 25), np.uint8))
    with caplog.at_level(logging.WARNING, "fastrep"):
        Gallery(copy_fixture(name)).identify([large_image])
    assert len(caplog.records) == n_warnings


@pytest.mark.parametrize("name", PHOTOGRAPH_GALLERIES)
def test_photograph_gallery_keeps_its_input_type(name):
    path = copy_fixture(name)
    with pytest.raises(ValueError, match="photo"):
        Gallery(path).identify([np.arange(128.0)])
    assert Gallery(path, photos=True).forget("subject-0") == [{"name": "subject-0", "removed": 1}]


@pytest.mark.parametrize("name", PHOTOGRAPH_GALLERIES)
def test_photograph_gallery_exports_its_saved_aligned_faces(name):
    records = Gallery(copy_fixture(name)).export("exported")
    exported = [read_marked_portrait(record["file"]) for record in records]
    assert exported == load(get_fixture_path(name)).sample_notes_["portrait"]


@pytest.mark.parametrize("name", PHOTOGRAPH_GALLERIES)
def test_saved_digests_skip_enrolled_photographs_without_the_face_models(name, monkeypatch):
    Path("no-models").mkdir()
    monkeypatch.setenv("FASTREP_MODELS", "no-models")
    records = Gallery(copy_fixture(name)).enroll(["photographs"])
    assert [record["added"] for record in records] == [0, 0, 0]


@needs_models
@pytest.mark.parametrize("name", PHOTOGRAPH_GALLERIES)
def test_photograph_gallery_enrolls_and_identifies_photographs(name):
    gallery = Gallery(copy_fixture(name))
    gallery.forget("subject-2")
    assert gallery.enroll(["photographs/subject-2/1.jpg"], "subject-2")[0]["added"] == 1
    records = gallery.identify(["photographs"], k=2)
    best_names = [record["candidates"][0]["name"] for record in records]
    assert best_names == ["subject-0", "subject-1", "subject-2"]
