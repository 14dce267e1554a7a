"""Bad options and arrays get a ValueError that names them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import assert_same_model, long_indices, sample
from scipy import sparse

import isgd

X, y = sample()
NAN, INF = float("nan"), float("inf")


def fitted():
    return isgd.ImplicitSGD("squared_error", 0.1).fit(X, y)


@pytest.mark.parametrize(
    ("kind", "valid", "name", "values"),
    [
        (isgd.Tweedie, {}, "power", [1, 2, NAN, "1.5"]),
        (isgd.Huber, {}, "delta", [0, -1, NAN]),
        (isgd.Quantile, {}, "level", [0, 1, NAN]),
        (isgd.InverseTime, {}, "scale", [0, -1, NAN, INF]),
        (isgd.InverseTime, {"scale": 1}, "shift", [-1, NAN, INF]),
        (isgd.InversePower, {"power": 0.5}, "initial", [0, NAN, INF]),
        (isgd.InversePower, {"initial": 1}, "power", [-0.5, NAN, INF]),
        (isgd.SimpleTruncation, {}, "threshold", [-1, NAN]),
        (isgd.SimpleTruncation, {"threshold": 1}, "period", [0, 1.5, 2**70]),
        (isgd.TruncatedGradient, {}, "gravity", [-1, NAN, INF]),
        (isgd.TruncatedGradient, {"gravity": 1}, "threshold", [-1, NAN]),
        (isgd.TruncatedGradient, {"gravity": 1}, "period", [-1, None]),
    ],
)
def test_bad_losses_schedules_and_truncations(kind, valid, name, values):
    for value in values:
        with pytest.raises(ValueError, match=name):
            kind(**valid, **{name: value})


@pytest.mark.parametrize(
    ("kind", "name", "values"),
    [
        (isgd.SGD, "loss", ["squares", None, isgd.Huber, []]),
        (isgd.SGD, "learning_rate", [0, -1, NAN, INF, "optimal", None]),
        (isgd.SGD, "alpha", [-1, NAN, INF, "auto"]),
        (isgd.SGD, "l1_ratio", [-0.1, 1.1, NAN]),
        (isgd.SGD, "l1_method", ["proximal", None]),
        (isgd.SGD, "truncation", [0.1, "simple"]),
        (isgd.SGD, "average", ["no", 10]),
        (isgd.SGD, "fit_intercept", ["no"]),
        (isgd.SGD, "batch_size", [0, -1, 2.5, None]),
        (isgd.SGD, "momentum", [-0.1, 1, NAN]),
        (isgd.GradientDescent, "momentum", [1]),
        (isgd.ImplicitSGD, "root_finder", ["newton"]),
    ],
)
def test_bad_optimizer_options(kind, name, values):
    for value in values:
        with pytest.raises(ValueError, match=name):
            kind(**{"loss": "squared_error", "learning_rate": 0.1, name: value})


@pytest.mark.parametrize(
    "options",
    [{"alpha": 0.1, "l1_ratio": 0.5}, {"truncation": isgd.SimpleTruncation(0.1)}],
)
def test_averaging_is_refused_where_it_would_destroy_zeros(options):
    with pytest.raises(ValueError, match=r"(?i)averag.*zeros"):
        isgd.ImplicitSGD("squared_error", 0.1, average=True, **options)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("X", [X[0], X[None], X[:0], X[:, :0], None, "text", X * 1j, X.astype(str)]),
        ("X", [[[1, 2], [3]], np.ma.masked_equal(X, 0), sparse.csr_array(X * 1j)]),
        ("y", [y[1:], np.c_[y, y], None, 1.0, ["a"] * len(y), y * 1j]),
        ("sample_weight", [y[1:] ** 2, np.ones((len(y), 2)), "balanced"]),
        ("offset", [y[1:], np.c_[y, y]]),
        ("coef_init", [np.zeros(5), np.full(6, NAN), np.zeros((6, 2))]),
        ("epochs", [0, -1, 1.5, None]),
        ("random_state", [-1, 0.5, "seed"]),
    ],
)
def test_bad_fit_arguments(name, values):
    model = fitted()
    for value in values:
        with pytest.raises(ValueError, match=rf"\b{name}\b"):
            model.fit(**{"X": X, "y": y, name: value})
    assert_same_model(model, fitted(), 0)


def test_a_negative_weight_is_refused_by_row():
    weight = np.where(np.arange(len(y)) == 7, -1, 1)
    with pytest.raises(ValueError, match=r"sample_weight.*row 7"):
        fitted().partial_fit(X, y, sample_weight=weight)


@pytest.mark.parametrize("store", [np.array, sparse.csr_array])
@pytest.mark.parametrize("value", [NAN, INF])
def test_prediction_refuses_values_that_are_not_finite(store, value):
    bad = X.copy()
    bad[13, 2] = value
    for call in (fitted().predict, fitted().decision_function):
        with pytest.raises(ValueError, match=r"\bX\b.*row 13"):
            call(store(bad))


def test_a_row_whose_norm_overflows_is_refused():
    huge = X.copy()
    huge[5, 0] = 1e200
    with pytest.raises(ValueError, match=r"\bX\b.*row 5|[Rr]ow 5.*\bX\b"):
        fitted().partial_fit(huge, y)


@pytest.mark.parametrize("other", [X[:, :5], np.c_[X, X], sparse.csr_array(X[:, :5])])
def test_another_width_is_refused(other):
    model = fitted()
    for call in (model.partial_fit, model.objective, lambda X, y: model.predict(X)):
        with pytest.raises(ValueError, match="columns"):
            call(other, y)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_are_accepted_and_another_column_order_is_not(frame):
    columns = dict(zip("abcdef", X.T, strict=True))
    model = isgd.ImplicitSGD("squared_error", 0.1).fit(frame(columns), pd.Series(y))
    assert_same_model(model, fitted(), 0)
    swapped = frame(dict(reversed(columns.items())))
    for call in (model.partial_fit, lambda X, y: model.predict(X)):
        with pytest.raises(ValueError, match="column"):
            call(swapped, y)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16])
@pytest.mark.parametrize("store", [np.array, sparse.csr_array])
def test_other_number_types_are_converted(dtype, store):
    ones = (X > 0).astype(
        np.int8 if store is sparse.csr_array and dtype is np.float16 else dtype
    )
    model = isgd.SGD("log_loss", 0.1).fit(store(ones), (y > 0).astype(dtype))
    assert_same_model(
        model, isgd.SGD("log_loss", 0.1).fit(1.0 * (X > 0), 1.0 * (y > 0))
    )


@pytest.mark.parametrize(
    "x",
    [
        X[0, :5],
        np.zeros(7),
        X[:2],
        np.full(6, NAN),
        np.full(6, INF),
        None,
        "abcdef",
        b"x" * 48,
    ],
)
def test_bad_single_rows(x):
    model = fitted()
    with pytest.raises(ValueError, match=r"\b[xX]\b"):
        model.learn_one(x, 1.0)
    with pytest.raises(ValueError, match=r"\b[xX]\b"):
        model.predict_one(x)
    assert_same_model(model, fitted(), 0)


@pytest.mark.parametrize("label", [NAN, INF, None, "one", [1.0, 2.0]])
def test_bad_single_labels(label):
    model = fitted()
    with pytest.raises(ValueError, match=r"\by\b"):
        model.learn_one(X[0], label)
    assert_same_model(model, fitted(), 0)


@pytest.mark.parametrize(
    "x",
    [
        X[1].tolist(),
        X[1].astype(np.float32),
        X[1].astype(">f8"),
        np.asfortranarray(X)[1],
        sparse.csr_array(X[1:2]),
    ],
)
def test_a_single_row_may_come_in_any_form(x):
    model = fitted()
    assert model.predict_one(x) == pytest.approx(model.predict(X)[1])
    model.learn_one(x, y[1])
    assert_same_model(model, fitted().partial_fit(X[1:2], y[1:2]))


def test_a_model_that_has_seen_no_data_says_so():
    with pytest.raises((ValueError, AttributeError), match="fit"):
        isgd.SGD("squared_error", 0.1).predict(X)


@pytest.mark.parametrize("store", [sparse.csr_array, long_indices, sparse.csc_array])
@pytest.mark.parametrize(
    ("part", "damage"),
    [
        ("indices", lambda a: np.r_[a[:-1], 40].astype(a.dtype)),
        ("indices", lambda a: np.r_[-1, a[1:]].astype(a.dtype)),
        ("indices", lambda a: a[:-3]),
        ("indices", lambda a: a + 0.5),
        ("indices", lambda a: a.astype(np.int64) + 2**32),
        ("data", lambda a: a[:-3]),
        ("indptr", lambda a: a[:-1]),
        ("indptr", lambda a: a[::-1].copy()),
        ("indptr", lambda a: a * 1000),
        ("indptr", lambda a: a - 5),
    ],
)
def test_broken_sparse_matrices(store, part, damage):
    broken = store(X)
    setattr(broken, part, damage(getattr(broken, part)))
    model = fitted()
    for call in (model.fit, model.partial_fit, lambda X, y: model.predict(X)):
        with pytest.raises(ValueError, match=r"\bX\b"):
            call(broken, y)
    assert_same_model(model, fitted(), 0)


def test_a_column_out_of_range_is_refused_by_row():
    broken = sparse.csr_array(X)
    broken.indices[broken.indptr[9]] = 6
    with pytest.raises(ValueError, match=r"(?i)row 9\b"):
        fitted().fit(broken, y)
