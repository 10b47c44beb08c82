"""The lasso over the dictionary extended by an identity matrix, which is never formed."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from fastrep._core.parallel import check_cancelled
from fastrep._core.typing import Floats
from fastrep.coding.lasso import Lasso, convert_to_csr
from fastrep.coding.queries import ConvergenceCriterion, Queries
from fastrep.coding.reference_solvers import (
    apply_soft_threshold,
    compute_row_dots,
    update_momentum,
)

MAX_ITER = 3000
# The number of iterations between two evaluations of the duality gap.
GAP_CHECK_INTERVAL = 5


def estimate_occlusion(coder: Lasso, queries: Queries) -> Floats:
    """Return the e that minimizes `0.5|x - aD - e|^2 + alpha(|a|_1 + |e|_1)`, to `coder.tol`.

    For fixed e, the optimal code is the lasso solution for `x - e`, and its objective is smooth in
    e. This function therefore runs FISTA on e, with step size 1 and adaptive restart, and solves
    one lasso per iteration.
    """
    # The caller solves for the code once more, which can change the gap slightly.
    gap_tolerance = coder.tol / 10
    coder = replace(coder, tol=coder.tol / 100).prepare(coder.dictionary)
    rows = queries.rows
    result = np.zeros_like(rows)
    final_gaps = np.zeros(len(rows))
    active_indices = np.arange(len(queries))
    occlusion = np.zeros_like(rows)
    extrapolated = occlusion
    momentum: Floats = np.ones((len(rows), 1))
    for iteration in range(1, MAX_ITER + 1):
        check_cancelled()
        corrected_queries = Queries(coder.dictionary, rows - extrapolated, normalize=False)
        codes = convert_to_csr(coder.compute_solution(corrected_queries), coder.dictionary)
        errors = rows - codes @ coder.dictionary.atoms
        previous_occlusion = occlusion
        occlusion = apply_soft_threshold(errors, coder.alpha)
        step = occlusion - previous_occlusion

        # Restart the momentum if the step is an ascent direction.
        momentum[compute_row_dots(extrapolated - occlusion, step) > 0] = 1
        previous_momentum = momentum
        momentum = update_momentum(momentum)
        extrapolated = occlusion + (previous_momentum - 1) / momentum * step

        if iteration % GAP_CHECK_INTERVAL == 0:
            result[active_indices] = occlusion
            gaps = _compute_relative_gaps(coder, rows, codes, occlusion, errors - occlusion)
            final_gaps[active_indices] = gaps
            unconverged = gaps > gap_tolerance
            active_indices = active_indices[unconverged]
            rows = rows[unconverged]
            momentum = momentum[unconverged]
            occlusion = occlusion[unconverged]
            extrapolated = extrapolated[unconverged]
            if not len(active_indices):
                break
    quantity = "The occlusion model's relative duality gap"
    remedy = "Increase alpha or the lasso's tol."
    queries.record_gaps(final_gaps, ConvergenceCriterion(quantity, gap_tolerance, remedy))
    return result


def _compute_relative_gaps(
    coder: Lasso, rows: Floats, codes: csr_array, occlusion: Floats, residuals: Floats
) -> Floats:
    """Return each query's duality gap divided by its objective."""
    correlations = residuals @ coder.dictionary.atoms.T
    if not coder.positive:
        correlations = np.abs(correlations)
    max_correlations = correlations.max(axis=1, keepdims=True)
    dual_point = residuals * (coder.alpha / max_correlations.clip(min=coder.alpha))
    l1_norms = abs(codes).sum(axis=1) + np.abs(occlusion).sum(axis=1)
    primal = 0.5 * compute_row_dots(residuals, residuals).ravel() + coder.alpha * l1_norms
    dual = compute_row_dots(dual_point, rows - 0.5 * dual_point).ravel()
    return (primal - dual) / primal.clip(min=np.finfo(float).tiny)
