# cython: binding=False
"""Short ways for NumPy's functions, whose composition costs more than a few elements do.

As with single elements, they spare the primitives, and so are taken only while nothing could tell.
Each gives None, having changed nothing, for whatever is unusual or wrong.
"""

from cpython.object cimport PyObject
from cpython.pystate cimport PyThreadState
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy, memset

from tensorn._core.arguments cimport check, read_plain_int
from tensorn._core.capi cimport (
    TN_BOOL, TN_FLOAT32, TN_FLOAT64, TN_INT64, TN_MAX_DIMS, release_gil, restore_gil, tn_dtype,
    tn_is_integer, tn_itemsize, tn_status, tn_tensor, tn_tensor_new,
)
from tensorn._core.dispatch cimport at_hand, is_unwatched
from tensorn._core.handle cimport Handle, as_result, wrap
from tensorn._core.shortcuts.folds cimport (
    TN_FOLD_SUM, tn_cpu_fold_along, tn_cpu_fold_at, tn_cpu_fold_runs, tn_fold_kind,
)


cdef extern from "cpu/folds/counts.h" nogil:
    enum:
        TN_MOST_COUNTS
    int64_t tn_cpu_count_small(int64_t* counts, const tn_tensor* x)
    tn_status tn_cpu_count(const tn_tensor* counts, const tn_tensor* x)


cdef extern from "cpu/folds/samples.h" nogil:
    void tn_cpu_interpolate(const tn_tensor* y, const tn_tensor* x, const tn_tensor* knots,
                            const tn_tensor* values)
    void tn_cpu_find_bins(const tn_tensor* places, const tn_tensor* x, const tn_tensor* starts,
                          const tn_tensor* ends, double scale)
    void tn_cpu_repeat(const tn_tensor* y, const tn_tensor* x, int axis, const int64_t* counts,
                       int64_t count_step)
    void tn_cpu_triangle(const tn_tensor* y, const tn_tensor* x, int64_t k, bint upper)


cdef enum:
    FEW = 32768  # Elements, for which neither threads nor letting go of the GIL would pay.
    MOST_SCANNED = 128  # Elements, which are tested one by one.
    LEAST_COUNTED = 512  # Elements of int64. Fewer are folded sooner than tables are cleared.
    LEAST_CUT_BYTES = 256  # Of a row. Many shorter ones are masked faster than they are cut.
    MOST_REPEATED_BYTES = 1 << 19  # Beyond this, the composition's threads are the faster.


# The header of a row-major tensor on the host that is not empty, or NULL.
cdef inline const tn_tensor* plain(object value) noexcept:
    cdef const tn_tensor* t = at_hand(<PyObject*>value)
    return t if t != NULL and t.contiguous and t.count and is_unwatched() else NULL


cdef inline const tn_tensor* plain_vector(object value, tn_dtype dtype) noexcept:
    cdef const tn_tensor* t = plain(value)
    return t if t != NULL and t.ndim == 1 and t.dtype == dtype else NULL


cdef inline Handle fresh(tn_dtype dtype, int ndim, const int64_t* sizes):
    cdef tn_tensor* t
    check(tn_tensor_new(&t, dtype, ndim, sizes, NULL))
    return wrap(t)


# Of int64 elements, as unsigned: a negative one is the greatest.
cdef uint64_t greatest(const tn_tensor* t) noexcept:
    cdef const uint64_t* items = <const uint64_t*>t.data
    cdef uint64_t most = 0
    cdef int64_t i, grouped = t.count - t.count % 4
    for i in range(0, grouped, 4):  # Only one comparison in four waits for the last.
        most = max(most, max(max(items[i], items[i + 1]), max(items[i + 2], items[i + 3])))
    for i in range(grouped, t.count):
        most = max(most, items[i])
    return most


