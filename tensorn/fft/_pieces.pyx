# cython: binding=False
"""Calls a Python function on the library's own threads. That pays if it releases the GIL."""

from libc.stdint cimport int64_t


cdef extern from "core/parallel.h" nogil:
    ctypedef void (*Body)(void* context, int64_t begin, int64_t end, int slot) noexcept nogil
    int tn_threads_for(double nanoseconds)
    void tn_parallel_for(int64_t count, int threads, Body body, void* context)


cdef void call_each(void* context, int64_t begin, int64_t end, int slot) noexcept with gil:
    cdef list job = <list>context
    try:
        for piece in job[1][begin:end]:
            if job[2] is None:
                job[0](piece)
    except BaseException as error:
        job[2] = error


def for_each(function, list pieces not None, double nanoseconds, /):
    """`function(piece)` for each piece, in any order. One thread would take about this long."""
    cdef list job = [function, pieces, None]
    cdef int64_t count = len(pieces)
    with nogil:
        tn_parallel_for(count, <int>min(tn_threads_for(nanoseconds), count), call_each, <void*>job)
    if job[2] is not None:
        raise job.pop()
