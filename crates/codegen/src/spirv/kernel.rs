//! One kernel: its interface, its control flow, and the values that its instructions share.

use std::collections::BTreeSet;

use manylane_ir::BinaryOp::{Sdiv, Srem, Udiv, Urem};
use manylane_ir::{
    AddressSpace, Block, Edge, EntitySet, Function, Kernel, Op, ParamKind, SecondaryMap, Slot,
    Terminator, Type, Value, cfg,
};
use spirv::{
    Decoration, ExecutionMode, ExecutionModel, FunctionParameterAttribute, Op as Spv,
    OpenclStd100Op as Library, StorageClass,
};

use super::writer::{self, Id, MAX_OPERANDS, Section, Writer};
use super::{Result, unsupported};

pub struct Emitter<'a, 'm> {
    pub writer: &'a mut Writer<'m>,
    pub function: &'a Function,
    pub interface: &'a Kernel,
    pub slots: SecondaryMap<Slot, Id>,
    /// The input variables that the entry point must list.
    pub inputs: BTreeSet<Id>,
    ids: SecondaryMap<Value, Id>,
    /// Pointers into struct arguments, which the IR calls constant and SPIR-V private.
    into_arguments: EntitySet<Value>,
    labels: SecondaryMap<Block, Id>,
    /// For each block parameter, pairs of a value and the label that it comes from.
    incoming: SecondaryMap<Value, Vec<Id>>,
    /// The instructions of the current block.
    code: Section,
}

pub fn emit(writer: &mut Writer, function: &Function, interface: &Kernel) -> Result<()> {
    let order = cfg::reverse_postorder(function);
    let mut emitter = Emitter {
        writer,
        function,
        interface,
        slots: SecondaryMap::new(),
        inputs: BTreeSet::new(),
        ids: SecondaryMap::new(),
        into_arguments: pointers_into_arguments(function, interface, &order),
        labels: SecondaryMap::new(),
        incoming: SecondaryMap::new(),
        code: Section::default(),
    };
    for &block in &order {
        emitter.labels[block] = emitter.writer.id();
        function[block].params.iter().for_each(|&param| emitter.ids[param] = emitter.writer.id());
    }
    let id = emitter.begin()?;
    let bodies = order.iter().map(|&block| emitter.block(block)).collect::<Result<Vec<_>>>()?;
    for (&block, body) in order.iter().zip(bodies) {
        emitter.writer.functions.push(Spv::Label, &[emitter.labels[block]]);
        for &param in function[block].params.iter().filter(|_| block != Function::ENTRY) {
            let head = [emitter.writer.ty(emitter.ty(param))?, emitter.ids[param]];
            emitter
                .writer
                .functions
                .push(Spv::Phi, &[&head, &emitter.incoming[param][..]].concat());
        }
        emitter.writer.functions.0.extend(body.0);
    }
    emitter.end(id);
    Ok(())
}

fn pointers_into_arguments(f: &Function, interface: &Kernel, order: &[Block]) -> EntitySet<Value> {
    let mut set = EntitySet::new();
    for (param, &value) in interface.params.iter().zip(f.params()) {
        if let ParamKind::Aggregate { .. } = param.kind {
            set.insert(value);
        }
    }
    let mut grew = !set.is_empty();
    while std::mem::take(&mut grew) {
        for &block in order {
            let derived = f[block].insts.iter().filter(|&&inst| {
                f.ty(inst).is_ptr() && matches!(f[inst].op, Op::PtrAdd | Op::Select)
            });
            let derived = derived.flat_map(|inst| f[*inst].args.iter().map(move |arg| (arg, inst)));
            let edges = f[block].terminator.edges().iter();
            let passed = edges.flat_map(|edge| edge.args.iter().zip(&f[edge.block].params));
            for (&from, &to) in derived.chain(passed) {
                grew |= set.contains(from) && set.insert(to);
            }
        }
    }
    set
}

impl Emitter<'_, '_> {
    pub fn ty(&self, value: Value) -> Type {
        match self.into_arguments.contains(value) {
            true => Type::ptr(AddressSpace::Private),
            false => self.function.ty(value),
        }
    }

    pub fn get(&mut self, value: Value) -> Result<Id> {
        let ty = self.ty(value);
        match &self.function[value].op {
            Op::Const(bits) => self.writer.constant(ty, *bits),
            Op::ConstLanes(lanes) => self.writer.constant_lanes(ty, lanes),
            // SPIR-V's own undefined value would spread further than the IR allows.
            Op::Undef => self.writer.constant(ty, 0),
            _ => Ok(self.ids[value]),
        }
    }

    /// Appends an instruction that has a result.
    pub fn op(&mut self, op: Spv, ty: Type, operands: &[u32]) -> Result<Id> {
        let ty = self.writer.ty(ty)?;
        Ok(self.typed_op(op, ty, operands))
    }

