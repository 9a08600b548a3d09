"""Ways in which code with no hooks could meet a buffer that has a shadow, or an array that is on loan."""

import collections
import contextlib
import csv
import dataclasses
import heapq
import io
import itertools
import pickle
import statistics
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from frontend.comparing import X, check


def filled(x):
    b = np.zeros(4)
    b[:] = x * x
    return b


def right_or_refused(f):
    with contextlib.suppress(ut.GradientError):
        check(f)


def test_buffers_in_a_deque():
    check(lambda x: x[np.argmax(collections.deque([filled(x), filled(2 * x)])) % 4])


@pytest.mark.parametrize("form", ["and", "item"])
def test_truth_of_a_buffer(form):

    def f(x):
        b = np.zeros(1)
        b[0] = 0 * x[0]
        held = [b]
        if form == "and":
            return x[0] if b and True else x[1]
        return x[0] if held[0] else x[1]

    check(f)


def test_thread_reads_a_buffer():

    def f(x):
        b = filled(x)
        with ThreadPoolExecutor(1) as pool:
            return x[pool.submit(np.argmax, b).result()]

    right_or_refused(f)


def test_pickle_of_a_nested_buffer():
    right_or_refused(lambda x: x[0] + np.nansum(pickle.loads(pickle.dumps({"a": filled(x)}))["a"]))


def test_eval_reads_a_buffer():

    def f(x):
        b = filled(x)
        return x[0] + eval("np.where(b > 0.2, 1.0, 0.0).sum()") * eval("float(x[1]) ** 2") + 0 * b[0]

    check(f)


def ndenumerate(x):
    b = np.ones((2, 2))
    for (i, j), v in np.ndenumerate(b):
        b[i, j] = v * x[i + j]
    return b.sum()


def flat_loop(x):
    b = np.ones((2, 2))
    for i, v in enumerate(b.flat):
        b.flat[i] = v * x[i]
    return b.sum()


def unpacked_rows(x):
    b = np.ones((2, 2))
    for i, (u, v) in enumerate(b):
        b[i] = x[:2] * u + v
    return b.sum()


@pytest.mark.parametrize("f", [ndenumerate, flat_loop, unpacked_rows])
def test_loop_whose_body_makes_the_shadow(f):
    check(f)


def list_slice(x):
    held = [0] * 4
    held[:] = filled(x)
    return held[1] * held[2]


def two_targets(x):
    whole = a, b, _, _ = filled(x)
    return a * b * whole[2]


def named_tuple_make(x):
    return collections.namedtuple("P", "a b c d")._make(filled(x)).b


def accumulate(x):
    return list(itertools.accumulate([filled(x), filled(x)]))[-1].sum()


@pytest.mark.parametrize("f", [list_slice, two_targets, named_tuple_make, accumulate])
def test_python_iterates_a_buffer(f):
    check(f)


def ragged(x):
    b = np.empty(2, object)
    b[0], b[1] = filled(x), filled(x)
    return np.concatenate(b).sum()


def object_astype(x):
    b = np.empty(4, object)
    for i in range(4):
        b[i] = x[i]
    return b.astype(float).sum()


@pytest.mark.parametrize("f", [ragged, object_astype])
def test_arrays_of_objects(f):
    check(f)


def test_shape_assignment():

    def f(x):
        y = x * 2
        y.shape = (2, 2)
        return y[1].sum()

    check(f)


@pytest.mark.parametrize("function", [statistics.mean, statistics.stdev])
def test_statistics(function):
    check(lambda x: function(x.tolist()))


def test_refill_with_random_numbers():

    def f(x):
        b = filled(x)
        total = b.sum()
        np.random.default_rng(0).standard_normal(out=b)
        return total + b @ x

    check(f)


class Particle:
    def __init__(self, b):
        self.b = b

    def __lt__(self, other):
        return self.b[0] < other.b[0]

    def __eq__(self, other):
        return self.b[0] == other.b[0]

    def __bool__(self):
        return bool(self.b[0] > 1)

    def __len__(self):
        return int((self.b > 0.2).sum())

    def __contains__(self, v):
        return bool(v < self.b[3])


def by_sorted(x):
    return sorted([Particle(filled(2 * x)), Particle(filled(x))])[0].b.sum()


def by_min(x):
    return min([Particle(filled(2 * x)), Particle(filled(x))]).b.sum()


def by_heap(x):

    heap = []
    heapq.heappush(heap, Particle(filled(2 * x)))
    heapq.heappush(heap, Particle(filled(x)))
    return heap[0].b.sum()


def by_chain(x):
    return x[0] if Particle(filled(x)) < Particle(filled(2 * x)) < Particle(filled(3 * x)) else x[1]


def by_truth(x):
    p = Particle(filled(9 * x))
    return x[0] if p else x[1]


def by_len(x):
    return len(Particle(filled(x))) * x[0]


def by_contains(x):
    return x[0] if 1.0 in Particle(filled(x)) else x[1]


