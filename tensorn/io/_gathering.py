"""From what `save` was given to entries, holding one tensor of a lazy mapping at a time.

A header comes before the data and needs every shape, which a transform or a lazy mapping tells
only by making the tensor. So what they make waits in a spool, whose disk space is given back as
the real file is written. A tensor that a transform leaves alone is read from its file again.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

import tensorn as tn
from tensorn import Device, Tensor
from tensorn._core.files import address, discard, raw_bytes
from tensorn._layers.quantized import QuantizedTensor
from tensorn.io import _limits, _loading
from tensorn.io._blocks import Kept
from tensorn.io._entries import UNNAMED, Contents, Entry, Held, Stored, entry_of
from tensorn.io._errors import Refusal, quote
from tensorn.io._source import PASSING_POOL
from tensorn.io._spool import Spool

Transform = Callable[[str, Any], Any]

_SMALL = 1 << 20
_MOST_CACHED = 8 << 20


class _Spooled(Stored):
    __slots__ = ("uses",)

    def __init__(self, spool: Spool, held: Held) -> None:
        super().__init__(spool.add(held.buffers()), held.kind, held.shape)
        self.uses = 0

    def identity(self) -> Hashable:
        return id(self)

    def holds(self, entry: Entry) -> bool:
        return _have_same_bits(Stored(self.span, self.kind, self.shape), entry)

    def pieces(self) -> Iterator[Tensor]:
        yield from super().pieces()
        self.uses -= 1
        if not self.uses and self.span.nbytes >= _SMALL:
            discard(self.span.source.descriptor, self.span.offset, self.span.nbytes)


def _have_same_bits(a: Entry, b: Entry) -> bool:
    return (a.kind, a.shape) == (b.kind, b.shape) and all(
        np.array_equal(np.asarray(raw_bytes(x)), np.asarray(raw_bytes(y)))
        for x, y in zip(a.pieces(), b.pieces(), strict=True)
    )


def _entry_of(value: Any, what: str) -> Entry:
    return Kept.of(value) if isinstance(value, QuantizedTensor) else entry_of(value, what)


def _weakly(value: Any) -> Callable[[], Any]:
    try:
        return weakref.ref(value)
    except TypeError:
        return lambda: value


def _require_name(name: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f"save: a tensor's name must be a string, not {name!r}")


def _extent(t: Tensor) -> tuple[int, int]:
    reaches = [(size - 1) * stride for size, stride in zip(t.shape, t.strides, strict=True)]
    low = address(t) + sum(min(each, 0) for each in reaches)
    return low, low + sum(map(abs, reaches)) + t.itemsize


def _tied(values: Mapping[str, Any]) -> set[str]:
    """The names of the tensors and arrays whose ranges of memory meet another's."""
    spans = sorted(
        (*_extent(entry.tensor), str(name))
        for name, value in values.items()
        if hasattr(value, "__dlpack__")
        and isinstance(entry := _entry_of(value, f"save: {name!r}"), Held)
        and entry.nbytes
    )
    tied, end, last = set(), 0, ""
    for low, high, name in spans:
        if low < end:
            tied |= {name, last}
        if high > end:
            end, last = high, name
    return tied


