//! Reads neighbouring bytes and shorts as whole words, however they are aligned.
//!
//! A GPU has no unaligned load, and a load of a byte costs as much as one of a word. So this loads the
//! aligned words around some neighbours, and shifts them into place if it cannot tell where that is.
//! Each such word holds or lies between bytes that the kernel reads, so none can fault.

use manylane_analysis::{Affine, Affines, Context, Provenance, Ranges};
use manylane_ir::{
    Access, AddressSpace, BinaryOp, Block, Builder, CastOp, Function, Op, Type, Value,
};
use manylane_opt::Replacements;
use rustc_hash::FxHashMap;

use crate::offsets::{alignment, sum};

const WORD: i64 = 4;

/// The most families that are followed at once, which keeps the work linear.
const MOST_OPEN: usize = 64;

/// One load, and the constant of its address.
#[derive(Clone, Copy)]
struct Member {
    load: Value,
    start: i64,
    end: i64,
    /// The machine's loads that it would take alone.
    pieces: i64,
}

/// Loads of one block whose addresses differ only by constants, with no write to them in between.
struct Family {
    /// Without its constant.
    address: Affine,
    /// That of the first load, whose place all may take.
    first: Member,
    members: Vec<Member>,
}

/// Neighbours that are read together.
struct Stretch {
    family: usize,
    start: i64,
    end: i64,
    /// `start` is a multiple of a word, and so is the rest of the address.
    is_aligned: bool,
}

pub fn load_words(function: &mut Function, context: &Context) {
    if !function.instructions().any(|inst| is_narrow_load(function, inst)) {
        return;
    }
    let ranges = Ranges::new(function, context);
    let provenance = Provenance::new(function);
    let mut affines = Affines::modulo(32);
    let mut replacements = Replacements::default();
    for &block in &ranges.cfg().order {
        let mut families = families(function, block, &provenance, &mut affines);
        let mut stretches = Vec::new();
        let mut places = FxHashMap::default();
        for (index, family) in families.iter_mut().enumerate() {
            let is_aligned = i64::from(alignment(function, &ranges, &family.address.terms)) >= WORD;
            family.members.sort_by_key(|member| member.start);
            for near in family.members.chunk_by(|a, b| b.start - a.end < WORD) {
                let start = near[0].start & if is_aligned { -WORD } else { -1 };
                let end = near.iter().map(|member| member.end).fold(start, i64::max);
                let stretch = Stretch { family: index, start, end, is_aligned };
                if stretch.pays(near) {
                    places.extend(near.iter().map(|&it| (it.load, (stretches.len(), it))));
                    stretches.push(stretch);
                }
            }
        }
        let mut words = vec![None; stretches.len()];
        for inst in std::mem::take(&mut function[block].insts) {
            let Some(&(index, member)) = places.get(&inst) else {
                function[block].insts.push(inst);
                continue;
            };
            let stretch = &stretches[index];
            let mut b = Builder { span: function[inst].span, function, block };
            let words: &Vec<_> = words[index]
                .get_or_insert_with(|| stretch.load(&mut b, &ranges, &families[stretch.family]));
            let offset = member.start - stretch.start;
            let [first, last] =
                [member.start, member.end - 1].map(|it| (it - stretch.start) / WORD);
            let count = b.int(Type::I32, offset % WORD * 8);
            let shifted = match first == last {
                true => b.binary(BinaryOp::Lshr, words[first as usize], count),
                false => funnel(&mut b, &words[first as usize..], count),
            };
            let ty = b.ty(inst);
            let bits = b.resize(shifted, Type::int(ty.bits()), false);
            let value = if ty.is_int() { bits } else { b.cast(CastOp::Bitcast, bits, ty) };
            replacements.insert(inst, value);
        }
    }
    replacements.apply(function);
}

fn is_narrow_load(function: &Function, inst: Value) -> bool {
    let data = &function[inst];
    let Op::Load(access) = data.op else { return false };
    let is_unaligned_word = data.ty == Type::I32 && i64::from(access.align) < WORD;
    !access.volatile
        && (is_unaligned_word || [Type::I8, Type::I16, Type::F16].contains(&data.ty))
        && matches!(
            function.ty(data.args[0]).space(),
            Some(AddressSpace::Global | AddressSpace::Constant | AddressSpace::Local)
        )
}

