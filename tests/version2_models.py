"""What format version 2 can hold and version 1 could not, beside a model of each class.

`python tests/version2_models.py` wrote the folder once. Every release must load it.
"""

import json
import math
import pickle
import warnings

import numpy as np
import pandas as pd
from released_models import RELEASED, answers, streamed
from saved_models import MAKERS, X, Y

import isgd

FOLDER = RELEASED / "version2"
_T = np.arange(3000)
_NOISE = np.sin(_T**2 * math.sqrt(7))
TABLE = pd.DataFrame(
    {
        "age": 40 + 20 * np.sin(_T**2 * math.sqrt(2)),
        "area": np.array(["city", "farm", "town", None])[_T**2 // 7 % 4],
        "gas": pd.Categorical.from_codes(_T // 3 % 2, ["petrol", "diesel"]),
    }
)
AMOUNTS = (TABLE["age"] / 20 + (TABLE["area"] == "city") + _NOISE).to_numpy()
COUNTS, LABELS = np.floor(AMOUNTS), np.digitize(AMOUNTS, [2, 3])
FLIPPED = np.where(_T < 2000, AMOUNTS, -AMOUNTS)
TAIL = 20  # the rows that are left to train on
ROWS = dict.fromkeys(MAKERS, (X, Y)) | {
    "clusters": (TABLE, COUNTS),
    "bounds": (TABLE, AMOUNTS),
    "one_standard_error": (TABLE, LABELS),
    "stream_inference": (TABLE, COUNTS),
    "stream_softmax": (TABLE, LABELS),
    "half_life": (TABLE, AMOUNTS),
    "drift": (TABLE, FLIPPED),
    "events": (TABLE, AMOUNTS > 2),
}


def _trained(name):
    X, y = (part[:-TAIL] for part in ROWS[name])
    regressor, classifier = isgd.ISGDRegressor, isgd.ISGDClassifier
    pairs = [("area", "gas"), ("gas", "age")]
    if name == "clusters":
        model = regressor(isgd.NegativeBinomial(0.5), inference=True)
        return model.set_params(interactions=pairs).fit(X, y, clusters=_T[:-TAIL] // 50)
    if name == "bounds":
        return regressor(bounds=(None, {"age": 0.01})).fit(X, y)
    if name == "one_standard_error":
        return isgd.ISGDClassifierCV(alphas=3, l1_ratio=[0.5, 1], rule="1se").fit(X, y)
    if name == "events":
        model = classifier(interactions=pairs)
        for event, label in zip(X.to_dict("records"), y, strict=True):
            model.learn_one(event, label)
        return model
    streams = {
        "stream_inference": lambda: regressor("poisson", inference=True),
        "stream_softmax": classifier,
        "half_life": lambda: regressor(half_life=500),
        "drift": regressor,
    }
    model = (MAKERS | streams)[name]()
    if name != "drift":
        return streamed(model, X, y)
    with warnings.catch_warnings(record=True, action="always") as caught:
        streamed(model, X, y)
    assert [one.category for one in caught] == [isgd.DriftWarning]
    return model


def trained_on(model, rows):
    return model.partial_fit(*(part[-TAIL:] for part in rows))


def write(folder, rows_by_name, trained):
    folder.mkdir()
    lines = []
    for name, rows in rows_by_name.items():
        (model := trained(name)).save(folder / f"{name}.npz")
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(model))
        expected = {"stored": answers(model, rows[0])}
        if name not in ("clusters", "bounds", "one_standard_error"):
            expected["trained on"] = answers(trained_on(model, rows), rows[0])
        lines.append(f"{json.dumps(name)}: {json.dumps(expected)}")
    (folder / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write(FOLDER, ROWS, _trained)
