//! Turns linearized scalar code into the vector code of one gang.
//!
//! ```text
//! p = a + 4 * id     =>    p = a + 4 * first_id       // a first lane, with step 4
//! x = load p               x0 = load f32x8 p          // a vector for each row
//! y = x * scale            y0 = x0 * splat(scale)     // `scale` stays one scalar
//! ```
//!
//! Each value is computed once for each row along which it differs, in the cheapest form that its
//! shape allows: one scalar, a first lane and a step, or a vector.

mod atomics;
mod butterflies;
mod calls;
mod collectives;
mod dense;
mod forms;
mod loads;
mod mem_ref;
mod patterns;
mod serial;
mod stores;
mod tables;
mod transposes;
mod whole_rows;
mod window;
mod words;

use manylane_analysis::Provenance;
use manylane_ir::cfg::Cfg;
use manylane_ir::{
    Args, BinaryOp, Block, Builder, CastOp, Function, Inst, Module, Op, Query, Scope, SecondaryMap,
    Slot, Terminator, Type, UnaryOp, Value,
};
use manylane_target::{CpuTuning, Target};
use smallvec::SmallVec;

pub use collectives::{reduce_lanes, scan_lanes};
pub use dense::{WIDEST_FREE_STRIDE, shuffles_freely};
use forms::{Form, On, RowForms, Values};
pub use transposes::interleave;

use crate::added::Calling;
use crate::analysis::{Divergence, Order, Rules, Step};
use crate::edit::is_observed;
use crate::gang::Setting;
use crate::linearize::{Mask, Masks};
use crate::{Gang, Remark, RemarkKind};

/// Returns the gang's function, which has the scalar one's parameters, and remarks on it.
pub fn widen(
    scalar: &Function,
    masks: &Masks,
    rules: Rules,
    setting: &Setting,
) -> (Function, Vec<Remark>) {
    let order = Order::new(scalar);
    let homes = manylane_analysis::homes(scalar, &Cfg::of(scalar));
    let mut wide = scalar.with_same_params(scalar.result);
    wide.slots = scalar.slots.clone();
    let mut widener = Widener {
        b: Builder::new(&mut wide, Function::ENTRY),
        scalar,
        shapes: Divergence::new(scalar, &order, rules),
        likely: Divergence::new(scalar, &order, Rules { speculative: true, ..rules }),
        provenance: rules.provenance,
        gang: rules.gang,
        setting,
        module: setting.module,
        target: setting.target,
        tuning: setting.tuning,
        forms: SecondaryMap::with_capacity(scalar.values.len()),
        blocks: SecondaryMap::new(),
        mask: None,
        is_cold: false,
        is_mask_renewed: false,
        spare: None,
        frame: None,
        remarks: Vec::new(),
    };
    widener.declare_blocks(&order.blocks);
    for &block in &order.blocks {
        widener.b.block = widener.blocks[block].expect("every block was declared");
        (widener.mask, widener.is_cold) = (masks[block], order.is_cold(block));
        let home = masks[block].and_then(|mask| homes[mask.value]);
        let within = order.loops.innermost(block).zip(home);
        widener.is_mask_renewed = within.is_some_and(|(id, home)| order.loops.contains(id, home));
        scalar[block].insts.iter().for_each(|&value| widener.instruction(value));
        widener.terminator(block);
    }
    let remarks = widener.remarks;
    (wide, remarks)
}

struct Widener<'a> {
    b: Builder<'a>,
    scalar: &'a Function,
    shapes: Divergence,
    /// The shapes that most gangs have. Code that relies on one must test for it.
    likely: Divergence,
    provenance: &'a Provenance,
    gang: Gang,
    setting: &'a Setting<'a>,
    module: &'a Module,
    target: &'a Target,
    tuning: CpuTuning,

    forms: SecondaryMap<Value, RowForms>,
    blocks: SecondaryMap<Block, Option<Block>>,
    /// The mask of the block being widened.
    mask: Option<Mask>,
    is_cold: bool,
    /// Whether the mask is computed again in each iteration of the innermost loop.
    is_mask_renewed: bool,
    /// Memory that stands in for an address when no work-item is on.
    spare: Option<Slot>,
    /// Where calls find their arguments and leave their results.
    frame: Option<Slot>,
    remarks: Vec<Remark>,
}

