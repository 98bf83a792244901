"""The tracer behind `fuse`. While it is active, elementwise operations return lazy tensors.

A lazy tensor has a `node`, and its `ptr` is that node's header. It gets its elements when they are
read, before memory that it depends on is written, or when the outermost fused call ends.
"""

cimport cython
cimport numpy as cnp
from cpython.list cimport PyList_GET_ITEM
from cpython.object cimport PyObject, PyObject_Call
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.ref cimport _Py_REFCNT, Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport uint64_t, uintptr_t

from tensorn._core.arguments cimport check, code_of_numpy, dtype_code, read_number
from tensorn._core.capi cimport (
    TN_COMPLEX128, TN_DEVICE_CPU, TN_DTYPE_AUTO, TN_FLOAT32, TN_MAX_DIMS, TN_OK, TN_REDUCE_MAX,
    TN_REDUCE_MIN, TN_OP_pow, tn_broadcast_shape, tn_check_shape, tn_check_writable,
    tn_device_equal, tn_dtype, tn_has_shape, tn_is_integer, tn_is_narrow, tn_op, tn_reduce_options,
    tn_reduction, tn_storage, tn_tensor, tn_tensor_borrow, tn_tensor_refresh, tn_tensor_retain,
)
from tensorn._core.dispatch cimport (
    CAST, ELEMENTWISE, REDUCTION, Primitive, Tracer, active_tracers, apply, as_destination,
    items_of, run, share_array, with_tracer,
)
from tensorn._core.handle cimport (
    Handle, as_result, is_lazy, is_on_gpu, is_on_host, is_tensor, join_chain, laziness,
    leave_chain, new_handle, pending, readable, writable,
)
from tensorn._core.primitives.index cimport SCATTER, get_item
from tensorn._core.primitives.reduce cimport read_reduction
from tensorn._core.primitives.writes cimport ASSIGN, assign, same_kind_value

from contextlib import suppress
from importlib import import_module

import numpy as np

cnp.import_array()

include "passes.pxi"


cdef extern from "ops/map/narrow.h":
    bint tn_try_narrow(tn_status* status, tn_tensor** dst, tn_op op, const tn_operand* operands,
                       tn_dtype dtype, bint unrounded)


cdef extern from *:
    """
    static _Thread_local void *tn_recording;
    """
    void* current_frame "PyEval_GetFrame"()
    void* recording "tn_recording"  # This thread's Recording, or NULL.


# Up to this many elements on the CPU, operands stay in the cache, and a pass would save less than
# recording and planning it cost.
cdef Py_ssize_t eager_count = 32768


def set_eager_count(Py_ssize_t count):
    """Lets tests reach lazy tensors with small operands. Returns the count that it replaces."""
    global eager_count
    eager_count, count = count, eager_count
    return count


cdef enum:
    # An operand that is repeated this many times by broadcasting is computed beforehand.
    STORE_FROM_REPEATS = 8
    # A write looks through the lazy tensors for those that read its memory. If there are more than
    # this many, it computes them instead, so that many writes take no more than linear time.
    MOST_SEARCHED = 32
    # A formula of small narrow tensors seldom has more intermediate values at once.
    MOST_RECENT = 4


