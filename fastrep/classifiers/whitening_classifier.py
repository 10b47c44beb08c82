"""The base class of classifiers that can whiten their input by the within-class covariance."""

from dataclasses import field
from itertools import chain
from typing import Any, ClassVar

import numpy as np
from typing_extensions import override

from fastrep._core.parallel import limit_blas_threads
from fastrep._core.state import run_on_snapshot
from fastrep._core.typing import SampleMatrix
from fastrep._core.validation import check_flag, is_sparse
from fastrep.classifiers.adaptive_classifier import (
    AdaptiveClassifier,
    AutoParameter,
    is_auto,
)
from fastrep.classifiers.base import ClassifierState, parameters
from fastrep.classifiers.model_selection import MAX_VALIDATION_ATOMS, ValidationSet
from fastrep.classifiers.whitening import Whitener
from fastrep.coding.matrices import MAX_DENSITY, load_rows

AUTO_WHITEN = AutoParameter(False, check_flag)
# "auto" does not whiten if samples x features x rank exceeds this, which would dominate the fit.
MAX_AUTO_WHITENING_SIZE = 2e9


@parameters
class WhiteningClassifier(AdaptiveClassifier):
    """Adds the parameter `whiten`. A subclass lists `AUTO_WHITEN` in `_auto_parameters`."""

    alpha: float | str = "auto"
    whiten: bool | str = "auto"

    alpha_: float = field(init=False)
    whiten_: bool = field(init=False)

    # Whether a penalty below the default slows prediction more than whitening does.
    _has_costly_penalties: ClassVar[bool] = False

    @override
    @run_on_snapshot
    def export_state(self) -> ClassifierState:
        """Export the fitted state, including the whitening transform, for a model file.

        Returns
        -------
        state : dict
            Arrays and plain values for `restore_state`. Empty before `fit`.
        """
        state = super().export_state()
        if state and self._whitener is not None:
            state["whitener"] = self._whitener._asdict()
        return state

    def _allows_auto_whitening(self) -> bool:
        """Test whether "auto" may whiten. An explicit `alpha` asks for the textbook method."""
        n_samples, n_features = self.samples_.shape
        rank = min(n_samples, n_features, MAX_VALIDATION_ATOMS)
        if not is_auto(self.alpha) or n_samples * n_features * rank > MAX_AUTO_WHITENING_SIZE:
            return False
        # Whitening would make sparse samples dense. Their values decide, not their storage format.
        values = self.samples_.data if is_sparse(self.samples_) else self.samples_
        return bool(np.count_nonzero(values) > MAX_DENSITY * n_samples * n_features)

    @override
    def _is_searched(self, name: str) -> bool:
        return super()._is_searched(name) and (name != "whiten" or self._allows_auto_whitening())

    @override
    def _select_parameters(self, validation_set: ValidationSet) -> dict[str, Any]:
        if self.whiten_:
            return super()._select_parameters(validation_set.whiten())
        if not (validation_set.folds and self._is_searched("whiten")):
            return super()._select_parameters(validation_set)
        candidates = self._iter_candidates(validation_set)
        # A subsample overstates the gain of whitening: more atoms would span the variation too.
        if self._has_costly_penalties and validation_set.subsampling_factor == 1:
            incumbent = next(candidates)
        else:
            incumbent = validation_set.select_best(candidates)
        if validation_set.can_improve(incumbent):
            whitened_set = validation_set.whiten()
            whitened_candidates = self._iter_candidates(whitened_set)
            challenger = next(whitened_candidates)
            if validation_set.is_clear_gain(incumbent, challenger):
                best = whitened_set.select_best(chain([challenger], whitened_candidates))
                return best.values | {"whiten": True}
        return validation_set.select_best(chain([incumbent], candidates)).values

    @override
    def _resolve_auto_parameters(self, saved_state: ClassifierState | None) -> None:
        super()._resolve_auto_parameters(saved_state)
        self._whitener: Whitener | None = None
        if not self.whiten_:
            return
        if saved_state is None:
            self._whitener = self._fit_whitener()
        else:
            self._whitener = Whitener(**saved_state["whitener"])
            self._whitener.check_shape(self.n_features_in_ + bool(self.offset_))

    @limit_blas_threads()
    def _fit_whitener(self) -> Whitener:
        samples, class_sizes, _ = self._subsample()
        rows, _ = load_rows(samples, normalize=self.normalize)
        return Whitener.from_samples(rows, np.repeat(np.arange(len(class_sizes)), class_sizes))

    @override
    def _transform_samples(self, samples: SampleMatrix, first_row: int) -> SampleMatrix:
        samples = super()._transform_samples(samples, first_row)
        if self._whitener is None:
            return samples
        rows, _ = load_rows(samples, normalize=self.normalize, first_row=first_row)
        return self._whitener.transform(rows)

    @override
    def _estimate_row_cost(self) -> tuple[float, float]:
        row_bytes, row_flops = super()._estimate_row_cost()
        if self._whitener is None:
            return row_bytes, row_flops
        return row_bytes + 32 * self.n_features_in_, row_flops + 4 * self._whitener.components.size
