"""Primitives that only the CPU has. They are shorter ways to what other primitives compose.

On a GPU, and for an operand that is differentiated, their callers take the composition.
"""

from tensorn._array.dtypes import float32, float64, int64, uint64
from tensorn._core.dispatch import Primitive
from tensorn._core.operands import are_plain, kind_of
from tensorn._core.primitives.writes import empty
from tensorn._core.tensor import Tensor
from tensorn._numpy.kernels import FOLDS, fold, partition_rows
from tensorn._typing import DType


def _fits(name: str, dtype: DType) -> bool:
    kind = kind_of(dtype)
    if name in ("add", "maximum", "minimum"):
        return kind in "iuf" and (dtype is not uint64 or name == "add")
    if name.startswith("logical"):
        return kind == "b"
    if name.startswith("bitwise"):
        return name in FOLDS and kind in "biu"
    # Narrower floats are rounded at each step.
    return name in FOLDS and (
        dtype is float32 or dtype is float64 or (kind in "iu" and name != "divide")
    )


def can_fold(name: str, values: Tensor, *others: Tensor) -> bool:
    return _fits(name, values.dtype) and are_plain(values, *others)


def _wide(t: Tensor) -> DType:
    return int64 if kind_of(t.dtype) != "f" else float64 if t.itemsize == 8 else float32


def _dense(t: Tensor, dtype: DType) -> Tensor:
    if t.dtype is uint64:  # It wraps as int64 does.
        t = t.view(int64)
    return t.astype(dtype, copy=False).contiguous()


def _fold_at(start: Tensor, places: Tensor, values: Tensor, name: str) -> Tensor:
    """A vector with the values, one or one for each place, folded into it."""
    dtype = _wide(start)
    totals = empty(start.shape, dtype).copy_(start)
    done = fold("at", name, totals, _dense(places, int64), _dense(values, dtype))
    if done < places.size:
        raise IndexError(
            f"{name}.at: index {places.reshape(-1)[done]} is out of bounds for size {start.size}"
        )
    return totals.astype(start.dtype, copy=False)


def _fold_runs(x: Tensor, starts: Tensor, name: str) -> Tensor:
    """`reduceat` along the last axis."""
    own = empty(starts.shape, int64).copy_(starts)  # No other thread can change these.
    if int(own.view("uint64").max()) >= x.shape[-1]:
        raise IndexError(
            f"{name}.reduceat: an index is out of bounds for an axis of size {x.shape[-1]}"
        )
    totals = empty((*x.shape[:-1], own.size), _wide(x))
    fold("reduceat", name, totals, own, _dense(x, totals.dtype))
    return totals.astype(x.dtype, copy=False)


def _fold_along(x: Tensor, name: str) -> Tensor:
    """`accumulate` along the last axis."""
    totals = empty(x.shape, _wide(x))
    fold("accumulate", name, totals, None, _dense(x, totals.dtype))
    return totals.astype(x.dtype, copy=False)


def _partition(x: Tensor, kth: int, indices: bool) -> Tensor:
    result = empty(x.shape, int64 if indices else x.dtype)
    partition_rows(result, x.contiguous(), kth, indices)
    return result


FOLD_AT = Primitive("fold_at", _fold_at, "start places values", "name")
FOLD_RUNS = Primitive("fold_runs", _fold_runs, "x starts", "name")
FOLD_ALONG = Primitive("fold_along", _fold_along, "x", "name")
PARTITION = Primitive("partition", _partition, "x", "kth indices")
