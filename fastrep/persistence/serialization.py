"""Conversion between a model and a JSON tree that refers to tensors by name.

A value that JSON cannot represent becomes a node: a JSON object with a ``type`` key. A value's key
path, such as ``model.fitted.samples``, is its location in the tree and the name of its tensor.
"""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import override

from fastrep._core.state import State, take_snapshot
from fastrep._core.typing import Labels
from fastrep._core.validation import NUMERIC_KINDS, check_choice, is_sparse
from fastrep.coding.output_config import get_output_setting
from fastrep.persistence.container import Tensors
from fastrep.persistence.registry import find_class, find_class_name
from fastrep.persistence.sklearn_transformers import (
    TRANSFORMER_SPECS,
    TransformerSpec,
    export_transformer_state,
    restore_transformer_state,
    select_parameters,
)

if TYPE_CHECKING:
    from pandas import DataFrame
    from scipy.sparse import csr_array

Node = dict[str, Any]
JsonValue = Node | list[Any] | str | float | bool | None
Parameters = dict[str, Any]

# Many objects could share one tensor, and each would build its own matrices from it.
MAX_OBJECTS = 100
# NumPy pads every text label to the longest, so a few bytes of JSON could allocate terabytes.
MAX_LABEL_BYTES = 2 << 30
_BYTES_PER_CHARACTER = 4
_TEXT_KIND_BY_DTYPE_NAME = {"str": "U", "bytes": "S", "string": "T"}
_DTYPE_NAME_BY_TEXT_KIND = {kind: name for name, kind in _TEXT_KIND_BY_DTYPE_NAME.items()}
_NON_TEXT_DTYPE_NAME = re.compile(
    r"object|bool|u?int(8|16|32|64)|float(16|32|64)|(datetime|timedelta)64(\[\w{1,12}\])?"
)
_LABEL_TYPES = (str, bytes, int, float, bool)
_OUTPUT_CONTAINERS = ("pandas", "polars")


@runtime_checkable
class SupportsExportState(Protocol):
    """An object with fitted state, which its `restore_state` method accepts."""

    def export_state(self) -> State: ...


@runtime_checkable
class SupportsResolveParameters(Protocol):
    """An object with short-form parameters, such as ``coder="lasso"``, that imply defaults."""

    def resolve_parameters(self) -> Parameters: ...


class _ObjectAdapter:
    """Converts between an object and its saved parameters and state, through its own methods."""

    def get_parameters(self, instance: Any) -> Parameters:
        return instance.get_params(deep=False)

    def create_instance(self, cls: type, parameters: Parameters) -> Any:
        return cls(**parameters)

    def export_state(self, instance: Any) -> State:
        return instance.export_state() if isinstance(instance, SupportsExportState) else {}

    def restore_state(self, instance: Any, state: State) -> None:
        instance.restore_state(state)


class _TransformerAdapter(_ObjectAdapter):
    """Saves the parameters and attributes that `spec` lists for a scikit-learn transformer."""

    def __init__(self, spec: TransformerSpec) -> None:
        self._spec = spec

    @override
    def get_parameters(self, instance: Any) -> Parameters:
        return select_parameters(instance, self._spec)

    @override
    def export_state(self, instance: Any) -> State:
        return export_transformer_state(instance, self._spec)

    @override
    def restore_state(self, instance: Any, state: State) -> None:
        restore_transformer_state(instance, self._spec, state)


class _PipelineAdapter(_ObjectAdapter):
    """Saves only `steps`. A file must not set `memory`, which names a directory of pickles."""

    @override
    def get_parameters(self, instance: Any) -> Parameters:
        return {"steps": [tuple(step) for step in instance.steps]}

    @override
    def create_instance(self, cls: type, parameters: Parameters) -> Any:
        other_names = sorted(parameters.keys() - {"steps"})
        if other_names:
            raise ValueError(f"a Pipeline may have only steps, not {other_names}")
        steps = parameters["steps"]
        *transformers, final_step = (step for _, step in steps)
        for transformer in transformers:
            if transformer not in (None, "passthrough") and not hasattr(transformer, "transform"):
                raise ValueError("an intermediate Pipeline step has no transform method")
        if final_step not in (None, "passthrough") and not hasattr(final_step, "fit"):
            raise ValueError("the final Pipeline step has no fit method")
        return cls(steps)


def _get_adapter(class_name: str) -> _ObjectAdapter:
    if class_name in TRANSFORMER_SPECS:
        return _TransformerAdapter(TRANSFORMER_SPECS[class_name])
    return _PipelineAdapter() if class_name == "Pipeline" else _ObjectAdapter()


