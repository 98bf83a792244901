"""The quantiser, and products on the CPU's threads. tests/peers compares with llama.cpp."""

import zlib

import numpy as np
import pytest
from support import random_layout, rounded, run_python, tensor

import tensorn as tn

# The elements that share a scale, how many levels they have, and whether they have an offset.
GRIDS = {
    "q8_0": (32, 255, False),
    "q4_0": (32, 16, False),
    "q5_0": (32, 32, False),
    "iq4_nl": (32, 16, False),
    "q4_1": (32, 16, True),
    "q5_1": (32, 32, True),
    "q4_k": (32, 16, True),
    "q5_k": (32, 32, True),
    "q6_k": (16, 64, False),
}
each_type = pytest.mark.parametrize("qtype", GRIDS)


def round_trip(x, qtype):
    return tn.quantize(x, qtype).dequantize().numpy()


def plainly_rounded(x, group, levels, has_offset):
    """To evenly spaced levels that span each group, with exact factors."""
    x = x.reshape(-1, group).astype("d")
    if has_offset:
        low = x.min(1, keepdims=True)
        step = (x.max(1, keepdims=True) - low) / (levels - 1)
        return np.round((x - low) / step) * step + low
    step = np.take_along_axis(x, np.abs(x).argmax(1, keepdims=True), 1) / -(levels // 2)
    return np.minimum(np.round(x / step), (levels - 1) // 2) * step


@each_type
def test_it_is_as_near_as_plain_rounding(qtype, rng):
    x = rng.standard_normal((7, 3, 256), "f") * rng.lognormal(size=(7, 3, 1)).astype("f")
    error = np.linalg.norm(round_trip(x, qtype) - x)
    assert error <= 1.01 * np.linalg.norm(plainly_rounded(x, *GRIDS[qtype]).ravel() - x.ravel())


@pytest.mark.parametrize("qtype", ["q8_0", "q4_0", "q5_0", "q4_1", "q5_1"])
def test_numbers_on_a_grid_stay(qtype, rng):
    _, levels, has_offset = GRIDS[qtype]
    low = 3 if has_offset else -(levels // 2)
    x = rng.integers(low, low + levels, (40, 32)) * 0.25
    x[:, 0], x[:, 1], x[0], x[1] = low / 4, (low + levels - 1) / 4, 0, low
    np.testing.assert_array_equal(round_trip(x, qtype), x)


@pytest.mark.usefixtures("restore_threads")
def test_blocks_depend_on_no_thread_count_or_instruction_set():
    x = ((np.arange(99 * 256, dtype="u8") ** 3 % 8191).astype("f") / 4096 - 1).reshape(99, 256)
    for threads in (1, 3):
        tn.set_num_threads(threads)
        blocks = b"".join(
            tn.quantize(x * x * x, qtype)._blocks.numpy().tobytes() for qtype in GRIDS
        )
        assert zlib.crc32(blocks) == 3233991942  # Record it anew when the search changes.


@pytest.mark.usefixtures("restore_threads")
def test_widened_products_depend_on_no_thread_count(rng):
    w = tn.quantize(rng.standard_normal((260, 1280), "f"), "q4_k")
    x, results = rng.standard_normal((130, 1280)), []
    for threads in (1, 3):
        tn.set_num_threads(threads)
        y, pull = tn.vjp(lambda x: tn.linear(x, w), x)
        results.append([y.numpy(), pull(y)[0].numpy()])
    values = w.dequantize().numpy().astype("d")
    for one, three, want in zip(*results, [x @ values.T, x @ values.T @ values], strict=True):
        np.testing.assert_array_equal(one, three)
        np.testing.assert_allclose(one, want, atol=1e-9)


@pytest.mark.once
def test_a_weight_is_never_widened_whole():
    code = """
        import tensorn as tn
        tn.set_num_threads(2)
        w = tn.QuantizedTensor(tn.zeros((4096, 8 * 84), "uint8"), "q2_k")
        tn.grad(lambda x: tn.linear(x, w).sum())(w[[1, 2, 3]])
        print(tn.default_pool().stats().peak - w.nbytes)
    """
    assert int(run_python(code)) < 2 << 20  # As float32 it would take 32 MiB.


def test_any_float_dtype_and_layout(rng):
    for dtype in ("float64", "float16", "bfloat16", "float8_e4m3fn"):
        x = rounded(rng.standard_normal((5, 96), "f"), dtype)
        got = round_trip(tensor(random_layout(rng, x), dtype), "Q5_1")
        np.testing.assert_array_equal(got, round_trip(x.astype("f"), "q5_1"))


@each_type
def test_the_ends_of_the_range(qtype, rng):
    x = rng.standard_normal((3, 256), "f")
    for tiny in (0, 1e-20, 1e-42):
        assert not round_trip(x * np.float32(tiny), qtype).any()
    for value, words in [(np.nan, "NaN"), (-np.inf, "infinity")] + [
        (large, "too large") for large in (1e10, -1e25, 3e38, 1e300)
    ]:
        bad = x.astype("d")
        bad[2, 100] = value
        with pytest.raises(ValueError, match=words):
            tn.quantize(bad, qtype)


@pytest.mark.parametrize("qtype", ["q4_k", "q5_k", "q6_k"])
def test_small_numbers_keep_their_precision(qtype, rng):
    x = rng.standard_normal((8, 256), "f")
    usual = np.linalg.norm(round_trip(x, qtype) - x)
    for size in (1e-4, 3e-5, 1e-5):
        assert np.linalg.norm(round_trip(x * size, qtype) / size - x) < 1.3 * usual


@pytest.mark.once
def test_bad_arguments():
    with pytest.raises(ValueError, match=r"\(2, 48\) are not whole q8_0 blocks"):
        tn.quantize(tn.ones((2, 48)), "q8_0")
    with pytest.raises(ValueError, match="not whole"):
        tn.quantize(1.0, "q8_0")
    for qtype in ("q2_k", "int8", 8):
        with pytest.raises(ValueError, match="must be one of q4_0"):
            tn.quantize(tn.ones(256), qtype)
    with pytest.raises(TypeError, match="real floats, not int64"):
        tn.quantize(tn.arange(32), "q8_0")