    pub fn typed_op(&mut self, op: Spv, ty: Id, operands: &[u32]) -> Id {
        let id = self.writer.id();
        self.code.push(op, &[&[ty, id], operands].concat());
        id
    }

    /// Appends an instruction that has no result, and returns no valid id.
    pub fn effect(&mut self, op: Spv, operands: &[u32]) -> Result<Id> {
        self.code.push(op, operands);
        Ok(0)
    }

    pub fn library(&mut self, op: Library, ty: Type, operands: &[u32]) -> Result<Id> {
        self.op(Spv::ExtInst, ty, &[&[self.writer.library, op as u32], operands].concat())
    }

    /// An `i32` constant.
    pub fn word(&mut self, value: u32) -> Result<Id> {
        self.writer.constant(Type::I32, value.into())
    }

    /// Writes the function's head, and starts its entry block.
    fn begin(&mut self) -> Result<Id> {
        let params = || self.interface.params.iter().zip(self.function.params());
        let mut signature = vec![self.writer.ty(Type::VOID)?];
        for (param, &value) in params() {
            self.name(self.ids[value], &param.name);
            signature.push(self.param_type(param.kind, value)?);
        }
        let ty = self.writer.declare_type(Spv::TypeFunction, &signature);
        let id = self.writer.id();
        self.writer.functions.push(Spv::Function, &[signature[0], id, 0, ty]);
        for (&value, &ty) in self.function.params().iter().zip(&signature[1..]) {
            self.writer.functions.push(Spv::FunctionParameter, &[ty, self.ids[value]]);
        }
        for inst in self.function.instructions() {
            if let Op::SlotAddress(slot) = self.function[inst].op
                && self.slots[slot] == 0
            {
                let data = self.function.slots[slot];
                let bytes = self.writer.array_type(Type::I8, data.size.into())?;
                let ty = self.writer.pointer_type(StorageClass::Function, bytes);
                self.slots[slot] =
                    self.typed_op(Spv::Variable, ty, &[StorageClass::Function as u32]);
                self.writer.decorate(self.slots[slot], Decoration::Alignment, &[data.align]);
            }
        }
        for (_, &value) in params() {
            if self.into_arguments.contains(value) {
                self.ids[value] = self.op(Spv::Bitcast, self.ty(value), &[self.ids[value]])?;
            }
        }
        Ok(id)
    }

    fn param_type(&mut self, kind: ParamKind, value: Value) -> Result<Id> {
        match kind {
            ParamKind::Image(kind, access) => self.image_type(kind, access),
            ParamKind::Sampler => Ok(self.sampler_type()),
            ParamKind::Aggregate { size, align } => {
                let unit = align.min(8);
                let words = self.writer.array_type(Type::int(8 * unit), (size / unit).into())?;
                let pointee = self.writer.declare_type(Spv::TypeStruct, &[words]);
                let by_value = FunctionParameterAttribute::ByVal as u32;
                self.writer.decorate(self.ids[value], Decoration::FuncParamAttr, &[by_value]);
                self.writer.decorate(self.ids[value], Decoration::Alignment, &[align]);
                Ok(self.writer.pointer_type(StorageClass::Function, pointee))
            }
            _ => self.writer.ty(self.ty(value)),
        }
    }

    fn name(&mut self, id: Id, name: &str) {
        self.writer.names.push(Spv::Name, &[&[id], &writer::string(name)[..]].concat());
    }

    fn end(&mut self, id: Id) {
        self.writer.functions.push(Spv::FunctionEnd, &[]);
        self.name(id, &self.function.name);
        let mut operands = vec![ExecutionModel::Kernel as u32, id];
        operands.extend(writer::string(&self.function.name).iter().chain(&self.inputs));
        self.writer.entry_points.push(Spv::EntryPoint, &operands);
        let modes = &mut self.writer.execution_modes;
        modes.push(Spv::ExecutionMode, &[id, ExecutionMode::ContractionOff as u32]);
        if let Some([x, y, z]) = self.interface.required_group_size {
            modes.push(Spv::ExecutionMode, &[id, ExecutionMode::LocalSize as u32, x, y, z]);
        }
    }

