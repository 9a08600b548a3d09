"""From a code object to its syntax tree, and back.

A file may have been edited since it was imported, so a tree is used only if compiling it gives the function's own code.
"""

from __future__ import annotations
import __future__

import ast
import dis
import linecache
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from functools import lru_cache, reduce
from itertools import pairwise
from operator import or_
from types import CodeType
from typing import Any, NamedTuple, TypeAlias, TypeVar

from undertow.holding import Held

T = TypeVar("T")
Definition: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_FUTURE_FLAGS = reduce(or_, (getattr(__future__, name).compiler_flag for name in ("annotations", "barry_as_FLUFL")))
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_QUIET = threading.RLock()


def quietly(function: Callable[..., T], *arguments: Any) -> T:
    """Python has given its warnings about this text once already."""
    with Held(_QUIET), warnings.catch_warnings(action="ignore"):
        return function(*arguments)


class Source(NamedTuple):
    """
    Attributes:
        imports: The names that the module imports. Python compiles a call of their attributes differently.
    """

    code: CodeType
    definition: Definition
    imports: tuple[str, ...]

    @property
    def scopes(self) -> list[tuple[str, bool]]:
        """The name of each scope around the function, outermost first, and whether it is a class."""
        names = self.code.co_qualname.split(".")
        return [(x, x[0] != "<" and after != "<locals>") for x, after in pairwise(names) if x != "<locals>"]

    @property
    def class_name(self) -> str | None:
        """That of the innermost class around the function."""
        return next((name for name, is_class in reversed(self.scopes) if is_class), None)

    def compiled(self, definition: Definition) -> CodeType:
        """The code of a definition that stands where the function's own does."""
        bare, scopes, code = copy(definition), self.scopes, self.code
        # Defaults, annotations and decorators belong to the enclosing scope, and might hold lambdas of their own.
        bare.args = _parameters_alone(definition.args)
        if isinstance(bare, ast.Lambda):
            statement: ast.stmt = ast.Expr(bare)
        else:
            statement, bare.returns = bare, None
            bare.decorator_list = [ast.copy_location(ast.Constant(None), x) for x in bare.decorator_list[:1]]
            vars(bare)["type_params"] = []
        free = [name for name in code.co_freevars if name != "__class__" or not any(x for _, x in scopes)]
        for name, is_class in reversed(scopes):
            statement = _class(name, statement) if is_class else _function(name, free, statement)
            free = free if is_class else []
        if free:  # type parameters, whose scope has no name
            statement, scopes = _function("<generic>", free, statement), [("<generic>", False), *scopes]
        imports = [ast.Import([ast.alias(name) for name in self.imports])] if self.imports else []
        module = ast.Module([*imports, statement], [])
        _place_wrappers(module, definition.lineno)
        found = quietly(compile, module, code.co_filename, "exec", code.co_flags & _FUTURE_FLAGS, True)
        for _ in range(len(scopes) + 1):
            found = next(x for x in found.co_consts if isinstance(x, CodeType))
        return found.replace(co_flags=code.co_flags, co_qualname=code.co_qualname)


def _place_wrappers(node: ast.AST, line: int) -> None:
    """As `ast.fix_missing_locations`, without the cost of walking what has a place already."""
    for child in ast.iter_child_nodes(node):
        if not hasattr(child, "lineno"):
            vars(child).update(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
            _place_wrappers(child, line)
        elif isinstance(child, Definition):
            _place_wrappers(child.args, line)


def _parameters_alone(given: ast.arguments) -> ast.arguments:
    def bare(parameter: Any) -> Any:
        return parameter and ast.arg(parameter.arg)

    only, either, named = (list(map(bare, each)) for each in (given.posonlyargs, given.args, given.kwonlyargs))
    return ast.arguments(only, either, bare(given.vararg), named, [None] * len(named), bare(given.kwarg), [])


def _class(name: str, body: ast.stmt) -> ast.stmt:
    return _from_template("class C: pass", name, body)


def _function(name: str, variables: list[str], body: ast.stmt) -> ast.stmt:
    function = _from_template("def f(): pass", name, body)
    function.args.args = [ast.arg(variable) for variable in variables]
    return function


def _from_template(text: str, name: str, body: ast.stmt) -> Any:
    """The fields of these nodes differ between Pythons."""
    node: Any = ast.parse(text).body[0]
    node.name, node.body = name, [body]
    del node.lineno
    return node


class _File:
    def __init__(self, text: str) -> None:
        self._tree = quietly(ast.parse, text)
        self.imports = frozenset(_imported(self._tree))

    def definitions(self, name: str, line: int) -> Iterator[Definition]:
        """Those with a name that begin on a line."""
        nodes: list[Any] = [self._tree]
        while nodes:
            node = nodes.pop()
            decorators = getattr(node, "decorator_list", None)
            first = decorators[0].lineno if decorators else getattr(node, "lineno", 0)
            if first <= line <= getattr(node, "end_lineno", line):
                if first == line and isinstance(node, Definition) and getattr(node, "name", "<lambda>") == name:
                    yield node
                nodes += ast.iter_child_nodes(node)


def _imported(node: ast.AST) -> Iterator[str]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.alias):
            yield (child.asname or child.name).partition(".")[0]
        elif not isinstance(child, (ast.expr, *_SCOPES)):
            yield from _imported(child)


