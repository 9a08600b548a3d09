"""Losses that call published packages, unchanged. Each function gives a loss and a point."""

import numpy as np


def filterpy_kalman():
    from filterpy.kalman import KalmanFilter

    rng = np.random.default_rng(0)
    zs = np.cumsum(0.5 + 0.2 * rng.standard_normal(60)) + 0.5 * rng.standard_normal(60)

    def f(x):
        kf = KalmanFilter(dim_x=2, dim_z=1)
        kf.F = np.array([[1.0, 1.0], [0.0, 1.0]])
        kf.H = np.array([[1.0, 0.0]])
        kf.Q = np.eye(2) * np.exp(x[0])
        kf.R = np.eye(1) * np.exp(x[1])
        total = 0.0
        for z in zs:
            kf.predict()
            kf.update(z)
            total += kf.log_likelihood
        return -total

    return f, np.array([-2.0, -0.5])


def pvlib_single_diode():
    from pvlib import pvsystem

    v = np.linspace(0, 36, 40)
    measured = pvsystem.i_from_v(v, 8.2, 2e-10, 0.35, 300.0, 1.55)

    def f(x):
        i = pvsystem.i_from_v(v, x[0], np.exp(x[1]), x[2], 100 * x[3], x[4])
        return np.sum((i - measured) ** 2)

    return f, np.array([8.0, -22.0, 0.4, 2.5, 1.6])


def tmm_coating():
    import tmm

    def f(x):
        d = [np.inf, x[0], x[1], x[2], np.inf]
        n = [1.0, 1.38, 2.1, 1.7, 1.52]
        return sum(tmm.coh_tmm("s", n, d, 0.2, lam)["R"] for lam in np.linspace(420, 700, 15))

    return f, np.array([95.0, 120.0, 70.0])


def statsmodels_logit():
    import statsmodels.api as sm

    rng = np.random.default_rng(3)
    X = sm.add_constant(rng.standard_normal((300, 3)))
    y = (rng.random(300) < 1 / (1 + np.exp(-X @ [0.5, 1.0, -0.7, 0.1]))).astype(float)
    model = sm.Logit(y, X)

    def f(x):
        return -model.loglike(x)

    return f, np.array([0.3, 0.2, -0.1, 0.4])


def sklearn_gp():
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

    rng = np.random.default_rng(4)
    X = rng.uniform(0, 5, (40, 1))
    y = np.sin(X[:, 0]) + 0.1 * rng.standard_normal(40)
    gp = GaussianProcessRegressor(ConstantKernel() * RBF() + WhiteKernel(), optimizer=None).fit(X, y)

    def f(x):
        return -gp.log_marginal_likelihood(x)

    return f, np.array([0.2, 0.1, -2.0])


def fluids_pipe():
    import fluids

    def f(x):
        D, V, roughness = x[0], x[1], 1e-4 * x[2]
        Re = fluids.Reynolds(V=V, D=D, rho=998.0, mu=1e-3)
        fd = fluids.friction_factor(Re, eD=roughness / D)
        K = fluids.K_from_f(fd, L=100.0, D=D) + fluids.entrance_sharp() + fluids.exit_normal()
        return fluids.dP_from_K(K, rho=998.0, V=V) / 1e3

    return f, np.array([0.1, 2.0, 0.5])


def ase_lennard_jones():
    from ase import Atoms
    from ase.calculators.lj import LennardJones

    rng = np.random.default_rng(5)
    cube = 1.15 * np.array([[i, j, k] for i in (0, 1) for j in (0, 1) for k in (0, 1)], float)

    def f(x):
        atoms = Atoms("Ar8", positions=x.reshape(-1, 3))
        atoms.calc = LennardJones(rc=5.0)
        return atoms.get_potential_energy()

    return f, (cube + 0.03 * rng.standard_normal(cube.shape)).ravel()


def astropy_models():
    from astropy.modeling import models

    wave = np.linspace(-3, 3, 50)

    def f(x):
        line = models.Gaussian1D.evaluate(wave, x[0], x[1], x[2]) + models.Moffat1D.evaluate(wave, 1, 0.2, x[3], 2)
        return np.sum((line - np.exp(-(wave**2))) ** 2)

    return f, np.array([0.8, 0.1, 1.2, 0.6])


def astropy_model_objects():
    from astropy.modeling import models

    wave = np.linspace(-3, 3, 50)

    def f(x):
        return np.sum((models.Gaussian1D(x[0], x[1], x[2])(wave) - np.exp(-(wave**2))) ** 2)

    return f, np.array([0.8, 0.1, 1.2])


def astropy_units():
    import astropy.units as u

    def f(x):
        return ((x[0] * u.km) / (x[1] * u.h)).to(u.m / u.s).value

    return f, np.array([0.8, 0.1])


