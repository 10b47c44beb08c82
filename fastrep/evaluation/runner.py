"""`evaluate`: runs each method on the same splits, and collects the trials into records."""

import warnings
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import sklearn
from numpy.typing import ArrayLike
from sklearn.utils.parallel import Parallel, delayed

from fastrep import __version__
from fastrep._core.progress import track_progress
from fastrep._core.typing import Indices, Labels
from fastrep._core.validation import check_choice, check_flag, check_number
from fastrep.evaluation.adapters import clone_with_seed, convert_to_json, is_scene_model
from fastrep.evaluation.data_views import DataInput, Dataset, DataView, TestInput, prepare_dataset
from fastrep.evaluation.folds import Condition, ConditionGrid, check_grid
from fastrep.evaluation.methods import Methods, Variant, make_variants, resolve_methods
from fastrep.evaluation.metrics import (
    ClassEncoder,
    Measurements,
    compute_paired_p_value,
    summarize_trials,
)
from fastrep.evaluation.protocols import SplitOptions, split_dataset
from fastrep.evaluation.results import Results, add_error_prefix
from fastrep.evaluation.splits import ExplicitSplit, Split
from fastrep.evaluation.trial import TrialOptions, TrialResult, run_trial

_DEFAULT_FALSE_ACCEPT_RATE = 0.01
# The keys that are None in the record of a method that failed.
_MEASUREMENT_KEYS = (
    "accuracy",
    "std",
    "average_accuracy",
    "kappa",
    "fit_time",
    "predict_time",
    "runs",
)
# Every key that a record may have, other than its swept parameters.
_RESERVED_KEYS = frozenset(
    [
        "method",
        *Condition.__annotations__,
        "queries",
        *Measurements.__annotations__,
        "p_value",
        "error",
        "settings",
    ]
)

# The outcome of each repeat, by variant index and condition.
_TrialOutcomes = Mapping[tuple[int, Condition], Sequence[TrialResult | ValueError]]


class _ViewGroup(NamedTuple):
    """A view of the samples, and the indices of the variants that receive it."""

    view: DataView
    variant_indices: list[int]


