"""Fixed experiments: the reproduction of published accuracies, and a demonstration on digits."""

import warnings
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypedDict

from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Bunch

from fastrep._core.progress import track_progress
from fastrep._core.typing import StrPath
from fastrep.datasets import load_dataset
from fastrep.evaluation.methods import DEFAULT_METHODS, make_method
from fastrep.evaluation.results import Results
from fastrep.evaluation.runner import evaluate
from fastrep.evaluation.table_layouts import Record


class Reproduction(TypedDict):
    """A published accuracy and the measured one. `reproduce` documents the keys."""

    source: str
    data: str
    method: str
    parameters: str
    train: int
    published: float
    ours: float | None
    verdict: str


class _FaceDataset(NamedTuple):
    name: str
    relative_path: str
    image_size: tuple[int, int]


class _Experiment(NamedTuple):
    """A paper's results for one method, with the first images of each subject for training."""

    source: str
    dataset: _FaceDataset
    method: str
    parameters: Mapping[str, object]
    #: Accuracies in percent, by the number of training images per subject.
    accuracies: dict[int, float]
    #: The known reason why a measured accuracy differs.
    caveat: str = ""


def _convert_error_rates(error_rates: list[float], *, first_train_size: int) -> dict[int, float]:
    """Convert error rates in percent, for consecutive training sizes, to accuracies."""
    return {
        train_size: round(100 - error_rate, 2)
        for train_size, error_rate in enumerate(error_rates, start=first_train_size)
    }


_ORL = _FaceDataset("ORL 56x46", "orl_56x46.mat", (56, 46))
_ORL_SMALL = _FaceDataset("ORL 30x30", "orl", (30, 30))
_FERET = _FaceDataset("FERET 40x40", "feret", (40, 40))

# The papers' parameters, where fastrep's defaults are tuned automatically. The defaults of the
# fusion classifiers are already the papers' parameters.
_SRC_PARAMETERS = {"alpha": 0.01}
_CRC_PARAMETERS = {"alpha": 0.01, "rule": "residual"}
_LRC_PARAMETERS = {"alpha": 0.01, "max_rank": None}

_EXPERIMENTS = (
    _Experiment(
        "Zhang 2014",
        _ORL,
        "globallocalrc",
        {"weight": 0.6},
        _convert_error_rates([8.33], first_train_size=4),
    ),
    _Experiment(
        "Zhang 2014",
        _ORL,
        "crc",
        _CRC_PARAMETERS,
        _convert_error_rates([10.83], first_train_size=4),
    ),
    _Experiment(
        "Zhang 2014",
        _ORL,
        "lrc",
        _LRC_PARAMETERS | {"alpha": 0},
        _convert_error_rates([13.75], first_train_size=4),
    ),
    _Experiment(
        "Zhang 2014",
        _ORL,
        "innc",
        {"alpha": 0.01},
        _convert_error_rates([17.50], first_train_size=4),
    ),
    _Experiment(
        "Zhang 2014",
        _FERET,
        "globallocalrc",
        {"weight": 0.5},
        _convert_error_rates([15.00], first_train_size=6),
    ),
    _Experiment(
        "Zeng 2016",
        _ORL,
        "src",
        {**_SRC_PARAMETERS, "coder": "fista"},
        _convert_error_rates([26.94, 17.5, 15.36, 11.67, 11.5, 7.5, 5.83, 7.5], first_train_size=1),
    ),
    _Experiment(
        "Zeng 2016",
        _ORL,
        "crc",
        _CRC_PARAMETERS,
        _convert_error_rates(
            [31.94, 16.56, 13.93, 10.83, 11.5, 8.12, 8.33, 10], first_train_size=1
        ),
    ),
    _Experiment(
        "Zeng 2016",
        _ORL,
        "wascrc",
        {"sparse_weight": 4, "coder": "fista"},
        _convert_error_rates([26.67, 12.81, 12.5, 10, 8.5, 6.25, 7.5, 6.25], first_train_size=1),
    ),
    _Experiment("Xu 2017", _ORL, "dsrm", {}, {2: 86.88, 3: 89.64, 4: 94.17, 5: 94.50, 6: 95.00}),
    _Experiment(
        "Ke 2019", _ORL_SMALL, "groupedsrc", {"n_candidates": 20, "coder": "ridge"}, {4: 92.50}
    ),
    _Experiment(
        "Ke 2019", _ORL, "src", _SRC_PARAMETERS, {4: 90.00}, caveat="the paper's solver is unknown"
    ),
    _Experiment("Ke 2019", _ORL, "lrc", _LRC_PARAMETERS, {4: 85.00}),
    _Experiment("Ke 2019", _ORL, "crc", _CRC_PARAMETERS, {4: 89.17}),
)


