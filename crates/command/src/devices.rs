//! `manylane devices`, and finding a device by what the user calls it.

use anyhow::{Context, Result};
use manylane_runtime::device::DeviceKind;

use manylane_api::Device;

fn word_for(kind: DeviceKind) -> &'static str {
    match kind {
        DeviceKind::Cpu => "cpu",
        DeviceKind::Gpu => "gpu",
        DeviceKind::Accelerator => "accelerator",
    }
}

pub fn main() -> Result<()> {
    for (number, device) in Device::all().enumerate() {
        let info = device.info();
        super::print(format!(
            "{number}: {} ({}), {} compute units, sub-groups of {}, {:.1} GiB\n",
            info.name,
            word_for(info.kind),
            info.compute_units,
            info.sub_group_size,
            info.global_memory as f64 / f64::from(1 << 30),
        ))?;
    }
    for kind in DeviceKind::ALL {
        if let Some(why) = Device::absence(kind) {
            eprintln!("no {}: {why}", word_for(kind));
        }
    }
    if let Err(why) = crate::registration::check() {
        eprintln!("OpenCL programs do not see these devices: {why:#}");
    }
    Ok(())
}

/// The device with this number, or the first of this kind.
pub fn find(name: &str) -> Result<&'static Device> {
    let kind = DeviceKind::ALL.into_iter().find(|&kind| word_for(kind) == name);
    let found = match kind {
        Some(kind) => Device::of_kind(kind).first(),
        None => name.parse().ok().and_then(|number| Device::all().nth(number)),
    };
    found.with_context(|| match kind.and_then(Device::absence) {
        Some(why) => format!("there is no device `{name}`: {why}"),
        None => format!("there is no device `{name}`: see `manylane devices`"),
    })
}
