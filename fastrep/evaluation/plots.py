"""Accuracy, CMC, ROC and confusion plots, sized for one column of a paper.

Each plot calls `new_figure` before it imports Matplotlib, because that names the missing extra.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrep._core.typing import Floats
from fastrep.evaluation.table_layouts import (
    METRICS,
    Record,
    format_method_label,
    format_value,
    group_records,
    list_swept_parameters,
    list_varying_conditions,
)
from fastrep.reporting.escaping import printable
from fastrep.reporting.figures import COLORS, COLUMN_WIDTH, RC_PARAMS, draw_panels, new_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.image import AxesImage
    from matplotlib.lines import Line2D

# Keyword arguments of `Axes.plot`.
_LineStyle = dict[str, Any]
# Draws the records of one method, and returns the line for the legend.
_DrawLine = Callable[["Axes", list[Record], _LineStyle], "Line2D"]

_CONDITION_AXIS_LABELS = {
    "amount": "Share of the picture hidden",
    "pca": "PCA dimensions",
    "train": "Training samples per class",
}
_NOISE_AXIS_LABELS = {
    "gaussian": "Variance of the noise",
    "salt-pepper": "Share of pixels corrupted",
    "uniform": "Share of pixels corrupted",
}
_PANEL_TITLES = {"amount": "amount {}", "pca": "PCA {}", "train": "{} per class"}
# A parameter gets a logarithmic axis if its positive values span at least this ratio.
_MIN_LOG_AXIS_RATIO = 30
# The fraction of an unbounded axis that is added for the label of the longest bar.
_BAR_LABEL_MARGIN = 0.2
_TICK_STEPS = (1, 2, 5, 10)
_ROC_TICKS = (0, 1, 2, 5, 10, 20, 50, 100)

_CONFUSION_STYLE: dict[Any, bool] = {
    "axes.grid": False,
    "axes.spines.top": True,
    "axes.spines.right": True,
}
_MAX_PLOTTED_CLASSES = 50
_MAX_ANNOTATED_CLASSES = 20
_MAX_CLASS_NAME_LENGTH = 24
_MIN_ANNOTATED_PERCENTAGE = 0.5
# A cell with a higher percentage is dark enough to need white text.
_MAX_LIGHT_CELL_PERCENTAGE = 55


def plot_records(records: Sequence[Record], kind: str, metric_name: str) -> "Figure":
    """Draw one line per method, and one panel for each condition that is not on the x axis."""
    figure = new_figure(COLUMN_WIDTH, 0.55 + 0.2 * len(records))
    from matplotlib import rc_context

    # The x axis shows the swept parameter with the most values, or else a condition.
    parameters = list_swept_parameters(records)
    parameters.sort(key=lambda key: -len(_collect_values(records, key)))
    varying_keys = [*parameters, *_list_plotted_conditions(records)]
    with rc_context(RC_PARAMS):
        if kind == "cmc":
            _draw_line_panels(figure, records, _draw_cmc_curve)
        elif kind == "roc":
            _draw_line_panels(figure, records, _draw_roc_curve)
        elif varying_keys:
            x_key = varying_keys[0]
            x_values = _collect_values(records, x_key)
            draw_line = partial(
                _draw_metric_curve, x_key=x_key, x_values=x_values, metric_name=metric_name
            )
            _draw_line_panels(figure, records, draw_line, x_key, y_max=METRICS[metric_name].maximum)
        else:
            _draw_bar_chart(figure.subplots(), records, metric_name)
    return figure


def _list_plotted_conditions(records: Sequence[Record]) -> list[str]:
    """List the varying conditions in their priority for the x axis: amount, pca, train."""
    return list(reversed(list_varying_conditions(records)))


def _collect_values(records: Sequence[Record], key: str) -> dict[str, Any]:
    """Return the distinct values of `key`, by their formatted text."""
    return {format_value(key, record[key]): record[key] for record in records if key in record}


def _draw_line_panels(
    figure: "Figure",
    records: Sequence[Record],
    draw_line: _DrawLine,
    x_key: str | None = None,
    y_max: float = 100,
) -> None:
    panel_keys = [key for key in _list_plotted_conditions(records) if key != x_key]
    line_keys = [key for key in list_swept_parameters(records) if key != x_key]

    def format_title(record: Record) -> str:
        parts = [_PANEL_TITLES[key].format(format_value(key, record[key])) for key in panel_keys]
        return ", ".join(parts)

    panels = {
        title: group_records(panel_records, lambda record: format_method_label(record, line_keys))
        for title, panel_records in group_records(records, format_title).items()
    }
    axes = draw_panels(figure, panels, draw_line)
    # Clip the y axis to the metric's range, with a margin. Kappa, unlike a percentage, can be
    # negative.
    bottom, top = axes.get_ylim()
    margin = (top - bottom) / 50
    if y_max == 100:
        bottom = max(bottom, -margin)
    axes.set_ylim(bottom, min(top, y_max + margin))


def _scale_values(values: Iterable[float | None], scale: int = 100) -> list[float]:
    """Convert fractions to display units, with 0 for a missing value."""
    return [scale * (value or 0) for value in values]


def _collect_means_and_stds(
    records: Sequence[Record], metric_name: str
) -> tuple[list[float], list[float]]:
    metric = METRICS[metric_name]
    means = _scale_values((record[metric_name] for record in records), metric.scale)
    stds = _scale_values((record[metric.std_key] for record in records), metric.scale)
    return means, stds


def _draw_metric_curve(
    axes: "Axes",
    records: list[Record],
    style: _LineStyle,
    *,
    x_key: str,
    x_values: dict[str, Any],
    metric_name: str,
) -> "Line2D":
    coordinates = _configure_x_axis(axes, x_key, x_values)
    axes.set(xlabel=_get_x_label(records[0], x_key, x_values), ylabel=METRICS[metric_name].title)
    if x_key not in records[0]:  # The method does not have the swept parameter.
        means, _ = _collect_means_and_stds(records, metric_name)
        return axes.axhline(means[0], color=style["color"], linestyle="--", linewidth=0.9)

    def get_coordinate(record: Record) -> float:
        return coordinates[format_value(x_key, record[x_key])]

    records = sorted(records, key=get_coordinate)
    x = [get_coordinate(record) for record in records]
    means, stds = _collect_means_and_stds(records, metric_name)
    if any(stds):
        axes.errorbar(
            x, means, stds, fmt="none", ecolor=style["color"], elinewidth=0.7, capsize=1.5
        )
    return axes.plot(x, means, **style)[0]


def _get_x_label(record: Record, key: str, values: dict[str, Any]) -> str:
    corruption = record["settings"].get("corruption")
    if key == "amount" and corruption in _NOISE_AXIS_LABELS:
        return _NOISE_AXIS_LABELS[corruption]
    label = _CONDITION_AXIS_LABELS.get(key, key)
    return f"{label} (%)" if _is_fraction_axis(key, values) else label


def _is_fraction_axis(key: str, values: dict[str, Any]) -> bool:
    """Test whether the values are training fractions, which are plotted in percent."""
    return key == "train" and max(values.values()) < 1


def _configure_x_axis(axes: "Axes", key: str, values: dict[str, Any]) -> dict[str, float]:
    """Set a categorical, linear or logarithmic x axis, and return each value's coordinate."""
    value_types = {type(value) for value in values.values()}
    is_numeric = value_types <= {int, float}
    mixes_counts_and_fractions = key == "train" and len(value_types) > 1
    if not is_numeric or mixes_counts_and_fractions:
        axes.set_xticks(range(len(values)), [printable(text) for text in values])
        axes.set_xlim(-0.4, len(values) - 0.6)
        return {text: index for index, text in enumerate(values)}

    if _is_fraction_axis(key, values):
        values = {text: 100 * fraction for text, fraction in values.items()}
    numbers = sorted(values.values())
    min_positive = min((number for number in numbers if number > 0), default=math.inf)
    has_wide_range = numbers[0] >= 0 and numbers[-1] >= _MIN_LOG_AXIS_RATIO * min_positive
    if has_wide_range and key not in _CONDITION_AXIS_LABELS:
        if numbers[0] > 0:
            axes.set_xscale("log")
        else:
            axes.set_xscale("symlog", linthresh=min_positive)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    else:
        n_bins = 10 if key == "train" else 6
        axes.locator_params("x", nbins=n_bins, steps=_TICK_STEPS, integer=value_types == {int})
    return values


