/* Quantising, a sheet at a time: fit each group, round its factors to what a block can store,
 * number the elements by those rounded factors, and pack. kernels/dequantize.c describes the
 * layouts. */
#include "cpu/quant/quantize.h"

#include <math.h>
#include <string.h>

#include "core/parallel.h"
#include "cpu/map/cast.h"

enum { GROUPS = TN_SHEET_GROUPS, SUPER = 256, NOT_FINITE = 1, OVERFLOWS = 2 };

static const tn_level_grid grids[TN_BLOCK_TYPE_COUNT] = {
    [TN_BLOCK_q8_0] = {32, -127, 127, TN_NO_OFFSET, 0, 0, 0},
    [TN_BLOCK_q4_0] = {32, -8, 7, TN_NO_OFFSET, 7, 3, 0.04f},
    [TN_BLOCK_q5_0] = {32, -16, 15, TN_NO_OFFSET, 7, 4, 0.02f},
    [TN_BLOCK_q4_1] = {32, 0, 15, TN_ANY_OFFSET, 5, 2, 0.03f},
    [TN_BLOCK_q5_1] = {32, 0, 31, TN_ANY_OFFSET, 5, 2, 0.015f},
    [TN_BLOCK_q4_k] = {32, 0, 15, TN_OFFSET_BELOW_ZERO, 7, 3, 0.02f},
    [TN_BLOCK_q5_k] = {32, 0, 31, TN_OFFSET_BELOW_ZERO, 7, 4, 0.01f},
    [TN_BLOCK_q6_k] = {16, -32, 31, TN_NO_OFFSET, 13, 10, 0.01f},
    [TN_BLOCK_iq4_nl] = {32, -127, 113, TN_NONLINEAR, 6, 2, 0.05f},
};

bool tn_can_quantize(int code) { return tn_block_type_of(code) && grids[code].elements; }

/* What a sheet's blocks store. */
typedef struct {
    uint16_t scales[GROUPS], biases[GROUPS];     /* Each block's, as float16. */
    int scale_steps[GROUPS], bias_steps[GROUPS]; /* In a block of 256, each group's multiples. */
    uint8_t numbers[GROUPS * TN_MOST_GROUP];
} stored;

/* Rounds values to float16, both in place and into `halves`. False if one overflows. */
static bool round_to_halves(uint16_t *halves, float *values, int count) {
    tn_cpu_cast(halves, TN_FLOAT16, values, TN_FLOAT32, count);
    tn_cpu_cast(values, TN_FLOAT32, halves, TN_FLOAT16, count);
    bool finite = true;
    for (int i = 0; i < count; i++) finite &= isfinite(values[i]) != 0;
    return finite;
}

static int steps_of(float value, float unit, int least, int most) {
    const float steps = unit == 0 ? 0 : value / unit;
    return steps > (float)most ? most : steps > (float)least ? (int)lrintf(steps) : least;
}

/* Near zero, float16 is so coarse that the nearest unit may be 0, or leave the largest group far
 * out of reach. There a unit is rounded away from zero. */
static float reaching(float unit) {
    const float steps = fabsf(unit) * 0x1p24f;
    return steps < 16 ? copysignf(ceilf(steps) * 0x1p-24f, unit) : unit;
}

/* In a block of 256, a group's factors are small multiples of the block's. Of the multiples around
 * the nearest, each group takes those that serve its elements best. */
