"""The minimum of a quadratic plus a penalty's kinks; coordinates.pyx has the method."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from isgd._kernels.solver import coordinates
from isgd.common.types import Floats, Integers
from isgd.data.design import Design
from isgd.data.storages import Dense
from isgd.model.penalties import Kinks
from isgd.solver.policy import tuning


class Unknowns(NamedTuple):
    lines: Design  # its rows are columns of X, or of a Hessian
    slots: Integers  # each unknown's line
    outputs: Integers | None = None  # and its class


class Form(NamedTuple):
    """A Hessian: the ridge, plus the lines or with a `curvature` their products."""

    unknowns: Unknowns
    ridge: Floats
    curvature: Floats | None = None  # by class and row
    shares: Floats | None = None  # softmax's probabilities


class Plan(NamedTuple):
    n_sweeps: int  # at most, before any exact solve
    share: float  # of the decrease so far: a sweep that gains less is the last
    far: float = math.inf  # a decrease above this need not be exact
    enough: float = 0.0  # an exact solve that gains less is the last
    progress: float = 0.0  # and if it is far, one that gains this share or less
    is_eager: bool = False  # whether unknowns may leave their kinks before the first


class Minimum(NamedTuple):
    point: Floats
    moved: Floats  # the lines times the step
    decrease: float
    is_exact: bool  # if not, the true decrease may be far larger
    n_sweeps: int


class UpdatedCholesky:
    """Of one form, in the unknowns that were last off their kinks: the `basis`."""

    def __init__(self, n_values: int) -> None:
        """`n_values` is the length of a line."""
        self.upper, self.basis = np.empty((0, 0)), np.empty(0, np.int64)
        self.table, self.size = np.zeros((n_values, 8)), 0

    def reserve(self, n_unknowns: int) -> None:
        if n_unknowns <= len(self.basis):
            return
        # Rows an odd number of cache lines apart do not evict each other.
        room, used = (int(1.3 * n_unknowns) // 8 + 1 | 1) * 8, slice(self.size)
        upper, basis = np.empty((room, room)), np.empty(room, np.int64)
        upper[used, used], basis[used] = self.upper[used, used], self.basis[used]
        self.upper, self.basis = upper, basis


def minimize(
    form: Form,
    kinks: Kinks,
    start: Floats,
    gradient: Floats,
    factor: UpdatedCholesky | None,
    plan: Plan,
) -> Minimum:
    """Without a `factor` it only sweeps."""
    if factor:
        factor.reserve(len(start))
    found = coordinates.minimize(form, kinks, start, gradient, factor, plan)
    if factor:
        factor.size = found[-1]
    return Minimum(*found[:-1])


class ProximalSolver:
    """`matrix` has a diagonal of about 1, and is changed in place.

    If it `ends_free`, the last unknown is eliminated, which centres the other columns.
    """

    def __init__(self, matrix: Floats, kinks: Kinks, ends_free: bool) -> None:
        size = len(matrix)
        np.fill_diagonal(matrix, np.maximum(matrix.diagonal(), 1))
        self._coupling = np.zeros(size)  # the last one's fall for each one's rise
        if ends_free:
            self._coupling[:-1] = matrix[-1, :-1]
            blas.dger(
                -1.0, self._coupling, self._coupling, a=matrix.T, overwrite_a=True
            )
            matrix[-1, :-1] = matrix[:-1, -1] = 0
        unknowns = Unknowns(Dense.of(matrix), np.arange(size))
        self._form = Form(unknowns, np.full(size, tuning.PROXIMAL_DAMPING))
        self._kinks, self._factor = kinks, UpdatedCholesky(size)

    def minimize(
        self, start: Floats, gradient: Floats, enough: float
    ) -> tuple[Floats, float]:
        """The minimum and its decrease from `start`, to about `enough`."""
        # Far from the optimum sweeps will do. Near it, the decrease must be right.
        plan = Plan(
            tuning.n_sweeps(len(start)),
            tuning.QUICK_DESCENT,
            enough / tuning.INNER_TOL,
            enough,
            tuning.INNER_PROGRESS,
        )
        gradient = gradient - self._coupling * gradient[-1]
        point, _, decrease, *_ = minimize(
            self._form, self._kinks, start, gradient, self._factor, plan
        )
        point[-1] -= self._coupling @ (point - start)
        return point, decrease
