"""A program with all that is needed to run it again, the Hypothesis strategy for one, and its check."""

import hashlib
import inspect
import linecache
import re
import warnings
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, fields
from unittest.mock import patch

from hypothesis import strategies as st

import undertow as ut
from fuzz.guards import forget_programs, guarded
from fuzz.turns import Turn
from fuzz.ways import NESTED, WAYS
from fuzz.writer import GENE_BYTES, Gene, Writer
from undertow.runtime import scripts

# Around the widths of vectors, and the lengths that broadcast or are empty.
_LENGTHS = (5, 3, 2, 4, 6, 7, 8, 9, 11, 13, 16, 17, 19, 24, 33, 1)
_SEAMS = 0, scripts._SEAMS_A_NODE  # with 0, a replay is joined into one graph at once
_READS = re.compile(r"if np\.|(?<![.\w])max\(|\.item\(\) < |\[\w+(\.real)? > ")


@dataclass(frozen=True)
class Case:
    """
    Attributes:
        sizes: `n` and `m` for each turn.
        modes: The settings of `compile` under which all the turns run, in order.
        threads: As for `guarded`.
    """

    source: str
    sizes: tuple[tuple[int, int], ...] = ((5, 3), (5, 3), (9, 4))
    dtype: str = "float64"
    way: str = "grad"
    modes: tuple[str, ...] = ("now", "off")
    threads: int = 1

    def __repr__(self):
        others = ", ".join(f"{field.name}={getattr(self, field.name)!r}" for field in fields(self)[1:])
        return f'Case(\n"""\n{self.source}""",\n{others})'


def _case(compiled_one_in, choices, genes):
    pick = Gene(choices).pick
    is_compiled = pick(range(compiled_one_in)) == compiled_one_in - 1
    first = n, m = pick(_LENGTHS), pick(_LENGTHS)
    other = pick([*_LENGTHS, 0, 150]), pick([m, m, pick(_LENGTHS)])
    sizes = pick([(first, first), (first, other, first), (other, first, (n + 1, m)) if is_compiled else (other, first)])
    dtype = pick(["float64"] * 4 + ["float32"])
    way = pick(["pullback"] * 9 + ["grad"] * 6 + ["pending_pullbacks"] * 4 + [None] * 5) or pick(NESTED).__name__
    source = Writer(genes, sizes, dtype).source()
    if "vmap" in way and _READS.search(source):
        way = "grad"
    if not is_compiled:
        return Case(source, sizes, dtype, way, ("off",))
    # Code is specialised on the sizes seen so far, so the order decides which of them are constants.
    return Case(source, sizes, dtype, way, pick([("off", "now"), ("off", "now"), ("now", "off")]), pick([1, 2, 3]))


def cases(compiled_one_in, longest):
    """Programs of up to `longest` statements. Some of them also run as machine code."""
    gene = st.binary(min_size=GENE_BYTES, max_size=GENE_BYTES)
    return st.builds(_case, st.just(compiled_one_in), gene, st.lists(gene, min_size=3, max_size=longest))


@contextmanager
def _readable(source):
    """The code of a program, whose text the front end can find as it finds a notebook's."""
    text = inspect.cleandoc("\n" + source) + "\n"
    name = f"<program {hashlib.sha256(text.encode()).hexdigest()[:12]}>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    try:
        yield compile(text, name, "exec")
    finally:
        linecache.cache.pop(name, None)


def check(case):
    """Raise `AssertionError` unless Undertow agrees with NumPy, or `Inconclusive` if NumPy cannot tell."""
    forget_programs()  # so that a failure repeats on its own
    seams = patch.object(scripts, "_SEAMS_A_NODE", _SEAMS[len(case.source) % 2])
    with warnings.catch_warnings(action="ignore"), seams, _readable(case.source) as code:
        warnings.simplefilter("error", ut.CompileWarning)
        is_single = case.dtype == "float32" or "single" in case.source
        turns = [Turn(code, number, sizes, case.dtype, is_single) for number, sizes in enumerate(case.sizes)]
        with guarded(case.threads) if "now" in case.modes else nullcontext():
            for mode in case.modes:
                with ut.config(compile=mode):
                    for turn, found in zip(turns, WAYS[case.way](turns), strict=True):
                        turn.judge(*found, f"compile={mode}")
