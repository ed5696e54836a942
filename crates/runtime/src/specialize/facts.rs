//! What may be assumed of a launch, and whether a launch bears assumptions out.

use manylane_ir::abi::ImageDescriptor;
use manylane_ir::{
    ArgumentFacts, ImageFormat, Kernel, LaunchFacts, NEAR_LIMIT, ParamKind, PointerFacts,
};

use super::Facts;
use crate::device::{Argument, Grid, Launch, Reach};

/// More alignment than a vector register's size changes no code.
const BEST_ALIGN_LOG2: u32 = 7;

/// The facts that tend to hold for all launches of a kernel: not its sizes and scalar arguments.
pub fn lasting(kernel: &Kernel, launch: &Launch) -> LaunchFacts {
    let mut facts = exact(launch);
    facts.global_size = None;
    for (facts, param) in facts.arguments.iter_mut().zip(&kernel.params) {
        match facts {
            ArgumentFacts::Constant(_) if param.kind != ParamKind::Sampler => {
                *facts = ArgumentFacts::Unknown
            }
            ArgumentFacts::Pointer(pointer) => {
                pointer.size = None;
                // Each odd offset of a sub-buffer is not worth code of its own.
                pointer.align_log2 =
                    [6, 4].into_iter().find(|&least| pointer.align_log2 >= least).unwrap_or(0);
            }
            ArgumentFacts::Image { data, extent, .. } => (data.size, *extent) = (None, None),
            _ => {}
        }
    }
    facts
}

/// All the facts of one launch.
pub fn exact(launch: &Launch) -> LaunchFacts {
    let grid = &launch.grid;
    let arguments = launch.arguments.iter().enumerate().map(|(index, argument)| match argument {
        Argument::Bytes(bytes) => ArgumentFacts::Constant(bytes.to_vec()),
        Argument::Pointer(..) | Argument::Local(_) => {
            ArgumentFacts::Pointer(pointer(launch, index))
        }
        Argument::Image(image, _) => ArgumentFacts::Image {
            format: format(image),
            data: pointer(launch, index),
            extent: Some(extent(image)),
        },
    });
    LaunchFacts {
        dimensions: Some(grid.dimensions),
        local_size: Some(local_size(grid)),
        global_size: Some(grid.global_size),
        uniform_groups: has_uniform_groups(grid),
        zero_offset: grid.offset == [0; 3],
        small_grid: is_small(grid),
        arguments: arguments.collect(),
    }
}

impl Facts<Launch<'_>> for LaunchFacts {
    fn admit(&self, launch: &Launch) -> bool {
        admit(self, launch)
    }
}

/// Whether code that was compiled under `facts` may run `launch`.
pub fn admit(facts: &LaunchFacts, launch: &Launch) -> bool {
    let grid = &launch.grid;
    let pointer_holds =
        |facts: PointerFacts, index| common_pointer(facts, pointer(launch, index)) == facts;
    let argument_holds =
        |(index, facts): (usize, &ArgumentFacts)| match (facts, &launch.arguments[index]) {
            (ArgumentFacts::Unknown, _) => true,
            (ArgumentFacts::Constant(known), Argument::Bytes(bytes)) => known == bytes,
            (&ArgumentFacts::Pointer(facts), Argument::Pointer(..) | Argument::Local(_)) => {
                pointer_holds(facts, index)
            }
            (
                &ArgumentFacts::Image { format: known, data, extent: known_extent },
                Argument::Image(image, _),
            ) => {
                known == format(image)
                    && holds(known_extent, extent(image))
                    && pointer_holds(data, index)
            }
            _ => false,
        };
    holds(facts.dimensions, grid.dimensions)
        && holds(facts.local_size, local_size(grid))
        && holds(facts.global_size, grid.global_size)
        && (!facts.uniform_groups || has_uniform_groups(grid))
        && (!facts.zero_offset || grid.offset == [0; 3])
        && (!facts.small_grid || is_small(grid))
        && facts.arguments.iter().enumerate().all(argument_holds)
}

/// What two sets of facts about one kernel agree on.
pub fn common(a: &LaunchFacts, b: &LaunchFacts) -> LaunchFacts {
    use ArgumentFacts::*;
    let arguments = a.arguments.iter().zip(&b.arguments).map(|pair| match pair {
        (&Pointer(a), &Pointer(b)) => Pointer(common_pointer(a, b)),
        (
            &Image { format, data, extent },
            &Image { format: other, data: b, extent: other_extent },
        ) if format == other => {
            Image { format, data: common_pointer(data, b), extent: agreed(extent, other_extent) }
        }
        (a, b) if a == b => a.clone(),
        _ => Unknown,
    });
    LaunchFacts {
        dimensions: agreed(a.dimensions, b.dimensions),
        local_size: agreed(a.local_size, b.local_size),
        global_size: agreed(a.global_size, b.global_size),
        uniform_groups: a.uniform_groups && b.uniform_groups,
        zero_offset: a.zero_offset && b.zero_offset,
        small_grid: a.small_grid && b.small_grid,
        arguments: arguments.collect(),
    }
}

