"""Training, the same for every optimizer."""

import math
from abc import abstractmethod
from itertools import islice
from typing import Any, Self

import numpy as np

from isgd._kernels.common import order
from isgd.common import checks
from isgd.common.progress import progress_bar
from isgd.common.types import Array, Data, Floats
from isgd.data import validation
from isgd.data.batch import Batch
from isgd.data.containers import column_names, real_array
from isgd.exceptions import DivergenceError
from isgd.model.losses import Loss
from isgd.optimizers.history import History, pieces
from isgd.optimizers.learner import Learner
from isgd.optimizers.passes import run_pass
from isgd.optimizers.predictor import Predictor, as_one_row, require_weight
from isgd.optimizers.snapshot import check_values, learner_snapshot, restored_learner
from isgd.saving.checks import saved_names
from isgd.saving.models import Saveable

# The attributes that a snapshot stands for.
_OWN = {"_loss", "_options", "_rule", "_learner", "_names", "_history", "_had_offset"}


class Optimizer(Predictor, Saveable):
    """Base of the optimizers."""

    _ignores_order = False

    def __init__(self, loss: str | Loss, **options: Any) -> None:
        super().__init__(loss, **options)
        self._history = History()

    @abstractmethod
    def _new_learner(self, n_columns: int, coef_init: Floats | None) -> Learner: ...

    def set_params(self, **options: Any) -> Self:
        """Change some options. A bad one changes nothing.

        A trained optimizer keeps its weights and goes on from them as from `coef_init`:
        the clock, velocity, average and history start again.

        >>> from isgd import SGD
        >>> SGD("poisson", 0.1).set_params(learning_rate=0.5).learning_rate
        0.5
        """
        known = self.get_params()
        if unknown := sorted(options.keys() - known.keys()):
            raise ValueError(f"{unknown[0]!r} is not one of the options {[*known]}.")
        fresh = type(self)(**known | options)
        if fresh.get_params() == known:
            return self
        if self._learner is not None:
            coef, intercept = self._learner.read()
            fresh._learner = fresh._new_learner(len(coef), coef)
            fresh._names, fresh._had_offset = self._names, self._had_offset
            fresh._learner.start_intercept(intercept * fresh.fit_intercept)
        vars(self).update(vars(fresh))
        return self

    def fit(
        self,
        X: Data,
        y: Data,
        *,
        epochs: int = 1,
        shuffle: bool = True,
        random_state: int | np.random.Generator | None = 0,
        sample_weight: Data = None,
        offset: Data = None,
        replace: bool = False,
        coef_init: Data = None,
        progress: bool = False,
        records_per_epoch: int | None = None,
    ) -> Self:
        """Train afresh, from zero or `coef_init`, for `epochs` passes.

        `shuffle` gives each epoch a new order; `replace` draws rows uniformly instead.
        With `records_per_epoch`, `history_` has that many, each with the `objective` of
        the model as it stood. After Ctrl-C the model holds what it had learned.
        """
        epochs = checks.whole("epochs", epochs)
        if records_per_epoch is not None:
            records_per_epoch = checks.whole("records_per_epoch", records_per_epoch)
        key = checks.random_key(random_state)
        arrange = order.permute if checks.flag("shuffle", shuffle) else None
        if checks.flag("replace", replace):
            arrange = order.draw
        if self._ignores_order:
            arrange = None
        batch = validation.as_batch(X, y, sample_weight, offset, self._loss)
        rows, names = batch.rows, column_names(X)
        require_weight(batch)
        if arrange is order.draw:
            validation.refuse_non_finite(rows, names)
        if coef_init is not None:
            coef_init = validation.as_vector(
                "coef_init", coef_init, rows.n_columns, entry="column"
            )
        learner = self._new_learner(rows.n_columns, coef_init)

        def measure() -> float:
            try:
                return self._objective(learner, batch, names)
            except ValueError:  # the pass itself will name what is not finite
                return math.inf

        history, n_rows = History(measure if records_per_epoch else None), rows.n_rows
        trained: dict[str, object] = {
            "_learner": learner,
            "_names": names,
            "_history": history,
            "_had_offset": _has_offset(batch),
        }
        spans = pieces(n_rows, epochs, records_per_epoch)
        try:
            with progress_bar(progress, total=epochs * n_rows, unit="row") as bar:
                for epoch, own in enumerate(islice(checks.keys_from(key), epochs)):
                    for span in spans:
                        run_pass(learner, batch, names, span, arrange, own, bar.update)
                        if ends := span[1] == n_rows:
                            learner.finish_pass(batch, ends_epoch=True)
                        history.note(learner, epoch + span[1] / n_rows, ends_epoch=ends)
        except KeyboardInterrupt:
            vars(self).update(trained)
            raise
        except DivergenceError as error:
            error.history_ = history.as_array(learner)
            raise
        finally:
            history.objective = None  # which holds the rows
        vars(self).update(trained)
        return self

    def partial_fit(
        self, X: Data, y: Data, *, sample_weight: Data = None, offset: Data = None
    ) -> Self:
        """Continue with one pass in order. A call that does not finish does nothing."""
        batch = validation.as_batch(
            X, y, sample_weight, offset, self._loss, allow_empty=True
        )
        self._continue(batch, column_names(X))
        return self

    def _continue(self, batch: Batch, names: list[object] | None) -> None:
        learner, undo = self._learner, None
        if learner is None:
            learner = self._new_learner(batch.rows.n_columns, None)
        else:
            self._require_same_columns(batch.rows, names)
            undo = learner.checkpoint(batch.rows)
        try:
            run_pass(learner, batch, names, (0, batch.rows.n_rows))
            learner.finish_pass(batch, ends_epoch=False)
        except BaseException as error:
            if isinstance(error, DivergenceError):
                error.history_ = self._history.as_array(learner)
            if undo is not None:
                undo()
            raise
        if self._learner is None:
            self._learner, self._names = learner, names
        self._had_offset = self._had_offset or _has_offset(batch)

    def learn_one(self, x: Data, y: float) -> Self:
        """Continue with one row: a vector, a list or a sparse row."""
        if (learner := self._learner) is not None:
            try:
                if learner.stepper.learn_one(x, y):
                    return self
            except (TypeError, OverflowError):
                pass  # the checks below name what is wrong with y
        X, names = as_one_row(x)
        labels = real_array("y", y).reshape(-1)
        self._continue(validation.as_batch(X, labels, None, None, self._loss), names)
        return self

    def _snapshot(self) -> dict[str, Any]:
        return {
            "options": self._options,
            "names": self._names,
            "had_offset": self._had_offset,
            **self._history.snapshot(),
            "learner": self._learner and learner_snapshot(self._learner),
        }

    def _pickled(self) -> tuple[dict[str, Any], dict[str, Any]]:
        added = {name: kept for name, kept in vars(self).items() if name not in _OWN}
        return self._snapshot(), added

    def _check_loaded(self) -> None:
        if self._learner is not None:
            check_values(self._learner)

    @classmethod
    def _restore(cls, snapshot: dict[str, Any]) -> Self:
        model = cls._with_options(snapshot["options"])
        model._had_offset = checks.flag("had_offset", snapshot.get("had_offset", False))
        model._history = History.restore(snapshot)
        if snapshot["learner"] is not None:
            model._learner = restored_learner(snapshot["learner"], model._new_learner)
            model._names = saved_names(snapshot["names"], model._learner.n_columns)
        return model

    @property
    def history_(self) -> Array:
        """A record for each epoch of `fit`, then one for all rows streamed since.

        `loss` is the mean loss of each row just before it was learned; `rate` and
        `nonzeros` are as they stood at the end. `fit(records_per_epoch=k)` gives k
        records an epoch, which also have the `epoch` so far and the `objective`.
        """
        return self._history.as_array(self._trained)


def _has_offset(batch: Batch) -> bool:
    return batch.offset is not None and bool(batch.offset.any())
