//! The launch, the domain of points that it covers, and the ids that a function starts with.

use fastrand::Rng;
use manylane_interp::NdRange;

use crate::draft::optional;
use crate::indices::{Bounded, Position};
use crate::writer::Scope;

pub(crate) const COORDINATES: [&str; 3] = ["x", "y", "z"];
pub(crate) const EXTENTS: [&str; 3] = ["W", "H", "D"];
pub(crate) const LOCAL_IDS: [&str; 3] = ["lx", "ly", "lz"];
pub(crate) const LOCAL_SIZES: [&str; 3] = ["LW", "LH", "LD"];

/// The greatest value of the parameter `radius`.
pub(crate) const MOST_RADIUS: i64 = 2;

/// Where a kernel gets a size from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Parameter,
    Constant,
    Query,
}

pub(crate) struct Grid {
    pub range: NdRange,
    /// The size of the domain. Along some axes the launch is rounded up, and goes past it.
    pub extent: [usize; 3],
    pub extent_origin: [Origin; 3],
    /// Whether work-items work together. If so, no group is short.
    pub has_groups: bool,
    local_origin: Origin,
    id_type: &'static str,
    /// Whether global ids are worked out from those of the group.
    is_by_group: bool,
}

impl Grid {
    pub fn new(rng: &mut Rng) -> Grid {
        let dimensions = [1, 1, 2, 2, 2, 2, 3][rng.usize(..7)];
        let has_groups = rng.bool();
        let has_offset = rng.u8(..10) == 0;
        let has_short_groups = !has_groups && rng.u8(..4) == 0;
        let mut range = NdRange { dimensions, ..NdRange::new(&[], &[]) };
        let mut extent = [1; 3];
        let mut extent_origin = [Origin::Constant; 3];
        let usual_origin = [Origin::Parameter, Origin::Parameter, Origin::Constant][rng.usize(..3)];
        let mut group_room = 256;
        for axis in 0..dimensions.into() {
            let (sizes, longest): (&[u64], u64) = match (dimensions, axis) {
                (1, _) => (&[1, 4, 6, 8, 16, 20, 32, 33, 64, 64, 96, 128, 256], 600),
                // Where a group's rows are shorter than a vector, a vector holds several.
                (2, 0) if has_groups && rng.bool() => (&[2, 4, 4, 8], 40),
                (2, 0) => {
                    (&[1, 2, 3, 4, 4, 5, 8, 8, 12, 16, 16, 32, 64], [40, 140][rng.usize(..2)])
                }
                (2, _) => (&[1, 2, 3, 4, 4, 8, 8, 16], 10),
                (_, 0) => (&[1, 2, 4, 4, 8, 16], 40),
                _ => (&[1, 2, 2, 3, 4], 5),
            };
            let local = sizes[rng.usize(..sizes.len())].min(group_room);
            group_room /= local;
            let wanted = rng.u64(1..=longest).max(rng.u64(1..=longest));
            let rounded = wanted.next_multiple_of(local);
            let covered = if rng.u8(..5) < 2 { rounded } else { wanted };
            let offset = if has_offset { rng.u64(..6) } else { 0 };
            range.local_size[axis] = local;
            range.global_size[axis] = if has_short_groups { covered } else { rounded };
            range.offset[axis] = offset;
            extent[axis] = (offset + covered) as usize;
            let may_ask = range.global_size[axis] == offset + covered;
            extent_origin[axis] =
                if may_ask && rng.u8(..4) == 0 { Origin::Query } else { usual_origin };
        }
        Grid {
            range,
            extent,
            extent_origin,
            has_groups,
            local_origin: if has_groups && rng.u8(..3) > 0 {
                Origin::Constant
            } else {
                Origin::Query
            },
            id_type: ["int", "int", "int", "uint", "size_t"][rng.usize(..5)],
            is_by_group: !has_offset && !has_short_groups && rng.u8(..5) == 0,
        }
    }

    pub fn axes(&self) -> std::ops::Range<usize> {
        0..self.range.dimensions.into()
    }

    pub fn points(&self) -> usize {
        self.extent.iter().product()
    }

    pub fn local_size(&self) -> [usize; 3] {
        self.range.local_size.map(|size| size as usize)
    }

    pub fn group_items(&self) -> usize {
        self.local_size().iter().product()
    }

    /// The work-item's own point.
    pub fn own(&self, axis: usize) -> Position {
        let signed = COORDINATES[axis].to_owned();
        let plain = if self.id_type == "int" { signed.clone() } else { format!("g{signed}") };
        Position { plain, signed, may_be_negative: false }
    }

    /// Declares the ids and sizes that are not parameters.
    pub fn prologue(&self) -> String {
        let mut lines = Vec::new();
        for axis in self.axes() {
            let Position { plain, signed, .. } = self.own(axis);
            let id = match self.is_by_group {
                true => {
                    format!("get_group_id({axis}) * get_local_size({axis}) + get_local_id({axis})")
                }
                false => format!("get_global_id({axis})"),
            };
            lines.push(format!("{} {plain} = {id}", self.id_type));
            if plain != signed {
                lines.push(format!("int {signed} = {plain}"));
            }
            lines.extend(match self.extent_origin[axis] {
                Origin::Parameter => None,
                Origin::Constant => Some(format!("int {} = {}", EXTENTS[axis], self.extent[axis])),
                Origin::Query => Some(format!("int {} = get_global_size({axis})", EXTENTS[axis])),
            });
            if self.has_groups {
                lines.push(format!("int {} = get_local_id({axis})", LOCAL_IDS[axis]));
                lines.push(match self.local_origin {
                    Origin::Query => format!("int {} = get_local_size({axis})", LOCAL_SIZES[axis]),
                    _ => format!("int {} = {}", LOCAL_SIZES[axis], self.local_size()[axis]),
                });
            }
        }
        if self.has_groups {
            let linear = ["lx", "ly * LW + lx", "(lz * LH + ly) * LW + lx"][self.axes().end - 1];
            lines.push(format!("int lid = {linear}"));
            lines.push(format!("int LN = {}", LOCAL_SIZES[self.axes()].join(" * ")));
        }
        lines.iter().map(|line| optional(&format!("{line};\n"))).collect()
    }

    /// What is known after the prologue.
    pub fn scope(&self) -> Scope {
        let runs = self.range.global_size.iter().product::<u64>() as usize;
        let mut scope = Scope { runs, ..Scope::default() };
        scope.numbers.push(Bounded::new("radius", 0, MOST_RADIUS));
        for axis in self.axes() {
            let end = (self.range.offset[axis] + self.range.global_size[axis]) as usize;
            if end == self.extent[axis] {
                scope.inside[axis].push(self.own(axis).plain);
            }
            scope.position.push(self.own(axis));
            scope.numbers.push(Bounded::below(COORDINATES[axis], end));
            if self.has_groups {
                scope.numbers.push(Bounded::below(LOCAL_IDS[axis], self.local_size()[axis]));
            }
        }
        if self.has_groups {
            scope.numbers.push(Bounded::below("lid", self.group_items()));
        }
        scope
    }
}
