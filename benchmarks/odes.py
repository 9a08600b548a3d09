"""What the gradient of an ODE costs with 10 parameters and with 1,000.

    python odes.py [--rounds 30]

The equation is a pendulum whose unknown forces are a network with one hidden layer, of 2 units or of 200. The loss
compares `solve_ivp`'s solution with data at 50 times. Each figure is the best of some rounds, in processor time. The
command fails if a gradient is wrong, or if that for 1,000 parameters costs more than twice that for 10.
"""

import argparse
import sys
import time

import numpy as np
from scipy.integrate import solve_ivp

import undertow as ut

LIMIT = 2.0
COUNTS = 10, 1000
TIMES = np.linspace(0, 20, 50)
DATA = np.exp(-0.05 * TIMES) * np.cos(TIMES)


def slope(t, y, inner, bias, outer):
    return np.array([y[1], -np.sin(y[0])]) + outer @ np.tanh(inner @ y + bias)


def loss(parameters):
    rows = parameters.reshape(5, -1)
    network = rows[:2].T, rows[2], 0.1 * rows[3:] / np.sqrt(rows.shape[1])
    solution = solve_ivp(slope, (0, 20), [1.0, 0.0], t_eval=TIMES, args=network, rtol=1e-8, atol=1e-10)
    return np.sum((solution.y[0] - DATA) ** 2)


def seconds(function, argument):
    start = time.process_time()
    function(argument)
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=30)
    random, step = np.random.default_rng(0), ut.value_and_grad(loss)
    centres = [random.standard_normal(count) for count in COUNTS]
    rounds = []
    for _ in range(parser.parse_args().rounds):
        points = [centre + 0.01 * random.standard_normal(len(centre)) for centre in centres]
        rounds.append([(seconds(loss, point), seconds(step, point)) for point in points])
    best = np.min(rounds, axis=0)

    print("parameters   function   gradient   in calls   first gradient")
    for count, (plain, gradient), (_, first) in zip(COUNTS, 1e3 * best, 1e3 * np.array(rounds[0])):
        print(f"{count:10,} {plain:7.1f} ms {gradient:7.1f} ms {gradient / plain:10.2f} {first:13.0f} ms")
    ratio = best[1, 1] / best[0, 1]
    print(f"The gradient for {COUNTS[1]:,} parameters costs {ratio:.2f} times that for {COUNTS[0]}.")

    for centre in centres:
        direction = random.standard_normal(len(centre))
        expected = (loss(centre + 1e-4 * direction) - loss(centre - 1e-4 * direction)) / 2e-4
        if not np.isclose(found := step(centre)[1] @ direction, expected, rtol=1e-4, atol=0):
            sys.exit(f"The slope is {found}, and central differences give {expected}.")
    if ratio > LIMIT:
        sys.exit(f"That is more than {LIMIT} times.")


if __name__ == "__main__":
    main()
