//! Writes a lowered kernel as SPIR-V.
//!
//! Bytes, shorts and halves are held in the low bits of a word, with zeros above. A pointer is held as
//! a 64-bit integer. Block parameters, and values that are used outside the `if` or the loop that defines
//! them, go through variables, which every driver turns back into registers.

mod floats;
mod integers;
mod memory;
mod threads;
mod writer;

use manylane_ir::{
    AddressSpace, CastOp, EntityRef, Function, Inst, Module, Op, SecondaryMap, Type, Unroll, Value,
};
use manylane_target::{VulkanFeatures, VulkanProfile};
use rspirv::dr::Operand;
use spirv::{Capability, GlslStd450Op, LoopControl, Op as Spv, SelectionControl, StorageClass};

use self::memory::Memory;
use self::threads::Threads;
use self::writer::{Id, Writer, ids};
use crate::arguments::PUSHED;
use crate::arrays::ELEMENT;
use crate::structure::{Condition, Node, structure};
use crate::{Error, Interface, Result, Shader};

/// A result, and the type of the IR that it stands for.
#[derive(Clone, Copy)]
struct Val {
    id: Id,
    ty: Type,
}

/// Where a value was written.
#[derive(Clone, Copy)]
struct Definition {
    id: Id,
    /// See [`Writer::block`].
    block: usize,
    /// The depth and the label of the innermost arm or loop.
    scope: (usize, Id),
    /// The variable that carries it out of there, if one has been needed.
    variable: Option<Id>,
}

struct Emitter<'a> {
    writer: Writer,
    module: &'a Module,
    function: &'a Function,
    profile: &'a VulkanProfile,
    definitions: SecondaryMap<Value, Option<Definition>>,
    /// The variables that edges leave the values of parameters in.
    params: SecondaryMap<Value, Option<Id>>,
    /// The variable of [`Node::SetNext`].
    next: Id,
    /// The labels of the arms and the loops that are being written.
    scopes: Vec<Id>,
    /// The label after each loop that is being written.
    exits: Vec<Id>,
    memory: Memory,
    threads: Threads,
}

pub fn shader(
    module: &Module,
    function: &Function,
    profile: &VulkanProfile,
    interface: Interface,
) -> Result<Shader> {
    let mut writer = Writer::new();
    let word = writer.exact_type(Type::I32);
    let mut emitter = Emitter {
        next: writer.variable(StorageClass::Function, word),
        memory: Memory::new(function, interface.arguments.pushed.len() as u32),
        threads: Threads::new(&mut writer, function),
        writer,
        module,
        function,
        profile,
        definitions: SecondaryMap::new(),
        params: SecondaryMap::new(),
        scopes: vec![0],
        exits: Vec::new(),
    };
    emitter.nodes(&structure(function))?;
    if !emitter.writer.has_ended() {
        emitter.writer.end_block(Spv::Return, Vec::new());
    }
    emitter.ask_for_float_controls();
    for (capability, feature, what) in [
        (Capability::Float64, VulkanFeatures::FP64, "`double`"),
        (Capability::Int64Atomics, VulkanFeatures::INT64_ATOMICS, "64-bit atomics"),
    ] {
        if emitter.writer.requires(capability) && !profile.has(feature) {
            return unsupported(what);
        }
    }
    let uses_sub_groups = emitter.threads.is_flat;
    Ok(Shader { words: emitter.writer.finish(), interface, uses_sub_groups })
}

fn unsupported<T>(what: impl ToString) -> Result<T> {
    Err(Error::Unsupported(what.to_string()))
}

/// The type that holds values of `ty`.
fn held(ty: Type) -> Type {
    match ty {
        Type::I8 | Type::I16 | Type::F16 => Type::I32,
        _ if ty.is_ptr() => Type::I64,
        _ => ty,
    }
}

