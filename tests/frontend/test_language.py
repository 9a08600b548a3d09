"""However a function comes to be called, it is rewritten, and it behaves as it did."""

import contextlib
import dataclasses
import functools
import importlib
import inspect
import itertools
import linecache
import math
import operator
import subprocess
import sys
import threading
import traceback
import warnings
from collections import UserDict
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from frontend.comparing import X, check, check_other_transforms, programs


class Angle:
    """Each method would be refused if it ran as it was written."""

    def __init__(self, value):
        self.__value = float(value)

    @property
    def sine(self):
        return math.sin(self.__value)

    @sine.setter
    def sine(self, new):
        self.__value = math.asin(new)

    @functools.cached_property
    def cosine(self):
        return math.cos(self.__value)

    @classmethod
    def of_slope(cls, slope):
        return cls(math.atan(slope))

    @staticmethod
    def doubled(value):
        return 2 * float(value)

    def __add__(self, other):
        return Angle(math.fsum([self.__value, float(other)]))

    __radd__ = __add__

    def __imul__(self, factor):
        self.__value *= float(factor)
        return self

    def __neg__(self):
        return Angle(-math.fabs(self.__value))

    def __lt__(self, other):
        return isinstance(self.__value, float) and math.exp(self.__value) < other

    def __float__(self):
        return self.__value

    def __call__(self, power):
        return math.pow(self.__value, power)

    def __getitem__(self, k):
        if k > 2:
            raise IndexError(k)
        return math.sin(k * self.__value)

    def __setitem__(self, k, new):
        self.__value = math.asin(new) / k

    def __getattr__(self, name):
        if not hasattr(math, name):
            raise AttributeError(name)
        return getattr(math, name)(self.__value)

    def __enter__(self):
        return math.tan(self.__value)

    def __exit__(self, *details):
        self.__value = math.sqrt(self.__value)

    def __array__(self, dtype=None, copy=None):
        return np.array([self.sine, self.__value])

    def __repr__(self):
        return "Angle(%.3f)" % self.__value  # noqa: UP031


class Steeper(Angle):
    def __init__(self, value):
        super().__init__(math.sqrt(value))

    @property
    def sine(self):
        return 2 * super().sine


@dataclasses.dataclass(frozen=True, slots=True)
class Rates:
    logarithms: list
    scale: dataclasses.InitVar[float] = 2.0
    values: np.ndarray = dataclasses.field(init=False)
    notes: list = dataclasses.field(default_factory=list)

    def __post_init__(self, scale):
        object.__setattr__(self, "values", scale * np.array([math.exp(v) for v in self.logarithms]))


class Point(NamedTuple):
    x: float
    y: float = 1.0

    def length(self):
        return math.hypot(self.x, self.y)


class Countdown:
    def __init__(self, value):
        self.value, self.left = value, 3

    def __iter__(self):
        return self

    def __next__(self):
        self.left -= 1
        if self.left < 0:
            raise StopIteration
        return math.sin(self.left * self.value)


class Quantity:
    def __init__(self, magnitude):
        self.magnitude = magnitude

    def __array_ufunc__(self, ufunc, method, *inputs):
        return Quantity(ufunc(*(np.asarray(getattr(each, "magnitude", each), float) for each in inputs)))


def _squared(function):
    @functools.wraps(function)
    def wrapper(*arguments, **keywords):
        return math.pow(function(*arguments, **keywords), 2)

    return wrapper


@_squared
def _decorated(value, *, shift=1.0):
    return math.log(value + shift)


@functools.singledispatch
def _dispatched(value):
    return 0.0


_dispatched.register(float, lambda value: math.exp(value))


@functools.lru_cache
def _cached(value):
    return math.sin(value)


@contextlib.contextmanager
def _scaled(value):
    yield math.exp(value)


def properties(x):
    angle = Angle(x[0])
    angle.sine = x[1]
    angle.sine *= x[0]
    return angle.sine * angle.cosine + angle.tanh + Steeper(x[2]).sine


def methods(x):
    return Angle.of_slope(x[0])(x[1]) + Angle.doubled(x[2]) + operator.methodcaller("doubled", x[3])(Angle(0))


def operators(x):
    angle = -(1.0 + Angle(x[0]) + x[1])
    angle *= x[2]
    return float(angle) + math.cos(sum([Angle(x[3]), angle]))


def items(x):
    angle = Angle(x[0])
    angle[2] = angle[1] * x[1]
    first, *others = angle
    return first + sum(others) + operator.itemgetter(1)(angle) + operator.attrgetter("sine")(angle)


def contexts(x):
    angle = Angle(x[0])
    with angle as slope, _scaled(x[1]) as scale:
        total = slope * scale
    return total * angle.sine


def array_protocols(x):
    return np.dot(Angle(x[0]), x[:2]) + np.sum(x[2:] * np.asarray(Angle(x[1]))) + np.exp(Quantity(x)).magnitude[0]


def records(x):
    rates = dataclasses.replace(Rates([x[0]]), logarithms=[x[1], x[2]], scale=x[3])
    return rates.values.sum() * Point(x[0])._replace(y=x[1]).length() + UserDict(a=x[0]).get("a")


def generators(x):
    def sines():
        yield from (math.sin(v) for v in x)
        yield from Countdown(x[0])

    return sum(sines()) + next(Countdown(x[1])) + sum({k: math.exp(v) for k, v in enumerate(x)}.values())


def decorators(x):
    return _decorated(x[0], shift=x[1]) + _dispatched(x[2]) + _cached(x[3])


