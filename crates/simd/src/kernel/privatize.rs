//! Privatization of histograms and counters: buffers that a kernel only updates with atomics.
//!
//! ```text
//! atomic_inc(&bins[k]);    =>    copy[k] += 1;                          // each work-item
//!                                for (k) atomic_add(&bins[k], copy[k]); // once, after the tile
//! ```
//!
//! Nothing in the launch reads such a buffer, so each thread can work on a copy of its own.

use manylane_analysis::{Origin, Provenance, Ranges, Update, sole_updates};
use manylane_ir::Ordering::Relaxed;
use manylane_ir::{
    AddressSpace, Atomic, AtomicOp, Builder, Comparison, Function, Op, Scope, Type, Value,
};
use rustc_hash::FxHashMap;

use super::scratch::Scratch;
use crate::edit::{as_pointer, counted_loop, rewrite, split_block};
use crate::gang::Setting;

const MOST_BYTES: u64 = 256 << 10;

/// Each tile clears and adds the whole copy, so the launch must be this much larger than it.
const ITEMS_PER_ELEMENT: u64 = 16;

/// With [`Tactics::COPIED`](crate::Tactics::COPIED), the copies may come to this much in all.
const MOST_COPIED_BYTES: u64 = 3 << 20;

/// A buffer and its copy, as indices of the kernel's parameters.
pub struct PrivateCopy {
    buffer: usize,
    copy: usize,
    update: Update,
    bytes: u32,
}

/// The buffers that can be copied, as indices of parameters, with their updates and sizes. With
/// `is_generous`, they need not be sure to repay it.
fn to_copy(kernel: &Function, setting: &Setting, is_generous: bool) -> Vec<(usize, Update, u32)> {
    let items = setting
        .facts
        .global_size
        .map_or(0, |size| size.iter().fold(1, |items: u64, &length| items.saturating_mul(length)));
    let has_atomics = || kernel.instructions().any(|inst| matches!(kernel[inst].op, Op::Atomic(_)));
    if items == 0 && !is_generous || !has_atomics() {
        return Vec::new();
    }
    let updates =
        sole_updates(kernel, &Provenance::new(kernel), &Ranges::new(kernel, &setting.context()));
    let mut room = MOST_COPIED_BYTES;
    let chosen = |(buffer, param): (usize, &Value)| {
        let facts = kernel.pointer_facts[*param];
        let update = (*updates.get(param)?)?;
        // Programs update the last bytes of a buffer through a word that reaches past its end.
        let elements = facts.size?.div_ceil(update.ty.bytes(64).into());
        let bytes = elements * u64::from(update.ty.bytes(64));
        let is_own = facts.distinct
            && facts.align_log2 >= 3
            && kernel.ty(*param) == Type::ptr(AddressSpace::Global);
        let repays = bytes <= MOST_BYTES && elements <= items / ITEMS_PER_ELEMENT;
        (is_own && elements > 0 && (repays || is_generous)).then_some(())?;
        room = room.checked_sub(bytes)?;
        Some((buffer, update, bytes as u32))
    };
    kernel.params().iter().enumerate().filter_map(chosen).collect()
}

/// Whether a generous [`privatize`] would copy anything.
pub fn can_privatize(kernel: &Function, setting: &Setting) -> bool {
    !to_copy(kernel, setting, true).is_empty()
}

/// Points the atomics on such buffers at copies in scratch memory.
pub fn privatize(
    kernel: &mut Function,
    scratch: &mut Scratch,
    is_generous: bool,
    setting: &Setting,
) -> Vec<PrivateCopy> {
    let mut copies = Vec::new();
    for (buffer, update, bytes) in to_copy(kernel, setting, is_generous) {
        copies.push(PrivateCopy { buffer, copy: kernel.params().len(), update, bytes });
        scratch.add_area(kernel, AddressSpace::Private, bytes.into(), 1);
    }
    if copies.is_empty() {
        return copies;
    }
    let provenance = Provenance::new(kernel);
    split_block(kernel, Function::ENTRY, 0);
    let mut names = FxHashMap::default();
    for copy in &copies {
        let buffer = kernel.params()[copy.buffer];
        let copy = kernel.params()[copy.copy];
        let mut b = Builder::new(kernel, Function::ENTRY);
        names.insert(buffer, as_pointer(&mut b, copy, Type::ptr(AddressSpace::Global)));
    }
    rewrite(kernel, |b, inst| {
        let Op::Atomic(_) = b.function[inst].op else { return None };
        let pointer = b.function[inst].args[0];
        if matches!(provenance.of(pointer), Origin::Given(param) if names.contains_key(&param)) {
            b.function[inst].args[0] = as_pointer(b, pointer, Type::ptr(AddressSpace::Private));
        }
        None
    });
    kernel.map_uses(|value| *names.get(&value).unwrap_or(&value));
    copies
}

impl PrivateCopy {
    /// Appends the clearing of the copy. `params` are those of the function that runs a tile.
    pub fn begin(&self, b: &mut Builder, params: &[Value]) {
        let identity = b.identity(self.update.op, self.update.ty);
        self.for_each_element(b, |b, offset| {
            let address = b.ptr_add(params[self.copy], offset);
            b.store(address, identity, self.update.ty.bytes(64));
        });
    }

    /// Appends the merging of the copy into the buffer.
    pub fn end(&self, b: &mut Builder, params: &[Value]) {
        let Update { op, ty } = self.update;
        let identity = b.identity(op, ty);
        self.for_each_element(b, |b, offset| {
            let [own, shared] =
                [self.copy, self.buffer].map(|index| b.ptr_add(params[index], offset));
            let value = b.load(ty, own, ty.bytes(64));
            let [merge, done] = b.function.add_blocks();
            let has_changed = b.compare(Comparison::Ne, value, identity);
            b.branch(has_changed, merge, done);
            b.block = merge;
            let atomic =
                Atomic { op: AtomicOp::Update(op), ordering: Relaxed, scope: Scope::Device };
            b.emit(Op::Atomic(atomic), ty, &[shared, value]);
            b.jump(done, &[]);
            b.block = done;
        });
    }

    fn for_each_element(&self, b: &mut Builder, body: impl FnOnce(&mut Builder, Value)) {
        let range = [0, self.bytes].map(|offset| b.int(Type::I32, offset.into()));
        counted_loop(b, range, self.update.ty.bytes(64), body);
    }
}
