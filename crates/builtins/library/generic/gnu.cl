// The `__builtin_` functions of GCC and Clang that code from other languages brings along.

// C's math library. These few are single operations, so that they fold to constants.
@ T: float=f double= half=f16; G: fmin=fmin fmax=fmax copysign=copy_sign
$T __builtin_fabs${T.value}($T x) = fabs;
$T __builtin_$G${T.value}($T x, $T y) = ${G.value};

@ T: float=f double= half=f16; A: *writable;
  F: acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 exp10 expm1 floor lgamma
     log log2 log10 log1p logb rint round sin sinh sqrt tan tanh tgamma trunc;
  G: atan2 fdim fmod hypot nextafter pow remainder;
  H: nearbyint roundeven;
  L: lrint=rint llrint=rint lround=round llround=round;
  S: ldexp=ldexp scalbn=ldexp powi=pown
$T __builtin_$F${T.value}($T x) { return $F(x); }
$T __builtin_$G${T.value}($T x, $T y) { return $G(x, y); }
$T __builtin_$H${T.value}($T x) { return rint(x); }
long __builtin_$L${T.value}($T x) { return (long)${L.value}(x); }
$T __builtin_$S${T.value}($T x, int n) { return ${S.value}(x, n); }
$T __builtin_scalbln${T.value}($T x, long n) { return ldexp(x, convert_int_sat(n)); }
int __builtin_ilogb${T.value}($T x) { return ilogb(x); }
$T __builtin_fma${T.value}($T x, $T y, $T z) { return fma(x, y, z); }
$T __builtin_frexp${T.value}($T x, $A int *exponent) { return frexp(x, exponent); }
$T __builtin_modf${T.value}($T x, $A $T *whole) { return modf(x, whole); }
$T __builtin_remquo${T.value}($T x, $T y, $A int *quotient) { return remquo(x, y, quotient); }

@ T: float=f double= half=f16; F: minimum maximum
$T __builtin_f${F}_num${T.value}($T x, $T y) { return __builtin_elementwise_${F}num(x, y); }
$T __builtin_canonicalize${T.value}($T x) { return __builtin_elementwise_canonicalize(x); }

@ T: float=f double=; A: *writable; B: *writable; C: *readable
$T __builtin_load_half${T.value}(const $C half *p) { return vload_half(0, p); }
void __builtin_store_half${T.value}($T x, $A half *p) { vstore_half(x, 0, p); }
void __builtin_sincos${T.value}($T x, $A $T *sine, $B $T *cosine) { *sine = sincos(x, cosine); }

// Classification

@ T: *real; F: isnan isinf isfinite isnormal signbit;
  G: isgreater isgreaterequal isless islessequal islessgreater isunordered
int __builtin_$F($T x) { return $F(x); }
int __builtin_$G($T x, $T y) { return $G(x, y); }
int __builtin_signbitf(float x) { return signbit(x); }
int __builtin_iszero($T x) { return x == 0; }
int __builtin_issubnormal($T x) { return (x != 0) & (fabs(x) < ${T.min}); }
int __builtin_isinf_sign($T x) { return !isinf(x) ? 0 : x < 0 ? -1 : 1; }

int __builtin_issignaling($T x) {
    return isnan(x) & ~(int)(as_${T.unsigned}(x) >> (${T.mantissa} - 1));
}

int __builtin_fpclassify(int nan, int infinite, int normal, int subnormal, int zero, $T x) {
    return isnan(x) ? nan : isinf(x) ? infinite : isnormal(x) ? normal : x == 0 ? zero : subnormal;
}

// Bits 0 and 1 of `classes` are the two kinds of NaN. Bits 2 to 9 go from -infinity to infinity.
int __builtin_isfpclass($T x, int classes) {
    int magnitude = __builtin_fpclassify(0, 3, 2, 1, 0, x);
    int bit = isnan(x) ? !__builtin_issignaling(x) : signbit(x) ? 5 - magnitude : 6 + magnitude;
    return classes >> bit & 1;
}

// Clang's functions of each lane, and of all lanes

@ T: *real; N: *all;
  F: acos asin atan ceil cos cosh exp exp2 exp10 floor log log2 log10 rint round sin sinh sqrt tan
     tanh trunc;
  G: atan2 copysign fmod pow;
  H: abs=fabs nearbyint=rint roundeven=rint;
  J: min=fmin max=fmax minnum=fmin maxnum=fmax
$V __builtin_elementwise_$F($V x) { return $F(x); }
$V __builtin_elementwise_$G($V x, $V y) { return $G(x, y); }
$V __builtin_elementwise_$H($V x) { return ${H.value}(x); }
$V __builtin_elementwise_$J($V x, $V y) { return ${J.value}(x, y); }
$V __builtin_elementwise_fma($V x, $V y, $V z) { return fma(x, y, z); }
$V __builtin_elementwise_ldexp($V x, int$N n) { return ldexp(x, n); }
$V __builtin_elementwise_canonicalize($V x) { return x != x ? ($V)NAN : x; }

// Unlike `fmin` and `fmax`, these put -0 below 0. Without `num`, a NaN wins.
@ T: *real; N: *all; F: min=| max=&
$V __builtin_elementwise_${F}imumnum($V x, $V y) {
    return x == y ? as_$V(($U)(as_$U(x) ${F.value} as_$U(y))) : f$F(x, y);
}

