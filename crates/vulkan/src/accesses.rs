//! Gives loads and stores the widths that suit a GPU. A driver does not know how an address is
//! aligned, so it cannot join them itself.

use manylane_analysis::{Origin, Provenance, constant_offset};
use manylane_ir::BinaryOp::{And, Shl, Sub};
use manylane_ir::{
    Access, AddressSpace, Builder, CastOp, Function, Inst, Op, ParamKind, Type, Value, cfg,
};
use manylane_target::{VulkanFeatures, VulkanProfile};
use rustc_hash::FxHashMap;

use crate::bits::{self, width};
use crate::{atomics, expand};

/// The most runs of accesses that wait for neighbours at once.
const MOST_OPEN: usize = 64;

/// Loads from the buffers that cannot change go through constant pointers.
pub fn mark_unchanging(function: &mut Function) {
    let provenance = Provenance::new(function);
    let unchanging = provenance.unchanging_params(function);
    let mut marked = FxHashMap::default();
    expand(function, |b, inst| {
        let &pointer = b.function[inst].args.first()?;
        if b.function[inst].op.is_plain_read()
            && b.ty(pointer).space() == Some(AddressSpace::Global)
            && matches!(provenance.of(pointer), Origin::Given(it) if unchanging.contains(&it))
        {
            let (base, offset) = constant_offset(b.function, pointer);
            let base = *marked
                .entry((b.block, base))
                .or_insert_with(|| b.cast(CastOp::Space, base, Type::ptr(AddressSpace::Constant)));
            b.function[inst].args[0] = b.ptr_add_imm(base, offset);
        }
        None
    });
}

/// A scalar access within a [`Run`].
#[derive(Clone, Copy)]
struct Piece {
    inst: Value,
    /// Its place in its block.
    position: usize,
    offset: i64,
    bytes: u32,
}

/// Loads, or stores, at constant offsets from one pointer. They may be done in any order.
struct Run {
    base: Value,
    is_store: bool,
    pieces: Vec<Piece>,
}

/// Pieces that become one access, in the order of their addresses.
struct Joint {
    base: Value,
    bytes: u32,
    pieces: Vec<Piece>,
}

/// Joins the neighbouring accesses of each block, as far as their alignment allows.
pub fn join(function: &mut Function, profile: &VulkanProfile) {
    let provenance = Provenance::new(function);
    let mut joints = Vec::new();
    for block in cfg::reverse_postorder(function) {
        let mut open = Vec::<Run>::new();
        for (position, &inst) in function[block].insts.iter().enumerate() {
            let data = &function[inst];
            let Some(access) = data.op.access().filter(|access| !access.volatile) else {
                if data.op.has_effect() {
                    open.drain(..).for_each(|run| run.cut(function, &mut joints));
                }
                continue;
            };
            let is_store = data.op == Op::Store(access);
            let (base, offset) = constant_offset(function, data.args[0]);
            let piece =
                Piece { inst, position, offset, bytes: width(function.accessed_type(inst)) };
            let is_in_the_way = |run: &mut Run| match (run.is_store, is_store) {
                (false, false) => false,
                (true, true) if run.base == base => run.pieces.iter().any(|it| it.overlaps(piece)),
                _ => may_share_object(function, &provenance, run.base, base),
            };
            open.extract_if(.., is_in_the_way).for_each(|run| run.cut(function, &mut joints));
            if !may_join(function, &provenance, base, profile) {
                continue;
            }
            match open.iter_mut().find(|run| (run.base, run.is_store) == (base, is_store)) {
                Some(run) => run.pieces.push(piece),
                None => open.push(Run { base, is_store, pieces: vec![piece] }),
            }
            if open.len() > MOST_OPEN {
                open.remove(0).cut(function, &mut joints);
            }
        }
        open.into_iter().for_each(|run| run.cut(function, &mut joints));
    }

    let members = joints.iter().flat_map(|joint| joint.pieces.iter().map(move |it| (joint, it)));
    let members: FxHashMap<_, _> = members.map(|(joint, it)| (it.inst, (joint, it))).collect();
    let mut loaded = FxHashMap::default();
    expand(function, |b, inst| {
        let &(joint, piece) = members.get(&inst)?;
        if b.ty(inst) == Type::VOID {
            if joint.pieces.iter().all(|other| other.position <= piece.position) {
                joint.store(b);
            }
            return Some(inst);
        }
        let whole = *loaded.entry(joint.pieces[0].inst).or_insert_with(|| {
            let place = b.ptr_add_imm(joint.base, joint.pieces[0].offset);
            b.load(joint.ty(), place, joint.bytes)
        });
        let offset = (piece.offset - joint.pieces[0].offset) as u32;
        Some(bits::from_words(b, offset, b.ty(inst), |b, word| b.extract(whole, word as u16)))
    });
}

fn may_join(
    function: &Function,
    provenance: &Provenance,
    base: Value,
    profile: &VulkanProfile,
) -> bool {
    let is_passed_by_value = matches!(provenance.of(base), Origin::Given(param) if matches!(
        function.param_kind(param),
        Some(ParamKind::Aggregate { .. } | ParamKind::Image(..))
    ));
    match function.ty(base).space() {
        Some(AddressSpace::Global | AddressSpace::Constant) => !is_passed_by_value,
        Some(AddressSpace::Local) => profile.has(VulkanFeatures::LOCAL_VIEWS),
        _ => false,
    }
}

