"""The operations along an axis mean what PyTorch's do."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import Array, Shape, assert_matches, random_values

import tensorn as tn

SHAPES: list[Shape] = [(50, 3), (4, 33, 384), (600, 70)]


def assert_agrees(got: tn.Tensor, want: torch.Tensor) -> None:
    assert_matches(got, want.numpy(), rtol=1e-5, atol=2e-6)


def masked(rng: np.random.Generator, shape: Shape) -> Array:
    x = random_values(rng, shape, "float32")
    x[rng.random(shape) < 0.3] = -np.inf
    x.flat[[0, 7]] = np.nan, np.inf
    x[-1] = -np.inf
    return x


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax(name: str, shape: Shape, rng: np.random.Generator) -> None:
    x = masked(rng, shape)
    for axis in range(x.ndim):
        assert_agrees(getattr(tn, name)(x, axis), getattr(F, name)(torch.from_numpy(x), axis))


@pytest.mark.parametrize("shape", SHAPES)
def test_norms(shape: Shape, rng: np.random.Generator) -> None:
    x, weight, bias = (random_values(rng, s, "float32") for s in (shape, shape[-1:], shape[-1:]))
    a, w, b = (torch.from_numpy(v).double() for v in (x, weight, bias))
    assert_agrees(tn.layer_norm(x, weight, bias), F.layer_norm(a, w.shape, w, b).float())
    assert_agrees(tn.rms_norm(x, weight), F.rms_norm(a, w.shape, w, 1e-6).float())


@pytest.mark.parametrize("shape", SHAPES)
def test_topk_and_cumsum(shape: Shape, rng: np.random.Generator) -> None:
    x = masked(rng, shape)
    for axis in range(x.ndim):
        assert_agrees(tn.topk(x, 3, axis)[0], torch.from_numpy(x).topk(3, axis).values)
        assert_agrees(tn.cumsum(x, axis), torch.from_numpy(x).cumsum(axis))
