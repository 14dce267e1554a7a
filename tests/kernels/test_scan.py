"""The sweeps that check or rearrange input."""

import numpy as np
import pytest

from isgd._kernels.common import scan

LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda X: np.asfortranarray(X)[::-1, ::-1],
    "every other": lambda X: X[::2, ::3],
    "broadcast": lambda X: np.broadcast_to(X[0], X.shape),
    "unaligned": lambda X: np.rec.fromarrays([np.ones(X.shape, "u1"), X])["f1"],
    "empty": lambda X: X[:0],
}


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_copy_by_tiles_holds_the_same_values(layout, dtype):
    source = LAYOUTS[layout](np.arange(139 * 71, dtype=dtype).reshape(139, 71))
    target = np.empty(source.shape, dtype)
    scan.copy_by_tiles(source, target)
    np.testing.assert_array_equal(target, source)


@pytest.mark.parametrize("target", [np.empty((3, 2)), np.empty((2, 3), "f4")])
def test_a_copy_by_tiles_refuses_another_shape_or_type(target):
    with pytest.raises(ValueError, match="same shape and type"):
        scan.copy_by_tiles(np.ones((2, 3)), target)
