"""Each row of a Dask collection meets its own label, weight and offset."""

import gc
import time
from functools import partial

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, get_client, wait
from sklearn.linear_model import LinearRegression

from isgd import ISGDClassifier, ISGDRegressor
from isgd.parallel.blocks import Blocks

COLUMNS = ["a", "b"]
GROUPS = pd.DataFrame({"id": range(40), "extra": 1.0})
MOVES = {
    "set_index": lambda frame: frame.set_index("id"),
    "sort": lambda frame: frame.sort_values("id"),
    "shuffle": lambda frame: frame.shuffle("id"),
    "merge": lambda frame: frame.merge(dd.from_pandas(GROUPS, 3), on="id"),
    "filtered": lambda frame: (moved := frame.shuffle("id"))[moved.w > 0],
}


def table():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(600, 3)), columns=[*COLUMNS, "off"])
    return rows.assign(
        id=rng.integers(0, 40, 600),
        w=rng.uniform(0.1, 2, 600),
        y=rows.a + 2 * rows.b + rows.off + rng.normal(0, 0.1, 600),
    )


@pytest.fixture(scope="module", params=["threads", "distributed"])
def _scheduler(request):
    if request.param == "threads":
        yield
        return
    with Client(
        processes=False,
        protocol="inproc://",
        n_workers=2,
        threads_per_worker=1,
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ):
        yield


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    dd.from_pandas(table(), 6).to_parquet(folder)
    return folder


@pytest.mark.usefixtures("_scheduler")
@pytest.mark.parametrize("move", MOVES)
def test_shuffled_columns_stay_together(move, files):
    rows, frame = table(), MOVES[move](dd.read_parquet(files))
    exact = LinearRegression().fit(rows[COLUMNS], rows.y - rows.off, rows.w)
    given = frame[COLUMNS], frame.y, 2 * frame.w, frame.off
    model = ISGDRegressor(tol=1e-12).fit(*given)
    np.testing.assert_allclose(model.coef_, exact.coef_, rtol=1e-5)
    expected = exact.score(rows[COLUMNS], rows.y - rows.off, rows.w)
    assert model.score(*given) == pytest.approx(expected)
    np.testing.assert_allclose(
        np.sort(model.predict(frame[COLUMNS], frame.off).compute()),
        np.sort(model.predict(rows[COLUMNS], rows.off)),
    )
    signs = ISGDClassifier().fit(rows[COLUMNS], rows.y > 0)
    assert signs.score(frame[COLUMNS], frame.y > 0) == signs.score(
        rows[COLUMNS], rows.y > 0
    )


@pytest.mark.usefixtures("_scheduler")
@pytest.mark.parametrize("_scheduler", ["distributed"], indirect=True)
def test_a_call_does_not_meet_the_tasks_of_the_last(files):
    rows, frame, client = (
        table(),
        MOVES["shuffle"](dd.read_parquet(files)),
        get_client(),
    )
    model = ISGDRegressor().fit(rows[COLUMNS], rows.y)
    X, y, expected = frame[COLUMNS], frame.y, model.score(rows[COLUMNS], rows.y)
    wait(earlier := model.predict(X).persist())
    before = client.get_scheduler_logs()
    client.loop.add_callback(time.sleep, 1)  # as on a busy machine
    del earlier
    assert model.score(X, y) == pytest.approx(expected)
    logs = set(client.get_scheduler_logs()) - set(before)
    assert not [text for _, text in logs if "different `run_spec`" in text]


@pytest.mark.usefixtures("_scheduler")
@pytest.mark.parametrize("_scheduler", ["distributed"], indirect=True)
def test_labels_cut_unlike_x_stay_on_the_workers():
    blocks = Blocks(da.ones((12, 1), chunks=4), y=da.arange(12, chunks=5))
    gc.collect()
    get_client().nthreads()  # by now it has released all that nothing holds
    assert blocks.map(lambda X, y: y.sum()) == (6, 22, 38)


@pytest.mark.usefixtures("_scheduler")
@pytest.mark.parametrize("move", ["set_index", "merge"])
def test_arrays_from_separate_shuffles_are_refused(move):
    rows = table()
    frame = MOVES[move](dd.from_pandas(rows, 4))
    model = ISGDRegressor(tol=1e-12).fit(rows[COLUMNS].to_numpy(), rows.y)
    X, expected = frame[COLUMNS].to_dask_array(), model.coef_
    for y in (frame.y.values, frame.y, frame.y.compute()):
        for call in (model.fit, model.score, model.predict):
            with pytest.raises(ValueError, match=r"cannot be matched.*persist"):
                call(X, y)
    kept, both = frame.persist(), frame[[*COLUMNS, "y"]].values
    for given in (kept[COLUMNS].values, kept.y.values), (both[:, :2], both[:, 2]):
        np.testing.assert_allclose(model.fit(*given).coef_, expected, rtol=1e-5)


