/* A quicksort of keys without indices, on the vector kernels. It turns to the radix sort if its
 * pivots are bad, so no input is slow. cpu/sort/radix.h includes this file, for each width. */

static inline KEY NAME(median)(KEY a, KEY b, KEY c) {
    const KEY low = a < b ? a : b, high = a < b ? b : a, floor = c < low ? low : c;
    return floor < high ? floor : high;
}

static KEY NAME(pivot)(const KEY *keys, int64_t n) {
    const int64_t gap = n / 9;
    KEY medians[3];
    for (int i = 0; i < 3; i++) {
        const KEY *three = keys + gap / 2 + 3 * i * gap;
        medians[i] = NAME(median)(three[0], three[gap], three[2 * gap]);
    }
    return NAME(median)(medians[0], medians[1], medians[2]);
}

/* The keys are in `result` or in `other`, as `from` says. */
static void NAME(quicksort)(const tn_key_kernels *kernels, KEY *result, KEY *other, KEY *from,
                            int64_t n, int depth, int64_t *tallies) {
    while (n > kernels->longest && depth-- > 0) {
        const KEY pivot = NAME(pivot)(from, n);
        int64_t lows = kernels->partition(result, other, from, n, pivot);
        if (lows) {
            NAME(quicksort)(kernels, result, other + (n - lows), result, lows, depth, tallies);
        } else if (pivot == (KEY)-1) { /* All are equal, and so need only to be in place. */
            memcpy(result, other, (size_t)n * sizeof(KEY));
            return;
        } else { /* The pivot is the least, and its copies are done. */
            lows = kernels->partition(result, other, other, n, pivot + 1);
        }
        result += lows, from = other, n -= lows;
    }
    if (n > kernels->longest)
        NAME(radix)((span){from, NULL}, (span){from == result ? other : result, NULL}, n,
                    from != result, tallies);
    else if (n)
        kernels->network(result, from, 1, n);
}

/* Halves each piece of a level by the median of a sample. Pieces are a heap: k gives 2k and 2k + 1.
 */
static void NAME(halve)(void *context, int64_t begin, int64_t end, int slot) {
    enum { SAMPLE = 64 };
    const halving *h = context;
    const tn_key_kernels *kernels = key_kernels(sizeof(KEY));
    (void)slot;
    for (int64_t k = h->level + begin; k < h->level + end; k++) {
        const piece p = h->pieces[k];
        h->pieces[2 * k] = (piece){0}, h->pieces[2 * k + 1] = p;
        if (p.n < 4 * SAMPLE) continue;
        KEY sample[SAMPLE], sorted[SAMPLE];
        for (int i = 0; i < SAMPLE; i++) sample[i] = ((KEY *)p.from)[p.n / SAMPLE * i + i % 3];
        NAME(quicksort)(kernels, sorted, sample, sample, SAMPLE, SAMPLE, NULL);
        const int64_t lows = kernels->partition(p.result, p.other, p.from, p.n, sorted[SAMPLE / 2]);
        h->pieces[2 * k] = (piece){p.result, (KEY *)p.other + (p.n - lows), p.result, lows};
        h->pieces[2 * k + 1] = (piece){(KEY *)p.result + lows, p.other, p.other, p.n - lows};
    }
}

static void NAME(sort_pieces)(void *context, int64_t begin, int64_t end, int slot) {
    const halving *h = context;
    for (const piece *p = h->pieces + h->level + begin; p < h->pieces + h->level + end; p++)
        NAME(quicksort)(key_kernels(sizeof(KEY)), p->result, p->other, p->from, p->n,
                        2 * bit_length((uint64_t)p->n), h->tallies + slot * TALLIES);
}

/* The quicksort on several threads. Its first steps have fewer pieces than there are threads. */
static void NAME(quicksort_shared)(KEY *result, KEY *other, KEY *from, int64_t n, int64_t *tallies,
                                   int threads) {
    piece pieces[2 * MOST_PIECES];
    halving h = {pieces, 1, tallies};
    pieces[1] = (piece){result, other, from, n};
    for (; h.level < tn_min(4 * threads, MOST_PIECES); h.level *= 2)
        tn_parallel_for(h.level, threads, NAME(halve), &h);
    tn_parallel_each(h.level, threads, NAME(sort_pieces), &h);
}
