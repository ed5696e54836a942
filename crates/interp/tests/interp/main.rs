//! The interpreter against results worked out from the IR's definition.

use manylane_interp::{Argument, Lanes, Machine, NdRange, Result};
use manylane_ir::{Verified, verify};

fn module(text: &str) -> Verified {
    verify(text.parse().unwrap()).unwrap()
}

/// Runs a kernel with `out`, a byte for each work-item, `id`, an `i8`, and `own`, its place in `out`.
fn launch(body: &str, range: NdRange) -> Result<Vec<u8>> {
    let module = module(&format!(
        "kernel fn @k(out: ptr.global) {{
        start:
            wide = global_id.0
            id: i8 = trunc wide
            own = ptr_add out, wide
            {body}
        }}"
    ));
    let mut machine = Machine::new(&module);
    (machine.sub_group_size, machine.fuel) = (4, 10_000);
    let mut arguments = [Argument::Buffer(vec![0; range.global_size[0] as usize])];
    machine.launch(module.find_function("k").unwrap(), &range, &mut arguments)?;
    Ok(arguments[0].bytes().into())
}

#[track_caller]
fn check(body: &str, expected: &[u8]) {
    let size = [expected.len() as u64];
    assert_eq!(launch(body, NdRange::new(&size, &size)).unwrap(), expected);
}

#[track_caller]
fn check_error(body: &str, expected: &str) {
    let error = launch(body, NdRange::new(&[4], &[4])).unwrap_err().to_string();
    assert!(error.contains(expected), "{error}");
}

#[test]
fn short_groups_know_their_size() {
    let body = "size = local_size.0 \n byte: i8 = trunc size \n store.1 own, byte \n return";
    assert_eq!(launch(body, NdRange::new(&[5], &[3])).unwrap(), [3, 3, 3, 2, 2]);
}

#[test]
fn collectives() {
    let store = |inst: &str| format!("x = {inst} \n store.1 own, x \n return");
    check(&store("work_group.reduce.add id"), &[15; 6]);
    check(&store("work_group.scan_exclusive.smax id"), &[128, 0, 1, 2]);
    check(&store("work_group.broadcast id, i32 5"), &[5; 6]);
    check(&store("sub_group.scan_inclusive.add id"), &[0, 1, 3, 6, 4, 9]);
    check(&store("sub_group.broadcast id, i32 1"), &[1, 1, 1, 1, 5, 5]);
}

#[test]
fn a_sub_group_parts_and_meets_at_the_post_dominator() {
    let body = "
            jump head(i8 0, i8 0)
        head(trips: i8, sum: i8):
            more = ult trips, id
            branch more, body, after
        body:
            present = sub_group.reduce.add i8 1
            total = add sum, present
            next = add trips, i8 1
            jump head(next, total)
        after:
            all = sub_group.reduce.add i8 10
            result = add sum, all
            store.1 own, result
            return";
    check(body, &[40, 43, 45, 46]);
}

#[test]
fn those_that_return_are_not_waited_for() {
    let body = "
            early = ult id, i8 2
            branch early, end(i8 9), rest
        rest:
            count = work_group.reduce.add i8 1
            jump end(count)
        end(x: i8):
            store.1 own, x
            return";
    check(body, &[9, 9, 3, 3, 3]);
}

#[test]
fn lanes_that_are_off_touch_nothing() {
    let body = "
        masked_store.1 out, i8x4 [1, 2, 3, 4], boolx4 [0, 1, 0, 0]
        places = ptr_add out, i32x4 [2, 2, 1000, 0]
        scatter.1 places, i8x4 [5, 6, 7, 8], boolx4 [1, 1, 0, 0]
        return";
    check(body, &[0, 2, 6]);
}

#[test]
fn undefined_behaviour_is_an_error() {
    check_error(
        "x: i16 = load.1 own \n return",
        "2 bytes at offset 3 of a global object of 4 bytes",
    );
    check_error("p = ptr_add own, i32 -1 \n store.1 p, id \n return", "at offset -1");
    check_error("store.2 own, id \n return", "misaligned");
    check_error("store.1 ptr.global 0, id \n return", "address 0x0");
    check_error("jump spin \n spin: \n jump spin", "out of fuel");
    check_error("unreachable", "work-item [0, 0, 0]");
    check_error(
        "low = ult id, i8 2 \n branch low, a, b
         a: \n barrier.work_group \n return
         b: \n barrier.work_group \n return",
        "not all of the group",
    );
}

#[test]
fn calls_reach_relocated_globals_and_the_host() {
    let module = module(
        r#"address_bits 32
        global @digits constant size 4 align 1 = "01020304"
        global @third constant size 4 align 4 [0: @digits 2]
        import fn @double(x: i8) -> i8
        fn @main() -> i8 {
        start:
            table = global_address @third
            pointer: ptr.constant = load.4 table
            digit: i8 = load.1 pointer
            callee: ptr.global = function_address @double
            result: i8 = call_indirect callee, digit
            return result
        }"#,
    );
    let mut machine = Machine::new(&module);
    machine.provide("double", |_, arguments| Ok(Lanes::from_elem(arguments[0][0] * 2, 1)));
    assert_eq!(machine.call_scalars(module.find_function("main").unwrap(), &[]), Ok(6));
}
