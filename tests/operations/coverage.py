"""Which of NumPy's dispatchable functions work. A function counts only if a row of the table exercises it.

To bring docs/numpy.md up to date: `cd tests && python -m operations.coverage`.
"""

import re
from pathlib import Path

import numpy as np
from numpy.testing.overrides import allows_array_function_override

from operations.table import discover
from undertow.arrays.dispatch import TABLE
from undertow.arrays.ops import UFUNC_OPS

PAGE = Path(__file__).parents[2] / "docs" / "numpy.md"
GENERATED = re.compile(r"(?<=<!-- generated -->\n).*?(?=<!-- end -->)", re.DOTALL)
VERSION = "NumPy " + ".".join(np.__version__.split(".")[:2])

_MODULES = {
    "": np,
    "linalg.": np.linalg,
    "fft.": np.fft,
    "emath.": np.emath,
    "lib.stride_tricks.": np.lib.stride_tricks,
}
_FOR_DATES = {np.busday_count, np.busday_offset, np.is_busday, np.datetime_as_string, np.isnat}
# These dispatch on `like=` alone. NumPy's own test of overriding does not know them by their public objects.
_WITH_LIKE = {np.eye, np.identity, np.tri, np.ones, np.full, np.require, np.fromfunction, np.loadtxt, np.genfromtxt}


def dispatchable():
    """By function, its prefix and name. A function with several names counts once."""
    found = {}
    for prefix, module in _MODULES.items():
        for function in filter(callable, (getattr(module, name) for name in dir(module) if not name.startswith("_"))):
            if isinstance(function, np.ufunc) or function in _WITH_LIKE or allows_array_function_override(function):
                found.setdefault(function, (prefix, function.__name__))
    return {function: name for function, name in found.items() if function not in _FOR_DATES}


def classify():
    """The names of the functions that have an implementation, that NumPy runs, and that no row exercises."""
    covered = {function for entry in discover().values() for function in entry.covers}
    own, delegated, missing = [], [], []
    for function, name in dispatchable().items():
        is_own = function in TABLE.functions or (isinstance(function, np.ufunc) and UFUNC_OPS[function] is not None)
        (missing if function not in covered else own if is_own else delegated).append(name)
    return sorted(own), sorted(delegated), sorted(missing)


def text():
    own, delegated, missing = classify()
    working = len(own) + len(delegated)
    total = working + len(missing)
    lines = [
        f"Of the {total} functions and ufuncs of {VERSION} that dispatch on numeric arrays, {working} "
        f"({working / total:.0%}) are tested against NumPy on `Array`s.",
        "",
        "| How it runs | Module | Functions |",
        "|---|---|---|",
    ]
    for title, names in ("Undertow's own", own), ("NumPy's, at once", delegated), ("Not tested", missing):
        for prefix in _MODULES:
            if members := [f"`{name}`" for module, name in names if module == prefix]:
                lines.append(f"| {title} ({len(members)}) | `{('numpy.' + prefix)[:-1]}` | {' '.join(members)} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(GENERATED.sub(lambda _: text(), PAGE.read_text()))
