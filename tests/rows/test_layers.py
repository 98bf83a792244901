"""rope, dropout, group_norm and cross_entropy, and the kernels of the rows family's gradients."""

# ruff: noqa: B023
import math

import numpy as np
import pytest
import scipy.special
from support import (
    FLOATS,
    ON_DOUBLE,
    assert_matches,
    broadcastable_shape,
    described,
    epsilon,
    few,
    host,
    pick,
    precise,
    random_array,
    random_shape,
    random_values,
    rounded,
    tensor,
    widened,
)

import tensorn as tn
from tensorn._core.layers.training import cross_entropy, dropout, group_norm, rope

pytestmark = pytest.mark.any_device
DTYPES = ["float32", "float64", "bfloat16"]  # The other low-precision floats take the same way.


def assert_close(got, want, dtype, scale=1.0):
    """Within one rounding to the dtype, and a few of its arithmetic's on terms of this size."""
    __tracebackhide__ = True
    noise = 16 * epsilon("float64" if dtype == "float64" else "float32") * scale
    assert_matches(got, want, dtype, rtol=epsilon(dtype), atol=noise)


def gradients(f, g, *arrays):
    y, backward = tn.vjp(f, *map(tensor, arrays))
    return y, *backward(tensor(g))


def rotated(x, angles, interleaved):
    """By complex multiplication."""
    n, y = angles.shape[-1], precise(x)
    first, second = (
        (np.s_[0 : 2 * n : 2], np.s_[1 : 2 * n : 2])
        if interleaved
        else (np.s_[:n], np.s_[n : 2 * n])
    )
    z = (y[..., first] + 1j * y[..., second]) * np.exp(1j * angles)
    y[..., first], y[..., second] = z.real, z.imag
    return y


