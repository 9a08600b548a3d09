"""The walk over a loop's statements, and over those of the functions that it calls."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from undertow.frontend.classes import python_method
from undertow.frontend.loops import arrays, control, functions, lists, objects, sequences
from undertow.frontend.loops.calls import Caller
from undertow.frontend.loops.context import Context
from undertow.frontend.loops.expressions import Expressions, nothing, private
from undertow.frontend.loops.liveness import holds
from undertow.frontend.loops.values import (
    BREAK,
    CONTINUE,
    FINISHED,
    NONE,
    ONWARD,
    RESULT,
    RETURN,
    Known,
    NotTaken,
    Scalar,
    Series,
    Tensor,
    Value,
    described,
)
from undertow.ir import Source, Var
from undertow.primitives import elementwise as e
from undertow.regions.statements import ENDLESS, Reason, constant_in

_EXITS = (ast.Break, ast.Continue, ast.Return, ast.Raise)
_IN_PLACE = [f"__i{name}__" for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")]
_MAX_STATEMENTS = 20_000  # over all passes


def _leaves(loop: ast.For | ast.While | ast.Try, *kinds: type) -> bool:
    """Whether such a statement may leave the loop. It may also say so of an inner loop's `break`."""
    return any(holds(statement, *kinds) for statement in loop.body)


def _ends(block: Sequence[ast.stmt]) -> bool:
    return bool(block) and isinstance(block[-1], _EXITS)


class _Cold(Exception):
    """A branch has just been found that cannot be translated."""


