"""Sparse representation-based classification (SRC) and its variants with other dictionaries."""

from collections.abc import Iterator
from dataclasses import field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike
from typing_extensions import override

from fastrep._core.parallel import limit_blas_threads
from fastrep._core.state import run_on_snapshot
from fastrep._core.typing import Floats, Indices, SampleInput, SampleMatrix
from fastrep._core.validation import check_choice, check_flag, check_number
from fastrep.classifiers.adaptive_classifier import (
    AUTO_ALPHA,
    AdaptiveClassifier,
    AutoParameters,
)
from fastrep.classifiers.base import ChunkScores, WarmStart, parameters
from fastrep.classifiers.coder_parameters import check_alpha_is_used, resolve_coder_parameters
from fastrep.classifiers.model_selection import Candidate, ValidationSet
from fastrep.classifiers.parameter_search import (
    search_lasso,
    search_ridge,
)
from fastrep.classifiers.ranking import check_count_or_fraction, resolve_count
from fastrep.classifiers.whitening_classifier import AUTO_WHITEN, WhiteningClassifier
from fastrep.coding.base import Coder, convert_to_dense
from fastrep.coding.dictionary import Dictionary
from fastrep.coding.encode import lasso_encode
from fastrep.coding.lasso import Lasso
from fastrep.coding.matrices import unit_rows
from fastrep.coding.occlusion import estimate_occlusion
from fastrep.coding.queries import Queries
from fastrep.coding.registry import resolve_coder

TUNED_CODERS = ("lasso", "homotopy", "ridge")
# The penalty under occlusion, over the root mean square of a sample's features.
RELATIVE_OCCLUSION_ALPHA = 0.1
# The limit on the product of one class's sample count and atom count in `MetaFace`.
MAX_SAMPLE_ATOM_PAIRS = 100_000_000


