"""Cross-validated paths of isgd, adelie and R's glmnet, on given alphas and folds.

Each runs at its default tolerance, and gets X in the layout that it likes best before
the clock starts.
"""

import importlib.util
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.model_selection import PredefinedSplit

import isgd
from bench.losses import Array
from bench.problem import Model, Problem
from bench.rscript import FAMILIES, ONE_THREAD, has_package


class Run(NamedTuple):
    """CPU seconds, and the model of all rows at each alpha that was reached."""

    seconds: float
    models: list[Model]


def ours(problem: Problem, alphas: Array, folds: Array, **options: Any) -> Run:
    """`folds` has the number of the fold that holds each row out."""
    loss = problem.loss
    model = (
        isgd.ISGDClassifierCV() if loss.classifies else isgd.ISGDRegressorCV(loss.name)
    )
    model.set_params(alphas=alphas, l1_ratio=problem.l1_ratio, **options)
    model.set_params(cv=PredefinedSplit(folds))
    start = time.process_time()
    model.fit(problem.X, problem.y, offset=problem.offset)
    seconds = time.process_time() - start
    path = zip(model.coef_path_, model.intercept_path_, strict=True)
    return Run(seconds, [Model(w.T.squeeze(), b.squeeze()) for w, b in path])


def _adelie(problem: Problem, alphas: Array, folds: Array) -> Run:
    """A fold is a vector of weights, as in `cv_grpnet`, which takes no given alphas."""
    import adelie

    X, y = problem.X, problem.y
    by_column = sparse.csc_matrix(X) if sparse.issparse(X) else np.asfortranarray(X)
    matrix = adelie.matrix.sparse if sparse.issparse(X) else adelie.matrix.dense
    family = getattr(adelie.glm, FAMILIES[problem.loss.name])
    start = time.process_time()
    for fold in [*np.unique(folds), -1]:
        held_out = folds == fold
        path = adelie.grpnet(
            matrix(by_column),
            family(y, weights=~held_out / np.sum(~held_out)),
            alpha=problem.l1_ratio,
            offsets=problem.offset,
            lmda_path=alphas,
            early_exit=False,
            progress_bar=False,
        )
        X[held_out] @ path.betas.T  # the margins that a score needs
    seconds = time.process_time() - start
    return Run(seconds, [*map(Model, path.betas.toarray(), path.intercepts)])


def _glmnet(problem: Problem, alphas: Array, folds: Array) -> Run:
    X, offset = problem.X, [] if problem.offset is None else problem.offset
    if sparse.issparse(X):
        X = sparse.csc_matrix(X)
        matrix = [X.data, X.indices, X.indptr]
    else:
        matrix = [X.ravel("F"), [], []]
    vectors = [problem.y, folds + 1, alphas, offset, *matrix]
    script, family = Path(__file__).with_name("glmnet.R"), FAMILIES[problem.loss.name]
    answer = subprocess.run(
        ["Rscript", script, family, str(problem.l1_ratio)],
        input=b"".join(np.r_[float(len(one)), one].tobytes() for one in vectors),
        stdout=subprocess.PIPE,
        env=ONE_THREAD,
        check=True,
    )
    numbers = np.frombuffer(answer.stdout)
    paths = numbers[1:].reshape(*problem.class_shape, -1, X.shape[1] + 1)
    models = [Model(one.T[1:], one.T[0]) for one in np.moveaxis(paths, -2, 0)]
    return Run(numbers[0], models)


def peers(problem: Problem) -> dict[str, Callable[[Problem, Array, Array], Run]]:
    """Those that are installed. adelie's multinomial lasso is another objective."""
    has_adelie = importlib.util.find_spec("adelie") and not problem.class_shape
    return ({"adelie": _adelie} if has_adelie else {}) | (
        {"glmnet": _glmnet} if has_package("glmnet") else {}
    )
