"""How training went."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from isgd.common import checks
from isgd.common.types import Data, Floats
from isgd.data import validation
from isgd.data.containers import real_array
from isgd.exceptions import DivergenceError
from isgd.model.losses import Loss, as_loss
from isgd.optimizers.explicit import SGD
from isgd.optimizers.implicit import ImplicitSGD
from isgd.plot.common import as_text, new_axes

# The class and options behind each line that has no label of the user's.
_RUNS: WeakKeyDictionary[Line2D, tuple[str, dict[str, str]]] = WeakKeyDictionary()


def history(
    model: Any,
    *,
    label: str | None = None,
    optimum: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """An optimizer's loss or objective by epoch, or an estimator's gap by round.

    Parameters
    ----------
    model : a trained model, or a `DivergenceError`
    label : str, optional
        By default, the runs on one Axes are named by the options in which they differ.
    optimum : float, optional
        An optimizer's curve is drawn above this least objective, on a log axis.
    ax : Axes, optional

    Examples
    --------
    >>> from isgd import SGD
    >>> ax = None
    >>> for rate in (0.1, 0.2):
    ...     ax = history(SGD("poisson", rate).fit([[1.0]], [2], epochs=9), ax=ax)
    >>> [line.get_label() for line in ax.lines]
    ['learning_rate=0.1', 'learning_rate=0.2']
    """
    steps, values, name = _curve(model)
    if by_round := name.startswith("estimated"):
        optimum = None
    elif optimum is not None:
        optimum = checks.number("optimum", optimum, -np.inf, np.inf, "()")
        values, name = values - optimum, f"{name} above the optimum"
    ax = new_axes(ax)
    (line,) = ax.plot(steps, values, marker="o" if len(steps) <= 12 else "")
    if label is not None:
        line.set_label(as_text(str(label)))
    elif isinstance(model, DivergenceError):
        line.set_label("diverged")
    else:
        options = {key: repr(value) for key, value in model.get_params().items()}
        _RUNS[line] = type(model).__name__, options
        _name_runs([line for line in ax.lines if line in _RUNS])
    xs, ys = np.hstack([line.get_xydata().T for line in ax.lines])  # type: ignore[union-attr]
    if by_round or optimum is not None or _spans(ys, 10):
        ax.set_yscale("log", nonpositive="mask")
    if _spans(xs, 200):
        ax.set_xscale("log")
    elif xs.max() > 2 or by_round:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="round" if by_round else "epoch", ylabel=name)
    ax.set_ymargin(0.15)  # room for the legend
    ax.legend(edgecolor="none", fontsize="small")
    return ax


def _curve(model: Any) -> tuple[Floats, Floats, str]:
    records: Any = getattr(model, "history_", None)
    if records is None or not len(records):
        raise ValueError("model has no history_ to plot. Call fit first.")
    steps = np.arange(len(records) + 1.0)
    if "gap" in records.dtype.names:
        # The best constant has a gap of 1 or more, and 0 stands for "to rounding".
        gaps = np.maximum(np.append(max(1, records["gap"][0]), records["gap"]), 1e-16)
        return steps, gaps, "estimated gap to the optimum"
    if "objective" in records.dtype.names:
        return records["epoch"], records["objective"], "objective"
    points = [] if isinstance(model, Exception) else model._history.trace
    done = int(points[-1][0]) if points else 0
    points = [*points, *zip(steps[done + 1 :], records["loss"][done:], strict=True)]
    if len(points) == 1:  # a mean over the whole of that pass
        points = [(0.0, points[0][1]), *points]
    return np.array(points)[:, 0], np.array(points)[:, 1], "loss"


def _spans(values: Floats, factor: float) -> bool:
    values = values[np.isfinite(values)]
    return bool(len(values) and 0 < factor * values.min() < values.max())


def _name_runs(lines: list[Line2D]) -> None:
    runs, labels = [_RUNS[line] for line in lines], []
    for kind, options in runs:
        words = [kind] * any(kind != other for other, _ in runs)
        words += [
            value if value.endswith(")") else f"{name}={value}"
            for name, value in options.items()
            if any(theirs.get(name, value) != value for _, theirs in runs)
        ]
        labels.append(", ".join(words) or kind)
    for k, (line, label) in enumerate(zip(lines, labels, strict=True)):
        line.set_label(as_text(label + f", run {k + 1}" * (labels.count(label) > 1)))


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
    ax = new_axes(ax)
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
