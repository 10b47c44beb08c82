"""The LGR classifier on synthetic images."""

import json
import pickle
import tracemalloc
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator

import naive_images as naive
from fastrep import LGR, GenericSet, OpenSet
from fastrep._core.validation import check_samples
from fastrep.classifiers.lgr.alignment import select_anchors
from fastrep.classifiers.lgr.features import UNIT
from fastrep.coding.patch_leave_out import HeldOutCodes
from fastrep.datasets import resize_pictures
from fastrep.exceptions import UninformativeQueryWarning

X, y = naive.make_face_images(7, 4, (24, 24))
GENERIC = GenericSet(X[20:], y[20:])
GALLERY = X[:20:2]
LABELS = y[:20:2]
QUERIES = X[1:20:6]
LARGE_GALLERY, LARGE_LABELS = naive.make_face_images(20, 3, (24, 24), seed=1)

# More features than atoms, so the primal form is solved.
SMALL = {"size": (24, 24), "grid": (4, 4), "patch": (2, 2), "step": (2, 2), "shift": 2}
# Fewer features than atoms, with eigenvectors in float64.
DUAL_PIXELS = {**SMALL, "features": "pixels", "patch": (1, 1), "step": (1, 1), "alpha": 0.05}
# Fewer features than atoms from 30 images on, with eigenvectors in float32.
DUAL_HISTOGRAMS = {**SMALL, "grid": (2, 1), "patch": (1, 1), "step": (1, 1), "slide": 2}

parametrize_generic = pytest.mark.parametrize(
    "generic", [None, GENERIC], ids=["no-generic", "generic"]
)


def extract_model_patches(model, image, role):
    """Return the model's own patches in the layout of the reference implementation."""
    extractor, images = model._extractor, image[None]
    if role == "generic":
        return extractor.extract_patches(images)[:, 0] / UNIT
    if role == "gallery":
        return extractor.extract_copies(images, model._aligner)[:, 0].swapaxes(0, 1) / UNIT
    patches, [margin] = extractor.extract_versions(images, model._aligner)
    return patches[:, 0].swapaxes(0, 1) / UNIT, margin


def split_rows_by_anchor(images):
    """Return the rows that are no anchors, whose addition retains all atoms, and the others."""
    anchor_rows = select_anchors(images)
    return np.delete(np.arange(len(images)), anchor_rows), anchor_rows


def run_oracle(model, queries, gallery, labels):
    """Return the reference residuals and weights, computed from the model's own patches."""
    extract = partial(extract_model_patches, model)
    return naive.run_lgr(queries, gallery, labels, model.generic, model.settings_, extract)


def compute_residuals_individually(model, queries):
    return np.vstack([model.residuals([query]) for query in queries])


@parametrize_generic
@pytest.mark.parametrize("weighting", ["bounded", "paper", "none"])
@pytest.mark.parametrize(
    "options",
    [SMALL, {**SMALL, "features": "ulbp-labels"}, {**SMALL, "features": "pixels"}, DUAL_PIXELS],
    ids=["ulbp", "labels", "pixels", "dual-pixels"],
)
def test_residuals_and_weights_match_the_oracle(options, weighting, generic):
    model = LGR(generic=generic, weighting=weighting, **options).fit(GALLERY, LABELS)
    queries = QUERIES[:2]
    expected_residuals, expected_weights = run_oracle(model, queries, GALLERY, LABELS)
    assert_allclose(model.residuals(queries), expected_residuals, rtol=2e-5)
    assert_allclose(model.patch_weights(queries), expected_weights, rtol=1e-4)


@pytest.mark.parametrize("features", ["ulbp", "ulbp-labels", "pixels"])
@pytest.mark.parametrize("reference", ["first", "mean"])
def test_fixed_point_error_of_residuals_is_small(features, reference):
    generic = GenericSet(X[20:], y[20:], reference=reference)
    slide = 0 if features == "ulbp" else None
    model = LGR(generic=generic, features=features, weighting="bounded", slide=slide, **SMALL)
    model.fit(GALLERY, LABELS)
    expected, _ = naive.run_lgr(QUERIES, GALLERY, LABELS, generic, model.settings_)
    assert_allclose(model.residuals(QUERIES), expected, rtol=0.01)


