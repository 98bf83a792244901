#include "ops/index/index.h"

#include "core/backend/index_backend.h"
#include "ops/index/few.h"
#include "ops/map/copy.h"
#include "ops/map/transfer.h"
#include "ops/shared/result.h"
#include "ops/sort/sort.h"

/* What an index selects: `view`, at each of `offsets` if there are any. The offsets' axes go
 * before axis `place` of the view. */
typedef struct {
    tn_tensor view;
    tn_tensor *offsets;
    int place;
    bool distinct; /* No two offsets can be equal. */
    bool one_element;
} selection;

/* Where an index tensor that was not applied belongs. */
typedef struct {
    int axis;  /* Of the source. */
    int place; /* Of the view. */
} spot;

static int axes_taken(const tn_index_item *item) {
    if (item->kind != TN_INDEX_TENSOR) return item->kind <= TN_INDEX_SLICE;
    return item->tensor->dtype == TN_BOOL ? item->tensor->ndim : 1;
}

static inline int64_t clamp_end(int64_t end, int64_t size, bool backwards) {
    if (end < 0) return tn_max(end + size, -(int64_t)backwards);
    return tn_min(end, size - backwards);
}

static inline tn_status append_axis(tn_tensor *view, int64_t size, int64_t stride) {
    if (TN_UNLIKELY(view->ndim == TN_MAX_DIMS))
        return tn_fail(TN_ERR_INDEX, "index: the result would have more than %d axes", TN_MAX_DIMS);
    view->sizes[view->ndim] = size;
    view->strides[view->ndim++] = stride;
    return TN_OK;
}

static tn_status count_true(int64_t *count, const tn_tensor *mask) {
    tn_tensor *sum = NULL;
    TN_TRY(tn_reduce(&sum, TN_REDUCE_SUM, mask, NULL));
    const tn_status status = tn_read_element(count, sum);
    tn_tensor_release(sum);
    return status;
}

/* These three leave *out for the caller to release, also on failure. */
static tn_status mask_offsets(tn_tensor **out, const tn_tensor *mask, const int64_t *strides) {
    int64_t count;
    TN_TRY(count_true(&count, mask));
    TN_TRY(tn_tensor_new_beside(out, mask, TN_INT64, 1, &count, NULL));
    return count ? tn_backend_of(mask)->indexing->mask_offsets(*out, mask, strides) : TN_OK;
}

static tn_status offsets_beside_index(tn_tensor **out, const tn_tensor *src, int axis,
                                      const tn_tensor *index) {
    if (index->dtype == TN_BOOL) {
        for (int i = 0; i < index->ndim; i++)
            if (index->sizes[i] && index->sizes[i] != src->sizes[axis + i]) /* 0 fits any. */
                return tn_fail(TN_ERR_INDEX,
                               "index: a mask of shape %s does not match shape %s at axis %d",
                               TN_SHAPE_TEXT(index), TN_SHAPE_TEXT(src), axis + i);
        return mask_offsets(out, index, src->strides + axis);
    }
    if (!tn_is_integer(index->dtype))
        return tn_fail(TN_ERR_INDEX,
                       "index: a tensor used as an index must be integer or bool, got %s",
                       tn_dtype_name(index->dtype));
    TN_TRY(tn_tensor_new_beside(out, index, TN_INT64, index->ndim, index->sizes, NULL));
    if (!index->count) return TN_OK;
    if (index->dtype == TN_UINT64) { /* So that a huge index does not wrap to a negative one. */
        TN_TRY(tn_elementwise(out, TN_OP_minimum,
                              (tn_operand[]){tn_operand_tensor(index), tn_operand_int(INT64_MAX)}));
        index = *out;
    } else if (index->dtype != TN_INT64 || !index->contiguous) {
        TN_TRY(tn_copy(*out, index));
        index = *out;
    }
    return tn_backend_of(index)->indexing->index_offsets(*out, index, axis, src->sizes[axis],
                                                         src->strides[axis]);
}