def evaluate(
    estimators: Methods,
    X: DataInput,
    y: ArrayLike | None = None,
    *,
    test: TestInput | None = None,
    groups: ArrayLike | None = None,
    photos: bool = False,
    sweep: Mapping[str, Iterable[object]] | None = None,
    protocol: str | None = None,
    train: float | Sequence[float] | None = None,
    repeats: int | None = None,
    people: int | None = None,
    split: ExplicitSplit | None = None,
    block: int | None = None,
    gap: int | None = None,
    pca: int | Sequence[int] | None = None,
    corruption: str | None = None,
    amount: float | Sequence[float] | None = None,
    corrupt_all: bool = False,
    occluder: ArrayLike | None = None,
    false_accept_rate: float | None = None,
    ranks: int = 0,
    log_loss: bool = False,
    baseline: str | None = None,
    errors: str = "raise",
    random_state: int = 0,
    n_jobs: int | None = None,
) -> Results:
    """Compare classifiers on the same splits of one data set.

    Parameters
    ----------
    estimators : classifier, str, list of those, or mapping of name to those
        Any scikit-learn classifiers, or names for `make_method`. They are cloned. Images are
        flattened for the classifiers that do not accept them.
    X : array-like, sparse matrix, DataFrame or Bunch
        Vectors of shape (n_samples, n_features), images of shape (n_samples, height, width), or a
        scene's cube of shape (height, width, n_bands). Without `y`, the result of `load_dataset`
        or `load_scene`. A Pipeline receives a DataFrame unchanged, unless `pca` or `corruption`
        converts it to an array.
    y : array-like of shape (n_samples,) or (height, width), optional
        Class labels, or a scene's label map with 0 for unlabeled pixels. Classes are taken in
        natural order (s2 before s10), and the samples of each in row order. Of a scene,
        `SceneClassifier` and `JSRC` receive the cube, and other methods single pixels.
    test : tuple of (samples, labels), Bunch or array-like of shape (height, width), optional
        A fixed test set: for a scene, a second label map. All of `X` is used for training, unless
        `train` or `protocol` selects a subset.
    groups : array-like of shape (n_samples,) or (height, width), optional
        The group of each sample or pixel, such as the specimen of replicate measurements. No split
        has a group on both sides. A cross-validator receives the groups, numbered by first
        occurrence, and an explicit `split` that separates one is rejected. The other protocols
        take the `train` samples of each class from its first groups (for "random", in a random
        order), leave the rest of those groups out, and test on the other groups. It does not apply
        with `test` or "blocks".
    photos : bool, default=False
        Whether `X` lists photographs, as paths or arrays. Methods receive face embeddings or, if
        they need images, aligned grayscale crops. `Results.skipped` lists the photographs without
        one clear face.
    sweep : mapping of str to list, optional
        Parameter values, such as ``{"alpha": [0.01, 0.1], "crc.rule": ["residual", "ratio"]}``.
        Each method runs with every combination of the parameters that it has.
    protocol : {"first", "random", "single", "strangers", "blocks", "split"}, optional
        How the samples are split. The default is "first", or "random" for a scene. It is "split"
        if `split` is given, or `test` without `train`, and "blocks" if `block` or `gap` is.

        - "first" trains on each class's first `train` samples, and tests on the rest.
        - "random" trains on a seeded draw from each class, and tests on the rest.
        - "single" enrolls one sample of each of the first `people` classes. The other classes are
          the generic set of each estimator whose ``generic`` parameter is None.
        - "strangers" enrolls the first `people` classes in an `OpenSet`, and adds the other
          classes to the queries as impostors. A classifier without ``score_samples`` is scored by
          its nearest distance, its margin, or the difference between its two best class scores.
        - "blocks" draws a scene's training pixels from as few random squares as contain them, and
          tests on the other squares.
        - "split" uses `split` or `test`.
    train : int, float or sequence of those, optional
        Training samples per class, or a fraction of each class, which is rounded and at least one
        sample. The default is 0.1 for a scene, and otherwise half of the smallest class and at
        most 5.
    repeats : int, optional
        The number of runs to average. Each run draws a new split for "random" and "blocks"
        (default 10), rotates the classes by up to 13 positions for "strangers" (default 3) and
        "single" (default 1), and draws new corruption for every protocol.
    people : int, optional
        The number of classes to enroll. The default is about 80 % for "single" and 60 % for
        "strangers".
    split : int, {"even", "odd"}, tuple, list of tuples or cross-validator, optional
        An explicit split. An int trains on that many first rows, and "even" or "odd" on every
        second row. A tuple is (training rows, test rows), each as indices, a mask or a slice.
    block : int, optional
        For "blocks", the side of the squares in pixels. The default is 10.
    gap : int, optional
        For "blocks", the Chebyshev distance from a training pixel within which no query lies. The
        default is the methods' largest ``reach``, and at least 10. A small class may be left
        without queries; the records' settings give the number of classes that had some.
    pca : int or sequence of int, optional
        The numbers of principal components to project onto. PCA is fitted without the queries,
        and the projection does not subtract the mean.
    corruption : str, optional
        A `kind` of `corrupt`, which is applied to the queries.
    amount : float or sequence of float, optional
        The amounts of corruption. See `corrupt`.
    corrupt_all : bool, default=False
        Whether to corrupt the training samples too.
    occluder : array-like of shape (occluder_height, occluder_width), optional
        The occluding image for "picture-block".
    false_accept_rate : float, optional
        For "strangers", the target rate of `OpenSet`. The default is 0.01.
    ranks : int, default=0
        If positive, record the cumulative match characteristic (CMC) up to this rank, in a second
        pass that is not timed.
    log_loss : bool, default=False
        Whether to record the log loss of each method that has ``predict_proba``, in a second pass
        that is not timed. It does not apply to "strangers".
    baseline : str, optional
        The name of the method to test the others against, by an exact paired permutation test.
    errors : {"raise", "record"}, default="raise"
        With "record", a method that raises ValueError gets a record with ``accuracy`` None and
        the message in ``error``.
    random_state : int, default=0
        The seed of the splits, of the corruption, and of each estimator whose ``random_state`` is
        None.
    n_jobs : int, optional
        The number of trials that joblib runs concurrently. Under
        ``parallel_config(backend="dask")`` they run on the cluster. The default is one, which
        leaves every core to the method being timed.

    Returns
    -------
    results : Results
        A list with one dict for each method and condition, and with the methods ``format``,
        ``pivot``, ``per_class`` and ``plot``.

    Raises
    ------
    ValueError
        If an option is invalid or does not apply to the data or the protocol, or if a method
        rejects the data and `errors` is "raise".

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from fastrep import CRC, evaluate
    >>> X, y = load_digits(return_X_y=True)
    >>> methods = {"CRC": CRC(alpha=0.1), "NN": "nn"}
    >>> results = evaluate(methods, X, y, protocol="random", train=[2, 10], repeats=3)
    >>> [(record["method"], record["train"]) for record in results]
    [('CRC', 2), ('NN', 2), ('CRC', 10), ('NN', 10)]
    >>> results[-1]["accuracy"] > 0.85
    True
    """
    check_number("random_state", random_state, integer=True)
    check_number("ranks", ranks, integer=True)
    check_flag("log_loss", log_loss)
    if log_loss and protocol == "strangers":
        raise ValueError("log_loss does not apply to the protocol 'strangers'.")
    check_choice("errors", errors, ("raise", "record"))
    variants = [
        variant._replace(model=clone_with_seed(variant.model, random_state))
        for variant in make_variants(resolve_methods(estimators), sweep)
    ]
    _check_swept_names(variants)
    distinct_names = dict.fromkeys(variant.name for variant in variants)
    check_choice("baseline", baseline, [None, *distinct_names])
    if corruption is None and (amount is not None or corrupt_all or occluder is not None):
        raise ValueError("amount, corrupt_all and occluder apply only if corruption is set.")
    false_accept_rate = _resolve_false_accept_rate(false_accept_rate, protocol)

    keep_data_frames = pca is None and corruption is None
    dataset = prepare_dataset(
        X, y, test, groups=groups, photos=photos, keep_data_frames=keep_data_frames
    )
    view_groups = _group_by_view(dataset, variants)
    train_sizes = _list_distinct_values("train", train)
    split_options = SplitOptions(protocol, train_sizes, repeats, people, split, block, gap)
    models = [variant.model for variant in variants]
    splits, split_settings = split_dataset(dataset, split_options, models, random_state)
    grid = ConditionGrid(
        splits=splits,
        corruption=corruption,
        amounts=_list_distinct_values("amount", amount) or [None],
        corrupt_all=corrupt_all,
        occluder=occluder,
        pca_dimensions=_list_distinct_values("pca", pca),
        seed=random_state,
    )
    _check_repeats(repeats, split_options.resolve_protocol(dataset), corruption)
    grid = check_grid(grid, dataset, [group.view for group in view_groups], ranks)

    trial_options = TrialOptions(ranks, false_accept_rate, log_loss)
    outcomes = _run_trials(variants, view_groups, grid, dataset.y, trial_options, errors, n_jobs)
    settings = {
        "shape": "x".join(map(str, dataset.shape)),
        "photos": photos or None,
        "skipped": len(dataset.skipped) if photos and dataset.skipped else None,
        **split_settings,
        "corruption": corruption,
        "corrupt_all": corrupt_all or None,
        "false_accept_rate": false_accept_rate,
        "baseline": baseline,
        "seed": int(random_state),
        "fastrep": __version__,
        "scikit-learn": sklearn.__version__,
    }
    settings = {key: value for key, value in settings.items() if value is not None}
    splits_by_condition = grid.group_splits()
    return _build_results(
        variants, splits_by_condition, outcomes, dataset, baseline, settings, has_log_loss=log_loss
    )


