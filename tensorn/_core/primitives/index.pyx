"""Reading, writing and adding to the elements that an index selects.

A primitive's `key` is an integer, a slice, None, an ellipsis, or a tuple of those. In a tuple,
each NEXT_OPERAND stands for the next of the primitive's index tensors.
"""

cimport numpy as cnp
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.number cimport PyNumber_Index
from cpython.object cimport PyObject
from cpython.pystate cimport PyThreadState
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE
from libc.stdint cimport INT64_MAX, int64_t

from tensorn._core.arguments cimport read_plain_int
from tensorn._core.capi cimport (
    TN_BOOL, TN_OK, release_gil, restore_gil, tn_device_equal, tn_graph_is_capturing, tn_is_integer,
    tn_operand, tn_status, tn_tensor,
)
from tensorn._core.dispatch cimport (
    NEEDS_OUT, OPEN_RESULT, UNPLACED, VIEW, WEAK, Call, Primitive, apply, apply_items, apply_one,
    cast, check_plain, cloned, define, finish, is_weak_number, items_of, moved, operand_at,
    parameter_at, read_operand, take_one, take_out, to_number,
)
from tensorn._core.handle cimport Handle, finish_array, is_on_host, is_tensor, tensor_type
from tensorn._core.primitives.writes cimport assigned_value

import numpy as np

cnp.import_array()


cdef extern from "ops/index/index.h" nogil:
    ctypedef enum tn_index_kind:
        TN_INDEX_INTEGER, TN_INDEX_SLICE, TN_INDEX_NEWAXIS, TN_INDEX_ELLIPSIS, TN_INDEX_TENSOR
    ctypedef struct tn_index_item:
        tn_index_kind kind
        int64_t start, stop, step
        const tn_tensor* tensor
    enum: TN_MAX_INDEX_ITEMS
    tn_status tn_index_get(tn_tensor** out, const tn_tensor* src, int count,
                           const tn_index_item* items)
    tn_status tn_index_set(tn_tensor* target, int count, const tn_index_item* items,
                           tn_operand value)
    tn_status tn_index_accumulate(tn_tensor* target, int count, const tn_index_item* items,
                                  tn_operand value)
    tn_tensor* tn_try_take_along(const tn_tensor* src, const tn_tensor* index, int axis)
    tn_status tn_mask_positions(tn_tensor** out, const tn_tensor* mask)


cdef extern from "Python.h":
    ctypedef struct PySliceObject:
        PyObject* start
        PyObject* stop
        PyObject* step
    int PySlice_Unpack(object key, Py_ssize_t* start, Py_ssize_t* stop, Py_ssize_t* step) except -1


cdef object MARK = object()
cdef tuple BY_ONE_TENSOR = ((MARK,),)  # The parameters of `x[indices]`.
NEXT_OPERAND = MARK


# The usual slice, of plain integers and going forwards, is read without a call.
cdef inline int read_slice(tn_index_item* item, object key) except -1:
    cdef PySliceObject* parts = <PySliceObject*>key
    cdef Py_ssize_t start = 0, stop = INT64_MAX, step = 1
    if not (
        read_slice_part(&step, parts.step)
        and step > 0
        and read_slice_part(&start, parts.start)
        and read_slice_part(&stop, parts.stop)
    ):
        PySlice_Unpack(key, &start, &stop, &step)
    item.kind, item.start, item.stop, item.step = TN_INDEX_SLICE, start, stop, step
    return 0


cdef inline bint read_slice_part(Py_ssize_t* part, PyObject* value) noexcept:
    cdef int64_t number
    if read_plain_int(&number, <object>value):
        part[0] = number
        return True
    return value == <PyObject*>None


cdef inline int read_position(tn_index_item* item, object key) except -1:
    cdef int overflow
    item.kind, item.start = TN_INDEX_INTEGER, PyLong_AsLongLongAndOverflow(key, &overflow)
    if overflow:
        raise IndexError(f"index {key} is out of bounds")
    return 0


# Returns the count of items. The index tensors are the operands after the first.
cdef inline int read_key(tn_index_item* items, const Call* call) except -1:
    cdef PyObject** parts = call.parameters
    cdef Py_ssize_t k, count = 1, used = 1
    if isinstance(<object>parts[0], tuple):
        count, parts = PyTuple_GET_SIZE(<object>parts[0]), items_of(<tuple>parts[0])
    if count > TN_MAX_INDEX_ITEMS:
        raise IndexError(f"too many indices: got {count}")
    for k in range(count):
        if type(<object>parts[k]) is slice:
            read_slice(&items[k], <object>parts[k])
        elif parts[k] == <PyObject*>None:
            items[k].kind = TN_INDEX_NEWAXIS
        elif parts[k] == <PyObject*>Ellipsis:
            items[k].kind = TN_INDEX_ELLIPSIS
        elif parts[k] == <PyObject*>MARK and used < call.count:
            items[k].kind, items[k].tensor = TN_INDEX_TENSOR, operand_at(call, used)
            used += 1
        else:
            read_position(&items[k], <object>parts[k])
    return <int>count


