//! Links the module as the driver is linked, except that Python supplies its own symbols.

fn main() {
    // The pool's threads and the `fork` handlers outlive a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
