"""Write api.md from the docstrings of the public names: `make docs`."""

import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

PAGE = Path(__file__).with_name("api.md")
PACKAGES = "inspect", "nn", "optim", "checkpoints", "distributed", "autograd"
MODULES = ["undertow", *(f"undertow.{name}" for name in PACKAGES)]

INTRODUCTION = """\
# API reference

`make docs` writes this page from the docstrings. The examples assume `import numpy as np`, `import undertow as ut` and
the names of their own module. `undertow.numpy` and `undertow.scipy` have NumPy's and SciPy's names and arguments; see
[NumPy](numpy.md) and [SciPy](scipy.md). The submodules of `undertow.autograd` are autograd's; see
[Moving](moving.md). Any other module is internal.
"""


class Entry(NamedTuple):
    name: str
    signature: str
    docstring: str
    is_member: bool = False


class _Default(NamedTuple):
    """Prints without an address or a module."""

    value: Any

    def __repr__(self) -> str:
        value = self.value
        return value.__name__ if isinstance(value, type) else "..." if callable(value) else repr(value)


def _signature(thing: Any, is_bound: bool = False) -> str:
    """Names and defaults, without annotations."""
    if isinstance(thing, type):
        return _signature(thing.__init__, is_bound=True) if inspect.isfunction(thing.__init__) else ""
    if not callable(thing):
        return ""
    parameters = [
        given.replace(
            annotation=given.empty, default=given.empty if given.default is given.empty else _Default(given.default)
        )
        for given in inspect.signature(thing).parameters.values()
    ]
    return str(inspect.Signature(parameters[is_bound:]))


def _docstring(thing: Any) -> str:
    text = inspect.cleandoc(thing.__doc__ or "")
    # A dataclass or named tuple without one is given its signature.
    return "" if isinstance(thing, type) and text.startswith(f"{thing.__name__}(") else text


def _members(kind: type, public: list[Any]) -> Iterator[Entry]:
    """Methods and properties, with those of any base that has no entry of its own. An `Array`'s are an ndarray's."""
    members: dict[str, Any] = {}
    for base in kind.__mro__:
        if base is not kind and (base in public or not base.__module__.startswith("undertow")):
            break
        members = {**vars(base), **members}
    for name, member in members.items():
        member = getattr(member, "__func__", getattr(member, "func", member))
        is_shown = not name.startswith("_") or (name == "__call__" and member.__doc__)
        if is_shown and kind.__name__ != "Array" and (inspect.isfunction(member) or isinstance(member, property)):
            yield Entry(f"{kind.__name__}.{name}", _signature(member, is_bound=True), _docstring(member), True)


def entries(module_name: str) -> Iterator[Entry]:
    """Each name in a module's `__all__`, except for modules and for Python's own objects."""
    module = importlib.import_module(module_name)
    public = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    for name, thing in public.items():
        if not inspect.ismodule(thing) and thing.__module__ != "builtins":
            yield Entry(name, _signature(thing), _docstring(thing))
            if isinstance(thing, type):
                yield from _members(thing, list(public.values()))


def _paragraph(text: str) -> str:
    """An example becomes a code block, and a section such as `Args:` a list."""
    if text.startswith(">>>"):
        return f"```py\n{text}\n```"
    if text.startswith("    "):
        return f"```text\n{textwrap.dedent(text)}\n```"
    title, _, body = text.partition("\n")
    if not re.fullmatch(r"[A-Z][a-z]+:", title):
        return text
    items = re.split(r"\n(?=\S)", textwrap.dedent(body))
    return f"{title}\n\n" + "\n".join("- " + re.sub(r"^([\w, *]+):", r"`\1`:", " ".join(x.split())) for x in items)


def _markdown(docstring: str) -> str:
    return "\n\n".join(map(_paragraph, docstring.split("\n\n")))


def page() -> str:
    parts = [INTRODUCTION + "\n" + " · ".join(f"[{name}](#{name.replace('.', '')})" for name in MODULES)]
    for name in MODULES:
        parts += f"## {name}", inspect.getdoc(importlib.import_module(name)).partition("\n\n")[0]
        for entry in entries(name):
            call = f"`{entry.name}{entry.signature}`"
            parts += [f"#### {call}"] if entry.is_member else [f"### `{entry.name}`", *[call] * bool(entry.signature)]
            parts.append(_markdown(entry.docstring))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
