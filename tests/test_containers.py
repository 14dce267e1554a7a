"""Data as users hold it gives the model of clean arrays, or an error that says why."""

import ctypes
import pickle
import subprocess
import sys
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.ensemble import BaggingClassifier

import isgd
from isgd._kernels.common import evaluate, scan
from isgd.data.batch import Batch
from isgd.data.design import Chosen
from isgd.data.storages import Csr, Dense
from isgd.data.used_columns import UsedColumns
from isgd.data.validation import as_rows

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
        for name in ("indices", "indptr"):
            setattr(plain, name, getattr(plain, name).astype(index))
            setattr(given, name, in_order(getattr(plain, name), order))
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
    rows = Dense(values, (2, 2))
    with pytest.raises(ValueError, match="Expected"):
        evaluate.margins(rows, np.ones(2), np.ones(1), np.empty(2))
    with pytest.raises(ValueError, match="Expected"):
        scan.first_outside(values, 0, 1)


@pytest.mark.parametrize("codes", ["i2 i2", "i4 i8", "i8 i4", "f4 f4", "u8 u8"])
def test_kernels_refuse_indices_of_an_unknown_format(codes):
    columns, starts = (np.array([0, 1], code) for code in codes.split())
    rows = Csr(np.ones(2), columns, starts, 2)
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


def arrow_in_pandas(columns):
    return pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype)


FRAMES = [pd.DataFrame, arrow_in_pandas, pl.DataFrame, pa.table, pa.record_batch]
COLUMNS = dict(zip("abc", X.T.copy(), strict=True))


