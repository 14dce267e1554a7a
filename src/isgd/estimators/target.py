"""From a user's y, weights and offsets to a batch."""

from dataclasses import dataclass

from isgd.common.types import Array, Data, Floats
from isgd.data import validation
from isgd.data.batch import Batch
from isgd.data.design import Design
from isgd.estimators.labels import class_indices, times_class
from isgd.model.losses import Loss


@dataclass(slots=True)
class Target:
    """What y means. Only a classifier has more than the loss."""

    loss: Loss
    n_outputs: int = 1
    classes: Array | None = None
    class_factors: Floats | None = None

    def read(self, rows: Design, y: Data, sample_weight: Data, offset: Data) -> Batch:
        if self.classes is None:
            labels = validation.as_labels(y, rows.n_rows, self.loss)
        else:
            labels = class_indices(y, rows.n_rows, self.classes)
        weight = validation.as_weights(sample_weight, rows.n_rows)
        return self.batch(rows, labels, weight, offset)

    def batch(
        self, rows: Design, labels: Floats, weight: Floats | None, offset: Data
    ) -> Batch:
        """From labels and weights that are already checked."""
        weight = times_class(self.class_factors, labels, weight)
        weight, offsets = validation.weights_and_offsets(
            self.loss, labels, weight, offset, self.n_outputs
        )
        return Batch(rows, labels, weight, offsets)
