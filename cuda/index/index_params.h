// The parameters of the kernels of offsets.cu, gather.cu and sums.cu.
#pragma once

// The offset of an index that is out of range. With the offsets of all other axes added, good or
// bad, it neither wraps nor rises to TN_LEAST_OFFSET.
#define TN_BAD_OFFSET (-(1ll << 57))
#define TN_LEAST_OFFSET (-(1ll << 56))

enum { TN_WALK_AXES = 32, TN_WALK_OPERANDS = 3 };
enum { TN_MASK_TILE = 512 }; // The elements of a mask that one warp takes.

// Strided operands in row-major order. Axis 0 is the fastest, and strides are in bytes.
typedef struct {
    int64_t count;
    int ndim;
    struct {
        int64_t size, strides[TN_WALK_OPERANDS];
    } axes[TN_WALK_AXES];
} tn_walk;

// What a kernel leaves for the host when an index is out of range. The next wait reports it.
typedef struct {
    int64_t happened, index, axis, size;
} tn_index_fault;

// The axis that some indices go along.
typedef struct {
    int64_t number, size, stride;
    volatile tn_index_fault *fault;
} tn_indexed_axis;

typedef struct {
    int64_t *offsets;
    const int64_t *indices;
    int64_t count;
    tn_indexed_axis axis;
} tn_offsets_params;

typedef struct {
    int64_t *offsets; // NULL for the pass that only writes each tile's count to `totals`.
    int64_t *totals;  // Afterwards their running sum. NULL if there is one tile.
    const char *mask;
    int64_t room; // In `offsets`.
    tn_walk walk; // Of the mask, and of the offsets that its elements stand for.
} tn_mask_params;

typedef struct {
    int64_t *kept;
    const int64_t *offsets;
    uint64_t *table; // Zeros at first.
    int64_t count, slots;
} tn_repeats_params;

enum { TN_WALK_PLAIN, TN_WALK_BASE, TN_WALK_OFFSETS };

typedef struct {
    char *data[TN_WALK_OPERANDS];
    int64_t itemsize;
    int scatters;
    tn_indexed_axis axis; // If it has a size, the offsets are still indices along it.
    tn_walk walk;
} tn_gather_params;

typedef struct {
    char *base;
    const char *values;
    const int64_t *offsets, *order; // As in tn_addends.
    int64_t count, step;
    tn_walk walk; // Of the elements that one offset serves.
} tn_sums_params;
