//! The machine code of one kernel: a few variants, each for the launches that its facts admit.
//!
//! A launch that no variant admits waits for a quick one, which assumes only what tends to last.
//! When that has run for long enough to pay for it, a full one is compiled in the background. It
//! also assumes the sizes and scalar arguments that have not changed. All give the same results.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use manylane_compiler::{self as compiler, Effort, Format, KernelOptions, StandardFloatMode};
use manylane_ir::abi::{KernelEntry, Tile};
use manylane_ir::{ArgumentFacts, FuncId, Kernel, LaunchFacts};
use serde::{Deserialize, Serialize};

use super::pool::{ReservedCore, thread_count};
use super::{Code, Mode, Program};
use crate::device::Launch;
use crate::device::arguments::Invocation;
use crate::specialize::{Cache, Facts, KernelSource, Variants, facts};
use crate::sync::lock;
use crate::{Error, Result};

/// So many variants of each effort assume all that they can.
const UNHINDERED: usize = KernelSource::MOST_VARIANTS / 2;

/// The most threads that compile one kernel.
const MOST_THREADS: usize = 16;

/// What the compiler made, as the cache keeps it.
#[derive(Serialize, Deserialize)]
struct Compiled {
    objects: Vec<Vec<u8>>,
    symbol: String,
    needs: Needs,
    compile_time: Duration,
}

/// What code asks of those who run it. See [`compiler::CpuEntry`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Needs {
    pub granule: Option<[u32; 3]>,
    pub scratch_bytes: u64,
    pub stack_bytes: u64,
    pub waits: bool,
}

pub struct Variant {
    entry: KernelEntry,
    pub needs: Needs,
    pub compile_time: Duration,
    /// The bits of an `f64`: the seconds that a work-item took in the latest launch, or 0.
    item_time: AtomicU64,
    /// For a quick variant that a full one may replace.
    profile: Option<Arc<Profile>>,
    _code: Code,
}

/// The launches of a quick variant since a full one was last made for it.
#[derive(Default)]
struct Profile {
    facts: Mutex<Option<LaunchFacts>>,
    busy_nanoseconds: AtomicU64,
    /// Stays set if compiling fails.
    is_compiling: AtomicBool,
}

impl Profile {
    fn note(&self, launch: &Launch) {
        // A launch that finds another here goes unnoted, which costs at most one more variant.
        let Ok(mut seen) = self.facts.try_lock() else { return };
        *seen = Some(match seen.take() {
            Some(seen) if seen.admit(launch) => seen,
            Some(seen) => facts::common(&seen, &facts::exact(launch)),
            None => facts::exact(launch),
        });
    }
}

impl Variant {
    pub fn may_improve(&self) -> bool {
        self.profile.is_some()
    }

    /// The seconds that one thread would take over so many work-items, if that is known.
    pub fn predict(&self, items: f64) -> Option<f64> {
        Some(f64::from_bits(self.item_time.load(Relaxed)) * items).filter(|&seconds| seconds > 0.0)
    }

    /// Notes the time of all threads together on a launch.
    pub fn record(&self, items: f64, busy_nanoseconds: u64) {
        self.item_time.store((busy_nanoseconds as f64 * 1e-9 / items).to_bits(), Relaxed);
        if let Some(profile) = &self.profile {
            profile.busy_nanoseconds.fetch_add(busy_nanoseconds, Relaxed);
        }
    }
}

/// The quick and the full variants of a kernel.
pub struct Tiers {
    pub program: Arc<Program>,
    source: KernelSource,
    quick: Variants<LaunchFacts, Variant>,
    full: Variants<LaunchFacts, Variant>,
}

