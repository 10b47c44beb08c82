"""The changes to a gallery. Each takes a snapshot and returns another."""

import difflib
import logging
import os
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from fastrep._core.state import take_snapshot
from fastrep._core.typing import Indices
from fastrep.classifiers.generic_set import GenericSet
from fastrep.exceptions import OptionError
from fastrep.gallery import diagnostics, generic_set
from fastrep.gallery.creation import UNREACHABLE_THRESHOLD
from fastrep.gallery.identifiers import format_label, hash_samples, make_sample_ids, normalize_names
from fastrep.gallery.input_reader import InputReader, Naming
from fastrep.gallery.input_schema import InputSchema, Shape
from fastrep.gallery.options import IMAGE_METHOD, VECTOR_METHOD, CalibrationOptions, GalleryOptions
from fastrep.gallery.sample_batch import SampleBatch
from fastrep.gallery.snapshot import GallerySnapshot, make_empty_snapshot
from fastrep.recognition.enrolled_set import EnrolledSet
from fastrep.recognition.impostors import MIN_STRANGERS, ImpostorSet
from fastrep.recognition.leave_one_out import GalleryTooSmallError
from fastrep.recognition.open_set import OpenSet
from fastrep.recognition.validation import disable_auto_whitening

#: The `fallback_threshold` of a gallery that is too small, until its transaction ends.
_PROVISIONAL_THRESHOLD = 2 * UNREACHABLE_THRESHOLD

_logger = logging.getLogger("fastrep.gallery")


