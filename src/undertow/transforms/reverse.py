"""Reverse mode: `grad`, `value_and_grad`, `vjp` and `stop_gradient`."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

import numpy as np

from undertow import frontend
from undertow.arrays import bases
from undertow.arrays.array import Array
from undertow.errors import GradientWarning
from undertow.primitives import elementwise
from undertow.recording import tape
from undertow.recording.callsites import user_line
from undertow.recording.levels import Level
from undertow.recording.loans import lending
from undertow.recording.overwriting import settled
from undertow.recording.recorder import live_levels, record1
from undertow.runtime.values import Value, concrete
from undertow.transforms import ranks, trees
from undertow.transforms.effects import on_copies

if TYPE_CHECKING:
    from undertow.frontend.mpi.teams import Team

_INTEGERS = (int, np.integer)
_NOTHING = trees.flatten(None)[1]
_ONLY_COMPARED = (
    "{}: the result depends on the input only through comparisons, so its derivative is 0. If the function searches "
    "for a root or a minimum, as a bisection does, end it with a Newton step or give it a rule with ut.custom_vjp."
)


class Taped:
    """One call of a function, taped at a level of its own.

    Attributes:
        gives_numpy: None of the differentiated leaves was an `Array`.
        sources: The origin and signature of each differentiated leaf.
        outputs: The leaves of the function's result, as values.
        team: The MPI ranks that take the gradient together, or None if no differentiated value has left this one.
    """

    team: Team | None = None

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        primals: tuple[Any, ...],
        has_aux: bool = False,
        transposed: bool = False,
    ) -> None:
        leaves, self.structure = trees.flatten(primals)
        self.gives_numpy = not trees.has_array(leaves)
        self._makers = list(map(trees.maker, leaves))
        values = [trees.inexact_value(name, leaf) for leaf in leaves]
        self.level = Level(transposed)
        body = partial(self._call, name, function, primals, values, list(map(trees.primal_maker, leaves)), has_aux)
        ranks.run(self.level, frontend.within, body, settling(self.gives_numpy))
        if self.level.ledger:
            self.team = ranks.team(self.level, leaves, (self.structure, values), (self.result_structure, self.outputs))
        if not self.team and self.level.has_branched and self.outputs and not any(map(self.level.tracks, self.outputs)):
            warnings.warn_explicit(_ONLY_COMPARED.format(name), GradientWarning, *user_line())

    def _call(
        self,
        name: str,
        function: Callable[..., Any],
        primals: Any,
        values: list[Value],
        makers: list[Any],
        has_aux: bool,
    ) -> None:
        tracked = self.level.track(values)
        self.sources = [(tape.origin(value), value.signature) for value in tracked]
        self.level.sources = [origin for origin, _ in self.sources]
        copies = self.structure.unflatten(map(operator.call, makers, tracked))
        if self.structure.namespace:  # which optree sets only for a tree that holds a registered class
            result = on_copies(function, (primals, {}), (copies, {}), tracked)
        else:
            result = frontend.inside(function)(*copies)
        self.aux_leaves, self.aux_structure = [], _NOTHING
        if has_aux:
            if not (isinstance(result, tuple | list) and len(result) == 2):
                raise TypeError(
                    f"{name}: with has_aux=True, expected a pair (value, aux), got {type(result).__name__}."
                )
            result, aux = result
            leaves, self.aux_structure = trees.flatten(aux)
            leaves = [frontend.result_leaf(leaf, is_aux=True) for leaf in leaves]
            self.aux_leaves = [x.copy("K") if isinstance(x, Array) else x for x in leaves]
        # A view derives itself when it is used, which has to happen while the level is active.
        results, self.result_structure = trees.flatten(result)
        results = list(map(frontend.result_leaf, results))
        self.outputs = [trees.numeric_value(f"{name}, in the function's result", leaf) for leaf in results]
        self.result_leaves = list(map(trees.array_like, results, self.outputs))

    def totals(self, cotangents: Sequence[Value | None], last_use: bool = False) -> list[Value | None]:
        """The cotangent, if any, of each differentiated leaf."""
        if self.team is None:
            return self.walk(cotangents, last_use)
        return self.team.totals(self.walk, cotangents, [x for _, x in self.sources], last_use)

    def walk(self, cotangents: Sequence[Value | None], last_use: bool = False) -> list[Value | None]:
        """As `totals`, with each rank's copy of an argument or a result as a value of its own."""
        seeds = [tape.seed(out, g) for out, g in zip(self.outputs, cotangents) if g and self.level.tracks(out)]
        return ranks.pull_back(self.level, last_use, seeds, self.level.sources)

    def pull_back(self, cotangents: Sequence[Value | None], last_use: bool = False) -> list[Array]:
        """The gradient for each differentiated leaf."""
        return self._gradients(self.totals(cotangents, last_use))

    def gradient(self, name: str) -> list[Array]:
        """As `pull_back` for a real scalar, from a cotangent of 1. This is the last use of the tape."""
        signatures = [signature for _, signature in self.sources] if self.team else []
        if self.team and self.result_structure == _NOTHING:  # as `reduce` gives all ranks but its root
            return self._gradients(self.team.gradients(name, self.walk, None, signatures))
        loss = _scalar_loss(name, self)
        one = concrete(np.array(1, loss.signature.dtype), 0, loss.signature.device)
        if self.team:
            return self._gradients(self.team.gradients(name, self.walk, one, signatures))
        seeds = [(tape.origin(loss), one)] * self.level.tracks(loss)
        return self._gradients(ranks.pull_back(self.level, True, seeds, self.level.sources))

    def _gradients(self, totals: Sequence[Value | None]) -> list[Array]:
        return [
            make(total or bases.zeros(signature))
            for total, (_, signature), make in zip(totals, self.sources, self._makers)
        ]


