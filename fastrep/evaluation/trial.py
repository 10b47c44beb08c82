"""A trial: one model, fitted and tested on one fold. It is the unit of work for joblib."""

import warnings
from contextlib import AbstractContextManager, nullcontext, suppress
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from joblib.parallel import get_active_backend, parallel_config
from scipy import sparse
from sklearn.base import clone

from fastrep import recognition
from fastrep._core.parallel import count_threads, limit_blas_threads
from fastrep._core.samples import join_rows, take_rows
from fastrep._core.typing import Booleans, Classifier, Floats, Indices, Labels, SampleTable
from fastrep.datasets.cube import convert_to_cube
from fastrep.evaluation.adapters import (
    JsonValue,
    SceneAdapter,
    SimilarityScoreAdapter,
    collect_tuned_parameters,
    compute_class_scores,
    convert_input,
    is_missing_images_error,
    is_native_classifier,
    iter_query_batches,
    set_generic_set,
)
from fastrep.evaluation.folds import Fold
from fastrep.exceptions import LookAlikeWarning, OptionError

if TYPE_CHECKING:
    from fastrep.scenes import SceneModel

#: The false accept rates at which every ROC curve is sampled, so that curves can be averaged.
ROC_FALSE_ACCEPT_RATES = np.append(0, np.geomspace(1e-3, 1, 61).round(5))

# As in scikit-learn's `log_loss`. It bounds the loss of one query at about 36.
_MIN_PROBABILITY = np.finfo(np.float64).eps

_N_WARM_UP_CLASSES = 10
_N_WARM_UP_GENERIC_CLASSES = 2
_N_WARM_UP_SAMPLES_PER_CLASS = 2
_N_WARM_UP_QUERIES = 4
_N_WARM_UP_IMPOSTORS = 2

# The combinations of estimator, sample format and protocol that this process has warmed up.
_warm_up_keys: set[tuple[object, ...]] = set()


class TrialOptions(NamedTuple):
    """What a trial measures beyond accuracy and time."""

    #: The last rank of the CMC curve, or 0 for no curve.
    n_ranks: int
    #: The target rate of an open-set trial, or None for a closed-set trial.
    false_accept_rate: float | None
    log_loss: bool = False


class TrialResult(NamedTuple):
    """The measurements of one trial. The last three fields are None for a closed-set trial."""

    #: One entry for each query that is not an impostor. A rejected query is not correct.
    is_correct: Booleans
    fit_time: float
    predict_time: float
    #: The best-scoring label of each query that is not correct.
    error_labels: Labels
    tuned_parameters: dict[str, JsonValue]
    cmc: Floats | None = None
    #: None if it was not requested, or the model has no `predict_proba`.
    log_loss: float | None = None
    #: One entry for each query that is not an impostor.
    is_accepted: Booleans | None = None
    false_accept_rate: float | None = None
    roc: Floats | None = None


def run_trial(estimator: Classifier, fold: Fold, options: TrialOptions) -> TrialResult | ValueError:
    """Fit and test a clone of the estimator. If it rejects the data, return the error."""
    with _select_local_backend(), warnings.catch_warnings():
        # scikit-learn suspects a regression target when classes have one or two samples.
        warnings.filterwarnings("ignore", "The number of unique classes is greater")
        _warm_up_estimator(estimator, fold, options.false_accept_rate)
        try:
            return _measure_model(clone(estimator), fold, options)
        except (ValueError, TypeError) as error:
            return _convert_error(error, estimator, fold)


def _select_local_backend() -> AbstractContextManager[object]:
    """Keep an estimator's own joblib calls off a Dask cluster, whose queue would be timed too."""
    backend, _ = get_active_backend()
    if "dask" in type(backend).__module__:
        return parallel_config(backend="threading", n_jobs=1)
    return nullcontext()


def _convert_error(error: Exception, model: Classifier, fold: Fold) -> ValueError:
    """Restate a model's error in the options of `evaluate`, since the user does not call the model.

    A TypeError is raised again unless the samples are sparse.
    """
    if isinstance(error, TypeError) and sparse.issparse(fold.X_train):
        return ValueError(f"The method failed on sparse samples: {error}")
    if not isinstance(error, ValueError):
        raise error
    if isinstance(error, OptionError) and "strangers" in error.options:
        return OptionError(
            "The gallery is too small to estimate a threshold. Increase people=.", "people"
        )
    if len(fold.X_train.shape) == 2 and is_missing_images_error(error, model):
        return OptionError(
            "The method needs images, but the samples are vectors. If they are flattened images, "
            "load them with image_shape= and leave pca= out.",
            "image_shape",
            "pca",
        )
    return error


def _measure_model(model: Classifier, fold: Fold, options: TrialOptions) -> TrialResult:
    if options.false_accept_rate is None:
        return _measure_closed_set(model, fold, options)
    return _measure_open_set(model, fold, options.n_ranks, options.false_accept_rate)


