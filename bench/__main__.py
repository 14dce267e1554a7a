"""Time isgd and its peers in turn, in one process, on the same data, on one thread."""

import argparse
import importlib
import json
import pkgutil
import platform
from importlib.metadata import version
from pathlib import Path

from threadpoolctl import threadpool_limits

from bench import suites
from bench.harness import Options, cpu, printed

SUITES = [
    module.name.replace("_", "-") for module in pkgutil.iter_modules(suites.__path__)
]


def parse_arguments() -> argparse.Namespace:
    """Read the command line."""
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add(
        "suites",
        nargs="*",
        metavar="suite",
        help=f"any of {', '.join(SUITES)}; default: all",
    )
    add(
        "--quick",
        action="store_true",
        help="few and small cases: a check, not a measurement",
    )
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    add(
        "--data",
        type=Path,
        metavar="FOLDER",
        help="real sets, as .npz and .svm.gz files",
    )
    add(
        "--cache",
        type=Path,
        metavar="FOLDER",
        help="keep exact optima and peers' tolerances",
    )
    add(
        "--only",
        action="append",
        default=[],
        metavar="TEXT",
        help="cases whose name holds TEXT",
    )
    add(
        "--alone",
        action="store_true",
        help="run no peer; answer and tables take its time from the cache",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no suite named {', '.join(sorted(unknown))}")
    if arguments.data and not arguments.data.is_dir():
        parser.error(f"--data: {arguments.data} is not a folder")
    return arguments


def main() -> None:
    """Run the suites, print their tables and write the JSON report."""
    given = parse_arguments()
    options = Options(
        given.quick, given.data, given.cache, tuple(given.only), given.alone
    )
    packages = {
        name: version(name) for name in ("implicit-sgd", "numpy", "scikit-learn")
    }
    print(f"CPU: {cpu()}")
    results = {}
    for name in given.suites or SUITES:
        suite = importlib.import_module(f"{suites.__name__}.{name.replace('-', '_')}")
        print(f"\n== {name}: {str(suite.__doc__).splitlines()[0]}")
        # After the import, because only thread pools that are loaded can be limited.
        with threadpool_limits(1):
            results[name] = list(printed(suite.run(options)))
    if given.json:
        report = {
            "cpu": cpu(),
            "platform": platform.platform(),
            "python": platform.python_version(),
            "packages": packages,
            "quick": given.quick,
            "suites": results,
        }
        given.json.write_text(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
