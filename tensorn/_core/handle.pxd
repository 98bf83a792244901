cimport cython
from cpython.object cimport PyObject, PyTypeObject
from libc.stdint cimport int64_t

from tensorn._core.arguments cimport check, shape_tuple
from tensorn._core.capi cimport (
    TN_DEVICE_CPU, tn_device, tn_itemsize, tn_status, tn_storage, tn_tensor,
)


# What a Tensor holds. The class Tensor adds the methods, and so stands above all that they call.
@cython.no_gc
cdef class Handle:
    cdef tn_tensor* ptr
    cdef object node  # Not None while the tensor is lazy, and `ptr` has no elements.
    # Whether it stands for one of NumPy's scalars: operators then rebind, and views are copies.
    cdef bint is_scalar
    cdef bint is_loan  # Whether it is the base of a NumPy array, and counts among the `loans`.
    cdef int tapes  # How many of `grad`'s tapes follow it.
    cdef unsigned long thread  # The thread that has those tapes.
    cdef PyObject* older  # While it is lazy: the next in its chain,
    cdef PyObject** link  # and what points to it there.
    cdef str _name
    cdef str _layout
    cdef object __weakref__


# How lazy tensors get their elements. The tracer that makes them fills this in.
cdef struct Laziness:
    int (*settle)(list tensors) except -1
    int (*settle_readers)(const tn_storage* storage) except -1
    # A tensor's elements, rounded or not, or NULL if they have yet to be computed.
    const tn_tensor* (*known_elements)(Handle t) noexcept


cdef Laziness laziness
# The newest in a chain of all threads' lazy tensors, or NULL. A chain holds no references: a tensor
# leaves it as it ends.
cdef PyObject* pending
cdef PyTypeObject* tensor_type
cdef tn_tensor* NOTHING  # What a handle holds until it is given its elements.

# Names the class of every handle, which adds no fields.
cdef void set_tensor_type(type cls) noexcept
cdef Handle new_handle()

# These take over their references, also when they fail. NULL gives None in a pair.
cdef Handle wrap(tn_tensor* t)
cdef tuple wrap_pair(tn_tensor* first, tn_tensor* second)

# A new handle on a view that was cut on the stack.
cdef Handle owned(const tn_tensor* view)

# An array over a tensor on the host, for reading at once. It does not count as a loan.
cdef object as_array(Handle tensor)


cdef extern from "Python.h":
    """
    #define tn_has_weak_references(object) \\
        (*(PyObject **)((char *)(object) + Py_TYPE(object)->tp_weaklistoffset) != NULL)
    """
    bint has_weak_references "tn_has_weak_references"(PyObject* t)


cdef inline bint is_tensor(object value) noexcept:
    return (<PyObject*>value).ob_type == tensor_type


cdef inline bint is_lazy(object value) noexcept:
    return is_tensor(value) and (<Handle>value).node is not None


cdef inline void leave_chain(Handle t) noexcept:
    if t.link == NULL:
        return
    t.link[0] = t.older
    if t.older != NULL:
        (<Handle>t.older).link = t.link
    t.link, t.older = NULL, NULL


cdef inline void join_chain(PyObject** newest, Handle t) noexcept:
    leave_chain(t)
    t.link, t.older = newest, newest[0]
    if t.older != NULL:
        (<Handle>t.older).link = &t.older
    newest[0] = <PyObject*>t


cdef inline bint is_taped(object value) noexcept:
    return is_tensor(value) and (<Handle>value).tapes


cdef inline tn_device host() noexcept:
    return tn_device(TN_DEVICE_CPU, 0)


cdef inline bint is_on_host(const tn_tensor* t) noexcept:
    return t.storage.device.type == TN_DEVICE_CPU


cdef inline bint is_on_gpu(object value) noexcept:
    return is_tensor(value) and not is_on_host((<Handle>value).ptr)


cdef inline tuple shape_of(Handle t):
    return shape_tuple(t.ptr.ndim, t.ptr.sizes)


cdef inline tn_tensor* pointer(Handle t) noexcept:
    return NULL if t is None else t.ptr


cdef inline tn_tensor* readable(Handle t) except NULL:
    if t.node is not None:
        laziness.settle([t])
    return t.ptr


# Lazy tensors that would read the memory are computed before it changes.
cdef inline tn_tensor* writable(Handle t) except NULL:
    readable(t)
    if pending:
        laziness.settle_readers(t.ptr.storage)
    return t.ptr


# A new result with no axes is a scalar.
cdef inline Handle as_result(Handle t):
    t.is_scalar = t.ptr.ndim == 0
    return t


# A copy or a cast is a scalar if its source is.
cdef inline Handle copy_of(Handle src, Handle copy):
    copy.is_scalar = src.is_scalar
    return copy


# Ends a call that makes a tensor which is no scalar, whatever its shape.
cdef inline Handle finish_array(tn_status status, tn_tensor* dst):
    check(status)
    return wrap(dst)


cdef inline void byte_strides(int64_t* strides, const tn_tensor* t) noexcept:
    cdef int i
    for i in range(t.ndim):
        strides[i] = t.strides[i] * tn_itemsize(t.dtype)
