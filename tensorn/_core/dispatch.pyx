"""The one way from Python to a kernel: primitives, tracers, and the rule for operands.

`apply` itself is inline, in dispatch.pxd. Taking an operand in may copy or move it, and copies and
moves are primitives in their turn, so the included files are one unit with this one.
"""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject, PyObject_Call
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.ref cimport Py_DECREF, Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM

from tensorn._core.capi cimport TN_DTYPE_AUTO, tn_tensor
from tensorn._core.handle cimport (
    Handle, is_on_gpu, is_taped, is_tensor, readable, tensor_type, writable,
)

import sys

import numpy as np

from tensorn._core.arguments import promote

cnp.import_array()


cdef extern from *:
    """
    static _Thread_local PyObject *tn_tracers;
    static _Thread_local Py_ssize_t tn_depth;
    """
    PyObject* tracers "tn_tracers"  # This thread's stack, a tuple that `with_tracer` keeps alive.
    Py_ssize_t depth "tn_depth"  # How many of them have yet to see the primitive at hand.


primitives = {}  # By name.
listeners = []  # Weak references to tracers that are on no stack, but must hear of loans.


@cython.final
cdef class Primitive:
    """Primitive(name, function, operands, parameters='')
--

An operation that is not made of others, as far as a tracer can tell.

`operands` and `parameters` are their names, with spaces between. An operand "bias?" may be None,
and a last one "*parts" stands for any number. It runs `function(*operands, *parameters)`, of which
tracers see nothing. `backward` is its rule for gradients, which `grad` sets and reads."""

    def __init__(self, str name not None, function, str operands not None, str parameters=""):
        self.function, self.traits = function, OPEN_RESULT
        enrol(self, name, run_function, operands, parameters)

    @property
    def is_view(self):
        """Whether the result may share memory with the first operand."""
        return bool(self.traits & VIEW)

    @property
    def is_elementwise(self):
        """Whether it is a row of the op table."""
        return bool(self.traits & ELEMENTWISE)

    @property
    def needs_out(self):
        """Whether it is a write, and so has no result but its destination."""
        return bool(self.traits & NEEDS_OUT)

    def __repr__(self):
        return f"<Primitive {self.name}({', '.join(self.operands + self.parameters)})>"


cdef int enrol(Primitive primitive, str name, Kernel kernel, str operands,
               str parameters) except -1:
    if name in primitives:
        raise ValueError(f"there is already a primitive named {name!r}")
    primitive.name, primitive.kernel = name, kernel
    primitive.operands, primitive.parameters = tuple(operands.split()), tuple(parameters.split())
    primitive.is_variadic = "*" in operands
    primitive.required = len(primitive.operands) - operands.count("?") - primitive.is_variadic
    primitives[name] = primitive
    return 0


cdef Primitive define(str name, Kernel kernel, str operands, str parameters="", int traits=0,
                      int code=0):
    cdef Primitive primitive = Primitive.__new__(Primitive)
    primitive.traits, primitive.code = traits, code
    enrol(primitive, name, kernel, operands, parameters)
    return primitive


cdef tuple as_tuple(PyObject** items, Py_ssize_t count):
    if count == 0:
        return ()
    cdef tuple result = PyTuple_New(count)
    cdef Py_ssize_t k
    for k in range(count):
        Py_INCREF(<object>items[k])
        PyTuple_SET_ITEM(result, k, <object>items[k])
    return result


cdef object run_function(Call* call):
    cdef Primitive primitive = <Primitive>call.primitive
    return primitive.function(
        *as_tuple(call.operands, call.count), *as_tuple(call.parameters, len(primitive.parameters))
    )


# Tracers

cdef class Tracer:
    """A transformation's view of a function as it runs: it is shown each primitive in turn."""

    cpdef object process(self, Primitive primitive, tuple operands, tuple parameters, Handle out):
        """The result of a primitive whose operands have been taken in. Some may be lazy.

        Meanwhile only the tracers beneath this one are active, so `apply` passes a call on.
        """
        return apply_checked(primitive, operands, parameters, out)

    cpdef object lend(self, Handle tensor):
        """Another library is about to get the tensor's memory. Raising refuses it."""

    cpdef object borrow(self, Handle tensor):
        """The tensor has just been made over memory that others may hold."""

    cdef Handle shortcut(self, Primitive primitive, PyObject** operands, PyObject* out):
        return None

    cdef tuple pushed_on(self, tuple stack):
        return stack + (self,)


