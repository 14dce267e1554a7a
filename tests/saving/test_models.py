"""Every class resumes exactly, from today's files and from those of version 1."""

import contextlib
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from samples import parameters
from saved_models import FOLDER, HALF, MAKERS, X, Y, half_trained, margins
from scipy import sparse

import isgd
from isgd._kernels import SUPPORTED, VARIANT
from isgd.saving.models import Saveable

each_class = pytest.mark.parametrize("name", MAKERS)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def finished(model):
    return model.partial_fit(X[HALF:], Y[HALF:])


def test_every_class_has_a_fixture():
    public = {name: getattr(isgd, name) for name in isgd.__all__}
    assert {file.stem for file in FOLDER.glob("*.npz")} == {
        name
        for name, kind in public.items()
        if isinstance(kind, type) and issubclass(kind, Saveable)
    }


@each_class
def test_a_loaded_model_goes_on_to_the_same_bits(name, path):
    model = half_trained(name)
    model.save(path)
    loaded = isgd.load(path)
    assert repr(loaded) == repr(model)
    assert np.array_equal(loaded.history_, model.history_)
    assert np.array_equal(parameters(finished(loaded)), parameters(finished(model)))


@each_class
def test_an_untrained_model_keeps_its_options(name, path):
    MAKERS[name]().save(path)
    assert repr(isgd.load(path)) == repr(MAKERS[name]())
    assert not hasattr(isgd.load(path), "coef_")


@each_class
def test_column_names_are_kept(name, path):
    frame = pd.DataFrame(X.toarray()).add_prefix("x")
    MAKERS[name]().fit(frame, Y).save(path)
    with pytest.raises(ValueError, match="same order"):
        isgd.load(path).predict(frame.iloc[:, ::-1])


@pytest.mark.parametrize(
    "labels",
    [
        ["b", "a", "c"],
        [True, False, True],
        np.array([3, 1, 2], np.uint8),
        np.array(["2020-01-01", "2021-01-01", "2022-01-01"], "datetime64[D]"),
        pd.Categorical(["b", "a", "c"]),
    ],
    ids=lambda labels: str(np.asarray(labels).dtype),
)
def test_a_fitted_classifier_keeps_its_labels_and_streams_on(labels, path):
    y = np.tile(np.asarray(labels), 20)
    model = isgd.ISGDClassifier(random_state=np.random.default_rng(0)).fit(X, y)
    model.save(path)
    loaded = isgd.load(path)
    assert loaded.predict(X).dtype == model.predict(X).dtype
    assert np.array_equal(loaded.predict(X), model.predict(X))
    for method in ("partial_fit", "fit"):
        assert np.array_equal(
            parameters(getattr(loaded, method)(X, y)),
            parameters(getattr(model, method)(X, y)),
        ), method


@each_class
def test_version_1_loads_and_resumes(name):
    model = isgd.load(FOLDER / f"{name}.npz")
    expected = json.loads((FOLDER / "margins.json").read_text())[name]
    np.testing.assert_allclose(margins(model), expected, atol=1e-12)
    # An estimator's first rows took the steps of that version.
    tolerance = 0.1 if hasattr(model, "tol") else 1e-9
    fresh = half_trained(name)
    if name == "GradientDescent":
        # When the file was written, a momentum of 0.5 halved the gravity.
        halved = MAKERS[name](truncation=isgd.TruncatedGradient(0.005))
        halved.fit(X[:20], Y[:20]).partial_fit(X[20:HALF], Y[20:HALF])
        fresh = fresh._restore(
            fresh._snapshot() | {"learner": halved._snapshot()["learner"]}
        )
    np.testing.assert_allclose(
        margins(finished(model)), margins(finished(fresh)), atol=tolerance
    )


@pytest.mark.parametrize("variant", sorted(set(SUPPORTED) - {VARIANT}))
def test_files_resume_on_any_cpu_variant(variant, tmp_path):
    script = f"""
import isgd
from saved_models import FOLDER, HALF, MAKERS, X, Y
for file in (FOLDER / (name + ".npz") for name in MAKERS):
    model = isgd.load(file).partial_fit(X[HALF:], Y[HALF:])
    model.save({str(tmp_path)!r} + "/" + file.name)
"""
    environment = os.environ | {"ISGD_CPU": variant}
    command = [sys.executable, "-c", script]
    subprocess.run(command, env=environment, cwd=FOLDER.parents[1], check=True)
    for name in MAKERS:
        here = finished(isgd.load(FOLDER / f"{name}.npz"))
        there = isgd.load(tmp_path / f"{name}.npz")
        np.testing.assert_allclose(parameters(there), parameters(here), atol=1e-10)


def stored(name):
    with np.load(FOLDER / f"{name}.npz") as file:
        return dict(file)


@each_class
def test_arrays_of_the_wrong_shape_or_type_are_refused(name, path):
    arrays = stored(name)
    for key in arrays.keys() - {
        "isgd_version",
        "model",
        "model.options.penalty_factor",
    }:
        array = arrays[key]
        for wrong in (array[None], np.zeros(array.shape, np.complex64)):
            np.savez(path, **arrays | {key: wrong})
            with pytest.raises(ValueError, match="damaged"):
                isgd.load(path)


@each_class
def test_no_stored_number_can_crash_a_kernel(name, path):
    arrays, n_refused = stored(name), 0
    for key, array in arrays.items():
        if array.dtype not in (np.float64, np.int64) or not array.ndim:
            continue
        wild = (-5, 3, 10**9) if array.dtype == np.int64 else (-5, 3, 1e9, np.nan)
        for place in {*range(min(array.size, 17)), *range(0, array.size, 39)}:
            for value in wild:
                damaged = array.copy()
                damaged.flat[place] = value
                np.savez(path, **arrays | {key: damaged})
                try:
                    model = isgd.load(path)
                except ValueError:
                    n_refused += 1
                    continue
                with (
                    contextlib.suppress(ValueError, ArithmeticError),
                    np.errstate(all="ignore"),
                ):
                    margins(finished(model).partial_fit(X.toarray(), Y))
    assert n_refused > 0


@pytest.mark.parametrize(
    "model", [isgd.ISGDRegressor(), isgd.SGD("squared_error", 0.1, momentum=0.5)]
)
def test_a_wide_model_saves_only_the_columns_that_it_has_seen(model, tmp_path):
    X = sparse.csr_array(([1.0, 2, 3], [7, 2**20 - 1, 7], [0, 2, 3]), (2, 2**20))
    model.partial_fit(X, [1, 2]).save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 2**19
    loaded = isgd.load(tmp_path / "model").partial_fit(X, [3, 1])
    assert np.array_equal(loaded.coef_, model.partial_fit(X, [3, 1]).coef_)


@pytest.mark.parametrize(
    "model",
    [
        isgd.FTRL("squared_error", 1, l1=9, fit_intercept=False),
        isgd.SGD("squared_error", 0.1, alpha=1, l1_ratio=1),
    ],
)
def test_zeros_stay_zero_after_a_start_elsewhere(model, tmp_path):
    X = np.tile(np.eye(3), (30, 1))
    model.fit(X, X @ [9, -2, -0.01], coef_init=[0.5] * 3, epochs=9)
    model.save(tmp_path / "model")
    assert not model.coef_.all()
    assert np.array_equal(isgd.load(tmp_path / "model").coef_, model.coef_)
