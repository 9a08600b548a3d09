"""Generated programs on the simulated GPU against NumPy. `RANDOM_PROGRAMS=500` runs more, `FIRST_SEED=7` others."""

import os

import pytest

import undertow as ut
from fuzz.search import search
from undertow.backends.cuda import grouping, products, threads

COUNT, FIRST_SEED = int(os.environ.get("RANDOM_PROGRAMS", 10)), int(os.environ.get("FIRST_SEED", 0))

# The programs' arrays are small. These make them take the paths of large ones.
LIMITS = {
    "small": [],
    "staged": [],
    "rows": [(grouping, "BUSY_BLOCKS", 2), (grouping, "_TASK_POINTS", 0), (grouping, "_TILE_POINTS", 64)],
    "split": [(threads, "_MAX_TERMS", 1), (threads, "_SPLIT_TERMS", 1), (grouping, "_MAX_BLOCKS", 2)],
}
LIMITS["split"] += [*LIMITS["rows"], (products, "_SMALL", 0), (grouping, "_SHARED_BYTES", 2500)]


@pytest.mark.parametrize("name", LIMITS)
def test_programs_agree_with_numpy(name, monkeypatch, tmp_path):
    for limit in LIMITS[name]:
        monkeypatch.setattr(*limit)
    on_host = "tanh sin max transpose update gather" if name == "staged" else ""
    with ut.config(device="cuda", cache_dir=tmp_path, interpret=on_host):
        tally = search(FIRST_SEED + list(LIMITS).index(name), COUNT, compiled_one_in=1, shrink=False)
    assert len(tally.compiled) >= 0.8 * COUNT
