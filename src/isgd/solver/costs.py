"""Rough costs of the solver's options, in nanoseconds.

They only choose between routes to the same optimum. They are formulas, not timings,
so that the same input always takes the same route.
"""

from isgd.losses import SquaredError
from isgd.solver.messages import lane_width
from isgd.solver.penalty import Penalty
from isgd.solver.problem import Problem

# The most unknowns, columns times classes, that a curvature matrix may have.
MATRIX_LIMIT = 4096
# Below this share of non-zeros, adding up products beats a dense matrix product.
SPARSE_PRODUCTS = 0.12

_PYTHON = 100e3


class Costs:
    """Work is summed over all partitions, with the time that they wait."""

    def __init__(self, problem: Problem, penalty: Penalty) -> None:
        summary = problem.summary
        self._n_rows, self._n_outputs = summary.n_counted, problem.n_outputs
        self._dense = summary.all_dense
        self._is_lasso = penalty.l1 is not None
        self._row_size = summary.n_stored / summary.n_counted
        per_entry = 0.35 if self._dense else 1.3
        if self._n_outputs > 1:
            per_entry = (0.07 if self._dense else 0.2) * (
                lane_width(self._n_outputs) + 4
            )
        self._per_row = 4 * self._n_outputs + per_entry * self._row_size
        self._vectors = 40 * len(problem.spread) * self._n_outputs
        self._per_number = problem.data.number_cost
        self._call = _PYTHON + problem.data.call_cost
        self._call += 4 * self._per_number * len(problem.spread) * self._n_outputs
        self._n_partitions = len(problem.data)
        # What a few implicit rounds spend on other things than rows.
        self.setup = 4 * self._call
        self.sweep = self._n_rows * self._per_row + self._call
        self._per_visit = 40 + (2.5 if self._n_outputs == 1 else 3.5) * self._per_row
        # Where calls are dear, a pass may as well work for as long as it waits.
        self._free_visits = min(
            (self._call - _PYTHON) / self._per_visit,
            max(2 * self._n_rows, 1000 * self._n_partitions),
        )
        # A sparse pass drifts outside the span of the rows, where ties between least
        # squares optima would break at random. A curvature matrix can undo that.
        self.needs_row_space = (
            isinstance(problem.loss, SquaredError)
            and penalty.is_zero
            and len(problem.spread) > MATRIX_LIMIT
            and not (self._dense and len(problem.data) == 1)
        )

    def visits(self, n_columns: int) -> float:
        """With many rows to a column, a pass over a sample does a round's work."""
        cheap = min(self._n_rows / 12, self.sweep / (2 * self._per_visit))
        enough = max(cheap, 35 * n_columns * self._n_outputs, 5000)
        return max(min(self._n_rows, enough), 1000, self._free_visits)

    def implicit_pass(self, n_columns: int) -> float:
        steps = self.visits(n_columns) * self._per_visit
        return steps + self._n_partitions * self._vectors + _PYTHON + self._call

    def _per_matrix_row(self, n_columns: int, row_size: float) -> float:
        products = (n_columns * self._n_outputs) ** 2 / 50
        if self.adds_products(n_columns, row_size):
            products = row_size * row_size / 2
        return 20 + 1.5 * self._per_row + products

    def adds_products(self, n_columns: int, row_size: float) -> bool:
        sparse = not self._dense and self._n_outputs == 1
        return sparse and row_size < SPARSE_PRODUCTS * n_columns

    def matrix_rows(self, n_columns: int, row_size: float, to_judge: bool) -> float:
        """Enough rows for a good step, and more while that costs little."""
        n_unknowns = n_columns * self._n_outputs
        for_a_sweep = self.sweep / self._per_matrix_row(n_columns, row_size)
        wanted = 30 * n_unknowns if to_judge else max(500 * n_unknowns, for_a_sweep / 4)
        return max(12 * n_unknowns, min(2 * for_a_sweep, max(wanted, 5000)))

    def matrix(self, n_columns: int, row_size: float, n_rows: float) -> float:
        n_unknowns = n_columns * self._n_outputs
        rows = min(n_rows, self._n_rows) * self._per_matrix_row(n_columns, row_size)
        # A lasso is mostly solved by coordinates, and factored only near the end.
        solves = n_unknowns**3 / (200 if self._is_lasso else 70) + 8 * n_unknowns**2
        return rows + solves + self._per_number * n_unknowns**2 + self._call
