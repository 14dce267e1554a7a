import numpy as np
import pytest
from scaled import N_ROWS, PROBLEMS, assert_optimal, fit, sorted_problem
from scipy import sparse

from bench.scaling.local import mapped
from isgd import ISGDRegressor
from isgd.data import design, storages, validation
from isgd.data.validation import as_batch
from isgd.model.losses.piecewise import SquaredError
from isgd.parallel import threads
from isgd.solver.rows.partition import Context, Partition, Snapshot, Sweep
from isgd.solver.rows.sampling import Sample, draws, shuffle

BLOCK_VALUES = 4000
LAYOUTS = {
    "float32": lambda X: X.astype(np.float32),
    "int8": lambda X: X.astype(np.int8),
    "Fortran": np.asfortranarray,
    "big-endian": lambda X: X.astype(">f8"),
    "CSR": sparse.csr_array,
    "CSR of int16": lambda X: sparse.csr_array(X.astype(np.int16)),
}


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(design, "MAPPED_VALUES", BLOCK_VALUES)
    monkeypatch.setattr(threads, "LEAST_VALUES", 100)
    monkeypatch.setattr(threads, "_VALUES_A_COLUMN", 1)


def whole_numbers():
    rng = np.random.default_rng(0)
    X = rng.integers(-9, 10, (6000, 40)).astype(float)
    return X, rng.poisson(np.exp(X @ rng.normal(0, 0.02, 40)))


@pytest.mark.parametrize("n_jobs", [None, 3])
@pytest.mark.parametrize("name", PROBLEMS)
def test_sorted_maps_reach_the_optimum(tmp_path, name, n_jobs):
    X = sorted_problem(name).X
    X = mapped(X if sparse.issparse(X) else np.asfortranarray(X), tmp_path / "X")
    assert_optimal(name, fit(name, X, n_jobs=n_jobs))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_layout_is_converted_whole(tmp_path, monkeypatch, layout):
    (X, y), sizes, convert = whole_numbers(), [0], storages.c_ordered_floats

    def watched(values):
        result = convert(values)
        sizes.append(0 if np.shares_memory(result, values) else result.size)
        return result

    options = {"loss": "poisson", "inference": True}
    expected = ISGDRegressor(**options).fit(X, y)
    monkeypatch.setattr(storages, "c_ordered_floats", watched)
    monkeypatch.setattr(validation, "c_ordered_floats", watched)
    on_disk = mapped(LAYOUTS[layout](X), tmp_path / "X")
    model = ISGDRegressor(**options).fit(on_disk, y)
    np.testing.assert_allclose(model.predict(on_disk), expected.predict(X), rtol=1e-4)
    np.testing.assert_allclose(model.standard_errors_, expected.standard_errors_, 1e-4)
    assert max(sizes) <= BLOCK_VALUES
    assert (max(sizes) == 0) == (layout in ("float32", "CSR"))


def test_a_strided_view_of_a_map_is_still_one(tmp_path):
    view = mapped(whole_numbers()[0], tmp_path / "X")[::2, 1:]
    rows = validation.as_rows(np.asarray(view), in_blocks=True)
    assert rows.is_mapped and np.shares_memory(rows.values, view)


def test_visits_finish_one_block_before_the_next(tmp_path):
    problem = sorted_problem("least squares")
    X = mapped(problem.X, tmp_path / "X")
    part = Partition(
        as_batch(X, problem.y, None, None, SquaredError(), in_blocks=True), 1
    )
    sweep = Sweep(1, Context(SquaredError(), 1.0, None), np.zeros((1, 1)), None)
    sample = Sample(Snapshot(sweep, None), 0.0, N_ROWS, N_ROWS, key=1)
    rows, shares = draws(part, sample, N_ROWS)
    shuffle(part, rows, shares, key=2)
    assert sorted(rows) == [*range(N_ROWS)]
    steps = np.diff(rows // part.block_rows)
    assert np.count_nonzero(steps) == (N_ROWS - 1) // part.block_rows > 5
    assert (steps < 0).any()
    assert np.mean(np.diff(rows) == 1) < 0.05


@pytest.mark.parametrize("layout", ["float32", "Fortran", "CSR"])
def test_errors_name_the_row_in_the_file(tmp_path, layout):
    X, y = whole_numbers()
    model = ISGDRegressor().fit(X, y)
    X[5432, 7] = np.inf
    on_disk = mapped(LAYOUTS[layout](X), tmp_path / "X")
    for call in (model.predict, lambda X: model.fit(X, y)):
        with pytest.raises(ValueError, match="inf at row 5432, column 7"):
            call(on_disk)
