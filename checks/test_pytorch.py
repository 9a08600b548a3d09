"""The optimisers and the checkpoints beside PyTorch's own."""

import numpy as np
import pytest
import safetensors.torch
import torch

import undertow as ut
from undertow import checkpoints, nn, optim


@pytest.mark.parametrize("mode", ["off", "now"])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("Adam", {}),
        ("Adam", {"betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
        ("AdamW", {}),
    ],
)
def test_steps_match(mode, name, settings):
    rng = np.random.default_rng(0)

    def draw():
        return [rng.normal(size=shape) * rng.uniform(0, 2) for shape in [(30, 20), (20,), ()]]

    start = draw()
    theirs = [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in start]
    reference = getattr(torch.optim, name)(theirs, lr=0.1, **settings)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(reference, 20, eta_min=0.01)
    with ut.config(compile=mode):
        ours = getattr(optim, name)(start, lr=optim.cosine(0.1, 20, final=0.01), max_norm=25.0, **settings)
        for _ in range(20):
            gradients = draw()
            for parameter, gradient in zip(theirs, gradients):
                parameter.grad = torch.tensor(gradient, dtype=torch.float64)
            torch.nn.utils.clip_grad_norm_(theirs, 25.0)
            reference.step()
            schedule.step()
            ours.step(gradients)
        for got, wanted in zip(ours.params, theirs):
            np.testing.assert_allclose(got, wanted.detach().numpy(), rtol=1e-10, atol=1e-13)


def models():
    theirs = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3))
    theirs(torch.randn(5, 4))
    return nn.Sequential(nn.Linear(4, 3, rng=nn.Generator(0)), nn.BatchNorm(3)), theirs


def assert_same(ours, theirs):
    wanted = {name: tensor.double().tolist() for name, tensor in theirs.state_dict().items()}
    assert {name: array.tolist() for name, array in ours.state_dict().items()} == wanted


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_a_file_from_pytorch_loads(tmp_path, dtype):
    ours, theirs = models()
    safetensors.torch.save_model(theirs.to(dtype), str(tmp_path / "model"))
    checkpoints.load(tmp_path / "model", ours)
    assert_same(ours, theirs)


def test_pytorch_loads_a_saved_model(tmp_path):
    ours, theirs = models()
    checkpoints.save(tmp_path / "model", ours)
    safetensors.torch.load_model(theirs, tmp_path / "model")
    assert_same(ours, theirs)
