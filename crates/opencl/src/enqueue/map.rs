//! Mapping and migrating memory objects (§5.2.4, §5.3.6, §5.5.2, §5.5.4).

use runtime::{Command, Region, Use};

use super::transfer::{Triple, pixels};
use super::{Order, check_context};
use crate::image::has_slices;
use crate::memory::Mapping;
use crate::prelude::*;

pub fn usage(flags: cl_map_flags) -> Result<Use> {
    const BOTH: cl_map_flags = CL_MAP_READ | CL_MAP_WRITE;
    Ok(match flags {
        CL_MAP_READ => Use::Read,
        0 | CL_MAP_WRITE | BOTH => Use::Update,
        CL_MAP_WRITE_INVALIDATE_REGION => Use::Overwrite,
        _ => bail!(InvalidValue, "the map flags {flags:#x} do not go together"),
    })
}

fn map(
    queue: &Ref<Queue>,
    memory: &Memory,
    kind: cl_command_type,
    blocking: cl_bool,
    flags: cl_map_flags,
    region: Region,
    order: Order,
) -> Result<Address> {
    let usage = usage(flags)?;
    memory.check_host_access(flags & CL_MAP_READ != 0, flags & !CL_MAP_READ != 0)?;
    let view = region.host_view()?;
    let pointer = Address(view.address);
    order.submit(queue, kind, blocking, Command::map(region.clone(), usage))?;
    lock(&memory.mappings).push(Mapping { view, region, usage });
    Ok(pointer)
}

pub fn buffer(
    queue: Ref<Queue>,
    memory: Ref<Memory>,
    blocking: cl_bool,
    flags: cl_map_flags,
    offset: usize,
    size: usize,
    count: cl_uint,
    events: In<Handle>,
    event: Out<Address>,
) -> Result<Address> {
    let buffer = memory.buffer()?;
    check_context(&queue, &memory)?;
    let region = Region::new(buffer, offset, size)?;
    let order = Order::new(count, events, event)?;
    map(&queue, &memory, CL_COMMAND_MAP_BUFFER, blocking, flags, region, order)
}

pub fn image(
    queue: Ref<Queue>,
    memory: Ref<Memory>,
    blocking: cl_bool,
    flags: cl_map_flags,
    origin: Triple,
    extent: Triple,
    row_pitch: Out<usize>,
    slice_pitch: Out<usize>,
    count: cl_uint,
    events: In<Handle>,
    event: Out<Address>,
) -> Result<Address> {
    let (image, region) = pixels(&queue, &memory, origin, extent)?;
    let layout = image.layout();
    let order = Order::new(count, events, event)?;
    let sliced = has_slices(layout.kind);
    ensure!(
        !(row_pitch.is_null() || sliced && slice_pitch.is_null()),
        InvalidValue,
        "a pitch has nowhere to go"
    );
    row_pitch.write(layout.row_pitch);
    slice_pitch.write(if sliced { layout.slice_pitch } else { 0 });
    map(&queue, &memory, CL_COMMAND_MAP_IMAGE, blocking, flags, region, order)
}

pub fn unmap(queue: Ref<Queue>, memory: Ref<Memory>, pointer: Address, order: Order) -> Result<()> {
    check_context(&queue, &memory)?;
    let mut mappings = lock(&memory.mappings);
    let Some(index) = mappings.iter().rposition(|mapping| mapping.view.address == pointer.0) else {
        bail!(InvalidValue, "the object is not mapped at this address");
    };
    let mapping = mappings.remove(index);
    drop(mappings);
    let command = Command::unmap(mapping.region.clone(), mapping.usage);
    order
        .enqueue(&queue, CL_COMMAND_UNMAP_MEM_OBJECT, command)
        .inspect_err(|_| lock(&memory.mappings).push(mapping))
}

pub fn check_migration_flags(flags: cl_mem_migration_flags) -> Result<()> {
    ensure!(
        flags & !(CL_MIGRATE_MEM_OBJECT_HOST | CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED) == 0,
        InvalidValue,
        "{flags:#x} is not a set of migration flags"
    );
    Ok(())
}

pub fn migrate(
    queue: Ref<Queue>,
    count: cl_uint,
    objects: In<Handle>,
    flags: cl_mem_migration_flags,
    order: Order,
) -> Result<()> {
    let objects = objects.filled(count, "the list of objects")?.iter();
    let buffers =
        objects.map(|handle| Ok(handle.get::<Memory>()?.bytes().clone())).collect::<Result<_>>()?;
    check_migration_flags(flags)?;
    let to_host = flags & CL_MIGRATE_MEM_OBJECT_HOST != 0;
    let discard = flags & CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED != 0;
    order.enqueue(
        &queue,
        CL_COMMAND_MIGRATE_MEM_OBJECTS,
        Command::migrate(buffers, to_host, discard),
    )
}
