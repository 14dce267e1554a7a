"""Pickles and copies hold the plain state, and whatever a user has added."""

import copy
import io
import pickle
import pickletools

import joblib
import numpy as np
import pytest
import sklearn
from released_models import (
    COUNTS,
    DENSE,
    HALF,
    ROWS,
    TaggedRegressor,
    _stages,
    answers,
    negative_error,
)
from sklearn.base import clone
from sklearn.model_selection import KFold

import isgd


def pickled(value):
    return pickle.loads(pickle.dumps(value))


each_way = pytest.mark.parametrize("copied", [pickled, copy.copy, copy.deepcopy])


def names_in(value):
    """Protocol 2 spells out each module and name."""
    steps = pickletools.genops(io.BytesIO(pickle.dumps(value, 2)))
    return {text for step, text, _ in steps if step.name == "GLOBAL"}


def assert_public(value):
    ours = {name for name in names_in(value) if name.startswith("isgd")}
    assert ours <= {f"isgd {name}" for name in isgd.__all__}


@pytest.mark.parametrize("name", ROWS)
def test_each_copy_goes_on_alone_to_the_same_bits(name, tmp_path):
    X, y = ROWS[name]
    for stage, model in _stages(name):
        assert_public(model)
        joblib.dump(model, tmp_path / stage)
        mapped = joblib.load(tmp_path / stage, mmap_mode="r")
        models = [pickled(model), copy.copy(model), copy.deepcopy(model), mapped, model]
        if stage == "untrained":
            assert len({repr(one) for one in models if one is not mapped}) == 1
            continue
        found = []
        for one in models:
            before = answers(one, X)
            if hasattr(one, "partial_fit"):
                one.partial_fit(X[HALF:], y[HALF:])
            found.append(repr((before, answers(one, X))))
        assert len(set(found)) == 1


@pytest.mark.parametrize("name", [name for name in isgd.__all__ if "ISGD" in name])
def test_parameters_newer_than_a_stored_model_get_their_defaults(name, tmp_path):
    kind = getattr(isgd, name)
    model = kind(max_iter=500).fit(DENSE, COUNTS > 1)
    expected = model.get_params()
    for parameter in expected.keys() - {"max_iter", "cv"}:
        delattr(model, parameter)
    model.save(tmp_path / "model")
    old_style = object.__new__(kind)
    old_style.__setstate__({"max_iter": 500})
    assert old_style.get_params() == expected
    for loaded in (isgd.load(tmp_path / "model"), pickled(model)):
        assert loaded.get_params() == expected
        assert np.array_equal(loaded.coef_, model.coef_)
        getattr(loaded, "partial_fit", loaded.fit)(DENSE, COUNTS > 1)


def test_everything_public_has_its_public_name():
    for name in isgd.__all__:
        assert names_in(getattr(isgd, name)) == {f"isgd {name}"}


def test_summaries_and_errors_are_public():
    summary = isgd.ISGDRegressor(inference=True).fit(DENSE, COUNTS).summary()
    assert_public(summary)
    assert pickled(summary) == summary
    with pytest.raises(isgd.NotTrainedError) as caught:
        isgd.SGD("poisson", 0.1).predict(DENSE)
    for error in (caught.value, isgd.InferenceError("a"), isgd.DivergenceError("b")):
        assert_public(error)
        assert repr(pickled(error)) == repr(error)


class Halves(KFold):
    def __init__(self):
        super().__init__(2)


@each_way
def test_unusual_options_are_kept(copied):
    model = isgd.ISGDRegressorCV(
        alphas=3,
        cv=Halves(),
        scoring=negative_error,
        random_state=np.random.default_rng(1),
    ).fit(DENSE, COUNTS)
    other = copied(model)
    assert (type(other.cv), other.scoring) == (Halves, negative_error)
    states = (one.random_state.bit_generator.state for one in (model, other))
    assert next(states) == next(states)
    assert clone(other).fit(DENSE, COUNTS).alpha_ == model.alpha_


@each_way
def test_what_users_add_is_kept(copied):
    model = TaggedRegressor("b")
    model.note_, model._cache = "before any fit", [model]
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(offset="exposure")
    other = copied(model)
    assert (other.tag, other.note_) == ("b", "before any fit")
    assert other._cache[0] is (model if copied is copy.copy else other)
    assert clone(other).get_metadata_routing().fit.requests["offset"] == "exposure"
    model.fit(DENSE, COUNTS).coef_ = [1, 0, 0]
    assert np.array_equal(copied(model).predict(DENSE), model.predict(DENSE))


@each_way
@pytest.mark.parametrize("scale", [1e-98, 1e98])
def test_a_model_of_extreme_columns_is_kept(copied, scale):
    model = isgd.ISGDRegressor(inference=True).fit(DENSE * scale, COUNTS)
    assert np.array_equal(copied(model).coef_, model.coef_)


@pytest.mark.parametrize("model", [isgd.ISGDRegressor(), isgd.FTRL("hinge", 1)])
def test_a_newer_pickle_is_refused(model, monkeypatch):
    monkeypatch.setattr("isgd.saving.models.VERSION", 99)
    with pytest.raises(ValueError, match=r"pickled \w+ has format version 99.*Upgrade"):
        pickled(model)


@pytest.mark.parametrize("letter", "aé語𝛼")
def test_save_takes_the_longest_names(letter, tmp_path):
    path = tmp_path / (letter * (255 // len(letter.encode())))
    isgd.FTRL("hinge", 0.5).save(path)
    assert isgd.load(path).learning_rate == 0.5