impl Emitter<'_> {
    fn nodes(&mut self, nodes: &[Node]) -> Result<()> {
        let function = self.function;
        for node in nodes {
            match *node {
                Node::Run(block) => {
                    for &param in &function[block].params {
                        let variable = self.param_variable(param);
                        let value = self.op(Spv::Load, function.ty(param), &[variable]);
                        self.define(param, value);
                    }
                    for &inst in &function[block].insts {
                        if let Some(value) = self.instruction(inst)? {
                            self.define(inst, value);
                        }
                    }
                }
                Node::Pass(edge) => {
                    let edge = &function[edge];
                    for (&param, &arg) in function[edge.block].params.iter().zip(&edge.args) {
                        let operands = [self.param_variable(param), self.get(arg).id];
                        self.writer.effect(Spv::Store, ids(&operands));
                    }
                }
                Node::SetNext(block) => {
                    let number = self.writer.word(block.index() as u32);
                    self.writer.effect(Spv::Store, ids(&[self.next, number]));
                }
                Node::If(condition, ref arms) => self.selection(condition, arms)?,
                Node::Loop(header, ref body) => self.repetition(function[header].unroll, body)?,
                Node::Break => {
                    let exit = self.exits.last().expect("a loop is open");
                    self.writer.end_block(Spv::Branch, ids(&[*exit]));
                }
                Node::Return => self.writer.end_block(Spv::Return, Vec::new()),
            }
        }
        Ok(())
    }

    /// Writes nodes in a new block, and goes on to `after` unless they leave.
    fn scope(&mut self, label: Id, nodes: &[Node], after: Id) -> Result<()> {
        self.writer.begin_block(label);
        self.scopes.push(label);
        self.nodes(nodes)?;
        self.scopes.pop();
        if !self.writer.has_ended() {
            self.writer.end_block(Spv::Branch, ids(&[after]));
        }
        Ok(())
    }

    fn selection(&mut self, condition: Condition, arms: &[Vec<Node>; 2]) -> Result<()> {
        let condition = match condition {
            Condition::Value(value) => self.get(value),
            Condition::IsNext(block) => {
                let next = self.op(Spv::Load, Type::I32, &[self.next]);
                self.test_imm(Spv::IEqual, next, block.index() as u64)
            }
        };
        let merge = self.writer.id();
        let labels = arms.each_ref().map(|it| if it.is_empty() { merge } else { self.writer.id() });
        let control = Operand::SelectionControl(SelectionControl::NONE);
        self.writer.end_block(Spv::SelectionMerge, vec![Operand::IdRef(merge), control]);
        self.writer.end_block(Spv::BranchConditional, ids(&[condition.id, labels[0], labels[1]]));
        for (label, arm) in labels.into_iter().zip(arms).filter(|&(label, _)| label != merge) {
            self.scope(label, arm, merge)?;
        }
        self.writer.begin_block(merge);
        Ok(())
    }

    fn repetition(&mut self, unroll: Unroll, body: &[Node]) -> Result<()> {
        let [header, start, latch, exit] = [(); 4].map(|()| self.writer.id());
        self.writer.end_block(Spv::Branch, ids(&[header]));
        self.writer.begin_block(header);
        let control = match unroll {
            Unroll::Never => LoopControl::DONT_UNROLL,
            _ => LoopControl::NONE,
        };
        let operands = [ids(&[exit, latch]), vec![Operand::LoopControl(control)]].concat();
        self.writer.end_block(Spv::LoopMerge, operands);
        self.writer.end_block(Spv::Branch, ids(&[start]));
        self.exits.push(exit);
        self.scope(start, body, latch)?;
        self.exits.pop();
        self.scope(latch, &[], header)?;
        self.writer.begin_block(exit);
        Ok(())
    }

    fn new_variable(&mut self, value: Value) -> Id {
        let ty = self.writer.exact_type(held(self.function.ty(value)));
        self.writer.variable(StorageClass::Function, ty)
    }

    fn param_variable(&mut self, param: Value) -> Id {
        let variable = self.params[param].unwrap_or_else(|| self.new_variable(param));
        *self.params[param].insert(variable)
    }

    fn define(&mut self, value: Value, Val { id, .. }: Val) {
        let depth = self.scopes.len() - 1;
        let (block, scope) = (self.writer.block(), (depth, self.scopes[depth]));
        self.definitions[value] = Some(Definition { id, block, scope, variable: None });
    }

    fn get(&mut self, value: Value) -> Val {
        let ty = self.function.ty(value);
        if self.function[value].op.is_floating() {
            // `undef` is zero, since a driver may take its own for poison.
            let lane = |lane| self.function.constant_lane(value, lane).unwrap_or(0);
            let lanes: Vec<u64> = (0..ty.lanes.into()).map(lane).collect();
            let lanes: Vec<Id> = lanes.iter().map(|&it| self.int(ty.element(), it).id).collect();
            let [id] = lanes[..] else { return self.op(Spv::CompositeConstruct, ty, &lanes) };
            return Val { id, ty };
        }
        let definition = self.definitions[value].expect("a definition comes before its uses");
        let Definition { id, block, scope: (depth, label), variable } = definition;
        if self.scopes.get(depth) == Some(&label) {
            return Val { id, ty };
        }
        let variable = variable.unwrap_or_else(|| {
            let variable = self.new_variable(value);
            self.writer.effect_in(block, Spv::Store, ids(&[variable, id]));
            self.definitions[value] = Some(Definition { variable: Some(variable), ..definition });
            variable
        });
        self.op(Spv::Load, ty, &[variable])
    }

    /// The scalar constant with these bits.
    fn int(&mut self, ty: Type, bits: u64) -> Val {
        Val { id: self.writer.constant(held(ty), ty.wrap(bits)), ty }
    }

    fn op_with(&mut self, op: Spv, ty: Type, operands: Vec<Operand>) -> Val {
        let type_id = self.writer.exact_type(held(ty));
        Val { id: self.writer.result(op, type_id, operands), ty }
    }

    fn op(&mut self, op: Spv, ty: Type, operands: &[Id]) -> Val {
        self.op_with(op, ty, ids(operands))
    }

    /// An instruction whose result is of its first operand's type.
    fn apply(&mut self, op: Spv, x: Val, y: Val) -> Val {
        self.op(op, x.ty, &[x.id, y.id])
    }

    fn apply_imm(&mut self, op: Spv, x: Val, y: u64) -> Val {
        let y = self.int(held(x.ty), y);
        self.apply(op, x, y)
    }

    fn test(&mut self, op: Spv, x: Val, y: Val) -> Val {
        self.op(op, Type::BOOL, &[x.id, y.id])
    }

    fn test_imm(&mut self, op: Spv, x: Val, y: u64) -> Val {
        let y = self.int(held(x.ty), y);
        self.test(op, x, y)
    }

    fn select(&mut self, condition: Val, if_true: Val, if_false: Val) -> Val {
        self.op(Spv::Select, if_true.ty, &[condition.id, if_true.id, if_false.id])
    }

    /// A function of GLSL's, whose result is of its first operand's type.
    fn library(&mut self, function: GlslStd450Op, args: &[Val]) -> Val {
        let mut operands = vec![
            Operand::IdRef(self.writer.library),
            Operand::LiteralExtInstInteger(function as u32),
        ];
        operands.extend(args.iter().map(|arg| Operand::IdRef(arg.id)));
        self.op_with(Spv::ExtInst, args[0].ty, operands)
    }

    fn extract(&mut self, composite: Id, index: u32, ty: Type) -> Val {
        let operands = vec![Operand::IdRef(composite), Operand::LiteralBit32(index)];
        self.op_with(Spv::CompositeExtract, ty, operands)
    }

    fn bitcast(&mut self, x: Val, ty: Type) -> Val {
        if held(x.ty) == held(ty) { Val { ty, ..x } } else { self.op(Spv::Bitcast, ty, &[x.id]) }
    }

    fn instruction(&mut self, inst: Value) -> Result<Option<Val>> {
        let function = self.function;
        let Inst { ref op, ty, ref args, .. } = function[inst];
        match *op {
            Op::Load(_) | Op::Store(_) | Op::Atomic(_) => return Ok(self.access(inst)),
            Op::Barrier(_) | Op::Fence(..) => {
                self.synchronize(inst);
                return Ok(None);
            }
            // These are read by the accesses that use them.
            Op::GlobalAddress(_) | Op::SlotAddress(_) => return Ok(None),
            Op::Native(ref name) if **name == *ELEMENT => return Ok(None),
            _ => {}
        }
        let constant = args.last().and_then(|&arg| function.as_constant(arg));
        let values: Vec<Val> = args.iter().map(|&arg| self.get(arg)).collect();
        Ok(Some(match (op, &values[..]) {
            (&Op::Unary(op), &[x]) if ty.is_float() => self.float_unary(op, x),
            (&Op::Unary(op), &[x]) => self.unary(op, x),
            (&Op::Binary(op), &[x, y]) if ty.is_float() => {
                self.float_binary(op, x, y, [0, 1].map(|it| function.as_constant(args[it])))
            }
            (&Op::Binary(op), &[x, y]) => self.binary(op, x, y, constant),
            (&Op::Compare(comparison), &[x, y]) => self.compare(comparison, x, y),
            (Op::Fma, _) => self.fma(&values),
            (&Op::PackedSum(op), &[x, y, sum]) => self.packed_sum(op, x, y, sum),
            (Op::Select, &[condition, x, y]) => self.select(condition, x, y),
            (Op::Cast(CastOp::PtrToInt | CastOp::IntToPtr | CastOp::Space), &[x]) => {
                Val { ty, ..x }
            }
            (Op::Cast(CastOp::Bitcast), &[x]) => self.bitcast(x, ty),
            (&Op::Cast(op), &[x]) if ty.is_float() || x.ty.is_float() => self.float_cast(op, x, ty),
            (&Op::Cast(op), &[x]) => self.cast(op, x, ty),
            (Op::PtrAdd, &[pointer, offset]) => {
                let offset = self.cast(CastOp::Sext, offset, Type::I64);
                self.apply(Spv::IAdd, pointer, offset)
            }
            (Op::Concat, _) if ty.element() == Type::I32 => {
                self.op(Spv::CompositeConstruct, ty, &Vec::from_iter(values.iter().map(|it| it.id)))
            }
            (Op::Extract, &[vector, _]) if let Some(lane) = constant => {
                self.extract(vector.id, lane as u32, ty)
            }
            (&Op::Query(query, axis), _) => self.query(query, axis.into())?,
            (&Op::Collective(collective, _), _) => self.collective(collective, &values),
            (Op::Native(name), &[position]) if **name == *PUSHED => self.pushed(position),
            (Op::Native(name), _) => self.estimate(name, &values)?,
            (Op::Call(callee), _) => {
                return unsupported(format!("a call of `{}`", self.module.functions[*callee].name));
            }
            _ => return unsupported(format!("`{op}`")),
        }))
    }

    fn space_of(&self, access: Value) -> AddressSpace {
        self.function.ty(self.function[access].args[0]).space().expect("it has a pointer")
    }
}
