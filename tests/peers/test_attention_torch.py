"""The gradients of attention and of linear against PyTorch's, in float64."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tensorn as tn


def compare(ours, theirs, *arrays):
    leaves = [torch.tensor(x, requires_grad=True) for x in arrays]
    want = theirs(*leaves)
    g = np.random.default_rng(0).standard_normal(want.shape)
    got, pull_back = tn.vjp(ours, *map(tn.asarray, arrays))
    np.testing.assert_allclose(got, want.detach(), atol=1e-11)
    wanted = torch.autograd.grad(want, leaves, torch.tensor(g))
    for one, other in zip(pull_back(tn.asarray(g)), wanted, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-11)


@pytest.mark.parametrize("mask", [None, (70, 100), (2, 1, 1, 100)])
def test_attention_with_grouped_heads(rng, mask):
    shapes = [(2, 4, 70, 16), (2, 2, 100, 16), (2, 2, 100, 24), *([mask] if mask else [])]
    compare(
        tn.attention,
        lambda *x: F.scaled_dot_product_attention(*x, enable_gqa=True),
        *map(rng.standard_normal, shapes),
    )


def test_causal_attention(rng):
    compare(
        lambda *x: tn.attention(*x, causal=True, scale=1.5),
        lambda *x: F.scaled_dot_product_attention(*x, is_causal=True, scale=1.5),
        *rng.standard_normal((3, 1, 2, 130, 8)),
    )


def test_linear_through_a_pack(rng):
    w = rng.standard_normal((70, 9))
    compare(
        lambda x, b, r: tn.linear(x, tn.pack(w), b, residual=r, activation="silu"),
        lambda x, b, r: F.silu(F.linear(x, torch.tensor(w), b) + r),
        *map(rng.standard_normal, [(2, 5, 9), (70,), (5, 70)]),
    )
