"""Classifiers in the feature space of a kernel."""

import threading
import warnings
from concurrent.futures import Future, wait
from dataclasses import field
from typing import TYPE_CHECKING, Any

import numpy as np
from typing_extensions import override

from fastrep._core.parallel import POLL_INTERVAL_SECONDS, check_cancelled
from fastrep._core.typing import Floats, Indices
from fastrep._core.validation import check_choice, check_number
from fastrep.classifiers.adaptive_classifier import AdaptiveClassifier
from fastrep.classifiers.base import ChunkScores, WarmStart, parameters
from fastrep.classifiers.ranking import TIE_TOLERANCE
from fastrep.classifiers.similarity import (
    compute_atom_distances,
    compute_signed_similarity,
    compute_similarity,
)
from fastrep.coding.base import Coder
from fastrep.coding.linalg import BlockDiagonal, check_square_size, invert_symmetric
from fastrep.coding.queries import Queries
from fastrep.coding.residuals import CANCELLATION_TOLERANCE

if TYPE_CHECKING:
    from sklearn.svm import SVC

MAX_DAG_CLASSES = 2000


@parameters
class KernelClassifier(AdaptiveClassifier):
    """Base class with the kernel parameters and kernel evaluation."""

    kernel: str = "rbf"
    gamma: float | str = "scale"
    degree: int = 3

    gamma_: float = field(init=False)

    @override
    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        check_square_size(len(self.labels_), "samples", "Use fewer samples, or CRC.")
        check_choice("kernel", self.kernel, ("rbf", "poly", "linear"))
        check_number("degree", self.degree, 1, 20, integer=True)
        if self.gamma != "scale":
            check_number("gamma, unless 'scale',", self.gamma, exclude_minimum=True)

    @override
    def _coders(self) -> list[Coder[Any]]:
        return []

    def _fit_kernel(self) -> Floats:
        """Set `gamma_`, and return the kernel matrix of the training samples."""
        squared_norms = self.dictionary_.energies
        # Not the dictionary's cached Gram matrix, since this one is overwritten.
        inner_products = self.dictionary_.matrix.compute_gram(self.n_jobs)
        mean_squared_distance = 2 * (squared_norms.mean() - inner_products.mean())
        if not mean_squared_distance > CANCELLATION_TOLERANCE * squared_norms.max():
            mean_squared_distance = 1.0
        self.gamma_ = float(1 / mean_squared_distance if self.gamma == "scale" else self.gamma)
        return self._apply_kernel(inner_products, squared_norms[:, None], squared_norms)

    def _apply_kernel(
        self, inner_products: Floats, row_squared_norms: Floats, column_squared_norms: Floats
    ) -> Floats:
        """Convert inner products to kernel values, in place."""
        values = inner_products
        if self.kernel == "linear":
            return values
        if self.kernel == "poly":
            values *= self.gamma_
            values += 1
            return np.power(values, self.degree, out=values)
        values *= 2
        values -= row_squared_norms
        values -= column_squared_norms
        values *= self.gamma_
        np.minimum(values, 0, out=values)
        return np.exp(values, out=values)

    def _compute_cross_kernel(self, queries: Queries) -> Floats:
        """Return `k(x, d_j)`, of shape (n_queries, n_atoms)."""
        return self._apply_kernel(
            queries.products.copy(), queries.energies[:, None], self.dictionary_.energies
        )

    def _compute_self_kernel(self, queries: Queries) -> Floats:
        """Return `k(x, x)`, of shape (n_queries, 1)."""
        squared_norms = queries.energies[:, None]
        return self._apply_kernel(squared_norms.copy(), squared_norms, squared_norms)

    @override
    def _estimate_row_cost(self) -> tuple[float, float]:
        n_atoms = self.dictionary_.n_atoms
        n_features = self.dictionary_.effective_n_features
        return 48 * n_atoms + 8 * n_features, 2 * n_atoms * (n_atoms + n_features)


