//! What devices and their kernels say about themselves.

/// The sort of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceKind {
    Cpu,
    Gpu,
    Accelerator,
}

impl DeviceKind {
    pub const ALL: [DeviceKind; 3] = [DeviceKind::Cpu, DeviceKind::Gpu, DeviceKind::Accelerator];
}

/// How far a device shares virtual memory with the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sharing {
    None,
    /// Shared allocations, which the host maps before it touches them.
    Coarse,
    /// Shared allocations that both may use at once, atomics included.
    Fine,
    /// The same of all the process's memory, whoever allocated it.
    System,
}

/// The facts that differ between devices. The language, the image formats and the remaining
/// limits follow from the target.
#[derive(Clone, Debug)]
pub struct DeviceInfo {
    pub kind: DeviceKind,
    pub target: manylane_target::Target,
    pub name: String,
    /// The hardware maker's PCI id, or 0.
    pub vendor_id: u32,
    pub compute_units: u32,
    pub clock_mhz: u32,
    pub max_group_size: u32,
    pub max_item_sizes: [u32; 3],
    pub sub_group_size: u32,
    pub global_memory: u64,
    pub max_allocation: u64,
    pub local_memory: u64,
    pub cache_size: u64,
    pub cache_line: u32,
    pub sharing: Sharing,
}

/// What a kernel needs of its device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KernelLimits {
    pub max_group_size: u32,
    pub preferred_multiple: u32,
}
