# cython: binding=False, embedsignature=True, embedsignature.format=clinic
"""The Tensor class: its methods and operators, which call each family's primitives."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Free
from cpython.object cimport PyObject, PyObject_RichCompare, Py_EQ, Py_GE, Py_GT, Py_LE, Py_LT, Py_NE
from libc.stdint cimport int64_t

from tensorn._core.arguments cimport dtype_code, dtype_object, shape_tuple
from tensorn._core.capi cimport (
    TN_MAX_DIMS, TN_OP_COUNT_, TN_OP_abs, TN_OP_add, TN_OP_bitwise_and, TN_OP_bitwise_invert,
    TN_OP_bitwise_left_shift, TN_OP_bitwise_or, TN_OP_bitwise_right_shift, TN_OP_bitwise_xor,
    TN_OP_conj, TN_OP_divide, TN_OP_equal, TN_OP_floor_divide, TN_OP_greater, TN_OP_greater_equal,
    TN_OP_less, TN_OP_less_equal, TN_OP_multiply, TN_OP_negative, TN_OP_not_equal, TN_OP_positive,
    TN_OP_pow, TN_OP_remainder, TN_OP_subtract, tn_device_equal, tn_dtype, tn_is_complex,
    tn_is_inexact, tn_is_integer, tn_itemsize, tn_op, tn_op_infos, tn_tensor, tn_tensor_retain,
)
from tensorn._core.dispatch cimport (
    active_tracers, cloned, convert, is_weak_number, items_of, moved, moved_as, take_out, to_number,
)
from tensorn._core.export cimport (
    array_interface, cuda_array_interface, dlpack_device, export_buffer, export_dlpack, exposed,
    to_numpy,
)
from tensorn._core.handle cimport (
    Handle, NOTHING, as_array, as_result, byte_strides, copy_of, host, is_on_gpu, is_on_host,
    is_taped, is_tensor, owned, readable, set_tensor_type, wrap, writable,
)
from tensorn._core.memory cimport Device, Storage, device_value, storage_object
from tensorn._core.primitives.gemm cimport plain_product
from tensorn._core.primitives.index cimport get_item, set_item
from tensorn._core.primitives.map cimport apply_op, elementwise
from tensorn._core.primitives.views cimport (
    complex_part, flat_copy, permuted, reshaped, view_of, viewed,
)
from tensorn._core.primitives.writes cimport (
    assign, assign_any_kind, new_tensor, pinned, view_of_storage,
)
from tensorn._core.shortcuts.capi cimport tn_element
from tensorn._core.shortcuts.elements cimport (
    assign_directly, operate_on_elements, read_only_element, select_directly, wrap_scalar,
)
from tensorn._core.shortcuts.temporaries cimport temporary_among

import math
from operator import index
from types import GenericAlias

import numpy as np

from tensorn._core.dispatch import astype
from tensorn._core.handle import as_layout
from tensorn._core.hooks import above
from tensorn._core.primitives.gemm import dot
from tensorn._core.primitives.map import clip
from tensorn._core.primitives.reduce import (
    all, any, argmax, argmin, max, mean, min, prod, std, sum, trace, var,
)
from tensorn._core.primitives.rows import cumprod, cumsum
from tensorn._core.primitives.views import broadcast_to, diagonal, reshape, squeeze, swapaxes

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    bint PyArray_CheckAnyScalarExact(object value)


cdef object NUMBER = np.number, DATE = np.datetime64, DURATION = np.timedelta64
# How the names of devices start, other libraries' too, which tells them from those of dtypes.
cdef tuple DEVICE_STARTS = ("cp", "cu", "gp", "mp", "xp")


# Whether an array is of a subclass with arithmetic of its own: masks, units, or a matrix's product.
cdef inline bint is_special_array(object array) except -1:
    return not cnp.PyArray_CheckExact(array) and (
        type(array).__mul__ is not np.ndarray.__mul__
        or type(array).__array_ufunc__ is not np.ndarray.__array_ufunc__
    )


cdef bint is_rarer_operand(object value) except -1:
    if cnp.PyArray_Check(value):
        if cnp.PyArray_TYPE(value) in (cnp.NPY_DATETIME, cnp.NPY_TIMEDELTA, cnp.NPY_OBJECT):
            return False
        return not is_special_array(value)
    if isinstance(value, (float, int, complex, list, tuple)) or type(value) is range:
        return True
    if type(value) is DATE or type(value) is DURATION:
        return False
    return cnp.PyArray_IsAnyScalar(value) and not isinstance(value, (str, bytes))


# Operators leave other types their turn.
cdef inline bint is_operand(object value) except -1:
    return is_tensor(value) or type(value) is float or type(value) is int or is_rarer_operand(value)


cdef inline bint is_numpys_operand(object value) except -1:
    return is_operand(value) or above.is_unheld(value)


cdef bint is_from_pandas(object value) except -1:
    return not is_tensor(value) and hasattr(type(value), "__pandas_priority__")


cdef inline bint is_beyond_numpy(object value) noexcept:
    return is_taped(value) or is_on_gpu(value)


# Whether one is a Series or a frame, whose own arithmetic could not read the other.
cdef bint takes_bare_values(object x, object y) except -1:
    if is_beyond_numpy(x):
        return is_from_pandas(y)
    return is_beyond_numpy(y) and is_from_pandas(x)


cdef object left_to_others(int op, object x, object y):
    return above.operate_in_numpy(tn_op_infos[op].name.decode(), x, y)


cdef object binary(tn_op op, object x, object y):
    cdef tn_tensor* element = operate_on_elements(op, <PyObject*>x, <PyObject*>y)
    if element != NULL:
        return wrap_scalar(element)
    if not (is_operand(x) and is_operand(y) or takes_bare_values(x, y)):
        return left_to_others(<int>op, x, y)
    cdef PyObject* out = temporary_among(op, <PyObject*>x, <PyObject*>y)
    return elementwise(op, x, y, None, <object>out)


# `t op= other`. A Series or an array's subclass is not left its turn, which would rebind the name.
cdef inline object in_place(tn_op op, Handle t, object other):
    if t.is_scalar:
        return binary(op, t, other)
    if is_numpys_operand(other) or cnp.PyArray_Check(other) or is_from_pandas(other):
        return elementwise(op, t, other, None, t)
    return NotImplemented


# Whether `other * t` repeats a list or a tuple, as it would with one of NumPy's integers.
cdef inline bint counts_repeats(Handle t, object other) noexcept:
    return t.is_scalar and tn_is_integer(t.ptr.dtype) and isinstance(other, (list, tuple))


# == and != with what is no operand. Python would compare identities, where NumPy compares each
# element.
cdef object equality(Handle t, object other, int comparison):
    if other is None or isinstance(other, (str, bytes)):
        result = new_tensor("equal", t.shape, bool, t.device, None, False)
        return as_result(assign("equal", result, comparison == Py_NE))
    result = (type(other).__eq__ if comparison == Py_EQ else type(other).__ne__)(other, t)
    if result is not NotImplemented:
        return result
    result = PyObject_RichCompare(to_numpy(moved(t, host())), other, comparison)
    if cnp.PyArray_CheckExact(result) or isinstance(result, np.bool_):
        return as_result(convert(result, None, t.device, None))
    return result


cdef dict OP_OF_UFUNC = {}  # Of NumPy's own that have been met; -1 for no row of the op table.


cdef int op_of_ufunc(object ufunc) except -2:
    if type(ufunc) is not np.ufunc or vars(np).get(ufunc.__name__) is not ufunc:
        return -1
    cdef int op
    OP_OF_UFUNC[ufunc] = -1
    for op in range(<int>TN_OP_COUNT_):
        if tn_op_infos[op].doc[0] and vars(np).get(tn_op_infos[op].name.decode()) is ufunc:
            OP_OF_UFUNC[ufunc] = op
    return OP_OF_UFUNC[ufunc]


# The row of the op table that a call of a ufunc is, if its operands override nothing; or -1.
cdef int own_op(object ufunc, tuple inputs) except -2:
    for value in inputs:
        if not (
            is_tensor(value) or is_weak_number(<PyObject*>value) or cnp.PyArray_CheckExact(value)
            or PyArray_CheckAnyScalarExact(value) and isinstance(value, NUMBER)
        ):
            return -1
    known = OP_OF_UFUNC.get(ufunc)
    cdef int op = op_of_ufunc(ufunc) if known is None else known
    return op if op >= 0 and len(inputs) == tn_op_infos[op].arity else -1


cdef inline object product(object x, object y, object out):
    if not (is_operand(x) and (is_operand(y) or out is not None and cnp.PyArray_Check(y))):
        if not (takes_bare_values(x, y) or out is not None and is_from_pandas(y)):
            return NotImplemented
    return plain_product(x, y, out)


cdef int set_part(Handle t, str part, object value) except -1:
    if t.is_scalar:
        raise AttributeError(f"{part}: the parts of a scalar cannot be set; make a new one")
    return set_item(getattr(t, part), ..., value)


# A header never changes, so a tensor that is to change takes that of a view of itself. An exported
# buffer or another thread may still read the old one, which therefore lives as long as the tensor.
cdef int take_header(Handle t, Handle view, str op) except -1:
    if t.is_scalar:
        raise AttributeError(f"{op}: a scalar cannot be changed; make a new one")
    if t.tapes or active_tracers():
        raise TypeError(f"{op}: cannot be set under grad or fuse; make a view instead")
    writable(t)
    from weakref import finalize
    finalize(t, id, view).atexit = False
    t.ptr, view.ptr = view.ptr, t.ptr
    return 0


@cython.final
@cython.no_gc
cdef class Tensor(Handle):
    """Tensor(data, dtype=None, device=None, name=None)
