import copy
import os
import subprocess
import sys
from itertools import product

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from scaled import N_ROWS, PROBLEMS, assert_optimal, fit, sorted_problem, uneven_cuts

from bench.scaling.cluster import two_workers
from isgd import ISGDClassifier, ISGDRegressor, ISGDRegressorCV
from isgd.parallel.cluster import FAN_IN, Cluster, Held

COLUMNS = list("abcdefgh")


@pytest.fixture(autouse=True)
def _in_this_thread():
    with dask.config.set(scheduler="sync"):
        yield


def chunked(rows, count=5):
    lengths = np.diff([0, *uneven_cuts(count), N_ROWS]).tolist()
    chunks = (tuple(lengths), *rows.shape[1:])
    return da.from_array(rows, chunks, asarray=False)


def table():
    """Sorted by label, with named columns."""
    problem, rng = sorted_problem("softmax"), np.random.default_rng(0)
    return pd.DataFrame(problem.X, columns=COLUMNS).assign(
        label=np.array(["low"] * 2 + ["mid"] * 5 + ["top"] * 3)[problem.y.astype(int)],
        count=rng.poisson(problem.y / 3),
        weight=rng.uniform(0, 2, N_ROWS) * (np.arange(N_ROWS) // 250 != 1),
        offset=rng.uniform(-0.3, 0.3, N_ROWS),
    )


def before_each_call(monkeypatch, act):
    run = Cluster._run
    monkeypatch.setattr(
        Cluster, "_run", lambda self, *given: act(self) or run(self, *given)
    )


@pytest.mark.parametrize("count", [2, 7, 64])
@pytest.mark.parametrize("name", PROBLEMS)
def test_uneven_sorted_blocks_reach_the_optimum(name, count):
    assert_optimal(name, fit(name, chunked(sorted_problem(name).X, count)))


@pytest.mark.parametrize("name", ["quantile", "wide ridge", "wide lasso"])
def test_stale_copies_of_partitions_change_no_bit(monkeypatch, name):
    X = chunked(sorted_problem(name).X)
    expected, copies, rng = fit(name, X), {}, np.random.default_rng(0)

    def swap(cluster):
        for key, held in cluster._graph.items():
            copies.setdefault(key, []).append(copy.deepcopy(held))
            cluster._graph[key] = copy.deepcopy(rng.choice(copies[key]))

    before_each_call(monkeypatch, swap)
    np.testing.assert_array_equal(fit(name, X).coef_, expected.coef_)
    assert all(isinstance(held[0], Held) for held in copies.values())


def test_what_reaches_the_client_does_not_grow_with_the_blocks(monkeypatch):
    counts, run = [], Cluster._run

    def counted(*arguments):
        counts.append(len(results := run(*arguments)))
        return results

    monkeypatch.setattr(Cluster, "_run", counted)
    fit("least squares", chunked(sorted_problem("least squares").X, 64))
    assert max(counts[1:]) <= FAN_IN < counts[0]


@pytest.mark.parametrize(
    "options",
    [
        {"class_weight": "balanced", "tol": 1e-12},
        {"class_weight": {"low": 3}, "tol": 1e-12},
        {"loss": "hinge", "alpha": 0.01, "tol": 1e-5, "penalty_factor": "scale"},
    ],
)
def test_a_classifier_takes_frames(options):
    rows = table()
    lazy = dd.from_pandas(rows, npartitions=6)
    offset = np.outer(rows["offset"], [1, 0, -1])
    expected = ISGDClassifier(**options).fit(
        rows[COLUMNS], rows["label"], rows["weight"], offset
    )
    model = ISGDClassifier(**options).fit(
        lazy[COLUMNS], lazy["label"], lazy["weight"], offset
    )
    assert model.classes_.tolist() == ["low", "mid", "top"]
    assert model.feature_names_in_.tolist() == COLUMNS
    np.testing.assert_allclose(
        model.decision_function(lazy[COLUMNS], offset).compute(),
        expected.decision_function(rows[COLUMNS], offset),
        atol=0.05 if "loss" in options else 1e-4,
    )
    score = model.score(lazy[COLUMNS], lazy["label"], lazy["weight"], offset)
    assert score == pytest.approx(
        model.score(rows[COLUMNS], rows["label"], rows["weight"], offset)
    )


def test_labels_weights_and_offsets_may_be_cut_in_any_way():
    rows = table()
    X = da.from_array(rows[COLUMNS].to_numpy(), (400, 3))
    y = dd.from_pandas(rows["count"], npartitions=7)
    weight, offset = rows["weight"].to_numpy(), chunked(rows["offset"].to_numpy(), 9)
    given = (X, y, weight, offset)
    in_memory = [np.asarray(data) for data in given]
    model = ISGDRegressor("poisson", inference=True).fit(*given)
    expected = ISGDRegressor("poisson", inference=True).fit(*in_memory)
    np.testing.assert_allclose(model.conf_int(), expected.conf_int(), rtol=1e-3)
    np.testing.assert_array_equal(
        model.predict(X, offset).compute(), model.predict(in_memory[0], in_memory[3])
    )
    assert model.score(*given) == pytest.approx(model.score(*in_memory), rel=1e-9)
    np.testing.assert_allclose(
        model.predict_interval(X, 0.9, offset).compute(),
        model.predict_interval(in_memory[0], 0.9, in_memory[3]),
    )


@pytest.mark.parametrize(
    "method", ["predict", "predict_proba", "predict_log_proba", "decision_function"]
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_prediction_is_lazy_and_keeps_the_model_of_its_call(method, n_classes):
    rows = table()
    labels = rows["label"].replace("top", "mid" if n_classes == 2 else "top")
    model = ISGDClassifier().fit(rows[COLUMNS], labels)
    frame = dd.from_pandas(rows, npartitions=4)
    frame = frame[frame["weight"] > 0]  # of unknown lengths, and the second is 0
    offset = frame["offset"] if n_classes == 2 else None
    # Block by block, as BLAS rounds the last rows of a block in another order.
    blocks = [block for block in dask.compute(*frame.to_delayed()) if len(block)]
    expected = np.concatenate(
        [
            getattr(model, method)(
                block[COLUMNS], None if offset is None else block["offset"]
            )
            for block in blocks
        ]
    )
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        lazy = getattr(model, method)(frame[COLUMNS], offset)
    model.coef_[:] = 0
    assert lazy.dtype == expected.dtype
    np.testing.assert_array_equal(lazy.compute(), expected)


@pytest.mark.parametrize(
    ("estimator", "spoilt", "message"),
    [
        (ISGDRegressor, "c", "X has NaN at row 1234, column 'c'"),
        (ISGDRegressor, "count", "y must be .* row 1234 is NaN"),
        (ISGDClassifier, "count", "y has NaN or infinity at row 1234"),
        (ISGDClassifier, "weight", "sample_weight must be .* row 1234 is NaN"),
        (ISGDRegressor, "offset", "offset must be finite, but row 1234 is NaN"),
    ],
)
def test_errors_name_the_row_among_all(estimator, spoilt, message):
    rows = table().astype({"count": float})
    rows.loc[1234, spoilt] = np.nan
    lazy, model = dd.from_pandas(rows, npartitions=6), estimator()
    with pytest.raises(ValueError, match=message):
        model.fit(lazy[COLUMNS], lazy["count"], lazy["weight"], lazy["offset"])
    assert not hasattr(model, "coef_")


def test_errors_in_prediction_name_the_row():
    X = sorted_problem("logistic").X.copy()
    model, X[1234, 2] = fit("logistic"), np.nan
    with pytest.raises(ValueError, match="NaN at row 1234, column 2"):
        model.predict(chunked(X)).compute()
    unknown = dd.from_array(X, chunksize=1000).to_dask_array()
    with pytest.raises(ValueError, match=r"In partition 1: .* row 234, column 2"):
        model.predict(unknown).compute()
    with pytest.raises(ValueError, match="7 features"):
        model.predict(chunked(X[:, 1:]))


def test_bad_shapes_and_labels_are_refused():
    X, y = da.ones((10, 2), chunks=4), np.arange(10) % 2
    narrow = X.map_blocks(lambda block: block[:, :1], chunks=X.chunks)
    for given, message in [
        ((X, y[1:]), "y must have one value for each of X's 10 rows"),
        ((X, da.from_array(y[1:])), "y must have one value for each of X's 10 rows"),
        ((X, None), "y is None"),
        ((X[:, 0], y), "X must have rows"),
        ((X[:0], y[:0]), "0 sample"),
        ((X, 0 * y), "only one class"),
        ((X, y, 0.0), "zero for every row"),
        ((narrow, y), "other columns than X declares"),
    ]:
        with pytest.raises(ValueError, match=message):
            ISGDClassifier().fit(*given)
    for call in (ISGDRegressor().partial_fit, ISGDRegressorCV().fit):
        with pytest.raises(ValueError, match="Dask collection"):
            call(X, y)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a", "b", "a", "b", "a", np.nan, "b", "a"], "missing label at row 5"),
        ([1, "a"] * 4, "mixes labels"),
        ((1,) * 4 + ("a",) * 4, "mixes labels"),
        ([1, b"a"] * 4, "mixes labels"),
    ],
)
def test_labels_among_strings_are_not_spelled_out(labels, message):
    X = np.arange(16.0).reshape(8, 2)
    for rows in (X, da.from_array(X, 4)):
        with pytest.raises(ValueError, match=message):
            ISGDClassifier().fit(rows, labels)
    with pytest.raises(ValueError, match="classes cannot serve as labels"):
        ISGDClassifier().partial_fit(X, ["a"] * 8, classes=labels)


