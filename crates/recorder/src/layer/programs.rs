//! Follows how each program is made.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::sync::Arc;

use anyhow::{Context, Result};
use manylane_recording::journal::Entry;
use manylane_recording::{Code, Data, Digest, Program, Source, Unit};
use opencl_sys::*;

use super::{Id, below, forward, headers, omit, slice, state};
use crate::calls::{Table, ask_list};

type Notify = Option<unsafe extern "C" fn(cl_program, *mut c_void)>;

#[derive(Clone)]
enum Origin {
    Source(Arc<[u8]>),
    Il(Data, BTreeMap<u32, Vec<u8>>),
    /// For each device.
    Binaries(Vec<(Id, Data)>),
    Linked(Vec<Id>),
}

#[derive(Clone)]
pub struct KnownProgram {
    origin: Origin,
    /// How it was last built for each device.
    builds: BTreeMap<Id, Arc<Build>>,
}

pub struct Build {
    pub program: Program,
    pub digest: Digest,
}

/// A sub-device has no build of its own, and takes any.
pub fn build_of(program: Id, device: Id) -> Option<Arc<Build>> {
    let state = state();
    let builds = &state.programs.get(&program)?.builds;
    builds.get(&device).or(builds.values().next()).cloned()
}

pub fn hook(table: &mut Table) {
    table.clCreateProgramWithSource = Some(from_source);
    table.clCreateProgramWithIL = Some(from_il);
    table.clCreateProgramWithBinary = Some(from_binaries);
    table.clCreateProgramWithBuiltInKernels = Some(from_built_in_kernels);
    table.clSetProgramSpecializationConstant = Some(specialize);
    table.clBuildProgram = Some(build);
    table.clCompileProgram = Some(compile);
    table.clLinkProgram = Some(link);
    table.clGetProgramInfo = Some(info);
}

fn add(bytes: &[u8]) -> Result<Data> {
    Ok(state().journal.add(bytes)?)
}

fn report(outcome: Result<()>) {
    if let Err(why) = outcome {
        omit(format!("a program is left out: {why:#}"));
    }
}

fn made(program: cl_program, origin: impl FnOnce() -> Result<Origin>) -> cl_program {
    if !program.is_null() {
        state().programs.remove(&(program as Id));
        report(origin().map(|origin| {
            state()
                .programs
                .insert(program as Id, KnownProgram { origin, builds: BTreeMap::new() });
        }));
    }
    program
}

/// Notes a build for some devices, or for all if there are none.
fn built(
    handle: cl_program,
    devices: &[cl_device_id],
    options: &str,
    embedded: &[(String, Arc<[u8]>)],
    is_whole: bool,
) -> Result<()> {
    let Some(known) = state().programs.get(&(handle as Id)).cloned() else { return Ok(()) };
    let mut devices: Vec<Id> = devices.iter().map(|&device| device as Id).collect();
    let mut builds = if devices.is_empty() { BTreeMap::new() } else { known.builds };
    if devices.is_empty() {
        // SAFETY: the driver has accepted the program, and this is a list of handles.
        devices = unsafe { ask_list!(below(), clGetProgramInfo(handle, CL_PROGRAM_DEVICES))? };
    }
    let alone = |code| Program {
        units: vec![Unit { code, options: options.to_owned() }],
        link_options: (!is_whole).then(String::new),
    };
    let source = match &known.origin {
        Origin::Source(text) => Some(source(text, options, embedded)?),
        _ => None,
    };
    for device in devices {
        let program = match &known.origin {
            Origin::Source(_) => source.clone().map(Code::Source).map(alone),
            Origin::Il(bytes, constants) => Some(alone(Code::Il(bytes.clone(), constants.clone()))),
            Origin::Binaries(binaries) => {
                let binary = binaries.iter().find(|(owner, _)| *owner == device);
                binary.map(|(_, bytes)| alone(Code::Binary(bytes.clone())))
            }
            Origin::Linked(inputs) => {
                let inputs = inputs.iter().map(|&input| build_of(input, device));
                inputs.collect::<Option<Vec<_>>>().map(|inputs| Program {
                    units: inputs.iter().flat_map(|input| input.program.units.clone()).collect(),
                    link_options: Some(options.to_owned()),
                })
            }
        };
        let build = program.map(|program| Build { digest: Digest::of(&program), program });
        builds.extend(build.map(|build| (device, Arc::new(build))));
    }
    state().programs.insert(handle as Id, KnownProgram { origin: known.origin, builds });
    Ok(())
}