fn families(
    function: &Function,
    block: Block,
    provenance: &Provenance,
    affines: &mut Affines,
) -> Vec<Family> {
    let mut open = Vec::<Family>::new();
    let mut closed = Vec::new();
    for &inst in &function[block].insts {
        let data = &function[inst];
        if is_narrow_load(function, inst) && provenance.is_near(data.args[0]) {
            let mut address = affines.of(function, data.args[0]);
            let start = std::mem::take(&mut address.constant);
            let bytes = data.ty.bytes(64);
            let pieces = data.op.access().map_or(1, |access| bytes.div_ceil(access.align)).into();
            let member = Member { load: inst, start, end: start + i64::from(bytes), pieces };
            match open.iter_mut().find(|family| family.address == address) {
                Some(family) => family.members.push(member),
                None => open.push(Family { address, first: member, members: vec![member] }),
            }
            closed.extend((open.len() > MOST_OPEN).then(|| open.remove(0)));
        } else if data.op.has_effect() || data.op.is_convergent() {
            let is_spared = |family: &Family| {
                let pointer = function[family.first.load].args[0];
                let spaces = [pointer, data.args[0]].map(|it| function.ty(it).space());
                provenance.are_apart(function, pointer, data.args[0])
                    || matches!(spaces, [Some(AddressSpace::Local), Some(AddressSpace::Global)])
                    || matches!(spaces, [Some(AddressSpace::Global), Some(AddressSpace::Local)])
            };
            let is_plain_store = matches!(data.op, Op::Store(access) if !access.volatile);
            closed.extend(open.extract_if(.., |family| !is_plain_store || !is_spared(family)));
        }
    }
    closed.append(&mut open);
    closed
}

impl Stretch {
    fn word_count(&self) -> i64 {
        (self.end - self.start + WORD - 1) / WORD
    }

    /// Whether enough loads are saved.
    fn pays(&self, members: &[Member]) -> bool {
        let before: i64 = members.iter().map(|member| member.pieces).sum();
        match self.is_aligned {
            true => before > self.word_count(),
            false => before >= 2 * (self.word_count() + 1),
        }
    }

    /// The words that hold the bytes from `start` on.
    fn load(&self, b: &mut Builder, ranges: &Ranges, family: &Family) -> Vec<Value> {
        let known = b.function[family.first.load].args[0];
        let load = |b: &mut Builder, from: Value, offset: i64| {
            let place = b.ptr_add_imm(from, offset - family.first.start);
            b.emit(Op::Load(Access::aligned(WORD as u32)), Type::I32, &[place])
        };
        let offsets = (0..self.word_count()).map(|index| self.start + WORD * index);
        if self.is_aligned {
            return offsets.map(|offset| load(b, known, offset)).collect();
        }
        let mut odd = family.address.terms.clone();
        odd.retain(|&mut term| i64::from(alignment(b.function, ranges, &[term])) < WORD);
        let odd = sum(b, &odd);
        // How far a byte lies into its word, and `known` moved back by that much.
        let align = |b: &mut Builder, offset: i64| {
            let place = b.binary_imm(BinaryOp::Add, odd, offset & (WORD - 1));
            let excess = b.binary_imm(BinaryOp::And, place, WORD - 1);
            let back = b.binary_imm(BinaryOp::Mul, excess, -1);
            (excess, b.ptr_add(known, back))
        };
        let (excess, moved) = align(b, self.start);
        let mut words: Vec<_> = offsets.map(|offset| load(b, moved, offset)).collect();
        // The word of the last byte. If that is the one before, its bytes go unused.
        let (_, moved) = align(b, self.end - 1);
        words.push(load(b, moved, self.end - 1));
        let count = b.binary_imm(BinaryOp::Shl, excess, 3);
        words.windows(2).map(|pair| funnel(b, pair, count)).collect()
    }
}

/// The word that starts so many bits into two others.
fn funnel(b: &mut Builder, words: &[Value], count: Value) -> Value {
    let [low, high, count] = [words[0], words[1], count].map(|it| b.resize(it, Type::I64, false));
    let high = b.binary_imm(BinaryOp::Shl, high, 32);
    let both = b.binary(BinaryOp::Or, low, high);
    let shifted = b.binary(BinaryOp::Lshr, both, count);
    b.resize(shifted, Type::I32, false)
}
