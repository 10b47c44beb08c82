"""Ridge codes of a query's patches under correntropy weights, and their class residuals.

At one position, z is the query's patch, X the gallery atoms, D the variation atoms, and (a, b) the
code over (X, D). `match_queries` first computes the cosines between z and X, which also select one
of the query's versions. `PatchCodes` then solves for the codes.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from fastrep._core.typing import Booleans, Floats, Indices
from fastrep.coding import cpu_dispatch
from fastrep.coding.patch_dictionary import MAX_BLOCK_ATOMS, PatchDictionary
from fastrep.coding.patch_products import (
    Patches,
    combine_atoms,
    compute_squared_norms,
    multiply_float_rows,
    multiply_patches,
)

# The approximate error of a cosine that rounding to fixed point causes.
MIN_COSINE_DISTANCE = 1e-4
# Keeps the residuals of an all-zero code finite.
MIN_SQUARED_CODE_NORM = 1e-30


class QueryVersions(NamedTuple):
    """Alternative patches for each query.

    Attributes
    ----------
    patches : int16 ndarray of shape (n_patches, n_queries, n_versions, n_features)
        The patches of each version, with the query as given first.
    margins : ndarray of shape (n_queries,)
        Another version is selected if it lowers the mean log distance by more than this.
    """

    patches: Patches
    margins: Floats


class PatchMatches(NamedTuple):
    """The selected version of each query, and its similarity to the gallery.

    Attributes
    ----------
    patches : int16 ndarray of shape (n_patches, n_queries, n_features)
        The patches of the selected versions.
    inner_products : ndarray of shape (n_patches, n_queries, n_gallery_atoms)
        Their inner products with the gallery atoms, which are cosines.
    class_distances : ndarray of shape (n_patches, n_queries, n_classes)
        Their cosine distances to the nearest atom of each class.
    """

    patches: Patches
    inner_products: Floats
    class_distances: Floats


def match_queries(
    dictionary: PatchDictionary,
    versions: QueryVersions,
    held_out_mask: Booleans | None = None,
    n_threads: int = 1,
) -> PatchMatches:
    """Select the version of each query that is nearest to some class.

    `held_out_mask`, of shape (n_queries, n_gallery_atoms), marks the atoms that a query must not
    match.
    """
    n_patches, n_queries, n_versions, n_features = versions.patches.shape
    n_rows = n_queries * n_versions
    n_classes = len(dictionary.class_offsets) - 1
    patches = versions.patches.reshape(n_patches, n_rows, n_features)
    inner_products = np.empty((n_patches, n_rows, dictionary.n_gallery_atoms))
    max_cosines = np.empty((n_patches, n_rows, n_classes))
    scale = dictionary.unit**-2

    def match_position(position: int) -> None:
        gallery = dictionary.atoms[position, : dictionary.n_gallery_atoms]
        cosines = multiply_patches(patches[position], gallery, scale, inner_products[position])
        if held_out_mask is not None:
            cosines = np.where(held_out_mask.repeat(n_versions, axis=0), -1.0, cosines)
        cpu_dispatch.half_quadratic.compute_class_maxima(
            cosines, dictionary.class_offsets, max_cosines[position]
        )

    dictionary.map_positions(match_position, n_threads)
    distances = np.maximum(1 - max_cosines, MIN_COSINE_DISTANCE, out=max_cosines)
    if n_versions == 1:
        return PatchMatches(patches, inner_products, distances)
    class_costs = _sum_positions(np.log(distances))
    version_costs = class_costs.min(axis=1).reshape(n_queries, n_versions)
    version_costs[:, 0] -= n_patches * versions.margins
    selected_rows = n_versions * np.arange(n_queries) + version_costs.argmin(axis=1)
    return PatchMatches(
        patches.take(selected_rows, axis=1),
        inner_products.take(selected_rows, axis=1),
        distances.take(selected_rows, axis=1),
    )


def _sum_positions(terms: Floats) -> Floats:
    """Sum over the first axis in sequence. `ndarray.sum` picks its order by the array's shape."""
    return reduce(np.add, terms)


class SolverOptions(NamedTuple):
    """The ridge penalty and the weight updates. `LGR` describes the options."""

    alpha: float
    n_updates: int
    bounded: bool
    bandwidth: float


