"""The examples in docstrings, the README and docs/ run.

A page's `python` and `pycon` blocks run in order, in one namespace. Blocks with `>>>` prompts are doctests, and the
others must finish without an error. A docstring sees its module's names, `np` and `ut`.
"""

import doctest
import importlib
import linecache
import re
from pathlib import Path

import numpy as np
import pytest

import undertow as ut

ROOT = Path(__file__).parents[1]
PACKAGE = Path(ut.__file__).parent
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
BLOCK = re.compile(r"^```(?:python|pycon)\n(.*?)^```$", re.DOTALL | re.MULTILINE)

PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if BLOCK.search(page.read_text("utf-8"))
]
MODULES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(PACKAGE.rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]


def run_doctest(test):
    report = []
    outcome = doctest.DocTestRunner(optionflags=FLAGS, verbose=False).run(test, out=report.append, clear_globs=False)
    assert not outcome.failed, "".join(report)
    return outcome.attempted


@pytest.mark.parametrize("name", MODULES)
def test_docstrings(name):
    module = importlib.import_module(name)
    tests = doctest.DocTestFinder().find(module, globs={"np": np, "ut": ut, **vars(module)})
    assert sum(map(run_doctest, tests)), "The module has examples, but doctest found none of them."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_pages(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        line = text.count("\n", 0, block.start(1))
        if block[1].startswith(">>>"):
            test = doctest.DocTestParser().get_doctest(block[1], {}, page.name, str(page), line)
            test.globs = names
            run_doctest(test)
        else:
            # As a notebook does for a cell, so that the front end finds the source.
            cell, source = f"<{page.name}:{line}>", "\n" * line + block[1]
            monkeypatch.setitem(linecache.cache, cell, (0, None, source.splitlines(keepends=True), cell))
            exec(compile(source, cell, "exec"), names)
