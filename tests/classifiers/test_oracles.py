from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import naive
from fastrep import classifiers
from fastrep.coding import OMP
from synthetic import make_face_dataset

CASES = [
    (classifiers.SRC(alpha=0.01), naive.score_src),
    (classifiers.SRC(alpha=0.01, coder="ridge"), naive.score_crc),
    (classifiers.SRC(alpha=0.01, coder="homotopy"), naive.score_src),
    (classifiers.SRC(coder="fista"), partial(naive.score_with_coder, coder=naive.make_fista_coder)),
    (
        classifiers.SRC(coder=OMP(5)),
        partial(naive.score_with_coder, coder=lambda D: naive.make_omp_coder(D, 5)),
    ),
    (classifiers.SRC(alpha=0.01, occlusion=True), naive.score_src_with_occlusion),
    (classifiers.CRC(alpha=0.01, rule="residual"), naive.score_crc),
    (classifiers.CRC(alpha=0.01, rule="ratio"), partial(naive.score_crc, rule="ratio")),
    (classifiers.LRC(alpha=0.01, max_rank=None), naive.score_lrc),
    (classifiers.NRC(solver="exact"), naive.score_nrc),
    (classifiers.NRC(rho=0.1), partial(naive.score_with_coder, coder=naive.make_admm_coder)),
    (classifiers.ProCRC(alpha=0.01), naive.score_procrc),
    (classifiers.GlobalLocalRC(), naive.score_globallocalrc),
    (classifiers.WASCRC(), naive.score_wascrc),
    (
        classifiers.WASCRC(coder="fista"),
        partial(naive.score_wascrc, sparse_coder=naive.make_fista_coder),
    ),
    (classifiers.GroupedSRC(), naive.score_groupedsrc),
    (classifiers.GroupedSRC(coder="lasso"), partial(naive.score_groupedsrc, sparse=True)),
    (classifiers.GroupedSRC(fusion="fixed"), partial(naive.score_groupedsrc, fusion="fixed")),
    (classifiers.GroupedSRC(fusion="adwf"), partial(naive.score_groupedsrc, fusion="adwf")),
    (classifiers.GroupedSRC(distance=False), partial(naive.score_groupedsrc, distance=False)),
    (classifiers.VirtualFaceRC(), naive.score_virtualfacerc),
    (classifiers.VirtualFaceRC(kind="mirror"), partial(naive.score_virtualfacerc, kind="mirror")),
    (
        classifiers.VirtualFaceRC(kind="intensity", fusion="adwf"),
        partial(naive.score_virtualfacerc, kind="intensity", fusion="adwf"),
    ),
    (classifiers.INNC(alpha=0.01), naive.score_innc),
    (classifiers.TPTSR(alpha=0.01), naive.score_tptsr),
    (classifiers.CFKNNC(alpha=0.01), naive.score_cfknnc),
    (classifiers.ESRC(alpha=0.01), naive.score_esrc),
    (classifiers.ESRC(alpha=0.01, prototypes="means"), partial(naive.score_esrc, means=True)),
    (classifiers.MetaFace(alpha=0.01), naive.score_metaface),
    (classifiers.KernelCRC(), naive.score_kernelcrc),
    (classifiers.KernelCRC(kernel="poly"), partial(naive.score_kernelcrc, kernel="poly")),
    (classifiers.KernelCRC(kernel="linear"), naive.score_crc),
    (classifiers.SVMDAG(), naive.score_svmdag),
    (classifiers.RRC(), naive.score_rrc),
    (classifiers.RRC(penalty="l2"), partial(naive.score_rrc, penalty="l2")),
    (classifiers.WSRC(alpha=0.01), naive.score_wsrc),
    (classifiers.NRS(alpha=0.01), naive.score_nrs),
    (classifiers.BDLRR(), naive.score_bdlrr),
]
SHAPES = {
    "few samples, odd width": {"shape": (8, 7)},
    "more samples than pixels": {"shape": (5, 6), "per_class": 8, "noise": 25},
    "classes larger than the pixels": {"shape": (3, 4), "per_class": 14, "noise": 40},
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("model", "oracle"), CASES, ids=[repr(case[0]) for case in CASES])
@pytest.mark.filterwarnings("ignore:The solver did not converge.*FISTA")
def test_residuals_match_the_oracle(model, oracle, shape):
    D, y, X, _ = make_face_dataset(n_queries=6, **SHAPES[shape])
    expected = oracle(D, y, X)
    assert_allclose(model.fit(D, y).residuals(X), expected, atol=1e-5)
    predicted_residuals = expected[np.arange(len(X)), model.predict(X)]
    assert_allclose(predicted_residuals, expected.min(axis=1), atol=1e-5)


