"""Views, joining, splitting and rearranging."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from operations.table import booleans, call, complexes, each, integers, plain, reals, row, strided, transposed


def joining(function, *variants):
    groups = [
        [reals(3, 5), reals(3, 5)],
        (reals(7), integers(7), reals(7, dtype=np.float32)),
        [reals(2, 3, 4), plain(reals(2, 3, 4)), complexes(2, 3, 4)],
        [reals(0, 3), reals(2, 3)],
        [strided(reals(3, 2)), transposed(reals(3, 2))],
        [reals(), 1.5],
        [reals(2), [1.0, 2.0]],
        [booleans(3)],
        [reals(2, 3), reals(4)],
    ]
    return row(function, *map(call, groups), *(call([reals(3, 5), reals(3, 5)], **named) for named in variants))


def custom_padding(lane, width, axis, options):
    lane[: width[0]] = lane[width[0]] * options["factor"]


PAD_MODES = ("constant", "edge", "wrap", "reflect", "symmetric", "linear_ramp", "maximum", "minimum", "mean", "median")
SPLITS = call(3), call([1, 2]), call([2, 9]), call(2), call(plain([1]))

_BAD_TRIMS = ["x"] if np.lib.NumpyVersion(np.__version__) >= "2.2.0" else []  # refused since then

ROWS = [
    each(np.reshape, -1, (5, 3), call((5, 3), order="F"), call(15, copy=True), (4, 4), call(15, order="A")),
    each(np.ravel, call(), "F", "K", "A"),
    each(np.transpose, call(), (1, 0), (0, 1), [-1, 0], (0,)),
    each(np.swapaxes, call(0, -1), call(0, 2)),
    each(np.matrix_transpose),
    each(np.moveaxis, call(0, -1), call((0, 1), (2, 0)), shape=(2, 3, 4)),
    each(np.rollaxis, 2, call(0, 3), call(1, 1), shape=(2, 3, 4)),
    each(np.expand_dims, 0, -1, (0, 2), 4),
    each(np.squeeze, call(), 0, 1, shape=(1, 5, 1)),
    each(np.broadcast_to, (2, 3, 5), (3, 5), (5, 5)),
    row(
        lambda *xs: [x.copy() for x in np.broadcast_arrays(*xs)],
        call(reals(3, 1), reals(5), 2.0),
        call(reals(2), reals(3)),
        name="broadcast_arrays",
        covers=np.broadcast_arrays,
    ),
    *(each(function, call(), call(reals())) for function in (np.atleast_1d, np.atleast_2d, np.atleast_3d)),
    each(np.flip, call(), 0, (0, -1), 2),
    each(np.flipud),
    each(np.fliplr),
    each(np.rot90, call(), 0, 2, 3, -1, call(1, (2, 0)), call(1, (0, 0)), shape=(2, 3, 4)),
    each(sliding_window_view, call(2, 0), (2, 3), call((2, 2), (1, 1)), call(6, 1), call(5, -1)),
    joining(np.concatenate, {"axis": -1}, {"axis": None}, {"dtype": np.float32}, {"dtype": int}, {"out": reals(6, 5)}),
    row(
        lambda x, number: (np.concatenate([x, number], None), np.append(x, number)),
        call(reals(3, 2, dtype=np.float32), 1.5),
        call(integers(3, low=0, dtype=np.uint8), 2),
        name="flattened_with_a_number",
    ),
    joining(np.stack, {"axis": -1}, {"axis": 1}, {"axis": 3}, {"dtype": complex}),
    joining(np.hstack, {"dtype": np.float32}),
    joining(np.vstack, {"dtype": np.float32}),
    joining(np.dstack),
    joining(np.column_stack),
    each(np.append, reals(4), 2.0, call(reals(1, 5), 0), call(reals(4), 0)),
    row(
        np.block,
        call([[reals(2, 2), reals(2, 1)], [reals(1, 2), 1.0]]),
        call([reals(3), reals(), integers(2)]),
        call([[reals(3)], [reals(2, 3)]]),
        call([[reals(3)], reals(3)]),
        call((reals(3), reals(3))),
        reals(3),
    ),
    each(np.split, *SPLITS, call(5, axis=1)),
    each(np.array_split, *SPLITS, call(3, axis=-1), 7, 0),
    *(each(function, *SPLITS, shape=(3, 3, 3)) for function in (np.hsplit, np.vsplit, np.dsplit)),
    each(np.unstack, call(), call(axis=-1)),
    each(np.roll, 2, call(-1, 0), call((1, 7), (0, 1)), call((1, 2), 1), call(0, 1), call(integers(), 1)),
    each(np.tile, 2, (2, 3), (2, 1, 2), (), 0, 1, -1),
    each(np.repeat, 2, call(3, 0), call([1, 0, 2], 0), call(integers(5, low=0), -1), 0, 1, -1, call([1, 2], 0)),
    each(np.delete, 1, call([0, -1], 1), call(slice(1, None, 2), 1), call(booleans(3), 0), call(3, 0), []),
    each(
        np.insert,
        call(1, reals()),
        call(1, reals(3), 1),
        call([1], reals(3, 2), 1),
        call([0, 2, 2], 5, 0),
        call(slice(1, 3), reals(2)),
        call(9, 0.0, 0),
    ),
    each(np.resize, (4, 6), 7, (0, 2), (3, 5)),
    row(
        lambda x, mask, *options: np.trim_zeros(x * mask, *options),
        *(call(reals(6), plain([0, 0, 1, 0, 1, 0]), trim) for trim in ("fb", "f", "b", *_BAD_TRIMS)),
        *(call(reals(3), plain([0, 0, 0]), trim) for trim in ("fb", "f", "b")),
        name="trim_zeros",
        maps=False,
        covers=np.trim_zeros,
    ),
    each(
        np.pad,
        1,
        (2, 0),
        call(((1, 2), (0, 3)), constant_values=((1.0, 2.0), (3.0, 4.0))),
        call(2, constant_values=reals()),
        call(1, constant_values=reals(2)),
        *(call((2, 1), mode) for mode in PAD_MODES),
        *(call((7, 12), mode) for mode in PAD_MODES[:6]),
        *(call(width, mode, reflect_type="odd") for mode in ("reflect", "symmetric") for width in ((1, 2), (7, 12))),
        call(2, "linear_ramp", end_values=reals(2)),
        call(2, "mean", stat_length=(1, 2)),
        call((2, 1), custom_padding, factor=3.0),
        call(1, "edge", constant_values=1),
        -1,
        1.5,
    ),
    row(lambda x: [np.pad(x, 2, mode) for mode in PAD_MODES], integers(3, 4), integers(1), name="pad_integers"),
    each(np.diagonal, call(), 1, -2, 9, call(1, 2, 0), call(0, 1, 1), shape=(3, 4, 5)),
    each(np.trace, call(), 1, call(-1, 2, 1), call(dtype=np.float32), shape=(3, 4, 5)),
    each(np.diag, call(), 1, -1),
    row(np.diag, *(call(reals(n), k) for n in (5, 1, 0) for k in (0, 2, -1)), name="diag_of_vector"),
    each(np.diagflat, call(), -1),
    each(np.tril, call(), 1, -1),
    each(np.triu, call(), 1, -1),
    each(np.copy, call(), "F"),
    each(np.astype, np.float64, complex, np.float32, int, bool, call(float, copy=False)),
    *(each(f, call(), np.float32, call(shape=4)) for f in (np.zeros_like, np.ones_like)),
    each(lambda x: np.empty_like(x).shape, name="empty_like", covers=np.empty_like),
    each(np.full_like, reals(), 2.5, call(reals(5), complex), call(1, shape=(2, 2))),
    each(
        lambda x: [np.zeros((2, 3), like=x), np.ones(3, int, like=x), np.empty(0, like=x), np.full(2, x.sum(), like=x)],
        name="like",
        covers=(np.zeros, np.ones, np.empty, np.full),
    ),
    each(
        lambda x: [np.eye(2, 3, 1, like=x), np.identity(2, like=x), np.tri(3, like=x), np.arange(1, 7, 2, like=x)],
        name="like_patterns",
        covers=(np.eye, np.identity, np.tri),
    ),
    *(
        each(lambda x, f=f: f(x, like=x), name=f.__name__, covers=f)
        for f in (np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray)
    ),
    each(lambda x, r: np.require(x, None, r, like=x), "C", "F", ["W", "O"], name="require", covers=np.require),
    row(lambda x: np.array([x[0], [1.0, x[1, 1]]], like=x), reals(2, 2), reals(3, 3), name="array_of_lists"),
    row(lambda x: np.fromiter((y * y for y in x), float, like=x), reals(4), name="fromiter", covers=np.fromiter),
    row(
        lambda x: np.fromfunction(lambda i, j: i * x + j, (2, 3), like=x),
        reals(),
        name="fromfunction",
        covers=np.fromfunction,
    ),
    row(
        lambda a, b, c: np.arange(a, b, c, like=a),
        call(reals(), 5.3, reals(low=0.4, high=0.6)),
        call(integers(), 9, 2),
        name="arange",
        covers=np.arange,
    ),
    *(
        row(
            function,
            call(reals(low=0.5), reals(low=0.5), 7),
            call(reals(3, low=0.5), 2.0, 4, axis=1),
            call(1, reals(2, low=0.5, dtype=np.float32), 5, False),
            call(complexes(low=0.5), 2.0, 3),
            call(integers(low=1), 9, 4),
            *(call(reals(low=0.5), 3.0, count) for count in (0, 1, -1)),
        )
        for function in (np.linspace, np.logspace, np.geomspace)
    ),
    row(np.linspace, call(reals(), 3.0, 4, retstep=True), call(reals(), 9, 4, dtype=int), name="linspace_options"),
    row(np.logspace, call(0, 1, 3, base=reals(low=1)), call(reals(), 1, 3, base=reals(2, low=1)), name="logspace_base"),
    row(
        np.meshgrid,
        call(reals(3), reals(5)),
        call(reals(2), integers(3), reals(4), indexing="ij"),
        call(reals(2), reals(3), sparse=True),
        reals(3),
    ),
    each(
        lambda x: [np.shape(x), np.ndim(x), np.size(x), np.result_type(x, 1.0), np.can_cast(x, np.float32)],
        name="inspection",
        covers=(np.shape, np.ndim, np.size, np.result_type, np.can_cast),
    ),
    each(
        lambda x: [np.iscomplexobj(x), np.isrealobj(x), np.min_scalar_type(x), np.common_type(x)],
        name="kinds",
        maps=False,
        covers=(np.iscomplexobj, np.isrealobj, np.min_scalar_type, np.common_type),
    ),
    *(each(f, shape=(3, 3)) for f in (np.diag_indices_from, np.tril_indices_from, np.triu_indices_from)),
    row(
        lambda x: (
            [np.shares_memory(x[::2], y) for y in (x, x[1::2], x.T, x.copy(), x.real)]
            + [np.shares_memory(x.real, x.imag), np.may_share_memory(x, x[1])]
        ),
        reals(4, 3),
        complexes(4, 3),
        name="shares_memory",
        covers=(np.shares_memory, np.may_share_memory),
    ),
]
