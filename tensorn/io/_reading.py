"""From a path to Contents: reads the headers of its files, joins shards and arranges casts."""

import errno
import os
import resource
from collections.abc import Callable
from typing import Any, BinaryIO, TypeVar

from tensorn._core.arguments import as_dtype
from tensorn.io import _limits, _locating
from tensorn.io._entries import FLOATS, Contents, Faulty, Origin, name_of
from tensorn.io._errors import Changed, Refusal, listing, naming, quote, warn
from tensorn.io._locating import Found
from tensorn.io._source import Source, Version
from tensorn.io.formats import _registry
from tensorn.io.formats._parts._contract import Options

_Result = TypeVar("_Result")

_ATTEMPTS = 8
_ALONE = "shards=False (--no-shards) reads one file by itself"


def retrying(call: Callable[[], _Result]) -> _Result:
    """Make a call again if a save overtook it."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return call()
        except Changed:
            continue
    return call()


class _Opener:
    """Opens files and reads their headers, keeping few descriptors."""

    def __init__(self, format: str | None, options: Options, mmap: bool, lazy: bool) -> None:
        self.format, self.options, self.mmap, self.lazy = format, options, mmap, lazy
        self.sources: list[Source] = []
        self.parks = False

    def file(self, path: str) -> Contents:
        try:
            source = Source(path, self.mmap, self.lazy)
        except OSError as error:
            if error.errno not in (errno.EMFILE, errno.ENFILE) or self.parks or not self.sources:
                raise
            self.park()
            return self.file(path)
        return self.header(source)

    def header(self, source: Source) -> Contents:
        self.sources.append(source)
        with naming(source.path):
            found = _registry.identify(source, self.format)
            contents = _registry.module_of(found).read(source, self.options)
        contents.format, contents.sources = found, [source]
        if self.parks:
            source.park()
        return contents

    def park(self) -> None:
        self.parks = True
        for source in self.sources:
            source.park()

    def named(self, path: str, shards: bool, wanted: str | None) -> Contents:
        with _locating.locate(path, shards) as found:
            try:
                return self.files(path, found, wanted)
            except FileNotFoundError as error:
                if found.unlocked:
                    raise Changed(f"{path}: the file was removed as it was being opened") from error
                raise

    def files(self, subject: str, found: Found, wanted: str | None) -> Contents:
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if len(found.files) > max(limit // 8, 1) and limit != resource.RLIM_INFINITY:
            self.park()
        shards: dict[str, Contents] = {}
        if (name := found.doubtful) is not None:
            shards = {file: self.file(path) for file, path in found.files.items()}
            if are_whole_files(shards, name):
                for other in shards.keys() - {name}:
                    shards[other].close()
                return shards[name]
        home = (found.weight_map or {}).get(wanted) if wanted is not None else None
        if found.missing and home not in found.files:
            total = len(found.files) + len(found.missing)
            absent = listing([quote(file) for file in found.missing])
            raise Refusal(f"missing {len(found.missing)} of {total} shards: {absent}; {_ALONE}")
        shards = shards or {file: self.file(path) for file, path in found.files.items()}
        if len(shards) == 1 and found.weight_map is None:
            return next(iter(shards.values()))
        for source in self.sources:  # A save that could not wait for the lock has gone ahead.
            if (
                not os.path.exists(source.path)
                or Version.of(os.stat(source.path)) != source.version
            ):
                raise source.changed()
        return _join(subject, shards, found.weight_map)


def header_of(path: str) -> Contents:
    """Return what one file holds, whatever its name means. The caller closes it."""
    return _Opener(None, Options(), mmap=False, lazy=True).file(path)


def are_whole_files(files: dict[str, Contents], name: str) -> bool:
    """Whether numbered files are versions of something, and not parts of it."""
    own = files[name]
    others = (other for file, other in files.items() if file != name)
    return own.is_single() or any(own.entries.keys() & other.entries.keys() for other in others)


def read(
    path: str,
    format: str | None = None,
    dtype: Any = None,
    mmap: bool = False,
    gguf_dims: str = "gguf",
    *,
    lazy: bool = True,
    shards: bool = True,
    saturate: bool = False,
    quantized: bool = False,
    wanted: str | None = None,
    stream: BinaryIO | None = None,
) -> Contents:
    """Return the contents of a file or of a set of shards. The caller closes them.

    `wanted` is the only tensor that will be read, if there is just one. A `stream` is read in
    place of the file, and `path` is then its name.
    """
    _registry.check_name("load", format)
    dtype = None if dtype is None else as_dtype(dtype)
    kind = None if dtype is None else name_of(dtype)
    # Text is parsed straight into an integer dtype. Into any other it is cast, as all files are.
    is_float = kind is not None and (kind in FLOATS or kind.startswith("complex"))
    reverse_dims = _registry.reverses_dims("load", gguf_dims)
    options = Options(as_dtype("float64") if is_float else dtype, reverse_dims)
    opener = _Opener(format, options, mmap, lazy)
    try:
        with naming(path):
            if stream is None:
                contents = opener.named(path, shards, wanted)
            else:
                from tensorn.io._streams import source_of

                contents = opener.header(source_of(stream, path))
            parts = contents.metadata.get("split.count") if contents.format == "gguf" else None
            is_part = isinstance(parts, int) and parts > 1
            if is_part and shards:
                raise Refusal(f"this is one of {parts} shards, but is not named as one; {_ALONE}")
        contents.path = path
        is_alone = not shards or stream is not None
        contents.partial = is_alone and (is_part or _locating.may_be_shard(path))
        if contents.left_out:
            what = [f"{quote(name)} ({quote(kind)})" for name, kind in contents.left_out.items()]
            warn(f"{path}: left out what is not a tensor or plain value: {listing(what, 20)}")
        contents.origin = origin = _origin_of(contents)
        if quantized and origin.quantised:
            from tensorn.io import _blocks

            _blocks.keep(contents)
        if kind is not None:
            from tensorn.io import _casts

            if _casts.apply(contents, kind, saturate, wanted) and not origin.loss:
                contents.origin = origin._replace(loss=f"were cast to {kind}")
    except BaseException:
        for source in opener.sources:
            source.close()
        raise
    return contents


def _origin_of(contents: Contents) -> Origin:
    def absolute(path: str) -> str:
        return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)

    entries = contents.entries.items() if contents.format == "gguf" else ()
    return Origin(
        absolute(contents.path),
        tuple(absolute(source.path) for source in contents.sources),
        contents.format,
        dict(contents.metadata),
        tuple(contents.left_out),
        contents.flattened,
        frozenset(name for name, entry in entries if entry.blocks()),
        contents.versions,
        "are those of only one shard" if contents.partial else "",
    )


def _join(subject: str, shards: dict[str, Contents], weight_map: dict[str, str] | None) -> Contents:
    """Return a set as one. A tensor that its files disagree about is an error only when read."""
    first = next(iter(shards.values()))
    whole = Contents(format=first.format)
    metadata: dict[str, Any] = {}
    homes: dict[str, str] = {}
    faults: dict[str, str] = {}
    for file, shard in shards.items():
        if shard.format != whole.format:
            raise Refusal(f"the shard {quote(file)} is {shard.format}, the first {whole.format}")
        for name in shard.entries:
            if homes.setdefault(name, file) != file:
                faults[name] = f"{quote(name)} is in both {quote(homes[name])} and {quote(file)}"
        whole.entries.update(shard.entries)
        whole.left_out.update(shard.left_out)
        whole.nested.update(shard.nested)
        whole.flattened |= shard.flattened
        whole.sources += shard.sources
        for key, value in shard.metadata.items():
            # GGUF's record of how it was split is not true of the whole.
            if whole.format != "gguf" or not key.startswith("split."):
                metadata.setdefault(key, value)
        _limits.check(len(homes), _limits.COUNT, "the number of tensors")
    whole.metadata = type(first.metadata)(metadata)
    names = weight_map | homes if weight_map else homes
    if weight_map is not None:
        for name in names.keys() - faults.keys():
            if name not in weight_map:
                file = quote(homes[name])
                faults[name] = f"the index does not list {quote(name)}, which is in {file}"
            elif homes.get(name) != weight_map[name]:
                file = quote(weight_map[name])
                faults[name] = f"the index puts {quote(name)} in {file}, which lacks it"
    for name, fault in faults.items():
        whole.entries[name] = Faulty(f"{subject}: {fault}", whole.entries.get(name))
    whole.entries = {name: whole.entries[name] for name in names}
    return whole
