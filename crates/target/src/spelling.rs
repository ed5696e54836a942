//! Target strings.

use std::fmt;
use std::str::FromStr;

use strum::VariantNames;

use crate::{Arch, Features, Os, Target};

/// A string that names no target.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{text}` is not a target: {reason}")]
pub struct Error {
    text: String,
    reason: String,
}

/// Halide's names for features that we spell otherwise.
const ALIASES: [(&str, Features); 6] = [
    ("avx512_skylake", Features::AVX512),
    ("avx512_cannonlake", Features::AVX512),
    ("avx512_zen4", Features::AVX512_ICELAKE),
    ("avx512_zen5", Features::AVX512_ICELAKE),
    ("avx512_sapphirerapids", Features::AVX512_ICELAKE),
    ("hvx_128", Features::HVX),
];

/// Halide's features that turn off what costs nothing here, or what does not exist.
const WITHOUT_EFFECT: [&str; 4] = ["jit", "no_asserts", "no_bounds_query", "no_runtime"];

impl Features {
    /// The feature that a word of a target string names.
    pub fn named(word: &str) -> Option<Features> {
        let alias = ALIASES.iter().find(|(alias, _)| *alias == word).map(|&(_, feature)| feature);
        alias.or_else(|| Features::from_name(&word.to_uppercase()))
    }
}

impl Arch {
    /// The systems that run this instruction set, the default first.
    fn systems(self) -> &'static [Os] {
        match self {
            Arch::X86 | Arch::Arm => {
                &[Os::Linux, Os::Android, Os::Osx, Os::Ios, Os::Windows, Os::Noos]
            }
            Arch::Arm32 => &[Os::Linux, Os::Android, Os::Ios, Os::Noos],
            Arch::Hexagon => &[Os::Noos, Os::Qurt, Os::Linux],
            Arch::Nvptx => &[Os::Cuda],
            Arch::Amdgcn => &[Os::Amdhsa],
            Arch::R600 | Arch::Spirv => &[Os::Opencl],
        }
    }

    fn features(self) -> Features {
        match self {
            Arch::X86 => Features::X86 | Features::OFFLOAD,
            Arch::Arm => Features::ARM | Features::OFFLOAD,
            Arch::Arm32 => Features::ARMV7S,
            Arch::Hexagon => Features::HEXAGON,
            _ => Features::empty(),
        }
    }

    /// The values of [`Target::model`]. LLVM ends the process on some that it does not know.
    #[rustfmt::skip]
    fn models(self) -> &'static [&'static str] {
        match self {
            Arch::X86 => &["znver1", "znver2", "znver3", "znver4", "znver5"],
            Arch::Nvptx => &[
                "sm_50", "sm_52", "sm_53", "sm_60", "sm_61", "sm_62", "sm_70", "sm_72", "sm_75",
                "sm_80", "sm_86", "sm_87", "sm_89", "sm_90", "sm_100", "sm_103", "sm_120",
            ],
            Arch::Amdgcn => &[
                "gfx600", "gfx700", "gfx803", "gfx900", "gfx906", "gfx908", "gfx90a", "gfx942",
                "gfx1010", "gfx1030", "gfx1100", "gfx1200",
            ],
            Arch::R600 => &["cedar", "redwood", "juniper", "cypress", "barts", "turks", "cayman"],
            Arch::Arm | Arch::Arm32 | Arch::Hexagon | Arch::Spirv => &[],
        }
    }
}

impl Target {
    /// The CPU target that `MANYLANE_TARGET` names, or else the host.
    pub fn from_environment() -> Result<Target, Error> {
        let text = std::env::var_os("MANYLANE_TARGET").unwrap_or_default();
        let text = text.to_string_lossy();
        if text.trim().is_empty() {
            return Ok(Target::host());
        }
        let target: Target = text.parse()?;
        if !target.runs_on_host() {
            let reason =
                format!("MANYLANE_TARGET must be within this machine's `{}`", Self::host());
            return Err(Error { text: text.into_owned(), reason });
        }
        Ok(Target { model: target.model.clone().or(Target::host().model), ..target })
    }

    /// The plainest target of each instruction set and system.
    pub fn all() -> impl Iterator<Item = Target> {
        let arches = Arch::VARIANTS.iter().filter_map(|name| name.parse::<Arch>().ok());
        arches.flat_map(|arch| {
            arch.systems().iter().map(move |&os| Target::new(arch, os, Features::empty()))
        })
    }

