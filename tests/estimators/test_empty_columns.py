"""A fit drops the empty columns of wide sparse rows, which must not show."""

import numpy as np
import pytest
from scipy import sparse

from isgd import ISGDClassifier, ISGDClassifierCV, ISGDRegressor

WIDTH = 5000
rng = np.random.default_rng(0)
USED = np.sort(rng.choice(WIDTH, 12, replace=False))
NARROW = sparse.csr_array(rng.standard_normal((90, 12)) * (rng.random((90, 12)) < 0.4))
WIDE = sparse.csr_array((NARROW.data, USED[NARROW.indices], NARROW.indptr), (90, WIDTH))
Y = np.digitize(NARROW @ np.arange(12.0) + 9 * rng.standard_normal(90), [-4, 4])
FACTORS = rng.uniform(0.5, 2, WIDTH)


def assert_same(wide, narrow):
    np.testing.assert_allclose(wide[..., USED], narrow, atol=1e-12)
    assert not np.delete(wide, USED, axis=-1).any()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (ISGDRegressor, {"l1_ratio": 0.5}),
        (ISGDClassifier, {}),
        (ISGDClassifier, {"loss": "hinge"}),
    ],
)
def test_fit_warm_start_and_stream(kind, options):
    options = options | {"alpha": 0.05, "warm_start": True}
    wide = kind(penalty_factor=FACTORS, **options)
    narrow = kind(penalty_factor=FACTORS[USED], **options)
    for method in ("fit", "fit", "partial_fit"):
        getattr(wide, method)(WIDE, Y)
        getattr(narrow, method)(NARROW, Y)
        assert_same(wide.coef_, narrow.coef_)
        assert wide.n_iter_ == narrow.n_iter_


@pytest.mark.parametrize("scoring", [None, "neg_log_loss"])
def test_paths(scoring):
    options = {"alphas": 4, "cv": 3, "scoring": scoring}
    wide = ISGDClassifierCV(penalty_factor=FACTORS, **options).fit(WIDE, Y)
    narrow = ISGDClassifierCV(penalty_factor=FACTORS[USED], **options).fit(NARROW, Y)
    assert_same(wide.coef_path_, narrow.coef_path_)
    np.testing.assert_allclose(wide.fold_scores_, narrow.fold_scores_)


@pytest.mark.parametrize("value", [np.nan, 1e200])
def test_errors_name_the_original_column(value):
    X = WIDE.copy()
    X.data[7] = value
    with pytest.raises(ValueError, match=rf"column {X.indices[7]}\b"):
        ISGDRegressor().fit(X, Y)


def test_spare_room_after_the_last_row_is_ignored():
    X = WIDE.copy()
    X.indices, X.data = np.append(X.indices, -99_999), np.append(X.data, np.nan)
    assert_same(ISGDRegressor().fit(X, Y).coef_, ISGDRegressor().fit(NARROW, Y).coef_)
