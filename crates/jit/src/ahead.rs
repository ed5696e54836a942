//! Compiling pipelines ahead of time.

use std::io::Cursor;
use std::path::Path;

use ar_archive_writer::{
    ArchiveKind, DEFAULT_OBJECT_READER, NewArchiveMember, write_archive_to_stream,
};
use manylane_compiler::{Effort, Emit, Format, KernelOptions, compile_kernel, compile_module};
use manylane_ir::{LaunchFacts, Module};
use manylane_pipeline::{
    Constant, Error, ErrorKind, Func, Gpu, Input, Machine, Result, bail, ensure,
};
use manylane_target::{Features, GpuModel, Os};

use super::gpu::named_model;
use super::jit::Binding;
use super::{Pipeline, Target, compiler_error, compiling, of_kind};

/// How many threads an automatic schedule expects of a machine that it has not seen.
const USUAL_THREADS: usize = 8;

/// What code for a target is scheduled for, when the machine that will run it is not at hand.
pub(super) fn usual_machine(target: &Target) -> Result<Machine> {
    // The limits are those that every NVIDIA GPU has, and those of nearly every other.
    let (model, max_group_size, local_memory, compute_units) = if target.has(Features::CUDA) {
        (GpuModel::Nvidia, 1024, 48 << 10, 64)
    } else if target.features.intersects(Features::OPENCL | Features::VULKAN) {
        (GpuModel::Unknown, 256, 32 << 10, 16)
    } else {
        return Ok(Machine::new(target.clone(), USUAL_THREADS));
    };
    let tuning = named_model()?.unwrap_or(model).tuning();
    let address_bits = target.address_bits();
    let gpu = Gpu { tuning, max_group_size, local_memory, compute_units, address_bits };
    Ok(Machine { gpu: Some(gpu), ..Machine::new(target.clone(), USUAL_THREADS) })
}

fn compile_ptx(module: &Module, kernel: &str, target: &Target) -> Result<Vec<u8>> {
    let options =
        KernelOptions { format: Format::Code(Emit::Asm), ..KernelOptions::new(Effort::Full) };
    let compiled = compile_kernel(module, kernel, &LaunchFacts::default(), target, options);
    Ok(compiled.map_err(compiler_error)?.into_gpu().output)
}

/// Something that a C program is built from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Artifact {
    Object,
    Assembly,
    LlvmAssembly,
    Bitcode,
    /// The whole pipeline as C, which runs on one thread.
    CSource,
    /// C for a Python module that calls the object.
    PythonExtension,
    Header,
    StaticLibrary,
    /// The stages that are marked `hexagon()`, for QuRT: what `libNAME_skel.so` is linked from.
    HexagonObject,
}

impl Pipeline {
    /// Like [`Pipeline::for_target`], for making [`artifact`](Pipeline::artifact)s. It opens no
    /// device, so the target's GPU need not be here, and a call cannot use that.
    pub fn ahead_of_time(outputs: &[Func], inputs: &[Input], target: &Target) -> Result<Pipeline> {
        Pipeline::build(outputs, inputs, usual_machine(target)?, None)
    }

    /// The bytes of a file that defines or declares the C function `name`. It takes the
    /// arguments of [`Pipeline::call`]; any other image is compiled in.
    pub fn artifact(&self, artifact: Artifact, name: &str, target: &Target) -> Result<Vec<u8>> {
        ensure!(
            self.externs.is_empty(),
            "{name} has an extern function, which works only in this process"
        );
        let constant = |input: &Input| match input {
            Input::Image(image) => Binding::constant(image),
            Input::Scalar(param) => bail!("{} must be an argument", param.name()),
        };
        let constants: Vec<Constant> =
            self.program.inputs()[self.given..].iter().map(constant).collect::<Result<_>>()?;
        let machine = usual_machine(target)?;
        let emit = match artifact {
            Artifact::CSource => {
                return compiling(|| {
                    Ok(self.program.c_source(name, &constants, &machine)?.into_bytes())
                });
            }
            Artifact::PythonExtension => {
                return Ok(self.program.python_extension(name, constants.len())?.into_bytes());
            }
            Artifact::Bitcode => Emit::Bitcode,
            Artifact::Header => {
                return Ok(self.program.header(name, constants.len())?.into_bytes());
            }
            Artifact::Object | Artifact::StaticLibrary | Artifact::HexagonObject => Emit::Object,
            Artifact::Assembly => Emit::Asm,
            Artifact::LlvmAssembly => Emit::Llvm,
        };
        let code = compiling(|| {
            let (module, target) = match (
                artifact,
                self.program.standalone(name, &constants, &machine, &compile_ptx)?,
            ) {
                (Artifact::HexagonObject, (_, Some(dsp))) => (dsp, target.dsp(Os::Qurt)),
                (Artifact::HexagonObject, _) => {
                    bail!("no stage of {name} is offloaded to a DSP")
                }
                (_, (host, _)) => (host, target.clone()),
            };
            compile_module(module, &target, Format::Code(emit)).map_err(compiler_error)
        })?;
        if artifact != Artifact::StaticLibrary {
            return Ok(code);
        }
        let member = NewArchiveMember::new(code, &DEFAULT_OBJECT_READER, format!("{name}.o"));
        let kind = if matches!(target.os, Os::Osx | Os::Ios) {
            ArchiveKind::Darwin
        } else {
            ArchiveKind::Gnu
        };
        let mut archive = Cursor::new(Vec::new());
        write_archive_to_stream(&mut archive, &[member], kind, false, None)
            .map_err(|error| of_kind(ErrorKind::Internal, error))?;
        Ok(archive.into_inner())
    }

    /// Writes an [`artifact`](Pipeline::artifact) to a file. With a host's object or library,
    /// the DSP's object, if there is one, goes to `STEM.hexagon.o` beside it.
    pub fn compile_to(
        &self,
        artifact: Artifact,
        path: impl AsRef<Path>,
        name: &str,
        target: &Target,
    ) -> Result<()> {
        let path = path.as_ref();
        let bytes = self.artifact(artifact, name, target)?;
        let is_code = matches!(artifact, Artifact::Object | Artifact::StaticLibrary);
        if is_code && !target.is_dsp() && self.program.has_hexagon_stages() {
            self.compile_to(
                Artifact::HexagonObject,
                path.with_extension("hexagon.o"),
                name,
                target,
            )?;
        }
        std::fs::write(path, bytes)
            .map_err(|error| Error::new(format!("cannot write {}: {error}", path.display())))
    }
}
