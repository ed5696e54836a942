//! Compiling one kernel for the GPU, and loading and launching the result.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::CUjit_option::*;
use cudarc::driver::sys::{self, CUfunction, CUmodule, CUstream};
use manylane_compiler::{self as compiler, Effort, KernelOptions, Threads};
use manylane_ir::abi::{self, BLOCK_ALIGN, BlockGrid};
use manylane_ir::{FuncId, Kernel, LaunchFacts, Module};
use smallvec::SmallVec;

use super::api::cu;
use super::gpu::{Gpu, Raw};
use super::grids::Part;
use super::{LOCAL_MEMORY, Program};
use crate::cache::{Cache, Key};
use crate::device::{Argument, Launch};
use crate::{Error, ErrorKind, Result};

/// One kernel of a program.
pub struct Source {
    pub program: Arc<Program>,
    function: FuncId,
    extracted: OnceLock<Extracted>,
}

/// A kernel apart from its program.
pub struct Extracted {
    pub module: Module,
    pub observes_groups: bool,
    digest: Key,
}

/// Machine code that has been loaded.
pub struct Code {
    gpu: &'static Gpu,
    module: Raw<CUmodule>,
    function: Raw<CUfunction>,
}

fn failed(error: compiler::Error) -> Error {
    Error::new(ErrorKind::OutOfResources, error.to_string())
}

impl Source {
    pub fn new(program: Arc<Program>, function: FuncId) -> Source {
        Source { program, function, extracted: OnceLock::new() }
    }

    pub fn name(&self) -> &str {
        &self.program.module.functions[self.function].name
    }

    pub fn interface(&self) -> &Kernel {
        self.program.module.functions[self.function].kernel.as_ref().expect("it is a kernel")
    }

    pub fn extracted(&self) -> &Extracted {
        self.extracted.get_or_init(|| {
            let (module, _) = compiler::extract_kernel(&self.program.module, self.function);
            Extracted {
                digest: Key::of(format!("{module:#}")),
                observes_groups: module.observes_groups(),
                module,
            }
        })
    }

    /// Names what the cache keeps of this kernel on this sort of GPU.
    pub fn key(&self, what: impl std::hash::Hash) -> Key {
        let info = &self.program.gpu.info;
        Key::of((self.extracted().digest, &info.name, &info.target, what))
    }

    /// Fails if the kernel cannot be run by the plan.
    pub fn compile(&self, facts: &LaunchFacts, threads: Threads) -> Result<Code> {
        let (gpu, key, cache) = (self.program.gpu, self.key((facts, threads)), Cache::of_user());
        let cached: Option<(String, Vec<u8>)> = cache.and_then(|cache| cache.get(key));
        if let Some(code) =
            cached.and_then(|(symbol, binary)| Code::load(gpu, &binary, &symbol).ok())
        {
            return Ok(code);
        }
        // NVIDIA's assembler too wants a large stack, and must not be at work when the process exits.
        let work = || {
            let options =
                KernelOptions { threads: Some(threads), ..KernelOptions::new(Effort::Full) };
            let module = &self.extracted().module;
            let ptx =
                compiler::compile_kernel(module, self.name(), facts, &gpu.info.target, options)?;
            Ok(assemble(gpu, ptx.output).and_then(|binary| {
                cache.inspect(|cache| cache.put(key, &(&ptx.symbol, &binary)));
                Code::load(gpu, &binary, &ptx.symbol)
            }))
        };
        compiler::on_compiler_thread(work).map_err(failed)?
    }
}

/// Has the driver make machine code of PTX.
fn assemble(gpu: &'static Gpu, mut ptx: Vec<u8>) -> Result<Vec<u8>> {
    let (_entered, mut log, mut state) = (gpu.enter()?, vec![0_u8; 4096], null_mut());
    let mut names = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), (log.len() - 1) as *mut c_void];
    cu!(cuLinkCreate_v2(2, names.as_mut_ptr(), values.as_mut_ptr(), &raw mut state))?;
    ptx.push(0);
    let (kind, text) = (sys::CUjitInputType::CU_JIT_INPUT_PTX, ptx.as_mut_ptr().cast());
    let (mut start, mut size) = (null_mut(), 0);
    let binary = cu!(cuLinkAddData_v2(
        state,
        kind,
        text,
        ptx.len(),
        c"kernel".as_ptr(),
        0,
        null_mut(),
        null_mut()
    ))
    .and_then(|()| cu!(cuLinkComplete(state, &raw mut start, &raw mut size)))
    // SAFETY: the driver keeps these bytes until the state is destroyed.
    .map(|()| unsafe { std::slice::from_raw_parts(start.cast::<u8>(), size) }.to_vec());
    cu!(cuLinkDestroy(state))?;
    let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
    binary.map_err(|error| Error::new(error.kind, format!("{error}\n{log}")))
}

impl Code {
    fn load(gpu: &'static Gpu, binary: &[u8], symbol: &str) -> Result<Code> {
        let (_entered, mut module) = (gpu.enter()?, null_mut());
        cu!(cuModuleLoadData(&raw mut module, binary.as_ptr().cast()))?;
        let mut code = Code { gpu, module: Raw(module), function: Raw(null_mut()) };
        let symbol = CString::new(symbol).unwrap_or_default();
        cu!(cuModuleGetFunction(&raw mut code.function.0, module, symbol.as_ptr()))?;
        Ok(code)
    }

    /// Runs one part of a launch. The GPU's context is current.
    pub fn run(
        &self,
        stream: CUstream,
        launch: &Launch,
        described: abi::Launch,
        part: &Part,
    ) -> Result<()> {
        let mut pooled = 0;
        let offset = |argument: &Argument| {
            let start = pooled;
            if let Argument::Local(size) = *argument {
                pooled += size.div_ceil(BLOCK_ALIGN.into()) as u32;
            }
            start
        };
        let offsets: SmallVec<[u32; 16]> = launch.arguments.iter().map(offset).collect();
        let grid = BlockGrid { launch: described, first_group: part.first_group };
        let pointers =
            launch.arguments.iter().zip(&offsets).map(|(argument, offset)| match argument {
                // An empty struct is passed as one byte.
                Argument::Bytes([]) | Argument::Local(_) => std::ptr::from_ref(offset).cast(),
                Argument::Bytes(bytes) => bytes.as_ptr().cast(),
                Argument::Pointer(address, _) => std::ptr::from_ref(address).cast(),
                Argument::Image(descriptor, _) => std::ptr::from_ref(descriptor).cast(),
            });
        let mut pointers: SmallVec<[*const c_void; 16]> =
            pointers.chain([(&raw const grid).cast()]).collect();

        let (function, pooled) = (self.function.0, pooled * BLOCK_ALIGN);
        if u64::from(pooled) > LOCAL_MEMORY / 2 {
            // Padding may take the whole a little past what a block gets unasked.
            let most = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            cu!(cuFuncSetAttribute(function, most, pooled.max(LOCAL_MEMORY as u32) as i32))?;
        }
        let ([x, y, z], [width, height, depth]) = (part.blocks, part.threads);
        let pointers = pointers.as_mut_ptr().cast();
        cu!(cuLaunchKernel(
            function,
            x,
            y,
            z,
            width,
            height,
            depth,
            pooled,
            stream,
            pointers,
            null_mut()
        ))
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        self.gpu.release(|_| cu!(cuModuleUnload(self.module.0)));
    }
}
