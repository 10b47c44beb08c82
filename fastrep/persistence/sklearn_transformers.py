"""The saved parameters and fitted state of scikit-learn's scalers, `Normalizer` and `PCA`.

Only documented attributes are saved, so a file does not depend on the version of scikit-learn.
"""

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastrep._core.state import State
from fastrep._core.validation import check_choice, check_flag, check_number


class _ArraySpec(NamedTuple):
    """The valid values of a fitted attribute that is an array of finite numbers."""

    #: For each axis, the key of the state that holds its length.
    axes: tuple[str, ...] = ("n_features_in",)
    minimum: float = -np.inf
    exclude_minimum: bool = False
    #: A boolean parameter. If it is False, the attribute may be None.
    required_by: str | None = None
    allows_scalar: bool = False


class TransformerSpec(NamedTuple):
    """What a file stores of a class. A key is its attribute's name without the final underscore."""

    #: The parameters that every supported version of scikit-learn has.
    parameter_names: tuple[str, ...]
    arrays: Mapping[str, _ArraySpec]
    count_keys: tuple[str, ...] = ("n_features_in",)


_FLAG_NAMES = ("copy", "with_mean", "with_std", "with_centering", "with_scaling", "clip", "whiten")
_REAL = _ArraySpec()
_NONNEGATIVE = _ArraySpec(minimum=0)
_POSITIVE = _ArraySpec(minimum=0, exclude_minimum=True)
_COMPONENT_STATISTIC = _ArraySpec(("n_components",), minimum=0)

#: By saved class name. All names and keys are part of the file format.
TRANSFORMER_SPECS = {
    "sklearn.StandardScaler": TransformerSpec(
        ("copy", "with_mean", "with_std"),
        {
            "mean": _REAL._replace(required_by="with_mean"),
            "var": _REAL._replace(required_by="with_std"),
            "scale": _POSITIVE._replace(required_by="with_std"),
            "n_samples_seen": _NONNEGATIVE._replace(allows_scalar=True),
        },
    ),
    "sklearn.MinMaxScaler": TransformerSpec(
        ("copy", "feature_range", "clip"),
        {
            "min": _REAL,
            "scale": _POSITIVE,
            "data_min": _REAL,
            "data_max": _REAL,
            "data_range": _NONNEGATIVE,
        },
        ("n_features_in", "n_samples_seen"),
    ),
    "sklearn.MaxAbsScaler": TransformerSpec(
        ("copy",),
        {"scale": _POSITIVE, "max_abs": _NONNEGATIVE},
        ("n_features_in", "n_samples_seen"),
    ),
    "sklearn.RobustScaler": TransformerSpec(
        ("copy", "with_centering", "with_scaling", "quantile_range", "unit_variance"),
        {
            "center": _REAL._replace(required_by="with_centering"),
            "scale": _POSITIVE._replace(required_by="with_scaling"),
        },
    ),
    "sklearn.Normalizer": TransformerSpec(("copy", "norm"), {}),
    "sklearn.PCA": TransformerSpec(
        ("copy", "n_components", "whiten", "svd_solver", "random_state"),
        {
            "components": _ArraySpec(("n_components", "n_features_in")),
            "mean": _REAL,
            "explained_variance": _COMPONENT_STATISTIC,
            "explained_variance_ratio": _COMPONENT_STATISTIC,
            "singular_values": _COMPONENT_STATISTIC,
            "noise_variance": _ArraySpec((), allows_scalar=True),
        },
        ("n_features_in", "n_components", "n_samples"),
    ),
}


def select_parameters(transformer: Any, spec: TransformerSpec) -> dict[str, Any]:
    """Return the parameters in `spec`, and those others that differ from their defaults."""
    signature = inspect.signature(type(transformer))
    return {
        name: value
        for name, value in transformer.get_params(deep=False).items()
        if name in spec.parameter_names or value != signature.parameters[name].default
    }