def test_class_without_a_gram_block_matches_the_oracle():
    images, labels = naive.make_face_images(2, 30, (24, 24))
    model = LGR(**{**DUAL_PIXELS, "grid": (2, 2)}, weighting="none").fit(images[:33], labels[:33])
    assert model._dictionary.large_classes.tolist() == [0]
    expected, _ = run_oracle(model, images[-2:], images[:33], labels[:33])
    assert_allclose(model.residuals(images[-2:]), expected, rtol=2e-5)


@pytest.mark.parametrize("options", [SMALL, DUAL_PIXELS])
def test_partial_fit_and_forget_equal_a_refit(options):
    model = LGR(generic=GENERIC, **options)
    order = np.random.default_rng(0).permutation(20)
    for rows in np.split(order, [1, 9]):
        model.partial_fit(X[rows], y[rows])
    refitted = clone(model).fit(X[order], y[order])
    assert_array_equal(model.residuals(X), refitted.residuals(X))

    model.forget([0, 3])
    remaining_rows = order[~np.isin(y[order], [0, 3])]
    refitted.fit(X[remaining_rows], y[remaining_rows])
    assert_array_equal(model.residuals(X), refitted.residuals(X))


@parametrize_generic
def test_a_few_added_images_use_a_low_rank_update(generic, monkeypatch):
    order = np.concatenate(split_rows_by_anchor(LARGE_GALLERY))
    images, labels = LARGE_GALLERY[order], LARGE_LABELS[order]
    model = LGR(generic=generic, **DUAL_HISTOGRAMS).fit(images[12:], labels[12:])
    rows = np.r_[12:60, 0:6]
    refitted = clone(model).fit(images[rows], labels[rows])
    with monkeypatch.context() as patcher:
        patcher.delattr(np.linalg, "eigh")
        for batch in (slice(0, 1), slice(1, 6)):
            model.partial_fit(images[batch], labels[batch])
        restored = clone(model).restore_state(model.export_state())
        for updated in (model, restored):
            assert_allclose(updated.residuals(X), refitted.residuals(X), rtol=2e-5)
            assert_allclose(updated.score_samples(X[:1]), refitted.score_samples(X[:1]), rtol=2e-5)

    # More images exceed the limit of the update, and cause a new decomposition.
    model.partial_fit(images[6:12], labels[6:12])
    expected = clone(model).fit(model.samples_, model.labels_).residuals(X)
    assert_array_equal(model.residuals(X), expected)


def test_updates_that_change_the_anchors_equal_a_refit():
    other_rows, anchor_rows = split_rows_by_anchor(LARGE_GALLERY)
    rows = np.r_[other_rows, anchor_rows[1:]]
    model = LGR(generic=GENERIC, **DUAL_HISTOGRAMS).fit(LARGE_GALLERY[rows], LARGE_LABELS[rows])
    for update in (
        lambda: model.partial_fit(LARGE_GALLERY[anchor_rows[:1]], LARGE_LABELS[anchor_rows[:1]]),
        lambda: model.remove([50]),
        lambda: model.forget(LARGE_LABELS[anchor_rows[5]]),
        lambda: model.rename(model.classes_[0], model.classes_[-1]),
    ):
        update()
        refitted = clone(model).fit(model.samples_, model.labels_)
        assert_array_equal(model.residuals(X), refitted.residuals(X))
        # The order of a class's atoms affects only the order of sums.
        refitted.fit(model.samples_[::-1], model.labels_[::-1])
        assert_allclose(model.residuals(X), refitted.residuals(X), rtol=1e-9)


def get_fitted_factors(model):
    dictionary = model._dictionary
    eigenbases = {position: vars(basis) for position, basis in dictionary.eigenbases.items()}
    return vars(dictionary) | vars(model._aligner) | {"eigenbases": eigenbases}


@pytest.mark.parametrize("role", ["appended", "decomposed", "anchor"])
def test_forget_removes_the_subject_from_every_factor(role):
    other_rows, anchor_rows = split_rows_by_anchor(LARGE_GALLERY)
    order = np.r_[other_rows, anchor_rows]
    labels = np.arange(60) // 3
    model = LGR(**DUAL_HISTOGRAMS).fit(LARGE_GALLERY[order[6:]], labels[6:])
    model.partial_fit(LARGE_GALLERY[order[:6]], labels[:6])
    assert len(model._dictionary.appended_indices)
    model.forget({"appended": 0, "decomposed": 7, "anchor": 19}[role])
    refitted = clone(model).fit(model.samples_, model.labels_)
    assert_equal(model.export_state(), refitted.export_state())
    assert_equal(get_fitted_factors(model), get_fitted_factors(refitted))