def _draw_bar_chart(axes: "Axes", records: Sequence[Record], metric_name: str) -> None:
    metric = METRICS[metric_name]
    means, stds = _collect_means_and_stds(records, metric_name)
    positions = range(len(records))
    error_bar_options: dict[str, Any] = {}
    if any(stds):
        error_bar_options = {"xerr": stds, "error_kw": {"elinewidth": 0.7}}
    bars = axes.barh(positions, means, height=0.65, color=COLORS[0], **error_bar_options)
    axes.bar_label(bars, fmt="%.1f" if metric.scale == 100 else "%.3f", padding=2)
    axes.set_yticks(positions, [printable(record["method"]) for record in records])
    x_limits = (min(0, *means), None if metric.is_loss else metric.maximum)
    axes.margins(x=_BAR_LABEL_MARGIN)
    y_limits = (len(records) - 0.5, -0.5)  # Inverted, so that the first method is at the top.
    axes.set(xlabel=metric.title, xlim=x_limits, ylim=y_limits)
    axes.grid(False, axis="y")


def _draw_cmc_curve(axes: "Axes", records: list[Record], style: _LineStyle) -> "Line2D":
    identification_rates = _scale_values(records[0]["cmc"])
    ranks = range(1, len(identification_rates) + 1)
    marker_interval = math.ceil(len(ranks) / 10)
    axes.set(xlabel="Rank", ylabel="Identification rate (%)")
    axes.locator_params("x", nbins=10, steps=_TICK_STEPS, integer=True)
    return axes.plot(ranks, identification_rates, markevery=marker_interval, **style)[0]