/* An index on the host serves any device. It is checked where it is, and so at once. */
static tn_status offsets_of(tn_tensor **out, const tn_tensor *src, int axis,
                            const tn_tensor *index) {
    const tn_device device = src->storage->device;
    if (device.type == TN_DEVICE_CPU || index->storage->device.type != TN_DEVICE_CPU) {
        TN_TRY(tn_check_devices("index", 2, (const tn_tensor *[]){src, index}));
        return offsets_beside_index(out, src, axis, index);
    }
    tn_tensor *on_host = NULL;
    tn_status status = offsets_beside_index(&on_host, src, axis, index);
    if (status == TN_OK) status = tn_to_device(out, on_host, device, false);
    tn_tensor_release(on_host);
    return status;
}

static TN_NOINLINE tn_status add_offsets(selection *s, const tn_tensor *src, int axis,
                                         const tn_tensor *index) {
    tn_tensor *own = NULL, *before = s->offsets, *sum = NULL;
    s->distinct = !before && index->dtype == TN_BOOL;
    tn_status status = offsets_of(&own, src, axis, index);
    if (status != TN_OK || !before) {
        if (before)
            tn_tensor_release(own);
        else
            s->offsets = own;
        return status;
    }
    status = tn_elementwise(&sum, TN_OP_add,
                            (tn_operand[]){tn_operand_tensor(before), tn_operand_tensor(own)});
    if (status == TN_ERR_VALUE)
        status = tn_fail(TN_ERR_INDEX, "index: index tensors of shapes %s and %s do not broadcast",
                         TN_SHAPE_TEXT(before), TN_SHAPE_TEXT(own));
    tn_tensor_release(own);
    tn_tensor_release(before);
    s->offsets = sum;
    return status;
}

/* Leaves s->offsets for the caller to release, also on failure. Given `spared`, the one tensor
 * among the items is not applied, and a mask's axes stay in the view. */
TN_INLINE tn_status select_items(selection *s, const tn_tensor *src, int count,
                                 const tn_index_item *items, spot *spared) {
    int taken = 0, ellipses = 0;
    s->offsets = NULL;
    for (int k = 0; k < count; k++) {
        taken += axes_taken(&items[k]);
        ellipses += items[k].kind == TN_INDEX_ELLIPSIS;
    }
    if (ellipses > 1) return tn_fail(TN_ERR_INDEX, "index: only one ellipsis is allowed");
    if (taken > src->ndim)
        return tn_fail(TN_ERR_INDEX, "index: too many indices for shape %s: got %d",
                       TN_SHAPE_TEXT(src), taken);

    tn_tensor *view = &s->view;
    tn_tensor_borrow(view, src);
    view->ndim = 0;
    int64_t offset = 0;
    int axis = 0, last_pick = -1;
    for (int k = 0; k < count; k++) {
        const tn_index_item *item = &items[k];
        if (item->kind == TN_INDEX_SLICE) {
            const bool backwards = item->step < 0;
            const int64_t start = clamp_end(item->start, src->sizes[axis], backwards);
            const int64_t stop = clamp_end(item->stop, src->sizes[axis], backwards);
            int64_t length = tn_max(backwards ? start - stop : stop - start, 0);
            if (item->step != 1 && length) length = (length - 1) / tn_abs(item->step) + 1;
            TN_TRY(append_axis(view, length, src->strides[axis] * (length > 1 ? item->step : 1)));
            if (length) offset += start * src->strides[axis];
        } else if (item->kind == TN_INDEX_NEWAXIS) {
            TN_TRY(append_axis(view, 1, 0));
        } else if (item->kind == TN_INDEX_ELLIPSIS) {
            for (int left = src->ndim - taken; left; left--, axis++)
                TN_TRY(append_axis(view, src->sizes[axis], src->strides[axis]));
        } else if (spared && item->kind == TN_INDEX_TENSOR && item->tensor->dtype == TN_BOOL) {
            *spared = (spot){axis, view->ndim};
            for (int i = axis; i < axis + item->tensor->ndim; i++)
                TN_TRY(append_axis(view, src->sizes[i], src->strides[i]));
        } else {
            /* Integers and tensors that stand together keep their place; apart, they go first. */
            if (last_pick < 0)
                s->place = view->ndim;
            else if (last_pick != k - 1)
                s->place = 0;
            last_pick = k;
            if (spared && item->kind == TN_INDEX_TENSOR) {
                *spared = (spot){axis, view->ndim};
            } else if (item->kind == TN_INDEX_TENSOR) {
                TN_TRY(add_offsets(s, src, axis, item->tensor));
            } else {
                int64_t index = item->start;
                TN_TRY(tn_check_index(&index, axis, src->sizes[axis]));
                offset += index * src->strides[axis];
            }
        }
        axis += axes_taken(item);
    }
    for (; axis < src->ndim; axis++)
        TN_TRY(append_axis(view, src->sizes[axis], src->strides[axis]));
    if (src->count) view->data += offset * tn_itemsize(src->dtype);
    s->one_element = !view->ndim && !ellipses;
    return TN_OK;
}

