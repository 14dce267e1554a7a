"""Coefficients, with their intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from isgd.common import checks
from isgd.common.types import Floats
from isgd.plot.common import as_text, common_scale, new_axes


def coefficients(
    model: Any,
    *,
    level: float = 0.95,
    top: int = 30,
    standardize: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Coefficients with their intervals, without the intercept and base levels.

    Parameters
    ----------
    model : an estimator trained with `inference=True`
    level : float
    top : int
        Of more than this, it shows those that lie the most standard errors from 0.
    standardize : bool
        Multiply each coefficient by its column's standard deviation.
    ax : Axes, optional

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from isgd import ISGDRegressor
    >>> model = ISGDRegressor(inference=True).fit(*load_diabetes(return_X_y=True))
    >>> coefficients(model, standardize=False).get_xlabel()
    'coefficient, with its 95% interval'
    """
    if not hasattr(model, "conf_int"):
        raise ValueError("model must be an ISGDRegressor or an ISGDClassifier.")
    top, bounds = checks.whole("top", top), model.conf_int(level)
    names, _, values, _ = (
        part.reshape(bounds.shape[:-1])[..., 1:] for part in model._contrasts()
    )
    scale, quantity = common_scale(model, standardize)
    ends = np.stack([values, bounds[..., 1:, 0], bounds[..., 1:, 1]]).astype(float)
    listed = np.flatnonzero(ends.any(axis=0))
    ends = (ends * scale).reshape(3, -1)
    with np.errstate(all="ignore"):
        clarity = (np.abs(ends[0]) / (ends[2] - ends[1]))[listed]
    shown = listed[np.sort(np.argsort(-clarity)[:top])]
    notes = np.where(np.isnan(ends[1, shown]), " (no interval)", "").astype(object)
    ends[0, np.isnan(ends[1])] = np.nan
    ax = _dots(ax, names.ravel()[shown] + notes, ends[:, shown], 0)
    ax.set_xlabel(f"{quantity}, with its {100 * level:g}% interval")
    return ax


def relativities(
    model: Any,
    column: object,
    *,
    level: float = 0.95,
    top: int = 40,
    ax: Axes | None = None,
) -> Axes:
    """A categorical column's levels, as the factors exp(coefficient) on a mean or odds.

    Under other links they are the coefficients. `inference=True` adds intervals.

    Parameters
    ----------
    model : an estimator with one output
    column : a key of `categories_`
    level : float
    top : int
        Of more levels than this, it shows the commonest.
    ax : Axes, optional

    Examples
    --------
    >>> import pandas as pd
    >>> from isgd import ISGDRegressor
    >>> X = pd.DataFrame({"area": ["farm", "farm", "town", "town"]})
    >>> model = ISGDRegressor("poisson").fit(X, [1, 3, 5, 7])
    >>> relativities(model, "area").lines[1].get_xdata().round(2)
    array([1., 3.])
    """
    if column not in (known := getattr(model, "categories_", {})):
        raise ValueError(f"{column!r} is not among the fitted factors, {[*known]}.")
    top, (coef, _) = checks.whole("top", top), model._model()
    if len(coef) > 1:
        raise ValueError("relativities need one output. Use coefficients for softmax.")
    encoding = model._encoding
    k = [*encoding.factors][[*known].index(column)]
    common = np.sort(np.argsort(-encoding.factors[k].totals, kind="stable")[:top])
    shown = encoding.span(k).start + common
    ends = np.tile(coef[0, shown], (3, 1))
    if has_bounds := getattr(model, "inference", False):
        ends[1:] = model.conf_int(level)[1 + shown].T
    notes = np.where(np.isnan(ends[1]), " (no interval)", "")
    notes = np.where(encoding.is_base[shown] & ~ends.any(axis=0), " (base)", notes)
    names = model.feature_names_[shown] + notes.astype(object)
    loss = model._trained().loss
    is_odds = loss.takes_classes and not loss.needs_classes
    is_ratio = loss.has_log_link or is_odds
    ax = _dots(ax, names, np.exp(ends) if is_ratio else ends, float(is_ratio))
    if is_ratio:
        _ratio_axis(ax)
    name = "odds ratio" if is_odds else "relativity" if is_ratio else "effect"
    ax.set_xlabel(name + f", with its {100 * level:g}% interval" * has_bounds)
    return ax


def _dots(ax: Axes | None, names: Sequence[str], ends: Floats, neutral: float) -> Axes:
    """`ends` has the values, and then their lower and upper bounds."""
    ax, places = new_axes(ax, max(2.5, 1 + 0.22 * len(names))), np.arange(len(names))
    ax.axvline(neutral, color="0.6", linewidth=1)
    (dots,) = ax.plot(ends[0], places, "o", markersize=4)
    ax.hlines(places, ends[1], ends[2], color=dots.get_color())
    ax.set_yticks(places, [as_text(name) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    return ax


def _ratio_axis(ax: Axes) -> None:
    """Logarithmic, with plain numbers."""
    ax.set_xscale("log")
    low, high = ax.get_xlim()
    decades = LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,))
    ax.xaxis.set_major_locator(MaxNLocator(7) if high < 6 * low else decades)
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    ax.xaxis.set_minor_locator(NullLocator())