@pytest.mark.parametrize("dtype", DTYPES)
def test_rope_is_right_at_distant_positions(dtype, rng):
    for case in few(range(30)):
        rows = (2, 3, 150) if case == 0 and not ON_DOUBLE else random_shape(rng)[:3]
        width, interleaved = pick(rng, (0, 2, 6, 32, 64, 70)), bool(rng.integers(2))
        frequencies = 500.0 ** (-np.arange(width // 2) / max(width // 2, 1))
        options = {"base": 500}
        if rng.random() < 0.4:
            width += rng.integers(4)
            options = {"frequencies": (frequencies := rng.random(width // 3))}
        x, g = (random_array(rng, (*rows, width), dtype) for _ in "xg")
        positions = rng.integers(-9, 10**6, broadcastable_shape(rng, rows))
        positions = np.asarray(pick(rng, (positions, positions + 0.5)))
        angles = positions[..., None] * frequencies
        with described(x, positions, options, interleaved):
            y, of_x = gradients(
                lambda t: rope(t, positions, interleaved=interleaved, **options), g, x
            )
            scale = 2e6 if dtype == "float64" else 1
            assert_close(y, rotated(x, angles, interleaved), dtype, scale)
            assert_close(of_x, rotated(g, -angles, interleaved), dtype, scale)


def philox(counters, seed):
    """Philox4x32-10, from the paper's description."""
    key, stream = seed % 2**64, seed >> 64
    x = [counters, 0 * counters, 0 * counters + stream % 2**32, 0 * counters + (stream >> 32)]
    for turn in range(10):
        keys = (key + turn * 0x9E3779B9) % 2**32, ((key >> 32) + turn * 0xBB67AE85) % 2**32
        a, b = x[0] * 0xD2511F53, x[2] * 0xCD9E8D57
        x = [b >> 32 ^ x[1] ^ keys[0], b % 2**32, a >> 32 ^ x[3] ^ keys[1], a % 2**32]
    return np.stack(x, -1).ravel()


@pytest.mark.parametrize("dtype", DTYPES)
def test_dropout_follows_philox(dtype, rng):
    known = [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]  # Random123's answer for zeros.
    assert philox(np.zeros(1, np.uint64), 0).tolist() == known
    for case in few(range(12)):
        shape = (3, 20_001) if case == 0 and not ON_DOUBLE else random_shape(rng)
        x, g = random_array(rng, shape, dtype, extremes=True), random_array(rng, shape, dtype)
        seed, p = int.from_bytes(rng.bytes(16)), pick(rng, (0, 0.1, 0.5, 0.9))
        words = philox(np.arange(x.size // 4 + 1, dtype=np.uint64), seed)[: x.size]
        kept = words.reshape(shape) >= int(p * 2**32)
        with described(x, p):
            results = gradients(lambda t: dropout(t, p, rng=seed), g, x)
            for got, given in zip(results, (x, g), strict=True):
                assert_close(got, np.where(kept, precise(given) / (1 - p), 0), dtype, 0)


def softmax_cases(rng):
    large = [((70, 700), 1), ((700, 70), 0), ((2, 9, 600), 1), ((5000,), 0)]
    shapes = [random_shape(rng, min_size=1) for _ in range(15)]
    return large * (not ON_DOUBLE) + few((s, int(rng.integers(max(len(s), 1)))) for s in shapes)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_gradients_of_softmax(dtype, rng):
    for shape, axis in softmax_cases(rng):
        x, g = (random_array(rng, shape, dtype) for _ in "xg")
        along = {"axis": axis, "keepdims": True} if shape else {}
        log = bool(rng.integers(2))
        with described(x, axis, log):
            f = tn.log_softmax if log else tn.softmax
            y, of_x = gradients(lambda t: f(t, axis), g, x)
            y, g = precise(host(y)), precise(g)
            want = g - np.exp(y) * g.sum(**along) if log else y * (g - (g * y).sum(**along))
            assert_close(of_x, want, dtype, np.abs(g).sum(**along) if log else 4)


def norm_and_gradients(x, g, weight, bias, sizes, eps, centred):
    """In float64, for an input whose rows are the last two of four sizes."""

    def mean(t):
        return np.ascontiguousarray(t).mean((2, 3), keepdims=True)  # Summed pairwise.

    z, slopes = precise(x).reshape(sizes), precise(g).reshape(sizes)
    weight, bias = (precise(t).reshape(*sizes[1:3], 1) for t in (weight, bias))
    z = z - mean(z) * centred
    deviation = np.sqrt(mean(z * z) + eps)
    z, h = z / deviation, slopes * weight
    of_x = (h - mean(h) * centred - z * mean(h * z)) / deviation
    sums = [t.sum((0, 3)).ravel() for t in (slopes * z, slopes)]
    scale = np.broadcast_to(4 / deviation, sizes).reshape(x.shape)
    return (z * weight + bias).reshape(x.shape), of_x.reshape(x.shape), *sums, scale


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_norms_and_their_gradients(dtype, rng):
    large = [(600, 1, 70, 1), (9, 1, 2100, 1), (3, 4, 5, 1100), (70, 3, 6, 1)] * (not ON_DOUBLE)
    small = [
        tuple(pick(rng, each) for each in [(1, 3, 19), (1, 1, 3), (1, 3, 17), (1, 1, 2, 33)])
        for _ in range(24)
    ]
    for sizes in large + few(small):
        samples, groups, channels, run = sizes
        name = pick(rng, ["group", *["layer", "rms"] * 2 * (groups == run == 1)])
        shape = (samples, groups * channels, *[run] * (run > 1))
        x, g = (random_array(rng, shape, dtype) for _ in "xg")
        weight, bias = (random_array(rng, shape[1:2], dtype) for _ in "wb")
        f = {
            "group": lambda x, w, b: group_norm(x, groups, w, b, 0.01),
            "layer": lambda x, w, b: tn.layer_norm(x, w, b, 0.01),
            "rms": lambda x, w, b: tn.rms_norm(x, w, 0.01),
        }[name]
        with described(x, name, sizes):
            got = gradients(f, g, x, weight, bias)
            *want, scale = norm_and_gradients(
                x, g, weight, bias * (name != "rms"), sizes, 0.01, name != "rms"
            )
            scales = [10, 4 * scale, *[samples * run + 8] * 2]
            for k in range(3 if name == "rms" else 4):
                assert_close(got[k], want[k], dtype, scales[k])


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", DTYPES)
def test_group_norm_with_the_channels_last_in_memory(dtype, rng):
    def channels_last(x):
        return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)

    def f(x, weight, bias=None):  # A clone is saved as it is; NumPy's memory would be copied.
        return group_norm(tn.moveaxis(tn.moveaxis(x, 1, -1).clone(), -1, 1), groups, weight, bias)

    cases = [((9, 30, 10, 35), 1, 0), ((2, 7, 5, 300), 1, 3), ((1, 1, 9, 2), 1, 0)]
    cases += [((1, 5, 9, 1031), 1, 0), ((3, 2, 7, 520), 1, 1e3), ((1, 2, 4, 600), 1e25, 0)]
    cases += [((8, 60, 11, 3), 1, 0)]
    for sizes, size, offset in [*cases, ((2, 16, 4, 70), 1, 1e3), ((2, 2, 8, 6), 1e25, 0)]:
        samples, groups, channels, run = sizes
        shape = (samples, groups * channels, 1, run)
        x = rounded(rng.standard_normal(shape) * size + offset, dtype)
        g = pick(rng, (channels_last, np.copy))(random_values(rng, shape, dtype))
        weight, bias = (random_array(rng, shape[1:2], dtype) for _ in "wb")
        with described(x, g):
            got = gradients(f, g, x, weight, bias)
            *want, scale = norm_and_gradients(x, g, weight, bias, sizes, 1e-5, True)
            noise = 1 + offset * (dtype == "float64")  # Of the expected values.
            for k, each in enumerate([10, 4 * scale, *[samples * run + 8] * 2]):
                assert_close(got[k], want[k], dtype, each * noise)
            assert size > 1 or got[0].strides[1] == x.itemsize
            alone = gradients(lambda w: f(tensor(x), w), g, weight)[1]
            assert_matches(alone, host(got[2]))


@pytest.mark.cpu_only
@pytest.mark.usefixtures("restore_threads")
def test_threads_share_the_pixels_of_a_group_norm_without_changing_a_bit(rng):
    x = tensor(rng.standard_normal((2, 41, 53, 48), np.float32) + 3).transpose(0, 3, 1, 2)
    results = set()
    for threads in (1, 2, 3, 7):
        tn.set_num_threads(threads)
        got = gradients(lambda x, w: group_norm(x, 6, w), x * x, x, tn.ones(48, "float32"))
        results.add(b"".join(each.tobytes() for each in got))
    assert len(results) == 1


@pytest.mark.parametrize(("size", "offset"), [(1e30, 0), (1e-30, 0), (1, 1e5), (1, 0.45)])
def test_norms_of_huge_tiny_and_offset_rows(size, offset, rng):
    for channels, run in (2, 20), (40, 1):
        x = rounded(rng.standard_normal((3, channels, run)) * size + offset, "float32")
        g, weight = (random_values(rng, shape, "float32") for shape in (x.shape, (channels,)))
        got = gradients(lambda x, w: group_norm(x, 1, w, eps=0), g, x, weight)
        *want, scale = norm_and_gradients(x, g, weight, 0 * weight, (3, 1, channels, run), 0, True)
        for k, each in enumerate((10, 4 * scale, 20)):
            assert_close(got[k], want[k], "float32", each)
    g = g[..., 0]
    flat = np.full((1, 4), 3e38, np.float32)  # Only eps keeps it from 0 / 0.
    y, of_x = gradients(lambda x: group_norm(x, 1, eps=0.25), g[:1, :4], flat)
    assert_matches(y, 0 * flat)
    assert_close(of_x, 2 * (precise(g[:1, :4]) - precise(g[:1, :4]).mean()), "float32", 8)


@pytest.mark.parametrize("dtype", DTYPES)
def test_cross_entropy_and_its_gradient(dtype, rng):
    large = [(9, 5000), (700, 10), (3, 2049)] * (not ON_DOUBLE)
    small = [(*random_shape(rng)[:2], pick(rng, (1, 2, 10, 16, 67, 300))) for _ in range(20)]
    for shape in large + few(s for s in small if math.prod(s) < (3000 if ON_DOUBLE else 50_000)):
        classes, ignored = shape[-1], pick(rng, (-100, 0))
        x = random_array(rng, shape, dtype)
        labels = np.where(
            rng.random(shape[:-1]) < 0.2, ignored, rng.integers(classes, size=shape[:-1])
        )
        smoothing, reduction = pick(rng, (0, 0.2, 1)), pick(rng, ("mean", "sum", "none"))
        counted, logs = labels != ignored, scipy.special.log_softmax(precise(x), -1)
        targets = (labels[..., None] == np.arange(classes)) * (1 - smoothing) + smoothing / classes
        losses = -(targets * logs).sum(-1) * counted
        share = 1 / max(counted.sum(), 1) if reduction == "mean" else 1
        want = losses if reduction == "none" else losses.sum() * share
        g = random_values(rng, np.shape(want), dtype)
        options = {"ignore_index": ignored, "label_smoothing": smoothing, "reduction": reduction}
        with described(x, options):
            loss, of_x = gradients(lambda t: cross_entropy(t, labels, **options), g, x)
            assert_close(loss, want, dtype, 1 + np.abs(want))
            slopes = (np.exp(logs) - targets) * (precise(g) * counted * share)[..., None]
            assert_close(of_x, slopes, dtype, share)


@pytest.mark.parametrize("classes", [3] if ON_DOUBLE else [3, 5000])
def test_cross_entropy_of_masked_ignored_and_huge_logits(classes):
    x = np.full((4, classes), -np.inf, np.float32)
    x[0, -2:], x[1], x[2, -2:], x[3, -1] = 5, np.nan, 1e30, 0
    labels = np.array([classes - 1, -100, classes - 2, 0])
    ones = np.ones(4, np.float32)
    loss, of_x = gradients(lambda t: cross_entropy(t, labels, reduction="none"), ones, x)
    assert_close(loss, [math.log(2), 0, math.log(2), np.inf], "float32")
    want = np.zeros(x.shape)
    want[0, -2:], want[2, -2:], want[3, [0, -1]] = (0.5, -0.5), (-0.5, 0.5), (-1, 1)
    assert_close(of_x, want, "float32")
    loss, of_x = gradients(lambda t: cross_entropy(t, labels * 0 - 100), ones[0, ...], x)
    assert loss.item() == 0 and not host(of_x).any()
    assert math.isnan(cross_entropy(tensor(x[:2]), labels[[0, 0]]).item())
    for label in (classes, -1):
        with pytest.raises(IndexError, match=f"{label}.* out of bounds"):
            cross_entropy(tensor(x[:1]), np.array([label])).item()


@pytest.mark.once
@pytest.mark.cpu_only
@pytest.mark.usefixtures("restore_threads")
@pytest.mark.parametrize("dtype", FLOATS)
def test_every_float_has_the_bits_of_float32_at_any_thread_count(dtype, rng):
    x = random_values(rng, (300, 6, 70), dtype)
    weight, labels = random_values(rng, (70,), "float32"), rng.integers(70, size=(300, 6))
    layers = [
        lambda x, w: rope(x, labels[:, :1]),
        lambda x, w: dropout(x, rng=3),
        lambda x, w: group_norm(x, 3, w[:6], w[6:12]),
        lambda x, w: group_norm(x.mT, 7, w, w).mT,
        lambda x, w: cross_entropy(x, labels, reduction="none")[..., None],
    ]
    for f in [*layers, lambda x, w: tn.layer_norm(x, w, w)]:
        results = []
        for threads, t in ((1, tensor(widened(x))), (2, tensor(x, dtype)), (5, tensor(x, dtype))):
            tn.set_num_threads(threads)
            y, backward = tn.vjp(f, t.clone(), tensor(weight))
            results.append([y, *backward(t[..., : y.shape[-1]])])
        (y, of_x, of_weight), two, five = results
        assert_matches(two[0], host(y), dtype, rtol=epsilon(dtype))  # A loss is rounded just once.
        assert_matches(two[1], host(of_x), dtype)
        assert_matches(two[2], host(of_weight))
        assert [host(t).tobytes() for t in two] == [host(t).tobytes() for t in five]
