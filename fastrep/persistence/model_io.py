"""Saving and loading of models, without pickle."""

import json
from typing import Any

from sklearn.utils.validation import check_is_fitted

from fastrep._core.estimator import BaseEstimator
from fastrep._core.typing import Estimator, StrPath
from fastrep.persistence.container import read_container, write_container
from fastrep.persistence.migrations import migrate_content
from fastrep.persistence.serialization import (
    Deserializer,
    Serializer,
    make_unsupported_type_error,
)

# An error message can quote a value from the file, which may be of any length.
_MAX_CAUSE_CHARACTERS = 300


def save(model: Estimator, path: StrPath) -> None:
    """Write a fitted model to one file, which every later fastrep release can load.

    The file contains the training samples, so only its owner may read it; on Windows it inherits
    its directory's permissions. It is replaced atomically: after a crash or on a full disk, the
    previous file is intact.

    Parameters
    ----------
    model : estimator
        A fastrep estimator, such as a classifier, a scene model, `OpenSet`, `LassoCoder` or
        `LBPHistograms`; an instance of a class passed to `fastrep.persistence.register`; or a
        Pipeline of those and of scikit-learn's `StandardScaler`, `MinMaxScaler`, `MaxAbsScaler`,
        `RobustScaler`, `Normalizer` and `PCA`.
    path : str or path-like
        The file to create or replace.

    Raises
    ------
    ValueError
        If the model is not fitted, if a parameter changed after it was fitted, or if it contains
        an object of another class, which the message names.

    See Also
    --------
    load : Read a model file.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from fastrep import CRC, save
    >>> X, y = load_digits(return_X_y=True)
    >>> save(CRC().fit(X[:100], y[:100]), "digits.fastrep")
    """
    write_model(model, path, keep_permissions=False)


def write_model(model: Estimator, path: StrPath, *, keep_permissions: bool) -> None:
    """Like `save`, but an existing file may keep its owner, group and mode."""
    if not isinstance(model, BaseEstimator):
        raise make_unsupported_type_error(model, "the model, which must be an estimator")
    serializer = Serializer()
    content = {"model": serializer.serialize_object(model, "model")}
    check_is_fitted(model)
    write_container(path, content, serializer.tensors, keep_permissions=keep_permissions)


def load(path: StrPath) -> Any:
    """Read a model that `save` or ``fastrep enroll`` wrote.

    A file can instantiate only fastrep's own classes, registered classes and the scikit-learn
    classes that `save` lists, so it cannot run other code. Files of earlier format versions are
    migrated in memory.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    model : estimator
        A new, fitted model that gives the same residuals and decisions as the saved one.

    Raises
    ------
    ValueError
        If the file is truncated, damaged, of another type or of a newer format version.

    See Also
    --------
    save : Write a model file.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from fastrep import CRC, load, save
    >>> X, y = load_digits(return_X_y=True)
    >>> model = CRC().fit(X[:100], y[:100])
    >>> save(model, "digits.fastrep")
    >>> loaded = load("digits.fastrep")
    >>> bool((loaded.residuals(X) == model.residuals(X)).all())
    True
    """
    version, content_json, tensors = read_container(path)
    try:
        content = migrate_content(json.loads(content_json), tensors, version)
        model = Deserializer(tensors).deserialize_object(content["model"])
        check_is_fitted(model)
        return model
    except KeyError as error:
        raise ValueError(f"{path} is not a valid model: the key {error} is missing.") from error
    except (ValueError, TypeError, AttributeError, IndexError, ArithmeticError) as error:
        cause = str(error)[:_MAX_CAUSE_CHARACTERS]
        raise ValueError(f"{path} is not a valid model: {cause}") from error
    except RecursionError:
        raise ValueError(f"{path} is not a valid model: it is nested too deeply.") from None
