"""Picking and writing elements by masks, by flat positions, and from lists of choices."""

import math
from collections.abc import Sequence
from typing import Any

import tensorn as tn
from tensorn._array.dtypes import check_cast, int64, uint64
from tensorn._array.operands import delivered
from tensorn._array.selection import as_integers, key_along, within
from tensorn._array.shaping import along
from tensorn._core.arguments import as_axes, as_axis, as_shape
from tensorn._core.operands import among, cast, in_common_dtype, kind, result_type, together
from tensorn._core.primitives.index import flatnonzero
from tensorn._core.primitives.views import diagonal
from tensorn._core.tensor import Tensor
from tensorn._numpy.common import NUMBERS, cycled, destination, vector
from tensorn._numpy.reductions import as_mask
from tensorn._typing import ArrayLike, Axes, Out, Shape


def argwhere(a: ArrayLike) -> Tensor:
    """The indices of the nonzero elements, one row for each."""
    t = tn.asarray(a)
    return tn.stack(tn.nonzero(t), 1) if t.ndim else flatnonzero(t)[:, None][:, :0]


def compress(
    condition: ArrayLike, a: ArrayLike, axis: int | None = None, out: Out = None
) -> Tensor:
    """The slices along an axis, or the flattened elements, for which a vector is nonzero."""
    mask, t = together(condition, a)
    return tn.take(t, flatnonzero(vector("compress", "the condition", mask)), axis, out)


def extract(condition: ArrayLike, arr: ArrayLike) -> Tensor:
    """The flattened elements for which the flattened condition is nonzero."""
    mask, t = together(condition, arr)
    return tn.take(t, flatnonzero(mask))


def choose(a: ArrayLike, choices: ArrayLike, out: Out = None, mode: str = "raise") -> Tensor:
    """`choices[a[i]][i]` at each position i."""
    if isinstance(choices, list | tuple):
        if not choices:
            raise ValueError("choose: there are no choices")
        choices = tn.stack(tn.broadcast_arrays(*in_common_dtype(*choices)))
    index, table = (
        together(a, choices) if type(choices) is not Tensor else (among(a, choices), choices)
    )
    table = tn.moveaxis(table.to(index.device), 0, -1)
    index = within(as_integers(index, "choose: the indices"), table.shape[-1], mode, "choose")
    if mode == "raise" and ((index < 0) | (index >= table.shape[-1])).any():
        raise ValueError(f"choose: an index is not that of one of the {table.shape[-1]} choices")
    shape = tn.broadcast_shapes(index.shape, table.shape[:-1])
    table, index = tn.broadcast_to(table, (*shape, table.shape[-1])), tn.broadcast_to(index, shape)
    return delivered(tn.take_along_axis(table, index[..., None])[..., 0], out)


