"""Whole programs on the GPU against the interpreter on the host: the transforms, training, and the yardstick."""

import numpy as np
import optree
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from engines import ENGINES
from measure import converted
from undertow import checkpoints, nn, optim
from workloads import WORKLOADS

random = np.random.default_rng(0)
W, X = random.standard_normal((6, 6)) / 2, random.standard_normal((5, 6))


def agree(program, tolerance):
    with ut.config(compile="off"):
        expected = [np.asarray(leaf) for leaf in optree.tree_leaves(program(), namespace="undertow")]
    with ut.config(device="cuda"):
        found = optree.tree_leaves(program(), namespace="undertow")
    for leaf, wanted in zip(found, expected, strict=True):
        assert (leaf.device, leaf.shape, leaf.dtype) == ("cuda", wanted.shape, wanted.dtype)
        assert_allclose(leaf, wanted, rtol=0, atol=tolerance * np.abs(wanted).max())


def recurrent(w, x):
    h = np.zeros_like(x[0])
    for row in x:
        h = np.tanh(w @ h + row)
        h[0] = np.max(h)
    return np.sum(h * h[np.array([2, 2, 0, 1, 5, 4])])


def steered(w, x):
    while np.max(np.abs(x)) > 0.3:
        x = np.tanh(x @ w) * 0.7
    return np.sum(np.linalg.solve(w, x.T) ** 2) + np.sum(np.abs(np.fft.rfft(x)))


@ut.custom_vjp
def doubled_gradient(x):
    return x


doubled_gradient.defvjp(lambda x: (x, None), lambda _, g: (2 * g,))


def replayed(w, x):
    step = ut.jit(ut.value_and_grad(recurrent))
    return [step(w * scale, x) for scale in (1, 0.5, 2, 3, 0.1)]


TRANSFORMS = {
    "grad": ut.value_and_grad(recurrent, (0, 1)),
    "values steer": ut.value_and_grad(steered, (0, 1)),
    "vjp": lambda w, x: ut.vjp(lambda w: np.tanh(x @ w), w)[1](X),
    "jvp": lambda w, x: ut.jvp(recurrent, (w, x), (W.T, X)),
    "jacobian": ut.jacobian(lambda w, x: np.tanh(x @ w)),
    "hessian": ut.hessian(recurrent),
    "hvp": lambda w, x: ut.hvp(lambda w: recurrent(w, x), (w,), (W,)),
    "vmap of grad": lambda w, x: ut.vmap(ut.grad(recurrent), (None, 0))(w, np.stack([x, -x, 2 * x])),
    "checkpoint": ut.grad(ut.checkpoint(recurrent)),
    "custom_vjp": ut.grad(lambda w, x: recurrent(doubled_gradient(w), x)),
    "complex": ut.grad(lambda w, x: np.sum(np.abs(np.exp(1j * x) @ (w + 2j)) ** 2)),
    "jit": replayed,
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(name):
    agree(lambda: TRANSFORMS[name](ut.asarray(W), ut.asarray(X)), 1e-11)


class Network(nn.Module):
    def __init__(self, rng):
        self.words = nn.Embedding(20, 8, rng=rng)
        self.attention = nn.MultiheadAttention(8, 2, rng=rng)
        self.norm = nn.LayerNorm(8)
        self.picture = nn.Sequential(nn.Conv2d(1, 4, 3, rng=rng), nn.BatchNorm(4), nn.gelu, nn.MaxPool2d(2))
        self.head = nn.Sequential(nn.Dropout(0.2, rng=rng), nn.Linear(24, 3, rng=rng))

    def __call__(self, tokens):
        x = self.words(tokens)
        return self.head(self.picture(self.norm(x + self.attention(x))[:, None]).reshape(len(x), -1))


def loss(model, tokens, labels):
    return nn.cross_entropy(model(tokens), labels)


def test_training(tmp_path):
    tokens, labels = random.integers(20, size=(4, 6, 6)), random.integers(3, size=(4, 6))

    def train():
        optimiser = optim.SGD(Network(nn.Generator(0)), lr=0.1, momentum=0.9, max_norm=1.0)
        losses = []
        for step, batch in enumerate(zip(tokens, labels)):
            value, gradient = ut.value_and_grad(loss)(optimiser.params, *batch)
            losses.append(value)
            optimiser.step(gradient) if step else optimiser.accumulate(gradient)
        checkpoints.save(tmp_path / "model.safetensors", optimiser.params)
        loaded = Network(nn.Generator(1))
        checkpoints.load(tmp_path / "model.safetensors", loaded)
        return losses, np.concatenate([*loaded.state_dict().values()], axis=None, dtype=np.float32)

    agree(train, 1e-4)


def test_an_optimiser_stays_on_the_device_of_its_parameters():
    optimiser, reference = (optim.AdamW({"w": ut.asarray(W, device=d)}, lr=0.1) for d in ("cuda", "cpu"))
    for each in optimiser, reference:
        for _ in range(3):
            each.step(ut.grad(lambda params: recurrent(params["w"], X))(each.params))
    assert (optimiser.params["w"].device, reference.params["w"].device) == ("cuda", "cpu")
    assert_allclose(optimiser.params["w"], reference.params["w"], atol=1e-9)


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_yardstick(name):
    def steps():
        params, batches, loss = WORKLOADS[name](np.random.default_rng(0))
        to_array, step = ENGINES["undertow"](loss)
        params = [to_array(p) for p in params]
        results = []
        for batch in converted(batches[:2], to_array):
            results.append(step(params, batch))
            float(results[-1][0])
        return results

    agree(steps, 2e-4)
