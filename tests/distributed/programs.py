"""Programs that are split with mpi4py: `mpiexec -n 3 python programs.py [NAME...]` prints the name of each that passes.

Most are compared with central differences of the same program, which mpi4py then runs by itself.
"""

import dataclasses
import sys
import warnings

import numpy as np
import pytest
from mpi4py import MPI
from scipy.integrate import quad
from scipy.optimize import brentq

import undertow as ut

comm = MPI.COMM_WORLD
rank, size = comm.rank, comm.size
left, right, last = (rank - 1) % size, (rank + 1) % size, size - 1
POINT, DIRECTION = np.array([0.3, -0.7, 1.1, 0.5]), np.array([1.0, 0.4, -0.6, 0.8])
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def close(found, expected, tolerance=1e-6):
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def slope(function, x=POINT, direction=DIRECTION):
    return (function(x + 1e-5 * direction) - function(x - 1e-5 * direction)) / 2e-5


def own(x):
    """Numbers that depend on `x`, and differ between the ranks."""
    return np.sin(x * (rank + 1) + rank)


def total(*arrays):
    """A loss that notices where each element has ended up."""
    flat = np.concatenate([np.ravel(array) for array in arrays])
    return comm.allreduce(np.sum(np.cos(flat + rank + np.arange(flat.size))))


def differentiable(loss):
    def check():
        value, gradient = ut.value_and_grad(loss)(POINT)
        close(value, loss(POINT), 1e-12)
        close(gradient @ DIRECTION, expected := slope(loss))
        assert abs(expected) > 1e-3

    CASES[loss.__name__] = check
    return loss


def refused(message, error=ut.GradientError):
    def enter(loss):
        def check():
            with pytest.raises(error, match=message):
                ut.grad(loss)(POINT)

        CASES[loss.__name__] = check

    return enter


# Sends and receives


@differentiable
def halo(x):
    below, above = rank - 1 if rank else MPI.PROC_NULL, rank + 1 if rank < last else MPI.PROC_NULL
    u = np.zeros(6)
    for _ in range(3):
        comm.Sendrecv(u[-2:-1], above, recvbuf=u[:1], source=below)
        comm.Sendrecv([u[1:2], MPI.DOUBLE], dest=below, sendtag=1, recvbuf=[u[-1:], 1, "d"], source=above, recvtag=1)
        u[1:-1] += 0.3 * np.diff(u, 2) * x
        if rank == 0:  # the others have nothing to differentiate in their first messages
            u[4] += x[0]
    return total(u)


@differentiable
def long_synchronous_messages_along_a_line(x):
    u = np.zeros(40_000)
    if rank:
        comm.Recv(u, left)
    u = u + np.repeat(own(x), 10_000)
    if rank < last:
        comm.Ssend(u, right)
    return total(u[::5000])


@differentiable
def receives_that_complete_out_of_order(x):
    first, second = np.empty(4), np.empty((2, 2))
    receives = [comm.Irecv(first), comm.Irecv(second, left, 0)]
    sends = [comm.Isend(own(x), right), comm.Issend(own(x) ** 2, right)]
    receives[1].Wait()
    while not receives[0].Test():
        pass
    MPI.Request.Waitall(sends)
    comm.Barrier()
    return total(first, second)


@differentiable
def every_way_to_wait(x):
    got = np.zeros((5, 2, 4))
    for way in range(5):
        waiting = [comm.Irecv(got[way, 0], left, 1), comm.Irecv(got[way, 1], right, 2)]
        waiting += comm.Isend(own(x + way), right, 1), comm.Isend(own(x - way), left, 2)
        calls = MPI.Request.Waitany, MPI.Request.Testany, MPI.Request.Waitsome, MPI.Request.Testsome
        while any(waiting):
            (*calls, MPI.Request.Testall)[way](waiting)
    return total(got)


@differentiable
def wildcards_and_short_messages(x):
    got, status = np.ones((size, 6)), MPI.Status()
    if rank:
        comm.Send([own(x), min(rank + 1, 4)], 0, tag=10 + rank)
    for _ in range(last if rank == 0 else 0):
        buffer = np.ones(6)
        comm.Recv(buffer, MPI.ANY_SOURCE, MPI.ANY_TAG, status)
        assert (status.tag, status.Get_count(MPI.DOUBLE)) == (10 + status.source, min(status.source + 1, 4))
        got[status.source] = buffer
    return total(got, own(x))


