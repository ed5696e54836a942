//! Functions of their arguments alone, at the edges of their types.

use super::holds;
use crate::harness::{buffer, check, run};

#[test]
fn integers() {
    holds(
        "abs((char)-128) == 128 && abs_diff(INT_MIN, INT_MAX) == UINT_MAX
        add_sat((uchar)200, (uchar)100) == 255 && sub_sat(LONG_MIN, 1L) == LONG_MIN
        hadd(UINT_MAX, UINT_MAX) == UINT_MAX && rhadd(-1, -2) == -1
        clz((short)1) == 15 && ctz(0UL) == 64 && popcount((char)-1) == 8
        mad_hi(ULONG_MAX, ULONG_MAX, 1UL) == ULONG_MAX && mul_hi(-2, INT_MAX) == -1
        mad_sat(LONG_MAX, 2L, LONG_MIN) == LONG_MAX - 1 && mad_sat(LONG_MIN, 2L, 1L) == LONG_MIN
        mad_sat(LONG_MIN, -1L, 0L) == LONG_MAX && mad_sat(1UL << 32, 1UL << 32, 0UL) == ULONG_MAX
        same(mad_sat((char2)(100, -100), (char2)2, (char2)(-80, 0)), (char2)(120, -128))
        same(rotate((uchar3)0x81, (uchar3)(1, 8, 255)), (uchar3)(3, 0x81, 0xc0))
        upsample((char)-1, (uchar)2) == -254 && upsample(1u, 2u) == 0x100000002
        same(clamp((short4)(-9, 0, 5, 9), 1, 7), (short4)(1, 1, 5, 7)) && mad24(-3, 4, 5) == -7
        bit_reverse((uchar)6) == 0x60 && same(bit_reverse((long2)(1, 2)), (long2)(LONG_MIN, 1L << 62))
        bitfield_insert(0xffffu, 0x12u, 4, 8) == 0xf12f && bitfield_insert(1, -1, 0, 32) == -1
        bitfield_extract_signed((uchar)0x70, 4, 3) == -1 && bitfield_extract_unsigned(-1, 32, 0) == 0
        dot((char4)(-1, 2, 3, 4), (uchar4)255) == 2040 && dot_4x8packed_ss_int(0xff, 0xff) == 1",
    );
}

#[test]
fn common_and_geometric() {
    holds(
        "clamp(NAN, 1.0f, 2.0f) == 1 && mix(2.0, 4.0, 0.25) == 2.5 && smoothstep(0.0f, 2.0f, 1.0f) == 0.5f
        sign(NAN) == 0 && signbit(sign(-0.0f)) && same(sign((half2)(-3, 3)), (half2)(-1, 1))
        same(step(1.0f, (float3)(0, 1, 2)), (float3)(0, 1, 1)) && degrees(M_PI) == 180
        same(cross((float4)(1, 0, 0, 9), (float4)(0, 1, 0, 9)), (float4)(0, 0, 1, 0))
        length((float2)(0x3p120f, 0x4p120f)) == 0x5p120f && length((float2)(0x3p-149f, 0x4p-149f)) == 0x5p-149f
        distance((double2)(0x3p1000, 0), (double2)(0, 0x4p1000)) == 0x5p1000
        length((half2)(30000, 40000)) == 49984 && isinf(length((float2)(INFINITY, 1)))
        same(normalize((float3)(0, -INFINITY, 5)), (float3)(0, -1, 0))
        same(normalize((float2)(0x1p-140f, 0)), (float2)(1, 0)) && same(normalize((double4)0), (double4)0)
        all(isnan(normalize((float2)(NAN, 1)))) && same(fast_normalize((float2)0), (float2)0)",
    );
}

#[test]
fn relations() {
    holds(
        "isless(1.0, 2.0) == 1 && same(isless((double2)(1, 3), (double2)2), (long2)(-1, 0))
        isnotequal(NAN, NAN) && !islessgreater(NAN, 1.0f) && isunordered(1.0f, NAN)
        same(isnormal((half4)(0, 0x1p-15f, 0x1p-14f, INFINITY)), (short4)(0, 0, -1, 0))
        any((char3)(1, 1, -1)) && !all((long3)(-1, -1, 1)) && !any(1)
        select(1, 2, 4) == 2 && same(select((int2)1, (int2)2, (uint2)(4, UINT_MAX)), (int2)(1, 2))
        bitselect(1.0f, -2.0f, -0.0f) == -1",
    );
}

