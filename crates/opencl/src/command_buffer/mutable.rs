//! `cl_khr_command_buffer_mutable_dispatch`: changing the launches of a finalized recording.

use std::collections::HashMap;

use runtime::NdRange;

use super::CommandBuffer;
use super::launch::{Dispatch, RecordedLaunch};
use crate::prelude::*;
use crate::{kernel, kernel_memory};

pub const EXTENSION: &str = "cl_khr_command_buffer_mutable_dispatch";
pub const FIELDS: cl_mutable_dispatch_fields_khr = CL_MUTABLE_DISPATCH_GLOBAL_OFFSET_KHR
    | CL_MUTABLE_DISPATCH_GLOBAL_SIZE_KHR
    | CL_MUTABLE_DISPATCH_LOCAL_SIZE_KHR
    | CL_MUTABLE_DISPATCH_ARGUMENTS_KHR
    | CL_MUTABLE_DISPATCH_EXEC_INFO_KHR;

/// `cl_mutable_dispatch_config_khr`, with the pointers as an API call's.
#[derive(Clone, Copy)]
#[repr(C)]
struct Config {
    command: Handle,
    argument_count: cl_uint,
    pointer_count: cl_uint,
    setting_count: cl_uint,
    dimensions: cl_uint,
    arguments: In<Change>,
    pointers: In<Change>,
    settings: In<Change>,
    offset: In<usize>,
    global_size: In<usize>,
    local_size: In<usize>,
}

/// `cl_mutable_dispatch_arg_khr`, and `cl_mutable_dispatch_exec_info_khr` too.
#[derive(Clone, Copy)]
#[repr(C)]
struct Change {
    subject: cl_uint,
    size: usize,
    value: In<u8>,
}

const _: () = {
    assert!(size_of::<Config>() == size_of::<cl_mutable_dispatch_config_khr>());
    assert!(size_of::<Change>() == size_of::<cl_mutable_dispatch_arg_khr>());
};

/// Whether these assertions promise that no update adds work-groups.
pub(super) fn keeps_groups(assertions: cl_mutable_dispatch_asserts_khr) -> Result<bool> {
    ensure!(
        assertions & !CL_MUTABLE_DISPATCH_ASSERT_NO_ADDITIONAL_WORK_GROUPS_KHR == 0,
        InvalidValue,
        "{assertions:#x} is not a set of assertions"
    );
    Ok(assertions != 0)
}

pub fn update(
    buffer: Ref<CommandBuffer>,
    count: cl_uint,
    types: In<cl_command_buffer_update_type_khr>,
    configs: In<In<u8>>,
) -> Result<()> {
    let recording = lock(&buffer.recording);
    recording.check_final()?;
    ensure!(buffer.is_mutable, InvalidOperation, "the command buffer was not made mutable");
    let types = types.list(count, "the list of types")?;
    let mut changed = HashMap::new();
    for (&kind, config) in types.iter().zip(configs.list(count, "the list of updates")?) {
        ensure!(
            kind == CL_STRUCTURE_TYPE_MUTABLE_DISPATCH_CONFIG_KHR,
            InvalidValue,
            "{kind} is not a type of update"
        );
        let config: Config = config.cast().require("an update")?;
        let launch = config.command.get::<RecordedLaunch>()?;
        let is_ours = launch.buffer == buffer.handle();
        ensure!(is_ours, InvalidMutableCommand, "the launch is in another command buffer");
        config.check_fields(launch.updatable)?;
        let (dispatch, _) = changed
            .entry(launch.handle().0)
            .or_insert_with(|| (lock(&launch.dispatch).clone(), launch.clone()));
        *dispatch = config.apply(&launch.queue, dispatch)?;
    }
    // Nothing changes unless everything can.
    for (dispatch, launch) in changed.values_mut() {
        std::mem::swap(&mut *lock(&launch.dispatch), dispatch);
    }
    // The old arguments go with no lock held, since they may have destructor callbacks.
    drop(recording);
    Ok(())
}

impl Config {
    fn check_fields(&self, updatable: cl_mutable_dispatch_fields_khr) -> Result<()> {
        let sets_arguments = self.argument_count > 0 || self.pointer_count > 0;
        let fields = [
            (CL_MUTABLE_DISPATCH_GLOBAL_OFFSET_KHR, !self.offset.is_null(), "global offset"),
            (CL_MUTABLE_DISPATCH_GLOBAL_SIZE_KHR, !self.global_size.is_null(), "global size"),
            (CL_MUTABLE_DISPATCH_LOCAL_SIZE_KHR, !self.local_size.is_null(), "local size"),
            (CL_MUTABLE_DISPATCH_ARGUMENTS_KHR, sets_arguments, "arguments"),
            (CL_MUTABLE_DISPATCH_EXEC_INFO_KHR, self.setting_count > 0, "execution info"),
        ];
        for (field, is_given, name) in fields {
            ensure!(
                !is_given || updatable & field != 0,
                InvalidOperation,
                "the launch was recorded without leave to update its {name}"
            );
        }
        Ok(())
    }

    fn apply(&self, queue: &Queue, old: &Dispatch) -> Result<Dispatch> {
        let range = self.range(old.range)?;
        let copy = old.kernel.duplicate();
        for it in self.arguments.list(self.argument_count, "the list of arguments")? {
            kernel::set_argument(copy.clone(), it.subject, it.size, it.value)?;
        }
        for it in self.pointers.list(self.pointer_count, "the list of pointers")? {
            kernel_memory::set_shared(copy.clone(), it.subject, it.value.address())?;
        }
        for it in self.settings.list(self.setting_count, "the list of execution info")? {
            kernel_memory::set_execution_info(copy.clone(), it.subject, it.size, it.value)?;
        }
        let new = Dispatch::new(queue, copy, range, true)?;
        ensure!(
            has_whole_groups(range) == has_whole_groups(old.range),
            InvalidOperation,
            "an update cannot change whether the local size divides the global size"
        );
        Ok(new)
    }

    fn range(&self, old: NdRange) -> Result<NdRange> {
        let [offset, global_size, local_size] = old.as_given();
        let count = global_size.len();
        ensure!(
            self.dimensions == 0 || self.dimensions as usize == count,
            InvalidOperation,
            "the launch was recorded with {count} dimensions"
        );
        let range = NdRange::new(self.global_size.slice(count).unwrap_or(&global_size))?
            .with_offset(self.offset.slice(count).unwrap_or(&offset))?;
        let old_local_size = (!local_size.contains(&0)).then_some(&local_size[..]);
        let local_size = self.local_size.slice(count).or(old_local_size);
        local_size.map_or(Ok(range), |size| range.with_local_size(size))
    }
}

fn has_whole_groups(range: NdRange) -> bool {
    let [_, global_size, local_size] = range.as_given();
    global_size.iter().zip(local_size).all(|(global, local)| global.is_multiple_of(local.max(1)))
}
