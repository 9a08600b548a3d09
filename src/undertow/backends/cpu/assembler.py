"""A small way to write LLVM's text form: typed values with operators, and structured control flow.

llvmlite's own builder takes several times as long, and this runs on the user's thread.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from undertow.ir import DType

Operand: TypeAlias = "Val | float"

FLOATS = ("float", "double")
_BYTES = {"i1": 1, "i8": 1, "i16": 2, "i32": 4, "i64": 8, "float": 4, "double": 8, "ptr": 8}
_MANGLED = {"float": "f32", "double": "f64", "ptr": "p0"}


def kind_of(dtype: DType) -> str:
    """LLVM's type for an element in a register."""
    return "i1" if dtype.kind == "b" else FLOATS[dtype.itemsize // 8] if dtype.kind == "f" else f"i{8 * dtype.itemsize}"


def _type(kind: str, lanes: int) -> str:
    return kind if lanes == 1 else f"<{lanes} x {kind}>"


def _literal(kind: str, number: Any) -> str:
    if kind in FLOATS:
        exact = struct.unpack("f", struct.pack("f", number))[0] if kind == "float" else number
        return "0x" + struct.pack(">d", exact).hex()
    if kind == "ptr":
        return "null"
    half = 1 << (int(kind[1:]) - 1)
    return str(bool(number)).lower() if kind == "i1" else str((int(number) + half) % (2 * half) - half)


def _arithmetic(integer: str, floating: str = "", reflected: bool = False) -> Callable[[Val, Operand], Val]:
    def operator(self: Val, other: Operand) -> Val:
        operands = (other, self) if reflected else (self, other)
        return self.function.binary(floating if self.kind in FLOATS else integer, *operands)

    return operator


def _comparison(integer: str, floating: str) -> Callable[[Val, Operand], Val]:
    return lambda self, other: self.function.compare(floating if self.kind in FLOATS else integer, self, other)


class Val:
    """A scalar or a vector. Operators take integers as signed, and spread a scalar or a number to match."""

    __slots__ = ("function", "kind", "lanes", "name")
    __array_ufunc__ = None

    def __init__(self, function: Function, kind: str, lanes: int, name: str) -> None:
        self.function = function
        self.kind = kind
        self.lanes = lanes
        self.name = name

    @property
    def type(self) -> str:
        return _type(self.kind, self.lanes)

    @property
    def mangled(self) -> str:
        return (f"v{self.lanes}" if self.lanes > 1 else "") + _MANGLED.get(self.kind, self.kind)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    __add__, __radd__ = _arithmetic("add", "fadd"), _arithmetic("add", "fadd", reflected=True)
    __sub__, __rsub__ = _arithmetic("sub", "fsub"), _arithmetic("sub", "fsub", reflected=True)
    __mul__, __rmul__ = _arithmetic("mul", "fmul"), _arithmetic("mul", "fmul", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("", "fdiv"), _arithmetic("", "fdiv", reflected=True)
    __floordiv__, __mod__ = _arithmetic("sdiv"), _arithmetic("srem", "frem")  # both round towards zero
    __and__, __or__, __xor__ = _arithmetic("and"), _arithmetic("or"), _arithmetic("xor")
    __lshift__, __rshift__ = _arithmetic("shl"), _arithmetic("ashr")
    __lt__, __le__ = _comparison("slt", "olt"), _comparison("sle", "ole")
    __gt__, __ge__ = _comparison("sgt", "ogt"), _comparison("sge", "oge")
    eq, ne = _comparison("eq", "oeq"), _comparison("ne", "une")

    def __neg__(self) -> Val:
        return self.function.emit(self.kind, self.lanes, f"fneg {self}") if self.kind in FLOATS else 0 - self

    def __invert__(self) -> Val:
        return self ^ -1

    def __bool__(self) -> bool:
        raise TypeError("A value in generated code is not known yet; use `select` or `when`.")

    def cast(self, instruction: str, kind: str) -> Val:
        return self.function.emit(kind, self.lanes, f"{instruction} {self} to {_type(kind, self.lanes)}")

    def spread(self, lanes: int) -> Val:
        if self.lanes == lanes:
            return self
        one = self.function.emit(self.kind, 1, f"insertelement <1 x {self.kind}> poison, {self}, i64 0")
        indices = f"<{lanes} x i32> zeroinitializer"
        return self.function.emit(
            self.kind, lanes, f"shufflevector <1 x {self.kind}> {one.name}, <1 x {self.kind}> poison, {indices}"
        )

    def lane(self, index: int) -> Val:
        return self if self.lanes == 1 else self.function.emit(self.kind, 1, f"extractelement {self}, i64 {index}")

    def shuffled(self, indices: Sequence[int], other: Val | None = None) -> Val:
        """The chosen lanes of this vector followed by `other`."""
        if len(indices) == 1:
            return self.lane(indices[0])
        chosen = self.function.vector("i32", indices)
        return self.function.emit(
            self.kind, len(indices), f"shufflevector {self}, {self if other is None else other}, {chosen}"
        )

    # For pointers

    def at(self, index: Operand, kind: str = "i64") -> Val:
        """The address `index` elements further on. A vector of indices gives a vector of addresses."""
        if not isinstance(index, Val) and index == 0:
            return self
        index = index if isinstance(index, Val) else self.function.constant("i64", index)
        return self.function.emit("ptr", max(index.lanes, self.lanes), f"getelementptr {kind}, {self}, {index}")

    def load(self, kind: str = "i64", lanes: int = 1, mask: Val | None = None) -> Val:
        """Lanes that `mask` leaves out are not read, and come out as zero."""
        f, align = self.function, _BYTES[kind]
        if mask is None and self.lanes == 1:
            return f.emit(kind, lanes, f"load {_type(kind, lanes)}, {self}, align {align}")
        zero, name = f.constant(kind, 0, lanes), "load" if self.lanes == 1 else "gather"
        mask = f.constant("i1", True, lanes) if mask is None else mask
        return f.call(
            f"llvm.masked.{name}.{zero.mangled}.{self.mangled}",
            kind,
            self,
            f.constant("i32", align),
            mask,
            zero,
            lanes=lanes,
        )

    def store(self, value: Operand, mask: Val | None = None) -> None:
        f = self.function
        value = value if isinstance(value, Val) else f.constant("i64", value)
        if mask is None and self.lanes == 1:
            f.line(f"store {value}, {self}, align {_BYTES[value.kind]}")
            return
        mask = f.constant("i1", True, value.lanes) if mask is None else mask
        name = f"llvm.masked.{'store' if self.lanes == 1 else 'scatter'}.{value.mangled}.{self.mangled}"
        f.call(name, "void", value, self, f.constant("i32", _BYTES[value.kind]), mask)


class Variable:
    """A local that can be assigned. LLVM turns it into registers."""

    def __init__(self, initial: Val) -> None:
        self._kind, self._lanes = initial.kind, initial.lanes
        self._address = initial.function.stack(initial.type)
        self.set(initial)

    def get(self) -> Val:
        function = self._address.function
        return function.emit(self._kind, self._lanes, f"load {_type(self._kind, self._lanes)}, {self._address}")

    def set(self, value: Operand) -> None:
        function = self._address.function
        value = value if isinstance(value, Val) else function.constant(self._kind, value, self._lanes)
        function.line(f"store {value}, {self._address}")


class Function:
    def __init__(self, module: Module, result: str, parameters: Sequence[str]) -> None:
        self.module = module
        self.result = result
        self.parameters = [Val(self, kind, 1, f"%p{index}") for index, kind in enumerate(parameters)]
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._names = 0
        self.line = self._lines.append

    def _name(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def text(self) -> str:
        """All that follows the function's name. Control must not reach the end of one that has a result."""
        lines = *self._allocations, *self._lines, "ret void" if self.result == "void" else "unreachable"
        return f"({', '.join(map(str, self.parameters))}) #0 {{\n" + "\n".join(lines) + "\n}"

    def emit(self, kind: str, lanes: int, instruction: str) -> Val:
        self._names += 1
        self.line(f"%v{self._names} = {instruction}")
        return Val(self, kind, lanes, f"%v{self._names}")

    def constant(self, kind: str, number: Any, lanes: int = 1) -> Val:
        literal = _literal(kind, number)
        return Val(self, kind, lanes, literal if lanes == 1 else f"splat ({kind} {literal})")

    def vector(self, kind: str, numbers: Sequence[Any]) -> Val:
        return Val(self, kind, len(numbers), f"<{', '.join(f'{kind} {_literal(kind, n)}' for n in numbers)}>")

    def symbol(self, name: str) -> Val:
        """The address of a global or a function of this module."""
        return Val(self, "ptr", 1, f"@{name}")

    def stack(self, type: str) -> Val:
        name = self._name()
        self._allocations.append(f"%{name} = alloca {type}, align {64 if type[0] == '[' else 16}")
        return Val(self, "ptr", 1, f"%{name}")

    def matched(self, *operands: Operand, lanes: int = 1) -> list[Val]:
        """The operands in one type. With no value among them, that is i64."""
        kind = "i64"
        for operand in operands:
            if isinstance(operand, Val):
                kind, lanes = operand.kind, max(lanes, operand.lanes)
        return [x.spread(lanes) if isinstance(x, Val) else self.constant(kind, x, lanes) for x in operands]

    def binary(self, instruction: str, *operands: Operand) -> Val:
        x, y = self.matched(*operands)
        return self.emit(x.kind, x.lanes, f"{instruction} {x}, {y.name}")

    def compare(self, predicate: str, *operands: Operand) -> Val:
        x, y = self.matched(*operands)
        return self.emit("i1", x.lanes, f"{'fcmp' if x.kind in FLOATS else 'icmp'} {predicate} {x}, {y.name}")

    def select(self, condition: Val, *choices: Operand) -> Val:
        x, y = self.matched(*choices, lanes=condition.lanes)
        return self.emit(x.kind, x.lanes, f"select {condition}, {x}, {y}")

    def intrinsic(self, name: str, *operands: Operand) -> Val:
        """An LLVM intrinsic whose operands and result have one type."""
        values = self.matched(*operands)
        return self.call(f"llvm.{name}.{values[0].mangled}", values[0].kind, *values, lanes=values[0].lanes)

    def call(self, callee: str | Val, result: str, *operands: Operand, lanes: int = 1) -> Val:
        """Call an address, or a name, which is declared unless the module defines it. Numbers are passed as i64."""
        values = [x if isinstance(x, Val) else self.constant("i64", x) for x in operands]
        if isinstance(callee, str):
            self.module.declare(callee, _type(result, lanes), values)
        target = f"@{callee}" if isinstance(callee, str) else callee.name
        instruction = f"call {_type(result, lanes)} {target}({', '.join(map(str, values))})"
        if result != "void":
            return self.emit(result, lanes, instruction)
        self.line(instruction)
        return Val(self, "void", 1, "")

    def ret(self, value: Operand | None = None) -> None:
        value = value if value is None or isinstance(value, Val) else self.constant(self.result, value)
        self.line(f"ret {'void' if value is None else value}\n{self._name()}:")

    @contextmanager
    def when(self, condition: Val) -> Iterator[Callable[[], None]]:
        """Run the block if `condition` holds. Calling what this yields begins the other branch."""
        then, other, after = self._name(), self._name(), self._name()
        self.line(f"br {condition}, label %{then}, label %{other}\n{then}:")
        pending = [f"br label %{after}\n{other}:", f"br label %{after}\n{after}:"]
        yield lambda: self.line(pending.pop(0))
        self._lines += pending

    @contextmanager
    def forever(self) -> Iterator[Callable[[Val], None]]:
        """Repeat the block. Calling what this yields leaves the loop if a condition holds."""
        top, after = self._name(), self._name()

        def leave_if(condition: Val) -> None:
            rest = self._name()
            self.line(f"br {condition}, label %{after}, label %{rest}\n{rest}:")

        self.line(f"br label %{top}\n{top}:")
        yield leave_if
        self.line(f"br label %{top}\n{after}:")

    @contextmanager
    def loop(self, start: Operand, stop: Operand, step: Operand = 1, nonempty: bool = False) -> Iterator[Val]:
        """As `for index in range(start, stop, step)`, with a positive step."""
        start, stop = self.matched(start, stop)
        before, top, latch, after, following = (self._name() for _ in range(5))
        self.line(f"br label %{before}" if nonempty else f"br {start < stop}, label %{before}, label %{after}")
        self.line(f"{before}:\nbr label %{top}\n{top}:")
        index = self.emit("i64", 1, f"phi i64 [{start.name}, %{before}], [%{following}, %{latch}]")
        yield index
        self.line(f"br label %{latch}\n{latch}:\n%{following} = add nsw {index}, {self.matched(step)[0].name}")
        self.line(f"br {Val(self, 'i64', 1, '%' + following) < stop}, label %{top}, label %{after}\n{after}:")


class Module:
    def __init__(self) -> None:
        self._declarations: dict[str, str] = {}
        self._definitions: dict[str, str] = {}
        self._by_text: dict[str, str] = {}

    def declare(self, name: str, result: str, operands: Sequence[Val]) -> None:
        if name not in self._declarations:
            self._declarations[name] = f"declare {result} @{name}({', '.join(x.type for x in operands)})"

    def zeroed(self, name: str, words: int) -> None:
        """Define a global array of 64-bit words, on cache lines of its own."""
        self._definitions[name] = f"@{name} = global [{-(-words // 8) * 8} x i64] zeroinitializer, align 64"

    @contextmanager
    def function(self, name: str, result: str, *parameters: str) -> Iterator[Function]:
        """Define a function that can be found from outside."""
        function = Function(self, result, parameters)
        yield function
        self._definitions[name] = f"define {result} @{name}{function.text()}"

    def internal(self, function: Function) -> str:
        """Define a finished function, unless one just like it is there, and return the name to call."""
        text = function.text()
        if text not in self._by_text:
            name = self._by_text[text] = f"f{len(self._by_text)}"
            self._definitions[name] = f"define internal {function.result} @{name}{text}"
        return self._by_text[text]

    def text(self) -> str:
        declarations = (line for name, line in self._declarations.items() if name not in self._definitions)
        attributes = 'attributes #0 = { nounwind noinline "probe-stack"="inline-asm" }'
        return "\n".join([*declarations, *self._definitions.values(), attributes, ""])
