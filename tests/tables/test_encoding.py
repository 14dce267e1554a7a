"""Frames of every library give the one-hot design, by value and by name."""

import pickle
from dataclasses import replace
from datetime import date

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from one_hot import INTERACTIONS, claims, dense, one_hot
from scipy import sparse

import isgd
from isgd.data import codes
from isgd.data.columns import ColumnReader
from isgd.data.encoding import Encoding
from isgd.data.vocabulary import Vocabulary
from isgd.parallel.blocks import Blocks
from isgd.saving import codec
from isgd.saving.encodings import from_plain, to_plain


def arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


def as_enum(frame):
    order = pl.Enum([*frame.area.cat.categories])
    return pl.from_pandas(frame).with_columns(
        pl.col("area").cast(pl.String).cast(order)
    )


def in_chunks(frame):
    """Each with a dictionary of its own."""
    table = arrow(frame.astype({"area": object}))
    parts = [table.slice(0, 3), table.slice(3)]
    return pa.concat_tables(
        part.set_column(1, "area", part["area"].cast("string").dictionary_encode())
        for part in parts
    )


LIBRARIES = {
    "pandas": lambda frame: frame,
    "objects": lambda frame: frame.astype({"area": object, "gas": object}),
    "nullable": lambda frame: frame.astype({"area": "string", "zone": "Int64"}),
    "float codes": lambda frame: frame.astype({"zone": float}),
    "pandas on arrow": lambda frame: arrow(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_pandas,
    "polars text": lambda frame: pl.from_pandas(frame).cast({"area": pl.String}),
    "enum": as_enum,
    "arrow": arrow,
    "chunks": in_chunks,
    "batch": lambda frame: arrow(frame).to_batches()[0],
}


def learn(X, weight=None):
    return Encoding.learn(X, ["zone"], INTERACTIONS, weight)


def named(encoding, X, empty=None):
    table, unseen = encoding.apply(X, empty)
    assert not unseen
    return pd.DataFrame(dense(table), columns=[*encoding.feature_names])


def assert_one_hot(encoding, X, frame):
    found, expected = named(encoding, X), one_hot(frame)
    assert sorted(found) == sorted(expected)
    np.testing.assert_allclose(found, expected[found.columns], rtol=1e-15)


def margins(encoding, X, coef):
    table, unseen = encoding.apply(X)
    found = table.product(coef, np.zeros(len(coef)))
    unseen.add_effects(found, coef)
    return found, unseen.warning


@pytest.mark.parametrize("library", LIBRARIES)
def test_any_library_learns_and_applies(library):
    frame = claims(200)
    X = LIBRARIES[library](frame)
    assert_one_hot(learn(X), frame, frame)
    assert_one_hot(learn(frame), X, frame)


def test_levels_are_matched_by_value():
    frame = claims(200)
    other = frame.assign(area=frame.area.cat.reorder_categories([*"BAC", "unused"]))
    assert_one_hot(learn(frame), other, frame)


@pytest.mark.parametrize("library", sorted(LIBRARIES.keys() - {"chunks"}))
def test_order_is_the_dtypes_or_sorted(library):
    is_sorted = library in ("objects", "nullable", "polars", "polars text")
    assert learn(LIBRARIES[library](claims())).categories == {
        "area": [*("ABC" if is_sorted else "CAB"), None],
        "gas": ["Diesel", "Regular"],
        "zone": [-2, 7, 30],
    }


def test_names_follow_the_frame_and_then_the_interactions():
    names = learn(claims()).feature_names
    assert names[:3] == ["age", "area=C", "area=A"]
    assert names[11:13] == ["area=C:gas=Diesel", "area=C:gas=Regular"]
    assert names[-2:] == ["area=<missing>:age", "age:power"]
    assert names[:] == [*names]


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("library", ["pandas", "objects"])
def test_bases_remove_just_the_redundant_columns(fit_intercept, library):
    encoding = learn(X := LIBRARIES[library](claims()))
    bases = encoding.with_bases(
        np.ones(encoding.n_columns, bool), fit_intercept
    ).is_base
    found = named(encoding, X, bases).to_numpy()
    assert not found[:, bases].any()
    kept = np.c_[found[:, ~bases], np.ones((len(X), int(fit_intercept)))]
    rank = np.linalg.matrix_rank
    assert rank(kept) == kept.shape[1] == rank(one_hot(X))


@pytest.mark.parametrize("columns", [["zone"], ["area"], ["gas"], ["area", "gas"]])
def test_unseen_levels_get_the_mean_over_the_training_rows(columns):
    frame, rng = claims(40).astype({"area": object}), np.random.default_rng(0)
    encoding = learn(frame, weight := rng.uniform(0.1, 2, 40))
    coef = rng.normal(size=(2, encoding.n_columns))
    new = frame[:3].assign(
        **{name: 99 if name == "zone" else "new" for name in columns}
    )
    found, warning = margins(encoding, new, coef)
    assert [name for name in frame if repr(name) in warning] == columns
    for i in range(3):
        rows, shares = new[i : i + 1].drop(columns=columns), 1
        for name in columns:
            rows = rows.merge(frame[[name]], how="cross")
            shares = np.outer(shares, weight / weight.sum()).ravel()
        expected = shares @ margins(encoding, rows[frame.columns], coef)[0]
        np.testing.assert_allclose(found[i], expected)


def test_an_unseen_pair_gets_its_interactions_mean():
    frame = pd.DataFrame({"a": [*"xxxy"], "b": [*"uuvu"]})
    encoding = Encoding.learn(frame, interactions=[("a", "b")])
    coef = np.array([[0, 0, 0, 0, 4.0, 8, 16]])
    found, warning = margins(encoding, pd.DataFrame({"a": ["y"], "b": ["v"]}), coef)
    assert found == (4 + 4 + 8 + 16) / 4
    assert "'a' and 'b'" in warning
    assert "'y' with 'v'" in warning


def test_a_first_missing_value_is_unseen():
    encoding = Encoding.learn(pd.DataFrame({"a": [*"xy"]}))
    found, warning = margins(
        encoding, pd.DataFrame({"a": [None]}), np.array([[1.0, 3]])
    )
    assert found == 2
    assert "None" in warning


def test_rows_without_weight_add_no_level():
    frame = claims()
    kept = (frame.area != "C") & (frame.zone != 7)
    weighted, dropped = learn(frame, kept.to_numpy(float)), learn(frame[kept])
    assert [*weighted.feature_names] == [*dropped.feature_names]


@pytest.mark.parametrize("library", ["pandas", "objects", "polars", "enum"])
def test_blocks_merge_into_the_whole(library):
    X = LIBRARIES[library](claims().sort_values(["gas", "area"], ascending=False))
    whole = learn(X)
    cuts = [(0, 1), (1, 1), (1, 200), (200, 600)]
    terms = [*whole.factors], whole.interactions
    parts = [Encoding.learn(X[start:stop], *terms) for start, stop in cuts]
    merged = replace(Encoding.merged(parts), unlisted=whole.unlisted)
    np.testing.assert_equal(to_plain(merged), to_plain(whole))


def test_blocks_with_their_own_categories_merge_sorted():
    blocks = [pd.DataFrame({"a": pd.Categorical([*text])}) for text in ("zy", "xz")]
    merged = Encoding.merged([Encoding.learn(block) for block in blocks])
    assert merged.categories == {"a": [*"xyz"]}


def test_a_stream_grows_and_keeps_its_coefficients():
    frame = claims(60)
    vocabulary = Vocabulary.of(learn(frame[:1]))
    for start in range(1, 60, 3):
        names = [*map(vocabulary.__getitem__, range(vocabulary.size))]
        rows, _ = vocabulary.rows(
            ColumnReader(frame[start : start + 3]), None, joins=True
        )
        vocabulary.count(rows, None)
        encoding = vocabulary.encoding()
        in_stream = encoding.all_names[np.argsort(vocabulary.order())]
        assert [*in_stream[: len(names)]] == names
    assert_one_hot(encoding, frame, frame)
    totals = dict(
        zip(encoding.categories["gas"], encoding.factors[3].totals, strict=True)
    )
    assert totals == frame.gas.value_counts().to_dict()


@pytest.mark.parametrize(
    ("column", "levels"),
    [
        (np.array([5, 2**40, 5]), [5, 2**40]),
        (np.array([127, -128, 0], np.int8), [-128, 0, 127]),
        (np.array([2.0, np.nan, 1, np.nan]), [1, 2, None]),
        (np.array(["b", 3, None, np.nan], object), [3, "b", None]),
        (np.ma.array([4, 3, 9], mask=[0, 0, 1]), [3, 4, None]),
        (np.array([True, False]), [False, True]),
    ],
)
def test_arrays_are_listed_by_position(column, levels):
    encoding = Encoding.learn(X := column[:, None], [0])
    assert encoding.categories == {0: levels}
    assert (named(encoding, X).sum(axis=1) == 1).all()


def test_numbers_are_read_in_place_and_keep_their_epsilon():
    encoding = learn(frame := claims())
    table, _ = encoding.apply(frame)
    for j in 0, 2:
        assert np.shares_memory(table.terms[j].values, frame.iloc[:, j].to_numpy())
    for name, epsilon in zip(encoding.feature_names, table.epsilon, strict=True):
        assert epsilon == np.finfo("f" if "power" in name else "d").eps


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["1", "2.5", None] * 10, "as text"),
        (["130", "1e3", "?", " ", "N/A"] * 10, "'1e3' beside ' '"),
        (["3,5", "-1.234,50", "1 200"] * 10, "as text"),
        (["$1,200", "($35.10)", "7 €", "12.5%"] * 10, "as text"),
        ([*map(str, range(20)), "see note"] * 10, "beside 'see note'"),
        ([f"id{k}" for k in range(30)], "30 diff"),
    ],
)
def test_ambiguous_text_is_refused_unless_declared(column, message):
    frame = pd.DataFrame({"code": column})
    with pytest.raises(ValueError, match=f"'code' .*{message}.*categorical_features"):
        Encoding.learn(frame).refuse_ambiguous()
    Encoding.learn(frame, ["code"]).refuse_ambiguous()
    Encoding.learn(frame.astype("category")).refuse_ambiguous()


