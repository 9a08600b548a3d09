"""Writing values as text, which has no gradient."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.frontend import adapters, contents
from undertow.frontend.calls import replaces, replaces_method
from undertow.frontend.kinds import SCALARS
from undertow.frontend.operators import Formatted


def _shown(thing: Any) -> Any:
    return thing if type(thing) in SCALARS else Formatted(contents.current(thing))


def _of_one(function: Callable[..., str]) -> None:
    @replaces(function)
    def text(*arguments: Any, **keywords: Any) -> str:
        is_decoding = function is str and len(arguments) + len(keywords) > 1
        return function(*(arguments if is_decoding else (*map(_shown, arguments[:1]), *arguments[1:])), **keywords)


_function: Any
for _function in str, repr, ascii, format:
    _of_one(_function)

replaces(print)(lambda *things, **options: print(*map(_shown, things), **options))


def _of_plain_values(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    return function(*adapters.plain(arguments), **adapters.plain(keywords))


replaces_method(str, "format", "format_map")(_of_plain_values)


@replaces_method(type(csv.writer(io.StringIO())), "writerow", "writerows")
def write_rows(method: Any, rows: Any, /) -> Any:
    return method(contents.plain(contents.current(rows)))


for _function in json.dump, json.dumps, np.savetxt, np.array2string, np.array_str, np.array_repr:
    replaces(_function)(lambda *arguments, _f=_function, **keywords: _of_plain_values(_f, *arguments, **keywords))
