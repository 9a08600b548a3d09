"""The walk over a loop's syntax tree, and over those of the functions that it calls."""

from __future__ import annotations

import ast
import inspect
import math
import operator
import sys
from collections.abc import Callable, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial, reduce
from operator import attrgetter
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from undertow.bounded import remember
from undertow.frontend.classes import package_of, python_method
from undertow.frontend.loops import arrays, control, draws, formulas, functions, objects, scalars, sequences
from undertow.frontend.loops.context import Context, Frame
from undertow.frontend.loops.liveness import Liveness, in_own_scope
from undertow.frontend.loops.values import (
    BREAK,
    CONTINUE,
    FINISHED,
    NONE,
    ONWARD,
    RESULT,
    RETURN,
    UNBOUND,
    Items,
    Known,
    Method,
    NotTaken,
    Outside,
    Scalar,
    Series,
    Span,
    Tensor,
    Value,
    described,
)
from undertow.frontend.sources import source_of
from undertow.ir import Source, Var
from undertow.primitives import elementwise as e
from undertow.regions.statements import COMPLEX, FLOAT, INT, constant_in

_OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod"},
    **{ast.Pow: "pow", ast.MatMult: "matmul", ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor"},
    **{ast.LShift: "lshift", ast.RShift: "rshift", ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
}
_WORDS: dict[type, str] = {
    **{ast.Try: "a try statement", ast.With: "a with statement", ast.Delete: "del", ast.Match: "a match statement"},
    **{ast.FunctionDef: "a def", ast.Lambda: "a lambda", ast.Dict: "a new dict", ast.Set: "a new set"},
    **{ast.JoinedStr: "an f-string", ast.Yield: "yield", ast.GeneratorExp: "a generator that is passed on"},
    **{ast.Global: "a global statement", ast.Nonlocal: "a nonlocal statement", ast.Starred: "a starred target"},
}
_EXITS = (ast.Break, ast.Continue, ast.Return, ast.Raise)
_FOREVER = 1 << 62
_MAX_CALLS, _MAX_STATEMENTS = 12, 20_000  # calls inside one another, and statements over all passes
_NOT_INLINED = frozenset({"numpy", "scipy", "pandas", "undertow", *sys.stdlib_module_names})


@lru_cache(maxsize=256)
def liveness_of(definition: Any, code: CodeType) -> Liveness:
    return Liveness(definition, code.co_cellvars)


def _function_of(node: ast.AST) -> Any:
    return getattr(operator, _OPERATORS[type(node)])


def _leaves(loop: ast.For | ast.While, kinds: Any) -> bool:
    """Whether such a statement may leave the loop. It may also say so of an inner loop's `break`."""
    return any(isinstance(x, kinds) for statement in loop.body for x in in_own_scope(statement))


def _ends(block: Sequence[ast.stmt]) -> bool:
    return bool(block) and isinstance(block[-1], _EXITS)


def _nothing() -> None:
    pass


class Translator:
    def __init__(self, t: Context) -> None:
        self.t, self.build = t, t.build
        self._statements = 0

    def _visit(self, node: Any) -> Any:
        method = getattr(self, f"_{type(node).__name__}", None)
        if method is None:
            raise NotTaken(_WORDS.get(type(node), f"a statement or expression of the kind {type(node).__name__}"))
        return method(node)

    @contextmanager
    def at(self, node: ast.stmt | ast.expr) -> Any:
        """What is made, and what goes wrong, inside belongs to this node's line, unless that is Undertow's own."""
        outer = self.build.source
        if not isinstance(self.t.frame.function, Known):
            self.build.source = Source(self.t.frame.code.co_filename, node.lineno)
        self._statements += 1
        try:
            if self._statements > _MAX_STATEMENTS:
                raise NotTaken("too much code")
            self.t.begin(node)
            yield
        except NotTaken as error:
            error.source = error.source or self.build.source
            raise
        finally:
            self.build.source = outer

    # Statements

    def _is_live_after(self, statement: ast.stmt) -> Callable[[Any], bool]:
        frame = self.t.frame
        may_leave = any(isinstance(x, ast.Break | ast.Continue) for x in in_own_scope(statement))
        names = frame.liveness.after[statement]
        return partial(self.t.is_live, names | frame.on_exit if may_leave else names)

    def block(self, statements: Sequence[ast.stmt]) -> None:
        t = self.t
        for position, statement in enumerate(statements):
            rest = statements[position + 1 :]
            with self.at(statement):
                if isinstance(statement, ast.If) and rest and (_ends(statement.body) or _ends(statement.orelse)):
                    # What follows goes into the branch that does not leave, and then needs no test of its own.
                    then, otherwise = ([*x, *([] if _ends(x) else rest)] for x in (statement.body, statement.orelse))
                    return self._branch(statement.test, then, otherwise, self._is_live_at_end(rest))
                self._visit(statement)
            if rest and constant_in(t.exit) != ONWARD:
                return self._unless_left(partial(self.block, rest), self._is_live_at_end(rest))
        return None

    def _is_live_at_end(self, block: Sequence[ast.stmt]) -> Callable[[Any], bool]:
        return partial(self.t.is_live, self.t.frame.liveness.after[block[-1]] | self.t.frame.on_exit)

    def _unless_left(self, then: Callable[[], None], is_live: Callable[[Any], bool]) -> None:
        def onward() -> None:
            self.t.exit = ONWARD
            then()

        control.branch(self.t, self.build.apply(e.equal, self.t.exit, ONWARD), onward, _nothing, is_live)

    def _branch(self, test: ast.expr, then: Sequence[ast.stmt], otherwise: Sequence[ast.stmt], is_live: Any) -> None:
        condition = self._test(test)
        if then and isinstance(then[0], ast.Raise):
            self.build.check(self.build.apply(e.invert, condition), "the program raises an exception")
            self.block(otherwise)
        else:
            control.branch(self.t, condition, partial(self.block, then), partial(self.block, otherwise), is_live)

    def _If(self, node: ast.If) -> None:
        self._branch(node.test, node.body, node.orelse, self._is_live_after(node))

    def _Pass(self, node: ast.Pass) -> None:
        pass

    def _Break(self, node: ast.Break) -> None:
        self.t.exit = BREAK

    def _Continue(self, node: ast.Continue) -> None:
        self.t.exit = CONTINUE

    def _Return(self, node: ast.Return) -> None:
        value = NONE if node.value is None else arrays.stored(self.t, self.value(node.value))
        self.t.state[self.t.frame, RESULT] = value
        self.t.exit = RETURN

    def _Raise(self, node: ast.Raise) -> None:
        self.build.check(False, "the program raises an exception")
        self.t.exit = RETURN

    def _Assert(self, node: ast.Assert) -> None:
        is_ours = isinstance(self.t.frame.function, Known)
        if __debug__ or is_ours:
            what = "a function of NumPy's is given an unusual argument" if is_ours else "an assertion fails"
            condition = self._test(node.test)
            if is_ours and (known := constant_in(condition)) is not None and not known:
                raise NotTaken(f"{self.t.frame.code.co_name} of an array of this shape")
            self.build.check(condition, what)

    def _Expr(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Constant):
            self._visit(node.value)

    def _Assign(self, node: ast.Assign) -> None:
        value = self.value(node.value)
        value = arrays.stored(self.t, value) if len(node.targets) > 1 else value
        for target in node.targets:
            self.assign(target, value)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self.assign(node.target, self.value(node.value))

    def assign(self, target: ast.expr, value: Value, scope: dict[str, Value] | None = None) -> None:
        """`scope` is that of a comprehension."""
        t = self.t
        if isinstance(target, ast.Name):
            value = arrays.stored(t, value)
            if isinstance(value, Series) and not value.is_reusable:
                raise NotTaken("an iterator that is kept")
            if scope is None:
                t.state[t.frame, self._name(target.id)] = value
            else:
                scope[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List):
            for part, item in zip(target.elts, sequences.unpacked(t, value, len(target.elts))):
                self.assign(part, item, scope)
        elif isinstance(target, ast.Subscript):
            sequences.store(t, self.value(target.value), self.value(target.slice), value)
        elif isinstance(target, ast.Attribute):
            objects.store_attribute(t, self.value(target.value), self._name(target.attr), value)
        else:
            self._visit(target)

    def _AugAssign(self, node: ast.AugAssign) -> None:
        t, target = self.t, node.target
        put: Callable[[Value], None] = partial(self.assign, target)
        if isinstance(target, ast.Subscript):
            owner, index = self.value(target.value), arrays.stored(t, self.value(target.slice))
            old, put = sequences.item(t, owner, index), partial(sequences.store, t, owner, index)
            if isinstance(old, Tensor) and isinstance(owner, Tensor):  # a view, which is then stored into itself
                put = lambda _: None  # noqa: E731
        elif isinstance(target, ast.Attribute):
            owner, name = self.value(target.value), self._name(target.attr)
            old, put = objects.attribute(t, owner, name, self.call), partial(objects.store_attribute, t, owner, name)
        else:
            old = self._Name(target)
        if not isinstance(old, Scalar) and not arrays.is_array(old):
            raise NotTaken(f"an in-place operator on {described(old)}")
        old = arrays.stored(t, old)
        result = functions.operated(t, _function_of(node.op), old, self.value(node.value))
        put(result if isinstance(old, Scalar) else functions.updated(t, old, result))

    # Loops

    def turns(self, node: ast.For | ast.While, each: Series, turn: Callable[[Var], None]) -> None:
        """A loop without its `else`. `turn` translates the body, for a position."""
        t, frame, build = self.t, self.t.frame, self.build
        may_stop = isinstance(node, ast.While) or _leaves(node, (ast.Break, ast.Return))
        outer, frame.on_exit = frame.on_exit, frame.liveness.at_head[node]
        is_live = partial(t.is_live, frame.on_exit)

        def one(position: Var) -> Var | None:
            t.exit = ONWARD
            turn(position)
            t.exit = (
                build.apply(e.where, build.apply(e.equal, t.exit, CONTINUE), ONWARD, t.exit) if may_stop else ONWARD
            )
            return None if constant_in(t.exit) == ONWARD else build.apply(e.not_equal, t.exit, ONWARD)

        def from_on(position: int) -> None:
            while position < int(constant_in(each.count)):  # type: ignore[arg-type]
                with self._on_path(position):
                    stop = one(build.constant(position))
                position += 1
                if stop is not None:
                    return self._unless_left(partial(from_on, position), is_live)
            return None

        try:
            from_on(0) if each.is_unrolled else control.loop(t, node, each.count, one, is_live)
        finally:
            frame.on_exit = outer

    @contextmanager
    def _on_path(self, step: Any) -> Any:
        outer = self.t.path
        self.t.path = (*outer, step)
        try:
            yield
        finally:
            self.t.path = outer

    def for_turns(self, node: ast.For, each: Series) -> None:
        def turn(position: Var) -> None:
            self.assign(node.target, each.at(position))
            self.block(node.body)

        self.turns(node, each, turn)

    def while_turns(self, node: ast.While, has_tested: bool = False) -> None:
        t = self.t

        def finish() -> None:
            t.exit = FINISHED

        def tested(then: Callable[[], None]) -> None:
            with self.at(node.test):
                control.branch(t, self._test(node.test), then, finish, partial(t.is_live, t.frame.on_exit))

        def turn(_: Var) -> None:
            if not has_tested:
                return tested(partial(self.block, node.body))
            self.block(node.body)
            t.exit = self.build.apply(e.where, self.build.apply(e.equal, t.exit, CONTINUE), ONWARD, t.exit)
            return self._unless_left(partial(tested, _nothing), partial(t.is_live, t.frame.on_exit))

        self.turns(node, Series(self.build.constant(_FOREVER), t.integer), turn)

    def _else(self, node: ast.For | ast.While) -> None:
        t, build, how = self.t, self.build, self.t.exit
        has_returned = build.apply(e.equal, how, RETURN) if _leaves(node, ast.Return) else t.flag(False)
        t.exit = build.apply(e.where, has_returned, RETURN, build.constant(ONWARD))
        if node.orelse:
            is_through = build.apply(
                e.bitwise_or, build.apply(e.equal, how, ONWARD), build.apply(e.equal, how, FINISHED)
            )

            def otherwise() -> None:
                t.exit = ONWARD
                self.block(node.orelse)

            control.branch(t, is_through, otherwise, _nothing, self._is_live_after(node))

    def _For(self, node: ast.For) -> None:
        self.for_turns(node, sequences.series(self.t, self.value(node.iter)))
        self._else(node)

    def _While(self, node: ast.While) -> None:
        self.while_turns(node)
        self._else(node)

    # Comprehensions

    def _comprehend(
        self, node: Any, consume: Callable[[Value], None], first: Series | None = None, depth: int = 0
    ) -> None:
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
                control.branch(
                    t, is_taken, lambda: self._comprehend(node, consume, None, depth + 1), _nothing, lambda _: True
                )
            finally:
                frame.comprehended = outer

        if not each.is_unrolled:
            return control.loop(t, generator, each.count, turn, lambda _: True)
        for position in range(int(constant_in(each.count))):  # type: ignore[arg-type]
            with self._on_path(position):
                turn(self.build.constant(position))
        return None

    def _each(self, argument: ast.expr, consume: Callable[[Value], None]) -> None:
        """Go through the first argument of `sum`, `min` or `max`."""
        if not isinstance(argument, ast.GeneratorExp | ast.ListComp):
            argument = _over(argument)
        self._comprehend(argument, consume)

    def _sum(self, node: ast.Call) -> Value:
        t, key = self.t, (self.t.frame, f"<sum {id(node)}>")
        t.state[key] = t.integer(0) if len(node.args) == 1 else arrays.stored(t, self.value(node.args[1]))

        def add(term: Value) -> None:
            t.state[key] = arrays.stored(t, functions.operated(t, operator.add, t.bound(t.state[key]), term))

        self._each(node.args[0], add)
        return t.bound(t.state.pop(key))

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
            best, is_bound = (best.value, best.is_bound) if hasattr(best, "is_bound") else (t.bound(best), t.flag(True))
            t.state[key] = control.chosen(
                t, is_bound, lambda: functions.extreme_of_two(t, function, best, item), lambda: item
            )

        self._each(node.args[0], offer)
        return t.bound(t.state.pop(key))

    def _ListComp(self, node: ast.ListComp) -> Value:
        t, build, (generator, *others) = self.t, self.build, node.generators
        each = sequences.series(t, self.value(generator.iter))
        known = constant_in(each.count)
        if others or generator.ifs:
            raise NotTaken("a list comprehension with a condition or several loops")
        if known is not None and int(known) <= sequences.MAX_UNROLLED:
            items: list[Value] = []
            self._comprehend(node, lambda x: items.append(arrays.stored(t, x)), Series(each.count, each.at, True))
            return Items(tuple(items), list)
        cells, key = arrays.allocate(t, (each.count,), COMPLEX), (t.frame, f"<count {id(node)}>")
        t.state[key], kinds = t.integer(0), []

        def put(item: Value) -> None:
            x, position = functions.number(item), t.register(key)
            kinds.append((x.dtype, constant_in(x.is_numpy), scalars.is_doubtful(x)))
            build.store(cells.memory, arrays.address(t, replace(cells, dtype=x.dtype), [position]), x.var)
            t.state[key] = t.integer(build.apply(e.add, position, 1))

        self._comprehend(node, put, each)
        del t.state[key]
        dtype, is_numpy, is_doubtful = kinds[-1]
        if is_doubtful or is_numpy is None:
            raise NotTaken("a list of numbers whose type changes")
        return replace(cells, dtype=dtype, is_writable=False, listed=bool(is_numpy))

    # Expressions

    def value(self, node: ast.expr) -> Value:
        return self.t.bound(self._visit(node))

    def _values(self, nodes: Sequence[ast.expr]) -> list[Value]:
        found: list[Value] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                each = sequences.series(self.t, sequences.as_items(self.t, value := self.value(node.value)) or value)
                if (count := constant_in(each.count)) is None or int(count) > sequences.MAX_UNROLLED:
                    raise NotTaken("a starred sequence of any length")
                found += [each.at(self.build.constant(n)) for n in range(int(count))]
            else:
                found.append(self.value(node))
        return found

    def _name(self, name: str) -> str:
        if name.startswith("__") and not name.endswith("__"):
            raise NotTaken(f"the private name {name}")
        return name

    def _Name(self, node: ast.Name) -> Value:
        return self.t.variable(self._name(node.id))

    def _Constant(self, node: ast.Constant) -> Value:
        is_number = isinstance(node.value, int | float | complex)
        return scalars.literal(self.t, node.value) if is_number else Known(node.value)

    def _Tuple(self, node: ast.Tuple | ast.List) -> Value:
        items = tuple(arrays.stored(self.t, x) for x in self._values(node.elts))
        return Items(items, tuple if isinstance(node, ast.Tuple) else list)

    _List = _Tuple

    def _Slice(self, node: ast.Slice) -> Value:
        return Span(*(NONE if x is None else self.value(x) for x in (node.lower, node.upper, node.step)))

    def _Subscript(self, node: ast.Subscript) -> Value:
        return sequences.item(self.t, self.value(node.value), self.value(node.slice))

    def _Attribute(self, node: ast.Attribute) -> Value:
        return objects.attribute(self.t, self.value(node.value), self._name(node.attr), partial(self._call_from, node))

    def _NamedExpr(self, node: ast.NamedExpr) -> Value:
        if self.t.frame.comprehended:
            raise NotTaken("an assignment inside a comprehension")
        self.assign(node.target, value := arrays.stored(self.t, self.value(node.value)))
        return value

    def _BinOp(self, node: ast.BinOp) -> Value:
        return functions.operated(self.t, _function_of(node.op), self.value(node.left), self.value(node.right))

    def _UnaryOp(self, node: ast.UnaryOp) -> Value:
        if isinstance(node.op, ast.Not):
            return self.t.element(self.build.apply(e.invert, self._test(node.operand)), is_numpy=False)
        return functions.operated(self.t, _function_of(node.op), self.value(node.operand))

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
            self.t, self._test(node.test), partial(self.value, node.body), partial(self.value, node.orelse)
        )

    def _Compare(self, node: ast.Compare) -> Value:
        latest = [self.value(node.left)]

        def link(op: ast.cmpop, right: ast.expr) -> Value:
            latest.append(self.value(right))
            return self._compared(op, *latest[-2:])

        return self._shortest([partial(link, *pair) for pair in zip(node.ops, node.comparators)], needs_all=True)

    def _compared(self, op: ast.cmpop, left: Value, right: Value) -> Value:
        t = self.t
        if isinstance(op, ast.Is | ast.IsNot):
            if not any(isinstance(x, Known) and x.thing is None for x in (left, right)):
                raise NotTaken("`is` between objects")
            is_same = all(isinstance(x, Known) and x.thing is None for x in (left, right))
            return scalars.literal(t, is_same == isinstance(op, ast.Is))
        if isinstance(op, ast.In | ast.NotIn):
            if (found := sequences.as_items(t, right)) is None:
                raise NotTaken(f"a search in {described(right)}")
            hits = [functions.truth(t, functions.operated(t, operator.eq, left, x)) for x in found.items]
            is_in = reduce(partial(self.build.apply, e.bitwise_or), hits, t.flag(False))
            return t.element(is_in if isinstance(op, ast.In) else self.build.apply(e.invert, is_in), is_numpy=False)
        return functions.operated(t, _function_of(op), left, right)

    # Calls

    def _Call(self, node: ast.Call) -> Value:
        function = self.value(node.func)
        builtin = function.thing if isinstance(function, Known) and node.args and not node.keywords else None
        if builtin is sum and len(node.args) < 3:
            return self._sum(node)
        if builtin is min or builtin is max:
            return self._extreme(builtin, node)
        arguments, keywords = self._values(node.args), {}
        for keyword in node.keywords:
            value = self.value(keyword.value)
            if keyword.arg is not None:
                keywords[keyword.arg] = value
            elif not (isinstance(value, Known) and value.thing is _NO_KEYWORDS):
                raise NotTaken("a call with **")
        return self._call_from(node, function, arguments, keywords)

    def _call_from(self, node: ast.AST, function: Value, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        with self._on_path(node):
            return self.call(function, arguments, keywords)

    def call(self, function: Value, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        t = self.t
        if isinstance(function, Method):
            return self._call_method(function, arguments, keywords)
        if isinstance(function, Known):
            return self._call_known(function.thing, arguments, keywords)
        thing = t.inputs.things[function.place] if isinstance(function, Outside) else None
        if not isinstance(function, Outside):
            raise NotTaken(f"a call of {described(function)}")
        if type(thing) is MethodType:
            inner, owner = (t.bound(t.inputs.at(function.place, x, attrgetter(x))) for x in ("__func__", "__self__"))
            return self.call(inner, [owner, *arguments], keywords)
        if type(thing) is not FunctionType and python_method(type(thing), "__call__"):
            return self.call(objects.attribute(t, function, "__call__", self.call), arguments, keywords)
        if type(thing) is not FunctionType or package_of(thing.__globals__.get("__name__")) in _NOT_INLINED:
            raise NotTaken(f"a call of {getattr(thing, '__name__', type(thing).__name__)}")
        return self._inline(function, thing, arguments, keywords)

    def _call_method(self, method: Method, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        t, owner, name = self.t, method.owner, method.function
        if not isinstance(name, str):
            return self.call(name, [owner, *arguments], keywords)
        if isinstance(owner, Outside) and name == "append" and len(arguments) == 1 and not keywords:
            sequences.append(t, t.path, owner, arguments[0])
            return NONE
        if sequences.type_of(t, owner) is np.random.Generator and name in draws.METHODS:
            return self._fitted(draws.METHODS[name], name, [t, owner, *arguments], keywords)
        if isinstance(owner, Known) and name == "outer" and len(arguments) == 2 and not keywords:
            first, second = (functions.array(t, x) for x in arguments)
            spread = Items((Known(...), *[NONE] * len(second.shape)))
            return functions.call_ufunc(owner.thing, t, sequences.item(t, first, spread), second)
        if isinstance(owner, Outside | Known) or name not in functions.METHODS:
            raise NotTaken(f"a call of the method {name}")
        found = functions.METHODS[name]
        if type(found) is FunctionType and found.__module__ == functions.__name__:
            return self._fitted(found, name, [t, owner, *arguments], keywords)
        return self._call_known(found, [owner, *arguments], keywords)

    def _call_known(self, function: Any, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        t, name = self.t, getattr(function, "__name__", repr(function))
        if type(function) is FunctionType and function.__module__ == formulas.__name__:
            return self._inline(Known(function), function, arguments, keywords)
        if type(function) is FunctionType and function.__module__.startswith(("undertow.numpy", "undertow.scipy")):
            function = getattr(function, "__wrapped__", function)  # a mirror stands for its original
        if function is math.log and len(arguments) == 2:
            return self._call_known(formulas.logarithm, arguments, keywords)
        if function in formulas.OF_DOUBLES or function in formulas.OF_ARRAYS:
            given = [x if isinstance(x, Known) else functions.operand(t, x) for x in arguments]
            if function in formulas.OF_DOUBLES and any(
                getattr(x, "dtype", None) not in (FLOAT, INT, COMPLEX) for x in given
            ):
                raise NotTaken(f"{name} with options, or not in double precision")
            return self._call_known((formulas.OF_DOUBLES | formulas.OF_ARRAYS)[function], given, keywords)
        found = (
            partial(functions.call_ufunc, function)
            if isinstance(function, np.ufunc)
            else functions.FUNCTIONS.get(function)
        )
        if found is None:
            raise NotTaken(f"a call of {name}")
        return self._fitted(found, name, [t, *arguments], keywords)

    def _fitted(
        self, translation: Callable[..., Value], name: str, arguments: list[Any], keywords: dict[str, Value]
    ) -> Value:
        try:
            _signature_of(translation).bind(*arguments, **keywords)
        except TypeError:
            raise NotTaken(f"a call of {name} with these arguments") from None
        return translation(*arguments, **keywords)

    def _inline(
        self, function: Outside | Known, thing: Any, arguments: list[Value], keywords: dict[str, Value]
    ) -> Value:
        t, code = self.t, thing.__code__
        source = _source_of(thing)
        if isinstance(source, str) or code.co_flags & (
            inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
        ):
            raise NotTaken(f"a call of {code.co_name}, which is a generator or has no source")
        if sum(isinstance(step, ast.AST) for step in t.path) > _MAX_CALLS:
            raise NotTaken(f"a call of {code.co_name} that recurses")
        variables = self._parameters(function, thing, [arrays.stored(t, x) for x in arguments], keywords)
        outer, frame = t.frame, Frame(code, liveness_of(source.definition, code), function)
        t.frame = frame = t.frames.setdefault(
            (t.path, code, getattr(function, "place", None)), frame
        )  # a key of what its loops carry
        try:
            t.state |= {(frame, name): arrays.stored(t, value) for name, value in variables.items()}
            t.exit = ONWARD
            if isinstance(source.definition, ast.Lambda):
                with self.at(source.definition.body):
                    t.state[frame, RESULT] = arrays.stored(t, self.value(source.definition.body))
            else:
                self.block(source.definition.body)
            result = t.state.get((frame, RESULT), NONE)
            for key in [key for key in t.state if type(key) is tuple and key[0] is frame]:
                del t.state[key]
        finally:
            t.frame = outer
        return result

    def _parameters(
        self, function: Outside | Known, thing: Any, arguments: list[Value], keywords: dict[str, Value]
    ) -> dict[str, Value]:
        code, keywords = thing.__code__, dict(keywords)
        count, end = code.co_argcount, code.co_argcount + code.co_kwonlyargcount
        variables = dict(zip(code.co_varnames[:count], arguments))
        for position, name in enumerate(code.co_varnames[:end]):
            if name in variables:
                continue
            if name in keywords and position >= code.co_posonlyargcount:
                variables[name] = keywords.pop(name)
            elif isinstance(function, Outside):
                fetch = (
                    partial(_default, "__defaults__", position - count)
                    if position < count
                    else partial(_default, "__kwdefaults__", name)
                )
                variables[name] = self.t.inputs.at(function.place, ("default", name), fetch)
        extras = list(code.co_varnames[end:])
        if code.co_flags & inspect.CO_VARARGS:
            variables[extras.pop(0)] = Items(tuple(arguments[count:]))
        if code.co_flags & inspect.CO_VARKEYWORDS:
            variables[extras.pop(0)] = Known(_NO_KEYWORDS)
        is_too_many = len(arguments) > count and not code.co_flags & inspect.CO_VARARGS
        if keywords or is_too_many or any(variables.get(name, UNBOUND) is UNBOUND for name in code.co_varnames[:end]):
            raise NotTaken(f"a call of {code.co_name} with these arguments")
        return variables


_NO_KEYWORDS = object()
_signature_of = lru_cache(maxsize=256)(inspect.signature)
_SOURCES: dict[tuple[CodeType, str], Any] = {}


def _source_of(function: Any) -> Any:
    code = function.__code__
    key = code, code.co_filename
    return _SOURCES.get(key) or remember(_SOURCES, key, source_of(code, function.__globals__), 256)


def _default(table: str, key: Any, function: Any) -> Any:
    return getattr(function, table)[key]


@lru_cache(maxsize=256)
def _over(iterable: ast.expr) -> ast.GeneratorExp:
    """`(x for x in iterable)`."""
    name = "<item>"
    return ast.GeneratorExp(
        ast.Name(name, ast.Load()), [ast.comprehension(ast.Name(name, ast.Store()), iterable, [], 0)]
    )
