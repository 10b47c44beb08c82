"""`OpenSet` on synthetic embeddings, spectra and images."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from fastrep import LGR, LRC, OpenSet, load, save
from fastrep.classifiers import BDLRR, CRC, SRC
from fastrep.exceptions import LookAlikeWarning, OptionError
from fastrep.recognition import vector_classifier
from naive_images import make_face_images
from synthetic import make_nuisance_dataset


def make_embeddings(n_subjects, n_per_subject, seed=0):
    """Return 64-dimensional Gaussian clusters around a common mean, and their labels."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(n_subjects), n_per_subject)
    centers = 0.5 + rng.normal(size=(n_subjects, 64))
    return centers[labels] + rng.normal(0, 0.4, (len(labels), 64)), labels


class CentroidClassifier(NearestCentroid):
    """A third-party classifier, which requires at least two classes."""

    def score_samples(self, X):
        return -np.linalg.norm(X[:, None] - self.centroids_, axis=2).min(axis=1)


X, y = make_embeddings(12, 4)
IMPOSTORS, _ = make_embeddings(2000, 1, seed=1)
NATIVE_AND_PIPELINE = [CRC(), make_pipeline(PCA(20), CRC())]


@pytest.mark.parametrize("estimator", [*NATIVE_AND_PIPELINE, SRC(), SRC(familiarity="sci")])
def test_subjects_are_identified_and_impostors_are_rejected(estimator):
    is_enrolled = np.arange(120) % 4 > 0
    identification_rates = []
    false_accept_rates = []
    for seed in range(2, 10):
        samples, labels = make_embeddings(30, 4, seed)
        model = OpenSet(estimator).fit(samples[is_enrolled], labels[is_enrolled])
        identification_rates.append(model.score(samples[~is_enrolled], labels[~is_enrolled]))
        false_accept_rates.append(np.mean(model.predict(IMPOSTORS[:300]) != -1))
    assert np.mean(identification_rates) > 0.9
    assert np.mean(false_accept_rates) < 0.02
    assert not model.accepts(np.zeros((1, 64)))[0]


@pytest.mark.parametrize("estimator", NATIVE_AND_PIPELINE)
def test_query_methods_are_consistent(estimator):
    model = OpenSet(estimator).fit(X, y)
    probes = np.vstack([X[::5], IMPOSTORS[:9]])
    result = model.identify(probes, 3)
    assert_array_equal(result.names, model.predict(probes))
    assert_array_equal(result.accepted, model.accepts(probes))
    assert_array_equal(result.accepted, model.score_samples(probes) > model.threshold_)
    assert_array_equal(result.candidates[:, 0], model.estimator_.predict(probes))
    labels, residuals = model.predict_top(probes, 3)
    assert_array_equal(labels, np.where(result.accepted[:, None], result.candidates, -1))
    assert_allclose(residuals, np.sort(model.residuals(probes))[:, :3])
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(probes), result.names)


@pytest.mark.parametrize("estimator", NATIVE_AND_PIPELINE)
@pytest.mark.parametrize("impostors", [None, IMPOSTORS[:200]], ids=["held-out", "impostors"])
def test_partial_fit_and_forget_equal_a_new_fit(estimator, impostors):
    def assert_equals_fit_on(is_enrolled):
        expected = clone(model).fit(X[is_enrolled], y[is_enrolled], impostors)
        assert model.threshold_ == pytest.approx(expected.threshold_)
        assert_array_equal(model.predict(X), expected.predict(X))

    model = OpenSet(estimator).partial_fit(X[:32], y[:32], strangers=impostors)
    assert model.partial_fit(X[32:], y[32:]) is model
    assert_equals_fit_on(y >= 0)
    assert model.forget([2, 9]) is model
    assert_equals_fit_on((y != 2) & (y != 9))


