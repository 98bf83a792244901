"""From tensors to files: checks what the format can hold, splits shards and replaces the old."""

import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

from tensorn import Device
from tensorn.io import _casts, _metadata, _permissions, _replace, _shards
from tensorn.io._entries import AsBlocks, Contents, Entry, Origin, Unreadable
from tensorn.io._errors import FormatError, Refusal, naming, quote, warn
from tensorn.io._gathering import Transform, gather
from tensorn.io._loaded import Loaded
from tensorn.io._spool import Spool
from tensorn.io._targets import Target
from tensorn.io.formats import _registry
from tensorn.io.formats._parts._contract import Options
from tensorn.io.formats._registry import FORMATS

_PT = 'a .pt file is TENSORPT, which torch.load cannot read, unless it is saved with format="torch"'


class Request(NamedTuple):
    """The arguments of `save`."""

    format: str | None = None
    metadata: Mapping[str, Any] | None = None
    max_shard_size: int | str | None = None
    shard_names: str = "huggingface"
    gguf_dims: str = "gguf"
    compress: bool = False
    transform: Transform | None = None
    device: Device | None = None  # Where the transform gets an open file's tensors.
    watch: Callable[[Entry], Entry] | None = None  # Wraps each entry that is about to be written.


def format_for(path: str, format: str | None, origin: Origin | None = None) -> str:
    """Return the format to write a path in."""
    _registry.check_name("save", format)
    if format is not None:
        return format
    format = "torch" if path.lower().endswith(".bin") else _registry.by_suffix(path)
    if format is None:
        suffixes = " ".join([*(traits.suffix for traits in FORMATS.values()), ".bin"])
        raise FormatError(f"{path}: name a format, or use one of the suffixes {suffixes}")
    was_torch = format == "tensorpt" and origin and origin.format == "torch"
    return "torch" if origin and was_torch and Target(path, None).is_source(origin) else format


def _is_meant_for_torch(path: str, tensors: Any) -> bool:
    first = next(iter(dict.values(tensors)), None) if isinstance(tensors, dict) else tensors
    if type(first).__module__.partition(".")[0] == "torch":
        return True
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return file.read(2).startswith((b"PK", b"\x80", b"L1"))  # A zip, or a pickle.
    return False


def _check_request(request: Request, format: str) -> None:
    if request.shard_names not in ("huggingface", "tensorn"):
        raise ValueError(
            f"save: shard_names must be 'huggingface' or 'tensorn', not {request.shard_names!r}"
        )
    if request.transform is not None and not callable(request.transform):
        raise TypeError("save: transform must be a function of a name and a tensor")
    if request.compress and format != "npz":
        raise Refusal(f"only npz can be compressed, not {format}")
    if request.max_shard_size is not None and not FORMATS[format].shards:
        raise Refusal(f"only safetensors and torch can be sharded, not {format}")


def _check_metadata(metadata: Mapping[str, Any], format: str) -> None:
    if metadata and not FORMATS[format].metadata:
        raise Refusal(f"{format} cannot hold metadata")
    for key, value in metadata.items():
        _registry.module_of(format).check_metadata(key, value)


def _check_entries(contents: Contents, format: str) -> None:
    if not FORMATS[format].named and not contents.is_single():
        count = len(contents.entries)
        raise Refusal(f"{format} holds one tensor without a name, not a mapping of {count}")
    dtypes = _registry.module_of(format).DTYPES
    for name, entry in contents.entries.items():
        if isinstance(entry, Unreadable) and not (format == "gguf" and entry.blocks()):
            raise FormatError(entry.message)
        if isinstance(entry, AsBlocks) and format != "gguf":
            raise Refusal(
                f"{format} cannot hold {entry.qtype}, the type of {quote(name)};"
                " dequantize it, or save it as GGUF"
            )
        if entry.kind not in dtypes:
            which = "" if contents.bare else f", the dtype of {quote(name)}"
            raise Refusal(f"{format} cannot hold {entry.kind}{which}; cast it or change the format")


def _index_of(shards: dict[str, Contents], whole: Contents) -> _replace.Writer:
    homes = {name: file for file, shard in shards.items() for name in shard.entries}
    index = {
        "metadata": {"total_size": sum(entry.nbytes for entry in whole.entries.values())},
        "weight_map": {name: homes[name] for name in whole.entries},
    }
    return lambda out: out.write(json.dumps(index, indent=2).encode() + b"\n")


def _writers(
    target: Target, contents: Contents, format: str, request: Request, options: Options
) -> dict[str, _replace.Writer]:
    def writer_of(part: Contents) -> _replace.Writer:
        return lambda out: _registry.module_of(format).write(out, part, options)

    base, groups = target.base, {}
    if request.max_shard_size is not None:
        limit, suffix = _shards.parse_size(request.max_shard_size), FORMATS[format].suffix
        groups = _shards.split(base, suffix, contents.entries, limit, request.shard_names)
    if not groups or base in groups:
        return {base: writer_of(contents)}
    shards = {file: Contents(group, contents.metadata) for file, group in groups.items()}
    writers = {file: writer_of(shard) for file, shard in shards.items()}
    if request.shard_names == "huggingface":
        usual, *others = _shards.indexes_of(base)
        kept = target.old().keys() & others if others else set()
        writers[kept.pop() if kept else usual] = _index_of(shards, contents)
    return writers


