# The graph that a fused function records, and the passes over memory that compute it.
#
# A value in the graph is a Node, a tensor that has its elements, or a Python number. Graphs change
# only while the GIL is held, and a Pass keeps alive what it reads, so any thread may compute one.
from cpython.pystate cimport PyThreadState
from libc.stdint cimport int64_t, uint64_t, uint8_t

from tensorn._core.arguments cimport check, dtype_object, read_number, shape_tuple
from tensorn._core.capi cimport (
    TN_DTYPE_AUTO, TN_MAX_DIMS, TN_OK, release_gil, restore_gil, tn_check_same_kind,
    tn_check_writable, tn_device_equal, tn_dtype, tn_has_shape, tn_itemsize, tn_op, tn_op_infos,
    tn_operand, tn_operand_tensor, tn_reduce_options, tn_reduction, tn_status, tn_storage,
    tn_tensor,
)
from tensorn._core.handle cimport (
    Handle, as_result, is_on_host, is_tensor, new_handle, pointer, wrap,
)


cdef extern from "ops/map/copy.h":
    tn_status tn_assign(const char* op, tn_tensor* target, tn_operand value)
    tn_status tn_clone_as(tn_tensor** out, const tn_tensor* src, tn_dtype dtype)


cdef extern from "ops/reduce/reduce.h" nogil:
    enum: TN_SMALL_WORK, TN_MAX_STEPS, TN_MAX_OPERANDS, TN_MAX_STEPS_PER_OP, TN_REDUCE_STEPS
    ctypedef enum tn_step_kind:
        TN_STEP_INPUT, TN_STEP_CONSTANT, TN_STEP_CAST, TN_STEP_OP
    ctypedef struct tn_step:
        tn_step_kind kind
        tn_dtype dtype
        uint8_t args[3]
        tn_op op
        double constant[2]
    ctypedef struct tn_program:
        int ndim, step_count, input_count
        int64_t sizes[TN_MAX_DIMS]
        const tn_tensor* inputs[TN_MAX_OPERANDS]
        tn_step steps[TN_MAX_STEPS]
    ctypedef struct tn_term:
        int step
        tn_dtype dtype
        tn_operand number
    bint tn_broadcasts_to(const tn_tensor* t, int ndim, const int64_t* sizes)
    void tn_copy_sizes(int64_t* to, const int64_t* source, int ndim)
    int tn_step_arity(const tn_step* step)
    void tn_build_start(tn_program* program)
    int tn_step_input(tn_program* program, const tn_tensor* t)
    int tn_step_cast(tn_program* program, int step, tn_dtype dtype)
    tn_status tn_op_dtypes(tn_dtype* compute, tn_dtype* result, tn_op op, const tn_term* terms)
    tn_status tn_build_op(tn_term* out, tn_program* program, tn_op op, const tn_term* terms)
    int tn_build_store(tn_program* program, tn_term term, tn_dtype dtype)
    tn_status tn_run_into(tn_tensor* target, tn_program* program, int step)
    tn_status tn_run_new(tn_tensor** outputs, const tn_program* program, int count,
                         const int* steps)
    tn_status tn_reduce_term(tn_tensor** dst, tn_reduction reduction, tn_program* program,
                             tn_term term, const tn_reduce_options* options)


cdef enum:
    # A graph keeps its inputs alive, so their number also bounds the memory that a loop holds.
    MOST_INPUTS = 16
    MOST_OUTPUTS = 8
    MOST_STEPS = TN_MAX_STEPS - TN_REDUCE_STEPS - 2 * MOST_OUTPUTS
    # A softmax written out computes its argument three times. A value needed more often is stored.
    MOST_RUNS = 3
    # On the CPU, results this large join a pass only if they read something that it reads: more
    # streams at once are slower. After so many that do not, the search ends.
    LEAST_KEPT_APART = 16384
    MOST_STRANGERS = 16


