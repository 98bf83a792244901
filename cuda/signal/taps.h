// Which inputs each output of a resampled axis is made of, and with what weights. This is C and
// CUDA at once, so that both devices build the same table.
#pragma once
#include "shared/either.h"

// The last three widen with the step between outputs, and so do not alias.
enum {
    TN_FILTER_NEAREST,
    TN_FILTER_NEAREST_EXACT,
    TN_FILTER_AREA,
    TN_FILTER_LINEAR,
    TN_FILTER_CUBIC,
    TN_FILTER_WIDE_LINEAR,
    TN_FILTER_WIDE_CUBIC,
    TN_FILTER_WIDE_LANCZOS,
};

// A matrix from `inputs` samples to `outputs`, which are `step` inputs apart. With `aligned` the
// first samples' centres coincide, and otherwise their outer edges do.
typedef struct {
    int64_t inputs, outputs;
    double step;
    int filter, aligned;
} tn_stretch;

// The columns that a row of the matrix has. Neither bound falls from one row to the next.
typedef struct {
    int64_t first, end;
} tn_span;

TN_ON_EITHER int64_t tn_within(int64_t i, int64_t low, int64_t high) {
    return i < low ? low : i > high ? high : i;
}

// How far a wide filter reaches to each side, in inputs.
TN_ON_EITHER double tn_filter_reach(const tn_stretch *s) {
    return (s->filter - TN_FILTER_WIDE_LINEAR + 1) * (s->step > 1 ? s->step : 1);
}

// No span is longer.
TN_ON_EITHER int64_t tn_most_taps(const tn_stretch *s) {
    const double most = s->filter < TN_FILTER_AREA      ? 1
                        : s->filter == TN_FILTER_AREA   ? s->inputs / s->outputs + 2
                        : s->filter == TN_FILTER_LINEAR ? 2
                        : s->filter == TN_FILTER_CUBIC  ? 4
                                                        : 2 * tn_filter_reach(s) + 2;
    return most < (double)s->inputs ? (int64_t)most : s->inputs;
}

// Where an output lies, if input i is at i. It is above -1.
TN_ON_EITHER double tn_position(const tn_stretch *s, int64_t output) {
    if (s->aligned && s->filter < TN_FILTER_WIDE_LINEAR) return s->step * (double)output;
    return s->step * ((double)output + 0.5) - 0.5;
}

TN_ON_EITHER int64_t tn_input_before(double position) {
    return position < 0 ? -1 : (int64_t)position;
}

TN_ON_EITHER tn_span tn_span_of(const tn_stretch *s, int64_t output) {
    int64_t first, end;
    if (s->filter < TN_FILTER_AREA) {
        // PyTorch rounds to float32 here, which decides the input wherever two are about as near.
        const double place = (double)output + (s->filter == TN_FILTER_NEAREST ? 0 : 0.5);
        const double precise = place * s->step, rounded = (float)(place * (float)s->step);
        first = (int64_t)(precise < 1 << 22 && place < 1 << 22 ? rounded : precise);
        end = first + 1;
    } else if (s->filter == TN_FILTER_AREA) {
        first = output * s->inputs / s->outputs;
        end = ((output + 1) * s->inputs + s->outputs - 1) / s->outputs;
    } else if (s->filter < TN_FILTER_WIDE_LINEAR) {
        const int more = s->filter == TN_FILTER_CUBIC;
        first = tn_input_before(tn_position(s, output)) - more;
        end = first + 2 + 2 * more;
    } else {
        first = (int64_t)(tn_position(s, output) + 1 - tn_filter_reach(s));
        end = (int64_t)(tn_position(s, output) + 1 + tn_filter_reach(s));
    }
    first = tn_within(first, 0, s->inputs - 1);
    const tn_span span = {first, tn_within(end, first + 1, s->inputs)};
    return span;
}

// Keys' cubic, whose slope at 1 is `slope`, for a distance of at most 2.
TN_ON_EITHER double tn_cubic(double d, double slope) {
    return d < 1 ? 1 + d * d * ((slope + 2) * d - slope - 3) : slope * (d - 1) * (d - 2) * (d - 2);
}

// The weight of one of the span's inputs. Those of a wide filter are still to be scaled to sum
// to 1.
TN_ON_EITHER double tn_tap(const tn_stretch *s, tn_span span, double position, int64_t input) {
    if (span.end - span.first == 1) return 1;
    if (s->filter == TN_FILTER_AREA) return 1 / (double)(span.end - span.first);
    double d = fabs((double)input - position);
    if (s->filter == TN_FILTER_LINEAR) return 1 - d;
    if (s->filter == TN_FILTER_CUBIC) { // An input at an end stands for the taps beyond it too.
        const int64_t before = tn_input_before(position);
        const int64_t last = input == span.end - 1 ? before + 2 : input;
        double sum = 0;
        for (int64_t i = input == span.first ? before - 1 : input; i <= last; i++)
            sum += tn_cubic(fabs((double)i - position), -0.75);
        return sum;
    }
    if (s->step > 1) d /= s->step;
    if (d >= s->filter - TN_FILTER_WIDE_LINEAR + 1) return 0;
    if (s->filter == TN_FILTER_WIDE_LINEAR) return 1 - d;
    if (s->filter == TN_FILTER_WIDE_CUBIC) return tn_cubic(d, -0.5);
    const double angle = 3.14159265358979323846 * d, third = sin(angle / 3);
    return d < 1e-9 ? 1 : 3 * third * third * (3 - 4 * third * third) / (angle * angle);
}

// Writes a row of the matrix, from its span's first column on.
TN_ON_EITHER tn_span tn_write_taps(double *weights, const tn_stretch *s, int64_t output) {
    const tn_span span = tn_span_of(s, output);
    const double position = tn_position(s, output);
    double total = 0;
    for (int64_t k = 0; k < span.end - span.first; k++)
        total += weights[k] = tn_tap(s, span, position, span.first + k);
    if (s->filter >= TN_FILTER_WIDE_LINEAR && total != 0) {
        const double scale = 1 / total;
        for (int64_t k = 0; k < span.end - span.first; k++) weights[k] *= scale;
    }
    return span;
}
