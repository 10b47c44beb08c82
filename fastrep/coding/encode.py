"""Sparse coding as functions and as a scikit-learn transformer."""

import math
from collections.abc import Callable
from typing import Any, Literal, Self, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array, vstack
from sklearn.utils import Bunch, Tags
from typing_extensions import override

from fastrep._core.estimator import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from fastrep._core.parallel import map_chunks
from fastrep._core.state import FeatureCountStateMixin
from fastrep._core.typing import Booleans, Floats, SampleInput, SampleMatrix
from fastrep._core.validation import NUMERIC_KINDS, check_flag, check_samples, is_sparse
from fastrep.coding.base import Coder
from fastrep.coding.dictionary import Dictionary
from fastrep.coding.duplicates import compute_fingerprints
from fastrep.coding.lasso import Lasso, convert_to_csr, make_lasso_criterion
from fastrep.coding.matrices import flatten_rows
from fastrep.coding.omp import OMP
from fastrep.coding.output_config import get_output_container
from fastrep.coding.queries import MaxGaps, Queries, warn_unconverged

T = TypeVar("T")

# With fewer queries per atom than this, computing the Gram matrix costs more than it saves.
GRAM_MIN_QUERIES_PER_ATOM = 0.01


@overload
def lasso_encode(
    X: SampleInput,
    dictionary: SampleInput,
    *,
    weights: ArrayLike | None = ...,
    mask: ArrayLike | None = ...,
    alpha: float = ...,
    l2: float = ...,
    positive: bool = ...,
    tol: float = ...,
    max_iter: int | None = ...,
    n_jobs: int | None = ...,
    return_info: Literal[False] = ...,
) -> csr_array: ...


@overload
def lasso_encode(
    X: SampleInput,
    dictionary: SampleInput,
    *,
    weights: ArrayLike | None = ...,
    mask: ArrayLike | None = ...,
    alpha: float = ...,
    l2: float = ...,
    positive: bool = ...,
    tol: float = ...,
    max_iter: int | None = ...,
    n_jobs: int | None = ...,
    return_info: Literal[True],
) -> tuple[csr_array, Bunch]: ...


@overload
def lasso_encode(
    X: SampleInput,
    dictionary: SampleInput,
    *,
    weights: ArrayLike | None = ...,
    mask: ArrayLike | None = ...,
    alpha: float = ...,
    l2: float = ...,
    positive: bool = ...,
    tol: float = ...,
    max_iter: int | None = ...,
    n_jobs: int | None = ...,
    return_info: bool,
) -> csr_array | tuple[csr_array, Bunch]: ...


