"""A convolution's weight, laid out once for the kernels."""

from typing import Any

from tensorn._core.dispatch import apply, primitives
from tensorn._core.layers.packing import pack
from tensorn._core.layers.weight import Weight
from tensorn._core.tensor import Tensor


class PackedFilters(Weight):
    """A snapshot of a convolution's weight, for any stride, padding, groups and size of input."""

    __slots__ = ("_filters", "device", "dtype", "shape")
    _opener = "unpack"
    # The values, and the kernels' forms of them. A 3-d layer's depth counts among its channels.
    _filters: tuple[Tensor, Tensor]
    device: Any
    dtype: Any
    shape: tuple[int, ...]

    def __init__(self, weight: Tensor) -> None:
        values = weight.contiguous() if not weight.is_contiguous else weight.clone()
        laid = apply(primitives["lay_out_filters"], (flat_filters(values),), ())
        self._fix(
            _filters=(values, laid), device=weight.device, dtype=weight.dtype, shape=weight.shape
        )

    def unpack(self) -> Tensor:
        """The weight as a new tensor."""
        return self._filters[0].clone()

    def __repr__(self) -> str:
        return f"PackedFilters(shape={self.shape}, dtype={self.dtype}, device='{self.device}')"

    def __deepcopy__(self, memo: Any = None) -> "PackedFilters":
        return self

    __copy__ = __deepcopy__

    def __reduce__(self) -> tuple[Any, ...]:
        return pack, (self.unpack(),)  # The forms depend on the CPU.


def flat_filters(weight: Tensor) -> Tensor:
    """A weight of a 3-d layer as that of a 2-d one; any other as it is."""
    if weight.ndim < 5:
        return weight
    outputs, inputs, depth, height, width = weight.shape
    return weight.reshape(outputs, inputs * depth, height, width)
