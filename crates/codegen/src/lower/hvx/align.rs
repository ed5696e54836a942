//! Where addresses lie within a vector's bytes.
//!
//! An unaligned access takes a whole packet's memory slots and its permute unit. So accesses that
//! are aligned must be known to be.

use std::collections::BTreeSet;

use manylane_ir::cfg::{Cfg, Loops};
use manylane_ir::{
    Access, BinaryOp, Block, CastOp, EntitySet, Function, Module, Op, SecondaryMap, Value,
};

use crate::isa::hexagon::REGISTER_BYTES;

const ALL_BITS: u32 = REGISTER_BYTES.ilog2();

/// The known low bits of a scalar integer or pointer.
#[derive(Clone, Copy, PartialEq, Eq)]
struct LowBits {
    count: u32,
    bits: u32,
}

impl LowBits {
    const UNKNOWN: LowBits = LowBits { count: 0, bits: 0 };

    fn new(count: u32, bits: u32) -> LowBits {
        let count = count.min(ALL_BITS);
        LowBits { count, bits: bits & ((1 << count) - 1) }
    }

    fn zeros(self) -> u32 {
        self.bits.trailing_zeros().min(self.count)
    }

    fn either(self, other: LowBits) -> LowBits {
        LowBits::new(
            self.count.min(other.count).min((self.bits ^ other.bits).trailing_zeros()),
            self.bits,
        )
    }

    fn binary(self, op: BinaryOp, other: LowBits) -> LowBits {
        use BinaryOp::*;
        let both = self.count.min(other.count);
        match op {
            Add => LowBits::new(both, self.bits + other.bits),
            Sub => LowBits::new(both, self.bits.wrapping_sub(other.bits)),
            Mul => LowBits::new(
                (self.count + other.zeros()).min(other.count + self.zeros()),
                self.bits * other.bits,
            ),
            And => LowBits::new(both.max(self.zeros()).max(other.zeros()), self.bits & other.bits),
            Or => LowBits::new(both, self.bits | other.bits),
            Smin | Smax | Umin | Umax => self.either(other),
            _ => LowBits::UNKNOWN,
        }
    }
}

/// What is known of one function's addresses.
#[derive(Default)]
pub struct Alignments {
    /// `None` for a value that has not been reached yet.
    known: SecondaryMap<Value, Option<LowBits>>,
    /// The address of each vector load, as a value and a constant offset.
    pub(super) loads: BTreeSet<(Value, i64)>,
    /// Likewise for stores.
    pub(super) stores: BTreeSet<(Value, i64)>,
    /// The values that are computed in a loop with no loop inside it.
    pub(super) in_inner_loop: EntitySet<Value>,
}

/// An address as a value and a constant offset.
pub(super) fn split(function: &Function, mut address: Value) -> (Value, i64) {
    let mut offset = 0;
    while function[address].op == Op::PtrAdd
        && let Some(step) = function.as_signed(function[address].args[1])
    {
        (address, offset) = (function[address].args[0], offset + step);
    }
    (address, offset)
}

impl Alignments {
    pub fn new(module: &Module, function: &Function, order: &[Block]) -> Alignments {
        let mut this = Alignments::default();
        for (value, inst) in &function.values {
            this.known[value] = match inst.op {
                Op::Const(raw) => Some(LowBits::new(ALL_BITS, raw as u32)),
                ref op => op.is_floating().then_some(LowBits::UNKNOWN),
            };
        }
        for &param in function.params() {
            this.known[param] =
                Some(LowBits::new(function.pointer_facts[param].align_log2.into(), 0));
        }
        // Knowledge only shrinks, and there are few bits to lose.
        while order
            .iter()
            .fold(false, |changed, &block| this.visit(module, function, block) | changed)
        {}
        let insts =
            order.iter().flat_map(|&block| &function[block].insts).map(|&value| &function[value]);
        let loads =
            insts.clone().filter(|inst| matches!(inst.op, Op::Load(_)) && inst.ty.is_vector());
        this.loads = loads.map(|inst| split(function, inst.args[0])).collect();
        let stores = insts.filter(|inst| {
            matches!(inst.op, Op::Store(_)) && function.ty(inst.args[1]).is_vector()
        });
        this.stores = stores.map(|inst| split(function, inst.args[0])).collect();
        let loops = Loops::of(&Cfg::of(function));
        let outer: BTreeSet<_> =
            order.iter().flat_map(|&block| loops.around(block).skip(1)).collect();
        for &block in order
            .iter()
            .filter(|&&block| loops.innermost(block).is_some_and(|it| !outer.contains(&it)))
        {
            this.in_inner_loop
                .extend(function[block].params.iter().chain(&function[block].insts).copied());
        }
        this
    }

