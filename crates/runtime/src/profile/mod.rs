//! What `manylane profile` learns from a process.
//!
//! The command names a folder in [`VARIABLE`]. Each process adds [`Record`]s to a journal there as things
//! happen, and counts samples in a file that it has mapped, so nothing is lost when it crashes.

mod sampler;

use std::cell::RefCell;
use std::collections::HashSet;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use serde::{Deserialize, Serialize};

use self::sampler::Sampler;
pub use self::sampler::{Sampling, read_samples};
use crate::device::{Argument, Launch};
use crate::memory::Site;
use crate::process::{self, now};
use crate::sync::{lock, once};
use crate::{Error, ErrorKind, Result};

pub const VARIABLE: &str = "MANYLANE_PROFILE";

/// The extension of a journal. Its samples lie beside it.
pub const JOURNAL: &str = "journal";

/// Stands for a text that a [`Record::Name`] has given.
pub type Name = u64;

/// One entry of a journal, as `postcard` writes it. Only this build of Manylane reads it.
/// Times are in nanoseconds, by [`now`].
#[derive(Serialize, Deserialize)]
pub enum Record {
    /// The first record: the build that wrote the rest.
    Start {
        version: String,
        process: u32,
    },
    Name(Name, String),
    Work(Work),
    /// Compiling a kernel, or with no kernel, building a program.
    Compile {
        kernel: Option<Name>,
        thread: i32,
        time: Range<u64>,
    },
    /// Machine code that stays at these addresses, as an ELF file with line tables.
    Code {
        kernel: Name,
        addresses: Range<u64>,
        image: Vec<u8>,
        remarks: Vec<LineRemark>,
    },
}

/// A launch, a copy or a fill.
#[derive(Serialize, Deserialize)]
pub struct Work {
    pub name: Name,
    pub device: Name,
    /// Tells the queues of a process apart.
    pub queue: u64,
    /// When the device was given it. It then had to wait for its code until its start.
    pub given: u64,
    pub time: Range<u64>,
    /// The memory that it names, if that has bounds.
    pub bytes: Option<u64>,
    /// The global and the local size of a launch.
    pub sizes: Option<[[u64; 3]; 2]>,
    pub variant: Option<Name>,
}

/// What the vectorizer said of a line.
#[derive(Clone, Serialize, Deserialize)]
pub struct LineRemark {
    pub file: String,
    pub line: u32,
    pub text: String,
}

struct Journal {
    file: File,
    names: Mutex<HashSet<Name>>,
    sampler: Sampler,
}

thread_local! {
    /// When the launch that this thread is making had its code, and which code it ran last.
    static VARIANT: RefCell<Option<(u64, String)>> = const { RefCell::new(None) };
}

impl Journal {
    #[inline]
    fn of_process() -> Option<&'static Journal> {
        static OPENED: OnceLock<Option<Journal>> = OnceLock::new();
        let open = || {
            let folder = PathBuf::from(std::env::var_os(VARIABLE)?);
            let warn = |error: &io::Error| {
                let message = format!("cannot profile into {}: {error}", folder.display());
                process::warn(&Error::new(ErrorKind::OutOfResources, message));
            };
            Journal::create(&folder).inspect_err(warn).ok()
        };
        once(&OPENED, open).as_ref()
    }

    fn create(folder: &Path) -> io::Result<Journal> {
        let suffix = format!(".{JOURNAL}");
        let (file, path) =
            tempfile::Builder::new().suffix(&suffix).append(true).tempfile_in(folder)?.keep()?;
        let journal = Journal { file, names: Mutex::default(), sampler: Sampler::create(&path)? };
        let version = env!("CARGO_PKG_VERSION").to_owned();
        journal.add(&Record::Start { version, process: std::process::id() });
        Ok(journal)
    }

    /// One write for each record keeps those of several threads apart.
    fn add(&self, record: &Record) {
        let bytes = postcard::to_stdvec(record).expect("plain data can be written to memory");
        _ = (&self.file).write_all(&bytes);
    }

    fn name(&self, text: &str) -> Name {
        let mut hasher = DefaultHasher::new();
        text.hash(&mut hasher);
        let name = hasher.finish();
        let mut names = lock(&self.names);
        if names.insert(name) {
            self.add(&Record::Name(name, text.to_owned()));
        }
        name
    }

    /// Waits for the work, so that a GPU's time is known before the process can end.
    fn time(
        &self,
        site: Site,
        name: &str,
        bytes: Option<u64>,
        sizes: Option<[[u64; 3]; 2]>,
        submit: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let fence = || site.stream.fences().map(|fences| fences.insert(true)).transpose();
        site.stream.synchronize()?;
        VARIANT.take();
        let before = fence()?;
        let given = now();
        submit()?;
        let [start, end] = match before.zip(fence()?) {
            Some((before, after)) => {
                after.wait()?;
                before.wait()?;
                [before.time()?, after.time()?]
            }
            None => [given, now()],
        };
        let (ready, variant) = VARIANT.take().unzip();
        let start = start.max(ready.unwrap_or(given));
        self.add(&Record::Work(Work {
            name: self.name(name),
            device: self.name(&site.device.info().name),
            queue: std::ptr::from_ref(site.stream).addr() as u64,
            given,
            time: start..end.max(start),
            bytes,
            sizes,
            variant: variant.map(|text| self.name(&text)),
        }));
        Ok(())
    }
}

