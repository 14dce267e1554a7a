"""All that defines a path but its alphas."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from isgd.data.batch import Batch
from isgd.model.losses import Loss
from isgd.solver.penalizer import PenaltyOptions
from isgd.solver.problem import Problem
from isgd.solver.rows.partition import Partition
from isgd.solver.rows.partitions import Partitions


@dataclass(frozen=True)
class Task:
    batch: Batch
    names: Sequence[object] | None
    loss: Loss
    penalty: PenaltyOptions
    fit_intercept: bool
    tol: float | None
    max_iter: int
    key: int

    def parts(self) -> Iterator[tuple["Task", Problem]]:
        """One for each of the loss's independent parts."""
        data = Partitions([Partition(self.batch, self.loss.n_outputs, self.names)])
        for loss, k in self.loss.parts():
            task = replace(self, penalty=self.penalty.of_class(k))
            yield task, Problem(data.of_class(k), loss, self.fit_intercept)
