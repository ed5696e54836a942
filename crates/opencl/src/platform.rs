//! The one platform (§4.1).

use std::sync::LazyLock;

use crate::abi::unknown_query;
use crate::command_buffer;
use crate::device::extension_version;
use crate::prelude::*;

pub const VENDOR: &str = "Manylane";
pub const PROFILE: &str = "FULL_PROFILE";
pub const VERSION: &str = concat!("OpenCL 3.1 Manylane ", env!("CARGO_PKG_VERSION"));
pub const NUMERIC_VERSION: cl_version = make_version(3, 1, 0);

/// The extensions that only concern the API. Every device has them.
pub const EXTENSIONS: [&str; 12] = [
    "cl_intel_devicelib_assert",
    command_buffer::EXTENSION,
    command_buffer::mutable::EXTENSION,
    "cl_khr_create_command_queue",
    "cl_khr_device_uuid",
    "cl_khr_extended_versioning",
    "cl_khr_icd",
    "cl_khr_il_program",
    "cl_khr_spirv_linkonce_odr",
    "cl_khr_spirv_no_integer_wrap_decoration",
    "cl_khr_spirv_queries",
    "cl_khr_suggested_local_work_size",
];

pub struct Platform;

impl Kind for Platform {
    const INVALID: ErrorKind = ErrorKind::InvalidPlatform;
}

pub fn handle() -> Address {
    static PLATFORM: LazyLock<Ref<Platform>> = LazyLock::new(|| Ref::new(Platform));
    PLATFORM.handle()
}

/// Answers a call that lists handles.
pub fn list_handles(
    handles: &[Address],
    room: cl_uint,
    out: Out<Address>,
    count: Out<cl_uint>,
) -> Result<()> {
    ensure!(out.is_null() || room > 0, InvalidValue, "the list has no room");
    ensure!(
        !out.is_null() || !count.is_null(),
        InvalidValue,
        "neither a list nor a count is asked for"
    );
    count.write(handles.len() as cl_uint);
    out.write_all(handles.iter().copied().take(room as usize));
    Ok(())
}

pub fn list(room: cl_uint, out: Out<Address>, count: Out<cl_uint>) -> Result<()> {
    list_handles(&[handle()], room, out, count)
}

pub fn info(_: Option<Ref<Platform>>, name: cl_platform_info, reply: Reply) -> Result<()> {
    match name {
        CL_PLATFORM_PROFILE => reply.text(PROFILE),
        CL_PLATFORM_VERSION => reply.text(VERSION),
        CL_PLATFORM_NUMERIC_VERSION => reply.value(NUMERIC_VERSION),
        CL_PLATFORM_NAME | CL_PLATFORM_VENDOR => reply.text(VENDOR),
        CL_PLATFORM_EXTENSIONS => reply.text(EXTENSIONS.join(" ")),
        CL_PLATFORM_EXTENSIONS_WITH_VERSION => {
            reply.names(EXTENSIONS.map(|name| (name, extension_version(name))))
        }
        CL_PLATFORM_HOST_TIMER_RESOLUTION => reply.value(1_u64),
        CL_PLATFORM_ICD_SUFFIX_KHR => reply.text("MANYLANE"),
        _ => unknown_query(name),
    }
}

/// The compiler holds nothing between builds that is worth giving back.
pub fn unload_compiler(_: Ref<Platform>) -> Result<()> {
    Ok(())
}
