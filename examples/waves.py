"""Find the speed of sound in a square from recordings of waves that have crossed it, and plot what was found.

    mpiexec -n 2 python waves.py

The simulation is plain NumPy and mpi4py. Each rank steps a band of rows, and swaps its edges with its neighbours. All
ranks hold the whole map of speeds and return the whole misfit, so all get the gradient that one rank would get alone.
"""

import argparse
from pathlib import Path

import numpy as np
from mpi4py import MPI
from scipy.optimize import minimize

from undertow import value_and_grad

TIME_STEP = 0.5  # a cell has length 1, so this is stable up to a speed of 1.41
FREQUENCY = 0.09
SMOOTHING = 0.02


class Survey:
    """Four shots, one from each side, heard on a ring of receivers. The walls reflect."""

    def __init__(self, cells, comm):
        self.comm, self.cells, self.steps = comm, cells, 3 * cells
        first, end = (cells * rank // comm.size for rank in (comm.rank, comm.rank + 1))
        self.rows = slice(first, end)
        self.above = comm.rank - 1 if comm.rank > 0 else MPI.PROC_NULL
        self.below = comm.rank + 1 if comm.rank < comm.size - 1 else MPI.PROC_NULL

        sources, receivers = np.zeros((cells, 4, cells)), np.zeros((cells, 1, cells))
        middle = cells // 2
        sources[[2, -3, middle, middle], range(4), [middle, middle, 2, -3]] = 1
        receivers[[2, -3], :, 2:-2] = receivers[2:-2, :, [2, -3]] = 1
        self.sources, self.receivers = sources[self.rows], receivers[self.rows]

    def swap_edges(self, u):
        self.comm.Sendrecv(u[1], self.above, recvbuf=u[-1], source=self.below)
        self.comm.Sendrecv(u[-2], self.below, recvbuf=u[0], source=self.above)

    def listen(self, speed):
        """What this rank's receivers hear at each step. The axes of a field are row, shot and column."""
        factor = (TIME_STEP * speed[self.rows, None, :]) ** 2
        before, u = (np.zeros((len(factor) + 2, 4, self.cells + 2)) for _ in range(2))
        for step in range(self.steps):
            self.swap_edges(u)
            inside = u[1:-1, :, 1:-1]
            laplacian = u[:-2, :, 1:-1] + u[2:, :, 1:-1] + u[1:-1, :, :-2] + u[1:-1, :, 2:] - 4 * inside
            phase = (np.pi * (FREQUENCY * TIME_STEP * step - 1)) ** 2
            pulse = (1 - 2 * phase) * np.exp(-phase)
            before[1:-1, :, 1:-1] = 2 * inside - before[1:-1, :, 1:-1] + factor * laplacian + pulse * self.sources
            before, u = u, before
            yield u[1:-1, :, 1:-1] * self.receivers

    def misfit(self, speed, recordings):
        own = sum(np.sum((heard - recorded) ** 2) for heard, recorded in zip(self.listen(speed), recordings))
        roughness = np.sum(np.diff(speed, axis=0) ** 2) + np.sum(np.diff(speed, axis=1) ** 2)
        return self.comm.allreduce(own) + SMOOTHING * roughness


def true_speed(cells):
    y, x = np.mgrid[0 : 1 : cells * 1j, 0 : 1 : cells * 1j]
    fast, slow = (np.exp(-((x - a) ** 2 + (y - b) ** 2) / 0.015) for a, b in [(0.37, 0.4), (0.63, 0.62)])
    return 1 + 0.15 * fast - 0.15 * slow


def invert(survey, recordings, iterations, report):
    """Every rank runs the same optimiser on the same numbers. `report` is given the misfit after each iteration."""
    shape, gradient = (survey.cells, survey.cells), value_and_grad(survey.misfit)

    def objective(flat):
        value, slopes = gradient(flat.reshape(shape), recordings)
        return value, slopes.ravel()

    result = minimize(
        objective,
        np.ones(shape).ravel(),
        jac=True,
        method="L-BFGS-B",
        bounds=[(0.7, 1.3)] * survey.cells**2,
        callback=lambda intermediate_result: report(intermediate_result.fun),
        options={"maxiter": iterations},
    )
    return result.x.reshape(shape)


def plot(truth, found, misfits, path):
    from matplotlib.figure import Figure  # only the plot needs it

    figure = Figure(figsize=(11, 3.4), layout="constrained")
    *maps, history = figure.subplots(1, 3)
    for axes, speed, title in zip(maps, (truth, found), ("The true speed", "The speed that was found")):
        image = axes.imshow(speed, cmap="RdBu_r", vmin=0.85, vmax=1.15)
        axes.set(title=title, xticks=[], yticks=[])
    figure.colorbar(image, ax=maps)
    history.semilogy(range(1, len(misfits) + 1), misfits)
    history.set(xlabel="iteration", title="Misfit")
    figure.savefig(path, dpi=150)


def main():
    from tqdm import tqdm

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cells", type=int, default=48, help="along each side")
    parser.add_argument("--iterations", type=int, default=30)
    parser.add_argument("--plot", type=Path, default=Path("waves.png"))
    options = parser.parse_args()
    comm = MPI.COMM_WORLD
    survey, truth, misfits = Survey(options.cells, comm), true_speed(options.cells), []

    with tqdm(total=options.iterations, desc="inverting", disable=comm.rank > 0) as bar:

        def report(misfit):
            misfits.append(misfit)
            bar.set_postfix(misfit=f"{misfit:.3g}", refresh=False)
            bar.update()

        found = invert(survey, list(survey.listen(truth)), options.iterations, report)

    if comm.rank == 0:
        plot(truth, found, misfits, options.plot)
        error = np.linalg.norm(found - truth) / np.linalg.norm(truth - 1)
        print(f"The error is {error:.1%} of what it was at the start. The plot is in {options.plot}.")


if __name__ == "__main__":
    main()
