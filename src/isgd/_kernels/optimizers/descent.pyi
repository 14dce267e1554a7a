from isgd.common.types import Floats, Integers
from isgd.data.batch import Batch
from isgd.model.losses import LossCode
from isgd.optimizers.rule import DescentRule

class Stepper:
    def __init__(
        self,
        rule: DescentRule,
        code: LossCode,
        label_range: tuple[float, float],
        scalars: Floats,
        columns: Floats,
        names: tuple[str, ...],
        past_scalings: Floats,
        touched: Integers,
        spare: Floats,
    ) -> None: ...
    def learn(
        self, batch: Batch, order: Integers | None, start: int, size: int
    ) -> int: ...
    def looks_blown_up(self, batch: Batch, mean_loss: float) -> bool: ...
    def learn_one(self, x: object, y: float) -> bool: ...
    def margin_of_one(self, x: object) -> float: ...
    def close_batch(self) -> None: ...
    def read(self, columns: Integers | None, start: int, out: Floats) -> float: ...
