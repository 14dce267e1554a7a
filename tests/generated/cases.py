"""One case for each seed. A wild case has extreme values, and need only be safe."""

import sys
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import reference
from samples import parameters

import isgd
from generated import checks
from generated.checks import attempt, is_refusal
from generated.data import disguised, draw_sample, pick, spoiled, with_extremes
from generated.options import REGRESSION_LOSSES, estimator_options, optimizer_options


def run_case(seed):
    """Raise if the library misbehaves; otherwise say what the case was."""
    rng = np.random.default_rng(seed)
    case = rng.choice([_optimizer, _stream, _fit, _path], p=[0.6, 0.25, 0.14, 0.01])
    wild = rng.random() < 0.4
    # A failed bounds check cannot raise from a kernel that runs without the GIL.
    with patch.object(sys, "unraisablehook", (unraisable := []).append):
        try:
            outcome = case(rng, wild)
        except isgd.DivergenceError:  # a stream finds overflow when it is read
            assert wild
            outcome = "overflowed"
    assert not unraisable, unraisable[0].exc_value
    return f"{case.__name__[1:]}, {'wild' if wild else 'tame'}: {outcome}"


def _problem(rng, wild, loss, n_classes=0, least_rows=1):
    sample = draw_sample(rng, loss, n_classes, least_rows)
    if wild and rng.random() < 0.8:
        scales_y = not n_classes and loss not in ("log_loss", "hinge")
        sample = with_extremes(rng, sample, scales_y)
    return sample, rng.random() < 0.1


def _chunks(rng, sample):
    n_rows = len(sample.y)
    cuts = np.unique(rng.integers(1, n_rows + 1, pick(rng, 0, 1, 2)))
    return [sample.take(rows) for rows in np.split(range(n_rows), cuts) if len(rows)]


def _afterwards(rng, model, method, sample, in_frame, wild, **keywords):
    """Predict, refuse bad input, and go on alike after saving."""
    given = disguised(rng, sample, in_frame)
    checks.check_predictions(model, given, sample, wild)
    if getattr(model, "inference", False):
        checks.check_errors(model)
    if not in_frame:
        bad = spoiled(rng, sample)._asdict()
        assert is_refusal(attempt(getattr(model, method), **bad, **keywords))
    if rng.random() < 0.08:
        twins = model, checks.reloaded(model)
        np.testing.assert_array_equal(*map(parameters, twins))
        if hasattr(model, "partial_fit"):
            results = [attempt(twin.partial_fit, **given._asdict()) for twin in twins]
            assert is_refusal(results[0]) == is_refusal(results[1])
        np.testing.assert_array_equal(*map(parameters, twins))


def _optimizer(rng, wild):
    name = pick(rng, "ImplicitSGD", "ImplicitSGD", "SGD", "GradientDescent", "FTRL")
    loss = pick(rng, *REGRESSION_LOSSES, "hinge")
    sample, in_frame = _problem(rng, wild, loss)
    options = optimizer_options(rng, name, wild)
    try:
        model, clean = (getattr(isgd, name)(loss, **options) for _ in range(2))
    except ValueError:
        assert wild
        return "refused"
    method = pick(rng, "fit", "partial_fit", "learn_one")
    keywords, chunks = {}, [sample]
    if method == "fit":
        keywords = {key: pick(rng, True, False) for key in ("shuffle", "replace")}
        keywords["epochs"] = pick(rng, 1, 3)
        if rng.random() < 0.2 and options.get("beta", 1):
            keywords["coef_init"] = rng.uniform(-0.01, 0.01, sample.X.shape[1])
    elif name == "GradientDescent":
        method = "partial_fit"
    elif method == "partial_fit":
        chunks = _chunks(rng, sample)
    else:
        sample = sample.take(slice(8))._replace(sample_weight=None, offset=None)
        chunks, in_frame = [], False
        for x, y in zip(sample.X, sample.y, strict=True):
            row = pick(rng, x.copy(), x.copy(), x.repeat(2)[::2], x.astype(">f8"), [*x])
            if is_refusal(result := attempt(model.learn_one, row, y)):
                assert wild, result
                return "refused"
        with np.errstate(over="ignore"):
            one = attempt(model.predict_one, row)
        assert wild if is_refusal(one) else not np.isnan(one)
        method = "partial_fit"
    for chunk in chunks:
        given = disguised(rng, chunk, in_frame)._asdict()
        if is_refusal(result := attempt(getattr(model, method), **given, **keywords)):
            assert wild or isinstance(result, isgd.DivergenceError), result
            return "refused"
    if not wild:
        _compare_optimizer(rng, model, clean, method, sample, options, keywords)
    if rng.random() < 0.3:
        row = np.append(sample.X[0, 1:], np.nan)
        assert is_refusal(attempt(model.learn_one, row, sample.y[0]))
    _afterwards(rng, model, pick(rng, "fit", "partial_fit"), sample, in_frame, wild)
    return "learned"


def _compare_optimizer(rng, model, clean, method, sample, options, keywords):
    # The sign of a weight that is zero but for rounding decides a whole step.
    if options.get("l1_method") == "subgradient" and options["l1_ratio"]:
        return
    name = type(model).__name__
    in_order = not (keywords.get("shuffle") or keywords.get("replace"))
    closes_batch = method == "fit" or options.get("batch_size", 1) == 1
    if name != "FTRL" and in_order and closes_batch and len(sample.y) < 6:
        options = {key: options[key] for key in options if key != "root_finder"}
        clean = getattr(reference, name)(model.loss, **options)
        clean.fit(
            **sample._asdict(),
            **{key: keywords[key] for key in keywords.keys() - {"shuffle", "replace"}},
        )
    elif is_refusal(attempt(getattr(clean, method), **sample._asdict(), **keywords)):
        return
    np.testing.assert_allclose(parameters(model), parameters(clean), 1e-7, 1e-8)


