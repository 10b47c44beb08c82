"""Loading of the data arguments of `evaluate` from files and directories."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Bunch

from fastrep import datasets
from fastrep._core.typing import Estimator, Labels
from fastrep.datasets.array_io import ARRAY_SUFFIXES
from fastrep.datasets.label_files import LabelFile
from fastrep.datasets.table_cells import parse_numbers
from fastrep.datasets.table_formats import list_parquet_files
from fastrep.evaluation.adapters import get_first_step
from fastrep.evaluation.data_views import DataInput, DataType, TestInput
from fastrep.evaluation.groups import check_groups_apply
from fastrep.exceptions import OptionError

_CUBE_OPTIONS = {"cube", "band_axis", "unlabeled"}
_LAYOUT_OPTIONS = {"samples", "sample_axis", "header"}
_SAMPLE_OPTIONS = _LAYOUT_OPTIONS | {"image_shape"}
_LABEL_OPTIONS = {"labels", "test_labels"}


class LoadedData(NamedTuple):
    """The arguments `X`, `y`, `test` and `groups` of `evaluate`, and the skipped inputs."""

    X: DataInput
    y: ArrayLike | None = None
    test: TestInput | None = None
    skipped: tuple[str, ...] = ()
    groups: ArrayLike | None = None


def detect_data_type(path: Path, *, photos: bool, **options: Any) -> DataType:
    """Infer the type of the data at `path` from the loader `options` and the file's contents."""
    if photos:
        return "photographs"
    option_names = {name for name, value in options.items() if value is not None}
    has_sample_options = bool(option_names & _SAMPLE_OPTIONS)
    if not has_sample_options and datasets.holds_scene(path, options.get("labels")):
        return "scene"
    return "scene" if option_names & _CUBE_OPTIONS else "samples"


def load_data(
    path: Path,
    test: str | None,
    data_type: str,
    models: Iterable[Estimator],
    *,
    groups: str | None = None,
    **options: Any,
) -> LoadedData:
    """Load data of `data_type`, passing the `options` that are not None to its loader.

    If one of the `models` is a Pipeline, a table with column names is loaded as a data frame.
    `groups` names a column, a variable or a file, as the option ``labels`` does.
    """
    options = {name: value for name, value in options.items() if value is not None}
    if data_type == "photographs":
        _check_option_names(options, {"names_from"}, "photographs")
        return _list_photographs(path, test, groups, options)
    if data_type == "scene":
        _check_option_names(options, _CUBE_OPTIONS | _LABEL_OPTIONS, "a scene")
        if test is not None and "test_labels" in options:
            raise OptionError(
                "A scene is tested on its own cube, so test= and test_labels= both name the test "
                "map. Specify one of them.",
                "test",
                "test_labels",
            )
        test_labels = options.pop("test_labels", test)
        return _load_scene(path, test_labels, groups, options)
    has_pipeline = any(get_first_step(model) is not None for model in models)
    return _load_samples(path, test, groups, options, as_data_frame=has_pipeline)


def _check_option_names(
    options: dict[str, Any], allowed_names: set[str], data_description: str
) -> None:
    for name in options.keys() - allowed_names:
        raise OptionError(f"{name}= does not apply to {data_description}.", name)


def _load_samples(
    path: Path,
    test: str | None,
    groups: str | None,
    options: dict[str, Any],
    *,
    as_data_frame: bool,
) -> LoadedData:
    train_set, test_set = datasets.load_split(path, test, **options)
    group_labels = None
    if groups is not None:
        check_groups_apply(has_test_set=test_set is not None)
        group_labels = _extract_groups(path, train_set, groups, options)
    subsets = [train_set] if test_set is None else [train_set, test_set]
    if as_data_frame and train_set.feature_names is not None and train_set.data.ndim == 2:
        import pandas

        for subset in subsets:
            subset.data = pandas.DataFrame(subset.data, columns=train_set.feature_names)
    skipped = dict.fromkeys(name for subset in subsets for name in subset.skipped)
    return LoadedData(train_set.data, train_set.target, test_set, tuple(skipped), group_labels)