def lasso_encode(
    X: SampleInput,
    dictionary: SampleInput,
    *,
    weights: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    alpha: float = 0.01,
    l2: float = 0.0,
    positive: bool = False,
    tol: float = 1e-6,
    max_iter: int | None = None,
    n_jobs: int | None = -1,
    return_info: bool = False,
) -> csr_array | tuple[csr_array, Bunch]:
    """Minimize `0.5|x - aD|^2 + alpha|a|_1 + 0.5 l2|a|^2` for each row x of `X`.

    The inputs are not rescaled, so `alpha` has the same meaning as in SPAMS and in scikit-learn's
    `sparse_encode`. Input of any numeric dtype is solved in float64, to the same tolerance. The
    codes are float64, because rounding them to float32 would exceed `tol` at small `alpha`.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_queries, n_features)
        The queries.
    dictionary : array-like or sparse matrix of shape (n_atoms, n_features)
        The dictionary D, with one atom per row.
    weights : array-like of shape (n_queries, n_atoms) or (n_atoms,), default=None
        Non-negative weights w, which make the l1 penalty `alpha|w a|_1`. An atom of infinite weight
        is excluded. An atom of weight 0 is unpenalized, and counts as optimal when its gradient is
        below `1e-4 * tol` times the product of the query's norm and the largest atom norm.
    mask : array-like of bool of shape (n_queries, n_features) or (n_features,), default=None
        True where a feature is observed. The other features are ignored, and may be NaN in `X`.
    alpha : float, default=0.01
        Weight of the l1 penalty.
    l2 : float, default=0.0
        Weight of the squared l2 penalty.
    positive : bool, default=False
        Whether to constrain the codes to be non-negative.
    tol : float, default=1e-6
        Upper bound on the duality gap, relative to the objective. With `alpha=0`, it bounds the
        largest KKT violation, relative to the largest absolute entry of `xD'`. Float64 cannot
        certify the gap if `alpha` is below about 1e-9 times those entries, as for raw pixels at the
        default `alpha`. In that case, normalize the rows or increase `alpha`.
    max_iter : int or None, default=None
        Maximum number of times that an atom enters the support of one query. None means 1000 plus
        50 times the maximum support size. Queries that do not converge are counted in one
        `ConvergenceWarning`, which gives their largest gap.
    n_jobs : int or None, default=-1
        Number of threads. -1 means all CPUs available to the process.
    return_info : bool, default=False
        Whether to also return `info`.

    Returns
    -------
    codes : scipy.sparse.csr_array of shape (n_queries, n_atoms)
        The codes, of dtype float64.
    info : Bunch
        The arrays `gap`, `n_iter` and `converged`, each of shape (n_queries,). Returned only if
        `return_info` is True.

    Raises
    ------
    ValueError
        If a parameter is invalid, the shapes do not match, or the input contains NaN or infinity.

    See Also
    --------
    fastrep.coding.Lasso : The coder, with a description of its active-set method.
    LassoCoder : A transformer that caches the Gram matrix between calls.

    Examples
    --------
    >>> import numpy as np
    >>> from fastrep import lasso_encode
    >>> lasso_encode([[1.0, -0.5, 0.05]], np.eye(3), alpha=0.1).toarray()
    array([[ 0.9, -0.4,  0. ]])

    >>> from sklearn.datasets import load_digits
    >>> digits = load_digits().data / 16
    >>> codes, info = lasso_encode(digits[:20], digits[20:500], alpha=0.1, return_info=True)
    >>> codes.shape
    (20, 480)
    >>> bool(info.gap.max() <= 1e-6)
    True
    """
    coder = Lasso(alpha, l2, positive, tol, max_iter)
    atoms = _build_dictionary(dictionary, n_jobs)
    samples = _validate_queries(X, atoms.n_features, dictionary)
    n_queries = samples.shape[0]
    if weights is not None:
        weights = _broadcast_to_queries("weights", weights, n_queries, atoms.n_atoms)
    if mask is not None:
        mask = _validate_mask(mask, samples)
    if mask is not None and mask[0].any() and (mask == mask[0]).all():
        # All queries have the same mask, so dropping the missing features allows one Gram matrix.
        observed = mask[0]
        all_features = _flatten_samples(check_samples(dictionary, sparse=True))
        atoms = _build_dictionary(all_features[:, observed], n_jobs)
        samples = _flatten_samples(samples)[:, observed]
        mask = None
    if mask is not None or n_queries < GRAM_MIN_QUERIES_PER_ATOM * atoms.n_atoms:
        coder = coder.prepare_without_gram(atoms)
    else:
        coder = coder.prepare(atoms)
    codes, info = _solve_in_chunks(coder, samples, n_jobs, weights, mask)
    return (codes, info) if return_info else codes


def omp_encode(
    X: SampleInput,
    dictionary: SampleInput,
    *,
    n_nonzero: int | None = None,
    tol: float = 0.0,
    n_jobs: int | None = -1,
) -> csr_array:
    """Encode each row of `X` by orthogonal matching pursuit.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_queries, n_features)
        The queries, which are not rescaled.
    dictionary : array-like or sparse matrix of shape (n_atoms, n_features)
        The dictionary, with one atom per row. The atoms need not have unit norm.
    n_nonzero : int or None, default=None
        Maximum number of atoms in a code. None means 30 if `tol` is 0, and no limit otherwise.
    tol : float, default=0.0
        The pursuit stops when the norm of the residual is at most `tol` times that of the query.
        Queries that do not reach a positive `tol` are counted in one `ConvergenceWarning`.
    n_jobs : int or None, default=-1
        Number of threads. -1 means all CPUs available to the process.

    Returns
    -------
    codes : scipy.sparse.csr_array of shape (n_queries, n_atoms)
        The codes, of dtype float64.

    See Also
    --------
    fastrep.coding.OMP : The coder, with a description of the algorithm.
    lasso_encode : Sparse coding with an l1 penalty.

    Examples
    --------
    >>> import numpy as np
    >>> from fastrep import omp_encode
    >>> dictionary = np.random.default_rng(0).normal(size=(100, 40))
    >>> query = 2 * dictionary[7] - dictionary[42]
    >>> codes = omp_encode([query], dictionary, n_nonzero=2)
    >>> codes.indices.tolist(), codes.data.round(6).tolist()
    ([7, 42], [2.0, -1.0])
    """
    atoms = _build_dictionary(dictionary, n_jobs)
    samples = _validate_queries(X, atoms.n_features, dictionary)
    n_queries = samples.shape[0]
    coder = OMP(n_nonzero, tol).prepare(atoms)

    def encode_chunk(chunk: slice) -> tuple[csr_array, int, MaxGaps]:
        queries = Queries(atoms, samples[chunk], normalize=False, first_row=chunk.start)
        codes = coder.encode(queries)
        return codes, int(queries.unconverged.sum()), queries.max_gaps

    results = _map_query_chunks(encode_chunk, coder, n_queries, n_jobs)
    code_chunks, unconverged_counts, chunk_max_gaps = zip(*results, strict=True)
    warn_unconverged(sum(unconverged_counts), n_queries, chunk_max_gaps)
    return vstack(code_chunks, format="csr")


