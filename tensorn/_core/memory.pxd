cimport cython

from tensorn._core.capi cimport tn_device, tn_pool, tn_storage


@cython.final
cdef class Device:
    cdef tn_device value


@cython.final
cdef class MemoryPool:
    cdef tn_pool* ptr
    cdef bint _pinned
    cdef object __weakref__


@cython.final
cdef class Storage:
    cdef tn_storage* ptr
    cdef object __weakref__


cdef Device device_object(tn_device device)
cdef Storage storage_object(tn_storage* storage)

# The pool for `device` and `pool` arguments, either of which may be None. Borrowed.
cdef tn_pool* choose_pool(object device, object pool) except NULL

# A new storage over host memory, which keeps `owner` alive.
cdef tn_storage* borrow_memory(object owner, void* data, size_t nbytes, bint writable) except NULL
