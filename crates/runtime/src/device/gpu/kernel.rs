//! Launching a kernel, and deciding when it deserves tuning.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex};

use manylane_ir::{FuncId, LaunchFacts, abi};
use manylane_simt::{Mapping, grids};

use super::program::{Program, Source};
use super::tuning::{Mapped, Trial, Tuning, Turn, findings};
use super::{Code, Timing};
use crate::Result;
use crate::device::{DeviceKernel, KernelLimits, Launch, Stream};
use crate::specialize::{Finding, KernelSource, Variants, facts};
use crate::sync::lock;

/// Each tuning assumes only what its launch has in common with the one before.
const MOST_TUNINGS: usize = 4;

/// One launch of so many seconds has the kernel tuned.
const LONG: f64 = 100e-6;

/// So does one of the many launches of a kernel, if the GPU has a part in how long it takes.
const NOTICEABLE: f64 = 20e-6;
const MANY_LAUNCHES: u64 = 64;

pub struct TunedKernel(Arc<Shared>);

struct Shared {
    source: Source,
    plain: Variants<LaunchFacts, Box<dyn Code>>,
    history: Mutex<History>,
}

#[derive(Default)]
struct History {
    tunings: Vec<Arc<Tuning>>,
    /// What earlier processes found, for launches that this one has not had. It is read at the first.
    recalled: Option<Vec<Finding<Mapping>>>,
    /// The launches that no tuning has admitted.
    launches: u64,
    /// The work-items of the largest of those.
    largest: u64,
    is_probing: bool,
}

/// Why a launch is timed.
enum Purpose {
    Trial(Arc<Tuning>, usize),
    /// To see whether it deserves tuning. It is the kernel's so-manyth launch without that.
    Probe(u64),
}

impl TunedKernel {
    pub fn new(program: Arc<Program>, function: FuncId) -> TunedKernel {
        let source = Source::new(program, function);
        TunedKernel(Arc::new(Shared {
            source,
            plain: Variants::default(),
            history: Mutex::default(),
        }))
    }
}

impl DeviceKernel for TunedKernel {
    fn limits(&self) -> KernelLimits {
        let hardware = &self.0.source.program.hardware;
        KernelLimits {
            max_group_size: hardware.warps.max_group_size,
            preferred_multiple: hardware.tuning.warp_size,
        }
    }

    fn choose_local_size(&self, global_size: [u64; 3]) -> [u64; 3] {
        grids::dividing_local_size(global_size, &self.0.source.program.hardware)
    }

    fn source(&self) -> Option<&KernelSource> {
        self.0.source.program.optimize.then_some(&self.0.source.kernel)
    }

    fn prepare(&self, launch: &Launch) -> Result<()> {
        self.0.plain_code(&self.0.in_blocks(launch)).map(drop)
    }

    fn is_settled(&self, launch: &Launch) -> bool {
        let history = lock(&self.0.history);
        match history.tuning_of(&self.0.in_blocks(launch)) {
            Some(tuning) => tuning.is_settled(),
            None => history.launches > MANY_LAUNCHES && !history.is_probing,
        }
    }

    unsafe fn launch(&self, stream: &dyn Stream, launch: &Launch) -> Result<()> {
        let source = &self.0.source;
        let Program { gpu, hardware, variables, .. } = &*source.program;
        let observes_groups = source.kernel.extracted().observes_groups;
        let launch @ &Launch { grid, .. } = &self.0.in_blocks(launch);
        let items = grid.global_size.iter().product();
        let described =
            grid.describe(launch.print_buffer, variables.as_ref().map_or(0, |data| data.address));

        let (choice, purpose) = match stream.is_recording() {
            true => (lock(&self.0.history).tuning_of(launch).and_then(|it| it.leader()), None),
            false => self.0.choose(launch, items),
        };
        let plan = choice.as_ref().and_then(|candidate| candidate.mapping.plan);
        let planned = plan.and_then(|plan| grids::planned(&described, &plan, hardware));
        let covered = planned.map_or([0; 3], |planned| planned.covered);
        let rest = grids::plain(&described, covered, observes_groups, hardware);
        let plain = (!rest.is_empty()).then(|| self.0.plain_code(launch)).transpose()?;

        let mapping = choice.as_ref().map_or(Mapping::PLAIN, |it| it.mapping);
        crate::profile::note_variant(|| mapping.to_string());
        let work = || {
            if let Some((candidate, planned)) = choice.as_ref().zip(planned) {
                candidate.code.run(stream, launch, described, &planned.dispatch)?;
            }
            let Some(code) = plain else { return Ok(()) };
            rest.iter().try_for_each(|dispatch| code.run(stream, launch, described, dispatch))
        };
        let Some(purpose) = purpose else { return work() };
        let timing = gpu.time(stream, &work)?;
        match purpose {
            Purpose::Trial(tuning, number) => tuning.start(Trial { number, timing, items }),
            Purpose::Probe(number) => self.0.probe(launch, described, timing, number),
        }
        Ok(())
    }
}

