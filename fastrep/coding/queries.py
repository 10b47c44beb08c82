"""Chunks of queries, each validated, normalized and multiplied by a dictionary once."""

import math
from collections.abc import Iterable
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array
from sklearn.exceptions import ConvergenceWarning

from fastrep._core.caller_warnings import warn_at_caller
from fastrep._core.typing import Floats, SampleInput, SampleMatrix
from fastrep._core.validation import is_sparse
from fastrep.coding.dictionary import Dictionary


class ConvergenceCriterion(NamedTuple):
    """A solver's convergence test, as a `ConvergenceWarning` describes it."""

    #: The quantity that must not exceed `tolerance`, such as "The lasso's relative duality gap".
    quantity: str
    tolerance: float
    #: A sentence that names the parameters to change.
    remedy: str


#: The largest gap under each criterion that some query failed.
MaxGaps = dict[ConvergenceCriterion, float]


class Chunk:
    """The status of a batch of queries that the stages of a classifier process together.

    Stages run on worker threads, so they set flags here and the calling thread warns once.

    Attributes
    ----------
    unconverged : ndarray of bool of shape (n_queries,)
        Queries for which a solver did not reach its tolerance.
    max_gaps : dict of ConvergenceCriterion to float
        The largest gap under each criterion that `record_gaps` found unmet.
    uninformative : ndarray of bool of shape (n_queries,)
        Queries that are all zero or constant, or whose code is all zero.
    scale : float or ndarray of shape (n_queries, 1)
        The magnitude of a typical residual, to which rounding tolerances are relative.
    """

    def __init__(self, n_queries: int) -> None:
        self.unconverged = np.zeros(n_queries, dtype=bool)
        self.max_gaps: MaxGaps = {}
        self.uninformative = np.zeros(n_queries, dtype=bool)
        self.scale: float | Floats = 1.0

    def __len__(self) -> int:
        return len(self.unconverged)

    def record_gaps(self, gaps: Floats, criterion: ConvergenceCriterion) -> None:
        """Flag the queries whose gap exceeds a solver's tolerance, or is NaN.

        Parameters
        ----------
        gaps : ndarray of shape (n_queries,)
            Each query's final value of `criterion.quantity`.
        criterion : ConvergenceCriterion
            The tolerance, and its description for the warning.
        """
        is_unconverged = ~(gaps <= criterion.tolerance)
        if is_unconverged.any():
            self.unconverged |= is_unconverged
            _update_max_gap(self.max_gaps, criterion, gaps.max())