def compare_on_digits() -> Results:
    """Compare the main classifiers with the nearest neighbor on scikit-learn's bundled digits."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    methods = DEFAULT_METHODS["samples"]
    return evaluate(methods, digits.images, digits.target, protocol="random", train=[1, 3, 10])


def reproduce(folder: StrPath) -> list[Reproduction]:
    """Rerun the experiments of the source papers, and compare with their published accuracies.

    Each experiment uses the paper's parameters, and trains on the first images of each subject.

    Parameters
    ----------
    folder : str or path-like
        A directory with at least one of ``orl_56x46.mat``, ``orl/`` and ``feret/`` (200 subjects
        with 7 images each).

    Returns
    -------
    rows : list of dict
        One dict for each published accuracy, with these keys:

        ``source``, ``data``, ``method``, ``parameters``, ``train``
            The paper, the data set, the method, its parameters as text, and the number of
            training images per subject.
        ``published``, ``ours``
            The published and the measured accuracy, from 0 to 1. ``ours`` is None if the data set
            is missing.
        ``verdict``
            "matches", the difference as a number of images, or the reason why it was not run.

    Raises
    ------
    FileNotFoundError
        If `folder` does not exist.
    ValueError
        If `folder` contains none of the data sets.
    """
    directory = Path(folder)
    paths = dict.fromkeys(experiment.dataset.relative_path for experiment in _EXPERIMENTS)
    if not any((directory / path).exists() for path in paths):
        directory.stat()  # Raises FileNotFoundError if the directory itself is missing.
        raise ValueError(f"{directory} contains none of the papers' data sets: {', '.join(paths)}.")

    @cache
    def load_faces(dataset: _FaceDataset) -> Bunch | None:
        path = directory / dataset.relative_path
        return load_dataset(path, size=dataset.image_size) if path.exists() else None

    rows: list[Reproduction] = []
    with track_progress("Reproducing", len(_EXPERIMENTS)) as advance_progress:
        for experiment in _EXPERIMENTS:
            rows += _run_experiment(experiment, load_faces(experiment.dataset))
            advance_progress(1)
    return rows


def _run_experiment(experiment: _Experiment, faces: Bunch | None) -> Iterator[Reproduction]:
    """Yield one row for each training size. `faces` is None if the data set is missing."""
    records_by_train_size = {}
    if faces is not None:
        methods = {experiment.method: make_method(experiment.method, **experiment.parameters)}
        train_sizes = list(experiment.accuracies)
        with warnings.catch_warnings():
            # FISTA's early stopping is part of the published method.
            warnings.filterwarnings("ignore", ".*FISTA's relative duality gap", ConvergenceWarning)
            results = evaluate(methods, faces.data, faces.target, train=train_sizes)
        records_by_train_size = {record["train"]: record for record in results}
    parameters = " ".join(f"{key}={value}" for key, value in experiment.parameters.items())
    for train_size, published_percentage in experiment.accuracies.items():
        record = records_by_train_size.get(train_size)
        published_accuracy = published_percentage / 100
        yield {
            "source": experiment.source,
            "data": experiment.dataset.name,
            "method": experiment.method,
            "parameters": parameters,
            "train": train_size,
            "published": round(published_accuracy, 4),
            "ours": None if record is None else record["accuracy"],
            "verdict": _format_verdict(experiment, published_accuracy, record),
        }


def _format_verdict(
    experiment: _Experiment, published_accuracy: float, record: Record | None
) -> str:
    """State the difference from the published accuracy as a number of test images."""
    if record is None:
        return f"not run: {experiment.dataset.relative_path} is missing"
    difference = round((record["accuracy"] - published_accuracy) * record["queries"])
    if difference == 0:
        return "matches"
    noun = "picture" if abs(difference) == 1 else "pictures"
    direction = "better" if difference > 0 else "worse"
    verdict = f"differs: {abs(difference)} {noun} {direction}"
    return f"{verdict}; {experiment.caveat}" if experiment.caveat else verdict
