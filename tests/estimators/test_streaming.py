"""The estimators' partial_fit, against exact fits and its own invariants."""

import copy
import pickle
import signal
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from samples import LAYOUTS, parameters, sample, targets, weights_and_offsets
from scipy import sparse
from scipy.special import logsumexp
from sklearn.base import clone
from sklearn.linear_model import Lasso

import isgd

SMOOTH = ["squared_error", "log_loss", "poisson", "gamma", isgd.Tweedie(1.4), "softmax"]
LOSSES = [*reference.LOSSES, "softmax", "one-vs-rest"]
MANY = {"softmax": "log_loss", "one-vs-rest": "hinge"}
ROWS = 80
seeds = st.integers(0, 2**32 - 1)
storages = st.sampled_from([np.array, sparse.csr_array])


def estimator(loss, **options):
    if loss in ("log_loss", "hinge", *MANY):
        return isgd.ISGDClassifier(MANY.get(loss, loss), **options)
    return isgd.ISGDRegressor(loss, **options)


def feed(model, X, y, **rows):
    if isinstance(model, isgd.ISGDClassifier) and not hasattr(model, "classes_"):
        rows.setdefault("classes", np.arange(max(y.max(), 1) + 1))
    return model.partial_fit(X, y, **rows)


def problem(loss, rows, columns=6, seed=0, density=0.5):
    """X, y, weights and offsets, with every class in the first rows."""
    X, y = sample(MANY.get(loss, loss), rows, columns, seed, density)
    extra = weights_and_offsets(rows, seed)
    rng = np.random.default_rng(seed + 1)
    if loss in MANY:
        extra["offset"] = rng.uniform(-0.3, 0.3, (rows, 3))
        scores = X @ rng.uniform(-2, 2, (columns, 3)) + rng.gumbel(size=(rows, 3))
        y = scores.argmax(axis=1)
        y[:3] = 2, 1, 0
    elif loss in ("log_loss", "hinge"):
        y = targets(loss, X @ rng.uniform(-3, 3, columns), rng)
        y[:2] = 1, 0
    return {"X": X, "y": y, **extra}


def part(data, rows, store=np.array):
    return {name: data[name][rows] for name in data} | {"X": store(data["X"][rows])}


def margins(model, X, offset=0.0):
    return (X @ model.coef_.T + model.intercept_).reshape(
        np.shape(offset) or -1
    ) + offset


def row_losses(loss, y, u):
    if loss == "softmax":
        return logsumexp(u, axis=1) - u[np.arange(len(y)), y]
    if loss == "one-vs-rest":
        return reference.loss_value("hinge", y[:, None] == np.arange(3), u).sum(axis=1)
    return reference.loss_value(loss, y, u)


def gap(loss, model, X, y, sample_weight, offset):
    """Against `fit`, on the objective that the model's options define."""
    rows = {"sample_weight": sample_weight, "offset": offset}
    factor = 1 if model.penalty_factor is None else model.penalty_factor
    if model.alpha == "auto" or isinstance(factor, str):
        mean = np.average(X, 0, sample_weight)
        variance = np.average((X - mean) ** 2, 0, sample_weight)
        scale = np.sqrt(variance / np.average(X != 0, 0, sample_weight))
        factor = 1 if isinstance(factor, str) else factor
    else:
        scale = 1
    alpha = (
        1 / np.count_nonzero(sample_weight) if model.alpha == "auto" else model.alpha
    )

    def objective(fitted, X):
        losses = row_losses(loss, y, margins(fitted, X, offset))
        w, ratio = fitted.coef_ * scale, model.l1_ratio
        penalty = np.sum(factor * (ratio * abs(w) + (1 - ratio) * w**2 / 2))
        return np.average(losses, weights=sample_weight) + alpha * penalty

    best = objective(clone(model).fit(X, y, **rows), X)
    constant = clone(model).set_params(fit_intercept=True).fit(0 * X, y, **rows)
    return (objective(model, X) - best) / (objective(constant, 0 * X) - best)


@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_one_pass_over_raw_columns_is_nearly_the_exact_fit(loss):
    data = problem(loss, 20_000)
    data["X"] = data["X"] * [1, 1e-4, 1e5, 1, 1, 1] + [0, 0, 0, 1e6, -30, 0]
    for store in (np.array, sparse.csr_array):
        model = feed(estimator(loss), **part(data, slice(None), store))
        assert gap(loss, model, **data) < 0.02


