"""Operands for LAPACK and NumPy's FFT, which run on the CPU in single or double precision."""

from tensorn._core.tensor import Tensor, asarray
from tensorn._dtypes import float32, float64, kind_of, result_type
from tensorn._typing import ArrayLike


def widened(t: Tensor) -> Tensor:
    """Integers as float64, low-precision floats as float32, and other tensors as they are."""
    return t.astype(result_type(t, float32) if kind_of(t.dtype) in "fc" else float64, copy=False)


def on_host(op: str, x: ArrayLike) -> Tensor:
    """An operand that is on the CPU, `widened`."""
    t = asarray(x)
    if t.device.type != "cpu":
        raise ValueError(
            f'{op}: runs only on the CPU, and the tensor is on {t.device}; move it with to("cpu")'
        )
    return widened(t)
