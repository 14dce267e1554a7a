"""Dense rows, which are solved eight at a time, take the steps of one row at a time."""

import numpy as np
import pytest
import reference
from samples import assert_same_model, sample, weights_and_offsets
from scipy import sparse

import isgd

RATES = [0.1, 1.0, 1e3, isgd.InverseTime(300.0, 9), isgd.InversePower(3.0, 0.7)]
OPTIONS = {
    "plain": {"fit_intercept": False},
    "l2 average": {"alpha": 0.01, "average": True},
    "l1": {"alpha": 0.01, "l1_ratio": 1.0},
    "elastic net": {"alpha": 0.02, "l1_ratio": 0.3},
    "truncated": {"truncation": isgd.TruncatedGradient(0.01, period=21)},
}


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
@pytest.mark.parametrize("loss", reference.LOSSES, ids=str)
def test_blocks_agree_with_bisection_on_each_row(loss, options):
    for columns in (1, 7, 18, 45):
        X, y = sample(loss, 203, columns, density=0.9)
        fit = weights_and_offsets(len(y)) | {"epochs": 2}
        for rate in RATES:
            expected = isgd.ImplicitSGD(loss, rate, root_finder="bisection", **options)
            expected.fit(sparse.csr_array(X), y, **fit)
            model = isgd.ImplicitSGD(loss, rate, **options).fit(X, y, **fit)
            assert_same_model(model, expected, 1e-7)
            np.testing.assert_allclose(
                model.history_["loss"], expected.history_["loss"], 1e-5
            )


@pytest.mark.parametrize("loss", reference.LOSSES, ids=str)
@pytest.mark.parametrize("rate", [1e-9, 1.0, 1e9])
def test_rows_that_a_block_cannot_solve_are_not_lost(loss, rate):
    X, y = sample(loss, 400, 5, density=1)
    X[5::37] *= 1e4
    X[11::53] = 0
    expected = isgd.ImplicitSGD(loss, rate, root_finder="bisection")
    expected.partial_fit(sparse.csr_array(X), y)
    assert_same_model(isgd.ImplicitSGD(loss, rate).partial_fit(X, y), expected, 1e-6)


@pytest.mark.parametrize("kind", [isgd.ImplicitSGD, isgd.SGD])
@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_value_inside_a_block_is_named(kind, options, value):
    X, y = sample("log_loss", 100, 6)
    X[43, 5] = value
    with pytest.raises(ValueError, match="row 43"):
        kind("log_loss", 0.1, **options).fit(X, y)
