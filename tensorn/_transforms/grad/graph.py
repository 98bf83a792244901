"""The record of a computation, and the sweep that takes gradients back through it.

Complex gradients follow JAX: a rule multiplies by the derivative, and conjugates nothing.

An element that `where` or an index did not select has a gradient of 0, but 0 times an infinite
derivative is NaN. So a second quantity goes back beside the gradient: which elements are *live*, as
float32 counts. It is computed only between a selection and a step that could make such a NaN.
"""

import itertools
from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from typing import Any, NamedTuple

from tensorn._array.dtypes import float32
from tensorn._array.shaping import broadcast_shapes
from tensorn._core.operands import result_type
from tensorn._core.primitives.map import add, where
from tensorn._core.primitives.views import broadcast_to
from tensorn._core.primitives.writes import empty, zeros
from tensorn._core.tensor import Tensor
from tensorn._typing import DType

Backward = Callable[..., Sequence[Any]]

# A step's `hazard`: when its rule can turn a gradient of 0 into NaN. `selects` is on the same
# scale, and says against which hazards a step protects the elements that it leaves out.
SINGULAR = 1  # At finite operands, as sqrt does at 0. Every selection protects against this.
NOT_FINITE = 2  # Only at operands that are not finite. Just `where` and overwriting protect.

_serials = itertools.count()


class Node:
    """A value that depends on the arguments, and the way back to the values that it was made of.

    The node of a step with several results has no shape, and their count for a dtype. Its gradient
    is a list of theirs. It has a risk only if it is a sweep of its own.
    """

    def __init__(
        self,
        shape: Any,
        dtype: DType,
        parents: Sequence["Node | None"] = (),
        backward: Backward | None = None,
    ) -> None:
        self.serial = next(_serials)
        self.shape, self.dtype, self.parents, self.backward = shape, dtype, parents, backward
        self.position = -1  # Among the several results of its one parent.
        self.reach: Backward | None = None
        self.hazard = self.selects = 0
        self.risk = 0  # The worst hazard that its live elements could be passed on to.
        self.wants_live = False  # Whether `backward` takes them after the gradient.
        self.in_place = False  # Whether `backward` and `reach` may write what they are given.

    def guard(self, reach: Backward, hazard: int = 0, selects: int = 0) -> "Node":
        """Say how the live elements of the parents follow from its own."""
        self.reach, self.hazard, self.selects = reach, hazard, selects
        risk = hazard
        for parent in self.parents:
            if parent is not None and parent.risk and not 0 < risk <= parent.risk:
                risk = parent.risk
        self.risk = risk
        return self


class Part:
    """A gradient that is 0 but for some elements. `add_to(total, values)` adds those in place."""

    def __init__(self, values: Tensor, add_to: Callable[[Tensor, Tensor], object]) -> None:
        self.values, self.add_to = values, add_to


class Own:
    """A gradient in the node's shape and its dtype for sums, whose memory nothing else uses."""

    def __init__(self, value: Tensor) -> None:
        self.value = value


_wide_dtypes: dict[DType, DType] = {}


def wide(dtype: DType) -> DType:
    """The dtype in which gradients of this one are summed."""
    try:
        return _wide_dtypes[dtype]
    except KeyError:
        return _wide_dtypes.setdefault(dtype, result_type(dtype, float32))


def fitted(g: Tensor, shape: tuple[int, ...], dtype: DType) -> Tensor:
    """A gradient for a value of this shape and kind: summed over the axes that were broadcast."""
    if g.dtype is not dtype and g.dtype.kind == "c" and dtype.kind != "c":
        g = g.real
    if g.shape == shape:
        return g
    if g.size == 1 and g.ndim <= len(shape):
        return broadcast_to(g, shape)
    common = broadcast_shapes(g.shape, shape)
    if g.shape != common:
        g = broadcast_to(g, common)
    added = len(common) - len(shape)
    axes = [i for i, n in enumerate(common) if n != 1 and (i < added or shape[i - added] == 1)]
    if axes:
        g = g.sum(tuple(axes), wide(g.dtype), keepdims=True)
    return g.reshape(shape)


class Sum:
    """The sum of what has come back to one node."""

    def __init__(self) -> None:
        self.value: Any = None
        self.is_own = False

    def add(self, g: Any, shape: Any, dtype: DType) -> None:
        kind = type(g)
        if kind is Part:
            g.add_to(self.own(shape, dtype, g.values), g.values)
            return
        g = g.value if kind is Own else fitted(g, shape, dtype)
        if self.value is None:
            self.value, self.is_own = g, kind is Own
        elif not self.is_own and g.dtype is self.value.dtype is wide(dtype):
            self.value = add(self.value, g)
            self.is_own = self.value.is_contiguous
        else:
            self.own(shape, dtype, g).add_(g)

    def own(self, shape: tuple[int, ...], dtype: DType, beside: Tensor) -> Tensor:
        """The sum so far, row-major in memory of its own."""
        if not self.is_own:
            if self.value is None:
                self.value = zeros(shape, wide(dtype), device=beside.device)
            else:
                self.value = empty(shape, wide(dtype), device=beside.device).copy_(self.value)
            self.is_own = True
        total: Tensor = self.value
        return total


