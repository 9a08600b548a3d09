"""Train a recursive network on the functions of Python's standard library.

    python examples/syntax_trees.py

The network reads a syntax tree from the leaves up, and guesses the kind of each node from what lies below it. It is an
ordinary recursive function, and no two steps have the same shape.
"""

import argparse
import ast
import sysconfig
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

import undertow as ut
from undertow import nn, optim

KINDS = {name: index for index, name in enumerate(sorted(name for name in vars(ast) if not name.startswith("_")))}


def tree_of(node):
    """A pair of the node's kind and its children. Load and Store would give the kind of their parent away."""
    children = [tree_of(child) for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr_context)]
    return KINDS[type(node).__name__], children


def library_trees(modules=None, nodes=range(30, 300)):
    """The tree of each function of middling size, in the first `modules` of the standard library."""
    trees = []
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))[:modules]:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(path.read_bytes())
        functions = (node for node in ast.walk(module) if isinstance(node, ast.FunctionDef))
        trees += [tree_of(node) for node in functions if sum(1 for _ in ast.walk(node)) in nodes]
    return trees


class TreeNetwork(nn.Module):
    def __init__(self, rng, width=64):
        self.kinds = nn.Embedding(len(KINDS), width, rng=rng)
        self.start = ut.asarray(np.zeros(width, np.float32))
        self.child, self.siblings = nn.Linear(width, width, rng=rng), nn.Linear(width, width, bias=False, rng=rng)
        self.guess = nn.Linear(width, len(KINDS), rng=rng)

    def read(self, tree, questions):
        """The vector for `tree`. Each node with children adds a summary of them, and its kind, to `questions`."""
        kind, children = tree
        summary = self.start
        for child in children:
            summary = np.tanh(self.child(self.read(child, questions)) + self.siblings(summary))
        if children:
            questions.append((summary, kind))
        return np.tanh(summary + self.kinds(kind))

    def __call__(self, trees):
        """The logits for each node with children, and the right answers."""
        questions = []
        for tree in trees:
            self.read(tree, questions)
        summaries, kinds = zip(*questions)
        return self.guess(np.stack(summaries)), np.array(kinds)


def loss(model, trees):
    return nn.cross_entropy(*model(trees))


def step(optimiser, trees):
    value, gradient = ut.value_and_grad(loss)(optimiser.params, trees)
    optimiser.step(gradient)
    return float(value)


def main():
    from tqdm import trange

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--batch", type=int, default=4, help="functions in a step")
    parser.add_argument("--lr", type=float, default=3e-3)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()

    rng, trees = nn.Generator(given.seed), library_trees()
    rng.numpy().shuffle(trees)
    held_out, trees = trees[:200], trees[200:]
    optimiser = optim.AdamW(TreeNetwork(rng), lr=given.lr)
    for _ in (bar := trange(given.steps, desc="training", unit="step")):
        chosen = [trees[index] for index in rng.numpy().integers(len(trees), size=given.batch)]
        bar.set_postfix(loss=f"{step(optimiser, chosen):.3f}", refresh=False)

    logits, kinds = optimiser.params(held_out)
    right, commonest = float(np.mean(logits.argmax(1) == kinds)), max(Counter(kinds).values()) / len(kinds)
    print(f"{right:.1%} of {len(kinds)} held-out nodes right; always guessing the commonest kind gets {commonest:.1%}")


if __name__ == "__main__":
    main()
