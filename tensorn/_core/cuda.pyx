# cython: binding=False, embedsignature=True, embedsignature.format=clinic
"""Starting CUDA, and its streams, events and graphs."""

cimport cython
from cpython.exc cimport PyErr_SetInterrupt
from libc.stdint cimport uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from tensorn._core.arguments cimport check
from tensorn._core.capi cimport (
    TN_DEVICE_CUDA, tn_device, tn_status, tn_storage, tn_stream, tn_stream_current,
    tn_stream_handle,
)
from tensorn._core.dispatch cimport as_tensor
from tensorn._core.handle cimport Handle
from tensorn._core.memory cimport device_object, gpu_index

import operator
import threading


cdef extern from "cuda/runtime/package.h" nogil:
    ctypedef int c_bool "bool"
    void tn_set_error(const char* format, ...)
    ctypedef struct tn_cuda_services:
        void* (*find)(const char* library, const char* name) noexcept nogil
        void* (*compile)(const char* file, const char* definitions, int capability) noexcept nogil
    tn_status tn_cuda_start(tn_cuda_services services)
    bint tn_cuda_is_forked()
    void tn_cuda_set_tf32(bint allowed)
    tn_status tn_cuda_limit_cores(int device, int capability)
    tn_status tn_cuda_synchronize(int device)

    tn_status tn_stream_new(tn_stream** out, int device)
    tn_status tn_stream_from_handle(tn_stream** out, int device, void* handle)
    void tn_stream_release(tn_stream* stream)
    int tn_stream_device(const tn_stream* stream)
    tn_status tn_stream_swap(tn_stream** before, tn_stream* stream)
    tn_status tn_stream_query(c_bool* done, tn_stream* stream)
    tn_status tn_stream_synchronize(tn_stream* stream)
    tn_status tn_stream_follow(tn_stream* stream, tn_stream* earlier)

    ctypedef struct tn_event:
        bint timing
    tn_status tn_event_record(tn_event* event, tn_stream* stream)
    tn_status tn_event_precede(const tn_event* event, tn_stream* stream)
    tn_status tn_event_query(c_bool* done, const tn_event* event)
    tn_status tn_event_synchronize(const tn_event* event)
    tn_status tn_event_elapsed(float* ms, const tn_event* start, const tn_event* end)
    void tn_event_destroy(tn_event* event)

    ctypedef struct tn_graph
    tn_status tn_graph_begin(tn_graph** out, int device)
    tn_status tn_graph_end(tn_graph* graph)
    tn_status tn_graph_replay(tn_graph* graph)
    void tn_graph_release(tn_graph* graph)

    ctypedef struct tn_uses:
        int count
        tn_storage** storages
    ctypedef struct tn_cuda_call:
        void* handle
        bint capturing
    tn_status tn_cuda_enter(tn_cuda_call* call, tn_uses uses)
    void tn_cuda_leave(const tn_cuda_call* call)


cdef object finder, compiler


# An exception cannot pass through C, so its text becomes the call's error.
cdef void* failed(object error) noexcept:
    if isinstance(error, KeyboardInterrupt):
        PyErr_SetInterrupt()
    text = (str(error) or type(error).__name__).encode("utf-8", "replace")
    tn_set_error("%s", <char*>text)
    return NULL


cdef void* find_function(const char* library, const char* name) noexcept with gil:
    try:
        return <void*><uintptr_t>finder(library.decode(), name.decode())
    except BaseException as error:
        return failed(error)


cdef void* compile_kernel(const char* file, const char* definitions,
                          int capability) noexcept with gil:
    cdef bytes image
    try:
        image = compiler(file.decode(), definitions.decode(), capability)
    except BaseException as error:
        return failed(error)
    cdef void* copy = malloc(len(image) + 1)
    return failed(MemoryError()) if copy == NULL else memcpy(copy, <char*>image, len(image) + 1)


def start(find, compile):
    """Make CUDA devices usable, given the functions that find symbols and compile kernels."""
    global finder, compiler
    finder, compiler = find, compile
    check(tn_cuda_start(tn_cuda_services(find_function, compile_kernel)))


