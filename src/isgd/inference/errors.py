"""Standard errors from the evidence, or the reason why a coefficient has none."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from isgd.common.types import Array, Floats
from isgd.exceptions import InferenceError
from isgd.inference.evidence import Evidence
from isgd.model.losses import Loss
from isgd.model.losses.piecewise import Huber

COLLINEAR = "collinear or constant"
SEPARATING = "separates the labels"
EXPLANATIONS = {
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


@np.errstate(all="ignore")
def standard_errors(
    evidence: Evidence, loss: Loss, coef: Floats, intercept: float
) -> Errors:
    """The root of the sandwich variance plus the squared distance to the optimum.

    That distance is one Newton step, and about 0 after a fit. On a stream it holds both
    the noise of an average that favours late iterates and whatever one pass has left
    undone. The optimum is efficient, so its own error is uncorrelated with that noise.
    """
    sums, centre, ridge = evidence[:3]
    fixed = _fixed_at_zero(evidence)
    own = np.flatnonzero(np.append(~fixed, evidence.fit_intercept))
    size = len(own)
    if evidence.n_rows <= size:
        raise InferenceError(
            f"{size} coefficients are too many for {evidence.n_rows} rows"
        )
    if not size:
        raise InferenceError("X is 0 in every row, and there is no intercept")
    if not all(np.isfinite(part).all() for part in sums):
        raise InferenceError(_OUT_OF_RANGE)
    if isinstance(loss, Huber):
        _require_curvature(evidence, loss, size)
    total, total_of_squares = sums.shares
    theta = np.append(coef, intercept + centre @ coef)
    l2, square = np.append(ridge.l2, 0.0)[own], np.ix_(own, own)
    bread, lean, shrinkage = sums.bread[square], sums.lean[own], l2 * theta[own]
    # A row's term of the estimating equation is c (q z − l2 θ).
    cross = np.outer(lean - total_of_squares / 2 * shrinkage, shrinkage)
    meat = sums.meat[square] - cross - cross.T
    score = (sums.target - sums.bread @ theta)[own]

    # Rows of `report` turn θ into the user's intercept and coefficients.
    report = np.eye(len(coef) + 1, k=-1)
    if evidence.fit_intercept:
        report[0] = np.append(-centre, 1.0)
    report = report[:, own]
    response, tied = _solve(bread + np.diag(total * l2), report)
    variance = np.maximum(((response @ meat) * response).sum(axis=1), 0)
    distance = response @ (score - total * shrinkage)

    faults = np.full(len(report), "", object)
    if loss.label_range[0] == 0 and not evidence.streamed:
        # Towards infinity the pulls vanish, yet a Newton step still moves margins by 1.
        squared_scale = np.append(1.0, ridge.squared_scale)
        if ridge.fading:
            # The step that a column would take alone, if the ridge let go of it.
            steps = report[1:] @ (score / np.maximum(bread.diagonal(), 1e-300))
            runs = np.append(0.0, steps) ** 2 * squared_scale > 0.5
        else:
            modelled = (response * report).sum(axis=1) * total_of_squares / total
            runs = (distance**2 * squared_scale > 0.04) & (
                (distance**2 > 0.9 * variance) | (modelled * squared_scale > 100)
            )
        faults[runs] = SEPARATING
    if ridge.fading:
        tied = _solve(bread, report)[1]
    faults[tied | np.append(False, fixed)] = COLLINEAR
    values = np.sqrt(variance + distance * distance)
    if not np.isfinite(values[faults == ""]).all():
        raise InferenceError(_OUT_OF_RANGE)
    return Errors(np.where(faults == "", values, np.nan), faults)


def _fixed_at_zero(evidence: Evidence) -> Array:
    """The model does not estimate a column of zeros, or by an intercept a constant."""
    constant = evidence.ridge.squared_scale == 0
    if evidence.fit_intercept:
        return constant
    return constant & (evidence.sums.bread.diagonal()[:-1] == 0)


def _require_curvature(evidence: Evidence, loss: Huber, size: int) -> None:
    """Only rows within delta have any, and a fit puts `size` there however small it is.

    A small sample that is mostly within delta is as good as one for least squares.
    """
    total, total_of_squares = evidence.sums.shares
    share = evidence.sums.bread[-1, -1] / total
    n_curved = share * total * (total / total_of_squares)  # as rows of equal weight
    is_mostly_curved = share * evidence.n_rows > (evidence.n_rows + size) / 2
    if n_curved < size + _SPARE_CURVED_ROWS and not is_mostly_curved:
        raise InferenceError(
            f"only about {n_curved:.0f} of {evidence.n_rows} rows have a residual "
            f"within delta={loss.delta:g}, too few to give the Huber loss a curvature "
            "to invert. Raise delta, which is in y's units, to about the size of a "
            "typical residual, or bootstrap"
        )


def _solve(matrix: Floats, report: Floats) -> tuple[Floats, Array]:
    """report matrix⁻¹, and which of its rows depend on directions that are flat."""
    diagonal = matrix.diagonal()
    scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
    matrix, report = matrix * scale * scale[:, None], report * scale
    if not np.isfinite(matrix).all():
        raise InferenceError(_OUT_OF_RANGE)
    factor, failed = lapack.dpotrf(matrix, lower=True)
    if not failed and lapack.dpocon(factor, 1.0, "L")[0] > 100 * _FLAT:
        solved = lapack.dpotrs(factor, report.T, lower=True)[0]
        return solved.T * scale, np.zeros(len(report), bool)
    bends, directions = np.linalg.eigh(matrix)
    flat, along = bends < _FLAT, report @ directions
    tied = np.linalg.norm(along[:, flat], axis=1) > 1e-5 * np.linalg.norm(along, axis=1)
    return (along[:, ~flat] / bends[~flat]) @ directions[:, ~flat].T * scale, tied
