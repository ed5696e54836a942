//! How gangs fit into the work-items that they are laid over.

use super::Domain;
use crate::Gang;
use crate::gang::Setting;
use crate::kernel::regions::capacity;

/// The most work-items along the axes of lanes and of rows, where that is known.
#[derive(Clone, Copy)]
pub struct Extent {
    pub width: Option<u64>,
    pub height: Option<u64>,
}

impl Extent {
    pub fn of(domain: Domain, axes: [u8; 3], setting: &Setting) -> Extent {
        let facts = setting.facts;
        let [width, height, _] = axes.map(usize::from).map(|dimension| match domain {
            Domain::FlatGroup if dimension == 0 => {
                facts.local_size.map(|_| capacity(setting).into())
            }
            Domain::FlatGroup => Some(1),
            _ if facts.dimensions.is_some_and(|count| dimension >= count.into()) => Some(1),
            Domain::Group => facts.local_size.map(|size| size[dimension].into()),
            Domain::Grid => facts.global_size.map(|size| size[dimension]),
        });
        Extent { width, height }
    }

    /// Whether a gang's rows must follow one another along the lanes' dimension.
    pub fn lines_up(self, gang: Gang) -> bool {
        let is_wide = self.width.is_none_or(|width| width >= gang.items().into());
        self.height.is_some_and(|height| height == 1 || height < gang.rows.into() && is_wide)
    }

    /// Whether whole gangs leave little over for narrow ones.
    pub fn suits(self, gang: Gang) -> bool {
        let covers = |span: u32, length: Option<u64>| {
            length.is_none_or(|length| length % u64::from(span) <= length / 5)
        };
        match self.lines_up(gang) {
            true => covers(gang.items(), self.width),
            false => {
                (gang.lanes <= 8 || covers(gang.lanes.into(), self.width))
                    && covers(gang.rows.into(), self.height)
            }
        }
    }

    /// The lanes that run, for each one that has a work-item.
    pub fn padding(self, gang: Gang) -> f32 {
        self.width.map_or(1.0, |width| {
            width.max(1).next_multiple_of(gang.lanes.into()) as f32 / width.max(1) as f32
        })
    }
}