static bool round_to_steps(stored *s, tn_sheet_factors *factors, const tn_sheet *sheet,
                           const tn_level_grid *grid) {
    const bool biased = grid->form == TN_OFFSET_BELOW_ZERO;
    const int groups = SUPER / grid->elements, least = biased ? 0 : -128, most = biased ? 63 : 127;
    float scale_units[2] = {0, 0}, bias_units[2] = {0, 0};
    for (int g = 0; g < GROUPS; g++) {
        const float unit = factors->scale[g] / (biased ? 63.0f : -128.0f);
        if (fabsf(unit) > fabsf(scale_units[g / groups])) scale_units[g / groups] = unit;
        bias_units[g / groups] = fmaxf(bias_units[g / groups], -factors->offset[g] / 63);
    }
    for (int i = 0; i < 2; i++)
        scale_units[i] = reaching(scale_units[i]), bias_units[i] = reaching(bias_units[i]);
    if (!round_to_halves(s->scales, scale_units, 2) || !round_to_halves(s->biases, bias_units, 2))
        return false;
    int scale_steps[GROUPS], bias_steps[GROUPS];
    for (int g = 0; g < GROUPS; g++) {
        scale_steps[g] = steps_of(factors->scale[g], scale_units[g / groups], least, most);
        bias_steps[g] = steps_of(-factors->offset[g], bias_units[g / groups], 0, 63);
    }
    static const int moves[3] = {0, -1, 1};
    float smallest[GROUPS], errors[GROUPS];
    for (int move = 0; move < (biased ? 9 : 3); move++) {
        tn_sheet_factors tried;
        int scales[GROUPS], biases[GROUPS];
        for (int g = 0; g < GROUPS; g++) {
            scales[g] = (int)tn_min(tn_max(scale_steps[g] + moves[move % 3], least), most);
            biases[g] = (int)tn_min(tn_max(bias_steps[g] + moves[move / 3], 0), 63);
            tried.scale[g] = scale_units[g >= groups] * (float)scales[g];
            tried.offset[g] = -(bias_units[g >= groups] * (float)biases[g]);
        }
        TN_ISA_PICK(tn_fitting)->measure(errors, &tried, sheet, grid);
        for (int g = 0; g < GROUPS; g++) {
            if (move && !(errors[g] < smallest[g])) continue;
            smallest[g] = errors[g];
            s->scale_steps[g] = scales[g], s->bias_steps[g] = biases[g];
            factors->scale[g] = tried.scale[g], factors->offset[g] = tried.offset[g];
        }
    }
    return true;
}

/* Each of `span` bytes takes `width` bits, from bit `shift` up, of numbers that are `span` apart.
 */
TN_INLINE void pack_fields(uint8_t *restrict to, const uint8_t *restrict numbers, int span,
                           int shift, int width) {
    memset(to, 0, (size_t)span);
    for (int field = 0; field < 8 / width; field++)
        for (int i = 0; i < span; i++)
            to[i] |= (numbers[field * span + i] >> shift & ((1 << width) - 1)) << width * field;
}

static void pack_six_bits(uint8_t *to, const int *scales, const int *biases) {
    for (int g = 0; g < 4; g++) {
        to[g] = (uint8_t)(scales[g] | scales[g + 4] >> 4 << 6);
        to[g + 4] = (uint8_t)(biases[g] | biases[g + 4] >> 4 << 6);
        to[g + 8] = (uint8_t)((scales[g + 4] & 15) | biases[g + 4] << 4);
    }
}

/* Writes block `index` of a sheet. */
static void pack(uint8_t *b, const tn_block_type *type, const stored *s, int index) {
    const uint8_t *numbers = s->numbers + index * type->elements;
    memcpy(b + type->bias_at, &s->biases[index], 2);
    memcpy(b + type->scale_at, &s->scales[index], 2);
    switch (type->code) {
    case TN_BLOCK_q8_0:
        for (int i = 0; i < 32; i++) b[2 + i] = (uint8_t)(numbers[i] - 127);
        break;
    case TN_BLOCK_q5_0:
    case TN_BLOCK_q5_1: {
        uint32_t fifth_bits = 0;
        for (int i = 0; i < 32; i++) fifth_bits |= (uint32_t)(numbers[i] >> 4) << i;
        memcpy(b + type->bytes - 20, &fifth_bits, 4);
    } /* fall through */
    default: pack_fields(b + type->bytes - 16, numbers, 16, 0, 4); break;
    case TN_BLOCK_q5_k: pack_fields(b + 16, numbers, 32, 4, 1); /* fall through */
    case TN_BLOCK_q4_k:
        pack_six_bits(b + 4, s->scale_steps + 8 * index, s->bias_steps + 8 * index);
        for (int i = 0; i < 4; i++)
            pack_fields(b + type->bytes - 128 + 32 * i, numbers + 64 * i, 32, 0, 4);
        break;
    case TN_BLOCK_q6_k:
        for (int half = 0; half < 2; half++) {
            pack_fields(b + 64 * half, numbers + 128 * half, 64, 0, 4);
            pack_fields(b + 128 + 32 * half, numbers + 128 * half, 32, 4, 2);
        }
        for (int g = 0; g < GROUPS; g++) b[192 + g] = (uint8_t)s->scale_steps[g];
    }
}

