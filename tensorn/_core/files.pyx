"""What reading files needs from C: private mappings, and GGUF's quantised blocks."""
import errno as error_codes
import os

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.pystate cimport PyThreadState
from libc.errno cimport errno
from libc.stdint cimport int64_t
from posix.mman cimport MAP_FAILED, MAP_NORESERVE, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap, munmap

from tensorn._core.arguments cimport check
from tensorn._core.capi cimport release_gil, restore_gil, tn_status, tn_tensor
from tensorn._core.tensor cimport Tensor, as_destination


cdef extern from "<unistd.h>":
    int getpagesize()


cdef extern from "ops/dequantize.h" nogil:
    tn_status tn_dequantize(tn_tensor* target, int type, const void* blocks, int64_t nbytes)


# A process gets about 65,000 mappings in all, and malloc needs its share.
cdef enum:
    MOST_MAPS = 16384

cdef int live_maps = 0


@cython.final
cdef class FileMap:
    """A copy-on-write mapping of part of a file, as a buffer.

    Unlike Python's mmap it keeps no descriptor open, and reserves no swap, so the file may be
    larger than memory.
    """

    cdef char* start
    cdef size_t lead
    cdef size_t nbytes

    def __cinit__(self, int descriptor, int64_t offset, size_t nbytes):
        global live_maps
        if live_maps >= MOST_MAPS:
            raise OSError(error_codes.ENOMEM, "too many files are mapped")
        self.lead = offset % getpagesize()
        self.nbytes = nbytes
        cdef void* start = mmap(NULL, self.lead + nbytes, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_NORESERVE, descriptor, offset - self.lead)
        cdef int failure = errno
        if start == MAP_FAILED:
            raise OSError(failure, os.strerror(failure))
        self.start = <char*>start
        live_maps += 1

    def __dealloc__(self):
        global live_maps
        if self.start != NULL:
            munmap(self.start, self.lead + self.nbytes)
            live_maps -= 1

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.start + self.lead, self.nbytes, False, flags)


def dequantize(out, int type, const unsigned char[::1] blocks not None):
    """Fill a contiguous float32 tensor from blocks of a GGUF tensor type."""
    cdef Tensor target = as_destination(out)
    if target is None:
        raise TypeError("dequantize: the target must be a tensor")
    cdef const unsigned char* data = &blocks[0] if blocks.shape[0] else NULL
    cdef PyThreadState* gil = release_gil(target.ptr.count)
    cdef tn_status status = tn_dequantize(target.ptr, type, data, blocks.shape[0])
    restore_gil(gil)
    check(status)
