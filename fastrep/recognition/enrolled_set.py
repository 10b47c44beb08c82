"""A classifier together with its enrolled samples, their labels and their metadata."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NotRequired, Protocol, Self, TypedDict, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone
from sklearn.utils import Bunch

from fastrep._core.labels import (
    check_labels,
    find_class_indices,
    get_remaining_rows,
    join_labels,
    replace_label,
)
from fastrep._core.samples import copy_rows, count_rows, join_rows, take_rows
from fastrep._core.state import take_snapshot
from fastrep._core.typing import Floats, Indices, Labels, SampleInput, SampleTable
from fastrep._core.validation import check_samples
from fastrep.classifiers import RepresentationClassifier
from fastrep.classifiers.meta_estimators import get_final_estimator, transform_for_final_estimator
from fastrep.recognition.validation import ScoringClassifier

#: Metadata by name, with one value for each sample.
SampleNotes = Mapping[str, Sequence[Any]]


@runtime_checkable
class SupportsRank(Protocol):
    """A classifier that ranks classes by residual, and scores the queries in the same pass."""

    def rank(self, X: SampleInput, k: int, /) -> Bunch: ...


@runtime_checkable
class SupportsFixedParameters(Protocol):
    """A classifier that tunes parameters when it is fitted, and reports the selected values."""

    def fixed_parameters(self) -> dict[str, Any]: ...


class EnrolledSetState(TypedDict):
    """The saved form of an `EnrolledSet`. The keys are part of the model file format."""

    estimator: ScoringClassifier
    sample_notes: dict[str, list[Any]]
    # A native classifier saves these two itself.
    samples: NotRequired[SampleTable]
    labels: NotRequired[Labels]


@dataclass(frozen=True)
class EnrolledSet:
    """The gallery of an `OpenSet`. Each change returns a new instance.

    A native classifier, one that derives from `RepresentationClassifier`, stores its own samples
    and is updated in place, so change only the result of `copy_with_parameters` or
    `copy_for_calibration`. Any other estimator, including a Pipeline, is cloned and refitted.
    """

    estimator: ScoringClassifier
    samples: SampleTable = field(default_factory=lambda: np.empty(0))
    labels: Labels = field(default_factory=lambda: np.empty(0))
    sample_notes: dict[str, list[Any]] = field(default_factory=dict)

    @property
    def is_native(self) -> bool:
        return isinstance(self.estimator, RepresentationClassifier)

    @property
    def n_features(self) -> int:
        if isinstance(self.estimator, RepresentationClassifier):
            return self.estimator.n_features_in_
        return math.prod(self.samples.shape[1:])

    @property
    def feature_names(self) -> NDArray[np.object_]:
        """The column names. As in scikit-learn, this raises AttributeError if there are none."""
        if isinstance(self.estimator, RepresentationClassifier):
            return self.estimator.feature_names_in_
        names = list(getattr(self.samples, "columns", ()))
        if not (names and all(isinstance(name, str) for name in names)):
            raise AttributeError("feature_names_in_ needs a data frame with string column names.")
        return np.array(names, dtype=object)

    def convert_samples(self, X: SampleInput) -> SampleTable:
        """Return a copy of `X` in the representation of `samples`."""
        if isinstance(self.estimator, RepresentationClassifier):
            return self.estimator.convert_samples(X)
        return copy_rows(X)

    def find_best_matches(self, X: SampleTable) -> tuple[Labels, Floats]:
        """Return each probe's rank-1 label and its similarity score."""
        classifier = get_final_estimator(self.estimator)
        if isinstance(classifier, RepresentationClassifier):
            features = transform_for_final_estimator(self.estimator, copy_rows(X))
            ranking = classifier.rank(features, 1, warn_uninformative=False)
            return ranking.candidates[:, 0], ranking.scores
        return self.estimator.predict(copy_rows(X)), self.estimator.score_samples(copy_rows(X))

    def has_same_parameters(self, other: Self) -> bool:
        """Test whether both classifiers are native and have equal parameters, tuned ones too."""
        if not (self.is_native and other.is_native):
            return False
        parameters = self.copy_for_calibration().estimator.get_params()
        other_parameters = other.copy_for_calibration().estimator.get_params()
        return all(
            value is other_parameters[name] or np.array_equal(value, other_parameters[name])
            for name, value in parameters.items()
        )

    def copy_for_calibration(self) -> Self:
        """Return a copy that accepts rows of `samples` as probes, and does not tune again."""
        estimator = self.estimator
        if isinstance(estimator, RepresentationClassifier):
            estimator = estimator.copy_without_feature_names()
        if isinstance(estimator, SupportsFixedParameters):
            estimator = take_snapshot(estimator).set_params(**estimator.fixed_parameters())
        return replace(self, estimator=estimator, sample_notes={})

    def copy_with_parameters(self, unfitted_estimator: ScoringClassifier) -> Self:
        """Return a copy whose next change uses the parameters of `unfitted_estimator`."""
        if type(unfitted_estimator) is not type(self.estimator):
            raise ValueError(
                f"estimator changed from {type(self.estimator).__name__} to "
                f"{type(unfitted_estimator).__name__} after fitting. Call fit first."
            )
        if not self.is_native:
            return replace(self, estimator=unfitted_estimator)
        parameters = unfitted_estimator.get_params(deep=False)
        return replace(self, estimator=take_snapshot(self.estimator).set_params(**parameters))

    def add_samples(
        self, X: SampleInput, y: ArrayLike, classes: ArrayLike | None, sample_notes: SampleNotes
    ) -> Self:
        """Enroll samples of new or enrolled subjects."""
        n_existing = len(self.labels)
        if isinstance(self.estimator, RepresentationClassifier):
            extended = self._replace_classifier(self.estimator.partial_fit(X, y, classes))
        else:
            new_samples = copy_rows(X)
            samples = join_rows(self.samples, new_samples) if n_existing else new_samples
            new_labels = check_labels(y, count_rows(new_samples))
            extended = self.refit_estimator(samples, join_labels(self.labels, new_labels))
        n_added = len(extended.labels) - n_existing
        added_notes = {name: list(values) for name, values in sample_notes.items()}
        _check_sample_notes(added_notes, n_added)
        joined_notes = _join_sample_notes(self.sample_notes, n_existing, added_notes, n_added)
        return replace(extended, sample_notes=joined_notes)

    def remove_subjects(self, labels: list[Any]) -> Self:
        """Remove all samples that have one of the `labels`."""
        classes = self.estimator.classes_ if self.is_native else np.unique(self.labels)
        class_indices = np.searchsorted(classes, self.labels)
        is_removed = np.isin(class_indices, find_class_indices(labels, classes, "forget"))
        if not isinstance(self.estimator, RepresentationClassifier):
            return self.remove_rows(is_removed)
        reduced = self._replace_classifier(self.estimator.forget(labels))
        return reduced._select_sample_notes(np.flatnonzero(~is_removed))

    def remove_rows(self, rows: ArrayLike) -> Self:
        """Remove samples by row index or boolean mask."""
        remaining_rows = get_remaining_rows(rows, len(self.labels))
        if isinstance(self.estimator, RepresentationClassifier):
            reduced = self._replace_classifier(self.estimator.remove(rows))
        else:
            samples = take_rows(self.samples, remaining_rows)
            reduced = self.refit_estimator(samples, self.labels[remaining_rows])
        return reduced._select_sample_notes(remaining_rows)

    def rename_subject(self, old_label: object, new_label: object) -> Self:
        """Relabel a subject. If `new_label` is in use, the two subjects are merged."""
        if isinstance(self.estimator, RepresentationClassifier):
            return self._replace_classifier(self.estimator.rename(old_label, new_label))
        [stored_label] = self.labels[find_class_indices([old_label], self.labels, "rename")]
        labels = replace_label(self.labels, stored_label, new_label)
        return self.refit_estimator(self.samples, labels)

    def refit_estimator(self, samples: SampleTable, labels: Labels) -> Self:
        """Fit a clone of the estimator on other samples."""
        # A Pipeline step may modify its input in place.
        estimator = clone(self.estimator).fit(copy_rows(samples), labels)
        return replace(self, estimator=estimator, samples=samples, labels=labels)

    def export_state(self) -> EnrolledSetState:
        state: EnrolledSetState = {"estimator": self.estimator, "sample_notes": self.sample_notes}
        if not self.is_native:
            state["samples"] = self.samples
            state["labels"] = self.labels
        return state

    @classmethod
    def from_state(cls, state: EnrolledSetState) -> Self:
        """Validate and restore the result of `export_state`."""
        estimator = state["estimator"]
        sample_notes = dict(state["sample_notes"])
        if isinstance(estimator, RepresentationClassifier):
            samples = estimator.samples_
            labels = estimator.labels_
        else:
            samples = state["samples"]
            labels = check_labels(state["labels"], count_rows(check_samples(samples, sparse=True)))
        _check_sample_notes(sample_notes, len(labels))
        return cls(estimator, samples, labels, sample_notes)

    def _replace_classifier(self, classifier: RepresentationClassifier) -> Self:
        """Take the samples and labels from an updated native classifier."""
        return replace(
            self, estimator=classifier, samples=classifier.samples_, labels=classifier.labels_
        )

    def _select_sample_notes(self, rows: Indices) -> Self:
        selected_notes = {
            name: [values[row] for row in rows] for name, values in self.sample_notes.items()
        }
        return replace(self, sample_notes=selected_notes)


def _join_sample_notes(
    existing_notes: SampleNotes, n_existing: int, added_notes: SampleNotes, n_added: int
) -> dict[str, list[Any]]:
    """Concatenate notes. Where one side lacks a name, fill in the empty value of its type."""
    joined_notes = {}
    for name, values in {**added_notes, **existing_notes}.items():
        empty_value = type(values[0])()
        existing_values = existing_notes.get(name, n_existing * [empty_value])
        added_values = added_notes.get(name, n_added * [empty_value])
        joined_notes[name] = [*existing_values, *added_values]
    return joined_notes


def _check_sample_notes(sample_notes: SampleNotes, n_samples: int) -> None:
    for name, values in sample_notes.items():
        if type(values) is not list or len(values) != n_samples:
            raise ValueError(
                f"sample_notes[{name!r}] must list one value for each sample ({n_samples})."
            )
