/* Symmetric eigenproblems and singular values, of real matrices. Reflectors make the matrix
 * tridiagonal or bidiagonal, that is solved, and they turn its vectors back.
 *
 * A reflection subtracts two outer products from the matrix. Several are put off: the matrix stands
 * for a - p q^T until they are subtracted together. Most of the time goes to its products with one
 * vector, which threads take in strips of columns. */
#include <math.h>
#include <string.h>

#include "cpu/lapack/routines.h"

enum { DEFERRED = 32, MOST_STRIPS = 32, STRIP_ELEMENTS = 1 << 16, TILE = 64 };

typedef enum { SYMMETRIC, PLAIN, TRANSPOSED } product_form;

typedef struct {
    const tn_lapack *lapack;
    tn_columns a, p, q, sums;
    int m, n, deferred;
    int row, column; /* Where the block starts that is being multiplied or updated. */
    product_form form;
    int strips;
    char *x, *y;
} reduction;

static void copy_real(const tn_lapack *l, void *to, const void *from) {
    memcpy(to, from, (size_t)tn_itemsize(l->dtype));
}

static double dot(const tn_lapack *l, int n, const char *x, const char *y) {
    union {
        void *address;
        float (*single)(int *, const char *, int *, const char *, int *);
        double (*double_)(int *, const char *, int *, const char *, int *);
    } f = {l->routines[DOT]};
    int one = 1;
    return l->dtype == TN_FLOAT32 ? f.single(&n, x, &one, y, &one)
                                  : f.double_(&n, x, &one, y, &one);
}

/* Within these bounds no product of two elements, or of their rounding errors, leaves the range. */
bool tn_lapack_can_reduce(const tn_lapack *l, int m, int n, char *a) {
    if (tn_is_complex(l->dtype)) return false;
    union {
        void *address;
        int (*call)(int *, const char *, int *);
    } find_largest = {l->routines[IAMAX]};
    const int place = find_largest.call(INT(m * n), a, INT(1));
    if (place < 1) return false;
    const double largest = fabs(tn_read_real(l, a + (place - 1) * tn_itemsize(l->dtype)));
    const double limit = l->dtype == TN_FLOAT32 ? 0x1p36 : 0x1p440;
    return largest < limit && largest > 1 / limit;
}

/* The strips have equal areas. */
static int strip_start(const reduction *r, int64_t strip) {
    const int n = r->n - r->column;
    const double share = (double)strip / r->strips;
    if (strip == r->strips) return n;
    return (int)(n * (r->form == SYMMETRIC ? 1 - sqrt(1 - share) : share)) & ~3;
}

static void multiply_strips(void *context, int64_t begin, int64_t end, int slot) {
    const reduction *r = context;
    const tn_lapack *l = r->lapack;
    const tn_columns a = tn_corner(l, r->a, r->row, r->column);
    const int m = r->m - r->row;
    (void)slot;
    for (int64_t strip = begin; strip < end; strip++) {
        const int first = strip_start(r, strip), last = strip_start(r, strip + 1);
        const int64_t skipped = first * tn_itemsize(l->dtype);
        char *sum = strip ? tn_entry(l, r->sums, 0, strip) : r->y;
        if (r->form == SYMMETRIC) {
            TN_ISA_PICK(tn_lapacks)
                ->symmetric[l->dtype == TN_FLOAT64](sum, a, r->x, m, first, last);
            continue;
        }
        const bool plain = r->form == PLAIN;
        CALL(l, GEMV, plain ? "N" : "T", &m, INT(last - first), NUMBER(l, 1), BLOCK(l, a, 0, first),
             plain ? r->x + skipped : r->x, INT(1), NUMBER(l, 0), plain ? sum : r->y + skipped,
             INT(1));
    }
}

