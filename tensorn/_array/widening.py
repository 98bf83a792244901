"""Operands for factorisations and Fourier transforms, which run in single or double precision."""

from tensorn._array.dtypes import float32, float64
from tensorn._core.dispatch import asarray
from tensorn._core.operands import kind_of, result_type
from tensorn._core.tensor import Tensor
from tensorn._typing import ArrayLike


def widened(x: ArrayLike) -> Tensor:
    """Integers as float64, low-precision floats as float32, and other tensors as they are."""
    t = asarray(x)
    if t.dtype is float64 or t.dtype is float32:
        return t
    return t.astype(result_type(t, float32) if kind_of(t.dtype) in "fc" else float64, copy=False)