fn source(text: &[u8], options: &str, embedded: &[(String, Arc<[u8]>)]) -> Result<Source> {
    let mut source = Source { text: add(text)?, ..Source::default() };
    for (name, text) in embedded {
        source.embedded.push((name.clone(), add(text)?));
    }
    let files = headers::included_by(text, options, embedded);
    if !files.is_empty() {
        let here = std::env::current_dir().context("there is no working directory")?;
        for (path, text) in files {
            source.files.insert(here.join(path).to_string_lossy().into(), add(&text)?);
        }
        source.working_directory = here.to_string_lossy().into();
    }
    Ok(source)
}

unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        return String::new();
    }
    // SAFETY: the caller passes a terminated string.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into()
}

unsafe extern "C" fn from_source(
    context: cl_context,
    count: cl_uint,
    strings: *mut *const c_char,
    lengths: *const usize,
    code: *mut cl_int,
) -> cl_program {
    // SAFETY: the entry point's contract, by which a string with no length is terminated.
    unsafe {
        let program = forward!(clCreateProgramWithSource(context, count, strings, lengths, code));
        made(program, || {
            let lengths = slice(lengths, count as usize);
            let mut text = Vec::new();
            for (index, &string) in slice(strings, count as usize).iter().enumerate() {
                text.extend(match lengths.get(index) {
                    None | Some(0) => CStr::from_ptr(string).to_bytes(),
                    Some(&length) => slice(string.cast(), length),
                });
            }
            Ok(Origin::Source(text.into()))
        })
    }
}

/// Notes a program that was made of SPIR-V.
///
/// # Safety
/// If there is a program, `il` has `size` bytes.
pub unsafe fn made_of_il(program: cl_program, il: *const c_void, size: usize) -> cl_program {
    // SAFETY: the caller's promise.
    made(program, || Ok(Origin::Il(add(unsafe { slice(il.cast(), size) })?, BTreeMap::new())))
}

unsafe extern "C" fn from_il(
    context: cl_context,
    il: *const c_void,
    size: usize,
    code: *mut cl_int,
) -> cl_program {
    // SAFETY: the entry point's contract.
    unsafe { made_of_il(forward!(clCreateProgramWithIL(context, il, size, code)), il, size) }
}

unsafe extern "C" fn from_binaries(
    context: cl_context,
    count: cl_uint,
    devices: *const cl_device_id,
    sizes: *const usize,
    binaries: *mut *const u8,
    statuses: *mut cl_int,
    code: *mut cl_int,
) -> cl_program {
    // SAFETY: the entry point's contract, by which each list has `count` items.
    unsafe {
        let program = forward!(clCreateProgramWithBinary(
            context, count, devices, sizes, binaries, statuses, code
        ));
        let binary =
            |at| Ok((*devices.add(at) as Id, add(slice(*binaries.add(at), *sizes.add(at)))?));
        made(program, || {
            (0..count as usize).map(binary).collect::<Result<_>>().map(Origin::Binaries)
        });
        // A compiled object may go straight to the linker.
        if !program.is_null() {
            report(built(program, &[], "", &[], true));
        }
        program
    }
}

unsafe extern "C" fn from_built_in_kernels(
    context: cl_context,
    count: cl_uint,
    devices: *const cl_device_id,
    names: *const c_char,
    code: *mut cl_int,
) -> cl_program {
    // SAFETY: the entry point's contract.
    let program = unsafe {
        forward!(clCreateProgramWithBuiltInKernels(context, count, devices, names, code))
    };
    made(program, || anyhow::bail!("its kernels are built into the device"))
}

