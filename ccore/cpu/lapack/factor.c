/* LU, Cholesky and QR. Each factors a panel of columns and updates those to its right, in tiles.
 * The first tile is the next panel, which its thread factors while the others go on updating. */
#include <string.h>

#include "cpu/lapack/routines.h"

typedef struct sweep sweep;
struct sweep {
    const tn_lapack *lapack;
    tn_columns a;
    int m, n, panel;
    void (*factor)(sweep *s, int first, int width);
    void (*update)(const sweep *s, int first, int width, int slot);
    int at, width, tile; /* The panel that is being applied, and the width of the later tiles. */
    int info;
    int *pivots;
    bool upper;
    char *tau;
    tn_columns triangles, work; /* Of QR: for two panels in turn, and for each thread. */
};

static int panel_for(int size) { return size < 1536 ? 64 : size < 4096 ? 128 : 192; }

static void update_tiles(void *context, int64_t begin, int64_t end, int slot) {
    sweep *s = context;
    const int next = s->at + s->width, left = (int)tn_min(s->m, s->n) - next;
    for (int64_t item = begin; item < end; item++) {
        const int first = item ? next + s->panel + (int)(item - 1) * s->tile : next;
        s->update(s, first, (int)tn_min(item ? s->tile : s->panel, s->n - first), slot);
        if (!item && left) s->factor(s, next, (int)tn_min(s->panel, left));
    }
}

static void run_sweep(sweep *s, bool stops) {
    const int size = (int)tn_min(s->m, s->n);
    s->factor(s, 0, (int)tn_min(s->panel, size));
    for (s->at = 0; s->at < size && !(stops && s->info); s->at += s->panel) {
        s->width = (int)tn_min(s->panel, size - s->at);
        const int rest = s->n - s->at - s->width;
        if (!rest) return;
        s->tile = rest > 8 * s->panel ? 2 * s->panel : s->panel;
        const double work = 0.05 * (s->m - s->at) * rest * s->width;
        tn_parallel_each(1 + tn_ceil_div(tn_max(rest - s->panel, 0), s->tile),
                         tn_lapack_threads(s->lapack, work), update_tiles, s);
    }
}

/* LU */

static void factor_lu(sweep *s, int first, int width) {
    int info = 0;
    CALL(s->lapack, GETRF, INT(s->m - first), &width, BLOCK(s->lapack, s->a, first, first),
         s->pivots + first, &info);
    for (int k = first; k < first + width; k++) s->pivots[k] += first;
    if (info && !s->info) s->info = first + info;
}

static void update_lu(const sweep *s, int first, int width, int slot) {
    const tn_lapack *l = s->lapack;
    const int at = s->at, next = at + s->width;
    (void)slot;
    CALL(l, LASWP, &width, BLOCK(l, s->a, 0, first), INT(at + 1), &next, s->pivots, INT(1));
    CALL(l, TRSM, "L", "L", "N", "U", &s->width, &width, NUMBER(l, 1), BLOCK(l, s->a, at, at),
         BLOCK(l, s->a, at, first));
    CALL(l, GEMM, "N", "N", INT(s->m - next), &width, &s->width, NUMBER(l, -1),
         BLOCK(l, s->a, next, at), BLOCK(l, s->a, at, first), NUMBER(l, 1),
         BLOCK(l, s->a, next, first));
}

/* Gives panels the row exchanges of those after them. */
static void exchange_rows(void *context, int64_t begin, int64_t end, int slot) {
    const sweep *s = context;
    (void)slot;
    for (int64_t first = begin * s->panel; first < end * s->panel; first += s->panel)
        CALL(s->lapack, LASWP, &s->panel, BLOCK(s->lapack, s->a, 0, first),
             INT(first + s->panel + 1), &s->n, s->pivots, INT(1));
}

