//! Blocks, branches, phis and calls.

use std::rc::Rc;

use manylane_ir::{self as ir, Block, Edge, Function, Slot, SlotData, Terminator, Unroll, Value};
use rustc_hash::FxHashMap;
use spirv::{LoopControl, Op};

use super::{Body, Expression, Translated};
use crate::binary::{Id, Instruction, unknown_form};
use crate::declarations::Callee;
use crate::mangling::Intrinsic;
use crate::{Result, ensure, error};

/// The most arguments on all the edges of a function. Their number is edges times phis, so it can
/// grow with the square of a module's size.
const MAX_EDGE_ARGUMENTS: usize = 1 << 22;

/// Where the predecessors of a block put the value of a phi.
#[derive(Clone, Copy)]
enum PhiStorage {
    Param(Value),
    /// Each predecessor leaves an aggregate here. The phi takes a copy, since a predecessor may
    /// write again while the phi's value is live.
    Memory(Slot),
}

/// The value that a phi takes on one edge.
#[derive(Clone, Copy)]
struct PhiInput {
    storage: PhiStorage,
    value: Id,
}

#[derive(Default)]
pub struct Flow {
    /// Where an aggregate result goes.
    pub result_memory: Option<Value>,
    blocks: FxHashMap<Id, Block>,
    phis: FxHashMap<Id, PhiStorage>,
    /// For the edge between two labels, what each phi receives.
    phi_inputs: FxHashMap<(Id, Id), Rc<Vec<PhiInput>>>,
    /// The label of the block that is open.
    label: Option<Id>,
    edge_arguments: usize,
}

