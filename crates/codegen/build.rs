//! Links LLVM and the C++ library statically. A driver shares its process with other drivers, and
//! their copies of either must not meet ours.

use std::path::Path;
use std::process::Command;

const COMPONENTS: [&str; 8] =
    ["passes", "bitwriter", "x86", "aarch64", "arm", "hexagon", "nvptx", "amdgpu"];

fn output(program: &str, args: &[&str]) -> Option<String> {
    let output = Command::new(program).args(args).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed=LLVM_CONFIG");
    println!("cargo::rerun-if-env-changed=MANYLANE_SYSROOT");
    let candidates = match std::env::var("LLVM_CONFIG") {
        Ok(chosen) => vec![chosen],
        Err(_) => vec!["llvm-config-22".to_owned(), "llvm-config".to_owned()],
    };
    let is_22 = |name: &&String| output(name, &["--version"]).is_some_and(|v| v.starts_with("22."));
    let Some(config) = candidates.iter().find(is_22) else {
        println!("cargo::error=LLVM 22 is missing: install llvm-22-dev, or set LLVM_CONFIG");
        return;
    };
    let ask = |args: &[&str]| output(config, args).expect("LLVM's static libraries are installed");

    // A cross build has the target's libraries under another root, and a linker of its own.
    let root = std::env::var("MANYLANE_SYSROOT").unwrap_or_default();
    let linker = std::env::var("RUSTC_LINKER").unwrap_or("cc".to_owned());
    println!("cargo::rustc-link-search=native={root}{}", ask(&["--libdir"]));
    for flag in ask(&[&["--link-static", "--libs"], &COMPONENTS[..]].concat()).split_whitespace() {
        println!("cargo::rustc-link-lib=static:-bundle={}", flag.trim_start_matches("-l"));
    }
    let archive =
        output(&linker, &["-print-file-name=libstdc++.a"]).expect("a C compiler is installed");
    let directory = Path::new(&archive).parent().expect("a file is in a directory");
    println!("cargo::rustc-link-search=native={}", directory.display());
    println!("cargo::rustc-link-lib=static:-bundle=stdc++");
    println!("cargo::rustc-link-lib=dylib:+verbatim=libz.so.1");
    println!("cargo::rustc-link-lib=dylib:+verbatim=libzstd.so.1");
}
