"""Every example in the docstrings and the manual runs."""

import doctest
import importlib
import re
import runpy
import tomllib
from pathlib import Path

import pytest

import isgd

ROOT = Path(__file__).parents[1]


def holding(pattern, text):
    return [
        path for path in sorted(ROOT.glob(pattern)) if text in path.read_text("utf-8")
    ]


def name(path):
    return path.relative_to(ROOT).as_posix()


@pytest.fixture(autouse=True)
def _write_to_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("path", holding("src/**/*.py", ">>>"), ids=name)
def test_docstrings(path):
    dotted = ".".join(path.relative_to(ROOT / "src").with_suffix("").parts)
    module = importlib.import_module(dotted.removesuffix(".__init__"))
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    result = doctest.testmod(module, optionflags=flags)
    assert result.attempted > 0
    assert result.failed == 0


@pytest.mark.parametrize(
    "path", holding("*.md", "```python") + holding("docs/*.md", "```python"), ids=name
)
def test_pages(path, capsys):
    """A page's Python blocks run in order and share their names.

    A text block straight after one is what it prints.
    """
    names = {"__name__": "page"}
    pattern = r"```python\n(.*?)```(?:\s*```text\n(.*?)```)?"
    for block, shown in re.findall(pattern, path.read_text("utf-8"), re.DOTALL):
        exec(compile(block, path, "exec"), names)
        printed = capsys.readouterr().out
        if shown:
            assert printed == shown


@pytest.mark.parametrize("path", sorted(ROOT.glob("docs/examples/*.py")), ids=name)
def test_scripts(path, capsys):
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out


def test_the_reference_has_every_public_name():
    text = (ROOT / "docs/reference.md").read_text("utf-8")
    public = {*isgd.__all__, *(f"plot.{name}" for name in isgd.plot.__all__)}
    assert set(re.findall(r":: isgd\.(\S+)", text)) == public


def test_the_version_is_the_projects():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert isgd.__version__ == project["version"]
