//! Decides which launches may be one.
//!
//! In a fused kernel, one work-item may be in the last launch's code while another is in the first's.
//! So wherever one launch writes what another touches, each byte must belong to one work-item.

use std::sync::Arc;

use manylane_analysis::{Cell, Touch};
use manylane_ir::{AddressSpace, ParamKind};

use crate::{Body, Obstacle};

/// Limits of one fused kernel, which keep it quick to compile, and its arguments within a GPU's room.
const MOST_MEMBERS: usize = 32;
const MOST_INSTRUCTIONS: usize = 4000;
const MOST_ARGUMENT_BYTES: u32 = 2048;

/// A member may leave this share of the group's work-items idle.
const MOST_IDLE: f64 = 0.25;

/// An allocation, which overlaps no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Object(pub usize);

/// Where an argument points.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub object: Object,
    pub offset: i64,
    /// The bytes of the object that the argument's buffer has, from where it points.
    pub reach: [i64; 2],
}

/// A launch: its code, and where each of its pointers and images points.
#[derive(Clone)]
pub struct Member {
    pub body: Arc<Body>,
    pub places: Vec<Option<Place>>,
}

/// Launches, in order, that one kernel can run.
#[derive(Clone, Default)]
pub struct Group {
    pub(crate) members: Vec<Member>,
    pub(crate) global_size: [u64; 3],
    /// If a member looks at its groups.
    pub(crate) local_size: Option<[u64; 3]>,
}

/// An access of a member to an object.
pub(crate) struct Use {
    pub member: usize,
    pub touch: Touch,
    /// Its offset is from the start of the object.
    pub cell: Option<Cell>,
}

impl Group {
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// This group with one more launch at its end.
    pub fn with(&self, member: Member) -> Result<Group, Obstacle> {
        let study = &member.body.study;
        let size = study.global_size();
        let grown = Group {
            global_size: std::array::from_fn(|axis| size[axis].max(self.global_size[axis])),
            local_size: self.local_size.or(study.local_size()),
            members: self.members.iter().cloned().chain([member.clone()]).collect(),
        };
        grown.check_size()?;
        grown.check_grid()?;
        // A larger grid can make cells meet that were apart, so all objects are looked at again.
        let Some(shared) = grown.objects().find(|&object| !grown.is_in_order(object)) else {
            return Ok(grown);
        };
        let is_it = |place: &Option<Place>| place.is_some_and(|place| place.object == shared);
        Err(member.places.iter().position(is_it).map_or(Obstacle::Grid, Obstacle::Shared))
    }

    fn check_size(&self) -> Result<(), Obstacle> {
        let studies = || self.members.iter().map(|member| &member.body.study);
        let params = studies().flat_map(|it| it.kernel().kernel.iter().flat_map(|it| &it.params));
        let bytes = params.map(|param| match param.kind {
            ParamKind::Value { size } | ParamKind::Aggregate { size, .. } => size.max(8),
            _ => 8,
        });
        let fits = self.members.len() <= MOST_MEMBERS
            && studies().map(|it| it.instructions()).sum::<usize>() <= MOST_INSTRUCTIONS
            && bytes.sum::<u32>() <= MOST_ARGUMENT_BYTES;
        fits.then_some(()).ok_or(Obstacle::TooLarge)
    }

    fn check_grid(&self) -> Result<(), Obstacle> {
        let items = |size: [u64; 3]| size.iter().map(|&it| it as f64).product::<f64>();
        let suits = |member: &Member| {
            let study = &member.body.study;
            match study.local_size() {
                None => items(study.global_size()) >= (1.0 - MOST_IDLE) * items(self.global_size),
                own => own == self.local_size && study.global_size() == self.global_size,
            }
        };
        self.members.iter().all(suits).then_some(()).ok_or(Obstacle::Grid)
    }

    /// Each object that an argument points into, once.
    pub(crate) fn objects(&self) -> impl Iterator<Item = Object> + use<> {
        let places = self.members.iter().flat_map(|member| member.places.iter().flatten());
        let mut objects: Vec<_> = places.map(|place| place.object).collect();
        objects.sort();
        objects.dedup();
        objects.into_iter()
    }

    pub(crate) fn uses(&self, object: Object) -> Vec<Use> {
        let mut uses = Vec::new();
        for (member, Member { body, places }) in self.members.iter().enumerate() {
            for &(touch, cell) in &body.accesses {
                if let Some(place) = places[touch.param].filter(|place| place.object == object) {
                    let cell = cell.map(|cell| Cell { offset: cell.offset + place.offset, ..cell });
                    uses.push(Use { member, touch, cell });
                }
            }
        }
        uses
    }

    /// The cells of some accesses, if no two work-items share a byte through them.
    pub(crate) fn private_cells(&self, uses: &[Use]) -> Option<Vec<Cell>> {
        let cells: Vec<_> = uses.iter().map(|it| it.cell).collect::<Option<_>>()?;
        let local_size = self.local_size.unwrap_or([1; 3]);
        Cell::are_private(&cells, self.global_size, local_size).then_some(cells)
    }

    /// Whether each byte of an object is touched in the same order as when the launches are apart.
    fn is_in_order(&self, object: Object) -> bool {
        let uses = self.uses(object);
        let Some(write) = uses.iter().find(|it| it.touch.is_write) else { return true };
        let is_one_launch = uses.iter().all(|it| it.member == write.member);
        if is_one_launch && !self.members[write.member].body.is_unrolled {
            return true;
        }
        // Nothing may write constant memory while a kernel runs.
        let is_constant = |it: &Use| {
            let kernel = self.members[it.member].body.study.kernel();
            kernel.ty(kernel.params()[it.touch.param]).space() == Some(AddressSpace::Constant)
        };
        self.private_cells(&uses).is_some() && !uses.iter().any(is_constant)
    }
}
