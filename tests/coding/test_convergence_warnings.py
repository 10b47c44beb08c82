"""A solver that stops short gives one warning for each call, with its gap and its tolerance."""

import re

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import naive
from fastrep import SRC, WASCRC, lasso_encode, load_dataset
from fastrep._core import parallel
from fastrep.coding import FISTA, PALM, Homotopy, Lasso
from synthetic import make_coherent_rows, make_face_dataset

D = make_coherent_rows(40, 60)
X = make_coherent_rows(9, 60, seed=1)
Y = np.arange(40) // 10


def capture_warning(function, *arguments, **options):
    """Return the result, and the first gap and tolerance in the call's only warning."""
    with pytest.warns(ConvergenceWarning) as records:
        result = function(*arguments, **options)
    (record,) = records
    match = re.search(r"up to (\S+), above the tolerance (\S+)\. ", str(record.message))
    return result, float(match[1]), float(match[2])


@pytest.mark.parametrize(
    ("coder", "expected_tolerance"),
    [(FISTA(), 1e-3), (Homotopy(max_iter=3), 1e-3), (Lasso(max_iter=2, tol=1e-5), 1e-5)],
    ids=repr,
)
def test_warning_has_the_largest_gap_of_all_chunks(coder, expected_tolerance, monkeypatch):
    monkeypatch.setattr(parallel, "SMALL_CALL_FLOPS", 0)
    monkeypatch.setattr(parallel, "MAX_CHUNK_FLOPS", 1)
    model = SRC(coder=coder, offset=0).fit(D, Y)
    codes, gap, tolerance = capture_warning(model.encode, X)
    penalties = getattr(coder, "alpha", 0.99e-4 * abs(X @ D.T).max(axis=1)) * np.ones(len(X))
    expected_gaps = [
        naive.compute_relative_gaps(X[[row]], D, codes[[row]], penalty)
        for row, penalty in enumerate(penalties)
    ]
    assert gap == pytest.approx(np.max(expected_gaps), rel=5e-3)
    assert tolerance == expected_tolerance


def test_lasso_encode_warns_with_the_gap_that_it_returns():
    (_, info), gap, tolerance = capture_warning(lasso_encode, X, D, max_iter=2, return_info=True)
    assert gap == pytest.approx(info.gap.max(), rel=5e-3)
    assert tolerance == 1e-6


@pytest.mark.parametrize("cls", [SRC, WASCRC])
@pytest.mark.parametrize("coder", [FISTA(), Homotopy(max_iter=2), PALM(2, 3)], ids=repr)
def test_classifier_warns_once(cls, coder):
    images, labels, queries, _ = make_face_dataset()
    _, gap, tolerance = capture_warning(cls(coder=coder).fit(images, labels).predict, queries)
    assert gap > tolerance


def test_fista_reports_its_own_tolerance_at_max_iter():
    model = SRC(coder=FISTA(max_iter=5, tol=1e-9)).fit(D, Y)
    with pytest.warns(ConvergenceWarning, match="subgradient norm is up to .* tolerance 1e-09"):
        model.predict(X)


@pytest.mark.parametrize(
    "coder", [FISTA(tol=1e-10), FISTA(300, 0), Homotopy(), Homotopy(0), PALM(100)], ids=repr
)
def test_converged_codes_give_no_warning(coder):
    generator = np.random.default_rng(0)
    atoms = naive.normalize_rows(generator.normal(size=(4, 30)))
    queries = np.vstack([naive.normalize_rows(generator.normal(size=(3, 30))), np.zeros(30)])
    codes = SRC(coder=coder, offset=0).fit(atoms, [0, 0, 1, 1]).encode(queries)
    np.testing.assert_allclose(codes, queries @ np.linalg.pinv(atoms), atol=0.03)


def test_default_fista_warns_on_extended_yale_b(data_directory):
    faces = load_dataset(data_directory / "yaleb_32x32.mat")
    model = SRC(coder="fista").fit(faces.data[::6], faces.target[::6])
    _, gap, tolerance = capture_warning(model.predict, faces.data[1::100])
    assert gap > 0.9
    assert tolerance == 1e-3