def nonzero(x, /):
    cdef const tn_tensor* t = plain(x)
    cdef int64_t places[MOST_SCANNED]
    cdef int64_t i, count = 0
    if t == NULL or t.ndim != 1 or t.count > MOST_SCANNED:
        return None
    if t.dtype not in (TN_BOOL, TN_INT64, TN_FLOAT64):
        return None
    for i in range(t.count):
        places[count] = i
        if t.dtype == TN_BOOL:
            count += t.data[i] != 0
        elif t.dtype == TN_INT64:
            count += (<const int64_t*>t.data)[i] != 0
        else:
            count += (<const double*>t.data)[i] != 0
    cdef Handle result = fresh(TN_INT64, 1, &count)
    if count:
        memcpy(result.ptr.data, places, 8 * count)
    return result


cdef Handle count_small(const tn_tensor* t, int64_t size):
    cdef int64_t counts[TN_MOST_COUNTS]
    cdef PyThreadState* gil = release_gil(t.count)
    cdef int64_t used = tn_cpu_count_small(counts, t)
    restore_gil(gil)
    if not used:
        return None
    size = max(size, used)
    cdef Handle totals = fresh(TN_INT64, 1, &size)
    memcpy(totals.ptr.data, counts, 8 * used)
    memset(totals.ptr.data + 8 * used, 0, 8 * (size - used))
    return totals


def bincount(x, weights, minlength, /):
    cdef const tn_tensor* places = plain(x)
    cdef const tn_tensor* addends = plain_vector(weights, TN_FLOAT64)
    cdef int64_t size, one = 1
    cdef tn_tensor unit
    cdef Handle totals
    if places == NULL or places.ndim != 1 or not tn_is_integer(places.dtype):
        return None
    if not read_plain_int(&size, minlength) or not 0 <= size < FEW:
        return None
    if weights is None and (places.dtype != TN_INT64 or places.count >= LEAST_COUNTED):
        totals = count_small(places, size)
        if totals is not None:
            return totals
    if places.dtype != TN_INT64 or places.count > FEW:
        return None
    if weights is None:
        unit.dtype, unit.count, unit.data, addends = TN_INT64, 1, <char*>&one, &unit
    elif addends == NULL or addends.count != places.count:
        return None
    cdef uint64_t most = greatest(places)
    if most >= FEW:
        return None
    size = max(size, <int64_t>most + 1)
    totals = fresh(addends.dtype, 1, &size)
    memset(totals.ptr.data, 0, 8 * size)
    tn_cpu_fold_at(TN_FOLD_SUM, totals.ptr, places, addends)
    return totals


def count(x, int64_t size, /):
    """How often each number under `size` occurs in integers, none of which is negative."""
    cdef const tn_tensor* t = plain(x)
    if t == NULL or size < 1:
        return None
    cdef Handle totals = fresh(TN_INT64, 1, &size)
    cdef PyThreadState* gil = release_gil(<double>t.count + size)
    cdef tn_status status = tn_cpu_count(totals.ptr, t)
    restore_gil(gil)
    check(status)
    return totals


def interp(x, xp, fp, /):
    cdef const tn_tensor* at = plain(x)
    cdef const tn_tensor* knots = plain_vector(xp, TN_FLOAT64)
    cdef const tn_tensor* values = plain_vector(fp, TN_FLOAT64)
    cdef tn_tensor only
    cdef double number
    if type(x) is float:
        number = x
        only.dtype, only.ndim, only.count, only.data, at = TN_FLOAT64, 0, 1, <char*>&number, &only
    if at == NULL or knots == NULL or values == NULL:
        return None
    cdef const double* ends = <const double*>knots.data
    if at.dtype != TN_FLOAT64 or knots.count != values.count:
        return None
    if not ends[0] <= ends[knots.count - 1]:
        return None
    cdef Handle result = fresh(TN_FLOAT64, at.ndim, at.sizes)
    cdef PyThreadState* gil = release_gil(4.0 * at.count)
    tn_cpu_interpolate(result.ptr, at, knots, values)
    restore_gil(gil)
    return as_result(result)


