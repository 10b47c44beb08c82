"""The allow-list of classes in model files. A file names a class, and never a module."""

from importlib import import_module
from typing import TypeVar

ClassT = TypeVar("ClassT", bound=type)

# The keys are part of the file format. Each module is imported when its class is first looked up.
MODULE_BY_CLASS_NAME = {
    "BDLRR": "fastrep.classifiers",
    "CFKNNC": "fastrep.classifiers",
    "CRC": "fastrep.classifiers",
    "DSRM": "fastrep.classifiers",
    "ESRC": "fastrep.classifiers",
    "GenericSet": "fastrep.classifiers",
    "GlobalLocalRC": "fastrep.classifiers",
    "GroupedSRC": "fastrep.classifiers",
    "INNC": "fastrep.classifiers",
    "KernelCRC": "fastrep.classifiers",
    "LGR": "fastrep.classifiers",
    "LRC": "fastrep.classifiers",
    "MetaFace": "fastrep.classifiers",
    "NRC": "fastrep.classifiers",
    "NRS": "fastrep.classifiers",
    "ProCRC": "fastrep.classifiers",
    "RRC": "fastrep.classifiers",
    "SRC": "fastrep.classifiers",
    "SVMDAG": "fastrep.classifiers",
    "TPTSR": "fastrep.classifiers",
    "VirtualFaceRC": "fastrep.classifiers",
    "WASCRC": "fastrep.classifiers",
    "WSRC": "fastrep.classifiers",
    "ClassRidge": "fastrep.coding",
    "Coder": "fastrep.coding",
    "FISTA": "fastrep.coding",
    "Homotopy": "fastrep.coding",
    "Lasso": "fastrep.coding",
    "LassoCoder": "fastrep.coding",
    "OMP": "fastrep.coding",
    "PALM": "fastrep.coding",
    "Ridge": "fastrep.coding",
    "LBPHistograms": "fastrep.features",
    "OpenSet": "fastrep.recognition",
    "EmptyGallery": "fastrep.gallery",
    "JSRC": "fastrep.scenes",
    "SceneClassifier": "fastrep.scenes",
    "Pipeline": "sklearn.pipeline",
    # The prefix leaves names such as "Normalizer" to registered classes.
    "sklearn.MaxAbsScaler": "sklearn.preprocessing",
    "sklearn.MinMaxScaler": "sklearn.preprocessing",
    "sklearn.Normalizer": "sklearn.preprocessing",
    "sklearn.RobustScaler": "sklearn.preprocessing",
    "sklearn.StandardScaler": "sklearn.preprocessing",
    "sklearn.PCA": "sklearn.decomposition",
}

_SKLEARN_PREFIX = "sklearn."
_registered_classes: dict[str, type] = {}


def register(kind: ClassT) -> ClassT:
    """Allow a third-party class in model files, under its ``__name__``.

    A program must register the class before it saves or loads a model that contains it.

    Parameters
    ----------
    kind : type
        The class. It needs `get_params` and, if it has fitted state, `export_state` and
        `restore_state`.

    Returns
    -------
    kind : type
        The same class, so that `register` can be used as a decorator.

    Raises
    ------
    ValueError
        If model files already use the name for a class of another module.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from fastrep import CRC, load, save
    >>> from fastrep.persistence import register
    >>> @register
    ... class CustomCRC(CRC):
    ...     pass
    >>> X, y = load_digits(return_X_y=True)
    >>> save(CustomCRC(alpha=0.01).fit(X[:50], y[:50]), "custom.fastrep")
    >>> load("custom.fastrep")
    CustomCRC(alpha=0.01)
    """
    existing_class = find_class(kind.__name__)
    if existing_class is not None and existing_class.__module__ != kind.__module__:
        raise ValueError(
            f"Cannot register {kind.__module__}.{kind.__name__}: model files already use the "
            f"name {kind.__name__} for a class in {existing_class.__module__}."
        )
    _registered_classes[kind.__name__] = kind
    return kind


def find_class(class_name: str) -> type | None:
    """Return the class that model files store as `class_name`, or None if it is not allowed."""
    if class_name in MODULE_BY_CLASS_NAME:
        module = import_module(MODULE_BY_CLASS_NAME[class_name])
        return getattr(module, class_name.removeprefix(_SKLEARN_PREFIX))
    return _registered_classes.get(class_name)


def find_class_name(cls: type) -> str | None:
    """Return the name under which model files store `cls`, or None if it is not allowed."""
    for class_name in (_SKLEARN_PREFIX + cls.__name__, cls.__name__):
        if find_class(class_name) is cls:
            return class_name
    return None
