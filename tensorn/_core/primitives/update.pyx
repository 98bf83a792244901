"""An optimiser's step, as one primitive over all its parameters."""

from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.pystate cimport PyThreadState
from libc.stdint cimport int64_t, uint64_t

from tensorn._core.arguments cimport check
from tensorn._core.capi cimport (
    release_gil, restore_gil, tn_clone, tn_graph_is_capturing, tn_has_shape, tn_status, tn_tensor,
)
from tensorn._core.dispatch cimport (
    OPEN_RESULT, UNPLACED, Call, Primitive, apply, as_destination, as_tensor, define, operand_at,
    parameter_at,
)
from tensorn._core.handle cimport Handle, is_on_host, wrap


cdef extern from "ops/rows/update.h" nogil:
    enum: TN_PARAMETER, TN_GRADIENT, TN_MASTER, TN_ROLES
    ctypedef struct tn_optimizer:
        bint adaptive, nesterov, decoupled, maximize
        double lr, decay, momentum, dampening, second_momentum, eps
    ctypedef struct tn_stepped:
        tn_tensor* tensors[TN_ROLES]
        int64_t step
    tn_status tn_optimize(int64_t* culprit, int64_t count, const tn_stepped* parameters,
                          const tn_optimizer* how)
    bint tn_tensors_overlap(const tn_tensor* a, const tn_tensor* b)


# Counts the writes. A gradient in a storage that is written is copied, and the copy kept in a list.
cdef int gather(tn_stepped* stepped, Call* call, list slots, list copies) except -1:
    cdef Py_ssize_t k, count = len(slots)
    cdef tn_tensor* gradient
    cdef tuple state
    for k in range(count):
        stepped[k].tensors[TN_GRADIENT] = gradient = operand_at(call, count + k)
        stepped[k].step = <int64_t>gradient.storage.writes
    for k in range(count):
        stepped[k].tensors[<int>TN_PARAMETER] = as_destination(<object>call.operands[k]).ptr
        state = slots[k].tensors
        for role in range(<int>TN_MASTER, <int>TN_ROLES):
            if (t := state[role - TN_MASTER]) is not None:
                stepped[k].tensors[role] = as_destination(<Handle?>t).ptr
    for k in range(count):
        gradient = stepped[k].tensors[TN_GRADIENT]
        if gradient.storage.writes != <uint64_t>stepped[k].step:
            check(tn_clone(&stepped[k].tensors[TN_GRADIENT], gradient))
            copies.append(wrap(stepped[k].tensors[TN_GRADIENT]))
        stepped[k].step = slots[k].steps + 1
    return 0


cdef object run_update(Call* call):
    cdef list slots = parameter_at(call, 0), copies = []
    cdef tn_optimizer how
    how.lr = parameter_at(call, 1)
    (
        how.adaptive, how.nesterov, how.decoupled, how.maximize,
        how.decay, how.momentum, how.dampening, how.second_momentum, how.eps,
    ) = parameter_at(call, 2)
    cdef Py_ssize_t k, count = len(slots)
    cdef int64_t culprit = -1
    cdef double work = 0
    cdef PyThreadState* gil
    cdef tn_status status
    if call.count != 2 * count:
        raise TypeError("step: each slot needs a parameter and a gradient")
    for k in range(count):
        work += operand_at(call, k).count
        if not is_on_host(operand_at(call, k)) and tn_graph_is_capturing():
            raise RuntimeError("step: a CUDA graph would repeat this step's number and its rate")
    cdef tn_stepped* stepped = <tn_stepped*>PyMem_Calloc(count + 1, sizeof(tn_stepped))
    if stepped == NULL:
        raise MemoryError("step: out of memory")
    try:
        gather(stepped, call, slots, copies)
        gil = release_gil(work)
        status = tn_optimize(&culprit, count, stepped, &how)
        restore_gil(gil)
        check(status)
    except (TypeError, ValueError) as error:
        if culprit < 0:
            raise
        raise type(error)(f"{error}, at {slots[culprit].place}") from None
    finally:
        PyMem_Free(stepped)
    for slot in slots:
        slot.steps += 1


cdef Primitive UPDATE = define(
    "update", run_update, "*tensors", "slots lr settings", UNPLACED | OPEN_RESULT
)


def update(list parameters, list gradients, list slots, lr, settings):
    """Step each parameter in place. Its slot has its state's `tensors`, and counts its `steps`."""
    apply(UPDATE, (*parameters, *gradients), (slots, lr, settings), None)


cdef bint same_elements(const tn_tensor* a, const tn_tensor* b) noexcept:
    cdef bint same = a.data == b.data and a.dtype == b.dtype and tn_has_shape(a, b.ndim, b.sizes)
    for i in range(a.ndim if same else 0):
        same &= a.sizes[i] == 1 or a.strides[i] == b.strides[i]
    return same


def overlaps(list tensors):
    """For each tensor that shares memory with an earlier one: both positions, and if it is that."""
    cdef list taken = [as_tensor(each) for each in tensors], found = []
    cdef const tn_tensor* t
    cdef Py_ssize_t k, earlier
    for k in range(len(taken)):
        t = (<Handle>taken[k]).ptr
        for earlier in range(k if t.count else 0):
            if tn_tensors_overlap(t, (<Handle>taken[earlier]).ptr):
                found.append((k, earlier, same_elements(t, (<Handle>taken[earlier]).ptr)))
                break
    return found