def _draw_roc_curve(axes: "Axes", records: list[Record], style: _LineStyle) -> "Line2D":
    """Draw the curve over all thresholds, and mark the operating point that the model selected."""
    (record,) = records
    color = style["color"]
    false_accept_rates = _scale_values(record["roc"]["false_accepts"])
    identification_rates = _scale_values(record["roc"]["accuracy"])
    axes.set(xlabel="Strangers accepted (%)", ylabel="Enrolled named rightly (%)")
    axes.set_xscale("symlog", linthresh=1, linscale=0.4)  # Logarithmic, but it includes 0.
    axes.set_xticks(_ROC_TICKS, [str(tick) for tick in _ROC_TICKS])
    axes.set_xlim(-0.1, 100)
    axes.step(
        false_accept_rates,
        identification_rates,
        where="post",
        color=color,
        linestyle=style["linestyle"],
    )
    operating_point = _scale_values([record["false_accepts"], record["accuracy"]])
    return axes.plot(*operating_point, **style, markerfacecolor=color, zorder=3)[0]


def plot_confusion_matrices(records: Sequence[Record]) -> "Figure":
    """Draw one panel per method, for its most accurate record."""
    records_by_method = group_records(records, itemgetter("method"))
    best_records = [max(group, key=itemgetter("accuracy")) for group in records_by_method.values()]
    label_keys = [*list_swept_parameters(records), *_list_plotted_conditions(records)]
    class_names = _select_plotted_classes(best_records)

    n_columns = 2 if len(best_records) == 4 else min(len(best_records), 3)
    n_rows = math.ceil(len(best_records) / n_columns)
    # All lengths are in inches.
    colorbar_width = 0.8
    title_height = 0.2
    label_width = 0.055 * max(len(_truncate_name(name)) for name in class_names)
    panel_size = max(COLUMN_WIDTH - colorbar_width, 0.6 + 0.1 * len(class_names)) + label_width
    width = panel_size * n_columns + colorbar_width
    height = (panel_size + title_height) * n_rows
    figure = new_figure(width, height)
    from matplotlib import rc_context

    with rc_context(RC_PARAMS | _CONFUSION_STYLE):
        for panel_number, record in enumerate(best_records, start=1):
            axes = figure.add_subplot(n_rows, n_columns, panel_number)
            method_label = format_method_label(record, label_keys)
            axes.set_title(printable(f"{method_label}: {record['accuracy']:.1%}"))
            image = _draw_confusion_matrix(axes, record, class_names)
        figure.colorbar(image, ax=figure.axes, label="Share of the class (%)", shrink=0.7 / n_rows)
    return figure


