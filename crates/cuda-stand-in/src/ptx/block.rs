//! Runs a grid one block after another, and the instructions at which threads meet.

use std::sync::Arc;

use cudarc::driver::sys::CUresult::*;

use super::thread::{Surroundings, Thread, unknown};
use super::{DYNAMIC_SHARED_OFFSET, Instruction, Program};
use crate::memory::Memory;
use crate::{Result, require};

const WARP: usize = 32;

/// A block that runs more instructions than this is taken to hang.
const MOST_STEPS: u64 = 200_000_000;

#[derive(Clone)]
pub struct Launch {
    pub program: Arc<Program>,
    pub blocks: [u32; 3],
    pub threads: [u32; 3],
    pub dynamic_bytes: usize,
    pub arguments: Vec<Vec<u8>>,
}

/// All the points of a box, x fastest.
fn points([width, height, depth]: [u32; 3]) -> impl Iterator<Item = [u32; 3]> {
    (0..depth).flat_map(move |z| (0..height).flat_map(move |y| (0..width).map(move |x| [x, y, z])))
}

impl Launch {
    /// Returns how many instructions it took.
    pub fn run(&self, memory: &mut Memory) -> Result<u64> {
        points(self.blocks).map(|block| self.run_block(block, memory)).sum()
    }

    fn run_block(&self, block: [u32; 3], memory: &mut Memory) -> Result<u64> {
        let kernel = &self.program.functions[&self.program.entry];
        let start =
            |id| Thread::new(kernel, &self.arguments, [id, self.threads, block, self.blocks]);
        let mut threads: Vec<_> = points(self.threads).map(start).collect();
        let shared = vec![0xcd; DYNAMIC_SHARED_OFFSET + self.dynamic_bytes];
        let mut around = Surroundings { program: &self.program, memory, shared, steps: 0 };
        while !threads.iter().all(Thread::has_ended) {
            let before = around.steps;
            threads.iter_mut().try_for_each(|thread| thread.run(&mut around))?;
            // If nothing could run, all wait for one another.
            require((before + 1..MOST_STEPS).contains(&around.steps), CUDA_ERROR_LAUNCH_TIMEOUT)?;
            threads.chunks_mut(WARP).try_for_each(meet_in_warp)?;
            if threads.iter().all(|it| it.has_ended() || it.waits_at.is_some_and(is_block_barrier))
            {
                threads.iter_mut().for_each(rejoin);
            }
        }
        Ok(around.steps)
    }
}

fn is_block_barrier(instruction: &Instruction) -> bool {
    instruction.name.starts_with("bar") && !instruction.has("warp")
}

/// Lets a thread past a barrier. It is then together with all that were at the same one.
fn rejoin(thread: &mut Thread) {
    thread.path = thread.waits_at.take().map_or(0, |barrier| std::ptr::from_ref(barrier) as u64);
}

/// Carries out each instruction of a warp at which all the threads that it names have arrived.
fn meet_in_warp(warp: &mut [Thread]) -> Result {
    for first in 0..warp.len() {
        let Some(instruction) = warp[first].waits_at.filter(|it| !is_block_barrier(it)) else {
            continue;
        };
        let is_here =
            |lane: usize| warp[lane].waits_at.is_some_and(|it| std::ptr::eq(it, instruction));
        let operands = &instruction.operands;
        let lanes: Vec<_> = match &*instruction.name {
            "activemask" => (0..warp.len())
                .filter(|&lane| is_here(lane) && warp[lane].path == warp[first].path)
                .collect(),
            _ => {
                let mask = warp[first].read(&operands[operands.len() - 1]);
                (0..warp.len())
                    .filter(|&lane| mask >> lane & 1 == 1 && !warp[lane].has_ended())
                    .collect()
            }
        };
        if !lanes.iter().all(|&lane| is_here(lane)) {
            continue;
        }
        if instruction.name == "bar" {
            lanes.iter().for_each(|&lane| rejoin(&mut warp[lane]));
            continue;
        }
        let source = |lane: usize, index: usize| warp[lane].read(&operands[index]);
        let result = |&own: &usize| match &*instruction.name {
            "activemask" => Ok(lanes.iter().map(|lane| 1 << lane).sum()),
            "vote" if instruction.has("ballot") => {
                Ok(lanes.iter().map(|&lane| (source(lane, 1) & 1) << lane).sum())
            }
            "shfl" if instruction.has("idx") => {
                let from = source(own, 2) as usize % WARP;
                Ok(if lanes.contains(&from) { source(from, 1) } else { 0xdead_beef })
            }
            _ => Err(unknown(instruction)),
        };
        let results = lanes.iter().map(result).collect::<Result<Vec<u64>>>()?;
        for (lane, value) in lanes.into_iter().zip(results) {
            warp[lane].write(&operands[0], value);
            warp[lane].waits_at = None;
        }
    }
    Ok(())
}
