"""Fixed-point products of patch dictionaries."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastrep.classifiers.lgr.features import UNIT
from fastrep.coding.patch_dictionary import PatchDictionary
from fastrep.coding.patch_products import (
    Int16Eigenbasis,
    combine_atoms,
    multiply_float_rows,
    multiply_patches,
    round_matrix,
)


def make_unit_vectors(n_vectors, n_features):
    """Return random vectors of unit norm, in fixed point."""
    vectors = np.random.default_rng(0).normal(size=(n_vectors, n_features))
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.rint(UNIT * vectors / norms).astype(np.int16)


@given(st.integers(1, 9), st.integers(1, 80), st.sampled_from([1, 7, 16, 33, 1416]))
def test_integer_products_are_exact(n_rows, n_atoms, n_features):
    rows = 2 * make_unit_vectors(n_rows, n_features)
    atoms = 2 * make_unit_vectors(n_atoms, n_features)
    assert_array_equal(multiply_patches(rows, atoms, 1), rows.astype(np.int64) @ atoms.T)


def test_float_products_have_a_small_relative_error_at_any_scale():
    atoms = 2 * make_unit_vectors(30, 500)
    norms = np.array([[1e-9], [1], [1e9], [0]])
    rows = norms * atoms[:4] / UNIT / 2
    errors = multiply_float_rows(rows, atoms, 1 / UNIT) - rows @ atoms.T / UNIT
    assert (np.abs(errors) <= 2e-7 * norms).all()


def apply_individually(function, rows):
    return np.vstack([function(row[np.newaxis]) for row in rows])


@pytest.mark.parametrize(
    ("create_multiplier", "tolerance"), [(round_matrix, 2e-7), (Int16Eigenbasis, 5e-5)]
)
@pytest.mark.parametrize("rank", [9, 130])
def test_eigenvector_products_are_accurate_and_independent_of_the_batch(
    create_multiplier, tolerance, rank
):
    rng = np.random.default_rng(0)
    eigenvectors = np.linalg.qr(rng.normal(size=(rank, rank))).Q.astype(np.float32)
    # An eigenvector itself gives the largest partial sums.
    rows = np.vstack([rng.normal(size=(20, rank)), eigenvectors[:5], eigenvectors.T[:5]])
    rows *= 10.0 ** rng.integers(-9, 9, (len(rows), 1))
    rows[0] = 0
    max_errors = tolerance * np.linalg.norm(rows, axis=1, keepdims=True)
    multiplier = create_multiplier(eigenvectors)
    for multiply, expected in (
        (multiplier.multiply_rows, rows @ eigenvectors),
        (lambda rows: multiplier.multiply_transposed(rows, 7), rows @ eigenvectors[:7].T),
    ):
        assert (np.abs(multiply(rows) - expected) <= max_errors).all()
        assert_array_equal(apply_individually(multiply, rows), multiply(rows))


def test_products_with_atoms_are_independent_of_the_batch():
    # The integer kernel splits rows of this length into blocks.
    atoms = make_unit_vectors(50, 3000)
    codes = np.random.default_rng(0).normal(size=(9, 50))
    combinations = combine_atoms(codes, atoms, 1 / UNIT)
    assert_allclose(combinations, codes @ atoms / UNIT, rtol=0, atol=1e-8)
    for multiply, rows in (
        (lambda rows: combine_atoms(rows, atoms, 1 / UNIT), codes),
        (lambda rows: multiply_patches(rows, atoms, UNIT**-2), atoms),
        (lambda rows: multiply_float_rows(rows, atoms, 1 / UNIT), combinations),
    ):
        assert_array_equal(apply_individually(multiply, rows), multiply(rows))


@pytest.mark.parametrize(("use_float32", "expected_indices"), [(True, [19]), (False, [])])
def test_a_cache_appends_atoms_only_where_the_cholesky_factorization_is_safe(
    use_float32, expected_indices
):
    atoms = make_unit_vectors(20, 8)[np.newaxis]
    previous = PatchDictionary(atoms[:, :19], np.array([0, 19]), UNIT, use_float32=use_float32)
    cache = {**previous.export_cache(), "recent": np.array([19])}
    dictionary = PatchDictionary(
        atoms, np.array([0, 20]), UNIT, use_float32=use_float32, cache=cache
    )
    assert dictionary.appended_indices.tolist() == expected_indices
