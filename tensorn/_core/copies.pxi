# The primitives that taking an operand in may need: copies, casts, moves and joins.
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from cpython.pystate cimport PyThreadState
from libc.stdint cimport int64_t

from tensorn._core.arguments cimport dtype_code, dtype_object, read_axis
from tensorn._core.capi cimport (
    TN_BOOL, TN_FLOAT64, release_gil, restore_gil, tn_cast, tn_device, tn_device_equal, tn_dtype,
    tn_is_inexact, tn_status, tn_tensor,
)
from tensorn._core.shortcuts.capi cimport tn_element, tn_element_load
from tensorn._core.handle cimport (
    Handle, as_array, copy_of, finish_array, host, is_on_host, owned, readable,
)
from tensorn._core.memory cimport device_object, device_value


cdef extern from "ops/map/copy.h" nogil:
    tn_status tn_clone_as(tn_tensor** out, const tn_tensor* src, tn_dtype dtype)


cdef extern from "ops/map/transfer.h" nogil:
    tn_status tn_to_device(tn_tensor** out, const tn_tensor* src, tn_device device,
                           bint non_blocking)


cdef extern from "tensorn/ops.h" nogil:
    tn_status tn_concat(tn_tensor** dst, int64_t count, const tn_tensor** parts, int axis)
    tn_status tn_stack(tn_tensor** dst, int64_t count, const tn_tensor** parts, int axis)


cdef object run_alias(Call* call):
    return owned(operand_at(call, 0))


cdef Handle row_major_copy(const tn_tensor* t, tn_dtype dtype):
    cdef tn_tensor* result
    cdef PyThreadState* gil = release_gil(t.count)
    cdef tn_status status = tn_clone_as(&result, t, dtype)
    restore_gil(gil)
    return finish_array(status, result)


cdef object run_copy(Call* call):
    cdef const tn_tensor* t = operand_at(call, 0)
    return row_major_copy(t, dtype_code(parameter_at(call, 0), t.dtype))


cdef object run_cast(Call* call):
    cdef const tn_tensor* t = operand_at(call, 0)
    cdef tn_dtype dtype = dtype_code(parameter_at(call, 0), t.dtype)
    cdef bint saturate = parameter_at(call, 1)
    if not (parameter_at(call, 2) or saturate or dtype != t.dtype):
        return <object>call.operands[0]
    cdef PyThreadState* gil = release_gil(t.count)
    cdef tn_status status = tn_cast(&call.result, t, dtype, saturate)
    restore_gil(gil)
    return finish_array(status, call.result)


cdef object run_transfer(Call* call):
    cdef const tn_tensor* t = operand_at(call, 0)
    cdef tn_device device = device_value(parameter_at(call, 0))
    cdef bint non_blocking = parameter_at(call, 1)
    cdef tn_status status
    with nogil:
        status = tn_to_device(&call.result, t, device, non_blocking)
    return finish_array(status, call.result)


cdef object run_join(Call* call):
    cdef Primitive primitive = <Primitive>call.primitive
    cdef int axis = read_axis(parameter_at(call, 0), primitive.name)
    cdef Py_ssize_t k, count = call.count
    cdef const tn_tensor** parts = <const tn_tensor**>PyMem_Malloc(count * sizeof(tn_tensor*))
    cdef double work = 0
    if parts == NULL:
        raise MemoryError()
    for k in range(count):
        parts[k] = operand_at(call, k)
        work += parts[k].count
    cdef PyThreadState* gil = release_gil(work)
    cdef tn_status status = (
        tn_stack(&call.result, count, parts, axis) if primitive.code
        else tn_concat(&call.result, count, parts, axis)
    )
    restore_gil(gil)
    PyMem_Free(parts)
    return finish(call, status)


cdef Primitive ALIAS = define("alias", run_alias, "x", "", VIEW)
cdef Primitive COPY = define("copy", run_copy, "x", "dtype")  # Row-major; a cast keeps the order.
CAST = define("cast", run_cast, "x", "dtype saturate copy")
cdef Primitive TRANSFER = define("transfer", run_transfer, "x", "device non_blocking")
cdef Primitive CONCAT = define("concat", run_join, "*parts", "axis", TAKES_OUT, False)
cdef Primitive STACK = define("stack", run_join, "*parts", "axis", TAKES_OUT, True)


