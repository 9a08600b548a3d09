"""Kernels for NVIDIA GPUs.

`pipeline` takes a graph through the passes that the CPU shares, then through `products` and `grouping`. `kernels`
writes the outcome as CUDA C. `plans` binds it to sizes, and `stream` launches plans. Only `driver` knows CuPy.
"""

# Which GPU to begin with, counting round. With None, it is CuPy's current one.
preferred_gpu: int | None = None
