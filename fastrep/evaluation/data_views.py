"""The data set of an evaluation, and the view of its samples that each method receives."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import clone

from fastrep import datasets
from fastrep._core.labels import check_labels, join_labels
from fastrep._core.samples import join_rows
from fastrep._core.typing import (
    Booleans,
    Estimator,
    Floats,
    Indices,
    Labels,
    SampleInput,
    SampleMatrix,
    SampleTable,
    StrPath,
)
from fastrep._core.validation import (
    NUMERIC_KINDS,
    check_finite,
    check_samples,
    convert_to_pandas,
)
from fastrep.datasets.annotated_arrays import get_class_keys, renumber_labels
from fastrep.datasets.cube import (
    Cube,
    CubeInput,
    convert_to_cube,
    find_empty_bands,
    get_source_cube,
)
from fastrep.evaluation.adapters import (
    convert_input,
    get_first_step,
    is_data_frame,
    is_missing_images_error,
    is_scene_model,
)
from fastrep.evaluation.groups import check_groups_apply, encode_groups
from fastrep.exceptions import OptionError

DataType = Literal["samples", "photographs", "scene"]
Photographs = Iterable[StrPath | NDArray[Any]]
#: The `X` of `evaluate`. A mapping is the result of `load_dataset` or `load_scene`.
DataInput = SampleInput | Photographs | Mapping[str, Any]
#: The `test` of `evaluate`: samples and labels, the result of `load_dataset`, or a label map.
TestInput = tuple[SampleInput | Photographs, ArrayLike] | Mapping[str, Any] | ArrayLike

_PIXELS_PER_BATCH = 50_000
_MAX_LOADED_CUBE_BYTES = 256 << 20
_N_DRY_RUN_SAMPLES = 4


class DataView(NamedTuple):
    """One row of `samples` for each label. With a `cube`, the rows are pixel positions in it."""

    samples: SampleTable
    cube: Cube | None = None


@dataclass(frozen=True)
class Dataset:
    """The labels of a data set, and a function that returns each method's view of the samples."""

    data_type: DataType
    y: Labels
    #: The shape of the input, for the records' settings.
    shape: tuple[int, ...]
    get_view: Callable[[Estimator], DataView]
    #: The number of trailing rows that form a fixed test set.
    n_test: int = 0
    #: For a scene, the (row, column) of each labeled pixel.
    positions: Indices | None = None
    class_names: Mapping[Any, str] | None = None
    #: Descriptions of the inputs that were excluded.
    skipped: tuple[str, ...] = ()
    #: Each sample's group, numbered from 0.
    group_ids: Indices | None = None


def prepare_dataset(
    X: DataInput,
    y: ArrayLike | None,
    test: TestInput | None,
    *,
    groups: ArrayLike | None,
    photos: bool,
    keep_data_frames: bool,
) -> Dataset:
    """Validate the data arguments of `evaluate`, and append the test set to the samples."""
    if groups is not None:
        check_groups_apply(has_test_set=test is not None)
    data: Any = X  # Its type follows from `photos` and from the shape of `y`.
    if y is None and isinstance(X, Mapping):
        if "cube" in X:
            return prepare_scene(X["cube"], X.get("labels"), test, X.get("class_names"), groups)
        data = X["data"]
        y = X["target"]
    if photos:
        return _prepare_photographs(data, y, test, groups)
    if _is_scene(data, y):
        return prepare_scene(data, y, test, groups=groups)
    return _prepare_samples(data, y, test, groups, keep_data_frames)


def _unpack_test_set(test: TestInput) -> tuple[Any, Any]:
    """Return the samples and the labels of `test`, neither of them validated."""
    if isinstance(test, Mapping) and "target" in test:
        return test["data"], test["target"]
    if isinstance(test, tuple | list) and len(test) == 2 and np.ndim(test[1]):
        return test[0], test[1]
    raise ValueError("test must be a pair (samples, labels).")


def _prepare_samples(
    X: SampleInput,
    y: ArrayLike | None,
    test: TestInput | None,
    groups: ArrayLike | None,
    keep_data_frames: bool,
) -> Dataset:
    """Prepare vectors or images.

    With `keep_data_frames`, a Pipeline receives a data frame unchanged, including text and missing
    values. All other methods receive finite numbers.
    """
    samples = convert_to_pandas(X) if is_data_frame(X) else _check_numeric_samples(X)
    labels = check_labels(y, samples.shape[0])
    n_test = 0
    if test is not None:
        X_test, y_test = _unpack_test_set(test)
        samples = _append_test_samples(samples, X_test)
        n_test = len(y_test)
        test_labels = check_labels(y_test, samples.shape[0] - len(labels))
        labels = join_labels(labels, test_labels)
    original_view = DataView(samples)

    @cache
    def get_numeric_view() -> DataView:
        return DataView(_check_numeric_samples(samples))

    def get_view(model: Estimator) -> DataView:
        if not is_data_frame(samples):
            return original_view
        if keep_data_frames and get_first_step(model) is not None:
            return original_view
        return get_numeric_view()

    group_ids = None if groups is None else encode_groups(groups, labels.shape)
    return Dataset("samples", labels, samples.shape, get_view, n_test, group_ids=group_ids)


