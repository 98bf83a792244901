"""What NumPy's arrays and scalars are, as opposed to what is computed from them."""

import math
import operator
from collections.abc import Callable, Iterator
from types import GenericAlias
from typing import TYPE_CHECKING, Any

import numpy as np

import tensorn as tn
from tensorn._array.creation import is_swapped
from tensorn._array.hosting import unwrapped
from tensorn._array.ordering import in_order
from tensorn._array.selection import as_integers
from tensorn._core.arguments import as_axes, as_dtype
from tensorn._core.handle import is_scalar, peek
from tensorn._core.operands import cast, kind, together
from tensorn._core.tensor import Tensor
from tensorn._numpy.common import NUMBERS, cycled
from tensorn._typing import ArrayLike, Axes, DeviceLike, DType


def is_number(value: object, dtype: DType) -> bool:
    if type(value) is Tensor:
        return is_scalar(value) and value.dtype is dtype
    return isinstance(value, dtype.type)


if TYPE_CHECKING:
    ndarray = Tensor
else:

    class _ArrayType(type):
        def __instancecheck__(cls, value):
            return not is_scalar(value) if type(value) is Tensor else isinstance(value, np.ndarray)

        def __subclasscheck__(cls, other):
            return other is cls or issubclass(other, Tensor | np.ndarray)

    class ndarray(metaclass=_ArrayType):
        """Makes a tensor from a shape. Tensors but for scalars, and arrays, count as instances."""

        __class_getitem__ = classmethod(GenericAlias)

        def __init_subclass__(cls):
            raise TypeError("ndarray: tensors have no subclasses; derive from numpy.ndarray")

        def __new__(cls, shape, dtype=float, buffer=None, offset=0, strides=None, order=None):
            if buffer is None and strides is None:
                return tn.empty(shape, dtype, order)
            swapped = is_swapped(dtype)
            dtype = dtype if swapped else as_dtype(dtype)
            t = tn.asarray(np.ndarray(shape, dtype, buffer, offset, strides, order))
            t.setflags(write=t.writable and not swapped)  # A write could not reach the buffer.
            return t


def _described(a: ArrayLike) -> Any:
    """Something with the shape and the dtype of `a`, which may hold more than numbers."""
    try:
        return a if hasattr(a, "shape") and hasattr(a, "dtype") else tn.asarray(a)
    except TypeError:
        return np.asarray(a)


def shape(a: ArrayLike) -> tuple[int, ...]:
    """The size of each axis."""
    return a.shape if type(a) is Tensor else tuple(_described(a).shape)


def ndim(a: ArrayLike) -> int:
    """The number of axes."""
    return a.ndim if type(a) is Tensor else len(shape(a))


def size(a: ArrayLike, axis: Axes = None) -> int:
    """The number of elements, or of positions along some axes."""
    if axis is None and type(a) is Tensor:
        return a.size
    sizes = shape(a)
    return math.prod(sizes[i] for i in as_axes(axis, len(sizes), "size"))


def isscalar(element: object) -> bool:
    """Whether a value is a scalar, a number or a string."""
    if type(element) is Tensor:
        return is_scalar(element)
    return type(element) in NUMBERS or np.isscalar(element)


def iscomplexobj(x: ArrayLike) -> bool:
    """Whether the dtype is complex."""
    return bool(_described(x).dtype.kind == "c")


def isrealobj(x: ArrayLike) -> bool:
    """Whether the dtype is not complex."""
    return not iscomplexobj(x)


def isfortran(a: ArrayLike) -> bool:
    """Whether the elements are column-major without gaps, and not also row-major."""
    return bool(a.flags.f_contiguous and not a.flags.c_contiguous)


def copy(a: ArrayLike, order: str | None = None, subok: bool = False) -> Tensor:
    """A copy, which is row-major unless `order` says otherwise."""
    return tn.array(a, order=order)


def ravel(a: ArrayLike, order: str | None = None) -> Tensor:
    """The elements along one axis, without gaps. A view where possible."""
    return tn.asarray(a).ravel(order)


def asanyarray(
    a: ArrayLike,
    dtype: DType = None,
    order: str | None = None,
    *,
    device: DeviceLike = None,
    copy: bool | None = None,
) -> Tensor:
    """The same as `asarray`."""
    return tn.asarray(a, dtype, order, device=device, copy=copy)


