// What is drawn, and from which of Philox's words. docs/random.md defines the stream, which never
// changes: a value depends on its position and its series, and on nothing that was drawn before.
#pragma once
#include "shared/philox.h"

// The first three are then scaled by `second` and shifted by `first`. For the others those are the
// law's parameters, and for gamma `second` is the scale.
enum {
    TN_LAW_UNIFORM,
    TN_LAW_NORMAL,
    TN_LAW_EXPONENTIAL,
    TN_LAW_INTEGER,
    TN_LAW_GAMMA,
    TN_LAW_LOG_GAMMA, // Its logarithm, which does not underflow at a small shape.
    TN_LAW_POISSON,
    TN_LAW_BINOMIAL,
    TN_LAWS,
};

// Element i has the position `position + i`. An integer is from `low` to `low + span`, wrapping.
typedef struct {
    uint64_t key, stream, position;
    int law;
    double first, second;
    uint64_t low, span;
} tn_drawing;

// The parameter of both kernels. Operands that are not null have an element for each result, and
// stand for `first` or `span`, and for `second`.
typedef struct {
    tn_drawing how;
    void *to;
    const void *firsts, *seconds;
    int64_t count;
} tn_draw_params;

// A position that needs more words takes them from every eighth series after its own.
enum { TN_SERIES_STEP = 8, TN_NARROW_SPANS = 1 << 26 };

// The high half of the counter, for one of the first four laws, in words of 32 or 64 bits.
TN_ON_EITHER uint64_t tn_series(const tn_drawing *how, int law, bool wide, int turn) {
    return how->stream + (uint64_t)(2 * law + wide + TN_SERIES_STEP * turn);
}

TN_ON_EITHER tn_words tn_wide_block(const tn_drawing *how, int law, int turn, uint64_t position) {
    return tn_philox(position / 2, tn_series(how, law, true, turn), how->key);
}

TN_ON_EITHER uint64_t tn_high_product(uint64_t a, uint64_t b) {
#ifdef __CUDACC_RTC__
    return __umul64hi(a, b);
#else
    return (uint64_t)((unsigned __int128)a * b >> 64);
#endif
}

// An unbiased integer from 0 to `span`, by Lemire's method (2019): the high half of the word times
// their number, unless the low half is among the few that would favour some.
TN_ON_EITHER uint64_t tn_bounded_wide(const tn_drawing *how, uint64_t position, uint64_t word,
                                      uint64_t span) {
    const uint64_t n = span + 1;
    if (!n) return word;
    for (int turn = 1; word * n < n && word * n < (0 - n) % n; turn++)
        word = tn_word_64(tn_wide_block(how, TN_LAW_INTEGER, turn, position), position);
    return tn_high_product(word, n);
}

TN_ON_EITHER uint64_t tn_wide_integer(const tn_drawing *how, uint64_t position, uint64_t span) {
    const tn_words words = tn_wide_block(how, TN_LAW_INTEGER, 0, position);
    return tn_bounded_wide(how, position, tn_word_64(words, position), span);
}

// For a span under TN_NARROW_SPANS.
TN_ON_EITHER uint32_t tn_bounded_narrow(const tn_drawing *how, uint64_t position, uint32_t word,
                                        uint32_t span) {
    const uint32_t n = span + 1;
    if (word * n < n && word * n < (0 - n) % n)
        return (uint32_t)tn_wide_integer(how, position, span);
    return (uint32_t)((uint64_t)word * n >> 32);
}

TN_ON_EITHER uint64_t tn_integer_at(const tn_drawing *how, uint64_t position, uint64_t span) {
    if (span >= TN_NARROW_SPANS) return tn_wide_integer(how, position, span);
    const uint64_t series = tn_series(how, TN_LAW_INTEGER, false, 0);
    const uint32_t word = tn_word_32(tn_philox(position / 4, series, how->key), position);
    return tn_bounded_narrow(how, position, word, (uint32_t)span);
}

// In [0, 1).
TN_ON_EITHER double tn_unit(uint64_t word) { return (double)(int64_t)(word >> 11) * 0x1p-53; }

// An exponential number. All 64 bits count near 0, so it reaches 45.
TN_ON_EITHER double tn_waiting_time(uint64_t word) {
    return -log(fmin(((double)word + 0.5) * 0x1p-64, 1 - 0x1p-53));
}

// Box and Muller's pair: the first word gives the radius, and the second the angle.
TN_ON_EITHER double tn_normal_of(tn_words words, uint64_t place) {
    const double radius = sqrt(2 * tn_waiting_time(words.low)), turn = 2 * tn_unit(words.high);
#ifdef __CUDACC_RTC__
    double sine, cosine;
    sincospi(turn, &sine, &cosine);
    return radius * (place & 1 ? sine : cosine);
#else
    return radius * (place & 1 ? sin(M_PI * turn) : cos(M_PI * turn));
#endif
}
