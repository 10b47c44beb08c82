"""The output container of a transformer, for which scikit-learn has a setter but no getter."""

import numpy as np
from sklearn import config_context

from fastrep._core.estimator import BaseEstimator, TransformerMixin
from fastrep._core.typing import Floats


class _OutputProbe(TransformerMixin, BaseEstimator):
    """An identity transformer, whose result scikit-learn wraps in the configured container."""

    def transform(self, X: Floats) -> Floats:
        return X

    def get_feature_names_out(self) -> list[str]:
        return ["probe"]


def get_output_container(transformer: TransformerMixin) -> str:
    """Return the container in effect, such as "pandas", from `set_output` or the global setting."""
    probe = _OutputProbe()
    vars(probe).update(vars(transformer))
    output = probe.transform(np.zeros((1, 1)))
    package_name, _, _ = type(output).__module__.partition(".")
    return "default" if package_name == "numpy" else package_name


def get_output_setting(instance: object) -> str | None:
    """Return the data frame library that was passed to a transformer's `set_output`, or None."""
    if not isinstance(instance, TransformerMixin):
        return None
    with config_context(transform_output="default"):
        container = get_output_container(instance)
    return None if container == "default" else container
