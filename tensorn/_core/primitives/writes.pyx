"""New tensors, and writing values into a tensor's elements."""

cimport numpy as cnp
from cpython.number cimport PyNumber_Index
from cpython.object cimport PyObject
from cpython.pystate cimport PyThreadState
from cpython.unicode cimport PyUnicode_AsUTF8
from libc.math cimport ceil
from libc.stdint cimport INT64_MAX, int64_t

from tensorn._core.arguments cimport check, dtype_code, dtype_object, read_plain_int, read_shape
from tensorn._core.capi cimport (
    TN_BOOL, TN_COMPLEX128, TN_DEVICE_CPU, TN_FLOAT64, TN_INT64, TN_KIND_INT, TN_MAX_DIMS,
    release_gil, restore_gil, tn_check_same_kind, tn_check_shape, tn_dtype, tn_is_complex,
    tn_is_integer, tn_itemsize, tn_kind_of, tn_operand, tn_operand_int, tn_operand_tensor, tn_pool,
    tn_status, tn_storage_is_pinned, tn_tensor, tn_tensor_from_storage, tn_tensor_new,
)
from tensorn._core.dispatch cimport (
    NEEDS_OUT, UNPLACED, WEAK, Call, Primitive, apply, apply_items, apply_one, borrowed, convert,
    define, finish, import_values, is_nullable, is_weak_number, operand_at, parameter_at,
    read_operand, take_one, to_number, truth,
)
from tensorn._core.handle cimport Handle, copy_of, is_on_host, readable, shape_of, wrap
from tensorn._core.memory cimport Storage, choose_pool, device_value, pinned_pool
from tensorn._core.primitives.views cimport diagonal_of

import operator
import warnings

import numpy as np

from tensorn._core.hooks import above

cnp.import_array()


cdef extern from "ops/map/copy.h" nogil:
    tn_status tn_assign(const char* op, tn_tensor* target, tn_operand value)


cdef extern from "ops/map/transfer.h" nogil:
    tn_status tn_transfer(const char* op, tn_tensor* target, const tn_tensor* src,
                          bint non_blocking)


cdef object run_assign(Call* call):
    cdef const char* op = PyUnicode_AsUTF8(parameter_at(call, 0))
    cdef bint non_blocking = parameter_at(call, 1)
    cdef tn_operand value
    read_operand(&value, call, 0)
    cdef bint may_wait = (
        value.tensor != NULL and not (is_on_host(call.result) and is_on_host(value.tensor))
    )
    cdef PyThreadState* gil = release_gil(INT64_MAX if may_wait else call.result.count)
    cdef tn_status status = (
        tn_transfer(op, call.result, value.tensor, non_blocking) if may_wait
        else tn_assign(op, call.result, value)
    )
    restore_gil(gil)
    return finish(call, status)


cdef object run_new(Call* call):
    cdef str op = parameter_at(call, 0)
    dtype = parameter_at(call, 2)
    cdef int64_t sizes[TN_MAX_DIMS]
    cdef int ndim = read_shape(sizes, parameter_at(call, 1), op)
    if type(dtype) is int:
        raise TypeError(
            f"{dtype} stands where `dtype` goes; give the shape as one tuple, as in zeros((2, 3))"
        )
    cdef tn_dtype code = dtype_code(dtype, TN_FLOAT64)
    check(tn_check_shape(PyUnicode_AsUTF8(op), code, ndim, sizes))
    cdef tn_pool* pool = choose_pool(parameter_at(call, 3), parameter_at(call, 4))
    check(tn_tensor_new(&call.result, code, ndim, sizes, pool))
    cdef Handle result = wrap(call.result)
    # Fresh pages are zero already, and cost nothing until they are touched.
    if not (<Primitive>call.primitive).code or call.result.storage.born_zero:
        return result
    cdef PyThreadState* gil = release_gil(call.result.count)
    cdef tn_status status = tn_assign("zeros", call.result, tn_operand_int(0))
    restore_gil(gil)
    check(status)
    return result


cdef extern from "cpu/index/range.h" nogil:
    void tn_cpu_range_i64(const tn_tensor* y, int64_t first, int64_t step)
    void tn_cpu_range_f64(const tn_tensor* y, double first, double step)


cdef object run_range(Call* call):
    cdef bint whole = type(parameter_at(call, 0)) is int
    cdef int64_t first = 0, step = 0, count = parameter_at(call, 2)
    cdef double real_first = 0, real_step = 0
    if whole:
        first, step = parameter_at(call, 0), parameter_at(call, 1)
    else:
        real_first, real_step = parameter_at(call, 0), parameter_at(call, 1)
    check(tn_check_shape("arange", TN_INT64, 1, &count))
    check(tn_tensor_new(&call.result, TN_INT64 if whole else TN_FLOAT64, 1, &count,
                        choose_pool(None, None)))
    cdef PyThreadState* gil = release_gil(count)
    if whole:
        tn_cpu_range_i64(call.result, first, step)
    else:
        tn_cpu_range_f64(call.result, real_first, real_step)
    restore_gil(gil)
    return wrap(call.result)


