"""scipy.special's higher transcendental functions. The samples include the points where textbook slopes are 0 / 0."""

import numpy as np
import scipy.special as sp

from operations.merging import merged
from operations.table import call, complexes, plain, positives, reals, row
from undertow.scipy import special

AROUND_0 = np.array([-0.8, 0.0, 0.6])
ENDS = np.array([-1.0, 0.0, 0.3, 1.0])
DEGREES = plain([[0], [1], [4]])


def chances(*shape):
    return reals(*shape, low=0.1, high=0.9)


def named(names, *calls, **options):
    return [row(getattr(special, name), *calls, **options, name=name) for name in names.split() if hasattr(sp, name)]


def together(names):
    """Functions of the same arguments, for the price of one."""
    return lambda *arguments: [getattr(special, name)(*arguments) for name in names.split() if hasattr(sp, name)]


def harmonics(polar, azimuth):
    if not hasattr(sp, "sph_harm_y"):
        return sp.sph_harm(np.array([[-1], [2]]), 3, azimuth, polar)
    return [
        special.sph_harm_y(3, -1, polar, azimuth),
        special.sph_harm_y_all(2, 1, polar, azimuth),
        special.sph_legendre_p_all(2, 2, polar),
    ]


def legendre(x):
    if not hasattr(sp, "legendre_p"):
        return sp.lpmv(2, 3, x)
    return special.legendre_p(3, x), special.legendre_p_all(2, x), special.assoc_legendre_p_all(3, 2, x)


POLYNOMIALS = "legendre chebyt chebyu chebyc chebys laguerre hermite hermitenorm sh_legendre sh_chebyt sh_chebyu"

ROWS = [
    merged(
        "bessel_kin",
        row(sp.airy, AROUND_0 * 3, complexes(2, 2), reals(2, dtype=np.float32)),
        row(together("airye sici shichi fresnel"), positives(3), name="integrals"),
        row(lambda x: sp.sici(x)[0] + sp.shichi(x)[0], AROUND_0, name="sine_integrals"),
        row(
            together("spherical_jn spherical_in"),
            call(1, np.array([0.1, 2.3])),
            call(DEGREES, 0.4 + complexes(2)),
            name="regular",
        ),
        row(
            together("spherical_yn spherical_kn"), call(1, positives(2) + 1, True), call(0, complexes(2) + 3), name="y"
        ),
        row(together("hankel1 hankel2"), call(1.5, positives(3)), name="hankel"),
        row(together("iv ive kv kve"), call(positives(2, 1), positives(2) + 1), name="orders"),
        row(sp.expn, call(DEGREES, positives(2))),
    ),
    merged(
        "elliptic",
        row(together("ellipk ellipe"), AROUND_0, name="complete"),
        row(sp.ellipkm1, np.array([0.2, 1.0])),
        row(together("ellipkinc ellipeinc"), call(np.array([[0], [np.pi / 2], [-4]]), AROUND_0), name="incomplete"),
        row(sp.ellipj, call(np.array([[0], [0.7], [-5]]), chances(2))),
        row(together("elliprf elliprd elliprg"), call(np.array([1.0, 2]), np.ones(2), positives(2)), name="three"),
        row(sp.elliprj, call(0, np.array([1.0, 2]), np.ones(2), np.array([1, 0.5]))),
        row(sp.elliprc, call(np.array([1.0, 2]), np.ones(2))),
    ),
    merged(
        "orthogonal",
        row(together(" ".join(f"eval_{x}" for x in POLYNOMIALS.split())), call(DEGREES, ENDS / 2 + 0.5), name="plain"),
        row(together("eval_legendre eval_chebyt eval_chebyu"), call(plain([[-4], [-1]]), ENDS), name="negative"),
        row(together("eval_legendre eval_chebyu eval_laguerre"), call(2.5, complexes(2) / 4), name="fractional"),
        *named("eval_gegenbauer eval_genlaguerre", call(DEGREES, 0.7, ENDS), call(DEGREES, positives(), AROUND_0)),
        row(sp.eval_jacobi, call(DEGREES, 0.7, -0.2, ENDS), call(3, positives(), positives(2, 1), AROUND_0)),
        row(sp.eval_sh_jacobi, call(DEGREES, 2.5, 1.5, chances(2))),
        row(sp.lpmv, call(plain([[-2], [0], [1], [4]]), 3, AROUND_0), call(1, 1.5, AROUND_0)),
        row(legendre, AROUND_0),
        row(harmonics, call(np.array([0.4, 2.0, -1.0]), reals(3))),
    ),
    merged(
        "hypergeometric",
        row(
            sp.hyp2f1,
            call(0.5, -1.5, 2.0, np.array([-3, 0, 0.6])),
            call(-2, 1.0, 3.0, ENDS * 2),
            call(1, 2, 2.5, complexes(2) / 4),
            call(reals(), reals(), positives(), np.array([-0.5, 0, 0.2])),
        ),
        row(sp.hyp1f1, call(-1.5, 2, AROUND_0), call(np.array(0.0), positives(), AROUND_0)),
        row(sp.hyp0f1, call(positives(), AROUND_0)),
        row(sp.hyperu, call(1.5, 0.4, positives(2))),
        row(special.zeta, call(positives(2) + 1, positives(2)), np.array([0.0, 3.0])),
    ),
    merged(
        "for_distributions",
        row(together("poch binom powm1 owens_t pseudo_huber"), call(positives(2, 1), positives(2)), name="pairs"),
        row(lambda a: [sp.poch(a, 3), sp.binom(a, 3)], np.array([-4.0, -1, 0, 1]), name="factorial_powers"),
        row(together("inv_boxcox inv_boxcox1p"), call(chances(2, 1), AROUND_0), name="inverse_boxcox"),
        row(together("cosm1 cbrt exp2"), positives(2), name="elementary"),
        row(sp.voigt_profile, call(AROUND_0, positives(), positives())),
        row(together("fdtr fdtrc fdtri gdtr gdtrc"), call(positives() + 1, positives() + 2, chances(2)), name="fisher"),
        row(together("chndtr chndtrix"), call(chances(2), 3.0, positives()), name="noncentral"),
        row(together("pdtr pdtrc"), call(DEGREES, positives(2)), name="poisson"),
        row(sp.chdtri, call(positives(), chances(2))),
    ),
]
