"""The models of examples/, in PyTorch's own layers, with the same names for their parameters."""

import torch
from torch import nn
from torch.nn import functional


class Projection(nn.Module):
    """What the transformers package calls Conv1D."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.empty(inputs, outputs)), nn.Parameter(torch.empty(outputs))

    def forward(self, x):
        return torch.addmm(self.bias, x.flatten(0, 1), self.weight).unflatten(0, x.shape[:2])


class TransformerBlock(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.ln_1, self.ln_2 = heads, nn.LayerNorm(width), nn.LayerNorm(width)
        self.attn = nn.ModuleDict({"c_attn": Projection(width, 3 * width), "c_proj": Projection(width, width)})
        self.mlp = nn.ModuleDict({"c_fc": Projection(width, 4 * width), "c_proj": Projection(4 * width, width)})

    def forward(self, x):
        parts = self.attn.c_attn(self.ln_1(x)).chunk(3, -1)
        heads = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        y = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.attn.c_proj(y.transpose(1, 2).flatten(2))
        return x + self.mlp.c_proj(functional.gelu(self.mlp.c_fc(self.ln_2(x)), approximate="tanh"))


class GPT2(nn.Module):
    def __init__(self, vocabulary=50257, context=1024, width=768, heads=12, layers=6):
        super().__init__()
        self.wte, self.wpe = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
        self.h = nn.Sequential(*(TransformerBlock(width, heads) for _ in range(layers)))
        self.ln_f = nn.LayerNorm(width)

    def loss(self, tokens):
        x = self.ln_f(self.h(self.wte(tokens[:, :-1]) + self.wpe(torch.arange(tokens.shape[1] - 1))))
        return functional.cross_entropy(functional.linear(x, self.wte.weight).flatten(0, 1), tokens[:, 1:].flatten())


def convolution(inputs, outputs, size, stride):
    return nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)


class ResidualBlock(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1, self.bn1 = convolution(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = convolution(outputs, outputs, 3, 1), nn.BatchNorm2d(outputs)
        shortcut = [convolution(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x):
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        y += self.downsample(x)
        return y.relu_()


def stage(inputs, outputs, stride):
    return nn.Sequential(ResidualBlock(inputs, outputs, stride), ResidualBlock(outputs, outputs, 1))


class ResNet18(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1, self.maxpool = convolution(3, 64, 7, 2), nn.BatchNorm2d(64), nn.MaxPool2d(3, 2, 1)
        self.layer1, self.layer2 = stage(64, 64, 1), stage(64, 128, 2)
        self.layer3, self.layer4 = stage(128, 256, 2), stage(256, 512, 2)
        self.fc = nn.Linear(512, 1000)

    def forward(self, images):
        x = self.maxpool(self.bn1(self.conv1(images)).relu_())
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean((2, 3)))

    def loss(self, images, labels):
        return functional.cross_entropy(self(images), labels)


class TreeNetwork(nn.Module):
    def __init__(self, kinds, width=64):
        super().__init__()
        self.kinds = nn.Embedding(kinds, width)
        self.start = nn.Parameter(torch.empty(width))
        self.child, self.siblings = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.guess = nn.Linear(width, kinds)

    def read(self, tree, questions):
        kind, children = tree
        summary = self.start
        for child in children:
            summary = torch.tanh(self.child(self.read(child, questions)) + self.siblings(summary))
        if children:
            questions.append((summary, kind))
        return torch.tanh(summary + self.kinds.weight[kind])

    def loss(self, trees):
        questions = []
        for tree in trees:
            self.read(tree, questions)
        summaries, kinds = zip(*questions)
        return functional.cross_entropy(self.guess(torch.stack(summaries)), torch.tensor(kinds))