def _check_swept_names(variants: Sequence[Variant]) -> None:
    """Reject a swept parameter that would overwrite an entry of the records, or be overwritten."""
    for variant in variants:
        for key in variant.swept_values:
            if key in _RESERVED_KEYS:
                raise ValueError(
                    f"Cannot sweep {key!r}: the records use that key for another value. Pass one "
                    "method for each of its values instead."
                )


def _resolve_false_accept_rate(rate: float | None, protocol: str | None) -> float | None:
    """Return the validated rate or its default for "strangers", and None for other protocols."""
    if protocol != "strangers":
        if rate is not None:
            raise ValueError("false_accept_rate applies only to the protocol 'strangers'.")
        return None
    if rate is None:
        return _DEFAULT_FALSE_ACCEPT_RATE
    check_number("false_accept_rate", rate, 0, 1, exclude_minimum=True)
    return rate


def _check_repeats(repeats: int | None, protocol: str, corruption: str | None) -> None:
    """Reject repeats that would be identical."""
    if protocol in ("first", "split") and corruption is None and repeats not in (None, 1):
        raise ValueError(
            f"The protocol {protocol!r} is deterministic, so repeats={repeats} would give "
            "identical runs. Use 'random'."
        )


def _list_distinct_values(name: str, values: float | Sequence[float] | None) -> list[Any] | None:
    """Convert the option `name`, a scalar or a sequence, to a list of distinct Python scalars."""
    if values is None:
        return None
    # The object dtype keeps integer counts from being converted to floats beside fractions.
    items = np.ravel(np.array(values, object))
    distinct_values = list(dict.fromkeys(np.asarray(item).item() for item in items))
    if not distinct_values:
        raise ValueError(f"{name} is empty.")
    return distinct_values


