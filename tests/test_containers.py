"""Data as users hold it gives the model of clean arrays, or an error that says why."""

import ctypes

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import isgd
from isgd._kernels import evaluate, scan
from isgd._types import Rows
from isgd._validation import as_rows

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3)).astype(np.float32).astype(np.float64)
Y = X @ [1.0, -2.0, 0.5] + RNG.normal(size=60)
WEIGHT = RNG.integers(1, 4, 60).astype(np.float64)
MODELS = [isgd.ISGDRegressor, lambda: isgd.ImplicitSGD("squared_error", 0.1)]


def in_order(array, order):
    """With the byte order spelled out, as MATLAB and HDF5 readers give it."""
    dtype = array.dtype.newbyteorder(order)
    return array.astype(dtype).view(dtype)


@pytest.mark.parametrize("make", MODELS)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("layout", ["C", "F", "csr", "long csr"])
def test_explicit_byte_orders(make, method, order, dtype, layout):
    if layout in "CF":
        plain = X.astype(dtype, order=layout)
        given = in_order(plain, order)
    else:
        plain, given = sparse.csr_array(X.astype(dtype)), sparse.csr_array(X)
        index = np.int32 if layout == "csr" else np.int64
        given.data = in_order(plain.data, order)
        given.indices = in_order(plain.indices.astype(index), order)
        given.indptr = in_order(plain.indptr.astype(index), order)
    y, weight, offset = (in_order(v, order) for v in (Y, WEIGHT, WEIGHT / 4))
    model = getattr(make(), method)(given, y, sample_weight=weight, offset=offset)
    clean = getattr(make(), method)(plain, Y, sample_weight=WEIGHT, offset=WEIGHT / 4)
    assert_array_equal(model.coef_, clean.coef_)
    assert_allclose(model.predict(given), X @ model.coef_ + model.intercept_)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_row_with_an_explicit_byte_order(order, dtype):
    model, clean = MODELS[1](), MODELS[1]()
    for x, y in zip(X, Y, strict=True):
        model.learn_one(in_order(x.astype(dtype), order), y)
        clean.learn_one(x, y)
    assert_allclose(model.coef_, clean.coef_)
    given = in_order(X[0].astype(dtype), order)
    assert model.predict_one(given) == pytest.approx(clean.predict_one(X[0]))


@pytest.mark.parametrize("make", MODELS)
@pytest.mark.parametrize("kind", [ctypes.c_float, ctypes.c_double])
def test_ctypes_arrays(make, kind):
    given = (kind * 3 * 60)(*map(tuple, X))
    model = make().fit(given, (ctypes.c_double * 60)(*Y))
    assert_allclose(model.coef_, make().fit(X, Y).coef_, 1e-6)


@pytest.mark.parametrize(
    "values",
    [
        *(np.ones(4, code) for code in ("f2", "i4", "i8", "u8", "?", "c8", "g", "O")),
        np.ones(4, np.dtype("f4").newbyteorder()),
        np.ones(4, np.dtype("f8").newbyteorder()),
        np.ones(4, "f4,f4"),
        np.zeros(33, np.uint8)[1:].view(np.float64),
    ],
)
def test_kernels_refuse_values_of_an_unknown_format(values):
    rows = Rows(values, None, None, 2, 2)
    with pytest.raises(ValueError, match="Expected"):
        evaluate.margins(rows, np.ones(2), np.ones(1), np.empty(2))
    with pytest.raises(ValueError, match="Expected"):
        scan.first_outside(values, 0, 1)


@pytest.mark.parametrize("codes", ["i2 i2", "i4 i8", "i8 i4", "f4 f4", "u8 u8"])
def test_kernels_refuse_indices_of_an_unknown_format(codes):
    columns, starts = (np.array([0, 1], code) for code in codes.split())
    rows = Rows(np.ones(2), columns, starts, 1, 2)
    with pytest.raises(ValueError, match="Expected"):
        evaluate.margins(rows, np.ones(2), np.ones(1), np.empty(1))
    with pytest.raises(ValueError, match="Expected"):
        scan.inspect_csr(columns, starts, 2, True)


@pytest.mark.parametrize(
    ("code", "precision"),
    [("f2", "f2"), ("f4", "f4"), (">f4", "f4"), ("g", "f8"), ("i1", "f8"), ("?", "f8")],
)
def test_rows_know_the_precision_of_an_array(code, precision):
    assert as_rows(X.astype(code)).between(1, 5).epsilon == np.finfo(precision).eps
    matrix = sparse.csr_array(X)
    matrix.data = matrix.data.astype(code)
    assert as_rows(matrix).epsilon == np.finfo(precision).eps