impl Widener<'_> {
    fn declare_blocks(&mut self, blocks: &[Block]) {
        self.blocks[Function::ENTRY] = Some(Function::ENTRY);
        for (&param, &wide) in self.scalar.params().iter().zip(self.b.function.params()) {
            self.forms[param].push(Form::Same(wide));
        }
        for &block in &blocks[1..] {
            let wide = self.b.function.add_block();
            self.b.function[wide].cold = self.scalar[block].cold;
            self.b.function[wide].unroll = self.scalar[block].unroll;
            self.blocks[block] = Some(wide);
            for &param in &self.scalar[block].params {
                for _ in 0..self.copies(param) {
                    let form = self.declare(wide, param);
                    self.forms[param].push(form);
                }
            }
        }
    }

    fn terminator(&mut self, block: Block) {
        let scalar = self.scalar;
        self.b.span = scalar[block].span;
        let mut terminator = scalar[block].terminator.clone();
        for edge in terminator.edges_mut() {
            let mut args = Args::new();
            for (&param, &arg) in scalar[edge.block].params.iter().zip(&edge.args) {
                for row in 0..self.copies(param) {
                    args.extend(self.pass(arg, row, param));
                }
            }
            edge.args = args;
            edge.block = self.blocks[edge.block].expect("every block was declared");
        }
        if let Terminator::Branch { condition: value, .. } | Terminator::Return(Some(value)) =
            &mut terminator
        {
            *value = self.agreed(*value);
        }
        self.b.terminate(terminator);
    }

    /// A boolean that was uniform before linearization, though it may not look so now.
    fn agreed(&mut self, condition: Value) -> Value {
        if self.shapes.shape(condition).is_uniform() {
            return self.lane(condition, 0, 0);
        }
        let mut any = self.b.int(Type::BOOL, 0);
        for row in 0..self.gang.rows {
            let votes = self.contributions(BinaryOp::Or, condition, row);
            let vote = reduce_lanes(&mut self.b, BinaryOp::Or, votes);
            any = self.b.binary(BinaryOp::Or, any, vote);
        }
        any
    }

    fn instruction(&mut self, value: Value) {
        let inst = &self.scalar[value];
        self.b.span = inst.span;
        self.forms[value] = match inst.op {
            // A gang runs in step, and its whole work-group on one thread.
            Op::Barrier(_) => return,
            Op::Fence(_, scope) if scope <= Scope::WorkGroup => return,
            Op::Fence(..) => return self.b.effect(inst.op.clone(), &[]),
            Op::Load(access) if !is_observed(self.scalar, inst) => self.load(value, access),
            Op::Store(access) if !is_observed(self.scalar, inst) => {
                return self.store(value, access);
            }
            Op::Prefetch => return self.prefetch(inst.args[0]),
            Op::Collective(kind, scope) => self.collective(value, kind, scope),
            Op::Atomic(atomic) => {
                (0..self.gang.rows).map(|row| self.atomic(value, atomic, row)).collect()
            }
            Op::Call(id) if let Some((callee, calling)) = self.setting.added_function(id) => {
                let Calling::Packed { results } = calling else {
                    return self.forms[value] = self.call_together(value, id);
                };
                return self.call_packed(value, &callee, &results);
            }
            _ if inst.op.is_pure() => {
                (0..self.copies(value)).map(|row| self.pure(value, row)).collect()
            }
            _ => {
                self.remark(RemarkKind::OneLaneAtATime);
                (0..self.gang.rows).map(|row| self.serialize(value, row)).collect()
            }
        };
    }

    fn pure(&mut self, value: Value, row: u16) -> Form {
        let inst = &self.scalar[value];
        let step = self.shapes.shape(value).lanes;
        if step == Step::Varying {
            return Form::Wide(self.vectorized(inst, row));
        }
        let first = self.first_lane(value, row);
        match step {
            Step::UNIFORM => Form::Same(first),
            Step::By(step) => {
                Form::Linear { first, step: self.b.int(self.step_type(inst.ty), step) }
            }
            _ => Form::Linear { first, step: self.affine_step(inst, row) },
        }
    }

    /// Computes the first lane of a pure instruction that is not varying.
    fn first_lane(&mut self, value: Value, row: u16) -> Value {
        let inst = &self.scalar[value];
        match inst.op {
            // As constants, the rows' distances show which loads of a stencil they share.
            Op::PtrAdd
                if let (1.., Some(pitch)) = (row, self.shapes.shape(value).rows.stride()) =>
            {
                let top = self.first_lane(value, 0);
                self.b.ptr_add_imm(top, pitch.wrapping_mul(row.into()))
            }
            Op::Query(Query::Lane, axis) => self.b.int(Type::I32, i64::from(row) * i64::from(axis)),
            _ => {
                let args: Args = inst.args.iter().map(|&arg| self.lane(arg, row, 0)).collect();
                self.b.emit(inst.op.clone(), inst.ty, &args)
            }
        }
    }

    /// The step of an instruction that [`Rules`] found to be affine.
    fn affine_step(&mut self, inst: &Inst, row: u16) -> Value {
        let ty = self.step_type(inst.ty);
        let step = |this: &mut Self, index: usize| {
            let step = this.step(inst.args[index], row);
            this.b.resize(step, ty, true)
        };
        match inst.op {
            Op::Binary(op @ (BinaryOp::Mul | BinaryOp::Shl)) => {
                let moving = usize::from(self.shapes.shape(inst.args[0]).lanes.is_uniform());
                let step = step(self, moving);
                let factor = self.lane(inst.args[1 - moving], row, 0);
                self.b.binary(op, step, factor)
            }
            Op::Binary(BinaryOp::Sub) => {
                let x = step(self, 0);
                let y = step(self, 1);
                self.b.binary(BinaryOp::Sub, x, y)
            }
            Op::Binary(BinaryOp::Add) | Op::PtrAdd => {
                let x = step(self, 0);
                let y = step(self, 1);
                self.b.binary(BinaryOp::Add, x, y)
            }
            Op::Unary(UnaryOp::Not) => {
                let step = step(self, 0);
                self.b.binary_imm(BinaryOp::Mul, step, -1)
            }
            Op::Select => {
                let condition = self.lane(inst.args[0], row, 0);
                let x = step(self, 1);
                let y = step(self, 2);
                self.b.select(condition, x, y)
            }
            Op::Cast(CastOp::Trunc | CastOp::PtrToInt | CastOp::IntToPtr | CastOp::Space) => {
                step(self, 0)
            }
            _ => unreachable!("{:?} is never affine", inst.op),
        }
    }

    /// A pure instruction on whole vectors: one vector for each component of its type.
    fn vectorized(&mut self, inst: &Inst, row: u16) -> Values {
        let all = |this: &mut Self| -> Values {
            inst.args.iter().flat_map(|&arg| this.components(arg, row)).collect()
        };
        let constant = inst.args.get(1).and_then(|&index| self.scalar.as_constant(index));
        let lanes_of = |&arg: &Value| self.scalar.ty(arg).lanes;
        let is_lanewise = inst.args.iter().all(|arg| lanes_of(arg) == inst.ty.lanes);
        match (&inst.op, constant) {
            (Op::Concat, _) => all(self),
            (Op::Splat, _) => Values::from_elem(all(self)[0], inst.ty.lanes.into()),
            (Op::Extract, Some(index)) => {
                let all = self.components(inst.args[0], row);
                Values::from_elem(all[index as usize % all.len()], 1)
            }
            (Op::Shuffle(picks), _) => {
                let all = all(self);
                picks.iter().map(|&pick| all[usize::from(pick)]).collect()
            }
            _ if is_lanewise && inst.op != Op::Permute => self.lanewise(inst, row),
            _ => {
                let run =
                    |this: &mut Self, args: &[Value]| this.b.emit(inst.op.clone(), inst.ty, args);
                self.each_lane(&inst.args, row, On::All, inst.ty, run)
            }
        }
    }

    fn lanewise(&mut self, inst: &Inst, row: u16) -> Values {
        let keeps_scalar = matches!(inst.op, Op::PtrAdd | Op::Select)
            && !inst.ty.is_vector()
            && self.shapes.shape(inst.args[0]).lanes.is_uniform();
        let operand = |(index, &arg): (usize, &Value)| match index {
            0 if keeps_scalar => Values::from_elem(self.lane(arg, row, 0), 1),
            _ => self.components(arg, row),
        };
        let operands: SmallVec<[Values; 3]> = inst.args.iter().enumerate().map(operand).collect();
        let component = |index| {
            let args: Args = operands.iter().map(|operand| operand[index]).collect();
            self.b.emit(inst.op.clone(), inst.ty.with_lanes(self.gang.lanes), &args)
        };
        (0..inst.ty.lanes.into()).map(component).collect()
    }

    /// Ends the block with a test, builds both outcomes, and merges what they yield.
    fn either(
        &mut self,
        condition: Value,
        likely: impl FnOnce(&mut Self) -> Values,
        unlikely: impl FnOnce(&mut Self) -> Values,
    ) -> Values {
        let [then, otherwise, join] = self.b.function.add_blocks();
        self.b.function[otherwise].cold = true;
        self.b.branch(condition, then, otherwise);
        self.b.block = then;
        let values = likely(self);
        self.b.jump(join, &values);
        self.b.block = otherwise;
        let values = unlikely(self);
        self.b.jump(join, &values);
        self.b.block = join;
        values.iter().map(|&value| self.b.function.add_param(join, self.b.ty(value))).collect()
    }

    fn remark(&mut self, kind: RemarkKind) {
        if !self.is_cold {
            self.remarks.push(Remark { span: self.b.span, kind });
        }
    }
}