/* Gives the view the offsets' axes, with stride 0, and borrows the offsets aligned with them. */
static tn_status spread(selection *s, tn_tensor *offsets, const tn_tensor *given) {
    tn_tensor *view = &s->view;
    tn_tensor_borrow(offsets, given);
    if (view->ndim + offsets->ndim > TN_MAX_DIMS)
        return tn_fail(TN_ERR_INDEX, "index: the result would have more than %d axes", TN_MAX_DIMS);
    for (int after = view->ndim - s->place; after; after--) append_axis(offsets, 1, 0);
    for (int i = 0; i < given->ndim; i++) tn_insert_axis(view, s->place + i, offsets->sizes[i], 0);
    TN_TRY(tn_check_shape("index", view->dtype, view->ndim, view->sizes));
    tn_tensor_refresh(view);
    return TN_OK;
}

static tn_status gather(tn_tensor **out, selection *s) {
    tn_tensor offsets, *result, *done = NULL;
    TN_TRY(spread(s, &offsets, s->offsets));
    const tn_tensor *base = &s->view;
    TN_TRY(tn_tensor_new_beside(&result, base, base->dtype, base->ndim, base->sizes, NULL));
    TN_TRY(tn_result_end(&done, result,
                         base->count ? tn_backend_of(base)->indexing->gather(result, base, &offsets)
                                     : TN_OK));
    *out = done;
    return TN_OK;
}

/* The only tensor among the items, if it is on the device of `t`. */
static inline const tn_tensor *only_tensor(const tn_tensor *t, int count,
                                           const tn_index_item *items) {
    const tn_tensor *index = NULL;
    for (int k = 0; k < count; k++) {
        if (items[k].kind != TN_INDEX_TENSOR) continue;
        if (index) return NULL;
        index = items[k].tensor;
    }
    return index && tn_device_equal(index->storage->device, t->storage->device) ? index : NULL;
}

static bool mask_fits(const tn_tensor *mask, const tn_tensor *view, int place) {
    return tn_has_shape(mask, mask->ndim, view->sizes + place);
}

static tn_status compress(tn_tensor **out, tn_tensor *view, const tn_tensor *mask, int place) {
    tn_tensor_refresh(view);
    if (place || !mask->ndim || !view->contiguous || !view->count || !mask_fits(mask, view, 0))
        return TN_OK;
    const int ndim = 1 + view->ndim - mask->ndim;
    int64_t sizes[TN_MAX_DIMS];
    TN_TRY(count_true(&sizes[0], mask));
    tn_copy_sizes(sizes + 1, view->sizes + mask->ndim, ndim - 1);
    TN_TRY(tn_tensor_new_beside(out, view, view->dtype, ndim, sizes, NULL));
    if (sizes[0]) tn_backend_of(view)->indexing->compress(*out, view, mask);
    return TN_OK;
}