def _check_numeric_samples(X: SampleInput, name: str = "X") -> SampleMatrix:
    """Return finite numbers, as an array or a CSR matrix."""
    if sparse.issparse(X):
        return _check_sparse_samples(check_samples(X, name, sparse=True), name)
    samples = check_samples(X, name)
    check_finite(samples, name)
    return samples


def _check_sparse_samples(X: sparse.csr_array, name: str) -> sparse.csr_array:
    """Reject NaN and infinity, and convert the indices to int32 if they fit."""
    is_finite = np.isfinite(X.data)
    if not is_finite.all():
        row_index = np.searchsorted(X.indptr, is_finite.argmin(), "right") - 1
        raise ValueError(f"{name} contains NaN or infinity in row {row_index}.")
    if max(X.nnz, *X.shape) > np.iinfo(np.int32).max:
        return X
    # scikit-learn's SVM and trees reject 64-bit indices.
    indices = X.indices.astype(np.int32, copy=False)
    indptr = X.indptr.astype(np.int32, copy=False)
    return sparse.csr_array((X.data, indices, indptr), X.shape)


def _append_test_samples(X_train: SampleTable, X_test: SampleTable) -> SampleTable:
    if is_data_frame(X_train) and is_data_frame(X_test):
        if list(X_train.columns) != list(X_test.columns):
            raise ValueError("test must have the columns of X, in the same order.")
    else:
        X_train = _check_numeric_samples(X_train)
        X_test = _check_numeric_samples(X_test, "test")
    if X_train.shape[1:] != X_test.shape[1:]:
        raise ValueError(
            f"The test samples have shape {X_test.shape[1:]}, "
            f"but the training samples have shape {X_train.shape[1:]}."
        )
    return join_rows(X_train, convert_to_pandas(X_test))


def _prepare_photographs(
    photographs: Photographs, y: ArrayLike | None, test: TestInput | None, groups: ArrayLike | None
) -> Dataset:
    """Detect and embed each face once. Methods that reject vectors receive the aligned crops."""
    from fastrep.faces import read_faces

    all_photographs = list(photographs)
    n_train = len(all_photographs)
    labels = check_labels(y, n_train)
    group_ids = None if groups is None else encode_groups(groups, labels.shape)
    if test is not None:
        test_photographs, y_test = _unpack_test_set(test)
        all_photographs += list(test_photographs)
        test_labels = check_labels(y_test, len(all_photographs) - n_train)
        labels = join_labels(labels, test_labels)

    faces = read_faces(all_photographs)
    usable_indices = np.asarray(faces.kept, np.intp)
    n_test = int((usable_indices >= n_train).sum())
    has_training_faces = n_test < len(usable_indices)
    if not has_training_faces or (test is not None and n_test == 0):
        subset = "test photograph" if has_training_faces else "photograph"
        raise OptionError(
            f"No {subset} shows one clear face. For cropped faces, omit photos= instead.", "photos"
        )
    labels = labels[usable_indices]
    embedding_view = DataView(faces.embeddings)
    crop_view = DataView(faces.crops)

    def get_view(model: Estimator) -> DataView:
        vectors = embedding_view.samples[:_N_DRY_RUN_SAMPLES]
        return crop_view if _rejects_vectors(model, vectors) else embedding_view

    skipped = tuple(faces.skipped)
    group_ids = None if group_ids is None else group_ids[usable_indices]
    return Dataset(
        "photographs", labels, labels.shape, get_view, n_test, skipped=skipped, group_ids=group_ids
    )


def _rejects_vectors(model: Estimator, vectors: Floats) -> bool:
    """Test whether the model needs images, by fitting a clone to a few vectors."""
    try:
        with warnings.catch_warnings(action="ignore"):
            estimator = clone(getattr(model, "estimator", None) or model)
            dummy_labels = np.arange(len(vectors)) % 2
            estimator.fit(convert_input(estimator, vectors), dummy_labels)
    except Exception as error:  # The trial reports any other error.
        return is_missing_images_error(error, model)
    return False


