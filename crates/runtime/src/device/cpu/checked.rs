//! Runs a launch with [`manylane_check`]'s checks, one work-group at a time.
#![allow(unsafe_code)]

use std::io::Write;
use std::sync::{Arc, OnceLock};

use manylane_check::{
    ArgumentMemory, HookCall, Manifest, Session, Surroundings, Watcher, WorkItems,
};
use manylane_compiler::{self as compiler, ProgramData};
use manylane_ir::abi::{ArgumentLayout, Tile};
use manylane_ir::{FuncId, Global, Module};
use manylane_linux::is_mapped;

use super::kernel::{CpuKernel, with_memory};
use super::pool::{self, Expected, thread_count};
use super::variants::{Tiers, Variant};
use super::{Mode, Program, Variables};
use crate::device::arguments::Invocation;
use crate::device::{Argument, DeviceKernel, KernelLimits, Launch, Stream};
use crate::memory::unified::allocation_at;
use crate::sync::once;
use crate::{Error, ErrorKind, Result};

#[derive(Clone)]
pub struct CheckedKernel {
    /// Answers what does not depend on checks, so that a program behaves as it does without them.
    plain: Arc<CpuKernel>,
    program: Arc<Program>,
    function: FuncId,
    instrumented: Arc<OnceLock<Result<Instrumented>>>,
    surroundings: Surroundings,
}

struct Instrumented {
    manifest: Manifest,
    variants: Arc<Tiers>,
    layout: ArgumentLayout,
    variables: ProgramData,
}

impl CheckedKernel {
    pub(super) fn new(program: Arc<Program>, function: FuncId) -> CheckedKernel {
        let plain = Arc::new(CpuKernel::new(program.clone(), function));
        CheckedKernel {
            plain,
            program,
            function,
            instrumented: Arc::default(),
            surroundings: Surroundings { may_reach: is_mapped, allocation_at },
        }
    }

    fn instrument(&self) -> Result<Instrumented> {
        let Program { module, device, .. } = &*self.program;

        let made = compiler::on_compiler_thread(|| {
            let mut module = Module::clone(module);
            let kernel = self.function;
            let manifest = manylane_check::instrument(&mut module, kernel);
            Ok((
                module,
                kernel,
                manifest.map_err(|error| compiler::Error::Program(format!("error: {error}\n")))?,
            ))
        });
        let (checked, kernel, manifest) = made.map_err(Error::of_compiler)?;
        let program = Program {
            module: Arc::new(checked),
            device: device.clone(),
            strategy: self.program.strategy,
            optimize: false,
            mode: Mode::Checked,
            variables: Variables::default(),
        };
        let variants = Arc::new(Tiers::new(Arc::new(program), kernel));
        let variables = ProgramData::of(module);
        Ok(Instrumented {
            manifest,
            layout: ArgumentLayout::of(variants.interface()),
            variants,
            variables,
        })
    }
}

fn out_of_resources(error: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::OutOfResources, error.to_string())
}

impl DeviceKernel for CheckedKernel {
    fn limits(&self) -> KernelLimits {
        self.plain.limits()
    }

    fn choose_local_size(&self, global_size: [u64; 3]) -> [u64; 3] {
        self.plain.choose_local_size(global_size)
    }

    fn confined(&self) -> Result<Arc<dyn DeviceKernel>> {
        Ok(Arc::new(CheckedKernel { surroundings: Surroundings::NOTHING, ..self.clone() }))
    }

