"""The processor that code is generated for."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple


class Target(NamedTuple):
    """LLVM's names for a processor. `features` is a list such as "+avx2,+fma"."""

    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx2") else 16

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and not self.has("avx512f") else 32


@cache
def host() -> Target:
    from llvmlite import binding

    return Target(binding.get_process_triple(), binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())