def is_forked():
    """Whether this process was forked after CUDA had started."""
    return tn_cuda_is_forked()


def set_tf32(on):
    """Let float32 matrix products and convolutions round their operands to TF32. Off by default."""
    tn_cuda_set_tf32(on)


def synchronize(device=None):
    """Wait for all work on a GPU; by default, on the first."""
    cdef int index = gpu_index(device)
    cdef tn_status status
    with nogil:
        status = tn_cuda_synchronize(index)
    check(status)


def limit_cores(int capability):
    """Plan for the first GPU's tensor cores as for an earlier GPU's, to test those routes."""
    check(tn_cuda_limit_cores(gpu_index(None), capability))


def address(tensor):
    """Where a tensor's first element is."""
    return <uintptr_t>as_tensor(tensor).ptr.data


@cython.final
cdef class Work:
    """Within `with`, another library may queue work on `stream` that touches some CUDA tensors.

    Their GPU's context is current, and `capturing` says whether the work goes into a Graph.
    """

    cdef tn_cuda_call call
    cdef list tensors

    def __cinit__(self, first, *others):
        self.tensors = [as_tensor(t) for t in (first, *others)]

    def __enter__(self):
        cdef int k, count = len(self.tensors)
        cdef tn_status status
        cdef tn_storage** storages = <tn_storage**>malloc(count * sizeof(tn_storage*))
        if storages == NULL:
            raise MemoryError()
        for k in range(count):
            storages[k] = (<Handle>self.tensors[k]).ptr.storage
        with nogil:
            status = tn_cuda_enter(&self.call, tn_uses(count, storages))
        free(storages)
        check(status)
        return self

    def __exit__(self, *exception):
        tn_cuda_leave(&self.call)

    @property
    def stream(self):
        return <uintptr_t>self.call.handle

    @property
    def capturing(self):
        return self.call.capturing


cdef object EXISTING = object()
cdef object local = threading.local()


# This thread's `with` blocks, as pairs of a Stream and the address of the one that it replaced.
cdef list entered():
    return local.__dict__.setdefault("entered", [])


@cython.final
cdef class Stream:
    """Stream(device=None)
--

A queue of work on a GPU. Within `with`, it is this thread's current stream for that GPU.

It is ordered with the default stream, in both directions, but not with other streams."""

    cdef tn_stream* ptr
    cdef bint owns
    cdef object source
    cdef object __weakref__

    def __cinit__(self, device=None):
        if device is not EXISTING:
            check(tn_stream_new(&self.ptr, gpu_index(device)))
            self.owns = True

    def __dealloc__(self):
        if self.owns:
            tn_stream_release(self.ptr)

    @staticmethod
    def from_external(stream, device=None):
        """Another library's stream: one of PyTorch, CuPy or cuda-python, or a handle as an int.

        An object is kept alive. A bare handle must outlive the Stream.
        """
        if isinstance(stream, Stream):
            return stream
        if hasattr(stream, "__cuda_stream__"):
            handle = stream.__cuda_stream__()[1]
        else:
            handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
        if isinstance(handle, (float, str)) or not hasattr(handle, "__int__"):
            raise TypeError(f"from_external: needs a CUDA stream, got {type(stream).__name__}")
        if device is None:
            index = getattr(stream, "device_index", getattr(stream, "device_id", 0))
            device = f"cuda:{max(operator.index(index), 0)}"
        cdef Stream result = Stream(EXISTING)
        check(tn_stream_from_handle(&result.ptr, gpu_index(device), <void*><uintptr_t>int(handle)))
        result.owns, result.source = True, stream
        return result

    @property
    def device(self):
        """The GPU that the stream belongs to."""
        return device_object(tn_device(TN_DEVICE_CUDA, tn_stream_device(self.ptr)))

    @property
    def handle(self):
        """The CUstream, as an int; 0 for the default stream."""
        return <uintptr_t>tn_stream_handle(self.ptr)

    def __cuda_stream__(self):
        return 0, self.handle

    def __enter__(self):
        cdef tn_stream* before
        cdef list blocks = entered()
        check(tn_stream_swap(&before, self.ptr))
        blocks.append((self, <uintptr_t>before))
        return self

    def __exit__(self, *exception):
        cdef tn_stream* unused
        cdef list blocks = entered()
        if not blocks or blocks[-1][0] is not self:
            raise RuntimeError("streams must be left in reverse order of entering, on one thread")
        check(tn_stream_swap(&unused, <tn_stream*><uintptr_t>blocks[-1][1]))
        blocks.pop()

    def query(self):
        """Whether all the work queued so far has ended."""
        cdef c_bool done
        check(tn_stream_query(&done, self.ptr))
        return <bint>done

    def synchronize(self):
        """Wait for the work queued so far."""
        cdef tn_status status
        with nogil:
            status = tn_stream_synchronize(self.ptr)
        check(status)

    def wait_event(self, Event event not None):
        """Make the work queued from now on wait for an event. The host does not wait."""
        check(tn_event_precede(&event.value, self.ptr))

    def wait_stream(self, Stream stream not None):
        """Make the work queued from now on wait for what another stream has queued so far."""
        check(tn_stream_follow(self.ptr, stream.ptr))

    def __eq__(self, other):
        if not isinstance(other, Stream):
            return False
        return (self.device, self.handle) == (other.device, other.handle)

    def __hash__(self):
        return hash((self.device, self.handle))

    def __repr__(self):
        return f"<Stream {self.handle:#x} on {self.device}>"


