from isgd.common.types import Floats, Integers
from isgd.data.batch import Batch
from isgd.model.losses import LossCode
from isgd.optimizers.ftrl import FTRLRule

class Stepper:
    def __init__(
        self,
        rule: FTRLRule,
        code: LossCode,
        label_range: tuple[float, float],
        scalars: Floats,
        coef: Floats,
        sums: Floats,
    ) -> None: ...
    def learn(
        self, batch: Batch, order: Integers | None, start: int, size: int
    ) -> int: ...
    def learn_one(self, x: object, y: float) -> bool: ...
    def margin_of_one(self, x: object) -> float: ...
