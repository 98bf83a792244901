"""Functions whose gradients the user writes."""

import functools
import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np

from tensorn._core.dispatch import Primitive, apply
from tensorn._core.primitives.writes import zeros
from tensorn._core.tensor import Tensor
from tensorn._transforms import nests
from tensorn._transforms.grad.checkpoint import outside_segment
from tensorn._transforms.grad.functions import as_cotangent
from tensorn._transforms.grad.marks import is_inexact
from tensorn._transforms.grad.tape import Tape, tapes_in_use


class CustomFunction:
    """A function, and the rule that `defvjp` gives it."""

    __wrapped__: Callable[..., Any]

    def __init__(self, f: Callable[..., Any]) -> None:
        functools.update_wrapper(self, f, updated=())
        self._name = getattr(f, "__name__", "the function")
        self._rule: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """Set `fwd(*args) -> (result, saved)` and `bwd(saved, g) -> gradients`."""
        if not (callable(fwd) and callable(bwd)):
            raise TypeError("defvjp: needs two functions, fwd and bwd")
        self._rule = fwd, bwd

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        given = nests.leaves((args, keywords))
        for tape in reversed(tapes_in_use()):
            if any(map(tape.follows, given)):
                with outside_segment(tape):
                    return self._differentiate(tape, self._positional(args, keywords))
        return self.__wrapped__(*args, **keywords)

    def _positional(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
        """`fwd` gets every argument by position, defaults included."""
        try:
            signature = inspect.signature(self.__wrapped__)
        except ValueError:  # A compiled function.
            signature = inspect.signature(lambda *args: None)
        bound = signature.bind(*args, **keywords)
        bound.apply_defaults()
        if bound.kwargs.keys() & keywords.keys():
            raise TypeError(f"custom_vjp: {self._name} cannot take keyword-only arguments")
        return bound.args

    def _differentiate(self, tape: Tape, args: tuple[Any, ...]) -> Any:
        name = self._name
        if self._rule is None:
            raise TypeError(f"custom_vjp: {name} has no rule; call {name}.defvjp(fwd, bwd) first")
        fwd, bwd = self._rule
        given = nests.leaves(args)
        parents = [tape.node_of(each, name) for each in given]
        result, saved = self._run_unseen(tape, fwd, args)
        kept = nests.mapped(lambda each: tape.save(_kept(each), name), saved)
        outputs = nests.leaves(result)
        tape.record(outputs, parents, _backward(name, bwd, kept, args, result, parents))
        return result

    def _run_unseen(self, tape: Tape, fwd: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        """`fwd` runs on constants, so it may use NumPy. Outer tapes still differentiate it."""

        def refuse(
            primitive: Primitive,
            operands: tuple[Any, ...],
            parameters: tuple[Any, ...],
            out: Tensor | None,
        ) -> Any:
            if any(map(tape.follows, (*operands, *parameters, out))):
                raise TypeError(
                    f"custom_vjp: {self._name} uses a tensor that is being differentiated, but is "
                    "not among its arguments; pass it as one"
                )
            if out is not None and tape.protect(out):
                raise TypeError(
                    f"custom_vjp: {self._name} may not write to what is being differentiated"
                )
            return apply(primitive, operands, parameters, out)

        def hidden(value: Any) -> Any:
            """A copy, because `fwd` may keep or lend its memory where no tape would know."""
            return value.clone() if tape.follows(value) else value

        before = tape.diverted
        try:
            tape.diverted = apply
            args = nests.mapped(hidden, args)
            tape.diverted = refuse
            pair = fwd(*args)
            if not isinstance(pair, (tuple, list)) or len(pair) != 2:
                raise TypeError(f"custom_vjp: the fwd of {self._name} must give (result, saved)")
            return nests.mapped(_own_copy, pair[0]), pair[1]
        finally:
            tape.diverted = before


def _kept(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


def _own_copy(value: Any) -> Any:
    """A result must not share memory with an argument, whose gradient is another."""
    if isinstance(value, (float, complex)) or hasattr(value, "__array__"):
        copy = value.clone() if type(value) is Tensor else Tensor(value)
        return copy if copy.ndim else copy[()]
    return value


class _Layout:
    """What a gradient must be like, without the elements."""

    def __init__(self, t: Tensor) -> None:
        self.shape, self.dtype, self.device = t.shape, t.dtype, t.device


def _layouts(nest: Any) -> Any:
    return nests.mapped(lambda each: _Layout(each) if is_inexact(each) else False, nest)


def _backward(
    name: str, bwd: Callable[..., Any], kept: Any, args: Any, result: Any, parents: list[Any]
) -> Callable[[list[Any]], list[Any]]:
    inputs, outputs, needs = _layouts(args), _layouts(result), [*map(bool, parents)]
    what = f"custom_vjp: the gradients that the bwd of {name} gave"

    def backward(gs: list[Any]) -> list[Any]:
        # Copies, since `bwd` may write to them or lend them.
        filled = [g if g is None else g.clone() for g in gs]
        for k, like in enumerate(nests.leaves(outputs)):
            if like and filled[k] is None:
                filled[k] = zeros(like.shape, like.dtype, device=like.device)
        grads = bwd(nests.mapped(lambda saved: saved(), kept), nests.rebuilt(outputs, filled))
        if not isinstance(grads, (tuple, list)) or len(grads) != len(inputs):
            raise TypeError(f"{what} must be a tuple of {len(inputs)}, one for each argument")
        found = zip(nests.aligned(inputs, grads, what), nests.leaves(inputs), needs, strict=True)
        return [
            as_cotangent(f"{what}: one", g, like) if is_needed and g is not None else None
            for g, like, is_needed in found
        ]

    return backward


def custom_vjp(f: Callable[..., Any]) -> CustomFunction:
    """`f`, with a gradient of your own in place of the one that its steps would give.

    Call `defvjp(fwd, bwd)` on the result. Under `grad`, `fwd(*args)` runs in place of `f`, and
    gives `(result, saved)`. Then `bwd(saved, g)` gives a tuple with a gradient, or None, for each
    argument.
    """
    if not callable(f):
        raise TypeError(f"custom_vjp: needs a function, got {type(f).__name__}")
    return CustomFunction(f)