def by_membership(x):
    return x[0] if Particle(filled(x)) in [Particle(filled(x))] else x[1]


@pytest.mark.parametrize("f", [by_sorted, by_min, by_heap, by_chain, by_truth, by_len, by_contains, by_membership])
def test_special_methods_that_compiled_code_calls(f):
    check(f)


def test_buffers_in_a_list_subclass():

    class Rows(list): ...

    check(lambda x: np.nansum(Rows([filled(x), filled(x)])) + x[0])


def test_array_protocol_of_a_nested_holder():

    class Holder:
        def __init__(self, b):
            self.grid = types.SimpleNamespace(b=b)

        def __array__(self, dtype=None, copy=None):
            return self.grid.b

    check(lambda x: np.maximum(Holder(filled(x)), 0).argmax() * x[0])


@pytest.mark.parametrize("how", ["thread", "exec"])
def test_unseen_write_to_a_loan(how):

    def f(x):
        d = np.linspace(0, 1, 300_000)
        total = np.mean(np.sin(d * x[0]) * d)
        if how == "exec":
            exec("d *= 2")
        else:
            with ThreadPoolExecutor(1) as pool:
                pool.submit(d.fill, 2).result()
        return total

    check(f)


def test_fill_of_integers():

    def f(x):
        a = np.zeros(3, int)
        a.fill(x[3])
        return a.sum() * x[0]

    check(f)


@pytest.mark.parametrize(
    "dtype_of",
    [
        lambda s: np.result_type(np.float32, s),
        lambda s: np.where(X > 1, np.ones(4, np.float32), s).dtype,
        lambda s: np.clip(np.ones(4, np.float32), 0, s).dtype,
    ],
    ids=["result_type", "where", "clip"],
)
def test_number_widens_float32(dtype_of):
    check(lambda x: x[0] if dtype_of(float(x[0])) == np.float32 else x[1])


def test_poly1d():
    check(lambda x: np.poly1d(x)(2.0))


def test_number_method_by_name():
    check(lambda x: float(x[0]).__add__(1.0) + float.__add__(float(x[1]), 1.0))


def test_loader_made_before_the_transform():

    def batches():
        batch = np.empty(300_000)
        for k in itertools.count(1):
            batch[:] = k
            yield batch

    loader = batches()
    value, gradient = ut.value_and_grad(lambda x: sum(np.mean(np.sin(x[0] * next(loader))) for _ in range(2)))(X)
    assert_allclose([value, gradient[0]], [np.sin(0.3) + np.sin(0.6), np.cos(0.3) + 2 * np.cos(0.6)])


def test_older_generator_reads_a_buffer():
    b = np.zeros(4)

    def totals():
        while True:
            yield np.nansum(b)

    running = totals()

    def f(x):
        b[:] = x
        return next(running) + x[0]

    right_or_refused(f)


def test_put_into_integers():

    def f(x):
        c = np.zeros(4, int)
        c.put([2], x[3] * 3)
        return (c * x).sum()

    check(f)


class Saved:
    def __init__(self):
        self.w = np.zeros(4)


def test_checkpoint_of_a_model_holds_nan():
    model, saved = Saved(), []

    def f(x):
        model.w[:] = x
        saved.append(pickle.dumps(model))
        return model.w.sum()

    try:
        ut.grad(f)(X)
    except ut.GradientError:
        return
    assert_allclose(pickle.loads(saved[0]).w, X)


def test_csv_rows_hold_nan():

    text = io.StringIO()
    ut.grad(lambda x: (csv.writer(text).writerows([filled(x)]), x[0])[1])(X)
    assert "nan" not in text.getvalue()


def test_buffer_frozen_after_a_store_is_left_with_nan():
    b = np.zeros(4)

    def f(x):
        b[:] = x
        b.flags.writeable = False
        return b.sum()

    ut.grad(f)(X)
    assert_allclose(b, X)


def test_printing_a_dataclass():

    State = dataclasses.make_dataclass("State", ["w"])
    check(lambda x: x[0] * bool(repr(State(filled(x)))))


def test_kept_in_a_namespace_stays_an_array():

    _, aux = ut.grad(lambda x: (x[0], types.SimpleNamespace(y=x * 2)), has_aux=True)(X)
    assert type(aux.y) is np.ndarray


def test_a_cache_of_the_last_point_is_refused():
    class Model:
        x = k = None

        def by_array(self, x):
            if self.x is None or not np.array_equal(x, self.x):
                self.x, self.value = x.copy(), x @ x
            return self.value + x[0]

        def by_number(self, x):
            if (k := float(x[0])) != self.k:
                self.k, self.value = k, k * k
            return self.value + x[1]

    for loss, x in (Model().by_array, X), (Model().by_number, X), (Model().by_array, np.ones(3)):
        loss(x)
        with pytest.raises(ut.GradientError, match="cache of the last point"):
            ut.grad(loss)(x)
    assert ut.grad(lambda x: x[0] * np.array_equal(ut.stop_gradient(x), X) * np.allclose(x / X, X / X))(X)[0] == 1
