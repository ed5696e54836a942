//! Programs (§5.8).
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use runtime::{BinaryKind, BuildStatus};

use crate::abi::unknown_query;
use crate::prelude::*;

pub type Notify = Option<unsafe extern "C" fn(cl_program, *mut c_void)>;

pub struct Program {
    pub inner: runtime::Program,
    /// The kernel objects that are alive.
    pub kernels: AtomicUsize,
    /// It was built with options, and `-cl-kernel-arg-info` was not among them (§5.9.4).
    pub hides_arguments: AtomicBool,
    pub context: Ref<Context>,
}

impl Kind for Program {
    const INVALID: ErrorKind = ErrorKind::InvalidProgram;
}

fn wrap(context: Ref<Context>, inner: runtime::Program) -> Address {
    Ref::new(Program {
        inner,
        kernels: AtomicUsize::new(0),
        hides_arguments: AtomicBool::new(false),
        context,
    })
    .give()
}

/// The devices in a list, or else all of `default`.
fn devices_or(
    default: &[runtime::Device],
    count: cl_uint,
    list: In<Handle>,
) -> Result<Vec<runtime::Device>> {
    let listed = list.objects::<Device>(count, "the list of devices")?;
    Ok(if count == 0 {
        default.to_vec()
    } else {
        listed.iter().map(|device| device.inner.clone()).collect()
    })
}

pub fn from_source(
    context: Ref<Context>,
    count: cl_uint,
    strings: In<In<u8>>,
    lengths: In<usize>,
) -> Result<Address> {
    let mut source = Vec::new();
    for (index, string) in strings.filled(count, "the list of strings")?.iter().enumerate() {
        let length = lengths.slice(count as usize).map_or(0, |lengths| lengths[index]);
        let Some(text) = (if length == 0 { string.c_string() } else { string.slice(length) })
        else {
            bail!(InvalidValue, "string {index} is null");
        };
        // Programs often count the terminating zero, or a whole zeroed array, in the length.
        let end = text.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        source.extend_from_slice(&text[..end]);
    }
    let inner = runtime::Program::from_source(&context.inner, source);
    Ok(wrap(context, inner))
}

pub fn from_il(context: Ref<Context>, il: In<u8>, size: usize) -> Result<Address> {
    let inner = runtime::Program::from_il(&context.inner, il.slice(size).unwrap_or_default())?;
    Ok(wrap(context, inner))
}

pub fn from_binaries(
    context: Ref<Context>,
    count: cl_uint,
    devices: In<Handle>,
    sizes: In<usize>,
    binaries: In<In<u8>>,
    statuses: Out<cl_int>,
) -> Result<Address> {
    ensure!(count > 0, InvalidValue, "no device is named");
    let devices = devices_or(&[], count, devices)?;
    devices.iter().try_for_each(|device| context.inner.index_of(device).map(drop))?;
    let sizes = sizes.list(count, "the list of sizes")?;
    let binaries = binaries.list(count, "the list of binaries")?;
    let read = |(index, device): (usize, runtime::Device)| {
        let bytes = binaries[index].slice(sizes[index]).unwrap_or_default();
        ensure!(!bytes.is_empty(), InvalidValue, "binary {index} is empty");
        Ok((runtime::Binary::decode(bytes, &device)?, device))
    };
    let read: Vec<Result<_>> = devices.into_iter().enumerate().map(read).collect();
    statuses.write_all(
        read.iter().map(|one| one.as_ref().err().map_or(CL_SUCCESS, |error| error.kind as cl_int)),
    );
    let inner =
        runtime::Program::from_binaries(&context.inner, read.into_iter().collect::<Result<_>>()?)?;
    Ok(wrap(context, inner))
}

pub fn from_built_in_kernels(
    context: Ref<Context>,
    count: cl_uint,
    devices: In<Handle>,
    _: In<u8>,
) -> Result<Address> {
    devices_or(&[], count, devices)?
        .iter()
        .try_for_each(|device| context.inner.index_of(device).map(drop))?;
    bail!(InvalidValue, "no device has built-in kernels")
}

pub fn specialize(program: Ref<Program>, id: cl_uint, size: usize, value: In<u8>) -> Result<()> {
    program.inner.specialize(id, value.slice(size).unwrap_or_default())
}

/// Takes a step of a build, and tells the callback if the compiler got to judge the program.
fn notifying(
    handle: impl Fn() -> Address,
    notify: Notify,
    data: Address,
    step: impl FnOnce() -> Result<()>,
) -> Result<()> {
    use ErrorKind::{BuildFailure, CompileFailure, LinkFailure};
    ensure!(notify.is_some() || data.is_null(), InvalidValue, "there is data but no callback");
    let outcome = step();
    let began = outcome
        .as_ref()
        .err()
        .is_none_or(|error| matches!(error.kind, BuildFailure | CompileFailure | LinkFailure));
    if let Some(notify) = notify.filter(|_| began) {
        // SAFETY: the application gave the function for these arguments.
        unsafe { notify(handle().as_ptr(), data.as_ptr()) };
    }
    outcome
}

fn check_no_kernels(program: &Program) -> Result<()> {
    ensure!(
        program.kernels.load(Ordering::Acquire) == 0,
        InvalidOperation,
        "the program still has kernel objects"
    );
    Ok(())
}

