"""Making `import autograd` give this package."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_ALIAS = "autograd"
_REAL = "undertow.autograd"


class _Aliaser:
    """The finder and loader of `autograd` and its submodules. Each is the very module that Undertow's name gives."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] != _ALIAS:
            return None
        real = importlib.import_module(_REAL + name.removeprefix(_ALIAS))
        return ModuleSpec(name, self, loader_state=real)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        # Replacing the blank module, instead of offering the real one to be filled in, leaves its own spec alone.
        assert module.__spec__ is not None
        sys.modules[module.__name__] = module.__spec__.loader_state


_ALIASER = _Aliaser()


def install() -> None:
    """From now on, `import autograd` gives `undertow.autograd`. Call it before importing whatever uses autograd."""
    if sys.modules.get(_ALIAS, sys.modules[_REAL]) is not sys.modules[_REAL]:
        raise RuntimeError(
            "install: the autograd package is imported already, and its values cannot be mixed with Undertow's. "
            "Call undertow.autograd.install() before importing anything that uses it."
        )
    if _ALIASER not in sys.meta_path:
        sys.meta_path.insert(0, _ALIASER)
