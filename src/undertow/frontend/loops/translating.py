"""From a loop and the values at hand to a compiled region."""

from __future__ import annotations

import ast
import warnings
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from undertow.arrays.array import Array
from undertow.errors import CompileWarning
from undertow.frontend.loops import arrays, control, lists, sequences
from undertow.frontend.loops.context import Context, Frame, Member
from undertow.frontend.loops.inputs import Inputs
from undertow.frontend.loops.liveness import Names, assigned, liveness_of
from undertow.frontend.loops.outputs import MIN_CELLS_APART, Export, Translation
from undertow.frontend.loops.translator import Translator
from undertow.frontend.loops.values import (
    EXIT,
    ONWARD,
    POSITION,
    RESULT,
    RETURN,
    SOURCE,
    TOP,
    Again,
    Contents,
    Hot,
    NotTaken,
    Roster,
    Series,
    Unusable,
    Value,
)
from undertow.frontend.sources import Source as FunctionSource
from undertow.ir import Source, Var
from undertow.primitives import elementwise as e
from undertow.regions import analysis
from undertow.regions.running import Region
from undertow.regions.statements import ENDLESS, INT, LENGTH, LIMIT, TURN, USED, Block, Memory, constant_in

FAULT = "code on which the compiler fails"


class Outlook(NamedTuple):
    """What a site expects of the runs to come.

    Attributes:
        fixes_lengths: Tiny ones will stay as they are, and can be constants.
        elements: How many a run will compute.
    """

    fixes_lengths: bool
    elements: float


def translated(
    function: FunctionSource, node: Hot, variables: dict[str, Any], namespace: dict[str, Any], outlook: Outlook
) -> Translation:
    """Raises `NotTaken`."""
    try:
        return _translated(function, node, variables, namespace, outlook)
    except RecursionError:
        raise NotTaken("code that is nested too deeply") from None
    except (NotTaken, MemoryError):
        raise
    except Exception as error:  # a fault of the compiler's must not stop a program that the recorder can run
        place, cause = Source(function.code.co_filename, node.lineno), error.__cause__ or error
        message = f"The loop at {place} could not be compiled ({cause!r}). It is recorded instead."
        warnings.warn(message, CompileWarning, stacklevel=1)
        raise NotTaken(FAULT) from None


def _translated(
    function: FunctionSource, node: Hot, variables: dict[str, Any], namespace: dict[str, Any], outlook: Outlook
) -> Translation:
    code = function.code
    frame = Frame(code, liveness_of(function.definition, code), None)
    names = frozenset() if isinstance(node, ast.expr) else assigned(node)
    t = Context(frame, names, partial(Inputs, variables, namespace, fixes_lengths=outlook.fixes_lengths))
    translator, ends = Translator(t), t.inputs.cells(2)
    while (found := _attempted(t, translator, node, ends)) is None:
        pass
    body, exports, can_pause = found
    _check_sharing(t, names)
    for memory in t.inputs.memories():
        memory.is_result |= memory.is_mutated
        memory.displacement = None if memory.is_allocated else t.inputs.cells(1)
    block = analysis.guarded(analysis.pruned([*t.inputs.prologue, *body]))
    active = analysis.active_in(block) | {x for x in t.inputs.memories() if x.is_source}
    rosters = {int(constant_in(x.header)): (place, x.contents.root) for place, x in t.rosters.items()}  # type: ignore[arg-type]
    if (order := analysis.native_order(block, active)) < 1:
        raise NotTaken("a function whose slope has no machine code")
    largest = max((x.size for x in t.inputs.things if isinstance(x, Array | np.ndarray)), default=0)
    region = Region(block, is_hasty=largest < max(outlook.elements, MIN_CELLS_APART))
    region.compile()
    return Translation(t.inputs.guards, region, exports, rosters, active, ends, order, can_pause)


def _attempted(t: Context, translator: Translator, node: Hot, ends: int) -> tuple[Block, list[Export], bool] | None:
    """One pass. None if it has learnt something that calls for another."""
    build, changes = t.build, t.changes
    t.state = {TOP: t.integer(t.inputs.load(USED, INT))}
    try:
        with build.block() as body, translator.at(node):
            build.put(t.peak, t.register(TOP))
            build.put(t.bottom, t.inputs.load(LENGTH, INT))
            _bring_in_lists(t)
            can_pause = _translate_turns(t, translator, node)
            exports, can_pause = _exports(t, node, can_pause)
            for position, limit in enumerate((t.peak, t.bottom)):
                build.store(Memory(is_result=True), build.constant(ends + position), build.get(limit))
    except Again:
        t.carried.clear()
        t.cold.clear()
        return None
    is_settled = all(place in t.rosters for place, x in t.outside_lists.items() if x.root.is_changed)
    return (body, exports, can_pause) if t.changes == changes and is_settled else None


