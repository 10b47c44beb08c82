"""Statistics over the repeats of a trial: accuracies, kappa, confusion counts and a paired test."""

from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np

from fastrep._core.typing import Floats, Indices, Labels
from fastrep.evaluation.adapters import JsonValue
from fastrep.evaluation.splits import Split, compute_natural_order
from fastrep.evaluation.trial import ROC_FALSE_ACCEPT_RATES, TrialResult

#: The predicted class, in ``confusion``, of a query that is rejected or given an unknown label.
REJECTED_CLASS_NAME = "(no answer)"


class Measurements(TypedDict):
    """The measured entries of a record. `Results` documents them."""

    accuracy: float | None
    std: float | None
    average_accuracy: float | None
    average_accuracy_std: float | None
    kappa: float | None
    kappa_std: float | None
    fit_time: float
    predict_time: float
    runs: list[float]
    class_accuracy: dict[str, float]
    confusion: dict[str, dict[str, int]]
    log_loss: NotRequired[float | None]
    log_loss_std: NotRequired[float | None]
    fitted: NotRequired[dict[str, list[JsonValue]]]
    cmc: NotRequired[list[float]]
    false_accepts: NotRequired[float]
    roc: NotRequired[dict[str, list[float]]]


class ClassEncoder:
    """Maps labels to class indices in natural order. One further index stands for a rejection.

    Attributes
    ----------
    class_names : list of str
        The name of each index: from `display_names` if that leaves them distinct.
    true_classes : ndarray of shape (n_samples,)
        The class index of each label in `y`.
    """

    def __init__(self, y: Labels, display_names: Mapping[Any, str] | None) -> None:
        self._sorted_labels = np.unique(y)
        self._rejected_index = len(self._sorted_labels)
        natural_order = compute_natural_order(self._sorted_labels)
        self._natural_indices = np.argsort(natural_order)
        labels = self._sorted_labels[natural_order].tolist()
        names = [str((display_names or {}).get(label, label)) for label in labels]
        if len(set(names)) < len(names):
            names = [str(label) for label in labels]
        self.class_names = [*names, REJECTED_CLASS_NAME]
        self.true_classes = self._encode_labels(y)

    def encode_predictions(self, true_classes: Indices, result: TrialResult) -> Indices:
        """Return the predicted class index of each of a trial's queries."""
        predicted_classes = true_classes.copy()
        predicted_classes[~result.is_correct] = self._encode_labels(result.error_labels)
        if result.is_accepted is not None:
            predicted_classes[~result.is_accepted] = self._rejected_index
        return predicted_classes

    def _encode_labels(self, labels: Labels) -> Indices:
        last_index = len(self._sorted_labels) - 1
        sorted_indices = np.searchsorted(self._sorted_labels, labels).clip(max=last_index)
        is_known = self._sorted_labels[sorted_indices] == labels
        return np.where(is_known, self._natural_indices[sorted_indices], self._rejected_index)


def summarize_trials(
    splits: Sequence[Split], results: Sequence[TrialResult], encoder: ClassEncoder
) -> Measurements:
    """Aggregate the results of one method over the repeats of one condition."""
    class_names = encoder.class_names
    true_by_repeat = [encoder.true_classes[split.test_indices] for split in splits]
    predicted_by_repeat = []
    recalls_by_repeat = []
    kappas = []
    for true_classes, result in zip(true_by_repeat, results, strict=True):
        predicted_classes = encoder.encode_predictions(true_classes, result)
        recalls, kappa = _compute_agreement(true_classes, predicted_classes, len(class_names))
        predicted_by_repeat.append(predicted_classes)
        recalls_by_repeat.append(recalls)
        if kappa is not None:
            kappas.append(kappa)
    recall_table = np.array(recalls_by_repeat)
    accuracies = [float(result.is_correct.mean()) for result in results]
    average_accuracies = np.nanmean(recall_table, axis=1)

    measurements = Measurements(
        accuracy=_compute_mean(accuracies),
        std=_compute_std(accuracies),
        average_accuracy=_compute_mean(average_accuracies),
        average_accuracy_std=_compute_std(average_accuracies),
        kappa=_compute_mean(kappas),
        kappa_std=_compute_std(kappas),
        fit_time=float(np.mean([result.fit_time for result in results])),
        predict_time=float(np.mean([result.predict_time for result in results])),
        runs=accuracies,
        class_accuracy=_compute_class_accuracies(recall_table, class_names),
        confusion=_count_confusions(
            np.concatenate(true_by_repeat), np.concatenate(predicted_by_repeat), class_names
        ),
    )
    _add_optional_measurements(measurements, results)
    return measurements


