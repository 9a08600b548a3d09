"""Models that are fitted to data. They follow the convention of `methods.py`."""

import numpy as np
from scipy.special import gammaln


def epidemic(rng):
    """Poisson likelihood of daily cases under an age-structured SEIR model, integrated by Runge-Kutta."""
    days, groups = rng.integers(30, 50), 8
    contacts = rng.uniform(0.2, 1.5, (groups, groups))
    population = rng.uniform(5e4, 2e5, groups)
    cases = rng.poisson(40, days)

    def f(x):
        beta, sigma, gamma = np.exp(x[:3])
        susceptibility = np.r_[1.0, np.exp(x[3:])]

        def rates(y):
            S, E, infectious, _ = y
            force = beta * susceptibility * contacts.dot(np.ones(groups)) * (infectious / population).mean()
            return np.array([-force * S, force * S - sigma * E, sigma * E - gamma * infectious, gamma * infectious])

        y = np.zeros((days + 1, 4, groups))
        y[0, 0], y[0, 1], y[0, 2] = population - 30, 20, 10
        for t in range(days):
            k1 = rates(y[t])
            k2 = rates(y[t] + k1 / 2)
            k3 = rates(y[t] + k2 / 2)
            k4 = rates(y[t] + k3)
            y[t + 1] = y[t] + (k1 + 2 * k2 + 2 * k3 + k4) / 6
        incidence = -np.diff(y[:, 0].sum(axis=1))
        return -np.mean(cases * np.log(incidence) - incidence - gammaln(cases + 1))

    return f, np.r_[-3.0, -1.2, -1.5, rng.normal(0, 0.1, groups - 1)]


def portfolio(rng):
    """Expected shortfall and drawdown of a portfolio over simulated returns."""
    days, assets = rng.integers(1500, 2500), 40
    returns = 0.01 * rng.standard_t(5, (days, assets)) + 3e-4

    def f(x):
        w = np.exp(x - x.max())
        w /= w.sum()
        daily = returns @ w
        wealth = np.cumprod(1 + daily)
        drawdown = 1 - wealth / np.maximum.accumulate(wealth)
        shortfall = -daily[daily <= np.percentile(daily, 5)].mean()
        sharpe = np.sqrt(252) * daily.mean() / daily.std(ddof=1)
        return 100 * shortfall + drawdown.max() - 0.1 * sharpe + w @ np.cov(returns[-250:].T) @ w

    return f, rng.normal(0, 0.5, assets)


def lennard_jones(rng):
    """Energy of a periodic box of atoms with a cut-off."""
    side = rng.integers(5, 7)
    box = 1.15 * side
    lattice = 1.15 * np.indices((side,) * 3).reshape(3, -1).T

    def f(x):
        d = x[:, np.newaxis, :] - x[np.newaxis, :, :]
        d -= box * np.round(d / box)
        r2 = np.sum(d**2, axis=-1)
        np.fill_diagonal(r2, np.inf)
        inverse6 = np.where(r2 < 2.5**2, 1 / r2**3, 0.0)
        return 2 * np.sum(inverse6**2 - inverse6) / len(x)

    return f, lattice + rng.normal(0, 0.03, lattice.shape)