/* Quantises `count` elements, at most a sheet's. Gives 0, or what is wrong with them. */
static int quantize_sheet(uint8_t *blocks, const tn_block_type *type, const char *x, tn_dtype dtype,
                          int count) {
    const tn_level_grid *grid = &grids[type->code];
    const tn_fitting_kernels *kernels = TN_ISA_PICK(tn_fitting);
    const int elements = grid->elements;
    float values[GROUPS * TN_MOST_GROUP];
    tn_cpu_cast(values, TN_FLOAT32, x, dtype, count);
    memset(values + count, 0, sizeof values - sizeof *values * (size_t)count);
    int finite = 1;
    for (int i = 0; i < GROUPS * TN_MOST_GROUP; i++) finite &= fabsf(values[i]) < INFINITY;
    if (!finite) {
        for (int i = 0; i < count; i++)
            if (!isfinite(dtype == TN_FLOAT64 ? ((const double *)x)[i] : values[i]))
                return NOT_FINITE;
        return OVERFLOWS;
    }
    tn_sheet sheet;
    for (int g = 0; g < GROUPS; g++)
        for (int i = 0; i < elements; i++) sheet.x[i][g] = values[g * elements + i];

    tn_sheet_factors factors;
    stored s;
    kernels->fit(&factors, &sheet, grid);
    if (type->elements == SUPER ? !round_to_steps(&s, &factors, &sheet, grid)
                                : !round_to_halves(s.scales, factors.scale, GROUPS) ||
                                      !round_to_halves(s.biases, factors.offset, GROUPS))
        return OVERFLOWS;
    kernels->number(&sheet, &factors, grid);
    for (int g = 0; g < GROUPS; g++)
        for (int i = 0; i < elements; i++) s.numbers[g * elements + i] = (uint8_t)sheet.x[i][g];
    for (int index = 0; index < count / type->elements; index++)
        pack(blocks + index * type->bytes, type, &s, index);
    return 0;
}

typedef struct {
    uint8_t *blocks;
    const tn_block_type *type;
    const tn_tensor *x;
    int64_t sheet;
    atomic_int faults;
} job;

static void quantize_sheets(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    job *work = context;
    const tn_block_type *type = work->type;
    const tn_tensor *x = work->x;
    for (int64_t first = begin * work->sheet; first < end * work->sheet; first += work->sheet) {
        const int fault = quantize_sheet(work->blocks + first / type->elements * type->bytes, type,
                                         x->data + first * tn_itemsize(x->dtype), x->dtype,
                                         (int)tn_min(work->sheet, x->count - first));
        if (fault) atomic_fetch_or(&work->faults, fault);
    }
}

tn_status tn_cpu_quantize(tn_tensor *blocks, const tn_block_type *type, const tn_tensor *x) {
    job work = {(uint8_t *)blocks->data, type, x, GROUPS * grids[type->code].elements, 0};
    tn_parallel_for(tn_ceil_div(x->count, work.sheet), tn_threads_for(3.0 * (double)x->count),
                    quantize_sheets, &work);
    if (work.faults & NOT_FINITE)
        return tn_fail(TN_ERR_VALUE, "quantize: %s cannot hold a NaN or an infinity", type->name);
    if (work.faults)
        return tn_fail(TN_ERR_VALUE,
                       "quantize: a value is too large for %s: its block's float16 scale overflows",
                       type->name);
    return TN_OK;
}
