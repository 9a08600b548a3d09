import json
import os
import random
import struct
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import undertow as ut
from undertow import checkpoints, nn, optim
from undertow.checkpoints import CheckpointError

VERSION_1 = Path(__file__).with_name("version1.safetensors")


@pytest.fixture(autouse=True)
def interpreted():
    with ut.config(compile="off"):
        yield


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


class Model(nn.Module):
    def __init__(self, seed):
        rng = nn.Generator(seed)
        self.first, self.second = nn.Linear(2, 2, rng=rng), nn.Linear(2, 2, rng=rng)
        self.second.weight = self.first.weight
        self.dropout = nn.Dropout(0.25, rng=rng)
        self.calls = nn.Buffer(np.array(seed))

    def __call__(self, x):
        self.calls.value = self.calls.value + 1
        return np.sum(self.second(self.dropout(self.first(x))) ** 2)


def new_run(seed):
    optimiser = optim.AdamW(Model(seed), lr=optim.cosine(0.1, 10))
    generators = [np.random.default_rng(seed), np.random.RandomState(seed), random.Random(seed)]
    return {"model": optimiser.params, "adam": optimiser, "generators": generators}


def train(run, steps):
    modern, legacy, python = run["generators"]
    for _ in range(steps):
        x = (modern.normal(size=(5, 2)) + legacy.normal() + python.gauss()).astype(np.float32)
        run["adam"].step(ut.grad(Model.__call__)(run["model"], x))
    return {name: array.tobytes() for name, array in run["model"].state_dict().items()}


def write_by_hand(path, tensors, metadata=None):
    header, data = {"__metadata__": metadata or {"format": "pt"}}, b""
    for name, (dtype, shape, content) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [len(data), len(data) + len(content)]}
        data += content
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def test_a_resumed_run_equals_an_unbroken_one(path):
    broken, resumed = new_run(0), new_run(1)
    train(broken, 3)
    checkpoints.save(path, broken, info={"epoch": np.int64(3), "loss": ut.asarray(0.5)})
    assert checkpoints.load(path, resumed) == {"epoch": 3, "loss": 0.5}
    assert train(resumed, 3) == train(new_run(0), 6)
    assert os.listdir(path.parent) == [path.name]


def test_what_is_tied_is_stored_once_under_the_models_name(path):
    checkpoints.save(path, new_run(0))
    parameters = ["first.weight", "first.bias", "second.bias"]
    names = [f"{owner}.{name}" for owner in ("model", "adam.exp_avg", "adam.exp_avg_sq") for name in parameters]
    assert set(safetensors.numpy.load_file(path)) == {*names, "model.calls", "adam.steps"}
    tensors = checkpoints.read(path)
    assert tensors["adam.params.second.weight"] is tensors["model.first.weight"]


@pytest.mark.parametrize("prefix", ["model", "adam.params."])
def test_a_prefix_chooses_a_part(path, prefix):
    run, model = new_run(0), Model(1)
    expected = train(run, 1)
    checkpoints.save(path, run | {"model2": np.zeros(1)})
    checkpoints.load(path, model, prefix=prefix)
    assert {name: array.tobytes() for name, array in model.state_dict().items()} == expected


def test_an_optimiser_alone_brings_its_parameters(path):
    saved, loaded = optim.SGD(np.ones(2), lr=1.0, momentum=0.5), optim.SGD(np.zeros(2), lr=1.0, momentum=0.5)
    saved.step(np.array([2.0, 4.0]))
    checkpoints.save(path, saved)
    loaded.accumulate(np.ones(2))
    checkpoints.load(path, loaded)
    loaded.step(np.zeros(2))
    assert (loaded.params.tolist(), loaded.steps) == ([-2, -5], 2)


