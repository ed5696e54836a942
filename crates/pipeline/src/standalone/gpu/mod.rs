//! The kernels of an object, and the runtime that launches them. It loads the GPU's driver at the
//! first call, so a program links with nothing more.
//!
//! The runtime is OpenCL C: `common.cl`, then tables that describe the kernels, then `cuda.cl` or
//! `opencl.cl`, and then `call.cl`.

use std::fmt::Write;

use manylane_ir::{Comparison, Module, Type, Value};
use manylane_target::{Arch, Features, Os, Target};

use super::runtime::{compile, has_posix, with_library};
use super::{Call, Entry};
use crate::emit::call;
use crate::lower::tree::code;
use crate::{Kernel, Kernels, Request, Result, ensure};

/// Compiles the kernel of this name in a module, for an NVIDIA target, to PTX.
pub type CompilePtx<'a> = &'a dyn Fn(&Module, &str, &Target) -> Result<Vec<u8>>;

const BEGIN: &str = "manylane_begin_gpu";
const END: &str = "manylane_end_gpu";

pub(super) fn ensure_driver(target: &Target) -> Result<()> {
    ensure!(
        target.has(Features::CUDA) || !target.has(Features::VULKAN),
        "an object cannot use Vulkan itself: compile for `opencl`, and install Manylane's driver, \
         which reaches the same GPUs"
    );
    ensure!(
        has_posix(target) || !target.features.intersects(Features::CUDA | Features::OPENCL),
        "an object uses a GPU only on Linux and Android, and not on `{target}`"
    );
    Ok(())
}

impl Entry<'_> {
    /// Brackets the code that `run` calls, whose status it yields, with the start and the end of a
    /// call of the GPU's runtime.
    pub(super) fn with_gpu<T>(
        &mut self,
        kernels: Kernels,
        call_of: &mut Call,
        run: impl FnOnce(&mut Self, &mut Call) -> Result<(Value, T)>,
    ) -> Result<(Value, T)> {
        let version = self.b.int(Type::I32, call_of.kernels.len() as i64);
        call_of.kernels.push(kernels);
        self.return_any_error(BEGIN, &[version, call_of.arguments])?;
        let outcome = run(self, call_of)?;
        self.return_any_error(END, &[outcome.0])?;
        Ok(outcome)
    }

    fn return_any_error(&mut self, function: &str, arguments: &[Value]) -> Result<()> {
        let error = call(self.module, &mut self.b, function, Type::I32, arguments);
        let has_failed = self.b.compare_imm(Comparison::Ne, error, 0);
        self.when(has_failed, |this| {
            this.b.ret(Some(error));
            Ok(())
        })
    }
}

/// The rows of the tables whose types `common.cl` declares.
#[derive(Default)]
struct Tables {
    versions: Vec<String>,
    buffers: Vec<String>,
    kernels: Vec<String>,
    operands: Vec<String>,
    programs: Vec<String>,
}

impl Tables {
    fn add_version(&mut self, kernels: &Kernels, inputs: usize) {
        let [first, count] = [self.buffers.len(), kernels.buffers.len()];
        self.versions.push(format!("{{{first}, {count}, {}}}", self.kernels.len()));
        for buffer in &kernels.buffers {
            let parameter = buffer.parameter.map_or(-1, |it| it as i64);
            let is_output = parameter >= inputs as i64;
            let (bytes, on_host) = (buffer.ty.bytes(), buffer.on_host);
            self.buffers.push(format!("{{{parameter}, {bytes}, {is_output}, {on_host}}}"));
        }
    }

    /// It is in the latest program.
    fn add_kernel(&mut self, kernel: &Kernel) {
        let first = self.operands.len();
        let buffers =
            kernel.buffers.iter().map(|it| format!("{{{}, {}}}", it.number, it.is_written));
        let scalars = kernel.scalars.iter().map(|ty| format!("{{.scalar_bytes = {}}}", ty.bytes()));
        self.operands.extend(buffers.chain(scalars));
        let [x, y, z] = kernel.group_size;
        let (program, name) = (self.programs.len() - 1, literal(kernel.name.as_bytes()));
        let count = self.operands.len() - first;
        self.kernels.push(format!("{{{program}, {name}, {{{x}, {y}, {z}}}, {first}, {count}}}"));
    }

