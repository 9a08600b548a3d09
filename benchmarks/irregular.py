"""Workloads, in the form of `workloads.py`, whose paths or shapes seldom come twice. The second argument is a size."""

from functools import cache

import numpy as np

STEPS = 24


def data(rng, *shape):
    return rng.standard_normal(shape)


def integers(rng, low, high, size):
    return rng.integers(low, high, size).tolist()


def graph(rng, nodes=100):
    """A network on a new directed graph each step; a node adds up one to five earlier ones."""

    def parents():
        return [integers(rng, max(0, i - 8), i + 1, int(rng.integers(1, 6))) for i in range(nodes)]

    def loss(xp, params, x, parents):
        states = [x]
        for chosen in parents:
            states.append(xp.tanh(sum(states[j] for j in chosen) @ params[0]))
        return xp.sum(states[-1])

    return [data(rng, 8, 8) / 6], [(data(rng, 8), parents()) for _ in range(STEPS)], loss


def ragged(rng, pieces=150):
    """Pieces of random lengths, joined by one concatenate."""

    def loss(xp, params, x, lengths):
        return xp.sum(xp.concatenate([xp.tanh(x[:k] * params[0][:k]) for k in lengths]) ** 2)

    batches = [(data(rng, 40), integers(rng, 1, 40, pieces + int(rng.integers(pieces // 2)))) for _ in range(STEPS)]
    return [data(rng, 40)], batches, loss


def windows(rng, count=100):
    """Sums over slices whose start, stop and stride come from the data."""

    def loss(xp, params, spans):
        return sum(xp.sum(params[0][start:stop:stride] ** 2) for start, stop, stride in spans)

    def spans():
        return list(zip(integers(rng, 0, 500, count), integers(rng, 501, 1000, count), integers(rng, 1, 30, count)))

    return [data(rng, 1000)], [(spans(),) for _ in range(STEPS)], loss


def stack_machine(rng, length=150):
    """A random sequence of instructions each step."""

    def loss(xp, params, code):
        slots = [params[0][i] for i in range(4)]
        instructions = (
            lambda x, y: x + y,
            lambda x, y: xp.tanh(x * y),
            lambda x, y: xp.sin(x),
            lambda x, y: x - 0.5 * y,
            lambda x, y: xp.cos(y),
            lambda x, y: 0.5 * xp.abs(x),
        )
        for instruction, a, b in code:
            slots[a] = instructions[instruction](slots[a], slots[b])
        return xp.sum(sum(slots))

    return [data(rng, 4, 8)], [(integers(rng, 0, [6, 4, 4], (length, 3)),) for _ in range(STEPS)], loss


def survivors(rng, paths=2000, turns=60):
    """Monte Carlo with a barrier; a mask drops the dead paths on each turn."""

    def loss(xp, params, x, noise):
        total = 0
        for turn in range(turns):
            x = x * xp.exp(0.1 * params[0][0] * noise[turn, : x.shape[0]]) + 0.01 * params[0][1]
            x = x[x > 0.7]
            total = total + xp.sum(x)
        return total

    return [np.array([1.0, 0.1])], [(np.ones(paths), data(rng, turns, paths)) for _ in range(STEPS)], loss


def sliding(rng, turns=200):
    """A window slides over the columns of a 6 MB matrix."""

    def loss(xp, params, x):
        return sum(xp.sum(xp.tanh(x[:, i : i + 200] @ params[0])) for i in range(turns))

    return [data(rng, 200) / 14], [(data(rng, 2000, 200 + turns),)] * STEPS, loss


def prefixes(rng, length=200):
    """A loop over `x[:i]`, so that every turn has new shapes."""

    def loss(xp, params, ends):
        return sum(xp.sum(xp.tanh(params[0][:end])) / end for end in ends)

    ends = [integers(rng, 1, 400, length) for _ in range(STEPS)]
    return [data(rng, 400)], [(sorted(each),) for each in ends], loss


def axes(rng, count=100):
    """Reductions and transposes along axes that come from the data."""

    def loss(xp, params, choices):
        total = 0
        for first, second, third in choices:
            total = total + xp.sum(xp.tanh(xp.mean(xp.swapaxes(params[0], first, second) ** 2, third)))
        return total

    return [data(rng, 3, 4, 5, 6)], [(integers(rng, 0, 4, (count, 3)),) for _ in range(STEPS)], loss


def widths(rng, layers=40):
    """A network whose layers have new widths each step."""

    def loss(xp, params, x, widths):
        for width in widths:
            x = xp.tanh(x @ params[0][: x.shape[1], :width] + params[1][:width])
        return xp.sum(x)

    batches = [(data(rng, 4, 8), integers(rng, 2, 48, layers)) for _ in range(STEPS)]
    return [data(rng, 48, 48) / 5, data(rng, 48)], batches, loss


@cache
def small_functions():
    forms = ["xp.sin(x) * {0} + y", "xp.tanh(x * y) - {0}", "xp.cos(x + {0} * y)", "(x - y) * {0} / (1 + y * y)"]
    return [eval(f"lambda xp, x, y: {forms[n % 4].format(n / 3000)}") for n in range(3000)]


def functions(rng, calls=200):
    """Calls of a few among 3,000 different small functions, as a symbolic regression makes."""
    pool = small_functions()

    def loss(xp, params, chosen):
        x = params[0]
        for number in chosen:
            x = pool[number](xp, x, params[1])
        return xp.sum(x)

    return [data(rng, 8), data(rng, 8)], [(integers(rng, 0, 3000, calls),) for _ in range(STEPS)], loss


def scalars(rng, count=300):
    """A list of scalars of a new length each step, made into one array."""

    def loss(xp, params, times):
        rate, phase = params[0][0], params[0][1]
        return xp.sum(xp.stack([xp.sin(rate * time + phase) for time in times]) ** 2)

    return [data(rng, 2)], [(data(rng, count + int(rng.integers(count))).tolist(),) for _ in range(STEPS)], loss


IRREGULAR = {
    make.__name__: make
    for make in (graph, ragged, windows, stack_machine, survivors, sliding, prefixes, axes, widths, functions, scalars)
}
