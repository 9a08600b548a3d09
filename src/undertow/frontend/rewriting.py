"""The pass that puts hooks into a function.

    def step(self, x):                      def step(self, x):
        self.u[0] = f(x) * x                    store(multiply(callee(f)(x), x), attribute(self, "u"), 0)
        for row in self.u:                      for row in iterated(attribute(self, "u")):
            total += row                            total = add_in_place(total, row)

A loop that `plain_loops` can vouch for is kept as it was written, beside the hooked one. Calls are made from the
function's own frame, and each new node has the place of the node that it serves, so tracebacks, warnings, debuggers and
coverage see the user's lines.

The bodies of nested functions and classes are left as they are. So a function made under a transform has the code that
its author wrote, and is rewritten in turn when it is called. The tree that comes in is shared, and is not changed.
"""

from __future__ import annotations

import ast
import inspect
import operator
from collections.abc import Callable
from copy import copy
from types import CodeType
from typing import Any, TypeVar

from undertow.frontend.building import HOOKS, Builder
from undertow.frontend.guards import NeedsHooks
from undertow.frontend.loops.heads import Head
from undertow.frontend.loops.liveness import in_own_scope
from undertow.frontend.loops.values import SOURCE
from undertow.frontend.plain_loops import LoopGuard
from undertow.frontend.sources import Source, quietly

N = TypeVar("N", bound=ast.AST)

OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
}
_UNARY = {ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert}
_COMPARISONS = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_INTROSPECTORS = frozenset({"locals", "vars", "eval", "exec", "dir", "f_locals", "breakpoint"})
_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_COMBINERS = ("enumerate", "zip", "reversed", "product", "combinations", "ndindex", "ndenumerate")
# A call of one of these goes into the region with the comprehension that it is given.
_GATHERERS = ("sum", "min", "max", "array", "asarray", "mean", "prod", "stack")
_UNHEADED = (ast.NamedExpr, ast.Yield, ast.YieldFrom)
_SEQUENCES = (ast.Tuple, ast.List)


def rewritten(source: Source, namespace: dict[str, Any]) -> CodeType:
    code, build = source.code, Builder(source.definition, source.class_name)
    variables = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
    # The hook of a loop has a variable of its own, and leaves out those that are not read again.
    sees_variables = not _INTROSPECTORS.isdisjoint(code.co_names) or code.co_flags & _ASYNCHRONOUS
    rewriter = Rewriter(build, namespace, variables, None if sees_variables else source)
    definition = changed(source.definition, body=rewriter.visit(source.definition.body))
    return build.with_objects(source.compiled(definition))


def rewritten_text(tree: Any, mode: str) -> CodeType:
    """The code for what is given to `eval` or `exec`."""
    build = Builder(tree, None)
    return build.with_objects(quietly(compile, Rewriter(build, {}, set(), None).visit(tree), "<string>", mode, 0, True))


def changed(node: N, **fields: Any) -> N:
    new = copy(node)
    vars(new).update(fields)
    return new


def _is_flat(target: ast.Tuple | ast.List) -> bool:
    return not any(isinstance(part, _SEQUENCES) for part in target.elts)


def _iteration(node: ast.For | ast.comprehension) -> str:
    """The name of the hook for a loop's source."""
    if not isinstance(node.target, _SEQUENCES):
        return "iterated"
    return "iterated_and_unpacked" if _is_flat(node.target) else "iterated_and_nested"


