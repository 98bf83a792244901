/* Boxes of pixels, and bands: pixels whose channels lie side by side, as the lanes take them. */
#ifndef TN_CPU_BAND_H
#define TN_CPU_BAND_H

#include "cpu/conv/window.h"
#include "cpu/gemm/gemm.h"

/* Images, rows and columns. Those of an input may reach beyond it, into its padding. */
typedef struct {
    tn_range at[3];
} tn_box;

/* The strides are of a box's axes, in bytes. */
typedef struct {
    char *data;
    int64_t strides[3];
} tn_band;

/* The pixels of some images, cut into boxes. Box 0 is the largest. */
typedef struct {
    tn_cut cuts[3];
    int64_t count;
} tn_boxes;

/* Boxes of whole images, else of whole rows, else of parts of a row; of at most so many pixels. */
tn_boxes tn_cut_boxes(const tn_tensor *images, int64_t most);

static inline tn_box tn_box_at(const tn_boxes *boxes, int64_t index) {
    tn_box box;
    for (int d = 2; d >= 0; d--)
        tn_cut_piece(&boxes->cuts[d], &index, &box.at[d].first, &box.at[d].count);
    return box;
}

static inline int64_t tn_box_pixels(tn_box box) {
    return box.at[0].count * box.at[1].count * box.at[2].count;
}

/* The input under the windows of these outputs. */
static inline tn_box tn_box_under(const tn_convolution *c, tn_box box) {
    for (int d = 0; d < 2; d++) {
        tn_range *r = &box.at[1 + d];
        r->first = r->first * c->window.stride[d] - c->window.padding[d];
        r->count = (r->count - 1) * c->window.stride[d] +
                   (c->weight->sizes[3 + d] - 1) * c->window.dilation[d] + 1;
    }
    return box;
}

/* Whether a copy of the input under a box is of a size that pays. Long strides and dilations make
 * it mostly pixels that no window meets. */
static inline bool tn_band_pays(const tn_convolution *c, tn_box box) {
    const tn_box under = tn_box_under(c, box);
    const double pixels =
        (double)under.at[0].count * (double)under.at[1].count * (double)under.at[2].count;
    const double taps = (double)c->weight->sizes[3] * (double)c->weight->sizes[4];
    return pixels <= 1 << 16 && pixels <= 4 * (double)tn_box_pixels(box) * taps;
}

/* A band without gaps but those within a pixel's bytes. */
static inline tn_band tn_band_for(char *data, tn_box box, int64_t pixel_bytes) {
    const int64_t row = box.at[2].count * pixel_bytes;
    return (tn_band){data, {box.at[1].count * row, row, pixel_bytes}};
}

/* Whether images are a band of this dtype as they lie. */
static inline bool tn_is_band(const tn_tensor *t, tn_dtype dtype) {
    return t->dtype == dtype && (t->sizes[1] == 1 || t->strides[1] == 1);
}

/* A box within the images, where it lies. */
static inline tn_band tn_band_of(const tn_tensor *t, tn_box box, int64_t channel) {
    tn_band band = {t->data + channel * tn_byte_stride(t, 1),
                    {tn_byte_stride(t, 0), tn_byte_stride(t, 2), tn_byte_stride(t, 3)}};
    for (int d = 0; d < 3; d++) band.data += box.at[d].first * band.strides[d];
    return band;
}

/* The band's pixels that are the corners of windows. */
static inline tn_band tn_band_of_corners(tn_band band, const tn_window *window) {
    for (int d = 0; d < 2; d++) band.strides[1 + d] *= window->stride[d];
    return band;
}

/* Writes the offset of each of a box's pixels to every `step`th entry. */
void tn_list_pixels(int64_t *offsets, int64_t step, const int64_t *strides, tn_box box);

/* Copies some channels of a box, with zeros for what lies beyond the images. */
void tn_stage_band(tn_band dst, tn_dtype dtype, const tn_tensor *x, tn_box box, tn_range channels);

/* Stores sums in some channels of a box of y, with the residual, which may be NULL, and the
 * activation. It may overwrite them. Their band has no gaps between rows. */
void tn_finish_band(const tn_tensor *y, const tn_tensor *residual, tn_activation activation,
                    tn_band sums, tn_dtype dtype, tn_box box, tn_range channels);

#endif
