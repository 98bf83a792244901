# Short ways for the steps of a Python loop: single elements, and slices without a step.
#
# They spare the primitive, so they are taken only while nothing could tell: no thread has a lazy
# tensor, or a tracer other than `fuse`. Whatever is unusual or wrong they leave, untouched, to the
# primitive.
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.object cimport PyObject, PyTypeObject
from cpython.tuple cimport PyTuple_GET_SIZE
from libc.stdint cimport int64_t

from tensorn._core.arguments cimport check, read_number
from tensorn._core.capi cimport (
    TN_FLOAT64, TN_INT64, tn_is_integer, tn_itemsize, tn_op, tn_operand, tn_status, tn_tensor,
    tn_tensor_refresh,
)
from tensorn._core.dispatch cimport at_hand, is_unwatched, items_of
from tensorn._core.handle cimport Handle, is_lazy, is_on_host, laziness, tensor_type, wrap
from tensorn._core.shortcuts.capi cimport (
    tn_element, tn_element_copy, tn_element_load, tn_element_op, tn_spare_element, tn_spare_view,
)


cdef extern from "ops/map/copy.h":
    tn_status tn_assign(const char* op, tn_tensor* target, tn_operand value)


cdef extern from "core/program.h":
    enum: TN_SMALL_WORK


cdef extern from "numpy/arrayscalars.h":
    """
    static inline int tn_read_compact(int64_t *out, PyObject *value) {
        if (!PyLong_CheckExact(value)) return 0;
    #if PY_VERSION_HEX >= 0x030C0000
        if (!PyUnstable_Long_IsCompact((PyLongObject *)value)) return 0;
        *out = PyUnstable_Long_CompactValue((PyLongObject *)value);
    #else
        if ((size_t)(Py_SIZE(value) + 1) > 2) return 0;
        *out = Py_SIZE(value) ? Py_SIZE(value) * (int64_t)((PyLongObject *)value)->ob_digit[0] : 0;
    #endif
        return 1;
    }
    """
    bint read_compact "tn_read_compact"(int64_t* out, PyObject* value)  # An int of one digit.
    PyTypeObject PyDoubleArrType_Type
    ctypedef struct PySliceObject:
        PyObject* start
        PyObject* stop
        PyObject* step


cdef inline bint read_only_element(tn_element* e, PyObject* value) noexcept:
    cdef const tn_tensor* t = at_hand(value)
    return t != NULL and t.ndim == 0 and tn_element_load(e, t.dtype, t.data)


cdef inline bint read_element(tn_element* e, PyObject* value) noexcept:
    if value.ob_type == tensor_type:
        return read_only_element(e, value)
    if read_compact(&e.i, value):
        e.dtype, e.weak = TN_INT64, True
        return True
    e.dtype, e.weak = TN_FLOAT64, type(<object>value) is float
    if e.weak or value.ob_type == &PyDoubleArrType_Type:
        e.f = PyFloat_AS_DOUBLE(<object>value)
        return True
    return False


# The result of an operator, of whose operands one is a tensor; or NULL.
cdef inline tn_tensor* operate_on_elements(tn_op op, PyObject* x, PyObject* y) noexcept:
    cdef tn_element a, b
    if read_element(&a, x) and read_element(&b, y) and is_unwatched():
        return tn_element_op(op, &a, &b)
    return NULL


cdef inline object wrap_scalar(tn_tensor* t):
    cdef Handle result = wrap(t)
    result.is_scalar = True
    return result


cdef inline bint read_integer_scalar(int64_t* out, PyObject* value) noexcept:
    cdef tn_element e
    if read_only_element(&e, value) and (<Handle>value).is_scalar and tn_is_integer(e.dtype):
        out[0] = e.i
        return True
    return False


# A position along an axis, from its start. It may be outside.
cdef inline bint read_place(int64_t* out, PyObject* value, int64_t size) noexcept:
    if not (read_compact(out, value) or read_integer_scalar(out, value)):
        return False
    if out[0] < 0:
        out[0] += size
    return True


