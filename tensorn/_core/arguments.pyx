"""What every binding converts: statuses, dtypes, shapes, axes and numbers."""

cimport cython
cimport numpy as cnp
from cpython.list cimport PyList_GET_ITEM
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.number cimport PyNumber_Index
from cpython.object cimport PyObject, PyObject_RichCompare
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.limits cimport INT_MAX
from libc.stdint cimport int64_t

from tensorn._core.capi cimport (
    TN_BFLOAT16, TN_BOOL, TN_DTYPE_AUTO, TN_DTYPE_COUNT_, TN_ERR_AXIS, TN_ERR_DEVICE, TN_ERR_INDEX,
    TN_ERR_NOMEM, TN_ERR_OVERFLOW, TN_ERR_TYPE, TN_ERR_VALUE, TN_FLOAT16, TN_FLOAT32, TN_FLOAT64,
    TN_FLOAT8_E4M3FN, TN_FLOAT8_E5M2, TN_MAX_DIMS, TN_SCALAR_BIGINT, TN_SCALAR_BOOL,
    TN_SCALAR_COMPLEX, TN_SCALAR_FLOAT, TN_SCALAR_INT, TN_SCALAR_UINT, TN_TF32, tn_axes,
    tn_check_axes, tn_check_axis, tn_check_shape, tn_dtype, tn_dtype_name, tn_dtype_promote,
    tn_last_error, tn_operand, tn_scalar_kind, tn_status,
)

import sys

import numpy as np

from tensorn._core.hooks import above

cnp.import_array()


cdef extern from "ops/shared/scalar.h":
    tn_dtype tn_promote_scalar(tn_dtype dtype, tn_scalar_kind kind)


cdef dict EXCEPTIONS = {
    TN_ERR_VALUE: ValueError,
    TN_ERR_TYPE: TypeError,
    TN_ERR_INDEX: IndexError,
    TN_ERR_NOMEM: MemoryError,
    TN_ERR_AXIS: np.exceptions.AxisError,
    TN_ERR_OVERFLOW: OverflowError,
    TN_ERR_DEVICE: RuntimeError,
}


cdef int raise_status(tn_status status) except -1:
    message = tn_last_error().decode("utf-8", "replace")
    raise EXCEPTIONS[status](message)


@cython.final
cdef class TF32:
    """The dtype tf32: float32 storage, rounded to 10 mantissa bits."""

    name = "tf32"
    itemsize = 4
    kind = "f"

    def __repr__(self):
        return "dtype(tf32)"

    def __str__(self):
        return "tf32"

    def __eq__(self, other):
        return isinstance(other, TF32) or (isinstance(other, str) and other == "tf32")

    def __hash__(self):
        return hash("tf32")

    def __reduce__(self):
        return "tf32"


tf32 = TF32()


@cython.final
cdef class NumberType:
    """NumberType(dtype)
--

A dtype that can also be called to make a scalar, as NumPy's scalar types can."""

    cdef readonly object dtype  # NumPy takes any object that has this for a dtype.
    cdef tn_dtype code

    def __cinit__(self, dtype):
        self.code = dtype_code(np.dtype(dtype), TN_FLOAT64)
        self.dtype = dtype_object(self.code)

    def __call__(self, value=0, /):
        return above.as_number(value, self.dtype)

    def __instancecheck__(self, value):
        return above.is_number(value, self.dtype)

    @property
    def __class__(self):
        return type(self.dtype)

    def __getattr__(self, name):
        return getattr(self.dtype.type if name in ("__name__", "__module__") else self.dtype, name)

    def __richcmp__(self, other, int comparison):
        return PyObject_RichCompare(self.dtype, other, comparison)

    def __hash__(self):
        return hash(self.dtype)

    def __or__(self, other):  # For annotations.
        return self.dtype.type | other

    def __ror__(self, other):
        return other | self.dtype.type

    def __repr__(self):
        return repr(self.dtype)

    def __str__(self):
        return str(self.dtype)

    def __reduce_ex__(self, protocol):
        return number_type, (self.dtype.name,)


cdef dict NUMBER_TYPES = {}


def number_type(dtype):
    """The one NumberType of a dtype."""
    dtype = as_dtype(dtype)
    return NUMBER_TYPES.setdefault(dtype, NumberType(dtype))


# By code. Importing ml_dtypes takes several times as long as importing NumPy, so its three dtypes
# are None until one is asked for.
cdef list DTYPES = []
cdef dict BY_NAME = {}
cdef dict BY_NUMBER = {}
cdef signed char BY_BUILTIN_NUMBER[32]


