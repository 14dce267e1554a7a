"""What format version 3 added: a narrow stream's held row, fading and sum of scores.

`python tests/version3_models.py` wrote the folder once. Every release must load it.
"""

import numpy as np
from released_models import RELEASED
from version2_models import AMOUNTS, COUNTS, TABLE, TAIL, write

import isgd

FOLDER = RELEASED / "version3"
ROWS = {"log_loss": (TABLE, 1.0 * (AMOUNTS > 2)), "poisson": (TABLE, COUNTS)}


def _trained(name):
    X, y = (part[:-TAIL] for part in ROWS[name])
    weight = np.where(np.arange(len(y)) == 40, 200.0, 1.0)
    return isgd.ISGDRegressor(name, inference=True).partial_fit(X, y, weight)


if __name__ == "__main__":
    write(FOLDER, ROWS, _trained)