@parameters
class KernelCRC(KernelClassifier):
    """Kernel collaborative representation-based classification.

    This is `CRC` in the feature space of a kernel: the query is coded by kernel ridge regression,
    and the class with the lowest feature-space residual is predicted.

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
    kernel : {"rbf", "poly", "linear"}, default="rbf"
        The kernel: ``exp(-gamma|x - y|^2)``, ``(gamma x.y + 1)^degree`` or ``x.y``.
    gamma : float or "scale", default="scale"
        The kernel coefficient. "scale" is the inverse of the mean squared distance between samples.
    degree : int, default=3
        The degree of the polynomial kernel.
    alpha : float, default=0.01
        The ridge penalty.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels. `DictionaryClassifier` and `RepresentationClassifier` list the
        other inherited attributes.
    offset_ : float
        The offset in use.
    gamma_ : float
        The kernel coefficient in use.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from fastrep.classifiers import KernelCRC
    >>> X, y = load_digits(return_X_y=True)
    >>> model = KernelCRC().fit(X[:100], y[:100])
    >>> model.predict(X[100:105])
    array([4, 0, 5, 3, 6])
    """

    alpha: float = 0.01

    @override
    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        check_number("alpha", self.alpha)

    @override
    def _build_model(self, warm_start: WarmStart) -> None:
        super()._build_model(warm_start)
        kernel_matrix = self._fit_kernel()
        self._class_blocks = BlockDiagonal.from_blocks(
            [kernel_matrix[rows, rows] for rows in self.dictionary_.get_class_slices()]
        )
        kernel_matrix.flat[:: len(kernel_matrix) + 1] += self.alpha
        self._inverse = invert_symmetric(kernel_matrix, self.n_jobs)

    @override
    def _encode_chunk(self, queries: Queries) -> Floats:
        return self._compute_cross_kernel(queries) @ self._inverse

    @override
    def _score_chunk(self, queries: Queries) -> ChunkScores:
        cross_kernel = self._compute_cross_kernel(queries)
        self_kernel = self._compute_self_kernel(queries)
        codes = cross_kernel @ self._inverse
        # The squared residual of class k is k(x, x) - 2 a_k.k_k + a_k K_kk a_k'.
        atom_terms = codes * (self._class_blocks.multiply(codes) - 2 * cross_kernel)
        squared_distances = self_kernel + self.dictionary_.sum_by_class(atom_terms)
        is_above_rounding = squared_distances > CANCELLATION_TOLERANCE * self_kernel
        distances = np.sqrt(np.where(is_above_rounding, squared_distances, 0))
        if self.kernel == "linear":
            return ChunkScores(distances, lambda: compute_signed_similarity(queries, distances))
        squared_norms = self_kernel[:, 0] * (queries.energies > 0)
        return ChunkScores(distances, lambda: compute_similarity(distances, squared_norms))


