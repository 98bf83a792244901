"""`convert`, and the subcommands of the C++ TensorN's converter."""

from argparse import Namespace
from collections.abc import Container, Iterator
from dataclasses import replace

import tensorn as tn
from tensorn._cli import quantizing
from tensorn._cli.listing import opened
from tensorn._cli.terminal import Progress, counted, say, warn
from tensorn.io import _casts
from tensorn.io._entries import FLOATS, Blocks, Contents, Derived, Entry, Origin, Strings
from tensorn.io._errors import listing, quote
from tensorn.io._writing import Request, format_for, save
from tensorn.io.formats._registry import FORMATS, module_of


class Watched(Derived):
    """An entry that moves the progress bar by `weight` for each of its elements."""

    __slots__ = ("progress", "weight")

    def __init__(self, inner: Entry, progress: Progress, weight: float = 1) -> None:
        super().__init__(inner, inner.kind)
        self.progress, self.weight = progress, weight

    def blocks(self) -> Blocks | None:
        if (blocks := self.inner.blocks()) is None:
            return None
        weight = self.size / max(blocks.data.size, 1)
        return blocks._replace(data=Watched(blocks.data, self.progress, weight))

    def pieces(self) -> Iterator[tn.Tensor]:
        return self.progress.track(self.inner.pieces(), self.weight)


def _write(args: Namespace, contents: Contents, format: str | None) -> None:
    """Write contents to the target, and report the values that were clamped."""
    progress = Progress("writing", sum(entry.size for entry in contents.entries.values()))
    request = Request(
        format,
        max_shard_size=getattr(args, "max_shard_size", None),
        gguf_dims=args.gguf_dims,
        watch=lambda entry: entry if isinstance(entry, Strings) else Watched(entry, progress),
    )
    with progress:
        save(args.target, contents, contents.origin, request)
    clamped = {
        name: entry.clamped
        for name, entry in contents.entries.items()
        if isinstance(entry, _casts.Cast) and entry.clamped
    }
    if clamped:
        total = counted(sum(clamped.values()), "value")
        where = listing([f"{quote(name)} ({count:,})" for name, count in clamped.items()])
        warn(f"clamped: {args.dtype.name} cannot hold {total}, in {where}")


def _only(contents: Contents, reason: str) -> Contents:
    """Return a file's one tensor without its name."""
    if len(contents.entries) != 1:
        raise ValueError(
            f"{contents.path} has {counted(len(contents.entries), 'tensor')}; {reason}"
        )
    ((name, entry),) = contents.entries.items()
    if not contents.is_single():
        warn(f"the name {quote(name)} is not kept")
    return replace(Contents.of_one(entry), metadata=contents.metadata, origin=contents.origin)


def _origin_of_part(source: Contents, kept: Container[str]) -> Origin | None:
    """Return the origin of some of a file's tensors, which must not replace all of them."""
    if source.origin is None:
        return None
    others = (name for name in source.entries if name not in kept)
    return source.origin._replace(left_out=(*source.origin.left_out, *others))


def _report(args: Namespace, contents: Contents | None = None) -> None:
    suffix = "" if contents is None else f" ({len(contents.entries)} tensors)"
    say(f"Converted {args.source} -> {args.target}{suffix}")


def convert(args: Namespace) -> None:
    if args.saturate and args.dtype is None:
        raise ValueError("--saturate clamps the values of a cast, so it needs --dtype")
    format = format_for(args.target, args.format)  # A bad target is refused before any reading.
    if args.quantize and format != "gguf":
        raise ValueError(f"--quantize writes GGUF's blocks, which {format} cannot hold")
    if args.quantize and args.dtype is not None:
        raise ValueError("--quantize chooses every tensor's type, so it takes no --dtype")
    with opened(args.source, args, args.dtype, args.saturate) as contents:
        format = format_for(args.target, args.format, contents.origin)
        if contents.is_nameless_in(format) or not FORMATS[format].named:
            contents = _only(contents, f"{format} holds one")
        others = quantizing.apply(contents, args.quantize) if args.quantize else []
        _write(args, contents, args.format)
        quantizing.report(contents, args.quantize, others)
        _report(args, contents)


def _np2pt(args: Namespace) -> None:
    with opened(args.source, args) as source:
        _write(args, _only(source, "np2pt takes one"), "tensorpt")
    _report(args)


def _pt2np(args: Namespace) -> None:
    with opened(args.source, args) as source:
        contents = _only(source, "npy holds one")
        (entry,) = contents.entries.values()
        if entry.kind in FLOATS and entry.kind not in module_of("npy").DTYPES:
            warn(f"npy has no {entry.kind}, so the values are written, exactly, as float32")
            _casts.apply(contents, "float32")
        _write(args, contents, "npy")
    _report(args)


def _torch2pt(args: Namespace) -> None:
    with opened(args.source, args) as source:
        if not source.entries:
            raise ValueError(f"{source.path} has no tensors")
        name = min(source.entries, key=source.nested.__contains__)
        if not source.bare:
            warn(f"taking the first tensor of {len(source.entries):,}, {quote(name)}")
        first = Contents.of_one(source.entries[name])
        _write(args, replace(first, origin=_origin_of_part(source, [name])), "tensorpt")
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
        _write(
            args,
            contents := Contents(top, source.metadata, origin=_origin_of_part(source, top)),
            "tensorpt",
        )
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
