"""Stacking, splitting and turning tensors, and adding or removing their elements."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

import tensorn as tn
from tensorn._array.blocks import LONG_RUN
from tensorn._array.dtypes import int64
from tensorn._array.selection import as_integers
from tensorn._array.shaping import along
from tensorn._core.arguments import as_axes, as_axis, as_shape
from tensorn._core.operands import among, cast, kind, together
from tensorn._core.tensor import Tensor
from tensorn._numpy.common import cycled
from tensorn._typing import ArrayLike, DType, Shape


def with_axes(t: Tensor, ndim: int) -> Tensor:
    """A view with leading axes of size 1, if `t` has fewer than `ndim`."""
    return t[(None,) * (ndim - t.ndim)] if t.ndim < ndim else t


def _deep(t: Tensor) -> Tensor:
    return with_axes(t, 2)[..., None] if t.ndim < 3 else t


def _one_or_all(shaped: Callable[[Tensor], Tensor], arrays: tuple[ArrayLike, ...]) -> Any:
    if len(arrays) == 1:
        return shaped(tn.asarray(arrays[0]))
    return tuple(shaped(tn.asarray(each)) for each in arrays)


def _long(t: Tensor) -> Tensor:
    return t if t.ndim else t[None]


def _wide(t: Tensor) -> Tensor:
    return with_axes(t, 2)


def atleast_1d(*arys: ArrayLike) -> Any:
    """Each tensor with at least one axis."""
    return _one_or_all(_long, arys)


def atleast_2d(*arys: ArrayLike) -> Any:
    """Each tensor with at least two axes; a vector becomes a row."""
    return _one_or_all(_wide, arys)


def atleast_3d(*arys: ArrayLike) -> Any:
    """Each tensor with at least three axes; a matrix gets a last one."""
    return _one_or_all(_deep, arys)


def vstack(tup: Iterable[ArrayLike], *, dtype: DType = None, casting: str | None = None) -> Tensor:
    """Tensors joined along the first axis, with vectors as rows."""
    return tn.concat([with_axes(t, 2) for t in together(*tup)], 0, dtype=dtype, casting=casting)


def hstack(tup: Iterable[ArrayLike], *, dtype: DType = None, casting: str | None = None) -> Tensor:
    """Tensors joined along the second axis, or vectors end to end."""
    parts = [with_axes(t, 1) for t in together(*tup)]
    return tn.concat(parts, int(bool(parts) and parts[0].ndim > 1), dtype=dtype, casting=casting)


def dstack(tup: Iterable[ArrayLike]) -> Tensor:
    """Tensors joined along the third axis."""
    return tn.concat([*map(_deep, together(*tup))], 2)


def column_stack(tup: Iterable[ArrayLike]) -> Tensor:
    """Tensors joined along the second axis, with vectors as columns."""
    return tn.concat([t.reshape(t.size, 1) if t.ndim < 2 else t for t in together(*tup)], 1)


def _leaves(nest: Any, depth: int = 0) -> list[tuple[int, ArrayLike]]:
    if type(nest) is tuple:
        raise TypeError("block: arrange the blocks in lists, not in tuples")
    if type(nest) is not list:
        return [(depth, nest)]
    if not nest:
        raise ValueError("block: a list is empty")
    return [leaf for each in nest for leaf in _leaves(each, depth + 1)]


def block(arrays: Any) -> Tensor:
    """A tensor from nested lists of blocks. The innermost lists are joined along the last axis."""
    depths, leaves = zip(*_leaves(arrays), strict=True)
    if len(set(depths)) > 1:
        raise ValueError("block: the lists are not nested equally deep")
    blocks = together(*leaves)
    ndim, waiting = max(depths[0], *(t.ndim for t in blocks)), iter(blocks)

    def joined(nest: Any, depth: int) -> Tensor:
        if not depth:
            return with_axes(next(waiting), ndim)
        return tn.concat([joined(each, depth - 1) for each in nest], -depth)

    return joined(arrays, depths[0]) if depths[0] else blocks[0].clone()


def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """As `split`, but the first parts may be one longer than the others."""
    t = tn.asarray(ary)
    if np.iterable(indices_or_sections):
        return tn.split(t, list(indices_or_sections), axis)
    if (count := int(indices_or_sections)) < 1:
        raise ValueError(f"array_split: needs at least one part, got {count}")
    size, longer = divmod(t.shape[as_axis(axis, t.ndim, "array_split")], count)
    return tn.split(t, [i * size + min(i, longer) for i in range(1, count)], axis)


def _with_at_least(op: str, x: ArrayLike, ndim: int) -> Tensor:
    if (t := tn.asarray(x)).ndim < ndim:
        raise ValueError(f"{op}: needs {ndim} or more axes, got shape {t.shape}")
    return t


def hsplit(ary: ArrayLike, indices_or_sections: int | Sequence[int]) -> list[Tensor]:
    """`split` along the second axis, or along a vector."""
    t = _with_at_least("hsplit", ary, 1)
    return tn.split(t, indices_or_sections, int(t.ndim > 1))


def vsplit(ary: ArrayLike, indices_or_sections: int | Sequence[int]) -> list[Tensor]:
    """`split` along the first axis."""
    return tn.split(_with_at_least("vsplit", ary, 2), indices_or_sections)


def dsplit(ary: ArrayLike, indices_or_sections: int | Sequence[int]) -> list[Tensor]:
    """`split` along the third axis."""
    return tn.split(_with_at_least("dsplit", ary, 3), indices_or_sections, 2)


def flipud(m: ArrayLike) -> Tensor:
    """A view with the first axis reversed."""
    return _with_at_least("flipud", m, 1)[::-1]


def fliplr(m: ArrayLike) -> Tensor:
    """A view with the second axis reversed."""
    return _with_at_least("fliplr", m, 2)[:, ::-1]


def rot90(m: ArrayLike, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    """A view that is turned `k` quarters from the first of two axes towards the second."""
    t = tn.asarray(m)
    if len(plane := as_axes(axes, t.ndim, "rot90")) != 2:
        raise ValueError(f"rot90: needs two axes, got {axes!r}")
    k = operator.index(k) % 4
    flipped = tn.flip(t, [(), plane[1:], plane, plane[:1]][k])
    return flipped.swapaxes(plane[0], plane[1]) if k % 2 else flipped


def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Tensor:
    """A view with an axis moved to lie before the one at `start`."""
    t = tn.asarray(a)
    axis = as_axis(axis, t.ndim, "rollaxis")
    start = start if start == t.ndim else as_axis(start, t.ndim, "rollaxis")
    return tn.moveaxis(t, axis, start - (axis < start))


def resize(a: ArrayLike, new_shape: Shape) -> Tensor:
    """A new tensor that holds the elements again and again."""
    t, shape = tn.asarray(a), as_shape(new_shape, None, "resize")
    if not t.size:
        return tn.zeros_like(t, shape=shape)
    count = math.prod(shape)
    return cycled(t, count).reshape(shape, copy=count <= t.size or None)


def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Tensor:
    """Two tensors joined along an axis, or flattened and joined."""
    return tn.concat(together(arr, values), axis)


def _with_axis(op: str, t: Tensor, axis: int | None) -> tuple[Tensor, int]:
    return (t.reshape(-1), 0) if axis is None else (t, as_axis(axis, t.ndim, op))


def _spliced(t: Tensor, axis: int, start: int, stop: int, *new: Tensor) -> Tensor:
    """A copy with `new` in place of the positions from `start` to `stop`."""
    before, after = t[along(axis, slice(start))], t[along(axis, slice(stop, None))]
    return tn.concat([before, *new, after], axis)


def delete(arr: ArrayLike, obj: Any, axis: int | None = None) -> Tensor:
    """A copy without some positions along an axis, or of the flattened tensor."""
    t, axis = _with_axis("delete", among(arr, obj), axis)
    size = t.shape[axis]
    if type(obj) is int and -size <= obj < size:
        return _spliced(t, axis, obj % size, obj % size + 1)
    kept = tn.ones(size, bool, device=t.device)
    if not isinstance(obj, slice):
        obj = tn.asarray(obj)
        if kind(obj) != "b":
            obj = obj if obj.size else cast(obj, int64)
        elif obj.shape != kept.shape:
            raise ValueError(
                f"delete: a mask of shape {obj.shape} does not fit {kept.size} positions"
            )
    kept[obj] = False
    return t[along(axis, kept)]


def insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: int | None = None) -> Tensor:
    """A copy with values before some positions along an axis, or of the flattened tensor."""
    t, axis = _with_axis("insert", among(arr, values, obj), axis)
    size, new = t.shape[axis], tn.asarray(values, t.dtype, device=t.device)
    places = tn.arange(size)[obj] if isinstance(obj, slice) else tn.asarray(obj)
    places = (
        tn.nonzero(places)[0] if kind(places) == "b" else as_integers(places, "insert: positions")
    )
    if places.ndim > 1:
        raise ValueError(f"insert: needs one position or a vector, got shape {places.shape}")
    if ((places < -size) | (places > size)).any():
        raise IndexError(f"insert: a position is out of bounds for an axis of size {size}")
    if places.size == 1:  # All the values go there.
        new = with_axes(new, t.ndim)
        new = new if places.ndim else tn.moveaxis(new, 0, axis)
        block = tn.empty_like(t, shape=(*t.shape[:axis], new.shape[axis], *t.shape[axis + 1 :]))
        block[...] = new
        place = int(places.item())
        return _spliced(t, axis, place, place, block)
    places = places.to(t.device, int64)
    places = tn.where(places < 0, places + size, places)
    places += tn.argsort(tn.argsort(places))  # Each is pushed on by those that come before it.
    total = size + places.size
    result = tn.empty_like(t, shape=(*t.shape[:axis], total, *t.shape[axis + 1 :]))
    result[along(axis, places)] = new
    if 0 < places.size * LONG_RUN <= size:
        for i, (before, after) in enumerate(pairwise([-1, *sorted(places.tolist()), total])):
            run = t[along(axis, slice(before + 1 - i, after - i))]
            result[along(axis, slice(before + 1, after))] = run
        return result
    old = tn.ones(total, bool, device=t.device)
    old[places] = False
    result[along(axis, old)] = t
    return result
