"""Nothing that `jit` can see goes stale: it replays, records again, or runs normally with one warning."""

import collections
import concurrent.futures
import contextvars
import copy
import dataclasses
import enum
import functools
import linecache
import logging
import operator
import os
import pathlib
import random
import sys
import threading
import time
import types
import warnings
import weakref

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut
import undertow.autograd.numpy
import undertow.numpy
from undertow import nn, optim

pytestmark = pytest.mark.filterwarnings("error::undertow.JitWarning")

GLOBAL = None


def same(found, expected):
    assert_array_equal(np.asarray(found), expected, strict=True)


def test_shapes_dtypes_and_kinds_of_arguments():
    step = ut.jit(lambda x, y: x * y / x.shape[-1])
    xs = [np.ones(2), np.ones(3), np.ones((1, 3)), np.ones(3, np.float32), np.ones(3, int), np.ones(3, complex)]
    ys = [1, 1.0, True, 2, 2j, np.float32(2), np.float64(2), np.array(2.0), np.array(3.0), np.nan]
    for _ in range(2):
        for x in xs:
            for y in ys:
                same(step(ut.asarray(x), y), x * y / x.shape[-1])


def test_the_sign_of_zero():
    step = ut.jit(np.copysign)
    assert [step(np.ones(1), zero).item() for zero in (0.0, -0.0, 0.0)] == [1, -1, 1]


def test_the_structure_of_arguments():
    step = ut.jit(lambda parts, **more: sum(x * n for n, x in enumerate([*parts, *more.values()], 1)))
    a, b = np.array([1.0]), np.array([10.0])
    for _ in range(2):
        assert [step([a]), step([a, b]), step((b, a)), step([a], p=a, q=b), step([a], q=b, p=a)] == [1, 21, 12, 33, 24]


@pytest.mark.parametrize("convert", [np.array, ut.asarray])
def test_aliased_arguments(convert):
    @ut.jit
    def step(a, b):
        a += 1
        return a + b

    for _ in range(2):
        a, b = convert([1.0]), convert([1.0])
        assert [step(a, b).item(), step(a, a).item()] == [3, 6]


def test_a_copy_is_not_taken_for_its_original():
    step, a = ut.jit(lambda a, b: a - 2 * b), ut.asarray([1.0])
    assert [step(a, a.copy()).item(), step(a, ut.asarray([5.0])).item()] == [-1, -9]


def test_views_that_move_and_overlap(capsys):
    def write(a, b):
        a += 1
        return b.sum()

    def store(x, row):
        x[6] = row

    read = ut.jit(lambda a, b: print("runs") or a @ b)
    writer, storer = ut.jit(write), ut.jit(store)
    expected = np.arange(20.0)
    x = ut.asarray(expected)
    for i, j in [(1, 1), (1, 2), (1, 9), (7, 6), (1, 2)]:
        assert read(x[i : i + 3], x[j : j + 3]) == expected[i : i + 3] @ expected[j : j + 3]
        assert writer(x[i : i + 3], x[j : j + 3]) == write(expected[i : i + 3], expected[j : j + 3])
    assert capsys.readouterr().out == "runs\n"
    for i in 6, 2:
        storer(x.reshape(10, 2), x.reshape(10, 2)[i])
        store(expected.reshape(10, 2), expected.reshape(10, 2)[i])
    same(x, expected)


class Slotted:
    __slots__ = ("held",)


class Lazy:
    @property
    def shown(self):
        return self.held

    def __getitem__(self, _):
        return self.held


@dataclasses.dataclass(frozen=True)
class Frozen:
    held: object = None


def uses_global(x):
    return x * GLOBAL


def by_closure():
    held = None

    def put(value):
        nonlocal held
        held = value

    return lambda x: x * held, put


def by_global():
    return lambda x: uses_global(x), functools.partial(globals().__setitem__, "GLOBAL")


def by_attribute(owner, use=lambda owner, x: x * owner.held):
    return functools.partial(use, owner), functools.partial(object.__setattr__, owner, "held")


def by_class():
    class Base:
        def __call__(self, x):
            return x * self.held

    return type("Derived", (Base,), {})(), functools.partial(setattr, Base, "held")


def by_item(container):
    return lambda x: x * container[0], functools.partial(container.__setitem__, 0)


def by_default():
    def function(x, held=None):
        return x * held

    return function, lambda value: setattr(function, "__defaults__", (value,))


