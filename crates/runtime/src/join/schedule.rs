//! Orders the pieces of some stages for several threads, from the bytes that each piece touches.
//!
//! Each piece belongs to a *band*, which one thread runs. It joins the first *phase* in which all that
//! it depends on has been done, either in an earlier phase or in its own band. For a stencil that makes
//! trapezoids in the first phase, and the triangles between them in the second.

use std::collections::BTreeMap;
use std::ops::Range;

use manylane_fuse::Object;
use rustc_hash::FxHashMap;

/// Bytes of an object that a piece may read, or write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    pub object: Object,
    pub is_write: bool,
    pub bytes: Range<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Piece {
    pub stage: u32,
    pub index: u32,
}

/// Phases that follow one another, of bands that run at once, of pieces in order.
pub struct Schedule(pub Vec<Vec<Vec<Piece>>>);

/// What some pieces ask of one that depends on them all.
#[derive(Clone, Copy)]
struct Mark {
    phase: u32,
    /// `None` if those of that phase are in several.
    band: Option<u32>,
    /// How far through its stage the furthest is.
    progress: f32,
}

fn merge(a: Option<Mark>, b: Option<Mark>) -> Option<Mark> {
    let (Some(a), Some(b)) = (a, b) else { return a.or(b) };
    let later = if a.phase > b.phase { a } else { b };
    let band = later.band.filter(|_| a.phase != b.phase || a.band == b.band);
    Some(Mark { band, progress: a.progress.max(b.progress), ..later })
}

/// The pieces that have touched each stretch of an object.
#[derive(Default)]
struct History {
    /// No span starts or ends between two of these.
    bounds: Vec<i64>,
    /// The readers and the writers of the stretch that starts at each bound.
    marks: Vec<[Option<Mark>; 2]>,
}

impl History {
    fn within(&mut self, bytes: &Range<i64>) -> &mut [[Option<Mark>; 2]] {
        let [start, end] =
            [bytes.start, bytes.end].map(|at| self.bounds.partition_point(|&it| it < at));
        &mut self.marks[start..end]
    }
}

impl Schedule {
    /// Each thread takes a part of all stages, and runs each piece soon after those that it reads.
    pub fn in_strips(stages: &[Vec<Vec<Span>>], bands: u32) -> Schedule {
        // The borders move between phases, so that what one has left lies within a band of the next.
        Schedule::new(stages, |_, progress, phase| {
            (progress * bands as f32 + 0.5 * (phase % 2) as f32) as u32
        })
    }

    /// Each stage runs as early as it can, beside those that it does not depend on.
    pub fn side_by_side(stages: &[Vec<Vec<Span>>]) -> Schedule {
        Schedule::new(stages, |stage, _, _| stage)
    }

