from collections.abc import Callable
from typing import TypeVar

_Piece = TypeVar("_Piece")

def for_each(
    function: Callable[[_Piece], object], pieces: list[_Piece], nanoseconds: float, /
) -> None: ...
