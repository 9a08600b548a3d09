"""The examples' models at a small size: compiled and interpreted gradients agree, and training lowers the loss."""

import ast

import numpy as np
import pytest

import gpt2
import resnet
import syntax_trees
import undertow as ut
from undertow import nn, optim


def small_gpt2(rng):
    return gpt2.GPT2(rng, vocabulary=11, context=8, width=16, heads=2, layers=1), rng.numpy().integers(11, size=(2, 7))


def small_resnet(rng):
    return resnet.ResNet18(rng, classes=3, width=2), rng.normal((4, 3, 40, 40)), np.array([0, 1, 2, 0])


def small_trees(rng):
    return syntax_trees.TreeNetwork(rng, width=8), [syntax_trees.tree_of(ast.parse("y = f(x + 1, [a, b.c])"))]


def small_block(rng):
    block = nn.Sequential(nn.MaxPool2d(3, 2, 1), resnet.Block(2, 4, 2, rng), lambda x: x.mean((2, 3)))
    return block, rng.normal((2, 2, 64, 64)), np.array([0, 3])


@pytest.mark.parametrize(("example", "make"), [(gpt2, small_gpt2), (resnet, small_resnet), (syntax_trees, small_trees)])
def test_training_lowers_the_loss(example, make):
    with ut.config(compile="off"):
        model, *batch = make(nn.Generator(0))
        optimiser = optim.AdamW(model, lr=0.02)
        losses = [example.step(optimiser, *batch) for _ in range(6)]
    assert losses[-1] < 0.9 * losses[0]


@pytest.mark.parametrize(("example", "make"), [(gpt2, small_gpt2), (resnet, small_block)])
def test_machine_code_agrees_with_the_interpreter(example, make):
    gradients = []
    for setting in "off", "now":
        with ut.config(compile=setting):
            named = ut.grad(example.loss)(*make(nn.Generator(0))).named_parameters()
            gradients.append(np.concatenate([np.asarray(gradient) for gradient in named.values()], None))
    assert gradients[0].dtype == np.float32
    np.testing.assert_allclose(*gradients, atol=1e-4 * np.abs(gradients[0]).max())


def test_gpt2_does_not_see_the_future():
    with ut.config(compile="off"):
        model, tokens = small_gpt2(nn.Generator(0))
        whole = np.asarray(model.eval()(tokens))
        np.testing.assert_allclose(model(tokens[:, :3]), whole[:, :3], atol=1e-5)
        assert gpt2.next_token(model, list(tokens[0]), nn.Generator(0), choices=1) == whole[0, -1].argmax()
