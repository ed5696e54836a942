//! Builds a recorded program.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::path::Path;
use std::ptr::{null, null_mut};

use anyhow::{Context, Result, anyhow, ensure};
use manylane_recording::{Code, Program, Store, Unpacked};
use opencl_sys::*;

use super::Device;
use crate::calls::{Queue, ask_text, call, create};

/// Options that only their vendor's compiler knows, and that change no result.
const VENDOR_OPTIONS: [&str; 3] = ["-cl-nv-", "-cl-intel-", "-cl-amd-"];

/// A unit with its bytes at hand, so that fetching them is no part of the time of a build.
pub enum LoadedUnit<'a> {
    Source(Unpacked),
    Il { bytes: Vec<u8>, constants: &'a BTreeMap<u32, Vec<u8>>, options: &'a str },
    Binary { bytes: Vec<u8>, options: &'a str },
}

pub fn unpack<'a>(
    program: &'a Program,
    store: &Store,
    folder: &Path,
) -> Result<Vec<LoadedUnit<'a>>> {
    let units = program.units.iter().enumerate().map(|(index, unit)| {
        let options = &*unit.options;
        Ok(match &unit.code {
            Code::Source(source) => {
                let folder = folder.join(format!("unit{index}"));
                let unpacked = source.unpack(options, store, &folder, &folder.to_string_lossy());
                LoadedUnit::Source(unpacked.context("cannot write the headers")?)
            }
            Code::Il(bytes, constants) => {
                LoadedUnit::Il { bytes: store.bytes(bytes), constants, options }
            }
            Code::Binary(bytes) => LoadedUnit::Binary { bytes: store.bytes(bytes), options },
        })
    });
    units.collect()
}

pub fn build(
    device: &Device,
    units: &[LoadedUnit],
    link_options: Option<&str>,
) -> Result<cl_program> {
    let Queue { table, context, .. } = device.queue;
    let id = &device.id;
    let mut objects = Vec::new();
    for unit in units {
        let (program, options) = create(device, unit)?;
        objects.push(program);
        let embedded = match unit {
            LoadedUnit::Binary { .. } if link_options.is_some() => continue,
            LoadedUnit::Source(source) => &source.embedded[..],
            _ => &[],
        };
        let headers = embedded
            .iter()
            .map(|(_, text)| from_source(device, text))
            .collect::<Result<Vec<_>>>()?;
        let names = embedded
            .iter()
            .map(|(name, _)| CString::new(&**name))
            .collect::<Result<Vec<_>, _>>()?;
        let mut names: Vec<*const c_char> = names.iter().map(|name| name.as_ptr()).collect();
        let count = headers.len() as cl_uint;
        let (headers, names) =
            if count == 0 { (null(), null_mut()) } else { (headers.as_ptr(), names.as_mut_ptr()) };
        // SAFETY: the handles are alive, the strings terminated, and the lists as long as is said.
        let built = with_options(options, |options| unsafe {
            if link_options.is_some() {
                call!(
                    table,
                    clCompileProgram(
                        program,
                        1,
                        id,
                        options,
                        count,
                        headers,
                        names,
                        None,
                        null_mut()
                    )
                )
            } else {
                call!(table, clBuildProgram(program, 1, id, options, None, null_mut()))
            }
        });
        built.map_err(|error| {
            // SAFETY: the handles are alive.
            let log = unsafe {
                ask_text!(table, clGetProgramBuildInfo(program, *id, CL_PROGRAM_BUILD_LOG))
            };
            anyhow!("{error}\n{}", log.unwrap_or_default())
        })?;
    }
    let Some(options) = link_options else { return objects.pop().context("the program is empty") };
    let count = objects.len() as cl_uint;
    // SAFETY: as above.
    with_options(options, |options| unsafe {
        create!(
            table,
            clLinkProgram(context, 1, id, options, count, objects.as_ptr(), None, null_mut())
        )
    })
}

/// Tries a step with the options as they were recorded, and then without any vendor's own.
fn with_options<T>(options: &str, step: impl Fn(*const c_char) -> Result<T>) -> Result<T> {
    let is_common = |word: &&str| !VENDOR_OPTIONS.iter().any(|prefix| word.starts_with(prefix));
    let common = options.split(' ').filter(is_common).collect::<Vec<_>>().join(" ");
    match step(CString::new(options)?.as_ptr()) {
        Err(_) if common != options => step(CString::new(common)?.as_ptr()),
        outcome => outcome,
    }
}

fn from_source(device: &Device, text: &[u8]) -> Result<cl_program> {
    let Queue { table, context, .. } = device.queue;
    // A length of zero would mean a terminated string.
    let text = if text.is_empty() { b"\n" } else { text };
    // SAFETY: there is one string, of this length.
    unsafe {
        create!(
            table,
            clCreateProgramWithSource(context, 1, &mut text.as_ptr().cast(), &text.len())
        )
    }
}

fn create<'a>(device: &Device, unit: &'a LoadedUnit) -> Result<(cl_program, &'a str)> {
    let Queue { table, context, .. } = device.queue;
    match unit {
        LoadedUnit::Source(source) => Ok((from_source(device, &source.text)?, &source.options)),
        LoadedUnit::Il { bytes, constants, options } => {
            ensure!(device.takes_il(), "the device does not take SPIR-V");
            // SAFETY: each pointer comes with its size.
            unsafe {
                let program = create!(
                    table,
                    clCreateProgramWithIL(context, bytes.as_ptr().cast(), bytes.len())
                )?;
                for (&id, value) in *constants {
                    call!(
                        table,
                        clSetProgramSpecializationConstant(
                            program,
                            id,
                            value.len(),
                            value.as_ptr().cast()
                        )
                    )?;
                }
                Ok((program, options))
            }
        }
        LoadedUnit::Binary { bytes, options } => {
            // SAFETY: there is one binary, of this size.
            let program = unsafe {
                create!(
                    table,
                    clCreateProgramWithBinary(
                        context,
                        1,
                        &device.id,
                        &bytes.len(),
                        &mut bytes.as_ptr(),
                        null_mut()
                    )
                )
            };
            Ok((program.context("the recording has only another driver's binary")?, options))
        }
    }
}
