//! Hexagon, with HVX's 128-byte vectors.
//!
//! LLVM 22 crashes on, or miscompiles, much that involves a boolean vector or a vector that is not
//! one register. So it sees only scalars, integer vectors that fill a register, and masks that are
//! such integers. What spans several of the IR's instructions is selected in `lower::hvx`.

use std::collections::BTreeSet;

use manylane_ir::{Access, BinaryOp, CastOp, Function, Module, PackedOp, Type, UnaryOp};
use manylane_target::{Features, Target};

use super::{Halves, Isa, MaskedAccess, VECTOR_PASSES};
use crate::llvm::{Attribute, Description, Val};
use crate::lower::hvx::Hvx;
use crate::lower::{Reprs, Selector};
use crate::registers::{Emitter, Parts, Pick, Reg};

pub const REGISTER_BYTES: u32 = 128;

/// LLVM's scheduling and register allocation take more than linear time, so a function with more
/// instructions than this is compiled plainly.
const MOST_OPTIMIZED: usize = 20_000;

pub struct Hexagon;

impl Isa for Hexagon {
    fn describe(&self, target: &Target) -> Description {
        let is_v65 = target.has(Features::HVX_V65) && !target.has(Features::HVX_V66);
        let version = if is_v65 { 65 } else { 66 };
        let vectors = target.has(Features::HVX).then(|| format!("+hvxv{version},+hvx-length128b"));
        Description {
            triple: c"hexagon-unknown-linux-musl",
            cpu: format!("hexagonv{version}"),
            features: vectors.unwrap_or_default(),
            passes: VECTOR_PASSES,
            only_text: false,
        }
    }

    fn selector(
        &self,
        e: &Emitter,
        module: &Module,
        function: &Function,
        reprs: &mut Reprs,
    ) -> Option<Box<dyn Selector>> {
        Some(Box::new(Hvx::new(e, module, function, reprs)))
    }

    fn halves(&self, _: &Target) -> Halves {
        Halves::Nothing
    }

    fn finish_function(&self, e: &Emitter, function: Val, size: usize) {
        e.llvm.order_stores(function);
        // The warning gives the size of the frame.
        e.llvm.add_attribute(function, None, Attribute::Text("warn-stack-size", "0"));
        if size > MOST_OPTIMIZED {
            super::compile_plainly(e, function);
        }
    }

    fn has_integer_masks(&self, _: &Target) -> bool {
        true
    }

    fn part_lanes(&self, e: &Emitter, ty: Type) -> u16 {
        if is_native(e, ty) { (REGISTER_BYTES * 8 / ty.bits()) as u16 } else { 1 }
    }

    /// LLVM's masked load reads the lanes that are off.
    fn masked_access(&self, e: &Emitter, ty: Type) -> MaskedAccess {
        MaskedAccess { store: is_native(e, ty), ..MaskedAccess::default() }
    }

    fn unary<'a>(&self, e: &Emitter<'a>, op: UnaryOp, x: Reg<'a>) -> Option<Reg<'a>> {
        (op == UnaryOp::Abs && fills_register(e, x.ty))
            .then(|| instruction(e, &format!("vabs{}", suffix(x.ty, true)), x.ty, &[x]))
    }

