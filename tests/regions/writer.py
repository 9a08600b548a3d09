"""Random functions with a loop, as source text. Most run to their end, and are smooth where they are tried."""

import random

HEADER = """
import cmath, itertools, math
import numpy as np
from scipy import linalg
from regions.parts import *

def program(p, n):
    a, b, c, k = p[0], 0.5, 0, 1
    u, v, w = np.cos(np.arange(7.0)), p * 1.5, np.sin(np.arange(7.0) + p[2])
    M, y, S = TABLE * p[3], p[:3] + 0.2, np.eye(3) * 2 + 0.1
    tail, column = u[2:], M[:, 1]
    model, store, kept, rows = Model(p), {"x": 0.1, "y": p[4]}, [], []

    z, waves, rng = 0.3 + 0.4j, np.exp(1j * p), np.random.default_rng(5)
    past, cells, pair, notes = [0.1, p[6]], [0, 0.5, p[1], np.float64(0.25)], [p[0], 0.3], []
    spare, legacy = None, np.random.RandomState(np.random.PCG64(6))
    point, arrow, state = Point(0.2, p[2]), Arrow(p[3], 0.6), {"s": 0.4, "i": p[5]}

    def closure(x):
        return np.tanh(x * p[5])

"""
FOOTER = """
    total = a + b + c + k + model.rate + model.count + store["x"] + store["y"] + sum(kept)
    total += weighed(np.concatenate([u, v, w, y, tail, model.work, *rows])) + weighed(M) + weighed(S)
    total += weighed(np.array(past + cells + pair)) + point.x - point.y + arrow.x * arrow.y + state["s"] - state["i"]
    total += legacy.randn()
    return total + (z * (1 + 2j) + weighed(waves * 0.3)).real + rng.random() + len(notes) + (spare or 0)
"""
# How deep its statements nest, and how many the loop has at most. Most are short, since LLVM takes most of the time.
SIZES = [(2, 5), (1, 2), (1, 2), *[(1, 1), (0, 1), (0, 1), (0, 2)] * 4]
SCALARS, VECTORS = ["a", "b", "c"], ["u", "v", "w", "model.work"]


