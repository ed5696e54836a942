//! A context and a queue on the CPU, with short ways to use them.

pub use std::ffi::{CString, c_void};
pub use std::ptr::{null, null_mut};

use opencl_sys::cl_icd::cl_icd_dispatch;
pub use opencl_sys::*;

pub fn platform() -> cl_platform_id {
    let mut platform = null_mut();
    // SAFETY: there is room for one platform.
    unsafe { manylane_opencl::clIcdGetPlatformIDsKHR(1, &raw mut platform, null_mut()) };
    platform
}

pub fn table() -> &'static cl_icd_dispatch {
    // SAFETY: every object of an installable driver starts with its table.
    unsafe { *platform().cast() }
}

pub struct Rig {
    pub device: cl_device_id,
    pub context: cl_context,
    pub queue: cl_command_queue,
}

// SAFETY: OpenCL's handles may be used on any thread.
unsafe impl Sync for Rig {}

impl Rig {
    pub fn new() -> Rig {
        Rig::with(0)
    }

    pub fn with(properties: cl_command_queue_properties) -> Rig {
        let mut device = null_mut();
        ok!(clGetDeviceIDs(platform(), CL_DEVICE_TYPE_CPU, 1, &raw mut device, null_mut()));
        let context =
            create!(clCreateContext(null(), 1, &raw const device, None, null_mut())).unwrap();
        let queue = create!(clCreateCommandQueue(context, device, properties)).unwrap();
        Rig { device, context, queue }
    }

    /// Another queue of the same context.
    pub fn second(&self, properties: cl_command_queue_properties) -> Rig {
        ok!(clRetainContext(self.context));
        let queue = create!(clCreateCommandQueue(self.context, self.device, properties)).unwrap();
        Rig { queue, ..*self }
    }

    pub fn buffer(&self, values: &[u32]) -> cl_mem {
        let data = values.as_ptr().cast_mut().cast();
        create!(clCreateBuffer(self.context, CL_MEM_COPY_HOST_PTR, size_of_val(values), data))
            .unwrap()
    }

    pub fn read(&self, buffer: cl_mem) -> Vec<u32> {
        self.try_read(buffer).unwrap()
    }

    pub fn try_read(&self, buffer: cl_mem) -> Result<Vec<u32>, cl_int> {
        let size = query!(usize, clGetMemObjectInfo(buffer, CL_MEM_SIZE))[0];
        let mut values = vec![0; size / 4];
        let data = values.as_mut_ptr().cast();
        match cl!(clEnqueueReadBuffer(
            self.queue,
            buffer,
            CL_TRUE,
            0,
            size,
            data,
            0,
            null(),
            null_mut()
        )) {
            CL_SUCCESS => Ok(values),
            code => Err(code),
        }
    }

    /// Enqueues a fill of the first word.
    pub fn fill(&self, buffer: cl_mem, value: u32, after: &[cl_event]) -> cl_event {
        let mut event = null_mut();
        let value = (&raw const value).cast();
        let list = if after.is_empty() { null() } else { after.as_ptr() };
        ok!(clEnqueueFillBuffer(
            self.queue,
            buffer,
            value,
            4,
            0,
            4,
            after.len() as u32,
            list,
            &raw mut event
        ));
        event
    }

    pub fn program(&self, source: &str) -> cl_program {
        let mut text = source.as_ptr().cast();
        let length = source.len();
        create!(clCreateProgramWithSource(self.context, 1, &raw mut text, &raw const length))
            .unwrap()
    }

    /// The kernel named `k`, which alone holds its program.
    pub fn kernel(&self, source: &str) -> cl_kernel {
        let program = self.program(source);
        assert_eq!(build(program, "-cl-kernel-arg-info"), CL_SUCCESS, "{}", self.log(program));
        let kernel = kernel_of(program);
        ok!(clReleaseProgram(program));
        kernel
    }

    pub fn log(&self, program: cl_program) -> String {
        text(query!(u8, clGetProgramBuildInfo(program, self.device, CL_PROGRAM_BUILD_LOG)))
    }

    pub fn launch(&self, kernel: cl_kernel, global: usize, local: Option<usize>) -> cl_int {
        let local = local.as_ref().map_or(null(), std::ptr::from_ref);
        cl!(clEnqueueNDRangeKernel(
            self.queue,
            kernel,
            1,
            null(),
            &raw const global,
            local,
            0,
            null(),
            null_mut()
        ))
    }

    /// What a kernel with one parameter writes to a buffer of `count` words.
    pub fn results(&self, kernel: cl_kernel, count: usize) -> Vec<u32> {
        let buffer = self.buffer(&vec![0; count]);
        assert_eq!(set(kernel, 0, &buffer), CL_SUCCESS);
        assert_eq!(self.launch(kernel, count, None), CL_SUCCESS);
        let values = self.read(buffer);
        ok!(clReleaseMemObject(buffer));
        values
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        ok!(clReleaseCommandQueue(self.queue));
        ok!(clReleaseContext(self.context));
    }
}

pub fn build(program: cl_program, options: &str) -> cl_int {
    let options = CString::new(options).unwrap();
    cl!(clBuildProgram(program, 0, null(), options.as_ptr(), None, null_mut()))
}

pub fn kernel_of(program: cl_program) -> cl_kernel {
    create!(clCreateKernel(program, c"k".as_ptr())).unwrap()
}

pub fn set<T>(kernel: cl_kernel, index: u32, value: &T) -> cl_int {
    cl!(clSetKernelArg(kernel, index, size_of::<T>(), std::ptr::from_ref(value).cast()))
}

pub fn gate(rig: &Rig) -> cl_event {
    create!(clCreateUserEvent(rig.context)).unwrap()
}

pub fn wait(event: cl_event) -> cl_int {
    cl!(clWaitForEvents(1, &raw const event))
}

pub fn status(event: cl_event) -> cl_int {
    query!(cl_int, clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS))[0]
}

pub fn text(mut bytes: Vec<u8>) -> String {
    assert_eq!(bytes.pop(), Some(0));
    String::from_utf8(bytes).unwrap()
}

/// A callback's data, which sends its own number when [`report`] is called with it.
pub fn reporter(sender: &std::sync::mpsc::Sender<u32>, number: u32) -> *mut c_void {
    Box::into_raw(Box::new((sender.clone(), number))).cast()
}

pub unsafe extern "C" fn report(_: *mut c_void, data: *mut c_void) {
    // SAFETY: the data came from `reporter`, and each callback is called once.
    let (sender, number) =
        *unsafe { Box::from_raw(data.cast::<(std::sync::mpsc::Sender<u32>, u32)>()) };
    sender.send(number).unwrap();
}
