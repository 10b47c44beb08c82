"""The table of saved class names is complete, and does not depend on what was imported before."""

import inspect
import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastrep
from fastrep import CRC, JSRC, LassoCoder, LBPHistograms, OpenSet, save
from fastrep.gallery import EmptyGallery
from fastrep.persistence.registry import MODULE_BY_CLASS_NAME, find_class
from fastrep.persistence.sklearn_transformers import TRANSFORMER_SPECS

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 12, 12), np.uint8)
LABELS = np.arange(6) % 3
LOAD_SCRIPT = "import sys; from fastrep import load; print(type(load(sys.argv[1])).__name__)"
EMPTY_GALLERY_STATE = dict.fromkeys(["sample_shape", "strangers", "stranger_labels"]) | {
    "notes": {}
}
# One for each module in the table.
MODEL_FACTORIES = {
    "fastrep.classifiers": lambda: CRC().fit(IMAGES, LABELS),
    "fastrep.coding": lambda: LassoCoder(np.eye(3)),
    "fastrep.features": lambda: LBPHistograms(),
    "fastrep.gallery": lambda: EmptyGallery(CRC()).restore_state(EMPTY_GALLERY_STATE),
    "fastrep.recognition": lambda: OpenSet(CRC(), threshold=-0.5).fit(IMAGES, LABELS),
    "fastrep.scenes": lambda: JSRC().fit(IMAGES, np.tile([0, 1, 2], (6, 4))),
    "sklearn.decomposition": lambda: PCA().fit(IMAGES[:, 0]),
    "sklearn.preprocessing": lambda: StandardScaler().fit(IMAGES[:, 0]),
    "sklearn.pipeline": lambda: make_pipeline(CRC()).fit(IMAGES, LABELS),
}


def find_exported_estimators():
    """Return the concrete classes with `get_params` that fastrep or a subpackage exports."""
    exports = [getattr(fastrep, name) for name in fastrep.__all__]
    for package in [value for value in exports if inspect.ismodule(value)]:
        exports += [getattr(package, name) for name in getattr(package, "__all__", [])]
    return {
        value
        for value in exports
        if inspect.isclass(value) and hasattr(value, "get_params") and not inspect.isabstract(value)
    }


def test_table_lists_exactly_the_exported_estimators_and_scikit_learn_classes():
    exported_names = {cls.__name__ for cls in find_exported_estimators()}
    assert MODULE_BY_CLASS_NAME.keys() == exported_names | {"Pipeline", *TRANSFORMER_SPECS}


def test_every_name_resolves_to_a_public_class_of_that_name():
    for saved_name, module_name in MODULE_BY_CLASS_NAME.items():
        class_name = saved_name.removeprefix("sklearn.")
        assert class_name in import_module(module_name).__all__
        assert find_class(saved_name).__name__ == class_name


@pytest.mark.parametrize("module_name", sorted(set(MODULE_BY_CLASS_NAME.values())))
def test_a_new_process_needs_to_import_only_load(module_name, tmp_path):
    model = MODEL_FACTORIES[module_name]()
    save(model, tmp_path / "model")
    command = [sys.executable, "-c", LOAD_SCRIPT, tmp_path / "model"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert process.stdout.strip() == type(model).__name__


def test_recognition_exports_save_and_load():
    assert fastrep.recognition.save is fastrep.save
    assert fastrep.recognition.load is fastrep.load
