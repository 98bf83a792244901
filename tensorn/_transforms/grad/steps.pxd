# Declarations with which steps.py is compiled.
cimport cython

from tensorn._core.dispatch cimport Primitive


@cython.final
cdef class Saved:
    cdef readonly object value
    cdef str op
    cdef long long writes
    cdef object __weakref__


@cython.final
cdef class Step:
    cdef readonly object tape, out, reach
    cdef readonly Primitive primitive
    cdef readonly tuple operands, parameters
    cdef readonly list needs
    cdef int hazard, selects
    cdef bint wants_live