@pytest.mark.parametrize(
    "levels",
    [
        ["0", "1", "2", "3+"],
        ["18-25", "26-35"],
        ["1.2.3", "10.0.0.1"],
        ["2024-01-15", "2024-01-16"],
        ["none", "unknown", ""],
    ],
)
def test_text_with_digits_can_still_be_levels(levels):
    model = isgd.ISGDRegressor().fit(pd.DataFrame({"code": levels}), range(len(levels)))
    assert model.categories_ == {"code": sorted(levels)}


@pytest.mark.parametrize("form", ["records", "list", None])
def test_named_fields_outside_a_frame_get_the_remedy(form):
    frame = pd.DataFrame({"area": ["A", "B"], "age": [30, 40]})
    with pytest.raises(ValueError, match="Make a data frame"):
        isgd.ISGDRegressor().fit(
            frame.to_dict(form) if form else frame.to_records(), [0, 1]
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"categorical": "zone"}, "a list of names"),
        ({"categorical": ["town"]}, "'town'"),
        ({"categorical": [5]}, "from 0 to 4"),
        ({"categorical": [True, False]}, "True"),
        ({"interactions": ("area", "gas")}, "pairs of columns"),
        ({"interactions": [("area", "area")]}, "'area' with itself"),
        ({"interactions": [("area", "age"), (0, 1)]}, "twice"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        Encoding.learn(claims(), **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X: X.astype({"zone": str}), "'zone' has the level '.*', of type str"),
        (lambda X: X.assign(gas=1), "'gas' has the level 1"),
        (lambda X: X.astype({"power": "category"}), "'power' is categorical"),
        (lambda X: X.assign(age="old"), "'age' has 'old'"),
        (lambda X: X.iloc[:, ::-1], "is 'zone', but .* with 'age' there"),
        (lambda X: X.iloc[:, 1:], "4 columns"),
        (lambda X: pl.from_pandas(X).lazy(), "collect"),
        (lambda X: sparse.eye(len(X), 5), "sparse"),
    ],
)
def test_other_columns_than_in_training_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        learn(frame := claims()).apply(change(frame))