cdef void enter_dtype(int code, object dtype):
    DTYPES[code] = dtype
    BY_NUMBER[dtype.num] = code


cdef void load_ml_dtypes():
    import ml_dtypes
    cdef int code
    for code in (TN_BFLOAT16, TN_FLOAT8_E4M3FN, TN_FLOAT8_E5M2):
        enter_dtype(code, np.dtype(getattr(ml_dtypes, tn_dtype_name(<tn_dtype>code).decode())))


cdef void list_dtypes():
    cdef int code
    for code in range(TN_DTYPE_COUNT_):
        name = tn_dtype_name(<tn_dtype>code).decode()
        BY_NAME[name] = code
        DTYPES.append(tf32 if code == TN_TF32 else None)
        if code < TN_BFLOAT16:
            enter_dtype(code, np.dtype(name))
    for letter in "lLqQ":  # Two C types have 64 bits, and NumPy tells them apart.
        BY_NUMBER[np.dtype(letter).num] = BY_NAME[np.dtype(letter).name]
    for code in range(32):
        BY_BUILTIN_NUMBER[code] = BY_NUMBER.get(code, TN_DTYPE_AUTO)
    BY_NAME.update(half=TN_FLOAT16, fp16=TN_FLOAT16, bf16=TN_BFLOAT16,
                   fp8_e4m3=TN_FLOAT8_E4M3FN, fp8_e5m2=TN_FLOAT8_E5M2)


list_dtypes()


cdef tn_dtype code_of_numpy(object dtype) except? <tn_dtype>-2:
    cdef int number = (<cnp.dtype>dtype).type_num
    if 0 <= number < 32:
        return <tn_dtype>BY_BUILTIN_NUMBER[number]
    if number not in BY_NUMBER and "ml_dtypes" in sys.modules:
        load_ml_dtypes()
    return <tn_dtype><int>BY_NUMBER.get(number, TN_DTYPE_AUTO)


cdef tn_dtype dtype_code(object dtype, tn_dtype default) except? <tn_dtype>-2:
    if dtype is None:
        return default
    if not isinstance(dtype, cnp.dtype):
        if isinstance(dtype, NumberType):
            return (<NumberType>dtype).code
        if dtype is bool or dtype is float:
            return TN_BOOL if dtype is bool else TN_FLOAT64
        if isinstance(dtype, TF32):
            return TN_TF32
        if isinstance(dtype, str) and dtype in BY_NAME:
            return <tn_dtype><int>BY_NAME[dtype]
        try:
            dtype = np.dtype(dtype)
        except (TypeError, ValueError, SyntaxError):
            hint = ""
            if type(dtype) in (int, bool):
                hint = "; give a shape or several axes as one tuple, and options by name"
            raise TypeError(f"{dtype!r} is not a dtype{hint}") from None
    cdef tn_dtype code = code_of_numpy(dtype)
    if code == TN_DTYPE_AUTO:
        raise TypeError(f"tensorn has no dtype {dtype}, only bools and numbers of up to 64 bits")
    if not cnp.PyArray_IsNativeByteOrder((<cnp.dtype>dtype).byteorder):
        raise TypeError(
            f"a tensor cannot have the byte order of {dtype.str!r}; use {dtype.name}, with "
            "byteswap() where its bytes come in or go out"
        )
    return code


# Likewise for a dtype of either byte order, where only its numbers matter.
cdef tn_dtype number_code(object dtype) except? <tn_dtype>-2:
    if isinstance(dtype, str) and dtype[:1] in ("<", ">"):
        dtype = np.dtype(dtype)
    cdef tn_dtype code = code_of_numpy(dtype) if cnp.PyArray_DescrCheck(dtype) else TN_DTYPE_AUTO
    return dtype_code(dtype, TN_DTYPE_AUTO) if code == TN_DTYPE_AUTO else code


cdef object dtype_object(tn_dtype code):
    if PyList_GET_ITEM(DTYPES, code) == <PyObject*>None:
        load_ml_dtypes()
    return <object>PyList_GET_ITEM(DTYPES, code)


cdef object numpy_dtype(tn_dtype code):
    return dtype_object(TN_FLOAT32 if code == TN_TF32 else code)


def as_dtype(dtype):
    """The dtype object that a dtype, a name or a Python type stands for."""
    if dtype is None:
        raise TypeError("None is not a dtype")
    return dtype_object(dtype_code(dtype, TN_DTYPE_AUTO))