@pytest.mark.parametrize(
    "loss", ["squared_error", "log_loss", "poisson", isgd.Quantile(0.3), "softmax"]
)
@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 0.05},
        {"alpha": 0.01, "l1_ratio": 1.0},
        {"alpha": 0.03, "l1_ratio": 0.5, "penalty_factor": "scale"},
        {"alpha": 0.02, "l1_ratio": 0.5, "penalty_factor": np.arange(6.0)},
    ],
    ids=["l2", "l1", "scale", "factors"],
)
def test_penalties_mean_what_they_do_in_fit(loss, options):
    data = problem(loss, 20_000)
    data["X"] = data["X"] * [1, 2, 3, 1, 2, 3]
    assert gap(loss, feed(estimator(loss, **options), **data), **data) < 0.03


def test_without_an_intercept_there_is_none():
    X = np.random.default_rng(0).normal(2, 1, (5000, 2))
    y = X @ [1.0, -2.0] + 1
    model = isgd.ISGDRegressor(fit_intercept=False).partial_fit(X, y)
    assert model.intercept_ == 0
    np.testing.assert_allclose(model.coef_, np.linalg.lstsq(X, y, None)[0], atol=0.02)


def test_l1_finds_the_lasso_in_one_call_or_in_chunks_of_ten():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, 50))
    y = X[:, :5].sum(axis=1) + rng.standard_normal(2000)
    whole, chunked = (isgd.ISGDRegressor(alpha=0.1, l1_ratio=1.0) for _ in range(2))
    whole.partial_fit(X, y)
    for rows in np.split(np.arange(2000), 200):
        chunked.partial_fit(X[rows], y[rows])
    assert np.array_equal(parameters(chunked), parameters(whole))
    assert np.flatnonzero(whole.coef_).tolist() == [0, 1, 2, 3, 4]
    np.testing.assert_allclose(whole.coef_, Lasso(0.1).fit(X, y).coef_, atol=0.05)


def test_many_weak_columns_do_not_overfit():
    rng = np.random.default_rng(0)
    X = (
        sparse.random_array((12_000, 4000), density=0.01, random_state=rng) != 0
    ).tocsr()
    y = targets("log_loss", X @ rng.normal(0, 0.15, 4000), rng)
    model = feed(isgd.ISGDClassifier(), X[:10_000], y[:10_000])
    held_out = row_losses("log_loss", y[10_000:], model.decision_function(X[10_000:]))
    assert held_out.mean() < np.log(2) - 0.015


@st.composite
def streams(draw, losses=LOSSES):
    loss, columns = draw(st.sampled_from(losses)), draw(st.integers(1, 90))
    penalties = [{}, {"alpha": 0.1}, {"alpha": 0.01, "l1_ratio": 0.7}]
    factors = [None, "scale", np.linspace(0, 2, columns)]
    model = estimator(
        loss,
        **draw(st.sampled_from(penalties)),
        penalty_factor=draw(st.sampled_from(factors)),
        fit_intercept=draw(st.booleans()),
    )
    density = draw(st.sampled_from([0.05, 0.3, 1.0]))
    return loss, model, problem(loss, ROWS, columns, draw(seeds), density)


@given(streams(), st.sets(st.integers(3, ROWS - 1), max_size=6), storages)
def test_chunks_looks_and_saves_change_no_bit(tmp_path_factory, stream, cuts, store):
    _, model, data = stream
    path = tmp_path_factory.getbasetemp() / "stream.npz"
    whole = feed(clone(model), **part(data, slice(None), store))
    for count, rows in enumerate(np.split(np.arange(ROWS), sorted(cuts))):
        feed(model, **part(data, rows, store)).predict(store(data["X"][:2]))
        if count % 3 == 0:
            model.save(path)
            model = isgd.load(path)
        elif count % 3 == 1:
            model = pickle.loads(pickle.dumps(model))
    assert np.array_equal(parameters(model), parameters(whole))
    assert model.progressive_loss_ == whole.progressive_loss_


@given(streams(SMOOTH), st.sampled_from(list(LAYOUTS)))
def test_layout_does_not_matter_even_within_a_stream(stream, layout):
    _, model, data = stream
    expected = feed(clone(model), **data)
    for rows, store in ((slice(30), LAYOUTS[layout]), (slice(30, 50), np.array)):
        feed(model, **part(data, rows, store))
    feed(model, **part(data, slice(50, None), LAYOUTS[layout]))
    np.testing.assert_allclose(parameters(model), parameters(expected), 1e-5, 1e-5)