def _is_scene(X: object, y: ArrayLike | None) -> bool:
    """Distinguish a cube with a label map from images with a column of labels."""
    if y is None:
        return get_source_cube(X) is not None
    is_three_dimensional = len(getattr(X, "shape", ())) == 3
    return is_three_dimensional and np.ndim(y) == 2 and np.shape(y)[1] > 1


def prepare_scene(
    cube: CubeInput,
    label_map: ArrayLike | None,
    test_map: TestInput | None = None,
    class_names: Mapping[Any, str] | None = None,
    groups: ArrayLike | None = None,
) -> Dataset:
    """Make a sample of each labeled pixel that has data. The pixels of `test_map` come last."""
    if label_map is None:
        raise ValueError("The scene has no label map. Specify one with labels= of load_scene.")
    input_cube = _load_cube(cube)
    test_map = renumber_labels(test_map, get_class_keys(label_map))
    test_keys = get_class_keys(test_map)
    if test_keys is not None and class_names:
        class_names = {**test_keys.keys_by_label, **class_names}
    label_maps = [np.asarray(labels) for labels in (label_map, test_map) if labels is not None]
    _check_label_maps(label_maps, input_cube.shape[:2])
    positions = np.concatenate([np.argwhere(labels) for labels in label_maps])
    if len(positions) == 0:
        raise ValueError("The label map has no labeled pixel.")
    pixel_labels = np.concatenate([labels[labels != 0] for labels in label_maps])
    y = check_labels(pixel_labels).astype(np.int64)

    is_empty_band = find_empty_bands(input_cube)
    used_cube = input_cube[..., ~is_empty_band]
    has_data = _mask_pixels_with_data(used_cube, positions)
    n_train_pixels = np.count_nonzero(label_maps[0])
    n_test = int(has_data[n_train_pixels:].sum())
    if n_test == has_data.sum() or (test_map is not None and n_test == 0):
        raise ValueError("The label map has no labeled pixel with data.")
    positions = positions[has_data]
    cube_view = DataView(positions, used_cube)
    group_ids = None
    if groups is not None:
        group_ids = encode_groups(groups, input_cube.shape[:2])[tuple(positions.T)]

    @cache
    def get_pixel_view() -> DataView:
        spectra = np.asarray(used_cube.read_pixels(*positions.T))
        calibration = used_cube.calibration
        return DataView(spectra if calibration is None else calibration.convert_values(spectra))

    def get_view(model: Estimator) -> DataView:
        return cube_view if is_scene_model(model) else get_pixel_view()

    skipped = _describe_skipped(int((~has_data).sum()), "labelled pixel")
    skipped += _describe_skipped(int(is_empty_band.sum()), "band")
    return Dataset(
        "scene",
        y[has_data],
        input_cube.shape,
        get_view,
        n_test,
        positions,
        class_names,
        skipped,
        group_ids,
    )


def _load_cube(array: CubeInput) -> Cube:
    """Return a cube that worker processes can read. A small file is decoded once for all trials."""
    cube = get_source_cube(array)
    if cube is not None:
        n_file_bytes = cube.nbytes // cube.shape[2] * cube.schema.n_bands
        return cube.load_pixels() if n_file_bytes <= _MAX_LOADED_CUBE_BYTES else cube
    values = np.asanyarray(array)
    if values.ndim != 3 or not values.size:
        raise ValueError(f"A cube must have shape (height, width, n_bands), not {values.shape}.")
    return convert_to_cube(values)


def _check_label_maps(label_maps: list[NDArray[Any]], shape: tuple[int, ...]) -> None:
    """Require numeric maps of the cube's height and width, with disjoint labeled pixels."""
    for label_map in label_maps:
        if label_map.shape != shape or label_map.dtype.kind not in NUMERIC_KINDS:
            raise ValueError(f"A label map must hold a number for each of {shape} pixels.")
    if len(label_maps) < 2:
        return
    n_overlapping = np.logical_and(*label_maps).sum()
    if n_overlapping:
        raise ValueError(
            f"{n_overlapping} pixels are labeled in both the training map and the test map."
        )


def _mask_pixels_with_data(cube: Cube, positions: Indices) -> Booleans:
    n_batches = len(positions) // _PIXELS_PER_BATCH + 1
    batches = np.array_split(positions, n_batches)
    return np.concatenate([datasets.has_data(cube.read_pixels(*batch.T)) for batch in batches])


def _describe_skipped(count: int, noun: str) -> tuple[str, ...]:
    if count == 0:
        return ()
    return (f"{count} {noun}{'' if count == 1 else 's'} (no data)",)
