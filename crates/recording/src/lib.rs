//! Kernel launches that were captured from a program, each with all that it takes to run it again.
//!
//! The program's processes append to a [`journal`], from which a [`Recording`] is gathered. The
//! types on this page are the stored format, so a change to any needs a new version in `file.rs`.
//! Numbers that OpenCL defines, such as flags and image formats, are kept as it defines them.

mod check;
mod data;
mod file;
mod headers;
pub mod journal;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

pub use self::check::{Tolerance, Verdict};
pub use self::data::{Data, Digest, Store};
pub use self::file::ReadError;
pub use self::headers::Unpacked;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recording {
    pub launches: Vec<Launch>,
    /// A sentence for each thing that could not be recorded.
    pub omissions: Vec<String>,
    pub store: Store,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub kernel: String,
    /// The name of the device that it was recorded on.
    pub device: String,
    pub program: Program,
    pub range: NdRange,
    pub args: Vec<Arg>,
    /// No two overlap. Arguments that share bytes refer to the same one.
    pub memories: Vec<Memory>,
    pub usage: Usage,
    /// Absent if Manylane's front end cannot read the program.
    pub summary: Option<KernelSummary>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Program {
    /// One, unless the program was linked.
    pub units: Vec<Unit>,
    /// Present if the units were compiled and then linked.
    pub link_options: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unit {
    pub code: Code,
    pub options: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Code {
    Source(Source),
    /// SPIR-V, and the values of specialization constants by id.
    Il(Data, BTreeMap<u32, Vec<u8>>),
    /// A driver's own binary, whose source is not known.
    Binary(Data),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub text: Data,
    /// The headers that were given to `clCompileProgram`, by name.
    pub embedded: Vec<(String, Data)>,
    /// The files that it may include, by absolute path.
    pub files: BTreeMap<String, Data>,
    /// Where relative paths started, if there are any files.
    pub working_directory: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NdRange {
    pub global: Vec<usize>,
    pub local: Option<Vec<usize>>,
    pub offset: Option<Vec<usize>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Arg {
    Value(Vec<u8>),
    /// A size without a value, which is local memory or else a null buffer.
    Size(usize),
    Buffer(Window),
    /// An index into the launch's memories.
    Image(usize),
    ImageOfBuffer(Window, ImageLayout),
    /// An address in one of the shared memories, as the recorded program saw it, or zero.
    Pointer(u64),
    Sampler {
        normalized: bool,
        addressing: u32,
        filter: u32,
    },
}

/// The bytes of a memory that a buffer or sub-buffer covers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub memory: usize,
    pub bytes: Range<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    pub kind: MemoryKind,
    pub before: Data,
    /// Absent if the launch never finished.
    pub after: Option<Data>,
    /// What it holds, if a parameter's type or an image's format says.
    pub element: Option<Element>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum MemoryKind {
    /// `access` is the `cl_mem_flags` that say whether kernels may read and write.
    Buffer { access: u64 },
    /// Its bytes are the pixels, with no padding.
    Image { access: u64, layout: ImageLayout },
    /// Shared virtual memory. Any word of the launch's data that points into it is a pointer.
    Shared { address: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageLayout {
    pub kind: u32,
    pub channel_order: u32,
    pub channel_type: u32,
    /// As OpenCL's copies take it: an array's layers are its last dimension.
    pub region: [usize; 3],
    /// Zero unless the image lies in a buffer.
    pub row_pitch: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Element {
    Integer { bytes: u8 },
    Half,
    Float,
    Double,
}

/// How the program used this kernel with these global and local sizes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub launches: u64,
    /// The mean. It leaves out the first of several launches, at which drivers compile.
    pub seconds_each: f64,
}

/// What the kernel's code says about its parameters and its results.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KernelSummary {
    pub params: Vec<Param>,
    pub uses_floats: bool,
    pub uses_halves: bool,
    pub uses_doubles: bool,
    pub uses_atomics: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Param {
    pub name: String,
    pub type_name: String,
    pub class: ParamClass,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ParamClass {
    Struct,
    Local,
    Other,
}

impl Recording {
    /// A recording of some launches, with only the data that they need.
    pub fn with_only(&self, launches: impl IntoIterator<Item = Launch>) -> Recording {
        let launches: Vec<Launch> = launches.into_iter().collect();
        let store = self.store.with_only(launches.iter().flat_map(Launch::data));
        Recording { launches, omissions: Vec::new(), store }
    }
}

impl Launch {
    fn data(&self) -> Vec<&Data> {
        let mut all = Vec::new();
        for unit in &self.program.units {
            match &unit.code {
                Code::Source(source) => {
                    all.push(&source.text);
                    all.extend(source.embedded.iter().map(|(_, text)| text));
                    all.extend(source.files.values());
                }
                Code::Il(bytes, _) | Code::Binary(bytes) => all.push(bytes),
            }
        }
        for memory in &self.memories {
            all.push(&memory.before);
            all.extend(&memory.after);
        }
        all
    }

    /// The index of the memory that an argument leads to.
    pub fn memory_of(&self, arg: &Arg) -> Option<usize> {
        match *arg {
            Arg::Buffer(ref window) | Arg::ImageOfBuffer(ref window, _) => Some(window.memory),
            Arg::Image(memory) => Some(memory),
            Arg::Pointer(address) => self.memories.iter().position(|it| it.holds(address)),
            Arg::Value(_) | Arg::Size(_) | Arg::Sampler { .. } => None,
        }
    }

    /// What messages call an argument.
    pub fn arg_name(&self, index: usize) -> String {
        let param = self.summary.as_ref().and_then(|summary| summary.params.get(index));
        param.map_or_else(|| format!("argument {index}"), |param| format!("`{}`", param.name))
    }
}

impl Memory {
    /// Whether this is shared memory that the address lies in, or just past.
    pub fn holds(&self, pointer: u64) -> bool {
        let MemoryKind::Shared { address } = self.kind else { return false };
        pointer.checked_sub(address).is_some_and(|offset| offset <= self.before.size() as u64)
    }
}

impl Usage {
    /// The program's time in these launches.
    pub fn seconds(&self) -> f64 {
        self.launches as f64 * self.seconds_each
    }
}