def _bring_in_lists(t: Context) -> None:
    for place, contents in t.outside_lists.items():
        if contents.root.is_changed and place not in t.rosters:
            t.rosters[place] = Roster(contents, t.build.constant(t.inputs.cells(lists.HEADER)))
            t.inputs.guards.changed.add(place)
    for place in t.rosters:
        with t.on_path((Roster, place)):
            lists.brought_in(t, place)


def _translate_turns(t: Context, translator: Translator, node: Hot) -> bool:
    """Returns whether the region keeps to its `LIMIT`."""
    t.exit, build = ONWARD, t.build
    if isinstance(node, ast.expr):
        t.state[t.root, RESULT] = arrays.stored(t, translator.value(node))
        t.exit = RETURN
        return False
    if isinstance(node, ast.While):
        whole, start = Series(build.constant(ENDLESS), t.integer), build.constant(0)
    else:
        whole, position = sequences.series(t, t.variable(SOURCE)), t.variable(POSITION)
        start = build.constant(t.known(position, "a position")) if whole.is_unrolled else position.var  # type: ignore[union-attr]
    count, noted = build.apply(e.subtract, whole.count, start), Memory(is_result=True)

    def at(position: Var) -> Value:
        build.store(noted, build.constant(TURN), position)
        return whole.at(build.apply(e.add, start, position))

    rest = replace(
        whole, count=count if whole.is_unrolled else build.apply(e.minimum, count, t.inputs.load(LIMIT, INT)), at=at
    )
    translator.while_turns(node, rest, has_tested=True) if isinstance(node, ast.While) else translator.for_turns(
        node, rest
    )
    return not whole.is_unrolled


def _memories_in(form: control.Form, seen: set[Contents]) -> list[Memory]:
    """Those that are read when a value of this form is given back. Raises `NotTaken` if it cannot be."""
    if isinstance(form, Unusable):
        raise NotTaken(f"{form.what}, which is read after the loop")
    if isinstance(form, control.ArrayForm):
        if form.listed is not None:
            raise NotTaken("a slice of a list that is read after the loop")
        return [form.memory.root]
    if isinstance(form, control.RosterForm):
        if (root := form.contents.root) in seen:
            raise NotTaken("a list that may hold itself")
        return [root.memory, *_memories_in(root.form, seen | {root})]
    inner = (
        form.forms
        if isinstance(form, control.ItemsForm)
        else [form.form]
        if isinstance(form, control.MaybeForm)
        else []
    )
    return [memory for each in inner for memory in _memories_in(each, seen)]


def _exports(t: Context, node: Hot, can_pause: bool) -> tuple[list[Export], bool]:
    liveness, found = t.root.liveness, []
    names: Any = {EXIT, RESULT}
    names |= set() if isinstance(node, ast.expr) else liveness.after[node] | liveness.before_else[node]
    forms = {key: control.form_of(x) for key, x in t.state.items() if isinstance(key, Member) or type(key) is tuple}
    final = [key for key in forms if isinstance(key, Member) or key[1] in names]
    wanted = [*(forms[key] for key in final), *(control.RosterForm(x.contents) for x in t.rosters.values())]
    memories = [memory for form in wanted for memory in _memories_in(form, set())]
    carried = [key for key in forms if can_pause and key not in final and key[1] in liveness.at_head[node]]  # type: ignore[index]
    try:
        memories += [memory for key in carried for memory in _memories_in(forms[key], set())]
    except NotTaken:
        can_pause, carried = False, []
    for memory in memories:
        memory.is_result = True
    for key in *final, *carried:
        parts = control.parts_of(t, t.state[key], forms[key])
        cell, own = t.inputs.cells(len(parts)), [Memory(is_result=True) for _ in parts]
        found.append(Export(key if isinstance(key, Member) else key[1], forms[key], cell, own, key in carried))
        for position, (memory, part) in enumerate(zip(own, parts)):
            t.build.store(memory, t.build.constant(cell + position), part)
    return found, can_pause


def _check_sharing(t: Context, assigned: Names) -> None:
    """A region reads its inputs once, so nothing that it changes may be read by another way."""
    code = t.root.code
    if names := t.shared & assigned - (set(code.co_varnames) - set(code.co_cellvars)):
        raise NotTaken(f"a variable, {min(names)}, that it assigns and that a function reads")
    if t.opened & t.inputs.guards.changed:
        raise NotTaken("an object that it both changes and replaces")
    members = [key for key in t.lasting if isinstance(key, Member) and key.place in t.keyed]
    if any(key.name not in t.keyed[key.place] for key in members):
        raise NotTaken("a dict that gets a new key")
