"""How a block runs when any of its values belongs on the GPU. Importing this module imports CuPy.

Such a block is compiled before its first run: interpreting it meanwhile would send its arrays to the host and back.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Container, Mapping, Sequence, Sized
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from undertow import settings
from undertow.backends.cuda import driver
from undertow.backends.cuda.arithmetic import obstacle
from undertow.backends.cuda.grouping import Kernel
from undertow.backends.cuda.kernels import kernel_name, source_of
from undertow.backends.cuda.memory import DeviceArray
from undertow.backends.cuda.pipeline import Lowered, lowered
from undertow.backends.cuda.plans import plan_for
from undertow.backends.cuda.runner import Runner
from undertow.backends.cuda.stream import BINDER, Stream, the_stream
from undertow.backends.interpreter import Interpreter
from undertow.bounded import remember
from undertow.compiler.complexes import in_reals
from undertow.compiler.placement import GPU, Move, Stage, Transfer, place
from undertow.compiler.widening import long_sums, widened
from undertow.counters import COUNTERS
from undertow.errors import CompileWarning
from undertow.ir import Graph
from undertow.ir.generalise import named_sizes
from undertow.ir.rewrite import clone, resized, resizer
from undertow.runtime import disk, signals
from undertow.runtime.programs import Block
from undertow.runtime.runs import BaseLaunch
from undertow.runtime.values import Value, references
from undertow.runtime.variants import Variant

_MAX_LIBRARIES = 1024
_MAX_SPECIALISATIONS = 8
_MAX_OPERANDS = 10_000  # in all. Only joining thousands of arrays makes more, and NVRTC would take minutes over it.
_SLACK = 16  # code serves for sizes down to this fraction of its bounds

_libraries: dict[str, dict[str, Any]] = {}


def _library(source: str, names: Sequence[str], stream: Stream, is_counted: bool = True) -> dict[str, Any]:
    architecture = stream.driver.architecture
    key = disk.key_of(source, architecture, *driver.OPTIONS, stream.driver.compiler_version)
    if key not in _libraries:
        folder = settings.current.cache_folder()
        code = stored = disk.load(folder, key)
        if code is None:
            code = driver.compiled(source, architecture)
            disk.store(folder, key, code)
        remember(_libraries, key, stream.driver.load(code, names), _MAX_LIBRARIES)
        COUNTERS.compiles += is_counted and stored is None
        COUNTERS.disk_hits += is_counted and stored is not None
    return _libraries[key]


def _bound(size: int) -> int:
    """The next power of 4."""
    return 1 << (max(size - 1, 15).bit_length() + 1) // 2 * 2


class _Code:
    """A graph, placed and compiled for the sizes that are `constants`, and for others up to their `bounds`."""

    def __init__(self, graph: Graph, block: Block, outputs: Sequence[str], constants: Mapping[str, int]) -> None:
        assert block.devices is not None
        self.constants = constants
        self.bounds = {name: _bound(size) for name, size in named_sizes(block.sizes).items() if name not in constants}
        self.stages: dict[Graph, tuple[Lowered, dict[str, Any]]] = {}
        graph, inputs = clone(graph, resizer(constants)), block.devices.inputs
        reason = "UNDERTOW_COMPILE is off"
        if sum(len(node.operands) for node in graph.nodes) > _MAX_OPERANDS:
            reason = "the block is too large to compile"
        elif settings.current.compile != "off":
            stream = the_stream()
            try:
                named = settings.current.interpret
                self.placement = place(in_reals(graph, named), inputs, outputs, partial(obstacle, interpreted=named))
                self._compile(stream)
                return
            except MemoryError:
                raise
            except Exception as error:
                reason = "the block could not be compiled"
                source = next((node.source for node in graph.nodes if node.source), "an unknown line")
                warnings.warn(
                    f"The block that begins at {source} could not be compiled for the GPU ({error!r}). It is "
                    "interpreted on the host instead, with the same results.",
                    CompileWarning,
                    stacklevel=1,
                )
        self.placement = place(graph, inputs, outputs, lambda node: reason)

    def _compile(self, stream: Stream) -> None:
        stream.binder = stream.binder or _library(BINDER, ["bind"], stream, is_counted=False)["bind"]
        for stage in self.placement.steps:
            if isinstance(stage, Stage) and stage.device == GPU:
                made = lowered(stage.graph, self.bounds)
                names = [kernel_name(position) for position, step in enumerate(made.steps) if isinstance(step, Kernel)]
                self.stages[stage.graph] = made, _library(source_of(made), names, stream) if names else {}

    def serves(self, sizes: Mapping[str, int]) -> bool:
        fits = all(bound // _SLACK <= sizes[name] <= bound for name, bound in self.bounds.items())
        return fits and self.constants.items() <= sizes.items()


def _code_for(block: Block, variant: Variant) -> _Code:
    assert block.devices is not None and block.program.steady_sizes is not None
    sizes, outputs = named_sizes(block.sizes), tuple(block.devices.outputs[slot] for slot in variant.slots)
    wide = long_sums(variant.graph, sizes)
    key = _Code, variant, block.devices.inputs, outputs, wide, settings.current.compile == "off"
    known: list[_Code] = block.program.derived.setdefault(key, [])
    code = next((code for code in known if code.serves(sizes)), None)
    if code is None:
        constants = named_sizes(block.program.steady_sizes) if len(known) < _MAX_SPECIALISATIONS else {}
        known.append(code := _Code(widened(variant.graph, wide), block, outputs, constants))
    return code


# It takes the operands, which it uses up, the scalars, and the ids of the inputs that it may overwrite.
_Function: TypeAlias = Callable[[list[Any], Sequence[Any], Container[int]], list[Any]]


class _Step(NamedTuple):
    function: _Function
    operands: tuple[int, ...]
    results: tuple[int, ...]
    last_uses: tuple[int, ...]


def _upload(arrays: list[Any], scalars: Sequence[Any], spare: Container[int]) -> list[Any]:
    return [DeviceArray.uploaded(arrays.pop())]


def _download(arrays: list[Any], scalars: Sequence[Any], spare: Container[int]) -> list[Any]:
    return [arrays.pop().downloaded()]


def _on_gpu(value: Value) -> DeviceArray:
    """A value's array. One on the host is uploaded once."""
    if type(value.data) is DeviceArray:
        return value.data
    if value.mirror is None:
        value.mirror = DeviceArray.uploaded(value.data)
    return value.mirror


