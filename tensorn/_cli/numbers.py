"""`stats` and `diff`, which go through the values a piece at a time."""

import itertools
import math
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import tensorn as tn
from tensorn import Tensor
from tensorn._cli.listing import opened
from tensorn._cli.terminal import Progress, counted, say, table, warn
from tensorn.io._entries import INTEGERS, Contents, Entry, Strings, Unreadable

_BINS = 8


def count(mask: Tensor) -> int:
    return int(tn.sum(mask))


def _pieces(entry: Entry, progress: Progress | None = None) -> Iterator[Tensor]:
    """Yield an entry's pieces, in a dtype that NumPy has without a slow import."""
    narrow = entry.kind.startswith(("bfloat", "float8"))
    for piece in entry.pieces() if progress is None else progress.track(entry.pieces()):
        yield piece.astype(tn.float32) if narrow else piece


def _widened(piece: Tensor) -> Tensor:
    wide = tn.complex128 if piece.dtype in (tn.complex64, tn.complex128) else tn.float64
    return piece.astype(wide, copy=False)


def _finite(piece: Tensor) -> Tensor:
    mask = tn.isfinite(piece)
    return piece if count(mask) == piece.size else piece[mask]


def _number(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.6g}"


class Summary:
    """The statistics of an entry's finite values, or of their magnitudes if they are complex."""

    def __init__(self, entry: Entry, progress: Progress) -> None:
        self.finite = self.nans = self.infinities = 0
        self.low: float = math.inf
        self.high: float = -math.inf
        for piece in self._values(entry, progress):
            kept = _finite(piece)
            if kept.size < piece.size:
                nans = count(tn.isnan(piece))
                self.nans += nans
                self.infinities += piece.size - kept.size - nans
            if kept.size:
                self.finite += kept.size
                self.low = min(self.low, tn.min(kept).item())
                self.high = max(self.high, tn.max(kept).item())
        if self.finite:
            self._spread(map(_finite, self._values(entry, progress)))

    @staticmethod
    def _values(entry: Entry, progress: Progress) -> Iterator[Tensor]:
        for piece in _pieces(entry, progress):
            if entry.kind.startswith("complex"):
                yield tn.abs(_widened(piece))
            else:
                yield piece.astype(tn.uint8) if entry.kind == "bool" else piece

    def _spread(self, pieces: Iterator[Tensor]) -> None:
        # In units of the largest magnitude, squares neither overflow nor vanish.
        unit = float(max(abs(self.low), abs(self.high))) or 1.0
        low, width = self.low / unit, (self.high / unit - self.low / unit) / _BINS
        seen, mean, squares = 0, 0.0, 0.0
        below = [0] * (_BINS - 1)
        for piece in pieces:
            if piece.size == 0:
                continue
            values = _widened(piece) / unit
            shift = float(tn.mean(values)) - mean
            share = piece.size / (seen + piece.size)
            squares += float(tn.var(values)) * piece.size + shift * shift * seen * share
            seen, mean = seen + piece.size, mean + shift * share
            for edge in range(_BINS - 1):
                below[edge] += count(values < low + width * (edge + 1))
        self.mean, self.std = mean * unit, math.sqrt(squares / seen) * unit
        self.bins = [b - a for a, b in itertools.pairwise([0, *below, seen])]

    def cells(self) -> list[str]:
        counts = [str(self.nans), str(self.infinities)]
        if not self.finite:
            return ["-"] * 4 + counts + [""]
        unicode = (sys.stdout.encoding or "").lower().startswith("utf")
        glyphs = " ▁▂▃▄▅▆▇█" if unicode else " .:-=+*%#"
        bars = "".join(glyphs[math.ceil(8 * size / max(self.bins))] for size in self.bins)
        return [*map(_number, (self.low, self.high, self.mean, self.std)), *counts, f"|{bars}|"]


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def _cost(entry: Entry, original: Entry | None, progress: Progress) -> list[str]:
    """Return an entry's relative root mean square error, and its largest error."""
    if (
        original is None
        or original.shape != entry.shape
        or not all(map(_is_numeric, (entry, original)))
    ):
        return ["-", "-"]
    found = Difference(relative=True)
    found.measure(entry, original, Namespace(atol=0.0, rtol=0.0), progress)
    return [_percent(found.share()), _number(found.largest)]


def _is_numeric(entry: Entry) -> bool:
    return not isinstance(entry, Strings | Unreadable)


def stats(args: Namespace) -> None:
    with ExitStack() as files:
        contents = files.enter_context(opened(args.file, args))
        entries, originals = contents.entries, None
        if args.against is not None:
            entries, originals = _aligned(contents, files.enter_context(opened(args.against, args)))
        has_blocks = any(entry.blocks() for entry in entries.values())
        added = ["bits"] * has_blocks + ["rms error", "max error"] * (originals is not None)
        rows = [
            [
                "name",
                "dtype",
                "shape",
                *added,
                "min",
                "max",
                "mean",
                "std",
                "nan",
                "inf",
                "histogram",
            ]
        ]
        total = (2 if originals is None else 3) * sum(entry.size for entry in entries.values())
        with Progress("reading", total) as progress:
            for name, entry in entries.items():
                if isinstance(entry, Unreadable):
                    warn(entry.message)
                kind, nbytes = entry.stored()
                cells = [f"{8 * nbytes / entry.size:.3g}" if entry.size else "-"] * has_blocks
                if originals is not None:
                    cells += _cost(entry, originals.get(name), progress)
                cells += (
                    Summary(entry, progress).cells() if _is_numeric(entry) else ["-"] * 6 + [""]
                )
                rows.append([name, kind, str(entry.shape), *cells])
    table(rows, right=range(3, 9 + len(added)))