static tn_status take(tn_tensor **out, const tn_tensor *base, const tn_tensor *indices,
                      const tn_tensor *src, int axis) {
    const int64_t size = src->sizes[axis];
    tn_tensor *result;
    if (!base->count || !size) return TN_OK;
    TN_TRY(tn_tensor_new_beside(&result, base, base->dtype, base->ndim, base->sizes, NULL));
    if (tn_backend_of(base)->indexing->take(result, base, indices, axis, size, src->strides[axis]))
        *out = result;
    else
        tn_tensor_release(result);
    return TN_OK;
}

/* Gives NULL for what the back end has no short way for, and for any error: the long way finds it
 * again, and names the first. */
static TN_NOINLINE tn_tensor *get_without_offsets(const tn_tensor *src, int count,
                                                  const tn_index_item *items,
                                                  const tn_tensor *index) {
    const struct tn_index_backend *backend = tn_backend_of(src)->indexing;
    const bool masks = index->dtype == TN_BOOL && backend->compress;
    selection s;
    spot at = {0, 0};
    tn_tensor indices, *result = NULL;
    if (!(masks || (index->dtype == TN_INT64 && backend->take)) ||
        select_items(&s, src, count, items, &at) != TN_OK)
        return NULL;
    if (masks)
        compress(&result, &s.view, index, at.place);
    else if (spread(&s, &indices, index) == TN_OK)
        take(&result, &s.view, &indices, src, at.axis);
    return result;
}

tn_tensor *tn_try_take_along(const tn_tensor *src, const tn_tensor *index, int axis) {
    if (!tn_backend_of(src)->indexing->take || index->dtype != TN_INT64 ||
        !tn_device_equal(index->storage->device, src->storage->device))
        return NULL;
    tn_tensor base, *result = NULL;
    tn_tensor_borrow(&base, src);
    for (int d = 0; d < src->ndim; d++) {
        if (d == axis || src->sizes[d] == 1)
            base.sizes[d] = index->sizes[d], base.strides[d] = 0;
        else if (index->sizes[d] != 1 && index->sizes[d] != src->sizes[d])
            return NULL;
    }
    if (tn_check_shape("take_along_axis", base.dtype, base.ndim, base.sizes) != TN_OK) return NULL;
    tn_tensor_refresh(&base);
    take(&result, &base, index, src, axis);
    return result;
}

tn_status tn_index_get(tn_tensor **out, const tn_tensor *src, int count,
                       const tn_index_item *items) {
    const tn_tensor *index = only_tensor(src, count, items);
    tn_tensor *result = index && count == 1 ? tn_take_few(src, index) : NULL;
    if (index && !result) result = get_without_offsets(src, count, items, index);
    if (result) {
        *out = result;
        return TN_OK;
    }
    selection s;
    tn_status status = select_items(&s, src, count, items, NULL);
    if (TN_LIKELY(status == TN_OK && !s.offsets)) {
        if (!s.one_element) return tn_tensor_own(out, &s.view);
        tn_tensor_refresh(&s.view);
        return tn_clone(out, &s.view);
    }
    if (status == TN_OK) status = gather(out, &s);
    tn_tensor_release(s.offsets);
    return status;
}

/* A row-major copy in the target's dtype. Leaves *copy for the caller to release. */
static tn_status copy_value(tn_tensor **copy, const tn_tensor *target, tn_operand value) {
    const tn_tensor *given = value.tensor;
    TN_TRY(tn_tensor_new_beside(copy, target, target->dtype, given ? given->ndim : 0,
                                given ? given->sizes : NULL, NULL));
    return tn_assign("assignment", *copy, value);
}

/* Borrows values that fit the spread view. Leaves *copy for the caller to release. */
static tn_status fit_values(tn_tensor *values, tn_tensor **copy, tn_tensor *target,
                            const selection *s, tn_operand value) {
    const tn_tensor *given = value.tensor;
    TN_TRY(tn_check_devices("assignment", 2, (const tn_tensor *[]){target, given}));
    if (!given || given->dtype != target->dtype || tn_tensors_overlap(target, given)) {
        TN_TRY(copy_value(copy, target, value));
        given = *copy;
    }
    return tn_fit_value(values, "assignment", given, s->view.ndim, s->view.sizes);
}