@parameters
class SRC(WhiteningClassifier):
    """Sparse representation-based classification (Wright, Yang, Ganesh, Sastry and Ma, 2009).

    Codes a query x over all training samples D by the lasso, minimizing
    ``0.5|x - aD|^2 + alpha|a|_1``, and predicts the class k with the lowest ``|x - a_k D_k|``.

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
        With `occlusion`, it is also the soft threshold of each feature's error, and "auto" is a
        tenth of a feature's typical magnitude: ``0.1 / sqrt(n_features)`` at unit norm.
    whiten : bool or "auto", default="auto"
        Whether to center the samples and whiten them by their within-class covariance, with
        Ledoit-Wolf shrinkage. "auto" does so for a clear gain in cross-validation, and only if
        `alpha` is "auto" too. It cannot be combined with `occlusion`.
    coder : str or Coder, default="lasso"
        One of "lasso", "ridge", "omp", "fista", "homotopy" and "palm", or an object from
        `fastrep.coding`, which has its own parameters, including alpha.
    occlusion : bool, default=False
        Whether to also fit a sparse error e over the features, and use ``|x - e - a_k D_k|``.
    familiarity : {"residual", "sci"}, default="residual"
        The similarity score of `score_samples`: the negated lowest residual, or the sparsity
        concentration index of `concentration`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels. `DictionaryClassifier` and `RepresentationClassifier` list the
        other inherited attributes.
    offset_ : float
        The offset in use.
    alpha_ : float
        The penalty in use.
    whiten_ : bool
        Whether the samples are whitened.

    Notes
    -----
    With `occlusion`, the dictionary is ``[D, I]``, though the identity matrix is never formed. The
    sparsity concentration index is ``(C m - 1) / (C - 1)`` for C classes, where m is the largest
    fraction of the code's l1 norm in one class. These two were not checked against the paper's
    text.

    References
    ----------
    Wright, Yang, Ganesh, Sastry, Ma. Robust face recognition via sparse representation. IEEE TPAMI,
    2009.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from fastrep import SRC
    >>> X, y = load_digits(return_X_y=True)
    >>> model = SRC().fit(X[:100], y[:100])
    >>> model.predict(X[100:105])
    array([4, 0, 5, 3, 6])
    >>> model.encode(X[100:105]).shape
    (5, 100)
    """

    coder: str | Coder[Any] = "lasso"
    occlusion: bool = False
    familiarity: str = "residual"

    _auto_parameters: ClassVar[AutoParameters] = {"alpha": AUTO_ALPHA, "whiten": AUTO_WHITEN}
    _has_costly_penalties = True
    _residuals_are_distances = True

    @run_on_snapshot
    def concentration(self, X: SampleInput) -> Floats:
        """Compute the sparsity concentration index (SCI) of each query's code.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features) or (n_queries, height, width)
            Query samples.

        Returns
        -------
        index : ndarray of shape (n_queries,)
            From 0 for a code that is spread evenly over the classes, to 1 for one within a class.
        """
        return self._map_values(X, self._compute_concentration)

    @override
    def resolve_parameters(self) -> dict[str, Any]:
        """Resolve the name in `coder` to an object, for a model file.

        Returns
        -------
        parameters : dict
            Explicit values of `coder` and `alpha`, if they do not depend on the training samples.
        """
        return resolve_coder_parameters(self.coder, self.alpha, type(self).alpha)

    @override
    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        check_alpha_is_used(self.coder, self.alpha, type(self).alpha)
        check_flag("occlusion", self.occlusion)
        check_choice("familiarity", self.familiarity, ("residual", "sci"))
        if self.occlusion:
            if isinstance(self.whiten, bool | np.bool_) and self.whiten:
                raise ValueError(
                    "occlusion=True cannot be combined with whiten=True, which spreads the error "
                    "of one feature over all features."
                )
            coder = resolve_coder(self.coder, 1.0 if isinstance(self.alpha, str) else self.alpha)
            if not (isinstance(coder, Lasso) and coder.alpha and not coder.l2):
                raise ValueError(
                    f"occlusion=True needs the lasso coder, with alpha above 0 and l2=0, "
                    f"not {coder!r}."
                )

    @override
    def _allows_auto_whitening(self) -> bool:
        is_tuned = self.coder in TUNED_CODERS and not self.occlusion
        return is_tuned and super()._allows_auto_whitening()

    @override
    def _select_parameters(self, validation_set: ValidationSet) -> dict[str, Any]:
        if self.coder not in TUNED_CODERS:
            return {"alpha": getattr(self.coder, "alpha", self.alpha_)}
        if self.occlusion:
            # The training samples are not occluded, so they cannot select the penalty.
            feature_magnitude = (validation_set.norm_scale / self.n_features_in_) ** 0.5
            return {"alpha": float(f"{RELATIVE_OCCLUSION_ALPHA * feature_magnitude:.3g}")}
        return super()._select_parameters(validation_set)

    @override
    def _iter_candidates(self, validation_set: ValidationSet) -> Iterator[Candidate]:
        if self.coder == "ridge":
            return search_ridge(validation_set)
        return search_lasso(validation_set, self.n_jobs)

    @override
    def _coders(self) -> list[Coder[Any]]:
        return [resolve_coder(self.coder, self.alpha_)]

    @override
    def _load_chunk(
        self, samples: SampleMatrix, first_row: int, dtype: DTypeLike = np.float64
    ) -> Queries:
        queries = super()._load_chunk(samples, first_row, dtype)
        if not self.occlusion:
            return queries
        sparse_errors = estimate_occlusion(self.coders_[0], queries)
        return queries.replace_rows(np.subtract(queries.rows, sparse_errors))

    @override
    def _estimate_row_cost(self) -> tuple[float, float]:
        row_bytes, row_flops = super()._estimate_row_cost()
        if self.occlusion:
            return row_bytes + 64 * self.n_features_in_, 50 * row_flops
        return row_bytes, row_flops

    @override
    def _score_chunk(self, queries: Queries) -> ChunkScores:
        scores = super()._score_chunk(queries)
        if self.familiarity == "sci":
            return ChunkScores(scores.residuals, lambda: self._compute_concentration(queries))
        return scores

    def _compute_concentration(self, queries: Queries) -> Floats:
        codes = convert_to_dense(self._encode_chunk(queries))
        class_l1_norms = self.dictionary_.sum_by_class(np.abs(codes))
        l1_norms = class_l1_norms.sum(axis=1)
        n_classes = class_l1_norms.shape[1]
        if n_classes == 1:
            return np.sign(l1_norms)
        max_fractions = class_l1_norms.max(axis=1) / np.where(l1_norms > 0, l1_norms, np.inf)
        return ((n_classes * max_fractions - 1) / (n_classes - 1)).clip(0, 1)


