"""The statements that programs are made of. `writer.Holes` says what each `{hole}` stands for.

Every function is smooth, or has its kinks and steps where a value lands only by chance, so that differences of NumPy's
results can judge a gradient. A statement need not suit every array: NumPy tries each one before it is kept.
"""

# By the kinds of dtype that `{x}` may have.
REAL, INEXACT, ANY = "f", "fc", "biufc"


def _of(kinds, text):
    return [(kinds, line.strip()) for line in text.strip().splitlines()]


ELEMENTWISE = _of(
    REAL,
    """
    np.tanh({x})
    np.tanh({x} * {number} + {y})
    np.sin({x}) * {y}
    np.cos({x} - {other})
    np.exp(-{x} * {x})
    np.log({x} * {x} + 1)
    np.log1p({x} ** 2) - np.expm1(np.sin({x}))
    np.sqrt({x} ** 2 + {number})
    ({x} * {x} + 1) ** np.cos({x} + {y})
    {y} / ({x} * {x} + 1)
    np.arctan2({x}, 1 + {x} * {x}) + np.hypot({x}, {number})
    np.logaddexp({x}, {y})
    np.maximum({x}, {other})
    np.minimum({x}, 0.321) * {y}
    np.clip({x}, -0.456, 0.789)
    abs({x} - 0.123)
    ({x} + 0.123) % 1.7
    np.where({x} > 0.123, {x} * {number}, {y})
    np.where({x} > 0.123, np.log({x}), {other})
    """,
) + _of(
    INEXACT,
    """
    {x} + {y}
    {x} - {other}
    {x} * {y}
    {x} * {other}
    {number} * {x}
    {number} - {x}
    {x} / {number}
    {x} * k
    -{x}
    {x}[..., None] - {x}[..., None, :]
    """,
)

DTYPES = [
    *_of(
        REAL,
        """
        {x}.astype(single)
        {x}.astype(float)
        {x} > 0.123
        {whole}
        {whole} * {y}
        ({whole} * 3 + k) // 2 % 5 * {x}
        ({whole} << 2) & ~{whole}
        ({whole} > 0) ^ ({x}[::-1] < 0.321)
        np.where({whole}, {y}, k)
        np.sum({whole}, {axes})
        np.max({whole}, {axis})
        np.argmax({x} > 0.123, {axis})
        np.exp(1j * {x}) * {y}
        {x} * (0.6 + 0.8j * s) + {y} * 1j
        """,
    ),
    *_of(INEXACT, "{x}.conj() * {x}.imag \n abs({x} + 0.123) \n ({x} * {x}).real + {x}.imag"),
]

REDUCTIONS = _of(
    INEXACT,
    """
    np.sum({x}, {axes})
    np.mean({x}, {axes})
    np.mean({x} * {y}, {axes})
    {x} - {x}.mean({axis}, keepdims=True)
    np.var({x}, {axes})
    np.cumsum({x}, {axis}) / {x}.shape[{axis}]
    np.sum({x}, {axis}, where={x}.real > 0.123)
    """,
) + _of(
    REAL,
    """
    np.max({x}, {axes})
    np.min({x} + {y}, {axes})
    np.prod(np.cos({x} / 4), {axes})
    np.cumprod(np.tanh({x}), {axis})
    np.exp({x} - {x}.max({axis}, keepdims=True)) / np.exp(np.tanh({x})).sum({axis}, keepdims=True)
    np.sort({x}, {axis})
    np.sum({x}[{x} > 0.123])
    """,
)

PRODUCTS = _of(
    INEXACT,
    """
    {x} @ {factor} / {x}.shape[-1]
    {x} @ {factor} * 0.1
    {x} @ {x}.mT / {x}.shape[-1]
    {x}.mT @ {twin} * 0.1 + {x}.mT @ {x} * 0.1
    ({x} @ {factor}).T
    {x} + {x} @ c
    np.einsum('...i,...i->...', {x}, {twin})
    np.tensordot({x}, {twin}, ({axis}, {axis})) * 0.1
    np.linalg.solve(c @ c.T + np.eye(len(c)), {x}.T)
    """,
)

