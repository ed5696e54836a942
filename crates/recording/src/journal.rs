//! The file that a program's processes append to while they are recorded.
//!
//! Each entry is one write, so processes may share the file, and one that crashes loses nothing.
//! A journal lasts only until its recording is gathered.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

use crate::data::CHUNK_BYTES;
use crate::file::{serialize, validate};
use crate::{Code, Data, Digest, Launch, Program, Recording, Usage};

/// Names the journal, in the environment of a program that is being recorded.
pub const VARIABLE: &str = "MANYLANE_JOURNAL";

/// What is to be recorded. A journal starts with this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bounds {
    /// The names of the kernels, or none for all.
    pub kernels: Vec<String>,
    /// Of the launches of a kernel with the same sizes, how many to pass over and how many to keep.
    pub skip: u64,
    pub keep: u64,
    /// How many different sizes to keep for one kernel.
    pub sizes: usize,
    pub most_bytes: u64,
}

/// Tells apart the launches of all processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LaunchId {
    pub process: u32,
    pub serial: u64,
}

/// A *series* is the launches of one kernel with the same global and local sizes.
#[derive(Serialize, Deserialize)]
pub enum Entry<'a> {
    Bounds(Bounds),
    /// A process has loaded the layer.
    Attached,
    Chunk(#[serde(borrow)] &'a Bytes),
    /// A driver gave this binary for this program. Its bytes are not in the journal.
    Binary(Data, Program),
    Began {
        id: LaunchId,
        series: Digest,
        launch: Box<Launch>,
    },
    Ended {
        id: LaunchId,
        after: Vec<Data>,
    },
    Ran {
        series: Digest,
        time: Duration,
    },
    Omitted(String),
}

pub struct Journal {
    file: File,
    /// The chunks that this process has written.
    written: HashSet<Digest>,
}

impl Journal {
    pub fn create(path: &Path, bounds: &Bounds) -> io::Result<()> {
        let mut journal = Journal { file: File::create(path)?, written: HashSet::new() };
        journal.append(&Entry::Bounds(bounds.clone()))
    }

    pub fn attach(path: &Path) -> io::Result<(Journal, Bounds)> {
        let mut file = File::options().read(true).append(true).open(path)?;
        let first = read_frame(&mut file)?.unwrap_or_default();
        let Ok(Entry::Bounds(bounds)) = postcard::from_bytes(&first) else {
            return Err(io::Error::other("this is not a journal"));
        };
        let mut journal = Journal { file, written: HashSet::new() };
        journal.append(&Entry::Attached)?;
        Ok((journal, bounds))
    }

    pub fn append(&mut self, entry: &Entry) -> io::Result<()> {
        let body = serialize(entry);
        self.file.write_all(&[&(body.len() as u64).to_le_bytes()[..], &body].concat())
    }

    pub fn add(&mut self, bytes: &[u8]) -> io::Result<Data> {
        let data = Data::of(bytes);
        for (chunk, digest) in bytes.chunks(CHUNK_BYTES).zip(data.chunks()) {
            if !self.written.contains(digest) {
                self.append(&Entry::Chunk(Bytes::new(chunk)))?;
                self.written.insert(*digest);
            }
        }
        Ok(data)
    }

    pub fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }
}

/// `None` at the end, which is in the middle of an entry if the disk filled up.
fn read_frame(file: &mut impl Read) -> io::Result<Option<Vec<u8>>> {
    let mut length = [0; 8];
    match file.read_exact(&mut length) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
        other => other?,
    }
    let length = u64::from_le_bytes(length);
    let mut body = Vec::new();
    file.take(length).read_to_end(&mut body)?;
    Ok((body.len() as u64 == length).then_some(body))
}

#[derive(Default)]
struct Series {
    kept: u64,
    launches: u64,
    first_time: Duration,
    later_time: Duration,
}

impl Series {
    fn count(&mut self, time: Duration) {
        *(if self.launches == 0 { &mut self.first_time } else { &mut self.later_time }) += time;
        self.launches += 1;
    }

    fn usage(&self) -> Usage {
        let seconds_each = match self.launches {
            0 | 1 => self.first_time.as_secs_f64(),
            launches => self.later_time.as_secs_f64() / (launches - 1) as f64,
        };
        Usage { launches: self.launches, seconds_each }
    }
}

/// Makes a recording of a journal. `None` if no process loaded the layer.
pub fn gather(path: &Path) -> io::Result<Option<Recording>> {
    let mut file = BufReader::new(File::open(path)?);
    let mut recording = Recording::default();
    let mut keep = 0;
    let mut was_attached = false;
    let mut omissions = BTreeSet::new();
    let mut sources = HashMap::new();
    let mut all_series = HashMap::<Digest, Series>::new();
    let mut launches = Vec::new();
    let mut unfinished = HashMap::new();
    while let Some(frame) = read_frame(&mut file)? {
        let Ok(entry) = postcard::from_bytes(&frame) else {
            omissions.insert("the later launches are lost, perhaps to a full disk".to_owned());
            break;
        };
        match entry {
            Entry::Bounds(bounds) => keep = bounds.keep,
            Entry::Attached => was_attached = true,
            Entry::Chunk(chunk) => _ = recording.store.add_chunk(chunk),
            Entry::Binary(binary, program) => {
                let program = traced(program, &sources);
                sources.entry(binary).or_insert(program);
            }
            Entry::Began { id, series, mut launch } => {
                let kept = &mut all_series.entry(series).or_default().kept;
                if *kept < keep {
                    *kept += 1;
                    launch.program = traced(launch.program, &sources);
                    unfinished.insert(id, launches.len());
                    launches.push((series, *launch));
                }
            }
            Entry::Ended { id, after } => {
                let Some(index) = unfinished.remove(&id) else { continue };
                for (memory, after) in launches[index].1.memories.iter_mut().zip(after) {
                    memory.after = Some(after);
                }
            }
            Entry::Ran { series, time } => all_series.entry(series).or_default().count(time),
            Entry::Omitted(what) => _ = omissions.insert(what),
        }
    }
    for index in unfinished.into_values() {
        let kernel = &launches[index].1.kernel;
        omissions.insert(format!("a launch of `{kernel}` did not finish, so it has no results"));
    }
    for (series, mut launch) in launches {
        launch.usage = all_series[&series].usage();
        let kernel = &launch.kernel;
        if launch.program.units.iter().any(|unit| matches!(unit.code, Code::Binary(_))) {
            omissions.insert(format!(
                "`{kernel}` came from a binary, so it replays only on the driver that made that; \
                 for its source, empty the program's cache of kernels and record again"
            ));
        }
        match validate(&launch, &recording.store) {
            Ok(()) => recording.launches.push(launch),
            Err(why) => _ = omissions.insert(format!("`{kernel}` is left out: {why}")),
        }
    }
    recording.omissions = omissions.into_iter().collect();
    Ok(was_attached.then_some(recording))
}

/// Replaces binaries by what they were made from, where that is known.
fn traced(program: Program, sources: &HashMap<Data, Program>) -> Program {
    let mut traced = Program { units: Vec::new(), link_options: program.link_options };
    for unit in program.units {
        match &unit.code {
            Code::Binary(binary) if let Some(source) = sources.get(binary) => {
                traced.units.extend_from_slice(&source.units);
                traced.link_options = traced.link_options.or(source.link_options.clone());
            }
            _ => traced.units.push(unit),
        }
    }
    traced
}
