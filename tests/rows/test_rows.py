"""Softmax, the norm layers, running sums and products, and topk."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
import scipy.special
from numpy.random import Generator
from on_device import tn
from support import (
    COMPLEX,
    DEVICE,
    DTYPES,
    FLOATS,
    LOW,
    Array,
    Shape,
    assert_matches,
    described,
    epsilon,
    few,
    host,
    pick,
    precise,
    promoted,
    random_array,
    random_layout,
    random_shape,
    random_values,
    tensor,
    widened,
)

pytestmark = pytest.mark.any_device

REALS = [dtype for dtype in DTYPES if dtype not in COMPLEX]
SOFTMAXES = ["softmax", "log_softmax"]
# One for each method: packed, rows, strips, tiles, and stages over wide, folded and single columns.
METHODS: list[tuple[Shape, int]] = [
    ((20_001, 3), 1),
    ((999, 2, 2), 1),
    ((301, 259), 1),
    ((9, 5003), 1),
    ((501, 7, 5), 1),
    ((2, 67, 1111), 1),
    ((1100, 67), 0),
    ((515, 1030), 0),
    ((2, 9001, 3), 1),
    ((2, 140_003), 1),
]


def softmax_of(name: str, x: Array, axis: int) -> Array:
    wide = precise(widened(x))
    shifted = wide - wide.max(axis, keepdims=True, initial=-np.inf)  # NaN where we promise it.
    if x.size == 0:
        return shifted
    spoilt = np.isnan(shifted).any(axis, keepdims=True)
    return np.where(spoilt, np.nan, getattr(scipy.special, name)(shifted, axis))


def norm_of(name: str, x: Array, eps: float) -> Array:
    wide = widened(x).astype(np.longdouble)
    if name == "layer_norm":
        for _ in range(2):  # The second takes off what rounding the mean left.
            wide = wide - wide.sum(-1, keepdims=True) / x.shape[-1]
    return precise(wide / np.sqrt((wide**2).sum(-1, keepdims=True) / x.shape[-1] + eps))


def assert_close(got: tn.Tensor, want: Array, dtype: str, floor: float = 1) -> None:
    """Allows one rounding to a low-precision dtype, and an error relative to `floor` near zero."""
    noise = 32 * epsilon("float32" if dtype in LOW else dtype)
    step = {"float16": 2**-24, "float8_e4m3fn": 2**-9, "float8_e5m2": 2**-16}.get(dtype, 0)
    assert_matches(got, want, dtype, rtol=noise + epsilon(dtype), atol=noise * floor + step)


def check_softmax(name: str, x: Array, axis: int, dtype: str) -> None:
    with described(name, x, axis):
        got, want = getattr(tn, name)(tensor(x, dtype), axis), softmax_of(name, x, axis)
        result = dtype if dtype in FLOATS else promoted(dtype, "float16")
        assert_close(got, want, result, floor=1e-6 if name == "softmax" else 1)


@pytest.mark.parametrize("dtype", REALS)
@pytest.mark.parametrize("name", SOFTMAXES)
def test_softmax_on_random_operands(name: str, dtype: str, rng: Generator) -> None:
    for _ in few(range(30)):
        x = random_array(
            rng, random_shape(rng, min_ndim=1), dtype, dtype in FLOATS and rng.random() < 0.3
        )
        check_softmax(name, x, int(rng.integers(-x.ndim, x.ndim)), dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
@pytest.mark.parametrize(("shape", "axis"), METHODS)
def test_softmax_by_every_method(shape: Shape, axis: int, dtype: str, rng: Generator) -> None:
    x = random_values(rng, shape, dtype)
    check_softmax("softmax", x, axis, dtype)
    rows = np.moveaxis(x, axis, -1)
    rows[..., : shape[axis] // 2] = -np.inf  # Whole chunks are masked.
    check_softmax("log_softmax", x, axis, dtype)
    rows[(0,) * (x.ndim - 1)][pick(rng, [0, -1])] = pick(rng, [np.nan, np.inf])
    rows[(-1,) * (x.ndim - 1)] = -np.inf
    check_softmax("softmax", x, axis, dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_row_length_keeps_nan_to_its_own_row(dtype: str, rng: Generator) -> None:
    for n in few(range(1, 84), 2):
        x = random_values(rng, (2 * n + 1, n), dtype)
        x[1::2][np.diag_indices(n)] = np.nan
        check_softmax("softmax", x, 1, dtype)
        check_softmax("log_softmax", x[:, ::-1], 1, dtype)  # Works in place, on a copy.
        with described(x):
            assert_close(
                tn.layer_norm(tensor(x[:, ::-1])), norm_of("layer_norm", x[:, ::-1], 1e-5), dtype
            )
            assert_close(tn.rms_norm(tensor(x)), norm_of("rms_norm", x, 1e-6), dtype)


def test_softmax_of_extreme_and_0d_input() -> None:
    assert tn.softmax([1000.0, 1000.0, -np.inf]).tolist() == [0.5, 0.5, 0]
    assert tn.softmax([-np.inf] * 4096 + [3.0]).tolist() == [0] * 4096 + [1]
    assert tn.log_softmax([0.0, -2000.0]).tolist() == [0, -2000]
    assert_matches(tn.softmax(tn.asarray(5.0)), np.array(1.0))
    for n in 2, 40, 600:
        lowest = np.full((n, n), np.finfo(np.float32).min)
        for axis in 0, 1:
            assert_close(tn.softmax(lowest, axis), np.full((n, n), 1 / n), "float32", floor=0)


@pytest.mark.parametrize(("shape", "axis"), [((2**17,), 0), ((2**22,), 0), ((2**20, 2), 0)])
def test_a_long_softmax_sums_to_one(shape: Shape, axis: int, rng: Generator) -> None:
    y = host(tn.softmax(rng.random(shape, np.float32) / 100, axis))
    np.testing.assert_allclose(y.sum(axis, dtype=np.float64), 1, rtol=1e-6)


@pytest.mark.parametrize("dtype", REALS)
@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
def test_norms_on_random_operands(name: str, dtype: str, rng: Generator) -> None:
    for shape in few([random_shape(rng, min_ndim=1) for _ in range(25)] + [(50, 384), (2, 9001)]):
        x = random_array(rng, shape, dtype, dtype in FLOATS and rng.random() < 0.2)
        names = ["weight", "bias"] if name == "layer_norm" else ["weight"]
        given = {
            key: random_array(rng, shape[-1:], pick(rng, ["float32", "bfloat16", "int8"]))
            for key in names
            if rng.random() < 0.6
        }
        eps = pick(rng, [1e-5, 0.5])
        with described(x, *given, *given.values()):
            want = norm_of(name, x, eps) * widened(given.get("weight", np.ones(1))) + widened(
                given.get("bias", np.zeros(1))
            )
            got = getattr(tn, name)(tensor(x, dtype), eps=eps, **given)
            assert_close(
                got, want, dtype if dtype in FLOATS else promoted(dtype, "float16"), floor=4
            )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [2, 4, 7, 100, 100_003])
def test_norms_keep_accuracy_at_any_offset_and_scale(n: int, dtype: str, rng: Generator) -> None:
    info = np.finfo(dtype)
    spread = rng.permutation(n) % 4.0
    rows = [
        spread + 30_001,
        spread + 2**23,
        spread * (float(info.max) / 4),
        spread * float(info.smallest_subnormal),
        spread,
    ]
    x = np.array(rows, dtype)
    for name in "layer_norm", "rms_norm":
        for eps in 0, 1e-5:
            with described(name, eps):
                assert_close(getattr(tn, name)(x, eps=eps), norm_of(name, x, eps), dtype)
    assert not host(tn.layer_norm(np.full((3, n), 1234.567, dtype))).any()


def test_float16_norms_do_not_overflow() -> None:
    x = tn.asarray([300, 302] * 500, dtype=tn.float16)
    assert tn.layer_norm(x).tolist() == [-1, 1] * 500
    assert_close(tn.rms_norm(x), norm_of("rms_norm", host(x), 1e-6), "float16")


def scan_of(name: str, x: Array, axis: int | None, dtype: str) -> Array:
    """Floats run in double precision, in order, so the result is known to the bit."""
    wide = "float64" if dtype in FLOATS else "complex128" if dtype in COMPLEX else dtype
    return np.asarray(getattr(np, name)(widened(x), axis, wide))


def assert_scan(got: tn.Tensor, want: Array, dtype: str) -> None:
    if DEVICE != "cpu" and dtype in FLOATS + COMPLEX:  # A GPU works in another order.
        noise = 500 * epsilon("float64")
        assert_matches(got, want, dtype, rtol=noise + 2 * epsilon(dtype), atol=10 * noise)
        return
    inexact = (
        dtype in COMPLEX or dtype == "tf32"
    )  # NumPy may fuse; `rounded` passes through float32.
    assert_matches(
        got, want, dtype, rtol=(2 if dtype == "tf32" else 500) * epsilon(dtype) if inexact else 0
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["cumsum", "cumprod"])
def test_scans_on_random_operands(name: str, dtype: str, rng: Generator) -> None:
    result = dtype if dtype in FLOATS + COMPLEX else np.zeros(1, dtype).sum().dtype.name
    for _ in few(range(30)):
        x = random_array(rng, random_shape(rng), dtype, dtype not in COMPLEX and rng.random() < 0.3)
        if dtype in COMPLEX:
            x = random_layout(rng, np.asarray(x / np.abs(x)))
        axis = pick(rng, [None, *range(-x.ndim, x.ndim)])
        with described(x, axis):
            assert_scan(
                getattr(tn, name)(tensor(x, dtype), axis), scan_of(name, x, axis, result), result
            )


@pytest.mark.parametrize("dtype", ["float32", "int16", "complex128"])
@pytest.mark.parametrize(("shape", "axis"), METHODS)
def test_scans_across_blocks(shape: Shape, axis: int, dtype: str, rng: Generator) -> None:
    x = random_values(rng, shape, dtype)
    if dtype == "complex128" and DEVICE != "cpu":
        x = (x * 1000).round()  # Exact in any order.
    wide = {"float32": "float64"}.get(dtype, dtype)
    want = np.cumulative_sum(x, axis=axis, dtype=wide, include_initial=True)
    assert_matches(tn.cumulative_sum(x, axis=axis, dtype=dtype, include_initial=True), want, dtype)


@pytest.mark.parametrize("order", [(2, 1, 0), (1, 2, 0), (0, 2, 1)])
def test_a_scan_keeps_the_layout_of_a_transposed_tensor(order: Shape, rng: Generator) -> None:
    x = random_values(rng, (7, 30, 5), "int32")
    for axis in range(3):
        got, want = tn.cumsum(tensor(x).transpose(order), axis), x.transpose(order).cumsum(axis)
        assert_matches(got, want)
        assert got.strides == want.strides


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "bool", "uint8", "int32"])
def test_scans_of_few_columns_are_strictly_in_order(dtype: str, rng: Generator) -> None:
    wide = {"float32": "float64", "complex64": "complex128"}.get(dtype)
    for slabs in (1, 2, 3, 4, 23):
        for columns in *range(1, 10), 16, 17:
            x = random_values(rng, (slabs, 700, columns), dtype)
            want = np.cumulative_sum(x, axis=1, dtype=wide, include_initial=True)
            got = tn.cumulative_sum(tensor(x), axis=1, include_initial=True)
            assert_matches(got, want.astype(dtype) if wide else want)


@pytest.mark.parametrize("name", ["cumulative_sum", "cumulative_prod"])
def test_the_standards_scans(name: str, rng: Generator) -> None:
    for _ in few(range(60)):
        x = random_array(rng, random_shape(rng), pick(rng, ["bool", "int8", "uint32", "float64"]))
        options = {
            "axis": None if x.ndim <= 1 else int(rng.integers(x.ndim)),
            "dtype": pick(rng, [None, "bool", "int16", "float64"]),
            "include_initial": bool(rng.integers(2)),
        }
        with described(x, options):
            want = getattr(np, name)(x, **options)
            assert_scan(getattr(tn, name)(tensor(x), **options), want, want.dtype.name)


@pytest.mark.cpu_only
@pytest.mark.usefixtures("restore_threads")
@pytest.mark.parametrize("n", [32_768, 100_003])
def test_threads_share_a_long_running_sum_of_integers(rng: Generator, n: int) -> None:
    x = rng.integers(-(2**63), 2**63, n)
    for threads in (1, 2, 5):
        tn.set_num_threads(threads)
        assert_matches(tn.cumsum(tensor(x), 0), x.cumsum())
        got = tn.cumulative_sum(tensor(x), include_initial=True)
        assert_matches(got, np.concatenate([[0], x.cumsum()]))


def test_scans_accumulate_widely() -> None:
    assert tn.cumsum(tn.ones(1000, dtype=tn.bfloat16))[-1].item() == 1000
    assert tn.cumsum(tn.asarray([100, 100, 100], dtype=tn.int8)).tolist() == [100, 200, 300]
    assert tn.cumsum(tn.asarray([2**24, 1, 1], dtype=tn.float32))[-1].item() == 2**24 + 2
    assert tn.cumsum(tn.asarray([2**24, 1, 1], dtype=tn.float32), out=tn.empty(3))[1] == 2**24 + 1


def check_topk(x: Any, k: int, axis: int, dtype: str) -> None:
    ascending = np.argsort(np.flip(widened(x), axis), axis, stable=True)
    order = np.take(x.shape[axis] - 1 - np.flip(ascending, axis), np.arange(k), axis)
    with described(x, k, axis):
        values, indices = tn.topk(tensor(x, dtype), k, axis)
        assert_matches(indices, order, "int64")
        assert_matches(values, np.take_along_axis(x, order, axis), dtype)


@pytest.mark.parametrize("dtype", REALS)
def test_topk_is_a_stable_sort_from_the_top(dtype: str, rng: Generator) -> None:
    for shape in few(
        [random_shape(rng, min_ndim=1) for _ in range(25)] + [(3, 3001), (2049, 2)] * 2
    ):
        x = random_array(rng, shape, dtype, extremes=True)
        axis = int(rng.integers(-x.ndim, x.ndim))
        n = shape[axis]
        k = int(pick(rng, [n, min(n, 1), rng.integers(n + 1), n // 50]))
        check_topk(x, k, axis, dtype)


@pytest.mark.parametrize("dtype", REALS)
def test_topk_of_many_short_rows(dtype: str, rng: Generator) -> None:
    for shape, axis in ((301, 4), 1), ((9, 64), 1), ((5, 77), 0), ((3, 33, 41), 1):
        x = rng.choice(random_array(rng, (12,), dtype, extremes=True), shape)
        for k in range(1, 5):
            check_topk(x, k, axis, dtype)


@pytest.mark.parametrize("dtype", ["int64", "float32", "uint8"])
@pytest.mark.parametrize(("n", "k"), [(90, 1), (1500, 4), (5000, 100), (70_001, 1300)])
def test_topk_of_rows_that_rise(n: int, k: int, dtype: str, rng: Generator) -> None:
    """Ties that are met out of order must still go to the first index."""
    ramp = np.arange(n)
    rows = [
        ramp,
        ramp // 7,
        np.minimum(ramp, n // 3),
        ramp % (n // 2),
        ramp + rng.integers(0, 50, n),
    ]
    x = np.array([row * 200 // row.max() if dtype == "uint8" else row for row in rows], dtype)
    order = np.argsort(-x.astype("d"), stable=True)[:, :k]
    assert_matches(tn.topk(tensor(x), k)[1], order, "int64")
    assert_matches(tn.topk(tensor(x.T.copy()), k, 0)[1], order.T, "int64")


OPERATIONS: dict[str, Callable[..., Any]] = {
    "softmax": lambda x, axis, **out: tn.softmax(x, axis, **out),
    "log_softmax": lambda x, axis, **out: tn.log_softmax(x, axis, **out),
    "layer_norm": lambda x, axis, **out: tn.layer_norm(x, **out),
    "rms_norm": lambda x, axis, **out: tn.rms_norm(x, **out),
    "cumsum": lambda x, axis, **out: tn.cumsum(x, axis, **out),
    "cumprod": lambda x, axis, **out: tn.cumprod(x, axis, **out),
}


@pytest.mark.usefixtures("restore_threads")
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("shape", "axis"), METHODS)
@pytest.mark.cpu_only
def test_the_thread_count_changes_no_bit(
    shape: Shape, axis: int, dtype: str, rng: Generator
) -> None:
    x = tensor(random_values(rng, shape, dtype))
    results = set()
    for threads in 1, 2, 5:
        tn.set_num_threads(threads)
        outputs = [
            tn.softmax(x, axis),
            tn.layer_norm(x),
            tn.cumsum(x, axis),
            tn.topk(x, 2, axis)[1],
        ]
        results.add(b"".join(host(y).tobytes() for y in outputs))
    assert len(results) == 1


@pytest.mark.parametrize("name", OPERATIONS)
def test_out_may_have_any_layout_and_overlap_the_input(name: str, rng: Generator) -> None:
    operation = OPERATIONS[name]
    for n in 3, 40:
        base = random_values(rng, (n + 1, n), "float64")
        want = host(operation(base[:n].copy(), 0))
        for view in (
            (lambda m: m[:-1]),
            (lambda m: m[1:]),
            (lambda m: m[1:].T),
            (lambda m: m[:0:-1]),
        ):
            memory = tn.asarray(base.copy())
            out = view(memory)
            assert operation(memory[:n], 0, out=out) is out
            assert_matches(out, want)
        assert_matches(operation(np.asfortranarray(base[:n]), 0, out=tn.empty((n, n))), want)
        assert_matches(
            operation(base[:n], 0, out=tn.empty((n, n), dtype="float32")), want, "float32"
        )


def test_out_may_hold_the_weight(rng: Generator) -> None:
    x, out = rng.standard_normal((2, 9, 40))
    want = norm_of("layer_norm", x, 1e-5) * out[0] + out[1]
    target = tn.asarray(out)
    assert_close(tn.layer_norm(x, target[0], target[1], out=target), want, "float64")


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_bad_destination_is_left_alone(name: str) -> None:
    x, frozen = tn.ones((2, 3)), np.zeros((2, 3))
    frozen.flags.writeable = False
    repeated = tn.broadcast_to(tn.zeros(3), (2, 3))
    outs = [tn.zeros((3, 2)), repeated, tn.zeros((2, 3), dtype="int32")]
    for out in outs + [tensor(frozen)] * (DEVICE == "cpu"):
        with pytest.raises((ValueError, TypeError), match=name):
            OPERATIONS[name](x, 1, out=out)
        assert not host(out).any()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: tn.softmax(x, 2), IndexError, "softmax.*axis 2"),
        (lambda x: tn.log_softmax(x, -3), IndexError, "log_softmax.*axis -3"),
        (lambda x: tn.softmax(x, 1.0), TypeError, "softmax"),
        (lambda x: tn.softmax(x * 1j), TypeError, "softmax.*complex128"),
        (lambda x: tn.layer_norm(x, tn.ones(2)), ValueError, r"layer_norm: weight.*\(2,\).*\(3,\)"),
        (lambda x: tn.layer_norm(x, None, x), ValueError, r"layer_norm: bias.*\(2, 3\)"),
        (lambda x: tn.layer_norm(x, x[0] * 1j), TypeError, "layer_norm: weight.*complex128"),
        (lambda x: tn.layer_norm(x[0, 0]), ValueError, "layer_norm.*0-d"),
        (lambda x: tn.rms_norm(x, eps=-1), ValueError, "rms_norm: eps"),
        (lambda x: tn.rms_norm(x, eps=np.nan), ValueError, "rms_norm: eps"),
        (lambda x: tn.rms_norm(x, eps="small"), TypeError, "rms_norm: eps"),
        (lambda x: tn.cumsum(x, 2), IndexError, "cumsum.*axis 2"),
        (lambda x: tn.cumulative_prod(x), ValueError, "cumulative_prod.*needs an axis"),
        (lambda x: tn.topk(x, 4), ValueError, r"topk: k is 4.*\(2, 3\)"),
        (lambda x: tn.topk(x, -1), ValueError, "topk: k is -1"),
        (lambda x: tn.topk(x, 2**70), ValueError, "topk: k"),
        (lambda x: tn.topk(x, 1.0), TypeError, "topk: k"),
        (lambda x: tn.topk(x * 1j, 1), TypeError, "topk.*complex128"),
        (lambda x: tn.softmax(tn.broadcast_to(x, (2**50, 2, 3))), MemoryError, None),
    ],
)
def test_bad_arguments(
    call: Callable[[tn.Tensor], Any], error: type[Exception], words: str | None
) -> None:
    with pytest.raises(error, match=words):
        call(tn.ones((2, 3)))
