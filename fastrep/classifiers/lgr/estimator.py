"""Local generic representation: face recognition from a single sample per subject."""

from dataclasses import replace
from itertools import groupby
from typing import Self

import numpy as np
from typing_extensions import override

from fastrep._core.estimator import available_if
from fastrep._core.parallel import count_threads, map_chunks
from fastrep._core.state import run_on_snapshot
from fastrep._core.typing import Floats, Indices, Labels, SampleInput
from fastrep.classifiers.base import (
    ChunkScores,
    ClassifierState,
    RepresentationClassifier,
    WarmStart,
    parameters,
)
from fastrep.classifiers.generic_set import GenericSet
from fastrep.classifiers.lgr.alignment import Aligner, select_anchors
from fastrep.classifiers.lgr.atoms import (
    copy_retained_atoms,
    write_gallery_atoms,
    write_variation_atoms,
)
from fastrep.classifiers.lgr.features import FLOPS_PER_PIXEL, UNIT, ImageStack
from fastrep.classifiers.lgr.image_reader import ImageReader, check_memory_limit, convert_images
from fastrep.classifiers.lgr.parameters import (
    Settings,
    create_extractor,
    create_solver_options,
    resolve_settings,
)
from fastrep.classifiers.lgr.similarity import compute_similarity_scores
from fastrep.coding.patch_coding import PatchCodes, QueryVersions, match_queries
from fastrep.coding.patch_dictionary import CacheArrays, PatchDictionary
from fastrep.coding.patch_leave_out import HeldOutCodes
from fastrep.coding.queries import Chunk
from fastrep.features.image_validation import Images

# From this alpha on, float32 eigenvectors change the residuals of histograms by about 1e-6.
MIN_FLOAT32_ALPHA = 0.01
# Far below the similarity score of any image that is not constant.
CONSTANT_IMAGE_SCORE = -100.0

# The keys of the saved cache. Model files contain these strings, so they must not change.
CACHE_VERSION_KEY = "layout"
CACHE_ARRAYS_KEY = "arrays"
#: Increment this when the saved arrays change their meaning. Other versions are rebuilt on load.
CACHE_VERSION = 1


class PatchQueries(Chunk):
    """A chunk of query images and their codes. Constant images are marked as uninformative."""

    def __init__(self, images: ImageStack, codes: PatchCodes) -> None:
        super().__init__(len(images))
        self.codes = codes
        self.uninformative = images.min(axis=(1, 2)) == images.max(axis=(1, 2))


