"""The ways to run a program under Undertow's transforms.

Each takes the turns of a case and yields, for each, the results, the slope of the loss along the turn's direction, and
the curvature along it or None. The loss is the sum of the results times the turn's weights.
"""

from contextlib import suppress

import numpy as np

import undertow as ut


def inner(xs, ys):
    return sum(np.sum(x * y).real for x, y in zip(xs, ys, strict=True))


def _loss(turn):
    def loss(arrays):
        results = turn.program(arrays)
        return inner(results, turn.weights), results

    return loss


def _along(turn, gradients):
    for gradient, array in zip(gradients, turn.arrays, strict=True):
        assert (gradient.shape, gradient.dtype) == (array.shape, array.dtype.newbyteorder("="))
    return inner(map(np.asarray, gradients), turn.direction)


def grad(turns):
    for turn in turns:
        gradients, results = ut.grad(_loss(turn), has_aux=True)(turn.arrays)
        yield results, _along(turn, gradients), None


def pullback(turns):
    for turn in turns:
        results, pull = ut.vjp(turn.program, turn.arrays)
        yield results, _along(turn, pull(turn.weights)[0]), None


def pending_pullbacks(turns):
    """All the forward runs, then the backward runs twice over in other orders, and only then is anything read."""
    forward = [ut.vjp(turn.program, list(map(ut.asarray, turn.arrays))) for turn in turns]
    pulls = [(pull, list(map(ut.asarray, turn.weights))) for (_, pull), turn in zip(forward, turns)]
    first = [pull(weights)[0] for pull, weights in reversed(pulls)][::-1]
    second = [pull(weights)[0] for pull, weights in pulls]
    del pulls
    for turn, (results, _), *both in zip(turns, forward, first, second):
        yield results, sum(_along(turn, gradients) for gradients in both) / 2, None


def forward(turns):
    for turn in turns:
        results, tangents = ut.jvp(turn.program, (turn.arrays,), (turn.direction,))
        yield results, inner(tangents, turn.weights), None


def checkpointed(turns):
    for turn in turns:
        gradients, results = ut.grad(ut.checkpoint(_loss(turn)), has_aux=True)(turn.arrays)
        yield results, _along(turn, gradients), None


def grad_of_grad(turns):
    for turn in turns:

        def slope(arrays, turn=turn):
            gradients, results = ut.grad(_loss(turn), has_aux=True)(arrays)
            return inner(gradients, turn.direction), results

        (value, results), second = ut.value_and_grad(slope, has_aux=True)(turn.arrays)
        yield results, value, _along(turn, second)


def jvp_of_grad(turns):
    for turn in turns:
        gradient = ut.grad(_loss(turn), has_aux=True)
        first, second, results = ut.jvp(gradient, (turn.arrays,), (turn.direction,), has_aux=True)
        yield results, _along(turn, first), _along(turn, second)


def _batch(turn):
    """The turn's arrays as the middle one of three examples."""
    return [np.stack([v, x, -v]) for x, v in zip(turn.arrays, turn.direction)]


def vmap_of_grad(turns):
    for turn in turns:
        gradients, results = ut.vmap(ut.grad(_loss(turn), has_aux=True))(_batch(turn))
        yield [x[1] for x in results], _along(turn, [x[1] for x in gradients]), None


def grad_of_vmap(turns):
    for turn in turns:

        def total(batch, turn=turn):
            losses, results = ut.vmap(_loss(turn))(batch)
            return np.sum(losses), results

        gradients, results = ut.grad(total, has_aux=True)(_batch(turn))
        yield [x[1] for x in results], _along(turn, [x[1] for x in gradients]), None


def jacobian(turns):
    for turn in turns:

        def both_signs(arrays, turn=turn):
            loss, results = _loss(turn)(arrays)
            return np.stack([-loss, loss]), results

        rows, results = ut.jacobian(both_signs, has_aux=True)(turn.arrays)
        yield results, _along(turn, [(x[1] - x[0]) / 2 for x in rows]), None


def _replayed(turns, step):
    """Call `step` first on other contents, so that the call that counts is a replay if there can be one."""
    for turn in turns:
        with suppress(IndexError):
            others = [x[::-1].copy() if type(x) is np.ndarray else x for x in turn.extras()]
            step([-v for v in turn.direction], others, [2 * w for w in turn.weights])
        gradients, results = step(turn.arrays, turn.extras(), turn.weights)
        yield results, _along(turn, gradients), None


def _gradient_of(function):
    def loss(arrays, extras, weights):
        results = function(*arrays, *extras)
        return inner(results, weights), results

    return ut.grad(loss, has_aux=True)


def jit_of_grad(turns):
    return _replayed(turns, ut.jit(_gradient_of(turns[0].function)))


def grad_of_jit(turns):
    return _replayed(turns, _gradient_of(ut.jit(turns[0].function)))


NESTED = [forward, checkpointed, grad_of_grad, jvp_of_grad, vmap_of_grad, grad_of_vmap, jacobian]
NESTED += [jit_of_grad, grad_of_jit]
WAYS = {way.__name__: way for way in (pullback, grad, pending_pullbacks, *NESTED)}
