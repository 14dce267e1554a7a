"""Standard errors from the statistics, or the reason why a coefficient has none."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from isgd.common.factor import Factor
from isgd.common.types import Array, Floats
from isgd.exceptions import InferenceError
from isgd.inference.statistics import SandwichStatistics
from isgd.model.losses import Loss

COLLINEAR = "collinear or constant"
SEPARATING = "separates the labels"
_EXPLANATIONS = {
    COLLINEAR: "other columns can stand in for it, so the rows do not fix its "
    "coefficient. Drop one column of each such group, such as one level of a category",
    SEPARATING: "it sets apart rows that are all of one class or all 0, or nearly so, "
    "and only a penalty keeps its coefficient finite. Merge or drop it, or set alpha",
}
# In a matrix with unit diagonal, rounding of the sums can reach this eigenvalue.
_FLAT = 1e-11
_OUT_OF_RANGE = "their sums left the range of float64. Rescale X, y or sample_weight"
# Huber's 95% intervals cover about 40% with no curved row to spare, 90% with this many.
_SPARE_CURVED_ROWS = 20


class Errors(NamedTuple):
    """The intercept comes first. A value is NaN where its fault is not empty."""

    values: Floats
    faults: Array

    def intervals(self, estimates: Floats, level: float) -> Floats:
        half_width = -ndtri((1 - level) / 2) * self.values
        return estimates[:, None] + np.outer(half_width, [-1.0, 1.0])

    def explained(self, names: list[str]) -> list[str]:
        """A sentence for each kind of fault that occurs."""
        notes = []
        for fault, explanation in _EXPLANATIONS.items():
            if found := [names[j] for j in np.flatnonzero(self.faults == fault)]:
                more = f" and {len(found) - 5} more" if len(found) > 5 else ""
                listed = ", ".join(found[:5]) + more
                notes.append(f"{fault.capitalize()} ({listed}): {explanation}.")
        return notes


@np.errstate(all="ignore")
def standard_errors(
    statistics: SandwichStatistics, loss: Loss, coef: Floats, intercept: float
) -> Errors:
    """The root of the sandwich variance plus the squared distance to the optimum.

    That distance is one Newton step, and about 0 after a fit. On a stream it holds both
    the noise of an average that favours late iterates and whatever one pass has left
    undone. The optimum is efficient, so its own error is uncorrelated with that noise.
    """
    sums, centre = statistics.sums, statistics.centre
    fixed = _fixed_at_zero(statistics)
    own = np.flatnonzero(np.append(~fixed, statistics.fit_intercept))
    size = len(own)
    if statistics.n_rows <= size:
        raise InferenceError(
            f"{size} coefficients are too many for {statistics.n_rows} rows"
        )
    if not size:
        raise InferenceError("X is 0 in every row, and there is no intercept")
    if not all(np.isfinite(part).all() for part in sums):
        raise InferenceError(_OUT_OF_RANGE)
    if loss.is_piecewise:
        _require_curvature(statistics, loss, size)
    total, total_of_squares = sums.shares
    theta = np.append(coef, intercept + centre @ coef)
    l2, square = np.append(statistics.l2, 0.0)[own], np.ix_(own, own)
    bread, shrinkage = sums.bread[square], l2 * theta[own]
    # A row's term of the estimating equation is c (q z − l2 θ).
    cross = np.outer(sums.cross[own] - total_of_squares / 2 * shrinkage, shrinkage)
    meat = sums.meat[square] - cross - cross.T
    score = (sums.target - sums.bread @ theta)[own]

    # Rows of `report` turn θ into the user's intercept and coefficients.
    report = np.eye(len(coef) + 1, k=-1)
    if statistics.fit_intercept:
        report[0] = np.append(-centre, 1.0)
    report = report[:, own]
    response, aliased = _solve(bread + np.diag(total * l2), report)
    variance = np.maximum(((response @ meat) * response).sum(axis=1), 0)
    distance = response @ (score - total * shrinkage)

    faults = np.full(len(report), "", object)
    if loss.label_range[0] == 0 and not statistics.streamed:
        # Under separation the scores vanish, yet a Newton step moves margins by 1.
        squared_scale = np.append(1.0, statistics.squared_scale)
        if statistics.fading:
            # Each column's own Newton step, without the ridge.
            steps = report[1:] @ (score / np.maximum(bread.diagonal(), 1e-300))
            diverges = np.append(0.0, steps) ** 2 * squared_scale > 0.5
        else:
            modelled = (response * report).sum(axis=1) * total_of_squares / total
            diverges = (distance**2 * squared_scale > 0.04) & (
                (distance**2 > 0.9 * variance) | (modelled * squared_scale > 100)
            )
        faults[diverges] = SEPARATING
    if statistics.fading:
        aliased = _solve(bread, report)[1]
    faults[aliased | np.append(False, fixed)] = COLLINEAR
    values = np.sqrt(variance + distance * distance)
    if not np.isfinite(values[faults == ""]).all():
        raise InferenceError(_OUT_OF_RANGE)
    return Errors(np.where(faults == "", values, np.nan), faults)


def _fixed_at_zero(statistics: SandwichStatistics) -> Array:
    """The model does not estimate a column of zeros, or by an intercept a constant."""
    constant = statistics.squared_scale == 0
    if statistics.fit_intercept:
        return constant
    return constant & (statistics.sums.bread.diagonal()[:-1] == 0)


def _require_curvature(statistics: SandwichStatistics, loss: Loss, size: int) -> None:
    """Only rows within delta have curvature, and any fit puts `size` rows there.

    A small sample that is mostly within delta is as good as one for least squares.
    """
    total, total_of_squares = statistics.sums.shares
    share = statistics.sums.bread[-1, -1] / total
    n_curved = share * total * (total / total_of_squares)  # as rows of equal weight
    is_mostly_curved = share * statistics.n_rows > (statistics.n_rows + size) / 2
    if n_curved < size + _SPARE_CURVED_ROWS and not is_mostly_curved:
        raise InferenceError(
            f"only about {n_curved:.0f} of {statistics.n_rows} rows have a residual "
            f"within delta={loss.code.upper:g}, too few to give the Huber loss a "
            "curvature to invert. Raise delta, which is in y's units, to about the "
            "size of a typical residual, or bootstrap"
        )


def _solve(matrix: Floats, report: Floats) -> tuple[Floats, Array]:
    """report matrix⁻¹, and which of its rows have a part in the null space."""
    diagonal = matrix.diagonal()
    scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
    matrix, report = matrix * scale * scale[:, None], report * scale
    if not np.isfinite(matrix).all():
        raise InferenceError(_OUT_OF_RANGE)
    rounding = np.full(len(matrix), _FLAT**0.5)
    factor = Factor(matrix, lambda basis: basis.T @ matrix @ basis, rounding)
    in_null_space = np.linalg.norm(report @ factor.null_space, axis=1)
    aliased = in_null_space > 1e-5 * np.linalg.norm(report, axis=1)
    return factor.solve(report.T).T * scale, aliased
