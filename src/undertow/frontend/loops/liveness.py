"""Which variables of a function may still be read, after each statement and at the head of each loop."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

Names = frozenset[str]

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_OTHER_SCOPES = (*_SCOPES, *_COMPREHENSIONS)


def reads(*nodes: ast.AST | None) -> Names:
    """It may name too many, such as the variables of an inner function."""
    found: set[str] = set()
    for node in filter(None, nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            found.add(node.id)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            found |= {node.target.id, *reads(node.value)}
        elif isinstance(node, _COMPREHENSIONS):
            own = {name for each in node.generators for name in assigned(each.target)}
            found |= (reads(*ast.iter_child_nodes(node)) - own) | reads(node.generators[0].iter)
        else:
            found |= reads(*ast.iter_child_nodes(node))
    return frozenset(found)


@lru_cache(maxsize=1024)
def in_own_scope(node: ast.AST) -> tuple[ast.AST, ...]:
    found = [node]
    for each in found:
        found += [x for x in ast.iter_child_nodes(each) if not isinstance(x, _OTHER_SCOPES)]
    return tuple(found)


@lru_cache(maxsize=1024)
def holds(node: ast.AST, *kinds: type) -> bool:
    return any(isinstance(x, kinds) for x in in_own_scope(node))


def assigned(node: ast.AST) -> Names:
    own = in_own_scope(node)
    functions = [x.name for each in own for x in ast.iter_child_nodes(each) if isinstance(x, ast.FunctionDef)]
    return frozenset(functions + [x.id for x in own if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)])


class _Exits(NamedTuple):
    on_break: Names = frozenset()
    on_continue: Names = frozenset()


class Liveness:
    """
    Attributes:
        always: Those that other code can see: globals, and whatever an inner function or a generator captures.
    """

    def __init__(self, definition: Any, shared: Sequence[str]) -> None:
        self.after: dict[ast.stmt, Names] = {}
        self.at_head: dict[ast.stmt, Names] = {}
        self.before_else: dict[ast.stmt, Names] = {}
        nodes = [x for statement in _body(definition) for x in ast.walk(statement)]
        consumed = {x for call in nodes if _consumes(call) for x in call.args[:1]}  # type: ignore[attr-defined]
        captors = [x for x in nodes if isinstance(x, (*_SCOPES, ast.GeneratorExp)) and x not in consumed]
        declared = [name for x in nodes if isinstance(x, ast.Global | ast.Nonlocal) for name in x.names]
        self.always = (reads(*captors) & frozenset(shared)) | frozenset(declared)
        self._block(_body(definition), self.always, self.always, _Exits())

    def _block(self, statements: Sequence[ast.stmt], live: Names, floor: Names, exits: _Exits) -> Names:
        """`floor` is live everywhere in the block, since an exception may leave it at any point."""
        for statement in reversed(statements):
            self.after[statement] = live | floor
            live = self._before(statement, live | floor, floor, exits) | floor
        return live

    def _before(self, node: ast.stmt, live: Names, floor: Names, exits: _Exits) -> Names:
        match node:
            case ast.Break():
                return exits.on_break
            case ast.Continue():
                return exits.on_continue
            case ast.Return() | ast.Raise():
                return reads(node)
            case ast.Assign() | ast.AnnAssign(value=ast.expr()):
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                return live.difference(*map(_certainly_assigned, targets)) | reads(node)
            case ast.FunctionDef(name):
                return live - {name} | reads(node)
            case ast.If(test, body, otherwise):
                return reads(test).union(*(self._block(each, live, floor, exits) for each in (body, otherwise)))
            case ast.For() | ast.While():
                return self._loop(node, live, floor, exits)
        blocks = [
            x for part in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())) for x in _blocks(part)
        ]
        everything = live | reads(node) | exits.on_break | exits.on_continue if blocks else live | reads(node)
        for block in blocks if not isinstance(node, _SCOPES) else ():
            # What a `with` or a `try` encloses can read its own variables only as it would anyway.
            outside = reads(*(x for x in ast.iter_child_nodes(node) if x not in block))
            self._block(block, live | outside, floor | live | outside | exits.on_break | exits.on_continue, exits)
        return everything

    def _loop(self, node: ast.For | ast.While, live: Names, floor: Names, exits: _Exits) -> Names:
        is_for = isinstance(node, ast.For)
        own = reads(node.target if isinstance(node, ast.For) else node.test)
        killed = _certainly_assigned(node.target) if isinstance(node, ast.For) else frozenset()
        self.before_else[node] = self._block(node.orelse, live, floor, exits)
        head = self.before_else[node] | own | self.at_head.get(node, frozenset())
        while not (needed := self._block(node.body, head, floor, _Exits(live, head)) - killed) <= head:
            head |= needed
        self.at_head[node] = head | live
        return head | reads(node.iter) if is_for else head  # type: ignore[union-attr]


def _body(definition: Any) -> list[ast.stmt]:
    return [] if isinstance(definition, ast.Lambda) else definition.body


def _blocks(node: ast.AST) -> list[list[ast.stmt]]:
    return [block for name in ("body", "orelse", "finalbody") if (block := getattr(node, name, None))]


def _consumes(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", None) in ("sum", "min", "max", "any", "all")


def _certainly_assigned(target: ast.expr) -> Names:
    if isinstance(target, ast.Tuple | ast.List):
        return frozenset().union(*map(_certainly_assigned, target.elts))
    return frozenset([target.id] if isinstance(target, ast.Name) else [])


@lru_cache(maxsize=256)
def liveness_of(definition: Any, code: CodeType) -> Liveness:
    return Liveness(definition, code.co_cellvars)