@cython.final
@cython.internal
@cython.no_gc
@cython.freelist(16)
cdef class Node:
    cdef tn_tensor header  # Has a shape, a dtype and a device, and no elements.
    cdef tn_storage place
    cdef tn_op op
    cdef bint is_cast
    cdef tuple args
    cdef Handle stored  # Replaces the arguments once computed; float32 for an unrounded value.
    cdef int steps, inputs  # At most this many compute it.
    cdef int runs
    cdef bint is_read  # Whether it has been another node's argument.
    cdef uint64_t kin  # A number that a narrow value shares with its extremes, or 0.
    cdef bint strided  # Whether some input is, so that the result may not be row-major.
    cdef uint64_t recording  # The serial of the fused call that made it,
    cdef unsigned long thread  # and that call's thread.
    cdef uint64_t visit  # The last walk that came here, and what it found.
    cdef tn_term term
    cdef uint64_t searched  # The last walk of `Pass.meets`, which must leave `visit` alone.


cdef uint64_t walks = 0


cdef inline uint64_t start_walk() noexcept:
    global walks
    walks += 1
    return walks


@cython.final
@cython.internal
@cython.no_gc
@cython.freelist(2)
cdef class Pass:
    cdef tn_program program
    cdef list inputs, nodes
    cdef uint64_t walk

    def __cinit__(self):
        self.inputs, self.nodes = [], []

    cdef void start(self, const tn_tensor* shaped):
        tn_build_start(&self.program)
        self.program.ndim = shaped.ndim
        tn_copy_sizes(self.program.sizes, shaped.sizes, shaped.ndim)
        if self.walk:
            self.inputs, self.nodes = [], []
        self.walk = start_walk()

    # Adds the steps that compute a value. Returns False if they do not fit.
    cdef bint add(self, tn_term* term, object value) except -1:
        if type(value) is Node:
            return self.add_node(term, <Node>value)
        if not is_tensor(value):
            term.step, term.dtype = -1, TN_DTYPE_AUTO
            return read_number(&term.number, value)
        if self.program.step_count >= MOST_STEPS:
            return False
        self.inputs.append(value)
        term.step = tn_step_input(&self.program, (<Handle>value).ptr)
        term.dtype = (<Handle>value).ptr.dtype
        return self.program.input_count <= MOST_INPUTS

    cdef bint add_node(self, tn_term* term, Node node) except -1:
        cdef tn_term args[3]
        cdef int k
        if node.stored is not None:
            if not self.add(&node.term, node.stored):
                return False
        elif node.visit != self.walk:
            for k in range(len(node.args)):
                if not self.add(&args[k], node.args[k]):
                    return False
            if self.program.step_count + TN_MAX_STEPS_PER_OP > MOST_STEPS:
                return False
            if node.is_cast:
                node.term.step = tn_step_cast(&self.program, args[0].step, node.header.dtype)
            else:
                check(tn_build_op(&node.term, &self.program, node.op, args))
            node.visit = self.walk
            self.nodes.append(node)
        node.term.dtype = node.header.dtype
        term[0] = node.term
        return True

    # Whether a value needs a node or a tensor that has been added.
    cdef bint meets(self, object value, uint64_t walk) except -1:
        if type(value) is not Node:
            for added in self.inputs:
                if added is value:
                    return True
            return False
        cdef Node node = <Node>value
        if node.searched == walk:
            return False
        node.searched = walk
        if node.stored is not None:
            return self.meets(node.stored, walk)
        if node.visit == self.walk:
            return True
        for arg in node.args:
            if self.meets(arg, walk):
                return True
        return False

    # The last node added that has been computed too often, or None.
    cdef Node overused(self):
        for node in reversed(self.nodes):
            if (<Node>node).runs >= MOST_RUNS:
                return <Node>node
        return None

    # Called just before the pass runs; returns its amount of work.
    cdef double launch(self, str action, const int* steps, int results,
                       int64_t count) except -1:
        cdef int k
        for node in self.nodes:
            (<Node>node).runs += 1
        if recording != NULL and (<Recording>recording).log is not None:
            (<Recording>recording).log.append((
                shape_tuple(self.program.ndim, self.program.sizes),
                [self.describe(&self.program.steps[k]) for k in range(self.program.step_count)],
                action, [steps[k] for k in range(results)],
            ))
        return <double>count * self.program.step_count

    cdef tuple describe(self, const tn_step* step):
        cdef const tn_tensor* t
        dtype = dtype_object(step.dtype)
        if step.kind == TN_STEP_INPUT:
            t = self.program.inputs[step.args[0]]
            return dtype, "input", shape_tuple(t.ndim, t.sizes)
        if step.kind == TN_STEP_CONSTANT:
            return dtype, "constant", (<char*>step.constant)[:tn_itemsize(step.dtype)]
        name = "astype" if step.kind == TN_STEP_CAST else tn_op_infos[<int>step.op].name.decode()
        return dtype, name, [step.args[k] for k in range(tn_step_arity(step))]


