"""Through its rule, a function takes SciPy's arguments, gives SciPy's results and raises SciPy's errors."""

import inspect
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import fft, linalg, signal, special, stats

import undertow as ut
import undertow.scipy.stats
from differences import numeric_gradient
from undertow.arrays.dispatch import TABLE
from undertow.numpy.fallback import map_leaves
from undertow.scipy.rules.stats import UNIVARIATE

RANDOM = np.random.default_rng(0)
# Its triangles differ, and each makes a positive definite matrix.
A = RANDOM.uniform(-1, 1, (4, 4)) + np.diag([4.0, 5, 6, 7])
B = RANDOM.uniform(-1, 1, (4, 4)) + 4 * np.eye(4)
C = A + 1j * (B - np.diag(np.diag(B)))
V = RANDOM.uniform(1, 2, 4)

VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
RULES = {
    f"{module.__name__}.{name}": function
    for module in (fft, linalg, signal, special)
    for name in module.__all__
    if callable(function := getattr(module, name)) and not isinstance(function, np.ufunc) and TABLE.find(function)
}


def outcome(function, arguments, keywords):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return function(*arguments, **keywords)
        except (ValueError, TypeError, IndexError, NotImplementedError) as error:
            return error


def assert_same(ours, theirs):
    if isinstance(theirs, tuple | list):  # a list, for a stack of matrices
        assert type(ours) is tuple
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert_allclose(np.asarray(ours), np.asarray(theirs), rtol=1e-9, atol=1e-12, strict=True)


def compare(function, *arguments, **keywords):
    """Assert that the rule does as SciPy does. Returns False if it declines a call that SciPy computes."""
    traced = map_leaves(lambda x: ut.asarray(x) if isinstance(x, np.ndarray) else x, arguments)
    ours, theirs = outcome(TABLE.find(function), traced, keywords), outcome(function, arguments, keywords)
    if ours is NotImplemented:
        return isinstance(theirs, Exception)
    if isinstance(theirs, Exception):
        assert isinstance(ours, type(theirs)) or (isinstance(theirs, IndexError) and isinstance(ours, ValueError))
    else:
        assert not isinstance(ours, Exception), ours
        assert_same(ours, theirs)
    return True


@pytest.mark.parametrize("name", RULES)
def test_a_rule_has_scipys_parameters(name):
    ours, theirs = (inspect.signature(f).parameters.values() for f in (TABLE.find(RULES[name]), RULES[name]))
    ours_named, theirs_named = ([p.name for p in each if p.kind not in VARIADIC] for each in (ours, theirs))
    if [p.kind for p in ours] == [inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD]:
        return  # it takes any call
    assert len(ours) >= len(theirs)  # a rule may have more, which other releases of SciPy take
    assert ours_named[: len(theirs_named)] == theirs_named
    for our, their in zip(ours, theirs):
        assert our.kind == their.kind or (their.kind is their.KEYWORD_ONLY and our.kind is our.POSITIONAL_OR_KEYWORD)
        assert our.default == their.default or type(their.default) is object  # which marks a deprecated one


OF_ONE_MATRIX = "cholesky cho_factor lu lu_factor inv det pinv norm qr svd svdvals eigh eigvalsh expm logm sqrtm"
OPERANDS = {
    **dict.fromkeys(OF_ONE_MATRIX.split(), (A,)),
    **dict.fromkeys(["solve", "solve_triangular", "lstsq"], (A, V)),
    **dict.fromkeys(["solve_continuous_lyapunov", "solve_discrete_lyapunov"], (A, B)),
    "solve_sylvester": (A, B, A),
    "cho_solve": ((A, True), V),
    "lu_solve": (linalg.lu_factor(A), V),
    "solve_banded": ((1, 2), A, V),
}


@pytest.mark.parametrize("bad", [np.inf, np.nan])
@pytest.mark.parametrize("name", [name for name in OPERANDS if name not in ("expm", "logm", "sqrtm", "lu_solve")])
def test_what_is_not_finite_is_refused_by_default(name, bad):
    def spoiled(x):
        return np.where(np.arange(4) == 3, bad, x) if isinstance(x, np.ndarray) else x

    function, operands = getattr(linalg, name), list(OPERANDS[name])
    for position in range(name == "solve_banded", min(len(operands), 2 + (name == "solve_banded"))):
        arguments = [map_leaves(spoiled, x) if n == position else x for n, x in enumerate(operands)]
        assert type(outcome(function, arguments, {})) is ValueError
        assert compare(function, *arguments)