def test_every_dtype_and_layout_comes_back(path):
    arrays = [np.arange(6).reshape(2, 3).astype(code).T for code in "?bBhHiIlLefdF"]
    arrays += [np.array(2.5), np.zeros((0, 2)), np.arange(3, dtype=">i4"), ut.asarray(np.arange(6.0))[::-2]]
    checkpoints.save(path, arrays)
    targets = [np.ones_like(array) for array in arrays]
    checkpoints.load(path, targets)
    for target, array in zip(targets, arrays):
        np.testing.assert_array_equal(target, np.asarray(array), strict=True)


def test_half_precision_from_pytorch_loads(path):
    # 1.0 and -2.5 in each format.
    halves, brains = struct.pack("<2H", 0x3C00, 0xC100), struct.pack("<2H", 0x3F80, 0xC020)
    tensors = {"first.bias": ("F16", [2], halves), "second.bias": ("BF16", [2], brains)}
    tensors |= {"second.weight": ("BF16", [2, 2], brains * 2), "calls": ("I32", [], struct.pack("<i", 9))}
    write_by_hand(path, tensors)
    model = Model(0)
    assert checkpoints.load(path, model) == {}
    assert [model.first.bias.tolist(), model.second.bias.tolist(), *model.first.weight.tolist()] == [[1, -2.5]] * 4
    assert (model.first.bias.dtype, model.calls.value.item()) == (np.float32, 9)
    with pytest.raises(CheckpointError, match="random state 'rng' is missing"):
        checkpoints.load(path, model.state_dict() | {"rng": random.Random()})


def edited(change):
    def damage(path):
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata()
        tensors = safetensors.numpy.load_file(path)
        change(tensors, metadata)
        # Version 1 has no checksums, so the fault has to be found for what it is.
        if metadata["undertow.version"] == "2":
            metadata = {key: text for key, text in metadata.items() if "checksum" not in key} | {
                "undertow.version": "1"
            }
        safetensors.numpy.save_file(tensors, path, metadata)

    return damage


def with_tensor(name, value):
    return edited(lambda tensors, _: tensors.update({name: value}))


def with_metadata(key, change):
    return edited(lambda _, metadata: metadata.update({key: change(metadata[key])}))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: os.truncate(path, path.stat().st_size - 1), "run.safetensors is truncated"),
        (lambda path: os.truncate(path, 100), "run.safetensors is truncated"),
        (lambda path: os.truncate(path, 0), "run.safetensors is truncated"),
        (lambda path: write_by_hand(path, {"w": ("F8_E4M3", [1], b"0")}), "'w' has the dtype (F8_E4M3|float8)|'w' is"),
        (edited(lambda tensors, _: tensors.pop("adam.exp_avg.first.bias")), "'adam.exp_avg.first.bias' is missing"),
        (edited(lambda tensors, _: tensors.pop("model.first.bias")), "'model.first.bias'.* is missing"),
        (with_tensor("model.third", np.zeros(1)), "'model.third' is unexpected"),
        (with_tensor("model.second.bias", np.zeros(1)), r"'model.second.bias' has the shape \(1,\) instead of \(2,\)"),
        (with_tensor("adam.steps", np.array(1.5)), "'adam.steps' has the dtype float64 instead of int64"),
        (with_tensor("model.first.bias", np.full(2, 1e300)), "'model.first.bias' has values that are too large"),
        (with_metadata("undertow.version", lambda _: "3"), "format version 3"),
        (with_metadata("undertow.random", lambda text: text[:-1]), "'undertow.random' is not a JSON object"),
        (with_metadata("undertow.random", lambda _: "{}"), "random state 'model.dropout.rng' is missing"),
        (with_metadata("undertow.info", lambda _: "[" * 100_000), "'undertow.info' is not a JSON object"),
        (with_metadata("undertow.random", lambda text: text.replace("PCG64", "SFC64")), "'generators.0' does not fit"),
        (with_metadata("undertow.random", lambda text: text.replace("ors.2", "ors.3")), "'generators.3' is unexpected"),
    ],
)
def test_a_fault_is_named_and_nothing_is_loaded(path, damage, message):
    saved, target = new_run(0), new_run(1)
    train(saved, 1)
    checkpoints.save(path, saved)
    damage(path)
    with pytest.raises(CheckpointError, match=message):
        checkpoints.load(path, target)
    assert train(target, 1) == train(new_run(1), 1)