def peak_bytes(call):
    call()  # imports and caches are no copy
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_optimizers_on_arrays_do_not_import_narwhals():
    program = """
import sys, numpy as np, scipy.sparse, isgd
model = isgd.ImplicitSGD("poisson", 0.1)
for X in np.eye(2), [[1, 2], [3, 4]], scipy.sparse.eye(2):
    model.fit(X, (1, 2), sample_weight=2, offset=[0, 1]).objective(X, range(2))
model.learn_one([1, 2], np.float32(1)).predict_one((1, 2))
assert not {"narwhals", "sklearn", "pandas"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize("n_rows", [5, 50_001])
def test_mixed_columns_keep_their_values_and_precision(frame, n_rows):
    values = np.random.default_rng(1).uniform(0, 9, (4, n_rows))
    codes = ["f4", "f8", "i8", "?"]
    columns = {code: v.astype(code) for code, v in zip(codes, values, strict=True)}
    rows = as_rows(frame(columns))
    assert_array_equal(rows.values, np.column_stack([*columns.values()]))
    assert rows.epsilon.tolist() == [2.0**-23, 2.0**-52, 2.0**-52, 2.0**-52]
    assert as_rows(frame({"a": columns["f4"], "b": columns["f4"]})).epsilon == 2.0**-23


def test_precision_follows_the_columns_that_a_fit_keeps():
    rows = as_rows(sparse.eye(3, 5000, k=1, format="csr"))
    rows.epsilon = np.arange(5000.0)
    batch = Batch(rows, np.ones(3), None, None)
    assert UsedColumns(batch, None).batch.rows.epsilon.tolist() == [1, 2, 3]


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize(("other", "size"), [("?", 4), ("i1", 4), ("i8", 8)])
def test_a_mixed_frame_is_copied_once(frame, other, size):
    columns = {f"x{j}": np.full(100_000, j, np.float32) for j in range(19)}
    table = frame(columns | {"flag": np.ones(100_000, other)})
    assert peak_bytes(lambda: as_rows(table)) < 1.25 * size * 20 * 100_000


@pytest.mark.parametrize("make", MODELS)
def test_sparse_frames_stay_sparse(make):
    rng = np.random.default_rng(2)
    dummies = pd.get_dummies(rng.integers(0, 200, 20_000), sparse=True, prefix="level")
    table = dummies.assign(age=rng.normal(size=20_000))
    matrix, y = sparse.csr_array(table.to_numpy(float)), rng.normal(size=20_000)
    assert peak_bytes(lambda: as_rows(table)) < 8 * table.size / 10
    model = make().fit(table, y)
    assert_allclose(model.predict(table), make().fit(matrix, y).predict(matrix))


@pytest.mark.parametrize("fill", [0.0, 1.0, np.nan])
def test_a_sparse_column_means_its_fill_value(fill):
    values = np.array([[0.0, 2.0], [1.0, np.nan], [3.0, 0.0]])
    table = pd.DataFrame(values).astype(
        {0: pd.SparseDtype(float, 0.0), 1: pd.SparseDtype(float, fill)}
    )
    _, found = next(as_rows(table).dense_blocks(Chosen(np.arange(3))))
    assert_array_equal(found[:, :-1], values)
    with pytest.raises(ValueError, match="NaN at row 1, column 1"):
        isgd.ISGDRegressor().fit(table, [1, 2, 3])


CODES = np.resize([10001, 60601, 94110], 60)


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"a": Y, "zip": pd.Categorical(CODES)}),
        pd.DataFrame({"a": Y, "zip": pd.Categorical(CODES / 2, ordered=True)}),
        pd.DataFrame({"a": pd.arrays.SparseArray(CODES), "zip": pd.Categorical(CODES)}),
        pl.DataFrame({"zip": CODES.astype(str)}).cast(pl.Categorical),
        pl.DataFrame({"zip": ["1"] * 60}).cast(pl.Enum(["1"])),
        *(
            frame({"a": Y, "zip": pa.array(CODES).dictionary_encode()})
            for frame in (pa.table, pa.record_batch, arrow_in_pandas)
        ),
    ],
)
def test_categories_are_levels_to_estimators_and_refused_by_optimizers(table):
    model = isgd.ISGDRegressor().fit(table, Y)
    assert len(model.categories_["zip"]) == len(set(np.asarray(table["zip"])))
    with pytest.raises(ValueError, match=r"'zip' is categorical.*ISGDRegressor"):
        isgd.ImplicitSGD("squared_error", 0.1).fit(table, Y)


@pytest.mark.parametrize("levels", [[1, 2], [1.0, 2.0], ["a", "b"]])
@pytest.mark.parametrize(
    "series",
    [
        lambda array: array,
        lambda array: pa.chunked_array([array[:2], array[2:]]),
        lambda array: pd.Series(pd.arrays.ArrowExtensionArray(array)),
        lambda array: array.to_pandas(),
    ],
)
def test_a_null_in_a_dictionary_is_missing(levels, series):
    holed = pa.array([*levels, levels[0], None]).dictionary_encode()
    model = isgd.ISGDRegressor().fit(pa.table({"a": holed}), Y[:4])
    assert model.categories_ == {"a": [*levels, None]}
    with pytest.raises(ValueError, match="missing label at row 3"):
        isgd.ISGDClassifier().fit(X[:4], series(holed))
    if levels[0] == 1:
        with pytest.raises(ValueError, match="y has a missing value at row 3"):
            isgd.ISGDRegressor().fit(X[:4], series(holed))
        with pytest.raises(ValueError, match="weight has a missing value at row 3"):
            isgd.ISGDRegressor().fit(X[:4], Y[:4], series(holed))
    model = isgd.ISGDClassifier().fit(X[:3], series(holed[:3]))
    assert model.classes_.tolist() == levels


DAYS = np.array(["2020-01-01", "2021-01-01", "NaT", "2020-01-01"], "M8[s]")
HOLED_LABELS = [
    DAYS,
    DAYS - DAYS[0],
    np.array([*DAYS], object),
    pd.Series(DAYS),
    pd.Series(DAYS).dt.tz_localize("UTC"),
    pl.Series(DAYS.astype("M8[ms]")),
    pa.array(DAYS),
    np.array(["a", "b", np.float32("nan"), "a"], object),
    [Decimal(1), Decimal(2), Decimal("NaN"), Decimal(1)],
]
if hasattr(np.dtypes, "StringDType"):
    HOLED_LABELS += [
        np.array(["a", "b", marker, "a"], np.dtypes.StringDType(na_object=marker))
        for marker in (np.nan, None, pd.NA)
    ]


@pytest.mark.parametrize("labels", HOLED_LABELS)
def test_missing_labels_of_any_type_are_refused(labels):
    with pytest.raises(ValueError, match="missing label at row 2"):
        isgd.ISGDClassifier().fit(X[:4], labels)
    with pytest.raises(ValueError, match="missing label at row 2"):
        isgd.ISGDClassifier().partial_fit(X[:2], labels[:2], classes=labels)
    assert len(isgd.ISGDClassifier().fit(X[:2], labels[:2]).classes_) == 2


@pytest.mark.parametrize("make", MODELS)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("frame", "names"),
    [
        *((frame, "abc") for frame in FRAMES),
        (pd.DataFrame, [0, 1, 2]),
        (pd.DataFrame, [2019, 2020, 2021]),
        (pd.DataFrame, [("a", 1), ("a", 2), ("b", 1)]),
    ],
)
def test_swapped_columns_are_refused(make, method, frame, names, tmp_path):
    columns = [*zip(names, COLUMNS.values(), strict=True)]
    table, swapped = frame(dict(columns)), frame(dict(columns[::-1]))
    model = getattr(make(), method)(table, Y)
    model.save(tmp_path / "model.npz")
    loaded = isgd.load(tmp_path / "model.npz")
    for one in model, loaded, pickle.loads(pickle.dumps(model)):
        assert_allclose(one.predict(table), X @ model.coef_ + model.intercept_)
        with pytest.raises(ValueError, match="same order"):
            one.predict(swapped)
        with pytest.raises(ValueError, match="same order"):
            one.partial_fit(swapped, Y)


def test_a_new_fit_forgets_integer_names():
    table = pd.DataFrame(X)
    model = isgd.ISGDRegressor().fit(table[[2, 1, 0]], Y).fit(X, Y)
    assert_allclose(model.predict(table), model.predict(X))


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize("series", [np.asarray, pa.array, pl.Series])
def test_scorers_take_any_frame(frame, series):
    model = isgd.ISGDRegressorCV(alphas=[0.1, 1.0], cv=2, scoring="r2")
    expected = model.fit(X, Y).fold_scores_
    assert_allclose(model.fit(frame(COLUMNS), series(Y)).fold_scores_, expected)


@pytest.mark.parametrize("make", MODELS)
@pytest.mark.parametrize("frame", FRAMES)
def test_columns_may_be_named_like_attributes(make, frame):
    names = ["column_names", "dtype", "columns"]
    table = frame(dict(zip(names, COLUMNS.values(), strict=True)))
    assert_allclose(make().fit(table, Y).predict(table), make().fit(X, Y).predict(X))


@pytest.mark.parametrize("make", MODELS)
def test_lazy_and_nested_frames_name_the_remedy(make):
    table = pl.DataFrame(COLUMNS)
    with pytest.raises(ValueError, match=r"X\.collect\(\)"):
        make().fit(table.lazy(), Y)
    with pytest.raises(ValueError, match=r"X\.collect\(\)"):
        make().fit(table, Y).predict(table.lazy())
    with pytest.raises(ValueError, match=r"y\.collect\(\)"):
        make().fit(table, table.lazy().select("a"))
    for nested in (
        pl.DataFrame({"v": X}),
        pl.DataFrame({"v": X.tolist()}),
        table.select(v=pl.struct("a", "b")),
        pa.table({"v": X.tolist()}),
    ):
        with pytest.raises(ValueError, match="'v' holds several values in each row"):
            make().fit(nested, Y)


EXPOSED = np.arange(60) % 4 > 0
OFFSET = np.where(EXPOSED, np.log(WEIGHT), -np.inf)
COUNTS = RNG.poisson(np.exp(X[:, 0] / 2 + OFFSET)).astype(np.float64)


@pytest.mark.parametrize(
    ("loss", "weight"),
    [("poisson", None), (isgd.Tweedie(), WEIGHT), ("squared_error", EXPOSED)],
)
@pytest.mark.parametrize(
    ("make", "method"),
    [
        (isgd.ISGDRegressor, "fit"),
        (isgd.ISGDRegressor, "partial_fit"),
        (lambda loss: isgd.ImplicitSGD(loss, 0.1), "partial_fit"),
    ],
)
def test_rows_of_no_exposure_are_skipped(loss, weight, make, method):
    given = {"sample_weight": weight, "offset": OFFSET.copy()}
    kept = {name: v if v is None else v[EXPOSED] for name, v in given.items()}
    model = getattr(make(loss), method)(X, COUNTS, **given)
    clean = getattr(make(loss), method)(X[EXPOSED], COUNTS[EXPOSED], **kept)
    assert_allclose(model.coef_, clean.coef_, atol=1e-3 if method == "fit" else 1e-12)
    assert_array_equal(given["offset"], OFFSET)


@pytest.mark.parametrize("scoring", [None, "neg_mean_poisson_deviance"])
def test_cross_validation_skips_rows_of_no_exposure(scoring):
    def scores(rows):
        model = isgd.ISGDRegressorCV("poisson", alphas=[0.1, 1], cv=3, scoring=scoring)
        return model.fit(X[rows], COUNTS[rows], offset=OFFSET[rows]).mean_scores_

    assert_allclose(scores(slice(None)), scores(EXPOSED), 1e-3)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("loss", "y", "offset", "message"),
    [
        ("poisson", COUNTS + 1, OFFSET, "-inf at row 0. An exposure of 0"),
        ("squared_error", COUNTS, OFFSET, "-inf at row 0. An exposure of 0"),
        ("poisson", COUNTS, -OFFSET, "offset must be finite, but row 0 is inf"),
    ],
)
def test_other_infinite_offsets_are_refused(method, loss, y, offset, message):
    with pytest.raises(ValueError, match=message):
        getattr(isgd.ISGDRegressor(loss), method)(X, y, offset=offset)


@pytest.mark.parametrize("loss", ["log_loss", "hinge"])
@pytest.mark.parametrize("alpha", ["auto", 0.1])
@pytest.mark.parametrize(("n_classes", "weighted"), [(2, 0), (2, 1), (3, 1)])
def test_the_only_class_with_weight_is_predicted(loss, alpha, n_classes, weighted):
    y = np.arange(60) % n_classes
    model = isgd.ISGDClassifier(loss, alpha=alpha).fit(X, y, y == weighted)
    assert np.isfinite(model.coef_).all() and np.isfinite(model.intercept_).all()
    assert (model.predict(10 * X) == weighted).all()


def test_bagging_with_a_rare_class():
    rows = np.random.default_rng(3).normal(size=(150, 3))
    y = np.arange(150) < 2
    rows[y] += 5
    bag = BaggingClassifier(isgd.ISGDClassifier(), 30, random_state=0).fit(rows, y)
    assert any(not y[drawn].any() for drawn in bag.estimators_samples_)
    assert_array_equal(bag.predict(rows), y)


@pytest.mark.parametrize("make", [isgd.ISGDRegressor, isgd.ImplicitSGD])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_no_exposure_predicts_zero_and_is_not_scored(make, method):
    rate = [0.1] if make is isgd.ImplicitSGD else []
    model = getattr(make("poisson", *rate), method)(X, COUNTS, offset=OFFSET)
    assert_array_equal(model.predict(X, offset=OFFSET) > 0, EXPOSED)
    score = model.objective if rate else model.score
    kept = score(X[EXPOSED], COUNTS[EXPOSED], offset=OFFSET[EXPOSED])
    assert score(X, COUNTS, offset=OFFSET) == pytest.approx(kept)
    with pytest.raises(ValueError, match="An exposure of 0"):
        score(X, COUNTS + 1, offset=OFFSET)
    with pytest.raises(ValueError, match="row 0 is -inf"):
        make("squared_error", *rate).fit(X, Y).predict(X, offset=OFFSET)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_classifiers_skip_infinite_offsets_of_no_weight(n_classes):
    y = np.arange(60) // 2 % n_classes
    offset = OFFSET if n_classes == 2 else np.column_stack([OFFSET, Y, Y])
    model = isgd.ISGDClassifier(tol=1e-10).fit(X, y, EXPOSED, offset)
    clean = isgd.ISGDClassifier(tol=1e-10)
    clean.fit(X[EXPOSED], y[EXPOSED], offset=offset[EXPOSED])
    assert_allclose(model.coef_, clean.coef_, atol=1e-4)
    with pytest.raises(ValueError, match="An exposure of 0"):
        model.fit(X, y, offset=offset)