    fn of(&self, value: Value) -> LowBits {
        self.known[value].unwrap_or(LowBits::UNKNOWN)
    }

    /// Yields whether any parameter changed.
    fn visit(&mut self, module: &Module, function: &Function, block: Block) -> bool {
        for &value in &function[block].insts {
            let inst = &function[value];
            let operand = |index: usize| self.of(inst.args[index]);
            self.known[value] = Some(match inst.op {
                Op::SlotAddress(slot) => LowBits::new(function.slots[slot].align.ilog2(), 0),
                Op::GlobalAddress(global) => LowBits::new(module.globals[global].align.ilog2(), 0),
                Op::PtrAdd if is_rounded_up(function, value) => LowBits::new(ALL_BITS, 0),
                Op::PtrAdd => operand(0).binary(BinaryOp::Add, operand(1)),
                Op::Binary(BinaryOp::Shl)
                    if let Some(count) = function.as_constant(inst.args[1]) =>
                {
                    let count = (count as u32 % inst.ty.bits()).min(ALL_BITS);
                    LowBits::new(operand(0).count + count, operand(0).bits << count)
                }
                Op::Binary(op) if inst.ty.is_int() => operand(0).binary(op, operand(1)),
                Op::Select => operand(1).either(operand(2)),
                Op::Cast(
                    CastOp::Trunc
                    | CastOp::Sext
                    | CastOp::Zext
                    | CastOp::PtrToInt
                    | CastOp::IntToPtr
                    | CastOp::Space,
                ) if !function.ty(inst.args[0]).is_bool() => operand(0),
                _ => LowBits::UNKNOWN,
            });
        }
        let mut changed = false;
        for edge in function[block].terminator.edges() {
            for (&param, &arg) in function[edge.block].params.iter().zip(&edge.args) {
                let merged = Some(
                    self.known[param].map_or(self.of(arg), |so_far| so_far.either(self.of(arg))),
                );
                changed |= std::mem::replace(&mut self.known[param], merged) != merged;
            }
        }
        changed
    }

    /// How many bytes into a vector an address lies, if that is known.
    pub(super) fn phase(&self, address: Value) -> Option<u32> {
        Some(self.of(address)).filter(|known| known.count == ALL_BITS).map(|known| known.bits)
    }

    /// An access, with all the alignment that its address is known to have.
    pub fn improve(&self, address: Value, access: Access) -> Access {
        Access { align: access.align.max(1 << self.of(address).zeros()), ..access }
    }
}

/// Whether this is `p + (-p & 127)`, which is how heap blocks are aligned.
fn is_rounded_up(function: &Function, sum: Value) -> bool {
    let operands = |value: Value, op| {
        (function[value].op == Op::Binary(op))
            .then(|| [0, 1].map(|index| function[value].args[index]))
    };
    let is = |value, number| function.as_signed(value) == Some(number);
    let negated = |value| match (operands(value, BinaryOp::Sub), operands(value, BinaryOp::Mul)) {
        (Some([zero, x]), _) if is(zero, 0) => Some(x),
        (_, Some([x, factor])) if is(factor, -1) => Some(x),
        _ => None,
    };
    let gap = operands(function[sum].args[1], BinaryOp::And)
        .filter(|&[_, mask]| is(mask, (REGISTER_BYTES - 1).into()));
    gap.and_then(|[x, _]| negated(x)).is_some_and(|address| {
        function[address].op == Op::Cast(CastOp::PtrToInt)
            && function[address].args[0] == function[sum].args[0]
    })
}