@differentiable
def ignored_and_plain_messages(x):
    unused, counts, u = np.empty(4), np.empty(2, int), own(x)
    comm.Sendrecv(own(x), right, recvbuf=unused)
    comm.Sendrecv(np.array([rank, np.argmax(x)]), right, recvbuf=counts)
    comm.Sendrecv(np.ones(2), right, recvbuf=u[:2])
    comm.Sendrecv_replace(u, right)
    comm.Allreduce(MPI.IN_PLACE, counts)
    spacing = comm.bcast({"dx": 0.1} if rank == 0 else None)["dx"]
    return total(u * counts[1] * {0.1: 2}[spacing]) + comm.allreduce(1)


@differentiable
def a_sum_that_is_passed_round(x):
    part = own(x).sum() + (comm.recv(source=left) if rank else 0)
    sending = [comm.isend(part, peer) for peer in ([right] if rank < last else range(size))]
    loss = comm.recv(source=last) + x @ x
    MPI.Request.waitall(sending)
    return loss


@differentiable
def derived_types_and_other_dtypes(x):
    grid, waves = np.outer(own(x), x), np.empty((2, 2), complex, order="F")
    column = MPI.DOUBLE.Create_vector(4, 1, 4).Commit()
    corner = MPI.DOUBLE.Create_subarray([4, 4], [2, 2], [0, 2]).Commit()
    comm.Sendrecv([grid.ravel()[1:], 1, column], right, recvbuf=[grid, 1, corner], source=left)
    comm.Sendrecv([np.exp(1j * own(x)), MPI.BYTE], right, recvbuf=[waves, MPI.BYTE], source=left)
    column.Free()
    corner.Free()
    return total(grid, waves.real, waves.imag)


@dataclasses.dataclass
class Particle:
    position: np.ndarray
    mass: float
    name: str


@differentiable
def objects(x):
    stored = np.zeros(4)
    stored[:] = own(x)
    sent = {"particles": [Particle(stored[1:], float(x[0]) * rank, "a")], "step": 3, "twice": (stored, stored)}
    got = comm.sendrecv(sent, right, source=left)
    (particle,) = got["particles"]
    assert (type(particle.mass), particle.name, got["twice"][0] is got["twice"][1]) == (float, "a", True)
    particle.position *= 2
    sending = [comm.isend(own(x) * k, right, k) for k in (1, 2, 3)]
    first = comm.irecv(source=left, tag=1).wait()
    (second,) = MPI.Request.waitall([comm.irecv(source=left, tag=2)])
    _, third = MPI.Request.waitany([comm.irecv(source=left, tag=3)])
    MPI.Request.waitall(sending)
    return total(particle.position, particle.mass, got["twice"][0], first, second, third)


@case
def a_worker_that_gets_no_task():
    def loss(x, is_told_alone):
        if rank == 0:
            comm.send(x, 1)
        for idle in range(2, size) if is_told_alone and rank == 0 else ():
            comm.send("stop", idle)
        if rank == 1:
            comm.send(np.sum(comm.recv(source=0) ** 2), 0)
        if not is_told_alone:
            assert comm.bcast("stop") == "stop"
        elif rank > 1:
            assert comm.recv(source=0) == "stop"
        return 0.0 if rank else comm.recv(source=1)

    for is_told_alone in True, False:
        close(ut.grad(loss)(POINT, is_told_alone), 2 * POINT)


@differentiable
def solvers_between_messages(x):
    a, b, *_ = comm.sendrecv(own(x), right, source=left)
    area, _ = quad(lambda t: np.exp(a * t) * abs(t - b), -1, 1, epsabs=1e-12, epsrel=1e-12)
    return total(area, brentq(lambda t: t**3 + t - a, -2, 2))


# Collective calls


@differentiable
def rooted_buffers(x):
    shared, gathered, part = own(x) if rank == last else np.empty(4), np.zeros((size, 4)), np.empty(4)
    comm.Bcast(shared, root=last)
    comm.Gather(own(shared), gathered if rank == 0 else None)
    comm.Scatter(gathered[::-1] ** 2 if rank == 0 else None, part)
    reduced = np.zeros(4)
    comm.Reduce(part, reduced, root=last)
    return total(shared, gathered, part, reduced)


