/* QR. A panel's reflectors act as one, through a small triangular matrix. */
#include <string.h>

#include "cpu/lapack/sweep.h"

static const char *adjoint(const tn_lapack *l) { return tn_is_complex(l->dtype) ? "C" : "T"; }

/* Few columns need narrow panels, or the threads would mostly wait for the next one. */
static int reflectors_in_panel(int count) { return count < 512 ? 32 : tn_panel_for(count); }

/* The triangle for a panel of reflectors, as larft gives it, but from one product of their vectors
 * instead of very many calls. `room` has two k by k matrices. */
static void form_triangle(const tn_lapack *l, tn_reflectors h, tn_columns t, char *room) {
    const int k = h.k;
    const int64_t size = tn_itemsize(l->dtype);
    const tn_columns head = {room, k}, products = tn_corner(l, head, 0, k);
    const tn_columns tail = tn_corner(l, h.vectors, h.by_rows ? 0 : k, h.by_rows ? k : 0);
    const char *left = h.by_rows ? "N" : adjoint(l), *right = h.by_rows ? adjoint(l) : "N";
    for (int c = 0; c < k; c++) {
        memcpy(tn_entry(l, head, 0, c), tn_entry(l, h.vectors, 0, c), (size_t)(k * size));
        memset(tn_entry(l, t, 0, c), 0, (size_t)(k * size));
    }
    CALL(l, LASET, h.by_rows ? "L" : "U", &k, &k, NUMBER(l, 0), NUMBER(l, 1), BLOCK(l, head, 0, 0));
    CALL(l, GEMM, left, right, &k, &k, &k, NUMBER(l, -1), BLOCK(l, head, 0, 0),
         BLOCK(l, head, 0, 0), NUMBER(l, 0), BLOCK(l, products, 0, 0));
    CALL(l, GEMM, left, right, &k, &k, INT(h.length - k), NUMBER(l, -1), BLOCK(l, tail, 0, 0),
         BLOCK(l, tail, 0, 0), NUMBER(l, 1), BLOCK(l, products, 0, 0));
    for (int c = 0; c < k; c++) {
        CALL(l, GEMV, "N", &c, &c, h.tau + c * size, BLOCK(l, t, 0, 0), tn_entry(l, products, 0, c),
             INT(1), NUMBER(l, 1), tn_entry(l, t, 0, c), INT(1));
        memcpy(tn_entry(l, t, c, c), h.tau + c * size, (size_t)size);
    }
}

/* As geqr2, with our own kernel, which works on a copy. */
static void factor_real_panel(const tn_lapack *l, tn_reflectors h, char *room) {
    const int64_t size = tn_itemsize(l->dtype), m = h.length;
    const tn_columns r = {room, h.k};
    const tn_row_block b =
        tn_row_block_at(room + tn_round_up(h.k * h.k * size, 64), size, m, h.k, true);
    const tn_columns v = {b.vectors, b.stride}, couplings = {b.couplings, TN_GROUP};
    for (int c = 0; c < h.k; c++) {
        memcpy(tn_entry(l, v, 0, c), tn_entry(l, h.vectors, 0, c), (size_t)(m * size));
        memset(tn_entry(l, v, m, c), 0, (size_t)((b.height - m) * size));
    }
    TN_ISA_PICK(tn_lapacks)->factor_block[size == 8](&b, r.data);
    for (int c = 0; c < h.k; c++) {
        memcpy(tn_entry(l, h.vectors, 0, c), tn_entry(l, v, 0, c), (size_t)(m * size));
        memcpy(tn_entry(l, h.vectors, 0, c), tn_entry(l, r, 0, c), (size_t)((c + 1) * size));
        memcpy(h.tau + c * size, tn_entry(l, couplings, c % TN_GROUP, c), (size_t)size);
    }
}

static void factor_qr(tn_sweep *s, int first, int width) {
    const tn_lapack *l = s->lapack;
    const int64_t size = tn_itemsize(l->dtype);
    const tn_columns t = tn_corner(l, s->triangles, 0, first % (2 * s->panel));
    const tn_reflectors h = {tn_corner(l, s->a, first, first), s->tau + first * size, s->m - first,
                             width, false};
    if (tn_is_complex(l->dtype)) {
        CALL(l, GEQRT3, &h.length, &width, BLOCK(l, h.vectors, 0, 0), BLOCK(l, t, 0, 0), INT(0));
        for (int c = 0; c < width; c++)
            memcpy(h.tau + c * size, tn_entry(l, t, c, c), (size_t)size);
        return;
    }
    factor_real_panel(l, h, s->block);
    if (first + width < s->n) form_triangle(l, h, t, s->block);
}

static void update_qr(const tn_sweep *s, int first, int width, int slot) {
    const tn_lapack *l = s->lapack;
    const int at = s->at;
    CALL(l, LARFB, "L", adjoint(l), "F", "C", INT(s->m - at), &width, &s->width,
         BLOCK(l, s->a, at, at), BLOCK(l, s->triangles, 0, at % (2 * s->panel)),
         BLOCK(l, s->a, at, first), BLOCK(l, s->work, 0, slot * s->panel));
}

