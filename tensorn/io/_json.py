"""JSON: the C++ TensorN's {"data": [...], "shape": [...]}, or plain nested lists."""

import itertools
import math
from decimal import Decimal
from typing import Any, BinaryIO

import numpy as np

from tensorn.io import _limits, _text
from tensorn.io._entries import UNNAMED, Contents, Shape
from tensorn.io._errors import Refusal, listing, quote
from tensorn.io._formats import Options
from tensorn.io._source import Source

DTYPES = _text.REALS
_NUMBERS = {int, float, bool, Decimal, type(None)}


def _place(index: int, shape: Shape) -> str:
    if not shape:
        return "the value"
    return "item " + "".join(f"[{position}]" for position in np.unravel_index(index, shape))


def _flatten(value: Any) -> tuple[list[Any], Shape]:
    """Return the numbers in nested lists, and their shape."""
    level = [value]
    shape: Shape = ()
    while level and type(level[0]) is list:
        length = len(level[0])
        for index, item in enumerate(level):
            if type(item) is not list or len(item) != length:
                raise Refusal(f"{_place(index, shape)} is not a list of {length}, as the first is")
        shape += (length,)
        _limits.check(len(shape), _limits.RANK, "the nesting of the lists")
        level = list(itertools.chain.from_iterable(level))
    if not _NUMBERS.issuperset(map(type, level)):
        index, item = next(pair for pair in enumerate(level) if type(pair[1]) not in _NUMBERS)
        what = f"the text {quote(item)}" if isinstance(item, str) else f"a {type(item).__name__}"
        raise Refusal(f"{_place(index, shape)} is {what}, not a number")
    return level, shape


def _size(value: Any) -> Any:
    """Some programs write every number with a point."""
    whole = type(value) in (float, Decimal) and 0 <= value < 1 << 53 and value == int(value)
    return int(value) if whole else value


def read(source: Source, options: Options) -> Contents:
    exact = _text.is_exact(options.dtype)
    root = _text.parse_json(_text.read_text(source), "the file", Decimal if exact else None)
    if isinstance(root, dict) and "data" not in root:
        keys = listing([quote(key) for key in root]) or "none"
        raise Refusal(f"a JSON object needs the keys 'data' and 'shape'; this one has {keys}")
    values, found = _flatten(root["data"] if isinstance(root, dict) else root)
    shape = found
    if isinstance(root, dict):
        if type(root.get("shape")) is not list:
            raise Refusal("beside 'data' there must be 'shape', a list of sizes")
        shape = tuple(map(_size, root["shape"]))
        count = _limits.count_elements(shape, UNNAMED)
        if count != len(values) or (len(found) > 1 and found != shape):
            raise Refusal(f"shape {shape} takes {count} numbers, but the data has shape {found}")
    if exact:
        numbers = [math.nan if value is None else value for value in values]
        array = _text.exact_array(numbers, options.dtype, lambda index: _place(index, found))
    else:
        try:
            array = np.array(values, np.float64)  # null becomes NaN.
        except OverflowError:
            raise Refusal("an integer is too large for float64") from None
    return _text.contents_of(source, array, shape, options.dtype)


def write(out: BinaryIO, contents: Contents, options: Options) -> None:
    (entry,) = contents.entries.values()
    out.write(b'{\n  "data": [')
    lead, between = "\n    ", ",\n    "
    for numbers in _text.numbers_of(entry):
        # JSON has no word for these. A number past float64's range reads back as an infinity.
        text = between.join(map(repr, numbers)).replace("nan", "null").replace("inf", "1e999")
        out.write((lead + text).encode())
        lead = between
    sizes = f"\n    {between.join(map(str, entry.shape))}\n  " if entry.shape else ""
    closing = "\n  " if entry.size else ""
    out.write(f'{closing}],\n  "shape": [{sizes}]\n}}'.encode())
