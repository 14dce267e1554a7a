"""What every model owes its user: clear refusals, limits, threads and Ctrl-C."""

import _thread
import contextlib
import datetime
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from samples import parameters, sample
from scipy import sparse

import isgd

X, y = sample("log_loss")
STREAMERS = {
    "ImplicitSGD": partial(isgd.ImplicitSGD, "log_loss", 0.5, alpha=1, l1_ratio=0.01),
    "SGD": partial(isgd.SGD, "log_loss", 0.1, batch_size=7, alpha=1, average=True),
    "GradientDescent": partial(isgd.GradientDescent, "log_loss", 0.1),
    "FTRL": partial(isgd.FTRL, "log_loss", 0.1),
    "regressor": partial(isgd.ISGDRegressor, "log_loss", alpha=0.01),
    "classifier": isgd.ISGDClassifier,
}
MAKERS = STREAMERS | {
    "regressor CV": partial(isgd.ISGDRegressorCV, alphas=[0.1], cv=2),
    "classifier CV": partial(isgd.ISGDClassifierCV, alphas=[0.1], cv=2),
}
every_model = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
every_streamer = pytest.mark.parametrize("make", STREAMERS.values(), ids=STREAMERS)

DAY = datetime.date(2020, 1, 1)
ODD_COLUMNS = {
    "Encode": [["a"] * 40, [DAY] * 40, [datetime.timedelta(1)] * 40],
    "impute": [[1.0] * 39 + [None], [1] * 39 + [None], [True] * 39 + [None]],
}
TABLES = {
    "pandas": pd.DataFrame,
    "nullable pandas": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "Arrow in pandas": lambda columns: pa.table(columns).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
    "polars": pl.DataFrame,
    "Arrow": pa.table,
}


def calls_on(model, X, afresh=True):
    if afresh:
        yield partial(model.fit, X, y)
    yield partial(model.predict, X)
    if hasattr(model, "partial_fit"):
        yield partial(model.partial_fit, X, y)


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
@every_model
def test_an_odd_column_is_named_with_the_remedy(make, table):
    model = make().fit(table({"a": X[:, 0], "odd": X[:, 1]}), y)
    before = parameters(model)
    for remedy, columns in ODD_COLUMNS.items():
        for column in columns:
            is_factor = column[0] == "a" and hasattr(model, "categorical_features")
            spoilt = table({"a": X[:, 0], "odd": column})
            for call in calls_on(model, spoilt, afresh=not is_factor):
                with pytest.raises(ValueError, match=f"column 'odd'.*{remedy}"):
                    call()
    np.testing.assert_array_equal(parameters(model), before)


@every_model
def test_masked_and_missing_values_are_never_learned(make):
    model, masked = make().fit(X, y), np.ma.masked_array(X)
    masked[3, 2] = np.ma.masked
    for call in calls_on(model, masked):
        with pytest.raises(ValueError, match=r"row 3, column 2.*impute"):
            call()
    holed = [*y[:3], None, *y[4:]]
    masked = np.ma.masked_array(y, np.arange(len(y)) == 3)
    for bad in (masked, pd.Series(holed, dtype="Float64"), pl.Series(holed), holed):
        for name in ("y", "sample_weight", "offset"):
            with pytest.raises(ValueError, match=f"{name}.*row 3"):
                model.fit(**{"X": X, "y": y, name: bad})


def test_accuracy_takes_the_labels_that_fit_takes():
    model = isgd.ISGDClassifier().fit(X, y.astype(object))
    assert model.score(X, y.astype(object)) == np.mean(model.predict(X) == y)
    with pytest.raises(ValueError, match="labels like"):
        model.score(X, y.astype(str))
    with pytest.raises(ValueError, match="zero for every row"):
        model.score(X, y, sample_weight=0)


def test_huge_coefficients_without_a_penalty_have_an_objective():
    model = isgd.ImplicitSGD("hinge", 1.0).fit([[1.0]], [1], coef_init=[1e200])
    assert model.objective([[1.0]], [1]) == 0


def test_an_offset_that_overflows_the_loss_is_refused():
    with pytest.raises(ValueError, match="offset is so large"):
        isgd.ISGDRegressor("gamma").fit(X, y + 1, offset=1e4 * y)


def test_class_weights_that_overflow_are_refused():
    model = isgd.ISGDClassifier(class_weight={1: 1e200})
    for call in (model.fit, partial(model.partial_fit, classes=[0, 1])):
        with pytest.raises(ValueError, match="class_weight overflows"):
            call(X, y, sample_weight=1e200)


def test_a_step_from_an_exact_fit_is_not_divergence():
    model = isgd.FTRL(isgd.Tweedie(1.5), 0.01, beta=0).learn_one([1.0], 1.0)
    assert model.n_updates_ == 1


@pytest.mark.parametrize("factor", ["scale", np.full(6, 1e50)])
def test_a_penalty_that_overflows_is_refused(factor):
    model = isgd.ISGDRegressor(alpha=1e300, penalty_factor=factor)
    with pytest.raises(ValueError, match="penalty factor overflows"):
        model.fit(X * 1e50, y)


