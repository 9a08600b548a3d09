"""Refusing to lose a gradient. The transform raises a refusal again, so no `except` in the program can hide it."""

from __future__ import annotations

import threading

from undertow.errors import GradientError
from undertow.recording import callsites

_REMEDY = "Give it a rule with ut.custom_vjp, or pass it ut.stop_gradient(x) if that is meant to be a constant."


class _PerThread(threading.local):
    # Those of the transforms under way. None if there is none.
    refusals: list[GradientError] | None = None
    # Why the innermost function that runs as it was written could not be rewritten.
    unread: str | None = None


THREAD = _PerThread()


def noted(message: str) -> GradientError:
    """The error to raise."""
    error = GradientError(f"{message} {THREAD.unread}" if THREAD.unread else message)
    if THREAD.refusals is not None and not THREAD.refusals:
        THREAD.refusals.append(error)
    return error


def no_rule(name: str, place: str | None = None) -> GradientError:
    return noted(f"{name}, {place or callsites.described()}, has no gradient rule. {_REMEDY}")


def would_lose(action: str) -> GradientError:
    """For a conversion by code that was not rewritten, which cannot be given anything but plain numbers."""
    return noted(
        f"{action}, {callsites.described()}, would lose a gradient. Give the function that does so a rule with "
        "ut.custom_vjp, or pass it ut.stop_gradient(x) if that is meant to be a constant."
    )