@parameters
class MetaFace(AdaptiveClassifier):
    """Metaface learning: SRC over a learned dictionary for each class (Yang and others, 2010).

    Each class's dictionary starts from evenly spaced samples. Learning alternates lasso coding of
    the class's samples with block coordinate descent on the atoms, which have unit norm. Its time
    is proportional to the class's sample count times its atom count, a product that is limited to
    100 million. The columns of `encode` are the learned atoms.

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
        The l1 penalty, in learning and in classification. "auto" selects it by cross-validation.
    n_atoms : int or float, default=0.75
        The number of atoms per class: a count, or a fraction of the class's samples.
    n_rounds : int, default=10
        The number of learning iterations.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels. `DictionaryClassifier` and `RepresentationClassifier` list the
        other inherited attributes.
    offset_ : float
        The offset in use.
    alpha_ : float
        The penalty in use.

    Notes
    -----
    The default number of atoms is not from the paper.

    References
    ----------
    Yang et al. Metaface learning for sparse representation based face recognition. ICIP, 2010.
    """

    alpha: float | str = "auto"
    n_atoms: int | float = 0.75
    n_rounds: int = 10

    alpha_: float = field(init=False)

    _auto_parameters: ClassVar[AutoParameters] = {"alpha": AUTO_ALPHA}
    _residuals_are_distances = True

    @override
    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        check_count_or_fraction("n_atoms", self.n_atoms)
        check_number("n_rounds", self.n_rounds, 0, 1000, integer=True)

    @override
    def _iter_candidates(self, validation_set: ValidationSet) -> Iterator[Candidate]:
        return search_lasso(validation_set, self.n_jobs)

    @override
    def _select_parameters(self, validation_set: ValidationSet) -> dict[str, Any]:
        # The search codes over the samples, whereas learned atoms have unit norm.
        alpha = super()._select_parameters(validation_set)["alpha"]
        return {"alpha": float(f"{alpha / validation_set.norm_scale**0.5:.3g}")}

    @override
    def _coders(self) -> list[Coder[Any]]:
        return [Lasso(self.alpha_)]

    @override
    def _build_model(self, warm_start: WarmStart) -> None:
        class_size = int(np.bincount(self.sample_classes_).max())
        n_atoms = resolve_count(self.n_atoms, class_size)
        # Files of format version 1 can exceed the limit, and must still load.
        if class_size * n_atoms > MAX_SAMPLE_ATOM_PAIRS and warm_start.saved_state is None:
            raise ValueError(
                f"Learning {n_atoms:,} atoms from a class of {class_size:,} samples is above the "
                f"limit of {MAX_SAMPLE_ATOM_PAIRS:,} pairs. Set n_atoms to at most "
                f"{MAX_SAMPLE_ATOM_PAIRS // class_size}."
            )
        super()._build_model(warm_start)

    @override
    @limit_blas_threads()
    def _dictionary(self, samples: SampleMatrix, classes: Indices) -> Dictionary:
        gallery = super()._dictionary(samples, classes)
        class_atoms = [
            self._learn_atoms(gallery.atoms[class_slice])
            for class_slice in gallery.get_class_slices()
        ]
        self._code_columns = slice(None)
        atom_counts = [len(atoms) for atoms in class_atoms]
        atom_classes = np.repeat(np.arange(len(class_atoms)), atom_counts)
        return Dictionary(np.concatenate(class_atoms), atom_classes, n_jobs=self.n_jobs)

    def _learn_atoms(self, samples: Floats) -> Floats:
        n_atoms = resolve_count(self.n_atoms, len(samples))
        atoms = unit_rows(samples[np.arange(n_atoms) * len(samples) // n_atoms])
        for _ in range(self.n_rounds):
            codes = lasso_encode(samples, atoms, alpha=self.alpha_, n_jobs=self.n_jobs)
            codes_by_atom = codes.T.tocsr()
            weighted_samples = codes_by_atom @ samples
            code_gram = codes_by_atom @ codes
            squared_code_norms = code_gram.diagonal()
            for j in np.flatnonzero(squared_code_norms):
                entries = slice(code_gram.indptr[j], code_gram.indptr[j + 1])
                # The residuals without atom j, weighted by its coefficients.
                direction = weighted_samples[j] + squared_code_norms[j] * atoms[j]
                direction -= code_gram.data[entries] @ atoms[code_gram.indices[entries]]
                atoms[j] = direction / np.linalg.norm(direction)
        return atoms