_parsed = lru_cache(maxsize=32)(_File)


def _texts(code: CodeType, namespace: dict[str, Any]) -> Iterator[str]:
    """What might be the text of the file. Notebooks and doctests keep theirs in `linecache`."""
    name = code.co_filename
    if name.startswith("<frozen "):
        name = namespace.get("__file__") or name
    yield "".join(linecache.getlines(name, namespace))
    linecache.checkcache(name)  # the module may have been edited and imported again
    yield "".join(linecache.getlines(name, namespace))
    if hasattr(linecache, "_getlines_from_code"):  # the prompt, from Python 3.13 on
        yield "".join(linecache._getlines_from_code(code))
    if name == "<string>" and sys.argv[:1] == ["-c"] and len(sys.orig_argv) > len(sys.argv):
        yield sys.orig_argv[-len(sys.argv)]


def _steps(code: CodeType, skipped: set[int]) -> set[tuple[Any, ...]]:
    """What a function does, and where in its text, outside some lines."""
    steps: set[tuple[Any, ...]] = set()
    for step in dis.get_instructions(code):
        if step.positions is None or step.positions.lineno in skipped:
            continue
        if isinstance(step.argval, CodeType):
            steps |= _steps(step.argval, skipped)
        elif step.opcode in dis.hasconst or step.opcode in dis.hasname or step.opname.endswith("_OP"):
            steps.add((step.positions, step.opname, step.argrepr))
    return steps


def _has_hidden_variables(code: CodeType) -> bool:
    nested = (x for x in code.co_consts if isinstance(x, CodeType))
    return any(name[0] == "@" for name in code.co_varnames) or any(map(_has_hidden_variables, nested))


def _is_faithful(source: Source) -> bool:
    try:
        found, code = source.compiled(source.definition), source.code
    except ValueError:  # another lambda on the same line, which has too few parameters for this one's flags
        return False
    if found == code:
        return True
    # A test runner replaces each `assert` on import, with code that keeps its values in variables of its own.
    if not _has_hidden_variables(code) or found.co_freevars != code.co_freevars:
        return False
    asserts = [node for node in ast.walk(source.definition) if isinstance(node, ast.Assert)]
    skipped = {line for node in asserts for line in range(node.lineno, (node.end_lineno or 0) + 1)}
    return _steps(found, skipped) == _steps(code, skipped)


def _names(code: CodeType) -> set[str]:
    nested = (_names(x) for x in code.co_consts if isinstance(x, CodeType))
    return {*code.co_names, *code.co_varnames, *code.co_freevars, *code.co_cellvars}.union(*nested)


def source_of(code: CodeType, namespace: dict[str, Any]) -> Source | str:
    """The source of a function, or why there is none."""
    reason = "Python keeps no source for it"
    for text in filter(None, _texts(code, namespace)):
        if not code.co_filename.startswith("<"):
            reason = "its file has changed since it was imported"
        with suppress(SyntaxError, ValueError, RecursionError):
            file = _parsed(text)
            imports = tuple(file.imports & _names(code))
            for definition in file.definitions(code.co_name, code.co_firstlineno):
                # A notebook compiles each statement of a cell by itself.
                for known in dict.fromkeys((imports, ())):
                    if _is_faithful(source := Source(code, definition, known)):
                        return source
    return reason
