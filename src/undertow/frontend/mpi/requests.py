"""Completing receives that do not block. The program holds MPI's own requests, and each call shows which are done."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mpi4py import MPI

from undertow.frontend import adapters
from undertow.frontend.mpi import ledgers
from undertow.frontend.mpi.calls import Call, rule
from undertow.frontend.mpi.ledgers import Ledger
from undertow.recording import levels, loans
from undertow.recording.buffers import SHADOWS

Finish = Callable[[MPI.Status, Any], Any]


class _Awaited(NamedTuple):
    """`finish` takes the status and the object that has come, if any, and gives the object for the program."""

    request: MPI.Request
    finish: Finish
    ledgers: list[Ledger]


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.awaited: dict[int, _Awaited] = {}  # by the id of the request, which has no hash


_THREAD = _PerThread()


def awaited(request: MPI.Request, finish: Finish, is_buffer: bool) -> MPI.Request:
    """A buffer is filled by `finish` alone, so the transform must not end before that."""
    owing = list(map(ledgers.of, levels.active())) if is_buffer else []
    for ledger in owing:
        ledger.unfinished.add(id(request))
    if _THREAD.awaited.clear not in adapters.THREAD.endings:
        adapters.THREAD.endings.append(_THREAD.awaited.clear)
    _THREAD.awaited[id(request)] = _Awaited(request, finish, owing)
    return request


def _forget(request: MPI.Request) -> _Awaited | None:
    found = _THREAD.awaited.pop(id(request), None)
    for ledger in found.ledgers if found else ():
        ledger.unfinished.discard(id(request))
    return found


def _finished(request: MPI.Request, status: MPI.Status, received: Any = None) -> Any:
    found = _forget(request)
    return received if found is None else found.finish(status, received)


def _filled(request: MPI.Request, status: MPI.Status) -> None:
    """For a call that gives no objects."""
    if id(request) in _THREAD.awaited and _THREAD.awaited[id(request)].ledgers:
        _finished(request, status)


@rule("Wait", "Test", "Get_status", "wait", "test", "get_status", of_requests=True)
def complete_one(call: Call, status: Any = None) -> Any:
    request, status = call.owner, status or MPI.Status()
    result = call.original(status)
    if call.name == "wait":
        return _finished(request, status, result)
    if call.name == "test":
        return (True, _finished(request, status, result[1])) if result[0] else result
    if result:
        _filled(request, status)
    return result


@rule("Waitany", "Testany", "Get_status_any", "waitany", "testany", "get_status_any", of_requests=True)
def complete_any(call: Call, requests: Sequence[Any], status: Any = None) -> Any:
    status = status or MPI.Status()
    result = call.original(requests, status)
    index = result if call.name == "Waitany" else result[0]
    if index == MPI.UNDEFINED:
        return result
    if call.name in ("waitany", "testany"):
        return (*result[:-1], _finished(requests[index], status, result[-1]))
    _filled(requests[index], status)
    return result


@rule("Waitall", "Testall", "Get_status_all", "waitall", "testall", "get_status_all", of_requests=True)
def complete_all(call: Call, requests: Sequence[Any], statuses: Any = None) -> Any:
    statuses = [] if statuses is None else statuses
    result = call.original(requests, statuses)
    if call.name == "waitall":
        return list(map(_finished, requests, statuses, result))
    if call.name == "testall":
        return (True, list(map(_finished, requests, statuses, result[1]))) if result[0] else result
    for request, status in zip(requests, statuses) if result else ():
        _filled(request, status)
    return result


@rule("Waitsome", "Testsome", "Get_status_some", "waitsome", "testsome", "get_status_some", of_requests=True)
def complete_some(call: Call, requests: Sequence[Any], statuses: Any = None) -> Any:
    statuses = [] if statuses is None else statuses
    result = call.original(requests, statuses)
    if call.name in ("waitsome", "testsome"):
        indices, received = result
        return (
            (indices, list(map(_finished, [requests[i] for i in indices], statuses, received))) if indices else result
        )
    for index, status in zip(result or (), statuses):
        _filled(requests[index], status)
    return result


@rule("Free", "free", of_requests=True)
def free(call: Call) -> None:
    _forget(call.owner)
    call.original()


@rule("Start", "Startall", of_requests=True)
def start(call: Call, requests: Any = None) -> None:
    if SHADOWS:
        raise call.refusal(
            "starts a persistent request, which does not show its buffer, while ndarrays hold differentiated values",
            "Use Isend and Irecv",
        )
    loans.recall_all()
    call.plainly()