@cython.final
@cython.internal
@cython.no_gc
cdef class Recording(Tracer):
    cdef uint64_t serial
    cdef unsigned long thread
    cdef set watched  # The addresses of the storages that `watch` was given.
    cdef tuple call  # The function and its arguments, until `may_write_arrays` has looked at them.
    cdef void* caller  # The frame that made the call, or NULL.
    cdef bint has_arrays  # What it found.
    cdef list log  # The passes so far, if they are to be explained.
    cdef bint records_next_cast  # However small its tensor is.
    cdef list recent  # The last nodes that `compute_unrounded` made,
    cdef size_t made  # and how many it has made in all.

    # Fusion decides how primitives run, and not which. So it goes to the bottom of the stack, and
    # the other tracers see every step, whether they were entered before it or after.
    cdef tuple pushed_on(self, tuple stack):
        return (self,) + (stack[1:] if is_fusing(stack) else stack)

    cdef Handle shortcut(self, Primitive primitive, PyObject** operands, PyObject* out):
        return compute_unrounded(self, <tn_op>primitive.code, operands, <object>out)

    cpdef object process(self, Primitive primitive, tuple operands, tuple parameters, Handle out):
        cdef Handle result = None
        for x in operands:  # Another thread's write would not wait for a pass of ours.
            if is_lazy(x) and (<Node>(<Handle>x).node).thread != self.thread:
                readable(<Handle>x)
        if primitive.traits & ELEMENTWISE:
            result = record(<tn_op>primitive.code, operands, out)
        elif primitive is CAST:
            result = record_cast(operands[0], parameters)
        elif operands and is_lazy(operands[0]):
            result = consume(primitive, operands, parameters, out)
        return run(primitive, operands, items_of(parameters), out) if result is None else result

    cpdef object borrow(self, Handle tensor):
        watch(self, tensor)

    cpdef object lend(self, Handle tensor):
        watch(self, tensor)
        if is_shared(tensor):  # Other storages may be over the same memory.
            self.call, self.has_arrays = None, True


cdef uint64_t last_serial = 0
cdef PyObject* parked = NULL  # The chain of lazy tensors that read only memory of their own.


cdef inline bint is_fusing(tuple stack) noexcept:
    return len(stack) > 0 and type(stack[0]) is Recording


# The tensors of a chain that one call made, or with None all of them, the oldest first.
cdef list tensors_in(PyObject** chain, Recording state):
    cdef list tensors = []  # Making it may run any code, and nothing after that can.
    cdef PyObject* t = chain[0]
    while t != NULL:
        if state is None or (<Node>(<Handle>t).node).recording == state.serial:
            tensors.append(<object>t)
        t = (<Handle>t).older
    tensors.reverse()
    return tensors


cdef inline Handle give_node(Handle t, Node node, PyObject** chain):
    if t.node is not None:
        node.place.writes = t.ptr.storage.writes
    join_chain(chain, t)
    t.ptr = &node.header
    t.node = node
    return t


cdef inline Handle new_lazy(Node node):
    return give_node(new_handle(), node, &pending)


# Narrow values and their extremes are rounded together, or else `y - y.max(1)[:, None]` could be
# above 0.
cdef list with_kin(list tensors):
    cdef Handle t
    cdef set kins = None
    for t in tensors:
        if t.node is not None and (<Node>t.node).kin:
            kins = set() if kins is None else kins
            kins.add((<Node>t.node).kin)
    if kins is None:
        return tensors
    return [
        t for t in tensors_in(&pending, None) + tensors_in(&parked, None)
        if t.node is not None and (<Node>t.node).kin in kins
    ] + tensors


# The node whose result becomes a tensor's elements. What has been recorded on a narrow value must
# not change as that is rounded, so the tensor then takes a copy of its node.
cdef Node node_to_round(Handle t):
    cdef Node node = t.node
    if not (node.is_read and tn_is_narrow(node.header.dtype)) or node.is_cast or is_computed(node):
        return node
    cdef Node copy = Node.__new__(Node)
    tn_tensor_borrow(&copy.header, &node.header)
    copy.place.device, copy.place.writes = node.place.device, node.place.writes
    copy.header.storage = &copy.place
    copy.op, copy.args, copy.stored, copy.strided = node.op, node.args, node.stored, node.strided
    copy.steps, copy.inputs = node.steps, node.inputs
    copy.recording, copy.thread = node.recording, node.thread
    t.ptr, t.node = &copy.header, copy
    return copy


cdef inline void give_elements(Handle t, tn_tensor* elements) noexcept:
    leave_chain(t)
    t.ptr = elements
    t.ptr.storage.writes += (<Node>t.node).place.writes
    t.node = None


