"""Pictures of models. Each function draws on `ax`, or on a new figure, and returns it.

They need matplotlib: `pip install "implicit-sgd[plot]"`.
"""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from isgd.common import checks
from isgd.common.types import Data
from isgd.data import validation
from isgd.data.containers import real_array
from isgd.exceptions import DivergenceError
from isgd.model.losses import Loss, as_loss
from isgd.optimizers.explicit import SGD
from isgd.optimizers.implicit import ImplicitSGD

__all__ = ["coefficients", "history", "learning_rates", "path"]


def history(model: Any, *, ax: Axes | None = None) -> Axes:
    """An optimizer's loss by epoch, or an estimator's estimated gap by round.

    >>> from isgd import ImplicitSGD
    >>> model = ImplicitSGD("squared_error", 0.1).fit([[1.0], [2.0]], [2, 4], epochs=9)
    >>> history(model).get_xlabel()
    'epoch'
    """
    records: Any = getattr(model, "history_", ())
    if not len(records):
        raise ValueError("model has no history_ to plot. Call fit first.")
    ax, by_round = _axes(ax), "gap" in records.dtype.names
    values = records["gap" if by_round else "loss"]
    steps = np.arange(1, len(values) + 1)
    if by_round:
        values = np.maximum(values, 1e-20)  # 0 stands for "to rounding"
    ax.plot(steps, values, marker="o" if len(steps) <= 30 else "", label=_name(model))
    if by_round or 0 < 10 * values.min() < values.max():
        ax.set_yscale("log")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set_xlabel("round" if by_round else "epoch")
    ax.set_ylabel("estimated gap to the optimum" if by_round else "loss")
    ax.legend(frameon=False)
    return ax


def path(model: Any, *, labels: int = 8, ax: Axes | None = None) -> Axes:
    """Coefficients against alpha, with the held-out score on a second scale.

    The `labels` largest coefficients at `alpha_` are coloured and named.

    >>> from sklearn.datasets import load_diabetes
    >>> from isgd import ISGDRegressorCV
    >>> model = ISGDRegressorCV(alphas=5).fit(*load_diabetes(return_X_y=True))
    >>> path(model).get_xscale()
    'log'
    """
    if not hasattr(model, "coef_path_"):
        raise ValueError("model must be a fitted ISGDRegressorCV or ISGDClassifierCV.")
    n_labels, ax = checks.whole("labels", labels, low=0), _axes(ax)
    alphas, coefs = model.alphas_, model.coef_path_.reshape(len(model.alphas_), -1)
    names = model._terms(intercepts=False)[0]
    order = np.lexsort((-np.abs(coefs[-1]), -np.abs(np.ravel(model.coef_))))
    order = order[coefs.any(axis=0)[order]]
    if len(others := order[n_labels:]):
        lines = np.stack(np.broadcast_arrays(alphas, coefs[:, others].T), axis=2)
        ax.add_collection(LineCollection(list(lines), colors="0.8", linewidths=0.6))
    for j in order[:n_labels]:
        ax.plot(alphas, coefs[:, j], label=_as_text(names[j]))
    ax.axvline(model.alpha_, color="black", linestyle=":", linewidth=1)
    ax.set(xscale="log", ylabel="coefficient")
    ax.set_xlabel(f"alpha (best: {model.alpha_:.3g})")
    ax.xaxis.set_inverted(True)

    deviance = model.scoring is None
    scores = -model.mean_scores_ if deviance else model.mean_scores_
    name = "deviance" if deviance else model.scoring
    name = f"held-out {name if isinstance(name, str) else 'score'}"
    twin = ax.twinx()
    twin.plot(alphas, scores, "--", color="black", label=name)
    twin.set_ylabel(name)
    ax.legend(
        handles=[*ax.get_legend_handles_labels()[0], *twin.lines],
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=3,
        fontsize="small",
        frameon=False,
    )
    return ax


