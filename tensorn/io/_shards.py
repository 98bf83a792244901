"""The names of shards and indexes: which files a path stands for, and how a save is split."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tensorn.io import _limits, _replace
from tensorn.io._entries import Entry
from tensorn.io._errors import Refusal, listing, naming, quote
from tensorn.io._source import Source

INDEX = ".index.json"
_SHARD = re.compile(
    r"(.+)-([0-9]{5,6})-of-([0-9]{5,6})(\.(?:safetensors|bin|pth?|gguf))", re.I | re.S
)
_INDEX = re.compile(r".+\.index(\.[^.]+)?\.json", re.I | re.S)
_WEIGHTS = (".safetensors", ".gguf", ".bin", ".pt", ".pth", ".ckpt", ".npz", ".npy", ".tensorcache")
_UNITS = {"": 1} | {
    prefix + infix: base ** (power + 1)
    for power, prefix in enumerate("KMGT")
    for infix, base in (("", 1000), ("I", 1024))
}

Files = dict[str, str]  # Names within a folder, and the paths to open for them.
Found = tuple[Files, dict[str, str] | None]  # The shards, and the index's map of tensors to them.


class Series(NamedTuple):
    """What the shards of one set have in common."""

    prefix: str
    total: str
    suffix: str

    @classmethod
    def of(cls, name: str) -> Series | None:
        match = _SHARD.fullmatch(name)
        return cls(match[1], match[3], match[4]) if match else None

    def name(self, number: int) -> str:
        return f"{self.prefix}-{number:0{len(self.total)}}-of-{self.total}{self.suffix}"

    def bases(self) -> tuple[str, ...]:
        """Return the names that the set may have been saved under, by either convention."""
        whole = self.suffix == ".safetensors" or self.prefix.endswith(self.suffix)
        return (self.prefix + self.suffix, self.prefix) if whole else (self.prefix + self.suffix,)


def stands_alone(path: str) -> bool:
    """Whether a path is one file that is read by itself."""
    name = os.path.basename(path)
    if _SHARD.fullmatch(name) or os.path.isdir(path) or not os.path.exists(path):
        return False
    return not _is_index(path)


def _is_index(path: str) -> bool:
    if not path.lower().endswith(".json") or not os.path.isfile(path):
        return False
    if _INDEX.fullmatch(os.path.basename(path)):
        return True
    with open(path, "rb") as file:
        return b'"weight_map"' in file.read(4096)


@contextmanager
def locate(path: str) -> Iterator[Found]:
    """Find the files of a folder, shard, index or base name. No save changes them meanwhile."""
    folder, name = (path, "") if os.path.isdir(path) else os.path.split(path)
    missing = FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    if not path or not os.path.isdir(folder or "."):
        raise missing
    with _replace.settled(folder) as files:
        found = _named(folder, files, name or _choose(files))
        if found is None:
            raise missing
        yield found


def _choose(files: Files) -> str:
    """Return the file that stands for a model folder."""
    names = sorted(name for name in files if not name.startswith("."))
    indexes = [name for name in names if name.lower().endswith(INDEX)]
    if "model.safetensors" + INDEX in files:
        return "model.safetensors" + INDEX
    if len(indexes) == 1:
        return indexes[0]
    if "model.safetensors" in files:
        return "model.safetensors"
    weights = {
        Series.of(name) or name: name
        for name in reversed(names)
        if name.lower().endswith(_WEIGHTS) and name != "training_args.bin"
    }
    if len(weights) == 1:
        return next(iter(weights.values()))
    if not weights:
        raise Refusal("the folder has no index and no weight file")
    several = listing([quote(name) for name in sorted(weights.values())])
    raise Refusal(f"the folder has several weight files, so name one: {several}")


def _named(folder: str, files: Files, name: str) -> Found | None:
    if series := Series.of(name):
        if name not in files and not any(Series.of(other) == series for other in files):
            return None
        for base in series.bases():
            if base + INDEX in files:
                weight_map = _read_index(files[base + INDEX])
                if name in weight_map.values():
                    return _indexed(folder, files, weight_map)
        return _numbered(files, series)
    if name in files:
        if _is_index(files[name]):
            return _indexed(folder, files, _read_index(files[name]))
        return {name: files[name]}, None
    for index in (name + INDEX, name + ".safetensors" + INDEX):
        if index in files:
            return _indexed(folder, files, _read_index(files[index]))
    sets = {series for series in map(Series.of, files) if series and name in series.bases()}
    if len(sets) > 1:
        firsts = listing(sorted(quote(series.name(1)) for series in sets))
        raise Refusal(f"several sets of shards have this name, so name a shard: {firsts}")
    return _numbered(files, sets.pop()) if sets else None


def _numbered(files: Files, series: Series) -> Found:
    names = [series.name(number) for number in range(1, int(series.total) + 1)]
    _require(names, files)
    for stray in sorted(files.keys() - set(names)):
        if Series.of(stray) == series:
            raise Refusal(f"{quote(stray)} is not numbered from 1 to {int(series.total)}")
    return {name: files[name] for name in names}, None


def _indexed(folder: str, files: Files, weight_map: dict[str, str]) -> Found:
    shards = {
        name: os.path.join(folder, name) if "/" in name else files.get(name, "")
        for name in sorted(set(weight_map.values()))
    }
    _require(list(shards), shards)
    return shards, weight_map


def _require(names: list[str], files: Files) -> None:
    missing = [quote(name) for name in names if not os.path.isfile(files.get(name, ""))]
    if missing:
        raise Refusal(f"missing {len(missing)} of {len(names)} shards: {listing(missing)}")


def _read_index(path: str) -> dict[str, str]:
    from tensorn.io._formats import identify
    from tensorn.io._text import parse_json, read_text

    source = Source(path, mapped=False, lazy=False)
    with naming(path):
        try:
            identify(source, "json")
            _limits.check(source.size, _limits.HEADER_BYTES, "the index's size in bytes")
            index = parse_json(read_text(source), "the index")
        finally:
            source.close()
        weight_map = index.get("weight_map") if isinstance(index, dict) else None
        if not isinstance(weight_map, dict) or not weight_map:
            raise Refusal("the index has no 'weight_map' of tensor names to files")
        for name, file in weight_map.items():
            if not isinstance(file, str) or not file.isprintable():
                raise Refusal(f"the index gives no file name for {quote(name)}")
            # By spelling, not by where links lead: a download cache links every file elsewhere.
            if re.search(r"^[/\\]|^[A-Za-z]:[/\\]|(^|[/\\])\.\.([/\\]|$)", file):
                raise Refusal(f"the index points outside its folder, to {quote(file)}")
        return {name: file.removeprefix("./") for name, file in weight_map.items()}


def belongs_to(base: str, suffix: str, name: str) -> bool:
    """Whether a save as `base`, in the format whose own suffix is `suffix`, replaces a file."""
    if name in (base, base + INDEX):
        return True
    series = Series.of(name) if "-of-" in name else None
    if series is None or base not in series.bases():
        return suffix == ".safetensors" and name == base + suffix + INDEX
    # A checkpoint saved as "model" leaves the safetensors shards of "model" alone.
    return series.suffix == suffix or base.endswith(series.suffix)


def parse_size(size: int | str) -> int:
    """Return a shard size in bytes. "GB" is 10^9 of them, and "GiB" 2^30."""
    nbytes = 0
    if isinstance(size, str):
        match = re.fullmatch(r"\s*([0-9]+\.?[0-9]*|\.[0-9]+)\s*([KMGT]I?|)B?\s*", size.upper())
        nbytes = round(float(match[1]) * _UNITS[match[2]]) if match else 0
    elif not isinstance(size, bool):
        nbytes = int(size)
    if nbytes < 1:
        raise ValueError(f"save: max_shard_size must be a size such as 4096 or '2GB', not {size!r}")
    return nbytes


def split(
    base: str, suffix: str, entries: dict[str, Entry], limit: int, convention: str
) -> dict[str, dict[str, Entry]]:
    """Return each shard's file name and tensors. `suffix` is the format's own."""
    groups: list[dict[str, Entry]] = []
    current: dict[str, Entry] = {}
    used = 0
    for name, entry in entries.items():
        nbytes = entry.nbytes
        if nbytes > limit:
            groups.append({name: entry})
            continue
        if used + nbytes > limit:
            groups.append(current)
            current, used = {}, 0
        current[name] = entry
        used += nbytes
    if current or not groups:
        groups.append(current)
    if len(groups) == 1 and convention == "huggingface":
        return {base: groups[0]}
    _limits.check(len(groups), 99_999, "the number of shards")
    stem, ending = os.path.splitext(base)
    if not _SHARD.fullmatch(f"x-00001-of-00001{ending}"):
        if suffix != ".safetensors":
            raise Refusal(f"the name of a sharded checkpoint must end in {suffix} or .bin")
        stem, ending = base, suffix
    series = Series(base if convention == "tensorn" else stem, f"{len(groups):05}", ending)
    return {series.name(number): group for number, group in enumerate(groups, 1)}