def test_too_many_levels_are_refused(monkeypatch):
    monkeypatch.setattr(codes, "MAX_LEVELS", 7)
    with pytest.raises(
        ValueError, match="'area' and 'gas' has 8 levels; the limit is 7"
    ):
        learn(claims())
    with pytest.raises(ValueError, match="'age' has 600 levels"):
        Encoding.learn(claims(), ["age"])


def test_a_million_levels():
    ids = np.random.default_rng(0).permutation(10**6)
    encoding = Encoding.learn(ids[:, None], [0])
    found, _ = margins(encoding, ids[::-3, None], np.arange(1e6)[None])
    np.testing.assert_array_equal(found[:, 0], ids[::-3])
    assert encoding.feature_names[-1] == "x0=999999"


def test_saved_and_pickled_encodings_apply_alike():
    frame = claims()
    frame["band"] = pd.cut(frame.age, 3)
    frame["day"] = pd.Categorical([date(2020, 1, 1), date(2020, 1, 2)] * 300)
    frame["hour"] = pd.Categorical(pd.to_datetime(frame.zone, unit="h"))
    encoding = learn(frame)
    arrays = codec.encode(to_plain(encoding))
    assert max(array.size for name, array in arrays.items() if name != "model") <= 8
    for copy in from_plain(codec.decode(arrays)), pickle.loads(pickle.dumps(encoding)):
        pd.testing.assert_frame_equal(named(copy, frame), named(encoding, frame))


