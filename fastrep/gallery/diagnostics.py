"""What an enrollment reports: skipped and mislabeled samples, and the gallery's own accuracy."""

import logging

import numpy as np

from fastrep._core.caller_warnings import warn_at_caller
from fastrep.exceptions import LookAlikeWarning, OptionError
from fastrep.gallery.identifiers import hash_samples, normalize_names
from fastrep.gallery.input_schema import InputSchema
from fastrep.gallery.sample_batch import SampleBatch, describe_input
from fastrep.gallery.snapshot import GallerySnapshot
from fastrep.recognition.impostor_prior import ImpostorPrior
from fastrep.recognition.threshold import compute_threshold_bound
from fastrep.recognition.validation import find_constant_samples

CONSTANT_SAMPLE_REASON = "it is blank"
_MAX_WARNINGS = 10
# Up to this many samples that join a larger gallery are reviewed alone.
_MAX_REVIEWED_ALONE = 200
# From this many subjects on, being the best candidate is evidence of a correct label.
_MIN_SUBJECTS_FOR_RANK_TEST = 5
_MIN_TESTED_FOR_WARNING = 5
_LOW_IDENTIFICATION_RATE = 0.5
# Below this fraction of correct best candidates, the subjects are reported to overlap.
_MIN_RANK_1_RATE = 0.9
_ADVICE = "Look for mislabeled samples, or try another method, threshold or false-accept rate"

_logger = logging.getLogger("fastrep.gallery")


def check_usable(
    batch: SampleBatch, schema: InputSchema, *, allows_empty: bool = False
) -> SampleBatch:
    """Skip constant samples, log every skipped input, and raise if all inputs were skipped."""
    if len(batch):
        # A failed crop or a missing embedding would distort the threshold.
        batch = batch.skip_samples(find_constant_samples(batch.samples), CONSTANT_SAMPLE_REASON)
    _log_skipped_inputs(batch)
    if len(batch) or not batch.skipped or allows_empty:
        return batch
    _, metadata, reason = batch.skipped[0]
    if reason == CONSTANT_SAMPLE_REASON:
        raise ValueError(f"No sample is usable: {describe_input(metadata)} is blank.")
    message = f"No photograph shows one subject ({describe_input(metadata)}: {reason})."
    if schema.sample_shape is None:
        message += " If the images are cropped faces, or not faces, pass cropped=."
    raise OptionError(message, "cropped")


def check_single_sample(batch: SampleBatch) -> None:
    if batch.skipped:
        _, metadata, reason = batch.skipped[0]
        raise ValueError(f"Cannot use {describe_input(metadata)}: {reason}.")
    if len(batch) != 1:
        raise ValueError(f"Expected one image or vector, but the input has {len(batch)}.")


def _log_skipped_inputs(batch: SampleBatch) -> None:
    constant_inputs = [item for item in batch.skipped if item.reason == CONSTANT_SAMPLE_REASON]
    for item in batch.skipped:
        if item.reason != CONSTANT_SAMPLE_REASON:
            _logger.warning("Skipped %s: %s", describe_input(item.metadata), item.reason)
    if constant_inputs:
        first_input = describe_input(constant_inputs[0].metadata)
        _logger.warning("Skipped %d blank sample(s), such as %s", len(constant_inputs), first_input)


def drop_duplicates(batch: SampleBatch, snapshot: GallerySnapshot) -> SampleBatch:
    """Keep one copy of each subject's sample, so that an enrollment can be repeated."""
    enrolled_pairs = set(zip(snapshot.sample_hashes, snapshot.sample_names, strict=True))
    name_by_hash = dict(zip(snapshot.sample_hashes, snapshot.sample_names, strict=True))
    is_new = np.zeros(len(batch), bool)
    conflicts = []
    for row, pair in enumerate(zip(hash_samples(batch.samples), batch["name"], strict=True)):
        if pair in enrolled_pairs:
            continue
        is_new[row] = True
        enrolled_pairs.add(pair)
        sample_hash, name = pair
        first_name = name_by_hash.setdefault(sample_hash, name)
        if first_name != name:
            conflicts.append(
                f"{batch.describe_sample(row)} is enrolled as both {first_name!r} and {name!r}"
            )
    _warn_about_samples(conflicts, "have two names")
    if not is_new.all():
        first_input = batch.describe_sample(int(is_new.argmin()))
        _logger.info(
            "Skipped %d sample(s) already enrolled, such as %s", (~is_new).sum(), first_input
        )
    return batch.select_samples(is_new)


