"""A checkpoint holds all of a run's state, and is never loaded damaged."""

import math
import os
import threading
from collections import Counter, deque
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import undertow as ut
from undertow import checkpoints, nn, optim
from undertow.checkpoints import CheckpointError, CheckpointWarning

VERSION_2 = Path(__file__).with_name("version2.safetensors")

pytestmark = pytest.mark.filterwarnings("error::undertow.checkpoints.CheckpointWarning")


@pytest.fixture(autouse=True)
def interpreted():
    with ut.config(compile="off"):
        yield


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


@dataclass
class Parts:
    layer: nn.Module
    mask: np.ndarray
    scale: float = 1.0


class Flow(nn.Module):
    def __init__(self, seed):
        rng, self.noise = nn.Generator(seed), np.random.default_rng(seed)
        self.parts = Parts(nn.Linear(4, 4, rng=rng), self.noise.random(4) < 0.7)
        self.orders = [self.noise.permutation(4), ut.asarray(self.noise.permutation(4))]
        self.block = ut.checkpoint(nn.Linear(4, 4, rng=rng))
        self.back, offset = self.parts.layer.weight.T, self.noise.normal(size=4)
        self.shift = lambda x: x + offset
        self.dropout = nn.Dropout(0.5, rng=rng)
        self.calls, self.hidden, self.recent = 0, None, deque(maxlen=2)
        self.counts = Counter()

    def __call__(self, x):
        self.calls += 1
        self.parts.scale *= 0.9
        self.dropout.p /= 2
        y = self.parts.layer(x[self.orders[0]][self.orders[1]]) * self.parts.mask * self.parts.scale
        y = self.dropout(self.block(self.shift(y))) @ self.back + self.noise.spawn(1)[0].normal()
        self.hidden = y if self.hidden is None else y + self.hidden / self.calls / self.counts["calls"]
        self.recent.append(float(y[0]))
        self.best = min(getattr(self, "best", math.inf), ut.stop_gradient(sum(self.recent)))
        self.counts["calls"] += 1
        return np.sum(np.tanh(self.hidden) * self.best)


def train(optimiser, steps):
    for _ in range(steps):
        optimiser.step(ut.grad(Flow.__call__)(optimiser.params, np.arange(4.0)))
        optimiser.lr *= 0.5
    return {name: array.tobytes() for name, array in optimiser.params.state_dict().items()}


@pytest.mark.parametrize("steps", [0, 2])
def test_a_resumed_run_has_all_its_state(path, steps):
    broken, resumed = optim.Adam(Flow(0), lr=0.1), optim.Adam(Flow(1), lr=0.1)
    train(broken, steps)
    checkpoints.save(path, broken)
    checkpoints.load(path, resumed)
    assert train(resumed, 2) == train(broken, 2)


def test_a_run_can_be_rolled_back(path):
    optimiser = optim.SGD(Flow(0), lr=0.1)
    train(optimiser, 1)
    checkpoints.save(path, optimiser)
    expected = train(optimiser, 2)
    checkpoints.load(path, optimiser)
    assert train(optimiser, 2) == expected


class Holder(nn.Module):
    def __init__(self, **attributes):
        for name, value in attributes.items():
            setattr(self, name, value)


def test_plain_values_keep_their_types(path):
    values = [None, True, 2**70, -math.inf, 1j, "é", b"\0", np.float32(0.1), (1, [2]), {3: {4}}, np.array(["a", "bc"])]
    saved, loaded = Holder(values=[]), Holder(values=[])
    saved.values += values
    alias = loaded.values
    checkpoints.save(path, saved.eval())
    checkpoints.load(path, loaded)
    assert repr(alias) == repr(values) and loaded.training


def test_a_tree_that_was_built_otherwise_is_told_which_value_counts(path):
    def built(number):
        model = Holder(w=np.ones(1), shift=number, options={"epochs": number})
        model.dropout = nn.Dropout(number / 10, rng=nn.Generator(0))
        return optim.SGD(model, lr=number)

    checkpoints.save(path, built(1))
    with pytest.warns(
        CheckpointWarning, match="'params.shift' is taken from the file; 'params.options' is taken from y"
    ):
        checkpoints.load(path, optimiser := built(2))
    model = optimiser.params
    assert (model.shift, model.options, model.dropout.p, optimiser.lr) == (1, {"epochs": 2}, 0.2, 2)


