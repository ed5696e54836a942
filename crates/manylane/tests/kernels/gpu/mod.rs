//! The GPU devices. Each test of CUDA's runs on a stand-in for NVIDIA's driver, and has a twin for a
//! real GPU.

mod code;
mod device;
mod objects;
mod ptxas;
pub mod vulkan;

use std::process::Command;

use manylane::runtime::device::DeviceKind;
use manylane::{Context, Device, Grid, Pod};

use crate::harness::{OPTIONS, launch};

/// Makes two tests of each function.
macro_rules! on_both {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn stand_in() {
                crate::gpu::on_stand_in(90, super::$name);
            }

            #[test]
            #[ignore = "needs an NVIDIA GPU"]
            fn real() {
                crate::gpu::alone(&[], super::$name);
            }
        }
    )*};
}
use on_both;

fn gpu() -> Device {
    Device::of_kind(DeviceKind::Gpu).first().expect("there is a GPU").clone()
}

/// Runs the calling test again in a process of its own, where it does `scenario`, since a fault
/// ends a process's use of CUDA. Returns that process's standard error, which is a file.
fn alone(variables: &[(&str, &str)], scenario: impl FnOnce()) -> String {
    const MARK: &str = "MANYLANE_TEST_ALONE";
    if std::env::var_os(MARK).is_some() {
        scenario();
        std::process::exit(0);
    }
    let cache = tempfile::tempdir().unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.arg(std::thread::current().name().unwrap());
    command.args(["--exact", "--nocapture", "--include-ignored"]).env(MARK, "1");
    let errors = cache.path().join("errors");
    command.stderr(std::fs::File::create(&errors).unwrap());
    let output =
        command.env("XDG_CACHE_HOME", cache.path()).envs(variables.to_vec()).output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    let complained = std::fs::read_to_string(errors).unwrap();
    assert!(output.status.success(), "{}: {said}{complained}", output.status);
    complained
}

/// Like [`alone`], with a stand-in for a GPU of this model.
pub fn on_stand_in(model: u32, scenario: impl FnOnce()) -> String {
    let folder = tempfile::tempdir().unwrap();
    let library = std::env::current_exe().unwrap().with_file_name("libmanylane_cuda_stand_in.so");
    std::os::unix::fs::symlink(library, folder.path().join("libcuda.so.1")).unwrap();
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let stub = maps.split_whitespace().find(|word| word.contains("/libc.so")).unwrap();
    // The toolkit's stub has this name, and must not be preferred. Any other library will do for it.
    std::os::unix::fs::symlink(stub, folder.path().join("libcuda.so")).unwrap();
    let variables = [
        ("LD_LIBRARY_PATH", folder.path().to_str().unwrap()),
        ("CUDA_STAND_IN_MODEL", &model.to_string()),
        ("MANYLANE_GPU_TARGET", "host-cuda"),
        ("MANYLANE_TRACE", "plans"),
    ];
    alone(&variables, scenario)
}

/// What the kernel `k` leaves in its one buffer, which starts as `data`.
#[track_caller]
fn run<T: Pod>(device: &Device, source: &str, grid: impl Into<Grid>, data: &[T]) -> Vec<T> {
    let context = Context::new(device).unwrap();
    let kernel = context.build_with(source, OPTIONS).unwrap().kernel("k").unwrap();
    let buffer = context.buffer(data).unwrap();
    launch(&kernel, grid, &[&buffer]).and_then(|()| buffer.to_vec()).unwrap()
}

/// Requires that the GPU leave what the CPU does.
#[track_caller]
fn check_against_cpu(source: &str, grid: impl Into<Grid> + Clone, data: &[u32]) {
    let expected = run(&Device::cpu().unwrap(), source, grid.clone(), data);
    assert_ne!(expected, data, "the kernel does nothing: {source}");
    assert!(run(&gpu(), source, grid, data) == expected, "{source}");
}