def _halves(piece: Tensor) -> tuple[Tensor, Tensor]:
    """Return the high and low 32 bits of integers, each of which float64 holds exactly."""
    wide = piece if piece.dtype == tn.uint64 else piece.astype(tn.int64)
    return _widened(wide >> 32), _widened(wide & 0xFFFFFFFF)


def _norm(piece: Tensor) -> float:
    return float(tn.sqrt(tn.sum(tn.square(tn.abs(_widened(piece))))))


@dataclass
class Difference:
    """How two entries of one shape differ. NaN equals NaN, and is infinitely far from the rest."""

    outside: int = 0  # Values beyond the tolerance.
    largest: float = 0.0
    worst: float = 0.0  # The largest error among those beyond the tolerance, and its position.
    at: int = 0
    relative: bool = False  # Whether to find these two: the norms of the error and of b.
    error_norm: float = 0.0
    norm: float = 0.0

    def share(self) -> float:
        """Return the root mean square of the error, as a part of b's finite values'."""
        return self.error_norm / self.norm if self.norm else math.inf if self.error_norm else 0.0

    def measure(self, a: Entry, b: Entry, args: Namespace, progress: Progress) -> None:
        integers = a.kind in INTEGERS and b.kind in INTEGERS
        start = 0
        for x, y in zip(_pieces(a, progress), _pieces(b), strict=True):
            if x.dtype != y.dtype or count(x != y):
                self._add(x, y, start, integers, args)
            if self.relative:
                self.norm = math.hypot(self.norm, _norm(_finite(y)))
            start += x.size

    def _add(self, x: Tensor, y: Tensor, start: int, integers: bool, args: Namespace) -> None:
        if integers:
            (x_high, x_low), (y_high, y_low) = _halves(x), _halves(y)
            error = tn.abs((x_high - y_high) * 2.0**32 + (x_low - y_low))
        else:
            x, y = _widened(x), _widened(y)
            error = tn.abs(x - y)
            unclear = tn.isnan(error)
            if count(unclear):
                same = (x == y) | (tn.isnan(x) & tn.isnan(y))
                error = tn.where(same, 0.0, tn.where(unclear, math.inf, error))
        allowed = args.atol + args.rtol * tn.abs(_widened(y)) if args.rtol else args.atol
        self.largest = max(self.largest, float(tn.max(error)))
        if self.relative:
            self.error_norm = math.hypot(self.error_norm, _norm(error))
        beyond = (error > allowed) | tn.isinf(error)
        if outside := count(beyond):
            self.outside += outside
            error = tn.where(beyond, error, 0.0)
            if (worst := float(tn.max(error))) > self.worst:
                self.worst, self.at = worst, start + int(tn.argmax(error))


def _position(flat: int, shape: tuple[int, ...]) -> list[int]:
    return [flat // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)]


def _aligned(a: Contents, b: Contents) -> tuple[dict[str, Entry], dict[str, Entry]]:
    """A tensor without a name is compared with the other file's only tensor."""
    if len(a.entries) == len(b.entries) == 1 and (a.is_single() or b.is_single()):
        (name,) = b.entries if a.is_single() else a.entries
        (x,), (y,) = a.entries.values(), b.entries.values()
        return {name: x}, {name: y}
    return a.entries, b.entries


def _compare(x: Entry, y: Entry, args: Namespace, progress: Progress) -> tuple[str | None, float]:
    """Return what differs, if anything does, and the largest error."""
    if x.shape != y.shape:
        return f"shape {x.shape} against {y.shape}", 0
    for entry in (x, y):
        if isinstance(entry, Unreadable):
            raise tn.FormatError(entry.message)
    if isinstance(x, Strings) and isinstance(y, Strings):
        return None if x.array.tolist() == y.array.tolist() else "the strings differ", 0
    if isinstance(x, Strings) or isinstance(y, Strings):
        return f"{x.kind} against {y.kind}", 0
    found = Difference(relative=bool(x.blocks() or y.blocks()))
    found.measure(x, y, args, progress)
    if not found.outside:
        return None, found.largest
    where = f"largest error {_number(found.worst)} at {_position(found.at, x.shape)}"
    if found.relative:
        where += f"; rms error {_percent(found.share())}, {x.stored()[0]} against {y.stored()[0]}"
    return f"{found.outside:,} of {counted(x.size, 'value')} differ, {where}", found.largest


def diff(args: Namespace) -> int:
    with opened(args.a, args) as first, opened(args.b, args) as second:
        a, b = _aligned(first, second)
        lines = [f"{name}: only in {args.a}" for name in a if name not in b]
        lines += [f"{name}: only in {args.b}" for name in b if name not in a]
        shared = [name for name in a if name in b]
        largest, worst = 0.0, ""
        with Progress("comparing", sum(a[name].size for name in shared)) as progress:
            for name in shared:
                fault, error = _compare(a[name], b[name], args, progress)
                if fault is not None:
                    lines.append(f"{name}: {fault}")
                if error > largest:
                    largest, worst = error, name
    for line in lines:
        say(line)
    tensors = counted(len(a.keys() | b.keys()), "tensor")
    notes = [f"different: {len(lines):,} of {tensors}" if lines else f"same: {tensors}"]
    if largest:
        notes.append(f"largest error {_number(largest)} in {worst}")
    if recast := sum(a[name].stored()[0] != b[name].stored()[0] for name in shared):
        notes.append(f"{recast:,} stored in another dtype")
    say("; ".join(notes))
    return 1 if lines else 0
