"""Fine-tune an ImageNet ResNet-18 on your own classes of images.

    python examples/resnet.py photos/     # with a folder for each class: photos/cats/, photos/dogs/
    python examples/resnet.py             # scikit-learn's handwritten digits

The first run downloads the weights, 47 MB, from Hugging Face.
"""

import argparse
from pathlib import Path

import numpy as np

import undertow as ut
from undertow import checkpoints, nn, optim

REPOSITORY = "timm/resnet18.a1_in1k"
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])  # of ImageNet's colours


def convolution(inputs, outputs, size, stride, rng):
    return nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False, rng=rng)


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride, rng):
        self.conv1, self.bn1 = convolution(inputs, outputs, 3, stride, rng), nn.BatchNorm(outputs)
        self.conv2, self.bn2 = convolution(outputs, outputs, 3, 1, rng), nn.BatchNorm(outputs)
        shortcut = [convolution(inputs, outputs, 1, stride, rng), nn.BatchNorm(outputs)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def __call__(self, x):
        y = nn.relu(self.bn1(self.conv1(x)))
        return nn.relu(self.bn2(self.conv2(y)) + self.downsample(x))


def stage(inputs, outputs, stride, rng):
    return nn.Sequential(Block(inputs, outputs, stride, rng), Block(outputs, outputs, 1, rng))


class ResNet18(nn.Module):
    def __init__(self, rng, classes=1000, width=64):
        self.conv1, self.bn1 = convolution(3, width, 7, 2, rng), nn.BatchNorm(width)
        self.maxpool = nn.MaxPool2d(3, stride=2, padding=1)
        self.layer1 = stage(width, width, 1, rng)
        self.layer2 = stage(width, 2 * width, 2, rng)
        self.layer3 = stage(2 * width, 4 * width, 2, rng)
        self.layer4 = stage(4 * width, 8 * width, 2, rng)
        self.fc = nn.Linear(8 * width, classes, rng=rng)

    def __call__(self, images):
        x = self.maxpool(nn.relu(self.bn1(self.conv1(images))))
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


def pretrained(rng):
    from huggingface_hub import hf_hub_download

    model = ResNet18(rng)
    model.load_state_dict(checkpoints.read(hf_hub_download(REPOSITORY, "model.safetensors")))
    return model


def loss(model, images, labels):
    return nn.cross_entropy(model(images), labels)


def step(optimiser, images, labels):
    value, gradient = ut.value_and_grad(loss)(optimiser.params, images, labels)
    optimiser.step(gradient)
    return float(value)


def examples_in(folder):
    """Pairs of a class's name and an image, or the path of one."""
    from PIL import Image

    if folder:
        known = Image.registered_extensions()
        return [(path.parent.name, path) for path in sorted(folder.glob("*/*")) if path.suffix.lower() in known]
    from sklearn.datasets import load_digits

    digits = load_digits()
    return [(str(digit), Image.fromarray(np.uint8(x * 15))) for digit, x in zip(digits.target, digits.images)]


def batch_of(examples, classes, size):
    from PIL import Image, ImageOps

    opened = (Image.open(image) if isinstance(image, Path) else image for _, image in examples)
    pixels = np.stack([ImageOps.fit(image.convert("RGB"), (size, size)) for image in opened])
    images = ((pixels / np.float32(255) - MEAN) / DEVIATION).transpose(0, 3, 1, 2)
    return images, np.array([classes.index(name) for name, _ in examples])


def main():
    from tqdm import trange

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch", type=int, default=16, help="images in a step")
    parser.add_argument("--size", type=int, default=64, help="pixels on a side")
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--save", type=Path, help="where to write the tuned weights")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()

    rng, examples = nn.Generator(given.seed), examples_in(given.folder)
    classes = sorted({name for name, _ in examples})
    if len(classes) < 2 or len(examples) < 5:
        parser.error(f"{given.folder} must hold five or more images, in a folder for each of two or more classes")
    rng.numpy().shuffle(examples)
    held_out, examples = examples[: len(examples) // 5], examples[len(examples) // 5 :]

    model = pretrained(rng)
    model.fc = nn.Linear(512, len(classes), rng=rng)
    optimiser = optim.AdamW(model, lr=optim.cosine(given.lr, steps=given.steps, warmup=given.steps // 10))
    model = optimiser.params
    for _ in (bar := trange(given.steps, desc="tuning", unit="step")):
        chosen = [examples[index] for index in rng.numpy().integers(len(examples), size=given.batch)]
        bar.set_postfix(loss=f"{step(optimiser, *batch_of(chosen, classes, given.size)):.3f}")
    if given.save:
        checkpoints.save(given.save, model, info={"classes": classes})

    model.eval()
    right = 0
    for start in trange(0, len(held_out), given.batch, desc="testing", unit="batch"):
        images, labels = batch_of(held_out[start : start + given.batch], classes, given.size)
        right += int(np.sum(model(images).argmax(1) == labels))
    print(f"{right} of {len(held_out)} held-out images right ({right / len(held_out):.1%}), in {len(classes)} classes")


if __name__ == "__main__":
    main()