def _select_plotted_classes(records: Sequence[Record]) -> list[str]:
    """Return the tested classes or, if they are too many to read, the least accurate ones."""
    accuracy_sums: dict[str, float] = {}
    for record in records:
        for name, accuracy in record["class_accuracy"].items():
            accuracy_sums[name] = accuracy_sums.get(name, 0) + accuracy
    names_by_accuracy = sorted(accuracy_sums, key=lambda name: accuracy_sums[name])
    selected_names = set(names_by_accuracy[:_MAX_PLOTTED_CLASSES])
    return [name for name in accuracy_sums if name in selected_names]


def _draw_confusion_matrix(axes: "Axes", record: Record, class_names: list[str]) -> "AxesImage":
    """Draw the row-normalized matrix. A last column sums the predictions outside `class_names`."""
    confusion_rows = [record["confusion"].get(name, {}) for name in class_names]
    counts = np.array([[row.get(name, 0) for name in class_names] for row in confusion_rows])
    row_totals = np.array([sum(row.values()) for row in confusion_rows])
    row_labels = [_truncate_name(name) for name in class_names]
    column_labels = row_labels.copy()
    remaining_counts = row_totals - counts.sum(axis=1)
    if remaining_counts.any():
        counts = np.column_stack([counts, remaining_counts])
        column_labels.append("other or none")
    percentages = 100 * counts / row_totals.clip(1)[:, None]
    image = axes.imshow(percentages, cmap="Blues", vmin=0, vmax=100, interpolation="nearest")

    n_classes = len(class_names)
    font_size = 7 if n_classes <= 12 else 5.5
    is_annotated = n_classes <= _MAX_ANNOTATED_CLASSES
    has_short_labels = max(map(len, column_labels)) <= 2
    rotation = 0 if has_short_labels and is_annotated else 90
    axes.set_xticks(range(len(column_labels)), column_labels, fontsize=font_size, rotation=rotation)
    axes.set_yticks(range(n_classes), row_labels, fontsize=font_size)
    is_subset = len(record["class_accuracy"]) > n_classes
    y_label = f"The {n_classes} hardest classes" if is_subset else "True"
    axes.set(xlabel="Predicted", ylabel=y_label)
    axes.tick_params(length=0)
    if is_annotated:
        _annotate_cells(axes, percentages, font_size - 1)
    return image


def _annotate_cells(axes: "Axes", percentages: Floats, font_size: float) -> None:
    for row, column in np.argwhere(percentages > _MIN_ANNOTATED_PERCENTAGE):
        percentage = percentages[row, column]
        color = "white" if percentage > _MAX_LIGHT_CELL_PERCENTAGE else "black"
        text = f"{percentage:.0f}"
        axes.text(column, row, text, ha="center", va="center", color=color, size=font_size)


def _truncate_name(name: str) -> str:
    """Escape a class name, and shorten it with an ellipsis if it is too long for a tick label."""
    name = printable(name)
    if len(name) <= _MAX_CLASS_NAME_LENGTH:
        return name
    return name[: _MAX_CLASS_NAME_LENGTH - 1] + "\N{HORIZONTAL ELLIPSIS}"
