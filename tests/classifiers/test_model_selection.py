"""Parameters that are selected from the training samples."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import naive
from episodes import compute_mean_recall, sample_episode
from fastrep import CRC, LRC, SRC, WASCRC, GlobalLocalRC, GroupedSRC, load, load_dataset, save
from fastrep.classifiers import (
    CFKNNC,
    ESRC,
    NRC,
    NRS,
    RRC,
    WSRC,
    KernelCRC,
    MetaFace,
    parameter_search,
)
from fastrep.classifiers.folds import find_near_duplicates, make_folds, sort_samples
from fastrep.classifiers.model_selection import (
    MAX_VALIDATION_ATOMS,
    MIN_CLASS_SIZE,
    Candidate,
    ValidationSet,
    compute_losses,
    compute_margins,
)
from fastrep.classifiers.nonnegative import run_nonnegative_admm
from synthetic import make_coherent_rows, make_face_dataset, make_nuisance_dataset

D, Y, X, TRUTH = make_face_dataset(per_class=5, noise=45)
for_each_tuned_classifier = pytest.mark.parametrize("cls", [SRC, CRC, LRC, NRC])


def create_validation_set():
    rows, class_sizes = sort_samples(D, Y)
    return ValidationSet(D[rows], class_sizes, 1.0, True)


def test_ridge_solver_equals_refitting_without_each_fold():
    validation_set = create_validation_set()
    atoms = validation_set.dictionary.atoms
    [batch] = validation_set.batches
    products = batch.queries.products
    for codes, make_coder in (
        (batch.create_ridge_solver(0.01)(products), naive.make_ridge_coder),
        (
            run_nonnegative_admm(batch.create_ridge_solver(0.05), products, 0.1, 5),
            naive.make_admm_coder,
        ),
    ):
        expected = np.zeros_like(codes)
        for index, is_left_out in enumerate(batch.is_left_out):
            query = atoms[batch.query_rows[index]]
            expected[index, ~is_left_out] = make_coder(atoms[~is_left_out])(query)
        assert_allclose(codes, expected, atol=1e-8)


@pytest.mark.parametrize(
    ("model", "whiten"),
    [*product([SRC(), CRC(), LRC()], [False, True]), *product([ESRC(), NRS(), NRC()], [None])],
    ids=repr,
)
def test_margins_equal_those_of_refitting_without_each_fold(model, whiten):
    rows, _ = sort_samples(D, Y)
    validation_set = create_validation_set()
    classes = validation_set.dictionary.classes
    options = {} if whiten is None else {"whiten": whiten}
    model = clone(model).fit(D, Y)
    candidates = model._iter_candidates(validation_set.whiten() if whiten else validation_set)
    values, margins = next(candidates)
    model.set_params(**{name: values[name] for name in values.keys() & model.get_params()})
    expected = [
        compute_margins(
            model.set_params(**options)
            .fit(D[rows][~is_left_out], classes[~is_left_out])
            .residuals(D[rows][query_rows]),
            classes[query_rows],
        )
        for query_rows, is_left_out in validation_set.folds
    ]
    # A ridge penalty is rounded to two digits.
    assert_allclose(margins, np.concatenate(expected), atol=3e-3)


def test_class_ridge_residuals_equal_refitting_without_a_fold():
    validation_set = create_validation_set()
    dictionary = validation_set.dictionary
    query_rows, is_left_out = fold = validation_set.folds[0]
    [[residuals]] = parameter_search.compute_class_ridge_residuals(
        dictionary, fold, np.array([0.03]), [2]
    )
    model = LRC(alpha=0.03, max_rank=2)
    model.fit(dictionary.atoms[~is_left_out], dictionary.classes[~is_left_out])
    assert_allclose(residuals, model.residuals(dictionary.atoms[query_rows]))


def test_the_default_stands_unless_a_gain_exceeds_its_standard_error():
    margins = np.linspace(-0.2, 0.4, 30)
    default = Candidate({"name": "default"}, margins)
    noisy = Candidate({"name": "noisy"}, margins[::-1] + 0.02)
    negligible = Candidate({"name": "negligible"}, margins + 0.0005)
    steady = Candidate({"name": "steady"}, margins + 0.02)
    select_best = create_validation_set().select_best
    assert select_best([default, noisy]) is default
    assert select_best([default, negligible]) is default
    assert select_best([default, negligible, steady]) is steady


def test_the_first_of_the_widest_margins_wins_on_easy_samples():
    candidates = [Candidate({}, np.linspace(mean, mean + 0.1, 30)) for mean in (0.3, 0.5, 0.51)]
    select_best = create_validation_set().select_best
    assert select_best(candidates) is candidates[1]
    assert select_best(candidates[1:]) is candidates[1]


def test_losses_separate_candidates_that_make_no_error():
    margins = np.linspace(0.05, 0.5, 20)
    assert 0 < compute_losses(margins + 0.1).mean() < compute_losses(margins).mean() < 0.5


@given(st.lists(st.integers(1, 12), min_size=2, max_size=12), st.integers(1, 4), st.integers(0, 99))
def test_folds_keep_replicates_together_and_leave_every_class(specimen_counts, n_replicates, seed):
    rng = np.random.default_rng(seed)
    specimen_classes = np.repeat(np.arange(len(specimen_counts)), specimen_counts)
    specimens = rng.permutation(np.arange(len(specimen_classes)).repeat(n_replicates))
    samples = rng.normal(size=(len(specimen_classes), 40))[specimens]
    samples += 0.01 * rng.normal(size=samples.shape)
    classes = specimen_classes[specimens]
    rows = sort_samples(samples, classes).select_queries()
    squared_norms = np.square(samples).sum(axis=1)
    is_duplicate = find_near_duplicates(rows, samples[rows] @ samples.T, squared_norms, classes)
    folds = make_folds(rows, is_duplicate, classes)
    assert bool(folds) == (max(specimen_counts) > 1)
    for query_rows, is_left_out in folds:
        assert_array_equal(is_left_out, np.isin(specimens, specimens[query_rows]))
        assert set(classes[~is_left_out]) == set(classes)


def test_replicates_do_not_lower_the_accuracy():
    samples, labels, queries, truth = make_nuisance_dataset()
    noise = np.random.default_rng(0).normal(size=(3 * len(samples), samples.shape[1]))
    replicates = samples.repeat(3, axis=0) + 0.005 * samples.std() * noise
    for model in (SRC(), SRC(whiten=False), CRC(whiten=False)):
        accuracy = clone(model).fit(samples, labels).score(queries, truth)
        assert accuracy > 0.8
        assert model.fit(replicates, labels.repeat(3)).score(queries, truth) >= accuracy - 0.03


@pytest.mark.parametrize("cls", [SRC, CRC, LRC, NRC, WSRC])
@pytest.mark.parametrize("per_class", [5, 60])
def test_row_order_and_label_names_do_not_change_the_model(cls, per_class):
    samples, labels, queries, _ = make_nuisance_dataset(per_class=per_class, noise=0.3)
    model = cls().fit(samples, labels)
    order = np.random.default_rng(0).permutation(len(labels))
    shuffled_model = cls().fit(samples[order], -labels[order])
    assert shuffled_model.fixed_parameters() == pytest.approx(model.fixed_parameters())
    assert_allclose(shuffled_model.residuals(queries)[:, ::-1], model.residuals(queries), atol=1e-5)


def test_the_cheapest_of_equal_candidates_is_selected():
    rng = np.random.default_rng(0)
    labels = np.arange(20) % 4
    samples = np.kron(np.eye(4), np.ones(50))[labels] * rng.random((20, 200))
    assert SRC().fit(samples, labels).alpha_ == parameter_search.RELATIVE_LASSO_ALPHAS[0]
    assert CRC().fit(samples, labels).rule_ == "residual"


@given(st.lists(st.integers(1, 3000) | st.integers(1, 4), min_size=1, max_size=400))
def test_the_subsample_is_bounded_and_grouped_by_class(sizes):
    classes = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    order = sort_samples(np.random.default_rng(1).random((len(classes), 1)), classes)
    (rows, class_sizes), subsampling_factor = order.subsample(MAX_VALIDATION_ATOMS, MIN_CLASS_SIZE)
    assert len(set(rows)) == len(rows) <= 2 * MAX_VALIDATION_ATOMS
    assert_array_equal(np.flatnonzero(np.diff(classes[rows])) + 1, class_sizes.cumsum()[:-1])
    assert len(set(classes[rows])) == len(class_sizes)
    assert subsampling_factor >= 1
    assert len(rows) == len(classes) or len(classes) > MAX_VALIDATION_ATOMS


@for_each_tuned_classifier
def test_the_chosen_values_make_the_same_model_and_are_saved(cls, tmp_path, monkeypatch):
    model = cls().fit(D, Y)
    chosen = model.fixed_parameters()
    assert cls(n_jobs=1).fit(D, Y).fixed_parameters() == chosen
    save(model, tmp_path / "model")
    monkeypatch.delattr(ValidationSet, "select_best")
    for other in (cls(**chosen).fit(D, Y), load(tmp_path / "model")):
        assert other.fixed_parameters() == chosen
        assert_array_equal(other.residuals(X), model.residuals(X))


@pytest.mark.parametrize("n_duplicates", [1, 3])
def test_one_sample_per_class_gives_the_fallback_values(n_duplicates):
    first_rows = np.unique(Y, return_index=True)[1].repeat(n_duplicates)
    src, crc, lrc, nrc = (cls().fit(D[first_rows], Y[first_rows]) for cls in (SRC, CRC, LRC, NRC))
    variance = naive.normalize_rows(D[first_rows]).var(axis=0, ddof=1).sum()
    assert src.alpha_ == 0.01
    assert crc.alpha_ == lrc.alpha_ == nrc.rho_ == pytest.approx(0.3 * variance, rel=0.05)
    assert (crc.rule_, lrc.max_rank_, src.whiten_) == ("residual", None, False)


def test_one_sample_per_class_is_enough_for_spectra_that_differ_little():
    rng = np.random.default_rng(0)
    spectra = 1 + 0.003 * rng.normal(size=(9, 60))
    spectra[:, :30] += 0.003 * np.arange(9)[:, None]
    queries = spectra.repeat(10, axis=0) + 0.001 * rng.normal(size=(90, 60))
    assert CRC().fit(spectra, np.arange(9)).score(queries, np.arange(9).repeat(10)) == 1


@pytest.mark.parametrize("cls", [SRC, CRC, LRC, NRC, MetaFace])
def test_unscaled_samples_get_a_penalty_of_their_scale(cls):
    small, large = (cls(normalize=False).fit(factor * D, Y) for factor in (1.0, 1024.0))
    assert_array_equal(small.predict(X), large.predict(1024.0 * X))
    first_rows = np.unique(Y, return_index=True)[1]
    small.fit(D[first_rows] / 2**20, Y[first_rows])
    large.fit(D[first_rows], Y[first_rows])
    assert_array_equal(small.predict(X / 2**20), large.predict(X))


def test_the_fusions_keep_their_published_penalties():
    assert GlobalLocalRC().alpha == WASCRC().alpha == GroupedSRC().alpha == 0.01


@for_each_tuned_classifier
@pytest.mark.parametrize(("name", "min_recall"), [("wine", 87), ("iris", 80), ("digits", 77)])
def test_standardized_tables(cls, name, min_recall):
    table = getattr(datasets, f"load_{name}")(return_X_y=True)
    episodes = [sample_episode(*table, 5, seed) for seed in range(6)]
    assert compute_mean_recall(make_pipeline(StandardScaler(), cls()), episodes) >= min_recall


@pytest.mark.parametrize(("cls", "min_recall"), [(SRC, 73), (LRC, 78)])
def test_classes_of_very_different_sizes(cls, min_recall):
    digits = datasets.load_digits(return_X_y=True)
    assert (
        compute_mean_recall(
            cls(), [sample_episode(*digits, [80, 3] * 5, s, None) for s in range(3)]
        )
        >= min_recall
    )


def test_only_samples_around_the_origin_get_an_offset():
    rows = make_coherent_rows(30, 20, spread=1)
    assert rows.min() < 0
    assert CRC().fit(rows, Y).offset_ == 0
    centered = 1e200 * (rows - rows.mean(axis=0))
    median_norm = np.median(np.linalg.norm(centered / 1e200, axis=1))
    assert CRC().fit(centered, Y).offset_ == pytest.approx(1e200 * median_norm)


@pytest.mark.parametrize(
    "model",
    [
        *(cls(whiten=False) for cls in (SRC, CRC, LRC)),
        GlobalLocalRC(),
        RRC(),
        CFKNNC(),
        KernelCRC(kernel="linear"),
    ],
    ids=repr,
)
def test_a_negated_query_is_less_similar_than_any_impostor(model):
    model = clone(model).fit(D, Y)
    assert (
        model.score_samples(-1.0 * X).max()
        <= -1
        <= model.score_samples(make_face_dataset(seed=1)[2]).min()
    )


@pytest.mark.parametrize("fixed", [SRC(alpha=0.01), CRC(alpha=0.01, rule="residual")], ids=repr)
def test_easy_training_samples_do_not_cost_hard_queries(data_directory, fixed):
    """Every candidate classifies all frontally lit images correctly."""
    easy, hard = (
        load_dataset(data_directory / f"yaleb_{n}.npz", size=(32, 32)) for n in ("frontal", "80x80")
    )
    split = [(easy.data, easy.target, hard.data[::9], hard.target[::9])]
    assert compute_mean_recall(type(fixed)(), split) >= compute_mean_recall(fixed, split)


def test_a_large_set_does_not_get_a_costly_penalty_that_gains_nothing(data_directory):
    """Below 0.001, predictions take five times as long and are no better."""
    faces = load_dataset(data_directory / "yaleb_32x32.mat")
    assert 0.001 <= SRC().fit(faces.data[::2], faces.target[::2]).alpha_ < 0.01


@pytest.mark.parametrize("cls", [SRC, CRC, ESRC])
def test_unnormalized_samples_of_unequal_norms_do_not_favor_the_larger(cls):
    samples, labels = datasets.load_breast_cancer(return_X_y=True)
    episodes = [sample_episode(samples, labels, 1, seed) for seed in range(6)]
    unpenalized = compute_mean_recall(cls(alpha=0.01, normalize=False), episodes)
    assert compute_mean_recall(cls(normalize=False), episodes) >= unpenalized - 2 > 70
