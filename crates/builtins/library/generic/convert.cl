// Explicit conversions, from `T` to `D`.

@ T: *integer; D: *integer; N: *all; MODE: - _rte _rtz _rtp _rtn
$D$N convert_$D$N$MODE($V x) = convert;

$D$N convert_$D${N}_sat$MODE($V x) {
#if D.bits < T.bits
    #if T.kind: s
        return __ml_saturate_$D$N(x);
    #elif D.kind: u
        return __ml_saturate_$D$N(x);
    #else
        return convert_$D$N(min(x, ($V)${D.max}));
    #endif
#elif D.kind: u
    return convert_$D$N(max(x, ($V)0));
#elif T.bits < D.bits
    return convert_$D$N(x);
#else
    return convert_$D$N(min(x, ($V)${D.max}));
#endif
}

@ T: long int short; D: int=signed short=signed char=signed
     uint=signed_to_unsigned ushort=signed_to_unsigned uchar=signed_to_unsigned; N: *all
$D$N __ml_saturate_$D$N($V x) = sat_${D.value};

@ T: ulong uint ushort; D: uint ushort uchar; N: *all
$D$N __ml_saturate_$D$N($V x) = sat_unsigned;

@ T: *real; D: *integer; N: *all; MODE: - _rtz
$D$N convert_$D$N$MODE($V x) = convert;

$D$N convert_$D${N}_sat$MODE($V x) {
#if T: half
    return convert_$D${N}_sat(convert_float$N(x));
#else
    #if D.kind: s
        x = x == x ? x : ($V)0;
    #endif
    x = x > ($T)${D.min} ? x : ($V)${D.min};
    #if D.bits < T.bits
        return convert_$D$N(x < ($T)${D.max} ? x : ($V)${D.max});
    #else
        // The maximum is no float: it rounds up to the first that is out of range.
        return convert_${D.signed}$N(x < ($T)${D.max}) ? convert_$D$N(x) : ($D$N)${D.max};
    #endif
#endif
}

@ T: *real; D: *integer; N: *all; SAT: - _sat; MODE: _rte=round_even _rtp=ceil _rtn=floor
$D$N convert_$D$N$SAT$MODE($V x) { return convert_$D$N$SAT(__ml_${MODE.value}(x)); }

@ T: *number; D: *real; N: *all; MODE: - _rte
$D$N convert_$D$N$MODE($V x) = convert;

// The other modes round to nearest, see which way that went, and step to the neighbour if need be.
@ T: *real; N: *all; MODE: _rtz _rtp _rtn
$V __ml_redirect$MODE($V nearest, $I grew, $I shrank) {
    $I bits = as_$I(nearest);
    $I inward = grew ? ($I)(bits - ($I)1) : bits;
    $I outward = shrank ? ($I)(bits + ($I)1) : bits;
#if MODE: _rtz
    bits = inward;
#elif MODE: _rtp
    bits = bits < ($I)0 ? inward : outward;
#else
    bits = bits < ($I)0 ? outward : inward;
#endif
    return as_$V(bits);
}

@ T: *real; D: *real; N: *all; MODE: _rtz _rtp _rtn
$D$N convert_$D$N$MODE($V x) {
    $D$N nearest = convert_$D$N(x);
#if D.bits < T.bits
    $V before = __ml_fabs(x), after = __ml_fabs(convert_$V(nearest));
    return __ml_redirect$MODE(
        nearest, convert_${D.signed}$N(after > before), convert_${D.signed}$N(after < before));
#else
    return nearest;
#endif
}

@ T: *integer; D: *real; N: *all; MODE: _rtz _rtp _rtn
$D$N convert_$D$N$MODE($V x) {
#if T.bits < D.bits
    return convert_$D$N(x);
#elif D: half
    // Any integer that a float cannot hold is far beyond the largest half.
    return convert_$D$N$MODE(convert_float$N(x));
#else
    $D$N nearest = convert_$D$N(x);
    $U before = abs(x), after = convert_${U}_sat(__ml_fabs(nearest));
    ${D.signed}$N overflowed = nearest >= 0x1p${T.bits}f;
    return __ml_redirect$MODE(nearest,
        convert_${D.signed}$N(after > before) | overflowed, convert_${D.signed}$N(after < before));
#endif
}
