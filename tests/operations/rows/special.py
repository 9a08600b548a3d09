"""scipy.special. The ufuncs are SciPy's own, which dispatch."""

import numpy as np
import scipy.special as sp

from operations.merging import merged
from operations.table import call, complexes, integers, plain, positives, reals, row
from undertow.scipy import special


def fractions(*shape, **options):
    return reals(*shape, low=0.05, high=0.95, **options)


def rows(functions, make, *more, **options):
    each = [row(f, make(7), make(3, dtype=np.float32), make(), make(0), *more, **options) for f in functions]
    composed, called = ([entry for entry in each if (entry.function in COMPOSED) == kind] for kind in (True, False))
    return [*composed, merged(called[0].name, *called)]


EDGES = np.array([0.0, 1.0, -1.0, 800.0, -800.0, np.inf, -np.inf, np.nan])
COMPOSED = (sp.expit, sp.log_expit, sp.logit, sp.entr, sp.exprel, sp.log1p, sp.expm1)
COMPOSED_PAIRS = (sp.rel_entr, sp.kl_div, sp.huber, sp.boxcox, sp.boxcox1p, sp.xlogy, sp.xlog1py)
INCOMPLETE = call(positives(2, 1) * 3, positives(5) * 3), call(2, positives(3)), call(positives(3), 0.7)

ROWS = [
    *rows((sp.erf, sp.erfc, sp.erfi, sp.dawsn, sp.wofz, sp.ndtr), reals, complexes(3) / 2, integers(3)),
    *rows((sp.erfcx, sp.log_ndtr, sp.expit, sp.log_expit, sp.exprel, sp.expm1), reals, integers(3), 15 * positives(5)),
    *rows((sp.erfinv, sp.erfcinv, sp.ndtri, sp.logit), fractions),
    row(sp.ndtri_exp, -positives(5), -400 * positives(3)),
    *rows((sp.gamma, sp.gammaln, sp.rgamma, sp.psi, sp.gammasgn), positives, np.array([-0.4, -1.6, -2.5])),
    *rows((sp.loggamma, sp.exp1, sp.expi, sp.entr, sp.log1p, sp.y0, sp.y1, sp.k0, sp.k1, sp.k0e, sp.k1e), positives),
    *rows((sp.j0, sp.j1, sp.i0, sp.i1, sp.i0e, sp.i1e), reals),
    row(np.i0, reals(4), reals(2, dtype=np.float32), integers(3), complexes(2), name="numpy_i0"),
    *(
        row(f, call(1.5, positives(5)), call(plain([[0], [2]]), positives(3)), call(2, complexes(3, low=0.5)))
        for f in (sp.jv, sp.yv, sp.iv, sp.kv)
    ),
    *(row(f, call(2, positives(5)), call(integers(2, 1, low=0, high=3), positives(3))) for f in (sp.yn, sp.kn, sp.kve)),
    row(sp.ive, call(2, reals(5)), call(0.5, positives(3))),
    *(
        row(f, call(positives(2, 1), positives(3)), call(2, positives(3, dtype=np.float32)), call(positives(2), 0.5))
        for f in (sp.beta, sp.betaln, *COMPOSED_PAIRS)
    ),
    *(row(f, call(positives(3), np.zeros(3)), name=f"{f.__name__}_at_0") for f in (sp.boxcox, sp.boxcox1p)),
    *(row(f, EDGES, name=f"{f.__name__}_at_edges", order=0) for f in COMPOSED),
    *(
        row(f, call(EDGES[[0, 1, 2, 7], None], EDGES[[0, 1, 2, 7]]), name=f"{f.__name__}_at_edges", order=0)
        for f in COMPOSED_PAIRS
    ),
    *(row(f, *INCOMPLETE) for f in (sp.gammainc, sp.gammaincc, sp.chdtr, sp.chdtrc)),
    *(row(f, call(positives(2, 1), fractions(4))) for f in (sp.gammaincinv, sp.gammainccinv)),
    *(
        row(
            f,
            call(positives(2, 1) * 2, positives(4) * 2, fractions(4)),
            call(2, positives(3, dtype=np.float32), fractions(3, dtype=np.float32)),
        )
        for f in (sp.betainc, sp.betaincc, sp.betaincinv, sp.betainccinv)
    ),
    row(sp.stdtr, call(positives(2, 1) * 3, reals(5)), call(positives(2), np.zeros(2))),
    row(sp.stdtrit, call(positives(2, 1) + 2, fractions(4)), tolerance=10),
    row(special.polygamma, call(1, positives(4)), call(plain([[0], [3]]), positives(3) + 1), call(2, np.array(-0.5))),
    row(special.zeta, call(2.5, positives(4))),
    row(sp.wrightomega, reals(7), reals(3, dtype=np.float32), reals(), reals(0), complexes(2, 3), integers(3)),
    row(
        special.lambertw,
        *(positives(2, 3), positives(3, dtype=np.float32), positives(), complexes(3), integers(3, low=1, high=5)),
        call(-fractions(4) / 4, -1),
        call(complexes(3), plain([[0], [2]]), tol=1e-12),
    ),
    row(special.multigammaln, call(positives(2, 3) + 1, 3), call(positives(), 1), call(positives(2), 1.5)),
    row(
        special.logsumexp,
        call(reals(3, 4), 1),
        *(reals(5), reals(), integers(4), reals(4, dtype=np.float32), complexes(3), np.zeros(3), reals(4) + 1000),
        call(reals(2, 3, 2), (0, 2), keepdims=True),
        call(reals(3, 4), 0, positives(4)),
        call(reals(4), b=positives(2, 4), axis=-1),
        call(reals(4), b=2.0),
        call(reals(3, 4), 1, reals(3, 4), return_sign=True),
        call(np.array([1.0, -np.inf, 2.0])),
        call(reals(3), b=np.array([1.0, 0.0, 2.0])),
    ),
    row(
        special.logsumexp,
        *(np.full(2, -np.inf), np.array([np.inf, 1.0]), np.array([np.nan, 1.0]), reals(0)),
        call(np.array([2000.0, 1.0]), b=np.array([0.0, 1.0])),
        name="logsumexp_at_edges",
        order=0,
    ),
    *(
        row(f, call(reals(3, 4), -1), reals(2, 3) + 1000, integers(3), reals(3, dtype=np.float32), np.zeros(3))
        for f in (special.softmax, special.log_softmax)
    ),
]
