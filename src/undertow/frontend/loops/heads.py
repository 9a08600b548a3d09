"""The statements that rewriting puts at the head of a loop. `turns` shows them."""

from __future__ import annotations

import ast
from typing import Any

from undertow.frontend.building import Builder
from undertow.frontend.loops import turns
from undertow.frontend.loops.liveness import assigned, holds
from undertow.frontend.loops.sites import Site
from undertow.frontend.loops.values import Hot
from undertow.frontend.sources import Source


class Head:
    def __init__(self, build: Builder, function: Source, loop: Hot) -> None:
        self._build, self._loop, self._site = build, loop, Site(function, loop)
        self._name = f"<loop {loop.lineno}:{loop.col_offset}>"

    def turns(self, context: ast.expr_context | None = None) -> ast.expr:
        return self._build.node(ast.Name, self._name, context or ast.Load())

    def part(self, name: str) -> ast.expr:
        return self._build.node(ast.Attribute, self.turns(), name, ast.Load())

    def around(self, hooked: Any, *source: ast.expr) -> list[ast.stmt]:
        """The hooked loop, with its head and with the variable that this needs."""
        node, constant = self._build.node, self._build.constant
        hooked.body = [node(ast.If, self._has_run(self.turns()), self._after_run(), []), *hooked.body]
        begun = node(ast.Call, constant(turns.begin), [constant(self._site), *source], [])
        return [node(ast.Assign, [self.turns(ast.Store())], begun), hooked, node(ast.Delete, [self.turns(ast.Del())])]

    def instead_of(self, hooked: ast.expr, *source: ast.expr) -> ast.expr:
        """For a comprehension, which is run as a region either whole or not at all."""
        node, constant = self._build.node, self._build.constant
        begun = node(ast.Call, constant(turns.begin), [constant(self._site), *source, node(ast.Constant, True)], [])
        has_run = self._has_run(node(ast.NamedExpr, self.turns(ast.Store()), begun))
        return node(ast.IfExp, has_run, node(ast.Call, self.part("result"), [], []), hooked)

    def _has_run(self, is_due: ast.expr) -> ast.expr:
        node = self._build.node
        scopes = [node(ast.Call, self._build.constant(function), [], []) for function in (locals, globals)]
        return node(ast.BoolOp, ast.And(), [is_due, node(ast.Call, self.part("ran"), scopes, [])])

    def _after_run(self) -> list[ast.stmt]:
        node, statements = self._build.node, []
        for name in sorted(assigned(self._loop)):
            key = node(ast.Constant, name)
            value = node(ast.Subscript, self.part("results"), key, ast.Load())
            assignment = node(ast.Assign, [node(ast.Name, name, ast.Store())], value)
            statements.append(
                node(ast.If, node(ast.Compare, key, [ast.In()], [self.part("results")]), [assignment], [])
            )
        if holds(self._loop, ast.Return):
            statements.append(node(ast.If, self.part("has_returned"), [node(ast.Return, self.part("returned"))], []))
        statements.append(node(ast.If, self.part("has_broken"), [node(ast.Break)], []))
        if isinstance(self._loop, ast.For):
            return [*statements, node(ast.Continue)]
        return [*statements, node(ast.If, self.part("is_open"), [node(ast.Pass)], [node(ast.Continue)])]
