#include "ops/shared/build.h"

#include <math.h>
#include <string.h>

static int add_step(tn_program *program, tn_step_kind kind, tn_dtype dtype, tn_op op, int x, int y,
                    int z) {
    for (int i = program->step_count - 1; i >= 0; i--) {
        const tn_step *s = &program->steps[i];
        if (s->kind == kind && s->args[0] == x && s->dtype == dtype && s->op == op &&
            s->args[1] == y && s->args[2] == z)
            return i;
    }
    program->steps[program->step_count] =
        (tn_step){kind, dtype, {(uint8_t)x, (uint8_t)y, (uint8_t)z}, {op}};
    return program->step_count++;
}

int tn_step_input(tn_program *program, const tn_tensor *t) {
    int place = 0;
    while (place < program->input_count && program->inputs[place] != t) place++;
    if (place == program->input_count) program->inputs[program->input_count++] = t;
    return add_step(program, TN_STEP_INPUT, t->dtype, 0, place, 0, 0);
}

int tn_step_cast(tn_program *program, int step, tn_dtype dtype) {
    if (program->steps[step].dtype == dtype) return step;
    return add_step(program, TN_STEP_CAST, dtype, 0, step, 0, 0);
}

int tn_step_op(tn_program *program, tn_op op, int x, int y, int z) {
    return add_step(program, TN_STEP_OP, tn_op_output_dtype(op, program->steps[x].dtype), op, x, y,
                    z);
}

static int add_constant(tn_program *program, tn_dtype dtype, const double element[2]) {
    for (int i = 0; i < program->step_count; i++) {
        const tn_step *s = &program->steps[i];
        if (s->kind == TN_STEP_CONSTANT && s->dtype == dtype &&
            !memcmp(s->constant, element, sizeof s->constant))
            return i;
    }
    program->steps[program->step_count] =
        (tn_step){.kind = TN_STEP_CONSTANT, .dtype = dtype, .constant = {element[0], element[1]}};
    return program->step_count++;
}

tn_status tn_step_constant(int *step, tn_program *program, const tn_operand *number, tn_dtype dtype,
                           const char *op) {
    double element[2] = {0, 0};
    const tn_dtype held = tn_is_narrow(dtype) ? TN_FLOAT64 : dtype;
    TN_TRY(tn_scalar_store(element, held, number, op));
    *step = tn_step_cast(program, add_constant(program, held, element), dtype);
    return TN_OK;
}

int tn_step_number(tn_program *program, double value, tn_dtype dtype) {
    const tn_operand number = tn_operand_float(value);
    int step = 0;
    tn_step_constant(&step, program, &number, dtype, "");
    return step;
}

tn_status tn_build_operand(tn_term *out, tn_program *program, const tn_operand *operand,
                           const char *op) {
    const tn_tensor *t = operand->tensor;
    if (!t) {
        *out = tn_term_of_number(*operand);
        return TN_OK;
    }
    TN_TRY(tn_widen_shape(&program->ndim, program->sizes, t->ndim, t->sizes, op));
    *out = tn_term_of_step(tn_step_input(program, t), t->dtype);
    return TN_OK;
}

static tn_dtype promote_terms(const tn_term *terms, int count) {
    tn_dtype dtype = TN_DTYPE_AUTO;
    for (int k = 0; k < count; k++) {
        if (terms[k].step < 0) continue;
        const tn_dtype own = terms[k].dtype;
        dtype = dtype == TN_DTYPE_AUTO || dtype == own ? own : tn_dtype_promote(dtype, own);
    }
    for (int k = 0; k < count; k++)
        if (terms[k].step < 0) dtype = tn_promote_scalar(dtype, terms[k].number.kind);
    return dtype;
}

static bool is_integer_number(const tn_term *term) {
    return term->step < 0 && tn_scalar_is_integer(term->number.kind);
}

/* An integer outside the dtype is no error where its place on the number line is all that counts:
 * in a comparison, and as a bound of clip that binds nothing. */
static int harmless_excess(tn_op op, const tn_term *terms, int k, tn_dtype dtype) {
    if (!tn_is_integer(dtype) || !is_integer_number(&terms[k])) return 0;
    const int side = tn_scalar_outside(&terms[k].number, dtype);
    if (tn_op_infos[op].rule == TN_RULE_COMPARE) return side;
    return op == TN_OP_clip && k > 0 && side == (k == 1 ? -1 : 1) ? side : 0;
}