def by_import():
    def function(x):
        import jit_settings

        return x * jit_settings.held

    return function, functools.partial(setattr, sys.modules["jit_settings"], "held")


def by_relative_import():
    def function(x):
        from . import held

        return x * held

    namespace = {"__name__": "jit_settings.user", "__package__": "jit_settings"}
    return types.FunctionType(function.__code__, namespace), functools.partial(
        setattr, sys.modules["jit_settings"], "held"
    )


def by_pattern(owner, x):
    match owner:
        case Lazy(held=held):
            return x * held


def by_wrapper():
    wrapper = ut.checkpoint(np.sin)
    return lambda x: x * wrapper.held, functools.partial(setattr, wrapper, "held")


def by_context():
    variable = contextvars.ContextVar("held")
    return lambda x: x * variable.get(), variable.set


def by_weak_reference():
    owner = Lazy()
    reference = weakref.ref(owner)
    return lambda x: x * reference().held, functools.partial(setattr, owner, "held")


def called_by_a_library(wrap):
    """`wrap` hides a function where only installed code, or Python itself, calls it."""
    function, put = by_closure()
    return wrap(function), put


def dispatched(function):
    generic = functools.singledispatch(lambda x: None)
    generic.register(np.ndarray, function)
    generic.register(ut.Array, function)
    return generic


def in_constructor(function):
    class Box:
        def __init__(self, x=None):
            self.y = x if x is None else function(x)

    box = Box()
    return lambda x: type(box)(x).y


WAYS = {
    "relative import": by_relative_import,
    "pattern": lambda: by_attribute(Lazy(), by_pattern),
    "attrgetter": lambda: by_attribute(Lazy(), lambda owner, x, get=operator.attrgetter("held"): x * get(owner)),
    "wrapper": by_wrapper,
    "context": by_context,
    "weak reference": by_weak_reference,
    "singledispatch": lambda: called_by_a_library(dispatched),
    "static call": lambda: called_by_a_library(lambda f: type("Static", (), {"__call__": staticmethod(f)})()),
    "method wrapper": lambda: called_by_a_library(lambda f: f.__call__),
    "constructor": lambda: called_by_a_library(in_constructor),
    "closure": by_closure,
    "global": by_global,
    "class": by_class,
    "default": by_default,
    "import": by_import,
    "slot": lambda: by_attribute(Slotted()),
    "frozen": lambda: by_attribute(Frozen()),
    "namespace": lambda: by_attribute(types.SimpleNamespace()),
    "module": lambda: by_attribute(types.ModuleType("settings")),
    "layer": lambda: by_attribute(nn.Module()),
    "property": lambda: by_attribute(Lazy(), lambda owner, x: x * owner.shown),
    "special method": lambda: by_attribute(Lazy(), lambda owner, x: x * owner[0]),
    "getattr": lambda: by_attribute(Lazy(), lambda owner, x: x * getattr(owner, "he" + "LD".lower())),
    "list": lambda: by_item([None]),
    "dict": lambda: by_item({}),
    "deque": lambda: by_item(collections.deque([None])),
    "ordered dict": lambda: by_item(collections.OrderedDict()),
    "user dict": lambda: by_item(collections.UserDict()),
}


@pytest.fixture(params=WAYS)
def capturing(request, monkeypatch):
    """A function that multiplies by something that it captures, and how to replace that."""
    monkeypatch.setitem(sys.modules, "jit_settings", types.ModuleType("jit_settings"))
    return WAYS[request.param]()


def test_a_captured_array_or_number_that_changes(capturing):
    function, put = capturing
    step, x = ut.jit(function), ut.asarray([1.0, 2.0])
    first, second = ut.asarray([3.0, 4.0]), ut.asarray([5.0, 6.0])
    for held in first, first, second, first, second[:1], 2, 3, 2.5:
        put(held)
        same(step(x), np.array([1.0, 2.0]) * np.asarray(held))
        first += 1


def test_a_captured_ndarray_that_changes(capturing):
    function, put = capturing
    step, first, second = ut.jit(function), np.array([3.0, 4.0]), np.array([5.0, 6.0])
    for held in first, first, second, first, second[:1], second[::-1], np.array([1, 2]), first:
        put(held)
        same(step(ut.asarray([1.0, 2.0])), held * [1.0, 2.0])
        first += 1