pub fn build(
    program: Ref<Program>,
    count: cl_uint,
    devices: In<Handle>,
    options: In<u8>,
    notify: Notify,
    data: Address,
) -> Result<()> {
    let devices = devices_or(&program.inner.devices(), count, devices)?;
    notifying(
        || program.handle(),
        notify,
        data,
        || {
            check_no_kernels(&program)?;
            let text = options.text();
            let hides = program.inner.source().is_some()
                && !options.is_null()
                && !text.contains("-cl-kernel-arg-info");
            program.hides_arguments.store(hides, Ordering::Relaxed);
            program.inner.build_for(&devices, &text)
        },
    )
}

pub fn compile(
    program: Ref<Program>,
    device_count: cl_uint,
    devices: In<Handle>,
    options: In<u8>,
    header_count: cl_uint,
    headers: In<Handle>,
    names: In<In<u8>>,
    notify: Notify,
    data: Address,
) -> Result<()> {
    let devices = devices_or(&program.inner.devices(), device_count, devices)?;
    let names = names.list(header_count, "the list of header names")?;
    let headers = headers.objects::<Program>(header_count, "the list of headers")?;
    let named = names.iter().zip(&headers).map(|(name, header)| match header.inner.source() {
        Some(text) if !name.is_null() => Ok((name.text(), text.to_vec())),
        _ => bail!(InvalidValue, "a header lacks a name or source"),
    });
    let named = named.collect::<Result<Vec<_>>>()?;
    notifying(
        || program.handle(),
        notify,
        data,
        || {
            check_no_kernels(&program)?;
            program.inner.compile(&devices, &options.text(), &named)
        },
    )
}

/// Sets `linked` even if linking fails, since the new program holds the log.
pub fn link(
    context: Ref<Context>,
    device_count: cl_uint,
    devices: In<Handle>,
    options: In<u8>,
    input_count: cl_uint,
    inputs: In<Handle>,
    notify: Notify,
    data: Address,
    linked: &mut Address,
) -> Result<()> {
    let devices = devices_or(context.inner.devices(), device_count, devices)?;
    let inputs = inputs.filled(input_count, "the list of programs")?.iter();
    let inputs = inputs
        .map(|input| Ok(input.get::<Program>()?.inner.clone()))
        .collect::<Result<Vec<_>>>()?;
    let linked = std::cell::Cell::from_mut(linked);
    notifying(
        || linked.get(),
        notify,
        data,
        || {
            let (program, outcome) =
                runtime::Program::link(&context.inner, &devices, &options.text(), &inputs)?;
            linked.set(wrap(context, program));
            outcome
        },
    )
}

pub fn info(program: Ref<Program>, name: cl_program_info, reply: Reply) -> Result<()> {
    let inner = &program.inner;
    let devices = program.inner.devices();
    let binaries = || devices.iter().map(|device| inner.binary(device)).collect::<Result<Vec<_>>>();
    match name {
        CL_PROGRAM_REFERENCE_COUNT => reply.value(program.references()),
        CL_PROGRAM_CONTEXT => reply.value(program.context.handle()),
        CL_PROGRAM_NUM_DEVICES => reply.value(devices.len() as cl_uint),
        CL_PROGRAM_DEVICES => reply.list(
            &devices
                .iter()
                .map(|device| program.context.handle_of(device))
                .collect::<Result<Vec<_>>>()?,
        ),
        CL_PROGRAM_SOURCE => reply.text(inner.source().unwrap_or_default()),
        CL_PROGRAM_IL => reply.list(inner.il().unwrap_or_default()),
        CL_PROGRAM_BINARY_SIZES => {
            reply.list(&binaries()?.iter().map(Vec::len).collect::<Vec<_>>())
        }
        CL_PROGRAM_BINARIES => reply.scatter(&binaries()?),
        CL_PROGRAM_NUM_KERNELS => reply.value(inner.kernel_names()?.len()),
        CL_PROGRAM_KERNEL_NAMES => reply.text(inner.kernel_names()?.join(";")),
        CL_PROGRAM_SCOPE_GLOBAL_CTORS_PRESENT | CL_PROGRAM_SCOPE_GLOBAL_DTORS_PRESENT => {
            reply.flag(false)
        }
        _ => unknown_query(name),
    }
}

pub fn build_info(
    program: Ref<Program>,
    device: Ref<Device>,
    name: cl_program_build_info,
    reply: Reply,
) -> Result<()> {
    let report = program.inner.report(&device.inner)?;
    match name {
        CL_PROGRAM_BUILD_STATUS => reply.value(match report.status {
            BuildStatus::None => CL_BUILD_NONE,
            BuildStatus::InProgress => CL_BUILD_IN_PROGRESS,
            BuildStatus::Failed => CL_BUILD_ERROR,
            BuildStatus::Succeeded => CL_BUILD_SUCCESS,
        }),
        CL_PROGRAM_BUILD_OPTIONS => reply.text(report.options),
        CL_PROGRAM_BUILD_LOG => reply.text(report.log),
        CL_PROGRAM_BINARY_TYPE => reply.value(match report.kind {
            None => CL_PROGRAM_BINARY_TYPE_NONE,
            Some(BinaryKind::Object) => CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT,
            Some(BinaryKind::Library) => CL_PROGRAM_BINARY_TYPE_LIBRARY,
            Some(BinaryKind::Executable) => CL_PROGRAM_BINARY_TYPE_EXECUTABLE,
        }),
        CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE => reply.value(report.variables_size as usize),
        _ => unknown_query(name),
    }
}