def find_bins(x, starts, ends, double scale, /):
    cdef const tn_tensor* t = plain_vector(x, TN_FLOAT64)
    cdef const tn_tensor* lower = plain_vector(starts, TN_FLOAT64)
    cdef const tn_tensor* upper = plain_vector(ends, TN_FLOAT64)
    if t == NULL or lower == NULL or upper == NULL or lower.count != upper.count:
        return None
    cdef Handle places = fresh(TN_INT64, 1, t.sizes)
    cdef PyThreadState* gil = release_gil(t.count)
    tn_cpu_find_bins(places.ptr, t, lower, upper, scale)
    restore_gil(gil)
    return places


# The counts are copied, so that no other thread can change them once they are summed.
def repeat(Handle x not None, repeats, int axis, /):
    cdef const tn_tensor* t = plain(x)
    cdef int64_t sizes[TN_MAX_DIMS]
    cdef int64_t i, only, total = 0
    cdef const int64_t* counts = &only
    cdef Handle own = None
    if t == NULL or not 0 <= axis < t.ndim:
        return None
    cdef int64_t each = t.count // t.sizes[axis] * tn_itemsize(t.dtype)
    cdef bint is_one = read_plain_int(&only, repeats)
    # Where each count repeats a word, the composition's indices would outweigh the result.
    cdef bint is_narrow = not is_one and each in (1, 2, 4, 8, 16)
    cdef int64_t most = <int64_t>1 << 40 if is_narrow else MOST_REPEATED_BYTES
    if each * t.sizes[axis] > most:
        return None
    if not is_one:
        if plain_vector(repeats, TN_INT64) == NULL or (<Handle>repeats).ptr.count != t.sizes[axis]:
            return None
        own = repeats.clone()
        counts = <const int64_t*>own.ptr.data
    for i in range(1 if is_one else t.sizes[axis]):
        if not 0 <= counts[i] <= most - total:
            return None
        total += counts[i]
    for i in range(t.ndim):
        sizes[i] = t.sizes[i]
    sizes[axis] = total * t.sizes[axis] if is_one else total
    if each * sizes[axis] > most:
        return None
    cdef Handle result = fresh(t.dtype, t.ndim, sizes)
    cdef PyThreadState* gil = release_gil(t.count + result.ptr.count)
    tn_cpu_repeat(result.ptr, t, axis, counts, not is_one)
    restore_gil(gil)
    return result


def triangle(x, k, bint upper, /):
    cdef const tn_tensor* t = plain(x)
    cdef int64_t diagonal
    if t == NULL or t.ndim < 2 or not read_plain_int(&diagonal, k):
        return None
    cdef int64_t cols = t.sizes[t.ndim - 1]
    if cols * tn_itemsize(t.dtype) < LEAST_CUT_BYTES and t.count > 256 * cols:
        return None
    cdef Handle result = fresh(t.dtype, t.ndim, t.sizes)
    cdef PyThreadState* gil = release_gil(t.count)
    tn_cpu_triangle(result.ptr, t, max(-t.count, min(diagonal, t.count)), upper)
    restore_gil(gil)
    return result


def fold(int kind, x, starts, /):
    """`accumulate` of a vector, or with `starts` its `reduceat`. `kind` is a tn_fold_kind."""
    cdef const tn_tensor* t = plain(x)
    cdef Handle totals, own
    if t == NULL or t.ndim != 1 or t.count > FEW:
        return None
    if t.dtype not in (TN_FLOAT32, TN_FLOAT64, TN_INT64):
        return None
    if starts is None:
        totals = fresh(t.dtype, 1, t.sizes)
        tn_cpu_fold_along(<tn_fold_kind>kind, totals.ptr, t)
        return totals
    if plain_vector(starts, TN_INT64) == NULL or (<Handle>starts).ptr.count > FEW:
        return None
    own = starts.clone()
    if greatest(own.ptr) >= <uint64_t>t.count:
        return None
    totals = fresh(t.dtype, 1, own.ptr.sizes)
    tn_cpu_fold_runs(<tn_fold_kind>kind, totals.ptr, own.ptr, t)
    return totals
