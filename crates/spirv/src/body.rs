//! The body of one function.

mod arithmetic;
mod atomic;
mod composite;
mod control;
mod extended;
mod group;
mod image;
mod intel_group;
mod library;
mod memory;

use std::rc::Rc;

use manylane_ir::{
    self as ir, AddressSpace, Block, Builder, CastOp, Function, GlobalData, Span, Value,
};
use rustc_hash::FxHashMap;
use spirv::Op;

pub use self::library::number;
use crate::binary::{Id, Instruction, unknown_form};
use crate::constants::Constant;
use crate::declarations::{FunctionDeclaration, Translator};
use crate::types::Type;
use crate::{Result, ensure, error};

/// A value with its SPIR-V type.
#[derive(Clone)]
pub struct Operand {
    pub value: Value,
    pub ty: Rc<Type>,
}

/// An instruction that has a result type and id.
struct Expression<'a> {
    op: Op,
    ty: Rc<Type>,
    id: Id,
    operands: &'a [u32],
}

/// The operands of an `OpSampledImage`.
#[derive(Clone, Copy)]
struct SampledImage {
    image: Id,
    sampler: Id,
}

/// The result of an expression, or `None` if its opcode belongs to another handler.
type Translated = Result<Option<Value>>;

pub struct Body<'t, 'a> {
    translator: &'t mut Translator<'a>,
    function: Function,
    block: Block,
    span: Span,
    values: FxHashMap<Id, Operand>,
    sampled_images: FxHashMap<Id, SampledImage>,
    flow: control::Flow,
}

impl<'t, 'a> Body<'t, 'a> {
    pub fn new(translator: &'t mut Translator<'a>, function: Function) -> Self {
        Body {
            translator,
            function,
            block: Function::ENTRY,
            span: Span::NONE,
            values: FxHashMap::default(),
            sampled_images: FxHashMap::default(),
            flow: control::Flow::default(),
        }
    }

    pub fn finish(self) -> Function {
        self.function
    }

    /// Translates the instructions from the first label on.
    pub fn translate(
        mut self,
        declaration: &FunctionDeclaration,
        code: &[Instruction],
    ) -> Result<Function> {
        let params = self.function.params().to_vec();
        let (hidden, params) = params.split_at(params.len() - declaration.params.len());
        self.flow.result_memory = hidden.first().copied();
        for ((id, ty), &value) in declaration.params.iter().zip(params) {
            let mut param = Operand { value, ty: ty.clone() };
            if self.translator.annotations.of(*id).by_value {
                param.value = self.copy_of(value, &*self.translator.pointee(ty)?, *id)?;
            }
            self.define(*id, param)?;
        }
        self.declare_blocks(code)?;
        for &instruction in code {
            self.instruction(instruction).map_err(|error| instruction.locate(error))?;
        }
        self.check_ended()?;
        Ok(self.function)
    }

    fn instruction(&mut self, Instruction { op, operands, .. }: Instruction) -> Result<()> {
        match (op, operands) {
            (Op::Line, &[file, line, column]) => {
                self.span = self.span_at(file, line, column).unwrap_or_default()
            }
            (Op::NoLine, _) => self.span = Span::NONE,
            (Op::LifetimeStart | Op::LifetimeStop | Op::AssumeTrueKHR | Op::SelectionMerge, _) => {}
            _ if self.control(op, operands)?
                || self.memory_statement(op, operands)?
                || self.synchronize(op, operands)?
                || self.write_block(op, operands)?
                || self.write_image(op, operands)? => {}
            (Op::SampledImage, &[_, id, image, sampler]) => {
                _ = self.sampled_images.insert(id, SampledImage { image, sampler })
            }
            (_, &[ty, id, ref operands @ ..]) => {
                let result = self.expression(op, ty, id, operands)?;
                self.define(id, result)?;
            }
            _ => return Err(unknown_form()),
        }
        Ok(())
    }

    pub fn expression(&mut self, op: Op, ty: Id, id: Id, operands: &[u32]) -> Result<Operand> {
        // An instruction that we do not know need not start with a type.
        let ty = self.translator.ty(ty).map_err(|_| unknown_form())?;
        let handlers: [fn(&mut Self, &Expression) -> Translated; 9] = [
            Self::arithmetic,
            Self::memory,
            Self::composite,
            Self::call_or_phi,
            Self::extended,
            Self::atomic,
            Self::group,
            Self::image,
            Self::intel_group,
        ];
        let expression = Expression { op, ty, id, operands };
        let value = handlers.iter().find_map(|handler| handler(self, &expression).transpose());
        let value = value.ok_or_else(unknown_form)??;
        let ty = expression.ty;
        let actual = self.function.ty(value);
        let fits = actual == ty.ir || (ty.is_aggregate() && actual.is_ptr());
        ensure!(fits, "the result's type is {}, but the operands make it {actual}", ty.ir);
        Ok(Operand { value, ty })
    }

