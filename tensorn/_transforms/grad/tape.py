"""The tracer behind `grad`: it follows the tensors that depend on the arguments."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from numpy import ndarray

from tensorn._core.dispatch import Primitive, Tracer, apply, primitives, tracers_in_use
from tensorn._core.tensor import Tensor
from tensorn._transforms.grad import loose
from tensorn._transforms.grad.graph import SINGULAR, Backward, Node
from tensorn._transforms.grad.marks import (
    is_alone,
    is_exposed,
    is_inexact,
    is_lazy,
    mark,
    storage_key,
)
from tensorn._transforms.grad.memory import Memory
from tensorn._transforms.grad.steps import Saved, Step, as_constant, reasons, view_at

_MOST_AXES = 64  # A larger parameter is no option that a user gave, but data of our own.

Handler = Callable[[Primitive, tuple[Any, ...], tuple[Any, ...], Tensor | None], Any]

_ASSIGN, _SCATTER, _SLICE = (primitives[name] for name in ("assign", "scatter", "slice"))


class _Entry(weakref.ref[Tensor]):
    """A followed tensor and its node. That is None where a Memory knows better."""

    __slots__ = ("key", "looseness", "node")
    key: int
    looseness: int  # See the module `loose`.
    node: Node | None


class Tape(Tracer):
    def __init__(self) -> None:
        self.entries: dict[int, _Entry] = {}  # By the tensor's id.
        self.memories: dict[int, Memory] = {}  # By storage.
        # Entries and saved values are sorted by storage only once something is written.
        self.unsorted: list[weakref.ref[Any]] = []
        self.by_storage: dict[int, list[weakref.ref[Any]]] = {}
        self.next_sweep = 8
        self.has_loose = False
        self.diverted: Handler | None = None  # Takes the primitives in place of `follow`.

    # Tensors and their nodes

    def track(self, t: Tensor, node: Node | None) -> None:
        entry = self.entries.get(id(t))
        if entry is None:
            entry = self.entries[id(t)] = _Entry(t, self._forget)
            entry.key, entry.looseness = id(t), 0
            self.unsorted.append(entry)
            mark(t, 1)
        entry.node = node

    def _forget(self, entry: _Entry) -> None:
        entry.node = None
        self.entries.pop(entry.key, None)

    def untrack(self, t: Tensor) -> None:
        if (entry := self.entries.get(id(t))) is not None:
            self._forget(entry)
            mark(t, -1)

    def close(self) -> None:
        """Make every tensor a plain constant again. Saved values are still protected."""
        for entry in list(self.entries.values()):
            if (t := entry()) is not None:
                self.untrack(t)
        self.memories.clear()
        self.unsorted = [each for each in self.unsorted if type(each) is not _Entry]
        for key, listed in self.by_storage.items():
            self.by_storage[key] = [each for each in listed if type(each) is not _Entry]

    def _memory_of(self, value: Any) -> Memory | None:
        if self.memories and type(value) is Tensor and not is_lazy(value):
            return self.memories.get(storage_key(value))
        return None

    def is_written(self, t: Tensor) -> bool:
        return self._memory_of(t) is not None

    def follows(self, value: Any) -> bool:
        return id(value) in self.entries or self._memory_of(value) is not None

    def node_of(self, value: Any, op: str) -> Node | None:
        """The node for what a tensor holds now; None for a constant."""
        entry = self.entries.get(id(value))
        if self.memories and (memory := self._memory_of(value)) is not None:
            if entry is None:
                memory.check_stranger(value, op)
            return memory.read(value, op)
        return None if entry is None else entry.node

    def record(
        self,
        result: Any,
        parents: Sequence[Node | None],
        backward: Backward,
        is_nested: bool = False,
    ) -> Node | None:
        """Follow the result of a step, which is a tensor or a sequence of things.

        A nested step's `backward` is a sweep of its own: from a list of Flows, to one.
        """
        if type(result) is Tensor:
            if not is_inexact(result):
                return None
            self.track(result, node := Node(result.shape, result.dtype, parents, backward))
            return node
        joint = Node(None, len(result), parents, backward)
        joint.risk = SINGULAR if is_nested else 0
        for position, t in enumerate(result):
            if is_inexact(t):
                node = Node(t.shape, t.dtype, (joint,))
                node.position, node.risk = position, joint.risk
                self.track(t, node)
        return None

    # Saved values

    def save(self, value: Any, op: str) -> Saved:
        saved = Saved(value, op)
        if saved.writes >= 0:
            self.unsorted.append(weakref.ref(saved))
        return saved

    def _listed(self, t: Tensor) -> list[weakref.ref[Any]]:
        """References to the followed tensors and the saved values that are in t's storage."""
        key = storage_key(t)
        waiting, self.unsorted = self.unsorted, []
        for reference in waiting:
            if (each := reference()) is not None:
                held = each.value if type(each) is Saved else each
                if is_lazy(held):
                    self.unsorted.append(reference)
                else:
                    self.by_storage.setdefault(storage_key(held), []).append(reference)
        return self.by_storage.pop(key, [])

    def protect(self, t: Tensor) -> list[tuple[Tensor, Node]]:
        """Copy the saved values in t's storage. Returns its tensors that have nodes."""
        kept, followed = [], []
        for reference in self._listed(t):
            each = reference()
            if type(each) is Saved:
                each.detach()
            elif type(reference) is _Entry and each is not None and reference.node is not None:
                kept.append(reference)
                followed.append((each, reference.node))
        if kept:
            self.by_storage[storage_key(t)] = list(kept)
        return followed

    def lend(self, tensor: Tensor) -> None:
        if self.follows(tensor):
            raise TypeError(
                "grad: this tensor is being differentiated, and NumPy or another library would "
                "compute on its bare values; use tensorn's function, or pass stop_gradient(x)"
            )
        self.protect(tensor)

    # Primitives

    def process(
        self,
        primitive: Primitive,
        operands: tuple[Any, ...],
        parameters: tuple[Any, ...],
        out: Tensor | None,
    ) -> Any:
        if not self.has_loose:
            return self._handle(primitive, operands, parameters, out)
        kinds = [self._looseness(each) for each in operands]
        if not any(kinds):
            return self._handle(primitive, operands, parameters, out)
        settled = loose.settled(self, primitive, operands, kinds, out)
        result = self._handle(primitive, settled, parameters, out)
        if out is None:
            self.loosen(result, loose.of_result(primitive, operands, kinds))
        return result

    def _looseness(self, value: Any) -> int:
        entry = self.entries.get(id(value))
        return 0 if entry is None else entry.looseness

    def loosen(self, t: Any, looseness: int) -> None:
        if looseness and (entry := self.entries.get(id(t))) is not None:
            entry.looseness, self.has_loose = looseness, True

    def _handle(
        self,
        primitive: Primitive,
        operands: tuple[Any, ...],
        parameters: tuple[Any, ...],
        out: Tensor | None,
    ) -> Any:
        if self.diverted is not None:
            return self.diverted(primitive, operands, parameters, out)
        return self.follow(primitive, operands, parameters, out)

    def follow(
        self,
        primitive: Primitive,
        operands: tuple[Any, ...],
        parameters: tuple[Any, ...],
        out: Tensor | None,
    ) -> Any:
        name = primitive.name
        parameters = self.frozen(primitive, parameters)
        if self.memories and primitive.is_view and self._memory_of(operands[0]):
            return self._view_memory(primitive, operands[0], parameters)
        parents = [self.node_of(each, name) for each in operands]
        if out is not None:
            return self._write(primitive, operands, parameters, out, parents)
        if parents.count(None) == len(parents):
            return apply(primitive, operands, parameters)
        return self._differentiate(primitive, operands, parameters, None, parents)[0]

    def frozen(self, primitive: Primitive, value: Any) -> Any:
        """Parameters that the caller can no longer change. None may be differentiated."""
        kind = type(value)
        if kind is tuple or kind is list:
            parts = [self.frozen(primitive, part) for part in value]
            return tuple(parts) if kind is tuple else parts
        if kind is slice:
            return slice(*self.frozen(primitive, (value.start, value.stop, value.step)))
        if kind is Tensor and self.follows(value):
            raise TypeError(f"grad: {primitive.name} has no gradient for its options")
        if (kind is Tensor or kind is ndarray) and value.size <= _MOST_AXES:
            return value.copy()
        return value

    def _view_memory(self, primitive: Primitive, x: Tensor, parameters: tuple[Any, ...]) -> Tensor:
        """A view of a Memory needs no node, since it is found there when it is read."""
        view: Tensor = apply(primitive, (x,), parameters)
        if self._memory_of(view) is None:  # It is one element, or a reshape had to copy.
            source = view_at(x, parameters[0]) if primitive is _SLICE else x
            if id(x) in self.entries:
                self.track(source, None)
            if (parent := self.node_of(source, primitive.name)) is not None:
                self.track(view, _reshaped(view, parent))
        elif id(x) in self.entries:
            self.track(view, None)
        return view

    def _differentiate(
        self,
        primitive: Primitive,
        operands: tuple[Any, ...],
        parameters: tuple[Any, ...],
        out: Tensor | None,
        parents: list[Node | None],
    ) -> tuple[Any, Node | None]:
        """Run a primitive by its rule. The node is given where the result is `out`."""
        rule = rule_of(primitive)
        if rule is as_constant and out is None:
            return apply(primitive, operands, parameters), None
        step = Step(self, primitive, operands, parameters, [p is not None for p in parents], out)
        result, backward = rule(step, *operands, *parameters)
        node = None
        if backward is not None:
            if out is None:
                is_single = type(result) is tuple and not any(map(is_inexact, result[1:]))
                node = self.record(result[0] if is_single else result, parents, backward)
            else:
                node = Node(out.shape, out.dtype, parents, backward)
            if node is not None and step.reach is not None:
                node.guard(step.reach, step.hazard, step.selects).wants_live = step.wants_live
        step.operands, step.out, step.reach = (), None, None  # `backward` may hold the step.
        return result, node

    # Writes

    def _write(
        self,
        primitive: Primitive,
        operands: tuple[Any, ...],
        parameters: tuple[Any, ...],
        out: Tensor,
        parents: list[Node | None],
    ) -> Tensor:
        name = primitive.name
        followed = self.protect(out)
        memory = self._memory_of(out)
        if not (followed or memory or (any(parents) and is_inexact(out))) or not out.size:
            apply(primitive, operands, parameters, out)
            return out
        is_argument = memory.arguments if memory else any(not node.parents for _, node in followed)
        if any(parents) and is_exposed(out) and not is_argument:
            raise TypeError(
                f"grad: {name} would write a value that is being differentiated into memory that "
                "NumPy or another library shares; write to a tensor of its own, as zeros gives"
            )
        is_whole = primitive is not _SCATTER or len(operands) > 1
        if memory is None and not (is_whole and is_alone(out) and not is_argument):
            memory = self._new_memory(out, name, followed)
        elif memory is not None and id(out) not in self.entries:
            memory.check_stranger(out, name)
        target = out
        if primitive is _ASSIGN or not is_whole:
            apply(primitive, operands, parameters, out)
            target = out if is_whole else view_at(out, parameters[0])
            node = parents[0] and _assigned(target, operands[0], parents[0])
        elif primitive.needs_out:
            parents.append(self.node_of(out, name))
            node = self._differentiate(primitive, operands, parameters, out, parents)[1]
        else:
            node = self._compute_into(out, primitive, operands, parameters, parents)
        if memory is not None:
            memory.write(target, node, name)
            self.track(out, None)
        elif node is None:
            self.untrack(out)
        else:
            self.track(out, node)
        return out

    def _compute_into(
        self,
        out: Tensor,
        primitive: Primitive,
        operands: tuple[Any, ...],
        parameters: tuple[Any, ...],
        parents: list[Node | None],
    ) -> Node | None:
        """The result is first made apart, since its rule may save it or what it replaces."""
        result = node = None
        if any(parents):
            result = self._differentiate(primitive, operands, parameters, None, parents)[0]
            node = self.node_of(result, primitive.name)
            self.protect(out)
            if (result.shape, result.dtype, result.device) == (out.shape, out.dtype, out.device):
                out.copy_(result)
                return node
        apply(primitive, operands, parameters, out)  # It has its own rules for casts, and errors.
        return node and _assigned(out, result, node)

    def _new_memory(self, t: Tensor, op: str, followed: list[tuple[Tensor, Node]]) -> Memory:
        if len(self.memories) >= self.next_sweep:
            kept = self.memories.items()
            self.memories = {key: each for key, each in kept if not is_alone(each.keeper)}
            self.next_sweep = 2 * len(self.memories) + 8
        memory = self.memories[storage_key(t)] = Memory(t, op, followed)
        for view, _ in followed:
            self.track(view, None)
        return memory


def rule_of(primitive: Primitive) -> Callable[..., Any]:
    if primitive.backward is None:
        reason = reasons.get(primitive.name, f"{primitive.name} has no derivative")
        raise NotImplementedError(f"grad: {reason}")
    return primitive.backward


def _reshaped(t: Tensor, parent: Node) -> Node:
    shape = parent.shape

    def backward(g: Tensor) -> list[Tensor]:
        return [g.reshape(shape)]

    return Node(t.shape, t.dtype, (parent,), backward).guard(backward)


def _assigned(target: Tensor, value: Any, parent: Node) -> Node:
    """The node for a value once it has been broadcast, cast and moved into the target."""
    device = value.device

    def backward(g: Tensor) -> list[Tensor]:
        return [g.to(device)]

    return Node(target.shape, target.dtype, (parent,), backward).guard(backward)


def tapes_in_use() -> list[Tape]:
    """This thread's tapes, the innermost last."""
    return [tracer for tracer in tracers_in_use() if type(tracer) is Tape]
