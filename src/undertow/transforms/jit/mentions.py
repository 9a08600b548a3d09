"""The names in a function's bytecode, and in that of the functions defined inside it."""

from __future__ import annotations

import dis
import re
from collections.abc import Iterator
from types import CodeType

from undertow.bounded import remember
from undertow.ir import Source

_MAX_CACHED = 4096
_NAMING = {*dis.hasname, *dis.hasfree}
_PLUMBING = ("MAKE_CELL", "LOAD_CLOSURE", "EXTENDED_ARG")
# What follows the load of `n` in `n += 1` and in `n[0] += 1`. Other bytecode is not recognised, which is safe.
_COUNTING = re.compile(r"LOAD_CONST \+= (SWAP )?STORE_(?!FAST|SUBSCR)")
_COUNTING_IN = re.compile(r"LOAD_CONST COPY COPY BINARY_SUBSCR LOAD_CONST \+= SWAP SWAP STORE_SUBSCR")
_LOOK_AHEAD = 9


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (each for each in dis.get_instructions(code) if each.opname not in _PLUMBING)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _is_tallying(load: dis.Instruction, following: list[dis.Instruction]) -> bool:
    """Whether what is loaded is only counted up or appended to, so that it has no bearing on the rest."""
    opnames = " ".join(each.argrepr if each.opname == "BINARY_OP" else each.opname for each in following)
    if _COUNTING.match(opnames):
        store = next(each for each in following if each.opname.startswith("STORE"))
        return store.argval == load.argval and store.opname[5:] == load.opname[4:]
    is_appending = opnames.startswith(("LOAD_METHOD", "LOAD_ATTR")) and following[0].argval == "append"
    return is_appending or bool(_COUNTING_IN.match(opnames))


class Mentions:
    """Its identity stands for the code in a key.

    Attributes:
        lines: Where each name first comes.
        has_patterns: It has a class pattern, whose attributes are not among the names.
        tallies: The names that are loaded only to count or to log.
    """

    def __init__(self, code: CodeType) -> None:
        self.code = code
        every = list(_instructions(code))
        named = {position: each for position, each in enumerate(every) if each.opcode in _NAMING}

        def used_by(*endings: str) -> tuple[str, ...]:
            return tuple(dict.fromkeys(each.argval for each in named.values() if each.opname.endswith(endings)))

        self.globals = used_by("GLOBAL", "LOAD_NAME")
        # An import's level, its count of leading dots, is loaded two instructions before it.
        self.imports = ["." * every[n - 2].argval + x.argval for n, x in named.items() if x.opname == "IMPORT_NAME"]
        self.has_patterns = any(each.opname == "MATCH_CLASS" for each in every)
        self.attributes = used_by("ATTR", "METHOD", "IMPORT_FROM")
        self.lines = {
            each.argval: Source(code.co_filename, each.positions.lineno)
            for each in reversed(named.values())
            if each.positions and each.positions.lineno
        }
        loads = {n: each for n, each in named.items() if not each.opname.startswith("STORE")}
        is_tallying = {n: _is_tallying(each, every[n + 1 : n + 1 + _LOOK_AHEAD]) for n, each in loads.items()}
        self.tallies = {each.argval for each in loads.values()} - {loads[n].argval for n in loads if not is_tallying[n]}


_mentions: dict[int, Mentions] = {}


def mentions_of(code: CodeType) -> Mentions:
    return _mentions.get(id(code)) or remember(_mentions, id(code), Mentions(code), _MAX_CACHED)