# Whether a tensor now has its elements, for which a small unrounded one needs no pass.
cdef inline bint round_at_once(Handle t) except -1:
    cdef tn_tensor* elements
    if t.node is not None and only_needs_rounding(<Node>t.node):
        check(tn_clone_as(&elements, (<Node>t.node).stored.ptr, t.ptr.dtype))
        give_elements(t, elements)
    return t.node is None


# Gives lazy tensors their elements.
cdef int settle(list tensors) except -1:
    cdef Handle t
    tensors = [t for t in with_kin(tensors) if not round_at_once(t)]
    cdef bint again = len(tensors) > 0
    while again:  # Repeats only if another thread has changed one meanwhile.
        compute([node_to_round(t) for t in tensors if t.node is not None])
        again = False
        for t in tensors:
            if t.node is not None and is_computed(<Node>t.node):
                give_elements(t, tn_tensor_retain((<Node>t.node).stored.ptr))
            again |= t.node is not None
    return 0


cdef int settle_readers(const tn_storage* storage) except -1:
    cdef Handle t
    cdef list tensors = tensors_in(&pending, None)
    if len(tensors) > MOST_SEARCHED and recording != NULL:
        compute_own(<Recording>recording)
        tensors = tensors_in(&pending, None)
    tensors = [t for t in tensors if reads(t.node, storage, start_walk())]
    return settle(tensors) if tensors else 0


laziness.settle, laziness.settle_readers = settle, settle_readers
laziness.known_elements = known_elements


# Computes a call's lazy tensors. Narrow ones stay float32, and so lazy, but as they then read only
# memory of their own, they are parked where no write looks.
cdef int compute_own(Recording state) except -1:
    cdef Handle t
    cdef Node node
    cdef list tensors = tensors_in(&pending, state)
    settle([t for t in tensors if not tn_is_narrow(t.ptr.dtype)])
    for t in tensors:
        node = t.node
        if node is None:
            continue
        store(node)
        if is_computed(node):
            settle([t])
        elif t.node is node:
            join_chain(&parked, t)
    return 0


# For memory shared with another library, which can write it without our knowing. For the rest of
# the fused call, what reads it is computed at once.
cdef int watch(Recording state, Handle t) except -1:
    writable(t)
    if state.watched is None:
        state.watched = set()
    state.watched.add(<uintptr_t>t.ptr.storage)
    return 0


cdef inline bint is_shared(Handle t) noexcept:
    return t.node is None and (t.ptr.storage.pool == NULL or t.ptr.storage.loans)


cdef object reach = None  # Few programs need it, so it is loaded on first use.


cdef bint search(Recording state) except -1:
    global reach
    if reach is None:
        reach = import_module("tensorn._transforms.reach").may_reach_arrays
    return reach(state.call, FusedCall, None if state.caller == NULL else <object>state.caller)


# Memory that was shared before a call changes behind its back only if it can get at an array.
cdef bint may_write_arrays(Recording state) except -1:
    if state.call is not None:
        state.has_arrays = search(state)
        state.call = None
    return state.has_arrays


cdef inline bint is_exposed(object value) except -1:
    if not is_tensor(value):
        return False
    cdef Recording state = <Recording>recording
    if state.watched is not None and <uintptr_t>(<Handle>value).ptr.storage in state.watched:
        return True
    return is_shared(<Handle>value) and may_write_arrays(state)


cdef inline bint is_worth_recording(const tn_tensor* t, tn_dtype dtype) noexcept:
    return (
        t.count > eager_count
        or tn_is_narrow(dtype)
        or t.storage.device.type != TN_DEVICE_CPU
        or (<Recording>recording).log is not None
    )


cdef inline Node blank_node(Recording state, const tn_tensor* shaped, tn_dtype dtype):
    cdef Node node = Node.__new__(Node)
    tn_tensor_borrow(&node.header, shaped)
    node.place.device = shaped.storage.device
    node.header.storage, node.header.data, node.header.dtype = &node.place, NULL, dtype
    node.header.writable = node.header.contiguous = True
    node.recording, node.thread = state.serial, state.thread
    return node


