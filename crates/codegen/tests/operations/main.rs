//! Each operation, at many types and lane counts, must give what the interpreter gives.
//!
//! `MANYLANE_TEST_SEEDS=N` tries more than one set of lane counts and operands.

mod cases;
mod execute;
mod suite;

use manylane_codegen::{Emit, Error, Level, emit};
use manylane_target::Target;

use self::suite::Suite;

fn check(target: &str, first_seed: u64, level: Level) {
    check_on(&target.parse().unwrap(), first_seed, level);
}

fn check_on(target: &Target, first_seed: u64, level: Level) {
    let count = std::env::var("MANYLANE_TEST_SEEDS").map_or(1, |count| count.parse().unwrap());
    for seed in first_seed..first_seed + count {
        let mut suite = Suite::new(target.address_bits(), seed);
        cases::add_all(&mut suite);
        let (module, expectation) = suite.finish();
        let object = emit(&module, target, Emit::Object, level).unwrap().bytes;
        expectation.check(&module, &execute::run(&object, target, expectation.size()), seed);
    }
}

#[test]
fn quick_code_on_this_processor() {
    check_on(&Target::from_environment().unwrap(), 1000, Level::Quick);
}

#[test]
fn full_code_on_this_processor() {
    check_on(&Target::from_environment().unwrap(), 2000, Level::Full);
}

#[test]
fn neon() {
    check("arm-64-linux", 4000, Level::Quick);
}

#[test]
fn hvx() {
    check("hexagon-32-noos-hvx", 5000, Level::Full);
}

#[test]
fn hvx_v65() {
    check("hexagon-32-noos-hvx_v65", 6000, Level::Full);
}

fn assembly(text: &str, target: &str) -> Result<String, Error> {
    let module = manylane_ir::verify(text.parse().unwrap()).unwrap();
    let bytes = emit(&module, &target.parse().unwrap(), Emit::Asm, Level::Full)?.bytes;
    Ok(String::from_utf8(bytes).unwrap())
}

#[test]
fn masks_cross_blocks_unpacked() {
    let text = "export fn @escape(p: ptr.global) {
        start:
            x: f32x32 = load.4 p
            jump step(x, boolx32 1)
        step(z: f32x32, on: boolx32):
            square = fmul z, z
            next = select on, square, z
            small = flt next, f32x32 4.0
            still = and on, small
            any = reduce.or still
            branch any, step(next, still), done
        done:
            store.4 p, next
            return
        }";
    let code = assembly(text, "x86-64-linux-avx2").unwrap();
    assert!(!["pack", "pmov", "psll", "pshuf"].iter().any(|name| code.contains(name)), "{code}");
}

#[test]
fn gathers_keep_32_bit_offsets() {
    let text = "export fn @look_up(table: ptr.global, p: ptr.global) {
        start:
            offsets: i32x16 = load.4 p
            places = ptr_add table, offsets
            jump fetch
        fetch:
            x: f32x16 = gather.4 places, boolx16 1
            store.4 p, x
            return
        }";
    assert_eq!(assembly(text, "x86-64-linux-avx2").unwrap().matches("vgatherdps").count(), 2);
}

#[test]
fn what_the_vectorizer_should_have_removed_is_an_error() {
    let text = "export fn @wait() { start: \n barrier.work_group \n return \n }";
    assert!(matches!(assembly(text, "x86-64-linux"), Err(Error::Unsupported { .. })));
}

#[test]
fn a_scalar_store_does_not_share_a_packet_with_the_vector_that_it_overwrites() {
    let text = "address_bits 32
        export fn @patch(row: ptr.global, at: i32, word: i32) {
        start:
            store.128 row, i32x32 0
            place = ptr_add row, at
            store.4 place, word
            return
        }";
    let code = assembly(text, "hexagon-32-noos-hvx").unwrap();
    let position = |name| code.split('}').position(|packet| packet.contains(name)).unwrap();
    assert!(position("vmem(") < position("memw("), "{code}");
}

#[test]
fn a_load_does_not_share_a_packet_with_a_store_that_it_may_read() {
    let text = "address_bits 32
        export fn @pass(to: ptr.global, from: ptr.global, word: i32) -> i32 {
        start:
            store.4 to, word
            seen: i32 = load.4 from
            return seen
        }";
    let code = assembly(text, "hexagon-32-noos-hvx").unwrap();
    assert!(code.split('}').all(|packet| packet.matches("memw(").count() < 2), "{code}");
}
