//! Links the driver so that it can share a process with other drivers and other copies of LLVM.

fn main() {
    // Threads, `fork` handlers and callbacks outlive a `dlclose`, hence `nodelete`.
    // The form of this for a cdylib alone would reach the Python module too, which needs others.
    for flag in ["--exclude-libs,ALL", "-z,defs", "-z,nodelete"] {
        println!("cargo::rustc-link-arg=-Wl,{flag}");
    }
    println!("cargo::rerun-if-changed=startup.ld");
    let folder = std::env::var("CARGO_MANIFEST_DIR").expect("Cargo names the folder");
    println!("cargo::rustc-cdylib-link-arg=-T{folder}/startup.ld");
}