class DeviceLaunch(BaseLaunch):
    """A variant at one block's sizes."""

    is_on_device = True

    def __init__(self, block: Block, variant: Variant) -> None:
        assert block.devices is not None
        self.block = block
        self.variant = variant
        self.slots = variant.slots
        self._sizes = named_sizes(block.sizes)
        self._input_devices = block.devices.inputs

    def is_native(self) -> bool:
        return True

    @cached_property
    def _code(self) -> _Code:
        with the_stream().open():
            return _code_for(self.block, self.variant)

    @property
    def transfers(self) -> tuple[Transfer, ...]:
        """Those of one run, in order. An operand that was uploaded for an earlier run is not uploaded again."""
        placement, resize = self._code.placement, resizer(self._sizes)
        moves = [step for step in (*placement.constants, *placement.steps) if isinstance(step, Move)]
        return tuple(move.transfer._replace(type=resized(move.transfer.type, resize)) for move in moves)

    @property
    def kernels(self) -> int:
        """How many kernels and calls to cuBLAS one run makes."""
        return sum(len(made.steps) for made, _ in self._code.stages.values())

    def _function(self, step: Move | Stage) -> _Function:
        if isinstance(step, Move):
            return _upload if step.transfer.to == GPU else _download
        if step.device != GPU:
            interpreter = Interpreter(self.block.concrete(step.graph))
            return lambda arrays, scalars, spare: interpreter(arrays, scalars)
        made, kernels = self._code.stages[step.graph]
        return Runner(plan_for(step.graph, made, self._sizes), kernels, the_stream())

    @cached_property
    def _steps(self) -> list[_Step]:
        placement = self._code.placement
        needed, steps = set(placement.outputs), []
        for step in reversed(placement.steps):
            steps.append(_Step(self._function(step), step.operands, step.results, tuple(set(step.operands) - needed)))
            needed.update(step.operands)
        return steps[::-1]

    @cached_property
    def _counts(self) -> tuple[int, int]:
        """The operations on the GPU, and those on the host."""
        stages = [step for step in self._code.placement.steps if isinstance(step, Stage)]
        on_host = min(sum(stage.graph.operations() for stage in stages if stage.device != GPU), self.variant.operations)
        return self.variant.operations - on_host, on_host

    def run_queue(self, runs: list[Any], position: int) -> int:
        """Launch the run at `position`, and those after it that are for the GPU too. Returns where it stopped."""
        # An interrupt between two launches would lose the arrays that the first has overwritten.
        return signals.undisturbed(partial(self._run_some, runs, position))

    def _run_some(self, runs: list[Any], position: int, caught: Sized) -> int:
        with the_stream().open():
            while position < len(runs) and not caught:
                if runs[position] is not None:
                    launch = runs[position].launch
                    if type(launch) is not DeviceLaunch or not launch._run(runs, position):
                        break
                position += 1
        return position

    def _run(self, runs: list[Any], position: int) -> bool:
        """False if an input has no array, which is for the queue to deal with."""
        inputs, scalars, results = runs[position].inputs, runs[position].scalars, runs[position].results
        if not all([type(x.data) is DeviceArray or type(x.data) is np.ndarray for x in inputs]):
            return False
        if any([type(x.data) is DeviceArray and x.data.is_lost for x in inputs]):
            runs[position] = None
            return True
        placement, steps, counts = self._code.placement, self._steps, references(inputs)
        registers = [_on_gpu(x) if device == GPU else x.data for x, device in zip(inputs, self._input_devices)]
        registers += [None] * (placement.registers - len(registers))
        for _, (given,), (mirror,) in placement.constants:
            registers[mirror] = _on_gpu(inputs[given])
        # Only the last step may overwrite an input, so that a run which finds no memory can begin again.
        spare = {id(registers[n]) for n, count in enumerate(counts) if not count}

        for step in steps:
            function, operands, made, last_uses = step
            arrays = [registers[register] for register in operands]
            for register in last_uses:
                registers[register] = None
            for register, array in zip(made, function(arrays, scalars, spare if step is steps[-1] else ())):
                registers[register] = array
            array = None
        for slot, register in zip(self.slots, placement.outputs):
            array = registers[register]
            # A view may be of the user's array, which is only on loan.
            results[slot].data = array.copy() if isinstance(array, np.ndarray) and not array.flags.owndata else array
        runs[position] = None
        COUNTERS.native_ops += self._counts[0]
        COUNTERS.interpreted_ops += self._counts[1]
        return True
