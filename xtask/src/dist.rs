//! Packs the driver and the command as a tarball, a Debian package and a wheel. None needs LLVM.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{build_release, setup, target_dir};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Debian requires an address. The project has none, so this one's domain is reserved as invalid.
const MAINTAINER: &str = "The Manylane project <packages@manylane.invalid>";
const COMMAND: &str = "bin/manylane";
const DRIVER: &str = "lib/libmanylane_opencl.so";

pub fn run(sh: &Shell) -> Result<()> {
    let built = build_release(sh)?;
    setup::install(sh, setup::TO_PACK)?;
    let dist = sh.create_dir(target_dir(sh).join("dist"))?;
    let stage = sh.create_temp_dir()?;
    let stage = stage.path();
    let name = format!("manylane-{VERSION}-{}-linux", std::env::consts::ARCH);
    let tree = stage.join(&name);
    lay_out(sh, &built, &tree)?;

    let tarball = dist.join(format!("{name}.tar.xz"));
    let access = ["--owner=0", "--group=0", "--mode=go=rX"];
    cmd!(sh, "tar -C {stage} --sort=name {access...} -I 'xz -T0 -2' -cf {tarball} {name}").run()?;
    debian_package(sh, stage, &tree, &dist)?;
    wheel(sh, &dist)?;
    eprintln!("The packages are in {}.", dist.display());
    Ok(())
}

/// What goes under a prefix.
fn lay_out(sh: &Shell, built: &Path, prefix: &Path) -> Result<()> {
    for file in [COMMAND, DRIVER] {
        let source = built.join(Path::new(file).file_name().expect("the path names a file"));
        cmd!(sh, "install -D --strip {source} {prefix}/{file}").run()?;
    }
    let docs = sh.create_dir(prefix.join("share/doc/manylane"))?;
    cmd!(sh, "cp -r README.md CHANGELOG.md LICENSE-MIT LICENSE-APACHE docs examples {docs}")
        .run()?;

    let packages = ["-p", "manylane", "-p", "manylane-opencl"];
    let format = "{p}: {l}";
    let crates = cmd!(sh, "cargo tree --locked {packages...} -e normal,no-proc-macro --prefix none --no-dedupe -f {format}").read()?;
    let crates: std::collections::BTreeSet<&str> =
        crates.lines().filter(|line| !line.is_empty() && !line.starts_with("manylane")).collect();
    let linked = [
        "These are linked into the programs, under their own licences.\n",
        "LLVM 22: Apache-2.0 WITH LLVM-exception",
        "libstdc++: GPL-3.0-or-later WITH GCC-exception-3.1",
    ];
    let lines: String = linked.into_iter().chain(crates).map(|line| format!("{line}\n")).collect();
    Ok(sh.write_file(docs.join("THIRD-PARTY"), lines)?)
}

fn debian_package(sh: &Shell, stage: &Path, tree: &Path, dist: &Path) -> Result<()> {
    let _stage = sh.push_dir(stage);
    sh.create_dir("root")?;
    cmd!(sh, "mv {tree} root/usr").run()?;
    // It is no conffile: the loader must not be left with the name of a library that has gone.
    sh.write_file("root/etc/OpenCL/vendors/manylane.icd", format!("/usr/{DRIVER}\n"))?;
    debian_documents(sh)?;

    // dpkg-shlibdeps only runs in what looks like a source package.
    sh.write_file("debian/control", "")?;
    let found = cmd!(sh, "dpkg-shlibdeps -O root/usr/{COMMAND} root/usr/{DRIVER}")
        .ignore_stderr()
        .read()?;
    let depends =
        found.strip_prefix("shlibs:Depends=").context("dpkg-shlibdeps found no libraries")?;
    let architecture = cmd!(sh, "dpkg --print-architecture").read()?;
    let size = cmd!(sh, "du -sk root").read()?.replace("\troot", "");
    let control = format!(
        "Package: manylane\nVersion: {VERSION}\nArchitecture: {architecture}\n\
         Maintainer: {MAINTAINER}\nSection: libs\nPriority: optional\n\
         Installed-Size: {size}\nDepends: {depends}, ocl-icd-libopencl1 | libopencl1\n\
         Provides: opencl-icd\n\
         Description: OpenCL 3.1 driver and kernel compiler\n \
         Runs OpenCL kernels on the vector units of the CPU, and on NVIDIA GPUs.\n"
    );
    sh.write_file("root/DEBIAN/control", control)?;
    cmd!(sh, "chmod -R go=rX root").run()?;
    Ok(cmd!(sh, "dpkg-deb --root-owner-group -Zxz -z2 --build root {dist}").run()?)
}

/// The copyright file and the compressed changelog that Debian's policy asks for (12.5 and 12.7).
fn debian_documents(sh: &Shell) -> Result<()> {
    let _docs = sh.push_dir("root/usr/share/doc/manylane");
    let choice = "Manylane may be used under either the MIT licence, which follows, or the Apache\n\
                  License 2.0, which is in /usr/share/common-licenses/Apache-2.0.\n";
    let copyright = [choice, &sh.read_file("LICENSE-MIT")?, &sh.read_file("THIRD-PARTY")?];
    sh.write_file("copyright", copyright.join("\n"))?;
    cmd!(sh, "rm LICENSE-MIT LICENSE-APACHE THIRD-PARTY").run()?;
    cmd!(sh, "mv CHANGELOG.md changelog").run()?;
    Ok(cmd!(sh, "gzip -9n changelog").run()?)
}

/// Maturin tags the wheel with the oldest C library that serves it, and copies in the libraries
/// that manylinux does not promise, such as zstd.
fn wheel(sh: &Shell, dist: &Path) -> Result<()> {
    let place = target_dir(sh).join("wheel-tools");
    let tools = setup::python_environment(sh, &place, "xtask/wheel-requirements.txt")?;
    let _path = sh.push_env("PATH", format!("{}:{}", tools.display(), sh.var("PATH")?));
    let portable = ["--compatibility", "pypi", "--auditwheel", "repair"];
    Ok(cmd!(sh, "{tools}/maturin build --release --locked {portable...} --out {dist}").run()?)
}
