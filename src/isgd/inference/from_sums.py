"""The covariance from sums alone: on a stream, and for fits that version 0.1 stored."""

from typing import TYPE_CHECKING

import numpy as np

from isgd.common.types import Array, Floats
from isgd.exceptions import InferenceError
from isgd.inference import notes
from isgd.inference.covariance import Covariance, Status, with_ridge
from isgd.inference.information import OUT_OF_RANGE, Layout, Whitening
from isgd.inference.obstacles import require_curvature, require_rows
from isgd.inference.sums import SandwichSums
from isgd.model.losses import Loss

if TYPE_CHECKING:
    from isgd.inference.statistics import SandwichStatistics

# In a matrix with unit diagonal, rounding of the sums can reach this eigenvalue.
_FLAT = 1e-11


@np.errstate(all="ignore")
def covariance_of(
    statistics: "SandwichStatistics", loss: Loss, coef: Floats, intercept: float
) -> Covariance:
    """The HC0 sandwich, plus the square of the distance to the optimum.

    That distance is one Newton step. On a stream it holds both the noise of an average
    that favours late iterates and whatever one pass has left undone. The optimum is
    efficient, so its own error is uncorrelated with that noise.
    """
    sums, centre, n_rows = statistics.sums, statistics.centre, statistics.n_rows
    if (cov_type := statistics.cov_type) in ("classical", "HC3"):
        raise InferenceError(
            f'cov_type="{cov_type}" needs the residuals of the final model, which a '
            'stream never sees. Use "auto", or fit'
        )
    fixed = _fixed_at_zero(statistics)
    own = np.flatnonzero(np.append(~fixed, statistics.fit_intercept))
    require_rows(n_rows, size := len(own))
    if not all(np.isfinite(part).all() for part in sums):
        raise InferenceError(OUT_OF_RANGE)
    total, total_of_squares = sums.shares
    if loss.is_piecewise:
        share, n_equal = sums.bread[-1, -1] / total, total * (total / total_of_squares)
        require_curvature(loss, share, n_equal, n_rows, size)
    layout = Layout(centre, own, own[:0], np.full(size, _FLAT**0.5))
    theta, l2 = np.append(coef, intercept + centre @ coef), np.append(statistics.l2, 0)
    whitening = _whitening(layout, sums.bread + np.diag(total * l2))
    basis = np.zeros((len(theta), whitening.root.shape[1]))
    basis[own] = whitening.root
    meat = with_ridge(sums.meat, sums.cross, total_of_squares, l2 * theta)
    meat = (
        basis.T @ meat @ basis * (n_rows / (n_rows - size) if cov_type == "HC1" else 1)
    )
    score = sums.target - sums.bread @ theta
    step = (score - total * l2 * theta) @ basis

    status = np.append(not statistics.fit_intercept, fixed * Status.COLLINEAR)
    df = np.full(len(status), np.inf)
    if cov_type == "auto" and statistics.nonzeros is not None:
        df = _rows_behind(statistics, statistics.nonzeros) - 1
    found = [notes.of_method("HC1" if cov_type == "HC1" else "HC0", n_rows, size)]
    found += [
        "They include this pass's distance from an exact fit."
    ] * statistics.streamed
    found += [notes.PENALISED] * bool(l2.any())
    covariance = Covariance(
        status.astype(np.int8),
        layout.to_terms(basis),
        meat,
        df,
        whitening.null,
        n_rows,
        found,
    )
    free = _whitening(layout, sums.bread) if statistics.fading else whitening
    covariance = covariance.marked(free.aliased, Status.COLLINEAR)
    meat = meat + np.outer(step, step)
    if loss.label_range[0] == 0:
        if statistics.streamed:
            diverges = _runs_off(sums, layout, n_rows)
            meat += _lag(sums.score_sum - total * l2 * theta, sums, basis)
        else:
            diverges = _diverges(statistics, covariance, score, step)
        covariance = covariance.marked(diverges, Status.SEPARATING)
    return covariance._replace(meat=meat).checked()


def _whitening(layout: Layout, matrix: Floats) -> Whitening:
    own = matrix[np.ix_(layout.own, layout.own)]
    return Whitening(layout, own, matrix.diagonal(), lambda z: z.T @ own @ z)


def _fixed_at_zero(statistics: "SandwichStatistics") -> Array:
    """The model does not estimate a column of zeros, or by an intercept a constant."""
    constant = statistics.squared_scale == 0
    if statistics.fit_intercept:
        return constant
    return constant & (statistics.sums.bread.diagonal()[:-1] == 0)


