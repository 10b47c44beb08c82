"""Extended SRC, which codes over the samples and a dictionary of intra-class variations."""

from collections.abc import Iterator
from dataclasses import field
from functools import cache
from typing import Any, ClassVar

import numpy as np
from scipy.sparse import csr_array
from typing_extensions import override

from fastrep._core.typing import Floats, Indices, SampleMatrix
from fastrep._core.validation import check_choice
from fastrep.classifiers.adaptive_classifier import (
    AUTO_ALPHA,
    AdaptiveClassifier,
    AutoParameters,
)
from fastrep.classifiers.base import parameters
from fastrep.classifiers.generic_set import GenericSet
from fastrep.classifiers.model_selection import Candidate, HeldOutBatch, ValidationSet
from fastrep.classifiers.offset import append_offset
from fastrep.classifiers.parameter_search import (
    search_lasso_path,
)
from fastrep.coding.base import Coder
from fastrep.coding.dictionary import Dictionary
from fastrep.coding.lasso import Lasso
from fastrep.coding.matrices import load_rows, unit_rows
from fastrep.coding.queries import Queries
from fastrep.coding.residuals import class_residuals


@parameters
class ESRC(AdaptiveClassifier):
    """Extended sparse representation-based classification (Deng, Hu and Guo, 2012).

    Codes a query by the lasso over the training samples D and an intra-class variation dictionary
    V of normalized differences. Predicts the class with the lowest ``|x - a_k D_k - bV|``. `encode`
    returns the coefficients a followed by b.

    Parameters
    ----------
    normalize : bool, default=True
        Whether to scale samples and queries to unit Euclidean norm.
    image_shape : (int, int), default=None
        The height and width of images that are passed as flat vectors.
    n_jobs : int or None, default=-1
        The number of threads. -1 uses all CPUs that are available to the process.
    offset : float or "auto", default="auto"
        A constant feature that is appended unless it is 0, so that linear codes can distinguish x
        from -x. "auto" is the median sample norm if the classes surround the origin, as after
        `StandardScaler` or `PCA`, and otherwise 0.
    alpha : float or "auto", default="auto"
        The l1 penalty. "auto" selects it by cross-validation.
    generic : GenericSet, default=None
        The source of the variations. By default, each is a training sample minus its class mean.
    prototypes : {"samples", "means"}, default="samples"
        The atoms of a class: its samples, or only their mean, as in the same authors' superposed
        SRC (SSRC, 2013).

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels. `DictionaryClassifier` and `RepresentationClassifier` list the
        other inherited attributes.
    offset_ : float
        The offset in use.
    alpha_ : float
        The penalty in use.
    n_variations_ : int
        The number of atoms in the variation dictionary.

    References
    ----------
    Deng, Hu, Guo. Extended SRC: undersampled face recognition via intraclass variant dictionary.
    IEEE TPAMI, 2012.

    Deng, Hu, Guo. In defense of sparsity based face recognition. CVPR, 2013.
    """

    alpha: float | str = "auto"
    generic: GenericSet | None = None
    prototypes: str = "samples"

    alpha_: float = field(init=False)
    n_variations_: int = field(init=False)

    _auto_parameters: ClassVar[AutoParameters] = {"alpha": AUTO_ALPHA}
    _residuals_are_distances = True

    @override
    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        check_choice("prototypes", self.prototypes, ("samples", "means"))
        if not isinstance(self.generic, GenericSet | None):
            raise ValueError(f"generic must be a GenericSet or None, not {type(self.generic)}.")

    @override
    def _coders(self) -> list[Coder[Any]]:
        return [Lasso(self.alpha_)]

    @override
    def _iter_candidates(self, validation_set: ValidationSet) -> Iterator[Candidate]:
        @cache
        def build_fold_queries(batch: HeldOutBatch) -> list[Queries]:
            # A class's variations depend on all its samples, so each fold has its own dictionary.
            # Generic variations do not lie in the span of the batch's coordinates.
            source = batch.dictionary if self.generic is None else validation_set.dictionary
            fold_queries = []
            for query_rows, is_left_out in batch.folds:
                gallery = Dictionary(source.atoms[~is_left_out], source.classes[~is_left_out])
                dictionary = self._extend_dictionary(gallery)
                fold_queries.append(Queries(dictionary, source.atoms[query_rows], normalize=False))
            return fold_queries

        def compute_residuals(batch: HeldOutBatch, coder: Lasso) -> Floats:
            fold_residuals = []
            for queries in build_fold_queries(batch):
                codes = coder.prepare(queries.dictionary).encode(queries)
                n_classes = batch.dictionary.n_classes
                fold_residuals.append(_compute_corrected_residuals(queries, codes, n_classes))
            return np.concatenate(fold_residuals)

        return search_lasso_path(validation_set, compute_residuals)

    @override
    def _dictionary(self, samples: SampleMatrix, classes: Indices) -> Dictionary:
        gallery = super()._dictionary(samples, classes)
        dictionary = self._extend_dictionary(gallery)
        n_prototypes = int(dictionary.bounds[gallery.n_classes])
        self.n_variations_ = dictionary.n_atoms - n_prototypes
        if self.prototypes == "means":
            self._code_columns = slice(None)
        else:
            variation_columns = np.arange(n_prototypes, dictionary.n_atoms)
            self._code_columns = np.r_[self._code_columns, variation_columns]
        return dictionary

    def _extend_dictionary(self, gallery: Dictionary) -> Dictionary:
        """Return the prototypes of the classes, followed by the variations as one more class."""
        atoms = gallery.atoms
        classes = gallery.classes
        class_sizes = np.diff(gallery.bounds)
        class_means = np.add.reduceat(atoms, gallery.bounds[:-1]) / class_sizes[:, None]
        differences: Floats
        if self.generic is None:
            differences = atoms - class_means[classes]
        else:
            differences = self._compute_generic_differences(self.generic)
        # The difference of equal samples is rounding error, which normalization would amplify.
        squared_norms = np.einsum("ij,ij->i", differences, differences)
        is_nonzero = squared_norms > 1e-20 * gallery.energies.max()
        variations = unit_rows(differences[is_nonzero]) if is_nonzero.any() else differences[:0]
        if self.prototypes == "means":
            atoms = load_rows(class_means, normalize=self.normalize)[0]
            classes = np.arange(len(class_means))
        classes = np.append(classes, np.full(len(variations), gallery.n_classes))
        return Dictionary(np.concatenate([atoms, variations]), classes, n_jobs=self.n_jobs)

    def _compute_generic_differences(self, generic: GenericSet) -> Floats:
        shape = generic.images.shape[1:]
        is_other_image_shape = len(shape) == 2 and self.image_shape_ not in (None, shape)
        if is_other_image_shape or generic.images[0].size != self.n_features_in_:
            raise ValueError(
                f"The generic set's samples have shape {shape}, but the training samples have "
                f"shape {self.image_shape_ or (self.n_features_in_,)}. Resize them to one shape."
            )
        samples = append_offset(generic.images, self.offset_)
        samples, _ = load_rows(samples, normalize=self.normalize)
        subjects = [samples[rows] for rows in generic.group_rows_by_subject()]
        if generic.reference == "first":
            return np.concatenate([subject[1:] - subject[0] for subject in subjects])
        return np.concatenate([subject - subject.mean(axis=0) for subject in subjects])

    @override
    def _residuals(self, queries: Queries) -> Floats:
        codes = self.coders_[0].encode(queries)
        return _compute_corrected_residuals(queries, codes, len(self._enrolled_class_indices))


def _compute_corrected_residuals(queries: Queries, codes: csr_array, n_classes: int) -> Floats:
    """Return the residuals of the first `n_classes` classes, after subtracting the variations."""
    n_prototypes = queries.dictionary.bounds[n_classes]
    variations = codes[:, n_prototypes:] @ queries.dictionary.atoms[n_prototypes:]
    corrected_queries = queries.replace_rows(queries.rows - variations)
    prototype_codes = codes[:, :n_prototypes]
    # Resizing a sparse array pads it with zeros.
    prototype_codes.resize(codes.shape)
    return class_residuals(corrected_queries, prototype_codes)[:, :n_classes]
