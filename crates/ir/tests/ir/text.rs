use manylane_ir::Module;

const EVERYTHING: &str = r#"address_bits 32
file "a \"b\".cl"
export global @"odd name" constant size 8 align 4 = "01ff" [4: @shared -3]
import global @shared global size 4 align 4

import fn @outside(v0: i32, v1: f16x3) -> ptrx4.local

export noinline kernel fn @k(v0: ptr.global {name "out" type "int*" const restrict align 16 distinct near size 64}, v1: ptr.constant {image2d read_only}, v2: i32 {sampler}, v3: ptr.constant {aggregate 12 4}) group_size [8, 4, 1] uniform_groups attributes "x(1)" !0:1:2 {
    slot0: size 16 align 4
b0:
    v4: i32 = local_id.2 !0:3:5
    v5: ptr.private = slot_address slot0
    store.4.volatile.streaming v5, f32x3 [1.5, -inf, 0x7fc00001]
    v6: i32 = atomic.umax.acq_rel.work_group v0, i32 -7
    fence.seq_cst.system
    v7: f64 = sub_group.scan_exclusive.fmin f64 1e-300
    v8: i32 = image.channel_order v1
    v9: i8x2 = shuffle [3, 0] i8x2 undef, i8x2 1
    v10: ptrx4.local = call @outside v4, f16x3 0.099975586
    call_lanes.8 @k v4
    switch v4, 1: b1(true), 4294967295: b2, b2 !0:4:1
b1(v11: bool) unroll 4 cold:
    branch v11, b1(false), b2
b2:
    return
}
"#;

#[test]
fn printing_undoes_parsing() {
    let module: Module = EVERYTHING.parse().unwrap();
    let without_spans = EVERYTHING.lines().filter(|line| !line.starts_with("file")).map(|line| {
        let words = line.split(' ').filter(|word| !word.starts_with('!'));
        words.collect::<Vec<_>>().join(" ") + "\n"
    });
    assert_eq!(module.to_string(), without_spans.collect::<String>());

    let again: Module = format!("{module:#}").parse().unwrap();
    assert_eq!(again.to_string(), module.to_string());
    assert_eq!(again.files, ["a \"b\".cl"]);
    let kernel = again.kernels().next().unwrap().1;
    assert_eq!(kernel[kernel.instructions().next().unwrap()].span.line, 3);
}

#[test]
fn mistakes_are_named_by_line() {
    for (body, expected) in [
        ("return x", "line 3: x is not defined"),
        ("jump nowhere", "line 3: nowhere is not defined"),
        ("x = frob i32 1", "line 3: unknown operation frob"),
        ("x = not true\nx = not true", "line 4: x is defined twice"),
        ("x = zext true", "line 3: this zext needs its type written"),
        ("call @g", "line 3: @g is not defined"),
        ("return i8x2 [1]", "line 3: i8x2 does not have 1 lanes"),
    ] {
        let text = format!("fn @f() {{\nstart:\n{body}\n}}");
        assert_eq!(text.parse::<Module>().unwrap_err().to_string(), expected);
    }
}

#[test]
fn a_function_cut_short_is_refused() {
    let body = EVERYTHING.find("export noinline").unwrap() + 1..EVERYTHING.rfind('}').unwrap();
    for end in body {
        assert!(EVERYTHING[..end].parse::<Module>().is_err(), "cut at {end}");
    }
}
