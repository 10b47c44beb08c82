"""Conversion of earlier format versions to the current one, before any object is constructed."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from fastrep.persistence.container import Tensors
from fastrep.persistence.registry import find_class
from fastrep.persistence.serialization import JsonValue, Node

# Parameters that version 1 lacks, with the values that reproduce its results.
_VERSION_1_IMPLICIT_PARAMETERS = {"offset": 0.0, "solver": "exact"}
_VERSION_1_IMPLICIT_ULBP_PARAMETERS = {"levels": "fixed", "slide": 0}
# Values for the parameters that are "auto" after migration. They have no effect: NRC's exact solver
# has no `rho`, and SRC's `alpha` is "auto" only beside a coder that has none.
_VERSION_1_CHOSEN_VALUES = {"NRC": {"rho": 0.1}, "SRC": {"alpha": 0.01}}
_VERSION_1_LGR_DEFAULTS = {
    "weighting": "bounded",
    "bandwidth": 0.5,
    "n_updates": 3,
    "size": [80, 80],
    "grid": [12, 6],
    "patch": [4, 3],
    "step": [4, 3],
    "shift": 10,
    "radii": [3, 2],
    "margins": [0.06, 0.03],
    "sigmas": [0.7, 3],
    "log_offset": 0.02,
    "mirror": 0.4,
}
# Version 1 has neither of these parameters of `OpenSet`.
_USER_THRESHOLD_PARAMETERS = ("threshold", "fallback_threshold")


class _ClassMigration(NamedTuple):
    """The changes to the objects of one class between a format version and the next.

    Values are in their serialized form, and reproduce the results of the earlier version.
    """

    #: The parameters that the earlier version lacks.
    parameters: Mapping[str, JsonValue] = {}
    #: The keys that the earlier version lacks in the state of a fitted object.
    state: Mapping[str, JsonValue] = {}
    #: Makes any other change to an object's node, in place, before its children are migrated.
    convert: Callable[[Node], None] | None = None


def _migrate_aligning_lgr(node: Node) -> None:
    """Drop the default shifted copies, which the aligned copy of each image replaces."""
    if _is_aligning_lgr(node):
        node.get("fitted", {}).pop("cache", None)
        if node["given"]["shift"] is None:
            node["parameters"]["shift"] = 0
    # The short form "auto" would resolve to the bounded weights.
    if node["parameters"]["features"] == "pixels":
        node["given"]["weighting"] = node["parameters"]["weighting"]


def _migrate_lgr_threshold(node: Node) -> None:
    """Keep the threshold of an `OpenSet` safe, although alignment raises impostors' scores.

    An estimated threshold is recomputed. One that the user chose cannot be, so its LGR does not
    align: it scores each query as given, which was one of the three versions that it compared.
    """
    lgr_nodes = list(filter(_is_aligning_lgr, _iter_object_nodes(node)))
    if any(node["parameters"].get(name) is not None for name in _USER_THRESHOLD_PARAMETERS):
        for lgr_node in lgr_nodes:
            lgr_node["parameters"]["slide"] = lgr_node["given"]["slide"] = 0
    if lgr_nodes and "fitted" in node:
        node["fitted"] |= {"threshold": None, "unseen": 0}


def _is_aligning_lgr(node: Node) -> bool:
    return "LGR" in _list_class_names(node) and bool(node["parameters"].get("slide"))


def _list_class_names(node: Node) -> list[str]:
    """Return the names of an object's class and its ancestors, whose migrations all apply."""
    return [cls.__name__ for cls in getattr(find_class(node["type"]), "__mro__", ())]


# The migrations from each version to the next, by class name.
_CLASS_MIGRATIONS: dict[int, dict[str, _ClassMigration]] = {
    2: {
        "JSRC": _ClassMigration(state={"input_schema": None}),
        "SceneClassifier": _ClassMigration(state={"input_schema": None}),
    },
    3: {
        "LGR": _ClassMigration(convert=_migrate_aligning_lgr),
        "OpenSet": _ClassMigration(convert=_migrate_lgr_threshold),
        "RRC": _ClassMigration(parameters={"foreground_tau": 0.0}),
        "WhiteningClassifier": _ClassMigration(parameters={"whiten": False}),
    },
}


def migrate_content(content: Node, tensors: Tensors, version: int) -> Node:
    """Convert the content of a file of format `version`. This may add entries to `tensors`."""
    if version == 1:
        content["model"] = _migrate_version_1_node(content["model"], tensors)
        _move_notes_into_state(content["notes"], content["model"].get("fitted", {}))
    for source_version, migrations in _CLASS_MIGRATIONS.items():
        if version <= source_version:
            for node in _iter_object_nodes(content["model"]):
                for class_name in _list_class_names(node):
                    _apply_migration(migrations.get(class_name, _ClassMigration()), node)
    return content


def _apply_migration(migration: _ClassMigration, node: Node) -> None:
    node["parameters"] |= migration.parameters
    if "fitted" in node:
        node["fitted"] |= migration.state
    if migration.convert is not None:
        migration.convert(node)


