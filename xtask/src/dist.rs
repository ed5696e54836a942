//! Packs the driver and the command as a tarball, a Debian package and a wheel. None needs LLVM.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{arm, build_release, notices, setup, target_dir};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Debian requires an address. The project has none, so this one's domain is reserved as invalid.
const MAINTAINER: &str = "The Manylane project <packages@manylane.invalid>";
const COMMAND: &str = "bin/manylane";
/// Nothing links with the driver, so it lies outside the linker's folders.
const DRIVER: &str = "lib/manylane/libmanylane_opencl.so";
/// Written beside the project's own licences, where `pyproject.toml` finds it.
const NOTICES: &str = "LICENSE-THIRD-PARTY";

/// The machine that the packages are for.
struct Platform {
    /// As Linux names it.
    processor: &'static str,
    /// As Debian names it.
    architecture: String,
    /// For Cargo and Maturin.
    options: Vec<&'static str>,
    /// What the names of its binutils start with.
    tools: &'static str,
    /// The folder of the driver and the command.
    built: PathBuf,
}

pub fn run(sh: &Shell) -> Result<()> {
    let platform = Platform {
        processor: std::env::consts::ARCH,
        architecture: cmd!(sh, "dpkg --print-architecture").read()?,
        options: vec![],
        tools: "",
        built: build_release(sh)?,
    };
    pack(sh, &platform)
}

pub fn run_for_arm(sh: &Shell) -> Result<()> {
    let _build = arm::prepare(sh)?;
    let platform = Platform {
        processor: "aarch64",
        architecture: "arm64".into(),
        options: vec!["--target", arm::TRIPLE],
        tools: "aarch64-linux-gnu-",
        built: arm::build_release(sh)?,
    };
    pack(sh, &platform)
}

fn pack(sh: &Shell, platform: &Platform) -> Result<()> {
    setup::install(sh, setup::TO_PACK)?;
    sh.write_file(NOTICES, notices::third_party(sh)?)?;
    let dist = sh.create_dir(target_dir(sh).join("dist"))?;
    let stage = sh.create_temp_dir()?;
    let stage = stage.path();
    let name = format!("manylane-{VERSION}-{}-linux", platform.processor);
    let tree = stage.join(&name);
    lay_out(sh, platform, &tree)?;

    let tarball = dist.join(format!("{name}.tar.xz"));
    let access = ["--owner=0", "--group=0", "--mode=go=rX"];
    cmd!(sh, "tar -C {stage} --sort=name {access...} -I 'xz -T0 -2' -cf {tarball} {name}").run()?;
    let package = dist.join(format!("manylane_{VERSION}_{}.deb", platform.architecture));
    debian_package(sh, platform, &tree, &package)?;
    cmd!(sh, "lintian --allow-root {package}").run()?;
    wheel(sh, platform, &dist)?;
    eprintln!("The packages are in {}.", dist.display());
    Ok(())
}

/// What goes under a prefix.
fn lay_out(sh: &Shell, Platform { built, tools, .. }: &Platform, prefix: &Path) -> Result<()> {
    for file in [COMMAND, DRIVER] {
        let source = built.join(Path::new(file).file_name().expect("the path names a file"));
        let mode = if file == COMMAND { "755" } else { "644" };
        cmd!(sh, "install -D -m {mode} {source} {prefix}/{file}").run()?;
        cmd!(sh, "env {tools}strip --remove-section=.comment {prefix}/{file}").run()?;
    }
    let docs = sh.create_dir(prefix.join("share/doc/manylane"))?;
    let texts = ["README.md", "CHANGELOG.md", "LICENSE-MIT", "LICENSE-APACHE", NOTICES];
    Ok(cmd!(sh, "cp -r {texts...} docs examples {docs}").run()?)
}