@pytest.mark.parametrize(
    "model",
    [ISGDRegressor(), ISGDClassifier(), ISGDRegressorCV(alphas=2, cv=2, scoring="r2")],
    ids=str,
)
def test_series_may_go_with_rows_in_memory(model):
    rows = table().assign(count=lambda rows: rows["count"] > 0)
    X, results = rows[COLUMNS], []
    for source in (rows, dd.from_pandas(rows, npartitions=3)):
        given = X, source["count"], source["weight"], source["offset"]
        model.fit(*given)
        results.append([*model.predict(X, source[["offset"]]), model.score(*given)])
    assert results[0] == results[1]


def test_a_series_is_refused_as_rows():
    rows = table()
    lazy, model = dd.from_pandas(rows, npartitions=3), ISGDRegressor()
    with pytest.raises(ValueError, match="to_frame"):
        model.fit(lazy["a"], lazy["count"])
    with pytest.raises(ValueError, match="to_frame"):
        model.fit(lazy["a"].to_frame(), lazy["count"]).predict(lazy["a"])


def test_as_many_partitions_need_not_be_the_same_cuts():
    rows = table()
    lazy = dd.from_pandas(rows, npartitions=4)
    model = ISGDRegressor().fit(rows[COLUMNS].to_numpy(), rows["count"])
    expected = model.predict(rows[COLUMNS].to_numpy(), rows["offset"])
    X = lazy[COLUMNS].rename(columns=COLUMNS.index)
    offset = lazy["offset"].repartition(divisions=[0, 10, 20, 30, N_ROWS - 1])
    for given in product([X, X.to_dask_array()], [offset, offset.to_dask_array()]):
        np.testing.assert_allclose(model.predict(*given).compute(), expected)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        predicted = model.predict(X, np.log(np.exp(lazy["offset"])))
    np.testing.assert_allclose(predicted.compute(), expected)


def test_a_killed_worker_changes_no_bit(monkeypatch):
    X, calls = chunked(sorted_problem("logistic").X), []
    expected = fit("logistic", X)

    def kill_on_the_way(_):
        calls.append(client.who_has())
        if len(calls) == 6:
            holder = next(held for held in calls[-1].values() if held)[0]
            psutil.Process(client.run(os.getpid)[holder]).kill()

    before_each_call(monkeypatch, kill_on_the_way)
    monkeypatch.setattr("isgd.parallel.cluster._MOST_REPEATED", 0)
    with two_workers() as client, dask.config.set(scheduler=client):
        model = fit("logistic", X)
    assert len(calls) > 6
    np.testing.assert_array_equal(model.coef_, expected.coef_)
    assert_optimal("logistic", model)


def test_a_fit_in_memory_does_not_import_dask():
    script = (
        "import sys, isgd;"
        "isgd.ISGDRegressor().fit([[0], [1]], [0, 1]).score([[2]], [2]);"
        "sys.exit('dask' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
