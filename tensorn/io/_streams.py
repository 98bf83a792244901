"""File objects in place of paths. They are only read or written forwards, so any kind will do."""

import io
import itertools
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

from tensorn.io._errors import Refusal, naming
from tensorn.io._source import Source
from tensorn.io._spool import Spool
from tensorn.io.formats import _npy

_STEP = 1 << 22


def name_of(op: str, file: Any) -> str:
    """Return what messages call a binary file object: its path, if it has one."""
    if isinstance(file, io.TextIOBase):
        raise TypeError(f"{op}: the file is open for text; open it in binary mode")
    name = getattr(file, "name", None)
    is_path = name and isinstance(name, str | bytes | os.PathLike)
    return os.fsdecode(name) if name and is_path else f"<{type(file).__name__}>"


def _take(file: BinaryIO, nbytes: float) -> Iterator[bytes]:
    """Yield the next bytes, or fewer if the file ends."""
    while nbytes and (data := file.read(int(min(nbytes, _STEP)))):
        nbytes -= len(data)
        yield data


def source_of(file: BinaryIO, name: str) -> Source:
    """Return a copy of the rest of a file, or of just its next array if that is in npy format."""
    with naming(name):
        head, following = _npy.measure(lambda nbytes: b"".join(_take(file, nbytes)))
    if not head:
        raise EOFError(f"{name}: no data is left in the file")
    rest = _take(file, float("inf") if following is None else following)
    return Spool(name, None).add(map(memoryview, itertools.chain([head], rest))).source


class _Forward(io.RawIOBase):
    def __init__(self, file: BinaryIO) -> None:
        self.file = file

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        piece = bytes(data[:_STEP])  # The file may keep what it is given.
        done: int | None = self.file.write(piece)
        if done is None and isinstance(self.file, io.RawIOBase):
            raise Refusal("the file would block; make it a blocking one")
        return len(piece) if done is None else done


def forwards(file: BinaryIO) -> BinaryIO:
    """Return a writer to a file that never seeks, and whose closing leaves the file open."""
    return io.BufferedWriter(_Forward(file))
