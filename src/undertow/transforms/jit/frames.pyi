from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

_T = TypeVar("_T")

def reporting(function: Callable[[], _T], ignored: dict[int, Any], report: Callable[[FrameType], None]) -> _T: ...