@pytest.mark.filterwarnings("ignore::fastrep.exceptions.LookAlikeWarning")
@pytest.mark.parametrize("estimator", [CRC(), SRC()])
def test_false_accept_rate_holds_from_10_to_100_subjects(estimator):
    rates = np.empty((4, 3))
    for trial, seed in enumerate(range(2, 6)):
        samples, labels = make_embeddings(100, 3, seed)
        model = OpenSet(estimator, false_accept_rate=0.05)
        for stage, rows in enumerate(np.split(np.arange(300), [30, 120])):
            model.partial_fit(samples[rows], labels[rows])
            rates[trial, stage] = model.accepts(IMPOSTORS[:300]).mean()
    assert (rates.mean(axis=0) < 0.07).all()


@pytest.mark.filterwarnings("ignore::fastrep.exceptions.LookAlikeWarning")
def test_false_accept_rate_holds_with_one_sample_of_ten_subjects():
    rates = [
        OpenSet(LRC()).fit(samples[:10], range(10)).accepts(samples[10:]).mean()
        for samples in np.random.default_rng(0).normal(size=(100, 300, 128))
    ]
    assert np.mean(rates) < 0.02


@pytest.mark.parametrize("largest_class", [0, 1, 10])
def test_false_accept_rate_holds_if_one_subject_has_many_samples(largest_class):
    rng = np.random.default_rng(0)
    labels = np.append(np.arange(10_000) // 5, [largest_class] * 35)
    model = OpenSet(LRC()).fit(rng.normal(size=(len(labels), 128)), labels)
    assert model.accepts(rng.normal(size=(1000, 128))).mean() < 0.04


@pytest.mark.parametrize("extra_labels", [[1], [23, 23]], ids=["mislabeled", "duplicate-identity"])
def test_one_subject_under_two_labels_is_reported_and_preserves_the_rates(extra_labels):
    samples, labels = make_embeddings(23, 4)
    is_enrolled = np.arange(92) % 4 > 0
    extra_samples = samples[is_enrolled][: len(extra_labels)] + 0.01
    enrolled_samples = np.vstack([samples[is_enrolled], extra_samples])
    enrolled_labels = np.append(labels[is_enrolled], extra_labels)
    with pytest.warns(LookAlikeWarning, match=f"0 and {extra_labels[-1]} are") as records:
        model = OpenSet(LRC()).fit(enrolled_samples, enrolled_labels)
    assert records[0].filename == __file__
    assert model.score(samples[~is_enrolled], labels[~is_enrolled]) > 0.9
    assert model.accepts(IMPOSTORS).mean() < 0.03


def test_constant_impostors_are_skipped():
    zeros = np.zeros((9999, 64))
    expected = OpenSet(CRC()).fit(X, y, IMPOSTORS[:50])
    padded = OpenSet(CRC()).fit(X, y, np.vstack([zeros, IMPOSTORS[:50]]))
    assert padded.threshold_ == pytest.approx(expected.threshold_)
    with pytest.raises(ValueError, match="0 samples that are not constant"):
        OpenSet(CRC()).fit(X, y, zeros)


def test_enrolled_subjects_among_the_impostors_are_reported():
    with pytest.warns(LookAlikeWarning, match="12 of the strangers"):
        OpenSet(LRC()).fit(X, y, np.vstack([IMPOSTORS[:200], X[::4] + 0.01]))


def test_save_rejects_a_rate_that_changed_after_fit(tmp_path):
    model = OpenSet(CRC(), false_accept_rate=0.2).fit(X, y).set_params(false_accept_rate=0.001)
    with pytest.raises(ValueError, match="false_accept_rate changed"):
        save(model, tmp_path / "model")


def test_impostors_set_the_threshold_of_a_single_subject():
    model = OpenSet(CRC(), false_accept_rate=0.05).fit(X[:3], y[:3], strangers=IMPOSTORS[:1000])
    assert model.accepts(IMPOSTORS[1000:]).mean() == pytest.approx(0.05, abs=0.02)
    assert model.predict(X[3:4]).tolist() == [0]


@pytest.mark.parametrize("estimator", [CRC(), make_pipeline("passthrough", CRC())])
def test_vectors_of_a_single_subject_require_impostors_and_errors_roll_back(estimator):
    with pytest.raises(OptionError, match=r"strangers=.*threshold="):
        OpenSet(estimator).fit(X[:4], y[:4])
    model = OpenSet(estimator).fit(X, y)
    with pytest.raises(OptionError, match="strangers="):
        model.forget(range(11))
    with pytest.raises(ValueError, match="no such class"):
        model.forget(99)
    assert model.score(X, y) == 1
    assert model.forget(range(11), strangers=IMPOSTORS).classes_.tolist() == [11]


@pytest.mark.filterwarnings("ignore:self.within_class_std_dev_:UserWarning")
@pytest.mark.parametrize("estimator", [CRC(), SRC(), make_pipeline(LRC()), CentroidClassifier()])
@pytest.mark.parametrize("n_subjects", [2, 3, 12])
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_two_or_more_subjects_suffice_at_any_data_scale(estimator, n_subjects, scale):
    is_enrolled = (y < n_subjects) & (np.arange(48) % 4 > 0)
    mated_rows = np.arange(0, 4 * n_subjects, 4)
    model = OpenSet(estimator).fit(scale * X[is_enrolled], y[is_enrolled])
    assert model.score(scale * X[mated_rows], y[mated_rows]) == 1
    assert model.accepts(scale * IMPOSTORS[:500]).mean() <= 0.025


def test_held_out_scores_of_a_third_party_classifier_replace_refitting():
    training_sizes = []

    class HeldOutCentroidClassifier(CentroidClassifier):
        def fit(self, X, y):
            training_sizes.append(len(X))
            return super().fit(X, y)

        def held_out_scores(self, rows, groups):
            distances = np.linalg.norm(X[rows, None] - X, axis=2)
            distances[groups[rows, None] == groups] = np.inf
            return y[distances.argmin(axis=1)], -distances.min(axis=1)

    model = OpenSet(HeldOutCentroidClassifier()).fit(X, y)
    assert model.review().named.all()
    assert training_sizes == [len(X)]


def test_a_failed_leave_one_out_fit_is_reported():
    model = OpenSet(make_pipeline(PCA(6), CRC()))
    with pytest.raises(OptionError, match=r"fitting fails \(n_components"):
        model.fit(X[:9], y[:9])
    assert np.isfinite(model.fit(X[:9], y[:9], IMPOSTORS).threshold_)


@pytest.mark.parametrize("estimator", [vector_classifier(64), CRC(), SRC()])
def test_negated_embeddings_are_rejected(estimator):
    assert not OpenSet(estimator).fit(X, y).accepts(-X).any()


def test_two_subjects_at_an_obtuse_angle_reject_impostors():
    samples = np.array([X[0] - 0.5, X[4] - X[0]])
    model = OpenSet(vector_classifier(64)).fit(samples, [0, 1])
    assert model.accepts(samples).all()
    assert not model.accepts(IMPOSTORS - 0.5).any()


def test_nearly_collinear_spectra_are_separated():
    wavelengths = np.linspace(0, 1, 32)
    labels = np.arange(70) // 10
    peak_centers = np.linspace(0.1, 0.9, 7)[:, None]
    peaks = 0.01 * np.exp(-(((wavelengths - peak_centers) / 0.05) ** 2))
    noise = np.random.default_rng(0).normal(0, 3e-4, (70, 32))
    spectra = 1 + 0.5 * np.sin(5 * wavelengths) + peaks[labels] + noise
    model = OpenSet(vector_classifier(32)).fit(spectra[:60:2], labels[:60:2])
    assert_array_equal(model.predict(spectra), np.where(labels < 6, labels, -1))


def test_a_fixed_threshold_is_preserved_by_every_change(tmp_path):
    model = OpenSet(CRC(), threshold=-0.5).fit(X[:1], y[:1])
    model.partial_fit(X[1:], y[1:], strangers=IMPOSTORS).forget(3)
    save(model, tmp_path / "model")
    assert load(tmp_path / "model").remove([0]).rename(1, 2).threshold_ == -0.5
    assert not model.review().names_nobody
    assert model.set_params(threshold=0.5).forget([]).review().names_nobody


def test_fallback_threshold_applies_only_to_a_single_subject():
    model = OpenSet(vector_classifier(64), fallback_threshold=-0.123).fit(X[:4], y[:4])
    assert model.threshold_ == -0.123
    expected = OpenSet(model.estimator).fit(X[:8], y[:8])
    assert model.partial_fit(X[4:8], y[4:8]).threshold_ == expected.threshold_
    assert model.forget(0).threshold_ == -0.123


def test_impostors_raise_the_threshold_but_never_lower_it():
    gallery_threshold = OpenSet(LRC()).fit(X, y).threshold_
    assert OpenSet(LRC()).fit(X, y, IMPOSTORS - 2).threshold_ == gallery_threshold
    similar_impostors = IMPOSTORS[:480] + np.tile(X, (10, 1))
    assert OpenSet(LRC()).fit(X, y, similar_impostors).threshold_ > gallery_threshold


@pytest.mark.parametrize("estimator", NATIVE_AND_PIPELINE)
@pytest.mark.parametrize("has_labels", [False, True])
def test_enrolling_an_impostor_removes_all_its_impostor_samples(estimator, has_labels):
    impostors, subjects = make_embeddings(30, 10, seed=3)
    impostor_labels = 100 + subjects if has_labels else None
    model = OpenSet(estimator).fit(X, y, impostors, stranger_labels=impostor_labels)
    model.partial_fit(impostors[:3], [50] * 3)
    assert_array_equal(model.strangers_, impostors[10:])
    expected_threshold = OpenSet(estimator).fit(X, y, impostors[10:]).threshold_
    assert model.forget(50).threshold_ == pytest.approx(expected_threshold)


@pytest.mark.filterwarnings("ignore::fastrep.exceptions.LookAlikeWarning")
def test_forget_removes_the_subject_from_the_impostors(tmp_path):
    model = OpenSet(LRC()).fit(X[2:], y[2:], np.vstack([X[:2], IMPOSTORS[:100]]))
    save(model.forget(0), tmp_path / "model")
    assert_array_equal(model.strangers_, IMPOSTORS[:100])
    assert not any(row.tobytes() in (tmp_path / "model").read_bytes() for row in X[:4])
    model.fit(X, y, IMPOSTORS[:100], stranger_labels=np.arange(100, 200)).forget({0, 100})
    assert_array_equal(model.strangers_, IMPOSTORS[1:100])
    assert_array_equal(model.stranger_labels_, np.arange(101, 200))


@pytest.mark.parametrize("estimator", [CRC(), make_pipeline(CRC()), LGR()])
def test_constant_images_are_skipped_as_impostors_and_rejected_as_probes(estimator):
    images, labels = make_face_images(16, 1)
    white_images = np.full_like(images, 255)
    model = OpenSet(estimator).fit(images[:6], labels[:6], images[6:])
    padded = OpenSet(estimator).fit(images[:6], labels[:6], np.vstack([white_images, images[6:]]))
    assert padded.threshold_ == model.threshold_
    assert len(padded.strangers_) == 10
    assert not model.set_params(threshold=-1e9).forget([]).accepts(white_images).any()


@pytest.mark.parametrize(
    "estimator", [vector_classifier(64), make_pipeline(CRC()), CentroidClassifier()]
)
def test_review_reports_identified_and_mislabeled_samples(estimator):
    review = OpenSet(estimator).fit(X[3:], y[3:]).review()
    assert_array_equal(review.tested, np.arange(1, 45))
    assert review.named.mean() == 1
    assert review.misfiled.size == 0
    with pytest.warns(LookAlikeWarning, match="2 and 7 are"):
        model = OpenSet(estimator).fit(X, np.where(np.arange(48) == 9, 7, y))
    for review in (model.review(), model.review([9, 20])):
        assert review.misfiled.tolist() == [9]
        assert review.looks_like.tolist() == [2]


def test_a_large_gallery_reuses_its_threshold_only_after_negligible_growth(tmp_path):
    def is_recalibrated(model):
        return model.threshold_ == clone(model).fit(model.samples_, model.labels_).threshold_

    samples, labels = make_embeddings(102, 4)
    model = OpenSet(vector_classifier(64)).fit(samples[:400], labels[:400])
    initial_threshold = model.threshold_
    save(model.partial_fit(samples[400:404], labels[400:404]), tmp_path / "model")
    assert model.threshold_ == initial_threshold
    assert model.predict(samples[403:404]) == 100
    assert is_recalibrated(load(tmp_path / "model").partial_fit(samples[404:405], [101]))
    assert is_recalibrated(model.remove([0]))
    for parameters in ({"false_accept_rate": 0.1}, {"estimator__max_rank": 1}):
        assert is_recalibrated(model.set_params(**parameters).partial_fit(samples[:1], [0]))


def test_fit_discards_the_previous_state():
    model = OpenSet(make_pipeline(CRC())).fit(X, y, strangers=IMPOSTORS)
    model.set_params(estimator=CRC()).fit(X, y)
    assert model.strangers_ is None
    assert model.samples_ is model.estimator_.samples_


@pytest.mark.parametrize(
    ("labels", "unknown_label", "expected"),
    [
        (y.astype(np.uint8), "auto", -1),
        (y.astype(np.uint64) + np.uint64(2**60), "auto", -1),
        (y.astype(float), "auto", -1),
        (y.astype("U2"), "auto", "unknown"),
        (y.astype("S2"), "auto", b"unknown"),
        (y.astype(str).astype(object), "auto", "unknown"),
        (y, "nobody", "nobody"),
        (y.astype(str), None, None),
    ],
)
def test_predictions_preserve_the_classes_and_the_unknown_label(labels, unknown_label, expected):
    model = OpenSet(CRC(), unknown_label=unknown_label).fit(X, labels)
    assert model.predict([X[-1], -X[-1] * 0]).tolist() == [labels.tolist()[-1], expected]


def test_a_class_equal_to_the_unknown_label_is_rejected():
    with pytest.raises(ValueError, match="-1 is both a class"):
        OpenSet(CRC()).fit(X, y - 1)
    model = OpenSet(CRC()).fit(X, y.astype(str))
    with pytest.raises(ValueError, match="'unknown' is both a class"):
        model.partial_fit(IMPOSTORS[:1], ["unknown"])
    assert len(model.classes_) == 12


@pytest.mark.parametrize("estimator", NATIVE_AND_PIPELINE)
@pytest.mark.parametrize("has_impostors", [False, True])
def test_data_frames_are_accepted(estimator, has_impostors):
    table = pd.DataFrame(X).add_prefix("f")
    impostors = pd.DataFrame(IMPOSTORS).add_prefix("f") if has_impostors else None
    model = OpenSet(estimator).fit(table[:40], y[:40], impostors)
    assert model.partial_fit(table[40:], y[40:]).forget(0).score(table[4:], y[4:]) == 1


@pytest.mark.parametrize("estimator", [CRC(), make_pipeline("passthrough", CRC())])
def test_feature_names_and_count_describe_the_enrolled_samples(estimator, tmp_path):
    table = pd.DataFrame(X).add_prefix("f")
    model = OpenSet(estimator)
    assert not hasattr(model, "feature_names_in_")
    save(model.fit(table, y).forget(0), tmp_path / "model")
    for instance in (model, load(tmp_path / "model")):
        assert instance.feature_names_in_.tolist() == table.columns.tolist()
        assert instance.n_features_in_ == 64
    assert not hasattr(model.fit(X, y), "feature_names_in_")


def test_stranger_labels_without_strangers_are_rejected():
    with pytest.raises(ValueError, match="stranger_labels was passed without strangers"):
        OpenSet(CRC()).fit(X, y, stranger_labels=[20, 21])
    model = OpenSet(CRC()).fit(X, y, IMPOSTORS[:5])
    with pytest.raises(ValueError, match="stranger_labels was passed without strangers"):
        model.recalibrate(stranger_labels=range(20, 25))


@pytest.mark.parametrize("values", [[], ["a"]])
def test_sample_notes_of_another_length_are_rejected(values):
    with pytest.raises(ValueError, match=r"sample_notes\['source'\] .* each sample \(48\)"):
        OpenSet(CRC()).fit(X, y, sample_notes={"source": values})


@pytest.mark.parametrize(
    ("model", "impostors", "message"),
    [
        (OpenSet(CRC(), false_accept_rate=0), None, "false_accept_rate"),
        (OpenSet(CRC(), false_accept_rate=1), None, "false_accept_rate"),
        (OpenSet(CRC(), unknown_label=[1]), None, "single label"),
        (OpenSet(CRC(), threshold=np.nan), None, "threshold"),
        (OpenSet(SVC()), None, "score_samples"),
        (OpenSet(BDLRR()), None, "batch"),
        (OpenSet(CRC()), IMPOSTORS[:2], "at least 5"),
        (OpenSet(CRC()), IMPOSTORS[:, :9], "9 features"),
    ],
)
def test_invalid_input_raises_and_leaves_the_model_unfitted(model, impostors, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y, impostors)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize("estimator", [LGR(mirror=0), LGR(weighting="paper"), make_pipeline(LGR())])
def test_rates_of_lgr_variants(estimator):
    images, labels = make_face_images(20, 4)
    is_known = labels < 10
    is_enrolled = is_known & (np.arange(80) % 4 > 0)
    is_mated = is_known & ~is_enrolled
    model = OpenSet(estimator, false_accept_rate=0.05).fit(images[is_enrolled], labels[is_enrolled])
    assert model.score(images[is_mated], labels[is_mated]) >= 0.9
    assert model.accepts(images[~is_known]).mean() <= 0.1


@pytest.mark.parametrize("estimator", [LGR(), LGR(features="pixels"), make_pipeline(LGR()), CRC()])
@pytest.mark.parametrize("n_subjects", [1, 2])
def test_galleries_of_one_or_two_images(estimator, n_subjects):
    images, labels = make_face_images(12, 1)
    model = OpenSet(estimator).fit(images[:n_subjects], labels[:n_subjects])
    assert_array_equal(model.predict(images), np.where(labels < n_subjects, labels, -1))


@pytest.mark.filterwarnings("ignore::fastrep.exceptions.UninformativeQueryWarning")
def test_scikit_learn_estimator_checks():
    # The checks expect a class for every query, so the threshold accepts all.
    model = OpenSet(CRC(), threshold=-9)
    expected_failures = {"check_classifiers_classes": "uses -1 as a class"}
    results = check_estimator(model, expected_failed_checks=expected_failures, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 45


@pytest.mark.parametrize(("whiten", "expected"), [("auto", False), (True, True)])
def test_only_an_explicit_choice_whitens(whiten, expected):
    samples, labels, _, _ = make_nuisance_dataset()
    estimator = SRC(whiten=whiten)
    model = OpenSet(estimator, threshold=-0.5).fit(samples, labels)
    assert model.estimator_.whiten_ is expected
    assert clone(estimator).fit(samples, labels).whiten_


def test_impostors_that_score_almost_like_duplicates_are_rejected():
    """SRC codes a mixture beyond the enrolled range by the last class alone, as it does a mate."""
    rng = np.random.default_rng(0)
    labels = np.arange(7).repeat(10)
    spectra = 1 + 0.005 * labels[:, None] * rng.normal(size=80) + 1e-4 * rng.normal(size=(70, 80))
    is_known = (labels > 0) & (labels < 6)
    model = OpenSet(SRC(alpha=0.1)).fit(spectra[is_known], labels[is_known])
    assert not model.accepts(spectra[~is_known]).any()
    assert model.accepts(spectra[is_known]).mean() > 0.5


def test_noisy_replicates_of_many_subjects_do_not_prevent_identification():
    X, y = make_embeddings(12, 3)
    first_rows = np.unique(y, return_index=True)[1]
    samples = X[first_rows].repeat(4, axis=0)
    samples = samples + 0.2 * X.std(axis=0) * np.random.default_rng(1).normal(size=samples.shape)
    model = OpenSet(vector_classifier(64)).fit(samples, y[first_rows].repeat(4))
    assert model.score(np.delete(X, first_rows, axis=0), np.delete(y, first_rows)) > 0.8
