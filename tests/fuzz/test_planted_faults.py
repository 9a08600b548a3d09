"""The generator must be able to fail: each of these faults is planted in turn, and a short search has to find it."""

import inspect
import textwrap

import pytest

import undertow as ut
from fuzz.guards import forget_programs
from fuzz.search import search
from undertow.arrays import placing, shadows
from undertow.backends.cpu import nests
from undertow.compiler import memory, storing
from undertow.primitives import views
from undertow.runtime import launches
from undertow.runtime.runs import Run


def edited(function, old, new):
    """`function` with one piece of its source replaced."""
    source = textwrap.dedent(inspect.getsource(function))
    assert source.count(old) == 1, "The code has changed: plant the fault anew."
    made = {}
    exec("from __future__ import annotations\n" + source.replace(old, new), function.__globals__, made)
    return made[function.__name__]


def wrong_rule(monkeypatch):
    """The elements that an assignment overwrites keep their gradient."""
    rule = views.update.gradient
    monkeypatch.setitem(
        vars(views.update), "gradient", lambda at, g, *rest, **kw: rule(at, g, *rest, **kw) if at else g
    )


def unsafe_write_in_place(monkeypatch):
    """Machine code writes into a buffer that a view has yet to read."""
    monkeypatch.setattr(storing, "_reads", lambda value, buffer: False)


def stale_scalar(monkeypatch):
    """A cached block goes on using the Python numbers of its first run."""
    interpret = launches.Launch.interpret

    def with_first_scalars(self, run):
        interpret(self, Run(run.block, run.inputs, vars(self).setdefault("first_scalars", run.scalars), run.results))

    monkeypatch.setattr(launches.Launch, "interpret", with_first_scalars)


def early_free(monkeypatch):
    """A temporary's place in the arena is given away one step before its last reader."""
    monkeypatch.setattr(memory, "_laid_out", edited(memory._laid_out, "until < first", "until <= first + 1"))


def bad_vector_tail(monkeypatch):
    """Where a length is an argument of the code, the last vector leaves out its last lane."""
    loop = edited(nests._NestEmitter.loop, "lanes < (length - whole)", "lanes < (length - whole - 1)")
    monkeypatch.setattr(nests._NestEmitter, "loop", loop)


def missed_older_view(monkeypatch):
    """A store into a plain ndarray shows only in the view that it went through. The others keep their old values."""
    array_for = shadows.Shadow.array_for

    def stale(self, view):
        if vars(self).setdefault("first_view", view) is view:
            return array_for(self, view)
        return placing.in_array(ut.asarray(self._before.copy()), self.dense(), view)

    monkeypatch.setattr(shadows.Shadow, "array_for", stale)


@pytest.mark.parametrize(
    ("plant", "compiled_one_in"),
    [
        (wrong_rule, 256),
        (stale_scalar, 256),
        (missed_older_view, 256),
        (unsafe_write_in_place, 1),
        (early_free, 1),
        (bad_vector_tail, 1),
    ],
)
def test_a_planted_fault_is_found(plant, compiled_one_in, monkeypatch):
    forget_programs()
    plant(monkeypatch)
    try:
        with pytest.raises(AssertionError, match=r"^(Result|Derivative|An output)"):
            search(seed=0, count=300, compiled_one_in=compiled_one_in, shrink=False)
    finally:
        forget_programs()
