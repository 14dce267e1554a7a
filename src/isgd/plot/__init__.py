"""Pictures of models. Each function draws on `ax`, or on a new figure, and returns it.

They need matplotlib: `pip install "implicit-sgd[plot]"`.
"""

from isgd.plot.effects import coefficients, relativities
from isgd.plot.paths import path
from isgd.plot.training import history, learning_rates

__all__ = ["coefficients", "history", "learning_rates", "path", "relativities"]
