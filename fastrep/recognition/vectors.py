"""The default classifier for galleries of embeddings and spectra."""

from fastrep.classifiers import LRC

MAX_RANK = 10


def vector_classifier(n_features: int) -> LRC:
    """Create an `LRC` with fixed parameters, under which a threshold keeps its meaning.

    A probe's score is minus the sine of its angle to the nearest subject's subspace, independently
    of the other subjects. The penalty is negligible because spectra differ by very little. The rank
    is limited because a high-dimensional subspace is close to every impostor.

    Parameters
    ----------
    n_features : int
        The length of the vectors. `max_rank` is a quarter of it, from 1 to 10.

    Returns
    -------
    classifier : LRC
        An unfitted classifier, to pass to `OpenSet`.

    Examples
    --------
    >>> from fastrep.recognition import vector_classifier
    >>> vector_classifier(32).max_rank
    8
    """
    max_rank = min(MAX_RANK, max(n_features // 4, 1))
    return LRC(alpha=1e-9, max_rank=max_rank, offset=0, whiten=False)
