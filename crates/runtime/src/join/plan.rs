//! A draft with its fused kernels compiled and its strips cut.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use manylane_analysis::Footprint;
use manylane_fuse::{Fused, Group, Study};
use manylane_ir::abi::Tile;
use manylane_ir::{EntityRef, FuncId};
use rustc_hash::FxHashMap;

use super::draft::{Choice, Manner};
use super::is_forced;
use super::outline::{Outline, Work};
use super::schedule::{Schedule, Span};
use super::shape::Step;
use crate::device::{Argument, DeviceKernel, Executable, Grid, Launch};
use crate::sync::lock;
use crate::{Error, ErrorKind, Result};

/// The most pieces of one stage, which bounds the time that cutting takes.
const MOST_PIECES: u64 = 8192;

/// So many test all that more would.
const FORCED_PIECES: u64 = 24;

/// What the pieces of a fill or a copy are multiples of, as every pattern divides it.
pub const TRANSFER_GRANULE: [u64; 3] = [128, 1, 1];

pub struct Plan {
    pub outline: Arc<Outline>,
    pub segments: Vec<Segment>,
}

/// Commands that run together, and finish together.
pub struct Segment {
    pub steps: Range<usize>,
    pub stages: Vec<Stage>,
    pub manner: Manner,
    strip_bytes: u64,
    /// For strips, and for stages that run side by side.
    cut: Mutex<Option<Arc<Cut>>>,
    pub graphs: Mutex<Vec<super::course::Graph>>,
}

pub struct Stage {
    pub steps: Range<usize>,
    pub fused: Option<Arc<FusedKernel>>,
}

pub struct FusedKernel {
    pub code: Arc<dyn DeviceKernel>,
    pub grid: Grid,
    /// See [`Fused::sources`].
    sources: Vec<(usize, usize)>,
    work: Work,
    _executable: Arc<dyn Executable>,
}

/// The fused kernels of a record, by their steps and whether they stream. Its plans share them.
pub type Kernels = Mutex<FxHashMap<(Range<usize>, bool), Arc<FusedKernel>>>;

/// The pieces of each stage of a segment, and their order.
pub struct Cut {
    pub slicings: Vec<Slicing>,
    pub schedule: Schedule,
}

/// Pieces of equal thickness along one axis.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Slicing {
    size: [u64; 3],
    axis: usize,
    thickness: u64,
}

impl Slicing {
    pub fn count(&self) -> u32 {
        self.size[self.axis].div_ceil(self.thickness) as u32
    }

    pub fn tile(&self, index: u32) -> Tile {
        let mut tile = Tile { start: [0; 3], end: self.size };
        tile.start[self.axis] = u64::from(index) * self.thickness;
        tile.end[self.axis] = self.size[self.axis].min(tile.start[self.axis] + self.thickness);
        tile
    }

    pub fn keeps_to(&self, granule: [u64; 3]) -> bool {
        self.count() == 1 || self.thickness.is_multiple_of(granule[self.axis])
    }
}

impl FusedKernel {
    fn new(outline: &Outline, steps: Range<usize>, group: &Group, streams: bool) -> Result<Self> {
        let fused = group.fuse(|object| outline.shape.is_seen(object, steps.end), streams);
        let Fused { study, sources } =
            fused.map_err(|why| Error::new(ErrorKind::OutOfResources, why.to_string()))?;
        let executable = outline.device.driver().load(Arc::new(study.module().clone()), true)?;
        let code = executable.kernel(FuncId::new(0))?;
        let global_size = study.global_size();
        let grid = Grid {
            dimensions: study.dimensions(),
            offset: [0; 3],
            global_size,
            local_size: study.local_size().unwrap_or_else(|| code.choose_local_size(global_size)),
            free_local_size: study.local_size().is_none(),
        };
        let place = |&(member, index): &(usize, usize)| group.members()[member].places[index];
        let work = Work::Kernel(Arc::new(study), sources.iter().map(place).collect());
        Ok(FusedKernel { code, grid, sources, work, _executable: executable })
    }

    /// Picks its arguments from those of its members.
    pub fn arguments<'a>(&self, pick: impl Fn(usize, usize) -> Argument<'a>) -> Vec<Argument<'a>> {
        let argument = |&(member, index): &(usize, usize)| match pick(member, index) {
            Argument::Image(image, reach) => Argument::Pointer(image.data, reach),
            other => other,
        };
        self.sources.iter().map(argument).collect()
    }
}

impl Plan {
    /// Runs on a compiler thread.
    pub fn new(outline: &Arc<Outline>, choice: Choice, kernels: &Kernels) -> Result<Plan> {
        let draft = outline.draft(choice);
        let title = outline.shape.title(0..outline.shape.steps.len());
        super::trace(&title, || format!("A plan: {choice}\n{}", outline.describe(&draft)));
        let stage = |stage: &super::draft::Stage| -> Result<Stage> {
            let key = (stage.steps.clone(), choice.is_streaming);
            let fuse = |group| -> Result<_> {
                if let Some(known) = lock(kernels).get(&key) {
                    return Ok(known.clone());
                }
                let made = Arc::new(FusedKernel::new(outline, key.0.clone(), group, key.1)?);
                lock(kernels).insert(key.clone(), made.clone());
                Ok(made)
            };
            let fused = stage.group.as_ref().map(fuse).transpose()?;
            Ok(Stage { steps: stage.steps.clone(), fused })
        };
        let segment = |(stages, manner): &(Range<usize>, Manner)| -> Result<Segment> {
            let stages = &draft.stages[stages.clone()];
            let segment = Segment {
                steps: stages[0].steps.start..stages[stages.len() - 1].steps.end,
                stages: stages.iter().map(stage).collect::<Result<_>>()?,
                manner: *manner,
                strip_bytes: choice.strip_bytes.unwrap_or(1).into(),
                cut: Mutex::default(),
                graphs: Mutex::default(),
            };
            segment.prepare(outline)?;
            Ok(segment)
        };
        let segments = draft.segments.iter().map(segment).collect::<Result<_>>()?;
        Ok(Plan { outline: outline.clone(), segments })
    }
}

