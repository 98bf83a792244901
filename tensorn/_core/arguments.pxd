from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.stdint cimport int64_t

from tensorn._core.capi cimport (
    TN_OK, TN_SCALAR_BOOL, TN_SCALAR_COMPLEX, TN_SCALAR_FLOAT, TN_SCALAR_INT, tn_dtype, tn_operand,
    tn_status,
)


cdef int raise_status(tn_status status) except -1


# Turns a failed call into its exception. The message is per thread: call this before any other.
cdef inline int check(tn_status status) except -1:
    return 0 if status == TN_OK else raise_status(status)


# A dtype object, a name, or a Python type. None gives `default`.
cdef tn_dtype dtype_code(object dtype, tn_dtype default) except? <tn_dtype>-2
cdef object dtype_object(tn_dtype code)

# An integer or a sequence of them, into an array of TN_MAX_DIMS. They return the length.
cdef int read_shape(int64_t* sizes, object shape, str op) except -1
cdef int read_axes(int* axes, object axis, str op) except -1
cdef int read_axis(object axis, str op) except? -1
cdef tuple shape_tuple(int ndim, const int64_t* sizes)

# The position of an option among its choices, which are strings or None.
cdef int read_choice(object value, tuple choices, str op, str name) except -1
cdef double read_real(object value, str op, str name) except? -1
cdef int read_big_integer(tn_operand* operand, object value) except -1

# The code of a NumPy dtype in either byte order, or TN_DTYPE_AUTO if tensorn lacks it.
cdef tn_dtype code_of_numpy(object dtype) except? <tn_dtype>-2
cdef tn_dtype number_code(object dtype) except? <tn_dtype>-2
# The NumPy dtype that holds a code's elements: float32 for tf32.
cdef object numpy_dtype(tn_dtype code)


# Reads a Python number, which is weak. NumPy's scalars have a dtype, and are not.
cdef inline bint read_number(tn_operand* operand, object value) except -1:
    cdef int overflow
    operand.tensor = NULL
    if type(value) is float:
        operand.kind, operand.real = TN_SCALAR_FLOAT, value
    elif type(value) is int:
        operand.kind, operand.i = TN_SCALAR_INT, PyLong_AsLongLongAndOverflow(value, &overflow)
        if overflow:
            read_big_integer(operand, value)
    elif type(value) is bool:
        operand.kind, operand.i = TN_SCALAR_BOOL, value is True
    elif type(value) is complex:
        operand.kind, operand.real, operand.imag = TN_SCALAR_COMPLEX, value.real, value.imag
    else:
        return False
    return True


cdef inline bint read_plain_int(int64_t* out, object value) noexcept:
    cdef int overflow = 0
    if type(value) is not int:
        return False
    out[0] = PyLong_AsLongLongAndOverflow(value, &overflow)
    return not overflow
