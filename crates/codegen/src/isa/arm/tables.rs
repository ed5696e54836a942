//! Look-ups in registers: `tbl` picks bytes from up to four, and each `tbx` from four more.

use manylane_ir::BinaryOp::{Add, And, Mul, Sub};
use manylane_ir::{CastOp, Type};

use super::{BYTES, instruction};
use crate::registers::{Emitter, Reg};

/// A byte can index no more.
pub const MOST_REGISTERS: usize = 16;

const REGISTERS_AT_ONCE: usize = 4;

pub fn look_up<'a>(e: &Emitter<'a>, table: &[Reg<'a>], indices: Reg<'a>) -> Reg<'a> {
    let ty = table[0].ty;
    let mut places = byte_places(e, indices, ty, table.len());
    let mut found = None;
    for registers in table.chunks(REGISTERS_AT_ONCE) {
        let name = format!("{}{}", if found.is_some() { "tbx" } else { "tbl" }, registers.len());
        let registers = registers.iter().map(|&register| e.bitcast(register, BYTES));
        let args: Vec<_> = found.into_iter().chain(registers).chain([places]).collect();
        found = Some(instruction(e, &name, BYTES, &[BYTES], &args));
        // Those that were found wrap, and so lie beyond all later registers.
        places = e.binary(Sub, places, e.int(BYTES, 16 * REGISTERS_AT_ONCE as i64));
    }
    e.cast(CastOp::Bitcast, found.expect("a table has a register"), ty)
}

/// Where each byte of the result lies in a table of so many registers of type `ty`.
fn byte_places<'a>(e: &Emitter<'a>, indices: Reg<'a>, ty: Type, registers: usize) -> Reg<'a> {
    let size = u64::from(ty.bits() / 8);
    // NEON multiplies no 64-bit lanes, so each of those is two words.
    let unit = size.min(4);
    let units = Type::int(8 * unit as u32).with_lanes((16 / unit) as u16);
    let lanes = 0..u64::from(units.lanes);
    let indices = e.pick(&[indices], lanes.clone().map(|lane| (lane * unit / size) as u32));
    let indices = e.resize(indices, units, false);
    let indices = e.binary_imm(And, indices, registers as i64 * i64::from(ty.lanes) - 1);
    let each_byte = u64::from(u32::MAX >> (32 - 8 * unit)) / 0xff;
    let starts = e.binary_imm(Mul, indices, (size * each_byte) as i64);
    let steps: Vec<_> = lanes.map(|lane| 0x0302_0100 + lane * unit % size * each_byte).collect();
    e.bitcast(e.binary(Add, starts, e.constant_lanes(units.element(), &steps)), BYTES)
}
