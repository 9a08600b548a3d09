"""With the published weights, the examples' models compute what PyTorch's do, and train alike.

The language model is compared with that of transformers, and ResNet-18 with the benchmark's, in PyTorch's own layers.
"""

import numpy as np
import optree
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from sklearn.datasets import load_sample_images
from tokenizers import Tokenizer

import gpt2
import resnet
import undertow as ut
from training import peers
from undertow import nn, optim

TOLERANCE = 1e-3
STEPS = 20


def relative_error(ours, theirs):
    ours, theirs = np.asarray(ours, np.float64), theirs.detach().numpy().astype(np.float64)
    assert ours.shape == theirs.shape
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


class Language:
    example, prefix, rate = gpt2, "transformer.", 1e-4

    def __init__(self):
        self.ours = gpt2.pretrained(nn.Generator(0), dropout=0.0)
        rates = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
        self.theirs = transformers.AutoModelForCausalLM.from_pretrained(gpt2.REPOSITORY, use_kernels=False, **rates)
        tokenizer = Tokenizer.from_file(hf_hub_download(gpt2.REPOSITORY, "tokenizer.json"))
        tokens = np.array(tokenizer.encode(np.einsum.__doc__).ids)
        self.batches = [(batch,) for batch in tokens[: STEPS * 2 * 33].reshape(STEPS, 2, 33)]

    def their_output(self, tokens):
        return self.theirs(torch.from_numpy(tokens)).logits

    def their_loss(self, tokens):
        logits, labels = self.their_output(tokens[:, :-1]), torch.from_numpy(tokens[:, 1:])
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


class Vision:
    example, prefix, rate = resnet, "", 1e-5

    def __init__(self):
        self.ours = resnet.pretrained(nn.Generator(0))
        self.theirs = peers.ResNet18()
        self.theirs.load_state_dict(load_file(hf_hub_download(resnet.REPOSITORY, "model.safetensors")))
        rng, photographs = np.random.default_rng(0), load_sample_images().images
        self.batches = []
        for _ in range(STEPS):
            labels, corners = rng.integers(2, size=8), rng.integers(300, size=(8, 2))
            crops = np.stack([photographs[n][y : y + 96, x : x + 96] for n, (y, x) in zip(labels, corners)])
            images = (crops / np.float32(255) - resnet.MEAN) / resnet.DEVIATION
            self.batches.append((np.ascontiguousarray(images.transpose(0, 3, 1, 2)), labels))

    def their_output(self, images):
        return self.theirs(torch.from_numpy(images))

    def their_loss(self, images, labels):
        return torch.nn.functional.cross_entropy(self.their_output(images), torch.from_numpy(labels))


@pytest.fixture(params=[Language, Vision], ids=["distilgpt2", "resnet18"])
def pair(request):
    with ut.config(compile="now"):
        yield request.param()


def test_outputs_and_gradients(pair):
    batch = pair.batches[0]
    pair.theirs.eval()
    output_error = relative_error(pair.ours.eval()(batch[0]), pair.their_output(batch[0]))

    if isinstance(pair, Vision):
        # In float32, rounding leaves a few ReLUs on different sides of 0, and each moves a gradient by about 1e-3.
        pair.ours = optree.tree_map(lambda leaf: leaf.astype(np.float64), pair.ours, namespace="undertow")
        batch = batch[0].astype(np.float64), batch[1]
    # PyTorch's float32 gradients of distilgpt2 are themselves up to 1.4e-3 from its float64 ones.
    pair.theirs.double().train()
    pair.their_loss(*batch).backward()
    gradients = ut.grad(pair.example.loss)(pair.ours.train(), *batch).named_parameters()
    expected = {name.removeprefix(pair.prefix): parameter.grad for name, parameter in pair.theirs.named_parameters()}
    assert gradients.keys() == expected.keys()
    errors = {name: relative_error(gradients[name], gradient) for name, gradient in expected.items()}
    print(f"\nrelative error of the outputs {output_error:.1e}, of the worst gradient {max(errors.values()):.1e}")
    assert output_error < TOLERANCE
    assert not {name: error for name, error in errors.items() if not error < TOLERANCE}

    state = pair.ours.state_dict()
    for name, running in pair.theirs.named_buffers():
        assert relative_error(state[name], running) < TOLERANCE, name


def test_the_loss_over_steps_of_adamw(pair):
    ours, theirs = optim.AdamW(pair.ours, lr=pair.rate), torch.optim.AdamW(pair.theirs.parameters(), lr=pair.rate)
    pair.theirs.train()
    losses, expected = [], []
    for batch in pair.batches:
        losses.append(pair.example.step(ours, *batch))
        loss = pair.their_loss(*batch)
        loss.backward()
        theirs.step()
        theirs.zero_grad()
        expected.append(loss.item())
    print(f"\nworst relative error of the loss {np.max(np.abs(np.divide(losses, expected) - 1)):.1e}")
    np.testing.assert_allclose(losses, expected, rtol=TOLERANCE)

    # Had the steps done nothing, the comparison would say nothing about them.
    first_again = float(pair.example.loss(ours.params, *pair.batches[0]))
    assert first_again < losses[0] * (1 - 20 * TOLERANCE)
