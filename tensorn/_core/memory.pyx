# cython: binding=False, embedsignature=True, embedsignature.format=clinic
"""Devices, pools, storages and threads."""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int64_t, uint64_t, uintptr_t

from tensorn._core.arguments cimport check
from tensorn._core.capi cimport (
    TN_DEVICE_CPU, TN_DEVICE_CUDA, tn_cuda_import, tn_device, tn_pool, tn_status, tn_storage,
    tn_storage_release, tn_storage_retain, tn_storage_wrap,
)

import operator
import sys
from collections import namedtuple
from weakref import WeakValueDictionary

from tensorn._core.hooks import above


cdef extern from "core/spares.h":
    void tn_spare_return_all()


cdef extern from "Python.h":
    bint Py_IsInitialized() nogil


cdef extern from "core/storage.h" nogil:
    ctypedef struct tn_pool_stats:
        size_t in_use, cached, peak
        uint64_t hits, misses
    size_t TN_POOL_DEFAULT_LIMIT
    tn_status tn_pool_new(tn_pool** out, tn_device device, size_t limit, bint pinned)
    tn_status tn_pool_default(tn_pool** out, tn_device device)
    tn_status tn_pool_pinned(tn_pool** out)
    bint tn_pool_is_pinned(const tn_pool* pool)
    tn_pool* tn_pool_retain(tn_pool* pool)
    void tn_pool_release(tn_pool* pool)
    tn_device tn_pool_device(const tn_pool* pool)
    size_t tn_pool_limit(const tn_pool* pool)
    tn_pool_stats tn_pool_get_stats(const tn_pool* pool)
    void tn_pool_purge(tn_pool* pool)
    tn_status tn_storage_new(tn_storage** out, size_t nbytes, tn_pool* pool)
    int64_t tn_storage_refcount(const tn_storage* storage)


cdef extern from "core/parallel.h" nogil:
    int tn_get_num_threads()
    tn_status tn_set_num_threads(int count)
    const char* tn_isa_name()
    bint tn_has_openmp()


PoolStats = namedtuple("PoolStats", "in_use cached peak hits misses", module=__name__)

# A C object has at most one Python object, so `is` works on them.
cdef object POOLS = WeakValueDictionary()
cdef object STORAGES = WeakValueDictionary()
cdef object NO_ALLOCATION = object()


@cython.final
cdef class Device:
    """Device(name='cpu')
--

Where a tensor lives: "cpu", "cuda" or "cuda:1". It is equal to its name."""

    def __cinit__(self, name="cpu"):
        if isinstance(name, Device):
            self.value = (<Device>name).value
            return
        if not isinstance(name, str):
            raise TypeError(f"a device is a Device or a name, got {type(name).__name__}")
        kind, colon, index = name.partition(":")
        if colon and kind in ("cpu", "cuda") and index.isascii() and index.isdigit():
            if len(index) < 4 and (kind == "cuda" or int(index) == 0):
                self.value.index = int(index)
                colon = ""
        if colon or kind not in ("cpu", "cuda"):
            raise ValueError(f'unknown device {name!r}: use "cpu", "cuda" or "cuda:N"')
        self.value.type = TN_DEVICE_CPU if kind == "cpu" else TN_DEVICE_CUDA

    @property
    def type(self):
        """Either "cpu" or "cuda"."""
        return "cpu" if self.value.type == TN_DEVICE_CPU else "cuda"

    @property
    def index(self):
        """Which device of its type."""
        return self.value.index

    def __str__(self):
        return "cpu" if self.value.type == TN_DEVICE_CPU else f"cuda:{self.value.index}"

    def __repr__(self):
        return f"Device('{self}')"

    def __eq__(self, other):
        try:
            return str(self) == str(Device(other))
        except (TypeError, ValueError):
            return NotImplemented

    def __hash__(self):
        return hash(str(self))

    def __reduce__(self):
        return Device, (str(self),)


cdef Device CPU = Device()
cdef dict GPUS = {}
cdef bint cuda_started = False


