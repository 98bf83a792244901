"""Each call in the manual's page on porting gives what the PyTorch call beside it does."""

import ast
import re

import numpy as np
import pytest
import torch
from support import ROOT, assert_matches
from torch import nn

import tensorn as tn

PAGE = (ROOT / "docs/porting.md").read_text("utf-8")
TABLES = PAGE[PAGE.index("\n## Layers") :]
PAIRS = [
    pair
    for row in re.findall(r"^\| (`.*) \| (`.*) \|$", TABLES, re.M)
    for pair in zip(*(re.findall("`(.+?)`", cell) for cell in row), strict=True)
]
SIZES = {"batch": 2, "channels": 4, "height": 5, "width": 6, "n": 8, "eps": 0.01}
SHAPES = {"x": (2, 4, 6), "y": (2, 4, 6), "image": (2, 4, 5, 6), "volume": (2, 4, 3, 5, 6)}


def with_random_weights(module, rng):
    """Returns them as our tensors."""
    for t in module.eval().state_dict().values():
        t.copy_(torch.tensor(rng.uniform(0.1, 1, t.shape)))
    return {name: tn.asarray(t) for name, t in module.state_dict().items()}


def assert_same(got, want):
    if isinstance(want, tuple):
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    elif isinstance(want, torch.Tensor):
        assert_matches(got, want.detach().numpy(), rtol=1e-5, atol=1e-5)
    else:
        assert got == want


def test_the_tables_were_found():
    assert len(PAIRS) > 80


@pytest.mark.parametrize(("theirs", "ours"), PAIRS, ids=[theirs for theirs, _ in PAIRS])
def test_tables(theirs, ours, rng):
    arrays = {name: rng.standard_normal(shape, np.float32) for name, shape in SHAPES.items()}
    arrays["ids"] = np.array([3, 0, 3, 1])
    names = {name: torch.tensor(x) for name, x in arrays.items()} | SIZES
    names |= {"torch": torch, "nn": nn, "F": nn.functional}
    our_names = {name: tn.asarray(x) for name, x in arrays.items()} | SIZES | {"tn": tn}
    if theirs.startswith("nn."):
        call = ast.parse(theirs, mode="eval").body
        module = eval(ast.unparse(call.func), names)
        our_names |= with_random_weights(module, rng)
        want = module(names[call.args[0].id])
    else:
        want = eval(theirs, names)
    assert_same(eval(ours, our_names), want)


def test_modules_that_are_functions(rng):
    exec(re.search("```python\n(.*?)```", TABLES, re.S)[1], names := {"tn": tn})
    x = torch.tensor(rng.standard_normal((2, 4, 6), np.float32))
    w = with_random_weights(module := nn.MultiheadAttention(6, 2, batch_first=True), rng)
    assert_same(names["multihead_attention"](tn.asarray(x), w, 2), module(x, x, x)[0])
    w = with_random_weights(module := nn.LSTM(6, 5, batch_first=True), rng)
    assert_same(names["lstm"](tn.asarray(x), w), module(x)[0])


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("packed", [False, True])
def test_narrow_weights_are_as_accurate_as_widened_ones(dtype, packed, rng):
    for name, x_shape, w_shape in [
        ("linear", (1, 512), (96, 512)),
        ("linear", (70, 512), (96, 512)),
        ("conv2d", (1, 32, 12, 12), (32, 32, 3, 3)),
    ]:
        x = tn.randn(x_shape, dtype=tn.float32, rng=rng)
        w = tn.randn(w_shape, dtype=dtype, rng=rng)
        exact = [torch.from_dlpack(t.astype(tn.float64)) for t in (x, w)]
        want = getattr(nn.functional, name)(*exact).numpy()
        got = getattr(tn, name)(x, tn.pack(w) if packed else w)
        assert_matches(got, want, "float32", atol=1e-5 * np.abs(want).max())
