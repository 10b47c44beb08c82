"""Open-set accuracy of the gallery commands' defaults on real embeddings and spectra."""

from pathlib import Path

import numpy as np
import pytest

from fastrep import load_dataset


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def measure_rates(cli, X, y, is_enrolled):
    """Enroll some samples, and return the false accept and identification rates of the others."""
    Path("g").unlink(missing_ok=True)
    np.savez("subjects.npz", X=X[is_enrolled], y=y[is_enrolled])
    np.save("probes.npy", X[~is_enrolled])
    cli.run_command("enroll g subjects.npz")
    assert "nobody" not in cli.stderr
    rows = cli.run_command("identify g probes.npy")
    predicted_names = np.array([row["name"] or "" for row in rows])
    true_names = y[~is_enrolled].astype(str)
    is_mated = np.isin(y[~is_enrolled], y[is_enrolled])
    false_accept_rate = (predicted_names[~is_mated] != "").mean()
    identification_rate = (predicted_names == true_names)[is_mated].mean()
    return false_accept_rate, identification_rate


@pytest.mark.parametrize("dataset_name", ["dlib_orl", "dlib_georgia_tech"])
@pytest.mark.parametrize(
    ("n_subjects", "n_per_subject", "min_identification_rate"),
    [(5, 3, 0.9), (25, 3, 0.9), (12, 1, 0.85)],
)
def test_open_set_rates_on_face_embeddings(
    cli, data_directory, dataset_name, n_subjects, n_per_subject, min_identification_rate
):
    dataset = load_dataset(data_directory / "embeddings" / f"{dataset_name}.npz")
    labels = dataset.target.tolist()
    classes = list(dict.fromkeys(labels))
    subjects = np.array([classes.index(label) for label in labels])
    index_within_subject = np.array(
        [(subjects[:index] == subject).sum() for index, subject in enumerate(subjects)]
    )
    rates = []
    for offset in range(0, len(classes), 5):
        is_gallery_subject = (subjects - offset) % len(classes) < n_subjects
        is_enrolled = is_gallery_subject & (index_within_subject < n_per_subject)
        rates.append(measure_rates(cli, dataset.data, subjects, is_enrolled))
    false_accept_rate, identification_rate = np.mean(rates, axis=0)
    assert false_accept_rate <= 0.03
    assert identification_rate >= min_identification_rate


def test_open_set_rates_on_milk_spectra_with_each_class_held_out(cli, data_directory):
    milk = load_dataset(data_directory / "spectra" / "milk.csv")
    _, class_indices = np.unique(milk.target, return_inverse=True)
    is_even_row = np.arange(len(class_indices)) % 2 == 0
    rates = []
    for held_out_class in range(9):
        is_enrolled = is_even_row & (class_indices != held_out_class)
        rates.append(measure_rates(cli, milk.data, class_indices, is_enrolled))
    false_accept_rate, identification_rate = np.mean(rates, axis=0)
    assert false_accept_rate <= 0.1
    assert identification_rate >= 0.8