# A node with the shape and device of `shaped`, for the caller to give an operation.
cdef Node new_node(const tn_tensor* shaped, tn_dtype dtype, tuple operands):
    cdef Node node = blank_node(<Recording>recording, shaped, dtype)
    cdef tuple args = PyTuple_New(len(operands))
    cdef Py_ssize_t k
    for k in range(len(operands)):
        x = (<Handle>operands[k]).node if is_lazy(operands[k]) else operands[k]
        Py_INCREF(x)
        PyTuple_SET_ITEM(args, k, x)
    node.args = args
    return node


cdef Node admit(Node node):
    cdef bint at_once = False
    for arg in node.args:
        if type(arg) is not Node:
            at_once |= is_exposed(arg)
            node.strided |= is_tensor(arg) and not (<Handle>arg).ptr.contiguous
            continue
        node.strided |= (<Node>arg).strided
        (<Node>arg).is_read = True
        at_once |= is_exposed((<Node>arg).stored)
        if (
            (<Node>arg).header.count <= node.header.count // STORE_FROM_REPEATS
            and node.place.device.type == TN_DEVICE_CPU
        ):
            store(<Node>arg)
    bound(node)
    if at_once:
        store(node)
    return node


cdef Node cast_node(Handle t, tn_dtype dtype):
    cdef Node node = new_node(t.ptr, dtype, (t,))
    node.is_cast = True
    return admit(node)


# An operation on tensors and numbers as a node. None if it is to run as usual, which is also how
# a wrong call gets its error.
cdef Node operation_node(tn_op op, tuple operands):
    cdef tn_term terms[3]
    cdef tn_tensor shaped
    cdef const tn_tensor* t
    cdef tn_dtype computed, dtype
    cdef bint lazy = False
    cdef int k
    shaped.storage = NULL
    for k in range(len(operands)):
        if not is_tensor(operands[k]):
            terms[k].step, terms[k].dtype = -1, TN_DTYPE_AUTO
            read_number(&terms[k].number, operands[k])
            continue
        t = (<Handle>operands[k]).ptr
        terms[k].step, terms[k].dtype = 0, t.dtype
        lazy |= (<Handle>operands[k]).node is not None
        if shaped.storage == NULL:
            tn_tensor_borrow(&shaped, t)
        elif not (
            tn_device_equal(t.storage.device, shaped.storage.device)
            and (tn_has_shape(t, shaped.ndim, shaped.sizes) or widen(&shaped, t))
        ):
            return None
    if shaped.storage == NULL or shaped.count == 0:
        return None
    if tn_op_dtypes(&computed, &dtype, op, terms) != TN_OK:
        return None
    if not (lazy or is_worth_recording(&shaped, dtype)):
        return None
    if op == TN_OP_pow and tn_is_integer(dtype) and terms[1].step >= 0:
        return None  # Its error depends on the values of the exponents.
    cdef Node node = new_node(&shaped, dtype, operands)
    node.op = op
    return admit(node)


cdef bint widen(tn_tensor* shaped, const tn_tensor* t) noexcept:
    if not tn_broadcast_shape(&shaped.ndim, shaped.sizes, t.ndim, t.sizes):
        return False
    if tn_check_shape("", TN_COMPLEX128, shaped.ndim, shaped.sizes) != TN_OK:
        return False
    tn_tensor_refresh(shaped)
    return True


# A lazy destination has no views yet, so it only takes the node. None if that is not like it.
cdef Handle replace_node(Handle target, Node node, PyObject** chain):
    if not (same_extent(target.ptr, &node.header) and target.ptr.dtype == node.header.dtype):
        return None
    target.ptr.storage.writes += 1
    return give_node(target, node, chain)


# Writes a node's value to a destination, or returns None if that would be an error.
cdef Handle assign_node(object out, Node node):
    cdef Handle target = replace_node(<Handle>out, node, &pending) if is_lazy(out) else None
    if target is not None:
        return target
    target = as_destination(out)
    if not may_write(target.ptr, node):
        return None
    write_node(target.ptr, node)
    return target


