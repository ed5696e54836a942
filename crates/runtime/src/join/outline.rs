//! What the compiler finds out about the steps of a shape.

use std::sync::Arc;

use manylane_analysis::Footprint;
use manylane_fuse::{Body, Member, Obstacle, Place, Study};
use manylane_ir::abi::Tile;
use manylane_ir::{ArgumentFacts, LaunchFacts, PointerFacts};

use super::schedule::Span;
use super::shape::{Code, Operand, Shape, Step};
use crate::Device;
use crate::device::Launch;
use crate::specialize::facts;

/// The scalar arguments of the windows that a record is for.
#[derive(Clone)]
pub struct Scalars {
    /// Those of one window.
    pub bytes: Vec<Vec<u8>>,
    /// Whether each is the same in all.
    pub are_fixed: Vec<bool>,
}

/// A shape with the studies of its launches.
pub struct Outline {
    pub shape: Arc<Shape>,
    pub scalars: Scalars,
    pub device: Device,
    /// What each step has taken alone, where the host can tell.
    pub seconds: Vec<f32>,
    /// `None` for a transfer.
    studies: Vec<Option<Studied>>,
}

#[derive(Clone)]
struct Studied {
    study: Result<Arc<Study>, Obstacle>,
    body: Result<Arc<Body>, Obstacle>,
}

/// Work whose footprints are known.
#[derive(Clone)]
pub enum Work {
    Kernel(Arc<Study>, Vec<Option<Place>>),
    /// It has a work-item for each byte.
    Transfer {
        to: Place,
        from: Option<Place>,
    },
}

impl Outline {
    /// Runs on a compiler thread.
    pub fn new(shape: Arc<Shape>, scalars: Scalars, device: Device, seconds: Vec<f32>) -> Outline {
        let mut known = Vec::<((&Code, LaunchFacts, [u64; 3]), Studied)>::new();
        let mut studies = Vec::new();
        for (index, step) in shape.steps.iter().enumerate() {
            let Step::Launch { code, grid, .. } = step else {
                studies.push(None);
                continue;
            };
            let arguments = shape.example(index, &scalars.bytes);
            let exact =
                facts::exact(&Launch { grid: *grid, arguments: &arguments, print_buffer: 0 });
            let are_fixed = &scalars.are_fixed[shape.first_scalar(index)..];
            let key = (code, lasting(exact, are_fixed), grid.offset);
            let found = known.iter().find(|(other, _)| *other == key).map(|(_, it)| it.clone());
            let studied = found.unwrap_or_else(|| {
                let study = Study::new(&code.source().extracted().module, &key.1, grid.offset);
                let body = study.as_ref().map_err(|&it| it).and_then(Body::of);
                let studied = Studied { study: study.map(Arc::new), body: body.map(Arc::new) };
                known.push((key, studied.clone()));
                studied
            });
            studies.push(Some(studied));
        }
        drop(known);
        Outline { shape, scalars, device, seconds, studies }
    }

    fn places(&self, step: usize) -> Vec<Option<Place>> {
        self.shape.operands(step).iter().map(Operand::place).collect()
    }

    /// A step as it is written, or why its footprints are not known.
    pub fn work(&self, step: usize) -> Result<Work, String> {
        match (&self.shape.steps[step], &self.studies[step]) {
            (_, Some(Studied { study, .. })) => {
                let study = study.clone().map_err(|obstacle| obstacle.to_string())?;
                Ok(Work::Kernel(study, self.places(step)))
            }
            (&Step::Transfer { to, from, has_gaps: false }, _) => Ok(Work::Transfer { to, from }),
            _ => Err("its rows have gaps between them".to_owned()),
        }
    }

    /// A launch in the form that can be fused. `None` for a transfer.
    pub fn member(&self, step: usize) -> Option<Result<Member, Obstacle>> {
        let body = self.studies[step].as_ref()?.body.clone();
        Some(body.map(|body| Member { body, places: self.places(step) }))
    }

    /// The bytes of the objects that some footprints stand for.
    pub fn spans(&self, work: &Work, footprints: &[Footprint]) -> Vec<Span> {
        let span = |Footprint { param, is_write, bytes }: &Footprint| {
            let place = match work {
                Work::Kernel(_, places) => places[*param]?,
                Work::Transfer { to, from } => [Some(*to), *from][*param]?,
            };
            // A kernel may well stray from a sub-buffer into the rest of its parent.
            let size = self.shape.objects[place.object.0].size;
            let [start, end] =
                [bytes.start, bytes.end].map(|it| (it + place.offset).clamp(0, size));
            (start < end).then_some(Span {
                object: place.object,
                is_write: *is_write,
                bytes: start..end,
            })
        };
        footprints.iter().filter_map(span).collect()
    }

    pub fn all_spans(&self, work: &Work) -> Vec<Span> {
        self.spans(work, &work.footprints(&work.whole()))
    }
}

impl Work {
    pub fn whole(&self) -> Tile {
        match self {
            Work::Kernel(study, _) => study.whole(),
            Work::Transfer { to, .. } => Tile { start: [0; 3], end: [to.reach[1] as u64, 1, 1] },
        }
    }

    pub fn footprints(&self, tile: &Tile) -> Vec<Footprint> {
        match self {
            Work::Kernel(study, _) => study.footprints(tile),
            Work::Transfer { .. } => {
                let bytes = tile.start[0] as i64..tile.end[0] as i64;
                let side = |param| Footprint { param, is_write: param == 0, bytes: bytes.clone() };
                vec![side(0), side(1)]
            }
        }
    }
}

/// Keeps the facts of one launch that hold for all windows of its record.
fn lasting(mut facts: LaunchFacts, are_fixed: &[bool]) -> LaunchFacts {
    let mut are_fixed = are_fixed.iter();
    for argument in &mut facts.arguments {
        match argument {
            ArgumentFacts::Constant(_) if are_fixed.next() == Some(&true) => {}
            ArgumentFacts::Image { data, .. } => *data = PointerFacts::default(),
            _ => *argument = ArgumentFacts::Unknown,
        }
    }
    facts
}
