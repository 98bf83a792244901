// Floating-point arithmetic, comparisons and conversions.
//
// An approximate instruction gives the nearest value here, so its error on hardware is not seen.
// Nor is a product and a sum joined into an fma, as the assembler may do.
#include "ptx_statement.h"

#include <cfenv>

namespace ptx {
namespace {

struct Format {
    int exponent, mantissa;
    bool has_infinity = true;
    constexpr int bias() const { return (1 << (exponent - 1)) - 1; }
    constexpr int bits() const { return 1 + exponent + mantissa; }
    constexpr u32 nan() const { return (1u << (bits() - 1)) - 1; }
    constexpr u32 beyond() const { return has_infinity ? nan() >> mantissa << mantissa : nan(); }
};

constexpr Format FORMATS[] = {{5, 10}, {8, 7}, {8, 10}, {4, 3, false}, {5, 2}};

std::optional<u32> narrow_format(const Type &type) {
    const char *names[] = {"f16", "bf16", "tf32", "e4m3", "e5m2"};
    for (u32 i = 0; i < std::size(names); i++)
        if (type.name.starts_with(names[i])) return i;
    return {};
}

bool is_wide_float(const Type &type) { return type.name == "f32" || type.name == "f64"; }

constexpr int TIES_AWAY = -1;

int rounding_of(const Statement &st) {
    if (st.has("rz") || st.has("rzi")) return FE_TOWARDZERO;
    if (st.has("rm") || st.has("rmi")) return FE_DOWNWARD;
    if (st.has("rp") || st.has("rpi")) return FE_UPWARD;
    return st.has("rna") ? TIES_AWAY : FE_TONEAREST;
}

double to_whole(double x, int rounding) {
    switch (rounding) {
    case FE_TOWARDZERO: return std::trunc(x);
    case FE_DOWNWARD: return std::floor(x);
    case FE_UPWARD: return std::ceil(x);
    case TIES_AWAY: return std::round(x);
    default: return std::nearbyint(x);
    }
}

double widen(u32 bits, const Format &format) {
    const u32 magnitude = bits & format.nan(), exponent = magnitude >> format.mantissa;
    const u32 unit = 1u << format.mantissa,
              digits = (magnitude & (unit - 1)) | (exponent ? unit : 0);
    double x = std::ldexp(digits, std::max<int>(exponent, 1) - format.bias() - format.mantissa);
    if (magnitude >= format.beyond())
        x = format.has_infinity && magnitude == format.beyond() ? INFINITY : NAN;
    return bits >> (format.bits() - 1) & 1 ? -x : x;
}

u32 narrow(double x, const Format &format, int rounding, bool saturate) {
    if (x != x) return format.nan();
    const u32 sign = u32(std::signbit(x)) << (format.bits() - 1);
    u64 magnitude = format.beyond();
    if (std::isfinite(x)) {
        const int exponent = std::max(std::ilogb(x), 1 - format.bias());
        const double digits =
            std::fabs(to_whole(std::ldexp(x, format.mantissa - exponent), rounding));
        magnitude = (u64(exponent + format.bias() - 1) << format.mantissa) + u64(digits);
        saturate |= rounding == FE_TOWARDZERO || rounding == (sign ? FE_UPWARD : FE_DOWNWARD);
    }
    return sign | u32(std::min<u64>(magnitude, format.beyond() - saturate));
}

u64 to_integer(double x, u32 bits, bool is_signed, u64 nan) {
    if (x != x) return nan;
    const u64 most = ~u64(0) >> (64 - bits + is_signed);
    const double limit = std::ldexp(1, bits - is_signed);
    if (x >= limit) return most;
    if (!is_signed) return x > 0 ? u64(x) : 0;
    return x < -limit ? ~most : u64(int64_t(x));
}

// Makes the last instruction round as the statement says.
void round_last(Statement &st) {
    Instruction &last = st.kernel.code.back();
    if ((last.rounding = rounding_of(st)) == FE_TONEAREST) return;
    last.rounded = std::exchange(last.run, [](const Instruction &in, Lanes *r, Mask active) {
        fesetround(in.rounding);
        in.rounded(in, r, active);
        fesetround(FE_TONEAREST);
    });
}

u32 flush(Statement &st, u32 d, u32 a, const Type &type) {
    if (!st.has("ftz") || !is_wide_float(type)) return a;
    with_float(type, [&]<class T>(T) {
        st.compute(d, [](T x) { return std::fpclassify(x) == FP_SUBNORMAL ? x * 0 : x; }, a);
    });
    return d;
}

void finish_result(Statement &st) {
    flush(st, st[0], st[0], st.types[0]);
    if (st.has("sat"))
        with_float(st.types[0], [&]<class T>(T) {
            st.compute(st[0], [](T x) { return x > 0 ? std::min(x, T(1)) : 0; }, st[0]);
        });
}

template <class T> T smaller(T a, T b, bool keep_nan) {
    if (a != a || b != b) return keep_nan ? a + b : a != a ? b : a;
    return a < b || (a == b && std::signbit(a)) ? a : b;
}

template <class T> bool decode_arithmetic(Statement &st) {
    constexpr u64 SIGN = u64(1) << (8 * sizeof(T) - 1);
    u32 s[3] = {};
    if (st.operands.size() > 4) return false;
    for (size_t i = 1; i < st.operands.size(); i++)
        s[i - 1] = flush(st, st.has("ftz") ? st.temporary() : 0, st[i], st.types[0]);
    const auto [a, b, c] = s;
    const u32 d = st[0];
    const std::string &name = st.name;
    const bool extreme = st.operands.size() == 3 && !st.has("abs");
    if (name == "add")
        st.compute(d, [](T x, T y) { return x + y; }, a, b);
    else if (name == "sub")
        st.compute(d, [](T x, T y) { return x - y; }, a, b);
    else if (name == "mul")
        st.compute(d, [](T x, T y) { return x * y; }, a, b);
    else if (name == "fma" || name == "mad")
        st.compute(d, [](T x, T y, T z) { return std::fma(x, y, z); }, a, b, c);
    else if (name == "div" && st.has("approx"))
        st.compute(d, [](T x, T y) { return std::fabs(y) > 0x1p126f ? x * (0 / y) : x / y; }, a, b);
    else if (name == "div")
        st.compute(d, [](T x, T y) { return x / y; }, a, b);
    else if (name == "rcp")
        st.compute(d, [](T x) { return 1 / x; }, a);
    else if (name == "sqrt")
        st.compute(d, [](T x) { return std::sqrt(x); }, a);
    else if (name == "rsqrt")
        st.compute(d, [](T x) { return T(1 / std::sqrt(double(x))); }, a);
    else if (name == "ex2")
        st.compute(d, [](T x) { return std::exp2(x); }, a);
    else if (name == "lg2")
        st.compute(d, [](T x) { return std::log2(x); }, a);
    else if (name == "sin")
        st.compute(d, [](T x) { return std::sin(x); }, a);
    else if (name == "cos")
        st.compute(d, [](T x) { return std::cos(x); }, a);
    else if (name == "tanh")
        st.compute(d, [](T x) { return std::tanh(x); }, a);
    else if (name == "abs")
        st.compute(d, [](u64 x) { return x & ~SIGN; }, a);
    else if (name == "neg")
        st.compute(d, [](u64 x) { return x ^ SIGN; }, a);
    else if (name == "copysign")
        st.compute(d, [](u64 sign, u64 x) { return (x & ~SIGN) | (sign & SIGN); }, a, b);
    else if (name == "min" && extreme)
        st.compute(
            d, [](T x, T y, bool nan) { return smaller(x, y, nan); }, a, b,
            st.constant(st.has("NaN")));
    else if (name == "max" && extreme)
        st.compute(
            d, [](T x, T y, bool nan) { return -smaller(-x, -y, nan); }, a, b,
            st.constant(st.has("NaN")));
    else
        return false;
    round_last(st);
    if (sizeof(T) == 8 && st.has("approx") && st.has("ftz")) // These give only the upper word.
        st.compute(d, [](u64 x) { return x >> 32 << 32; }, d);
    finish_result(st);
    return true;
}

// A comparison is the set of outcomes for which it is true.
enum : u32 { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

u32 outcomes(const Statement &st) {
    static const std::map<std::string, u32> known = {
        {"eq", EQUAL},   {"ne", LESS | GREATER},  {"lt", LESS},       {"le", LESS | EQUAL},
        {"gt", GREATER}, {"ge", GREATER | EQUAL}, {"lo", LESS},       {"ls", LESS | EQUAL},
        {"hi", GREATER}, {"hs", GREATER | EQUAL}, {"nan", UNORDERED}, {"num", ~UNORDERED}};
    const std::string &word = st.modifiers.at(0);
    const bool or_unordered = word.ends_with('u');
    const auto found = known.find(word.substr(0, word.size() - or_unordered));
    if (found == known.end()) st.unknown();
    return found->second | (or_unordered ? u32(UNORDERED) : 0);
}

void compare(Statement &st, u32 d) {
    const Type &type = st.types.back();
    if (type.kind == 'f' && !is_wide_float(type)) st.unknown();
    const u32 a = flush(st, st.has("ftz") ? st.temporary() : 0, st[1], type);
    const u32 b = flush(st, st.has("ftz") ? st.temporary() : 0, st[2], type);
    const auto emit = [&]<class T>(T) {
        const auto holds = [](T x, T y, u64 set) -> u64 {
            return (set & (x < y ? LESS : x == y ? EQUAL : x > y ? GREATER : UNORDERED)) != 0;
        };
        st.compute(d, holds, a, b, st.constant(outcomes(st)));
    };
    type.kind == 'f' ? with_float(type, emit) : with_integer(type, emit);
}

void classify(Statement &st) {
    static const std::map<std::string, u32> classes = {
        {"finite", ~(1u << FP_NAN | 1u << FP_INFINITE)},
        {"infinite", 1u << FP_INFINITE},
        {"number", ~(1u << FP_NAN)},
        {"notanumber", 1u << FP_NAN},
        {"normal", 1u << FP_NORMAL | 1u << FP_ZERO},
        {"subnormal", 1u << FP_SUBNORMAL}};
    with_float(st.types[0], [&]<class T>(T) {
        st.compute(
            st[0], [](T x, u32 set) { return set >> std::fpclassify(x) & 1; }, st[1],
            st.constant(classes.at(st.modifiers.at(0))));
    });
}

u32 extend(Statement &st, u32 d, u32 a, const Type &type) {
    const u32 spare = st.constant(64 - type.bits);
    return type.kind == 's' ? st.compute(
                                  d, [](u64 x, u64 n) { return int64_t(x << n) >> n; }, a, spare)
                            : st.compute(d, [](u64 x, u64 n) { return x << n >> n; }, a, spare);
}

u32 integer_as_float(Statement &st, u32 d, const Type &to) {
    const u32 whole = extend(st, st.temporary(), st[1], st.types[1]);
    with_float(to, [&]<class T>(T) {
        st.types[1].kind == 's' ? st.compute(
                                      d, [](int64_t x) { return T(x); }, whole)
                                : st.compute(d, [](u64 x) { return T(x); }, whole);
    });
    round_last(st);
    return d;
}

// A source of a conversion as a double. `part` chooses among packed values.
u32 as_double(Statement &st, u32 source, u32 part) {
    const Type &from = st.types[1];
    if (from.kind != 'f') return integer_as_float(st, st.temporary(), {'f', 64, "f64"});
    if (from.name == "f64") return source;
    const u32 d = st.temporary();
    if (from.name == "f32")
        return st.compute(d, [](float x) { return double(x); }, flush(st, d, source, from));
    const auto unpack = [](u32 x, u32 format, u32 i) {
        return widen(x >> i * FORMATS[format].bits(), FORMATS[format]);
    };
    return st.compute(d, unpack, source, st.constant(*narrow_format(from)), st.constant(part));
}

void convert_to_narrow(Statement &st, u32 format) {
    const auto pack = [](u64 high, double x, u32 to, int rounding, bool saturate) {
        return high << FORMATS[to].bits() | narrow(x, FORMATS[to], rounding, saturate);
    };
    u32 packed = st.constant(0);
    const bool two_sources = st.operands.size() == 3;
    for (u32 part = st.types[0].name.ends_with("x2") ? 2 : 1; part--;)
        packed = st.compute(
            st.temporary(), pack, packed, as_double(st, st[two_sources ? 2 - part : 1], part),
            st.constant(format), st.constant(rounding_of(st)), st.constant(st.has("satfinite")));
    if (st.types[0].name == "tf32")
        st.compute(st[0], [](u32 x) { return x << 13; }, packed);
    else
        st.move(st[0], packed);
}

} // namespace

bool decode_float(Statement &st) {
    bool known = false;
    if (is_wide_float(st.types[0]))
        with_float(st.types[0], [&]<class T>(T) { known = decode_arithmetic<T>(st); });
    return known;
}

bool decode_comparison(Statement &st) {
    if (st.name == "testp") return classify(st), true;
    if (st.name != "setp" && st.name != "set") return false;
    if (st.operands.size() > 3 || st.operands[0].registers.size() > 1) st.unknown();
    compare(st, st[0]);
    if (st.name == "set")
        st.compute(
            st[0], [](bool p, u32 yes) { return p ? yes : 0; }, st[0],
            st.constant(st.types[0].kind == 'f' ? to_bits(1.0f) : ~0u));
    return true;
}

bool decode_conversion(Statement &st) {
    if (st.name != "cvt") return false;
    if (st.types.size() != 2 || st.has("relu")) st.unknown();
    const Type &to = st.types[0], &from = st.types[1];
    const bool to_a_whole = st.has("rni") || st.has("rzi") || st.has("rmi") || st.has("rpi");
    if (const auto format = narrow_format(to)) {
        if (to_a_whole || st.has("sat")) st.unknown();
        convert_to_narrow(st, *format);
    } else if (from.kind != 'f' && to.kind != 'f') {
        if (st.has("sat")) st.unknown();
        extend(st, st[0], st[1], from.bits < to.bits ? from : to);
    } else if (from.kind != 'f') {
        integer_as_float(st, st[0], to);
        finish_result(st);
    } else {
        u32 x = as_double(st, st[1], 0);
        if (to_a_whole)
            x = st.compute(
                st.temporary(), [](double y, int mode) { return to_whole(y, mode); }, x,
                st.constant(rounding_of(st)));
        if (to.kind != 'f') {
            const u64 nan = to.bits == 64 || from.bits == 64 ? u64(1) << (to.bits - 1) : 0;
            st.compute(
                st[0], [](double y, u32 n, bool s, u64 z) { return to_integer(y, n, s, z); }, x,
                st.constant(to.bits), st.constant(to.kind == 's'), st.constant(nan));
            return true;
        }
        with_float(to, [&]<class T>(T) { st.compute(st[0], [](double y) { return T(y); }, x); });
        round_last(st);
        finish_result(st);
    }
    return true;
}

} // namespace ptx
