"""Where in the program an operation was called."""

import os
import site
import sys
import sysconfig
from functools import cache
from types import CodeType, FrameType

import numpy as np

from undertow.ir import Source

_LIBRARIES = tuple(os.path.dirname(path) + os.sep for path in (os.path.dirname(__file__), np.__file__))
# Layers and optimisers are programs like a user's: each line is a place of its own, and their loops are loops.
_LAYERS = tuple(os.path.join(_LIBRARIES[0], package, "") for package in ("nn", "optim"))
_TRANSFORMS = os.path.join(_LIBRARIES[0], "transforms", "reverse.py")
_MAX_FRAMES = 64


def is_engine(code: CodeType) -> bool:
    """Whether code is NumPy's or the engine's."""
    return code.co_filename.startswith(_LIBRARIES) and not code.co_filename.startswith(_LAYERS)


def user_frame() -> FrameType:
    """The innermost frame that is neither NumPy's nor the engine's."""
    frame = sys._getframe(1)
    while is_engine(frame.f_code) and frame.f_back is not None:
        frame = frame.f_back
    return frame


def user_line() -> Source:
    """The innermost line that is the user's own, and not a layer's either."""
    frame = sys._getframe(1)
    while frame.f_code.co_filename.startswith(_LIBRARIES) and frame.f_back is not None:
        frame = frame.f_back
    return Source(frame.f_code.co_filename, frame.f_lineno)


@cache
def installed_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return tuple(os.path.join(folder, "") for folder in folders)


def described() -> str:
    """For an error: the user's own line, and the function of an installed package that it called."""
    frame: FrameType | None = sys._getframe(1)
    entered = ""
    while frame is not None:
        code = frame.f_code
        if not code.co_filename.startswith(_LIBRARIES[0]):
            # A function that a package has generated has no file of its own.
            file = (frame.f_globals.get("__file__") if code.co_filename[0] == "<" else None) or code.co_filename
            if not file.startswith((*installed_folders(), "<frozen")):
                return f"{entered}called at {Source(code.co_filename, frame.f_lineno)}"
            modules = [name for name in frame.f_globals.get("__name__", "").split(".") if not name.startswith("_")]
            entered = f"reached from {'.'.join([*modules, code.co_qualname])}, which was "
        frame = frame.f_back
    return f"called at {user_line()}"


def place() -> int:
    """A hash of the user's stack of call sites. A function that recurs counts once, at its innermost call."""
    frame: FrameType | None = user_frame()
    sites: dict[int, int] = {}
    for _ in range(_MAX_FRAMES):
        # Who called the transform has no bearing on its loops, and may change while the trie stays.
        if frame is None or frame.f_code.co_filename.startswith(_TRANSFORMS):
            break
        sites.setdefault(id(frame.f_code), frame.f_lasti)
        frame = frame.f_back
    return hash(tuple(sites.items()))