def _is_constant(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return _is_constant(node.left) and _is_constant(node.right)
    return _is_constant(node.operand) if isinstance(node, ast.UnaryOp) else isinstance(node, ast.Constant)


def _called_name(node: ast.Call) -> str | None:
    """That of a function which is called by its name, or by its module's and its own."""
    function = node.func
    is_of_module = isinstance(function, ast.Attribute) and isinstance(function.value, ast.Name)
    return getattr(function, "attr" if is_of_module else "id", None)


class Rewriter:
    def __init__(self, build: Builder, namespace: dict[str, Any], variables: set[str], function: Source | None) -> None:
        self._function, self._depth = function, 0  # that is, in comprehensions
        self.build, self._namespace, self._variables = build, namespace, variables

    def visit(self, node: Any) -> Any:
        if type(node) is list:
            visited = map(self.visit, node)
            return [each for item in visited for each in (item if type(item) is list else [item])]
        if not isinstance(node, ast.AST) or not node._fields:
            return node
        return self._at(node, getattr(self, f"_{type(node).__name__}", self._children))

    def _at(self, node: ast.AST, rewrite: Callable[[Any], Any]) -> Any:
        outer = self.build.place
        self.build.place = node if hasattr(node, "lineno") else outer
        try:
            return rewrite(node)
        finally:
            self.build.place = outer

    def _children(self, node: N, **given: Any) -> N:
        others = {name: self.visit(field) for name, field in ast.iter_fields(node) if name not in given}
        return changed(node, **others, **given)

    def _as_it_is(self, node: N) -> N:
        return node

    _Name = _Constant = _ClassDef = _TypeAlias = _as_it_is

    def _Lambda(self, node: Any) -> Any:
        if getattr(node, "type_params", None):  # the defaults of a generic function have a scope of their own
            return node
        given = node.args
        return changed(
            node, args=changed(given, defaults=self.visit(given.defaults), kw_defaults=self.visit(given.kw_defaults))
        )

    _FunctionDef = _AsyncFunctionDef = _Lambda

    # Expressions

    def _through(self, name: str, node: ast.expr) -> ast.expr:
        return node if _is_constant(node) else self._at(node, lambda _: self.build.call(name, self.visit(node)))

    def _BinOp(self, node: ast.BinOp) -> ast.expr:
        if _is_constant(node):
            return node
        function = getattr(operator, f"__{OPERATORS[type(node.op)]}__")
        return self.build.call(("operator", function), self.visit(node.left), self.visit(node.right))

    def _UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not):
            return changed(node, operand=self._tested(node.operand))
        if _is_constant(node):
            return node
        return self.build.call(("operator", _UNARY[type(node.op)]), self.visit(node.operand))

    def _tested(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth counts."""
        if isinstance(node, ast.BoolOp):
            return changed(node, values=list(map(self._tested, node.values)))
        if isinstance(node, ast.Compare):
            return self._at(node, lambda _: self._Compare(node, is_tested=True))
        return self.visit(node) if isinstance(node, ast.UnaryOp) else self._through("tested", node)

    def _If(self, node: ast.If | ast.While | ast.IfExp | ast.Assert) -> ast.AST:
        return self._children(node, test=self._tested(node.test))

    _IfExp = _Assert = _If

    def _While(self, node: ast.While) -> Any:
        hooked: Any = self._If(node)
        if (head := self._head(node)) is None:
            return self._loop(node, [hooked])
        hooked.test = self.build.node(ast.BoolOp, ast.And(), [head.part("is_open"), hooked.test])
        return self._loop(node, head.around(hooked))

    def _For(self, node: ast.For) -> Any:
        if (head := self._head(node)) is None:
            return self._loop(node, [self._comprehension(node)])
        source = self._at(node.iter, self._combined)
        hooked = self._children(node, iter=head.turns())
        iterated = self.build.constant(HOOKS[_iteration(node), "combined"])
        return self._loop(node, head.around(hooked, iterated, source))

    def _head(self, node: ast.For | ast.While) -> Head | None:
        is_hopeless = any(
            isinstance(x, ast.Yield | ast.YieldFrom | ast.Global | ast.Nonlocal) for x in in_own_scope(node)
        )
        return None if self._function is None or is_hopeless else Head(self.build, self._function, node)

    def _combined(self, node: ast.expr) -> ast.expr:
        """The source of a loop. A call that may be one of `zip` or its kin shows its arguments."""
        if not isinstance(node, ast.Call) or _called_name(node) not in _COMBINERS:
            return self.visit(node)
        call = self.build.call("combined", self.visit(node.func), *map(self._combined, node.args))
        return changed(call, keywords=self.visit(node.keywords))

    def _loop(self, node: ast.For | ast.While, hooked: list[Any]) -> Any:
        """The tests come before the statements that they are for, so one may fail by raising."""
        build, guard = self.build, LoopGuard(self.build, self._namespace, self._variables)
        try:
            guard.loop(node)
        except NeedsHooks:
            return hooked
        if (condition := guard.condition()) is None:
            return node

        def flag(context: ast.expr_context) -> ast.expr:
            return build.node(ast.Name, "<is plain>", context)

        tried, failed = (
            build.node(ast.Assign, [flag(ast.Store())], x) for x in (condition, build.node(ast.Constant, 0))
        )
        handler = build.node(ast.ExceptHandler, build.constant(Exception), None, [failed])
        forget = build.node(ast.Delete, [flag(ast.Del())])
        return [
            build.node(ast.Try, [tried], [handler], [], []),
            build.node(ast.If, flag(ast.Load()), [forget, node], [forget, *hooked]),
        ]

    def _Compare(self, node: ast.Compare, is_tested: bool = False) -> ast.expr:
        build, kind, left, right = self.build, type(node.ops[0]), node.left, node.comparators[0]
        if any(isinstance(op, ast.Is | ast.IsNot) for op in node.ops):
            return self._children(node)
        if len(node.ops) > 1:
            chain = [self._through("link", operand) for operand in (left, *node.comparators)]
            return changed(node, left=chain[0], comparators=chain[1:])
        if kind in _COMPARISONS:
            # `staleness` looks at a test of whether two variables are equal.
            is_watched = kind in (ast.Eq, ast.NotEq) and not (_is_constant(left) or _is_constant(right))
            return build.call((_COMPARISONS[kind], is_tested, is_watched), self.visit(left), self.visit(right))
        found = build.call("is_in", self.visit(left), self.visit(right))
        return found if kind is ast.In else build.node(ast.UnaryOp, ast.Not(), found)

    def _name(self, node: ast.Attribute) -> ast.expr:
        return self.build.node(ast.Constant, self.build.mangled(node.attr))

    def _Attribute(self, node: ast.Attribute) -> ast.expr:
        if isinstance(node.ctx, ast.Store):
            return changed(node, value=self.build.call("attribute_target", self.visit(node.value)))
        if isinstance(node.ctx, ast.Del):
            return self._children(node)
        return self.build.call("attribute", self.visit(node.value), self._name(node))

    def _Subscript(self, node: ast.Subscript) -> ast.expr:
        if isinstance(node.ctx, ast.Store):
            return self._children(node, value=self.build.call("item_target", self.visit(node.value)))
        if isinstance(node.ctx, ast.Del):
            return self._children(node)
        return self.build.call("item", self.visit(node.value), self.visit(node.slice))

    def _headed(self, node: ast.expr, inner: Any, holding: Callable[[Any, bool], ast.expr]) -> ast.expr | None:
        """An expression with a head for its comprehension. `holding` makes it anew around another, hooked or not."""
        first, *others = inner.generators
        if self._function is None or self._depth or any(isinstance(x, _UNHEADED) for x in ast.walk(inner)):
            return None
        given = changed(first, iter=self.build.node(ast.Name, SOURCE, ast.Load()))
        head = Head(self.build, self._function, holding(changed(inner, generators=[given, *others]), False))
        source, self._depth = self._at(first.iter, self._combined), 1
        generators = [
            self._children(first, iter=head.turns(), ifs=list(map(self._tested, first.ifs))),
            *self.visit(others),
        ]
        hooked, self._depth = self._children(inner, generators=generators), 0
        return head.instead_of(holding(hooked, True), self.build.constant(HOOKS[_iteration(first), "combined"]), source)

    def _ListComp(self, node: ast.ListComp) -> ast.expr:
        return self._headed(node, node, lambda inner, _: inner) or self._GeneratorExp(node)

    def _GeneratorExp(self, node: Any) -> ast.expr:
        self._depth += 1
        hooked = self._children(node)
        self._depth -= 1
        return hooked

    _SetComp = _DictComp = _GeneratorExp

    def _Call(self, node: ast.Call) -> ast.expr:
        def holding(inner: ast.expr, is_hooked: bool) -> ast.expr:
            function = self.build.call("callee", self.visit(node.func)) if is_hooked else node.func
            return changed(node, func=function, args=[inner])

        is_gathering = _called_name(node) in _GATHERERS and len(node.args) == 1 and not node.keywords
        is_gathering = is_gathering and isinstance(node.args[0], ast.ListComp | ast.GeneratorExp)
        if is_gathering and (found := self._headed(node, node.args[0], holding)):
            return found
        return self._children(node, func=self.build.call("callee", self.visit(node.func)))

    def _FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        return self._children(node, value=self._through("formatted", node.value))

    def _Starred(self, node: ast.Starred) -> ast.expr:
        if isinstance(node.ctx, ast.Load):
            return changed(node, value=self.build.call("iterated", self.visit(node.value)))
        return self._children(node)

    def _YieldFrom(self, node: ast.YieldFrom) -> ast.expr:
        return changed(node, value=self.build.call("iterated", self.visit(node.value)))

    def _comprehension(self, node: ast.For | ast.comprehension) -> ast.AST:
        if getattr(node, "is_async", False):
            return self._children(node)
        fields = {"ifs": list(map(self._tested, node.ifs))} if isinstance(node, ast.comprehension) else {}
        source = self._at(node.iter, lambda each: self.build.call(_iteration(node), self.visit(each)))
        return self._children(node, iter=source, **fields)

    # Statements

    def _With(self, node: ast.With) -> ast.stmt:
        def entered(item: ast.withitem) -> ast.withitem:
            manager = self._at(item.context_expr, lambda each: self.build.call("managed", self.visit(each)))
            return self._children(item, context_expr=manager)

        return self._children(node, items=list(map(entered, node.items)))

    def _AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        if node.value is None or isinstance(node.target, ast.Name):
            return changed(node, value=self.visit(node.value))
        return self._Assign(self.build.node(ast.Assign, [node.target], node.value))

    def _Assign(self, node: ast.Assign) -> ast.stmt:
        build, target = self.build, node.targets[0]
        if len(node.targets) > 1 and any(isinstance(each, _SEQUENCES) for each in node.targets):
            return self._children(node, value=build.call("current", self.visit(node.value)))
        if len(node.targets) > 1 or isinstance(target, ast.Name):
            return self._children(node)
        if isinstance(target, _SEQUENCES):
            value, is_swap = self.visit(node.value), isinstance(node.value, _SEQUENCES) and _is_flat(target)
            return self._children(node, value=value if is_swap else build.call("unpacked", value))
        assert isinstance(target, ast.Subscript | ast.Attribute)
        value, owner = self.visit(node.value), self.visit(target.value)
        if isinstance(target, ast.Attribute):
            return build.node(ast.Expr, build.call("store_attribute", value, owner, self._name(target)))
        return build.node(ast.Expr, build.call("store", value, owner, self.visit(target.slice)))

    def _AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        build, target = self.build, node.target
        if not isinstance(target, ast.Name):
            return self._children(node)
        function = getattr(operator, f"__i{OPERATORS[type(node.op)]}__")
        new = build.call(("operator", function), self.visit(build.loaded(target)), self.visit(node.value))
        return build.node(ast.Assign, [target], new)

    def _Match(self, node: ast.Match) -> list[ast.stmt]:
        """A class pattern has to be a name, so what stands in for the class is put in a variable."""
        build, assignments = self.build, []

        def pattern(part: Any) -> Any:
            if type(part) is list:
                return list(map(pattern, part))
            if not isinstance(part, ast.pattern):
                return part
            fields = {name: pattern(field) for name, field in ast.iter_fields(part)}
            if isinstance(part, ast.MatchClass):
                name = f"<class {part.lineno}:{part.col_offset}>"
                stand_in = build.call("pattern_class", part.cls)
                assignments.append(build.node(ast.Assign, [build.node(ast.Name, name, ast.Store())], stand_in))
                fields["cls"] = build.node(ast.Name, name, ast.Load())
            return changed(part, **fields)

        cases = [self._children(case, pattern=pattern(case.pattern)) for case in node.cases]
        return [*assignments, self._children(node, cases=cases)]