fn debian_package(sh: &Shell, platform: &Platform, tree: &Path, package: &Path) -> Result<()> {
    let _stage = sh.push_dir(tree.with_file_name(""));
    sh.create_dir("root")?;
    cmd!(sh, "mv {tree} root/usr").run()?;
    let entry = "/etc/OpenCL/vendors/manylane.icd";
    sh.write_file(format!("root{entry}"), format!("/usr/{DRIVER}\n"))?;
    sh.write_file("root/DEBIAN/conffiles", format!("{entry}\n"))?;
    debian_documents(sh)?;

    let Platform { architecture, .. } = platform;
    let glibc = newest_glibc(sh, platform)?;
    let size = cmd!(sh, "du -sk root").read()?.replace("\troot", "");
    let control = format!(
        "Package: manylane\nVersion: {VERSION}\nArchitecture: {architecture}\n\
         Maintainer: {MAINTAINER}\nSection: libs\nPriority: optional\nInstalled-Size: {size}\n\
         Depends: libc6 (>= {glibc}), libgcc-s1, libzstd1, zlib1g, ocl-icd-libopencl1 | libopencl1\n\
         Provides: opencl-icd\n\
         Description: OpenCL 3.1 driver and kernel compiler\n \
         Runs OpenCL kernels on the vector units of the CPU, and on GPUs through\n \
         CUDA or Vulkan. The manylane command runs, checks and explains kernels.\n"
    );
    sh.write_file("root/DEBIAN/control", control)?;
    cmd!(sh, "chmod -R go=rX root").run()?;
    Ok(cmd!(sh, "dpkg-deb --root-owner-group -Zxz -z2 --build root {package}").run()?)
}

/// The version of the C library that the programs need. `dpkg-shlibdeps` cannot tell in a cross build.
fn newest_glibc(sh: &Shell, Platform { tools, .. }: &Platform) -> Result<String> {
    let needs = cmd!(sh, "env {tools}readelf -V root/usr/{COMMAND} root/usr/{DRIVER}").read()?;
    let minor = |word: &str| word.strip_prefix("GLIBC_2.")?.parse::<u32>().ok();
    let newest = needs.split_whitespace().filter_map(minor).max();
    Ok(format!("2.{}", newest.context("the programs do not use the GNU C library")?))
}

/// The copyright file and the compressed changelog that Debian's policy asks for (12.5 and 12.7).
fn debian_documents(sh: &Shell) -> Result<()> {
    let _docs = sh.push_dir("root/usr/share/doc/manylane");
    let choice = "Manylane may be used under either the MIT licence, which follows, or the Apache\n\
                  License 2.0, which is in /usr/share/common-licenses/Apache-2.0. The licences of\n\
                  what is linked into it are in third-party.gz.\n";
    sh.write_file("copyright", [choice, &sh.read_file("LICENSE-MIT")?].join("\n"))?;
    cmd!(sh, "rm LICENSE-MIT LICENSE-APACHE").run()?;
    cmd!(sh, "mv {NOTICES} third-party").run()?;
    cmd!(sh, "mv CHANGELOG.md NEWS").run()?;
    let date = cmd!(sh, "date -R").read()?;
    let entry = format!(
        "manylane ({VERSION}) unstable; urgency=medium\n\n  * NEWS.gz lists the changes.\n\n \
         -- {MAINTAINER}  {date}\n"
    );
    sh.write_file("changelog", entry)?;
    Ok(cmd!(sh, "gzip -9n changelog NEWS third-party").run()?)
}

/// Maturin tags the wheel with the oldest C library that serves it, and copies in the libraries
/// that manylinux does not promise, such as zstd.
fn wheel(sh: &Shell, Platform { options, .. }: &Platform, dist: &Path) -> Result<()> {
    let place = target_dir(sh).join("wheel-tools");
    let tools = setup::python_environment(sh, &place, "xtask/wheel-requirements.txt")?;
    let _path = sh.push_env("PATH", format!("{}:{}", tools.display(), sh.var("PATH")?));
    let portable = ["--compatibility", "pypi", "--auditwheel", "repair"];
    Ok(cmd!(sh, "{tools}/maturin build --release --locked {options...} {portable...} --out {dist}")
        .run()?)
}
