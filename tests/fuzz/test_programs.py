"""A quick seeded run of the generator. `make fuzz` is the long one."""

from dataclasses import replace

import numpy as np
import pytest

from fuzz import grammar
from fuzz.cases import Case, _case, check
from fuzz.search import search
from fuzz.turns import Inconclusive
from fuzz.ways import WAYS
from fuzz.writer import Gene, Writer


def test_interpreted_programs_agree_with_numpy():
    tally = search(seed=-1, count=120, compiled_one_in=256)
    assert len(tally.passed) > 10 * len(tally.inconclusive)


def test_compiled_programs_agree_with_numpy():
    tally = search(seed=-3, count=20, compiled_one_in=1)
    assert len(tally.compiled) >= 18


@pytest.mark.parametrize("way", WAYS)
def test_every_way_to_run_a_program(way):
    source = """
    def program(a, c, rows, s, k):
        v0 = a[::-1, k:]
        for i in range(k + 2):
            v0[rows] *= np.cos(a @ c)[rows, k:] * s
        return [a, v0.sum(0)]
    """
    check(Case(source, way=way, modes=("off",)))


@pytest.mark.parametrize("way", WAYS)
def test_every_way_to_run_a_program_that_needs_the_front_end(way):
    source = """
    def program(a, d, s):
        v0 = np.zeros(a.shape, order='F')
        v1 = v0[::-1, 1:]
        helpers.axpy(math.sin(d.item(-1)), a, v0)
        field = helpers.Field(a)
        field.step(v0, s)
        return [v1, np.array([field.level, s])]
    """
    check(Case(source, way=way, modes=("off",)))


def test_differences_that_do_not_settle_decide_nothing():
    source = """
    def program(a, e):
        v0 = slope('grad', lambda t: np.sin(t * e) * e, e)
        v1 = slope('grad', lambda t: np.sin(t * v0) * v0, v0)
        v2 = slope('grad', lambda t: np.sin(t * v1) * v1, v1)
        return [np.log(v2 * v2 + 1)]
    """
    with pytest.raises(Inconclusive):
        check(Case(source, sizes=((11, 2),), way="pullback", modes=("off",)))


def test_a_memory_order_that_only_a_later_turn_shows_is_made_c(monkeypatch):
    """With one index, as on the first turn, NumPy's result is in both orders. With two, `reshape` would copy it."""
    monkeypatch.setattr(grammar, "EXPRESSIONS", [[(grammar.REAL, "e[:, :, rows[:k]]")]])
    case = _case(compiled_one_in=1, choices=b"\0", genes=[b"\1"])
    assert case.sizes == ((5, 5), (5, 5))
    ending = "v1 = v0.reshape(-1); v0 *= a[0, 0]; return [v1, v0]"
    check(replace(case, source=case.source.replace("return [v0]", ending)))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_write_of_nan_is_refused_and_undone():
    writer = Writer([], ((5, 5), (5, 5)), "float64")
    before = [scope["e"].copy() for scope in writer.scopes]
    with pytest.raises(ValueError, match="NaN"):
        writer.write(Gene(b"\0"), 0, [(grammar.REAL, "{x}[0] = np.mean(a[: 2 - k])")])  # empty on the second turn
    np.testing.assert_array_equal([scope["e"] for scope in writer.scopes], before)


def test_a_write_reaches_the_views_of_a_choice_between_scalars():
    source = """
    def program(a, e, s):
        v0 = np.sum(e[e > 0.123])
        v1 = np.where(v0 > 0.123, v0 * s, v0)
        v2 = v1.reshape(-1)
        v1[...] = np.sin(v1)
        return [v2, v1]
    """
    check(Case(source))


def test_the_tail_of_a_sum_of_products_with_zero_keeps_its_mask():
    source = """
    def program(a, e, k):
        v0 = np.broadcast_to(e, (3, *e.shape))
        v1 = checkpoint(lambda: v0.copy())()
        v2 = v1[::2, 0, 1:3, 1:]
        v3 = v1.astype(float)
        v1[:1, :, ::2, k:] += k
        return [v0, v2, v3, v1]
    """
    check(Case(source, sizes=((7, 5), (6, 13)), dtype="float32", way="grad_of_grad", modes=("now",)))


def test_the_tail_of_a_sum_over_short_rows_keeps_its_mask():
    source = """
    def program(c, d, k):
        v0 = np.where((np.tanh(c[::-1, :]) * 3.3 + 0.123).astype(np.int8), d, k)
        v1 = np.mean(v0 * c, 1, keepdims=True)
        return [v1]
    """
    check(
        Case(
            source, sizes=((4, 24), (24, 3), (4, 24)), dtype="float32", way="pullback", modes=("off", "now"), threads=2
        )
    )