class _SerializedObject(NamedTuple):
    # The reference keeps the object's `id` from being reused.
    instance: object
    key_path: str
    node: Node


class Serializer:
    """Converts one model to a JSON tree, and collects its arrays in `tensors`."""

    def __init__(self) -> None:
        self.tensors: Tensors = {}
        self._objects_by_id: dict[int, _SerializedObject] = {}
        self._n_objects = 0

    def serialize_object(self, instance: object, key_path: str) -> Node:
        """Return the node of an allowed class's instance. A shared instance gets an ``id``."""
        class_name = find_class_name(type(instance))
        if class_name is None:
            raise make_unsupported_type_error(instance, key_path)
        if id(instance) in self._objects_by_id:
            first_occurrence = self._objects_by_id[id(instance)]
            first_occurrence.node["id"] = first_occurrence.key_path
            return first_occurrence.node
        self._n_objects += 1
        _check_object_count(self._n_objects)

        snapshot = take_snapshot(instance)
        adapter = _get_adapter(class_name)
        parameters = adapter.get_parameters(snapshot)
        resolved_parameters = _resolve_parameters(snapshot)
        node: Node = {"type": class_name}
        node["parameters"] = self._serialize_fields(parameters | resolved_parameters, key_path)
        if resolved_parameters:
            short_forms = {name: parameters[name] for name in resolved_parameters}
            node["given"] = self._serialize_fields(short_forms, f"{key_path}.given")
        output_setting = get_output_setting(snapshot)
        if output_setting is not None:
            check_choice("The output of a saved transformer", output_setting, _OUTPUT_CONTAINERS)
            node["output"] = output_setting
        state = adapter.export_state(snapshot)
        if state:
            node["fitted"] = self._serialize_fields(state, f"{key_path}.fitted")
        self._objects_by_id[id(instance)] = _SerializedObject(instance, key_path, node)
        return node

    def _serialize_value(self, value: Any, key_path: str) -> JsonValue:
        if isinstance(value, np.generic) and value.dtype.kind in NUMERIC_KINDS + "US":
            value = float(value) if isinstance(value, np.floating) else value.item()
        # Types are compared exactly, since a subclass would not be restored as such.
        value_type = type(value)
        if value_type is float and not math.isfinite(value):
            return {"type": "float", "value": str(value)}
        if value is None or value_type in (bool, int, float, str):
            return value
        if value_type is bytes:
            return {"type": "bytes", "value": value.hex()}
        if value_type is dict and all(type(key) is str for key in value):
            return {"type": "dict", "value": self._serialize_fields(value, key_path)}
        if value_type is list:
            return self._serialize_list(value, key_path)
        if value_type is tuple:
            return {"type": "tuple", "value": self._serialize_items(value, key_path)}
        if isinstance(value, np.ndarray):
            if value.ndim == 1 and value.dtype.kind not in NUMERIC_KINDS:
                return self._serialize_labels(value, key_path)
            return self._serialize_array(value, key_path)
        if is_sparse(value):
            return self._serialize_sparse(value.tocsr(), key_path)
        if value_type.__name__ == "DataFrame" and hasattr(value, "iloc"):
            return self._serialize_table(value, key_path)
        return self.serialize_object(value, key_path)

    def _serialize_fields(self, fields: Mapping[str, object], key_path: str) -> Node:
        return {
            name: self._serialize_value(value, f"{key_path}.{name}")
            for name, value in fields.items()
        }

    def _serialize_items(
        self, items: list[object] | tuple[object, ...], key_path: str
    ) -> list[JsonValue]:
        return [
            self._serialize_value(item, f"{key_path}.{index}") for index, item in enumerate(items)
        ]

    def _serialize_list(self, items: list[Any], key_path: str) -> JsonValue:
        if set(map(type, items)) == {bytes} and any(items):
            # Encoded images would overflow the header, so they go into one tensor.
            fields = {
                "bytes": np.frombuffer(b"".join(items), np.uint8),
                "sizes": list(map(len, items)),
            }
            return {"type": "blobs", "value": self._serialize_fields(fields, key_path)}
        return items if _is_json_native(items) else self._serialize_items(items, key_path)

    def _serialize_sparse(self, matrix: "csr_array", key_path: str) -> Node:
        fields = {"shape": matrix.shape, "arrays": (matrix.data, matrix.indices, matrix.indptr)}
        return {"type": "sparse", "value": self._serialize_fields(fields, key_path)}

    def _serialize_table(self, table: "DataFrame", key_path: str) -> Node:
        return {
            "type": "table",
            "columns": self._serialize_value(table.columns.tolist(), f"{key_path}.columns"),
            "value": self._serialize_array(table, key_path),
        }

    def _serialize_labels(self, labels: Labels, key_path: str) -> Node:
        """Store the distinct labels in JSON, and each label's index among them in a tensor."""
        classes, class_indices = np.unique(labels, return_inverse=True)
        dtype_name = _DTYPE_NAME_BY_TEXT_KIND.get(classes.dtype.kind, classes.dtype.name)
        if not _is_label_dtype(dtype_name):
            raise ValueError(f"Cannot save labels of dtype {classes.dtype} ({key_path}).")
        is_time_dtype = classes.dtype.kind in "mM"
        class_values = (classes.astype(np.int64) if is_time_dtype else classes).tolist()
        for value in class_values:
            python_value = value.item() if isinstance(value, np.generic) else value
            if type(python_value) not in _LABEL_TYPES:
                raise make_unsupported_type_error(value, key_path)
        _check_label_bytes(dtype_name, class_values, len(class_indices))
        return {
            "type": "labels",
            "dtype": dtype_name,
            "classes": self._serialize_value(class_values, key_path),
            "positions": self._serialize_array(class_indices.astype(np.int64), key_path),
        }

    def _serialize_array(self, values: ArrayLike, key_path: str) -> Node:
        array = np.asarray(values)
        if array.dtype.kind == "O" or array.dtype == np.longdouble:
            array = array.astype(np.float64)
        if array.dtype.kind not in NUMERIC_KINDS:
            raise ValueError(f"Cannot save an array of dtype {array.dtype} ({key_path}).")
        # safetensors assumes little-endian C order, and would corrupt any other layout.
        self.tensors[key_path] = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
        return {"type": "array", "value": key_path}


