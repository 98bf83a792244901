"""What the text formats share: reading text, strict JSON, and numbers to a tensor."""

import io
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, TextIO, TypeVar

import numpy as np

import tensorn as tn
from tensorn.io._entries import FLOATS, INTEGERS, Contents, Entry, Held, Parsed, Shape
from tensorn.io._errors import Refusal, quote
from tensorn.io._source import Source

REALS = {"bool", *INTEGERS, *FLOATS}

RUN = 1 << 15  # How many numbers are Python objects at a time.
_PART = 1 << 18

T = TypeVar("T")


class _Bytes(io.RawIOBase):
    """A file from its start, with a position of its own."""

    def __init__(self, source: Source) -> None:
        self.source, self.position = source, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer)[: self.source.size - self.position]
        self.source.read_into(target, self.position)
        self.position += len(target)
        return len(target)


def open_text(source: Source) -> TextIO:
    """Return a file as text. Numbers are ASCII, so bytes that do not decode harm only titles."""
    head, data = source.read(0, min(4, source.size)), io.BufferedReader(_Bytes(source), _PART)
    return io.TextIOWrapper(data, json.detect_encoding(head), errors="replace")


def read_text(source: Source) -> str:
    return open_text(source).read()


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise Refusal(f"the key {quote(key)} appears twice")
            seen.add(key)
    return result


def _cause_of(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :].lstrip()
    if not after:
        return "truncated"
    if "trailing comma" in error.msg or (before.endswith(",") and after[0] in "]}"):
        return "remove the comma after the last item"
    if after.startswith(("//", "/*", "#")):
        return "remove the comment"
    return "remove the code fence" if after.startswith("```") else error.msg


def parse_json(text: str, what: str, parse_float: Callable[[str], Any] | None = None) -> Any:
    """Parse JSON in which no key repeats."""
    try:
        return json.loads(text, object_pairs_hook=_unique, parse_float=parse_float)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise Refusal(f"{what} is not valid JSON at {place}: {_cause_of(error)}") from None
    except (ValueError, ArithmeticError):
        raise Refusal(f"{what} has a number with too many digits") from None
    except RecursionError:
        raise Refusal(f"{what} is nested too deeply") from None


def is_exact(dtype: Any) -> bool:
    """Whether numbers for this dtype must not pass through float64."""
    return dtype is not None and (dtype.name in INTEGERS or dtype.name == "bool")


def exact_array(
    values: Sequence[int | float | Decimal], dtype: Any, place: Callable[[int], str]
) -> np.ndarray[Any, Any]:
    """Return the values in an integer dtype, refusing any that it cannot hold."""
    low, high = (0, 1) if dtype.name == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for index, value in enumerate(values):
        if value != value or not low <= value <= high or value != int(value):
            shown = "a missing value" if value != value else str(value)[:40]
            raise Refusal(f"{place(index)}: {dtype.name} cannot hold {shown}")
    return np.array([int(value) for value in values], dtype)


class _Rounded(Exception):
    """An integer in the file has no float64."""


def beyond_exact(values: np.ndarray[Any, Any]) -> Iterator[int]:
    """Yield where a vector of float64 is so large that an integer may have been rounded."""
    for start in range(0, len(values), RUN):
        yield from (np.flatnonzero(abs(values[start : start + RUN]) >= 2.0**53) + start).tolist()


def check_not_rounded(integer: Decimal, place: str = "") -> None:
    """Within `without_rounding`: make sure that float64 holds a number written as an integer."""
    nearest = float(integer)
    # JavaScript writes a float up to 1e21 as its shortest digits, and then zeros.
    shortest = abs(nearest) >= 2.0**64 and Decimal(repr(nearest)) == integer
    if Decimal(nearest) != integer and not shortest:
        raise _Rounded(f"{place}float64 cannot hold {str(integer)[:40]} exactly")


def without_rounding(parse: Callable[[Any], T], dtype: Any) -> T:
    """Return `parse(dtype)`, or if that would round an integer, the same as 64-bit integers."""
    try:
        return parse(dtype)
    except _Rounded as error:
        cause = str(error)
    for integers in (np.int64, np.uint64):
        with suppress(Refusal):
            return parse(np.dtype(integers))
    raise Refusal(f"{cause}, and no integer dtype holds every number; dtype='float64' rounds it")


def contents_of(source: Source, values: np.ndarray[Any, Any], shape: Shape) -> Contents:
    """Return the contents of a text file. Its floats are cast later, as any file's are."""
    tensor = tn.asarray(values).reshape(shape)
    return Contents.of_one(Parsed(tensor) if source.lazy else Held(tensor))


def numbers_of(entry: Entry) -> Iterator[list[Any]]:
    """Yield the elements in runs of Python numbers, whose repr gives exactly the same values."""
    wide = entry.kind if entry.kind in INTEGERS else "uint8" if entry.kind == "bool" else "float64"
    for piece in entry.pieces():
        for start in range(0, piece.size, RUN):
            yield piece[start : start + RUN].astype(wide).tolist()
