"""New tensors. Default dtypes are NumPy's: float64 and int64."""

import math
import operator
from functools import cache
from importlib import import_module
from typing import Any, overload

import numpy as np

from tensorn._array.dtypes import finfo, float32, float64, int64
from tensorn._array.operands import gpu_of
from tensorn._array.ordering import in_order, resolved
from tensorn._array.shaping import moveaxis
from tensorn._core.arguments import as_dtype, as_shape
from tensorn._core.dispatch import asarray
from tensorn._core.handle import is_differentiated, peek
from tensorn._core.memory import Storage
from tensorn._core.operands import dtype_of, kind_of, result_type
from tensorn._core.primitives.map import add, floor, isinf, minimum, where
from tensorn._core.primitives.writes import empty, host_range, zeros
from tensorn._core.tensor import Tensor
from tensorn._typing import ArrayLike, DeviceLike, DType, Shape


def array(
    obj: ArrayLike,
    dtype: DType = None,
    *,
    device: DeviceLike = None,
    copy: bool | None = True,
    order: str | None = None,
    subok: bool = False,
    ndmin: int = 0,
) -> Tensor:
    """As `asarray`, but copies by default. Leading axes of size 1 make up `ndmin` axes."""
    t = asarray(obj, dtype, order, device=device, copy=copy)
    return t[(None,) * (ndmin - t.ndim)] if ndmin > t.ndim else t


def is_swapped(dtype: DType) -> bool:
    """Whether a dtype argument asks for the byte order that this machine does not use."""
    is_described = isinstance(dtype, np.dtype) or (type(dtype) is str and dtype[:1] in ("<", ">"))
    return is_described and not np.dtype(dtype).isnative


def frombuffer(buffer: Any, dtype: DType = None, count: int = -1, offset: int = 0) -> Tensor:
    """`count` elements of a buffer from byte `offset` on, or all; shared, unless misaligned.

    Numbers in the other byte order, such as `">u4"`, are converted, and give a read-only copy.
    """
    if is_swapped(dtype):
        numbers = asarray(peek(frombuffer(buffer, dtype_of(dtype), count, offset)).view(dtype))
        numbers.setflags(write=False)  # A write could not reach the buffer.
        return numbers
    dtype = as_dtype(float64 if dtype is None else dtype)
    storage = Storage.from_buffer(buffer)
    count, offset = operator.index(count), operator.index(offset)
    if not 0 <= offset <= storage.nbytes:
        raise ValueError(f"frombuffer: offset {offset} is outside the {storage.nbytes} bytes")
    available, spare = divmod(storage.nbytes - offset, dtype.itemsize)
    if count > available or (count < 0 and spare):
        wanted = "a whole number of" if count < 0 else count
        raise ValueError(
            f"frombuffer: {storage.nbytes - offset} bytes do not hold {wanted} {dtype} elements"
        )
    nbytes = (available if count < 0 else count) * dtype.itemsize
    raw = Tensor.from_storage(storage, "uint8", nbytes, offset=offset)
    try:
        return raw.view(dtype)
    except ValueError:
        aligned = memoryview(raw.clone())
        return asarray(aligned if raw.writable else aligned.toreadonly()).view(dtype)


def full(
    shape: Shape,
    fill_value: ArrayLike,
    dtype: DType = None,
    order: str | None = None,
    *,
    device: DeviceLike = None,
) -> Tensor:
    """A new tensor that holds `fill_value`, whose dtype is the default."""
    value = asarray(fill_value, dtype, device=device)
    shape = as_shape(shape, value.dtype, "full")
    return empty(shape, value.dtype, order, device=value.device).copy_(value)


def ones(
    shape: Shape, dtype: DType = None, order: str | None = None, *, device: DeviceLike = None
) -> Tensor:
    """A new tensor of ones."""
    return empty(shape, dtype, order, device=device).fill_(True)


