cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uintptr_t

from tensorn._core.arguments cimport check, read_number
from tensorn._core.capi cimport (
    tn_device, tn_dtype, tn_has_shape, tn_is_narrow, tn_operand, tn_status, tn_tensor,
)
from tensorn._core.handle cimport Handle, is_on_host, pending, tensor_type, wrap


cdef enum:  # A primitive's traits.
    WEAK = 1  # Python's numbers among its operands stay numbers.
    UNPLACED = 2  # Its operands may be on different devices, so none is moved.
    TAKES_OUT = 4  # It can write its result into a destination.
    NEEDS_OUT = 8  # It must: it is a write.
    VIEW = 16  # Its result may share memory with its first operand.
    ELEMENTWISE = 32  # Its `code` is a tn_op.
    REDUCTION = 64  # Its `code` is a tn_reduction.
    OPEN_RESULT = 128  # Its result may be something else than one tensor.


# One use of a primitive, as its kernel gets it. The objects are borrowed.
cdef struct Call:
    PyObject* primitive
    PyObject** operands  # Tensors that have their elements, weak numbers, or None where optional.
    Py_ssize_t count
    PyObject** parameters
    PyObject* out  # A tensor that may be written, or None.
    tn_tensor* result  # Starts as that of `out`, or NULL: what libtensorn takes as `dst`.


ctypedef object (*Kernel)(Call* call)


@cython.final
cdef class Primitive:
    cdef Kernel kernel
    cdef int traits, code
    cdef Py_ssize_t required  # The operands after these may be None, unless it is variadic.
    cdef bint is_variadic
    cdef object function  # What a primitive that is written in Python runs.
    cdef readonly str name
    cdef readonly tuple operands, parameters
    cdef public object backward


cdef class Tracer:
    # If this is not 0, it only decides how elementwise operations run, and would pass one on if the
    # operands have their elements and either there is a destination, or they are on the host, of
    # up to this many elements, and not of low precision. So it need not be shown one.
    cdef Py_ssize_t ignored_count
    # What `process` would give for an elementwise primitive, or None. It spares the tuples.
    cdef Handle shortcut(self, Primitive primitive, PyObject** operands, PyObject* out)
    cpdef object process(self, Primitive primitive, tuple operands, tuple parameters, Handle out)
    cpdef object lend(self, Handle tensor)
    cpdef object borrow(self, Handle tensor)
    cdef tuple pushed_on(self, tuple stack)


cdef int tracing  # How many tracers are active, on all threads.
cdef int watching  # How many of them have no `ignored_count`.
cdef Py_ssize_t ignored_counts  # The sum over them all.
cdef Primitive CAST

# A primitive with a compiled kernel. `operands` and `parameters` are as for the class.
cdef Primitive define(str name, Kernel kernel, str operands, str parameters=*, int traits=*,
                      int code=*)

# The tracers that would see this thread's next primitive, the last one first.
cdef tuple active_tracers()
# Shows a tensor to the tracers before another library gets its memory. They may refuse.
cdef int announce_loan(Handle t) except -1
cdef object with_tracer(Tracer tracer, object f, tuple args, dict keywords)

# Whether the rule for operands would move a scalar among these tensors and numbers to a GPU.
cdef bint moves_scalar(PyObject** operands, Py_ssize_t count, object out) noexcept

# The end of `apply`, for operands that have been taken in: no tracer sees it.
cdef object run(Primitive primitive, tuple operands, PyObject** parameters, Handle out)
cdef object apply_in_full(Primitive primitive, PyObject** operands, Py_ssize_t count,
                          PyObject** parameters, object out)

# Operands as `apply` takes them in, for a function that must look at them first. Lazy ones stay so.
cdef tuple take_in(tuple values, object out=*)
cdef Handle take_one(object value)
cdef Handle placed_beside(object value, tuple others)

# For code that hands memory to C by itself: a tensor that may be read, and one that may be written.
cdef Handle as_tensor(object value)
cdef Handle as_destination(object out)
# An `out` argument as a tensor, which is not yet touched. None stays None.
cdef Handle take_out(object out)

cdef Handle convert(object obj, object dtype, object device, object copy)
cdef Handle import_values(object data, tn_dtype code)
cdef Handle share_array(object array)
cdef bint overrides_numpy(object value) except -1
cdef bint is_nullable(object value) except -1
cdef int check_plain(object array) except -1
cdef Handle borrowed(Handle t)
cdef uintptr_t stream_number(int device) except 0

cdef Handle cloned(Handle t)
cdef Handle cast(Handle t, tn_dtype code, bint saturate, bint copy)
cdef Handle aliased(Handle t)
cdef Handle moved(Handle t, tn_device device, bint non_blocking=*)
cdef Handle moved_as(Handle t, tn_device device, tn_dtype dtype, bint saturate, bint non_blocking)
cdef object to_number(Handle tensor)


cdef extern from "Python.h":
    """
    #define tn_items_of(tuple) (((PyTupleObject *)(tuple))->ob_item)
    """
    PyObject** items_of "tn_items_of"(tuple items)
    PyObject* Py_True
    PyObject* Py_False


