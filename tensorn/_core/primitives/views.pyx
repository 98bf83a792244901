"""Views: the same elements in another shape, order or dtype."""

from cpython.number cimport PyNumber_Index
from cpython.object cimport PyObject
from cpython.pystate cimport PyThreadState
from libc.stdint cimport int64_t

from tensorn._core.arguments cimport (
    check, dtype_code, dtype_object, read_axes, read_axis, read_shape,
)
from tensorn._core.capi cimport (
    TN_MAX_DIMS, release_gil, restore_gil, tn_axes, tn_check_axes, tn_check_axis, tn_expand,
    tn_has_axis, tn_is_complex, tn_itemsize, tn_permute, tn_real_dtype, tn_remove_axis, tn_reshape,
    tn_status, tn_tensor, tn_tensor_borrow, tn_tensor_from_storage, tn_view, tn_view_dtype,
)
from tensorn._core.dispatch cimport (
    VIEW, Call, Primitive, aliased, apply, apply_one, cloned, define, operand_at, parameter_at,
    take_one,
)
from tensorn._core.handle cimport Handle, copy_of, finish_array, owned, shape_of, wrap

from tensorn._core.hooks import above


cdef object run_reshape(Call* call):
    cdef const tn_tensor* t = operand_at(call, 0)
    cdef int64_t sizes[TN_MAX_DIMS]
    cdef int ndim = read_shape(sizes, <object>call.parameters[0], "reshape")
    cdef PyThreadState* gil = release_gil(0 if t.contiguous else t.count)
    cdef tn_status status = tn_reshape(&call.result, t, ndim, sizes)
    restore_gil(gil)
    return finish_array(status, call.result)


cdef object run_view(Call* call):
    cdef int64_t sizes[TN_MAX_DIMS]
    cdef int ndim = read_shape(sizes, parameter_at(call, 0), "view")
    check(tn_view(&call.result, operand_at(call, 0), ndim, sizes))
    return wrap(call.result)


cdef object run_bitcast(Call* call):
    cdef const tn_tensor* t = operand_at(call, 0)
    check(tn_view_dtype(&call.result, t, dtype_code(parameter_at(call, 0), t.dtype)))
    return wrap(call.result)


cdef object run_transpose(Call* call):
    cdef const tn_tensor* t = operand_at(call, 0)
    cdef int order[TN_MAX_DIMS]
    cdef int i, count = t.ndim
    if call.parameters[0] == <PyObject*>None:
        for i in range(count):
            order[i] = count - 1 - i
    else:
        count = read_axes(order, parameter_at(call, 0), "transpose")
    check(tn_permute(&call.result, t, count, order))
    return wrap(call.result)


cdef object run_swapaxes(Call* call):
    cdef int a = read_axis(parameter_at(call, 0), "swapaxes")
    cdef int b = read_axis(parameter_at(call, 1), "swapaxes")
    cdef tn_tensor view
    tn_tensor_borrow(&view, operand_at(call, 0))
    check(tn_check_axis(&a, "swapaxes", view.ndim))
    check(tn_check_axis(&b, "swapaxes", view.ndim))
    view.sizes[a], view.sizes[b] = view.sizes[b], view.sizes[a]
    view.strides[a], view.strides[b] = view.strides[b], view.strides[a]
    return owned(&view)


cdef object run_squeeze(Call* call):
    cdef Handle src = <Handle>call.operands[0]
    axis = parameter_at(call, 0)
    cdef int listed[TN_MAX_DIMS]
    cdef int i, count = -1 if axis is None else read_axes(listed, axis, "squeeze")
    cdef tn_axes axes
    cdef tn_tensor view
    check(tn_check_axes(&axes, "squeeze", count, listed, src.ptr.ndim))
    tn_tensor_borrow(&view, src.ptr)
    for i in reversed(range(src.ptr.ndim)):
        if tn_has_axis(axes, i) and view.sizes[i] == 1:
            tn_remove_axis(&view, i)
        elif tn_has_axis(axes, i) and count >= 0:
            raise ValueError(f"squeeze: axis {i} of shape {src.shape} does not have size 1")
    return owned(&view)


cdef object run_broadcast(Call* call):
    cdef int64_t sizes[TN_MAX_DIMS]
    cdef int ndim = read_shape(sizes, parameter_at(call, 0), "broadcast_to")
    check(tn_expand(&call.result, operand_at(call, 0), ndim, sizes))
    return wrap(call.result)


cdef object run_complex_part(Call* call):
    cdef const tn_tensor* t = operand_at(call, 0)
    cdef bint imaginary = parameter_at(call, 0)
    cdef tn_tensor view
    cdef int i
    if not tn_is_complex(t.dtype):
        raise TypeError(f"a tensor of {dtype_object(t.dtype)} has no parts to view")
    tn_tensor_borrow(&view, t)
    view.dtype = tn_real_dtype(t.dtype)
    view.data += tn_itemsize(view.dtype) if imaginary and t.count else 0
    for i in range(t.ndim):
        view.strides[i] *= 2
    return owned(&view)


