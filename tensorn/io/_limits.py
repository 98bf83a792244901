"""What no file may exceed. Readers check these before they allocate; writers keep to them too."""

from collections.abc import Sequence
from typing import Any

from tensorn.io._errors import Refusal, quote

HEADER_BYTES = 100 << 20  # A header, an index, a pickle or a zip directory.
NPY_HEADER_BYTES = 1 << 16
RANK = 32
COUNT = 1_000_000  # Tensors or metadata keys.
VALUES = 10_000_000  # Items of metadata or strings in one file.
PICKLE_STEPS = 30_000_000
NESTING = 64
INFLATION = 1040  # Deflate itself cannot pass 1032 to 1.
INFLATED_BYTES = 64 << 30


def check(amount: int, limit: int, what: str) -> None:
    """Refuse an amount that is past its limit."""
    if amount > limit:
        raise Refusal(f"{what} is {amount:,}, over the limit of {limit:,}")


def count_elements(shape: Sequence[Any], name: str) -> int:
    """Return the element count of a shape from a file, refusing what no tensor can have."""
    if len(shape) > RANK:
        check(len(shape), RANK, f"the rank of {quote(name)}")
    count, empty = 1, False
    for size in shape:
        if type(size) is not int or size < 0:
            raise Refusal(f"the shape of {quote(name)} is not made of non-negative integers")
        if size:
            count *= size
        else:
            empty = True
    if count >> 59:  # The widest dtype's bytes must fit in 63 bits.
        raise Refusal(f"the shape of {quote(name)} is impossibly large")
    return 0 if empty else count