def a_memoised_recursion(x):
    @functools.cache
    def paths(n):
        return math.tanh(x[0] * paths(n - 1) + paths(n - 2)) if n > 1 else math.cos(x[1])

    return paths(40)


def callbacks(x):
    total = functools.reduce(lambda a, b: math.hypot(a, b), map(math.exp, x))
    total += functools.partial(math.pow, x[0])(x[1])
    return total + sum(itertools.starmap(math.atan2, itertools.pairwise(itertools.accumulate(x, math.hypot))))


def comparisons(x):
    is_small = Angle(x[0]) < 2
    assert repr(Angle(x[0])) == f"{Angle(x[0])}" == "Angle(0.300)"
    ordered = sorted(x, key=lambda v: math.sin(3 * v))
    return ordered[0] * (2 if is_small and x[1] not in {0.0, 1.0} else 3)


PROGRAMS = programs(globals())


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_construct_keeps_the_gradient(name, mode):
    check(PROGRAMS[name])


@pytest.mark.parametrize("name", PROGRAMS)
def test_under_every_transform(name):
    check_other_transforms(PROGRAMS[name], is_straight=name != "comparisons")


def test_a_compiled_function_is_differentiated_through_its_python_function():
    class Dispatcher(functools.partial):
        """As Numba's: it is called from C, and keeps the original."""

        def __call__(self, *arguments):
            assert all(type(each) is np.ndarray for each in arguments)
            return self.py_func(*arguments)

    accelerated = Dispatcher(len)
    accelerated.py_func = lambda v: math.exp(v[0]) * v[1]
    check(lambda x: accelerated(x) * accelerated(X))


def test_the_order_of_evaluation_is_pythons():
    def program(x):
        def seen(name, value):
            order.append(name)
            return value

        table, angle = np.zeros(3), Angle(0.1)
        seen("a", table)[seen("b", 0)] = seen("c", x[0]) * seen("d", 2)
        seen("e", table)[seen("f", 1)] += seen("g", x[1])
        seen("h", angle).sine, seen("i", table)[2] = seen("j", (x[0], x[1]))
        return seen("k", np.sum)(seen("l", table), axis=seen("m", 0)) * (seen("n", 1) < seen("o", 0) < seen("p", 2))

    order = []
    program(X)
    expected, order = order, []
    ut.grad(program)(X)
    assert order == expected


def test_others_see_a_function_as_it_was_written():
    def loss(x):
        def inner(v):
            return math.sin(v) * table[0]

        table = np.ones(2)
        thread = threading.Thread(target=lambda: seen.append(loss.__code__))
        thread.start()
        thread.join()
        seen.extend([inner.__code__, inner.__qualname__, sorted(locals()), inspect.currentframe().f_code.co_name])
        return inner(x[0])

    seen = []
    loss(X)
    ut.grad(loss)(X)
    assert seen[5:] == seen[:5]


def test_tracebacks_and_warnings_name_the_users_lines():
    class Old:
        def __init__(self):
            warnings.warn("old", UserWarning, stacklevel=2)

    def loss(x):
        Old()
        np.log(np.zeros(1)) * 1.0
        return x[7]

    first = loss.__code__.co_firstlineno
    with pytest.warns(Warning) as warned, pytest.raises(IndexError) as caught:
        ut.grad(loss)(X)
    assert [(each.filename, each.lineno - first) for each in warned] == [(__file__, 1), (__file__, 2)]
    assert "return x[7]" in [frame.line for frame in traceback.extract_tb(caught.tb)]


def test_changed_defaults_and_globals_are_seen(monkeypatch):
    def scaled(x, factor=2.0):
        return factor * math.exp(x) + np.sin(1.0)

    assert ut.value_and_grad(scaled)(0.0) == (2 + np.sin(1.0), 2)
    scaled.__defaults__ = (3.0,)
    monkeypatch.setattr(np, "sin", lambda _: 0.0)
    assert ut.value_and_grad(scaled)(0.0) == (3, 3)


def test_a_file_that_has_been_edited_is_not_used(tmp_path, monkeypatch):
    path = tmp_path / "edited_model.py"
    path.write_text("import math\ndef square(x):\n    return x * x\ndef sine(x):\n    return math.sin(x)\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    model = importlib.import_module("edited_model")
    monkeypatch.setitem(sys.modules, "edited_model", model)
    path.write_text(path.read_text().replace("x * x", "x + x").replace("math.sin", "math.cos") + "\n")
    assert ut.grad(model.square)(3.0) == 6
    with pytest.raises(ut.GradientError, match="sine, because its file has changed"):
        ut.grad(model.sine)(3.0)
    importlib.reload(model)
    assert_allclose(ut.grad(model.sine)(3.0), -math.sin(3))


def test_a_cell_of_a_notebook(monkeypatch):
    """IPython keeps the text in `linecache`, and compiles each statement by itself."""
    lines, namespace = ["import math\n", "f, g = lambda x: math.sin(x), lambda x: math.cos(x)\n"], {}
    monkeypatch.setitem(linecache.cache, "<cell 1>", (0, None, lines, "<cell 1>"))
    for number, line in enumerate(lines):
        exec(compile("\n" * number + line, "<cell 1>", "exec"), namespace)
    assert (ut.grad(namespace["f"])(0.0), ut.grad(namespace["g"])(0.0)) == (1, 0)


def test_a_program_on_the_command_line():
    command = "import math, undertow as ut\nprint(ut.grad(lambda x: math.sin(x))(0.0))"
    assert subprocess.check_output([sys.executable, "-c", command, "an argument"], text=True).strip() == "1.0"