@differentiable
def buffers_for_all(x):
    gathered, turned, summed, block = np.empty((size, 4)), np.empty((size, 4)), np.array(0.0), np.empty(4)
    comm.Allgather(own(x), gathered)
    comm.Alltoall(own(gathered), turned)
    comm.Iallreduce(own(x).sum() if rank else np.float64(1), summed).Wait()
    comm.Reduce_scatter_block(turned, block)
    return total(gathered, turned, summed, block)


@differentiable
def in_place(x):
    rows = [np.outer(np.arange(1.0, size + 1), own(x + k)) for k in range(6)]
    comm.Allreduce(MPI.IN_PLACE, rows[0])
    comm.Allgather(MPI.IN_PLACE, rows[1])
    comm.Alltoall(MPI.IN_PLACE, rows[2])
    comm.Reduce(rows[3] if rank else MPI.IN_PLACE, None if rank else rows[3])
    comm.Gather(rows[4][0] if rank else MPI.IN_PLACE, rows[4])
    comm.Scatter(rows[5], rows[5][0] if rank else MPI.IN_PLACE)
    return total(*rows)


@differentiable
def parts_of_different_lengths(x):
    counts, starts = [r % 3 for r in range(1, size + 1)], [3 * r for r in reversed(range(size))]
    mine, spaced, dense, back = own(x)[: counts[rank]], np.ones(3 * size), np.empty(sum(counts)), np.empty(counts[rank])
    comm.Gatherv(mine, [spaced, counts, starts, MPI.DOUBLE])
    comm.Allgatherv(mine, (dense, counts))
    comm.Scatterv([own(spaced), (counts, starts)], back)
    turned, share = np.empty(size * counts[rank]), np.empty(counts[rank])
    comm.Alltoallv([own(dense), counts], turned)
    comm.Reduce_scatter(own(dense), share, counts)
    return total(spaced, dense, back, turned, share)


@differentiable
def other_reductions(x):
    results = np.zeros((5, 4))
    for result, op in zip(results, (MPI.MAX, MPI.MIN, MPI.PROD)):
        comm.Allreduce(own(x), result, op)
    comm.Scan(own(x), results[3])
    comm.Exscan(own(x), results[4], op=MPI.PROD)
    return total(results[: 5 if rank else 4])


@differentiable
def collectives_of_objects(x):
    shared = comm.bcast({"x": [own(x), 2]} if rank == 0 else None)["x"][0]
    gathered = comm.gather(own(shared) if rank else np.ones(4), root=last)
    part = comm.scatter(gathered and gathered[::-1], root=last)
    turned = comm.alltoall([part * r for r in range(size)])
    largest, where = comm.allreduce((own(x)[0], rank), MPI.MAXLOC)
    joined = comm.allreduce([own(x)[1]])
    product = comm.reduce(own(x), lambda a, b: a * b + a)
    reduced = comm.allreduce(own(x)), comm.allreduce(own(x)[2], MPI.MIN), comm.scan(own(x)), comm.exscan(x[0]) or 0.0
    return total(comm.allgather(own(part)), turned, largest, where, joined, 0 if rank else product, *reduced)


