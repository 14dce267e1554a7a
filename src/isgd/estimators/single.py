"""`fit` at one alpha, from rows in memory or from Dask's blocks."""

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from isgd.common import checks
from isgd.common.types import Data, Floats
from isgd.data.batch import Batch
from isgd.data.columns import ColumnReader
from isgd.data.containers import is_lazy
from isgd.data.encoding import Encoding
from isgd.estimators.columns import (
    Columns,
    may_be_table,
    no_columns,
)
from isgd.estimators.inferring import InferringModel
from isgd.estimators.solving import Request, solve, solve_in_memory
from isgd.estimators.target import Target
from isgd.inference.request import Wanted

if TYPE_CHECKING:
    from isgd.parallel.blocks import Blocks


class SingleModel(InferringModel):
    """As opposed to a `CrossValidatedModel`, which fits a path."""

    def _target_of_blocks(self, blocks: "Blocks", n_columns: int) -> Target:
        raise NotImplementedError

    def _fit(
        self, X: Data, y: Data, sample_weight: Data, offset: Data, clusters: Data
    ) -> None:
        """Solve, and only then change the estimator."""
        if is_lazy(X):
            from isgd.parallel.blocks import Blocks, template

            blank = template(X)
            columns = Columns.declared(self, blank, blank.shape[1])
            blocks = Blocks(
                X, y=y, sample_weight=sample_weight, offset=offset, clusters=clusters
            )
            labels, n_rows = blocks.pop_last()
            target = self._target_of_blocks(blocks, blank.shape[1])
            if may_be_table(self, blank):
                columns = columns.encoded(self._encoding_of_blocks(blocks, target))
            options, columns = self._options_and_bases(columns, target)
            read = partial(_read_block, columns, target)
            design = columns.n_coefficients, columns.design_names(blank)
            run = partial(solve, blocks.partitions(read, target.n_outputs, design))
            del blocks  # the workers may now drop those that they converted
        else:
            how = {"in_blocks": True, "often": self._unchecked_loss().is_piecewise}
            columns, target, options, batch = self._read_all(
                X, y, sample_weight, offset, how
            )
            names = columns.design_names(X)
            labels, n_rows = [clusters], len(batch.y)
            run = partial(solve_in_memory, batch, names, n_jobs=self.n_jobs)
        key = checks.random_key(self.random_state)
        start = self._warm_start_point(columns, target.n_outputs)
        wanted = Wanted.of(self.inference, self.cov_type, labels, n_rows)
        solution, state = run(Request(target, options, key, start, wanted))
        self._record_inputs(columns, target, offset)
        self._record_fit(solution, state, stacklevel=4)
        self._warn_if_no_errors()

    def _encoding_of_blocks(self, blocks: "Blocks", target: Target) -> Encoding:
        learn = partial(_block_encoding, target, self.interactions)
        parts = blocks.map(partial(learn, self.categorical_features))
        factors = {j for part in parts for j in part.factors}
        unlisted = sorted({j for part in parts for j in part.unlisted})
        # In some block, a column of objects may hold no text to tell its kind by.
        if any(part.factors.keys() != factors for part in parts):
            parts = blocks.map(partial(learn, factors))
        return replace(Encoding.merged(parts), unlisted=unlisted)

    def _warm_start_point(
        self, columns: Columns, n_outputs: int
    ) -> tuple[Floats, Floats] | None:
        if not (self.warm_start and self._state):
            return None
        coef, intercept = self._model()
        old, new = self._encoding, columns.encoding
        if old and new and coef.shape[1] == old.n_columns:
            places = {name: j for j, name in enumerate(old.all_names)}
            found = np.array([places.get(name, -1) for name in new.all_names])
            coef, intercept = new.rebased(coef[:, found] * (found >= 0), intercept)
        shape = (n_outputs, columns.n_coefficients)
        usable = coef.shape == shape and math.isfinite(coef.sum())
        return (coef, intercept) if usable else None


def _read_block(columns: Columns, target: Target, X: Data, *others: Data) -> Batch:
    return target.read(columns.to_train(X, {}), *others)


def _block_encoding(
    target: Target, interactions: Any, listed: Any, X: Data, *others: Data
) -> Encoding:
    source = ColumnReader(X)
    weight = target.read(no_columns(source.n_rows), *others).weight
    return Encoding.learn(source, listed, interactions, weight)