def ascontiguousarray(a: ArrayLike, dtype: DType = None) -> Tensor:
    """A row-major tensor without gaps, with at least one axis."""
    if type(a) is Tensor and dtype is None and a.ndim:
        return a.contiguous()
    t = tn.asarray(a, dtype).contiguous()
    return t if t.ndim else t[None]


def asfortranarray(a: ArrayLike, dtype: DType = None) -> Tensor:
    """A column-major tensor without gaps, with at least one axis."""
    return tn.array(a, dtype, copy=None, order="F", ndmin=1)


def asarray_chkfinite(a: ArrayLike, dtype: DType = None, order: str | None = None) -> Tensor:
    """As `asarray`, but an infinity or a NaN is a ValueError."""
    if not tn.isfinite(t := tn.asarray(a, dtype, order)).all():
        raise ValueError("asarray_chkfinite: there is an infinity or a NaN")
    return t


def require(a: ArrayLike, dtype: DType = None, requirements: Any = None) -> Tensor:
    """A tensor that is row-major ("C"), column-major ("F"), writable ("W") or a copy ("O")."""
    names = {each.upper() for each in requirements or ()}
    letters = {"C" if name == "CONTIGUOUS" else name[0] for name in names}
    if not letters <= {*"CFAWOE"} or {*"CF"} <= letters:
        raise ValueError(f"require: cannot meet the requirements {requirements!r}")
    t = tn.asarray(a, dtype)
    copies = "O" in letters or ("W" in letters and not t.writable)
    return in_order(t, next(iter(letters & {*"CF"}), "A"), "require", copies or None)


def array_equiv(a1: ArrayLike, a2: ArrayLike) -> bool:
    """Whether two tensors broadcast together, and are then equal."""
    x, y = together(a1, a2)
    try:
        tn.broadcast_shapes(x.shape, y.shape)
    except ValueError:
        return False
    return bool((x == y).all())


class _Addresses:
    """Where a tensor lies on a GPU, as an array that NumPy may compare but not read."""

    def __init__(self, t: Tensor) -> None:
        data = t.__cuda_array_interface__["data"]
        layout = {"shape": t.shape, "strides": t.strides, "typestr": f"|V{t.itemsize}"}
        self.__array_interface__ = {"version": 3, "data": data, **layout}


def _overlap(compare: Any, a: ArrayLike, b: ArrayLike, max_work: int | None) -> bool:
    x, y = tn.asarray(a), tn.asarray(b)
    if x.device != y.device or not (x.size and y.size):
        return False
    arrays = [peek(t) if t.device.type == "cpu" else np.asarray(_Addresses(t)) for t in (x, y)]
    return bool(compare(*arrays) if max_work is None else compare(*arrays, max_work))


def shares_memory(a: ArrayLike, b: ArrayLike, /, max_work: int | None = None) -> bool:
    """Whether two tensors have an element's memory in common."""
    return _overlap(np.shares_memory, a, b, max_work)


def may_share_memory(a: ArrayLike, b: ArrayLike, /, max_work: int | None = None) -> bool:
    """Whether the ranges of memory that two tensors span overlap."""
    return _overlap(np.may_share_memory, a, b, max_work)


def is_without_repeats(t: Tensor) -> bool:
    """Whether the strides show that no two elements are one."""
    reach = t.itemsize
    for stride, count in sorted(zip(map(abs, t.strides), t.shape, strict=True)):
        if count > 1 and stride < reach:
            return not t.size
        reach += stride * (count - 1)
    return True