def _estimator(rng, wild, suffix="", least_rows=1):
    n_classes = pick(rng, 0, 0, 0, 0, 2, 2, 3, 5)
    losses = ("log_loss", "log_loss", "hinge") if n_classes else REGRESSION_LOSSES
    loss = pick(rng, *losses)
    least_rows = max(least_rows, n_classes)
    sample, in_frame = _problem(rng, wild, loss, n_classes, least_rows)
    options = estimator_options(rng, sample.X.shape[1], n_classes > 0, wild)
    kind = getattr(isgd, ("ISGDClassifier" if n_classes else "ISGDRegressor") + suffix)
    return kind, {"loss": loss, **options}, sample, in_frame, n_classes


def _stream(rng, wild):
    kind, options, sample, in_frame, n_classes = _estimator(rng, wild)
    model, clean = kind(**options), kind(**options)
    keywords = {"classes": range(n_classes)} if n_classes else {}
    if rng.random() < 0.05:
        given = disguised(rng, sample, in_frame)
        attempt(model.fit, *given)
        clean = None
    all_dense = True
    for chunk in _chunks(rng, sample):
        given = disguised(rng, chunk, in_frame)
        all_dense &= not hasattr(given.X, "nnz")
        if is_refusal(result := attempt(model.partial_fit, *given, **keywords)):
            assert wild, result
            return "refused"
    if clean and all_dense and not wild:
        clean.partial_fit(*sample, **keywords)
        np.testing.assert_allclose(parameters(model), parameters(clean), 1e-7, 1e-8)
    _afterwards(rng, model, "partial_fit", sample, in_frame, wild)
    return "learned"


def _as_if_large(rng):
    """Send tiny problems along the routes of large ones."""
    stack = ExitStack()
    stack.enter_context(patch("isgd.scaling.threads.LEAST_VALUES", 64))
    stack.enter_context(patch("isgd.scaling.threads._VALUES_A_COLUMN", 1))
    stack.enter_context(patch("isgd._used_columns._LEAST_COLUMNS", 1))
    if rng.random() < 0.3:
        stack.enter_context(patch("isgd.solver.costs._PYTHON", 0.0))
    if rng.random() < 0.3:
        for module in ("route", "matrix_moves"):
            stack.enter_context(patch(f"isgd.solver.{module}.MATRIX_LIMIT", 0))
    return stack


def _solve(rng, wild, model, sample, in_frame):
    with _as_if_large(rng):
        if is_refusal(result := attempt(model.fit, *disguised(rng, sample, in_frame))):
            assert wild or hasattr(model, "cv") or "y is 0 in" in str(result), result
            return "refused"
    converged = model.converged_
    if converged and not wild:
        _check_optimum(rng, model, sample)
    with _as_if_large(rng):
        _afterwards(rng, model, "fit", sample, in_frame, wild)
    return "converged" if converged else "warned"


def _check_optimum(rng, model, sample):
    """No rival is better: neither a clean run's model nor any point nearby."""
    objective = checks.objective_of(model, sample)
    coef, intercept = np.atleast_2d(model.coef_), model.intercept_
    kind = isgd.ISGDClassifier if hasattr(model, "classes_") else isgd.ISGDRegressor
    shared = kind().get_params().keys() & model.get_params().keys()
    clean = kind(**{key: getattr(model, key) for key in shared})
    clean.set_params(alpha=getattr(model, "alpha_", model.alpha), n_jobs=None)
    attempt(clean.set_params(inference=False).fit, *sample)
    rivals = [(np.atleast_2d(clean.coef_), clean.intercept_), (0 * coef, 0)]
    for size in (0.3, 0.03):
        step = np.zeros(coef.shape)
        step.flat[rng.integers(coef.size)] = size
        rivals += [(coef + step, intercept), (coef - step, intercept)]
        rivals += [(coef * (1 - size), intercept), (coef * (1 + size), intercept)]
        if model.fit_intercept:
            rivals += [(coef, intercept + size), (coef, intercept - size)]
    best = np.nanmin([objective(*rival) for rival in rivals])
    is_kinked = model.loss == "hinge" or isinstance(model.loss, isgd.Quantile)
    allowed = (1e-3 if is_kinked else 1e-5) * (objective(0 * coef, 0) - best)
    assert objective(coef, intercept) <= best + allowed + 1e-9


def _fit(rng, wild):
    kind, options, sample, in_frame, _ = _estimator(rng, wild)
    return _solve(rng, wild, kind(**options), sample, in_frame)


def _path(rng, wild):
    kind, options, sample, in_frame, _ = _estimator(rng, wild, "CV", least_rows=12)
    options = {key: options[key] for key in options.keys() & kind().get_params()}
    rows = np.arange(len(sample.y))
    folds = [(rows[:-3], rows[-3:]), (np.delete(rows, [6, 7]), rows[6:8])]
    model = kind(**options, alphas=pick(rng, 3, [0.1, 0], [1.0]), cv=folds)
    return _solve(rng, wild, model, sample, in_frame)
