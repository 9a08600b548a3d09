"""Check programs that Hypothesis makes from one seed."""

from dataclasses import dataclass, field

import hypothesis
from hypothesis import HealthCheck, Phase

import undertow as ut
from fuzz.cases import cases, check
from fuzz.turns import Inconclusive


@dataclass
class Tally:
    """The sources of the programs that passed, of those that also ran as machine code, and of those left undecided."""

    passed: set[str] = field(default_factory=set)
    compiled: set[str] = field(default_factory=set)
    inconclusive: set[str] = field(default_factory=set)


def search(seed, count, compiled_one_in, longest=60, shrink=True, announce=lambda case: None):
    """Check `count` programs. The first failure is raised, with its `Case` in a note."""
    tally = Tally()

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        phases=[Phase.generate, Phase.shrink] if shrink else [Phase.generate],
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @hypothesis.given(cases(compiled_one_in, longest))
    def agrees_with_numpy(case):
        # Hypothesis often varies a gene in a way that changes nothing. Only a failure is worth running again.
        is_new = case.source not in tally.passed or ("now" in case.modes and case.source not in tally.compiled)
        hypothesis.assume(case.source.count("\n") > 2 and (is_new or has_failed))
        announce(case)
        before = ut.stats().native_ops
        try:
            check(case)
        except Inconclusive:
            tally.inconclusive.add(case.source)
            hypothesis.reject()
        except Exception:
            has_failed.append(True)
            raise
        tally.passed.add(case.source)
        if ut.stats().native_ops > before:
            tally.compiled.add(case.source)

    has_failed = []
    agrees_with_numpy()
    return tally