@pytest.mark.parametrize(
    "damage",
    [
        lambda saved: saved.update(n_inputs=3),
        lambda saved: saved["pairs"].clear(),
        lambda saved: saved["factors"][1][0].pop(),
        lambda saved: saved["factors"][1][0].__setitem__(0, "A"),
        lambda saved: saved["factors"][1][1].fill(np.nan),
        lambda saved: saved["pairs"][1, 3][0].fill(4),
        lambda saved: saved["pairs"][1, 3][0].fill(0),
    ],
)
def test_damaged_encodings_are_refused(damage):
    damage(saved := to_plain(learn(claims())))
    with pytest.raises(ValueError, match=r"encoding|levels"):
        from_plain(saved)


@pytest.mark.parametrize(
    "column",
    [
        pd.DataFrame({"a": [np.nan, np.nan]}),
        pd.DataFrame({"a": pd.Categorical([None, None])}),
        pl.DataFrame({"a": [None, None]}),
        pl.DataFrame({"a": [None, None]}, {"a": pl.Categorical}),
        pa.table({"a": [None, None]}),
        pa.table({"a": pa.array([None, None], "string").dictionary_encode("encode")}),
    ],
)
def test_a_column_of_missing_values_may_have_any_type(column):
    encoding = Encoding.learn(pd.DataFrame({"a": ["x", None]}))
    assert named(encoding, column).to_numpy().tolist() == [[0, 1], [0, 1]]


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("levels", [[1, 2], [0.5, 2.0], [False, True]])
def test_listed_columns_may_have_missing_values(make, levels):
    encoding = Encoding.learn(X := make({"a": [None, *levels[::-1]]}), ["a"])
    assert encoding.categories == {"a": [*levels, None]}
    np.testing.assert_array_equal(named(encoding, X), np.eye(3)[::-1])


def test_the_blocks_of_a_dask_frame_merge():
    lazy = dd.from_pandas(frame := claims(), 4)
    assert_one_hot(Encoding.merged(Blocks(lazy).map(learn)), frame, frame)
