// Loading, storing and shuffling vectors.

@ T: *number; N: *all; A: *readable; W: *writable
$V __ml_load$N(const $A $T *p) = load.${T.bytes};
void __ml_store$N($W $T *p, $V x) = store.${T.bytes};

@ T: *number; N: *vector; A: *readable; W: *writable
$V vload$N(size_t offset, const $A $T *p) { return __ml_load$N(p + offset * $N); }
void vstore$N($V x, size_t offset, $W $T *p) { __ml_store$N(p + offset * $N, x); }

@ T: float double; N: 1=1 2=2 3=4 4=4 8=8 16=16; A: *readable; W: *writable;
  MODE: - _rte _rtz _rtp _rtn; STRIDE: -=${N.count} a=${N.value}
float$N vload${STRIDE}_half$N(size_t offset, const $A half *p) {
    return convert_float$N(__ml_load$N(p + offset * ${STRIDE.value}));
}

void vstore${STRIDE}_half$N$MODE($V x, size_t offset, $W half *p) {
    __ml_store$N(p + offset * ${STRIDE.value}, convert_half$N$MODE(x));
}

@ T: *number; N: 2=4 4=8 8=16 16; M: 2=4 4=8 8=16 16
$V __ml_permute($V x, int$N indices) = permute;

$V shuffle($T$M x, $U mask) {
#if M < N
    return shuffle(($T${M.value})(x, x), mask);
#elif N < M
    return shuffle(x, (${T.unsigned}${N.value})(mask, mask)).lo;
#else
    return __ml_permute(x, convert_int$N(mask));
#endif
}

$V shuffle2($T$M x, $T$M y, $U mask) {
#if M: 16
    return (mask & ($U)16) == ($U)0 ? shuffle(x, mask) : shuffle(y, mask);
#else
    return shuffle(($T${M.value})(x, y), mask);
#endif
}