class LassoCoder(
    FeatureCountStateMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator
):
    """Lasso coding over a fixed dictionary, as a transformer that caches the Gram matrix.

    It learns nothing from the data, so `fit` is optional and only precomputes the Gram matrix.

    Parameters
    ----------
    dictionary : array-like or sparse matrix of shape (n_atoms, n_features)
        The dictionary, with one atom per row. Changes made to it in place are detected.
    alpha : float, default=0.01
        Weight of the l1 penalty.
    l2 : float, default=0.0
        Weight of the squared l2 penalty.
    positive : bool, default=False
        Whether to constrain the codes to be non-negative.
    tol : float, default=1e-6
        Upper bound on the duality gap, relative to the objective; see `lasso_encode`.
    max_iter : int or None, default=None
        Maximum number of times that an atom enters the support of one query; see `lasso_encode`.
    n_jobs : int or None, default=-1
        Number of threads. -1 means all CPUs available to the process.
    sparse_output : bool, default=True
        Whether `transform` returns a CSR array instead of a NumPy array. If `set_output` or
        scikit-learn's ``transform_output`` selects data frames, the codes are dense in either case.

    Attributes
    ----------
    n_features_in_ : int
        Number of features of the dictionary, set by `fit`.

    See Also
    --------
    lasso_encode : The equivalent function, which defines the objective.

    Examples
    --------
    >>> import numpy as np
    >>> from fastrep import LassoCoder
    >>> coder = LassoCoder(np.eye(3), alpha=0.1, positive=True, sparse_output=False)
    >>> coder.transform([[1.0, -0.5, 0.3]])
    array([[0.9, 0. , 0.2]])
    """

    def __init__(
        self,
        dictionary: SampleInput,
        *,
        alpha: float = 0.01,
        l2: float = 0.0,
        positive: bool = False,
        tol: float = 1e-6,
        max_iter: int | None = None,
        n_jobs: int | None = -1,
        sparse_output: bool = True,
    ) -> None:
        self.dictionary = dictionary
        self.alpha = alpha
        self.l2 = l2
        self.positive = positive
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.sparse_output = sparse_output

    def fit(self, X: SampleInput | None = None, y: object = None) -> Self:
        """Validate the parameters and precompute the Gram matrix.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features), default=None
            Only checked for having the same features as the dictionary.
        y : object, default=None
            Ignored.

        Returns
        -------
        self : LassoCoder
            The transformer.
        """
        n_features = self._prepare_coder().dictionary.n_features
        if X is not None:
            _validate_queries(X, n_features, self.dictionary)
        self.n_features_in_ = n_features
        return self

    def transform(self, X: SampleInput) -> csr_array | Floats:
        """Encode each row of `X`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features)
            The queries.

        Returns
        -------
        codes : scipy.sparse.csr_array or ndarray of shape (n_queries, n_atoms)
            The codes, which are sparse if `sparse_output` is True. A data frame if `set_output`
            selects one.
        """
        coder = self._prepare_coder()
        samples = _validate_queries(X, coder.dictionary.n_features, self.dictionary)
        codes, _ = _solve_in_chunks(coder, samples, self.n_jobs)
        # scikit-learn cannot convert a sparse matrix to a data frame.
        is_dense = not self.sparse_output or get_output_container(self) != "default"
        return codes.toarray() if is_dense else codes

    def _prepare_coder(self) -> Lasso:
        check_flag("sparse_output", self.sparse_output)
        coder = Lasso(self.alpha, self.l2, self.positive, self.tol, self.max_iter)
        return coder.prepare(self._get_cached_dictionary())

    def _get_cached_dictionary(self) -> Dictionary:
        """Return the cached `Dictionary`, after rebuilding it if the atoms have changed."""
        atoms = _flatten_samples(check_samples(self.dictionary, "dictionary", sparse=True))
        # Dictionary learning modifies the array in place, so compare values, not identity.
        fingerprints = compute_fingerprints(atoms)
        cached_fingerprints, dictionary = getattr(self, "_dictionary_cache", ((), None))
        if (
            dictionary is None
            or atoms.shape[1] != dictionary.n_features
            or not np.array_equal(fingerprints, cached_fingerprints)
        ):
            dictionary = _build_dictionary(atoms.copy(), self.n_jobs)
            self._dictionary_cache = (fingerprints, dictionary)
        return dictionary

    @property
    def _n_features_out(self) -> int:
        return np.shape(self.dictionary)[0]

    @override
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.sparse = True
        return tags


def _flatten_samples(samples: SampleMatrix) -> SampleMatrix:
    """Reshape images to rows. A sparse matrix remains sparse."""
    return samples if is_sparse(samples) else samples.reshape(len(samples), -1)


