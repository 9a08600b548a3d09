"""Find the stiffest beam that a given amount of material can make, and draw it.

The method is SIMP: each finite element has a density, and a stiffness that grows as its cube. The beam rests on its
ends and is loaded in the middle, so one half is modelled. The model is plain NumPy and SciPy, and the gradient passes
through the filter, the assembly and the sparse solve.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial import KDTree

import undertow as ut

CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
POISSON_RATIO = 0.3
MAX_MOVE = 0.2


def element_stiffness():
    """That of a bilinear unit square in plane stress, by Gauss quadrature."""
    nu = POISSON_RATIO
    elasticity = np.array([[1, nu, 0], [nu, 1, 0], [0, 0, (1 - nu) / 2]]) / (1 - nu**2)
    signs = 2 * CORNERS - 1
    stiffness = np.zeros((8, 8))
    for point in signs / np.sqrt(3):
        dx, dy = (signs * (1 + signs * point)[:, ::-1] / 2).T
        strain = np.zeros((3, 8))
        strain[0, ::2], strain[1, 1::2], strain[2, ::2], strain[2, 1::2] = dx, dy, dy, dx
        stiffness += strain.T @ elasticity @ strain / 4
    return stiffness


class Beam:
    def __init__(self, width, height, radius):
        self.shape = width, height
        cells = np.argwhere(np.ones(self.shape))
        nodes = (cells[:, None] + CORNERS) @ [height + 1, 1]
        unknowns = (2 * nodes[:, :, None] + [0, 1]).reshape(-1, 8)
        self.positions = np.repeat(unknowns, 8, axis=1).ravel(), np.tile(unknowns, 8).ravel()
        self.element = element_stiffness()

        self.load = np.zeros(unknowns.max() + 1)
        self.load[2 * height + 1] = -1
        symmetry, support = np.arange(0, 2 * (height + 1), 2), 2 * width * (height + 1) + 1
        self.free = np.setdiff1d(np.arange(len(self.load)), [*symmetry, support])

        # Averaging over a neighbourhood keeps the design from turning into a chequerboard.
        tree = KDTree(cells)
        pairs = tree.sparse_distance_matrix(tree, radius, output_type="ndarray")
        weights = sparse.csr_array((radius - pairs["v"], (pairs["i"], pairs["j"])))
        self.filter = sparse.diags_array(1 / weights.sum(axis=1)) @ weights

    def density(self, design):
        return self.filter @ design

    def volume(self, design):
        return self.density(design).mean()

    def compliance(self, design):
        modulus = 1e-9 + self.density(design) ** 3
        stiffness = sparse.coo_array((np.outer(modulus, self.element).ravel(), self.positions)).tocsc()
        load = self.load[self.free]
        return load @ spsolve(stiffness[self.free][:, self.free], load)


def improved(beam, design, benefit, volume):
    """One step of the optimality criteria method, which bisects for the price of material that meets the volume."""
    low, high = 1e-9, 1e9
    while high > 1.0001 * low:
        price = np.sqrt(low * high)
        new = np.clip(design * np.sqrt(benefit / price), design - MAX_MOVE, design + MAX_MOVE).clip(0, 1)
        low, high = (price, high) if beam.volume(new) > volume else (low, price)
    return new


def optimise(beam, volume, steps):
    """The design, and the compliance before each step."""
    design, history = np.full(np.prod(beam.shape), volume), []
    cost = ut.grad(beam.volume)(design)
    for _ in range(steps):
        compliance, gradient = ut.value_and_grad(beam.compliance)(design)
        history.append(compliance)
        design = improved(beam, design, np.maximum(-gradient, 0) / cost, volume)
    return design, history


def draw(beam, design, history, path):
    from matplotlib.figure import Figure  # only the drawing needs it

    half = beam.density(design).reshape(beam.shape).T
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    above, below = figure.subplots(2)
    above.imshow(np.hstack([half[:, ::-1], half]), cmap="gray_r", origin="lower", vmin=0, vmax=1)
    above.set_title(f"The stiffest beam with {beam.volume(design):.0%} of the material")
    above.set_axis_off()
    below.plot(history)
    below.set(xlabel="step", ylabel="compliance", ylim=0)
    figure.savefig(path, dpi=120)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--height", type=int, default=30, help="in elements")
    parser.add_argument("--volume", type=float, default=0.5, help="the share that is filled")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--plot", type=Path, default=Path("topology.png"))
    options = parser.parse_args()

    beam = Beam(3 * options.height, options.height, radius=max(1.5, options.height / 15))
    design, history = optimise(beam, options.volume, options.steps)
    draw(beam, design, history, options.plot)
    print(f"The compliance fell from {history[0]:.1f} to {history[-1]:.1f}. The design is in {options.plot}.")


if __name__ == "__main__":
    main()
