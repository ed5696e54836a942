//! What the fuzz targets share. Run one with `cargo fuzz run --sanitizer none NAME`.

use manylane_clc::Dialect;

/// A device with the optional features that add to the language.
pub fn dialect(address_bits: u32) -> Dialect {
    let names = |list: &str| list.split_whitespace().map(String::from).collect();
    Dialect {
        address_bits,
        extensions: names("cl_khr_fp16 cl_khr_fp64"),
        features: names(
            "__opencl_c_fp64 __opencl_c_int64 __opencl_c_images __opencl_c_subgroups
             __opencl_c_generic_address_space __opencl_c_program_scope_global_variables",
        ),
        has_fma: true,
        flavour: manylane_clc::Flavour::Cpu,
    }
}