@dataclass(frozen=True)
class GalleryUpdate:
    """One change to `snapshot`, together with the caller's calibration options.

    Attributes
    ----------
    snapshot : GallerySnapshot
    schema : InputSchema
        The schema of the result.
    estimator : estimator
        A private copy of the gallery's estimator, with the options set.
    impostors : ImpostorSet or None
        Impostors that replace the gallery's.
    calibration : CalibrationOptions
        The options that differ from the gallery's.
    is_provisional : bool
        Whether the result may be too small for a threshold, since more changes will follow.
    """

    snapshot: GallerySnapshot
    schema: InputSchema
    estimator: Any
    impostors: ImpostorSet | None
    calibration: CalibrationOptions
    is_provisional: bool

    @classmethod
    def prepare(
        cls,
        snapshot: GallerySnapshot,
        options: GalleryOptions,
        *,
        schema: InputSchema | None = None,
        is_provisional: bool = False,
    ) -> "GalleryUpdate":
        """Copy the estimator, and read the impostors and the generic set of `options`."""
        calibration = options.calibration.drop_unchanged(snapshot)
        schema = schema or snapshot.schema
        estimator = _copy_estimator(snapshot.estimator)
        _set_operating_point(estimator, calibration)
        if calibration.generic is not None:
            batch, _ = _read_other_subjects(calibration.generic, schema, options, Naming.REQUIRED)
            if len(batch):
                generic_set.set_generic_set(estimator, GenericSet(batch.samples, batch["name"]))
        impostors = snapshot.impostors if snapshot.is_empty else None
        if calibration.strangers is not None:
            naming = Naming.IF_UNAMBIGUOUS
            batch, shape = _read_other_subjects(calibration.strangers, schema, options, naming)
            # An empty gallery may not know the length of its embeddings yet.
            schema = replace(schema, sample_shape=schema.sample_shape or shape)
            if len(batch):
                names = [name or "" for name in batch["name"]]
                labels = np.array(names) if any(names) else None
                impostors = ImpostorSet(snapshot.to_model_input(batch.samples), labels)
        return cls(snapshot, schema, estimator, impostors, calibration, is_provisional)

    def recalibrate(self) -> GallerySnapshot:
        """Apply the options alone."""
        if not self.calibration:
            return self.snapshot
        if self.snapshot.is_empty:
            impostors = self.impostors or ImpostorSet()
            if self.calibration.strangers is not None:
                _check_impostor_count(impostors)
            return self._make_empty(impostors)
        if not self.snapshot.is_open_set:
            # A classifier is rebuilt with its current parameters by any change, even an empty one.
            return self._refit_estimator(lambda classifier: classifier.forget([]))
        return self._refit_estimator(
            lambda model: model.recalibrate(**self._get_impostor_arguments())
        )

    def enroll(self, batch: SampleBatch) -> GallerySnapshot:
        labels = self._convert_to_labels(batch["name"])
        arguments = self._get_impostor_arguments()
        if self.snapshot.is_open_set:
            arguments["sample_notes"] = self._make_sample_notes(batch)
            if self.snapshot.is_empty:
                _fix_tuned_parameters(self.estimator.estimator, batch.samples, labels)
        samples = self.snapshot.to_model_input(batch.samples)
        return self._refit_estimator(lambda model: model.partial_fit(samples, labels, **arguments))

    def forget(self, names: Sequence[str]) -> GallerySnapshot:
        """Remove subjects from the gallery, its generic set and its impostors."""
        snapshot = self.snapshot
        label_by_name = snapshot.label_by_name
        impostor_names = _map_impostor_names(self.impostors or snapshot.impostors).values()
        other_names = [*generic_set.list_generic_names(self.estimator), *impostor_names]
        check_names(names, label_by_name, other_names)

        removed_names = set(names)
        is_removed = np.array([name in removed_names for name in snapshot.sample_names], bool)
        generic_set.remove_generic_subjects(self.estimator, names, snapshot.samples[is_removed])
        labels = [label_by_name[name] for name in names if name in label_by_name]
        if is_removed.all():
            return self._make_empty(self._exclude_from_impostors(labels, removed_names))
        return self._apply_impostors()._refit_estimator(
            lambda model: _forget_impostors(model, removed_names).forget(labels)
        )

    def remove(self, rows: Indices) -> GallerySnapshot:
        """Remove samples. A subject that loses all of them is forgotten."""
        snapshot = self.snapshot
        removed_counts = Counter(snapshot.sample_names[row] for row in rows)
        forgotten_names = [
            name for name, count in removed_counts.items() if count == snapshot.sample_counts[name]
        ]
        forgotten_set = set(forgotten_names)
        is_remaining = np.array([name not in forgotten_set for name in snapshot.sample_names], bool)
        remaining_rows = rows[is_remaining[rows]]
        generic_set.remove_generic_subjects(self.estimator, (), snapshot.samples[remaining_rows])
        if not len(remaining_rows):
            return self.forget(forgotten_names) if forgotten_names else self.recalibrate()
        result = self._apply_impostors()._refit_estimator(
            lambda model: model.remove(remaining_rows)
        )
        return self._continue_from(result).forget(forgotten_names) if forgotten_names else result

    def rename(self, old_name: str, new_name: str, *, merge: bool) -> GallerySnapshot:
        label_by_name = self.snapshot.label_by_name
        check_names([old_name], label_by_name)
        if not new_name:
            raise ValueError("The new name cannot be empty.")
        if new_name != old_name and new_name in label_by_name and not merge:
            message = f"{new_name!r} is already enrolled. If that is the same subject, pass merge=."
            raise OptionError(message, "merge")
        [new_label] = self._convert_to_labels([new_name]).tolist()
        generic_set.rename_generic_subject(self.estimator, old_name, new_name)
        old_label = label_by_name[old_name]
        return self._apply_impostors()._refit_estimator(
            lambda model: model.rename(old_label, new_label)
        )

    def _apply_impostors(self) -> "GalleryUpdate":
        """Store new impostors, ahead of a change that does not take them as an argument."""
        return self if self.impostors is None else self._continue_from(self.recalibrate())

    def _continue_from(self, snapshot: GallerySnapshot) -> "GalleryUpdate":
        estimator = _copy_estimator(snapshot.estimator)
        calibration = CalibrationOptions()
        return replace(
            self, snapshot=snapshot, estimator=estimator, impostors=None, calibration=calibration
        )

    def _refit_estimator(self, change: Callable[[Any], Any]) -> GallerySnapshot:
        n_impostors = _count_impostors(self.impostors or self.snapshot.impostors)

        def apply_change(estimator: Any) -> Any:
            changed = change(estimator)
            if GallerySnapshot(changed).impostors.labels is None:
                return changed
            return _forget_impostors(changed, set(normalize_names(changed.classes_)))

        try:
            model = apply_change(_copy_estimator(self.estimator))
        except OptionError as error:
            if not (self.is_provisional and isinstance(error.__cause__, GalleryTooSmallError)):
                raise
            estimator = _copy_estimator(self.estimator)
            model = apply_change(estimator.set_params(fallback_threshold=_PROVISIONAL_THRESHOLD))
        result = GallerySnapshot(
            model.set_notes(self.snapshot.model.notes_ | self.schema.to_notes())
        )
        if self.calibration.threshold is not None or self.snapshot.is_empty:
            _check_threshold(result)
        n_removed = n_impostors - _count_impostors(result.impostors)
        if n_removed > 0:
            _logger.info("Removed %d sample(s) of these subjects from the strangers", n_removed)
        return result

    def _make_empty(self, impostors: ImpostorSet) -> GallerySnapshot:
        notes = self.snapshot.model.notes_
        result = make_empty_snapshot(clone(self.estimator), self.schema, impostors, notes)
        if self.calibration.threshold is not None:
            _check_threshold(result)
        return result

    def _exclude_from_impostors(self, labels: list[Any], names: Collection[str]) -> ImpostorSet:
        impostors = self.impostors or self.snapshot.impostors
        is_named = impostors.match_labels(_find_impostor_labels(impostors, names))
        impostors = impostors.select_rows(~is_named)
        if self.snapshot.threshold is None:
            return impostors
        enrolled_set = EnrolledSet.from_state(self.snapshot.model.export_state())
        samples, impostor_labels = impostors.exclude_subjects(enrolled_set, labels)
        samples = None if samples is None else self.snapshot.reshape_samples(samples)
        return ImpostorSet(samples, impostor_labels)

    def _get_impostor_arguments(self) -> dict[str, Any]:
        samples, labels = self.impostors or ImpostorSet()
        if samples is None:
            return {}
        if self.calibration.strangers is None and samples.shape[0] < MIN_STRANGERS:
            # `forget` left too few for a new estimate.
            return {}
        return {"strangers": samples, "stranger_labels": labels}

    def _make_sample_notes(self, batch: SampleBatch) -> dict[str, list[Any]]:
        """Return the metadata to save, whose keys are part of the model file format."""
        notes: dict[str, list[Any]] = {
            "id": make_sample_ids(hash_samples(batch.samples), self.snapshot.sample_ids),
            "source": batch.list_sources(),
        }
        for key in ("portrait", "digest"):
            if any(batch[key]):
                notes[key] = [bytes(value or b"") for value in batch[key]]
        return notes

    def _convert_to_labels(self, names: list[str]) -> NDArray[Any]:
        """Convert names to the type of the gallery's labels, which `save` may have set."""
        label_by_name = dict(self.snapshot.label_by_name)
        label_type = type(next(iter(label_by_name.values()), ""))
        for name in set(names) - set(label_by_name):
            label_by_name[name] = _parse_label(name, label_type)
        if getattr(self.estimator, "unknown_label", None) == "auto" and "unknown" in label_by_name:
            raise OptionError(
                "No subject can be named 'unknown', the answer for strangers. Rename that subject, "
                "or pass those samples with strangers=.",
                "strangers",
            )
        return np.array([label_by_name[name] for name in names])