def test_a_function_or_an_enum_that_is_replaced():
    Sign = enum.Enum("Sign", {"UP": 1, "DOWN": -1})
    step = ut.jit(lambda x, apply, sign: apply(x) * sign.value)
    for apply in np.sin, np.cos, lambda x: x + 1, lambda x: x + 2, np.sin:
        for sign in Sign:
            assert_allclose(step(np.ones(1), apply, sign), apply(1.0) * sign.value)


def test_train_and_eval():
    model = nn.Dropout(1.0, rng=nn.Generator(0))
    step = ut.jit(model)
    assert [step(np.ones(1)).item() for _ in map(model.train, [True, True, False, False, True])] == [0, 0, 1, 1, 0]


def test_a_captured_value_that_is_being_differentiated():
    holder = types.SimpleNamespace()
    step = ut.jit(lambda x: x * holder.w * ut.stop_gradient(holder.w))

    def loss(w):
        holder.w = w
        return step(ut.asarray(2.0))

    for w in 3.0, 5.0:
        assert (loss(ut.asarray(w)), ut.grad(loss)(w)) == (2 * w * w, 2 * w)


def warning_of(function, *calls):
    """The one warning that the calls give, and the code of its line. Each must give what the plain function does."""
    step = ut.jit(function)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for x, expected in calls:
            assert_allclose(step(ut.asarray(x)), expected)
    (warning,) = caught
    assert warning.category is ut.JitWarning and f"{warning.filename}:{warning.lineno}" in str(warning.message)
    return str(warning.message), linecache.getline(warning.filename, warning.lineno).strip()


def test_a_value_that_steers_the_program():
    def steered(x):
        y = 2 * x
        if y > 0:
            return y
        return -x

    message, line = warning_of(steered, (1.0, 2), (-3.0, 3), (2.0, 4))
    assert "reads a value" in message and line == "if y > 0:"


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[x > 0].sum(),
        lambda x: x.max().item() + 0 * x[0],
        lambda x: np.unique(x)[-1],
        lambda x: int(x.max()) + 0 * x[0],
        lambda x: x[np.argmax(x) :][0],
    ],
)
def test_other_reads(function):
    assert "reads a value" in warning_of(function, ([1.0, -1.0], 1), ([-1.0, 5.0], 5), ([-2.0, 3.0], 3))[0]


RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + np.random.rand(),
        lambda x: x + np.random.default_rng().random(),
        lambda x: x + RNG.uniform(),
        lambda x: x + random.uniform(0, 1),
        lambda x: x + time.perf_counter(),
        lambda x, draw=np.random.rand: x + draw(),
        lambda x, draw=random.random: x + draw(),
        lambda x, clock=time.perf_counter: x + clock(),
        lambda x: x + undertow.autograd.numpy.random.rand(),
        lambda x: x + scipy.sparse.rand(1, 1, 1).sum(),
        lambda x: x + int.from_bytes(os.urandom(6)),
    ],
)
def test_random_numbers_and_the_clock(function):
    step = ut.jit(function)
    with pytest.warns(ut.JitWarning, match="draws random numbers"):
        assert len({step(np.zeros(1)).item() for _ in range(4)}) == 4


def test_an_iterator():
    numbers = iter(range(3))
    assert "iterator" in warning_of(lambda x: x + next(numbers), (0.0, 0), (0.0, 1), (0.0, 2))[0]


def test_a_counter_that_the_result_depends_on():
    state = {"t": 0}

    def function(x):
        state["t"] += 1
        return x / state["t"]

    assert "changes Python state" in warning_of(function, *[(1.0, 1 / t) for t in range(1, 7)])[0]


def test_a_log_that_the_result_depends_on():
    log = []

    def count():
        return len(log)

    def function(x):
        log.append(0)
        return x * count()

    assert "changes Python state" in warning_of(function, *[(1.0, t) for t in range(1, 7)])[0]


def test_counts_and_logs_are_kept():
    calls, counts, holder = 0, {"calls": 0}, types.SimpleNamespace(count=0, shapes=[])

    def in_cell(x):
        nonlocal calls
        calls += 1
        return 2 * x

    def in_item(x):
        counts["calls"] += 1
        return 2 * x

    def in_attribute(x):
        holder.count += 1
        return 2 * x

    for function in in_cell, in_item, in_attribute, lambda x: holder.shapes.append(x.shape) or 2 * x:
        assert "changes Python state" in warning_of(function, *[(1.0, 2)] * 6)[0]
    assert (calls, counts["calls"], holder.count, holder.shapes) == (6, 6, 6, [()] * 6)


def first_line(name):
    with open(name) as file:
        return float(file.readline())


