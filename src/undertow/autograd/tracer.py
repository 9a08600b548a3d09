"""Primitives: functions that run on plain values, and whose derivatives are Python functions too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np

from undertow import Array, BatchingError
from undertow.arrays import bases
from undertow.arrays.array import cell, wrap
from undertow.autograd.wrap_util import get_name
from undertow.recording import levels
from undertow.recording.batches import is_batched
from undertow.recording.recorder import THREAD, read
from undertow.runtime import orders
from undertow.runtime.values import Signature, Value
from undertow.transforms import trees
from undertow.transforms.custom import Peeled, leaf_cotangents

__all__ = ["Box", "getval", "isbox", "notrace_primitive", "primitive"]

Box = Array

_PLAIN = frozenset({np.ndarray, np.float64, float, int})

# By primitive: `(argnums, ans, args, kwargs)` to a function from the cotangent of `ans` to those of `argnums`.
primitive_vjps: dict[Any, Callable[..., Any]] = {}
# By primitive: `(argnums, tangents, ans, args, kwargs)` to the tangent of `ans`.
primitive_jvps: dict[Any, Callable[..., Any]] = {}


def isbox(thing: Any) -> bool:
    return isinstance(thing, Array)


def _plain(leaf: Array) -> Any:
    data = read(leaf._value)
    return data[()] if trees.is_scalar(leaf) else orders.arranged(data, leaf._value.signature.order)


def _unboxed(tree: Any, chosen: Callable[[Any], bool]) -> Any:
    if isinstance(tree, Array):
        return _plain(tree) if chosen(tree) else tree
    leaves, structure = trees.flatten(tree)
    if not trees.has_array(leaves):
        return tree
    return structure.unflatten([_plain(leaf) if chosen(leaf) else leaf for leaf in leaves])


def getval(tree: Any) -> Any:
    """`tree` with NumPy values, which have no gradient, in place of traced ones."""
    return _unboxed(tree, isbox)


def _settled(tree: Any) -> Any:
    """`tree` with NumPy values wherever no transform needs more."""
    return _unboxed(tree, lambda leaf: isinstance(leaf, Array) and not trees.is_traced(leaf))


def notrace_primitive(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, given plain values. Its result is a constant."""
    return wraps(function)(lambda *arguments, **keywords: function(*getval(arguments), **keywords))


def primitive(function: Callable[..., Any]) -> Any:
    """`function`, given plain values and differentiated by the rules that `defvjp` and `defjvp` give it."""

    @wraps(function)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        if _PLAIN.issuperset(map(type, arguments)):
            return function(*arguments, **keywords)
        peeled = Peeled(arguments)
        if peeled.level is None:
            return function(*getval(arguments), **keywords)
        # With no other level, everything can be read as it is.
        arguments = getval(arguments) if len(THREAD.recorder.levels) == 1 else _settled(peeled.freed())
        result = wrapped(*arguments, **keywords)
        call = _Call(wrapped, peeled, arguments, keywords, result)
        rule = call.transposed_jvp if peeled.level.transposed and wrapped in primitive_jvps else call.vjp()
        return peeled.attached(call.name, result, rule, (arguments, result))

    wrapped.fun = function  # type: ignore[attr-defined]
    return wrapped


def _fitted(name: str, what: str, leaf: Any, signature: Signature) -> Value | None:
    """What a rule gave for one leaf. autograd checks no shapes, so rules may leave a broadcast to do or to undo."""
    if leaf is None:
        return None
    if getattr(leaf, "shape", None) != signature.shape:
        shape = (1,) * (np.ndim(leaf) - len(signature.shape)) + signature.shape
        if len(shape) == np.ndim(leaf) and all(own in (1, given) for own, given in zip(shape, np.shape(leaf))):
            leaf = np.sum(leaf, tuple(axis for axis, dim in enumerate(shape) if dim == 1)).reshape(signature.shape)
        elif np.size(leaf) == 1:
            leaf = np.broadcast_to(np.reshape(leaf, ()), signature.shape)
    return trees.conformed(name, what, leaf if trees.is_numeric(leaf) else np.asarray(leaf), signature)


class _Call:
    """One call of a primitive, at the level that its rule serves."""

    def __init__(self, function: Any, peeled: Peeled, arguments: Any, keywords: Any, result: Any) -> None:
        self.name = get_name(function)
        self._function, self._given = function, (result, arguments, keywords)
        self._structures = peeled.structure.children()
        self._signatures = peeled.signatures()
        owners = [argnum for argnum, inner in enumerate(self._structures) for _ in range(inner.num_leaves)]
        self._argnums = tuple(dict.fromkeys(owners[position] for position in peeled.operands))

    def vjp(self) -> Callable[[Any], list[Value | None]]:
        if self._function not in primitive_vjps:
            raise NotImplementedError(
                f"The primitive {self.name} has no rule for arguments {self._argnums}. Give it one with defvjp."
            )
        name, argnums, structures, signatures = self.name, self._argnums, self._structures, self._signatures
        vjp = primitive_vjps[self._function](argnums, *self._given)

        def rule(cotangent: Any) -> list[Value | None]:
            try:
                parts = dict(zip(argnums, vjp(_settled(cotangent))))
            except Exception as error:
                # A rule was written for ndarrays, and may fail in any way on a batch. `jacobian` then loops.
                if any(is_batched(leaf._value) for leaf in trees.flatten(cotangent)[0]):
                    raise BatchingError(f"vmap: the rule of {name} failed on a batch. Use a Python loop.") from error
                raise
            leaves = [
                x for argnum, inner in enumerate(structures) for x in leaf_cotangents(name, inner, parts.get(argnum))
            ]
            return [_fitted(name, "cotangent", leaves[position], x) for position, x in signatures.items()]

        return rule

    def transposed_jvp(self, cotangent: Any) -> Sequence[Value | None]:
        """A stand-in for the pullback. `jvp` uses only its transpose, so it is zeros whose rule is the primitive's."""
        peeled = Peeled(cotangent)
        if peeled.level is not levels.active()[-1]:
            return [None] * len(self._signatures)
        result, arguments, keywords = self._given
        wanted = peeled.signatures()

        def rule(tangents: list[Array]) -> list[Value | None]:
            leaves, structure = trees.flatten(arguments)
            known = dict(zip(self._signatures, _settled(tangents)))
            nests: Any = structure.unflatten(
                known[position] if position in known else np.zeros(np.shape(x)) if trees.is_numeric(x) else None
                for position, x in enumerate(leaves)
            )
            given = [nests[argnum] for argnum in self._argnums]
            tangent = primitive_jvps[self._function](self._argnums, given, result, arguments, keywords)
            leaves = leaf_cotangents(self.name, peeled.structure, tangent)
            return [_fitted(self.name, "tangent", leaves[position], x) for position, x in wanted.items()]

        zeros = [(cell if x.shape else wrap)(bases.zeros(x)) for x in self._signatures.values()]
        return [leaf._value for leaf in peeled.attached(self.name, zeros, rule, (arguments, result))]
