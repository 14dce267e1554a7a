"""What 7c9e9db and each later format stored loads, answers as it did, and trains on."""

import importlib
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import joblib
import numpy as np
import pytest
import version2_models
import version3_models
from released_models import HALF, RELEASED, ROWS, answers
from sklearn.exceptions import InconsistentVersionWarning

import isgd
from isgd.saving.migration import OLD_NAMES, upgraded

FOLDER = RELEASED / "7c9e9db"
ANSWERS = json.loads((FOLDER / "answers.json").read_text())
FILES = sorted(file for file in FOLDER.iterdir() if file.suffix != ".json")
# A momentum of 0.5 used to halve these penalties. At half, the rule is the old one.
HALVED = {
    "GradientDescent": {"truncation": isgd.TruncatedGradient(0.005)},
    "momentum_l1": {"alpha": 0.005},
}


def loaded(file):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InconsistentVersionWarning)
        if file.suffix == ".pkl":
            return pickle.loads(file.read_bytes())
        return isgd.load(file) if file.suffix == ".npz" else joblib.load(file, "r")


def assert_answers(model, X, expected):
    found = answers(model, X)
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, 1e-7, 1e-10, err_msg=name)


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_it_answers_as_it_did_and_trains_on(file):
    model, (name, stage) = loaded(file), file.stem.split("-")
    X, y = ROWS[name]
    if stage == "untrained":
        assert not hasattr(model, "coef_")
        assert repr(model) == repr(isgd.load(file.with_suffix(".npz")))
        assert np.isfinite(model.fit(X, y).coef_).all()
        return
    expected = ANSWERS[file.stem]
    assert_answers(model, X, expected["stored"])
    assert getattr(model, "tag", None) == ("b" if "subclass" in name else None)
    assert b"isgd." not in pickle.dumps(model)
    if "trained on" not in expected:
        return
    if name in HALVED:
        snapshot = model._snapshot()
        snapshot["options"] |= HALVED[name]
        model = type(model)._restore(snapshot)
    model.partial_fit(X[HALF:], y[HALF:])
    if not isinstance(model, isgd.ISGDRegressor | isgd.ISGDClassifier):
        assert_answers(model, X, expected["trained on"])
        return
    # A stream's steps are no longer those of that release, but they lead the same way.
    found, old = answers(model, X), expected["trained on"]
    moved = np.linalg.norm(np.subtract(old["margins"], expected["stored"]["margins"]))
    apart = np.linalg.norm(np.subtract(found["margins"], old["margins"]))
    # With inference, the classifier no longer has a default penalty either.
    assert apart < (0.3 if "inference" in name else 0.1) * moved
    for key in old.keys() - {"margins"}:
        rtol = 0.3 if key == "standard_errors_" else 0.03
        np.testing.assert_allclose(found[key], old[key], rtol, err_msg=key)


def test_the_dropped_plane_is_found_in_front_of_the_stamps():
    X, y = ROWS["narrow"]
    model = isgd.ImplicitSGD("poisson", 0.01, alpha=0.1, average=True).fit(X, y)
    snapshot = model._snapshot()
    arrays = snapshot["learner"]["arrays"]  # with the planes weight, sum and stamp
    arrays["columns"] = np.insert(arrays["columns"], 2, 0.5, axis=0)
    arrays["scalars"] = np.insert(arrays["scalars"], 6, 0.5)
    restored = isgd.ImplicitSGD._restore(upgraded(snapshot, 1)).partial_fit(X, y)
    assert np.array_equal(restored.coef_, model.partial_fit(X, y).coef_)
    restored._check_loaded()


@pytest.mark.parametrize("suffix", [".npz", ".pkl"])
@pytest.mark.parametrize(
    ("version", "name"),
    [
        pytest.param(version, name, id=f"{version.FOLDER.name}-{name}")
        for version in (version2_models, version3_models)
        for name in version.ROWS
    ],
)
def test_later_versions_answer_as_they_did_and_train_on(version, name, suffix):
    folder, (X, y) = version.FOLDER, version.ROWS[name]
    expected = json.loads((folder / "answers.json").read_text())[name]
    assert_answers(model := loaded(folder / f"{name}{suffix}"), X, expected["stored"])
    if "trained on" in expected:
        model = version2_models.trained_on(model, (X, y))
        assert_answers(model, X, expected["trained on"])


def test_no_live_name_shadows_an_old_one():
    shadows = {}
    for path, names in OLD_NAMES.items():
        module = importlib.import_module(path)
        for name, record in names.items():
            if getattr(module, name) is not (record or getattr(isgd, name)):
                shadows.setdefault(path, set()).add(name)
    assert not shadows


def test_other_names_stay_missing():
    with pytest.raises(ImportError):
        importlib.import_module("isgd.nothing")
    assert not hasattr(importlib.import_module("isgd.losses"), "Nothing")


def test_a_summary_and_errors_load():
    """These are the bytes of protocol 2, which 7c9e9db wrote."""
    table = b"\x80\x02cisgd.inference.table\nTable\nX\x04\x00\x00\x00coef\x85\x81."
    assert pickle.loads(table) == "coef"
    error = b"\x80\x02cisgd.optimizers.base\nNotTrainedError\nX\x01\x00\x00\x00a\x85R."
    assert isinstance(pickle.loads(error), isgd.NotTrainedError)


@pytest.mark.parametrize("change", ["modules vanish", "classes are renamed"])
def test_pickles_load_in_a_fresh_process_once_private_names_change(change, tmp_path):
    package = tmp_path / "isgd"
    skipped = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(isgd.__file__).parent, package, ignore=skipped)
    if change == "modules vanish":
        moved = ["estimators", "inference", "optimizers", "stream"]
        for name in moved:
            (package / name).rename(package / f"{name}_moved")
        pattern = rf"\bisgd\.({'|'.join(moved)})\b"
    else:
        names = ["Fitted", "FitSummary", "SandwichStatistics", "SandwichSums", "Stream"]
        pattern = rf'(?<!")\b({"|".join(names)})\b'
    for file in package.rglob("*.py"):
        if file.name != "migration.py":
            text = re.sub(pattern, r"\g<0>_moved", file.read_text("utf-8"))
            file.write_text(text, "utf-8")
    script = f"""
import pickle
pickle.load(open({str(FOLDER / "regressor_inference-streaming.pkl")!r}, "rb"))
import isgd, test_released
assert isgd.__file__ == {str(package / "__init__.py")!r}
for file in test_released.FILES:
    test_released.test_it_answers_as_it_did_and_trains_on(file)
"""
    paths = [tmp_path, RELEASED.parent, RELEASED.parents[1]]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