VIEWS = _of(
    ANY,
    """
    {x}[{window}]
    {x}[{window}]
    {x}[{window}]
    {x}[{along}{position}]
    {x}.T
    {x}.transpose({permutation})
    {x}.reshape({shape})
    {x}.reshape({shape})
    np.flip({x}, {axis})
    np.broadcast_to({x}, (3, *{x}.shape))
    np.diagonal({x})
    np.lib.stride_tricks.sliding_window_view({x}, 2, {axis})
    {x}.real
    {x}.imag
    {x}.copy()
    {x}.copy('K')
    {x}.ravel('K')
    {x}
    """,
)

MOVES = _of(
    INEXACT,
    """
    np.concatenate([{x}[{along}-1:], {x}, {x}[{along}:1] * {number}], {axis})
    np.concatenate([{x}, {twin}], {axis})
    np.stack([{x}, {twin} * {number}], {axis})
    {x}[{along}1:] - {number} * {x}[{along}:-1]
    {x}[{along}2:] + {x}[{along}:-2] - 2 * {twin}[{along}1:-1]
    np.pad({x}, 1)
    np.roll({x}, k, {axis})
    np.repeat({x}, 2, {axis})
    np.tril({x}, k - 1)
    np.zeros_like({x})
    np.full_like({x}, s)
    {x}[{along}{rows}]
    {x}[{along}{rows}]
    {x}[rows, ..., rows[::-1]]
    {x}[rows[:, None], rows]
    np.take_along_axis({x}, np.argmax({twin}.real > 0.123, {axis}, keepdims=True), {axis})
    """,
)

# `t` runs over the elements of `{x}` in `slope`, and over its rows in `mapped`. The functions close over values that
# an outer transform is differentiating.
# A derivative has no counterpart in NumPy whose memory order it could be held to, so it is copied.
TRANSFORMS = _of(
    REAL,
    """
    slope('{mode}', lambda t: np.sin(t * {real}) * {x}, {x}).copy()
    slope('{mode}', lambda t: t ** 3 / (2 + np.cos({real})), {x}).copy()
    mapped(lambda t: np.tanh(t) * np.sum(t * {twin}[0]), {x})
    mapped(lambda t: np.concatenate([t[::-1], t[rows]]) * np.mean({y}), {x})
    mapped(lambda t: slope('{mode}', lambda u: np.exp(-u * u) * t, t), {x})
    softplus({x} + {real})
    """,
)

# A plain assignment reads a copy, since NumPy does not promise to see every overlap.
WRITES = _of(
    INEXACT,
    """
    {x}[{window}] = {part}
    {x}[{window}] = {twin}[{window}] * {number}
    {x}[{window}] += {part}
    {x}[{window}] *= {number}
    {x}[{along}{position}] = {twin}[{along}-1] * {x}[{along}0]
    {x}[{along}1:] = {x}[{along}:-1].copy()
    {x}[{along}:-1] += {x}[{along}1:] * {number}
    {x}[{along}::-1] -= {twin}
    {x} += {y}
    {x} *= np.cos({x}.real)
    np.multiply({twin}, {y}, out={x})
    {x}[{along}{rows}] = {twin}[{along}{rows}][::-1] + {number}
    {x}[{along}{rows}] += {number} * {twin}[{along}{rows}]
    np.add.at({x}, rows, {twin}[rows[::-1]] * {number})
    {x}[{x}.real > 0.123] = {number}
    {x}[{x}.real > 0.123] *= {number}
    np.copyto({x}, {y} * {number}, where={x}.real < 0.321)
    np.fill_diagonal({x}, np.mean({y}))
    """,
) + _of(ANY, "{x}[{window}] = {part} \n data[k % len(data)] += s")

# Each gives an ndarray of NumPy's own, which only a later store can make depend on the arguments.
ALLOCATIONS = _of(
    INEXACT,
    """
    np.zeros({x}.shape)
    np.zeros({x}.shape, {x}.dtype, order={order})
    np.ones({x}.shape, {x}.dtype, order={order})
    np.ones({x}.shape[::-1], {x}.dtype).T
    np.full({x}.shape, {number}, {x}.dtype, order={order})
    np.zeros((2, *{x}.shape), {x}.dtype, order={order})[1]
    helpers.stored(np.empty({x}.shape, {x}.dtype, order={order}), s)
    data[::-1]
    """,
)

