"""Random operands, and comparison with NumPy.

Dtypes go by name here, since NumPy has no tf32: it holds tf32 values in float32 arrays.
"""

import ctypes
import math
import os
import random
import subprocess
import sys
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.random import Generator
from numpy.typing import NDArray

import tensorn as tn

Array = NDArray[Any]
Shape = tuple[int, ...]

ROOT = Path(__file__).parent.parent

TARGET = os.environ.get("TENSORN_TEST_TARGET", "cpu")  # conftest.py sets it from --device.
DEVICE = "cpu" if TARGET == "cpu" else "cuda"
ON_DOUBLE = TARGET == "double"
CASES = int(os.environ.get("TENSORN_TEST_CASES", "0"))  # From --cases.
BACKENDS = ["native", "openblas"] if DEVICE == "cpu" else ["auto"]  # Of matrix products.

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
LOW = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "tf32"]
FLOATS = [*LOW, "float32", "float64"]
COMPLEX = ["complex64", "complex128"]
DTYPES = ["bool", *INTEGERS, *FLOATS, *COMPLEX]
NUMPY_DTYPES = [dtype for dtype in DTYPES if dtype not in LOW[1:]]
BY_ITEMSIZE = ["uint8", "bfloat16", "float32", "int64", "complex128"]  # Enough for moving data.

EDGE_SHAPES: list[Shape] = [(), (0,), (1,), (3, 0, 2), (67,)]
# Enough for several threads, blocks and tiles, none of which divides them.
LARGE_SHAPES: list[Shape] = [(300_007,), (517, 531), (3, 90_001), (90_001, 3), (37, 41, 191)]


def numpy_dtype(dtype: str) -> np.dtype[Any]:
    return np.dtype("float32" if dtype == "tf32" else dtype)


def dtype_name(t: tn.Tensor) -> str:
    return "tf32" if t.dtype is tn.tf32 else t.dtype.name


def stand_in(dtype: str) -> str:
    """The NumPy dtype whose promotion rules this one follows."""
    return "float16" if dtype in LOW else dtype


def promoted(first: str, second: str) -> str:
    if first != second and first in LOW and second in LOW:
        return "float32"
    result = np.result_type(stand_in(first), stand_in(second)).name
    return result if result != "float16" else first if first in LOW else second


def epsilon(dtype: str) -> float:
    return float(ml_dtypes.finfo("float16" if dtype == "tf32" else dtype).eps)


def rounded(x: Any, dtype: str) -> Array:
    """`x` converted to a dtype, as a new array."""
    with np.errstate(all="ignore"):
        result = np.asarray(x).astype(numpy_dtype(dtype))
    if dtype == "tf32":
        bits = result.view(np.uint32).astype(np.uint64)
        bits = np.asarray((bits + 0xFFF + (bits >> 13 & 1)) & 0xFFFF_E000, np.uint32)
        result = np.where(np.isfinite(result), bits.view(np.float32), result)
    return result


def widened(x: Array) -> Array:
    """Low-precision values as float32, in which they are computed; others as they are."""
    return x.astype(np.float32) if x.dtype.name in LOW else x


def precise(x: Array) -> Array:
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)


def pick(rng: Generator, choices: Any) -> Any:
    return choices[rng.integers(len(choices))]


def few(cases: Iterable[Any], times: int = 1) -> list[Any]:
    """The cases of a loop, or under --cases a sample of them, since each may compile kernels."""
    cases = list(cases)
    if not CASES or len(cases) <= CASES * times:
        return cases
    chosen = random.sample(range(len(cases)), CASES * times)  # conftest.py seeds it for each test.
    return [cases[i] for i in sorted(chosen)]


def random_shape(rng: Generator, min_ndim: int = 0, min_size: int = 0) -> Shape:
    """Up to four axes, with lengths on both sides of each vector width."""
    lengths = [n for n in (0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33, 65) if n >= min_size]
    while True:
        shape = tuple(pick(rng, lengths) for _ in range(rng.integers(min_ndim, 5)))
        if math.prod(shape) <= 2000:
            return shape


def broadcastable_shape(rng: Generator, shape: Shape) -> Shape:
    kept = shape[rng.integers(len(shape) + 1) :] if rng.random() < 0.4 else shape
    return tuple(1 if rng.random() < 0.3 else n for n in kept)


