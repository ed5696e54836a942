//! What some blocks ask of a processor: registers, and instructions that wait for one another.
//!
//! ```
//! # use manylane_analysis::{longest_chain, most_live, use_counts};
//! # let module: manylane_ir::Module = "fn @f(x: i32) -> i32 { start:
//! square = mul x, x
//! cube = mul square, x
//! double = add x, x
//! sum = add cube, double
//! return sum
//! # }".parse()?;
//! # let function = module.functions.values().next().unwrap();
//! # let blocks = [manylane_ir::Function::ENTRY];
//! assert_eq!(most_live(function, &blocks, &use_counts(function), |_| 1, |_| true).registers, 2);
//! assert_eq!(longest_chain(function, &blocks, |_| 1), 3);
//! # Ok::<(), manylane_ir::ParseError>(())
//! ```

use manylane_ir::cfg::Cfg;
use manylane_ir::{Block, Function, SecondaryMap, Span, Value};
use rustc_hash::FxHashMap;

/// How often each value is an operand or an argument.
pub fn use_counts(function: &Function) -> SecondaryMap<Value, u32> {
    let mut counts = SecondaryMap::with_capacity(function.values.len());
    for &block in &Cfg::of(function).order {
        function.uses_in(block).for_each(|value| counts[value] += 1);
    }
    counts
}

/// The most registers that are in use at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pressure {
    pub registers: u32,
    /// Where that many are first needed.
    pub peak: Span,
}

/// The most `registers` that the values of these blocks take at once, within a block that `matters`.
/// A value is live from its definition to its last use, in the order given.
pub fn most_live(
    function: &Function,
    blocks: &[Block],
    use_counts: &SecondaryMap<Value, u32>,
    registers: impl Fn(Value) -> u32,
    matters: impl Fn(Block) -> bool,
) -> Pressure {
    let mut uses_left = FxHashMap::<Value, u32>::default();
    let mut live = 0;
    let mut most = Pressure::default();
    let freed_by = |uses_left: &mut FxHashMap<Value, u32>, used: Value| {
        let Some(left) = uses_left.get_mut(&used) else { return 0 };
        *left -= 1;
        if *left == 0 { registers(used) } else { 0 }
    };
    for &block in blocks {
        for &value in function[block].params.iter().chain(&function[block].insts) {
            function[value].args.iter().for_each(|&arg| live -= freed_by(&mut uses_left, arg));
            if use_counts[value] > 0 {
                uses_left.insert(value, use_counts[value]);
                live += registers(value);
            }
            if matters(block) && live > most.registers {
                most = Pressure { registers: live, peak: function[value].span.or(most.peak) };
            }
        }
        function[block].terminator.values().for_each(|arg| live -= freed_by(&mut uses_left, arg));
    }
    most
}

/// The greatest total `length` of instructions in these blocks that each need the one before.
pub fn longest_chain(function: &Function, blocks: &[Block], length: impl Fn(Value) -> u32) -> u32 {
    let mut totals = FxHashMap::default();
    for &inst in blocks.iter().flat_map(|&block| &function[block].insts) {
        let before = function[inst].args.iter().filter_map(|arg| totals.get(arg)).max();
        totals.insert(inst, before.unwrap_or(&0) + length(inst));
    }
    totals.into_values().max().unwrap_or(0)
}