cdef object run_pin(Call* call):
    cdef const tn_tensor* t = operand_at(call, 0)
    check(tn_tensor_new(&call.result, t.dtype, t.ndim, t.sizes, pinned_pool()))
    cdef Handle result = wrap(call.result)
    cdef PyThreadState* gil = release_gil(t.count)
    cdef tn_status status = tn_assign("pin_memory", call.result, tn_operand_tensor(t))
    restore_gil(gil)
    check(status)
    return result


ASSIGN = define("assign", run_assign, "value", "op non_blocking", WEAK | UNPLACED | NEEDS_OUT)
cdef Primitive EMPTY = define("empty", run_new, "", "op shape dtype device pool", 0, False)
cdef Primitive ZEROS = define("zeros", run_new, "", "op shape dtype device pool", 0, True)
cdef Primitive RANGE = define("range", run_range, "", "first step count")
cdef Primitive PIN = define("pin", run_pin, "x")


# New tensors

cdef Handle new_tensor(str op, object shape, object dtype, object device, object pool, bint zeroed):
    cdef PyObject* given[5]
    given[0], given[1], given[2] = <PyObject*>op, <PyObject*>shape, <PyObject*>dtype
    given[3], given[4] = <PyObject*>device, <PyObject*>pool
    return <Handle>apply_items(ZEROS if zeroed else EMPTY, NULL, 0, given, None)


def empty(shape, dtype=None, order=None, *, device=None):
    """A new tensor whose elements are not set. The dtype is float64 by default."""
    result = new_tensor("empty", shape, dtype, device, None, False)
    return result if order is None else above.new_in_order(result, order, "empty")


def zeros(shape, dtype=None, order=None, *, device=None):
    """A new tensor of zeros. The dtype is float64 by default."""
    result = new_tensor("zeros", shape, dtype, device, None, True)
    return result if order is None else above.new_in_order(result, order, "zeros")


def from_pool(shape, pool, dtype=None):
    """A new tensor of zeros in a pool's memory. The dtype is float64 by default."""
    return new_tensor("from_pool", shape, dtype, None, pool, True)


cdef inline bint read_small(int64_t* out, object value) noexcept:
    return read_plain_int(out, value) and -INT64_MAX // 4 < out[0] < INT64_MAX // 4


cdef inline bint is_exact(object value) noexcept:
    cdef int64_t n
    return type(value) is float or read_plain_int(&n, value) and -(1LL << 52) < n < 1LL << 52


def host_range(start, stop, step, device, /):
    """`arange` of ordinary Python numbers, if it is for the CPU and not empty; otherwise None."""
    cdef int64_t first, last, stride, count
    cdef double length
    if device_value(device).type != TN_DEVICE_CPU:
        return None
    if read_small(&first, start) and read_small(&last, stop) and read_small(&stride, step):
        count = (last - first + stride - (1 if stride > 0 else -1)) // stride if stride else 0
        return apply(RANGE, (), (start, step, count), None) if count > 0 else None
    if not (is_exact(start) and is_exact(stop) and is_exact(step) and step):
        return None
    length = ceil((<double>stop - <double>start) / <double>step)
    if not 0 < length < 1e18:
        return None
    return apply(RANGE, (), (float(start), float(step), <int64_t>length), None)


cdef Handle view_of_storage(Storage storage, object dtype, object shape, object strides,
                            object offset):
    cdef int64_t sizes[TN_MAX_DIMS]
    cdef int64_t steps[TN_MAX_DIMS]
    cdef int64_t start[TN_MAX_DIMS]
    cdef tn_dtype code = dtype_code(dtype, TN_FLOAT64)
    cdef int i, ndim = read_shape(sizes, shape, "from_storage")
    read_shape(start, operator.index(offset), "from_storage")
    if strides is not None:
        if read_shape(steps, strides, "from_storage") != ndim:
            raise ValueError(f"from_storage: strides {strides} do not match shape {shape}")
        for i in range(ndim):
            if steps[i] % tn_itemsize(code):
                raise ValueError(
                    f"from_storage: strides {strides} are not multiples of the "
                    f"{tn_itemsize(code)} bytes of {dtype_object(code)}"
                )
            steps[i] //= tn_itemsize(code)
    cdef tn_tensor* t
    check(tn_tensor_from_storage(&t, storage.ptr, code, ndim, sizes,
                                 NULL if strides is None else steps, start[0]))
    return borrowed(wrap(t))


