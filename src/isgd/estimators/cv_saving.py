"""What a cross-validated model saves beyond a plain one."""

import inspect
from typing import Any

import numpy as np
from sklearn import model_selection

from isgd.common import checks
from isgd.saving.checks import saved_array

_SPLITTERS = {
    name: kind
    for name, kind in vars(model_selection).items()
    if isinstance(kind, type) and hasattr(kind, "get_n_splits")
}


def saved_splitter(cv: Any) -> Any:
    """A scikit-learn splitter as its name and arguments; anything else as it is."""
    if type(cv) not in _SPLITTERS.values():
        return cv
    # The repeated splitters keep n_splits for the splitter that they repeat.
    held = vars(cv) | getattr(cv, "cvargs", {})
    names = inspect.signature(type(cv)).parameters
    return {type(cv).__name__: {name: held[name] for name in names}}


def restored_splitter(saved: Any) -> Any:
    if not isinstance(saved, dict):
        return saved
    ((name, arguments),) = saved.items()
    return _SPLITTERS[name](**arguments)


def check_path(fitted: dict[str, Any]) -> None:
    checks.number("l1_ratio_", fitted["l1_ratio_"], 0, 1, "[]")
    n_alphas = len(saved_array("alphas_", fitted["alphas_"], (None,)))
    for name, shape in {
        "coef_path_": np.shape(fitted["coef_"]),
        "intercept_path_": np.shape(fitted["intercept_"]),
        "fold_scores_": (None,),
        "mean_scores_": (),
        "score_errors_": (),
    }.items():
        saved_array(name, fitted[name], (n_alphas, *shape))
