//! Links the driver so that it can share a process with other drivers and other copies of LLVM.

fn main() {
    // Threads, `fork` handlers and callbacks outlive a `dlclose`, hence `nodelete`.
    // The form of this for a cdylib alone would reach the Python module too, which needs others.
    for flag in ["--exclude-libs,ALL", "-z,defs", "-z,nodelete"] {
        println!("cargo::rustc-link-arg=-Wl,{flag}");
    }
}
