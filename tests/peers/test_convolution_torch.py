"""Convolution and pooling of every rank against PyTorch's in float64, with their gradients."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import assert_matches, described, pick

import tensorn as tn


def compare(rng, name, *operands, **options):
    """Both give the same result and gradients, or both refuse."""

    def ours(*operands):
        return getattr(tn, name)(*operands, **options)

    with described(name, *operands, options):
        leaves = [torch.tensor(each, requires_grad=True) for each in operands]
        try:
            want = getattr(F, name)(*leaves, **options)
        except RuntimeError:
            with pytest.raises(ValueError, match=name):
                ours(*operands)
            return
        g = rng.standard_normal(want.shape)
        want.backward(torch.tensor(g))
        got, pull = tn.vjp(ours, *operands)
        assert_matches(got, want.detach().numpy(), atol=1e-10)
        for gradient, leaf in zip(pull(tn.asarray(g)), leaves, strict=True):
            assert_matches(gradient, leaf.grad.numpy(), atol=1e-10)


@pytest.mark.parametrize("shape", [(1, 40, 96, 72), (3, 5, 66, 90), (1, 600, 6, 6)])
def test_windows_that_tile_an_image(rng, shape):
    planes = np.round(rng.standard_normal(shape))
    for x in planes, np.moveaxis(np.moveaxis(planes, 1, -1).copy(), -1, 1):
        for name in "avg_pool2d", "max_pool2d":
            compare(rng, name, x, kernel_size=(2, 3))
            compare(rng, name, x, kernel_size=4, padding=1, ceil_mode=True)
        compare(rng, "adaptive_avg_pool2d", x, output_size=(1, 2))


def sizes(rng, rank, low, high):
    return tuple(rng.integers(low, high + 1, rank).tolist())


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_convolutions(rng, rank):
    for _ in range(40):
        groups, inputs, outputs = sizes(rng, 3, 1, 4)
        kernel, batch = sizes(rng, rank, 1, 4), pick(rng, [(), (2,)])
        x = rng.standard_normal((*batch, groups * inputs, *sizes(rng, rank, 4, 24 // rank)))
        w = rng.standard_normal((groups * outputs, inputs, *kernel))
        b = rng.standard_normal(groups * outputs)
        common = {"dilation": sizes(rng, rank, 1, 2), "groups": groups}
        window = {"stride": sizes(rng, rank, 1, 3), "padding": sizes(rng, rank, 0, 1), **common}
        compare(rng, f"conv{rank}d", x, w, b, **window)
        compare(rng, f"conv{rank}d", x, w, padding="same", **common)
        if rank < 3:
            w = rng.standard_normal((groups * inputs, outputs, *kernel))
            window["output_padding"] = tuple(rng.integers(window["stride"]).tolist())
            compare(rng, f"conv_transpose{rank}d", x, w, b, **window)


@pytest.mark.parametrize("rank", [1, 2])
def test_pooling(rng, rank):
    for _ in range(100):
        x = np.round(rng.standard_normal((2, pick(rng, [2, 9, 45]), *sizes(rng, rank, 5, 20))))
        if rng.integers(2):
            x = np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)
        window = {
            "kernel_size": sizes(rng, rank, 2, 5),
            "stride": pick(rng, [None, sizes(rng, rank, 1, 4)]),
            "padding": sizes(rng, rank, 0, 1),
            "ceil_mode": bool(rng.integers(2)),
        }
        compare(rng, f"avg_pool{rank}d", x, **window, count_include_pad=bool(rng.integers(2)))
        if rank == 2:
            compare(rng, "avg_pool2d", x, **window, divisor_override=3)
            compare(rng, "adaptive_avg_pool2d", x, output_size=sizes(rng, 2, 1, 9))
        x[rng.random(x.shape) < 0.02] = np.nan
        compare(rng, f"max_pool{rank}d", x, **window, dilation=pick(rng, [1, 1, 2]))