impl Tiers {
    pub fn new(program: Arc<Program>, function: FuncId) -> Tiers {
        let source = KernelSource::new(program.module.clone(), function, program.target.clone());
        Tiers { program, source, quick: Variants::default(), full: Variants::default() }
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

    pub fn find_full(&self, launch: &Launch) -> Option<&Variant> {
        self.full.find(launch)
    }

    /// The best code for a launch, compiled now if there is none.
    pub fn choose(self: &Arc<Self>, launch: &Launch) -> Result<&Variant> {
        let variant = match self.full.find(launch).or_else(|| self.quick.find(launch)) {
            Some(variant) => variant,
            None => compiler::on_compiler_thread(|| self.make_first(launch))
                .map_err(Error::of_compiler)?,
        };
        if let Some(profile) = &variant.profile {
            profile.note(launch);
            let busy = Duration::from_nanos(profile.busy_nanoseconds.load(Relaxed));
            if busy > variant.compile_time / 2 {
                self.improve(variant);
            }
        }
        Ok(variant)
    }

    /// Starts to compile a full variant for the launches that a quick one has had.
    pub fn improve(self: &Arc<Self>, quick: &Variant) {
        let Some(profile) = &quick.profile else { return };
        // One that assumed nothing would be chosen over quick ones that are faster.
        if profile.is_compiling.load(Relaxed)
            || self.full.count() + 1 >= KernelSource::MOST_VARIANTS
        {
            return;
        }
        let Some(core) = ReservedCore::take() else { return };
        let Some(seen) = profile.facts.try_lock().ok().and_then(|seen| seen.clone()) else {
            return;
        };
        if profile.is_compiling.swap(true, Relaxed) {
            return;
        }
        let this = self.clone();
        let profile = profile.clone();
        // If this fails, the quick variant goes on serving.
        _ = compiler::spawn_compiler_thread(move || {
            let _core = core;
            let facts = this.source.widen(this.relevant(seen), &this.full, UNHINDERED);
            let variant = this.make(&facts, Effort::Full)?;
            this.full.add(facts, variant);
            *lock(&profile.facts) = None;
            profile.busy_nanoseconds.store(0, Relaxed);
            profile.is_compiling.store(false, Relaxed);
            Ok(())
        });
    }

    fn make_first(&self, launch: &Launch) -> compiler::Result<&Variant> {
        // An earlier process may have found this very launch hot.
        let exact = self.relevant(facts::exact(launch));
        if self.full.count() == 0
            && let Some(compiled) = Cache::of_user().get(self.source.key((&exact, Effort::Full)))
        {
            return self.full.get_or_make(launch, || exact, |_| self.load(Effort::Full, compiled));
        }
        let lasting = self.relevant(facts::lasting(self.interface(), launch));
        let facts = || self.source.widen(lasting, &self.quick, UNHINDERED);
        self.quick.get_or_make(launch, facts, |facts| self.make(facts, Effort::Quick))
    }

    /// Drops the facts that cannot matter to this kernel.
    fn relevant(&self, mut facts: LaunchFacts) -> LaunchFacts {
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

    fn make(&self, facts: &LaunchFacts, effort: Effort) -> compiler::Result<Variant> {
        let key = self.source.key((facts, effort));
        let compile = || self.compile(facts, effort);
        Cache::of_user().get_or_make(key, compile, |compiled| self.load(effort, compiled))
    }

    fn compile(&self, facts: &LaunchFacts, effort: Effort) -> compiler::Result<Compiled> {
        let start = Instant::now();
        // A launch waits for quick code, and runs while full code is made.
        let threads = if effort == Effort::Quick { thread_count().min(MOST_THREADS) } else { 1 };
        let options =
            KernelOptions { format: Format::Objects { threads }, ..KernelOptions::new(effort) };
        let made = self.source.compile(facts, options)?.into_cpu();
        let compiler::CpuEntry { symbol, granule, scratch_bytes, stack_bytes, waits, .. } = made;
        let mut objects = made.earlier_objects;
        objects.push(made.output);
        let needs = Needs { granule, scratch_bytes, stack_bytes, waits };
        Ok(Compiled { objects, symbol, needs, compile_time: start.elapsed() })
    }

    fn load(&self, effort: Effort, compiled: Compiled) -> compiler::Result<Variant> {
        let code = Code::load_all(&compiled.objects, &|_| None);
        let code = code.map_err(|error| compiler::Error::Unavailable(error.message))?;
        let entry = code.symbol(&compiled.symbol).expect("a kernel's object exports its entry");
        Ok(Variant {
            // SAFETY: the compiler made this function to be a `KernelEntry`.
            entry: unsafe { std::mem::transmute::<*const u8, KernelEntry>(entry) },
            needs: compiled.needs,
            compile_time: compiled.compile_time,
            item_time: AtomicU64::new(0),
            profile: (effort == Effort::Quick && self.program.optimize).then(Arc::default),
            _code: code,
        })
    }
}
