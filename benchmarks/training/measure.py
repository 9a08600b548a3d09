"""Time whole training steps of one model on one engine in this process.

first_s    the first step, from an empty cache of machine code
step_ms    the median of the timed rounds, for one step: forward, backward and AdamW, on batches not met before
cpu_ms     the same in processor time, over all threads
peak_mb    the process's peak resident memory, from its start
losses     of the first three steps, to compare engines by

Both engines start from the same random weights, so nothing is downloaded. Dropout is off, so that results can agree.
For `trees`, PyTorch's process imports Undertow too, with the example that makes the data, and its peak includes that.
"""

import statistics
import sys
import time
import zlib
from pathlib import Path

import numpy as np

sys.path += [str(Path(__file__).parents[1]), str(Path(__file__).parents[2] / "examples")]

from processes import peak_mb

ENGINES = ("undertow", "torch", "torch_fused")
# Steps of warm-up, timed rounds, and steps in a round.
MODELS = {"distilgpt2": (4, 5, 1), "resnet18": (15, 9, 1), "trees": (400, 9, 30)}
RATE = 1e-4


def batches(model):
    rng = np.random.default_rng(0)
    while model == "distilgpt2":
        yield (rng.integers(50257, size=(4, 129)),)
    while model == "resnet18":
        yield rng.standard_normal((16, 3, 128, 128), np.float32), rng.integers(1000, size=16)
    import syntax_trees

    trees = syntax_trees.library_trees()
    while True:
        yield ([trees[index] for index in rng.integers(len(trees), size=4)],)


def weights(name, shape):
    values = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, np.float32)
    values *= 0.02
    values += len(shape) == 1 and name.endswith("weight")  # the scale of a norm
    return values


def undertow_step(name):
    import gpt2
    import resnet
    import syntax_trees
    from undertow import nn, optim

    example, make = {
        "distilgpt2": (gpt2, lambda rng: gpt2.GPT2(rng, dropout=0.0)),
        "resnet18": (resnet, resnet.ResNet18),
        "trees": (syntax_trees, syntax_trees.TreeNetwork),
    }[name]
    model = make(nn.Generator(0))
    for key, parameter in model.named_parameters().items():
        parameter[...] = weights(key, parameter.shape)
    optimiser = optim.AdamW(model, lr=RATE)

    def step(*batch):
        loss = example.step(optimiser, *batch)
        last = list(optimiser.params.named_parameters().values())[-1]
        float(last.flat[0])  # so that no part of the update is left for later
        return loss

    return step


def torch_step(name, fused):
    import peers
    import torch

    if name == "trees":
        import syntax_trees

        model = peers.TreeNetwork(len(syntax_trees.KINDS))
    else:
        model = peers.GPT2() if name == "distilgpt2" else peers.ResNet18()
    for key, parameter in model.named_parameters():
        parameter.data.copy_(torch.from_numpy(weights(key, tuple(parameter.shape))))
    optimiser = torch.optim.AdamW(model.parameters(), lr=RATE, fused=fused or None)

    def step(*batch):
        loss = model.loss(*(torch.from_numpy(x) if isinstance(x, np.ndarray) else x for x in batch))
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.item()

    return step


def measure(engine, name):
    step = undertow_step(name) if engine == "undertow" else torch_step(name, engine == "torch_fused")
    source, losses = batches(name), []

    def run_round(steps):
        drawn = [next(source) for _ in range(steps)]
        wall, cpu = time.perf_counter(), time.process_time()
        losses.extend(step(*batch) for batch in drawn)
        return (time.perf_counter() - wall) / steps, (time.process_time() - cpu) / steps

    warm_up, rounds, steps = MODELS[name]
    first_s = run_round(1)[0]
    for _ in range(warm_up - 1):
        run_round(1)
    walls, cpus = zip(*(run_round(steps) for _ in range(rounds)))
    return {
        "first_s": round(first_s, 2),
        "step_ms": round(1e3 * statistics.median(walls), 2),
        "cpu_ms": round(1e3 * statistics.median(cpus), 2),
        "peak_mb": round(peak_mb()),
        "losses": losses[:3],
    }
