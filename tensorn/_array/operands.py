"""Operands for functions that are composed in Python. `beside` places them, by `apply`'s rule."""

from collections.abc import Iterable

from tensorn._array.dtypes import check_cast
from tensorn._core.dispatch import asarray, beside
from tensorn._core.operands import among, result_type
from tensorn._core.tensor import Tensor
from tensorn._typing import ArrayLike, DeviceLike, DType, Out


def weak_beside(value: ArrayLike, t: Tensor) -> Tensor:
    """As `beside`, but a float takes t's precision, where the Array API standard has it so."""
    if type(value) in (float, complex):
        return asarray(value, result_type(t, value), device=t.device)
    return beside(value, t)


def gpu_of(*values: object) -> DeviceLike:
    """The device of the first tensor that is on a GPU, or None."""
    for each in values:
        if type(each) is Tensor and each.device.type != "cpu":
            return each.device
    return None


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
