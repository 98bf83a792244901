# cython: binding=False, embedsignature=True, embedsignature.format=clinic
"""The primitive that draws random numbers, and the state that says which come next."""

cimport cython
from cpython.pystate cimport PyThreadState
from cpython.unicode cimport PyUnicode_AsUTF8
from libc.stdint cimport int64_t, uint64_t

from tensorn._core.arguments cimport (
    check, dtype_code, dtype_object, read_plain_int, read_shape, shape_tuple,
)
from tensorn._core.capi cimport (
    TN_FLOAT32, TN_FLOAT64, TN_INT64, TN_MAX_DIMS, TN_UINT64, release_gil, restore_gil,
    tn_check_shape, tn_dtype, tn_status, tn_tensor, tn_tensor_new, tn_tensor_release,
)
from tensorn._core.dispatch cimport (
    TAKES_OUT, Call, Primitive, apply, define, finish, operand_at, parameter_at,
)
from tensorn._core.handle cimport is_tensor, readable
from tensorn._core.memory cimport choose_pool

import operator
import os


cdef extern from "ops/random/random.h" nogil:
    enum:
        TN_LAW_UNIFORM, TN_LAW_NORMAL, TN_LAW_EXPONENTIAL, TN_LAW_INTEGER
        TN_LAW_GAMMA, TN_LAW_LOG_GAMMA, TN_LAW_POISSON, TN_LAW_BINOMIAL
    ctypedef struct tn_drawing:
        uint64_t key, stream, position
        int law
        double first, second
        uint64_t low, span
    tn_status tn_draw(tn_tensor* dst, const tn_drawing* how, const tn_tensor* firsts,
                      const tn_tensor* seconds)
    tn_status tn_draw_one(void* dst, tn_dtype dtype, const tn_drawing* how)


cdef extern from "Python.h":
    """
    #define tn_scaled(word, count) ((int64_t)((unsigned __int128)(word) * (uint64_t)(count) >> 64))
    """
    int64_t scaled "tn_scaled"(uint64_t word, int64_t count)  # From 64 bits to under `count`.
    uint64_t wrapped "PyLong_AsUnsignedLongLongMask"(object value) except? -1


UNIFORM, NORMAL, EXPONENTIAL = TN_LAW_UNIFORM, TN_LAW_NORMAL, TN_LAW_EXPONENTIAL
INTEGER, POISSON, BINOMIAL = TN_LAW_INTEGER, TN_LAW_POISSON, TN_LAW_BINOMIAL
GAMMA, LOG_GAMMA = TN_LAW_GAMMA, TN_LAW_LOG_GAMMA


cdef union Number:
    float single
    double real
    int64_t count
    uint64_t word


cdef int read_law(tn_drawing* how, int law, object first, object second) except -1:
    how.law = law
    if law == TN_LAW_INTEGER:
        how.span, how.low = wrapped(first), wrapped(second)
    else:
        how.first, how.second = first, second
    return 0


cdef int read_sizes(int64_t* sizes, object shape, str op) except -1:
    return 1 if read_plain_int(sizes, shape) else read_shape(sizes, shape, op)


cdef object run_draw(Call* call):
    cdef tn_drawing how
    read_law(&how, parameter_at(call, 1), parameter_at(call, 2), parameter_at(call, 3))
    how.key, how.stream = parameter_at(call, 4), parameter_at(call, 5)
    how.position = parameter_at(call, 6)
    cdef int64_t sizes[TN_MAX_DIMS]
    cdef int ndim
    cdef bint is_new = call.result == NULL
    if is_new:
        ndim = read_sizes(sizes, parameter_at(call, 7), parameter_at(call, 0))
        check(
            tn_tensor_new(
                &call.result, dtype_code(parameter_at(call, 8), TN_FLOAT64), ndim, sizes,
                choose_pool(parameter_at(call, 9), None)
            )
        )
    cdef double each = 1 if how.law <= TN_LAW_INTEGER else 16
    cdef PyThreadState* gil = release_gil(each * call.result.count)
    cdef tn_status status = tn_draw(call.result, &how, operand_at(call, 0), operand_at(call, 1))
    restore_gil(gil)
    if status and is_new:
        tn_tensor_release(call.result)
    return finish(call, status)


cdef Primitive DRAW = define(
    "draw", run_draw, "firsts? seconds?",
    "op law first second key stream position shape dtype device", TAKES_OUT
)


