/* The search for a group's scale and offset, with one group in each lane. A try rounds the elements
 * to the levels of a guessed scale, and then solves for the factors that suit those levels best. */
#include "cpu/quant/block_grids.h"
#include "cpu/quant/quantize.h"
#include "cpu/simd/simd.h"

#define EACH_VECTOR(lane) for (int lane = 0; lane < TN_SHEET_GROUPS; lane += TN_LANES(float))

static const vf32 zero = {0};

/* A try must win by more than rounding, so that numbers which lie on a grid stay on it. */
static const float MARGIN = 1 + 0x1p-19f;

/* From 1 upward, and then from the least up to 1. */
TN_INLINE float stretch_of(const tn_level_grid *grid, int t) {
    return 1 + grid->step * (float)((t + grid->shorter) % grid->tries - grid->shorter);
}

TN_INLINE vf32 inverse_of(vf32 scale) { return tn_select_f32(scale != 0, 1 / scale, zero); }

/* The level nearest to v, or with `numbered` its number. A NaN goes to the lowest. */
TN_INLINE vf32 nearest(vf32 v, const tn_level_grid *grid, bool numbered) {
    if (grid->form == TN_NONLINEAR) {
        static const int8_t levels[16] = {TN_NONLINEAR_LEVELS};
        vf32 found = tn_splat_f32(numbered ? 0 : levels[0]);
#pragma GCC unroll 15
        for (int i = 1; i < 16; i++)
            found = tn_select_f32(v > 0.5f * (float)(levels[i - 1] + levels[i]),
                                  tn_splat_f32(numbered ? i : levels[i]), found);
        return found;
    }
    const vf32 lowest = tn_splat_f32((float)grid->lowest);
    v = tn_min_f32(tn_max_f32(v, lowest), tn_splat_f32((float)grid->highest));
    v = v + 0x1.8p23f - 0x1.8p23f;
    return numbered ? v - lowest : v;
}

typedef struct {
    vf32 levels, squares, products;
} sums;

/* Over a group whose elements, less `origin`, are rounded to the levels of `scale`. */
static sums try_scale(const tn_sheet *sheet, int lane, const tn_level_grid *grid, vf32 scale,
                      vf32 origin, vf32 shift) {
    const vf32 inverse = inverse_of(scale);
    sums s = {zero, zero, zero};
    for (int i = 0; i < grid->elements; i++) {
        const vf32 x = tn_load_f32(&sheet->x[i][lane]) - origin;
        const vf32 level = nearest((x - shift) * inverse, grid, false);
        const vf32 weighted = level * tn_load_f32(&sheet->weight[i][lane]);
        s.levels += weighted;
        s.squares += weighted * level;
        s.products += weighted * x;
    }
    return s;
}

/* The largest element goes near the lowest level, which is further from 0 than the highest. The
 * nonlinear levels are not symmetric, so the other end is tried too. */
static vf32 fit_scale(const tn_sheet *sheet, int lane, const tn_level_grid *grid, vf32 peak) {
    vf32 best = peak / (float)grid->lowest, most = zero;
    if (!grid->tries) return tn_abs_f32(peak) / (float)grid->highest;
    for (int end = 0; end <= (grid->form == TN_NONLINEAR); end++)
        for (int t = 0; t < grid->tries; t++) {
            const float reach = (float)(end ? grid->highest : grid->lowest) * stretch_of(grid, t);
            const sums s = try_scale(sheet, lane, grid, peak / reach, zero, zero);
            const vf32 scale = s.products / s.squares, explained = scale * s.products;
            best = tn_select_f32(explained > most, scale, best);
            most = tn_select_f32(explained > most, explained * MARGIN, most);
        }
    return best;
}

/* Sums are about the least element, so that a large mean does not swamp them. The last try
 * starts from the best so far. */
