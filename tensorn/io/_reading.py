"""From a path to Contents: finds the files, tells their formats and joins shards."""

from typing import Any

from tensorn._core.arguments import as_dtype
from tensorn.io import _formats, _limits, _shards
from tensorn.io._entries import FLOATS, Cast, Contents, Unreadable, name_of
from tensorn.io._errors import Refusal, listing, naming, quote, warn
from tensorn.io._formats import Options
from tensorn.io._source import Source


def read(
    path: str,
    format: str | None = None,
    dtype: Any = None,
    mmap: bool = True,
    gguf_dims: str = "gguf",
    *,
    lazy: bool = True,
) -> Contents:
    """Return the contents of a file or of a set of shards. The caller closes them."""
    _formats.check_name("load", format)
    dtype = None if dtype is None else as_dtype(dtype)
    options = Options(dtype, _formats.reverses_dims("load", gguf_dims))
    sources: list[Source] = []

    def read_file(file: str) -> Contents:
        sources.append(source := Source(file, mmap, lazy))
        with naming(file):
            found = _formats.identify(source, format)
            contents = _formats.module_of(found).read(source, options)
        contents.format = found
        return contents

    try:
        if _shards.stands_alone(path):
            contents = read_file(path)
        else:
            with naming(path), _shards.locate(path) as (files, weight_map):
                contents = _join(
                    {name: read_file(file) for name, file in files.items()}, weight_map
                )
        if contents.left_out:
            what = [f"{quote(name)} ({quote(kind)})" for name, kind in contents.left_out.items()]
            warn(f"{path}: left out what is not a tensor or plain value: {listing(what, 20)}")
    except BaseException:
        for source in sources:
            source.close()
        raise
    contents.path, contents.sources = path, sources
    if dtype is not None:
        kind = name_of(dtype)
        for name, entry in contents.entries.items():
            if entry.kind in FLOATS and entry.kind != kind and not isinstance(entry, Unreadable):
                contents.entries[name] = Cast(entry, kind)
    return contents


def _join(shards: dict[str, Contents], weight_map: dict[str, str] | None) -> Contents:
    if len(shards) == 1 and weight_map is None:
        return next(iter(shards.values()))
    whole = Contents(format=next(iter(shards.values())).format)
    homes: dict[str, str] = {}
    for file, shard in shards.items():
        if shard.format != whole.format:
            raise Refusal(f"the shard {quote(file)} is {shard.format}, the first {whole.format}")
        for name in shard.entries:
            if homes.setdefault(name, file) != file:
                raise Refusal(f"{quote(name)} is in both {quote(homes[name])} and {quote(file)}")
        whole.entries.update(shard.entries)
        whole.left_out.update(shard.left_out)
        whole.nested.update(shard.nested)
        for key, value in shard.metadata.items():
            # GGUF's record of how it was split is not true of the whole.
            if whole.format != "gguf" or not key.startswith("split."):
                whole.metadata.setdefault(key, value)
        _limits.check(len(homes), _limits.COUNT, "the number of tensors")
    if weight_map is not None:
        for name, file in weight_map.items():
            if homes.get(name) != file:
                raise Refusal(f"the index puts {quote(name)} in {quote(file)}, which lacks it")
        for name, file in homes.items():
            if name not in weight_map:
                raise Refusal(f"the index does not list {quote(name)}, which is in {quote(file)}")
        whole.entries = {name: whole.entries[name] for name in weight_map}
    return whole
