"""Tables with categories, and their one-hot designs worked out row by row."""

import numpy as np
import pandas as pd

INTERACTIONS = [("area", "gas"), ("area", "age"), ("age", "power")]


def claims(n_rows=600, seed=0):
    rng = np.random.default_rng(seed)
    area = rng.choice(np.array(["C", "A", "B", None]), n_rows, p=[0.4, 0.3, 0.2, 0.1])
    return pd.DataFrame(
        {
            "age": rng.normal(40, 10, n_rows),
            "area": pd.Categorical(area, ["unused", "C", "A", "B"]),
            "power": rng.integers(0, 4, n_rows).astype(np.float32),
            "gas": rng.choice(["Regular", "Diesel"], n_rows),
            "zone": rng.choice([30, -2, 7], n_rows),
        }
    )


def entries(row, factors, interactions):
    """A row's values by the names of their coefficients."""

    def side(column):
        if column not in factors:
            return column, float(row[column])
        return f"{column}={'<missing>' if pd.isna(row[column]) else row[column]}", 1.0

    found = dict(map(side, row))
    for (left, x), (right, z) in (map(side, pair) for pair in interactions):
        found[f"{left}:{right}"] = x * z
    return found


def one_hot(frame, factors=("area", "gas", "zone"), interactions=INTERACTIONS):
    """A frame with a named column for each number, level and pair that occurs."""
    rows = [entries(row, factors, interactions) for row in frame.to_dict("records")]
    return pd.DataFrame(rows).fillna(0.0)


def dense(table):
    return table.product(np.eye(table.n_columns), np.zeros(table.n_columns))
