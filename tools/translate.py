#!/usr/bin/env python3
"""Translate several kernels to C in one process, since Cython is slow to start."""

import gc
import sys
from argparse import ArgumentParser
from pathlib import Path

import Cython
from Cython.Build.Dependencies import create_dependency_tree
from Cython.Compiler.Main import compile as translate

parser = ArgumentParser(description=__doc__)
parser.add_argument("--sources", nargs="+")
parser.add_argument("--targets", nargs="+", type=Path)
parser.add_argument("--depfile", type=Path, help="lists every file read, for ninja")
parser.add_argument("--checked", action="store_true", help="check bounds")
given = parser.parse_args()

DIRECTIVES = {
    "auto_pickle": False,
    "autotestdict": False,
    "binding": False,
    "boundscheck": given.checked,
    "cdivision": True,
    "language_level": 3,
    "wraparound": False,
}

gc.set_threshold(200_000)  # Cython's trees are large, and hardly any of them is garbage
every_part = set()
for source, target in zip(given.sources, given.targets, strict=True):
    own = create_dependency_tree().all_dependencies(source)
    parts = {Path(name).resolve() for name in (*own, __file__, Cython.__file__)}
    every_part |= parts
    changed = max(part.stat().st_mtime for part in parts)
    if target.exists() and target.stat().st_mtime > changed:
        continue
    result = translate(source, output_file=str(target), compiler_directives=DIRECTIVES)
    if result.num_errors:
        target.unlink(missing_ok=True)
        sys.exit(1)

names = (part.as_posix().replace(" ", r"\ ") for part in sorted(every_part))
rule = f"{given.targets[0].as_posix()}: {' '.join(names)}\n"
given.depfile.write_text(rule, encoding="utf-8")
