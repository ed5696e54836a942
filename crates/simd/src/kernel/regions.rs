//! Cuts a kernel at its work-group barriers and collectives.
//!
//! ```text
//! t = a[id];                 for (each gang) { saved[id] = a[id]; }       // region 0
//! barrier();           =>
//! b[id] = t + a[id ^ 1];     for (each gang) { b[id] = saved[id] + a[id ^ 1]; }
//! ```
//!
//! A region is all that a work-item can reach from the start, or from one cut, without passing
//! another. The whole group runs a region before any of it goes on to the next.

use manylane_analysis::Provenance;
use manylane_ir::abi::MAX_GROUP_SIZE;
use manylane_ir::cfg::reverse_postorder;
use manylane_ir::{AddressSpace, Block, Collective, Function, Op, Type, Value};
use rustc_hash::FxHashMap;

use super::extra_barriers::{FEW_CUTS, add_barriers};
use super::extract::CutKernel;
use super::inductions::separate_distances;
use super::rematerialize::{live_at, rematerialize};
use super::scratch::Scratch;
use crate::analysis::{Divergence, Order, View};
use crate::edit::split_block;
use crate::gang::Setting;
use crate::{Error, Gang};

/// Regions may overlap, so that all together can be far larger than the kernel.
const MOST_INSTRUCTIONS: usize = 2_000_000;

/// Room after each array, so that whole vectors may be read at its end. It also keeps the arrays
/// from falling into the same sets of the cache.
const ARRAY_PADDING: u64 = 256 + 64;

/// The variable that holds the number of the next region. It is 0 when the group has finished.
pub const NEXT: usize = 0;

/// Where a value is while no region runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    /// A variable of the group, by its number.
    Variable(usize),
    /// An element for each work-item, at this offset in the saved area.
    Array(u64),
}

/// The reduction, scan or broadcast that the group does at a cut.
#[derive(Clone, Copy)]
pub struct GroupCollective {
    pub kind: Collective,
    pub ty: Type,
    /// The offset of the operand's array.
    pub operand: u64,
    /// For a broadcast, the variable that holds the id.
    pub id: Option<usize>,
    pub result: Storage,
}

pub struct Region {
    /// Takes the kernel's parameters, then the inputs, then the addresses of the outputs.
    pub function: Function,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    /// The regions that may come next, with 0 for the end.
    pub successors: Vec<usize>,
    /// Comes before the region.
    pub collective: Option<GroupCollective>,
}

pub struct Regions {
    pub all: Vec<Region>,
    pub variables: Vec<Type>,
    /// Which parameter points to the saved area.
    pub saved: usize,
    /// The offset of an array of flags, set for each work-item that has not returned. There is none
    /// if all reach every barrier.
    pub alive: Option<u64>,
}

/// The most work-items in a group.
pub fn capacity(setting: &Setting) -> u32 {
    setting.facts.local_size.map_or(MAX_GROUP_SIZE, |size| size.iter().product())
}

/// Tells what is the same in a whole work-group from what is not.
pub fn group_shapes(kernel: &Function, order: &Order, setting: &Setting) -> Divergence {
    let provenance = Provenance::new(kernel);
    let rules = setting.rules(Gang { lanes: 2, rows: 1 }, View::Group, &provenance);
    Divergence::new(kernel, order, rules)
}

/// A barrier or collective, alone in its block.
pub struct Cut {
    pub block: Block,
    pub inst: Value,
    /// Where the next region starts.
    pub after: Block,
    pub live: Vec<Value>,
    pub collective: Option<GroupCollective>,
}

