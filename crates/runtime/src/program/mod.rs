//! Programs: source, SPIR-V or binaries, and what has been built of them for each device.

mod binary;
mod build;
mod source_file;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use manylane_compiler::{self as compiler, LinkOptions, Options};
use manylane_ir::{AddressSpace, Module};

pub use self::binary::{Binary, BinaryKind};
use self::binary::{Code, Unit};
use self::build::{Builder, Headers, Product};
use crate::device::Executable;
use crate::kernel::OnDevice;
use crate::sync::{contain, lock};
use crate::{Context, Device, Error, ErrorKind, Kernel, Result, bail, ensure};

/// Kernels, and the functions and variables that they use.
#[derive(Clone)]
pub struct Program(Arc<Inner>);

struct Inner {
    origin: Origin,
    /// One for each device of the context; `None` where the program is not for that device.
    builds: Mutex<Vec<Option<Build>>>,
    context: Context,
}

enum Origin {
    Source(Vec<u8>),
    /// SPIR-V, and the values of its specialization constants by id.
    Il(Vec<u8>, Mutex<BTreeMap<u32, Vec<u8>>>),
    Binaries,
    Link,
}

#[derive(Default)]
struct Build {
    status: BuildStatus,
    options: String,
    log: String,
    product: Option<Product>,
}

/// A program that has been loaded on one device.
struct Runnable {
    module: Arc<Module>,
    executable: Arc<dyn Executable>,
}

/// What came of the latest build, compilation or link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BuildStatus {
    #[default]
    None,
    InProgress,
    Failed,
    Succeeded,
}

/// The state of a program on one device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BuildReport {
    pub status: BuildStatus,
    pub options: String,
    /// Empty if there is nothing to say.
    pub log: String,
    pub kind: Option<BinaryKind>,
    /// The bytes of the program's variables in global memory.
    pub variables_size: u64,
}

impl Program {
    /// A program in OpenCL C.
    pub fn from_source(context: &Context, source: impl Into<Vec<u8>>) -> Program {
        Program::new(context, Origin::Source(source.into()), |_| Some(Build::default()))
    }

    /// A program in SPIR-V.
    pub fn from_il(context: &Context, il: &[u8]) -> Result<Program> {
        read_il(il)?;
        Ok(Program::new(context, Origin::Il(il.into(), Mutex::default()), |_| {
            Some(Build::default())
        }))
    }

    /// A program for the devices that the binaries are given for. It still has to be built.
    pub fn from_binaries(context: &Context, binaries: Vec<(Binary, Device)>) -> Result<Program> {
        let program = Program::new(context, Origin::Binaries, |_| None);
        for (binary, device) in binaries {
            let product = Some(Product { binary, module: None, executable: None });
            lock(&program.0.builds)[context.index_of(&device)?] =
                Some(Build { product, ..Build::default() });
        }
        Ok(program)
    }

    /// A built program of kernels that Manylane has made itself, such as a pipeline's. The module
    /// imports nothing and suits each device. Having no source, it has no binary worth keeping.
    pub fn from_module(context: &Context, module: Module) -> Result<Program> {
        let program = Program::new(context, Origin::Link, |_| Some(Build::default()));
        program.step(context.devices(), "", [ErrorKind::BuildFailure; 2], |builder| {
            builder.finish(BinaryKind::Executable, Vec::new(), module.clone())
        })?;
        Ok(program)
    }

    fn new(context: &Context, origin: Origin, build: impl Fn(&Device) -> Option<Build>) -> Program {
        let builds = Mutex::new(context.devices().iter().map(build).collect());
        Program(Arc::new(Inner { origin, builds, context: context.clone() }))
    }

    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The devices that the program is for.
    pub fn devices(&self) -> Vec<Device> {
        let builds = lock(&self.0.builds);
        let pairs = self.context().devices().iter().zip(builds.iter());
        pairs.filter(|(_, build)| build.is_some()).map(|(device, _)| device.clone()).collect()
    }

    pub fn source(&self) -> Option<&[u8]> {
        if let Origin::Source(source) = &self.0.origin { Some(source) } else { None }
    }

    pub fn il(&self) -> Option<&[u8]> {
        if let Origin::Il(il, _) = &self.0.origin { Some(il) } else { None }
    }

    /// Gives a specialization constant its value for later builds.
    pub fn specialize(&self, id: u32, value: &[u8]) -> Result<()> {
        let Origin::Il(il, constants) = &self.0.origin else {
            bail!(InvalidProgram, "only a program in SPIR-V has specialization constants");
        };
        let Some(size) = read_il(il)?.specialization_size(id) else {
            bail!(InvalidSpecializationId, "there is no specialization constant {id}");
        };
        ensure!(value.len() == size, InvalidValue, "specialization constant {id} has {size} bytes");
        lock(constants).insert(id, value.into());
        Ok(())
    }

