"""One run of a plan: find memory for its results, fill its frame, and hand its steps to the stream."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from sys import getrefcount
from typing import Any

from undertow.backends.cuda.memory import DeviceArray
from undertow.backends.cuda.plans import Chain, Plan
from undertow.backends.cuda.stream import Link, Stream
from undertow.compiler.loops import Origin

_ONLY_THE_LIST = next(getrefcount(things[0]) for things in [[object()]])


class Runner:
    def __init__(self, plan: Plan, kernels: Mapping[str, Any], stream: Stream) -> None:
        self._plan = plan
        self._stream = stream
        self._steps = [Link(step, kernels, plan.frame.size) if isinstance(step, Chain) else step for step in plan.steps]
        if not all(isinstance(step, Chain) for step in plan.steps):
            stream.driver.start_blas()

    def __call__(self, arrays: list[DeviceArray], scalars: Sequence[Any], spare: Container[int]) -> list[DeviceArray]:
        """The results. Memory can run out only before anything is written.

        `arrays` is used up, and those that nothing else refers to may be overwritten. So may those whose id is in
        `spare`, and that have one other reference.
        """
        plan, stream = self._plan, self._stream
        memory = [stream.arena(plan.arena_bytes), *[array.memory for array in arrays]]
        results: list[DeviceArray] = []
        made: list[DeviceArray] = []
        for origin, source, shape, dtype, nbytes in plan.results:
            if origin is Origin.PASSED or origin is Origin.REPEATED:
                result = (arrays if origin is Origin.PASSED else results)[source]
            else:
                if (
                    origin is not Origin.NEW
                    and getrefcount(arrays[source]) == _ONLY_THE_LIST + (id(arrays[source]) in spare)
                    and not arrays[source].is_exported
                ):
                    own = arrays[source].memory
                else:
                    own = arrays[source].copy().memory if origin is Origin.UPDATED else stream.allocate(nbytes)
                made.append(result := DeviceArray(own, shape, dtype))
            results.append(result)
            memory.append(result.memory)
        arrays.clear()

        numbers = list(scalars)
        for position in plan.complex_scalars:
            numbers[position : position + 1] = numbers[position].real, numbers[position].imag
        addresses = [each.ptr for each in memory]
        frame = plan.frame.pack(*addresses, *numbers, *plan.sizes)
        for step in self._steps:
            if isinstance(step, Link):
                stream.enqueue(step, frame, memory)
            else:
                stream.submit()
                stream.driver.multiply(step, addresses, scalars)
        for result in made:
            result.batch = stream.batch
        return results
