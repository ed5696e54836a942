//! Dividing the CPU's compute units among sub-devices (§4.3).

use crate::abi;
use crate::prelude::*;

type Property = cl_device_partition_property;

/// Where a sub-device came from.
pub struct Partition {
    pub parent: Ref<Device>,
    /// As the application gave them, with the 0 that ends them.
    pub properties: Vec<Property>,
}

/// The ways in which a device can be divided, or a lone 0.
pub fn schemes(device: &runtime::Device) -> &'static [Property] {
    match device.most_sub_devices() {
        0 => &[0],
        _ => &[CL_DEVICE_PARTITION_EQUALLY, CL_DEVICE_PARTITION_BY_COUNTS],
    }
}

pub fn create(
    parent: Ref<Device>,
    properties: In<Property>,
    room: cl_uint,
    out: Out<Address>,
    count: Out<cl_uint>,
) -> Result<()> {
    let most = parent.inner.most_sub_devices();
    let given = properties.terminated();
    let units = |&count: &Property| u32::try_from(count).unwrap_or(0);
    let (parts, ends) = match given {
        _ if most == 0 => bail!(InvalidValue, "the device cannot be partitioned"),
        [CL_DEVICE_PARTITION_EQUALLY, each @ (1..)] => {
            ensure!(units(each) != most, PartitionFailed, "one part would be the whole device");
            (vec![units(each); most as usize / *each as usize], 1)
        }
        // The list of counts has an end of its own.
        [CL_DEVICE_PARTITION_BY_COUNTS, counts @ ..] => (counts.iter().map(units).collect(), 2),
        _ => bail!(InvalidValue, "a device is partitioned equally or by counts"),
    };
    let parts = parent.inner.partition(&parts)?;
    let made = parts.len();
    ensure!(out.is_null() || made <= room as usize, InvalidValue, "there are {made} sub-devices");
    count.write(made as cl_uint);
    let properties = [given, &vec![0; ends]].concat();
    out.write_all(parts.into_iter().map(|inner| {
        let partition = Some(Partition { parent: parent.clone(), properties: properties.clone() });
        Ref::new(Device { inner, partition }).give()
    }));
    Ok(())
}

// The references to a root device are not counted.

pub fn retain(device: Ref<Device>) -> Result<()> {
    if device.partition.is_some() { abi::retain(device) } else { Ok(()) }
}

pub fn release(device: Ref<Device>) -> Result<()> {
    if device.partition.is_some() { abi::release(device) } else { Ok(()) }
}
