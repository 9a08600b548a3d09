"""Changing how a function is differentiated: `custom_vjp` and `checkpoint`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import update_wrapper, wraps
from itertools import product
from typing import Any

import numpy as np

from undertow import frontend
from undertow.arrays import bases
from undertow.arrays.array import Array
from undertow.errors import BatchingError, GradientError
from undertow.recording import levels
from undertow.recording.batches import Batching
from undertow.recording.levels import Level
from undertow.recording.recorder import THREAD
from undertow.runtime.values import Signature, Value
from undertow.transforms import trees
from undertow.transforms.reverse import call, check_function
from undertow.transforms.writes import Writes


class Peeled:
    """The arguments of a call that has a rule of its own, and the innermost level that they depend on.

    The rule serves that level. Outer levels differentiate what the rule does, which may be to make the call again.

    Attributes:
        level: None if no argument is being differentiated.
        values: By position among the leaves, the value of each `Array`.
        operands: Those of them that depend on the level.
    """

    def __init__(self, arguments: Any) -> None:
        self.leaves, self.structure = trees.flatten(arguments)
        for leaf in self.leaves:
            frontend.adapters.check_argument_of_rule(leaf)
        self.values = {position: leaf._value for position, leaf in enumerate(self.leaves) if isinstance(leaf, Array)}
        self.level: Level | None = levels.innermost(self.values.values())
        self.operands = {i: x for i, x in self.values.items() if self.level.tracks(x)} if self.level else {}

    def signatures(self) -> dict[int, Signature]:
        return {position: value.signature for position, value in self.operands.items()}

    def freed(self) -> Any:
        """The arguments, in `Array`s of their own that no longer depend on the level."""
        assert self.level is not None
        values = self.values | dict(zip(self.operands, self.level.untrack(list(self.operands.values()))))
        return self.structure.unflatten(
            trees.array_like(leaf, values[position]) if position in values else leaf
            for position, leaf in enumerate(self.leaves)
        )

    def attached(self, name: str, result: Any, rule: Callable[[Any], Sequence[Value | None]], residuals: Any) -> Any:
        """`result`, depending on the operands through `rule`, which takes a cotangent like it in `Array`s."""
        assert self.level is not None
        leaves, structure = trees.flatten(result)
        values = [trees.numeric_value(f"{name}, in the result", leaf) for leaf in leaves]
        closed_over = levels.innermost(values)
        if closed_over is not None and closed_over.start > self.level.start:
            raise GradientError(
                f"{name} closes over a value that an inner transform is differentiating, while an outer one "
                "differentiates its arguments, so the mixed derivative would be lost. Pass that value as an argument."
            )
        signatures, makers = [value.signature for value in values], list(map(trees.maker, leaves))

        def pullback(cotangents: list[Value | None]) -> Sequence[Value | None]:
            arrays = [make(g or bases.zeros(x)) for make, g, x in zip(makers, cotangents, signatures)]
            return rule(structure.unflatten(arrays))

        used = (
            [x._value for x in trees.flatten(residuals)[0] if isinstance(x, Array)] if THREAD.recorder.batching else []
        )
        values = list(self.level.attach(list(self.operands.values()), values, pullback, used))
        return structure.unflatten([make(value) for make, value in zip(makers, values)])


def frozen(tree: Any) -> Any:
    """`tree` with copies of its arrays, which later writes to the originals do not reach."""
    leaves, structure = trees.flatten(tree)
    return structure.unflatten([leaf.copy("K") if isinstance(leaf, Array | np.ndarray) else leaf for leaf in leaves])


def leaf_cotangents(name: str, structure: Any, tree: Any) -> list[Any]:
    """The cotangent of each leaf of `structure`. None in `tree` stands for zeros at any depth."""
    if tree is None or structure.is_leaf():
        return [tree] * structure.num_leaves
    demand = "the rule must give cotangents with the structure of the arguments"
    children = trees.matched(name, demand, structure.one_level(), tree)
    return [leaf for pair in zip(structure.children(), children) for leaf in leaf_cotangents(name, *pair)]


def _without_reading(name: str, backward: Callable[[Any], Any], cotangent: Any) -> Any:
    """Call a rule for `jvp`, whose cotangent is zeros that stand for any. A branch on those would hold for no other."""
    level, (leaves, structure) = THREAD.recorder.levels[-1], trees.flatten(frozen(cotangent))
    had_branched, level.has_branched = level.has_branched, False
    parts = backward(cotangent)
    if level.has_branched:
        # It may have tested a residual. A cotangent that cannot be read tells the two apart.
        probe = Batching(1)
        try:
            probe.run(lambda: backward(structure.unflatten(trees.array_like(x, probe.tied(x._value)) for x in leaves)))
        except BatchingError as error:
            raise GradientError(
                f"{name}: jvp transposes backward, which must not branch on its cotangent, as an iteration to a "
                "tolerance does. Use vjp or jacobian, or take a fixed number of steps."
            ) from error
    level.has_branched = had_branched
    return parts


class custom_vjp:
    """A function with a gradient rule of its own, which `defvjp` gives it.

    A value that the function closes over, or gets in one of `nondiff_argnums`, is not the rule's concern: its gradient
    comes from differentiating `forward` as usual. Where a higher derivative cannot, it raises `GradientError`. What
    `forward` writes into an argument reaches the caller, and has a gradient if `forward` also returns it.

    >>> @custom_vjp
    ... def clip_gradient(x):
    ...     return x
    >>> clip_gradient.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -1, 1),))
    >>> ut.grad(lambda x: 5 * clip_gradient(x))(2.0)
    np.float64(1.0)
    """

    def __init__(self, function: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        check_function("custom_vjp", function)
        update_wrapper(self, function)
        self._function = function
        self._name = f"custom_vjp({getattr(function, '__name__', type(function).__name__)})"
        self._fixed = sorted(nondiff_argnums)
        self._rules: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    def defvjp(self, forward: Callable[..., Any], backward: Callable[..., Any]) -> None:
        """Give the rule.

        Args:
            forward: Takes the function's arguments and returns `(result, residuals)`.
            backward: Takes the arguments in `nondiff_argnums`, the residuals and the result's cotangent. Returns a
                tuple with the cotangent of each other argument, or None for zeros.
        """
        self._rules = forward, backward

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        name = self._name
        if self._rules is None:
            raise TypeError(f"{name}: it has no rule yet. Call .defvjp(forward, backward) on it first.")
        forward, backward = self._rules
        arguments = self._by_position(arguments, keywords)
        free = [position for position in range(len(arguments)) if position not in self._fixed]
        peeled = Peeled(tuple(arguments[position] for position in free))
        if peeled.level is None:
            return frontend.inside(self._function)(*arguments)

        fixed = frozen([arguments[position] for position in self._fixed])
        given = tuple((dict(enumerate(arguments)) | dict(zip(free, peeled.freed()))).values())
        writes = Writes(name, arguments, given, peeled.level, list(peeled.operands.values()))
        try:
            pair = call(forward, given)
        except Exception:
            writes.pass_on(None, None)
            raise
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise TypeError(f"{name}: forward must return a pair (result, residuals), got {type(pair).__name__}.")
        residuals, structure, wanted = frozen(pair[1]), peeled.structure, peeled.signatures()
        interceptors, is_transposed = THREAD.recorder.interceptors, peeled.level.transposed

        def pulled(cotangent: Any) -> Any:
            return call(backward, (*fixed, frozen(residuals), cotangent))

        def rule(cotangent: Any) -> list[Value | None]:
            parts = _without_reading(name, pulled, cotangent) if is_transposed else pulled(cotangent)
            if not (isinstance(parts, tuple | list) and len(parts) == len(free)):
                came = f"{len(parts)}" if isinstance(parts, tuple | list) else type(parts).__name__
                raise TypeError(
                    f"{name}: backward must return a tuple of {len(free)} cotangents, one for each argument that is "
                    f"not in nondiff_argnums, got {came}."
                )
            leaves = leaf_cotangents(name, structure, tuple(parts))
            cotangents = [
                None if leaves[position] is None else trees.conformed(name, "cotangent", leaves[position], signature)
                for position, signature in wanted.items()
            ]
            for interceptor, part in product(interceptors, filter(None, cotangents)):
                interceptor.see_custom_cotangent(part, backward)
            return cotangents

        return writes.pass_on(pair[0], peeled.attached(name, pair[0], rule, (fixed, residuals)))

    def _by_position(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
        if keywords or getattr(self._function, "__defaults__", None):
            bound = inspect.signature(self._function).bind(*arguments, **keywords)
            bound.apply_defaults()
            if keywords.keys() & bound.kwargs.keys():
                raise TypeError(
                    f"{self._name}: the rule takes arguments by position, and {list(bound.kwargs)} have none."
                )
            arguments = bound.args
        if not all(0 <= position < len(arguments) for position in self._fixed):
            raise TypeError(
                f"{self._name}: nondiff_argnums={self._fixed} must name positions from 0, and the call has "
                f"{len(arguments)} arguments."
            )
        return arguments


def checkpoint(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with its intermediate values computed again for a gradient instead of kept until then.

    The operations are repeated, not the Python, so the function may branch, draw random numbers and close over values.

    >>> ut.grad(checkpoint(lambda x: np.sin(np.sin(x))))(0.0)
    np.float64(1.0)
    """
    check_function("checkpoint", function)

    @wraps(function)
    def checkpointed(*arguments: Any, **keywords: Any) -> Any:
        with ExitStack() as stack:
            for level in levels.active():
                stack.enter_context(level.segment())
            return frontend.inside(function)(*arguments, **keywords)

    return checkpointed
