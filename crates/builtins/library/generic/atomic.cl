// Atomic functions.

@ T: int uint long ulong; A: global=device local=work_group generic=device; F: atomic atom;
  OP: add=add sub=sub and=and or=or xor=xor min=${T.kind}min max=${T.kind}max; STEP: inc=add dec=sub
$T ${F}_$OP(volatile $A $T *p, $T x) = atomic.${OP.value}.relaxed.${A.value};
$T ${F}_xchg(volatile $A $T *p, $T x) = atomic.exchange.relaxed.${A.value};
$T ${F}_cmpxchg(volatile $A $T *p, $T expected, $T x) = atomic.compare_exchange.relaxed.${A.value};
$T ${F}_$STEP(volatile $A $T *p) { return atomic_${STEP.value}(p, ($T)1); }

float ${F}_xchg(volatile $A float *p, float x) {
    return as_float(atomic_xchg((volatile $A uint *)p, as_uint(x)));
}

// C11's atomics. An order other than relaxed counts as sequentially consistent, and a scope
// narrower than the device as the device.

@ T: int uint long ulong; A: *writable; ORDER: relaxed seq_cst; S: device system;
  OP: exchange=exchange fetch_add=add fetch_sub=sub fetch_and=and fetch_or=or fetch_xor=xor
      fetch_min=${T.kind}min fetch_max=${T.kind}max
$T __ml_load_${ORDER}_$S(volatile $A $T *p) = atomic.load.$ORDER.$S;
void __ml_store_${ORDER}_$S(volatile $A $T *p, $T x) = atomic.store.$ORDER.$S;
$T __ml_${OP}_${ORDER}_$S(volatile $A $T *p, $T x) = atomic.${OP.value}.$ORDER.$S;
$T __ml_swap_${ORDER}_$S(volatile $A $T *p, $T expected, $T x) = atomic.compare_exchange.$ORDER.$S;

$T atomic_load_explicit(volatile $A $T *p, memory_order order, memory_scope scope) {
    if (scope == memory_scope_all_devices)
        return order ? __ml_load_seq_cst_system(p) : __ml_load_relaxed_system(p);
    return order ? __ml_load_seq_cst_device(p) : __ml_load_relaxed_device(p);
}

void atomic_store_explicit(volatile $A $T *p, $T x, memory_order order, memory_scope scope) {
    if (scope == memory_scope_all_devices)
        order ? __ml_store_seq_cst_system(p, x) : __ml_store_relaxed_system(p, x);
    else
        order ? __ml_store_seq_cst_device(p, x) : __ml_store_relaxed_device(p, x);
}

$T atomic_${OP}_explicit(volatile $A $T *p, $T x, memory_order order, memory_scope scope) {
    if (scope == memory_scope_all_devices)
        return order ? __ml_${OP}_seq_cst_system(p, x) : __ml_${OP}_relaxed_system(p, x);
    return order ? __ml_${OP}_seq_cst_device(p, x) : __ml_${OP}_relaxed_device(p, x);
}

$T __ml_swap(volatile $A $T *p, $T old, $T x, memory_order order, memory_scope scope) {
    if (scope == memory_scope_all_devices)
        return order ? __ml_swap_seq_cst_system(p, old, x) : __ml_swap_relaxed_system(p, old, x);
    return order ? __ml_swap_seq_cst_device(p, old, x) : __ml_swap_relaxed_device(p, old, x);
}

// Floats are moved and compared as bits.
@ T: float double; N: 1; A: *writable
$T atomic_load_explicit(volatile $A $T *p, memory_order order, memory_scope scope) {
    return as_$T(atomic_load_explicit((volatile $A $U *)p, order, scope));
}

void atomic_store_explicit(volatile $A $T *p, $T x, memory_order order, memory_scope scope) {
    atomic_store_explicit((volatile $A $U *)p, as_$U(x), order, scope);
}

$T atomic_exchange_explicit(volatile $A $T *p, $T x, memory_order order, memory_scope scope) {
    return as_$T(atomic_exchange_explicit((volatile $A $U *)p, as_$U(x), order, scope));
}

// cl_ext_float_atomics
@ T: float double; N: 1; A: *writable; ORDER: relaxed seq_cst; S: device system; OP: min max
$T __ml_fetch_add_${ORDER}_$S(volatile $A $T *p, $T x) = atomic.fadd.$ORDER.$S;

$T atomic_fetch_add_explicit(volatile $A $T *p, $T x, memory_order order, memory_scope scope) {
#if TARGET: cpu nvptx vulkan
    if (scope == memory_scope_all_devices)
        return order ? __ml_fetch_add_seq_cst_system(p, x) : __ml_fetch_add_relaxed_system(p, x);
    return order ? __ml_fetch_add_seq_cst_device(p, x) : __ml_fetch_add_relaxed_device(p, x);
#else
    $T old = atomic_load_explicit(p, memory_order_relaxed, scope);
    while (!atomic_compare_exchange_weak_explicit(p, &old, old + x, order, order, scope)) {}
    return old;
#endif
}