int tn_lapack_geqrf(const tn_lapack *l, int m, int n, char *a, char *tau) {
    const int panel = reflectors_in_panel((int)tn_min(m, n));
    const int64_t squares = 2 * panel * panel * (1 + l->threads);
    const int64_t block = 2 * panel * panel + tn_row_block_size(tn_itemsize(l->dtype), m, panel);
    tn_storage *room = tn_lapack_room(l, squares + (tn_is_complex(l->dtype) ? 0 : block));
    if (!room) return TN_LAPACK_NO_MEMORY;
    tn_sweep s = {l, {a, m}, m, n, panel, factor_qr, update_qr, .tau = tau};
    s.triangles = (tn_columns){room->data, panel};
    s.work = (tn_columns){tn_entry(l, s.triangles, 0, 2 * panel), 2 * panel};
    s.block = s.triangles.data + squares * tn_itemsize(l->dtype);
    tn_run_sweep(&s, false);
    tn_storage_release(room);
    return 0;
}

typedef struct {
    const tn_lapack *lapack;
    tn_reflectors h;
    tn_columns c, triangles, work;
    int count, panel, tile;
    bool is_identity;
} reflecting;

static void form_triangles(void *context, int64_t begin, int64_t end, int slot) {
    const reflecting *r = context;
    const tn_lapack *l = r->lapack;
    for (int at = (int)begin * r->panel; at < end * r->panel; at += r->panel) {
        const tn_reflectors some = {tn_corner(l, r->h.vectors, at, at),
                                    r->h.tau + at * tn_itemsize(l->dtype), r->h.length - at,
                                    (int)tn_min(r->panel, r->h.k - at), r->h.by_rows};
        form_triangle(l, some, tn_corner(l, r->triangles, 0, at),
                      tn_entry(l, r->work, 0, slot * r->panel));
    }
}

/* The last tiles of an identity take longest, so they go first. */
static void reflect_tiles(void *context, int64_t begin, int64_t end, int slot) {
    const reflecting *r = context;
    const tn_lapack *l = r->lapack;
    const bool by_rows = r->h.by_rows;
    for (int64_t item = begin; item < end; item++) {
        const int first = ((r->count - 1) / r->tile - (int)item) * r->tile;
        const int last = (int)tn_min(first + r->tile, r->count);
        const int k = r->is_identity ? (int)tn_min(r->h.k, last) : r->h.k;
        if (r->is_identity) {
            CALL(l, LASET, "A", &first, INT(last - first), NUMBER(l, 0), NUMBER(l, 0),
                 BLOCK(l, r->c, 0, first));
            CALL(l, LASET, "A", INT(r->h.length - first), INT(last - first), NUMBER(l, 0),
                 NUMBER(l, 1), BLOCK(l, r->c, first, first));
        }
        for (int at = (k - 1) / r->panel * r->panel; at >= 0; at -= r->panel) {
            const int from = r->is_identity ? (int)tn_max(first, at) : first;
            const int length = r->h.length - at, count = last - from;
            CALL(l, LARFB, by_rows ? "R" : "L", by_rows ? adjoint(l) : "N", "F",
                 by_rows ? "R" : "C", by_rows ? &count : &length, by_rows ? &length : &count,
                 INT(tn_min(r->panel, r->h.k - at)), BLOCK(l, r->h.vectors, at, at),
                 BLOCK(l, r->triangles, 0, at),
                 BLOCK(l, r->c, by_rows ? from : at, by_rows ? at : from),
                 BLOCK(l, r->work, 0, slot * r->panel));
        }
    }
}

int tn_lapack_reflect(const tn_lapack *l, tn_reflectors h, tn_columns c, int count,
                      bool is_identity) {
    const int panel = reflectors_in_panel(h.k);
    const int tile = tn_tile_for(count, is_identity ? (int)tn_min(2 * panel, 128) : 256);
    const int each = (int)tn_max(tile, 2 * panel);
    tn_storage *room = tn_lapack_room(l, (int64_t)panel * (h.k + each * l->threads));
    if (!room) return TN_LAPACK_NO_MEMORY;
    const tn_columns triangles = {room->data, panel}, work = {tn_entry(l, triangles, 0, h.k), each};
    reflecting r = {l, h, c, triangles, work, count, panel, tile, is_identity};
    const int threads = tn_lapack_threads(l, 0.05 * h.length * h.k * count);
    tn_parallel_each(tn_ceil_div(h.k, panel), threads, form_triangles, &r);
    tn_parallel_each(tn_ceil_div(count, tile), threads, reflect_tiles, &r);
    tn_storage_release(room);
    return 0;
}

int tn_lapack_orgqr(const tn_lapack *l, int m, int n, int k, char *a, char *tau) {
    tn_storage *copy = tn_lapack_room(l, (int64_t)m * k);
    if (!copy) return TN_LAPACK_NO_MEMORY;
    memcpy(copy->data, a, (size_t)(tn_itemsize(l->dtype) * m * k));
    const tn_reflectors h = {{copy->data, m}, tau, m, k, false};
    const int info = tn_lapack_reflect(l, h, (tn_columns){a, m}, n, true);
    tn_storage_release(copy);
    return info;
}