unsafe extern "C" fn specialize(
    program: cl_program,
    id: cl_uint,
    size: usize,
    value: *const c_void,
) -> cl_int {
    // SAFETY: the entry point's contract.
    unsafe {
        let status = forward!(clSetProgramSpecializationConstant(program, id, size, value));
        if status == CL_SUCCESS
            && let Some(known) = state().programs.get_mut(&(program as Id))
            && let Origin::Il(_, constants) = &mut known.origin
        {
            constants.insert(id, slice(value.cast(), size).to_vec());
        }
        status
    }
}

unsafe extern "C" fn build(
    program: cl_program,
    count: cl_uint,
    devices: *const cl_device_id,
    options: *const c_char,
    notify: Notify,
    data: *mut c_void,
) -> cl_int {
    // SAFETY: the entry point's contract.
    unsafe {
        // This comes first, since `notify` may launch a kernel or delete the headers.
        report(built(program, slice(devices, count as usize), &text(options), &[], true));
        forward!(clBuildProgram(program, count, devices, options, notify, data))
    }
}

unsafe extern "C" fn compile(
    program: cl_program,
    count: cl_uint,
    devices: *const cl_device_id,
    options: *const c_char,
    header_count: cl_uint,
    headers: *const cl_program,
    names: *mut *const c_char,
    notify: Notify,
    data: *mut c_void,
) -> cl_int {
    // SAFETY: the entry point's contract.
    unsafe {
        let mut embedded = Vec::new();
        let named =
            slice(headers, header_count as usize).iter().zip(slice(names, header_count as usize));
        for (&header, &name) in named {
            if let Some(known) = state().programs.get(&(header as Id))
                && let Origin::Source(source) = &known.origin
            {
                embedded.push((text(name), source.clone()));
            }
        }
        report(built(program, slice(devices, count as usize), &text(options), &embedded, false));
        forward!(clCompileProgram(
            program,
            count,
            devices,
            options,
            header_count,
            headers,
            names,
            notify,
            data
        ))
    }
}

unsafe extern "C" fn link(
    context: cl_context,
    count: cl_uint,
    devices: *const cl_device_id,
    options: *const c_char,
    input_count: cl_uint,
    inputs: *const cl_program,
    notify: Notify,
    data: *mut c_void,
    code: *mut cl_int,
) -> cl_program {
    // SAFETY: the entry point's contract.
    unsafe {
        let program = forward!(clLinkProgram(
            context,
            count,
            devices,
            options,
            input_count,
            inputs,
            notify,
            data,
            code
        ));
        if !program.is_null() {
            let inputs = slice(inputs, input_count as usize).iter().map(|&input| input as Id);
            made(program, || Ok(Origin::Linked(inputs.collect())));
            report(built(program, slice(devices, count as usize), &text(options), &[], true));
        }
        program
    }
}

/// Notes the binaries that a program takes, so that they are known when they come back.
unsafe extern "C" fn info(
    program: cl_program,
    name: cl_program_info,
    room: usize,
    value: *mut c_void,
    size: *mut usize,
) -> cl_int {
    // SAFETY: the entry point's contract. Each place is null or has been filled with a binary.
    unsafe {
        let status = forward!(clGetProgramInfo(program, name, room, value, size));
        let note = || {
            let devices: Vec<Id> =
                ask_list!(below(), clGetProgramInfo(program, CL_PROGRAM_DEVICES))?;
            let sizes: Vec<usize> =
                ask_list!(below(), clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES))?;
            let places = slice(value.cast::<*const u8>(), room / size_of::<usize>());
            for ((device, size), &place) in devices.into_iter().zip(sizes).zip(places) {
                if let Some(build) = build_of(program as Id, device) {
                    let entry = Entry::Binary(Data::of(slice(place, size)), build.program.clone());
                    state().journal.append(&entry)?;
                }
            }
            Ok(())
        };
        if status == CL_SUCCESS && name == CL_PROGRAM_BINARIES && !value.is_null() {
            report(note());
        }
        status
    }
}
