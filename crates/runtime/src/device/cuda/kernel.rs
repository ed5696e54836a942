//! Launching a kernel, and deciding when it deserves a contest.
#![allow(unsafe_code)]

use std::any::Any;
use std::sync::{Arc, Mutex};

use manylane_compiler::Threads;
use manylane_ir::{FuncId, LaunchFacts};

use super::Program;
use super::code::{Code, Source};
use super::contest::{Choice, Contest, Timing};
use super::fence::{Mark, wait_until};
use super::grids::{self, MAX_BLOCK, WARP};
use super::stream::CudaStream;
use crate::Result;
use crate::device::{DeviceKernel, KernelLimits, Launch, Stream, facts};
use crate::sync::lock;

/// After half as many plain variants each assumes less than the one before, and the last nothing.
const MOST_VARIANTS: usize = 12;

/// Each contest assumes only what its launch has in common with the one before.
const MOST_CONTESTS: usize = 4;

/// One launch of so many seconds earns a contest.
const LONG: f64 = 100e-6;

/// So does one of the many launches of a kernel, if the GPU has a part in how long it takes.
const NOTICEABLE: f64 = 20e-6;
const MANY_LAUNCHES: u64 = 64;

pub struct CudaKernel(Arc<Shared>);

struct Shared {
    source: Source,
    plain: Mutex<Vec<(LaunchFacts, Arc<Code>)>>,
    tuning: Mutex<Tuning>,
}

#[derive(Default)]
struct Tuning {
    contests: Vec<Arc<Contest>>,
    /// The launches that no contest has admitted.
    launches: u64,
    /// The work-items of the largest of those.
    largest: u64,
    is_probing: bool,
}

/// Why a launch is timed.
enum Purpose {
    Trial(Arc<Contest>, usize),
    /// To see whether it deserves a contest. This is the kernel's so-manyth launch without one.
    Probe(u64),
}

impl CudaKernel {
    pub fn new(program: Arc<Program>, function: FuncId) -> CudaKernel {
        let (plain, tuning) = Default::default();
        CudaKernel(Arc::new(Shared { source: Source::new(program, function), plain, tuning }))
    }
}

impl DeviceKernel for CudaKernel {
    fn limits(&self) -> KernelLimits {
        KernelLimits { max_group_size: MAX_BLOCK, preferred_multiple: WARP }
    }

    fn choose_local_size(&self, global_size: [u64; 3]) -> [u64; 3] {
        grids::dividing_local_size(global_size)
    }

    unsafe fn launch(&self, stream: &dyn Stream, launch: &Launch) -> Result<()> {
        let stream =
            (stream as &dyn Any).downcast_ref::<CudaStream>().expect("it is our stream").for_work();
        let (Program { gpu, variables, .. }, source) = (&*self.0.source.program, &self.0.source);
        let observes_groups = source.extracted().observes_groups;
        let grid = if observes_groups { launch.grid } else { grids::with_good_blocks(launch.grid) };
        let (launch, items) = (&Launch { grid, ..*launch }, grid.global_size.iter().product());

        let _entered = gpu.enter()?;
        let (choice, purpose) = self.0.choose(launch, items);
        let planned =
            choice.as_deref().and_then(|(plan, code)| Some((code, grids::planned(&grid, plan)?)));
        let rest = grids::plain(
            &grid,
            planned.map_or([0; 3], |(_, (_, covered))| covered),
            observes_groups,
        );
        let plain = (!rest.is_empty()).then(|| self.0.plain_code(launch)).transpose()?;
        let planned = planned.map(|(code, (part, _))| (code, part));
        let rest = plain.iter().flat_map(|code| rest.iter().map(|&part| (&**code, part)));

        let start = purpose.is_some().then(|| Mark::new(gpu, stream, true)).transpose()?;
        let described =
            grid.describe(launch.print_buffer, variables.as_ref().map_or(0, |data| data.0));
        planned
            .into_iter()
            .chain(rest)
            .try_for_each(|(code, part)| code.run(stream, launch, described, &part))?;
        if let Some((purpose, start)) = purpose.zip(start) {
            let timing = Timing { start, end: Mark::new(gpu, stream, true)?, items: items as f64 };
            match purpose {
                Purpose::Trial(contest, entrant) => contest.report(entrant, timing),
                Purpose::Probe(number) => self.0.probe(launch, timing, number),
            }
        }
        Ok(())
    }
}

impl Shared {
    fn plain_code(&self, launch: &Launch) -> Result<Arc<Code>> {
        let mut variants = lock(&self.plain);
        if let Some((_, code)) = variants.iter().find(|(known, _)| facts::admit(known, launch)) {
            return Ok(code.clone());
        }
        let mut known = facts::lasting(self.source.interface(), launch);
        known.uniform_groups &= self.source.extracted().observes_groups;
        let known = match variants.last() {
            _ if variants.len() + 1 == MOST_VARIANTS => LaunchFacts::default(),
            Some((latest, _)) if variants.len() >= MOST_VARIANTS / 2 => {
                facts::common(&known, latest)
            }
            _ => known,
        };
        let code = Arc::new(self.source.compile(&known, Threads { plan: None, unroll: 1 })?);
        variants.push((known, code.clone()));
        Ok(code)
    }

    fn choose(&self, launch: &Launch, items: u64) -> (Choice, Option<Purpose>) {
        let mut tuning = lock(&self.tuning);
        if let Some(contest) =
            tuning.contests.iter().find(|contest| facts::admit(&contest.facts, launch))
        {
            let (choice, trial) = contest.choose(&self.source);
            return (choice, trial.map(|entrant| Purpose::Trial(contest.clone(), entrant)));
        }
        // Timing costs a little, so ever fewer launches are timed, unless they grow.
        tuning.launches += 1;
        let is_due = tuning.launches.is_power_of_two() || items / 2 > tuning.largest;
        tuning.largest = tuning.largest.max(items);
        let may_tune = self.source.program.optimize
            && launch.print_buffer == 0
            && tuning.contests.len() < MOST_CONTESTS;
        (
            None,
            (is_due && may_tune && !tuning.is_probing).then_some(Purpose::Probe(tuning.launches)),
        )
    }

    /// Has another thread wait for a launch, and open a contest if it took long.
    fn probe(self: &Arc<Self>, launch: &Launch, timing: Timing, number: u64) {
        let (grid, mut known) = (launch.grid, facts::exact(launch));
        let observes_groups = self.source.extracted().observes_groups;
        if !observes_groups {
            known = LaunchFacts { local_size: None, uniform_groups: false, ..known };
        }
        let shared = Arc::downgrade(self);
        let judge = move || {
            let seconds =
                wait_until(|| timing.end.poll()).and_then(|()| timing.end.since(&timing.start));
            let Some(shared) = shared.upgrade() else { return };
            let mut tuning = lock(&shared.tuning);
            tuning.is_probing = false;
            if seconds.unwrap_or(0.0) < if number < MANY_LAUNCHES { LONG } else { NOTICEABLE } {
                return;
            }
            // A plan for groups is made for one local size.
            let earlier = tuning
                .contests
                .iter()
                .rfind(|contest| contest.facts.local_size == known.local_size);
            let contest = Arc::new(Contest::new(
                earlier.map_or(known.clone(), |earlier| facts::common(&known, &earlier.facts)),
            ));
            tuning.contests.push(contest.clone());
            drop(tuning);
            contest.recruit(&shared.source, &grid);
        };
        let mut tuning = lock(&self.tuning);
        tuning.is_probing =
            std::thread::Builder::new().name("manylane-tune".into()).spawn(judge).is_ok();
    }
}