def export_transformer_state(transformer: Any, spec: TransformerSpec) -> State:
    """Return the validated fitted attributes, or an empty state before `fit`."""
    if not hasattr(transformer, "n_features_in_"):
        return {}
    state = {key: getattr(transformer, f"{key}_") for key in (*spec.count_keys, *spec.arrays)}
    names = getattr(transformer, "feature_names_in_", None)
    state["feature_names"] = None if names is None else list(map(str, names))
    if "components" in state:
        # Tensors are stored in C order, but the rounding of a product depends on the layout.
        row_stride, column_stride = state["components"].strides
        state["fortran_order"] = abs(row_stride) < abs(column_stride)
    try:
        _validate_state(transformer, spec, state)
    except ValueError as error:
        raise ValueError(f"Cannot save this {type(transformer).__name__}: {error}") from None
    return state


def restore_transformer_state(transformer: Any, spec: TransformerSpec, state: State) -> None:
    """Validate the result of `export_transformer_state`, and set the attributes in `spec`."""
    _validate_state(transformer, spec, state)
    for key in spec.count_keys:
        setattr(transformer, f"{key}_", state[key])
    for key in spec.arrays:
        # scikit-learn expects NumPy's scalars, which have a shape and a dtype.
        value = np.asarray(state[key])[()]
        setattr(transformer, f"{key}_", value)
    if state["feature_names"] is not None:
        transformer.feature_names_in_ = np.array(state["feature_names"], object)
    if "components" in spec.arrays:
        check_flag("fortran_order", state["fortran_order"])
        if state["fortran_order"]:
            transformer.components_ = np.asfortranarray(transformer.components_)


def _validate_parameters(parameters: Mapping[str, Any]) -> None:
    """Check the parameters that `transform` reads. scikit-learn checks them only in `fit`."""
    for name, value in parameters.items():
        if name in _FLAG_NAMES:
            check_flag(name, value)
        elif name == "norm":
            check_choice(name, value, ("l1", "l2", "max"))
        elif name == "feature_range":
            if not (isinstance(value, tuple) and len(value) == 2):
                raise ValueError("feature_range must be a tuple (minimum, maximum).")
            minimum, maximum = value
            check_number("The minimum of feature_range", minimum, -np.inf)
            check_number("The maximum of feature_range", maximum, minimum, exclude_minimum=True)


def _validate_state(transformer: Any, spec: TransformerSpec, state: State) -> None:
    _validate_parameters(transformer.get_params(deep=False))
    for key in spec.count_keys:
        check_number(f"{key}_", state[key], 1, integer=True)
    for key, array_spec in spec.arrays.items():
        flag_name = array_spec.required_by
        is_optional = flag_name is not None and not getattr(transformer, flag_name)
        if not (is_optional and state[key] is None):
            shape = tuple(int(state[axis]) for axis in array_spec.axes)
            _validate_array(f"{key}_", state[key], shape, array_spec)
    names = state["feature_names"]
    n_features = state["n_features_in"]
    is_text_list = type(names) is list and all(type(name) is str for name in names)
    if names is not None and not (is_text_list and len(names) == n_features):
        raise ValueError(f"feature_names_in_ must be {n_features} strings.")


def _validate_array(name: str, value: Any, shape: tuple[int, ...], spec: _ArraySpec) -> None:
    if spec.allows_scalar and np.isscalar(value):
        check_number(name, value, spec.minimum)
        return
    dtype_kinds = "fi" if spec.allows_scalar else "f"
    is_array = isinstance(value, np.ndarray) and value.dtype.kind in dtype_kinds
    if not (is_array and value.shape == shape):
        raise ValueError(f"{name} must be a floating-point array of shape {shape}.")
    for extreme in (value.min(), value.max()):
        check_number(
            f"each entry of {name}",
            extreme.item(),
            spec.minimum,
            exclude_minimum=spec.exclude_minimum,
        )
