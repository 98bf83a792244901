"""Weights that are laid out once, for the kernels that read them."""

from typing import Any

from tensorn._core.dispatch import apply, beside, primitives
from tensorn._core.handle import is_differentiated
from tensorn._core.layers.weight import Weight
from tensorn._core.primitives.gemm import linear, panel_width
from tensorn._core.primitives.writes import empty
from tensorn._core.tensor import Tensor

_PACKED_LINEAR = primitives["packed_linear"]


def joined(panels: Tensor, outputs: int) -> Tensor:
    """The (out, in) matrix that is held in panels of shape (count, in, width)."""
    count, inputs, width = panels.shape
    return panels.mT.clone().reshape(count * width, inputs)[:outputs]


class PackedWeight(Weight):
    """An immutable snapshot of a weight of `linear`, which `pack` makes."""

    __slots__ = ("_data", "shape")
    _opener = "unpack"
    _data: Tensor  # Panels, or the plain matrix where there is no better layout.
    shape: tuple[int, int]

    def __init__(self, weight: Tensor) -> None:
        outputs, inputs = weight.shape
        width = panel_width(weight)
        if not (width and inputs and outputs >= width):
            data = empty(weight.shape, weight.dtype, device=weight.device).copy_(weight)
        else:
            whole, rest = divmod(outputs, width)
            data = empty((whole + bool(rest), inputs, width), weight.dtype, device=weight.device)
            data[:whole].mT.copy_(weight[: whole * width].reshape(whole, width, inputs))
            if rest:
                data[whole].fill_(0)[:, :rest].copy_(weight[-rest:].T)
        self._fix(_data=data, shape=(outputs, inputs))

    @property
    def dtype(self) -> Any:
        return self._data.dtype

    @property
    def device(self) -> Any:
        return self._data.device

    def unpack(self) -> Tensor:
        """The weight, as a new tensor."""
        data = self._data
        return data.clone() if data.ndim == 2 else joined(data, self.shape[0]).contiguous()

    def _linear(
        self, x: Any, bias: Any, activation: Any, residual: Any, dtype: Any, out: Any
    ) -> Tensor:
        data = self._data
        if data.ndim == 2:
            return linear(
                x, data, bias, activation=activation, residual=residual, dtype=dtype, out=out
            )
        parameters = (activation, dtype, self.shape[0])
        result: Tensor = apply(_PACKED_LINEAR, (x, data, bias, residual), parameters, out)
        return result

    def __deepcopy__(self, memo: Any = None) -> "PackedWeight":
        return self

    __copy__ = __deepcopy__

    def __reduce__(self) -> tuple[Any, ...]:
        return pack, (self.unpack(),)  # The layout depends on the CPU.

    def __repr__(self) -> str:
        return f"PackedWeight(shape={self.shape}, dtype={self.dtype}, device='{self.device}')"


def pack(weight: Any) -> Any:
    """An immutable snapshot of a layer's weight, laid out once as the layer's kernel reads it.

    A matrix (out, in) is for `linear`, and a weight of 3 to 5 axes for a convolution. The result
    has `shape`, `dtype`, `device` and `unpack()`. Gradients pass through it to the layer's input.
    """
    if isinstance(weight, Weight):
        if hasattr(weight, "unpack"):
            return weight
        raise TypeError(f"pack: a {type(weight).__name__} is ready for linear as it is")
    weight = beside(weight)
    if weight.dtype.kind in "biuc":
        raise TypeError(f"pack: the weight must be real floats, not {weight.dtype}")
    if is_differentiated(weight):
        raise TypeError(
            "pack: this weight is being differentiated, and a pack is a constant; "
            "give the layer the tensor itself, or pack stop_gradient(weight)"
        )
    if weight.ndim == 2:
        return PackedWeight(weight)
    if not 3 <= weight.ndim <= 5:
        raise ValueError(
            "pack: the weight must be (out, in), or a convolution's of 3 to 5 axes, "
            f"not {weight.shape}"
        )
    from tensorn._core.layers.conv import pack_convolution

    return pack_convolution(weight)


pack.__module__ = "tensorn"  # Pickles name it.
