"""interpolate, stft and the tapers mean what PyTorch's do, and have its gradients."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import assert_matches, described, host, pick, tensor

import tensorn as tn

pytestmark = pytest.mark.any_device

MODES = [(mode, axes, False) for mode in ("nearest", "nearest-exact", "area") for axes in (1, 2, 3)]
MODES += [("linear", 1, False), ("bilinear", 2, False), ("trilinear", 3, False)]
MODES += [("bicubic", 2, False), *((mode, 2, True) for mode in ("bilinear", "bicubic", "lanczos"))]


def assert_agrees(ours, theirs, arrays, rng):
    bound = 1e-4 if arrays[0].dtype == np.float32 else 1e-10
    leaves = [torch.tensor(x, requires_grad=True) for x in arrays]
    want = theirs(*leaves)
    got, back = tn.vjp(ours, *map(tensor, arrays))
    assert_matches(got, want.detach().numpy(), atol=bound)
    g = rng.standard_normal(want.shape, host(got).real.dtype) * (1 + 2j if want.is_complex() else 1)
    wanted = torch.autograd.grad(want, leaves, torch.tensor(g.conj()))
    for mine, other in zip(back(tensor(g)), wanted, strict=True):
        assert_matches(mine, other.numpy().conj(), atol=bound)


@pytest.mark.parametrize(("mode", "axes", "antialias"), MODES)
def test_interpolate(mode, axes, antialias, rng):
    lengths = (1, 2, 3, 5, 8, 14, 31, 46)[: 8 if axes < 3 else 5]
    for _ in range(25):
        shape = [pick(rng, (1, 2)), pick(rng, (1, 3)), *(pick(rng, lengths) for _ in range(axes))]
        options = {"mode": mode, "antialias": antialias}
        if rng.random() < 0.5:
            options["size"] = [pick(rng, lengths) for _ in range(axes)]
        else:
            # PyTorch's nearest kernels disagree where rounding keeps or doubles a size.
            choices = (0.3, 0.5, 1, 2, 3.3) + (1.05, 1.5, 2.7) * ("nearest" not in mode)
            factors = (pick(rng, choices) for _ in range(axes))
            options["scale_factor"] = [
                float(f if n * f >= 1 else 2) for f, n in zip(factors, shape[2:], strict=True)
            ]
            options["recompute_scale_factor"] = pick(rng, (None, True))
        if "linear" in mode or mode == "bicubic":
            options["align_corners"] = pick(rng, (None, False, True))
        # PyTorch breaks ties otherwise in float64.
        x = rng.standard_normal(shape, "float32" if "nearest" in mode else "float64")
        new = F.interpolate(torch.tensor(x), **options).shape
        if antialias and new[-1] == 1:  # It gives all rows of a lone column the first one's taps.
            continue
        kept = zip(options.get("scale_factor", ()), shape[2:], new[2:], strict=False)
        if (antialias or mode == "bicubic") and any(f != 1 and a == b for f, a, b in kept):
            continue  # Its gradient is then not that of its own result.
        with described(shape, options):
            assert_agrees(
                lambda x, options=options: tn.interpolate(x, **options),
                lambda x, options=options: F.interpolate(x, **options),
                [x],
                rng,
            )


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_breaks_ties_alike(mode, rng):
    for old, new in rng.integers(1, 300, (300, 2)).tolist():
        x = np.arange(old, dtype=np.float32)[None, None]
        with described(old, new):
            want = F.interpolate(torch.tensor(x), new, mode=mode).numpy()
            assert_matches(tn.interpolate(tensor(x), new, mode=mode), want)


def test_bytes_are_within_a_level(rng):
    image = rng.integers(0, 256, (1, 3, 40, 50), np.uint8)
    want = F.interpolate(torch.tensor(image), (17, 23), mode="bilinear", antialias=True).numpy()
    got = host(tn.interpolate(tensor(image), (17, 23), mode="bilinear", antialias=True))
    assert got.dtype == np.uint8 and np.abs(got.astype(int) - want).max() <= 1


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_stft(rng):
    for _ in range(60):
        n = pick(rng, (4, 9, 16, 30, 100, 263))
        width, is_complex = pick(rng, (n, n, n // 2, n - 1)), rng.random() < 0.2
        options = {
            "hop_length": pick(rng, (None, 3, n + 1)),
            "win_length": width,
            "center": (center := bool(rng.random() < 0.7)),
            "pad_mode": pick(rng, ("reflect", "constant", "replicate", "circular")),
            "normalized": pick(rng, (False, True)),
            "onesided": pick(rng, (None, False, not is_complex)),
            "return_complex": pick(rng, (True, True, False)),
            "align_to_window": None if center else pick(rng, (None, True)),
        }
        if options["align_to_window"] and (n - width) % 2:  # PyTorch may then read past the end.
            options["align_to_window"] = False
        x = rng.standard_normal((*pick(rng, [(), (2,)]), n + rng.integers(40)))
        arrays = [x + 1j * x[..., ::-1] if is_complex else x, rng.standard_normal(width)]
        with described(x, n, options):
            assert_agrees(
                lambda x, w=None, n=n, options=options: tn.stft(x, n, window=w, **options),
                lambda x, w=None, n=n, options=options: torch.stft(x, n, window=w, **options),
                arrays[: pick(rng, (1, 2, 2))],
                rng,
            )


@pytest.mark.parametrize(
    ("name", "more"),
    [("hann", ()), ("hamming", (0.6, 0.3)), ("blackman", ()), ("bartlett", ()), ("kaiser", (5.0,))],
)
def test_tapers(name, more):
    for arguments in [(0,), (1,), (8,), (9, False), (9, True, *more)]:
        want = getattr(torch, f"{name}_window")(*arguments, dtype=torch.float64).numpy()
        np.testing.assert_allclose(getattr(tn, f"{name}_window")(*arguments), want, atol=1e-14)
