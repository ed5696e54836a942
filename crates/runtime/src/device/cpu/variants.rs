//! The machine code of one kernel: a few variants, each for the launches that its facts admit.
//!
//! A launch that no variant admits waits for a quick one, which assumes only what tends to last.
//! When that has run for long enough, `tuning` looks for better ones in the background. They also
//! assume the sizes and scalar arguments that have not changed. All give the same results.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use manylane_compiler::{
    self as compiler, Effort, Format, KernelOptions, StandardFloatMode, Strategy,
};
use manylane_ir::abi::{KernelEntry, Tile};
use manylane_ir::{ArgumentFacts, FuncId, Kernel, LaunchFacts};
use serde::{Deserialize, Serialize};

use super::pool::thread_count;
use super::tuning::{Profile, Tuning};
use super::{Code, Mode, Program};
use crate::device::Launch;
use crate::device::arguments::Invocation;
use crate::profile::{self, LineRemark};
use crate::specialize::tuner::Sample;
use crate::specialize::{Cache, KernelSource, Variants, facts};
use crate::{Error, Result};

/// So many quick variants, and so many tunings, assume all that they can.
pub const UNHINDERED: usize = KernelSource::MOST_VARIANTS / 2;

/// The most threads that compile one kernel.
const MOST_THREADS: usize = 16;

/// What the compiler made, as the cache keeps it.
#[derive(Serialize, Deserialize)]
struct Compiled {
    objects: Vec<Vec<u8>>,
    symbol: String,
    needs: Needs,
    making: Making,
    /// Only for code that has line tables.
    remarks: Vec<LineRemark>,
}

/// What code asks of those who run it. See [`compiler::CpuEntry`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Needs {
    pub granule: Option<[u32; 3]>,
    pub scratch_bytes: u64,
    pub stack_bytes: u64,
    pub waits: bool,
}

/// How code was made.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Making {
    pub strategy: Strategy,
    pub time: Duration,
    pub object_bytes: usize,
}

pub struct Variant {
    entry: KernelEntry,
    pub needs: Needs,
    pub making: Making,
    /// The bits of an `f64`: the seconds that a work-item took in the latest launch, or 0.
    pace: AtomicU64,
    /// For a quick variant whose launches may be tuned.
    pub profile: Option<Profile>,
    _code: Code,
}

impl Variant {
    pub fn describe(&self) -> String {
        format!("{}{}", if self.profile.is_some() { "quick " } else { "" }, self.making.strategy)
    }

    /// The seconds that one thread would take over so many work-items, if that is known.
    pub fn predict(&self, items: f64) -> Option<f64> {
        Some(f64::from_bits(self.pace.load(Relaxed)) * items).filter(|&seconds| seconds > 0.0)
    }

    /// Notes the time of all threads together.
    pub fn record(&self, sample: Sample) {
        self.pace.store(sample.pace().to_bits(), Relaxed);
    }
}

/// The quick variants of a kernel, and the tunings of its hot launches.
pub struct Tiers {
    pub program: Arc<Program>,
    pub(super) source: KernelSource,
    pub(super) quick: Variants<LaunchFacts, Arc<Variant>>,
    pub(super) hot: Variants<LaunchFacts, Arc<Tuning>>,
}

impl Tiers {
    pub fn new(program: Arc<Program>, function: FuncId) -> Tiers {
        let target = program.device.target.clone();
        let source = KernelSource::new(program.module.clone(), function, target);
        Tiers { program, source, quick: Variants::default(), hot: Variants::default() }
    }

    pub fn interface(&self) -> &Kernel {
        self.source.interface()
    }

    /// Runs one tile.
    ///
    /// # Safety
    /// As [`KernelEntry`] asks, and the stack has the room that the variant needs.
    pub unsafe fn call(&self, variant: &Variant, call: &Invocation, tile: &Tile, scratch: *mut u8) {
        // SAFETY: our caller vouches for it.
        let run =
            || unsafe { (variant.entry)(call.arguments().as_ptr(), &call.launch, tile, scratch) };
        if self.interface().flushes_denormals { StandardFloatMode::flushing(run) } else { run() }
    }

