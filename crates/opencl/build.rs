//! Links the driver so that it can share a process with other drivers and other copies of LLVM.

fn main() {
    // Threads, `fork` handlers and callbacks outlive a `dlclose`, hence `nodelete`.
    for flag in ["--exclude-libs,ALL", "-z,defs", "-z,nodelete"] {
        println!("cargo::rustc-cdylib-link-arg=-Wl,{flag}");
    }
}
