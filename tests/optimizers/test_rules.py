"""Each update rule against the eager NumPy reference."""

import numpy as np
import pytest
import reference
from samples import assert_same_model, sample, weights_and_offsets
from scipy import sparse

import isgd

RULES = {
    "implicit": ("ImplicitSGD", {}),
    "explicit": ("SGD", {}),
    "mini-batch": ("SGD", {"batch_size": 7}),
    "momentum": ("SGD", {"momentum": 0.6}),
    "nesterov batch": ("SGD", {"momentum": 0.6, "nesterov": True, "batch_size": 4}),
    "full batch": ("GradientDescent", {}),
    "full nesterov": ("GradientDescent", {"momentum": 0.6, "nesterov": True}),
}
OPTIONS = {
    "no intercept": {"fit_intercept": False},
    "l2": {"alpha": 0.1},
    "average": {"average": True},
    "l2 average": {"alpha": 0.1, "average": True},
    "l1": {"alpha": 0.03, "l1_ratio": 1.0},
    "elastic net": {"alpha": 0.1, "l1_ratio": 0.3},
    "subgradient": {"alpha": 0.1, "l1_ratio": 0.3, "l1_method": "subgradient"},
    "simple": {"truncation": isgd.SimpleTruncation(0.02, period=3)},
    "simple l2": {"truncation": isgd.SimpleTruncation(0.02, period=3), "alpha": 0.3},
    "gravity": {"truncation": isgd.TruncatedGradient(0.03, period=2)},
    "gravity l2": {"truncation": isgd.TruncatedGradient(0.03), "alpha": 0.3},
    "threshold": {"truncation": isgd.TruncatedGradient(0.05, 0.1, 3)},
    "threshold l2": {"truncation": isgd.TruncatedGradient(0.05, 0.1, 3), "alpha": 0.3},
    "l1 and gravity": {
        "truncation": isgd.TruncatedGradient(0.02, period=2),
        "alpha": 0.02,
        "l1_ratio": 1.0,
    },
}


def check_against_reference(rule, loss, rate, options, X, y, **fit):
    name, own = RULES[rule]
    expected = getattr(reference, name)(loss, rate, **own, **options).fit(X, y, **fit)
    for stored in (X, sparse.csr_array(X)):
        model = getattr(isgd, name)(loss, rate, **own, **options)
        model.fit(stored, y, shuffle=False, **fit)
        assert_same_model(model, expected, 1e-8)
        assert np.array_equal(abs(model.coef_) > 1e-14, abs(expected.coef_) > 1e-14)
        np.testing.assert_allclose(model.history_["loss"], expected.epoch_losses, 1e-7)


@pytest.mark.parametrize("loss", reference.LOSSES, ids=str)
@pytest.mark.parametrize("rule", RULES)
def test_losses(rule, loss):
    X, y = sample(loss)
    rows = weights_and_offsets(len(y))
    check_against_reference(rule, loss, 0.05, {"alpha": 0.01}, X, y, epochs=2, **rows)


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
@pytest.mark.parametrize("rule", RULES)
def test_penalties_truncation_and_averaging(rule, options):
    X, y = sample(columns=23, density=0.2)
    rate = isgd.InversePower(0.4, 0.3)
    rows = weights_and_offsets(len(y))
    check_against_reference(
        rule, "squared_error", rate, options, X, y, epochs=4, **rows
    )


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    "rate",
    [isgd.InverseTime(0.5), isgd.InverseTime(2, shift=9), isgd.InversePower(0.3, 0.5)],
    ids=str,
)
def test_schedules(rule, rate):
    check_against_reference(rule, "log_loss", rate, {}, *sample("log_loss"), epochs=2)


@pytest.mark.parametrize("columns", [1, 2, 3, 4, 5, 8, 15, 16, 17, 31, 33, 70, 300])
@pytest.mark.parametrize("options", ["l2 average", "elastic net"])
def test_every_vector_remainder(columns, options):
    X, y = sample(columns=columns, density=1)
    check_against_reference("implicit", "squared_error", 0.3, OPTIONS[options], X, y)


@pytest.mark.parametrize("rule", ["implicit", "explicit", "mini-batch"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"average": True},
        {"l1_ratio": 0.01},
        {"truncation": isgd.TruncatedGradient(0.01)},
    ],
    ids=str,
)
def test_l2_that_shrinks_past_the_range_of_floats(rule, options):
    X, y = sample(rows=1200, columns=30, density=0.05)
    check_against_reference(rule, "squared_error", 0.3, {"alpha": 3.0, **options}, X, y)


@pytest.mark.parametrize("nesterov", [False, True])
@pytest.mark.parametrize("batch_size", [1, 3])
@pytest.mark.parametrize("momentum", [1e-6, 0.3, 0.9])
@pytest.mark.parametrize(
    ("rate", "options"),
    [
        (0.02, {}),
        (0.02, {"alpha": 0.01, "average": True}),
        (0.02, {"alpha": 5.0, "average": True}),  # the weights swing
        (0.02, {"alpha": 50.0}),  # with Nesterov, each step is singular
        (isgd.InverseTime(0.05), {"alpha": 100.0}),  # the first steps overshoot
    ],
    ids=str,
)
def test_momentum_carries_idle_columns(rate, options, momentum, batch_size, nesterov):
    X, y = sample(rows=700, columns=100, density=0.02)
    options = options | {"momentum": momentum, "nesterov": nesterov}
    options["batch_size"] = batch_size
    check_against_reference("explicit", "squared_error", rate, options, X, y)


@pytest.mark.parametrize("rule", RULES)
def test_coef_init(rule):
    start = np.linspace(-1, 1, 6)
    options = OPTIONS["elastic net"]
    check_against_reference(
        rule, "squared_error", 0.1, options, *sample(), coef_init=start
    )


@pytest.mark.parametrize("loss", reference.LOSSES, ids=str)
@pytest.mark.parametrize("root_finder", ["auto", "bisection"])
def test_large_implicit_steps(loss, root_finder):
    X, y = sample(loss)
    model = isgd.ImplicitSGD(loss, 5.0, root_finder=root_finder).fit(
        X, y, shuffle=False
    )
    assert_same_model(model, reference.ImplicitSGD(loss, 5.0).fit(X, y), 1e-8)


@pytest.mark.parametrize("rule", ["implicit", "momentum", "mini-batch"])
@pytest.mark.parametrize("options", ["l2 average", "l1"])
def test_sparse_rows_whose_columns_outgrow_the_cache(rule, options):
    X, y = sample(rows=40, columns=23, density=0.4)
    name, own = RULES[rule]
    given = {"loss": "squared_error", "learning_rate": 0.1, **own, **OPTIONS[options]}
    expected = getattr(reference, name)(**given).fit(X, y)
    X = sparse.csr_array(X)
    wide = sparse.csr_array((X.data, X.indices * 2000, X.indptr), (40, 46_000))
    model = getattr(isgd, name)(**given).fit(wide, y, shuffle=False)
    np.testing.assert_allclose(model.coef_[::2000], expected.coef_, atol=1e-10)