@parameters
class LGR(RepresentationClassifier[PatchQueries]):
    """Local generic representation on uniform LBP histograms, for few images per subject.

    Images are resized, aligned and cut into patches. Each patch z of a query is coded by ridge
    regression, with the penalty ``alpha / w``, over the gallery patches X and the generic
    variations D at the same position. Patches with a large reconstruction error, such as occluded
    ones, get a low weight w. The residual of class k is
    ``sum w |z - X_k a_k - D b|^2 / (|a_k|^2 + |b|^2)`` over the patches, without the divisor if
    there is no generic set.

    A parameter from `alpha` to `slide` that is None, other than `weighting`, takes the default for
    the chosen `features`. Setting one that those features do not use is an error.

    Parameters
    ----------
    generic : GenericSet, default=None
        Images of other subjects, from which intra-class variations are computed.
    features : {"ulbp", "ulbp-labels", "pixels"}, default="ulbp"
        Histograms of uniform local binary patterns (LBP), the label image itself as in the
        uLBP-LGR paper, or gray levels as in the original LGR.
    alpha : float, default=None
        The ridge penalty. None means 0.1 for "ulbp", and otherwise 0.001.
    weighting : {"auto", "bounded", "paper", "none"} or None, default="auto"
        A patch with the error e has the weight ``exp(-e^2 / 2s)``. "bounded" takes the median e^2
        for s and divides by the largest weight. "paper" takes half the mean e^2 and divides by s.
        In both, s comes from the first pass, and no weight is below 1e-6. "none" and None set all
        weights to 1. "auto" means "paper" for "ulbp-labels", and otherwise "bounded".
    bandwidth : float, default=None
        A factor on s. Lower values suppress outlier patches more strongly. None means 0.5 for
        "ulbp", and 1 for the other features or with ``weighting="paper"``.
    n_updates : int, default=None
        The number of weight updates after the first pass. None means 3.
    size : tuple of (int, int), default=None
        The height and width to which images are resized, each at most 512. None means (80, 80).
    grid : tuple of (int, int), default=None
        The number of rows and columns of cells. None means (12, 6) for "ulbp", and otherwise
        (8, 8).
    patch : tuple of (int, int), default=None
        The size of a patch, in cells. None means (4, 3) for "ulbp", and otherwise (2, 2).
    step : tuple of (int, int), default=None
        The stride between patches, in cells. None means (4, 3) for "ulbp", and otherwise (1, 1).
    shift : int, default=None
        The gallery is augmented with copies shifted by this many pixels: left and right for "ulbp",
        and otherwise in all eight directions. 0 adds no copies. None means 1 for the other
        features. For "ulbp" it means 0, or 10 with ``slide=0``.
    radii : tuple of float, default=None
        The LBP radius of each channel. None means (3, 2) for the smooth and the detail channel of
        "ulbp", and (1,) for "ulbp-labels".
    margins : tuple of (float, float), default=None
        "ulbp" only. In each channel, a neighbor up to this much darker in log intensity still sets
        its bit, so that noise in flat regions changes no label. None means (0.06, 0.03).
    sigmas : tuple of (float, float), default=None
        "ulbp" only. The smooth channel is blurred by a Gaussian with the first standard deviation.
        The detail channel is that minus a blur with the second. None means (0.7, 3).
    log_offset : float, default=None
        "ulbp" only. Both channels are computed from ``log(image / image.mean() + log_offset)``.
        None means 0.02.
    mirror : float, default=None
        "ulbp" only. The weight with which the features of the mirror image are added. Faces are
        nearly symmetric, so this compensates for head rotation. Use 0 if left and right distinguish
        classes. None means 0.4.
    levels : {"adaptive", "fixed"}, default=None
        "ulbp" only. "adaptive" subtracts each image's black level and normalizes its contrast, so
        that haze, brightness and gamma have little effect. "fixed" does neither. None means
        "adaptive".
    slide : int, default=None
        "ulbp" only. Each image is aligned in tilt, scale and shift, by a search over shifts of up
        to twice this many pixels, and at most a quarter of a side. A blurred image is sharpened.
        The gallery holds each image as given and aligned, and a query is coded in the version that
        is closer to some class. 0 disables all this. None means 5.
    image_shape : tuple of (int, int), default=None
        The height and width of images that are passed as flat rows.
    n_jobs : int, default=-1
        The number of threads. -1 means all CPUs available to the process.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    samples_ : ndarray of shape (n_samples, height, width)
        The resized gallery images.
    labels_ : ndarray of shape (n_samples,)
        The label of each gallery image.
    n_features_in_ : int
        The number of pixels of an image that is passed as a flat row.
    settings_ : dict
        The effective value of each parameter from `features` to `slide`.
    patch_boxes_ : ndarray of shape (n_patches, 4)
        Each patch's top, left, height and width, in pixels of the resized image.

    See Also
    --------
    fastrep.GenericSet : Images from which the intra-class variations are computed.
    fastrep.OpenSet : Rejects queries of subjects who are not enrolled.

    Notes
    -----
    The similarity score, `score_samples`, is minus a distance to the predicted class, relative to
    the query's norm. With one class, it is the weighted mean over the patches of the cosine
    distance to the nearest gallery patch. The more classes compete for the code, the more it
    follows the class's reconstruction error.

    Images are aligned to the mean of at most 32 gallery images, which a hash of their content
    selects. An update that changes this selection aligns the whole gallery again.

    Otherwise, once atoms outnumber the features of a patch (from 709 images at the defaults), up to
    12 added images are handled by a low-rank update instead of a new eigendecomposition. Residuals
    then differ from those of a new fit by rounding error. Removing an image always causes a new
    decomposition. From 300 images, and without a generic set, the eigenvectors are applied in 16
    bits, which changes residuals by about 1e-4, relatively.

    A query's results are identical alone and in any batch. With other `features`, the paper's
    weights or an `alpha` below 0.01, they are equal up to the rounding error of float64.

    LGR is due to Zhu, Yang, Zhang and Lee (2014), and its use with uniform LBP to Khadhraoui et al.
    The latter count 25 patches where their sizes give 49, and do not say whether a patch holds
    labels or histograms. Labels are categorical, so "ulbp-labels" has a low accuracy.

    Examples
    --------
    Enroll one synthetic image for each of three subjects, and identify noisy copies.

    >>> import numpy as np
    >>> from fastrep import LGR
    >>> rng = np.random.default_rng(0)
    >>> gallery = np.kron(rng.uniform(50, 200, (3, 10, 10)), np.ones((4, 4)))
    >>> queries = gallery + rng.normal(0, 5, gallery.shape)
    >>> model = LGR().fit(gallery, ["a", "b", "c"])
    >>> model.predict(queries).tolist()
    ['a', 'b', 'c']

    Occlusion of the top left corner gives the first of the six patches the lowest weight.

    >>> queries[:, :13, :20] = 0
    >>> model.predict(queries).tolist()
    ['a', 'b', 'c']
    >>> model.patch_weights(queries).argmin(axis=1).tolist()
    [0, 0, 0]
    """

    generic: GenericSet | None = None
    features: str = "ulbp"
    alpha: float | None = None
    weighting: str | None = "auto"
    bandwidth: float | None = None
    n_updates: int | None = None
    size: tuple[int, int] | None = None
    grid: tuple[int, int] | None = None
    patch: tuple[int, int] | None = None
    step: tuple[int, int] | None = None
    shift: int | None = None
    radii: tuple[float, ...] | None = None
    margins: tuple[float, float] | None = None
    sigmas: tuple[float, float] | None = None
    log_offset: float | None = None
    mirror: float | None = None
    levels: str | None = None
    slide: int | None = None
    image_shape: tuple[int, int] | None = None
    n_jobs: int | None = -1

    @run_on_snapshot
    def patch_weights(self, X: SampleInput) -> Floats:
        """Compute the weight of each patch of each query.

        Parameters
        ----------
        X : array-like of shape (n_queries, height, width) or (n_queries, n_features)
            Query images. Those in a list may differ in size.

        Returns
        -------
        weights : ndarray of shape (n_queries, n_patches)
            The final weights, in the order of `patch_boxes_`. Outlier patches have low weights.
            If a query is coded in its aligned version, the patches are those of that version.
        """
        return self._map_values(X, lambda queries: queries.codes.statistics.weights)

    # The estimate uses the unweighted first pass, which is a poor approximation of the last one
    # with the paper's weights, since those are far from 1.
    @available_if(lambda self: self.resolve_parameters()["weighting"] != "paper")
    @run_on_snapshot
    def held_out_scores(self, rows: Indices, groups: Indices) -> tuple[Labels, Floats]:
        """Estimate leave-one-group-out predictions for gallery images, without refitting.

        Not available if the effective `weighting` is "paper".

        Parameters
        ----------
        rows : ndarray of int of shape (n_rows,)
            The rows of `samples_` to use as queries.
        groups : ndarray of int of shape (n_samples,)
            The group of every gallery image. A query is aligned and coded without the images of
            its group.

        Returns
        -------
        labels : ndarray of shape (n_rows,)
            The estimated result of `predict`.
        scores : ndarray of shape (n_rows,)
            The estimated result of `score_samples`.
        """
        residuals, scores = self._score_held_out_rows(rows, groups)
        return self._get_labels(residuals.argmin(axis=1)), scores

    def _score_held_out_rows(self, rows: Indices, groups: Indices) -> tuple[Floats, Floats]:
        """Return the class residuals and the similarity scores of `rows`, without their groups."""
        groups = np.asarray(groups)
        order = np.argsort(groups[rows], kind="stable")
        atom_groups = groups[np.argsort(self._slots)].repeat(self._extractor.n_copies)
        class_starts = self._dictionary.class_offsets[:-1]
        all_residuals = np.empty((len(rows), len(class_starts)))
        scores = np.empty(len(rows))

        def score_rows(chunk: slice) -> None:
            output_indices = order[chunk]
            sample_rows = rows[output_indices]
            held_out_mask = groups[sample_rows, np.newaxis] == atom_groups
            versions = self._extract_held_out_versions(sample_rows, groups)
            codes = HeldOutCodes(self._dictionary, versions, held_out_mask, self._solver_options)
            residuals, mean_errors = codes.compute_class_residuals()
            residuals[np.logical_and.reduceat(held_out_mask, class_starts, axis=1)] = np.inf
            all_residuals[output_indices] = residuals
            best_classes = residuals.argmin(axis=1)
            scores[output_indices] = compute_similarity_scores(codes, mean_errors, best_classes)

        row_bytes, row_flops = self._estimate_row_cost()
        map_chunks(
            score_rows, len(rows), row_bytes=row_bytes, row_flops=row_flops, n_jobs=self.n_jobs
        )
        return all_residuals, scores

    def _extract_held_out_versions(self, rows: Indices, groups: Indices) -> QueryVersions:
        """Return the versions of gallery images, aligned without the anchors of their group."""
        if self._aligner is None:
            return self._extractor.extract_versions(self.samples_[rows], None)
        anchor_groups = groups[self._anchor_rows]
        parts = []
        for is_excluded, run in groupby(rows, lambda row: (anchor_groups == groups[row]).tolist()):
            aligner = self._aligner.exclude_anchors(np.array(is_excluded))
            parts.append(self._extractor.extract_versions(self.samples_[list(run)], aligner))
        patches, margins = zip(*parts, strict=True)
        return QueryVersions(np.concatenate(patches, axis=1), np.concatenate(margins))

    @override
    def resolve_parameters(self) -> Settings:
        """Resolve the defaults of this release to explicit values, for a model file.

        Returns
        -------
        settings : dict
            The effective value of each parameter from `features` to `slide`.

        Raises
        ------
        ValueError
            If one of these parameters is invalid.
        """
        return resolve_settings(vars(self))

    @override
    @run_on_snapshot
    def export_state(self) -> ClassifierState:
        """Export the fitted state for a model file.

        Returns
        -------
        state : dict
            The gallery, and a cache of the eigendecompositions, which are slow to recompute. Empty
            before `fit`.
        """
        state = super().export_state()
        if state:
            state["cache"] = {
                CACHE_VERSION_KEY: CACHE_VERSION,
                CACHE_ARRAYS_KEY: self._dictionary.export_cache(),
            }
        return state

    @override
    def restore_state(self, state: ClassifierState) -> Self:
        """Restore the fitted state from a model file.

        Parameters
        ----------
        state : dict
            The result of `export_state`. A cache that is absent or inconsistent is recomputed.

        Returns
        -------
        self : object
            The fitted classifier.

        Raises
        ------
        ValueError
            If the saved images do not have the shape `size`.
        """
        # Upscaling tiny images to a large `size` would let a small file allocate gigabytes.
        saved_size = state["samples"].shape[1:]
        size = self.resolve_parameters()["size"]
        if saved_size != size:
            raise ValueError(f"its images of shape {saved_size} are not of the size {size}")
        return super().restore_state(state)

    @override
    def _create_reader(self, X: SampleInput) -> ImageReader:
        return ImageReader.create_for_input(X, self.image_shape, self.resolve_parameters())

    @override
    def _validate_parameters(self) -> None:
        if not isinstance(self.generic, GenericSet | None):
            raise ValueError(
                "generic must be a GenericSet(images, labels) or None, "
                f"not {type(self.generic).__name__}."
            )
        # Resolving checks the values and the geometry, and the extractor the patch dimension.
        create_extractor(self.resolve_parameters())

    @override
    def _build_model(self, warm_start: WarmStart) -> None:
        settings = self.resolve_parameters()
        previous_rows = warm_start.previous_indices
        if previous_rows is not None and not self._can_reuse_atoms(settings):
            previous_rows = None
        self.settings_: Settings = settings
        self._fitted_generic: GenericSet | None = self.generic
        self._solver_options = create_solver_options(settings)
        self._extractor = create_extractor(settings)
        self.patch_boxes_: Floats = self._extractor.boxes.copy()
        self._reader: ImageReader = replace(self._reader, extractor=self._extractor)
        if self.samples_.shape[1:] != settings["size"]:
            self.samples_ = self._reader.copy_samples(self.samples_, self.n_jobs)
        previous_rows = self._update_aligner(previous_rows)
        self._build_dictionary(previous_rows, _get_cache_arrays(warm_start.saved_state))

    def _can_reuse_atoms(self, settings: Settings) -> bool:
        """Test whether the previous fit had these `settings` and the same generic set."""
        return settings == self.settings_ and self.generic is self._fitted_generic

    def _update_aligner(self, previous_rows: Indices | None) -> Indices | None:
        """Fit the aligner. Return `previous_rows`, with -1 for the atoms that this invalidates."""
        if self._extractor.n_versions == 1:
            self._aligner: Aligner | None = None
            return previous_rows
        anchor_rows = select_anchors(self.samples_)
        has_same_anchors = previous_rows is not None and np.array_equal(
            previous_rows[anchor_rows], self._anchor_rows
        )
        self._anchor_rows: Indices = anchor_rows
        if has_same_anchors:
            return previous_rows
        self._aligner = self._extractor.fit_aligner(self.samples_[anchor_rows])
        return None if previous_rows is None else np.full_like(previous_rows, -1)

    def _build_dictionary(self, previous_rows: Indices | None, cache: CacheArrays | None) -> None:
        """Build the dictionary. `previous_rows` has each image's row in the last fit, or -1."""
        extractor = self._extractor
        n_images = len(self.samples_)
        class_sizes = np.bincount(self.sample_classes_)
        n_variations = 0 if self.generic is None else self.generic.n_variations
        check_memory_limit(extractor, n_images, n_variations, int(class_sizes.max()))

        class_offsets = np.append(0, class_sizes.cumsum()) * extractor.n_copies
        n_gallery_atoms = class_offsets[-1]
        n_atoms = n_gallery_atoms + n_variations
        atoms = np.empty((len(extractor.boxes), n_atoms, extractor.n_features), np.int16)
        slots = np.argsort(np.argsort(self.sample_classes_, kind="stable"))
        rows = np.arange(n_images) if previous_rows is None else np.flatnonzero(previous_rows < 0)
        write_gallery_atoms(
            extractor, self._aligner, self.samples_, rows, slots[rows], atoms, self.n_jobs
        )
        update = None
        if previous_rows is not None:
            is_retained = previous_rows >= 0
            previous_slots = self._slots[previous_rows[is_retained]]
            update = copy_retained_atoms(
                self._dictionary, previous_slots, slots[is_retained], extractor.n_copies, atoms
            )
        elif self.generic is not None:
            variation_atoms = atoms[:, n_gallery_atoms:]
            write_variation_atoms(extractor, self.generic, self.image_shape, variation_atoms)

        self._slots: Indices = slots
        self._dictionary: PatchDictionary = PatchDictionary(
            atoms,
            class_offsets,
            UNIT,
            use_float32=_can_use_float32(self.settings_),
            cache=cache,
            update=update,
            n_jobs=self.n_jobs,
        )

    @override
    def _load_chunk(self, samples: Images, first_row: int) -> PatchQueries:
        images = convert_images(samples, self._extractor, "X", first_row)
        # A batch is parallelized over its queries, and a single query over its patches.
        n_threads = count_threads(self.n_jobs) if len(images) == 1 else 1
        versions = self._extractor.extract_versions(images, self._aligner)
        matches = match_queries(self._dictionary, versions, n_threads=n_threads)
        codes = PatchCodes(self._dictionary, matches, self._solver_options, n_threads)
        return PatchQueries(images, codes)

    @override
    def _estimate_row_cost(self) -> tuple[float, float]:
        n_patches, n_atoms, n_features = self._dictionary.atoms.shape
        rank = min(n_atoms, n_features)
        n_pixels = self.samples_[0].size
        n_versions = self._extractor.n_versions
        n_vectors = n_patches * (n_versions + 1)
        matching_bytes = n_vectors * (2 * n_features + 8 * n_atoms)
        matching_flops = n_vectors * n_atoms * n_features / 2
        row_bytes = matching_bytes + 16 * n_patches * rank + 8 * n_versions * n_pixels
        extraction_flops = n_versions * FLOPS_PER_PIXEL * n_pixels
        row_flops = matching_flops + 4 * n_patches * rank**2 + extraction_flops
        return row_bytes, row_flops

    @override
    def _score_chunk(self, queries: PatchQueries) -> ChunkScores:
        residuals, mean_errors = queries.codes.compute_class_residuals()

        def compute_scores() -> Floats:
            best_classes = residuals.argmin(axis=1)
            scores = compute_similarity_scores(queries.codes, mean_errors, best_classes)
            return np.where(queries.uninformative, CONSTANT_IMAGE_SCORE, scores)

        return ChunkScores(residuals, compute_scores)


def _get_cache_arrays(saved_state: ClassifierState | None) -> CacheArrays | None:
    """Return the saved eigendecompositions, or None if they are absent or of another version."""
    cache = {} if saved_state is None else saved_state.get("cache", {})
    if cache.get(CACHE_VERSION_KEY) != CACHE_VERSION:
        return None
    return cache[CACHE_ARRAYS_KEY]


def _can_use_float32(settings: Settings) -> bool:
    """Test whether the penalties are large enough for float32 eigenvectors."""
    return (
        settings["features"] == "ulbp"
        and settings["weighting"] != "paper"
        and settings["alpha"] >= MIN_FLOAT32_ALPHA
    )
