# Declarations with which tape.py is compiled.
cimport cython

from tensorn._core.dispatch cimport Primitive, Tracer
from tensorn._core.handle cimport Handle
from tensorn._transforms.grad.graph cimport Node
from tensorn._transforms.grad.steps cimport Saved, Step


cdef class Tape(Tracer):
    cdef dict entries, memories, by_storage
    cdef list unsorted
    cdef Py_ssize_t next_sweep
    cdef bint has_loose
    cdef public object diverted
    cdef object __weakref__

    cpdef object track(self, object t, Node node)
    cdef object untrack(self, object t)
    cdef object _memory_of(self, object value)
    cpdef bint follows(self, object value) except -1
    cpdef Node node_of(self, object value, str op)

    @cython.locals(node=Node, joint=Node)
    cpdef Node record(self, object result, object parents, object backward, bint is_nested=*)

    @cython.locals(saved=Saved)
    cpdef Saved save(self, object value, str op)
    cpdef list protect(self, object t)
    cpdef object lend(self, Handle tensor)
    cpdef object process(self, Primitive primitive, tuple operands, tuple parameters, Handle out)

    @cython.locals(parents=list)
    cpdef object follow(self, Primitive primitive, tuple operands, tuple parameters, Handle out)
    cpdef object frozen(self, Primitive primitive, object value)
    cdef object _looseness(self, object value)
    cdef object _handle(self, Primitive primitive, tuple operands, tuple parameters, Handle out)

    @cython.locals(step=Step, node=Node)
    cdef tuple _differentiate(self, Primitive primitive, tuple operands, tuple parameters,
                              Handle out, list parents)


cpdef object rule_of(Primitive primitive)