impl History {
    fn tuning_of(&self, launch: &Launch) -> Option<&Arc<Tuning>> {
        self.tunings.iter().find(|tuning| facts::admit(&tuning.facts, launch))
    }
}

impl Shared {
    /// The launch in groups that suit the GPU, if its kernel cannot tell.
    fn in_blocks<'a>(&self, launch: &Launch<'a>) -> Launch<'a> {
        let mut grid = launch.grid;
        if !self.source.kernel.extracted().observes_groups {
            let chosen = (!grid.free_local_size).then_some(grid.local_size);
            grid.local_size =
                grids::good_block(grid.global_size, chosen, &self.source.program.hardware);
        }
        Launch { grid, ..*launch }
    }

    fn plain_code(&self, launch: &Launch) -> Result<&dyn Code> {
        let kernel = &self.source.kernel;
        let facts = || {
            let mut wanted = facts::lasting(kernel.interface(), launch);
            wanted.uniform_groups &= kernel.extracted().observes_groups;
            kernel.widen(wanted, &self.plain, KernelSource::MOST_VARIANTS / 2)
        };
        let code = self.plain.get_or_make(launch, facts, |facts| {
            Ok(self.source.compile(facts, Mapping::PLAIN)?.expect("every kernel suits plain code"))
        })?;
        Ok(&**code)
    }

    fn choose(
        self: &Arc<Self>,
        launch: &Launch,
        items: u64,
    ) -> (Option<Arc<Mapped>>, Option<Purpose>) {
        let mut history = lock(&self.history);
        let may_tune = self.source.program.optimize && launch.print_buffer == 0;
        let known = history.tuning_of(launch);
        if let Some(tuning) =
            known.cloned().or_else(|| may_tune.then(|| self.resume(&mut history, launch))?)
        {
            let Turn { mapped, trial, has_work } = tuning.next_turn(&self.source);
            if has_work {
                let shared = self.clone();
                let tuning = tuning.clone();
                _ = crate::process::spawn("manylane-tune", move || {
                    tuning.compile_due(&shared.source)
                });
            }
            return (mapped, trial.map(|number| Purpose::Trial(tuning, number)));
        }
        // Timing costs a little, so ever fewer launches are timed, unless they grow.
        history.launches += 1;
        let is_due = history.launches.is_power_of_two() || items / 2 > history.largest;
        history.largest = history.largest.max(items);
        let may_tune = may_tune && history.tunings.len() < MOST_TUNINGS;
        (
            None,
            (is_due && may_tune && !history.is_probing).then_some(Purpose::Probe(history.launches)),
        )
    }

    /// Takes up an earlier process's tuning, if one admits the launch.
    fn resume(&self, history: &mut History, launch: &Launch) -> Option<Arc<Tuning>> {
        let recalled = history.recalled.get_or_insert_with(|| findings(&self.source).recall());
        let index = recalled.iter().position(|finding| facts::admit(&finding.facts, launch))?;
        let tuning = Arc::new(Tuning::resume(recalled.remove(index), &self.source)?);
        history.tunings.push(tuning.clone());
        Some(tuning)
    }

    /// Has another thread wait for a launch, and start tuning if it took long.
    fn probe(
        self: &Arc<Self>,
        launch: &Launch,
        described: abi::Launch,
        timing: Box<dyn Timing>,
        number: u64,
    ) {
        let known = self.source.kernel.without_unseen_groups(facts::exact(launch));
        let shared = Arc::downgrade(self);
        let judge = move || {
            let seconds = timing.seconds();
            let Some(shared) = shared.upgrade() else { return };
            let mut history = lock(&shared.history);
            history.is_probing = false;
            if seconds.unwrap_or(0.0) < if number < MANY_LAUNCHES { LONG } else { NOTICEABLE } {
                return;
            }
            // A plan for groups is made for one local size.
            let earlier =
                history.tunings.iter().rfind(|tuning| tuning.facts.local_size == known.local_size);
            let facts =
                earlier.map_or(known.clone(), |earlier| facts::common(&known, &earlier.facts));
            let tuning = Arc::new(Tuning::new(facts, &shared.source, &described));
            history.tunings.push(tuning.clone());
            drop(history);
            tuning.compile_due(&shared.source);
        };
        let mut history = lock(&self.history);
        history.is_probing = crate::process::spawn("manylane-tune", judge).is_ok();
    }
}
