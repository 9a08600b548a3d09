"""The condition under which an expression is made of plain values alone, and gives one.

    a[i] * np.sin(self.k)

is so if `a` and `i` are plain, `np.sin` is still the ufunc, the class of `self` has no property `k`, and `self.k` is
plain. The tests have no side effects, so when one fails the hooked form can run instead. `plain_loops` uses this.
"""

from __future__ import annotations

import ast
import builtins
import cmath
import math
from collections.abc import Collection
from types import ModuleType
from typing import Any

import numpy as np

from undertow.frontend import effects
from undertow.frontend.building import Builder
from undertow.frontend.kinds import ARGUMENTS, CONTAINERS, HOLDERS, PLAIN, Kinds

_UNKNOWN = object()
_VIEWS = ("T", "real", "imag")
_ORDERINGS = (ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE)
_MAKERS = (np.array, np.asarray, np.zeros, np.ones, np.empty, np.full, np.eye, np.arange, np.float64, np.float32)
# On plain values these give plain values, and call nothing back.
_PURE = {
    id(function)
    for function in (
        *(abs, min, max, round, float, int, bool, complex, len, range, str, divmod, pow, *_MAKERS),
        *(x for module in (math, cmath) for name, x in vars(module).items() if callable(x) and name[0] != "_"),
    )
}
# The methods of an ndarray that give plain values, and that mean nothing else to a number or a string.
_METHODS = frozenset(
    name
    for name, member in vars(np.ndarray).items()
    if callable(member) and name[0] != "_" and name not in ("item", "tolist", "view", "setflags", "partition")
)


class NeedsHooks(Exception):
    """The expression has a part that no test can vouch for."""


class Guard:
    """Collects the tests for one or more expressions, in an order in which they can be made."""

    def __init__(self, build: Builder, namespace: dict[str, Any], variables: Collection[str]) -> None:
        self._build, self._namespace, self._variables = build, namespace, variables
        self._tests: dict[tuple[str, int], ast.expr] = {}

    def condition(self) -> ast.expr | None:
        """None if there is nothing to test."""
        tests = list(self._tests.values())
        return self._build.node(ast.BoolOp, ast.And(), tests) if len(tests) > 1 else next(iter(tests), None)

    def value(self, node: ast.expr, kinds: Kinds) -> None:
        """Require that `node` needs no hook, and is made from values of these kinds."""
        match node:
            case ast.Constant():
                pass
            case ast.BinOp(left, _, right):
                self.value(left, PLAIN)
                self.value(right, PLAIN)
            case ast.UnaryOp(_, operand):
                self.value(operand, PLAIN)
            case ast.Compare(left, ops, others) if all(isinstance(op, _ORDERINGS) for op in ops):
                for operand in left, *others:
                    self.value(operand, PLAIN)
            case ast.Attribute(base, name) if name in _VIEWS:
                self.value(base, PLAIN)
            case ast.Subscript(base, index) if not self._is_path(node):
                self.value(base, PLAIN)
                self.index(index)
            case ast.Subscript():
                self._item(node, kinds)
            case ast.Call():
                self._call(node)
            case _:
                self.typed(node, kinds)

    def index(self, node: ast.expr) -> None:
        match node:
            case ast.Tuple(items):
                parts: Any = items
            case ast.Slice(lower, upper, step):
                parts = filter(None, (lower, upper, step))
            case _:
                return self.value(node, PLAIN)
        for part in parts:
            self.index(part)

    def path(self, node: ast.expr) -> str:
        """Require that a name, or a chain of attributes, can be evaluated twice. Returns its text."""
        match node:
            case ast.Name(name):
                return name
            case ast.Attribute(base, name):
                return f"{self.typed(base, HOLDERS[self._build.mangled(name)])}.{name}"
        raise NeedsHooks

    def typed(self, node: ast.expr, kinds: Kinds) -> str:
        text = self.path(node)
        is_implied = kinds is ARGUMENTS and (text, id(PLAIN)) in self._tests
        if not is_implied and (text, id(kinds)) not in self._tests:
            self._tests[text, id(kinds)] = self._build.has_type(node, kinds)
        return text

    def _is_path(self, node: ast.Subscript) -> bool:
        """Whether the subscript is so cheap that, if it is a list's, it may as well be evaluated twice."""
        index = node.slice.operand if isinstance(node.slice, ast.UnaryOp) else node.slice
        return isinstance(index, ast.Name | ast.Constant) and isinstance(node.value, ast.Name | ast.Attribute)

    def _item(self, node: ast.Subscript, kinds: Kinds) -> None:
        build, base = self._build, node.value
        text = f"{self.path(base)}[{ast.dump(node.slice)}]"
        self.index(node.slice)
        if (text, id(kinds)) not in self._tests:
            held = build.node(ast.BoolOp, ast.And(), [build.has_type(base, CONTAINERS), build.has_type(node, kinds)])
            either = [build.has_type(base, PLAIN), held]
            self._tests[text, id(kinds)] = build.node(ast.BoolOp, ast.Or(), either)

    def _call(self, node: ast.Call) -> None:
        count, names = len(node.args), [keyword.arg or "out" for keyword in node.keywords]
        function = self._known(node.func)
        if type(function) is np.ufunc and not names and count == function.nin:
            operands = PLAIN
        elif id(function) in _PURE or type(function) is effects.DISPATCHER:
            operands = ARGUMENTS
            if id(function) not in _PURE and effects.written(function, count, names):
                raise NeedsHooks
        elif function is _UNKNOWN and isinstance(node.func, ast.Attribute) and node.func.attr in _METHODS:
            operands = ARGUMENTS
            if effects.written(getattr(np.ndarray, node.func.attr), count + 1, names):
                raise NeedsHooks
            self.value(node.func.value, PLAIN)
        else:
            raise NeedsHooks
        for argument in *node.args, *(keyword.value for keyword in node.keywords):
            self._argument(argument, operands)
        if function is not _UNKNOWN:
            self._is_still(node.func)

    def _argument(self, node: ast.expr, kinds: Kinds) -> None:
        if isinstance(node, ast.Tuple | ast.List):
            for item in node.elts:
                self._argument(item, kinds)
        else:
            self.value(node, kinds)

    def _known(self, node: ast.expr) -> Any:
        """What a global, or an attribute of a module, is now."""
        if isinstance(node, ast.Name) and node.id not in self._variables:
            return self._namespace.get(node.id, vars(builtins).get(node.id, _UNKNOWN))
        if isinstance(node, ast.Attribute) and type(module := self._known(node.value)) is ModuleType:
            return vars(module).get(node.attr, _UNKNOWN)
        return _UNKNOWN

    def _is_still(self, node: ast.expr) -> None:
        build, thing = self._build, self._known(node)
        self._tests.setdefault(
            (ast.unparse(node), id(thing)), build.node(ast.Compare, node, [ast.Is()], [build.constant(thing)])
        )