/* Leaves *copy for the caller to release. */
static tn_status scatter(tn_tensor **copy, tn_tensor *target, selection *s, tn_operand value) {
    tn_tensor offsets, values;
    TN_TRY(tn_check_writable("assignment", target));
    TN_TRY(spread(s, &offsets, s->offsets));
    TN_TRY(fit_values(&values, copy, target, s, value));
    if (!s->view.count) return TN_OK;
    return tn_backend_of(target)->indexing->scatter(&s->view, &offsets, &values, s->distinct);
}

/* False, having written nothing, wherever get_without_offsets would give NULL. */
static TN_NOINLINE bool set_without_offsets(tn_tensor *target, int count,
                                            const tn_index_item *items, const tn_tensor *index,
                                            tn_operand value) {
    const struct tn_index_backend *backend = tn_backend_of(target)->indexing;
    selection s;
    spot at = {0, 0};
    tn_tensor indices, values, *copy = NULL;
    const bool done =
        backend->put && index->dtype == TN_INT64 && index->contiguous &&
        tn_check_writable("assignment", target) == TN_OK && !tn_tensors_overlap(target, index) &&
        select_items(&s, target, count, items, &at) == TN_OK &&
        spread(&s, &indices, index) == TN_OK && s.view.count && target->sizes[at.axis] &&
        fit_values(&values, &copy, target, &s, value) == TN_OK &&
        backend->put(&s.view, &indices, &values, target->sizes[at.axis], target->strides[at.axis]);
    tn_tensor_release(copy);
    return done;
}

static bool has_contiguous_rows(const tn_tensor *t) {
    int axis = t->ndim - 1;
    while (axis >= 0 && t->sizes[axis] == 1) axis--;
    return axis < 0 || t->strides[axis] == 1;
}

/* Likewise for a mask over a whole tensor. */
static TN_NOINLINE bool place_by_mask(tn_tensor *target, const tn_tensor *mask, tn_operand value) {
    const struct tn_index_backend *backend = tn_backend_of(target)->indexing;
    const tn_tensor *given = value.tensor;
    int64_t count;
    if (!(backend->place && target->count && mask->ndim &&
          tn_has_shape(mask, target->ndim, target->sizes) && !tn_tensors_overlap(target, mask) &&
          tn_check_writable("assignment", target) == TN_OK))
        return false;
    if (given && (given->ndim > 1 || !given->count ||
                  !tn_device_equal(given->storage->device, target->storage->device)))
        return false;
    tn_tensor turned[2];
    if (!target->contiguous && (!given || given->count == 1)) { /* Then any order will do. */
        int order[TN_MAX_DIMS];
        tn_find_order(order, target);
        tn_borrow_in_order(&turned[0], target, order);
        tn_borrow_in_order(&turned[1], mask, order);
        target = &turned[0], mask = &turned[1];
    }
    if (!has_contiguous_rows(target)) return false;
    if (given && given->count > 1 && (count_true(&count, mask) != TN_OK || count != given->count))
        return false;
    tn_tensor *copy = NULL;
    bool done = given && given->dtype == target->dtype && given->contiguous &&
                !tn_tensors_overlap(target, given);
    if (!done) done = copy_value(&copy, target, value) == TN_OK;
    if (done) backend->place(target, mask, copy ? copy : given);
    tn_tensor_release(copy);
    return done;
}

/* view = where(mask, value, view), on the bits, so that the other elements keep theirs. */
static tn_status blend(tn_tensor *view, const tn_tensor *mask, tn_tensor *value) {
    static const tn_dtype bits[] = {
        [1] = TN_UINT8, [2] = TN_UINT16, [4] = TN_UINT32, [8] = TN_UINT64};
    if (!tn_is_complex(view->dtype)) view->dtype = value->dtype = bits[tn_itemsize(view->dtype)];
    return tn_elementwise(
        &view, TN_OP_where,
        (tn_operand[]){tn_operand_tensor(mask), tn_operand_tensor(value), tn_operand_tensor(view)});
}

