"""What a rule for gradients works with, and how a primitive gets one.

A rule is called in place of its primitive, as `rule(step, *operands, *parameters)`. It gives the
result and a function `backward(g)`, which gives a gradient or None for each operand:

    @rule("exp")
    def exp(step, x):
        y = step.run()
        saved = step.save(y)
        return y, lambda g: [g * saved()]

- `backward` must hold tensors only through `step.save`, and only those that `step.needs` calls for.
- A gradient may have the shape that its operand was broadcast to, one that broadcasts to the
  operand's, and any float dtype. One that is mostly zeros may be a `Part`.
- For a tuple of results, `g` is a list, with None for those that nothing depends on. If only the
  first is a tensor of floats, `g` is just its gradient.
- For a primitive that writes `step.out`, the old contents count as one more, last, operand.
- Whatever `backward` calls is differentiated in its turn for a second derivative.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from tensorn._core.dispatch import Primitive, apply, primitives, trace
from tensorn._core.handle import write_count
from tensorn._core.tensor import Tensor
from tensorn._transforms.grad.graph import Backward
from tensorn._transforms.grad.marks import is_exposed

if TYPE_CHECKING:
    from tensorn._transforms.grad.tape import Tape

Ruled = tuple[Any, Backward | None]
F = TypeVar("F", bound=Callable[..., Ruled])

reasons: dict[str, str] = {}  # Why each primitive that has no derivative has none.


class Saved:
    """A value that the backward pass needs. Call it to get the value as it was when saved."""

    def __init__(self, value: Any, op: str) -> None:
        self.value, self.op, self.writes = value, op, -1
        if type(value) is Tensor:
            self.writes = write_count(value)
            if is_exposed(value):
                self.detach()

    def detach(self) -> None:
        """Keep a copy from now on, because the memory may change."""
        self.value = self().clone()
        self.writes = write_count(self.value)

    def __call__(self) -> Any:
        if self.writes >= 0 and write_count(self.value) != self.writes:
            raise RuntimeError(
                f"grad: a value that {self.op} saved for the backward pass has been overwritten, "
                "after the function returned or by another thread; write to a clone instead"
            )
        return self.value


class Step:
    """One call of a primitive, some of whose operands are being differentiated."""

    def __init__(
        self,
        tape: "Tape",
        primitive: Primitive,
        operands: tuple[Any, ...],
        parameters: tuple[Any, ...],
        needs: list[bool],
        out: Tensor | None,
    ) -> None:
        self.tape, self.primitive, self.out = tape, primitive, out
        self.operands, self.parameters = operands, parameters
        self.needs = needs  # Whether each operand needs its gradient.
        self.reach: Backward | None = None
        self.hazard = self.selects = 0
        self.wants_live = False

    def run(self) -> Any:
        """Run the primitive as it was called."""
        if self.out is not None:
            self.tape.protect(self.out)
        return apply(self.primitive, self.operands, self.parameters, self.out)

    def save(self, value: Any, is_needed: bool = True) -> Saved:
        """Keep a tensor, or any other value, for `backward`. If it is not needed, keep None."""
        return self.tape.save(value if is_needed else None, self.primitive.name)

    def through(self, f: Callable[..., Any], /, *args: Any) -> Ruled:
        """Compute the result with other functions, and differentiate those."""
        return trace(self.tape, f, *args), None

    def guard(
        self, reach: Backward, hazard: int = 0, selects: int = 0, wants_live: bool = False
    ) -> None:
        """Take part in keeping NaN out of what is not selected; see `graph`.

        `reach(live)` gives the operands' live elements as `backward` gives their gradients. With a
        `hazard`, the gradients of the others are then set to 0. If a dead element could still spoil
        a live one, as in a sum over rows, ask for `backward(g, live)`; there None means all.
        """
        self.reach, self.hazard, self.selects, self.wants_live = reach, hazard, selects, wants_live

    def moves(self, result: Any, backward: Backward, selects: int = 0) -> Ruled:
        """End a rule that only moves and adds elements, so that `backward` is its `reach` too."""
        self.reach, self.selects = backward, selects
        return result, backward


def view_at(t: Tensor, key: Any) -> Tensor:
    """What the primitive `slice` selects, but as a view even if that is one element."""
    parts = key if type(key) is tuple else (key,)
    whole = parts if any(part is ... for part in parts) else (*parts, ...)
    view: Tensor = apply(primitives["slice"], (t,), (whole,))
    return view


def rule(names: str) -> Callable[[F], F]:
    """Make a function the rule of the primitives with these names, which have spaces between."""

    def enrol(function: F) -> F:
        for name in names.split():
            primitives[name].backward = function
        return function

    return enrol


def as_constant(step: Step, *arguments: Any) -> Ruled:
    return step.run(), None


def constant(names: str, reason: str) -> None:
    """Declare primitives whose results have a derivative of 0, or are not floats."""
    rule(names)(as_constant)
    reasons.update(dict.fromkeys(names.split(), reason))


def refuse(names: str, reason: str) -> None:
    """Declare primitives that cannot be differentiated. The reason becomes the error."""
    for name in names.split():
        reasons[primitives[name].name] = reason
