"""What passes between formats: Contents, whose entries are tensors that are not yet read."""

from __future__ import annotations

import math
from collections.abc import Hashable, ItemsView, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np

import tensorn as tn
from tensorn import Tensor
from tensorn._core.files import address, raw_bytes
from tensorn.io import _strided
from tensorn.io._errors import FormatError, Refusal, listing, quote
from tensorn.io._source import Batch, Source, Span

Shape = tuple[int, ...]

PIECE = 1 << 19  # Elements; a multiple of every quantised block.
UNNAMED = "tensor"
STRINGS = np.dtypes.StringDType()

# A dtype goes by its name, its "kind", since the objects of bfloat16 and fp8 are slow to import.
INTEGERS = {f"{sign}int{8 * size}": size for sign in ("", "u") for size in (1, 2, 4, 8)}
FLOATS = {"float8_e4m3fn": 1, "float8_e5m2": 1, "float16": 2, "bfloat16": 2, "tf32": 4}
FLOATS |= {"float32": 4, "float64": 8}
ITEMSIZES = {"bool": 1, **INTEGERS, **FLOATS, "complex64": 8, "complex128": 16}


@cache  # NumPy takes microseconds to work out a name.
def name_of(dtype: Any) -> str:
    return str(dtype.name)


class Blocks(NamedTuple):
    """A quantised tensor as GGUF stores it."""

    code: int
    data: Entry  # Its bytes, as a vector.


class Entry:
    """A tensor that can be read whole, or in pieces that take little memory."""

    __slots__ = ("kind", "shape")

    kind: str
    shape: Shape

    @property
    def itemsize(self) -> int:
        return ITEMSIZES[self.kind]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that it takes once read."""
        return math.prod(self.shape) * ITEMSIZES[self.kind]

    def stored(self) -> tuple[str, int]:
        """Return the name of its type in the file, and its bytes as that type."""
        return self.kind, self.nbytes

    def desc(self) -> tn.TensorDesc:
        return tn.TensorDesc(self.kind, self.shape)

    def identity(self) -> Hashable:
        """Return a key that is equal for entries of the same elements, such as tied weights."""
        return id(self)

    def blocks(self) -> Blocks | None:
        """Return the quantised blocks that these elements are exactly, if there are any."""
        return None

    def memory(self) -> tuple[Hashable, int]:
        """Return the bytes that `read` keeps, after a key that is equal where they are shared."""
        return id(self), self.nbytes

    def read(self) -> Any:
        raise NotImplementedError

    def begin(self, batch: Batch) -> Any:
        """As `read`, but the elements need not be there until the batch is finished."""
        return self.read()

    def rows(self, start: int, stop: int) -> Tensor:
        """Return a range of the first axis, reading no more than the format makes necessary."""
        whole: Tensor = self.read()
        return whole[start:stop]

    def pieces(self) -> Iterator[Tensor]:
        """Yield the elements in row-major order, as contiguous 1-d CPU tensors of PIECE each."""
        tensor = self.read()
        flat = tensor.view(tensor.size) if tensor.is_contiguous else None
        for start in range(0, tensor.size, PIECE):
            if flat is not None:
                piece = flat[start : start + PIECE]
            else:
                piece = tn.empty(min(PIECE, tensor.size - start), self.kind, device=tensor.device)
                for part, corner in _strided.boxes(piece, self.shape, start):
                    part.copy_(tensor[_strided.index(corner, part.shape)])
            yield piece.to("cpu")

    def buffers(self) -> Iterable[memoryview]:
        """Return the little-endian bytes of the elements, in row-major order."""
        return map(raw_bytes, self.pieces())


class Held(Entry):
    """A tensor in memory."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Tensor) -> None:
        self.kind, self.shape, self.tensor = name_of(tensor.dtype), tensor.shape, tensor

    @property
    def nbytes(self) -> int:
        return self.tensor.nbytes

    def identity(self) -> Hashable:
        tensor = self.tensor
        return address(tensor), tensor.device, self.kind, self.shape, tensor.strides

    def memory(self) -> tuple[Hashable, int]:
        return id(self), 0

    def read(self) -> Tensor:
        return self.tensor

    def buffers(self) -> Iterable[memoryview]:
        if self.tensor.is_contiguous and self.tensor.device.type == "cpu":
            return (raw_bytes(self.tensor),)
        return super().buffers()


class Parsed(Held):
    """The tensor of a text file that stays open: each reader gets a copy."""

    __slots__ = ()

    def read(self) -> Tensor:
        return self.tensor.clone()

    def pieces(self) -> Iterator[Tensor]:
        return Held(self.tensor).pieces()


