//! Expanded collectives mean what the collectives did.

use manylane_interp::{Argument, Machine, NdRange};
use manylane_ir::{Collective, Module, Op, Scope, Type, verify};
use manylane_simt::{Warps, expand_collectives};

/// A kernel that runs `operation` on `x` twice, in work-items whose input has a bit of `mask`.
fn kernel(operation: &str, ty: &str, mask: u8) -> Module {
    let text = format!(
        "kernel fn @k(input: ptr.global, out: ptr.global) {{
        start:
            id0 = global_id.0
            id1 = global_id.1
            width = global_size.0
            row = mul id1, width
            id = add row, id0
            from = ptr_add input, id
            byte: i8 = load.1 from
            x: {ty} = {convert} byte
            offset = mul id, i64 8
            to = ptr_add out, offset
            marked = or byte, i8 128
            bits = and marked, i8 {mask}
            is_in = ne bits, i8 0
            branch is_in, again(x, i32 0), done
        again(y: {ty}, round: i32):
            z = {operation}
            store.8 to, z
            next = add round, i32 1
            more = ult next, i32 2
            branch more, again(z, next), done
        done:
            return
        }}",
        convert = if ty.starts_with('f') { "signed_to_float" } else { "sext" },
    );
    text.parse().unwrap_or_else(|error| panic!("{error}\n{text}"))
}

fn run(module: Module, width: u32) -> Vec<u8> {
    let module = verify(module).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let input = Argument::Buffer((0..63).map(|_| random.u8(..)).collect());
    let mut arguments = [input, Argument::Buffer(vec![0; 63 * 8])];
    let mut machine = Machine::new(&module);
    machine.sub_group_size = width;
    let range = NdRange::new(&[21, 3], &[7, 3]);
    machine.launch(module.find_function("k").unwrap(), &range, &mut arguments).unwrap();
    arguments[1].bytes().to_vec()
}

#[track_caller]
fn check(operation: &str, ty: &str, mask: u8) {
    for width in [1, 8, 32] {
        let original = kernel(operation, ty, mask);
        let mut expanded = original.clone();
        expand_collectives(&mut expanded, Warps { width, max_group_size: 21 });
        for function in expanded.functions.values() {
            for inst in function.instructions().map(|value| &function[value]) {
                if let Op::Collective(collective, scope) = inst.op {
                    assert!(width > 1 && scope == Scope::SubGroup);
                    let is_word_shuffle = collective == Collective::Shuffle && inst.ty == Type::I32;
                    assert!(is_word_shuffle || collective == Collective::Ballot);
                }
            }
        }
        assert_eq!(run(expanded, width), run(original, width), "{operation} of {ty} by {width}");
    }
}

const EVERYONE: u8 = 128;

#[test]
fn reductions_and_scans() {
    for kind in ["reduce", "scan_inclusive", "scan_exclusive"] {
        for (op, ty) in [("add", "i32"), ("smin", "i16"), ("umax", "i64"), ("fadd", "f64")] {
            check(&format!("work_group.{kind}.{op} y"), ty, EVERYONE);
            check(&format!("sub_group.{kind}.{op} y"), ty, EVERYONE);
            check(&format!("sub_group.{kind}.{op} y"), ty, 3);
        }
    }
}

#[test]
fn broadcasts() {
    check("work_group.broadcast y, i32 19", "f32", EVERYONE);
    check("sub_group.broadcast y, i32 0", "i64", EVERYONE);
}
