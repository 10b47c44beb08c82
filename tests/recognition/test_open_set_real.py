"""False accept and identification rates on real data."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from cameras import CAMERAS, load_sorted_dataset
from fastrep import CRC, LGR, SRC, OpenSet, load_dataset
from fastrep.datasets import resize_pictures
from fastrep.exceptions import LookAlikeWarning
from fastrep.recognition import vector_classifier

# Real data sets contain subjects who resemble each other.
pytestmark = pytest.mark.filterwarnings("ignore::fastrep.exceptions.LookAlikeWarning")

# The number of subjects, and the number of enrolled samples per subject.
GALLERY_SHAPES = [(1, 3), (2, 3), (5, 3), (12, 1), (25, 3)]
# One for each of `GALLERY_SHAPES`, a few points below the measured rate.
MIN_IDENTIFICATION_RATES = {
    "orl": [0.71, 0.78, 0.82, 0.67, 0.85],
    "georgia_tech": [0.16, 0.39, 0.39, 0.26, 0.56],
    "yaleb_frontal.npz": [0.96, 0.93, 0.92, 0.92, 0.95],
}


class Dataset(NamedTuple):
    samples: np.ndarray
    subjects: np.ndarray
    indices_in_subject: np.ndarray


class Rates(NamedTuple):
    false_accept: float
    identification: float


def load_subjects(path, max_per_subject=np.inf, size=(80, 80)):
    dataset = Dataset(*load_sorted_dataset(path, size))
    is_selected = dataset.indices_in_subject < max_per_subject
    return Dataset(*(array[is_selected] for array in dataset))


def make_non_face_images():
    rng = np.random.default_rng(0)
    shape = (3, 80, 80)
    smooth_noise = resize_pictures(rng.integers(0, 256, (3, 20, 20), np.uint8), shape[1:])
    constant = np.ones(shape) * np.array([0, 128, 255])[:, None, None]
    uniform_noise = rng.integers(0, 256, shape)
    binary_noise = rng.integers(0, 2, shape)
    gaussian_noise = rng.normal(128, 10, shape)
    return np.concatenate([constant, smooth_noise, uniform_noise, binary_noise, gaussian_noise])


def measure_rates(model, dataset, n_subjects, n_per_subject, first_subjects=None, probes=None):
    """Average the rates over galleries of consecutive subjects. All others are impostors."""
    X, y, indices_in_subject = dataset
    probes = X if probes is None else probes
    total_subjects = y.max() + 1
    rates = []
    for first_subject in first_subjects or range(0, total_subjects, 5):
        is_known = (y - first_subject) % total_subjects < n_subjects
        is_enrolled = is_known & (indices_in_subject < n_per_subject)
        is_mated = is_known & ~is_enrolled
        model.fit(X[is_enrolled], y[is_enrolled])
        false_accept_rate = model.accepts(probes[~is_known]).mean()
        rates.append((false_accept_rate, model.score(probes[is_mated], y[is_mated])))
        assert X.ndim == 2 or not model.accepts(make_non_face_images()).any()
    return Rates(*np.mean(rates, axis=0))


@pytest.mark.parametrize("name", MIN_IDENTIFICATION_RATES)
@pytest.mark.parametrize("shape", GALLERY_SHAPES, ids=str)
def test_rates_on_face_images(data_directory, name, shape):
    dataset = load_subjects(data_directory / name, max_per_subject=10)
    rates = measure_rates(OpenSet(LGR()), dataset, *shape)
    assert rates.false_accept <= 0.025
    assert rates.identification >= MIN_IDENTIFICATION_RATES[name][GALLERY_SHAPES.index(shape)]


@pytest.mark.parametrize("camera", [name for name in CAMERAS if name != "clean"])
def test_false_accept_rate_holds_for_other_cameras(data_directory, camera):
    dataset = load_subjects(data_directory / "orl", max_per_subject=4)
    distorted = dataset._replace(samples=CAMERAS[camera](dataset.samples))
    for n_subjects, n_per_subject in GALLERY_SHAPES:
        first_subjects = range(0, 40, 10 if n_subjects < 12 else 20)
        rates = measure_rates(OpenSet(LGR()), distorted, n_subjects, n_per_subject, first_subjects)
        assert rates.false_accept <= 0.025, (n_subjects, n_per_subject)
    rates = measure_rates(OpenSet(LGR()), dataset, 5, 3, (0, 20), probes=distorted.samples)
    assert rates.false_accept <= 0.025


def test_haze_preserves_the_identification_rate(data_directory):
    dataset = load_subjects(data_directory / "orl")
    distorted = dataset._replace(samples=CAMERAS["haze"](dataset.samples))
    assert measure_rates(OpenSet(LGR()), distorted, 5, 3).identification >= 0.82


@pytest.mark.parametrize(
    ("name", "n_subjects", "min_identification_rate"),
    [("orl", 25, 0.97), ("georgia_tech", 30, 0.81)],
)
def test_rates_with_five_images_per_subject(
    data_directory, name, n_subjects, min_identification_rate
):
    model = OpenSet(LGR(), false_accept_rate=0.05)
    rates = measure_rates(model, load_subjects(data_directory / name), n_subjects, 5, (0, 13, 26))
    assert rates.false_accept <= 0.06
    assert rates.identification >= min_identification_rate


@pytest.mark.parametrize(
    ("estimator", "min_identification_rate"),
    [(LGR(mirror=0), 0.89), (LGR(weighting=None), 0.89), (CRC(), 0.53)],
)
def test_other_estimators_reject_impostors_and_noise(
    data_directory, estimator, min_identification_rate
):
    rates = measure_rates(OpenSet(estimator), load_subjects(data_directory / "orl"), 10, 5)
    assert rates.false_accept <= 0.03
    assert rates.identification >= min_identification_rate


def test_mislabeled_images_are_reported_and_preserve_the_rates(data_directory):
    X, y, indices_in_subject = load_subjects(data_directory / "orl")
    is_enrolled = (y < 25) & (indices_in_subject < 3)
    is_mated = (y < 25) & (indices_in_subject >= 5)
    images = [*X[is_enrolled], *X[[103, 233, 173]]]
    labels = [*y[is_enrolled], 9, 18, 24]
    with pytest.warns(LookAlikeWarning, match="9 and 10"):
        model = OpenSet(LGR()).fit(images, labels)
    assert model.score(X[is_mated], y[is_mated]) >= 0.75
    assert model.accepts(X[y >= 25]).mean() <= 0.025
    review = model.review()
    assert review.misfiled.tolist() == [75, 76, 77]
    assert review.looks_like.tolist() == [10, 23, 17]


def test_impostors_from_another_camera_do_not_raise_the_false_accept_rate(data_directory):
    X, y, indices_in_subject = load_subjects(data_directory / "orl")
    distorted = CAMERAS["loose"](X)
    is_enrolled = (y < 5) & (indices_in_subject < 3)
    model = OpenSet(LGR()).fit(distorted[is_enrolled], y[is_enrolled], strangers=X[y >= 25])
    assert model.accepts(distorted[y >= 5]).mean() <= 0.025


def test_false_accept_rate_holds_from_10_to_100_subjects(data_directory):
    names = ("orl", "georgia_tech", "yaleb_80x80.npz")
    datasets = [load_subjects(data_directory / name) for name in names]
    X, _, indices_in_subject = map(np.concatenate, zip(*datasets, strict=True))
    subject_indices = np.cumsum(indices_in_subject == 0) - 1
    y = np.random.default_rng(0).permutation(128)[subject_indices]
    impostors = X[(y >= 100) & (indices_in_subject < 10)]
    model = OpenSet(LGR(), false_accept_rate=0.05)
    for start, stop in ((0, 10), (10, 40), (40, 100)):
        is_added = (start <= y) & (y < stop) & (indices_in_subject < 2)
        model.partial_fit(X[is_added], y[is_added])
        assert model.accepts(impostors).mean() <= 0.07


@pytest.mark.parametrize(
    ("name", "shape", "min_identification_rate"),
    [
        ("dlib_orl.npz", (5, 3), 0.9),
        ("dlib_orl.npz", (12, 1), 0.9),
        ("dlib_orl.npz", (25, 3), 0.9),
        ("dlib_georgia_tech.npz", (5, 3), 0.9),
        ("dlib_georgia_tech.npz", (12, 1), 0.85),
        ("dlib_georgia_tech.npz", (25, 3), 0.9),
    ],
    ids=str,
)
def test_rates_on_embeddings(data_directory, name, shape, min_identification_rate):
    dataset = load_subjects(data_directory / "embeddings" / name, size=None)
    rates = measure_rates(OpenSet(vector_classifier(128)), dataset, *shape)
    assert rates.false_accept <= 0.03
    assert rates.identification >= min_identification_rate


@pytest.mark.parametrize(
    ("name", "n_classes", "n_per_class", "min_identification_rate"),
    [
        ("embeddings/dlib_georgia_tech.npz", 5, 3, 0.9),
        ("spectra/milk.csv", 5, 5, 0.75),
        ("usps.npz", 5, 20, 0.4),
        ("spectra/coffee.csv", 3, 5, 0.01),
        ("indian_pines.npz", 8, 15, 0.04),
        ("signals/beef.npz", 3, 5, 0.02),
    ],
)
def test_rates_on_random_galleries_of_vectors(
    data_directory, name, n_classes, n_per_class, min_identification_rate
):
    dataset = load_dataset(data_directory / name)
    samples = dataset.data.reshape(len(dataset.target), -1)
    model = OpenSet(vector_classifier(samples.shape[1]))
    rates = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        classes = rng.permutation(np.unique(dataset.target))[:n_classes]
        rows = rng.permutation(len(samples))
        y = dataset.target[rows]
        indices_in_class = pd.Series(y).groupby(y).cumcount().to_numpy()
        is_known = np.isin(y, classes)
        is_enrolled = is_known & (indices_in_class < n_per_class)
        is_probe = (n_per_class <= indices_in_class) & (indices_in_class < n_per_class + 30)
        is_mated = is_known & is_probe
        model.fit(samples[rows[is_enrolled]], y[is_enrolled])
        is_accepted = model.accepts(samples[rows[is_probe & ~is_known]])
        rates.append((is_accepted.mean(), model.score(samples[rows[is_mated]], y[is_mated])))
    mean_rates = Rates(*np.mean(rates, axis=0))
    assert mean_rates.false_accept <= 0.02
    assert mean_rates.identification >= min_identification_rate


def test_rates_with_each_milk_mixture_left_out(data_directory):
    X, y, indices_in_subject = load_subjects(data_directory / "spectra/milk.csv", size=None)
    model = OpenSet(vector_classifier(X.shape[1]))
    # Every second sample is enrolled.
    rates = measure_rates(model, Dataset(X, y, indices_in_subject % 2), 8, 1, range(9))
    assert rates.false_accept <= 0.1
    assert rates.identification >= 0.95


def test_enrolled_coffee_spectra_are_identified(data_directory):
    X, y, _ = load_subjects(data_directory / "spectra/coffee.csv", size=None)
    assert OpenSet(vector_classifier(X.shape[1])).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize(
    ("estimator", "subject_step", "min_identification_rate"),
    [(CRC(), 1, 0.35), (CRC(alpha=0.01, rule="residual"), 5, 0.31), (SRC(), 5, 0.28)],
)
def test_rates_on_spoken_letters(data_directory, estimator, subject_step, min_identification_rate):
    model = OpenSet(estimator, false_accept_rate=0.05)
    dataset = load_subjects(data_directory / "isolet.npz", size=None)
    rates = measure_rates(model, dataset, 15, 10, range(0, 26, subject_step))
    assert rates.false_accept <= 0.07
    assert rates.identification >= min_identification_rate
