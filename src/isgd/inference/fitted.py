"""The covariance after a fit, from a few more reads of its rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from isgd.common.types import Array, Floats, Integers
from isgd.exceptions import InferenceError
from isgd.inference import clusters, meat, notes
from isgd.inference.counts import with_counts
from isgd.inference.covariance import Covariance, Status, with_ridge
from isgd.inference.information import Information, Layout, ridge_matrix
from isgd.inference.lines import Model, Reader
from isgd.inference.obstacles import (
    MAX_COLUMNS,
    require_curvature,
    require_rows,
    too_wide,
)
from isgd.inference.separation import count_escaped, without_separated
from isgd.inference.totals import Totals, totals_of
from isgd.solver.problem import Problem
from isgd.solver.rows.partition import Partition

# Absorbed levels times other columns: the size of the largest matrix.
_MOST_PARTIALLED = 2**26


class Estimate(NamedTuple):
    """What a fit found."""

    model: Model
    l2: Floats  # for each column of X
    null_intercept: Floats
    is_tight: bool  # whether its distance from the optimum is far below its errors
    unpenalised: Callable[[], Model]  # finds that optimum, tightly


def layout_of(problem: Problem) -> tuple[Layout, list[slice]]:
    """And the columns of each factor. The largest are absorbed if that is needed."""
    width, k = problem.n_columns, max(problem.n_outputs - 1, 1)
    is_own = problem.to_x(np.ones(problem.n_coefficients)) > 0
    is_own[-1], is_absorbed = problem.fit_intercept, np.zeros(width + 1, bool)
    factors, size = problem.data.map(_factors)[0], width
    for span in sorted(factors, key=lambda span: span.start - span.stop):
        if k == 1 and (size > MAX_COLUMNS or size * (width - size) > _MOST_PARTIALLED):
            is_absorbed[span], size = True, size - (span.stop - span.start)
    if k * size > MAX_COLUMNS:
        raise InferenceError(too_wide(k * size))
    absorbed, is_own = np.flatnonzero(is_own & is_absorbed), is_own & ~is_absorbed
    centre = problem.to_x(problem.centre)[:-1].copy()
    centre[absorbed] = 0
    # Centring a rare column would make it collinear with the intercept.
    centre[problem.summary.density <= 0.5] = 0
    own = np.flatnonzero(np.tile(is_own, k))
    rounding = problem.to_x(problem.column_rounding)[own % (width + 1)]
    return Layout(centre, own, absorbed, rounding, k), factors


def _factors(part: Partition) -> list[slice]:
    terms = getattr(part.batch.rows, "terms", ())
    return [term.span for term in terms if term.codes is not None]


class Analysis:
    """`codes` are those of `clusters.cluster_codes`."""

    def __init__(
        self,
        problem: Problem,
        estimate: Estimate,
        cov_type: str,
        codes: Integers | None,
    ) -> None:
        self._problem, self._estimate, self._cov_type = problem, estimate, cov_type
        self._data, self._codes, summary = problem.data, codes, problem.summary
        self._layout, self._factors = layout, _ = layout_of(problem)
        if not len(layout.own):
            require_rows(summary.n_counted, 0)
        unit = summary.total_weight / summary.n_counted
        reader = Reader(problem.loss, estimate.model, layout.centre, unit)
        if problem.loss.has_kink:
            reader = reader._replace(loss=self._with_density(reader))
        self._reader, self._has_ridge = reader, bool(estimate.l2.any())

    def covariance(self) -> Covariance:
        data, loss, reader = self._data, self._problem.loss, self._reader
        # What the rows fix on their own.
        free = Information(data, reader, self._layout)
        if loss.label_range[0] == 0:
            is_optimum = self._estimate.is_tight and not self._has_ridge
            optimum = None if is_optimum else self._estimate.unpenalised
            free = without_separated(data, free, optimum)
        if not self._has_ridge:
            reader = reader._replace(escapes=free.reader.escapes)
        totals = data.total(totals_of, reader, self._estimate.null_intercept)
        if self._cov_type == "classical":
            slope = totals.curvature / totals.variance if loss.is_piecewise else 1.0
            reader = reader._replace(expected=slope)
        information, l2 = free, self._estimate.l2
        if self._has_ridge or reader.expected or reader.model is not free.reader.model:
            ridge = ridge_matrix(self._layout, totals.weight * l2) if l2.any() else None
            information = Information(data, reader, self._layout, ridge)
        covariance = self._sandwich(information, totals)
        covariance = self._diagnosed(covariance, free, information)
        if free.reader.escapes:
            n_escaped = data.total(count_escaped, free.reader)
            what = "rows" if loss.n_outputs == 1 else "pairs of a row and a class"
            covariance.notes.append(f"{n_escaped:,} {what} are separated.")
        if self._codes is not None or len(self._layout.absorbed):
            counted = self._problem, information, self._factors, self._codes
            covariance = with_counts(covariance, *counted, self._cov_type)
        return covariance.checked()

    def _with_density(self, reader: Reader) -> Any:
        y, margins = np.hstack(self._data.map(_labels_and_margins, reader))
        distances = np.abs(y - margins)
        n_on_it = np.count_nonzero(distances <= 1e-4 * distances.mean())
        # Any fit passes through as many rows as it has unknowns.
        if n_on_it > len(y) / 4 + len(self._layout.own) + len(self._layout.absorbed):
            raise InferenceError(
                "over a quarter of the rows lie on the fitted quantile, so y has no "
                "density there. Add noise that breaks the ties, or model the mean"
            )
        return reader.loss.with_density(y, margins)

    def _sandwich(self, information: Information, totals: Totals) -> Covariance:
        data, loss, layout = self._data, self._problem.loss, self._layout
        cov_type, unit, k = self._cov_type, self._reader.weight_unit, layout.n_contrasts
        n_rows, rank = totals.n_rows, information.rank
        is_known = cov_type == "classical" and not loss.has_dispersion
        require_rows(k * n_rows + is_known, rank)
        if loss.is_piecewise and not loss.has_kink:
            n_equal = totals.weight**2 / totals.squared_weight
            share = totals.curvature / totals.weight
            require_curvature(loss, share, n_equal, n_rows, rank)
        n_free = k * n_rows - rank or np.nan
        status = self._status()
        reported = status != Status.ABSORBED
        loadings = layout.to_terms(information.basis)[reported]
        found = [notes.of_method(cov_type, k * n_rows, rank)]
        # Unlike Pearson's, this dispersion is safe from one row of tiny variance.
        dispersion = totals.squared_score / totals.variance * k * n_rows / n_free
        if self._codes is not None:
            middle, found = clusters.of_clusters(data, information, self._codes), []
        elif cov_type in ("auto", "HC3"):
            middle = meat.by_leverage(
                data, information, cov_type, dispersion, loadings, self._has_ridge
            )
        else:
            scale = 1 / unit if is_known else totals.pearson / n_free
            middle = meat.of_rows(data, information, cov_type, scale)
        matrix, df = middle.matrix, np.full(len(loadings), middle.df)
        if cov_type == "HC3":
            df = np.where(df < 0.01, 0, np.inf)  # normal, unless one row decides
        shrinkage = self._shrinkage() @ information.basis
        if self._has_ridge and cov_type != "classical":
            matrix = with_ridge(matrix, middle.cross, middle.squared_weight, shrinkage)
        if cov_type == "HC1" and self._codes is None:
            matrix = matrix * (k * n_rows / n_free)
        if not (self._estimate.is_tight or loss.has_kink):
            step = information.gradient @ information.basis - totals.weight * shrinkage
            matrix = matrix + np.outer(step, step)
        found += [notes.PENALISED] * self._has_ridge
        is_weighted = unit != 1 or totals.squared_weight != n_rows
        if found and is_weighted and cov_type != "classical":
            found.append(notes.of_weights(loss.has_dispersion))
        deviances = {
            "deviance": 2 * unit * totals.half_deviance,
            "null_deviance": 2 * unit * totals.null_half_deviance,
            "dispersion": unit * totals.pearson / n_free,
        }
        null = information.null[reported]
        covariance = Covariance(status, loadings, matrix, df, null, n_rows, found)
        if cov_type == "auto" and self._codes is None:
            covariance = covariance._replace(
                curvature=totals.curvature / n_rows,
                dispersion=totals.squared_score / totals.curvature,
            )
        return covariance._replace(deviances=deviances)

    def _shrinkage(self) -> Floats:
        """The ridge's gradient for a unit of weight."""
        coef, theta = self._estimate.model[0], np.zeros(self._layout.size)
        contrasts = coef[1:] - coef[0] if len(coef) > 1 else coef
        contrasts = np.pad(contrasts, ((0, 0), (0, 1)))
        theta[: contrasts.size] = contrasts.ravel()
        return np.asarray(ridge_matrix(self._layout, self._estimate.l2) @ theta)

    def _status(self) -> Array:
        """Before any sums: what is not estimated is a base level or constant."""
        layout = self._layout
        status = np.full(len(layout.centre) + 1, Status.COLLINEAR, np.int8)
        status[-1] = Status.BASE
        for span in self._factors:
            status[span][self._problem.summary.density[span] == 0] = Status.BASE
        status[layout.own % len(status)] = Status.ESTIMATED
        status[layout.absorbed] = Status.ABSORBED
        for span in self._factors:
            if (status[span] == Status.ABSORBED).any():
                status[span] = Status.ABSORBED
        return np.tile(np.roll(status, 1), layout.n_contrasts)

    def _diagnosed(
        self, covariance: Covariance, free: Information, information: Information
    ) -> Covariance:
        """Name the terms that the rows leave open, by what would close them."""
        reported, loss = covariance.reported, self._problem.loss
        is_open = collinear = free.aliased[reported]
        if is_open.any() and (loss.is_piecewise or loss.label_range[0] == 0):
            # With every row alike, only collinear columns are still open.
            blank = np.zeros_like(self._reader.model[0]), np.zeros(loss.n_outputs)
            flat = self._reader._replace(model=blank, expected=1.0)
            collinear = Information(self._data, flat, self._layout).aliased[reported]
        lacking = is_open & ~collinear
        if self._has_ridge and free.reader.escapes:
            # A strong ridge keeps separated rows' scores, and so their noise, large.
            seen, modelled = (
                covariance._replace(
                    meat=meat.of_rows(self._data, information, kind, 1.0).matrix
                ).variances()
                for kind in ("HC0", "classical")
            )
            lacking = is_open & (seen < modelled / 2)
            if lacking.any():
                covariance = covariance._replace(null=free.null[reported])
        cause = Status.THIN if loss.is_piecewise else Status.SEPARATING
        covariance = covariance.marked(lacking, cause)
        is_flat = information.aliased[reported]
        covariance = covariance.marked(is_flat, Status.COLLINEAR)
        return covariance.marked(collinear & self._has_ridge, Status.PENALISED)


def _labels_and_margins(part: Partition, reader: Reader) -> Floats:
    pieces = [
        np.stack([batch.y, reader.margins(batch)])[:, reader.weights(batch) > 0]
        for _, batch in reader.blocks(part)
    ]
    return np.hstack(pieces)
