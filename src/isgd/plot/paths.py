"""A cross-validated path."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from isgd.common import checks
from isgd.plot.common import as_text, common_scale, new_axes


def path(
    model: Any, *, labels: int = 8, standardize: bool = True, ax: Axes | None = None
) -> Axes:
    """Coefficients against alpha, with the held-out score and its standard error.

    Parameters
    ----------
    model : a fitted `ISGDRegressorCV` or `ISGDClassifierCV`
    labels : int
        This many of the largest coefficients at `alpha_` are coloured and named.
    standardize : bool
        Multiply each coefficient by its column's standard deviation.
    ax : Axes, optional

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from isgd import ISGDRegressorCV
    >>> model = ISGDRegressorCV(alphas=5).fit(*load_diabetes(return_X_y=True))
    >>> path(model).get_xscale()
    'log'
    """
    if not hasattr(model, "coef_path_"):
        raise ValueError("model must be a fitted ISGDRegressorCV or ISGDClassifierCV.")
    n_labels, alphas = checks.whole("labels", labels, low=0), model.alphas_
    scale, quantity = common_scale(model, standardize)
    ax, coefs = new_axes(ax, 5), (model.coef_path_ * scale).reshape(len(alphas), -1)
    names = model._terms(intercepts=False)[0]
    order = np.lexsort((-np.abs(coefs[-1]), -np.abs(np.ravel(model.coef_ * scale))))
    order = order[coefs.any(axis=0)[order]]
    if len(others := order[n_labels:]):
        lines = np.stack(np.broadcast_arrays(alphas, coefs[:, others].T), axis=2)
        ax.add_collection(LineCollection(list(lines), colors="0.8", linewidths=0.6))
    for j in order[:n_labels]:
        ax.plot(alphas, coefs[:, j], label=as_text(names[j]))
    ax.axvline(model.alpha_, color="black", linestyle=":", linewidth=1)
    ax.set(xscale="log", xlabel=f"alpha (chosen: {_choice(model)})", ylabel=quantity)
    ax.xaxis.set_inverted(True)

    ticks = np.unique(np.linspace(0, len(alphas) - 1, 9).round().astype(int))
    ticks, top = ticks[alphas[ticks] > 0], ax.secondary_xaxis("top")
    top.set_xticks(
        alphas[ticks],
        np.count_nonzero(model.coef_path_[ticks].reshape(len(ticks), -1), axis=1),
    )
    top.tick_params(which="minor", top=False)
    top.set_xlabel("non-zero coefficients")

    handles = [*ax.get_legend_handles_labels()[0], _scores(model, ax.twinx())]
    place: dict[str, Any] = {
        "loc": "upper center",
        "bbox_to_anchor": (0.5, -0.15),
        "ncols": 3,
    }
    ax.legend(handles=handles, fontsize="small", frameon=False, **place)
    return ax


def _choice(model: Any) -> str:
    words = f"{model.alpha_:.3g}"
    if model.rule == "1se":
        words += " by the one-standard-error rule"
    if np.ndim(model.l1_ratio):
        words += f", at l1_ratio={model.l1_ratio_:g}"
    return words


def _scores(model: Any, ax: Any) -> Any:
    is_deviance, errors = model.scoring is None, model.score_errors_
    name = "deviance" if is_deviance else model.scoring
    name = f"held-out {name if isinstance(name, str) else 'score'}"
    scores = -model.mean_scores_ if is_deviance else model.mean_scores_
    ax.set_ylabel(f"{name} ± standard error")
    style = {"color": "black", "ecolor": "0.7", "elinewidth": 0.7, "linestyle": "--"}
    return ax.errorbar(model.alphas_, scores, errors, label=name, **style)
