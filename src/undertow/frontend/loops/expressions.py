"""The walk over expressions, and over the targets of assignments."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial, reduce
from types import CodeType
from typing import Any

from undertow.frontend.classes import python_method
from undertow.frontend.loops import arrays, control, functions, lists, objects, scalars, sequences
from undertow.frontend.loops.calls import Caller
from undertow.frontend.loops.context import MAX_UNROLLED, Context
from undertow.frontend.loops.values import (
    NONE,
    UNBOUND,
    Closure,
    Fields,
    Items,
    Known,
    Maybe,
    NotTaken,
    Scalar,
    Series,
    Span,
    Value,
    described,
)
from undertow.ir import Var
from undertow.primitives import elementwise as e
from undertow.regions.statements import constant_in

_OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod"},
    **{ast.Pow: "pow", ast.MatMult: "matmul", ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor"},
    **{ast.LShift: "lshift", ast.RShift: "rshift", ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
}
_WORDS: dict[type, str] = {
    **{ast.Delete: "del", ast.Match: "a match statement", ast.Set: "a new set", ast.JoinedStr: "an f-string"},
    **{ast.Yield: "yield", ast.Global: "a global statement", ast.Nonlocal: "a nonlocal statement"},
    **{ast.Starred: "a starred target", ast.ClassDef: "a class statement", ast.Import: "an import"},
}
_TIMES_BITS = 26  # times the length of any list that fits in memory, this cannot overflow
_CONSUMERS = list, tuple, math.prod


def _is_overridden(left: Any, right: Any = None) -> bool:
    """Whether Python would ask the right operand first."""
    return right is not None and right is not left and issubclass(right, left)


def nothing() -> None:
    pass


def private(name: str) -> str:
    """Refuse a name that Python may have mangled."""
    if name.startswith("__") and not name.endswith("__"):
        raise NotTaken(f"the private name {name}")
    return name


@lru_cache(maxsize=256)
def _over(iterable: ast.expr) -> ast.GeneratorExp:
    """`(x for x in iterable)`."""
    name = "<item>"
    return ast.GeneratorExp(
        ast.Name(name, ast.Load()), [ast.comprehension(ast.Name(name, ast.Store()), iterable, [], 0)]
    )


def _parameters_of(code: CodeType) -> set[str]:
    count = code.co_argcount + code.co_kwonlyargcount + (code.co_flags >> 2 & 1) + (code.co_flags >> 3 & 1)
    return set(code.co_varnames[:count])


class Expressions:
    def __init__(self, t: Context, caller: Caller) -> None:
        self.t, self.build, self._caller = t, t.build, caller

    def _visit(self, node: Any) -> Any:
        method = getattr(self, f"_{type(node).__name__}", None)
        if method is None:
            raise NotTaken(_WORDS.get(type(node), f"a statement or expression of the kind {type(node).__name__}"))
        return method(node)

    def value(self, node: ast.expr) -> Value:
        return self.t.given(self._visit(node))

    def or_none(self, node: ast.expr) -> Value:
        return self.t.bound(self._visit(node))

    def assign(self, target: ast.expr, value: Value, scope: dict[str, Value] | None = None) -> None:
        """`scope` is that of a comprehension."""
        t = self.t
        if isinstance(target, ast.Name):
            value = arrays.stored(t, value)
            if isinstance(value, Series) and not value.is_reusable:
                raise NotTaken("an iterator that is kept")
            if scope is None:
                t.state[t.frame, private(target.id)] = value
            else:
                scope[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List):
            for part, item in zip(target.elts, sequences.unpacked(t, t.given(value), len(target.elts))):
                self.assign(part, item, scope)
        elif isinstance(target, ast.Subscript):
            sequences.store(t, self.value(target.value), self.value(target.slice), t.given(value))
        elif isinstance(target, ast.Attribute):
            objects.store_attribute(t, self.value(target.value), private(target.attr), value)
        else:
            self._visit(target)

    def _values(self, nodes: Sequence[ast.expr]) -> list[Value]:
        found: list[Value] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                with self.t.on_path(node.value):
                    found += functions.as_tuple(self.t, self.value(node.value)).items
            else:
                found.append(self.value(node))
        return found

    def _Name(self, node: ast.Name) -> Value:
        return self.t.variable(private(node.id))

    def _Constant(self, node: ast.Constant) -> Value:
        return scalars.constant(self.t, node.value)

    def _Tuple(self, node: ast.Tuple | ast.List) -> Items:
        return Items(tuple(arrays.stored(self.t, x) for x in self._values(node.elts)))

    def _List(self, node: ast.List) -> Value:
        return lists.new(self.t, self.t.new_contents(node), self._Tuple(node).items)

    def _Dict(self, node: ast.Dict) -> Value:
        t, entries = self.t, dict[Any, Value]()
        for key, value in zip(node.keys, node.values):
            if key is None:
                entries |= self._caller.keywords_in(self.value(value))
            else:
                name = t.known(self.value(key), "a key of a dict")
                entries[name] = arrays.stored(t, self.value(value))
        return Fields(tuple(entries.values()), dict, t.new_identity(), tuple(entries))

    def _Slice(self, node: ast.Slice) -> Value:
        return Span(*(NONE if x is None else self.value(x) for x in (node.lower, node.upper, node.step)))

    def _Subscript(self, node: ast.Subscript) -> Value:
        return sequences.item(self.t, self.value(node.value), self.value(node.slice), node)

    def _Attribute(self, node: ast.Attribute) -> Value:
        return objects.attribute(self.t, self.value(node.value), private(node.attr), partial(self._caller.at, node))

    def _NamedExpr(self, node: ast.NamedExpr) -> Value:
        if self.t.frame.comprehended:
            raise NotTaken("an assignment inside a comprehension")
        self.assign(node.target, value := arrays.stored(self.t, self.value(node.value)))
        return value

    def _Lambda(self, node: ast.Lambda | ast.FunctionDef) -> Closure:
        """Of its code only the names and flags are used, so any on its line with the same parameters will do."""
        frame, given, name = self.t.frame, node.args, getattr(node, "name", "<lambda>")
        names = {x.arg for x in ast.iter_child_nodes(given) if isinstance(x, ast.arg)}
        inner = [x for x in frame.code.co_consts if isinstance(x, CodeType) and x.co_firstlineno == node.lineno]
        codes = [x for x in inner if x.co_name == name and _parameters_of(x) == names]
        if frame.comprehended or len({(x.co_varnames, x.co_argcount, x.co_flags) for x in codes}) != 1:
            raise NotTaken("a function that is decorated, or defined inside a comprehension")
        pairs = (
            *zip([*given.posonlyargs, *given.args][::-1], given.defaults[::-1]),
            *zip(given.kwonlyargs, given.kw_defaults),
        )
        defaults = {x.arg: arrays.stored(self.t, self.value(default)) for x, default in pairs if default}
        return Closure(node, codes[0], frame, defaults)

    # Operators

    def operated(self, node: ast.AST, op: ast.AST, *operands: Value) -> Value:
        t, name = self.t, _OPERATORS[type(op)].rstrip("_")
        kinds = [objects.class_of(t, x) for x in operands]
        if kinds[0] and python_method(kinds[0], f"__{name}__") and not _is_overridden(*kinds):
            return self._special(node, kinds[0], f"__{name}__", *operands)
        if kinds[-1] and isinstance(operands[0], Scalar) and python_method(kinds[-1], f"__r{name}__"):
            if any(hasattr(kinds[-1], x) for x in ("__len__", "__array__")):
                self.build.check(self.build.apply(e.invert, operands[0].is_numpy), "NumPy takes an object for an array")
            return self._special(node, kinds[-1], f"__r{name}__", *operands[::-1])
        are_lists = [sequences.is_list(t, x) for x in operands]
        if name == "add" and all(are_lists):
            return sequences.listed(t, node, *operands)
        if name == "mul" and any(are_lists) and any(isinstance(x, Scalar) for x in operands):
            items, times = operands[:: 1 if are_lists[0] else -1]
            return sequences.listed(
                t, node, items, times=scalars.bounded(t, scalars.index_in(t, times), _TIMES_BITS).var
            )
        return functions.operated(t, getattr(operator, _OPERATORS[type(op)]), *operands)

    def _special(self, node: ast.AST, kind: type, name: str, *operands: Value) -> Value:
        result = self._caller.at(node, objects.of_class(self.t, kind, name), list(operands), {})
        if isinstance(result, Known) and result.thing is NotImplemented:
            raise NotTaken("an operator that is not implemented")
        return result

    def _BinOp(self, node: ast.BinOp) -> Value:
        return self.operated(node, node.op, self.value(node.left), self.value(node.right))

    def _UnaryOp(self, node: ast.UnaryOp) -> Value:
        if isinstance(node.op, ast.Not):
            return self.t.element(self.build.apply(e.invert, self._test(node.operand)), is_numpy=False)
        return self.operated(node, node.op, self.value(node.operand))

    def _test(self, node: ast.expr) -> Var:
        if not isinstance(node, ast.BoolOp):
            return functions.truth(self.t, self.value(node))
        t = self.t
        operands = [lambda x=x: t.element(self._test(x), is_numpy=False) for x in node.values]
        return functions.truth(t, self._shortest(operands, isinstance(node.op, ast.And)))

    def _shortest(self, operands: Sequence[Callable[[], Value]], needs_all: bool) -> Value:
        """`and`, or `or`."""
        first = operands[0]()
        if len(operands) == 1:
            return first
        sides: Any = [partial(self._shortest, operands[1:], needs_all), lambda: first]
        return control.chosen(self.t, functions.truth(self.t, first), *sides[:: 1 if needs_all else -1])

    def _BoolOp(self, node: ast.BoolOp) -> Value:
        return self._shortest([partial(self.value, x) for x in node.values], isinstance(node.op, ast.And))

    def _IfExp(self, node: ast.IfExp) -> Value:
        return control.chosen(
            self.t, self._test(node.test), partial(self.or_none, node.body), partial(self.or_none, node.orelse)
        )

    def _Compare(self, node: ast.Compare) -> Value:
        latest = [(self.or_none if isinstance(node.ops[0], ast.Is | ast.IsNot) else self.value)(node.left)]

        def link(op: ast.cmpop, right: ast.expr) -> Value:
            latest.append(self.value(right))
            return self._compared(right, op, *latest[-2:])

        return self._shortest([partial(link, *pair) for pair in zip(node.ops, node.comparators)], needs_all=True)

    def _compared(self, node: ast.AST, op: ast.cmpop, left: Value, right: Value) -> Value:
        t = self.t
        if isinstance(op, ast.Is | ast.IsNot):
            holds = objects.is_same(t, left, right)
        elif isinstance(op, ast.In | ast.NotIn):
            if arrays.is_array(right):
                raise NotTaken(f"a search in {described(right)}")
            with t.on_path(node):
                items = functions.as_tuple(t, right).items
            hits = [functions.truth(t, functions.operated(t, operator.eq, left, x)) for x in items]
            holds = reduce(partial(self.build.apply, e.bitwise_or), hits, t.flag(False))
        else:
            return self.operated(node, op, left, right)
        return t.element(
            holds if isinstance(op, ast.Is | ast.In) else self.build.apply(e.invert, holds), is_numpy=False
        )

    # Comprehensions

    def _comprehend(
        self,
        node: Any,
        consume: Callable[[Value], None],
        first: Series | None = None,
        depth: int = 0,
        is_wanted: Callable[[], Var] | None = None,
    ) -> None:
        """A turn is run only if it `is_wanted` still."""
        t, frame = self.t, self.t.frame
        if depth == len(node.generators):
            return consume(self.value(node.elt))
        generator = node.generators[depth]
        each = first or sequences.series(t, self.value(generator.iter))

        def turn(position: Var) -> None:
            outer, frame.comprehended = frame.comprehended, dict(frame.comprehended)
            try:
                self.assign(generator.target, each.at(position), frame.comprehended)
                is_taken = self._test(ast.BoolOp(ast.And(), generator.ifs)) if generator.ifs else t.flag(True)
                inner = partial(self._comprehend, node, consume, None, depth + 1, is_wanted)
                control.branch(t, is_taken, inner, nothing, lambda _: True)
            finally:
                frame.comprehended = outer

        def wanted_turn(position: Var) -> None:
            assert is_wanted is not None
            control.branch(t, is_wanted(), partial(turn, position), nothing, lambda _: True)

        return control.each_turn(t, generator, each, wanted_turn if is_wanted else turn)

    def _each(self, argument: ast.expr, consume: Callable[[Value], None]) -> None:
        """Go through the first argument of `sum`, `min` or `max`."""
        if not isinstance(argument, ast.GeneratorExp | ast.ListComp):
            argument = _over(argument)
        self._comprehend(argument, consume)

    def _sum(self, node: ast.Call) -> Value:
        t, key = self.t, (self.t.frame, f"<sum {id(node)}>")
        t.state[key] = t.integer(0) if len(node.args) == 1 else arrays.stored(t, self.value(node.args[1]))

        def add(term: Value) -> None:
            t.state[key] = arrays.stored(t, self.operated(node, ast.Add(), t.bound(t.state[key]), term))

        self._each(node.args[0], add)
        return t.bound(t.state.pop(key))

    def _quantified(self, function: Any, argument: ast.expr) -> Value:
        """`any` or `all`. A generator is not run past the item that decides."""
        t, key = self.t, (self.t.frame, f"<so far {id(argument)}>")
        t.state[key] = t.element(t.flag(function is all), is_numpy=False)

        def is_open() -> Var:
            return t.build.apply(e.equal, functions.truth(t, t.state[key]), t.flag(function is all))

        def offer(item: Value) -> None:
            t.state[key] = t.element(functions.truth(t, item), is_numpy=False)

        items = argument if isinstance(argument, ast.GeneratorExp) else _over(argument)
        self._comprehend(items, offer, is_wanted=is_open)
        return t.state.pop(key)

    def _extreme(self, function: Any, node: ast.Call) -> Value:
        t, key = self.t, (self.t.frame, f"<best {id(node)}>")
        if len(node.args) > 1:
            return reduce(partial(functions.extreme_of_two, t, function), self._values(node.args))
        t.state[key] = UNBOUND

        def offer(item: Value) -> None:
            best: Any = t.state[key]
            if best is UNBOUND:
                t.state[key] = item
                return
            best, is_bound = (best.value, best.is_bound) if isinstance(best, Maybe) else (t.bound(best), t.flag(True))
            t.state[key] = control.chosen(
                t, is_bound, lambda: functions.extreme_of_two(t, function, best, item), lambda: item
            )

        self._each(node.args[0], offer)
        return t.bound(t.state.pop(key))

    def _ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> Value:
        t, (generator, *others), contents = self.t, node.generators, self.t.new_contents(node)
        each = sequences.series(t, self.value(generator.iter))
        known, is_simple = constant_in(each.count), not others and not generator.ifs
        if is_simple and known is not None and int(known) <= MAX_UNROLLED:
            items: list[Value] = []
            self._comprehend(node, lambda x: items.append(arrays.stored(t, x)), replace(each, is_unrolled=True))
            return lists.new(t, contents, items)
        contents.is_changed = True
        roster = lists.empty(t, contents, each.count if is_simple else self.build.constant(0))
        self._comprehend(node, partial(lists.append, t, roster, has_room=is_simple), each)
        return roster

    def _GeneratorExp(self, node: ast.GeneratorExp) -> Value:
        raise NotTaken("a generator that is passed on")

    def _Call(self, node: ast.Call) -> Value:
        function = self.value(node.func)
        builtin = function.thing if isinstance(function, Known) and node.args and not node.keywords else None
        if builtin is sum and len(node.args) < 3:
            return self._sum(node)
        if builtin is min or builtin is max:
            return self._extreme(builtin, node)
        if (builtin is any or builtin is all) and len(node.args) == 1:
            return self._quantified(builtin, node.args[0])
        if any(builtin is x for x in _CONSUMERS) and len(node.args) == 1 and isinstance(node.args[0], ast.GeneratorExp):
            return self._caller.at(node, function, [self._ListComp(node.args[0])], {})
        arguments, keywords = self._values(node.args), dict[str, Value]()
        for keyword in node.keywords:
            value = self.value(keyword.value)
            given = self._caller.keywords_in(value) if keyword.arg is None else {keyword.arg: value}
            if not keywords.keys().isdisjoint(given):
                raise NotTaken("a keyword that is given twice")
            keywords |= given
        return self._caller.at(node, function, arguments, keywords)
