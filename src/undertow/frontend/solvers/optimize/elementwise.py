"""`scipy.optimize.elementwise`, which SciPy has from 1.15.

These solvers pass their function only the elements of `args` that are still at work, so they get the plain values.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.optimize import elementwise

from undertow.frontend.solvers.callbacks import plain
from undertow.frontend.solvers.calling import Call, numeric, solves
from undertow.frontend.solvers.linearised import Linearised
from undertow.frontend.solvers.optimize import roots
from undertow.frontend.solvers.optimize.equations import Root, scale_of, slack_of, solved


@solves(elementwise.find_root, elementwise.find_minimum)
def _find(call: Call) -> Any:
    f, args = call.bind("f"), call["args"] if isinstance(call["args"], tuple | list) else (call["args"],)

    def value(x: Any) -> Any:
        return f(x, *(np.broadcast_to(numeric(arg, np.result_type(plain(arg))), x.shape) for arg in args))

    def slope(x: Any) -> Any:
        return Linearised(lambda x: [numeric(value(x))], x).pull_back(np.ones(x.shape))

    def find(result: Any) -> Root:
        x, slack = result.x, slack_of(result.success)
        scale = scale_of(x, np.minimum(np.abs(np.subtract(*plain((call["init"][-1], call["init"][0])))), 1.0))
        if call.solver.function is elementwise.find_root:
            return roots.root_of(call, value, x, scale, slack, lambda x, y: {"x": x, "f_x": y})
        return roots.root_of(call, slope, x, scale, slack, lambda x, _: {"x": x, "f_x": numeric(value(x))})

    return solved(call, find, lambda result: value(result.x), call["init"], args)


@solves(elementwise.bracket_root, elementwise.bracket_minimum)
def _bracket(call: Call) -> Any:
    call.bind("f")
    return roots.unsolved(call, *call.given.values())
