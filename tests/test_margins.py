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