    /// The features and models that may follow this target in a string.
    pub fn suffixes(&self) -> Vec<String> {
        let features = self.arch.features().iter_names().map(|(name, _)| name.to_lowercase());
        let models =
            self.arch.models().iter().map(|model| format!("{}{model}", self.model_prefix()));
        features.chain(models).collect()
    }

    fn model_prefix(&self) -> &'static str {
        if self.is_gpu() { "" } else { "tune_" }
    }

    fn parse(text: &str) -> Result<Target, String> {
        let mut words = text.split('-').filter(|word| !WITHOUT_EFFECT.contains(word)).peekable();
        let mut target = match words.next().unwrap_or_default() {
            "host" => Target::host(),
            word => {
                let mut arch: Arch = word.parse().map_err(|_| {
                    format!("it must start with one of host, {}", Arch::VARIANTS.join(", "))
                })?;
                let bits = words.next_if(|word| word.parse::<u32>().is_ok());
                if (arch, bits) == (Arch::Arm, Some("32")) {
                    arch = Arch::Arm32;
                }
                if bits.is_some_and(|bits| bits.parse() != Ok(arch.address_bits())) {
                    return Err(format!("{arch} is supported with {} bits", arch.address_bits()));
                }
                let os = words.next_if(|word| word.parse::<Os>().is_ok());
                let os = os.and_then(|word| word.parse().ok()).unwrap_or(arch.systems()[0]);
                if !arch.systems().contains(&os) {
                    return Err(format!("{os} does not run on {arch}"));
                }
                Target::new(arch, os, Features::empty())
            }
        };
        words.try_for_each(|word| target.add(word))?;
        target.features.set(Features::SSE41, target.arch == Arch::X86);
        target.features = target.features.with_implied();
        Ok(target)
    }

    /// Adds the feature or model that `word` names.
    fn add(&mut self, word: &str) -> Result<(), String> {
        let features = self.arch.features();
        let models = self.arch.models();
        if let Some(feature) = Features::named(word).filter(|&feature| features.contains(feature)) {
            self.features |= feature;
        } else if let Some(model) =
            word.strip_prefix(self.model_prefix()).filter(|model| models.contains(model))
        {
            self.model = Some(model.to_owned());
        } else {
            let known = self.suffixes().join(", ");
            return Err(format!("{} has no `{word}` (it has: {known})", self.arch));
        }
        Ok(())
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Target, Error> {
        Target::parse(&text.trim().to_lowercase())
            .map_err(|reason| Error { text: text.to_owned(), reason })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.arch.family(), self.address_bits(), self.os)?;
        for (name, _) in (self.features - self.features.implied()).iter_names() {
            write!(f, "-{}", name.to_lowercase())?;
        }
        self.model.iter().try_for_each(|model| write!(f, "-{}{model}", self.model_prefix()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_have_one_canonical_form() {
        for (text, canonical) in [
            ("x86-64-linux", "x86-64-linux-sse41"),
            ("x86-64-linux-avx-avx2-f16c-fma-sse41", "x86-64-linux-avx2"),
            (" X86-avx512_skylake-tune_znver4\n", "x86-64-linux-avx512-tune_znver4"),
            ("arm-64-android-hvx", "arm-64-android-hvx"),
            ("hexagon-32-qurt-hvx-hvx_v65", "hexagon-32-qurt-hvx_v65"),
            ("nvptx-sm_90", "nvptx-64-cuda-sm_90"),
            ("arm-64-linux-no_asserts-hvx-jit", "arm-64-linux-hvx"),
            ("arm-32-ios-armv7s", "arm-32-ios-armv7s"),
            ("spirv", "spirv-64-opencl"),
        ] {
            let target: Target = text.parse().unwrap();
            assert_eq!(target.to_string(), canonical);
            assert_eq!(canonical.parse(), Ok(target));
        }
        assert_eq!(Target::host().to_string().parse(), Ok(Target::host()));
    }

    #[test]
    fn errors_name_the_cause() {
        for (text, cause) in [
            ("", "it must start with"),
            ("x86-32-linux", "x86 is supported with 64 bits"),
            ("arm-64-qurt", "qurt does not run on arm"),
            ("arm-64-linux-avx2", "arm has no `avx2` (it has: arm_fp16, "),
        ] {
            let message = text.parse::<Target>().unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }

    #[test]
    fn offloading_splits_a_target_in_two() {
        let target: Target = "host-hvx_v65".parse().unwrap();
        assert!(target.runs_on_host());
        assert_eq!(target.without_offload(), Target::host());
        assert_eq!(target.dsp(Os::Qurt).to_string(), "hexagon-32-qurt-hvx_v65");
    }
}