class Deserializer:
    """The inverse of `Serializer`. Malformed nodes raise built-in errors, which `load` wraps."""

    def __init__(self, tensors: Tensors) -> None:
        self._tensors = tensors
        self._objects_by_id: dict[str, object] = {}
        self._n_objects = 0

    def deserialize_object(self, node: Node) -> object:
        """Construct an allowed class's instance. Nodes with the same ``id`` share one."""
        cls = find_class(node["type"])
        if cls is None:
            raise ValueError(
                f"the type {node['type']!r} is neither a class of this fastrep release nor "
                "a registered class"
            )
        if node.get("id") in self._objects_by_id:
            return self._objects_by_id[node["id"]]
        self._n_objects += 1
        _check_object_count(self._n_objects)

        instance = self._create_unfitted_instance(cls, node)
        if "output" in node:
            check_choice("output", node["output"], _OUTPUT_CONTAINERS)
            instance.set_output(transform=node["output"])
        if "fitted" in node:
            state = self._deserialize_fields(node["fitted"])
            _get_adapter(node["type"]).restore_state(instance, state)
        if "id" in node:
            self._objects_by_id[node["id"]] = instance
        return instance

    def _create_unfitted_instance(self, cls: type, node: Node) -> Any:
        """Construct an instance, with its parameters in their short forms where that is safe.

        A short form, such as ``coder="lasso"``, is restored if it still resolves to the saved
        value. It is also restored if the class resolves nothing, and so interprets it itself.
        """
        adapter = _get_adapter(node["type"])
        parameters = self._deserialize_fields(node["parameters"])
        instance = adapter.create_instance(cls, parameters)
        if "given" in node:
            with suppress(ValueError, TypeError):
                short_forms = self._deserialize_fields(node["given"])
                short_form_instance = adapter.create_instance(cls, parameters | short_forms)
                resolved_parameters = _resolve_parameters(short_form_instance)
                saved_parameters = {name: parameters[name] for name in short_forms}
                if not resolved_parameters or resolved_parameters == saved_parameters:
                    return short_form_instance
        return instance

    def _deserialize_value(self, node: JsonValue) -> Any:
        if isinstance(node, list):
            return node if _is_json_native(node) else list(map(self._deserialize_value, node))
        if not isinstance(node, dict):
            return node
        match node["type"]:
            case "float":
                return float(node["value"])
            case "bytes":
                return bytes.fromhex(node["value"])
            case "tuple":
                return tuple(self._deserialize_value(item) for item in node["value"])
            case "dict":
                return self._deserialize_fields(node["value"])
            case "blobs":
                return self._deserialize_blobs(node)
            case "sparse":
                return self._deserialize_sparse(node)
            case "labels":
                return self._deserialize_labels(node)
            case "array":
                return self._deserialize_array(node)
            case "table":
                return self._deserialize_table(node)
        return self.deserialize_object(node)

    def _deserialize_fields(self, fields: Node) -> dict[str, Any]:
        return {name: self._deserialize_value(value) for name, value in fields.items()}

    def _deserialize_blobs(self, node: Node) -> list[bytes]:
        fields = self._deserialize_fields(node["value"])
        concatenated = fields["bytes"]
        sizes = fields["sizes"]
        if min(sizes) < 0 or sum(sizes) != len(concatenated):
            raise ValueError("the sizes in a blobs node do not match the length of its tensor")
        buffer = concatenated.data
        offsets = accumulate(sizes, initial=0)
        return [buffer[start:stop].tobytes() for start, stop in pairwise(offsets)]

    def _deserialize_sparse(self, node: Node) -> "csr_array":
        from scipy.sparse import csr_array

        fields = self._deserialize_fields(node["value"])
        matrix = csr_array(fields["arrays"], fields["shape"])
        matrix.check_format()
        return matrix

    def _deserialize_table(self, node: Node) -> "DataFrame":
        import pandas

        columns = self._deserialize_value(node["columns"])
        return pandas.DataFrame(self._deserialize_array(node["value"]), columns=columns, copy=False)

    def _deserialize_labels(self, node: Node) -> Labels:
        dtype_name = node["dtype"]
        class_values = self._deserialize_value(node["classes"])
        class_indices = self._deserialize_array(node["positions"])
        if not _is_label_dtype(dtype_name):
            raise ValueError(f"labels cannot have the dtype {dtype_name!r}")
        if not isinstance(class_values, list) or any(
            type(value) not in _LABEL_TYPES for value in class_values
        ):
            raise ValueError("the classes in a labels node must be a list of numbers or strings")
        is_index_vector = class_indices.ndim == 1 and class_indices.dtype.kind == "i"
        if not is_index_vector or not (
            class_indices.min() >= 0 and class_indices.max() < len(class_values)
        ):
            raise ValueError("the positions in a labels node must be indices into its classes")
        _check_label_bytes(dtype_name, class_values, len(class_indices))
        classes = np.array(class_values, _TEXT_KIND_BY_DTYPE_NAME.get(dtype_name, dtype_name))
        return classes[class_indices]

    def _deserialize_array(self, node: Node) -> NDArray[Any]:
        array = self._tensors[node["value"]]
        # If one dimension is 0, the file size puts no bound on the others.
        if not array.size:
            raise ValueError(f"the tensor {node['value']} is empty")
        return array


