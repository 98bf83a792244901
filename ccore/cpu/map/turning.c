#include "cpu/map/turning.h"

#include <string.h>

#include "core/tensor.h"
#include "cpu/map/tile.h"
#include "cpu/shared/programs.h"

enum { LEAST_ELEMENTS = 4096, MOST_BYTES = 64 << 20 };

/* Along the axis that is so many before the last; the most there is, if it stays put. */
static int64_t distance(const tn_tensor *t, int back) {
    const int axis = t->ndim - 1 - back;
    return axis >= 0 && t->sizes[axis] > 1 && t->strides[axis] ? tn_abs(t->strides[axis])
                                                               : INT64_MAX;
}

static int fastest_from_last(const tn_tensor *t) {
    int fastest = 0;
    for (int back = 1; back < t->ndim; back++)
        if (distance(t, back) < distance(t, fastest)) fastest = back;
    return fastest;
}

int tn_fastest_axis(const tn_program *program, const tn_tensor *t) {
    return program->ndim - 1 - fastest_from_last(t);
}

static bool is_long(const tn_tensor *t, int back) {
    return distance(t, back) < INT64_MAX && t->sizes[t->ndim - 1 - back] >= TN_SHORT_ROW;
}

static bool repeats(const tn_tensor *t) {
    for (int axis = 0; axis < t->ndim; axis++)
        if (t->sizes[axis] > 1 && !t->strides[axis]) return true;
    return false;
}

unsigned tn_inputs_to_turn(const tn_program *program, const tn_tensor *lead) {
    if (lead->count < LEAST_ELEMENTS) return 0;
    const int along = fastest_from_last(lead);
    unsigned inputs = 0;
    int64_t room = MOST_BYTES;
    for (int k = 0; k < program->input_count; k++) {
        const tn_tensor *t = program->inputs[k];
        const int own = fastest_from_last(t);
        if (own == along || !is_long(t, along) || !is_long(t, own) || repeats(t)) continue;
        if ((room -= t->count * tn_itemsize(t->dtype)) < 0) return 0;
        inputs |= 1u << k;
    }
    return inputs;
}

/* So many last axes of `lead`, from the slowest to the fastest. */
static void find_order(int *order, int ndim, const tn_tensor *lead) {
    for (int axis = 0, last = ndim - 1; axis < ndim; axis++) {
        int at = axis;
        for (; at && distance(lead, last - order[at - 1]) < distance(lead, last - axis); at--)
            order[at] = order[at - 1];
        order[at] = axis;
    }
}

static bool crosses_pixels(int *order, const tn_tensor *pixels, const tn_tensor *other) {
    enum { FEW = 8 };
    const int last = pixels->ndim - 1, across = fastest_from_last(other);
    find_order(order, pixels->ndim, pixels);
    const int channels = order[last], along = order[last - 1];
    const bool merge = other->strides[along] == other->strides[channels] * other->sizes[channels];
    if (pixels->sizes[channels] >= FEW || merge || last - across == channels ||
        last - across == along || !is_long(pixels, last - along) || !is_long(other, across))
        return false;
    memmove(order + 1, order, (size_t)last * sizeof *order);
    order[0] = channels;
    return true;
}

bool tn_goes_by_planes(int *order, const tn_tensor *to, const tn_tensor *from) {
    const int64_t size = tn_itemsize(to->dtype);
    return to->ndim >= 3 && size <= 4 && to->count >= LEAST_ELEMENTS &&
           to->count * size <= MOST_BYTES && tn_has_shape(from, to->ndim, to->sizes) &&
           !repeats(from) &&
           (crosses_pixels(order, to, from) || (size <= 2 && crosses_pixels(order, from, to)));
}

tn_status tn_new_in_order(tn_tensor **out, const tn_tensor *t, const tn_tensor *lead) {
    int order[TN_MAX_DIMS];
    find_order(order, t->ndim, lead);
    return tn_tensor_new_beside(out, t, t->dtype, t->ndim, t->sizes, order);
}

tn_status tn_turn_into(tn_tensor *copy, const tn_tensor *t) {
    tn_program moving;
    moving.ndim = t->ndim, moving.step_count = moving.input_count = 1;
    tn_copy_sizes(moving.sizes, t->sizes, t->ndim);
    moving.inputs[0] = t;
    moving.steps[0] = (tn_step){.kind = TN_STEP_INPUT, .dtype = t->dtype};
    return tn_cpu_map(&moving, 1, &copy, &(int){0});
}

tn_status tn_turned_begin(tn_turned_program *turned, const tn_program *program, unsigned inputs,
                          const tn_tensor *lead) {
    turned->program = *program;
    for (turned->count = 0; inputs; inputs &= inputs - 1) {
        const tn_tensor **input = &turned->program.inputs[__builtin_ctz(inputs)];
        tn_tensor **copy = &turned->copies[turned->count++];
        *copy = NULL;
        TN_TRY(tn_new_in_order(copy, *input, lead));
        TN_TRY(tn_turn_into(*copy, *input));
        *input = *copy;
    }
    return TN_OK;
}

void tn_turned_end(tn_turned_program *turned) {
    while (turned->count) tn_tensor_release(turned->copies[--turned->count]);
}
