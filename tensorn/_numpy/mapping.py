"""Functions that call a Python function on parts of a tensor."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

import tensorn as tn
from tensorn._array.hosting import on_host
from tensorn._core.arguments import as_axis
from tensorn._core.operands import among, cast
from tensorn._core.tensor import Tensor
from tensorn._typing import ArrayLike

Function = Callable[..., Any]


def apply_along_axis(
    func1d: Function, axis: int, arr: ArrayLike, *arguments: Any, **options: Any
) -> Tensor:
    """A function of each vector along an axis. The axes of its results take that axis's place."""
    t = tn.asarray(arr)
    axis = as_axis(axis, t.ndim, "apply_along_axis")
    rows = tn.moveaxis(t, axis, -1)
    results = [  # The function may return the same buffer each time.
        among(func1d(rows[i], *arguments, **options), t).clone()
        for i in np.ndindex(rows.shape[:-1])
    ]
    if not results:
        raise ValueError(f"apply_along_axis: shape {t.shape} has no vectors along axis {axis}")
    first = results[0]
    joined = tn.stack([cast(each, first.dtype) for each in results])
    joined = joined.reshape(rows.shape[:-1] + first.shape)
    return tn.moveaxis(joined, range(t.ndim - 1, joined.ndim), range(axis, axis + first.ndim))


def apply_over_axes(func: Function, a: ArrayLike, axes: int | Iterable[int]) -> Tensor:
    """`func(a, axis)` for each axis in turn. An axis that it drops is put back with size 1."""
    t = tn.asarray(a)
    for each in np.atleast_1d(np.asarray(axes)).tolist():
        axis = as_axis(each, t.ndim, "apply_over_axes")
        result = among(func(t, axis), t)
        if result.ndim not in (t.ndim, t.ndim - 1):
            raise ValueError(f"apply_over_axes: shape {t.shape} became {result.shape}")
        t = result if result.ndim == t.ndim else tn.expand_dims(result, axis)
    return t


def piecewise(
    x: ArrayLike, condlist: ArrayLike, funclist: Sequence[Any], *arguments: Any, **options: Any
) -> Tensor:
    """A function or a number for each condition, and perhaps one more for where none holds."""
    t = tn.asarray(x)
    masks = cast(among(condlist, t), bool)
    masks = masks[None] if masks.ndim <= t.ndim else masks
    if len(funclist) == len(masks) + 1:
        masks = tn.concat([masks, ~masks.any(0, keepdims=True)])
    if len(funclist) != len(masks):
        raise ValueError(f"piecewise: {len(funclist)} functions do not fit {len(masks)} conditions")
    result = tn.zeros_like(t)
    for mask, piece in zip(masks, funclist, strict=True):
        if not callable(piece):
            result[mask] = piece
        elif (values := t[mask]).size:
            result[mask] = piece(values, *arguments, **options)
    return result


def vectorize(pyfunc: Function | None = None, *arguments: Any, **options: Any) -> Function:
    """`numpy.vectorize`, whose loop runs on the CPU and has no gradient. It gives tensors."""
    if pyfunc is None:
        return lambda function: vectorize(function, *arguments, **options)
    looped = np.vectorize(pyfunc, *arguments, **options)
    vars(looped)["__name__"] = "vectorize"

    @functools.wraps(pyfunc)
    def function(*operands: Any, **named: Any) -> Any:
        return on_host(looped, *operands, **named)

    return function