cdef Handle aliased(Handle t):
    return apply_one(ALIAS, t, None)


cdef Handle cloned(Handle t):
    return apply_one(COPY, t, None)


# The tensor itself if it is on the device, else a copy that is.
cdef Handle moved(Handle t, tn_device device, bint non_blocking=False):
    if tn_device_equal(t.ptr.storage.device, device):
        return t
    return copy_of(t, <Handle>apply(TRANSFER, (t,), (device_object(device), non_blocking), None))


cdef Handle cast(Handle t, tn_dtype code, bint saturate, bint copy):
    copy |= saturate or code != t.ptr.dtype
    if not copy and t.node is None:  # A lazy tensor may have yet to be rounded to its own dtype.
        return t
    dtype = dtype_object(code)
    cdef PyObject* operand = <PyObject*>t
    cdef PyObject* parameters[3]
    parameters[0], parameters[1], parameters[2] = <PyObject*>dtype, truth(saturate), truth(copy)
    return copy_of(t, <Handle>apply_items(CAST, &operand, 1, parameters, None))


# A copy on another device in any dtype. The GPU does the cast.
cdef Handle moved_as(Handle t, tn_device device, tn_dtype dtype, bint saturate, bint non_blocking):
    if is_on_host(t.ptr):
        return cast(moved(t, device, non_blocking), dtype, saturate, False)
    return moved(cast(t, dtype, saturate, False), device, non_blocking)


cdef object to_number(Handle tensor):
    if tensor.ptr.count != 1:
        raise TypeError(f"only one element converts to a number, got shape {tensor.shape}")
    tensor = moved(tensor, host())
    cdef tn_tensor* t = readable(tensor)
    cdef tn_element e
    if not tn_element_load(&e, t.dtype, t.data):
        return as_array(tensor).item()
    if t.dtype == TN_BOOL:
        return e.i != 0
    if tn_is_inexact(t.dtype):
        return e.f
    return e.i


def astype(x, /, dtype, order=None, casting=None, *, subok=True, bint copy=True,
           bint saturate=False, device=None):
    """The elements in another dtype.

    With `copy=False`, a tensor that has the dtype already is returned itself. `saturate` clamps
    overflow and infinities to the largest finite value, and keeps NaN.
    """
    cdef Handle src = take_one(x)
    cdef tn_dtype code = dtype_code(dtype, TN_FLOAT64)
    if casting is not None:
        above.check_cast(src.dtype, dtype_object(code), casting, "astype")
    if order is not None:
        result = astype(src, dtype, copy=copy, saturate=saturate, device=device)
        return above.in_order(result, order, "astype")
    if device is not None and not tn_device_equal(device_value(device), src.ptr.storage.device):
        return moved_as(src, device_value(device), code, saturate, False)
    return cast(src, code, saturate, copy)


def stack(arrays, /, axis=0, out=None, *, dtype=None, casting=None):
    """Tensors of one shape, joined along a new axis."""
    if dtype is not None or casting is not None:
        arrays = above.cast_parts(arrays, out, dtype, casting, "stack")
    return apply(STACK, tuple(arrays), (axis,), out)


# Python's numbers among them are weak.
cdef tuple flat_parts(tuple arrays, object out):
    cdef list parts = list(take_in(arrays, out))
    numbers = {k: part for k, part in enumerate(arrays) if type(part) in (int, float, complex)}
    if numbers:
        dtypes = [part.dtype for k, part in enumerate(parts) if k not in numbers]
        dtype = promote(dtypes, numbers.values())
        for k in numbers:
            parts[k] = convert(numbers[k], dtype, parts[k].device, None)
    return tuple([part if (<Handle>part).ptr.ndim == 1 else part.reshape(-1) for part in parts])


def concat(arrays, /, axis=0, out=None, *, dtype=None, casting=None):
    """Tensors joined along an axis that they have. With `axis=None` they are flattened first."""
    if dtype is not None or casting is not None:
        arrays = above.cast_parts(arrays, out, dtype, casting, "concat")
    if axis is None:
        return apply(CONCAT, flat_parts(tuple(arrays), out), (0,), out)
    return apply(CONCAT, tuple(arrays), (axis,), out)
