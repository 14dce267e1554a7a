"""Models as a release stored them, and what they answered.

`python tests/released_models.py NAME`, under that release, writes the folder NAME.
A folder is never written twice: every later release must load it.
"""

import json
import pickle
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from saved_models import CV_MAKERS, HALF, MAKERS, X, Y
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import isgd

RELEASED = Path(__file__).parent / "saving" / "released"
DENSE = np.cos(np.arange(1, 61)[:, None] ** 2 * np.sqrt([2, 3, 5])) * [1, 30, 2] + 4
FRAME = pd.DataFrame(DENSE, columns=["age", "miles", "power"])
COUNTS = np.floor(np.exp(DENSE[:, 0] - 3.5) + 2 * np.sin(np.arange(60)) ** 2)
EVENTS = COUNTS + 3 * np.sin(np.arange(60) ** 2) > 2
LETTERS = np.array(list("abc"))[COUNTS.astype(int) % 3]


class TaggedRegressor(isgd.ISGDRegressor):
    """A user's subclass, with an option of its own."""

    def __init__(self, tag="a", alpha=0.1):
        super().__init__(alpha=alpha)
        self.tag = tag


class TaggedSGD(isgd.ImplicitSGD):
    def __init__(self, tag):
        super().__init__("poisson", 0.01)
        self.tag = tag


def negative_error(model, X, y):
    return -np.abs(model.predict(X) - y).mean()


def _cases():
    """An untrained model and its rows, by name."""
    regressor, classifier = isgd.ISGDRegressor, isgd.ISGDClassifier
    tweedie, decay = isgd.Tweedie(1.3), isgd.InversePower(0.1, 0.6)
    return {name: (make(), X, Y) for name, make in (MAKERS | CV_MAKERS).items()} | {
        "momentum": (isgd.SGD("log_loss", decay, momentum=0.5, alpha=0.1), X, Y),
        "momentum_l1": (
            isgd.SGD("log_loss", 0.1, momentum=0.5, alpha=0.01, l1_ratio=1),
            X,
            Y,
        ),
        "narrow": (
            isgd.ImplicitSGD(tweedie, 0.01, truncation=isgd.SimpleTruncation(1e-3)),
            FRAME,
            COUNTS,
        ),
        "regressor": (regressor(), FRAME, COUNTS),
        "regressor_inference": (regressor("poisson", inference=True), FRAME, COUNTS),
        "quantile_inference": (
            regressor(isgd.Quantile(0.7), inference=True),
            DENSE,
            COUNTS,
        ),
        "lasso": (
            regressor(tweedie, alpha=0.01, l1_ratio=0.5, penalty_factor="scale"),
            DENSE,
            COUNTS,
        ),
        "classifier_inference": (classifier(inference=True), FRAME, EVENTS),
        "softmax": (classifier(), FRAME, LETTERS),
        "hinge": (classifier("hinge"), DENSE, LETTERS),
        "softmax_cv": (isgd.ISGDClassifierCV(alphas=3, cv=2), FRAME, LETTERS),
        # The rest cannot go to an .npz file.
        "pipeline": (make_pipeline(StandardScaler(), classifier()), FRAME, LETTERS),
        "subclass": (TaggedRegressor("b"), DENSE, COUNTS),
        "optimizer_subclass": (TaggedSGD("b"), DENSE, COUNTS),
        "scorer": (
            isgd.ISGDRegressorCV(alphas=3, cv=KFold(2), scoring=negative_error),
            DENSE,
            COUNTS,
        ),
    }


ROWS = {name: rows for name, (_, *rows) in _cases().items()}
ONLY_PICKLED = ("pipeline", "subclass", "optimizer_subclass", "scorer")


def streamed(model, X, y):
    declares = isinstance(model, isgd.ISGDClassifier) and not hasattr(model, "classes_")
    return model.partial_fit(X, y, **{"classes": np.unique(y)} if declares else {})


def answers(model, X):
    """What a user can read, as plain lists."""
    found = {"margins": getattr(model, "decision_function", model.predict)(X[:5])}
    for name in ("standard_errors_", "progressive_loss_", "n_updates_", "alphas_"):
        if hasattr(model, name):
            found[name] = getattr(model, name)
    return {name: np.asarray(value).tolist() for name, value in found.items()}


def _stages(name):
    X, y = ROWS[name]
    yield "fitted", _cases()[name][0].fit(X[:HALF], y[:HALF])
    if hasattr(model := _cases()[name][0], "partial_fit"):
        yield "streaming", streamed(model, X[:HALF], y[:HALF])
    if name in MAKERS:
        model = _cases()[name][0].fit(X[:20], y[:20])
        yield "continued", streamed(model, X[20:HALF], y[20:HALF])
    if name in MAKERS | CV_MAKERS:
        yield "untrained", _cases()[name][0]


def write(folder):
    folder.mkdir()
    expected = {}
    for name, (rows, y) in ROWS.items():
        for stage, model in _stages(name):
            stem = f"{name}-{stage}"
            (folder / f"{stem}.pkl").write_bytes(pickle.dumps(model))
            if stage == "streaming" and name in MAKERS:
                joblib.dump(model, folder / f"{stem}.joblib")
            if name not in ONLY_PICKLED:
                model.save(folder / f"{stem}.npz")
            if stage == "untrained":
                continue
            expected[stem] = {"stored": answers(model, rows)}
            if hasattr(model, "partial_fit"):
                model.partial_fit(rows[HALF:], y[HALF:])
                expected[stem]["trained on"] = answers(model, rows)
    lines = [f"{json.dumps(stem)}: {json.dumps(one)}" for stem, one in expected.items()]
    (folder / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    import released_models  # so that pickles name this module, and not __main__

    released_models.write(RELEASED / sys.argv[1])