#[inline]
pub(crate) fn is_on() -> bool {
    Journal::of_process().is_some()
}

/// Runs `submit`, which gives the stream a launch of this kernel.
#[inline]
pub(crate) fn launch(
    site: Site,
    kernel: &str,
    launch: &Launch,
    submit: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let Some(journal) = Journal::of_process() else { return submit() };
    let sizes = [launch.grid.global_size, launch.grid.local_size];
    journal.time(site, kernel, named_bytes(launch), Some(sizes), submit)
}

/// The size of a launch's buffers and images, with each byte counted once.
fn named_bytes(launch: &Launch) -> Option<u64> {
    let reaches = launch.arguments.iter().filter_map(|argument| match argument {
        Argument::Pointer(_, reach) | Argument::Image(_, reach) => Some((reach.start, reach.end)),
        Argument::Bytes(_) | Argument::Local(_) => None,
    });
    let mut reaches: Vec<_> = reaches.collect();
    reaches.sort_unstable();
    let (mut bytes, mut counted) = (0, 0);
    for (start, end) in reaches {
        bytes += end.saturating_sub(start.max(counted));
        counted = counted.max(end);
    }
    (counted != u64::MAX).then_some(bytes)
}

/// Runs `submit`, which gives the stream a copy or a fill that reads and writes so many bytes.
#[inline]
pub(crate) fn transfer(
    site: Site,
    name: &str,
    bytes: usize,
    submit: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let Some(journal) = Journal::of_process() else { return submit() };
    journal.time(site, name, Some(bytes as u64), None, submit)
}

/// A device calls this when a launch has its code, and whenever it changes to other code.
#[inline]
pub(crate) fn note_variant(describe: impl FnOnce() -> String) {
    if is_on() {
        let ready = VARIANT.take().map_or_else(now, |(ready, _)| ready);
        VARIANT.set(Some((ready, describe())));
    }
}

/// Runs `work`, which compiles this kernel or else builds a program.
pub(crate) fn compile<T>(kernel: Option<&str>, work: impl FnOnce() -> T) -> T {
    let Some(journal) = Journal::of_process() else { return work() };
    let start = now();
    let made = work();
    let (kernel, time) = (kernel.map(|name| journal.name(name)), start..now());
    let thread = manylane_linux::thread_id();
    journal.add(&Record::Compile { kernel, thread, time });
    made
}

/// Tells of machine code, which is never unloaded while a profile is made.
pub(crate) fn note_code(kernel: &str, addresses: Range<u64>, image: &[u8], remarks: &[LineRemark]) {
    if let Some(journal) = Journal::of_process() {
        let (kernel, image, remarks) = (journal.name(kernel), image.to_vec(), remarks.to_vec());
        journal.add(&Record::Code { kernel, addresses, image, remarks });
    }
}

/// Samples this thread for as long as the result lives.
#[inline]
pub(crate) fn sample() -> Option<Sampling> {
    Journal::of_process()?.sampler.start()
}
