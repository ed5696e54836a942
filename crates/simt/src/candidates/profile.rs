//! What one work-item of a kernel is expected to do, whatever thread it is dealt to.

use manylane_analysis::{
    Axes, Context, Origin, Provenance, Ranges, Uniformity, linear_operands, longest_chain,
};
use manylane_ir::cfg::{LoopData, Loops};
use manylane_ir::{AddressSpace, BinaryOp, Block, Function, Op, Type, UnaryOp, Unroll, Value};
use rustc_hash::FxHashMap;

use super::strides::{Strides, strides};
use crate::frequency::frequencies;
use crate::local_arrays::{PrivateArray, private_arrays};
use crate::local_bins::{Bins, bins};
use crate::local_tables::{Table, tables};
use crate::unroll::{PLANNED_BUDGET, most_iterations, suits_unrolling};

/// A table larger than this does not stay in the cache by itself.
const CACHED_BYTES: u64 = 64 << 10;

pub struct Profile {
    pub work: Vec<Work>,
    pub streams: Vec<Stream>,
    pub arrays: Vec<PrivateArray>,
    pub tables: Vec<Table>,
    pub bins: Vec<Bins>,
    /// How often it waits for its group.
    pub barriers: f64,
    pub has_barrier_loop: bool,
}

/// The code of one loop without the loops in it, or the code outside all loops.
#[derive(Default)]
pub struct Work {
    /// The instructions that it runs in all, by the axes along which their results differ.
    pub instructions: [f64; 8],
    /// Those that only count and work out addresses, which neighbours and iterations share.
    pub overhead: f64,
    /// How often it waits for a load from each [`Source`], one after another.
    pub waits: [f64; 3],
    /// The most iterations that unrolling would take at once.
    pub most_unrolled: u32,
    /// Work-items leave it, or a loop around it, at different times.
    pub is_divergent: bool,
}

/// Where an access goes, by how long that takes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Source {
    /// Local memory, or a buffer that the cache holds.
    Near,
    Private,
    Far,
}

/// Accesses of one kind, whose addresses differ only by constants.
pub struct Stream {
    /// An index into [`Profile::work`].
    pub work: usize,
    pub origin: Origin,
    pub source: Source,
    pub is_local: bool,
    pub is_write: bool,
    pub is_atomic: bool,
    pub strides: Strides,
    pub bytes: u32,
    pub offsets: Vec<i64>,
    pub frequency: f64,
}

/// The issue slots that an instruction takes.
fn weight(function: &Function, inst: Value) -> f64 {
    let data = &function[inst];
    let width = if data.ty == Type::I64 || data.ty == Type::F64 { 2.0 } else { 1.0 };
    match data.op {
        Op::Binary(BinaryOp::Fdiv) | Op::Unary(UnaryOp::Sqrt) => 8.0 * width,
        Op::Binary(BinaryOp::Sdiv | BinaryOp::Udiv | BinaryOp::Srem | BinaryOp::Urem) => {
            8.0 * width
        }
        Op::Call(_) => 200.0,
        Op::Cast(_) | Op::Query(..) | Op::SlotAddress(_) | Op::GlobalAddress(_) => 0.5,
        _ => width,
    }
}

impl Profile {
    /// For an optimized kernel whose vectors have been split.
    pub fn of(function: &Function, context: &Context) -> Profile {
        let ranges = Ranges::new(function, context);
        let loops = Loops::of(ranges.cfg());
        let uniformity = Uniformity::of_work_items(function, 0);
        let provenance = Provenance::new(function);
        let strides = strides(function, &uniformity);
        let frequencies = frequencies(function, &ranges);
        let source_of = |pointer: Value| match provenance.of(pointer) {
            _ if function.ty(pointer).space() == Some(AddressSpace::Local) => Source::Near,
            Origin::Slot(_) => Source::Private,
            Origin::Global(_) => Source::Near,
            Origin::Given(it)
                if function.pointer_facts[it].size.is_some_and(|it| it <= CACHED_BYTES) =>
            {
                Source::Near
            }
            _ => Source::Far,
        };
        let diverges = |data: &LoopData| {
            let exits = data.blocks.iter().filter(|&&block| {
                function.successors(block).any(|next| !data.blocks.contains(&next))
            });
            let mut tests = exits.filter_map(|&block| function[block].terminator.operand());
            // A loop whose work-items start at neighbouring places ends for all at about one time.
            tests.any(|test| function[test].args.iter().any(|&arg| strides[arg].is_irregular))
        };
        let divergent: Vec<_> =
            loops.all.iter().filter(|(_, data)| diverges(data)).map(|(id, _)| id).collect();

        let mut profile = Profile {
            work: Vec::new(),
            streams: Vec::new(),
            arrays: private_arrays(function, &ranges),
            tables: tables(function, context, &ranges),
            bins: bins(function, &ranges),
            barriers: 0.0,
            has_barrier_loop: false,
        };
        let mut stream_of = FxHashMap::default();
        for id in [None].into_iter().chain(loops.all.keys().map(Some)) {
            let all = id.map_or(&ranges.cfg().order, |id| &loops[id].blocks);
            let own = |&block: &Block| loops.innermost(block) == id && frequencies[block] > 0.0;
            let blocks: Vec<_> = all.iter().copied().filter(own).collect();
            let Some(&first) = blocks.first() else { continue };
            let frequency = frequencies[first];
            let unrollable = id.filter(|&id| suits_unrolling(function, &loops, id));
            let mut work = Work {
                most_unrolled: unrollable
                    .map_or(1, |id| most_iterations(function, &loops[id], PLANNED_BUDGET)),
                is_divergent: loops.around(first).any(|id| divergent.contains(&id)),
                overhead: frequency * blocks.len() as f64,
                ..Work::default()
            };
            for source in [Source::Near, Source::Private, Source::Far] {
                let waits = |inst: Value| {
                    function[inst].op.is_plain_read() && source_of(function[inst].args[0]) == source
                };
                let chain = longest_chain(function, &blocks, |inst| waits(inst).into());
                work.waits[source as usize] = frequency * f64::from(chain);
            }
            for &inst in blocks.iter().flat_map(|&block| &function[block].insts) {
                let data = &function[inst];
                if data.op.is_group_sync() {
                    profile.barriers += frequency;
                    profile.has_barrier_loop |=
                        id.is_some() && function[first].unroll == Unroll::Auto;
                } else if let Op::Load(_) | Op::Store(_) | Op::Atomic(_) = data.op {
                    let pointer = data.args[0];
                    let address = strides[pointer];
                    let is_write = !matches!(data.op, Op::Load(_));
                    let key = (id, address.rest, address.steps.map(f64::to_bits), is_write);
                    let index = *stream_of.entry(key).or_insert_with(|| {
                        profile.streams.push(Stream {
                            work: profile.work.len(),
                            origin: provenance.of(pointer),
                            source: source_of(pointer),
                            is_local: function.ty(pointer).space() == Some(AddressSpace::Local),
                            is_write,
                            is_atomic: matches!(data.op, Op::Atomic(_)),
                            strides: address,
                            bytes: context.bytes(function.accessed_type(inst)),
                            offsets: Vec::new(),
                            frequency,
                        });
                        profile.streams.len() - 1
                    });
                    profile.streams[index].offsets.push(address.constant as i64);
                } else if !strides[inst].is_irregular && !linear_operands(function, inst).is_empty()
                {
                    work.overhead += frequency / 2.0;
                } else {
                    let axes: Axes = uniformity.axes(inst);
                    work.instructions[usize::from(axes)] += frequency * weight(function, inst);
                }
            }
            profile.work.push(work);
        }
        profile
    }
}
