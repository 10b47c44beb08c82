"""The records that `evaluate` returns, with their tables and plots."""

from collections.abc import Collection, Iterable, Iterator
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from typing_extensions import override

from fastrep._core.typing import StrPath
from fastrep._core.validation import check_choice
from fastrep.evaluation.plots import plot_confusion_matrices, plot_records
from fastrep.evaluation.table_layouts import (
    METRICS,
    Row,
    group_records,
    list_swept_parameters,
    make_class_table,
    make_pivot_table,
    make_record_table,
)
from fastrep.exceptions import OptionError
from fastrep.reporting.escaping import escape_markdown, printable
from fastrep.reporting.figures import save_figure
from fastrep.reporting.tables import format_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MACHINE_READABLE_STYLES = ("csv", "json")
_PLOT_KINDS = ("accuracy", "cmc", "roc", "confusion")
# Only some records have these columns, which follow all the others.
_TRAILING_COLUMNS = ("p", "chose")
# The entries of a record's settings that differ between methods.
_METHOD_SETTINGS = ("estimator", "parameters", "swept")


class Results(list[dict[str, Any]]):
    """A list of records, one for each method and condition, with tables and plots.

    A record is a dict of JSON values, so ``pandas.DataFrame(results)`` works. Its keys are:

    ``method``, ``train``, ``queries``, and ``pca``, ``amount`` and swept parameters if any
        The method and the condition. For an explicit split, ``train`` counts all training rows.
    ``accuracy``, ``std``, ``runs``
        The mean accuracy over the repeats (0 to 1), its sample standard deviation (None for one
        repeat), and the accuracy of each repeat.
    ``average_accuracy``, ``kappa``, ``average_accuracy_std``, ``kappa_std``
        The mean recall of the classes that have queries, and Cohen's kappa. Both are computed for
        each repeat, and then aggregated like the accuracy.
    ``class_accuracy``, ``confusion``
        Dicts whose keys are the labels as strings. ``confusion[true][predicted]`` is a count over
        all repeats, and is absent if 0. CSV omits ``confusion``.
    ``fit_time``, ``predict_time``
        The mean time in seconds of one fit, and of all its queries. Loading, PCA and corruption
        are excluded. So are imports and compilation: each method first runs on a few samples.
    ``fitted``
        The parameter values that the method selected in each repeat, if any, such as
        ``{"alpha_": [0.1, 0.03]}``.
    ``p_value``
        The exact two-sided p-value against the baseline. On one split this is McNemar's test.
        Repeats reuse the samples, so all outcomes of a sample are swapped between the methods
        together, and with ``groups`` all outcomes of a group. It is conditional on the training
        sets drawn, and is not corrected for multiple comparisons.
    ``log_loss``, ``log_loss_std``
        With ``log_loss=True``, the mean negative natural logarithm of the probability of the true
        class, aggregated like the accuracy. Probabilities below 2.2e-16 count as that value, as in
        scikit-learn. None for a method without ``predict_proba``.
    ``cmc``
        With ``ranks``, the fraction of queries whose class is among the best 1, 2, ... classes.
    ``false_accepts``, ``roc``
        For the protocol "strangers": the false accept rate at the threshold that `OpenSet`
        selected, and the open-set ROC curve over all thresholds.
    ``error``
        The reason why ``accuracy`` is None.
    ``settings``
        The protocol, the seed, the library versions and every parameter of the method.

    Parameters
    ----------
    records : iterable of dict, default=()
        The records, such as a subset of another `Results`.

    Attributes
    ----------
    skipped : list of str
        The inputs that were excluded for all methods: photographs without one clear face, and
        pixels without data.
    errors : dict of str to ValueError
        The first error of each method that failed under some condition.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from fastrep import evaluate
    >>> from fastrep.evaluation import Results
    >>> X, y = load_digits(return_X_y=True)
    >>> results = evaluate(["crc", "nn"], X, y, train=[2, 5])
    >>> results[0]["method"], results[0]["train"], results[0]["queries"]
    ('crc', 2, 1777)
    >>> subset = Results(record for record in results if record["train"] == 5)
    >>> len(subset)
    2
    """

    def __init__(self, records: Iterable[dict[str, Any]] = ()) -> None:
        super().__init__(records)
        self.skipped: list[str] = []
        self.errors: dict[str, ValueError] = {}

    def format(self, style: str = "table") -> str:
        """Format the records as a table with one row each, and with the settings.

        Parameters
        ----------
        style : {"table", "latex", "markdown", "csv", "json"}, default="table"
            The output format. JSON holds every key of the records, and CSV all but ``confusion``.
            The others show the main measurements, with accuracies in percent.

        Returns
        -------
        text : str
            The table, without a final newline.
        """
        if style in _MACHINE_READABLE_STYLES:
            keys = dict.fromkeys(key for record in self for key in record if key != "confusion")
            return format_rows(self, style, columns=list(keys))
        rows, formats = make_record_table(self)
        columns = list(dict.fromkeys(column for row in rows for column in row))
        columns.sort(key=lambda column: column in _TRAILING_COLUMNS)
        table = format_rows(rows, style, columns=columns, formats=formats)
        return _attach_notes(table, self._describe_settings(), style)

    def pivot(self, style: str = "table", metric: str = "accuracy") -> str:
        """Format a table of methods by training size, with the best of each column in bold.

        With one training size, the columns are the PCA dimensions, the amounts of corruption or
        the values of a swept parameter.

        Parameters
        ----------
        style : {"table", "latex", "markdown", "csv", "json"}, default="table"
            The output format. Plain text marks the best with an asterisk. CSV and JSON hold the
            unrounded means, from 0 to 1.
        metric : {"accuracy", "average_accuracy", "kappa", "log_loss"}, default="accuracy"
            The measurement in the cells.

        Returns
        -------
        text : str
            The table, without a final newline.

        Examples
        --------
        >>> from sklearn.datasets import load_digits
        >>> from fastrep import evaluate
        >>> X, y = load_digits(return_X_y=True)
        >>> results = evaluate(["crc", "nn"], X, y, train=[2, 5])
        >>> print(results.pivot("csv"))
        method,2,5
        crc,0...,0...
        nn,0...,0...
        """
        self._check_metric(metric)
        numeric = style in _MACHINE_READABLE_STYLES
        rows, column_key = make_pivot_table(self, metric, numeric=numeric)
        return self._format_comparison(rows, style, f"{METRICS[metric].title} by {column_key}")

    def per_class(self, style: str = "table") -> str:
        """Format a table of classes by methods, with the best of each row in bold.

        The last rows hold the overall accuracy, the average accuracy, kappa and any log loss.

        Parameters
        ----------
        style : {"table", "latex", "markdown", "csv", "json"}, default="table"
            The output format. Plain text marks the best with an asterisk. CSV and JSON hold the
            unrounded means, from 0 to 1.

        Returns
        -------
        text : str
            The table, without a final newline.
        """
        rows = make_class_table(self, numeric=style in _MACHINE_READABLE_STYLES)
        return self._format_comparison(rows, style, "Accuracy (%) by class")

    def plot(
        self, path: StrPath | None = None, kind: str | None = None, metric: str = "accuracy"
    ) -> "Figure":
        """Plot the results, and optionally save the figure.

        Parameters
        ----------
        path : str or path-like, optional
            The file to write. Its suffix selects the format, such as .pdf, .png or .svg.
        kind : {"accuracy", "cmc", "roc", "confusion"}, optional
            The type of plot. The default is "roc" for the protocol "strangers", and otherwise
            "accuracy". Accuracy is plotted against a swept parameter, the amount of corruption,
            the PCA dimension or the training size, whichever varies, with error bars of one
            standard deviation. If none varies, it is a bar chart. "confusion" shows each method
            under its most accurate condition, on at most the 50 least accurate classes.
        metric : {"accuracy", "average_accuracy", "kappa", "log_loss"}, default="accuracy"
            The measurement that an accuracy plot shows.

        Returns
        -------
        figure : matplotlib.figure.Figure
            The figure, which needs no display.

        Raises
        ------
        ValueError
            If no record has a value for `metric`, or the records lack the curve for `kind`.
        MissingExtraError
            If Matplotlib is not installed.
        """
        self._check_metric(metric)
        if kind not in (None, "", "accuracy"):
            metric = "accuracy"  # The other plots include methods that lack `metric`.
        records = [record for record in self if record[metric] is not None]
        if not records:
            raise ValueError(f"There is nothing to plot: no record has a value for {metric}.")
        if not kind:
            kind = "roc" if "roc" in records[0] else "accuracy"
        check_choice("kind", kind, _PLOT_KINDS)
        if kind not in records[0]:
            option = "ranks, such as ranks=10" if kind == "cmc" else "protocol='strangers'"
            raise ValueError(f"For a {kind.upper()} plot, evaluate with {option}.")
        if kind == "confusion":
            figure = plot_confusion_matrices(records)
        else:
            figure = plot_records(records, kind, metric)
        if path is not None:
            save_figure(figure, path)
        return figure

    def gaps(self, required: Collection[str] = ()) -> Iterator[OptionError]:
        """Iterate over the reasons for missing results, after ``evaluate(errors="record")``.

        Parameters
        ----------
        required : collection of str, default=()
            The names of the methods that must have at least one result.

        Yields
        ------
        error : OptionError
            The first error of each method that failed, except the error that is raised. Nothing
            is yielded if no method has a result.

        Raises
        ------
        OptionError
            At the end of the iteration, if a `required` method, or every method, has no result.
        """
        successful_names = {record["method"] for record in self if record["accuracy"] is not None}
        fatal_names = [
            name
            for name in self.errors
            if name not in successful_names and (name in required or not successful_names)
        ]
        raised_name = fatal_names[0] if fatal_names else None
        for name, error in self.errors.items():
            if successful_names and name != raised_name:
                yield add_error_prefix(f"{name} is n/a", error)
        if raised_name is not None:
            raise add_error_prefix(f"{raised_name} cannot run", self.errors[raised_name])

    @override
    def __str__(self) -> str:
        return self.format()

    def _check_metric(self, metric: str) -> None:
        check_choice("metric", metric, METRICS)
        if metric == "log_loss" and not all(metric in record for record in self):
            raise ValueError("For the metric 'log_loss', evaluate with log_loss=True.")

    def _format_comparison(self, rows: list[Row], style: str, title: str) -> str:
        """Format a table whose first column names the rows and whose others hold measurements."""
        # A column that has a format, even an empty one, is aligned to the right.
        value_columns = list(rows[0])[1:] if rows else []
        table = format_rows(rows, style, formats=dict.fromkeys(value_columns, ""))
        if style in _MACHINE_READABLE_STYLES:
            return table
        if any(record["std"] is not None for record in self):
            title += ", mean ± standard deviation"
        legend = "* marks the best" if style == "table" else "The best is in bold"
        return _attach_notes(table, [f"{title}. {legend}.", *self._describe_settings()], style)

    def _describe_settings(self) -> list[str]:
        """Return a line of shared settings, and one for each method with non-default parameters."""
        if not self:
            return []
        shared_settings = [
            f"{key} {value}"
            for key, value in self[0]["settings"].items()
            if key not in _METHOD_SETTINGS
        ]
        lines = [f"Settings: {', '.join(shared_settings)}"]
        for method, records in group_records(self, itemgetter("method")).items():
            estimator_repr = records[0]["settings"]["estimator"]
            if estimator_repr.endswith("()"):
                continue
            line = f"{method}: {estimator_repr}"
            swept_parameters = list_swept_parameters(records)
            if swept_parameters:
                line += f", sweeping {', '.join(swept_parameters)}"
            lines.append(line)
        return lines


def _attach_notes(table: str, notes: list[str], style: str) -> str:
    """Add escaped lines of text: as comments above a LaTeX table, and below any other."""
    if style == "latex":
        comments = [f"% {printable(note)}" for note in notes]
        return "\n".join([*comments, table])
    if style == "markdown":
        return "\n\n".join([table, *map(escape_markdown, notes)])
    return "\n".join([table, "", *map(printable, notes)])


def add_error_prefix(prefix: str, error: ValueError) -> OptionError:
    """Return an error with `prefix`, then the message on one line, and the same option names."""
    message = " ".join(str(error).split())
    return OptionError(f"{prefix}: {message}", *getattr(error, "options", ()))
