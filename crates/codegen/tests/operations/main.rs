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
fn code_that_llvm_optimizes_on_this_processor() {
    check_on(&Target::from_environment().unwrap(), 3000, Level::Scalar);
}

#[test]
fn neon() {
    check("arm-64-linux", 4000, Level::Quick);
}

#[test]
fn neon_of_32_bits() {
    check("arm-32-linux", 4500, Level::Full);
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
    assembly_at(Level::Full, text, target)
}

fn assembly_at(level: Level, text: &str, target: &str) -> Result<String, Error> {
    let module = manylane_ir::verify(text.parse().unwrap()).unwrap();
    let bytes = emit(&module, &target.parse().unwrap(), Emit::Asm, level)?.bytes;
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

#[test]
fn selects_stay_selects() {
    let text = "export fn @walk(p: ptr.global, count: i32, limit: f32) -> f32 {
        start:
            jump step(i32 0, i32 0, f32 0.0, f32 0.0, f32x4 0.0)
        step(i: i32, least: i32, x: f32, y: f32, vector: f32x4):
            place = ptr_add p, i
            number: i32 = load.4 place
            real: f32 = load.4 place
            reals: f32x4 = load.4 place
            scaled = mul least, least
            smaller = smin scaled, number
            is_low = flt real, limit
            is_odd = slt number, least
            both = and is_low, is_odd
            next_x = select is_low, real, x
            next_y = select both, next_x, y
            next_vector = select is_odd, reals, vector
            next = add i, i32 4
            more = slt next, count
            branch more, step(next, smaller, next_x, next_y, next_vector), done
        done:
            store.4 p, next_vector
            return next_y
        }";
    for target in ["x86-64-linux", "x86-64-linux-avx2", "x86-64-linux-avx512"] {
        let code = assembly(text, target).unwrap();
        assert_eq!(code.matches("\tj").count(), 1, "{code}");
    }
}

#[test]
fn only_an_update_that_releases_nothing_may_skip_its_lock() {
    for (ordering, may_skip) in
        [("relaxed", true), ("acquire", true), ("release", false), ("seq_cst", false)]
    {
        let text = format!(
            "export fn @mark(p: ptr.global, bits: i32) {{
            start:
                old = atomic.or.{ordering}.device p, bits
                return
            }}"
        );
        let code = assembly(&text, "x86-64-linux").unwrap();
        assert!(code.contains("lock"), "{code}");
        assert_eq!(code.contains("\tj"), may_skip, "{code}");
    }
}

#[test]
fn zen_gathers_by_loads_and_blends() {
    let text = "export fn @look_up(table: ptr.global, p: ptr.global) {
        start:
            offsets: i32x8 = load.4 p
            doubled = add offsets, offsets
            places = ptr_add table, doubled
            x: f32x8 = gather.4 places, boolx8 1
            store.4 p, x
            return
        }";
    let code = assembly(text, "x86-64-linux-avx2-tune_znver5").unwrap();
    assert_eq!(code.matches("vbroadcastss").count(), 8, "{code}");
    assert!(!["gather", "insert", "vpextrd"].iter().any(|name| code.contains(name)), "{code}");
}

#[test]
fn llvm_vectorizes_scalar_loops_except_into_its_faults() {
    for (operation, is_vectorized) in [("xor", true), ("rotate_left", false)] {
        let text = format!(
            "export fn @fold(p: ptr.global, end: i64) -> i32 {{
            start:
                jump step(i64 0, i32 0)
            step(i: i64, sum: i32):
                offset = shl i, i64 2
                place = ptr_add p, offset
                x: i32 = load.4 place
                term = {operation} i32 12345, x
                total = add sum, term
                next = add i, i64 1
                more = slt next, end
                branch more, step(next, total), done
            done:
                return total
            }}"
        );
        let code = assembly_at(Level::Scalar, &text, "x86-64-linux-avx2").unwrap();
        assert_eq!(code.contains("ymm"), is_vectorized, "{code}");
    }
}

#[test]
fn a_tile_is_not_hoisted_onto_the_stack() {
    let steps: String = (1..=40)
        .map(|k| {
            format!(
                "at{k} = ptr_add tile, i32 {}
                row{k}: f32x8 = load.4 at{k}
                sum{k} = fma row{k}, sum0, sum{}
                ",
                32 * k,
                k - 1
            )
        })
        .collect();
    let (places, rest): (Vec<_>, Vec<_>) = steps.lines().partition(|line| line.contains("ptr_add"));
    let text = format!(
        "export fn @product(tile: ptr.global, out: ptr.global, count: i32) {{
        start:
            first: f32x8 = load.4 out
            {}
            jump step(i32 0, first)
        step(i: i32, sum0: f32x8):
            {}
            next = add i, i32 1
            more = slt next, count
            branch more, step(next, sum40), done
        done:
            store.4 out, sum40
            return
        }}",
        places.join("\n"),
        rest.join("\n")
    );
    let code = assembly(&text, "x86-64-linux-avx2").unwrap();
    assert!(!code.contains("Spill"), "{code}");
}

#[test]
fn a_gather_whose_base_moves_keeps_32_bit_offsets() {
    let text = "export fn @walk(table: ptr.global, p: ptr.global, end: i64) {
        start:
            offsets: i32x8 = load.4 p
            jump fetch(i64 0, i32x8 0)
        fetch(at: i64, sum: i32x8):
            base = ptr_add table, at
            places = ptr_add base, offsets
            x: i32x8 = gather.4 places, boolx8 1
            total = add sum, x
            next = add at, i64 4
            more = slt next, end
            branch more, fetch(next, total), done
        done:
            store.4 p, total
            return
        }";
    assert!(assembly(text, "x86-64-linux-avx2").unwrap().contains("vpgatherdd"));
}
