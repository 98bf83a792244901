# cython: binding=False
"""A Python object's hold on one of libtensorn's tensors."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t

from tensorn._core.arguments cimport check, dtype_object, numpy_dtype, shape_tuple
from tensorn._core.capi cimport (
    TN_FLOAT64, TN_MAX_DIMS, tn_tensor, tn_tensor_new, tn_tensor_own, tn_tensor_release,
)
from tensorn._core.memory cimport device_object

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(void* subtype, void* stolen_dtype, int ndim, const void* sizes,
                                const void* strides, void* data, int flags, void* parent)


cdef extern from "core/spares.h":
    void tn_spare_release(tn_tensor* t)


cdef extern from "Python.h":
    """
    /* Older Pythons have nothing to note of a new object, unless they count references. */
    #if PY_VERSION_HEX < 0x030D0000 && !defined(Py_REF_DEBUG) && !defined(Py_TRACE_REFS)
    #define tn_revive(object, cls) (Py_SET_REFCNT(object, 1), object)
    #else
    #define tn_revive PyObject_Init
    #endif
    """
    object revive "tn_revive"(PyObject* memory, PyTypeObject* cls)


cdef extern from *:
    """
    static inline PyObject *tn_new_handle(PyTypeObject *base, PyTypeObject *cls, PyObject *empty,
                                          tn_tensor *dropped_on_failure) {
        PyObject *handle = base->tp_new(cls, empty, NULL);
        if (!handle) tn_tensor_release(dropped_on_failure);
        return handle;
    }
    """
    object allocate "tn_new_handle"(PyTypeObject* base, PyTypeObject* cls, tuple empty,
                                    tn_tensor* dropped_on_failure)


cdef int64_t no_elements = 0
check(tn_tensor_new(&NOTHING, TN_FLOAT64, 1, &no_elements, NULL))
pending = NULL


@cython.no_gc
cdef class Handle:
    def __cinit__(self):
        self.ptr = NOTHING

    def __dealloc__(self):
        if self.is_loan:
            self.ptr.storage.loans -= 1
        if self.ptr != NOTHING and self.node is None:
            tn_tensor_release(self.ptr)

    @property
    def shape(self):
        """The size of each axis."""
        return shape_tuple(self.ptr.ndim, self.ptr.sizes)

    @property
    def dtype(self):
        """The type of the elements."""
        return dtype_object(self.ptr.dtype)

    @property
    def device(self):
        """Where the elements live."""
        return device_object(self.ptr.storage.device)


# Tensors that have ended, with their fields as a new one has them. A loop over elements makes and
# ends one at every step.
cdef enum:
    MOST_ENDED = 64
cdef PyObject* ended[MOST_ENDED]
cdef int ended_count = 0


cdef void end_tensor(PyObject* t) noexcept:
    global ended_count
    cdef tn_tensor* header = (<Handle>t).ptr
    leave_chain(<Handle>t)  # Before a weak reference's callback can look through it.
    if (
        ended_count == MOST_ENDED or (<Handle>t).is_loan or has_weak_references(t)
        or (<Handle>t)._name is not None or (<Handle>t)._layout is not None
    ):
        (<PyTypeObject*>Handle).tp_dealloc(t)
        return
    node = (<Handle>t).node  # Its end may run any code, so it lives until this returns.
    (<Handle>t).node = None
    (<Handle>t).is_scalar = False
    (<Handle>t).tapes = 0
    ended[ended_count] = t
    ended_count += 1
    if node is None and header != NOTHING:
        tn_spare_release(header)


cdef void set_tensor_type(type cls) noexcept:
    global tensor_type
    tensor_type = <PyTypeObject*>cls
    tensor_type.tp_dealloc = end_tensor


cdef inline Handle handle_on(tn_tensor* t, tn_tensor* dropped_on_failure):
    global ended_count
    cdef Handle result
    if ended_count:
        ended_count -= 1
        result = <Handle>revive(ended[ended_count], tensor_type)
    else:
        result = <Handle>allocate(<PyTypeObject*>Handle, tensor_type, (), dropped_on_failure)
    result.ptr = t
    return result


cdef Handle new_handle():
    return handle_on(NOTHING, NULL)


cdef Handle wrap(tn_tensor* t):
    return handle_on(t, t)


cdef tuple wrap_pair(tn_tensor* first, tn_tensor* second):
    try:
        wrapped = wrap(first) if first else None
    except BaseException:
        tn_tensor_release(second)
        raise
    return wrapped, wrap(second) if second else None


cdef Handle owned(const tn_tensor* view):
    cdef tn_tensor* result
    check(tn_tensor_own(&result, view))
    return wrap(result)


cdef object as_array(Handle tensor):
    cdef tn_tensor* t = readable(tensor)
    cdef int64_t strides[TN_MAX_DIMS]
    byte_strides(strides, t)
    dtype = numpy_dtype(t.dtype)
    Py_INCREF(dtype)
    cdef cnp.ndarray array = PyArray_NewFromDescr(
        <void*>cnp.ndarray, <void*>dtype, t.ndim, t.sizes, strides, t.data,
        cnp.NPY_ARRAY_WRITEABLE if t.writable else 0, NULL,
    )
    cnp.set_array_base(array, tensor)
    return array


def is_scalar(Handle t not None, /):
    """Whether a tensor stands for one of NumPy's scalars, and not for an array."""
    return t.is_scalar


def write_count(Handle t not None, /):
    """A number that grows whenever a primitive writes the tensor's storage, through any view."""
    return t.ptr.storage.writes


def is_differentiated(value, /):
    """Whether a value is a tensor that a gradient is being taken through."""
    return is_taped(value)


def peek(Handle t not None, /):
    """An array over a tensor on the host, to be read at once. No tracer hears of it."""
    if not is_on_host(t.ptr):
        raise TypeError(f"peek: the tensor is on {t.device}")
    return as_array(t)


def as_layout(layout, int ndim):
    """A checked layout for this many axes."""
    if layout is None:
        return None
    if not isinstance(layout, str):
        raise TypeError(f'a layout is a string such as "NCHW", got {type(layout).__name__}')
    if len(layout) != ndim or len(set(layout) & set("ABCDEFGHIJKLMNOPQRSTUVWXYZ")) != ndim:
        raise ValueError(f"layout {layout!r} must be {ndim} different capitals, one for each axis")
    return "".join(layout)
