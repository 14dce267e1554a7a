"""All that defines a path but its alphas."""

from collections.abc import Sequence
from dataclasses import dataclass

from isgd._one_vs_rest import against_rest
from isgd._types import Batch, Floats
from isgd.losses import Hinge, Loss
from isgd.solver.partition import Partition
from isgd.solver.partitions import Partitions
from isgd.solver.penalty import Penalty
from isgd.solver.problem import Problem
from isgd.solver.scales import penalty_for


@dataclass(frozen=True)
class Task:
    batch: Batch
    names: Sequence[object] | None
    loss: Loss
    n_outputs: int
    l1_ratio: float
    penalty_factor: Floats | str | None
    fit_intercept: bool
    tol: float | None
    max_iter: int
    key: int

    def problems(self, loss: Loss | None = None) -> list[Problem]:
        """One, or for hinge one for each class. `loss` stands in for the task's."""
        batches, n_outputs = [self.batch], self.n_outputs
        if isinstance(self.loss, Hinge) and n_outputs > 1:
            batches, n_outputs = (
                [against_rest(self.batch, k) for k in range(n_outputs)],
                1,
            )
        return [
            Problem(
                Partitions([Partition(batch, n_outputs, self.names)]),
                loss or self.loss,
                n_outputs,
                self.fit_intercept,
            )
            for batch in batches
        ]

    def penalty(self, problem: Problem, alpha: float) -> Penalty:
        return penalty_for(problem, alpha, self.l1_ratio, self.penalty_factor)