    fn define(&mut self, id: Id, operand: Operand) -> Result<()> {
        let is_new = self.values.insert(id, operand).is_none();
        ensure!(is_new && !self.translator.constants.contains_key(&id), "%{id} is defined twice");
        Ok(())
    }

    fn span_at(&mut self, name: Id, line: u32, column: u32) -> Option<Span> {
        let Translator { files, module, annotations, .. } = &mut *self.translator;
        let next = u16::try_from(module.files.len()).ok()?;
        let text = annotations.strings.get(&name)?;
        let file = *files.entry(name).or_insert_with(|| {
            module.files.push(text.clone());
            next
        });
        Some(Span { file, line, column: column.try_into().unwrap_or(u16::MAX) })
    }

    fn build(&mut self) -> Builder<'_> {
        Builder { function: &mut self.function, block: self.block, span: self.span }
    }

    fn size_type(&self) -> ir::Type {
        self.translator.module.size_type()
    }

    fn operand(&mut self, id: Id) -> Result<Operand> {
        if let Some(operand) = self.values.get(&id) {
            ensure!(operand.ty.ir != ir::Type::VOID, "%{id} has no value");
            return Ok(operand.clone());
        }
        if let Some((which, ty)) = self.translator.inputs.get(&id).cloned() {
            return Ok(Operand { value: self.input(which, &ty)?, ty });
        }
        let constant = self.translator.constant(id).map_err(|_| error!("%{id} is not defined"))?;
        let value = if constant.ty.is_aggregate() {
            self.constant_memory(id, &constant)?
        } else {
            self.immediate(&constant)?
        };
        Ok(Operand { value, ty: constant.ty.clone() })
    }

    /// An operand that is not an aggregate.
    fn value(&mut self, id: Id) -> Result<Value> {
        let operand = self.operand(id)?;
        ensure!(!operand.ty.is_aggregate(), "%{id} cannot be a struct or an array");
        Ok(operand.value)
    }

    fn values(&mut self, ids: &[Id]) -> Result<Vec<Value>> {
        ids.iter().map(|&id| self.value(id)).collect()
    }

    fn immediate(&mut self, constant: &Constant) -> Result<Value> {
        let module = &self.translator.module;
        let Some(relocation) = constant.relocations.first() else {
            let lanes = constant.lanes(module.address_bits);
            return Ok(self.function.constant_lanes(constant.ty.ir.element(), &lanes));
        };
        let ty = ir::Type::ptr(module.globals[relocation.target].space);
        let base = self.build().emit(ir::Op::GlobalAddress(relocation.target), ty, &[]);
        let address = self.build().ptr_add_imm(base, relocation.addend);
        self.reinterpret(address, constant.ty.ir)
    }

    fn constant_memory(&mut self, id: Id, constant: &Constant) -> Result<Value> {
        if constant.weight() == 0 {
            return Ok(self.zeroed(&constant.ty));
        }
        let Translator { constant_memory, module, .. } = &mut *self.translator;
        let global = *constant_memory.entry(id).or_insert_with(|| {
            let Constant { ty, bytes: initial, relocations } = constant.clone();
            let blank = GlobalData::new(
                format!("_${id}"),
                AddressSpace::Constant,
                ty.size.into(),
                ty.align,
            );
            module.globals.push(GlobalData { initial, relocations, ..blank })
        });
        Ok(self.build().emit(
            ir::Op::GlobalAddress(global),
            ir::Type::ptr(AddressSpace::Constant),
            &[],
        ))
    }

    /// Extends or truncates an integer or a boolean, which counts as 0 or 1 unless `signed`.
    fn resize(&mut self, x: Value, to: ir::Type, signed: bool) -> Result<Value> {
        let from = self.function.ty(x);
        ensure!(
            (from.is_int() || from.is_bool()) && to.is_int(),
            "expected an integer, not {from} or {to}"
        );
        Ok(self.build().resize(x, to.element(), signed))
    }

    fn integer(&mut self, id: Id, to: ir::Type, signed: bool) -> Result<Value> {
        let x = self.value(id)?;
        self.resize(x, to, signed)
    }

    fn is_nonzero(&mut self, x: Value) -> Value {
        self.build().compare_imm(ir::Comparison::Ne, x, 0)
    }

    /// The same bits as another type, or the same address in another space.
    fn reinterpret(&mut self, x: Value, to: ir::Type) -> Result<Value> {
        let from = self.function.ty(x);
        let size = self.size_type();
        let (op, x, via) = match (from.is_ptr(), to.is_ptr()) {
            _ if from == to => return Ok(x),
            (true, true) => (CastOp::Space, x, to),
            (true, false) => (CastOp::PtrToInt, x, size),
            (false, true) => (CastOp::IntToPtr, self.reinterpret(x, size)?, to),
            (false, false) => (CastOp::Bitcast, x, to),
        };
        let cast = self.build().cast(op, x, via);
        self.reinterpret(cast, to)
    }
}