/* y = tau times the product of x with the matrix from (row, column) on. */
static void multiply(reduction *r, product_form form, int row, int column, const char *tau, char *x,
                     char *y) {
    const tn_lapack *l = r->lapack;
    const int m = r->m - row, n = r->n - column;
    const int64_t area = (int64_t)m * n / (form == SYMMETRIC ? 2 : 1);
    r->form = form, r->row = row, r->column = column, r->x = x, r->y = y;
    r->strips = area < STRIP_ELEMENTS / 4 || n < 16 ? 1 : 2;
    while (r->strips < MOST_STRIPS && r->strips * 16 < n && area / r->strips > 2 * STRIP_ELEMENTS)
        r->strips *= 2;
    /* An estimate that is low keeps each strip with the thread whose cache holds it. */
    tn_parallel_for(r->strips, tn_lapack_threads(l, 0.2 * (double)area), multiply_strips, r);
    for (int strip = 1; strip < r->strips && form != TRANSPOSED; strip++) {
        const int first = form == SYMMETRIC ? strip_start(r, strip) : 0;
        CALL(l, AXPY, INT(m - first), NUMBER(l, 1), tn_entry(l, r->sums, first, strip), INT(1),
             y + first * tn_itemsize(l->dtype), INT(1));
    }
    const tn_columns p = tn_corner(l, r->p, row, 0), q = tn_corner(l, r->q, column, 0);
    const bool flipped = form == TRANSPOSED;
    double weights[DEFERRED] = {0};
    CALL(l, GEMV, "T", flipped ? &m : &n, &r->deferred, NUMBER(l, -tn_read_real(l, tau)),
         BLOCK(l, flipped ? p : q, 0, 0), x, INT(1), NUMBER(l, 0), weights, INT(1));
    /* With no columns BLAS would not scale y, so it then gets the first sum, which is all 0. */
    CALL(l, GEMV, "N", flipped ? &n : &m, INT(tn_max(r->deferred, 1)), NUMBER(l, 1),
         r->deferred ? (flipped ? q : p).data : r->sums.data, INT((flipped ? q : p).stride),
         weights, INT(1), tau, y, INT(1));
}

/* Brings a column up to date from a row down, or else a row from a column on. */
static void catch_up(const reduction *r, int row, int column, bool down) {
    const tn_lapack *l = r->lapack;
    const tn_columns p = tn_corner(l, r->p, row, 0), q = tn_corner(l, r->q, column, 0);
    CALL(l, GEMV, "N", INT(down ? r->m - row : r->n - column), &r->deferred, NUMBER(l, -1),
         BLOCK(l, down ? p : q, 0, 0), BLOCK(l, down ? q : p, 0, 0), NUMBER(l, 1),
         tn_entry(l, r->a, row, column), INT(down ? 1 : r->a.stride));
}

/* Finds the reflector that leaves only the first element of that line, which goes to `kept`. Its
 * vector stays in the line, and goes to v with its leading 1. */
static void annihilate(const reduction *r, int row, int column, bool down, char *kept, char *tau,
                       char *v) {
    const tn_lapack *l = r->lapack;
    const int count = down ? r->m - row : r->n - column;
    const int64_t size = tn_itemsize(l->dtype), step = size * r->a.stride;
    char *line = tn_entry(l, r->a, row, column);
    if (down) memcpy(v, line, (size_t)(count * size));
    for (int k = 0; !down && k < count; k++) copy_real(l, v + k * size, line + k * step);
    CALL(l, LARFG, &count, v, v + size, INT(1), tau);
    copy_real(l, kept, v);
    copy_real(l, v, NUMBER(l, 1));
    if (down) memcpy(line, v, (size_t)(count * size));
    for (int k = 0; !down && k < count; k++) copy_real(l, line + k * step, v + k * size);
}