@parametrize_generic
@pytest.mark.parametrize(
    "options",
    [SMALL | {"slide": 0}, DUAL_HISTOGRAMS | {"slide": 0}, DUAL_PIXELS],
    ids=["primal", "dual", "dual-pixels"],
)
@pytest.mark.parametrize("groups", [LARGE_LABELS, np.arange(60), np.arange(60) < 42])
def test_held_out_scores_equal_those_of_a_model_without_the_group(
    options, generic, groups, monkeypatch
):
    # The weights in the similarity score depend on the number of classes, which a held-out score
    # does not reduce. This value makes them constant.
    monkeypatch.setattr("fastrep.classifiers.lgr.similarity.EQUAL_WEIGHT_COMPETITORS", 1e-6)
    model = LGR(generic=generic, weighting="none", **options)
    model.fit(LARGE_GALLERY[:58], LARGE_LABELS[:58])
    model.partial_fit(LARGE_GALLERY[58:], LARGE_LABELS[58:])
    rows = np.array([59, 4, 3, 20])
    labels, scores = model.held_out_scores(rows, groups)
    all_residuals, _ = model._score_held_out_rows(rows, groups)
    for row, label, score, residuals in zip(rows, labels, scores, all_residuals, strict=True):
        is_retained = groups != groups[row]
        refitted = clone(model).fit(LARGE_GALLERY[is_retained], LARGE_LABELS[is_retained])
        ranking = refitted.rank(LARGE_GALLERY[[row]], 1)
        assert ranking.candidates[0, 0] == label
        assert ranking.scores[0] == pytest.approx(score, rel=1e-3)
        expected = np.full(20, np.inf)
        expected[refitted.classes_] = refitted.residuals(LARGE_GALLERY[[row]])[0]
        assert_allclose(residuals, expected, rtol=1e-3)


@pytest.mark.parametrize("options", [SMALL, DUAL_HISTOGRAMS], ids=["primal", "dual"])
def test_held_out_residuals_include_the_alignment(options):
    # Without an anchor in the group, a refit aligns all other images in the same way.
    rows = split_rows_by_anchor(LARGE_GALLERY)[0][:8]
    groups = np.isin(np.arange(60), rows)
    model = LGR(weighting="none", **options).fit(LARGE_GALLERY, LARGE_LABELS)
    refitted = clone(model).fit(LARGE_GALLERY[~groups], LARGE_LABELS[~groups])
    residuals, _ = model._score_held_out_rows(rows, groups)
    expected = refitted.residuals(LARGE_GALLERY[rows])
    assert_allclose(residuals[:, refitted.classes_], expected, rtol=1e-3)


def test_held_out_images_are_aligned_without_their_group():
    model = LGR(**SMALL).fit(X[:12], y[:12])
    versions = model._extract_held_out_versions(np.arange(12), y[:12])
    for subject in range(3):
        is_held_out = y[:12] == subject
        refitted = clone(model).fit(X[:12][~is_held_out], y[:12][~is_held_out])
        expected = refitted._extractor.extract_versions(X[:12][is_held_out], refitted._aligner)
        assert_array_equal(versions.patches[:, is_held_out], expected.patches)
        assert_array_equal(versions.margins[is_held_out], expected.margins)


@pytest.mark.parametrize("weighting", ["bounded", "paper"])
def test_held_out_weights_equal_a_first_update_with_its_floor(weighting):
    model = LGR(weighting=weighting, bandwidth=1e-3, n_updates=1, slide=0, **SMALL).fit(X, y)
    refitted = clone(model).fit(X[4:], y[4:])
    held_out_mask = np.tile(y.repeat(3) == 0, (4, 1))
    versions = model._extractor.extract_versions(X[:4], None)
    codes = HeldOutCodes(model._dictionary, versions, held_out_mask, model._solver_options)
    assert codes.statistics.weights.min() == 1e-6
    assert_allclose(codes.statistics.weights, refitted.patch_weights(X[:4]), rtol=0.01)


