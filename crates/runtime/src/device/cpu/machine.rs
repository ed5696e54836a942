//! What the processor and the operating system say of this machine.

use std::fs::{File, read_to_string};
use std::io::{BufRead, BufReader};
use std::sync::LazyLock;

/// What `/proc/cpuinfo` says of the first processor.
#[derive(Default)]
pub struct Processor {
    pub name: String,
    /// The maker's PCI id, or 0.
    pub vendor_id: u32,
    pub clock_mhz: u32,
}

pub fn processor() -> Processor {
    let mut processor = Processor { name: "CPU".to_owned(), ..Processor::default() };
    // The kernel writes each processor's part only when it is read, which is slow.
    let lines = File::open("/proc/cpuinfo")
        .into_iter()
        .flat_map(|file| BufReader::with_capacity(512, file).lines());
    for line in lines.map_while(Result::ok).take_while(|line| !line.is_empty()) {
        match line.split_once(':').map(|(key, value)| (key.trim(), value.trim())) {
            Some(("model name", name)) => name.clone_into(&mut processor.name),
            Some(("vendor_id", "GenuineIntel")) => processor.vendor_id = 0x8086,
            Some(("vendor_id", "AuthenticAMD")) => processor.vendor_id = 0x1022,
            Some(("cpu MHz", clock)) => processor.clock_mhz = clock.parse().unwrap_or(0.0) as u32,
            _ => {}
        }
    }
    processor
}

/// The size of the largest cache that a core has.
pub fn cache_bytes() -> u64 {
    static BYTES: LazyLock<u64> = LazyLock::new(|| {
        let level = |index| {
            read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/size")).ok()
        };
        let kilobytes =
            (0..4).rev().find_map(|index| level(index)?.trim().strip_suffix('K')?.parse().ok());
        kilobytes.unwrap_or(8192u64) << 10
    });
    *BYTES
}

/// The machine's memory, or the container's limit if that is less.
pub fn memory_bytes() -> u64 {
    let system = rustix::system::sysinfo();
    let limits = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let limits =
        limits.into_iter().filter_map(|path| read_to_string(path).ok()?.trim().parse().ok());
    limits.fold(system.totalram * u64::from(system.mem_unit), u64::min)
}
