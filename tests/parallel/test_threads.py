import random
import threading
import time

import numpy as np
import pytest
from joblib import Parallel, delayed
from scaled import PROBLEMS, assert_optimal, fit, sorted_problem, uneven_cuts
from scipy import sparse
from threadpoolctl import threadpool_info, threadpool_limits

from isgd import ISGDClassifier, ISGDRegressor
from isgd.parallel import threads
from isgd.solver.policy import tuning
from isgd.solver.rows.partition import Partition


@pytest.fixture
def eager(monkeypatch):
    """Let small input use threads."""
    monkeypatch.setattr(threads, "LEAST_VALUES", 100)
    monkeypatch.setattr(threads, "_VALUES_A_COLUMN", 1)


def watch_sweeps(monkeypatch, look):
    seen, sweep = [], Partition.sweep

    def watched(*arguments):
        seen.append(look())
        return sweep(*arguments)

    monkeypatch.setattr(Partition, "sweep", watched)
    return seen


def blas_threads():
    return {
        lib["num_threads"] for lib in threadpool_info() if lib["user_api"] == "blas"
    }


@pytest.mark.parametrize("count", [2, 7, 64])
@pytest.mark.parametrize("name", PROBLEMS)
def test_uneven_sorted_partitions_reach_the_optimum(monkeypatch, name, count):
    cuts = uneven_cuts(count)
    monkeypatch.setattr(
        threads, "shared_out", lambda rows, _: threads.Threads(rows, cuts)
    )
    assert_optimal(name, fit(name))


@pytest.mark.parametrize("n_jobs", [2, 5])
def test_wide_ridge_fits_keep_their_own_route(eager, monkeypatch, n_jobs):
    monkeypatch.setattr(tuning, "dual_window", lambda *shape: 100)
    model = fit("wide ridge", n_jobs=n_jobs)
    assert set(model.history_["metric"]) == {"ridge"}
    assert_optimal("wide ridge", model)


@pytest.mark.parametrize("name", ["logistic", "wide ridge", "sparse softmax"])
def test_timing_changes_no_bit(eager, monkeypatch, name):
    expected, each = fit(name, n_jobs=3), threads.Threads.each

    def dawdling(self, function, items):
        return each(
            self,
            lambda item: time.sleep(random.random() / 1e3) or function(item),
            items,
        )

    monkeypatch.setattr(threads.Threads, "each", dawdling)
    np.testing.assert_array_equal(fit(name, n_jobs=3).coef_, expected.coef_)


def test_small_input_starts_no_thread(monkeypatch):
    seen = watch_sweeps(monkeypatch, threading.get_ident)
    fit("logistic", n_jobs=4)
    assert set(seen) == {threading.get_ident()}


def test_threads_hold_blas_to_one_and_then_end(eager, monkeypatch):
    seen = watch_sweeps(monkeypatch, lambda: (threading.get_ident(), *blas_threads()))
    before = threading.active_count()
    with threadpool_limits(2):
        fit("least squares", n_jobs=2)
        assert blas_threads() == {2}
    assert [limit for _, limit in set(seen)] == [1, 1]
    assert threading.active_count() == before


@pytest.mark.parametrize(("share", "expected"), [("", 1), ("3", 3)])
def test_inside_joblib_a_fit_keeps_to_its_share(eager, monkeypatch, share, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", share)
    jobs = [delayed(fit)("logistic", n_jobs=8) for _ in range(2)]
    nested = Parallel(2, backend="threading")(jobs)[0]
    np.testing.assert_array_equal(nested.coef_, fit("logistic", n_jobs=expected).coef_)
    assert not np.array_equal(nested.coef_, fit("logistic", n_jobs=8).coef_)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_prediction_is_the_same_to_the_bit(eager, layout):
    X, model = layout(sorted_problem("softmax").X), fit("softmax")
    offset = np.random.default_rng(0).random((X.shape[0], 10))
    expected = model.decision_function(X, offset)
    found = model.set_params(n_jobs=3).decision_function(X, offset)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_errors_name_the_first_bad_row_of_all(eager, layout):
    problem, model = sorted_problem("logistic"), fit("logistic", n_jobs=3)
    X = problem.X.copy()
    X[[700, 1400], 2] = np.nan
    for call in (model.predict, lambda X: model.fit(X, problem.y)):
        with pytest.raises(ValueError, match="NaN at row 700, column 2"):
            call(layout(X))


def test_sizes_are_judged_over_all_partitions(eager):
    x = np.linspace(0, 1, 400)
    X = np.exp(-1000 * x[:, None] ** 2)
    options = {"sample_weight": np.exp(-700 * x**3)}
    model = ISGDRegressor(n_jobs=8).fit(X, 3 * X[:, 0], **options)
    assert model.coef_ == pytest.approx([3])


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "hinge", "alpha": 0.01, "tol": 1e-5, "penalty_factor": "scale"},
        {"class_weight": "balanced", "tol": 1e-12},
    ],
)
def test_classes_are_handled_as_on_one_thread(eager, options):
    problem = sorted_problem("softmax")
    one, three = (
        ISGDClassifier(n_jobs=n_jobs, **options).fit(problem.X, problem.y // 4)
        for n_jobs in (1, 3)
    )
    np.testing.assert_allclose(
        three.decision_function(problem.X), one.decision_function(problem.X), atol=0.05
    )


@pytest.mark.parametrize("n_jobs", [0, 1.5, "2", True])
def test_bad_n_jobs_is_refused(n_jobs):
    with pytest.raises(ValueError, match="n_jobs"):
        fit("logistic", n_jobs=n_jobs)
