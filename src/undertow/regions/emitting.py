"""A region as one function of LLVM's.

    entry(heap, length of a plane, stack, top, cotangents)

A forward region's stack begins empty, and `top` is its end. A backward region begins at `top`. The result is the top
that has been reached, or the complement of the number of a reason. The function holds the GIL, and gives other threads
and signal handlers their turn every few milliseconds.
"""

from __future__ import annotations

from typing import NamedTuple

from undertow.backends.cpu import arithmetic
from undertow.backends.cpu.assembler import Function, Module, Val, Variable, kind_of
from undertow.ir import Node, Var
from undertow.primitives import elementwise as e
from undertow.regions.analysis import memories_of
from undertow.regions.statements import (
    FLOAT,
    INT,
    STACK_IS_FULL,
    Block,
    Check,
    Draw,
    Get,
    If,
    Load,
    Loop,
    Memory,
    Pop,
    Push,
    Put,
    Reason,
    Slot,
    Store,
    blocks_of,
    constant_in,
    walk,
)

ENTRY = "region"

_TURNS_BETWEEN_POLLS = 1 << 15
_ELEMENTS_A_TURN = 4  # as a power of two
# One at a time the C library is as quick as the polynomials for vectors, and gives the bits that `math` does.
_FROM_LIBM = ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "erf", "erfc")
_INTRINSICS = ("exp", "log", "sin", "cos")
_POLL = "poll_signals"


class Emitted(NamedTuple):
    text: str
    reasons: list[Reason]


