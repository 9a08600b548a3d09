"""From LLVM's text to object code, and from that to addresses. llvmlite is imported on first use."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from undertow.backends.cpu.target import Target, host

# A JIT keeps 9 KB for each library that it has ever loaded, and takes 120 KB itself. It goes with its last library.
_LIBRARIES_A_JIT = 16


class _Loaded(NamedTuple):
    """LLVM's objects for a library. Left to the garbage collector, they would go in any order and on any thread."""

    library: weakref.ref[Library]
    tracker: Any
    jit: Any


_library_numbers = itertools.count()
LOADED: dict[int, _Loaded] = {}


@cache
def _machine(target: Target) -> Any:
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    # Left to itself, LLVM splits 512-bit vectors on processors that it tunes to prefer 256.
    features = target.features + ",-prefer-256-bit" * target.has("avx512f")
    return binding.Target.from_triple(target.triple).create_target_machine(
        target.cpu, features, opt=2, reloc="pic", codemodel="small"
    )


def _optimised(text: str, target: Target, is_raw: bool = False) -> Any:
    """Unless the code `is_raw`, it is vectorised, unrolled and hoisted already, and LLVM is left with registers.

    Its general peepholes are then left out: they turn masks as wide as the lanes into vectors of bits, which AVX2
    lacks.
    """
    from llvmlite import binding

    machine = _machine(target)
    module = binding.parse_assembly(text, binding.create_context())
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    if is_raw:
        options = binding.create_pipeline_tuning_options(speed_level=2)
        options.loop_unrolling = options.slp_vectorization = False
        builder = binding.create_pass_builder(machine, options)
        builder.getModulePassManager().run(module, builder)
        return module
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    return module


def object_code(text: str, target: Target, is_raw: bool = False) -> bytes:
    return _machine(target).emit_object(_optimised(text, target, is_raw))


def assembly(text: str, target: Target) -> str:
    return _machine(target).emit_assembly(_optimised(text, target))


def version() -> str:
    import llvmlite

    return llvmlite.__version__


@lru_cache(maxsize=1)
def _jit(generation: int) -> Any:
    from llvmlite import binding

    _machine(host())
    return binding.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


class Library(dict[str, int]):
    """The address of each export. The code stays for as long as this does."""


def linked(code: bytes, imports: Mapping[str, int], exports: Sequence[str]) -> Library:
    """Load object code, and unload what is no longer used.

    Symbols that are not in `imports` are looked for in the process: those of the C library and of Python.
    """
    from llvmlite import binding

    for number in [number for number, loaded in LOADED.items() if loaded.library() is None]:
        LOADED[number].tracker.close()
        del LOADED[number]
    builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name, address in imports.items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    number = next(_library_numbers)
    jit = _jit(number // _LIBRARIES_A_JIT)
    tracker = builder.link(jit, f"undertow{number}")
    library = Library({name: tracker[name] for name in exports})
    LOADED[number] = _Loaded(weakref.ref(library), tracker, jit)
    return library