def _group_by_view(dataset: Dataset, variants: Sequence[Variant]) -> list[_ViewGroup]:
    """Group the variants that receive the same view, so that they share each fold."""
    groups: dict[int, _ViewGroup] = {}
    for variant_index, variant in enumerate(variants):
        if is_scene_model(variant.model) and dataset.data_type != "scene":
            raise ValueError(f"{variant.name} needs a scene: a cube with a label map.")
        view = dataset.get_view(variant.model)
        group = groups.setdefault(id(view), _ViewGroup(view, []))
        group.variant_indices.append(variant_index)
    return list(groups.values())


def _run_trials(
    variants: Sequence[Variant],
    view_groups: Sequence[_ViewGroup],
    grid: ConditionGrid,
    y: Labels,
    options: TrialOptions,
    errors: str,
    n_jobs: int | None,
) -> _TrialOutcomes:
    """Run every variant on every fold through joblib, which returns outcomes in task order."""
    pending_keys: deque[tuple[int, Condition]] = deque()

    def iter_tasks() -> Iterator[object]:
        for view, variant_indices in view_groups:
            for condition, fold in grid.iter_folds(view, y):
                for variant_index in variant_indices:
                    pending_keys.append((variant_index, condition))
                    yield delayed(run_trial)(variants[variant_index].model, fold, options)

    outcomes = defaultdict(list)
    n_folds = sum(len(splits) for splits in grid.group_splits().values())
    n_trials = len(variants) * n_folds
    # Trials change the warning filters, and on threads could restore each other's.
    with track_progress("Evaluating", n_trials) as advance_progress, warnings.catch_warnings():
        # Each task carries its samples, so that Dask can rerun it if its worker dies.
        warnings.filterwarnings("ignore", "Sending large graph")
        for outcome in Parallel(n_jobs, return_as="generator")(iter_tasks()):
            variant_index, condition = pending_keys.popleft()
            if isinstance(outcome, ValueError) and errors == "raise":
                prefix = f"{variants[variant_index].name}, with train {condition.train}"
                raise add_error_prefix(prefix, outcome) from outcome
            outcomes[variant_index, condition].append(outcome)
            advance_progress(1)
    return dict(outcomes)


