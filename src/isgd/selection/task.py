"""All that defines a path but its alphas."""

from collections.abc import Sequence
from dataclasses import dataclass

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

    def problems(self) -> list[Problem]:
        """One for each of the loss's independent parts."""
        data = Partitions([Partition(self.batch, self.loss.n_outputs, self.names)])
        return [
            Problem(data.of_class(k), loss, self.fit_intercept)
            for loss, k in self.loss.parts()
        ]
