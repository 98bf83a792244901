/* Eigenvectors of a symmetric tridiagonal matrix, by Cuppen's divide and conquer on our threads.
 *
 * Cutting the matrix leaves two halves and an outer product. LAPACK solves the smallest parts. In
 * the basis of two halves' vectors, their whole is diag(values) + weight z z^T. Where z is tiny, or
 * two values are nearly equal, a vector stays as it is. Each other eigenvalue is a root of the
 * secular equation. As Gu and Eisenstat showed, their vectors come out orthogonal if z is first
 * replaced by the one for which the computed roots are exact. All that is done in float64. */
#include <float.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/lapack/routines.h"
#include "cpu/map/cast.h"

enum { LARGEST_LEAF = 96, TILE = 96, ROOTS = 16 };
enum { TOP = 1, BOTTOM = 2 }; /* The halves in which a vector is not 0. */

typedef struct {
    double value, z;
    int column, halves;
} eigenpair;

typedef struct {
    const tn_lapack *lapack;
    int size;
    char *diagonal, *beside;
    tn_columns vectors;
    eigenpair *pairs; /* One for each column of the vectors. */
    atomic_int info;

    int start, length, leaves; /* Of the block at hand, which no element ties to the others. */

    /* The merge at hand has n columns from `first` on, and `top` rows in its first half. */
    int first, n, top, moving;
    int ends[3];      /* Of those that move, by their halves: the top, both, the bottom. */
    tn_columns old;   /* The vectors in that order, and then those that stay. */
    int *places;      /* Where each pole's vector is among those. */
    eigenpair *still; /* Those that stay. */
    double weight, *poles, *z, *exact;
    double *gaps;  /* Column j has each pole less root j, and then that root's vector. */
    double *spare; /* A column for each thread. */
} problem;

static int leaf_start(const problem *p, int64_t leaf) {
    return p->start + (int)(leaf * p->length / p->leaves);
}

static double epsilon(const problem *p) {
    return p->lapack->dtype == TN_FLOAT32 ? FLT_EPSILON : DBL_EPSILON;
}

static int by_value(const void *a, const void *b) {
    const eigenpair *x = a, *y = b;
    return x->value < y->value ? -1 : x->value > y->value ? 1 : x->column - y->column;
}

static void copy_column(const problem *p, tn_columns to, int j, tn_columns from, int k, int n) {
    const tn_lapack *l = p->lapack;
    memcpy(tn_entry(l, to, 0, j), tn_entry(l, from, 0, k), (size_t)(n * tn_itemsize(l->dtype)));
}

/* A leaf's workspace is in the columns of `gaps` that have its numbers. */
static void solve_leaves(void *context, int64_t begin, int64_t end, int slot) {
    problem *p = context;
    const tn_lapack *l = p->lapack;
    const int64_t size = tn_itemsize(l->dtype);
    (void)slot;
    for (int64_t leaf = begin; leaf < end; leaf++) {
        const int first = leaf_start(p, leaf), n = leaf_start(p, leaf + 1) - first;
        int info = 0, integers[5 * LARGEST_LEAF + 3];
        memset(tn_entry(l, p->vectors, 0, first), 0, (size_t)(size * n * p->size));
        CALL(l, STEDC, "I", &n, p->diagonal + first * size, p->beside + first * size,
             BLOCK(l, p->vectors, first, first), p->gaps + (int64_t)first * (p->size + 5),
             INT(n * (n + 5)), integers, INT(5 * n + 3), &info);
        if (info) p->info = 1;
        for (int i = first; i < first + n; i++)
            p->pairs[i].value = tn_read_real(l, p->diagonal + i * size);
    }
}

/* Sorts the pairs, and leaves those that move at the front. A turn of two vectors whose values are
 * nearly equal gives one of them all of their z. */
static void deflate(problem *p, eigenpair *pairs, tn_columns vectors) {
    const tn_lapack *l = p->lapack;
    const double least = 4 * epsilon(p);
    qsort(pairs, (size_t)p->n, sizeof *pairs, by_value);
    p->moving = 0;
    for (int i = 0, stay = 0; i < p->n; i++) {
        eigenpair next = pairs[i];
        if (p->weight * fabs(next.z) <= least) {
            p->still[stay++] = next;
            continue;
        }
        if (p->moving) {
            eigenpair last = pairs[p->moving - 1];
            const double length = hypot(last.z, next.z), c = next.z / length, s = -last.z / length;
            const double gap = next.value - last.value;
            if (fabs(gap * c * s) <= least) {
                CALL(l, ROT, &p->n, tn_entry(l, vectors, 0, last.column), INT(1),
                     tn_entry(l, vectors, 0, next.column), INT(1), NUMBER(l, c), NUMBER(l, s));
                last.value += gap * s * s, next.value -= gap * s * s;
                next.z = length, next.halves |= last.halves;
                p->still[stay++] = last;
                p->moving--;
            }
        }
        pairs[p->moving++] = next;
    }
}

