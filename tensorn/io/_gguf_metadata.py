"""GGUF's typed metadata, as Python values.

Programs that read GGUF insist on each key's exact type. So a number or list that was read is an
instance of a subclass that remembers its type, and is written back as it was. A value that is put
in its place takes that type too.

Pickles of such values from release 0.1 name these classes by this module's path.
"""

import struct
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from tensorn.io import _limits
from tensorn.io._errors import Refusal, quote
from tensorn.io._source import Cursor, decode

UINT32, INT32, FLOAT32, BOOL, STRING, ARRAY, UINT64, INT64, FLOAT64 = range(4, 13)
_LETTERS = {
    0: "B",
    1: "b",
    2: "H",
    3: "h",
    4: "I",
    5: "i",
    6: "f",
    7: "?",
    10: "Q",
    11: "q",
    12: "d",
}
_BY_DTYPE = {np.dtype(letter).name: code for code, letter in _LETTERS.items()}
_INTEGERS = {
    UINT32: (0, 1 << 32),
    INT32: (-1 << 31, 1 << 31),
    INT64: (-1 << 63, 1 << 63),
    UINT64: (0, 1 << 64),
}


class Integer(int):
    code: int

    def __reduce__(self) -> Any:
        return rebuild_value, (int(self), self.code)


class Real(float):
    code: int

    def __reduce__(self) -> Any:
        return rebuild_value, (float(self), self.code)


class Items(list[Any]):
    code: int  # Of the items.

    def __reduce__(self) -> Any:
        return rebuild_value, (list(self), self.code)


_NUMBERS = {int, float, Integer, Real}


class Typed(dict[str, Any]):
    """A file's metadata, which remembers the values that were read."""

    def __init__(self, pairs: Any = ()) -> None:
        super().__init__(pairs)
        self.read: dict[str, Any] = pairs.read if isinstance(pairs, Typed) else dict(self)

    def copy(self) -> Self:
        return type(self)(self)

    def __or__(self, other: Any) -> Any:
        result = self.copy()
        result.update(other)
        return result

    def __reduce__(self) -> Any:
        return rebuild_metadata, (dict(self), self.read)


def rebuild_value(value: int | float | list[Any], code: int) -> Integer | Real | Items:
    """Return a number, or a list, that remembers GGUF's code for its type or its items'."""
    typed: Integer | Real | Items
    if isinstance(value, list):
        typed = Items(value)
    else:
        typed = Real(value) if isinstance(value, float) else Integer(value)
    typed.code = code
    return typed


def rebuild_metadata(pairs: dict[str, Any], read: dict[str, Any]) -> Typed:
    """Return pickled metadata, with the values that it had when it was read."""
    metadata = Typed(pairs)
    metadata.read = read
    return metadata


# The only module that pickles may name.
rebuild_value.__module__ = rebuild_metadata.__module__ = "tensorn._serialize"


class Reader:
    """Reads metadata pairs."""

    def __init__(self, cursor: Cursor) -> None:
        self.cursor = cursor
        self.items = 0

    def string(self) -> bytes:
        return self.cursor.take(self.cursor.integer(8))

    def pair(self) -> tuple[str, Any]:
        key = decode(self.string(), "a metadata key")
        code = self.cursor.integer(4)
        (value,) = self._values(key, code, 1, 0)
        if code not in (BOOL, STRING, ARRAY):
            value = rebuild_value(value, code)
        return key, value

    def _values(self, key: str, code: int, count: int, depth: int) -> list[Any]:
        if code in _LETTERS:
            layout = struct.Struct(f"<{count}{_LETTERS[code]}")
            return list(layout.unpack(self.cursor.take(layout.size)))
        if code not in (STRING, ARRAY):
            raise Refusal(f"the metadata {quote(key)} has the unknown type {code}")
        self.cursor.expect(8 * count)
        if code == STRING:
            # Some vocabularies hold tokens that are only part of a character.
            return [self.string().decode("utf-8", "surrogateescape") for _ in range(count)]
        _limits.check(depth + 1, _limits.NESTING, f"the nesting of {quote(key)}")
        return [self._array(key, depth + 1) for _ in range(count)]

    def _array(self, key: str, depth: int) -> Items:
        code, count = self.cursor.integer(4), self.cursor.integer(8)
        self.items += count
        _limits.check(self.items, _limits.VALUES, "the number of items in metadata arrays")
        items = Items(self._values(key, code, count, depth))
        items.code = code
        return items


def pack_string(text: str, errors: str = "strict") -> bytes:
    data = text.encode("utf-8", errors)
    return len(data).to_bytes(8, "little") + data


