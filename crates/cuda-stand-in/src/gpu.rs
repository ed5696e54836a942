//! The state of the one GPU: its streams, events and loaded kernels.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::CUresult::{self, *};

use crate::memory::Memory;
use crate::ptx::{self, Program};
use crate::{Result, require};

/// The shared memory that a block gets unasked, which is also the most that may be static.
pub const USUAL_SHARED_BYTES: usize = 48 << 10;

/// Every object's handle is a number that is used once.
pub type Handle = usize;

pub enum Command {
    Copy { to: u64, from: u64, size: usize },
    Write { to: u64, bytes: Vec<u8> },
    Launch(ptx::Launch),
    Record(Arc<OnceLock<u64>>),
}

pub struct Event {
    pub is_timed: bool,
    pub stream: Handle,
    /// When the stream reached it.
    pub time: Arc<OnceLock<u64>>,
}

#[derive(Clone)]
pub struct Node {
    pub handle: Handle,
    pub after: Vec<Handle>,
    pub module: Handle,
    pub launch: ptx::Launch,
}

/// A module, whose handle is also that of its one kernel.
pub struct Module {
    pub program: Arc<Program>,
    pub most_dynamic_bytes: usize,
}

#[derive(Default)]
pub struct Gpu {
    pub memory: Memory,
    pub streams: HashMap<Handle, VecDeque<Command>>,
    pub events: HashMap<Handle, Event>,
    pub modules: HashMap<Handle, Module>,
    /// The text that each linker has been given, which also serves as its binary.
    pub linkers: HashMap<Handle, Vec<u8>>,
    /// The nodes of each graph, and of each executable one.
    pub graphs: HashMap<Handle, Vec<Node>>,
    pub executables: HashMap<Handle, Vec<Node>>,
    /// A kernel's fault, which every later call reports.
    pub fault: Option<CUresult>,
    last_handle: Handle,
    nanoseconds: u64,
}

pub fn model() -> i32 {
    std::env::var("CUDA_STAND_IN_MODEL").map_or(90, |model| model.parse().expect("it is a number"))
}

/// The shared memory that a block may have if its kernel asks.
pub fn most_shared_bytes() -> usize {
    if model() < 80 { 64 << 10 } else { 227 << 10 }
}

pub fn find<T>(objects: &mut HashMap<Handle, T>, handle: Handle) -> Result<&mut T> {
    objects.get_mut(&handle).ok_or(CUDA_ERROR_INVALID_HANDLE)
}

pub fn destroy<T>(objects: &mut HashMap<Handle, T>, handle: Handle) -> Result {
    objects.remove(&handle).map(drop).ok_or(CUDA_ERROR_INVALID_HANDLE)
}

impl Gpu {
    pub fn new_handle(&mut self) -> Handle {
        self.last_handle += 1;
        self.last_handle
    }

    pub fn enqueue(&mut self, stream: Handle, command: Command) -> Result {
        find(&mut self.streams, stream).map(|commands| commands.push_back(command))
    }

    /// Of the nodes that are free to run, the latest always goes first.
    pub fn enqueue_graph(&mut self, stream: Handle, executable: Handle) -> Result {
        let mut left = find(&mut self.executables, executable)?.clone();
        while let Some(next) = left
            .iter()
            .rposition(|node| left.iter().all(|other| !node.after.contains(&other.handle)))
        {
            let Node { module, launch, .. } = left.remove(next);
            find(&mut self.modules, module)?;
            self.enqueue(stream, Command::Launch(launch))?;
        }
        Ok(())
    }

    /// Does a stream's next command, and says whether there was one.
    pub fn advance(&mut self, stream: Handle) -> Result<bool> {
        let Some(command) = self.streams.get_mut(&stream).and_then(VecDeque::pop_front) else {
            return Ok(false);
        };
        let outcome = self.execute(command);
        self.fault = outcome.err();
        outcome.map(|()| true)
    }

    pub fn drain(&mut self, stream: Handle) -> Result {
        find(&mut self.streams, stream)?;
        while self.advance(stream)? {}
        Ok(())
    }

    pub fn drain_all(&mut self) -> Result {
        let streams: Vec<_> = self.streams.keys().copied().collect();
        streams.into_iter().try_for_each(|stream| self.drain(stream))
    }

    fn execute(&mut self, command: Command) -> Result {
        match command {
            Command::Copy { to, from, size } => {
                let bytes = self.memory.bytes(from, size)?.to_vec();
                return self.execute(Command::Write { to, bytes });
            }
            Command::Write { to, bytes } => {
                self.memory.bytes(to, bytes.len())?.copy_from_slice(&bytes);
                self.nanoseconds += 1 + bytes.len() as u64 / 16;
            }
            Command::Launch(launch) => self.nanoseconds += launch.run(&mut self.memory)?,
            Command::Record(time) => {
                require(time.set(self.nanoseconds).is_ok(), CUDA_ERROR_UNKNOWN)?;
            }
        }
        Ok(())
    }
}