# A pass over a shape that computes the node, after storing what does not fit or has run too often.
cdef Pass plan(tn_term* term, Node node, const tn_tensor* shaped, bint spare_repeats):
    cdef Pass work = Pass.__new__(Pass)
    cdef Node repeated
    while True:
        work.start(shaped)
        if not work.add(term, node):
            store_largest_argument(node)
            continue
        repeated = work.overused() if spare_repeats else None
        if repeated is None:
            return work
        store(repeated)


cdef int store_largest_argument(Node node) except -1:
    cdef Node largest = None
    for arg in node.args:
        if type(arg) is Node and (<Node>arg).stored is None:
            if largest is None or (<Node>arg).steps > largest.steps:
                largest = <Node>arg
    return store(largest)


# Keeps a new node's graph within one pass. The sums of its arguments' counts take shared nodes
# more than once, so near the limit the steps are counted.
cdef int bound(Node node) except -1:
    node.steps, node.inputs = TN_MAX_STEPS_PER_OP, 0
    for arg in node.args:
        node.steps += (<Node>arg).steps if type(arg) is Node else 1
        node.inputs += (<Node>arg).inputs if type(arg) is Node else <int>is_tensor(arg)
    if node.steps <= MOST_STEPS and node.inputs <= MOST_INPUTS:
        return 0
    cdef tn_term term
    cdef Pass work = plan(&term, node, &node.header, False)
    node.steps, node.inputs = work.program.step_count, work.program.input_count
    return 0


cdef int run_new(Pass work, list nodes, const int* steps) except -1:
    cdef tn_tensor* outputs[MOST_OUTPUTS]
    cdef int k, count = len(nodes)
    cdef list results = [new_handle() for k in range(count)]
    cdef Node node = nodes[0]
    cdef list before = [(<Node>each).stored for each in nodes]
    cdef PyThreadState* gil = release_gil(work.launch("store", steps, count, node.header.count))
    cdef tn_status status = tn_run_new(outputs, &work.program, count, steps)
    restore_gil(gil)
    check(status)
    for k in range(count):
        (<Handle>results[k]).ptr = outputs[k]
    for k in range(count):
        node = nodes[k]
        if node.stored is before[k]:  # Another thread may have been faster, and then written.
            node.stored, node.steps, node.inputs = results[k], 1, 1
            node.args = ()
    return 0


cdef inline bint is_computed(Node node) noexcept:
    return node.stored is not None and node.stored.ptr.dtype == node.header.dtype


# Whether a node is small and unrounded, so that a cast without a pass gives its elements.
cdef inline bint only_needs_rounding(Node node) noexcept:
    return (
        node.stored is not None and not is_computed(node) and node.stored.ptr.contiguous
        and node.header.count <= TN_SMALL_WORK and is_on_host(&node.header)
        and (recording == NULL or (<Recording>recording).log is None)
    )


# Computes an intermediate value, which stays float32 if its dtype is narrower.
cdef int store(Node node) except -1:
    cdef tn_term term
    if node.stored is not None:
        return 0
    cdef Pass work = plan(&term, node, &node.header, False)
    return run_new(work, [node], &term.step)


# Computes the nodes in their own dtypes, in as few passes as it can. Many are first sorted into
# those that may share a pass, so that none looks far for company.
cdef int compute(list nodes) except -1:
    if len(nodes) <= 2 * MOST_OUTPUTS:
        return compute_together(nodes)
    cdef dict kinds = {}
    cdef Node node
    for node in reversed(nodes):
        kind = (
            shape_tuple(node.header.ndim, node.header.sizes), node.strided,
            node.place.device.type, node.place.device.index,
        )
        kinds.setdefault(kind, []).append(node)
    for alike in kinds.values():
        compute_together(alike[::-1])
    return 0


