"""learn_one and predict_one, against partial_fit and against one-hot rows."""

import copy
import enum
import pickle
import sys
import tracemalloc
import types
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from one_hot import INTERACTIONS, claims, entries, one_hot
from scipy import sparse
from sklearn.base import clone

import isgd
from isgd.data import codes

X = claims(400)
HOT = one_hot(X)
Y = (HOT @ np.cos(np.arange(HOT.shape[1])) / 200 + np.sin(X.index**2)).to_numpy()
EVENTS = X.astype(object).where(X.notna(), None).to_dict("records")
# The first row has no missing value, which would not tell its key's kind.
assert None not in EVENTS[0].values()
TERMS = {"categorical_features": ["zone"], "interactions": INTERACTIONS}
CLOSE = {"rtol": 1e-5, "atol": 1e-5}


def learned(model, events=EVENTS, y=Y, **keywords):
    for event, label in zip(events, y, strict=False):
        model.learn_one(event, label, **keywords)
    return model


def by_name(model):
    return pd.Series(model.coef_.ravel(), model.feature_names_)


def clicks(n_events, n_users=300):
    """With keys that come and go, and more levels than a narrow stream has."""
    rng, events = np.random.default_rng(0), []
    for k in range(n_events):
        event = {"user": f"u{rng.integers(n_users)}", "price": rng.normal()}
        if rng.random() < 0.7:
            event["page"] = "abc"[rng.integers(3)]
        if k > 50:
            event[f"word{rng.integers(9)}"] = 1
        events.append(event)
    y = [one["price"] + (one.get("page") == "a") + rng.normal() for one in events]
    return events, np.array(y)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fit_intercept": False},
        {"alpha": 0.01, "l1_ratio": 0.5},
        {"alpha": 0.1, "penalty_factor": {"area": 0, "gas": 3, "area:age": 2}},
        {"alpha": 0.1, "penalty_factor": "scale"},
        {"loss": isgd.Huber(1.0)},
    ],
)
def test_events_are_the_stream_of_the_same_frame(options):
    model = learned(isgd.ISGDRegressor(**TERMS, **options))
    chunks = isgd.ISGDRegressor(**TERMS, **options).partial_fit(X, Y)
    assert_allclose(model.predict(X), chunks.predict(X), **CLOSE)
    assert_allclose([*map(model.predict_one, EVENTS)], model.predict(X), atol=1e-9)
    assert_allclose(
        HOT @ by_name(model) + model.intercept_, model.predict(X), atol=1e-9
    )
    assert model.progressive_loss_ == pytest.approx(chunks.progressive_loss_, 1e-5)
    assert model.feature_names_in_.tolist() == list(X)
    assert model.categories_["zone"] == [*X.zone.unique()]


@pytest.mark.parametrize(
    "options",
    [{}, {"alpha": 0.01, "penalty_factor": {"page": 0, "page=b": 2, "word3": 9}}],
)
def test_an_absent_key_is_zero_and_new_keys_join(options):
    events, y = clicks(600)
    pairs = [("page", "price"), ("page", "user"), ("word1", "user")]
    model = isgd.ISGDRegressor(interactions=pairs, **options)
    before = []
    for event, label in zip(events, y, strict=True):
        before.append(model.predict_one(event))
        model.learn_one(event, label)
    assert np.mean((y - before) ** 2) / 2 == pytest.approx(model.progressive_loss_)

    present = [[pair for pair in pairs if {*pair} <= one.keys()] for one in events]
    rows = [entries(*one) for one in zip(events, [("user", "page")] * 600, present)]  # noqa: B905
    hot = pd.DataFrame(rows).reindex(columns=model.feature_names_).fillna(0.0)
    assert {name for row in rows for name in row} <= {*hot}
    if given := options.get("penalty_factor"):
        own = {"page=a": 0, "page=c": 0} | given
        options = options | {"penalty_factor": [own.get(name, 1) for name in hot]}
    plain = isgd.ISGDRegressor(**options).partial_fit(sparse.csr_array(hot), y)
    found = [*map(model.predict_one, events)]
    assert_allclose(found, plain.predict(hot.to_numpy()), **CLOSE)
    assert_allclose(found, hot @ by_name(model) + model.intercept_, atol=1e-9)

    frame = pd.DataFrame(events).fillna({f"word{k}": 0 for k in range(9)})
    assert_allclose(model.predict(frame.iloc[:, ::-1].assign(id=1)), found, atol=1e-9)
    with pytest.raises(ValueError, match="lacks the column 'price'"):
        model.predict(frame.drop(columns="price"))


