//! Which values differ between work-items, and along which axes.
//!
//! ```
//! # use manylane_analysis::{Uniformity, source_of};
//! # let module: manylane_ir::Module = "fn @f(width: i64) { start:
//! y: i64 = global_id.1
//! row = mul y, width
//! last = sub width, i64 1
//! # return \n }".parse()?;
//! # let function = module.functions.values().next().unwrap();
//! # let [y, row, last] = function.instructions().collect::<Vec<_>>()[..] else { panic!() };
//! let uniformity = Uniformity::of_work_items(function, 0);
//! assert_eq!([row, last].map(|value| uniformity.axes(value)), [0b010, 0]);
//! assert_eq!(source_of(function, row, |value| uniformity.varies(value)), y);
//! # Ok::<(), manylane_ir::ParseError>(())
//! ```
//!
//! The vectorizer refines this for the lanes of one gang, with strides. Its account of branches
//! must follow the very order in which it will run them, and so stays beside its linearizer.

use manylane_ir::cfg::{Cfg, Loops};
use manylane_ir::{Block, Function, Op, Query, SecondaryMap, Value};

/// A set of the ways in which a value may differ. Bit `n` is axis `n` of the launch, and a caller
/// with rules of its own may give the other bits a meaning.
pub type Axes = u8;

/// After so many sweeps, each parameter of a block is given every axis that any value has.
const MOST_SWEEPS: usize = 6;
/// How far back the source of a difference is sought.
const LONGEST_TRAIL: usize = 200;

/// The axes along which each value of a function may differ.
pub struct Uniformity(SecondaryMap<Value, Axes>);

impl Uniformity {
    pub const ALL_AXES: Axes = 0b111;

    /// Follows the flow of data from the work-item's ids, and from parameters with these axes.
    pub fn of_work_items(function: &Function, params: Axes) -> Uniformity {
        Uniformity::new(function, |value, operands| match function[value].op {
            Op::Param => params,
            Op::Query(Query::GlobalId | Query::LocalId, axis) => 1 << axis,
            Op::Query(Query::Lane, _) | Op::SlotAddress(_) => Uniformity::ALL_AXES,
            Op::Atomic(_) | Op::Collective(..) | Op::Call(_) => Uniformity::ALL_AXES,
            Op::Clock(_) => Uniformity::ALL_AXES,
            _ => operands,
        })
    }

    /// Takes the values for which `is_source` holds to vary, and so finds all that depend on them.
    pub fn of_sources(function: &Function, is_source: impl Fn(Value) -> bool) -> Uniformity {
        Uniformity::new(function, |value, operands| operands | Axes::from(is_source(value)))
    }

    /// `rule` gives the axes of an instruction or a parameter of the function, from those of its
    /// operands together. It ignores differences that come from taking different branches.
    pub fn new(function: &Function, rule: impl Fn(Value, Axes) -> Axes) -> Uniformity {
        Uniformity::with_branches(function, rule, |_, _| (Vec::new(), 0))
    }

    /// `parted` is told of each block that ends in a branch on a value that differs, and of that
    /// value's axes. It returns the values that differ because of the branch, and along which axes.
    pub fn with_branches(
        function: &Function,
        rule: impl Fn(Value, Axes) -> Axes,
        mut parted: impl FnMut(Block, Axes) -> (Vec<Value>, Axes),
    ) -> Uniformity {
        let cfg = Cfg::of(function);
        let mut axes = SecondaryMap::<Value, Axes>::with_capacity(function.values.len());
        function.params().iter().for_each(|&param| axes[param] = rule(param, 0));
        // Says whether there was something to add.
        let add = |old: &mut Axes, more: Axes| std::mem::replace(old, *old | more) != *old;
        for sweep in 0.. {
            let everything =
                if sweep < MOST_SWEEPS { 0 } else { axes.values().fold(0, |all, &it| all | it) };
            let mut again = false;
            for &block in &cfg.order {
                for &inst in &function[block].insts {
                    let operands = function[inst].args.iter().fold(0, |all, &arg| all | axes[arg]);
                    axes[inst] |= rule(inst, operands);
                }
                let terminator = &function[block].terminator;
                for edge in terminator.edges() {
                    let leads_back = cfg.position(edge.block) <= cfg.position(block);
                    for (&param, &arg) in function[edge.block].params.iter().zip(&edge.args) {
                        let passed = axes[arg] | everything;
                        again |= add(&mut axes[param], passed) && leads_back;
                    }
                }
                if let Some(condition @ 1..) = terminator.operand().map(|value| axes[value]) {
                    let (values, more) = parted(block, condition);
                    values.into_iter().for_each(|value| again |= add(&mut axes[value], more));
                }
            }
            if !again {
                break;
            }
        }
        Uniformity(axes)
    }

    pub fn axes(&self, value: Value) -> Axes {
        self.0[value]
    }

    pub fn varies(&self, value: Value) -> bool {
        self.0[value] != 0
    }
}

/// Why a value varies: the id, load, call or block parameter that its operands lead back to.
pub fn source_of(function: &Function, value: Value, varies: impl Fn(Value) -> bool) -> Value {
    let earlier = |&value: &Value| {
        let inst = Some(&function[value]).filter(|inst| inst.op.is_pure())?;
        inst.args.iter().copied().find(|&arg| varies(arg))
    };
    std::iter::successors(Some(value), earlier).take(LONGEST_TRAIL).last().unwrap_or(value)
}

/// How often a value changes. A sum that adds its terms in this order has parts that can be hoisted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// That of the deepest loop in which it changes.
    pub loop_depth: u32,
    /// 3 if it differs along x, else 2 along y, else 1 along z, else 0.
    pub fastest_axis: u8,
}

pub fn ranks(function: &Function, uniformity: &Uniformity) -> SecondaryMap<Value, Rank> {
    let cfg = Cfg::of(function);
    let loops = Loops::of(&cfg);
    let mut ranks = SecondaryMap::<Value, Rank>::with_capacity(function.values.len());
    for &block in &cfg.order {
        let depth = loops.around(block).count() as u32;
        for &value in function[block].params.iter().chain(&function[block].insts) {
            let inst = &function[value];
            let deepest = inst.args.iter().map(|&arg| ranks[arg].loop_depth).max().unwrap_or(0);
            ranks[value] = Rank {
                loop_depth: if inst.op.is_pure() { deepest } else { depth },
                fastest_axis: 3u8.saturating_sub(uniformity.axes(value).trailing_zeros() as u8),
            };
        }
    }
    ranks
}
