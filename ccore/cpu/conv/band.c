#include "cpu/conv/band.h"

#include <string.h>

tn_boxes tn_cut_boxes(const tn_tensor *images, int64_t most) {
    const int64_t height = images->sizes[2], width = images->sizes[3];
    tn_boxes boxes = {{tn_cut_evenly(images->sizes[0], 1, tn_max(most / (height * width), 1)),
                       tn_cut_evenly(height, 1, tn_max(most / width, 1)),
                       tn_cut_evenly(width, TN_GEMM_ROWS, tn_max(most, TN_GEMM_ROWS))},
                      1};
    for (int d = 0; d < 3; d++) boxes.count *= boxes.cuts[d].pieces;
    return boxes;
}

void tn_list_pixels(int64_t *offsets, int64_t step, const int64_t *strides, tn_box box) {
    for (int64_t n = 0; n < box.at[0].count; n++)
        for (int64_t i = 0; i < box.at[1].count; i++) {
            const int64_t row = n * strides[0] + i * strides[1], stride = strides[2];
            for (int64_t j = 0; j < box.at[2].count; j++, offsets += step)
                *offsets = row + j * stride;
        }
}

/* Whether each row of a box runs on into the next. */
static bool is_flat(tn_band band, int64_t cols) {
    return band.strides[1] == cols * band.strides[2];
}

static void clear(char *at, int64_t nbytes) {
    if (nbytes) memset(at, 0, (size_t)nbytes);
}

void tn_stage_band(tn_band dst, tn_dtype dtype, const tn_tensor *x, tn_box box, tn_range channels) {
    const int64_t height = box.at[1].count, width = box.at[2].count;
    const int64_t line = dst.strides[1], pixel = dst.strides[2], size = tn_itemsize(dtype);
    const tn_range rows = tn_inside(box.at[1].first, 1, height, x->sizes[2]);
    const tn_range cols = tn_inside(box.at[2].first, 1, width, x->sizes[3]);
    if (!rows.count || !cols.count) {
        clear(dst.data, box.at[0].count * dst.strides[0]);
        return;
    }
    box.at[1].first += rows.first;
    box.at[2].first += cols.first;
    const tn_band src = tn_band_of(x, box, channels.first);
    const int64_t by_channel = x->sizes[1] > 1 ? tn_byte_stride(x, 1) : tn_itemsize(x->dtype);
    const int64_t start = rows.first * line + cols.first * pixel, run = cols.count * pixel;
    /* A transposition does best with long rows. So it takes all at once, which are then spread. */
    const bool at_once = is_flat(src, cols.count) && (run == line || !tn_is_band(x, x->dtype));
    for (int64_t n = 0; n < box.at[0].count; n++) {
        char *image = dst.data + n * dst.strides[0], *to = image + start;
        char *from = src.data + n * src.strides[0];
        for (int64_t i = 0; i < (at_once ? 1 : rows.count); i++)
            tn_cpu_convert((tn_block){to + i * line, pixel, size}, dtype,
                           (tn_block){from + i * src.strides[1], src.strides[2], by_channel},
                           x->dtype, cols.count * (at_once ? rows.count : 1), channels.count);
        for (int64_t i = rows.count - 1; at_once && run < line && i > 0; i--)
            memmove(to + i * line, to + i * run, (size_t)run);
        for (int64_t i = 1; i < rows.count; i++) clear(to + (i - 1) * line + run, line - run);
        const int64_t end = start + (rows.count - 1) * line + run;
        clear(image, start);
        clear(image + end, height * line - end);
    }
}

static tn_matrix line_of(tn_band band, const tn_tensor *t, int64_t image, int64_t row) {
    return (tn_matrix){band.data + image * band.strides[0] + row * band.strides[1], band.strides[2],
                       tn_byte_stride(t, 1), t->dtype};
}

void tn_finish_band(const tn_tensor *y, const tn_tensor *residual, tn_activation activation,
                    tn_band sums, tn_dtype dtype, tn_box box, tn_range channels) {
    const tn_band to = tn_band_of(y, box, channels.first);
    const tn_band added = residual ? tn_band_of(residual, box, channels.first) : to;
    int64_t rows = box.at[1].count, cols = box.at[2].count;
    if (is_flat(to, cols) && is_flat(added, cols)) cols *= rows, rows = 1;
    tn_gemm epilogue = {.scale = 1, .activation = activation, .compute = dtype};
    /* Stores that cannot be vectors, as a phase's, do best along the pixels of a channel. */
    const bool scatters = tn_abs(to.strides[2]) > tn_itemsize(y->dtype) &&
                          tn_abs(to.strides[2]) < tn_abs(tn_byte_stride(y, 1));
    for (int64_t n = 0; n < box.at[0].count; n++)
        for (int64_t i = 0; i < rows; i++) {
            const tn_matrix place = line_of(to, y, n, i);
            const tn_matrix line = {sums.data + n * sums.strides[0] + i * sums.strides[1],
                                    sums.strides[2], tn_itemsize(dtype), dtype};
            epilogue.c = scatters ? line : place;
            if (residual) epilogue.residual = line_of(added, residual, n, i);
            tn_gemm_finish(&epilogue, tn_block_of(line), 0, 0, cols, channels.count);
            if (scatters)
                tn_cpu_convert(tn_block_of(tn_transposed(place)), y->dtype,
                               tn_block_of(tn_transposed(line)), dtype, channels.count, cols);
        }
}
