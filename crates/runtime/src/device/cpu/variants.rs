//! The machine code of one kernel: a few variants, each for the launches that its facts admit.
//!
//! A launch that no variant admits waits for a quick one, which assumes only what tends to last.
//! When that has run for long enough to pay for it, a full one is compiled in the background. It
//! also assumes the sizes and scalar arguments that have not changed. All give the same results.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use manylane_compiler::{self as compiler, Effort, Format, KernelOptions, StandardFloatMode};
use manylane_ir::abi::{KernelEntry, Tile};
use manylane_ir::{ArgumentFacts, FuncId, Kernel, LaunchFacts, Module};
use serde::{Deserialize, Serialize};

use super::pool::{ReservedCore, thread_count};
use super::{Code, Mode, Program};
use crate::cache::{Cache, Key};
use crate::device::arguments::Invocation;
use crate::device::{Launch, facts};
use crate::sync::lock;
use crate::{Error, Result};

/// The most variants of each effort. Each of the later half assumes less than the one before, and
/// the last quick one assumes nothing.
const MOST_VARIANTS: usize = 12;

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
}

pub struct Variant {
    facts: LaunchFacts,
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

/// A kernel apart from its program.
struct Extracted {
    module: Module,
    digest: Key,
    has_groups: bool,
}

/// A list that only grows, so that launches read it without a lock.
#[derive(Default)]
struct List([OnceLock<Box<Variant>>; MOST_VARIANTS]);

impl List {
    fn iter(&self) -> impl Iterator<Item = &Variant> {
        self.0.iter().map_while(|slot| slot.get().map(|variant| &**variant))
    }

    fn len(&self) -> usize {
        self.iter().count()
    }

    fn find(&self, launch: &Launch) -> Option<&Variant> {
        self.iter().find(|variant| facts::admit(&variant.facts, launch))
    }

    fn push(&self, variant: Variant) {
        _ = self.0.iter().try_fold(Box::new(variant), |variant, slot| slot.set(variant).err());
    }

    /// What the next variant may assume, given what it could.
    fn ration(&self, wanted: LaunchFacts) -> LaunchFacts {
        match self.iter().last() {
            Some(latest) if self.len() >= MOST_VARIANTS / 2 => {
                facts::common(&wanted, &latest.facts)
            }
            _ => wanted,
        }
    }
}

pub struct Variants {
    pub program: Arc<Program>,
    function: FuncId,
    extracted: OnceLock<Extracted>,
    quick: List,
    full: List,
    /// Keeps threads that need the same variant from each compiling it.
    making_first: Mutex<()>,
}

impl Variants {
    pub fn new(program: Arc<Program>, function: FuncId) -> Variants {
        let (extracted, quick, full, making_first) = Default::default();
        Variants { program, function, extracted, quick, full, making_first }
    }

