# Declarations with which graph.py is compiled.
cimport cython

from tensorn._core.handle cimport Handle

cdef dict _wide_dtypes


cdef class Node:
    cdef public object shape, dtype, parents, backward, reach
    cdef public long serial
    cdef public int position, hazard, selects, risk
    cdef public bint wants_live, in_place

    @cython.locals(parent=Node, risk=int)
    cpdef Node guard(self, object reach, int hazard=*, int selects=*)


@cython.final
cdef class Part:
    cdef readonly object values, add_to


@cython.final
cdef class Own:
    cdef readonly object value


cpdef object wide(object dtype)
cpdef object fitted(Handle g, tuple shape, object dtype)


cdef class Sum:
    cdef object value
    cdef bint is_own

    cdef object add(self, object g, tuple shape, object dtype)
    cdef object own(self, tuple shape, object dtype, object beside)


@cython.final
cdef class _Inbox(Sum):
    cdef Node node
    cdef Sum live
    cdef int selects

    cdef object flow(self)


@cython.final
cdef class Sweep:
    cdef bint release
    cdef dict inboxes
    cdef list queue

    @cython.locals(inbox=_Inbox)
    cdef _Inbox _inbox_of(self, Node node)

    @cython.locals(inbox=_Inbox)
    cpdef object give(self, Node node, object g, object live=*, int selects=*)

    @cython.locals(inbox=_Inbox, results=_Inbox, node=Node, joint=Node, found=dict)
    cpdef list run(self, object leaves)

    @cython.locals(flows=list, k=Py_ssize_t)
    cdef object _pass_on(self, Node node, _Inbox inbox)


cdef list _joint_back(Node node, _Inbox inbox)


@cython.locals(counts=Sum, selects=int, masks=bint)
cdef list _step_back(Node node, _Inbox inbox)
