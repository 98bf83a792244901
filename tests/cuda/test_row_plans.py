"""Each side of each size at which softmax, the norms, scans and sorts change their plan."""

import double
import numpy as np
import pytest
import scipy.special
from support import assert_matches, epsilon, host, random_values, tensor, widened

import tensorn as tn

# Teams within a warp, across warps, holding twice as much, and in stages; on rows, then columns.
SOFTMAX_PLANS = [
    ((70, 16), 1),
    ((19, 17), 1),
    ((3, 513), 1),
    ((2, 16_384), 1),
    ((16_388,), 0),
    ((32_768,), 0),
    ((3, 32_772), 1),
    ((32_769,), 0),
    ((37, 40, 3), 1),
    ((2, 512, 19), 1),
    ((1024, 33), 0),
    ((2, 1025, 35), 1),
    ((8193, 3), 0),
]
# One thread, warps, a team that loops, and chunks.
SCAN_PLANS = [
    ((70, 8), 1),
    ((19, 9), 1),
    ((3, 257), 1),
    ((2, 16_384), 1),
    ((3, 16_385), 1),
    ((37, 40, 3), 1),
    ((2, 512, 19), 1),
    ((2, 513, 35), 1),
    ((4097, 3), 0),
]
# One thread, one team, one pair of runs, a run without a partner, and several passes.
SORT_SHAPES = [(70, 9), (19, 10), (3, 289), (2, 2304), (3, 2305), (2, 4609), (16_129,)]


def assert_close(got, want, dtype, atol=0):
    noise = 16 * epsilon("float64" if dtype == "float64" else "float32")
    assert_matches(got, want, dtype, rtol=noise + epsilon(dtype), atol=noise * atol)


def normalized(x, eps, centred):
    wide = widened(x).astype(np.longdouble)
    for _ in range(2 * centred):  # The second takes off what rounding the mean left.
        wide -= wide.mean(-1, keepdims=True)
    return (wide / np.sqrt((wide**2).mean(-1, keepdims=True) + eps)).astype(np.float64)


@pytest.mark.parametrize(("shape", "axis"), SOFTMAX_PLANS)
def test_softmax(shape, axis, rng):
    x = rng.standard_normal(shape, np.float32)
    lines = np.moveaxis(x, axis, -1)
    lines[..., : shape[axis] // 3] = -np.inf
    if x.ndim > 1:
        lines[(0,) * (x.ndim - 1)][-1] = np.nan
    assert_close(
        tn.softmax(tensor(x), axis), scipy.special.softmax(x + np.float64(0), axis), "float32"
    )


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
@pytest.mark.parametrize("length", [8, 24, 8200, 16_392, 32_776])
def test_packed_rows_of_other_sizes(length, dtype, rng):
    x = random_values(rng, (2, length), dtype)
    want = scipy.special.log_softmax(widened(x).astype(np.float64), -1)
    assert_close(tn.log_softmax(tensor(x)), want, dtype, atol=1)


@pytest.mark.parametrize("shifted", range(4))
def test_any_operand_of_a_norm_may_be_unaligned(shifted, rng):
    x, weight, bias, _ = values = rng.standard_normal((4, 64), np.float32)
    operands = [
        tn.zeros(65, dtype="float32", device="cuda")[int(k == shifted) :][:64] for k in range(4)
    ]
    for operand, value in zip(operands, values, strict=True):
        operand.copy_(tensor(value))
    tn.layer_norm(*operands[:3], out=operands[3])
    assert_close(operands[3], normalized(x, 1e-5, True) * weight + bias, "float32", atol=4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_chunks_of_a_long_norm_may_differ_in_scale_and_mean(dtype, rng):
    length, info = 32_772, np.finfo(dtype)
    x = rng.standard_normal((4, length)).astype(dtype)
    x[0] += np.arange(length) / 1000 + 2**20
    x[1, -3:] *= info.max / 8
    x[2] *= info.tiny
    x[2, : length // 2] = 0
    x[3] = info.max
    weight, bias = rng.standard_normal((2, length)).astype(dtype)
    got = tn.layer_norm(tensor(x), tensor(weight), tensor(bias))
    assert_close(got, normalized(x, 1e-5, True) * weight + bias, dtype, atol=4)
    assert_close(tn.rms_norm(tensor(x), eps=0), normalized(x, 0, False), dtype, atol=1)


@pytest.mark.parametrize(("shape", "axis"), SCAN_PLANS)
@pytest.mark.parametrize("initial", [False, True])
def test_scans(shape, axis, initial, rng):
    x = rng.integers(-999, 999, shape, np.int32)
    got = tn.cumulative_sum(tensor(x), axis=axis, include_initial=initial)
    assert_matches(got, np.cumulative_sum(x, axis=axis, include_initial=initial))


def test_a_scan_of_more_chunks_than_threads(rng):
    x = rng.integers(-999, 999, (257 * 64, 17), np.int32)
    assert_matches(tn.cumsum(tensor(x), 0), np.cumsum(x, 0))


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_a_product_survives_stretches_that_overflow(dtype, rng):
    x = np.full((2, 16_400), 1e30, dtype)
    x[0, 0] = 0
    x[1] = np.resize(np.roll(np.repeat([2.0**250, 2.0**-250], 8), 4), 16_400)
    assert_matches(tn.cumprod(tensor(x), 1), np.cumprod(x, 1))
    x = np.exp(rng.standard_normal(16_400) * (1j if dtype == "complex128" else 1))
    assert_matches(tn.cumprod(tensor(x)), np.cumprod(x), rtol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", SORT_SHAPES)
def test_sorts_are_stable_to_the_bit(shape, dtype, rng):
    x = rng.choice([-np.nan, np.nan, -0.0, 0.0, -np.inf, *range(-20, 20)], shape).astype(dtype)
    order = np.argsort(x, stable=True)
    assert_matches(tn.argsort(tensor(x)), order)
    assert host(tn.sort(tensor(x))).tobytes() == np.take_along_axis(x, order, -1).tobytes()


@pytest.mark.parametrize("k", [1, 9, 10, 300, 2304, 2305, 5000, 6913])
@pytest.mark.parametrize(("shape", "axis"), [((6913,), 0), ((2, 6920, 2), 1)])
def test_topk_cuts_its_runs_short(shape, axis, k, rng):
    x = rng.integers(-500, 500, shape, np.int16)
    np.moveaxis(x, axis, 0)[-1] = 499
    order = np.take(np.argsort(-x, axis, stable=True), range(k), axis)
    values, indices = tn.topk(tensor(x), k, axis)
    assert_matches(indices, order)
    assert_matches(values, np.take_along_axis(x, order, axis))


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_the_greatest_key_is_not_taken_for_padding(dtype):
    info = np.iinfo(dtype)
    x = np.array([info.max, info.min] * 10, dtype)
    assert_matches(tn.argsort(tensor(x)), np.argsort(x, stable=True))
    assert_matches(tn.argsort(tensor(x), descending=True), np.argsort(~x, stable=True))


@pytest.mark.needs_double
@pytest.mark.parametrize(
    ("operation", "length", "launches"),
    [
        (tn.softmax, 32_768, 1),
        (tn.softmax, 32_772, 3),
        (tn.cumsum, 16_384, 1),
        (tn.cumsum, 16_385, 3),
        (tn.sort, 2304, 1),
        (tn.sort, 4609, 3),
    ],
)
def test_launches_without_waiting(operation, length, launches):
    x = tn.zeros(length, dtype="float32", device="cuda")
    with double.counting() as counts:
        operation(x)
    assert (counts["launches"], counts["synchronizations"]) == (launches, 0)