@differentiable
def rows_and_columns(x):
    """No communicator has all the ranks, and each is gone before the backward pass."""
    row, column = comm.Split(rank // 2), comm.Split(rank % 2)
    first = row.allreduce(own(x).sum())
    loss = row.bcast(column.allreduce(np.sin(first)))
    row.Free()
    column.Free()
    return loss


@differentiable
def cartesian(x):
    ring, got = comm.Create_cart([size], [True]), np.empty(4)
    source, destination = ring.Shift(0, 1)
    ring.Sendrecv(own(x), destination, recvbuf=got, source=source)
    ring.Free()
    return total(got)


# What a gradient means


def alone(x):
    return sum(np.sum(np.sin(x * (r + 1) + r)) for r in range(size))


EXPECTED = sum((r + 1) * np.cos(POINT * (r + 1) + r) for r in range(size))


@case
def a_loss_counts_once():
    def with_penalty(x):
        return comm.allreduce(own(x).sum()) + x @ x

    def on_one_rank(x):
        result = np.zeros(1)
        comm.Reduce(own(x).sum(keepdims=True), result, root=last)
        return result[0]

    close(ut.grad(with_penalty)(POINT), EXPECTED + 2 * POINT)
    close(ut.grad(on_one_rank)(POINT), EXPECTED)
    value, gradient = ut.value_and_grad(lambda x: comm.reduce(own(x).sum()))(POINT)
    assert value is None if rank else value == pytest.approx(alone(POINT))
    close(gradient, EXPECTED)


@case
def an_argument_of_the_root():
    gradient = ut.grad(lambda x, scale: comm.allreduce(scale * own(comm.bcast(x)).sum()), (0, 1))
    of_x, of_scale = gradient(None if rank else POINT, 1.0)
    assert of_x is None if rank else np.allclose(of_x, EXPECTED)
    close(of_scale, alone(POINT))
    close(gradient(np.zeros(4) if rank else POINT, 1.0)[0], 0 * POINT if rank else EXPECTED)


def of_slices(part, scale):
    return comm.allreduce(scale * (rank + 1) * np.sum(part * comm.sendrecv(part, right, source=left) ** 2))


def slopes_of_slices(part, scale):
    before, after = comm.sendrecv(part, right, source=left), comm.sendrecv(part, left, source=right)
    return scale * ((rank + 1) * before**2 + (right + 1) * 2 * after * part)


@case
def arguments_that_each_rank_has_a_part_of():
    for part, loss in (own(POINT), of_slices), (np.ones(4), ut.per_rank(of_slices)):
        of_part, of_scale = ut.grad(loss, (0, 1))(part, 2.0)
        close(of_part, slopes_of_slices(part, 2.0))
        close(of_scale, of_slices(part, 1.0))
        product = ut.hvp(lambda p, loss=loss: loss(p, 2.0), (part,), (DIRECTION,))
        close(product, slope(lambda p: slopes_of_slices(p, 2.0), part))


@case
def arguments_that_may_be_shared():
    with pytest.raises(ut.GradientError, match="per_rank"):
        ut.grad(of_slices)(np.ones(4), 2.0)
    shared = ut.grad(lambda x: of_slices(comm.bcast(x), 2.0))(np.ones(4))
    close(shared, comm.allreduce(slopes_of_slices(np.ones(4), 2.0)))
    with pytest.raises(ut.GradientError, match="nearly equal"):
        ut.grad(of_slices)(POINT + 1e-10 * rank, 2.0)


@case
def plain_messages_leave_the_gradient_local():
    def loss(x):
        weights = np.empty(4)
        comm.Sendrecv(np.full(4, 2.0), right, recvbuf=weights)
        comm.allreduce(ut.stop_gradient(x))
        return own(x) * weights / comm.allreduce(1.0)

    expected = 2 * (rank + 1) * np.cos(POINT * (rank + 1) + rank) / size
    close(ut.grad(lambda x: loss(x).sum())(POINT), expected)
    close(ut.jacobian(loss)(POINT), np.diag(expected))


@case
def groups_work_apart():
    group = comm.Split(rank == 0)
    for _ in range(1 if rank else 2):
        close(ut.grad(lambda x: group.allreduce(x @ x))(POINT), 2 * group.size * POINT)
    group.Free()


@case
def an_infinite_slope_is_not_hidden():
    """The slope of sqrt(x) ** 2 is 1, but neither rank sees both factors."""

    def loss(x):
        return comm.allreduce(
            np.sum(comm.sendrecv(np.sqrt(x), right, source=left) ** 2) + np.sum(comm.allreduce(np.sqrt(x)) ** 2)
        )

    with np.errstate(all="ignore"):
        assert np.isnan(ut.grad(loss)(np.array([0.0, 1.0]))[0])
        assert np.isnan(ut.jvp(loss, (np.array([0.0, 1.0]),), (np.ones(2),))[1])


# Other transforms


@case
def forward_mode_and_second_derivatives():
    for loss in halo, buffers_for_all:
        close(ut.jvp(loss, (POINT,), (DIRECTION,))[1], slope(loss))
        close(ut.hvp(loss, (POINT,), (DIRECTION,)), expected := slope(ut.grad(loss)))
    close(ut.jvp(ut.grad(loss), (POINT,), (DIRECTION,))[1], expected)


@case
def results_that_each_rank_has_a_part_of():
    def field(x):
        return own(comm.sendrecv(own(x), right, source=left))

    close(ut.jvp(field, (POINT,), (DIRECTION,))[1], expected := slope(field))
    pullback = ut.vjp(field, POINT)[1]
    for weights in own(DIRECTION), DIRECTION:
        close(pullback(weights)[0] @ DIRECTION, comm.allreduce(weights @ expected))
    with pytest.raises(ut.GradientError, match="expected one result"):
        ut.jacobian(field)(POINT)


@case
def jacobians():
    def residuals(x):
        return np.concatenate(comm.allgather(own(x) * x[0]))

    close(ut.jacobian(residuals)(POINT) @ DIRECTION, slope(residuals))
    expected = sum(-((r + 1) ** 2) * np.sin(POINT * (r + 1) + r) for r in range(size))
    close(ut.hessian(lambda x: comm.allreduce(own(x).sum()))(POINT), np.diag(expected))


@case
def a_checkpoint_sends_nothing_twice():
    """A repeated message would be left over at the end."""

    def step(u):
        got = np.empty(4)
        comm.Sendrecv(np.sin(u), right, recvbuf=got, source=left)
        return np.tanh(got * u + comm.allreduce(u))

    def loss(x):
        return total(ut.checkpoint(lambda u: step(ut.checkpoint(step)(u)))(own(x) / 4))

    close(ut.grad(loss)(POINT) @ DIRECTION, slope(loss))
    close(ut.hvp(loss, (POINT,), (DIRECTION,)), slope(ut.grad(loss)))
    comm.Barrier()
    assert not comm.Iprobe()


# What is refused, on every rank


@refused("expected one result")
def losses_that_differ(x):
    return own(comm.allreduce(x)).sum()


@refused("equal values with different gradients")
def losses_that_are_equal_by_chance(x):
    mirrored = x[::-1] if rank else x
    return np.sum(comm.sendrecv(mirrored - ut.stop_gradient(mirrored), right, source=left) * np.arange(4))


@refused("only for SUM, PROD, MAX and MIN")
def an_operation_without_a_rule(x):
    comm.Allreduce(np.ones(4) if rank else x, np.empty(4), MPI.LAND)


@refused("Alltoallw.*has no gradient rule")
def a_call_without_a_rule(x):
    comm.Alltoallw([x, [MPI.DOUBLE] * size], [np.empty(4), [MPI.DOUBLE] * size])


@refused("SciPy's solvers")
def a_message_inside_a_solver(x):
    return brentq(lambda y: comm.allreduce(y - x[0]), -1, 1)


@refused("a message for each example", ut.BatchingError)
def a_message_inside_vmap(x):
    return ut.vmap(comm.allreduce)(x).sum()


@case
def a_message_that_crosses_the_end_of_the_function():
    def loss(x):
        """It receives the message that was sent before it, so the counts alone would match."""
        sending.append(comm.Isend(own(x), right))
        comm.Recv(got, left)
        return total(got)

    got, sending = np.empty(4), [comm.Isend(np.ones(4), right)]
    with pytest.raises(ut.GradientError, match="not the same ones"):
        ut.grad(loss)(POINT)
    comm.Recv(got, left)
    MPI.Request.Waitall(sending)


@case
def a_receive_that_is_left_open():
    def loss(x):
        waiting.append(comm.Irecv(np.empty(4), left))
        return total(x)

    waiting = []
    with pytest.raises(ut.GradientError, match="not complete"):
        ut.grad(loss)(POINT)
    comm.Send(np.ones(4), right)
    waiting[0].Wait()


@case
def an_error_on_one_rank_reaches_the_others():
    def loss(x):
        first = total(x)
        return total(first + 1 / rank)

    with pytest.raises(RuntimeError if rank else ZeroDivisionError):
        ut.grad(loss)(POINT)
    close(ut.grad(halo)(POINT) @ DIRECTION, slope(halo))


if __name__ == "__main__":
    warnings.simplefilter("error")
    for name in sys.argv[1:] or CASES:
        CASES[name]()
        comm.Barrier()
        if rank == 0:
            print(name, flush=True)
