// Integer functions.

@ T: *signed; N: *all
$U abs($V x) = abs;

@ T: *unsigned; N: *all
$U abs($V x) { return x; }

@ T: *integer; N: *all; F: clz ctz popcount
$V $F($V x) = $F;
$U abs_diff($V x, $V y) = ${T.kind}abs_diff;
$V rotate($V x, $V count) = rotate_left;
$V clamp($V x, $V low, $V high) { return min(max(x, low), high); }
$V mad_hi($V x, $V y, $V z) { return mul_hi(x, y) + z; }

$V mad_sat($V x, $V y, $V z) {
#if T: ulong
    return mul_hi(x, y) != 0 ? ($V)ULONG_MAX : add_sat(x * y, z);
#elif T: long
    // The sum as 128 bits, which fits if the upper half only repeats the lower one's sign.
    $U low = as_$U(x * y + z);
    $V carry = low < as_$U(z) ? ($V)1 : ($V)0;
    $V high = mul_hi(x, y) + (z >> 63) + carry;
    return high == as_$V(low) >> 63 ? as_$V(low) : (high >> 63) ^ LONG_MAX;
#else
    return convert_${V}_sat(
        convert_${T.wide}$N(x) * convert_${T.wide}$N(y) + convert_${T.wide}$N(z));
#endif
}

@ T: *integer; N: *all;
  F: min=min max=max add_sat=add_sat sub_sat=sub_sat hadd=avg_down rhadd=avg_up mul_hi=mul_high
$V $F($V x, $V y) = ${T.kind}${F.value};

@ T: *integer; N: *vector; F: min max
$V $F($V x, $T y) { return $F(x, ($V)y); }
$V clamp($V x, $T low, $T high) { return clamp(x, ($V)low, ($V)high); }

@ T: char uchar short ushort int uint; N: *all
${T.wide}$N upsample($V high, $U low) {
    return convert_${T.wide}$N(high) << ${T.bits} | convert_${T.wide}$N(low);
}

@ T: int uint; N: *all
$V mul24($V x, $V y) = mul;
$V mad24($V x, $V y, $V z) { return x * y + z; }

// cl_khr_extended_bit_ops

@ T: *integer; N: *all
$V bitfield_insert($V base, $V insert, uint offset, uint count) {
    $T mask = count == 0 ? 0 : (${T.unsigned})-1 >> (${T.bits} - count) << offset;
    return bitselect(base, ($V)(insert << ($T)offset), ($V)mask);
}

// Swaps the halves, then the quarters in each, and so on. `bitselect` is often one instruction.
$V bit_reverse($V x) {
    $U bits = rotate(as_$U(x), ($U)(${T.bits} / 2));
    ${T.unsigned} mask = (${T.unsigned})-1 >> ${T.bits} / 2;
    __attribute__((opencl_unroll_hint))
    for (${T.unsigned} run = ${T.bits} / 4; run != 0; run /= 2) {
        mask ^= mask << run;
        bits = bitselect(($U)(bits << run), ($U)(bits >> run), ($U)mask);
    }
    return as_$V(bits);
}

@ T: *integer; N: *all; S: signed=$I unsigned=$U
${S.value} bitfield_extract_$S($V base, uint offset, uint count) {
    ${S.value} top = as_${S.value}(base) << ($T)(${T.bits} - offset - count);
    return count == 0 ? (${S.value})0 : (${S.value})(top >> ($T)(${T.bits} - count));
}

// cl_khr_integer_dot_product

@ X: uchar char; Y: uchar char
int __ml_dot(${X}4 a, ${Y}4 b) {
    int4 products = convert_int4(a) * convert_int4(b);
    return products.x + products.y + products.z + products.w;
}

@ X: uchar char
int dot(${X}4 a, char4 b) { return __ml_dot(a, b); }
int dot(char4 a, uchar4 b) { return __ml_dot(a, b); }
uint dot(uchar4 a, uchar4 b) { return __ml_dot(a, b); }
int dot_acc_sat(${X}4 a, char4 b, int sum) { return add_sat(dot(a, b), sum); }
int dot_acc_sat(char4 a, uchar4 b, int sum) { return add_sat(dot(a, b), sum); }
uint dot_acc_sat(uchar4 a, uchar4 b, uint sum) { return add_sat(dot(a, b), sum); }

@ T: uint; P: uu=as_uchar4(a),as_uchar4(b)
$T dot_4x8packed_${P}_$T(uint a, uint b) { return dot(${P.value}); }
$T dot_acc_sat_4x8packed_${P}_$T(uint a, uint b, $T sum) { return dot_acc_sat(${P.value}, sum); }

@ T: int; P: ss=as_char4(a),as_char4(b) us=as_uchar4(a),as_char4(b) su=as_char4(a),as_uchar4(b)
$T dot_4x8packed_${P}_$T(uint a, uint b) { return dot(${P.value}); }
$T dot_acc_sat_4x8packed_${P}_$T(uint a, uint b, $T sum) { return dot_acc_sat(${P.value}, sum); }
