"""`fastrep evaluate`, which compares methods under an evaluation protocol."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from fastrep import datasets, evaluation
from fastrep._core.optional_dependencies import import_optional
from fastrep._core.output_paths import check_distinct_outputs, check_output_path
from fastrep._core.progress import show_progress
from fastrep.cli.options import (
    parse_counts,
    parse_floats,
    parse_methods,
    parse_size,
    parse_split,
    parse_sweep_parameters,
    parse_train_sizes,
)
from fastrep.cli.output import FormatOption, OutputFormat, format_flag, print_message, print_skipped

_DEFAULT_CMC_RANKS = 10

# One option factory for each panel of `--help`.
_MethodOption = partial(typer.Option, rich_help_panel="Methods")
_ProtocolOption = partial(typer.Option, rich_help_panel="Protocol")
_CorruptionOption = partial(typer.Option, rich_help_panel="Corruption")
_DataOption = partial(typer.Option, rich_help_panel="Data")
_ResultOption = partial(typer.Option, rich_help_panel="Results")


def evaluate_methods(
    data_path: Annotated[
        Path,
        typer.Argument(
            metavar="DATA", help="Image directory, array file, table or hyperspectral scene."
        ),
    ],
    methods: Annotated[
        str | None,
        _MethodOption(
            "--methods",
            metavar="NAMES",
            help="Lowercase class names, nn, lda, svm, logreg, centroid, plsda, shrinkage_lda, or "
            "all. Default: src,crc,lrc,nn. With parameters: crc:alpha=0.1. Custom estimator: "
            "mine.py:MyMethod. With a label: Ours=crc.",
        ),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        _MethodOption(
            "--set",
            metavar="NAME=VALUE",
            help="Parameter of every method that has it, or of one method: crc.alpha=0.1. "
            "Multiple values define a sweep: alpha=0.01,0.1. Repeatable.",
        ),
    ] = None,
    pca: Annotated[
        str | None, _MethodOption("--pca", metavar="DIMS", help="PCA dimensions: 50 or 10,20,40.")
    ] = None,
    protocol: Annotated[
        str | None,
        _ProtocolOption(
            "--protocol",
            metavar="NAME",
            help="first (default) or random: train on such samples of each class. single: one "
            "sample per subject, with a generic set. strangers: open set, with some "
            "subjects held out as impostors. blocks: spatial blocks of a scene.",
        ),
    ] = None,
    train: Annotated[
        str | None,
        _ProtocolOption(
            "--train",
            metavar="SIZES",
            help="Training samples per class (1,2,5 or 1-8), or fractions of each class (0.1 or "
            "10%).",
        ),
    ] = None,
    repeats: Annotated[
        int | None,
        _ProtocolOption(
            "--repeats", metavar="N", help="Number of runs to average. Default for random: 10."
        ),
    ] = None,
    n_subjects: Annotated[
        int | None,
        _ProtocolOption(
            "--people",
            metavar="N",
            help="Number of subjects to enroll, in protocols that enroll a subset.",
        ),
    ] = None,
    split: Annotated[
        str | None,
        _ProtocolOption(
            "--split",
            metavar="ROWS",
            help="Predefined split: the number of leading training rows, even, odd, or two "
            "slices such as 0::10,5::10.",
        ),
    ] = None,
    test: Annotated[
        str | None,
        _ProtocolOption(
            "--test",
            metavar="DATA",
            help="Test set: a second file or directory, or a variable of the same file.",
        ),
    ] = None,
    groups: Annotated[
        str | None,
        _ProtocolOption(
            "--groups",
            metavar="NAME",
            help="Variable, column or file that contains each sample's group, such as the "
            "specimen of replicates. No group is on both sides of a split.",
        ),
    ] = None,
    block_size: Annotated[
        int | None,
        _ProtocolOption(
            "--block", metavar="N", help="Side length of the blocks in pixels. Default: 10."
        ),
    ] = None,
    gap: Annotated[
        int | None,
        _ProtocolOption(
            "--gap",
            metavar="N",
            help="Distance in pixels between training and test data, for blocks. Default: the "
            "methods' spatial radius, at least 10.",
        ),
    ] = None,
    false_accept_rate: Annotated[
        float | None,
        _ProtocolOption(
            "--false-accept-rate",
            metavar="RATE",
            help="Target false accept rate, for strangers. Default: 0.01.",
        ),
    ] = None,
    seed: Annotated[
        int,
        _ProtocolOption("--seed", metavar="N", help="Random seed for splits, noise and methods."),
    ] = 0,
    corruption: Annotated[
        str | None,
        _CorruptionOption(
            "--corrupt",
            metavar="TYPE",
            help="Corruption of the queries: gaussian, salt-pepper, uniform (random pixels), "
            "block (of noise), black-block or picture-block.",
        ),
    ] = None,
    amount: Annotated[
        str | None,
        _CorruptionOption(
            "--amount",
            metavar="VALUES",
            help="Variance, fraction of pixels or fraction of the area. Multiple values define a "
            "sweep.",
        ),
    ] = None,
    corrupt_all: Annotated[
        bool, _CorruptionOption("--corrupt-all", help="Also corrupt the training samples.")
    ] = False,
    occluder_path: Annotated[
        Path | None,
        _CorruptionOption("--occluder", metavar="FILE", help="Occluding image, for picture-block."),
    ] = None,
    photos: Annotated[
        bool, _DataOption("--photos", help="Detect and align the face in each photograph.")
    ] = False,
    size: Annotated[
        str | None,
        _DataOption("--size", metavar="HxW", help="Resize images to height x width: 56x46."),
    ] = None,
    image_shape: Annotated[
        str | None, _DataOption("--image-shape", metavar="HxW", help="Shape of flattened images.")
    ] = None,
    names_from: Annotated[
        str | None,
        _DataOption(
            "--names-from",
            metavar="PART",
            help="Part of the path that is the label: folder, top, prefix, first or stem.",
        ),
    ] = None,
    samples: Annotated[
        str | None,
        _DataOption("--samples", metavar="NAME", help="Variable that contains the samples."),
    ] = None,
    labels: Annotated[
        str | None,
        _DataOption(
            "--labels", metavar="NAME", help="Variable, column or file that contains the labels."
        ),
    ] = None,
    test_labels: Annotated[
        str | None,
        _DataOption("--test-labels", metavar="NAME", help="Like --labels, for the test set."),
    ] = None,
    header: Annotated[
        int | None,
        _DataOption("--header", metavar="N", help="Number of header rows in a table; 0 for none."),
    ] = None,
    sample_axis: Annotated[
        int | None,
        _DataOption(
            "--sample-axis", metavar="AXIS", help="Axis that indexes the samples: 0 or -1."
        ),
    ] = None,
    cube: Annotated[
        str | None,
        _DataOption("--cube", metavar="NAME", help="Variable that contains a scene's cube."),
    ] = None,
    band_axis: Annotated[
        int | None,
        _DataOption("--band-axis", metavar="AXIS", help="Spectral axis of a scene's cube."),
    ] = None,
    unlabeled: Annotated[
        float | None,
        _DataOption("--unlabeled", metavar="VALUE", help="Value of a scene's unlabeled pixels."),
    ] = None,
    output_format: FormatOption = OutputFormat.TABLE,
    pivot: Annotated[
        bool,
        _ResultOption("--pivot", help="Tabulate methods by training size, with the best in bold."),
    ] = False,
    per_class: Annotated[
        bool,
        _ResultOption("--per-class", help="Tabulate classes by method, with the best in bold."),
    ] = False,
    metric: Annotated[
        str,
        _ResultOption(
            "--metric",
            metavar="NAME",
            help="Metric for --pivot and --plot: accuracy, average_accuracy, kappa or log_loss. "
            "The log loss is measured only if it is selected.",
        ),
    ] = "accuracy",
    baseline: Annotated[
        str | None,
        _ResultOption(
            "--baseline",
            metavar="METHOD",
            help="Test the significance of each method's difference from this one.",
        ),
    ] = None,
    plot_path: Annotated[
        Path | None,
        _ResultOption(
            "--plot", metavar="FILE", help="Plot the accuracy or, for strangers, the ROC curves."
        ),
    ] = None,
    confusion_path: Annotated[
        Path | None,
        _ResultOption("--confusion", metavar="FILE", help="Plot the confusion matrices."),
    ] = None,
    cmc_path: Annotated[
        Path | None,
        _ResultOption(
            "--cmc",
            metavar="FILE",
            help="Plot the cumulative match characteristic (rank-k) curves.",
        ),
    ] = None,
    max_rank: Annotated[
        int | None,
        _ResultOption(
            "--ranks", metavar="K", help="Maximum rank to record. Default with --cmc: 10."
        ),
    ] = None,
    n_jobs: Annotated[
        int | None,
        typer.Option(
            "--jobs", metavar="N", help="Number of parallel trials. Makes timings less accurate."
        ),
    ] = None,
    scheduler_address: Annotated[
        str | None,
        typer.Option("--scheduler", metavar="ADDRESS", help="Dask scheduler that runs the trials."),
    ] = None,
) -> None:
    """Compare methods on a labeled data set, photographs or a scene."""
    from fastrep._core.validation import check_choice
    from fastrep.evaluation import data_files, table_layouts
    from fastrep.evaluation.methods import DEFAULT_METHODS, list_applicable_methods, make_methods

    evaluation_options: dict[str, Any] = {
        "photos": photos,
        "protocol": protocol,
        "train": None if train is None else parse_train_sizes(train),
        "repeats": repeats,
        "people": n_subjects,
        "split": None if split is None else parse_split(split),
        "block": block_size,
        "gap": gap,
        "pca": None if pca is None else parse_counts(pca, "--pca"),
        "corruption": corruption,
        "amount": None if amount is None else parse_floats(amount, "--amount"),
        "corrupt_all": corrupt_all,
        "occluder": None if occluder_path is None else datasets.read_picture(occluder_path),
        "false_accept_rate": false_accept_rate,
        "ranks": max_rank or (_DEFAULT_CMC_RANKS if cmc_path else 0),
        "log_loss": metric == "log_loss",
        "random_state": seed,
        "n_jobs": n_jobs,
    }
    reader_options: dict[str, Any] = {
        "size": parse_size(size),
        "image_shape": parse_size(image_shape, "--image-shape"),
        "names_from": names_from,
        "samples": samples,
        "labels": labels,
        "test_labels": test_labels,
        "header": header,
        "sample_axis": sample_axis,
        "cube": cube,
        "band_axis": band_axis,
        "unlabeled": unlabeled,
    }
    check_choice("--metric", metric, table_layouts.METRICS)
    if pivot and per_class:
        raise ValueError("--pivot and --per-class are mutually exclusive.")
    input_paths = [data_path, test, occluder_path, labels, test_labels, groups]
    plot_paths = _collect_plot_paths(plot_path, cmc_path, confusion_path, input_paths)

    data_type = data_files.detect_data_type(data_path, photos=photos, **reader_options)
    if methods is None:
        methods = ",".join(DEFAULT_METHODS[data_type])
    method_specs = parse_methods(methods, lambda: list_applicable_methods(data_type))
    if not method_specs:
        raise ValueError("--methods is empty. Specify names such as src,crc, or all.")
    shared_parameters = parse_sweep_parameters(assignments or [])
    estimators, sweep = make_methods(method_specs, shared_parameters)
    evaluation_options["sweep"] = sweep
    if baseline is not None:
        # The baseline is a label, or a method in the syntax of --methods.
        is_label = baseline in method_specs
        evaluation_options["baseline"] = baseline if is_label else ",".join(parse_methods(baseline))

    with show_progress(), _connect_scheduler(scheduler_address):
        X, y, test_set, skipped_inputs, group_labels = data_files.load_data(
            data_path, test, data_type, estimators.values(), groups=groups, **reader_options
        )
        print_skipped(skipped_inputs)
        results = evaluation.evaluate(
            estimators,
            X,
            y,
            test=test_set,
            groups=group_labels,
            errors="record",
            **evaluation_options,
        )
    input_settings = {"data": data_path, "test": test, "occluder": occluder_path, **reader_options}
    # Sizes are recorded in their command-line syntax.
    input_settings |= {"size": size, "image_shape": image_shape, "groups from": groups}
    _record_input_settings(results, input_settings)

    for skipped_input in results.skipped:
        print_message(f"Skipped {skipped_input}")
    if any(record["accuracy"] is not None for record in results):
        # A full disk must not prevent the table, and a closed pipe must not prevent the plots.
        try:
            for plot_type, path in plot_paths.items():
                results.plot(path, plot_type, metric)
        finally:
            print(_format_results(results, output_format, metric, pivot=pivot, per_class=per_class))
    # `all` is not expanded here, so only explicitly named methods are required to have run.
    for error in results.gaps(required=parse_methods(methods)):
        print_message(error.format_options(format_flag))


def _collect_plot_paths(
    plot_path: Path | None,
    cmc_path: Path | None,
    confusion_path: Path | None,
    input_paths: list[Path | str | None],
) -> dict[str | None, Path]:
    """Validate the requested output paths, and return them by plot type (None for the default)."""
    paths = {None: plot_path, "cmc": cmc_path, "confusion": confusion_path}
    requested_paths = {plot_type: path for plot_type, path in paths.items() if path is not None}
    for path in requested_paths.values():
        evaluation.check_plot_path(path)
        check_output_path(path, filter(None, input_paths))
    check_distinct_outputs(requested_paths.values())
    return requested_paths


@contextmanager
def _connect_scheduler(address: str | None) -> Iterator[None]:
    """Route joblib's tasks to the Dask scheduler at `address`, unless it is None."""
    with ExitStack() as stack:
        if address is not None:
            stack.enter_context(import_optional("distributed", "dask").Client(address))
            stack.enter_context(import_optional("joblib", "dask").parallel_config(backend="dask"))
        yield


def _record_input_settings(
    results: "evaluation.Results", input_settings: Mapping[str, object]
) -> None:
    """Prepend the input settings that are not None, as strings, to each record's settings."""
    formatted_settings = {
        key: str(value) for key, value in input_settings.items() if value is not None
    }
    for record in results:
        record["settings"] = formatted_settings | record["settings"]


def _format_results(
    results: "evaluation.Results",
    output_format: OutputFormat,
    metric: str,
    *,
    pivot: bool,
    per_class: bool,
) -> str:
    if pivot:
        return results.pivot(output_format, metric)
    if per_class:
        return results.per_class(output_format)
    return results.format(output_format)
