//! What the processor and the operating system say of this machine.

use std::fs::{File, read_to_string};
use std::io::{BufRead, BufReader};
use std::path::Path;

use crate::headroom;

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
            // An ARM processor tells only these numbers.
            Some(("CPU implementer", maker)) => {
                processor.vendor_id = if maker == "0x41" { 0x13b5 } else { 0 };
                processor.name = format!("AArch64 {maker}");
            }
            Some(("CPU part", part)) => processor.name += &format!(" {part}"),
            _ => {}
        }
    }
    processor
}

/// The size of the first processor's cache at level 2 or 3.
pub fn cache_bytes(level: u32) -> Option<u64> {
    // The first level has two entries, for data and for instructions.
    let text = read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{level}/size"));
    Some(text.ok()?.trim().strip_suffix('K')?.parse::<u64>().ok()? << 10)
}

/// Whether the system has a GPU's device file. Vulkan's loader would load every installed driver to
/// find that out, which takes tens of milliseconds.
pub fn may_have_gpu(skips_nvidia: bool) -> bool {
    let is_wanted = |node: std::fs::DirEntry| {
        let name = node.file_name();
        let vendor = Path::new("/sys/class/drm").join(&name).join("device/vendor");
        let is_nvidia = || std::fs::read_to_string(vendor).is_ok_and(|it| it.trim() == "0x10de");
        name.as_encoded_bytes().starts_with(b"renderD") && !(skips_nvidia && is_nvidia())
    };
    let others = ["/dev/mali0", "/dev/kgsl-3d0", "/dev/dxg"].into_iter();
    std::fs::read_dir("/dev/dri").is_ok_and(|nodes| nodes.flatten().any(is_wanted))
        || others
            .chain((!skips_nvidia).then_some("/dev/nvidiactl"))
            .any(|it| Path::new(it).exists())
}

/// The machine's memory, or the lowest of the process's limits.
pub fn memory_bytes() -> u64 {
    let system = rustix::system::sysinfo();
    let membership = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits = cgroup_limit(Path::new("/sys/fs/cgroup"), &membership).into_iter();
    limits.chain(headroom::limit()).fold(system.totalram * u64::from(system.mem_unit), u64::min)
}

/// The lowest limit on memory of the process's cgroup and those above it. `membership` has a line
/// `number:controllers:path` for each hierarchy, and that of version 2 names no controller.
fn cgroup_limit(root: &Path, membership: &str) -> Option<u64> {
    let versions = [("", "memory.max"), ("memory", "memory.limit_in_bytes")];
    let limits = versions.into_iter().flat_map(|(controller, file)| {
        let own = membership.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            controllers.split(',').any(|name| name == controller).then_some(path)
        });
        // A container may see its own cgroup as the root, which is the last of these.
        Path::new(own.unwrap_or("")).ancestors().filter_map(move |group| {
            read_to_string(root.join(controller).join(group).join(file)).ok()?.trim().parse().ok()
        })
    });
    limits.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_on_the_way_to_the_root_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("memory.max", "900"),
            ("jobs/memory.max", "500"),
            ("jobs/7/memory.max", "max"),
            ("jobs/8/memory.max", "100"),
            ("memory/slurm/memory.limit_in_bytes", "300"),
        ] {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{limit}\n")).unwrap();
        }
        let limit = |membership| cgroup_limit(root.path(), membership);
        assert_eq!(limit("0::/jobs/7\n"), Some(500));
        assert_eq!(limit("0::/jobs/8\n"), Some(100));
        assert_eq!(limit("0::/elsewhere\n"), Some(900));
        assert_eq!(limit("5:cpu:/jobs/8\n4:blkio,memory:/slurm/job\n0::/\n"), Some(300));
    }
}
