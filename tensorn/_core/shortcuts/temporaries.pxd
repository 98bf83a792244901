# Writing an operator's result over an operand that nobody can see again, as in `a + b + c`.
#
# One reference proves nothing by itself. It may be a tuple's, an object array's or a compiled
# caller's, which all go on to use the tensor. It is known to end only if it is on the interpreter's
# stack, so the calls that led here must be, address for address, those by which the interpreter's
# own instruction for the operator leads here. They are learnt by running that instruction. From
# Python 3.14 on, that stack also borrows references from variables, and nothing is reused.
from cpython.object cimport PyObject

from tensorn._core.capi cimport (
    TN_FLOAT32, TN_FLOAT64, TN_OP_add, TN_OP_divide, TN_OP_multiply, TN_OP_subtract, tn_itemsize,
    tn_op, tn_tensor,
)
from tensorn._core.dispatch cimport at_hand, tracing
from tensorn._core.handle cimport Handle, has_weak_references, pending
from tensorn._core.memory cimport choose_pool
from tensorn._core.primitives.writes cimport new_tensor


cdef extern from "core/tensor.h":
    """
    #if defined(__GLIBC__) && PY_VERSION_HEX < 0x030E0000 && !defined(Py_GIL_DISABLED)
    #include <dlfcn.h>
    #include <execinfo.h>

    enum { TN_MOST_CALLS = 10, TN_MOST_ROUTES = 12 };
    static struct {
        int length;
        void *calls[TN_MOST_CALLS];
    } tn_routes[TN_MOST_ROUTES];
    static int tn_route_count, tn_longest_route;

    static TN_NOINLINE int tn_is_known_route(int learn) {
        /* This function and the call of it may have several copies, and so do not count. */
        void *all[2 + TN_MOST_CALLS], **calls = all + 2;
        const int length = backtrace(all, 2 + (learn ? TN_MOST_CALLS : tn_longest_route)) - 2;
        for (int i = 0; learn && i < length && tn_route_count < TN_MOST_ROUTES; i++) {
            Dl_info info;
            if (!dladdr(calls[i], &info) || !info.dli_sname ||
                strcmp(info.dli_sname, "_PyEval_EvalFrameDefault"))
                continue;
            tn_routes[tn_route_count].length = i + 1;
            memcpy(tn_routes[tn_route_count++].calls, calls, (i + 1) * sizeof *calls);
            tn_longest_route = (int)tn_max(tn_longest_route, i + 1);
            break;
        }
        for (int k = 0; !learn && k < tn_route_count; k++)
            if (tn_routes[k].length <= length &&
                !memcmp(tn_routes[k].calls, calls, tn_routes[k].length * sizeof *calls))
                return 1;
        return 0;
    }
    #else
    #define tn_is_known_route(learn) 0
    #endif

    static PyObject *tn_probe; /* The operand with which routes are being learnt. */
    static int tn_has_learnt;

    #define tn_is_unshared(object, t) \\
        (Py_REFCNT(object) == 1 && (t)->refcount == 1 && (t)->storage->refcount == 1)
    """
    PyObject* probe "tn_probe"
    bint has_learnt "tn_has_learnt"
    bint is_known_route "tn_is_known_route"(bint learn)
    bint is_unshared "tn_is_unshared"(PyObject* value, const tn_tensor* t)


# Beneath this, what the cache is spared does not pay for finding the route.
cdef enum:
    LEAST_REUSED_BYTES = 1 << 20


cdef inline int learn_routes() except -1:
    global probe, has_learnt
    has_learnt = True
    t = new_tensor("zeros", 1, None, None, None, True)
    probe = <PyObject*>t
    try:
        for sign in "+-*/":
            eval(f"t {sign} t, t {sign} 1.0, 1.0 {sign} t", {"t": t})
    finally:
        probe = NULL
    return 0


# Whether a value has one reference, is all that holds its memory, and is like the new result of
# arithmetic with the other operand in every way.
cdef inline bint could_be_result(PyObject* value, PyObject* other) except -1:
    cdef const tn_tensor* t = at_hand(value)
    if t == NULL or t.storage.nbytes < LEAST_REUSED_BYTES or not is_unshared(value, t):
        return False
    if not (
        (t.dtype == TN_FLOAT32 or t.dtype == TN_FLOAT64) and t.writable and t.contiguous
        and <size_t>(t.count * tn_itemsize(t.dtype)) == t.storage.nbytes and not t.storage.loans
        and t.storage.pool == choose_pool(None, None) and not (<Handle>value).tapes
        and (<Handle>value)._name is None and (<Handle>value)._layout is None
        and not has_weak_references(value)
    ):
        return False
    cdef const tn_tensor* beside = at_hand(other)
    if beside == NULL:
        return type(<object>other) is float or type(<object>other) is int
    cdef int i
    for i in range(1, beside.ndim + 1):
        if i > t.ndim or beside.sizes[beside.ndim - i] not in (1, t.sizes[t.ndim - i]):
            return False
    return beside.dtype == t.dtype


# The operand that may take the result of an operator, or None.
cdef inline PyObject* temporary_among(tn_op op, PyObject* x, PyObject* y) except NULL:
    cdef PyObject* none = <PyObject*>None
    if op not in (TN_OP_add, TN_OP_subtract, TN_OP_multiply, TN_OP_divide):
        return none
    cdef bint learns = x == probe or y == probe
    cdef PyObject* found = x if could_be_result(x, y) else y if could_be_result(y, x) else none
    if not learns and (found == none or tracing or pending):
        return none
    if not has_learnt:
        learn_routes()
        return none
    return found if is_known_route(learns) else none
