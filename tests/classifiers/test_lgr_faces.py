"""LGR's accuracy on real faces."""

import numpy as np
import pytest

from cameras import CAMERAS, load_sorted_dataset
from fastrep import LGR, GenericSet
from naive_images import occlude_images

N_ENROLLED_SUBJECTS = {"orl": 30, "georgia_tech": 40, "yaleb_80x80.npz": 30}
MAX_ACCURACY_LOSSES = {
    "haze": 0.05,
    "bright": 0.05,
    "dark": 0.05,
    "low": 0.06,
    "blur": 0.08,
    "noise": 0.17,
}


def fit_single_sample(path, **options):
    """Enroll the first image of some subjects, with the other subjects as the generic set.

    Return the model, the remaining images of the enrolled subjects, and their labels.
    """
    X, y, index_in_class = load_sorted_dataset(path)
    is_enrolled = y < N_ENROLLED_SUBJECTS[path.name]
    is_gallery = is_enrolled & (index_in_class == 0)
    is_query = is_enrolled & (index_in_class > 0)
    model = LGR(generic=GenericSet(X[~is_enrolled], y[~is_enrolled]), **options)
    return model.fit(X[is_gallery], y[is_gallery]), X[is_query], y[is_query]


@pytest.mark.parametrize(
    ("name", "min_clean_accuracy", "min_occluded_accuracy"),
    [("orl", 0.96, 0.913), ("georgia_tech", 0.85, 0.567), ("yaleb_80x80.npz", 0.95, 0.783)],
)
def test_accuracy_with_one_image_per_subject(
    data_directory, name, min_clean_accuracy, min_occluded_accuracy
):
    # `min_occluded_accuracy` is that of full-width patches with hard binning, and without margins
    # or mirroring.
    model, X, y = fit_single_sample(data_directory / name)
    assert model.score(X, y) >= min_clean_accuracy
    accuracies = [model.score(occlude_images(X, seed)[0], y) for seed in range(2000 // len(X))]
    assert np.mean(accuracies) >= min_occluded_accuracy


@pytest.mark.parametrize(
    ("name", "min_accuracy"), [("orl", 0.92), ("georgia_tech", 0.78), ("yaleb_80x80.npz", 0.68)]
)
def test_accuracy_on_warped_queries(data_directory, name, min_accuracy):
    model, X, y = fit_single_sample(data_directory / name)
    step = 1 + len(X) // 1000
    assert model.score(CAMERAS["warped"](X[::step]), y[::step]) >= min_accuracy


@pytest.mark.parametrize("name", ["orl", "georgia_tech"])
def test_accuracy_loss_is_small_for_every_camera(data_directory, name):
    model, X, y = fit_single_sample(data_directory / name)
    clean_accuracy = model.score(X, y)
    for camera, max_loss in MAX_ACCURACY_LOSSES.items():
        assert model.score(CAMERAS[camera](X), y) >= clean_accuracy - max_loss, camera


@pytest.mark.parametrize("name", ["orl", "georgia_tech"])
def test_accuracy_exceeds_opencv_lbph_for_every_camera(data_directory, name):
    cv2 = pytest.importorskip("cv2")
    if not hasattr(cv2, "face"):
        pytest.skip("needs OpenCV's contributed modules")
    model, X, y = fit_single_sample(data_directory / name)
    lbph = cv2.face.LBPHFaceRecognizer_create()
    lbph.train(list(model.samples_), model.labels_)
    labels = y[::5]
    for camera in ("clean", "haze", "bright", "dark", "blur", "noise", "low"):
        queries = CAMERAS[camera](X[::5])
        lbph_accuracy = np.mean([lbph.predict(query)[0] for query in queries] == labels)
        assert model.score(queries, labels) > lbph_accuracy, camera


@pytest.mark.parametrize(("name", "min_accuracy"), [("orl", 0.99), ("georgia_tech", 0.87)])
def test_accuracy_with_four_images_per_subject(data_directory, name, min_accuracy):
    X, y, index_in_class = load_sorted_dataset(data_directory / name)
    is_gallery = index_in_class < 4
    model = LGR().fit(X[is_gallery], y[is_gallery])
    assert model.score(X[~is_gallery], y[~is_gallery]) >= min_accuracy


@pytest.mark.parametrize(("features", "expected"), [("pixels", 0.604), ("ulbp-labels", 0.293)])
def test_accuracy_with_the_published_features(data_directory, features, expected):
    model, X, y = fit_single_sample(data_directory / "orl", features=features, weighting="none")
    assert model.score(X, y) == pytest.approx(expected, abs=0.005)


def test_occluded_patches_get_low_weights(data_directory):
    model, X, _ = fit_single_sample(data_directory / "orl")
    queries, masks = occlude_images(X)
    occluded_fractions = np.column_stack(
        [
            masks[:, top : top + height, left : left + width].mean(axis=(1, 2))
            for top, left, height, width in model.patch_boxes_.round().astype(int)
        ]
    )
    weights = model.patch_weights(queries)
    occluded_weight = weights[occluded_fractions > 0.5].mean()
    visible_weight = weights[occluded_fractions < 0.1].mean()
    assert occluded_weight < visible_weight - 0.15