def test_a_schedule_that_was_assigned_has_to_be_assigned_again(path):
    saved, loaded = optim.SGD(1.0), optim.SGD(1.0)
    saved.lr = optim.linear(0.5, 10)
    checkpoints.save(path, saved)
    checkpoints.load(path, loaded)
    with pytest.raises(ValueError, match=r"Assign optimiser\.lr again"):
        loaded.step(1.0)
    loaded.lr = saved.lr
    loaded.step(1.0)
    assert loaded.params == 0.5


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.Philox, np.random.SeedSequence])
def test_a_generator_spawns_the_same_children(path, make):
    saved, loaded = make(0).spawn(2)[1], make(1)
    saved.spawn(3)
    checkpoints.save(path, saved)
    checkpoints.load(path, loaded)
    assert len({np.random.default_rng(each.spawn(1)[0]).random() for each in (saved, loaded)}) == 1


def test_no_damaged_byte_goes_unnoticed(path):
    def tree(number):
        return {"w": np.full(2, number, np.float32), "model": Holder(n=np.array([number]))}

    checkpoints.save(path, tree(1), info={"epoch": 3})
    content = path.read_bytes()
    for position in range(len(content)):
        path.write_bytes(content[:position] + bytes([content[position] ^ 3]) + content[position + 1 :])
        with pytest.raises(CheckpointError):
            checkpoints.load(path, tree(0))


def test_what_killed_saves_left_is_removed(path):
    for name, member in (".earlier.a1b2c3d4.partial", "contents"), (".yours.a1b2c3d4.partial", "notes"):
        (path.parent / name).mkdir()
        (path.parent / name / member).touch()
    checkpoints.save(path, np.ones(1))
    assert sorted(os.listdir(path.parent)) == [".yours.a1b2c3d4.partial", path.name]


def test_a_save_that_is_under_way_is_left_alone(path, monkeypatch):
    write = safetensors.numpy.save_file

    def with_another_save(*arguments):
        monkeypatch.undo()
        write(*arguments)
        thread = threading.Thread(target=checkpoints.save, args=(path, {"w": np.zeros(1)}))
        thread.start()
        thread.join()

    monkeypatch.setattr(safetensors.numpy, "save_file", with_another_save)
    checkpoints.save(path, {"w": np.ones(1)})
    assert checkpoints.read(path) == {"w": 1} and os.listdir(path.parent) == [path.name]


def test_a_file_of_version_1_loads_into_what_it_could_not_hold(path):
    metadata = {f"undertow.{name}": "{}" for name in ("tied", "random", "info")} | {"undertow.version": "1"}
    tensors = {"params.w": np.full(2, 5.0), "momentum_buffer.w": np.ones(2), "steps": np.array(3)}
    safetensors.numpy.save_file(tensors, path, metadata)
    optimiser = optim.SGD(Holder(w=np.zeros(2), parts=Parts(Holder(v=np.full(1, 7.0)), np.arange(2))), momentum=0.5)
    with pytest.warns(CheckpointWarning, match=r"lacks 'params\.parts\.layer\.v'; 'params\.parts\.mask'"):
        checkpoints.load(path, optimiser)
    assert (optimiser.params.w.tolist(), optimiser.params.parts.layer.v.tolist(), optimiser.steps) == ([5, 5], [7], 3)


def version_2_tree(seed):
    weight = np.arange(2, dtype=np.float32) + seed
    model = Holder(w=weight, back=weight[::-1], order=np.array([seed, 5]), calls=0, hidden=None)
    return {"optimiser": optim.SGD(model, lr=0.5, momentum=0.5), "rng": np.random.default_rng(seed)}


def version_2_step(tree):
    def loss(model):
        model.calls += 1
        model.hidden = (2 * model.w, "kept")
        return np.sum(model.hidden[0])

    tree["optimiser"].step(ut.grad(loss)(tree["optimiser"].params))
    tree["optimiser"].lr = 0.25
    return tree["rng"].spawn(1)[0]


def test_a_file_of_version_2_opens():
    """Never write this file again. It was saved from `version_2_tree(0)` after one `version_2_step`."""
    tree = version_2_tree(1)
    assert checkpoints.load(VERSION_2, tree) == {"epoch": 3}
    model = tree["optimiser"].params
    assert (model.back.tolist(), model.order.tolist(), model.calls) == ([0, -1], [0, 5], 1)
    assert (model.hidden[0].tolist(), model.hidden[1]) == ([0, 2], "kept")
    assert version_2_step(tree).random() == np.random.default_rng(0).spawn(2)[1].random()
    assert model.w.tolist() == [-1.75, -0.75]
