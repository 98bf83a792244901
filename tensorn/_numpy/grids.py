"""Tensors of coordinates and of positions, and the objects that make them from slices."""

import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import tensorn as tn
from tensorn._array.dtypes import float64, int64
from tensorn._array.operands import gpu_of
from tensorn._array.selection import as_integers
from tensorn._array.tiling import triangle_mask
from tensorn._core.arguments import as_shape
from tensorn._core.operands import cast, kind, result_type, together, weakly_together
from tensorn._core.tensor import Tensor
from tensorn._numpy.common import NUMBERS, vector
from tensorn._numpy.joining import with_axes
from tensorn._typing import ArrayLike, DeviceLike, DType, Shape

Indices = tuple[Tensor, ...]


def identity(n: int, dtype: DType = None, *, device: DeviceLike = None) -> Tensor:
    """The square matrix with ones on its diagonal."""
    return tn.eye(n, dtype=dtype, device=device)


def tri(
    N: int, M: int | None = None, k: int = 0, dtype: DType = float, *, device: DeviceLike = None
) -> Tensor:
    """A matrix with ones on and below diagonal `k`."""
    result = tn.empty((N, N if M is None else M), dtype, device=device)
    return result.copy_(triangle_mask(len(result), result.shape[1], k, False, result.device))


def diagflat(v: ArrayLike, k: int = 0) -> Tensor:
    """The matrix with the flattened elements on diagonal `k`."""
    return tn.diag(tn.asarray(v).reshape(-1), k)


def _square(op: str, arr: ArrayLike) -> Tensor:
    t = tn.asarray(arr)
    if t.ndim < 2 or len(set(t.shape)) > 1:
        raise ValueError(f"{op}: needs two or more axes of one size, got shape {t.shape}")
    return t


def _matrix(op: str, arr: ArrayLike) -> Tensor:
    if (t := tn.asarray(arr)).ndim != 2:
        raise ValueError(f"{op}: needs a matrix, got shape {t.shape}")
    return t


def diag_indices(n: int, ndim: int = 2) -> Indices:
    """The index of the main diagonal."""
    return (tn.arange(n),) * ndim


def diag_indices_from(arr: ArrayLike) -> Indices:
    """The index of a tensor's main diagonal."""
    t = _square("diag_indices_from", arr)
    return (tn.arange(len(t), device=t.device),) * t.ndim


def tril_indices(n: int, k: int = 0, m: int | None = None) -> Indices:
    """The index of what `tril` keeps of an n by m matrix."""
    return tn.nonzero(tri(n, m, k, bool))


def triu_indices(n: int, k: int = 0, m: int | None = None) -> Indices:
    """The index of what `triu` keeps of an n by m matrix."""
    return tn.nonzero(~tri(n, m, k - 1, bool))


def _triangle_of(t: Tensor, k: int, upper: bool) -> Indices:
    """On a GPU the rows' lengths come from the shape, since `nonzero` would wait."""
    rows, cols = t.shape
    if t.device.type == "cpu":
        return (triu_indices if upper else tril_indices)(rows, k, cols)
    diagonal = tn.arange(rows) + max(min(operator.index(k), cols), -rows)
    lengths = (cols - diagonal if upper else diagonal + 1).clip(0, cols)
    flat, lengths = tn.arange(int(lengths.sum()), device=t.device), lengths.to(t.device)
    ends = tn.cumsum(lengths)
    row = tn.searchsorted(ends, flat, "right")
    return row, flat - (ends - (cols if upper else lengths))[row]


def tril_indices_from(arr: ArrayLike, k: int = 0) -> Indices:
    """The index of what `tril` keeps of a matrix."""
    return _triangle_of(_matrix("tril_indices_from", arr), k, upper=False)


def triu_indices_from(arr: ArrayLike, k: int = 0) -> Indices:
    """The index of what `triu` keeps of a matrix."""
    return _triangle_of(_matrix("triu_indices_from", arr), k, upper=True)


def mask_indices(n: int, mask_func: Callable[..., ArrayLike], k: int = 0) -> Indices:
    """The index of what a function such as `triu` keeps of a square matrix."""
    return tn.nonzero(mask_func(tn.ones((n, n), int64), k))


def _grid(lines: list[Tensor], sparse: bool, dtype: DType) -> Any:
    grids = tn.meshgrid(*(cast(t, dtype) for t in lines), copy=False, sparse=sparse, indexing="ij")
    return grids if sparse else tn.stack(grids) if grids else tn.empty(0, dtype)


def indices(
    dimensions: Shape, dtype: DType = int, sparse: bool = False, *, device: DeviceLike = None
) -> Any:
    """The position along each axis, for every element of a shape."""
    lines = [tn.arange(size, device=device) for size in as_shape(dimensions, dtype, "indices")]
    return _grid(lines, sparse, dtype)


