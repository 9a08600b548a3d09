"""The stricter rewriting, for a call that is being watched.

    def loss(self):               def loss(self):
        return f(self.x)              return seen(callee(variable(f, globals(), "f"))(attribute(seen(self), "x")))

Each hook is an *event*: a method of the thread's watcher, which is given the ordinary hook, if any, and its arguments.
Whatever a name, an attribute, an item or a call gives passes through the watcher, which may put something else in its
place. No loop is left plain or compiled.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache
from types import CodeType
from typing import Any

from undertow.frontend import hooks
from undertow.frontend.building import HOOKS, Builder
from undertow.frontend.events import Event
from undertow.frontend.rewriting import OPERATORS, Rewriter, changed
from undertow.frontend.sources import Source

_SEQUENCES = (ast.Tuple, ast.List)
_EVENTS = {
    **{name: name for name in ("callee", "attribute", "store_attribute", "item", "store", "is_in")},
    **dict.fromkeys(("link", "formatted"), "inspected"),
}
_IN_PLACE = frozenset(getattr(operator, f"__i{name}__") for name in OPERATORS.values())
_WATCHED = object()


def is_watched(code: CodeType) -> bool:
    return len(code.co_consts) > 1 and code.co_consts[-2] is _WATCHED


@cache
def _hook(name: Any) -> Callable[..., Any]:
    if name in ("attribute_target", "item_target"):
        load, store = ("item", "store") if name == "item_target" else ("attribute", "store_attribute")
        operators = {key[1]: _hook(key) for key in HOOKS if type(key) is tuple and key[0] == "operator"}
        return hooks.target(_hook(load), _hook(store), operators)
    if type(name) is tuple:
        return Event("operated" if name[0] == "operator" else "inspected", HOOKS[name], name[1] not in _IN_PLACE)
    if name not in HOOKS:
        return Event(name, None, name == "seen")
    return Event(_EVENTS[name], HOOKS[name], name == "item") if name in _EVENTS else HOOKS[name]


class _Builder(Builder):
    signs = (_WATCHED, *Builder.signs)

    def call(self, name: Hashable, *arguments: ast.expr) -> ast.expr:
        return self.node(ast.Call, self.constant(_hook(name)), list(arguments), [])


def rewritten(source: Source, namespace: dict[str, Any]) -> CodeType:
    code = source.code
    build = _Builder(source.definition, source.class_name)
    # From Python 3.12 on, those of comprehensions are among the function's, and a global may have the same name.
    variables = {*code.co_varnames, *code.co_cellvars} - set(map(build.mangled, _only_in_comprehensions(source)))
    rewriter = _WatchedRewriter(build, namespace, variables | set(code.co_freevars), None)
    definition = changed(source.definition, body=rewriter.visit(source.definition.body))
    return build.with_objects(source.compiled(definition))


def _targets(generators: Iterable[ast.AST]) -> list[ast.Name]:
    parts = [part for each in generators if isinstance(each, ast.comprehension) for part in ast.walk(each.target)]
    return [part for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)]


def _only_in_comprehensions(source: Source) -> set[str]:
    """The names that nothing else in the function binds."""
    definition = source.definition
    body = definition.body if isinstance(definition.body, list) else [definition.body]
    nodes = [node for statement in body for node in _in_scope(statement)]
    targets = _targets(nodes)
    stored = {x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store) and x not in targets}
    parameters = {x.arg for x in ast.iter_child_nodes(definition.args) if isinstance(x, ast.arg)}
    return {target.id for target in targets} - stored - parameters


def _in_scope(node: ast.AST) -> Iterator[ast.AST]:
    """A node and those below it, but for the bodies of functions and classes."""
    yield node
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef):
        for child in ast.iter_child_nodes(node):
            yield from _in_scope(child)


def _nesting(target: ast.expr) -> tuple[Any, ...]:
    """The position of each part of a target that is unpacked in turn, with the same for that part."""
    parts: list[Any] = getattr(target, "elts", [])
    star = next((n for n, part in enumerate(parts) if isinstance(part, ast.Starred)), len(parts))
    return tuple((n - len(parts) * (n > star), _nesting(x)) for n, x in enumerate(parts) if isinstance(x, _SEQUENCES))


class _WatchedRewriter(Rewriter):
    def _text(self, thing: Any) -> ast.expr:
        return self.build.node(ast.Constant, thing)

    def _globals(self) -> ast.expr:
        return self.build.node(ast.Call, self.build.constant(globals), [], [])

    def _statement(self, event: str, *arguments: ast.expr) -> ast.stmt:
        return self.build.node(ast.Expr, self.build.call(event, *arguments))

    def _Name(self, node: ast.Name) -> ast.expr:  # type: ignore[override]
        if not isinstance(node.ctx, ast.Load):
            return node
        name = self.build.mangled(node.id)
        if name in self._variables:
            return self.build.call("seen", node)
        return self.build.call("variable", node, self._globals(), self._text(name))

    def _ListComp(self, node: Any) -> Any:
        """Its variables are local in all of it but the first source."""
        outer, first = self._variables, self.visit(node.generators[0].iter)
        self._variables = outer | {self.build.mangled(target.id) for target in _targets(node.generators)}
        generators = [self._at(node.generators[0], lambda each: self._looping(each, first))]
        new = self._children(node, generators=generators + self.visit(node.generators[1:]))
        self._variables = outer
        return new

    _SetComp = _DictComp = _GeneratorExp = _ListComp

    def _Attribute(self, node: ast.Attribute) -> ast.expr:
        if isinstance(node.ctx, ast.Del):
            return changed(node, value=self.build.call("deleted_from", self.visit(node.value), self._name(node)))
        return super()._Attribute(node)

    def _Call(self, node: ast.Call) -> ast.expr:
        return self.build.call("seen", super()._Call(node))

    def _YieldFrom(self, node: ast.YieldFrom) -> ast.expr:
        return changed(node, value=self.build.call("each_seen", self.build.call("iterated", self.visit(node.value))))

    def _Lambda(self, node: Any) -> Any:
        return self.build.call("made", super()._Lambda(node))

    def _FunctionDef(self, node: Any) -> Any:
        decorators = [
            self._at(x, lambda each: self.build.call("callee", self.visit(each))) for x in node.decorator_list
        ]
        return changed(super()._Lambda(node), decorator_list=[*decorators, self.build.constant(_hook("made"))])

    _AsyncFunctionDef = _FunctionDef

    def _looping(self, node: Any, source: ast.expr) -> ast.AST:
        """A loop, or a clause of a comprehension, whose source has been rewritten."""
        if not getattr(node, "is_async", False):
            source = self.build.call("iterated", source)
            if isinstance(node.target, _SEQUENCES):
                source = self.build.call("each_taken_apart", source, self._text(_nesting(node.target)))
        fields = {"ifs": list(map(self._tested, node.ifs))} if isinstance(node, ast.comprehension) else {}
        return self._children(node, iter=source, **fields)

    def _comprehension(self, node: Any) -> ast.AST:
        return self._looping(node, self.visit(node.iter))

    _For = _comprehension

    def _While(self, node: ast.While) -> Any:
        return self._If(node)

    def _Assign(self, node: ast.Assign) -> ast.stmt:
        new: Any = super()._Assign(node)
        for target in node.targets:
            if nesting := _nesting(target):
                new.value = self.build.call("taken_apart", new.value, self._text(nesting))
        return new

    def _With(self, node: ast.With) -> Any:
        is_nested = any(item.optional_vars and _nesting(item.optional_vars) for item in node.items)
        unseen = [self._statement("unseen", self._text("unpacks a nested target of `with`"))] * is_nested
        return [*unseen, super()._With(node)]

    def _Match(self, node: ast.Match) -> list[ast.stmt]:
        """Patterns have no hooks. So all of the subject counts as read, as does each dotted name in them."""
        parts = [part for case in node.cases for part in ast.walk(case.pattern)]
        named = [x.cls if isinstance(x, ast.MatchClass) else x for x in parts]
        reads = [self._statement("matched", self.visit(x)) for x in named if isinstance(x, ast.Name | ast.Attribute)]
        *before, statement = super()._Match(node)
        subject = self.build.call("matched", statement.subject)  # type: ignore[attr-defined]
        return [*reads, *before, changed(statement, subject=subject)]

    def _Import(self, node: ast.Import) -> list[ast.stmt]:
        return [node, *[self._statement("imported", self._globals(), self._text(x.name)) for x in node.names]]

    def _ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        module, names = "." * node.level + (node.module or ""), [self._text(x.name) for x in node.names]
        return [node, self._statement("imported", self._globals(), self._text(module), *names)]
