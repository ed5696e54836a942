//! The attributes that we know by name. The parser and `__has_attribute` both go by this table.
//!
//! Any other name is skipped, as Clang skips those that it does not know. So each attribute of
//! Clang that changes a layout or a result must be here, whether it is obeyed or refused.

use manylane_ir::{AddressSpace, Inlining};

#[derive(Clone, Copy, PartialEq)]
pub enum Attribute {
    Aligned,
    Packed,
    Mode,
    VectorSize,
    ExtVectorType,
    Space(AddressSpace),
    Overloadable,
    GnuInline,
    InternalLinkage,
    Inlining(Inlining),
    UnrollHint,
    RequiredGroupSize,
    RequiredSubGroupSize,
    GroupSizeHint,
    VectorTypeHint,
    /// A promise or a request for diagnostics, without which a program means the same.
    Hint,
    /// It changes what a program means, and we do not implement it.
    Refused,
}

impl Attribute {
    /// `__attribute__((name))`
    #[rustfmt::skip]
    pub fn named(name: &str) -> Option<Attribute> {
        use Attribute::*;
        Some(match without_underscores(name) {
            "aligned" => Aligned,
            "packed" => Packed,
            "mode" => Mode,
            "vector_size" => VectorSize,
            "ext_vector_type" => ExtVectorType,
            "opencl_global" | "opencl_global_device" | "opencl_global_host" => Space(AddressSpace::Global),
            "opencl_local" => Space(AddressSpace::Local),
            "opencl_constant" => Space(AddressSpace::Constant),
            "opencl_private" => Space(AddressSpace::Private),
            "opencl_generic" => Space(AddressSpace::Generic),
            "overloadable" => Overloadable,
            "gnu_inline" => GnuInline,
            "internal_linkage" => InternalLinkage,
            "always_inline" => Inlining(self::Inlining::Always),
            "noinline" => Inlining(self::Inlining::Never),
            "opencl_unroll_hint" => UnrollHint,
            "reqd_work_group_size" => RequiredGroupSize,
            "intel_reqd_sub_group_size" => RequiredSubGroupSize,
            "work_group_size_hint" => GroupSizeHint,
            "vec_type_hint" => VectorTypeHint,

            "align_value" | "alloc_size" | "annotate" | "artificial" | "assume" | "assume_aligned"
            | "cold" | "const" | "convergent" | "deprecated" | "fallthrough" | "flatten" | "format"
            | "hot" | "leaf" | "malloc" | "may_alias" | "minsize" | "no_sanitize" | "nodebug"
            | "noduplicate" | "noescape" | "nomerge" | "nonnull" | "nonstring" | "noreturn"
            | "nosvm" | "nothrow" | "optnone" | "pure" | "returns_nonnull" | "uninitialized"
            | "unused" | "used" | "visibility" | "warn_unused_result" => Hint,

            // These run code, or choose the function that a call goes to.
            "cleanup" | "constructor" | "destructor" | "naked" | "alias" | "ifunc" | "weakref"
            | "clang_builtin_alias" | "enable_if" | "pass_object_size" | "pass_dynamic_object_size"
            | "transparent_union" | "cpu_dispatch" | "cpu_specific" | "target_version"
            // These make types, or lay them out.
            | "address_space" | "matrix_type" | "neon_vector_type" | "neon_polyvector_type"
            | "arm_sve_vector_bits" | "riscv_rvv_vector_bits" | "ms_struct" | "scalar_storage_order"
            // These make kernels, or form their sub-groups.
            | "device_kernel" | "amdgpu_kernel" | "nvptx_kernel" | "qcom_reqd_sub_group_size"
            | "intel_reqd_workgroup_walk_order" => Refused,
            _ => return None,
        })
    }

    /// `[[scope::name]]`. The attributes of standard C, which have no scope, are all hints.
    pub fn in_scope(scope: &str, name: &str) -> Option<Attribute> {
        use Attribute::*;
        let is_gnu = match without_underscores(scope) {
            "gnu" => true,
            "clang" | "_Clang" => false,
            _ => return None,
        };
        Attribute::named(name).filter(|attribute| match attribute {
            Aligned | Packed | Mode | VectorSize | GnuInline => is_gnu,
            Inlining(_) | Hint | Refused => true,
            _ => !is_gnu,
        })
    }

    /// Whether every program computes the same without it.
    pub fn is_hint(self) -> bool {
        use Attribute::*;
        matches!(self, Inlining(_) | UnrollHint | GroupSizeHint | VectorTypeHint | Hint)
    }
}

/// GNU C lets a name be written `__name__`, where no macro of the program can replace it.
pub fn without_underscores(name: &str) -> &str {
    name.strip_prefix("__").and_then(|name| name.strip_suffix("__")).unwrap_or(name)
}
