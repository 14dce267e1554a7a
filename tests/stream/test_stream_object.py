"""What the stream offers to the layers above it."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from samples import sample
from scipy import sparse

from isgd.data.validation import as_batch
from isgd.model.losses import as_loss
from isgd.stream.state import Rule, State
from isgd.stream.stream import Stream

SQUARES = as_loss("squared_error")


def new_stream(n_columns, **penalty):
    return Stream(Rule(SQUARES.code, **penalty), State(n_columns, 1))


def batch_of(X, y, weight=None, offset=None):
    return as_batch(X, y, weight, offset, SQUARES)


def test_it_does_not_import_scikit_learn():
    script = "import sys, isgd.stream.stream; sys.exit('sklearn' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_margins_are_the_reported_model_before_each_row():
    X, y = sample(rows=50)
    offset = np.linspace(0, 1, 50)
    seen = new_stream(6).learn(batch_of(X, y, None, offset))
    stream = new_stream(6)
    for i in range(50):
        row = batch_of(X[i : i + 1], y[i : i + 1], None, offset[i : i + 1])
        expected = stream.margins(row.rows, row.offset, None)[0]
        assert seen[i] == pytest.approx(expected, abs=1e-12)
        stream.learn(row)


@pytest.mark.parametrize("penalty", [{}, {"l2": 0.1}, {"l1": 0.02, "scaled": True}])
def test_adopting_a_model_reports_it(penalty):
    X, y = sample()
    stream = new_stream(6)
    stream.learn(batch_of(X + 3, y))
    coef = np.array([[1.0, 0, -2, 0, 0.5, 3]])
    stream.adopt(Rule(SQUARES.code, **penalty), coef, np.array([7.0]))
    np.testing.assert_allclose(stream.coef(), coef, rtol=1e-12)
    assert stream.intercept() == pytest.approx(7)


def test_threads_take_turns():
    X, y = sample(rows=2000, columns=200, density=0.2)
    stream, batch = new_stream(200), batch_of(sparse.csr_array(X), y)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(stream.learn, [batch] * 8))
    alone = new_stream(200)
    for _ in range(8):
        alone.learn(batch)
    assert np.array_equal(stream.coef(), alone.coef())


@pytest.mark.parametrize("kind", ["plain", "scaled", "auto_alpha"])
def test_ridge_is_each_columns_penalty(kind):
    X, y = sample(rows=50, density=1)
    # Row t counts as (t + 1) (t + 2) in the scales, unless they define the penalty.
    emphasis = np.arange(2, 52) * np.arange(3, 53) if kind != "scaled" else None
    factors, variance = (
        np.arange(6.0),
        np.cov(X.T, aweights=emphasis, ddof=0).diagonal(),
    )
    flags = {} if kind == "plain" else {kind: True}
    stream = new_stream(6, l2=0.1, factors=factors, **flags)
    stream.learn(batch_of(X, y))
    l2 = {"plain": 0.1, "scaled": 0.1 * variance, "auto_alpha": variance / 50}[kind]
    np.testing.assert_allclose(stream.ridge(), (l2 * factors, variance))
