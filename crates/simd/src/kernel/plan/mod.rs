//! Chooses a kernel's gang, and how gangs cover the range.

mod callees;
mod choice;
mod complexity;
mod cost;
mod divergent;
mod extent;
mod forms;
mod model;
mod probe;
mod sequential;
mod tally;

use manylane_analysis::Pressure;
use manylane_ir::Type;

pub use choice::{choose, propose};
pub use complexity::suits_lanes;
use extent::Extent;

use super::regions::capacity;
use crate::gang::Setting;
use crate::{Gang, Tactics};

/// What gangs are laid over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Domain {
    /// The whole range: the kernel never looks at its group.
    Grid,
    Group,
    /// A group's work-items in one line, by local linear id.
    FlatGroup,
}

pub struct Plan {
    pub domain: Domain,
    pub has_barriers: bool,
    pub gang: Gang,
    pub tactics: Tactics,
    /// The lanes of the one-row gangs that run what whole gangs cannot.
    pub edge_lanes: u16,
    /// The dimensions along which lanes, rows and planes lie.
    pub axes: [u8; 3],
    /// Whether a gang's rows lie end to end along the first axis, and not one below another.
    pub rows_in_line: bool,
    /// The height, along the second axis, of the bands in which the range is covered. Within a
    /// band, gangs run down one column before they start the next.
    pub band: u32,
    /// Whether whole gangs get a version without bounds tests: see `prepare::assume_interior`.
    pub assumes_interior: bool,
    /// The type of global ids.
    pub index: Type,
    /// That of a gang with one register of lanes.
    pub pressure: Pressure,
    /// The lengths of the domain along the first two axes, if they are always the same.
    lengths: [Option<u64>; 2],
}

impl Plan {
    /// The work-items that a gang covers along the first two axes.
    pub fn span(&self) -> [u32; 2] {
        match self.rows_in_line {
            true => [self.gang.items(), 1],
            false => [self.gang.lanes.into(), self.gang.rows.into()],
        }
    }

    pub fn divides(&self, axis: usize, span: u32) -> bool {
        span == 1 || self.lengths[axis].is_some_and(|length| length % u64::from(span) == 0)
    }

    pub fn is_covered_by(&self, span: [u32; 2]) -> bool {
        self.divides(0, span[0]) && self.divides(1, span[1])
    }

    /// Whether a whole gang can ever fit.
    pub fn has_room(&self) -> bool {
        self.lengths
            .iter()
            .zip(self.span())
            .all(|(length, span)| length.is_none_or(|l| l >= span.into()))
    }

    /// Whether most gangs touch an end of the domain.
    pub fn has_short_rows(&self) -> bool {
        let is_long = self.lengths[0].is_some_and(|length| length >= 4 * u64::from(self.span()[0]));
        self.domain != Domain::Grid && !is_long
    }

    /// The type of positions in the domain.
    pub fn position_type(&self) -> Type {
        if self.domain == Domain::Grid { self.index } else { Type::I32 }
    }

    /// How many work-items have private memory at one time.
    pub fn private_copies(&self, setting: &Setting) -> u32 {
        if self.has_barriers { capacity(setting) } else { self.gang.items() }
    }

    /// See [`Vectorized::granule`](crate::Vectorized::granule).
    pub fn granule(&self) -> Option<[u32; 3]> {
        let mut granule = [1; 3];
        granule[usize::from(self.axes[0])] = self.span()[0];
        granule[usize::from(self.axes[1])] = self.band;
        (self.domain == Domain::Grid).then_some(granule)
    }
}
