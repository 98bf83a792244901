"""Entries whose elements are quantised blocks: in a file, in memory, or still to be made."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator

import tensorn as tn
from tensorn import Tensor
from tensorn._core.primitives.quant import dequantize
from tensorn._layers.quantized import NAMES, TYPES, QuantizedTensor, quantize
from tensorn.io._entries import (
    PIECE,
    AsBlocks,
    Blocks,
    Contents,
    Derived,
    Entry,
    Faulty,
    Held,
    Shape,
    Stored,
)
from tensorn.io._errors import quote
from tensorn.io._source import Batch, Span


def _bytes_shape(shape: Shape, qtype: str) -> Shape:
    block = TYPES[qtype]
    return (*shape[:-1], shape[-1] // block.elements * block.nbytes)


class Quantised(Entry):
    """Blocks in a file, which are read as float32."""

    __slots__ = ("code", "data")

    def __init__(self, data: Stored, code: int, shape: Shape) -> None:
        self.data, self.code, self.kind, self.shape = data, code, "float32", shape

    @classmethod
    def at(cls, span: Span, code: int, shape: Shape) -> Quantised:
        return cls(Stored(span, "uint8", (span.nbytes,)), code, shape)

    def stored(self) -> tuple[str, int]:
        return NAMES[self.code].upper(), self.data.nbytes

    def blocks(self) -> Blocks:
        return Blocks(self.code, self.data)

    def read(self) -> Tensor:
        result = tn.empty(self.shape, dtype=tn.float32)
        block, flat, step = TYPES[NAMES[self.code]], result.view(self.size), 4 * PIECE
        size, nbytes = step // block.elements * block.nbytes, self.data.nbytes
        for index, start in enumerate(range(0, nbytes, size)):
            data = self.data.rows(start, min(start + size, nbytes))
            dequantize(data, self.code, None, flat[index * step : (index + 1) * step])
        return result

    def rows(self, start: int, stop: int) -> Tensor:
        block = TYPES[NAMES[self.code]]
        blocks, rest = divmod(math.prod(self.shape[1:]), block.elements)
        if rest:
            return super().rows(start, stop)
        row = blocks * block.nbytes
        span = self.data.span.part(start * row, (stop - start) * row)
        return Quantised.at(span, self.code, (stop - start, *self.shape[1:])).read()

    def pieces(self) -> Iterator[Tensor]:
        block = TYPES[NAMES[self.code]]
        for chunk in self.data.span.chunks(PIECE // block.elements * block.nbytes):
            yield dequantize(Tensor.from_storage(chunk, "uint8", (chunk.nbytes,)), self.code)


class Kept(AsBlocks):
    """Blocks that are read as a QuantizedTensor. `data` has their bytes, in any shape."""

    __slots__ = ("data",)

    def __init__(self, data: Entry, qtype: str, shape: Shape) -> None:
        self.data, self.qtype, self.kind, self.shape = data, qtype, "float32", shape

    @classmethod
    def of(cls, tensor: QuantizedTensor) -> Kept:
        return cls(Held(tensor._blocks), tensor.qtype, tensor.shape)

    def stored(self) -> tuple[str, int]:
        return self.qtype.upper(), self.data.nbytes

    def blocks(self) -> Blocks:
        return Blocks(TYPES[self.qtype].code, self.data)

    def memory(self) -> tuple[Hashable, int]:
        return self.data.memory()

    def _wrapped(self, data: Tensor) -> QuantizedTensor:
        return QuantizedTensor(data.reshape(_bytes_shape(self.shape, self.qtype)), self.qtype)

    def read(self) -> QuantizedTensor:
        return self._wrapped(self.data.read())

    def begin(self, batch: Batch) -> QuantizedTensor:
        return self._wrapped(self.data.begin(batch))


class Encoded(Derived):
    """The bytes of another entry's blocks, which are made a piece at a time as they are written."""

    __slots__ = ("qtype", "subject")

    def __init__(self, inner: Entry, qtype: str, subject: str) -> None:
        super().__init__(inner, "uint8")
        self.shape, self.qtype, self.subject = _bytes_shape(inner.shape, qtype), qtype, subject

    def pieces(self) -> Iterator[Tensor]:
        survives = vanishes = False
        for piece in self.inner.pieces():
            try:
                rounded = quantize(piece, self.qtype)
            except ValueError as error:
                raise ValueError(f"{self.subject}: {error}") from None
            if not survives:
                survives = bool(tn.any(rounded.dequantize()))
                vanishes = not survives and (vanishes or bool(tn.any(piece)))
            yield rounded._blocks
        if vanishes:
            raise ValueError(
                f"{self.subject} is too small for {self.qtype}, and would become all zero;"
                " keep it as floats, with a transform of tensorn.save"
            )


def keep(contents: Contents) -> None:
    """Have the quantised tensors read as they are."""
    for name, entry in contents.entries.items():
        if isinstance(entry, Quantised):
            qtype = NAMES[entry.code]
            if entry.shape[-1] % TYPES[qtype].elements:  # Only if the dimensions are unreversed.
                fault = f"the rows of {quote(name)} are not whole {qtype.upper()} blocks"
                contents.entries[name] = Faulty(f"{contents.path}: {fault}", entry)
            else:
                contents.entries[name] = Kept(entry.data, qtype, entry.shape)
