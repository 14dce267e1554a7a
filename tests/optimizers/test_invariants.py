"""Properties that hold for every optimizer, loss and option."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
import reference
from hypothesis import assume, given
from hypothesis import strategies as st
from samples import LAYOUTS, assert_same_model, parameters, sample, weights_and_offsets
from scipy import sparse

import isgd

ROWS = 30
seeds = st.integers(0, 2**32 - 1)
storages = st.sampled_from([np.array, sparse.csr_array])
rates = st.sampled_from([0.04, isgd.InverseTime(0.5, 8), isgd.InversePower(0.06, 0.6)])
periods = st.integers(1, 5)
truncations = st.one_of(
    st.none(),
    st.builds(isgd.SimpleTruncation, st.just(0.011), periods),
    st.builds(
        isgd.TruncatedGradient, st.just(0.03), st.sampled_from([0.05, np.inf]), periods
    ),
)
sparsifying = st.fixed_dictionaries(
    {
        "l1_ratio": st.sampled_from([0.0, 0.2, 1.0]),
        "l1_method": st.sampled_from(["cumulative", "subgradient"]),
        "truncation": truncations,
    }
)


@st.composite
def problems(draw, names=("ImplicitSGD", "SGD", "GradientDescent")):
    """A maker of fresh optimizers from `isgd` or `reference`, and data for them."""
    name, loss = draw(st.sampled_from(names)), draw(st.sampled_from(reference.LOSSES))
    options = draw(st.one_of(st.just({}), st.just({"average": True}), sparsifying)) | {
        "alpha": draw(st.sampled_from([0.0, 0.02, 0.5])),
        "fit_intercept": draw(st.booleans()),
    }
    if name != "ImplicitSGD" and draw(st.booleans()):
        options |= {"momentum": 0.5, "nesterov": draw(st.booleans())}
    if name == "SGD":
        options["batch_size"] = draw(st.sampled_from([1, 2, 7]))
    make = partial(build, name, loss, draw(rates), options)
    columns, density = draw(st.integers(1, 40)), draw(st.sampled_from([0.1, 0.6]))
    return make, *sample(loss, ROWS, columns, draw(seeds), density)


def build(name, loss, rate, options, library=isgd):
    return getattr(library, name)(loss, rate, **options)


streams = problems(names=("ImplicitSGD", "SGD"))


@given(problems(), st.sampled_from(list(LAYOUTS)), seeds)
def test_layout_does_not_matter(problem, layout, seed):
    make, X, y = problem
    stored = LAYOUTS[layout](X)
    fit = {"epochs": 2, "random_state": seed, **weights_and_offsets(ROWS, seed)}
    model, expected = make().fit(stored, y, **fit), make().fit(X, y, **fit)
    assert_same_model(model, expected)
    np.testing.assert_allclose(model.predict(stored), model.predict(X), atol=1e-12)


@given(problems(), storages, seeds)
def test_lazy_updates_equal_the_eager_rule(problem, store, seed):
    make, X, y = problem
    fit = {"epochs": 2, **weights_and_offsets(ROWS, seed)}
    model = make().fit(store(X), y, shuffle=False, **fit)
    assert_same_model(model, make(reference).fit(X, y, **fit), 1e-8)


@given(streams, st.lists(st.tuples(st.integers(1, ROWS - 1), storages)), seeds)
def test_chunking_and_pickling_do_not_matter(problem, cuts, seed):
    make, X, y = problem
    rows = weights_and_offsets(ROWS, seed)
    model, start = make(), 0
    for stop, store in sorted((dict(cuts) | {ROWS: np.array}).items()):
        chunk = {name: values[start:stop] for name, values in rows.items()}
        model.partial_fit(store(X[start:stop]), y[start:stop], **chunk)
        model, start = pickle.loads(pickle.dumps(model)), stop
    assert_same_model(model, make().partial_fit(X, y, **rows))


@given(streams, storages, st.integers(1, ROWS))
def test_the_same_calls_give_the_same_bits_across_pickles(problem, store, chunks):
    make, X, y = problem
    model, pickled = make(), make()
    for rows in np.array_split(np.arange(ROWS), chunks):
        model.partial_fit(store(X[rows]), y[rows])
        pickled = pickle.loads(
            pickle.dumps(pickled.partial_fit(store(X[rows]), y[rows]))
        )
    assert_same_model(pickled, model, tolerance=0)


@given(streams)
def test_learn_one_is_partial_fit(problem):
    make, X, y = problem
    model = make()
    for x, label in zip(X, y, strict=True):
        model.learn_one(x, label)
    assert_same_model(model, make().partial_fit(X, y))
    np.testing.assert_allclose(
        [model.predict_one(x) for x in X], model.predict(X), atol=1e-12
    )


@pytest.mark.parametrize(
    "row_of",
    [
        lambda x: sparse.csr_array(x[None]),
        lambda x: sparse.csr_matrix(x[None]),
        sparse.coo_array,
        np.ndarray.tolist,
    ],
)
@given(streams)
def test_learn_one_takes_other_rows(row_of, problem):
    make, X, y = problem
    model, rows = make(), [*map(row_of, X)]
    for x, label in zip(rows, y, strict=True):
        model.learn_one(x, label)
    assert_same_model(model, make().partial_fit(X, y))
    np.testing.assert_allclose(
        [model.predict_one(x) for x in rows], model.predict(X), atol=1e-12
    )


@pytest.mark.parametrize(
    "make",
    [
        partial(isgd.SGD, "squared_error", 0.01, momentum=0.9),
        partial(isgd.ImplicitSGD, "squared_error", 0.5, alpha=1.0, l1_ratio=0.01),
        partial(isgd.FTRL, "squared_error", 0.5, l1=0.1),
    ],
)
def test_wide_sparse_rows_one_by_one_give_the_bits_of_a_chunk(make):
    X, y = sample(rows=400, columns=2000, density=0.01)
    X, model = sparse.csr_array(X), make()
    for i, label in enumerate(y):
        model.learn_one(X[[i]], label)
        if i % 100 == 1:
            with pytest.raises(ValueError, match="NaN"):
                model.learn_one(X[[i]] * np.nan, label)
    assert_same_model(model, make().partial_fit(X, y), tolerance=0)


@given(streams, storages)
def test_looking_changes_no_bit(problem, store):
    make, X, y = problem
    watched, unwatched = make(), make()
    for rows in np.split(np.arange(ROWS), 6):
        watched.partial_fit(store(X[rows]), y[rows])
        unwatched.partial_fit(store(X[rows]), y[rows])
        watched.predict(store(X))
        watched.predict_one(X[0])
        watched.objective(X, y)
        parameters(watched)
    assert np.array_equal(parameters(watched), parameters(unwatched))


@given(problems(), storages, seeds, st.booleans())
def test_a_seed_fixes_every_bit_and_fit_starts_afresh(problem, store, seed, replace):
    make, X, y = problem
    fit = {"epochs": 2, "random_state": seed, "replace": replace}
    used = make().partial_fit(X, y).fit(store(X), y, **fit)
    assert np.array_equal(parameters(used), parameters(make().fit(store(X), y, **fit)))


@given(problems(), storages, seeds)
def test_zero_weight_is_a_dropped_row(problem, store, seed):
    make, X, y = problem
    weight = weights_and_offsets(ROWS, seed)["sample_weight"]
    kept = weight > 0
    fit = {"epochs": 2, "shuffle": False}
    assert_same_model(
        make().fit(store(X), y, sample_weight=weight, **fit),
        make().fit(store(X[kept]), y[kept], sample_weight=weight[kept], **fit),
    )


@given(
    problems(),
    storages,
    st.sampled_from(["X", "y", "sample_weight", "offset"]),
    st.integers(0, ROWS - 1),
    st.sampled_from([np.nan, np.inf, -np.inf]),
    st.sampled_from(["fit", "partial_fit"]),
)
def test_a_refused_call_changes_nothing(problem, store, argument, row, value, method):
    make, X, y = problem
    assume(not (argument == "offset" and value < 0 and y[row] == 0))  # no exposure
    model = make().partial_fit(store(X), y)
    untouched = copy.deepcopy(model)
    bad = {"X": X.copy(), "y": y.copy(), **weights_and_offsets(ROWS)}
    bad[argument].reshape(ROWS, -1)[row, -1] = value
    with np.testing.assert_raises_regex(ValueError, rf"\b{argument}\b.*\brow {row}\b"):
        getattr(model, method)(**bad | {"X": store(bad["X"])})
    assert len(model.history_) == len(untouched.history_)
    # Learning on would expose any hidden state that had moved.
    assert_same_model(model.partial_fit(X, y), untouched.partial_fit(X, y), tolerance=0)


@given(problems(), st.sampled_from(list(LAYOUTS)))
def test_arguments_are_never_written(problem, layout):
    make, X, y = problem
    rows = {"X": LAYOUTS[layout](X), "y": y, **weights_and_offsets(ROWS)}
    start = np.full(X.shape[1], 0.1)

    def contents():
        X, *vectors = rows.values()
        parts = [X.data, getattr(X, "indices", [])] if sparse.issparse(X) else [X]
        return [np.array(part).tobytes() for part in (*parts, *vectors, start)]

    before = contents()
    make().fit(**rows, coef_init=start).partial_fit(**rows).objective(**rows)
    assert contents() == before


@given(
    st.sampled_from(reference.LOSSES),
    st.integers(-12, 12),
    st.integers(-8, 8),
    st.sampled_from(
        [{}, {"alpha": 0.1, "average": True}, {"alpha": 0.1, "l1_ratio": 0.5}]
    ),
    storages,
    seeds,
)
def test_implicit_steps_stay_finite(loss, log_rate, log_scale, options, store, seed):
    X, y = sample(loss, seed=seed)
    model = isgd.ImplicitSGD(loss, 10.0**log_rate, **options)
    model.fit(store(X * 10.0**log_scale), y, epochs=3)
    assert np.isfinite(parameters(model)).all()


@pytest.mark.parametrize("size", [1, 30, 200])
@pytest.mark.parametrize(
    "make",
    [
        partial(isgd.ImplicitSGD, learning_rate=1, alpha=30, average=True),
        partial(isgd.ImplicitSGD, learning_rate=1e9, alpha=1, l1_ratio=1e-3),
        partial(isgd.SGD, learning_rate=0.01, momentum=0.3, alpha=0.1, average=True),
        partial(isgd.SGD, learning_rate=0.01, momentum=0.1, alpha=60, batch_size=3),
    ],
)
def test_a_wide_model_is_restored_whichever_eras_a_refused_chunk_ends(make, size):
    rng = np.random.default_rng(0)
    entries = rng.normal(size=1500), rng.integers(0, 9000, 1500), range(1501)
    X, y = sparse.csr_array(entries, (1500, 9000)), rng.normal(size=1500)
    model = make("squared_error")
    for start in range(0, 1300, 65):
        model.partial_fit(X[start : start + 65], y[start : start + 65])
        state = copy.deepcopy(model._learner.arrays())
        bad = X[-size - 1 :]
        bad.data[-1] = np.nan
        with pytest.raises(ValueError, match="NaN"):
            model.partial_fit(bad, y[-size - 1 :])
        for name, array in model._learner.arrays().items():
            assert np.array_equal(array, state[name])


@pytest.mark.parametrize("first", [7.0, np.nan])
@pytest.mark.parametrize(
    "make",
    [
        partial(isgd.SGD, "squared_error", 0.01, momentum=0.9),
        partial(isgd.ImplicitSGD, "squared_error", 0.5, alpha=0.1, average=True),
    ],
)
def test_an_odd_dense_row_after_sparse_ones_loses_no_column(make, first):
    X, y = sample(rows=300, columns=2000, density=0.01)
    X, x = sparse.csr_array(X), np.zeros(2000)
    x[:20], x[0] = 7, first
    model, expected = (make().partial_fit(X, y) for _ in range(2))
    if np.isnan(first):
        with pytest.raises(ValueError, match="NaN"):
            model.learn_one(x, 5.0)
    else:
        model.learn_one(x, 5.0)
        expected.partial_fit([x], [5.0])
    assert_same_model(model, expected, tolerance=0)