def _measure_closed_set(model: Classifier, fold: Fold, options: TrialOptions) -> TrialResult:
    classifier: Classifier | SceneAdapter
    if fold.cube is None:
        classifier = model
        X_train = convert_input(model, fold.X_train)
        X_test = convert_input(model, fold.X_test)
    else:
        classifier = SceneAdapter(cast("SceneModel", model), fold.cube)
        X_train = fold.X_train
        X_test = fold.X_test
    if fold.y_unenrolled is not None and len(fold.y_unenrolled):
        set_generic_set(model, X_train, fold.y_train, fold.X_unenrolled, fold.y_unenrolled)

    fit_start = perf_counter()
    classifier.fit(X_train, fold.y_train)
    fit_end = perf_counter()
    y_pred = np.ravel(classifier.predict(X_test))
    predict_end = perf_counter()

    cmc = _compute_cmc(model, fold, y_pred, options.n_ranks) if options.n_ranks else None
    log_loss = None
    if options.log_loss and hasattr(classifier, "predict_proba"):
        log_loss = _compute_log_loss(model, X_test, fold.y_test)
    is_correct = y_pred == fold.y_test
    return TrialResult(
        is_correct=is_correct,
        fit_time=fit_end - fit_start,
        predict_time=predict_end - fit_end,
        error_labels=y_pred[~is_correct],
        tuned_parameters=collect_tuned_parameters(model),
        cmc=cmc,
        log_loss=log_loss,
    )


def _measure_open_set(
    model: Classifier, fold: Fold, n_ranks: int, false_accept_rate: float
) -> TrialResult:
    """Enroll the training samples in an `OpenSet`, and query it with mated probes and impostors."""
    X_train = convert_input(model, fold.X_train)
    probes = convert_input(model, join_rows(fold.X_test, fold.X_unenrolled))
    is_native = is_native_classifier(model)
    has_similarity_scores = is_native or hasattr(model, "score_samples")
    adapter = None if has_similarity_scores else SimilarityScoreAdapter(model)
    open_set = recognition.OpenSet(
        model if adapter is None else adapter,
        false_accept_rate=false_accept_rate,
        unknown_label=None,
    )

    fit_start = perf_counter()
    min_threshold = -np.inf
    if adapter is not None:
        # Margins can differ widely even if no sample is mislabeled.
        warnings.filterwarnings("ignore", category=LookAlikeWarning)
        min_threshold = adapter.estimate_min_threshold(X_train, fold.y_train, false_accept_rate)
    open_set.fit(X_train, fold.y_train)
    fit_end = perf_counter()
    if is_native:
        identification = open_set.identify(probes, 1)
        best_labels = identification.candidates[:, 0]
        scores = identification.scores
        is_accepted = identification.accepted
        predict_end = perf_counter()
    else:
        best_labels = open_set.estimator_.predict(probes)
        is_accepted = open_set.accepts(probes)
        predict_end = perf_counter()
        scores = open_set.score_samples(probes)
        is_accepted &= scores > min_threshold

    fitted_model = open_set.estimator_
    if isinstance(fitted_model, SimilarityScoreAdapter):
        fitted_model = fitted_model.estimator_
    mated = slice(len(fold.y_test))
    impostors = slice(len(fold.y_test), None)
    y_pred = best_labels[mated]
    is_rank_one = y_pred == fold.y_test
    is_correct = is_rank_one & is_accepted[mated]
    return TrialResult(
        is_correct=is_correct,
        fit_time=fit_end - fit_start,
        predict_time=predict_end - fit_end,
        error_labels=y_pred[~is_correct],
        tuned_parameters=collect_tuned_parameters(fitted_model),
        cmc=_compute_cmc(fitted_model, fold, y_pred, n_ranks) if n_ranks else None,
        is_accepted=is_accepted[mated],
        false_accept_rate=float(is_accepted[impostors].mean()),
        roc=_compute_roc(scores[mated], is_rank_one, scores[impostors]),
    )


def _compute_cmc(model: Classifier, fold: Fold, y_pred: Labels, n_ranks: int) -> Floats:
    """Return the cumulative match characteristic: the identification rates up to `n_ranks`."""
    X_test = convert_input(model, fold.X_test)
    true_classes = _find_class_indices(fold.y_test, model.classes_)
    predicted_classes = _find_class_indices(y_pred, model.classes_)
    ranks = np.empty(len(true_classes), np.intp)
    for batch in iter_query_batches(model, X_test):
        scores = compute_class_scores(model, take_rows(X_test, batch), fold.y_train, n_ranks)
        ranks[batch] = _rank_true_classes(scores, true_classes[batch], predicted_classes[batch])
    rank_counts = np.bincount(ranks[true_classes >= 0], minlength=len(model.classes_))
    return rank_counts[:n_ranks].cumsum() / len(true_classes)


