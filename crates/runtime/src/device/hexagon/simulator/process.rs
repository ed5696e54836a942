//! One run of `qemu-hexagon`, with `server.s` in it.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::thread::JoinHandle;

use rustix::net::SendFlags;
use rustix::process::{Resource, Rlimit, Signal};

use super::failure;
use super::memory::{Memory, SHARED_BYTES, SHARED_START, anonymous_file};
use crate::Result;

pub const STACK_BYTES: u32 = 64 << 20;

/// The memory that `malloc` in `support.cl` hands out.
pub const HEAP: Range<u32> = 0xc100_0000..0xe100_0000;

/// Linux's numbers on Hexagon.
const MMAP2: u32 = 222;
const MPROTECT: u32 = 226;
const READ_WRITE: u32 = 3;
const READ_WRITE_EXECUTE: u32 = 7;
const SHARED_FIXED: u32 = 0x11;
const PRIVATE_FIXED_ANONYMOUS: u32 = 0x32;

pub struct Process {
    socket: UnixStream,
    /// The simulator's parent. The kernel ends the simulator if this thread ends first.
    keeper: Option<JoinHandle<io::Result<ExitStatus>>>,
    /// Gets a line for each packet that runs.
    log: Option<File>,
}

/// What came of a call.
pub struct Returned {
    pub result: u32,
    /// Those that ran in the shared memory, if they are counted.
    pub packets: u64,
}

impl Process {
    pub fn start(
        qemu: &Path,
        server: &[u8],
        memory: &Memory,
        counts_packets: bool,
    ) -> Result<Process> {
        let program = anonymous_file(server)?;
        let log = counts_packets.then(|| anonymous_file(&[])).transpose()?;
        let (socket, far_end) = UnixStream::pair().map_err(failure)?;
        let mut command = Command::new(qemu);
        command.env_clear().arg("-s").arg((2 * STACK_BYTES).to_string());
        command.stdin(OwnedFd::from(far_end)).stdout(Stdio::null()).stderr(Stdio::null());
        if let Some(log) = &log {
            rustix::fs::fcntl_setfl(log, rustix::fs::OFlags::APPEND).map_err(failure)?;
            // Later versions of qemu know this setting by the second name.
            command
                .env("QEMU_SINGLESTEP", "1")
                .env("QEMU_ONE_INSN_PER_TB", "1")
                .args(["-d", "exec,nochain"]);
            command.stderr(log.try_clone().map_err(failure)?);
        }
        command.arg(format!("/proc/self/fd/{}", program.as_raw_fd()));
        let inherited = [program.as_raw_fd(), memory.file.as_raw_fd()];
        // SAFETY: `prepare_child` only makes system calls.
        unsafe { command.pre_exec(move || prepare_child(inherited)) };
        let keeper = std::thread::Builder::new().name("manylane-dsp".to_owned()).spawn(move || {
            // Our starter holds the simulator's lock until the child answers.
            manylane_compiler::fork::share_delay();
            let mut child = command.spawn()?;
            drop((command, program));
            child.wait()
        });

        let mut process = Process { socket, keeper: Some(keeper.map_err(failure)?), log };
        let file = memory.file.as_raw_fd() as u32;
        for arguments in [
            [SHARED_START, SHARED_BYTES, READ_WRITE_EXECUTE, SHARED_FIXED, file, 0],
            [HEAP.start, HEAP.len() as u32, READ_WRITE, PRIVATE_FIXED_ANONYMOUS, u32::MAX, 0],
        ] {
            if process.request(arguments, MMAP2, 0)? != arguments[0] {
                return Err(failure("it could not map its memory"));
            }
        }
        Ok(process)
    }

    /// Makes qemu drop its translations of what used to be at these addresses.
    pub fn forget_code(&mut self, range: Range<u32>) -> Result<()> {
        for protection in [READ_WRITE, READ_WRITE_EXECUTE] {
            if self.request([range.start, range.len() as u32, protection, 0, 0, 0], MPROTECT, 0)?
                != 0
            {
                return Err(failure("it could not load code"));
            }
        }
        Ok(())
    }

    pub fn call(&mut self, function: u32, [a, b, c, d]: [u32; 4]) -> Result<Returned> {
        let result = self.request([a, b, c, d, 0, 0], 0, function)?;
        let packets = self.log.as_ref().map_or(Ok(0), take_packets).map_err(failure)?;
        Ok(Returned { result, packets })
    }

    fn request(&mut self, arguments: [u32; 6], system_call: u32, function: u32) -> Result<u32> {
        let words = arguments.into_iter().chain([system_call, function]);
        let request: Vec<u8> = words.flat_map(u32::to_le_bytes).collect();
        let send = || rustix::net::send(&self.socket, &request, SendFlags::NOSIGNAL);
        let mut reply = [0; 4];
        if rustix::io::retry_on_intr(send).is_ok() && self.socket.read_exact(&mut reply).is_ok() {
            return Ok(u32::from_le_bytes(reply));
        }
        Err(match self.keeper.take().map(JoinHandle::join) {
            Some(Ok(Ok(status))) => failure(format_args!("it stopped ({status})")),
            Some(Ok(Err(error))) => failure(error),
            _ => failure("it stopped"),
        })
    }
}

/// Runs between `fork` and `exec`.
fn prepare_child(inherited: [RawFd; 2]) -> io::Result<()> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    for file in inherited {
        // SAFETY: the parent keeps both open until the child has started.
        let file = unsafe { BorrowedFd::borrow_raw(file) };
        rustix::io::fcntl_setfd(file, rustix::io::FdFlags::empty())?;
    }
    Ok(())
}

/// Counts and clears the log's lines, less the server's. They read `Trace 0: HOST [BASE/ADDRESS/…`.
fn take_packets(log: &File) -> io::Result<u64> {
    let text = File::open(format!("/proc/self/fd/{}", log.as_raw_fd()))?;
    let mut packets = 0;
    for line in BufReader::new(text).lines() {
        let address = line?.split('/').nth(1).and_then(|hex| u64::from_str_radix(hex, 16).ok());
        packets += u64::from(address.is_some_and(|address| address >= SHARED_START.into()));
    }
    log.set_len(0)?;
    Ok(packets)
}
