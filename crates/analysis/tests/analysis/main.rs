//! Each analysis must be true of what `ir::eval` computes, on random functions and inputs.

mod sample;

use manylane_analysis::*;
use manylane_ir::{Function, LaunchFacts, Op, Type};

use self::sample::{OBJECT_SPACING, Sample};

fn samples() -> impl Iterator<Item = Sample> {
    (0..400).map(Sample::new)
}

fn ranges(sample: &Sample) -> Ranges {
    Ranges::new(&sample.function, &Context::new(64, &LaunchFacts::default()))
}

#[test]
fn ranges_and_low_bits_hold_every_value() {
    let mut narrowed = 0;
    for mut sample in samples() {
        let ranges = ranges(&sample);
        for _ in 0..20 {
            let inputs = sample.inputs();
            for (value, raw) in sample.trace(&inputs) {
                let ty = sample.function.ty(value);
                let range = ranges.of(&sample.function, value);
                let holds = (range.umin..=range.umax).contains(&raw)
                    && (range.smin..=range.smax).contains(&ty.signed(raw))
                    && LowBits::new(range.low.count(), raw) == range.low;
                assert!(holds, "{value} is {raw:#x}, not in {range:?}\n{:#}", sample.function);
                narrowed += usize::from(range != Range::full(ty));
            }
        }
    }
    assert!(narrowed > 100_000, "{narrowed}");
}

#[test]
fn affine_forms_equal_their_values() {
    let mut sums = 0;
    for mut sample in samples() {
        let ranges = ranges(&sample);
        let inputs = sample.inputs();
        let function = &sample.function;
        for (mut affines, ty) in
            [(Affines::modulo(32), Type::I32), (Affines::exact(&ranges), Type::I64)]
        {
            let mut now = manylane_ir::SecondaryMap::new();
            for (value, raw) in sample.trace(&inputs) {
                now[value] = function.ty(value).signed(raw);
                let form = affines.of(function, value);
                let add = |sum: i64, &(term, factor): &(_, i64)| {
                    sum.wrapping_add(factor.wrapping_mul(now[term]))
                };
                let sum = form.terms.iter().fold(form.constant, add);
                assert_eq!(
                    ty.wrap(sum as u64),
                    ty.wrap(now[value] as u64),
                    "{value}: {form:?}\n{function:#}"
                );
                sums += usize::from(form != Affine::term(value));
            }
        }
    }
    assert!(sums > 5000, "{sums}");
}

#[test]
fn pointers_stay_in_their_objects() {
    let mut single = 0;
    for mut sample in samples() {
        let provenance = Provenance::new(&sample.function);
        let inputs = sample.inputs();
        for (value, raw) in sample.trace(&inputs) {
            if let Origin::Given(param) = provenance.of(value) {
                let start =
                    inputs[sample.function.params().iter().position(|&it| it == param).unwrap()];
                assert!(raw.abs_diff(start) < OBJECT_SPACING / 2, "{value}\n{:#}", sample.function);
                single += 1;
            }
        }
    }
    assert!(single > 2000, "{single}");
}

#[test]
fn uniform_values_do_not_change_with_their_source() {
    let mut uniform = 0;
    for mut sample in samples() {
        let source = sample.function.params()[0];
        let uniformity = Uniformity::of_sources(&sample.function, |value| value == source);
        let inputs = sample.inputs();
        let others = [&sample.inputs()[..1], &inputs[1..]].concat();
        // The loop's count is a constant, so both take one path.
        for ((value, x), (_, y)) in sample.trace(&inputs).into_iter().zip(sample.trace(&others)) {
            if uniformity.varies(value) {
                let found = source_of(&sample.function, value, |it| uniformity.varies(it));
                assert_eq!(sample.function[found].op, Op::Param);
            } else {
                assert_eq!(x, y, "{value}\n{:#}", sample.function);
                uniform += 1;
            }
        }
    }
    assert!(uniform > 10_000, "{uniform}");
}

#[test]
fn pressure_is_the_most_values_that_are_still_needed() {
    for sample in samples() {
        let function = &sample.function;
        let blocks = manylane_ir::cfg::reverse_postorder(function);
        // Each definition, and each use, in order.
        let mut events = Vec::new();
        for block in blocks.iter().map(|&block| &function[block]) {
            for &value in block.params.iter().chain(&block.insts) {
                events.extend(
                    function[value].args.iter().map(|&arg| (arg, false)).chain([(value, true)]),
                );
            }
            events.extend(block.terminator.values().map(|value| (value, false)));
        }
        let live_after = |end: usize| {
            let (before, after) = events.split_at(end + 1);
            before
                .iter()
                .filter(|&&(value, defines)| defines && after.contains(&(value, false)))
                .count()
        };
        let expected = (0..events.len()).filter(|&at| events[at].1).map(live_after).max();
        assert_eq!(
            Some(
                most_live(function, &blocks, &use_counts(function), |_| 1, |_| true).registers
                    as usize
            ),
            expected
        );
    }
}

#[track_caller]
fn waiting(loop_body: &str, afterwards: &str) -> &'static str {
    let text = format!(
        "fn @k(a: ptr.global {{distinct}}, b: ptr.global {{distinct}}) {{
        start:
            jump again(i32 0)
        again(guess: i32):
            {loop_body}
            branch more, again(seen), done
        done:
            {afterwards}
            return
        }}"
    );
    let module: manylane_ir::Module = text.parse().unwrap();
    let functions: Vec<(_, &Function)> = module.functions.iter().collect();
    match Waiting::of(&module, functions[0].0) {
        Waiting::Never => "never",
        Waiting::ForOtherGroups(_) => "groups",
        Waiting::ForAnyone(_) => "anyone",
    }
}

#[test]
fn only_a_loop_that_polls_what_is_written_elsewhere_runs_alone() {
    let poll = "seen: i32 = load.4.volatile a \n more = ne seen, i32 0";
    assert_eq!(waiting(poll, "store.4 a, i32 0"), "anyone");
    assert_eq!(waiting(poll, "store.4 b, i32 0"), "groups");
    assert_eq!(waiting(poll, "barrier.work_group \n store.4 a, i32 0"), "groups");
    assert_eq!(waiting(poll, "store.4 a, i32 0 \n barrier.work_group"), "anyone");
    let count = "x: i32 = load.4.volatile a \n seen = add guess, i32 1 \n more = ne seen, i32 9";
    assert_eq!(waiting(count, "store.4 a, i32 0"), "never");
    let exchange = |expected| {
        format!(
            "seen = atomic.compare_exchange.relaxed.device a, {expected}, i32 1 \n more = ne seen, {expected}"
        )
    };
    assert_eq!(waiting(&exchange("guess"), "store.4 a, i32 0"), "never");
    assert_eq!(waiting(&exchange("i32 0"), "store.4 a, i32 0"), "anyone");
}
