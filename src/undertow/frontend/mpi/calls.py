"""Finding the rule for a method of mpi4py's. Each rule takes a `Call`, and then mpi4py's own parameters."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

from mpi4py import MPI

from undertow.frontend import compiled, contents
from undertow.frontend.calls import foreign
from undertow.frontend.mpi import channels, ledgers
from undertow.frontend.mpi.channels import Channel, Poll
from undertow.frontend.mpi.messages import Packet
from undertow.frontend.solvers import callbacks
from undertow.recording import callsites, levels, refusals
from undertow.recording.recorder import THREAD

F = TypeVar("F", bound=Callable[..., Any])

_OF_COMMUNICATORS: dict[str, Callable[..., Any]] = {}
_OF_REQUESTS: dict[str, Callable[..., Any]] = {}


class Call(NamedTuple):
    """`owner` is a communicator, a request or the class of requests. `arguments` starts with it."""

    name: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    @property
    def owner(self) -> Any:
        return self.arguments[0]

    def original(self, *arguments: Any) -> Any:
        return self.function(self.owner, *arguments)

    def plainly(self) -> Any:
        """Make the call as it stands, which is right only if no gradient takes part."""
        given = contents.mapped(contents.bare, (self.arguments, self.keywords))
        if contents.is_traced(given):
            raise self.refusal("has no gradient rule for these arguments")
        return compiled.call(self.function, self.arguments, self.keywords)

    def refusal(self, why: str, remedy: str = "Give the step a rule with ut.custom_vjp") -> Exception:
        return refusals.noted(
            f"MPI's {self.name}, {callsites.described()}, {why}. {remedy}, or pass it ut.stop_gradient(x) if that is "
            "meant to be a constant."
        )

    @property
    def channel(self) -> Channel:
        channel = channels.of(self.owner)
        assert channel is not None
        return channel

    def enrol(self) -> None:
        """A gradient may cross by this call."""
        if callbacks.THREAD.depth:
            raise self.refusal(
                "is inside a function that one of SciPy's solvers calls, whose derivative is worked out on one rank",
                "Write the iteration out",
            )
        ledgers.check_unbatched(self.name)
        ledgers.enrol(self.channel, self.name)

    def agree(self, depths: int, detail: str = "") -> Poll:
        """Begin a collective call, and learn whether any rank's part in it is differentiated."""
        ledgers.check_unbatched(self.name)
        channel, name = self.channel, f"{self.name} under {len(levels.active())} transforms"
        poll = channel.agree(name, detail, depths, ledgers.is_enrolled(channel))
        if poll.depths:
            self.enrol()
        elif poll.will_meet:
            ledgers.enrol(channel)
        return poll


def rule(*names: str, of_requests: bool = False) -> Callable[[F], F]:
    def enter(function: F) -> F:
        (_OF_REQUESTS if of_requests else _OF_COMMUNICATORS).update(dict.fromkeys(names, function))
        return function

    return enter


def callee(function: Any) -> Callable[..., Any]:
    """What takes the place of a compiled function of mpi4py's. A method's owner is its first argument."""
    kind, _, name = getattr(function, "__qualname__", "").partition(".")
    if kind in ("Request", "Prequest") and name in _OF_REQUESTS:
        return partial(_of_request, name, function)
    if (kind, name) == ("Message", "recv"):
        return partial(_of_probed_object, function)
    return partial(_of_communicator, name, function) if kind.lower().endswith("comm") else partial(foreign, function)


def _of_probed_object(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if type(received := function(*arguments, **keywords)) is Packet:
        call = Call("Message.recv", function, arguments, keywords)
        raise call.refusal("does not show its communicator, which carries gradients", "Use probe and recv")
    return received


def _of_request(name: str, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return _OF_REQUESTS[name](Call(name, function, arguments, keywords), *arguments[1:], **keywords)


def _of_communicator(name: str, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    call, found = Call(name, function, arguments, keywords), _OF_COMMUNICATORS.get(name)
    if (transcript := THREAD.recorder.transcript) is not None:
        transcript.refuse("sends messages with MPI. Put jit around the work between them")
    if found is None or not levels.active() or not isinstance(call.owner, MPI.Comm) or not call.owner:
        return call.plainly()
    return found(call, *arguments[1:], **keywords) if channels.of(call.owner) else call.plainly()


@rule("Free", "free", "Disconnect")
def _free(call: Call) -> None:
    """The backward pass still needs the channel, and this is the last chance to make it."""
    if any(level.ledger and call.channel in ledgers.of(level).channels for level in levels.active()):
        call.channel.open(call.name)
    call.original()
