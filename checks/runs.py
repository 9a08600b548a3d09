"""The training runs of test_training.py, each for a process of its own: `python runs.py NAME ARGUMENT...`."""

import itertools
import json
import sys

import numpy as np
import psutil

import undertow as ut
from undertow import checkpoints, distributed, nn, optim


def images(rng, count):
    """Noise, labelled by its brightest channel."""
    x = rng.normal(size=(count, 3, 8, 8)).astype(np.float32)
    return x, x.mean(axis=(2, 3)).argmax(axis=1)


def flattened(x):
    return x.reshape(len(x), -1)


def stateful_model(seed):
    rng = nn.Generator(seed)
    features = nn.Conv2d(3, 8, 3, padding=1, rng=rng), nn.BatchNorm(8), nn.relu, nn.MaxPool2d(2), flattened
    return nn.Sequential(*features, nn.Dropout(0.1, rng=rng), nn.Linear(128, 3, rng=rng))


def train_step(optimiser, x, labels):
    loss, gradients = ut.value_and_grad(lambda model: nn.cross_entropy(model(x), labels))(optimiser.params)
    optimiser.step(gradients)
    return loss.item()


def resume(seed, last_step, target, source=None):
    """Train up to a step, from a checkpoint if there is one. Prints the losses."""
    optimiser = optim.AdamW(stateful_model(int(seed)), lr=optim.cosine(0.01, 40, warmup=5), max_norm=1.0)
    run = {"model": optimiser.params, "optimiser": optimiser, "batches": np.random.default_rng(int(seed))}
    if source:
        checkpoints.load(source, run)
    losses = [train_step(optimiser, *images(run["batches"], 32)) for _ in range(optimiser.steps, int(last_step))]
    checkpoints.save(target, run)
    print(json.dumps(losses))


def keep_saving(path):
    """Save 64 MB over and over, with the number of the save in every element. Prints each number once it is saved."""
    tensors = [np.empty(1 << 20, np.int32) for _ in range(16)]
    for number in itertools.count():
        for tensor in tensors:
            tensor[...] = number
        checkpoints.save(path, tensors, info={"number": number})
        print(number, flush=True)


def share_batches(target):
    """Train on this rank's part of each batch. Rank 0 prints the losses."""
    world = distributed.init()
    rng = nn.Generator(world.rank)
    layers = nn.Conv2d(3, 8, 3, rng=rng), nn.gelu, flattened, nn.LayerNorm(288), nn.Linear(288, 3, rng=rng)
    optimiser = optim.AdamW(nn.Sequential(*layers), lr=0.003, max_norm=1.0, world=world)
    batches, part, losses = np.random.default_rng(0), slice(world.rank, None, world.size), []
    for _ in range(30):
        x, labels = images(batches, 32)
        losses.append(world.mean(train_step(optimiser, x[part], labels[part])))
    checkpoints.save(f"{target}{world.rank}", optimiser.params)
    if world.rank == 0:
        print(json.dumps(losses))


def watch_memory(steps):
    """Prints the resident bytes at every hundredth step, after 500 in which to compile."""
    optimiser = optim.AdamW(stateful_model(0), lr=optim.cosine(0.01, 2500), max_norm=1.0)
    batches, process, resident = np.random.default_rng(0), psutil.Process(), []
    for step in range(-500, int(steps) + 1):
        train_step(optimiser, *images(batches, 32))
        if step >= 0 and step % 100 == 0:
            resident.append(process.memory_info().rss)
    print(json.dumps(resident))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