static void fit_line(tn_sheet_factors *best, const tn_sheet *sheet, int lane,
                     const tn_level_grid *grid, vf32 low, vf32 high) {
    const bool bounded = grid->form == TN_OFFSET_BELOW_ZERO;
    const float top = (float)grid->highest;
    if (bounded) low = tn_min_f32(low, zero);
    vf32 count = zero, total = zero, most = zero, best_scale = (high - low) / top,
         best_shift = zero;
    for (int i = 0; i < grid->elements; i++) {
        const vf32 weight = tn_load_f32(&sheet->weight[i][lane]);
        count += weight;
        total += weight * (tn_load_f32(&sheet->x[i][lane]) - low);
    }
    for (int t = 0; t < 2 * grid->tries + 1; t++) {
        vf32 scale = best_scale, shift = best_shift;
        if (t < 2 * grid->tries) { /* The least element is on the grid, or else the greatest. */
            scale = (high - low) / (top * stretch_of(grid, t / 2));
            shift = t % 2 ? high - low - top * scale : zero;
        }
        const sums s = try_scale(sheet, lane, grid, scale, low, shift);
        const vf32 spread = count * s.squares - s.levels * s.levels;
        scale = (count * s.products - total * s.levels) * inverse_of(spread);
        shift = (total - scale * s.levels) / count;
        if (bounded) {
            const vi32 above = shift > -low;
            shift = tn_select_f32(above, -low, shift);
            scale = tn_select_f32(above, (s.products - shift * s.levels) / s.squares, scale);
        }
        const vf32 explained = scale * (2 * (s.products - shift * s.levels) - scale * s.squares) +
                               shift * (2 * total - shift * count);
        best_scale = tn_select_f32(explained > most, scale, best_scale);
        best_shift = tn_select_f32(explained > most, shift, best_shift);
        most = tn_select_f32(explained > most, explained * MARGIN, most);
    }
    tn_store_f32(&best->scale[lane], best_scale);
    tn_store_f32(&best->offset[lane], low + best_shift);
}

/* A group's largest element counts four times as much as a zero. With equal weights the search
 * clips outliers, which lowers the error a little further but costs a model's embedding dearly. */
static void weigh(tn_sheet *sheet, int lane, const tn_level_grid *grid, vf32 peak) {
    const vf32 inverse = inverse_of(peak);
    for (int i = 0; i < grid->elements; i++)
        tn_store_f32(&sheet->weight[i][lane],
                     1 + 3 * tn_abs_f32(tn_load_f32(&sheet->x[i][lane]) * inverse));
}

static void fit(tn_sheet_factors *best, tn_sheet *sheet, const tn_level_grid *grid) {
    EACH_VECTOR(lane) {
        vf32 low = tn_load_f32(&sheet->x[0][lane]), high = low;
        for (int i = 1; i < grid->elements; i++) {
            const vf32 x = tn_load_f32(&sheet->x[i][lane]);
            low = tn_min_f32(x, low), high = tn_max_f32(x, high);
        }
        const vf32 peak = tn_select_f32(high > -low, high, low);
        weigh(sheet, lane, grid, peak);
        if (grid->form == TN_ANY_OFFSET || grid->form == TN_OFFSET_BELOW_ZERO) {
            fit_line(best, sheet, lane, grid, low, high);
        } else {
            tn_store_f32(&best->scale[lane], fit_scale(sheet, lane, grid, peak));
            tn_store_f32(&best->offset[lane], zero);
        }
    }
}

static void measure(float *errors, const tn_sheet_factors *factors, const tn_sheet *sheet,
                    const tn_level_grid *grid) {
    EACH_VECTOR(lane) {
        const vf32 scale = tn_load_f32(&factors->scale[lane]), inverse = inverse_of(scale);
        const vf32 offset = tn_load_f32(&factors->offset[lane]);
        vf32 total = zero;
        for (int i = 0; i < grid->elements; i++) {
            const vf32 x = tn_load_f32(&sheet->x[i][lane]) - offset;
            const vf32 error = nearest(x * inverse, grid, false) * scale - x;
            total += tn_load_f32(&sheet->weight[i][lane]) * error * error;
        }
        tn_store_f32(errors + lane, total);
    }
}

static void number(tn_sheet *sheet, const tn_sheet_factors *factors, const tn_level_grid *grid) {
    EACH_VECTOR(lane) {
        const vf32 inverse = inverse_of(tn_load_f32(&factors->scale[lane]));
        const vf32 offset = tn_load_f32(&factors->offset[lane]);
        for (int i = 0; i < grid->elements; i++) {
            float *x = &sheet->x[i][lane];
            tn_store_f32(x, nearest((tn_load_f32(x) - offset) * inverse, grid, true));
        }
    }
}

const tn_fitting_kernels TN_ISA_NAME(tn_fitting) = {fit, measure, number};