static void subtract_tiles(void *context, int64_t begin, int64_t end, int slot) {
    const reduction *r = context;
    const tn_lapack *l = r->lapack;
    (void)slot;
    for (int64_t item = begin; item < end; item++) {
        const int64_t first = r->column + item * TILE;
        const int64_t top = r->form == SYMMETRIC ? first : r->column;
        CALL(l, GEMM, "N", "T", INT(r->m - top), INT(tn_min(TILE, r->n - first)), &r->deferred,
             NUMBER(l, -1), BLOCK(l, r->p, top, 0), BLOCK(l, r->q, first, 0), NUMBER(l, 1),
             BLOCK(l, r->a, top, first));
    }
}

static void subtract_if_due(reduction *r, int corner) {
    if (r->deferred < DEFERRED) return;
    const double work = (double)(r->m - corner) * (r->n - corner);
    r->column = corner;
    tn_parallel_each(tn_ceil_div(r->n - corner, TILE), tn_lapack_threads(r->lapack, work),
                     subtract_tiles, r);
    r->deferred = 0;
}

static void tridiagonalize(reduction *r, char *diagonal, char *beside, char *tau) {
    const tn_lapack *l = r->lapack;
    const int64_t size = tn_itemsize(l->dtype);
    for (int c = 0;; c++, diagonal += size, beside += size, tau += size) {
        const int next = c + 1, rest = r->n - next, k = r->deferred;
        catch_up(r, c, c, true);
        copy_real(l, diagonal, tn_entry(l, r->a, c, c));
        if (!rest) return;
        char *v = tn_entry(l, r->p, next, k), *w = tn_entry(l, r->p, next, k + 1);
        annihilate(r, next, c, true, beside, tau, v);
        multiply(r, SYMMETRIC, next, next, tau, v, w);
        const double overlap = -0.5 * tn_read_real(l, tau) * dot(l, rest, v, w);
        CALL(l, AXPY, &rest, NUMBER(l, overlap), v, INT(1), w, INT(1));
        memcpy(tn_entry(l, r->q, next, k), w, (size_t)(rest * size));
        memcpy(tn_entry(l, r->q, next, k + 1), v, (size_t)(rest * size));
        r->deferred += 2;
        subtract_if_due(r, next);
    }
}

static void bidiagonalize(reduction *r, char *diagonal, char *above, char *left, char *right) {
    const tn_lapack *l = r->lapack;
    const int64_t size = tn_itemsize(l->dtype);
    for (int c = 0;; c++, diagonal += size, above += size, left += size, right += size) {
        const int next = c + 1, k = r->deferred;
        char *v = tn_entry(l, r->p, c, k), *u = tn_entry(l, r->q, next, k + 1);
        catch_up(r, c, c, true);
        annihilate(r, c, c, true, diagonal, left, v);
        if (next == r->n) return;
        multiply(r, TRANSPOSED, c, next, left, v, tn_entry(l, r->q, next, k));
        r->deferred++;
        catch_up(r, c, next, false);
        annihilate(r, c, next, false, above, right, u);
        multiply(r, PLAIN, next, next, right, u, tn_entry(l, r->p, next, k + 1));
        r->deferred++;
        subtract_if_due(r, next);
    }
}

/* One block holds the reduction's vectors, then `lines`: three of length n and `more` elements.
 * Last come 8 n integers. */
static tn_storage *begin(reduction *r, tn_columns *lines, const tn_lapack *l, int m, int n, char *a,
                         int64_t more) {
    const int stride = (int)tn_round_up(m, 16), vectors = 2 * DEFERRED + MOST_STRIPS;
    tn_storage *room = tn_lapack_room(l, (int64_t)stride * vectors + 11 * (int64_t)n + more);
    if (!room) return NULL;
    const tn_columns all = {room->data, stride};
    memset(all.data, 0, (size_t)(tn_itemsize(l->dtype) * stride * vectors));
    *r = (reduction){.lapack = l, .a = {a, m}, .m = m, .n = n, .p = all};
    r->q = tn_corner(l, all, 0, DEFERRED);
    r->sums = tn_corner(l, all, 0, 2 * DEFERRED);
    *lines = (tn_columns){tn_entry(l, all, 0, vectors), n};
    return room;
}