cdef tuple active_tracers():
    return (<tuple>tracers)[:depth] if tracing and depth else ()


def tracers_in_use():
    """The tracers that would see this thread's next primitive, the newest last."""
    return active_tracers()


# A tape sees only its own thread's work, so the gradient would silently lack the rest.
cdef int check_thread(object value, str op) except -1:
    if is_taped(value) and (<Handle>value).thread != PyThread_get_thread_ident():
        raise TypeError(
            f"{op}: another thread is differentiating this tensor, and would not see the "
            "operation; compute in that thread, or pass stop_gradient(x)"
        )
    return 0


cdef int announce_loan(Handle t) except -1:
    check_thread(t, "sharing memory")
    for tracer in active_tracers():
        (<Tracer>tracer).lend(t)
    if listeners:
        for reference in listeners[:]:
            if (tracer := reference()) is not None:
                (<Tracer?>tracer).lend(t)
    return 0


cdef object with_tracer(Tracer tracer, object f, tuple args, dict keywords):
    global tracers, depth, tracing, watching, ignored_counts
    cdef tuple stack = tracer.pushed_on(active_tracers())
    cdef PyObject* outer = tracers
    cdef Py_ssize_t outer_depth = depth
    tracers, depth = <PyObject*>stack, len(stack)
    tracing += 1
    watching += not tracer.ignored_count
    ignored_counts += tracer.ignored_count
    try:
        return PyObject_Call(f, args, keywords)
    finally:
        tracers, depth = outer, outer_depth
        tracing -= 1
        watching -= not tracer.ignored_count
        ignored_counts -= tracer.ignored_count


def trace(Tracer tracer not None, f, /, *args, **keywords):
    """Call `f` with a tracer on this thread's stack."""
    return with_tracer(tracer, f, args, keywords)


cdef Handle borrowed(Handle t):
    if tracing:
        for tracer in active_tracers():
            (<Tracer>tracer).borrow(t)
    return t


# Operands

# The rule: a tensor stays where it is. Anything else becomes a tensor. That, and a scalar, goes
# from the host to the first GPU that an operand or the destination is on.
cdef tuple take_in_items(PyObject** values, Py_ssize_t count, object out, Primitive primitive):
    cdef tuple taken = as_tuple(values, count)
    cdef PyObject** items = items_of(taken)
    cdef bint any_new = False
    cdef Py_ssize_t k
    for k in range(count):
        if values[k].ob_type == tensor_type:
            any_new |= is_host_scalar(values[k])
            continue
        if primitive is None or not stays(primitive, values[k], k):
            replace(&items[k], take_one(<object>values[k]))
            any_new = True
    if not any_new or primitive is not None and primitive.traits & UNPLACED:
        return taken
    cdef Handle lead = first_on_gpu(taken, out)
    for k in range(0 if lead is None else count):
        if is_host_scalar(items[k]) or items[k] != values[k] and not is_on_gpu(<object>items[k]):
            replace(&items[k], moved(<Handle>items[k], lead.ptr.storage.device))
    return taken


cdef tuple take_in(tuple values, object out=None):
    cdef PyObject** items = items_of(values)
    cdef Py_ssize_t k
    for k in range(len(values)):
        if items[k].ob_type != tensor_type or is_host_scalar(items[k]):
            return take_in_items(items, len(values), out, None)
    return values


cdef inline bint is_host_scalar(PyObject* value) noexcept:
    return (
        value.ob_type == tensor_type and (<Handle>value).is_scalar and not is_on_gpu(<object>value)
    )


# Sets an item of a tuple that nothing else has yet.
cdef inline void replace(PyObject** item, object value) noexcept:
    cdef PyObject* before = item[0]
    Py_INCREF(value)
    item[0] = <PyObject*>value
    Py_DECREF(<object>before)


cdef inline Handle first_on_gpu(tuple values, object last):
    cdef PyObject** items = items_of(values)
    cdef Py_ssize_t k
    for k in range(len(values)):
        if is_on_gpu(<object>items[k]):
            return <Handle>items[k]
    return <Handle>last if last is not None and is_on_gpu(last) else None


cdef Handle placed_beside(object value, tuple others):
    if is_tensor(value) and not is_host_scalar(<PyObject*>value):
        return <Handle>value
    return take_in((value,), first_on_gpu(others, None))[0]


