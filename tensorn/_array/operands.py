"""Operands for functions that are composed in Python. `beside` places them, by `apply`'s rule."""

from collections.abc import Iterable

import numpy as np

from tensorn._array.dtypes import check_cast, result_type
from tensorn._core.dispatch import asarray, beside
from tensorn._core.tensor import Tensor
from tensorn._typing import ArrayLike, DType, Out


def _may_be_on_gpu(value: object) -> bool:
    return not isinstance(value, Tensor | np.ndarray) and (
        hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")
    )


def _placed(value: ArrayLike, *others: object) -> Tensor:
    """As `beside`, but another library's array among the others has a say in the device too."""
    if isinstance(value, Tensor):
        return beside(value, *others)
    return beside(value, *(asarray(each) if _may_be_on_gpu(each) else each for each in others))


def among(value: ArrayLike, *others: object) -> Tensor:
    """One operand, on the device of them all. A scalar becomes a 0-d tensor, as in `asarray`."""
    if type(value) is Tensor and value.ndim:
        return value
    return asarray(_placed(value, *others))


def weak_beside(value: ArrayLike, t: Tensor) -> Tensor:
    """As `beside`, but a float takes t's precision, where the Array API standard has it so."""
    if type(value) in (float, complex):
        return asarray(value, result_type(t, value), device=t.device)
    return beside(value, t)


def cast_parts(
    arrays: Iterable[ArrayLike], out: Out, dtype: DType, casting: str | None, op: str
) -> list[Tensor]:
    """The parts of a join, in the dtype of its result."""
    if out is not None and dtype is not None:
        raise TypeError(f"{op}: takes out or dtype, not both")
    given = list(arrays)
    lead = [each for each in (*given, out) if isinstance(each, Tensor)][:1]
    parts = [among(each, *lead) for each in given]
    if dtype is None and parts:
        dtype = result_type(*parts) if out is None else out.dtype
    for part in parts:
        check_cast(part.dtype, dtype, casting, op)
    return [part.astype(dtype, copy=False) for part in parts]


def delivered(result: Tensor, out: Out = None) -> Tensor:
    """A result as NumPy gives it: in `out`, or as a scalar if it has no axes."""
    if out is None:
        return result if result.ndim else result[()]
    if out.shape != result.shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {result.shape}")
    return result.copy_to(out)


def pair(a: ArrayLike, b: ArrayLike) -> tuple[Tensor, Tensor]:
    """Two operands, each `beside` the other."""
    first = _placed(a, b)
    return first, beside(b, first)
