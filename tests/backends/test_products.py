import ctypes
import itertools
import re

import numpy as np
import pytest
import threadpoolctl

import undertow as ut
from fuzz.guards import forget_programs
from graphs import scheduled
from undertow.backends.cpu import blocks, products, support
from undertow.backends.cpu.target import host

pytestmark = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def forms(a, b, total):
    """A product with each operand dense, transposed or strided, and one that accumulates."""
    turned_a, turned_b = (x.T.copy().T for x in (a, b))
    wide_b = np.concatenate([b, b], axis=1)[:, ::2]
    return [a @ b, turned_a @ b, a @ turned_b, turned_a @ turned_b, a[::-1] @ wide_b, total * 2 + a @ b + a @ wide_b]


def check(sizes, dtype):
    rng = np.random.default_rng(0)
    with ut.config(compile="now"):
        for rows, inner, columns in sizes:
            # Small whole numbers make every sum exact.
            shapes = (rows, inner), (inner, columns), (rows, columns)
            arrays = [rng.integers(-4, 5, shape).astype(dtype) for shape in shapes]
            for found, expected in zip(forms(*map(ut.asarray, arrays)), forms(*arrays)):
                np.testing.assert_array_equal(found, expected, strict=True, err_msg=f"{rows}x{inner}x{columns}")


def test_every_remainder_of_a_tile_and_a_panel(dtype):
    check([(30, 30, 30), *itertools.product([7, 2, 3, 5, 8, 13, 25], [9, 2, 16, 300], [17, 2, 8, 15, 32, 35])], dtype)


def test_more_rows_than_one_block_holds(dtype):
    check([(1001, 270, 70)], dtype)


def test_blas_has_room_for_every_caller_and_no_threads_of_its_own(dtype):
    blas, ones = support._blas(), ut.asarray(np.ones((400, 400), dtype))
    blas.scipy_openblas_get_config.restype = ctypes.c_char_p
    assert int(re.search(rb"MAX_THREADS=(\d+)", blas.scipy_openblas_get_config())[1]) >= products.BLAS_CALLERS
    with ut.config(compile="now", threads=1), threadpoolctl.threadpool_limits(2):
        assert blas.scipy_openblas_get_num_threads() == 2
        np.testing.assert_array_equal(ones @ ones, 400)
        assert blas.scipy_openblas_get_num_threads() == 1


def test_the_parts_that_blas_has_no_room_for_do_without_it(dtype, monkeypatch):
    blas, stack = support._blas(), ut.asarray(np.ones((2, 384, 384), dtype))
    for callers, threads_after in (0, 2), (1, 1):
        monkeypatch.setattr(products, "BLAS_CALLERS", callers)
        forget_programs()
        with ut.config(compile="now", threads=2), threadpoolctl.threadpool_limits(2):
            np.testing.assert_array_equal(stack @ stack, 384)
            assert blas.scipy_openblas_get_num_threads() == threads_after  # a call would have made it 1
    forget_programs()


def test_large_products_go_to_blas(dtype):
    for side, is_large in (100, False), (800, True):
        needs = blocks.emit(scheduled(np.matmul, *np.ones((2, side, side), dtype)), host()).needs
        assert needs.isdisjoint(products.BLAS_NAMES.values()) != is_large
    with ut.config(threads=1):
        check([(401, 390, 397), (400, 391, 398)], dtype)