/// Adds the saved area to the kernel's parameters, and returns its regions.
pub fn cut(
    kernel: &mut Function,
    scratch: &mut Scratch,
    setting: &Setting,
) -> Result<Regions, Error> {
    let cuts_in = |it: &Function| it.instructions().filter(|&i| it[i].op.is_group_sync()).count();
    if cuts_in(kernel) > 0 {
        setting.normalize(kernel);
        if setting.step("separate distances", kernel, |it| separate_distances(it, setting)) {
            setting.clean_up(kernel);
            setting.normalize(kernel);
        }
    }
    if cuts_in(kernel) > FEW_CUTS {
        let order = Order::new(kernel);
        let shapes = group_shapes(kernel, &order, setting);
        setting.step("add barriers", kernel, |it| add_barriers(it, &order, &shapes));
    }
    let mut cuts = isolate_cuts(kernel);
    let mut allocator = Allocator {
        capacity: capacity(setting),
        address_bits: setting.module.address_bits,
        variables: vec![Type::I32],
        ..Allocator::default()
    };
    let provenance = Provenance::new(kernel);
    let mut alive = None;
    if !cuts.is_empty() {
        let shapes = group_shapes(kernel, &Order::new(kernel), setting);
        alive =
            cuts.iter().any(|cut| !shapes.is_full(cut.block)).then(|| allocator.array(Type::BOOL));
        let starts: Vec<Block> = cuts.iter().map(|cut| cut.after).collect();
        let crossing = live_at(kernel, &starts)?;
        setting.step("rematerialize", kernel, |it| rematerialize(it, &crossing, &shapes));
        for (cut, live) in cuts.iter_mut().zip(live_at(kernel, &starts)?) {
            live.iter().for_each(|&value| _ = allocator.of(kernel, value, &shapes));
            cut.live = live;
        }
        cuts.iter_mut().for_each(|cut| cut.collective = allocator.collective(kernel, cut, &shapes));
    }
    // A pointer that is saved and loaded again loses its provenance, so it may alias any other.
    if allocator.by_value.keys().any(|&value| kernel.ty(value).is_ptr()) {
        kernel.pointer_facts.values_mut().for_each(|facts| facts.distinct = false);
    }
    let saved = kernel.params().len();
    scratch.add_area(kernel, AddressSpace::Private, allocator.bytes, 1);

    let numbers = cuts.iter().zip(1..).map(|(cut, number)| (cut.block, number)).collect();
    let storage = &allocator.by_value;
    let source =
        CutKernel { kernel, cuts: &cuts, numbers, storage, provenance, saved, alive, setting };
    let mut all = Vec::new();
    let mut size = 0;
    for start in std::iter::once(None).chain(cuts.iter().map(Some)) {
        let region = source.extract(start);
        size += region.function.values.len();
        if size > MOST_INSTRUCTIONS {
            return Err(Error::TooManyBarriers(MOST_INSTRUCTIONS));
        }
        all.push(region);
    }
    Ok(Regions { all, variables: allocator.variables, saved, alive })
}

pub fn isolate_cuts(kernel: &mut Function) -> Vec<Cut> {
    let mut cuts = Vec::new();
    for whole in reverse_postorder(kernel) {
        // From the end, so that no instruction is moved twice.
        let first = cuts.len();
        while let Some(index) =
            kernel[whole].insts.iter().rposition(|&i| kernel[i].op.is_group_sync())
        {
            let after = split_block(kernel, whole, index + 1);
            let block = split_block(kernel, whole, index);
            let inst = kernel[block].insts[0];
            cuts.push(Cut { block, inst, after, live: Vec::new(), collective: None });
        }
        cuts[first..].reverse();
    }
    cuts
}

/// Gives each value that crosses a cut its [`Storage`].
#[derive(Default)]
struct Allocator {
    capacity: u32,
    address_bits: u32,
    by_value: FxHashMap<Value, Storage>,
    variables: Vec<Type>,
    bytes: u64,
}

impl Allocator {
    fn array(&mut self, ty: Type) -> u64 {
        let bytes = u64::from(self.capacity) * u64::from(ty.stored().bytes(self.address_bits));
        let end = self.bytes + bytes.next_multiple_of(64) + ARRAY_PADDING;
        std::mem::replace(&mut self.bytes, end)
    }

    fn variable(&mut self, ty: Type) -> usize {
        self.variables.push(ty);
        self.variables.len() - 1
    }

    fn of(&mut self, kernel: &Function, value: Value, shapes: &Divergence) -> Storage {
        if let Some(&storage) = self.by_value.get(&value) {
            return storage;
        }
        let storage = match shapes.shape(value).is_uniform() {
            true => Storage::Variable(self.variable(kernel.ty(value))),
            false => Storage::Array(self.array(kernel.ty(value))),
        };
        self.by_value.insert(value, storage);
        storage
    }

    fn collective(
        &mut self,
        kernel: &Function,
        cut: &Cut,
        shapes: &Divergence,
    ) -> Option<GroupCollective> {
        let inst = &kernel[cut.inst];
        let Op::Collective(kind, _) = inst.op else { return None };
        let operand = match self.by_value.get(&inst.args[0]) {
            Some(&Storage::Array(own)) => own,
            _ => self.array(inst.ty),
        };
        let id = (kind == Collective::Broadcast).then(|| self.variable(Type::I32));
        Some(GroupCollective {
            kind,
            ty: inst.ty,
            operand,
            id,
            result: self.of(kernel, cut.inst, shapes),
        })
    }
}