cdef Handle pinned(Handle t):
    if not is_on_host(t.ptr):
        raise ValueError(f"pin_memory: only CPU tensors are pinned, and this one is on {t.device}")
    pinned_pool()
    return t if tn_storage_is_pinned(readable(t).storage) else copy_of(t, apply_one(PIN, t, None))


cdef Handle matrix_with_diagonal(Handle v, offset, str op):
    size = v.ptr.count + abs(PyNumber_Index(offset))
    if size >= 2**32:
        raise ValueError(f"{op}: a matrix of {size} rows and columns is too large")
    cdef Handle matrix = new_tensor(op, (size, size), v.dtype, v.device, None, True)
    assign(op, diagonal_of(matrix, offset, 0, 1, op), v)
    return matrix


def diag(x, /, k=0):
    """A view of a matrix's k-th diagonal; or for a vector, the matrix with it there."""
    cdef Handle t = take_one(x)
    if t.ptr.ndim == 1:
        return matrix_with_diagonal(t, k, "diag")
    if t.ptr.ndim != 2:
        raise ValueError(f"diag: x must be a matrix or a vector, not of shape {shape_of(t)}")
    return diagonal_of(t, k, 0, 1, "diag")


def diag_matrix(v, /):
    """The square matrix with a vector on its diagonal, and zeros elsewhere."""
    cdef Handle t = take_one(v)
    if t.ptr.ndim != 1:
        raise ValueError(f"diag_matrix: v must be a vector, not of shape {shape_of(t)}")
    return matrix_with_diagonal(t, 0, "diag_matrix")


# Writes

# Whether a list holds only integers. NumPy parses those on both sides of 2**63 as floats.
cdef bint lists_integers(object value, const tn_tensor* parsed, tn_dtype target) except -1:
    if tn_is_integer(parsed.dtype) or parsed.count == 0:
        return True
    if parsed.dtype != TN_FLOAT64 or not tn_is_integer(target):
        return False
    for item in np.array(value, object).flat:
        if not isinstance(item, (int, np.integer)):
            return False
    return True


# Integers, be they single or in lists, go wherever their values fit.
cdef object same_kind_value(str op, tn_dtype dtype, object value):
    cdef const char* name = PyUnicode_AsUTF8(op)
    if is_weak_number(<PyObject*>value):
        if type(value) is float or type(value) is complex:
            check(tn_check_same_kind(
                name, dtype, TN_FLOAT64 if type(value) is float else TN_COMPLEX128
            ))
        return value
    cdef Handle t = take_one(value)
    if isinstance(value, (list, tuple, range)) and lists_integers(value, t.ptr, dtype):
        return import_values(value, dtype)
    cdef tn_dtype given = t.ptr.dtype
    if t.ptr.ndim == 0 and tn_is_integer(given) and tn_kind_of(dtype) < tn_kind_of(given):
        return to_number(t)
    check(tn_check_same_kind(name, dtype, given))
    return t


# Python's numbers must fit, also in lists. So must a scalar on the host that goes into signed
# integers, unless the elements are `picked` by an index tensor.
cdef object assigned_value(tn_dtype dtype, object value, bint picked):
    if is_weak_number(<PyObject*>value):
        return value
    if isinstance(value, (list, tuple, range, str)):
        return import_values(value, dtype)
    if not isinstance(value, Handle) and is_nullable(value):
        return convert(value, dtype_object(dtype), None, None)
    cdef Handle t = take_one(value)
    if t.ptr.dtype == dtype:
        return t
    if tn_is_complex(t.ptr.dtype) and not (tn_is_complex(dtype) or dtype == TN_BOOL):
        warnings.warn(
            f"assigning {t.dtype} to {dtype_object(dtype)} discards the imaginary parts",
            np.exceptions.ComplexWarning,
        )
    elif (
        tn_kind_of(dtype) == TN_KIND_INT and not picked and is_on_host(t.ptr)
        and (t.is_scalar or cnp.PyArray_IsAnyScalar(value))
    ):
        return to_number(t)
    return t


cdef inline Handle write(str op, Handle target, object value, bint non_blocking):
    cdef PyObject* operand = <PyObject*>value
    cdef PyObject* parameters[2]
    parameters[0], parameters[1] = <PyObject*>op, truth(non_blocking)
    return <Handle>apply_items(ASSIGN, &operand, 1, parameters, target)


cdef Handle assign(str op, Handle target, object value, bint non_blocking=False):
    if target is None:
        raise TypeError(f"{op}: the destination must be a tensor or an array, got None")
    return write(op, target, same_kind_value(op, target.ptr.dtype, value), non_blocking)


cdef Handle assign_any_kind(str op, Handle target, object value):
    return write(op, target, assigned_value(target.ptr.dtype, value, False), False)
