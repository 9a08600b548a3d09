"""Ways for rank 1 to leave rank 0 waiting: `mpiexec -n 2 python failures.py SCENARIO`."""

import sys
from contextlib import suppress

import numpy as np
from mpi4py import MPI
from scipy.linalg.blas import ddot

import undertow as ut
from undertow.frontend.mpi import meetings

comm = MPI.COMM_WORLD
meetings._SECONDS_AFTER_FAILURE = 0.2


def swapped(x):
    return comm.sendrecv(x, 1 - comm.rank)


def before_any_message():
    ut.grad(lambda x: comm.allreduce(x * (1 / (1 - comm.rank))))(1.0)


def caught_between_messages():
    with suppress(ZeroDivisionError):
        ut.grad(lambda x: swapped(swapped(x) * (1 / (1 - comm.rank))))(1.0)


def caught_on_the_way_back():
    def loss(x):
        x = swapped(x)
        return comm.allreduce(ddot(x, x) if comm.rank else x @ x)

    with suppress(ut.GradientError):
        ut.grad(loss)(np.ones(2))


def outside_the_transform():
    if comm.rank:
        comm.Recv(np.empty(2))
        comm.Barrier()
    else:
        ut.grad(lambda x: comm.Send(x, 1) or x[0])(np.ones(2))


globals()[sys.argv[1]]()
print("went on")
