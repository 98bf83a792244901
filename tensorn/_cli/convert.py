"""`convert`, and the subcommands of the C++ TensorN's converter."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

import tensorn as tn
from tensorn._cli.listing import opened
from tensorn._cli.numbers import count
from tensorn._cli.terminal import Progress, counted, say, warn
from tensorn.io._entries import (
    FLOATS,
    INTEGERS,
    Cast,
    Contents,
    Derived,
    Entry,
    Strings,
    Unreadable,
)
from tensorn.io._errors import listing, quote
from tensorn.io._formats import FORMATS, module_of
from tensorn.io._writing import carried_metadata, format_for, write


class Watched(Derived):
    """An entry that moves the progress bar, and counts the values that its cast loses."""

    __slots__ = ("lost", "progress")

    def __init__(self, inner: Entry, kind: str, progress: Progress) -> None:
        super().__init__(inner, kind)
        self.progress, self.lost = progress, 0

    def pieces(self) -> Iterator[tn.Tensor]:
        for piece in self.progress.track(self.inner.pieces()):
            if self.inner.kind == self.kind:
                yield piece
            else:
                cast = piece.astype(self.kind)
                self.lost += self._overflows(piece, cast)
                yield cast

    def _overflows(self, piece: tn.Tensor, cast: tn.Tensor) -> int:
        if self.kind in INTEGERS:
            limits, whole = np.iinfo(self.kind), tn.trunc(piece.astype(tn.float64))
            return piece.size - count((whole >= float(limits.min)) & (whole < limits.max + 1.0))
        if self.kind not in FLOATS:
            return 0
        odd = cast.size - count(tn.isfinite(cast))
        if not odd:
            return 0
        # A dtype without infinities turns them into NaN, which is a loss too.
        return odd - count(tn.isnan(piece)) - count(tn.isinf(piece) & tn.isinf(cast))


def _write(args: Namespace, contents: Contents, format: str, dtype: Any = None) -> None:
    """Write contents to the target, casting float tensors to `dtype`, and report what was lost."""
    progress = Progress("writing", sum(entry.size for entry in contents.entries.values()))
    watched = {
        name: Watched(
            entry,
            dtype.name if dtype is not None and entry.kind in FLOATS else entry.kind,
            progress,
        )
        for name, entry in contents.entries.items()
        if not isinstance(entry, Strings | Unreadable)
    }
    quantised = [entry for entry in watched.values() if entry.stored()[0] != entry.inner.kind]
    target = Contents({**contents.entries, **watched}, contents.metadata, contents.bare)
    target.metadata = carried_metadata(target, format)
    with progress:
        limit = getattr(args, "max_shard_size", None)
        write(args.target, target, format, limit, gguf_dims=args.gguf_dims)
    lossy = [f"{quote(name)} ({entry.lost:,})" for name, entry in watched.items() if entry.lost]
    if lossy:
        total = counted(sum(entry.lost for entry in watched.values()), "value")
        warn(f"overflow: {dtype.name} cannot hold {total}, in {listing(lossy)}")
    if quantised and format == "gguf":
        warn(f"the quantisation of {counted(len(quantised), 'tensor')} is not kept")


def _only(contents: Contents, reason: str) -> Contents:
    """Return a file's one tensor without its name."""
    if len(contents.entries) != 1:
        raise ValueError(
            f"{contents.path} has {counted(len(contents.entries), 'tensor')}; {reason}"
        )
    ((name, entry),) = contents.entries.items()
    if not contents.is_single():
        warn(f"the name {quote(name)} is not kept")
    return replace(Contents.of_one(entry), metadata=contents.metadata)


def _report(args: Namespace, contents: Contents | None = None) -> None:
    suffix = "" if contents is None else f" ({len(contents.entries)} tensors)"
    say(f"Converted {args.source} -> {args.target}{suffix}")


def convert(args: Namespace) -> None:
    format = format_for(args.target, args.format)
    # Text must be parsed straight into an integer dtype. All other casts are watched.
    exact = args.dtype is not None and args.dtype.name not in FLOATS
    with opened(args.source, args, args.dtype if exact else None) as source:
        entries = {
            name: entry.inner if isinstance(entry, Cast) else entry
            for name, entry in source.entries.items()
        }
        contents = replace(source, entries=entries, bare=source.is_single())
        if contents.bare or not FORMATS[format].named:
            contents = _only(contents, f"{format} holds one")
        _write(args, contents, format, args.dtype)
        _report(args, contents)


def _np2pt(args: Namespace) -> None:
    with opened(args.source, args) as source:
        _write(args, _only(source, "np2pt takes one"), "tensorpt")
    _report(args)


def _pt2np(args: Namespace) -> None:
    with opened(args.source, args) as source:
        contents = _only(source, "npy holds one")
        (entry,) = contents.entries.values()
        widen = entry.kind in FLOATS and entry.kind not in module_of("npy").DTYPES
        if widen:
            warn(f"npy has no {entry.kind}, so the values are written, exactly, as float32")
        _write(args, contents, "npy", tn.float32 if widen else None)
    _report(args)


def _torch2pt(args: Namespace) -> None:
    with opened(args.source, args) as source:
        if not source.entries:
            raise ValueError(f"{source.path} has no tensors")
        name = min(source.entries, key=source.nested.__contains__)
        if not source.bare:
            warn(f"taking the first tensor of {len(source.entries):,}, {quote(name)}")
        _write(args, Contents.of_one(source.entries[name]), "tensorpt")
    _report(args)


def _pt2torch(args: Namespace) -> None:
    with opened(args.source, args) as source:
        _write(args, _only(source, "use pt2torch_multi"), "torch")
    _report(args)


def _torch2pt_multi(args: Namespace) -> None:
    with opened(args.source, args) as source:
        top = {name: entry for name, entry in source.entries.items() if name not in source.nested}
        if not top:
            raise ValueError(f"{source.path} has no top-level tensors; `convert` takes nested ones")
        if nested := [quote(name) for name in source.entries if name not in top]:
            warn(f"dropping nested tensors, which `convert` would keep: {listing(nested)}")
        _write(args, contents := Contents(top, source.metadata), "tensorpt")
    _report(args, contents)


def _pt2torch_multi(args: Namespace) -> None:
    with opened(args.source, args) as source:
        _write(args, replace(source, bare=False), "torch")
    _report(args, source)


def _pt_list(args: Namespace) -> None:
    with opened(args.source, args) as source:
        say(f"Tensors in {args.source} ({len(source.entries)}):")
        for name in source.entries:
            say(f"  - {name}")


# Each one's function, summary and example.
CONVERTERS = {
    "np2pt": (_np2pt, "npy to TENSORPT v1", "in.npy out.pt"),
    "pt2np": (_pt2np, "TENSORPT v1 to npy", "in.pt out.npy"),
    "torch2pt": (_torch2pt, "a checkpoint's first tensor to TENSORPT v1", "in.pth out.pt"),
    "pt2torch": (_pt2torch, "TENSORPT v1 to a PyTorch tensor", "in.pt out.pth"),
    "torch2pt_multi": (_torch2pt_multi, "a checkpoint's tensors to TENSORPT v2", "in.pth out.pt"),
    "pt2torch_multi": (_pt2torch_multi, "TENSORPT to a PyTorch dict", "in.pt out.pth"),
    "pt_list": (_pt_list, "list the names in a TENSORPT file", "in.pt"),
}
