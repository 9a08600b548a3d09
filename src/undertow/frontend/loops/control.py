"""Joining the state after a branch, and from one turn of a loop to the next.

A value is a *form*, which is fixed at translation, and *parts*, which are variables of the region. Where two values
meet, they take a form that fits both. Each part that differs then goes through a slot.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from undertow.frontend.loops import arrays, scalars
from undertow.frontend.loops.context import Context
from undertow.frontend.loops.guards import is_sequence
from undertow.frontend.loops.values import (
    TOP,
    UNBOUND,
    Again,
    Contents,
    Fields,
    Items,
    Known,
    Maybe,
    Outside,
    Roster,
    Scalar,
    Series,
    Tensor,
    Unusable,
    Value,
)
from undertow.ir import DType, Var
from undertow.regions.building import variable
from undertow.regions.complexes import Pair
from undertow.regions.statements import BOOL, COMPLEX, FLOAT, INT, Block, If, Loop, Memory, Slot, constant_in


@dataclass(frozen=True)
class NumberForm:
    dtype: DType


@dataclass(frozen=True)
class ArrayForm:
    memory: Memory
    dtype: DType
    rank: int
    listed: bool | None
    is_in_c_order: bool
    is_writable: bool


@dataclass(frozen=True)
class ItemsForm:
    """That of `Items`, or with `names` that of `Fields`."""

    kind: type
    forms: tuple[Form, ...]
    names: tuple[Any, ...] | None = None
    contents: Contents | None = None

    @property
    def has_identity(self) -> bool:
        return not issubclass(self.kind, tuple)


@dataclass(frozen=True)
class RosterForm:
    contents: Contents


@dataclass(frozen=True)
class MaybeForm:
    form: Form
    or_none: bool = False


# A constant or an outside object has no parts, and is its own form.
Form: TypeAlias = Any

_CHANGING = Unusable("a variable whose type or rank changes")
_VALUE = "<value>"


def form_of(value: Value) -> Form:
    if isinstance(value, Scalar):
        return NumberForm(value.dtype)
    if isinstance(value, Tensor):
        rank = len(value.shape)
        return ArrayForm(
            value.memory.root, value.dtype, rank, value.listed, value.is_in_c_order or rank < 2, value.is_writable
        )
    if isinstance(value, Items):
        if value.kind is list and value.identity is None:
            return Unusable("an item of a long list, which is a list and is kept")
        return ItemsForm(value.kind, tuple(map(form_of, value.items)), None, value.contents and value.contents.root)
    if isinstance(value, Fields):
        return ItemsForm(value.kind, tuple(map(form_of, value.items)), value.names)
    if isinstance(value, Roster):
        return RosterForm(value.contents.root)
    if isinstance(value, Maybe):
        return MaybeForm(form_of(value.value), value.or_none)
    return (
        value
        if isinstance(value, Known | Outside | Unusable)
        else Unusable("a slice, iterator, function or item of a long list that is kept")
    )


def _merged(t: Context, first: Contents, second: Contents, is_changed: bool) -> Contents:
    kept, joining = first.root, second.root
    is_new = (is_changed and not kept.is_changed) or (kept is not joining and (kept.is_changed or joining.is_changed))
    if kept is not joining:
        joining.parent, kept.depth = kept, max(kept.depth, joining.depth)
        kept.is_rewritten |= joining.is_rewritten
    kept.is_changed |= is_changed or joining.is_changed
    if is_new:
        kept.form = None  # it is learnt anew, from both
        raise Again
    return kept


def _contents_in(t: Context, form: Form) -> Contents | None:
    return t.contents_of(form) if t.type_of(form) is list else getattr(form, "contents", None)


def _opened(t: Context, form: Form, other: Form) -> Form:
    """An outside object is taken apart if it meets one of its kind."""
    kind = t.type_of(form)
    is_alike = kind is not None and (
        kind is getattr(other, "kind", None) or (kind is t.type_of(other) and is_sequence(kind))
    )
    return form_of(t.taken_apart(form) or form) if is_alike else form


def _joined_items(t: Context, first: Form, second: Form) -> Form:
    one, other = _contents_in(t, first), _contents_in(t, second)
    first, second = _opened(t, first, second), _opened(t, second, first)
    layouts = {(x.kind, len(x.forms), x.names) if isinstance(x, ItemsForm) else None for x in (first, second)}
    is_fixed = len(layouts) == 1 and None not in layouts
    contents = _merged(t, one, other, not is_fixed) if one and other else None
    if not is_fixed:
        return first if isinstance(first, RosterForm) and isinstance(second, RosterForm) else _CHANGING
    forms = tuple(joined(t, x, y) for x, y in zip(first.forms, second.forms))
    return next((x for x in forms if isinstance(x, Unusable)), replace(first, forms=forms, contents=contents))


def _is_absent(value: Any, or_none: bool) -> bool:
    return isinstance(value, Known) and value.thing is None if or_none else value is UNBOUND


def joined(t: Context, first: Form, second: Form) -> Form:
    for or_none in False, True:
        given = [x for x in (first, second) if not _is_absent(x, or_none)]
        inner = [x.form if isinstance(x, MaybeForm) and x.or_none == or_none else x for x in given]
        if not given:
            return first
        if len(given) == 1 or any(x is not y for x, y in zip(given, inner)):
            form = inner[0] if len(inner) == 1 else joined(t, *inner)
            return form if isinstance(form, Unusable) else MaybeForm(form, or_none)
    if isinstance(first, Unusable) or isinstance(second, Unusable):
        return first if isinstance(first, Unusable) else second
    if isinstance(first, Outside) and isinstance(second, Outside) and t.inputs.is_same(first, second):
        return first
    if all(isinstance(x, ItemsForm | RosterForm | Outside) for x in (first, second)):
        return _joined_items(t, first, second)
    if type(first) is not type(second):
        return _CHANGING
    if isinstance(first, NumberForm) and {first.dtype, second.dtype} <= {INT, FLOAT, COMPLEX}:
        return NumberForm(np.result_type(first.dtype, second.dtype))
    if isinstance(first, ArrayForm) and (first.dtype, first.rank, first.listed) == (
        second.dtype,
        second.rank,
        second.listed,
    ):
        t.changes += first.memory.merge(second.memory)
        flags = {name: getattr(first, name) and getattr(second, name) for name in ("is_in_c_order", "is_writable")}
        return replace(first, memory=first.memory.root, **flags)
    is_same = isinstance(first, Known) and (
        first.thing is second.thing or (type(first.thing) is str and first.thing == second.thing)
    )
    return first if is_same or first == second else _CHANGING


def dtypes_of(form: Form) -> list[DType]:
    if isinstance(form, NumberForm):
        return [*([FLOAT, FLOAT] if form.dtype == COMPLEX else [form.dtype]), BOOL, BOOL]
    if isinstance(form, ArrayForm):
        return [INT] * (3 + 2 * form.rank)
    if isinstance(form, ItemsForm):
        return [*[INT] * form.has_identity, *(dtype for each in form.forms for dtype in dtypes_of(each))]
    if isinstance(form, RosterForm):
        return [INT]
    return [BOOL, *dtypes_of(form.form)] if isinstance(form, MaybeForm) else []


def parts_of(t: Context, value: Any, form: Form) -> list[Var]:
    if isinstance(form, MaybeForm):
        if _is_absent(value, form.or_none):
            return [t.build.constant(0, dtype) for dtype in dtypes_of(form)]
        is_maybe = isinstance(value, Maybe) and value.or_none == form.or_none
        value, is_bound = (value.value, value.is_bound) if is_maybe else (value, t.flag(True))
        return [is_bound, *parts_of(t, value, form.form)]
    if isinstance(form, NumberForm):
        wide = scalars.widened(t, value, form.dtype)
        return [*(wide.var.parts if isinstance(wide.var, Pair) else [wide.var]), wide.is_numpy, wide.is_float]
    if isinstance(form, ArrayForm):
        return [value.offset, value.origin, value.extent, *value.shape, *value.strides]
    if isinstance(form, ItemsForm):
        value = t.taken_apart(value) if isinstance(value, Outside) else value
        parts = [part for item, own in zip(value.items, form.forms) for part in parts_of(t, item, own)]
        return [value.identity, *parts] if form.has_identity else parts
    return [value.header] if isinstance(form, RosterForm) else []


def assembled(form: Form, parts: Iterator[Var]) -> Value:
    if isinstance(form, NumberForm):
        return Scalar(
            Pair(next(parts), next(parts)) if form.dtype == COMPLEX else next(parts), next(parts), next(parts)
        )
    if isinstance(form, ArrayForm):
        offset, origin, extent = next(parts), next(parts), next(parts)
        shape, strides = (tuple(next(parts) for _ in range(form.rank)) for _ in range(2))
        return Tensor(
            form.memory,
            form.dtype,
            shape,
            strides,
            offset,
            origin,
            extent,
            form.is_in_c_order,
            form.is_writable,
            form.listed,
        )
    if isinstance(form, ItemsForm):
        identity: Any = next(parts) if form.has_identity else None
        items = tuple(assembled(each, parts) for each in form.forms)
        if form.names is None:
            return Items(items, form.kind, identity, form.contents)
        return Fields(items, form.kind, identity, form.names)
    if isinstance(form, RosterForm):
        return Roster(form.contents, next(parts))
    if isinstance(form, MaybeForm):
        is_bound, value = next(parts), assembled(form.form, parts)
        return value if constant_in(is_bound) else Maybe(value, is_bound, form.or_none)
    return form


def _changed(before: dict[Hashable, Value], after: dict[Hashable, Value]) -> list[Hashable]:
    return [key for key, value in after.items() if before.get(key) is not value]


_DEAD = Unusable("a variable that was thought not to be read again")


def branch(
    t: Context, condition: Var, then: Callable[[], Any], otherwise: Callable[[], Any], is_live: Callable[[Any], bool]
) -> None:
    """Translate two branches. `is_live` is asked, after both, about each key that either has assigned."""
    build, before = t.build, t.state
    if (known := constant_in(condition)) is not None:
        (then if known else otherwise)()
        return
    sides: list[tuple[Block, dict[Hashable, Value]]] = []
    for side in then, otherwise:
        t.state = dict(before)
        with build.block() as block:
            side()
        sides.append((block, t.state))
    t.state, gets = dict(before), []
    for key in dict.fromkeys(key for _, state in sides for key in _changed(before, state)):
        if not is_live(key):
            t.state[key] = _DEAD
            continue
        values = [state[key] if key in state else t.lookup(key) for _, state in sides]
        form, columns = joined(t, *map(form_of, values)), []
        for (block, _), value in zip(sides, values):
            with build.block(block):
                columns.append(parts_of(t, value, form))
        slots: list[Var | Slot] = []
        for first, second in zip(*columns):
            slots.append(first if first is second else Slot(first.dtype))
            for (block, _), part in zip(sides, (first, second)) if first is not second else ():
                with build.block(block):
                    build.put(slots[-1], part)  # type: ignore[arg-type]
        gets.append((key, form, slots))
    build.add(If(condition, sides[0][0], sides[1][0]))
    for key, form, slots in gets:
        t.state[key] = assembled(form, (build.get(x) if isinstance(x, Slot) else x for x in slots))


def chosen(t: Context, condition: Var, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
    """`then() if condition else otherwise()`."""
    key = t.frame, _VALUE

    def side(function: Callable[[], Value]) -> Callable[[], None]:
        def translate() -> None:
            value = arrays.stored(t, function())
            t.state[key] = value

        return translate

    branch(t, condition, side(then), side(otherwise), lambda _: True)
    return t.bound(t.state.pop(key))


@dataclass
class _Carried:
    """The form of a value that a loop assigns, and which of its parts change from turn to turn."""

    form: Form
    varying: set[int]

    def widen(self, t: Context, value: Value) -> bool:
        """Returns whether the form has had to change."""
        form = joined(t, self.form, form_of(value))
        is_new = differs(form, self.form)
        self.form, self.varying = form, self.varying if dtypes_of(form) == dtypes_of(self.form) else set()
        return is_new


def differs(first: Form, second: Form) -> bool:
    return bool(_without_memories(first) != _without_memories(second))


def _without_memories(form: Form) -> Any:
    if isinstance(form, RosterForm):
        return RosterForm
    if isinstance(form, ItemsForm | MaybeForm):
        return (
            type(form),
            getattr(form, "or_none", None),
            *map(_without_memories, form.forms if isinstance(form, ItemsForm) else [form.form]),
        )
    return replace(form, memory=None) if isinstance(form, ArrayForm) else form  # type: ignore[arg-type]


def holds_new_array(form: Form) -> bool:
    if isinstance(form, ItemsForm | MaybeForm):
        return any(map(holds_new_array, form.forms if isinstance(form, ItemsForm) else [form.form]))
    return isinstance(form, ArrayForm) and form.memory.root.is_allocated


def loop(
    t: Context, point: Hashable, count: Var, turn: Callable[[Var], Var | None], is_live: Callable[[Any], bool]
) -> None:
    """Translate a loop, again and again until what it carries has settled. `turn` returns whether to stop."""
    build, entry = t.build, t.state
    carried: dict[Hashable, _Carried] = t.carried.setdefault((t.path, point), {})
    while True:
        t.state = entry
        with build.block() as prelude:
            first: dict[Hashable, list[Any]] = {}
            for key, each in carried.items():
                each.widen(t, t.lookup(key))
                first[key] = parts_of(t, t.lookup(key), each.form)
                for position in sorted(each.varying):
                    build.put(slot := Slot(first[key][position].dtype), first[key][position])
                    first[key][position] = slot

            def current() -> dict[Hashable, list[Var]]:
                return {key: [build.get(x) if isinstance(x, Slot) else x for x in own] for key, own in first.items()}  # noqa: B023

            with build.block() as body:
                at_head = current()
                head = entry | {key: assembled(carried[key].form, iter(parts)) for key, parts in at_head.items()}
                t.state, appended = dict(head), t.kept_arrays
                stop = turn(counter := variable(INT))
                changed = _changed(head, t.state)
                if t.kept_arrays == appended and not any(holds_new_array(x.form) for x in carried.values()):
                    changed = [key for key in changed if key != TOP]  # the next turn uses the same cells again
                if _close_turn(t, carried, [key for key in changed if is_live(key)], entry, first, at_head):
                    break
    build.statements += prelude
    build.add(Loop(counter, count, body, stop, None if stop is None else variable(INT)))
    t.state = entry | dict.fromkeys(changed, _DEAD)
    t.state |= {key: assembled(carried[key].form, iter(parts)) for key, parts in current().items()}


def _close_turn(
    t: Context,
    carried: dict[Hashable, _Carried],
    changed: list[Hashable],
    entry: dict[Hashable, Value],
    first: dict[Hashable, list[Any]],
    at_head: dict[Hashable, list[Var]],
) -> bool:
    """Put what the next turn needs into its slots. Returns False instead if more is carried than was thought."""
    is_settled, state = True, t.state
    for key in changed:
        if key not in carried:
            t.state = entry
            carried[key], is_settled = _Carried(form_of(before := t.lookup(key)), set()), False
            t.state = state
            carried[key].widen(t, state[key])
            with t.build.block():
                # This saves a translation. A part that only seems to be the same will be found out in the next.
                pairs = zip(parts_of(t, before, carried[key].form), parts_of(t, state[key], carried[key].form))
                carried[key].varying = {position for position, (x, y) in enumerate(pairs) if x is not y}
    for key, slots in first.items():
        if carried[key].widen(t, state[key]):
            is_settled = False
            continue
        for position, part in enumerate(parts_of(t, state[key], carried[key].form)):
            if isinstance(slots[position], Slot):
                t.build.put(slots[position], part)
            elif part is not at_head[key][position]:
                carried[key].varying.add(position)
                is_settled = False
    return is_settled


def unrolled(t: Context, items: Sequence[Value]) -> Series:
    return Series(t.build.constant(len(items)), lambda n: items[int(constant_in(n))], True, True)  # type: ignore[arg-type]


def each_turn(t: Context, point: Hashable, each: Series, turn: Callable[[Var], None]) -> None:
    """A loop that cannot be left early, and assigns no variable of the program's."""

    def checked(position: Var) -> None:
        turn(position)
        for check in each.checks:
            check()

    if not each.is_unrolled:
        return loop(t, point, each.count, checked, lambda _: True)
    for position in range(int(constant_in(each.count))):  # type: ignore[arg-type]
        with t.on_path(position):
            checked(t.build.constant(position))
    return None