def geographiclib_distance():
    from geographiclib.geodesic import Geodesic

    def f(x):
        return Geodesic.WGS84.Inverse(x[0], x[1], 51.5, -0.1)["s12"] / 1e3

    return f, np.array([40.6, -73.8])


def numpy_financial_loan():
    import numpy_financial as npf

    def f(x):
        return npf.pmt(x[0] / 12, 360, x[1] * 1e3) + npf.fv(x[0], 10, -100, -x[1]) + npf.npv(x[0], [-x[1], 30, 80, 90])

    return f, np.array([0.05, 200.0])


def ht_exchanger():
    import ht

    def f(x):
        nusselt = ht.Nu_conv_internal(Re=1e5 * x[0], Pr=x[1], eD=1e-4)
        return nusselt * ht.effectiveness_from_NTU(x[2], 0.6, subtype="counterflow") + ht.LMTD(100, 60, 30, 20 * x[1])

    return f, np.array([1.2, 2.0, 1.5])


def iapws_steam():
    from iapws import IAPWS97

    def f(x):
        return IAPWS97(P=x[0], T=x[1]).h

    return f, np.array([1.0, 600.0])


def ambiance_density():
    from ambiance import Atmosphere

    def f(x):
        air = Atmosphere(1e3 * x)
        return np.sum(air.density * air.speed_of_sound)

    return f, np.array([2.0, 15.0, 30.0])


def pykalman_likelihood():
    from pykalman import KalmanFilter

    seen = np.cumsum(np.random.default_rng(0).normal(size=(15, 2)), 0)

    def f(x):
        kf = KalmanFilter(transition_matrices=[[x[0], 0.1], [0, 1]], observation_covariance=x[1] * np.eye(2))
        return kf.loglikelihood(seen)

    return f, np.array([0.9, 0.5])


def transforms3d_pose():
    from transforms3d import euler, quaternions

    def f(x):
        q = quaternions.qmult(euler.euler2quat(*x), quaternions.axangle2quat([1, 2, x[0]], x[1]))
        return np.sum(quaternions.quat2mat(q) @ [1, 2, 3]) + euler.mat2euler(euler.euler2mat(*x), "rzyx")[0]

    return f, np.array([0.3, 0.5, -0.4])


def scikit_rf_match():
    import skrf

    medium = skrf.media.DefinedGammaZ0(skrf.Frequency(1, 2, 5, "GHz"))

    def f(x):
        network = medium.inductor(x[0] * 1e-9) ** medium.shunt_capacitor(x[1] * 1e-12) ** medium.load(0.3)
        return np.sum(network.s_mag)

    return f, np.array([3.0, 1.5])


def impedance_circuit():
    from impedance.models.circuits import elements as e

    hertz = np.logspace(-1, 4, 12)

    def f(x):
        z = e.s([e.R([x[0]], hertz), e.p([e.R([x[1]], hertz), e.CPE([x[2], 0.8], hertz)])])
        return np.sum(np.abs(z))

    return f, np.array([1.0, 5.0, 0.02])


def miepython_scattering():
    import miepython

    def f(x):
        return miepython.efficiencies(x[0] - 1j * x[1], x[2], 0.5)[1]

    return f, np.array([1.5, 0.1, 0.4])


def networkx_route():
    import networkx as nx

    def f(x):
        graph = nx.Graph()
        graph.add_weighted_edges_from([(0, 1, x[0]), (1, 2, x[1] ** 2), (0, 2, x[2]), (2, 3, x[0] * x[1])])
        return nx.dijkstra_path_length(graph, 0, 3) + nx.minimum_spanning_tree(graph).size(weight="weight")

    return f, np.array([1.0, 1.2, 4.0])


def pint_units():
    import pint

    units = pint.UnitRegistry()

    def f(x):
        speed = np.sqrt(2 * 9.81 * units("m/s**2") * (x[0] * units.ft)) + x[1] * units.mph
        return speed.to("km/h").magnitude

    return f, np.array([30.0, 4.0])


def sympy_lambdify():
    import sympy

    a, b = sympy.symbols("a b")
    energy = sympy.lambdify((a, b), sympy.Matrix([[a * sympy.sin(b), 1], [sympy.exp(a), b]]))

    def f(x):
        return np.linalg.det(energy(*x))

    return f, np.array([0.4, 1.3])


def pymap3d_look_angle():
    import pymap3d

    def f(x):
        azimuth, elevation, distance = pymap3d.geodetic2aer(x[0], x[1], 1e3 * x[2], 42.0, -82.0, 200.0)
        return azimuth + elevation + distance / 1e3 + pymap3d.ecef2geodetic(6.4e4 * x[0], 4e6, 3e6)[0]

    return f, np.array([42.5, -81.0, 9.0])