class Translator(Expressions):
    def __init__(self, t: Context) -> None:
        super().__init__(t, Caller(t, self._body))
        self._statements = 0

    def _body(self, definition: ast.FunctionDef | ast.Lambda) -> None:
        if isinstance(definition, ast.Lambda):
            with self.at(definition.body):
                self._Return(ast.Return(definition.body))
        else:
            self.block(definition.body)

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
            error.statements.append(node)
            raise
        finally:
            self.build.source = outer

    # Statements

    def _is_live_after(self, statement: ast.stmt) -> Callable[[Any], bool]:
        frame = self.t.frame
        may_leave = holds(statement, ast.Break, ast.Continue)
        names = frame.liveness.after[statement]
        return partial(self.t.is_live, names | frame.on_exit if may_leave else names)

    def block(self, statements: Sequence[ast.stmt]) -> None:
        t = self.t
        for position, statement in enumerate(statements):
            rest = statements[position + 1 :]
            with self.at(statement):
                if isinstance(statement, ast.If) and rest and (_ends(statement.body) or _ends(statement.orelse)):
                    # What follows goes into the branch that does not leave, and then needs no test of its own.
                    return self._branch(statement, rest, self._is_live_at_end(rest))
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

        control.branch(self.t, self.build.apply(e.equal, self.t.exit, ONWARD), onward, nothing, is_live)

    def _branch(self, node: ast.If, rest: Sequence[ast.stmt], is_live: Any) -> None:
        """A side that cannot be translated is *cold*: Python runs any turn that takes it."""
        t, build, condition = self.t, self.build, self._test(node.test)
        sides, before = (node.body, node.orelse), t.state
        points = [(t.path, node, position) for position in range(2)]

        def translate(position: int, may_be_cold: bool = True) -> None:
            goes_on = rest and not _ends(sides[position])
            try:
                self.block([*sides[position], *rest] if goes_on else sides[position])
            except NotTaken as error:
                is_own = not goes_on or any(x is y for x in error.statements for y in sides[position])
                if not (may_be_cold and is_own):
                    raise
                t.cold[points[position]] = error
                raise _Cold from None

        if (known := constant_in(condition)) is not None:
            return translate(0 if known else 1, may_be_cold=False)
        if not any(point in t.cold for point in points):
            try:
                return control.branch(t, condition, partial(translate, 0), partial(translate, 1), is_live)
            except _Cold:
                t.state = before
        is_first_cold = points[0] in t.cold
        error = t.cold[points[not is_first_cold]]
        reason = Reason(f"a turn takes a branch that has {error.what}", error.source)
        build.check(build.apply(e.invert, condition) if is_first_cold else condition, reason)
        return translate(int(is_first_cold), may_be_cold=False)

    def _If(self, node: ast.If) -> None:
        self._branch(node, [], self._is_live_after(node))

    def _Try(self, node: ast.Try) -> None:
        """Whatever would raise fails the run, so the handlers are Python's to run."""
        if node.finalbody and _leaves(node, *_EXITS):
            raise NotTaken("a finally clause")
        self.block([*node.body, *node.orelse, *node.finalbody])

    def _With(self, node: ast.With) -> None:
        call = node.items[0].context_expr
        is_call = len(node.items) == 1 and not node.items[0].optional_vars and isinstance(call, ast.Call)
        if not is_call or getattr(self.value(call.func), "thing", None) is not np.errstate or call.args:  # type: ignore[attr-defined]
            raise NotTaken("a with statement")
        if any(self.t.known(self.value(x.value), "a setting") != "ignore" for x in call.keywords):  # type: ignore[attr-defined]
            raise NotTaken("an errstate that does not ignore")
        self.block(node.body)

    def _FunctionDef(self, node: ast.FunctionDef) -> None:
        if node.decorator_list:
            raise NotTaken("a function that is decorated")
        self.t.state[self.t.frame, private(node.name)] = self._Lambda(node)

    def _Pass(self, node: ast.Pass) -> None:
        pass

    def _Break(self, node: ast.Break) -> None:
        self.t.exit = BREAK

    def _Continue(self, node: ast.Continue) -> None:
        self.t.exit = CONTINUE

    def _Return(self, node: ast.Return) -> None:
        value = NONE if node.value is None else arrays.stored(self.t, self.or_none(node.value))
        self.t.state[self.t.frame, RESULT] = value
        self.t.exit = RETURN

    def _Raise(self, node: ast.Raise) -> None:
        raise NotTaken("a raise statement")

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
        value = self.or_none(node.value)
        value = arrays.stored(self.t, value) if len(node.targets) > 1 else value
        for target in node.targets:
            self.assign(target, value)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self.assign(node.target, self.value(node.value))

    def _AugAssign(self, node: ast.AugAssign) -> None:
        t, target = self.t, node.target
        put: Callable[[Value], None] = partial(self.assign, target)
        if isinstance(target, ast.Subscript):
            owner, index = self.value(target.value), arrays.stored(t, self.value(target.slice))
            old, put = sequences.item(t, owner, index, target), partial(sequences.store, t, owner, index)
            if isinstance(old, Tensor) and isinstance(owner, Tensor):  # a view, which is then stored into itself
                put = lambda _: None  # noqa: E731
        elif isinstance(target, ast.Attribute):
            owner, name = self.value(target.value), private(target.attr)
            old = objects.attribute(t, owner, name, partial(self._caller.at, target))
            put = partial(objects.store_attribute, t, owner, name)
        else:
            old = self._Name(target)
        if sequences.is_list(t, old := t.given(old)) and isinstance(node.op, ast.Add):
            with t.on_path(node):
                lists.extend(t, lists.changed(t, old), sequences.series(t, self.value(node.value)))
            return put(old)
        kind, old = objects.class_of(t, old), arrays.stored(t, old)
        is_rebound = isinstance(old, Scalar) or (
            kind not in (None, list) and not any(python_method(kind, x) for x in _IN_PLACE)
        )
        if not is_rebound and not arrays.is_array(old):
            raise NotTaken(f"an in-place operator on {described(old)}")
        result = self.operated(node, node.op, old, self.value(node.value))
        return put(result if is_rebound else functions.updated(t, old, result))

    # Loops

    def turns(self, node: ast.For | ast.While, each: Series, turn: Callable[[Var], None]) -> None:
        """A loop without its `else`. `turn` translates the body, for a position."""
        t, frame, build = self.t, self.t.frame, self.build
        may_stop = isinstance(node, ast.While) or _leaves(node, ast.Break, ast.Return)
        outer, frame.on_exit = frame.on_exit, frame.liveness.at_head[node]
        is_live = partial(t.is_live, frame.on_exit)

        def one(position: Var) -> Var | None:
            t.exit = ONWARD
            turn(position)
            for check in each.checks:
                check()
            t.exit = (
                build.apply(e.where, build.apply(e.equal, t.exit, CONTINUE), ONWARD, t.exit) if may_stop else ONWARD
            )
            return None if constant_in(t.exit) == ONWARD else build.apply(e.not_equal, t.exit, ONWARD)

        def from_on(position: int) -> None:
            while position < int(constant_in(each.count)):  # type: ignore[arg-type]
                with t.on_path(position):
                    stop = one(build.constant(position))
                position += 1
                if stop is not None:
                    return self._unless_left(partial(from_on, position), is_live)
            return None

        try:
            from_on(0) if each.is_unrolled else control.loop(t, node, each.count, one, is_live)
        finally:
            frame.on_exit = outer

    def for_turns(self, node: ast.For, each: Series) -> None:
        def turn(position: Var) -> None:
            self.assign(node.target, each.at(position))
            self.block(node.body)

        self.turns(node, each, turn)

    def while_turns(self, node: ast.While, each: Series, has_tested: bool = False) -> None:
        t = self.t

        def finish() -> None:
            t.exit = FINISHED

        def tested(then: Callable[[], None]) -> None:
            with self.at(node.test):
                control.branch(t, self._test(node.test), then, finish, partial(t.is_live, t.frame.on_exit))

        def turn(position: Var) -> None:
            each.at(position)
            if not has_tested:
                return tested(partial(self.block, node.body))
            self.block(node.body)
            t.exit = self.build.apply(e.where, self.build.apply(e.equal, t.exit, CONTINUE), ONWARD, t.exit)
            return self._unless_left(partial(tested, nothing), partial(t.is_live, t.frame.on_exit))

        self.turns(node, each, turn)

    def _else(self, node: ast.For | ast.While) -> None:
        t, build, how = self.t, self.build, self.t.exit
        has_returned = build.apply(e.equal, how, RETURN) if _leaves(node, ast.Return) else t.flag(False)
        t.exit = build.apply(e.where, has_returned, RETURN, build.constant(ONWARD))
        if node.orelse:
            is_through = build.apply(
                e.bitwise_or, build.apply(e.equal, how, ONWARD), build.apply(e.equal, how, FINISHED)
            )

            if isinstance(node.orelse[-1], ast.Raise):
                return build.check(build.apply(e.invert, is_through), "the program raises an exception")

            def otherwise() -> None:
                t.exit = ONWARD
                self.block(node.orelse)

            control.branch(t, is_through, otherwise, nothing, self._is_live_after(node))
        return None

    def _For(self, node: ast.For) -> None:
        self.for_turns(node, sequences.series(self.t, self.value(node.iter)))
        self._else(node)

    def _While(self, node: ast.While) -> None:
        self.while_turns(node, Series(self.build.constant(ENDLESS), self.t.integer))
        self._else(node)
