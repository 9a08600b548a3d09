"""Products, einsum, convolution and polynomials."""

import numpy as np

from operations.table import booleans, call, complexes, integers, plain, positives, reals, row, transposed


def pairs(*shapes):
    """Calls on each pair of shapes, then on the first pair in other dtypes."""
    a, b = shapes[0]
    return [
        *(call(reals(*first), reals(*second)) for first, second in shapes),
        call(complexes(*a), complexes(*b)),
        call(complexes(*a), reals(*b)),
        call(reals(*a, dtype=np.float32), reals(*b, dtype=np.float32)),
        call(integers(*a), reals(*b, dtype=np.float32)),
        call(integers(*a), integers(*b)),
    ]


def einsum(subscripts, *shapes, make=reals, **keywords):
    return call(subscripts, *(make(*shape) for shape in shapes), **keywords)


ROWS = [
    row(
        np.dot,
        *pairs(
            ((2, 3, 4), (5, 4, 2)), ((4,), (4,)), ((), (3,)), ((3, 4), (4,)), ((4,), (2, 4, 3)), ((2, 0), (3, 0, 2))
        ),
        call(reals(2, 3), reals(2, 1, 3)),
        call(booleans(2, 3), booleans(2, 3, 2)),
    ),
    row(np.vdot, *pairs(((2, 3), (3, 2)), ((), ()), ((0,), (0,)), ((3,), (1,)))),
    row(np.inner, *pairs(((2, 3), (4, 3)), ((3,), (3,)), ((), (2,)), ((2, 3), (3, 2)))),
    row(np.outer, *pairs(((2, 3), (4,)), ((), (2,)), ((0,), (2,)))),
    row(
        np.tensordot,
        *pairs(((2, 3, 4), (3, 4, 5)), ((3, 4), (3, 4)), ((2, 1), (2, 3))),
        *(call(reals(3, 3, 2), reals(2, 3, 3), axes) for axes in (0, 1, ([0, -1], [2, 0]), (1, 1), ([], []))),
    ),
    row(np.kron, *pairs(((2, 3), (3, 2)), ((2,), (2, 1, 3)), ((), (2,)), ((0, 2), (2, 2)))),
    row(
        np.cross,
        *pairs(((4, 3), (3,)), ((3,), (3,)), ((2,), (4, 2)), ((2, 2), (3,)), ((3,), (2,)), ((4,), (4,))),
        call(reals(2), reals(2)),
        call(reals(3, 4), reals(3, 4), axis=0),
        call(reals(3, 4), reals(2, 1, 3), axisa=0, axisc=1),
    ),
    row(
        np.vecdot,
        *pairs(((2, 1, 3), (4, 3)), ((3,), (3,)), ((3,), (1,)), ((2, 0), (0,))),
        call(reals(3, 2), reals(3), axis=0),
        call(reals(2, 3, 4), reals(3, 4), axis=-2, keepdims=True),
    ),
    row(
        np.einsum,
        einsum("bij,bjk,k->ib", (2, 3, 4), (2, 4, 5), (5,)),
        einsum("ij,jk", (3, 4), (4, 2), make=complexes),
        einsum("ba", (2, 3)),
        einsum("", ()),
        einsum("Ba,aA", (2, 3), (3, 4)),
        einsum("ii", (3, 3)),
        einsum("aab,ba->", (2, 2, 3), (3, 2)),
        einsum("iji,kkk->jk", (2, 3, 2), (3, 3, 3)),
        einsum("...ij,...jk->...ik", (2, 1, 3, 4), (5, 4, 2)),
        einsum("i...j,j...", (2, 3, 4), (4, 1)),
        einsum("ij,ij->i", (3, 1), (3, 4)),
        einsum("ij,jk->ik", (3, 4), (1, 2)),
        einsum("ij,jk->ik", (3, 0), (0, 2)),
        einsum("ij,j->i", (3, 1), (0,)),
        einsum("ij,kl->li", (2, 3), (4, 2)),
        einsum("ed,ed->e", (5, 3), (5, 3)),
        einsum(",i->i", (), (3,)),
        einsum("i,i,i,i->", (3,), (3,), (3,), (3,)),
        einsum("a,b,c->cab", (2,), (3,), (4,)),
        einsum("ij,jk,kl,li", (2, 3), (3, 4), (4, 5), (5, 2), optimize=True),
        einsum("ij->j", (2, 3), make=integers),
        einsum("ij,j", (2, 3), (3,), make=booleans),
        einsum("ij,j", (2, 3), (3,), dtype=np.float32, casting="same_kind"),
        einsum("ij,j", (2, 3), (3,), dtype=np.float32),
        call("ij,jk", transposed(reals(3, 4)), reals(4, 2, dtype=np.float32)),
        call(reals(2, 3), [0, 1], reals(4, 3), [..., 1], [..., 0]),
        call(reals(2, 3), [30, 1], reals(3, 4), [1, 2]),
        *(
            einsum(bad, (2, 3), (3, 4))
            for bad in ("ij,kj", "ij", "i,jk", "ij,jk->x", "ij,jk->ii", "...j,jk->k", "i.,jk")
        ),
        einsum("ii", (3, 1)),
    ),
    row(
        lambda a, b: np.einsum_path("ij,jk", a, b)[0],
        call(reals(2, 3), reals(3, 2)),
        name="einsum_path",
        covers=np.einsum_path,
    ),
    row(lambda a, v: np.einsum("iji->ij", a).__imul__(v), call(reals(3, 2, 3), reals(2)), name="write_through_einsum"),
    row(
        np.linalg.multi_dot,
        call([reals(2, 5), reals(5, 3), reals(3, 6), reals(6, 2)]),
        call([reals(3), complexes(3, 4), reals(4)]),
        call([reals(2, 3), reals(3, 4), reals(4)]),
        call([reals(3), reals(3)]),
        call([reals(2, 2), reals(2), reals(2)]),
    ),
    *(
        row(
            function,
            *pairs(((6,), (3,)), ((), (3,)), ((0,), (3,)), ((2, 2), (2,))),
            *(
                call(complexes(m), complexes(n), mode)
                for mode in ("full", "same", "valid")
                for m, n in ((6, 4), (4, 6), (3, 6), (4, 4), (5, 1))
            ),
        )
        for function in (np.convolve, np.correlate)
    ),
    row(np.polyval, *pairs(((4,), (2, 3)), ((3,), ()), ((0,), (2,)), ((3, 2), (2,))), call([1.0, 2.0], reals(3))),
    *(row(f, *pairs(((5,), (3,)), ((2,), (4,)), ((), (2,)))) for f in (np.polyadd, np.polysub)),
    row(np.polymul, *pairs(((5,), (3,)), ((2,), (4,))), call(plain([0.0, 1.0, 2.0]), reals(2))),
    row(np.polydiv, call(reals(5), positives(3)), call(reals(2), positives(4)), call(complexes(4), positives(2))),
    row(np.polyder, reals(5), call(reals(4), 2), call(integers(4), 1), call(reals(2), 3), call(reals(2), -1)),
    row(np.polyint, reals(4), call(reals(3), 2, reals(2)), call(integers(3), 2, 1.5), call(reals(3), 3, [1, 2])),
    row(np.poly, reals(4), complexes(3), reals(3, 3), integers(3), reals(2, 3), tolerance=10),
    row(
        np.roots,
        np.array([1.0, -6.1, 11.0, -5.9]),
        np.array([1.0, 0.3, 2.0]),
        complexes(4),
        reals(1),
        np.array([0, 2, 4, 0]),
        maps=False,
    ),
    row(np.vander, reals(4), call(complexes(3), 5, True), call(integers(3), 2), call(reals(3), 0), reals(2, 2)),
    row(
        np.polyfit,
        call(reals(7), reals(7), 2),
        call(reals(7), reals(7, 2), 2, w=positives(7), cov=True),
        call(reals(7), reals(7), 1, cov="unscaled"),
        call(reals(7), reals(7), 1, full=True),
        call(reals(7), reals(6), 1),
        tolerance=10,
    ),
]

if hasattr(np, "matvec"):
    ROWS += [
        row(np.matvec, *pairs(((2, 3, 4), (2, 4)), ((3, 4), (5, 4)), ((4,), (4,)), ((3, 4), (1,)))),
        row(np.vecmat, *pairs(((2, 3), (2, 3, 4)), ((3,), (5, 3, 4)), ((1,), (3, 4)))),
    ]
