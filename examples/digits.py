"""A recurrent classifier, in plain NumPy with a Python loop, learns scikit-learn's handwritten digits.

The network reads each 8 x 8 image one row at a time. `ut.value_and_grad` is all that the training needs of Undertow.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import undertow as ut

HIDDEN, BATCH, EPOCHS, GOAL = 64, 32, 30, 0.95


def initial_params(rng):
    def layer(inputs, outputs):
        return (rng.standard_normal((inputs, outputs)) / np.sqrt(inputs)).astype(np.float32)

    params = {"readout": layer(HIDDEN, 10)}
    for name in ("gate", "candidate"):
        params |= {f"{name}_x": layer(8, HIDDEN), f"{name}_h": layer(HIDDEN, HIDDEN)}
        params[f"{name}_bias"] = np.zeros(HIDDEN, np.float32)
    return params


def scores(p, images):
    """A gated recurrent unit with one gate."""
    h = np.zeros((len(images), HIDDEN), np.float32)
    for row in images.transpose(1, 0, 2):
        gate = 1 / (1 + np.exp(-(row @ p["gate_x"] + h @ p["gate_h"] + p["gate_bias"])))
        candidate = np.tanh(row @ p["candidate_x"] + (gate * h) @ p["candidate_h"] + p["candidate_bias"])
        h = (1 - gate) * h + gate * candidate
    return h @ p["readout"]


def loss(params, images, labels):
    z = scores(params, images)
    z = z - np.max(z, axis=1, keepdims=True)
    return np.mean(np.log(np.sum(np.exp(z), axis=1)) - z[np.arange(len(labels)), labels])


loss_and_gradient = ut.value_and_grad(loss)


class Adam:
    def __init__(self, params):
        self.params, self.steps = params, 0
        self.moments = {name: (np.zeros_like(p), np.zeros_like(p)) for name, p in params.items()}

    def step(self, gradients, rate):
        self.steps += 1
        for name, gradient in gradients.items():
            mean, square = self.moments[name]
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient * gradient - square)
            spread = np.sqrt(square / (1 - 0.999**self.steps))
            self.params[name] -= rate / (1 - 0.9**self.steps) * mean / (spread + 1e-8)


def train(params, rng, images, labels, held_out_images, held_out_labels):
    """Change `params` in place. Returns each epoch's mean training loss and held-out accuracy."""
    adam, curve = Adam(params), []
    progress = trange(EPOCHS, desc="Training", unit="epoch")
    for epoch in progress:
        losses = []
        for batch in rng.permutation(len(images))[: len(images) // BATCH * BATCH].reshape(-1, BATCH):
            value, gradients = loss_and_gradient(params, images[batch], labels[batch])
            adam.step(gradients, rate=0.01 * (1 - epoch / EPOCHS))
            losses.append(value)
        accuracy = np.mean(np.argmax(scores(params, held_out_images), axis=1) == held_out_labels)
        curve.append((np.mean(losses), accuracy))
        progress.set_postfix_str(f"loss {np.mean(losses):.4f}, held out {accuracy:.1%}", refresh=False)
    return np.array(curve)


def step_ms(compile, *arguments):
    """The median time of the loss and its gradient."""
    times = []
    with ut.config(compile=compile):
        for _ in range(300):
            start = time.perf_counter()
            loss_and_gradient(*arguments)
            times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def plot(curve, path):
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    epochs = np.arange(1, len(curve) + 1)
    left.semilogy(epochs, curve[:, 0])
    left.set(xlabel="Epoch", title="Training loss")
    right.plot(epochs, 100 * curve[:, 1])
    right.axhline(100 * GOAL, color="0.6", linestyle="--", linewidth=1)
    right.set(xlabel="Epoch", title="Held-out accuracy, %")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("build/learning_curve.png"), help="where the curve is saved")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()

    digits = load_digits()
    images, held_out_images, labels, held_out_labels = train_test_split(
        (digits.images / 16).astype(np.float32), digits.target, stratify=digits.target, random_state=given.seed
    )
    rng = np.random.default_rng(given.seed)
    params = initial_params(rng)
    start = time.perf_counter()
    curve = train(params, rng, images, labels, held_out_images, held_out_labels)
    accuracy, seconds = curve[-1, 1], time.perf_counter() - start
    print(f"Accuracy on {len(held_out_labels)} held-out digits: {accuracy:.1%}, after {seconds:.1f} s of training.")

    compiled, interpreted = (step_ms(mode, params, images[:BATCH], labels[:BATCH]) for mode in ("now", "off"))
    print(f"A step (loss and gradient) takes {compiled:.2f} ms compiled and {interpreted:.2f} ms interpreted.")
    plot(curve, given.plot)
    print(f"The learning curve is in {given.plot}.")
    if accuracy < GOAL:
        sys.exit(f"The classifier fell short of {GOAL:.0%}.")


if __name__ == "__main__":
    main()
