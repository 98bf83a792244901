"""Interprets a PyTorch checkpoint's inert pickle: tensors by dotted name, and plain values."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np

import tensorn as tn
from tensorn.io import _limits
from tensorn.io._entries import ITEMSIZES, UNNAMED, Contents, Entry, Shape, Stored, Unreadable
from tensorn.io._errors import Refusal, listing, quote
from tensorn.io._source import Span
from tensorn.io.formats._parts._pickle import Call, Global, Persistent, Table

# The dtypes with a storage class of their own. The others are views of untyped bytes.
STORAGE_CLASSES = {
    "bool": "torch.BoolStorage",
    "uint8": "torch.ByteStorage",
    "int8": "torch.CharStorage",
    "int16": "torch.ShortStorage",
    "int32": "torch.IntStorage",
    "int64": "torch.LongStorage",
    "float16": "torch.HalfStorage",
    "bfloat16": "torch.BFloat16Storage",
    "float32": "torch.FloatStorage",
    "float64": "torch.DoubleStorage",
    "complex64": "torch.ComplexFloatStorage",
    "complex128": "torch.ComplexDoubleStorage",
}
UNTYPED = ("uint16", "uint32", "uint64", "float8_e4m3fn", "float8_e5m2")
UNTYPED_CLASS = "torch.storage.UntypedStorage"
METADATA_ATTRIBUTE = "metadata"
VERSIONS_ATTRIBUTE = "_metadata"

_DTYPES = {f"torch.{name}": name for name in (*STORAGE_CLASSES, *UNTYPED)}
_ELEMENTS = {kind: name for name, kind in STORAGE_CLASSES.items()} | {
    UNTYPED_CLASS: "uint8",
    "torch.UntypedStorage": "uint8",
    # Quantised tensors are left out, but the older stream needs the size of every storage.
    "torch.QInt32Storage": "int32",
    **{f"torch.Q{kind}Storage": "uint8" for kind in ("Int8", "UInt8", "UInt4x2", "UInt2x4")},
}
_MAPPINGS = ("collections.OrderedDict", "collections.defaultdict", "collections.Counter")
_SCALARS = (type(None), bool, int, float, str, bytes)
_NOT_PLAIN = object()


class StorageRef(NamedTuple):
    key: str
    dtype: str
    nbytes: int
    start: int  # In bytes; very old files have storages that are views of others.


def storage_ref(reference: Persistent) -> StorageRef | None:
    """Return the storage that a persistent id names, or None if it names something else."""
    match reference.key:
        case ("storage", Global(name=kind), str(key), _, int(count), *view) if count >= 0:
            dtype = _ELEMENTS.get(kind.replace("torch.cuda.", "torch."))
            if dtype is None:
                raise Refusal(f"the storage class {quote(kind)} is not known")
            match view:
                case [] | [None]:
                    return StorageRef(key, dtype, count * ITEMSIZES[dtype], 0)
                case [(_, int(start), int())] if start >= 0:
                    return StorageRef(
                        key, dtype, count * ITEMSIZES[dtype], start * ITEMSIZES[dtype]
                    )
    return None


class Signed(Entry):
    """A view that PyTorch flagged as conjugated or negated, leaving its storage as it was."""

    __slots__ = ("flags", "inner")

    def __init__(self, inner: Entry, flags: set[str]) -> None:
        self.kind, self.shape, self.inner, self.flags = inner.kind, inner.shape, inner, flags

    def read(self) -> tn.Tensor:
        tensor: tn.Tensor = self.inner.read()
        tensor = tn.conj(tensor) if "conj" in self.flags else tensor
        return -tensor if "neg" in self.flags else tensor


def _is_row_major(shape: Shape, strides: Shape) -> bool:
    expected = 1
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if size != 1 and stride != expected:
            return False
        expected *= size
    return True


def _numpy_scalar(args: tuple[Any, ...]) -> Any:
    match args:
        case (Call(name="numpy.dtype", args=(str(code), *_), state=(_, str(order), *_)), data):
            if isinstance(data, Call):
                data = _known_value(data) if data.name == "_codecs.encode" else None
            if re.fullmatch("[<>|=](b1|[iu][1248]|f[248])", order + code) and type(data) is bytes:
                dtype = np.dtype(order + code)
                if len(data) == dtype.itemsize:
                    return np.frombuffer(data, dtype).item()
    return _NOT_PLAIN


def _known_value(node: Call) -> Any:
    """Return the plain value that a call stands for, without making the call."""
    match node.name.replace("__builtin__.", "builtins."), node.args:
        case "_codecs.encode", (str(text), "latin1") if len(text) < 1 << 20:
            return text.encode("latin-1", "replace")
        case "builtins.bytes", ():
            return b""
        case "builtins.complex", (float(real), float(imag)):
            return complex(real, imag)
        case "torch.device", (str(kind),):
            return kind
        case "torch.device", (str(kind), int(index)):
            return f"{kind}:{index}"
        case "numpy.core.multiarray.scalar" | "numpy._core.multiarray.scalar", args:
            return _numpy_scalar(args)
    return _NOT_PLAIN


def _unwrap(node: Any) -> Any:
    """Return what a Parameter, a tensor subclass, a Size or a set holds."""
    for _ in range(_limits.NESTING):
        if type(node) is not Call:
            break
        match node.name.replace("__builtin__.", "builtins."), node.args:
            case "torch._tensor._rebuild_from_type_v2", (function, _, tuple(args), _):
                node = Call(function, args)
            case (
                "torch._utils._rebuild_parameter"
                | "torch._utils._rebuild_parameter_with_state"
                | "torch.nn.parameter.Parameter"
                | "torch.Size"
                | "builtins.set"
                | "builtins.frozenset",
                (inner, *_),
            ):
                node = inner
            case _:
                break
    return node


class Flattener:
    """Walks a checkpoint, given the bytes of each storage by its key."""

    def __init__(self, storages: dict[str, Span], big_endian: bool, pickle_bytes: int) -> None:
        self.storages, self.big_endian = storages, big_endian
        self.contents = Contents()
        self.used: set[str] = set()
        self.ancestors: set[int] = set()
        # A pickle can reuse a part any number of times, so its size alone bounds nothing.
        self.values_left = min(_limits.VALUES, 100_000 + 10 * pickle_bytes)
        self.name_bytes = 0

    def flatten(self, root: Any) -> Contents:
        contents = self.contents
        self._walk(root, None, 0)
        if isinstance(root, Call) and type(root.state) is Table:
            for key, value in self._pairs(root.state):
                if key == VERSIONS_ATTRIBUTE and isinstance(value, Table):
                    contents.versions = self._versions(value)
                if key == METADATA_ATTRIBUTE and type(value) is Table:
                    for name, item in self._pairs(value):
                        if type(name) is str and (plain := self._plain(item, 1)) is not _NOT_PLAIN:
                            contents.metadata.setdefault(name, plain)
        if contents.left_out and not contents.entries:
            kinds = listing(sorted({quote(kind) for kind in contents.left_out.values()}))
            raise Refusal(f"loading this would run {kinds}; save a state_dict() instead")
        return contents

    def _versions(self, modules: Table) -> dict[str, Any]:
        return {
            name: {"version": number}
            for name, facts in self._pairs(modules)
            if type(name) is str and name.isprintable() and type(facts) is Table
            for key, number in zip(facts.items[:16:2], facts.items[1:16:2], strict=True)
            if key == "version" and type(number) is int and 0 <= number < 2**31
        }

    def _spend(self, count: int, depth: int) -> None:
        _limits.check(depth, _limits.NESTING, "the checkpoint's nesting")
        self.values_left -= count
        if self.values_left < 0:
            raise Refusal("the checkpoint expands to more values than the limit")

    def _pairs(self, table: Table) -> list[tuple[Any, Any]]:
        pairs = list(zip(table.items[::2], table.items[1::2], strict=True))
        match table:
            case Call(args=(list(given),)):  # Python 2 passed an OrderedDict its items.
                pairs += [(p[0], p[1]) for p in given if type(p) in (list, tuple) and len(p) == 2]
            case Call(args=(Table(items=items),)) if type(table.args[0]) is Table:
                pairs += zip(items[::2], items[1::2], strict=True)
        return pairs

    def _plain(self, node: Any, depth: int) -> Any:
        """Return a node as ordinary data, or _NOT_PLAIN if it holds anything else."""
        self._spend(1, depth)
        node = _unwrap(node)
        if type(node) in _SCALARS:
            return node
        if type(node) in (list, tuple):
            items = [self._plain(item, depth + 1) for item in node]
            return _NOT_PLAIN if any(item is _NOT_PLAIN for item in items) else type(node)(items)
        if type(node) is Table:
            items = self._plain(node.items, depth)
            if items is _NOT_PLAIN or not all(type(key) in (str, int) for key in items[::2]):
                return _NOT_PLAIN
            return dict(zip(items[::2], items[1::2], strict=True))
        if type(node) is Global and node.name in _DTYPES:
            return node.name
        return _known_value(node) if type(node) is Call else _NOT_PLAIN

    def _label(self, key: Any) -> str:
        if type(key) is str:
            return key
        parts = key if type(key) is tuple and len(key) <= 16 else (key,)
        if all(type(part) in _SCALARS for part in parts):
            return str(key)
        plain = _known_value(key) if type(key) is Call else _NOT_PLAIN
        return "?" if plain is _NOT_PLAIN else str(plain)

    def _walk(self, node: Any, path: str | None, depth: int) -> None:
        self._spend(1, depth)
        name = UNNAMED if path is None else path
        self.name_bytes += len(name)
        _limits.check(self.name_bytes, _limits.HEADER_BYTES, "the total length of the names")
        contents, node = self.contents, _unwrap(node)
        if type(node) is Call and (entry := self._tensor(node, name)) is not None:
            contents.add(name, entry)
            contents.bare = path is None
            if depth > 1:
                contents.nested.add(name)
            _limits.check(len(contents.entries), _limits.COUNT, "the number of tensors")
            return
        children: Any = None
        if type(node) is Table or (type(node) is Call and node.name in _MAPPINGS):
            children = [(self._label(key), value) for key, value in self._pairs(node)]
        elif type(node) in (list, tuple) and not all(type(item) in _SCALARS for item in node):
            children = [(str(index), item) for index, item in enumerate(node)]
        if children is None:
            value = self._plain(node, depth)
            if value is not _NOT_PLAIN:
                contents.metadata["value" if path is None else path] = value
                contents.flattened = True
            else:
                contents.left_out[name] = getattr(node, "name", "a bare storage or class")
        elif id(node) in self.ancestors:
            contents.left_out[name] = "a container that holds itself"
        else:
            contents.flattened |= depth > 0 or type(node) in (list, tuple)
            self.ancestors.add(id(node))
            for label, child in children:
                self._walk(child, label if path is None else f"{path}.{label}", depth + 1)
            self.ancestors.remove(id(node))

    def _tensor(self, node: Call, name: str) -> Entry | None:
        """Return the tensor that a call would rebuild, or None if it is another call."""
        match node.name, node.args:
            case "torch._utils._rebuild_tensor_v3", (
                stored,
                start,
                shape,
                steps,
                _,
                _,
                kind,
                *rest,
            ):
                kind = kind.name if type(kind) is Global else "unknown"
            case (
                "torch._utils._rebuild_tensor_v2" | "torch._utils._rebuild_tensor",
                (stored, start, shape, steps, *rest),
            ):
                kind, rest = None, rest[2:]
            case _:
                return None
        ref = storage_ref(stored) if type(stored) is Persistent else None
        shape, steps = _unwrap(shape), _unwrap(steps)
        if ref is None or type(shape) is not tuple or type(steps) is not tuple:
            raise Refusal(f"the tensor {quote(name)} is malformed")
        count = _limits.count_elements(shape, name)
        if len(steps) != len(shape) or any(type(n) is not int or n >> 58 for n in (start, *steps)):
            raise Refusal(f"the offset or strides of {quote(name)} are malformed")
        span = self.storages[ref.key]
        dtype = ref.dtype if kind is None else _DTYPES.get(kind)
        if dtype is None:
            return Unreadable(span.source, name, kind, shape, span.nbytes)
        entry = self._view(span, ref, dtype, start, shape, steps if count else None, name)
        if rest and type(rest[0]) is Table:
            flags = {self._label(key) for key, value in self._pairs(rest[0]) if value is True}
            if flags and entry.kind != "bool":
                return Signed(entry, flags)
        return entry

    def _view(
        self,
        span: Span,
        ref: StorageRef,
        dtype: str,
        start: int,
        shape: Shape,
        steps: Shape | None,
        name: str,
    ) -> Stored:
        """`start` and `steps` count elements. An empty tensor has no steps."""
        if steps is None:
            return Stored(span.part(0, 0), dtype, shape)
        width = ITEMSIZES[dtype]
        offset = ref.start + start * width
        extent = width * (1 + sum((n - 1) * step for n, step in zip(shape, steps, strict=True)))
        if offset + extent > span.nbytes or offset % width:
            raise Refusal(f"{quote(name)} does not lie within its storage of {span.nbytes:,} bytes")
        strides = None if _is_row_major(shape, steps) else tuple(step * width for step in steps)
        if span.source.lazy or self.big_endian:
            return Stored(span.part(offset, extent), dtype, shape, strides, 0, self.big_endian)
        span.shared = ref.key in self.used
        self.used.add(ref.key)
        return Stored(span, dtype, shape, strides, offset)
