"""Table layouts for records: one row per record, a pivot table, and classes by methods."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from fastrep.reporting.tables import Bold

#: An item of `Results`. Swept parameters are among its keys, so they are not a fixed set.
Record = Mapping[str, Any]
#: The value of a table cell, where None is an empty cell.
Cell = str | float | None
Row = dict[str, Cell]
_GroupKey = TypeVar("_GroupKey", bound=Hashable)


class Metric(NamedTuple):
    """How a measurement is displayed."""

    column_name: str
    title: str
    #: The record key of its standard deviation.
    std_key: str
    #: The factor from the record's value to the displayed one.
    scale: int = 100
    format_spec: str = ".2f"
    #: Whether lower is better, and there is no upper bound.
    is_loss: bool = False

    @property
    def maximum(self) -> float:
        """The upper bound of the displayed values."""
        return math.inf if self.is_loss else self.scale


METRICS = {
    "accuracy": Metric("accuracy %", "Accuracy (%)", "std"),
    "average_accuracy": Metric("average %", "Average accuracy (%)", "average_accuracy_std"),
    "kappa": Metric("kappa", "Kappa", "kappa_std", scale=1, format_spec=".3f"),
    "log_loss": Metric(
        "log loss", "Log loss", "log_loss_std", scale=1, format_spec=".3f", is_loss=True
    ),
}
_COLUMN_FORMATS = {metric.column_name: metric.format_spec for metric in METRICS.values()} | {
    "amount": "g",
    "strangers accepted %": ".2f",
    "fit ms": ".1f",
    "predict ms": ".1f",
    "p": ".2g",
}
# The record keys of the experimental conditions, which all methods share, in column order.
_CONDITION_KEYS = ("train", "pca", "amount")
_SUMMARY_ROW_NAMES = {"accuracy": "Overall", "average_accuracy": "Average", "kappa": "Kappa"}


def group_records(
    records: Iterable[Record], get_key: Callable[[Record], _GroupKey]
) -> dict[_GroupKey, list[Record]]:
    """Group records by a key function, in the order of first occurrence."""
    groups: dict[_GroupKey, list[Record]] = {}
    for record in records:
        groups.setdefault(get_key(record), []).append(record)
    return groups


def list_swept_parameters(records: Iterable[Record]) -> list[str]:
    keys = (key for record in records for key in record["settings"].get("swept", ()))
    return list(dict.fromkeys(keys))


def list_varying_conditions(records: Sequence[Record]) -> list[str]:
    """List those of "train", "pca" and "amount" that differ between the records, in that order."""
    return [key for key in _CONDITION_KEYS if len({record.get(key) for record in records}) > 1]


def format_value(key: str, value: object) -> str:
    """Format the value of a condition or a parameter. A training fraction becomes a percentage."""
    if isinstance(value, float):
        return f"{100 * value:g}%" if key == "train" else f"{value:g}"
    return str(tuple(value) if isinstance(value, list) else value)


def format_method_label(record: Record, keys: Iterable[str]) -> str:
    """Return the method's name, followed by its values for those `keys` that it has."""
    assignments = [f"{key}={format_value(key, record[key])}" for key in keys if key in record]
    return " ".join([record["method"], *assignments])


def _format_metric(record: Record, metric_name: str, *, with_std: bool = True) -> str:
    """Format a mean, with its standard deviation if it has one."""
    if record[metric_name] is None:
        return "n/a"
    metric = METRICS[metric_name]
    values = [record[metric_name]]
    if with_std and record[metric.std_key] is not None:
        values.append(record[metric.std_key])
    return " ± ".join(format(metric.scale * value, metric.format_spec) for value in values)


def _make_key_cells(record: Record, keys: Iterable[str]) -> Row:
    """Return the cells that identify a row: the method, and its values for `keys`."""
    row: Row = {"method": record["method"]}
    for key in keys:
        row[key] = format_value(key, record[key]) if key in record else None
    return row


def make_record_table(records: Sequence[Record]) -> tuple[list[Row], dict[str, str]]:
    """Return one row for each record, and the format specification of each column."""
    condition_keys = [key for key in _CONDITION_KEYS if records and key in records[0]]
    keys = [*list_swept_parameters(records), *condition_keys]
    measurement_rows = [_make_measurement_cells(record) for record in records]
    # A swept parameter may have the name of a column, as the nearest neighbor's `p` does.
    measurement_columns = {column for row in measurement_rows for column in row}
    key_columns = [f"{key} (swept)" if key in measurement_columns else key for key in keys]
    rows = []
    for record, measurement_row in zip(records, measurement_rows, strict=True):
        key_cells = _make_key_cells(record, keys).values()
        rows.append(dict(zip(["method", *key_columns], key_cells, strict=True)) | measurement_row)
    rank_formats = {column: ".2f" for row in rows for column in row if column.startswith("rank ")}
    return rows, _COLUMN_FORMATS | rank_formats | dict.fromkeys(key_columns, "")