class PatchStatistics(NamedTuple):
    """The final weights, `|z - Xa - Db|^2` and `|a|^2 + |b|^2`, each (n_queries, n_patches)."""

    weights: Floats
    squared_errors: Floats
    squared_code_norms: Floats


def solve_reweighted_ridge(
    dictionary: PatchDictionary,
    positions: slice,
    projections: Floats,
    squared_patch_norms: Floats,
    options: SolverOptions,
) -> PatchStatistics:
    """Run half-quadratic minimization, and overwrite `projections` with the solutions.

    `projections` holds the right-hand sides in the eigenbasis, with shape (n_positions, n_queries,
    rank). Without appended atoms, solving divides them by `eigenvalues + alpha / weight`.
    """
    shape = squared_patch_norms.shape
    statistics = PatchStatistics(np.empty(shape), np.empty(shape), np.empty(shape))
    cpu_dispatch.half_quadratic.solve_reweighted_ridge(
        projections,
        dictionary.eigenvalues[positions],
        dictionary.is_dual,
        dictionary.appended_projections[positions],
        squared_patch_norms,
        *options,
        *statistics,
    )
    return statistics


class PatchCodes:
    """The reweighted ridge codes of matched queries.

    Attributes
    ----------
    squared_patch_norms : ndarray of shape (n_queries, n_patches)
        The squared norm of each query patch.
    solutions : ndarray of shape (n_patches, n_queries, rank)
        The primal or dual solutions, in the eigenbasis.
    statistics : PatchStatistics
        The final weight, squared error and squared code norm of each patch.
    """

    def __init__(
        self,
        dictionary: PatchDictionary,
        matches: PatchMatches,
        options: SolverOptions,
        n_threads: int = 1,
    ) -> None:
        self.dictionary = dictionary
        self.matches = matches
        self.options = options
        self.n_threads = n_threads
        squared_norms = compute_squared_norms(matches.patches, dictionary.unit)
        self.squared_patch_norms = np.ascontiguousarray(squared_norms.T)
        self.solutions = np.array(dictionary.map_positions(self._project_queries, n_threads))
        self.statistics = self._solve_in_place()

    def compute_class_residuals(self) -> tuple[Floats, Floats]:
        """Return the class residuals and the mean class errors, each (n_queries, n_classes).

        The error of class k at one position is `|z - X_k a_k - Db|^2`, and the mean is weighted.
        The residual is the weighted sum of the errors, each divided by `|a_k|^2 + |b|^2` if the
        dictionary has variations.
        """
        weights = self.statistics.weights
        terms_by_position = self.dictionary.map_positions(
            self._compute_class_terms, self.n_threads, reverse=True
        )
        errors, squared_code_norms = np.array(terms_by_position).swapaxes(0, 1)
        errors = np.maximum(errors, 0) * weights.T[:, :, np.newaxis]
        total_errors = _sum_positions(errors)
        mean_errors = total_errors / weights.sum(axis=1, keepdims=True)
        if not self.dictionary.has_variations:
            return total_errors, mean_errors
        normalized_errors = errors / (squared_code_norms + MIN_SQUARED_CODE_NORM)
        return _sum_positions(normalized_errors), mean_errors

    def compute_cosine_distances(self, class_indices: Indices) -> Floats:
        """Return each query's cosine distance to one class, as a weighted mean over the patches."""
        weights = self.statistics.weights
        distances = self.matches.class_distances[:, np.arange(len(class_indices)), class_indices]
        return _sum_positions(weights.T * distances) / weights.sum(axis=1)

    def _project_queries(self, position: int) -> Floats:
        """Return the right-hand sides of the ridge problems, in the eigenbasis."""
        dictionary = self.dictionary
        eigenbasis = dictionary.eigenbases[position]
        patches = self.matches.patches[position]
        if dictionary.is_dual:
            return eigenbasis.multiply_rows(patches / dictionary.unit)
        inner_products = self.matches.inner_products[position]
        if dictionary.has_variations:
            variations = dictionary.atoms[position, dictionary.n_gallery_atoms :]
            variation_products = multiply_patches(patches, variations, dictionary.unit**-2)
            inner_products = np.hstack([inner_products, variation_products])
        return eigenbasis.multiply_rows(inner_products)

    def _solve_in_place(self) -> PatchStatistics:
        """Replace the right-hand sides in `solutions` by the solutions."""
        return solve_reweighted_ridge(
            self.dictionary, slice(None), self.solutions, self.squared_patch_norms, self.options
        )

    def _compute_codes(self, position: int) -> Floats:
        """Return a in the primal form, and (a, b) in the dual form."""
        dictionary = self.dictionary
        eigenbasis = dictionary.eigenbases[position]
        solutions = self.solutions[position]
        if not dictionary.is_dual:
            return eigenbasis.multiply_transposed(solutions, dictionary.n_gallery_atoms)
        dual_solutions = eigenbasis.multiply_transposed(solutions, solutions.shape[1])
        return multiply_float_rows(dual_solutions, dictionary.atoms[position], 1 / dictionary.unit)

    def _compute_penalties(self, position: int) -> Floats | float:
        """Return the ridge penalty with which each query was solved, as a column."""
        return self.options.alpha / self.statistics.weights[:, position, np.newaxis]

    def _subtract_variations(self, position: int, codes: Floats) -> tuple[Floats, Floats]:
        """Return X'y and `|y|^2` for `y = z - Db`, the part of the patch that X must explain."""
        dictionary = self.dictionary
        if not dictionary.has_variations:
            return self.matches.inner_products[position], self.squared_patch_norms[:, position]
        if dictionary.is_dual:
            atoms = dictionary.atoms[position]
            n_gallery_atoms = dictionary.n_gallery_atoms
            scale = 1 / dictionary.unit
            targets = scale * self.matches.patches[position]
            targets -= combine_atoms(codes[:, n_gallery_atoms:], atoms[n_gallery_atoms:], scale)
            inner_products = multiply_float_rows(targets, atoms[:n_gallery_atoms], scale)
            return inner_products, np.vecdot(targets, targets)
        # With the residual e, y = e + Xa. The normal equations give X'e = penalty * a, so b is
        # never needed.
        residual_products = self._compute_penalties(position) * codes
        inner_products = dictionary.gallery_grams[position].multiply_rows(codes) + residual_products
        squared_errors = self.statistics.squared_errors[:, position]
        return inner_products, squared_errors + np.vecdot(codes, inner_products + residual_products)

    def _compute_class_terms(self, position: int) -> Floats:
        """Return `|y - X_k a_k|^2` and `|a_k|^2 + |b|^2`, stacked to (2, n_queries, n_classes)."""
        dictionary = self.dictionary
        class_offsets = dictionary.class_offsets
        codes = self._compute_codes(position)
        inner_products, squared_norms = self._subtract_variations(position, codes)
        terms = np.empty((2, len(codes), len(class_offsets) - 1))
        squared_errors = terms[0]
        squared_code_norms = terms[1]
        cpu_dispatch.half_quadratic.compute_class_errors(
            codes,
            inner_products,
            squared_norms,
            dictionary.gram_blocks[position],
            class_offsets,
            MAX_BLOCK_ATOMS,
            squared_errors,
            squared_code_norms,
        )
        # The kernel omits |X_k a_k|^2 for the classes that have no Gram block.
        for class_index in dictionary.large_classes:
            members = slice(class_offsets[class_index], class_offsets[class_index + 1])
            class_atoms = dictionary.atoms[position, members]
            reconstructions = combine_atoms(codes[:, members], class_atoms, 1 / dictionary.unit)
            squared_errors[:, class_index] += np.vecdot(reconstructions, reconstructions)
        if dictionary.has_variations:
            squared_code_norms += self._compute_variation_norms(position, codes)[:, np.newaxis]
        return terms

    def _compute_variation_norms(self, position: int, codes: Floats) -> Floats:
        """Return `|b|^2`. The primal form has only a, and subtracts `|a|^2` from the total."""
        if self.dictionary.is_dual:
            variation_codes = codes[:, self.dictionary.n_gallery_atoms :]
            return np.vecdot(variation_codes, variation_codes)
        differences = self.statistics.squared_code_norms[:, position] - np.vecdot(codes, codes)
        return np.maximum(differences, 0)