cdef inline bint read_bound(int64_t* out, PyObject* value, int64_t size) noexcept:
    if value == <PyObject*>None:
        return True
    if not read_place(out, value, size):
        return False
    out[0] = 0 if out[0] < 0 else size if out[0] > size else out[0]
    return True


# Makes `view` what a key of integers and slices, or an ellipsis, selects. Of one element, it sets
# only `data`, `ndim` and `dtype`, until `complete` is called.
cdef inline bint locate(tn_tensor* view, const tn_tensor* t, PyObject* key) noexcept:
    cdef PyObject** parts = &key
    cdef PySliceObject* part
    cdef Py_ssize_t axis, count = 1
    cdef int ndim = 0
    cdef int64_t start, stop, offset = 0
    if type(<object>key) is tuple:
        count, parts = PyTuple_GET_SIZE(<object>key), items_of(<tuple>key)
    if not (0 < count <= t.ndim and t.count):
        return False
    if key == <PyObject*>Ellipsis:
        count = 0
    for axis in range(t.ndim):
        start, stop = 0, t.sizes[axis]
        if axis < count and type(<object>parts[axis]) is not slice:
            if not (read_place(&start, parts[axis], stop) and 0 <= start < stop):
                return False
            offset += start * t.strides[axis]
            continue
        if axis < count:
            part = <PySliceObject*>parts[axis]
            if not (
                part.step == <PyObject*>None and read_bound(&start, part.start, t.sizes[axis])
                and read_bound(&stop, part.stop, t.sizes[axis])
            ):
                return False
        if stop <= start:
            start = stop = 0
        offset += start * t.strides[axis]
        view.sizes[ndim], view.strides[ndim] = stop - start, t.strides[axis]
        ndim += 1
    view.data, view.ndim, view.dtype = t.data + offset * tn_itemsize(t.dtype), ndim, t.dtype
    return True


cdef inline void complete(tn_tensor* view, const tn_tensor* t) noexcept:
    view.storage, view.writable = t.storage, t.writable
    tn_tensor_refresh(view)


# `src[key]`, or NULL.
cdef inline tn_tensor* select_directly(PyObject* src, PyObject* key) noexcept:
    cdef const tn_tensor* t = at_hand(src)
    cdef tn_tensor view
    if t == NULL or (<Handle>src).is_scalar or not (is_unwatched() and locate(&view, t, key)):
        return NULL
    if view.ndim:
        complete(&view, t)
        return tn_spare_view(&view)
    cdef tn_tensor* element = tn_spare_element(view.dtype)
    if element != NULL:
        tn_element_copy(element.data, view.data, view.dtype)
    return element


# The float32 elements that `fuse` keeps for a narrow value of the target's dtype, or NULL.
cdef inline const tn_tensor* unrounded_elements(Handle value, const tn_tensor* target) noexcept:
    if value.ptr.dtype == target.dtype and value.ptr.count > 1 and is_on_host(value.ptr):
        return laziness.known_elements(value)
    return NULL


# Whether it has done `target[key] = value`.
cdef inline bint assign_directly(PyObject* target, PyObject* key, PyObject* value) except -1:
    cdef const tn_tensor* t = at_hand(target)
    cdef tn_tensor view
    cdef tn_operand given
    if t == NULL or not (t.writable and is_unwatched() and locate(&view, t, key)):
        return False
    given.tensor = at_hand(value)
    if given.tensor == NULL and is_lazy(<object>value):
        given.tensor = unrounded_elements(<Handle>value, t)
        if given.tensor == NULL:
            return False
    elif given.tensor == NULL:
        if not read_number(&given, <object>value):
            return False
    elif given.tensor.dtype != t.dtype:
        return False
    elif view.ndim == 0 and given.tensor.ndim == 0:
        t.storage.writes += 1
        tn_element_copy(view.data, given.tensor.data, t.dtype)
        return True
    complete(&view, t)
    if view.count > TN_SMALL_WORK:  # Other threads may run meanwhile.
        return False
    t.storage.writes += 1
    check(tn_assign("assignment", &view, given))
    return True
