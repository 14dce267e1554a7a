"""Have one of the solver's methods take every round."""

from contextlib import contextmanager
from unittest.mock import patch

from isgd.solver.policy.choice import Policy


@contextmanager
def forced(name):
    """`name` is a field of `Methods`."""

    class Forced(Policy):
        needs_norms = True

        def choose(self, *state):
            return getattr(self.methods, name)

        opener = choose

        def dual(self, point):
            return self.choose() if self.choose().is_dual else None

        def observe(self, *state):
            pass

    with (
        patch("isgd.solver.fit.Policy", Forced),
        patch("isgd.solver.solver.rows_for_one", return_value=None),
    ):
        yield
