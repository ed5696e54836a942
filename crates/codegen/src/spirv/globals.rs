//! Variables outside functions.

use manylane_ir::{AddressSpace, Global, GlobalData, Relocation, Type};
use spirv::{Decoration, Op};

use super::writer::{Id, MAX_OPERANDS, Writer};
use super::{Result, unsupported};

/// The deepest chain of variables whose initial values point to one another.
const MAX_DEPTH: usize = 256;

/// A constant and its type.
type Constant = (Id, Id);

impl Writer<'_> {
    /// The variable that holds a global. Its pointee is not a byte.
    pub fn global(&mut self, global: Global) -> Result<Id> {
        self.global_within(global, MAX_DEPTH)
    }

    fn global_within(&mut self, global: Global, depth: usize) -> Result<Id> {
        let data = &self.module.globals[global];
        match self.variables.get(&global) {
            Some(&Some(id)) => return Ok(id),
            None if depth > 0 => self.variables.insert(global, None),
            _ => return unsupported(format!("`{}`, whose pointers lead back to it", data.name)),
        };
        let id = self.define(data, depth)?;
        self.variables.insert(global, Some(id));
        Ok(id)
    }

    /// A new variable.
    pub fn define(&mut self, data: &GlobalData, depth: usize) -> Result<Id> {
        let (ty, initial) = match data.space {
            AddressSpace::Local => (self.array_type(Type::I8, data.size)?, None),
            _ => self.initializer(data, depth).map(|(ty, value)| (ty, Some(value)))?,
        };
        let class = self.storage_class(data.space);
        let id = self.variable(class, ty, initial);
        self.decorate(id, Decoration::Alignment, &[data.align]);
        if data.space == AddressSpace::Constant {
            self.decorate(id, Decoration::Constant, &[]);
        }
        Ok(id)
    }

    fn initializer(&mut self, data: &GlobalData, depth: usize) -> Result<Constant> {
        let mut relocations = data.relocations.clone();
        relocations.sort_by_key(|relocation| relocation.offset);
        let mut parts = Vec::new();
        let mut position = 0;
        for relocation in relocations {
            self.push_bytes(data, position..relocation.offset as usize, &mut parts)?;
            parts.push(self.address(relocation, depth)?);
            position = relocation.offset as usize + 8;
        }
        self.push_bytes(data, position..data.size.max(1) as usize, &mut parts)?;
        let (types, values): (Vec<_>, Vec<_>) = match parts[..] {
            [only] => return Ok(only),
            _ if parts.len() > 16383 => return unsupported(format!("all of `{}`", data.name)),
            _ => parts.into_iter().unzip(),
        };
        let ty = self.packed_struct(&types);
        Ok((ty, self.declare_constant(Op::ConstantComposite, ty, &values)))
    }

    /// Adds a range of a global's bytes, as arrays that each fit in an instruction.
    fn push_bytes(
        &mut self,
        data: &GlobalData,
        mut range: std::ops::Range<usize>,
        parts: &mut Vec<Constant>,
    ) -> Result<()> {
        while range.start < range.end.min(data.initial.len()) {
            let end = range.end.min(range.start + MAX_OPERANDS - 2);
            let byte = |at| data.initial.get(at).map_or(0, |&byte| u64::from(byte));
            let bytes = (range.start..end).map(|at| self.constant(Type::I8, byte(at)));
            let bytes = bytes.collect::<Result<Vec<_>>>()?;
            let ty = self.array_type(Type::I8, bytes.len() as u64)?;
            parts.push((ty, self.declare_constant(Op::ConstantComposite, ty, &bytes)));
            range.start = end;
        }
        if !range.is_empty() {
            let ty = self.array_type(Type::I8, range.len() as u64)?;
            parts.push((ty, self.declare_constant(Op::ConstantNull, ty, &[])));
        }
        Ok(())
    }

    fn address(&mut self, relocation: Relocation, depth: usize) -> Result<Constant> {
        let ty = self.ty(Type::ptr(self.module.globals[relocation.target].space))?;
        let variable = self.global_within(relocation.target, depth - 1)?;
        let start = self.declare_constant(Op::SpecConstantOp, ty, &[Op::Bitcast as u32, variable]);
        let addend = self.constant(Type::I64, relocation.addend as u64)?;
        let operands = [Op::PtrAccessChain as u32, start, addend];
        Ok((ty, self.declare_constant(Op::SpecConstantOp, ty, &operands)))
    }
}
