/* LU and Cholesky. */
#include "cpu/lapack/sweep.h"

/* LU */

static void factor_lu(tn_sweep *s, int first, int width) {
    int info = 0;
    CALL(s->lapack, GETRF, INT(s->m - first), &width, BLOCK(s->lapack, s->a, first, first),
         s->pivots + first, &info);
    for (int k = first; k < first + width; k++) s->pivots[k] += first;
    if (info && !s->info) s->info = first + info;
}

static void update_lu(const tn_sweep *s, int first, int width, int slot) {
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
    const tn_sweep *s = context;
    (void)slot;
    for (int64_t first = begin * s->panel; first < end * s->panel; first += s->panel)
        CALL(s->lapack, LASWP, &s->panel, BLOCK(s->lapack, s->a, 0, first),
             INT(first + s->panel + 1), &s->n, s->pivots, INT(1));
}

int tn_lapack_getrf(const tn_lapack *l, int n, char *a, int *pivots) {
    tn_sweep s = {l, {a, n}, n, n, tn_panel_for(n), factor_lu, update_lu, .pivots = pivots};
    tn_run_sweep(&s, false);
    tn_parallel_each((n - 1) / s.panel, tn_lapack_threads(l, 0.5 * n * n), exchange_rows, &s);
    return s.info;
}

/* Solves with rows [at, at + size) of L or U. OpenBLAS's gemm is much quicker than its trsm. */
static void substitute(const tn_sweep *s, bool upper, int at, int size, int first, int count) {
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
    const tn_sweep *s = context;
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
    tn_sweep s = {
        l, {a, n}, n, count, .tile = tn_tile_for(count, 256), .pivots = pivots, .work = {b, n}};
    tn_parallel_each(tn_ceil_div(count, s.tile), tn_lapack_threads(l, 0.05 * n * n * count),
                     solve_tiles, &s);
    return 0;
}

/* Cholesky. The upper factor is the lower one with rows for columns. */

#define LOWER(row, column) BLOCK(l, s->a, s->upper ? column : row, s->upper ? row : column)

static void factor_cholesky(tn_sweep *s, int first, int width) {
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

static void update_cholesky(const tn_sweep *s, int first, int width, int slot) {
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
    tn_sweep s = {
        l, {a, n}, n, n, tn_panel_for(n), factor_cholesky, update_cholesky, .upper = upper};
    tn_run_sweep(&s, true);
    return s.info;
}