    pub fn interface(&self) -> &Kernel {
        self.program.module.functions[self.function].kernel.as_ref().expect("it is a kernel")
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

    fn find(&self, launch: &Launch) -> Option<&Variant> {
        self.full.find(launch).or_else(|| self.quick.find(launch))
    }

    /// The best code for a launch, compiled now if there is none.
    pub fn choose(self: &Arc<Self>, launch: &Launch) -> Result<&Variant> {
        let variant = match self.find(launch) {
            Some(variant) => variant,
            None => {
                compiler::on_compiler_thread(|| self.make_first(launch))
                    .map_err(Error::of_compiler)?;
                self.find(launch).expect("a variant admits the launch that it was made for")
            }
        };
        // In the child of a `fork`, the lock may be held by a thread that is gone.
        if let Some(profile) = &variant.profile
            && let Ok(mut seen) = profile.facts.try_lock()
        {
            *seen = Some(match seen.take() {
                Some(seen) if facts::admit(&seen, launch) => seen,
                Some(seen) => facts::common(&seen, &facts::exact(launch)),
                None => facts::exact(launch),
            });
            drop(seen);
            if Duration::from_nanos(profile.busy_nanoseconds.load(Relaxed))
                > variant.compile_time / 2
            {
                self.improve(variant);
            }
        }
        Ok(variant)
    }

    /// Starts to compile a full variant for the launches that a quick one has had.
    pub fn improve(self: &Arc<Self>, quick: &Variant) {
        let Some(profile) = &quick.profile else { return };
        if profile.is_compiling.load(Relaxed) || self.full.len() == MOST_VARIANTS {
            return;
        }
        let Some(core) = ReservedCore::take() else { return };
        let Some(seen) = profile.facts.try_lock().ok().and_then(|seen| seen.clone()) else {
            return;
        };
        if profile.is_compiling.swap(true, Relaxed) {
            return;
        }
        let (this, profile) = (self.clone(), profile.clone());
        // If this fails, the quick variant goes on serving.
        _ = compiler::spawn_compiler_thread(move || {
            let _core = core;
            this.full.push(this.make(this.full.ration(this.relevant(seen)), Effort::Full)?);
            *lock(&profile.facts) = None;
            profile.busy_nanoseconds.store(0, Relaxed);
            profile.is_compiling.store(false, Relaxed);
            Ok(())
        });
    }

    fn make_first(&self, launch: &Launch) -> compiler::Result<()> {
        let _alone = lock(&self.making_first);
        if self.find(launch).is_some() {
            return Ok(());
        }
        // An earlier process may have found this very launch hot.
        let exact = self.relevant(facts::exact(launch));
        if self.full.len() == 0
            && let Some(compiled) = self.cached(&exact, Effort::Full)
        {
            self.full.push(self.load(exact, Effort::Full, compiled)?);
            return Ok(());
        }
        let facts = if self.quick.len() + 1 < MOST_VARIANTS {
            self.quick.ration(self.relevant(facts::lasting(self.interface(), launch)))
        } else {
            LaunchFacts::default()
        };
        self.quick.push(self.make(facts, Effort::Quick)?);
        Ok(())
    }

    fn extracted(&self) -> &Extracted {
        self.extracted.get_or_init(|| {
            let (module, _) = compiler::extract_kernel(&self.program.module, self.function);

            let has_groups = module.observes_groups();
            // This form has no places in the source, which differ in a program made from a binary.
            Extracted { digest: Key::of(module.to_string()), module, has_groups }
        })
    }

    /// Drops the facts that cannot matter to this kernel.
    fn relevant(&self, mut facts: LaunchFacts) -> LaunchFacts {
        if self.interface().flushes_denormals {
            // Folding keeps denormals, so a variant that knew a float could give another result.
            let function = &self.program.module.functions[self.function];
            for (known, &param) in facts.arguments.iter_mut().zip(function.params()) {
                if matches!(known, ArgumentFacts::Constant(_)) && !function.ty(param).is_int() {
                    *known = ArgumentFacts::Unknown;
                }
            }
        }
        // Checks go group by group, and groups known to be of one work-item would run in gangs.
        let must_keep_groups =
            self.program.mode == Mode::Checked && facts.local_size == Some([1; 3]);
        if self.extracted().has_groups && !must_keep_groups {
            return facts;
        }
        LaunchFacts { local_size: None, uniform_groups: false, ..facts }
    }

    fn key(&self, facts: &LaunchFacts, effort: Effort) -> Key {
        Key::of((self.extracted().digest, &self.program.target, facts, effort))
    }

    fn cached(&self, facts: &LaunchFacts, effort: Effort) -> Option<Compiled> {
        Cache::of_user()?.get(self.key(facts, effort))
    }

    fn make(&self, facts: LaunchFacts, effort: Effort) -> compiler::Result<Variant> {
        if let Some(compiled) = self.cached(&facts, effort) {
            return self.load(facts, effort, compiled);
        }
        let (start, name) = (Instant::now(), &self.program.module.functions[self.function].name);
        let (module, target) = (&self.extracted().module, &self.program.target);
        // A launch waits for quick code, and runs while full code is made.
        let threads = if effort == Effort::Quick { thread_count().min(MOST_THREADS) } else { 1 };
        let options =
            KernelOptions { format: Format::Objects { threads }, ..KernelOptions::new(effort) };
        let made = compiler::compile_kernel(module, name, &facts, target, options)?.into_cpu();
        let compiler::CpuEntry { symbol, granule, scratch_bytes, stack_bytes, .. } = made;
        let mut objects = made.earlier_objects;
        objects.push(made.output);
        let needs = Needs { granule, scratch_bytes, stack_bytes };
        let compiled = Compiled { objects, symbol, needs, compile_time: start.elapsed() };
        if let Some(cache) = Cache::of_user() {
            cache.put(self.key(&facts, effort), &compiled);
        }
        self.load(facts, effort, compiled)
    }

    fn load(
        &self,
        facts: LaunchFacts,
        effort: Effort,
        compiled: Compiled,
    ) -> compiler::Result<Variant> {
        let code = Code::load_all(&compiled.objects, &|_| None);
        let code = code.map_err(|error| compiler::Error::Unavailable(error.message))?;
        let entry = code.symbol(&compiled.symbol).expect("a kernel's object exports its entry");
        Ok(Variant {
            facts,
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