def make_unsupported_type_error(value: object, key_path: str) -> ValueError:
    """Return the error for a value that a model file cannot store."""
    cls = type(value)
    return ValueError(
        f"Cannot save {cls.__module__}.{cls.__qualname__} ({key_path}): a model file stores only "
        "numbers, strings, arrays and instances of registered classes, not of their subclasses."
    )


def _resolve_parameters(instance: object) -> Parameters:
    return instance.resolve_parameters() if isinstance(instance, SupportsResolveParameters) else {}


def _is_json_native(items: list[Any]) -> bool:
    """Test whether a list, such as a long one of names or ids, needs no per-item conversion."""
    return set(map(type, items)) <= {str, int}


def _is_label_dtype(dtype_name: str) -> bool:
    is_text = dtype_name in _TEXT_KIND_BY_DTYPE_NAME
    return is_text or _NON_TEXT_DTYPE_NAME.fullmatch(dtype_name) is not None


def _check_label_bytes(dtype_name: str, class_values: list[Any], n_labels: int) -> None:
    """Reject fixed-width text labels whose array could exceed `MAX_LABEL_BYTES`."""
    if dtype_name not in ("str", "bytes"):
        return
    max_length = max(map(len, class_values))
    n_elements = max(n_labels, len(class_values))
    if _BYTES_PER_CHARACTER * max_length * n_elements > MAX_LABEL_BYTES:
        raise ValueError(
            f"{n_elements:,} labels of up to {max_length:,} characters exceed a model file's "
            f"limit of {MAX_LABEL_BYTES >> 30} GiB. Use shorter labels."
        )


def _check_object_count(n_objects: int) -> None:
    if n_objects > MAX_OBJECTS:
        raise ValueError(f"A model file stores at most {MAX_OBJECTS} estimators and coders.")
