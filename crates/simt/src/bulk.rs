//! Turns copies and fills of a known size into wide accesses. LLVM would move one byte at a time.

use manylane_analysis::{Provenance, constant_offset};
use manylane_ir::cfg::Cfg;
use manylane_ir::{
    Access, BinaryOp, Block, Builder, Comparison, Edge, Function, Op, Type, Unroll, Value,
};

use crate::offsets::ACCESS_BYTES;

/// With more accesses than this, it takes a loop.
const MOST_IN_LINE: u32 = 64;

/// One copy or fill.
pub struct Bulk {
    pub to: Value,
    /// A pointer, or the byte to fill with.
    pub from: Value,
    pub access: Access,
}

pub fn expand_bulk_moves(function: &mut Function) {
    let is_bulk =
        |function: &Function, inst: Value| matches!(function[inst].op, Op::Copy(_) | Op::Fill(_));
    if !function.instructions().any(|inst| is_bulk(function, inst)) {
        return;
    }
    let provenance = Provenance::new(function);
    for slot in function.slots.values_mut() {
        slot.align = slot.align.max(ACCESS_BYTES);
    }
    for &block in &Cfg::of(function).order {
        let terminator = std::mem::take(&mut function[block].terminator);
        let insts = std::mem::take(&mut function[block].insts);
        let mut b = Builder::new(function, block);
        for inst in insts {
            b.span = b.function[inst].span;
            if !is_bulk(b.function, inst) || expand(&mut b, &provenance, inst).is_none() {
                b.function[b.block].insts.push(inst);
            }
        }
        let last = b.block;
        function[last].terminator = terminator;
    }
}

fn expand(b: &mut Builder, provenance: &Provenance, inst: Value) -> Option<()> {
    let [to, from, bytes] = b.function[inst].args[..] else { return None };
    let bytes = u32::try_from(b.function.as_constant(bytes)?).ok().filter(|&it| it >> 30 == 0)?;
    let mut access = b.function[inst].op.access()?;
    let is_copy = b.ty(from).is_ptr();
    let align_of = |pointer| match constant_offset(b.function, pointer) {
        (base, offset) if matches!(b.function[base].op, Op::SlotAddress(_)) => {
            Access::aligned(ACCESS_BYTES).at_offset(offset as u32).align.max(access.align)
        }
        _ => access.align,
    };
    access.align = align_of(to).min(if is_copy { align_of(from) } else { ACCESS_BYTES });
    access.align = access.align.min(ACCESS_BYTES);
    let bulk = Bulk { to, from, access };
    if bytes / access.align <= MOST_IN_LINE {
        bulk.in_line(b, bytes);
        return Some(());
    }
    if is_copy && !provenance.are_apart(b.function, to, from) {
        return None;
    }
    let step = 4 * ACCESS_BYTES;
    let end = bytes / step * step;
    let [body, exit]: [Block; 2] = b.function.add_blocks();
    let offset = b.function.add_param(body, Type::I32);
    b.function[body].unroll = Unroll::Never;
    let first = b.int(Type::I32, 0);
    b.jump(body, &[first]);
    b.block = body;
    bulk.moved(b, offset).in_line(b, step);
    let next = b.binary_imm(BinaryOp::Add, offset, step.into());
    let more = b.compare_imm(Comparison::Ult, next, end.into());
    b.branch(more, Edge::new(body, &[next]), exit);
    b.block = exit;
    let offset = b.int(Type::I32, end.into());
    bulk.moved(b, offset).in_line(b, bytes - end);
    Some(())
}

impl Bulk {
    fn moved(&self, b: &mut Builder, offset: Value) -> Bulk {
        let [to, from] = [self.to, self.from]
            .map(|it| if b.ty(it).is_ptr() { b.ptr_add(it, offset) } else { it });
        Bulk { to, from, access: self.access }
    }

    /// All the loads come first, since the two ranges may overlap. LLVM joins the words.
    pub fn in_line(&self, b: &mut Builder, bytes: u32) {
        let mut pieces = Vec::new();
        let mut offset = 0;
        while offset < bytes {
            let size = self.access.align.min(4).min(1 << (bytes - offset).ilog2());
            let ty = Type::int(8 * size);
            let value = if b.ty(self.from).is_ptr() {
                let place = b.ptr_add_imm(self.from, offset.into());
                b.emit(Op::Load(self.access.at_offset(offset)), ty, &[place])
            } else {
                let byte = b.resize(self.from, ty, false);
                b.binary_imm(BinaryOp::Mul, byte, 0x0101_0101)
            };
            pieces.push((offset, value));
            offset += size;
        }
        for (offset, value) in pieces {
            let place = b.ptr_add_imm(self.to, offset.into());
            b.effect(Op::Store(self.access.at_offset(offset)), &[place, value]);
        }
    }
}
