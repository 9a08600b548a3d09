"""Every kind of index, read and written; the functions that select and assign; the methods of an ndarray."""

import operator

import numpy as np

from operations.table import booleans, call, complexes, each, integers, plain, reals, row, strided, transposed

s = np.s_
PLAIN_METHODS = "all any argmax argmin argsort sum prod mean var std max min cumsum cumprod round ravel flatten "
PLAIN_METHODS += "squeeze diagonal trace nonzero conj"
BASIC = [
    s[1:, ::-2],
    *(1, -1, np.int8(2), s[1, 2], s[0, -1, 3], s[...], s[()], s[None], s[..., 1], s[1, ..., None, 2], s[1, 2, 3, ...]),
    *(s[::-1], s[1:2, 5:], s[:, -9:9:3], s[2:0:-1, None, 1:3], s[:, :, 3:1], s[3], s[0, 0, 0, 0], s[..., ...], 1.5),
]
ADVANCED = [
    (plain([2, 0, 2]), s[1:], plain([0, -1, 0])),
    *([0, 2], [], [[0], [1]], integers(7, low=-3, high=3), integers(low=0, high=3), plain(np.uint8([1, 1]))),
    *((s[:], integers(2, 2, low=0, high=4)), (..., [1, 1]), (1, s[:], [0, 4]), (s[:], 1, [0, 4]), ([0], None, [1])),
    *(([[0], [2]], [1, 3]), (s[:], [1, 2], ..., [0, 1]), True, False, (s[:], True), ([0, 1], [0, 1, 2]), [3], [0.5]),
    *(booleans(3), booleans(3, 4), booleans(3, 4, 5), plain(booleans(3, 4, 5)), (s[:], booleans(4), 1), booleans(2)),
    *(booleans(3, 0), booleans(0)),
    *([True, False, True], (..., booleans(5)), plain(np.zeros(3, bool)), (plain([True, False, True]), [0, 1])),
]


def arrays():
    return [reals(3, 4, 5), strided(complexes(3, 4, 5)), transposed(reals(3, 4, 5)), integers(3, 4, 5)]


def overwritten(x, index, factor):
    x[index] = x[index][..., ::-1] * factor if x[index].ndim else factor


def updated(x, index, y):
    x[index] += y
    x[index] *= x[index]


def through_views(x, y):
    column, flat = x.T[1], x.reshape(-1)
    column *= y
    flat[::4] = column.sum()
    return column, flat[3:], x.diagonal()


def parts(z, x):
    real, imag = z.real, z.imag
    real[1:] = x[1:] ** 2
    imag *= real
    z[0] = 2j * x[0]
    z.real += 1
    z[::2].imag = x[0]
    return real, imag


def flat(x, v):
    x.flat[::4] += v
    x.T.flat[[1, 5]] = v, 2.0
    x.flat[2] = x.flat[-1]
    y = x.copy()
    y.flat = [v, 1.0]
    return x.flat[1:7], list(x.flat)[3], y, len(x.flat)


def in_place_methods(x, v):
    x.sort()
    x.T.sort(axis=1)
    x[1].fill(v)
    x.put([0, 7], v * 2)
    x[2, :2].partition(1)


def methods(x):
    return [
        *(getattr(x, name)() for name in PLAIN_METHODS.split()),
        *(x.clip(-1, 1), x.clip(max=0), x.dot(x.T), x.swapaxes(0, 1), x.repeat(2, 0), x.take([1, 1]), x.view()),
        *(x.reshape(5, 3), x.reshape((-1,)), x.transpose(), x.transpose(1, 0), x.T, x.mT, x.copy(), x.real),
        *(x.compress([True, False], 0), (x > 0).choose([x, -x]), x.argpartition(1), x.astype(complex), x.flatten("F")),
    ]


def attributes(x):
    views = x, x.T, x[::2], x[:, None], np.broadcast_to(x, (2, *x.shape)), x.real, x.diagonal()
    return [
        (
            v.shape,
            v.ndim,
            v.size,
            v.dtype,
            v.itemsize,
            v.nbytes,
            v.strides,
            v.device,
            len(v),
            v.base is None,
            v.flags["C"],
            v.flags.f_contiguous,
            v.flags["WRITEABLE"],
        )
        for v in views
    ]


def as_pairs(x):
    z = x.view(complex)
    z[0] *= z[1]
    return z, z.view(float)


