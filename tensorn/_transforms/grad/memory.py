"""A storage that has been written while several tensors view it.

Its views can then no longer be differentiated one by one, since a write through one changes the
others. So the storage as a whole gets a node, a flat one of reals, which each write replaces.
A tensor that is read is a place in it. The backward pass keeps one gradient for the storage and
edits it in place, so a step costs what it reads or writes, however large the storage is.
"""

import itertools
from collections.abc import Callable
from typing import Any

from tensorn._array.dtypes import complex64, finfo
from tensorn._core.dispatch import stack
from tensorn._core.operands import kind_of, result_type
from tensorn._core.primitives.views import broadcast_to
from tensorn._core.tensor import Tensor
from tensorn._transforms.grad.graph import NOT_FINITE, Backward, Node, Own, Part, wide
from tensorn._transforms.grad.marks import hold, is_inexact, storage_bytes
from tensorn._transforms.grad.places import Place


def _real_dtype(t: Tensor) -> Any:
    return finfo(t).dtype if t.dtype.kind == "c" else t.dtype


def as_pairs(g: Tensor) -> Tensor:
    """The gradients of the real and imaginary parts, along a last axis."""
    return stack([g.real, -g.imag], -1)


def from_pairs(pairs: Tensor) -> Tensor:
    g = pairs[..., 0].astype(result_type(pairs, complex64))
    g.imag = -pairs[..., 1]
    return g


def _overlap(first: range, second: range) -> bool:
    return max(first.start, second.start) < min(first.stop, second.stop)


class Memory:
    def __init__(self, t: Tensor, op: str, followed: list[tuple[Tensor, Node]]) -> None:
        """`followed` are the tensors over t's storage that have nodes."""
        self.keeper = hold(t)
        self.dtype = _real_dtype(followed[0][0] if followed else t)
        self.shape = (storage_bytes(t) // self.dtype.itemsize,)
        self.arguments = [self.place_of(v, op).span() for v, node in followed if not node.parents]
        if any(_overlap(*pair) for pair in itertools.combinations(self.arguments, 2)):
            raise ValueError(
                f"grad: {op} writes to memory that two of the arguments share; pass a clone of one"
            )
        self.node: Node | None = None
        # They hold the same values where they overlap, so any of them can take the gradient.
        for view, node in sorted(followed, key=lambda pair: -pair[0].nbytes):
            place = self.place_of(view, op)
            self.write(view, node, op, 0)
            if view.nbytes == storage_bytes(t) and not place.may_repeat:
                break

    def place_of(self, t: Tensor, op: str) -> Place:
        """A complex tensor has a last axis for its two parts."""
        size = self.dtype.itemsize
        if not is_inexact(t) or _real_dtype(t) is not self.dtype or t.offset % size:
            raise TypeError(
                f"grad: {op} views as {t.dtype} memory that is being differentiated as {self.dtype}"
            )
        shape, strides = t.shape, tuple([stride // size for stride in t.strides])
        if t.dtype.kind == "c":
            shape, strides = (*shape, 2), (*strides, 1)
        return Place(shape, strides, t.offset // size if t.size else 0)

    def check_stranger(self, t: Tensor, op: str) -> None:
        """Refuse a tensor that the function did not get as an argument, but which views one."""
        span = self.place_of(t, op).span() if self.arguments else range(0)
        if any(_overlap(span, argument) for argument in self.arguments):
            raise ValueError(
                f"grad: the function wrote to an argument, and {op} reads that memory through "
                "another tensor, which was to be a constant; clone one of them first"
            )

    def read(self, t: Tensor, op: str) -> Node | None:
        """A node for what a tensor holds now."""
        if self.node is None:
            return None
        place, is_complex = self.place_of(t, op), kind_of(t.dtype) == "c"

        def backward(g: Tensor) -> list[Part]:
            return [Part(as_pairs(g) if is_complex else g, place.add_to)]

        def reach(live: Tensor) -> list[Part]:
            live = broadcast_to(live[..., None], place.shape) if is_complex else live
            return [Part(live, place.add_to)]

        return Node(t.shape, wide(t.dtype), (self.node,), backward).guard(reach, 0, NOT_FINITE)

    def write(self, t: Tensor, value: Node | None, op: str, selects: int = NOT_FINITE) -> None:
        """Note that a tensor now holds this node's value, or a constant."""
        place, is_complex = self.place_of(t, op), kind_of(t.dtype) == "c"

        def undo(join: Callable[[Tensor], Tensor]) -> Backward:
            def backward(flat: Tensor) -> list[Any]:
                taken = place.take_from(flat)
                return [Own(flat), join(taken) if is_complex else taken]

            return backward

        self.node = Node(self.shape, wide(self.dtype), (self.node, value), undo(from_pairs))
        self.node.guard(undo(lambda pairs: pairs.sum(-1)), 0, selects).in_place = True