impl Body<'_, '_> {
    /// Makes the blocks and their parameters, which branches refer to ahead of time.
    pub(super) fn declare_blocks(&mut self, code: &[Instruction]) -> Result<()> {
        let mut label = 0;
        let mut block = Function::ENTRY;
        for instruction in code {
            match (instruction.op, instruction.operands) {
                (Op::Label, &[id]) => {
                    label = id;
                    if !self.flow.blocks.is_empty() {
                        block = self.function.add_block();
                    }
                    ensure!(self.flow.blocks.insert(id, block).is_none(), "%{id} is defined twice");
                }
                (Op::Phi, &[ty, id, ref sources @ ..]) => {
                    ensure!(block != Function::ENTRY, "the first block cannot have the phi %{id}");
                    let ty = self.translator.sized(ty)?;
                    let storage = match ty.is_aggregate() {
                        true => PhiStorage::Memory(
                            self.function.slots.push(SlotData { size: ty.size, align: ty.align }),
                        ),
                        false => PhiStorage::Param(self.function.add_param(block, ty.ir)),
                    };
                    self.flow.phis.insert(id, storage);
                    // A switch with several cases for one block is listed once for each.
                    let mut sources = sources.as_chunks::<2>().0.to_vec();
                    sources.sort_by_key(|&[_, from]| from);
                    sources.dedup_by_key(|&mut [_, from]| from);
                    for [value, from] in sources {
                        Rc::make_mut(self.flow.phi_inputs.entry((from, label)).or_default())
                            .push(PhiInput { storage, value });
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn check_ended(&self) -> Result<()> {
        self.flow.label.map_or(Ok(()), |label| Err(error!("the block %{label} has no end")))
    }

    /// Translates an instruction if it starts or ends a block, and says whether it did.
    pub(super) fn control(&mut self, op: Op, operands: &[u32]) -> Result<bool> {
        if let (Op::Label, &[id]) = (op, operands) {
            self.check_ended()?;
            self.flow.label = Some(id);
            self.block = self.flow.blocks[&id];
            return Ok(true);
        }
        let from = self.flow.label.ok_or_else(|| error!("this stands in no block"))?;
        let terminator = match (op, operands) {
            (Op::LoopMerge, &[_, _, control, ref operands @ ..])
            | (Op::LoopControlINTEL, &[control, ref operands @ ..]) => {
                self.function[self.flow.blocks[&from]].unroll = unroll(control, operands);
                return Ok(true);
            }
            (Op::Branch, &[to]) => Terminator::Jump(self.edge(from, to)?),
            (Op::BranchConditional, &[condition, yes, no, ..]) => {
                let edges = [self.edge(from, yes)?, self.edge(from, no)?];
                Terminator::Branch { condition: self.value(condition)?, edges }
            }
            (Op::Switch, &[selector, default, ref targets @ ..]) => {
                let value = self.value(selector)?;
                let ty = self.function.ty(value);
                let words = if ty == ir::Type::I64 { 2 } else { 1 };
                ensure!(targets.len() % (words + 1) == 0, "a case has no target");
                let mut cases = Vec::new();
                let mut edges = Vec::new();
                for target in targets.chunks(words + 1) {
                    cases.push(
                        ty.wrap(
                            target[..words]
                                .iter()
                                .rev()
                                .fold(0, |case, &word| case << 32 | u64::from(word)),
                        ),
                    );
                    edges.push(self.edge(from, target[words])?);
                }
                edges.push(self.edge(from, default)?);
                Terminator::Switch { value, cases, edges }
            }
            (Op::ReturnValue, &[value]) if let Some(memory) = self.flow.result_memory => {
                let result = self.operand(value)?;
                self.store(memory, &result, ir::Access::aligned(result.ty.align));
                Terminator::Return(None)
            }
            (Op::ReturnValue, &[value]) => Terminator::Return(Some(self.value(value)?)),
            (Op::Return, []) => Terminator::Return(None),
            (Op::Unreachable, []) => Terminator::Unreachable,
            _ => return Ok(false),
        };
        self.build().terminate(terminator);
        self.flow.label = None;
        Ok(true)
    }

    fn edge(&mut self, from: Id, to: Id) -> Result<Edge> {
        let block = self.flow.blocks.get(&to).ok_or_else(|| error!("%{to} is not a label"))?;
        let mut edge = Edge::from(*block);
        let phi_inputs = self.flow.phi_inputs.get(&(from, to)).cloned().unwrap_or_default();
        self.flow.edge_arguments += phi_inputs.len();
        ensure!(self.flow.edge_arguments <= MAX_EDGE_ARGUMENTS, "the function has too many phis");
        for &PhiInput { storage, value } in phi_inputs.iter() {
            let source = self.operand(value)?;
            let PhiStorage::Memory(slot) = storage else {
                edge.args.push(source.value);
                continue;
            };
            ensure!(source.ty.size == self.function.slots[slot].size, "a phi has the wrong type");
            let address = self.build().slot_address(slot);
            self.store(address, &source, ir::Access::aligned(source.ty.align));
        }
        Ok(edge)
    }

    pub(super) fn call_or_phi(&mut self, expression: &Expression) -> Translated {
        let Expression { op, ref ty, id, operands } = *expression;
        Ok(Some(match (op, operands) {
            (Op::Phi, _) if let Some(&storage) = self.flow.phis.get(&id) => match storage {
                PhiStorage::Param(value) => value,
                PhiStorage::Memory(slot) => {
                    let address = self.build().slot_address(slot);
                    self.load(address, ty, ir::Access::aligned(ty.align))
                }
            },
            (Op::FunctionCall, &[callee, ref arguments @ ..]) => {
                let declaration = self.translator.functions.get(&callee).cloned();
                let declaration =
                    declaration.ok_or_else(|| error!("%{callee} is not a function"))?;
                match &declaration.callee {
                    Callee::Builtin(demangled) => self.call_mangled(demangled, arguments, ty)?,
                    &Callee::Intrinsic(Intrinsic { name, signed, arity }) => {
                        let used = arguments.get(..arity).ok_or_else(unknown_form)?;
                        self.call_with_ids(name, used, signed)?
                    }
                    Callee::AssertionFailure => self.report_assertion(arguments)?,
                    &Callee::Function(callee) => {
                        let result = ty.is_aggregate().then(|| self.temporary(ty));
                        let mut args = Vec::from_iter(result);
                        for &argument in arguments {
                            let argument = self.operand(argument)?;
                            args.push(self.in_private_memory(&argument));
                        }
                        let returned = if result.is_some() { ir::Type::VOID } else { ty.ir };
                        let call = self.build().emit(ir::Op::Call(callee), returned, &args);
                        result.unwrap_or(call)
                    }
                }
            }
            _ => return Ok(None),
        }))
    }
}

fn unroll(control: u32, operands: &[u32]) -> Unroll {
    let control = LoopControl::from_bits_retain(control);
    // Each of the flags from `DependencyLength` to `PartialCount` has one operand.
    let earlier = control.bits()
        & (LoopControl::PARTIAL_COUNT.bits() - LoopControl::DEPENDENCY_LENGTH.bits());
    match operands.get(earlier.count_ones() as usize) {
        _ if control.contains(LoopControl::DONT_UNROLL) => Unroll::Never,
        Some(&count @ 2..) if control.contains(LoopControl::PARTIAL_COUNT) => Unroll::By(count),
        _ if control.contains(LoopControl::UNROLL) => Unroll::Fully,
        _ => Unroll::Auto,
    }
}