int tn_lapack_getrf(const tn_lapack *l, int n, char *a, int *pivots) {
    sweep s = {l, {a, n}, n, n, panel_for(n), factor_lu, update_lu, .pivots = pivots};
    run_sweep(&s, false);
    tn_parallel_each((n - 1) / s.panel, tn_lapack_threads(l, 0.5 * n * n), exchange_rows, &s);
    return s.info;
}

/* An even number of equal tiles, wide enough to pay for reading a whole matrix for each. */
static int tile_for(int count, int widest) {
    return (int)tn_round_up(tn_ceil_div(count, 2 * tn_ceil_div(count, 2 * widest)), 16);
}

/* Solves with rows [at, at + size) of L or U. OpenBLAS's gemm is much quicker than its trsm. */
static void substitute(const sweep *s, bool upper, int at, int size, int first, int count) {
    const tn_lapack *l = s->lapack;
    if (size <= 48) {
        CALL(l, TRSM, "L", upper ? "U" : "L", "N", upper ? "N" : "U", &size, &count, NUMBER(l, 1),
             BLOCK(l, s->a, at, at), BLOCK(l, s->work, at, first));
        return;
    }
    const int half = (int)tn_round_up(size / 2, 16);
    const int starts[] = {at, at + half}, sizes[] = {half, size - half};
    substitute(s, upper, starts[upper], sizes[upper], first, count);
    CALL(l, GEMM, "N", "N", &sizes[!upper], &count, &sizes[upper], NUMBER(l, -1),
         BLOCK(l, s->a, starts[!upper], starts[upper]), BLOCK(l, s->work, starts[upper], first),
         NUMBER(l, 1), BLOCK(l, s->work, starts[!upper], first));
    substitute(s, upper, starts[!upper], sizes[!upper], first, count);
}

static void solve_tiles(void *context, int64_t begin, int64_t end, int slot) {
    const sweep *s = context;
    const tn_lapack *l = s->lapack;
    (void)slot;
    for (int64_t first = begin * s->tile; first < end * s->tile; first += s->tile) {
        const int count = (int)tn_min(s->tile, s->n - first);
        if (count < 8) {
            CALL(l, GETRS, "N", &s->m, &count, BLOCK(l, s->a, 0, 0), s->pivots,
                 BLOCK(l, s->work, 0, first), INT(0));
            continue;
        }
        CALL(l, LASWP, &count, BLOCK(l, s->work, 0, first), INT(1), &s->m, s->pivots, INT(1));
        substitute(s, false, 0, s->m, (int)first, count);
        substitute(s, true, 0, s->m, (int)first, count);
    }
}

int tn_lapack_gesv(const tn_lapack *l, int n, int count, char *a, int *pivots, char *b) {
    const int info = tn_lapack_getrf(l, n, a, pivots);
    if (info || !count) return info;
    sweep s = {l, {a, n}, n, count, .tile = tile_for(count, 256), .pivots = pivots, .work = {b, n}};
    tn_parallel_each(tn_ceil_div(count, s.tile), tn_lapack_threads(l, 0.05 * n * n * count),
                     solve_tiles, &s);
    return 0;
}

/* Cholesky. The upper factor is the lower one with rows for columns. */

#define LOWER(row, column) BLOCK(l, s->a, s->upper ? column : row, s->upper ? row : column)

static void factor_cholesky(sweep *s, int first, int width) {
    const tn_lapack *l = s->lapack;
    const char *half = s->upper ? "U" : "L";
    const int next = first + width, rest = s->n - next;
    int info = 0;
    CALL(l, POTRF, half, &width, BLOCK(l, s->a, first, first), &info);
    if (info) s->info = first + info;
    if (info || !rest) return;
    CALL(l, TRSM, s->upper ? "L" : "R", half, "C", "N", s->upper ? &width : &rest,
         s->upper ? &rest : &width, NUMBER(l, 1), BLOCK(l, s->a, first, first), LOWER(next, first));
}

