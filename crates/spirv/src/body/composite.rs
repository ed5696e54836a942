//! Vectors, structs and arrays as values.

use std::rc::Rc;

use manylane_ir::{self as ir, Access, Value};
use spirv::Op;

use super::{Body, Expression, Operand, Translated};
use crate::types::{Constituent, Type};
use crate::{Result, ensure};

/// The alignment of the part at `offset` in a whole, which may be packed.
fn part_access(whole: &Type, offset: u32) -> Access {
    Access::aligned(1 << (whole.align | offset).trailing_zeros())
}

impl Body<'_, '_> {
    pub(super) fn composite(&mut self, expression: &Expression) -> Translated {
        let Expression { op, ref ty, operands, .. } = *expression;
        Ok(Some(match (op, operands) {
            (Op::Undef, []) if ty.is_aggregate() => self.temporary(ty),
            (Op::Undef, []) => self.function.undef(ty.ir),
            (Op::CopyObject | Op::ExpectKHR | Op::ArithmeticFenceEXT, &[x, ..])
                if !ty.is_aggregate() =>
            {
                self.value(x)?
            }
            (Op::CopyObject | Op::CopyLogical, &[x]) => {
                let x = self.operand(x)?;
                self.copy_logical(&x, ty, 0)?
            }
            (Op::Select, &[condition, yes, no]) => {
                let condition = self.value(condition)?;
                let yes = self.operand(yes)?;
                let no = self.operand(no)?;
                let yes = self.in_private_memory(&yes);
                let no = self.in_private_memory(&no);
                let chosen = self.build().select(condition, yes, no);
                if ty.is_aggregate() {
                    self.load(chosen, ty, Access::aligned(ty.align))
                } else {
                    chosen
                }
            }
            (Op::CompositeConstruct, parts) if ty.is_aggregate() => {
                let parts =
                    parts.iter().map(|&part| self.operand(part)).collect::<Result<Vec<_>>>()?;
                self.construct(ty, &parts)?
            }
            (Op::CompositeConstruct, parts) => {
                let parts = self.values(parts)?;
                self.build().emit(ir::Op::Concat, ty.ir, &parts)
            }
            (Op::CompositeExtract, &[whole, ref indices @ ..]) => {
                let whole = self.operand(whole)?;
                self.extract(&whole, indices)?.value
            }
            (Op::CompositeInsert, &[part, whole, ref indices @ ..]) => {
                let part = self.operand(part)?;
                let whole = self.operand(whole)?;
                let place = self.translator.nested_constituent(&whole.ty, indices)?;
                match *indices {
                    [lane] if !whole.ty.is_aggregate() => {
                        self.build().insert(whole.value, lane as u16, part.value)
                    }
                    _ => {
                        let copy =
                            self.load(whole.value, &whole.ty, Access::aligned(whole.ty.align));
                        self.store_part(copy, &whole.ty, place, &part)?;
                        copy
                    }
                }
            }
            (Op::VectorExtractDynamic, &[vector, index]) => {
                let args = [self.value(vector)?, self.integer(index, ir::Type::I32, false)?];
                self.build().emit(ir::Op::Extract, ty.ir, &args)
            }
            (Op::VectorInsertDynamic, &[vector, lane, index]) => {
                let args = [
                    self.value(vector)?,
                    self.integer(index, ir::Type::I32, false)?,
                    self.value(lane)?,
                ];
                self.build().emit(ir::Op::Insert, ty.ir, &args)
            }
            (Op::VectorShuffle, &[x, y, ref picks @ ..]) if picks.len() == ty.ir.lanes.into() => {
                let mut sources = self.values(&[x, y])?;
                if self.function.ty(sources[0]) != self.function.ty(sources[1]) {
                    sources = vec![self.build().concat(&sources)];
                }
                // An index with all its bits set asks for an unspecified lane.
                let picks = picks.iter().map(|&pick| {
                    if pick == u32::MAX { 0 } else { pick.min(u16::MAX.into()) as u16 }
                });
                self.build().emit(ir::Op::Shuffle(picks.collect()), ty.ir, &sources)
            }
            _ => return Ok(None),
        }))
    }

    pub(super) fn construct(&mut self, ty: &Type, parts: &[Operand]) -> Result<Value> {
        let memory = self.temporary(ty);
        for (index, part) in (0..).zip(parts) {
            self.store_part(memory, ty, self.translator.constituent(ty, index)?, part)?;
        }
        Ok(memory)
    }

    fn store_part(
        &mut self,
        memory: Value,
        whole: &Type,
        Constituent { ty, offset }: Constituent,
        part: &Operand,
    ) -> Result<()> {
        ensure!(part.ty.size == ty.size && part.ty.ir == ty.ir, "a part has the wrong type");
        let address = self.build().ptr_add_imm(memory, offset.into());
        self.store(address, part, part_access(whole, offset));
        Ok(())
    }

    fn extract(&mut self, whole: &Operand, indices: &[u32]) -> Result<Operand> {
        let Constituent { ty, offset } = self.translator.nested_constituent(&whole.ty, indices)?;
        let value = match *indices {
            [] => whole.value,
            [lane] if !whole.ty.is_aggregate() => self.build().extract(whole.value, lane as u16),
            _ => {
                let address = self.build().ptr_add_imm(whole.value, offset.into());
                self.load(address, &ty, part_access(&whole.ty, offset))
            }
        };
        Ok(Operand { value, ty })
    }

    /// The same parts in a type that may be laid out differently, since it is or is not packed.
    fn copy_logical(&mut self, x: &Operand, ty: &Rc<Type>, depth: u32) -> Result<Value> {
        if Rc::ptr_eq(&x.ty, ty) || !ty.is_aggregate() {
            return Ok(x.value);
        }
        ensure!(depth < 64, "the type nests too deeply");
        let mut parts = Vec::new();
        while let Ok(Constituent { ty: to, .. }) =
            self.translator.constituent(ty, parts.len() as u32)
        {
            self.translator.charge(256)?;
            let part = self.extract(x, &[parts.len() as u32])?;
            let value = self.copy_logical(&part, &to, depth + 1)?;
            parts.push(Operand { value, ty: to });
        }
        self.construct(ty, &parts)
    }
}