def beside(value, /, *others):
    """One operand, taken in as `apply` would with the tensors among the others."""
    return placed_beside(value, others)


cdef Handle take_one(object value):
    if is_tensor(value):
        return <Handle>value
    cdef Handle result = import_object(value, False, TN_DTYPE_AUTO)
    return import_values(value, TN_DTYPE_AUTO) if result is None else result


cdef Handle take_out(object out):
    if out is None or is_tensor(out):
        return <Handle>out
    if cnp.PyArray_Check(out):
        return import_array(out, True, TN_DTYPE_AUTO)
    raise TypeError(f"the destination must be a tensor or an array, got {type(out).__name__}")


cdef Handle as_tensor(object value):
    cdef Handle result = take_one(value)
    readable(result)
    return result


cdef Handle as_destination(object out):
    cdef Handle result = take_out(out)
    cdef tn_tensor* t
    if result is not None:
        t = writable(result)
        t.storage.writes += 1
    return result


# Applying

cdef object run(Primitive primitive, tuple operands, PyObject** parameters, Handle out):
    cdef Call call = Call(<PyObject*>primitive, items_of(operands), len(operands), parameters,
                          <PyObject*>out, NULL)
    cdef Py_ssize_t k
    if out is not None:
        call.result = writable(out)
        call.result.storage.writes += 1
    for k in range(call.count):
        if call.operands[k].ob_type == tensor_type and not has_elements(call.operands[k]):
            readable(<Handle>call.operands[k])
    return primitive.kernel(&call)


cdef bint moves_scalar(PyObject** operands, Py_ssize_t count, object out) noexcept:
    cdef bint any_scalar = False, any_on_gpu = is_on_gpu(out)
    cdef Py_ssize_t k
    for k in range(count):
        any_scalar |= is_host_scalar(operands[k])
        any_on_gpu |= is_on_gpu(<object>operands[k])
    return any_scalar and any_on_gpu


cdef object apply_in_full(Primitive primitive, PyObject** operands, Py_ssize_t count,
                          PyObject** parameters, object out):
    global depth
    if tracing and not watching and primitive.traits & ELEMENTWISE and depth == 1:
        result = (<Tracer>items_of(<tuple>tracers)[0]).shortcut(primitive, operands, <PyObject*>out)
        if result is not None:
            return result
    cdef Handle target = None if out is None else take_out(out)
    cdef tuple taken = take_in_items(operands, count, target, primitive)
    if tracing:
        check_thread(target, primitive.name)
        for operand in taken:
            check_thread(operand, primitive.name)
    if not (tracing and depth):
        return run(primitive, taken, parameters, target)
    cdef tuple given = as_tuple(parameters, len(primitive.parameters))
    depth -= 1
    try:
        result = (<Tracer>items_of(<tuple>tracers)[depth]).process(primitive, taken, given, target)
    finally:
        depth += 1
    # Compiled callers go on to use the result as a tensor.
    if not (is_tensor(result) or primitive.traits & OPEN_RESULT):
        raise TypeError(f"{primitive.name}: a tracer gave {type(result).__name__}, not a tensor")
    return result


# Kernels trust the counts of what they are given, so those that come from Python are checked.
cdef object apply_checked(Primitive primitive, tuple operands, tuple parameters, object out):
    if primitive is None or primitive.kernel == NULL:
        raise TypeError("apply: needs a primitive")
    cdef bint fits = (
        len(operands) >= primitive.required if primitive.is_variadic
        else len(operands) == len(primitive.operands)
    )
    if not fits or len(parameters) != len(primitive.parameters):
        raise TypeError(
            f"apply: {len(operands)} operands and {len(parameters)} parameters do not fit "
            f"{primitive!r}"
        )
    if out is None and primitive.traits & NEEDS_OUT:
        raise TypeError(f"apply: {primitive.name} needs a destination")
    if out is not None and not primitive.traits & (TAKES_OUT | NEEDS_OUT):
        raise TypeError(f"apply: {primitive.name} takes no destination")
    return apply(primitive, operands, parameters, out)


def _apply(Primitive primitive, tuple operands, tuple parameters=(), out=None):
    """Run a primitive, by way of this thread's tracers. `out` is where its result is written."""
    return apply_checked(primitive, operands, parameters, out)


globals()["apply"] = _apply  # Within Cython, the name is the inline function's.

include "copies.pxi"
include "intake.pxi"
include "foreign.pxi"
