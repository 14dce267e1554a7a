"""A model at one alpha: `fit` and `partial_fit`."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache, partial
from operator import attrgetter, is_
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse

from isgd._kernels.events import events
from isgd.common import checks
from isgd.common.types import Data, Floats
from isgd.data import validation
from isgd.data.batch import Batch
from isgd.data.columns import Columns as Source
from isgd.data.containers import is_lazy, is_table
from isgd.data.encoding import Encoding
from isgd.data.events import require_keys
from isgd.data.validation import as_rows
from isgd.data.vocabulary import Vocabulary, terms_changed
from isgd.estimators.base import MODEL, is_offset
from isgd.estimators.by_name import new_penalty_factors
from isgd.estimators.chunks import (
    Chunk,
    bases_of,
    grow,
    keeps_sums,
    placed,
    with_empty_bases,
    without_bases,
)
from isgd.estimators.columns import (
    KEPT,
    Columns,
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
from isgd.stream.stream import Stream, half_life_of, warn_of_drift
from isgd.stream.warm_start import warm_start

if TYPE_CHECKING:
    from isgd.parallel.blocks import Blocks


class _FromStream:
    """An attribute that is read from a running stream, unless one is assigned."""

    def __init__(self, read: Callable[[Any, Streaming], Any]) -> None:
        self._read, self.__doc__ = read, read.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, model: Any, owner: type) -> Any:
        if model is None:
            return self
        value = None
        if isinstance(model._state, Streaming):
            with model._events:
                value = self._read(model, model._state)
        if value is None and self._name != "_encoding":
            name = self._name
            raise AttributeError(f"{owner.__name__!r} object has no attribute {name!r}")
        return value


def _from_vocabulary(name: str) -> Any:
    def read(model: Any, state: Streaming) -> Any:
        known = state.vocabulary
        return known and getattr(Columns.named(model, known), name)

    return _FromStream(read)


class SingleModel(InferringModel):
    """What `ISGDRegressor` shares with `ISGDClassifier`."""

    __slots__ = ("_events",)  # out of `vars`, as it is neither copied nor saved
    _events: events.Events
    _encoding: Any = _FromStream(lambda _, state: state.encoding)
    n_features_in_ = _from_vocabulary("n_features_in_")
    feature_names_in_ = _from_vocabulary("feature_names_in_")
    column_labels_ = _from_vocabulary("column_labels_")

    def __new__(cls, *_: Any, **__: Any) -> Self:
        model = super().__new__(cls)
        object.__setattr__(model, "_events", events.Events())
        return model

    def __setstate__(self, state: dict[str, Any]) -> None:
        # The oldest pickle protocols pass by `__new__`.
        object.__setattr__(self, "_events", events.Events())
        super().__setstate__(state)

    def __setattr__(self, name: str, value: object) -> None:
        """Any change may concern the next event, which is then checked in Python."""
        self._events.unbind()
        super().__setattr__(name, value)

    @_FromStream
    def coef_(self, state: Streaming) -> Floats:
        return self._public_model(*_model_of(state))[0]

    @_FromStream
    def intercept_(self, state: Streaming) -> Any:
        if state.vocabulary is not None:
            return self._public_model(*_model_of(state))[1]
        return self._public_model(np.empty((1, 0)), state.stream.intercept())[1]

    @_FromStream
    def progressive_loss_(self, state: Streaming) -> float:
        """On a stream, the mean loss of each row just before it was learned."""
        return state.stream.progressive_loss

    @_FromStream
    def recent_loss_(self, state: Streaming) -> float:
        """`progressive_loss_` over the last 1,000 to 2,000 rows."""
        return state.stream.recent_loss

    def _held(self) -> AbstractContextManager[object]:
        return self._events if isinstance(self._state, Streaming) else super()._held()

    def _margins_of_stream(self, X: Data, offset: Data) -> Floats | None:
        state, how = self._state, {"to_predict": True}
        if not isinstance(state, Streaming) or self._is_assigned() or is_lazy(X):
            return None
        names: Any = (vocabulary := state.vocabulary)
        if vocabulary is None:
            rows, names, _ = Columns.of(self).read(X, how)
        elif is_table(X) and vocabulary.size:
            source = Columns.named(self, vocabulary).checked_source(X, how)
            rows, has_unseen = vocabulary.rows(source, None, joins=False)
            if has_unseen:
                return None
            rows.n_columns = state.stream.n_columns
        else:
            return None
        n_outputs = state.stream.n_outputs
        offset = validation.as_offsets(offset, rows.n_rows, n_outputs, state.loss)
        return state.stream.margins(rows, offset, names)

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

    def _partial_fit(
        self, X: Data, y: Data, sample_weight: Data, offset: Data, classes: Data = None
    ) -> None:
        with self._events:
            chunk = self._read_chunk(X, y, sample_weight, offset, classes)
            if chunk and self._learn(*self._admit(chunk, offset)):
                warn_of_drift(stacklevel=3)

    def _vocabulary(self) -> Vocabulary | None:
        """The stream's, or a new one with the levels of a fit."""
        if isinstance(self._state, Streaming):
            return self._state.vocabulary
        return self._encoding and Vocabulary.of(self._encoding)

    def _read_chunk(
        self, X: Data, y: Data, sample_weight: Data, offset: Data, classes: Data
    ) -> Chunk | None:
        """None for a first chunk of a table that has no row to learn a level from."""
        how, vocabulary = {"allow_empty": True}, self._vocabulary()
        source = columns = names = None
        if self._state is None:
            source = source_of(X, how) if may_be_table(self, X) else None
            rows = no_columns(source.n_rows) if source else as_rows(X, **how)
            columns = Columns.declared(self, X, (source or rows).n_columns)
            names = columns.design_names(X)
        elif vocabulary is None or (sparse.issparse(X) and vocabulary.is_plain):
            rows, names, _ = Columns.of(self).read(X, how)
        else:
            rows = no_columns((source := self._checked_source(X, vocabulary)).n_rows)
        target = self._target_of_chunk(rows.n_columns, classes)
        batch = target.read(rows, y, sample_weight, offset)
        if source is None:
            return Chunk(target, batch, names, columns, vocabulary, lambda: rows)
        if columns is not None:
            terms = self.categorical_features, self.interactions
            if not (encoding := Encoding.learn(source, *terms, batch.weight)).n_rows:
                return None
            if (columns := columns.encoded(encoding)).encoding is None:
                batch = batch._replace(rows=as_rows(X, **how))
                return Chunk(target, batch, names, columns)
            (vocabulary := Vocabulary.of(encoding)).forget_rows()
        assert vocabulary is not None
        read = partial(vocabulary.rows, source, batch.weight, joins=True)
        return Chunk(target, batch, None, columns, vocabulary, lambda: read()[0])

    def _checked_source(self, X: Data, vocabulary: Vocabulary) -> Source:
        """Once it has learned a dictionary, a frame's rows are events too."""
        how = {"allow_empty": True}
        if not (vocabulary.is_open and vocabulary.is_named and is_table(X)):
            return Columns.named(self, vocabulary).checked_source(X, how)
        require_keys((source := source_of(X, how)).names or [], vocabulary)
        return source

    def _admit(self, chunk: Chunk, offset: Data) -> tuple[Streaming, Batch]:
        """Check everything, and only then ready the estimator to learn the batch."""
        before, (target, batch, names, _, vocabulary, *_) = self._state, chunk
        if before is not None and target.loss is not before.loss:
            _require_same("loss", target.loss, before.loss)
        parameters = _parameter_getter(type(self))(self)  # type: ignore[arg-type]
        # Checking an array of penalty factors again would cost O(columns).
        if (
            isinstance(before, Streaming)
            and vocabulary is before.vocabulary
            and before.parameters
            and all(map(is_, parameters, before.parameters))
        ):
            state, rule = before, before.stream.rule
        else:
            state, rule = self._streaming(chunk)
        stream, model = state.stream, None
        if isinstance(before, Streaming) and self._is_assigned():
            coef, intercept = self._model()
            model = placed(coef, state.vocabulary, stream.n_columns, 0.0), intercept
        if vocabulary is None:
            stream.check(batch, names)
        else:
            start, has_sums = vocabulary.size, self.inference and keeps_sums(state)
            bases = bases_of(state) if has_sums else None
            batch, factors = self._joined(chunk, vocabulary, stream, rule)

        if chunk.columns is not None:
            self._record_inputs(chunk.columns, target, offset)
        if model is not None:
            stream.adopt(rule, *model)
        elif not rule.is_same(stream.rule):
            stream.change_rule(rule)
        kept: Any = vars(self)
        for name in MODEL if vocabulary is None else (*MODEL, *KEPT):
            kept.pop(name, None)
        kept["offset_in_"] = kept.get("offset_in_", False) or is_offset(offset)
        kept.update(n_iter_=1, converged_=False, history_=np.empty(0, HISTORY))
        self._state, state.parameters = state, parameters
        if vocabulary is not None:
            vocabulary.is_open |= chunk.has_keys
            batch = grow(state, batch, start, factors, bases)
        return state, batch

    def _joined(
        self, chunk: Chunk, vocabulary: Vocabulary, stream: Stream, rule: Rule
    ) -> tuple[Batch, Floats | None]:
        """The checked rows, and the penalty factors of the columns that they add."""
        start, factors = vocabulary.size, None
        assert chunk.read is not None
        with vocabulary.joining():
            batch = chunk.batch._replace(rows=chunk.read())
            vocabulary.require_few(start, stream.n_outputs)
            stream.check(batch, vocabulary)  # type: ignore[arg-type]
            if rule.factors is not None:
                factors = new_penalty_factors(self.penalty_factor, vocabulary, start)
        return batch, factors

    def _learn(self, state: Streaming, batch: Batch) -> bool:
        """Returns whether the model has begun to follow drift."""
        stream = state.stream
        had_followed = stream.has_followed_drift
        margins = stream.learn(batch)
        if self.inference and keeps_sums(state):
            state.inference = after_chunk(
                state.inference,
                stream,
                state.loss,
                with_empty_bases(state, batch),
                margins,
                self.cov_type,
            )
        return stream.has_followed_drift and not had_followed

    def _streaming(self, chunk: Chunk) -> tuple[Streaming, Rule]:
        """The state that is to learn a chunk, and the rule that the options give."""
        state, target, vocabulary = self._state, chunk.target, chunk.vocabulary
        if vocabulary is not None:
            vocabulary.take_options(self.categorical_features, self.interactions)
        elif state is not None and lists_terms(self):
            raise terms_changed()
        columns = chunk.columns or Columns.of(self)
        columns.is_open |= chunk.has_keys
        rule, columns = self._rule_and_bases(target, columns)
        width = max(columns.n_coefficients, 1)
        width = state.stream.n_columns if isinstance(state, Streaming) else width
        if rule.factors is not None:
            rule = rule._replace(factors=placed(rule.factors, vocabulary, width, 1.0))
        if isinstance(state, Streaming):
            last = state.stream.rule
            _require_same("fit_intercept", rule.fit_intercept, last.fit_intercept)
            return replace(state, vocabulary=vocabulary), rule
        if state is None or state.past is None:
            stream = Stream(rule, State(width, target.n_outputs))
        else:
            if np.any(self.intercept_):
                _require_same("fit_intercept", rule.fit_intercept, True)
            start = state.past, *self._model()
            if self._encoding is not None:
                start = without_bases(*start, self._encoding)
            stream = warm_start(target.loss, rule, *start)
        inference = state.inference if state else NO_ROWS
        return Streaming(target.loss, stream, inference, (), vocabulary), rule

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
            auto_alpha=isinstance(alpha, str),
            scaled=isinstance(factor, str),
            half_life=half_life_of(self.half_life),
            inference=bool(self.inference),
            factors=factor.copy() if isinstance(factor, np.ndarray) else None,
        )
        return rule, columns


def _model_of(state: Streaming) -> tuple[Floats, Floats]:
    coef, intercept = state.in_order(state.stream.coef()), state.stream.intercept()
    if (encoding := state.encoding) and encoding.based:
        coef, intercept = encoding.rebased(coef, intercept)
    coef.flags.writeable = False  # a write would not reach the stream
    return coef, intercept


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