def _like(
    x: ArrayLike, dtype: DType, order: str | None, shape: Shape | None, device: DeviceLike
) -> tuple[Shape, DType, str | None, DeviceLike]:
    t = x if type(x) is Tensor else asarray(x)
    return (
        t.shape if shape is None else shape,
        t.dtype if dtype is None else dtype,
        resolved(t, order, "a tensor like another") if order in ("A", "a") else order,
        t.device if device is None else device,
    )


def empty_like(
    x: ArrayLike,
    /,
    dtype: DType = None,
    order: str | None = None,
    subok: bool = True,
    shape: Shape | None = None,
    *,
    device: DeviceLike = None,
) -> Tensor:
    """A new tensor like `x`, whose elements are not set."""
    shape, dtype, order, device = _like(x, dtype, order, shape, device)
    return empty(shape, dtype, order, device=device)


def zeros_like(
    x: ArrayLike,
    /,
    dtype: DType = None,
    order: str | None = None,
    subok: bool = True,
    shape: Shape | None = None,
    *,
    device: DeviceLike = None,
) -> Tensor:
    """A new tensor of zeros like `x`."""
    shape, dtype, order, device = _like(x, dtype, order, shape, device)
    return zeros(shape, dtype, order, device=device)


def ones_like(
    x: ArrayLike,
    /,
    dtype: DType = None,
    order: str | None = None,
    subok: bool = True,
    shape: Shape | None = None,
    *,
    device: DeviceLike = None,
) -> Tensor:
    """A new tensor of ones like `x`."""
    shape, dtype, order, device = _like(x, dtype, order, shape, device)
    return ones(shape, dtype, order, device=device)


def full_like(
    x: ArrayLike,
    /,
    fill_value: ArrayLike,
    dtype: DType = None,
    order: str | None = None,
    subok: bool = True,
    shape: Shape | None = None,
    *,
    device: DeviceLike = None,
) -> Tensor:
    """A new tensor like `x` that holds `fill_value`."""
    if device is None and type(x) is not Tensor:
        device = gpu_of(fill_value)
    shape, dtype, order, device = _like(x, dtype, order, shape, device)
    return full(shape, fill_value, dtype, order, device=device)


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DType = None,
    order: str | None = None,
    *,
    device: DeviceLike = None,
) -> Tensor:
    """A matrix of zeros with ones on diagonal `k`, which is above the main one if positive."""
    rows, cols = as_shape((N, N if M is None else M), dtype, "eye")
    result, k = zeros((rows, cols), dtype, device=device), operator.index(k)
    length = min(rows + min(k, 0), cols - max(k, 0))
    if length > 0:
        result.reshape(-1)[k if k >= 0 else -k * cols :: cols + 1][:length] = True
    return result if order is None else in_order(result, order, "eye")