int tn_lapack_syevd(const tn_lapack *l, bool vectors, int n, char *a, char *values) {
    const int64_t square = vectors ? (int64_t)n * n : 0;
    reduction r;
    tn_columns lines;
    tn_storage *room = begin(&r, &lines, l, n, n, a, square);
    if (!room) return TN_LAPACK_NO_MEMORY;
    char *beside = lines.data, *tau = tn_entry(l, lines, 0, 1);
    const tn_columns z = tn_corner(l, lines, 0, 3);
    int info = 0;
    tridiagonalize(&r, values, beside, tau);
    if (vectors)
        info = tn_lapack_tridiagonal(l, n, values, beside, z.data);
    else
        CALL(l, STEDC, "N", &n, values, beside, z.data, &n, z.data, INT(1), INT(0), INT(1), &info);
    if (vectors && !info) {
        const tn_reflectors h = {tn_corner(l, r.a, 1, 0), tau, n - 1, n - 1, false};
        info = tn_lapack_reflect(l, h, tn_corner(l, z, 1, 0), n, false);
        memcpy(a, z.data, (size_t)(square * tn_itemsize(l->dtype)));
    }
    tn_storage_release(room);
    return info;
}

/* u starts as the identity. */
static int decompose(const tn_lapack *l, int m, int n, int width, char *a, char *values,
                     tn_columns u, tn_columns vt) {
    const int64_t needed = (width ? 3 * (int64_t)n * n : 0) + 4 * n;
    reduction r;
    tn_columns lines;
    tn_storage *room = begin(&r, &lines, l, m, n, a, needed);
    if (!room) return TN_LAPACK_NO_MEMORY;
    char *above = lines.data, *left = tn_entry(l, lines, 0, 1), *right = tn_entry(l, lines, 0, 2);
    int info = 0;
    bidiagonalize(&r, values, above, left, right);
    CALL(l, BDSDC, "U", width ? "I" : "N", &n, values, above, u.data, &u.stride, vt.data,
         &vt.stride, NUMBER(l, 0), INT(0), tn_entry(l, lines, 0, 3), tn_entry(l, lines, needed, 3),
         &info);
    const tn_reflectors rows = {tn_corner(l, r.a, 0, 1), right, n - 1, n - 1, true};
    if (width && !info)
        info = tn_lapack_reflect(l, (tn_reflectors){r.a, left, m, n, false}, u, width, false);
    if (width && !info) info = tn_lapack_reflect(l, rows, tn_corner(l, vt, 0, 1), n, false);
    tn_storage_release(room);
    return info;
}

/* A tall matrix is first made square, by QR. */
int tn_lapack_gesdd(const tn_lapack *l, int m, int n, int width, char *a, char *values, char *u,
                    char *vt) {
    const tn_columns left = {u, m}, right = {vt, n}, tall = {a, m};
    if (width) CALL(l, LASET, "A", &m, &width, NUMBER(l, 0), NUMBER(l, 1), u, &m);
    if (m - n < n / 2) return decompose(l, m, n, width, a, values, left, right);
    tn_storage *room = tn_lapack_room(l, (int64_t)n * (n + 1));
    if (!room) return TN_LAPACK_NO_MEMORY;
    const tn_columns r = {room->data, n};
    const int64_t size = tn_itemsize(l->dtype);
    char *tau = tn_entry(l, r, 0, n);
    int info = tn_lapack_geqrf(l, m, n, a, tau);
    memset(r.data, 0, (size_t)(size * n * n));
    for (int c = 0; c < n; c++)
        memcpy(tn_entry(l, r, 0, c), tn_entry(l, tall, 0, c), (size_t)((c + 1) * size));
    if (!info) info = decompose(l, n, n, width ? n : 0, r.data, values, left, right);
    if (width && !info)
        info = tn_lapack_reflect(l, (tn_reflectors){tall, tau, m, n, false}, left, width, false);
    tn_storage_release(room);
    return info;
}
