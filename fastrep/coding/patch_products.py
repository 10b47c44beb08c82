"""Matrix products of patch dictionaries, whose results do not depend on the batch.

A matrix product sums in an order that depends on its shape, so its rounding errors differ between
one query and many. These products have no rounding error to differ in: the operands are in fixed
point, with so few bits that every partial sum is exact. `Float64Matrix` is the exception, for
penalties that are too small for fixed point.
"""

import math
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fastrep._core.typing import Floats
from fastrep.coding import cpu_dispatch

#: Patch vectors in fixed point.
Patches = NDArray[np.int16]

# By the Cauchy-Schwarz inequality, no partial sum of an inner product exceeds the product of the
# two norms. If that is at most 2**52 units of the last fixed-point digit, float64 sums are exact.
FLOAT64_FRACTION_BITS = 52
MATRIX_BITS = 26
INT16_BITS = 15
INT16_MAX = 2**INT16_BITS - 1
# The leading eigenvectors hold nearly all of a query's norm, which would magnify the rounding
# error of the other components in int16.
N_LEADING_EIGENVECTORS = 8
# The most rows that the kernel `multiply_few_rows` accepts.
MAX_FEW_ROWS = 3
# The number of atoms that are converted to float64 at a time.
PANEL_ATOMS = 1024
# The product of this and the largest norm of an atom, 2 * 2**14, fits in 32 bits.
MAX_QUANTIZED_NORM = 30_000


def multiply_patches(
    rows: Patches, atoms: Patches, scale: float, out: Floats | None = None
) -> Floats:
    """Return `scale * rows @ atoms.T`. The integer sums are exact."""
    if out is None:
        out = np.empty((len(rows), len(atoms)))
    if 0 < len(rows) <= MAX_FEW_ROWS and len(atoms):
        cpu_dispatch.patch_products.multiply_few_rows(rows, atoms, scale, out)
    else:
        # The kernel would scale, and so round, each partial sum of a long row.
        cpu_dispatch.integer_gemm.multiply_int16(rows, atoms, 1.0, out)
        out *= scale
    return out


def multiply_float_rows(rows: Floats, atoms: Patches, scale: float) -> Floats:
    """Return `scale * rows @ atoms.T` for float64 rows, to about seven digits.

    Each row is quantized to two int16 vectors, so that the atoms need no conversion.
    """
    n_rows, n_features = rows.shape
    quantized = np.empty((2 * n_rows, n_features), np.int16)
    row_scales = np.empty(2 * n_rows)
    cpu_dispatch.patch_products.quantize_rows(rows, MAX_QUANTIZED_NORM, quantized, row_scales)
    inner_products = multiply_patches(quantized, atoms, scale)
    inner_products *= row_scales[:, np.newaxis]
    return inner_products[::2] + inner_products[1::2]


def compute_squared_norms(patches: Patches, unit: int) -> Floats:
    """Return the squared norms along the last axis of a 3-D array, in which `unit` represents 1."""
    squared_norms = np.empty(patches.shape[:2])
    cpu_dispatch.patch_products.compute_squared_norms(patches, unit**-2, squared_norms)
    return squared_norms


def combine_atoms(codes: Floats, atoms: Patches, scale: float) -> Floats:
    """Return `scale * codes @ atoms`, to about nine digits."""
    rounded_codes = _round_rows(codes, _count_int16_norm_bits(len(atoms)))
    total = np.zeros((len(codes), atoms.shape[1]))
    for start in range(0, len(atoms), PANEL_ATOMS):
        panel = slice(start, start + PANEL_ATOMS)
        total += rounded_codes[:, panel] @ atoms[panel].astype(np.float64)
    return scale * total


def compute_scatter(atoms: Patches) -> Floats:
    """Return `atoms.T @ atoms`."""
    total = np.zeros((atoms.shape[1], atoms.shape[1]))
    for start in range(0, len(atoms), PANEL_ATOMS):
        panel = atoms[start : start + PANEL_ATOMS].astype(np.float64)
        total += panel.T @ panel
    return total


def _count_int16_norm_bits(length: int) -> int:
    """Return an upper bound on log2 of the norm of an int16 vector of this length."""
    return INT16_BITS + math.ceil(math.log2(length) / 2)


