"""One case for each seed. A wild case has extreme values, and need only be safe."""

import sys
from unittest.mock import patch

import dask
import numpy as np
import reference
from samples import parameters
from sklearn.base import is_classifier

import isgd
from generated import checks
from generated.checks import attempt, is_refusal
from generated.data import (
    disguised,
    draw_sample,
    in_dask,
    pick,
    spoiled,
    with_extremes,
    with_no_exposure,
    with_raw_faults,
)
from generated.internals import as_if_large
from generated.options import (
    PATIENT,
    REGRESSION_LOSSES,
    estimator_options,
    optimizer_options,
)
from generated.tables import check_table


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
        if seed % 50 == 0:
            check_table(rng)
    assert not unraisable, unraisable[0].exc_value
    return f"{case.__name__[1:]}, {'wild' if wild else 'tame'}: {outcome}"


def _problem(rng, wild, loss, n_classes=0, least_rows=1):
    sample = draw_sample(rng, loss, n_classes, least_rows)
    if wild and rng.random() < 0.8:
        scales_y = not n_classes and loss not in ("log_loss", "hinge")
        sample = with_extremes(rng, sample, scales_y)
    draw = rng.random()
    return sample, "numbered" if draw < 0.015 else draw < 0.1 and "named"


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


def _solve(rng, wild, model, sample, in_frame):
    routes, rng = rng, rng.spawn(1)[0]  # so that new faults leave a seed's route alone
    if not wild and rng.random() < 0.5:
        n_classes = len(set(sample.y)) if is_classifier(model) else 0
        sample = with_raw_faults(rng, sample, model.loss, n_classes)
    held = sample
    if not wild and model.loss == "poisson" and rng.random() < 0.3:
        held, sample = with_no_exposure(rng, sample)
    given = disguised(rng, held, in_frame)
    fits_frame = in_frame == "named" and np.ndim(sample.offset) < 2
    can_be_lazy = not (wild or hasattr(model, "cv")) and (fits_frame or not in_frame)
    if can_be_lazy and rng.random() < 0.02:
        given = in_dask(rng, held, in_frame)
        model.set_params(max_iter=min(model.max_iter, 12))
    with as_if_large(routes), dask.config.set(scheduler="synchronous"):
        if is_refusal(result := attempt(model.fit, *given)):
            assert wild or hasattr(model, "cv") or "y is 0 in" in str(result), result
            return "refused"
    outcome = "converged" if model.converged_ else "warned"
    if model.converged_ and not wild:
        checks.check_optimum(model, sample)
    elif not model.converged_ and model.max_iter < PATIENT:
        outcome = "cut short"
    with as_if_large(routes):
        _afterwards(rng, model, "fit", sample, in_frame, wild)
    return outcome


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