class _Gatherer:
    def __init__(self, spool: Spool, transform: Transform | None) -> None:
        self.spool, self.transform = spool, transform
        self.contents = Contents()
        self.seen: dict[Hashable, tuple[weakref.ref[Any], _Spooled]] = {}
        self.cached = tn.default_pool().stats().cached

    def add(self, name: str, entry: Entry) -> None:
        if name in self.contents.entries:
            raise Refusal(f"two tensors would be named {quote(name)}")
        self.contents.entries[name] = entry

    def set_aside(self, value: Any, entry: Entry) -> Entry:
        """Return an entry that no longer needs the value. Tied weights get the same one."""
        if isinstance(entry, Kept):
            return Kept(self.set_aside(value._blocks, entry.data), entry.qtype, entry.shape)
        if not isinstance(entry, Held):
            return entry
        alive, spooled = self.seen.get(entry.identity(), (None, None))
        # The memory may since have been freed, or filled with the next tensor.
        if not (alive and spooled and alive() is not None and spooled.holds(entry)):
            spooled = _Spooled(self.spool, entry)
            if value is entry.tensor or entry.tensor.storage.is_external:
                with suppress(TypeError):
                    self.seen[entry.identity()] = weakref.ref(value), spooled
        spooled.uses += 1
        return spooled

    def set_aside_if_same(self, value: Any, copy: Tensor) -> Entry | None:
        entry = None if value is None else _entry_of(value, "save: the value")
        same = entry is not None and _have_same_bits(entry, Held(copy))
        return self.set_aside(value, entry) if entry is not None and same else None

    def apply(self, name: str, tensor: Any, keep: Callable[[], Entry | None]) -> None:
        """Add what the transform makes of a tensor. `keep` gives an entry for the tensor itself."""
        assert self.transform is not None
        try:
            result = self.transform(name, tensor)
        except Exception as error:
            error.add_note(f"save: in the transform of {name!r}")
            raise
        named = {} if result is None else result if isinstance(result, Mapping) else {name: result}
        for key, value in named.items():
            _require_name(key)
            entry = keep() if value is tensor else None
            what = f"save: what the transform gave for {key!r}"
            self.add(key, entry or self.set_aside(value, _entry_of(value, what)))

    def from_file(self, source: Contents, name: str, device: Device | None) -> None:
        entry, tensor = source.entries[name], _loading.tensors_of(source, name, device)[name]

        def keep() -> Entry | None:
            same = isinstance(tensor, Tensor) and _have_same_bits(entry, Held(tensor))
            return entry if same or isinstance(entry, Kept) else None

        self.apply(name, tensor, keep)

    def from_value(self, name: str, value: Any, stays: bool, is_tied: bool = False) -> None:
        """`stays` says that the caller holds the value anyway."""
        _require_name(name)
        entry = _entry_of(value, f"save: {name!r}")
        if stays and isinstance(entry, Held) and not hasattr(value, "__dlpack__"):
            stays = entry.nbytes < _SMALL  # It was made from the value, as from a Dask array.
        if self.transform is None:
            self.add(name, entry if stays else self.set_aside(value, entry))
            return
        tensor = entry.read()
        if is_tied:  # An edit must not reach the other names, as it does not in an open file.
            copy = tensor.clone()
            self.apply(name, copy, lambda: entry if _have_same_bits(entry, Held(copy)) else None)
            return
        if not stays and isinstance(entry, Held) and hasattr(value, "__dlpack__"):
            # Whether it is tied cannot be told. If it was made on demand, only the copy remains.
            copy, original = tensor.clone(), _weakly(value)
            del value, entry, tensor
            self.apply(name, copy, lambda: self.set_aside_if_same(original(), copy))
            return
        if isinstance(tensor, Tensor) and not tensor.writable:
            tensor = tensor.clone()
        stays = stays and (
            isinstance(entry, Kept) or (isinstance(entry, Held) and tensor is entry.tensor)
        )
        self.apply(name, tensor, lambda: entry if stays else None)

    def tidy(self) -> None:
        """Keep the pools from caching a block of every size that goes by."""
        _limits.check(len(self.contents.entries), _limits.COUNT, "the number of tensors")
        if PASSING_POOL.stats().cached > _MOST_CACHED:
            PASSING_POOL.purge()
        if tn.default_pool().stats().cached > self.cached + _MOST_CACHED:
            tn.default_pool().purge()
            self.cached = 0


def gather(
    tensors: Any, transform: Transform | None, device: Device | None, spool: Spool
) -> Contents:
    """Return Contents without metadata. Those of an open file are transformed on `device`."""
    gatherer = _Gatherer(spool, transform)
    contents = gatherer.contents
    if isinstance(tensors, Contents):
        if transform is None:
            return Contents(dict(tensors.entries), bare=tensors.bare)
        for name in tensors.entries:
            gatherer.from_file(tensors, name, device)
            gatherer.tidy()
        contents.bare = tensors.bare and contents.is_single()
    elif isinstance(tensors, Mapping):
        _limits.check(len(tensors), _limits.COUNT, "the number of tensors")
        stays = type(tensors).__getitem__ is dict.__getitem__
        tied = _tied(tensors) if stays and transform is not None else set()
        for name in list(tensors):
            gatherer.from_value(name, tensors[name], stays, name in tied)
            if transform is not None or not stays or type(contents.entries[name]) is _Spooled:
                gatherer.tidy()
    else:
        entry = _entry_of(tensors, "save: the value")
        if transform is None:
            return Contents.of_one(entry)
        gatherer.from_value(UNNAMED, entry.read(), stays=True)
        contents.bare = list(contents.entries) == [UNNAMED]
    return contents