def _add_optional_measurements(measurements: Measurements, results: Sequence[TrialResult]) -> None:
    """Add the log loss, the tuned parameters and the CMC and ROC curves, if trials have them."""
    log_losses = [result.log_loss for result in results if result.log_loss is not None]
    if len(log_losses) == len(results):
        measurements["log_loss"] = _compute_mean(log_losses)
        measurements["log_loss_std"] = _compute_std(log_losses)
    tuned_names = dict.fromkeys(name for result in results for name in result.tuned_parameters)
    if tuned_names:
        measurements["fitted"] = {
            name: [result.tuned_parameters.get(name) for result in results] for name in tuned_names
        }
    cmc_curves = [result.cmc for result in results if result.cmc is not None]
    if cmc_curves:
        # A split whose training set lacks a class has a shorter curve.
        n_ranks = min(map(len, cmc_curves))
        measurements["cmc"] = np.mean([curve[:n_ranks] for curve in cmc_curves], axis=0).tolist()
    roc_curves = [result.roc for result in results if result.roc is not None]
    if roc_curves:
        false_accept_rates = np.array([result.false_accept_rate for result in results])
        measurements["false_accepts"] = float(false_accept_rates.mean())
        measurements["roc"] = {
            "false_accepts": ROC_FALSE_ACCEPT_RATES.tolist(),
            "accuracy": np.mean(roc_curves, axis=0).tolist(),
        }


def _compute_mean(values: Sequence[float] | Floats) -> float | None:
    return float(np.mean(values)) if len(values) else None


def _compute_std(values: Sequence[float] | Floats) -> float | None:
    """Return the sample standard deviation, or None for fewer than two values."""
    return float(np.std(values, ddof=1)) if len(values) > 1 else None


def _compute_agreement(
    true_classes: Indices, predicted_classes: Indices, n_classes: int
) -> tuple[Floats, float | None]:
    """Return each class's recall, NaN if it has no query, and Cohen's kappa, None if undefined."""
    n_queries = len(true_classes)
    correct_classes = true_classes[true_classes == predicted_classes]
    true_fractions = np.bincount(true_classes, minlength=n_classes) / n_queries
    predicted_fractions = np.bincount(predicted_classes, minlength=n_classes) / n_queries
    correct_fractions = np.bincount(correct_classes, minlength=n_classes) / n_queries
    recalls = np.full(n_classes, np.nan)
    np.divide(correct_fractions, true_fractions, out=recalls, where=true_fractions > 0)
    chance_agreement = true_fractions @ predicted_fractions
    if chance_agreement >= 1:
        return recalls, None
    return recalls, (correct_fractions.sum() - chance_agreement) / (1 - chance_agreement)


def _compute_class_accuracies(recall_table: Floats, class_names: list[str]) -> dict[str, float]:
    """Average (n_repeats, n_classes) recalls, for the classes that have a query in any repeat."""
    tested_classes = np.flatnonzero(~np.isnan(recall_table).all(axis=0))
    mean_recalls = np.nanmean(recall_table[:, tested_classes], axis=0).tolist()
    return {
        class_names[class_index]: recall
        for class_index, recall in zip(tested_classes, mean_recalls, strict=True)
    }


def _count_confusions(
    true_classes: Indices, predicted_classes: Indices, class_names: list[str]
) -> dict[str, dict[str, int]]:
    """Return the nonzero entries of the confusion matrix, whose full size is quadratic."""
    n_classes = len(class_names)
    flat_indices = true_classes * n_classes + predicted_classes
    unique_indices, counts = np.unique(flat_indices, return_counts=True)
    confusion: dict[str, dict[str, int]] = {}
    for flat_index, count in zip(unique_indices.tolist(), counts.tolist(), strict=True):
        true_class, predicted_class = divmod(flat_index, n_classes)
        row = confusion.setdefault(class_names[true_class], {})
        row[class_names[predicted_class]] = count
    return confusion


def compute_paired_p_value(
    splits: Sequence[Split],
    results: Sequence[TrialResult],
    baseline_results: Sequence[TrialResult],
    group_ids: Indices | None = None,
) -> float:
    """Return the two-sided p-value of an exact paired permutation test over the samples.

    Repeats reuse the same samples and are not independent. So each sample's differences in
    correctness are summed over the repeats, and the test flips the sign of that sum. On one split
    this is McNemar's exact test. With `group_ids`, the sums are over each group of samples.
    """
    from scipy import signal, stats

    test_indices = np.concatenate([split.test_indices for split in splits])
    query_differences = _stack_correctness(results) - _stack_correctness(baseline_results)
    unit_indices = test_indices if group_ids is None else group_ids[test_indices]
    differences = np.bincount(unit_indices, query_differences).astype(np.intp)
    magnitudes, counts = np.unique(abs(differences[differences != 0]), return_counts=True)
    # The null distribution of the sum of the positive differences: a convolution of one scaled
    # binomial distribution for each magnitude.
    null_pmf = np.ones(1)
    for magnitude, count in zip(magnitudes, counts, strict=True):
        scaled_binomial_pmf = np.zeros(magnitude * count + 1)
        scaled_binomial_pmf[::magnitude] = stats.binom.pmf(np.arange(count + 1), count, 0.5)
        null_pmf = signal.convolve(null_pmf, scaled_binomial_pmf).clip(0)
    positive_sum = differences[differences > 0].sum()
    negative_sum = -differences[differences < 0].sum()
    statistic = min(positive_sum, negative_sum)
    tail_probability = float(null_pmf[: statistic + 1].sum())
    return min(2 * tail_probability, 1.0)


def _stack_correctness(results: Sequence[TrialResult]) -> Floats:
    """Return 1 for each correct query and 0 for each other, over all repeats."""
    return np.concatenate([result.is_correct for result in results]).astype(np.float64)
