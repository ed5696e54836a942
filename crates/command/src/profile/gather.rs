//! Reads what the processes of a profiled program have written.

use std::collections::HashMap;
use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use manylane_runtime::profile::{JOURNAL, LineRemark, Name, Record, Work, read_samples};

#[derive(Default)]
pub struct Profile {
    names: HashMap<Name, String>,
    /// Each with its process.
    pub works: Vec<(u32, Work)>,
    pub compilations: Vec<Compilation>,
    pub codes: Vec<Code>,
}

pub struct Compilation {
    pub process: u32,
    pub thread: i32,
    /// `None` for the build of a program.
    pub kernel: Option<Name>,
    pub time: Range<u64>,
}

/// Some machine code of a kernel.
pub struct Code {
    pub kernel: Name,
    pub image: Vec<u8>,
    pub remarks: Vec<LineRemark>,
    /// Addresses, and how often a thread was found at each.
    pub samples: Vec<(u64, u64)>,
}

impl Profile {
    pub fn gather(folder: &Path) -> Result<Profile> {
        let mut profile = Profile::default();
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == JOURNAL) {
                profile.add(&path).context("cannot read the profile")?;
            }
        }
        profile.works.sort_by_key(|(_, work)| work.time.start);
        Ok(profile)
    }

    fn add(&mut self, journal: &Path) -> Result<()> {
        let bytes = fs::read(journal)?;
        let mut samples = read_samples(journal)?;
        samples.sort_unstable();
        let mut rest = &bytes[..];
        let mut process = 0;
        // A process that was killed, or is still running, may have left its last record unfinished.
        while let Ok((record, after)) = postcard::take_from_bytes(rest) {
            rest = after;
            match record {
                Record::Start { version, process: id } => {
                    let own = env!("CARGO_PKG_VERSION");
                    ensure!(version == own, "the program ran on Manylane {version}, not {own}");
                    process = id;
                }
                Record::Name(name, text) => _ = self.names.insert(name, demangled(text)),
                Record::Work(work) => self.works.push((process, work)),
                Record::Compile { kernel, thread, time } => {
                    self.compilations.push(Compilation { process, thread, kernel, time });
                }
                Record::Code { kernel, addresses, image, remarks } => {
                    let [first, end] = [addresses.start, addresses.end]
                        .map(|bound| samples.partition_point(|&(address, _)| address < bound));
                    let samples = samples[first..end].to_vec();
                    self.codes.push(Code { kernel, image, remarks, samples });
                }
            }
        }
        Ok(())
    }

    pub fn text(&self, name: Name) -> &str {
        self.names.get(&name).map_or("?", String::as_str)
    }
}

/// SYCL names a kernel after a C++ type.
fn demangled(name: String) -> String {
    let symbol = name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name.as_bytes()).ok());
    match symbol.flatten().and_then(|symbol| symbol.demangle().ok()) {
        Some(text) => text.trim_start_matches("typeinfo name for ").to_owned(),
        None => name,
    }
}

pub fn seconds(time: &Range<u64>) -> f64 {
    time.end.saturating_sub(time.start) as f64 * 1e-9
}
