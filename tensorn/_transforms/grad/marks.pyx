# cython: binding=False
"""What a tape needs to know of a tensor's memory, and the marks that it leaves on a tensor."""

cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.pythread cimport PyThread_get_thread_ident
from libc.stdint cimport int64_t, uintptr_t

from tensorn._core.capi cimport tn_is_inexact, tn_storage, tn_tensor
from tensorn._core.handle cimport Handle, is_tensor, owned, readable
from tensorn._core.memory cimport owner_of

cnp.import_array()


cdef extern from *:
    """
    #define tn_holders(t) ((t)->refcount + (t)->storage->refcount - 1)
    #define tn_references(object) Py_REFCNT(object)
    #define tn_base_of(array) PyArray_BASE((PyArrayObject *)(array))
    """
    int64_t tn_holders(const tn_tensor* t)
    Py_ssize_t tn_references(PyObject* value)
    PyObject* tn_base_of(PyObject* array)


def mark(Handle t not None, int change, /):
    """Count one tape more, or one fewer, as following a tensor."""
    t.tapes += change
    t.thread = PyThread_get_thread_ident()


def set_scalar(Handle t not None, bint is_scalar, /):
    t.is_scalar = is_scalar
    return t


def is_inexact(value, /):
    """Whether a value is a tensor of real or complex floats."""
    return is_tensor(value) and tn_is_inexact((<Handle>value).ptr.dtype)


def is_lazy(Handle t not None, /):
    return t.node is not None


def storage_key(Handle t not None, /):
    """A number that tells a storage from all others while it lives."""
    return <uintptr_t>readable(t).storage


def storage_bytes(Handle t not None, /):
    return readable(t).storage.nbytes


def is_alone(Handle t not None, /):
    """Whether no other tensor views its storage."""
    return tn_holders(readable(t)) == 1


def hold(Handle t not None, /):
    """A tensor that keeps the storage alive. No tracer hears of it."""
    return owned(readable(t))


def is_exposed(Handle t not None, /):
    """Whether something other than a tensor may write or read its memory."""
    cdef const tn_storage* storage = t.ptr.storage
    if t.node is not None or not (storage.loans or storage.pool == NULL):
        return False
    cdef PyObject* owner = <PyObject*>owner_of(storage)
    if storage.loans:
        return storage.writable
    # An array that only we hold is as good as memory of our own, and so is a mapped file.
    while owner != NULL and cnp.PyArray_Check(<object>owner):
        if tn_references(owner) > 1:
            return True
        if tn_base_of(owner) == NULL:
            return False
        owner = tn_base_of(owner)
    return storage.writable or owner != NULL and is_tensor(<object>owner)