def test_a_dict_loads_if_it_keeps_the_ties_and_the_tree_is_writable():
    a, b = np.zeros(2), np.ones(2)
    checkpoints.load({"0": b, "1": a}, [a, b])
    assert (a.tolist(), b.tolist()) == ([1, 1], [0, 0])
    with pytest.raises(CheckpointError, match="'1' differs from '0', to which it is tied"):
        checkpoints.load({"0": b, "1": a}, [a, a])
    with pytest.raises(CheckpointError, match="'1' is read-only"):
        checkpoints.load({"0": b, "1": b}, [a, np.broadcast_to(2.0, 2)])
    assert a.tolist() == [1, 1]


def test_a_save_that_fails_keeps_the_old_file(path, monkeypatch):
    def fill_the_disk(tensors, partial, metadata):
        partial.write_bytes(b"half")
        raise OSError("No space left on device")

    checkpoints.save(path, {"w": np.ones(1)})
    monkeypatch.setattr(safetensors.numpy, "save_file", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        checkpoints.save(path, {"w": np.zeros(1)})
    assert checkpoints.read(path) == {"w": 1} and os.listdir(path.parent) == [path.name]


def test_a_file_gets_the_usual_permissions(path):
    checkpoints.save(path, np.ones(1))
    (path.parent / "other").touch()
    assert path.stat().st_mode == (path.parent / "other").stat().st_mode


def test_what_could_not_be_restored_is_not_saved(path):
    pending, detached = optim.SGD(1.0), optim.SGD({"w": 1.0})
    pending.accumulate(1.0)
    detached.params["w"] = np.ones(2)
    for tree, info, error, message in [
        ({"epoch": 3}, None, TypeError, "'epoch' is int. Pass plain values in `info`"),
        ({"w": np.ones(1, complex)}, None, TypeError, "'w' is an array of complex128"),
        ({}, {"path": path}, TypeError, "what JSON can"),
        ({"a.b": np.ones(1), "a": {"b": np.ones(1)}}, None, ValueError, "have the name 'a.b'"),
        (pending, None, ValueError, "accumulated gradients"),
        (detached, None, ValueError, "'w' has been replaced"),
    ]:
        with pytest.raises(error, match=message):
            checkpoints.save(path, tree, info=info)
    assert not os.listdir(path.parent)


def test_a_file_of_version_1_opens():
    """Never write this file again. It was saved from `version_1_tree(0)` after one step with a gradient of 2."""
    tree = version_1_tree(1)
    assert checkpoints.load(VERSION_1, tree) == {"epoch": 3}
    model, optimiser, (own, modern, legacy, python) = tree["model"], tree["optimiser"], tree["generators"]
    # Adam's first step has the length lr.
    np.testing.assert_allclose(model["input"], [-0.5, 0.5], rtol=1e-6)
    assert (optimiser.steps, tree["count"].item()) == (1, 7)
    tensors = checkpoints.read(VERSION_1)
    np.testing.assert_allclose(tensors["optimiser.exp_avg.input"], 0.1 * 2, rtol=1e-6)
    np.testing.assert_allclose(tensors["optimiser.exp_avg_sq.input"], 0.001 * 4, rtol=1e-6)
    assert own.state_dict() == {"seed": 0, "draws": 0}
    assert modern.random() == np.random.default_rng(0).random()
    assert (legacy.random(), python.random()) == (np.random.RandomState(0).random(), random.Random(0).random())


def version_1_tree(seed):
    weight = np.arange(2, dtype=np.float32) + seed
    optimiser = optim.Adam({"input": weight, "output": weight}, lr=0.5)
    generators = [nn.Generator(seed), np.random.default_rng(seed), np.random.RandomState(seed), random.Random(seed)]
    return {"model": optimiser.params, "optimiser": optimiser, "generators": generators, "count": np.array(7 + seed)}