static void gather(problem *p, eigenpair *pairs, tn_columns vectors) {
    static const int groups[] = {TOP, TOP | BOTTOM, BOTTOM};
    int place = 0;
    for (int group = 0; group < 3; p->ends[group++] = place)
        for (int i = 0; i < p->moving; i++) {
            if (pairs[i].halves != groups[group]) continue;
            p->poles[i] = pairs[i].value, p->z[i] = pairs[i].z;
            copy_column(p, p->old, p->places[i] = place++, vectors, pairs[i].column, p->n);
        }
    for (int i = p->moving; i < p->n; i++) {
        pairs[i] = p->still[i - p->moving];
        copy_column(p, p->old, i, vectors, pairs[i].column, p->n);
    }
    for (int i = p->moving; i < p->n; i++) copy_column(p, vectors, i, p->old, i, p->n);
}

static void find_roots(void *context, int64_t begin, int64_t end, int slot) {
    problem *p = context;
    (void)slot;
    for (int64_t j = begin * ROOTS; j < tn_min(end * ROOTS, p->moving); j++) {
        int info = 0;
        CALL(p->lapack, LAED4, &p->moving, INT(j + 1), p->poles, p->z, p->gaps + j * p->moving,
             &p->weight, &p->pairs[p->first + j].value, &info);
        if (info) p->info = 1;
    }
}

/* Each factor is near 1, so that no product leaves the range. Only z's direction matters. */
static void find_exact_z(void *context, int64_t begin, int64_t end, int slot) {
    const problem *p = context;
    const int64_t k = p->moving, first = begin * TILE, last = tn_min(end * TILE, k);
    const double *poles = p->poles;
    double *squares = p->exact;
    (void)slot;
    for (int64_t i = first; i < last; i++) squares[i] = 1;
    for (int64_t j = 0; j < k; j++) {
        const double *gaps = p->gaps + j * k, pole = poles[j];
#pragma omp simd
        for (int64_t i = first; i < tn_min(j, last); i++) squares[i] *= gaps[i] / (poles[i] - pole);
        if (first <= j && j < last) squares[j] *= -gaps[j];
#pragma omp simd
        for (int64_t i = tn_max(j + 1, first); i < last; i++)
            squares[i] *= gaps[i] / (poles[i] - pole);
    }
    for (int64_t i = first; i < last; i++) squares[i] = copysign(sqrt(squares[i]), p->z[i]);
}

/* For one or two roots, LAPACK has given the vector itself. */
static void make_vector(const problem *p, double *column, double *spare) {
    const int k = p->moving;
    double squares = 1;
    if (k > 2) {
        squares = 0;
#pragma omp simd reduction(+ : squares)
        for (int i = 0; i < k; i++) {
            column[i] = p->exact[i] / column[i];
            squares += column[i] * column[i];
        }
    }
    const double scale = 1 / sqrt(squares);
    for (int i = 0; i < k; i++) spare[p->places[i]] = column[i] * scale;
    tn_cpu_cast(column, p->lapack->dtype, spare, TN_FLOAT64, k);
}

static void turn_tiles(void *context, int64_t begin, int64_t end, int slot) {
    const problem *p = context;
    const tn_lapack *l = p->lapack;
    const tn_columns turns = {(char *)p->gaps, p->moving * 8 / (int)tn_itemsize(l->dtype)};
    const tn_columns vectors = tn_corner(l, p->vectors, p->first, p->first);
    for (int64_t j = begin * TILE; j < tn_min(end * TILE, p->moving); j += TILE) {
        const int count = (int)tn_min(TILE, p->moving - j);
        for (int64_t c = j; c < j + count; c++)
            make_vector(p, p->gaps + c * p->moving, p->spare + (int64_t)slot * p->size);
        for (int half = 0; half < 2; half++) {
            const int row = half ? p->top : 0, from = half ? p->ends[0] : 0;
            CALL(l, GEMM, "N", "N", INT(half ? p->n - p->top : p->top), &count,
                 INT(p->ends[1 + half] - from), NUMBER(l, 1), BLOCK(l, p->old, row, from),
                 BLOCK(l, turns, from, j), NUMBER(l, 0), BLOCK(l, vectors, row, j));
        }
    }
}

static void merge(problem *p, int first, int middle, int end) {
    const tn_lapack *l = p->lapack;
    const tn_columns vectors = tn_corner(l, p->vectors, first, first);
    const double link = tn_read_real(l, p->beside + (middle - 1) * tn_itemsize(l->dtype));
    eigenpair *pairs = p->pairs + first;
    p->first = first, p->n = p->old.stride = end - first, p->top = middle - first;
    p->weight = 2 * fabs(link);
    for (int i = 0; i < p->n; i++) {
        const bool is_top = i < p->top;
        const double edge = tn_read_real(l, tn_entry(l, vectors, p->top - is_top, i));
        pairs[i].z = edge * copysign(M_SQRT1_2, is_top ? 1 : link);
        pairs[i].column = i, pairs[i].halves = is_top ? TOP : BOTTOM;
    }
    deflate(p, pairs, vectors);
    gather(p, pairs, vectors);
    const int64_t k = p->moving, tiles = tn_ceil_div(k, TILE);
    const int threads = tn_lapack_threads(l, 8.0 * (double)(k * k));
    tn_parallel_each(tn_ceil_div(k, ROOTS), threads, find_roots, p);
    if (p->info) return;
    if (k > 2) tn_parallel_for(tiles, threads, find_exact_z, p);
    tn_parallel_each(tiles, threads, turn_tiles, p);
}