class Writer:
    def __init__(self, seed, is_faulty=False):
        self.random, self.is_faulty, self.size = random.Random(seed), is_faulty, SIZES[seed % len(SIZES)]
        self.counters, self.numbers, self.names = [], [], 0

    def pick(self, *forms):
        """One of some forms, each a text or a function that gives one."""
        form = self.random.choice(forms)
        return form() if callable(form) else form

    def constant(self):
        return repr(round(self.random.uniform(0.2, 1.3), 3))

    def integer(self):
        i = self.pick(*self.counters, "k", "2")
        return self.pick(i, i, f"({i} + k)", f"({i} * 3 - 4)", f"({i} // 2)", "int(a * 2)", f"-{i}", f"({i} ** 2 >> 1)")

    def index(self, length=7):
        if self.is_faulty and self.random.random() < 0.2:
            return f"({self.integer()} + {length - 3})"
        return self.pick(
            lambda: f"{self.integer()} % {length}",
            lambda: f"{self.integer()} % {length} - {length}",
            lambda: str(self.random.randrange(-length, length)),
            lambda: f"ORDER[{self.integer()} % 7] % {length}",
        )

    def vector(self):
        return self.random.choice(VECTORS)

    def leaf(self):
        return self.pick(
            *SCALARS,
            *self.numbers,
            self.constant,
            lambda: f"p[{self.index()}]",
            lambda: f"{self.vector()}[{self.index()}]",
            lambda: f"{self.vector()}[{self.index()}]",
            lambda: f"M[{self.index(5)}, {self.index()}]",
            lambda: f"TABLE[{self.index(5)}][{self.index()}]",
            lambda: f"tail[{self.index(5)}]",
            lambda: f"WEIGHTS[{self.index(5)}]",
            lambda: f"0.1 * {self.integer()}",
            lambda: self.pick("past[-1]", "past[-2]", f"past[{self.integer()} % len(past)]", f"cells[{self.index(4)}]"),
            lambda: self.pick("pair[1]", "point.y", "arrow.x", 'state["i"]', "z.imag", f"waves[{self.index()}].real"),
            lambda: self.pick(f"EDGES[{self.index(20)}][1]", f"ARROWS[{self.index(18)}].x", "ARROWS[k % 18].y[2]"),
            lambda: self.pick("model.rate", "model.twice", 'store["x"]', 'store["y"]', "y[1]", "0.1 * len(kept)"),
        )

    def number(self, depth=2):
        if not depth:
            return self.leaf()

        def x():
            return self.number(self.random.randrange(depth))

        def risky():
            return self.pick(
                f"math.log({x()})", f"1 / float({self.integer()})", f"math.sqrt({x()})", f"2 // {self.integer()}"
            )

        return self.pick(
            *[risky] * 4 * self.is_faulty,
            *[lambda: f"({x()} {self.pick('+', '-', '*')} {x()})"] * 5,
            lambda: f"{x()} / (1.5 + ({x()}) ** 2)",
            lambda: f"{self.pick('math.sin', 'np.cos', 'math.tanh', 'np.arctan', 'math.erf', 'closure')}({x()})",
            lambda: f"{self.pick('math.log', 'np.sqrt', 'np.log1p', 'math.cbrt')}(1.2 + math.sin({x()}))",
            lambda: f"(1.5 + math.cos({x()})) ** {self.pick('-2', '3', '0.5', '1.7', 'math.sin(a)')}",
            lambda: f"{self.pick('min', 'max', 'np.maximum', 'np.minimum', 'math.hypot')}({x()}, {x()} + 0.0137)",
            lambda: f"{self.pick('abs', 'float', '-', 'np.abs', 'round', 'math.floor')}({x()} + 0.0071)",
            lambda: f"({x()} if {self.test(0)} else {x()})",
            lambda: f"max({x()} - 0.0113, 0)",
            lambda: f"({x()} + 0.0093) % 0.77",
            lambda: f"bent({x()})[0]",
            lambda: (
                f"{self.pick('np.sum', 'np.mean', 'np.linalg.norm', 'np.prod')}(np.cos({self.array(1)}) + 0.1) * 0.3"
            ),
            lambda: f"np.max({self.array(1)} + TABLE[1] * 0.0191)",
            lambda: f"({self.array(0)} @ {self.array(0)}) * 0.1",
            lambda: f"np.dot(u[:{(n := self.integer())} % 8], w[:{n} % 8])",
            lambda: f"sum(math.sin(z * {self.leaf()}) for z in {self.vector()} if z > 0.1234)",
            lambda: f"max([w[j] * a + 0.013 * j for j in range(1 + {self.integer()} % 6)])",
            lambda: self.pick(
                "np.linalg.det(S + np.diag(y * y)) * 0.1", "np.linalg.cholesky(S + np.outer(y, y))[2, 1]"
            ),
            lambda: self.pick("rng.standard_normal()", f"rng.normal({x()}, 0.3)", f"rng.uniform(-2, math.sin({x()}))"),
            lambda: self.pick("rng.exponential(0.5)", "0.2 * rng.integers(5)", "0.1 * rng.poisson(2.5)"),
            lambda: self.pick("abs({} + 9)", "({}).real", "np.imag({})", "cmath.phase({} + 9)").format(self.complex()),
            lambda: f"(lambda s, by=0.5: math.sin(s * by + a))({x()})",
            lambda: self.pick("sum(cells) * 0.2", "np.mean(past)", "sum(state.values())", "np.einsum('i,i', y, y)"),
            lambda: f"{self.vector()}[{self.vector()} > 0.2718].sum() * 0.3",
            lambda: f"np.sum([weight * u[j] for j, weight in EDGES if j != {self.index()}])",
            lambda: f"{self.pick('LINE', 'SPLINE')}(math.sin({x()})) * 1",
            lambda: self.pick("legacy.randn()", f"legacy.normal({x()}, 0.3)", "legacy.rand()"),
            lambda: f"np.interp({x()}, TABLE[2], {self.vector()})",
        )

    def complex(self):
        def x():
            return self.pick("z", f"waves[{self.index()}]", f"complex({self.leaf()}, 0.3)", f"(1j * {self.leaf()})")

        return self.pick(
            lambda: f"({x()} {self.pick('+', '-', '*')} {self.pick(x, self.leaf)})",
            lambda: f"({x()} / ({x()} + 7j))",
            lambda: f"{self.pick('np.exp', 'cmath.sin', 'np.conj', 'np.cosh', 'cmath.tanh')}(0.3 * {x()})",
            lambda: f"{self.pick('np.sqrt', 'cmath.log')}({x()} - 7 + 9j)",
            lambda: f"({x()} + 7j) ** {self.pick('-1', '-2', '0.3', '0.1j')}",
            lambda: self.pick("waves.mean()", "np.vdot(waves, u) / 7", "np.linalg.det(np.outer(waves[:3], y) + S) / 9"),
        )

    def array(self, depth=2):
        """One of seven elements."""
        if not depth:
            return self.pick(
                self.vector, self.vector, "p", lambda: f"M[{self.index(5)}]", "u[::-1]", "w[ORDER]", "TABLE[3]"
            )

        def x():
            return self.array(self.random.randrange(depth))

        return self.pick(
            *[lambda: f"({x()} {self.pick('+', '-', '*')} {x()})"] * 2,
            lambda: f"({self.leaf()} * {x()})",
            lambda: f"{self.pick('np.sin', 'np.tanh', 'closure', 'np.flip', 'np.cumsum', 'np.array')}({x()})",
            lambda: f"np.where({x()} > 0.3141, {x()}, {self.leaf()})",
            lambda: self.pick(
                "rng.normal(u, 0.1)", "rng.random(7)", "(waves * v).imag", "waves.real", "ARROWS[k % 18].y"
            ),
            lambda: f"np.array([math.sin(s * {self.leaf()}) for s in {x()}])",
            lambda: f"np.roll({x()}, {self.integer()})",
            lambda: self.pick("np.gradient({})", "np.convolve({}, y, 'same')", "np.pad({}, 1, 'wrap')[2:]").format(x()),
            lambda: self.pick("np.roll(M, k, axis=1)[2]", "M.var(axis=0)", "np.cumsum(M, 0)[3]", "np.tile(y, 3)[2:]"),
            lambda: f"np.concatenate((y, ({x()})[3:]))",
            lambda: self.pick("(column @ M)", "M.mean(axis=0)", "(M.T @ tail)", "np.ones(7)", "(M * w).sum(0)"),
        )

    def test(self, depth=1):
        return self.pick(
            *[lambda: f"{self.number(depth)} {self.pick('<', '>', '>=')} {self.leaf()} + 0.01371"] * 3,
            lambda: f"{self.integer()} % 3 {self.pick('==', '!=')} 1",
            lambda: f"{self.pick('any', 'all')}(s > {self.leaf()} + 0.01371 for s in {self.pick('y', 'pair')})",
            lambda: f"-0.4321 < {self.leaf()} < 0.6789",
            *[lambda: f"({self.test(0)}) {self.pick('and', 'or', 'and not')} ({self.test(0)})"] * depth,
        )

    def small(self):
        return f"math.sin({self.number()})"

    def simple(self):
        name, vector = self.random.choice(SCALARS), self.vector()
        return self.pick(
            *[lambda: f"{name} = {self.small()}"] * 2,
            *[lambda: f"{name} {self.pick('+=', '-=')} 0.3 * {self.small()}"] * 2,
            lambda: f"{name} = {self.pick('0', 'k % 2', 'min(b, 1)')}",
            lambda: f"a, b = b * 0.9, {self.small()}",
            lambda: f"b, k = bent({self.small()}, y={self.leaf()} + 0.0119)",
            lambda: f"k = ({self.integer()} + 1) % 5",
            *[lambda: f"{vector}[{self.index()}] {self.pick('=', '+=', '*=')} {self.small()}"] * 3,
            lambda: f"M[{self.index(5)}, {self.index()}] = {self.small()}",
            lambda: f"{self.pick('tail', 'column')}[{self.index(5)}] -= {self.small()}",
            lambda: f"{self.pick('v', 'w', 'u')} = np.sin({self.array()})",
            lambda: f"{vector} {self.pick('+=', '*=')} 0.5 * np.cos({self.array()})",
            lambda: f"{vector}[1:] = np.tanh({self.array(1)})[:-1] * 0.5 + 0.5 * {self.vector()}[:-1]",
            lambda: f"{vector}[{self.integer()} % 9:] *= {self.small()}",
            lambda: f"{vector}[::2] = {self.vector()}[3:]",
            lambda: f"{vector}[ORDER] += 0.1 * np.sin({self.array(1)})",
            lambda: f"{vector}[{self.vector()} > 0.7071] = {self.small()}",
            lambda: f"M[{self.index(5)}] = np.sin({self.array()})",
            lambda: f"np.multiply(np.sin({self.array(0)}), 0.7, out={vector})",
            lambda: self.pick("u, v = v, u", "w = u", f"v = M[{self.index(5)}]", "w = w.copy()"),
            lambda: f"y = np.array([y[1], {self.small()}, 0.5 * y[0]])",
            lambda: self.pick("y = np.linalg.solve(S + np.outer(y, y), y + 1)", "y = np.sin(np.cross(y, w[:3]) + 1)"),
            lambda: (
                "y = " + self.pick("linalg.cho_solve(linalg.cho_factor(S), y + 1)", "linalg.expm(np.diag(y) - S)[0]")
            ),
            lambda: "S = 0.5 * np.linalg.inv(S + np.outer(y, y)) + 2 * np.eye(3)",
            lambda: f"k = shifted({vector}, 0.3 * {self.small()}) % 4",
            lambda: f"{name} = math.sin(model.step({self.number(1)}))",
            lambda: f"model.rate = {self.small()}",
            lambda: f'store["{self.pick("x", "y")}"] {self.pick("=", "+=")} {self.small()}',
            lambda: self.pick(f"z = np.sin(0.3 * {self.complex()})", f"waves[{self.index()}] = 0.3 * {self.complex()}"),
            lambda: self.pick("waves = waves * np.exp(1j * u)", "waves.imag[1:] *= 0.5", "waves *= 0.6 + 0.7j"),
            lambda: self.pick(f"past.append({self.small()})", f"cells[{self.index(4)}] = {self.small()}"),
            lambda: self.pick("cells = [0.5 * s for s in cells[::-1]]", "cells.append(cells.pop(0))", "past += pair"),
            lambda: self.pick(f"pair = [pair[1], {self.small()}]", f"pair[0] = {self.small()}", "pair = [b] * 2"),
            lambda: self.pick(f"point = Point({self.small()}, point.x)", "arrow = 0.5 * (arrow + Arrow(b, 0.1))"),
            lambda: f'state = {{"s": state["i"], "i": {self.small()}}}',
            lambda: f"spare = {self.small()} if {self.test(0)} else None",
            lambda: f"{name} = 0.1 if spare is None else spare * 0.9",
            lambda: f"{vector}[w < 0.1414] *= {self.small()}",
            lambda: f"kept.append({self.small()})",
            lambda: f"rows.append({self.pick('np.sin(w)', 'u', 'y', 'v[1:3] * 0.5')})",
        )

    def block(self, depth, count):
        return [line for _ in range(count) for line in self.statement(depth)]

    def indented(self, depth, most=2):
        return [f"    {line}" for line in self.block(depth, self.random.randint(1, most))]

    def statement(self, depth):
        draw = self.random.random() if depth else 1
        if draw < 0.02:  # a turn that takes this branch is left to Python
            return [f"if {self.pick(*self.counters, 'k')} == 3:", '    notes.append(f"at {k}")', f"    {self.simple()}"]
        if draw < 0.15:
            return [f"if {self.test()}:", *self.indented(depth - 1), *self.otherwise(depth, 0.5)]
        if draw < 0.27:
            leaving = self.pick(
                "break", "continue", "continue", "break", lambda: f"return {self.small()} + np.sum(u * w)"
            )
            inner = [f"if {self.test()}:", *self.indented(0, 1)[: self.random.randrange(2)], f"    {leaving}"]
            return inner if self.random.random() < 0.7 else [f"if {self.test(0)}:", *(f"    {x}" for x in inner)]
        return self.loop(depth - 1) if draw < 0.4 else [self.simple()]

    def otherwise(self, depth, chance):
        return ["else:", *self.indented(max(depth - 1, 0), 1)] if self.random.random() < chance else []

    def loop(self, depth, is_outermost=False):
        self.names += 1
        i, x, outer = f"i{self.names}", f"x{self.names}", (self.counters, self.numbers)
        count = "n" if is_outermost else self.pick("3", lambda: f"{self.integer()} % 4")
        head, counters, numbers = self.random.choice(
            [
                *[([f"for {i} in range({count}):"], [i], [])] * 4,
                ([f"for {i} in range({count} + 2, -1, -2):"], [i], []),
                ([f"for {i} in reversed(range({count})):"], [i], []),
                ([f"for {x} in {self.pick('u', 'p', 'WEIGHTS', 'column', 'w[1:4]')}:"], [], [x]),
                ([f"for {i}, {x} in enumerate({self.pick('v', 'WEIGHTS', 'TABLE[1]')}):"], [i], [x]),
                ([f"for {i}, {x} in zip(ORDER, {self.pick('w', 'tail', 'WEIGHTS')}):"], [i], [x]),
                ([f"for {i}, {x} in {self.pick('EDGES[:4]', 'enumerate(cells)')}:"], [i], [x]),
                ([f"for {i}, {x} in ((0, 0.5), (2, 0.25)):"], [i], [x]),
                ([f"for {i}, {x} in itertools.product(range(2), {self.pick('tail', 'pair', 'y')}):"], [i], [x]),
                ([f"for {i}, j{i} in itertools.combinations(range({count}), 2):"], [i, f"j{i}"], []),
                ([f"for {i}, j{i} in np.ndindex(2, {count}):"], [i, f"j{i}"], []),
                ([f"for ({i},), {x} in np.ndenumerate({self.pick('column', 'y')}):"], [i], [x]),
                ([f"{i} = 0", f"while {i} < {count} + 1:", f"    {i} += 1"], [i], []),
                ([f"{i} = 0", "while True:", f"    {i} += 1", f"    if {i} > {count}:", "        break"], [i], []),
            ]
        )
        self.counters, self.numbers = [*outer[0], *counters], [*outer[1], *numbers]
        body = self.indented(depth, self.size[1] if is_outermost else 2)
        self.counters, self.numbers = outer
        return [*head, *body, *self.otherwise(0, 0.15)]

    def program(self):
        return HEADER + "\n".join(f"    {line}" for line in self.loop(self.size[0], is_outermost=True)) + FOOTER
