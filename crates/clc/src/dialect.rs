//! What a device's OpenCL C differs in.

use manylane_builtins::{Config, Flavour};

use crate::Options;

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
    /// The work-items in a sub-group where the kernel requires no size, unless a driver of another vendor chooses it.
    pub sub_group_size: Option<u32>,
    /// Which target's overrides of the built-in library apply.
    pub flavour: Flavour,
}

impl Dialect {
    /// What the built-in library needs to know of the device and the options.
    pub fn builtins_config(&self, options: &Options) -> Config {
        let Dialect { address_bits, flavour, has_fma, .. } = *self;
        Config { address_bits, flavour, has_fma, relaxed_math: options.fast_relaxed_math }
    }

    /// The sizes of sub-group that a kernel may require, in rising order.
    pub fn sub_group_sizes(&self) -> &[u32] {
        match self.flavour {
            Flavour::Cpu if self.has("cl_intel_required_subgroup_size") => &[4, 8, 16, 32, 64],
            _ => self.sub_group_size.as_slice(),
        }
    }

    /// Whether the device has this extension or feature.
    pub fn has(&self, name: &str) -> bool {
        self.extensions.iter().chain(&self.features).any(|known| known == name)
    }
}