@pytest.mark.parametrize("first", ["fit", "partial_fit"])
def test_events_and_chunks_take_turns(first):
    old = np.flatnonzero(X.zone != 7)[:100]
    model = getattr(isgd.ISGDRegressor(**TERMS), first)(X.iloc[old], Y[old])
    chunks = copy.deepcopy(model).partial_fit(X, Y)
    for start in range(0, len(X), 100):
        learned(model, EVENTS[start : start + 50], Y[start:])
        later = slice(start + 50, start + 100)
        model.partial_fit(X[later].iloc[:, ::-1], Y[later])
    assert_allclose(model.predict(X), chunks.predict(X), **CLOSE)
    assert_array_equal(model.fit(X, Y).coef_, clone(model).fit(X, Y).coef_)


@pytest.mark.parametrize("form", [np.array, list, sparse.csr_array, sparse.coo_array])
@pytest.mark.parametrize("loss", ["squared_error", "poisson", "log_loss"])
def test_vectors_with_weights_and_offsets(form, loss):
    rows, y = HOT.to_numpy(), 1 / (1 + np.exp(Y))
    weight, offset = np.arange(len(y)) % 3 * 0.5, np.cos(np.arange(len(y))) / 4
    given = [form(row[None] if form is sparse.csr_array else row) for row in rows]
    model = isgd.ISGDRegressor(loss)
    for one in zip(given, y, weight, offset, strict=True):
        model.learn_one(*one)
    chunks = isgd.ISGDRegressor(loss).partial_fit(rows, y, weight, offset)
    found = [*map(model.predict_one, given, offset)]
    assert_allclose(found, chunks.predict(rows, offset), **CLOSE)
    assert model.offset_in_
    with pytest.raises(ValueError, match="3 columns, but the model has"):
        model.learn_one(np.ones(3), 1)