@cython.final
cdef class Source:
    """Source(seed=None)
--

A generator's state: Philox's key, the high half of its counter, and the next position.

The seed is what NumPy's SeedSequence takes, or one of those."""

    cdef uint64_t key, stream, position
    cdef readonly object seed_seq
    cdef bint is_seeded

    def __init__(self, seed=None):
        self.seed(seed)

    def seed(self, seed=None):
        """Start again, as a new one with this seed would."""
        from numpy.random import SeedSequence

        if is_tensor(seed):
            seed = seed.tolist()
        sequence = seed if isinstance(seed, SeedSequence) else SeedSequence(seed)
        key, stream = sequence.generate_state(2, "uint64").tolist()
        self.key, self.stream, self.position = key, stream, 0
        self.seed_seq, self.is_seeded = sequence, seed is not None

    @property
    def state(self):
        """A dict of plain numbers, from which setting it resumes."""
        cdef uint64_t key = self.key, stream = self.stream, position = self.position
        numbers = {"key": key, "stream": stream, "position": position}
        return {"bit_generator": "Philox4x32-10", "state": numbers}

    @state.setter
    def state(self, value):
        cdef uint64_t key = 0, stream = 0, position = 0
        if not isinstance(value, dict):
            raise TypeError(f"a generator's state is a dict, not {type(value).__name__}")
        try:
            key, stream, position = [
                operator.index(value["state"][name]) for name in ("key", "stream", "position")
            ]
            is_valid = value["bit_generator"] == "Philox4x32-10" and not position >> 63
        except (KeyError, TypeError, OverflowError):
            is_valid = False
        if not is_valid:
            raise ValueError(f"this is not the state of a tensorn generator: {value!r:.100}")
        self.key, self.stream, self.position, self.is_seeded = key, stream, position, True

    def __reduce__(self):
        return Source, (self.seed_seq,), self.state

    def __setstate__(self, state):
        self.state = state

    def spawn(self, n_children):
        """New sources, which are independent of this one and of each other."""
        return [Source(child) for child in self.seed_seq.spawn(n_children)]

    # Nothing here lets another thread run, so no two draws get the same position.
    cdef inline void take(self, tn_drawing* how, uint64_t count) noexcept:
        how.key, how.stream, how.position = self.key, self.stream, self.position
        self.position += count

    def draw(self, str op not None, law, first, second, shape, dtype, device, out=None):
        """A tensor of the law's results. `out` has that shape and dtype.

        The parameters are as in cuda/random/drawing.h, and for integers the span and the lowest.
        """
        cdef int64_t sizes[TN_MAX_DIMS]
        cdef int i, ndim = read_sizes(sizes, shape, op)
        cdef uint64_t count = 1
        cdef tn_drawing how
        check(tn_check_shape(PyUnicode_AsUTF8(op), TN_FLOAT64, ndim, sizes))
        for i in range(ndim):
            count *= sizes[i]
        firsts = seconds = None
        if is_tensor(first):
            firsts, first = first, 0
        if is_tensor(second):
            seconds, second = second, 0
        if type(shape) is not int:
            shape = shape_tuple(ndim, sizes)
        self.take(&how, count)
        parameters = (
            op, law, first, second, how.key, how.stream, how.position, shape, dtype, device
        )
        return apply(DRAW, (firsts, seconds), parameters, out)

    def order_by_swaps(self, str op not None, int64_t count):
        """The numbers under `count` in random order, on the host: Fisher and Yates's method."""
        order = self.draw(op, TN_LAW_INTEGER, -1, 0, count, dtype_object(TN_INT64), None)
        cdef int64_t* items = <int64_t*>readable(order).data
        cdef int64_t i, place
        cdef PyThreadState* gil = release_gil(4.0 * count)
        for i in range(count):  # Each word is read before its own place is written.
            place = scaled(<uint64_t>items[i], i + 1)
            items[i] = items[place]
            items[place] = i
        restore_gil(gil)
        return order

    def number(self, int law, first, second, bint is_single=False):
        """One result as a Python number, which is drawn on the host. An integer is unsigned."""
        cdef tn_drawing how
        cdef Number result
        cdef tn_dtype dtype = TN_FLOAT32 if is_single else TN_FLOAT64
        if law == TN_LAW_INTEGER:
            dtype = TN_UINT64
        elif law >= TN_LAW_POISSON:
            dtype = TN_INT64
        read_law(&how, law, first, second)
        self.take(&how, 1)
        check(tn_draw_one(&result, dtype, &how))
        if dtype == TN_FLOAT64:
            return result.real
        if dtype == TN_FLOAT32:
            return result.single
        if dtype == TN_INT64:
            return result.count
        return result.word

    def new_key(self):
        """Two words of 64 bits, to seed something else with."""
        return self.number(TN_LAW_INTEGER, -1, 0), self.number(TN_LAW_INTEGER, -1, 0)


cdef Source common = Source()
shared = common  # What is drawn from where no generator is given.


def _part_from_parent():
    if not common.is_seeded:
        common.seed()


os.register_at_fork(after_in_child=_part_from_parent)


def source_of(rng):
    """The source behind an `rng` argument, or None if that is a seed or NumPy's."""
    if rng is None:
        return common
    source = getattr(rng, "bit_generator", rng)
    return source if type(source) is Source else None