    fn binary<'a>(&self, e: &Emitter<'a>, op: BinaryOp, x: Reg<'a>, y: Reg<'a>) -> Option<Reg<'a>> {
        use BinaryOp::*;
        if op == RotateLeft && y.constant.is_none() {
            // LLVM's rotation forgets to wrap its count, and the freeze keeps it from finding one.
            let high = x.like(e.llvm.freeze(e.binary(Shl, x, y).val));
            return Some(e.binary(Or, high, e.binary(Lshr, x, e.binary(Sub, e.int(y.ty, 0), y))));
        }
        if !fills_register(e, x.ty) {
            return None;
        }
        if let (Shl | Lshr | Ashr, 8, Some(count)) = (op, x.ty.bits(), y.constant) {
            return Some(shift_bytes(e, op, x, count as i64 % 8));
        }
        let (stem, signed, ending) = match (op, x.ty.bits()) {
            (SavgDown | UavgDown, _) => ("vavg", op == SavgDown, ""),
            (SavgUp | UavgUp, _) => ("vavg", op == SavgUp, "rnd"),
            (SabsDiff, 16 | 32) | (UabsDiff, 8 | 16) => ("vabsdiff", op == SabsDiff, ""),
            _ => return None,
        };
        Some(instruction(e, &format!("{stem}{}{ending}", suffix(x.ty, signed)), x.ty, &[x, y]))
    }

    fn packed_sum<'a>(
        &self,
        e: &Emitter<'a>,
        op: PackedOp,
        [x, y]: [Reg<'a>; 2],
        sum: Reg<'a>,
    ) -> Option<Reg<'a>> {
        use PackedOp::*;
        if !fills_register(e, sum.ty) {
            return None;
        }
        // Registers beyond the end of a short row are loaded as zeros.
        if !matches!(op, AbsDiff | SquaredDiff) && [x.constant, y.constant].contains(&Some(0)) {
            return Some(sum);
        }
        let distances = || instruction(e, "vabsdiffub", x.ty, &[x, y]);
        let (signs, [x, y]) = match op {
            AbsDiff => ("ub", [distances(), e.int(x.ty, 0x0101_0101)]),
            SquaredDiff => ("ub", [distances(); 2]),
            UnsignedDot => ("ub", if x.splat_of.is_some() { [y, x] } else { [x, y] }),
            SignedDot => ("b", [x, y]),
            MixedDot | SmallDot => ("bus", [x, y]),
            ShortDot => return None,
        };
        // Two of the forms that take a scalar fit in a packet.
        Some(match y.splat_of.is_some() && op != SignedDot {
            true => {
                instruction(e, &format!("vrmpy{signs}_acc"), sum.ty, &[sum, x, e.extract(y, 0)])
            }
            false => instruction(e, &format!("vrmpy{signs}v_acc"), sum.ty, &[sum, x, y]),
        })
    }

    fn convert<'a>(
        &self,
        e: &Emitter<'a>,
        op: CastOp,
        parts: &[Reg<'a>],
        element: Type,
    ) -> Option<Parts<'a>> {
        let to = element.with_lanes(parts.iter().map(|part| part.lanes()).sum());
        if !is_native(e, to)
            || !parts.iter().all(|part| fills_register(e, part.ty))
            || parts[0].splat_of.is_some()
        {
            let lanes = e.regroup(parts, 1).into_iter();
            return Some(lanes.map(|lane| e.cast(op, lane, element.element())).collect());
        }
        let mut parts = Parts::from(parts);
        while parts[0].ty.bits() < to.bits() {
            let ty = parts[0].ty;
            let name = format!("vunpack{}", suffix(ty, op == CastOp::Sext));
            let wide = Type::int(2 * ty.bits());
            let unpack =
                |&part: &Reg<'a>| halves(e, instruction(e, &name, ty.with_element(wide), &[part]));
            parts = parts.iter().flat_map(unpack).collect();
        }
        while parts[0].ty.bits() > to.bits() {
            // Of two steps, the first must keep the sign for the second to see.
            let is_first = parts[0].ty.bits() > 2 * to.bits();
            let op =
                if is_first && op == CastOp::SatSignedToUnsigned { CastOp::SatSigned } else { op };
            parts = parts.chunks(2).map(|pair| pack(e, op, [pair[0], pair[1]])).collect();
        }
        Some(parts)
    }

    fn pick<'a>(&self, e: &Emitter<'a>, parts: &[Reg<'a>], picks: &[Pick]) -> Option<Reg<'a>> {
        let ty = parts[0].ty.with_lanes(picks.len() as u16);
        if !fills_register(e, ty) || !picks.iter().all(|pick| parts[pick.part].ty == ty) {
            return Some(pick_through_memory(e, parts, picks));
        }
        if let Some(half) = deal_or_shuffle(e, parts, picks) {
            return Some(half);
        }
        // LLVM routes any permutation of one register, but crashes on some shuffles that repeat
        // lanes. From two it takes lanes one by one, unless all keep their places or turn alike.
        let distinct = picks.iter().collect::<BTreeSet<_>>().len();
        let lanes = picks.len() as u32;
        let turns = (0..).zip(picks).all(|(at, pick)| pick.lane == (picks[0].lane + at) % lanes);
        let is_mixed = !turns && picks.iter().any(|pick| pick.part != picks[0].part);
        (is_mixed || distinct > 1 && distinct < picks.len())
            .then(|| e.bitcast(pick_by_table(e, parts, picks), ty))
    }

    fn reduce<'a>(&self, e: &Emitter<'a>, op: BinaryOp, x: Reg<'a>) -> Option<Reg<'a>> {
        let distances = (0..x.lanes().ilog2()).map(|step| e.bytes(x.ty.element()) << step);
        let all = distances.fold(x, |x, bytes| {
            e.binary(op, x, instruction(e, "vror", x.ty, &[x, e.int(Type::I32, bytes.into())]))
        });
        Some(e.extract(all, 0))
    }

    fn mask_bits<'a>(&self, e: &Emitter<'a>, mask: Reg<'a>, to: Type) -> Option<Reg<'a>> {
        let lanes = mask.lanes().min(32);
        let weights =
            e.constant_lanes(Type::I32, &(0..lanes).map(|lane| 1 << lane).collect::<Vec<_>>());
        let words = if mask.ty.bits() < 32 {
            e.convert(CastOp::Sext, &[mask], Type::I32, lanes)
        } else {
            Parts::from_elem(mask, 1)
        };
        let bits = words.into_iter().zip((0..).step_by(32)).map(|(words, first)| {
            let bits = e.reduce(BinaryOp::Or, e.binary(BinaryOp::And, words, weights));
            e.binary_imm(BinaryOp::Shl, e.resize(bits, to, false), first)
        });
        bits.reduce(|a, b| e.binary(BinaryOp::Or, a, b))
    }
}