@pytest.mark.parametrize("shape", list(SHAPES)[:2])
def test_methods_that_need_independent_samples_in_a_class(shape):
    D, y, X, _ = make_face_dataset(**SHAPES[shape])
    assert_allclose(classifiers.DSRM().fit(D, y).residuals(X), naive.score_dsrm(D, y, X), atol=1e-8)
    assert_allclose(
        classifiers.LRC(alpha=0, max_rank=None).fit(D, y).residuals(X),
        naive.score_lrc(D, y, X, 0),
        atol=1e-8,
    )


@pytest.mark.parametrize("reference", ["first", "mean"])
def test_esrc_takes_its_variations_from_a_generic_set(reference):
    D, y, X, _ = make_face_dataset(per_class=1)
    generic_images, subjects, _, _ = make_face_dataset(seed=1, n_classes=3)
    subject_samples = [naive.normalize_rows(generic_images[subjects == k]) for k in range(3)]
    variations = np.vstack(
        [
            rows[1:] - rows[0] if reference == "first" else rows - rows.mean(0)
            for rows in subject_samples
        ]
    )
    model = classifiers.ESRC(
        alpha=0.01, generic=classifiers.GenericSet(generic_images, subjects, reference=reference)
    ).fit(D, y)
    assert_allclose(model.residuals(X), naive.score_esrc(D, y, X, variations), atol=1e-6)
    with pytest.raises(ValueError, match="Resize them to one shape"):
        model.fit(D[:, 1:], y)


@pytest.mark.parametrize(
    ("model", "coder"),
    [
        (classifiers.SRC(alpha=0.01), naive.make_lasso_coder),
        (classifiers.CRC(alpha=0.01, rule="residual"), naive.make_ridge_coder),
    ],
)
@pytest.mark.parametrize("shape", SHAPES)
def test_codes_follow_the_order_of_the_training_samples(model, coder, shape):
    D, y, X, _ = make_face_dataset(**SHAPES[shape])
    codes = model.fit(D, y).encode(X)
    codes = codes if isinstance(codes, np.ndarray) else codes.toarray()
    assert_allclose(
        codes, list(map(coder(naive.normalize_rows(D)), naive.normalize_rows(X))), atol=1e-6
    )


def test_the_concentration_index():
    D, y, X, _ = make_face_dataset()
    model = classifiers.SRC(familiarity="sci").fit(D, y)
    class_l1_norms = np.abs(model.encode(X).toarray()) @ (y[:, None] == np.arange(6))
    assert_allclose(
        model.score_samples(X),
        (6 * class_l1_norms.max(axis=1) / class_l1_norms.sum(axis=1) - 1) / 5,
    )
    assert_allclose(model.concentration(D), 1)


def test_src_without_a_gram_matrix(monkeypatch):
    monkeypatch.setattr("fastrep.coding.lasso.MAX_GRAM_ATOMS", 0)
    D, y, X, _ = make_face_dataset(per_class=30)
    model = classifiers.SRC(alpha=0.01).fit(D, y)
    assert not model.dictionary_.has_gram
    assert_allclose(model.residuals(X), naive.score_src(D, y, X), atol=1e-6)


def test_rrc_gives_low_weights_to_occluded_pixels():
    D, y, X, truth = make_face_dataset(shape=(12, 12), noise=4)
    X[:, :4] = 255
    model = classifiers.RRC().fit(D, y)
    weights = model.feature_weights(X)
    assert weights[:, :4].mean() < 0.01 < 0.7 < weights[:, 4:].mean()
    assert model.score(X, truth) == 1