$V __builtin_elementwise_${F}imum($V x, $V y) {
    return isunordered(x, y) ? ($V)NAN : __builtin_elementwise_${F}imumnum(x, y);
}

// The high or low half of `high` and `low` side by side, after a shift.
@ T: *integer; N: *all
$V __builtin_elementwise_fshl($V high, $V low, $V count) {
    $U n = as_$U(count) % ${T.bits};
    return as_$V(($U)(as_$U(high) << n | as_$U(low) >> 1 >> (${T.bits} - 1 - n)));
}

$V __builtin_elementwise_fshr($V high, $V low, $V count) {
    $U n = as_$U(count) % ${T.bits};
    return as_$V(($U)(as_$U(low) >> n | as_$U(high) << 1 << (${T.bits} - 1 - n)));
}

@ T: *integer; N: *all; F: abs=abs popcount=popcount bitreverse=bit_reverse clzg=clz ctzg=ctz;
  G: min max add_sat sub_sat
$V __builtin_elementwise_$F($V x) { return as_$V(${F.value}(x)); }
$V __builtin_elementwise_$G($V x, $V y) { return $G(x, y); }

@ T: *integer; N: *vector; F: add=+ mul=* and=& or=| xor=^
$T __builtin_reduce_$F($V x) {
#if N: 2
    return x.x ${F.value} x.y;
#elif N: 3
    return x.x ${F.value} x.y ${F.value} x.z;
#else
    return __builtin_reduce_$F(x.lo ${F.value} x.hi);
#endif
}

@ T: *real; N: *vector; F: minimum maximum
$T __builtin_reduce_$F($V x) {
    $T result = x.x;
    for (int i = 1; i < $N; i++) result = __builtin_elementwise_$F(result, x[i]);
    return result;
}

@ T: *number; N: *vector; F: min max
$T __builtin_reduce_$F($V x) {
#if N: 2
    return __builtin_elementwise_$F(x.x, x.y);
#elif N: 3
    return __builtin_elementwise_$F(__builtin_reduce_$F(x.xy), x.z);
#else
    return __builtin_reduce_$F(__builtin_elementwise_$F(x.lo, x.hi));
#endif
}

// Integers

@ T: *unsigned; F: clz ctz
$T __builtin_bitreverse${T.bits}($T x) { return bit_reverse(x); }
$T __builtin_rotateleft${T.bits}($T x, $T count) = rotate_left;
$T __builtin_rotateright${T.bits}($T x, $T count) { return rotate(x, ($T)-count); }
int __builtin_popcountg($T x) { return popcount(x); }
int __builtin_${F}g($T x) { return $F(x); }
int __builtin_${F}g($T x, int if_zero) { return x == 0 ? if_zero : $F(x); }

@ T: int= long=l long=ll
$T __builtin_${T.value}abs($T x) = abs;
int __builtin_ffs${T.value}($T x) { return x == 0 ? 0 : ctz(x) + 1; }
int __builtin_clrsb${T.value}($T x) { return clz(x < 0 ? ~x : x) - 1; }
int __builtin_parity${T.value}(${T.unsigned} x) { return popcount(x) & 1; }

@ T: uchar=b ushort=s uint= ulong=l ulong=ll; A: *writable; OP: add sub
$T __builtin_${OP}c${T.value}($T x, $T y, $T carry_in, $A $T *carry_out) {
    $T partial, result;
    bool first = __builtin_${OP}_overflow(x, y, &partial);
    *carry_out = first | __builtin_${OP}_overflow(partial, carry_in, &result);
    return result;
}

// The operands and the result may each have a type of their own, so this works in 128 bits.
@ X: long ulong; Y: long ulong; T: *integer; A: *writable; OP: add=+ sub=- mul=*
bool __builtin_${OP}_overflow($X x, $Y y, $A $T *result) {
    ulong x_low = x, x_high = x < 0 ? -1 : 0;
    ulong y_low = y, y_high = y < 0 ? -1 : 0;
    ulong low = x_low ${OP.value} y_low;
#if OP: add
    ulong high = x_high + y_high + (low < x_low);
#elif OP: sub
    ulong high = x_high - y_high - (x_low < y_low);
#else
    ulong high = mul_hi(x_low, y_low) + x_high * y_low + x_low * y_high;
#endif
    $T wrapped = *result = low;
    return ((ulong)wrapped != low) | (high != (wrapped < 0 ? -1 : 0));
}

@ T: int= uint= long=l ulong=l long=ll ulong=ll; A: *writable; OP: add=+ sub=-
bool __builtin_${T.kind}$OP${T.value}_overflow($T x, $T y, $A $T *result) {
    *result = x ${OP.value} y;
    return x ${OP.value} y != ${OP}_sat(x, y);
}

bool __builtin_${T.kind}mul${T.value}_overflow($T x, $T y, $A $T *result) {
    *result = x * y;
    return mul_hi(x, y) != (x * y < 0 ? -1 : 0);
}

// Memory

@ T: *number; N: *all; A: *readable; W: *writable
void __builtin_prefetch(const $A void *p) {}
void __builtin_prefetch(const $A void *p, int writes) {}
void __builtin_prefetch(const $A void *p, int writes, int locality) {}
$V __builtin_nontemporal_load(const $A $V *p) { return *p; }
void __builtin_nontemporal_store($V x, $W $V *p) { *p = x; }