@pytest.mark.parametrize("seed", range(20))
def test_rounding_gives_no_sparse_column_a_negative_variance(seed):
    weight = np.random.default_rng(seed).random(len(y)) ** 20
    rows = sparse.csr_array(np.column_stack([X, np.ones(len(y))]))
    model = isgd.ISGDRegressor(alpha=1e-3, l1_ratio=0.5, penalty_factor="scale")
    assert model.fit(rows, y, weight).coef_[-1] == 0


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("row", [0, 17])
def test_a_column_that_only_a_row_without_weight_holds_is_empty(storage, row):
    weight = 1.0 * (np.arange(len(y)) != row)
    rows = storage(np.column_stack([X, 1e299 * (1 - weight)]))
    found = isgd.ISGDClassifier(tol=1e-14).fit(rows, y, weight).coef_[0]
    expected = isgd.ISGDClassifier(tol=1e-14).fit(X, y, weight).coef_[0]
    np.testing.assert_allclose(found, [*expected, 0], atol=1e-6)


def test_offsets_that_leave_no_curvature_still_give_a_model():
    rows, labels, offset = [[1e-300], [0.125], [0.125]], [0, 1, 1], [2e29, -6e28, 1e29]
    model = isgd.ISGDClassifier(max_iter=1).fit(rows, labels, offset=offset)
    assert np.isfinite(parameters(model)).all()


def wide(n_columns):
    return sparse.csr_array(
        (np.ones(40), np.arange(40), np.arange(41)), (40, n_columns)
    )


@pytest.mark.parametrize(
    "call",
    [
        *(lambda make=make: make().fit(wide(2**28 + 1), y) for make in MAKERS.values()),
        lambda: isgd.ISGDRegressor().partial_fit(wide(2**40), y),
        lambda: isgd.ISGDClassifier().fit(wide(2**24), range(40)),
        lambda: isgd.ISGDClassifierCV().fit(wide(2**24), range(40)),
        lambda: isgd.ISGDClassifier().partial_fit(wide(2**24), y, classes=range(40)),
        lambda: isgd.ISGDClassifier().partial_fit(X, y, classes=range(10_001)),
        lambda: isgd.ISGDRegressorCV().fit(wide(2**26), y),
        lambda: isgd.ISGDRegressorCV(alphas=10**9).fit(X, y),
    ],
)
def test_limits_are_refused_before_allocating(call):
    isgd.ISGDRegressorCV(), isgd.ISGDClassifier()  # imports are not to count
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="limit"):
            call()
        assert tracemalloc.get_traced_memory()[1] < 2**21
    finally:
        tracemalloc.stop()


@every_streamer
@pytest.mark.filterwarnings("ignore::isgd.DriftWarning")  # the rows repeat
def test_threads_on_one_model_leave_it_whole(make, tmp_path):
    rng = np.random.default_rng(0)
    rows = sparse.random_array(
        (3000, 400), density=0.02, format="csr", random_state=rng
    )
    labels = rng.integers(0, 2, 3000)
    model = make().fit(rows[:500], labels[:500])

    def work(size):
        for _ in range(10):
            # Their updates may be lost or mixed, which can look like divergence.
            with contextlib.suppress(isgd.DivergenceError):
                model.partial_fit(rows[:size], labels[:size])
            model.predict(rows[:size])

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(work, (3, 1000, 3000)))
    finally:
        sys.setswitchinterval(interval)
    assert np.isfinite(parameters(model.partial_fit(rows, labels))).all()


def endless_fits():
    rows, labels = sample("log_loss", rows=20_000, columns=60)
    rows[:, 1:] += 1e3 * rows[:, :1]
    never = {"tol": 0, "max_iter": 10**6}
    path = {"alphas": np.geomspace(1e-9, 1, 20_000), **never}
    yield isgd.ISGDRegressorCV("log_loss", **path), rows, labels
    yield isgd.ISGDClassifierCV(n_jobs=2, **path), rows, labels
    yield (
        isgd.ISGDClassifier("hinge", alpha=1e-9, **never),
        rows,
        np.arange(20_000) % 99,
    )


@pytest.mark.parametrize("case", range(3))
def test_ctrl_c_in_a_fit_of_many_models_keeps_the_old_one(case):
    model, rows, labels = list(endless_fits())[case]
    options = model.get_params()
    quick = {"tol": 0.5, "alphas": [1.0]}
    model.set_params(**{key: quick[key] for key in quick.keys() & options}).fit(X, y)
    before, threads = parameters(model), set(threading.enumerate())
    timer = threading.Timer(0.2, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        model.set_params(**options).fit(rows, labels)
    np.testing.assert_array_equal(parameters(model), before)
    for thread in set(threading.enumerate()) - threads:
        thread.join(60)
        assert not thread.is_alive()


LOAD_DAMAGED = """
import resource, sys, pathlib, random, isgd
files = sorted(pathlib.Path(sys.argv[1]).glob("*.npz"))
[isgd.load(file) for file in files]
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**27,) * 2)
rng, target, n_refused = random.Random(0), pathlib.Path(sys.argv[2]), 0
for file in files * 60:
    contents = bytearray(file.read_bytes())
    # The directory at the end holds the sizes.
    at = rng.randrange(rng.choice([0, len(contents) - 400]), len(contents))
    contents[at : at + 4] = rng.choice([b"\\x7f" * 4, b"9999", bytes(4), b""])
    target.write_bytes(contents)
    try:
        isgd.load(target)
    except ValueError:
        n_refused += 1
assert n_refused > 30 * len(files)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_damaged_files_are_refused_under_a_cap_on_memory(tmp_path):
    folder = Path(__file__).parent / "saving" / "version1"
    command = [sys.executable, "-c", LOAD_DAMAGED, folder, tmp_path / "damaged"]
    subprocess.run(command, check=True)