def _count_up(count: int, dtype: DType, device: DeviceLike) -> Tensor:
    """0, 1, 2, ...: a short start is parsed, and each further pass shifts copies of it."""
    if as_dtype(dtype).itemsize == 8 or count <= 32768:  # Else its 64 bits would waste memory.
        found = host_range(0.0 if dtype is float64 else 0, count, 1, device)
        if found is not None:
            return found.astype(dtype, copy=False)
    result = empty(count, dtype, device=device)
    done = min(count, 4096)
    result[:done] = asarray(np.arange(done), dtype, device=device)
    while done < count:
        rows = min(count // done - 1, 4095)
        part = result[done : (rows + 1) * done].view(rows, done) if rows else result[done:][None]
        shifts = asarray(np.arange(1, part.shape[0] + 1)[:, None] * done, dtype, device=device)
        add(result[: part.shape[1]], shifts, out=part)
        done += part.size
    return result


def _number(value: ArrayLike) -> Any:
    if type(value) in (int, float, complex):
        return value
    return (value if type(value) is Tensor else asarray(value)).item()


def arange(
    start: ArrayLike = None,
    stop: ArrayLike = None,
    step: ArrayLike = 1,
    dtype: DType = None,
    *,
    device: DeviceLike = None,
) -> Tensor:
    """start, start + step, ... up to but not including `stop`. One argument is the stop."""
    if start is None or stop is None:
        start, stop = 0, start if stop is None else stop
        if stop is None:
            raise TypeError("arange: needs a stop")
    if dtype is None and (found := host_range(start, stop, step, device)) is not None:
        return found
    first, stride, device = start, step, gpu_of(start, stop, step) if device is None else device
    start, stop, step = _number(start), _number(stop), _number(step)
    is_plain = dtype is None and not (is_differentiated(first) or is_differentiated(stride))
    if is_plain and (found := host_range(start, stop, step, device)) is not None:
        return found
    if step == 0:
        raise ValueError("arange: the step must not be 0")
    whole = isinstance(start, int) and isinstance(stop, int) and isinstance(step, int)
    length = -((start - stop) // step) if whole else (stop - start) / step
    if not math.isfinite(length):
        raise ValueError(f"arange: cannot count from {start} to {stop} in steps of {step}")
    is_asked = dtype is not None
    dtype = as_dtype(dtype if is_asked else int64 if whole else float64)
    (count,) = as_shape(max(math.ceil(length), 0), dtype, "arange")
    if is_differentiated(first) or is_differentiated(stride):
        counts = _count_up(count, float64, device)
        first, stride = (asarray(x, device=counts.device).reshape(()) for x in (first, stride))
        return (counts * stride + first).astype(dtype, copy=False)
    if kind_of(dtype) in "iu" and whole and count:
        # These must fit. As in NumPy, the later ones wrap in a dtype that was asked for.
        asarray([start, start + step * (min(count - 1, 1) if is_asked else count - 1)], dtype)
        work = as_dtype(f"uint{8 * dtype.itemsize}")
        start, step = (each % 2 ** (8 * dtype.itemsize) for each in (start, step))
    else:
        work = float64
    result = _count_up(count, work, device)
    if step != 1:
        result *= step
    if start != 0:
        result += start
    return result.astype(dtype, copy=False) if work is float64 else result.view(dtype)


def _spaced_numbers(start: Any, stop: Any, counts: Tensor, gaps: int) -> Tensor:
    result = counts.astype(result_type(float64, start, stop), copy=False)
    step = (stop - start) / gaps
    if math.isinf(abs(step.real)) or math.isinf(abs(step.imag)):  # The span alone overflows.
        return result.mul_((stop / 2 - start / 2) / gaps).add_(start / 2).mul_(2)
    if not step:  # It has underflowed, or the ends are equal.
        result /= gaps
    result *= step or stop - start
    result += start
    return result


def _spaced_tensors(start: Tensor, stop: Tensor, counts: Tensor, gaps: int) -> Tensor:
    span = stop - start
    if not span.ndim and gpu_of(span):  # As for numbers, the span alone may overflow.
        scale = where(isinf(span), 0.5, 1.0)
        start = start * scale
        return _stepped(start, stop * scale - start, counts, gaps) / scale
    return _stepped(start, span, counts, gaps)


def _stepped(start: Tensor, span: Tensor, counts: Tensor, gaps: int) -> Tensor:
    counts, step = counts.reshape(-1, *[1] * span.ndim), span / gaps
    return where(step == 0, counts / gaps * span, counts * step) + start


@overload
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: DType = None,
    axis: int = 0,
    device: DeviceLike = None,
) -> Tensor: ...
@overload
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DType = None,
    axis: int = 0,
    *,
    device: DeviceLike = None,
) -> Any: ...
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DType = None,
    axis: int = 0,
    *,
    device: DeviceLike = None,
) -> Any:
    """`num` evenly spaced numbers from `start` to `stop`, which `endpoint=False` leaves out.

    The dtype is by default the float that the ends promote to. If the ends have axes, the numbers
    lie along a new `axis`. With `retstep` the result is a pair, whose second part is the spacing.
    """
    (num,) = as_shape(operator.index(num), dtype, "linspace")
    ends: list[Any] = [x if type(x) in (int, float, complex) else asarray(x) for x in (start, stop)]
    tensors = [x for x in ends if type(x) is Tensor]
    dtype = result_type(*ends, 0.0) if dtype is None else as_dtype(dtype)
    gaps = num - 1 if endpoint else num
    if any(t.ndim or is_differentiated(t) or gpu_of(t) for t in tensors):
        device = gpu_of(*tensors) if device is None else device
        start, stop = (asarray(x, result_type(float64, *ends), device=device) for x in ends)
        result = _spaced_tensors(start, stop, _count_up(num, float64, device), max(gaps, 1))
    else:
        start, stop = map(_number, ends)
        result = _spaced_numbers(start, stop, _count_up(num, float64, device), max(gaps, 1))
    result[:1] = start
    if endpoint and num > 1:
        result[-1] = stop
    if kind_of(dtype) in "iu":
        result = floor(result)
    result = result.astype(dtype, copy=False)
    if axis != 0:
        result = moveaxis(result, 0, axis)
    if not retstep:
        return result
    step = (stop - start) / gaps if gaps > 0 else math.nan
    return result, asarray(step, result_type(*ends, 0.0), device=device)[()]


