"""Try many random loops: `cd tests && python -m regions FIRST_SEED COUNT`."""

import gc
import sys
import tempfile
import traceback
from collections import Counter

import undertow as ut
from regions.harness import check

first, count = map(int, sys.argv[1:])
outcomes = Counter()
gc.set_threshold(200_000)
try:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache, ut.config(cache_dir=cache):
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