def test_pixels_default_to_the_bounded_weights():
    model = LGR(features="pixels", **SMALL).fit(GALLERY, LABELS)
    assert model.settings_["weighting"] == "bounded"
    assert_array_equal(model.patch_weights(QUERIES).max(axis=1), 1)
    assert model.set_params(weighting="paper").resolve_parameters()["weighting"] == "paper"


def test_partial_fit_after_a_change_of_features_reuses_no_atoms():
    model = LGR(**SMALL).fit(X[:8], y[:8]).set_params(mirror=0, generic=GENERIC)
    expected = clone(model).fit(X[:12], y[:12]).residuals(QUERIES)
    assert_array_equal(model.partial_fit(X[8:12], y[8:12]).residuals(QUERIES), expected)


@pytest.mark.parametrize("options", [{}, DUAL_PIXELS, {**DUAL_PIXELS, "features": "ulbp"}])
def test_residuals_are_independent_of_batch_size_and_thread_count(options):
    model = LGR(generic=GENERIC, n_jobs=2, **options)
    model.fit(np.concatenate([X, X[:, ::-1]]), np.concatenate([y, y]))
    batch_residuals = model.residuals(X)
    model.set_params(n_jobs=1)
    assert_allclose(compute_residuals_individually(model, X), batch_residuals, rtol=1e-7)


@parametrize_generic
@pytest.mark.parametrize("min_int16_rank", [10, 600])
@pytest.mark.parametrize(
    "options",
    [SMALL, DUAL_HISTOGRAMS, SMALL | {"patch": (1, 1), "step": (1, 1), "shift": 0}],
    ids=["primal", "dual", "16-patches"],
)
def test_a_query_gets_identical_results_alone_and_in_a_batch(
    options, min_int16_rank, generic, monkeypatch
):
    monkeypatch.setattr("fastrep.coding.patch_dictionary.MIN_INT16_RANK", min_int16_rank)
    monkeypatch.setattr("fastrep.coding.patch_dictionary.MIN_THREADED_BYTES", 0)
    duplicate = LARGE_GALLERY[:1]
    model = LGR(generic=generic, **options)
    model.fit(np.concatenate([LARGE_GALLERY, duplicate]), [*LARGE_LABELS, 99])
    queries = np.concatenate([X[:6], duplicate])
    batch = model.rank(queries, 21)
    for rows in ([0], [3], [6], [5, 6]):
        assert_equal(dict(model.rank(queries[rows], 21)), {k: batch[k][rows] for k in batch})


@parametrize_generic
@pytest.mark.parametrize("options", [SMALL, DUAL_HISTOGRAMS], ids=["primal", "dual"])
def test_int16_eigenvectors_change_residuals_little(options, generic, monkeypatch):
    model = LGR(generic=generic, **options)
    expected = model.fit(LARGE_GALLERY, LARGE_LABELS).residuals(X)
    monkeypatch.setattr("fastrep.coding.patch_dictionary.MIN_INT16_RANK", 10)
    assert_allclose(model.fit(LARGE_GALLERY, LARGE_LABELS).residuals(X), expected, rtol=1e-3)


@pytest.mark.parametrize("n_subjects", [1, 20])
def test_a_probe_at_the_threshold_gets_one_answer(n_subjects, monkeypatch):
    monkeypatch.setattr("fastrep.coding.patch_dictionary.MIN_INT16_RANK", 10)
    is_enrolled = n_subjects > LARGE_LABELS
    gallery = LARGE_GALLERY[is_enrolled], LARGE_LABELS[is_enrolled]
    estimator = LGR(**SMALL | {"patch": (1, 1), "step": (1, 1), "shift": 0})
    for index, score in enumerate(clone(estimator).fit(*gallery).score_samples(X[:3])):
        for threshold, expected in ((score, False), (np.nextafter(score, -np.inf), True)):
            model = OpenSet(estimator, threshold=threshold).fit(*gallery)
            assert model.accepts(X[:3])[index] == expected
            assert model.accepts(X[[index]])[0] == expected


@pytest.mark.parametrize(
    "options",
    [SMALL, DUAL_HISTOGRAMS, DUAL_PIXELS, SMALL | {"weighting": "paper"}],
    ids=["primal", "dual", "dual-pixels", "paper"],
)
def test_an_image_under_two_labels_gets_the_first(options, monkeypatch):
    monkeypatch.setattr("fastrep.coding.patch_dictionary.MIN_INT16_RANK", 10)
    duplicates = X[::4]
    model = LGR(**options).fit(
        np.concatenate([LARGE_GALLERY, duplicates, duplicates]), np.arange(74)
    )
    expected = list(range(60, 67))
    assert model.predict(duplicates).tolist() == expected
    assert [model.predict([image]).item() for image in duplicates] == expected


