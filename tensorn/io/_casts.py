"""What a cast may lose, for `load`, `open` and `convert` alike.

It may round. It may not turn a finite value into an infinity or NaN, a tensor into all zeros or
floats into integers, nor part an fp8 weight from its scale.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator

import tensorn as tn
from tensorn import Tensor
from tensorn.io import _scales
from tensorn.io._entries import (
    FLOATS,
    PIECE,
    AsBlocks,
    Contents,
    Derived,
    Entry,
    Faulty,
    Held,
    Unreadable,
)
from tensorn.io._errors import FormatError, Refusal, quote

_WIDE = {"float32", "float64", "complex64", "complex128"}
# The dtypes that hold every value of each.
_HOLDERS = {
    "float8_e4m3fn": {"float16", "bfloat16", "tf32", *_WIDE},
    "float8_e5m2": {"float16", "bfloat16", "tf32", *_WIDE},
    "float16": {"tf32", *_WIDE},
    "bfloat16": {"tf32", *_WIDE},
    "tf32": _WIDE,
    "float32": _WIDE,
    "float64": {"float64", "complex128"},
}


def is_exact(source: str, target: str) -> bool:
    return source == target or target in _HOLDERS[source]


class Cast(Derived):
    """Another entry, converted as it is read."""

    __slots__ = ("advice", "clamped", "saturate", "subject")

    def __init__(
        self, inner: Entry, kind: str, subject: str, saturate: bool, advice: str = ""
    ) -> None:
        """`advice` ends a refusal, if the user did not choose the dtype."""
        super().__init__(inner, kind)
        self.advice = advice
        self.subject, self.saturate, self.clamped = subject, saturate, 0

    def identity(self) -> Hashable:
        return self.inner.identity(), self.kind

    def _converted(self, values: Tensor) -> Tensor:
        cast = values.astype(self.kind)
        if is_exact(self.inner.kind, self.kind) or tn.all(finite := tn.isfinite(cast)):
            return cast
        # A dtype without infinities turns them into NaN, which is a loss too.
        lost = ~(finite | tn.isnan(values) | (tn.isinf(values) & tn.isinf(cast)))
        count = int(tn.sum(lost))
        if count and not (self.saturate and self.kind in FLOATS):
            largest = float(tn.max(tn.abs(values[lost].astype(tn.float64))))
            raise FormatError(
                f"{self.subject} has the magnitude {largest:.6g}, which overflows {self.kind}; "
                + (self.advice or "choose a wider dtype, or clamp it with convert --saturate")
            )
        self.clamped += count
        return tn.where(lost, values.astype(self.kind, saturate=True), cast) if count else cast

    def read(self) -> Tensor:
        result = tn.empty(self.shape, dtype=self.kind)
        flat = result.view(self.size)
        for index, piece in enumerate(self.pieces()):
            flat[index * PIECE : (index + 1) * PIECE].copy_(piece)
        return result

    def rows(self, start: int, stop: int) -> Tensor:
        return self._converted(self.inner.rows(start, stop))

    def pieces(self) -> Iterator[Tensor]:
        survives, vanishes = is_exact(self.inner.kind, self.kind), False
        self.clamped = 0
        for piece in self.inner.pieces():
            cast = self._converted(piece)
            if not survives:
                # The first few values nearly always settle it.
                survives = bool(tn.any(cast[:64]) or tn.any(cast))
                vanishes = not survives and (vanishes or bool(tn.any(piece)))
            yield cast
        if vanishes:
            raise FormatError(
                f"{self.subject} is too small for {self.kind}, and would become all zero; "
                + (self.advice or "choose a wider dtype")
            )


def _cast(entry: Entry, kind: str, subject: str, saturate: bool) -> Entry:
    if kind not in FLOATS and kind not in _WIDE:
        advice = "dtype is for float dtypes, so scale and round it yourself, then use astype"
        return Faulty(f"{subject} holds floats, which {kind} would destroy; {advice}", entry)
    # Asking for float32 also asks not to be given quantised blocks.
    same = entry.kind == kind and entry.blocks() is None
    return entry if same else Cast(entry, kind, subject, saturate)


def _stays_in_gguf(entry: Entry, kind: str) -> bool:
    """llama.cpp computes with norms and biases only as float32, which they may still become."""
    has_dtype = not isinstance(entry, Held | _scales.Scaled)  # As numbers from text have not.
    return len(entry.shape) < 2 and kind != "float32" and has_dtype


def for_gguf(entry: Entry) -> Entry:
    """Return an entry without a cast that it would not have had, coming from GGUF."""
    if isinstance(entry, Cast) and _stays_in_gguf(entry.inner, entry.kind):
        return entry.inner
    return entry


def apply(contents: Contents, kind: str, saturate: bool = False, wanted: str | None = None) -> bool:
    """Have float tensors read as `kind`, and return whether the results lose anything.

    A scale that has been applied is left out, unless it is the one tensor that is `wanted`.
    """
    entries, loses = contents.entries, False
    scales = _scales.find(entries)
    widens = FLOATS.get(kind, 8) > 1
    for name, entry in list(entries.items()):
        if (
            entry.kind not in FLOATS
            or isinstance(entry, Unreadable | AsBlocks)
            or name in scales.names
        ):
            continue
        is_float = kind in FLOATS or kind in _WIDE
        if contents.format == "gguf" and is_float and _stays_in_gguf(entry, kind):
            continue
        subject = f"{contents.path}: {quote(name)}"
        if widens and FLOATS[entry.kind] == 1:
            try:
                scale = scales.of(name, contents.partial)
                if scale is not None:
                    entry = _scales.Scaled(entry, entries[scale], scale)
            except Refusal as error:
                entries[name] = Faulty(f"{subject} cannot be widened from fp8: {error}", entry)
                continue
            if scale is not None:
                loses = True
                if scale != wanted:
                    del entries[scale]
        loses = loses or not is_exact(entry.kind, kind)
        entries[name] = _cast(entry, kind, subject, saturate)
    return loses