$T atomic_fetch_sub_explicit(volatile $A $T *p, $T x, memory_order order, memory_scope scope) {
    return atomic_fetch_add_explicit(p, -x, order, scope);
}

// Most candidates change nothing, and a relaxed update that changes nothing is a load.
$T atomic_fetch_${OP}_explicit(volatile $A $T *p, $T x, memory_order order, memory_scope scope) {
    $T old = atomic_load_explicit(p, memory_order_relaxed, scope);
    while ((order || as_$U(f$OP(old, x)) != as_$U(old))
        && !atomic_compare_exchange_weak_explicit(p, &old, f$OP(old, x), order, order, scope)) {}
    return old;
}

@ T: int uint long ulong float double; N: 1; A: *writable; E: *writable; KIND: strong weak
void atomic_init(volatile $A $T *p, $T x) { *p = x; }
$T atomic_load(volatile $A $T *p) { return atomic_load_explicit(p, memory_order_seq_cst); }
void atomic_store(volatile $A $T *p, $T x) { atomic_store_explicit(p, x, memory_order_seq_cst); }

$T atomic_exchange(volatile $A $T *p, $T x) {
    return atomic_exchange_explicit(p, x, memory_order_seq_cst);
}

$T atomic_load_explicit(volatile $A $T *p, memory_order order) {
    return atomic_load_explicit(p, order, memory_scope_device);
}

void atomic_store_explicit(volatile $A $T *p, $T x, memory_order order) {
    atomic_store_explicit(p, x, order, memory_scope_device);
}

$T atomic_exchange_explicit(volatile $A $T *p, $T x, memory_order order) {
    return atomic_exchange_explicit(p, x, order, memory_scope_device);
}

bool atomic_compare_exchange_${KIND}_explicit(volatile $A $T *p, $E $T *expected, $T x,
    memory_order success, memory_order failure, memory_scope scope) {
    $U wanted = as_$U(*expected);
    $U found = __ml_swap((volatile $A $U *)p, wanted, as_$U(x), success | failure, scope);
    if (found != wanted)
        *expected = as_$T(found);
    return found == wanted;
}

bool atomic_compare_exchange_${KIND}_explicit(volatile $A $T *p, $E $T *expected, $T x,
    memory_order success, memory_order failure) {
    return atomic_compare_exchange_strong_explicit(
        p, expected, x, success, failure, memory_scope_device);
}

bool atomic_compare_exchange_$KIND(volatile $A $T *p, $E $T *expected, $T x) {
    return atomic_compare_exchange_strong_explicit(
        p, expected, x, memory_order_seq_cst, memory_order_seq_cst, memory_scope_device);
}

@ T: int uint long ulong float double; A: *writable; OP: add sub min max
$T atomic_fetch_${OP}_explicit(volatile $A $T *p, $T x, memory_order order) {
    return atomic_fetch_${OP}_explicit(p, x, order, memory_scope_device);
}

$T atomic_fetch_$OP(volatile $A $T *p, $T x) {
    return atomic_fetch_${OP}_explicit(p, x, memory_order_seq_cst, memory_scope_device);
}

@ T: int uint long ulong; A: *writable; OP: and or xor
$T atomic_fetch_${OP}_explicit(volatile $A $T *p, $T x, memory_order order) {
    return atomic_fetch_${OP}_explicit(p, x, order, memory_scope_device);
}

$T atomic_fetch_$OP(volatile $A $T *p, $T x) {
    return atomic_fetch_${OP}_explicit(p, x, memory_order_seq_cst, memory_scope_device);
}

@ A: *writable
bool atomic_flag_test_and_set_explicit(volatile $A int *p, memory_order order, memory_scope scope) {
    return atomic_exchange_explicit(p, 1, order, scope);
}

bool atomic_flag_test_and_set_explicit(volatile $A int *p, memory_order order) {
    return atomic_exchange_explicit(p, 1, order);
}

bool atomic_flag_test_and_set(volatile $A int *p) { return atomic_exchange(p, 1); }

void atomic_flag_clear_explicit(volatile $A int *p, memory_order order, memory_scope scope) {
    atomic_store_explicit(p, 0, order, scope);
}

void atomic_flag_clear_explicit(volatile $A int *p, memory_order order) {
    atomic_store_explicit(p, 0, order);
}

void atomic_flag_clear(volatile $A int *p) { atomic_store(p, 0); }