def _make_measurement_cells(record: Record) -> Row:
    row: Row = {"accuracy %": _format_metric(record, "accuracy")}
    if record["accuracy"] is None:
        return row
    if "false_accepts" in record:
        row["strangers accepted %"] = 100 * record["false_accepts"]
    else:
        for metric_name in ("average_accuracy", "kappa"):
            column_name = METRICS[metric_name].column_name
            row[column_name] = _format_metric(record, metric_name, with_std=False)
    if "log_loss" in record:
        row["log loss"] = _format_metric(record, "log_loss", with_std=False)
    if "cmc" in record:
        last_rank = len(record["cmc"])
        row[f"rank {last_rank} %"] = 100 * record["cmc"][-1]
    row["fit ms"] = 1000 * record["fit_time"]
    row["predict ms"] = 1000 * record["predict_time"]
    if "p_value" in record:
        row["p"] = record["p_value"]
    tuned_parameters = _format_tuned_parameters(record.get("fitted", {}))
    if tuned_parameters:
        row["chose"] = tuned_parameters
    return row


def _format_tuned_parameters(values_by_attribute: Mapping[str, list[object]]) -> str:
    """Format each parameter's most frequent value, except those that disable a feature."""
    assignments = []
    for attribute_name, values in values_by_attribute.items():
        value_counts = Counter(format_value("", value) for value in values)
        mode, _ = value_counts.most_common(1)[0]
        if mode not in ("None", "0", "False"):
            assignments.append(f"{attribute_name.removesuffix('_')}={mode}")
    return " ".join(assignments)


def make_pivot_table(
    records: Sequence[Record], metric_name: str, *, numeric: bool
) -> tuple[list[Row], str]:
    """Return a table of methods by the first key that varies, and that key.

    The cells hold unrounded means if `numeric` is true, and otherwise formatted text.
    """
    conditions = list_varying_conditions(records)
    varying_keys = [*conditions, *list_swept_parameters(records)]
    column_key = varying_keys[0] if varying_keys else "train"
    row_keys = [key for key in varying_keys if key != column_key]
    column_values = [record[column_key] for record in records if column_key in record]
    column_names = list(dict.fromkeys(format_value(column_key, value) for value in column_values))

    # Methods are compared only under the same conditions, so each section has its own best cells.
    row_conditions = conditions[1:]
    sections = group_records(records, lambda record: tuple(record[key] for key in row_conditions))
    rows = []
    for section in sections.values():
        row_groups = group_records(section, lambda record: format_method_label(record, row_keys))
        section_rows = [_make_key_cells(group[0], row_keys) for group in row_groups.values()]
        record_grid = [
            _index_by_column(group, column_key, column_names) for group in row_groups.values()
        ]
        for column_name in column_names:
            column_records = [row_records.get(column_name) for row_records in record_grid]
            cells = _make_comparison_cells(column_records, metric_name, numeric=numeric)
            for row, cell in zip(section_rows, cells, strict=True):
                row[column_name] = cell
        rows += section_rows
    return rows, column_key


def _index_by_column(
    records: list[Record], column_key: str, column_names: list[str]
) -> dict[str, Record]:
    """Map the column names of a pivot table to the records of one row."""
    if column_key not in records[0]:  # The method does not have the swept parameter.
        return dict.fromkeys(column_names, records[0])
    return {format_value(column_key, record[column_key]): record for record in records}


def _make_comparison_cells(
    records: Sequence[Record | None], metric_name: str, *, numeric: bool
) -> list[Cell]:
    """Return one cell for each record. Of several, all that round to the best mean are bold."""
    if numeric:
        return [None if record is None else record[metric_name] for record in records]
    cells: list[Cell] = []
    rounded_means = {}
    for index, record in enumerate(records):
        cells.append(None if record is None else _format_metric(record, metric_name))
        if record is not None and record[metric_name] is not None:
            rounded_means[index] = float(_format_metric(record, metric_name, with_std=False))
    if len(rounded_means) > 1:
        select_best = min if METRICS[metric_name].is_loss else max
        best_mean = select_best(rounded_means.values())
        for index, rounded_mean in rounded_means.items():
            if rounded_mean == best_mean:
                cells[index] = Bold(cells[index])
    return cells


def make_class_table(records: Sequence[Record], *, numeric: bool) -> list[Row]:
    """Return a table of classes by methods, followed by summary rows, as in remote sensing.

    The cells hold unrounded means if `numeric` is true, and otherwise formatted text.
    """
    label_keys = [*list_swept_parameters(records), *list_varying_conditions(records)]
    column_names = [format_method_label(record, label_keys) for record in records]
    # Methods are compared only under the same conditions.
    sections = group_records(records, lambda record: tuple(map(record.get, _CONDITION_KEYS)))

    def make_row(row_name: str, metric_name: str, class_name: str | None = None) -> Row:
        row: Row = {"class": row_name, **dict.fromkeys(column_names)}
        for section in sections.values():
            measurements = section
            if class_name is not None:
                measurements = [_select_class_accuracy(record, class_name) for record in section]
            cells = _make_comparison_cells(measurements, metric_name, numeric=numeric)
            for record, cell in zip(section, cells, strict=True):
                row[format_method_label(record, label_keys)] = cell
        return row

    class_names = dict.fromkeys(
        name for record in records for name in record.get("class_accuracy", {})
    )
    class_rows = [make_row(name, "accuracy", class_name=name) for name in class_names]
    summary_rows = [make_row(name, metric_name) for metric_name, name in _SUMMARY_ROW_NAMES.items()]
    if records and all("log_loss" in record for record in records):
        summary_rows.append(make_row(METRICS["log_loss"].title, "log_loss"))
    return class_rows + summary_rows


def _select_class_accuracy(record: Record, class_name: str) -> Record:
    """Return a minimal record whose accuracy is that of one class."""
    return {"accuracy": record.get("class_accuracy", {}).get(class_name), "std": None}
