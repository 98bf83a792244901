"""Rearranging and splitting tensors."""

import itertools
import operator
from collections.abc import Sequence

from tensorn._core.arguments import as_axes, as_axis, as_shape
from tensorn._core.dispatch import asarray
from tensorn._core.operands import among
from tensorn._core.primitives.views import broadcast_to, transpose
from tensorn._core.tensor import Tensor
from tensorn._typing import ArrayLike, Axes, Shape


def along(axis: int, index: object) -> tuple[object, ...]:
    """An index that applies to one axis, and always gives a view if it is basic."""
    return (slice(None),) * axis + (index, ...)


def permute_dims(x: ArrayLike, /, axes: Sequence[int]) -> Tensor:
    """A view with the axes in the given order."""
    return transpose(x, axes)


def matrix_transpose(x: ArrayLike, /) -> Tensor:
    """A view with the last two axes exchanged."""
    return asarray(x).mT


def moveaxis(x: ArrayLike, /, source: Shape, destination: Shape) -> Tensor:
    """A view with some axes in new places, and the others in their old order."""
    t = asarray(x)
    moved, places = (as_axes(each, t.ndim, "moveaxis") for each in (source, destination))
    if len(moved) != len(places):
        raise ValueError(f"moveaxis: {len(moved)} axes cannot go to {len(places)} places")
    order = [axis for axis in range(t.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return t.transpose(order)


def expand_dims(x: ArrayLike, /, axis: Shape = 0) -> Tensor:
    """A view with new axes of size 1, at these places of the result."""
    t = asarray(x)
    if type(axis) is int and t.ndim < 32:  # With more, the long way names the fault.
        return t[(slice(None),) * as_axis(axis, t.ndim + 1, "expand_dims") + (None, ...)]
    ndim = t.ndim + (len(axis) if isinstance(axis, Sequence) else 1)
    added = as_axes(axis, ndim, "expand_dims")
    return t[(*(None if i in added else slice(None) for i in range(ndim)), ...)]


def flip(x: ArrayLike, /, axis: Axes = None) -> Tensor:
    """A view with the elements reversed along some axes, or along all."""
    t = asarray(x)
    if axis is None:
        return t[(slice(None, None, -1),) * t.ndim]
    flipped = as_axes(axis, t.ndim, "flip")
    return t[tuple(slice(None, None, -1 if i in flipped else 1) for i in range(t.ndim))]


def broadcast_shapes(*shapes: Shape) -> tuple[int, ...]:
    """The shape that all of these broadcast to."""
    checked = [as_shape(shape, None, "broadcast_shapes") for shape in shapes]
    if len(set(checked)) == 1:
        return checked[0]
    result = []
    for sizes in itertools.zip_longest(*map(reversed, checked), fillvalue=1):
        if len(set(sizes) - {1}) > 1:
            raise ValueError(f"shapes {' and '.join(map(str, checked))} do not broadcast")
        result.append(min(set(sizes) - {1}, default=1))
    return tuple(reversed(result))


def broadcast_arrays(*arrays: ArrayLike) -> tuple[Tensor, ...]:
    """Views of the tensors, all in one shape."""
    tensors = [among(each, *arrays) for each in arrays]
    shape = broadcast_shapes(*(t.shape for t in tensors))
    return tuple(t if t.shape == shape else broadcast_to(t, shape) for t in tensors)


def split(x: ArrayLike, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Views of a number of equal parts, or of the parts between some indices."""
    t = asarray(x)
    axis = as_axis(axis, t.ndim, "split")
    size = t.shape[axis]
    try:
        sections = operator.index(indices_or_sections)  # type: ignore[arg-type]
    except TypeError:
        ends = [0, *indices_or_sections, size]  # type: ignore[misc]
    else:
        if sections < 1 or size % sections:
            raise ValueError(f"split: axis {axis} of shape {t.shape} has no {sections} equal parts")
        ends = [size // sections * i for i in range(sections + 1)]
    return [t[along(axis, slice(*pair))] for pair in itertools.pairwise(ends)]


def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """A view of each position along an axis, without that axis. A vector gives scalars."""
    t = asarray(x)
    axis = as_axis(axis, t.ndim, "unstack")
    return tuple(t[(slice(None),) * axis + (i,)] for i in range(t.shape[axis]))
