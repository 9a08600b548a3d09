"""The condition under which a whole loop can run as it was written.

A loop that begins with plain values, and makes only plain values from them, cannot meet a differentiated one. So its
tests are made once, before it, and not on every turn. A variable that the loop assigns before it reads needs none.
"""

from __future__ import annotations

import ast

from undertow.frontend.guards import Guard, NeedsHooks
from undertow.frontend.kinds import BUILTINS, PLAIN, SETTERS, UNWATCHED, Kinds
from undertow.recording import loans

_ZIPPERS = (enumerate, zip, reversed)


class LoopGuard(Guard):
    """
    Attributes:
        _stored: The variables that the loop assigns anywhere.
        _assigned: Those that it has certainly assigned, at the statement that is being looked at.
    """

    def loop(self, node: ast.For | ast.While) -> None:
        self._stored = {x.id for x in ast.walk(node) if isinstance(x, ast.Name) and not isinstance(x.ctx, ast.Load)}
        self._assigned: set[str] = set()
        self._statement(node)

    def typed(self, node: ast.expr, kinds: Kinds) -> str:
        if isinstance(node, ast.Name) and node.id in self._stored:
            if kinds is UNWATCHED:
                # The loop may bind it to any ndarray that it can see, so none of those may be on loan.
                self._require_no_loans()
            if node.id in self._assigned:
                return node.id
            kinds = PLAIN
        return super().typed(node, kinds)

    def _require_no_loans(self) -> None:
        build = self._build
        self._tests["", 0] = build.node(
            ast.UnaryOp, ast.Not(), build.node(ast.Call, build.constant(loans.has_any), [], [])
        )

    def _item(self, node: ast.Subscript, kinds: Kinds) -> None:
        if isinstance(node.slice, ast.Constant) and not self._stored & _names(node):
            super()._item(node, kinds)
        else:
            self.value(node.value, PLAIN)
            self.index(node.slice)

    def _block(self, statements: list[ast.stmt]) -> None:
        """What it assigns is not certain afterwards, since it may not run."""
        before = set(self._assigned)
        for statement in statements:
            self._statement(statement)
        self._assigned = before

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Pass() | ast.Break() | ast.Continue():
                pass
            case ast.Assign(targets, value):
                for part in value.elts if isinstance(value, ast.Tuple) else [value]:
                    self.value(part, PLAIN)
                for target in targets:
                    self._target(target)
            case ast.AugAssign(target, _, value):
                self.value(value, PLAIN)
                if not isinstance(target, ast.Subscript):
                    self.typed(self._build.loaded(target), UNWATCHED)
                self._target(target)
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name) as owner, "append"), [value], [])):
                if name in self._stored:
                    raise NeedsHooks
                self.typed(owner, BUILTINS)
                self.value(value, PLAIN)
            case ast.If(test, body, otherwise) | ast.While(test, body, otherwise):
                self._test(test)
                self._block(body)
                self._block(otherwise)
            case ast.For(target, source, body, otherwise):
                self._source(source)
                before = set(self._assigned)
                self._target(target)
                self._block(body)
                self._assigned = before
                self._block(otherwise)
            case _:
                raise NeedsHooks

    def _test(self, node: ast.expr) -> None:
        if isinstance(node, ast.BoolOp):
            for part in node.values:
                self._test(part)
        else:
            self.value(node, PLAIN)

    def _source(self, node: ast.expr) -> None:
        if isinstance(node, ast.Call) and not node.keywords and any(self._known(node.func) is x for x in _ZIPPERS):
            self._is_still(node.func)
            for argument in node.args:
                self._source(argument)
        else:
            self.value(node, PLAIN)

    def _target(self, node: ast.expr) -> None:
        match node:
            case ast.Name(name):
                self._assigned.add(name)
            case ast.Tuple(parts):
                for part in parts:
                    self._target(part)
            case ast.Subscript(base, index):
                self.typed(base, UNWATCHED)
                self.index(index)
            case ast.Attribute(base, name) if not self._stored & _names(base):
                self._require_no_loans()  # as for a variable
                self.typed(base, SETTERS[self._build.mangled(name)])
            case _:
                raise NeedsHooks


def _names(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
