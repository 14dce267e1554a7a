"""Every route to the margins gives the same numbers and the same refusals."""

import numpy as np
import pytest
from samples import LAYOUTS, sample
from scipy import sparse
from scipy.special import softmax

import isgd

WITH_FLOAT32_COLUMNS = LAYOUTS | {
    "fortran float32": lambda X: np.asfortranarray(X, np.float32),
    "csc float32": lambda X: sparse.csc_array(X, dtype=np.float32),
}


@pytest.mark.parametrize("n_classes", [2, 3, 11])
@pytest.mark.parametrize("layout", WITH_FLOAT32_COLUMNS)
def test_predictions(layout, n_classes):
    X, stored = sample(rows=200, columns=7)[0], WITH_FLOAT32_COLUMNS[layout]
    model = isgd.ISGDClassifier().fit(X, np.arange(200) % n_classes)
    model.coef_[:, 4] = 0
    margins = X @ model.coef_.T + model.intercept_
    if n_classes == 2:
        margins = np.column_stack([np.zeros(200), margins])
    found = model.predict_proba(stored(X))
    np.testing.assert_allclose(found, softmax(margins, axis=1), rtol=1e-12)
    assert np.array_equal(model.predict(stored(X)), margins.argmax(axis=1))
    X[150, 4] = np.nan
    with pytest.raises(ValueError, match="NaN at row 150, column 4"):
        model.predict(stored(X))


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize(
    ("model", "method"),
    [
        (isgd.SGD("squared_error", 0.1, momentum=0.5, average=True), "fit"),
        (isgd.ImplicitSGD("squared_error", 1, alpha=0.5, l1_ratio=1e-3), "fit"),
        (isgd.FTRL("squared_error", 0.1), "fit"),
        (isgd.ISGDRegressor(alpha=0.1), "fit"),
        (isgd.ISGDRegressor(), "partial_fit"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_few_rows_of_a_wide_model(model, method, layout):
    rng = np.random.default_rng(0)
    values, columns = rng.normal(size=80_000), rng.integers(0, 400_000, 80_000)
    X = sparse.csr_array((values, columns, range(0, 80_001, 40)), (2000, 400_000))
    X.sum_duplicates()
    y, offset = rng.normal(size=(2, 2000))
    found = getattr(model, method)(X, y).predict(layout(X), offset=offset)
    expected = X @ model.coef_ + model.intercept_ + offset
    np.testing.assert_allclose(found, expected, atol=1e-12)
    X.data[X.indptr[1999]] = np.inf
    where = f"row 1999, column {X.indices[X.indptr[1999]]}"
    with pytest.raises(ValueError, match=where):
        model.predict(layout(X))