cdef Device device_object(tn_device device):
    if device.type == TN_DEVICE_CPU:
        return CPU
    return GPUS.get(device.index) or GPUS.setdefault(device.index, Device(f"cuda:{device.index}"))


cdef int start_cuda() except -1:
    global cuda_started
    if not cuda_started:
        above.start_cuda()
        cuda_started = True
    return 0


cdef tn_device device_value(object device) except *:
    if device is None:
        return CPU.value
    cdef tn_device value = (<Device>device if type(device) is Device else Device(device)).value
    if value.type != TN_DEVICE_CPU:
        start_cuda()
    return value


cdef int gpu_index(object device) except -1:
    cdef tn_device value = device_value("cuda" if device is None else device)
    if value.type != TN_DEVICE_CUDA:
        raise ValueError(f"a CUDA device is needed, got {device}")
    return value.index


cdef tn_pool* pinned_pool() except NULL:
    cdef tn_pool* pool
    start_cuda()
    check(tn_pool_pinned(&pool))
    return pool


cdef size_t read_bytes(object count, str what) except? 0:
    count = operator.index(count)
    if count < 0:
        raise ValueError(f"{what} must not be negative, got {count}")
    return min(count, sys.maxsize)


@cython.final
cdef class MemoryPool:
    """MemoryPool(device='cpu', *, limit=None, pinned=False)
--

Keeps freed memory for reuse. `limit` caps the bytes that are kept."""

    def __cinit__(self, device="cpu", *, limit=None, bint pinned=False):
        if device is NO_ALLOCATION:
            return
        cdef size_t cap = TN_POOL_DEFAULT_LIMIT
        if limit is not None:
            cap = read_bytes(limit, "MemoryPool: the limit")
        if pinned and Device(device or CPU) == CPU:
            start_cuda()
        check(tn_pool_new(&self.ptr, device_value(device), cap, pinned))
        POOLS[<uintptr_t>self.ptr] = self

    def __dealloc__(self):
        tn_pool_release(self.ptr)

    @property
    def device(self):
        """The device of the pool's memory."""
        return device_object(tn_pool_device(self.ptr))

    @property
    def limit(self):
        """The most bytes that the pool keeps cached."""
        return tn_pool_limit(self.ptr)

    @property
    def pinned(self):
        """Whether the memory is page-locked, so that a GPU can copy it asynchronously."""
        return tn_pool_is_pinned(self.ptr)

    def stats(self):
        """`in_use`, `cached` and `peak` in bytes, and the counts `hits` and `misses`."""
        tn_spare_return_all()
        cdef tn_pool_stats s = tn_pool_get_stats(self.ptr)
        return PoolStats(s.in_use, s.cached, s.peak, s.hits, s.misses)

    def purge(self):
        """Give the cached memory back to the system."""
        tn_spare_return_all()
        with nogil:
            tn_pool_purge(self.ptr)

    def __repr__(self):
        return f"MemoryPool('{self.device}', limit={self.limit})"


cdef MemoryPool pool_object(tn_pool* pool):
    cdef MemoryPool result = POOLS.get(<uintptr_t>pool)
    if result is None:
        result = MemoryPool(NO_ALLOCATION)
        result.ptr = tn_pool_retain(pool)
        POOLS[<uintptr_t>pool] = result
    return result


cdef tn_pool* choose_pool(object device, object pool) except NULL:
    cdef tn_pool* result
    if pool is None:
        check(tn_pool_default(&result, device_value(device)))
        return result
    if not isinstance(pool, MemoryPool):
        raise TypeError(f"pool must be a MemoryPool, got {type(pool).__name__}")
    if device is not None and pool.device != Device(device):
        raise ValueError(f"the pool is on {pool.device}, but device {device} was asked for")
    return (<MemoryPool>pool).ptr


def default_pool(device="cpu"):
    """The pool that results on a device come from."""
    return pool_object(choose_pool(device, None))


cdef void drop_owner(void* owner) noexcept nogil:
    if Py_IsInitialized():
        with gil:
            Py_DECREF(<object>owner)


