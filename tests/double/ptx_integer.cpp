// Moves, logic and integer arithmetic.
#include "ptx_statement.h"

namespace ptx {
namespace {

template <class T> constexpr u32 BITS = 8 * sizeof(T);
template <class T> using Wide = std::conditional_t<std::is_signed_v<T>, __int128, __uint128_t>;

u64 low_bits(u32 count) { return count >= 64 ? ~u64(0) : (u64(1) << count) - 1; }

void move(Statement &st) {
    const std::vector<u32> &to = st.operands[0].registers, &from = st.operands[1].registers;
    const u32 bits = st.types[0].bits / std::max(to.size(), from.size());
    if (st.types[0].bits > 64) st.unknown();
    if (to.size() > 1) {
        for (size_t i = 0; i < to.size(); i++)
            st.compute(
                to[i], [](u64 x, u32 by) { return x >> by; }, from[0], st.constant(i * bits));
        return;
    }
    u32 packed = from.back();
    for (size_t i = from.size() - 1; i--;)
        packed = st.compute(
            st.temporary(),
            [](u64 high, u64 low, u32 n) { return high << n | (low & low_bits(n)); }, packed,
            from[i], st.constant(bits));
    st.move(to[0], packed);
}

u32 product(Statement &st, u32 d) {
    if (st.has("lo")) return st.compute(d, [](u64 a, u64 b) { return a * b; }, st[1], st[2]);
    with_integer(st.types[0], [&]<class T>(T) {
        if (st.has("wide"))
            st.compute(d, [](T a, T b) { return u64(a) * u64(b); }, st[1], st[2]);
        else
            st.compute(d, [](T a, T b) { return T(Wide<T>(a) * b >> BITS<T>); }, st[1], st[2]);
    });
    return d;
}

// The carry flag is a register too, and each statement with one takes the same few steps.
void sum(Statement &st, u32 a, u32 b) {
    const bool subtract = st.name.starts_with("sub"), carries_in = st.name.ends_with('c');
    if (!carries_in && !st.has("cc")) {
        subtract ? st.compute(
                       st[0], [](u64 x, u64 y) { return x - y; }, a, b)
                 : st.compute(st[0], [](u64 x, u64 y) { return x + y; }, a, b);
        return;
    }
    const u32 carry = carries_in ? u32(CARRY) : st.constant(0), result = st.temporary();
    const u32 mask = st.constant(low_bits(st.types[0].bits));
    subtract ? st.compute(
                   result, [](u64 x, u64 y, bool c) { return x - y - c; }, a, b, carry)
             : st.compute(result, [](u64 x, u64 y, bool c) { return x + y + c; }, a, b, carry);
    const auto borrows = [](u64 x, u64 y, bool c, u64 m) {
        return (x & m) < __uint128_t(y & m) + c;
    };
    const auto carries = [](u64 x, u64 y, bool c, u64 m) {
        return __uint128_t(x & m) + (y & m) + c > m;
    };
    if (st.has("cc"))
        subtract ? st.compute(CARRY, borrows, a, b, carry, mask)
                 : st.compute(CARRY, carries, a, b, carry, mask);
    st.move(st[0], result);
}

u32 permute(u32 a, u32 b, u32 selectors) {
    u32 result = 0;
    for (int i = 0; i < 4; i++, selectors >>= 4) {
        const auto byte = uint8_t((u64(b) << 32 | a) >> 8 * (selectors & 7));
        result |= u32(selectors & 8 ? (byte & 0x80 ? 0xFF : 0) : byte) << 8 * i;
    }
    return result;
}

u32 look_up_bits(u32 a, u32 b, u32 c, u32 table) {
    u32 result = 0;
    for (int i = 0; i < 8; i++)
        if (table >> i & 1) result |= (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c);
    return result;
}

u64 reverse(u64 x, u32 bits) {
    u64 result = 0;
    for (u32 i = 0; i < bits; i++) result = result << 1 | (x >> i & 1);
    return result;
}

template <class T> T extract(T x, uint8_t start, uint8_t length) {
    if (!length) return 0;
    const u32 kept = start >= BITS<T> ? 0 : std::min<u32>(length, BITS<T> - start);
    const u64 field = kept ? u64(x) >> start & low_bits(kept) : 0;
    const bool sign = std::is_signed_v<T> && x >> std::min(start + length - 1u, BITS<T> - 1) & 1;
    return T(sign ? field | ~low_bits(kept) : field);
}

u64 insert(u64 field, u64 into, uint8_t start, uint8_t length) {
    if (start >= 64) return into;
    const u64 mask = low_bits(length) << start;
    return (into & ~mask) | (field << start & mask);
}

// dp4a, and dp2a, whose first operand has two halves and meets two bytes of the second.
void dot_product(Statement &st) {
    const auto dot = [](u32 a, u32 b, u32 total, u32 terms, u32 first, u32 signs) {
        const u32 width = 32 / terms;
        const auto field = [](u32 x, u32 start, u32 length, bool is_signed) {
            return is_signed ? u32(extract(int32_t(x), start, length)) : extract(x, start, length);
        };
        for (u32 i = 0; i < terms; i++)
            total +=
                field(a, i * width, width, signs & 1) * field(b, 8 * (first + i), 8, signs & 2);
        return total;
    };
    st.compute(st[0], dot, st[1], st[2], st[3], st.constant(st.name == "dp4a" ? 4 : 2),
               st.constant(st.has("hi") ? 2 : 0),
               st.constant((st.types[0].kind == 's') + 2 * (st.types.at(1).kind == 's')));
}

// Instructions whose result does not depend on the sign, and at most takes the width as a value.
bool decode_untyped(Statement &st) {
    const std::string &name = st.name;
    const auto width = [&] { return st.constant(st.types[0].bits); };
    const u32 d = st[0];
    if (name == "add" || name == "addc" || name == "sub" || name == "subc")
        sum(st, st[1], st[2]);
    else if (name == "mul")
        product(st, d);
    else if (name == "mad" || name == "madc")
        sum(st, product(st, st.temporary()), st[3]);
    else if (name == "dp4a" || name == "dp2a")
        dot_product(st);
    else if (name == "and")
        st.compute(d, [](u64 a, u64 b) { return a & b; }, st[1], st[2]);
    else if (name == "or")
        st.compute(d, [](u64 a, u64 b) { return a | b; }, st[1], st[2]);
    else if (name == "xor")
        st.compute(d, [](u64 a, u64 b) { return a ^ b; }, st[1], st[2]);
    else if (name == "not")
        st.compute(d, [](u64 a) { return ~a; }, st[1]);
    else if (name == "neg")
        st.compute(d, [](u64 a) { return -a; }, st[1]);
    else if (name == "shl")
        st.compute(d, [](u64 a, u32 by) { return by < 64 ? a << by : 0; }, st[1], st[2]);
    else if (name == "popc")
        st.compute(d, [](u64 a, u32 n) { return std::popcount(a & low_bits(n)); }, st[1], width());
    else if (name == "clz")
        st.compute(
            d, [](u64 a, u32 n) { return n - std::bit_width(a & low_bits(n)); }, st[1], width());
    else if (name == "brev")
        st.compute(d, [](u64 a, u32 n) { return reverse(a, n); }, st[1], width());
    else if (name == "bfi")
        st.compute(
            d, [](u64 a, u64 b, u32 at, u32 n) { return insert(a, b, at, n); }, st[1], st[2], st[3],
            st[4]);
    else if (name == "prmt" && st.modifiers.empty())
        st.compute(d, [](u32 a, u32 b, u32 c) { return permute(a, b, c); }, st[1], st[2], st[3]);
    else if (name == "lop3")
        st.compute(
            d, [](u32 a, u32 b, u32 c, u32 t) { return look_up_bits(a, b, c, t); }, st[1], st[2],
            st[3], st[4]);
    else if (name == "shf") {
        const auto funnel = [](u32 low, u32 high, u32 by, bool clamp, bool left) {
            const u64 both = u64(high) << 32 | low;
            by = clamp ? std::min(by, 32u) : by & 31;
            return left ? both << by >> 32 : both >> by;
        };
        st.compute(d, funnel, st[1], st[2], st[3], st.constant(st.has("clamp")),
                   st.constant(st.has("l")));
    } else
        return false;
    return true;
}

// Division by zero gives all ones, as the hardware's does.
template <class T> bool decode_typed(Statement &st) {
    const std::string &name = st.name;
    const u32 d = st[0];
    if (name == "div")
        st.compute(d, [](T a, T b) { return b ? T(Wide<T>(a) / b) : T(-1); }, st[1], st[2]);
    else if (name == "rem")
        st.compute(d, [](T a, T b) { return b ? T(Wide<T>(a) % b) : T(-1); }, st[1], st[2]);
    else if (name == "min")
        st.compute(d, [](T a, T b) { return std::min(a, b); }, st[1], st[2]);
    else if (name == "max")
        st.compute(d, [](T a, T b) { return std::max(a, b); }, st[1], st[2]);
    else if (name == "abs")
        st.compute(d, [](T a) { return a > 0 ? u64(a) : -u64(a); }, st[1]);
    else if (name == "shr")
        st.compute(
            d, [](T a, u32 by) { return T(by < BITS<T> ? a >> by : a >> (BITS<T> - 1) >> 1); },
            st[1], st[2]);
    else if (name == "bfe")
        st.compute(d, [](T a, u32 at, u32 n) { return extract(a, at, n); }, st[1], st[2], st[3]);
    else if (name == "bfind") {
        const auto find = [](T a, bool as_shift) {
            const u32 width = std::bit_width(a > 0 || !a ? u64(a) : ~u64(a));
            return width && as_shift ? BITS<T> - width : width - 1;
        };
        st.compute(d, find, st[1], st.constant(st.has("shiftamt")));
    } else
        return false;
    return true;
}

} // namespace

bool decode_integer(Statement &st) {
    if (st.name == "mov") return move(st), true;
    if (st.name == "selp") {
        st.compute(st[0], [](u64 a, u64 b, bool p) { return p ? a : b; }, st[1], st[2], st[3]);
        return true;
    }
    const Type &type = st.types[0];
    if (type.kind == 'f' || type.name.ends_with("x2") || st.has("sat") || st.has("relu"))
        return false;
    bool known = decode_untyped(st);
    if (!known) with_integer(type, [&]<class T>(T) { known = decode_typed<T>(st); });
    return known;
}

} // namespace ptx
