"""Telling `float(x)`, which reads a value, from a conversion that would lose a gradient unseen.

`math.sin(x)` and `array[0] = x` ask for a float just as `float(x)` does, so only the calling code
shows which of them it is.
"""

import dis
import functools
import sys
from types import CodeType

_READERS = {"float", "complex", "isnan", "isinf", "isfinite", "isclose"}


def _extent(step: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]]:
    """The line and column where its source starts, and where it ends."""
    line, last_line, column, last_column = (each or 0 for each in step.positions or (0,) * 4)
    return (line, column), (last_line, last_column)


@functools.lru_cache(maxsize=256)
def _only_reads(code: CodeType, offset: int) -> bool:
    steps = list(dis.get_instructions(code))
    current = [step for step in steps if step.offset <= offset][-1]
    if current.opname == "BINARY_OP":  # As in "%f" % x.
        return True
    if not current.opname.endswith(("CALL", "FOR_ITER")):
        return False
    start, end = _extent(current)
    named = {
        step.argval: _extent(step)[0]
        for step in reversed(steps)
        if step.opname.startswith("LOAD") and type(step.argval) is str
        if start <= _extent(step)[0] <= end
    }
    # As in float(x), math.isnan(x) and list(map(float, xs)).
    return any(named[name] == start or "map" in named for name in _READERS & named.keys())


def check_conversion() -> None:
    """Called by a tensor that is being differentiated, before it becomes a Python number."""
    caller = sys._getframe(1)
    if not _only_reads(caller.f_code, caller.f_lasti):
        raise TypeError(
            "grad: a tensor that is being differentiated would become a plain number here, as it "
            "does in the math module or a NumPy array; use tensorn's functions and tensors, or "
            "x.item() if you mean only to read it"
        )