def test_check_finite_can_be_turned_off_by_position_or_by_name():
    a = np.array([[np.inf, 1], [0, 1]])
    assert compare(linalg.solve_triangular, a, np.ones(2), 0, False, False, False, False)
    assert compare(linalg.solve_triangular, a, np.ones(2), check_finite=False)
    assert compare(linalg.lu_solve, linalg.lu_factor(A), V * np.nan)
    with pytest.raises(ValueError, match="infs or NaNs"):  # in an operand that is not differentiated
        ut.grad(lambda b: TABLE.find(linalg.solve_triangular)(a, b).sum())(np.ones(2))


@pytest.mark.parametrize("transform", [ut.jit, ut.vmap])
def test_checks_hold_under_jit_and_vmap(transform):
    det, multigammaln = TABLE.find(linalg.det), TABLE.find(special.multigammaln)

    def total(a):
        return det(a) + multigammaln(a[..., 0, 0], 2)

    function, stack = transform(total), np.stack([A, B])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for scale in range(1, 5):
            expected = np.linalg.det(stack * scale) + special.multigammaln(stack[:, 0, 0] * scale, 2)
            assert_allclose(function(stack * scale), expected)
    with pytest.raises(ValueError, match="infs or NaNs"):
        function(np.stack([A, B * np.inf]))
    with pytest.raises(ValueError, match="multigammaln"):
        function(np.stack([A, -B]))


@pytest.mark.parametrize("shape", [(), (1,), (1, 1), (2,)])
@pytest.mark.parametrize("name", [name for name in OPERANDS if name not in ("cho_solve", "lu_solve", "solve_banded")])
def test_a_scalar_or_a_vector_in_place_of_a_matrix(name, shape):
    is_served = compare(getattr(linalg, name), *(np.full(shape, 0.5) for _ in OPERANDS[name]))
    assert is_served or name in ("sqrtm", "lu_factor", "solve_discrete_lyapunov")


def options(function, *arguments, **choices):
    """A call for each combination of the choices."""
    calls = [{}]
    for key, values in choices.items():
        calls = [{**call, key: value} for call in calls for value in values]
    return [pytest.param(function, arguments, call, id=f"{function.__name__}-{call}") for call in calls]


BOTH = [False, True]
STRUCTURES = [None, "pos", "sym", "her", "lower triangular", "upper triangular", "unknown"]
SERVED = [
    *(case for a in (A, C, np.stack([A, B])) for case in options(linalg.cho_factor, a, lower=BOTH)),
    *options(linalg.solve, A, V, assume_a=STRUCTURES, lower=BOTH, transposed=BOTH),
    *options(linalg.solve, C, V, assume_a=STRUCTURES, lower=BOTH, transposed=BOTH),
    *options(linalg.solve, np.array(2.0), V),
    *options(linalg.solve, np.array(2.0), A),
    *options(linalg.solve, np.array(0.0), V),
    *options(linalg.inv, C, assume_a=STRUCTURES[:-1], lower=BOTH),
    *options(linalg.pinv, A, rtol=[-1.0, 0.7]),
    *options(linalg.lstsq, A[:, :2], V, lapack_driver=["gelss", "unknown"]),
    *options(linalg.solve_discrete_lyapunov, A, B, method=["Direct", "bilinear", "unknown"]),
    *options(linalg.qr, C[:, :2], mode=["full", "economic", "r"]),
    *(
        case
        for a in (A, C, B[:, :3], C[:3])
        for case in options(linalg.svd, a, False, lapack_driver=["gesdd", "gesvd", "unknown"])
    ),
    *(
        case
        for pencil in ((A,), (C,), (A, B), (C, B))
        for case in options(
            linalg.eigh, *pencil, lower=BOTH, subset_by_index=[None, [1, 2]], driver=[None, "ev", "evd", "gv"]
        )
    ),
    *options(fft.fftn, A, axes=[(0, -2), 1], plan=[None, 1]),
    *options(fft.dctn, A, axes=[(0, 0)]),
    *options(fft.dct, A, 2, None, 0, "ortho", True, 1, False),
    *options(signal.convolve, A, B[:2, :3], method=["direct", "fft", "unknown"]),
    *options(special.multigammaln, V, d=[2, np.array(3), 6]),
    *options(special.multigammaln, np.array([np.nan, 3]), 2),
    *options(special.lambertw, np.array([-2, -0.2, 0.5, 1e300]), k=[0, -1, 2, np.arange(2)[:, None]], tol=[1e-8, 0.1]),
    *options(special.lambertw, np.arange(3)),
]


@pytest.mark.parametrize(("function", "arguments", "keywords"), SERVED)
def test_an_option_has_scipys_effect(function, arguments, keywords):
    parameters = inspect.signature(function).parameters
    if keywords.keys() - parameters.keys():
        pytest.skip("This release of SciPy lacks the option.")
    assert compare(function, *arguments, **keywords)


