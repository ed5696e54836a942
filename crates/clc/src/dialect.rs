//! What a device's OpenCL C differs in.

/// The data model and optional features of one device.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Dialect {
    /// The width of a pointer and of `size_t`: 32 or 64.
    pub address_bits: u32,
    /// Names such as `cl_khr_fp64`. Each is also a predefined macro.
    pub extensions: Vec<String>,
    /// Names such as `__opencl_c_images`. Each is also a predefined macro in OpenCL C 3.0.
    pub features: Vec<String>,
    /// Whether a fused multiply-add is as fast as a multiplication, so that `a * b + c` is fused.
    pub has_fma: bool,
    /// Which target's overrides of the built-in library apply: `generic` for none.
    pub flavour: String,
}

impl Dialect {
    /// Whether the device has this extension or feature.
    pub fn has(&self, name: &str) -> bool {
        self.extensions.iter().chain(&self.features).any(|known| known == name)
    }
}
