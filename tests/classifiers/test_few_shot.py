"""The defaults on real few-shot episodes, and under occlusion."""

import numpy as np
import pytest
from sklearn.metrics import log_loss

from episodes import compute_mean_recall, sample_episode
from fastrep import CRC, SRC, load_dataset
from fastrep.evaluation import corrupt, make_method

# File name: image size, samples a class, seeds, and the mean recall of release 0.2.0's SRC.
DATASETS = {
    "signals/arrowhead.npz": (None, 5, 10, 77.9),
    "signals/beef.npz": (None, 5, 10, 69.1),
    "signals/cbf.npz": (None, 5, 10, 77.7),
    "signals/coffee_ftir.npz": (None, 5, 10, 77.1),
    "signals/osuleaf.npz": (None, 5, 10, 42.5),
    "orl_56x46.mat": (None, 3, 2, 88.6),
    "georgia_tech": ((40, 30), 5, 2, 71.0),
    "yaleb_32x32.mat": (None, 10, 2, 89.6),
    "usps.npz": (None, 20, 2, 88.0),
    "isolet.npz": (None, 5, 2, 81.7),
    "indian_pines.npz": (None, 15, 2, 64.2),
}
SIGNALS = [name for name in DATASETS if name.startswith("signals")]
OTHER_DATASETS = [name for name in DATASETS if name not in SIGNALS]


@pytest.fixture(scope="module")
def episodes(data_directory):
    episodes_by_name = {}
    for name, (size, k, n_seeds, _) in DATASETS.items():
        dataset = load_dataset(data_directory / name, size=size)
        rows = dataset.data.reshape(len(dataset.data), -1)
        episodes_by_name[name] = [
            sample_episode(rows, dataset.target, k, seed) for seed in range(n_seeds)
        ]
    return episodes_by_name


@pytest.fixture(scope="module")
def src_recalls(episodes):
    return {name: compute_mean_recall(SRC(), episodes[name]) for name in DATASETS}


def test_src_loses_little_to_the_previous_release_on_any_set(src_recalls):
    for name, (*_, previous_recall) in DATASETS.items():
        assert src_recalls[name] >= previous_recall - 1.5, name


def test_src_is_ahead_of_the_best_baseline_on_signals(episodes, src_recalls):
    baseline = make_method("shrinkage_lda")
    baseline_recall = np.mean([compute_mean_recall(baseline, episodes[name]) for name in SIGNALS])
    assert np.mean([src_recalls[name] for name in SIGNALS]) >= max(76, baseline_recall)


@pytest.mark.parametrize(
    ("fixed", "gain"), [(SRC(alpha=0.01), 1.5), (CRC(alpha=0.01, rule="residual"), 4)], ids=repr
)
def test_the_default_gains_on_one_fixed_alpha(episodes, fixed, gain):
    gains = [
        compute_mean_recall(type(fixed)(), episodes[name])
        - compute_mean_recall(fixed, episodes[name])
        for name in OTHER_DATASETS
    ]
    assert np.mean(gains) >= gain
    assert min(gains) >= -2


def test_src_has_a_lower_log_loss_than_logistic_regression(episodes):
    def compute_log_loss(model, samples, labels, queries, truth):
        probabilities = model.fit(samples, labels).predict_proba(queries)
        return log_loss(truth, probabilities, labels=model.classes_)

    ratios = [
        compute_log_loss(SRC(), *episode) / compute_log_loss(make_method("logreg"), *episode)
        for episode, *_ in episodes.values()
    ]
    assert np.log(ratios).mean() < 0


@pytest.mark.parametrize("side", [40, 80])
def test_the_occlusion_model_works_at_any_resolution(data_directory, side):
    faces = load_dataset(data_directory / "yaleb_frontal.npz", size=(side, side))
    is_training = np.arange(len(faces.target)) % 7 < 4
    model = SRC(occlusion=True).fit(faces.data[is_training], faces.target[is_training])
    assert model.alpha_ == pytest.approx(0.1 / side)
    queries, truth = faces.data[~is_training][::4], faces.target[~is_training][::4]
    assert model.score(corrupt(queries, "picture-block", 0.3), truth) >= 0.95
    assert model.score(corrupt(queries, "uniform", 0.7), truth) >= 0.9
