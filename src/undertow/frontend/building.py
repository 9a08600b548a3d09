"""Making the nodes that rewritten code adds.

Hooks reach the code as constants, so that it has no variable that the user's lacks, and nothing is put in a module.
Python compiles only literal constants. So each object is compiled as a string, and swapped in afterwards.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable
from copy import copy
from types import CodeType
from typing import Any, TypeVar

import numpy as np

from undertow.frontend.kinds import SECOND_TESTS, Kinds

F = TypeVar("F", bound=Callable[..., Any])
N = TypeVar("N", bound=ast.AST)

# The hooks rewrite the functions that they meet, so the rewriter knows them by name and does not import them. Those for
# an operator are under a tuple of a name and the operator's function.
HOOKS: dict[Hashable, Callable[..., Any]] = {}

_SIGN = object()
_PLACE = ("lineno", "end_lineno", "col_offset", "end_col_offset")


def is_rewritten(code: CodeType) -> bool:
    return bool(code.co_consts) and code.co_consts[-1] is _SIGN


def hook(function: F) -> F:
    HOOKS[function.__name__] = function
    return function


def quick_hook(native: Callable[[F], F]) -> Callable[[F], F]:
    """As `hook`, for the general form of a native one."""

    def enter(general: F) -> F:
        HOOKS[general.__name__] = function = native(general)
        return function

    return enter


class Builder:
    """
    Attributes:
        place: The user's node that new ones take their line and columns from.
        signs: The last constants of the code, by which it is known to be rewritten.
    """

    signs: tuple[object, ...] = (_SIGN,)

    def __init__(self, place: ast.AST, class_name: str | None) -> None:
        self.place = place
        self._prefix = f"_{class_name.lstrip('_')}" if class_name and class_name.strip("_") else ""
        self._objects: dict[str, Any] = {}
        self._methods: dict[int, Any] = {}

    def node(self, kind: type[N], *fields: Any) -> N:
        node = kind(*fields)
        for name in _PLACE:
            setattr(node, name, getattr(self.place, name))
        return node

    def constant(self, thing: Any) -> ast.expr:
        text = f"\0object {id(thing)}"
        self._objects[text] = thing
        return self.node(ast.Constant, text)

    def call(self, name: Hashable, *arguments: ast.expr) -> ast.expr:
        return self.node(ast.Call, self.constant(HOOKS[name]), list(arguments), [])

    def has_type(self, node: ast.expr, kinds: Kinds) -> ast.expr:
        kind = self.node(ast.Call, self.constant(type), [node], [])
        # Debuggers hash code objects, so a constant has to be hashable, as a set's method is and the set is not.
        test = self.node(ast.Call, self.constant(self._methods.setdefault(id(kinds), kinds.__contains__)), [kind], [])
        if id(kinds) not in SECOND_TESTS:
            return test
        is_ndarray = self.node(ast.Compare, kind, [ast.Is()], [self.constant(np.ndarray)])
        second = self.node(ast.Call, self.constant(SECOND_TESTS[id(kinds)]), [node], [])
        return self.node(ast.BoolOp, ast.Or(), [test, self.node(ast.BoolOp, ast.And(), [is_ndarray, second])])

    @staticmethod
    def loaded(target: ast.expr) -> ast.expr:
        """The expression that reads what a target names."""
        new = copy(target)
        vars(new)["ctx"] = ast.Load()
        return new

    def mangled(self, name: str) -> str:
        """The name under which Python looks up an attribute, such as `self.__secret` inside a class."""
        return self._prefix + name if name.startswith("__") and not name.endswith("__") else name

    def with_objects(self, code: CodeType) -> CodeType:
        """The code with the objects in place, and a sign that it is rewritten. Comprehensions are part of it."""

        def swapped(constant: Any) -> Any:
            if isinstance(constant, CodeType) and constant.co_name.endswith(("comp>", "<genexpr>")):
                return self.with_objects(constant)
            return self._objects.get(constant, constant) if type(constant) is str else constant

        return code.replace(co_consts=(*map(swapped, code.co_consts), *self.signs))