def finalize_threshold(snapshot: GallerySnapshot) -> GallerySnapshot:
    """Remove a provisional threshold. This raises if the gallery is still too small."""
    estimator = snapshot.estimator
    if getattr(estimator, "fallback_threshold", None) != _PROVISIONAL_THRESHOLD:
        return snapshot
    estimator = take_snapshot(estimator).set_params(fallback_threshold=None)
    if snapshot.is_empty:
        notes = snapshot.model.notes_
        return make_empty_snapshot(estimator, snapshot.schema, snapshot.impostors, notes)
    return GallerySnapshot(estimator.recalibrate())


def check_names(
    names: Sequence[str], enrolled_names: Collection[str], other_names: Collection[str] = ()
) -> None:
    """Raise a ValueError for the first name that is in neither collection."""
    known_names = set(other_names) - {""}
    for name in names:
        if name not in enrolled_names and name not in known_names:
            similar_names = difflib.get_close_matches(name, enrolled_names, 1)
            hint = f" Did you mean {similar_names[0]!r}?" if similar_names else ""
            raise ValueError(f"The gallery has no subject named {name[:100]!r}.{hint}")


def _copy_estimator(estimator: Any) -> Any:
    """Return a copy whose parameters can be set, those of its inner classifier included."""
    copy = take_snapshot(estimator)
    if isinstance(copy, OpenSet):
        copy.estimator = clone(copy.estimator)
    return copy


