"""Distinct elements and membership. No NaN equals another, and the two zeros are one value."""

from collections.abc import Callable
from typing import NamedTuple

from tensorn._array.blocks import blocks_of
from tensorn._array.creation import full, ones
from tensorn._array.dtypes import iinfo, int64
from tensorn._array.operands import weak_beside
from tensorn._array.selection import diff
from tensorn._array.sorting import ordered, searchsorted, sort
from tensorn._core.dispatch import asarray, concat
from tensorn._core.operands import among, cast, kind_of, result_type
from tensorn._core.primitives.index import flatnonzero
from tensorn._core.primitives.map import minimum, not_equal
from tensorn._core.primitives.rows import cumsum
from tensorn._core.primitives.writes import empty
from tensorn._core.tensor import Tensor
from tensorn._typing import ArrayLike, DType


class UniqueAllResult(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCountsResult(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverseResult(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def _run_starts(ascending: Tensor) -> Tensor:
    """Whether each element of a sorted vector differs from the one before."""
    starts = ones(ascending.shape, bool, device=ascending.device)
    not_equal(ascending[1:], ascending[:-1], out=starts[1:])
    return starts


def _run_lengths(starts: Tensor) -> Tensor:
    return diff(flatnonzero(starts), append=starts.size)


def _run_numbers(t: Tensor, starts: Tensor, order: Tensor) -> Tensor:
    numbers = empty(t.size, int64, device=t.device)
    numbers[order] = cumsum(starts).sub_(1)
    return numbers.view(t.shape)


def unique_values(x: ArrayLike, /) -> Tensor:
    """The distinct elements, ascending. Every NaN is distinct."""
    ascending = sort(x, None)
    return ascending[_run_starts(ascending)]


def unique_counts(x: ArrayLike, /) -> UniqueCountsResult:
    """The `values` of `unique_values`, and their `counts`."""
    ascending = sort(x, None)
    starts = _run_starts(ascending)
    return UniqueCountsResult(ascending[starts], _run_lengths(starts))


def unique_inverse(x: ArrayLike, /) -> UniqueInverseResult:
    """The `values` of `unique_values`, and the `inverse_indices` that make `x` out of them."""
    t = asarray(x)
    ascending, order = ordered(t, None, False, True, True)
    starts = _run_starts(ascending)
    return UniqueInverseResult(ascending[starts], _run_numbers(t, starts, order))


def unique_all(x: ArrayLike, /) -> UniqueAllResult:
    """The distinct `values`, their first row-major `indices`, `inverse_indices` and `counts`."""
    t = asarray(x)
    ascending, order = ordered(t, None, False, True, True)
    starts = _run_starts(ascending)
    return UniqueAllResult(
        ascending[starts], order[starts], _run_numbers(t, starts, order), _run_lengths(starts)
    )


def _above(t: Tensor, low: int) -> Tensor:
    """How far each integer is above `low`, as int64."""
    if t.dtype is int64:
        return t - low if low else t
    return (t - low).view(int64) if t.itemsize == 8 else t.astype(int64) - low


def isin(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: str | None = None,
) -> Tensor:
    """Whether each element of `x1` equals some element of `x2`; with `invert`, none."""
    if isinstance(x2, Tensor):
        wanted, known = weak_beside(x1, x2), x2
    else:
        wanted = among(x1, x2)
        known = weak_beside(x2, wanted)
    return asarray(_membership(wanted, known, invert))  # It is never a scalar, as in NumPy.


_FEW, _MANY = 12, 4096  # So few values are quicker to compare with so many, one at a time.


def _tested(test: Callable[..., Tensor], wanted: Tensor, least: int, *others: object) -> Tensor:
    blocks = blocks_of(wanted, least)
    if len(blocks) == 1:
        return test(wanted, *others)
    flat, found = wanted.reshape(-1), empty(wanted.size, bool, device=wanted.device)
    for block in blocks:
        found[block] = test(flat[block], *others)
    return found.view(wanted.shape)


def _is_exactly_in(wanted: Tensor, known: Tensor, invert: bool) -> Tensor:
    limits = iinfo(known)
    fits = (wanted >= limits.min) & (wanted <= limits.max)
    found = isin(wanted.astype(known.dtype), known) & fits
    return ~found if invert else found


def _is_flagged(wanted: Tensor, flags: Tensor, dtype: DType, low: int, invert: bool) -> Tensor:
    within = cast(wanted, dtype).clip(low, low + flags.size - 1)
    found = flags[_above(within, low)] & (within == wanted)
    return ~found if invert else found


def _equals_any(wanted: Tensor, known: Tensor, invert: bool) -> Tensor:
    wanted = wanted.contiguous()
    found = wanted == known[0]
    for each in known[1:]:
        found |= wanted == each
    return ~found if invert else found


def _is_listed(wanted: Tensor, table: Tensor, invert: bool) -> Tensor:
    nearest = table[minimum(searchsorted(table, wanted), table.size - 1)]
    return nearest != wanted if invert else nearest == wanted


def _membership(wanted: Tensor, known: Tensor, invert: bool) -> Tensor:
    if known.size == 0:
        return full(wanted.shape, bool(invert), device=wanted.device)
    dtype = result_type(wanted, known)
    kind = kind_of(dtype)
    if kind == "b":
        found = (wanted & known.any()) | ~(wanted | known.all())
        return ~found if invert else found
    if kind == "f" and kind_of(wanted.dtype) in "iu" and kind_of(known.dtype) in "iu":
        return _tested(_is_exactly_in, wanted, 16 * known.size, known, invert)  # Not as float64.
    few = _FEW // 3 if kind in "iu" else _FEW  # Integers have the flags below.
    if known.size <= few and wanted.size >= _MANY and known.device.type == "cpu":
        return _tested(_equals_any, wanted, 0, known.reshape(-1), invert)
    if kind in "iu" and known.device.type == "cpu":
        low, high = int(known.min()), int(known.max())
        # A flag for each value in the range is quicker.
        if high - low < 8 * (wanted.size + known.size):
            flags, flat = full(high - low + 1, False), known.reshape(-1)
            for block in blocks_of(flat):
                flags[_above(cast(flat[block], dtype), low)] = True
            return _tested(_is_flagged, wanted, 0, flags, dtype, low, invert)
    if kind == "c":  # Search for integer labels instead.
        both = concat([wanted, known], None)
        ascending, order = ordered(both, None, False, True, True)
        labels = _run_numbers(both, _run_starts(ascending), order)
        wanted, known = labels[: wanted.size].view(wanted.shape), labels[wanted.size :]
    return _tested(_is_listed, wanted, 4 * known.size, sort(known, None), invert)
