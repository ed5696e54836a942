//! `SPV_INTEL_subgroups`: shuffles, and reads and writes of blocks.

use manylane_ir as ir;
use spirv::Op;

use super::library::{TypedValue, number, pointer};
use super::{Body, Expression, Translated};
use crate::Result;
use crate::binary::{Id, unknown_form};

fn shuffle(op: Op) -> Option<&'static str> {
    Some(match op {
        Op::SubgroupShuffleINTEL => "intel_sub_group_shuffle",
        Op::SubgroupShuffleDownINTEL => "intel_sub_group_shuffle_down",
        Op::SubgroupShuffleUpINTEL => "intel_sub_group_shuffle_up",
        Op::SubgroupShuffleXorINTEL => "intel_sub_group_shuffle_xor",
        _ => return None,
    })
}

impl Body<'_, '_> {
    pub(super) fn intel_group(&mut self, expression: &Expression) -> Translated {
        let Expression { op, ref ty, operands, .. } = *expression;
        let result = match op {
            _ if let Some(name) = shuffle(op) => {
                let mut arguments = Vec::new();
                for mut value in self.values(operands)? {
                    if self.function.ty(value).is_bool() {
                        value = self.resize(value, ir::Type::I32, false)?;
                    }
                    arguments.push(self.number_argument(value, false)?);
                }
                let shuffled = self.call(name, &arguments)?;
                self.adapt(shuffled, ty.ir, false)?
            }
            Op::SubgroupBlockReadINTEL | Op::SubgroupImageBlockReadINTEL => {
                let bits = self.as_bits(ty.ir);
                let lane = number(bits.element(), false)?;
                let place = self.block_place(operands, bits)?;
                let block = self.call(&format!("__ml_read_block_{lane}_{}", bits.lanes), &place)?;
                self.reinterpret(block, ty.ir)?
            }
            _ => return Ok(None),
        };
        Ok(Some(result))
    }

    /// Translates an instruction if it writes a block, and says whether it did.
    pub(super) fn write_block(&mut self, op: Op, operands: &[u32]) -> Result<bool> {
        let (
            Op::SubgroupBlockWriteINTEL | Op::SubgroupImageBlockWriteINTEL,
            &[ref place @ .., data],
        ) = (op, operands)
        else {
            return Ok(false);
        };
        let data = self.value(data)?;
        let bits = self.as_bits(self.function.ty(data));
        let data = self.reinterpret(data, bits)?;
        let mut arguments = self.block_place(place, bits)?;
        arguments.push(self.number_argument(data, false)?);
        self.call("__ml_write_block", &arguments)?;
        Ok(true)
    }

    /// The library moves blocks of integers.
    fn as_bits(&self, ty: ir::Type) -> ir::Type {
        if ty.is_float() { ty.with_element(ir::Type::int(ty.bits())) } else { ty }
    }

    /// A pointer, or an image and coordinates.
    fn block_place(&mut self, operands: &[Id], block: ir::Type) -> Result<Vec<TypedValue>> {
        match *operands {
            [start] => {
                let start = self.value(start)?;
                let lane = number(block.element(), false)?;
                Ok(vec![pointer(start, self.function.ty(start), Some(lane))?])
            }
            [image, at] => Ok(vec![self.argument(image, true)?, self.argument(at, true)?]),
            _ => Err(unknown_form()),
        }
    }
}