    /// Compiles and links for all the program's devices. The message of a failure is its log.
    pub fn build(&self, options: &str) -> Result<()> {
        self.build_for(&self.devices(), options)
    }

    pub fn build_for(&self, devices: &[Device], options: &str) -> Result<()> {
        ensure!(
            !matches!(self.0.origin, Origin::Link),
            InvalidOperation,
            "a linked program is not built again"
        );
        let errors = [ErrorKind::InvalidBuildOptions, ErrorKind::BuildFailure];
        self.step(devices, options, errors, |builder| match self.unit(options) {
            Some(unit) => builder.compile(unit, &[], BinaryKind::Executable),
            None => {
                Options::parse(options)
                    .map_err(|error| compiler::Error::Options(error.to_string()))?;
                let stored = self.with_build(builder.device, |build| build.product.clone());
                builder.link(stored.ok().flatten().as_slice(), BinaryKind::Executable)
            }
        })
    }

    /// Compiles to objects, for [`Program::link`]. `headers` are searched before the file system.
    pub fn compile(&self, devices: &[Device], options: &str, headers: &Headers) -> Result<()> {
        let Some(unit) = self.unit(options) else {
            bail!(InvalidOperation, "the program has no source")
        };
        let errors = [ErrorKind::InvalidCompilerOptions, ErrorKind::CompileFailure];
        self.step(devices, options, errors, |builder| {
            builder.compile(unit.clone(), headers, BinaryKind::Object)
        })
    }

    /// Links objects and libraries. Once linking begins there is a program, which holds the log,
    /// and the second result says whether it succeeded.
    pub fn link(
        context: &Context,
        devices: &[Device],
        options: &str,
        inputs: &[Program],
    ) -> Result<(Program, Result<()>)> {
        let parsed = LinkOptions::parse(options);
        let parsed = parsed
            .map_err(|error| Error::new(ErrorKind::InvalidLinkerOptions, error.to_string()))?;
        let kind = if parsed.create_library { BinaryKind::Library } else { BinaryKind::Executable };
        ensure!(
            inputs.iter().all(|input| input.context() == context),
            InvalidProgram,
            "an input is from another context"
        );
        let parts_for = |device: &Device| -> Vec<Product> {
            let parts = inputs.iter().filter_map(|input| {
                input.with_build(device, |build| build.product.clone()).ok()?
            });
            parts.filter(|part| part.binary.kind != BinaryKind::Executable).collect()
        };
        let mut ready = Vec::new();
        for device in devices {
            context.index_of(device)?;
            match parts_for(device).len() {
                0 => {}
                count if count == inputs.len() => ready.push(device.clone()),
                _ => bail!(
                    InvalidOperation,
                    "only some inputs are objects or libraries for {}",
                    device.info().name
                ),
            }
        }
        ensure!(
            !ready.is_empty(),
            InvalidOperation,
            "the inputs are neither objects nor libraries"
        );

        let program = Program::new(context, Origin::Link, |device| {
            devices.contains(device).then(Build::default)
        });
        let errors = [ErrorKind::InvalidLinkerOptions, ErrorKind::LinkFailure];
        let outcome = program.step(&ready, options, errors, |builder| {
            builder.link(&parts_for(builder.device), kind)
        });
        Ok((program, outcome))
    }

    fn unit(&self, options: &str) -> Option<Unit> {
        let code = match &self.0.origin {
            Origin::Source(source) => Code::Source(source.clone()),
            Origin::Il(il, constants) => Code::Il(il.clone(), lock(constants).clone()),
            Origin::Binaries | Origin::Link => return None,
        };
        Some(Unit { code, options: options.into() })
    }