@given(streams(), storages)
def test_zero_weight_is_a_dropped_row(stream, store):
    _, model, data = stream
    classes = (
        {"classes": np.unique(data["y"])} if hasattr(model, "class_weight") else {}
    )
    kept = clone(model).partial_fit(
        **part(data, data["sample_weight"] > 0, store), **classes
    )
    feed(model, **part(data, slice(None), store))
    assert np.array_equal(parameters(model), parameters(kept))
    assert model.progressive_loss_ == kept.progressive_loss_


@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_progressive_loss_scores_each_row_before_it_is_learned(loss):
    data = problem(loss, 40)
    model = feed(estimator(loss), **part(data, slice(3)))
    total = model.progressive_loss_ * data["sample_weight"][:3].sum()
    for i in range(3, 40):
        row = part(data, [i])
        u = margins(model, row["X"], row["offset"])
        total += row["sample_weight"] @ row_losses(loss, row["y"], u)
        model.partial_fit(**row)
    assert model.progressive_loss_ == pytest.approx(total / data["sample_weight"].sum())


@pytest.mark.parametrize("loss", SMOOTH, ids=str)
def test_the_units_of_a_column_do_not_matter(loss):
    data, units = problem(loss, 500), np.array([1e-30, 1e-3, 1, 1000, -7, 1e30])
    model = feed(estimator(loss), **data | {"X": data["X"] * units})
    expected = feed(estimator(loss), **data)
    np.testing.assert_allclose(model.coef_ * units, expected.coef_, atol=1e-7)


@pytest.mark.parametrize("unit", [2.0**-100, 2.0**-10, 2.0**100])
@pytest.mark.parametrize(
    "loss", ["squared_error", isgd.Quantile(0.3), *SMOOTH[2:5]], ids=str
)
def test_the_units_of_y_do_not_matter(loss, unit):
    X, y = sample(loss, 500)
    y[:4] *= loss == "gamma"
    scaled = isgd.ISGDRegressor(loss).partial_fit(X, y * unit)
    expected = isgd.ISGDRegressor(loss).partial_fit(X, y)
    np.testing.assert_allclose(scaled.predict(X) / unit, expected.predict(X), 1e-6)


def test_equal_weights_of_any_size_are_no_weights():
    X, y = sample(rows=300)
    plain, heavy = (isgd.ISGDRegressor(alpha=0.1) for _ in range(2))
    heavy.partial_fit(X, y, sample_weight=np.full(300, 1000))
    assert np.array_equal(parameters(heavy), parameters(plain.partial_fit(X, y)))


def test_a_chunk_without_weight_or_rows_does_nothing():
    X, y = sample()
    model = isgd.ISGDRegressor().partial_fit(X, y, sample_weight=0 * y)
    assert not parameters(model).any()
    model.partial_fit(X, y).partial_fit(X, y, sample_weight=0 * y)
    model.partial_fit(X[:0], y[:0])
    expected = isgd.ISGDRegressor().partial_fit(X, y)
    assert np.array_equal(parameters(model), parameters(expected))


@pytest.mark.parametrize("jitter", [0, 1e-9])
def test_a_column_that_is_constant_and_then_flips_does_not_overshoot(jitter):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, 2)) * [jitter, 1] + [5, 0]
    X[545:, 0] = 6
    y = X @ [1, 2] + rng.standard_normal(2000)
    model = isgd.ISGDRegressor().partial_fit(X[:545], y[:545])
    assert jitter or model.coef_[0] == 0
    for i in range(545, 600):
        model.partial_fit(X[[i]], y[[i]])
        assert abs(model.predict(X) - X @ [1, 2]).max() < 2
    model.partial_fit(X[600:], y[600:])
    np.testing.assert_allclose(model.coef_, [1, 2], atol=0.3)


def test_learning_goes_on_after_a_huge_float32_value():
    X = np.random.default_rng(0).standard_normal((5000, 3)).astype(np.float32)
    y = X[:, 1:] @ [2.0, 3.0]
    X[100, 0] = 2e19
    model = isgd.ISGDRegressor().partial_fit(X, y)
    np.testing.assert_allclose(parameters(model), [0, 2, 3, 0], atol=0.01)


def test_large_columns_and_large_counts():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1000, (200, 1))
    line = isgd.ISGDRegressor().partial_fit(x, 2 * x[:, 0] + 1)
    np.testing.assert_allclose(line.predict(x), 2 * x[:, 0] + 1, atol=0.5)
    x = rng.uniform(0, 5, (2000, 1))
    counts = isgd.ISGDRegressor("poisson")
    counts.partial_fit(x, rng.poisson(np.exp(5 + x[:, 0])))
    np.testing.assert_allclose(parameters(counts), [1, 5], atol=0.02)


