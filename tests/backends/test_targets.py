"""Code for other processors than this one's best: run where it can be, and compiled where it cannot."""

import os
import re
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

import undertow as ut
from fuzz.guards import guarded
from graphs import scheduled
from undertow.backends.cpu import blocks, linker
from undertow.backends.cpu.gemm import gemm_module
from undertow.backends.cpu.support import core_module
from undertow.backends.cpu.target import Target, host

AVX512 = Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx2,+fma,+avx512f,+avx512dq,+avx512bw,+avx512vl")
AVX2 = Target("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma")
NEON = Target("aarch64-unknown-linux-gnu", "generic", "+neon")


@pytest.mark.parametrize(("target", "register"), [(AVX512, "zmm"), (AVX2, "ymm"), (NEON, ".4s")])
def test_each_processor_gets_its_own_vectors(target, register):
    def layer(x, w, rows):
        h = np.tanh(x @ w)
        return np.sum(np.log(np.exp(h) + 1), axis=1), np.max(h[:, ::2], axis=0)

    schedule = scheduled(layer, np.ones((4000, 50), np.float32), np.ones((50, 67), np.float32), np.arange(3))
    for text in blocks.emit(schedule, target).text, gemm_module("float", target).text():
        assert register in linker.assembly(text, target)
    assert linker.object_code(core_module(target).text(), target)


@pytest.mark.parametrize(("dtype", "kind"), [("float32", "float"), ("float64", "double")])
def test_no_masked_load_is_folded_into_arithmetic(dtype, kind):
    """LLVM may take such an instruction apart again, and the load then has no mask."""
    with guarded(), mock.patch.object(blocks, "emit", wraps=blocks.emit) as emit:
        for length in 15, 14, 13:  # a length that changes becomes an argument
            x = ut.asarray(np.ones((length, length), dtype))
            np.testing.assert_array_equal(np.sum(x * x[:, :1], axis=1), length)
    texts = [linker.assembly(blocks.emit(call.args[0], AVX512).text, AVX512) for call in emit.call_args_list]
    texts.append(linker.assembly(gemm_module(kind, AVX512).text(), AVX512))
    masked_reads = set(re.findall(r"(\w+)\t\S*\(%(?!rip|rsp)\w+.*\), .*\{%k", "".join(texts)))
    assert masked_reads and all(name.startswith("vmov") for name in masked_reads), masked_reads


_ON_TARGET = """
from fuzz.search import search
from undertow.backends.cpu import target

class Chosen(target.Target):
    vector_bytes, registers = {vector_bytes}, {registers}

target.host = lambda chosen=Chosen(*{names}): chosen
assert search(seed={vector_bytes}, count=5, compiled_one_in=1).compiled
"""


def run_on(target, vector_bytes, registers):
    script = _ON_TARGET.format(names=tuple(target), vector_bytes=vector_bytes, registers=registers)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-W", "error", "-c", script], env=environment, check=True)


@pytest.mark.skipif(not host().has("avx2"), reason="this processor has no AVX2")
def test_the_avx2_code_runs():
    run_on(AVX2._replace(triple=host().triple), 32, 16)


@pytest.mark.parametrize("vector_bytes", [16, 64])
def test_the_widths_of_neon_and_avx512_give_right_results(vector_bytes):
    run_on(host(), vector_bytes, 32)
