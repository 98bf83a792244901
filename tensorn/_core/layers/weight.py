"""The base of constant weights that are no Tensor: packed ones and quantised ones."""

from typing import Any, ClassVar, NoReturn

from tensorn._core.arguments import promote
from tensorn._core.dispatch import asarray, beside
from tensorn._core.tensor import Tensor


class Weight:
    """A layer's weight in a layout of its own. It never changes, and gets no gradient.

    `linear` calls `_linear` on any weight that has one, so `import tensorn` need not load this.
    A subclass sets its slots with `_fix`.
    """

    __slots__ = ()
    _opener: ClassVar[str]  # The method that gives the values as a tensor.

    def _linear(
        self, x: Any, bias: Any, activation: Any, residual: Any, dtype: Any, out: Any
    ) -> Tensor:
        """`linear` with this weight. The arguments are as the user gave them."""
        raise TypeError(f"linear: weight must be (out, in), not {self!r}")

    def _fix(self, **slots: Any) -> None:
        for name, value in slots.items():
            object.__setattr__(self, name, value)

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError(
            f"a {type(self).__name__} is only a layer's weight; "
            f"for any other operation, call {self._opener}() to get a tensor"
        )

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"a {type(self).__name__} is immutable")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a {type(self).__name__} is immutable")

    __array__ = __setitem__ = __neg__ = __abs__ = __pow__ = __rpow__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse
    __truediv__ = __rtruediv__ = __matmul__ = __rmatmul__ = _refuse


def weak_residual(number: complex, x: Any, weight: Any, bias: Any) -> Tensor:
    """A Python number as a residual that widens nothing."""
    given = x, None if isinstance(weight, Weight) else weight, bias
    operands = [beside(each, *given) for each in given if each is not None]
    dtype = promote([each.dtype for each in operands], [number])
    return asarray(number, dtype, device=operands[0].device)
