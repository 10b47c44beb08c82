"""The base class of classifiers that select their "auto" parameters from the training samples."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import field
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike
from typing_extensions import override

from fastrep._core.parallel import limit_blas_threads
from fastrep._core.state import run_on_snapshot
from fastrep._core.typing import Indices, SampleMatrix
from fastrep._core.validation import check_number
from fastrep.classifiers.base import ClassifierState, WarmStart, parameters
from fastrep.classifiers.dictionary_classifier import DictionaryClassifier
from fastrep.classifiers.folds import sort_samples
from fastrep.classifiers.model_selection import (
    MAX_VALIDATION_ATOMS,
    MIN_CLASS_SIZE,
    Candidate,
    ValidationSet,
)
from fastrep.classifiers.offset import append_offset, estimate_offset
from fastrep.coding.queries import Queries


class AutoParameter(NamedTuple):
    """The declaration of a parameter that accepts "auto"."""

    #: The value of "auto" if the classifier does not select the parameter.
    fallback: object
    #: Validates an explicit, selected or saved value: `check(name, value)`.
    check: Callable[[str, Any], None]


AutoParameters = Mapping[str, AutoParameter]

AUTO_OFFSET = AutoParameter(0.0, check_number)
AUTO_ALPHA = AutoParameter(0.01, check_number)
AUTO_POSITIVE_ALPHA = AutoParameter(0.01, partial(check_number, exclude_minimum=True))


def is_auto(value: object) -> bool:
    """Test whether a parameter is left to be selected."""
    return isinstance(value, str) and value == "auto"


@parameters
class AdaptiveClassifier(DictionaryClassifier):
    """Base class for methods that select parameters from the training samples at every update.

    A parameter left at "auto" is selected by class-balanced five-fold cross-validation on at most
    about 500 samples. Near-duplicates are held out together, and the order of the rows has no
    effect. The value in use is stored under the parameter's name with a trailing underscore, such
    as `alpha_`. Unless two classes have two distinct samples each, a lasso penalty is 0.01 and a
    ridge penalty 0.3 times the total variance. Without `normalize`, both are then negligible.

    Parameters
    ----------
    normalize : bool, default=True
        Whether to scale samples and queries to unit Euclidean norm.
    image_shape : (int, int), default=None
        The height and width of images that are passed as flat vectors.
    n_jobs : int or None, default=-1
        The number of threads. -1 uses all CPUs that are available to the process.
    offset : float or "auto", default="auto"
        A constant feature that is appended unless it is 0, so that linear codes can distinguish x
        from -x. "auto" is the median sample norm if the classes surround the origin, as after
        `StandardScaler` or `PCA`, and otherwise 0.

    Attributes
    ----------
    offset_ : float
        The offset in use.

    See Also
    --------
    DictionaryClassifier : The hooks, and the inherited attributes.
    """

    offset: float | str = "auto"

    offset_: float = field(init=False)

    # The parameters that `_iter_candidates` gives values for. Their names are keys in model files.
    _auto_parameters: ClassVar[AutoParameters] = {}

    def _iter_candidates(self, validation_set: ValidationSet) -> Iterator[Candidate]:
        """Yield the default and then its rivals. Values of explicit parameters are ignored."""
        raise NotImplementedError(f"{type(self).__name__} must implement _iter_candidates.")

    @run_on_snapshot
    def fixed_parameters(self) -> dict[str, Any]:
        """Get the values in use of the parameters that accept "auto".

        Returns
        -------
        parameters : dict
            Pass these to `set_params`, so that later updates do not repeat the selection.
        """
        self._check_fitted()
        return {name: getattr(self, f"{name}_") for name in ("offset", *self._auto_parameters)}

    @override
    @run_on_snapshot
    def export_state(self) -> ClassifierState:
        """Export the fitted state, including the selected parameter values, for a model file.

        Returns
        -------
        state : dict
            Arrays and plain values for `restore_state`. Empty before `fit`.
        """
        state = super().export_state()
        if state:
            state["chosen"] = self.fixed_parameters()
        return state

    @override
    def _build_model(self, warm_start: WarmStart) -> None:
        self._resolve_auto_parameters(warm_start.saved_state)
        super()._build_model(warm_start)

    def _resolve_auto_parameters(self, saved_state: ClassifierState | None) -> None:
        """Set the attributes with the values in use: explicit, saved or selected ones."""
        declarations = {"offset": AUTO_OFFSET, **self._auto_parameters}

        def set_value_in_use(name: str, value: object) -> None:
            declarations[name].check(f"{name}, unless 'auto',", value)
            setattr(self, f"{name}_", value)

        for name, declaration in declarations.items():
            value = getattr(self, name)
            if is_auto(value):
                value = declaration.fallback if saved_state is None else saved_state["chosen"][name]
            set_value_in_use(name, value)
        if saved_state is not None:
            return
        # Oversized input is rejected before any time is spent on the selection.
        self._check_coder_limits(self._coders())
        if is_auto(self.offset):
            set_value_in_use("offset", estimate_offset(self.samples_, self.sample_classes_))
        searched_names = set(filter(self._is_searched, self._auto_parameters))
        if searched_names:
            for name, value in self._run_cross_validation().items():
                if name in searched_names:
                    set_value_in_use(name, value)

    def _is_searched(self, name: str) -> bool:
        return is_auto(getattr(self, name))

    @limit_blas_threads()
    def _run_cross_validation(self) -> dict[str, Any]:
        return self._select_parameters(ValidationSet(*self._subsample(), self.normalize))

    def _select_parameters(self, validation_set: ValidationSet) -> dict[str, Any]:
        return validation_set.select_best(self._iter_candidates(validation_set)).values

    def _subsample(self) -> tuple[SampleMatrix, Indices, float]:
        """Return a bounded subsample, its class sizes, and the factor by which they shrank."""
        order = sort_samples(self.samples_, self.sample_classes_)
        (rows, class_sizes), factor = order.subsample(MAX_VALIDATION_ATOMS, MIN_CLASS_SIZE)
        return append_offset(self.samples_[rows], self.offset_), class_sizes, factor

    def _transform_samples(self, samples: SampleMatrix, first_row: int) -> SampleMatrix:
        """Map training samples or queries to the feature space of the dictionary."""
        return append_offset(samples, self.offset_)

    @override
    def _copy_for_refitting(self) -> Self:
        return super()._copy_for_refitting().set_params(**self.fixed_parameters())

    @override
    def _sort_samples(self) -> tuple[SampleMatrix, Indices]:
        samples, classes = super()._sort_samples()
        return self._transform_samples(samples, 0), classes

    @override
    def _load_chunk(
        self, samples: SampleMatrix, first_row: int, dtype: DTypeLike = np.float64
    ) -> Queries:
        return super()._load_chunk(self._transform_samples(samples, first_row), first_row, dtype)