def select(
    condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0
) -> Tensor:
    """At each position, the choice of the first condition that holds there, or the default."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("select: needs as many choices as conditions, and at least one")
    masks = together(among(condlist[0], *condlist, *choicelist, default), *condlist[1:])
    if any(kind(mask) != "b" for mask in masks):
        raise TypeError("select: the conditions must hold bools")
    *choices, result, _ = in_common_dtype(*choicelist, default, masks[0][None][:0])
    for mask, choice in zip(reversed(masks), reversed(choices), strict=True):
        result = tn.where(mask, choice, result)
    return result


def trim_zeros(filt: ArrayLike, trim: str = "fb", axis: Axes = None) -> Any:
    """A view without the zeros at the front ("f") or the back ("b") of some axes, or of all.

    A flat list or tuple gives a slice of itself.
    """
    t, trim = tn.asarray(filt), trim.lower()
    if trim not in ("f", "b", "fb", "bf"):
        raise ValueError(f'trim_zeros: trim must be "f", "b" or "fb", got {trim!r}')
    for i in as_axes(axis, t.ndim, "trim_zeros"):
        used = flatnonzero(t.any([j for j in range(t.ndim) if j != i]))
        start, stop = (int(used[0]), int(used[-1]) + 1) if used.size else (0, 0)
        part = slice(start if "f" in trim else None, stop if "b" in trim or not stop else None)
        if t.ndim == 1 and isinstance(filt, list | tuple):
            return filt[part]
        t = t[along(i, part)]
    return t


def _layout(op: str, shape: Shape, order: str) -> tuple[tuple[int, ...], list[int]]:
    """The sizes, and the elements from one position to the next along each axis."""
    if order not in ("C", "F"):
        raise ValueError(f'{op}: order must be "C" or "F", got {order!r}')
    sizes = as_shape(shape, None, op)
    return sizes, [
        math.prod(sizes[i + 1 :] if order == "C" else sizes[:i]) for i in range(len(sizes))
    ]


def _check_range(op: str, index: Tensor, size: int) -> None:
    if index.size and int(index.view(uint64).max()) >= size:  # A negative one is the greatest.
        raise ValueError(f"{op}: an index is out of bounds for size {size}")


def unravel_index(indices: ArrayLike, shape: Shape, order: str = "C") -> tuple[Tensor, ...]:
    """The index along each axis, for positions in the flattened shape."""
    sizes, steps = _layout("unravel_index", shape, order)
    flat = cast(as_integers(indices, "unravel_index: the indices"), int64)
    _check_range("unravel_index", flat, math.prod(sizes))
    return tuple(flat // step % size for size, step in zip(sizes, steps, strict=True))


def ravel_multi_index(
    multi_index: ArrayLike, dims: Shape, mode: str | Sequence[str] = "raise", order: str = "C"
) -> Tensor:
    """The positions in the flattened shape, for an index along each axis."""
    op = "ravel_multi_index"
    sizes, steps = _layout(op, dims, order)
    parts, modes = together(*multi_index), [mode] * len(sizes) if isinstance(mode, str) else mode
    if not len(parts) == len(modes) == len(sizes):
        raise ValueError(f"{op}: needs an index and a mode for each of the {len(sizes)} axes")
    flat: Any = 0
    for part, size, step, each in zip(parts, sizes, steps, modes, strict=True):
        index = within(cast(as_integers(part, f"{op}: the indices"), int64), size, each, op)
        if each == "raise" or not size:
            _check_range(op, index, size)
        flat = flat + index * step
    return delivered(tn.asarray(flat))


def copyto(
    dst: Tensor, src: ArrayLike, casting: str = "same_kind", where: ArrayLike = True
) -> None:
    """Write `src` into `dst`, broadcasting it, wherever a mask holds."""
    t = destination("copyto", dst)
    value = tn.asarray(src, result_type(t, src) if type(src) in NUMBERS else None, device=t.device)
    check_cast(value.dtype, t.dtype, casting, "copyto")
    t[...] = (
        value if where is True else tn.where(as_mask("copyto", where, t), cast(value, t.dtype), t)
    )


def _values_for(t: Tensor, values: ArrayLike) -> Tensor:
    return tn.asarray(values, t.dtype, device=t.device)


def put(a: Tensor, ind: ArrayLike, v: ArrayLike, mode: str = "raise") -> None:
    """Write values, repeated if they are too few, at positions of the flattened tensor."""
    t = destination("put", a)
    t.flat[within(as_integers(ind, "put: the indices"), t.size, mode, "put").reshape(-1)] = v


def _mask_for(op: str, t: Tensor, mask: ArrayLike) -> Tensor:
    if (given := among(mask, t)).size != t.size:
        raise ValueError(f"{op}: a mask of shape {given.shape} does not fit shape {t.shape}")
    return cast(given, bool).reshape(t.shape)


def place(arr: Tensor, mask: ArrayLike, vals: ArrayLike) -> None:
    """Write the first values, repeated if they are too few, where a mask holds."""
    t = destination("place", arr)
    places, values = flatnonzero(_mask_for("place", t, mask)), _values_for(t, vals)
    if places.size and not values.size:
        raise ValueError("place: there are no values to write")
    t.flat[places] = values


def putmask(a: Tensor, /, mask: ArrayLike, values: ArrayLike) -> None:
    """Where a mask holds, write the values of the same flat positions, repeated if too few."""
    t = destination("putmask", a)
    chosen, new = _mask_for("putmask", t, mask), _values_for(t, values)
    if new.size:
        new = new.reshape(()) if new.size == 1 else cycled(new, t.size).reshape(t.shape)
        tn.where(chosen, new, t, out=t)


def put_along_axis(arr: Tensor, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    """Write values where `take_along_axis` would read them."""
    t, index = (
        destination("put_along_axis", arr),
        as_integers(indices, "put_along_axis: the indices"),
    )
    if index.ndim != (1 if axis is None else t.ndim):
        raise ValueError(
            f"put_along_axis: indices of shape {index.shape} do not fit shape {t.shape}"
        )
    if axis is None:
        t.flat[index] = tn.broadcast_to(_values_for(t, values), index.shape)
        return
    t[key_along(t, index, as_axis(axis, t.ndim, "put_along_axis"))] = values


def fill_diagonal(a: Tensor, val: ArrayLike, wrap: bool = False) -> None:
    """Write values on the main diagonal. With `wrap`, that of a tall matrix starts again."""
    t = destination("fill_diagonal", a)
    if t.ndim < 2 or (t.ndim > 2 and len(set(t.shape)) > 1):
        raise ValueError(f"fill_diagonal: needs a matrix or axes of one size, got shape {t.shape}")
    if wrap and t.ndim == 2:
        t.flat[:: t.shape[1] + 1] = val
        return
    while t.ndim > 1:
        t = diagonal(t)
    t.flat[:] = val