cdef object run_get(Call* call):
    cdef tn_index_item items[TN_MAX_INDEX_ITEMS]
    cdef int count = read_key(items, call)
    cdef const tn_tensor* t = operand_at(call, 0)
    cdef PyThreadState* gil = NULL
    if call.count > 1:
        gil = release_gil(t.count + operand_at(call, 1).count)
    cdef tn_status status = tn_index_get(&call.result, t, count, items)
    restore_gil(gil)
    return finish_array(status, call.result)


cdef object run_scatter(Call* call):
    cdef tn_index_item items[TN_MAX_INDEX_ITEMS]
    cdef tn_operand value
    cdef Py_ssize_t k
    for k in range(1, call.count):
        if call.operands[k].ob_type != tensor_type:
            raise TypeError("scatter: the indices must be tensors")
    cdef int count = read_key(items, call)
    read_operand(&value, call, 0)
    cdef bint one_element = count == call.result.ndim and value.tensor == NULL
    for k in range(count):
        one_element &= items[k].kind == TN_INDEX_INTEGER
    cdef bint adds = (<Primitive>call.primitive).code
    cdef double work = 0 if one_element else call.result.count
    if call.count > 1:
        work += operand_at(call, 1).count
    cdef PyThreadState* gil = release_gil(work)
    cdef tn_status status = (
        tn_index_accumulate(call.result, count, items, value) if adds
        else tn_index_set(call.result, count, items, value)
    )
    restore_gil(gil)
    return finish(call, status)


# The kernel has a short way for the usual layouts. Otherwise the result is None.
cdef object run_take_along(Call* call):
    cdef const tn_tensor* src = operand_at(call, 0)
    cdef const tn_tensor* index = operand_at(call, 1)
    cdef int axis = parameter_at(call, 0)
    cdef PyThreadState* gil = release_gil(src.count + index.count)
    call.result = tn_try_take_along(src, index, axis)
    restore_gil(gil)
    return finish(call, TN_OK) if call.result else None


cdef object run_mask_positions(Call* call):
    cdef const tn_tensor* mask = operand_at(call, 0)
    cdef PyThreadState* gil = release_gil(mask.count)
    cdef tn_status status = tn_mask_positions(&call.result, mask)
    restore_gil(gil)
    return finish(call, status)


# Indices on the host stay there, where they are checked without a wait.
cdef Primitive SLICE = define("slice", run_get, "x", "key", VIEW)
cdef Primitive GATHER = define("gather", run_get, "x *indices", "key", UNPLACED)
SCATTER = define("scatter", run_scatter, "value *indices", "key", WEAK | UNPLACED | NEEDS_OUT)
cdef Primitive SCATTER_ADD = define(
    "scatter_add", run_scatter, "value *indices", "key", WEAK | UNPLACED | NEEDS_OUT, True
)
cdef Primitive TAKE_ALONG = define(
    "take_along", run_take_along, "x indices", "axis", UNPLACED | OPEN_RESULT
)
cdef Primitive MASK_POSITIONS = define("mask_positions", run_mask_positions, "mask")


# From a user's index to a key

cdef inline bint is_plain_part(PyObject* part) noexcept:
    return (
        type(<object>part) is slice or type(<object>part) is int
        or part == <PyObject*>None or part == <PyObject*>Ellipsis
    )


cdef inline bint is_plain(object key) noexcept:
    cdef Py_ssize_t k
    if type(key) is not tuple:
        return is_plain_part(<PyObject*>key)
    for k in range(PyTuple_GET_SIZE(key)):
        if not is_plain_part(PyTuple_GET_ITEM(key, k)):
            return False
    return True


cdef Handle index_tensor(object key):
    if isinstance(key, (list, tuple, range)):
        if len(key) and is_tensor(key[0]):
            return take_one(key)
        try:
            array = np.array(key)
        except TypeError:  # A tensor in the list is on a GPU.
            return take_one(key)
        key = array if array.size else array.astype(np.int64)
    try:
        if isinstance(key, (Handle, np.ndarray, np.bool_, bool)) or hasattr(key, "__len__"):
            return take_one(key)
    except TypeError:
        if isinstance(key, np.ndarray):
            check_plain(key)
    raise IndexError(
        "an index is an integer, a slice, an ellipsis, None, or an integer or bool tensor, "
        f"got {key!r:.60}"
    )


cdef inline bint is_integer_scalar(object key) noexcept:
    return (
        is_tensor(key) and (<Handle>key).is_scalar and tn_is_integer((<Handle>key).ptr.dtype)
    )