@pytest.mark.usefixtures("_scheduler")
@pytest.mark.parametrize("move", ["set_index", "shuffle", "merge"])
def test_columns_persisted_apart_are_right_or_refused(move):
    rows = table()
    frame = MOVES[move](dd.from_pandas(rows, 4))
    exact = LinearRegression().fit(rows[COLUMNS], rows.y).coef_
    model = ISGDRegressor(tol=1e-12)
    try:
        model.fit(frame[COLUMNS].persist(), frame.y.persist())
    except ValueError as error:
        assert "persisted or computed apart" in str(error)
    else:
        np.testing.assert_allclose(model.coef_, exact, rtol=1e-5)
    kept = frame.persist()
    for y in kept.y.persist(), kept.y.compute():
        model.fit(kept[COLUMNS], y)
        np.testing.assert_allclose(model.coef_, exact, rtol=1e-5)


@pytest.mark.parametrize("index", ["id", "w"])
def test_the_index_tells_whether_persisted_rows_match(index):
    rows = table().set_index(index)
    X, y = dd.from_pandas(rows[COLUMNS], 4, sort=False).persist(), rows.y
    exact = LinearRegression().fit(rows[COLUMNS], y).coef_
    model, signs = ISGDRegressor(tol=1e-12), ISGDClassifier().fit(X, y > 0)
    for same in y, y.reset_index(drop=True):
        model.fit(X, dd.from_pandas(same, 3, sort=False).persist())
        np.testing.assert_allclose(model.coef_, exact, rtol=1e-5)
    swapped = y.iloc[[1, 0, *range(2, len(y))]]
    for other in swapped, dd.from_pandas(swapped, 3, sort=False).persist():
        for name, call in [
            ("y", partial(model.fit, X, other)),
            ("sample_weight", partial(model.fit, X, y, other.abs())),
            ("y", partial(model.score, X, other)),
            ("y", partial(signs.score, X, other > 0)),
            ("offset", partial(model.predict, X, other)),
        ]:
            with pytest.raises(ValueError, match=f"X and {name} cannot be matched"):
                call()


def test_a_unique_index_matches_columns_persisted_apart():
    frame = dd.from_pandas(rows := table(), 4).set_index("w")
    model = ISGDRegressor(tol=1e-12).fit(frame[COLUMNS].persist(), frame.y.persist())
    exact = LinearRegression().fit(rows[COLUMNS], rows.y)
    np.testing.assert_allclose(model.coef_, exact.coef_, rtol=1e-5)


def test_arrays_in_an_order_that_the_user_gives_are_taken():
    rows, order = table(), np.random.default_rng(0).permutation(600)
    X, y = rows[COLUMNS].to_numpy(), rows.y.to_numpy()
    model = ISGDRegressor(tol=1e-12).fit(da.from_array(X, 200)[order], y[order])
    np.testing.assert_allclose(model.coef_, LinearRegression().fit(X, y).coef_, 1e-5)


@pytest.mark.parametrize("columns", [["a"], COLUMNS, [*COLUMNS, "w", "id"]])
def test_files_with_divisions_predict_lazily(columns, files):
    rows, frame = table(), dd.read_parquet(files, calculate_divisions=True)
    model = ISGDRegressor().fit(frame[columns], frame.y, offset=frame.off)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        lazy = model.predict(frame[columns], offset=frame.off)
    np.testing.assert_allclose(lazy.compute(), model.predict(rows[columns], rows.off))
    assert model.score(frame[columns], frame.y, offset=frame.off) == pytest.approx(
        model.score(rows[columns], rows.y, offset=rows.off)
    )


@pytest.mark.parametrize("estimator", [ISGDRegressor, ISGDClassifier])
@pytest.mark.parametrize("name", ["y", "sample_weight", "offset"])
@pytest.mark.parametrize("kind", ["masked", "category", "Int64", "int64[pyarrow]"])
@pytest.mark.parametrize("size", [4, 5])
def test_missing_values_survive_any_cut(estimator, name, kind, size):
    X, values = da.arange(12.0, chunks=4)[:, None], np.arange(12) % 2 + 1
    missing = np.arange(12) == 6
    if kind == "masked":
        lazy = da.from_array(np.ma.array(values, mask=missing), size, asarray=False)
    else:
        lazy = dd.from_pandas(
            pd.Series(values, dtype=kind).mask(missing), chunksize=size
        )
    with pytest.raises(ValueError, match=rf"{name} .*row 6"):
        estimator().fit(X, **{"y": values, name: lazy})


@pytest.mark.parametrize("kind", ["category", "boolean", "Int64", "string"])
def test_labels_cut_unlike_x_keep_their_values(kind):
    X, y = np.arange(12.0)[:, None], pd.Series(np.arange(12) // 6).astype(kind)
    model = ISGDClassifier().fit(da.from_array(X, 4), dd.from_pandas(y, chunksize=5))
    assert model.predict(X).tolist() == y.tolist()
    assert model.classes_.dtype == ISGDClassifier().fit(X, y).classes_.dtype
