"""The simulated GPU catches what it is there to catch, and is like CuPy where it stands in for it."""

import inspect
import re
from types import SimpleNamespace

import cupy
import numpy as np
import pytest
import simulated

from jobs import run_job
from undertow.backends.cuda import arithmetic, driver, kernels

SHARED_BYTES = 4 * 64


def run(body, blocks=2):
    """Run a kernel of 64 threads on `x`, which is 0 to 127, and `fresh`. Returns `x`."""
    source = f"""{kernels._prelude()}
    extern "C" __global__ void check(const i64* frame) {{
      int *x = (int*)frame[0], *fresh = (int*)frame[1], *freed = (int*)frame[2], *host = (int*)frame[3];
      int *tile = (int*)shared, t = threadIdx.x, i = blockIdx.x * 64 + t;
      {body}
    }}"""
    host, gpu = np.arange(128, dtype=np.int32), driver.Driver(None)
    with gpu.current():
        x, fresh, freed = gpu.upload(host), gpu.allocate(512), gpu.allocate(5000).ptr
        frame = gpu.upload(np.array([x.ptr, fresh.ptr, freed, host.ctypes.data]))
        kernel = gpu.load(simulated.compiled(source), ["check"])["check"]
        gpu.launch(kernel, blocks, 64, SHARED_BYTES, np.uint64(frame.ptr))
        gpu.download(x, host)
    return host


def test_barriers_shuffles_and_atomics_work():
    x = run("""tile[t] = x[i]; __syncthreads();
        x[i] = tile[63 - t] + 1000 * __shfl_xor_sync(~0u, t, 1);""")
    i = np.arange(128)
    np.testing.assert_array_equal(x, (i ^ 63) + 1000 * (i % 64 ^ 1))
    assert run("add_atomically(x, 2);")[0] == 256


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("x[i + 1] = 0;", "outside any allocation"),
        ("x[i] = freed[i];", "outside any allocation"),
        ("x[i] = host[i];", "outside the GPU's memory"),
        ("tile[t + 1] = 0;", "outside the GPU's memory"),
        ("x[i] = fresh[i];", "nothing has written"),
        ("if (i < 64) tile[t] = 0; __syncthreads(); x[i] = tile[t];", "nothing has written"),
        ("if (!i) *(i64*)(x + 1) = 0;", "misaligned"),
        ("tile[t] = t; if (t) x[i] = tile[t - 1];", "races with a write"),
        ("x[i] = x[i | 1];", "races with a read"),
        ("if (i < 64) x[t] = 1; __syncthreads(); fresh[i] = x[t];", "races with a write"),
        ("fresh[i] = x[0]; __syncthreads(); if (i == 64) x[0] = 1;", "races with a read"),
        ("if (i < 127) add_atomically(x, 1); else fresh[0] = x[0];", "races with a write"),
        ("if (t < 32) __syncthreads();", "wait at different places"),
    ],
)
def test_a_faulty_kernel_is_caught(body, fault):
    with pytest.raises(simulated.Fault, match=fault):
        run(body)


def test_all_that_is_simulated_is_in_cupy():
    def compare(fake, real):
        for name, thing in vars(fake).items():
            if not name.startswith("_") and name not in ("live_bytes", "nccl"):
                assert hasattr(real, name) or name == "ptr", name
                if isinstance(thing, SimpleNamespace | type) and name != "alloc" and thing is not getattr(real, name):
                    compare(thing, getattr(real, name))

    compare(simulated.CUPY, cupy)
    declared = re.findall(r"(\w+)[,)]", cupy.cuda.cublas.gemmStridedBatchedEx.__doc__)
    assert list(inspect.signature(simulated.gemmStridedBatchedEx).parameters) == declared


def test_nvrtc_keeps_single_precision_single():
    """The code leaves the choice of `expf` or `exp` to overloading."""
    rows = (row.get("f", "") for name, row in arithmetic._CODE.items() if name != "psi")
    calls = {call for row in rows for call in re.findall(r"\w+\(x(?:, y)?\)", row)}
    checks = "".join(f'static_assert(sizeof({call}) == 4, "{call}");' for call in calls)
    assert len(calls) > 30
    simulated.compiled(f"{kernels._prelude()} __device__ void check(float x, float y) {{ {checks} }}")


def test_nvrtc_gives_its_reasons():
    with pytest.raises(RuntimeError, match='"nonsense" is undefined'):
        simulated.nvrtc_compiled("__global__ void check() { nonsense; }", "sm_90")


def test_without_a_gpu_the_real_cupy_gives_a_clear_error():
    ask = "import undertow as ut; ut.asarray([1.0], device='cuda')"
    job = run_job(None, "-c", ask, CUDA_VISIBLE_DEVICES="")
    assert "DeviceError: The device 'cuda' needs an NVIDIA GPU and its driver" in job.stderr
