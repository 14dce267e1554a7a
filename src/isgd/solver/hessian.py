"""The Hessian of the mean loss in chosen columns, from all rows or a sample."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.special import softmax

from isgd._kernels import gram
from isgd._types import Floats, Integers
from isgd.solver.messages import Frame, Sample
from isgd.solver.partition import Partition
from isgd.solver.sampling import sampled

# Rows go to BLAS in blocks that stay in the cache, but are tall enough to keep it busy.
_BLOCK_VALUES = 2**16
_LEAST_BLOCK_ROWS = 384


def hessian(
    part: Partition,
    frame: Frame,
    sample: Sample,
    columns: Integers | None,
    *,
    add_products: bool = False,
    damping: float = 0.0,
    basis: Floats | None = None,
) -> Floats:
    """This partition's term, at its last sweep.

    Unknowns go by column and then by class, with the intercept last. With a `basis`
    of them, the result is basis' H basis, but as accurate as X basis is.
    """
    n_columns, n_outputs = part.batch.rows.n_columns, frame.n_outputs
    width = (n_columns if columns is None else len(columns)) + 1
    size = width * n_outputs if basis is None else basis.shape[1]
    total, index = np.zeros((size, size)), part.index_of(columns)
    add_products = add_products and not part.is_dense
    block_rows = max(_BLOCK_VALUES // (width * n_outputs), _LEAST_BLOCK_ROWS)
    for batch, kept, rows, shares in sampled(part, frame, sample):
        if n_outputs == 1:
            shares *= kept.curvatures[rows] + damping * sample.floor
        factors = np.sqrt(shares, out=shares)
        collect = partial(gram.collect, batch, frame.centre, index)
        if add_products:
            for chosen in _slices(len(rows), part.rows_a_call // 16 + 1):
                collect(rows[chosen], factors[chosen], part.scratch, total, True)
            continue
        room = np.empty((min(block_rows, len(rows)), width))
        for chosen in _slices(len(rows), block_rows):
            block = room[: len(rows[chosen])]
            collect(rows[chosen], factors[chosen], part.scratch, block, False)
            if n_outputs > 1:
                probabilities = softmax(kept.margins[rows[chosen]], axis=1)
                total += _softmax_hessian(block, probabilities, basis)
            else:
                block = block if basis is None else block @ basis
                total += block.T @ block
    return total + total.T if add_products else total


def _softmax_hessian(block: Floats, shares: Floats, basis: Floats | None) -> Floats:
    """Σ x x' ⊗ (diag p − p p')."""
    (n_rows, width), n_classes = block.shape, shares.shape[1]
    if basis is not None:
        moves = (block @ basis.reshape(width, -1)).reshape(n_rows, n_classes, -1)
        moves -= shares[:, None, :] @ moves
        lines = (moves * np.sqrt(shares)[:, :, None]).reshape(n_rows * n_classes, -1)
        return lines.T @ lines
    spread = (block[:, :, None] * shares[:, None, :]).reshape(n_rows, -1)
    matrix = -(spread.T @ spread).reshape(width, n_classes, width, n_classes)
    # Each class's own block follows from the others, without the loss in p − p².
    own = np.arange(n_classes)
    matrix[:, own, :, own] = 0
    matrix[:, own, :, own] = -matrix.sum(axis=3).transpose(1, 0, 2)
    return matrix.reshape(width * n_classes, -1)


def _slices(length: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, length, size))
