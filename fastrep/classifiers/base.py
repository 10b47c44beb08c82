"""The base class of all classifiers: training-set updates, saved state and chunked queries."""

from __future__ import annotations  # or nested functions would evaluate annotations at each call

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypedDict, TypeVar, dataclass_transform

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import NotFittedError
from sklearn.utils import Bunch, Tags
from sklearn.utils.validation import validate_data
from typing_extensions import override

from fastrep._core.caller_warnings import warn_at_caller
from fastrep._core.estimator import BaseEstimator, ClassifierMixin
from fastrep._core.labels import (
    check_labels,
    find_class_indices,
    get_remaining_rows,
    join_labels,
    replace_label,
)
from fastrep._core.parallel import count_threads, map_chunks
from fastrep._core.samples import count_rows, join_rows
from fastrep._core.state import (
    check_parameters_unchanged,
    delete_fitted_attributes,
    run_as_transaction,
    run_on_snapshot,
    take_snapshot,
)
from fastrep._core.typing import Floats, Indices, Labels, SampleInput, SampleMatrix
from fastrep._core.validation import check_number, convert_to_pandas
from fastrep.classifiers.calibration import compute_probabilities, estimate_scale
from fastrep.classifiers.folds import Fold
from fastrep.classifiers.input_readers import InputReader
from fastrep.classifiers.ranking import equalize_ties, find_top_k
from fastrep.coding.linalg import configure_blas_threads
from fastrep.coding.queries import Chunk, MaxGaps, warn_unconverged
from fastrep.exceptions import UninformativeQueryWarning

ChunkT = TypeVar("ChunkT", bound=Chunk)
ClassT = TypeVar("ClassT", bound=type)


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
def parameters(cls: ClassT) -> ClassT:
    """Make a classifier's annotated attributes, and its parents', keyword-only parameters.

    This generates the ``__init__`` that scikit-learn inspects. An attribute that is declared with
    ``dataclasses.field(init=False)`` is not a parameter.

    Parameters
    ----------
    cls : type
        A subclass of `RepresentationClassifier`.

    Returns
    -------
    cls : type
        The same class.
    """
    dataclass(kw_only=True, eq=False, repr=False)(cls)
    return cls


class ClassifierState(TypedDict, total=False):
    """A classifier's state in a model file. The keys are part of the file format."""

    # Required in a fitted model.
    samples: SampleMatrix
    labels: Labels
    notes: dict[str, Any]
    input_shape: list[int]
    # Present if some classes have no samples.
    classes: Labels
    # Present if the model was fitted on a data frame.
    feature_names: list[str]
    # Required in an `AdaptiveClassifier`: the selected values, by parameter name.
    chosen: dict[str, Any]
    # Required if the model whitens: the fields of its `Whitener`.
    whitener: dict[str, Any]
    # Factorizations that can be recomputed.
    cache: dict[str, Any]


class WarmStart(NamedTuple):
    """Earlier results that `_build_model` may reuse."""

    #: After an update, when the previous attributes are still set: each sample's row in the
    #: previous `samples_`, or -1 for a new sample.
    previous_indices: Indices | None = None
    #: When loading: the state from the model file, which is not yet validated.
    saved_state: ClassifierState | None = None


class ChunkScores(NamedTuple):
    """A classifier's results for a chunk of queries."""

    #: Shape (n_queries, n_enrolled_classes), finite. The lowest wins.
    residuals: Floats
    #: Computes `score_samples`, which most calls do not need.
    compute_similarity: Callable[[], Floats]


