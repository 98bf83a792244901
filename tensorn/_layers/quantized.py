"""Weights that stay in GGUF's blocks."""

from __future__ import annotations

from typing import Any, NamedTuple, NoReturn

import numpy as np

from tensorn._core.dispatch import asarray
from tensorn._core.layers.weight import Weight
from tensorn._core.memory import Device
from tensorn._core.primitives import quant
from tensorn._core.primitives.quant import block_linear
from tensorn._core.tensor import Tensor


class BlockType(NamedTuple):
    code: int  # GGUF's.
    elements: int
    nbytes: int


TYPES = {
    name.lower(): BlockType(code, elements, nbytes)
    for code, (name, elements, nbytes) in quant.block_types().items()
}
NAMES = {block.code: name for name, block in TYPES.items()}
WRITABLE = tuple(name for name, block in TYPES.items() if quant.can_quantize(block.code))


class _NotATensor(TypeError, AttributeError):
    """A Tensor's attribute was asked for. `hasattr` must still be able to say no."""


def _refusal(what: str) -> str:
    return f"a QuantizedTensor does not support {what}; call its dequantize() to get a Tensor"


class QuantizedTensor(Weight):
    """An immutable weight in one of GGUF's block types, from `quantize` or `load(quantized=True)`.

    `linear` takes it as its weight. Integers and slices on its leading axes give a QuantizedTensor
    while that is still a matrix, and a matrix indexed by a tensor of integers gives those rows as
    float32. For anything else, `dequantize` it.
    """

    __module__ = "tensorn"
    __slots__ = ("__weakref__", "_blocks", "_code")
    _blocks: Tensor
    _code: int
    _opener = "dequantize"

    def __init__(self, blocks: Tensor, qtype: str, /) -> None:
        """`blocks` is uint8, and its last axis has a row's bytes. Nothing else may write it."""
        if not isinstance(blocks, Tensor) or qtype not in TYPES:
            raise TypeError("a QuantizedTensor comes from quantize, or from load(quantized=True)")
        block = TYPES[qtype]
        if blocks.dtype != np.uint8 or not blocks.ndim or blocks.shape[-1] % block.nbytes:
            raise ValueError(
                f"{blocks.dtype} of shape {blocks.shape} is not rows of {qtype} blocks"
            )
        self._fix(_blocks=blocks, _code=block.code)

    @property
    def qtype(self) -> str:
        """The block type, such as "q4_k"."""
        return NAMES[self._code]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the elements that it stands for."""
        block, (*leading, row) = TYPES[self.qtype], self._blocks.shape
        return (*leading, row // block.nbytes * block.elements)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._blocks.ndim

    @property
    def nbytes(self) -> int:
        """The bytes that its blocks take."""
        return self._blocks.nbytes

    @property
    def device(self) -> Device:
        """Where its blocks are."""
        return self._blocks.device

    def to(self, device: Device | str) -> QuantizedTensor:
        """The same blocks on a device. It is this object if they are there already."""
        if not isinstance(device, Device | str):
            raise TypeError(_refusal(f"to({device!r}), which takes only a device"))
        if (place := Device(device)) == self.device:
            return self
        return QuantizedTensor(self._blocks.to(device=place), self.qtype)

    def dequantize(self, dtype: Any = np.float32) -> Tensor:
        """The elements as a new Tensor. They are float32, which a narrower dtype rounds."""
        return quant.dequantize(self._blocks, self._code, dtype)

    def _linear(
        self, x: Any, bias: Any, activation: str | None, residual: Any, dtype: Any, out: Any
    ) -> Tensor:
        return block_linear(
            x, self._blocks, bias, residual, activation, dtype, self._code, False, out
        )

    def __getitem__(self, index: Any) -> Any:
        blocks = self._blocks
        if blocks.ndim == 2 and isinstance(index, Tensor | np.ndarray | list):
            if isinstance(index, list):
                index = np.asarray(index, None if index else np.int64)
            if index.dtype.kind in "iu":
                return quant.dequantize(blocks[index], self._code)
        parts = [_basic(part) for part in (index if isinstance(index, tuple) else (index,))]
        integers = sum(isinstance(part, int) for part in parts)
        if None in parts or len(parts) >= blocks.ndim or blocks.ndim - integers < 2:
            raise TypeError(
                "a QuantizedTensor takes integers and slices on its leading axes that leave a "
                "matrix, or a tensor of integers for a matrix's rows; for any other index, call "
                "its dequantize() to get a Tensor"
            )
        return QuantizedTensor(blocks[tuple(parts)], self.qtype)

    def __getattr__(self, name: str) -> NoReturn:
        if name[0] != "_" and hasattr(Tensor, name):
            raise _NotATensor(_refusal(f".{name}"))
        raise AttributeError(f"'QuantizedTensor' object has no attribute {name!r}")

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Tensor | np.ndarray | np.number | int | float):
            raise TypeError(_refusal("comparison"))
        return self is other

    __hash__ = object.__hash__
    __iter__ = __float__ = __int__ = __pos__ = __floordiv__ = __mod__ = Weight._refuse
    __lt__ = __le__ = __gt__ = __ge__ = __len__ = __round__ = __invert__ = Weight._refuse
    __rfloordiv__ = __rmod__ = __divmod__ = __rdivmod__ = __contains__ = Weight._refuse
    __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = Weight._refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return QuantizedTensor, (self._blocks, self.qtype)  # So these arguments can never change.

    def __copy__(self, memo: object = None) -> QuantizedTensor:
        return self

    __deepcopy__ = __copy__

    def __repr__(self) -> str:
        return f"<QuantizedTensor {self.qtype} {self.shape} on {self.device}>"


def _basic(part: Any) -> int | slice | None:
    """One axis's index if it is an integer or a slice."""
    if isinstance(part, slice):
        return part
    if isinstance(part, Tensor | np.ndarray | np.generic):
        return int(part) if part.ndim == 0 and part.dtype.kind in "iu" else None
    return part if type(part) is int else None


def quantize(x: Any, qtype: str) -> QuantizedTensor:
    """Round floats to one of GGUF's block types, in blocks along the last axis.

    `qtype` is "q8_0", "q4_0", "q4_1", "q5_0", "q5_1" or "iq4_nl", whose blocks have 32 elements, or
    "q4_k", "q5_k" or "q6_k", whose blocks have 256. The result is on x's device. A row that is not
    whole blocks, a NaN or an infinity, or a value too large for the type raises ValueError.
    """
    if not isinstance(qtype, str) or qtype.lower() not in WRITABLE:
        raise ValueError(f"quantize: qtype must be one of {', '.join(WRITABLE)}, not {qtype!r}")
    qtype, x = qtype.lower(), asarray(x)
    blocks = quant.quantize(x.to("cpu"), TYPES[qtype].code)
    return QuantizedTensor(blocks.to(device=x.device), qtype)