@pytest.mark.parametrize("loss", ["log_loss", "hinge"])
@pytest.mark.parametrize("classes", [[False, True], ["a", "b", "c"]])
def test_classes(loss, classes):
    y = np.array(classes)[Y.argsort().argsort() * len(classes) // len(Y)]
    options = {"loss": loss, "class_weight": {classes[0]: 2}, **TERMS}
    declared = None if y.dtype == bool else classes
    model = learned(isgd.ISGDClassifier(**options), y=y, classes=declared)
    chunks = isgd.ISGDClassifier(**options).partial_fit(X, y, classes=classes)
    assert_allclose(model.decision_function(X), chunks.decision_function(X), **CLOSE)
    assert [*map(model.predict_one, EVENTS)] == model.predict(X).tolist()
    if loss == "hinge":
        with pytest.raises(ValueError, match="log_loss"):
            model.predict_proba_one(EVENTS[0])
        return
    shares = pd.DataFrame(map(model.predict_proba_one, EVENTS))
    assert shares.columns.tolist() == classes
    assert_allclose(shares, model.predict_proba(X))
    offset = [1.0, 0.0, -1.0] if len(classes) == 3 else 1.0
    shifted = model.predict_proba_one(EVENTS[0], offset)
    assert_allclose([[*shifted.values()]], model.predict_proba(X[:1], [offset]))


def test_before_any_row():
    assert isgd.ISGDRegressor().predict_one(EVENTS[0]) == 0
    assert isgd.ISGDRegressor("poisson").predict_one([1], np.log(3)) == pytest.approx(3)
    model = isgd.ISGDClassifier()
    assert model.predict_proba_one(EVENTS[0]) == {False: 0.5, True: 0.5}
    assert model.predict_one({}) is False
    with pytest.raises(ValueError, match="needs classes="):
        model.learn_one(EVENTS[0], 1)
    assert not hasattr(model, "n_features_in_")


def test_a_fitted_model_answers_as_predict_does():
    model = isgd.ISGDRegressor(**TERMS).fit(X, Y)
    assert_allclose([*map(model.predict_one, EVENTS)], model.predict(X))
    with pytest.warns(UserWarning, match="'gas' has unseen levels"):
        expected = model.predict(X[:1].assign(gas="Steam"))[0]
    with pytest.warns(UserWarning, match="'gas' has unseen levels"):
        assert model.predict_one(EVENTS[0] | {"gas": "Steam"}) == pytest.approx(
            expected
        )
    with pytest.warns(UserWarning, match="key 'Age', which training never saw"):
        assert model.predict_one({"Age": 3}) == model.intercept_


def test_a_new_level_after_a_fit_starts_at_the_mean_effect():
    frame = X[["age", "gas"]]
    model = isgd.ISGDRegressor().fit(frame, Y + 9 * (X.gas == "Regular"))
    with pytest.warns(UserWarning, match="unseen"):
        expected = model.predict_one(new := {"age": 40, "gas": "Steam"})
    model.learn_one(known := {"age": 40, "gas": "Diesel"}, model.predict_one(known))
    assert model.predict_one(new) == pytest.approx(expected, abs=0.05)


def reloaded(model, how, path):
    if how == "file":
        model.save(path / "model.npz")
        return isgd.load(path / "model.npz")
    return copy.copy(model) if how == "copy" else pickle.loads(pickle.dumps(model, how))


@pytest.mark.parametrize("how", ["file", "copy", 0, 5])
@pytest.mark.parametrize("options", [{}, {"alpha": 0.1, "penalty_factor": {"user": 2}}])
def test_storing_and_looking_change_no_bit(how, options, tmp_path):
    events, y = clicks(300)
    events[0] = {}
    options = options | {"interactions": [("word2", "page"), ("user", "page")]}
    model = learned(isgd.ISGDRegressor(**options), events, y)
    stored = isgd.ISGDRegressor(**options)
    for k, event in enumerate(events):
        stored.predict_one(event)
        stored.learn_one(event, y[k])
        if k < 3 or k % 37 == 0:
            stored = reloaded(stored, how, tmp_path)
            assert len(stored.coef_) == len(stored.feature_names_)
    assert by_name(stored).equals(by_name(model))
    assert [*map(stored.predict_one, events)] == [*map(model.predict_one, events)]


def test_changes_count_from_the_next_event():
    model = learned(isgd.ISGDRegressor(**TERMS))
    chunks = copy.deepcopy(model)
    for one in model, chunks:
        one.set_params(alpha=0.5, l1_ratio=0.5)
    assert_allclose(learned(model).coef_, chunks.partial_fit(X, Y).coef_, **CLOSE)
    model.coef_, model.intercept_ = np.zeros(len(model.coef_)), 7.0
    assert model.predict_one(EVENTS[0]) == 7
    assert model.learn_one(EVENTS[0], 7).predict_one(EVENTS[1]) == pytest.approx(7)
    for change in {"interactions": None}, {"categorical_features": ["age"]}:
        with pytest.raises(ValueError, match="has changed"):
            copy.copy(model).set_params(**change).learn_one(EVENTS[0], 1)
    with pytest.raises(ValueError, match="loss is now"):
        model.set_params(loss="poisson").learn_one(EVENTS[0], 1)


@pytest.mark.filterwarnings("ignore:Some standard errors")
def test_intervals_are_those_of_chunks():
    options = {"inference": True, "categorical_features": ["zone"]}
    model, chunks = isgd.ISGDRegressor(**options), isgd.ISGDRegressor(**options)
    for k in range(120):
        model.learn_one(EVENTS[k], Y[k])
        chunks.partial_fit(X[k : k + 1], Y[k : k + 1])
    pd.testing.assert_frame_equal(model.coef_table(), chunks.coef_table())


class Gas(enum.StrEnum):
    DIESEL = "Diesel"


CLEAN = {"age": 2.0, "member": 1.0, "gas": "Diesel", "zone": 7, "area": None}


@pytest.mark.parametrize("at", [0, 2])
@pytest.mark.parametrize(
    "event",
    [
        dict(reversed(CLEAN.items())),
        CLEAN | {"age": 2, "member": True, "zone": 7.0, "area": np.nan},
        CLEAN | {"age": np.float32(2), "member": np.True_, "zone": np.int8(7)},
        CLEAN | {"age": Decimal(2), "member": Fraction(1), "area": pd.NA},
        CLEAN | {"age": np.array(2.0), "gas": np.str_("Diesel"), "area": pd.NaT},
        CLEAN | {"gas": Gas.DIESEL, "never": None, "nor": np.nan},
        {np.str_(key): value for key, value in CLEAN.items()},
        types.MappingProxyType(CLEAN),
        pd.Series(CLEAN),
        pd.DataFrame([CLEAN]),
        pl.DataFrame([CLEAN]),
    ],
)
def test_other_forms_of_an_event(event, at):
    other = {"age": 5, "member": 0, "gas": "Regular", "zone": 3, "area": "A"}
    models = []
    for form in CLEAN, event:
        events = [other] * at + [form, other, form]
        model = isgd.ISGDRegressor(alpha=0.1, categorical_features=["zone", "area"])
        models.append(learned(model, events, [1, Decimal(2), np.int8(4), 3.0, True]))
    clean, found = models
    assert found.categories_ == clean.categories_
    assert_allclose(by_name(found)[clean.feature_names_], clean.coef_, **CLOSE)
    assert found.predict_one(event) == pytest.approx(clean.predict_one(CLEAN), 1e-5)


def test_the_order_of_the_keys_changes_no_bit():
    backwards = [EVENTS[0], *(dict(reversed(one.items())) for one in EVENTS[1:])]
    models = (learned(isgd.ISGDRegressor(), one) for one in (EVENTS, backwards))
    assert_allclose(*(model.coef_ for model in models), rtol=1e-9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"age": None}, "'age' has None. Fill it in"),
        ({"age": np.nan}, "'age' has nan"),
        ({"age": -np.inf}, "'age' has -inf"),
        ({"age": 10**400}, "'age' .* must be finite"),
        ({"age": "41"}, "'age' has '41'. Earlier it had numbers"),
        ({"age": 1j}, "'age' .* complex"),
        ({"gas": 3}, "'gas' has the level 3, of type int"),
        ({"zone": "7"}, "'zone' has the level '7', of type str"),
        ({"gas": ["a", "b"]}, "'gas' has a list"),
        ({"when": datetime(2024, 5, 1)}, "'when' .* datetime"),
        ({"lag": np.timedelta64(3, "D")}, "'lag' .* timedelta64"),
        ({"raw": b"x"}, "'raw' .* bytes"),
        ({"new": np.inf}, "'new' has inf"),
        ({3: 1.0}, "key 3, but others are like 'age'"),
        ({("a", "b"): 1.0}, r"key \('a', 'b'\)"),
    ],
)
def test_a_bad_event_is_refused_by_key_and_changes_nothing(change, message):
    model = learned(isgd.ISGDRegressor(**TERMS), EVENTS[:50])
    before, event = pickle.dumps(model), {"fresh": "a", "area": "Z"} | change
    for call in model.predict_one, lambda x: model.learn_one(x, 1.0):
        with pytest.raises(ValueError, match=message):
            call(event)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("change", "given", "message"),
    [
        ({}, ("maybe",), "'maybe' at row 0, which is not in"),
        ({}, (None,), "y is None"),
        ({}, (np.nan,), "NaN"),
        ({}, (True, -1), "sample_weight must be"),
        ({}, (True, 1e200), "sample_weight"),
        ({}, (True, 1, np.nan), "offset"),
        ({"age": 1e200}, (True,), "1e\\+200 for 'age'"),
        ({"age": 1e60, "power": 1e60}, (True,), "for 'age:power'"),
    ],
)
def test_a_refused_call_adds_no_level(change, given, message):
    model = learned(isgd.ISGDClassifier(**TERMS), EVENTS[:50], Y > 0)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.learn_one({"fresh": "a", "area": "Z"} | change, *given)
    model.learn_one({"fresh": "a", "area": "Z"}, True, sample_weight=0)
    assert pickle.dumps(model) == before