cdef int compute_together(list nodes) except -1:
    cdef int steps[MOST_OUTPUTS]
    cdef tn_term term
    cdef Node first, other
    cdef Pass work
    cdef Py_ssize_t i, k, strangers
    cdef bint is_choosy
    for i in reversed(range(len(nodes))):  # The later ones tend to contain the earlier.
        first = nodes[i]
        if is_computed(first):
            continue
        work = plan(&term, first, &first.header, True)
        if is_computed(first):
            continue
        steps[0] = tn_build_store(&work.program, term, term.dtype)
        group, strangers = [first], 0
        is_choosy = first.header.count >= LEAST_KEPT_APART and is_on_host(&first.header)
        for k in reversed(range(i)):
            other = nodes[k]
            if is_computed(other) or not may_share_pass(other, first):
                continue
            if is_choosy and not work.meets(other, start_walk()):
                strangers += 1
                if strangers == MOST_STRANGERS:
                    break
                continue
            if len(group) == MOST_OUTPUTS or not work.add(&term, other):
                break
            steps[len(group)] = tn_build_store(&work.program, term, term.dtype)
            group.append(other)
        run_new(work, group, steps)
    return 0


cdef inline bint may_share_pass(Node a, Node b) noexcept:
    return a.strided == b.strided and same_extent(&a.header, &b.header)


cdef inline bint same_extent(const tn_tensor* a, const tn_tensor* b) noexcept:
    return tn_has_shape(a, b.ndim, b.sizes) and tn_device_equal(a.storage.device, b.storage.device)


# Whether a node's value may be written to a target, so that doing it raises nothing.
cdef bint may_write(const tn_tensor* target, Node node) noexcept:
    return (
        tn_device_equal(target.storage.device, node.place.device)
        and tn_broadcasts_to(&node.header, target.ndim, target.sizes)
        and tn_check_writable("", target) == TN_OK
        and tn_check_same_kind("", target.dtype, node.header.dtype) == TN_OK
    )


cdef int write_node(tn_tensor* target, Node node) except -1:
    if only_needs_rounding(node) and target.dtype == node.header.dtype:
        if same_extent(target, &node.header):
            return check(tn_assign("assignment", target, tn_operand_tensor(node.stored.ptr)))
    cdef tn_term term
    cdef Pass work = plan(&term, node, target, True)
    cdef int step = tn_build_store(&work.program, term, target.dtype)
    cdef PyThreadState* gil = release_gil(work.launch("write", &step, 1, target.count))
    cdef tn_status status = tn_run_into(target, &work.program, step)
    restore_gil(gil)
    return check(status)


# `dtype` is what the node's value counts as: its own dtype, or float32 if that is narrow.
cdef Handle reduce_node(tn_reduction reduction, str op, Node node, tn_dtype dtype,
                        const tn_reduce_options* options, Handle out):
    cdef tn_term term
    cdef Pass work = plan(&term, node, &node.header, True)
    cdef tn_tensor* result = pointer(out)
    term.dtype = dtype
    cdef PyThreadState* gil = release_gil(work.launch(op, &term.step, 1, node.header.count))
    cdef tn_status status = tn_reduce_term(&result, reduction, &work.program, term, options)
    restore_gil(gil)
    check(status)
    return as_result(wrap(result)) if out is None else out


cdef inline bint share_memory(const tn_storage* a, const tn_storage* b) noexcept:
    return a.data < b.data + b.nbytes and b.data < a.data + a.nbytes


# Whether computing a value would read this storage's memory.
cdef bint reads(object value, const tn_storage* storage, uint64_t walk) except -1:
    if is_tensor(value):
        return share_memory((<Handle>value).ptr.storage, storage)
    if type(value) is not Node or (<Node>value).visit == walk:
        return False
    (<Node>value).visit = walk
    for arg in (<Node>value).args:
        if reads(arg, storage, walk):
            return True
    return reads((<Node>value).stored, storage, walk)
