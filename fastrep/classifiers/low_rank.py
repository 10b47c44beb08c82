"""Block-diagonal low-rank representation, a transductive classifier."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from typing_extensions import override

from fastrep._core.progress import track_progress
from fastrep._core.typing import Floats, SampleMatrix
from fastrep._core.validation import check_number
from fastrep.classifiers.base import ChunkScores, parameters
from fastrep.classifiers.dictionary_classifier import DictionaryClassifier
from fastrep.classifiers.similarity import compute_similarity
from fastrep.coding.base import Coder
from fastrep.coding.linalg import invert_symmetric
from fastrep.coding.queries import ConvergenceCriterion, Queries
from fastrep.coding.reference_solvers import apply_soft_threshold

# ADMM holds about ten matrices of shape (n_samples, n_samples + n_queries), and factorizes one in
# each iteration.
MAX_SAMPLES = 4000
MAX_MATRIX_ENTRIES = 40_000_000
PENALTY_GROWTH = 1.15


@parameters
class BDLRR(DictionaryClassifier):
    """Block-diagonal low-rank representation (Zhang, Xu, Shao and Yang, 2018).

    With the training samples X and ``A = [X, queries]`` as columns, minimizes
    ``|Z|_* + off_block/2 |Z outside the class blocks|^2 + locality |W o Z|_1 + noise |E|_21``
    subject to ``A = XZ + E``, by the alternating direction method of multipliers (ADMM). The
    queries' columns of Z are then classified by ridge regression onto one-hot labels.

    The method is transductive: a query's result depends on the other queries in the call. So
    queries are not chunked, and `OpenSet` and `fastrep.distributed` reject it. `fit` is fast, but
    each call with queries takes about 100 iterations of ``n_samples^2 (n_samples + n_queries)``
    operations: a minute for 1000 of each, and 27 times that for 3000. `show_progress` shows the
    iterations.

    Parameters
    ----------
    normalize : bool, default=True
        Whether to scale samples and queries to unit Euclidean norm.
    image_shape : (int, int), default=None
        The height and width of images that are passed as flat vectors.
    n_jobs : int or None, default=-1
        The number of threads. -1 uses all CPUs that are available to the process.
    off_block : float, default=0.1
        The weight of the penalty on coefficients outside the class blocks.
    locality : float, default=0.5
        The weight of the distance-weighted l1 penalty.
    noise : float, default=25
        The weight of the l2,1 penalty on the errors E.
    alpha : float, default=1
        The penalty of the final ridge regression.
    tol : float, default=1e-5
        ADMM stops when no column violates a constraint by more than this.
    max_rounds : int, default=300
        The maximum number of ADMM iterations.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels. `DictionaryClassifier` and `RepresentationClassifier` list the
        other inherited attributes.

    Notes
    -----
    Distances are Euclidean, and the off-block term is solved jointly with the l1 term.

    References
    ----------
    Zhang, Xu, Shao, Yang. Discriminative block-diagonal representation learning for image
    recognition. IEEE TNNLS, 2018.
    """

    off_block: float = 0.1
    locality: float = 0.5
    noise: float = 25.0
    alpha: float = 1.0
    tol: float = 1e-5
    max_rounds: int = 300

    transductive = True

    @override
    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        check_number("off_block", self.off_block)
        check_number("locality", self.locality)
        check_number("noise", self.noise)
        check_number("alpha", self.alpha)
        check_number("tol", self.tol)
        check_number("max_rounds", self.max_rounds, 1, 3000, integer=True)
        n_samples = len(self.labels_)
        if n_samples > MAX_SAMPLES:
            raise ValueError(
                f"{n_samples:,} samples are above BDLRR's limit of {MAX_SAMPLES:,}, at which each "
                "call takes gigabytes and most of an hour. Use fewer samples, or another method."
            )
        if self._max_queries < 1:
            raise ValueError(
                f"{n_samples:,} samples of {self.n_features_in_:,} features are above BDLRR's "
                f"limit of {MAX_MATRIX_ENTRIES:,} matrix entries. Reduce the number of features."
            )

    @override
    def _coders(self) -> list[Coder[Any]]:
        return []

    @property
    def _max_queries(self) -> int:
        return MAX_MATRIX_ENTRIES // max(self.samples_.shape) - len(self.labels_)

    @override
    def _process_chunks(
        self,
        samples: SampleMatrix,
        load_chunk: Callable[[SampleMatrix, int], Queries],
        process_chunk: Callable[[slice, Queries], None],
        *,
        warn_uninformative: bool,
    ) -> None:
        if samples.shape[0] > self._max_queries:
            raise ValueError(
                "BDLRR codes all queries together, and with this training set accepts at most "
                f"{self._max_queries:,}, not {samples.shape[0]:,}. Pass them in smaller batches, "
                "or use another method."
            )
        super()._process_chunks(
            samples, load_chunk, process_chunk, warn_uninformative=warn_uninformative
        )

    @override
    def _score_chunk(self, queries: Queries) -> ChunkScores:
        representation = self._solve_representation(queries)
        training_codes, query_codes = np.hsplit(representation, [self.dictionary_.n_atoms])
        system = training_codes @ training_codes.T + self.alpha * np.eye(len(training_codes))
        label_products = self.dictionary_.sum_by_class(training_codes).T
        regression_weights = label_products @ invert_symmetric(system, self.n_jobs)
        residuals = 1 - (regression_weights @ query_codes).T
        return ChunkScores(
            residuals, lambda: compute_similarity(residuals, np.sign(queries.energies))
        )

    @override
    def _encode_chunk(self, queries: Queries) -> Floats:
        return self._solve_representation(queries)[:, self.dictionary_.n_atoms :].T

    def _solve_representation(self, queries: Queries) -> Floats:
        """Return Z, by scaled-form ADMM with one auxiliary variable for each kind of penalty."""
        dictionary = self.dictionary_
        n_atoms = dictionary.n_atoms
        data = np.concatenate([dictionary.atoms, queries.rows]).T
        if len(data) > data.shape[1]:
            # The objective is invariant to rotations of the features, so QR can reduce them.
            data = np.asarray(np.linalg.qr(data, mode="r"))
        atoms = np.ascontiguousarray(data[:, :n_atoms])
        l1_weights, l2_weights = self._compute_entry_weights(queries)
        inverse = invert_symmetric(dictionary.gram + 2 * np.eye(n_atoms), self.n_jobs)
        penalty = max(dictionary.atoms.shape) ** -0.5
        z, low_rank_dual, sparse_dual = np.zeros((3, *l1_weights.shape))
        errors, data_dual = np.zeros((2, *data.shape))
        for _ in _iter_with_progress("Iterations, at most", self.max_rounds):
            low_rank_z = _threshold_singular_values(z - low_rank_dual, 1 / penalty)
            sparse_z = apply_soft_threshold(z - sparse_dual, l1_weights / penalty)
            sparse_z /= 1 + l2_weights / penalty
            data_term = atoms.T @ (data - errors + data_dual)
            z = inverse @ (data_term + low_rank_z + low_rank_dual + sparse_z + sparse_dual)
            data_residuals = data - atoms @ z
            errors = _shrink_columns(data_residuals + data_dual, self.noise / penalty)
            violations = (data_residuals - errors, low_rank_z - z, sparse_z - z)
            max_violation = max(np.linalg.norm(matrix, axis=0).max() for matrix in violations)
            if max_violation <= self.tol:
                return z
            duals = (data_dual, low_rank_dual, sparse_dual)
            for dual, violation in zip(duals, violations, strict=True):
                dual += violation
                dual /= PENALTY_GROWTH
            penalty *= PENALTY_GROWTH
        remedy = "Increase tol or max_rounds."
        criterion = ConvergenceCriterion("BDLRR's constraint violation", self.tol, remedy)
        queries.record_gaps(np.full(len(queries), max_violation), criterion)
        return z

    def _compute_entry_weights(self, queries: Queries) -> tuple[Floats, Floats]:
        """Return the weights of the l1 and the squared l2 penalty on each entry of Z."""
        dictionary = self.dictionary_
        squared_norms = np.append(dictionary.energies, queries.energies)
        inner_products = np.hstack([dictionary.gram, queries.products.T])
        squared_distances = dictionary.energies[:, None] + squared_norms - 2 * inner_products
        distances = np.sqrt(squared_distances.clip(min=0))
        # Queries belong to no class block.
        column_classes = np.append(dictionary.classes, np.full(len(queries), -1))
        l1_weights = self.locality * np.exp(distances - distances.max(axis=1, keepdims=True))
        l2_weights = self.off_block * (dictionary.classes[:, None] != column_classes)
        return l1_weights, l2_weights


def _iter_with_progress(description: str, n_steps: int) -> Iterator[int]:
    with track_progress(description, n_steps) as advance_progress:
        for step in range(n_steps):
            yield step
            advance_progress(1)


def _threshold_singular_values(matrix: Floats, threshold: float) -> Floats:
    """Apply the proximal operator of the nuclear norm."""
    # The matrix is wide, so its small Gram matrix gives the singular values cheaply.
    eigenvalues, eigenvectors = np.linalg.eigh(matrix @ matrix.T)
    is_kept = eigenvalues > threshold**2
    eigenvectors = eigenvectors[:, is_kept]
    shrinkage = 1 - threshold / np.sqrt(eigenvalues[is_kept])
    return (eigenvectors * shrinkage) @ eigenvectors.T @ matrix


def _shrink_columns(matrix: Floats, threshold: float) -> Floats:
    """Apply the proximal operator of the l2,1 norm."""
    norms = np.linalg.norm(matrix, axis=0)
    return matrix * ((norms - threshold).clip(min=0) / np.where(norms > 0, norms, 1))
