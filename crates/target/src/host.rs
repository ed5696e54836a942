//! The machine that we are running on.

use std::sync::LazyLock;

use crate::{Arch, Features, Os, Target};

impl Target {
    /// This machine, with every feature that its processor has.
    pub fn host() -> Target {
        // `cpuid` traps to the hypervisor in a virtual machine, so it is asked once.
        static HOST: LazyLock<Target> = LazyLock::new(detect);
        HOST.clone()
    }
}

const OS: Os = if cfg!(target_os = "android") { Os::Android } else { Os::Linux };

#[cfg(target_arch = "x86_64")]
fn detect() -> Target {
    macro_rules! has {
        ($($name:tt)*) => { $(is_x86_feature_detected!($name))&&* };
    }
    let mut features = Features::SSE41;
    features.set(Features::AVX, has!("avx"));
    features.set(Features::F16C, has!("f16c"));
    features.set(Features::FMA, has!("fma"));
    features.set(Features::AVX2, has!("avx2" "bmi1" "bmi2" "lzcnt" "movbe"));
    features.set(Features::AVX512, has!("avx512f" "avx512cd" "avx512bw" "avx512dq" "avx512vl"));
    features.set(
        Features::AVX512_ICELAKE,
        has!("avx512vbmi" "avx512vbmi2" "avx512vnni" "avx512vpopcntdq" "avx512bitalg" "gfni"),
    );
    let features = usable(features);
    let model = zen_generation(features).map(|generation| format!("znver{generation}"));
    Target { model, ..Target::new(Arch::X86, OS, features) }
}

/// Drops each feature that needs one which is missing. A system or a hypervisor may turn off one,
/// such as AVX, and leave the processor reporting those that build on it.
#[cfg(target_arch = "x86_64")]
fn usable(reported: Features) -> Features {
    reported.iter().filter(|feature| reported.contains(feature.with_implied())).collect()
}

#[cfg(target_arch = "x86_64")]
fn zen_generation(features: Features) -> Option<u8> {
    use std::arch::x86_64::__cpuid;
    let is_amd = __cpuid(0).ebx.to_le_bytes() == *b"Auth";
    let signature = __cpuid(1).eax;
    match (signature >> 8 & 0xf) + (signature >> 20 & 0xff) {
        _ if !is_amd => None,
        ..0x17 => None,
        0x17..0x19 => Some(2),
        0x19 if features.contains(Features::AVX512) => Some(4),
        0x19 => Some(3),
        _ => Some(5),
    }
}

#[cfg(target_arch = "aarch64")]
fn detect() -> Target {
    use std::arch::is_aarch64_feature_detected;
    let mut features = Features::empty();
    features.set(Features::ARM_FP16, is_aarch64_feature_detected!("fp16"));
    features.set(Features::ARM_DOT_PROD, is_aarch64_feature_detected!("dotprod"));
    features.set(Features::ARMV81A, is_aarch64_feature_detected!("lse"));
    Target::new(Arch::Arm, OS, features)
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn no_feature_turns_on_one_that_is_off() {
        let all = Features::AVX512_ICELAKE.with_implied();
        assert_eq!(usable(all), all);
        assert_eq!(usable(all - Features::AVX), Features::SSE41);
        assert_eq!(usable(all - Features::FMA), Features::F16C.with_implied());
        assert_eq!(usable(all - Features::AVX512), Features::AVX2.with_implied());
    }
}