def random_values(rng: Generator, shape: Shape, dtype: str, extremes: bool = False) -> Array:
    """Small values. With `extremes`, also NaN, infinities, zeros and the ends of the range."""
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        x = rng.integers(max(info.min, -9), 10, shape, dtype)
        if extremes:
            anywhere = rng.integers(info.min, info.max, shape, dtype, endpoint=True)
            ends = np.array([info.min, info.max, info.max // 2 + 1], dtype)
            x = np.where(rng.random(shape) < 0.3, anywhere, x)
            x = np.where(rng.random(shape) < 0.1, rng.choice(ends, shape), x)
        return np.asarray(x)
    if dtype in COMPLEX:
        z = np.empty(shape, dtype)
        z.real, z.imag = (random_values(rng, shape, z.real.dtype.name, extremes) for _ in "ri")
        return z
    x = 2 * rng.standard_normal(shape)
    if extremes:
        odd = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 2, 0.5, -2.5, 1e-30, -1e30, 100, -100]
        x = np.where(rng.random(shape) < 0.2, rng.choice(odd, shape), x)
    return rounded(x, dtype)


def random_layout(rng: Generator, x: Array) -> Array:
    """A writable copy of `x`, whose axes may be permuted, reversed, stepped and padded."""
    if x.ndim == 0 or rng.random() < 0.25:
        return x.copy()
    order = rng.permutation(x.ndim)
    steps = [pick(rng, (1, 1, 1, -1, 2, -3 if x.size < 5000 else -1)) for _ in order]
    spans = [x.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
    base = np.zeros([span + pick(rng, (0, 0, 1, 3)) for span in spans], x.dtype)
    view = base[tuple(slice(n - span, n) for n, span in zip(base.shape, spans, strict=True))]
    view = view[tuple(slice(None, None, step) for step in steps)].transpose(np.argsort(order))
    view[...] = x
    return view


def random_array(rng: Generator, shape: Shape, dtype: str, extremes: bool = False) -> Array:
    """Random values in a random layout, which may be a broadcast and so read-only."""
    if shape and rng.random() < 0.1:
        small = random_values(rng, broadcastable_shape(rng, shape), dtype, extremes)
        return np.broadcast_to(random_layout(rng, small), shape)
    return random_layout(rng, random_values(rng, shape, dtype, extremes))


def tensor(x: Array, dtype: str = "") -> tn.Tensor:
    """A tensor with the strides of `x`: over its memory, or on a GPU over a copy of that."""
    (t,) = tensors_over(x, x)
    return t.view(tn.tf32) if dtype == "tf32" else t


def tensors_over(base: Array, *views: Array) -> list[tn.Tensor]:
    """Tensors for views of one array, which overlap as the views do."""
    if DEVICE == "cpu":
        return [tn.asarray(x, copy=False) for x in views]
    data = bytes_around(base)
    # The data ends where a block of the pool does, so that reading past it is out of bounds.
    block = np.full(max(1 << (data.size + 15).bit_length(), 512), 0xFF, np.uint8)
    start = (block.size - data.size - data.ctypes.data % 16) // 16 * 16 + data.ctypes.data % 16
    block[start : start + data.size] = data
    storage, origin = tn.asarray(block, device=DEVICE).storage, data.ctypes.data - start
    offsets = [x.ctypes.data - origin if x.size else 0 for x in views]
    return [
        tn.Tensor.from_storage(storage, x.dtype, x.shape, x.strides, offset)
        for x, offset in zip(views, offsets, strict=True)
    ]


def bytes_around(x: Array) -> Array:
    """The bytes of the whole allocation behind `x`."""
    low, high = byte_bounds(memory_of(x)) if x.size else (0, 0)
    return np.frombuffer((ctypes.c_char * (high - low)).from_address(low), np.uint8)


def written(x: Array, t: tn.Tensor) -> Array:
    """`x`, once its whole allocation shows what was done to `t = tensor(x)` on any device."""
    if DEVICE != "cpu" and x.size:
        data = bytes_around(x)
        start = t.offset - (x.ctypes.data - data.ctypes.data)
        data[:] = host(tn.Tensor.from_storage(t.storage, tn.uint8, data.shape, None, start))
    return x


def host(t: tn.Tensor) -> Array:
    """The values of a tensor on any device. On the CPU they share its memory."""
    return t.to("cpu").numpy()


def address(t: tn.Tensor) -> int:
    return t.numpy().ctypes.data if DEVICE == "cpu" else t.__cuda_array_interface__["data"][0]


def may_share(a: tn.Tensor, b: tn.Tensor) -> bool:
    """Whether the ranges of addresses that two tensors span overlap."""

    def span(t: tn.Tensor) -> tuple[int, int]:
        reaches = [(n - 1) * stride for n, stride in zip(t.shape, t.strides, strict=True)]
        low = address(t) + sum(min(reach, 0) for reach in reaches)
        return low, low + sum(map(abs, reaches)) + t.itemsize

    return bool(a.size and b.size) and span(a)[0] < span(b)[1] and span(b)[0] < span(a)[1]


def memory_of(view: Array) -> Array:
    """The whole allocation behind a view, with the elements that the view skips."""
    return view.base if isinstance(view.base, np.ndarray) else view


@contextmanager
def described(*details: object) -> Iterator[None]:
    """Adds the case at hand to a failure within a loop, and silences NumPy's float warnings."""
    try:
        with np.errstate(all="ignore"):
            yield
    except BaseException as error:
        for x in details:
            is_array = isinstance(x, np.ndarray)
            error.add_note(f"{x.dtype} {x.shape}, strides {x.strides}" if is_array else repr(x))
        raise


def assert_matches(
    got: tn.Tensor, want: Any, dtype: str = "", rtol: float = 0, atol: Any = 0
) -> None:
    """`got` is a tensor with the shape and values of `want`, rounded to `dtype` if one is given."""
    __tracebackhide__ = True
    want = rounded(want, dtype) if dtype else np.asarray(want)
    assert isinstance(got, tn.Tensor), f"got {type(got)}"
    assert str(got.device).startswith(DEVICE), f"got a tensor on {got.device}"
    actual, expected = (dtype_name(got), got.shape), (dtype or want.dtype.name, want.shape)
    assert actual == expected, f"got {actual}, want {expected}"
    mine, want = widened(host(got)), widened(want)
    with np.errstate(all="ignore"):
        good = (mine == want) | ((mine != mine) & (want != want))
        if want.dtype.kind in "fc" and not good.all():
            error = np.abs(precise(mine) - want)
            good |= np.isfinite(want) & (error <= atol + rtol * np.abs(precise(want)))
    if not good.all():
        at = tuple(map(int, np.argwhere(~good)[0]))
        wrong = f"{np.count_nonzero(~good)} of {good.size} wrong"
        raise AssertionError(f"{wrong}; at {at} got {mine[at]!r}, want {want[at]!r}")


def run_python(code: str, timeout: int = 120, **variables: str) -> str:
    """Runs code in a new interpreter, which must succeed silently but for what it prints."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    env = os.environ | variables
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, env=env)
    assert (done.returncode, done.stderr) == (0, ""), f"exit {done.returncode}\n{done.stderr}"
    return done.stdout.strip()
