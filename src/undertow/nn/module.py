"""Models as trees whose leaves are their parameters. `undertow.models` takes them apart and copies them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
import optree

from undertow import Array, BatchingError, asarray, stop_gradient
from undertow.arrays import examples
from undertow.models import layouts, settings, ties
from undertow.models.members import ARRAYS, NAMESPACE, Model
from undertow.models.sites import Site, sites
from undertow.nn.generator import Generator


class Buffer:
    """An array of a module that is saved but not trained, such as a running mean.

    Assign to `value` to change it. That works inside `grad` too, and no gradient passes through.
    """

    def __init__(self, value: Any) -> None:
        self.value = value

    @property
    def value(self) -> Array:
        """The array. Assigning stores a copy that has no gradient."""
        return self._value

    @value.setter
    def value(self, value: Any) -> None:
        new, old = asarray(stop_gradient(value)), getattr(self, "_value", None)
        if examples.differ_in(new):
            raise BatchingError(
                "vmap: a Buffer is one for all the examples, and cannot take a value that differs between them. Call "
                "eval() on a model with batch norm."
            )
        if old is not None and (old.shape, old.dtype, old.device) == (new.shape, new.dtype, new.device):
            # A write, unlike a new array, is undone if the gradient that makes it runs out of memory.
            own = old.copy()
            own[...] = new
        else:
            own = new.copy()
        self._value: Array = own

    def __repr__(self) -> str:
        return f"Buffer({self._value!r})"


class Module(Model):
    """The base of models and layers: set attributes in `__init__`, and compute in `__call__`.

    | An attribute, alone or in lists, tuples, dicts and dataclasses | Is                                           |
    |----------------------------------------------------------------|----------------------------------------------|
    | A floating-point or complex array                              | A parameter: a leaf, which transforms see    |
    | A `Module`, also inside a function or another object           | A part, whose names follow its own and a dot |
    | A `Buffer`, another array, a number or text                    | Saved, not trained                           |

    An array or a part that lies in several places is tied: it is one leaf, and its gradient is the sum over its uses.
    So is a view of a parameter. A transform leaves the model as a plain call of the function would.

    >>> class Line(Module):
    ...     def __init__(self):
    ...         self.slope = ut.asarray([2.0])
    ...     def __call__(self, x):
    ...         return self.slope * x
    >>> print(ut.grad(lambda line: np.sum(line(3.0)))(Line()).slope)
    [3.]
    """

    __slots__ = ()
    training: bool = True

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        _register(cls)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in vars(self):
            settings.note_first(self, name, value)
        super().__setattr__(name, value)

    @property
    def __deepcopy__(self) -> Callable[[dict[int, Any]], Any] | None:  # noqa: PLE0302
        """Python's own way serves, unless it would part a view from its source or leave a lambda with the original."""
        leaves, layout, _ = layouts.flatten(self)
        return None if layout.is_plain else partial(_deep_copy, leaves, layout)

    def __repr__(self) -> str:
        count = sum(np.size(parameter) for parameter in self.named_parameters().values())
        return f"<{type(self).__name__} of {count:,} parameters>"

    def named_parameters(self) -> dict[str, Any]:
        """The leaves, in order, by dotted name. A tied parameter has the first of its names."""
        leaves, _, names = layouts.flatten(self)
        return {name: leaf for name, leaf in zip(names, leaves) if leaf is not None}

    def named_generators(self) -> dict[str, Generator]:
        """The generators that the model draws from, each under the first of its names."""
        firsts: dict[int, Site] = {}
        for site in sites(self):
            if isinstance(site.value, Generator):
                firsts.setdefault(id(site.value), site)
        return {site.name: site.value for site in firsts.values()}

    def state_dict(self) -> dict[str, Any]:
        """The parameters, buffers and arrays of integers or booleans, not copied. What is tied has all its names."""
        return {name: held.value if isinstance(held, Buffer) else held for name, held in _saved(self).items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Write `state` into the model's arrays, in their own dtypes. One name is enough for what is tied.

        An error names every entry that is missing, unexpected or misshapen, and leaves the model as it was. Arrays of
        integers or booleans that are no buffers may be missing, as they are from published weights.
        """
        saved, current = _saved(self), self.state_dict()
        faults = [f"'{name}' is unexpected" for name in state if name not in saved]
        sources: dict[int, str] = {}
        for name in filter(saved.__contains__, state):
            given, first = _as_array(state[name]), sources.setdefault(id(saved[name]), name)
            if given.shape != current[name].shape:
                faults.append(f"'{name}' has the shape {given.shape} instead of {current[name].shape}")
            elif not np.can_cast(given.dtype, current[name].dtype, "same_kind"):
                faults.append(f"'{name}' has the dtype {given.dtype}, which does not fit in {current[name].dtype}")
            elif state[first] is not state[name] and not np.array_equal(state[first], given, equal_nan=True):
                faults.append(f"'{name}' differs from '{first}', to which it is tied")
        # A view follows its source.
        arrays = {id(held): current[name] for name, held in saved.items()}
        keys = list(arrays)
        for position, tie in ties.among(list(arrays.values())).items():
            name, first = sources.pop(keys[position], ""), sources.get(keys[tie.source], "")
            del arrays[keys[position]]
            if name and first and not faults and not tie.holds(state[first], state[name]):
                faults.append(f"'{name}' differs from '{first}', of which it is a view")
        absent = {name: held for name, held in saved.items() if id(held) in arrays and id(held) not in sources}
        faults += [f"'{name}' is missing" for name, held in absent.items() if not _is_discrete(held)]
        # Entries may be this model's own arrays under other names, so all are read before any is written.
        own = set(map(id, current.values()))
        values = {name: state[name].copy() if id(state[name]) in own else state[name] for name in sources.values()}
        for name in [name for name in values if not current[name].flags.writeable]:
            if not np.array_equal(values.pop(name), current[name]):
                faults.append(f"'{name}' is read-only in the model")
        if faults:
            raise ValueError(f"{type(self).__name__}.load_state_dict: {'; '.join(faults)}. Nothing was loaded.")
        for name, value in values.items():
            current[name][...] = value

    def train(self, mode: bool = True) -> Self:
        """Set `training` here and in every part. Dropout and batch norm follow it."""
        for module in [site.value for site in sites(self) if isinstance(site.value, Module)]:
            module.training = mode
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)


def _as_array(value: Any) -> Any:
    return value if isinstance(value, ARRAYS) else np.asarray(value)


def _is_discrete(thing: Any) -> bool:
    return isinstance(thing, ARRAYS) and thing.dtype.kind in "biu"


def _saved(module: Module) -> dict[str, Any]:
    saved = {}
    for site in sites(module):
        if isinstance(site.value, Buffer) or (site.is_parameter and site.value is not None):
            saved[site.name] = site.value
        elif site.trains and site.is_setting:
            saved |= {name: array for name, array in settings.tensors_in(site).items() if _is_discrete(array)}
    return saved


def _deep_copy(leaves: list[Any], layout: layouts.Layout, memo: dict[int, Any]) -> Any:
    return layout.rebuilt(copy.deepcopy(leaves, memo), partial(copy.deepcopy, memo=memo))


def _register(kind: type[Any]) -> None:
    optree.register_pytree_node(kind, layouts.flatten, layouts.Layout.rebuilt, namespace=NAMESPACE)  # type: ignore[arg-type]


_register(Module)