# The result of an elementwise operation, or None if it is to run as usual.
cdef Handle record(tn_op op, tuple operands, Handle out):
    if out is not None and out.node is None:
        for x in operands:
            if is_lazy(x):
                break
        else:
            return None
    cdef Node node = operation_node(op, operands)
    if node is None:
        return None
    return as_result(new_lazy(node)) if out is None else assign_node(out, node)


# Low precision must not be rounded between steps, and yet a small operation is not worth recording.
# So it runs at once, and its result is lazy only in that it is still float32. None for any other.
cdef Handle compute_unrounded(Recording state, tn_op op, PyObject** operands, object out):
    cdef tn_operand given[3]
    cdef tn_dtype own, dtype = TN_DTYPE_AUTO
    cdef const tn_tensor* t = NULL
    cdef int k
    for k in range(tn_op_infos[<int>op].arity):
        if not is_tensor(<object>operands[k]):
            if not read_number(&given[k], <object>operands[k]):
                return None
            continue
        own = (<Handle>operands[k]).ptr.dtype
        if not (tn_is_narrow(own) and dtype in (TN_DTYPE_AUTO, own)):
            return None
        dtype = own
        given[k].tensor = t = known_elements(<Handle>operands[k])
        if t == NULL or t.count > eager_count:
            return None
    if t == NULL:
        return None
    cdef tn_tensor* result = NULL
    cdef Node node = None
    cdef bint writes = out is not None and not is_lazy(out)
    if writes:
        if pending or not is_tensor(out) or (<Handle>out).ptr.dtype != dtype:
            return None
        result = (<Handle>out).ptr
    elif state.recent is not None:
        node = renew_idle(state.recent, t, dtype)
        result = NULL if node is None else node.stored.ptr
    cdef tn_status status
    if not tn_try_narrow(&status, &result, op, given, dtype, True):
        return None
    check(status)
    if writes:
        result.storage.writes += 1
        return <Handle>out
    if node is None:
        node = unrounded(state, wrap(result), dtype)
        remember(state, node)
    if out is None:
        return as_result(give_node(new_handle(), node, &parked))
    return replace_node(<Handle>out, node, &parked)


cdef inline int remember(Recording state, Node node) except -1:
    if state.recent is None:
        state.recent = []
    if state.made < MOST_RECENT:
        state.recent.append(node)
    else:
        state.recent[state.made % MOST_RECENT] = node
    state.made += 1
    return 0


# An unrounded node that only the list refers to, with its memory, for a new value of this shape.
# Allocating those takes longer than a small operation. None if there is no such node.
cdef inline Node renew_idle(list nodes, const tn_tensor* shaped, tn_dtype dtype):
    cdef PyObject* item
    cdef tn_tensor* exact
    cdef Py_ssize_t k
    for k in range(len(nodes)):
        item = PyList_GET_ITEM(nodes, k)
        if _Py_REFCNT(item) != 1 or _Py_REFCNT(<PyObject*>(<Node>item).stored) != 1:
            continue
        exact = (<Node>item).stored.ptr
        if exact.dtype != TN_FLOAT32 or exact.storage.nbytes < shaped.count * sizeof(float):
            continue
        if not shaped.contiguous:
            return None
        take_shape(exact, shaped)
        take_shape(&(<Node>item).header, shaped)
        (<Node>item).header.dtype, (<Node>item).place.writes = dtype, 0
        (<Node>item).kin, (<Node>item).is_read = 0, False
        return <Node>item
    return None


cdef inline void take_shape(tn_tensor* t, const tn_tensor* shaped) noexcept:
    t.ndim, t.count = shaped.ndim, shaped.count
    tn_copy_sizes(t.sizes, shaped.sizes, t.ndim)
    tn_copy_sizes(t.strides, shaped.strides, t.ndim)


cdef inline const tn_tensor* known_elements(Handle t) noexcept:
    if t.node is None:
        return t.ptr
    return NULL if (<Node>t.node).stored is None else (<Node>t.node).stored.ptr