class Stored(Entry):
    """Plain elements in a file: row-major, or at `strides` and `offset` in bytes."""

    __slots__ = ("big_endian", "offset", "span", "strides")

    def __init__(
        self,
        span: Span,
        kind: str,
        shape: Shape,
        strides: Shape | None = None,
        offset: int = 0,
        big_endian: bool = False,
    ) -> None:
        self.span, self.kind, self.shape = span, kind, shape
        self.strides, self.offset, self.big_endian = strides, offset, big_endian

    def identity(self) -> Hashable:
        if type(self.span) is not Span:
            return id(self)
        return self.span.source, self.span.offset + self.offset, self.kind, self.shape, self.strides

    def memory(self) -> tuple[Hashable, int]:
        mapped = not self.big_endian and self.span.maps(self.itemsize)
        return id(self.span), 0 if mapped else self.span.nbytes

    def _swap(self, memory: memoryview) -> None:
        if self.big_endian:
            width = self.itemsize // (2 if self.kind.startswith("complex") else 1)
            np.frombuffer(memory, f"u{width}").byteswap(inplace=True)

    def read(self) -> Tensor:
        return self.begin(None)

    def begin(self, batch: Batch | None) -> Tensor:
        span = self.span
        if 0 in self.shape:
            return tn.empty(self.shape, dtype=self.kind)
        if self.big_endian:
            storage, start = span.copy(), 0
            self._swap(memoryview(storage))
        else:
            storage, start = span.place(self.itemsize, batch)
        start += self.offset
        return Tensor.from_storage(storage, self.kind, self.shape, self.strides, start)

    def _scattered(self) -> _strided.Scattered | None:
        """Return a way to read part of elements that are not in order, and too many to hold."""
        if self.strides is None or self.span.nbytes <= _strided.SMALL:
            return None
        return _strided.Scattered(self.span, self.kind, self.itemsize, self.strides, self.offset)

    def rows(self, start: int, stop: int) -> Tensor:
        if start < stop and type(self.span) is Span and (scattered := self._scattered()):
            part = tn.empty((stop - start, *self.shape[1:]), self.kind)
            scattered.read(part, (start,) + (0,) * (part.ndim - 1))
            self._swap(raw_bytes(part))
            return part
        if self.strides is not None or 0 in self.shape:
            return super().rows(start, stop)
        row = self.nbytes // self.shape[0]
        span = self.span.part(self.offset + start * row, (stop - start) * row)
        shape = (stop - start, *self.shape[1:])
        return Stored(span, self.kind, shape, big_endian=self.big_endian).read()

    def pieces(self) -> Iterator[Tensor]:
        if scattered := self._scattered():
            for band in scattered.bands(self.shape, PIECE):
                self._swap(raw_bytes(band))
                # Copies, so that a piece that is still held does not keep the band.
                yield from (band[at : at + PIECE].clone() for at in range(0, band.size, PIECE))
        elif self.strides is not None or self.span.nbytes != self.nbytes:
            yield from super().pieces()
        else:
            for chunk in self.span.chunks(PIECE * self.itemsize):
                self._swap(memoryview(chunk))
                yield Tensor.from_storage(chunk, self.kind, (chunk.nbytes // self.itemsize,))


class Plain(Entry):
    """Little-endian, row-major elements that have a run of a file to themselves, as most do.

    A model has thousands, so this is one small object. It is a `Stored` only when one is needed.
    """

    __slots__ = ("offset", "source")

    def __init__(self, source: Source, offset: int, kind: str, shape: Shape) -> None:
        self.source = source
        self.offset = offset
        self.kind = kind
        self.shape = shape

    def _stored(self) -> Stored:
        return Stored(Span(self.source, self.offset, self.nbytes), self.kind, self.shape)

    def identity(self) -> Hashable:
        return self._stored().identity()

    def memory(self) -> tuple[Hashable, int]:
        return id(self), self._stored().memory()[1]

    def read(self) -> Tensor:
        return self._stored().read()

    def begin(self, batch: Batch) -> Tensor:
        return self._stored().begin(batch)

    def rows(self, start: int, stop: int) -> Tensor:
        return self._stored().rows(start, stop)

    def pieces(self) -> Iterator[Tensor]:
        return self._stored().pieces()


class Derived(Entry):
    """An entry whose elements come from those of another."""

    __slots__ = ("inner",)

    def __init__(self, inner: Entry, kind: str) -> None:
        self.kind, self.shape, self.inner = kind, inner.shape, inner

    def stored(self) -> tuple[str, int]:
        return self.inner.stored()

    def identity(self) -> Hashable:
        return self.inner.identity()


class AsBlocks(Entry):
    """An entry that is only ever blocks. It is read as a QuantizedTensor, and no cast applies."""

    __slots__ = ("qtype",)

    qtype: str


class Strings(Entry):
    """A NumPy array of strings, which only the tensor codec holds."""

    __slots__ = ("array",)

    def __init__(self, array: np.ndarray[Any, Any]) -> None:
        self.kind, self.shape, self.array = "string", array.shape, array

    def stored(self) -> tuple[str, int]:
        return "string", sum(len(text.encode()) for text in self.array.ravel().tolist())

    def desc(self) -> tn.TensorDesc:
        raise TypeError("desc: a string tensor has no descriptor; read it, and take its shape")

    def memory(self) -> tuple[Hashable, int]:
        return id(self), 0

    def read(self) -> Any:
        return self.array.copy()


class Unreadable(Entry):
    """A tensor of a type that can only be listed. `kind` is what it stands for, if anything."""

    __slots__ = ("_blocks", "_stored", "message")

    def __init__(
        self,
        source: Source,
        name: str,
        stored: str,
        shape: Shape,
        nbytes: int,
        kind: str = "",
        blocks: Blocks | None = None,
    ) -> None:
        self.kind, self.shape, self._stored, self._blocks = kind, shape, (stored, nbytes), blocks
        self.message = (
            f"{source.path}: {quote(name)} has type {quote(stored)}, which cannot be loaded"
        )

    def stored(self) -> tuple[str, int]:
        return self._stored

    def blocks(self) -> Blocks | None:
        return self._blocks

    def memory(self) -> tuple[Hashable, int]:
        return id(self), 0

    def desc(self) -> tn.TensorDesc:
        if not self.kind:
            raise FormatError(self.message)
        return super().desc()

    def read(self) -> Tensor:
        raise FormatError(self.message)


class Faulty(Unreadable):
    """A tensor that cannot be had, for a reason that leaves the others of its file or set sound."""

    __slots__ = ()

    def __init__(self, message: str, like: Entry | None = None) -> None:
        self.kind, self.message, self._blocks = "", message, None
        self.shape, self._stored = (like.shape, like.stored()) if like else ((0,), ("missing", 0))


class Origin(NamedTuple):
    """Where tensors were read from, which a save must know so as not to destroy it."""

    path: str  # As it was named. This and `files` are absolute.
    files: tuple[str, ...]
    format: str
    metadata: dict[str, Any]  # As it was read.
    left_out: tuple[str, ...]
    flattened: bool
    quantised: frozenset[str]  # The names of the tensors that are stored as blocks.
    versions: dict[str, Any]  # As in Contents.
    loss: str = ""  # Why the tensors cannot stand in for the files, if they cannot.


@dataclass
class Contents:
    """What a reader finds in a file, and what a writer is given."""

    entries: dict[str, Entry] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    bare: bool = False  # One tensor that has no name of its own.
    left_out: dict[str, str] = field(default_factory=dict)  # Objects not loaded, and their types.
    nested: set[str] = field(default_factory=set)  # Names that flattening made.
    flattened: bool = False  # The file is more than a tensor, or a mapping of names to them.
    format: str = ""
    path: str = ""
    sources: list[Source] = field(default_factory=list)
    origin: Origin | None = None
    partial: bool = False  # One shard of a set, taken by itself.
    # A state dict's `_metadata`. Without it, PyTorch takes each module for its oldest form.
    versions: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of_one(cls, entry: Entry) -> Contents:
        return cls({UNNAMED: entry}, bare=True)

    def add(self, name: str, entry: Entry) -> None:
        if name in self.entries:
            raise Refusal(f"two tensors are named {quote(name)}")
        self.entries[name] = entry

    def is_single(self) -> bool:
        """Whether this stands for a tensor rather than for a mapping."""
        return len(self.entries) == 1 and (UNNAMED in self.entries or "arr_0" in self.entries)

    def is_nameless_in(self, format: str) -> bool:
        """Whether to write this as a bare tensor. In its own format, even a stock name is kept."""
        return self.bare or (self.is_single() and format != self.format)

    def entry(self, name: str) -> Entry:
        if name not in self.entries:
            held = listing([quote(key) for key in self.entries]) or "none"
            raise KeyError(f"{self.path}: no tensor is named {name!r}; it has {held}")
        return self.entries[name]

    def close(self) -> None:
        for source in self.sources:
            source.close()


def _is_pairs(value: Any) -> bool:
    if isinstance(value, ItemsView | zip):
        return True
    if not isinstance(value, list | tuple) or not value:
        return False
    pair = value[0] if isinstance(value[0], list | tuple) else value
    return len(pair) == 2 and isinstance(pair[0], str) and not isinstance(pair[1], str)


def entry_of(value: Any, what: str) -> Entry:
    """Return the entry for a value that a caller wants written."""
    if isinstance(value, Tensor):
        return Held(value)
    if _is_pairs(value):
        raise TypeError(f"{what} is pairs of names and tensors; pass a mapping, as dict(pairs)")
    first = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if (isinstance(first, np.ndarray) and first.dtype.kind in "OTU") or isinstance(first, str):
        array = np.asarray(value, dtype=object)
        if all(isinstance(item, str) for item in array.flat):
            return Strings(array.astype(STRINGS))
    if isinstance(value, Mapping):
        raise TypeError(f'{what} is a mapping, not a tensor; flatten the names, as in "a.b"')
    try:
        return Held(tn.asarray(value))
    except (BufferError, ValueError) as error:
        error.add_note(f"{what} cannot be read as a tensor")
        raise
    except TypeError as error:
        raise TypeError(f"{what} is a {type(value).__name__}, not a tensor: {error}") from None
