//! Assembling one kernel, and loading and launching the result.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::CUfunction_attribute::*;
use cudarc::driver::sys::CUjit_option::*;
use cudarc::driver::sys::{self, CUfunction, CUmodule};
use manylane_compiler::GpuKernel;
use manylane_ir::abi::{self, BlockGrid};
use manylane_simt::grids::Dispatch;
use smallvec::SmallVec;

use super::api::cu;
use super::gpu::{Gpu, Raw};
use super::graph::Recorder;
use super::stream::CudaStream;
use crate::device::gpu::{self as gpus, Pool};
use crate::device::{Argument, Launch, Stream};
use crate::{Error, Result};

/// Machine code that has been loaded.
pub struct Code {
    gpu: &'static Gpu,
    module: Raw<CUmodule>,
    function: Raw<CUfunction>,
    pooled_bytes: u32,
}

/// Has the driver make machine code of PTX.
pub fn assemble(gpu: &'static Gpu, mut ptx: Vec<u8>) -> Result<Vec<u8>> {
    let _entered = gpu.enter()?;
    let mut log = vec![0_u8; 4096];
    let mut state = null_mut();
    let mut names = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), (log.len() - 1) as *mut c_void];
    cu!(cuLinkCreate_v2(2, names.as_mut_ptr(), values.as_mut_ptr(), &raw mut state))?;
    ptx.push(0);
    let kind = sys::CUjitInputType::CU_JIT_INPUT_PTX;
    let text = ptx.as_mut_ptr().cast();
    let mut start = null_mut();
    let mut size = 0;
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
    pub fn load(
        gpu: &'static Gpu,
        &GpuKernel { ref output, ref symbol, pooled_bytes }: &GpuKernel,
    ) -> Result<Code> {
        let _entered = gpu.enter()?;
        let mut module = null_mut();
        cu!(cuModuleLoadData(&raw mut module, output.as_ptr().cast()))?;
        let mut code = Code { gpu, module: Raw(module), function: Raw(null_mut()), pooled_bytes };
        let symbol = CString::new(symbol.as_str()).unwrap_or_default();
        cu!(cuModuleGetFunction(&raw mut code.function.0, module, symbol.as_ptr()))?;

        // Padding and collectives may take a launch past what a block gets unasked.
        let mut static_bytes = 0;
        let function = code.function.0;
        cu!(cuFuncGetAttribute(
            &raw mut static_bytes,
            CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
            function
        ))?;
        let rest = gpu.most_local_bytes - static_bytes;
        cu!(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, rest))?;
        Ok(code)
    }
}

impl gpus::Code for Code {
    fn run(
        &self,
        stream: &dyn Stream,
        launch: &Launch,
        described: abi::Launch,
        dispatch: &Dispatch,
    ) -> Result<()> {
        let _entered = self.gpu.enter()?;
        let Pool { offsets, bytes: pool_bytes } = Pool::new(self.pooled_bytes, launch.arguments);
        let grid = BlockGrid { launch: described, first_group: dispatch.first_group };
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

        let [x, y, z] = dispatch.blocks;
        let [width, height, depth] = dispatch.threads;
        let pointers = pointers.as_mut_ptr().cast();
        if let Some(recorder) = Recorder::of(stream) {
            return recorder.add(&sys::CUDA_KERNEL_NODE_PARAMS {
                func: self.function.0,
                gridDimX: x,
                gridDimY: y,
                gridDimZ: z,
                blockDimX: width,
                blockDimY: height,
                blockDimZ: depth,
                sharedMemBytes: pool_bytes,
                kernelParams: pointers,
                extra: null_mut(),
                kern: null_mut(),
                ctx: null_mut(),
            });
        }
        let stream = CudaStream::of(stream).for_work();
        cu!(cuLaunchKernel(
            self.function.0,
            x,
            y,
            z,
            width,
            height,
            depth,
            pool_bytes,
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