@pytest.mark.parametrize("loss", [isgd.Huber(1.0), isgd.Quantile(0.5)], ids=str)
def test_robust_losses_shrug_off_gross_outliers(loss):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((10_000, 2))
    y = X @ [1, 2] + rng.standard_normal(10_000)
    y[::20] = 1e6 * rng.choice([-1, 1], 500)
    model = isgd.ISGDRegressor(loss).partial_fit(X, y)
    np.testing.assert_allclose(parameters(model), [1, 2, 0], atol=0.1)


@pytest.mark.parametrize("loss", LOSSES, ids=str)
@pytest.mark.parametrize("options", [{}, {"alpha": 0.005, "l1_ratio": 0.8}], ids=str)
def test_it_goes_on_from_fit(loss, options):
    data = problem(loss, 12_000)
    data["X"] = data["X"] * [1, 2, 1, 3, 1, 1] + [0, 0, 1e4, 0, 0, 0]
    model = estimator(loss, **options).fit(**part(data, slice(2000)))
    assert not hasattr(model, "progressive_loss_")
    fitted = margins(model, data["X"], data["offset"])
    model.partial_fit(**part(data, slice(2000, 2010)))
    assert abs(margins(model, data["X"], data["offset"]) - fitted).max() < 0.05
    model.partial_fit(**part(data, slice(2010, None)))
    assert gap(loss, model, **data) < 0.03


def test_fit_ends_a_stream():
    X, y = sample()
    model = isgd.ISGDRegressor().partial_fit(X, -y).fit(X, y)
    assert not hasattr(model, "progressive_loss_")
    assert np.array_equal(parameters(model), parameters(clone(model).fit(X, y)))


def test_a_new_ridge_takes_a_narrow_stream_to_the_new_optimum_at_once():
    X, y = sample(rows=501)
    model = isgd.ISGDRegressor(alpha=10.0).partial_fit(X[:500], y[:500])
    model.set_params(alpha=0.1).partial_fit(X[500:], y[500:])
    np.testing.assert_allclose(model.coef_, clone(model).fit(X, y).coef_, atol=1e-3)


def test_a_new_penalty_steers_the_stream_and_a_new_loss_is_refused():
    X, y = sample(rows=20_000)
    model = isgd.ISGDRegressor(alpha=10.0, l1_ratio=0.001).partial_fit(X[:500], y[:500])
    before = model.predict(X)
    model.set_params(alpha=0.0).partial_fit(X[500:501], y[500:501])
    np.testing.assert_allclose(model.predict(X), before, atol=0.05)
    model.partial_fit(X[501:], y[501:])
    np.testing.assert_allclose(model.coef_, clone(model).fit(X, y).coef_, atol=0.03)
    with pytest.raises(ValueError, match="loss"):
        model.set_params(loss=isgd.Huber(1.0)).partial_fit(X, y)


@given(
    streams(),
    storages,
    st.sampled_from(["X", "y", "sample_weight", "offset"]),
    st.integers(0, ROWS - 1),
    st.sampled_from([np.nan, np.inf, -1e200]),
    st.booleans(),
)
def test_a_refused_call_changes_nothing(stream, store, argument, row, value, started):
    _, model, data = stream
    if started:
        feed(model, **data)
    untouched, bad = copy.deepcopy(model), data | {argument: data[argument] * 1.0}
    bad[argument].reshape(ROWS, -1)[row, -1] = value
    classes = (
        {"classes": np.unique(data["y"])} if hasattr(model, "class_weight") else {}
    )
    with pytest.raises(ValueError, match=rf"\b{argument}\b.*\brow {row}\b"):
        model.partial_fit(**part(bad, slice(None), store), **classes)
    assert vars(model).keys() == vars(untouched).keys()
    assert np.array_equal(
        parameters(feed(model, **data)), parameters(feed(untouched, **data))
    )


def test_a_later_chunk_must_have_the_same_columns():
    X, y = sample()
    frame = pd.DataFrame(X).add_prefix("x")
    model = isgd.ISGDRegressor().partial_fit(frame, y)
    assert model.feature_names_in_.tolist() == list(frame)
    with pytest.raises(ValueError, match="order"):
        model.partial_fit(frame.iloc[:, ::-1], y)
    with pytest.raises(ValueError, match="5 features"):
        isgd.ISGDRegressor().partial_fit(X, y).partial_fit(X[:, :5], y)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_assigned_feature_names_are_used(method):
    X, y = sample()
    frame = pd.DataFrame(X).add_prefix("x")
    model = getattr(isgd.ISGDRegressor(), method)(frame, y)
    expected, renamed = model.predict(frame), frame.add_suffix("_new")
    model.feature_names_in_ = np.array(renamed.columns, object)
    assert np.array_equal(model.predict(renamed), expected)
    assert "x0_new" in model.summary()
    with pytest.raises(ValueError, match="x0_new"):
        model.predict(frame)


