"""Why a whole model has no standard errors."""

from isgd.exceptions import InferenceError
from isgd.model.losses import Loss

# Matrices of this side are kept, and a dense row costs their size in operations.
MAX_COLUMNS = 2000
# Huber's 95% intervals cover about 40% with no curved row to spare, 90% with this many.
_SPARE_CURVED_ROWS = 20


def obstacle(loss: Loss, has_l1: bool, has_bounds: bool = False) -> str | None:
    """Whatever the rows."""
    if loss.needs_classes:
        return (
            f"the {loss.name} loss is not smooth, so it has no curvature to invert. "
            'Bootstrap it, or use "log_loss"'
        )
    if has_l1:
        return (
            "an L1 penalty selects and shrinks coefficients, which are then far from "
            "normal. Refit the chosen columns without it, on rows that did not choose"
        )
    if has_bounds:
        return (
            "a coefficient at or near one of its bounds is far from normal. Refit "
            "without bounds, or bootstrap"
        )
    return None


def too_wide(n_columns: int) -> str:
    return (
        f"{n_columns} columns are too many: the covariance matrix is limited to "
        f"{MAX_COLUMNS}. In fit, with one output, categorical columns of a frame can "
        "have any number of levels"
    )


def require_rows(n_rows: int, size: int) -> None:
    if n_rows <= size:
        raise InferenceError(f"{size} coefficients are too many for {n_rows} rows")
    if not size:
        raise InferenceError("X is 0 in every row, and there is no intercept")


def require_curvature(
    loss: Loss, share: float, n_equal: float, n_rows: int, size: int
) -> None:
    """Only a `share` of rows is within delta, and any fit puts `size` rows there.

    The weights are worth `n_equal` equal rows. A small sample that is mostly within
    delta is as good as one for least squares.
    """
    is_mostly_curved = share * n_rows > (n_rows + size) / 2
    if share * n_equal < size + _SPARE_CURVED_ROWS and not is_mostly_curved:
        raise InferenceError(
            f"only about {share * n_equal:.0f} of {n_rows} rows have a residual "
            f"within delta={loss.code.upper:g}, too few to give the Huber loss a "
            "curvature to invert. Raise delta, which is in y's units, to about the "
            "size of a typical residual, or bootstrap"
        )