# Each stores values from `{source}`, which has a gradient, into `{x}`, which may have had none so far.
STORES = _of(
    INEXACT,
    """
    {x}[...] = {source} * {number}
    {x}[{window}] = np.sin({source}).mean()
    {x}[{window}] = {scalar}
    {x}[{along}{position}] += {scalar}
    {x}[{along}{rows}] = {scalar}
    {x} += {source}
    {x} *= np.cos({source})
    {x}.fill({scalar})
    {x}.flat[::2] = {scalar}
    np.sin({source} + {x}, out={x})
    np.add({x}, {source}, {x})
    np.copyto({x}, {source} * {number})
    np.add.at({x}, rows, {scalar})
    helpers.axpy({number}, {source}, {x})
    helpers.axpy({scalar}, {twin}, {x}[::-1])
    helpers.stored({x}[{window}], {scalar})
    helpers.relax({x}, math.sin({scalar}))
    helpers.swap_ends({x})
    """,
) + _of(REAL, "helpers.spread({x}, {scalar})")

# Of a Python float `{t}`.
FORMULAS = (
    "math.sin({t})",
    "math.exp(-{t} ** 2)",
    "math.log(1 + {t} ** 2, 2)",
    "math.sqrt(s + {t} ** 2)",
    "math.atan2({t}, s)",
    "math.hypot({t}, s, k)",
    "math.erf({t})",
    "math.pow(1 + s, math.tanh({t}))",
    "math.fsum([{t}, s, k])",
    "max({t}, 0.123)",
    "(k - abs({t} - 0.123) / 2)",
)

# Values leave NumPy for Python's numbers and lists, and come back.
CONVERSIONS = _of(
    REAL,
    """
    {x} * {scalar}
    {x} + {formula}
    {x} * {formula}
    np.float64({formula})
    np.full({x}.shape, {formula})
    np.array([{scalar}, s, {formula}, k])
    np.array([[{scalar}, 1], [0, {formula}]], order={order})
    np.array([math.sin(t) * s for t in {x}.ravel()[:4]])
    np.array({x}[..., :2].T[..., :2].tolist())
    np.asarray(sum({x}.ravel()[:5].tolist()) * s)
    """,
) + _of(
    INEXACT,
    """
    np.array({x})
    np.array({x}, order={order})
    np.asarray({x})
    np.array([{x}, {twin} * {number}])
    np.sum([{x}, {twin}], 0)
    helpers.stored(np.empty({x}.shape, {x}.dtype, order={order}), {x})
    """,
)

# `{field}` is a `helpers.Field`, and `{x}` is the array that holds its values.
FIELD_WRITES = _of(
    REAL,
    """
    {field}.step({source}, {number})
    {field}.step({twin}, math.tanh({scalar}))
    {field} += {source}
    {field}.level = {scalar}
    {field}.level *= math.cos({scalar})
    {field}[{window}] = {scalar}
    {field}[{window}] += {scalar}
    {field}.tail *= math.sin({scalar})
    """,
)
FIELD_READS = _of(
    REAL,
    """
    {field}.tail
    {field}[{window}]
    {field}({source})
    {field}.level * {y}
    ({field} * {source}).values
    ({scalar} * -{field}).tail
    """,
)

# Each opens a block of further statements.
BLOCKS = _of(
    REAL,
    """
    for i in range(3):
    for i in range(k + 4):
    for i in range(min(len({x}), 6)):
    if np.sum({x}) > 0.321:
    if {x}.flat[-1].item() < 0.321:
    if k % 2:
    """,
)

# The last statement of a block, which hands its newest array `{last}` to an older one.
CARRIES = _of(
    INEXACT,
    """
    {x} = ({x} * 0.5 + np.broadcast_to({last}, {x}.shape)).astype({x}.dtype)
    {x} += {last} * 0.25
    {x}[{along}{position}] = np.mean({last})
    """,
)

EXPRESSIONS = [ELEMENTWISE] * 5 + [DTYPES, REDUCTIONS, PRODUCTS, MOVES] * 2 + [VIEWS] * 3