@pytest.mark.parametrize(
    "read",
    [
        lambda: np.load("k.npy"),
        lambda fetch=np.load: fetch("k.npy"),
        lambda mapped=np.memmap: mapped("k.npy", float, "r")[-1],
        lambda: undertow.numpy.loadtxt("k.txt"),
        lambda: scipy.io.loadmat("k.mat")["k"].item(),
        lambda: first_line("k.txt"),
        lambda opened=open: float(opened("k.txt", buffering=0, mode="rb").read()),
        lambda: float(pathlib.Path("k.txt").read_text()),
        lambda path=pathlib.Path("k.txt"): float(path.read_text()),
        lambda: float(os.environ["JIT_FACTOR"]),
        lambda get=os.getenv: float(get("JIT_FACTOR")),
    ],
)
def test_files_and_the_environment(read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    step = ut.jit(lambda x: x * read())
    with pytest.warns(ut.JitWarning, match="a file|cannot be followed"):
        for k in 1.0, 2.0, 3.0:
            np.save("k.npy", k)
            np.savetxt("k.txt", [k])
            scipy.io.savemat("k.mat", {"k": k})
            monkeypatch.setenv("JIT_FACTOR", str(k))
            assert step(np.ones(1)) == k


def test_state_inside_the_standard_library():
    event, table = threading.Event(), functools.cache(lambda: np.zeros(1))
    for function, change in (lambda x: x + event.is_set(), event.set), (lambda x: x + table(), lambda: table().fill(1)):
        step = ut.jit(function)
        with pytest.warns(ut.JitWarning, match="cannot be followed"):
            assert [step(np.zeros(1)), step(np.zeros(1)), change(), step(np.zeros(1))] == [0, 0, None, 1]


def test_state_inside_an_installed_package(monkeypatch):
    package = types.ModuleType("jit_package")
    package.__file__ = os.path.join(os.path.dirname(os.path.dirname(np.__file__)), "jit_package.py")
    monkeypatch.setitem(sys.modules, "jit_package", package)
    package.scaled = types.FunctionType(uses_global.__code__, vars(package))
    step = ut.jit(lambda x: package.scaled(x))
    for package.GLOBAL in 1.0, 1.0, 2.0:
        assert step(np.ones(1)) == package.GLOBAL


def test_a_path_or_an_annotation_that_is_not_used_is_harmless():
    @dataclasses.dataclass
    class Options:
        scale: float
        folder: pathlib.Path
        clock: time.struct_time | None = None

    step = ut.jit(lambda x, options: x * getattr(options, "SCALE".lower()))
    assert [step(np.ones(1), Options(k, pathlib.Path("data"))) for k in (1.0, 1.0, 2.0)] == [1, 1, 2]


def test_an_ndarray_that_is_stored_stays_the_callers():
    def keep(x):
        holder.parts, holder.other = (x, [x[1:]]), np.ones(1)

    holder = types.SimpleNamespace()
    for function, kept in (keep, lambda _: holder.parts), (lambda x: Frozen((x, [x[1:]])), lambda box: box.held):
        step = ut.jit(function)
        for _ in range(3):
            x = np.zeros(2)
            whole, (tail,) = kept(step(x))
            x[1] = 5
            assert whole is x and tail.tolist() == [5]


def descent(lr=1.0, kind=optim.SGD):
    return kind(ut.asarray([0.0]), lr=lr)


def test_a_learning_rate_that_the_function_changes():
    def decaying(g):
        first.lr *= 0.5
        first.step(g)
        return first.params + 0

    def growing(g):
        second.lr += 1
        second.step(g)
        return second.params + 0

    def alternating(g):
        third.lr = 10.0
        third.step(g)
        third.lr = 1.0
        third.step(g)
        return third.params + 0

    first, second, third = descent(), descent(), descent()
    warning_of(decaying, *[([1.0], 0.5**t - 1) for t in range(1, 7)])
    warning_of(growing, *[([1.0], 1 - (t + 1) * (t + 2) / 2) for t in range(1, 7)])
    message, line = warning_of(alternating, *[([1.0], -11 * t) for t in range(1, 5)])
    assert "afresh reads" in message and line == "third.step(g)"


def test_a_counter_that_a_schedule_reads():
    counts = {"calls": 0}
    optimiser = descent(lambda _: counts["calls"])

    def function(g):
        counts["calls"] += 1
        optimiser.step(g)
        return optimiser.params + 0

    assert "changes Python state" in warning_of(function, *[([1.0], -t * (t + 1) / 2) for t in range(1, 6)])[0]


def test_an_array_that_an_afresh_function_reads():
    total = ut.asarray(np.zeros(1))
    size = ut.afresh(lambda: total.item())

    def function(x):
        total[...] += x
        return x * size()

    assert "hands an Array" in warning_of(function, *[(1.0, t) for t in range(1, 5)])[0]


def test_a_generator_that_is_copied():
    rng, twin = nn.Generator(0), nn.Generator(0)
    expected = [(0.0, 2 * np.asarray(twin.uniform())) for _ in range(6)]
    warning_of(lambda x: x + copy.copy(rng).uniform() + rng.uniform(), *expected)


def test_a_method_that_only_its_installed_base_calls():
    class Scaled(optim.SGD):
        def _update(self, rates, params, gradient):
            params -= scale * gradient

    optimiser = descent(kind=Scaled)
    step = ut.jit(optimiser.step)
    for scale in 1.0, 1.0, 5.0:  # noqa: B007
        step(np.ones(1))
    assert optimiser.params.item() == -7


def test_state_that_is_kept_by_object():
    first, second = Lazy(), Lazy()
    state = {first: ut.asarray(0.0), second: ut.asarray(0.0)}

    @ut.jit
    def step(state, owner):
        state[owner] = state[owner] + 1

    others = {Lazy(): ut.asarray(0.0), Lazy(): ut.asarray(0.0)}
    for table in state, state, others:
        step(table, next(iter(table)))
    assert [[x.item() for x in table.values()] for table in (state, others)] == [[2, 0], [1, 0]]


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: {id(x): 2 * x}[id(x)], "in memory"),
        (lambda x: 2 * x * np.shares_memory(x, x), "in memory"),
        (lambda x: eval("2 * x"), "by its text"),
        (lambda x: concurrent.futures.ThreadPoolExecutor(1).submit(np.multiply, x, 2).result(), "another thread"),
    ],
)
def test_what_no_key_can_cover(function, words):
    assert words in warning_of(function, ([1.0], 2), ([3.0], 6))[0]


