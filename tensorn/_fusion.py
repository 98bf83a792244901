"""Running the elementwise operations of a function in one pass over memory."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, Protocol, TypeVar, cast

import numpy as np

from tensorn._core.tensor import call_fused

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)

Step = tuple[Any, str, Any]  # Its dtype, its name, and its shape, bytes or arguments.
Pass = tuple[tuple[int, ...], list[Step], str, list[int]]  # Shape, steps, action, results.


class Fused(Protocol[P, R_co]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    def explain(self, *args: P.args, **kwargs: P.kwargs) -> str: ...


def fuse(f: Callable[P, R_co]) -> Fused[P, R_co]:
    """`f`, with its elementwise operations, and a reduction that ends them, run in one pass.

    `f` runs on every call, on lazy tensors. Any other operation, or a value that `f` looks at,
    computes what it depends on, so `f` means what it means unfused, except that low-precision
    intermediates stay float32. NumPy arrays among the arguments become tensors over their memory,
    unless another argument is on a GPU. The result has a method `explain(*args, **kwargs)`, which
    calls it and returns the plan as text.
    """
    if not callable(f):
        raise TypeError(f"fuse: needs a function, got {type(f).__name__}")

    @functools.wraps(f)
    def fused(*args: P.args, **kwargs: P.kwargs) -> R_co:
        return call_fused(f, args, kwargs)  # type: ignore[no-any-return]

    def explain(*args: P.args, **kwargs: P.kwargs) -> str:
        """Call the function, and return its passes over memory as text."""
        passes: list[Pass] = []
        call_fused(f, args, kwargs, passes)
        lines = [line for number, one in enumerate(passes, 1) for line in _lines(number, one)]
        return "\n".join(lines) or "nothing to fuse"

    vars(fused)["explain"] = explain
    return cast("Fused[P, R_co]", fused)


def _lines(number: int, one: Pass) -> Iterator[str]:
    shape, steps, action, results = one
    yield f"pass {number}, over {shape}:"
    for position, (dtype, name, detail) in enumerate(steps):
        if name == "input":
            text = f"input {detail}"
        elif name == "constant":
            text = str(np.frombuffer(detail, dtype)[0])
        else:
            text = f"{name}({_names(detail)})"
        yield f"  v{position}: {dtype} = {text}"
    yield f"  {action} {_names(results)}"


def _names(steps: list[int]) -> str:
    return ", ".join(f"v{step}" for step in steps)