def promote(dtypes, numbers):
    """The dtype of tensors with these dtypes together with these weak Python numbers."""
    cdef tn_dtype result = TN_DTYPE_AUTO, code
    for dtype in dtypes:
        code = dtype_code(dtype, TN_FLOAT64)
        result = code if result == TN_DTYPE_AUTO else tn_dtype_promote(result, code)
    for number in numbers:
        result = tn_promote_scalar(
            result,
            TN_SCALAR_BOOL if isinstance(number, bool)
            else TN_SCALAR_INT if isinstance(number, int)
            else TN_SCALAR_FLOAT if isinstance(number, float)
            else TN_SCALAR_COMPLEX,
        )
    if result == TN_DTYPE_AUTO:
        raise ValueError("result_type: needs at least one tensor, dtype or number")
    return dtype_object(result)


cdef inline object as_integer(object value, str op, str what):
    if type(value) is int:
        return value
    try:
        return PyNumber_Index(value)
    except TypeError:
        raise TypeError(f"{op}: {what} must be an integer, got {value!r:.60}") from None


cdef inline tuple as_items(object value, str op):
    cdef tuple items
    if type(value) is tuple:
        items = <tuple>value
    elif type(value) is not int and (
        isinstance(value, (tuple, list, range)) or getattr(value, "ndim", 0) == 1
    ):
        items = tuple(value)
    else:
        return (value,)
    if len(items) > TN_MAX_DIMS:
        raise ValueError(f"{op}: a tensor has at most {TN_MAX_DIMS} axes, got {len(items)}")
    return items


cdef int read_shape(int64_t* sizes, object shape, str op) except -1:
    cdef int overflow, ndim = 0
    for size in as_items(shape, op):
        if type(size) is not int:
            size = as_integer(size, op, "a size")
        sizes[ndim] = PyLong_AsLongLongAndOverflow(size, &overflow)
        if overflow:
            raise ValueError(f"{op}: a size of {size} is too large")
        ndim += 1
    return ndim


cdef int read_axis(object axis, str op) except? -1:
    if type(axis) is bool:
        raise TypeError(f"{op}: an axis must be an integer, got {axis}")
    cdef int overflow
    cdef int64_t value = PyLong_AsLongLongAndOverflow(as_integer(axis, op, "an axis"), &overflow)
    if overflow or not -INT_MAX <= value <= INT_MAX:
        raise np.exceptions.AxisError(f"{op}: axis {axis} is out of bounds")
    return <int>value


cdef int read_axes(int* axes, object axis, str op) except -1:
    if type(axis) is int:
        axes[0] = read_axis(axis, op)
        return 1
    cdef int count = 0
    for item in as_items(axis, op):
        axes[count] = read_axis(item, op)
        count += 1
    return count


cdef int read_choice(object value, tuple choices, str op, str name) except -1:
    if (value is None or isinstance(value, str)) and value in choices:
        return choices.index(value)
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f"{op}: {name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


cdef double read_real(object value, str op, str name) except? -1:
    try:
        return value
    except TypeError:
        raise TypeError(f"{op}: {name} must be a real number, not {value!r}") from None


cdef int read_big_integer(tn_operand* operand, object value) except -1:
    if 0 < value < 1 << 64:
        operand.kind, operand.u = TN_SCALAR_UINT, value
    else:
        operand.kind, operand.real = TN_SCALAR_BIGINT, value
    return 0


cdef tuple shape_tuple(int ndim, const int64_t* sizes):
    cdef tuple shape = PyTuple_New(ndim)
    cdef int i
    for i in range(ndim):
        size = <object>sizes[i]
        Py_INCREF(size)
        PyTuple_SET_ITEM(shape, i, size)
    return shape


def as_shape(shape, dtype, str op):
    """A checked shape, as a tuple of Python integers."""
    cdef int64_t sizes[TN_MAX_DIMS]
    cdef int ndim = read_shape(sizes, shape, op)
    check(tn_check_shape(op.encode(), dtype_code(dtype, TN_BOOL), ndim, sizes))
    return shape_tuple(ndim, sizes)


def as_axis(axis, int ndim, str op):
    """One checked axis, not negative."""
    cdef int value = read_axis(axis, op)
    check(tn_check_axis(&value, op.encode(), ndim))
    return value


def as_axes(axis, int ndim, str op):
    """Checked axes, not negative, in the order given. None means all."""
    if axis is None:
        return tuple(range(ndim))
    if ndim > TN_MAX_DIMS:
        raise ValueError(f"{op}: a tensor has at most {TN_MAX_DIMS} axes, got {ndim}")
    cdef int axes[TN_MAX_DIMS]
    cdef tn_axes unused
    cdef int i, count = read_axes(axes, axis, op)
    check(tn_check_axes(&unused, op.encode(), count, axes, ndim))
    return tuple([axes[i] % ndim for i in range(count)])