cdef inline bint is_weak_number(PyObject* value) noexcept:
    return (
        type(<object>value) is float or type(<object>value) is int
        or type(<object>value) is bool or type(<object>value) is complex
    )


# Whether a value is another library's labelled or lazy array, such as a pandas Series, to which
# NumPy would hand the call.
cdef inline bint has_own_functions(object value) except -1:
    if (<PyObject*>value).ob_type == tensor_type or is_weak_number(<PyObject*>value):
        return False
    return overrides_numpy(value)


# Whether a value that is no tensor is left as it is, as a primitive's operand `k`.
cdef inline bint stays(Primitive primitive, PyObject* value, Py_ssize_t k) noexcept:
    if value == <PyObject*>None:
        return k >= primitive.required and not primitive.is_variadic
    return primitive.traits & WEAK and is_weak_number(value)


cdef inline bint has_elements(PyObject* value) noexcept:
    return value.ob_type == tensor_type and (<Handle>value).node is None


# Whether nothing could tell that a short way has spared a primitive.
cdef inline bint is_unwatched() noexcept:
    return not watching and not pending


# The header of a tensor that has its elements on the host, or NULL.
cdef inline tn_tensor* at_hand(PyObject* value) noexcept:
    if has_elements(value) and is_on_host((<Handle>value).ptr):
        return (<Handle>value).ptr
    return NULL


# Whether no tracer needs to see an operation whose operands and `out` have their elements. Those
# must have one shape, or one element, so that no broadcast can make a new result large. With one
# tracer in all, it need not be asked whose it is.
cdef inline bint is_ignored(Primitive primitive, PyObject** operands, Py_ssize_t count,
                            PyObject* out) noexcept:
    cdef Py_ssize_t k
    cdef const tn_tensor* shaped = NULL
    cdef const tn_tensor* t
    if watching or not primitive.traits & ELEMENTWISE:
        return False
    if out != <PyObject*>None:
        return True
    for k in range(count):
        if operands[k].ob_type != tensor_type:
            continue
        t = (<Handle>operands[k]).ptr
        if t.count > ignored_counts or tn_is_narrow(t.dtype) or not is_on_host(t):
            return False
        if shaped == NULL or shaped.count == 1:
            shaped = t
        elif t.count != 1 and not tn_has_shape(t, shaped.ndim, shaped.sizes):
            return False
    return tracing == 1


# `apply` on arrays of borrowed objects, which spares the smallest operations two tuples.
cdef inline object apply_items(Primitive primitive, PyObject** operands, Py_ssize_t count,
                               PyObject** parameters, object out):
    cdef Call call
    cdef Py_ssize_t k
    cdef bint ready = out is None or has_elements(<PyObject*>out) and not pending
    cdef bint any_scalar = False
    for k in range(count):
        if has_elements(operands[k]):
            any_scalar |= (<Handle>operands[k]).is_scalar
        else:
            ready = ready and stays(primitive, operands[k], k)
    if (
        not ready or tracing and not is_ignored(primitive, operands, count, <PyObject*>out)
        or any_scalar and moves_scalar(operands, count, out)
    ):
        return apply_in_full(primitive, operands, count, parameters, out)
    call = Call(<PyObject*>primitive, operands, count, parameters, <PyObject*>out, NULL)
    if out is not None:
        call.result = (<Handle>out).ptr
        call.result.storage.writes += 1
    return primitive.kernel(&call)


# The only way to a kernel. `out` is a destination, or None for a new result.
cdef inline object apply(Primitive primitive, tuple operands, tuple parameters, object out):
    return apply_items(primitive, items_of(operands), len(operands), items_of(parameters), out)


# Likewise, for one operand and at most one parameter.
cdef inline Handle apply_one(Primitive primitive, object x, object parameter):
    cdef PyObject* operand = <PyObject*>x
    cdef PyObject* given = <PyObject*>parameter
    return <Handle>apply_items(primitive, &operand, 1, &given, None)


# A flag as a parameter.
cdef inline PyObject* truth(bint flag) noexcept:
    return Py_True if flag else Py_False


# For kernels

cdef inline tn_tensor* operand_at(const Call* call, Py_ssize_t k) noexcept:
    return NULL if call.operands[k] == <PyObject*>None else (<Handle>call.operands[k]).ptr


cdef inline object parameter_at(const Call* call, int k):
    return <object>call.parameters[k]


# A tensor, or a weak number.
cdef inline int read_operand(tn_operand* operand, const Call* call, Py_ssize_t k) except -1:
    if call.operands[k].ob_type == tensor_type:
        operand.tensor = (<Handle>call.operands[k]).ptr
    else:
        read_number(operand, <object>call.operands[k])
    return 0


# Ends a kernel that gave `call.result` to libtensorn: raises, or returns `out` or the new result.
cdef inline object finish(const Call* call, tn_status status):
    check(status)
    if call.out != <PyObject*>None:
        return <object>call.out
    result = wrap(call.result)
    (<Handle>result).is_scalar = call.result.ndim == 0
    return result