def _compute_log_loss(model: Any, X_test: SampleTable, y_test: Labels) -> float:
    """Return the mean negative log probability of the true classes."""
    true_classes = _find_class_indices(y_test, model.classes_)
    true_probabilities = np.empty(len(y_test))
    for batch in iter_query_batches(model, X_test):
        probabilities = np.asarray(model.predict_proba(take_rows(X_test, batch)))
        true_probabilities[batch] = probabilities[np.arange(len(batch)), true_classes[batch]]
    true_probabilities[true_classes < 0] = 0  # These classes have no training samples.
    if np.isnan(true_probabilities).any():
        raise ValueError("predict_proba returned NaN, so the log loss is undefined.")
    return float(np.log(1 / true_probabilities.clip(_MIN_PROBABILITY, 1)).mean())


def _find_class_indices(labels: Labels, classes: Labels) -> Indices:
    """Return the index of each label in `classes`, or -1 if it is absent."""
    index_by_label = {label: index for index, label in enumerate(classes.tolist())}
    return np.array([index_by_label.get(label, -1) for label in labels.tolist()])


def _rank_true_classes(
    scores: Floats, true_classes: Indices, predicted_classes: Indices
) -> Indices:
    """Return the zero-based rank of each query's true class. A tie goes to the lower index."""
    query_indices = np.arange(len(true_classes))
    scores = np.nan_to_num(np.asarray(scores, np.float64), nan=-np.inf)
    # The prediction ranks first, even if the model's votes and scores disagree.
    has_prediction = predicted_classes >= 0
    scores[query_indices[has_prediction], predicted_classes[has_prediction]] = np.inf
    true_scores = scores[query_indices, true_classes, None]
    has_lower_index = np.arange(scores.shape[1]) < true_classes[:, None]
    wins_tie = (scores == true_scores) & has_lower_index
    return ((scores > true_scores) | wins_tie).sum(axis=1)


def _compute_roc(mated_scores: Floats, is_rank_one: Booleans, impostor_scores: Floats) -> Floats:
    """Return the detection and identification rate at each of `ROC_FALSE_ACCEPT_RATES`."""
    descending_scores = np.sort(impostor_scores)[::-1]
    candidate_thresholds = np.append(descending_scores, -np.inf)
    # The offset keeps a product that is an integer from being rounded down.
    n_false_accepts = np.floor(ROC_FALSE_ACCEPT_RATES * len(impostor_scores) + 1e-9).astype(int)
    thresholds = candidate_thresholds[n_false_accepts]
    n_identified = (mated_scores[is_rank_one] > thresholds[:, None]).sum(axis=1)
    return n_identified / len(mated_scores)


def _warm_up_estimator(estimator: Classifier, fold: Fold, false_accept_rate: float | None) -> None:
    """Run a tiny trial, once per process, so that no import or compilation is timed."""
    X_train = fold.X_train
    sample_format = (type(X_train), getattr(X_train, "dtype", None), len(X_train.shape))
    key = (repr(estimator), sample_format, false_accept_rate is None)
    if key in _warm_up_keys:
        return
    small_fold = _subsample_fold(fold)
    options = TrialOptions(n_ranks=0, false_accept_rate=false_accept_rate)
    # The timed trial reports any error that the subsampling did not cause.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        _measure_model(clone(estimator), small_fold, options)
    with limit_blas_threads():  # This locates the BLAS libraries, which small calls skip.
        count_threads(-1)
    _warm_up_keys.add(key)


def _subsample_fold(fold: Fold) -> Fold:
    """Return a fold of a few samples in the same format."""
    train_indices = _subsample_classes(fold.y_train, _N_WARM_UP_CLASSES)
    X_train = take_rows(fold.X_train, train_indices)
    y_train = fold.y_train[train_indices]
    if fold.cube is not None:
        # The training pixels form a scene of one column, and are also its queries.
        cube = convert_to_cube(fold.cube[tuple(X_train.T)][:, None])
        positions = np.zeros((len(y_train), 2), np.intp)
        positions[:, 0] = np.arange(len(y_train))
        return Fold(positions, y_train, positions, y_train, positions[:0], None, cube)

    test_indices = np.arange(min(len(fold.y_test), _N_WARM_UP_QUERIES))
    if fold.y_unenrolled is None:
        unenrolled_indices = np.arange(min(fold.X_unenrolled.shape[0], _N_WARM_UP_IMPOSTORS))
        y_unenrolled = None
    else:
        unenrolled_indices = _subsample_classes(fold.y_unenrolled, _N_WARM_UP_GENERIC_CLASSES)
        y_unenrolled = fold.y_unenrolled[unenrolled_indices]
    return Fold(
        X_train=X_train,
        y_train=y_train,
        X_test=take_rows(fold.X_test, test_indices),
        y_test=fold.y_test[test_indices],
        X_unenrolled=take_rows(fold.X_unenrolled, unenrolled_indices),
        y_unenrolled=y_unenrolled,
    )


def _subsample_classes(y: Labels, n_classes: int) -> Indices:
    """Return the indices of the first few samples of each of the first `n_classes` classes."""
    indices_by_class = [
        np.flatnonzero(y == label)[:_N_WARM_UP_SAMPLES_PER_CLASS]
        for label in np.unique(y)[:n_classes]
    ]
    return np.concatenate([np.empty(0, np.intp), *indices_by_class])