class Queries(Chunk):
    """A batch of queries to be coded over a dictionary.

    It holds what the coders and the residual functions have in common, above all the inner
    products with the atoms. `len(queries)` is the number of queries.

    Parameters
    ----------
    dictionary : Dictionary
        The atoms to code over.
    samples : array-like of shape (n_queries, n_features) or (n_queries, height, width)
        Query samples. A 2-D sparse matrix is accepted too.
    normalize : bool, default=True
        Whether to scale each query to unit l2 norm. All-zero queries stay zero.
    dtype : {numpy.float64, numpy.float32}, default=numpy.float64
        Precision of dense floating-point queries and of their inner products. Integer and sparse
        products are float64 in either case.
    first_row : int, default=0
        Index of the first query in the caller's input, for the row numbers in error messages.

    Attributes
    ----------
    dictionary : Dictionary
        The atoms to code over.
    samples : ndarray or csr_array
        The samples as given, before normalization.
    rows : ndarray of shape (n_queries, n_features)
        The queries as dense floats.
    energies : ndarray of shape (n_queries,)
        Squared l2 norms of `rows`.
    products : ndarray of shape (n_queries, n_atoms)
        `rows @ dictionary.atoms.T`.
    unconverged : ndarray of bool of shape (n_queries,)
        Queries for which a solver did not reach its tolerance.
    uninformative : ndarray of bool of shape (n_queries,)
        Queries that are all zero, or whose code is.

    Raises
    ------
    ValueError
        If `samples` is empty, does not match the atoms' number of features, or contains NaN or
        infinity; or if `normalize` is False and a nonzero norm is outside 1e-75 to 1e75.

    Examples
    --------
    >>> from fastrep.coding import Dictionary, Queries
    >>> dictionary = Dictionary([[1, 0], [1, 1]])
    >>> queries = Queries(dictionary, [[3, 4]])
    >>> queries.rows
    array([[0.6, 0.8]])
    >>> queries.products
    array([[0.6, 1.4]])
    """

    def __init__(
        self,
        dictionary: Dictionary,
        samples: SampleInput,
        *,
        normalize: bool = True,
        dtype: DTypeLike = np.float64,
        first_row: int = 0,
    ) -> None:
        self.samples: SampleMatrix = (
            csr_array(samples) if is_sparse(samples) else np.asarray(samples)
        )
        shape = self.samples.shape
        if len(shape) < 2 or shape[0] == 0 or math.prod(shape[1:]) != dictionary.n_features:
            raise ValueError(
                f"Queries of shape {shape} do not match atoms with "
                f"{dictionary.n_features} features."
            )
        super().__init__(shape[0])
        self.dictionary = dictionary
        self.dtype = dtype
        self.matrix = dictionary.matrix.load_queries(
            self.samples, normalize=normalize, first_row=first_row, dtype=dtype
        )
        self.energies = self.matrix.squared_norms
        self.uninformative |= self.energies == 0
        if not normalize:
            self.scale = np.sqrt(np.minimum(self.energies, 1))[:, None]
        self._products: Floats | None = None
        # Maps id(coder) to the coder and its codes, whose type depends on the coder.
        self.code_cache: dict[int, tuple[object, Any]] = {}

    @property
    def rows(self) -> Floats:
        """The queries as dense floats. Integer and sparse samples are converted on first use."""
        return self.matrix.dense

    # Not a cached_property: before Python 3.12, its lock serializes threads across instances.
    @property
    def products(self) -> Floats:
        """The inner products `rows @ dictionary.atoms.T`, computed on first use and cached."""
        if self._products is None:
            self._products = self.dictionary.matrix.compute_inner_products(self.matrix)
        return self._products

    @property
    def has_products(self) -> bool:
        """Whether `products` has been computed."""
        return self._products is not None

    def switch_dictionary(self, dictionary: Dictionary, products: Floats | None = None) -> Self:
        """Bind the same queries to another dictionary.

        Parameters
        ----------
        dictionary : Dictionary
            Atoms with the same number of features.
        products : ndarray of shape (n_queries, n_atoms), default=None
            The inner products with those atoms, if they are already known.

        Returns
        -------
        queries : Queries
            A shallow copy, which shares `unconverged` and `uninformative` with this object.
        """
        queries = copy(self)
        queries.dictionary = dictionary
        queries._products = products
        queries.code_cache = {}
        return queries

    def replace_rows(self, rows: Floats, *, normalize: bool = False) -> Self:
        """Substitute a transformed version of each query, such as one with occlusion removed.

        Parameters
        ----------
        rows : ndarray of shape (n_queries, n_features)
            The new value of each query.
        normalize : bool, default=False
            Whether to scale each row to unit l2 norm.

        Returns
        -------
        queries : Queries
            A shallow copy, which shares `samples`, `unconverged` and `uninformative` with this
            object.
        """
        queries = self.switch_dictionary(self.dictionary)
        queries.matrix = self.dictionary.matrix.load_queries(rows, normalize=normalize)
        queries.energies = queries.matrix.squared_norms
        return queries


def _update_max_gap(max_gaps: MaxGaps, criterion: ConvergenceCriterion, gap: float) -> None:
    max_gaps[criterion] = float(np.maximum(max_gaps.get(criterion, 0), gap))


def warn_unconverged(n_unconverged: int, n_queries: int, chunk_max_gaps: Iterable[MaxGaps]) -> None:
    """Issue one `ConvergenceWarning` for all chunks of a call, if any query did not converge."""
    if not n_unconverged:
        return
    call_max_gaps: MaxGaps = {}
    for max_gaps in chunk_max_gaps:
        for criterion, gap in max_gaps.items():
            _update_max_gap(call_max_gaps, criterion, gap)
    details = [
        f"{criterion.quantity} is up to {gap:.3g}, above the tolerance {criterion.tolerance:g}. "
        f"{criterion.remedy}"
        for criterion, gap in call_max_gaps.items()
    ]
    description = " ".join(details) or "Increase the solver's tol, max_iter or alpha."
    warn_at_caller(
        f"The solver did not converge on {n_unconverged} of {n_queries} queries. {description}",
        ConvergenceWarning,
    )
