"""Arguments that were Python numbers or NumPy arrays, and became tensors to be differentiated.

Without `grad` they would follow the other operands: to their device, and a number to their dtype
too. So the tape remembers which tensors stand for them, and makes those follow.
"""

from typing import Any

from tensorn._core.dispatch import Primitive, Tracer, trace
from tensorn._core.operands import result_type
from tensorn._core.tensor import Tensor

ARRAY, NUMBER = 1, 2

# What Python's operators would have done with numbers alone.
_ARITHMETIC = {"add", "subtract", "multiply", "divide", "pow", "negative", "abs", "alias"}


def looseness_of(value: Any) -> int:
    return 0 if type(value) is Tensor else NUMBER if type(value) in (float, complex) else ARRAY


def settled(
    tape: Tracer, primitive: Primitive, operands: tuple[Any, ...], kinds: list[int], out: Any
) -> tuple[Any, ...]:
    """The operands, with the loose ones moved and cast to suit the others."""
    pairs = list(zip(operands, kinds, strict=True))
    devices = [t.device for t in (*operands, out) if type(t) is Tensor]
    device = next((each for each in devices if each.type != "cpu"), None)
    values = pairs[primitive.name == "where" :] if primitive.is_elementwise else []
    typed = [t for t, kind in values if type(t) is Tensor and kind != NUMBER]

    def suited(t: Tensor, kind: int) -> Any:
        dtype = t.dtype
        if kind == NUMBER and typed:
            dtype = result_type(*typed, 0j if dtype.kind == "c" else 0.0)
        if dtype is t.dtype and device is None:
            return t
        return trace(tape, t.to, device=device, dtype=dtype)

    return tuple([suited(t, kind) if kind else t for t, kind in pairs])


def of_result(primitive: Primitive, operands: tuple[Any, ...], kinds: list[int]) -> int:
    if primitive.name == "transfer":  # `apply` itself moves a scalar to its partner's GPU.
        return NUMBER if kinds[0] == NUMBER else 0
    pairs = zip(operands, kinds, strict=True)
    least = min(kind for t, kind in pairs if type(t) is Tensor)
    return least if primitive.name in _ARITHMETIC else min(least, ARRAY)
