//! Links objects for the simulator, with `ld.lld`.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, OnceLock};

use manylane_compiler::{self as compiler, Emit, Format, Output};
use manylane_target::{Arch, Features, Os, Target};
use object::read::elf::ElfFile32;
use object::{LittleEndian, Object, ObjectSection, ObjectSegment};

use super::failure;
use super::memory::{Block, Memory, anonymous_file};
use super::process::HEAP;
use crate::Result;
use crate::specialize::{Cache, Key};

/// The simulator's page, which code should not share with data that the host writes.
const PAGE_BYTES: u32 = 64 << 10;

/// Sets the support library's names apart from OpenCL's built-ins.
const SUPPORT_PREFIX: &str = "support_";

pub struct Linker {
    program: PathBuf,
    support: OnceLock<Result<[Vec<u8>; 2]>>,
}

/// Code for every DSP that the simulator stands in for.
fn scalar_target() -> Target {
    Target::new(Arch::Hexagon, Os::Noos, Features::HVX_V65)
}

impl Linker {
    pub fn new(program: PathBuf) -> Linker {
        Linker { program, support: OnceLock::new() }
    }

    /// The program that the simulator starts with.
    pub fn server(&self) -> Result<Vec<u8>> {
        self.link(&[&assemble(include_str!("server.s"))?], &[])
    }

    /// Puts an object into shared memory, and yields the address of `symbol` too.
    pub fn load(&self, object: &[u8], symbol: &str, memory: &Arc<Memory>) -> Result<(Block, u32)> {
        let build = || Ok([support_library()?, assemble(include_str!("threads.s"))?]);
        let [library, threads] = self.support.get_or_init(build).as_ref().map_err(Clone::clone)?;
        let objects = [object, library, threads];
        let mut size = PAGE_BYTES as u64;
        for object in objects {
            size += parse(object)?
                .sections()
                .map(|section| section.size() + section.align())
                .sum::<u64>();
        }
        let block = memory.allocate(size as usize, PAGE_BYTES)?;
        let range = block.range();
        let options = [
            format!("--image-base={}", range.start),
            format!("--entry={symbol}"),
            "--omagic".to_owned(),
        ];
        let linked = self.link(&objects, &options)?;
        let linked = parse(&linked)?;
        for segment in linked.segments() {
            let start = segment.address();
            let data = segment.data().map_err(failure)?;
            if start < range.start.into() || start + segment.size() > range.end.into() {
                return Err(failure("the linked code is larger than its objects"));
            }
            // SAFETY: the segment lies in the block, which nothing else knows of yet.
            let place = unsafe {
                std::slice::from_raw_parts_mut(memory.host_address(start), segment.size() as usize)
            };
            place.fill(0);
            place[..data.len()].copy_from_slice(data);
        }
        Ok((block, linked.entry() as u32))
    }

    fn link(&self, objects: &[&[u8]], options: &[String]) -> Result<Vec<u8>> {
        let files =
            objects.iter().map(|object| anonymous_file(object)).collect::<Result<Vec<File>>>()?;
        let paths = files
            .iter()
            .map(|file| format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()));
        let mut command = Command::new(&self.program);
        command
            .args(["--static", "--fatal-warnings", "--threads=1", "-o", "-"])
            .args(options)
            .args(paths);
        let output = command.stdin(Stdio::null()).output().map_err(failure)?;
        if !output.status.success() {
            return Err(failure(String::from_utf8_lossy(&output.stderr).trim()));
        }
        Ok(output.stdout)
    }
}

fn assemble(text: &str) -> Result<Vec<u8>> {
    compiler::assemble(text, &scalar_target()).map_err(failure)
}

fn parse(bytes: &[u8]) -> Result<ElfFile32<'_, LittleEndian>> {
    ElfFile32::parse(bytes).map_err(failure)
}

fn support_library() -> Result<Vec<u8>> {
    let key = Key::of("the Hexagon simulator's support library");
    Cache::of_user().get_or_make(key, compile_support_library, Ok)
}

fn compile_support_library() -> Result<Vec<u8>> {
    let source = include_bytes!("support.cl");
    let target = scalar_target();
    let options = format!("-cl-std=CL3.0 -DHEAP_START={}u -DHEAP_END={}u", HEAP.start, HEAP.end);
    let mut module =
        compiler::build(source, &options, &[], &target, Output::Object).map_err(failure)?.module;
    for function in module.functions.values_mut() {
        match function.name.strip_prefix(SUPPORT_PREFIX) {
            Some(name) => function.name = name.to_owned(),
            None => function.exported = false,
        }
    }
    compiler::compile_module(module, &target, Format::Code(Emit::Object)).map_err(failure)
}
