"""Where a view's elements lie in a flat tensor, and moving gradients between the two."""

import math
from typing import Any, NamedTuple

from tensorn._array.creation import arange
from tensorn._array.dtypes import int64
from tensorn._core.primitives.index import scatter_add
from tensorn._core.primitives.views import strided
from tensorn._core.primitives.writes import empty, zeros
from tensorn._core.tensor import Tensor


class Place(NamedTuple):
    """A view's sizes, and its strides and offset in elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @property
    def may_repeat(self) -> bool:
        """Whether two of its elements could be the same one."""
        reach = 1
        for stride, size in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if size > 1 and stride < reach:
                return 0 not in self.shape
            reach += stride * (size - 1)
        return False

    def span(self) -> range:
        """From its lowest element to its highest."""
        ends = [stride * (size - 1) for stride, size in zip(self.strides, self.shape, strict=True)]
        low = self.offset + sum(min(end, 0) for end in ends)
        return range(0) if 0 in self.shape else range(low, low + sum(map(abs, ends)) + 1)

    def of(self, flat: Tensor) -> Tensor:
        return strided(flat, *self)

    def positions(self, beside: Tensor) -> Tensor:
        found = zeros((), int64, device=beside.device) + self.offset
        for stride, size in zip(self.strides, self.shape, strict=True):
            found = found[..., None] + arange(size, device=beside.device) * stride
        return found

    def add_to(self, flat: Tensor, values: Tensor) -> None:
        if not self.may_repeat:
            self.of(flat).add_(values)
        elif axes := [i for i, n in enumerate(self.shape) if n > 1 and not self.strides[i]]:
            summed = values.sum(tuple(axes), flat.dtype, keepdims=True)
            self._replace(shape=summed.shape).add_to(flat, summed)
        else:
            scatter_add(flat, self.positions(flat), values)

    def take_from(self, flat: Tensor) -> Tensor:
        """Its elements, which are left 0. One that repeats is given once."""
        if self.may_repeat:
            return take_out(flat, (self.positions(flat),))
        view = self.of(flat)
        values = view.clone()
        view.zero_()
        return values


def take_out(t: Tensor, key: tuple[Any, ...], are_distinct: bool = False) -> Tensor:
    """`t[key]`, which is left 0. An element that the key repeats is given only the last time."""
    values = t[key].view()
    t[key] = 0
    if not are_distinct:
        order = arange(math.prod(values.shape), device=t.device).reshape(values.shape)
        writers = empty(t.shape, int64, device=t.device)
        writers[key] = order
        values[writers[key] != order] = 0
    return values