/* Assigns one value through a mask without counting its elements, which would wait for a GPU.
 * Other assignments, and masks that do not fit, are not `done`. */
static TN_NOINLINE tn_status fill_by_mask(bool *done, tn_tensor *target, int count,
                                          const tn_index_item *items, tn_operand value) {
    const tn_tensor *given = only_tensor(target, count, items);
    if (!given || given->dtype != TN_BOOL || (value.tensor && value.tensor->count != 1))
        return TN_OK;
    selection s;
    tn_tensor mask, *element;
    spot at = {0, 0};
    TN_TRY(select_items(&s, target, count, items, &at));
    if (!mask_fits(given, &s.view, at.place)) return TN_OK;
    *done = true;
    tn_tensor_refresh(&s.view);
    tn_tensor_borrow(&mask, given);
    while (at.place + mask.ndim < s.view.ndim) append_axis(&mask, 1, 0);
    TN_TRY(tn_check_writable("assignment", target));
    TN_TRY(tn_tensor_new_beside(&element, target, target->dtype, 0, NULL, NULL));
    tn_status status = tn_assign("assignment", element, value);
    if (status == TN_OK) status = blend(&s.view, &mask, element);
    tn_tensor_release(element);
    return status;
}

tn_status tn_index_set(tn_tensor *target, int count, const tn_index_item *items, tn_operand value) {
    if (target->storage->device.type != TN_DEVICE_CPU) {
        bool done = false;
        TN_TRY(fill_by_mask(&done, target, count, items, value));
        if (done) return TN_OK;
    }
    const tn_tensor *index = only_tensor(target, count, items);
    if (index && count == 1 && index->dtype == TN_BOOL && place_by_mask(target, index, value))
        return TN_OK;
    if (index && count == 1 && tn_put_few(target, index, value)) return TN_OK;
    if (index && set_without_offsets(target, count, items, index, value)) return TN_OK;
    selection s;
    tn_tensor *copy = NULL;
    tn_status status = select_items(&s, target, count, items, NULL);
    if (status == TN_OK && !s.offsets) {
        tn_tensor_refresh(&s.view);
        return tn_assign("assignment", &s.view, value);
    }
    if (status == TN_OK) status = scatter(&copy, target, &s, value);
    tn_tensor_release(copy);
    tn_tensor_release(s.offsets);
    return status;
}

static const char ADDING[] = "scatter_add";

/* What a scatter-add makes on its way. */
typedef struct {
    tn_tensor *cast, *arranged, *sorted, *order;
} addend_copies;

static tn_status check_addend(const tn_tensor *target, tn_operand value) {
    const tn_tensor *given = value.tensor;
    TN_TRY(tn_check_writable(ADDING, target));
    TN_TRY(tn_check_devices(ADDING, 2, (const tn_tensor *[]){target, given}));
    if (given) return tn_check_same_kind(ADDING, target->dtype, given->dtype);
    return tn_check_same_kind(ADDING, target->dtype,
                              value.kind == TN_SCALAR_BOOL      ? TN_BOOL
                              : value.kind == TN_SCALAR_FLOAT   ? TN_FLOAT64
                              : value.kind == TN_SCALAR_COMPLEX ? TN_COMPLEX128
                              : target->dtype == TN_BOOL        ? TN_INT64
                                                                : target->dtype);
}

/* Removes `count` axes from a view. False if no one step walks them in row-major order. */
static bool fold_axes(int64_t *step, tn_tensor *view, int first, int count) {
    bool even = true;
    int64_t span = 1;
    for (int i = first + count - 1; i >= first; tn_remove_axis(view, i--)) {
        if (span == 1) *step = view->strides[i];
        even &= view->sizes[i] == 1 || view->strides[i] == *step * span;
        span *= view->sizes[i];
    }
    tn_tensor_refresh(view);
    return even;
}