@cache
def _drawing() -> Any:
    """It loads on first use, since seeding needs numpy.random."""
    return import_module("tensorn._core.layers.random")


def _floats(op: str, shape: Shape, dtype: DType, device: DeviceLike, rng: Any) -> Tensor:
    """float32 or float64 numbers."""
    drawing, is_normal = _drawing(), op == "randn"
    if (source := drawing.source_of(rng)) is None:
        result = empty(as_shape(shape, dtype, op), dtype)
        generator: Any = np.random.default_rng(rng)
        method = generator.standard_normal if is_normal else generator.random
        method(dtype=dtype, out=result.numpy())
        return result.to(device=device)
    if device is None and rng is not None:
        device = getattr(rng, "device", None)
    law = drawing.NORMAL if is_normal else drawing.UNIFORM
    drawn: Tensor = source.draw(op, law, 0, 1, shape, dtype, device)
    return drawn if drawn.ndim else drawn.reshape(1).view(())  # It is no scalar.


def _random(op: str, shape: Shape, dtype: DType, device: DeviceLike, rng: Any) -> Tensor:
    dtype = float64 if dtype is None else as_dtype(dtype)
    if dtype is float64 or dtype is float32:
        return _floats(op, shape, dtype, device, rng)
    if kind_of(dtype) not in "fc":
        raise TypeError(f"{op}: needs a float or complex dtype, got {dtype}")
    info = finfo(dtype)
    drawn = float64 if info.bits == 64 else float32
    if kind_of(dtype) == "c":
        parts = _floats(op, (*as_shape(shape, dtype, op), 2), drawn, device, rng)
        return (parts.mul_(math.sqrt(0.5)) if op == "randn" else parts).view(dtype)[..., 0]
    result = _floats(op, shape, drawn, device, rng).astype(dtype, copy=False)
    if op == "rand" and info.nmant < 23:  # Rounding to few bits may have reached 1.
        minimum(result, 1 - info.eps / 2, out=result)
    return result


def rand(
    shape: Shape = (), *, dtype: DType = None, device: DeviceLike = None, rng: Any = None
) -> Tensor:
    """Uniform random numbers in [0, 1). `rng` is a seed or a generator, ours or NumPy's."""
    return _random("rand", shape, dtype, device, rng)


def randn(
    shape: Shape = (), *, dtype: DType = None, device: DeviceLike = None, rng: Any = None
) -> Tensor:
    """Normal random numbers of mean 0 and variance 1. `rng` is a seed or a generator."""
    return _random("randn", shape, dtype, device, rng)