def _iter_object_nodes(value: JsonValue) -> Iterator[Node]:
    """Yield the nodes of class instances in a JSON tree, parents first."""
    if isinstance(value, list):
        children = value
    elif not isinstance(value, dict):
        return
    elif "parameters" in value:
        yield value
        children = [*value["parameters"].values(), *value.get("fitted", {}).values()]
    elif value["type"] == "dict":
        # Its keys are the user's, and may spell those of a node.
        children = list(value["value"].values())
    else:
        children = [value["value"]] if value["type"] == "tuple" else []
    for child in children:
        yield from _iter_object_nodes(child)


def _migrate_version_1_node(node: JsonValue, tensors: Tensors) -> JsonValue:
    """Convert a JSON tree from version 1 to version 2, children first."""
    if isinstance(node, list):
        return [_migrate_version_1_node(item, tensors) for item in node]
    if not isinstance(node, dict):
        return node
    migrated: Node = {key: _migrate_version_1_node(value, tensors) for key, value in node.items()}
    if "positions" in migrated:
        return migrated | {"type": "labels"}
    if migrated.get("type") == "GenericSet":
        del migrated["type"]
        return {"type": "GenericSet", "id": migrated["images"]["value"], "parameters": migrated}
    if "parameters" in migrated:
        _migrate_parameters(migrated)
    if "fitted" in migrated and migrated["type"] == "OpenSet":
        _migrate_open_set_state(migrated["fitted"])
    elif "samples" in migrated.get("fitted", ()):
        _migrate_classifier_state(migrated["type"], migrated["fitted"], tensors)
    return migrated


def _migrate_parameters(node: Node) -> None:
    """Set the parameters that version 1 left implicit."""
    parameters = node["parameters"]
    defaults = _get_parameter_defaults(node["type"])
    for name, value in _VERSION_1_IMPLICIT_PARAMETERS.items():
        if name in defaults:
            parameters[name] = value
    coder = parameters.get("coder")
    if isinstance(coder, dict):
        # Version 1 ignored the classifier's `alpha` if `coder` was an object.
        if "given" in node:
            node["given"]["alpha"] = parameters["alpha"]
        parameters["alpha"] = coder["parameters"].get("alpha", defaults["alpha"])
    if parameters.get("features") == "ulbp":
        _migrate_lgr_parameters(node)


def _get_parameter_defaults(class_name: str) -> dict[str, object]:
    """Return the current defaults of a class whose parameters are dataclass fields, else {}."""
    cls = find_class(class_name)
    if not dataclasses.is_dataclass(cls):
        return {}
    return {field.name: field.default for field in dataclasses.fields(cls)}


def _migrate_lgr_parameters(node: Node) -> None:
    """Give a default LGR, at any alpha, the camera-invariant features. Others keep their own."""
    values = {
        name: value.get("value") if isinstance(value, dict) else value
        for name, value in node["parameters"].items()
    }
    if all(values[name] == default for name, default in _VERSION_1_LGR_DEFAULTS.items()):
        node.get("fitted", {}).pop("cache", None)
        node["parameters"] |= {"levels": "adaptive", "slide": 5}
        node["given"] |= {"levels": None, "slide": None}
    else:
        node["parameters"] |= _VERSION_1_IMPLICIT_ULBP_PARAMETERS
        node["given"] |= _VERSION_1_IMPLICIT_ULBP_PARAMETERS


def _migrate_open_set_state(state: Node) -> None:
    state["notes"] = _make_dict_node({})
    state["sample_notes"] = _make_dict_node({})
    state["stranger_labels"] = None
    state["unseen"] = 0
    # The saved threshold applies to version 1's scores. None makes `OpenSet` recompute it.
    state["threshold"] = None


def _migrate_classifier_state(class_name: str, state: Node, tensors: Tensors) -> None:
    samples_name = state["samples"]["value"]
    state["notes"] = _make_dict_node({})
    state["chosen"] = _make_dict_node(_VERSION_1_CHOSEN_VALUES.get(class_name, {}))
    state.setdefault("input_shape", list(tensors[samples_name].shape[1:]))
    # Version 1's labels node also lists the classes that have no samples.
    positions_name = f"{samples_name}.classes"
    tensors[positions_name] = np.arange(len(state["labels"]["classes"]))
    state["classes"] = state["labels"] | {"positions": {"type": "array", "value": positions_name}}
    if "cache" in state:
        arrays = _make_dict_node(state["cache"]["arrays"])
        state["cache"] = _make_dict_node(state["cache"] | {"arrays": arrays})


def _move_notes_into_state(notes: Node, state: Node) -> None:
    """Move version 1's top-level notes into the model's state, so that `load` preserves them."""
    if "stranger_names" in notes:
        state["stranger_labels"] = notes.pop("stranger_names")
    if notes:
        state["notes"] = _make_dict_node(notes)


def _make_dict_node(fields: Node) -> Node:
    return {"type": "dict", "value": fields}
