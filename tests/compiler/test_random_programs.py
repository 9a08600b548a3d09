"""Whole programs, compiled, against NumPy. `RANDOM_PROGRAMS=2000 pytest ...` runs more of them."""

import os

import numpy as np
import pytest

import random_programs
from undertow.backends.cpu import blocks
from undertow.compiler import lowering, tiling
from undertow.runtime import merging

FIRST = int(os.environ.get("FIRST_RANDOM_PROGRAM", 0))
SEEDS = range(FIRST, FIRST + int(os.environ.get("RANDOM_PROGRAMS", 24)))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_program_agrees_with_numpy(seed, monkeypatch):
    if seed % 4:
        # Treat small arrays as large ones, so that they are merged, tiled, threaded and kept in pieces.
        for module in tiling, blocks:
            monkeypatch.setattr(module, "PARALLEL_WORK", 0)
        monkeypatch.setattr(tiling, "_TILE_BYTES", 1000)
        monkeypatch.setattr(tiling, "_PRODUCT_ROWS", 4)
        monkeypatch.setattr(lowering, "_MIN_PIECED_ELEMENTS", 0)
        monkeypatch.setattr(merging, "_LARGE_BYTES", 0)
    sizes = [[(37, 11), (22, 11)], [(32, 16), (19, 9)], [(10, 21)]][seed % 3]
    random_programs.check(seed, sizes, np.float32 if seed % 5 == 4 else np.float64)
