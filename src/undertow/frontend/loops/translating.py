"""From a loop and the values at hand to a compiled region."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from undertow.errors import CompileWarning
from undertow.frontend.loops import control, sequences
from undertow.frontend.loops.context import Context, Frame, Member
from undertow.frontend.loops.inputs import Inputs
from undertow.frontend.loops.liveness import assigned
from undertow.frontend.loops.outputs import Export, Translation
from undertow.frontend.loops.translator import Translator, liveness_of
from undertow.frontend.loops.values import BOTTOM, EXIT, ONWARD, POSITION, RESULT, SOURCE, TOP, NotTaken, Unusable
from undertow.frontend.sources import Source as FunctionSource
from undertow.ir import Source
from undertow.primitives import elementwise as e
from undertow.regions import analysis
from undertow.regions.running import Region
from undertow.regions.statements import INT, LENGTH, USED, Memory
from undertow.runtime.compilation import CompileError


def translated(
    function: FunctionSource,
    node: ast.For | ast.While,
    variables: dict[str, Any],
    namespace: dict[str, Any],
    fixes_lengths: bool,
) -> Translation:
    """Raises `NotTaken`. If it `fixes_lengths`, it takes tiny ones as constants."""
    code = function.code
    frame = Frame(code, liveness_of(function.definition, code), None)
    t = Context(frame, assigned(node), partial(Inputs, variables, namespace, fixes_lengths=fixes_lengths))
    translator, build = Translator(t), t.build
    ends = t.inputs.cells(2)
    limits: dict[Any, Any] = {TOP: t.integer(t.inputs.load(USED, INT)), BOTTOM: t.integer(t.inputs.load(LENGTH, INT))}
    try:
        while True:
            changes, t.state = t.changes, dict(limits)
            with build.block() as body, translator.at(node):
                _translate_turns(t, translator, node)
                if t.changes == changes:
                    exports = _exports(t, node)
                    for position, limit in enumerate((build.get(t.peak), t.register(BOTTOM))):
                        build.store(Memory(is_result=True), build.constant(ends + position), limit)
                    break
    except RecursionError:
        raise NotTaken("code that is nested too deeply") from None
    _check_sharing(t, node)
    for memory in t.inputs.memories():
        memory.is_result |= memory.is_mutated
        memory.displacement = None if memory.is_allocated else t.inputs.cells(1)
    block = analysis.guarded(analysis.pruned([*t.inputs.prologue, *body]))
    active = analysis.active_in(block) | {x for x in t.inputs.memories() if x.is_source}
    appends = list(t.appends.values())
    region = Region(block)
    try:
        region.compile()
    except CompileError as error:
        place = Source(code.co_filename, node.lineno)
        message = f"The loop at {place} could not be compiled ({error.__cause__!r}). It is recorded instead."
        warnings.warn(message, CompileWarning, stacklevel=1)
        raise NotTaken("code that LLVM refuses") from None
    return Translation(t.inputs.guards, region, exports, appends, active, ends, analysis.native_order(block))


def _translate_turns(t: Context, translator: Translator, node: ast.For | ast.While) -> None:
    t.exit = ONWARD
    if isinstance(node, ast.While):
        return translator.while_turns(node, has_tested=True)
    whole, position = sequences.series(t, t.lookup((t.root, SOURCE))), t.lookup((t.root, POSITION))
    start = t.build.constant(t.known(position, "a position")) if whole.is_unrolled else position.var  # type: ignore[union-attr]
    count = t.build.apply(e.subtract, whole.count, start)
    rest = replace(whole, count=count, at=lambda n: whole.at(t.build.apply(e.add, start, n)))
    return translator.for_turns(node, rest)


def _check_returnable(form: control.Form) -> None:
    if isinstance(form, Unusable):
        raise NotTaken(f"{form.what}, which is read after the loop")
    if isinstance(form, control.ArrayForm):
        if form.listed is not None:
            raise NotTaken("a new list that is read after the loop")
        form.memory.root.is_result = True
    for inner in form.forms if isinstance(form, control.ItemsForm) else ():
        _check_returnable(inner)
    if isinstance(form, control.MaybeForm):
        _check_returnable(form.form)


def _has_list(forms: Iterable[control.Form]) -> bool:
    bare = [x.form if isinstance(x, control.MaybeForm) else x for x in forms]
    return any(x.kind is list or _has_list(x.forms) for x in bare if isinstance(x, control.ItemsForm))


def _exports(t: Context, node: ast.For | ast.While) -> list[Export]:
    liveness, found = t.root.liveness, []
    names = liveness.after[node] | {EXIT, RESULT} | liveness.before_else[node]
    for key, value in t.state.items():
        is_list = isinstance(key, Member) and type(t.inputs.things[key.place]) is list
        if is_list or not (isinstance(key, Member) or (type(key) is tuple and key[1] in names)):
            continue
        _check_returnable(form := control.form_of(value))
        parts = control.parts_of(t, value, form)
        found.append(
            Export(
                key if isinstance(key, Member) else key[1],
                form,
                t.inputs.cells(len(parts)),
                [Memory(is_result=True) for _ in parts],
            )
        )
        for position, (memory, part) in enumerate(zip(found[-1].memories, parts)):
            t.build.store(memory, t.build.constant(found[-1].cell + position), part)
    for each in t.appends.values():
        _check_returnable(each.form)
    # Each would be given a list of its own, although they may be one.
    if _has_list([x.form for x in found]) and sum(_has_list([x.form]) for x in (*found, *t.appends.values())) > 1:
        raise NotTaken("a new list that is read after the loop")
    return found


def _check_sharing(t: Context, node: ast.For | ast.While) -> None:
    """A region reads its inputs once, so nothing that it changes may be read by another way."""
    code = t.root.code
    if names := t.shared & assigned(node) - (set(code.co_varnames) - set(code.co_cellvars)):
        raise NotTaken(f"a variable, {min(names)}, that it assigns and that a function reads")
    if any(each.place in t.read_lists for each in t.appends.values()):
        raise NotTaken("a list that it both appends to and reads")