    /// `stages` has the spans of each piece of each. The pieces of one stage need no order.
    fn new(stages: &[Vec<Vec<Span>>], band_of: impl Fn(u32, f32, u32) -> u32) -> Schedule {
        let all = || stages.iter().flatten().flatten();
        let mut histories: FxHashMap<_, _> =
            all().filter(|it| it.is_write).map(|it| (it.object, History::default())).collect();
        for span in all() {
            if let Some(history) = histories.get_mut(&span.object) {
                history.bounds.extend([span.bytes.start, span.bytes.end]);
            }
        }
        for history in histories.values_mut() {
            history.bounds.sort_unstable();
            history.bounds.dedup();
            history.marks.resize(history.bounds.len(), [None; 2]);
        }

        let mut bands = BTreeMap::<(u32, u32), Vec<(f32, Piece)>>::new();
        for (stage, pieces) in (0..).zip(stages) {
            // Pieces often have a span in common, such as a whole table, which is then passed once.
            let mut touched = FxHashMap::<_, [Option<Mark>; 2]>::default();
            for (index, spans) in (0..).zip(pieces) {
                let key = |span: &Span| (span.object, span.is_write, span.bytes.clone());
                let mut earlier = None;
                for span in spans {
                    let Some(history) = histories.get_mut(&span.object) else { continue };
                    let [before, _] = *touched.entry(key(span)).or_insert_with(|| {
                        let marks = history.within(&span.bytes).iter();
                        let marks = marks.flat_map(|it| &it[usize::from(!span.is_write)..]);
                        [marks.copied().fold(None, merge), None]
                    });
                    earlier = merge(earlier, before);
                }
                let own = (index as f32 + 0.5) / pieces.len() as f32;
                let phase = earlier.map_or(0, |Mark { phase, band, .. }| {
                    phase + u32::from(band != Some(band_of(stage, own, phase)))
                });
                let band = band_of(stage, own, phase);
                let progress = earlier.map_or(own, |mark| mark.progress.max(own));
                bands.entry((phase, band)).or_default().push((progress, Piece { stage, index }));
                for span in spans {
                    if let Some([_, after]) = touched.get_mut(&key(span)) {
                        *after = merge(*after, Some(Mark { phase, band: Some(band), progress }));
                    }
                }
            }
            for ((object, is_write, bytes), [_, after]) in touched {
                let history = histories.get_mut(&object).expect("it had one above");
                for marks in history.within(&bytes) {
                    marks[usize::from(is_write)] = merge(marks[usize::from(is_write)], after);
                }
            }
        }

        let mut phases = Vec::<Vec<_>>::new();
        for ((phase, _), mut pieces) in bands {
            pieces.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
            phases.resize_with(phase as usize + 1, Vec::new);
            phases[phase as usize].push(pieces.into_iter().map(|(_, piece)| piece).collect());
        }
        Schedule(phases)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(object: usize, is_write: bool, bytes: Range<i64>) -> Span {
        Span { object: Object(object), is_write, bytes }
    }

    #[test]
    fn pieces_that_conflict_keep_their_order() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut stage = || {
                let count = random.i64(1..12);
                let uses =
                    [true, false, false].map(|it| (random.usize(..4), it, random.i64(-9..9)));
                let halo = random.choice([0, 0, 3, 500]).unwrap();
                let piece = |index: i64| {
                    let [start, end] = [index, index + 1].map(|it| it * 120 / count);
                    let each = |&(object, is_write, shift): &(usize, bool, i64)| {
                        let halo = if is_write { 0 } else { halo };
                        span(object, is_write, start + shift - halo..end + shift + halo)
                    };
                    uses.iter().map(each).collect::<Vec<_>>()
                };
                (0..count).map(piece).collect::<Vec<_>>()
            };
            let stages: Vec<_> = (0..6).map(|_| stage()).collect();
            let bands = random.u32(1..5);
            for schedule in [Schedule::in_strips(&stages, bands), Schedule::side_by_side(&stages)] {
                let mut places = BTreeMap::new();
                for (phase, bands) in schedule.0.iter().enumerate() {
                    for (band, pieces) in bands.iter().enumerate() {
                        for (turn, &piece) in pieces.iter().enumerate() {
                            assert!(places.insert(piece, (phase, band, turn)).is_none());
                        }
                    }
                }
                assert_eq!(places.len(), stages.iter().flatten().count());
                let spans = |piece: &Piece| &stages[piece.stage as usize][piece.index as usize];
                let meet = |a: &Span, b: &Span| {
                    a.object == b.object
                        && (a.is_write || b.is_write)
                        && a.bytes.start < b.bytes.end
                        && b.bytes.start < a.bytes.end
                };
                for (a, first) in &places {
                    for (b, second) in places.iter().filter(|(b, _)| b.stage > a.stage) {
                        let conflict = spans(a).iter().any(|x| spans(b).iter().any(|y| meet(x, y)));
                        let is_ordered =
                            first.0 < second.0 || first.1 == second.1 && first < second;
                        assert!(is_ordered || !conflict, "{a:?} {b:?}");
                    }
                }
            }
        }
    }

    #[test]
    fn time_steps_of_a_stencil_take_two_phases_and_are_skewed() {
        let step = |step: usize| {
            let piece = |it| {
                vec![span(step % 2, false, it - 1..it + 2), span(1 - step % 2, true, it..it + 1)]
            };
            (0..100).map(piece).collect()
        };
        let Schedule(phases) = Schedule::in_strips(&(0..4).map(step).collect::<Vec<_>>(), 2);
        assert_eq!(phases.iter().map(Vec::len).collect::<Vec<_>>(), [2, 1]);
        let order: Vec<_> = phases[0][0].iter().map(|it| (it.stage, it.index)).take(6).collect();
        assert_eq!(order, [(0, 0), (0, 1), (1, 0), (0, 2), (1, 1), (2, 0)]);
    }
}