def test_json_settings_and_pickle_reproduce_the_model():
    model = LGR(alpha=np.float32(0.5), size=np.array([40, 40])).fit(GALLERY, LABELS)
    settings = json.loads(json.dumps(model.settings_))
    rebuilt = LGR(**settings).fit(GALLERY, LABELS)
    assert_array_equal(rebuilt.residuals(QUERIES), model.residuals(QUERIES))
    unpickled = pickle.loads(pickle.dumps(model))
    assert_array_equal(unpickled.residuals(X), model.residuals(X))


def test_cache_keys_match_the_file_format():
    model = LGR(**DUAL_HISTOGRAMS | {"slide": 0}).fit(LARGE_GALLERY[1:], LARGE_LABELS[1:])
    cache = model.export_state()["cache"]
    assert list(cache) == ["layout", "arrays"]
    assert cache["layout"] == 1
    assert list(cache["arrays"]) == ["eigenvalues", "eigenvectors"]
    model.partial_fit(LARGE_GALLERY[:1], LARGE_LABELS[:1])
    arrays = model.export_state()["cache"]["arrays"]
    assert list(arrays) == ["eigenvalues", "eigenvectors", "recent"]


@pytest.mark.parametrize("options", [SMALL, DUAL_PIXELS])
def test_valid_cache_is_used_and_invalid_cache_is_ignored(options, monkeypatch):
    model = LGR(generic=GENERIC, **options).fit(GALLERY, LABELS)
    expected = model.residuals(QUERIES)
    state = model.export_state()
    arrays = state["cache"]["arrays"]
    for invalid_arrays in (
        {"eigenvalues": 2 * arrays["eigenvalues"]},
        {"eigenvalues": arrays["eigenvalues"][1:]},
        {"eigenvalues": None},
        {"eigenvectors": arrays["eigenvectors"] * np.nan},
    ):
        invalid_cache = state["cache"] | {"arrays": arrays | invalid_arrays}
        model.restore_state(state | {"cache": invalid_cache})
        assert_array_equal(model.residuals(QUERIES), expected)
    monkeypatch.delattr(np.linalg, "eigh")
    model.restore_state(state)
    assert_array_equal(model.residuals(QUERIES), expected)


def test_all_input_formats_give_equal_residuals():
    model = LGR().fit(GALLERY, LABELS)
    expected = model.residuals(QUERIES)
    for queries in (
        list(QUERIES),
        QUERIES.tolist(),
        QUERIES.astype(">f8"),
        np.asfortranarray(QUERIES),
        QUERIES.reshape(len(QUERIES), -1),
        resize_pictures(QUERIES, (80, 80)),
    ):
        assert_array_equal(model.residuals(queries), expected)
    flat_model = LGR(image_shape=(24, 24)).fit(GALLERY.reshape(10, -1), LABELS)
    assert_array_equal(flat_model.residuals(QUERIES), expected)
    mixed_queries = [resize_pictures(X[:1], (50, 41))[0], X[5] / 255, X[9] - X[9].mean()]
    assert model.predict(mixed_queries).tolist() == [0, 1, 2]


def test_weighting_none_gives_unit_weights():
    model = LGR(weighting=None).fit(GALLERY, LABELS)
    assert (model.patch_weights(QUERIES) == 1).all()


def test_grid_search():
    search = GridSearchCV(LGR(generic=GENERIC, **SMALL), {"alpha": [0.1, 1]}, cv=2)
    assert search.fit(X[:20], y[:20]).best_score_ == 1


@pytest.mark.parametrize("features", ["ulbp", "ulbp-labels", "pixels"])
@parametrize_generic
def test_constant_and_duplicate_images(features, generic):
    constant_image = np.zeros_like(X[0])
    model = LGR(generic=generic, features=features, **SMALL)
    model.fit([X[0], X[0], constant_image, X[4]], ["b", "a", "c", "d"])
    assert model.predict(X[[0, 1, 4]]).tolist() == ["a", "a", "d"]
    with pytest.warns(UninformativeQueryWarning, match="1 of 1"):
        assert np.isfinite(model.residuals([constant_image])).all()
    assert model.score_samples([constant_image]) < model.score_samples(X).min()