static void write_real(const tn_lapack *l, char *to, double value) {
    tn_cpu_cast(to, l->dtype, &value, TN_FLOAT64, 1);
}

/* The diagonal's elements and those beside it, in turn. */
static char *element_at(const problem *p, int64_t i) {
    return (i % 2 ? p->beside : p->diagonal) + i / 2 * tn_itemsize(p->lapack->dtype);
}

/* Brings a block's largest element near 1, and cuts its leaves apart. Returns the power of 2 to
 * undo. */
static int prepare(problem *p) {
    const tn_lapack *l = p->lapack;
    const int64_t size = tn_itemsize(l->dtype), end = 2 * (p->start + p->length) - 1;
    double largest = 0;
    int exponent;
    for (int64_t i = 2 * p->start; i < end; i++)
        largest = fmax(largest, fabs(tn_read_real(l, element_at(p, i))));
    frexp(largest, &exponent);
    for (int64_t i = 2 * p->start; i < end; i++)
        write_real(l, element_at(p, i), ldexp(tn_read_real(l, element_at(p, i)), -exponent));
    for (int leaf = 1; leaf < p->leaves; leaf++) {
        const int64_t above = (leaf_start(p, leaf) - 1) * size;
        for (char *element = p->diagonal + above; element <= p->diagonal + above + size;
             element += size)
            write_real(l, element,
                       tn_read_real(l, element) - fabs(tn_read_real(l, p->beside + above)));
    }
    return exponent;
}

static void solve_block(problem *p) {
    for (p->leaves = 1; tn_ceil_div(p->length, p->leaves) > LARGEST_LEAF;) p->leaves *= 2;
    const int exponent = prepare(p);
    tn_parallel_each(p->leaves, tn_lapack_threads(p->lapack, 2000.0 * p->length), solve_leaves, p);
    for (int span = 1; span < p->leaves; span *= 2)
        for (int leaf = 0; leaf < p->leaves && !p->info; leaf += 2 * span)
            merge(p, leaf_start(p, leaf), leaf_start(p, leaf + span),
                  leaf_start(p, leaf + 2 * span));
    for (int i = p->start; i < p->start + p->length; i++)
        p->pairs[i].value = ldexp(p->pairs[i].value, exponent);
}

/* Whether a row's link to the next is lost in the rounding of their diagonal elements. */
static bool ends_block(const problem *p, int row) {
    double around[3];
    if (row + 1 == p->size) return true;
    for (int k = 0; k < 3; k++)
        around[k] = fabs(tn_read_real(p->lapack, element_at(p, 2 * row + k)));
    return around[1] <= epsilon(p) / 2 * sqrt(around[0]) * sqrt(around[2]);
}

/* Each block has its own scale, so that a small one's eigenvalues keep their digits. */
static void solve(problem *p, tn_columns result) {
    const tn_lapack *l = p->lapack;
    const int n = p->size;
    for (p->start = 0; p->start < n && !p->info; p->start += p->length) {
        for (p->length = 1; !ends_block(p, p->start + p->length - 1);) p->length++;
        solve_block(p);
    }
    if (p->info) return;
    for (int i = 0; i < n; i++) p->pairs[i].column = i;
    qsort(p->pairs, (size_t)n, sizeof *p->pairs, by_value);
    for (int i = 0; i < n; i++) {
        write_real(l, p->diagonal + i * tn_itemsize(l->dtype), p->pairs[i].value);
        copy_column(p, result, i, p->vectors, p->pairs[i].column, n);
    }
}

/* The result's memory holds the old vectors until the end. */
int tn_lapack_tridiagonal(const tn_lapack *l, int n, char *diagonal, char *beside, char *vectors) {
    const int64_t size = n, doubles = size * (size + 5 + 3 + l->threads);
    const int64_t per_column = 2 * sizeof(eigenpair) + sizeof(int) + size * tn_itemsize(l->dtype);
    tn_storage *room;
    if (tn_storage_new(&room, (size_t)(8 * doubles + size * per_column), NULL) != TN_OK)
        return TN_LAPACK_NO_MEMORY;
    problem p = {l, n, diagonal, beside, .old = {vectors, n}, .gaps = (double *)room->data};
    p.poles = p.gaps + size * (size + 5), p.z = p.poles + n, p.exact = p.z + n;
    p.spare = p.exact + n;
    p.pairs = (eigenpair *)(p.gaps + doubles), p.still = p.pairs + n;
    p.vectors = (tn_columns){(char *)(p.still + n), n};
    p.places = (int *)tn_entry(l, p.vectors, 0, n);
    solve(&p, (tn_columns){vectors, n});
    tn_storage_release(room);
    return p.info;
}