class _Emitter:
    def __init__(self, f: Function, block: Block, is_careful: bool) -> None:
        self._f, self._is_careful = f, is_careful
        self._heap, self._plane, self._stack, self._end, self._cotangents = f.parameters
        is_backward = any(isinstance(each, Pop) for each in walk(block))
        self.top = Variable(self._end if is_backward else f.constant("i64", 0))
        self._fuel = Variable(f.constant("i64", _TURNS_BETWEEN_POLLS))
        slots = dict.fromkeys(each.slot for each in walk(block) if isinstance(each, Get | Put))
        self._slots: dict[Slot, Variable] = {slot: Variable(f.constant(kind_of(slot.dtype), 0)) for slot in slots}
        self._terms = {each.value for each in walk(block) if isinstance(each, Put) and each.slot.is_sum}
        self._values: dict[Var, Val] = {}
        self.reasons = {STACK_IS_FULL: 0}
        self.groups: dict[object, int] = {}
        self._bases = {memory: self._base_of(memory) for memory in memories_of(block)}

    def _value(self, var: Var) -> Val:
        number = constant_in(var)
        return self._values[var] if number is None else arithmetic.literal(self._f, number)

    def _base_of(self, memory: Memory) -> Val:
        base = self._cotangents if memory.is_adjoint else self._heap
        base = base.at(self._plane * memory.plane) if memory.plane else base
        if memory.displacement is None:
            return base
        return (base.cast("ptrtoint", "i64") + base.at(memory.displacement).load()).cast("inttoptr", "ptr")

    def _cell(self, memory: Memory, index: Var) -> tuple[Val, object]:
        """Its address, and a group that no cell of another group has."""
        group = (memory.is_adjoint, memory.plane) if memory.is_allocated else memory
        return self._bases[memory].at(self._value(index)), group

    def _tag(self, group: object) -> str:
        return f"align 8, !tbaa !{2 * self.groups.setdefault(group, len(self.groups)) + 2}"

    def _load(self, kind: str, address: Val, group: object) -> Val:
        return self._f.emit(kind, 1, f"load {kind}, {address}, {self._tag(group)}")

    def _store(self, value: Val, address: Val, group: object) -> None:
        self._f.line(f"store {value}, {address}, {self._tag(group)}")

    def _rarely(self, condition: Val) -> Val:
        return self._f.call("llvm.expect.i1", "i1", condition, self._f.constant("i1", False))

    def _fail_if(self, condition: Val, reason: Reason) -> None:
        with self._f.when(self._rarely(condition)):
            self._f.ret(~self.reasons.setdefault(reason, len(self.reasons)))

    def _computed(self, node: Node) -> Val:
        f, primitive, operands = self._f, node.primitive, list(map(self._value, node.operands))
        kind, name = operands[-1].kind, primitive.name
        if primitive in (e.scale, e.fade) and not self._is_careful:
            primitive = e.multiply
        if primitive is e.add and node.result in self._terms and node.result.dtype.kind == "f":
            return f.binary("fadd reassoc", *operands)
        if name in _FROM_LIBM:
            return (
                f.intrinsic(name, *operands)
                if name in _INTRINSICS
                else f.call(name + "f" * (kind == "float"), kind, *operands)
            )
        return arithmetic.computed(primitive, operands, node.operands[-1].dtype, node.result.dtype)

    def block(self, block: Block, has_room: bool = False) -> None:
        f = self._f
        for each in block:
            if isinstance(each, Node):
                self._values[each.result] = self._computed(each)
            elif isinstance(each, Get):
                self._values[each.result] = self._slots[each.slot].get()
            elif isinstance(each, Put):
                self._slots[each.slot].set(self._value(each.value))
            elif isinstance(each, Load):
                self._values[each.result] = self._load(kind_of(each.result.dtype), *self._cell(each.memory, each.index))
            elif isinstance(each, Store):
                self._store(self._value(each.value), *self._cell(each.memory, each.index))
            elif isinstance(each, Draw):
                sampler, generator, *parameters = map(self._value, each.operands)
                pointers = sampler.cast("inttoptr", "ptr"), generator.cast("inttoptr", "ptr")
                self._values[each.result] = f.call(pointers[0], kind_of(each.result.dtype), pointers[1], *parameters)
            elif isinstance(each, Check):
                self._fail_if(~self._value(each.condition), each.reason)
            elif isinstance(each, If):
                with f.when(self._value(each.condition)) as otherwise:
                    self.block(each.then)
                    otherwise()
                    self.block(each.otherwise)
            elif isinstance(each, Loop):
                self._loop(each)
            elif isinstance(each, Push):
                self._push(each, has_room)
            else:
                self._pop(each)

    def _push(self, push: Push, has_room: bool) -> None:
        top = self.top.get()
        if not has_room:
            self._fail_if(top + len(push.values) > self._end, STACK_IS_FULL)
        for position, var in enumerate(push.values):
            wide = arithmetic.converted(self._value(var), var.dtype, FLOAT if var.dtype.kind == "f" else INT)
            self._store(wide, self._stack.at(top + position), Push)
        self.top.set(top + len(push.values))

    def _pop(self, pop: Pop) -> None:
        self.top.set(top := self.top.get() - len(pop.results))
        for position, var in enumerate(pop.results):
            wide = FLOAT if var.dtype.kind == "f" else INT
            found = self._load(kind_of(wide), self._stack.at(top + position), Push)
            self._values[var] = arithmetic.converted(found, wide, var.dtype)

    def _spend(self, turns: Val | int) -> None:
        f = self._f
        self._fuel.set(left := self._fuel.get() - turns)
        with f.when(self._rarely(left <= 0)):
            self._fuel.set(_TURNS_BETWEEN_POLLS)
            with f.when(f.call(_POLL, "i1")):
                f.ret(-1)  # the exception counts, and not the reason

    def _loop(self, loop: Loop) -> None:
        f, count = self._f, self._value(loop.count)
        is_innermost = not any(map(blocks_of, loop.body))
        # With no way out of it, a loop over elements can be vectorised.
        is_straight = is_innermost and not loop.is_polled and loop.stop is None
        if is_straight:
            self._spend(count >> _ELEMENTS_A_TURN)
            if pushed := sum(len(each.values) for each in loop.body if isinstance(each, Push)):
                self._fail_if(count * pushed > self._end - self.top.get(), STACK_IS_FULL)
        if loop.stop is None:
            with f.loop(0, count) as counter:
                self._turn(loop, counter, is_straight)
            return
        turns = Variable(f.constant("i64", 0))
        with f.forever() as leave_if:
            leave_if((counter := turns.get()) >= count)
            self._turn(loop, counter, False)
            turns.set(counter + 1)
            leave_if(self._value(loop.stop))
        assert loop.turns is not None
        self._values[loop.turns] = turns.get()

    def _turn(self, loop: Loop, counter: Val, is_straight: bool) -> None:
        self._values[loop.counter] = counter
        self.block(loop.body, is_straight)
        if not is_straight:
            self._spend(1)


def emit(block: Block, is_careful: bool) -> Emitted:
    """Unless it `is_careful`, a cotangent of 0 times an infinite slope is NaN, which is quicker."""
    module = Module()
    with module.function(_POLL, "i1") as f:
        f.call("PyEval_RestoreThread", "void", f.call("PyEval_SaveThread", "ptr"))
        f.ret(f.call("PyErr_CheckSignals", "i32").ne(0))
    with module.function(ENTRY, "i64", "ptr", "i64", "ptr", "i64", "ptr") as f:
        emitter = _Emitter(f, block, is_careful)
        emitter.block(block)
        f.ret(emitter.top.get())
    tags = ['!0 = !{!"cells"}']
    for group in range(len(emitter.groups)):
        kind = 2 * group + 1
        tags += [f'!{kind} = !{{!"group {group}", !0, i64 0}}', f"!{kind + 1} = !{{!{kind}, !{kind}, i64 0}}"]
    return Emitted("\n".join([module.text(), *tags, ""]), list(emitter.reasons))
