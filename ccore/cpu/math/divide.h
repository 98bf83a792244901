/* Floored division, with the same bits as NumPy's. */

/* C's fmod, which is exact. With FMA, a quotient that the type holds is at most one too large. */
TN_INLINE VEC FN(fmod)(VEC x, VEC y) {
#if TN_HAS_FMA
    const VEC a = FN(abs)(x), b = FN(abs)(y), q = FN(trunc)(a / b), r = FMA(-q, b, a);
    const VEC result = FN(copysign)(SELECT(r < 0, r + b, r), x);
    const MASK rare = (q > NUM(SHIFTER)) | (b == NUM(INFINITY));
    if (TN_LIKELY(!tn_any((vi8)rare))) return result;
    return FN(patch_pair)(result, rare, BY_WIDTH(fmodf, fmod), x, y);
#else
    return FN(patch_pair)(NUM(NAN), y != 0, BY_WIDTH(fmodf, fmod), x, y);
#endif
}

/* Where C's remainder has the wrong sign. */
TN_INLINE MASK FN(opposes)(VEC r, VEC y) { return (r != 0) & ((r < 0) ^ (y < 0)); }

TN_INLINE VEC FN(remainder)(VEC x, VEC y) {
    const VEC r = FN(fmod)(x, y);
    return FN(copysign)(SELECT(FN(opposes)(r, y), r + y, r), y);
}

TN_INLINE VEC FN(floor_divide)(VEC x, VEC y) {
    const VEC r = FN(fmod)(x, y), plain = x / y, near = (x - r) / y;
    const VEC q = SELECT(FN(opposes)(r, y), near - 1, near), down = FN(floor)(q);
    /* An infinite x gives an infinity, as the Array API standard has it; NumPy gives NaN. */
    const MASK unbounded = (y == 0) | (FN(abs)(x) == NUM(__builtin_inf()));
    return SELECT(unbounded, plain,
                  FN(copysign)(SELECT(q - down > NUM(0.5), down + 1, down), plain));
}
