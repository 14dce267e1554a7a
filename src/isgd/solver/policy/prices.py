"""Rough costs in nanoseconds, and the sizes of samples that follow from them.

[speed] All were fitted to timings of the AVX2 kernels on one core.
"""

import math

from isgd.data.design import Design
from isgd.solver.problem import Problem


class Prices:
    """Of one problem, summed over all partitions with their waiting."""

    PYTHON = 100e3  # of one visit to the partitions

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        summary, n_outputs, data = problem.summary, problem.n_outputs, problem.data
        per_value = summary.storage.value_cost
        if n_outputs > 1:  # classes go in whole lanes of four
            per_value = summary.storage.class_cost * (-(-n_outputs // 4) * 4 + 4)
        n_unknowns = problem.n_coefficients * n_outputs
        self.row = 4 * n_outputs + per_value * summary.n_stored / summary.n_counted
        self.waiting = data.call_cost + 4 * data.number_cost * n_unknowns
        self.call = self.PYTHON + self.waiting
        self.sweep = summary.n_counted * self.row + self.call
        self.rows = summary.storage.row_cost * summary.n_stored  # for each pass
        self.step = 40 + (2.5 if n_outputs == 1 else 3.5) * self.row  # an implicit one
        self.vectors = 40 * n_unknowns * len(data)  # a pass's work on columns

    def hessian_row(self, width: int, row_size: float) -> float:
        storage, n_outputs = self.problem.summary.storage, self.problem.n_outputs
        is_scalar = n_outputs == 1  # softmax always takes dense products
        products = storage.gram_cost(
            width * n_outputs, row_size if is_scalar else math.inf
        )
        return 20 + 1.5 * self.row + products

    def factoring(self, n_unknowns: int, is_smooth: bool) -> float:
        """A lasso is mostly solved by coordinates, and factored only near the end."""
        per_entry = 8 + self.problem.data.number_cost
        return n_unknowns**3 / (70 if is_smooth else 200) + per_entry * n_unknowns**2

    def sparse_hessian(self, n_pairs: float) -> float:
        """To sum it, and to eliminate what is easy."""
        n_entries = min(n_pairs, self.problem.n_coefficients**2)
        sending = self.problem.data.number_cost * n_entries
        summing = self.problem.summary.storage.pair_cost * n_pairs
        return summing + sending + 10 * self.call

    def row_gram(self, n_rows: float) -> float:
        """The products of each pair of rows."""
        problem, summary = self.problem, self.problem.summary
        if summary.storage.stores_zeros:
            return n_rows**2 * problem.n_coefficients / 40
        return 4 * n_rows**2 * float(summary.density @ summary.density)

    def svrg_steps(self, n_coefficients: int) -> float:
        """With many rows to a column, a sample does a round's work."""
        problem, n_rows = self.problem, self.problem.summary.n_counted
        cheap = min(n_rows / 12, self.sweep / (2 * self.step))
        enough = max(cheap, 35 * n_coefficients * problem.n_outputs, 5000)
        # Where calls are dear, a pass may as well work for as long as it waits.
        free = min(self.waiting / self.step, max(2 * n_rows, 1000 * len(problem.data)))
        return max(min(n_rows, enough), 1000, free)

    def hessian_sample_size(
        self, n_unknowns: int, per_row: float, n_built: int, to_judge: bool
    ) -> float:
        """Enough rows for a good step, and more while that costs little."""
        for_a_sweep = self.sweep / per_row
        wanted = 30 * n_unknowns if to_judge else max(500 * n_unknowns, for_a_sweep / 4)
        n_rows = max(12 * n_unknowns, min(2 * for_a_sweep, max(wanted, 5000)))
        # [safety] If Hessians keep failing to end the fit, the sample may be the cause.
        n_rows *= 2.0 ** min(max(n_built - 2, 0), 60)
        return math.inf if 1.5 * n_rows >= self.problem.summary.n_counted else n_rows


# The lasso's loop.
LASSO_ROUND = 50e3  # in Python


def lasso_costs(
    size: int, n_values: int, per_value: float
) -> tuple[float, float, float]:
    """Of a round, a factor and a sweep, for so many unknowns and values."""
    sweep = 3 * per_value * n_values + 12 * size
    factor = 10e3 + per_value * size * n_values / 8 + 5 * size**2 + size**3 / 60
    return LASSO_ROUND + sweep + 0.3 * size**2, factor, sweep


def tall_costs(rows: Design, width: int, n_fits: int) -> tuple[float, float]:
    """Of a round and a factor, for one of several fits that share them."""
    read = rows.row_size * (max(0.2, 0.7 / n_fits) if rows.stores_zeros else 2)
    gram = 20 + 1.5 * rows.row_size + rows.gram_cost(width, min(width, rows.row_size))
    factor = rows.n_rows * gram / n_fits + width**3 / 60
    return LASSO_ROUND + rows.n_rows * (10 + read), factor


# Sparse elimination.


def iteration_cost(size: int, n_entries: int) -> float:
    return 20e3 + 8 * size + 1.3 * n_entries


def level_cost(n_entries: int, n_products: float) -> float:
    return 200e3 + 10 * n_entries + 2.5 * n_products


def band_cost(size: int, width: int) -> float:
    return size * width * (width / 20 + 10)


def dense_cost(size: int) -> float:
    return size**3 / 100 + 12 * size**2