    /// A block's code after its phis, and the blocks that its edges pass through.
    fn block(&mut self, block: Block) -> Result<Section> {
        for &inst in &self.function[block].insts {
            self.ids[inst] = self.instruction(inst)?;
        }
        let terminator = &self.function[block].terminator;
        // A phi names each predecessor once, so an edge with arguments gets a block of its own.
        let mut detours = Vec::new();
        let mut targets = Vec::new();
        for edge in terminator.edges() {
            let mut target = self.labels[edge.block];
            if let Terminator::Jump(_) = terminator {
                self.pass_arguments(edge, self.labels[block])?;
            } else if !edge.args.is_empty() {
                let detour = self.writer.id();
                self.pass_arguments(edge, detour)?;
                detours.push([detour, target]);
                target = detour;
            }
            targets.push(target);
        }
        let operand = terminator.operand().map(|value| self.get(value)).transpose()?;
        let mut operands = Vec::from_iter(operand);
        let op = match terminator {
            Terminator::Jump(_) => Spv::Branch,
            Terminator::Branch { .. } => Spv::BranchConditional,
            Terminator::Switch { value, cases, .. } => {
                operands.extend(targets.pop());
                for (&case, target) in cases.iter().zip(targets.drain(..)) {
                    operands.extend(writer::literal(self.ty(*value), case).iter().chain(&[target]));
                }
                Spv::Switch
            }
            Terminator::Return(_) => Spv::Return,
            Terminator::Unreachable => Spv::Unreachable,
        };
        operands.extend(targets);
        if operands.len() > MAX_OPERANDS {
            return unsupported("a `switch` with so many cases");
        }
        self.code.push(op, &operands);
        for [detour, target] in detours {
            self.code.push(Spv::Label, &[detour]);
            self.code.push(Spv::Branch, &[target]);
        }
        Ok(std::mem::take(&mut self.code))
    }

    fn pass_arguments(&mut self, edge: &Edge, from: Id) -> Result<()> {
        for (&arg, &param) in edge.args.iter().zip(&self.function[edge.block].params) {
            if self.is_opaque(arg) {
                return unsupported("an image or sampler that is chosen at run time");
            }
            let id = self.get(arg)?;
            self.incoming[param].extend([id, from]);
        }
        Ok(())
    }

    fn instruction(&mut self, value: Value) -> Result<Id> {
        let inst = &self.function[value];
        let ty = self.ty(value);
        if !matches!(inst.op, Op::Image(_) | Op::Native(_))
            && inst.args.iter().any(|&arg| self.is_opaque(arg))
        {
            return unsupported("an image or sampler that is stored, or chosen at run time");
        }
        let ids = inst.args.iter().map(|&arg| self.get(arg)).collect::<Result<Vec<_>>>()?;
        let first_type = || self.ty(inst.args[0]);
        match inst.op {
            Op::Unary(op) => self.unary(op, ty, ids[0]),
            Op::Binary(op @ (Sdiv | Udiv | Srem | Urem)) => {
                let divisor = self.safe_divisor(op, inst.args[0], inst.args[1])?;
                let result = self.binary(op, ty, ids[0], divisor)?;
                self.unless_divisor_is_zero(op, [inst.args[0], inst.args[1]], result)
            }
            Op::Binary(op) => self.binary(op, ty, ids[0], ids[1]),
            Op::Compare(comparison) => self.compare(comparison, first_type(), ids[0], ids[1]),
            Op::Cast(op) => self.cast(op, first_type(), ty, ids[0]),
            Op::Fma => self.library(Library::fma, ty, &ids),
            Op::Select => {
                let mut condition = ids[0];
                if first_type().lanes != ty.lanes {
                    condition = self.splat(ty.with_element(Type::BOOL), condition)?;
                }
                self.op(Spv::Select, ty, &[condition, ids[1], ids[2]])
            }
            Op::Splat => self.splat(ty, ids[0]),
            Op::Concat => self.concat(ty, &inst.args),
            Op::Extract => {
                let lane = self.safe_lane(first_type(), inst.args[1])?;
                self.op(Spv::VectorExtractDynamic, ty, &[ids[0], lane])
            }
            Op::Insert => {
                let lane = self.safe_lane(ty, inst.args[1])?;
                self.op(Spv::VectorInsertDynamic, ty, &[ids[0], ids[2], lane])
            }
            Op::Shuffle(ref picks) => {
                let sources = [ids[0], ids[ids.len() - 1]].into_iter();
                let operands: Vec<_> = sources.chain(picks.iter().map(|&p| p.into())).collect();
                self.op(Spv::VectorShuffle, ty, &operands)
            }
            Op::Permute => self.permute(ty, ids[0], ids[1]),
            Op::Reduce(op) => self.reduce(op, first_type(), ids[0]),
            Op::Query(query, dimension) => self.query(query, dimension),
            Op::Barrier(scope) => self.barrier(scope),
            Op::Collective(collective, scope) => self.collective(collective, scope, ty, &ids),
            Op::Image(field) => self.image_query(field, inst.args[0]),
            Op::Print => self.library(Library::printf, ty, &ids),
            Op::Native(ref name) if name.ends_with("_image") => {
                self.image_access(name, ty, &inst.args)
            }
            Op::Native(ref name) if name.contains("sub_group") => {
                self.sub_group_native(name, ty, &ids)
            }
            Op::Native(ref name) => self.math(name, ty, &inst.args),
            _ => self.memory(value, &ids),
        }
    }
}