def coefficients(
    model: Any, *, level: float = 0.95, top: int = 30, ax: Axes | None = None
) -> Axes:
    """Coefficients with their intervals, from a model trained with `inference=True`.

    Of more than `top`, it shows those that lie the most standard errors from 0.

    >>> from sklearn.datasets import load_diabetes
    >>> from isgd import ISGDRegressor
    >>> model = ISGDRegressor(inference=True).fit(*load_diabetes(return_X_y=True))
    >>> coefficients(model).get_xlabel()
    'coefficient, with its 95% interval'
    """
    if not hasattr(model, "conf_int"):
        raise ValueError("model must be an ISGDRegressor or an ISGDClassifier.")
    top = checks.whole("top", top)
    low, high = (bounds := model.conf_int(level))[..., 1:, :].reshape(-1, 2).T
    names, _, values, _ = (
        part.reshape(bounds.shape[:-1])[..., 1:].ravel() for part in model._contrasts()
    )
    with np.errstate(all="ignore"):
        shown = np.sort(np.argsort(-np.abs(values) / (high - low))[:top])
    ax = _axes(ax, height=max(2.5, 1 + 0.22 * len(shown)))
    reach, places = (high - low)[shown] / 2, np.arange(len(shown))
    known = np.isfinite(reach)
    ax.axvline(0, color="0.6", linewidth=1)
    ax.errorbar(values[shown][known], places[known], xerr=reach[known], fmt="o", ms=4)
    notes = np.where(known, "", " (no interval)")
    ax.set_yticks(
        places,
        [_as_text(names[j]) + note for j, note in zip(shown, notes, strict=True)],
    )
    ax.set_ylim(len(shown) - 0.5, -0.5)
    ax.set_xlabel(f"coefficient, with its {100 * level:g}% interval")
    return ax


def learning_rates(
    X: Data,
    y: Data,
    loss: str | Loss = "squared_error",
    *,
    rates: Data = None,
    epochs: int = 1,
    sample_weight: Data = None,
    offset: Data = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """The final loss of `ImplicitSGD` and of `SGD` at each constant rate.

    The loss is shown above that of a perfect fit, as half the mean deviance. Crosses
    along the top mark runs that diverged. `options`, such as `average=True`, go to
    both optimizers.

    >>> ax = learning_rates([[1.0], [2.0], [3.0]], [1, 3, 8], "poisson")
    >>> ax.get_xlabel()
    'learning rate'
    """
    rates = np.logspace(-5, 3, 25) if rates is None else real_array("rates", rates)
    if rates.ndim != 1 or not len(rates):
        raise ValueError("rates must be a list of at least one learning rate.")
    rates, loss = np.sort(rates), as_loss(loss)
    batch = validation.as_batch(X, y, sample_weight, offset, loss)
    _, y, weight, offset = batch

    def final_loss(model: ImplicitSGD | SGD) -> float:
        try:
            model.fit(X, y, epochs=epochs, sample_weight=weight, offset=offset)
        except DivergenceError:
            return np.nan
        values = loss.half_deviance(y, model.decision_function(X, offset=offset))
        with np.errstate(all="ignore"):
            return float(np.average(values, weights=weight))

    implicit, explicit = (
        np.array([final_loss(kind(loss, rate, **options)) for rate in rates.tolist()])
        for kind in (ImplicitSGD, SGD)
    )
    # A run that ends far above every implicit one would flatten the picture.
    ceiling = 100 * implicit.max(where=np.isfinite(implicit), initial=0)
    ax = _axes(ax)
    for name, losses, style in (
        ("implicit", implicit, {"marker": "o", "markersize": 4}),
        ("explicit", explicit, {"marker": "s", "fillstyle": "none", "linestyle": "--"}),
    ):
        lost = ~(losses <= ceiling)
        (line,) = ax.plot(rates, np.where(lost, np.nan, losses), label=name, **style)
        if lost.any():
            ax.plot(
                rates[lost],
                np.full(lost.sum(), 0.97),
                "x",
                color=line.get_color(),
                transform=ax.get_xaxis_transform(),
                label=f"{name}, diverged",
            )
    ax.set(xscale="log", yscale="log", xlabel="learning rate")
    ax.set_ylabel(f"{loss.name} loss after {epochs} epoch" + "s" * (epochs > 1))
    ax.margins(y=0.15)
    if ax.get_ylim()[1] < 30 * ax.get_ylim()[0]:
        ax.set_yscale("linear")
    ax.legend(frameon=False)
    return ax


def _axes(ax: Axes | None, height: float = 4.2) -> Axes:
    return ax or plt.subplots(figsize=(6.4, height), layout="constrained")[1]


def _as_text(name: str) -> str:
    """matplotlib reads "$5 to $10" as mathematics, and hides a label such as "_id"."""
    return "\N{ZERO WIDTH SPACE}" * name.startswith("_") + name.replace("$", r"\$")


def _name(model: object) -> str:
    return type(model).__name__