def _round_rows(rows: Floats, matrix_bits: int) -> Floats:
    """Round each row to a fixed point at which its product with a matrix is exact.

    The matrix's vectors have norms of at most `2**matrix_bits` units of their last digit.
    """
    squared_norms = np.vecdot(rows, rows)
    # Adding 1.5 * 2**k rounds to a multiple of 2**(k - FLOAT64_FRACTION_BITS).
    unit_offset = 1.5 * 2**matrix_bits
    offsets: Floats | float
    if len(rows) == 1:  # For one row, NumPy's call overhead would exceed the product's time.
        offsets = math.ldexp(unit_offset, math.frexp(math.sqrt(squared_norms.item()))[1])
    else:
        offsets = np.ldexp(unit_offset, np.frexp(np.sqrt(squared_norms))[1])[:, np.newaxis]
    rounded = rows + offsets
    rounded -= offsets
    return rounded


class RowMultiplier(Protocol):
    """A matrix M that rows are multiplied by."""

    def multiply_rows(self, rows: Floats) -> Floats:
        """Return `rows @ M`."""

    def multiply_transposed(self, rows: Floats, n_columns: int) -> Floats:
        """Return the first `n_columns` columns of `rows @ M.T`."""


class Float64Matrix:
    """A matrix in full precision, whose products depend on the batch by float64 rounding error."""

    def __init__(self, matrix: Floats) -> None:
        self.matrix = matrix

    def multiply_rows(self, rows: Floats) -> Floats:
        return rows @ self.matrix

    def multiply_transposed(self, rows: Floats, n_columns: int) -> Floats:
        return rows @ self.matrix[:n_columns].T


class _ExactMultiplier:
    """Exact products with float32 or int16 `entries`, whose norms have at most `norm_bits` bits."""

    def __init__(self, entries: NDArray[Any], norm_bits: int) -> None:
        self.entries = entries
        self.norm_bits = norm_bits

    @cached_property
    def _float64_entries(self) -> Floats:
        """A copy for BLAS. A single row reads `entries`, since memory bandwidth limits it."""
        return self.entries.astype(np.float64)

    def multiply_rows(self, rows: Floats) -> Floats:
        rounded = _round_rows(rows, self.norm_bits)
        if len(rows) > 1:
            return rounded @ self._float64_entries
        out = np.empty((1, self.entries.shape[1]))
        cpu_dispatch.patch_products.multiply_vector(rounded[0], self.entries, False, out[0])
        return out

    def multiply_transposed(self, rows: Floats, n_columns: int) -> Floats:
        rounded = _round_rows(rows, self.norm_bits)
        if len(rows) > 1:
            return rounded @ self._float64_entries[:n_columns].T
        out = np.empty((1, n_columns))
        entries = self.entries[:n_columns]
        cpu_dispatch.patch_products.multiply_vector(rounded[0], entries, True, out[0])
        return out


def round_matrix(matrix: Floats, max_norm: float = 1) -> RowMultiplier:
    """Round a matrix to about seven digits. No row or column may have a norm above `max_norm`."""
    unit = 2.0 ** (math.ceil(math.log2(max_norm)) - MATRIX_BITS)
    # The conversion to float32 drops only low bits, so an entry remains a multiple of `unit`.
    entries = np.ascontiguousarray(np.rint(matrix / unit) * unit, np.float32)
    return _ExactMultiplier(entries, MATRIX_BITS)


class Int16Eigenbasis:
    """Eigenvectors, one in each column by ascending eigenvalue, rounded to about four digits."""

    def __init__(self, eigenvectors: Floats) -> None:
        self.leading_vectors = round_matrix(eigenvectors[:, -N_LEADING_EIGENVECTORS:].T)
        max_magnitudes = np.maximum(np.abs(eigenvectors).max(axis=0), np.float32(1e-9))
        self.scales = max_magnitudes / np.float32(INT16_MAX)
        entries = np.rint(eigenvectors / self.scales).astype(np.int16)
        self.scaled_vectors = _ExactMultiplier(entries, _count_int16_norm_bits(len(entries)))

    def multiply_rows(self, rows: Floats) -> Floats:
        leading_components = self.leading_vectors.multiply_transposed(rows, N_LEADING_EIGENVECTORS)
        deflated = rows - self.leading_vectors.multiply_rows(leading_components)
        projections = self.scales * self.scaled_vectors.multiply_rows(deflated)
        projections[:, -N_LEADING_EIGENVECTORS:] = leading_components
        return projections

    def multiply_transposed(self, rows: Floats, n_columns: int) -> Floats:
        return self.scaled_vectors.multiply_transposed(self.scales * rows, n_columns)
