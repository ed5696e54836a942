//! Installs what the chores need: Debian packages, and Python environments.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

/// A Debian package, and a shell test that passes where it or its like is installed.
pub type Package = (&'static str, &'static str);

pub const TO_BUILD: &[Package] = &[
    ("g++", "test -f \"$(cc -print-file-name=libstdc++.a)\""),
    (
        "llvm-22-dev",
        "for c in $LLVM_CONFIG llvm-config-22 llvm-config; do $c --version | grep ^22 && $c --link-static --libs core && exit; done; false",
    ),
];

pub const FOR_PYTHON: &[Package] = &[("python3-venv", "python3 -c 'import ensurepip'")];

pub const LOADER: &[Package] = &[("ocl-icd-libopencl1", "/sbin/ldconfig -p | grep libOpenCL.so.1")];

/// Myokit compiles its host code when it runs.
pub const FOR_APPLICATIONS: &[Package] = &[("ocl-icd-opencl-dev", "test -f /usr/include/CL/cl.h")];

pub const TO_TEST: &[Package] = &[
    ("clang-22", "command -v clang-22"),
    ("clinfo", "command -v clinfo"),
    ("gcc-aarch64-linux-gnu", "command -v aarch64-linux-gnu-gcc"),
    ("libc6-dev-arm64-cross", "test -f /usr/aarch64-linux-gnu/lib/libc.a"),
    ("libc6-dev-armhf-cross", "test -f /usr/arm-linux-gnueabihf/lib/libc.a"),
    ("libgcc-12-dev-armhf-cross", "ls /usr/lib/gcc-cross/arm-linux-gnueabihf/*/libgcc.a"),
    ("gdb", "command -v gdb"),
    ("lld-22", "command -v ld.lld-22"),
    ("llvm-22", "command -v llvm-mc-22"),
    ("mesa-vulkan-drivers", "ls /usr/share/vulkan/icd.d/lvp_icd*"),
    ("qemu-user", "command -v qemu-hexagon"),
    ("spirv-tools", "command -v spirv-val"),
    ("vulkan-validationlayers", "ls /usr/share/vulkan/explicit_layer.d/*khronos_validation*"),
];

pub const FOR_ARM: &[Package] = &[
    ("g++-aarch64-linux-gnu", "command -v aarch64-linux-gnu-g++"),
    ("lld-22", "command -v ld.lld-22"),
    ("qemu-user", "command -v qemu-aarch64"),
];

pub const TO_PACK: &[Package] = &[("lintian", "command -v lintian"), ("xz-utils", "command -v xz")];

fn passes(sh: &Shell, test: &str) -> bool {
    cmd!(sh, "sh -c {test}").quiet().ignore_stdout().ignore_stderr().run().is_ok()
}

/// Installs the packages that are missing. Where there is no apt, the error names them.
pub fn install(sh: &Shell, packages: &[Package]) -> Result<()> {
    let missing = packages.iter().filter(|(_, test)| !passes(sh, test));
    let missing: Vec<&str> = missing.map(|(name, _)| *name).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let names = missing.join(", ");
    let advice = format!("install these Debian packages, or your system's like: {names}");
    anyhow::ensure!(passes(sh, "command -v apt-get"), advice);
    eprintln!("Installing missing system packages: {names}");
    let sudo = (!passes(sh, "test $(id -u) = 0")).then_some("sudo");
    let apt = || cmd!(sh, "env {sudo...} env DEBIAN_FRONTEND=noninteractive apt-get -qq");
    apt().arg("update").run().context(advice.clone())?;
    let hint = "where the distribution lacks LLVM 22, apt.llvm.org has it";
    let installed = apt().args(["install", "-y", "--no-install-recommends"]).args(&missing).run();
    installed.context(format!("{advice} ({hint})"))
}

/// Makes a Python environment that holds a file's requirements, and returns its `bin` folder.
pub fn python_environment(sh: &Shell, place: &Path, requirements: &str) -> Result<PathBuf> {
    let bin = place.join("bin");
    let stamp = place.join("installed");
    let wanted = sh.read_file(requirements)?;
    if sh.read_file(&stamp).ok().as_ref() != Some(&wanted) {
        install(sh, FOR_PYTHON)?;
        cmd!(sh, "python3 -m venv {place}").run()?;
        cmd!(sh, "{bin}/pip install --quiet --disable-pip-version-check -r {requirements}")
            .run()?;
        sh.write_file(stamp, wanted)?;
    }
    Ok(bin)
}
