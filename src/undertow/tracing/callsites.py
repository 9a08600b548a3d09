"""Where in the program an operation was called."""

import os
import sys
from types import FrameType

import numpy as np

from undertow.ir import Source

_LIBRARIES = tuple(os.path.dirname(path) + os.sep for path in (os.path.dirname(__file__), np.__file__))
_MAX_FRAMES = 64


def user_frame() -> FrameType:
    """The innermost frame that is neither Undertow's nor NumPy's."""
    frame = sys._getframe(1)
    while frame.f_code.co_filename.startswith(_LIBRARIES) and frame.f_back is not None:
        frame = frame.f_back
    return frame


def user_line() -> Source:
    frame = user_frame()
    return Source(frame.f_code.co_filename, frame.f_lineno)


def place() -> int:
    """A hash of the user's stack of call sites. A function that recurs counts once, at its innermost call."""
    frame: FrameType | None = user_frame()
    sites: dict[int, int] = {}
    for _ in range(_MAX_FRAMES):
        if frame is None:
            break
        sites.setdefault(id(frame.f_code), frame.f_lasti)
        frame = frame.f_back
    return hash(tuple(sites.items()))