def _set_operating_point(estimator: Any, calibration: CalibrationOptions) -> None:
    """A threshold replaces the rate, and a rate replaces the threshold."""
    needs_threshold = calibration.sets_operating_point or calibration.strangers is not None
    if needs_threshold and not isinstance(estimator, OpenSet):
        method = type(estimator).__name__.lower()
        raise ValueError(f"The gallery is a bare {method}, which has no threshold.")
    if calibration.threshold is not None:
        estimator.set_params(threshold=calibration.threshold)
    elif calibration.false_accept_rate is not None:
        estimator.set_params(false_accept_rate=calibration.false_accept_rate, threshold=None)


def _check_threshold(snapshot: GallerySnapshot) -> None:
    """Reject a fixed threshold above the range of the scores, such as a cosine."""
    threshold = snapshot.estimator.threshold if snapshot.is_open_set else None
    if threshold is None or threshold < 0:
        return
    # An empty gallery has no scores to test, but those of the default methods are never positive.
    is_known_unreachable = snapshot.is_empty and snapshot.method in (IMAGE_METHOD, VECTOR_METHOD)
    if not (is_known_unreachable or diagnostics.is_threshold_unreachable(snapshot)):
        return
    message = f"threshold= is {threshold:g}, which no score of this gallery exceeds."
    if getattr(snapshot.classifier, "familiarity", None) != "sci":
        message += " Scores are negative, and a valid threshold is from -1 to 0."
    if snapshot.schema.holds_embeddings and threshold < 1:
        message += f" A cosine of {threshold:g} is a score of {-((1 - threshold**2) ** 0.5):.4f}."
    raise OptionError(message, "threshold")


def _read_other_subjects(
    inputs: Any, schema: InputSchema, options: GalleryOptions, naming: Naming
) -> tuple[SampleBatch, Shape | None]:
    """Read impostors or a generic set, and their sample shape. The gallery's labels are unused."""
    table_options = dict(options.table_options)
    names_from = table_options.pop("names_from", None)
    if Path(str(table_options.get("labels", ""))).is_file():
        del table_options["labels"]
    reader = InputReader(
        schema=schema,
        extractor=options.extractor,
        table_options=table_options,
        naming=naming,
        fallback_names_from=names_from,
    )
    result = reader.read_inputs(inputs)
    return diagnostics.check_usable(result.batch, schema), result.schema.sample_shape


def _fix_tuned_parameters(classifier: Any, samples: NDArray[Any], labels: NDArray[Any]) -> None:
    """Tune once, so that enrollment stays fast and a fixed threshold keeps its meaning."""
    if hasattr(classifier, "fixed_parameters") and "auto" in map(str, vars(classifier).values()):
        disable_auto_whitening(classifier)
        classifier.set_params(**clone(classifier).fit(samples, labels).fixed_parameters())


def _parse_label(name: str, label_type: type) -> Any:
    try:
        label = os.fsencode(name) if label_type is bytes else label_type(name)
    except (TypeError, ValueError):
        label = None
    if label is None or format_label(label) != name:
        raise ValueError(f"Cannot enroll {name!r}: the gallery's labels are {label_type.__name__}.")
    return label


def _map_impostor_names(impostors: ImpostorSet) -> dict[Any, str]:
    """Return the name of each distinct impostor label."""
    labels = [] if impostors.labels is None else list(dict.fromkeys(impostors.labels.tolist()))
    return dict(zip(labels, normalize_names(labels), strict=True))


def _find_impostor_labels(impostors: ImpostorSet, names: Collection[str]) -> list[Any]:
    return [label for label, name in _map_impostor_names(impostors).items() if name in names]


def _forget_impostors(model: Any, names: Collection[str]) -> Any:
    """Remove impostors by name. `OpenSet` compares labels, and so tells 3 from "3"."""
    labels = _find_impostor_labels(GallerySnapshot(model).impostors, names)
    return model.forget(labels) if labels else model


def _check_impostor_count(impostors: ImpostorSet) -> None:
    n_impostors = _count_impostors(impostors)
    if 0 < n_impostors < MIN_STRANGERS:
        raise OptionError(
            f"strangers= has {n_impostors} usable sample(s), but a threshold needs at least "
            f"{MIN_STRANGERS}.",
            "strangers",
        )


def _count_impostors(impostors: ImpostorSet) -> int:
    return 0 if impostors.samples is None else impostors.samples.shape[0]