tn_status tn_op_dtypes(tn_dtype *compute, tn_dtype *result, tn_op op, const tn_term *terms) {
    const tn_op_info *info = &tn_op_infos[op];
    const int first = info->rule == TN_RULE_SELECT;
    const tn_dtype promoted = promote_terms(terms + first, info->arity - first);
    tn_dtype dtype = promoted;
    if (info->rule == TN_RULE_LOGIC) dtype = TN_BOOL;
    if (info->rule == TN_RULE_NUMBER && dtype == TN_BOOL) dtype = TN_INT8;
    if (!tn_is_inexact(dtype)) {
        if (info->rule == TN_RULE_DIVIDE) dtype = TN_FLOAT64;
        if (info->rule == TN_RULE_FLOAT || info->rule == TN_RULE_TEST) {
            const bool two_tensors = info->arity == 2 && terms[0].step >= 0 && terms[1].step >= 0;
            dtype = two_tensors ? tn_dtype_promote(tn_float_dtype(terms[0].dtype),
                                                   tn_float_dtype(terms[1].dtype))
                                : tn_float_dtype(promoted);
        }
    }
    if (TN_UNLIKELY(!info->has_form[tn_kind_of(dtype)])) {
        if (promoted != terms[0].dtype && info->arity == 2 && terms[0].step >= 0 &&
            terms[1].step >= 0)
            return tn_fail(TN_ERR_TYPE, "%s: not defined for %s and %s", info->name,
                           tn_dtype_name(terms[0].dtype), tn_dtype_name(terms[1].dtype));
        return tn_fail(TN_ERR_TYPE, "%s: not defined for %s", info->name, tn_dtype_name(promoted));
    }
    for (int k = first; tn_is_integer(dtype) && k < info->arity; k++) {
        double element[2];
        if (terms[k].step >= 0 || harmless_excess(op, terms, k, dtype)) continue;
        TN_TRY(tn_scalar_store(element, dtype, &terms[k].number, info->name));
        if (op == TN_OP_pow && k == 1 && terms[k].number.kind == TN_SCALAR_INT &&
            terms[k].number.value.i < 0)
            return tn_fail_negative_power();
    }
    *compute = tn_compute_dtype(dtype);
    *result = tn_op_output_dtype(op, dtype);
    return TN_OK;
}

static tn_status step_as(int *step, tn_program *program, const tn_term *term, tn_dtype dtype,
                         tn_op op) {
    if (term->step < 0)
        return tn_step_constant(step, program, &term->number, dtype, tn_op_infos[op].name);
    *step = tn_step_cast(program, term->step, dtype);
    return TN_OK;
}

/* Signed against uint64 promotes to float64, which would lose bits. So where the signed side is
 * negative this compares 0 with 1, and elsewhere both as uint64. */
static int compare_mixed_signs(tn_program *p, tn_op op, const tn_term *terms, int signed_side) {
    const int value = terms[signed_side].step;
    const int negative =
        tn_step_op(p, TN_OP_less, value, tn_step_number(p, 0, p->steps[value].dtype), 0);
    const int when_negative = tn_step_op(p, op, tn_step_number(p, signed_side, TN_BOOL),
                                         tn_step_number(p, !signed_side, TN_BOOL), 0);
    const int otherwise = tn_step_op(p, op, tn_step_cast(p, terms[0].step, TN_UINT64),
                                     tn_step_cast(p, terms[1].step, TN_UINT64), 0);
    return tn_step_op(p, TN_OP_where, negative, when_negative, otherwise);
}

/* A number is compared with narrow values in their own dtype, so that it equals what it was stored
 * as. If that changes it, a value that is still float32 is rounded too. If not, as for the 1 in
 * where(x <= 1, acos(x), 0), the comparison sees the value that the arithmetic sees. */
static int compare_narrow(tn_program *p, tn_op op, const tn_term *terms, int narrow_side) {
    const tn_term *narrow = &terms[narrow_side];
    const tn_operand *given = &terms[!narrow_side].number;
    const tn_operand number = tn_scalar_rounded(given, narrow->dtype);
    double before = 0, after = 0;
    tn_scalar_store(&before, TN_FLOAT64, given, "");
    tn_scalar_store(&after, TN_FLOAT64, &number, "");
    const bool is_kept = before == after && isfinite(before);
    int args[2] = {0, 0};
    const int value = is_kept ? narrow->step : tn_step_cast(p, narrow->step, narrow->dtype);
    args[narrow_side] = tn_step_cast(p, value, TN_FLOAT32);
    tn_step_constant(&args[!narrow_side], p, &number, TN_FLOAT32, "");
    return tn_step_op(p, op, args[0], args[1], 0);
}

