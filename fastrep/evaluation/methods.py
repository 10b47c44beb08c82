"""The methods to compare: construction by name, parameter assignment and parameter sweeps."""

import inspect
import re
import sys
from collections.abc import Collection, Iterable, Mapping
from importlib import import_module
from itertools import product
from pathlib import Path
from pkgutil import resolve_name
from runpy import run_path
from types import ModuleType
from typing import Any, NamedTuple, TypeGuard, TypeVar

import numpy as np
from sklearn.base import RegressorMixin, clone

from fastrep._core.typing import Classifier, Estimator
from fastrep.classifiers.meta_estimators import get_final_estimator
from fastrep.classifiers.registry import (
    create_classifier,
    list_classifier_names,
    set_known_parameters,
)
from fastrep.exceptions import OptionError

#: A classifier, or a name for `make_method`.
Method = Classifier | str
#: The `estimators` of `evaluate`.
Methods = Mapping[str, Method] | Iterable[Method] | Method
_Value = TypeVar("_Value")

# Each name's import path and default parameters. The class is imported on first use.
_BASELINES: dict[str, tuple[str, dict[str, object]]] = {
    "logreg": ("fastrep.evaluation.linear_baselines:ScaledLogisticRegression", {}),
    "centroid": ("fastrep.evaluation.linear_baselines:NearestCentroid", {}),
    "plsda": ("fastrep.evaluation.linear_baselines:PLSDA", {}),
    "shrinkage_lda": ("fastrep.evaluation.linear_baselines:ShrinkageLDA", {}),
    "nn": ("sklearn.neighbors:KNeighborsClassifier", {"n_neighbors": 1}),
    "lda": ("sklearn.discriminant_analysis:LinearDiscriminantAnalysis", {}),
    # At scikit-learn's default C = 1, the SVM underfits a few samples per class.
    "svm": ("fastrep.evaluation.baselines:ScaledSVC", {"C": 100}),
}
_SCENE_MODELS: dict[str, tuple[str, dict[str, object]]] = {
    "sceneclassifier": ("fastrep.scenes:SceneClassifier", {}),
    "jsrc": ("fastrep.scenes:JSRC", {}),
}
_ADDITIONAL_METHODS = _BASELINES | _SCENE_MODELS
#: The methods that are compared by default on each type of data.
DEFAULT_METHODS = {
    "samples": ("src", "crc", "lrc", "nn"),
    "photographs": ("src", "crc", "lrc", "lgr", "nn"),
    "scene": ("sceneclassifier", "jsrc", "src", "svm"),
}


class CommaSeparatedValues(list[Any]):
    """Values without brackets: a sweep or, for a parameter such as `size`, a single tuple."""


class Variant(NamedTuple):
    """A method at one point of a parameter sweep."""

    name: str
    swept_values: dict[str, object]
    model: Classifier


def method_names() -> list[str]:
    """List the names of the classifiers that `make_method` creates.

    Returns
    -------
    names : list of str
        The lowercase names of fastrep's classifiers in alphabetical order, followed by the
        baselines. The scene models are not included.

    Examples
    --------
    >>> from fastrep.evaluation import method_names
    >>> "crc" in method_names()
    True
    >>> method_names()[-7:]
    ['logreg', 'centroid', 'plsda', 'shrinkage_lda', 'nn', 'lda', 'svm']
    """
    return [*list_classifier_names(), *_BASELINES]


def list_applicable_methods(data_type: str) -> list[str]:
    """List the names of all methods for a type of data."""
    if data_type == "scene":
        return [*_SCENE_MODELS, *method_names()]
    return method_names()