def current_stream(device=None):
    """The stream on which this thread's operations run; by default, for the first GPU."""
    cdef Stream result = Stream(EXISTING)
    check(tn_stream_current(&result.ptr, gpu_index(device)))
    for stream, _ in entered():
        if (<Stream>stream).ptr == result.ptr:
            return stream
    return result


@cython.final
cdef class Event:
    """Event(timing=False)
--

A point in a stream's work. Until it is recorded, it counts as reached."""

    cdef tn_event value

    def __cinit__(self, bint timing=False):
        gpu_index(None)
        self.value.timing = timing

    def __dealloc__(self):
        tn_event_destroy(&self.value)

    def record(self, Stream stream=None):
        """Mark the end of the work queued so far on a stream, or the current one; return self."""
        check(tn_event_record(&self.value, (<Stream>(stream or current_stream())).ptr))
        return self

    def query(self):
        """Whether the point has been reached."""
        cdef c_bool done
        check(tn_event_query(&done, &self.value))
        return <bint>done

    def synchronize(self):
        """Wait until the point has been reached."""
        cdef tn_status status
        with nogil:
            status = tn_event_synchronize(&self.value)
        check(status)

    def elapsed_ms(self, Event end not None):
        """Wait for both events, and return the milliseconds from this one to `end`."""
        cdef float milliseconds
        cdef tn_status status
        with nogil:
            status = tn_event_elapsed(&milliseconds, &self.value, &end.value)
        check(status)
        return milliseconds


@cython.final
cdef class Graph:
    """Graph(device=None)
--

Work that is captured within `with`, without being run, and is then run by each `replay()`.

A replay reads and writes the same tensors, so change the inputs in place. The graph keeps them all
alive, temporaries too."""

    cdef tn_graph* ptr
    cdef int index
    cdef bint complete

    def __cinit__(self, device=None):
        self.index = gpu_index(device)

    def __dealloc__(self):
        tn_graph_release(self.ptr)

    def __enter__(self):
        if self.ptr != NULL:
            raise RuntimeError("a Graph captures only once; make a new one")
        cdef tn_status status
        with nogil:
            status = tn_graph_begin(&self.ptr, self.index)
        check(status)
        return self

    def __exit__(self, kind, error, traceback):
        if self.ptr == NULL:
            raise RuntimeError("the Graph is not capturing")
        cdef tn_status status = tn_graph_end(self.ptr)
        if kind is None:  # Otherwise that error is the one to see.
            check(status)
            self.complete = True

    def replay(self):
        """Queue the captured work on the current stream."""
        if not self.complete:
            raise RuntimeError("replay: the Graph has not captured anything, or its capture failed")
        check(tn_graph_replay(self.ptr))