def _common_code(values: list[Any], signed: bool) -> int:
    """Return the narrowest usual type that holds all the values exactly."""
    kinds = set(map(type, values))
    if len(kinds) == 1:
        if isinstance(values[0], Integer | Real) and len({value.code for value in values}) == 1:
            return values[0].code
        if isinstance(values[0], np.generic) and values[0].dtype.name in _BY_DTYPE:
            return _BY_DTYPE[values[0].dtype.name]

    def only(*bases: type) -> bool:
        return all(issubclass(kind, bases) for kind in kinds)

    if not values:
        return INT32
    for code, bases in ((BOOL, [bool]), (STRING, [str]), (ARRAY, [list, tuple, np.ndarray])):
        if only(*bases):
            return code
    if bool not in kinds and only(int, np.integer):
        least, most = min(map(int, values)), max(map(int, values))
        for code, (low, high) in _INTEGERS.items():
            if low <= least and most < high and not (signed and code == UINT32):
                return code
        raise ValueError("integers that do not fit in 64 bits")
    if bool not in kinds and only(int, float, np.integer, np.floating):
        wide = np.array(values, np.float64)
        with np.errstate(over="ignore"):
            return FLOAT32 if np.array_equal(wide.astype("f"), wide, equal_nan=True) else FLOAT64
    raise ValueError(" mixed with ".join(sorted(kind.__name__ for kind in kinds)))


def _fitted(code: int, values: list[Any]) -> list[Any] | None:
    """Return Python numbers as a type takes them, or None if it would do more than round them."""
    if code not in _LETTERS or code == BOOL or not set(map(type, values)) <= _NUMBERS:
        return None
    try:
        if code not in (FLOAT32, FLOAT64):
            if any(value != int(value) for value in values):
                return None
            values = [int(value) for value in values]
        layout = struct.Struct(f"<{len(values)}{_LETTERS[code]}")
        rounded = list(layout.unpack(layout.pack(*values)))
    except (ValueError, OverflowError, struct.error):
        return None
    return rounded if rounded.count(0) == values.count(0) else None


def _retyped(value: Any, read: Any, is_known: bool) -> Any:
    """Return a value in the type of the one that was read, unless it has a type or does not fit."""
    if type(value) in (list, tuple):
        floats = is_known and float in set(map(type, value))
        code = read.code if isinstance(read, Items) else FLOAT32 if floats else STRING
        if (fitted := _fitted(code, list(value))) is not None:
            value = rebuild_value(fitted, code)
    elif type(value) in (int, float):
        floats = is_known and type(value) is float
        code = read.code if isinstance(read, Integer | Real) else FLOAT32 if floats else STRING
        if fitted := _fitted(code, [value]):
            value = rebuild_value(fitted[0], code)
    return value


def with_types(metadata: Mapping[str, Any], read: Mapping[str, Any]) -> dict[str, Any]:
    """Return metadata whose edited values have their old types.

    The keys that GGUF defines hold no float64, so a new float under one of them is float32.
    """
    read = {**read, **metadata.read} if isinstance(metadata, Typed) else read
    known = ("general.", "tokenizer.", "adapter.", f"{metadata.get('general.architecture')}.")
    return {k: _retyped(v, read.get(k), k.startswith(known)) for k, v in metadata.items()}


def _pack_values(code: int, values: list[Any], depth: int) -> bytes:
    if code == STRING:
        return b"".join([pack_string(text, "surrogateescape") for text in values])
    if code == ARRAY:
        _limits.check(depth + 1, _limits.NESTING, "the nesting of metadata")
        return b"".join([_pack_array(items, depth + 1) for items in values])
    return struct.pack(f"<{len(values)}{_LETTERS[code]}", *values)


def _pack_array(items: Any, depth: int) -> bytes:
    if isinstance(items, np.ndarray) and items.ndim == 1 and items.dtype.name in _BY_DTYPE:
        code, values = _BY_DTYPE[items.dtype.name], items.tolist()
    else:
        values = list(items)
        code = items.code if isinstance(items, Items) else _common_code(values, signed=True)
    return struct.pack("<IQ", code, len(values)) + _pack_values(code, values, depth)


def is_nested(value: Any) -> bool:
    lists = (list, tuple, np.ndarray)
    return isinstance(value, lists) and len(value) > 0 and isinstance(value[0], lists)


def pack_pair(key: str, value: Any) -> bytes:
    """Return a pair's bytes, refusing a value that GGUF has no type for."""
    try:
        code = _common_code([value], signed=False)
        return pack_string(key) + struct.pack("<I", code) + _pack_values(code, [value], 0)
    except (ValueError, TypeError, AttributeError, OverflowError, struct.error) as error:
        raise Refusal(f"GGUF cannot hold the metadata {quote(key)}: {error}") from None