class Flow(NamedTuple):
    """A gradient, its live elements or None for all, and what those protect against."""

    gradient: Tensor
    live: Tensor | None = None
    selects: int = 0


class _Inbox(Sum):
    def __init__(self, node: Node) -> None:
        self.value, self.is_own, self.node = None, False, node
        self.live: Sum | None = Sum() if node.risk else None  # None once every element is.
        self.selects = 0

    def flow(self) -> Flow:
        gradient = self.value.astype(self.node.dtype, copy=False)
        return (
            Flow(gradient) if self.live is None else Flow(gradient, self.live.value, self.selects)
        )


class Sweep:
    """Takes the gradients of some results back to the leaves, the latest step first.

    With `release`, each step lets go of what it saved as soon as it has been used.
    """

    def __init__(self, release: bool) -> None:
        self.release = release
        self.inboxes: dict[Node, _Inbox] = {}
        self.queue: list[tuple[int, _Inbox]] = []

    def _inbox_of(self, node: Node) -> _Inbox:
        inbox = self.inboxes.get(node)
        if inbox is None:
            inbox = self.inboxes[node] = _Inbox(node)
            heappush(self.queue, (-node.serial, inbox))
        return inbox

    def give(self, node: Node, g: Any, live: Any = None, selects: int = 0) -> None:
        inbox = self._inbox_of(node)
        inbox.add(g, node.shape, node.dtype)
        if inbox.live is not None:
            if live is None or selects < node.risk:
                inbox.live = None
            else:
                inbox.live.add(live, node.shape, float32)
                inbox.selects = max(inbox.selects, selects)

    def run(self, leaves: Sequence[Node]) -> list[Flow | None]:
        """What reaches each of these leaves."""
        found: dict[Node, Flow] = {}
        while self.queue:
            inbox = heappop(self.queue)[1]
            node = inbox.node
            del self.inboxes[node]
            if node.backward is not None:
                self._pass_on(node, inbox)
            elif node.position < 0:
                found[node] = inbox.flow()
            else:
                joint = node.parents[0]
                assert joint is not None
                results = self._inbox_of(joint)
                results.value = results.value or [None] * joint.dtype
                results.value[node.position] = inbox.flow()
        return [found.get(node) for node in leaves]

    def _pass_on(self, node: Node, inbox: _Inbox) -> None:
        parents = node.parents
        flows = _step_back(node, inbox) if node.shape is not None else _joint_back(node, inbox)
        if self.release:
            node.backward, node.reach, node.parents = None, None, ()
        for k, parent in enumerate(parents):
            flow, flows[k] = flows[k], None
            if parent is not None and flow is not None:
                if isinstance(flow, tuple):
                    self.give(parent, flow[0], flow[1], flow[2])
                else:
                    self.give(parent, flow)


def _joint_back(node: Node, inbox: _Inbox) -> list[Any]:
    backward: Any = node.backward
    flows, inbox.value = inbox.value, None
    return list(backward(flows if node.risk else [flow and flow.gradient for flow in flows]))


def _step_back(node: Node, inbox: _Inbox) -> list[Any]:
    """For each parent: None, its gradient, or the three parts of a Flow."""
    backward: Any = node.backward
    g = inbox.own(node.shape, node.dtype, inbox.value) if node.in_place else inbox.value
    inbox.value = None
    if g.dtype is not node.dtype:  # A step that only moves elements need not round them.
        g = g.astype(wide(node.dtype) if node.reach is backward else node.dtype, copy=False)
    selects = max(inbox.selects if inbox.live else 0, node.selects)
    if not node.risk or selects < node.risk or node.reach is None:
        return list(backward(g, None) if node.wants_live else backward(g))
    counts = inbox.live or Sum()
    if inbox.live is None:
        counts.value = broadcast_to(empty((), float32, device=g.device).fill_(1), node.shape)
    live = counts.own(node.shape, float32, g) if node.in_place else counts.value
    masks = inbox.live is not None and node.hazard != 0
    if not node.in_place and inbox.live is not None:  # Counts would grow along a chain of sums.
        live = (live != 0).astype(float32)
    grads = backward(g, live if masks else None) if node.wants_live else backward(g)
    return [
        None
        if each is None
        else (where(own, each, 0) if masks and _are_dense(each, own) else each, own, selects)
        for each, own in itertools.zip_longest(grads, node.reach(live))
    ]


def _are_dense(g: Any, live: Any) -> bool:
    return type(g) is type(live) is Tensor