def _build_dictionary(dictionary: SampleInput, n_jobs: int | None) -> Dictionary:
    atoms = check_samples(dictionary, "dictionary", sparse=True)
    return Dictionary(atoms, n_jobs=n_jobs, name="dictionary")


def _validate_queries(X: SampleInput, n_features: int, dictionary: SampleInput) -> SampleMatrix:
    """Check that `X` has `n_features` features and, for data frames, the dictionary's columns."""
    samples = check_samples(X, sparse=True)
    n_query_features = math.prod(samples.shape[1:])
    if n_query_features != n_features:
        raise ValueError(
            f"X has {n_query_features} features, but the dictionary has {n_features}. "
            "Both must have one sample per row."
        )
    if (
        hasattr(X, "columns")
        and hasattr(dictionary, "columns")
        and list(X.columns) != list(dictionary.columns)
    ):
        raise ValueError("X must have the same columns as the dictionary, in the same order.")
    return samples


def _broadcast_to_queries(
    name: str, values: ArrayLike, n_queries: int, n_columns: int
) -> NDArray[Any]:
    """Validate the parameter `name`, and broadcast it to shape (n_queries, n_columns)."""
    array = np.asarray(values)
    valid_shapes = ((n_queries, n_columns), (n_columns,))
    if array.dtype.kind not in NUMERIC_KINDS or array.shape not in valid_shapes:
        raise ValueError(
            f"{name} must be a numeric array of shape ({n_queries}, {n_columns}) or "
            f"({n_columns},), not {array.dtype} of shape {array.shape}."
        )
    return np.broadcast_to(array, (n_queries, n_columns))


def _validate_mask(mask: ArrayLike, samples: SampleMatrix) -> Booleans:
    """Return a boolean mask of shape (n_queries, n_features). Masks of images are flattened."""
    n_queries, *sample_shape = samples.shape
    if len(sample_shape) == 2 and np.shape(mask) in (samples.shape, samples.shape[1:]):
        leading_shape = np.shape(mask)[:-2]
        mask = np.reshape(mask, (*leading_shape, -1))
    mask = _broadcast_to_queries("mask", mask, n_queries, math.prod(sample_shape))
    if mask.dtype != bool and not ((mask == 0) | (mask == 1)).all():
        raise ValueError("mask must be True or 1 where a feature is observed, else False or 0.")
    return mask.astype(bool, copy=False)


def _map_query_chunks(
    function: Callable[[slice], T],
    coder: Coder[csr_array],
    n_queries: int,
    n_jobs: int | None,
    extra_row_bytes: float = 0,
) -> list[T]:
    """Apply `function` to slices of the queries, sized by the coder's cost estimate."""
    row_bytes, row_flops = coder.estimate_row_cost()
    row_bytes += 8 * coder.dictionary.effective_n_features + extra_row_bytes
    return map_chunks(function, n_queries, row_bytes=row_bytes, row_flops=row_flops, n_jobs=n_jobs)


def _solve_in_chunks(
    coder: Lasso,
    samples: SampleMatrix,
    n_jobs: int | None,
    weights: Floats | None = None,
    mask: Booleans | None = None,
) -> tuple[csr_array, Bunch]:
    """Return the `codes` and `info` of `lasso_encode`, and warn about unconverged queries."""
    dictionary = coder.dictionary
    n_queries = samples.shape[0]

    def solve_chunk(chunk: slice) -> tuple[csr_array, Floats, NDArray[np.int64]]:
        chunk_samples = samples[chunk]
        chunk_weights = None if weights is None else weights[chunk]
        chunk_mask = None
        if mask is not None:
            chunk_samples = np.where(mask[chunk], flatten_rows(chunk_samples), 0)
            chunk_mask = mask[chunk].astype(float, order="C")
        queries = Queries(dictionary, chunk_samples, normalize=False, first_row=chunk.start)
        solution = coder.compute_solution(queries, chunk_weights, chunk_mask)
        return convert_to_csr(solution, dictionary), solution.gaps, solution.n_iter

    mask_row_bytes = 0 if mask is None else 32 * dictionary.n_features
    results = _map_query_chunks(solve_chunk, coder, n_queries, n_jobs, mask_row_bytes)
    code_chunks, gap_chunks, n_iter_chunks = zip(*results, strict=True)
    info = Bunch(gap=np.concatenate(gap_chunks), n_iter=np.concatenate(n_iter_chunks))
    info.converged = info.gap <= coder.tol
    max_gaps = {make_lasso_criterion(coder): info.gap.max()}
    warn_unconverged(int((~info.converged).sum()), n_queries, [max_gaps])
    codes = code_chunks[0] if len(code_chunks) == 1 else vstack(code_chunks, format="csr")
    return codes, info