def call(function: Callable[..., Any], arguments: Any) -> Any:
    """Call a function that a rule is made of. A pullback may do so long after its transform has ended."""

    def called() -> Any:
        leaves, structure = trees.flatten(frontend.inside(function)(*arguments))
        return structure.unflatten(map(frontend.result_leaf, leaves))

    return frontend.within(called)


def settling(gives_numpy: bool) -> frontend.Settling:
    """A caller that works with `Array`s keeps getting them, but what the program made a Python number is one."""
    return frontend.Settling.ALL if gives_numpy else frontend.Settling.NUMBERS


def is_single(argnums: Any) -> bool:
    """Whether `argnums` names one argument, and so asks for one derivative instead of a tuple."""
    return isinstance(argnums, _INTEGERS)


def chosen_arguments(
    name: str, function: Callable[..., Any], argnums: int | Sequence[int], arguments: tuple[Any, ...], keywords: Any
) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """`function` of the arguments that `argnums` names alone, and those arguments."""
    if type(argnums) is int and 0 <= argnums < len(arguments):
        before, after = arguments[:argnums], arguments[argnums + 1 :]
        return lambda x: frontend.inside(function)(*before, x, *after, **keywords), (arguments[argnums],)
    numbers: Any = [argnums] if is_single(argnums) else list(argnums)  # type: ignore[arg-type]
    if not all(is_single(number) and -len(arguments) <= number < len(arguments) for number in numbers):
        raise TypeError(
            f"{name}: argnums={argnums} must name positional arguments, but the call has {len(arguments)}. "
            "Pass the arguments to differentiate by position."
        )
    positions = [number % len(arguments) for number in numbers]
    if len(set(positions)) < len(positions):
        raise ValueError(f"{name}: argnums={argnums} names an argument twice. Name each once.")

    def of_chosen(*chosen: Any) -> Any:
        given = list(arguments)
        for position, argument in zip(positions, chosen):
            given[position] = argument
        return frontend.inside(function)(*given, **keywords)

    return of_chosen, tuple(arguments[position] for position in positions)


def _scalar_loss(name: str, taped: Taped) -> Value:
    if not taped.result_structure.is_leaf():
        came = "None" if not taped.outputs else f"a container of {len(taped.outputs)} values"
        raise TypeError(f"{name}: the function must return a real scalar, got {came}. For more, use has_aux=True.")
    (loss,) = taped.outputs
    shape, dtype = loss.signature.shape, loss.signature.dtype
    if shape or dtype.kind == "c":
        remedy = "Reduce it with np.sum or np.mean" if shape else "Take np.real or np.abs of it"
        raise TypeError(
            f"{name}: the function must return a real scalar, got {dtype} of shape {shape}. {remedy}, or use ut.vjp."
        )
    return loss