static tn_status add_at_offsets(addend_copies *copies, const tn_tensor *target, selection *s,
                                tn_operand value) {
    const struct tn_index_backend *backend = tn_backend_of(target)->indexing;
    const tn_dtype dtype = tn_compute_dtype(target->dtype);
    const tn_tensor *given = value.tensor;
    tn_tensor offsets, fitted, whole, values, *base = &s->view;
    TN_TRY(spread(s, &offsets, s->offsets));
    if (!given || given->dtype != dtype || tn_tensors_overlap(target, given)) {
        TN_TRY(tn_tensor_new_beside(&copies->cast, target, dtype, given ? given->ndim : 0,
                                    given ? given->sizes : NULL, NULL));
        TN_TRY(tn_assign(ADDING, copies->cast, value));
        given = copies->cast;
    }
    TN_TRY(tn_fit_value(&fitted, ADDING, given, base->ndim, base->sizes));
    if (!base->count) return TN_OK;
    tn_tensor_borrow(&whole, &fitted);
    whole.ndim = base->ndim;
    for (int i = 0; i < base->ndim; i++) {
        whole.sizes[i] = base->sizes[i];
        whole.strides[i] = tn_broadcast_stride(&fitted, base->ndim, i);
    }
    tn_tensor_refresh(&whole);

    tn_addends addends = {.offsets = &offsets, .values = &values};
    const int picked = s->offsets->ndim;
    tn_tensor_borrow(&values, &whole);
    if (!fold_axes(&addends.step, &values, s->place, picked)) {
        TN_TRY(tn_clone(&copies->arranged, &whole));
        tn_tensor_borrow(&values, copies->arranged);
        fold_axes(&addends.step, &values, s->place, picked);
    }
    fold_axes(&(int64_t){0}, base, s->place, picked);
    if (!s->offsets->contiguous) { /* A sum of offsets has the layout of its terms. */
        tn_tensor *unordered = s->offsets;
        TN_TRY(tn_clone(&s->offsets, unordered));
        tn_tensor_release(unordered);
    }
    tn_tensor_borrow(&offsets, s->offsets);
    offsets.ndim = 1, offsets.sizes[0] = offsets.count, offsets.strides[0] = 1;
    if (!s->distinct && (backend->sorts_addends || dtype != target->dtype)) {
        TN_TRY(tn_sort(&copies->sorted, &copies->order, &offsets, 0, false));
        addends.offsets = copies->sorted, addends.order = copies->order;
    }
    return backend->scatter_add(base, &addends);
}

static tn_status add_to_view(tn_tensor *view, tn_operand value) {
    tn_tensor fitted;
    tn_tensor_refresh(view);
    if (value.tensor) {
        TN_TRY(tn_fit_value(&fitted, ADDING, value.tensor, view->ndim, view->sizes));
        value.tensor = &fitted;
    }
    return tn_elementwise(&view, TN_OP_add, (tn_operand[]){tn_operand_tensor(view), value});
}

tn_status tn_index_accumulate(tn_tensor *target, int count, const tn_index_item *items,
                              tn_operand value) {
    TN_TRY(check_addend(target, value));
    selection s;
    addend_copies copies = {0};
    tn_status status = select_items(&s, target, count, items, NULL);
    if (status == TN_OK)
        status =
            s.offsets ? add_at_offsets(&copies, target, &s, value) : add_to_view(&s.view, value);
    tn_tensor *const made[] = {s.offsets, copies.cast, copies.arranged, copies.sorted,
                               copies.order};
    for (size_t k = 0; k < sizeof made / sizeof *made; k++) tn_tensor_release(made[k]);
    return status;
}

tn_status tn_mask_positions(tn_tensor **out, const tn_tensor *mask) {
    int64_t strides[TN_MAX_DIMS], stride = 1;
    for (int i = mask->ndim - 1; i >= 0; stride *= mask->sizes[i--]) strides[i] = stride;
    tn_tensor *positions = NULL;
    const tn_status status = mask_offsets(&positions, mask, strides);
    if (status == TN_OK)
        *out = positions;
    else
        tn_tensor_release(positions);
    return status;
}
