"""Fine-tune distilgpt2 on a text file, then sample from it.

    python examples/gpt2.py book.txt --steps 100 --prompt "Once upon a time"

The first run downloads the weights, 350 MB, from Hugging Face.
"""

import argparse
from pathlib import Path

import numpy as np

import undertow as ut
from undertow import checkpoints, nn, optim

REPOSITORY = "distilbert/distilgpt2"


class Projection(nn.Module):
    """A linear map that holds its weight as GPT-2's files do: inputs by outputs."""

    def __init__(self, inputs, outputs, rng):
        self.weight = ut.asarray(0.02 * rng.numpy().standard_normal((inputs, outputs), np.float32))
        self.bias = ut.asarray(np.zeros(outputs, np.float32))

    def __call__(self, x):
        return x @ self.weight + self.bias


class Attention(nn.Module):
    def __init__(self, width, heads, dropout, rng):
        self.c_attn = Projection(width, 3 * width, rng)
        self.c_proj = Projection(width, width, rng)
        self.heads, self.dropout, self.rng = heads, dropout, rng

    def __call__(self, x):
        batch, length, _ = x.shape
        query, key, value = self.c_attn(x).reshape(batch, length, 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
        rate = self.dropout if self.training else 0.0
        y = nn.scaled_dot_product_attention(query, key, value, is_causal=True, dropout_p=rate, rng=self.rng)
        return self.c_proj(y.swapaxes(1, 2).reshape(x.shape))


class FeedForward(nn.Module):
    def __init__(self, width, rng):
        self.c_fc = Projection(width, 4 * width, rng)
        self.c_proj = Projection(4 * width, width, rng)

    def __call__(self, x):
        return self.c_proj(nn.gelu(self.c_fc(x), approximate="tanh"))


class Block(nn.Module):
    def __init__(self, width, heads, dropout, rng):
        self.ln_1, self.attn = nn.LayerNorm(width), Attention(width, heads, dropout, rng)
        self.ln_2, self.mlp = nn.LayerNorm(width), FeedForward(width, rng)
        self.drop = nn.Dropout(dropout, rng=rng)

    def __call__(self, x):
        x = x + self.drop(self.attn(self.ln_1(x)))
        return x + self.drop(self.mlp(self.ln_2(x)))


class GPT2(nn.Module):
    """The defaults are distilgpt2's."""

    def __init__(self, rng, vocabulary=50257, context=1024, width=768, heads=12, layers=6, dropout=0.1):
        self.wte, self.wpe = nn.Embedding(vocabulary, width, rng=rng), nn.Embedding(context, width, rng=rng)
        self.drop = nn.Dropout(dropout, rng=rng)
        self.h = nn.Sequential(*(Block(width, heads, dropout, rng) for _ in range(layers)))
        self.ln_f = nn.LayerNorm(width)

    def features(self, tokens):
        return self.ln_f(self.h(self.drop(self.wte(tokens) + self.wpe(np.arange(tokens.shape[1])))))

    def logits(self, features):
        return features @ self.wte.weight.T

    def __call__(self, tokens):
        return self.logits(self.features(tokens))


def pretrained(rng, dropout=0.1):
    from huggingface_hub import hf_hub_download

    model = GPT2(rng, dropout=dropout)
    tensors = checkpoints.read(hf_hub_download(REPOSITORY, "model.safetensors"))
    # The file also holds each layer's causal mask, under the name attn.bias.
    model.load_state_dict({name: tensors[f"transformer.{name}"] for name in model.state_dict()})
    return model


def loss(model, tokens):
    """How badly each token of each row is predicted from those before it."""
    return nn.cross_entropy(model(tokens[:, :-1]), tokens[:, 1:])


def step(optimiser, tokens):
    value, gradient = ut.value_and_grad(loss)(optimiser.params, tokens)
    optimiser.step(gradient)
    return float(value)


def next_token(model, tokens, rng, choices=40, temperature=0.8):
    logits = np.asarray(model.logits(model.features(np.array([tokens[-len(model.wpe.weight) :]]))[0, -1]))
    best = np.argsort(logits)[-choices:]
    return int(best[np.argmax(logits[best] / temperature + rng.numpy().gumbel(size=len(best)))])


def main():
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer
    from tqdm import trange

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path, help="a file in UTF-8")
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--batch", type=int, default=4, help="sequences in a step")
    parser.add_argument("--length", type=int, default=128, help="tokens in a sequence")
    parser.add_argument("--lr", type=float, default=1e-4)
    parser.add_argument("--prompt", help="by default, the start of the file")
    parser.add_argument("--sample", type=int, default=60, help="tokens to generate")
    parser.add_argument("--save", type=Path, help="where to write the tuned weights")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    if not given.text.is_file():
        parser.error(f"{given.text} is not a file")
    if not 1 <= given.length <= 1024:
        parser.error("--length must be from 1 to 1024")

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    text = np.array(tokenizer.encode(given.text.read_text("utf-8")).ids)
    if len(text) <= given.length:
        parser.error(f"{given.text} has {len(text)} tokens, and --length {given.length} needs more than that")

    rng = nn.Generator(given.seed)
    optimiser = optim.AdamW(pretrained(rng), lr=given.lr, max_norm=1.0)
    for _ in (bar := trange(given.steps, desc="tuning", unit="step")):
        starts = rng.numpy().integers(len(text) - given.length, size=(given.batch, 1))
        bar.set_postfix(loss=f"{step(optimiser, text[starts + np.arange(given.length + 1)]):.3f}")
    model = optimiser.params.eval()
    if given.save:
        checkpoints.save(given.save, model)

    tokens = tokenizer.encode(given.prompt).ids if given.prompt else text[:8].tolist()
    for _ in trange(given.sample, desc="sampling", unit="token"):
        tokens.append(next_token(model, tokens, rng))
    print(tokenizer.decode(tokens))


if __name__ == "__main__":
    main()
