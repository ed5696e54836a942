//! Numbers and samplers, as the command line spells them.

use anyhow::{Result, anyhow, bail, ensure};

use manylane_api::number::{Number, with_rust_type};
use manylane_api::{Addressing, Filter, Sampler};

/// The bytes of `1.5` or `1,2,3`. One number fills every lane.
pub fn number(text: &str, ty: Number) -> Result<Vec<u8>> {
    let parts: Vec<&str> = text.split(',').map(str::trim).collect();
    let count = parts.len();
    ensure!(count == 1 || count == ty.lanes, "{count} numbers do not make a {ty}");
    let mut bytes = Vec::new();
    for part in parts.iter().cycle().take(ty.lanes) {
        let refuse = || anyhow!("`{part}` is not a number that a {} holds", ty.scalar);
        with_rust_type!(ty.scalar, T => {
            let number = part.parse::<T>().map_err(|_| refuse())?;
            // A float that is too large is parsed as infinity.
            let overflows = number.to_string().ends_with("inf") && part.ends_with(char::is_numeric);
            ensure!(!overflows, refuse());
            bytes.extend(number.to_le_bytes());
        });
    }
    bytes.resize(bytes.len().next_power_of_two(), 0);
    Ok(bytes)
}

pub fn sampler(text: &str) -> Result<Sampler> {
    let mut sampler = Sampler::default();
    for word in text.split(',') {
        match word.trim() {
            "normalized" => sampler.normalized = true,
            "nearest" => sampler.filter = Filter::Nearest,
            "linear" => sampler.filter = Filter::Linear,
            "none" => sampler.addressing = Addressing::None,
            "clamp" => sampler.addressing = Addressing::Clamp,
            "clamp_to_edge" => sampler.addressing = Addressing::ClampToEdge,
            "repeat" => sampler.addressing = Addressing::Repeat,
            "mirrored_repeat" => sampler.addressing = Addressing::MirroredRepeat,
            word => bail!("`{word}` says nothing of a sampler: see `manylane run --help`"),
        }
    }
    Ok(sampler)
}