cdef extern from *:
    """
    #define tn_owner_of(storage, drop) \
        (!(storage)->pool && (storage)->deleter == (drop) ? (storage)->context : NULL)
    """
    void* tn_owner_of(const tn_storage* storage, void (*drop)(void*) noexcept nogil)


cdef void* owner_of(const tn_storage* storage) noexcept:
    return tn_owner_of(storage, drop_owner)


cdef tn_storage* borrow_memory(object owner, void* data, size_t nbytes, bint writable, int gpu=-1,
                               void* producer=NULL) except NULL:
    cdef tn_storage* storage
    check(
        tn_storage_wrap(&storage, data, nbytes, writable, drop_owner, <void*>owner) if gpu < 0
        else tn_cuda_import(&storage, gpu, data, nbytes, writable, producer, drop_owner,
                            <void*>owner)
    )
    Py_INCREF(owner)
    return storage


@cython.final
cdef class Storage:
    """Storage(nbytes, *, device=None, pool=None)
--

A run of bytes that tensors view. A new one is uninitialised. It is a buffer of bytes."""

    def __cinit__(self, nbytes, *, device=None, pool=None):
        if nbytes is NO_ALLOCATION:
            return
        check(tn_storage_new(&self.ptr, read_bytes(nbytes, "Storage: the size"),
                             choose_pool(device, pool)))
        STORAGES[<uintptr_t>self.ptr] = self

    def __dealloc__(self):
        tn_storage_release(self.ptr)

    @staticmethod
    def from_buffer(obj):
        """A storage over a contiguous buffer's own memory, which stays locked while it is used."""
        view = memoryview(obj)
        if not view.contiguous:
            raise ValueError("Storage.from_buffer: the buffer is not contiguous")
        if "O" in view.format.partition(":")[0]:
            raise TypeError("Storage.from_buffer: the buffer holds Python objects")
        cdef Py_buffer* buffer = PyMemoryView_GET_BUFFER(view)
        cdef tn_storage* storage = borrow_memory(view, buffer.buf, buffer.len, not buffer.readonly)
        try:
            return storage_object(storage)
        finally:
            tn_storage_release(storage)

    @property
    def nbytes(self):
        """The size in bytes."""
        return self.ptr.nbytes

    @property
    def device(self):
        """The device of the memory."""
        return device_object(self.ptr.device)

    @property
    def pool(self):
        """The pool that the memory came from; None if it is external."""
        return None if self.ptr.pool == NULL else pool_object(self.ptr.pool)

    @property
    def is_external(self):
        """Whether another object owns the memory."""
        return self.ptr.pool == NULL

    @property
    def refcount(self):
        """One for each live tensor that views this storage, and one for this object."""
        return tn_storage_refcount(self.ptr)

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        cdef tn_storage* own = self.ptr
        if own.device.type != TN_DEVICE_CPU:
            raise BufferError(f"the storage is on {self.device}, which the host cannot read")
        PyBuffer_FillInfo(buffer, self, own.data, own.nbytes, not own.writable, flags)

    def __repr__(self):
        return f"<Storage of {self.nbytes} bytes on {self.device}>"


cdef Storage storage_object(tn_storage* storage):
    cdef Storage result = STORAGES.get(<uintptr_t>storage)
    if result is None:
        result = Storage(NO_ALLOCATION)
        result.ptr = tn_storage_retain(storage)
        STORAGES[<uintptr_t>storage] = result
    return result


def get_num_threads():
    """The most threads that one call uses."""
    return tn_get_num_threads()


def set_num_threads(n):
    """Set the most threads that one call uses. Results do not depend on it."""
    check(tn_set_num_threads(max(-1, min(operator.index(n), 1 << 30))))


def cpu_config():
    """How the library was built and what it chose on this CPU."""
    return {
        "instruction set": tn_isa_name().decode(),
        "threads": f"{tn_get_num_threads()}" if tn_has_openmp() else "1 (built without OpenMP)",
    }