def make_method(name: str, /, **parameters: object) -> Classifier:
    """Create an unfitted classifier by name.

    Parameters
    ----------
    name : str
        The class name of one of fastrep's classifiers, in any case, or a baseline. For scenes there
        are also ``"sceneclassifier"`` and ``"jsrc"``. The baselines are:

        - "logreg": logistic regression with ``C=1``, on standardized features.
        - "centroid": the nearest class mean.
        - "plsda": partial least squares discriminant analysis, with cross-validated
          ``n_components``.
        - "shrinkage_lda": linear discriminant analysis with the Ledoit-Wolf ``shrinkage``.
        - "nn": one nearest neighbor.
        - "lda": linear discriminant analysis without shrinkage.
        - "svm": an RBF kernel with ``C=100``, on scaled features.
    **parameters : dict
        Values that replace the classifier's defaults, as for ``set_params``. The parameter
        ``estimator`` may itself be the name of a method.

    Returns
    -------
    classifier : estimator
        A new instance.

    Raises
    ------
    ValueError
        If the name or a parameter is unknown. The message lists the valid ones.

    Examples
    --------
    >>> from fastrep.evaluation import make_method
    >>> make_method("crc", alpha=0.1)
    CRC(alpha=0.1)
    >>> make_method("nn")
    KNeighborsClassifier(n_neighbors=1)
    """
    normalized_name = name.strip().lower()
    if normalized_name in _ADDITIONAL_METHODS:
        import_path, defaults = _ADDITIONAL_METHODS[normalized_name]
        model = resolve_name(import_path)(**defaults)
    else:
        model = create_classifier(name, list(_ADDITIONAL_METHODS))
    _set_parameters(model, normalized_name, parameters)
    return model


def _set_parameters(model: Estimator, name: str, parameters: Mapping[str, object]) -> None:
    """Set parameters, outer before nested. A wrapper's `estimator` may be a method's name."""
    for key in sorted(parameters, key=lambda key: key.count("__")):
        value = parameters[key]
        if key == "estimator" and isinstance(value, str):
            value = make_method(value)
        set_known_parameters(model, name, {key: value})


def _load_method(name: str) -> Classifier:
    """Create a method from its name or from `module:Name`, `module.Name` or `file.py:Name`.

    `Name` is a classifier, its class, or a function that returns one. Its module is executed.
    """
    if "." not in name and ":" not in name:
        return make_method(name)
    separator = ":" if ":" in name else "."
    source, _, attribute_name = name.rpartition(separator)
    if attribute_name == "py":
        raise ValueError(f"Specify which classifier of {name} to load, as in {name}:MyMethod.")
    try:
        attribute = getattr(_load_module(source), attribute_name)
        is_factory = callable(attribute) and not _is_estimator_instance(attribute)
        model = attribute() if is_factory else attribute
    except Exception as error:  # The user's code can raise any exception.
        raise ValueError(f"Cannot load {name}: {type(error).__name__}: {error}") from error
    if not _is_estimator_instance(model):
        raise ValueError(f"{name} is not a scikit-learn classifier, and does not return one.")
    return clone(model)


def _is_estimator_instance(value: object) -> TypeGuard[Classifier]:
    return hasattr(value, "fit") and hasattr(value, "get_params") and not isinstance(value, type)


def _load_module(source: str) -> ModuleType:
    """Import a module by name, also from the working directory, or execute a Python file."""
    is_file = source.endswith(".py")
    directory = str(Path(source).resolve().parent if is_file else Path.cwd())
    if directory not in sys.path:
        sys.path.append(directory)  # Last, so that it shadows no installed package.
    if not is_file:
        return import_module(source)
    # The classes of a module that is not in sys.modules are pickled by value, so worker processes
    # do not need the file.
    module = ModuleType(source)
    vars(module).update(run_path(source))
    return module


def resolve_methods(estimators: Methods) -> dict[str, Classifier]:
    """Validate the `estimators` of `evaluate`, and return the classifiers by name."""
    named_methods = _assign_names(estimators)
    models = {
        name: make_method(method) if isinstance(method, str) else method
        for name, method in named_methods
    }
    if not models or len(models) < len(named_methods):
        raise ValueError("estimators must hold at least one classifier, each with a unique name.")
    for name, model in models.items():
        is_estimator = hasattr(model, "fit") and hasattr(model, "get_params")
        if not is_estimator or isinstance(get_final_estimator(model), type | RegressorMixin):
            raise ValueError(f"{name} must be an instance of a scikit-learn classifier: {model!r}.")
    return models


def _assign_names(estimators: Methods) -> list[tuple[str, Method]]:
    """Pair each method with its name, which defaults to its class name in lowercase."""
    if isinstance(estimators, Mapping):
        return [(str(name), method) for name, method in estimators.items()]
    is_single_method = isinstance(estimators, str) or hasattr(estimators, "fit")
    methods: Any = [estimators] if is_single_method else estimators
    return [
        (method if isinstance(method, str) else type(method).__name__.lower(), method)
        for method in methods
    ]