/* Powers that a cheaper operation gives; -1 for the others. */
static int simple_power(tn_program *p, int base, const tn_operand *exponent) {
    double power = 0;
    if (exponent->kind == TN_SCALAR_COMPLEX) return -1;
    tn_scalar_store(&power, TN_FLOAT64, exponent, "");
    if (power == 2) return tn_step_op(p, TN_OP_square, base, 0, 0);
    if (power == 3)
        return tn_step_op(p, TN_OP_multiply, tn_step_op(p, TN_OP_square, base, 0, 0), base, 0);
    if (power == -1) return tn_step_op(p, TN_OP_reciprocal, base, 0, 0);
    if ((power == -2 || power == -0.5) && tn_kind_of(p->steps[base].dtype) == TN_KIND_FLOAT)
        return tn_step_op(p, power == -2 ? TN_OP_inverse_square : TN_OP_inverse_root, base, 0, 0);
    return power == 0.5 ? tn_step_op(p, TN_OP_sqrt, base, 0, 0) : -1;
}

static tn_status build_step(int *step, tn_program *p, tn_op op, const tn_term *terms,
                            tn_dtype compute) {
    const tn_op_info *info = &tn_op_infos[op];
    int args[TN_MAX_ARITY] = {0};
    if (info->rule == TN_RULE_TEST && op != TN_OP_signbit && terms[0].step >= 0 &&
        !tn_is_inexact(terms[0].dtype)) {
        *step = tn_step_number(p, op == TN_OP_isfinite, TN_BOOL);
        return TN_OK;
    }
    for (int k = 0; info->rule == TN_RULE_COMPARE && k < 2; k++) {
        const int side = harmless_excess(op, terms, k, compute);
        if (side) { /* The answer is the same for every element. */
            args[k] = tn_step_number(p, side, TN_INT8);
            args[!k] = tn_step_number(p, 0, TN_INT8);
            *step = tn_step_op(p, op, args[0], args[1], 0);
            return TN_OK;
        }
        if (terms[k].step >= 0 && tn_kind_of(terms[k].dtype) == TN_KIND_INT &&
            terms[!k].dtype == TN_UINT64) {
            *step = compare_mixed_signs(p, op, terms, k);
            return TN_OK;
        }
        if (tn_is_narrow(terms[k].dtype) && terms[!k].step < 0 && compute == TN_FLOAT32) {
            *step = compare_narrow(p, op, terms, k);
            return TN_OK;
        }
    }
    for (int k = 0; k < info->arity; k++) {
        tn_term term = terms[k];
        const int side = op == TN_OP_clip ? harmless_excess(op, terms, k, compute) : 0;
        if (side) term.number = tn_integer_limit(compute, side);
        if (info->rule == TN_RULE_TEST && tn_is_narrow(term.dtype)) /* Storing it may overflow. */
            term.step = tn_step_cast(p, term.step, term.dtype);
        if (k == 0 && info->rule == TN_RULE_SELECT)
            TN_TRY(step_as(&term.step, p, &term, TN_BOOL, op));
        if (k == 1 && op == TN_OP_pow && term.step < 0 &&
            (*step = simple_power(p, args[0], &term.number)) >= 0)
            return TN_OK;
        if (k == 1 && op == TN_OP_divide && term.step < 0 && !tn_is_complex(compute) &&
            tn_scalar_invert(&term.number, &terms[1].number))
            op = TN_OP_multiply;
        TN_TRY(step_as(&args[k], p, &term, compute, op));
    }
    *step = tn_step_op(p, op, args[0], args[1], args[2]);
    return TN_OK;
}

tn_status tn_build_op(tn_term *out, tn_program *program, tn_op op, const tn_term *terms) {
    tn_dtype compute, result;
    int step;
    TN_TRY(tn_op_dtypes(&compute, &result, op, terms));
    TN_TRY(build_step(&step, program, op, terms, compute));
    *out = tn_term_of_step(step, result);
    return TN_OK;
}

int tn_build_store(tn_program *program, tn_term term, tn_dtype dtype) {
    const int own = tn_is_narrow(dtype) ? term.step : tn_step_cast(program, term.step, term.dtype);
    return tn_step_cast(program, own, dtype);
}
