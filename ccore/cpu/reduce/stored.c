/* A reduction's tiles span one kept axis and one folded axis, which may be short or lie across
 * memory. A map's tiles run along it, and merge the axes. So where the former would be poor, the
 * value is stored by a map, and then reduced alone, if that takes little memory. */
#include "cpu/map/turning.h"
#include "cpu/reduce/job.h"
#include "cpu/shared/programs.h"

enum { LEAST_ELEMENTS = 4096, MOST_BYTES = 64 << 20, LEAST_TILE = 384 };

/* The step that a result is, or is a cast of. */
static int uncast(const tn_program *program, int result) {
    const tn_step *step = &program->steps[result];
    return step->kind == TN_STEP_CAST ? step->args[0] : result;
}

bool tn_is_better_stored(const job *j, const tn_program *program, int lead, bool crosses) {
    const tn_step *step = &program->steps[uncast(program, j->result)];
    if (step->kind != TN_STEP_OP || j->cut || !program->input_count) return false;
    const int64_t count = program->inputs[lead]->count;
    if (count < LEAST_ELEMENTS || count > MOST_BYTES / tn_itemsize(step->dtype) ||
        count != tn_iter_count(&j->kept, 0) * tn_iter_count(&j->folded, 0))
        return false;
    if (j->kept.sizes[0] * j->folded.sizes[0] < LEAST_TILE) return true;
    unsigned gathered = 0;
    for (int k = 0; k < program->input_count; k++) {
        const int64_t stride = (j->along ? &j->folded : &j->kept)->strides[0][k];
        gathered |= (unsigned)(stride && stride != tn_itemsize(program->inputs[k]->dtype)) << k;
    }
    /* Short rows that follow one another are quick to gather. */
    return gathered >> lead & 1 && gathered & (gathered - 1) && (j->kept.ndim > 1 || !crosses);
}

tn_status tn_reduce_stored(const job *j, const tn_program *program, int lead, tn_axes axes,
                           tn_tensor *output) {
    const int source = uncast(program, j->result);
    tn_tensor like, *values;
    tn_tensor_borrow(&like, program->inputs[lead]);
    like.dtype = program->steps[source].dtype, like.ndim = program->ndim;
    tn_copy_sizes(like.sizes, program->sizes, program->ndim);
    TN_TRY(tn_new_in_order(&values, &like, program->inputs[lead]));
    tn_status status = tn_cpu_map(program, 1, &values, &source);

    tn_program rest;
    rest.ndim = program->ndim, rest.step_count = 1 + (source != j->result), rest.input_count = 1;
    tn_copy_sizes(rest.sizes, program->sizes, program->ndim);
    rest.inputs[0] = values;
    rest.steps[0] = (tn_step){.kind = TN_STEP_INPUT, .dtype = values->dtype};
    rest.steps[1] = (tn_step){.kind = TN_STEP_CAST, .dtype = program->steps[j->result].dtype};
    if (status == TN_OK)
        status = tn_cpu_reduce(&rest, rest.step_count - 1, axes, j->fold, j->divisor, output);
    tn_tensor_release(values);
    return status;
}
