"""GGUF: typed metadata, a table of tensors, then aligned payloads that may be quantised."""

import itertools
import struct
from typing import Any, BinaryIO, NamedTuple

from tensorn._core.primitives.quant import block_types
from tensorn.io import _gguf_metadata, _limits
from tensorn.io._blocks import Quantised
from tensorn.io._entries import ITEMSIZES, Blocks, Contents, Entry, Plain, Shape, Stored, Unreadable
from tensorn.io._errors import Refusal, quote
from tensorn.io._source import Cursor, Source, Span, check_apart, decode
from tensorn.io.formats._parts._contract import Options, expect_magic

_PLAIN = {
    0: "float32",
    1: "float16",
    24: "int8",
    25: "int16",
    26: "int32",
    27: "int64",
    28: "float64",
    30: "bfloat16",
}
DTYPES = {name: code for code, name in _PLAIN.items()} | {"tf32": 0}


class Block(NamedTuple):
    name: str
    elements: int
    nbytes: int


_DECODED = {code: Block(*layout) for code, layout in block_types().items()}
_LISTED = {
    9: Block("Q8_1", 32, 36),  # Writers disagree on 36 or 40; the less refuses no good file.
    15: Block("Q8_K", 256, 292),
    41: Block("Q1_0", 128, 18),
}
_BLOCKS = {
    **{code: Block(kind, 1, ITEMSIZES[kind]) for code, kind in _PLAIN.items()},
    **_DECODED,
    **_LISTED,
}
_ALIGNMENT = "general.alignment"
_MOST_ALIGNMENT = 1 << 24
_MOST_RANK = 4
_MOST_NAME_BYTES = 63  # ggml keeps 64, with a zero at the end.
_SMALLEST_PAIR, _SMALLEST_ROW = 13, 24


class Row(NamedTuple):
    """A line of the tensor table."""

    name: str
    dims: Shape
    code: int
    offset: int
    nbytes: int


def _alignment_of(metadata: dict[str, Any]) -> int:
    value = metadata.get(_ALIGNMENT, 32)
    number = int(value) if hasattr(value, "__index__") and not isinstance(value, bool) else 0
    if not 0 < number <= _MOST_ALIGNMENT:
        raise Refusal(f"{_ALIGNMENT} must be an integer from 1 to {_MOST_ALIGNMENT:,}")
    return number


def _read_counts(cursor: Cursor) -> tuple[int, int]:
    version, tensors, pairs = struct.unpack("<IQQ", cursor.take(20))
    if version not in (2, 3):
        which = "big-endian GGUF" if version in (2 << 24, 3 << 24) else f"GGUF version {version}"
        raise Refusal(f"{which} is not supported")
    _limits.check(tensors, _limits.COUNT, "the number of tensors")
    _limits.check(pairs, _limits.COUNT, "the number of metadata keys")
    cursor.expect(tensors * _SMALLEST_ROW + pairs * _SMALLEST_PAIR)
    return tensors, pairs