def test_classes_are_declared_once_and_may_be_any_labels():
    X = np.array([[0.0], [1.0], [2.0]]).repeat(100, axis=1).reshape(-1, 1, order="F")
    y = np.array(["low", "middle", "high"] * 100)
    model = isgd.ISGDClassifier()
    with pytest.raises(ValueError, match="classes"):
        model.partial_fit(X, y)
    model.partial_fit(X[:1], y[:1], classes=["low", "middle", "high"])
    model.partial_fit(X, y)
    assert model.predict(X).tolist() == y.tolist()
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    with pytest.raises(ValueError, match=r"'other'.*row 1"):
        model.partial_fit(X[:2], ["low", "other"])
    with pytest.raises(ValueError, match="classes"):
        model.partial_fit(X, y, classes=["low", "high"])


def test_class_weights_multiply_row_weights():
    X, y = sample("log_loss")
    by_class = feed(isgd.ISGDClassifier(class_weight={1: 3.0}), X, y)
    by_row = feed(isgd.ISGDClassifier(), X, y, sample_weight=1 + 2 * y)
    assert np.array_equal(parameters(by_class), parameters(by_row))
    with pytest.raises(ValueError, match="balanced"):
        feed(isgd.ISGDClassifier(class_weight="balanced"), X, y)


@pytest.mark.parametrize("loss", ["log_loss", "softmax"])
def test_a_small_chunk_into_a_wide_model_allocates_nothing_wide(loss):
    data, width = problem(loss, ROWS), 2**18
    narrow = sparse.csr_array(data["X"])
    X = sparse.csr_array((narrow.data, narrow.indices, narrow.indptr), (ROWS, width))
    model = feed(estimator(loss), X, data["y"])
    tracemalloc.start()
    scores = model.partial_fit(X, data["y"]).decision_function(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < width
    expected = X @ model.coef_.T + model.intercept_
    np.testing.assert_allclose(scores, expected.reshape(scores.shape), atol=1e-12)


def test_rows_of_very_different_lengths():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 2000)) * (rng.random((300, 2000)) < 0.002)
    X[[5, 6, 7, 200]] = rng.standard_normal((4, 2000))
    X[:2] = 0
    y = rng.standard_normal(300)
    dense, compressed = (
        isgd.ISGDRegressor().partial_fit(store(X), y)
        for store in (np.array, sparse.csr_array)
    )
    np.testing.assert_allclose(parameters(compressed), parameters(dense), atol=1e-9)


def test_assigned_coefficients_are_used_and_writes_in_place_are_refused():
    X, y = sample(rows=2000)
    model = isgd.ISGDRegressor().partial_fit(X, y)
    with pytest.raises(ValueError, match="read-only"):
        model.coef_[0] = 0
    model.coef_ = np.full(6, 9.0)
    np.testing.assert_allclose(model.predict(X), 9 * X.sum(axis=1) + model.intercept_)
    np.testing.assert_allclose(model.partial_fit(X[:1], y[:1]).coef_, 9, atol=0.1)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
def test_ctrl_c_keeps_the_rows_before_it():
    X = np.zeros((400_000, 40), np.float32)
    X[:, 0] = y = np.arange(len(X)) % 7
    model = isgd.ISGDRegressor().partial_fit(X[:1], y[:1])

    def interrupt_once_learning(number, frame):
        if model._state.stream.n_rows > 1:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    handler = signal.signal(signal.SIGALRM, interrupt_once_learning)
    signal.setitimer(signal.ITIMER_REAL, 1e-3, 1e-3)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.partial_fit(X[1:], y[1:])
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
    done = model._state.stream.n_rows
    assert 1 < done < len(y)
    expected = isgd.ISGDRegressor().partial_fit(X[:done], y[:done])
    assert np.array_equal(parameters(model), parameters(expected))


def test_a_stream_drops_the_history_of_the_fit_before_it():
    model = isgd.ISGDRegressor().fit(*sample())
    assert len(model.history_)
    model.partial_fit(*sample(seed=1))
    assert (len(model.history_), model.converged_) == (0, False)