impl Segment {
    /// Whether it is one command, as that is written.
    pub fn is_plain(&self) -> bool {
        self.manner == Manner::Alone && self.stages[0].fused.is_none()
    }

    /// Compiles and cuts now, so that no window has to wait for that.
    fn prepare(&self, outline: &Outline) -> Result<()> {
        let example = |step| outline.shape.example(step, &outline.scalars.bytes);
        let granule = |Stage { steps, fused }: &Stage| -> Result<[u64; 3]> {
            let (code, grid, arguments) = match (fused, &outline.shape.steps[steps.start]) {
                (Some(fused), _) => {
                    let members: Vec<_> = steps.clone().map(example).collect();
                    (
                        &fused.code,
                        fused.grid,
                        fused.arguments(|member, index| members[member][index]),
                    )
                }
                (_, Step::Launch { code, grid, .. }) => (&code.0, *grid, example(steps.start)),
                (_, Step::Transfer { .. }) => return Ok(TRANSFER_GRANULE),
            };
            let launch = Launch { grid, arguments: &arguments, print_buffer: 0 };
            code.prepare(&launch)?;
            code.as_cpu().map_or(Ok([1; 3]), |cpu| Ok(cpu.slice(launch)?.granules()[0]))
        };
        if !self.is_plain() {
            let granules = self.stages.iter().map(granule).collect::<Result<Vec<_>>>()?;
            if matches!(self.manner, Manner::Strips | Manner::SideBySide) {
                self.cut_anew(outline, &granules);
            }
        }
        Ok(())
    }

    /// The cut, if its pieces keep to these granules, one for each stage.
    pub fn cut(&self, granules: &[[u64; 3]]) -> Option<Arc<Cut>> {
        let suits =
            |cut: &Arc<Cut>| cut.slicings.iter().zip(granules).all(|(it, &g)| it.keeps_to(g));
        lock(&self.cut).clone().filter(suits)
    }

    pub fn cut_anew(&self, outline: &Outline, granules: &[[u64; 3]]) -> Arc<Cut> {
        let work = |stage: &Stage| match &stage.fused {
            Some(fused) => fused.work.clone(),
            None => outline.work(stage.steps.start).expect("the draft has seen to that"),
        };
        let works: Vec<Work> = self.stages.iter().map(work).collect();
        let heaviest = works.iter().map(|it| bytes_in(&outline.all_spans(it))).max().unwrap_or(0);
        let threads = u64::from(outline.device.info().compute_units);
        let wanted = match self.manner {
            Manner::Strips if is_forced() => FORCED_PIECES,
            Manner::Strips => (heaviest / self.strip_bytes).max(8 * threads).min(MOST_PIECES),
            _ => 1,
        };

        // Time steps are the same few launches again and again.
        let mut known =
            FxHashMap::<(Option<*const Study>, Slicing), Vec<Vec<Footprint>>>::default();
        let mut slicings = Vec::new();
        let mut stages = Vec::new();
        for (work, &granule) in works.iter().zip(granules) {
            let slicing = slice(outline, work, granule, wanted);
            let study =
                if let Work::Kernel(study, _) = work { Some(Arc::as_ptr(study)) } else { None };
            let pieces = known.entry((study, slicing)).or_insert_with(|| {
                (0..slicing.count()).map(|index| work.footprints(&slicing.tile(index))).collect()
            });
            stages.push(pieces.iter().map(|it| outline.spans(work, it)).collect::<Vec<_>>());
            slicings.push(slicing);
        }
        let schedule = match self.manner {
            Manner::Strips => {
                // A band should be much wider than the skew, and a thread should have a few.
                let each = (wanted / (threads * 8 * stages.len() as u64)).clamp(1, 4);
                Schedule::in_strips(&stages, (threads * each) as u32)
            }
            _ => Schedule::side_by_side(&stages),
        };
        lock(&self.cut).insert(Arc::new(Cut { slicings, schedule })).clone()
    }
}

fn bytes_in(spans: &[Span]) -> u64 {
    spans.iter().map(|span| (span.bytes.end - span.bytes.start) as u64).sum()
}

/// About `wanted` pieces, along the axis that gives them the least footprints.
fn slice(outline: &Outline, work: &Work, granule: [u64; 3], wanted: u64) -> Slicing {
    let size = work.whole().end;
    let along = |axis: usize| {
        let granules = size[axis].div_ceil(granule[axis]);
        Slicing { size, axis, thickness: granules.div_ceil(wanted) * granule[axis] }
    };
    let middle =
        |it: &Slicing| bytes_in(&outline.spans(work, &work.footprints(&it.tile(it.count() / 2))));
    let slicings = (0..3).rev().map(along);
    slicings.min_by_key(|it| (it.count() == 1, middle(it))).expect("there are three")
}
