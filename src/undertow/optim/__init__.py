"""Optimisers over any tree of arrays, and schedules for their learning rates."""

from undertow.optim.base import Optimiser
from undertow.optim.rules import SGD, Adam, AdamW
from undertow.optim.schedules import cosine, linear

__all__ = ["SGD", "Adam", "AdamW", "Optimiser", "cosine", "linear"]
