//! The bytes of its arguments that some work-items of a kernel may read and write.
//!
//! ```
//! # use manylane_analysis::{Context, Footprints};
//! # use manylane_ir::{LaunchFacts, abi::Tile};
//! # let module: manylane_ir::Module = "fn @f(a: ptr.global) { start:
//! id = global_id.0
//! left = sub id, i64 1
//! clamped = smax left, i64 0
//! offset = shl clamped, i64 2
//! address = ptr_add a, offset
//! x: f32 = load.4 address
//! # return \n }".parse()?;
//! # let function = module.functions.values().next().unwrap();
//! # let facts = LaunchFacts { zero_offset: true, ..LaunchFacts::default() };
//! let footprints = Footprints::new(function).unwrap();
//! let tile = Tile { start: [10, 0, 0], end: [20, 1, 1] };
//! assert_eq!(footprints.of(function, &Context::new(64, &facts), &tile)[0].bytes, 36..76);
//! # Ok::<(), manylane_ir::ParseError>(())
//! ```
//!
//! The answer comes from the [`Ranges`] of the offsets, given the bounds of the ids. So it sees through
//! bounds tests, clamps and counted loops, and is best when the scalar arguments are constants.

mod cell;

use std::fmt;

use manylane_ir::abi::Tile;
use manylane_ir::cfg::{Cfg, EdgeId};
use manylane_ir::{AddressSpace, Block, CastOp, Function, Op, ParamKind, SecondaryMap, Value};

pub use self::cell::Cell;
use crate::{Context, Interval, Origin, Provenance, Ranges, argument_edges};

/// An offset that may be this large may have wrapped.
const FAR: i128 = 1 << 60;

/// The most pointers that are followed on the way from an access to its parameter.
const MOST_STEPS: u32 = 48;

/// One operand of an instruction, by which it reads or writes a buffer.
#[derive(Clone, Copy, Debug)]
pub struct Touch {
    pub inst: Value,
    pub block: Block,
    pub pointer: Value,
    /// The number of the parameter that the pointer comes from.
    pub param: usize,
    pub is_write: bool,
}

/// Bytes that may be read, or written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Footprint {
    pub param: usize,
    pub is_write: bool,
    /// From where the parameter points.
    pub bytes: std::ops::Range<i64>,
}

impl Footprint {
    /// The bytes of an access of which only the parameter is known.
    pub const ANYWHERE: std::ops::Range<i64> = -FAR as i64..FAR as i64;
}

/// Why a kernel's accesses do not tell all that it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hidden {
    Pointer,
    Variables,
    Synchronization,
    Effect,
}

impl fmt::Display for Hidden {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Hidden::Pointer => "it follows a pointer that is not one of its arguments",
            Hidden::Variables => "it uses the program's variables",
            Hidden::Synchronization => "it has atomic or volatile accesses to global memory",
            Hidden::Effect => "it does more than read and write memory",
        })
    }
}

/// All the accesses of a kernel to memory that outlasts its launch.
pub struct Footprints {
    touches: Vec<Touch>,
    edges: SecondaryMap<Block, Vec<EdgeId>>,
}

impl Footprints {
    /// The kernel's calls have been inlined, and its images are buffers.
    pub fn new(function: &Function) -> Result<Footprints, Hidden> {
        let cfg = Cfg::of(function);
        let provenance = Provenance::new(function);
        let mut touches = Vec::new();
        for &block in &cfg.order {
            for &inst in &function[block].insts {
                let op = &function[inst].op;
                let operands: &[(usize, bool)] = match op {
                    Op::Load(_) | Op::MaskedLoad(_) | Op::Gather(_) => &[(0, false)],
                    Op::Copy(_) => &[(0, true), (1, false)],
                    _ if op.access().is_some() => &[(0, true)],
                    Op::Atomic(_) => &[(0, true)],
                    Op::Prefetch | Op::Fence(..) | Op::Barrier(_) => &[],
                    _ if op.has_effect() => return Err(Hidden::Effect),
                    _ => &[],
                };
                for &(index, is_write) in operands {
                    let pointer = function[inst].args[index];
                    let Some(param) = buffer_of(function, &provenance, pointer)? else { continue };
                    if op.access().is_none_or(|access| access.volatile) {
                        return Err(Hidden::Synchronization);
                    }
                    touches.push(Touch { inst, block, pointer, param, is_write });
                }
            }
        }
        Ok(Footprints { touches, edges: argument_edges(function, &cfg) })
    }

    pub fn touches(&self) -> &[Touch] {
        &self.touches
    }

