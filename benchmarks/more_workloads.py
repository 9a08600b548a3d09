"""Six losses of other kinds, in the form of `workloads.py`. They show whether speed carries beyond those eight.

`particles` and `nbody` keep their shapes and loop counts, as whole-program compilers need. The others do not.
"""

import math

import numpy as np

from workloads import STEPS, data, log_sum_exp, sigmoid, weights


def kalman(rng, states=6, sensors=3):
    """A Kalman filter's likelihood of tracks of different lengths: small matrices and a solve in a loop."""
    params = [
        0.9 * np.eye(states) + 0.05 * weights(rng, states, states, dtype=np.float64),
        weights(rng, sensors, states, dtype=np.float64),
        np.full(states, -2.0),
        np.full(sensors, -1.0),
    ]
    prior = np.zeros(states), np.eye(states)
    tracks = [0.3 * np.cumsum(data(rng, n, sensors, dtype=np.float64), axis=0) for n in rng.integers(30, 60, STEPS)]

    def loss(xp, params, track, mean, covariance):
        f, h, log_q, log_r = params
        q, r = xp.diag(xp.exp(log_q)), xp.diag(xp.exp(log_r))
        total = 0.0
        for y in track:
            mean, covariance = f @ mean, f @ covariance @ f.T + q
            surprise, s = y - h @ mean, h @ covariance @ h.T + r
            gain = xp.linalg.solve(s, h @ covariance).T
            mean, covariance = mean + gain @ surprise, covariance - gain @ s @ gain.T
            total = total + 0.5 * (xp.linalg.slogdet(s)[1] + surprise @ xp.linalg.solve(s, surprise))
        return total

    return params, [(track, *prior) for track in tracks], loss


def particles(rng, count=2000, days=30):
    """A particle filter for stochastic volatility: each day's resampling is a search and a gather."""
    params = [np.array([-1.0, 2.0, -1.2])]
    batches = [
        (
            0.6 * data(rng, days, dtype=np.float64),
            data(rng, days, count, dtype=np.float64),
            (np.arange(count) + rng.random((days, 1))) / count,
        )
        for _ in range(STEPS)
    ]

    def loss(xp, params, returns, noise, draws):
        level, persistence, spread = params[0][0], sigmoid(xp, params[0][1]), xp.exp(params[0][2])
        x, total = level, 0.0
        for t in range(days):
            x = level + persistence * (x - level) + spread * noise[t]
            weight = xp.exp(-0.5 * (x + returns[t] ** 2 * xp.exp(-x)))
            total = total - xp.log(xp.mean(weight))
            x = x[xp.searchsorted(xp.cumsum(weight / xp.sum(weight), axis=0), draws[t])]
        return total

    return params, batches, loss


def nbody(rng, bodies=128, steps=10):
    """The velocities and masses that steer gravitating bodies to a target: all pairs, at every time step."""
    params = [0.1 * data(rng, bodies, 3, dtype=np.float64), 0.1 * data(rng, bodies, dtype=np.float64)]
    batches = [tuple(data(rng, 2, bodies, 3, dtype=np.float64)) for _ in range(STEPS)]

    def loss(xp, params, x, target):
        v, mass, dt = params[0], xp.exp(params[1]) / bodies, 0.05
        for _ in range(steps):
            x = x + 0.5 * dt * v
            apart = x[None, :, :] - x[:, None, :]
            squared = xp.sum(apart * apart, axis=-1) + 0.01
            pull = mass / (squared * xp.sqrt(squared))
            v = v + dt * xp.sum(pull[:, :, None] * apart, axis=1)
            x = x + 0.5 * dt * v
        return xp.mean((x - target) ** 2)

    return params, batches, loss


def hmc(rng, chains=16, dims=20, rows=250):
    """Hamiltonian Monte Carlo on a logistic regression, with step sizes tuned for long jumps; path lengths jitter."""
    params = [np.full(dims, math.log(0.05))]
    x, y = data(rng, rows, dims, dtype=np.float64), (rng.random(rows) < 0.5) * 1.0
    batches = [
        (x, y, 0.1 * data(rng, chains, dims, dtype=np.float64), data(rng, chains, dims, dtype=np.float64), int(n))
        for n in rng.integers(10, 30, STEPS)
    ]

    def loss(xp, params, x, y, start, momentum, leaps):
        def energy(w, p):
            logits = w @ x.T
            misfit = xp.sum(xp.log(1.0 + xp.exp(logits)) - y * logits, axis=1)
            return misfit + 0.5 * xp.sum(w * w + p * p, axis=1)

        def force(w):
            return (y - sigmoid(xp, w @ x.T)) @ x - w

        step = xp.exp(params[0])
        w, p = start, momentum
        for _ in range(leaps):
            w = w + 0.5 * step * p
            p = p + step * force(w)
            w = w + 0.5 * step * p
        change = energy(start, momentum) - energy(w, p)
        accepted = xp.exp(xp.minimum(change, xp.zeros_like(change)))
        return -xp.mean(accepted * xp.sum((w - start) ** 2, axis=1))

    return params, batches, loss


def hmm(rng, states=24, symbols=50, batch=16):
    """A hidden Markov model's forward algorithm in log space, over sequences of different lengths."""
    params = [data(rng, states), data(rng, states, states), data(rng, states, symbols)]
    batches = [(rng.integers(symbols, size=(n, batch)),) for n in rng.integers(40, 100, STEPS)]

    def loss(xp, params, observed):
        start, move, emit = (logits - log_sum_exp(xp, logits) for logits in params)
        alpha = start + emit.T[observed[0]]
        for symbol in observed[1:]:
            alpha = log_sum_exp(xp, alpha[:, None, :] + move.T)[:, :, 0] + emit.T[symbol]
        return -xp.mean(log_sum_exp(xp, alpha))

    return params, batches, loss


def soft_dtw(rng, length=16, dims=4, batch=32):
    """The soft dynamic-time-warping average of a batch of series: a table filled cell by cell."""
    params = [data(rng, length, dims)]
    batches = [(data(rng, n, batch, dims),) for n in rng.integers(12, 24, STEPS)]

    def loss(xp, params, series):
        cost = xp.sum((params[0][:, None, None, :] - series) ** 2, axis=-1)
        table = {}
        for i in range(length):
            for j in range(series.shape[0]):
                if i and j:
                    best = -xp.logaddexp(xp.logaddexp(-table[i - 1, j], -table[i, j - 1]), -table[i - 1, j - 1])
                else:
                    best = table[i - 1, j] if i else table[i, j - 1] if j else 0.0
                table[i, j] = cost[i, j] + best
        return xp.mean(table[i, j])

    return params, batches, loss


MORE_WORKLOADS = {make.__name__: make for make in (kalman, particles, nbody, hmc, hmm, soft_dtw)}