fn may_share_object(function: &Function, provenance: &Provenance, a: Value, b: Value) -> bool {
    let spaces = [a, b].map(|pointer| function.ty(pointer).space());
    !spaces.contains(&Some(AddressSpace::Constant))
        && (spaces[0] == spaces[1] || spaces.contains(&Some(AddressSpace::Generic)))
        && !provenance.are_apart(function, a, b)
}

impl Piece {
    fn overlaps(self, other: Piece) -> bool {
        let ahead = other.offset.wrapping_sub(self.offset) as u64;
        ahead < self.bytes.into() || ahead.wrapping_neg() < other.bytes.into()
    }
}

impl Run {
    /// Finds the joints. One of loads may have gaps, since an aligned access stays within a page.
    fn cut(mut self, function: &Function, joints: &mut Vec<Joint>) {
        self.pieces.sort_by_key(|piece| piece.offset);
        let mut rest = &self.pieces[..];
        while let Some(first) = rest.first() {
            let align = function[first.inst].op.access().map_or(1, |access| access.align);
            let joint = |bytes: u32| {
                let fits = |piece: &&Piece| {
                    let start = piece.offset.abs_diff(first.offset);
                    start < bytes.into() && start.is_multiple_of(piece.bytes.into())
                };
                let pieces: Vec<_> = rest.iter().take_while(fits).copied().collect();
                let covered: u32 = pieces.iter().map(|piece| piece.bytes).sum();
                let is_dense = if self.is_store { covered == bytes } else { 2 * covered > bytes };
                (is_dense && pieces.len() > 1 && pieces.iter().all(|piece| piece.bytes <= bytes))
                    .then_some(Joint { base: self.base, bytes, pieces })
            };
            let found = [16, 8, 4, 2].into_iter().filter(|&bytes| bytes <= align).find_map(joint);
            rest = &rest[found.as_ref().map_or(1, |joint| joint.pieces.len())..];
            joints.extend(found);
        }
    }
}

impl Joint {
    fn ty(&self) -> Type {
        bits::of_size(self.bytes.min(4)).with_lanes(self.bytes.div_ceil(4) as u16)
    }

    fn store(&self, b: &mut Builder) {
        let word = self.ty().element();
        let mut words = Vec::new();
        let mut parts = Vec::new();
        for piece in &self.pieces {
            let value = b.function[piece.inst].args[1];
            if piece.bytes >= 4 {
                words.extend(bits::split(b, value, 4));
                continue;
            }
            parts.push(value);
            if parts.iter().map(|&part| width(b.ty(part))).sum::<u32>() == width(word) {
                words.push(bits::join(b, &std::mem::take(&mut parts), word));
            }
        }
        let whole = b.concat(&words);
        let place = b.ptr_add_imm(self.base, self.pieces[0].offset);
        b.store(place, whole, self.bytes);
    }
}

/// Does a load or a store in integers of so many bytes. `part` is given the offset of each, and the
/// value to store, and yields what it loads.
pub fn in_parts(
    b: &mut Builder,
    inst: Value,
    bytes: u32,
    mut part: impl FnMut(&mut Builder, u32, Option<Value>) -> Value,
) -> Value {
    let offsets = (0..width(b.function.accessed_type(inst))).step_by(bytes as usize);
    let Some(&value) = b.function[inst].args.get(1) else {
        let parts: Vec<_> = offsets.map(|offset| part(b, offset, None)).collect();
        return bits::join(b, &parts, b.ty(inst));
    };
    for (offset, value) in offsets.zip(bits::split(b, value, bytes)) {
        part(b, offset, Some(value));
    }
    inst
}

/// Loads an integer of so many bytes, or stores `value`.
pub fn load_or_store(
    b: &mut Builder,
    place: Value,
    access: Access,
    bytes: u32,
    value: Option<Value>,
) -> Value {
    match value {
        Some(value) => b.emit(Op::Store(access), Type::VOID, &[place, value]),
        None => b.emit(Op::Load(access), bits::of_size(bytes), &[place]),
    }
}

/// Cuts up the accesses to global memory that are not aligned, and emulates the atomics that it lacks.
pub fn fit_global(function: &mut Function, profile: &VulkanProfile) {
    expand(function, |b, inst| {
        let Inst { op, args, .. } = b.function[inst].clone();
        let &pointer = args.first()?;
        if !matches!(b.ty(pointer).space()?, AddressSpace::Global | AddressSpace::Constant) {
            return None;
        }
        let ty = b.function.accessed_type(inst);
        match op {
            Op::Load(access) | Op::Store(access) if access.align < width(ty) => {
                Some(in_parts(b, inst, access.align, |b, offset, value| {
                    let place = b.ptr_add_imm(pointer, offset.into());
                    load_or_store(b, place, access, access.align, value)
                }))
            }
            Op::Atomic(atomic) if width(ty) < 4 => {
                let address = bits::to_integer(b, pointer);
                let within = b.binary_imm(And, address, 3);
                let start = b.binary(Sub, address, within);
                let word = bits::reinterpret(b, start, b.ty(pointer));
                let within = b.resize(within, Type::I32, false);
                let shift = b.binary_imm(Shl, within, 3);
                Some(atomics::emulate(b, inst, atomic, Type::I32, shift, |_| word))
            }
            Op::Atomic(atomic)
                if !atomics::is_native(atomic, ty, atomics::adds_floats(profile)) =>
            {
                let shift = b.int(Type::I32, 0);
                let word = bits::of_size(width(ty));
                Some(atomics::emulate(b, inst, atomic, word, shift, |_| pointer))
            }
            _ => None,
        }
    });
}
