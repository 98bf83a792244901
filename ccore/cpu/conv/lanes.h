/* Convolution with output channels in the lanes, summed in float32. It fills its vectors whatever
 * the size of the images, and does best if their channels lie last. */
#ifndef TN_CPU_LANES_H
#define TN_CPU_LANES_H

#include "cpu/conv/band.h"
#include "cpu/conv/lane_kernels.h"

/* Filters */

/* The outputs of all groups are cut into panels, the last padded with zeros. A panel has a row for
 * each input of each tap; or for each pair of inputs, in bfloat16; or, for Winograd's tiles of 2 or
 * 4 pixels a side, for each input of each point. */
typedef enum { TN_BY_TAPS, TN_BY_PAIRS, TN_BY_TILES_OF_2, TN_BY_TILES_OF_4 } tn_filter_form;

typedef struct {
    const char *data, *bias; /* The latter is padded likewise, and zeros if there is none. */
    int64_t panel_bytes;
    tn_storage *storage;
} tn_filters;

/* The forms that a pack has beside TN_BY_TAPS. The second is TN_BY_TAPS if it has no tiles. */
bool tn_filters_pair_up(const tn_tensor *weight);
tn_filter_form tn_packed_tiles(const tn_tensor *weight);

/* For the last two forms. */
static inline int64_t tn_tile_side(tn_filter_form form) { return form == TN_BY_TILES_OF_2 ? 2 : 4; }

static inline int64_t tn_tile_cells(const tn_tensor *weight, tn_filter_form form) {
    return tn_tile_side(form) + weight->sizes[3] - 1;
}

static inline const tn_winograd_transforms *tn_tile_transforms(const tn_tensor *weight,
                                                               tn_filter_form form) {
    const tn_lane_transforms *all = TN_ISA_PICK(tn_transforms);
    if (form == TN_BY_TILES_OF_4) return &all->four;
    return weight->sizes[3] == 2 ? &all->two_by_two_taps : &all->two;
}

/* Finds a form in the convolution's pack, or lays it out. Pairs that would lose a tiny number leave
 * `data` NULL. On success the caller releases `storage`. */
tn_status tn_take_filters(tn_filters *out, const tn_convolution *c, tn_filter_form form);

/* Summing */

/* Memory that will be needed soon, to be fetched a little at each step of the sums. */
typedef struct {
    uintptr_t at;
    int64_t left;
} tn_stretch;

enum { TN_STRETCHES = 4 };

/* The first stretch is due after the next sweep, and the others after `sweeps` more. */
typedef struct {
    tn_stretch stretches[TN_STRETCHES];
    int64_t sweeps;
} tn_fetcher;

/* From a box's first pixel to its last; nothing if t is NULL, or that is mostly other memory. */
tn_stretch tn_stretch_of(const tn_tensor *t, tn_box box);

/* Runs register tiles over some pixels. The tables of `sums` end as tn_pad_table leaves them, and
 * an addend has room for as many more. */
void tn_sweep_lanes(tn_lane_form form, tn_lane_sums *sums, int64_t pixels, int64_t outputs,
                    tn_fetcher *fetcher);

static inline void tn_pad_table(int64_t *table, int64_t pixels) {
    for (int i = 0; i < TN_LANE_PIXELS; i++) table[pixels + i] = table[pixels - 1];
}

/* Whether kernels can finish whole vectors of results, and store them where they belong. */
static inline bool tn_lanes_can_finish(const tn_convolution *c) {
    return tn_is_band(c->y, TN_FLOAT32) && c->activation <= TN_ACTIVATION_RELU &&
           (!c->residual || tn_is_band(c->residual, TN_FLOAT32));
}

/* Each leaves *done false if it does not apply, or meets numbers that it would get wrong. */
tn_status tn_lanes_convolve(bool *done, const tn_convolution *c);
tn_status tn_lanes_convolve_depthwise(bool *done, const tn_convolution *c);
tn_status tn_lanes_convolve_by_tiles(bool *done, const tn_convolution *c);

#endif