# A value of a narrow dtype, whose float32 elements nothing else can reach.
cdef inline Node unrounded(Recording state, Handle exact, tn_dtype dtype):
    cdef Node node = blank_node(state, exact.ptr, dtype)
    node.args, node.stored, node.steps, node.inputs = (), exact, 1, 1
    return node


# As `record`, for a cast. One that need not copy gives the tensor itself, rounded to its dtype.
cdef Handle record_cast(Handle t, tuple parameters):
    cdef Recording state = <Recording>recording
    cdef tn_dtype dtype = dtype_code(parameters[0], t.ptr.dtype)
    cdef bint must = state.records_next_cast
    state.records_next_cast = False
    if parameters[1]:  # A program has no step that saturates.
        return None
    if not parameters[2] and dtype == t.ptr.dtype:
        rounds = is_lazy(t) and tn_is_narrow(dtype)
        return give_node(t, cast_node(t, dtype), &pending) if rounds else t
    if t.ptr.count and (must or t.node is not None or is_worth_recording(t.ptr, dtype)):
        check(tn_check_shape("astype", dtype, t.ptr.ndim, t.ptr.sizes))
        return new_lazy(cast_node(t, dtype))
    return None


# Likewise for the primitives that can read a lazy first operand without its being stored.
cdef Handle consume(Primitive primitive, tuple operands, tuple parameters, Handle out):
    cdef Handle value = operands[0], target = out
    cdef int axes[TN_MAX_DIMS]
    cdef tn_reduce_options options
    if primitive.traits & REDUCTION:
        read_reduction(&options, axes, items_of(parameters))
    elif primitive is SCATTER and len(operands) == 1 and parameters[0] is ...:
        pass
    elif primitive is SCATTER and len(operands) == 1 and value.ptr.count > 1:
        target = get_item(out, parameters[0])
        if target.ptr.storage != out.ptr.storage:  # A single element is a copy.
            return None
    elif primitive is not ASSIGN:
        return None
    if target is not None:
        writable(target)
    if value.node is None:  # It read the destination, and has now been computed.
        return None
    if primitive.traits & REDUCTION:
        target = as_destination(out)
        return reduce_lazy(<tn_reduction>primitive.code, parameters[0], value, &options, target)
    return None if assign_node(target, value.node) is None else out


# The least or greatest of narrow values stays float32 as they do, so that it equals one of them.
cdef Handle reduce_lazy(tn_reduction reduction, str op, Handle t, const tn_reduce_options* options,
                        Handle out):
    cdef tn_dtype dtype = t.ptr.dtype
    cdef bint extreme = reduction == TN_REDUCE_MIN or reduction == TN_REDUCE_MAX
    if not (extreme and tn_is_narrow(dtype) and out is None):
        return reduce_node(reduction, op, t.node, dtype, options, out)
    cdef Node source = t.node
    cdef Handle exact = reduce_node(reduction, op, source, TN_FLOAT32, options, None)
    cdef Node node = unrounded(<Recording>recording, exact, dtype)
    node.kin = source.kin = source.kin or start_walk()
    return as_result(new_lazy(node))


cdef inline int settle_own(Recording state) except -1:
    if pending:
        settle(tensors_in(&pending, state))
    if parked:
        settle(tensors_in(&parked, state))
    return 0


cdef Recording new_recording(object f, object argument, dict keywords, list log):
    global last_serial
    cdef Recording state = Recording.__new__(Recording)
    last_serial += 1
    state.caller, state.thread = current_frame(), PyThread_get_thread_ident()
    state.ignored_count = eager_count if log is None else 0
    state.serial, state.log, state.call = last_serial, log, (f, argument, keywords)
    if type(argument) is tuple:  # Where it will be asked, ask while there is least to look through.
        for arg in <tuple>argument:
            if is_tensor(arg) and (<Handle>arg).ptr.count > eager_count and is_shared(arg):
                may_write_arrays(state)
    return state