    /// Runs `work` for each device, and records what comes of it. The two kinds of error are for
    /// bad options and for a bad program.
    fn step(
        &self,
        devices: &[Device],
        options: &str,
        [bad_options, bad_program]: [ErrorKind; 2],
        work: impl Fn(&mut Builder) -> compiler::Result<Product>,
    ) -> Result<()> {
        devices.iter().try_for_each(|device| self.with_build(device, |_| ()))?;
        // In a child, nobody would end a build that is in progress.
        let _fork = compiler::fork::delay();
        let mut outcome = Ok(());
        for device in devices {
            let before = self.with_build(device, |build| {
                std::mem::replace(&mut build.status, BuildStatus::InProgress)
            })?;
            ensure!(
                before != BuildStatus::InProgress,
                InvalidOperation,
                "the program is being built"
            );
            let mut builder = Builder { device, log: String::new() };
            let product = contain(|| {
                work(&mut builder).map_err(|error| match error {
                    compiler::Error::Unfit => unreachable!("a build names no plan"),
                    compiler::Error::Options(_) => {
                        Error::new(bad_options, format!("error: {error}\n"))
                    }
                    compiler::Error::Program(log) => Error::new(bad_program, log),
                    compiler::Error::Internal(_) => Error::new(bad_program, format!("{error}\n")),
                    compiler::Error::Unavailable(_) | compiler::Error::OutOfMemory => {
                        let Error { kind, message } = Error::of_compiler(error);
                        Error::new(kind, message + "\n")
                    }
                })
            });
            outcome = outcome.and(product.as_ref().map(drop).map_err(Error::clone));
            self.with_build(device, |build| {
                (build.options, build.log) = (options.into(), builder.log);
                build.status =
                    if product.is_ok() { BuildStatus::Succeeded } else { BuildStatus::Failed };
                build.log.extend(product.as_ref().err().map(|error| &error.message[..]));
                // A binary is all that its program has, so it outlasts a failure.
                if product.is_ok() || !matches!(self.0.origin, Origin::Binaries) {
                    build.product = product.ok();
                }
            })?;
        }
        outcome
    }

    fn with_build<T>(&self, device: &Device, action: impl FnOnce(&mut Build) -> T) -> Result<T> {
        match &mut lock(&self.0.builds)[self.context().index_of(device)?] {
            Some(build) => Ok(action(build)),
            None => bail!(InvalidDevice, "the program is not for {}", device.info().name),
        }
    }

    /// The device whose build `device` runs: itself, or if it has none, one that it is a part of.
    fn source_of_build<'a>(&self, device: &'a Device) -> &'a Device {
        let is_built = |device: &&Device| {
            self.with_build(device, |build| build.status != BuildStatus::None) == Ok(true)
        };
        std::iter::successors(Some(device), |part| part.parent()).find(is_built).unwrap_or(device)
    }

    pub fn report(&self, device: &Device) -> Result<BuildReport> {
        self.with_build(self.source_of_build(device), |build| {
            let modules = build.product.iter().flat_map(|product| &product.module);
            let globals = modules.flat_map(|module| module.globals.values());
            BuildReport {
                status: build.status,
                options: build.options.clone(),
                log: build.log.clone(),
                kind: build.product.as_ref().map(|product| product.binary.kind),
                variables_size: globals
                    .filter(|data| data.space == AddressSpace::Global)
                    .map(|data| data.size)
                    .sum(),
            }
        })
    }

    /// The bytes that [`Binary::decode`] reads, or none if nothing has been built.
    pub fn binary(&self, device: &Device) -> Result<Vec<u8>> {
        self.with_build(self.source_of_build(device), |build| {
            build.product.as_ref().map(|product| product.binary.encode()).unwrap_or_default()
        })
    }

    /// For each device of the context, what has been loaded on it.
    fn executables(&self) -> Result<Vec<Option<Runnable>>> {
        let loaded = |build: &mut Build| {
            let product =
                build.product.as_ref().filter(|_| build.status == BuildStatus::Succeeded)?;
            Some(Runnable {
                module: product.module.clone()?,
                executable: product.executable.clone()?,
            })
        };
        let on = |device| self.with_build(self.source_of_build(device), loaded).ok()?;
        let all: Vec<_> = self.context().devices().iter().map(on).collect();
        ensure!(
            all.iter().any(Option::is_some),
            InvalidExecutable,
            "the program has not been built"
        );
        Ok(all)
    }

    /// The names of the kernels, in source order.
    pub fn kernel_names(&self) -> Result<Vec<String>> {
        let first = self.executables()?.into_iter().flatten().next();
        let kernels = first.iter().flat_map(|runnable| runnable.module.kernels());
        Ok(kernels.map(|(_, function, _)| function.name.clone()).collect())
    }

    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let find = |(device, runnable)| match runnable {
            Some(Runnable { module, executable }) => {
                OnDevice::find(device, &module, &executable, name)
            }
            None => Ok(None),
        };
        let on_device = self.context().devices().iter().zip(self.executables()?).map(find);
        Kernel::new(self.context(), name, on_device.collect::<Result<_>>()?)
    }
}

fn read_il(il: &[u8]) -> Result<manylane_spirv::Binary> {
    manylane_spirv::Binary::parse(il).or_else(|why| bail!(InvalidValue, "{why}"))
}