#[test]
fn shuffles_count_indices_modulo_the_width() {
    holds(
        "same(shuffle((char2)(7, 8), (uchar8)(0, 1, 2, 3, 255, 4, 0, 1)), (char8)(7, 8, 7, 8, 8, 7, 7, 8))
        same(shuffle((double8)(0, 1, 2, 3, 4, 5, 6, 7), (ulong2)(15, 2)), (double2)(7, 2))
        same(shuffle2((int16)1, (int16)2, (uint4)(0, 16, 31, 32)), (int4)(1, 2, 2, 1))",
    );
    check::<i32>(
        "kernel void k(global int *out) {
            uint i = get_global_id(0);
            out[i] = shuffle2((int2)(10, 11), (int2)(12, 13), (uint2)(0, i)).y;
        }",
        &[10, 11, 12, 13, 10],
    );
}

#[test]
fn three_lanes_are_packed_unless_aligned() {
    let source = "kernel void k(global float *in, global ushort *out) {
        vstore_half3(vload3(1, in), 1, (global half *)out);
        vstorea_half3_rtp(vload_half3(1, (global half *)out) + 0.0001f, 2, (global half *)out);
    }";
    let halves = run::<u16>(source, [1], &[&buffer(&[0f32, 0., 0., 1., 2., -2.])], 12);
    assert_eq!(halves, [0, 0, 0, 0x3c00, 0x4000, 0xc000, 0, 0, 0x3c01, 0x4001, 0xbfff, 0]);
}

#[test]
fn narrow_tables_are_looked_up() {
    for (ty, length) in [("uchar", 256), ("uchar", 19), ("ushort", 100)] {
        let entry = |index: i32| (index * 89 + 7) % 251;
        let entries: Vec<_> = (0..length).map(|index| entry(index).to_string()).collect();
        let source = format!(
            "constant {ty} table[] = {{{}}};
            kernel void k(global int *out) {{
                int i = get_global_id(0);
                out[i] = table[i * i % {length}] + table[i % {length}];
            }}",
            entries.join(",")
        );
        let expected: Vec<_> =
            (0..300).map(|i| entry(i * i % length) + entry(i % length)).collect();
        check(&source, &expected);
    }
}

#[test]
fn long_products_and_divisions_by_constants() {
    let source = "kernel void k(global const long *in, global long *out) {
        int i = get_global_id(0);
        long x = in[i], y = in[i ^ 77];
        ulong u = x;
        long results[] = {mul_hi(x, y), mul_hi(u, (ulong)y), x / 7, x % -1000000007, x / -3,
            x / LONG_MAX, u / 7, u % 1000000007, u / 0xfffffffffffffffd, u / 0x8000000000000001};
        for (int j = 0; j < 10; j++)
            out[j * 256 + i] = results[j];
    }";
    let mut random = fastrand::Rng::with_seed(1);
    let edges = [0, 1, -1, -2, -3, 6, 7, -7, i64::MIN, i64::MIN + 1, i64::MAX, 1 << 32];
    let others = std::iter::repeat_with(|| random.i64(..) >> random.u8(..40));
    let input: Vec<i64> = edges.into_iter().chain(others).take(256).collect();
    let results = run::<i64>(source, [256], &[&buffer(&input)], 2560);
    for (i, &x) in input.iter().enumerate() {
        let y = input[i ^ 77];
        let u = x as u64;
        let signed = (i128::from(x) * i128::from(y)) >> 64;
        let unsigned = (u128::from(u) * u128::from(y as u64)) >> 64;
        let of_signed =
            [signed as i64, unsigned as i64, x / 7, x % -1_000_000_007, x / -3, x / i64::MAX];
        let of_unsigned = [u / 7, u % 1_000_000_007, u / (u64::MAX - 2), u / (1 << 63 | 1)];
        let expected = of_signed.into_iter().chain(of_unsigned.map(u64::cast_signed));
        assert!(expected.eq(results.iter().copied().skip(i).step_by(256)), "{x} and {y}");
    }
}

#[test]
fn clocks_advance_while_a_kernel_works() {
    for scope in ["device", "work_group", "sub_group"] {
        let source = format!(
            "kernel void k(global int *out) {{
                ulong before = clock_read_{scope}();
                for (int i = 0; i < 5000; i++) atomic_xchg(out + get_global_id(0), i);
                uint2 after = clock_read_hilo_{scope}();
                out[get_global_id(0)] = upsample(after.y, after.x) > before;
            }}"
        );
        crate::harness::check(&source, &[1; 19]);
    }
}
