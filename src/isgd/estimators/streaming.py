"""`partial_fit`: from a chunk and the options to a stream that has learned it."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from operator import attrgetter, is_
from typing import Any

import numpy as np
from scipy import sparse

from isgd.common import checks
from isgd.common.types import Data, Floats
from isgd.data.batch import Batch
from isgd.data.columns import ColumnReader
from isgd.data.containers import is_table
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
from isgd.estimators.state import Streaming
from isgd.estimators.stream_view import StreamView
from isgd.estimators.target import Target
from isgd.inference.collect import after_chunk
from isgd.inference.covariance import COV_TYPES
from isgd.inference.statistics import NO_ROWS
from isgd.saving.public import public_parameters
from isgd.solver.progress import HISTORY
from isgd.stream.state import Rule, State
from isgd.stream.stream import Stream, half_life_of, warn_of_drift
from isgd.stream.warm_start import warm_start


class StreamingModel(StreamView):
    """A refused chunk changes nothing."""

    def _target_of_chunk(self, n_columns: int, classes: Data) -> Target:
        raise NotImplementedError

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

    def _checked_source(self, X: Data, vocabulary: Vocabulary) -> ColumnReader:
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


@cache
def _parameter_getter(kind: type) -> Callable[[Any], tuple[object, ...]]:
    return attrgetter(*public_parameters(kind))


def _require_same(name: str, value: object, learned_with: object) -> None:
    if value != learned_with:
        raise ValueError(
            f"{name} is now {value!r}, but the model was trained with "
            f"{learned_with!r}. Call fit, or start again with a clone."
        )