# A view without two axes, and with their diagonal last.
cdef object run_diagonal(Call* call):
    cdef Handle t = <Handle>call.operands[0]
    cdef str op = parameter_at(call, 0)
    offset, axis1, axis2 = parameter_at(call, 1), parameter_at(call, 2), parameter_at(call, 3)
    if t.ptr.ndim < 2:
        raise ValueError(f"{op}: x needs at least two axes, not shape {shape_of(t)}")
    cdef int down = read_axis(axis1, op), across = read_axis(axis2, op)
    cdef bytes name = op.encode()
    check(tn_check_axis(&down, name, t.ptr.ndim))
    check(tn_check_axis(&across, name, t.ptr.ndim))
    if down == across:
        raise ValueError(f"{op}: the two axes must differ, but both are {down}")
    offset = PyNumber_Index(offset)
    if offset < 0:
        offset, down, across = -offset, across, down
    cdef int64_t skipped = min(offset, t.ptr.sizes[across])
    cdef tn_tensor view
    tn_tensor_borrow(&view, t.ptr)
    tn_remove_axis(&view, max(down, across))
    tn_remove_axis(&view, min(down, across))
    view.sizes[view.ndim] = min(t.ptr.sizes[down], t.ptr.sizes[across] - skipped)
    view.strides[view.ndim] = t.ptr.strides[down] + t.ptr.strides[across]
    if t.ptr.count and view.sizes[view.ndim]:
        view.data += skipped * t.ptr.strides[across] * tn_itemsize(view.dtype)
    view.ndim += 1
    return owned(&view)


# Strides and the offset count elements, from the first of x.
cdef object run_strided(Call* call):
    cdef const tn_tensor* t = operand_at(call, 0)
    cdef int64_t sizes[TN_MAX_DIMS]
    cdef int64_t strides[TN_MAX_DIMS]
    cdef int ndim = read_shape(sizes, parameter_at(call, 0), "strided")
    if read_shape(strides, parameter_at(call, 1), "strided") != ndim:
        raise ValueError("strided: each axis needs a stride")
    offset = parameter_at(call, 2) * tn_itemsize(t.dtype) + <int64_t>(t.data - t.storage.data)
    check(tn_tensor_from_storage(&call.result, t.storage, t.dtype, ndim, sizes, strides, offset))
    call.result.writable &= t.writable
    return wrap(call.result)


cdef Primitive RESHAPE = define("reshape", run_reshape, "x", "shape", VIEW)
cdef Primitive STRICT_RESHAPE = define("view", run_view, "x", "shape", VIEW)
cdef Primitive BITCAST = define("bitcast", run_bitcast, "x", "dtype", VIEW)
cdef Primitive TRANSPOSE = define("transpose", run_transpose, "x", "axes", VIEW)
cdef Primitive SWAPAXES = define("swapaxes", run_swapaxes, "x", "axis1 axis2", VIEW)
cdef Primitive SQUEEZE = define("squeeze", run_squeeze, "x", "axis", VIEW)
cdef Primitive BROADCAST = define("broadcast_to", run_broadcast, "x", "shape", VIEW)
cdef Primitive COMPLEX_PART = define("complex_part", run_complex_part, "x", "imaginary", VIEW)
cdef Primitive DIAGONAL = define("diagonal", run_diagonal, "x", "op offset axis1 axis2", VIEW)
cdef Primitive STRIDED = define("strided", run_strided, "x", "shape strides offset", VIEW)


cdef Handle reshaped(Handle t, object shape):
    return apply_one(RESHAPE, t, shape)


cdef Handle viewed(Handle t, tuple arguments):
    if not arguments:
        return aliased(t)
    what = arguments[0] if len(arguments) == 1 else arguments
    if isinstance(what, (str, type)) or (hasattr(what, "kind") and hasattr(what, "itemsize")):
        return apply_one(BITCAST, t, what)
    return apply_one(STRICT_RESHAPE, t, what)


cdef Handle permuted(Handle t, object axes):
    return apply_one(TRANSPOSE, t, axes)


cdef Handle flat_copy(Handle t):
    return cloned(t) if t.ptr.ndim == 1 else reshaped(cloned(t), -1)


cdef Handle complex_part(Handle src, int part):
    return view_of(src, apply_one(COMPLEX_PART, src, part == 1))


cdef Handle diagonal_of(Handle t, offset, axis1, axis2, str op):
    return <Handle>apply(DIAGONAL, (t,), (op, offset, axis1, axis2), None)


def reshape(x, /, shape, order=None, *, copy=None):
    """The elements in another shape, of which one size may be -1. A view where possible.

    `copy=True` always copies, and `copy=False` raises ValueError rather than copy.
    """
    cdef Handle src = take_one(x)
    if order is not None and order != "C":
        return above.reshape_in_order(src, shape, order, copy)
    if copy is None:
        return view_of(src, reshaped(src, shape))
    if copy:
        src = copy_of(src, cloned(src))
    return view_of(src, viewed(src, (shape,)))


def transpose(x, /, axes=None):
    """A view with the axes in the given order, or reversed."""
    cdef Handle src = take_one(x)
    return view_of(src, permuted(src, axes))


def swapaxes(x, /, axis1, axis2):
    """A view with two axes exchanged."""
    return apply(SWAPAXES, (x,), (axis1, axis2), None)


def squeeze(x, /, axis=None):
    """A view without the given axes of size 1, or without all of them."""
    cdef Handle src = take_one(x)
    return view_of(src, apply_one(SQUEEZE, src, axis))


def broadcast_to(x, /, shape):
    """A read-only view that repeats `x` to fill a shape."""
    return apply_one(BROADCAST, x, shape)


def diagonal(x, /, offset=0, axis1=0, axis2=1):
    """A view without two axes, and with their diagonal last. A positive offset is above it."""
    return diagonal_of(take_one(x), offset, axis1, axis2, "diagonal")


def strided(x, /, shape, strides, offset=0):
    """Any view within a contiguous vector. Its strides and offset count elements."""
    return apply(STRIDED, (x,), (shape, strides, offset), None)