# Calls `f` under a recording, and settles the tensors that outlive it.
cdef object while_recording(Recording state, object f, tuple args, dict keywords):
    global recording
    cdef void* outer = recording
    recording = <void*>state
    try:
        result = with_tracer(state, f, args, keywords)
    except BaseException:
        with suppress(MemoryError):  # They stay lazy, and the user's error is the one to see.
            settle_own(state)
        raise
    else:
        settle_own(state)
    finally:
        recording = outer
    return result


# An array as a tensor over its memory, if it can be one; anything else as it is.
cdef object shared(object value):
    if cnp.PyArray_CheckExact(value) and code_of_numpy(value.dtype) != TN_DTYPE_AUTO:
        tensor = share_array(value)
        return value if tensor is None else tensor
    return value


cdef bint any_on_gpu(tuple args, dict keywords) except -1:
    for arg in (*args, *keywords.values()):
        if is_on_gpu(arg):
            return True
    return False


def call_fused(f, tuple args not None, dict keywords not None, list log=None):
    """Call `f` on lazy tensors. `log` is given a tuple for each pass over memory."""
    return run_fused(f, args, keywords, log)


cdef object run_fused(object f, tuple args, dict keywords, list log):
    cdef bint may_hold_arrays = len(keywords) > 0
    for arg in args:
        may_hold_arrays |= cnp.PyArray_CheckExact(arg)
    # Beside a GPU's tensor an array is uploaded, and a tensor is not.
    if may_hold_arrays and not any_on_gpu(args, keywords):
        args = tuple([shared(arg) for arg in args])
        keywords = {name: shared(arg) for name, arg in keywords.items()}
    if log is None and is_fusing(active_tracers()):
        return PyObject_Call(f, args, keywords)
    return while_recording(new_recording(f, args, keywords, log), f, args, keywords)


cdef class FusedCall:
    """Calls a function as `call_fused` does."""

    cdef object f

    def __init__(self, f):
        self.f = f

    def __call__(self, /, *args, **keywords):
        return run_fused(self.f, args, keywords, None)


# What `f` makes of a lazy copy of a tensor. A lazy result is returned as its node, which needs no
# memory of its own, unless another tracer has to see it written.
def _call_on_copy(f, Handle t):
    (<Recording>recording).records_next_cast = True
    result = f(apply(CAST, (t,), (t.dtype, False, True), None))
    return (<Handle>result).node if is_lazy(result) and len(active_tracers()) == 1 else result


def apply_in_place(Handle t not None, f, /):
    """What `Tensor.apply_` does."""
    if not callable(f):
        raise TypeError(f"apply_: needs a function, got {type(f).__name__}")
    check(tn_check_writable("apply_", readable(t)))
    if t.ptr.count == 0:
        return t
    try:
        result = while_recording(new_recording(f, t, None, None), _call_on_copy, (f, t), {})
    except (TypeError, ValueError, AttributeError) as error:
        if t.tapes or not is_on_host(t.ptr):
            place = "under grad" if t.tapes else f"on {t.device}"
            raise TypeError(
                f"apply_: {place} the function must work on whole tensors; write tn.where "
                "for an `if`, and tn.sin and the like for the math module's functions"
            ) from error
        return apply_to_each(t, f, error)
    if result is None:
        raise TypeError("apply_: the function returned None")
    if type(result) is Node and assign_node(t, result) is not None:
        return t
    return assign("apply_", t, new_lazy(result) if type(result) is Node else result)


# `error` is what `f` raised on a tensor.
cdef Handle apply_to_each(Handle t, object f, object error):
    cdef list results = []
    for x in t.reshape(-1).tolist():
        result = f(x)
        if is_tensor(result) and (<Handle>result).ptr.ndim:
            raise error  # It was written for tensors after all.
        if not isinstance(result, (int, float, complex, np.generic, Handle)):
            raise TypeError(f"apply_: the function must return a number, got {result!r:.60}")
        results.append(result)
    return assign("apply_", t, same_kind_value("apply_", t.ptr.dtype, results).reshape(t.shape))
