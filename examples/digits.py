"""Trains a small convolutional network on scikit-learn's handwritten digits."""

import argparse
import math

import numpy as np
from sklearn.datasets import load_digits
from tqdm import trange

import tensorn as tn

Params = dict[str, tuple[tn.Tensor, tn.Tensor]]


def new_params(rng: np.random.Generator, device: str) -> Params:
    def layer(*shape: int) -> tuple[tn.Tensor, tn.Tensor]:
        weight = tn.randn(shape, dtype=tn.float32, device=device, rng=rng)
        bias = tn.zeros(shape[0], tn.float32, device=device)
        return weight * math.sqrt(2 / math.prod(shape[1:])), bias

    return {"first": layer(32, 1, 3, 3), "second": layer(64, 32, 3, 3), "head": layer(10, 64 * 16)}


def logits(params: Params, images: tn.Tensor, rng: np.random.Generator | None = None) -> tn.Tensor:
    """With `rng`, as in training, some features are dropped."""
    x = tn.conv2d(images, *params["first"], padding=1, activation="relu")
    x = tn.conv2d(x, *params["second"], padding=1, activation="relu")
    x = tn.max_pool2d(x, 2).reshape(len(x), -1)
    return tn.linear(x if rng is None else tn.dropout(x, 0.3, rng=rng), *params["head"])


def train(epochs: int, device: str) -> float:
    """Returns the share of the held-out digits that the network gets right."""
    rng, digits = np.random.default_rng(0), load_digits()
    order = rng.permutation(len(digits.images))
    images = tn.array(digits.images[order, None] / 16, tn.float32, device=device)
    labels = tn.array(digits.target[order], device=device)
    held_out, batch_size = 360, 32

    def loss(params: Params, batch: np.ndarray) -> tn.Tensor:
        return tn.cross_entropy(logits(params, images[batch], rng), labels[batch])

    params = new_params(rng, device)
    optimiser = tn.optim.AdamW(params)
    for epoch in (progress := trange(epochs, unit="epoch")):
        optimiser.lr = 3e-3 * (1 - epoch / epochs)
        shuffled = held_out + rng.permutation(len(images) - held_out)
        for start in range(0, len(shuffled), batch_size):
            value, grads = tn.value_and_grad(loss)(params, shuffled[start : start + batch_size])
            optimiser.step(grads)
        progress.set_postfix(loss=f"{value:.4f}")
    guesses = logits(params, images[:held_out]).argmax(-1)
    return float((guesses == labels[:held_out]).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    print(f"{train(options.epochs, options.device):.1%} of the held-out digits are right")


if __name__ == "__main__":
    main()