ROWS = [
    *(
        row(function, *(call(x, index, *rest) for x in xs for index in indices), name=f"{function.__name__}_{kind}")
        for kind, indices in (("basic", BASIC), ("advanced", ADVANCED))
        for function, xs, rest in (
            (operator.getitem, arrays(), ()),
            (operator.setitem, arrays()[::2], (reals(),)),
            (overwritten, arrays()[:2], (reals(),)),
            (updated, arrays()[:1], (reals(),)),
        )
    ),
    row(
        operator.setitem,
        call(reals(3, 5), s[1:], reals(5)),
        call(reals(3, 5), 0, reals(1, 1, 5)),
        call(reals(3, 5), 0, [reals(), 1, 2.0, reals(), True]),
        call(reals(5), [1, 1, 3, 1], reals(4)),
        call(reals(3, 5), plain([True, False, True]), reals(2, 1)),
        call(reals(3, dtype=np.float32), 0, reals()),
        call(integers(3), s[:], reals(3)),
        call(complexes(3), 1, 2j),
        call(booleans(3), 0, 2),
        call(reals(), ..., reals()),
        call(reals(3), 0, 2j),
        call(reals(3), s[:], reals(2)),
        call(reals(3), [0, 1], reals(3)),
        call(integers(3, dtype=np.int8), 0, 300),
        call(integers(3), 0, float("nan")),
        name="assigned_values",
    ),
    row(
        lambda x: (x[np.argmax(x[:, 0])], x[: np.argmax(x[0]), np.argmin(x[1])]),
        reals(3, 5),
        name="computed_index",
        maps=False,
    ),
    row(through_views, call(reals(3, 5), reals(3)), call(strided(reals(3, 5)), reals())),
    row(parts, call(complexes(5), reals(5)), call(strided(complexes(3, 5)), reals(3, 5))),
    row(flat, call(reals(3, 5), reals()), call(strided(reals(3, 5)), reals())),
    row(in_place_methods, call(reals(3, 5), reals())),
    row(methods, reals(3, 5)),
    row(attributes, reals(3, 5), complexes(3, 5, dtype=np.complex64)),
    row(as_pairs, reals(3, 4)),
    row(lambda x: x.view(np.int64).copy(), reals(5), name="as_bits"),
    row(lambda x, i: [x[i], x[..., i], x[i, ...]], call(np.array([0.5, 1.5]), np.array(1)), name="index_without_axes"),
    row(lambda x: [x.reshape(()), x.view(), x.T, x.squeeze()], np.array([0.5]), name="views_of_one_element"),
    row(lambda x: [*x, *reversed(x), 1.0 in x], reals(3, 2), reals(3), reals(0), name="iteration", maps=False),
    row(
        np.where,
        call(booleans(3, 5), reals(5), reals(3, 1)),
        call(booleans(5), reals(5, dtype=np.float32), 0.0),
        call(integers(5), 1, 2.5),
        call(plain(booleans(5)), complexes(), integers(5)),
        call(True, reals(0), 1),
        integers(3, 5),
        call(booleans(3), reals(3)),
    ),
    row(
        np.select,
        call([booleans(3, 5), booleans(5)], [reals(5), 2.0], reals()),
        call([booleans(5)], [reals(5, dtype=np.float32)]),
        call([booleans(5), booleans(5)], [1, integers(5, dtype=np.int8)], -1),
        call([integers(5)], [reals(5)]),
        call([booleans(5)], [reals(5), reals(5)]),
    ),
    row(
        lambda x, a: np.piecewise(x, [x < 0, x > 1], [lambda y: a * y, a, np.sqrt]),
        call(reals(19), reals()),
        call(reals(), reals()),
        name="piecewise",
        maps=False,
        covers=np.piecewise,
    ),
    each(
        np.take,
        call([[2, 2], [0, -1]], -1),
        1,
        integers(4, low=0),
        call(1, 0),
        call([-7, 9], 1, mode="wrap"),
        call(integers(4), 0, mode="clip"),
        call([], 0),
        [99],
    ),
    each(
        np.take_along_axis,
        call(integers(3, 2, low=-5, high=5), 1),
        call(plain([[2]]), 0),
        call(integers(4, low=0), None),
        call(plain([[5]]), 1),
    ),
    row(
        np.choose,
        call(integers(3, 5, low=0, high=3), [reals(5), reals(3, 1), 2.0]),
        call(plain([0, 3, -1]), reals(2, 3), mode="wrap"),
        call(integers(4), [reals(4, dtype=np.float32), 1.0], mode="clip"),
        call(plain([2]), [reals(1), reals(1)]),
    ),
    row(np.compress, call(booleans(5), reals(3, 5), 1), call([0, 1, 1], reals(3, 5)), call([True] * 4, reals(3))),
    row(np.extract, call(booleans(3, 5), reals(3, 5)), call(integers(4), complexes(4))),
    *(each(function) for function in (np.nonzero, np.flatnonzero, np.argwhere)),
    row(np.ix_, call(integers(2), integers(3))),
    row(np.unravel_index, call(integers(4, low=0), (2, 3))),
    row(np.ravel_multi_index, call((integers(4, low=0), integers(4, low=0)), (6, 6))),
    row(np.packbits, booleans(19)),
    row(np.unpackbits, integers(3, low=0, dtype=np.uint8)),
    each(np.copyto, reals(5), 2, 2.5, call(reals(3, 1), where=booleans(5)), complexes(5), reals(2)),
    each(
        np.put,
        call([0, -1, 0, 2], reals(3)),
        call(integers(3), reals(5)),
        call([17, -20], 1.5, "wrap"),
        call([17, -20], reals(2), mode="clip"),
        call(15, 1.0),
        call([1], []),
    ),
    each(np.put_along_axis, call(integers(3, 2, low=0, high=5), reals(3, 1), 1), call(plain([[1]]), 2.0, 0)),
    row(
        np.putmask,
        *(call(reals(3, 5), booleans(3, 5), values) for values in (reals(3, 5), reals(4), 2.0)),
        call(reals(3), booleans(4), 1.0),
    ),
    row(np.place, *(call(reals(3, 5), booleans(3, 5), values) for values in (reals(15), reals(2), 2.0, []))),
    row(
        np.fill_diagonal,
        call(reals(5, 5), reals(5)),
        call(reals(3, 5), reals(2)),
        call(transposed(reals(7, 3)), reals()),
        call(reals(7, 3), 1.5, wrap=True),
        call(reals(3, 3, 3), reals(3)),
        call(integers(3, 3), 2.5),
        call(reals(3), 1.0),
    ),
    each(
        lambda x, axis, f: np.apply_along_axis(f, axis, x),
        call(-1, np.cumsum),
        call(0, np.sum),
        call(1, lambda y: np.outer(y, y[:2])),
        name="apply_along_axis",
        covers=np.apply_along_axis,
    ),
    each(
        lambda x: np.apply_over_axes(np.sum, x, [0, -1]), shape=(2, 3, 4), name="over_axes", covers=np.apply_over_axes
    ),
]
