"""All that the generated cases know of the library's insides."""

from collections import Counter
from contextlib import ExitStack, contextmanager
from enum import EnumType
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

from isgd import _kernels
from isgd.data.design import Design

# The chance of each group of changes to the thresholds.
_AS_IF_LARGE = [
    (
        1.0,
        {"parallel.threads.LEAST_VALUES": 64, "parallel.threads._VALUES_A_COLUMN": 1},
    ),
    (1.0, {"data.used_columns._LEAST_COLUMNS": 1}),
    (0.3, {"solver.policy.prices.Prices.PYTHON": 0.0}),
    (0.3, {"solver.policy.tuning.HESSIAN_LIMIT": 0}),
    (0.5, {"solver.policy.tuning.UNSCREENED": 0, "solver.policy.tuning.NEWCOMERS": 2}),
    (0.4, {"solver.policy.tuning.is_tall": lambda *shape: True}),
    (0.4, {"solver.policy.tuning.descends_alone": lambda *shape: False}),
    (
        0.5,
        {
            "solver.policy.tuning.DUAL_LEAST_COLUMNS": 0,
            "solver.policy.tuning.DUAL_LEAST_READS": 1,
        },
    ),
]


def as_if_large(rng):
    """Send tiny problems along the routes of large ones."""
    stack = ExitStack()
    for chance, changes in _AS_IF_LARGE:
        if chance == 1 or rng.random() < chance:
            for name, value in changes.items():
                stack.enter_context(patch(f"isgd.{name}", value))
    return stack


@contextmanager
def counted_kernels():
    """Count the calls of each kernel's functions and classes, by the kernel's name."""
    import_module("isgd.data.vocabulary")  # before its base class is patched
    stubs = [*Path(_kernels.__file__).parent.glob("*/*.pyi")]
    calls = Counter({stub.stem: 0 for stub in stubs})

    def counted(kernel, function):
        def call(*arguments, **keywords):
            calls[kernel] += 1
            return function(*arguments, **keywords)

        return call

    with ExitStack() as stack:
        for stub in stubs:
            folder = import_module(f"isgd._kernels.{stub.parent.name}")
            module = getattr(folder, kernel := stub.stem)
            source = f"{folder.__name__}.{kernel}"  # the name that its variants share
            for name, member in list(vars(module).items()):
                is_own = getattr(member, "__module__", None) == source
                if is_own and callable(member) and not isinstance(member, EnumType):
                    stack.enter_context(
                        patch.object(module, name, counted(kernel, member))
                    )
        for kernel in ("sweep", "moments"):  # a design binds these on import
            name = f"{kernel}_kernel"
            bound = staticmethod(counted(kernel, getattr(Design, name)))
            stack.enter_context(patch.object(Design, name, bound))
        yield calls