    fn source(&self) -> String {
        let tables = [
            ("Version VERSIONS", &self.versions),
            ("Buffer BUFFERS", &self.buffers),
            ("Kernel KERNELS", &self.kernels),
            ("Operand OPERANDS", &self.operands),
            ("char *constant PROGRAMS", &self.programs),
        ];
        // C has no empty arrays, so each ends with a row of zeros.
        let table = |(declaration, rows): (&str, &Vec<String>)| {
            let rows: String = rows.iter().flat_map(|row| [row, ",\n"]).collect();
            format!("static constant {declaration}[] = {{\n{rows}0}};\n")
        };
        tables.map(table).concat()
    }
}

/// A C string that holds these bytes.
fn literal(bytes: &[u8]) -> String {
    let escape = |mut text: String, &byte: &u8| {
        match byte {
            b' '..=b'~' if !b"\"\\?".contains(&byte) => text.push(byte.into()),
            _ => write!(text, "\\{byte:03o}").expect("strings grow"),
        }
        text
    };
    bytes.iter().fold('"'.into(), escape) + "\""
}

/// Adds the kernels of each version, and their runtime, to the module of the pipeline `name`.
pub(super) fn link(
    host: Module,
    name: &str,
    (versions, inputs): (&[Kernels], usize),
    target: &Target,
    compile_ptx: CompilePtx,
) -> Result<Module> {
    if versions.is_empty() {
        return Ok(host);
    }
    let is_cuda = target.has(Features::CUDA);
    let mut tables = Tables::default();
    for kernels in versions {
        tables.add_version(kernels, inputs);
        if is_cuda {
            let nvidia = Target::new(Arch::Nvptx, Os::Cuda, Features::empty());
            let module = kernels.program(&nvidia)?;
            for kernel in &kernels.kernels {
                tables.programs.push(literal(&compile_ptx(&module, &kernel.name, &nvidia)?));
                tables.add_kernel(kernel);
            }
        } else {
            tables.programs.push(literal(kernels.source().as_bytes()));
            kernels.kernels.iter().for_each(|kernel| tables.add_kernel(kernel));
        }
    }

    let most = |counts: &mut dyn Iterator<Item = usize>| counts.fold(1, usize::max) as i64;
    let kernels = versions.iter().flat_map(|it| &it.kernels);
    let numbers = [
        ("MOST_BUFFERS", most(&mut versions.iter().map(|it| it.buffers.len()))),
        ("MOST_OPERANDS", most(&mut kernels.map(|it| it.buffers.len() + it.scalars.len()))),
        ("KERNEL_COUNT", tables.kernels.len().max(1) as i64),
        ("PROGRAM_COUNT", tables.programs.len().max(1) as i64),
        ("REQUEST_LAUNCH", Request::Launch as i64),
        ("REQUEST_ATTACH", Request::Attach as i64),
        ("REQUEST_RELEASE", Request::Release as i64),
        ("REQUEST_WRITE", Request::Write as i64),
        ("HOST_IS_NULL", code::HOST_IS_NULL.into()),
        ("DEVICE_FAILED", code::DEVICE_RUN_FAILED.into()),
    ];
    let loader = if target.os == Os::Android { "libOpenCL.so" } else { "libOpenCL.so.1" };
    // The name is a C identifier.
    let source: [&str; _] = [
        &format!("#define PIPELINE \"{name}\"\n#define LOADER \"{loader}\"\n"),
        &numbers.map(|(name, value)| format!("#define {name} ({value})\n")).concat(),
        include_str!("../unload.cl"),
        include_str!("common.cl"),
        &tables.source(),
        if is_cuda { include_str!("cuda.cl") } else { include_str!("opencl.cl") },
        include_str!("call.cl"),
    ];
    let runtime = compile(&source.concat(), host.address_bits);
    Ok(with_library(host, runtime))
}