    unsafe fn launch(&self, _: &dyn Stream, launch: &Launch) -> Result<()> {
        let kernel =
            once(&self.instrumented, || self.instrument()).as_ref().map_err(Error::clone)?;
        let grid = &launch.grid;
        let required = kernel.variants.interface().required_sub_group_size;
        let work_items = WorkItems {
            dimensions: grid.dimensions,
            offset: grid.offset,
            global_size: grid.global_size,
            local_size: grid.local_size,
            sub_group_size: required.unwrap_or(self.program.device.target.sub_group_size()),
        };
        let memories: Vec<ArgumentMemory> = launch.arguments.iter().map(memory).collect();
        let variables = self.program.variables.address;
        let variable = |global: Global| {
            let address = variables + kernel.variables.offset(global).expect("it is a variable");
            ArgumentMemory {
                range: address..address + self.program.module.globals[global].size,
                address,
            }
        };
        let session = Session::new(
            &kernel.manifest,
            work_items,
            &memories,
            &variable,
            self.surroundings,
            thread_count(),
        )
        .map_err(out_of_resources)?;
        let run = CheckedLaunch { kernel, launch, session: &session, work_items, variables };
        let variant = run.with_arguments(0, |launch| kernel.variants.quick(launch))?;
        // Code that can run without regard to groups has no call of the hook left in it.
        let count = if variant.needs.granule.is_some() { 1 } else { work_items.group_count() };
        let failure = OnceLock::new();
        pool::share(count as usize, Expected::Long, &|groups| {
            // SAFETY: the variant admits the launch, for whose memory our caller vouches.
            if let Err(error) = unsafe { run.groups(variant, groups) } {
                _ = failure.set(error);
            }
        });
        if let Some(report) = session.finish() {
            _ = std::io::stderr().write_all(report.to_string().as_bytes());
            return Err(out_of_resources(format!("a check failed: {}", report.summary)));
        }
        failure.into_inner().map_or(Ok(()), Err)
    }
}

fn memory(argument: &Argument) -> ArgumentMemory {
    match *argument {
        Argument::Bytes(_) => ArgumentMemory::default(),
        Argument::Pointer(address, reach) => {
            ArgumentMemory { range: reach.start..reach.end, address }
        }
        Argument::Image(image, reach) => {
            ArgumentMemory { range: reach.start..reach.end, address: image.data }
        }
        Argument::Local(size) => ArgumentMemory { range: 0..size, address: 0 },
    }
}

struct CheckedLaunch<'a> {
    kernel: &'a Instrumented,
    launch: &'a Launch<'a>,
    session: &'a Session<'a>,
    work_items: WorkItems,
    variables: u64,
}

impl CheckedLaunch<'_> {
    /// Lends the launch with the arguments that instrumenting added.
    fn with_arguments<T>(&self, watcher: u64, work: impl FnOnce(&Launch) -> T) -> T {
        let hook = (hook as *const () as u64).to_le_bytes();
        let watcher = watcher.to_le_bytes();
        let added = [&hook[..], &watcher, self.session.table()].map(Argument::Bytes);
        let arguments = [self.launch.arguments, &added].concat();
        work(&Launch { arguments: &arguments, ..*self.launch })
    }

    /// Runs groups on this thread until there are no more.
    ///
    /// # Safety
    /// The variant admits the launch, whose memory is valid.
    unsafe fn groups(
        &self,
        variant: &Variant,
        groups: &mut dyn Iterator<Item = usize>,
    ) -> Result<()> {
        let mut watcher = self.session.watcher();
        let watcher = &raw mut watcher;
        let needs = variant.needs;
        let variables = self.variables;
        let call = self.with_arguments(watcher as u64, |launch| {
            Invocation::new(&self.kernel.layout, launch, needs.scratch_bytes, variables)
        });
        with_memory(&call, needs, |scratch| {
            for group in groups {
                let ids = self.work_items.group(group as u64);
                let tile = match needs.granule {
                    None => Tile {
                        start: ids.clone().map(|ids| ids.start),
                        end: ids.map(|ids| ids.end),
                    },
                    Some(_) => Tile { start: [0; 3], end: self.work_items.global_size },
                };
                // SAFETY: the tile keeps to the granule, and scratch and stack are as asked for.
                // The watcher is reached by this pointer alone, here and in the hook, by turns.
                unsafe {
                    (*watcher).begin_group(group as u64);
                    self.kernel.variants.call(variant, &call, &tile, scratch);
                    (*watcher).end_group();
                }
            }
        })
    }
}

/// What instrumented code calls. See [`manylane_check::instrument`].
extern "C" fn hook(
    watcher: &mut Watcher,
    site: u32,
    item: u32,
    object: u32,
    offset: u64,
    operand: u64,
) -> u32 {
    watcher.observe(HookCall { site, item, object, offset, operand }).into()
}