def check_function(name: str, function: Any) -> None:
    if not callable(function):
        raise TypeError(
            f"{name}: expected a function, got {type(function).__name__}. Pass the function, not its result."
        )


def _differentiate(
    name: str, function: Callable[..., Any], argnums: int | Sequence[int], has_aux: bool, with_value: bool
) -> Callable[..., Any]:
    check_function(name, function)

    def there_and_back(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Taped, list[Any]]:
        """The leaves are the gradients, then the auxiliary values, then the value."""
        taped = Taped(name, *chosen_arguments(name, function, argnums, arguments, keywords), has_aux)
        leaves = [*taped.gradient(name), *taped.aux_leaves, *[*taped.result_leaves, None][:with_value]]
        # Whatever is let go of before the flush need not be stored, and can be handed over without a copy.
        taped.outputs, taped.aux_leaves, taped.result_leaves = [], [], []
        return taped, leaves

    @wraps(function)
    def differentiated(*arguments: Any, **keywords: Any) -> Any:
        taped, leaves = settled(lambda: lending(lambda: there_and_back(arguments, keywords)))
        count = len(taped.sources)
        leaves = trees.exported(leaves, taped.gives_numpy)
        value = leaves.pop() if with_value else None
        gradients: Any = taped.structure.unflatten(leaves[:count])
        gradients = gradients[0] if is_single(argnums) else gradients
        if not has_aux:
            return (value, gradients) if with_value else gradients
        aux = taped.aux_structure.unflatten(leaves[count:])
        return ((value, aux), gradients) if with_value else (gradients, aux)

    return differentiated


def grad(function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """The gradient of a function that returns a real scalar.

    Args:
        argnums: The position of the argument to differentiate, or several, which gives a tuple of gradients. Each
            argument may be a nest of lists, tuples and dicts, and its gradient has the same structure.
        has_aux: `function` returns `(value, aux)`, and the result is `(gradient, aux)`.

    Gradients are `Array`s if any differentiated leaf is one, and NumPy values otherwise.

    >>> grad(lambda x: np.sum(x**2))(np.array([1.0, 3.0]))
    array([2., 6.])
    """
    return _differentiate("grad", function, argnums, has_aux, with_value=False)


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """As `grad`, but the result is `(value, gradient)`, or `((value, aux), gradient)` with `has_aux`."""
    return _differentiate("value_and_grad", function, argnums, has_aux, with_value=True)


def vjp(function: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Call `function(*primals)` and return `(result, pullback)`, or `(result, pullback, aux)` with `has_aux`.

    `pullback(cotangent)` takes a nest like the result and returns a tuple with the gradient of each primal. It may
    be called at any later time, and more than once.

    >>> result, pullback = vjp(np.sin, np.zeros(2))
    >>> pullback(np.array([1.0, 5.0]))
    (array([1., 5.]),)
    """
    taped = Taped("vjp", function, primals, has_aux)

    def pullback(cotangent: Any) -> Any:
        demand = "the cotangent must have the structure of the function's result"
        leaves = trees.matched("vjp", demand, taped.result_structure, cotangent)
        seeds = (trees.direction("vjp", "cotangent", leaf, out.signature) for leaf, out in zip(leaves, taped.outputs))
        gradients = settled(lambda: taped.pull_back(list(seeds)))
        return taped.structure.unflatten(trees.exported(gradients, taped.gives_numpy and not trees.has_array(leaves)))

    leaves, count = taped.result_leaves + taped.aux_leaves, len(taped.result_leaves)
    taped.result_leaves = taped.aux_leaves = []
    leaves = trees.exported(leaves, taped.gives_numpy)
    result = taped.result_structure.unflatten(leaves[:count])
    return (result, pullback, taped.aux_structure.unflatten(leaves[count:])) if has_aux else (result, pullback)


def stop_gradient(tree: Any) -> Any:
    """`tree` with the same values, as constants for every transform."""

    def stopped(leaf: Any) -> Any:
        if not isinstance(leaf, Array):
            return frontend.adapters.stopped(leaf)
        value = leaf._value
        return trees.argument_maker(leaf)(record1(elementwise.stop_gradient, value) if live_levels(value) else value)

    leaves, structure = trees.flatten(tree)
    return structure.unflatten(map(stopped, leaves))