    /// A quick variant for a launch, compiled now if there is none.
    pub fn quick(&self, launch: &Launch) -> Result<&Arc<Variant>> {
        if let Some(variant) = self.quick.find(launch) {
            return Ok(variant);
        }
        // A strategy that the user names is compiled as the tuner would compile it.
        let strategy = self.program.strategy;
        let facts = || {
            let wanted = match strategy {
                Some(_) => facts::exact(launch),
                None => facts::lasting(self.interface(), launch),
            };
            self.source.widen(self.relevant(wanted), &self.quick, UNHINDERED)
        };
        let make = || self.quick.get_or_make(launch, facts, |facts| self.make(facts, strategy));
        compiler::on_compiler_thread(make).map_err(Error::of_compiler)
    }

    /// Drops the facts that cannot matter to this kernel.
    pub(super) fn relevant(&self, mut facts: LaunchFacts) -> LaunchFacts {
        if self.interface().flushes_denormals {
            // Folding keeps denormals, so a variant that knew a float could give another result.
            let function = self.source.function();
            for (known, &param) in facts.arguments.iter_mut().zip(function.params()) {
                if matches!(known, ArgumentFacts::Constant(_)) && !function.ty(param).is_int() {
                    *known = ArgumentFacts::Unknown;
                }
            }
        }
        // Checks go group by group, and groups known to be of one work-item would run in gangs.
        if self.program.mode == Mode::Checked && facts.local_size == Some([1; 3]) {
            return LaunchFacts { local_size: None, uniform_groups: false, ..facts };
        }
        self.source.without_unseen_groups(facts)
    }

    /// A full variant with this strategy, or with none a quick one.
    pub(super) fn make(
        &self,
        facts: &LaunchFacts,
        strategy: Option<Strategy>,
    ) -> compiler::Result<Arc<Variant>> {
        let compile = || self.compile(facts, strategy);
        let load = |compiled| self.load(compiled, strategy.is_none());
        Cache::of_user().get_or_make(self.source.key((facts, strategy)), compile, load)
    }

    /// The same if the disk cache has it.
    pub(super) fn cached(&self, facts: &LaunchFacts, strategy: Strategy) -> Option<Arc<Variant>> {
        self.load(Cache::of_user().get(self.source.key((facts, Some(strategy))))?, false).ok()
    }

    fn compile(
        &self,
        facts: &LaunchFacts,
        strategy: Option<Strategy>,
    ) -> compiler::Result<Compiled> {
        let start = Instant::now();
        // A launch waits for quick code, and runs while full code is made.
        let (effort, threads) = match strategy {
            None => (Effort::Quick, thread_count().min(MOST_THREADS)),
            Some(_) => (Effort::Full, 1),
        };
        let format = Format::Objects { threads };
        let options = KernelOptions { format, strategy, ..KernelOptions::new(effort) };
        let made = self.source.compile(facts, options)?.into_cpu();
        let compiler::CpuEntry { symbol, granule, scratch_bytes, stack_bytes, waits, .. } = made;
        let mut objects = made.earlier_objects;
        objects.push(made.output);
        let needs = Needs { granule, scratch_bytes, stack_bytes, waits };
        let object_bytes = objects.iter().map(Vec::len).sum();
        let making = Making { strategy: made.strategy, time: start.elapsed(), object_bytes };
        let module = &self.program.module;
        let remarks =
            made.remarks.iter().filter(|_| module.debug.is_some()).map(|remark| LineRemark {
                file: module.files[usize::from(remark.span.file)].clone(),
                line: remark.span.line,
                text: remark.kind.to_string(),
            });
        Ok(Compiled { objects, symbol, needs, making, remarks: remarks.collect() })
    }

    fn load(&self, compiled: Compiled, is_quick: bool) -> compiler::Result<Arc<Variant>> {
        let code = Code::load_all(&compiled.objects, &|_| None);
        let code = code.map_err(|error| compiler::Error::Unavailable(error.message))?;
        let entry = code.symbol(&compiled.symbol).expect("a kernel's object exports its entry");
        for image in code.images() {
            profile::note_code(
                self.source.name(),
                image.addresses.clone(),
                &image.bytes,
                &compiled.remarks,
            );
        }
        Ok(Arc::new(Variant {
            // SAFETY: the compiler made this function to be a `KernelEntry`.
            entry: unsafe { std::mem::transmute::<*const u8, KernelEntry>(entry) },
            needs: compiled.needs,
            making: compiled.making,
            pace: AtomicU64::new(0),
            profile: (is_quick && self.program.optimize).then(Profile::default),
            _code: code,
        }))
    }
}