def review_enrollment(
    snapshot: GallerySnapshot, previous: GallerySnapshot, added: SampleBatch
) -> None:
    """Warn about samples that seem mislabeled, and report the leave-one-out identification rate."""
    if snapshot.threshold is None:
        return
    n_samples = len(snapshot.sample_names)
    n_previous = n_samples - len(added)
    reviews_added_alone = 0 < len(added) <= _MAX_REVIEWED_ALONE < n_previous
    review = snapshot.model.review(
        np.arange(n_previous, n_samples) if reviews_added_alone else None
    )

    outlier_rows = [n_previous + row for row in _find_non_matching_rows(added, previous)]
    if snapshot.schema.holds_embeddings and not review.names_nobody:
        outlier_rows += review.tested[~review.named & (review.tested >= n_previous)].tolist()
    # Beside a mislabeled new sample, a subject's one correct sample looks mislabeled too.
    names_with_outliers = {snapshot.sample_names[row] for row in outlier_rows}
    nearer_name_by_row: dict[int, str | None] = dict.fromkeys(sorted(outlier_rows))
    for row, name in zip(review.misfiled.tolist(), normalize_names(review.looks_like), strict=True):
        if row >= n_previous or snapshot.sample_names[row] not in names_with_outliers:
            nearer_name_by_row[row] = name
    messages = [_describe_outlier(snapshot, *item) for item in nearer_name_by_row.items()]
    _warn_about_samples(messages, "look mislabeled")

    n_identified = int(review.named.sum())
    n_tested = len(review.tested)
    if n_tested:
        noun = "new samples" if reviews_added_alone else "samples"
        _logger.info("Held out in turn, %d of %d %s are identified", n_identified, n_tested, noun)
    if review.names_nobody:
        _log_unreachable_threshold(snapshot)
    elif n_tested >= _MIN_TESTED_FOR_WARNING and n_identified < _LOW_IDENTIFICATION_RATE * n_tested:
        cause = _describe_rejections(snapshot, int(review.ranked_first.sum()), n_tested)
        _logger.warning("Warning: the gallery will identify few probes, since %s", cause)
    _log_if_bounded(snapshot)


def warn_if_unreachable(snapshot: GallerySnapshot) -> None:
    if is_threshold_unreachable(snapshot):
        _log_unreachable_threshold(snapshot)


def is_threshold_unreachable(snapshot: GallerySnapshot) -> bool:
    """Test whether the threshold rejects even the enrolled samples themselves."""
    return snapshot.threshold is not None and snapshot.model.review([]).names_nobody


def _log_unreachable_threshold(snapshot: GallerySnapshot) -> None:
    if snapshot.threshold == snapshot.model.fallback_threshold:
        _logger.info("Nobody is identified until the gallery has a second subject or a threshold")
    else:
        _logger.warning(
            "Warning: no score exceeds the threshold, so the gallery identifies nobody. %s", _ADVICE
        )


def _describe_rejections(snapshot: GallerySnapshot, n_ranked_first: int, n_tested: int) -> str:
    """Return why most held-out samples are not identified, and what to do."""
    model = snapshot.model
    ranking = f"{n_ranked_first} of {n_tested} held-out samples are nearest to their own subject"
    if n_ranked_first < _MIN_RANK_1_RATE * n_tested:
        return (
            f"its subjects overlap, and an unknown subject may overlap them too: only {ranking}. "
            f"{_ADVICE}"
        )
    if model.threshold is not None:
        return f"its fixed threshold is strict: {ranking}. Lower it, or set a false-accept rate"
    advice = "Enroll more subjects or samples"
    if model.strangers_ is not None:
        advice = "Check that the strangers include no enrolled subject, enroll more samples"
    return (
        f"an unknown subject may overlap its {len(snapshot.label_by_name)} subject(s): {ranking}, "
        "but they spread too widely, relative to the impostor distances, for a "
        f"false-accept rate of {model.false_accept_rate:g}. {advice}, raise the rate, or set a "
        "threshold"
    )


def _log_if_bounded(snapshot: GallerySnapshot) -> None:
    model = snapshot.model
    n_subjects = len(snapshot.label_by_name)
    if model.impostor_cosine is None or n_subjects < 2:
        return
    prior = ImpostorPrior.from_parameter(model.impostor_cosine)
    if snapshot.threshold == compute_threshold_bound(prior, n_subjects, model.false_accept_rate):
        _logger.info(
            "The subjects resemble each other, as relatives do, so the threshold assumes unrelated "
            "impostors. If impostors resemble them too, as small children do, add strangers"
        )


def _find_non_matching_rows(batch: SampleBatch, snapshot: GallerySnapshot) -> list[int]:
    """Return the rows that have the name of an enrolled subject, and do not match that subject."""
    is_enrolled = [name in snapshot.label_by_name for name in batch["name"]]
    if not any(is_enrolled):
        return []
    batch = batch.select_samples(is_enrolled)
    result = snapshot.identify(batch.samples, 1)
    best_names = normalize_names(result.candidates[:, 0])
    is_match = np.array(best_names, object) == np.array(batch["name"], object)
    # Grayscale faces often miss the threshold, so among many subjects the rank is sufficient.
    has_many_subjects = len(snapshot.label_by_name) >= _MIN_SUBJECTS_FOR_RANK_TEST
    if not (snapshot.schema.image_size and has_many_subjects):
        is_match &= result.accepted
    # While no probe can be accepted, a rejection is no evidence.
    return (
        []
        if is_threshold_unreachable(snapshot)
        else np.flatnonzero(is_enrolled)[~is_match].tolist()
    )


def _describe_outlier(snapshot: GallerySnapshot, row: int, nearer_name: str | None) -> str:
    source = snapshot.sample_sources[row]
    sample_id = snapshot.sample_ids[row]
    sample = f"{source} (sample {sample_id})" if source else f"Sample {sample_id}"
    message = f"{sample} does not look like the other samples of {snapshot.sample_names[row]!r}"
    return message if nearer_name is None else f"{message}, and is nearer to {nearer_name!r}"


def _warn_about_samples(messages: list[str], predicate: str) -> None:
    for message in messages[:_MAX_WARNINGS]:
        warn_at_caller(message, LookAlikeWarning)
    if len(messages) > _MAX_WARNINGS:
        n_unlisted = len(messages) - _MAX_WARNINGS
        warn_at_caller(f"{n_unlisted} more sample(s) {predicate}", LookAlikeWarning)
