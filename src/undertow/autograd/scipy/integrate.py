"""SciPy's `odeint`, with its rule even where the caller's source cannot be read."""

from __future__ import annotations

from typing import Any

import scipy.integrate

from undertow import frontend

__all__ = ["odeint"]


def odeint(func: Any, y0: Any, t: Any, args: Any = (), *others: Any, **options: Any) -> Any:
    """As `scipy.integrate.odeint`, and differentiable in `y0`, `t` and all that `func` depends on."""
    return frontend.inside(scipy.integrate.odeint)(func, y0, t, tuple(args), *others, **options)
