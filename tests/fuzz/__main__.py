"""The long run: `python -m fuzz`, in `tests/`.

Programs are checked in shards, each with a seed and a process of its own. A shard that passes leaves a file in the
ledger, so a run that is stopped carries on where it was. A failure prints its shrunk `Case`;
`check(Case(...))` in `test_programs.py` makes that a test.
"""

import argparse
import faulthandler
import gc
import hashlib
import itertools
import json
import multiprocessing
import sys
import tempfile
from pathlib import Path

import undertow as ut
from fuzz.search import search

SHARD = 1000


def run_shard(seed, compiled_one_in, longest, ledger):
    faulthandler.enable()
    # Graphs are cycles, and looking for dead ones among the caches so often would take much of the time.
    gc.freeze()
    gc.set_threshold(30_000, 20, 100)
    with tempfile.TemporaryDirectory() as cache, ut.config(cache_dir=cache):
        tally = search(
            seed,
            SHARD,
            compiled_one_in,
            longest,
            announce=lambda case: (ledger / f"{seed}.running").write_text(repr(case)),
        )
    digests = {
        outcome: [hashlib.sha256(source.encode()).hexdigest()[:12] for source in sources]
        for outcome, sources in vars(tally).items()
    }
    (ledger / f"{seed}.json").write_text(json.dumps(digests))


def totals(ledger):
    """How many different programs had each outcome."""
    shards = [json.loads(path.read_text()) for path in ledger.glob("*.json")]
    outcomes = "passed", "compiled", "inconclusive"
    return {outcome: len({digest for shard in shards for digest in shard[outcome]}) for outcome in outcomes}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=100_000, help="stop once the ledger has this many")
    parser.add_argument("--compiled-one-in", type=int, default=25, help="1 to 256: how few also run as machine code")
    parser.add_argument("--longest", type=int, default=60, help="the most statements in a program")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--ledger", type=Path, default=Path(__file__).parents[2] / "build" / "fuzz")
    options = parser.parse_args()
    ledger = options.ledger
    ledger.mkdir(parents=True, exist_ok=True)
    for seed in itertools.count(options.first_seed):
        if (ledger / f"{seed}.json").exists():
            continue
        so_far = totals(ledger)
        print(", ".join(f"{count} {outcome}" for outcome, count in so_far.items()), flush=True)
        if so_far["passed"] >= options.programs:
            return
        shard = multiprocessing.get_context("fork").Process(
            target=run_shard, args=(seed, options.compiled_one_in, options.longest, ledger)
        )
        shard.start()
        shard.join()
        if shard.exitcode < 0:
            sys.exit(f"Seed {seed} ended with signal {-shard.exitcode} in\n{(ledger / f'{seed}.running').read_text()}")
        if shard.exitcode:
            sys.exit(f"Seed {seed} failed.")


if __name__ == "__main__":
    main()