def _spool_folder(path: str) -> str | None:
    """Beside the file, since the system's temporary folder is often memory."""
    is_stream = os.path.exists(path) and not os.path.isfile(path)
    return None if is_stream else os.path.dirname(os.path.realpath(path))


def _options_of(request: Request, format: str) -> Options:
    _check_request(request, format)
    if request.max_shard_size is not None:
        _shards.parse_size(request.max_shard_size)
    return Options(None, _registry.reverses_dims("save", request.gguf_dims), request.compress)


class _Job:
    """One save. Making it refuses whatever can be, before a transform has run for an hour."""

    def __init__(
        self, path: str, tensors: Any, origin: Origin | None, format: str, request: Request
    ) -> None:
        self.path, self.tensors, self.origin = path, tensors, origin
        self.format, self.request = format, request
        self.options = _options_of(request, format)
        metadata = request.metadata
        if metadata is None:
            has_own = isinstance(tensors, Contents | Loaded)
            metadata = tensors.metadata if has_own else {}
        if not isinstance(metadata, Mapping) or not all(isinstance(key, str) for key in metadata):
            raise TypeError("save: metadata must be a mapping whose keys are strings")
        if format == "gguf":
            is_shard = bool(_shards.Series.of(os.path.basename(path)))
            metadata = _metadata.for_gguf(metadata, origin, is_shard)
        if not FORMATS[format].metadata:
            metadata = {
                key: value for key, value in metadata.items() if not _metadata.is_mark(key, value)
            }
        if request.metadata is not None:
            _check_metadata(metadata, format)
        self.metadata = metadata
        self.unfit = _metadata.misfits(metadata, format) if request.metadata is None else []

    def contents(self, spool: Spool) -> Contents:
        format, request, origin, metadata = self.format, self.request, self.origin, self.metadata
        contents = gather(self.tensors, request.transform, request.device, spool)
        if format == "gguf":
            contents.entries = {name: _casts.for_gguf(e) for name, e in contents.entries.items()}
        _check_entries(contents, format)
        if request.metadata is None:
            metadata = _metadata.carried(metadata, set(self.unfit), contents, origin, format)
        contents.metadata, contents.versions = dict(metadata), origin.versions if origin else {}
        if request.watch is not None:
            contents.entries = {name: request.watch(e) for name, e in contents.entries.items()}
        if format == "gguf" and origin is not None and request.transform is None:
            _warn_of_quantisation(contents, origin)
        return contents

    def replace_files(self) -> None:
        format, request, origin = self.format, self.request, self.origin
        target = Target(self.path, FORMATS[format].suffix if FORMATS[format].shards else None)
        if origin is not None:
            target.spare_source(origin, request.transform is not None, self.unfit)
        if request.transform is not None:
            _permissions.require_writable(target.old().values())
        with Spool(self.path, _spool_folder(self.path)) as spool:
            contents = self.contents(spool)
            writers = _writers(target, contents, format, request, self.options)
            target.spare_set(contents, format, origin, in_shards=target.base not in writers)
            _replace.replace(target, writers)

    def write_to(self, stream: BinaryIO) -> None:
        from tensorn.io._streams import forwards, spare_sources

        if self.request.max_shard_size is not None:
            raise Refusal("shards need a path, and not an open file")
        spare_sources(stream, self.origin.files if self.origin else ())
        with Spool(self.path, None) as spool:
            contents = self.contents(spool)
            with forwards(stream) as out:
                _registry.module_of(self.format).write(out, contents, self.options)


def _warn_of_quantisation(contents: Contents, origin: Origin) -> None:
    entries = contents.entries
    if lost := sum(name in entries and not entries[name].blocks() for name in origin.quantised):
        warn(
            f"the quantisation of {lost:,} tensor{'s' * (lost > 1)} is not kept; blocks are copied"
            " from an open file without a dtype, or from one read with quantized=True"
        )


def save(
    path: str, tensors: Any, origin: Origin | None, request: Request, stream: BinaryIO | None = None
) -> None:
    """Do what `tensorn.save` does. `tensors` may be the Contents of an open file.

    A `stream` is written in place of the file, and `path` is then its name.
    """
    format = format_for(path, request.format, origin)
    by_suffix_alone = format == "tensorpt" and request.format is None
    if by_suffix_alone and _is_meant_for_torch(path, tensors):
        warn(f"{path}: {_PT}")
    with naming(path):
        try:
            job = _Job(path, tensors, origin, format, request)
            if stream is None:
                job.replace_files()
            else:
                job.write_to(stream)
        except UnicodeEncodeError as error:
            if request.transform is not None and hasattr(error, "__notes__"):
                raise  # The transform's own.
            near = error.object[max(error.start - 20, 0) : error.end + 20]
            raise Refusal(f"the text {quote(near)} is not valid Unicode") from None
        except Refusal as error:
            if by_suffix_alone:
                raise Refusal(f"{error}; {_PT}") from None
            raise
