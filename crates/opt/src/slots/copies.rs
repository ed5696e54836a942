//! Takes apart the copies and fills that touch a slot about to be promoted.

use manylane_ir::{BinaryOp, Block, Function, Op, Type, Value};

use super::layout::{self, Piece};
use super::uses::SlotUses;

use crate::{Context, Folder};

/// Replaces them with loads and stores of the types that the slots are otherwise accessed by.
/// Says whether there were any.
pub(super) fn expand(
    function: &mut Function,
    order: &[Block],
    uses: &mut SlotUses,
    context: &Context,
) -> bool {
    let mut folder = Folder::new(function, context);
    let mut expanded = false;
    for &block in order {
        for inst in folder.restart(block) {
            let data = &folder.function[inst];
            if matches!(data.op, Op::Copy(_) | Op::Fill(_))
                && data.args.iter().any(|&arg| uses.promoted(arg).is_some())
            {
                expand_one(&mut folder, uses, inst);
                expanded = true;
            } else {
                folder.function[block].insts.push(inst);
            }
        }
    }
    expanded
}

fn expand_one(folder: &mut Folder, uses: &mut SlotUses, inst: Value) {
    let data = folder.function[inst].clone();
    let (Some(access), &[destination, source, length]) = (data.op.access(), &data.args[..]) else {
        unreachable!("a copy or fill has three operands");
    };
    let length = folder.as_constant(length).expect("any other length pins the slot") as u32;
    let pieces = choose_pieces(uses, [destination, source], length, folder.context());

    folder.span = data.span;
    // The ranges may overlap, so all is read before anything is written.
    let read = |piece: &Piece| match data.op {
        Op::Fill(_) => repeat_byte(folder, source, piece.ty),
        _ => folder.load_at(source, access, piece.start, piece.ty),
    };
    let values: Vec<Value> = pieces.iter().map(read).collect();
    for (piece, value) in pieces.iter().zip(values) {
        folder.store_at(destination, access, piece.start, value);
    }
    // The next copy from the destination follows these types.
    if let Some(place) = uses.promoted(destination) {
        let accesses = &mut uses.usage[place.slot].accesses;
        accesses.extend(pieces.iter().map(|piece| (place.offset as u32 + piece.start, piece.ty)));
        accesses.sort_unstable();
        accesses.dedup();
    }
}

fn choose_pieces(
    uses: &SlotUses,
    pointers: [Value; 2],
    length: u32,
    context: &Context,
) -> Vec<Piece> {
    let accesses =
        pointers.into_iter().filter_map(|pointer| uses.promoted(pointer)).flat_map(|place| {
            uses.usage[place.slot].accesses.iter().filter_map(move |&(offset, ty)| {
                let start = offset.checked_sub(place.offset as u32)?;
                (start + context.bytes(ty) <= length).then_some((start, ty))
            })
        });
    let mut pieces = Vec::new();
    let mut end = 0;
    for piece in layout::cut(accesses, context) {
        layout::fill(&mut pieces, end..piece.start, Type::I32, context);
        pieces.push(piece);
        end = piece.end;
    }
    layout::fill(&mut pieces, end..length, Type::I32, context);
    pieces
}

fn repeat_byte(folder: &mut Folder, byte: Value, ty: Type) -> Value {
    let int = Type::int(ty.lane_bits(folder.context().address_bits));
    let wide = folder.resize(byte, int, false);
    let repeated = folder.binary_imm(BinaryOp::Mul, wide, u64::MAX / 0xff);
    let lane = folder.reinterpret(repeated, ty.element());
    folder.splat(lane, ty.lanes)
}