def test_integer_keys():
    rows = X[["age", "power", "zone"]].to_numpy()
    events = [dict(enumerate(row)) for row in rows.tolist()]
    expected = isgd.ISGDRegressor(categorical_features=[2]).partial_fit(rows, Y)
    model = learned(isgd.ISGDRegressor(categorical_features=[2]), events)
    assert_allclose(model.predict(rows), expected.predict(rows), **CLOSE)
    assert model.predict_one(rows[0]) == model.predict_one(events[0])

    nameless = isgd.ISGDRegressor().fit(rows, Y)
    assert nameless.predict_one(events[0]) == pytest.approx(nameless.predict(rows)[0])
    expected = copy.copy(nameless).partial_fit(rows, Y)
    assert_allclose(learned(nameless, events).coef_, expected.coef_, **CLOSE)
    with pytest.raises(ValueError, match=r"key 'age', but .* without names"):
        nameless.learn_one(EVENTS[0], 1.0)

    hashed = isgd.ISGDRegressor(alpha=1e-3, penalty_factor={0: 1e12})
    learned(hashed, [{90: k % 3, 0: k % 2} for k in range(99)], np.arange(99) % 6)
    assert hashed.feature_names_.tolist() == ["90", "0"]
    assert abs(hashed.coef_[1]) < 1e-6 < hashed.coef_[0]
    for call in hashed.predict, hashed.predict_one:
        with pytest.raises(ValueError, match="not the positions"):
            call(np.ones((1, 2)))
    with pytest.raises(ValueError, match="list its keys"):
        isgd.ISGDRegressor(categorical_features=[4]).learn_one(EVENTS[0], 1.0)


