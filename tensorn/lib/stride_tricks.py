"""Views with strides of one's choosing, as in `numpy.lib.stride_tricks`."""

import operator
from collections.abc import Sequence

from tensorn._core.arguments import as_shape
from tensorn._core.dispatch import asarray
from tensorn._core.handle import is_differentiated
from tensorn._core.primitives.views import broadcast_to, strided
from tensorn._core.tensor import Tensor
from tensorn._layers.windows import sliding_window_view
from tensorn._typing import ArrayLike, Shape

__all__ = ["as_strided", "sliding_window_view"]


def as_strided(
    x: ArrayLike,
    shape: Shape | None = None,
    strides: Sequence[int] | None = None,
    subok: bool = False,
    writeable: bool = True,
) -> Tensor:
    """A view from the start of `x`, with strides in bytes. It cannot leave the storage."""
    t = asarray(x)
    sizes = t.shape if shape is None else as_shape(shape, t.dtype, "as_strided")
    given = t.strides if strides is None else tuple(map(operator.index, strides))
    if len(given) != len(sizes) or any(stride % t.itemsize for stride in given):
        raise ValueError(f"as_strided: strides {given} do not fit shape {sizes} of {t.dtype}")
    steps = tuple(stride // t.itemsize for stride in given)
    if is_differentiated(t):
        reaches = [(size - 1) * step for size, step in zip(sizes, steps, strict=True)]
        if not (t.is_contiguous and min(reaches, default=0) >= 0 and sum(reaches) < t.size):
            raise TypeError("grad: as_strided has a gradient only within a contiguous tensor")
        t = t.reshape(-1)
    view = strided(t, sizes, steps)
    return view if writeable else broadcast_to(view, sizes)