# Other libraries' tensors have `__index__` whatever their shape, and also if they are bools.
cdef inline bint is_other_integer(object key) except -1:
    return (
        not isinstance(key, (cnp.ndarray, bool, np.bool_)) and hasattr(key, "__index__")
        and (cnp.PyArray_IsAnyScalar(key) or not (
            getattr(key, "ndim", 0) or "bool" in str(getattr(key, "dtype", ""))
        ))
    )


# The key of any index. Its index tensors are appended to `operands`.
cdef tuple split_index(object index, list operands):
    cdef tuple given = <tuple>index if isinstance(index, tuple) else (index,)
    cdef list parts = []
    if len(given) > TN_MAX_INDEX_ITEMS:
        raise IndexError(f"too many indices: got {len(given)}")
    for part in given:
        if is_plain_part(<PyObject*>part):
            parts.append(part)
        elif (
            is_integer_scalar(part) and is_on_host((<Handle>part).ptr) if is_tensor(part)
            else is_other_integer(part)
        ):
            parts.append(PyNumber_Index(part))
        else:
            operands.append(part if is_tensor(part) else index_tensor(part))
            parts.append(MARK)
    return tuple(parts)


# Whether the index tensors are integer scalars on t's GPU, in an index that gives a view.
cdef bint views_by_scalars(const tn_tensor* t, tuple key, list indices) except -1:
    for index in indices:
        if not (
            is_integer_scalar(index)
            and tn_device_equal((<Handle>index).ptr.storage.device, t.storage.device)
        ):
            return False
    for part in key:
        if part is not MARK and type(part) is not int:
            return True
    return len(key) != t.ndim


cdef Handle select(Handle src, object index):
    if is_tensor(index) and not (<Handle>index).is_scalar:  # As an embedding is looked up.
        return <Handle>apply(GATHER, (src, index), BY_ONE_TENSOR, None)
    cdef list operands = [src]
    cdef tuple key = split_index(index, operands)
    if len(operands) == 1:
        return apply_one(SLICE, src, key)
    if is_on_host(src.ptr) or not views_by_scalars(src.ptr, key, operands[1:]):
        return <Handle>apply(GATHER, tuple(operands), (key,), None)
    if not tn_graph_is_capturing():
        positions = iter(operands[1:])
        key = tuple([to_number(next(positions)) if part is MARK else part for part in key])
        return apply_one(SLICE, src, key)
    # A view needs the positions, for which a capture cannot wait. It gets a read-only copy.
    cdef Handle copy = <Handle>apply(GATHER, tuple(operands), (key,), None)
    copy.ptr.writable = False
    return copy


cdef inline bint has_ellipsis(object key) noexcept:
    cdef Py_ssize_t k
    if isinstance(key, tuple):
        for k in range(PyTuple_GET_SIZE(key)):
            if PyTuple_GET_ITEM(key, k) == <PyObject*>Ellipsis:
                return True
    return key is Ellipsis


cdef Handle get_item(Handle src, object key):
    cdef Handle selected = apply_one(SLICE, src, key) if is_plain(key) else select(src, key)
    if selected.ptr.ndim == 0 and not has_ellipsis(key):
        selected.is_scalar = True
    elif src.is_scalar:
        return cloned(selected)
    return selected


cdef int set_item(Handle target, object key, object value) except -1:
    cdef list indices = None
    if is_tensor(key) and not (<Handle>key).is_scalar:
        indices, key = [key], BY_ONE_TENSOR[0]
    elif not is_plain(key):
        indices = []
        key = split_index(key, indices)
    if not is_weak_number(<PyObject*>value):
        value = assigned_value(target.ptr.dtype, value, bool(indices))
        if is_tensor(value):
            value = moved(<Handle>value, target.ptr.storage.device)
    cdef PyObject* operand = <PyObject*>value
    cdef PyObject* parameter = <PyObject*>key
    if indices and len(indices) == 1:
        apply(SCATTER, (value, indices[0]), (key,), target)
    elif indices:
        apply(SCATTER, (value, *indices), (key,), target)
    else:
        apply_items(SCATTER, &operand, 1, &parameter, target)
    return 0


def scatter_add(target, key, value, /):
    """`target[key] += value`, where an element that the key repeats gets every addition.

    They come in the key's order, on any device. Low precision is summed in float32.
    """
    cdef Handle t = take_out(target)
    cdef list indices = []
    if t is None:
        raise TypeError("scatter_add: the destination must be a tensor or an array, got None")
    key = split_index(key, indices)
    if not is_weak_number(<PyObject*>value):
        value = moved(take_one(value), t.ptr.storage.device)
    apply(SCATTER_ADD, (value, *indices), (key,), t)


def try_take_along(x, indices, int axis, /):
    """`take_along_axis` for checked arguments, or None where there is no short way."""
    return apply(TAKE_ALONG, (x, indices), (axis,), None)


def flatnonzero(x, /):
    """The row-major positions of the nonzero elements."""
    return apply_one(MASK_POSITIONS, cast(take_one(x), TN_BOOL, False, False), None)