@parameters
class SVMDAG(KernelClassifier):
    """Decision directed acyclic graph of SVMs (Platt, Cristianini and Shawe-Taylor, 1999).

    scikit-learn's `SVC` trains one support vector machine for each pair of classes. At each node,
    the first and the last remaining class are compared, and the loser is eliminated. A class's
    residual is the number of classes that remain after its elimination.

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
    kernel : {"rbf", "poly", "linear"}, default="rbf"
        The kernel: ``exp(-gamma|x - y|^2)``, ``(gamma x.y + 1)^degree`` or ``x.y``.
    gamma : float or "scale", default="scale"
        The kernel coefficient. "scale" is the inverse of the mean squared distance between samples.
    degree : int, default=3
        The degree of the polynomial kernel.
    C : float, default=100
        The weight of the hinge loss, as in `SVC`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels. `DictionaryClassifier` and `RepresentationClassifier` list the
        other inherited attributes.
    offset_ : float
        The offset in use.
    gamma_ : float
        The kernel coefficient in use.

    References
    ----------
    Platt, Cristianini, Shawe-Taylor. Large margin DAGs for multiclass classification. NIPS, 1999.
    """

    C: float = 100.0

    _has_single_code = False

    @override
    def _validate_parameters(self) -> None:
        check_number("C", self.C, 0, 1e9, exclude_minimum=True)
        n_classes = len(self._enrolled_class_indices)
        if n_classes > MAX_DAG_CLASSES:
            raise ValueError(
                f"{n_classes:,} classes need {n_classes * (n_classes - 1) // 2:,} SVMs, one for "
                f"each pair, and the limit is {MAX_DAG_CLASSES:,} classes. Use CRC."
            )
        super()._validate_parameters()

    @override
    def _build_model(self, warm_start: WarmStart) -> None:
        super()._build_model(warm_start)
        kernel_matrix = self._fit_kernel()
        classes = self.dictionary_.classes
        n_classes = self.dictionary_.n_classes
        if n_classes == 1:
            return
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The number of unique classes")
            svc = _fit_interruptible_svc(kernel_matrix, classes, self.C)
        # Positive decision values favor a pair's first class, but SVC negates the binary case.
        sign = -1 if n_classes == 2 else 1
        dual_coefficients = np.zeros((len(classes), n_classes - 1))
        dual_coefficients[svc.support_] = sign * svc.dual_coef_.T
        self._dual_coefficients = BlockDiagonal.from_blocks(
            [dual_coefficients[rows] for rows in self.dictionary_.get_class_slices()]
        )
        self._intercepts = np.zeros((n_classes, n_classes))
        self._intercepts[np.triu_indices(n_classes, 1)] = sign * svc.intercept_

    @override
    def _residuals(self, queries: Queries) -> Floats:
        n_classes = self.dictionary_.n_classes
        residuals = np.zeros((len(queries), n_classes))
        if n_classes == 1:
            return residuals
        # The contribution of each class's support vectors to its SVM against each other class.
        contributions = self._dual_coefficients.multiply(self._compute_cross_kernel(queries))
        contributions = contributions.reshape(len(queries), n_classes, n_classes - 1)
        rows = np.arange(len(queries))
        first = np.zeros_like(rows)
        for n_remaining in range(n_classes - 1, 0, -1):
            last = first + n_remaining
            kernel_sums = contributions[rows, first, last - 1] + contributions[rows, last, first]
            first_wins = kernel_sums + self._intercepts[first, last] >= -TIE_TOLERANCE
            residuals[rows, np.where(first_wins, last, first)] = n_remaining
            first = first + ~first_wins
        return residuals

    @override
    def _score_chunk(self, queries: Queries) -> ChunkScores:
        # Elimination ranks are not distances, so the similarity is that of the nearest sample.
        return ChunkScores(
            self._residuals(queries),
            lambda: compute_similarity(compute_atom_distances(queries), queries.energies),
        )

    @override
    def _estimate_row_cost(self) -> tuple[float, float]:
        row_bytes, row_flops = super()._estimate_row_cost()
        return row_bytes + 8 * self.dictionary_.n_classes**2, row_flops


def _fit_interruptible_svc(kernel_matrix: Floats, classes: Indices, C: float) -> "SVC":
    """Fit an `SVC` on another thread, because libsvm does not check for Ctrl-C.

    An interrupt overwrites `kernel_matrix`.
    """
    from sklearn.svm import SVC

    future: Future[SVC] = Future()

    def fit_svc() -> None:
        try:
            future.set_result(SVC(C=C, kernel="precomputed").fit(kernel_matrix, classes))
        except BaseException as error:
            future.set_exception(error)

    try:
        threading.Thread(target=fit_svc, name="fastrep-svc", daemon=True).start()
        while not wait([future], POLL_INTERVAL_SECONDS).done:
            check_cancelled()
    except BaseException:
        # libsvm reads the matrix in place, and its solver exits when the gradient becomes NaN.
        # This stops the thread at the first kernel row that is not in libsvm's cache.
        kernel_matrix.fill(np.nan)
        raise
    return future.result()
