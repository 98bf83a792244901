"""NumPy's npy: a header that is a Python literal, then the elements."""

import ast
import itertools
import operator
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, BinaryIO

import numpy as np

from tensorn.io import _limits
from tensorn.io._entries import UNNAMED, Contents, Entry, Stored, Unreadable, name_of
from tensorn.io._errors import Refusal, quote
from tensorn.io._source import Source, Span
from tensorn.io.formats._parts._contract import Options, expect_magic

_MAGIC = b"\x93NUMPY"
_CODES = ["b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
_BY_CODE = {code: np.dtype(code) for code in _CODES}
DTYPES = {dtype.name: dtype.str for dtype in _BY_CODE.values()} | {"tf32": "<f4"}
_KINDS = {"O": "Python object", "U": "string", "S": "byte string", "V": "untyped bytes"}


@lru_cache(maxsize=256)
def _parse(text: bytes) -> tuple[Any, bool, tuple[Any, ...]]:
    # Python 2 wrote sizes with an L.
    literal = re.sub(r"(?<=[0-9])L(?=[,)])", "", text.decode("utf-8", "replace")).strip()
    try:
        # A backslash can only be in a field's name, and would make the parser warn.
        fields = ast.literal_eval(literal.replace("\\", "/"))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError, OverflowError):
        fields = None
    match fields:
        case {"descr": descr, "fortran_order": bool(fortran), "shape": tuple(shape)}:
            return descr, fortran, shape
    raise Refusal("the npy header is not a dictionary of descr, fortran_order and shape")


def _header_place(head: bytes) -> tuple[int, int]:
    """Where the header's text starts and ends, given an array's first 12 bytes."""
    if head[6:7] not in b"\1\2\3":
        raise Refusal(f"npy version {head[6]} is not supported")
    first = 10 if head[6:7] == b"\1" else 12
    length = int.from_bytes(head[8:first], "little")
    _limits.check(length, _limits.NPY_HEADER_BYTES, "the npy header's size in bytes")
    return first, first + length


def measure(take: Callable[[int], bytes]) -> tuple[bytes, int | None]:
    """Take an array's header from a stream, and return it with the bytes of its elements.

    Where that is not known, as in another format, return what was taken and None.
    """
    head = take(12)
    if not head.startswith(_MAGIC):
        return head, None
    first, start = _header_place(head)
    head += take(max(start - len(head), 0))
    if len(head) != start:
        return head, None
    descr, _, shape = _parse(head[first:])
    try:
        dtype = np.lib.format.descr_to_dtype(descr)
    except (TypeError, ValueError, SyntaxError, IndexError):
        return head, None
    count = _limits.count_elements(shape, UNNAMED)
    return head, None if dtype.hasobject else count * dtype.itemsize


def read_array(span: Span, name: str) -> tuple[Entry, int]:
    """Return the array at the start of a span, and how many bytes follow it."""
    head = span.head(256)
    if not _MAGIC.startswith(head[:6]):
        raise Refusal(f"{quote(name)} is not in npy format")
    first, start = _header_place(head)
    if start > span.nbytes:
        raise Refusal(f"truncated in the header of {quote(name)}")
    descr, fortran, shape = _parse((head if start <= len(head) else span.head(start))[first:start])
    count, available = _limits.count_elements(shape, name), span.nbytes - start
    code = descr.lstrip("<>|=") if isinstance(descr, str) else "structured"
    dtype = _BY_CODE.get(code)
    if dtype is None:
        return Unreadable(span.source, name, _KINDS.get(code[:1], code), shape, available), 0
    nbytes = count * dtype.itemsize
    if nbytes > available:
        raise Refusal(f"truncated: {quote(name)} needs {nbytes:,} bytes, and has {available:,}")
    strides = None
    if fortran and len(shape) > 1:
        strides = tuple(itertools.accumulate(shape[:-1], operator.mul, initial=dtype.itemsize))
    entry = Stored(
        span.part(start, nbytes), name_of(dtype), shape, strides, big_endian=descr[0] == ">"
    )
    return entry, available - nbytes


def read(source: Source, options: Options) -> Contents:
    expect_magic(source, _MAGIC, "npy")
    arrays: list[Entry] = []
    end = 0
    # numpy.save appends to an open file. The arrays get the names that numpy.savez would give.
    while not arrays or source.read(end, min(len(_MAGIC), source.size - end)) == _MAGIC:
        _limits.check(len(arrays) + 1, _limits.COUNT, "the number of tensors")
        name = f"arr_{len(arrays)}" if arrays else UNNAMED
        entry, extra = read_array(Span(source, end, source.size - end), name)
        arrays.append(entry)
        end = source.size - extra
    source.require_end(end)
    if len(arrays) == 1:
        return Contents.of_one(arrays[0])
    return Contents({f"arr_{index}": entry for index, entry in enumerate(arrays)})


def encode_array(entry: Entry) -> tuple[int, Iterator[bytes | memoryview]]:
    """Return the size of an entry as npy, and its bytes."""
    descr = DTYPES[entry.kind]
    text = f"{{'descr': '{descr}', 'fortran_order': False, 'shape': {entry.shape}, }}"
    text += " " * (-(len(text) + 11) % 64) + "\n"
    header = _MAGIC + b"\1\0" + len(text).to_bytes(2, "little") + text.encode()
    return len(header) + entry.nbytes, itertools.chain([header], entry.buffers())


def write(out: BinaryIO, contents: Contents, options: Options) -> None:
    (entry,) = contents.entries.values()
    out.writelines(encode_array(entry)[1])