def _build_results(
    variants: Sequence[Variant],
    splits_by_condition: Mapping[Condition, Sequence[Split]],
    outcomes: _TrialOutcomes,
    dataset: Dataset,
    baseline: str | None,
    settings: Mapping[str, object],
    *,
    has_log_loss: bool,
) -> Results:
    """Make one record for each condition and variant."""
    encoder = ClassEncoder(dataset.y, dataset.class_names)
    variant_settings = [_describe_variant(variant) for variant in variants]
    results = Results()
    results.skipped = list(dataset.skipped)
    for condition, splits in splits_by_condition.items():
        query_counts = [len(split.test_indices) + len(split.impostor_indices) for split in splits]
        n_queries = round(np.mean(query_counts))
        for variant_index, variant in enumerate(variants):
            record = _create_record(variant, condition, n_queries)
            trials, failures = _partition_outcomes(outcomes[variant_index, condition])
            if failures:
                record.update(dict.fromkeys(_MEASUREMENT_KEYS), error=str(failures[0]))
                results.errors.setdefault(variant.name, failures[0])
            else:
                record.update(summarize_trials(splits, trials, encoder))
                if baseline is not None:
                    baseline_index = _find_baseline(variant, variants, baseline)
                    baseline_outcomes = (
                        [] if baseline_index is None else outcomes[baseline_index, condition]
                    )
                    record["p_value"] = _compare_with_baseline(
                        splits, trials, baseline_outcomes, dataset.group_ids
                    )
            if has_log_loss:
                record.setdefault("log_loss", None)
                record.setdefault("log_loss_std", None)
            record["settings"] = {**settings, **variant_settings[variant_index]}
            results.append(record)
    return results


def _create_record(variant: Variant, condition: Condition, n_queries: int) -> dict[str, object]:
    """Return a record with the entries that identify it, and no measurements."""
    record: dict[str, object] = {"method": variant.name}
    record |= {key: convert_to_json(value) for key, value in variant.swept_values.items()}
    record |= {key: value for key, value in condition._asdict().items() if value is not None}
    record["queries"] = n_queries
    return record


def _describe_variant(variant: Variant) -> dict[str, object]:
    """Return the entries of ``settings`` that describe the estimator, as JSON values."""
    parameters = variant.model.get_params()
    description: dict[str, object] = {
        "estimator": convert_to_json(variant.model),
        "parameters": {key: convert_to_json(value) for key, value in parameters.items()},
    }
    if variant.swept_values:
        description["swept"] = list(variant.swept_values)
    return description


def _partition_outcomes(
    outcomes: Sequence[TrialResult | ValueError],
) -> tuple[list[TrialResult], list[ValueError]]:
    trials = [outcome for outcome in outcomes if isinstance(outcome, TrialResult)]
    failures = [outcome for outcome in outcomes if not isinstance(outcome, TrialResult)]
    return trials, failures


def _find_baseline(variant: Variant, variants: Sequence[Variant], baseline: str) -> int | None:
    """Return the index of the baseline's variant at the same point of the sweep, if any.

    The baseline is not compared with itself.
    """
    for index, candidate in enumerate(variants):
        has_same_values = all(
            key in variant.swept_values and variant.swept_values[key] == value
            for key, value in candidate.swept_values.items()
        )
        if has_same_values and candidate.name == baseline and variant.name != baseline:
            return index
    return None


def _compare_with_baseline(
    splits: Sequence[Split],
    trials: Sequence[TrialResult],
    baseline_outcomes: Sequence[TrialResult | ValueError],
    group_ids: Indices | None,
) -> float | None:
    """Return the paired test's p-value, or None if the baseline is absent or failed in a repeat."""
    baseline_trials, baseline_failures = _partition_outcomes(baseline_outcomes)
    if baseline_failures or not baseline_trials:
        return None
    return compute_paired_p_value(splits, trials, baseline_trials, group_ids)