def _extract_groups(path: Path, dataset: Bunch, source: str, options: dict[str, Any]) -> Labels:
    """Read each sample's group. A table's column of groups is removed from `dataset`."""
    if path.is_dir() and not list_parquet_files(path):
        return _read_group_file(source, dataset.files)
    # The shape options would fail if the column of labels is read as a feature.
    layout_options = {name: options[name] for name in options.keys() & _LAYOUT_OPTIONS}
    with _add_groups_to_errors():
        groups = datasets.read_samples(path, labels=source, **layout_options).target
    assert groups is not None
    if np.array_equal(groups, dataset.target):
        raise OptionError(
            "groups= equals the labels, so no class could be on both sides of a split. If the "
            "labels are elsewhere, select them with labels=.",
            "groups",
            "labels",
        )
    used_names = (f"column {source}", f"variable {source}")
    dataset.skipped = [name for name in dataset.skipped if name not in used_names]
    is_column = path.suffix.lower() not in ARRAY_SUFFIXES and not Path(source).is_file()
    if is_column and dataset.data.ndim == 2 and len(groups) == len(dataset.data):
        _remove_group_column(dataset, groups)
    return groups


def _remove_group_column(dataset: Bunch, groups: Labels) -> None:
    """Remove the feature that equals `groups`, if the table's reader took them for one."""
    float_dtype = np.promote_types(dataset.data.dtype, np.float32)
    numbers = parse_numbers(groups.astype(str).tolist()).astype(float_dtype)
    is_feature = (dataset.data != numbers[:, None]).any(axis=0)
    dataset.data = dataset.data.compress(is_feature, axis=1)
    if dataset.feature_names is not None:
        dataset.feature_names = list(compress(dataset.feature_names, is_feature))


def _read_group_file(source: str, sample_files: list[str]) -> Labels:
    with _add_groups_to_errors():
        if not Path(source).is_file():
            raise ValueError(f"a directory needs a file of groups, and there is no {source!r:.80}")
        return LabelFile(Path(source)).match_samples(len(sample_files), sample_files)


@contextmanager
def _add_groups_to_errors() -> Iterator[None]:
    """Name the option `groups` in the errors of a label reader."""
    try:
        yield
    except ValueError as error:
        message = str(error).replace("labels=", "groups=")
        raise OptionError(f"groups=: {message}", "groups", *getattr(error, "options", ())) from None


def _list_photographs(
    path: Path, test: str | None, groups: str | None, options: dict[str, Any]
) -> LoadedData:
    """List the image files and their labels. `evaluate` reads the files."""
    if test is not None:
        directories = [path, Path(test)]
    elif (path / "train").is_dir() and (path / "test").is_dir():
        directories = [path / "train", path / "test"]
    else:
        directories = [path]
    for directory in directories:
        if directory.is_file():
            raise OptionError(f"photos= needs a directory, but {directory} is a file.", "photos")
    listings = [datasets.name_pictures([directory], **options) for directory in directories]
    train_listing = listings[0]
    test_set = (listings[1].files, listings[1].labels) if len(listings) > 1 else None
    skipped = tuple(name for listing in listings for name in listing.skipped)
    group_labels = None if groups is None else _read_group_file(groups, train_listing.files)
    return LoadedData(train_listing.files, train_listing.labels, test_set, skipped, group_labels)


def _load_scene(
    path: Path, test_labels: str | None, groups: str | None, options: dict[str, Any]
) -> LoadedData:
    scene = datasets.load_scene(path, **options)
    if scene.labels is None:
        raise OptionError(f"{path} has no label map. Specify its file with labels=.", "labels")

    def load_map(source: str | None) -> ArrayLike | None:
        map_options: dict[str, Any] = options | {"labels": source}
        return datasets.load_scene(path, **map_options).labels if source else None

    with _add_groups_to_errors():
        group_map = load_map(groups)
    return LoadedData(scene, test=load_map(test_labels), groups=group_map)
