"""The names in a function, and in the functions defined inside it.

A code object lists every global, attribute and module that it names in `co_names`. The instructions differ with each
Python, so they serve only to rule a use out: a name that an unknown instruction uses counts in every way.
"""

from __future__ import annotations

import dis
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType

from undertow.bounded import remember
from undertow.ir import Source

_MAX_CACHED = 4096
_GLOBAL, _ATTRIBUTE, _IMPORT = _ANY_USE = "global", "attribute", "import"
_USES = {
    **dict.fromkeys(("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME", "STORE_NAME"), (_GLOBAL,)),
    **dict.fromkeys(("LOAD_ATTR", "STORE_ATTR", "DELETE_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"), (_ATTRIBUTE,)),
    "IMPORT_FROM": (_ATTRIBUTE,),
    "IMPORT_NAME": (_IMPORT,),
}


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


class Mentions:
    """Its identity stands for the code in a key.

    Attributes:
        imports: The modules, without the leading dots of a relative import.
        lines: For each name and each variable of the closure, where it first comes.
        has_patterns: It has a class pattern, whose attributes are not among the names.
    """

    def __init__(self, code: CodeType) -> None:
        self.code = code
        codes = list(_with_nested(code))
        steps = [step for each in codes for step in dis.get_instructions(each)]
        # A test runner gives the helpers of its rewritten `assert` names that no program can have.
        names = [name for each in codes for name in each.co_names if not name.startswith("@")]
        uses: dict[str, set[str]] = defaultdict(set)
        self.lines: dict[str, Source | None] = dict.fromkeys([*names, *code.co_freevars])
        for step in reversed(steps):
            if step.opcode in dis.hasname:
                uses[step.argval].update(_USES.get(step.opname, _ANY_USE))
            is_naming = type(step.argval) is str and step.argval in self.lines and step.opcode not in dis.hasconst
            if is_naming and step.positions and step.positions.lineno:
                self.lines[step.argval] = Source(code.co_filename, step.positions.lineno)
        self.globals, self.attributes, self.imports = (
            tuple(name for name in dict.fromkeys(names) if use in uses.get(name, _ANY_USE)) for use in _ANY_USE
        )
        self.has_patterns = any(step.opname.startswith("MATCH_CLASS") for step in steps)


_mentions: dict[int, Mentions] = {}


def mentions_of(code: CodeType) -> Mentions:
    return _mentions.get(id(code)) or remember(_mentions, id(code), Mentions(code), _MAX_CACHED)
