"""Leave-one-group-out patch codes in closed form, without a new eigendecomposition.

Let X be the held-out atoms, H their block of the hat matrix, and c their coefficients in the code
of the query z. Let t solve `t (I - H) = c`. Then the code of `z + t X` over all atoms assigns t to
X, and to the other atoms the code that z has without X.
"""

import numpy as np
from typing_extensions import override

from fastrep._core.typing import Booleans, Floats, Indices
from fastrep.coding.patch_coding import (
    PatchCodes,
    PatchStatistics,
    QueryVersions,
    SolverOptions,
    match_queries,
    solve_reweighted_ridge,
)
from fastrep.coding.patch_dictionary import PatchDictionary

# These two equal the constants of the kernel `half_quadratic`.
MIN_WEIGHT = 1e-6
# Patches have unit norm, so a smaller squared error is rounding error.
MIN_ERROR_SCALE = 1e-9


class HeldOutCodes(PatchCodes):
    """The codes of the unweighted first pass, with the weights of the first update.

    `held_out_mask` has shape (n_queries, n_gallery_atoms), and marks the atoms that each query is
    coded without. Any two of its rows must be equal or disjoint.
    """

    def __init__(
        self,
        dictionary: PatchDictionary,
        versions: QueryVersions,
        held_out_mask: Booleans,
        options: SolverOptions,
    ) -> None:
        self.held_out_mask = held_out_mask
        super().__init__(dictionary, match_queries(dictionary, versions, held_out_mask), options)

    @override
    def _solve_in_place(self) -> PatchStatistics:
        # A group is identified by its first held-out atom.
        mask = self.held_out_mask
        first_atoms, first_queries = np.unique(mask.argmax(axis=1), return_index=True)
        atoms_by_group = [np.flatnonzero(mask[query]) for query in first_queries]
        queries_by_group = [np.flatnonzero(mask[:, atom]) for atom in first_atoms]
        terms = np.empty((2, *self.squared_patch_norms.shape))
        for position in range(len(self.solutions)):
            terms[:, :, position] = self._solve_position(position, atoms_by_group, queries_by_group)
        squared_errors, squared_code_norms = terms.clip(0)
        weights = self._compute_weights(squared_errors)
        return PatchStatistics(weights, squared_errors, squared_code_norms)

    @override
    def _compute_codes(self, position: int) -> Floats:
        codes = super()._compute_codes(position)
        gallery_codes = codes[:, : self.dictionary.n_gallery_atoms]
        gallery_codes[self.held_out_mask] = 0
        return codes

    @override
    def _compute_penalties(self, position: int) -> float:
        return self.options.alpha

    def _compute_weights(self, squared_errors: Floats) -> Floats:
        if not self.options.n_updates:
            return np.ones_like(squared_errors)
        if self.options.bounded:
            typical_errors = np.median(squared_errors, axis=1, keepdims=True)
        else:
            typical_errors = squared_errors.mean(axis=1, keepdims=True) / 2
        scales = np.maximum(self.options.bandwidth * typical_errors, MIN_ERROR_SCALE)
        if self.options.bounded:
            min_errors = squared_errors.min(axis=1, keepdims=True)
            weights = np.exp((min_errors - squared_errors) / (2 * scales))
        else:
            weights = np.exp(-squared_errors / (2 * scales)) / scales
        return np.maximum(weights, MIN_WEIGHT)

    def _solve_position(
        self, position: int, atoms_by_group: list[Indices], queries_by_group: list[Indices]
    ) -> tuple[Floats, Floats]:
        """Solve each group's queries without its atoms. Return squared errors and code norms."""
        alpha = self.options.alpha
        solutions = self.solutions[position]
        projections = solutions.copy()
        solutions[:] = self._solve_unweighted(position, projections)
        code_map, atom_solutions = self._solve_atoms(position, np.concatenate(atoms_by_group))

        # For each query, |t|^2 and t.X'z.
        held_out_squared_norms = np.zeros(len(solutions))
        held_out_products = np.zeros(len(solutions))
        start = 0
        for atom_indices, query_indices in zip(atoms_by_group, queries_by_group, strict=True):
            group = slice(start, start + len(atom_indices))
            start = group.stop
            coefficients = _solve_held_out_coefficients(
                solutions[query_indices], atom_solutions[group], code_map[group]
            )
            solutions[query_indices] += coefficients @ atom_solutions[group]
            cosines = self.matches.inner_products[position][np.ix_(query_indices, atom_indices)]
            held_out_squared_norms[query_indices] = np.vecdot(coefficients, coefficients)
            held_out_products[query_indices] = np.vecdot(coefficients, cosines)

        squared_norms = np.vecdot(solutions, solutions)
        inner_products = np.vecdot(solutions, projections)
        if self.dictionary.is_dual:
            return alpha**2 * squared_norms, inner_products - alpha * squared_norms
        squared_norms -= held_out_squared_norms
        inner_products -= held_out_products
        squared_patch_norms = self.squared_patch_norms[:, position]
        return squared_patch_norms - inner_products - alpha * squared_norms, squared_norms

    def _solve_atoms(self, position: int, atom_indices: Indices) -> tuple[Floats, Floats]:
        """Return the code map of these atoms, and their own solutions when taken as queries.

        For a solution s, the coefficients of these atoms are `s @ code_map.T`.
        """
        dictionary = self.dictionary
        if dictionary.is_dual:
            code_map = dictionary.project_atoms(position, atom_indices)
            projections = code_map
        else:
            code_map = dictionary.eigenvectors[position, atom_indices].astype(np.float64)
            projections = code_map * dictionary.eigenvalues[position]
        return code_map, self._solve_unweighted(position, projections)

    def _solve_unweighted(self, position: int, projections: Floats) -> Floats:
        """Return the ridge solutions for a weight of 1, without modifying `projections`."""
        solutions = projections[np.newaxis].copy()
        options = SolverOptions(self.options.alpha, n_updates=0, bounded=True, bandwidth=1)
        # The norms only affect the statistics, which are discarded.
        squared_norms = np.ones((len(projections), 1))
        positions = slice(position, position + 1)
        solve_reweighted_ridge(self.dictionary, positions, solutions, squared_norms, options)
        return solutions[0]


def _solve_held_out_coefficients(
    solutions: Floats, atom_solutions: Floats, code_map: Floats
) -> Floats:
    """Return `t = c (I - H)^-1`, for `c = solutions @ code_map.T` and the hat matrix H.

    H is `atom_solutions @ code_map.T`. If the atoms outnumber the rank, the push-through identity
    gives a smaller system.
    """
    n_atoms, rank = code_map.shape
    if n_atoms > rank:
        system = np.eye(rank) - atom_solutions.T @ code_map
        return np.linalg.solve(system, solutions.T).T @ code_map.T
    system = np.eye(n_atoms) - code_map @ atom_solutions.T
    return np.linalg.solve(system, code_map @ solutions.T).T