def test_numbers_alone_go_on_with_arrays_and_sparse_rows():
    rows = sparse.random_array((200, 70), density=0.3, random_state=0).toarray()
    events = [dict(enumerate(row.tolist()[: 60 + k])) for k, row in enumerate(rows)]
    rows[:10] = np.tril(rows[:10], 59)
    model = learned(isgd.ISGDRegressor(alpha=0.1), events[:50])
    model.partial_fit(rows[50:100], Y[50:100])
    model.partial_fit(sparse.csr_array(rows[100:190]), Y[100:190])
    learned(model, [*rows[190:195], *map(sparse.coo_array, rows[195:])], Y[190:])
    expected = isgd.ISGDRegressor(alpha=0.1).partial_fit(rows, Y[:200])
    assert_allclose(
        model.predict(sparse.csr_array(rows)), expected.predict(rows), **CLOSE
    )


def test_listed_dates_are_levels(tmp_path):
    model = isgd.ISGDRegressor(categorical_features=["day"])
    for k in range(40):
        model.predict_one(event := {"day": date(2024, 1, 1 + k % 2)})
        model = reloaded(model.learn_one(event, k % 2), "file", tmp_path)
    assert model.categories_ == {"day": [date(2024, 1, 1), date(2024, 1, 2)]}
    assert model.predict_one(event) > 0.8


def test_the_limit_on_levels(monkeypatch):
    monkeypatch.setattr(codes, "MAX_LEVELS", 100)
    events = [{"user": str(k)} for k in range(101)]
    model = learned(isgd.ISGDRegressor(), events[:100])
    with pytest.raises(ValueError, match="'user' has 101 levels; the limit is 100"):
        model.learn_one(events[100], 1.0)
    assert len(model.learn_one(events[0], 1.0).coef_) == 100


def test_threads_lose_no_event():
    events, y = clicks(4000, n_users=2000)
    model = isgd.ISGDRegressor()

    def work(part):
        for k in range(part, len(y), 4):
            model.predict_one(events[k])
            if k % 50 == 0:
                model.partial_fit(pd.DataFrame([events[k]]), y[k : k + 1])
            else:
                model.learn_one(
                    events[k] | {"price": Decimal(1)} if k % 7 == 0 else events[k], y[k]
                )
            if k % 201 == 0:
                assert np.isfinite(copy.copy(model).coef_).all()

    model.learn_one(events[0], y[0])
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert model._state.stream.n_rows == len(y) + 1
    assert sorted(model.categories_["user"]) == sorted({one["user"] for one in events})


def allocated(call):
    tracemalloc.start()
    call()
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return kept, peak


def test_memory_is_flat_once_the_levels_are():
    events, y = clicks(2000)
    model = learned(isgd.ISGDClassifier(), events, labels := y > 0)

    def go_on():
        for event, label in zip(events * 5, [*labels] * 5, strict=True):
            model.predict_proba_one(event)
            model.learn_one(event, label)

    assert allocated(go_on)[0] < 5000


def test_new_levels_cost_nothing_for_the_others():
    def users(start, stop):
        frame = pd.DataFrame({"user": np.arange(start, stop), "page": "a"})
        return frame, np.sin(frame.user)

    terms = {"categorical_features": ["user"], "interactions": [("user", "page")]}
    model = isgd.ISGDRegressor(**terms).partial_fit(*users(0, 100_000))
    model.partial_fit(*users(100_000, 100_010))

    def go_on():
        model.partial_fit(*users(100_010, 100_020))
        model.learn_one({"user": -1, "page": "b"}, 1.0)
        model.learn_one({"user": -2, "page": "b", "new": 1.0}, 1.0)

    assert allocated(go_on)[1] < 50_000
    assert len(model.coef_) == 2 * 100_022 + 3


def test_amounts_that_come_as_text_are_refused_unless_listed():
    prices = np.random.default_rng(0).uniform(0, 1000, 1200)
    events, model = (
        [{"price": f"{price:.2f}"} for price in prices],
        isgd.ISGDRegressor(),
    )

    def learn():
        for event, price in zip(events, prices, strict=True):
            model.learn_one(event, price)

    with pytest.raises(ValueError, match=r"'price' has had .* Convert them"):
        learn()
    model.set_params(categorical_features=["price"])
    learn()
    assert len(model.coef_) == len({event["price"] for event in events})


@pytest.mark.parametrize(
    "spelled", [str, "10.0.0.{}".format, lambda k: f"{k // 2}.01"], ids=range(3)
)
def test_identifiers_and_codes_that_look_like_numbers_stay_levels(spelled):
    model = isgd.ISGDRegressor()
    for k in range(1200):
        model.learn_one({"code": spelled(k)}, 1.0)
    assert model.categories_["code"] == [*dict.fromkeys(map(spelled, range(1200)))]
