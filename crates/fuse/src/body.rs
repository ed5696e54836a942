//! A launch's work in the form that can be fused.

use manylane_analysis::{Affines, Cell, Ranges, Touch};
use manylane_ir::abi::Tile;
use manylane_ir::cfg::{Cfg, Loops};
use manylane_ir::{AddressSpace, LaunchFacts, Module, Op, ParamKind};

use crate::study::kernel_id;
use crate::{Obstacle, Study, loops};

/// The work of a launch, with a work-item for each trip of a grid-stride loop, and none for the
/// padding that a bounds test turns away.
pub struct Body {
    pub(crate) study: Study,
    /// The cell of each touch, if it has one.
    pub(crate) accesses: Vec<(Touch, Option<Cell>)>,
    /// Some of its work-items were trips of one loop, and ran in order.
    pub(crate) is_unrolled: bool,
}

impl Body {
    pub fn of(study: &Study) -> Result<Body, Obstacle> {
        let kernel = study.kernel();
        let interface = kernel.kernel.as_ref().expect("it is a kernel");
        let has_local_memory = interface.params.iter().any(|it| it.kind == ParamKind::Local)
            || study.module.globals.values().any(|it| it.space == AddressSpace::Local);
        let holds = |test: fn(&Op) -> bool| kernel.instructions().any(|it| test(&kernel[it].op));
        if has_local_memory
            || holds(Op::is_convergent)
            || interface.required_sub_group_size.is_some()
        {
            return Err(Obstacle::Groups);
        } else if interface.flushes_denormals {
            return Err(Obstacle::Denormals);
        } else if holds(|op| matches!(op, Op::Image(_))) {
            return Err(Obstacle::Hidden(manylane_analysis::Hidden::Pointer));
        }

        let mut module = study.module.clone();
        let unrolled = loops::unroll_into_grid(kernel, &study.context());
        let is_unrolled = unrolled.is_some();
        let study = match unrolled {
            Some((flat, items)) => {
                module.functions[kernel_id()] = flat;
                resized(module, study, [items, 1, 1])?
            }
            None if study.local_size().is_some() => Study::again(module, study.facts.clone())?,
            None => resized(module, study, active_size(study))?,
        };
        let (kernel, context) = (study.kernel(), study.context());
        let ranges = Ranges::new(kernel, &context);
        let mut affines = Affines::exact(&ranges);
        let with_cell = |touch: &Touch| (*touch, Cell::of(kernel, &context, &mut affines, touch));
        let accesses = study.footprints.touches().iter().map(with_cell).collect();
        Ok(Body { study, accesses, is_unrolled })
    }

    pub fn study(&self) -> &Study {
        &self.study
    }

    pub fn has_loops(&self) -> bool {
        !Loops::of(&Cfg::of(self.study.kernel())).all.is_empty()
    }

    /// Whether it may be faster than its launch even alone.
    pub fn is_unrolled(&self) -> bool {
        self.is_unrolled
    }
}

/// The study of a kernel that no longer asks for its sizes, for another number of work-items.
fn resized(module: Module, study: &Study, size: [u64; 3]) -> Result<Study, Obstacle> {
    let facts = LaunchFacts {
        global_size: Some(size),
        local_size: None,
        uniform_groups: false,
        ..study.facts.clone()
    };
    Study::again(module, facts)
}

/// The global size without the last work-items along each axis that write nothing.
fn active_size(study: &Study) -> [u64; 3] {
    let mut size = study.global_size();
    for axis in 0..3 {
        let is_idle_from = |id: u64| {
            let mut tile = Tile { start: [0; 3], end: size };
            tile.start[axis] = id;
            !study.footprints(&tile).iter().any(|it| it.is_write)
        };
        // Those from `idle` on are known to be so. Padding is short, so the search starts at the end.
        let (mut idle, mut step) = (size[axis], 1);
        while step < idle && is_idle_from(idle - step) {
            (idle, step) = (idle - step, step * 2);
        }
        while step > 1 {
            step /= 2;
            idle -= if step < idle && is_idle_from(idle - step) { step } else { 0 };
        }
        size[axis] = idle;
    }
    size
}