def truss(rng):
    """Compliance of a cantilever truss by the finite element method, as its nodes move."""
    bays = rng.integers(6, 11)
    nodes = np.array([(i, j) for i in range(bays + 1) for j in (0, 1)], dtype=float)
    bars = [(a, b) for a in range(len(nodes)) for b in range(a + 1, min(a // 2 * 2 + 4, len(nodes)))]

    def f(x):
        K = np.zeros((x.size, x.size))
        weight = 0.0
        for a, b in bars:
            dx, dy = x[b] - x[a]
            length = np.hypot(dx, dy)
            direction = np.array([-dx, -dy, dx, dy]) / length
            dofs = [2 * a, 2 * a + 1, 2 * b, 2 * b + 1]
            K[np.ix_(dofs, dofs)] += 100 / length * np.outer(direction, direction)
            weight += length
        load = np.zeros(x.size)
        load[-1] = -1.0
        free = np.setdiff1d(np.arange(x.size), [0, 1, 2, 3])
        u = np.zeros_like(load)
        u[free] = np.linalg.solve(K[free][:, free], load[free])
        return load.dot(u) + 0.01 * weight

    return f, nodes + rng.normal(0, 0.05, nodes.shape)


def kriging(rng):
    """Marginal likelihood of a Gaussian process with a Matern kernel and a linear trend."""
    n = rng.integers(150, 250)
    sites = rng.uniform(0, 5, (n, 2))
    values = np.sin(sites[:, 0]) + 0.3 * sites[:, 1] + rng.normal(0, 0.1, n)

    def f(x):
        scales, (amplitude, noise) = np.exp(x[:2]), np.exp(x[2:4])
        r = np.sqrt(3) * np.linalg.norm((sites[:, None] - sites) / scales, axis=2)
        K = amplitude * (1 + r) * np.exp(-r)
        K[np.diag_indices_from(K)] += noise
        L = np.linalg.cholesky(K)
        z = np.linalg.solve(L, values - np.c_[np.ones(n), sites] @ x[4:])
        return 0.5 * z @ z + np.log(np.diag(L)).sum()

    return f, np.array([0.3, 0.6, -0.5, -3, 0, 0, 0.3]) + rng.normal(0, 0.05, 7)


def gene_finder(rng):
    """Log-likelihood of DNA reads under a hidden Markov model, by the scaled forward algorithm."""
    states, length = 12, rng.integers(80, 140)
    reads = rng.integers(0, 4, (64, length))

    def f(x):
        A, B = (np.exp(part) / np.exp(part).sum(1, keepdims=True) for part in np.hsplit(x, [states]))
        alpha = np.full((len(reads), states), 1 / states)
        scales = []
        for t in range(length):
            alpha = np.dot(alpha, A) * B[:, reads[:, t]].T
            scales.append(alpha.sum(axis=1))
            alpha /= scales[-1][:, None]
        return -np.mean(np.log(scales))

    return f, rng.normal(0, 1, (states, states + 4))


def robot_arm(rng):
    """Tracking error and jerk of a six-joint arm along a path, from Denavit-Hartenberg transforms."""
    points = rng.integers(8, 14)
    links = rng.uniform(0.1, 0.5, (6, 3))
    targets = rng.uniform(-0.5, 0.5, (points, 3))

    def transform(theta, d, a, alpha):
        ct, st, ca, sa = np.cos(theta), np.sin(theta), np.cos(alpha), np.sin(alpha)
        return np.array(
            [[ct, -st * ca, st * sa, a * ct], [st, ct * ca, -ct * sa, a * st], [0, sa, ca, d], [0, 0, 0, 1]]
        )

    def f(x):
        errors = []
        for angles, target in zip(x, targets):
            T = np.identity(4)
            for theta, link in zip(angles, links):
                T = T.dot(transform(theta, *link))
            errors.append(np.linalg.norm(T[:3, 3] - target) + 0.1 * np.linalg.norm(np.cross(T[:3, 2], [0, 0, 1])))
        return np.mean(errors) + 0.01 * np.square(np.diff(x, 3, axis=0)).sum()

    return f, rng.uniform(-1, 1, (points, 6))


def registration(rng):
    """Correlation of two images under an affine warp, with bilinear sampling."""
    n = rng.integers(150, 220)
    rows, cols = np.meshgrid(np.linspace(-1, 1, n), np.linspace(-1, 1, n), indexing="ij")
    fixed = np.exp(-4 * (rows**2 + 2 * cols**2))
    moving = np.exp(-4 * ((rows - 0.1) ** 2 + 2 * (cols + 0.3 * rows) ** 2))

    def f(x):
        grid = np.vstack([rows.ravel(), cols.ravel(), np.ones(n * n)])
        r, c = np.clip((x @ grid + 1) * (n - 1) / 2, 0, n - 1.001)
        i, j = np.floor(r).astype(int), np.floor(c).astype(int)
        u, v = r - i, c - j
        top = moving[i, j] * (1 - v) + moving[i, j + 1] * v
        bottom = moving[i + 1, j] * (1 - v) + moving[i + 1, j + 1] * v
        warped = top * (1 - u) + bottom * u
        return -np.corrcoef(warped, fixed.flatten())[0, 1] + 0.1 * (np.linalg.det(x[:, :2]) - 1) ** 2

    return f, np.eye(2, 3) + rng.normal(0, 0.05, (2, 3))


def spin_chain(rng):
    """Energy of an Ising chain in the state that a layered quantum circuit prepares."""
    qubits, layers = rng.integers(8, 11), 3
    spins = 1 - 2 * ((np.arange(2**qubits)[:, None] >> np.arange(qubits)) & 1)
    coupling = np.sum(spins * np.roll(spins, 1, axis=1), axis=1).reshape((2,) * qubits)

    def f(x):
        psi = np.ones((2,) * qubits, dtype=complex) / 2 ** (qubits / 2)
        for gamma, *betas in x:
            psi *= np.exp(-1j * gamma * coupling)
            for q, beta in enumerate(betas):
                gate = np.array([[np.cos(beta), -1j * np.sin(beta)], [-1j * np.sin(beta), np.cos(beta)]])
                psi = np.moveaxis(np.tensordot(gate, psi, axes=(1, q)), 0, q)
        field = sum(np.vdot(psi, np.flip(psi, q)).real for q in range(qubits))
        return -np.sum(coupling * abs(psi) ** 2) - 0.7 * field

    return f, rng.normal(0, 0.3, (layers, qubits + 1))


def spectrum(rng):
    """Robust misfit of a red-shifted, broadened stellar template to a spectrum with gaps."""
    n = rng.integers(15000, 25000)
    wavelengths = np.linspace(400, 700, n)
    rest = np.linspace(380, 720, 3000)
    template = 1 - np.sum([0.5 * np.exp(-(((rest - line) / 1.5) ** 2)) for line in rng.uniform(400, 700, 25)], axis=0)
    flux = np.interp(wavelengths / 1.002, rest, template) + rng.normal(0, 0.02, n)
    flux[rng.random(n) < 0.05] = np.nan
    good = np.isfinite(flux)

    def f(x):
        kernel = np.exp(-0.5 * (np.arange(-15, 16) / x[1]) ** 2)
        broadened = np.convolve(np.pad(template, 15, mode="edge"), kernel / np.sum(kernel), mode="valid")
        model = np.interp(wavelengths / (1 + 1e-3 * x[0]), rest, broadened)
        model *= np.polyval(x[2:], (wavelengths - 550) / 150)
        residuals = np.where(good, flux - model, np.nan)
        return np.nanmean(np.log1p((residuals / 0.02) ** 2)) + np.trapezoid(model, wavelengths) / 300

    return f, np.array([1.5, 3.0, 0.01, -0.02, 1.0]) + rng.normal(0, 0.01, 5)


PROGRAMS = {
    make.__name__: make
    for make in (
        epidemic,
        portfolio,
        lennard_jones,
        truss,
        kriging,
        gene_finder,
        robot_arm,
        registration,
        spin_chain,
        spectrum,
    )
}