class RepresentationClassifier(ClassifierMixin, BaseEstimator, ABC, Generic[ChunkT]):
    """Base class of classifiers that assign a query to the class with the lowest residual.

    It stores the training samples, from which all other fitted state is derived. Each update builds
    a new state and replaces the previous one atomically, so threads need no lock of their own.
    Queries are processed in chunks on a thread pool.

    To implement a new method, subclass `DictionaryClassifier`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    samples_ : ndarray or sparse array
        The training samples, in input order.
    labels_ : ndarray of shape (n_samples,)
        The training labels, in input order.
    sample_classes_ : ndarray of shape (n_samples,)
        Each sample's class index, among the classes that have samples.
    notes_ : dict
        The caller's metadata; see `set_notes`.
    n_features_in_ : int
        The number of features of an input sample.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names, if the training samples were a data frame.
    """

    #: Whether a query's result depends on the other queries in the call, which prevents chunking.
    transductive: ClassVar[bool] = False

    n_jobs: int | None
    classes_: Labels
    samples_: SampleMatrix
    labels_: Labels
    sample_classes_: Indices
    notes_: dict[str, Any]
    n_features_in_: int
    feature_names_in_: NDArray[np.object_]

    @abstractmethod
    def _create_reader(self, X: SampleInput) -> InputReader:
        """Return the reader for samples like those of the first fit."""

    def _validate_parameters(self) -> None:
        """Check the parameters, and size limits against `samples_`. This sets no attribute."""

    @abstractmethod
    def _build_model(self, warm_start: WarmStart) -> None:
        """Derive the fitted attributes from `samples_` and `sample_classes_`.

        Assign new values. Concurrent queries may be reading the previous ones.
        """

    @abstractmethod
    def _load_chunk(self, samples: Any, first_row: int) -> ChunkT:
        """Convert and validate a chunk of queries that starts at row `first_row` of the input."""

    @abstractmethod
    def _estimate_row_cost(self) -> tuple[float, float]:
        """Estimate the scratch bytes and the floating-point operations for one query."""

    @abstractmethod
    def _score_chunk(self, queries: ChunkT) -> ChunkScores:
        """Compute the residuals of the enrolled classes, which are those with samples."""

    @run_as_transaction
    def fit(self, X: SampleInput, y: ArrayLike) -> Self:
        """Fit the classifier, discarding any previous training samples.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or (n_samples, height, width)
            Training samples. All classifiers except `LGR` accept sparse matrices.
        y : array-like of shape (n_samples,)
            Class labels, of any sortable type.

        Returns
        -------
        self : object
            The fitted classifier.
        """
        delete_fitted_attributes(self)
        return self._add_samples(X, y, None)

    @run_as_transaction
    def partial_fit(self, X: SampleInput, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Add samples of known or new classes. The result equals a fit on all samples.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or (n_samples, height, width)
            Additional training samples.
        y : array-like of shape (n_samples,)
            Their class labels.
        classes : array-like, default=None
            Further labels for `classes_`. A class is not predicted until it has samples.

        Returns
        -------
        self : object
            The updated classifier.
        """
        return self._add_samples(X, y, classes)

    @run_as_transaction
    def forget(self, labels: ArrayLike) -> Self:
        """Remove classes. The result equals a fit without their samples.

        Parameters
        ----------
        labels : label or array-like of labels
            The classes to remove. At least one sample must remain.

        Returns
        -------
        self : object
            The updated classifier.
        """
        self._check_fitted()
        class_indices = find_class_indices(labels, self.classes_, "forget")
        is_removed = np.isin(self._enrolled_class_indices[self.sample_classes_], class_indices)
        remaining_rows = get_remaining_rows(is_removed, len(is_removed))
        return self._keep_samples(remaining_rows, np.delete(self.classes_, class_indices))

    @run_as_transaction
    def remove(self, rows: ArrayLike) -> Self:
        """Remove training samples, and the classes that then have none.

        Parameters
        ----------
        rows : array-like of int or bool
            Row indices into `samples_`, or a mask of its rows.

        Returns
        -------
        self : object
            The updated classifier.
        """
        self._check_fitted()
        remaining_rows = get_remaining_rows(rows, len(self.labels_))
        return self._keep_samples(remaining_rows, self.labels_[remaining_rows])

    @run_as_transaction
    def rename(self, old: object, new: object) -> Self:
        """Change the label of a class.

        Parameters
        ----------
        old : label
            The current label.
        new : label
            The new label. If it is in use, the two classes are merged.

        Returns
        -------
        self : object
            The updated classifier.
        """
        self._check_fitted()
        [old_label] = self.classes_[find_class_indices([old], self.classes_, "rename")]
        labels = replace_label(self.labels_, old_label, new)
        classes = replace_label(self.classes_, old_label, new)
        warm_start = WarmStart(np.arange(len(labels)))
        return self._set_training_set(self.samples_, labels, classes, warm_start)

    @run_as_transaction
    def set_notes(self, notes: Mapping[str, Any]) -> Self:
        """Replace `notes_`, the caller's metadata, which is saved with the model.

        Parameters
        ----------
        notes : mapping of str to plain values
            The new metadata. `fit` discards it.

        Returns
        -------
        self : object
            The updated classifier.
        """
        self.notes_ = dict(notes)
        return self

    @run_on_snapshot
    def residuals(self, X: SampleInput) -> Floats:
        """Compute each query's residual for each class.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features) or (n_queries, height, width)
            Query samples.

        Returns
        -------
        residuals : ndarray of shape (n_queries, n_classes)
            In the order of `classes_`. The class with the lowest residual is predicted.
        """

        def compute_residuals(queries: ChunkT) -> tuple[Floats]:
            return (self._insert_empty_classes(self._score_with_ties(queries).residuals),)

        return self._map_arrays(self._check_input(X), compute_residuals)[0]

    def decision_function(self, X: SampleInput) -> Floats:
        """Compute confidence scores, which are the negated residuals.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features) or (n_queries, height, width)
            Query samples.

        Returns
        -------
        scores : ndarray of shape (n_queries, n_classes) or (n_queries,)
            With two classes, the first class's residual minus the second's.
        """
        residuals = self.residuals(X)
        if residuals.shape[1] == 2:
            return residuals[:, 0] - residuals[:, 1]
        return np.negative(residuals, out=residuals)

    @run_on_snapshot
    def predict(self, X: SampleInput) -> Labels:
        """Predict the class with the lowest residual.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features) or (n_queries, height, width)
            Query samples.

        Returns
        -------
        labels : ndarray of shape (n_queries,)
            The predicted labels. Ties go to the first class in `classes_`.
        """
        return self._predict_labels(self._check_input(X))

    @run_on_snapshot
    def predict_proba(self, X: SampleInput) -> Floats:
        """Estimate class probabilities, as ``softmax(-scale * residuals)``.

        The first call after each fit or update estimates the scale from about 200 held-out training
        samples, which takes about five fits. If classes have one sample, it is a rough estimate.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features) or (n_queries, height, width)
            Query samples. Each is assumed to belong to one of the classes.

        Returns
        -------
        probabilities : ndarray of shape (n_queries, n_classes)
            In the order of `classes_`. The most probable class is that of `predict`.
        """
        samples = self._check_input(X)
        if "scale" not in self._calibration:
            self._calibration["scale"] = estimate_scale(
                self.samples_, self.sample_classes_, self._score_fold, self.n_jobs
            )

        def compute_chunk_probabilities(queries: ChunkT) -> tuple[Floats]:
            residuals = self._score_with_ties(queries).residuals
            probabilities = np.zeros((len(queries), len(self.classes_)))
            probabilities[:, self._enrolled_class_indices] = compute_probabilities(
                residuals, self._calibration["scale"]
            )
            return (probabilities,)

        return self._map_arrays(samples, compute_chunk_probabilities)[0]

    @run_on_snapshot
    def predict_top(self, X: SampleInput, k: int = 5) -> tuple[Labels, Floats]:
        """Predict the `k` classes with the lowest residuals.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features) or (n_queries, height, width)
            Query samples.
        k : int, default=5
            The number of classes per query; at most all that have samples.

        Returns
        -------
        labels : ndarray of shape (n_queries, k)
            The class labels, best first.
        residuals : ndarray of shape (n_queries, k)
            The residuals of those classes.
        """

        def rank_classes(queries: ChunkT) -> tuple[Labels, Floats]:
            return self._select_top_k(self._score_with_ties(queries).residuals, k)

        labels, residuals = self._map_arrays(self._check_input(X), rank_classes)
        return labels, residuals

    @run_on_snapshot
    def score_samples(self, X: SampleInput) -> Floats:
        """Compute the similarity score of each query to its best-matching class.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features) or (n_queries, height, width)
            Query samples.

        Returns
        -------
        scores : ndarray of shape (n_queries,)
            Higher is more similar. Scores are comparable across queries.
        """
        return self._map_values(X, lambda queries: self._score_chunk(queries).compute_similarity())

    @run_on_snapshot
    def rank(self, X: SampleInput, k: int = 5, *, warn_uninformative: bool = True) -> Bunch:
        """Compute the results of `predict_top` and `score_samples` in one pass.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features) or (n_queries, height, width)
            Query samples.
        k : int, default=5
            The number of classes per query; at most all that have samples.
        warn_uninformative : bool, default=True
            Whether to issue an `UninformativeQueryWarning` for queries whose ranking is arbitrary.
            A caller that rejects low `scores`, as `OpenSet` does, does not need it.

        Returns
        -------
        ranking : Bunch
            `candidates` and `residuals` have shape (n_queries, k), best first. `scores` has shape
            (n_queries,).
        """

        def rank_and_score(queries: ChunkT) -> tuple[Labels, Floats, Floats]:
            residuals, compute_similarity = self._score_with_ties(queries)
            return *self._select_top_k(residuals, k), compute_similarity()

        candidates, residuals, scores = self._map_arrays(
            self._check_input(X), rank_and_score, warn_uninformative=warn_uninformative
        )
        return Bunch(candidates=candidates, residuals=residuals, scores=scores)

    @run_on_snapshot
    def convert_samples(self, X: SampleInput) -> SampleMatrix:
        """Validate samples and convert them to the format of `samples_`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or (n_samples, height, width)
            Samples like the training samples.

        Returns
        -------
        samples : ndarray or sparse array
            A converted copy.
        """
        samples = self._check_input(X)
        return self._reader.copy_samples(samples, self.n_jobs)

    def copy_without_feature_names(self) -> Self:
        """Copy the classifier without `feature_names_in_`.

        Returns
        -------
        classifier : object
            A shallow copy that accepts arrays, such as `samples_`, without a warning.
        """
        classifier = take_snapshot(self)
        vars(classifier).pop("feature_names_in_", None)
        return classifier

    def resolve_parameters(self) -> dict[str, Any]:
        """Resolve the parameters that stand for a default of this release, for a model file.

        Returns
        -------
        parameters : dict
            Explicit values, such as a `Lasso` object for ``coder="lasso"``.
        """
        return {}

    @run_on_snapshot
    def export_state(self) -> ClassifierState:
        """Export the fitted state for a model file.

        Returns
        -------
        state : dict
            Arrays and plain values for `restore_state`. Empty before `fit`.

        Raises
        ------
        ValueError
            If a parameter was changed after fitting.
        """
        if not self.__sklearn_is_fitted__():
            return {}
        check_parameters_unchanged(self, self._fitted_parameters)
        state: ClassifierState = {
            "samples": self.samples_,
            "labels": self.labels_,
            "notes": self.notes_,
            "input_shape": list(self._reader.shape),
        }
        if len(self._enrolled_class_indices) < len(self.classes_):
            state["classes"] = self.classes_
        if hasattr(self, "feature_names_in_"):
            state["feature_names"] = self.feature_names_in_.tolist()
        return state

    @run_as_transaction
    def restore_state(self, state: ClassifierState) -> Self:
        """Restore the fitted state from a model file.

        Parameters
        ----------
        state : dict
            The result of `export_state`. It is validated like the input of `fit`.

        Returns
        -------
        self : object
            The fitted classifier.
        """
        delete_fitted_attributes(self)
        placeholder_input = np.broadcast_to(np.uint8(0), (1, *state["input_shape"]))
        self._initialize_input(placeholder_input)
        samples = self.convert_samples(state["samples"])
        if "feature_names" in state:
            names = state["feature_names"]
            if len(names) != self.n_features_in_ or any(type(name) is not str for name in names):
                raise ValueError(f"its feature names are not {self.n_features_in_} strings")
            self.feature_names_in_ = np.array(list(names), dtype=object)
        self.notes_ = dict(state["notes"])
        labels = check_labels(state["labels"], count_rows(samples))
        classes = join_labels(labels, check_labels(state.get("classes", labels)))
        return self._set_training_set(samples, labels, classes, WarmStart(saved_state=state))

    def _initialize_input(self, X: SampleInput) -> None:
        """Record the shape and the column names of the first training samples."""
        self._reader = self._create_reader(X)
        self.n_features_in_ = math.prod(self._reader.shape)
        self.notes_ = getattr(self, "notes_", {})
        validate_data(self, convert_to_pandas(X), skip_check_array=True, ensure_2d=False)

    def _check_input(self, X: SampleInput) -> Any:
        """Check the shape and the column names of `X`, and return a sequence of its samples."""
        if not hasattr(self, "_reader"):
            self._check_fitted()
        if hasattr(X, "columns") or hasattr(self, "feature_names_in_"):
            X = convert_to_pandas(X)
            validate_data(self, X, reset=False, skip_check_array=True, ensure_2d=False)
        return self._reader.check_input(X, type(self).__name__)

    def _add_samples(self, X: SampleInput, y: ArrayLike, extra_classes: ArrayLike | None) -> Self:
        is_first_fit = not self.__sklearn_is_fitted__()
        if is_first_fit:
            self._initialize_input(X)
        samples = self.convert_samples(X)
        labels = check_labels(y, count_rows(samples))
        classes = labels
        if extra_classes is not None:
            classes = join_labels(labels, check_labels(extra_classes))
        if is_first_fit:
            return self._set_training_set(samples, labels, classes, WarmStart())
        previous_indices = np.append(np.arange(len(self.labels_)), np.full(len(labels), -1))
        return self._set_training_set(
            join_rows(self.samples_, samples),
            join_labels(self.labels_, labels),
            join_labels(self.classes_, classes),
            WarmStart(previous_indices),
        )

    def _keep_samples(self, rows: Indices, classes: Labels) -> Self:
        return self._set_training_set(
            self.samples_[rows], self.labels_[rows], classes, WarmStart(rows)
        )

    def _set_training_set(
        self, samples: SampleMatrix, labels: Labels, classes: Labels, warm_start: WarmStart
    ) -> Self:
        """Rebuild the model from validated samples. `classes` contains at least every label."""
        count_threads(self.n_jobs)  # validates n_jobs
        self.samples_ = samples
        self.labels_ = labels
        self.classes_ = np.unique(classes)
        class_indices = np.searchsorted(self.classes_, labels)
        # Subclasses see only the enrolled classes, which are those with samples.
        self._enrolled_class_indices, self.sample_classes_ = np.unique(
            class_indices, return_inverse=True
        )
        self._validate_parameters()
        self._build_model(warm_start)
        self._fitted_parameters = self.get_params()
        # A cache that `predict_proba` fills. All snapshots of this state share it.
        self._calibration: dict[str, float] = {}
        return self

    def _score_fold(self, fold: Fold) -> Floats:
        """Return the residuals of a fold's queries under the model without the left-out samples.

        The columns are the enrolled classes. Those that are left out have arbitrary values.
        """
        remaining_rows = np.flatnonzero(~fold.is_left_out)
        enrolled_classes = self.classes_[self._enrolled_class_indices]
        model = self._copy_for_refitting()._keep_samples(remaining_rows, enrolled_classes)

        def compute_residuals(queries: ChunkT) -> tuple[Floats]:
            return (model._insert_empty_classes(model._score_with_ties(queries).residuals),)

        samples = self._reader.check_input(self.samples_[fold.query_rows], type(self).__name__)
        return model._map_arrays(samples, compute_residuals, warn_uninformative=False)[0]

    def _copy_for_refitting(self) -> Self:
        """Return a copy whose updates keep the parameter values that are in use."""
        model = take_snapshot(self)
        vars(model).update({name: self._fitted_parameters[name] for name in self.get_params(False)})
        return model

    def _predict_labels(self, samples: Any) -> Labels:
        def predict_chunk(queries: ChunkT) -> tuple[Labels]:
            return (self._get_labels(self._find_best_classes(queries)),)

        return self._map_arrays(samples, predict_chunk)[0]

    def _find_best_classes(self, queries: ChunkT) -> Indices:
        return self._score_with_ties(queries).residuals.argmin(axis=1)

    def _score_with_ties(self, queries: ChunkT) -> ChunkScores:
        scores = self._score_chunk(queries)
        equalize_ties(scores.residuals, queries.scale)
        return scores

    def _select_top_k(self, residuals: Floats, k: int) -> tuple[Labels, Floats]:
        check_number("k", k, 1, integer=True)
        top_indices = find_top_k(residuals, k)
        return self._get_labels(top_indices), np.take_along_axis(residuals, top_indices, axis=1)

    def _get_labels(self, enrolled_indices: Indices) -> Labels:
        return self.classes_[self._enrolled_class_indices[enrolled_indices]]

    def _insert_empty_classes(self, residuals: Floats) -> Floats:
        """Add a column for each class without samples, with a residual above all others."""
        if len(self._enrolled_class_indices) == len(self.classes_):
            return residuals
        fill_values = 2 * np.abs(residuals).max(axis=1, keepdims=True) + 1
        all_residuals = np.repeat(fill_values, len(self.classes_), axis=1)
        all_residuals[:, self._enrolled_class_indices] = residuals
        return all_residuals

    def _map_values(self, X: SampleInput, function: Callable[[ChunkT], Floats]) -> Floats:
        """Apply `function`, which predicts no labels, to each chunk and stack the results."""
        return self._map_arrays(
            self._check_input(X), lambda queries: (function(queries),), warn_uninformative=False
        )[0]

    def _map_arrays(
        self,
        samples: Any,
        function: Callable[[ChunkT], tuple[NDArray[Any], ...]],
        *,
        warn_uninformative: bool = True,
        load_chunk: Callable[[Any, int], ChunkT] | None = None,
    ) -> tuple[NDArray[Any], ...]:
        """Apply `function` to each chunk, and stack each of the arrays that it returns."""
        outputs: dict[int, NDArray[Any]] = {}

        def store_results(rows: slice, queries: ChunkT) -> None:
            for index, result in enumerate(function(queries)):
                if index not in outputs:
                    # `setdefault` is atomic, so concurrent first chunks share one array.
                    output_shape = (count_rows(samples), *result.shape[1:])
                    outputs.setdefault(index, np.empty(output_shape, result.dtype))
                outputs[index][rows] = result

        self._process_chunks(
            samples,
            load_chunk or self._load_chunk,
            store_results,
            warn_uninformative=warn_uninformative,
        )
        return tuple(outputs[index] for index in range(len(outputs)))

    def _process_chunks(
        self,
        samples: Any,
        load_chunk: Callable[[Any, int], ChunkT],
        process_chunk: Callable[[slice, ChunkT], None],
        *,
        warn_uninformative: bool,
    ) -> None:
        """Load and process each chunk, and then issue each warning once for the entire call."""
        chunk_max_gaps: list[MaxGaps] = []

        def run_chunk(rows: slice) -> tuple[int, int]:
            queries = load_chunk(samples[rows], rows.start)
            process_chunk(rows, queries)
            chunk_max_gaps.append(queries.max_gaps)
            return int(queries.unconverged.sum()), int(queries.uninformative.sum())

        n_queries = count_rows(samples)
        if self.transductive:
            with configure_blas_threads(n_queries + len(self.labels_), self.n_jobs):
                counts = [run_chunk(slice(0, n_queries))]
        else:
            row_bytes, row_flops = self._estimate_row_cost()
            counts = map_chunks(
                run_chunk, n_queries, row_bytes=row_bytes, row_flops=row_flops, n_jobs=self.n_jobs
            )
        n_unconverged, n_uninformative = map(sum, zip(*counts, strict=True))
        warn_unconverged(n_unconverged, n_queries, chunk_max_gaps)
        if n_uninformative and warn_uninformative:
            warn_at_caller(
                f"The predicted label is arbitrary for {n_uninformative} of {n_queries} queries: "
                "the query is zero or a constant image, or a large alpha makes its code zero.",
                UninformativeQueryWarning,
            )

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    @override
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        # Classes are separated by direction, which is uninformative for two-dimensional blobs.
        tags.classifier_tags.poor_score = True
        return tags
