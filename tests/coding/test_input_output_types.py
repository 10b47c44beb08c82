import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import clone

from fastrep import LassoCoder
from fastrep.coding import Dictionary

QUERIES = pd.DataFrame([[1.0, -0.5, 0.05]], columns=list("abc"), index=["first"])
EXPECTED_CODES = [[0.9, -0.4, 0]]


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_lasso_coder_returns_data_frames(library):
    coder = LassoCoder(np.eye(3), alpha=0.1)
    with config_context(transform_output=library):
        global_codes = coder.transform(QUERIES)
    own_codes = clone(coder.set_output(transform=library)).fit_transform(QUERIES)
    for codes in (global_codes, own_codes):
        assert type(codes).__module__.startswith(library)
        assert list(codes.columns) == ["lassocoder0", "lassocoder1", "lassocoder2"]
        assert_allclose(codes.to_numpy(), EXPECTED_CODES)


def test_default_output_overrides_the_global_setting_and_stays_sparse():
    coder = LassoCoder(np.eye(3), alpha=0.1).set_output(transform="default")
    with config_context(transform_output="pandas"):
        assert_allclose(coder.transform(QUERIES).toarray(), EXPECTED_CODES)


@pytest.mark.parametrize("classes", [[0, 0.5, 1], [0.2, 1.7, 2], [0, 1, np.nan], list("012")])
def test_dictionary_rejects_classes_that_are_not_integers(classes):
    with pytest.raises(ValueError, match="classes must hold a class index"):
        Dictionary(np.eye(3), classes)


@pytest.mark.parametrize("dtype", [float, np.uint8, bool, object])
def test_dictionary_accepts_integer_values_of_any_dtype(dtype):
    assert Dictionary(np.eye(3), np.array([0, 0, 1], dtype)).bounds.tolist() == [0, 2, 3]
