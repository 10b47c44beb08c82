"""The held-out scores and the threshold of `OpenSet`, on synthetic classes with a known truth."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.compose import make_column_transformer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder

from fastrep import OpenSet, load, save
from fastrep.exceptions import LookAlikeWarning
from fastrep.recognition import vector_classifier

N_FEATURES = 64


def make_model(**parameters):
    return OpenSet(vector_classifier(N_FEATURES), **parameters)


def draw_centers(rng, n_subjects):
    return 1 + rng.normal(size=(n_subjects, N_FEATURES))


def draw_samples(rng, centers, labels, noise=0.3):
    return centers[labels] + rng.normal(0, noise, (len(labels), N_FEATURES))


@pytest.mark.filterwarnings("ignore::fastrep.exceptions.LookAlikeWarning")
def test_rate_holds_for_few_overlapping_classes_of_low_dimension():
    """Like spectra, the samples vary in a few directions, within and between classes."""
    labels = np.repeat(np.arange(4), 5)
    rates = []
    for rng in np.random.default_rng(0).spawn(30):
        basis = rng.normal(size=(8, N_FEATURES)) * 0.5 ** np.arange(8)[:, None]
        coordinates = rng.normal(size=(204, 8))[np.append(labels, np.arange(4, 204))]
        X = 30 + rng.normal(coordinates, 0.3) @ basis
        rates.append(make_model().fit(X[:20], labels).accepts(X[20:]).mean())
    assert np.mean(rates) < 0.02


def test_the_spread_of_tight_classes_tightens_the_threshold():
    labels = np.repeat(np.arange(5), 4)
    centers = draw_centers(np.random.default_rng(0), 5)
    X = draw_samples(np.random.default_rng(1), centers, labels, noise=0.2)
    # A subject with one sample turns the mated bound off.
    is_enrolled = np.arange(20) < 17
    unbounded_threshold = make_model().fit(X[is_enrolled], labels[is_enrolled]).threshold_
    assert make_model().fit(X, labels).threshold_ > 0.9 * unbounded_threshold


@pytest.mark.parametrize("replicate_noise", [0, 1e-3, 0.05])
@pytest.mark.parametrize("n_replicated_subjects", [1, 4, 5])
def test_replicates_do_not_prevent_identification(replicate_noise, n_replicated_subjects):
    rng = np.random.default_rng(0)
    centers = draw_centers(rng, 5)
    labels = np.repeat(np.arange(5), 3)
    X = draw_samples(rng, centers, labels)
    is_replicated = labels < n_replicated_subjects
    X[is_replicated] = draw_samples(rng, X[::3], labels[is_replicated], replicate_noise)
    probe_labels = np.repeat(np.arange(5), 20)
    model = make_model().fit(X, labels)
    assert model.score(draw_samples(rng, centers, probe_labels), probe_labels) >= 0.85


def test_a_subject_with_one_sample_is_identified_beside_subjects_with_many():
    rng = np.random.default_rng(0)
    centers = draw_centers(rng, 12)
    labels = np.append(np.repeat(np.arange(11), 9), 11)
    model = make_model().fit(draw_samples(rng, centers, labels, noise=0.45), labels)
    assert model.score(draw_samples(rng, centers, [11] * 50, noise=0.45), [11] * 50) >= 0.9


@pytest.mark.parametrize("duplicate", [1, 3, 6, 10, 12, 20, 30])
def test_a_duplicate_identity_is_reported_under_any_label(duplicate):
    rng = np.random.default_rng(0)
    centers = draw_centers(rng, 31)
    centers[duplicate] = centers[0]
    with pytest.warns(LookAlikeWarning, match=f"^0 and {duplicate} are"):
        make_model().fit(draw_samples(rng, centers, range(31), noise=0.1), range(31))


def convert_to_mixed_frame(X):
    return pd.DataFrame(X).add_prefix("f").assign(site=np.where(X[:, 0] > 1, "a", "b"))


MIXED_FRAME_PIPELINE = make_pipeline(
    make_column_transformer((OneHotEncoder(), ["site"]), remainder="passthrough"),
    vector_classifier(N_FEATURES),
)


@pytest.mark.parametrize(
    ("estimator", "convert"),
    [
        (vector_classifier(N_FEATURES), np.asarray),
        (vector_classifier(N_FEATURES), csr_array),
        (MIXED_FRAME_PIPELINE, convert_to_mixed_frame),
    ],
)
@pytest.mark.parametrize(("n_subjects", "n_per_subject"), [(3, 150), (12, 5), (120, 4)])
def test_threshold_does_not_depend_on_the_row_order(estimator, convert, n_subjects, n_per_subject):
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(n_subjects), n_per_subject)
    X = draw_samples(rng, draw_centers(rng, n_subjects), labels)
    order = rng.permutation(len(labels))
    expected = OpenSet(estimator).fit(convert(X), labels).threshold_
    actual = OpenSet(estimator).fit(convert(X[order]), labels[order]).threshold_
    assert actual == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("n_subjects", [3, 40])
def test_a_classifier_that_needs_all_samples_of_a_class_gets_a_threshold(n_subjects):
    class PairPipeline(Pipeline):
        def fit(self, X, y):
            if np.unique(y, return_counts=True)[1].min() < 2:
                raise ValueError("each class needs two samples")
            return super().fit(X, y)

    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(n_subjects), 2)
    centers = draw_centers(rng, n_subjects)
    model = OpenSet(PairPipeline([("lrc", vector_classifier(N_FEATURES))]))
    model.fit(draw_samples(rng, centers, labels), labels)
    assert model.score(draw_samples(rng, centers, labels), labels) == 1
    assert model.accepts(draw_centers(rng, 500)).mean() <= 0.02


def test_a_saved_threshold_is_kept_until_the_model_is_recalibrated(tmp_path):
    rng = np.random.default_rng(0)
    model = make_model().fit(draw_centers(rng, 5), range(5))
    estimate = model.threshold_
    save(model.restore_state(model.export_state() | {"threshold": -0.123}), tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.threshold_ == -0.123
    assert loaded.recalibrate().threshold_ == estimate
