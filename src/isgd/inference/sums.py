"""The sums over rows from which a sandwich covariance follows.

With z = (x − centre, 1), a row has the pull q = −∂ℓ/∂u, the curvature v = ∂²ℓ/∂u² and
a share c in the estimate: its weight, less if it came early in a stream.
"""

from typing import NamedTuple, Self

import numpy as np

from isgd._conversion import as_matrix
from isgd._kernels import evaluate, gram
from isgd._margins import checked_margins
from isgd._types import Batch, Floats, LossCode
from isgd.solver.costs import SPARSE_PRODUCTS
from isgd.solver.partition import Partition

# Rows go to BLAS in blocks that stay in the cache, but are tall enough to keep it busy.
_BLOCK_VALUES = 2**15
_LEAST_BLOCK_ROWS = 256


class Sandwich(NamedTuple):
    bread: Floats  # Σ c v z z'
    meat: Floats  # Σ c² q² z z'
    target: Floats  # Σ c (q + v (u − offset)) z: the score at θ is target − bread θ
    lean: Floats  # Σ c² q z, with which a penalty's pull enters the meat
    shares: Floats  # Σ c and Σ c²

    @classmethod
    def zeros(cls, n_columns: int) -> Self:
        size = n_columns + 1
        shapes = [(size, size), (size, size), (size,), (size,), (2,)]
        return cls(*(np.zeros(shape) for shape in shapes))

    def plus(self, other: "Sandwich") -> "Sandwich":
        with np.errstate(all="ignore"):
            return Sandwich(*map(np.add, self, other))


def sums_at_model(
    part: Partition,
    code: LossCode,
    coef: Floats,
    intercept: Floats,
    centre: Floats,
    weight_unit: float,
) -> Sandwich:
    """This partition's term after a fit."""
    total = Sandwich.zeros(len(centre))
    for batch, _ in part.blocks():
        margins = checked_margins(batch.rows, coef, intercept, batch.offset)
        weight = np.ones(len(margins)) if batch.weight is None else batch.weight
        total = total.plus(sums_of(batch, code, margins, weight / weight_unit, centre))
    return total


def sums_of(
    batch: Batch, code: LossCode, margins: Floats, shares: Floats, centre: Floats
) -> Sandwich:
    """What overflows here is left for the covariance to refuse."""
    pull, curvature = np.empty((2, len(margins)))
    evaluate.derivatives(code, batch.y, margins, pull, curvature)
    pull[shares == 0] = curvature[shares == 0] = 0
    with np.errstate(all="ignore"):
        pull *= shares
        curvature *= shares
        own = margins if batch.offset is None else margins - batch.offset
        roots = (np.sqrt(curvature), pull)
        linear = np.stack([pull + curvature * own, shares * pull])
        rows = batch.rows
        thin = rows.n_stored < SPARSE_PRODUCTS * rows.n_rows * rows.n_columns
        if thin and rows.columns is not None and not centre.any():
            bread, meat, vectors = _by_products(batch, roots, linear)
        else:
            bread, meat, vectors = _by_blocks(batch, roots, linear, centre)
        totals = np.array([shares.sum(), shares @ shares])
    return Sandwich(bread, meat, vectors[0], vectors[1], totals)


def _by_blocks(
    batch: Batch, roots: tuple[Floats, Floats], linear: Floats, centre: Floats
) -> tuple[Floats, Floats, Floats]:
    n_rows, width = batch.rows.n_rows, len(centre) + 1
    matrices, vectors = np.zeros((2, width, width)), np.zeros((2, width))
    size = max(min(max(_BLOCK_VALUES // width, _LEAST_BLOCK_ROWS), n_rows), 1)
    room, scratch = np.empty((2, size, width)), np.empty(2 * width + 8)
    ones, dense = np.ones(size), batch.rows.columns is None
    for start in range(0, n_rows, size):
        chosen = slice(start, start + size)
        visits = np.arange(start, min(start + size, n_rows))
        block, scaled = room[:, : len(visits)]
        shift = centre if dense else None
        gram.collect(batch, shift, None, visits, ones, scratch, block, False)
        if not dense:
            block[:, :-1] -= centre
        vectors += linear[:, chosen] @ block
        for matrix, root in zip(matrices, roots, strict=True):
            np.multiply(block, root[chosen, None], out=scaled)
            matrix += scaled.T @ scaled
    return matrices[0], matrices[1], vectors


def _by_products(
    batch: Batch, roots: tuple[Floats, Floats], linear: Floats
) -> tuple[Floats, Floats, Floats]:
    width = batch.rows.n_columns + 1
    visits, scratch = np.arange(batch.rows.n_rows), np.empty(2 * width + 8)
    bread, meat = halves = np.zeros((2, width, width))
    for half, root in zip(halves, roots, strict=True):
        gram.collect(batch, None, None, visits, root, scratch, half, True)
    vectors = np.column_stack([linear @ as_matrix(batch.rows), linear.sum(axis=1)])
    return bread + bread.T, meat + meat.T, vectors
