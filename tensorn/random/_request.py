"""One call of a generator's method: its parameters, its shape and device, and its draws."""

from typing import Any

from tensorn._array.dtypes import float64, int64
from tensorn._array.shaping import broadcast_shapes
from tensorn._core.arguments import as_shape
from tensorn._core.dispatch import asarray
from tensorn._core.handle import is_differentiated
from tensorn._core.layers.random import EXPONENTIAL, GAMMA, NORMAL, POISSON, UNIFORM, Source
from tensorn._core.memory import Device
from tensorn._core.operands import kind_of
from tensorn._core.tensor import Tensor
from tensorn._typing import ArrayLike, Shape

PLAIN = (float, int)
Size = Shape | None
# A tensor, or the Python number that NumPy gives for a single draw.
Drawn = Any


class Drawer:
    """What every generator holds."""

    bit_generator: Source
    device: Device | None

    def _device_for(self, *operands: object) -> Device | None:
        """Its own device, if it has one, or else that of the first operand on a GPU."""
        if self.device is None:
            for each in operands:
                if type(each) is Tensor and each.device.type != "cpu":
                    return each.device
        return self.device


def real_tensor(op: str, value: ArrayLike, device: Device | None) -> Tensor:
    t = asarray(value)
    if kind_of(t.dtype) == "c":
        raise TypeError(f"{op}: its parameters are real numbers, not {t.dtype}")
    return asarray(t, float64, device=device)


def shape_for(op: str, size: Size, shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
    """`size`, to which parameters of these shapes broadcast, or else their common shape."""
    if size is not None:
        shapes = [as_shape(size, float64, op), *shapes]
    if len(shapes) < 2:
        return shapes[0] if shapes else ()
    try:
        shape = broadcast_shapes(*shapes)
    except ValueError:
        shape = None
    if shape is None or (size is not None and shape != shapes[0]):
        given = " and ".join(map(str, shapes[size is not None :]))
        goal = "together" if size is None else f"to the size {shapes[0]}"
        raise ValueError(f"{op}: parameters of shape {given} do not broadcast {goal}")
    return shape


class Request:
    """Each of its `parameters` is a Python float, or a float64 tensor on the result's device."""

    __slots__ = ("device", "is_number", "op", "parameters", "shape", "source")

    def __init__(self, drawer: Drawer, op: str, size: Size, *given: ArrayLike) -> None:
        self.op, self.source, self.device = op, drawer.bit_generator, drawer._device_for(*given)
        self.parameters: list[Any] = []
        shapes = []
        for each in given:
            if type(each) not in PLAIN:
                each = real_tensor(op, each, self.device)
                if each.ndim or each.device.type != "cpu" or is_differentiated(each):
                    shapes.append(each.shape)
                    self.parameters.append(each)
                    continue
            self.parameters.append(float(each))
        self.shape = shape_for(op, size, shapes)
        self.is_number = size is None and not shapes
        if self.is_number:
            self.device = None

    def refuse(self, is_bad: bool | Tensor, problem: str) -> None:
        if is_bad if isinstance(is_bad, bool) else is_bad.any():
            raise ValueError(f"{self.op}: {problem}")

    def not_negative(self, **named: Any) -> None:
        for name, value in named.items():
            self.refuse(value < 0, f"{name} must not be negative")

    def positive(self, **named: Any) -> None:
        for name, value in named.items():
            self.refuse(value <= 0, f"{name} must be above 0")

    def probability(self, p: Any) -> None:
        self.refuse((p < 0) | (p > 1) | (p != p), "p must be from 0 to 1")

    def tensor(self, value: ArrayLike) -> Tensor:
        return asarray(value, device=self.device)

    def draw(self, law: int, first: Any, second: Any) -> Tensor:
        dtype = int64 if law >= POISSON else float64
        return self.source.draw(self.op, law, first, second, self.shape, dtype, self.device)

    def stretched(self, law: int, shift: Any, scale: Any) -> Tensor:
        if type(shift) in PLAIN and type(scale) in PLAIN:
            return self.draw(law, shift, scale)
        result: Tensor = self.draw(law, 0, 1) * scale + shift
        return result

    def uniform(self, shift: Any = 0, scale: Any = 1) -> Tensor:
        return self.stretched(UNIFORM, shift, scale)

    def normal(self, shift: Any = 0, scale: Any = 1) -> Tensor:
        return self.stretched(NORMAL, shift, scale)

    def exponential(self, scale: Any = 1) -> Tensor:
        return self.stretched(EXPONENTIAL, 0, scale)

    def gamma(self, shape: Any, scale: Any = 1) -> Tensor:
        if type(scale) in PLAIN:
            return self.draw(GAMMA, shape, scale)
        result: Tensor = self.draw(GAMMA, shape, 1) * scale
        return result

    def end(self, result: Tensor) -> Drawn:
        return result.item() if self.is_number else result
