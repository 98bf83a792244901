"""What the text formats share: encodings, strict JSON, and numbers to a tensor."""

import codecs
import io
import json
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

import tensorn as tn
from tensorn.io._entries import FLOATS, INTEGERS, Contents, Entry, Held, Parsed, Shape
from tensorn.io._errors import Refusal, quote
from tensorn.io._source import Source

REALS = {"bool", *INTEGERS, *FLOATS}

RUN = 1 << 15  # How many numbers are Python objects at a time.
_PART = 1 << 18
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def _encoding_of(head: bytes) -> str:
    for mark, name in _MARKS.items():
        if head.startswith(mark):
            return name
    # Without a mark, UTF-16 shows in the zero byte of every ASCII character.
    even, odd = (head[start::2].count(0) for start in (0, 1))
    if len(head) % 2 == 0 and 2 * abs(even - odd) > len(head[::2]):
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


def text_of(source: Source) -> Iterator[str]:
    """Yield a file's text in parts, with every line ending as "\\n"."""
    encoding = _encoding_of(source.read(0, min(128, source.size)))
    # Numbers are ASCII in any 8-bit code page, so other bytes can only be in a title or header.
    decoder = codecs.getincrementaldecoder(encoding)("replace" if encoding == "utf-8" else "strict")
    newlines = io.IncrementalNewlineDecoder(decoder, translate=True)
    for start in range(0, source.size, _PART):
        last = start + _PART >= source.size
        try:
            text = newlines.decode(source.read(start, min(_PART, source.size - start)), last)
        except UnicodeDecodeError as error:
            place = f"near byte {start + error.start:,}"
            raise Refusal(f"not valid {encoding.upper()} {place}: {error.reason}") from None
        text = text if start else text.lstrip("\ufeff")
        yield text.rstrip("\x1a") if last else text


def read_text(source: Source) -> str:
    return "".join(text_of(source))


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise Refusal(f"the key {quote(key)} appears twice")
            seen.add(key)
    return result


def parse_json(text: str, what: str, parse_float: Callable[[str], Any] | None = None) -> Any:
    """Parse JSON in which no key repeats."""
    try:
        return json.loads(text, object_pairs_hook=_unique, parse_float=parse_float)
    except json.JSONDecodeError as error:
        cause = "truncated" if error.pos >= len(text.rstrip()) else error.msg
        place = f"line {error.lineno}, column {error.colno}"
        raise Refusal(f"{what} is not valid JSON at {place}: {cause}") from None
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


def contents_of(source: Source, values: np.ndarray[Any, Any], shape: Shape, dtype: Any) -> Contents:
    """Return the contents of a text file from its numbers."""
    tensor = tn.asarray(values).reshape(shape)
    if dtype is not None:
        tensor = tensor.astype(dtype, copy=False)
    return Contents.of_one(Parsed(tensor) if source.lazy else Held(tensor))


def numbers_of(entry: Entry) -> Iterator[list[Any]]:
    """Yield the elements in runs of Python numbers, whose repr gives exactly the same values."""
    wide = entry.kind if entry.kind in INTEGERS else "uint8" if entry.kind == "bool" else "float64"
    for piece in entry.pieces():
        for start in range(0, piece.size, RUN):
            yield piece[start : start + RUN].astype(wide).tolist()
