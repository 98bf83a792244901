cimport cython

from tensorn._core.capi cimport tn_device, tn_pool, tn_storage


@cython.final
cdef class Device:
    cdef tn_device value


@cython.final
cdef class MemoryPool:
    cdef tn_pool* ptr
    cdef object __weakref__


@cython.final
cdef class Storage:
    cdef tn_storage* ptr
    cdef object __weakref__


cdef Device device_object(tn_device device)
cdef Storage storage_object(tn_storage* storage)

# A `device` argument, None being the CPU; or the index of a GPU, None being the first. Asking for
# a GPU starts CUDA, or raises what is missing.
cdef tn_device device_value(object device) except *
cdef int gpu_index(object device) except -1
cdef tn_pool* pinned_pool() except NULL

# The pool for `device` and `pool` arguments, either of which may be None. Borrowed.
cdef tn_pool* choose_pool(object device, object pool) except NULL

# A new storage that keeps `owner` alive, over host memory, or with `gpu` as in tn_cuda_import.
cdef tn_storage* borrow_memory(object owner, void* data, size_t nbytes, bint writable, int gpu=*,
                               void* producer=*) except NULL

# The object that `borrow_memory` was given for a storage on the host, or NULL.
cdef void* owner_of(const tn_storage* storage) noexcept
