"""What the pictures share."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

from isgd.common import checks
from isgd.common.types import Floats


def new_axes(ax: Axes | None, height: float = 4.2) -> Axes:
    return ax or plt.subplots(figsize=(6.4, height), layout="constrained")[1]


def as_text(name: str) -> str:
    """matplotlib reads "$5 to $10" as mathematics, and hides a label such as "_id"."""
    return "\N{ZERO WIDTH SPACE}" * name.startswith("_") + name.replace("$", r"\$")


def common_scale(model: Any, standardize: bool) -> tuple[Floats | float, str]:
    """A factor for each coefficient, and what the products are called."""
    deviations = model._trained().deviations
    if not checks.flag("standardize", standardize) or deviations is None:
        return 1.0, "coefficient"
    return deviations, "coefficient × column's standard deviation"
