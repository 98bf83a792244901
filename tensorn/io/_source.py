"""An open file, and the two ways to take bytes from it: a Cursor for headers, a Span for data."""

from __future__ import annotations

import errno
import os
import stat
import struct
from collections.abc import Iterator
from typing import Any

from tensorn import MemoryPool, Storage
from tensorn._core.files import FileMap
from tensorn.io import _limits
from tensorn.io._errors import FormatError, Refusal, quote

# Going through a large file must not leave every tensor's memory cached in the default pool.
PASSING_POOL = MemoryPool(limit=32 << 20)

Place = tuple[Storage, int]  # A storage, and where in it some bytes start.


class Source:
    """A file open for reading.

    A `lazy` source maps each tensor by itself, so dropping the tensor frees its pages and
    writing to it shows nowhere else. Otherwise all tensors share one mapping, which is quicker.
    """

    descriptor = -1

    def __init__(self, path: str, mapped: bool, lazy: bool) -> None:
        self.path = path
        self.mapped = mapped
        self.lazy = lazy
        self.pool = PASSING_POOL if lazy else None
        self._whole: Storage | None = None
        self.descriptor = os.open(path, os.O_RDONLY)
        status = os.fstat(self.descriptor)
        if stat.S_ISDIR(status.st_mode):
            self.close()
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
        if stat.S_ISFIFO(status.st_mode):
            self._spool()
            status = os.fstat(self.descriptor)
        self.size = status.st_size

    def _spool(self) -> None:
        import shutil
        import tempfile

        with open(self.descriptor, "rb", closefd=False) as pipe, tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(pipe, copy)
            copy.flush()
            os.dup2(copy.fileno(), self.descriptor, inheritable=False)

    def close(self) -> None:
        descriptor, self.descriptor, self._whole = self.descriptor, -1, None
        if descriptor >= 0:
            os.close(descriptor)

    __del__ = close

    def __reduce__(self) -> Any:
        raise TypeError(f"{self.path}: an open file cannot be pickled or copied; pass its path")

    def fileno(self) -> int:
        if self.descriptor < 0:
            raise ValueError(f"{self.path}: the file is closed")
        return self.descriptor

    def error(self, cause: str) -> FormatError:
        return FormatError(f"{self.path}: {cause}")

    def require(self, end: int, what: str) -> None:
        """Refuse the file if it stops before byte `end`."""
        if end > self.size:
            raise self.error(f"truncated: {what} needs {end:,} bytes, the file has {self.size:,}")

    def require_end(self, end: int) -> None:
        """Refuse the file unless its data ends where it does."""
        self.require(end, "the tensor data")
        if end < self.size:
            raise self.error(f"{self.size - end:,} unexplained bytes follow the last tensor")

    def read(self, offset: int, nbytes: int, what: str = "the header") -> bytes:
        self.require(offset + nbytes, what)
        data = os.pread(self.fileno(), nbytes, offset)
        if len(data) == nbytes:
            return data
        rest = bytearray(nbytes - len(data))
        self.read_into(memoryview(rest), offset + len(data))
        return data + rest

    def read_into(self, target: memoryview, offset: int) -> None:
        while len(target):
            done = os.preadv(self.fileno(), [target[: 1 << 30]], offset)
            if done == 0:
                raise self.error("truncated while it was open")
            target, offset = target[done:], offset + done

    def map(self, offset: int, nbytes: int) -> Place | None:
        """Return a private view of these bytes, or None where the file cannot be mapped."""
        if self._whole is not None:
            return self._whole, offset
        if not self.mapped:
            return None
        start, length = (offset, nbytes) if self.lazy else (0, self.size)
        if os.fstat(self.fileno()).st_size < start + length:
            raise self.error("truncated while it was open")
        try:
            storage = Storage.from_buffer(FileMap(self.descriptor, start, length))
        except OSError:
            self.mapped = self.lazy  # A later, smaller request may still succeed.
            return None
        if not self.lazy:
            self._whole = storage
        return storage, offset - start


class Span:
    """A run of bytes in a file. Tensors that are views of one `shared` span get one Storage."""

    __slots__ = ("_place", "nbytes", "offset", "shared", "source")

    def __init__(self, source: Source, offset: int, nbytes: int) -> None:
        self.source = source
        self.offset = offset
        self.nbytes = nbytes
        self.shared = False
        self._place: Place | None = None

    def part(self, start: int, nbytes: int) -> Span:
        return Span(self.source, self.offset + start, nbytes)

    def head(self, nbytes: int) -> bytes:
        """Return the first bytes, or all if there are fewer."""
        return self.source.read(self.offset, min(nbytes, self.nbytes))

    def chunks(self, size: int) -> Iterator[Storage]:
        """Read the bytes in order, `size` at a time."""
        for start in range(0, self.nbytes, size):
            storage = Storage(min(size, self.nbytes - start), pool=self.source.pool)
            self.source.read_into(memoryview(storage), self.offset + start)
            yield storage

    def copy(self) -> Storage:
        (storage,) = self.chunks(self.nbytes)
        return storage

    def map(self, alignment: int) -> Place | None:
        return None if self.offset % alignment else self.source.map(self.offset, self.nbytes)

    def place(self, alignment: int) -> Place:
        """Return the bytes, which are not none: mapped if they can be, else read."""
        if not self.shared:
            return self.map(alignment) or (self.copy(), 0)
        if self._place is None:
            self._place = self.map(8) or (self.copy(), 0)
        return self._place


class Cursor:
    """Reads a header field by field, through a buffer."""

    def __init__(self, source: Source, position: int = 0) -> None:
        self.source = source
        self._start = position  # Where the buffer begins in the file.
        self._buffer = b""
        self._used = 0
        self._skipped = position

    @property
    def position(self) -> int:
        return self._start + self._used

    def expect(self, nbytes: int) -> None:
        """Refuse a header that cannot have this many more bytes."""
        end = self.position + nbytes
        self.source.require(end, "the header")
        _limits.check(end - self._skipped, _limits.HEADER_BYTES, "the header's size in bytes")

    def take(self, nbytes: int) -> bytes:
        start = self._used
        if start + nbytes > len(self._buffer):
            self.expect(nbytes)
            position = self.position
            ahead = min(max(nbytes, 1 << 14), self.source.size - position)
            self._buffer, self._start, start = self.source.read(position, ahead), position, 0
        self._used = start + nbytes
        return self._buffer[start : start + nbytes]

    def skip(self, nbytes: int, what: str) -> Span:
        """Pass over data that lies between header fields, and return it."""
        span = Span(self.source, self.position, nbytes)
        self.source.require(span.offset + nbytes, what)
        self._used += nbytes
        self._skipped += nbytes
        return span

    def integer(self, nbytes: int) -> int:
        return int.from_bytes(self.take(nbytes), "little")

    def shape(self) -> tuple[int, ...]:
        """Read a 32-bit rank and that many 64-bit sizes."""
        rank = self.integer(4)
        _limits.check(rank, _limits.RANK, "a tensor's rank")
        return struct.unpack(f"<{rank}Q", self.take(8 * rank))


def decode(data: bytes | bytearray, what: str = "a tensor's name") -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise Refusal(f"{what} is not UTF-8") from None


def check_apart(extents: list[tuple[int, int, str]]) -> int:
    """Refuse (offset, bytes, name) triples that overlap, and return where the last one ends."""
    end, last = 0, ""
    for offset, nbytes, name in sorted(extents):
        if nbytes:
            if offset < end:
                raise Refusal(f"the data of {quote(name)} overlaps that of {quote(last)}")
            end, last = offset + nbytes, name
    return end
