"""Adding slices at positions along an axis."""

from typing import Any, SupportsIndex

from tensorn._array.dtypes import float32
from tensorn._array.selection import as_integers
from tensorn._core.arguments import as_axis
from tensorn._core.dispatch import asarray, beside
from tensorn._core.operands import among, kind_of, result_type
from tensorn._core.primitives.index import scatter_add
from tensorn._core.tensor import Tensor
from tensorn._typing import ArrayLike


def index_add(
    x: ArrayLike,
    axis: SupportsIndex,
    index: ArrayLike,
    source: ArrayLike,
    *,
    alpha: Any = 1,
    out: Any = None,
) -> Tensor:
    """x, with `alpha` times slice i of `source` added to slice `index[i]`, along an axis.

    A position that repeats gets every addition, in order, so the bits are the same on each run and
    device. Low precision is summed in float32. `out=x` adds in place.
    """
    t = among(x, source, index)
    values, positions = beside(source, t), asarray(index)
    if kind_of(positions.dtype) == "b":
        raise TypeError("index_add: the index must be integers, not a mask of bool")
    positions = as_integers(positions, "index_add: the index")
    axis = as_axis(axis, t.ndim, "index_add")
    if positions.ndim > 1:
        raise ValueError(f"index_add: the index must be a vector, got shape {positions.shape}")
    shape = (*t.shape[:axis], positions.size, *t.shape[axis + 1 :])
    if values.shape != shape:
        raise ValueError(
            f"index_add: source has shape {values.shape}, but {positions.size} positions along "
            f"axis {axis} of shape {t.shape} need {shape}"
        )
    if type(alpha) not in (int, float) or alpha != 1:
        dtype = result_type(t, values)  # The source's own may not hold the products.
        dtype = result_type(dtype, float32) if kind_of(dtype) == "f" else dtype
        values = values.astype(dtype, copy=False) * alpha
    total = t if out is t else t.clone()
    scatter_add(
        total, (slice(None),) * axis + (positions if positions.ndim else positions[None],), values
    )
    return total if out is None or out is t else total.copy_to(out)
