"""What the implicit and the explicit optimizers share."""

from isgd.common.types import Floats
from isgd.optimizers.base import Optimizer
from isgd.optimizers.lazy import DescentLearner
from isgd.optimizers.rule import DescentRule


class Descent(Optimizer):
    _rule: DescentRule

    def _new_learner(self, n_columns: int, coef_init: Floats | None) -> DescentLearner:
        return DescentLearner(self._rule, self._loss, n_columns, coef_init)

    def _strengths(self) -> tuple[float, float]:
        return float(self.alpha) * float(self.l1_ratio), self._rule.l2