fn holds<T: PartialEq>(known: Option<T>, actual: T) -> bool {
    known.is_none_or(|known| known == actual)
}

fn agreed<T: PartialEq>(a: Option<T>, b: Option<T>) -> Option<T> {
    if a == b { a } else { None }
}

fn common_pointer(a: PointerFacts, b: PointerFacts) -> PointerFacts {
    PointerFacts {
        align_log2: a.align_log2.min(b.align_log2),
        distinct: a.distinct && b.distinct,
        near: a.near && b.near,
        size: agreed(a.size, b.size),
    }
}

fn local_size(grid: &Grid) -> [u32; 3] {
    grid.local_size.map(|size| size as u32)
}

fn has_uniform_groups(grid: &Grid) -> bool {
    (0..3).all(|axis| grid.global_size[axis].is_multiple_of(grid.local_size[axis]))
}

fn is_small(grid: &Grid) -> bool {
    (0..3).all(|axis| grid.offset[axis].saturating_add(grid.global_size[axis]) <= NEAR_LIMIT)
}

fn format(image: &ImageDescriptor) -> ImageFormat {
    ImageFormat { channel_order: image.channel_order, channel_type: image.channel_type }
}

fn extent(image: &ImageDescriptor) -> [u64; 5] {
    [
        image.width.into(),
        image.height.into(),
        image.depth.into(),
        image.row_pitch,
        image.slice_pitch,
    ]
}

/// The address that an argument holds, and what it may reach.
fn memory(argument: &Argument) -> Option<(u64, Reach)> {
    match *argument {
        Argument::Pointer(address, reach) => Some((address, reach)),
        Argument::Image(image, reach) => Some((image.data, reach)),
        Argument::Bytes(_) | Argument::Local(_) => None,
    }
}

fn pointer(launch: &Launch, index: usize) -> PointerFacts {
    let align_log2 = BEST_ALIGN_LOG2 as u8;
    let (address, reach) = match &launch.arguments[index] {
        &Argument::Local(size) => {
            return PointerFacts { align_log2, distinct: true, near: true, size: Some(size) };
        }
        argument => memory(argument).expect("the argument is a pointer"),
    };
    let others = launch.arguments.iter().enumerate().filter(|&(other, _)| other != index);
    let mut others = others.filter_map(|(_, argument)| memory(argument));
    let is_bounded =
        (reach.start..=reach.end).contains(&address) && (reach.start < reach.end || address == 0);
    PointerFacts {
        align_log2: align_log2.min(address.trailing_zeros() as u8),
        distinct: is_bounded
            && !reach.escapes
            && others.all(|(_, other)| other.end <= reach.start || reach.end <= other.start),
        near: is_bounded && reach.end - reach.start <= NEAR_LIMIT,
        size: (is_bounded && address == reach.start).then(|| reach.end - address),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRID: Grid = Grid {
        dimensions: 1,
        offset: [0; 3],
        global_size: [64, 1, 1],
        local_size: [16, 1, 1],
        free_local_size: false,
    };

    fn buffer(start: u64, end: u64) -> Argument<'static> {
        Argument::Pointer(start, Reach { start, end, escapes: false })
    }

    #[test]
    fn each_change_to_a_launch_breaks_its_exact_facts_but_not_the_common_ones() {
        let arguments = [buffer(256, 512), buffer(512, 768), Argument::Bytes(&[1])];
        let first = Launch { grid: GRID, arguments: &arguments, print_buffer: 0 };
        let shared = Argument::Pointer(512, Reach { start: 512, end: 768, escapes: true });
        let changed_arguments = [
            [buffer(256, 512), buffer(448, 704), Argument::Bytes(&[1])],
            [buffer(256, 512), buffer(516, 772), Argument::Bytes(&[1])],
            [buffer(256, 512), buffer(512, 700), Argument::Bytes(&[1])],
            [buffer(256, 512), shared, Argument::Bytes(&[1])],
            [buffer(256, 512), buffer(512, 768), Argument::Bytes(&[2])],
        ];
        let changed_grids = [
            Grid { offset: [1, 0, 0], ..GRID },
            Grid { global_size: [65, 1, 1], ..GRID },
            Grid { local_size: [8, 1, 1], ..GRID },
            Grid { dimensions: 2, ..GRID },
        ];
        let by_argument = changed_arguments.iter().map(|arguments| Launch { arguments, ..first });
        for second in by_argument.chain(changed_grids.map(|grid| Launch { grid, ..first })) {
            assert!(admit(&exact(&second), &second));
            assert!(!admit(&exact(&first), &second), "{second:?}");
            let both = common(&exact(&first), &exact(&second));
            assert!(admit(&both, &first) && admit(&both, &second), "{second:?}");
        }
    }
}
