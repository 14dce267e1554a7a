"""A learner as plain data, and back."""

from collections.abc import Callable
from typing import Any

import numpy as np

from isgd.common import checks
from isgd.common.types import Floats
from isgd.optimizers.learner import Learner
from isgd.saving.checks import require_finite, require_indices, saved_array


def learner_snapshot(learner: Learner) -> dict[str, Any]:
    return {
        "n_columns": learner.n_columns,
        "coef_init": learner.coef_init,
        "arrays": learner.arrays(),
    }


def restored_learner(
    snapshot: dict[str, Any], new_learner: Callable[[int, Floats | None], Learner]
) -> Learner:
    """Fill a new learner, whose arrays say what shapes the saved ones must have."""
    saved, coef_init = snapshot["arrays"], snapshot["coef_init"]
    n_columns = checks.whole("n_columns", snapshot["n_columns"])
    if n_columns > sum(array.size for array in saved.values()):
        raise ValueError("there are more columns than saved values")
    if coef_init is not None:
        require_finite("coef_init", saved_array("coef_init", coef_init, (n_columns,)))
    learner = new_learner(n_columns, coef_init)
    for name, array in learner.arrays().items():
        values = saved_array(name, saved[name], array.shape, array.dtype)
        # Pages that stay untouched cost no memory.
        np.copyto(array, values, where=values != array)
    return learner


def check_values(learner: Learner) -> None:
    """Raise if a file's numbers are not a model, or could lead a kernel astray."""
    for name, array in learner.arrays().items():
        # A tally of losses may have overflowed; the model itself may not.
        if name != "scalars":
            require_finite(name, array)
    learner.check_indices()
    require_indices("n_updates", np.array(float(learner.n_updates)), 2**53)
    require_finite("the intercept", np.array(learner.read(slice(0))[1]))
    for coef in learner.coef_blocks():
        require_finite("the model", coef)
