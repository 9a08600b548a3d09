"""Try many random loops: `cd tests && python -m loops FIRST_SEED COUNT`."""

import sys
import traceback
from collections import Counter

from loops.harness import check

first, count = map(int, sys.argv[1:])
outcomes = Counter()
try:
    for seed in range(first, first + count):
        try:
            outcomes[check(seed)] += 1
        except Exception:
            outcomes["FAILED"] += 1
            traceback.print_exc(limit=-4)
finally:
    for what, times in outcomes.most_common():
        print(times, what)
sys.exit(outcomes["FAILED"] > 0)