def _rows_behind(statistics: "SandwichStatistics", nonzeros: Floats) -> Floats:
    """For each term, the fewest rows on which it rests: its own, or its base level's.

    A factor is a set of 0/1 columns of which no row has two. The rows that have none
    are its base level, with which the intercept and all its levels are compared.
    """
    rows, centre = np.append(np.inf, nonzeros), statistics.centre
    if not statistics.fit_intercept:
        return rows
    bread = statistics.sums.bread
    first = bread[-1, :-1] + centre * bread[-1, -1]  # Σ v x and Σ v x x', uncentred
    second = (
        bread[:-1, :-1] + np.outer(centre, first) + np.outer(bread[-1, :-1], centre)
    )
    binary = np.flatnonzero(np.abs(second.diagonal() - first) < 1e-7 * first)
    binary = binary[np.argsort(-nonzeros[binary])]
    disjoint = np.abs(second[np.ix_(binary, binary)]) < 1e-10 * bread[-1, -1]
    np.fill_diagonal(disjoint, False)
    unplaced = np.ones(len(binary), bool)
    while unplaced.any():
        levels = [unplaced.argmax()]
        candidates = disjoint[levels[0]].copy()
        while candidates.any():
            levels.append(candidates.argmax())
            candidates &= disjoint[levels[-1]]
        unplaced[levels] = False
        n_base = round(statistics.n_rows - nonzeros[binary[levels]].sum())
        if n_base > 0:
            terms = np.append(0, 1 + binary[levels])
            rows[terms] = np.minimum(rows[terms], n_base)
    return rows


def _lag(scores: Floats, sums: SandwichSums, basis: Floats) -> Floats:
    """What to add to the meat for a stream that its early rows still hold back.

    Its scores then sum to more than chance allows, and to a few times its bias.
    """
    variances, directions = np.linalg.eigh(basis.T @ sums.meat @ basis)
    excess = np.maximum((scores @ basis @ directions) ** 2 - 9 * variances, 0) / 4
    return np.asarray(directions * excess @ directions.T)


def _runs_off(sums: SandwichSums, layout: Layout, n_rows: int) -> Array:
    """The terms that rest on a direction in which a stream's labels are separated.

    In such a direction the scores keep one sign, and their squares are far below the
    curvature, which they would otherwise estimate. Row weights can lower the squares
    too: in all directions, or in most if a few rows rule. Then the scores must also
    call for a step that moves the margins of all rows, by a fifth or more.
    """
    root = _whitening(layout, sums.bread).root
    basis = np.zeros((len(sums.bread), root.shape[1]))
    basis[layout.own] = root
    variances, directions = np.linalg.eigh(basis.T @ sums.meat @ basis)
    basis = basis @ directions
    total, total_of_squares = sums.shares
    dispersions = variances * (total / total_of_squares)
    upper_quartile = dispersions[: 3 * len(dispersions) // 4 + 1].max(initial=0)
    stands_out = dispersions < 0.35 * upper_quartile
    stands_out &= total * (total / total_of_squares) > n_rows / 10
    squares = (sums.score_sum @ basis) ** 2
    runs = (dispersions < 0.35) & (squares > 4 * variances)
    runs &= stands_out | (squares > 0.04 * sums.bread[-1, -1])
    parts = layout.to_terms(basis) ** 2
    return np.asarray(parts[:, runs].sum(axis=1) > 0.3 * parts.sum(axis=1))


def _diverges(
    statistics: "SandwichStatistics",
    covariance: Covariance,
    score: Floats,
    step: Floats,
) -> Array:
    """Under separation the scores vanish, yet a Newton step moves margins by 1."""
    squared_scale, sums = np.append(1.0, statistics.squared_scale), statistics.sums
    if statistics.fading:  # each column's own step, without the ridge
        steps = (score / np.maximum(sums.bread.diagonal(), 1e-300))[:-1]
        return np.append(0.0, steps) ** 2 * squared_scale > 0.5
    squares = (covariance.loadings @ step) ** 2
    modelled = (covariance.loadings**2).sum(axis=1) * sums.shares[1] / sums.shares[0]
    return (squares * squared_scale > 0.04) & (
        (squares > 0.9 * covariance.variances()) | (modelled * squared_scale > 100)
    )
