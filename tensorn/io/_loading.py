"""From entries to tensors, if they fit in memory."""

from collections.abc import Collection, Hashable
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np

import tensorn as tn
from tensorn import Device, Tensor
from tensorn._core.files import fill, freeze
from tensorn.io._casts import Cast
from tensorn.io._entries import Contents, Entry, Plain, Unreadable
from tensorn.io._errors import FormatError
from tensorn.io._memory import require_room, surely_fits
from tensorn.io._source import Batch

_ADVICE = "map it with mmap=True and no dtype, or take one tensor at a time from open"


def _read_plain(entries: Collection[Any]) -> list[Tensor] | None:
    """Return the tensors if all are Plain, and are to be read into the default pool. Else None.

    With thousands of small ones, the calls of the general way would take most of the time.
    """
    if set(map(type, entries)) != {Plain}:
        return None
    files = [(source, list(group)) for source, group in groupby(entries, attrgetter("source"))]
    if any(source.mapped or source.lazy for source, _ in files):
        return None
    if not surely_fits(sum(source.size for source, _ in files)):
        require_room(sum(entry.nbytes for entry in entries))
    tensors: list[Tensor] = []
    for source, group in files:
        new = [tn.empty(entry.shape, entry.kind) for entry in group]
        source.using(fill, new, [entry.offset for entry in group])
        tensors += new
    return tensors


def _read(entries: Collection[Entry], device: Device | None) -> list[Any]:
    on_host = device is None or device.type == "cpu"
    if on_host and (plain := _read_plain(entries)) is not None:
        return plain
    for entry in entries:
        if isinstance(entry, Unreadable):
            raise FormatError(entry.message)
    sizes = dict(entry.memory() for entry in entries).values()
    require_room(sum(sizes) if on_host else max(sizes, default=0))
    if not on_host:
        read = (entry.read() for entry in entries)
        return [t if isinstance(t, np.ndarray) else t.to(device=device) for t in read]
    batch = Batch()
    tensors, cast = [], dict[Hashable, Any]()
    for entry in entries:
        if type(entry) is not Cast:
            tensors.append(entry.begin(batch))
        elif (key := entry.identity()) in cast:  # Tied weights stay so.
            tensors.append(cast[key][...])
        else:
            tensors.append(cast.setdefault(key, entry.begin(batch)))
    batch.finish()
    return tensors


def tensors_of(
    contents: Contents, name: str | None, device: Device | None, writable: bool = True
) -> dict[str, Any]:
    """Return the tensor of a name, or all of them."""
    entries = contents.entries if name is None else {name: contents.entry(name)}
    tensors = cause = None
    try:
        tensors = dict(zip(entries, _read(entries.values(), device), strict=True))
    except MemoryError as error:
        cause = str(error) or "no more can be had"
    if tensors is None:  # Raised here, it does not keep alive all that was read.
        where = "" if device is None or device.type == "cpu" else f" on the way to {device}"
        raise MemoryError(f"{contents.path}: out of memory{where} ({cause}); {_ADVICE}")
    named = not contents.is_single()
    for key, tensor in tensors.items():
        if type(tensor) is not Tensor:
            if isinstance(tensor, np.ndarray):
                tensor.flags.writeable = writable
            continue
        if named:
            tensor.name = key
        if not writable:
            freeze(tensor)
    return tensors