def byteswap(t: Tensor) -> Tensor:
    width = t.itemsize // (2 if kind(t) == "c" else 1)
    turned = t.flatten().view("uint8").reshape(t.nbytes // width, width)[:, ::-1].flatten()
    return turned.view(t.dtype).reshape(t.shape)


def ndenumerate(arr: ArrayLike) -> Iterator[tuple[tuple[int, ...], Tensor]]:
    """Each index with its element, in row-major order."""
    t = tn.asarray(arr)
    return ((index, t[index]) for index in np.ndindex(t.shape))


def nditer(op: Any, *options: Any, **named: Any) -> np.nditer:
    """NumPy's iterator, over the memory of tensors on the CPU. What it yields are arrays."""
    return np.nditer(unwrapped("nditer", op, True), *options, **named)


class Flags:
    """What `ndarray.flags` tells, by attribute or by key."""

    __slots__ = ("_tensor",)
    aligned = True
    writebackifcopy = False

    def __init__(self, t: Tensor) -> None:
        self._tensor = t

    @property
    def c_contiguous(self) -> bool:
        return self._tensor.is_contiguous

    contiguous = c_contiguous

    @property
    def f_contiguous(self) -> bool:
        return self._tensor.T.is_contiguous

    fortran = f_contiguous

    @property
    def forc(self) -> bool:
        return self.c_contiguous or self.f_contiguous

    @property
    def fnc(self) -> bool:
        return self.f_contiguous and not self.c_contiguous

    @property
    def owndata(self) -> bool:
        """A storage owns the memory, and no tensor does."""
        return False

    @property
    def writeable(self) -> bool:
        return self._tensor.writable

    @writeable.setter
    def writeable(self, value: bool) -> None:
        self._tensor.setflags(value)

    def _name(self, key: str) -> str:
        short = {
            "C": "contiguous",
            "F": "fortran",
            "W": "writeable",
            "A": "aligned",
            "O": "owndata",
        }
        name = short.get(key, key.lower())
        if not (key.isupper() and hasattr(self, name)):
            raise KeyError(f"there is no flag {key!r}")
        return name

    def __getitem__(self, key: str) -> bool:
        return bool(getattr(self, self._name(key)))

    def __setitem__(self, key: str, value: bool) -> None:
        setattr(self, self._name(key), value)

    def __repr__(self) -> str:
        keys = ("C_CONTIGUOUS", "F_CONTIGUOUS", "OWNDATA", "WRITEABLE", "ALIGNED")
        return "".join(f"  {key} : {self[key]}\n" for key in keys)


def _on_elements(compare: Callable[[Any, Any], Any]) -> Any:
    return lambda flat, other: compare(
        flat.copy(), other.copy() if type(other) is flatiter else other
    )


class flatiter:
    """The elements of a tensor in row-major order, whatever its strides: `Tensor.flat`."""

    def __init__(self, base: Tensor) -> None:
        self.base, self.index = base, 0

    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(
        _on_elements, (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
    )

    @property
    def coords(self) -> tuple[int, ...]:
        """The index of the next element."""
        sizes = [max(count, 1) for count in self.base.shape]
        return tuple(map(int, np.unravel_index(self.index % math.prod(sizes), sizes)))

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> "flatiter":
        return self

    def __next__(self) -> Tensor:
        t, index = self.base, self.index
        if index >= t.size:
            raise StopIteration
        self.index = index + 1
        if t.ndim == 2:
            return t[divmod(index, t.shape[1])]
        return t[index] if t.ndim == 1 else self[index]

    def __array__(self, dtype: DType = None, copy: bool | None = None) -> Any:
        return np.array(self.base.ravel(), dtype, copy=copy)

    def copy(self) -> Tensor:
        """The elements as a new vector."""
        return self.base.flatten()

    def _located(self, key: Any) -> tuple[Tensor, Any]:
        """A view of the tensor, and an index of it for the flat positions."""
        t = self.base
        if type(key) is tuple and len(key) == 1:
            (key,) = key
        if isinstance(key, list) and not key:
            key = as_integers(key, "flat")
        if t.ndim < 2 or t.is_contiguous:
            return t[...].reshape(-1), key
        if type(key) is int and -t.size <= key < t.size:
            return t, np.unravel_index(key % t.size, t.shape)
        places = cast(tn.arange(t.size, device=t.device)[key], "int64")
        return t, tuple(places // math.prod(t.shape[i + 1 :]) % n for i, n in enumerate(t.shape))

    def __getitem__(self, key: Any) -> Tensor:
        t, index = self._located(key)
        return t[index].clone() if isinstance(index, slice) or index is ... else t[index]

    def __setitem__(self, key: Any, value: ArrayLike) -> None:
        t, index = self._located(key)
        values = tn.asarray(value, t.dtype, device=t.device)
        if values.size == 1:
            t[index] = values.reshape(())
        elif values.size:
            wanted = t[index]
            t[index] = cycled(values, wanted.size).reshape(wanted.shape)
