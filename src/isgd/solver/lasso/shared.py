"""One X in memory, and fits that share each read of it.

A fit is a generator. It yields a `Request` when it needs all of X, and `in_step`
answers the requests of all fits together.

The *unknowns* are numbered by class and column, and then come the intercepts, which
are taken at `centre`. Arrays over rows have a line for each class.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

import numpy as np

from isgd._kernels.solver import products
from isgd.common.types import Floats, Integers
from isgd.data.batch import Batch
from isgd.data.design import Design
from isgd.model.losses import Loss
from isgd.solver.methods.proximal import Form, UpdatedCholesky
from isgd.solver.rows.partition import added
from isgd.solver.rows.partitions import Each, Result, in_turn

Request = tuple[Callable[[Floats], Floats], Floats]  # a product, and its lines
Steps = Generator[Request, Floats, Result]


def in_step(fits: Sequence[Steps[Result]], each: Each = in_turn) -> list[Result]:
    """Each fit's result. `each` may run them on threads, between the reads."""
    results: dict[int, Result] = {}
    answers: dict[int, Any] = dict.fromkeys(range(len(fits)))

    def advance(k: int) -> Request | None:
        try:
            with np.errstate(all="ignore"):  # a trial point may overflow
                return fits[k].send(answers[k])
        except StopIteration as end:
            results[k] = end.value
            return None

    while True:
        requests = zip(answers, each(advance, [*answers]), strict=True)
        if not (asking := {k: request for k, request in requests if request}):
            return [results[k] for k in range(len(fits))]
        answers = {}
        for product in dict.fromkeys(request[0] for request in asking.values()):
            lines = {k: own for k, (asked, own) in asking.items() if asked == product}
            found = product(np.concatenate([*lines.values()]))
            found = found.reshape(len(lines), -1, found.shape[1])
            answers |= zip(lines, found, strict=True)


class Evaluation(NamedTuple):
    """Of the mean loss. Rows count by their share of the weight."""

    loss: float
    margins: Floats
    slopes: Floats  # ∂ℓ/∂u
    curvature: Floats
    gradient: Floats  # in the working set
    whole: Floats | None = None  # and in all unknowns, if X was read


class Costs(NamedTuple):
    """Rough nanoseconds."""

    round: float
    form: float  # to make a new one and factor it
    sweep: float = math.inf
    is_thin: bool = False  # whether the columns are far fewer values than a factor


class Hessian:
    """Of one fit, at some recent point: `curvature` is its rows', and `alpha` its."""

    def __init__(self, curvature: Floats, alpha: float, n_values: int) -> None:
        self.curvature, self.alpha = curvature, alpha
        self.factor = UpdatedCholesky(n_values)

    def form(self, chosen: Integers, unknowns: Any, ridge: Floats) -> Form | None:
        """None if it lacks one of the `chosen`."""
        raise NotImplementedError


class SharedRows(ABC):
    """`batch` gives the rows and labels; each fit has weights of its own."""

    centre: Floats
    has_columns: bool  # a copy of them, so that a round need not read X

    def __init__(self, batch: Batch, loss: Loss, each: Each) -> None:
        self.rows, self._y, self._loss, self._each = batch.rows, batch.y, loss, each
        n_rows, n_outputs = len(batch.y), loss.n_outputs
        self.n_coefficients = n_outputs * self.rows.n_columns
        self._offset = np.zeros((n_outputs, n_rows))
        if batch.offset is not None:
            self._offset += batch.offset.T

    def share_of(self, weight: Floats | None) -> Floats:
        """Each row's share of a new fit's weight."""
        weight = np.ones(len(self._y)) if weight is None else weight
        return weight / weight.sum()

    @abstractmethod
    def unknowns(self, chosen: Integers) -> Any:
        """What `evaluate` needs to know of a working set."""

    @abstractmethod
    def evaluate(
        self,
        share: Floats,
        chosen: Integers,
        unknowns: Any,
        theta: Floats,
        margins: Floats | None,
    ) -> Steps[Evaluation]:
        """At these values of the `chosen` unknowns. Their `margins` may be known."""

    @abstractmethod
    def costs(self, unknowns: Any, theta: Floats) -> Costs: ...

    @abstractmethod
    def hessian(
        self, share: Floats, at: Evaluation, needed: Integers, alpha: float
    ) -> Hessian:
        """A new one, in at least the `needed` unknowns."""

    def latest(self, share: Floats, hessian: Hessian | None) -> Hessian | None:
        """A fit's own, or a newer one that another fit has made for it."""
        return hessian

    def whole_gradient(self, slopes: Floats) -> Steps[Floats]:
        sums = slopes.sum(axis=1)
        gradient = yield self._transposed_product, slopes
        gradient -= sums[:, None] * self.centre
        return np.concatenate([gradient.ravel(), sums])

    def _transposed_product(self, lines: Floats) -> Floats:
        def part(place: slice, block: Design) -> Floats:
            own = np.ascontiguousarray(lines[:, place])
            return products.with_rows(block, own, True)

        return added(self._by_blocks(part))

    def _by_blocks(self, function: Callable[[slice, Design], Result]) -> list[Result]:
        """The blocks depend on X alone, so threads do not change the bits."""
        rows = self.rows
        size = min(rows.block_rows(), max(2**21 // rows.row_size, 256) & ~3)

        def on_block(start: int) -> Result:
            block = rows.between(start, start + size).loaded()
            return function(slice(start, start + size), block)

        return self._each(on_block, range(0, rows.n_rows, size))