def make_methods(
    specifications: Mapping[str, tuple[str, Mapping[str, object]]],
    shared_parameters: Mapping[str, object],
) -> tuple[dict[str, Classifier], dict[str, list[Any]]]:
    """Return the `estimators` and the `sweep` for `evaluate`.

    `specifications` maps each label to a method's name and its own parameters. Those override a
    shared ``name.parameter``, which overrides a shared ``parameter``.
    """
    models = {}
    aliases = {}
    for label, (name, own_parameters) in specifications.items():
        models[label] = _load_method(name)
        _set_parameters(models[label], label, own_parameters)
        unqualified_name = re.split("[.:]", name)[-1]
        aliases[label] = [label, unqualified_name]

    sweep = {}
    parameters_by_label = _assign_parameters(shared_parameters, models, aliases, option="set")
    for label, parameters in parameters_by_label.items():
        _, own_parameters = specifications[label]
        fixed_parameters = {}
        for key, value in parameters.items():
            if key in own_parameters:
                continue
            if not isinstance(value, CommaSeparatedValues):
                fixed_parameters[key] = value
            elif _is_tuple_value(models[label], key, value):
                fixed_parameters[key] = tuple(value)
            else:
                sweep[f"{label}.{key}"] = list(value)
        _set_parameters(models[label], label, fixed_parameters)
    return models, sweep


def _assign_parameters(
    parameters: Mapping[str, _Value],
    models: Mapping[str, Estimator],
    aliases: Mapping[str, Collection[str]],
    *,
    option: str,
) -> dict[str, dict[str, _Value]]:
    """Return the parameters of each model, by its label.

    ``parameter`` goes to each model that has it, and ``name.parameter`` to each model that has
    ``name`` among its `aliases`. `option` names the source of the parameters in the error.
    """
    parameters_by_label: dict[str, dict[str, _Value]] = {label: {} for label in models}
    # Qualified keys come last, so that they override unqualified ones.
    for qualified_key in sorted(parameters, key=lambda key: "." in key):
        method_name, _, key = qualified_key.rpartition(".")
        if method_name:
            method_name = method_name.lower()
            labels = [label for label in models if method_name in map(str.lower, aliases[label])]
        else:
            labels = [label for label, model in models.items() if key in model.get_params()]
        if not labels:
            raise OptionError(
                f"{option}= {qualified_key} matches none of the methods {', '.join(models)}.",
                option,
            )
        for label in labels:
            parameters_by_label[label][key] = parameters[qualified_key]
    return parameters_by_label


def _is_tuple_value(model: Estimator, key: str, values: CommaSeparatedValues) -> bool:
    """Test whether `values` are numbers and the parameter `key` accepts a sequence.

    The evidence is the parameter's annotation, its default and the type line of its docstring.
    """
    if not all(isinstance(value, int | float) for value in values):
        return False
    estimator_key, _, name = key.rpartition("__")
    cls = type(model.get_params().get(estimator_key, model))
    parameter = inspect.signature(cls).parameters.get(name)
    if parameter is None:
        return False
    type_lines = re.findall(rf"^\s*{re.escape(name)} : .*", cls.__doc__ or "", re.MULTILINE)
    type_hints = f"{parameter.annotation} {type(parameter.default)} {type_lines}"
    return bool(re.search(r"tuple|list|sequence|array", type_hints, re.IGNORECASE))


def make_variants(
    models: Mapping[str, Classifier], sweep: Mapping[str, Iterable[object]] | None
) -> list[Variant]:
    """Return a clone of each model for every combination of the swept values that apply to it."""
    value_lists = {key: _check_sweep_values(key, values) for key, values in (sweep or {}).items()}
    aliases = {name: [name] for name in models}
    parameter_grids = _assign_parameters(value_lists, models, aliases, option="sweep")
    variants = []
    for name, parameter_grid in parameter_grids.items():
        for combination in product(*parameter_grid.values()):
            swept_values = dict(zip(parameter_grid, combination, strict=True))
            model = clone(models[name])
            _set_parameters(model, name, swept_values)
            variants.append(Variant(name, swept_values, model))
    return variants


def _check_sweep_values(qualified_key: str, values: object) -> list[object]:
    """Validate one entry of `sweep`, and return its distinct values."""
    items = values.tolist() if isinstance(values, np.ndarray) else values
    value_list = list(items) if isinstance(items, Iterable) and not isinstance(items, str) else []
    if not value_list:
        raise ValueError(f"sweep needs a list of values for {qualified_key}, not {values!r}.")
    # Values may be unhashable, so duplicates are detected by their repr.
    return list({repr(value): value for value in value_list}.values())
