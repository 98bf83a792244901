"""File objects in place of paths. They are only read or written forwards, so any kind will do."""

import io
import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from tensorn.io._errors import Refusal
from tensorn.io._source import Source
from tensorn.io._spool import Spool
from tensorn.io.formats import _npy

_STEP = 1 << 22
_WOULD_BLOCK = "the file would block; make it a blocking one"


def name_of(op: str, file: Any) -> str:
    """Return what messages call a binary file object: its path, if it has one."""
    if hasattr(file, "encoding"):
        raise TypeError(f"{op}: the file is open for text; open it in binary mode")
    name = getattr(file, "name", None)
    is_path = name and isinstance(name, str | bytes | os.PathLike)
    return os.fsdecode(name) if name and is_path else f"<{type(file).__name__}>"


def _take(file: BinaryIO, nbytes: float) -> Iterator[bytes]:
    """Yield the next bytes, or fewer if the file ends."""
    while nbytes and (data := file.read(int(min(nbytes, _STEP)))) != b"":
        if data is None:
            raise Refusal(_WOULD_BLOCK)
        nbytes -= len(data)
        yield data


def source_of(file: BinaryIO, name: str) -> Source:
    """Return a copy of the rest of a file, or of just its next array if that is in npy format."""
    head, following = _npy.measure(lambda nbytes: b"".join(_take(file, nbytes)))
    if not head:
        raise EOFError(f"{name}: no data is left in the file")
    rest = _take(file, float("inf") if following is None else following)
    return Spool(name, None).add(map(memoryview, itertools.chain([head], rest))).source


def spare_sources(file: BinaryIO, sources: Iterable[str]) -> None:
    """Refuse to write over the data of these files, from which tensors may still be read."""
    for source in sources:
        with suppress(OSError, AttributeError):
            status = os.fstat(file.fileno())
            if os.path.samestat(status, os.stat(source)) and file.tell() < status.st_size:
                raise Refusal("this would write over the tensors' own source; save to its path")


class _Forward(io.RawIOBase):
    def __init__(self, file: BinaryIO) -> None:
        self.file = file

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        piece = bytes(data[:_STEP])  # The file may keep what it is given.
        done: int | None = self.file.write(piece)
        if done is None and isinstance(self.file, io.RawIOBase):
            raise Refusal(_WOULD_BLOCK)
        return len(piece) if done is None else done


@contextmanager
def forwards(file: BinaryIO) -> Iterator[BinaryIO]:
    """Give a writer to a file that never seeks. It leaves the file flushed, and open."""
    with io.BufferedWriter(_Forward(file)) as out:
        yield out
    if hasattr(file, "flush"):
        file.flush()
