"""Why a value is being read, and why an operation is left to NumPy."""

from __future__ import annotations

import contextlib
import os
import sys
from types import FrameType
from typing import Any

import numpy as np

from undertow import settings
from undertow.backends.cpu.arithmetic import is_native
from undertow.backends.cpu.routines import has_routine
from undertow.compiler.complexes import as_complex, as_reals, in_reals
from undertow.inspect.names import public_name
from undertow.ir import Graph, Kind, Node, Source, Var
from undertow.ir.rewrite import copy_node
from undertow.recording import intercepting
from undertow.transforms import trees

_TRANSFORMS, _ENGINE, _NUMPY = (os.path.dirname(module.__file__ or "") + os.sep for module in (trees, settings, np))
_FRONT_END = os.path.join(_ENGINE, "frontend", "")
_NOT_THE_USERS = (_ENGINE, _NUMPY, contextlib.__file__)

# By the method of `Array` that the user called.
_READS = {
    "_general_truth": ("branch", ""),
    "_general_item": ("index", ""),
    "_general_store": ("index", ""),
    "__index__": ("index", ""),
    "__float__": ("number", "float()"),
    "__complex__": ("number", "complex()"),
    "__int__": ("number", "int()"),
    "__array__": ("number", "a conversion to an ndarray"),
    "__repr__": ("number", "printing"),
    "__str__": ("number", "printing"),
    "__format__": ("number", "printing"),
    "item": ("number", ".item()"),
    "tolist": ("number", ".tolist()"),
}
# The methods through which NumPy hands a call over, each with its parameter for what was called.
_DISPATCHERS = {"__array_function__": "function", "_general_ufunc": "ufunc"}


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", None) or type(function).__name__)


def _frames() -> list[FrameType]:
    """The user's innermost frame, and then those that it has called."""
    frames = [sys._getframe(2)]
    while frames[-1].f_code.co_filename.startswith(_NOT_THE_USERS) and frames[-1].f_back is not None:
        frames.append(frames[-1].f_back)
    return frames[::-1]


def user_line() -> Source:
    frame = _frames()[0]
    return Source(frame.f_code.co_filename, frame.f_lineno)


def of_read() -> tuple[str, str] | None:
    """The cause of the read that is under way, and a name. None if it is a transform's, or a tool's."""
    called = _frames()[1:]
    if any(frame.f_code.co_filename == intercepting.__file__ for frame in called):
        return None
    for frame in called:
        name = frame.f_code.co_name
        if frame.f_code.co_filename.startswith(_TRANSFORMS):
            return None
        if name in _READS and not frame.f_code.co_filename.startswith(_FRONT_END):
            return _READS[name]
        if name in _DISPATCHERS:
            return "function", name_of(frame.f_locals.get(_DISPATCHERS[name]))
    # Wrappers have plain names, so the outermost that is also NumPy's or SciPy's says most.
    names = [frame.f_code.co_name for frame in called]
    known = [sys.modules.get(module) for module in ("numpy", "numpy.linalg", "scipy.linalg")]
    return "function", next((name for name in names if any(name in vars(m) for m in known if m)), "a function")


def _has_code(node: Node) -> bool:
    operands = [Var(var.type) for var in node.operands]
    graph = in_reals(Graph.of(operands, (), copy_node(node, operands).results))
    return all(n.primitive in (as_reals, as_complex) or is_native(n) or has_routine(n) for n in graph.nodes)


def of_host_call(node: Node) -> tuple[str, str] | None:
    """Why compiled code too would call NumPy for a node, and a name. None if it would not."""
    name = node.primitive.name
    if name in settings.current.interpret or name.endswith("_in_numpy"):  # see autodiff.unfusing
        return "setting", name
    if node.primitive.kind is Kind.SOURCE or is_native(node) or _has_code(node):
        return None
    odd = [var.dtype for var in node.operands + node.results if var.dtype.char not in "fd?"]
    if not odd or node.primitive.kind is Kind.LIBRARY:
        return "operation", public_name(node)
    return "dtype", f"{public_name(node)} of {max(odd, key=lambda dtype: dtype.kind in 'fc')}"
