//! Builds for AArch64 Linux on another Debian machine, and tests the result under QEMU.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{PushEnv, Shell, cmd};

use crate::test::NOT_FOR_THIS_PROCESSOR;
use crate::{setup, target_dir};

pub const TRIPLE: &str = "aarch64-unknown-linux-gnu";

/// Unoptimized, the compiler would be too slow to emulate.
const BUILD: [&str; 8] =
    ["--release", "--locked", "--target", TRIPLE, "-p", "manylane", "-p", "manylane-opencl"];

/// Debian's C library for cross compilers.
pub const C_LIBRARY: &str = "/usr/aarch64-linux-gnu";

/// What Manylane links with, besides that.
const LIBRARIES: [&str; 3] = ["llvm-22-dev", "zlib1g", "libzstd1"];

/// The processor has every optional instruction that Manylane uses. QEMU 7 keeps a record of each page
/// that was ever mapped, so without a bound on addresses a long process takes seconds to fork.
/// GLib's own allocator, which QEMU uses, may be locked for ever in the child of a fork.
const EMULATION: [(&str, &str); 4] = [
    ("QEMU_LD_PREFIX", C_LIBRARY),
    ("QEMU_CPU", "neoverse-n1"),
    ("QEMU_RESERVED_VA", "16G"),
    ("G_SLICE", "always-malloc"),
];

/// Words in the names of tests that need a C compiler, a loader or a tool for the machine under test,
/// or that limit a process, which here includes the emulator. QEMU 7 also fails to start a thread in
/// the child of a `fork`.
const NOT_UNDER_EMULATION: [&str; 6] =
    ["tools::", "objects_link", "an_object_starts", "devices_says_why", "survival::", "fork"];

/// Installs what a cross build needs, and sets its variables for as long as the result lives.
pub fn prepare(sh: &Shell) -> Result<Vec<PushEnv<'_>>> {
    setup::install(sh, &[setup::TO_BUILD, setup::FOR_ARM].concat())?;
    cmd!(sh, "rustup target add {TRIPLE}").run()?;
    let root = target_dir(sh).join("arm64");
    if !root.exists() {
        unpack_libraries(sh, &root)?;
    }
    let root = root.display().to_string();
    let folders = ["lib", "usr/lib"].map(|it| format!("{root}/{it}/aarch64-linux-gnu"));
    let flags = format!("-L{} -L{} -Clink-arg=-B/usr/lib/llvm-22/bin", folders[0], folders[1]);
    let variables = [
        ("MANYLANE_SYSROOT", root),
        ("LD_LIBRARY_PATH", folders.join(":")),
        ("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc".into()),
        ("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUSTFLAGS", flags + " -Clink-arg=-fuse-ld=lld"),
    ];
    Ok(variables.into_iter().map(|(name, value)| sh.push_env(name, value)).collect())
}

/// With lists of its own, apt changes nothing on the system.
fn unpack_libraries(sh: &Shell, root: &Path) -> Result<()> {
    let folder = sh.create_dir(root.with_extension("partial"))?;
    let _folder = sh.push_dir(&folder);
    sh.create_dir("lists/partial")?;
    let lists = format!("-oDir::State::Lists={}/lists", folder.display());
    let options = ["-qq", "-oAPT::Architecture=arm64", "-oAPT::Architectures=arm64", &lists];
    cmd!(sh, "apt-get {options...} -oDir::Cache::pkgcache= update").run()?;
    cmd!(sh, "apt-get {options...} -oDir::Cache::pkgcache= download {LIBRARIES...}").run()?;
    cmd!(sh, "find . -maxdepth 1 -name '*.deb' -exec dpkg -x '{}' root ';'").run()?;
    cmd!(sh, "mv root {root}").run()?;
    Ok(sh.remove_path(folder)?)
}

/// Builds the driver and the command, after `prepare`, and returns their folder.
pub fn build_release(sh: &Shell) -> Result<PathBuf> {
    cmd!(sh, "cargo build {BUILD...}").run()?;
    Ok(target_dir(sh).join(TRIPLE).join("release"))
}

pub fn test(sh: &Shell) -> Result<()> {
    let _build = prepare(sh)?;
    ensure!(
        Path::new("/proc/sys/fs/binfmt_misc/qemu-aarch64").exists(),
        "tests start ARM programs, so Linux must hand those to QEMU: install qemu-user-binfmt"
    );
    let _emulation = EMULATION.map(|(name, value)| sh.push_env(name, value));
    let cache = sh.create_temp_dir()?;
    let _cache = sh.push_env("XDG_CACHE_HOME", cache.path());
    let skipped = NOT_FOR_THIS_PROCESSOR.into_iter().chain(NOT_UNDER_EMULATION);
    let skips = skipped.flat_map(|word| ["--skip", word]);
    Ok(cmd!(sh, "cargo test {BUILD...} --no-fail-fast --test kernels --test api -- {skips...}")
        .run()?)
}