    /// What a box of work-items may touch, in order. Those of one parameter and kind are apart.
    pub fn of(&self, function: &Function, context: &Context, tile: &Tile) -> Vec<Footprint> {
        let ranges = Ranges::within(function, context, tile);
        let footprint = |&Touch { inst, block, pointer, param, is_write }: &Touch| {
            let size = match function[inst].op {
                Op::Copy(_) | Op::Fill(_) => {
                    ranges.at(function, function[inst].args[2], block).umax
                }
                _ if is_write => context.bytes(function.accessed_type(inst)).into(),
                _ => context.bytes(function.ty(inst)).into(),
            };
            let offsets = self.offsets(function, &ranges, pointer, block, &mut MOST_STEPS.clone());
            let bytes = offsets.map(|(low, high)| (low, high + i128::from(size)));
            let bytes = bytes.filter(|&(start, end)| -FAR < start && end < FAR);
            let bytes = bytes.map_or(Footprint::ANYWHERE, |(start, end)| start as i64..end as i64);
            Footprint { param, is_write, bytes }
        };
        let reached = self.touches.iter().filter(|touch| ranges.may_reach(touch.block));
        let mut all: Vec<_> = reached.map(footprint).collect();
        all.sort_by_key(|it| (it.param, it.is_write, it.bytes.start));
        all.dedup_by(|later, earlier| {
            let meet = (later.param, later.is_write) == (earlier.param, earlier.is_write)
                && later.bytes.start <= earlier.bytes.end;
            if meet {
                earlier.bytes.end = earlier.bytes.end.max(later.bytes.end);
            }
            meet
        });
        all
    }

    /// The least and the most that a pointer lies past its parameter.
    fn offsets(
        &self,
        function: &Function,
        ranges: &Ranges,
        pointer: Value,
        block: Block,
        steps: &mut u32,
    ) -> Option<Interval> {
        *steps = steps.checked_sub(1)?;
        let mut follow = |pointer, block| self.offsets(function, ranges, pointer, block, steps);
        let union = |a: Interval, b: Interval| (a.0.min(b.0), a.1.max(b.1));
        match (&function[pointer].op, &function[pointer].args[..]) {
            (Op::PtrAdd, &[base, offset]) => {
                let (low, high) = follow(base, block)?;
                let (least, most) = ranges.at(function, offset, block).interval(true);
                Some((low + least, high + most))
            }
            (Op::Cast(CastOp::Space), &[inner]) => follow(inner, block),
            (Op::Select, &[_, a, b]) => Some(union(follow(a, block)?, follow(b, block)?)),
            (Op::Param, _) if function.params().contains(&pointer) => Some((0, 0)),
            (Op::Param, _) => {
                let mut dominators = std::iter::successors(Some(block), |&it| {
                    ranges.cfg().dominator(it).filter(|&above| above != it)
                });
                let (home, index) = dominators.find_map(|home| {
                    Some((home, function[home].params.iter().position(|&it| it == pointer)?))
                })?;
                let taken = self.edges[home].iter().filter(|&&it| ranges.may_take(function, it));
                let mut passed = taken.map(|&edge| follow(function[edge].args[index], edge.from));
                let first = passed.next()??;
                passed.try_fold(first, |all, one| Some(union(all, one?)))
            }
            _ => None,
        }
    }
}

/// The number of the parameter whose buffer a pointer leads into, or `None` if it leads to memory
/// that no other launch changes or sees.
fn buffer_of(
    function: &Function,
    provenance: &Provenance,
    pointer: Value,
) -> Result<Option<usize>, Hidden> {
    let space = function.ty(pointer).space();
    match provenance.of(pointer) {
        _ if matches!(space, Some(AddressSpace::Private | AddressSpace::Local)) => Ok(None),
        Origin::Slot(_) => Ok(None),
        Origin::Global(_) if space == Some(AddressSpace::Constant) => Ok(None),
        Origin::Global(_) => Err(Hidden::Variables),
        Origin::Given(root)
            if let Some(param) = function.params().iter().position(|&it| it == root) =>
        {
            match function.param_kind(root) {
                Some(ParamKind::Aggregate { .. } | ParamKind::Local) => Ok(None),
                Some(ParamKind::Buffer(_)) | None => Ok(Some(param)),
                Some(_) => Err(Hidden::Pointer),
            }
        }
        Origin::Given(root) if matches!(function[root].op, Op::Query(..)) => Err(Hidden::Variables),
        _ => Err(Hidden::Pointer),
    }
}