/// LLVM would widen them.
fn shift_bytes<'a>(e: &Emitter<'a>, op: BinaryOp, x: Reg<'a>, count: i64) -> Reg<'a> {
    let by =
        |name, x| instruction(e, name, Type::I8.with_lanes(128), &[x, e.int(Type::I32, count)]);
    match op {
        BinaryOp::Shl => e.binary_imm(BinaryOp::And, by("vaslh", x), 0xff << count),
        BinaryOp::Lshr => by("vlsrb", x),
        _ => e.binary_imm(
            BinaryOp::Sub,
            by("vlsrb", e.binary_imm(BinaryOp::Xor, x, 0x80)),
            0x80 >> count,
        ),
    }
}

/// The even or odd lanes of two registers, or half of their lanes in turn. One instruction yields
/// both halves.
fn deal_or_shuffle<'a>(e: &Emitter<'a>, parts: &[Reg<'a>], picks: &[Pick]) -> Option<Reg<'a>> {
    let lanes = picks.len() as u32;
    let first = picks[0];
    let sources = [first.part, picks[picks.len() - 1].part];
    let follows = |source: &dyn Fn(u32) -> (u32, u32)| {
        (0..lanes)
            .map(source)
            .zip(picks)
            .all(|((part, lane), &pick)| pick == Pick { part: sources[part as usize], lane })
    };
    let name = if first.lane < 2 && follows(&|at| (2 * at / lanes, 2 * at % lanes + first.lane)) {
        "vdealvdd"
    } else if first.lane.is_multiple_of(lanes / 2) && follows(&|at| (at % 2, first.lane + at / 2)) {
        "vshuffvdd"
    } else {
        return None;
    };
    Some(permute_pair(e, name, sources.map(|part| parts[part]))[usize::from(first.lane > 0)])
}

/// Deals or shuffles the lanes of two registers.
pub fn permute_pair<'a>(e: &Emitter<'a>, name: &str, [low, high]: [Reg<'a>; 2]) -> [Reg<'a>; 2] {
    let unit = e.int(Type::I32, -i64::from(e.bytes(low.ty.element())));
    halves(e, instruction(e, name, low.ty.with_lanes(2 * low.lanes()), &[high, low, unit]))
}

/// Narrows two registers to one, with the lanes in order.
fn pack<'a>(e: &Emitter<'a>, op: CastOp, mut halves: [Reg<'a>; 2]) -> Reg<'a> {
    let from = halves[0].ty;
    let to = Type::int(from.bits() / 2).with_lanes(2 * from.lanes);
    if op == CastOp::SatUnsigned {
        halves = halves.map(|half| e.binary_imm(BinaryOp::Umin, half, (1 << to.bits()) - 1));
    }
    let name = match op {
        CastOp::Trunc | CastOp::SatUnsigned => format!("vpacke{}", suffix(to, true)),
        _ => format!("vpack{}{}_sat", suffix(from, true), suffix(to, op == CastOp::SatSigned)),
    };
    instruction(e, &name, to, &[halves[1], halves[0]])
}

/// Stores each part that is wanted whole, or else each lane, and loads the result.
fn pick_through_memory<'a>(e: &Emitter<'a>, parts: &[Reg<'a>], picks: &[Pick]) -> Reg<'a> {
    let ty = parts[0].ty.with_lanes(picks.len() as u16);
    let slot = e.stack_slot(e.bytes(ty), REGISTER_BYTES);
    let mut offset = 0;
    for run in picks.chunk_by(|a, b| a.part == b.part && a.lane + 1 == b.lane) {
        let part = parts[run[0].part];
        let lanes = run.iter().map(|pick| e.extract(part, pick.lane));
        let pieces = if run.len() == part.lanes().into() {
            Parts::from_elem(part, 1)
        } else {
            lanes.collect()
        };
        for piece in pieces {
            let access = Access::aligned(1 << (REGISTER_BYTES | offset).trailing_zeros());
            e.llvm.store(e.ptr_add_imm(slot, offset).val, piece.val, access);
            offset += e.bytes(piece.ty);
        }
    }
    Reg::new(e.llvm.load(e.ty(ty), slot.val, Access::aligned(REGISTER_BYTES)), ty)
}

fn pick_by_table<'a>(e: &Emitter<'a>, parts: &[Reg<'a>], picks: &[Pick]) -> Reg<'a> {
    let size = REGISTER_BYTES / picks.len() as u32;
    let bytes =
        picks.iter().flat_map(|pick| (0..size).map(|byte| (pick.part, pick.lane * size + byte)));
    let stretches: BTreeSet<_> = bytes.clone().map(|(part, byte)| (part, byte / 32)).collect();
    stretches.into_iter().fold(e.int(Type::I8.with_lanes(128), 0), |found, (wanted, stretch)| {
        let indices =
            bytes.clone().map(|(part, byte)| if part == wanted { byte.into() } else { 255 });
        look_up(
            e,
            found,
            e.constant_lanes(Type::I8, &indices.collect::<Vec<_>>()),
            parts[wanted],
            stretch,
        )
    })
}

/// Adds to `found` the bytes of a table for the indices in one stretch of 32. The register holds
/// the table's bytes from 0 for the first four stretches, and from 128 for the rest.
pub fn look_up<'a>(
    e: &Emitter<'a>,
    found: Reg<'a>,
    indices: Reg<'a>,
    table: Reg<'a>,
    stretch: u32,
) -> Reg<'a> {
    let table = instruction(e, "vshuffb", table.ty, &[table]);
    instruction(
        e,
        "vlutvvb_oracc",
        found.ty,
        &[found, indices, table, e.int(Type::I32, stretch.into())],
    )
}

/// Whether the target has HVX, and that computes on this type in whole registers.
pub fn is_native(e: &Emitter, ty: Type) -> bool {
    e.target.has(Features::HVX)
        && ty.is_int()
        && ty.bits() <= 32
        && e.bytes(ty).is_multiple_of(REGISTER_BYTES)
}

fn fills_register(e: &Emitter, ty: Type) -> bool {
    is_native(e, ty) && e.bytes(ty) == REGISTER_BYTES
}

/// How the names of instructions spell a type of lane.
pub fn suffix(ty: Type, signed: bool) -> &'static str {
    let unsigned = match ty.bits() {
        8 => "ub",
        16 => "uh",
        _ => "uw",
    };
    &unsigned[usize::from(signed)..]
}

/// One HVX instruction. Vectors of any integers stand for its registers and register pairs.
pub fn instruction<'a>(e: &Emitter<'a>, name: &str, result: Type, operands: &[Reg<'a>]) -> Reg<'a> {
    let words = |ty: Type| Type::I32.with_lanes((e.bytes(ty) / 4) as u16);
    let operands: Parts =
        operands.iter().map(|&operand| e.bitcast(operand, words(operand.ty))).collect();
    e.bitcast(
        e.intrinsic(
            &format!("hexagon.V6.{}.128B", name.replace('_', ".")),
            words(result),
            &operands,
        ),
        result,
    )
}

/// Two registers as the pair that some instructions take.
pub fn pair<'a>(e: &Emitter<'a>, [low, high]: [Reg<'a>; 2]) -> Reg<'a> {
    instruction(e, "vcombine", low.ty.with_lanes(2 * low.lanes()), &[high, low])
}

/// The low and the high register of a pair.
pub fn halves<'a>(e: &Emitter<'a>, pair: Reg<'a>) -> [Reg<'a>; 2] {
    ["lo", "hi"].map(|name| instruction(e, name, pair.ty.with_lanes(pair.lanes() / 2), &[pair]))
}
