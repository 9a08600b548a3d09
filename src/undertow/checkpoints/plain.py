"""What a checkpoint holds besides tensors and random states: the plain data of modules, and learning rates.

What a run has changed comes from the file. What the program passed in when it built the tree comes from the program,
which may mean to go on with another value.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from undertow.checkpoints.inventory import Inventory
from undertow.models import settings
from undertow.models.members import Role, is_parameter, kind_of, state_attributes
from undertow.models.sites import Site
from undertow.optim.base import Optimiser, Origin, checked


def entries(inventory: Inventory) -> dict[str, Any]:
    found = {
        name: {"value": settings.encoded(site.value, name, lambda at, _: at), "changed": settings.has_changed(site)}
        for name, site in inventory.settings.items()
    }
    for name, (optimiser, _) in inventory.optimisers.items():
        rate = None if callable(optimiser.lr) or optimiser._lr_origin is Origin.AWAITED else float(optimiser.lr)
        found[name] = {"value": rate, "changed": optimiser._lr_origin is not Origin.GIVEN}
    return found


def _is_numbers(value: Any) -> bool:
    return all(map(_is_numbers, value)) if type(value) in (list, tuple) else isinstance(value, int | float | np.number)


def _is_own_number(site: Site, saved: Any) -> bool:
    """Whether a number may be part of what a module of the user's computes, as a shift that it drew would be."""
    is_attribute = site.parent is not None and site.parent.value is site.model
    is_layer = type(site.model).__module__.startswith("undertow.")
    return is_attribute and not is_layer and _is_numbers(site.value) and _is_numbers(saved)


def _restore_rate(optimiser: Optimiser, rate: float | None, has_changed: bool) -> None:
    if rate is not None and (has_changed or optimiser._lr_origin is not Origin.GIVEN):
        optimiser.lr = rate
    elif has_changed and not (callable(optimiser.lr) and optimiser._lr_origin is Origin.ASSIGNED):
        optimiser._lr_origin = Origin.AWAITED


def _restore(site: Site, value: Any, holds_floats: bool) -> None:
    if holds_floats and site.trains and site.model is not None:
        state_attributes(site.model).setdefault(site.place.partition(".")[0], False)
    kind = kind_of(site.value)
    if isinstance(site.value, type(value)) and kind is not None and kind.assign is not None:
        kind.assign(site.value, {})
        kind.assign(site.value, kind.members(value))  # the program may hold the list under another name too
    else:
        site.put(value)


class Restoration:
    """The stores that a load is to make. A setting that is replaced whole takes its tensors out of the matching.

    Attributes:
        differences: Where the tree was built with another value than the saved one was.
    """

    def __init__(self, inventory: Inventory, saved: dict[str, Any], given: dict[str, np.ndarray]) -> None:
        self.stores: list[Callable[[], None]] = []
        self.faults: list[str] = []
        self.differences: list[str] = []
        self._inventory, self._given = inventory, given
        self._replaced: set[str] = set()
        for name, entry in saved.items():
            try:
                self._plan(name, entry["value"], entry["changed"])
            except (KeyError, IndexError, TypeError, ValueError) as error:
                self.faults.append(f"the setting '{name}' cannot be read ({error!r})")
        for tensor in inventory.tensors:
            tensor.names = [name for name in tensor.names if name not in self._replaced]
        inventory.tensors = [tensor for tensor in inventory.tensors if tensor.names]
        for name in self._replaced & given.keys():
            del given[name]

    def _plan(self, name: str, text: Any, has_changed: bool) -> None:
        inventory = self._inventory
        if name in inventory.optimisers:
            rate = None if text is None else checked("lr", text)
            self.stores.append(partial(_restore_rate, inventory.optimisers[name][0], rate, has_changed))
            return
        site = inventory.settings.get(name)
        if site is not None and settings.encoded(site.value, name, lambda at, _: at) == text:
            tensors = settings.tensors_in(site)
            if all(at in self._given and self._given[at].shape == x.shape for at, x in tensors.items()):
                return  # its tensors are written where they lie
        names: list[str] = []
        value = settings.decoded(text, lambda at: names.append(at) or self._given[at])  # type: ignore[func-returns-value]
        if site is None:
            site = None if name in inventory.sites else self._vacancy(name)
            if site is None:
                if has_changed and name not in inventory.sites:
                    self._replaced.update(names)
                if has_changed:
                    self.differences.append(f"'{name}' has no place in the tree")
                return
        elif not (has_changed or settings.has_changed(site)):
            is_taken = _is_own_number(site, value)
            if not names and settings.outline(value) != settings.outline(site.value):
                self.differences.append(f"'{name}' is taken from {'the file' if is_taken else 'your code'}")
            if not is_taken:
                return
        self._replaced.update(names, settings.tensors_in(site))
        self.stores.append(partial(_restore, site, value, any(is_parameter(self._given[at]) for at in names)))

    def _vacancy(self, name: str) -> Site | None:
        """The site of an attribute that the run added to an object."""
        above, _, key = name.rpartition(".")
        holder = self._inventory.sites.get(above)
        kind = kind_of(holder.value) if holder else None
        is_object = kind is not None and kind.role in (Role.MODEL, Role.RECORD, Role.OBJECT)
        return holder.child(key, None) if holder and is_object and hasattr(holder.value, "__dict__") else None
