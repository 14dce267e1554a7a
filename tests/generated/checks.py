"""What every call must do, and an objective that does not rely on the library."""

import io
import pickle
import tempfile
import traceback
import warnings
from pathlib import Path

import numpy as np
from reference import loss_value
from scipy.special import logsumexp
from sklearn.exceptions import ConvergenceWarning

import isgd

_PACKAGE = str(Path(isgd.__file__).parent)


def frozen(model):
    """Bytes that change with anything that `save` would write."""
    pickler = pickle.Pickler(buffer := io.BytesIO())
    pickler.fast = True  # without the memo, which depends on reference counts
    pickler.dump((model._snapshot(), sorted(vars(model))))
    return buffer.getvalue()


def attempt(call, *arguments, **keywords):
    """The result, or the error of a deliberate refusal that left the model alone."""
    before = frozen(call.__self__)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            warnings.simplefilter("ignore", ConvergenceWarning)
            return call(*arguments, **keywords)
    except (ValueError, isgd.DivergenceError) as error:
        origin = traceback.extract_tb(error.__traceback__)[-1]
        is_ours = origin.filename.startswith(_PACKAGE) or "joblib" in origin.filename
        if not (is_ours and "raise" in origin.line):
            raise
        assert frozen(call.__self__) == before, "a refused call changed the model"
        return error


def is_refusal(result):
    return isinstance(result, Exception)


@np.errstate(over="ignore")  # a prediction may be infinite, with NumPy's warning
def check_predictions(model, given, sample, wild):
    """They follow from `coef_` and `intercept_`, and are never NaN."""
    coef, intercept = np.atleast_2d(model.coef_), model.intercept_
    assert np.isfinite(coef).all() and np.isfinite(intercept).all()
    for name in ("predict", "decision_function", "predict_proba", "predict_log_proba"):
        if not hasattr(model, name):
            continue
        result = attempt(getattr(model, name), given.X, offset=given.offset)
        if is_refusal(result):
            assert wild, result
            continue
        assert len(result) == len(sample.y) and not np.isnan(result.astype(float)).any()
        if name == "decision_function" and not wild:
            error = result - margins(sample, coef, intercept)
            size = 1 + abs(coef).sum() + np.abs(intercept).sum()
            assert abs(error).max() <= 1e-12 * size
    judge = getattr(model, "objective", None) or model.score
    result = attempt(judge, **given._asdict())
    assert wild if is_refusal(result) else not np.isnan(result), result


def check_errors(model):
    """A standard error is NaN only with a warning."""
    assert str(model.summary())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            bounds = model.conf_int()
        except isgd.InferenceError:
            return
    messages = [str(warning.message) for warning in caught]
    assert all("standard errors are NaN" in text for text in messages), messages
    assert np.isnan(bounds).any() == bool(messages)
    assert not (bounds[:, 0] > bounds[:, 1]).any()


def reloaded(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model"))
        return isgd.load(path)


def margins(sample, coef, intercept):
    u = sample.X @ coef.T + intercept
    u = u[:, 0] if len(coef) == 1 else u
    return u if sample.offset is None else u + sample.offset


def objective_of(model, sample):
    """An estimator's F, as a function of its coefficients and intercepts."""
    X, y, weight, _ = sample
    weight = np.ones(len(y)) if weight is None else weight
    if class_weight := getattr(model, "class_weight", None):
        weight = weight * np.where(y == 1, class_weight[1], 1)
    share = weight / weight.sum()
    alpha, factor = getattr(model, "alpha_", model.alpha), model.penalty_factor
    if alpha == "auto":
        alpha, factor = 1 / max(weight.sum(), np.count_nonzero(weight)), "scale"
    l1 = l2 = np.ones(X.shape[1]) if factor is None else factor
    if isinstance(factor, str):
        l2 = share @ (X - share @ X) ** 2 / np.maximum(share @ (X != 0), 1e-300)
        l1 = np.sqrt(l2)
    l1, l2 = alpha * model.l1_ratio * l1, alpha * (1 - model.l1_ratio) * l2

    @np.errstate(all="ignore")
    def objective(coef, intercept):
        u = margins(sample, coef, intercept)
        if u.ndim == 1:
            losses = loss_value(model.loss, y, u)
        elif model.loss == "hinge":
            is_class = y[:, None] == np.arange(len(coef))
            losses = loss_value("hinge", 1.0 * is_class, u).sum(axis=1)
        else:
            losses = logsumexp(u, axis=1) - u[np.arange(len(y)), y.astype(int)]
        losses = np.where(share > 0, losses, 0)
        return share @ losses + (l1 * abs(coef) + l2 * coef**2 / 2).sum()

    return objective