def test_a_result_whose_class_cannot_be_asked_about_itself():
    class Record(dict):
        __getattr__ = dict.__getitem__

        def __getstate__(self):
            return {"version": 1}

    step = ut.jit(lambda x: Record(y=2 * x))
    with pytest.warns(ut.JitWarning, match="cannot be made again"):
        assert [step(ut.asarray(x)).y for x in (1.0, 2.0)] == [2, 4]


def test_arrays_that_are_collected_in_a_list():
    seen = []
    warning_of(lambda x: seen.append(2 * x) or x, *[(float(n), n) for n in range(5)])
    assert [x.item() for x in seen] == [0, 2, 4, 6, 8]


def test_an_array_that_cannot_be_found(monkeypatch):
    array = ut.asarray(1.0)
    step = ut.jit(lambda x: x + logging.getLogger("jit").hidden)
    monkeypatch.setattr(logging.getLogger("jit"), "hidden", array, raising=False)
    with pytest.warns(ut.JitWarning, match="Logger.hidden"):
        for expected in 1, 2, 3:
            assert step(ut.asarray(0.0)) == expected
            array[...] += 1


def test_a_custom_rule_for_a_transform_outside():
    doubled = ut.custom_vjp(lambda x: x)
    doubled.defvjp(lambda x: (x, None), lambda _, g: (2 * g,))
    step = ut.jit(lambda x: doubled(x) * 3)
    with pytest.warns(ut.JitWarning, match="custom rule"):
        assert [ut.grad(step)(1.0) for _ in range(3)] == [6, 6, 6]


def test_a_pullback_that_is_returned():
    step = ut.jit(lambda x: ut.vjp(np.square, x)[1])
    with pytest.warns(ut.JitWarning, match="cannot be made again"):
        assert [step(ut.asarray(x))(1.0)[0] for x in (1.0, 2.0, 3.0)] == [2, 4, 6]


def test_arguments_past_the_limits():
    deep = functools.reduce(lambda inner, _: [inner], range(5000), [])
    for argument, words in (deep, "nested too deeply"), ([ut.asarray(0.5)] * 120_000, "more than 100,000"):
        with pytest.warns(ut.JitWarning, match=words):
            assert ut.jit(lambda x, items: x * len(items))(ut.asarray(1.0), argument) == len(argument)