def test_occluded_patch_gets_the_lowest_weight():
    images, labels = naive.make_face_images(10, 3, (80, 80))
    model = LGR().fit(images[::3], labels[::3])
    queries = images[1::3].copy()
    top, left, height, width = model.patch_boxes_[4].round().astype(int)
    noise = np.random.default_rng(0).integers(0, 256, (10, height, width))
    queries[:, top : top + height, left : left + width] = noise
    assert (model.patch_weights(queries).argmin(axis=1) == 4).all()


def test_peak_memory_is_independent_of_the_query_count():
    model = LGR(n_jobs=1, **SMALL).fit(GALLERY, LABELS)
    peak_bytes = []
    for n_queries in (2000, 8000):
        tracemalloc.start()
        model.predict(np.broadcast_to(X[0].astype(np.uint16), (n_queries, 24, 24)))
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_bytes[1] < 1.5 * peak_bytes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "hog"}, "features"),
        ({"alpha": 0}, "alpha"),
        ({"weighting": True}, "weighting"),
        ({"n_updates": 1.5}, "n_updates"),
        ({"size": (8, 8)}, "too small for a grid of 12x6"),
        ({"size": (4000, 4000)}, "limit of 512"),
        ({"patch": (13, 3)}, "do not cover"),
        ({"patch": (5, 3)}, "do not cover"),
        ({"grid": (80, 80), "patch": (80, 80)}, "755,200 features"),
        ({"shift": 80}, "shift"),
        ({"slide": -1}, "slide"),
        ({"levels": "auto"}, "levels"),
        ({"radii": 2}, "radii"),
        ({"features": "pixels", "mirror": 0.5}, "does not use mirror"),
    ],
)
def test_invalid_parameters_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        LGR(**options).fit(GALLERY, LABELS)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (X[:2, :8, :8], "8x8 pixels, too small"),
        ([X[0], X[1, :3]], "Image 1 of X is 3x24"),
        (X[0], "single"),
        ([X[0], np.dstack([X[0]] * 3)], "Image 1 must be a 2-D array"),
        (X[:2] * np.array([1, np.nan])[:, None, None], "row 1"),
    ],
)
def test_invalid_images_are_rejected_and_leave_the_model_unchanged(images, message):
    model = LGR().fit(GALLERY, LABELS)
    with pytest.raises(ValueError, match=message):
        model.predict(images)
    with pytest.raises(ValueError, match=message):
        model.fit(images, [0, 1])
    assert model.score(GALLERY, LABELS) == 1


def test_oversized_gallery_is_rejected_before_it_is_copied():
    images = np.broadcast_to(X[0], (10**8, 24, 24))
    with pytest.raises(ValueError, match=r"100,000,000 gallery images .* limit of 8 GiB"):
        LGR().fit(images, np.broadcast_to(0, len(images)))


def test_memory_limit_includes_the_resized_generic_images():
    generic = GenericSet(np.zeros((100_000, 1, 1), np.uint8), np.zeros(100_000))
    with pytest.raises(ValueError, match="99,999 generic variations need"):
        LGR(generic=generic, size=(512, 512), grid=(1, 1), patch=(1, 1)).fit(GALLERY, LABELS)


class ColumnImageLGR(LGR):
    """Reads rows as images one pixel wide, since scikit-learn's checks vary the row length.

    It sets `image_shape` from the training data, and restores it afterwards, because `fit` must not
    change a parameter.
    """

    def fit(self, X, y):
        with self.set_column_shape(X):
            return super().fit(X, y)

    def partial_fit(self, X, y, classes=None):
        with self.set_column_shape(X):
            return super().partial_fit(X, y, classes)

    @contextmanager
    def set_column_shape(self, X):
        original_shape = self.image_shape
        self.set_params(image_shape=(check_samples(X)[0].size, 1))
        try:
            yield
        finally:
            self.set_params(image_shape=original_shape)


@pytest.mark.filterwarnings("ignore::fastrep.exceptions.UninformativeQueryWarning")
def test_scikit_learn_checks():
    model = ColumnImageLGR(features="pixels", size=(4, 1), grid=(1, 1), patch=(1, 1), shift=0)
    results = check_estimator(model, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 45
