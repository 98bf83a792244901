"""The metadata that goes along with tensors from one file into another."""

import json
import math
from collections.abc import Collection, Mapping
from typing import Any

from tensorn.io._entries import Contents, Origin
from tensorn.io._errors import Refusal, listing, quote, warn
from tensorn.io._gguf_metadata import with_types
from tensorn.io.formats import _registry
from tensorn.io.formats._registry import FORMATS

_FILE_TYPE = "general.file_type"
_PLAIN_FILE_TYPES = {0: "float32", 1: "float16", 32: "bfloat16"}


def _as_text(value: Any) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return json.dumps(value, default=str)


def is_mark(key: str, value: Any) -> bool:
    """Whether this is the pair that every safetensors file is given, and no other needs."""
    return key == "format" and isinstance(value, str) and value == "pt"


def _is_true_of(file_type: Any, contents: Contents, origin: Origin) -> bool:
    """Whether GGUF's name for the type of most tensors still fits them."""
    entries = contents.entries.values()
    if origin.quantised:
        return any(entry.blocks() for entry in entries)
    kinds = {"blocks" if e.blocks() else e.kind for e in entries if len(e.shape) > 1}
    kind = _PLAIN_FILE_TYPES.get(file_type) if isinstance(file_type, int) else None
    if kind == "float32":
        return not kinds & {"float16", "bfloat16", "blocks"}
    return kind is None or not kinds or kind in kinds


def _fits(format: str, key: str, value: Any) -> bool:
    if not FORMATS[format].metadata:
        return False
    try:
        _registry.module_of(format).check_metadata(key, value)
    except Refusal:
        return False
    return True


def misfits(metadata: Mapping[str, Any], format: str) -> list[str]:
    """Return the keys whose values a format cannot hold as they are."""
    return [key for key, value in metadata.items() if not _fits(format, key, value)]


def carried(
    metadata: Mapping[str, Any],
    unfit: Collection[str],
    contents: Contents,
    origin: Origin | None,
    format: str,
) -> dict[str, Any]:
    """Return metadata with its `misfits` as text, or else left out, and warn of those."""
    kept, texts, dropped = {}, [], []
    for key, value in metadata.items():
        if is_mark(key, value):
            continue
        if key not in unfit:
            kept[key] = value
        elif FORMATS[format].metadata and _fits(format, key, text := _as_text(value)):
            kept[key] = text
            texts.append(quote(key))
        else:
            dropped.append(quote(key))
    if texts:
        warn(f"{format} has no type for this metadata, which becomes JSON text: {listing(texts)}")
    if dropped:
        warn(f"{format} cannot hold this metadata, which is dropped: {listing(dropped)}")
    if format == "gguf" and origin and not _is_true_of(kept.get(_FILE_TYPE), contents, origin):
        kept.pop(_FILE_TYPE, None)
    return kept


def for_gguf(metadata: Mapping[str, Any], origin: Origin | None, is_shard: bool) -> dict[str, Any]:
    """Return metadata in the types that it was read in, without another file's place in a set."""
    read = origin.metadata if origin else {}
    typed = with_types(metadata, read)
    if is_shard or "split.count" not in getattr(metadata, "read", read):
        return typed
    return {key: value for key, value in typed.items() if not key.startswith("split.")}