def fromfunction(
    function: Callable[..., Any], shape: Shape, *, dtype: DType = float, **options: Any
) -> Any:
    """A function of the `indices` of a shape. It is called once."""
    return function(*indices(shape, dtype), **options)


def ix_(*arguments: ArrayLike) -> Indices:
    """An index that picks every combination of some positions along each axis."""
    lines = [vector("ix_", "each index", t) for t in together(*arguments)]
    lines = [
        tn.nonzero(t)[0] if kind(t) == "b" else t if t.size else as_integers(t, "ix_")
        for t in lines
    ]
    return tn.meshgrid(*lines, copy=False, sparse=True, indexing="ij")


def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DType = None,
    axis: int = 0,
) -> Tensor:
    """`base` to the powers that `linspace` gives."""
    start, stop, base = weakly_together(start, stop, base)
    if type(base) not in NUMBERS and base.ndim:
        start, stop, base = tn.broadcast_arrays(start, stop, base)
    device = gpu_of(start, stop, base)
    powers = tn.pow(base, tn.linspace(start, stop, num, endpoint, device=device))
    return cast(tn.moveaxis(powers, 0, axis), dtype)


def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DType = None,
    axis: int = 0,
) -> Tensor:
    """`num` numbers from `start` to `stop`, each the same multiple of the one before."""
    ends = together(start, stop)
    wide = result_type(*ends, float64, *([] if dtype is None else [dtype]))
    first, last = tn.broadcast_arrays(*(cast(t, wide) for t in ends))
    if ((first == 0) | (last == 0)).any():
        raise ValueError("geomspace: an end is 0")
    sign = tn.sign(first)
    result = logspace(tn.log10(first / sign), tn.log10(last / sign), num, endpoint) * sign
    result[:1] = first
    if endpoint and num > 1:
        result[-1] = last
    return cast(tn.moveaxis(result, 0, axis), dtype)


def _gpu_in(items: Iterable[Any]) -> DeviceLike:
    """The GPU of a tensor among the items of a key, or in their slices."""
    parts = [(x.start, x.stop, x.step) if isinstance(x, slice) else (x,) for x in items]
    return gpu_of(*itertools.chain(*parts))


def _counted(part: slice, device: DeviceLike) -> Tensor:
    """The numbers of a slice. An imaginary step is their count, and then they end on the stop."""
    start, step = 0 if part.start is None else part.start, 1 if part.step is None else part.step
    if isinstance(step, complex) or getattr(getattr(step, "dtype", None), "kind", "") == "c":
        spaced: Tensor = tn.linspace(start, part.stop, int(abs(step)), device=device)
        return spaced
    return tn.arange(start, part.stop, step, device=device)


class Grid:
    """Index it with a slice for each axis to get the coordinates of a grid."""

    def __init__(self, sparse: bool) -> None:
        self._sparse = sparse

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        if isinstance(key, slice):
            return _counted(key, _gpu_in([key]))
        parts = tuple(key)
        device = _gpu_in(parts)
        lines = [_counted(part, device) for part in parts]
        return _grid(lines, self._sparse, result_type(int64, *lines))


class Joiner:
    """Index it with tensors, numbers and slices to join them.

    A first string "axis,ndim,place" gives the axis, the least number of axes of each part, and the
    place among those where a part's own axes start.
    """

    def __init__(self, *settings: int) -> None:
        self._settings = settings

    def __getitem__(self, key: Any) -> Tensor:
        items, settings = list(key) if type(key) is tuple else [key], list(self._settings)
        if items and isinstance(items[0], str):
            text = items.pop(0)
            try:
                given = [int(number) for number in text.split(",")]
                settings[: len(given)] = given
                axis, ndim, place = settings
            except ValueError:
                raise ValueError(
                    f'expected "axis", "axis,ndim" or "axis,ndim,place", got {text!r}'
                ) from None
        axis, ndim, place = settings
        device = _gpu_in(items)
        values = [_counted(each, device) if isinstance(each, slice) else each for each in items]
        dtype = result_type(*weakly_together(*values))
        parts = []
        for value in values:
            t = tn.asarray(value, dtype, device=device)
            own, t = t.ndim, with_axes(t, ndim)
            if 0 < own < ndim:
                start = place if place >= 0 else place + ndim - own + 1
                t = tn.moveaxis(t, range(ndim - own, ndim), range(start, start + own))
            parts.append(t)
        return tn.concat(parts, axis)


mgrid, ogrid = Grid(sparse=False), Grid(sparse=True)
r_, c_ = Joiner(0, 1, -1), Joiner(-1, 2, 0)
