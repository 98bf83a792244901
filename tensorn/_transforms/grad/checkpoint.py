"""Trading time for memory: steps that save nothing, and run again in the backward pass.

It is the primitives that run again, not the Python function. So random numbers are the same,
whatever drew them, and the function's other effects happen once.
"""

import functools
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, ParamSpec, TypeVar

from tensorn._core.dispatch import Primitive, apply
from tensorn._core.tensor import Tensor
from tensorn._transforms.grad.functions import Recording
from tensorn._transforms.grad.graph import Flow, Node, Sweep
from tensorn._transforms.grad.marks import is_inexact
from tensorn._transforms.grad.steps import Saved, as_constant
from tensorn._transforms.grad.tape import Tape, rule_of, tapes_in_use

P = ParamSpec("P")
R = TypeVar("R")


class _Call(NamedTuple):
    """A primitive whose operands and results are numbered values."""

    primitive: Primitive
    operands: list[int]
    parameters: tuple[Any, ...]
    first_result: int


class _Pending(Node):
    """Stands for a numbered value until its segment ends."""

    __slots__ = ("number",)
    number: int


def _as_tuple(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, (tuple, list)) else (result,)


class _Segment:
    """The steps since the checkpoint began, or since its last write. It becomes one node."""

    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self._start()

    def _start(self) -> None:
        self.calls: list[_Call] = []
        self.inputs: dict[int, tuple[Saved, Node | None]] = {}
        self.numbers: dict[int, tuple[Any, int]] = {}  # Of the inputs, by id.
        self.made: list[Callable[[], Tensor | None]] = []
        self.count = 0

    def _number_of(self, value: Any, op: str) -> int:
        node = self.tape.node_of(value, op)
        if type(node) is _Pending:
            return node.number
        saved, number = self.numbers.get(id(value), (None, 0))
        if saved is None or saved.value is not value:
            saved, number = self.numbers[id(value)] = self.tape.save(value, op), self.count
            self.inputs[number] = saved, node
            self.count += 1
        return number

    def __call__(
        self,
        primitive: Primitive,
        operands: tuple[Any, ...],
        parameters: tuple[Any, ...],
        out: Tensor | None,
    ) -> Any:
        tape = self.tape
        depends = any(map(tape.follows, operands))
        writes = out is not None and (depends or tape.is_written(out) or tape.protect(out))
        if writes or (depends and primitive.name == "bitcast"):  # Its rule may have to refuse.
            with outside_segment(tape):
                return tape.follow(primitive, operands, parameters, out)
        if not depends or (primitive.is_view and tape.is_written(operands[0])):
            return tape.follow(primitive, operands, parameters, out)
        parameters = tape.frozen(primitive, parameters)
        is_constant = rule_of(primitive) is as_constant
        result = apply(primitive, operands, parameters)
        if is_constant or (operands and result is operands[0]):
            return result
        numbers = [self._number_of(each, primitive.name) for each in operands]
        self.calls.append(_Call(primitive, numbers, parameters, self.count))
        for each in _as_tuple(result):
            if is_inexact(each):
                node = _Pending(each.shape, each.dtype, (None,))
                node.number = self.count
                tape.track(each, node)
                self.made.append(weakref.ref(each))
            self.count += 1
        return result

    def end(self) -> None:
        """Every tensor that it made and that still lives is a result."""
        results = [t for each in self.made if (t := each()) is not None]
        if results:
            nodes: list[Any] = [self.tape.node_of(t, "checkpoint") for t in results]
            parents = [node for _, node in self.inputs.values() if node is not None]
            back = functools.partial(_back, self.calls, self.inputs, [n.number for n in nodes])
            self.tape.record(results, parents, back, is_nested=True)
        self._start()


def _back(
    calls: list[_Call],
    inputs: dict[int, tuple[Saved, Node | None]],
    numbers: list[int],
    flows: list[Flow | None],
) -> list[Flow | None]:
    values = {number: saved() for number, (saved, _) in inputs.items()}
    needed = {number: node for number, (_, node) in inputs.items() if node is not None}
    recording = Recording([values[number] for number in needed])
    values.update(zip(needed, recording.leaves, strict=True))
    for leaf, node in zip(recording.nodes, needed.values(), strict=True):
        leaf.risk = node.risk
    wanted = {number: flow for number, flow in zip(numbers, flows, strict=True) if flow}
    last_use = {number: call for call in calls for number in call.operands}

    def run_again() -> list[Tensor]:
        for call in calls:
            result = apply(call.primitive, tuple(values[n] for n in call.operands), call.parameters)
            values.update(enumerate(_as_tuple(result), call.first_result))
            for number in call.operands:
                if last_use[number] is call and number not in wanted:
                    values.pop(number, None)
        results = [values[number] for number in wanted]
        values.clear()
        return results

    nodes = recording.run(run_again, lambda results: results)[1]
    sweep = Sweep(release=True)
    for result, flow in zip(nodes, wanted.values(), strict=True):
        if result is not None:
            sweep.give(result, *flow)
    return sweep.run(recording.nodes)


@contextmanager
def outside_segment(tape: Tape) -> Iterator[None]:
    """Within this, a tape records as usual, even under a checkpoint."""
    segment = tape.diverted
    if not isinstance(segment, _Segment):
        yield
        return
    segment.end()
    tape.diverted = None
    try:
        yield
    finally:
        tape.diverted = segment


def checkpoint(f: Callable[P, R]) -> Callable[P, R]:
    """`f`, such that `grad` keeps only its inputs, and computes the rest again when it needs them.

    Random numbers are the same both times. A write to a tensor that is being differentiated, such
    as `h += y`, also keeps what is in use at that point.
    """
    if not callable(f):
        raise TypeError(f"checkpoint: needs a function, got {type(f).__name__}")

    @functools.wraps(f, updated=())
    def call(*args: P.args, **keywords: P.kwargs) -> R:
        tapes = tapes_in_use()
        if not tapes or tapes[-1].diverted is not None:
            return f(*args, **keywords)
        tape = tapes[-1]
        segment = tape.diverted = _Segment(tape)
        try:
            return f(*args, **keywords)
        finally:
            tape.diverted = None
            segment.end()

    return call
