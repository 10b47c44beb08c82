"""Files that the releases wrote from real data load with equal results.

They may not be redistributed, and are read from `released/`, beside the FASTREP_DATA directory.
"""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastrep import Gallery, load, load_dataset

# The rows of ORL, at 14x12, whose residuals each version's residuals.npz holds.
QUERY_ROWS = {1: slice(1, None, 10), 2: slice(5, None, 40)}
CLASSIFIER_NAMES = {
    1: ["crc", "groupedsrc", "lrc", "nrc", "src", "wascrc"],
    2: [
        *("bdlrr", "cfknnc", "crc", "dsrm", "esrc", "globallocalrc", "groupedsrc", "innc"),
        *("kernelcrc", "lrc", "metaface", "nrc", "nrs", "procrc", "rrc", "src", "svmdag"),
        *("tptsr", "virtualfacerc", "wascrc", "wsrc"),
    ],
}
# The subject count, sample count and threshold of each gallery, as commit c0b29db loads it.
GALLERIES = {
    "version-1/one": (1, 2, -0.0959936),
    "version-1/small": (3, 9, -0.1144170),
    "version-1/large": (10, 30, -0.1417410),
    "version-1/vectors": (6, 12, -0.8045234),
    "version-2/cropped": (3, 6, -0.1139415),
    "version-2/photos": (3, 3, -0.7746439),
    "version-2/table": (3, 12, -0.3833882),
}


@pytest.fixture(scope="module")
def released_directory():
    data_directory = os.environ.get("FASTREP_DATA")
    if not data_directory or not Path(data_directory, "..", "released").is_dir():
        pytest.skip("needs the released model files in $FASTREP_DATA/../released")
    return Path(data_directory, "..", "released").resolve()


@pytest.fixture(scope="module")
def orl_images(released_directory):
    return load_dataset(Path(os.environ["FASTREP_DATA"], "orl"), size=(14, 12)).data


@pytest.mark.parametrize(
    ("version", "name"),
    [(version, name) for version, names in CLASSIFIER_NAMES.items() for name in names],
)
def test_classifier_gives_the_released_residuals(version, name, released_directory, orl_images):
    directory = released_directory / f"version-{version}"
    with np.load(directory / "residuals.npz") as archive:
        expected = archive[name]
    residuals = load(directory / f"{name}.fastrep").residuals(orl_images[QUERY_ROWS[version]])
    assert_allclose(residuals, expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", GALLERIES)
def test_gallery_keeps_its_samples_and_threshold(name, released_directory, tmp_path):
    n_subjects, n_samples, threshold = GALLERIES[name]
    path = shutil.copyfile(released_directory / f"{name}.fastrep", tmp_path / "copy.fastrep")
    gallery, model = Gallery(path), load(path)
    assert len(gallery.people()) == n_subjects
    assert len(gallery.samples()) == n_samples
    if name.startswith("version-1") or name == "version-2/cropped":
        # Loading estimates the threshold of such a file again.
        threshold = load(path).recalibrate().threshold_
    assert model.threshold_ == pytest.approx(threshold, rel=1e-3)
    assert_array_equal(model.predict(model.samples_), model.labels_)

    gallery.rename(model.classes_[0], "renamed")
    assert "renamed" in load(path).classes_


def test_version_1_gallery_matches_columns_by_name(released_directory):
    directory = released_directory / "version-1"
    records = Gallery(directory / "vectors.fastrep").identify([directory / "reordered.csv"])
    assert [record["name"] for record in records] == [f"p{index}" for index in range(6)]


def test_scene_model_classifies_its_training_spectra(released_directory):
    model = load(released_directory / "version-2" / "scene.fastrep")
    spectra = model.estimator_.samples_ * model.band_scales_ + model.band_means_
    predicted = [model.predict(spectrum.reshape(1, 1, -1)).item() for spectrum in spectra]
    assert model.classes_.tolist() == [1, 2, 3, 4]
    assert_array_equal(predicted, model.estimator_.labels_)