def colour_difference():
    import colour

    def f(x):
        lab = colour.XYZ_to_Lab(colour.sRGB_to_XYZ(x))
        return colour.delta_E(lab, [50.0, 10.0, -20.0])

    return f, np.array([0.5, 0.3, 0.7])


def control_loop():
    import control

    def f(x):
        plant = control.ss([[0, 1], [-x[0], -x[1]]], [[0], [1]], [[1, 0]], 0)
        return np.abs(control.feedback(plant, x[2])(2j))

    return f, np.array([3.0, 0.7, 1.5])


def control_transfer_function():
    import control

    def f(x):
        return np.abs(control.feedback(control.tf([x[0]], [1, x[1], 2]), 1)(2j))

    return f, np.array([3.0, 0.7])


def sgp4_orbit():
    from sgp4.model import WGS72, Satrec

    def f(x):
        satellite = Satrec()
        satellite.sgp4init(WGS72, "i", 5, 18441.78, 2.8e-5, 0.0, 0.0, x[0], 5.79, x[1], 0.337, x[2] / 100, 6.08)
        return satellite.sgp4_tsince(90.0)[1][0] / 1e3

    return f, np.array([0.185, 0.598, 4.72])


def lmfit_lineshapes():
    from lmfit import lineshapes

    shift = np.linspace(-3, 3, 40)

    def f(x):
        return np.sum((lineshapes.voigt(shift, *x) - lineshapes.pvoigt(shift, x[0], 0.3, x[2], 0.4)) ** 2)

    return f, np.array([2.0, 0.1, 0.6])


def ikpy_arm():
    from ikpy.chain import Chain
    from ikpy.link import OriginLink, URDFLink

    links = [URDFLink(str(n), [0, 0, 1], [0, 0.3, 0], rotation=[0, n % 2, 1 - n % 2]) for n in range(3)]
    arm = Chain([OriginLink(), *links], active_links_mask=[False, True, True, True])

    def f(x):
        return np.sum((arm.forward_kinematics([0, *x])[:3, 3] - [1, 1, 1]) ** 2)

    return f, np.array([0.3, 0.5, -0.4])


def biopython_dihedral():
    from Bio.PDB.vectors import Vector, calc_dihedral

    def f(x):
        return calc_dihedral(Vector(x), Vector(0, 0, 0), Vector(0, 0, 1.5), Vector(1, x[0], 2))

    return f, np.array([0.3, 1.1, -0.4])


def anastruct_frame():
    from anastruct import SystemElements

    def f(x):
        frame = SystemElements()
        frame.add_element([[0, 0], [3, 0]], EI=1e3 * x[0])
        frame.add_element([[3, 0], [5, 0]], EI=1e3 * x[1])
        frame.add_support_fixed(1)
        frame.point_load(3, Fy=-x[2])
        frame.solve()
        return 100 * frame.get_node_displacements(3)["uy"]

    return f, np.array([5.0, 3.0, 2.0])


def seawater_density():
    import seawater

    def f(x):
        return seawater.dens(x[0], x[1], 100 * x[2]) + seawater.svel(x[0], x[1], x[2]) + seawater.ptmp(*x)

    return f, np.array([35.0, 12.0, 8.0])


def xarray_anomaly():
    import xarray as xr

    field = xr.DataArray(np.arange(12.0).reshape(3, 4), dims=("t", "x"))

    def f(x):
        return float(((field * xr.DataArray(x, dims="x")).mean("t") ** 2).sum())

    return f, np.array([0.3, 1.1, -0.4, 2.0])


def numba_kernel():
    import math

    import numba

    @numba.njit
    def decay(k, n):
        u = np.zeros(n)
        u[0] = 1
        for i in numba.prange(1, n):
            u[i] = u[i - 1] * math.exp(-k[i % 2])
        return u

    @numba.vectorize
    def soft(v):
        return math.log1p(math.exp(v))

    def f(x):
        return np.sum(soft(decay(x, 6))) * decay(np.ones(2), 3)[1]

    return f, np.array([0.3, 0.1])


def scipy_spline_simpson():
    from scipy.integrate import simpson
    from scipy.interpolate import CubicSpline

    knots, t = np.linspace(0, 1, 6), np.linspace(0, 1, 41)

    def f(x):
        return simpson(np.sqrt(1 + CubicSpline(knots, x)(t, 1) ** 2), x=t)

    return f, np.array([0.0, 0.3, 0.2, 0.6, 0.9, 0.7])


def scipy_stats_gev():
    from scipy import stats

    maxima = stats.genextreme.rvs(-0.1, 10, 2, size=80, random_state=7)

    def f(x):
        return -np.sum(stats.genextreme.logpdf(maxima, x[0], loc=x[1], scale=x[2]))

    return f, np.array([-0.15, 9.5, 2.4])