def _read_row(cursor: Cursor) -> Row:
    name = decode(cursor.take(cursor.integer(8)))
    dims = cursor.shape()
    code, offset = struct.unpack("<IQ", cursor.take(12))
    count = _limits.count_elements(dims, name)
    block = _BLOCKS.get(code)
    if block is None:
        return Row(name, dims, code, offset, 0)
    if (dims[0] if dims else 1) % block.elements:
        raise Refusal(f"the rows of {quote(name)} are not whole {block.name} blocks")
    return Row(name, dims, code, offset, count // block.elements * block.nbytes)


def _repair_offsets(rows: list[Row], alignment: int) -> list[Row]:
    """The C++ TensorN pads each payload, yet records offsets as if it did not."""
    unpadded = itertools.accumulate((row.nbytes for row in rows), initial=0)
    for row, expected in zip(rows, unpadded, strict=False):
        if row.offset != expected or row.code not in (0, 24, 25, 26, 27, 28):
            stray = next(row for row in rows if row.offset % alignment)
            raise Refusal(f"the offset of {quote(stray.name)} is not a multiple of {alignment}")
    padded = itertools.accumulate((row.nbytes + -row.nbytes % alignment for row in rows), initial=0)
    return [row._replace(offset=offset) for row, offset in zip(rows, padded, strict=False)]


def _entry_of(source: Source, start: int, row: Row, shape: Shape) -> Entry:
    if row.code in _PLAIN:
        return Plain(source, start + row.offset, _PLAIN[row.code], shape)
    span = Span(source, start + row.offset, row.nbytes)
    if row.code in _DECODED:
        return Quantised.at(span, row.code, shape)
    kind = _LISTED[row.code].name if row.code in _LISTED else f"GGUF type {row.code}"
    # Blocks that cannot be decoded can still be copied, if their size is sure.
    sure = row.code in _BLOCKS and kind != "Q8_1"
    blocks = Blocks(row.code, Stored(span, "uint8", (row.nbytes,))) if sure else None
    return Unreadable(source, row.name, kind, shape, row.nbytes, "float32", blocks)


def read(source: Source, options: Options) -> Contents:
    expect_magic(source, b"GGUF", "GGUF")
    cursor = Cursor(source, 4)
    tensors, pairs = _read_counts(cursor)
    contents = Contents()
    reader = _gguf_metadata.Reader(cursor)
    for _ in range(pairs):
        key, value = reader.pair()
        if key in contents.metadata:
            raise Refusal(f"the metadata key {quote(key)} appears twice")
        contents.metadata[key] = value
    contents.metadata = _gguf_metadata.Typed(contents.metadata)
    alignment = _alignment_of(contents.metadata)
    rows = [_read_row(cursor) for _ in range(tensors)]
    start = cursor.position + -cursor.position % alignment
    repaired = any(row.offset % alignment for row in rows)
    if repaired:
        rows = _repair_offsets(rows, alignment)
    if end := check_apart([(row.offset, row.nbytes, row.name) for row in rows]):
        if start + end > source.size:
            cut = (
                row for row in rows if row.nbytes and start + row.offset + row.nbytes > source.size
            )
            row = min(cut, key=lambda row: row.offset)
            source.require(start + end, f"the tensor data, which breaks off at {quote(row.name)},")
        source.require(start + end + (-end % alignment if repaired else 0), "the tensor data")
    # Only the C++ TensorN writes such offsets, and it lists dimensions slowest first.
    reverses = options.reverse_dims and not repaired
    for row in rows:
        shape = row.dims[::-1] if reverses else row.dims
        contents.add(row.name, _entry_of(source, start, row, shape))
    return contents


def check_metadata(key: str, value: Any) -> None:
    _gguf_metadata.pack_pair(key, value)
    if not key:
        raise Refusal("a GGUF metadata key cannot be empty")
    if _gguf_metadata.is_nested(value):
        raise Refusal(
            f"llama.cpp cannot open a file with the nested lists of {quote(key)};"
            " flatten them, or pass them as JSON text"
        )
    if key == _ALIGNMENT and _alignment_of({key: value}).bit_count() != 1:
        raise Refusal(f"{_ALIGNMENT} must be a power of two")


def _pack_row(name: str, shape: Shape, code: int, offset: int, reverse_dims: bool) -> bytes:
    rank = len(shape)
    if reverse_dims and rank > _MOST_RANK:
        raise Refusal(f"GGUF holds at most {_MOST_RANK} axes, and {quote(name)} has {rank}")
    if reverse_dims and len(name.encode()) > _MOST_NAME_BYTES:
        raise Refusal(f"GGUF names have at most {_MOST_NAME_BYTES} bytes, unlike {quote(name)}")
    if reverse_dims and "\0" in name:
        raise Refusal(f"llama.cpp would cut the name {quote(name)} at its zero byte")
    if reverse_dims and 0 in shape[:-1]:
        raise Refusal(
            f"llama.cpp cannot open a file with {quote(name)}, whose shape {shape} has no rows;"
            " leave it out, or use another format"
        )
    dims = shape[::-1] if reverse_dims else shape
    if dims and dims[0] % _BLOCKS[code].elements:
        raise Refusal(f"the rows of {quote(name)} are not whole {_BLOCKS[code].name} blocks")
    fields = struct.pack(f"<I{rank}QIQ", rank, *dims, code, offset)
    return _gguf_metadata.pack_string(name) + fields


def write(out: BinaryIO, contents: Contents, options: Options) -> None:
    metadata = {"general.architecture": "unknown", **contents.metadata}
    alignment = _alignment_of(metadata)
    if _ALIGNMENT in metadata:
        metadata[_ALIGNMENT] = alignment  # As uint32, whatever type it came in.
    parts = [struct.pack("<4sIQQ", b"GGUF", 3, len(contents.entries), len(metadata))]
    parts += itertools.starmap(_gguf_metadata.pack_pair, metadata.items())
    offset, payloads = 0, []
    for name, entry in contents.entries.items():
        code, payload = entry.blocks() or (DTYPES[entry.kind], entry)
        parts.append(_pack_row(name, entry.shape, code, offset, options.reverse_dims))
        payloads.append(payload)
        offset += payload.nbytes + -payload.nbytes % alignment
    header = b"".join(parts)
    _limits.check(len(header), _limits.HEADER_BYTES, "the header's size in bytes")
    out.write(header + bytes(-len(header) % alignment))
    for payload in payloads:
        out.writelines(payload.buffers())
        out.write(bytes(-payload.nbytes % alignment))