static void update_cholesky(const sweep *s, int first, int width, int slot) {
    const tn_lapack *l = s->lapack;
    const int at = s->at, next = first + width, rest = s->n - next;
    (void)slot;
    CALL(l, HERK, s->upper ? "U" : "L", s->upper ? "C" : "N", &width, &s->width, NUMBER(l, -1),
         LOWER(first, at), NUMBER(l, 1), BLOCK(l, s->a, first, first));
    if (rest && s->upper)
        CALL(l, GEMM, "C", "N", &width, &rest, &s->width, NUMBER(l, -1), LOWER(first, at),
             LOWER(next, at), NUMBER(l, 1), LOWER(next, first));
    else if (rest)
        CALL(l, GEMM, "N", "C", &rest, &width, &s->width, NUMBER(l, -1), LOWER(next, at),
             LOWER(first, at), NUMBER(l, 1), LOWER(next, first));
}

int tn_lapack_potrf(const tn_lapack *l, bool upper, int n, char *a) {
    sweep s = {l, {a, n}, n, n, panel_for(n), factor_cholesky, update_cholesky, .upper = upper};
    run_sweep(&s, true);
    return s.info;
}

/* QR. A panel's reflectors act as one, through a small triangular matrix. */

static const char *adjoint(const tn_lapack *l) { return tn_is_complex(l->dtype) ? "C" : "T"; }

/* Few columns need narrow panels, or the threads would mostly wait for the next one. */
static int reflectors_in_panel(int count) { return count < 512 ? 32 : panel_for(count); }

static void factor_qr(sweep *s, int first, int width) {
    const tn_lapack *l = s->lapack;
    const tn_columns t = tn_corner(l, s->triangles, 0, first % (2 * s->panel));
    const int64_t size = tn_itemsize(l->dtype);
    CALL(l, GEQRT3, INT(s->m - first), &width, BLOCK(l, s->a, first, first), BLOCK(l, t, 0, 0),
         INT(0));
    for (int k = 0; k < width; k++)
        memcpy(s->tau + (first + k) * size, tn_entry(l, t, k, k), (size_t)size);
}

static void update_qr(const sweep *s, int first, int width, int slot) {
    const tn_lapack *l = s->lapack;
    const int at = s->at;
    CALL(l, LARFB, "L", adjoint(l), "F", "C", INT(s->m - at), &width, &s->width,
         BLOCK(l, s->a, at, at), BLOCK(l, s->triangles, 0, at % (2 * s->panel)),
         BLOCK(l, s->a, at, first), BLOCK(l, s->work, 0, slot * s->panel));
}

int tn_lapack_geqrf(const tn_lapack *l, int m, int n, char *a, char *tau) {
    const int panel = reflectors_in_panel((int)tn_min(m, n));
    tn_storage *room = tn_lapack_room(l, 2 * panel * panel * (1 + l->threads));
    if (!room) return TN_LAPACK_NO_MEMORY;
    sweep s = {l, {a, m}, m, n, panel, factor_qr, update_qr, .tau = tau};
    s.triangles = (tn_columns){room->data, panel};
    s.work = (tn_columns){tn_entry(l, s.triangles, 0, 2 * panel), 2 * panel};
    run_sweep(&s, false);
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
    (void)slot;
    for (int64_t at = begin * r->panel; at < end * r->panel; at += r->panel)
        CALL(l, LARFT, "F", r->h.by_rows ? "R" : "C", INT(r->h.length - at),
             INT(tn_min(r->panel, r->h.k - at)), BLOCK(l, r->h.vectors, at, at),
             r->h.tau + at * tn_itemsize(l->dtype), BLOCK(l, r->triangles, 0, at));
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
    const int panel = reflectors_in_panel(h.k), tile = tile_for(count, is_identity ? 128 : 256);
    tn_storage *room = tn_lapack_room(l, (int64_t)panel * (h.k + tile * l->threads));
    if (!room) return TN_LAPACK_NO_MEMORY;
    const tn_columns triangles = {room->data, panel}, work = {tn_entry(l, triangles, 0, h.k), tile};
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
