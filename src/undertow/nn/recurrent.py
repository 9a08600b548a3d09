"""LSTM and GRU."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from undertow import Array
from undertow.nn.activations import sigmoid
from undertow.nn.basic import checked_rate, dropout, initial, linear
from undertow.nn.generator import Generator
from undertow.nn.module import Module


class _Recurrent(Module):
    _GATES: ClassVar[int]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        rng: Generator,
        dtype: DTypeLike = np.float32,
    ) -> None:
        name = type(self).__name__
        if min(input_size, hidden_size, num_layers) < 1:
            raise ValueError(f"{name}: expected sizes of 1 or more, got {input_size, hidden_size, num_layers}.")
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.batch_first, self.dropout, self.rng = batch_first, checked_rate(name, dropout), rng
        self._directions = ("", "_reverse") if bidirectional else ("",)
        rows = self._GATES * hidden_size
        for layer in range(num_layers):
            shapes: dict[str, tuple[int, ...]] = {
                "weight_ih": (rows, hidden_size * len(self._directions) if layer else input_size),
                "weight_hh": (rows, hidden_size),
            }
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)} if bias else {}
            for direction in self._directions:
                for kind, shape in shapes.items():
                    setattr(self, f"{kind}_l{layer}{direction}", initial(rng, shape, hidden_size, dtype))

    def _step(self, from_input: Any, from_hidden: Any, state: list[Any]) -> list[Any]:
        raise NotImplementedError

    def _gates(self, x: Any) -> list[Any]:
        return [x[..., gate * self.hidden_size : (gate + 1) * self.hidden_size] for gate in range(self._GATES)]

    def _run(self, x: Any, given: list[Any]) -> tuple[Array, list[Any]]:
        """The last layer's outputs and each part of the final state, from each part of the first, or None for zeros."""
        name, turned = type(self).__name__, self.batch_first and x.ndim == 3
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size or not x.shape[turned]:
            raise ValueError(f"{name}: expected one or more steps of {self.input_size} features, got {x.shape}.")
        x = x.swapaxes(0, 1) if turned else x
        shape = (self.num_layers * len(self._directions), *x.shape[1:-1], self.hidden_size)
        first = [np.zeros(shape, x.dtype) if part is None else part for part in given]
        if any(part.shape != shape for part in first):
            raise ValueError(f"{name}: expected a state of shape {shape}, got {[part.shape for part in first]}.")
        finals: list[list[Any]] = []
        for layer in range(self.num_layers):
            if layer and self.training and self.dropout:
                x = dropout(x, self.dropout, self.rng)
            outputs = []
            for direction in self._directions:
                output, final = self._sweep(x, [part[len(finals)] for part in first], f"l{layer}{direction}")
                outputs.append(output)
                finals.append(final)
            x = np.concatenate(outputs, -1)
        return x.swapaxes(0, 1) if turned else x, [np.stack(parts) for parts in zip(*finals)]

    def _sweep(self, x: Any, state: list[Any], suffix: str) -> tuple[Any, list[Any]]:
        own, order = vars(self), -1 if suffix.endswith("reverse") else 1
        from_inputs = linear(x, own[f"weight_ih_{suffix}"], own.get(f"bias_ih_{suffix}"))
        weight, bias = own[f"weight_hh_{suffix}"], own.get(f"bias_hh_{suffix}")
        outputs = []
        for time in range(len(x))[::order]:
            state = self._step(from_inputs[time], linear(state[0], weight, bias), state)
            outputs.append(state[0])
        return np.stack(outputs[::order]), state


class LSTM(_Recurrent):
    """Long short-term memory over `(length, batch, input_size)`, or `(length, input_size)`."""

    _GATES = 4

    def __call__(self, x: Any, state: tuple[Any, Any] | None = None) -> tuple[Array, tuple[Array, Array]]:
        """`(outputs, (hidden, cell))`. Each part of a state is `(layers * directions, batch, hidden_size)`."""
        if state is not None and not (isinstance(state, tuple | list) and len(state) == 2):
            raise TypeError(f"LSTM: expected the state as a pair (hidden, cell), got {type(state).__name__}.")
        outputs, (hidden, cell) = self._run(x, list(state or (None, None)))
        return outputs, (hidden, cell)

    def _step(self, from_input: Any, from_hidden: Any, state: list[Any]) -> list[Any]:
        enter, forget, candidate, leave = self._gates(from_input + from_hidden)
        cell = sigmoid(forget) * state[1] + sigmoid(enter) * np.tanh(candidate)
        return [sigmoid(leave) * np.tanh(cell), cell]


class GRU(_Recurrent):
    """Gated recurrent units over `(length, batch, input_size)`, or `(length, input_size)`."""

    _GATES = 3

    def __call__(self, x: Any, state: Any = None) -> tuple[Array, Array]:
        """`(outputs, hidden)`. A state is `(layers * directions, batch, hidden_size)`."""
        outputs, (hidden,) = self._run(x, [state])
        return outputs, hidden

    def _step(self, from_input: Any, from_hidden: Any, state: list[Any]) -> list[Any]:
        new, old = self._gates(from_input), self._gates(from_hidden)
        reset, update = sigmoid(new[0] + old[0]), sigmoid(new[1] + old[1])
        candidate = np.tanh(new[2] + reset * old[2])
        return [candidate + update * (state[0] - candidate)]