--

An n-dimensional array: a strided view of a Storage. This constructor always copies."""

    __array_priority__ = 1000

    def __init__(self, data, dtype=None, device=None, name=None):
        if self.ptr != NOTHING:
            raise TypeError("Tensor: already initialised")
        self.name = name
        cdef Handle copy = convert(data, dtype, device, True)
        self.ptr = tn_tensor_retain(copy.ptr)
        if active_tracers():  # They know the copy, and must learn that this has its elements.
            assign("Tensor", self, copy)

    @staticmethod
    def from_storage(Storage storage not None, dtype, shape, strides=None, offset=0):
        """A view of a storage. Strides and offset are in bytes; no strides means row-major."""
        return view_of_storage(storage, dtype, shape, strides, offset)

    @staticmethod
    def from_desc(desc, *, device=None, pool=None, name=None):
        """A tensor of zeros with a descriptor's dtype, shape and layout."""
        if not isinstance(desc, above.TensorDesc):
            raise TypeError(f"from_desc: needs a TensorDesc, got {type(desc).__name__}")
        result = new_tensor("from_desc", desc.shape, desc.dtype, device, pool, True)
        result.name = name
        result.layout = desc.layout
        return result

    # Properties

    @property
    def shape(self):
        """The size of each axis. Setting it reshapes this tensor, if that takes no copy."""
        return shape_tuple(self.ptr.ndim, self.ptr.sizes)

    @shape.setter
    def shape(self, shape):
        if reshaped(self, shape).ptr.storage != readable(self).storage and self.ptr.count:
            raise AttributeError(f"shape: {shape} would take a copy; use reshape")
        cdef Handle view = owned(viewed(self, (shape,)).ptr)
        if view.shape != self.shape:
            take_header(self, view, "shape")
            self._layout = None
            self.ptr.storage.writes += 1  # A tape that saved this tensor must notice.

    @property
    def ndim(self):
        """The number of axes."""
        return self.ptr.ndim

    @property
    def size(self):
        """The number of elements."""
        return self.ptr.count

    @property
    def strides(self):
        """The bytes from one element to the next, along each axis."""
        cdef int64_t strides[TN_MAX_DIMS]
        byte_strides(strides, readable(self))
        return shape_tuple(self.ptr.ndim, strides)

    @property
    def itemsize(self):
        """The bytes of one element."""
        return tn_itemsize(self.ptr.dtype)

    @property
    def nbytes(self):
        """The bytes of all elements."""
        return self.ptr.count * tn_itemsize(self.ptr.dtype)

    @property
    def is_contiguous(self):
        """Whether the elements lie in row-major order without gaps."""
        return readable(self).contiguous

    @property
    def writable(self):
        """Whether the elements may be changed through this tensor."""
        return self.ptr.writable

    @property
    def storage(self):
        """The Storage that this tensor views."""
        lends = is_on_host(self.ptr) or self.tapes
        return storage_object((exposed(self) if lends else writable(self)).storage)

    @property
    def offset(self):
        """The bytes from the start of the storage to the first element."""
        cdef tn_tensor* t = readable(self)
        return t.data - t.storage.data

    @property
    def name(self):
        """A label, or None. Results of operations have none."""
        return self._name

    @name.setter
    def name(self, name):
        if name is not None and not isinstance(name, str):
            raise TypeError(f"name must be a string or None, got {type(name).__name__}")
        self._name = None if name is None else str.__str__(name)[:]

    @property
    def layout(self):
        """A letter for each axis, as "NCHW", or None. Setting it moves nothing."""
        return self._layout

    @layout.setter
    def layout(self, layout):
        self._layout = as_layout(layout, self.ptr.ndim)

    @property
    def desc(self):
        """The dtype, shape and layout, as a TensorDesc."""
        return above.TensorDesc(self.dtype, self.shape, self._layout)

    @property
    def T(self):
        """A view with the axes reversed."""
        return view_of(self, permuted(self, None))

    @property
    def mT(self):
        """A view with the last two axes swapped."""
        if self.ptr.ndim < 2:
            raise ValueError(f"mT: needs at least 2 axes, got shape {self.shape}")
        return swapaxes(self, -1, -2)

    @property
    def real(self):
        """A view of the real parts. It may be assigned to."""
        return complex_part(self, 0) if tn_is_complex(self.ptr.dtype) else self

    @real.setter
    def real(self, value):
        set_part(self, "real", value)

    @property
    def imag(self):
        """A view of the imaginary parts; read-only zeros for a real tensor."""
        if tn_is_complex(self.ptr.dtype):
            return complex_part(self, 1)
        zero = new_tensor("imag", (), self.dtype, self.device, None, True)
        return view_of(self, broadcast_to(zero, self.shape))

    @imag.setter
    def imag(self, value):
        if not tn_is_complex(self.ptr.dtype):
            raise TypeError(f"imag: a tensor of {self.dtype} has no imaginary parts to set")
        set_part(self, "imag", value)

    # Views and copies

    def view(self, *shape_or_dtype, dtype=None):
        """The same memory in another shape or dtype. Raises if that would take a copy."""
        if dtype is not None:
            if shape_or_dtype:
                raise TypeError("view: takes a shape or a dtype, not both")
            shape_or_dtype = (dtype,)
        return view_of(self, viewed(self, shape_or_dtype))

    def reshape(self, *shape, order=None, copy=None):
        """The elements in another shape, as `tensorn.reshape` gives them. A view where possible."""
        if copy is not None or order is not None:
            return reshape(self, shape[0] if len(shape) == 1 else shape, order, copy=copy)
        return view_of(self, reshaped(self, shape[0] if len(shape) == 1 else shape))

    def transpose(self, *axes):
        """A view with the axes in the given order, or reversed."""
        return view_of(self, permuted(self, axes[0] if len(axes) == 1 else axes or None))

    def squeeze(self, *axes, axis=None):
        """A view without the given axes of size 1, or without all of them."""
        return squeeze(self, axes[0] if len(axes) == 1 else axes or axis)

    def flatten(self, order=None):
        """A copy of the elements along one axis. `ravel` gives a view where it can."""
        return flat_copy(self if order is None else above.read_in_order(self, order, "flatten"))

    swapaxes = swapaxes

    def to_layout(self, layout):
        """A view with the axes permuted from this tensor's layout to another."""
        if self._layout is None:
            raise ValueError("to_layout: the tensor has no layout; set its `layout` first")
        if not isinstance(layout, str) or sorted(layout) != sorted(self._layout):
            raise ValueError(f"to_layout: {layout!r} is not a permutation of {self._layout!r}")
        result = permuted(self, [self._layout.index(letter) for letter in layout])
        result.layout = layout
        return result

    def contiguous(self):
        """This tensor if it is row-major without gaps, else a copy that is."""
        return self if readable(self).contiguous else cloned(self)

    def clone(self):
        """A row-major copy."""
        return copy_of(self, cloned(self))

    astype = astype

    # NumPy's spellings

    def copy(self, order=None):
        """A copy, which is row-major unless `order` says otherwise."""
        if order is not None:
            return above.in_order(self, order, "copy", True)
        return copy_of(self, cloned(self))

    def ravel(self, order=None):
        """The elements along one axis, without gaps. A view where possible."""
        if order is not None:
            return above.read_in_order(self, order, "ravel").ravel()
        if readable(self).contiguous and not self.is_scalar:
            return reshaped(self, -1)
        return flat_copy(self)

    def conj(self):
        """The complex conjugate. A real tensor is returned itself, as in NumPy."""
        if not tn_is_complex(self.ptr.dtype):
            return self
        return elementwise(TN_OP_conj, self, None, None, None)

    def cumsum(self, axis=None, dtype=None, out=None):
        """The running sum, as `tensorn.cumsum` gives it."""
        return cumsum(self, axis, dtype, out)

    def cumprod(self, axis=None, dtype=None, out=None):
        """The running product, as `tensorn.cumprod` gives it."""
        return cumprod(self, axis, dtype, out)

    def dot(self, other, /, out=None):
        """The product, as `tensorn.dot` gives it."""
        return dot(self, other, out)

    def round(self, decimals=0, out=None):
        """The elements rounded, as `tensorn.round` gives them."""
        return above.round(self, decimals, out)

    conjugate = conj
    diagonal = diagonal
    trace = trace

    def argpartition(self, kth, axis=-1, kind="introselect", order=None, descending=None):
        """The indices that `tensorn.argpartition` gives."""
        return above.argpartition(self, kth, axis, kind, order, descending)

    def argsort(self, axis=-1, kind=None, order=None, *, descending=False, stable=True):
        """The indices that `tensorn.argsort` gives."""
        return above.argsort(self, axis, kind, order, descending=descending)

    def partition(self, kth, axis=-1, kind="introselect", order=None, descending=None):
        """Partition in place."""
        assign("partition", self, above.partition(self, kth, index(axis), kind, order, descending))

    def sort(self, axis=-1, kind=None, order=None, *, descending=False, stable=True):
        """Sort in place."""
        assign("sort", self, above.sort(self, index(axis), kind, order, descending=descending))

    def searchsorted(self, v, side="left", sorter=None):
        """The positions that `tensorn.searchsorted` gives."""
        return above.searchsorted(self, v, side, sorter)

    def choose(self, *choices, out=None, mode="raise"):
        """The elements that `tensorn.choose` gives. The choices may be separate arguments."""
        return above.choose(self, choices[0] if len(choices) == 1 else choices, out, mode)

    def compress(self, condition, axis=None, out=None):
        """The elements that `tensorn.compress` gives."""
        return above.compress(condition, self, axis, out)

    def nonzero(self):
        """The indices that `tensorn.nonzero` gives."""
        return above.nonzero(self)

    def put(self, indices, values, mode="raise"):
        """Write as `tensorn.put` does."""
        above.put(self, indices, values, mode)

    def repeat(self, repeats, axis=None):
        """The elements that `tensorn.repeat` gives."""
        return above.repeat(self, repeats, axis)

    def take(self, indices, axis=None, out=None, mode="raise"):
        """The elements that `tensorn.take` gives."""
        return above.take(self, indices, axis, out, mode)

    def fill(self, value):
        """Set every element, as `fill_` does."""
        assign_any_kind("fill", self, value)

    @property
    def flat(self):
        """The elements in row-major order, to iterate over, index or assign to."""
        return above.flatiter(self)

    @flat.setter
    def flat(self, value):
        above.flatiter(self)[:] = value

    @property
    def flags(self):
        """NumPy's flags: `c_contiguous`, `f_contiguous`, `writeable` and the like."""
        return above.Flags(self)

    def setflags(self, write=None):
        """Make this tensor read-only, or writable again. Views that exist stay as they are."""
        if write is None or bool(write) == self.ptr.writable:
            return
        if write and not (self.ptr.storage.writable and above.is_without_repeats(self)):
            raise ValueError("setflags: the memory is read-only, or the elements share it")
        cdef Handle view = owned(readable(self))
        view.ptr.writable = bool(write)
        take_header(self, view, "setflags")

    @property
    def data(self):
        """A memoryview of the elements."""
        return memoryview(self)

    @property
    def ctypes(self):
        """The `ctypes` of `numpy()`."""
        return to_numpy(self).ctypes

    def byteswap(self, bint inplace=False):
        """The elements with the bytes of each number reversed."""
        swapped = above.byteswap(self)
        return assign("byteswap", self, swapped) if inplace else swapped

    def tobytes(self, order="C"):
        """The bytes of the elements."""
        return as_array(moved(self, host())).tobytes(order)

    def tofile(self, fid, sep="", format="%s"):
        """Write the bare elements to a file, as bytes or as text."""
        as_array(moved(self, host())).tofile(fid, sep, format)

    def __class_getitem__(cls, item, /):
        return GenericAlias(cls, item)

    # Devices

    def to(self, target=None, dtype=None, *, device=None, bint non_blocking=False):
        """This tensor on a device, in a dtype, or both. It is copied only if it has to be.

        With `non_blocking`, pinned memory is read or written later, in the stream's order, and a
        result on the CPU is pinned. Wait for the stream before you touch either.
        """
        if isinstance(target, Device) or (isinstance(target, str) and target[:2] in DEVICE_STARTS):
            device = target
        elif target is not None:
            dtype = target
        cdef tn_dtype code = dtype_code(dtype, self.ptr.dtype)
        if device is None or tn_device_equal(device_value(device), self.ptr.storage.device):
            return astype(self, dtype_object(code), copy=False)
        return moved_as(self, device_value(device), code, False, non_blocking)

    def pin_memory(self):
        """This tensor in page-locked memory, which a GPU can copy while the host goes on."""
        return pinned(self)

    def to_device(self, device, /, *, stream=None):
        """This tensor on a device, as the Array API standard spells it."""
        if stream is not None:
            raise ValueError("to_device: stream must be None; the current stream is used")
        return astype(self, self.dtype, copy=False, device=device)

    def copy_to(self, dst, *, bint non_blocking=False):
        """Write the elements into `dst`, on any device, broadcasting them, and return it."""
        return assign("copy_to", take_out(dst), self, non_blocking)

    def __copy__(self):
        cdef Handle result = cloned(self)
        result._name, result._layout = self._name, self._layout
        return copy_of(self, result)

    def __deepcopy__(self, memo):
        return self.__copy__()

    # In place

    def add_(self, other):
        """Add in place, and return this tensor."""
        return elementwise(TN_OP_add, self, other, None, self)

    def sub_(self, other):
        """Subtract in place, and return this tensor."""
        return elementwise(TN_OP_subtract, self, other, None, self)

    def mul_(self, other):
        """Multiply in place, and return this tensor."""
        return elementwise(TN_OP_multiply, self, other, None, self)

    def div_(self, other):
        """Divide in place, and return this tensor."""
        return elementwise(TN_OP_divide, self, other, None, self)

    def copy_(self, src, *, bint non_blocking=False):
        """Take the elements of `src`, on any device, broadcasting them, and return this tensor."""
        return assign("copy_", self, src, non_blocking)

    def fill_(self, value):
        """Set every element, casting as assignment does, and return this tensor."""
        return assign_any_kind("fill_", self, value)

    def zero_(self):
        """Set every element to zero, and return this tensor."""
        return assign("zero_", self, False)

    def apply_(self, f):
        """Replace the elements by `f` of them, and return this tensor.

        `f` is called once with a tensor, and runs as under `fuse`. If that raises TypeError or
        ValueError, as `math.sin` or an `if` does, then on the CPU it is called with each element.
        If `f` fails, the tensor is unchanged.
        """
        return above.apply_in_place(self, f)

    # Reductions

    sum = sum
    prod = prod
    mean = mean
    var = var
    std = std
    min = min
    max = max
    argmin = argmin
    argmax = argmax
    any = any
    all = all
    clip = clip

    # Indexing

    def __getitem__(self, key):
        cdef tn_tensor* selected = select_directly(<PyObject*>self, <PyObject*>key)
        if selected == NULL:
            return get_item(self, key)
        return wrap(selected) if selected.ndim else wrap_scalar(selected)

    def __setitem__(self, key, value):
        if not assign_directly(<PyObject*>self, <PyObject*>key, <PyObject*>value):
            set_item(self, key, value)

    def __delitem__(self, key):
        raise ValueError("cannot delete the elements of a tensor")

    def __len__(self):
        if self.ptr.ndim == 0:
            raise TypeError("len() of a 0-d tensor")
        return self.ptr.sizes[0]

    def __iter__(self):
        if self.ptr.ndim == 0:
            raise TypeError("iteration over a 0-d tensor")
        return map(self.__getitem__, range(self.ptr.sizes[0]))

    def __contains__(self, value):
        return is_numpys_operand(value) and bool(any(self == value))

    # Leaving the library

    def numpy(self):
        """A NumPy array that shares this tensor's memory."""
        return to_numpy(self)

    def to_numpy(self):
        """The same as `numpy`, under the name that Matplotlib and pandas look for."""
        return to_numpy(self)

    def tolist(self):
        """The elements as nested lists of Python numbers."""
        return as_array(moved(self, host())).tolist()

    def item(self, *position):
        """The only element, or the one at a flat position or an index, as a Python number."""
        if position:
            key = position[0] if len(position) == 1 else position
            is_direct = type(key) is tuple or type(key) is int and self.ptr.ndim == 1
            return (self if is_direct else self.flat)[key].item()
        if self.ptr.count != 1:
            raise ValueError(f"item: needs one element, got shape {self.shape}")
        return to_number(self)

    def is_integer(self):
        """Whether the only element is a whole number."""
        return float(self.item()).is_integer()

    def as_integer_ratio(self):
        """The only element as a fraction in its lowest terms: a pair of Python integers."""
        return self.item().as_integer_ratio()

    def save(self, path, **options):
        """Write this tensor to a file, as `tensorn.save` does."""
        above.save(path, self, **options)

    def serialize(self):
        """Bytes from which `Tensor.deserialize` makes this tensor, with its name and layout."""
        return above.serialize(self)

    @staticmethod
    def deserialize(data):
        """The tensor that `serialize` turned into these bytes."""
        return above.deserialize(data)

    def __reduce_ex__(self, protocol):
        return above.reduce_for_pickle(self, protocol)

    def __array__(self, dtype=None, copy=None):
        return np.array(to_numpy(self), dtype=dtype, copy=copy)

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        cdef int op = own_op(ufunc, inputs) if not kwargs and method == "__call__" else -1
        cdef PyObject** items = items_of(inputs)
        cdef tn_tensor* element = NULL
        if op >= 0 and len(inputs) == 2 and (is_tensor(inputs[0]) or is_tensor(inputs[1])):
            element = operate_on_elements(<tn_op>op, items[0], items[1])
        if element != NULL:
            return wrap_scalar(element)
        if op >= 0:
            try:
                return apply_op(<tn_op>op, items, None)
            except TypeError:  # NumPy may take what we refuse.
                pass
        return above.array_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(self, func, types, args, kwargs):
        return above.array_function(func, types, args, kwargs)

    def __array_namespace__(self, /, *, api_version=None):
        return above.array_namespace(api_version)

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        export_buffer(self, buffer, flags)

    def __releasebuffer__(self, Py_buffer* buffer):
        PyMem_Free(buffer.internal)
        self.ptr.storage.loans -= 1

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        return export_dlpack(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self):
        return dlpack_device(self.ptr)

    @property
    def __pandas_priority__(self):  # Above a frame's, so that pandas leaves us the operator.
        return 5000 if is_beyond_numpy(self) else None

    # By this mark pandas knows a wrapper of an array, which it opens with `to_numpy`. Unmarked, a
    # mask would be taken for the positions 0 and 1, and `df.where` would misplace a matrix.
    @property
    def _typ(self):
        return "npy_extension" if self.ptr.ndim and not is_beyond_numpy(self) else None

    @property
    def __array_interface__(self):
        return array_interface(self)

    @property
    def __cuda_array_interface__(self):
        return cuda_array_interface(self)

    def __bool__(self):
        cdef tn_element e
        if read_only_element(&e, <PyObject*>self):
            return e.f != 0 if tn_is_inexact(e.dtype) else e.i != 0
        if self.ptr.count != 1:
            raise ValueError(
                f"the truth value of a tensor of shape {self.shape} is ambiguous; "
                "use any() or all()"
            )
        return bool(to_number(self))

    def __int__(self):
        return int(to_number(self))

    def __float__(self):
        if self.tapes:
            above.check_conversion()
        return float(to_number(self))

    def __complex__(self):
        if self.tapes:
            above.check_conversion()
        return complex(to_number(self))

    def __index__(self):
        if self.ptr.ndim != 0 or not tn_is_integer(self.ptr.dtype):
            raise TypeError(
                f"only a 0-d integer tensor is an index, not shape {self.shape} of {self.dtype}"
            )
        return to_number(self)

    def __round__(self, ndigits=None):
        # NumPy scales first, so that 2.675 gives 2.68. Python then drops what float32 has added.
        scales = ndigits is not None and tn_is_inexact(self.ptr.dtype)
        return round(to_number(above.round(self, ndigits) if scales else self), ndigits)

    def __trunc__(self):
        return math.trunc(to_number(self))

    def __floor__(self):
        return math.floor(to_number(self))

    def __ceil__(self):
        return math.ceil(to_number(self))

    def __hash__(self):
        if self.ptr.ndim != 0:
            raise TypeError(f"unhashable: a tensor of shape {self.shape}")
        return hash(to_number(self))

    def __format__(self, spec):
        if spec and self.ptr.ndim != 0:
            raise TypeError(f"a format needs a 0-d tensor, got shape {self.shape}")
        return format(to_number(self), spec) if spec else str(self)

    def __str__(self):
        return above.to_str(self)

    def __repr__(self):
        return above.to_repr(self)

    def _repr_html_(self):
        return above.to_html(self)

    # Operators

    def __richcmp__(self, other, int comparison):
        if (comparison == Py_EQ or comparison == Py_NE) and not is_operand(other):
            if not takes_bare_values(self, other):
                return equality(self, other, comparison)
        return binary(
            TN_OP_less if comparison == Py_LT
            else TN_OP_less_equal if comparison == Py_LE
            else TN_OP_greater if comparison == Py_GT
            else TN_OP_greater_equal if comparison == Py_GE
            else TN_OP_equal if comparison == Py_EQ
            else TN_OP_not_equal,
            self, other,
        )

    def __matmul__(self, other):
        return product(self, other, None)

    def __rmatmul__(self, other):
        return product(other, self, None)

    def __imatmul__(self, other):
        return product(self, other, self)

    def __divmod__(self, other):
        return (self // other, self % other) if is_numpys_operand(other) else NotImplemented

    def __rdivmod__(self, other):
        return (other // self, other % self) if is_numpys_operand(other) else NotImplemented

    def __neg__(self):
        return elementwise(TN_OP_negative, self, None, None, None)

    def __pos__(self):
        return elementwise(TN_OP_positive, self, None, None, None)

    def __abs__(self):
        return elementwise(TN_OP_abs, self, None, None, None)

    def __invert__(self):
        return elementwise(TN_OP_bitwise_invert, self, None, None, None)

    def __add__(self, other):
        return binary(TN_OP_add, self, other)

    def __radd__(self, other):
        return binary(TN_OP_add, other, self)

    def __iadd__(self, other):
        return in_place(TN_OP_add, self, other)

    def __sub__(self, other):
        return binary(TN_OP_subtract, self, other)

    def __rsub__(self, other):
        return binary(TN_OP_subtract, other, self)

    def __isub__(self, other):
        return in_place(TN_OP_subtract, self, other)

    def __mul__(self, other):
        if counts_repeats(self, other):
            return NotImplemented
        return binary(TN_OP_multiply, self, other)

    def __rmul__(self, other):
        if counts_repeats(self, other):
            return NotImplemented
        return binary(TN_OP_multiply, other, self)

    def __imul__(self, other):
        if counts_repeats(self, other):
            return other * self
        return in_place(TN_OP_multiply, self, other)

    def __truediv__(self, other):
        return binary(TN_OP_divide, self, other)

    def __rtruediv__(self, other):
        return binary(TN_OP_divide, other, self)

    def __itruediv__(self, other):
        return in_place(TN_OP_divide, self, other)

    def __floordiv__(self, other):
        return binary(TN_OP_floor_divide, self, other)

    def __rfloordiv__(self, other):
        return binary(TN_OP_floor_divide, other, self)

    def __ifloordiv__(self, other):
        return in_place(TN_OP_floor_divide, self, other)

    def __mod__(self, other):
        return binary(TN_OP_remainder, self, other)

    def __rmod__(self, other):
        return binary(TN_OP_remainder, other, self)

    def __imod__(self, other):
        return in_place(TN_OP_remainder, self, other)

    def __pow__(self, other):
        return binary(TN_OP_pow, self, other)

    def __rpow__(self, other):
        return binary(TN_OP_pow, other, self)

    def __ipow__(self, other):
        return in_place(TN_OP_pow, self, other)

    def __and__(self, other):
        return binary(TN_OP_bitwise_and, self, other)

    def __rand__(self, other):
        return binary(TN_OP_bitwise_and, other, self)

    def __iand__(self, other):
        return in_place(TN_OP_bitwise_and, self, other)

    def __or__(self, other):
        return binary(TN_OP_bitwise_or, self, other)

    def __ror__(self, other):
        return binary(TN_OP_bitwise_or, other, self)

    def __ior__(self, other):
        return in_place(TN_OP_bitwise_or, self, other)

    def __xor__(self, other):
        return binary(TN_OP_bitwise_xor, self, other)

    def __rxor__(self, other):
        return binary(TN_OP_bitwise_xor, other, self)

    def __ixor__(self, other):
        return in_place(TN_OP_bitwise_xor, self, other)

    def __lshift__(self, other):
        return binary(TN_OP_bitwise_left_shift, self, other)

    def __rlshift__(self, other):
        return binary(TN_OP_bitwise_left_shift, other, self)

    def __ilshift__(self, other):
        return in_place(TN_OP_bitwise_left_shift, self, other)

    def __rshift__(self, other):
        return binary(TN_OP_bitwise_right_shift, self, other)

    def __rrshift__(self, other):
        return binary(TN_OP_bitwise_right_shift, other, self)

    def __irshift__(self, other):
        return in_place(TN_OP_bitwise_right_shift, self, other)


set_tensor_type(Tensor)
