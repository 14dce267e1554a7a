"""What every call must do."""

import io
import pickle
import tempfile
import traceback
import warnings
from dataclasses import astuple
from pathlib import Path

import numpy as np
from sklearn.exceptions import ConvergenceWarning

import isgd
from bench.exact import optimum, promised_gap
from bench.losses import Loss
from bench.ours import OPTIONS
from bench.problem import Model, Problem
from bench.scales import with_scales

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
            warnings.simplefilter("ignore", isgd.DriftWarning)  # drawn rows may drift
            warnings.filterwarnings("ignore", "There are no standard errors")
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
            reach = np.maximum(abs(sample.X).max(axis=0), 1)
            size = 1 + (abs(coef) * reach).sum() + np.abs(intercept).sum()
            expected = margins(sample, coef, intercept)
            np.testing.assert_allclose(result, expected, 0, 1e-12 * size)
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
    assert not (bounds[..., 0] > bounds[..., 1]).any()


def reloaded(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model"))
        return isgd.load(path)


def margins(sample, coef, intercept):
    u = sample.X @ coef.T + intercept
    u = u[:, 0] if len(coef) == 1 else u
    return u if sample.offset is None else u + sample.offset


def problem_of(model, sample):
    """What a fitted estimator was asked to minimise, in the exact solver's terms."""
    name, parameter = model.loss, 0.0
    if not isinstance(name, str):
        name, (parameter,) = name.name, astuple(name)
    if name == "log_loss" and len(np.atleast_2d(model.coef_)) > 1:
        name = "softmax"
    options = {key: getattr(model, key, None) for key in OPTIONS}
    if hasattr(model, "alpha_"):
        options["alpha"] = model.alpha_
        if isinstance(model.alphas, int) and model.penalty_factor is None:
            options["penalty_factor"] = "scale"
    elif model.alpha == "auto" and model.inference:
        options["alpha"] = 0.0
    X, y, weight, offset = sample
    return Problem(X, y, Loss(name, parameter), weight, offset, **options)


def check_optimum(model, sample):
    """The gap to the independent solver's optimum is within the default `tol`."""
    whole, found = problem_of(model, sample), Model.of(model)
    pairs = [(whole, found)]
    if whole.is_one_vs_rest:
        pairs = zip(
            whole.against_rest, map(Model, model.coef_, model.intercept_), strict=True
        )
    for plain, found in pairs:
        problem = with_scales(plain)
        best = optimum(problem)
        # Where the null model is the optimum, the gap is 0 / 0. Kinks are solved to
        # 1e-8 of F there, and labels that are all alike have no finite optimum.
        nothing = (
            2e-8 * best.null * problem.loss.kinked + 1e-14 * problem.loss.classifies
        )
        if max(best.null, problem.objective(found)) - best.best <= nothing:
            continue
        gap = best.gap(problem, found)
        assert gap <= promised_gap(problem), f"a gap of {gap:.3g}"
        assert gap >= -10 * promised_gap(problem), (
            f"the exact solver is short by {-gap:.3g}"
        )
