"""A model at one alpha: `fit` and `partial_fit`."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from operator import attrgetter, is_
from typing import TYPE_CHECKING, Any

import numpy as np

from isgd.common import checks
from isgd.common.types import Data, Floats, widened
from isgd.data.batch import Batch
from isgd.data.columns import Columns as Source
from isgd.data.containers import is_lazy
from isgd.data.encoding import Encoding
from isgd.data.validation import as_rows
from isgd.estimators.base import MODEL, is_offset
from isgd.estimators.chunks import Chunk, grown_state
from isgd.estimators.columns import (
    Columns,
    Names,
    lists_terms,
    may_be_table,
    no_columns,
    source_of,
)
from isgd.estimators.inferring import InferringModel
from isgd.estimators.solving import Request, solve, solve_in_memory
from isgd.estimators.state import Streaming
from isgd.estimators.target import Target
from isgd.inference.collect import Wanted, after_chunk
from isgd.inference.covariance import COV_TYPES
from isgd.inference.statistics import NO_ROWS
from isgd.saving.public import public_parameters
from isgd.solver.progress import HISTORY
from isgd.stream.state import Rule, State
from isgd.stream.stream import Stream
from isgd.stream.warm_start import warm_start

if TYPE_CHECKING:
    from isgd.parallel.blocks import Blocks


class _FromStream:
    """An attribute that is read from a running stream, unless one is assigned."""

    def __init__(self, read: Callable[[Any, Stream], Any]) -> None:
        self._read = read

    def __get__(self, model: Any, owner: type) -> Any:
        if model is None:
            return self
        if isinstance(state := model._state, Streaming):
            return self._read(model, state.stream)
        name = self._read.__name__
        raise AttributeError(f"{owner.__name__!r} object has no attribute {name!r}")


class SingleModel(InferringModel):
    """What `ISGDRegressor` shares with `ISGDClassifier`."""

    @_FromStream
    def coef_(self, stream: Stream) -> Floats:
        return self._public_model(*self._model_of(stream))[0]

    @_FromStream
    def intercept_(self, stream: Stream) -> Any:
        if self._encoding and self._encoding.based:
            return self._public_model(*self._model_of(stream))[1]
        return self._public_model(np.empty((1, 0)), stream.intercept())[1]

    @_FromStream
    def progressive_loss_(self, stream: Stream) -> float:
        return stream.progressive_loss

    def _model_of(self, stream: Stream) -> tuple[Floats, Floats]:
        coef, intercept = stream.coef(), stream.intercept()
        if self._encoding and self._encoding.based:
            coef, intercept = self._encoding.rebased(coef, intercept)
            coef.flags.writeable = False  # as the stream's own
        return coef, intercept

    def _target_of_blocks(self, blocks: "Blocks", n_columns: int) -> Target:
        raise NotImplementedError

    def _target_of_chunk(self, n_columns: int, classes: Data) -> Target:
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
            columns, target, options, batch = self._read_all(
                X, y, sample_weight, offset, {"in_blocks": True}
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

    def _partial_fit(
        self, X: Data, y: Data, sample_weight: Data, offset: Data, classes: Data = None
    ) -> None:
        """Check everything, and only then change the estimator."""
        before, known = self._state, self._encoding
        found = self._read_chunk(X, y, sample_weight, offset, classes)
        if found is None:
            return
        columns, target, batch, names, chunk = found
        if before is not None and target.loss is not before.loss:
            _require_same("loss", target.loss, before.loss)
        parameters = _parameter_getter(type(self))(self)  # type: ignore[arg-type]
        # Checking an array of penalty factors again would cost O(columns).
        if (
            isinstance(before, Streaming)
            and columns.encoding is known
            and before.parameters
            and all(map(is_, parameters, before.parameters))
        ):
            state, rule = before, before.stream.rule
        else:
            self._require_same_terms(chunk)
            rule, columns = self._rule_and_bases(target, columns)
            state = self._streaming(rule, columns, target)
        stream = state.stream
        stream.check(batch, names)

        if before is None:
            self._record_inputs(columns, target, offset)
        elif isinstance(before, Streaming) and (
            self._is_assigned() or not rule.is_same(stream.rule)
        ):
            stream.adopt(rule, *self._model_among(columns))
        if chunk:
            if chunk.encoding is known:
                known.count(chunk.rows, batch.weight)
            self._encoding = columns.encoding
        self.offset_in_ = getattr(self, "offset_in_", False) or is_offset(offset)
        self._state, state.parameters = state, parameters
        for name in MODEL:
            self.__dict__.pop(name, None)
        self.n_iter_, self.converged_, self.history_ = 1, False, np.empty(0, HISTORY)
        margins = stream.learn(batch)
        if self.inference:
            if chunk:
                batch = batch._replace(rows=columns.to_train(chunk.source, {}))
            state.inference = after_chunk(
                state.inference, stream, state.loss, batch, margins, self.cov_type
            )

    def _read_chunk(
        self, X: Data, y: Data, sample_weight: Data, offset: Data, classes: Data
    ) -> tuple[Columns, Target, Batch, Names, Chunk | None] | None:
        """None for a first chunk of a table that has no row to learn a level from."""
        how, source = {"allow_empty": True}, None
        if self._state is None:
            source = source_of(X, how) if may_be_table(self, X) else None
            rows = no_columns(source.n_rows) if source else as_rows(X, **how)
            columns = Columns.declared(self, X, (source or rows).n_columns)
            names = columns.design_names(X)
        elif (columns := Columns.of(self)).encoding is None:
            rows, names, _ = columns.read(X, how)
        else:
            rows = no_columns((source := columns.checked_source(X, how)).n_rows)
        target = self._target_of_chunk(columns.n_coefficients, classes)
        batch = target.read(rows, y, sample_weight, offset)
        if source is None:
            return columns, target, batch, names, None
        if columns.encoding is not None:
            chunk = Chunk.next(source, columns.encoding, batch.weight)
            columns.encoding = chunk.encoding
        else:
            terms = self.categorical_features, self.interactions
            if not (encoding := Encoding.learn(source, *terms, batch.weight)).n_rows:
                return None
            if (columns := columns.encoded(encoding)).encoding is None:
                batch = batch._replace(rows=as_rows(X, **how))
                return columns, target, batch, names, None
            chunk = Chunk.first(source, encoding)
        batch = batch._replace(rows=chunk.rows.loaded().csr)
        return columns, target, batch, columns.design_names(), chunk

    def _require_same_terms(self, chunk: Chunk | None) -> None:
        terms = self.categorical_features, self.interactions
        if self._state is not None and (
            not chunk.encoding.has_terms(chunk.source, *terms)
            if chunk
            else lists_terms(self)
        ):
            raise ValueError(
                "categorical_features or interactions has changed since the model was "
                "trained. Call fit, or start again with a clone."
            )

    def _model_among(self, columns: Columns) -> tuple[Floats, Floats]:
        """With 0 for the levels that a chunk adds."""
        coef, intercept = self._model()
        if (old := self._encoding) and (new := columns.encoding):
            coef = widened(coef, old.places_in(new), new.n_columns)
        return coef, intercept

    def _streaming(self, rule: Rule, columns: Columns, target: Target) -> Streaming:
        """The state that is to learn a chunk with these columns."""
        state, old, new = self._state, self._encoding, columns.encoding
        if state and old and new:
            state = grown_state(state, old, new, rule)
        if isinstance(state, Streaming):
            last = state.stream.rule
            _require_same("fit_intercept", rule.fit_intercept, last.fit_intercept)
            return state
        if state is None or state.past is None:
            stream = Stream(rule, State(columns.n_coefficients, target.n_outputs))
        else:
            if np.any(self.intercept_):
                _require_same("fit_intercept", rule.fit_intercept, True)
            model = self._model_among(columns)
            stream = warm_start(target.loss, rule, state.past, *model)
        return Streaming(target.loss, stream, state.inference if state else NO_ROWS)

    def _rule_and_bases(self, target: Target, columns: Columns) -> tuple[Rule, Columns]:
        if self.bounds is not None:
            raise ValueError(
                "partial_fit cannot keep bounds. Use fit, or set bounds=None."
            )
        checks.choice("cov_type", self.cov_type, COV_TYPES)
        options, columns = self._options_and_bases(columns, target)
        alpha, penalty, fit_intercept, *_ = options
        strength, factor = 0.0 if isinstance(alpha, str) else alpha, penalty.factor
        rule = Rule(
            target.loss.code,
            fit_intercept,
            l1=strength * penalty.l1_ratio,
            l2=strength * (1 - penalty.l1_ratio),
            fading=isinstance(alpha, str),
            scaled=isinstance(factor, str),
            factors=factor.copy() if isinstance(factor, np.ndarray) else None,
        )
        return rule, columns


@cache
def _parameter_getter(kind: type) -> Callable[[Any], tuple[object, ...]]:
    return attrgetter(*public_parameters(kind))


def _read_block(columns: Columns, target: Target, X: Data, *others: Data) -> Batch:
    return target.read(columns.to_train(X, {}), *others)


def _block_encoding(
    target: Target, interactions: Any, listed: Any, X: Data, *others: Data
) -> Encoding:
    source = Source(X)
    weight = target.read(no_columns(source.n_rows), *others).weight
    return Encoding.learn(source, listed, interactions, weight)


def _require_same(name: str, value: object, learned_with: object) -> None:
    if value != learned_with:
        raise ValueError(
            f"{name} is now {value!r}, but the model was trained with "
            f"{learned_with!r}. Call fit, or start again with a clone."
        )
