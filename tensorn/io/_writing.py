"""From tensors to files: checks what the format can hold, splits shards and replaces the old."""

import math
import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from tensorn.io import _formats, _limits, _replace, _shards
from tensorn.io._entries import Contents, Unreadable, entry_of
from tensorn.io._errors import FormatError, Refusal, listing, naming, quote, warn
from tensorn.io._formats import FORMATS, Options


def _as_text(value: Any) -> str:
    import json

    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return json.dumps(value, default=str)


def carried_metadata(source: Contents, format: str) -> dict[str, Any]:
    """Return the metadata that a format can hold, as text if need be, and warn of the rest."""

    def fits(key: str, value: Any) -> bool:
        try:
            _formats.module_of(format).check_metadata(key, value)
        except Refusal:
            return False
        return True

    kept, texts, dropped = {}, [], []
    for key, value in source.metadata.items():
        if not FORMATS[format].metadata:
            dropped.append(quote(key))
        elif fits(key, value):
            kept[key] = value
        elif fits(key, text := _as_text(value)):
            kept[key] = text
            texts.append(quote(key))
        else:
            dropped.append(quote(key))
    if texts:
        warn(f"{format} has no type for this metadata, which becomes JSON text: {listing(texts)}")
    if dropped:
        warn(f"{format} cannot hold this metadata, which is dropped: {listing(dropped)}")
    if format == "gguf" and any(e.stored()[0] != e.kind for e in source.entries.values()):
        kept.pop("general.file_type", None)  # It names the types that the tensors had.
    return kept


def gather(tensors: Any, metadata: Mapping[str, Any] | None, format: str) -> Contents:
    """Return what `save` was given as Contents."""
    if isinstance(tensors, Contents):
        contents = Contents(tensors.entries, bare=tensors.is_single())
        if metadata is None:
            contents.metadata = carried_metadata(tensors, format)
    elif isinstance(tensors, Mapping):
        contents = Contents()
        for name, value in tensors.items():
            if not isinstance(name, str):
                raise TypeError(f"save: a tensor's name must be a string, not {name!r}")
            contents.entries[name] = entry_of(value, f"save: {name!r}")
    else:
        contents = Contents.of_one(entry_of(tensors, "save: the value"))
    if metadata is not None:
        if not isinstance(metadata, Mapping) or not all(isinstance(key, str) for key in metadata):
            raise TypeError("save: metadata must be a mapping whose keys are strings")
        contents.metadata = dict(metadata)
    return contents


def format_for(path: str, format: str | None) -> str:
    """Return the format to write a path in."""
    _formats.check_name("save", format)
    format = format or _formats.by_suffix(path)
    if format is None:
        suffixes = " ".join(traits.suffix for traits in FORMATS.values())
        raise FormatError(f"{path}: name a format, or use one of the suffixes {suffixes}")
    return format


def _check(contents: Contents, format: str) -> None:
    module, traits = _formats.module_of(format), FORMATS[format]
    if not traits.named and not contents.is_single():
        count = len(contents.entries)
        raise Refusal(f"{format} holds one tensor without a name, not a mapping of {count}")
    _limits.check(len(contents.entries), _limits.COUNT, "the number of tensors")
    for name, entry in contents.entries.items():
        if isinstance(entry, Unreadable):
            raise FormatError(entry.message)
        if entry.kind not in module.DTYPES:
            which = "" if contents.bare else f", the dtype of {quote(name)}"
            raise Refusal(f"{format} cannot hold {entry.kind}{which}; cast it or change the format")
    if contents.metadata and not traits.metadata:
        raise Refusal(f"{format} cannot hold metadata")
    for key, value in contents.metadata.items():
        module.check_metadata(key, value)


def _index_of(shards: dict[str, Contents], whole: Contents) -> _replace.Writer:
    import json

    homes = {name: file for file, shard in shards.items() for name in shard.entries}
    index = {
        "metadata": {"total_size": sum(entry.nbytes for entry in whole.entries.values())},
        "weight_map": {name: homes[name] for name in whole.entries},
    }
    return lambda out: out.write(json.dumps(index, indent=2).encode() + b"\n")


def write(
    path: str,
    contents: Contents,
    format: str,
    max_shard_size: int | str | None = None,
    shard_names: str = "huggingface",
    gguf_dims: str = "gguf",
    compress: bool = False,
) -> None:
    """Do what `save` does."""
    traits = FORMATS[format]
    options = Options(None, _formats.reverses_dims("save", gguf_dims), compress)
    if shard_names not in ("huggingface", "tensorn"):
        raise ValueError(
            f"save: shard_names must be 'huggingface' or 'tensorn', not {shard_names!r}"
        )

    def writer_of(part: Contents) -> _replace.Writer:
        return lambda out: _formats.module_of(format).write(out, part, options)

    with naming(path):
        if compress and format != "npz":
            raise Refusal(f"only npz can be compressed, not {format}")
        if max_shard_size is not None and not traits.shards:
            raise Refusal(f"only safetensors and torch can be sharded, not {format}")
        _check(contents, format)
        folder, base = os.path.split(path)
        writers = {base: writer_of(contents)}
        if max_shard_size is not None:
            limit = _shards.parse_size(max_shard_size)
            groups = _shards.split(base, traits.suffix, contents.entries, limit, shard_names)
            if base not in groups:
                shards = {
                    file: Contents(group, contents.metadata) for file, group in groups.items()
                }
                writers = {file: writer_of(shard) for file, shard in shards.items()}
                if shard_names == "huggingface":
                    writers[base + _shards.INDEX] = _index_of(shards, contents)
        try:
            if traits.shards and base:
                is_old = partial(_shards.belongs_to, base, traits.suffix)
                _replace.replace_set(folder, writers, is_old)
            else:
                _replace.replace_file(path, writers[base])
        except UnicodeEncodeError as error:
            near = error.object[max(error.start - 20, 0) : error.end + 20]
            raise Refusal(f"the text {quote(near)} is not valid Unicode") from None