@pytest.mark.parametrize(
    ("function", "arguments", "keywords"),
    [
        *options(linalg.lstsq, A, V, lapack_driver=["gelsy"]),
        *options(linalg.svd, A[:2], lapack_driver=["gesvd"]),
        *options(linalg.solve, A, V, assume_a=["diagonal"]),
        *options(linalg.qr, A, pivoting=[True]),
        *options(linalg.eigvalsh, A, B, type=[2]),
        *options(linalg.eigvalsh, A, subset_by_value=[(0, 5)]),
    ],
)
def test_an_option_without_a_rule_is_declined(function, arguments, keywords):
    assert TABLE.find(function)(*map(ut.asarray, arguments), **keywords) is NotImplemented


SYMMETRIC = A + A.T
GRADIENTS = {
    "eigenvectors": lambda use, x: use(linalg.eigh)(A + np.outer(x, V), B)[1],
    "complex eigenvectors": lambda use, x: use(linalg.eigh)(C + np.diag(x), B, lower=False)[1].imag,
    "singular vectors": lambda use, x: use(linalg.svd)(A * x, lapack_driver="gesvd")[2],
    "both triangles": lambda use, x: use(linalg.cho_factor)(SYMMETRIC + np.outer(x, x))[0],
    "scalar solve": lambda use, x: use(linalg.solve)(x[0], x),
    "scalar expm": lambda use, x: use(linalg.expm)(x[0]),
    "zero weight": lambda use, x: use(special.logsumexp)(V, b=x - [0, V[1], 0, 0]),
    "flat beta": lambda use, x: use(stats.beta.logpdf)([0.2, 0.7], *(x / V)[:2]),
    "lambertw": lambda use, x: use(special.lambertw)(x - V[0]).real[0] + use(special.lambertw)(x).real,
    "lower lambertw": lambda use, x: use(special.lambertw)(-x / 8, -1).real,
    "complex lambertw": lambda use, x: (use(special.lambertw)(x + 1j * x[::-1], [[0], [2]]) * (1 + 2j)).imag,
    "wrightomega": lambda use, x: use(special.wrightomega)(x * [-2, 0, 1, 3]),
    "complex wrightomega": lambda use, x: (use(special.wrightomega)(x - 2 + 1j * x[::-1]) * (1 + 2j)).imag,
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients(name):
    def loss(use):
        return lambda x: np.sum(np.sin(GRADIENTS[name](use, x)))

    expected = numeric_gradient(loss(lambda function: function), V)
    assert_allclose(ut.grad(loss(TABLE.find))(V), expected, rtol=1e-6, atol=1e-7)
    direction = B[0]
    along = numeric_gradient(lambda x: ut.grad(loss(TABLE.find))(x) @ direction, V)
    assert_allclose(ut.grad(lambda x: ut.grad(loss(TABLE.find))(x) @ direction)(V), along, rtol=1e-5, atol=1e-6)


def test_eigenvectors_keep_scipys_signs_in_a_batch():
    stack = np.stack([A, B, -A])
    assert_same(ut.vmap(lambda a: TABLE.find(linalg.eigh)(a)[1])(stack), np.stack([linalg.eigh(a)[1] for a in stack]))


def test_lambertw_and_wrightomega_far_out():
    lambertw = TABLE.find(special.lambertw)
    w = special.lambertw(1e300).real
    assert ut.grad(lambda x: lambertw(x).real)(1e300) == pytest.approx(w / (1 + w) / 1e300, rel=1e-12, abs=0)
    assert_allclose(ut.grad(lambda x: special.wrightomega(x).sum())(np.array([-np.inf, np.inf])), [0, 1])
    # An element that overflowed and was replaced, as in pvlib's diode equation.
    assert_allclose(ut.grad(lambda x: lambertw(x).real[0])(np.array([0, np.inf])), [1, 0])
    assert lambertw(ut.asarray(V, np.float32)).dtype == special.lambertw(V.astype(np.float32)).dtype


@pytest.mark.parametrize("name", UNIVARIATE)
def test_a_frozen_distribution_gives_scipys_results(name):
    original, point = getattr(stats, name), np.array([0.25, 1.0, 3.0])
    shapes = {key: 4.0 if key == "n" else 0.6 for key in (original.shapes or "").replace(",", " ").split()}
    parameters = {**shapes, "loc": -1.0, **({"scale": 2.5} if hasattr(original, "pdf") else {})}
    theirs = original(**parameters)
    ours = getattr(undertow.scipy.stats, name)(**{key: ut.asarray(value) for key, value in parameters.items()})
    for method in UNIVARIATE[name]:
        assert compare(getattr(theirs, method), point)
        assert_same(getattr(ours, method)(point), getattr(theirs, method)(point))
